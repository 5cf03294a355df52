#pragma once

#include "kernels/training/wgrad_gemm.h"
#include "kernels/winograd/transform_input.h"

/* ---- The filter gradient by Winograd with 6 points per axis -----------------------------------------------------
 *
 * A Winograd tile of dy has the role of the filter, and the filter's taps have the role of the outputs. So x takes the
 * input transform, as in the forward pass, and dy takes the filter transform. One GEMM per point sums their products
 * over `tiling.kc` Winograd tiles at a time, and a single output transform ends each split.
 *
 *     U[point][input][output] += V[point][tile][input] M[point][tile][output]        dw = A^T U A
 */

#define NNK__WGRAD_WINOGRAD_POINTS 6
#define NNK__WGRAD_WINOGRAD_CHANNELS 128 /* The most input channels, and output channels, of a filter block. */

/* The Winograd tiles in a K block, and the K for which the register tile is chosen. */
#define NNK__WGRAD_WINOGRAD_MAX_KC 48
#define NNK__WGRAD_WINOGRAD_KC_MULTIPLE 8
#define NNK__WGRAD_WINOGRAD_NOMINAL_K 64

/* The limit for one split, because the output transform magnifies the rounding error of each addition to U. */
#define NNK__WGRAD_WINOGRAD_MAX_K_BLOCKS 512

/* The cycles to transform one vector of one point of x or dy, and one float of U. */
#define NNK__WGRAD_WINOGRAD_POINT_CYCLES 3.0f
#define NNK__WGRAD_WINOGRAD_OUTPUT_CYCLES 0.3f
/* The call overhead of transforming one tile run of both x and dy, in units of NNK__REGION_COPY_CYCLES. */
#define NNK__WGRAD_WINOGRAD_RUN_OVERHEAD 8

NNK__INLINE nnk__winograd_layout nnk__make_wgrad_winograd_layout(const nnk__conv *conv,
                                                                 const nnk__kernel_config *config) {
    const nnk__wgrad_params *params = nnk__get_wgrad_params(config);
    return nnk__make_winograd_layout(conv, params->points, config->tiling.kc, params->input_channels,
                                     config->tiling.channels);
}

/* Offsets and strides in floats. The accumulators of dw are at offset 0. */
typedef struct nnk__wgrad_winograd_scratch {
    nnk__index u_point_stride;
    nnk__index u, v, m, run_buffers, size;
} nnk__wgrad_winograd_scratch;

NNK__INLINE nnk__wgrad_winograd_scratch nnk__get_wgrad_winograd_scratch(const nnk__conv *conv,
                                                                        const nnk__tiling *tiling,
                                                                        const nnk__winograd_layout *layout) {
    nnk__wgrad_winograd_scratch scratch;
    scratch.u_point_stride = nnk__pad_for_cache_sets(layout->input_channels * layout->m_tile_stride);
    scratch.u = nnk__get_wgrad_block_size(conv, tiling, layout->input_channels);
    scratch.v = scratch.u + layout->point_count * scratch.u_point_stride;
    scratch.m = scratch.v + layout->point_count * layout->v_point_stride;
    scratch.run_buffers = scratch.m + layout->point_count * layout->m_point_stride;
    scratch.size = scratch.run_buffers + 2 * layout->run_buffer_size;
    return scratch;
}

