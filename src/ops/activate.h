#pragma once

#include "core/direct_call.h"
#include "ops/elementwise.h"

/* ---- nnk_activate() --------------------------------------------------------------------------------------------- */

/* The limits of a direct call. Those on n, h and w keep the element count from overflowing. */
#define NNK__DIRECT_MAX_ELEMENTS 4096
#define NNK__DIRECT_MAX_EXTENT 64 /* A power of two. */

NNK__INLINE bool nnk__has_quantization(const nnk_tensor *tensor) {
    const nnk_quantization *quantization = &tensor->quantization;
    return nnk__has_quant_params(quantization->scale, quantization->zero_point) || quantization->scales ||
           quantization->multipliers;
}

/* Returns whether `options` sets nothing but the activation. */
NNK__INLINE bool nnk__has_only_activation(const nnk_elementwise_options *options) {
    const nnk_activation_args *args = &options->activation_args;
    const nnk_result *result = &options->result;
    const uint32_t float_bits = nnk__float_to_bits(args->low) | nnk__float_to_bits(args->high) |
                                nnk__float_to_bits(args->slope) | nnk__float_to_bits(result->scale);
    return !float_bits && !args->slopes && !result->type && !result->layout && !result->zero_point;
}

/* Returns the element count of `shape` if it is small, valid and dense f32, and otherwise 0. */
NNK__INLINE size_t nnk__count_direct_elements(const nnk_shape *shape) {
    const uint32_t extent_bits = ((uint32_t)shape->n - 1) | ((uint32_t)shape->h - 1) | ((uint32_t)shape->w - 1);
    if (shape->type != NNK_F32 || (shape->layout != NNK_NHWC && shape->layout != NNK_NCHW) || shape->positions ||
        extent_bits >= NNK__DIRECT_MAX_EXTENT || (uint32_t)shape->c - 1 >= NNK__DIRECT_MAX_ELEMENTS)
        return 0;
    const size_t count = (size_t)shape->n * (size_t)shape->h * (size_t)shape->w * (size_t)shape->c;
    return count <= NNK__DIRECT_MAX_ELEMENTS ? count : 0;
}

/* Runs a small f32 activation without arguments as a direct call, on the microkernel that the general kernel would use.
 * Returns false, and changes nothing, for any other call. */
NNK__INLINE bool nnk__try_direct_activation(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                            const nnk_elementwise_options *options) {
    nnk__elementwise_ukernel_fn *ukernel = nnk__select_activation_ukernel(options->activation);
    if (!ukernel || nnk__has_activation_trait(options->activation, NNK__HAS_ARGUMENTS)) return false;
    const size_t count = nnk__count_direct_elements(&x->shape);
    if (!count || !nnk__has_only_activation(options) || nnk__has_quantization(x) || nnk__has_quantization(y) ||
        !nnk__commit_direct_call(ctx, x, y, count * sizeof(float), nnk__elementwise_kernels))
        return false;
    const nnk__activation no_arguments = {NNK_IDENTITY, 0, 0, 0};
    /* Only the fields that this pass reads are set: gcc would zero the rest with `rep stos`, which takes 10 ns. */
    nnk__elementwise_args row;
    row.y = (void *)(uintptr_t)y->data;
    row.x = x->data;
    row.y_stride = row.x_stride = 0;
    row.row_count = 1;
    row.row_length = (nnk__index)count;
    row.period = 0;
    row.activation = &no_arguments;
    ukernel(&row);
    return true;
}

/* It is not inlined, so that a direct call does not pay for its stack frame. */
NNK__NOINLINE nnk_status nnk__submit_activation(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                                const nnk_elementwise_options *options) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_ACTIVATE, "activate", op, sizeof *op) ||
        !nnk__add_float_elementwise_operands(call, op, x, y, options))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__coalesce_elementwise(op, x->shape.layout == call->outputs[0].shape.layout));
}

NNK_API nnk_status nnk_activate(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                const nnk_elementwise_options *options) {
    if (NNK__WITH_F32 && ctx && x && y && options && nnk__try_direct_activation(ctx, x, y, options)) return NNK_OK;
    return nnk__submit_activation(ctx, x, y, options ? options : &nnk__default_options.elementwise);
}
