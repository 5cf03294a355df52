#pragma once

#include "nodes/local.h"
#include "ops/conv.h"

/* ---- nnk_local(): a locally connected layer, which is a convolution with a separate filter per output pixel ----- */

NNK__STATIC bool nnk__check_position_count(nnk_context *ctx, const nnk_shape *w, const nnk_shape *y) {
    if (w->positions == nnk__multiply_saturating(y->h, y->w)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has %d positions, y has %d x %d pixels", (int)w->positions, (int)y->h,
                     (int)y->w);
}

/* Returns whether `bias` has one value per pixel and channel of `y`, as opposed to one per channel. */
NNK__INLINE bool nnk__is_pixel_bias(const nnk_shape *bias, const nnk_shape *y) {
    return (y->h > 1 || y->w > 1) && bias->n == 1 && bias->h == y->h && bias->w == y->w && bias->c == y->c;
}

/* Adds a per-pixel bias, whose view is broadcast over the batch of `y`. */
NNK__STATIC bool nnk__add_pixel_bias(nnk__call *call, nnk__local *local, const nnk_tensor *bias, const nnk_shape *y) {
    if (!nnk__add_input(call, NNK__BIAS, "bias", bias, NNK__DATA_TENSOR, &local->bias) ||
        !nnk__check_type(call->ctx, "bias", local->bias.type, NNK_F32))
        return false;
    local->bias.n = nnk__make_axis(y->n, 0);
    return true;
}

NNK_API nnk_status nnk_local(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__local, local, ctx);
    if (!options) options = &nnk__default_options.conv;
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_LOCAL, "local", local, sizeof *local))
        return nnk__get_status(ctx);

    nnk__conv *conv = &local->conv;
    nnk_shape y_shape;
    if (!nnk__add_conv_inputs(call, conv, x, w, NNK__LOCAL_FILTER_TENSOR) ||
        !nnk__check_kernels(call, nnk__get_local_kernels(conv->x.type)) ||
        !nnk__resolve_conv_geometry(ctx, conv, x, options, &y_shape) ||
        !nnk__check_position_count(ctx, &w->shape, &y_shape))
        return ctx->status;

    local->is_flipped = options->flip != 0;
    local->has_pixel_bias = bias && nnk__is_pixel_bias(&bias->shape, &y_shape);
    if (local->has_pixel_bias && !nnk__add_pixel_bias(call, local, bias, &y_shape)) return ctx->status;
    const nnk_tensor *channel_bias = local->has_pixel_bias ? NULL : bias;
    if (!nnk__add_conv_epilogue(call, conv, x, w, channel_bias, y, y_shape, options)) return ctx->status;
    return nnk__submit_node(call, nnk__get_local_kernels(conv->x.type));
}
