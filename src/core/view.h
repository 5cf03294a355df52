#pragma once

#include "core/tensor.h"

/* ---- Views: tensors as sizes and signed strides, so that no kernel depends on the name of a layout -------------- */

/* Index i is at offset i / 8 * block_stride + i % 8 * stride. An axis without blocks has block_stride = 8 * stride. */
typedef struct nnk__axis {
    nnk__index size, stride, block_stride;
} nnk__axis;

/* Offsets and strides count elements. Only the axes n and c can have blocks. */
typedef struct nnk__view {
    nnk_type type;
    int32_t zero_point;
    bool accumulate;   /* Results are added to this f32 output. Only the function that stores a tile supports that. */
    nnk__index origin; /* The offset of element (0, 0, 0, 0). */
    nnk__axis n, h, w, c;
} nnk__view;

/* Returns an axis without blocks. The block stride of a short axis is unused, and is 0 so that it cannot overflow. */
NNK__INLINE nnk__axis nnk__make_axis(nnk__index size, nnk__index stride) {
    const nnk__axis axis = {size, stride, size > NNK__LAYOUT_BLOCK ? NNK__LAYOUT_BLOCK * stride : 0};
    return axis;
}

NNK__INLINE bool nnk__is_blocked(const nnk__axis *axis) {
    return axis->size > NNK__LAYOUT_BLOCK && axis->block_stride != NNK__LAYOUT_BLOCK * axis->stride;
}

NNK__INLINE nnk__index nnk__get_axis_offset(const nnk__axis *axis, nnk__index index) {
    return (nnk__index)((size_t)index / NNK__LAYOUT_BLOCK) * axis->block_stride +
           (index & (NNK__LAYOUT_BLOCK - 1)) * axis->stride;
}

/* Returns the length of the longest prefix of [begin, end) that has a constant stride. */
NNK__INLINE nnk__index nnk__get_uniform_run_length(const nnk__axis *axis, nnk__index begin, nnk__index end) {
    return nnk__is_blocked(axis) ? nnk__min(NNK__LAYOUT_BLOCK - (begin & (NNK__LAYOUT_BLOCK - 1)), end - begin)
                                 : end - begin;
}

NNK__INLINE_UNLESS_EMBEDDED nnk__index nnk__get_offset(const nnk__view *view, nnk__index n, nnk__index h, nnk__index w,
                                                       nnk__index c) {
    return view->origin + nnk__get_axis_offset(&view->n, n) + h * view->h.stride + w * view->w.stride +
           nnk__get_axis_offset(&view->c, c);
}

/* Returns the axes of `layout`, innermost first. A capital letter is the block index of an axis that has blocks. */
NNK__INLINE const char *nnk__get_axis_order(nnk_layout layout) {
    static const char orders[][7] = {
        "cwhn",   /* NNK_NHWC */
        "whcn",   /* NNK_NCHW */
        "cwhCn",  /* NNK_NCHW8C */
        "whcn",   /* NNK_OIHW */
        "cwhn",   /* NNK_OHWI */
        "ncwh",   /* NNK_HWIO */
        "nwhc",   /* NNK_IHWO */
        "ncwhCN", /* NNK_OIHW8I8O */
        "ncwhN",  /* NNK_OHWI8O */
        "nwhc",   /* NNK_LOCAL, at one position */
    };
    return orders[layout - NNK_NHWC];
}

/* Sets `view` to the dense tensor of `shape`, which must be valid. */
NNK__COLD void nnk__init_view(nnk__view *view, const nnk_shape *shape, int32_t zero_point) {
    view->type = shape->type;
    view->zero_point = zero_point;
    view->accumulate = false;
    view->origin = 0;
    if (!NNK__EMBEDDED && shape->layout == NNK_NHWC) { /* The most common layout skips the loop's branches. */
        view->c = nnk__make_axis(shape->c, 1);
        view->w = nnk__make_axis(shape->w, shape->c);
        view->h = nnk__make_axis(shape->h, view->w.size * view->w.stride);
        view->n = nnk__make_axis(shape->n, view->h.size * view->h.stride);
        return;
    }
    nnk__index stride = 1;
    for (const char *letter = nnk__get_axis_order(shape->layout); *letter; letter++) {
        nnk__axis *axis = &view->n;
        nnk__index size = shape->n;
        bool has_blocks = false;
        if (*letter == 'h') {
            axis = &view->h;
            size = shape->h;
        } else if (*letter == 'w') {
            axis = &view->w;
            size = shape->w;
        } else if (*letter == 'c' || *letter == 'C') {
            axis = &view->c;
            size = shape->c;
            has_blocks = nnk__has_blocked_c(shape->layout);
        } else {
            has_blocks = nnk__has_blocked_n(shape->layout);
        }
        if (*letter == 'C' || *letter == 'N') {
            axis->block_stride = stride;
            stride *= size / NNK__LAYOUT_BLOCK;
        } else {
            *axis = nnk__make_axis(size, stride);
            stride *= has_blocks ? NNK__LAYOUT_BLOCK : size;
        }
    }
}

/* ---- Transforming views. `axis` is always an axis of `view`, without blocks. ------------------------------------ */

NNK__INLINE void nnk__reverse_axis(nnk__view *view, nnk__axis *axis) {
    view->origin += (axis->size - 1) * axis->stride;
    *axis = nnk__make_axis(axis->size, -axis->stride);
}

/* Restricts `axis` to the indices begin + i * spacing, for i in [0, size). */
NNK__INLINE void nnk__slice_axis(nnk__view *view, nnk__axis *axis, nnk__index begin, nnk__index size,
                                 nnk__index spacing) {
    view->origin += begin * axis->stride;
    *axis = nnk__make_axis(size, size > 1 ? axis->stride * spacing : axis->stride);
}

NNK__INLINE void nnk__swap_axes(nnk__axis *a, nnk__axis *b) {
    const nnk__axis old_a = *a;
    *a = *b;
    *b = old_a;
}

/* Returns whether one index with a constant stride can traverse both axes. */
NNK__INLINE bool nnk__can_coalesce_axes(const nnk__axis *outer, const nnk__axis *inner) {
    return outer->size == 1 || inner->size == 1 || outer->stride == inner->size * inner->stride;
}

/* Makes `inner` traverse both axes, and leaves `outer` with size 1. */
NNK__INLINE void nnk__coalesce_axes(nnk__axis *outer, nnk__axis *inner) {
    *inner = nnk__make_axis(outer->size * inner->size, inner->size == 1 ? outer->stride : inner->stride);
    *outer = nnk__make_axis(1, 0);
}

/* Coalesces h into w, and then n into w if `includes_batch`, as far as all the views allow. This lengthens the rows of
 * an operator that treats every pixel equally. The views have the same pixels, and `c` may be null. */
NNK__COLD void nnk__coalesce_pixel_axes(nnk__view *a, nnk__view *b, nnk__view *c, bool includes_batch) {
    nnk__view *const views[] = {a, b, c, NULL};
    for (int i = 0; views[i]; i++)
        if (!nnk__can_coalesce_axes(&views[i]->h, &views[i]->w)) return;
    for (int i = 0; views[i]; i++) {
        nnk__coalesce_axes(&views[i]->h, &views[i]->w);
        if (!nnk__can_coalesce_axes(&views[i]->n, &views[i]->w) || nnk__is_blocked(&views[i]->n))
            includes_batch = false;
    }
    for (int i = 0; includes_batch && views[i]; i++) nnk__coalesce_axes(&views[i]->n, &views[i]->w);
}
