#pragma once

#include "api/spatial.h"
#include "nodes/pad_fill.h"
#include "ops/elementwise.h"
#include "reference/half.h"

/* ---- nnk_pad(): one node fills the border of y with a constant, and a second copies x into the interior --------- */

enum { NNK__PAD_FILL_NODE, NNK__PAD_COPY_NODE, NNK__PAD_NODE_COUNT };

/* Up to this row size, filling the two ends of a row takes longer than filling all of it. */
#define NNK__SHORT_ROW_BYTES 256

/* Turns each plane of short rows into one row without an interior, which the kernel fills completely. */
NNK__INLINE void nnk__coalesce_short_rows(nnk__elementwise *op) {
    nnk__view *y = &op->y;
    if (NNK__EMBEDDED || y->h.stride * nnk__get_element_bytes(y->type) > NNK__SHORT_ROW_BYTES) return;
    y->w.size *= y->h.size;
    y->h = nnk__make_axis(1, y->h.size * y->h.stride);
    op->x.h.size = 0;
}

/* Each node modifies the views, so they are first rebuilt from `x_shape` and the shape of y. */
NNK__COLD const nnk__kernel *const *nnk__build_pad_node(nnk__call *call, const void *x_shape, int index) {
    nnk__pad_fill *fill = (nnk__pad_fill *)(void *)call->node;
    nnk__elementwise *op = &fill->elementwise;
    nnk__init_view(&op->x, (const nnk_shape *)x_shape, op->x.zero_point);
    nnk__init_view(&op->y, &call->outputs[0].shape, op->y.zero_point);
    if (index == NNK__PAD_FILL_NODE) {
        nnk__coalesce_short_rows(op);
        return nnk__get_pad_fill_kernels(op->y.type);
    }
    nnk__slice_axis(&op->y, &op->y.h, fill->top, op->x.h.size, 1);
    nnk__slice_axis(&op->y, &op->y.w, fill->left, op->x.w.size, 1);
    nnk__slice_output(op, &op->y.c, fill->channels_before, op->x.c.size);
    return nnk__coalesce_elementwise(op, false);
}

/* Checks the padding of one axis, and adds it to `size`. */
NNK__COLD bool nnk__pad_axis(nnk_context *ctx, const char *axis_name, int32_t *size, int32_t pad_begin,
                             int32_t pad_end) {
    if (pad_begin < 0 || pad_end < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "the padding of the %s is %d and %d; expected at least 0", axis_name,
                         (int)pad_begin, (int)pad_end);
    if ((int64_t)*size + pad_begin + pad_end > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the padded size of the %s exceeds 2^30", axis_name);
    *size += pad_begin + pad_end;
    return true;
}

/* Sets the position of the interior in `fill`, and changes the sizes of `shape` from those of x to those of y. */
NNK__COLD bool nnk__resolve_padding(nnk_context *ctx, nnk__pad_fill *fill, const nnk_pad_options *options,
                                    nnk_shape *shape) {
    fill->top = options->pad.top;
    fill->left = options->pad.left;
    fill->channels_before = options->channels_before;
    return nnk__pad_axis(ctx, "height", &shape->h, options->pad.top, options->pad.bottom) &&
           nnk__pad_axis(ctx, "width", &shape->w, options->pad.left, options->pad.right) &&
           nnk__pad_axis(ctx, "channels", &shape->c, options->channels_before, options->channels_after);
}

/* Converts `value` to the type of y, into `fill->element`. */
NNK__COLD bool nnk__convert_fill_value(nnk_context *ctx, nnk__pad_fill *fill, float value, float scale) {
    const nnk__view *y = &fill->elementwise.y;
    if (NNK__WITH_F16 && y->type == NNK_F16) {
        const uint16_t half = nnk__reference_encode_f16(value);
        nnk__memcpy(fill->element, &half, sizeof half);
    } else if (y->type == NNK_I8) {
        if (nnk__is_nan(value)) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "value is NaN, which i8 cannot represent");
        if (!nnk__check_scale(ctx, "x", scale)) return false;
        fill->element[0] = (unsigned char)nnk__quantize_scalar(value, scale, y->zero_point);
    } else {
        nnk__memcpy(fill->element, &value, sizeof value);
    }
    return true;
}

NNK_API nnk_status nnk_pad(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pad_options *options) {
    NNK__DECLARE_CALL(call, nnk__pad_fill, fill, ctx);
    if (!options) options = &nnk__default_options.pad;
    if (!nnk__begin_call(call, ctx, "pad", fill, sizeof *fill)) return nnk__get_status(ctx);

    nnk__elementwise *op = &fill->elementwise;
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &op->x) ||
        !nnk__check_kernels(call, nnk__get_pad_fill_kernels(op->x.type)))
        return ctx->status;
    const nnk_shape x_shape = x->shape;
    nnk_shape y_shape = x_shape;
    if (!nnk__resolve_padding(ctx, fill, options, &y_shape) ||
        !nnk__add_output(call, y, y_shape, &options->result, &op->y) ||
        !nnk__inherit_quant_params(call, &op->x, &x->quantization, &op->y) ||
        !nnk__convert_fill_value(ctx, fill, options->value, x->quantization.scale))
        return ctx->status;
    op->kind = NNK__COPY;
    op->params.quantized.qmin = INT8_MIN;
    op->params.quantized.qmax = INT8_MAX;
    return nnk__submit_nodes(call, NNK__PAD_NODE_COUNT, nnk__build_pad_node, &x_shape);
}
