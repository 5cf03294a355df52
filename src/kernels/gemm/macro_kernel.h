#pragma once

#include "kernels/common/prefetch.h"
#include "kernels/gemm/cost.h"

/* ---- The GEMM macro-kernel --------------------------------------------------------------------------------------
 *
 * It computes a batch of products C = A B, and knows no operator. From the outside in, its loops run over the batch,
 * over blocks of K, over the panels of B, and over the main and the edge microkernel, which each loop over rows.
 */

/* The default block size along K. It bounds the rounding error of a sum, and keeps a panel of B in the L1 cache. */
#define NNK__KC 384

/* The blocks of K are added sequentially. Beyond this count, only the reference kernel keeps the documented error. */
#define NNK__MAX_K_BLOCK_COUNT 1024

/* Sizes and strides count 32-bit lanes. A field whose value is 0 or null does not apply. */
typedef struct nnk__gemm_params {
    nnk__index batch_count, m, n;
    nnk__index segment_count, k; /* The reduction runs over `segment_count` segments of `k` lanes. */
    nnk__index nr_vectors;       /* The width of a panel of B. */
    nnk__index kc;               /* It replaces NNK__KC. */
    nnk__pack_format format;
    struct {
        const nnk__lane *data;
        nnk__index batch_stride, row_stride, segment_stride;
        nnk__index k_stride; /* Only for f32 without transposition. The default is 1. */
        int stride_shift;    /* The row, segment and group strides count units of 2^-stride_shift lanes. */
        nnk__index rows_per_group, group_stride; /* The rows come in groups, like the pixels of an image. */
    } a;
    struct {
        const nnk__lane *data;
        nnk__index batch_stride, panel_stride, segment_stride, k_stride;
        bool exceeds_l2;           /* The microkernels prefetch the next part of B. */
        const nnk__index *offsets; /* The offset of each row. It selects the transposed microkernels. */
    } b;
    struct {
        nnk__lane *data;
        nnk__index batch_stride, row_stride;
    } c;
    bool accumulate; /* The product is added to C, which already includes an f32 bias. */
    bool is_partial; /* A later call accumulates more, so this one neither clamps nor requantizes. */
    /* With requantization, the result goes to the epilogue's output, C holds only partial sums, and there is one batch.
     * Without it, the epilogue applies only to f32. */
    const nnk__epilogue *epilogue;
    nnk__index first_channel; /* The channel of the epilogue for column 0 of C, or for row 0 if it is transposed. */
    nnk__prefetch_queue *prefetch_queue;
} nnk__gemm_params;

NNK__INLINE uintptr_t nnk__get_a_bytes(const nnk__gemm_params *gemm, nnk__index stride) {
    return (uintptr_t)stride << (2 - gemm->a.stride_shift);
}

NNK__INLINE nnk__row_iterator nnk__make_row_iterator(const nnk__gemm_params *gemm, nnk__index first_row,
                                                     nnk__index row_count) {
    nnk__row_iterator rows = {(uintptr_t)gemm->a.data, row_count, 0};
    if (gemm->a.rows_per_group) {
        if (first_row) {
            rows.address += nnk__get_a_bytes(gemm, first_row / gemm->a.rows_per_group * gemm->a.group_stride);
            first_row %= gemm->a.rows_per_group;
        }
        rows.rows_after_group = nnk__max(row_count - (gemm->a.rows_per_group - first_row), 0);
        rows.rows_in_group -= rows.rows_after_group;
    }
    rows.address += nnk__get_a_bytes(gemm, first_row * gemm->a.row_stride);
    return rows;
}

/* Consecutive panels of one width, and the partition of the rows between their main and edge microkernel. */
typedef struct nnk__panel_range {
    const nnk__gemm_tile *tiles;
    nnk__index first_panel, panel_count, column_count;
    nnk__index row_counts[NNK__TILES_PER_WIDTH];
    nnk__row_iterator rows[NNK__TILES_PER_WIDTH];
    uintptr_t main_tile_count;
    uintptr_t prefetch_stride; /* The bytes of each row of B that one register tile prefetches. */
} nnk__panel_range;

