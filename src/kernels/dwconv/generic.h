#pragma once

#include "kernels/common/fit_scratch.h"
#include "kernels/dwconv/common.h"

/* ---- Direct depthwise convolution with channels in the lanes ----------------------------------------------------
 *
 * The microkernel slides along each output row, and the filter's rows are its outer taps. It skips the padding, so
 * channels-last f32 tensors are read and written without a copy. Int8 values are converted to f32, which is exact.
 * Weights are [channel block][h][w][channel]. They are packed in advance, or into scratch when memory is scarce.
 */

/* The channels of a work item. A planar input takes about NNK__DWCONV_PLANAR_VALUES values, within these bounds. */
#define NNK__DWCONV_MIN_CHANNELS 16
#define NNK__DWCONV_MAX_CHANNELS 256
#define NNK__DWCONV_PLANAR_VALUES 1024

/* To fit scratch, a work item gives up channels before pixels if it has fewer than NNK__DWCONV_FEW_PIXELS pixels, or
 * if it has more than NNK__DWCONV_MANY_CHANNELS channels and fewer than NNK__DWCONV_FEW_ROWS rows. */
#define NNK__DWCONV_FEW_PIXELS 64
#define NNK__DWCONV_FEW_ROWS 4
#define NNK__DWCONV_MANY_CHANNELS 64

/* The cycles to prepare and call the microkernel for one row. */
#define NNK__DWCONV_ROW_CYCLES 40

typedef struct nnk__dwconv_layout {
    nnk__index pixel_stride; /* The floats of one pixel in a staged tile, and of one tap of the weights. */
    /* Offsets in scratch, in floats. The bias is at offset 0. `unexpanded_x` holds the inputs before a channel
     * multiplier repeats them, and `row_offsets` is the microkernel's table of outer taps. */
    nnk__index weights, x, unexpanded_x, y, row_offsets;
    bool is_x_zero_copy, is_y_zero_copy;
} nnk__dwconv_layout;

/* Whether the microkernel can access every block of `block_size` channels of `view` without staging. */
NNK__INLINE bool nnk__can_dwconv_access_directly(const nnk__view *view, nnk__index block_size) {
    return (NNK__LAYOUT_BLOCK % block_size == 0 || !nnk__is_blocked(&view->c)) &&
           nnk__can_access_directly(view, 0, block_size, NNK__INTERLEAVED);
}

NNK__STATIC nnk__dwconv_layout nnk__make_dwconv_layout(const nnk__conv *conv, const nnk__tiling *tiling,
                                                       bool has_packed_weights) {
    const nnk__index multiplier = conv->group_output_channels;
    const nnk__index input_pixels = nnk__min(nnk__get_input_extent(&conv->window.h, tiling->rows), conv->x.h.size) *
                                    nnk__min(nnk__get_input_extent(&conv->window.w, tiling->columns), conv->x.w.size);
    const bool fills_a_vector = nnk__get_last_block_size(conv->y.c.size, tiling->channels) >= NNK__LANES;
    nnk__dwconv_layout layout;
    layout.pixel_stride = nnk__round_up_to_lanes(tiling->channels);
    layout.is_x_zero_copy =
        fills_a_vector && multiplier == 1 && nnk__can_dwconv_access_directly(&conv->x, tiling->channels);
    layout.is_y_zero_copy = fills_a_vector && nnk__can_dwconv_access_directly(&conv->y, tiling->channels);

    /* nnk__repeat_channels() may write into one more pixel, and a block may start and end inside a group. */
    const nnk__index x_size =
        layout.is_x_zero_copy ? 0 : nnk__multiply_saturating(input_pixels + (multiplier > 1), layout.pixel_stride);
    const nnk__index unexpanded_x_size =
        multiplier > 1 ? nnk__multiply_saturating(input_pixels, tiling->channels / multiplier + 2) : 0;
    const nnk__index y_size =
        layout.is_y_zero_copy ? 0 : nnk__multiply_saturating(tiling->rows * tiling->columns, layout.pixel_stride);
    layout.weights = layout.pixel_stride;
    layout.x = layout.weights + (has_packed_weights ? 0 : nnk__get_tap_count(conv) * layout.pixel_stride);
    layout.unexpanded_x = nnk__add_saturating(layout.x, x_size);
    layout.y = nnk__round_up_to_lanes(nnk__add_saturating(layout.unexpanded_x, unexpanded_x_size));
    layout.row_offsets = nnk__add_saturating(layout.y, y_size);
    return layout;
}