/* Fills `m` with `tile_count` Winograd tiles of dy from `first_tile` on. Tiles at the edges are padded with zeros. */
NNK__STATIC void nnk__transform_dy_tiles(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                         const nnk__region *filter, nnk__index first_tile, nnk__index tile_count,
                                         float *m, float *run_buffers) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index width = nnk__round_up_to_lanes(filter->images);
    const nnk__index row_stride = nnk__get_run_row_stride(layout);
    nnk__winograd_pass pass = NNK_ZEROED;
    for (nnk__index tile = 0; tile < tile_count;) {
        nnk__region outputs;
        const nnk__index run_tile_count = nnk__get_tile_run(
            conv, layout, first_tile + tile, nnk__min(tile_count - tile, layout->max_run_tiles), &outputs);
        outputs.c = filter->n;
        outputs.channels = filter->images;
        outputs.rows = layout->h.tile_size;
        outputs.columns = run_tile_count * layout->w.tile_size;
        const nnk__tile_view dy_tile = nnk__get_or_pack_whole_vectors(run_buffers + layout->run_buffer_size,
                                                                      args->data[NNK__DY], &conv->y, &outputs);

        const bool has_contiguous_columns = dy_tile.column_stride == width;
        pass.source = nnk__make_winograd_operand(dy_tile.data, dy_tile.row_stride, dy_tile.column_stride, 0);
        pass.target = nnk__make_winograd_operand(run_buffers, row_stride, width, 0);
        pass.group_count = 1;
        pass.line_count = has_contiguous_columns ? 1 : outputs.columns;
        pass.width = has_contiguous_columns ? outputs.columns * width : width;
        pass.valid_elements.end = layout->h.tile_size;
        nnk__run_filter_transform(layout->h.point_count, &pass);

        pass.source = nnk__make_winograd_operand(run_buffers, width, layout->w.tile_size * width, row_stride);
        pass.target = nnk__make_winograd_operand(m + tile * layout->m_tile_stride, layout->m_point_stride,
                                                 layout->m_tile_stride, layout->w.point_count * layout->m_point_stride);
        pass.group_count = layout->h.point_count;
        pass.line_count = run_tile_count;
        pass.width = width;
        pass.valid_elements.end = layout->w.tile_size;
        nnk__run_filter_transform(layout->w.point_count, &pass);
        tile += run_tile_count;
    }
}

/* Fills `queue` with the x and dy of `tile_count` Winograd tiles. Returns it, or null if prefetching would not help. */
NNK__STATIC nnk__prefetch_queue *nnk__enqueue_wgrad_prefetch(nnk__prefetch_queue *queue, const nnk__kernel_args *args,
                                                             const nnk__winograd_layout *layout,
                                                             const nnk__region *filter, nnk__index first_tile,
                                                             nnk__index tile_count) {
    if (!nnk__is_worth_prefetching(args->node, NNK__DY)) return NULL;
    nnk__region outputs = *filter;
    outputs.c = filter->n;
    outputs.channels = filter->images;
    nnk__clear_prefetch_queue(queue);
    nnk__enqueue_tile_prefetch(queue, args, layout, outputs, first_tile, tile_count, NNK__X);
    nnk__enqueue_tile_prefetch(queue, args, layout, outputs, first_tile, tile_count, NNK__DY);
    return queue;
}

/* Whether each tap of `acc` has a weight whose magnitude exceeds the float with the bits `min_magnitude`. */
NNK__STATIC bool nnk__has_accurate_taps(const nnk__tile_view *acc, nnk__index tap_count, int32_t min_magnitude) {
    for (nnk__index tap = 0; tap < tap_count; tap++) {
        const float *weights = acc->data + tap * acc->column_stride;
        nnk__index i = 0;
        while (!nnk__has_larger_lane(nnk__abs_f32(nnk__load(weights + i)), nnk__splat_i32(min_magnitude))) {
            i += NNK__LANES;
            if (i == acc->column_stride) return false;
        }
    }
    return true;
}

/* Transforms `u` into `acc`, and overwrites it. Returns whether the result is accurate. */
NNK__INLINE bool nnk__transform_wgrad_output(const nnk__tile_view *acc, const nnk__winograd_layout *layout,
                                             const nnk__region *filter, float *u, nnk__index point_stride) {
    const nnk__index point_row_stride = layout->w.point_count * point_stride;
    nnk__winograd_pass pass = NNK_ZEROED;
    pass.source = pass.target = nnk__make_winograd_operand(u, point_row_stride, point_stride, 0);
    pass.group_count = 1;
    pass.line_count = layout->w.point_count;
    pass.width = acc->column_stride;
    pass.output_count = pass.stored_count = filter->rows;
    const int32_t max_product = nnk__run_output_transform(layout->h.point_count, &pass);

    pass.source = nnk__make_winograd_operand(u, point_stride, point_row_stride, 0);
    pass.target = nnk__make_winograd_operand(acc->data, acc->column_stride, acc->row_stride, 0);
    pass.line_count = filter->rows;
    pass.output_count = pass.stored_count = filter->columns;
    nnk__run_output_transform(layout->w.point_count, &pass);
    return nnk__has_accurate_taps(acc, filter->rows * filter->columns,
                                  nnk__get_min_output_magnitude(max_product, filter->images * filter->channels));
}

