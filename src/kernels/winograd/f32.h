#pragma once

#include "kernels/conv/im2col.h"
#include "kernels/winograd/transform_filter.h"
#include "kernels/winograd/transform_input.h"

/* ---- Fused f32 Winograd convolution with 4, 6 or 8 points per axis ----------------------------------------------
 *
 * For a 3 x 3 filter these are F(2x2, 3x3), F(4x4, 3x3) and F(6x6, 3x3). A work item takes a few dozen Winograd tiles
 * through the input transform, one GEMM per point and the output transform while they are in cache. The lanes hold
 * channels.
 *
 *     V[point][tile][input] = B^T d B                  U[panel][point][input][output] = G g G^T, packed
 *     M[point][tile][output] = V U, for each point     y = A^T M A
 */

/* The bounds of a work item. It aims at half of the batch's tiles, so that two tasks can share a small layer. */
#define NNK__WINOGRAD_MIN_TILES 24
#define NNK__WINOGRAD_MAX_TILES 52
#define NNK__WINOGRAD_MAX_OUTPUT_CHANNELS 64

/* The cycles to transform one vector of one point: a fixed part, and a part that grows with the points per axis. */
#define NNK__WINOGRAD_POINT_CYCLES 1.2f
#define NNK__WINOGRAD_POINT_CYCLES_SLOPE 0.3f
/* The call overhead of transforming one tile run, in units of NNK__REGION_COPY_CYCLES. */
#define NNK__WINOGRAD_RUN_OVERHEAD 3
/* The cycles to gather one weight for the filter transform. */
#define NNK__WINOGRAD_WEIGHT_CYCLES 0.4f

typedef struct nnk__winograd_params {
    nnk__index tile_count; /* The Winograd tiles of one work item. */
    nnk__winograd_points points;
} nnk__winograd_params;

NNK__INLINE nnk__winograd_layout nnk__make_conv_winograd_layout(const nnk__conv *conv,
                                                                const nnk__kernel_config *config) {
    const nnk__winograd_params *params = NNK__GET_PARAMS(const nnk__winograd_params, config);
    return nnk__make_winograd_layout(conv, params->points, params->tile_count, conv->group_input_channels,
                                     config->tiling.channels);
}

/* Offsets in floats. The bias of a work item's channels is at offset 0. */
typedef struct nnk__winograd_scratch {
    nnk__index run_buffers, m, v, size;
} nnk__winograd_scratch;

NNK__INLINE nnk__winograd_scratch nnk__get_winograd_scratch(const nnk__conv *conv, const nnk__tiling *tiling,
                                                            const nnk__winograd_layout *layout) {
    /* If no other work item reuses V, each point of M can overwrite the previous point of V. */
    const bool m_overwrites_v =
        tiling->channels == conv->group_output_channels && layout->m_point_stride <= layout->v_point_stride;
    nnk__winograd_scratch scratch;
    scratch.run_buffers = layout->m_tile_stride;
    scratch.m = scratch.run_buffers + 2 * layout->run_buffer_size;
    scratch.v = scratch.m + (m_overwrites_v ? 1 : layout->point_count) * layout->m_point_stride;
    scratch.size = scratch.v + layout->point_count * layout->v_point_stride;
    return scratch;
}

NNK__STATIC void nnk__pack_winograd(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__winograd_layout layout = nnk__make_conv_winograd_layout(nnk__get_conv(args->node), &args->node->config);
    for (nnk__index panel = begin; panel < end; panel++) nnk__transform_filter_panel(args, &layout, panel);
}

