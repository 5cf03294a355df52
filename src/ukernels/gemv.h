#pragma once

#include "ukernels/gemm.h"

/* ---- The matrix-vector (GEMV) microkernels ---------------------------------------------------------------------- */

/* ---- On unpacked weights: dot products with the lanes along K --------------------------------------------------- */

#define NNK__DOT_ROWS 4

/* Loads a vector of floats or of K-groups from element `k` of `row`. It reads at most `count` elements. */
NNK__INLINE nnk__vec nnk__load_weights(nnk_type type, const void *row, nnk__index k, nnk__index count) {
    if (type != NNK_I8) return nnk__load_strided(type, nnk__get_element_address(row, type, k), 1, count);
    if (count >= NNK__LANES * NNK__KR) return nnk__load_k_groups((const int8_t *)row + k);
    nnk__lane buffer[NNK__LANES];
    nnk__store(buffer, nnk__load_bytes_partial((const int8_t *)row + k, count));
    return nnk__load_k_groups((const int8_t *)buffer);
}

NNK__INLINE nnk__vec nnk__madd_as(nnk_type type, nnk__vec x, nnk__vec w, nnk__vec acc) {
    return type == NNK_I8 ? nnk__dot(nnk__shuffle_for_dot(x), nnk__shuffle_for_dot(w), acc) : nnk__madd(x, w, acc);
}

/* Returns, in the first `row_count` lanes, the dot products of `x` with so many rows of `k_count` weights of `type`.
 * `x` holds floats, or K-groups for NNK_I8. Where the registers suffice, each row has two accumulators. */
NNK__INLINE nnk__vec nnk__dot_rows(nnk_type type, const nnk__lane *x, const void *w, nnk__index w_row_stride,
                                   nnk__index row_count, nnk__index k_count) {
    NNK__ASSERT(row_count > 0 && row_count <= NNK__DOT_ROWS);
    const bool is_integer = type == NNK_I8;
    const nnk__index lane_values = is_integer ? NNK__KR : 1;
    const nnk__index vector_values = NNK__LANES * lane_values;
    nnk__vec acc[NNK__DOT_ROWS];
    nnk__vec extra_acc[NNK__DOT_ROWS];
    nnk__vec *const odd_acc = NNK__HAS_FEW_REGISTERS ? acc : extra_acc;
    const void *rows[NNK__DOT_ROWS];
    NNK__FOR_UNROLLED(r, NNK__DOT_ROWS) {
        rows[r] = nnk__get_element_address(w, type, nnk__min(r, row_count - 1) * w_row_stride);
        acc[r] = extra_acc[r] = nnk__zero();
    }
    nnk__index k = 0;
    for (; k + 2 * vector_values <= k_count; k += 2 * vector_values) {
        const nnk__vec even_x = nnk__load(x);
        const nnk__vec odd_x = nnk__load(x + NNK__LANES);
        NNK__FOR_UNROLLED(r, NNK__DOT_ROWS) {
            acc[r] = nnk__madd_as(type, even_x, nnk__load_weights(type, rows[r], k, vector_values), acc[r]);
            odd_acc[r] = nnk__madd_as(type, odd_x, nnk__load_weights(type, rows[r], k + vector_values, vector_values),
                                      odd_acc[r]);
        }
        x += 2 * NNK__LANES;
    }
    for (; k < k_count; k += vector_values) {
        const nnk__vec last_x = nnk__load_n(x, nnk__divide_up(k_count - k, lane_values));
        NNK__FOR_UNROLLED(r, NNK__DOT_ROWS)
            acc[r] = nnk__madd_as(type, last_x, nnk__load_weights(type, rows[r], k, k_count - k), acc[r]);
        if (k + vector_values < k_count) x += NNK__LANES;
    }
    if (!NNK__HAS_FEW_REGISTERS)
        NNK__FOR_UNROLLED(r, NNK__DOT_ROWS) acc[r] = nnk__add_accumulators(is_integer, acc[r], extra_acc[r]);
    nnk__transpose_4x4(acc);
    const nnk__vec sums = nnk__add_accumulators(is_integer, nnk__add_accumulators(is_integer, acc[0], acc[1]),
                                                nnk__add_accumulators(is_integer, acc[2], acc[3]));
    return is_integer ? nnk__reduce_blocks(nnk__add_i32, sums) : nnk__reduce_blocks(nnk__add, sums);
}

/* ---- On packed int8 weights: a GEMM with MR = 1 ----------------------------------------------------------------- */

/* Four vectors of accumulators narrow to one vector of int8 outputs. */
#define NNK__GEMV_I8_VECTORS 4

NNK__INLINE void nnk__accumulate_gemv_step(nnk__vec *acc, const nnk__lane *k_group, nnk__strided_pointer *w) {
    nnk__vec weights[NNK__GEMV_I8_VECTORS];
    nnk__load_vectors_and_advance(w, weights, NNK__GEMV_I8_VECTORS);
    nnk__dot_row(acc, weights, NNK__GEMV_I8_VECTORS, nnk__load_scalar(k_group), 0, false);
}

/* Sets `acc` to the product of `k` K-groups of `x` and `panel`. Odd steps have their own accumulators, which hides the
 * latency of the dot product. */
NNK__INLINE void nnk__compute_gemv_i8(nnk__vec *acc, const nnk__lane *x, nnk__index k, const nnk__lane *panel) {
    NNK__ASSERT(k > 0);
    nnk__strided_pointer w = nnk__make_strided_pointer(panel, 0, NNK__GEMV_I8_VECTORS * NNK__LANES);
    nnk__vec odd_acc[NNK__GEMV_I8_VECTORS];
    NNK__FOR_UNROLLED(i, NNK__GEMV_I8_VECTORS) acc[i] = odd_acc[i] = nnk__zero();
    for (; k >= 2; k -= 2) {
        nnk__accumulate_gemv_step(acc, x, &w);
        nnk__accumulate_gemv_step(odd_acc, x + 1, &w);
        x += 2;
    }
    if (k) nnk__accumulate_gemv_step(acc, x, &w);
    NNK__FOR_UNROLLED(i, NNK__GEMV_I8_VECTORS) acc[i] = nnk__add_i32(acc[i], odd_acc[i]);
}
