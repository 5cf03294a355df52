#pragma once

#include "ukernels/prefetch.h"
#include "ukernels/epilogue.h"

/* ---- The GEMM microkernels --------------------------------------------------------------------------------------
 *
 * They compute C = A B as a sum of outer products: each step along K broadcasts one lane from each of MR rows of A, and
 * multiplies it by one row of B, which is NR = nr_vectors * NNK__LANES wide. The register budget is MR * nr_vectors
 * accumulators, nr_vectors for the row of B, and one for the broadcast.
 *
 * Usually the rows of A are pixels and B is a panel of packed weights. A transposed microkernel has weights in A and
 * pixels in the lanes of B, and finds each row of B through a table of offsets (an indirect GEMM).
 *
 * A is not packed. K consists of segments, such as the rows of a filter, which are each contiguous in A. B is read in
 * whole vectors, even past its last column; the bias and C are not.
 */

#define NNK__MAX_MR 8
#define NNK__MAX_NR_VECTORS 4

/* The compile-time parameters of one microkernel. */
typedef struct nnk__gemm_variant {
    int mr, nr_vectors;
    nnk__pack_format format; /* With any format but NNK__F32_LANES, the accumulators and C are int32. */
    bool is_transposed;
} nnk__gemm_variant;

typedef nnk__vec nnk__gemm_accumulators[NNK__MAX_MR][NNK__MAX_NR_VECTORS];

/* Yields the addresses of the rows of A, which come in groups such as the rows of an image. After the last row it
 * repeats that row, so a partial register tile needs no other K loop. */
typedef struct nnk__row_iterator {
    uintptr_t address;
    nnk__index rows_in_group;    /* The rows that remain in the current group. */
    nnk__index rows_after_group; /* The rows of all later groups. */
} nnk__row_iterator;

/* One call computes a column of register tiles: `m` rows of C by one panel of B, over one block of K. Strides and gaps
 * are in bytes. */
typedef struct nnk__gemm_ukernel_args {
    nnk__row_iterator a;
    uintptr_t a_row_stride;
    uintptr_t a_group_gap;                  /* From the last row of a group to the first row of the next. */
    uintptr_t a_segment_gap, b_segment_gap; /* From the end of one K segment to the start of the next. */
    nnk__index rows_per_group;
    nnk__strided_pointer b, c;
    nnk__strided_pointer b_prefetch;     /* Wide microkernels prefetch one or two cache lines of it in each step. */
    const nnk__index *b_offsets;         /* The offset of each row of B, if the microkernel is transposed. */
    const nnk__lane *bias;               /* Null, or the f32 bias of each column, or of each row if transposed. */
    const nnk__activation *clamp;        /* May be null. */
    nnk__prefetch_queue *prefetch_queue; /* May be null. */
    bool accumulates;                    /* The product is added to C. */
    nnk__index m;
    nnk__index last_vector_lanes; /* Only the last vector of a row can be partial. */
    nnk__index segment_count;
    nnk__index unrolled_count; /* A segment starts with so many iterations of NNK__SCALARS steps. */
    uintptr_t remainder_bytes; /* The part of a segment of A that single steps then cover. */
    uintptr_t a_k_stride;

    /* Only a requantizing microkernel reads these. It writes int8 outputs, and accesses C only if `accumulates`. */
    const nnk__epilogue *epilogue;
    nnk__index first_row, first_column; /* The position of this call's C in the epilogue. */
} nnk__gemm_ukernel_args;

typedef void nnk__gemm_ukernel_fn(const nnk__gemm_ukernel_args *args);

/* ---- The K loop ------------------------------------------------------------------------------------------------- */

NNK__INLINE uintptr_t nnk__get_next_row(nnk__row_iterator *rows, const nnk__gemm_ukernel_args *args) {
    const uintptr_t address = rows->address;
    if (--rows->rows_in_group > 0) {
        rows->address += args->a_row_stride;
    } else if (rows->rows_after_group) {
        rows->address += args->a_group_gap;
        rows->rows_in_group = nnk__min(args->rows_per_group, rows->rows_after_group);
        rows->rows_after_group -= rows->rows_in_group;
    }
    return address;
}

