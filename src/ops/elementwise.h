#pragma once

#include "api/elementwise.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "ops/activation.h"

/* ---- What the operators with an elementwise node share ---------------------------------------------------------- */

/* Merges axes to make the rows as long as possible, and returns the candidate kernels. `has_same_layouts` says that all
 * tensors are dense and in the same order. If no operand is per channel either, the whole tensor becomes one row. */
NNK__STATIC const nnk__kernel *const *nnk__coalesce_elementwise(nnk__elementwise *op, bool has_same_layouts) {
    const unsigned per_channel_mask =
        NNK__BIT(NNK__W) | NNK__BIT(NNK__BIAS) | NNK__BIT(NNK__VARIANCE) | NNK__BIT(NNK__SLOPES);
    if (!has_same_layouts || op->node.present_mask & per_channel_mask ||
        (op->is_z_broadcast && (op->z.c.stride || op->z.n.stride))) {
        nnk__coalesce_pixel_axes(&op->x, &op->y, nnk__has_second_input(op) ? &op->z : NULL,
                                 !op->is_z_broadcast || !op->z.n.stride);
        return nnk__get_elementwise_kernels(op);
    }
    const nnk__index element_count = op->x.n.size * op->x.h.size * op->x.w.size * op->x.c.size;
    nnk__view *const views[] = {&op->x, &op->y, &op->z};
    for (int i = 0; i < NNK__COUNT(views); i++) {
        views[i]->n = views[i]->h = views[i]->c = nnk__make_axis(1, 0);
        views[i]->w = nnk__make_axis(element_count, 1);
    }
    if (op->is_z_broadcast) op->z.w.stride = 0;
    return nnk__get_elementwise_kernels(op);
}

/* Restricts y to `size` indices of `axis`, which is one of its axes, from `first` on. */
NNK__INLINE void nnk__slice_output(nnk__elementwise *op, nnk__axis *axis, nnk__index first, nnk__index size) {
    op->y_channel = 0;
    if (nnk__is_blocked(axis)) {
        op->y.origin += nnk__get_axis_offset(axis, first - first % NNK__LAYOUT_BLOCK);
        op->y_channel = first % NNK__LAYOUT_BLOCK;
    } else {
        nnk__slice_axis(&op->y, axis, first, size, 1);
    }
}

/* Makes `op` an NNK__NORMALIZE node: validates and adds a float `x`, the activation of `options`, and a float `y`. */
NNK__STATIC bool nnk__add_float_elementwise_operands(nnk__call *call, nnk__elementwise *op, const nnk_tensor *x,
                                                     nnk_tensor *y, const nnk_elementwise_options *options) {
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &op->x) ||
        !nnk__check_kernels(call, nnk__select_kernels_by_type(op->x.type, nnk__elementwise_kernels, NULL)) ||
        !nnk__resolve_activation(call, &op->activation, options->activation, &options->activation_args, x->shape.c) ||
        !nnk__add_output(call, y, x->shape, &options->result, &op->y) ||
        !nnk__check_type(call->ctx, "y", op->y.type, NNK_F32))
        return false;
    op->kind = NNK__NORMALIZE;
    nnk__allow_in_place(call, NNK__X, &x->shape);
    return true;
}
