#pragma once

#include "kernels/conv/epilogue.h"
#include "kernels/winograd/i8_common.h"

/* ---- Exact int8 Winograd convolution, F(4x4, 3x3) ---------------------------------------------------------------
 *
 * A Winograd tile of 4 x 4 outputs takes 36 products instead of 144. The operands are int16 pairs. The scaled
 * accumulators hold only NNK__WINOGRAD_2D_MAX_KC pairs of input channels, so the output transform runs once per K
 * block, and adds to the outputs.
 *
 *     V[point][tile][input channel]        M[point][tile][output channel]
 */

#if NNK__HAS_I16_DOT

#define NNK__WINOGRAD_2D_TILE_PIXELS (NNK__WINOGRAD_2D_TILE_SIZE * NNK__WINOGRAD_2D_TILE_SIZE)

/* The limits for one work item. */
#define NNK__WINOGRAD_2D_MAX_COLUMNS 128
#define NNK__WINOGRAD_2D_MAX_TILES 64
#define NNK__WINOGRAD_2D_KC_MULTIPLE 4

/* The cycles to transform one vector of a Winograd tile. */
#define NNK__WINOGRAD_2D_INPUT_CYCLES 110.0f
#define NNK__WINOGRAD_2D_OUTPUT_CYCLES 90.0f
/* The cost of streaming this kernel's weights, relative to nnk__estimate_streaming_cycles(). */
#define NNK__WINOGRAD_2D_STREAMING_FACTOR 1.5f

NNK__INLINE nnk__index nnk__count_winograd_2d_tiles(nnk__index rows, nnk__index columns) {
    return nnk__divide_up(rows, NNK__WINOGRAD_2D_TILE_SIZE) * nnk__divide_up(columns, NNK__WINOGRAD_2D_TILE_SIZE);
}

/* Scratch holds a staging tile, then V, then M. Sizes, strides and offsets count 32-bit lanes. The staging tile holds
 * the inputs, and later the outputs, of whole Winograd tiles. */
typedef struct nnk__winograd_2d_layout {
    nnk__index input_size;
    nnk__index v_tile_stride, v_point_stride, m_point_stride;
    nnk__index v_offset, m_offset, scratch_size;
} nnk__winograd_2d_layout;

NNK__STATIC nnk__winograd_2d_layout nnk__make_winograd_2d_layout(const nnk__conv *conv, const nnk__tiling *tiling) {
    const nnk__index rows = nnk__round_up(tiling->rows, NNK__WINOGRAD_2D_TILE_SIZE);
    const nnk__index columns = nnk__round_up(tiling->columns, NNK__WINOGRAD_2D_TILE_SIZE);
    const nnk__index tile_count = nnk__count_winograd_2d_tiles(rows, columns);
    const nnk__index y_pixel_stride = nnk__round_up_to_lanes(tiling->channels);
    nnk__winograd_2d_layout layout;
    layout.input_size =
        nnk__round_up_to_lanes((rows + 2) * (columns + 2) * nnk__get_tap_k(conv, NNK__I8_KR) + NNK__LANES);
    layout.v_tile_stride = nnk__round_up_to_lanes(nnk__get_tap_k(conv, NNK__I16_PAIRS));
    layout.v_point_stride = nnk__pad_for_cache_sets(tile_count * layout.v_tile_stride);
    layout.m_point_stride = nnk__pad_for_cache_sets(tile_count * y_pixel_stride);
    layout.v_offset = nnk__max(layout.input_size, rows * columns * y_pixel_stride);
    layout.m_offset = layout.v_offset + NNK__WINOGRAD_2D_POINTS * layout.v_point_stride;
    layout.scratch_size = layout.m_offset + NNK__WINOGRAD_2D_POINTS * layout.m_point_stride;
    return layout;
}

NNK__STATIC void nnk__pack_winograd_2d(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__pack_i8_winograd(args, begin, end, NNK__WINOGRAD_2D_POINTS, NNK__WINOGRAD_2D_TAPS,
                          nnk__get_filter_coefficient_2d);
}

/* Returns the address in `view` of the first pixel of the Winograd tile `tile` of `outputs`. */
NNK__INLINE nnk__lane *nnk__get_winograd_2d_tile_address(const nnk__tile_view *view, const nnk__region *outputs,
                                                         nnk__index tile) {
    const uint32_t tiles_per_row = (uint32_t)outputs->columns / NNK__WINOGRAD_2D_TILE_SIZE;
    const uint32_t row = (uint32_t)tile / tiles_per_row * NNK__WINOGRAD_2D_TILE_SIZE;
    const uint32_t column = (uint32_t)tile % tiles_per_row * NNK__WINOGRAD_2D_TILE_SIZE;
    return view->data + row * view->row_stride + column * view->column_stride;
}