/* Sets a[0] to a[mr - 1] to the next rows. */
NNK__INLINE void nnk__get_next_rows(uintptr_t *a, int mr, nnk__row_iterator *rows, const nnk__gemm_ukernel_args *args) {
    if (rows->rows_in_group > mr || (rows->rows_in_group == mr && !rows->rows_after_group)) {
        NNK__FOR_UNROLLED(r, mr) {
            a[r] = rows->address;
            rows->address += args->a_row_stride;
        }
        rows->rows_in_group -= mr;
    } else {
        NNK__FOR_UNROLLED(r, mr) a[r] = nnk__get_next_row(rows, args);
    }
}

/* Loads the next row of B. Packed weights have already been shuffled for the dot product, but pixels have not. */
NNK__INLINE void nnk__load_b_row(nnk__vec *row, nnk__gemm_variant variant, nnk__strided_pointer *b,
                                 const nnk__index **b_offsets) {
    if (!variant.is_transposed) {
        nnk__load_vectors_and_advance(b, row, variant.nr_vectors);
        return;
    }
    NNK__FOR_UNROLLED(v, variant.nr_vectors) {
        row[v] = nnk__load((const nnk__lane *)b->address + **b_offsets + v * NNK__LANES);
        if (variant.format != NNK__F32_LANES) row[v] = nnk__shuffle_for_dot(row[v]);
    }
    ++*b_offsets;
}

/* Adds a[lane] times `b_row` to one row of accumulators. */
NNK__INLINE void nnk__accumulate_row(nnk__vec *acc, nnk__gemm_variant variant, const nnk__vec *b_row, nnk__scalars a,
                                     int lane) {
    if (variant.format == NNK__I16_PAIRS)
        nnk__dot_row_i16(acc, b_row, variant.nr_vectors, a, lane);
    else if (variant.format == NNK__I8_KR)
        nnk__dot_row(acc, b_row, variant.nr_vectors, a, lane, variant.is_transposed);
    else
        NNK__FOR_UNROLLED(v, variant.nr_vectors) acc[v] = nnk__madd_scalar(b_row[v], a, lane, acc[v]);
}

/* Runs `step_count` steps along K, which is 1 or NNK__SCALARS, from byte `k` of each row of A. The matrix
 * multiply-accumulate instruction (MMLA) covers two rows and two steps. */
NNK__INLINE void nnk__accumulate_steps(nnk__gemm_accumulators acc, nnk__gemm_variant variant, int step_count,
                                       const uintptr_t *a, uintptr_t k, nnk__strided_pointer *b,
                                       const nnk__index **b_offsets) {
    const bool uses_mmla = NNK__HAS_MMLA && variant.format != NNK__F32_LANES;
    nnk__scalars a_values[NNK__MAX_MR];
    NNK__FOR_UNROLLED(r, variant.mr) {
        const nnk__lane *source = (const nnk__lane *)(a[r] + k);
        a_values[r] = step_count > 1 ? nnk__load_scalars(source) : nnk__load_scalar(source);
    }
    NNK__FOR_UNROLLED(step, step_count) {
        if (uses_mmla && step % 2) continue;
        nnk__vec b_row[NNK__MAX_NR_VECTORS];
        nnk__vec next_b_row[NNK__MAX_NR_VECTORS];
        nnk__load_b_row(b_row, variant, b, b_offsets);
        NNK__FOR_UNROLLED(v, variant.nr_vectors) next_b_row[v] = nnk__zero();
        if (uses_mmla && step_count > 1) nnk__load_b_row(next_b_row, variant, b, b_offsets);
        NNK__FOR_UNROLLED(r, variant.mr) {
            if (!uses_mmla) nnk__accumulate_row(acc[r], variant, b_row, a_values[r], step);
            NNK__FOR_UNROLLED(v, variant.nr_vectors)
                if (uses_mmla && r % 2)
                    nnk__mmla_2x2(&acc[r - 1][v], &acc[r][v], a_values + r - 1, step, b_row[v], next_b_row[v]);
            NNK__FOR_UNROLLED(v, variant.nr_vectors) acc[r][v] = nnk__scheduling_barrier(acc[r][v]);
        }
    }
}

