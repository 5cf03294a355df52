#pragma once

#include "nodes/elementwise.h"
#include "reference/activation.h"
#include "reference/fixed_point.h"

/* ---- Reference kernel of the elementwise operators. A work item is one element of y ----------------------------- */

/* The definition of each row of NNK__BINARY_OPS. */
NNK__STATIC double nnk__reference_binary_op(nnk__binary_op op, double a, double b) {
    switch (op) {
    case NNK__ADD: return a + b;
    case NNK__MULTIPLY: return a * b;
    case NNK__NO_BINARY_OP: break;
    }
    return a;
}

NNK__STATIC double nnk__reference_normalize(const nnk__kernel_args *args, nnk__index channel, double x) {
    const nnk__normalize_params *params = &nnk__get_elementwise(args->node)->params.normalize;
    const double variance = nnk__read_channel(args, NNK__VARIANCE, channel, 1);
    const double deviation = args->data[NNK__VARIANCE] ? nnk__reference_sqrt(variance + params->epsilon) : 1;
    const double scale = nnk__read_channel(args, NNK__W, channel, 1) / deviation;
    if (params->only_scales) return x * scale;
    return (x - nnk__read_channel(args, NNK__MEAN, channel, 0)) * scale +
           nnk__read_channel(args, NNK__BIAS, channel, 0);
}

/* Returns the element of a float y. */
NNK__STATIC double nnk__reference_float_element(const nnk__kernel_args *args, nnk__coordinates point) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const void *x_data = args->data[NNK__X];
    if (op->kind == NNK__DEQUANTIZE)
        return (float)((nnk__read_quantized(x_data, &op->x, point) - op->x.zero_point) *
                       (double)op->params.quantized.scale);
    double value = x_data ? nnk__read_as_double(x_data, &op->x, point) : 0;
    if (op->kind == NNK__NORMALIZE) value = nnk__reference_normalize(args, point.c, value);
    if (op->kind == NNK__BINARY) {
        const nnk__binary_params *binary = &op->params.binary;
        const double z = nnk__read_as_double(args->data[NNK__Z], &op->z, point);
        value = nnk__reference_binary_op(binary->op, binary->is_reversed ? z : value, binary->is_reversed ? value : z);
    }
    return nnk__reference_activation(args, &op->activation, point.c, value);
}

/* Returns x / scale as a float quotient, rounded with ties away from zero. NaN gives 0, and a result that saturates
 * every 8-bit type is limited to 1024. `volatile` forces a true division without excess precision. */
NNK__STATIC int64_t nnk__reference_quantize(float x, float scale) {
    volatile float divisor = scale;
    volatile float rounded_quotient = x / divisor;
    const float quotient = rounded_quotient;
    const uint32_t bits = nnk__float_to_bits(quotient);
    if (nnk__is_nan(quotient)) return 0;
    if ((bits & 0x7fffffffu) > nnk__float_to_bits(1024.0f)) return bits >> 31 ? -1024 : 1024;
    return nnk__reference_rounding_shift((int32_t)(quotient + quotient), 1);
}

/* Returns the element of a quantized y, before its zero point is added and it is clamped. */
NNK__STATIC int64_t nnk__reference_quantized_element(const nnk__kernel_args *args, nnk__coordinates point) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const nnk__quantized_params *params = &op->params.quantized;
    if (op->kind == NNK__QUANTIZE)
        return nnk__reference_quantize((float)nnk__read_as_double(args->data[NNK__X], &op->x, point), params->scale);
    const int64_t x = nnk__read_quantized(args->data[NNK__X], &op->x, point) - op->x.zero_point;
    if (op->kind == NNK__COPY) return x;
    if (op->kind == NNK__REQUANTIZE) return nnk__reference_requantize(x, params->y_multiplier);
    const int64_t z = nnk__read_quantized(args->data[NNK__Z], &op->z, point) - op->z.zero_point;
    if (op->kind == NNK__QUANTIZED_MULTIPLY) return nnk__reference_requantize(x * z, params->y_multiplier);
    const int64_t scaled_x = nnk__reference_requantize(x * (1 << NNK__ADD_SHIFT), params->x_multiplier);
    const int64_t scaled_z = nnk__reference_requantize(z * (1 << NNK__ADD_SHIFT), params->z_multiplier);
    return nnk__reference_requantize(scaled_x + scaled_z, params->y_multiplier);
}

NNK__STATIC bool nnk__configure_elementwise_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                      nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_elementwise(node)->x, config);
}

NNK__STATIC void nnk__run_elementwise_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates point = nnk__unravel_index(&op->x, item);
        const nnk__coordinates y_point = {point.n, point.h, point.w, point.c + op->y_channel};
        if (NNK__WITH_I8 && nnk__is_quantized(op->y.type))
            nnk__write_quantized(args->data[NNK__Y], &op->y, y_point,
                                 nnk__reference_quantized_element(args, point) + op->y.zero_point,
                                 op->params.quantized.qmin, op->params.quantized.qmax);
        else if (NNK__WITH_F32)
            nnk__write_from_double(args->data[NNK__Y], &op->y, y_point, nnk__reference_float_element(args, point));
    }
}

static const nnk__kernel nnk__elementwise_reference = {"reference", nnk__configure_elementwise_reference, NULL,
                                                       nnk__run_elementwise_reference};
