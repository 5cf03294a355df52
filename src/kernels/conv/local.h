#pragma once

#include "kernels/common/fit_scratch.h"
#include "kernels/conv/epilogue.h"
#include "nodes/local.h"
#include "ukernels/local.h"

/* ---- Locally connected layers, as one vector-matrix product per pixel -------------------------------------------
 *
 * Each weight is used once per image, so the kernel is bound by memory bandwidth, and reads the filter unpacked and in
 * its own type. Memory is fastest with several concurrent streams, so the pixels of a register tile come from distant
 * parts of a work item. Output channels fill the lanes. The weights are processed in K blocks, each of which stays in
 * cache while every image and every vector of channels uses it.
 */

/* The limits for one work item. */
#define NNK__LOCAL_MAX_IMAGES 256
#define NNK__LOCAL_MAX_CHANNELS 1024
#define NNK__LOCAL_MAX_WEIGHTS (1 << 22)
#define NNK__LOCAL_MAX_ACCUMULATORS 16384 /* For each image. */

/* The weights of one pixel's K block, and its shortest length, if several register tiles read it. */
#define NNK__LOCAL_K_BLOCK_WEIGHTS 2048
#define NNK__LOCAL_MIN_KC 8

/* How far past the next K block a wide filter is prefetched. */
#define NNK__LOCAL_PREFETCH_BYTES 1024

/* The cycles of one multiply-add on a vector of weights, divided by the four bytes of a weight. */
#define NNK__LOCAL_MADD_CYCLES_PER_BYTE 0.125f

typedef struct nnk__local_params {
    nnk__index input_channels; /* The input channels that are staged at a time. */
} nnk__local_params;

/* Scratch holds the accumulators, then the offset in the x tile of each [input channel][tap], then the x tile. */
typedef struct nnk__local_layout {
    nnk__region max_inputs; /* The inputs of the largest work item. Every work item uses the strides of their tile. */
    nnk__index x_offsets_begin, x_tile_begin, scratch_bytes; /* In bytes. */
} nnk__local_layout;

NNK__STATIC nnk__local_layout nnk__make_local_layout(const nnk__conv *conv, const nnk__kernel_config *config) {
    const nnk__tiling *tiling = &config->tiling;
    const nnk__index input_channels = NNK__GET_PARAMS(const nnk__local_params, config)->input_channels;
    const nnk__region outputs = {0, 0, 0, 0, tiling->images, tiling->rows, tiling->columns, input_channels, 1, 1};
    nnk__local_layout layout;
    layout.max_inputs = nnk__get_input_region(&conv->window, &outputs);
    const nnk__index input_pixels = nnk__multiply_saturating(
        nnk__multiply_saturating(layout.max_inputs.rows, layout.max_inputs.columns), tiling->images);
    const nnk__index table_bytes =
        nnk__multiply_saturating(nnk__get_tap_count(conv) * input_channels, sizeof(nnk__index));
    layout.x_offsets_begin =
        nnk__get_f32_bytes(nnk__get_tile_pixel_count(tiling) * nnk__round_up_to_lanes(tiling->channels));
    layout.x_tile_begin = nnk__add_saturating(layout.x_offsets_begin, table_bytes);
    layout.scratch_bytes = nnk__add_saturating(
        layout.x_tile_begin, nnk__get_f32_bytes(nnk__multiply_saturating(input_pixels, input_channels)));
    return layout;
}