NNK__STATIC void nnk__pack_dwconv(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index tap_stride = nnk__round_up_to_lanes(conv->node.config.tiling.channels);
    nnk__pack_channel_params(args, begin, end);
    if (!conv->node.config.packs_weights) return;
    for (nnk__index block = begin; block < end; block++) {
        const nnk__region filter = nnk__get_dwconv_filter_block(conv, block);
        nnk__pack_panel((float *)args->packed + block * nnk__get_tap_count(conv) * tap_stride, tap_stride, args,
                        &filter);
    }
}

/* Writes `count` values to `target`: each value of `source` `multiplier` times, omitting the first `skipped_count`
 * copies. It may write up to a vector past `count`. */
NNK__INLINE void nnk__repeat_channels(float *target, const float *source, nnk__index count, nnk__index multiplier,
                                      nnk__index skipped_count) {
    nnk__index begin = 0;
    for (nnk__index end = multiplier - skipped_count; begin < count; end += multiplier) {
        for (nnk__index i = begin; i < nnk__min(end, count); i += NNK__LANES)
            nnk__store(target + i, nnk__splat(*source));
        source++;
        begin = end;
    }
}

/* Packs the pixels of `inputs` into `x_tile`, with one value for each output channel that `inputs` names. With a
 * channel multiplier, they pass through `unexpanded_x`. */
NNK__STATIC void nnk__pack_dwconv_input(const nnk__tile_view *x_tile, float *unexpanded_x, const nnk__kernel_args *args,
                                        const nnk__region *inputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index multiplier = conv->group_output_channels;
    if (multiplier == 1) {
        if (inputs->channels < NNK__LANES) nnk__clear_lanes(x_tile->data, x_tile->image_stride);
        nnk__pack_input(x_tile, args->data[NNK__X], &conv->x, inputs);
        return;
    }
    const nnk__index skipped_count = inputs->c % multiplier;
    nnk__region unexpanded = *inputs;
    unexpanded.c = inputs->c / multiplier;
    unexpanded.channels = nnk__divide_up(skipped_count + inputs->channels, multiplier);
    const nnk__tile_view source = nnk__get_or_pack_input(unexpanded_x, args->data[NNK__X], &conv->x, &unexpanded);
    for (nnk__index row = 0; row < inputs->rows; row++)
        for (nnk__index column = 0; column < inputs->columns; column++)
            nnk__repeat_channels(x_tile->data + row * x_tile->row_stride + column * x_tile->column_stride,
                                 source.data + row * source.row_stride + column * source.column_stride,
                                 inputs->channels, multiplier, skipped_count);
}

