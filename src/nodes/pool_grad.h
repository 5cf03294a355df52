#pragma once

#include "nodes/gradient.h"
#include "nodes/pool.h"

/* ---- The node of a pooling gradient ----------------------------------------------------------------------------- */

typedef struct nnk__pool_grad {
    nnk__pool pool; /* Its view `y` describes dy. */
    nnk__view dx;
} nnk__pool_grad;

NNK__INLINE const nnk__pool_grad *nnk__get_pool_grad(const nnk__node *node) {
    return (const nnk__pool_grad *)(const void *)node;
}
