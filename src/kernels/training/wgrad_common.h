#pragma once

#include "kernels/common/split_k.h"
#include "kernels/conv/common.h"
#include "kernels/winograd/tiling.h"
#include "nodes/gradient.h"

/* ---- The split-K driver of the filter-gradient (wgrad) kernels --------------------------------------------------
 *
 * dw[output][tap][input] is the sum, over all pixels, of dy[output] times the x[input] that the tap reads. In the
 * node, `y` describes dy and `w` describes dw. A filter block is all the taps of `tiling.channels` output channels and
 * `input_channels` input channels. A kernel accumulates one split of one block at the start of its scratch, as
 * [h][w][input][output].
 */

/* A split must take this many times as long as its overhead: a cycle per accumulator, and a fixed cost. */
#define NNK__WGRAD_MIN_WORK_RATIO 20
#define NNK__WGRAD_SPLIT_CYCLES 1000

/* The pixels of dy that the direct kernels aim to process at a time. */
#define NNK__WGRAD_REGION_PIXELS 256

typedef struct nnk__wgrad_params {
    nnk__index input_channels; /* The input channels of a filter block. */
    nnk__index split_count;
    bool spans_groups;           /* A block's output channels may belong to several groups, as in a depthwise layer. */
    nnk__winograd_points points; /* Only the Winograd kernel uses it. */
} nnk__wgrad_params;

/* Accumulates the split `split` of the block `filter` into the zeroed start of scratch. */
typedef void nnk__wgrad_split_fn(const nnk__kernel_args *args, const nnk__region *filter, nnk__index split);

NNK__INLINE const nnk__wgrad_params *nnk__get_wgrad_params(const nnk__kernel_config *config) {
    return NNK__GET_PARAMS(const nnk__wgrad_params, config);
}

/* Returns the floats in the accumulators of one filter block. */
NNK__INLINE nnk__index nnk__get_wgrad_block_size(const nnk__conv *conv, const nnk__tiling *tiling,
                                                 nnk__index input_channels) {
    return nnk__multiply_saturating(nnk__get_tap_count(conv) * input_channels,
                                    nnk__round_up_to_lanes(tiling->channels));
}

/* Returns the floats in a staged tile of the inputs that one region of dy reads, with `channels` floats per pixel. */
NNK__STATIC nnk__index nnk__get_wgrad_input_size(const nnk__conv *conv, const nnk__tiling *tiling,
                                                 nnk__index channels) {
    const nnk__index pixel_count = nnk__multiply_saturating(nnk__get_input_extent(&conv->window.h, tiling->rows),
                                                            nnk__get_input_extent(&conv->window.w, tiling->columns));
    return nnk__multiply_saturating(pixel_count, tiling->images * channels);
}

/* The scratch of a kernel that stages channels-last regions of dy and x after its accumulators. It counts floats. */
typedef struct nnk__wgrad_scratch {
    nnk__index dy, x, size;
} nnk__wgrad_scratch;

NNK__INLINE nnk__wgrad_scratch nnk__get_wgrad_scratch(const nnk__conv *conv, const nnk__tiling *tiling,
                                                      nnk__index input_channels, nnk__index x_pixel_stride) {
    nnk__wgrad_scratch scratch;
    scratch.dy = nnk__get_wgrad_block_size(conv, tiling, input_channels);
    scratch.x =
        nnk__add_saturating(scratch.dy, nnk__get_tile_pixel_count(tiling) * nnk__round_up_to_lanes(tiling->channels));
    scratch.size = nnk__add_saturating(scratch.x, nnk__get_wgrad_input_size(conv, tiling, x_pixel_stride));
    return scratch;
}

/* Returns the length of the runs of output channels that a filter block may not cross. */
NNK__INLINE nnk__index nnk__get_wgrad_channel_run(const nnk__conv *conv, const nnk__wgrad_params *params) {
    return params->spans_groups ? conv->y.c.size : conv->group_output_channels;
}

NNK__STATIC nnk__region nnk__get_wgrad_block(const nnk__conv *conv, nnk__index block) {
    const nnk__wgrad_params *params = nnk__get_wgrad_params(&conv->node.config);
    const nnk__index channel_run = nnk__get_wgrad_channel_run(conv, params);
    nnk__region filter = nnk__get_filter_region(conv, 0, 0);
    filter.n = nnk__pop_block(&block, channel_run, conv->node.config.tiling.channels, &filter.images);
    filter.c = nnk__pop_block(&block, conv->group_input_channels, params->input_channels, &filter.channels);
    filter.n += block * channel_run;
    return filter;
}

NNK__INLINE nnk__tile_view nnk__get_wgrad_accumulators(const nnk__kernel_args *args, const nnk__region *filter) {
    const nnk__index input_stride = nnk__round_up_to_lanes(args->node->config.tiling.channels);
    const nnk__tile_view acc = {(float *)args->scratch, 1, filter->columns * filter->channels * input_stride,
                                filter->channels * input_stride, input_stride};
    return acc;
}

/* Returns the indices of the regions of dy, for nnk__get_pixel_region(), that belong to `split`. */
NNK__INLINE nnk__range nnk__get_wgrad_regions(const nnk__conv *conv, nnk__index split) {
    return nnk__get_split_range(nnk__count_pixel_regions(&conv->y, &conv->node.config.tiling),
                                nnk__get_wgrad_params(&conv->node.config)->split_count, split);
}

