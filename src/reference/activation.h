#pragma once

#include "nodes/activation.h"
#include "reference/common.h"
#include "reference/math.h"

/* ---- The definition of each activation function ----------------------------------------------------------------- */

/* Returns activation(x). NNK_PRELU reads element `channel` of the operand NNK__SLOPES. */
NNK__STATIC double nnk__reference_activation(const nnk__kernel_args *args, const nnk__activation *activation,
                                             nnk__index channel, double x) {
    if (nnk__is_nan((float)x)) return x;
    switch (activation->kind) {
    case NNK_CLAMP: return nnk__reference_clamp(x, activation->low, activation->high);
    case NNK_LEAKY_RELU: return x < 0 ? activation->slope * x : x;
    case NNK_PRELU: return x < 0 ? nnk__read_channel(args, NNK__SLOPES, channel, 0) * x : x;
    case NNK_HARD_SIGMOID: return nnk__reference_clamp(x / 6 + 0.5, 0, 1);
    case NNK_HARD_SWISH: return x * nnk__reference_clamp(x / 6 + 0.5, 0, 1);
    case NNK_SIGMOID: return nnk__reference_sigmoid(x);
    case NNK_TANH: return nnk__reference_tanh(x);
    case NNK_SILU: return x * nnk__reference_sigmoid(x);
    case NNK_GELU: return x * nnk__reference_normal_cdf(x);
    default: return x;
    }
}
