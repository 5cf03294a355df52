#pragma once

#include "api/tensor.h"
#include "core/compiler.h"

/* ---- Private flags of a shape -----------------------------------------------------------------------------------
 *
 * They are stored in `positions`, which only NNK_LOCAL uses. The public structs therefore keep their size, and the
 * flags follow a shape that is copied to another tensor. A tag in the upper bits distinguishes them from a stray value.
 */

#define NNK__FLAGS_TAG 0x6e6e6b00

enum {
    /* The data layout in whose order nnk_dense() flattens x for this 1 x 1 filter, if that is not its layout's own. */
    NNK__FLATTEN_ORDER_MASK = 3,
    /* nnk_quantized() has set this buffer's quantization since an operator last wrote it. */
    NNK__USER_QUANTIZED = 4
};

NNK__INLINE int32_t nnk__get_shape_flags(const nnk_shape *shape) {
    return shape->layout != NNK_LOCAL && (shape->positions & ~0xff) == NNK__FLAGS_TAG ? shape->positions & 0xff : 0;
}

NNK__INLINE void nnk__set_shape_flags(nnk_shape *shape, int32_t flags) {
    if (shape->layout != NNK_LOCAL) shape->positions = flags ? NNK__FLAGS_TAG | flags : 0;
}

/* Returns the data layout in whose order a filter layout flattens an image. */
NNK__INLINE nnk_layout nnk__get_flatten_order(nnk_layout layout) {
    if (layout == NNK_OIHW8I8O) return NNK_NCHW8C;
    return layout == NNK_OIHW || layout == NNK_IHWO ? NNK_NCHW : NNK_NHWC;
}
