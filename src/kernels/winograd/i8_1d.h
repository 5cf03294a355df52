#pragma once

#include "kernels/conv/window_gemm.h"
#include "kernels/winograd/i8_common.h"

/* ---- Exact int8 Winograd convolution along the height, F(9 - r, r) for r filter rows ----------------------------
 *
 * A Winograd tile is 9 - r output rows. It becomes 8 direct convolutions with a one-row filter, one per point, which
 * saves 43 to 60% of the products. The operands are int16 pairs, whose range allows 8 points along only one axis.
 *
 *     V[point][tile][input column][input channel]        M[point][tile][output column][output channel]
 */

#if NNK__HAS_I16_DOT

/* The columns of a work item, and the GEMM rows (Winograd tiles times columns) that it aims at. */
#define NNK__WINOGRAD_1D_MAX_COLUMNS 72
#define NNK__WINOGRAD_1D_COLUMN_MULTIPLE 12
#define NNK__WINOGRAD_1D_GEMM_ROWS 64

/* Above this many floats, an input tile that is mostly unread is not worth packing. */
#define NNK__WINOGRAD_1D_MAX_SPARSE_TILE_FLOATS (16 * NNK__L2_TILE_FLOATS)

/* The cycles to transform one vector of all points, of either the input or the output. */
#define NNK__WINOGRAD_1D_TRANSFORM_CYCLES 20.0f

/* Returns the output rows of one Winograd tile. */
NNK__INLINE nnk__index nnk__get_winograd_1d_tile_size(const nnk__conv *conv) {
    return NNK__WINOGRAD_1D_POINTS + 1 - conv->window.h.kernel_size;
}

/* Scratch holds a staging tile, then V, then M. Sizes, strides and offsets count 32-bit lanes. */
typedef struct nnk__winograd_1d_layout {
    nnk__index v_tile_stride, v_point_stride, m_point_stride;
    nnk__index staging_size; /* The staging tile holds the inputs, and later the outputs. */
    nnk__index m_offset, scratch_size;
} nnk__winograd_1d_layout;

NNK__STATIC nnk__winograd_1d_layout nnk__make_winograd_1d_layout(const nnk__conv *conv, const nnk__tiling *tiling) {
    const nnk__index tile_size = nnk__get_winograd_1d_tile_size(conv);
    const nnk__index tile_count = nnk__divide_up(tiling->rows, tile_size);
    const nnk__index input_rows = (tile_count - 1) * tile_size + NNK__WINOGRAD_1D_POINTS;
    const nnk__index input_columns = nnk__get_input_extent(&conv->window.w, tiling->columns);
    const nnk__index y_row_size = tiling->columns * nnk__round_up_to_lanes(tiling->channels);
    nnk__winograd_1d_layout layout;
    layout.v_tile_stride =
        nnk__round_up_to_lanes(nnk__multiply_saturating(input_columns, nnk__get_tap_k(conv, NNK__I16_PAIRS)));
    layout.v_point_stride = nnk__pad_for_cache_sets(nnk__multiply_saturating(layout.v_tile_stride, tile_count));
    layout.m_point_stride = nnk__pad_for_cache_sets(tile_count * y_row_size);
    layout.staging_size =
        nnk__max(nnk__multiply_saturating(layout.v_tile_stride, input_rows), tiling->rows * y_row_size);
    layout.m_offset = nnk__add_saturating(layout.staging_size,
                                          nnk__multiply_saturating(layout.v_point_stride, NNK__WINOGRAD_1D_POINTS));
    layout.scratch_size =
        nnk__add_saturating(layout.m_offset, nnk__multiply_saturating(layout.m_point_stride, NNK__WINOGRAD_1D_POINTS));
    return layout;
}

NNK__STATIC void nnk__pack_winograd_1d(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const int filter_rows = (int)nnk__get_conv(args->node)->window.h.kernel_size;
    nnk__pack_i8_winograd(args, begin, end, NNK__WINOGRAD_1D_POINTS, filter_rows, nnk__get_filter_coefficient_1d);
}

/* Computes M for the region `tiles`, each of whose rows is one Winograd tile. */
NNK__INLINE void nnk__run_winograd_1d_gemm(const nnk__kernel_args *args, const nnk__winograd_1d_layout *layout,
                                           const nnk__region *tiles, nnk__lane *v, nnk__lane *m) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index tap_k = nnk__get_tap_k(conv, NNK__I16_PAIRS);
    const nnk__tile_view v_tile = {v, 0, layout->v_tile_stride, tap_k, 1};
    nnk__gemm_params gemm = NNK_ZEROED;
    gemm.format = NNK__I16_PAIRS;
    gemm.batch_count = NNK__WINOGRAD_1D_POINTS;
    gemm.segment_count = 1;
    gemm.n = nnk__round_up_to_lanes(tiles->channels);
    gemm.a.batch_stride = layout->v_point_stride;
    gemm.b.batch_stride = conv->window.w.kernel_size * tap_k * nnk__get_nr(&conv->node.config.tiling);
    gemm.b.panel_stride = NNK__WINOGRAD_1D_POINTS * gemm.b.batch_stride;
    gemm.b.data = (const nnk__lane *)args->packed + nnk__get_panel_index(conv, tiles->c) * gemm.b.panel_stride;
    gemm.b.exceeds_l2 = nnk__weights_exceed_l2(args->node);
    gemm.c.data = m;
    gemm.c.batch_stride = layout->m_point_stride;
    gemm.c.row_stride = gemm.n;
    nnk__run_window_gemm(&gemm, conv, &v_tile, tiles, 1, 0);
}

