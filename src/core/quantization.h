#pragma once

#include "api/options.h"
#include "core/arithmetic.h"

/* ---- Fixed-point multipliers ------------------------------------------------------------------------------------ */

/* Returns m in [2^23, 2^24) and sets `*exponent`, such that the positive, finite `scale` is m * 2^exponent. */
NNK__INLINE_UNLESS_EMBEDDED uint32_t nnk__split_scale(float scale, int *exponent) {
    const uint32_t bits = nnk__float_to_bits(scale);
    uint32_t mantissa = bits & 0x7fffff;
    *exponent = (int)(bits >> 23) - 150;
    if (bits >> 23) return mantissa | 0x800000;
    ++*exponent; /* A subnormal has the exponent of the smallest normal float, and no implicit bit. */
    for (; mantissa < 0x800000; mantissa <<= 1) --*exponent;
    return mantissa;
}

/* Returns dividend * 2^32 / divisor, for a 48-bit dividend and a 24-bit divisor. It is a long division in size_t, so
 * that a 32-bit core does not link the run-time library's 64-bit division. */
NNK__INLINE uint64_t nnk__divide_wide(uint64_t dividend, size_t divisor) {
    const int digit_bits = 8 * (int)sizeof(size_t) - 24;
    uint64_t digits = dividend << 16;
    uint64_t quotient = 0;
    size_t remainder = 0;
    for (int bit = 0; bit < 48 + 32; bit += digit_bits) {
        remainder = remainder << digit_bits | (size_t)(digits >> (64 - digit_bits));
        quotient = quotient << digit_bits | remainder / divisor;
        remainder %= divisor;
        digits <<= digit_bits;
    }
    return quotient;
}

/* TFLite divides in double precision and then rounds to 31 bits. Integer arithmetic reproduces both roundings exactly,
 * and a microcontroller does not link the software routines for double. */
NNK_API nnk_multiplier nnk_multiplier_of(float x_scale, float w_scale, float y_scale) {
    const nnk_multiplier zero = {0, 0};
    const nnk_multiplier invalid = {-1, 0};
    if (!nnk__is_valid_scale(x_scale) || !nnk__is_valid_scale(y_scale)) return invalid;
    if (!nnk__is_valid_scale(w_scale)) return nnk__is_zero(w_scale) ? zero : invalid;

    int x_exponent, w_exponent, y_exponent;
    const uint64_t product = (uint64_t)nnk__split_scale(x_scale, &x_exponent) * nnk__split_scale(w_scale, &w_exponent);
    uint64_t quotient = nnk__divide_wide(product, nnk__split_scale(y_scale, &y_exponent));
    int exponent = x_exponent + w_exponent - y_exponent + 22;
    for (; quotient >> 54; quotient >>= 1) exponent++;
    quotient = (quotient + 1) >> 1;                    /* This rounds to the 53 bits of a double. */
    quotient = (quotient + ((uint64_t)1 << 21)) >> 22; /* This rounds to 31 bits. */
    if (quotient >> 31) {
        quotient >>= 1;
        exponent++;
    }

    if (exponent < -31) return zero;
    if (exponent > 30) {
        quotient = INT32_MAX;
        exponent = 30;
    }
    const nnk_multiplier multiplier = {(int32_t)quotient, exponent};
    return multiplier;
}

/* ---- The requantization parameters of a layer ------------------------------------------------------------------- */

/* How a layer's int32 accumulators become int8. The zero point of the output is in its view. */
typedef struct nnk__requantization {
    nnk_rounding rounding;
    float x_scale, y_scale;
    nnk_quantization w;
    int32_t qmin, qmax; /* The output range, which includes the fused activation. */
} nnk__requantization;

NNK__INLINE float nnk__get_weight_scale(const nnk__requantization *params, nnk__index channel) {
    return params->w.scales ? params->w.scales[channel] : params->w.scale;
}

/* Returns the multiplier of `channel` for NNK_ROUND_DOUBLE. */
NNK__STATIC nnk_multiplier nnk__get_channel_multiplier(const nnk__requantization *params, nnk__index channel) {
    if (params->w.multipliers) return params->w.multipliers[channel];
    return nnk_multiplier_of(params->x_scale, nnk__get_weight_scale(params, channel), params->y_scale);
}

/* Returns the multiplier of `channel` for NNK_ROUND_FLOAT, limited to 2^30. That already saturates every nonzero
 * accumulator, and an infinite multiplier would turn a zero accumulator into NaN. */
NNK__STATIC float nnk__get_channel_float_multiplier(const nnk__requantization *params, nnk__index channel) {
    const float max_multiplier = 1073741824.0f;
    const float multiplier =
        nnk__divide_exact(params->x_scale * nnk__get_weight_scale(params, channel), params->y_scale);
    return nnk__float_to_bits(multiplier) < nnk__float_to_bits(max_multiplier) ? multiplier : max_multiplier;
}