/* Accumulates `tiles` again by direct GEMM, because a transform spreads an outlier to the taps that multiply it only by
 * zeros. */
NNK__NOINLINE void nnk__recompute_wgrad_with_gemm(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                                  const nnk__region *filter, nnk__range tiles, float *x_staging,
                                                  float *dy_staging) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, filter);
    const nnk__index max_tile_count = nnk__min(layout->max_run_tiles, conv->node.config.tiling.kc);
    nnk__clear_lanes(acc.data, filter->rows * acc.row_stride);
    for (nnk__index tile = tiles.begin; tile < tiles.end;) {
        nnk__region outputs;
        tile += nnk__get_tile_run(conv, layout, tile, nnk__min(tiles.end - tile, max_tile_count), &outputs);
        outputs.c = filter->n;
        outputs.channels = filter->images;
        nnk__accumulate_wgrad_region(args, filter, &outputs, x_staging, dy_staging);
    }
}

NNK__STATIC void nnk__accumulate_wgrad_winograd(const nnk__kernel_args *args, const nnk__region *filter,
                                                nnk__index split) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const nnk__winograd_layout layout = nnk__make_wgrad_winograd_layout(conv, config);
    const nnk__wgrad_winograd_scratch scratch = nnk__get_wgrad_winograd_scratch(conv, &config->tiling, &layout);
    const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, filter);
    float *u = (float *)args->scratch + scratch.u;
    float *v = (float *)args->scratch + scratch.v;
    float *m = (float *)args->scratch + scratch.m;
    float *run_buffers = (float *)args->scratch + scratch.run_buffers;

    nnk__gemm_params gemm = NNK_ZEROED;
    gemm.batch_count = layout.point_count;
    gemm.m = filter->channels;
    gemm.n = nnk__round_up_to_lanes(filter->images);
    gemm.segment_count = 1;
    gemm.nr_vectors = config->tiling.nr_vectors;
    gemm.a.data = v;
    gemm.a.batch_stride = layout.v_point_stride;
    gemm.a.row_stride = 1;
    gemm.a.k_stride = layout.v_tile_stride;
    gemm.b.data = m;
    gemm.b.batch_stride = layout.m_point_stride;
    gemm.b.k_stride = layout.m_tile_stride;
    gemm.b.panel_stride = gemm.nr_vectors * NNK__LANES;
    gemm.c.data = u;
    gemm.c.batch_stride = scratch.u_point_stride;
    gemm.c.row_stride = acc.channel_stride;
    /* The output transform also reads the lanes that a narrower last block leaves unwritten. */
    if (gemm.n < acc.channel_stride) nnk__clear_lanes(u, layout.point_count * scratch.u_point_stride);

    const nnk__index first_channel = nnk__get_first_input_channel(conv, filter->n) + filter->c;
    const nnk__range tiles =
        nnk__get_split_range(layout.batch_tile_count, nnk__get_wgrad_params(config)->split_count, split);
    for (nnk__index tile = tiles.begin; tile < tiles.end; tile += gemm.k) {
        gemm.k = nnk__min(config->tiling.kc, tiles.end - tile);
        gemm.accumulate = tile > tiles.begin;
        nnk__transform_input_tiles(args, &layout, tile, gemm.k, first_channel, filter->channels, v, run_buffers);
        nnk__transform_dy_tiles(args, &layout, filter, tile, gemm.k, m, run_buffers);
        nnk__prefetch_queue queue;
        gemm.prefetch_queue = nnk__enqueue_wgrad_prefetch(&queue, args, &layout, filter, tile + gemm.k, gemm.k);
        nnk__run_gemm(&gemm);
    }
    if (!nnk__transform_wgrad_output(&acc, &layout, filter, u, scratch.u_point_stride))
        nnk__recompute_wgrad_with_gemm(args, &layout, filter, tiles, v, run_buffers);
}

NNK__STATIC void nnk__run_wgrad_winograd(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_wgrad(nnk__accumulate_wgrad_winograd, args, begin, end);
}

