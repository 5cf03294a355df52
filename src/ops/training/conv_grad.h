#pragma once

#include "nodes/conv_grad.h"
#include "ops/conv_transpose.h"
#include "ops/dense.h"
#include "ops/local.h"
#include "ops/training/channel_reduce.h"

/* ---- nnk_conv_grad(), nnk_dense_grad() and nnk_local_grad() -----------------------------------------------------
 *
 * A call has one node for dbias, then one for dw, then those for dx. The dx of a convolution is the transposed
 * convolution of dy, so it runs on the forward kernels, with one node per phase.
 */

typedef enum nnk__layer_kind { NNK__CONV_LAYER, NNK__DENSE_LAYER, NNK__LOCAL_LAYER } nnk__layer_kind;

/* A validated call, from which each node is built. */
typedef struct nnk__conv_grad_call {
    nnk__local forward; /* The forward layer without a view of y, and with all operands of the call. */
    nnk__layer_kind kind;
    nnk__view dy, dx, dw;
    nnk__view dbias; /* Valid if `forward.has_pixel_bias`. */
    bool accumulates_weights;
    bool uses_conv_transpose; /* dx runs on the forward kernels. */
} nnk__conv_grad_call;

/* Storage for any node of the call. */
typedef union nnk__conv_grad_node {
    nnk__node node;
    nnk__local layer;
    nnk__channel_reduction reduction;
} nnk__conv_grad_node;

/* ---- Building the nodes. Each starts as the forward layer with the view of dy ----------------------------------- */

NNK__STATIC const nnk__kernel *const *nnk__build_dbias_node(nnk__conv_grad_node *node,
                                                            const nnk__conv_grad_call *grad) {
    if (grad->forward.has_pixel_bias) {
        nnk__set_pixel_dbias_view(&node->layer, &grad->dbias);
        return nnk__pixel_dbias_kernels;
    }
    node->reduction.dy = grad->dy;
    node->reduction.accumulates = grad->accumulates_weights;
    return nnk__finalize_channel_reduction(&node->reduction, NNK__BIAS_GRAD);
}

NNK__STATIC const nnk__kernel *const *nnk__build_dw_node(nnk__local *layer, const nnk__conv_grad_call *grad) {
    nnk__set_dw_view(layer, &grad->dw);
    if (grad->kind == NNK__LOCAL_LAYER) return nnk__local_dw_kernels;
    if (grad->kind == NNK__DENSE_LAYER) nnk__flatten_dense_node(&layer->conv);
    nnk__coalesce_if_pointwise(&layer->conv);
    return nnk__conv_dw_kernels;
}

NNK__STATIC const nnk__kernel *const *nnk__build_dx_node(nnk__local *layer, const nnk__conv_grad_call *grad) {
    nnk__set_dx_view(layer, &grad->dx);
    if (grad->kind == NNK__CONV_LAYER) return nnk__conv_dx_kernels;
    if (grad->kind == NNK__LOCAL_LAYER) return nnk__local_dx_kernels;
    nnk__flatten_dense_node(&layer->conv);
    return nnk__dense_dx_kernels;
}

/* Makes `conv` an ordinary convolution node: one phase of the transposed convolution from dy to dx. */
NNK__STATIC const nnk__kernel *const *nnk__build_dx_phase_node(nnk__conv *conv, const nnk__conv_grad_call *grad,
                                                               int phase) {
    conv->node.size = sizeof *conv;
    conv->x = grad->dy;
    conv->y = grad->dx;
    nnk__swap_operands(&conv->node, NNK__X, NNK__DY); /* NNK__DX is already NNK__Y. */
    nnk__transpose_filter(conv);
    return nnk__slice_phase(conv, phase);
}