/* Completes `panels`. Returns their number of register tiles if the GEMM prefetches, and otherwise 0. */
NNK__STATIC nnk__index nnk__partition_rows(nnk__panel_range *panels, const nnk__gemm_params *gemm,
                                           nnk__index nr_vectors) {
    panels->tiles = nnk__get_gemm_tiles(gemm->format, nr_vectors);
    const nnk__index main_rows = nnk__count_main_tile_rows(gemm->m, panels->tiles);
    const nnk__index edge_rows = gemm->m - main_rows;
    panels->row_counts[NNK__MAIN_TILE] = main_rows;
    panels->row_counts[NNK__EDGE_TILE] = edge_rows;
    panels->rows[NNK__MAIN_TILE] = nnk__make_row_iterator(gemm, 0, main_rows);
    if (edge_rows) panels->rows[NNK__EDGE_TILE] = nnk__make_row_iterator(gemm, main_rows, edge_rows);
    panels->main_tile_count = panels->prefetch_stride = 0;
    if (!gemm->prefetch_queue && !gemm->b.exceeds_l2) return 0;

    const nnk__index mr = panels->tiles[NNK__MAIN_TILE].mr;
    const nnk__index tile_count = nnk__divide_up(gemm->m, mr);
    panels->main_tile_count = (uintptr_t)(main_rows / mr);
    if (gemm->b.exceeds_l2)
        panels->prefetch_stride = (uintptr_t)nnk__min(nnk__divide_up(nnk__get_f32_bytes(gemm->b.k_stride), tile_count),
                                                      2 * NNK__CACHE_LINE_BYTES);
    return panels->panel_count * tile_count;
}

/* One block of K in one product of the batch. */
typedef struct nnk__k_block {
    uintptr_t a_offset_bytes, step_count;
    nnk__index b_offset, c_offset;
    const nnk__lane *bias; /* It is null in every block but the first. */
    bool requantizes;
} nnk__k_block;

/* `args` comes with the fields that depend only on `block`. */
NNK__INLINE void nnk__multiply_panels(nnk__gemm_ukernel_args *args, const nnk__gemm_params *gemm,
                                      const nnk__panel_range *panels, const nnk__k_block *block) {
    const nnk__index nr = panels->tiles->nr_vectors * NNK__LANES;
    const bool is_transposed = gemm->b.offsets;
    nnk__index panel = panels->first_panel;
    nnk__index column = panel * gemm->nr_vectors * NNK__LANES;
    for (nnk__index column_count = panels->column_count; column_count > 0; column_count -= nr) {
        args->b =
            nnk__make_strided_pointer(gemm->b.data, block->b_offset + panel * gemm->b.panel_stride, gemm->b.k_stride);
        args->b_prefetch.address = args->b.address + (panels->prefetch_stride ? block->step_count * args->b.stride : 0);
        args->b_prefetch.stride = panels->prefetch_stride;
        args->last_vector_lanes = column_count - nr + NNK__LANES;
        for (int i = 0; i < NNK__TILES_PER_WIDTH; i++) {
            const nnk__gemm_tile *tile = &panels->tiles[i];
            const nnk__index row = i == NNK__EDGE_TILE ? panels->row_counts[NNK__MAIN_TILE] : 0;
            args->m = panels->row_counts[i];
            if (!args->m) continue;
            args->a = panels->rows[i];
            args->a.address += block->a_offset_bytes;
            args->c = nnk__make_strided_pointer(gemm->c.data, block->c_offset + row * gemm->c.row_stride + column,
                                                gemm->c.row_stride);
            if (NNK__GEMM_REQUANTIZES && block->requantizes) {
                args->first_row = row;
                args->first_column = gemm->first_channel + column;
                tile->requantizing(args);
            } else {
                args->bias = block->bias ? block->bias + (is_transposed ? row : column) : NULL;
                (is_transposed ? tile->transposed : tile->plain)(args);
            }
            args->b_prefetch.address += panels->main_tile_count * block->step_count * panels->prefetch_stride;
        }
        panel++;
        column += nr;
    }
}

