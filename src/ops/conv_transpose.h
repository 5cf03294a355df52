#pragma once

#include "ops/conv.h"

/* ---- nnk_conv_transpose(), by sub-pixel (polyphase) decomposition -----------------------------------------------
 *
 * The phase of an output is its (row, column) modulo the stride. All outputs of one phase use the same taps, so each
 * phase is one node: an ordinary convolution of x with a flipped subfilter, which writes every stride-th pixel of y. No
 * zeros are inserted or multiplied.
 */

#define NNK__MAX_PHASE_COUNT 4096

NNK__INLINE int nnk__count_axis_phases(const nnk__window_axis *axis, nnk__index output_size) {
    return (int)nnk__min(axis->stride, output_size);
}

/* Restricts one axis of the filter and of y to `phase`. On entry `axis` is that of the forward convolution, and on
 * return that of the phase's convolution. Returns false if the phase has no taps. */
NNK__COLD bool nnk__slice_phase_axis(nnk__conv *conv, nnk__window_axis *axis, nnk__axis *taps, nnk__axis *outputs,
                                     nnk__index input_size, nnk__index phase) {
    const nnk__window_axis forward = *axis;
    const nnk__index gcd = nnk__compute_gcd(forward.stride, forward.dilation);
    const nnk__index tap_stride = forward.stride / gcd;
    nnk__slice_axis(&conv->y, outputs, phase, nnk__divide_up(outputs->size - phase, forward.stride), forward.stride);

    const nnk__index search_end = nnk__min(tap_stride, forward.kernel_size);
    nnk__index first_tap = 0;
    while (first_tap < search_end && (phase + forward.pad_begin - first_tap * forward.dilation) % forward.stride)
        first_tap++;
    if (first_tap == search_end) {
        axis->kernel_size = 0;
        taps->size = 0;
        return false;
    }

    axis->kernel_size = nnk__divide_up(forward.kernel_size - first_tap, tap_stride);
    const nnk__index last_tap = first_tap + (axis->kernel_size - 1) * tap_stride;
    axis->stride = 1;
    axis->dilation = axis->kernel_size > 1 ? forward.dilation / gcd : 1;
    axis->pad_begin = (last_tap * forward.dilation - phase - forward.pad_begin) / forward.stride;
    axis->pad_end = nnk__get_input_extent(axis, outputs->size) - axis->pad_begin - input_size;
    nnk__slice_axis(&conv->w, taps, last_tap, axis->kernel_size, -tap_stride);
    return true;
}

/* Restricts a whole layer to `phase`, counted in row-major order, and returns the candidate kernels. On entry `conv`
 * has the window of the forward convolution and a transposed filter. */
NNK__COLD const nnk__kernel *const *nnk__slice_phase(nnk__conv *conv, int phase) {
    const int column_phases = nnk__count_axis_phases(&conv->window.w, conv->y.w.size);
    const bool has_row_taps =
        nnk__slice_phase_axis(conv, &conv->window.h, &conv->w.h, &conv->y.h, conv->x.h.size, phase / column_phases);
    const bool has_column_taps =
        nnk__slice_phase_axis(conv, &conv->window.w, &conv->w.w, &conv->y.w, conv->x.w.size, phase % column_phases);
    if (!has_row_taps || !has_column_taps) return nnk__get_bias_only_kernels(conv->x.type);
    nnk__coalesce_if_pointwise(conv);
    return nnk__get_conv_kernels(conv->x.type);
}

/* Swaps the input and output channels of the filter. A depthwise filter with a channel multiplier of 1 is unchanged. */
NNK__COLD void nnk__transpose_filter(nnk__conv *conv) {
    conv->group_input_channels = conv->w.n.size / conv->group_count;
    conv->group_output_channels = conv->w.c.size;
    if (conv->group_input_channels == 1 && conv->group_output_channels == 1) return;
    nnk__swap_axes(&conv->w.n, &conv->w.c);
    conv->is_transposed = conv->group_count > 1;
}

/* The values that restore the whole layer after nnk__slice_phase(), in a tenth of the stack of a copy of the node. */
typedef struct nnk__conv_transpose_call {
    const nnk_shape *x_shape, *w_shape;
    nnk__window window;
    bool flips_filter;
} nnk__conv_transpose_call;

NNK__COLD const nnk__kernel *const *nnk__build_phase_node(nnk__call *call, const void *arguments, int phase) {
    const nnk__conv_transpose_call *layer = (const nnk__conv_transpose_call *)arguments;
    nnk__conv *conv = (nnk__conv *)(void *)call->node;
    nnk__init_view(&conv->x, layer->x_shape, conv->x.zero_point);
    nnk__init_view(&conv->w, layer->w_shape, 0);
    nnk__init_view(&conv->y, &call->outputs[0].shape, conv->y.zero_point);
    conv->window = layer->window;
    nnk__transpose_filter(conv);
    if (layer->flips_filter) nnk__flip_filter(&conv->w);
    return nnk__slice_phase(conv, phase);
}

