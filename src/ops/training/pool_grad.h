#pragma once

#include "nodes/pool_grad.h"
#include "ops/pool.h"
#include "ops/training/common.h"

/* ---- nnk_max_pool_grad() and nnk_avg_pool_grad() ---------------------------------------------------------------- */

NNK__STATIC nnk_status nnk__submit_pool_grad(bool is_average, nnk_context *ctx, const nnk_tensor *x,
                                             const nnk_tensor *dy, const nnk_gradients *gradients,
                                             const nnk_pool_options *options) {
    nnk__call call;
    nnk__pool_grad grad;
    if (!options) options = &nnk__default_options.pool;
    nnk_shape y_shape;
    if (!nnk__begin_call(&call, ctx, is_average ? "avg_pool_grad" : "max_pool_grad", &grad, sizeof grad) ||
        !nnk__add_pool_input(&call, &grad.pool, is_average, x, options, &y_shape) ||
        !nnk__check_forward_result(ctx, &options->result) || !nnk__check_gradients(ctx, gradients, NNK__BIT(NNK__DX)) ||
        !nnk__add_dy(&call, dy, &y_shape, &grad.pool.y) ||
        !nnk__add_gradient(&call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &grad.dx) ||
        !nnk__check_all_f32(&call, 0))
        return nnk__get_status(ctx);
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__pool_grad_kernels));
}

NNK_API nnk_status nnk_max_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options) {
    return nnk__submit_pool_grad(false, ctx, x, dy, gradients, options);
}

NNK_API nnk_status nnk_avg_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options) {
    return nnk__submit_pool_grad(true, ctx, x, dy, gradients, options);
}
