#pragma once

#include "isa/vector.h"

/* ---- Vector elementary functions --------------------------------------------------------------------------------
 *
 * Each function is a dependency chain longer than a core's reorder window. So it works in place on n vectors, at most
 * NNK__UNROLL_FACTOR, and interleaves their instructions. Polynomial coefficients are minimax fits, highest degree
 * first. nnk__block_reassociation() prevents -ffast-math from reordering the steps that depend on rounding.
 */

#define NNK__UNROLL_FACTOR (NNK__HAS_FEW_REGISTERS ? 2 : 4)

/* Horner's method. */
NNK__INLINE void nnk__evaluate_polynomial(nnk__vec *results, const nnk__vec *x, int n, const float *coefficients,
                                          int coefficient_count) {
    NNK__FOR_UNROLLED(i, n) results[i] = nnk__splat(coefficients[0]);
    NNK__FOR_UNROLLED(j, coefficient_count - 1)
        NNK__FOR_UNROLLED(i, n) results[i] = nnk__madd(results[i], x[i], nnk__splat(coefficients[j + 1]));
}

/* Cody-Waite range reduction. With k = round(x / ln 2), it replaces x by x - k ln 2 and sets `scales` to 2^(sign * k).
 * An exponent of -127 gives 0, and one of 128 gives infinity; x must not lead to exponents beyond those. */
NNK__INLINE void nnk__reduce_by_ln2(nnk__vec *x, nnk__vec *scales, int n, float sign) {
    NNK__ASSERT(n <= NNK__UNROLL_FACTOR);
    /* Adding 1.5 * 2^23 + 127 leaves the biased exponent in the low bits of the mantissa. */
    const nnk__vec magic_bias = nnk__splat(12582912.0f + 127.0f);
    nnk__vec k[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, n)
        scales[i] = nnk__block_reassociation(nnk__madd(x[i], nnk__splat(sign * 1.44269504f), magic_bias));
    NNK__FOR_UNROLLED(i, n) {
        k[i] = nnk__block_reassociation(nnk__sub(scales[i], magic_bias));
        scales[i] = nnk__shift_left(scales[i], 23);
    }
    /* ln 2 is split into two parts. The first has so few bits that its product with k is exact. */
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__block_reassociation(nnk__madd(k[i], nnk__splat(sign * -0.693145752f), x[i]));
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__block_reassociation(nnk__madd(k[i], nnk__splat(sign * -1.42860677e-6f), x[i]));
}

/* For x in [-88, 0], replaces x by the value p for which e^x = scale * (1 + p). */
NNK__INLINE void nnk__split_exp(nnk__vec *x, nnk__vec *scales, int n) {
    static const float coefficients[] = {0.00138825235f, 0.00836654056f, 0.0416672004f, 0.166665435f, 0.499999982f};
    nnk__vec results[NNK__UNROLL_FACTOR];
    nnk__reduce_by_ln2(x, scales, n, 1);
    nnk__evaluate_polynomial(results, x, n, coefficients, NNK__COUNT(coefficients));
    NNK__FOR_UNROLLED(i, n)
        x[i] = nnk__block_reassociation(
            nnk__madd(nnk__block_reassociation(results[i]), nnk__block_reassociation(nnk__mul(x[i], x[i])), x[i]));
}