/* Converts int32 accumulators from row order to the order in which MMLA keeps them, or back. */
NNK__INLINE void nnk__swap_mmla_order(nnk__gemm_accumulators acc, nnk__gemm_variant variant) {
    if (variant.format == NNK__F32_LANES) return;
    NNK__FOR_UNROLLED(r, variant.mr / 2)
        NNK__FOR_UNROLLED(v, variant.nr_vectors) nnk__deinterleave_mmla(&acc[2 * r][v], &acc[2 * r + 1][v]);
}

/* Accumulates all K segments for the rows `a`, which it modifies. It leaves `acc` in row order. */
NNK__INLINE void nnk__run_k_loop(nnk__gemm_accumulators acc, nnk__gemm_variant variant,
                                 const nnk__gemm_ukernel_args *args, uintptr_t *a, nnk__strided_pointer *b_prefetch) {
    const bool has_strided_k = !variant.is_transposed && variant.format == NNK__F32_LANES;
    const uintptr_t k_stride = has_strided_k ? args->a_k_stride : sizeof(nnk__lane);
    const nnk__index *b_offsets = args->b_offsets;
    nnk__strided_pointer b = args->b;
    nnk__index segment_count = args->segment_count;
    uintptr_t k = 0;
    uintptr_t k_end = args->remainder_bytes;
    for (;;) {
        for (nnk__index count = NNK__SCALARS > 1 ? args->unrolled_count : 0; count; count--) {
            nnk__accumulate_steps(acc, variant, NNK__SCALARS, a, 0, &b, &b_offsets);
            NNK__FOR_UNROLLED(r, variant.mr) a[r] = nnk__pin_to_register(a[r] + NNK__SCALARS * sizeof(nnk__lane));
        }
        for (; k != k_end; k = nnk__pin_to_register(k + k_stride)) {
            nnk__accumulate_steps(acc, variant, 1, a, k, &b, &b_offsets);
            if (NNK__LANES > 4 && variant.nr_vectors > 1 && !variant.is_transposed) {
                NNK__PREFETCH_L2(b_prefetch->address);
                if (variant.nr_vectors * NNK__VECTOR_BYTES > 2 * NNK__CACHE_LINE_BYTES)
                    NNK__PREFETCH_L2(b_prefetch->address + NNK__CACHE_LINE_BYTES);
                nnk__advance(b_prefetch);
            }
        }
        if (variant.is_transposed || !--segment_count) break;
        b.address += args->b_segment_gap;
        if (NNK__SCALARS > 1) { /* The unrolled loop has advanced the rows, and the remainder loop `k`. */
            NNK__FOR_UNROLLED(r, variant.mr) a[r] += k + args->a_segment_gap;
            k = 0;
        } else {
            k += args->a_segment_gap;
            k_end = k + args->remainder_bytes;
        }
    }
    nnk__swap_mmla_order(acc, variant);
}

/* ---- Before and after the K loop. `row_count` is the number of valid rows, if it is below MR. ------------------- */

NNK__INLINE nnk__index nnk__get_valid_lanes(nnk__gemm_variant variant, int vector, nnk__index last_vector_lanes) {
    return vector < variant.nr_vectors - 1 ? NNK__LANES : last_vector_lanes;
}

/* `bias` may be null. */
NNK__INLINE void nnk__init_accumulators(nnk__gemm_accumulators acc, nnk__gemm_variant variant, const float *bias,
                                        nnk__index row_count, nnk__index last_vector_lanes) {
    NNK__FOR_UNROLLED(v, variant.nr_vectors) {
        nnk__vec column_bias = nnk__zero();
        if (bias && !variant.is_transposed)
            column_bias = nnk__load_n(bias + v * NNK__LANES, nnk__get_valid_lanes(variant, v, last_vector_lanes));
        NNK__FOR_UNROLLED(r, variant.mr)
            acc[r][v] = bias && variant.is_transposed && r < row_count ? nnk__splat(bias[r]) : column_bias;
    }
}

NNK__INLINE nnk__vec nnk__add_accumulators(bool is_integer, nnk__vec a, nnk__vec b) {
    return is_integer ? nnk__add_i32(a, b) : nnk__add(a, b);
}

