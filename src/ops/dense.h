#pragma once

#include "ops/conv.h"

/* ---- nnk_dense(), lowered to a convolution whose window is the whole image -------------------------------------- */

/* Flattens the h, w and c axes of `x` and `w` into c, if both store those axes in the same order. */
NNK__COLD void nnk__flatten_dense_views(nnk__view *x, nnk__view *w) {
    const nnk__index input_count = x->h.size * x->w.size * x->c.size;
    const nnk__index w_stride = w->c.size > 1 && x->c.stride == 1 ? w->c.stride
                                : w->w.size > 1                   ? w->w.stride / x->w.stride
                                                                  : w->h.stride / x->h.stride;
    if (input_count > NNK_MAX_SIZE || nnk__is_blocked(&x->c) || nnk__is_blocked(&w->c)) return;
    if (x->c.size > 1 && w->c.stride != w_stride * x->c.stride) return;
    if (x->w.size > 1 && w->w.stride != w_stride * x->w.stride) return;
    if (x->h.size > 1 && w->h.stride != w_stride * x->h.stride) return;
    x->h = x->w = w->h = w->w = nnk__make_axis(1, 0);
    x->c = nnk__make_axis(input_count, 1);
    w->c = nnk__make_axis(input_count, w_stride);
}

/* Flattens the views of a node whose geometry is already resolved, and updates that geometry. */
NNK__COLD void nnk__flatten_dense_node(nnk__conv *conv) {
    nnk__flatten_dense_views(&conv->x, &conv->w);
    conv->group_input_channels = conv->x.c.size;
    conv->window.h.kernel_size = conv->w.h.size;
    conv->window.w.kernel_size = conv->w.w.size;
}

/* Returns the filter layout that stores a flat matrix as `w` does, and that flattens x in the order that the matrix had
 * before any conversion. Returns 0 if there is none. */
NNK__INLINE nnk_layout nnk__get_matrix_layout(const nnk_shape *w) {
    const int32_t flatten_order = nnk__get_shape_flags(w) & NNK__FLATTEN_ORDER_MASK;
    if (!flatten_order) return w->layout;
    if (flatten_order == NNK_NCHW8C || nnk__has_blocked_n(w->layout)) return (nnk_layout)0;
    if (w->layout == NNK_OIHW || w->layout == NNK_OHWI) return flatten_order == NNK_NCHW ? NNK_OIHW : NNK_OHWI;
    return flatten_order == NNK_NCHW ? NNK_IHWO : NNK_HWIO;
}

/* Sets `view` to the weights `w` as a filter with the h, w and c of `x`. `w` has those sizes, or is a flat matrix. */
NNK__COLD bool nnk__init_dense_filter_view(nnk_context *ctx, const char *name, nnk__view *view, const nnk_shape *x,
                                           const nnk_shape *w) {
    const bool is_matrix = w->h == 1 && w->w == 1;
    const nnk__index input_count = (nnk__index)x->h * x->w * x->c;
    const nnk_layout layout = is_matrix && input_count > x->c && x->c > 1 ? nnk__get_matrix_layout(w) : w->layout;
    const nnk_shape filter_shape = nnk__make_shape(w->type, layout, w->n, x->h, x->w, x->c);
    if (is_matrix && w->c != input_count)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d inputs, x has %z (h=%d w=%d c=%d)", name, (int)w->c,
                         (size_t)input_count, (int)x->h, (int)x->w, (int)x->c);
    if (!is_matrix && (w->h != x->h || w->w != x->w || w->c != x->c))
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is h=%d w=%d c=%d, x is h=%d w=%d c=%d", name, (int)w->h, (int)w->w,
                         (int)w->c, (int)x->h, (int)x->w, (int)x->c);
    if (!layout)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT,
                         "%s was converted to or from a blocked layout as a flat matrix; give it x's h, w and c first",
                         name);
    if (nnk__has_blocked_c(w->layout) && x->c % NNK__LAYOUT_BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "the layout of %s requires a multiple of 8 channels, x has %d", name,
                         (int)x->c);
    nnk__init_view(view, &filter_shape, 0);
    return true;
}

/* Sets `conv_options` to the equivalent of `options`, which may be null. */
NNK__INLINE void nnk__convert_dense_options(nnk_conv_options *conv_options, const nnk_dense_options *options) {
    NNK__CLEAR(*conv_options);
    if (!options) return;
    conv_options->activation = options->activation;
    conv_options->activation_args = options->activation_args;
    conv_options->rounding = options->rounding;
    conv_options->result = options->result;
}

/* It is not inlined, so that `conv_options` leaves the stack before the kernel runs. */
NNK__NOINLINE bool nnk__resolve_dense(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, const nnk_dense_options *options) {
    nnk_conv_options conv_options;
    nnk__convert_dense_options(&conv_options, options);
    if (!nnk__init_dense_filter_view(call->ctx, "w", &conv->w, &x->shape, &w->shape)) return false;
    nnk__flatten_dense_views(&conv->x, &conv->w);
    /* A single pixel is stored identically in every layout, so y inherits a blocked layout only if it can have one. */
    if (y && y->access == NNK_BUFFER && !conv_options.result.layout && w->shape.n % NNK__LAYOUT_BLOCK &&
        x->shape.layout == NNK_NCHW8C)
        conv_options.result.layout = NNK_NCHW;
    return nnk__resolve_conv(call, conv, x, w, bias, y, &conv_options);
}

NNK_API nnk_status nnk_dense(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_dense_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_CONV, "dense", conv, sizeof *conv) ||
        !nnk__add_conv_inputs(call, conv, x, w, NNK__FILTER_TENSOR) ||
        !nnk__resolve_dense(call, conv, x, w, bias, y, options))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__get_conv_kernels(conv->x.type));
}