/* Computes e^x for x <= 0, within 2 ULP. Results below 2^-126.5 are flushed to 0. */
NNK__INLINE void nnk__exp_nonpositive(nnk__vec *x, int n) {
    nnk__vec scales[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__max_f32(x[i], nnk__splat(-88.0f));
    nnk__split_exp(x, scales, n);
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__madd(x[i], scales[i], scales[i]);
}

/* Computes 1 / (1 + e^-x), within 4 ULP. For the reduced argument r, e^-r = (c - r) / (c + r), where c = r coth(r / 2)
 * is nearly constant. So one division serves both the exponential and the reciprocal. Its denominator is never less
 * than its numerator, so the result is at most 1. */
NNK__INLINE void nnk__sigmoid(nnk__vec *x, int n) {
    static const float coefficients[] = {-0.00276599833f, 0.166666178f, 2.0f};
    nnk__vec scales[NNK__UNROLL_FACTOR], squares[NNK__UNROLL_FACTOR], c[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__clamp(x[i], nnk__splat(-88.7f), nnk__splat(20.0f));
    nnk__reduce_by_ln2(x, scales, n, -1);
    NNK__FOR_UNROLLED(i, n) squares[i] = nnk__mul(x[i], x[i]);
    nnk__evaluate_polynomial(c, squares, n, coefficients, NNK__COUNT(coefficients));
    NNK__FOR_UNROLLED(i, n) {
        const nnk__vec r_coth = nnk__block_reassociation(c[i]);
        c[i] = nnk__block_reassociation(nnk__sub(r_coth, x[i]));
        x[i] = nnk__block_reassociation(nnk__add(r_coth, x[i]));
    }
    NNK__FOR_UNROLLED(i, n) c[i] = nnk__madd(c[i], scales[i], x[i]);
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__div(x[i], c[i]);
}

/* Computes tanh(x), within 4 ULP, from tanh|x| = -m / (m + 2) with m = e^(-2|x|) - 1. */
NNK__INLINE void nnk__tanh(nnk__vec *x, int n) {
    nnk__vec scales[NNK__UNROLL_FACTOR], m[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, n) m[i] = nnk__mul(nnk__min_f32(nnk__abs_f32(x[i]), nnk__splat(10.0f)), nnk__splat(-2.0f));
    nnk__split_exp(m, scales, n);
    NNK__FOR_UNROLLED(i, n)
        m[i] = nnk__block_reassociation(
            nnk__madd(m[i], scales[i], nnk__block_reassociation(nnk__sub(scales[i], nnk__splat(1)))));
    NNK__FOR_UNROLLED(i, n) m[i] = nnk__div(m[i], nnk__add(m[i], nnk__splat(2)));
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__or(nnk__abs_f32(m[i]), nnk__sign_bit(x[i]));
}

/* Computes the standard normal CDF, within 1e-7. The polynomial approximates ln(2 * CDF(-|x|)) / |x|. */
NNK__INLINE void nnk__normal_cdf(nnk__vec *x, int n) {
    static const float coefficients[] = {-1.61846122e-6f, 2.33852463e-5f, -0.000111800241f, -0.000132879082f,
                                         0.0049399669f,   -0.0364135261f, -0.318291994f,    -0.797885907f};
    nnk__vec magnitudes[NNK__UNROLL_FACTOR], tails[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, n) magnitudes[i] = nnk__min_f32(nnk__abs_f32(x[i]), nnk__splat(16.0f));
    nnk__evaluate_polynomial(tails, magnitudes, n, coefficients, NNK__COUNT(coefficients));
    NNK__FOR_UNROLLED(i, n) tails[i] = nnk__mul(tails[i], magnitudes[i]);
    nnk__exp_nonpositive(tails, n);
    NNK__FOR_UNROLLED(i, n) tails[i] = nnk__mul(tails[i], nnk__splat(0.5f));
    NNK__FOR_UNROLLED(i, n) x[i] = nnk__select_lt(x[i], nnk__zero(), tails[i], nnk__sub(nnk__splat(1), tails[i]));
}

/* Returns ln x for a positive, normal x, within 2e-7 or 2 ULP. With x = m * 2^exponent and m in [sqrt(1/2), sqrt(2)),
 * it sums the series of ln m = 2 atanh((m - 1) / (m + 1)). */
NNK__STATIC float nnk__compute_log(float x) {
    const int32_t exponent = (int32_t)(nnk__float_to_bits(x) - 0x3f3504f3u) >> 23;
    const float m = nnk__bits_to_float(nnk__float_to_bits(x) - ((uint32_t)exponent << 23));
    const float s = (m - 1) / (m + 1);
    const float s2 = s * s;
    return (float)exponent * 0.693147181f + 2 * s * (1 + s2 * (1.0f / 3 + s2 * (1.0f / 5 + s2 * (1.0f / 7 + s2 / 9))));
}
