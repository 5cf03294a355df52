#pragma once

#include "core/arithmetic.h"

/* ---- Elementary functions in double for the reference kernels, which cannot use libm ---------------------------- */

/* Returns e^x - 1 for |x| <= 1/2, from its Taylor series. */
NNK__STATIC double nnk__reference_expm1(double x) {
    double term = x;
    double sum = x;
    for (int i = 2; i < 18; i++) {
        term *= x / i;
        sum += term;
    }
    return sum;
}

/* Returns e^x for x <= 0, by scaling and squaring. */
NNK__STATIC double nnk__reference_exp(double x) {
    if (x < -700) return 0;
    int halving_count = 0;
    for (; x < -0.5 && halving_count < 12; halving_count++) x /= 2;
    double result = 1 + nnk__reference_expm1(x);
    for (int i = 0; i < halving_count; i++) result *= result;
    return result;
}

/* Returns ln(x) for x >= 1, by Newton's method on e^result = x. The initial estimate comes from the exponent of x. */
NNK__STATIC double nnk__reference_log(double x) {
    double result = 0.7 * (double)((int)(nnk__float_to_bits((float)x) >> 23) - 126);
    for (int i = 0; i < 8; i++) result += x * nnk__reference_exp(-result) - 1;
    return result;
}

/* Returns base^exponent, by repeated squaring. */
NNK__STATIC double nnk__reference_pow(double base, uint32_t exponent) {
    double result = 1;
    for (int bit = 31; bit >= 0; bit--) result *= result * (exponent >> bit & 1 ? base : 1);
    return result;
}

/* Refines the float square root with one iteration of Newton's method. */
NNK__STATIC double nnk__reference_sqrt(double x) {
    const double estimate = nnk__compute_sqrt((float)x);
    return estimate > 0 && nnk__is_finite((float)estimate) ? (estimate + x / estimate) / 2 : estimate;
}

NNK__STATIC double nnk__reference_sigmoid(double x) {
    const double exponential = nnk__reference_exp(x < 0 ? x : -x);
    return (x < 0 ? exponential : 1) / (1 + exponential);
}

/* tanh(|x|) = -m / (m + 2) with m = e^(-2|x|) - 1, a form that does not cancel near 0. */
NNK__STATIC double nnk__reference_tanh(double x) {
    const double exponent = x < 0 ? 2 * x : -2 * x;
    const double m = exponent < -0.5 ? nnk__reference_exp(exponent) - 1 : nnk__reference_expm1(exponent);
    return (x < 0 ? m : -m) / (m + 2);
}

/* Returns the probability density of the standard normal distribution. The constant is 1 / sqrt(2 pi). */
NNK__STATIC double nnk__reference_normal_pdf(double x) { return 0.3989422804014327 * nnk__reference_exp(-x * x / 2); }

/* Returns its cumulative distribution function: 1/2 + pdf(x) * (x + x^3 / 3 + x^5 / (3 * 5) + ...). */
NNK__STATIC double nnk__reference_normal_cdf(double x) {
    if (x < -8 || x > 8) return x > 0;
    double term = x;
    double sum = x;
    for (int i = 3; i < 35 + 5 * x * x; i += 2) {
        term *= x * x / i;
        sum += term;
    }
    return 0.5 + sum * nnk__reference_normal_pdf(x);
}

NNK__INLINE double nnk__reference_clamp(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}