NNK__NOINLINE void nnk__run_gemm(const nnk__gemm_params *gemm) {
    /* A block of K is part of one segment, or several whole segments. */
    const nnk__index kc = gemm->kc ? gemm->kc : NNK__KC;
    nnk__index block_segments = gemm->segment_count;
    nnk__index block_k = gemm->k;
    if (block_segments * block_k > kc) {
        block_k = nnk__balance_block_size(block_k, kc, kc < 16 ? 8 : 16);
        block_segments = nnk__balance_block_size(block_segments, kc / block_k, 1);
    }

    nnk__panel_range ranges[2]; /* The panels of full width, and a narrower last one. */
    const nnk__index full_count = (nnk__index)((uint32_t)nnk__get_vector_count(gemm->n) / (uint32_t)gemm->nr_vectors);
    ranges[0].first_panel = 0;
    ranges[0].panel_count = full_count;
    ranges[0].column_count = nnk__min(full_count * gemm->nr_vectors * NNK__LANES, gemm->n);
    ranges[1].first_panel = full_count;
    ranges[1].panel_count = 1;
    ranges[1].column_count = gemm->n - ranges[0].column_count;
    nnk__index tile_count = 0;
    for (int i = 0; i < 2; i++)
        if (ranges[i].column_count)
            tile_count += nnk__partition_rows(&ranges[i], gemm,
                                              i ? nnk__get_vector_count(ranges[i].column_count) : gemm->nr_vectors);
    if (gemm->prefetch_queue) {
        const nnk__index block_count =
            nnk__divide_up(gemm->segment_count, block_segments) * nnk__divide_up(gemm->k, block_k);
        nnk__set_prefetch_rate(gemm->prefetch_queue, tile_count * gemm->batch_count * block_count);
    }

    const nnk__epilogue *epilogue = gemm->epilogue;
    const nnk__lane *bias = epilogue && epilogue->bias ? epilogue->bias + gemm->first_channel : NULL;
    nnk__gemm_ukernel_args args;
    args.epilogue = epilogue;
    args.prefetch_queue = gemm->prefetch_queue;
    args.a_k_stride = nnk__get_lane_bytes(nnk__max(gemm->a.k_stride, 1));
    args.rows_per_group = gemm->a.rows_per_group;
    args.a_row_stride = nnk__get_a_bytes(gemm, gemm->a.row_stride);
    args.a_group_gap = nnk__get_a_bytes(gemm, gemm->a.group_stride - (gemm->a.rows_per_group - 1) * gemm->a.row_stride);
    for (nnk__index batch = 0; batch < gemm->batch_count; batch++) {
        for (nnk__index segment = 0; segment < gemm->segment_count; segment += block_segments) {
            for (nnk__index k = 0; k < gemm->k; k += block_k) {
                const nnk__index length = nnk__min(block_k, gemm->k - k);
                const bool applies_epilogue = epilogue && !gemm->is_partial &&
                                              segment + block_segments >= gemm->segment_count && k + block_k >= gemm->k;
                args.accumulates = gemm->accumulate || segment || k;
                args.clamp = applies_epilogue ? epilogue->clamp : NULL;
                args.segment_count = nnk__min(block_segments, gemm->segment_count - segment);
                args.unrolled_count = NNK__SCALARS > 1 && gemm->a.k_stride <= 1 ? length / NNK__SCALARS : 0;
                args.remainder_bytes = (uintptr_t)(length - args.unrolled_count * NNK__SCALARS) * args.a_k_stride;
                args.a_segment_gap =
                    nnk__get_a_bytes(gemm, gemm->a.segment_stride) - (uintptr_t)length * args.a_k_stride;
                args.b_segment_gap = nnk__get_lane_bytes(gemm->b.segment_stride - length * gemm->b.k_stride);
                args.b_offsets = gemm->b.offsets ? gemm->b.offsets + k : NULL;

                nnk__k_block block;
                block.a_offset_bytes = nnk__get_lane_bytes(batch * gemm->a.batch_stride) +
                                       nnk__get_a_bytes(gemm, segment * gemm->a.segment_stride) +
                                       (uintptr_t)k * args.a_k_stride;
                block.step_count = (uintptr_t)(block_segments * length);
                block.b_offset = batch * gemm->b.batch_stride + segment * gemm->b.segment_stride + k * gemm->b.k_stride;
                block.c_offset = batch * gemm->c.batch_stride;
                block.bias = args.accumulates ? NULL : bias;
                block.requantizes = applies_epilogue && epilogue->output;
                for (int i = 0; i < 2; i++)
                    if (ranges[i].column_count) nnk__multiply_panels(&args, gemm, &ranges[i], &block);
            }
        }
    }
}
