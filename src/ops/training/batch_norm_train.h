#pragma once

#include "ops/batch_norm.h"
#include "ops/training/channel_reduce.h"

/* ---- nnk_batch_norm_train(): one node computes the statistics of the batch, and a second normalizes with them --- */

enum { NNK__STATISTICS_NODE, NNK__NORMALIZE_NODE, NNK__BATCH_NORM_NODE_COUNT };

/* A validated call, from which each node is built. */
typedef struct nnk__batch_norm_train_call {
    nnk__elementwise normalize;
    float momentum;
} nnk__batch_norm_train_call;

/* Storage for either node. */
typedef union nnk__batch_norm_train_node {
    nnk__node node;
    nnk__elementwise normalize;
    nnk__channel_reduction reduction;
} nnk__batch_norm_train_node;

NNK__STATIC const nnk__kernel *const *nnk__build_batch_norm_train_node(nnk__call *call, const void *arguments,
                                                                       int index) {
    const nnk__batch_norm_train_call *train = (const nnk__batch_norm_train_call *)arguments;
    nnk__batch_norm_train_node *node = (nnk__batch_norm_train_node *)(void *)call->node;
    node->normalize = train->normalize;
    if (index == NNK__NORMALIZE_NODE) return nnk__coalesce_elementwise(&node->normalize, false);
    node->reduction.x = train->normalize.x;
    node->reduction.momentum = train->momentum;
    return nnk__finalize_channel_reduction(&node->reduction, NNK__STATISTICS);
}

/* Adds the outputs mean and variance, and the running statistics that are not null. */
NNK__STATIC bool nnk__add_statistics(nnk__call *call, const nnk_statistics *statistics, int32_t channel_count) {
    nnk_context *ctx = call->ctx;
    if (!statistics) return NNK__FAIL(ctx, NNK_ERROR_NULL, "statistics is null");
    /* Comparing the bits also rejects negative values and NaN. */
    if (nnk__float_to_bits(statistics->momentum) > nnk__float_to_bits(1.0f))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "momentum must be from 0 to 1");
    nnk_tensor *running_mean = statistics->running_mean;
    nnk_tensor *running_variance = statistics->running_variance;
    const bool has_running_statistics = running_mean || running_variance;
    const bool has_momentum = !nnk__is_zero(statistics->momentum);
    if (has_running_statistics && !has_momentum)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                         "momentum is 0, so running_mean and running_variance would never change");
    if (has_momentum && !has_running_statistics)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "momentum is set, but running_mean and running_variance are null");

    if (!nnk__add_vector_output(call, NNK__MEAN, "mean", statistics->mean, NNK_F32, channel_count) ||
        !nnk__add_vector_output(call, NNK__VARIANCE, "variance", statistics->variance, NNK_F32, channel_count))
        return false;
    if (running_mean && !nnk__add_updated_tensor(call, NNK__RUNNING_MEAN, "running_mean", running_mean)) return false;
    if (running_variance && !nnk__add_updated_tensor(call, NNK__RUNNING_VARIANCE, "running_variance", running_variance))
        return false;
    return nnk__check_element_count(call, NNK__RUNNING_MEAN, channel_count) &&
           nnk__check_element_count(call, NNK__RUNNING_VARIANCE, channel_count);
}

/* Training does not read `tensor`, the mean or variance of the norm. So it must be null, or the statistic `batch` or
 * `running` that the call writes. */
NNK__STATIC bool nnk__check_unread_statistic(nnk_context *ctx, const char *name, const nnk_tensor *tensor,
                                             const nnk_tensor *batch, const nnk_tensor *running) {
    if (!tensor || tensor->data == batch->data || (running && tensor->data == running->data)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                     "norm's %s is not read in training, so it must be null or a tensor of statistics", name);
}

/* Adds the scale and offset of `norm`. `statistics` must already be validated. */
NNK__STATIC bool nnk__add_training_norm(nnk__call *call, nnk__elementwise *op, const nnk_norm *norm,
                                        const nnk_statistics *statistics) {
    nnk_context *ctx = call->ctx;
    if (!norm) return NNK__FAIL(ctx, NNK_ERROR_NULL, "norm is null");
    nnk_norm affine = *norm;
    affine.mean = NULL;
    affine.variance = NULL;
    return nnk__add_norm(call, &op->params.normalize.epsilon, &affine, op->x.c.size) &&
           nnk__check_unread_statistic(ctx, "mean", norm->mean, statistics->mean, statistics->running_mean) &&
           nnk__check_unread_statistic(ctx, "variance", norm->variance, statistics->variance,
                                       statistics->running_variance);
}

NNK_API nnk_status nnk_batch_norm_train(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                        const nnk_statistics *statistics, nnk_tensor *y,
                                        const nnk_elementwise_options *options) {
    nnk__call call;
    nnk__batch_norm_train_call train;
    if (!options) options = &nnk__default_options.elementwise;
    if (!nnk__begin_call(&call, ctx, "batch_norm_train", &train.normalize, sizeof train.normalize) ||
        !nnk__add_float_elementwise_operands(&call, &train.normalize, x, y, options) ||
        !nnk__add_statistics(&call, statistics, x->shape.c) ||
        !nnk__add_training_norm(&call, &train.normalize, norm, statistics) || !nnk__check_all_f32(&call, 0))
        return nnk__get_status(ctx);
    train.momentum = statistics->momentum;

    nnk__batch_norm_train_node node;
    call.node = &node.node;
    return nnk__submit_nodes(&call, NNK__BATCH_NORM_NODE_COUNT, nnk__build_batch_norm_train_node, &train);
}

/* ---- nnk_batch_norm_grad() -------------------------------------------------------------------------------------- */

/* Adds the scale, mean and variance of `norm`. No gradient depends on its offset. */
NNK__STATIC bool nnk__add_gradient_norm(nnk__call *call, nnk__channel_reduction *reduction, const nnk_norm *norm) {
    if (!norm) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "norm is null");
    nnk_norm without_offset = *norm;
    without_offset.offset = NULL;
    if (!nnk__add_norm(call, &reduction->epsilon, &without_offset, reduction->x.c.size)) return false;
    if (!norm->mean) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "mean and variance are null");
    return true;
}

NNK_API nnk_status nnk_batch_norm_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                       const nnk_tensor *dy, const nnk_gradients *gradients) {
    nnk__call call;
    nnk__channel_reduction reduction;
    if (!nnk__begin_call(&call, ctx, "batch_norm_grad", &reduction, sizeof reduction) ||
        !nnk__add_input(&call, NNK__X, "x", x, NNK__DATA_TENSOR, &reduction.x) ||
        !nnk__add_gradient_norm(&call, &reduction, norm) || !nnk__check_gradients(ctx, gradients, NNK__ALL_GRADIENTS) ||
        !nnk__add_channel_gradients(&call, &reduction, x, dy, gradients))
        return nnk__get_status(ctx);
    return nnk__submit_node(&call, nnk__finalize_channel_reduction(&reduction, NNK__NORM_GRAD));
}