/* Computes M = V U for `tile_count` Winograd tiles and the channels of `outputs`, as one batched GEMM. */
NNK__STATIC void nnk__run_winograd_gemm(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                        const nnk__region *outputs, nnk__index tile_count, const float *v, float *m,
                                        nnk__prefetch_queue *queue) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    nnk__gemm_params gemm;
    NNK__CLEAR(gemm);
    gemm.batch_count = layout->point_count;
    gemm.m = tile_count;
    gemm.n = nnk__round_up_to_lanes(outputs->channels);
    gemm.segment_count = 1;
    gemm.k = layout->k;
    gemm.kc = conv->node.config.tiling.kc;
    gemm.nr_vectors = conv->node.config.tiling.nr_vectors;
    gemm.a.data = v;
    gemm.a.batch_stride = layout->v_point_stride;
    gemm.a.row_stride = layout->v_tile_stride;
    gemm.b.k_stride = gemm.nr_vectors * NNK__LANES;
    gemm.b.batch_stride = layout->k * gemm.b.k_stride;
    gemm.b.panel_stride = layout->point_count * gemm.b.batch_stride;
    gemm.b.data = (const float *)args->packed + nnk__get_panel_index(conv, outputs->c) * gemm.b.panel_stride;
    gemm.b.exceeds_l2 = nnk__weights_exceed_l2(args->node);
    gemm.c.data = m;
    gemm.c.batch_stride = layout->m_point_stride;
    gemm.c.row_stride = layout->m_tile_stride;
    gemm.prefetch_queue = queue;
    nnk__run_gemm(&gemm);
}

/* Recomputes `outputs` by im2col and GEMM, because a transform spreads one NaN, infinity or outlier over its tile. */
NNK__NOINLINE void nnk__recompute_with_gemm(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                            const nnk__region *outputs, float *run_buffers) {
    const nnk__index pixel_count = nnk__get_pixel_count(outputs);
    nnk__tiling tiling = NNK_ZEROED;
    tiling.nr_vectors = 1;
    tiling.kc = (2 * layout->run_buffer_size - pixel_count * layout->m_tile_stride) / (pixel_count + NNK__LANES);
    nnk__run_im2col_region(args, &tiling, outputs, 0, NULL, run_buffers, NULL);
}

/* Returns the bits of a float near the geometric mean of the magnitudes of `values`. */
NNK__STATIC int32_t nnk__estimate_mean_magnitude(const float *values, nnk__index count) {
    nnk__index exponent_sum = 0;
    for (nnk__index i = 0; i < count; i++) exponent_sum += nnk__read_i32(values + i) >> 23 & 0xff;
    return (int32_t)(exponent_sum / count) << 23;
}

/* Transforms a run of `tile_count` Winograd tiles of `m` into the region `outputs` of y. The vertical pass writes the
 * second of the two `run_buffers`. The horizontal pass writes y, or stages it in the first. */
