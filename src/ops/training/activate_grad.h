#pragma once

#include "ops/elementwise.h"
#include "ops/training/channel_reduce.h"

/* ---- nnk_activate_grad() ----------------------------------------------------------------------------------------
 *
 * It is an elementwise node. Its x is the tensor from which the derivative is computed, which is the input or the
 * output of the activation. Its z is dy, and its y is dx. PReLU also has dw, and so is a channel reduction instead.
 */

/* The one of x and y that is not read is still validated, and can be bound. Float nodes have no other use for this
 * operand. */
enum { NNK__UNREAD_TENSOR = NNK__SCALES };

/* Returns whether the derivative is computed from y: because the activation requires it, or because x is null and y
 * determines the derivative. */
NNK__STATIC bool nnk__differentiates_output(const nnk_elementwise_options *options, const nnk_tensor *x,
                                            const nnk_tensor *y) {
    const nnk_activation kind = options->activation;
    if (!nnk__has_activation_trait(kind, NNK__GRAD_FROM_Y)) return false;
    if (!nnk__has_activation_trait(kind, NNK__GRAD_FROM_X)) return true;
    /* With a negative slope, the sign of y does not give that of x. */
    return !x && y && (kind != NNK_LEAKY_RELU || options->activation_args.slope >= 0);
}

/* Reduces the kinds that kernels must differentiate. An activation with one slope between two bounds becomes NNK_CLAMP
 * with that `slope`, and the identity becomes NNK_LEAKY_RELU with a slope of 1. */
NNK__STATIC void nnk__canonicalize_derivative(nnk__activation *activation, bool uses_output) {
    if (activation->kind == NNK_CLAMP) {
        activation->slope = 1;
    } else if (activation->kind == NNK_IDENTITY) {
        activation->kind = NNK_LEAKY_RELU;
        activation->slope = 1;
    } else if (activation->kind == NNK_HARD_SIGMOID) {
        activation->kind = NNK_CLAMP;
        activation->slope = 1.0f / 6;
        activation->low = uses_output ? 0.0f : -3.0f;
        activation->high = uses_output ? 1.0f : 3.0f;
    }
}

/* Adds `tensor`, unless it is null. It must have the sizes of `shape`. */
NNK__STATIC bool nnk__add_unread_tensor(nnk__call *call, const char *name, const nnk_tensor *tensor,
                                        const nnk_shape *shape) {
    if (!tensor) return true;
    return nnk__add_tensor(call, NNK__UNREAD_TENSOR, name, tensor, NNK__DATA_TENSOR) &&
           nnk__check_sizes(call->ctx, name, &tensor->shape, shape);
}

NNK__STATIC nnk_status nnk__submit_prelu_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y,
                                              const nnk_tensor *dy, const nnk_gradients *gradients,
                                              const nnk_elementwise_options *options) {
    nnk__call call;
    nnk__channel_reduction reduction;
    nnk__activation activation;
    if (!nnk__begin_call(&call, ctx, "activate_grad", &reduction, sizeof reduction) ||
        !nnk__add_input(&call, NNK__X, "x", x, NNK__DATA_TENSOR, &reduction.x) ||
        !nnk__add_unread_tensor(&call, "y", y, &x->shape) ||
        !nnk__resolve_activation(&call, &activation, NNK_PRELU, &options->activation_args, x->shape.c) ||
        !nnk__check_forward_result(ctx, &options->result) ||
        !nnk__check_gradients(ctx, gradients, NNK__BIT(NNK__DX) | NNK__BIT(NNK__DW)) ||
        !nnk__add_channel_gradients(&call, &reduction, x, dy, gradients))
        return nnk__get_status(ctx);
    return nnk__submit_node(&call, nnk__finalize_channel_reduction(&reduction, NNK__PRELU_GRAD));
}

NNK_API nnk_status nnk_activate_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_elementwise_options *options) {
    if (!options) options = &nnk__default_options.elementwise;
    if (options->activation == NNK_PRELU) return nnk__submit_prelu_grad(ctx, x, y, dy, gradients, options);

    const bool uses_output = nnk__differentiates_output(options, x, y);
    const nnk_tensor *source = uses_output ? y : x;
    nnk__call call;
    nnk__elementwise op;
    if (!nnk__begin_call(&call, ctx, "activate_grad", &op, sizeof op) ||
        !nnk__add_input(&call, NNK__X, uses_output ? "y" : "x", source, NNK__DATA_TENSOR, &op.x) ||
        !nnk__add_unread_tensor(&call, uses_output ? "x" : "y", uses_output ? x : y, &source->shape) ||
        !nnk__resolve_activation(&call, &op.activation, options->activation, &options->activation_args,
                                 source->shape.c) ||
        !nnk__check_forward_result(ctx, &options->result) || !nnk__check_gradients(ctx, gradients, NNK__BIT(NNK__DX)) ||
        !nnk__add_dy(&call, dy, &source->shape, &op.z))
        return nnk__get_status(ctx);
    const nnk_shape *dx_shape = x ? &x->shape : &source->shape;
    if (!nnk__add_gradient(&call, NNK__DX, "dx", gradients->dx, dx_shape, gradients->accumulate_dx, &op.y) ||
        !nnk__check_all_f32(&call, 0))
        return ctx->status;

    op.kind = NNK__ACTIVATION_GRAD;
    nnk__canonicalize_derivative(&op.activation, uses_output);
    nnk__allow_in_place(&call, NNK__DY, &dy->shape);
    const nnk_layout layout = dy->shape.layout;
    nnk__coalesce_elementwise(&op, source->shape.layout == layout && call.outputs[0].shape.layout == layout);
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__activate_grad_kernels));
}
