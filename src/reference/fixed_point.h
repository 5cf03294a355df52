#pragma once

#include "core/quantization.h"

/* ---- Fixed-point arithmetic for the reference kernels, as gemmlowp and TFLite define it ------------------------- */

/* Returns value / 2^bits, rounded to nearest with ties away from zero: gemmlowp's RoundingDivideByPOT. */
NNK__INLINE_UNLESS_EMBEDDED int64_t nnk__reference_rounding_shift(int64_t value, int bits) {
    const int64_t half = (int64_t)1 << bits >> 1;
    return value < 0 ? -((half - value) >> bits) : (half + value) >> bits;
}

/* Returns a * b / 2^31, rounded to nearest with ties upward: gemmlowp's SaturatingRoundingDoublingHighMul. `a` and `b`
 * must not both be INT32_MIN. */
NNK__INLINE int32_t nnk__reference_high_mul(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

/* Returns value * multiplier with double rounding: TFLite's MultiplyByQuantizedMultiplier. `value` must fit 32 bits. */
NNK__STATIC int64_t nnk__reference_requantize(int64_t value, nnk_multiplier multiplier) {
    const int exponent = multiplier.exponent;
    if (exponent > 0) return (value * multiplier.mantissa + ((int64_t)1 << (30 - exponent))) >> (31 - exponent);
    return nnk__reference_rounding_shift(nnk__reference_high_mul((int32_t)value, multiplier.mantissa), -exponent);
}

/* Returns value * multiplier for NNK_ROUND_FLOAT: a float product, rounded to nearest with ties to even. A result that
 * saturates every int8 output is limited to about 1024. `volatile` removes any excess precision. */
NNK__STATIC int64_t nnk__reference_requantize_float(int32_t value, float multiplier) {
    volatile float converted = (float)value;
    volatile float product = converted * multiplier;
    const float magnitude = product < 0 ? -product : product;
    const int32_t truncated = magnitude < 1024 ? (int32_t)magnitude : 1024;
    const float fraction = magnitude - (float)truncated;
    const int32_t rounded = truncated + (fraction > 0.5f || (fraction == 0.5f && truncated % 2));
    return product < 0 ? -rounded : rounded;
}