NNK__STATIC void nnk__compute_dwconv_region(const nnk__kernel_args *args, const nnk__dwconv_layout *layout,
                                            const nnk__region *outputs, const float *weights) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__window *window = &conv->window;
    float *scratch = (float *)args->scratch;
    nnk__index *row_offsets = (nnk__index *)(void *)(scratch + layout->row_offsets);
    const nnk__tile_view y_tile =
        nnk__get_output_tile(args, outputs, layout->is_y_zero_copy, scratch + layout->y, layout->pixel_stride);
    const nnk__region inputs = nnk__clip_region(&conv->x, nnk__get_input_region(window, outputs));
    nnk__tile_view x_tile = nnk__make_interleaved_tile(scratch + layout->x, &inputs, layout->pixel_stride);
    if (inputs.rows && inputs.columns) {
        if (layout->is_x_zero_copy)
            x_tile = nnk__get_tensor_tile(args->data[NNK__X], &conv->x, &inputs);
        else
            nnk__pack_dwconv_input(&x_tile, scratch + layout->unexpanded_x, args, &inputs);
    }

    nnk__dwconv_ukernel_fn *ukernel = nnk__select_dwconv_ukernel(&window->w);
    nnk__dwconv_args dwconv;
    dwconv.output_count = outputs->columns;
    dwconv.width = nnk__max(outputs->channels, NNK__LANES);
    dwconv.axis = window->w;
    dwconv.axis.pad_begin = inputs.w - nnk__get_tap_position(&window->w, outputs->w, 0);
    dwconv.x.data = x_tile.data;
    dwconv.x.outer_tap_offsets = row_offsets;
    dwconv.x.stride = nnk__max(x_tile.column_stride, 1);
    dwconv.x.size = inputs.columns;
    dwconv.w.bias = scratch;
    dwconv.w.stride = layout->pixel_stride;
    dwconv.w.is_broadcast = false;
    dwconv.y.stride = y_tile.column_stride;
    dwconv.clamp = nnk__get_conv_clamp(args);
    dwconv.stores_i32 = nnk__is_integer(conv);
    for (nnk__index row = 0; row < outputs->rows; row++) {
        const nnk__range taps = nnk__clip_taps(&window->h, outputs->h + row, conv->x.h.size);
        for (nnk__index tap = taps.begin; tap < taps.end; tap++)
            row_offsets[tap - taps.begin] =
                (nnk__get_tap_position(&window->h, outputs->h + row, tap) - inputs.h) * x_tile.row_stride;
        dwconv.outer_tap_count = inputs.columns ? taps.end - taps.begin : 0;
        dwconv.w.data = weights + taps.begin * window->w.kernel_size * layout->pixel_stride;
        dwconv.y.data = y_tile.data + row * y_tile.row_stride;
        ukernel(&dwconv);
    }
    nnk__apply_epilogue(args, &y_tile, outputs, NNK__INTERLEAVED, layout->is_y_zero_copy);
}

NNK__STATIC void nnk__run_dwconv(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const nnk__dwconv_layout layout = nnk__make_dwconv_layout(conv, &config->tiling, config->packs_weights);
    float *weights = (float *)args->scratch + layout.weights;
    nnk__index loaded_channel = -1; /* The first channel of the bias and the weights that are ready. */
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&conv->y, 1, &config->tiling, item);
        if (outputs.c != loaded_channel) {
            nnk__copy_bias((float *)args->scratch, layout.pixel_stride, args, &outputs);
            if (config->packs_weights) {
                const nnk__index block = outputs.c / config->tiling.channels;
                weights = (float *)args->packed + block * nnk__get_tap_count(conv) * layout.pixel_stride;
            } else {
                const nnk__region filter = nnk__get_filter_region(conv, outputs.c, outputs.channels);
                nnk__pack_panel(weights, layout.pixel_stride, args, &filter);
            }
            loaded_channel = outputs.c;
        }
        nnk__compute_dwconv_region(args, &layout, &outputs, weights);
    }
}

NNK__INLINE nnk__index nnk__choose_dwconv_channels(const nnk__conv *conv) {
    if (nnk__is_blocked(&conv->x.c) && NNK__LANES <= NNK__LAYOUT_BLOCK) return NNK__LAYOUT_BLOCK;
    const bool is_channels_last = conv->x.c.stride == 1 && !nnk__is_blocked(&conv->x.c) && !nnk__is_blocked(&conv->y.c);
    const nnk__index max_channels =
        is_channels_last ? NNK__DWCONV_MAX_CHANNELS
                         : nnk__clamp_index(NNK__DWCONV_PLANAR_VALUES / (conv->x.h.size * conv->x.w.size),
                                            NNK__DWCONV_MIN_CHANNELS, NNK__DWCONV_MAX_CHANNELS);
    return nnk__balance_block_size(conv->y.c.size, max_channels, NNK__LANES);
}

/* Sets `config->tiling`, `config->memory.scratch_bytes` and `*layout`. It shrinks the tiling until scratch fits the
 * limit and, if possible, the L2 cache. Returns false if no tiling fits. */