/* Returns the size of y along `axis`, or 0 after an error. nnk__resolve_window() rejects negative options later. */
NNK__COLD int32_t nnk__compute_transposed_size(nnk_context *ctx, nnk__window_axis axis, nnk_padding padding,
                                               nnk__index input_size, int32_t output_padding, const char *axis_name) {
    const nnk__index stride = nnk__max(axis.stride, 1);
    const nnk__index dilation = nnk__max(axis.dilation, 1);
    const nnk__index max_output_padding = padding == NNK_SAME ? 0 : nnk__max(stride, dilation) - 1;
    if (output_padding < 0 || output_padding > max_output_padding)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                         "output_padding is %d in %s; it must be less than the stride or dilation, and 0 with NNK_SAME",
                         (int)output_padding, axis_name);

    nnk__index size;
    if (padding == NNK_SAME) {
        size = nnk__multiply_saturating(input_size, stride);
    } else {
        const nnk__index last_position = nnk__add_saturating(nnk__multiply_saturating(input_size - 1, stride),
                                                             nnk__multiply_saturating(axis.kernel_size - 1, dilation));
        size = nnk__add_saturating(nnk__add_saturating(last_position, 1), output_padding);
    }
    if (size > NNK_MAX_SIZE) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the %s of y exceeds 2^30", axis_name);
    if (padding != NNK_SAME && axis.pad_begin >= 0 && axis.pad_end >= 0)
        size -= nnk__min(nnk__add_saturating(axis.pad_begin, axis.pad_end), size);
    if (size == 0)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "pad is %d and %d, which crops the whole %s of y", (int)axis.pad_begin,
                         (int)axis.pad_end, axis_name);
    return (int32_t)size;
}

/* Checks that the filter matches x, and sets the channel count of `y_shape`. Axis n of w spans the channels of x. */
NNK__COLD bool nnk__resolve_transposed_channels(nnk_context *ctx, nnk__conv *conv, int32_t groups, nnk_shape *y_shape) {
    if (!nnk__resolve_group_count(ctx, conv, groups)) return false;
    if (conv->w.n.size != conv->x.c.size)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has n=%d, x has %d channels", (int)conv->w.n.size,
                         (int)conv->x.c.size);
    if (conv->x.c.size % conv->group_count)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "groups is %d; expected a divisor of x's %d channels", (int)groups,
                         (int)conv->x.c.size);
    const nnk__index channel_count = nnk__multiply_saturating(conv->w.c.size, conv->group_count);
    if (channel_count > NNK_MAX_SIZE) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the channel count of y exceeds 2^30");
    y_shape->c = (int32_t)channel_count;
    return true;
}

/* Sets `conv->window` to the window of the forward convolution, from y to x. Changes the height and width of `shape`
 * from those of x to those of y. */
NNK__COLD bool nnk__resolve_transposed_window(nnk_context *ctx, nnk__conv *conv, const nnk_conv_options *options,
                                              nnk_shape *shape) {
    const nnk_size kernel_size = {(int32_t)conv->w.h.size, (int32_t)conv->w.w.size};
    const nnk__window window = nnk__make_window(kernel_size, options->stride, options->dilation, &options->pad);
    const nnk__index stride_h = nnk__max(window.h.stride, 1);
    const nnk__index stride_w = nnk__max(window.w.stride, 1);
    if (nnk__multiply_saturating(stride_h, stride_w) > NNK__MAX_PHASE_COUNT)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "stride is %d x %d; the product must be at most %d", (int)stride_h,
                         (int)stride_w, NNK__MAX_PHASE_COUNT);
    const nnk_size *output_padding = &options->output_padding;
    shape->h = nnk__compute_transposed_size(ctx, window.h, options->padding, shape->h, output_padding->h, "height");
    shape->w = nnk__compute_transposed_size(ctx, window.w, options->padding, shape->w, output_padding->w, "width");
    if (!shape->h || !shape->w) return false;

    nnk_shape forward_shape = *shape;
    if (!nnk__resolve_window(ctx, &conv->window, kernel_size, options->stride, options->dilation, options->padding,
                             &options->pad, &forward_shape))
        return false;
    /* nnk__resolve_window() clamps a stride to the padded size of y, which would move the outputs of a second input. */
    conv->window.h.stride = stride_h;
    conv->window.w.stride = stride_w;
    return true;
}

/* It is not inlined, so that its variables leave the stack before the kernels run. */
NNK__NOINLINE bool nnk__resolve_conv_transpose(nnk__call *call, nnk__conv *conv, const nnk_tensor *x,
                                               const nnk_tensor *w, const nnk_tensor *bias, nnk_tensor *y,
                                               const nnk_conv_options *options) {
    if (!nnk__add_conv_inputs(call, conv, x, w, NNK__FILTER_TENSOR)) return false;
    nnk_shape y_shape = x->shape;
    if (!nnk__resolve_transposed_channels(call->ctx, conv, options->groups, &y_shape) ||
        !nnk__resolve_transposed_window(call->ctx, conv, options, &y_shape))
        return false;
    nnk__transpose_filter(conv);
    return nnk__add_conv_epilogue(call, conv, x, w, bias, y, y_shape, options);
}

NNK_API nnk_status nnk_conv_transpose(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    if (!options) options = &nnk__default_options.conv;
    if (!nnk__begin_call(call, ctx, "conv_transpose", conv, sizeof *conv) ||
        !nnk__resolve_conv_transpose(call, conv, x, w, bias, y, options))
        return nnk__get_status(ctx);
    const nnk__conv_transpose_call layer = {&x->shape, &w->shape, conv->window, options->flip != 0};
    const int phase_count = nnk__count_axis_phases(&conv->window.h, conv->y.h.size) *
                            nnk__count_axis_phases(&conv->window.w, conv->y.w.size);
    return nnk__submit_nodes(call, phase_count, nnk__build_phase_node, &layer);
}