NNK__STATIC void nnk__transform_output_run(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                           const nnk__region *outputs, nnk__index tile_count, float *m,
                                           const float *bias, int32_t bias_magnitude, float *run_buffers) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index tile_stride = layout->m_tile_stride;
    const nnk__index column_stride = tile_count * tile_stride;
    const nnk__index row_stride = layout->w.point_count * column_stride;
    float *intermediate = run_buffers + layout->run_buffer_size;

    nnk__winograd_pass pass;
    pass.source = nnk__make_winograd_operand(m, layout->w.point_count * layout->m_point_stride, tile_stride,
                                             layout->m_point_stride);
    pass.target = nnk__make_winograd_operand(intermediate, row_stride, tile_stride, column_stride);
    pass.group_count = layout->w.point_count;
    pass.line_count = tile_count;
    pass.width = nnk__round_up_to_lanes(outputs->channels);
    pass.output_count = layout->h.tile_size;
    pass.stored_count = outputs->rows;
    if (pass.width == tile_stride) { /* Otherwise the lanes between tiles are stale, and must not affect the check. */
        pass.width *= tile_count;
        pass.line_count = 1;
    }
    const int32_t max_product = nnk__run_output_transform(layout->h.point_count, &pass);
    pass.min_magnitude = nnk__get_min_output_magnitude(max_product, outputs->channels);
    if (bias_magnitude > pass.min_magnitude) pass.min_magnitude = -1; /* The errors are small beside a typical bias. */

    const bool is_zero_copy = outputs->channels >= NNK__LANES &&
                              nnk__can_store_directly(conv, conv->node.config.tiling.channels, NNK__INTERLEAVED);
    const nnk__tile_view y_tile = nnk__get_output_tile(args, outputs, is_zero_copy, run_buffers, tile_stride);
    const nnk__index last_tile_columns = outputs->columns - (tile_count - 1) * layout->w.tile_size;
    const nnk__index full_tile_count = last_tile_columns < layout->w.tile_size ? tile_count - 1 : tile_count;
    pass.source = nnk__make_winograd_operand(intermediate, column_stride, tile_stride, row_stride);
    pass.target = nnk__make_winograd_operand(y_tile.data, y_tile.column_stride,
                                             layout->w.tile_size * y_tile.column_stride, y_tile.row_stride);
    pass.group_count = outputs->rows;
    pass.line_count = full_tile_count;
    pass.width = nnk__max(outputs->channels, NNK__LANES);
    pass.output_count = pass.stored_count = layout->w.tile_size;
    pass.bias = bias;
    pass.clamp = nnk__get_conv_clamp(args);
    bool is_accurate = nnk__run_final_output_transform(layout->w.point_count, &pass);
    if (is_accurate && full_tile_count < tile_count) {
        pass.source.data += full_tile_count * pass.source.line_stride;
        pass.target.data += full_tile_count * pass.target.line_stride;
        pass.line_count = 1;
        pass.stored_count = last_tile_columns;
        is_accurate = nnk__run_final_output_transform(layout->w.point_count, &pass);
    }
    if (is_accurate)
        nnk__apply_epilogue(args, &y_tile, outputs, NNK__INTERLEAVED, is_zero_copy);
    else
        nnk__recompute_with_gemm(args, layout, outputs, run_buffers);
}

/* Work items are ordered by block of output channels, then by group, then by block of Winograd tiles. */
NNK__STATIC void nnk__run_winograd(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const nnk__index max_tile_count = NNK__GET_PARAMS(const nnk__winograd_params, config)->tile_count;
    const nnk__winograd_layout layout = nnk__make_conv_winograd_layout(conv, config);
    const nnk__winograd_scratch scratch = nnk__get_winograd_scratch(conv, &config->tiling, &layout);
    float *bias = (float *)args->scratch;
    float *run_buffers = (float *)args->scratch + scratch.run_buffers;
    float *m = (float *)args->scratch + scratch.m;
    float *v = (float *)args->scratch + scratch.v;

    for (nnk__index item = begin; item < end; item++) {
        nnk__region outputs;
        nnk__index index = item;
        nnk__index group_count, tile_count;
        const nnk__index group_channel =
            nnk__pop_block(&index, conv->group_output_channels, config->tiling.channels, &outputs.channels);
        const nnk__index group = nnk__pop_block(&index, conv->group_count, 1, &group_count);
        const nnk__index first_tile = nnk__pop_block(&index, layout.batch_tile_count, max_tile_count, &tile_count);
        outputs.c = group * conv->group_output_channels + group_channel;

        /* Work items that differ only in their output channels share V. */
        if (item == begin || group_channel == 0)
            nnk__transform_input_tiles(args, &layout, first_tile, tile_count, group * conv->group_input_channels,
                                       conv->group_input_channels, v, run_buffers);

        nnk__prefetch_queue queue;
        nnk__clear_prefetch_queue(&queue);
        if (nnk__is_worth_prefetching(args->node, NNK__Y)) {
            nnk__enqueue_tile_prefetch(&queue, args, &layout, outputs, first_tile, tile_count, NNK__Y);
            if (group_channel + outputs.channels == conv->group_output_channels && conv->group_count == 1)
                nnk__enqueue_tile_prefetch(&queue, args, &layout, outputs, first_tile + tile_count, tile_count, NNK__X);
        }
        nnk__run_winograd_gemm(args, &layout, &outputs, tile_count, v, m, queue.region_count ? &queue : NULL);

        nnk__copy_bias(bias, layout.m_tile_stride, args, &outputs);
        const int32_t bias_magnitude = nnk__estimate_mean_magnitude(bias, outputs.channels);
        for (nnk__index tile = 0; tile < tile_count;) {
            const nnk__index run_tile_count = nnk__get_tile_run(
                conv, &layout, first_tile + tile, nnk__min(tile_count - tile, layout.max_run_tiles), &outputs);
            nnk__transform_output_run(args, &layout, &outputs, run_tile_count, m + tile * layout.m_tile_stride, bias,
                                      bias_magnitude, run_buffers);
            tile += run_tile_count;
        }
    }
}

