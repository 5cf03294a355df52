#pragma once

#include "core/node.h"
#include "core/quantization.h"
#include "core/view.h"
#include "nodes/activation.h"
#include "nodes/binary_op.h"

/* ---- The node of an activation, a batch norm, a binary operator, a conversion or a copy ------------------------- */

typedef enum nnk__elementwise_kind {
    NNK__COPY,            /* Stored values are preserved, except for the precision of floats. */
    NNK__NORMALIZE,       /* Applies the per-channel operands that are present, then the activation. */
    NNK__BINARY,          /* Applies a float operator of NNK__BINARY_OPS, then the activation. */
    NNK__ACTIVATION_GRAD, /* Multiplies z by the derivative of the activation at x. */
    NNK__DEQUANTIZE,
    NNK__QUANTIZE,
    NNK__REQUANTIZE,
    NNK__QUANTIZED_ADD,     /* TFLite's ADD: rescales x and z to a common scale, and requantizes their sum. */
    NNK__QUANTIZED_MULTIPLY /* TFLite's MUL: requantizes the product of x and z. */
} nnk__elementwise_kind;

/* The fractional bits that NNK__QUANTIZED_ADD gives its inputs before it rescales them. */
#define NNK__ADD_SHIFT 20

typedef struct nnk__normalize_params {
    float epsilon;
    bool only_scales; /* The mean and the offset are ignored. */
} nnk__normalize_params;

typedef struct nnk__binary_params {
    nnk__binary_op op;
    bool is_reversed; /* x is the operator's b, and z is its a. Only z can be broadcast. */
} nnk__binary_params;

typedef struct nnk__quantized_params {
    int32_t qmin, qmax; /* The range of a quantized y, with the activation applied. */
    float scale;        /* That of the quantized tensor, for NNK__QUANTIZE and NNK__DEQUANTIZE. */
    nnk_multiplier x_multiplier, z_multiplier; /* They convert to the common scale of NNK__QUANTIZED_ADD. */
    nnk_multiplier y_multiplier;
} nnk__quantized_params;

/* Every view has the sizes of x. A broadcast z has strides of 0, and so has an x of zeros, which has no operand. */
typedef struct nnk__elementwise {
    nnk__node node;
    nnk__view x, z, y;
    nnk__index y_channel; /* The first channel of y, if that is inside a block of its layout. */
    nnk__elementwise_kind kind;
    bool is_z_broadcast;
    nnk__activation activation;
    union {
        nnk__normalize_params normalize; /* NNK__NORMALIZE */
        nnk__binary_params binary;       /* NNK__BINARY */
        nnk__quantized_params quantized; /* Every kind with a quantized x or y, including NNK__COPY. */
    } params;
} nnk__elementwise;

NNK__INLINE const nnk__elementwise *nnk__get_elementwise(const nnk__node *node) {
    return (const nnk__elementwise *)(const void *)node;
}

NNK__INLINE bool nnk__has_second_input(const nnk__elementwise *op) {
    return op->kind == NNK__BINARY || op->kind == NNK__ACTIVATION_GRAD || op->kind == NNK__QUANTIZED_ADD ||
           op->kind == NNK__QUANTIZED_MULTIPLY;
}

/* Returns whether z is read element by element, and not as the coefficients of an affine pass. */
NNK__INLINE bool nnk__streams_second_input(const nnk__elementwise *op) {
    if (op->kind == NNK__BINARY && op->is_z_broadcast)
        return nnk__get_broadcast_method(op->params.binary.op) == NNK__BROADCAST_AS_TENSOR;
    return nnk__has_second_input(op);
}
