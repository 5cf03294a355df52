#pragma once

#include "api/convert.h"
#include "ops/elementwise.h"

/* ---- nnk_convert(): a change of type, layout or quantization ---------------------------------------------------- */

/* Checks that `type` is a float type or i8, or u8 if `allows_u8`, and that this build supports it. */
NNK__COLD bool nnk__check_convertible(nnk_context *ctx, const char *name, nnk_type type, bool allows_u8) {
    if (NNK__WITH_F32 && nnk__is_float(type)) return true;
    if (NNK__WITH_I8 && (type == NNK_I8 || (allows_u8 && type == NNK_U8))) return true;
    return nnk__reject_type(ctx, name, type);
}

/* Sets the kind and the quantization parameters of `op` from the types of its views. `x` is the quantization of x. */
NNK__COLD bool nnk__resolve_conversion(const nnk__call *call, nnk__elementwise *op, const nnk_quantization *x) {
    const char *x_name = op->node.operands[NNK__X].name;
    const float y_scale = call->outputs[0].scale;
    const bool is_x_quantized = nnk__is_quantized(op->x.type);
    const bool is_y_quantized = nnk__is_quantized(op->y.type);
    const bool is_identity = op->x.type == op->y.type && nnk__float_to_bits(x->scale) == nnk__float_to_bits(y_scale) &&
                             op->x.zero_point == op->y.zero_point;
    if (is_x_quantized && (x->scales || x->multipliers) && !is_identity)
        return NNK__FAIL(call->ctx, NNK_ERROR_QUANTIZATION, "%s has a scale per channel, so only its layout can change",
                         x_name);
    op->kind = is_identity || (!is_x_quantized && !is_y_quantized) ? NNK__COPY
               : !is_y_quantized                                   ? NNK__DEQUANTIZE
               : is_x_quantized                                    ? NNK__REQUANTIZE
                                                                   : NNK__QUANTIZE;
    op->params.quantized.scale = is_x_quantized ? x->scale : y_scale;
    op->params.quantized.qmin = nnk__get_qmin(op->y.type);
    op->params.quantized.qmax = nnk__get_qmax(op->y.type);
    if (op->kind == NNK__COPY) return true;
    if (op->kind == NNK__REQUANTIZE) op->params.quantized.y_multiplier = nnk_multiplier_of(x->scale, 1, y_scale);
    return (!is_x_quantized || nnk__check_scale(call->ctx, x_name, x->scale)) &&
           (!is_y_quantized || nnk__check_scale(call->ctx, "y", y_scale));
}

/* Gives the view and the operand of x rows that are `row_pitch` bytes apart. */
NNK__COLD bool nnk__apply_row_pitch(nnk__call *call, nnk__view *view, const nnk_tensor *x, size_t row_pitch) {
    nnk_context *ctx = call->ctx;
    const size_t element_bytes = (size_t)nnk__get_element_bytes(view->type);
    const size_t row_bytes = (size_t)view->h.stride * element_bytes;
    const nnk__index row_count = view->n.size * view->h.size;
    if (x->shape.layout != NNK_NHWC)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "row_pitch is set, but the layout of x is not NNK_NHWC");
    if (row_pitch < row_bytes || row_pitch % element_bytes)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "row_pitch is %z; expected a multiple of %z that is at least %z",
                         row_pitch, element_bytes, row_bytes);
    if (row_pitch > (size_t)NNK__MAX_BYTES ||
        nnk__multiply_saturating((nnk__index)row_pitch, row_count) > NNK__MAX_BYTES)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "row_pitch is %z, so x exceeds %z bytes", row_pitch,
                         (size_t)NNK__MAX_BYTES);

    nnk__operand *operand = &call->node->operands[NNK__X];
    operand->bytes = (size_t)(row_count - 1) * row_pitch + row_bytes;
    if (x->access == NNK_BUFFER && x->data && operand->bytes > x->capacity)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "x's rows span %z bytes, its buffer has %z", operand->bytes,
                         x->capacity);
    view->h = nnk__make_axis(view->h.size, (nnk__index)(row_pitch / element_bytes));
    view->n = nnk__make_axis(view->n.size, view->h.size * view->h.stride);
    return true;
}

NNK_API nnk_status nnk_convert(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_convert_options *options) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    const size_t row_pitch = options ? options->row_pitch : 0;
    if (!nnk__begin_call(call, ctx, "convert", op, sizeof *op) ||
        !nnk__add_input(call, NNK__X, "x", x, nnk__get_tensor_kind(x), &op->x) ||
        (row_pitch && !nnk__apply_row_pitch(call, &op->x, x, row_pitch)) ||
        !nnk__check_convertible(ctx, "x", op->x.type, true) ||
        !nnk__add_output(call, y, x->shape, options ? &options->result : NULL, &op->y) ||
        !nnk__check_convertible(ctx, "y", op->y.type, true))
        return nnk__get_status(ctx);
    if (op->x.type == op->y.type && nnk__is_quantized(op->y.type))
        nnk__set_default_quant_params(call, &op->y, x->quantization.scale, op->x.zero_point);
    if (!nnk__resolve_conversion(call, op, &x->quantization)) return ctx->status;
    nnk__keep_flatten_order(call, y, &x->shape);

    const bool is_contiguous = op->node.operands[NNK__X].bytes == nnk_bytes(x->shape);
    if (is_contiguous) nnk__allow_in_place(call, NNK__X, &x->shape);
    const bool has_same_layout = is_contiguous && x->shape.layout == call->outputs[0].shape.layout;
    return nnk__submit_node(call, nnk__coalesce_elementwise(op, has_same_layout));
}