/* When input channels resemble each other, the rounding errors of their sum share a sign, and the output transform
 * magnifies them, the more so with more points. These limits on the reduction keep the documented error bound. */
typedef struct nnk__winograd_accuracy_limits {
    nnk__index kc, max_k_block_count;
    nnk__index max_input_channels; /* The errors within one sub-filter are the most strongly correlated. */
} nnk__winograd_accuracy_limits;

NNK__INLINE nnk__winograd_accuracy_limits nnk__get_winograd_accuracy_limits(nnk__winograd_points points) {
    const nnk__winograd_accuracy_limits for_8x8_points = {8, 16, 64};
    const nnk__winograd_accuracy_limits for_many_points = {96, 32, NNK__MAX_BYTES};
    const nnk__winograd_accuracy_limits for_few_points = {NNK__KC, 32, NNK__MAX_BYTES};
    if (points.h == 8 && points.w == 8) return for_8x8_points;
    return points.h == 8 || points.w == 8 || points.h * points.w > 4 * 4 ? for_many_points : for_few_points;
}

/* Returns the estimated cycles for one Winograd tile of one group. */
NNK__STATIC float nnk__estimate_winograd_tile_cycles(const nnk__conv *conv, const nnk__kernel_config *config,
                                                     const nnk__winograd_layout *layout) {
    const nnk__index tile_count = NNK__GET_PARAMS(const nnk__winograd_params, config)->tile_count;
    const nnk__index input_channels = conv->group_input_channels;
    const nnk__index output_channels = conv->group_output_channels;
    const nnk__index subfilter_count = layout->h.subfilter_count * layout->w.subfilter_count;
    const nnk__index k_block_count = nnk__divide_up(layout->k, config->tiling.kc);

    const nnk__index vector_count =
        subfilter_count * nnk__get_vector_count(input_channels) + nnk__get_vector_count(output_channels);
    const float point_cycles =
        NNK__WINOGRAD_POINT_CYCLES +
        NNK__WINOGRAD_POINT_CYCLES_SLOPE * (float)nnk__max(layout->h.point_count, layout->w.point_count);
    const float gemm_cycles =
        nnk__estimate_gemm_cycles(NNK__F32_LANES, tile_count, output_channels, nnk__divide_up(layout->k, k_block_count),
                                  config->tiling.nr_vectors);
    const float run_cycles = (float)(NNK__WINOGRAD_RUN_OVERHEAD * (1 + subfilter_count)) * NNK__REGION_COPY_CYCLES;
    float cycles = (float)layout->point_count * point_cycles * (float)vector_count +
                   (float)layout->point_count * (float)k_block_count * gemm_cycles / (float)tile_count +
                   run_cycles / (float)layout->max_run_tiles;

    if (input_channels < NNK__LANES || !nnk__can_access_directly(&conv->x, 0, input_channels, NNK__INTERLEAVED))
        cycles += (float)(layout->h.point_count * layout->w.tile_size * layout->k) *
                  (nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, input_channels, conv->x.w.size) +
                   nnk__estimate_strided_load_cycles(&conv->x, NNK__INTERLEAVED, conv->window.w.stride));
    if (output_channels < NNK__LANES || !nnk__can_store_directly(conv, config->tiling.channels, NNK__INTERLEAVED))
        cycles += (float)(layout->h.tile_size * layout->w.tile_size * output_channels) *
                  nnk__estimate_copy_cycles(&conv->y, NNK__INTERLEAVED, output_channels, conv->y.w.size);
    return cycles;
}

