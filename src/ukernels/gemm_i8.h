#pragma once

#include "ukernels/gemm.h"

/* ---- The int8 GEMM microkernel with fused requantization --------------------------------------------------------
 *
 * The accumulators start at the bias plus the zero-point correction. After the K loop they are scaled in registers, and
 * narrowed four vectors at a time in row-major order, which yields the MR x NR tile of int8 outputs.
 */

/* One vector more than the largest tile needs, because a partial copy reads a whole vector. */
typedef nnk__vec nnk__i8_tile[NNK__MAX_MR * NNK__MAX_NR_VECTORS / 4 + 1];

NNK__INLINE int nnk__get_i8_tile_vector_count(nnk__gemm_variant variant) {
    return (variant.mr * variant.nr_vectors + 3) / 4;
}

/* Scales and narrows four vectors at a time, so that few temporaries are live. */
NNK__INLINE void nnk__requantize_register_tile(nnk__i8_tile tile, nnk__gemm_accumulators acc, nnk__gemm_variant variant,
                                               nnk__scaling scaling, const nnk__channel_vectors *channels,
                                               const nnk__epilogue *epilogue) {
    NNK__FOR_UNROLLED(i, nnk__get_i8_tile_vector_count(variant)) {
        nnk__vec quad[4];
        NNK__FOR_UNROLLED(j, 4) {
            const int r = (4 * i + j) / variant.nr_vectors;
            const int v = (4 * i + j) % variant.nr_vectors;
            quad[j] = r < variant.mr ? acc[r][v] : quad[0];
            if (r < variant.mr) nnk__scale_accumulators(scaling, &quad[j], 1, &channels[v]);
        }
        tile[i] = nnk__narrow_to_i8(quad, epilogue->qmin, epilogue->qmax, epilogue->zero_point);
    }
}

/* Stores the first `row_count` rows and `column_count` columns of a tile whose rows are `nr` bytes long. */
NNK__NOINLINE void nnk__store_partial_i8_tile(nnk__strided_pointer output, const int8_t *tile, nnk__index nr,
                                              nnk__index row_count, nnk__index column_count) {
    if (column_count < NNK__LANES) {
        for (nnk__index r = 0; r < row_count; r++)
            nnk__copy_bytes_partial((int8_t *)output.address + (uintptr_t)r * output.stride, tile + r * nr,
                                    column_count);
        return;
    }
    for (nnk__index i = 0; i < column_count; i += NNK__LANES) {
        const nnk__index column = nnk__min(i, column_count - NNK__LANES); /* The last columns overlap. */
        for (nnk__index r = 0; r < row_count; r++)
            nnk__memcpy((int8_t *)output.address + (uintptr_t)r * output.stride + column, tile + r * nr + column,
                        NNK__LANES);
    }
}

NNK__INLINE void nnk__store_i8_tile(nnk__strided_pointer output, const nnk__i8_tile tile, nnk__gemm_variant variant,
                                    nnk__index row_count, nnk__index last_vector_lanes) {
    const int nr = variant.nr_vectors * NNK__LANES;
    if (row_count >= variant.mr && last_vector_lanes >= NNK__LANES) {
        NNK__FOR_UNROLLED(r, variant.mr) {
            nnk__memcpy((void *)output.address, (const int8_t *)tile + r * nr, (size_t)nr);
            nnk__advance(&output);
        }
        return;
    }
    nnk__i8_tile copy; /* Only this path takes an address, so `tile` can stay in registers. */
    NNK__FOR_UNROLLED(i, nnk__get_i8_tile_vector_count(variant)) copy[i] = tile[i];
    nnk__store_partial_i8_tile(output, (const int8_t *)copy, nr, nnk__min(row_count, variant.mr),
                               nr - NNK__LANES + nnk__min(last_vector_lanes, NNK__LANES));
}

NNK__INLINE void nnk__compute_requantized_tiles_as(nnk__scaling scaling, nnk__gemm_variant variant,
                                                   const nnk__gemm_ukernel_args *args) {
    const nnk__epilogue epilogue = *args->epilogue; /* A copy, which the int8 stores cannot alias. */
    const int32_t *bias = (const int32_t *)(const void *)epilogue.bias;
    nnk__channel_vectors channels[NNK__MAX_NR_VECTORS];
    NNK__FOR_UNROLLED(v, variant.nr_vectors) {
        const nnk__index column = args->first_column + v * NNK__LANES;
        channels[v] = nnk__load_channel_vectors(epilogue.channel_params + column, epilogue.params_row_stride,
                                                bias ? bias + column : NULL,
                                                nnk__get_valid_lanes(variant, v, args->last_vector_lanes));
    }
    nnk__strided_pointer output = {
        (uintptr_t)(epilogue.output + args->first_row * epilogue.output_pixel_stride + args->first_column),
        (uintptr_t)epilogue.output_pixel_stride};
    nnk__row_iterator rows = args->a;
    nnk__strided_pointer c = args->c;
    nnk__strided_pointer b_prefetch = args->b_prefetch;
    for (nnk__index row_count = args->m; row_count > 0; row_count -= variant.mr) {
        uintptr_t a[NNK__MAX_MR];
        nnk__gemm_accumulators acc;
        nnk__i8_tile tile;
        if (args->prefetch_queue) nnk__prefetch_next_lines(args->prefetch_queue);
        nnk__get_next_rows(a, variant.mr, &rows, args);
        NNK__FOR_UNROLLED(r, variant.mr)
            NNK__FOR_UNROLLED(v, variant.nr_vectors) acc[r][v] = channels[v].offset;
        nnk__swap_mmla_order(acc, variant);
        nnk__run_k_loop(acc, variant, args, a, &b_prefetch);
        if (args->accumulates) nnk__add_c_tile(acc, variant, c, row_count, args->last_vector_lanes);
        nnk__requantize_register_tile(tile, acc, variant, scaling, channels, &epilogue);
        nnk__store_i8_tile(output, tile, variant, row_count, args->last_vector_lanes);
        c.address += (uintptr_t)variant.mr * c.stride;
        output.address += (uintptr_t)variant.mr * output.stride;
    }
}

/* Each scaling has its own loop, from which the compiler hoists the constants that derive from the multipliers. */
NNK__INLINE void nnk__compute_requantized_tiles(nnk__gemm_variant variant, const nnk__gemm_ukernel_args *args) {
    const nnk__scaling scaling = args->epilogue->scaling;
    nnk__assert_gemm_args(variant, args);
    NNK__ASSERT(args->epilogue->output && scaling != NNK__SCALE_NONE && scaling != NNK__SCALE_GENERIC);
    if (scaling == NNK__SCALE_RIGHT_SHIFT_RELU)
        nnk__compute_requantized_tiles_as(NNK__SCALE_RIGHT_SHIFT_RELU, variant, args);
    else if (scaling == NNK__SCALE_RIGHT_SHIFT)
        nnk__compute_requantized_tiles_as(NNK__SCALE_RIGHT_SHIFT, variant, args);
    else
        nnk__compute_requantized_tiles_as(NNK__SCALE_FLOAT, variant, args);
}
