#pragma once

#include "core/operands.h"
#include "core/quantization.h"
#include "nodes/activation.h"

/* ---- Validating the activation of any operator ------------------------------------------------------------------ */

/* Checks that `args` sets exactly the arguments that `kind` uses. A float whose bits are all 0 is not set. */
NNK__COLD bool nnk__check_activation_args(nnk_context *ctx, nnk_activation kind, const nnk_activation_args *args) {
    const bool has_bounds = nnk__float_to_bits(args->low) || nnk__float_to_bits(args->high);
    if (has_bounds != (kind == NNK_CLAMP))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s",
                         has_bounds ? "activation_args.low or high is set, but activation is not NNK_CLAMP"
                                    : "NNK_CLAMP needs activation_args.low or high; both are 0");
    if (!nnk__float_to_bits(args->slope) == (kind == NNK_LEAKY_RELU))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s",
                         kind != NNK_LEAKY_RELU ? "activation_args.slope is set, but activation is not NNK_LEAKY_RELU"
                                                : "NNK_LEAKY_RELU needs activation_args.slope; for 0, use NNK_RELU");
    if (kind == NNK_PRELU)
        return args->slopes || NNK__FAIL(ctx, NNK_ERROR_NULL, "NNK_PRELU needs activation_args.slopes");
    return !args->slopes ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation_args.slopes is set, but activation is not NNK_PRELU");
}

/* Validates `kind` and `args`, and fills in `activation`. It adds the slopes of NNK_PRELU, which must have
 * `channel_count` elements, as an operand. */
NNK__COLD bool nnk__resolve_activation(nnk__call *call, nnk__activation *activation, nnk_activation kind,
                                       const nnk_activation_args *args, nnk__index channel_count) {
    nnk_context *ctx = call->ctx;
    nnk__activation resolved = {kind, -nnk__get_infinity(), nnk__get_infinity(), args->slope};
    if (!nnk__has_activation_trait(kind, NNK__IS_ACTIVATION))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation is %d; expected an nnk_activation", (int)kind);
    if (!nnk__check_activation_args(ctx, kind, args)) return false;
    if (kind == NNK_CLAMP && (nnk__is_nan(args->low) || nnk__is_nan(args->high) || args->low > args->high))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "NNK_CLAMP needs activation_args.low <= activation_args.high");
    if (kind == NNK_LEAKY_RELU && !nnk__is_finite(args->slope))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "NNK_LEAKY_RELU needs a finite activation_args.slope");
    if (kind == NNK_CLAMP) {
        resolved.low = args->low;
        resolved.high = args->high;
    }
    if (kind == NNK_RELU || kind == NNK_RELU6) {
        resolved.kind = NNK_CLAMP;
        resolved.low = 0;
    }
    if (kind == NNK_RELU6) resolved.high = 6;
    *activation = resolved;
    return kind != NNK_PRELU ||
           nnk__add_vector_input(call, NNK__SLOPES, "slopes", args->slopes, NNK_F32, channel_count);
}

/* Sets `*qmin` and `*qmax` to the range of a quantized y after `activation`, which must be a clamp. */
NNK__COLD bool nnk__resolve_output_range(const nnk__call *call, const nnk__activation *activation, int32_t *qmin,
                                         int32_t *qmax) {
    const nnk__output_descriptor *y = &call->outputs[0];
    if (!nnk__has_activation_trait(activation->kind, NNK__IS_CLAMP))
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION,
                         "a quantized activation must be NNK_RELU, NNK_RELU6 or NNK_CLAMP");
    if (!nnk__check_scale(call->ctx, "y", y->scale)) return false;
    *qmin = nnk__quantize_scalar(activation->low, y->scale, y->zero_point);
    *qmax = nnk__quantize_scalar(activation->high, y->scale, y->zero_point);
    return true;
}