/* Returns the estimated cycles for one K block of one filter block. */
NNK__INLINE float nnk__estimate_wgrad_winograd_cycles(const nnk__conv *conv, const nnk__tiling *tiling,
                                                      const nnk__winograd_layout *layout) {
    const nnk__index input_channels = layout->input_channels;
    const nnk__index vector_count = nnk__get_vector_count(input_channels) + nnk__get_vector_count(tiling->channels);
    float tile_cycles = NNK__WGRAD_WINOGRAD_POINT_CYCLES * (float)(layout->point_count * vector_count) +
                        NNK__WGRAD_WINOGRAD_RUN_OVERHEAD * NNK__REGION_COPY_CYCLES / (float)layout->max_run_tiles;
    if (input_channels < NNK__LANES || !nnk__can_access_directly(&conv->x, 0, input_channels, NNK__INTERLEAVED))
        tile_cycles += (float)(layout->h.point_count * layout->w.tile_size * input_channels) *
                       nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, input_channels, conv->x.w.size);
    if (tiling->channels % NNK__LANES || !nnk__can_access_directly(&conv->y, 0, tiling->channels, NNK__INTERLEAVED))
        tile_cycles += (float)(layout->h.tile_size * layout->w.tile_size * tiling->channels) *
                       nnk__estimate_copy_cycles(&conv->y, NNK__INTERLEAVED, tiling->channels, conv->y.w.size);
    const float gemm_cycles =
        nnk__estimate_gemm_cycles(NNK__F32_LANES, input_channels, tiling->channels, tiling->kc, tiling->nr_vectors);
    return (float)tiling->kc * tile_cycles + (float)layout->point_count * gemm_cycles;
}

NNK__INLINE bool nnk__is_single_subfilter(const nnk__window_axis *axis) {
    return axis->stride == 1 && axis->kernel_size <= NNK__MAX_SUBFILTER_TAPS;
}

NNK__STATIC bool nnk__configure_wgrad_winograd(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__tiling *tiling = &config->tiling;
    nnk__wgrad_params *params = NNK__GET_PARAMS(nnk__wgrad_params, config);
    if (!limits->can_pack_weights || !nnk__choose_winograd_points(&params->points, conv, NNK__WGRAD_WINOGRAD_POINTS) ||
        !nnk__is_single_subfilter(&conv->window.h) || !nnk__is_single_subfilter(&conv->window.w))
        return false;

    params->input_channels =
        nnk__balance_block_size(conv->group_input_channels, NNK__WGRAD_WINOGRAD_CHANNELS, NNK__LANES);
    tiling->channels = nnk__balance_block_size(conv->group_output_channels, NNK__WGRAD_WINOGRAD_CHANNELS, NNK__LANES);
    tiling->nr_vectors = nnk__choose_nr_vectors(NNK__F32_LANES, params->input_channels,
                                                nnk__min(conv->group_output_channels, NNK__WGRAD_WINOGRAD_CHANNELS),
                                                NNK__WGRAD_WINOGRAD_NOMINAL_K);
    const nnk__index batch_tile_count = nnk__make_wgrad_winograd_layout(conv, config).batch_tile_count;
    tiling->kc = nnk__balance_block_size(batch_tile_count, NNK__WGRAD_WINOGRAD_MAX_KC, NNK__WGRAD_WINOGRAD_KC_MULTIPLE);

    const nnk__winograd_layout layout = nnk__make_wgrad_winograd_layout(conv, config);
    const nnk__wgrad_winograd_scratch scratch = nnk__get_wgrad_winograd_scratch(conv, tiling, &layout);
    const nnk__index k_block_count = nnk__divide_up(batch_tile_count, tiling->kc);
    config->memory.scratch_bytes = nnk__get_f32_bytes(scratch.size);
    config->requires_forcing = conv->group_input_channels < NNK__MIN_WINOGRAD_INPUT_CHANNELS;
    nnk__configure_wgrad_splits(
        conv, limits, config, k_block_count, nnk__estimate_wgrad_winograd_cycles(conv, tiling, &layout),
        NNK__WGRAD_WINOGRAD_OUTPUT_CYCLES * (float)(layout.point_count * scratch.u_point_stride));
    return k_block_count / params->split_count <= NNK__WGRAD_WINOGRAD_MAX_K_BLOCKS;
}

static const nnk__kernel nnk__wgrad_winograd = {"winograd6", nnk__configure_wgrad_winograd, NULL,
                                                nnk__run_wgrad_winograd};