NNK__STATIC const nnk__kernel *const *nnk__build_conv_grad_node(nnk__call *call, const void *arguments, int index) {
    const nnk__conv_grad_call *grad = (const nnk__conv_grad_call *)arguments;
    const nnk__operand *operands = grad->forward.conv.node.operands;
    const int dw_index = operands[NNK__DBIAS].bytes ? 1 : 0;
    const int dx_index = dw_index + (operands[NNK__DW].bytes ? 1 : 0);
    nnk__conv_grad_node *node = (nnk__conv_grad_node *)(void *)call->node;
    node->layer = grad->forward;
    nnk__set_dy_view(&node->layer, &grad->dy);
    if (index < dw_index) return nnk__build_dbias_node(node, grad);
    if (index < dx_index) return nnk__build_dw_node(&node->layer, grad);
    if (grad->uses_conv_transpose) return nnk__build_dx_phase_node(&node->layer.conv, grad, index - dx_index);
    return nnk__build_dx_node(&node->layer, grad);
}

/* ---- Validation ------------------------------------------------------------------------------------------------- */

/* Adds the inputs x and w, resolves the geometry of the forward layer, and sets `y_shape` to the shape of its y. */
NNK__STATIC bool nnk__resolve_forward_layer(nnk__call *call, nnk__conv_grad_call *grad, const nnk_tensor *x,
                                            const nnk_tensor *w, const nnk_conv_options *options, nnk_shape *y_shape) {
    nnk_context *ctx = call->ctx;
    nnk__conv *conv = &grad->forward.conv;
    const bool is_local = grad->kind == NNK__LOCAL_LAYER;
    grad->forward.has_positions = is_local;
    if (!nnk__add_conv_inputs(call, conv, x, w, is_local ? NNK__LOCAL_FILTER_TENSOR : NNK__FILTER_TENSOR) ||
        !nnk__check_all_f32(call, 0))
        return false;
    if (grad->kind == NNK__DENSE_LAYER && !nnk__init_dense_filter_view(ctx, "w", &conv->w, &x->shape, &w->shape))
        return false;
    if (!nnk__resolve_conv_geometry(ctx, conv, x, options, y_shape)) return false;
    return !is_local || nnk__check_position_count(ctx, &w->shape, y_shape);
}

/* Checks that `options` describe an f32 forward call without a fused activation. */
NNK__STATIC bool nnk__check_forward_options(nnk_context *ctx, const nnk_conv_options *options) {
    if (options->activation)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation is set; pass dy through nnk_activate_grad() instead");
    return nnk__check_activation_args(ctx, NNK_IDENTITY, &options->activation_args) &&
           nnk__check_rounding(ctx, options->rounding, NNK_F32) && nnk__check_forward_result(ctx, &options->result);
}

/* Adds the output dw, unless it is null. That of a dense layer is viewed as a filter, as its w is. */
NNK__STATIC bool nnk__add_conv_dw(nnk__call *call, nnk__conv_grad_call *grad, nnk_tensor *dw, const nnk_shape *x_shape,
                                  const nnk_shape *w_shape) {
    if (!nnk__add_gradient(call, NNK__DW, "dw", dw, w_shape, grad->accumulates_weights, &grad->dw)) return false;
    if (!dw || grad->kind != NNK__DENSE_LAYER) return true;
    const nnk_shape *dw_shape = &call->outputs[call->output_count - 1].shape;
    if (!nnk__init_dense_filter_view(call->ctx, "dw", &grad->dw, x_shape, dw_shape)) return false;
    grad->dw.accumulate = grad->accumulates_weights;
    return true;
}

/* Adds the output dbias, unless it is null. In a locally connected layer it may have a value per pixel and channel. */
NNK__STATIC bool nnk__add_conv_dbias(nnk__call *call, nnk__conv_grad_call *grad, nnk_tensor *dbias,
                                     const nnk_shape *y_shape) {
    if (!dbias) return true;
    nnk_shape image_shape = *y_shape;
    image_shape.n = 1;
    grad->forward.has_pixel_bias =
        grad->kind == NNK__LOCAL_LAYER && dbias->access == NNK_OUTPUT && nnk__is_pixel_bias(&dbias->shape, y_shape);
    return nnk__add_gradient(call, NNK__DBIAS, "dbias", dbias, &image_shape, grad->accumulates_weights,
                             grad->forward.has_pixel_bias ? &grad->dbias : NULL);
}

