#pragma once

#include "api/spatial.h"
#include "core/node.h"
#include "core/view.h"

/* ---- The node of nearest-neighbor and bilinear resizing --------------------------------------------------------- */

/* The fractional bits of TFLite's int8 positions and interpolation weights. */
#define NNK__RESIZE_BITS 10

/* The distance between adjacent outputs along one axis, measured in inputs. */
typedef struct nnk__sampling {
    float ratio;
    int32_t fixed_ratio; /* The same in fixed point, with NNK__RESIZE_BITS fractional bits. */
} nnk__sampling;

typedef struct nnk__resize {
    nnk__node node;
    nnk__view x, y;
    nnk__sampling h, w;
    nnk_coordinates coordinates;
    bool is_bilinear;
} nnk__resize;

NNK__INLINE const nnk__resize *nnk__get_resize(const nnk__node *node) {
    return (const nnk__resize *)(const void *)node;
}