NNK__INLINE bool nnk__choose_dwconv_tiling(const nnk__conv *conv, const nnk__memory_limits *limits,
                                           nnk__kernel_config *config, nnk__dwconv_layout *layout) {
    const nnk__index table_bytes = conv->window.h.kernel_size * (nnk__index)sizeof(nnk__index);
    nnk__tiling *tiling = &config->tiling;
    tiling->channels = nnk__choose_dwconv_channels(conv);
    nnk__index max_pixels = NNK__L2_TILE_FLOATS / 2 / nnk__round_up_to_lanes(tiling->channels); /* For x, and for y. */
    do {
        nnk__choose_pixel_tiling(tiling, &conv->y, max_pixels, NNK__DWCONV_OUTPUTS);
        tiling->images = 1;
        *layout = nnk__make_dwconv_layout(conv, tiling, limits->can_pack_weights);
        config->memory.scratch_bytes = nnk__add_saturating(nnk__get_f32_bytes(layout->row_offsets), table_bytes);
        if (config->memory.scratch_bytes <= limits->scratch_bytes &&
            (layout->row_offsets <= NNK__L2_TILE_FLOATS || max_pixels <= NNK__DWCONV_OUTPUTS))
            return true;
        const bool is_mostly_weights = 2 * layout->x > layout->row_offsets;
        if (tiling->channels > NNK__LANES &&
            (is_mostly_weights || max_pixels < NNK__DWCONV_FEW_PIXELS ||
             (tiling->channels > NNK__DWCONV_MANY_CHANNELS && tiling->rows < NNK__DWCONV_FEW_ROWS)))
            nnk__halve_tile_channels(tiling);
        else
            max_pixels /= 2;
    } while (max_pixels);
    return false;
}

NNK__INLINE float nnk__estimate_dwconv_item_cycles(const nnk__conv *conv, const nnk__tiling *tiling,
                                                   const nnk__dwconv_layout *layout) {
    const nnk__index multiplier = conv->group_output_channels;
    const float row_cycles = NNK__DWCONV_ROW_CYCLES + (float)nnk__get_vector_count(tiling->channels) *
                                                          nnk__estimate_dwconv_cycles(&conv->window.w, tiling->columns,
                                                                                      conv->window.h.kernel_size);
    float cycles = NNK__WORK_ITEM_CYCLES + (float)tiling->rows * row_cycles;
    if (!layout->is_x_zero_copy) {
        /* Repeating channels takes one broadcast per input value or vector, and one store per vector. */
        const float value_cycles =
            multiplier > 1 ? 1.0f / (float)nnk__min(multiplier, NNK__LANES) + 1.0f / NNK__LANES
                           : nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, tiling->channels, tiling->columns);
        cycles += NNK__REGION_COPY_CYCLES + (float)(layout->y - layout->x) * value_cycles;
    }
    if (!layout->is_y_zero_copy) cycles += nnk__estimate_store_cycles(conv, tiling, NNK__INTERLEAVED);
    return cycles;
}

/* The microkernel computes offsets into the padding too, up to a block of outputs past it. Returns whether those cannot
 * overflow, in x or in a staged tile, whose pixel stride is below 4 * NNK__DWCONV_MAX_CHANNELS. */
NNK__INLINE bool nnk__has_safe_dwconv_offsets(const nnk__conv *conv) {
    const nnk__index padded_width = conv->window.w.pad_begin + conv->x.w.size + conv->window.w.pad_end;
    const nnk__index row_size =
        nnk__multiply_saturating(padded_width, nnk__max(conv->x.w.stride, 4 * NNK__DWCONV_MAX_CHANNELS));
    return nnk__multiply_saturating(row_size, 2 * NNK__DWCONV_OUTPUTS) <= NNK__MAX_BYTES;
}

NNK__STATIC bool nnk__configure_dwconv(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__dwconv_layout layout;
    if (conv->group_input_channels != 1 || nnk__get_tap_count(conv) > nnk__get_max_dwconv_taps(conv) ||
        !nnk__has_safe_dwconv_offsets(conv) || !nnk__choose_dwconv_tiling(conv, limits, config, &layout))
        return false;

    config->work_item_count = nnk__count_work_items(&conv->y, 1, &config->tiling);
    config->cost.cycles = nnk__get_fractional_item_count(&conv->y, &config->tiling) *
                          nnk__estimate_dwconv_item_cycles(conv, &config->tiling, &layout);
    if (limits->can_pack_weights) {
        nnk__configure_dwconv_packing(conv, config, nnk__get_tap_count(conv) * layout.pixel_stride);
        config->cost.pack_cycles = NNK__MEMORY_CYCLES_PER_BYTE * (float)config->memory.packed_bytes +
                                   NNK__REGION_COPY_CYCLES * (float)config->pack_item_count;
    }
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__dwconv_generic = {"depthwise", nnk__configure_dwconv, nnk__pack_dwconv, nnk__run_dwconv};
