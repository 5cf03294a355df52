#pragma once

#include "core/node.h"

/* ---- The node of He initialization, which fills the operand NNK__Y with normally distributed values ------------- */

typedef struct nnk__he_normal {
    nnk__node node;
    uint64_t seed;
    float stddev;
} nnk__he_normal;

NNK__INLINE const nnk__he_normal *nnk__get_he_normal(const nnk__node *node) {
    return (const nnk__he_normal *)(const void *)node;
}
