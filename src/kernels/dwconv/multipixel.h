#pragma once

#include "kernels/dwconv/common.h"

/* ---- Direct f32 depthwise convolution with several pixels in each vector ----------------------------------------
 *
 * With 2, 4 or 8 channels in a pixel or a layout block, several pixels of a row share a vector, and the weights repeat
 * across them. The microkernel slides down the rows, and the filter's columns are its outer taps. The input is staged
 * with its padding, in one tile for each phase of the horizontal stride.
 */

#if NNK__LANES > 4

#define NNK__MULTIPIXEL_MAX_FILTER_COLUMNS 32

/* The floats that a work item aims at in one output row, and in all its outputs. */
#define NNK__MULTIPIXEL_ROW_FLOATS 512
#define NNK__MULTIPIXEL_OUTPUT_FLOATS 4096

/* The call overhead of a work item, in units of NNK__REGION_COPY_CYCLES. */
#define NNK__MULTIPIXEL_COPY_COUNT 6
/* The cycles to stage one vector of x or, with a horizontal stride, two pixels. */
#define NNK__MULTIPIXEL_STAGING_CYCLES 3.0f

/* Offsets in floats. At offset 0 are one vector of the bias, then one vector for each tap in the order [w][h]. */
typedef struct nnk__multipixel_scratch {
    nnk__index x, y, size;
} nnk__multipixel_scratch;

NNK__INLINE nnk__multipixel_scratch nnk__get_multipixel_scratch(const nnk__conv *conv, const nnk__tiling *tiling) {
    const nnk__index phase_pixels = nnk__multiply_saturating(nnk__get_input_extent(&conv->window.h, tiling->rows),
                                                             tiling->columns + nnk__get_halo(&conv->window.w));
    const nnk__index x_size =
        nnk__multiply_saturating(phase_pixels, nnk__get_stride_phase_count(&conv->window.w) * tiling->channels);
    nnk__multipixel_scratch scratch;
    scratch.x = (nnk__get_tap_count(conv) + 1) * NNK__LANES;
    scratch.y = scratch.x + nnk__round_up_to_lanes(x_size);
    scratch.size = scratch.y + tiling->rows * tiling->columns * tiling->channels + NNK__LANES;
    return scratch;
}

/* Writes the bias and the weights of the channels of `outputs`, each repeated to fill a vector. */
NNK__STATIC void nnk__pack_multipixel_weights(float *target, const nnk__kernel_args *args, const nnk__region *outputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__region filter = nnk__get_filter_region(conv, outputs->c, outputs->channels);
    const nnk__tile_view weights = {target + NNK__LANES, 1, NNK__LANES, filter.rows * NNK__LANES, 0};
    nnk__copy_bias(target, NNK__LANES, args, outputs);
    nnk__pack_filter_region(&weights, args, &filter);
    nnk__copy_dim repeat_dims[NNK__COPY_RANK] = {{outputs->channels, 1, 1},
                                                 {NNK__LANES / outputs->channels - 1, 0, outputs->channels},
                                                 {nnk__get_tap_count(conv) + 1, NNK__LANES, NNK__LANES},
                                                 {1, 0, 0}};
    nnk__copy_strided(target + outputs->channels, target, repeat_dims);
}

/* Stages the inputs of `outputs` at `staging`, and sets `column_offsets` to the offset of each filter column in them.
 * Returns their row stride. */
NNK__INLINE nnk__index nnk__pack_multipixel_input(float *staging, nnk__index *column_offsets,
                                                  const nnk__kernel_args *args, const nnk__region *outputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__window_axis *axis = &conv->window.w;
    const nnk__index phase_count = nnk__get_stride_phase_count(axis);
    nnk__region inputs = nnk__get_input_region(&conv->window, outputs);
    inputs.columns = outputs->columns + nnk__get_halo(axis);
    inputs.column_stride = axis->stride;
    nnk__tile_view x_tile = nnk__make_interleaved_tile(staging, &inputs, outputs->channels);
    for (nnk__index phase = 0; phase < phase_count; phase++) {
        nnk__pack_input(&x_tile, args->data[NNK__X], &conv->x, &inputs);
        x_tile.data += x_tile.image_stride;
        inputs.w += axis->dilation;
    }
    for (nnk__index tap = 0; tap < axis->kernel_size; tap++) {
        const nnk__index phase = tap % phase_count;
        column_offsets[tap] =
            phase * x_tile.image_stride + (tap - phase) * axis->dilation / axis->stride * x_tile.column_stride;
    }
    return x_tile.row_stride;
}

