#pragma once

#include "nodes/softmax.h"
#include "reference/common.h"
#include "reference/fixed_point.h"
#include "reference/math.h"

/* ---- Reference kernels of softmax over the channels. A work item is one pixel ----------------------------------- */

NNK__STATIC bool nnk__configure_softmax_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                  nnk__kernel_config *config) {
    (void)limits;
    const nnk__view *y = &nnk__get_softmax(node)->y;
    return nnk__configure_reference(y->n.size * y->h.size * y->w.size, config);
}

/* ---- Float ------------------------------------------------------------------------------------------------------ */

/* The softmax of a pixel is e^(x - max_value) / sum. */
typedef struct nnk__softmax_denominator {
    double max_value, sum;
} nnk__softmax_denominator;

/* Reduces over the channels of `pixel`, whose own c is ignored. */
NNK__STATIC nnk__softmax_denominator nnk__reference_softmax_denominator(const void *x, const nnk__view *view,
                                                                        nnk__coordinates pixel) {
    nnk__softmax_denominator denominator = {0, 0};
    for (pixel.c = 0; pixel.c < view->c.size; pixel.c++) {
        const double value = nnk__read_as_double(x, view, pixel);
        if (pixel.c == 0 || value > denominator.max_value) denominator.max_value = value;
    }
    for (pixel.c = 0; pixel.c < view->c.size; pixel.c++)
        denominator.sum += nnk__reference_exp(nnk__read_as_double(x, view, pixel) - denominator.max_value);
    return denominator;
}

NNK__INLINE double nnk__reference_softmax(double x, nnk__softmax_denominator denominator) {
    return nnk__reference_exp(x - denominator.max_value) / denominator.sum;
}

NNK__STATIC void nnk__run_softmax_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__softmax *softmax = nnk__get_softmax(args->node);
    const nnk__index channel_count = softmax->x.c.size;
    const void *x = args->data[NNK__X];
    for (nnk__index item = begin; item < end; item++) {
        nnk__coordinates point = nnk__unravel_index(&softmax->x, item * channel_count);
        const nnk__softmax_denominator denominator = nnk__reference_softmax_denominator(x, &softmax->x, point);
        for (point.c = 0; point.c < channel_count; point.c++) {
            const double probability = nnk__reference_softmax(nnk__read_as_double(x, &softmax->x, point), denominator);
            nnk__write_from_double(args->data[NNK__Y], &softmax->y, point, probability);
        }
    }
}

static const nnk__kernel nnk__softmax_reference = {"reference", nnk__configure_softmax_reference, NULL,
                                                   nnk__run_softmax_reference};

/* ---- Int8 -------------------------------------------------------------------------------------------------------
 *
 * The operations and constants are those of TFLite's fixed-point softmax. Qm is a 32-bit number with m integer bits.
 * This is also the only int8 softmax of an embedded build, so it must not use floating point.
 */

/* Returns e^(difference * x_scale) in Q0, where `difference` is a quantized input minus the maximum. The exponent is
 * split into a multiple of -1/4 and a remainder in [-1/4, 0), as in gemmlowp's exp_on_negative_values. */
NNK__NOINLINE int32_t nnk__reference_exp_q0(int32_t difference, const nnk__softmax_scaling *scaling) {
    /* Element i is e^(-2^i / 4). */
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
    const int32_t exp_minus_eighth = 1895147668;
    const int32_t one_third = 715827883;
    if (difference < scaling->min_difference) return 0;
    const int32_t exponent_q5 =
        nnk__reference_high_mul((int32_t)((uint32_t)difference << scaling->left_shift), scaling->mantissa);
    if (exponent_q5 == 0) return INT32_MAX;
    const int32_t quarter_count = (-exponent_q5 - 1) >> 24;

    /* With x = remainder + 1/8, e^remainder = e^(-1/8) * (1 + x + x^2 / 2 + x^3 / 6 + x^4 / 24). */
    const int32_t x = (exponent_q5 + (quarter_count << 24)) * 32 + (1 << 28);
    const int32_t x2 = nnk__reference_high_mul(x, x);
    const int32_t high_terms =
        (int32_t)nnk__reference_rounding_shift(nnk__reference_high_mul(x2, x2), 2) + nnk__reference_high_mul(x2, x);
    const int32_t series =
        x + (int32_t)nnk__reference_rounding_shift(nnk__reference_high_mul(high_terms, one_third) + x2, 1);
    int32_t result = exp_minus_eighth + nnk__reference_high_mul(exp_minus_eighth, series);
    for (int bit = 0; bit < NNK__COUNT(factors); bit++)
        if (quarter_count >> bit & 1) result = nnk__reference_high_mul(result, factors[bit]);
    return result;
}

/* Returns 1 / (2 * x) in Q0 for x in [1/2, 1) in Q0: three Newton-Raphson iterations in Q2, from 48/17 - 32/17 * x. */
NNK__INLINE int32_t nnk__reference_reciprocal_q0(int32_t x) {
    const int32_t one_q2 = 1 << 29;
    int32_t estimate = 1515870810 + nnk__reference_high_mul(x, -1010580540);
    for (int i = 0; i < 3; i++)
        estimate += 4 * nnk__reference_high_mul(estimate, one_q2 - nnk__reference_high_mul(x, estimate));
    return estimate < 1 << 30 ? 2 * estimate : INT32_MAX;
}

NNK__STATIC void nnk__run_softmax_i8_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__softmax *softmax = nnk__get_softmax(args->node);
    const nnk__softmax_scaling *scaling = &softmax->scaling;
    const nnk__axis *channels = &softmax->x.c;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates pixel = nnk__unravel_index(&softmax->x, item * channels->size);
        const int8_t *x = (const int8_t *)args->data[NNK__X] + nnk__get_offset_at(&softmax->x, pixel);
        int8_t *y = (int8_t *)args->data[NNK__Y] + nnk__get_offset_at(&softmax->y, pixel);

        int32_t max_value = INT8_MIN;
        for (nnk__index c = 0; c < channels->size; c++)
            max_value = (int32_t)nnk__max(max_value, x[nnk__get_axis_offset(channels, c)]);

        int32_t sum = 0;
        for (nnk__index c = 0; c < channels->size; c++) {
            const int32_t exponential =
                nnk__reference_exp_q0(x[nnk__get_axis_offset(channels, c)] - max_value, scaling);
            sum += (int32_t)nnk__reference_rounding_shift(exponential, NNK__SOFTMAX_SUM_BITS);
        }

        /* The sum is normalized to [1/2, 1). `shift` undoes that, and converts from Q0 to y's scale of 2^-8. */
        int shift = NNK__SOFTMAX_SUM_BITS - 1 + 31 - 8;
        for (; sum < 1 << 30; sum *= 2) shift--;
        const int32_t reciprocal = nnk__reference_reciprocal_q0(sum);

        for (nnk__index c = 0; c < channels->size; c++) {
            const int32_t exponential =
                nnk__reference_exp_q0(x[nnk__get_axis_offset(channels, c)] - max_value, scaling);
            const int32_t result =
                (int32_t)nnk__reference_rounding_shift(nnk__reference_high_mul(reciprocal, exponential), shift);
            y[nnk__get_axis_offset(&softmax->y.c, c)] = (int8_t)nnk__min(result + INT8_MIN, INT8_MAX);
        }
    }
}

static const nnk__kernel nnk__softmax_i8_reference = {"reference", nnk__configure_softmax_reference, NULL,
                                                      nnk__run_softmax_i8_reference};