NNK__INLINE void nnk__add_c_tile(nnk__gemm_accumulators acc, nnk__gemm_variant variant, nnk__strided_pointer c,
                                 nnk__index row_count, nnk__index last_vector_lanes) {
    NNK__FOR_UNROLLED(r, variant.mr) {
        if (r && r >= row_count) continue;
        NNK__FOR_UNROLLED(v, variant.nr_vectors) {
            const nnk__vec partial_sum = nnk__load_n((const nnk__lane *)c.address + v * NNK__LANES,
                                                     nnk__get_valid_lanes(variant, v, last_vector_lanes));
            acc[r][v] = nnk__add_accumulators(variant.format != NNK__F32_LANES, acc[r][v], partial_sum);
        }
        nnk__advance(&c);
    }
}

NNK__INLINE void nnk__clamp_accumulators(nnk__gemm_accumulators acc, nnk__gemm_variant variant,
                                         const nnk__activation *clamp) {
    const nnk__vec low = nnk__splat(clamp->low);
    const nnk__vec high = nnk__splat(clamp->high);
    NNK__FOR_UNROLLED(r, variant.mr)
        NNK__FOR_UNROLLED(v, variant.nr_vectors) acc[r][v] = nnk__clamp(acc[r][v], low, high);
}

NNK__INLINE void nnk__store_c_tile(nnk__gemm_accumulators acc, nnk__gemm_variant variant, nnk__strided_pointer c,
                                   nnk__index row_count, nnk__index last_vector_lanes) {
    if (row_count >= variant.mr && last_vector_lanes >= NNK__LANES) {
        NNK__FOR_UNROLLED(r, variant.mr) nnk__store_vectors_and_advance(&c, acc[r], variant.nr_vectors);
        return;
    }
    NNK__FOR_UNROLLED(r, variant.mr) {
        if (r && r >= row_count) continue;
        NNK__FOR_UNROLLED(v, variant.nr_vectors)
            nnk__store_n((nnk__lane *)c.address + v * NNK__LANES, acc[r][v],
                         nnk__get_valid_lanes(variant, v, last_vector_lanes));
        nnk__advance(&c);
    }
}

NNK__INLINE void nnk__assert_gemm_args(nnk__gemm_variant variant, const nnk__gemm_ukernel_args *args) {
    NNK__ASSERT(args->m > 0 && args->a.rows_in_group + args->a.rows_after_group == args->m);
    NNK__ASSERT(args->last_vector_lanes > 0);
    NNK__ASSERT(args->segment_count > 0);
    NNK__ASSERT(args->remainder_bytes % args->a_k_stride == 0);
    NNK__ASSERT(!variant.is_transposed || (args->b_offsets && args->segment_count == 1));
}

/* The microkernel that stores its accumulators to C. */
NNK__INLINE void nnk__compute_gemm_tiles(nnk__gemm_variant variant, const nnk__gemm_ukernel_args *args) {
    nnk__assert_gemm_args(variant, args);
    const bool is_float = variant.format == NNK__F32_LANES;
    const float *bias = is_float ? args->bias : NULL;
    nnk__row_iterator rows = args->a;
    nnk__strided_pointer c = args->c;
    nnk__strided_pointer b_prefetch = args->b_prefetch;
    for (nnk__index row_count = args->m; row_count > 0; row_count -= variant.mr) {
        uintptr_t a[NNK__MAX_MR];
        nnk__gemm_accumulators acc;
        if (!NNK__EMBEDDED && args->prefetch_queue) nnk__prefetch_next_lines(args->prefetch_queue);
        nnk__get_next_rows(a, variant.mr, &rows, args);
        nnk__init_accumulators(acc, variant, bias && variant.is_transposed ? bias + args->m - row_count : bias,
                               row_count, args->last_vector_lanes);
        nnk__run_k_loop(acc, variant, args, a, &b_prefetch);
        if (args->accumulates) nnk__add_c_tile(acc, variant, c, row_count, args->last_vector_lanes);
        if (is_float && args->clamp) nnk__clamp_accumulators(acc, variant, args->clamp);
        nnk__store_c_tile(acc, variant, c, row_count, args->last_vector_lanes);
        c.address += (uintptr_t)variant.mr * c.stride;
    }
}