NNK__STATIC bool nnk__configure_winograd(const nnk__node *node, const nnk__memory_limits *limits,
                                         nnk__kernel_config *config, nnk__index point_count) {
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__tiling *tiling = &config->tiling;
    nnk__winograd_params *params = NNK__GET_PARAMS(nnk__winograd_params, config);
    if (!limits->can_pack_weights || !nnk__choose_winograd_points(&params->points, conv, point_count)) return false;

    /* `k` and the batch's tile count do not depend on the tiling. */
    nnk__winograd_layout layout = nnk__make_conv_winograd_layout(conv, config);
    const nnk__winograd_accuracy_limits accuracy = nnk__get_winograd_accuracy_limits(params->points);
    if (layout.k > accuracy.kc * accuracy.max_k_block_count || conv->group_input_channels > accuracy.max_input_channels)
        return false;

    const nnk__index max_tile_count =
        nnk__clamp_index(layout.batch_tile_count / 2 + 1, NNK__WINOGRAD_MIN_TILES, NNK__WINOGRAD_MAX_TILES);
    params->tile_count = nnk__balance_block_size_even_count(layout.batch_tile_count, max_tile_count, 2);
    tiling->kc = accuracy.kc;
    tiling->nr_vectors =
        nnk__choose_nr_vectors(NNK__F32_LANES, params->tile_count, conv->group_output_channels, layout.k);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__WINOGRAD_MAX_OUTPUT_CHANNELS, nnk__get_nr(tiling));
    layout = nnk__make_conv_winograd_layout(conv, config);

    const nnk__index tile_block_count = nnk__divide_up(layout.batch_tile_count, params->tile_count);
    nnk__configure_panels(conv, config, layout.point_count * layout.k);
    config->cost.pack_cycles =
        NNK__MEMORY_CYCLES_PER_BYTE * (float)config->memory.packed_bytes +
        NNK__WINOGRAD_WEIGHT_CYCLES * (float)nnk__get_reduction_size(conv) * (float)conv->y.c.size;
    config->work_item_count =
        tile_block_count * conv->group_count * nnk__divide_up(conv->group_output_channels, tiling->channels);
    config->memory.scratch_bytes =
        nnk__get_f32_bytes(nnk__max(nnk__get_winograd_scratch(conv, tiling, &layout).size,
                                    nnk__get_filter_transform_scratch_size(&layout, nnk__get_nr(tiling))));
    config->cost.cycles = (float)layout.batch_tile_count * (float)conv->group_count *
                              nnk__estimate_winograd_tile_cycles(conv, config, &layout) +
                          (float)tile_block_count * nnk__estimate_streaming_cycles(config->memory.packed_bytes);
    config->requires_forcing = conv->group_input_channels < NNK__MIN_WINOGRAD_INPUT_CHANNELS;
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

#define NNK__DEFINE_WINOGRAD_KERNEL(point_count)                                                                       \
    NNK__STATIC bool nnk__configure_winograd##point_count(const nnk__node *node, const nnk__memory_limits *limits,     \
                                                          nnk__kernel_config *config) {                                \
        return nnk__configure_winograd(node, limits, config, point_count);                                             \
    }                                                                                                                  \
    static const nnk__kernel nnk__conv_winograd##point_count = {                                                       \
        "winograd" #point_count, nnk__configure_winograd##point_count, nnk__pack_winograd, nnk__run_winograd};
NNK__DEFINE_WINOGRAD_KERNEL(4)
NNK__DEFINE_WINOGRAD_KERNEL(6)
NNK__DEFINE_WINOGRAD_KERNEL(8)