NNK__STATIC void nnk__run_winograd_1d(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__winograd_1d_layout layout = nnk__make_winograd_1d_layout(conv, &conv->node.config.tiling);
    const nnk__index tile_size = nnk__get_winograd_1d_tile_size(conv);
    const nnk__index tap_k = nnk__get_tap_k(conv, NNK__I16_PAIRS);
    nnk__lane *staging = (nnk__lane *)args->scratch;
    nnk__lane *v = staging + layout.staging_size;
    nnk__lane *m = staging + layout.m_offset;
    const nnk__tile_view x_tile = {staging, 0, layout.v_tile_stride / NNK__I16_PAIRS_PER_GROUP,
                                   tap_k / NNK__I16_PAIRS_PER_GROUP, 1};
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        nnk__region tiles = outputs;
        tiles.rows = nnk__divide_up(outputs.rows, tile_size);
        if (item == begin || nnk__starts_group(conv, &outputs)) {
            nnk__region inputs = nnk__get_conv_input_region(conv, &outputs);
            inputs.rows = (tiles.rows - 1) * tile_size + NNK__WINOGRAD_1D_POINTS;
            nnk__pack_conv_input(&x_tile, args, &inputs);
            for (nnk__index tile = 0; tile < tiles.rows; tile++)
                nnk__transform_input_1d(v + tile * layout.v_tile_stride, layout.v_point_stride,
                                        x_tile.data + tile * tile_size * x_tile.row_stride, x_tile.row_stride,
                                        inputs.columns * tap_k);
        }
        nnk__run_winograd_1d_gemm(args, &layout, &tiles, v, m);

        const nnk__tile_view y_tile =
            nnk__make_interleaved_tile(staging, &outputs, nnk__round_up_to_lanes(outputs.channels));
        for (nnk__index tile = 0; tile < tiles.rows; tile++) {
            const nnk__index row = tile * tile_size;
            nnk__transform_output_1d(y_tile.data + row * y_tile.row_stride, m + tile * y_tile.row_stride,
                                     layout.m_point_stride, y_tile.row_stride, (int)tile_size,
                                     (int)nnk__min(tile_size, outputs.rows - row));
        }
        nnk__apply_epilogue(args, &y_tile, &outputs, NNK__INTERLEAVED, false);
    }
}

NNK__STATIC bool nnk__configure_winograd_1d(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__window_axis *vertical = &conv->window.h;
    const nnk__index tile_size = nnk__get_winograd_1d_tile_size(conv);
    if (!limits->can_pack_weights || vertical->kernel_size < 2 || tile_size < 2 || vertical->stride > 1 ||
        vertical->dilation > 1 || nnk__get_reduction_size(conv) > NNK__WINOGRAD_1D_MAX_K)
        return false;

    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->columns =
        nnk__balance_block_size(conv->y.w.size, NNK__WINOGRAD_1D_MAX_COLUMNS, NNK__WINOGRAD_1D_COLUMN_MULTIPLE);
    tiling->rows = nnk__balance_block_size(
        conv->y.h.size, tile_size * nnk__max(NNK__WINOGRAD_1D_GEMM_ROWS / tiling->columns, 1), tile_size);
    const nnk__index tap_k = nnk__get_tap_k(conv, NNK__I16_PAIRS);
    const nnk__index gemm_m = nnk__divide_up(tiling->rows, tile_size) * tiling->columns;
    const nnk__index gemm_k = conv->window.w.kernel_size * tap_k;
    tiling->nr_vectors = nnk__choose_nr_vectors(NNK__I16_PAIRS, gemm_m, conv->group_output_channels, gemm_k);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__I8_WINOGRAD_MAX_OUTPUT_CHANNELS, nnk__get_nr(tiling));
    const nnk__winograd_1d_layout layout = nnk__make_winograd_1d_layout(conv, tiling);
    if (layout.staging_size > NNK__WINOGRAD_1D_MAX_SPARSE_TILE_FLOATS &&
        nnk__is_mostly_unread(layout.staging_size, gemm_m * NNK__WINOGRAD_1D_POINTS, gemm_k))
        return false;

    config->pack_format = NNK__I8_KR;
    config->memory.scratch_bytes = nnk__get_f32_bytes(layout.scratch_size);
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    nnk__configure_i8_winograd_packing(conv, config, NNK__WINOGRAD_1D_POINTS, vertical->kernel_size);

    const float gemm_cycles =
        nnk__estimate_gemm_cycles(NNK__I16_PAIRS, gemm_m, tiling->channels, gemm_k, tiling->nr_vectors);
    const float load_cycles = nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, tap_k, tiling->columns);
    const float store_cycles = nnk__estimate_copy_cycles(&conv->y, NNK__INTERLEAVED, tiling->channels, tiling->columns);
    const float transform_cycles = NNK__WINOGRAD_1D_TRANSFORM_CYCLES / NNK__LANES;
    const float item_cycles =
        NNK__WORK_ITEM_CYCLES + NNK__PADDED_COPY_CYCLES + NNK__WINOGRAD_1D_POINTS * gemm_cycles +
        (float)layout.v_point_stride * (transform_cycles + NNK__WINOGRAD_1D_POINTS * load_cycles) +
        (float)layout.m_point_stride * (transform_cycles + (float)tile_size * store_cycles);
    config->cost.cycles = nnk__get_fractional_item_count(&conv->y, tiling) * item_cycles +
                          nnk__get_output_pixel_count(conv) / (float)(tiling->rows * tiling->columns) *
                              nnk__estimate_streaming_cycles(config->memory.packed_bytes);
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_i8_winograd_1d = {"i8_winograd_1d", nnk__configure_winograd_1d,
                                                     nnk__pack_winograd_1d, nnk__run_winograd_1d};

#endif