/* Runs the GEMM and the output transform for each K block. `outputs` consists of whole Winograd tiles. */
NNK__STATIC void nnk__compute_winograd_2d_outputs(const nnk__kernel_args *args, const nnk__winograd_2d_layout *layout,
                                                  const nnk__region *outputs, const nnk__tile_view *y_tile,
                                                  const nnk__lane *v, nnk__lane *m) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index k = nnk__get_tap_k(conv, NNK__I16_PAIRS);
    nnk__gemm_params gemm = NNK_ZEROED;
    gemm.format = NNK__I16_PAIRS;
    gemm.batch_count = NNK__WINOGRAD_2D_POINTS;
    gemm.segment_count = 1;
    gemm.m = nnk__get_pixel_count(outputs) / NNK__WINOGRAD_2D_TILE_PIXELS;
    gemm.n = y_tile->column_stride;
    gemm.nr_vectors = conv->node.config.tiling.nr_vectors;
    gemm.a.batch_stride = layout->v_point_stride;
    gemm.a.row_stride = layout->v_tile_stride;
    gemm.b.k_stride = gemm.nr_vectors * NNK__LANES;
    gemm.b.batch_stride = k * gemm.b.k_stride;
    gemm.b.panel_stride = NNK__WINOGRAD_2D_POINTS * gemm.b.batch_stride;
    gemm.b.exceeds_l2 = nnk__weights_exceed_l2(args->node);
    gemm.c.data = m;
    gemm.c.batch_stride = layout->m_point_stride;
    gemm.c.row_stride = gemm.n;
    const nnk__lane *u = (const nnk__lane *)args->packed + nnk__get_panel_index(conv, outputs->c) * gemm.b.panel_stride;
    for (nnk__index k_begin = 0; k_begin < k; k_begin += gemm.k) {
        gemm.k = nnk__min(conv->node.config.tiling.kc, k - k_begin);
        gemm.a.data = v + k_begin;
        gemm.b.data = u + k_begin * gemm.b.k_stride;
        nnk__run_gemm(&gemm);
        for (nnk__index tile = 0; tile < gemm.m; tile++)
            nnk__transform_output_2d(nnk__get_winograd_2d_tile_address(y_tile, outputs, tile), y_tile->row_stride,
                                     m + tile * gemm.n, layout->m_point_stride, gemm.n, k_begin > 0);
    }
}

NNK__STATIC void nnk__run_winograd_2d(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__winograd_2d_layout layout = nnk__make_winograd_2d_layout(conv, &conv->node.config.tiling);
    const nnk__index k = nnk__get_tap_k(conv, NNK__I16_PAIRS);
    nnk__lane *staging = (nnk__lane *)args->scratch;
    nnk__lane *v = staging + layout.v_offset;
    nnk__lane *m = staging + layout.m_offset;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        nnk__region padded_outputs = outputs;
        padded_outputs.rows = nnk__round_up(outputs.rows, NNK__WINOGRAD_2D_TILE_SIZE);
        padded_outputs.columns = nnk__round_up(outputs.columns, NNK__WINOGRAD_2D_TILE_SIZE);
        if (item == begin || nnk__starts_group(conv, &outputs)) {
            const nnk__region inputs = nnk__get_conv_input_region(conv, &padded_outputs);
            const nnk__tile_view x_tile = nnk__get_or_pack_conv_input(staging, args, &inputs);
            const nnk__index tile_count = nnk__get_pixel_count(&padded_outputs) / NNK__WINOGRAD_2D_TILE_PIXELS;
            for (nnk__index tile = 0; tile < tile_count; tile++)
                nnk__transform_input_2d(v + tile * layout.v_tile_stride, layout.v_point_stride,
                                        nnk__get_winograd_2d_tile_address(&x_tile, &padded_outputs, tile),
                                        x_tile.row_stride, x_tile.column_stride, k);
        }
        const nnk__tile_view y_tile =
            nnk__make_interleaved_tile(staging, &padded_outputs, nnk__round_up_to_lanes(outputs.channels));
        nnk__compute_winograd_2d_outputs(args, &layout, &padded_outputs, &y_tile, v, m);
        nnk__apply_epilogue(args, &y_tile, &outputs, NNK__INTERLEAVED, false);
    }
}

