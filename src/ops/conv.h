#pragma once

#include "api/conv.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "ops/activation.h"
#include "ops/conv_quantization.h"

/* ---- nnk_conv(), and the validation that dense, transposed and locally connected layers share with it ----------- */

/* Adds the operands x and w, and checks that this build has kernels for their type. */
NNK__COLD bool nnk__add_conv_inputs(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                    nnk__tensor_kind filter_kind) {
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &conv->x) ||
        !nnk__add_tensor(call, NNK__W, "w", w, filter_kind))
        return false;
    nnk__init_view(&conv->w, &w->shape, 0);
    return nnk__check_kernels(call, nnk__get_conv_kernels(conv->x.type)) &&
           nnk__check_type(call->ctx, "w", conv->w.type, conv->x.type);
}

/* Sets `group_count` from the option `groups`, whose default of 0 means 1. */
NNK__INLINE bool nnk__resolve_group_count(nnk_context *ctx, nnk__conv *conv, int32_t groups) {
    if (groups < 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "groups is %d; expected at least 0", (int)groups);
    conv->group_count = groups ? groups : 1;
    return true;
}

NNK__COLD bool nnk__resolve_groups(nnk_context *ctx, nnk__conv *conv, int32_t groups) {
    if (!nnk__resolve_group_count(ctx, conv, groups)) return false;
    const int input_channels = (int)conv->x.c.size;
    const int output_channels = (int)conv->w.n.size;
    conv->group_input_channels = input_channels / conv->group_count;
    conv->group_output_channels = output_channels / conv->group_count;
    if (input_channels % conv->group_count || output_channels % conv->group_count)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE,
                         "groups is %d; expected a divisor of x's %d channels and w's %d output channels", (int)groups,
                         input_channels, output_channels);
    if (conv->w.c.size != conv->group_input_channels)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has %d input channels, x has %d%s", (int)conv->w.c.size,
                         (int)conv->group_input_channels,
                         groups > 1            ? " per group"
                         : conv->w.c.size == 1 ? "; for depthwise, set groups"
                                               : "");
    return true;
}

/* Resolves the groups and the window of `conv`, and sets `y_shape` to the default shape of y. */
NNK__COLD bool nnk__resolve_conv_geometry(nnk_context *ctx, nnk__conv *conv, const nnk_tensor *x,
                                          const nnk_conv_options *options, nnk_shape *y_shape) {
    const nnk_size kernel_size = {(int32_t)conv->w.h.size, (int32_t)conv->w.w.size};
    *y_shape = nnk__make_shape(x->shape.type, x->shape.layout, x->shape.n, (int32_t)conv->x.h.size,
                               (int32_t)conv->x.w.size, (int32_t)conv->w.n.size);
    if (options->output_padding.h | options->output_padding.w)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "output_padding is set, but only nnk_conv_transpose() uses it");
    return nnk__resolve_groups(ctx, conv, options->groups) &&
           nnk__resolve_window(ctx, &conv->window, kernel_size, options->stride, options->dilation, options->padding,
                               &options->pad, y_shape);
}

/* Adds the operands bias and y, and resolves the activation and the requantization. `y_shape` is the default shape. */
NNK__COLD bool nnk__add_conv_epilogue(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, nnk_shape y_shape,
                                      const nnk_conv_options *options) {
    nnk_context *ctx = call->ctx;
    if (!nnk__resolve_activation(call, &conv->activation, options->activation, &options->activation_args, y_shape.c) ||
        !nnk__add_vector_input(call, NNK__BIAS, "bias", bias, nnk__is_integer(conv) ? NNK_I32 : NNK_F32, y_shape.c) ||
        !nnk__add_output(call, y, y_shape, &options->result, &conv->y) ||
        !nnk__check_rounding(ctx, options->rounding, conv->y.type))
        return false;
    if (nnk__get_reduction_size(conv) > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "w has %z weights per output; the maximum is 2^30",
                         (size_t)nnk__get_reduction_size(conv));
    if (nnk__is_integer(conv)) return nnk__resolve_requantization(call, conv, x, w, options->rounding);
    return nnk__check_type(ctx, "y", conv->y.type, NNK_F32);
}

/* Rotates the filter by 180 degrees, by negating its strides. */
NNK__INLINE void nnk__flip_filter(nnk__view *w) {
    nnk__reverse_axis(w, &w->h);
    nnk__reverse_axis(w, &w->w);
}

/* A pointwise convolution treats all pixels alike, so its kernels get the longest rows that the layouts allow. */
NNK__COLD void nnk__coalesce_if_pointwise(nnk__conv *conv) {
    if (nnk__is_pointwise(&conv->window.h) && nnk__is_pointwise(&conv->window.w))
        nnk__coalesce_pixel_axes(&conv->x, &conv->y, NULL, true);
}

/* Completes a node that already has the views of x and w. */
NNK__COLD bool nnk__resolve_conv(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                 const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options) {
    nnk_shape y_shape;
    if (!nnk__resolve_conv_geometry(call->ctx, conv, x, options, &y_shape) ||
        !nnk__add_conv_epilogue(call, conv, x, w, bias, y, y_shape, options))
        return false;
    if (options->flip) nnk__flip_filter(&conv->w);
    nnk__coalesce_if_pointwise(conv);
    return true;
}

NNK_API nnk_status nnk_conv(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                            nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_CONV, "conv", conv, sizeof *conv) ||
        !nnk__add_conv_inputs(call, conv, x, w, NNK__FILTER_TENSOR) ||
        !nnk__resolve_conv(call, conv, x, w, bias, y, options ? options : &nnk__default_options.conv))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__get_conv_kernels(conv->x.type));
}
