#pragma once

#include "core/node.h"
#include "core/view.h"
#include "core/window.h"

/* ---- The node of max pooling and average pooling ---------------------------------------------------------------- */

typedef struct nnk__pool {
    nnk__node node;
    nnk__view x, y;
    nnk__window window;
    bool is_average;
    bool counts_padding; /* The divisor of an average includes the taps that fall on padding. */
} nnk__pool;

NNK__INLINE const nnk__pool *nnk__get_pool(const nnk__node *node) { return (const nnk__pool *)(const void *)node; }
