#pragma once

#include "nodes/resize.h"
#include "ukernels/resize.h"

/* ---- What the resize paths share: the choice of the vectorized axis --------------------------------------------- */

/* Permuting lanes beats gathering if a vector of outputs has at least this many outputs per vector of inputs. */
#define NNK__RESIZE_MIN_OUTPUTS_PER_PERMUTE 4

/* Returns whether the lanes run along the columns. An image of one pixel has contiguous channels, which are better. */
NNK__INLINE bool nnk__is_planar_resize(const nnk__resize *resize) {
    return resize->x.w.stride == 1 && (resize->x.c.stride != 1 || resize->x.c.size == 1);
}

/* An embedded target does not pad the columns of a tile to the whole vectors that permuting needs. */
NNK__INLINE bool nnk__is_permuting_resize(const nnk__resize *resize) {
    return NNK__HAS_PERMUTE && !NNK__EMBEDDED && nnk__is_planar_resize(resize) &&
           NNK__RESIZE_MIN_OUTPUTS_PER_PERMUTE * resize->w.ratio <= NNK__LANES;
}
