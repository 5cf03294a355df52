#pragma once

#include "nodes/softmax.h"
#include "ukernels/element.h"
#include "ukernels/requantize.h"

/* ---- The fixed-point arithmetic of TFLite's int8 softmax --------------------------------------------------------
 *
 * Qm is an int32 with m integer bits. The operations and constants are gemmlowp's, so the results equal TFLite Micro's
 * bit for bit.
 */

/* Returns e^x in Q0 for x in [-1/4, 0), given in Q5: the Taylor polynomial of degree 4 about -1/8. */
NNK__INLINE nnk__vec nnk__exp_fraction_fixed_point(nnk__vec x) {
    const nnk__vec one_eighth = nnk__splat_i32(1 << 28);
    const nnk__vec one_third = nnk__splat_i32(715827883);
    const nnk__vec exp_minus_one_eighth = nnk__splat_i32(1895147668);
    const nnk__vec t = nnk__add_i32(nnk__shift_left(x, 5), one_eighth);
    const nnk__vec t2 = nnk__rounding_doubling_high_mul(t, t);
    const nnk__vec t4_over_4 = nnk__rounding_shift(nnk__rounding_doubling_high_mul(t2, t2), nnk__splat_i32(1));
    const nnk__vec t3 = nnk__rounding_doubling_high_mul(t2, t);
    const nnk__vec higher_terms = nnk__rounding_shift(
        nnk__add_i32(nnk__rounding_doubling_high_mul(nnk__add_i32(t4_over_4, t3), one_third), t2), nnk__splat_i32(0));
    return nnk__add_i32(exp_minus_one_eighth,
                        nnk__rounding_doubling_high_mul(exp_minus_one_eighth, nnk__add_i32(t, higher_terms)));
}

/* Returns the exponential in Q0 of `difference`, which is a quantized input minus the maximum, held as a float. The
 * argument is split into a fraction and whole quarters, and each bit of the quarters contributes a constant factor. */
NNK__INLINE nnk__vec nnk__exp_fixed_point(nnk__vec difference, const nnk__softmax_scaling *scaling) {
    /* Entry i is e^-(2^i / 4). */
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
    const nnk__vec zero = nnk__splat_i32(0);
    const nnk__vec quarter = nnk__splat_i32(1 << 24);
    const nnk__vec integer_difference = nnk__to_i32(difference);
    const nnk__vec x = nnk__rounding_doubling_high_mul(nnk__shift_left(integer_difference, scaling->left_shift),
                                                       nnk__splat_i32(scaling->mantissa));
    const nnk__vec fraction = nnk__sub_i32(nnk__and(x, nnk__sub_i32(quarter, nnk__splat_i32(1))), quarter);
    const nnk__vec quarters = nnk__sub_i32(fraction, x);
    nnk__vec result = nnk__exp_fraction_fixed_point(fraction);
    for (int i = 0; i < NNK__COUNT(factors); i++)
        result = nnk__select_lt_i32(zero, nnk__and(quarters, nnk__splat_i32(1 << (24 + i))),
                                    nnk__rounding_doubling_high_mul(result, nnk__splat_i32(factors[i])), result);
    result = nnk__select_lt_i32(x, zero, result, nnk__splat_i32(INT32_MAX));
    return nnk__select_lt_i32(integer_difference, nnk__splat_i32(scaling->min_difference), zero, result);
}

/* An int8 input has only this many distances from the maximum, and a lookup is ten times as fast as the exponential. */
#define NNK__EXP_TABLE_SIZE 256

/* Sets entry i of `table` to the Q0 exponential of an input that is i below the maximum. */
NNK__NOINLINE void nnk__fill_exp_table(float *table, const nnk__softmax_scaling *scaling) {
    for (int i = 0; i < NNK__EXP_TABLE_SIZE; i++) table[i] = (float)-i;
    for (int i = 0; i < NNK__EXP_TABLE_SIZE; i += NNK__LANES)
        nnk__store(table + i, nnk__exp_fixed_point(nnk__load(table + i), scaling));
}

/* Replaces the `count` int32 indices in `values` by their entries of `table`. */
NNK__INLINE void nnk__look_up_exponentials(float *values, nnk__index count, const float *table) {
    NNK__ASSERT(count % 4 == 0);
    for (nnk__index i = 0; i < count; i += 4)
        NNK__FOR_UNROLLED(k, 4) nnk__memcpy(values + i + k, table + nnk__read_i32(values + i + k), sizeof *values);
}

/* Converts a Q0 exponential to the Q12 of the sum. */
NNK__INLINE nnk__vec nnk__rescale_for_exp_sum(nnk__vec exponential) {
    return nnk__rounding_shift(exponential, nnk__splat_i32(NNK__SOFTMAX_SUM_BITS - 1));
}