NNK__STATIC void nnk__run_dwconv_multipixel(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__multipixel_scratch scratch = nnk__get_multipixel_scratch(conv, tiling);
    const bool is_zero_copy = nnk__can_access_directly(&conv->y, 0, tiling->channels, NNK__INTERLEAVED) &&
                              conv->y.w.stride == tiling->channels;
    float *bias_and_weights = (float *)args->scratch;
    float *x_staging = (float *)args->scratch + scratch.x;
    float *y_staging = (float *)args->scratch + scratch.y;
    nnk__index column_offsets[NNK__MULTIPIXEL_MAX_FILTER_COLUMNS];

    nnk__dwconv_ukernel_fn *ukernel = nnk__select_dwconv_ukernel(&conv->window.h);
    nnk__dwconv_args dwconv = NNK_ZEROED;
    dwconv.outer_tap_count = conv->window.w.kernel_size;
    dwconv.axis = conv->window.h;
    dwconv.axis.pad_begin = 0;
    dwconv.x.data = x_staging;
    dwconv.x.outer_tap_offsets = column_offsets;
    dwconv.w.bias = bias_and_weights;
    dwconv.w.data = bias_and_weights + NNK__LANES;
    dwconv.w.stride = NNK__LANES;
    dwconv.w.is_broadcast = true;
    dwconv.clamp = nnk__get_conv_clamp(args);

    nnk__index loaded_channel = -1; /* The first channel of the bias and the weights in scratch. */
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&conv->y, 1, tiling, item);
        const nnk__tile_view y_tile = nnk__get_output_tile(args, &outputs, is_zero_copy, y_staging, outputs.channels);
        if (outputs.c != loaded_channel) {
            nnk__pack_multipixel_weights(bias_and_weights, args, &outputs);
            loaded_channel = outputs.c;
        }
        dwconv.output_count = outputs.rows;
        dwconv.width = outputs.columns * outputs.channels;
        dwconv.x.stride = nnk__pack_multipixel_input(x_staging, column_offsets, args, &outputs);
        dwconv.x.size = nnk__get_input_extent(&conv->window.h, outputs.rows);
        dwconv.y.data = y_tile.data;
        dwconv.y.stride = y_tile.row_stride;
        ukernel(&dwconv);
        nnk__apply_epilogue(args, &y_tile, &outputs, NNK__INTERLEAVED, is_zero_copy);
    }
}

NNK__STATIC bool nnk__configure_dwconv_multipixel(const nnk__node *node, const nnk__memory_limits *limits,
                                                  nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__window *window = &conv->window;
    const nnk__index channels = conv->x.w.stride;
    if (!limits->can_pack_weights || conv->group_input_channels != 1 || conv->group_output_channels != 1) return false;
    if (conv->x.c.stride != 1 || channels < 2 || channels >= NNK__LANES || NNK__LANES % channels ||
        conv->x.c.size % channels)
        return false;
    if (window->w.kernel_size > NNK__MULTIPIXEL_MAX_FILTER_COLUMNS ||
        nnk__get_tap_count(conv) > nnk__get_max_dwconv_taps(conv))
        return false;

    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->channels = channels;
    tiling->columns = nnk__balance_block_size(conv->y.w.size, NNK__MULTIPIXEL_ROW_FLOATS / channels, 1);
    const nnk__index row_size = tiling->columns * channels;
    tiling->rows = nnk__balance_block_size(conv->y.h.size,
                                           nnk__max(NNK__MULTIPIXEL_OUTPUT_FLOATS / row_size, 2 * NNK__DWCONV_OUTPUTS),
                                           NNK__DWCONV_OUTPUTS);
    const nnk__multipixel_scratch scratch = nnk__get_multipixel_scratch(conv, tiling);
    const nnk__index x_size = scratch.y - scratch.x;
    if (nnk__get_last_block_size(conv->y.w.size, tiling->columns) * channels < NNK__LANES ||
        nnk__get_f32_bytes(x_size) > NNK__L2_BYTES)
        return false;

    float item_cycles =
        NNK__WORK_ITEM_CYCLES + NNK__MULTIPIXEL_COPY_COUNT * NNK__REGION_COPY_CYCLES +
        NNK__MULTIPIXEL_STAGING_CYCLES * (float)x_size / (float)(window->w.stride > 1 ? 2 * channels : NNK__LANES) +
        (float)nnk__get_vector_count(row_size) *
            nnk__estimate_dwconv_cycles(&window->h, tiling->rows, window->w.kernel_size);
    if (conv->y.type != NNK_F32 || conv->y.w.stride != channels)
        item_cycles += nnk__estimate_store_cycles(conv, tiling, NNK__INTERLEAVED);
    config->memory.scratch_bytes = nnk__get_f32_bytes(scratch.size);
    config->work_item_count = nnk__count_work_items(&conv->y, 1, tiling);
    config->cost.cycles = nnk__get_fractional_item_count(&conv->y, tiling) * item_cycles;
    return true;
}

static const nnk__kernel nnk__dwconv_multipixel = {"dwconv_multipixel", nnk__configure_dwconv_multipixel, NULL,
                                                   nnk__run_dwconv_multipixel};

#endif
