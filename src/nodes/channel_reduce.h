#pragma once

#include "core/view.h"
#include "nodes/gradient.h"

/* ---- The node of a reduction over all pixels of a batch, for each channel --------------------------------------- */

typedef enum nnk__channel_reduction_kind {
    NNK__BIAS_GRAD,  /* Computes dbias from dy. */
    NNK__STATISTICS, /* Computes the mean and the variance of x, and updates the running statistics. */
    NNK__NORM_GRAD,  /* Computes dx, dw and dbias of a batch normalization in training mode. */
    NNK__PRELU_GRAD  /* Computes dx and the gradient of the slopes. */
} nnk__channel_reduction_kind;

typedef struct nnk__channel_reduction {
    nnk__node node;
    nnk__view x, dy, dx; /* The view of an absent tensor is a copy of another view. */
    nnk__channel_reduction_kind kind;
    bool accumulates; /* The results are added to dw and dbias. */
    float epsilon, momentum;
} nnk__channel_reduction;

/* The operands of NNK__STATISTICS that are updated in place. */
enum { NNK__RUNNING_MEAN = NNK__SECOND_Y, NNK__RUNNING_VARIANCE = NNK__THIRD_Y };

NNK__INLINE const nnk__channel_reduction *nnk__get_channel_reduction(const nnk__node *node) {
    return (const nnk__channel_reduction *)(const void *)node;
}

NNK__INLINE double nnk__get_values_per_channel(const nnk__view *view) {
    return (double)(view->n.size * view->h.size * view->w.size);
}

NNK__INLINE bool nnk__writes_dx(const nnk__channel_reduction *reduction) {
    return (reduction->kind == NNK__NORM_GRAD || reduction->kind == NNK__PRELU_GRAD) &&
           reduction->node.operands[NNK__DX].bytes;
}
