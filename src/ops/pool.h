#pragma once

#include "api/pool.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "nodes/pool.h"

/* ---- nnk_max_pool() and nnk_avg_pool() -------------------------------------------------------------------------- */

/* In ceil mode even the first window may extend past the padded input, by less than a stride. Returns `input_size`,
 * enlarged by that amount so that nnk__resolve_window() accepts the window. */
NNK__COLD int32_t nnk__get_ceil_input_size(int32_t input_size, int32_t kernel_size, int32_t stride, int32_t pad_begin,
                                           int32_t pad_end) {
    const nnk__index padded_size =
        nnk__add_saturating(nnk__add_saturating(input_size, nnk__max(pad_begin, 0)), nnk__max(pad_end, 0));
    const nnk__index excess = kernel_size - padded_size;
    return excess > 0 && excess < stride ? input_size + (int32_t)excess : input_size;
}

/* Returns whether ceil mode adds a partial window after `output_size` whole ones. It does if those leave part of the
 * padded input uncovered, and the new window starts inside the image. */
NNK__COLD bool nnk__has_partial_window(const nnk__window_axis *axis, nnk__index input_size, nnk__index output_size) {
    return nnk__get_input_extent(axis, output_size) < axis->pad_begin + input_size + axis->pad_end &&
           nnk__get_tap_position(axis, output_size, 0) < input_size;
}

/* Returns whether any option is set that global pooling would ignore. */
NNK__INLINE bool nnk__has_window_options(const nnk_pool_options *options) {
    const nnk_edges *pad = &options->pad;
    return (options->size.h | options->size.w | options->stride.h | options->stride.w | (int32_t)options->padding |
            pad->top | pad->left | pad->bottom | pad->right | options->ceil | options->count_padding) != 0;
}

/* Sets `pool->window`, and changes the height and width of `shape` from those of x to those of y. */
NNK__COLD bool nnk__resolve_pool_window(nnk_context *ctx, nnk__pool *pool, const nnk_pool_options *options,
                                        nnk_shape *shape) {
    const nnk_size one = {1, 1};
    const nnk_edges *pad = &options->pad;
    nnk_size size = options->size;
    nnk_size stride = options->stride;
    if (options->global) {
        if (nnk__has_window_options(options))
            return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                             "global is set, so size, stride, padding, pad, ceil and count_padding must be 0");
        size.h = shape->h;
        size.w = shape->w;
        stride = one;
    }
    if (size.h < 1 || size.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "size is %d x %d; expected at least 1 x 1", (int)size.h, (int)size.w);
    if (stride.h < 1 || stride.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "stride is %d x %d; expected at least 1 x 1", (int)stride.h,
                         (int)stride.w);
    if (nnk__max(pad->top, pad->bottom) >= size.h || nnk__max(pad->left, pad->right) >= size.w)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad must be less than size, which is %d x %d", (int)size.h,
                         (int)size.w);
    if (options->count_padding && !pool->is_average)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "count_padding is set, but only average pooling uses it");

    if (options->ceil) {
        if (options->padding == NNK_SAME)
            return NNK__FAIL(ctx, NNK_ERROR_OPTION, "ceil is set, but padding is NNK_SAME");
        shape->h = nnk__get_ceil_input_size(shape->h, size.h, stride.h, pad->top, pad->bottom);
        shape->w = nnk__get_ceil_input_size(shape->w, size.w, stride.w, pad->left, pad->right);
    }
    if (!nnk__resolve_window(ctx, &pool->window, size, stride, one, options->padding, pad, shape)) return false;
    if (nnk__multiply_saturating(size.h, size.w) > NNK__MAX_BYTES)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "size is %d x %d; the product must be at most %z", (int)size.h,
                         (int)size.w, (size_t)NNK__MAX_BYTES);
    if (options->ceil) {
        shape->h += nnk__has_partial_window(&pool->window.h, pool->x.h.size, shape->h);
        shape->w += nnk__has_partial_window(&pool->window.w, pool->x.w.size, shape->w);
    }
    return true;
}

/* Adds the operand x, resolves the window, and sets `y_shape` to the default shape of y. */
NNK__COLD bool nnk__add_pool_input(nnk__call *call, nnk__pool *pool, bool is_average, const nnk_tensor *x,
                                   const nnk_pool_options *options, nnk_shape *y_shape) {
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &pool->x)) return false;
    *y_shape = x->shape;
    pool->is_average = is_average;
    pool->counts_padding = options->count_padding != 0;
    return nnk__resolve_pool_window(call->ctx, pool, options, y_shape);
}

NNK__COLD nnk_status nnk__submit_pool(bool is_average, nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                      const nnk_pool_options *options) {
    NNK__DECLARE_CALL(call, nnk__pool, pool, ctx);
    if (!options) options = &nnk__default_options.pool;
    nnk_shape y_shape;
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_POOL, is_average ? "avg_pool" : "max_pool", pool,
                                     sizeof *pool) ||
        !nnk__add_pool_input(call, pool, is_average, x, options, &y_shape) ||
        !nnk__check_kernels(call, nnk__get_pool_kernels(pool)) ||
        !nnk__add_output(call, y, y_shape, &options->result, &pool->y) ||
        !nnk__inherit_quant_params(call, &pool->x, &x->quantization, &pool->y))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__get_pool_kernels(pool));
}

NNK_API nnk_status nnk_max_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options) {
    return nnk__submit_pool(false, ctx, x, y, options);
}

NNK_API nnk_status nnk_avg_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options) {
    return nnk__submit_pool(true, ctx, x, y, options);
}
