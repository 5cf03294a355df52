#pragma once

#include "nodes/elementwise.h"
#include "reference/math.h"
#include "reference/training/common.h"

/* ---- Reference kernel of the activation gradient. A work item is one element of dx ------------------------------ */

/* Returns the derivative of `activation`. `value` is the activation's output for NNK_SIGMOID and NNK_TANH, and
 * otherwise its input or an output that has the same derivative. NNK_CLAMP has `slope` between its bounds. */
NNK__STATIC double nnk__reference_derivative(const nnk__activation *activation, double value) {
    switch (activation->kind) {
    case NNK_CLAMP: {
        const bool is_below_high = value < activation->high || !nnk__is_finite(activation->high);
        return value > activation->low && is_below_high ? activation->slope : 0;
    }
    case NNK_LEAKY_RELU: return value > 0 ? 1 : activation->slope;
    case NNK_HARD_SWISH: return value >= 3 ? 1 : value > -3 ? value / 3 + 0.5 : 0;
    case NNK_SIGMOID: return value * (1 - value);
    case NNK_TANH: return 1 - value * value;
    case NNK_SILU: return nnk__reference_sigmoid(value) * (1 + value * nnk__reference_sigmoid(-value));
    case NNK_GELU: return nnk__reference_normal_cdf(value) + value * nnk__reference_normal_pdf(value);
    default: return 1;
    }
}

NNK__STATIC bool nnk__configure_activate_grad_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                        nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_elementwise(node)->x, config);
}

NNK__STATIC void nnk__run_activate_grad_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const nnk__view *dy = &op->z;
    const nnk__view *dx = &op->y;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates point = nnk__unravel_index(&op->x, item);
        const double value = nnk__read_as_double(args->data[NNK__X], &op->x, point);
        const double derivative = nnk__reference_derivative(&op->activation, value);
        nnk__write_gradient(args->data[NNK__DX], dx, point,
                            derivative * nnk__read_as_double(args->data[NNK__DY], dy, point));
    }
}

static const nnk__kernel nnk__activate_grad_reference = {"reference", nnk__configure_activate_grad_reference, NULL,
                                                         nnk__run_activate_grad_reference};
