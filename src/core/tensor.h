#pragma once

#include "api/tensor.h"
#include "core/shape_flags.h"
#include "core/types.h"

/* ---- Layouts ---------------------------------------------------------------------------------------------------- */

/* The number of channels in one block of a blocked layout. */
#define NNK__LAYOUT_BLOCK 8

NNK__INLINE bool nnk__is_layout(nnk_layout layout) { return layout >= NNK_NHWC && layout <= NNK_LOCAL; }

NNK__INLINE bool nnk__is_data_layout(nnk_layout layout) {
    return layout == NNK_NHWC || layout == NNK_NCHW || layout == NNK_NCHW8C;
}

NNK__INLINE bool nnk__is_filter_layout(nnk_layout layout) {
    return nnk__is_layout(layout) && !nnk__is_data_layout(layout);
}

NNK__INLINE bool nnk__has_blocked_n(nnk_layout layout) { return layout == NNK_OIHW8I8O || layout == NNK_OHWI8O; }
NNK__INLINE bool nnk__has_blocked_c(nnk_layout layout) { return layout == NNK_OIHW8I8O || layout == NNK_NCHW8C; }

/* ---- Shapes ----------------------------------------------------------------------------------------------------- */

NNK__STATIC nnk_shape nnk__make_shape(nnk_type type, nnk_layout layout, int32_t n, int32_t h, int32_t w, int32_t c) {
    const nnk_shape shape = {type, layout, n, h, w, c, 0};
    return shape;
}

NNK_API nnk_shape nnk_nhwc(nnk_type type, int32_t n, int32_t h, int32_t w, int32_t c) {
    return nnk__make_shape(type, NNK_NHWC, n, h, w, c);
}

NNK_API nnk_shape nnk_nchw(nnk_type type, int32_t n, int32_t c, int32_t h, int32_t w) {
    return nnk__make_shape(type, NNK_NCHW, n, h, w, c);
}

NNK_API nnk_shape nnk_oihw(nnk_type type, int32_t o, int32_t i, int32_t h, int32_t w) {
    return nnk__make_shape(type, NNK_OIHW, o, h, w, i);
}

NNK_API nnk_shape nnk_ohwi(nnk_type type, int32_t o, int32_t h, int32_t w, int32_t i) {
    return nnk__make_shape(type, NNK_OHWI, o, h, w, i);
}

NNK_API nnk_shape nnk_hwio(nnk_type type, int32_t h, int32_t w, int32_t i, int32_t o) {
    return nnk__make_shape(type, NNK_HWIO, o, h, w, i);
}

NNK_API nnk_shape nnk_ihwo(nnk_type type, int32_t i, int32_t h, int32_t w, int32_t o) {
    return nnk__make_shape(type, NNK_IHWO, o, h, w, i);
}

NNK_API nnk_shape nnk_local_filter(nnk_type type, int32_t positions, int32_t i, int32_t h, int32_t w, int32_t o) {
    const nnk_shape shape = {type, NNK_LOCAL, o, h, w, i, positions};
    return shape;
}

NNK_API nnk_shape nnk_vector(nnk_type type, int32_t c) { return nnk_nhwc(type, 1, 1, 1, c); }

NNK__INLINE bool nnk__has_same_sizes(const nnk_shape *a, const nnk_shape *b) {
    return a->n == b->n && a->h == b->h && a->w == b->w && a->c == b->c;
}

NNK__INLINE bool nnk__has_same_shape(const nnk_shape *a, const nnk_shape *b) {
    return a->type == b->type && a->layout == b->layout && nnk__has_same_sizes(a, b);
}

NNK__INLINE bool nnk__is_valid_size(int32_t size) { return size >= 1 && size <= NNK_MAX_SIZE; }

/* Returns the size in bytes of a `shape` whose type, layout and blocks are valid, or 0 if a size is out of range. */
NNK__COLD size_t nnk__get_shape_bytes(const nnk_shape *shape) {
    if (!nnk__is_valid_size(shape->n) || !nnk__is_valid_size(shape->h) || !nnk__is_valid_size(shape->w) ||
        !nnk__is_valid_size(shape->c))
        return 0;
    const nnk__index element_count = nnk__multiply_saturating(nnk__multiply_saturating(shape->n, shape->h),
                                                              nnk__multiply_saturating(shape->w, shape->c));
    nnk__index bytes = nnk__multiply_saturating(element_count, nnk__get_element_bytes(shape->type));
    if (shape->layout == NNK_LOCAL)
        bytes = nnk__is_valid_size(shape->positions) ? nnk__multiply_saturating(bytes, shape->positions) : 0;
    return bytes <= NNK__MAX_BYTES ? (size_t)bytes : 0;
}

NNK_API size_t nnk_bytes(nnk_shape shape) {
    if (!nnk__is_type(shape.type) || !nnk__is_layout(shape.layout)) return 0;
    if ((nnk__has_blocked_n(shape.layout) && shape.n % NNK__LAYOUT_BLOCK) ||
        (nnk__has_blocked_c(shape.layout) && shape.c % NNK__LAYOUT_BLOCK))
        return 0;
    return nnk__get_shape_bytes(&shape);
}

/* ---- Tensors ---------------------------------------------------------------------------------------------------- */

NNK__STATIC nnk_tensor nnk__make_tensor(const void *data, nnk_shape shape, nnk_access access, size_t capacity) {
    const nnk_tensor tensor = {data, shape, access, capacity, {0, 0, NULL, NULL}};
    return tensor;
}

NNK_API nnk_tensor nnk_input(const void *data, nnk_shape shape) { return nnk__make_tensor(data, shape, NNK_INPUT, 0); }
NNK_API nnk_tensor nnk_constant(const void *data, nnk_shape shape) {
    return nnk__make_tensor(data, shape, NNK_CONSTANT, 0);
}
NNK_API nnk_tensor nnk_output(void *data, nnk_shape shape) { return nnk__make_tensor(data, shape, NNK_OUTPUT, 0); }

NNK_API nnk_tensor nnk_buffer(void *data, size_t capacity) {
    nnk_shape empty_shape;
    NNK__CLEAR(empty_shape);
    return nnk__make_tensor(data, empty_shape, NNK_BUFFER, capacity);
}

NNK_API nnk_tensor nnk_quantized(nnk_tensor tensor, float scale, int32_t zero_point) {
    const nnk_quantization quantization = {scale, zero_point, NULL, NULL};
    tensor.quantization = quantization;
    if (tensor.access == NNK_BUFFER)
        nnk__set_shape_flags(&tensor.shape, nnk__get_shape_flags(&tensor.shape) | NNK__USER_QUANTIZED);
    return tensor;
}

NNK_API nnk_tensor nnk_quantized_by_channel(nnk_tensor filter, const float *scales) {
    const nnk_quantization quantization = {0, 0, scales, NULL};
    filter.quantization = quantization;
    return filter;
}
