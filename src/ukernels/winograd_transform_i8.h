#pragma once

#include "isa/vector_i8.h"

/* ---- The exact Winograd transforms of int8 convolution ----------------------------------------------------------
 *
 * Inputs and weights are transformed as pairs of int16 in 32-bit lanes, and the products as int32. Every transform is
 * scaled so that its coefficients are integers. The scaled accumulators may wrap: multiplying by the inverse of the odd
 * part of the scale modulo 2^32 leaves the exact sum times a power of two, which a shift removes.
 */

#if NNK__HAS_I16_DOT

NNK__INLINE nnk__vec nnk__mul_i16_constant(nnk__vec v, int32_t factor) {
    return nnk__mul_i16(v, nnk__splat_i32((int32_t)nnk__replicate_i16(factor)));
}

/* Returns the entry of the scaled filter transform matrix for `point` and `tap`, in a filter of `tap_count` taps. */
typedef int32_t nnk__filter_coefficient_fn(int point, int tap, int tap_count);

/* ---- F(9 - r, r) along one axis, at the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity, scaled by 360 ----------- */

#define NNK__WINOGRAD_1D_POINTS 8

/* The longest reduction: this many products of 255 * 128, scaled by 8, fit in an int32. */
#define NNK__WINOGRAD_1D_MAX_K 8192

/* A coefficient is the point's power of `tap`, times 360 over the point's Lagrange denominator. */
NNK__STATIC int32_t nnk__get_filter_coefficient_1d(int point, int tap, int tap_count) {
    if (point == 0) return tap == 0 ? -90 : 0;
    if (point == NNK__WINOGRAD_1D_POINTS - 1) return tap == tap_count - 1 ? 90 : 0;
    const int32_t sign = point % 2 == 0 && tap % 2 ? -1 : 1;
    return sign * (point <= 2 ? -20 : point <= 4 ? 1 << tap : 1 << (tap_count - 1 - tap));
}

/* Returns a * values[0] + b * values[2] + c * values[4] in int16. */
NNK__INLINE nnk__vec nnk__combine_alternate_i16(const nnk__vec *values, int32_t a, int32_t b, int32_t c) {
    const nnk__vec first = a == 1 ? values[0] : nnk__mul_i16_constant(values[0], a);
    const nnk__vec partial_sum = nnk__add_i16(first, nnk__mul_i16_constant(values[2], b));
    return nnk__add_i16(partial_sum, c == 1 ? values[4] : nnk__mul_i16_constant(values[4], c));
}

/* Transforms 8 rows of K-groups at `x` into 8 points at `v`, each `pair_count` int16 pairs long. It may read and write
 * up to a vector past the end of each. */
NNK__NOINLINE void nnk__transform_input_1d(nnk__lane *v, nnk__index point_stride, const nnk__lane *x,
                                           nnk__index row_stride, nnk__index pair_count) {
    NNK__ASSERT(point_stride >= nnk__round_up_to_lanes(pair_count));
    for (nnk__index offset = 0; offset < pair_count; offset += NNK__LANES) {
        nnk__vec d[NNK__WINOGRAD_1D_POINTS];
        NNK__FOR_UNROLLED(i, NNK__WINOGRAD_1D_POINTS)
            d[i] = nnk__load_inputs_i16(x + i * row_stride + (size_t)offset / NNK__I16_PAIRS_PER_GROUP);
        NNK__FOR_UNROLLED(i, 2) {
            const int point = i ? NNK__WINOGRAD_1D_POINTS - 1 : 0; /* 0 and infinity share their coefficients. */
            nnk__store(v + point * point_stride + offset,
                       nnk__add_i16(nnk__mul_i16_constant(nnk__sub_i16(d[i + 6], d[i]), 4),
                                    nnk__mul_i16_constant(nnk__sub_i16(d[i + 2], d[i + 4]), 21)));
        }
        nnk__vec even[3], odd[3];
        even[0] = nnk__combine_alternate_i16(d + 2, 4, -17, 4);
        odd[0] = nnk__combine_alternate_i16(d + 1, 4, -17, 4);
        even[1] = nnk__combine_alternate_i16(d + 2, 1, -5, 4);
        odd[1] = nnk__combine_alternate_i16(d + 1, 2, -10, 8);
        even[2] = nnk__combine_alternate_i16(d + 2, 8, -10, 2);
        odd[2] = nnk__combine_alternate_i16(d + 1, 4, -5, 1);
        NNK__FOR_UNROLLED(pair, 3) {
            nnk__store(v + (2 * pair + 1) * point_stride + offset, nnk__add_i16(even[pair], odd[pair]));
            nnk__store(v + (2 * pair + 2) * point_stride + offset, nnk__sub_i16(even[pair], odd[pair]));
        }
    }
}