/* Adds to `y_tile` the products of the input channels in `inputs`, which `x_tile` holds. */
NNK__STATIC void nnk__accumulate_local_channels(const nnk__kernel_args *args, const nnk__tile_view *y_tile,
                                                const nnk__region *outputs, const nnk__tile_view *x_tile,
                                                const nnk__region *inputs, const nnk__index *x_offsets) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk_type type = conv->w.type;
    const nnk__index w_row_stride = conv->group_output_channels;
    const nnk__index w_pixel_stride = nnk__get_reduction_size(conv) * w_row_stride;
    const nnk__index group_input_channel = inputs->c - outputs->c / w_row_stride * conv->group_input_channels;
    const nnk__index first_weight = nnk__get_local_weights_offset(conv, outputs->c, outputs->h, outputs->w) +
                                    group_input_channel * nnk__get_tap_count(conv) * w_row_stride;
    /* Whole vectors of a row that starts after this offset would end outside the filter. */
    const nnk__index last_safe_row =
        nnk__get_element_count(&args->node->operands[NNK__W]) - nnk__round_up_to_lanes(outputs->channels);

    const bool is_wide = outputs->channels > NNK__LOCAL_VECTORS * NNK__LANES;
    const nnk__index k = inputs->channels * nnk__get_tap_count(conv);
    const nnk__index max_kc =
        is_wide || outputs->images > NNK__LOCAL_MR
            ? nnk__clamp_index(NNK__LOCAL_K_BLOCK_WEIGHTS / outputs->channels, NNK__LOCAL_MIN_KC, NNK__KC)
            : NNK__KC;
    const nnk__index kc = nnk__balance_block_size(k, max_kc, 1);

    nnk__local_ukernel_args block = NNK_ZEROED;
    block.y_image_stride = y_tile->image_stride;
    block.x_image_stride = x_tile->image_stride;
    block.w_row_stride = w_row_stride;
    block.image_count = outputs->images;
    block.channel_count = outputs->channels;
    if (is_wide)
        block.prefetch_distance = NNK__LOCAL_PREFETCH_BYTES + kc * w_row_stride * nnk__get_element_bytes(type);
    else if (args->node->operands[NNK__W].bytes > 2 * NNK__L3_BYTES)
        block.prefetch_distance = NNK__PAGE_BYTES; /* Hardware prefetchers stop at the end of each page. */

    /* The pixels are divided into contiguous streams, and each register tile takes one pixel from each stream. */
    const nnk__index pixel_count = outputs->rows * outputs->columns;
    const nnk__index stream_length =
        nnk__divide_up(pixel_count, NNK__LOCAL_MR / nnk__get_local_rows_per_pixel(outputs->images));
    for (nnk__index position = 0; position < stream_length; position++) {
        nnk__index w_offsets[NNK__LOCAL_MR];
        for (int stream = 0; stream < NNK__LOCAL_MR; stream++) {
            const nnk__index pixel = nnk__min(stream * stream_length + position, pixel_count - 1);
            const nnk__index row = (uint32_t)pixel / (uint32_t)outputs->columns;
            const nnk__index column = pixel - row * outputs->columns;
            w_offsets[stream] = first_weight + (row * conv->y.w.size + column) * w_pixel_stride;
            block.x[stream] = x_tile->data + row * conv->window.h.stride * x_tile->row_stride +
                              column * conv->window.w.stride * x_tile->column_stride;
            block.y[stream] =
                pixel == stream * stream_length + position ? y_tile->data + pixel * y_tile->column_stride : NULL;
        }
        for (nnk__index k_begin = 0; k_begin < k; k_begin += block.k) {
            block.k = nnk__min(kc, k - k_begin);
            block.x_offsets = x_offsets + k_begin;
            for (int stream = 0; stream < NNK__LOCAL_MR; stream++)
                block.w[stream] =
                    nnk__get_element_address(args->data[NNK__W], type, w_offsets[stream] + k_begin * w_row_stride);
            const nnk__index last_row = w_offsets[NNK__LOCAL_MR - 1] + (k_begin + block.k - 1) * w_row_stride;
            if (NNK__WITH_F16 && type == NNK_F16)
                nnk__run_local_ukernel_f16(&block, last_row > last_safe_row);
            else
                nnk__run_local_ukernel_f32(&block, last_row > last_safe_row);
        }
    }
}

/* Sets `x_offsets` to the offset in `x_tile` of each [input channel][tap], in the order of the filter's rows. */
NNK__INLINE void nnk__list_local_offsets(nnk__index *x_offsets, const nnk__local *local, const nnk__tile_view *x_tile,
                                         nnk__index input_channels) {
    const nnk__window *window = &local->conv.window;
    const nnk__index tap_count = nnk__get_tap_count(&local->conv);
    for (nnk__index i = 0; i < tap_count; i++) {
        const nnk__index tap = local->is_flipped ? tap_count - 1 - i : i;
        x_offsets[i] = tap / window->w.kernel_size * window->h.dilation * x_tile->row_stride +
                       tap % window->w.kernel_size * window->w.dilation * x_tile->column_stride;
    }
    for (nnk__index i = tap_count; i < input_channels * tap_count; i++)
        x_offsets[i] = x_offsets[i - tap_count] + x_tile->channel_stride;
}

