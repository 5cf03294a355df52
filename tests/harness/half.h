/* IEEE 754 half precision, implemented from its definition and independently of the library. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7C00, HALF_NAN = 0x7E00 };

static inline double decode_half(uint16_t bits) {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    const double sign = 1 - 2 * (bits >> 15);
    if (exponent == 31) return fraction ? NAN : sign * INFINITY;
    return sign * (exponent ? (1024 + fraction) * (double)(1L << (exponent - 1)) : fraction) * 0x1p-24;
}

/* Rounds to nearest, with ties to even. */
static inline uint16_t encode_half(double value) {
    const int sign = signbit(value) ? HALF_SIGN : 0;
    const double magnitude = fabs(value);
    if (isnan(value)) return HALF_NAN;
    if (magnitude >= 65536) return (uint16_t)(sign | HALF_INFINITY);
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    /* Binade 0 starts at 2^-14, and also covers the subnormals, with a spacing of 2^-24. A significand that rounds up
     * to 2048 carries into the exponent. */
    const int binade = magnitude < 0x1p-14 ? 0 : (int)(bits >> 52) - 1023 + 14;
    return (uint16_t)(sign | (1024 * binade + (int)rint(magnitude * 0x1p-5 * (double)(1L << (29 - binade)))));
}
