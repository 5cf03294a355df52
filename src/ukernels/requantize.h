#pragma once

#include "core/quantization.h"
#include "isa/vector_i8.h"

/* ---- Vector requantization with gemmlowp's double rounding, bit-exact with TFLite ------------------------------- */

/* A quantized multiplier for each lane. A "large" scale, of at least 1/2, has no rounding right shift. So that all
 * lanes can run the same instructions, its product is doubled and then shifted right by 1. */
typedef struct nnk__vector_multiplier {
    nnk__vec mantissa;
    nnk__vec right_shift_minus_1; /* The rounding right shift, minus 1. */
    nnk__vec left_shift;          /* It is applied before the multiplication. */
    nnk__vec doubling_shift;      /* 1 for a large scale, else 0. */
    nnk__vec max_input;           /* The largest value that the two left shifts do not overflow. */
    bool has_large_scale;         /* Whether any lane has a large scale. */
} nnk__vector_multiplier;

/* With a larger left shift, every nonzero input saturates an 8-bit output anyway. */
#define NNK__MAX_REQUANTIZE_LEFT_SHIFT 12

NNK__INLINE nnk__vector_multiplier nnk__make_vector_multiplier(nnk__vec mantissa, nnk__vec exponent) {
    const nnk__vec zero = nnk__splat_i32(0);
    nnk__vector_multiplier multiplier;
    multiplier.mantissa = mantissa;
    multiplier.right_shift_minus_1 = nnk__max_i32(nnk__sub_i32(nnk__splat_i32(-1), exponent), zero);
    multiplier.left_shift = nnk__clamp_i32(exponent, zero, nnk__splat_i32(NNK__MAX_REQUANTIZE_LEFT_SHIFT));
    multiplier.doubling_shift = nnk__select_lt_i32(exponent, zero, zero, nnk__splat_i32(1));
    multiplier.max_input =
        nnk__shift_right_by(nnk__splat_i32(INT32_MAX), nnk__add_i32(multiplier.left_shift, multiplier.doubling_shift));
    multiplier.has_large_scale = nnk__any_negative(nnk__sub_i32(zero, multiplier.doubling_shift));
    return multiplier;
}

NNK__INLINE nnk__vector_multiplier nnk__splat_multiplier(nnk_multiplier multiplier) {
    return nnk__make_vector_multiplier(nnk__splat_i32(multiplier.mantissa), nnk__splat_i32(multiplier.exponent));
}

/* Scales v[0] to v[n - 1] in place. `has_large_scale` must be true if any lane of `multiplier` has a large scale, and
 * is best a constant. Inputs beyond `max_input` are clamped, since they saturate an 8-bit output either way. */
NNK__INLINE void nnk__requantize_vectors(nnk__vec *v, int n, const nnk__vector_multiplier *multiplier,
                                         bool has_large_scale) {
    const nnk__vec min_input = nnk__sub_i32(nnk__splat_i32(-1), multiplier->max_input);
    if (!has_large_scale) {
        NNK__FOR_UNROLLED(i, n)
            v[i] = nnk__requantize_right_shift(v[i], multiplier->mantissa, multiplier->right_shift_minus_1, false);
        return;
    }
    NNK__FOR_UNROLLED(i, n)
        v[i] = nnk__shift_left_by(nnk__clamp_i32(v[i], min_input, multiplier->max_input), multiplier->left_shift);
    NNK__FOR_UNROLLED(i, n)
        v[i] =
            nnk__shift_left_by(nnk__rounding_doubling_high_mul(v[i], multiplier->mantissa), multiplier->doubling_shift);
    NNK__FOR_UNROLLED(i, n) v[i] = nnk__rounding_shift(v[i], multiplier->right_shift_minus_1);
}

/* Rounds floats of magnitude below 2^22 to int32, with ties to even. Adding 1.5 * 2^23 leaves the integer in the low
 * bits of the mantissa. */
NNK__INLINE nnk__vec nnk__round_half_even(nnk__vec v) {
    return nnk__sub_i32(nnk__add(nnk__block_reassociation(v), nnk__splat(12582912.0f)), nnk__splat_i32(0x4b400000));
}

/* Rounds floats to int32, with ties away from zero. It adds the largest float below 1/2, because adding 1/2 would round
 * that same float up to 1. */
NNK__INLINE nnk__vec nnk__round_half_away(nnk__vec v) {
    return nnk__to_i32(nnk__add(nnk__block_reassociation(v), nnk__or(nnk__splat(0.49999997f), nnk__sign_bit(v))));
}

/* The range of quantized outputs. The bounds are relative to the zero point. */
typedef struct nnk__output_range {
    nnk__vec low, high, zero_point;
} nnk__output_range;

NNK__INLINE nnk__output_range nnk__make_output_range(int32_t qmin, int32_t qmax, int32_t zero_point) {
    const nnk__output_range range = {nnk__splat_i32(qmin - zero_point), nnk__splat_i32(qmax - zero_point),
                                     nnk__splat_i32(zero_point)};
    return range;
}

/* Clamps requantized values to `range`, and adds its zero point. */
NNK__INLINE nnk__vec nnk__clamp_to_output(nnk__vec v, const nnk__output_range *range) {
    return nnk__add_i32(nnk__clamp_i32(v, range->low, range->high), range->zero_point);
}
