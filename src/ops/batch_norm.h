#pragma once

#include "ops/elementwise.h"

/* ---- nnk_batch_norm() ------------------------------------------------------------------------------------------- */

/* Adds the per-channel tensors of `norm`, and sets `epsilon`. The scale is the operand NNK__W, and the offset is
 * NNK__BIAS. In training, the node may already have NNK__VARIANCE as an output. */
NNK__STATIC bool nnk__add_norm(nnk__call *call, float *epsilon, const nnk_norm *norm, nnk__index channel_count) {
    nnk_context *ctx = call->ctx;
    if (!norm) return NNK__FAIL(ctx, NNK_ERROR_NULL, "norm is null");
    if (!norm->mean != !norm->variance)
        return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null, but %s is not", norm->mean ? "variance" : "mean",
                         norm->mean ? "mean" : "variance");
    if (!nnk__is_finite(norm->epsilon) || norm->epsilon < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "epsilon must be finite and at least 0");
    if (!nnk__is_zero(norm->epsilon) && !norm->variance && !(call->node->present_mask & NNK__BIT(NNK__VARIANCE)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "epsilon is set, but variance is null");
    *epsilon = norm->epsilon;
    return nnk__add_vector_input(call, NNK__W, "scale", norm->scale, NNK_F32, channel_count) &&
           nnk__add_vector_input(call, NNK__BIAS, "offset", norm->offset, NNK_F32, channel_count) &&
           nnk__add_vector_input(call, NNK__MEAN, "mean", norm->mean, NNK_F32, channel_count) &&
           nnk__add_vector_input(call, NNK__VARIANCE, "variance", norm->variance, NNK_F32, channel_count);
}

NNK_API nnk_status nnk_batch_norm(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm, nnk_tensor *y,
                                  const nnk_elementwise_options *options) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    if (!options) options = &nnk__default_options.elementwise;
    if (!nnk__begin_offloadable_call(call, ctx, NNK__OP_BATCH_NORM, "batch_norm", op, sizeof *op) ||
        !nnk__add_float_elementwise_operands(call, op, x, y, options) ||
        !nnk__add_norm(call, &op->params.normalize.epsilon, norm, op->x.c.size))
        return nnk__get_status(ctx);
    return nnk__submit_node(call, nnk__coalesce_elementwise(op, false));
}

/* ---- nnk_fold_batch_norm() --------------------------------------------------------------------------------------
 *
 * It has two batch norm nodes. The first only scales the filter, whose output channels are viewed as channels. The
 * second normalizes the bias, and an absent bias counts as zeros.
 */

enum { NNK__FOLD_FILTER_NODE, NNK__FOLD_BIAS_NODE, NNK__FOLD_NODE_COUNT };

/* The operands of the bias, until its own node swaps them with NNK__X and NNK__Y. */
enum { NNK__UNFOLDED_BIAS = NNK__Z, NNK__FOLDED_BIAS = NNK__SECOND_Y };

NNK__STATIC const nnk__kernel *const *nnk__build_fold_node(nnk__call *call, const void *filter_op, int index) {
    nnk__elementwise *op = (nnk__elementwise *)(void *)call->node;
    nnk__node *node = &op->node;
    *op = *(const nnk__elementwise *)filter_op;
    op->params.normalize.only_scales = index == NNK__FOLD_FILTER_NODE;
    if (index == NNK__FOLD_BIAS_NODE) {
        nnk__swap_operands(node, NNK__X, NNK__UNFOLDED_BIAS);
        nnk__swap_operands(node, NNK__Y, NNK__FOLDED_BIAS);
        const nnk_shape bias_shape = nnk_vector(node->operands[NNK__Y].type, (int32_t)op->x.c.size);
        nnk__init_view(&op->y, &bias_shape, 0);
        op->x = op->y;
        if (node->operands[NNK__X].bytes) op->x.type = node->operands[NNK__X].type;
        node->alias_mask = op->x.type == op->y.type ? NNK__BIT(NNK__X) : 0;
    }
    node->written_mask = NNK__BIT(NNK__Y);
    return nnk__coalesce_elementwise(op, false);
}

NNK_API nnk_status nnk_fold_batch_norm(nnk_context *ctx, const nnk_tensor *w, const nnk_tensor *bias,
                                       const nnk_norm *norm, nnk_tensor *folded_w, nnk_tensor *folded_bias) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    nnk__elementwise filter_op; /* It holds the validated operands, and each node starts as a copy of it in `op`. */
    if (!nnk__begin_call(call, ctx, "fold_batch_norm", &filter_op, sizeof filter_op) ||
        !nnk__add_input(call, NNK__X, "w", w, NNK__FILTER_TENSOR, &filter_op.x) ||
        !nnk__check_kernels(call, nnk__select_kernels_by_type(filter_op.x.type, nnk__elementwise_kernels, NULL)) ||
        !nnk__add_norm(call, &filter_op.params.normalize.epsilon, norm, w->shape.n) ||
        !nnk__add_named_output(call, NNK__Y, "folded_w", folded_w, w->shape, NULL, &filter_op.y) ||
        !nnk__check_type(ctx, "folded_w", filter_op.y.type, NNK_F32))
        return nnk__get_status(ctx);
    nnk__allow_in_place(call, NNK__X, &w->shape);
    nnk__keep_flatten_order(call, folded_w, &w->shape);
    if (!nnk__add_vector_input(call, NNK__UNFOLDED_BIAS, "bias", bias, NNK_F32, w->shape.n) ||
        !nnk__add_vector_output(call, NNK__FOLDED_BIAS, "folded_bias", folded_bias, w->shape.type, w->shape.n))
        return ctx->status;
    filter_op.kind = NNK__NORMALIZE;
    nnk__swap_axes(&filter_op.x.n, &filter_op.x.c);
    nnk__swap_axes(&filter_op.y.n, &filter_op.y.c);
    call->node = &op->node;
    return nnk__submit_nodes(call, NNK__FOLD_NODE_COUNT, nnk__build_fold_node, &filter_op);
}
