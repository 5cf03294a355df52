#pragma once

#include "core/node.h"
#include "core/view.h"

/* ---- The node of softmax over the channels ---------------------------------------------------------------------- */

/* The parameters of TFLite's fixed-point exponential, whose argument is a quantized input minus the maximum. */
typedef struct nnk__softmax_scaling {
    int32_t mantissa, left_shift; /* They convert that difference to fixed point with 5 integer bits. */
    int32_t min_difference;       /* The exponential of a smaller difference is 0. */
} nnk__softmax_scaling;

/* The integer bits of the fixed-point sum of exponentials. */
#define NNK__SOFTMAX_SUM_BITS 12

typedef struct nnk__softmax {
    nnk__node node;
    nnk__view x, y;
    nnk__softmax_scaling scaling; /* Only int8 uses it. */
} nnk__softmax;

NNK__INLINE const nnk__softmax *nnk__get_softmax(const nnk__node *node) {
    return (const nnk__softmax *)(const void *)node;
}