/* Computes one element of dw term by term. It stops at the first NaN, so that a diverged model still runs quickly. */
NNK__STATIC float nnk__compute_one_weight_gradient(const nnk__kernel_args *args, nnk__index output_channel,
                                                   nnk__index tap_row, nnk__index tap_column,
                                                   nnk__index group_input_channel) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__window *window = &conv->window;
    const nnk__range rows = nnk__clip_range(nnk__get_tap_position(&window->h, 0, tap_row), window->h.stride,
                                            conv->y.h.size, conv->x.h.size);
    const nnk__range columns = nnk__clip_range(nnk__get_tap_position(&window->w, 0, tap_column), window->w.stride,
                                               conv->y.w.size, conv->x.w.size);
    const nnk__index input_channel = nnk__get_first_input_channel(conv, output_channel) + group_input_channel;
    const float *x = (const float *)args->data[NNK__X];
    const float *dy = (const float *)args->data[NNK__DY];
    double sum = 0;
    for (nnk__index n = 0; n < conv->y.n.size; n++) {
        for (nnk__index h = rows.begin; h < rows.end; h++) {
            for (nnk__index w = columns.begin; w < columns.end; w++) {
                const nnk__index x_offset =
                    nnk__get_offset(&conv->x, n, nnk__get_tap_position(&window->h, h, tap_row),
                                    nnk__get_tap_position(&window->w, w, tap_column), input_channel);
                sum += (double)dy[nnk__get_offset(&conv->y, n, h, w, output_channel)] * x[x_offset];
                if (nnk__is_nan((float)sum)) return (float)sum;
            }
        }
    }
    return (float)sum;
}

/* Recomputes the non-finite elements of `acc`. The kernels multiply padding and combine adjacent pixels, which can
 * carry a NaN or an infinity to weights that do not depend on it. */
NNK__STATIC void nnk__recompute_nonfinite_weights(const nnk__kernel_args *args, const nnk__tile_view *acc,
                                                  const nnk__region *filter) {
    const nnk__index count = filter->rows * acc->row_stride;
    nnk__vec total = nnk__zero();
    for (nnk__index i = 0; i < count; i += NNK__LANES) total = nnk__add(total, nnk__load(acc->data + i));
    if (nnk__is_finite(nnk__sum_lanes(total))) return;
    for (nnk__index i = 0; i < count; i++) {
        const nnk__index output = i % acc->channel_stride;
        if (output >= filter->images || nnk__is_finite(acc->data[i])) continue;
        const nnk__index input = i % acc->column_stride / acc->channel_stride;
        acc->data[i] = nnk__compute_one_weight_gradient(args, filter->n + output, i / acc->row_stride,
                                                        i % acc->row_stride / acc->column_stride, filter->c + input);
    }
}

/* Runs either phase of a wgrad kernel. The shared scratch holds the partial sums as [split][block]. */
NNK__STATIC void nnk__run_wgrad(nnk__wgrad_split_fn *accumulate_split, const nnk__kernel_args *args, nnk__index begin,
                                nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const nnk__wgrad_params *params = nnk__get_wgrad_params(config);
    const nnk__index block_count = config->work_item_count;
    const nnk__index block_size = nnk__get_wgrad_block_size(conv, &config->tiling, params->input_channels);
    float *partial_sums = (float *)args->shared_scratch;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region filter = nnk__get_wgrad_block(conv, item % block_count);
        const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, &filter);
        nnk__clear_lanes(acc.data, block_size);
        if (nnk__is_partial_sum_phase(args)) {
            accumulate_split(args, &filter, item / block_count);
            nnk__memcpy(partial_sums + item * block_size, acc.data, (size_t)nnk__get_f32_bytes(block_size));
            continue;
        }
        if (params->split_count == 1) {
            accumulate_split(args, &filter, 0);
        } else {
            for (nnk__index split = 0; split < params->split_count; split++)
                nnk__add_floats(acc.data, partial_sums + (split * block_count + item) * block_size, block_size);
        }
        nnk__recompute_nonfinite_weights(args, &acc, &filter);
        nnk__store_output(&acc, args->data[NNK__DW], &conv->w, &filter);
    }
}

/* Completes a `config` that has its tiling. For each filter block, the kernel processes `region_count` regions of
 * pixels or of Winograd tiles, each of which takes `region_cycles`, and each split adds `split_cycles`. */
NNK__STATIC void nnk__configure_wgrad_splits(const nnk__conv *conv, const nnk__memory_limits *limits,
                                             nnk__kernel_config *config, nnk__index region_count, float region_cycles,
                                             float split_cycles) {
    nnk__wgrad_params *params = NNK__GET_PARAMS(nnk__wgrad_params, config);
    const nnk__index channel_run = nnk__get_wgrad_channel_run(conv, params);
    const nnk__index block_size = nnk__get_wgrad_block_size(conv, &config->tiling, params->input_channels);
    const nnk__index block_count = conv->y.c.size / channel_run * nnk__divide_up(channel_run, config->tiling.channels) *
                                   nnk__divide_up(conv->group_input_channels, params->input_channels);
    const float block_cycles = (float)region_count * region_cycles;
    const float useful_splits =
        block_cycles / (NNK__WGRAD_MIN_WORK_RATIO * (split_cycles + (float)block_size + NNK__WGRAD_SPLIT_CYCLES));
    const nnk__index max_split_count = nnk__min(
        region_count, useful_splits < NNK__SPLIT_K_WORK_ITEMS ? (nnk__index)useful_splits : NNK__SPLIT_K_WORK_ITEMS);
    params->split_count = nnk__configure_split_k(config, limits, block_count, nnk__get_f32_bytes(block_size),
                                                 max_split_count, (float)block_count * (block_cycles + split_cycles));
}
