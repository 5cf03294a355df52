#pragma once

#include "opencl/elementwise.h"
#include "opencl/sum.h"
#include "opencl/tile.h"
#include "opencl/tuning.h"

/* ---- The callbacks of nnk_backend ------------------------------------------------------------------------------- */

static const nnk__kernel *const nnk__cl_conv_kernels[] = {&nnk__cl_conv_sum.base, &nnk__cl_tile.base, NULL};
static const nnk__kernel *const nnk__cl_local_kernels[] = {&nnk__cl_local_sum.base, NULL};
static const nnk__kernel *const nnk__cl_pool_kernels[] = {&nnk__cl_pool_sum.base, NULL};
static const nnk__kernel *const nnk__cl_elementwise_kernels[] = {&nnk__cl_stream.base, &nnk__cl_gather.base, NULL};

/* Returns the kernels of an operator, or null if OpenCL does not support it. */
static const nnk__kernel *const *nnk__cl_find_kernels(nnk__op_kind op_kind) {
    switch (op_kind) {
    case NNK__OP_CONV: return nnk__cl_conv_kernels;
    case NNK__OP_LOCAL: return nnk__cl_local_kernels;
    case NNK__OP_POOL: return nnk__cl_pool_kernels;
    case NNK__OP_ACTIVATE:
    case NNK__OP_BATCH_NORM:
    case NNK__OP_ADD: return nnk__cl_elementwise_kernels;
    default: return NULL;
    }
}

static bool nnk__cl_check_operand(nnk_context *ctx, const nnk__operand *operand, nnk__op_kind op_kind) {
    if (!nnk__cl_find_kernels(op_kind))
        return NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "OpenCL has no kernel for this operator");
    if (!nnk__is_float(operand->type))
        return NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "%s is %s, and OpenCL supports only f32 and f16", operand->name,
                         nnk__get_type_name(operand->type));
    if (nnk__get_element_count(operand) <= NNK_MAX_SIZE) return true;
    return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "%s has over 2^30 values, OpenCL's limit", operand->name);
}

/* nnk__local starts with an nnk__conv. */
static bool nnk__cl_has_conv_node(nnk__op_kind op_kind) { return op_kind == NNK__OP_CONV || op_kind == NNK__OP_LOCAL; }

static bool nnk__cl_check_reduction_size(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (op_kind == NNK__OP_POOL) {
        const nnk__window *window = &nnk__get_pool(node)->window;
        if (nnk__multiply_saturating(window->h.kernel_size, window->w.kernel_size) <= NNK_MAX_SIZE) return true;
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the window has over 2^30 values, OpenCL's limit");
    }
    if (!nnk__cl_has_conv_node(op_kind)) return true;
    if (nnk__get_reduction_size(nnk__get_conv(node)) <= NNK__CL_MAX_REDUCTION_SIZE) return true;
    return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "an output sums over 2^19 products, OpenCL's limit");
}

/* The device code has its own activations, so it must reject a row of NNK__ACTIVATIONS that it does not implement. */
static bool nnk__cl_check_activation(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (op_kind == NNK__OP_POOL) return true;
    const nnk_activation kind = nnk__cl_has_conv_node(op_kind) ? nnk__get_conv(node)->activation.kind
                                                               : nnk__get_elementwise(node)->activation.kind;
    return kind == NNK_IDENTITY || kind == NNK_CLAMP || kind == NNK_LEAKY_RELU || kind == NNK_PRELU ||
           kind == NNK_HARD_SIGMOID || kind == NNK_HARD_SWISH || kind == NNK_SIGMOID || kind == NNK_TANH ||
           kind == NNK_SILU || kind == NNK_GELU ||
           NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "activation is %d, which OpenCL does not support", (int)kind);
}

static const nnk__kernel *const *nnk__cl_get_kernels(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (!nnk__cl_check_reduction_size(ctx, node, op_kind) || !nnk__cl_check_activation(ctx, node, op_kind)) return NULL;
    return nnk__cl_find_kernels(op_kind);
}

static bool nnk__cl_init_launch(nnk_context *ctx, nnk__cl_launch *launch, const nnk__node *node, void *const *data) {
    NNK__CLEAR(*launch);
    if (!nnk__cl_resolve_operands(ctx, launch->locations, node, data)) return false;
    launch->kernel = (const nnk__cl_kernel *)(const void *)node->kernel;
    launch->group_size = NNK__CL_DEFAULT_GROUP_SIZE;
    launch->min_group_size = 1;
    launch->params.present_mask = node->present_mask;
    for (int i = 0; i < NNK__MAX_OPERANDS; i++)
        if (node->operands[i].type == NNK_F16) launch->params.f16_mask |= NNK__BIT(i);
    launch->kernel->set_up(launch, node);
    return true;
}

/* Sets the final launch->group_size. Returns the cl_kernel for it, or null after an error. */
static void *nnk__cl_finalize_launch(nnk_context *ctx, nnk__cl_launch *launch) {
    const size_t tuned_size = nnk__cl_get_tuned_group_size(nnk__cl_get_state(ctx), launch);
    if (tuned_size) launch->group_size = tuned_size;
    return nnk__cl_fit_group_size(ctx, launch, &launch->group_size);
}

/* Compiles the kernel of a node that is being recorded, so that the first run of the plan does not. */
static void nnk__cl_prepare_node(nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__cl_launch launch;
    if (nnk__cl_init_launch(ctx, &launch, node, data)) nnk__cl_finalize_launch(ctx, &launch);
}

static void nnk__cl_run_node(nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    nnk__cl_launch launch;
    if (!nnk__cl_init_launch(ctx, &launch, node, data)) return;
    if (cl->is_tuning && !nnk__cl_get_tuned_group_size(cl, &launch))
        nnk__cl_tune_launch(ctx, &launch, node->operands[NNK__Y].bytes);
    if (ctx->status) return;
    void *kernel = nnk__cl_finalize_launch(ctx, &launch);
    if (!kernel || !nnk__cl_reserve_event(ctx)) return;
    void *event;
    if (nnk__cl_enqueue_kernel(ctx, cl->queue, kernel, &launch, launch.group_size, &event))
        nnk__cl_track_event(cl, event);
}

static const nnk_backend nnk__cl_backend = {nnk__cl_check_operand, nnk__cl_get_kernels, nnk__cl_check_addresses,
                                            nnk__cl_prepare_node,  nnk__cl_run_node,    "stream\0gather\0sum\0tile\0"};
