#pragma once

#include "core/arithmetic.h"

/* ---- IEEE binary16 conversion for the reference kernels ---------------------------------------------------------
 *
 * A binary16 value has a sign bit, 5 exponent bits with a bias of 15, and 10 fraction bits. Subnormals are multiples of
 * 2^-24.
 */

NNK__STATIC double nnk__reference_decode_f16(uint16_t half) {
    const uint32_t exponent = half >> 10 & 31u;
    const uint32_t fraction = half & 1023u;
    double magnitude;
    if (exponent == 31) {
        magnitude = nnk__bits_to_float(NNK__INFINITY_BITS | fraction << 13);
    } else if (exponent == 0) {
        magnitude = fraction / (double)(1 << 24);
    } else {
        magnitude = (1024 + fraction) * (double)((uint32_t)1 << exponent) / (1 << 25);
    }
    return half >> 15 ? -magnitude : magnitude;
}

/* Rounds to nearest, with ties to even. */
NNK__STATIC uint16_t nnk__reference_encode_f16(double value) {
    const uint32_t bits = nnk__float_to_bits((float)value);
    const uint32_t sign = bits >> 31 << 15;
    if (nnk__is_nan((float)value)) return 0x7e00;
    if ((bits & 0x7fffffffu) >= nnk__float_to_bits(65536.0f)) return (uint16_t)(sign | 0x7c00);

    /* The magnitude is measured in ULPs, whose size doubles with each increment of the exponent. */
    double ulps = (sign ? -value : value) * (1 << 24);
    uint32_t exponent_bits = 0;
    while (ulps >= 2048) {
        ulps /= 2;
        exponent_bits += 1024;
    }
    const uint32_t truncated = (uint32_t)ulps;
    const bool rounds_up = ulps - truncated > 0.5 || (ulps - truncated == 0.5 && truncated % 2);
    return (uint16_t)(sign | (exponent_bits + truncated + rounds_up));
}