NNK__STATIC float nnk__estimate_winograd_2d_cycles(const nnk__conv *conv, const nnk__kernel_config *config,
                                                   const nnk__winograd_2d_layout *layout) {
    const nnk__tiling *tiling = &config->tiling;
    const nnk__index tile_count = nnk__count_winograd_2d_tiles(tiling->rows, tiling->columns);
    const nnk__index k_block_count = nnk__divide_up(nnk__get_tap_k(conv, NNK__I16_PAIRS), tiling->kc);
    const float load_cycles =
        nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, nnk__get_tap_k(conv, NNK__I8_KR), tiling->columns);
    const float input_cycles =
        NNK__PADDED_COPY_CYCLES +
        NNK__WINOGRAD_2D_INPUT_CYCLES * (float)(tile_count * layout->v_tile_stride) / NNK__LANES +
        (float)layout->input_size * load_cycles;
    const float k_block_cycles =
        NNK__WINOGRAD_2D_POINTS *
            nnk__estimate_gemm_cycles(NNK__I16_PAIRS, tile_count, tiling->channels, tiling->kc, tiling->nr_vectors) +
        NNK__WINOGRAD_2D_OUTPUT_CYCLES * (float)layout->m_point_stride / NNK__LANES;
    const float item_cycles = NNK__WORK_ITEM_CYCLES + nnk__estimate_store_cycles(conv, tiling, NNK__INTERLEAVED) +
                              (float)k_block_count * k_block_cycles;

    /* All the work items of one group and one region of pixels share an input transform. */
    const float input_transform_count = (float)nnk__count_winograd_2d_tiles(conv->y.h.size, conv->y.w.size) /
                                        (float)tile_count * (float)(conv->y.n.size * conv->group_count);
    return input_transform_count *
               (input_cycles + item_cycles * (float)conv->group_output_channels / (float)tiling->channels) +
           (float)nnk__count_pixel_regions(&conv->y, tiling) * NNK__WINOGRAD_2D_STREAMING_FACTOR *
               nnk__estimate_streaming_cycles(config->memory.packed_bytes);
}

NNK__INLINE bool nnk__has_three_adjacent_taps(const nnk__window_axis *axis) {
    return axis->kernel_size == 3 && axis->stride == 1 && axis->dilation == 1;
}

NNK__STATIC bool nnk__configure_winograd_2d(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (!limits->can_pack_weights || !nnk__has_three_adjacent_taps(&conv->window.h) ||
        !nnk__has_three_adjacent_taps(&conv->window.w))
        return false;

    const nnk__index tile_size = NNK__WINOGRAD_2D_TILE_SIZE;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->columns = nnk__balance_block_size(conv->y.w.size, NNK__WINOGRAD_2D_MAX_COLUMNS, tile_size);
    const nnk__index max_tile_rows = NNK__WINOGRAD_2D_MAX_TILES / nnk__divide_up(tiling->columns, tile_size);
    tiling->rows = nnk__balance_block_size_even_count(conv->y.h.size, max_tile_rows * tile_size, tile_size);
    tiling->kc = nnk__balance_block_size(nnk__get_tap_k(conv, NNK__I16_PAIRS), NNK__WINOGRAD_2D_MAX_KC,
                                         NNK__WINOGRAD_2D_KC_MULTIPLE);
    const nnk__index tile_count = nnk__count_winograd_2d_tiles(tiling->rows, tiling->columns);
    tiling->nr_vectors = nnk__choose_nr_vectors(NNK__I16_PAIRS, tile_count, conv->group_output_channels, tiling->kc);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__I8_WINOGRAD_MAX_OUTPUT_CHANNELS, nnk__get_nr(tiling));

    const nnk__winograd_2d_layout layout = nnk__make_winograd_2d_layout(conv, tiling);
    config->pack_format = NNK__I8_KR;
    config->memory.scratch_bytes = nnk__get_f32_bytes(layout.scratch_size);
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    nnk__configure_i8_winograd_packing(conv, config, NNK__WINOGRAD_2D_POINTS, NNK__WINOGRAD_2D_TAPS);
    config->cost.cycles = nnk__estimate_winograd_2d_cycles(conv, config, &layout);
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_i8_winograd_2d = {"i8_winograd_2d", nnk__configure_winograd_2d,
                                                     nnk__pack_winograd_2d, nnk__run_winograd_2d};

#endif
