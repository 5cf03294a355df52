#pragma once

#include "nodes/conv.h"
#include "reference/activation.h"
#include "reference/fixed_point.h"

/* ---- Reference kernels of convolution. A work item is one output ------------------------------------------------
 *
 * The coordinates of a weight are (output channel, filter row, filter column, input channel within the group).
 */

/* Returns the coordinates of the input that `weight` multiplies in `output`. They can be in the padding. */
NNK__INLINE nnk__coordinates nnk__get_conv_input(const nnk__conv *conv, nnk__coordinates output,
                                                 nnk__coordinates weight) {
    const nnk__coordinates input = {output.n, nnk__get_tap_position(&conv->window.h, output.h, weight.h),
                                    nnk__get_tap_position(&conv->window.w, output.w, weight.w),
                                    nnk__get_first_input_channel(conv, output.c) + weight.c};
    return input;
}

NNK__INLINE bool nnk__is_in_padding(const nnk__view *x, nnk__coordinates input) {
    return input.h < 0 || input.h >= x->h.size || input.w < 0 || input.w >= x->w.size;
}

NNK__INLINE nnk__index nnk__get_conv_weight_offset(const nnk__conv *conv, nnk__coordinates weight) {
    if (conv->is_transposed) {
        weight.c += weight.n / conv->group_output_channels * conv->group_input_channels;
        weight.n %= conv->group_output_channels;
    }
    return nnk__get_offset_at(&conv->w, weight);
}

NNK__STATIC bool nnk__configure_conv_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_conv(node)->y, config);
}

/* ---- Float ------------------------------------------------------------------------------------------------------ */

/* Returns the bias plus the sum of x * w over the window of `output`. */
NNK__STATIC double nnk__accumulate_conv_reference(const nnk__kernel_args *args, nnk__coordinates output) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    double acc = nnk__read_channel(args, NNK__BIAS, output.c, 0);
    nnk__coordinates weight = {output.c, 0, 0, 0};
    for (weight.h = 0; weight.h < conv->w.h.size; weight.h++) {
        for (weight.w = 0; weight.w < conv->w.w.size; weight.w++) {
            for (weight.c = 0; weight.c < conv->group_input_channels; weight.c++) {
                const nnk__coordinates input = nnk__get_conv_input(conv, output, weight);
                if (nnk__is_in_padding(&conv->x, input)) break;
                const nnk__index weight_offset = nnk__get_conv_weight_offset(conv, weight);
                acc += nnk__read_as_double(args->data[NNK__X], &conv->x, input) *
                       nnk__read_element_as_double(args->data[NNK__W], conv->w.type, weight_offset);
            }
        }
    }
    return acc;
}

NNK__STATIC void nnk__run_conv_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&conv->y, item);
        const double acc = nnk__accumulate_conv_reference(args, output);
        double value = nnk__reference_activation(args, &conv->activation, output.c, acc);
        /* A phase of a gradient's dx gets this kernel if no other fits in the scratch. */
        if (conv->y.accumulate) value += nnk__read_as_double(args->data[NNK__Y], &conv->y, output);
        nnk__write_from_double(args->data[NNK__Y], &conv->y, output, value);
    }
}

static const nnk__kernel nnk__conv_reference = {"reference", nnk__configure_conv_reference, NULL,
                                                nnk__run_conv_reference};

/* ---- Int8 ------------------------------------------------------------------------------------------------------- */

/* Returns the bias plus the sum of (x - zero_point) * w over the window of `output`. */
NNK__STATIC int64_t nnk__accumulate_conv_i8_reference(const nnk__kernel_args *args, nnk__coordinates output) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int8_t *w = (const int8_t *)args->data[NNK__W];
    const int32_t *bias = (const int32_t *)args->data[NNK__BIAS];
    int64_t acc = bias ? bias[output.c] : 0;
    nnk__coordinates weight = {output.c, 0, 0, 0};
    for (weight.h = 0; weight.h < conv->w.h.size; weight.h++) {
        for (weight.w = 0; weight.w < conv->w.w.size; weight.w++) {
            for (weight.c = 0; weight.c < conv->group_input_channels; weight.c++) {
                const nnk__coordinates input = nnk__get_conv_input(conv, output, weight);
                if (nnk__is_in_padding(&conv->x, input)) break;
                const int64_t x = nnk__read_quantized(args->data[NNK__X], &conv->x, input) - conv->x.zero_point;
                acc += x * w[nnk__get_conv_weight_offset(conv, weight)];
            }
        }
    }
    return acc;
}

/* Converts the accumulator of `channel` to the scale of y. */
NNK__INLINE int64_t nnk__requantize_conv_reference(const nnk__requantization *requantization, nnk__index channel,
                                                   int64_t acc) {
    if (requantization->rounding == NNK_ROUND_DOUBLE)
        return nnk__reference_requantize(acc, nnk__get_channel_multiplier(requantization, channel));
    return nnk__reference_requantize_float((int32_t)acc, nnk__get_channel_float_multiplier(requantization, channel));
}

/* An int16 or int32 y receives the accumulator without requantization. */
NNK__STATIC void nnk__run_conv_i8_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__requantization *requantization = &conv->requantization;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&conv->y, item);
        int64_t acc = nnk__accumulate_conv_i8_reference(args, output);
        if (conv->y.type == NNK_I8) acc = nnk__requantize_conv_reference(requantization, output.c, acc);
        nnk__write_quantized(args->data[NNK__Y], &conv->y, output, acc + conv->y.zero_point, requantization->qmin,
                             requantization->qmax);
    }
}

static const nnk__kernel nnk__conv_i8_reference = {"reference", nnk__configure_conv_reference, NULL,
                                                   nnk__run_conv_i8_reference};
