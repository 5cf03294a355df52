#pragma once

#include "api/learning.h"
#include "nodes/loss.h"
#include "ops/training/common.h"

/* ---- The outputs of every loss ---------------------------------------------------------------------------------- */

/* Adds those of the outputs dx and value that are not null. dx may alias x. */
NNK__STATIC bool nnk__add_loss_outputs(nnk__call *call, nnk__loss *op, const nnk_tensor *x, const nnk_loss *loss) {
    nnk_context *ctx = call->ctx;
    if (!loss) return NNK__FAIL(ctx, NNK_ERROR_NULL, "loss is null");
    if (!loss->value && !loss->dx) return NNK__FAIL(ctx, NNK_ERROR_NULL, "value and dx are both null");
    if (loss->accumulate_value && !loss->value)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_value is set, but value is null");
    if (loss->accumulate_dx && !loss->dx)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_dx is set, but dx is null");

    op->dx = op->x;
    if (!nnk__add_gradient(call, NNK__DX, "dx", loss->dx, &x->shape, loss->accumulate_dx, &op->dx)) return false;
    if (loss->dx) nnk__allow_in_place(call, NNK__X, &x->shape);
    const nnk_shape scalar_shape = nnk_vector(NNK_F32, 1);
    op->accumulates_value = loss->accumulate_value != 0;
    return nnk__add_gradient(call, NNK__LOSS_VALUE, "value", loss->value, &scalar_shape, op->accumulates_value, NULL);
}

/* ---- nnk_mean_squared_error() and nnk_l2(), whose kernels read every tensor in memory order --------------------- */

NNK__STATIC nnk_status nnk__submit_sum_of_squares(nnk__call *call, nnk__loss *op, const nnk_tensor *x,
                                                  const nnk_loss *loss) {
    nnk_context *ctx = call->ctx;
    if (!nnk__add_loss_outputs(call, op, x, loss) || !nnk__check_all_f32(call, 0)) return ctx->status;
    if (loss->dx && !nnk__check_same_layout(ctx, "dx", call->outputs[0].shape.layout, "x", x->shape.layout))
        return ctx->status;
    return nnk__submit_node(call, nnk__get_training_kernels(nnk__sum_of_squares_kernels));
}

NNK_API nnk_status nnk_mean_squared_error(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *target,
                                          const nnk_loss *loss) {
    nnk__call call;
    nnk__loss op;
    if (!nnk__begin_call(&call, ctx, "mean_squared_error", &op, sizeof op) ||
        !nnk__add_input(&call, NNK__X, "x", x, NNK__DATA_TENSOR, &op.x) ||
        !nnk__add_tensor(&call, NNK__TARGET, "target", target, NNK__DATA_TENSOR) ||
        !nnk__check_sizes(ctx, "target", &target->shape, &x->shape) ||
        !nnk__check_same_layout(ctx, "target", target->shape.layout, "x", x->shape.layout))
        return nnk__get_status(ctx);
    op.factor = 1 / (double)nnk__get_element_count(&op.node.operands[NNK__X]);
    return nnk__submit_sum_of_squares(&call, &op, x, loss);
}

NNK__STATIC bool nnk__check_l2_factor(nnk_context *ctx, float factor) {
    if (nnk__is_finite(factor)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "factor must be finite");
}

NNK_API nnk_status nnk_l2(nnk_context *ctx, const nnk_tensor *x, float factor, const nnk_loss *loss) {
    nnk__call call;
    nnk__loss op;
    if (!nnk__begin_call(&call, ctx, "l2", &op, sizeof op) ||
        !nnk__add_input(&call, NNK__X, "x", x, nnk__infer_tensor_kind(x), &op.x) || !nnk__check_l2_factor(ctx, factor))
        return nnk__get_status(ctx);
    op.factor = factor;
    return nnk__submit_sum_of_squares(&call, &op, x, loss);
}

/* ---- nnk_cross_entropy() ---------------------------------------------------------------------------------------- */

/* The `check_values` callback: checks that every label is a channel of x. */
NNK__STATIC bool nnk__check_labels(nnk_context *ctx, const nnk__node *node, void *const *data) {
    const int32_t *labels = (const int32_t *)data[NNK__TARGET];
    const nnk__index class_count = nnk__get_loss(node)->x.c.size;
    for (nnk__index i = 0; i < nnk__get_element_count(&node->operands[NNK__TARGET]); i++) {
        if (labels[i] < 0 || labels[i] >= class_count)
            return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "labels has %d at %z, but x has %d channels", (int)labels[i],
                             (size_t)i, (int)class_count);
    }
    return true;
}

NNK_API nnk_status nnk_cross_entropy(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *labels,
                                     const nnk_loss *loss) {
    nnk__call call;
    nnk__loss op;
    if (!nnk__begin_call(&call, ctx, "cross_entropy", &op, sizeof op) ||
        !nnk__add_input(&call, NNK__X, "x", x, NNK__DATA_TENSOR, &op.x))
        return nnk__get_status(ctx);
    const nnk__index pixel_count = op.x.n.size * op.x.h.size * op.x.w.size;
    if (!nnk__add_tensor(&call, NNK__TARGET, "labels", labels, NNK__DATA_TENSOR) ||
        !nnk__check_type(ctx, "labels", labels->shape.type, NNK_I32) ||
        !nnk__check_element_count(&call, NNK__TARGET, pixel_count) || !nnk__add_loss_outputs(&call, &op, x, loss) ||
        !nnk__check_all_f32(&call, NNK__BIT(NNK__TARGET)))
        return ctx->status;

    /* The kernels index with the labels, so every run checks them, even if they are declared constant. */
    op.node.constant_mask &= ~NNK__BIT(NNK__TARGET);
    op.node.check_values = nnk__check_labels;
    op.node.checked_mask = NNK__BIT(NNK__TARGET);
    op.factor = 1 / (double)pixel_count;
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__cross_entropy_kernels));
}