NNK__STATIC void nnk__run_local(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__local *local = nnk__get_local(args->node);
    const nnk__conv *conv = &local->conv;
    const nnk__local_layout layout = nnk__make_local_layout(conv, &conv->node.config);
    unsigned char *scratch = (unsigned char *)args->scratch;
    nnk__index *x_offsets = (nnk__index *)(void *)(scratch + layout.x_offsets_begin);
    const nnk__tile_view x_tile = nnk__make_tile((float *)(void *)(scratch + layout.x_tile_begin), &layout.max_inputs,
                                                 conv->x.w.stride == 1 ? NNK__PLANAR : NNK__INTERLEAVED);
    nnk__list_local_offsets(x_offsets, local, &x_tile, layout.max_inputs.channels);

    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        const nnk__tile_view y_tile = nnk__make_interleaved_tile(
            (float *)args->scratch, &outputs, nnk__round_up_to_lanes(conv->node.config.tiling.channels));
        nnk__clear_lanes(y_tile.data, outputs.images * y_tile.image_stride);
        if (local->has_pixel_bias) nnk__pack_input(&y_tile, args->data[NNK__BIAS], &local->bias, &outputs);

        nnk__region inputs = nnk__get_conv_input_region(conv, &outputs);
        const nnk__index end_channel = inputs.c + conv->group_input_channels;
        for (; inputs.c < end_channel; inputs.c += inputs.channels) {
            inputs.channels = nnk__min(layout.max_inputs.channels, end_channel - inputs.c);
            nnk__pack_input(&x_tile, args->data[NNK__X], &conv->x, &inputs);
            nnk__accumulate_local_channels(args, &y_tile, &outputs, &x_tile, &inputs, x_offsets);
        }
        nnk__activate_tile(args, &conv->activation, !local->has_pixel_bias, &y_tile, &outputs, NNK__INTERLEAVED);
        nnk__store_output(&y_tile, args->data[NNK__Y], &conv->y, &outputs);
    }
}

/* Shrinks the pixels, the input channels, the images and the output channels of a work item, in that order, until its
 * scratch fits. Once a work item is one pixel of one input channel, the cache no longer limits it. */
NNK__STATIC bool nnk__choose_local_tiling(const nnk__conv *conv, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    nnk__tiling *tiling = &config->tiling;
    nnk__local_params *params = NNK__GET_PARAMS(nnk__local_params, config);
    tiling->channels = nnk__balance_block_size(conv->group_output_channels, NNK__LOCAL_MAX_CHANNELS, NNK__LANES);
    params->input_channels = conv->group_input_channels;
    nnk__index images = nnk__balance_block_size(conv->y.n.size, NNK__LOCAL_MAX_IMAGES, 1);
    const nnk__index pixel_weights = nnk__multiply_saturating(nnk__get_reduction_size(conv), tiling->channels);
    nnk__index max_pixels = nnk__clamp_index(NNK__LOCAL_MAX_WEIGHTS / pixel_weights, 1,
                                             NNK__LOCAL_MAX_ACCUMULATORS / nnk__round_up_to_lanes(tiling->channels));
    for (;;) {
        nnk__choose_pixel_tiling(tiling, &conv->y, max_pixels, NNK__LANES);
        tiling->images = images;
        const nnk__local_layout layout = nnk__make_local_layout(conv, config);
        config->memory.scratch_bytes = layout.scratch_bytes;
        const nnk__index input_pixels = nnk__multiply_saturating(layout.max_inputs.rows, layout.max_inputs.columns);
        if (max_pixels == 1 && nnk__is_mostly_unread(input_pixels, 1, nnk__get_tap_count(conv))) return false;
        if (config->memory.scratch_bytes <= limits->scratch_bytes &&
            (config->memory.scratch_bytes <= NNK__L2_BYTES / 2 || (max_pixels == 1 && params->input_channels == 1)))
            return true;

        if (max_pixels > 1)
            max_pixels /= 2;
        else if (params->input_channels > 1)
            params->input_channels = (params->input_channels + 1) / 2;
        else if (images > 1)
            images = (images + 1) / 2;
        else if (tiling->channels > NNK__LANES)
            nnk__halve_tile_channels(tiling);
        else
            return false;
    }
}

NNK__STATIC bool nnk__configure_local(const nnk__node *node, const nnk__memory_limits *limits,
                                      nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (!nnk__choose_local_tiling(conv, limits, config)) return false;
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, &config->tiling);
    config->cost.cycles =
        (float)node->operands[NNK__W].bytes *
        (NNK__MEMORY_CYCLES_PER_BYTE + NNK__LOCAL_MADD_CYCLES_PER_BYTE * (float)conv->y.n.size / NNK__LANES);
    return true;
}

static const nnk__kernel nnk__local_stream = {"stream", nnk__configure_local, NULL, nnk__run_local};
