#pragma once

#include "core/quantization.h"
#include "nodes/pool.h"

/* ---- The node of the mean over height and width ----------------------------------------------------------------- */

typedef struct nnk__mean {
    nnk__pool pool;            /* A float mean is this average pooling and nothing more. */
    nnk_multiplier multiplier; /* Converts an int8 sum to the scale of y. */
} nnk__mean;

NNK__INLINE const nnk__mean *nnk__get_mean(const nnk__node *node) { return (const nnk__mean *)(const void *)node; }