/* Returns the Q0 reciprocal of `sum` / 2^`*shift`, where `sum` is at least 1 in Q12 and `*shift` is chosen to bring it
 * into [1, 2). It takes three Newton-Raphson iterations. */
NNK__STATIC nnk__vec nnk__compute_reciprocal_fixed_point(nnk__vec sum, nnk__vec *shift) {
    *shift = nnk__splat_i32(NNK__SOFTMAX_SUM_BITS - 1);
    for (int bits = 8; bits; bits /= 2) {
        const nnk__vec limit = nnk__splat_i32(1 << (31 - bits));
        *shift = nnk__select_lt_i32(sum, limit, nnk__sub_i32(*shift, nnk__splat_i32(bits)), *shift);
        sum = nnk__select_lt_i32(sum, limit, nnk__shift_left(sum, bits), sum);
    }
    /* The first estimate, in Q2, is 48/17 - 32/17 * sum, with the normalized sum read as Q0. */
    nnk__vec estimate =
        nnk__add_i32(nnk__splat_i32(1515870810), nnk__rounding_doubling_high_mul(sum, nnk__splat_i32(-1010580540)));
    for (int iteration = 0; iteration < 3; iteration++) {
        const nnk__vec error = nnk__sub_i32(nnk__splat_i32(1 << 29), nnk__rounding_doubling_high_mul(sum, estimate));
        estimate = nnk__add_i32(estimate, nnk__shift_left(nnk__rounding_doubling_high_mul(estimate, error), 2));
    }
    return nnk__select_lt_i32(estimate, nnk__splat_i32(1 << 30), nnk__shift_left(estimate, 1),
                              nnk__splat_i32(INT32_MAX));
}

/* Returns the int8 probability, whose scale is 1/256 and zero point -128. `reciprocal` and `shift` are the results of
 * nnk__compute_reciprocal_fixed_point(). */
NNK__INLINE nnk__vec nnk__quantize_probability(nnk__vec exponential, nnk__vec reciprocal, nnk__vec shift) {
    const nnk__vec shift_minus_one = nnk__min_i32(nnk__add_i32(shift, nnk__splat_i32(31 - 8 - 1)), nnk__splat_i32(31));
    const nnk__vec scaled =
        nnk__rounding_shift(nnk__rounding_doubling_high_mul(exponential, reciprocal), shift_minus_one);
    return nnk__min_i32(nnk__add_i32(scaled, nnk__splat_i32(INT8_MIN)), nnk__splat_i32(INT8_MAX));
}

NNK__INLINE int32_t nnk__find_max_i8(const int8_t *x, nnk__index count) {
    NNK__ASSERT(count > 0);
    if (count < NNK__LANES) {
        nnk__index max_value = INT8_MIN;
        for (nnk__index i = 0; i < count; i++) max_value = nnk__max(max_value, x[i]);
        return (int32_t)max_value;
    }
    nnk__vec maxima = nnk__splat_i32(INT8_MIN);
    for (nnk__index i = 0; i < count; i += NNK__LANES)
        maxima = nnk__max_i32(maxima, nnk__load_i8(x + nnk__min(i, count - NNK__LANES)));
    return nnk__get_first_i32(nnk__reduce_lanes(nnk__max_i32, maxima));
}

/* Computes the softmax of `count` contiguous inputs from `table`. `exponentials` is scratch for `count` values, which
 * is initialized up to a whole number of vectors. */
NNK__INLINE void nnk__softmax_ukernel_i8(int8_t *y, const int8_t *x, nnk__index count, const float *table,
                                         float *exponentials) {
    const int32_t max_value = nnk__find_max_i8(x, count);
    /* The sum is scalar, because a vector load would stall on these scalar stores. */
    uint32_t sum = 0;
    for (nnk__index i = 0; i < count; i++) {
        const uint32_t exponential = (uint32_t)nnk__read_i32(table + (max_value - x[i]));
        nnk__memcpy(exponentials + i, &exponential, sizeof exponential);
        sum += (exponential + (1 << (NNK__SOFTMAX_SUM_BITS - 1))) >> NNK__SOFTMAX_SUM_BITS;
    }
    nnk__vec shift;
    const nnk__vec reciprocal = nnk__compute_reciprocal_fixed_point(nnk__splat_i32((int32_t)sum), &shift);
    for (nnk__index i = 0; i < count; i += NNK__LANES)
        nnk__store_strided(NNK_I8, y + i, 1, nnk__quantize_probability(nnk__load(exponentials + i), reciprocal, shift),
                           count - i);
}