NNK__STATIC bool nnk__resolve_conv_grad(nnk__call *call, nnk__conv_grad_call *grad, const nnk_tensor *x,
                                        const nnk_tensor *w, const nnk_tensor *dy, const nnk_gradients *gradients,
                                        const nnk_conv_options *options) {
    nnk_context *ctx = call->ctx;
    nnk_shape y_shape;
    if (!nnk__resolve_forward_layer(call, grad, x, w, options, &y_shape) || !nnk__check_forward_options(ctx, options) ||
        !nnk__check_gradients(ctx, gradients, NNK__ALL_GRADIENTS))
        return false;
    grad->accumulates_weights = gradients->accumulate_weights != 0;
    if (!nnk__add_dy(call, dy, &y_shape, &grad->dy) ||
        !nnk__add_gradient(call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &grad->dx) ||
        !nnk__add_conv_dw(call, grad, gradients->dw, &x->shape, &w->shape) ||
        !nnk__add_conv_dbias(call, grad, gradients->dbias, &y_shape) || !nnk__check_all_f32(call, 0))
        return false;

    nnk__conv *conv = &grad->forward.conv;
    if (nnk__get_reduction_size(conv) > NNK_MAX_SIZE ||
        nnk__get_tap_count(conv) * conv->group_output_channels > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "w has more than 2^30 weights per input or output channel");
    if (grad->kind == NNK__LOCAL_LAYER) {
        grad->forward.is_flipped = options->flip != 0;
    } else if (options->flip) {
        nnk__flip_filter(&conv->w);
        if (gradients->dw) nnk__flip_filter(&grad->dw);
    }
    return true;
}

NNK__STATIC nnk_status nnk__submit_conv_grad(nnk__layer_kind kind, const char *name, nnk_context *ctx,
                                             const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                             const nnk_gradients *gradients, const nnk_conv_options *options) {
    nnk__call call;
    nnk__conv_grad_call grad;
    grad.kind = kind;
    if (!options) options = &nnk__default_options.conv;
    /* Validation always fails without f32. Testing NNK__WITH_F32 lets the compiler drop the kernels. */
    if (!nnk__begin_call(&call, ctx, name, &grad.forward, sizeof grad.forward) ||
        !nnk__resolve_conv_grad(&call, &grad, x, w, dy, gradients, options) || !NNK__WITH_F32)
        return nnk__get_status(ctx);

    /* A forced reference uses the dx reference kernel, which does not depend on the phase decomposition. */
    const nnk__conv *conv = &grad.forward.conv;
    const nnk__index phase_count = (nnk__index)nnk__count_axis_phases(&conv->window.h, conv->x.h.size) *
                                   nnk__count_axis_phases(&conv->window.w, conv->x.w.size);
    grad.uses_conv_transpose =
        kind == NNK__CONV_LAYER && phase_count <= NNK__MAX_PHASE_COUNT && !nnk__is_reference_forced(ctx);
    int node_count = (gradients->dbias != NULL) + (gradients->dw != NULL);
    if (gradients->dx) node_count += grad.uses_conv_transpose ? (int)phase_count : 1;

    nnk__conv_grad_node node;
    call.node = &node.node;
    return nnk__submit_nodes(&call, node_count, nnk__build_conv_grad_node, &grad);
}

NNK_API nnk_status nnk_conv_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                 const nnk_gradients *gradients, const nnk_conv_options *options) {
    return nnk__submit_conv_grad(NNK__CONV_LAYER, "conv_grad", ctx, x, w, dy, gradients, options);
}

NNK_API nnk_status nnk_dense_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_dense_options *options) {
    nnk_conv_options conv_options;
    nnk__convert_dense_options(&conv_options, options);
    return nnk__submit_conv_grad(NNK__DENSE_LAYER, "dense_grad", ctx, x, w, dy, gradients, &conv_options);
}

NNK_API nnk_status nnk_local_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_conv_options *options) {
    return nnk__submit_conv_grad(NNK__LOCAL_LAYER, "local_grad", ctx, x, w, dy, gradients, options);
}