/* Transforms 8 points at `m` into `output_rows` rows of `row_size` accumulators, and stores the first `stored_rows`
 * contiguously at `y`. */
NNK__NOINLINE void nnk__transform_output_1d(nnk__lane *y, const nnk__lane *m, nnk__index point_stride,
                                            nnk__index row_size, int output_rows, int stored_rows) {
    NNK__ASSERT(row_size % NNK__LANES == 0);
    NNK__ASSERT(stored_rows >= 1 && stored_rows <= output_rows && output_rows < NNK__WINOGRAD_1D_POINTS);
    const nnk__vec inverse_of_45 = nnk__splat_i32(-1527099483);
    for (nnk__index offset = 0; offset < row_size; offset += NNK__LANES) {
        nnk__vec terms[3][2]; /* The sum and the difference of each pair of points. */
        NNK__FOR_UNROLLED(pair, 3) {
            const nnk__vec at_positive = nnk__load(m + (2 * pair + 1) * point_stride + offset);
            const nnk__vec at_negative = nnk__load(m + (2 * pair + 2) * point_stride + offset);
            terms[pair][0] = nnk__add_i32(at_positive, at_negative);
            terms[pair][1] = nnk__sub_i32(at_positive, at_negative);
        }
        NNK__FOR_UNROLLED(row, NNK__WINOGRAD_1D_POINTS - 1) {
            if (row >= stored_rows) continue;
            nnk__vec acc = nnk__add_i32(nnk__add_i32(terms[0][row % 2], nnk__shift_left(terms[1][row % 2], row)),
                                        nnk__shift_left(terms[2][row % 2], output_rows - 1 - row));
            if (row == 0) acc = nnk__add_i32(acc, nnk__load(m + offset));
            if (row == output_rows - 1)
                acc = nnk__add_i32(acc, nnk__load(m + (NNK__WINOGRAD_1D_POINTS - 1) * point_stride + offset));
            nnk__store(y + row * row_size + offset, nnk__shift_right(nnk__mul_i32(acc, inverse_of_45), 3));
        }
    }
}

/* ---- F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity, scaled by 576 -------------------------------------
 *
 * A transformed input is at most 100 * 255 and a transformed weight 144 * 128, so both fit in an int16.
 */

#define NNK__WINOGRAD_2D_POINTS 36
#define NNK__WINOGRAD_2D_TAPS 9
#define NNK__WINOGRAD_2D_TILE_SIZE 4

/* The longest K block, in int16 pairs: 2 * 56 * 9 products of 255 * 128, scaled by 64, fit in an int32. */
#define NNK__WINOGRAD_2D_MAX_KC 56

NNK__STATIC int32_t nnk__get_filter_coefficient_2d(int point, int tap, int tap_count) {
    static const int8_t g[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}};
    (void)tap_count;
    return g[point / 6][tap / 3] * g[point % 6][tap % 3];
}

