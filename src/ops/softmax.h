#pragma once

#include "api/softmax.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "nodes/softmax.h"

/* ---- nnk_softmax() ---------------------------------------------------------------------------------------------- */

/* Computes the parameters of TFLite's int8 softmax. They multiply a difference of quantized values by x_scale * 2^26,
 * which gives a fixed-point exponent with 5 integer bits. An exponent below -31 is treated as minus infinity. */
NNK__COLD bool nnk__resolve_softmax_scaling(nnk__call *call, nnk__softmax *softmax, float x_scale) {
    const int fraction_bits = 26;
    nnk_context *ctx = call->ctx;
    if (!nnk__check_scale(ctx, "x", x_scale)) return false;
    if (!nnk__set_default_quant_params(call, &softmax->y, 1.0f / 256, INT8_MIN))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "y must have scale 1 / 256 and zero point -128");
    if (softmax->x.c.size >= 1 << NNK__SOFTMAX_SUM_BITS)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "x has %d channels; the maximum for i8 is %d", (int)softmax->x.c.size,
                         (1 << NNK__SOFTMAX_SUM_BITS) - 1);

    /* The 24-bit mantissa of `x_scale` becomes a 31-bit fraction. */
    nnk__softmax_scaling *scaling = &softmax->scaling;
    int exponent;
    scaling->mantissa = (int32_t)(nnk__split_scale(x_scale, &exponent) << 7);
    scaling->left_shift = exponent + 24 + fraction_bits;
    if (scaling->left_shift < 0) return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "x's scale must be at least 2^-27");
    if (scaling->left_shift > 31) {
        scaling->left_shift = 31;
        scaling->mantissa = INT32_MAX;
    }
    scaling->min_difference = -((31 << fraction_bits) >> scaling->left_shift);
    return true;
}

NNK__COLD bool nnk__resolve_softmax(nnk__call *call, nnk__softmax *softmax, const nnk_tensor *x, nnk_tensor *y,
                                    const nnk_softmax_options *options) {
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &softmax->x) ||
        !nnk__check_kernels(call, nnk__get_softmax_kernels(softmax->x.type)) ||
        !nnk__add_output(call, y, x->shape, options ? &options->result : NULL, &softmax->y) ||
        !nnk__check_type(call->ctx, "y", softmax->y.type, softmax->x.type))
        return false;
    const bool is_int8 = NNK__WITH_I8 && (!NNK__WITH_F32 || softmax->x.type == NNK_I8);
    if (is_int8 && !nnk__resolve_softmax_scaling(call, softmax, x->quantization.scale)) return false;
    nnk__allow_in_place(call, NNK__X, &x->shape);
    nnk__coalesce_pixel_axes(&softmax->x, &softmax->y, NULL, true);
    return true;
}

NNK_API nnk_status nnk_softmax(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_softmax_options *options) {
    NNK__DECLARE_CALL(call, nnk__softmax, softmax, ctx);
    if (!nnk__begin_call(call, ctx, "softmax", softmax, sizeof *softmax) ||
        !nnk__resolve_softmax(call, softmax, x, y, options))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__get_softmax_kernels(softmax->x.type));
}