/* Returns the multiplier of `channel` for either rounding. For NNK_ROUND_FLOAT, `mantissa` has the bits of a float. */
NNK__STATIC nnk_multiplier nnk__get_channel_raw_multiplier(const nnk__requantization *params, nnk__index channel) {
    if (params->rounding != NNK_ROUND_FLOAT) return nnk__get_channel_multiplier(params, channel);
    const nnk_multiplier multiplier = {(int32_t)nnk__float_to_bits(nnk__get_channel_float_multiplier(params, channel)),
                                       0};
    return multiplier;
}

/* ---- Scalar quantization and requantization --------------------------------------------------------------------- */

/* Returns the quantized int8 value that is nearest to the real `value`, with ties away from zero. */
NNK__COLD int32_t nnk__quantize_scalar(float value, float scale, int32_t zero_point) {
    const float scaled = nnk__is_finite(value) ? nnk__round_to_float(value / scale) : value;
    const bool is_negative = nnk__float_to_bits(scaled) >> 31;
    if (nnk__get_abs_bits(scaled) > nnk__float_to_bits(256.0f)) return is_negative ? INT8_MIN : INT8_MAX;
    const int32_t doubled = (int32_t)(scaled + scaled);
    return (int32_t)nnk__clamp_index(zero_point + (doubled + (is_negative ? -1 : 1)) / 2, INT8_MIN, INT8_MAX);
}

/* Returns acc * multiplier with gemmlowp's double rounding: a rounding doubling high multiply, and then a right shift
 * that rounds half away from zero. The result is exact only where it does not saturate an 8-bit output. */
NNK__INLINE int32_t nnk__requantize_fixed_point(int32_t acc, nnk_multiplier multiplier) {
    int32_t shift = -multiplier.exponent;
    if (shift < 0) {
        /* The bounds prevent overflow. An accumulator that they change saturates the output in either case. */
        acc = (int32_t)nnk__clamp_index(acc, -1024, 1024) * (1 << nnk__min(-shift, 16));
        shift = 0;
    }
    const int32_t high = (int32_t)(((int64_t)acc * multiplier.mantissa + (1 << 30)) >> 31);
    return shift ? (((high - (high < 0)) >> (shift - 1)) + (high < INT32_MAX)) >> 1 : high;
}

/* Returns acc * multiplier, clamped to [-1024, 1024] and rounded half to even. */
NNK__INLINE int32_t nnk__requantize_float(int32_t acc, float multiplier) {
    volatile float product = nnk__round_to_float((float)acc) * multiplier;
    const float clamped = product < -1024.0f ? -1024.0f : product > 1024.0f ? 1024.0f : product;
    /* Adding the magic bias 1.5 * 2^23 leaves the rounded integer in the low bits of the mantissa. */
    return (int32_t)nnk__float_to_bits(clamped + 12582912.0f) - 0x4b400000;
}

/* Stores `acc` at `y`: unchanged for NNK_I32, saturated for NNK_I16, and requantized for NNK_I8. `multiplier` is from
 * nnk__get_channel_raw_multiplier(). */
NNK__NOINLINE void nnk__store_accumulator(void *y, nnk_type type, int32_t zero_point, int32_t acc,
                                          nnk_multiplier multiplier, const nnk__requantization *params) {
    if (type == NNK_I32) *(int32_t *)y = acc;
    if (type == NNK_I16) *(int16_t *)y = (int16_t)nnk__clamp_index(acc, INT16_MIN, INT16_MAX);
    if (type != NNK_I8) return;
    const int32_t scaled = params->rounding == NNK_ROUND_FLOAT
                               ? nnk__requantize_float(acc, nnk__bits_to_float((uint32_t)multiplier.mantissa))
                               : nnk__requantize_fixed_point(acc, multiplier);
    *(int8_t *)y =
        (int8_t)(nnk__clamp_index(scaled, params->qmin - zero_point, params->qmax - zero_point) + zero_point);
}

/* ---- Packed requantization parameters --------------------------------------------------------------------------- */

/* The requantization parameters of int8 output channels are three rows of int32, in this order. */
enum {
    NNK__OFFSET_ROW,     /* Added to the accumulator: the zero-point correction, and for the MCU kernels the bias. */
    NNK__MULTIPLIER_ROW, /* A Q31 mantissa, or the bits of a float for NNK_ROUND_FLOAT. */
    NNK__EXPONENT_ROW,
    NNK__CHANNEL_PARAMS_ROW_COUNT
};

/* Stores the parameters of one channel. Their rows are `row_stride` apart. */
NNK__INLINE void nnk__store_channel_params(int32_t *params, nnk__index row_stride, int32_t offset,
                                           nnk_multiplier multiplier) {
    params[NNK__OFFSET_ROW * row_stride] = offset;
    params[NNK__MULTIPLIER_ROW * row_stride] = multiplier.mantissa;
    params[NNK__EXPONENT_ROW * row_stride] = multiplier.exponent;
}