/* The F(4, 3) input transform along one axis, in int16. It replaces the six inputs in `d` by the six points. */
NNK__INLINE void nnk__transform_input_f4x3(nnk__vec d[6]) {
    const nnk__vec even_2 = nnk__sub_i16(d[4], d[2]);
    const nnk__vec odd_2 = nnk__sub_i16(d[3], d[1]);
    const nnk__vec twice_odd_2 = nnk__add_i16(odd_2, odd_2);
    const nnk__vec even_1 = nnk__sub_i16(d[4], nnk__mul_i16_constant(d[2], 4));
    const nnk__vec odd_1 = nnk__sub_i16(d[3], nnk__mul_i16_constant(d[1], 4));
    d[0] = nnk__add_i16(nnk__mul_i16_constant(nnk__sub_i16(d[0], d[2]), 4), even_2);
    d[5] = nnk__sub_i16(nnk__sub_i16(d[5], d[3]), nnk__mul_i16_constant(odd_2, 4));
    d[1] = nnk__add_i16(even_1, odd_1);
    d[2] = nnk__sub_i16(even_1, odd_1);
    d[3] = nnk__add_i16(even_2, twice_odd_2);
    d[4] = nnk__sub_i16(even_2, twice_odd_2);
}

/* The F(4, 3) output transform along one axis, in wrapping int32 arithmetic. On entry acc[0..5] hold the points; on
 * return acc[0..3] hold the outputs, scaled by 24. acc[5] is multiplied by 4 here because the filter transform scales
 * that point by 6 instead of 24. */
NNK__INLINE void nnk__transform_output_f4x3(nnk__vec acc[6]) {
    const nnk__vec sum_1 = nnk__add_i32(acc[1], acc[2]);
    const nnk__vec difference_1 = nnk__sub_i32(acc[1], acc[2]);
    const nnk__vec sum_2 = nnk__add_i32(acc[3], acc[4]);
    const nnk__vec twice_difference_2 = nnk__shift_left(nnk__sub_i32(acc[3], acc[4]), 1);
    acc[0] = nnk__add_i32(acc[0], nnk__add_i32(sum_1, sum_2));
    acc[1] = nnk__add_i32(difference_1, twice_difference_2);
    acc[2] = nnk__add_i32(sum_1, nnk__shift_left(sum_2, 2));
    acc[3] = nnk__add_i32(difference_1, nnk__shift_left(nnk__add_i32(twice_difference_2, acc[5]), 2));
}

/* Transforms the 6 x 6 pixels of K-groups at `x` into 36 points at `v`, each `pair_count` int16 pairs long. It may read
 * and write up to a vector past the end of each. */
NNK__NOINLINE void nnk__transform_input_2d(nnk__lane *v, nnk__index point_stride, const nnk__lane *x,
                                           nnk__index row_stride, nnk__index column_stride, nnk__index pair_count) {
    NNK__ASSERT(point_stride >= nnk__round_up_to_lanes(pair_count));
    for (nnk__index offset = 0; offset < pair_count; offset += NNK__LANES) {
        nnk__strided_pointer target = nnk__make_strided_pointer(v, offset, point_stride);
        nnk__strided_pointer column = nnk__make_strided_pointer(x, offset / NNK__I16_PAIRS_PER_GROUP, column_stride);
        nnk__vec intermediate[6][6], d[6];
        for (int j = 0; j < 6; j++) {
            nnk__strided_pointer source = {column.address, nnk__get_lane_bytes(row_stride)};
            NNK__FOR_UNROLLED(i, 6) {
                d[i] = nnk__load_inputs_i16((const nnk__lane *)source.address);
                nnk__advance(&source);
            }
            nnk__transform_input_f4x3(d);
            NNK__FOR_UNROLLED(i, 6) intermediate[i][j] = d[i];
            nnk__advance(&column);
        }
        for (int i = 0; i < 6; i++) {
            NNK__FOR_UNROLLED(j, 6) d[j] = intermediate[i][j];
            nnk__transform_input_f4x3(d);
            NNK__FOR_UNROLLED(j, 6) nnk__store_and_advance(&target, d[j]);
        }
    }
}

/* Transforms 36 points at `m` into 4 x 4 pixels of `channel_count` accumulators at `y`, whose columns are contiguous.
 * If `accumulate`, the results are added to `y`. */
