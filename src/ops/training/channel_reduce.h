#pragma once

#include "nodes/channel_reduce.h"
#include "ops/training/common.h"

/* ---- The per-channel reduction node that bias gradients, batch norm and PReLU share ----------------------------- */

/* Completes a node that has the views of the tensors that `task` uses, and returns its candidate kernels. */
NNK__STATIC const nnk__kernel *const *nnk__finalize_channel_reduction(nnk__channel_reduction *reduction,
                                                                      nnk__channel_reduction_kind task) {
    reduction->node.size = sizeof *reduction;
    reduction->kind = task;
    if (task == NNK__STATISTICS) reduction->dy = reduction->x;
    if (task == NNK__BIAS_GRAD) reduction->x = reduction->dy;
    if (!nnk__writes_dx(reduction)) reduction->dx = reduction->dy;
    nnk__coalesce_pixel_axes(&reduction->x, &reduction->dy, &reduction->dx, true);
    return nnk__get_training_kernels(nnk__channel_reduce_kernels);
}

/* Adds the input dy, and the outputs dx, which may alias dy, and per-channel dw and dbias. */
NNK__STATIC bool nnk__add_channel_gradients(nnk__call *call, nnk__channel_reduction *reduction, const nnk_tensor *x,
                                            const nnk_tensor *dy, const nnk_gradients *gradients) {
    if (!nnk__add_dy(call, dy, &x->shape, &reduction->dy) ||
        !nnk__add_gradient(call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &reduction->dx))
        return false;
    if (gradients->dx) nnk__allow_in_place(call, NNK__DY, &dy->shape);
    reduction->accumulates = gradients->accumulate_weights != 0;
    return nnk__add_gradient(call, NNK__DW, "dw", gradients->dw, &x->shape, reduction->accumulates, NULL) &&
           nnk__add_gradient(call, NNK__DBIAS, "dbias", gradients->dbias, &x->shape, reduction->accumulates, NULL) &&
           nnk__check_all_f32(call, 0);
}
