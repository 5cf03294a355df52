#pragma once

#include "core/view.h"
#include "nodes/gradient.h"

/* ---- The node of a loss, which computes the loss value and dx in one pass --------------------------------------- */

enum { NNK__LOSS_VALUE = NNK__SECOND_Y, NNK__TARGET = NNK__Z };

typedef struct nnk__loss {
    nnk__node node;
    nnk__view x, dx;
    bool accumulates_value; /* The loss is added to the operand NNK__LOSS_VALUE. */
    double factor;          /* The loss is `factor` times the sum of its terms. */
} nnk__loss;

NNK__INLINE const nnk__loss *nnk__get_loss(const nnk__node *node) { return (const nnk__loss *)(const void *)node; }