NNK__NOINLINE void nnk__transform_output_2d(nnk__lane *y, nnk__index row_stride, const nnk__lane *m,
                                            nnk__index point_stride, nnk__index channel_count, bool accumulate) {
    NNK__ASSERT(channel_count % NNK__LANES == 0 && row_stride >= NNK__WINOGRAD_2D_TILE_SIZE * channel_count);
    const nnk__vec inverse_of_9 = nnk__splat_i32(954437177);
    for (nnk__index offset = 0; offset < channel_count; offset += NNK__LANES) {
        nnk__strided_pointer source = nnk__make_strided_pointer(m, offset, point_stride);
        nnk__vec intermediate[4][6], acc[6];
        for (int i = 0; i < 6; i++) {
            NNK__FOR_UNROLLED(j, 6) acc[j] = nnk__load_and_advance(&source);
            nnk__transform_output_f4x3(acc);
            NNK__FOR_UNROLLED(j, 4) intermediate[j][i] = acc[j];
        }
        for (int j = 0; j < 4; j++) {
            nnk__strided_pointer target = nnk__make_strided_pointer(y, offset + j * channel_count, row_stride);
            NNK__FOR_UNROLLED(i, 6) acc[i] = intermediate[j][i];
            nnk__transform_output_f4x3(acc);
            NNK__FOR_UNROLLED(i, 4) {
                const nnk__vec sum = nnk__shift_right(nnk__mul_i32(acc[i], inverse_of_9), 6);
                nnk__store_and_advance(
                    &target, accumulate ? nnk__add_i32(sum, nnk__load((const nnk__lane *)target.address)) : sum);
            }
        }
    }
}

/* ---- The filter transform of both ------------------------------------------------------------------------------- */

/* A filter transform matrix. Each coefficient is replicated into an int16 pair. */
typedef struct nnk__i8_filter_transform {
    int point_count, tap_count;
    uint32_t coefficients[NNK__WINOGRAD_2D_POINTS][NNK__WINOGRAD_2D_TAPS];
} nnk__i8_filter_transform;

NNK__INLINE void nnk__init_i8_filter_transform(nnk__i8_filter_transform *transform, int point_count, int tap_count,
                                               nnk__filter_coefficient_fn *get_coefficient) {
    NNK__ASSERT(point_count <= NNK__WINOGRAD_2D_POINTS && tap_count <= NNK__WINOGRAD_2D_TAPS);
    transform->point_count = point_count;
    transform->tap_count = tap_count;
    for (int point = 0; point < point_count; point++)
        for (int tap = 0; tap < tap_count; tap++)
            transform->coefficients[point][tap] = nnk__replicate_i16(get_coefficient(point, tap, tap_count));
}

/* Transforms `panel`, which holds K-groups as [tap][k][nr], into `u`, which holds int16 pairs as [point][k][nr] with
 * `point_size` pairs per point. */
NNK__INLINE void nnk__transform_filter_i8(nnk__lane *u, const nnk__lane *panel, nnk__index nr, nnk__index point_size,
                                          const nnk__i8_filter_transform *transform) {
    NNK__ASSERT(nr % NNK__LANES == 0 && point_size % nr == 0);
    const int point_count = transform->point_count;
    const int tap_count = transform->tap_count;
    for (nnk__index offset = 0; offset < point_size; offset += NNK__LANES) {
        const nnk__index k = NNK__I16_PAIRS_PER_GROUP > 1 ? offset / nr : 0;
        const nnk__lane *source = panel + offset - (k - k / NNK__I16_PAIRS_PER_GROUP) * nr;
        nnk__vec weights[NNK__WINOGRAD_2D_TAPS];
        for (int tap = 0; tap < tap_count; tap++)
            weights[tap] = nnk__widen_weights(nnk__load(source + tap * point_size / NNK__I16_PAIRS_PER_GROUP),
                                              (int)(k % NNK__I16_PAIRS_PER_GROUP));
        for (int point = 0; point < point_count; point++) {
            nnk__vec sum = nnk__zero();
            for (int tap = 0; tap < tap_count; tap++) {
                const nnk__vec coefficient = nnk__splat_i32((int32_t)transform->coefficients[point][tap]);
                sum = nnk__add_i16(sum, nnk__mul_i16(weights[tap], coefficient));
            }
            nnk__store(u + point * point_size + offset, sum);
        }
    }
}

#endif
