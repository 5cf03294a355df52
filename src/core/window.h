#pragma once

#include "api/options.h"
#include "core/error.h"

/* ---- The geometry of a sliding window --------------------------------------------------------------------------- */

/* Along one axis, tap t of output i reads input i * stride + t * dilation - pad_begin. */
typedef struct nnk__window_axis {
    nnk__index kernel_size, stride, dilation, pad_begin, pad_end;
} nnk__window_axis;

typedef struct nnk__window {
    nnk__window_axis h, w;
} nnk__window;

/* The indices in [begin, end). */
typedef struct nnk__range {
    nnk__index begin, end;
} nnk__range;

/* Returns the index of the input that `tap` of `output` reads. It is out of bounds if the tap reads padding. */
NNK__INLINE nnk__index nnk__get_tap_position(const nnk__window_axis *axis, nnk__index output, nnk__index tap) {
    return output * axis->stride - axis->pad_begin + tap * axis->dilation;
}

/* Returns the number of inputs, padding included, that the windows of `output_count` adjacent outputs span. */
NNK__INLINE nnk__index nnk__get_input_extent(const nnk__window_axis *axis, nnk__index output_count) {
    return (output_count - 1) * axis->stride + (axis->kernel_size - 1) * axis->dilation + 1;
}

/* Returns the i in [0, count) for which start + i * stride is in [0, size). */
NNK__INLINE nnk__range nnk__clip_range(nnk__index start, nnk__index stride, nnk__index count, nnk__index size) {
    nnk__range range = {0, count};
    if (start < 0) range.begin = nnk__min(stride == 1 ? -start : nnk__divide_up(-start, stride), count);
    if (start + (count - 1) * stride >= size) {
        const nnk__index remaining = nnk__max(size - start, 0);
        range.end = nnk__max(stride == 1 ? remaining : nnk__divide_up(remaining, stride), range.begin);
    }
    return range;
}

/* Returns the taps of `output` that read no padding. */
NNK__INLINE nnk__range nnk__clip_taps(const nnk__window_axis *axis, nnk__index output, nnk__index input_size) {
    return nnk__clip_range(nnk__get_tap_position(axis, output, 0), axis->dilation, axis->kernel_size, input_size);
}

/* Returns the outputs whose windows intersect the `input_count` inputs that start at `first_input`. */
NNK__STATIC nnk__range nnk__get_dependent_outputs(const nnk__window_axis *axis, nnk__index first_input,
                                                  nnk__index input_count, nnk__index output_size) {
    const nnk__index halo = nnk__get_input_extent(axis, 1) - 1;
    return nnk__clip_range(halo - axis->pad_begin - first_input, axis->stride, output_size, input_count + halo);
}

/* Returns an upper bound on the length of nnk__get_dependent_outputs(), for any first input. */
NNK__INLINE nnk__index nnk__get_max_dependent_count(const nnk__window_axis *axis, nnk__index input_count,
                                                    nnk__index output_size) {
    return nnk__min((input_count + nnk__get_input_extent(axis, 1) - 2) / axis->stride + 1, output_size);
}

NNK__INLINE bool nnk__is_pointwise(const nnk__window_axis *axis) {
    return axis->kernel_size == 1 && axis->stride == 1 && !axis->pad_begin && !axis->pad_end;
}

/* ---- Building a window from an operator's options --------------------------------------------------------------- */

/* Validates `axis`, which holds the user's options, and fills in the defaults and the padding of NNK_SAME. Returns the
 * output size, or 0 after an error. */
NNK__COLD nnk__index nnk__resolve_window_axis(nnk_context *ctx, nnk__window_axis *axis, nnk_padding padding,
                                              nnk__index input_size, const char *axis_name) {
    if (axis->stride < 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "stride is %d in %s", (int)axis->stride, axis_name);
    if (axis->dilation < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dilation is %d in %s", (int)axis->dilation, axis_name);
    if (axis->pad_begin < 0 || axis->pad_end < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad is %d and %d in %s", (int)axis->pad_begin, (int)axis->pad_end,
                         axis_name);
    if (padding != NNK_EXPLICIT && padding != NNK_SAME)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "padding is %d; expected an nnk_padding", (int)padding);
    if (padding == NNK_SAME && (axis->pad_begin || axis->pad_end))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad is set, but padding is NNK_SAME");

    axis->stride = nnk__max(axis->stride, 1);
    axis->dilation = axis->kernel_size > 1 ? nnk__max(axis->dilation, 1) : 1;
    const nnk__index extent = nnk__add_saturating(nnk__multiply_saturating(axis->kernel_size - 1, axis->dilation), 1);
    if (padding == NNK_SAME && extent <= NNK_MAX_SIZE) {
        const nnk__index total_padding = nnk__max(extent - 1 - (input_size - 1) % axis->stride, 0);
        axis->pad_begin = total_padding / 2;
        axis->pad_end = total_padding - total_padding / 2;
    }
    const nnk__index padded_size = nnk__add_saturating(nnk__add_saturating(input_size, axis->pad_begin), axis->pad_end);
    if (padded_size > NNK_MAX_SIZE || extent > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the %s of the window or the padded image is over 2^30", axis_name);
    if (extent > padded_size)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "the window spans %d in %s, x with its padding only %d", (int)extent,
                         axis_name, (int)padded_size);
    axis->stride = nnk__min(axis->stride, padded_size); /* Any longer stride gives the same single output. */
    return (padded_size - extent) / axis->stride + 1;
}

/* Returns the window that the options describe, without validation or defaults. */
NNK__INLINE nnk__window nnk__make_window(nnk_size kernel_size, nnk_size stride, nnk_size dilation,
                                         const nnk_edges *pad) {
    const nnk__window window = {{kernel_size.h, stride.h, dilation.h, pad->top, pad->bottom},
                                {kernel_size.w, stride.w, dilation.w, pad->left, pad->right}};
    return window;
}

/* Sets `window` from the options, and changes the height and width of `shape` from the input's to the output's. */
NNK__COLD bool nnk__resolve_window(nnk_context *ctx, nnk__window *window, nnk_size kernel_size, nnk_size stride,
                                   nnk_size dilation, nnk_padding padding, const nnk_edges *pad, nnk_shape *shape) {
    *window = nnk__make_window(kernel_size, stride, dilation, pad);
    shape->h = (int32_t)nnk__resolve_window_axis(ctx, &window->h, padding, shape->h, "height");
    shape->w = (int32_t)nnk__resolve_window_axis(ctx, &window->w, padding, shape->w, "width");
    return shape->h && shape->w;
}
