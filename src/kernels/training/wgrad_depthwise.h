#pragma once

#include "kernels/common/fit_scratch.h"
#include "kernels/training/wgrad_common.h"
#include "ukernels/wgrad.h"

/* ---- The direct gradient of a depthwise filter, with channels in the lanes and 9 taps in registers -------------- */

#define NNK__WGRAD_DEPTHWISE_CHANNELS 32 /* The channels of a filter block, unless memory is scarce. */

/* The cycles of the microkernel for each pixel, and for each call. */
#define NNK__WGRAD_DEPTHWISE_PIXEL_CYCLES 6.0f
#define NNK__WGRAD_DEPTHWISE_CALL_CYCLES 40

NNK__INLINE nnk__wgrad_scratch nnk__get_wgrad_depthwise_scratch(const nnk__conv *conv, const nnk__tiling *tiling) {
    return nnk__get_wgrad_scratch(conv, tiling, 1, nnk__round_up_to_lanes(tiling->channels));
}

/* Adds to `acc` the products of the region `outputs` of dy, which is one image. */
NNK__INLINE void nnk__correlate_channels(const nnk__conv *conv, const nnk__tile_view *acc, const nnk__tile_view *x_tile,
                                         const nnk__tile_view *dy_tile, const nnk__region *outputs) {
    const nnk__window *window = &conv->window;
    const nnk__index tap_count = nnk__get_tap_count(conv);
    nnk__wgrad_args wgrad;
    wgrad.dy_offsets[0] = 0;
    wgrad.rows.count = outputs->rows;
    wgrad.rows.x_stride = outputs->rows > 1 ? x_tile->row_stride * window->h.stride : 0;
    wgrad.rows.dy_stride = dy_tile->row_stride;
    wgrad.columns.count = outputs->columns;
    wgrad.columns.x_stride = outputs->columns > 1 ? x_tile->column_stride * window->w.stride : 0;
    wgrad.columns.dy_stride = dy_tile->column_stride;
    for (nnk__index first_tap = 0; first_tap < tap_count; first_tap += NNK__WGRAD_MAX_TAPS) {
        for (nnk__index i = 0; i < NNK__WGRAD_MAX_TAPS; i++) {
            const nnk__index tap = nnk__min(first_tap + i, tap_count - 1);
            wgrad.x_offsets[i] = tap / window->w.kernel_size * window->h.dilation * x_tile->row_stride +
                                 tap % window->w.kernel_size * window->w.dilation * x_tile->column_stride;
        }
        for (nnk__index c = 0; c < outputs->channels; c += NNK__LANES) {
            wgrad.x = x_tile->data + c;
            wgrad.dy = dy_tile->data + c;
            nnk__wgrad_1x9(&wgrad);
            for (nnk__index i = 0; i < NNK__WGRAD_MAX_TAPS && first_tap + i < tap_count; i++) {
                float *target = acc->data + (first_tap + i) * acc->column_stride + c;
                nnk__store(target, nnk__add(nnk__load(target), wgrad.results[i]));
            }
        }
    }
}

NNK__STATIC void nnk__accumulate_wgrad_depthwise(const nnk__kernel_args *args, const nnk__region *filter,
                                                 nnk__index split) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, filter);
    const nnk__wgrad_scratch scratch = nnk__get_wgrad_depthwise_scratch(conv, tiling);
    const nnk__range regions = nnk__get_wgrad_regions(conv, split);
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        const nnk__region outputs = nnk__get_pixel_region(&conv->y, tiling, i, filter->n, filter->images);
        const nnk__region inputs = nnk__get_input_region(&conv->window, &outputs);
        const nnk__tile_view dy_tile = nnk__get_or_pack_whole_vectors((float *)args->scratch + scratch.dy,
                                                                      args->data[NNK__DY], &conv->y, &outputs);
        const nnk__tile_view x_tile =
            nnk__get_or_pack_whole_vectors((float *)args->scratch + scratch.x, args->data[NNK__X], &conv->x, &inputs);
        nnk__correlate_channels(conv, &acc, &x_tile, &dy_tile, &outputs);
    }
}

NNK__STATIC void nnk__run_wgrad_depthwise(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_wgrad(nnk__accumulate_wgrad_depthwise, args, begin, end);
}

NNK__STATIC nnk__index nnk__set_wgrad_depthwise_tiling(const nnk__node *node, nnk__tiling *tiling,
                                                       nnk__index max_pixels) {
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__choose_pixel_tiling(tiling, &conv->y, max_pixels, 1);
    tiling->images = 1;
    return nnk__get_f32_bytes(nnk__get_wgrad_depthwise_scratch(conv, tiling).size);
}

NNK__STATIC bool nnk__configure_wgrad_depthwise(const nnk__node *node, const nnk__memory_limits *limits,
                                                nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (conv->group_input_channels != 1 || conv->group_output_channels != 1) return false;
    nnk__tiling *tiling = &config->tiling;
    nnk__wgrad_params *params = NNK__GET_PARAMS(nnk__wgrad_params, config);
    params->input_channels = 1;
    params->spans_groups = true;
    tiling->channels = nnk__balance_block_size(
        conv->y.c.size, limits->can_pack_weights ? NNK__WGRAD_DEPTHWISE_CHANNELS : NNK__LANES, NNK__LANES);
    if (!nnk__fit_tiling_to_scratch(node, config, nnk__set_wgrad_depthwise_tiling, NNK__WGRAD_REGION_PIXELS, 1,
                                    nnk__min(limits->scratch_bytes, NNK__L2_BYTES)))
        return false;

    const nnk__wgrad_scratch scratch = nnk__get_wgrad_depthwise_scratch(conv, tiling);
    const float staging_cycles =
        (float)(scratch.size - scratch.dy) *
        nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, tiling->channels, tiling->columns);
    const nnk__index call_count =
        nnk__divide_up(nnk__get_tap_count(conv), NNK__WGRAD_MAX_TAPS) * nnk__get_vector_count(tiling->channels);
    const float call_cycles =
        NNK__WGRAD_DEPTHWISE_PIXEL_CYCLES * (float)nnk__get_tile_pixel_count(tiling) + NNK__WGRAD_DEPTHWISE_CALL_CYCLES;
    const float region_cycles =
        NNK__WORK_ITEM_CYCLES + NNK__PADDED_COPY_CYCLES + staging_cycles + (float)call_count * call_cycles;
    nnk__configure_wgrad_splits(conv, limits, config, nnk__count_pixel_regions(&conv->y, tiling), region_cycles, 0);
    return true;
}

static const nnk__kernel nnk__wgrad_depthwise = {"depthwise", nnk__configure_wgrad_depthwise, NULL,
                                                 nnk__run_wgrad_depthwise};
