#pragma once

#include "core/bindings.h"
#include "core/operands.h"
#include "core/select_kernel.h"

/* ---- Setting the mode ------------------------------------------------------------------------------------------- */

NNK__COLD void nnk__set_mode(nnk_context *ctx, nnk_mode mode, bool is_measuring, void *memory, size_t size) {
    if (!ctx) return;
    ctx->status = NNK_OK;
    ctx->message[0] = 0;
    ctx->needed = 0;
    ctx->kernel = NULL;
    NNK__CLEAR(ctx->private_);
    ctx->private_.mode = mode;
    ctx->private_.is_measuring = is_measuring;
    ctx->private_.memory = (unsigned char *)memory;
    ctx->private_.memory_bytes = size;
    ctx->private_.backend = nnk__get_backend(ctx);
    ctx->private_.operation = NNK__MESSAGE_TEXT(is_measuring ? "measure" : mode == NNK_RECORD ? "record" : "now");
    if (size && !memory) (void)NNK__FAIL(ctx, NNK_ERROR_NULL, "memory is null, but its size is %z", size);
    if (mode != NNK_NOW && mode != NNK_RECORD)
        (void)NNK__FAIL(ctx, NNK_ERROR_OPTION, "mode is %d; expected an nnk_mode", (int)mode);
}

NNK_API void nnk_now(nnk_context *ctx, void *memory, size_t size) { nnk__set_mode(ctx, NNK_NOW, false, memory, size); }

NNK_API void nnk_record(nnk_context *ctx, void *memory, size_t size) {
    nnk__set_mode(ctx, NNK_RECORD, false, memory, size);
}

NNK_API void nnk_measure(nnk_context *ctx, nnk_mode mode) { nnk__set_mode(ctx, mode, true, NULL, 0); }

/* ---- Running a node --------------------------------------------------------------------------------------------- */

/* Locates the packed data and the scratch of `node`. A prepacked node must be the copy in the plan, because its packed
 * data follows it. */
NNK__STATIC nnk__kernel_args nnk__make_kernel_args(const nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__kernel_args args = {node, data, NULL, NULL, NULL, 0};
    if (!ctx->private_.memory || ctx->needed <= 1) return args; /* No node uses the context's memory. */
    unsigned char *plan_end = nnk__align_address(ctx->private_.memory) + ctx->private_.plan_bytes;
    args.packed = node->is_prepacked ? (unsigned char *)(uintptr_t)node + node->packed_offset : plan_end;
    args.shared_scratch = node->is_prepacked ? plan_end : plan_end + node->config.memory.packed_bytes;
    args.scratch = (unsigned char *)args.shared_scratch + nnk__get_shared_scratch_bytes(&node->config);
    return args;
}

NNK__STATIC void nnk__run_node(nnk_context *ctx, const nnk__node *node, void *const *data) {
    if (nnk__get_backend(ctx)) {
        ctx->backend->run(ctx, node, data);
        return;
    }
    nnk__kernel_args args = nnk__make_kernel_args(ctx, node, data);
    if (!node->is_prepacked) nnk__pack_node(ctx, &args);
    nnk__run_phases(ctx, &args);
}

/* ---- Preparing a node: every check, kernel selection and memory accounting -------------------------------------- */

/* Adds the memory of `node` to ctx->needed. The plan's size is a sum over nodes, and the scratch is a maximum. */
NNK__COLD bool nnk__reserve_memory(nnk_context *ctx, nnk__node *node) {
    const bool is_recording = ctx->private_.mode == NNK_RECORD;
    nnk__index scratch_bytes =
        node->has_stack_scratch ? 0 : nnk__multiply_saturating(node->config.memory.scratch_bytes, node->task_count);
    if (NNK__WITH_PHASES) scratch_bytes = nnk__add_saturating(scratch_bytes, node->config.memory.shared_scratch_bytes);
    if (!node->is_prepacked) scratch_bytes = nnk__add_saturating(scratch_bytes, node->config.memory.packed_bytes);
    scratch_bytes = nnk__max(scratch_bytes, (nnk__index)ctx->private_.scratch_bytes);
    nnk__index plan_bytes = (nnk__index)ctx->private_.plan_bytes;
    if (is_recording) {
        nnk__set_packed_offset(node);
        plan_bytes = nnk__add_saturating(plan_bytes, nnk__get_node_bytes(node));
    }

    nnk__index total_bytes = nnk__add_saturating(plan_bytes, scratch_bytes);
    if (NNK__HAS_PLAN_INDEX && is_recording) {
        ctx->private_.movable_operand_count += (size_t)nnk__count_bits(node->present_mask & ~node->constant_mask);
        const nnk__index binding_state_bytes =
            nnk__multiply_saturating((nnk__index)ctx->private_.movable_operand_count, sizeof(nnk__binding_state));
        total_bytes = nnk__add_saturating(total_bytes, binding_state_bytes);
    }
    if (total_bytes > NNK__MAX_BYTES)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the calls so far need over %z bytes", (size_t)NNK__MAX_BYTES);
    ctx->private_.plan_bytes = (size_t)plan_bytes;
    ctx->private_.scratch_bytes = (size_t)scratch_bytes;
    /* A context that has or measures memory needs at least 1 byte, because a size of 0 would select other kernels. */
    const size_t min_bytes = ctx->private_.is_measuring || ctx->private_.memory_bytes;
    ctx->needed = total_bytes ? (size_t)total_bytes + NNK__ALIGNMENT - 1 : min_bytes;
    return true;
}

/* Checks that the back end has not changed, because the nodes of a plan point to the kernels of one back end. */
NNK__INLINE bool nnk__check_backend(nnk_context *ctx) {
    if (NNK__EMBEDDED || ctx->private_.mode != NNK_RECORD || ctx->backend == ctx->private_.backend) return true;
    return NNK__FAIL(ctx, NNK_ERROR_MODE, "backend has changed since nnk_record() or nnk_measure()");
}

/* Checks that `node` writes no constant of the plan, and that the plan writes no constant of `node`. */
NNK__COLD bool nnk__check_constants(nnk_context *ctx, const nnk__node *node) {
    for (int i = 0; ctx->private_.committed_bytes && i < NNK__MAX_OPERANDS; i++) {
        if (!((node->written_mask | node->constant_mask) & NNK__BIT(i))) continue;
        const nnk__operand *operand = &node->operands[i];
        if (!nnk__check_constant_overlap(ctx, operand, nnk__get_operand_class(node, i), operand->data)) return false;
    }
    return true;
}

/* Returns whether each run of a plan must call node->check_values, because an operand that it reads can change. */
NNK__INLINE bool nnk__has_variable_checked_values(const nnk__node *node) {
    return (node->checked_mask & node->present_mask & ~node->constant_mask) != 0;
}

/* Checks the addresses of the operands, and then the values that are final at the time of the call. */
NNK__COLD bool nnk__check_data(nnk_context *ctx, const nnk__node *node, void *const *data) {
    if (!nnk__check_addresses(ctx, node, data)) return false;
    if (ctx->status || (ctx->private_.mode == NNK_RECORD && nnk__has_variable_checked_values(node))) return true;
    return !node->check_values || node->check_values(ctx, node, data);
}

/* Does everything that can fail, except for the test that the memory suffices. `kernels` is null after an error. */
NNK__COLD bool nnk__prepare_node(nnk__call *call, const nnk__kernel *const *kernels) {
    nnk_context *ctx = call->ctx;
    nnk__node *node = call->node;
    nnk__bind_operands(call->data, node, NULL);
    if (kernels && nnk__get_backend(ctx)) kernels = ctx->backend->get_kernels(ctx, node, call->op_kind);
    return kernels && nnk__check_settings(ctx) && nnk__check_backend(ctx) &&
           (ctx->private_.is_measuring || nnk__check_data(ctx, node, call->data)) && nnk__check_constants(ctx, node) &&
           nnk__select_kernel(ctx, node, kernels) && nnk__reserve_memory(ctx, node);
}

/* ---- Submitting a call ------------------------------------------------------------------------------------------ */

/* Sets the shapes of the output buffers of a prepared call. Returns whether to execute or record its nodes, which is
 * false if the context is measuring or has too little memory. */
NNK__COLD bool nnk__commit_call(const nnk__call *call) {
    nnk_context *ctx = call->ctx;
    nnk__set_output_shapes(call);
    if (ctx->private_.is_measuring) return false;
    if (ctx->needed <= ctx->private_.memory_bytes) return true;
    ctx->status = NNK_ERROR_MEMORY;
    NNK__SET_MESSAGE(ctx, "the calls so far need %z bytes of memory, the context has %z", ctx->needed,
                     ctx->private_.memory_bytes);
    return false;
}

/* Runs `node`, or copies it to the end of the plan. It must be the node that was prepared last. */
NNK__STATIC void nnk__execute_or_record(nnk_context *ctx, const nnk__node *node, void *const *data) {
    if (ctx->private_.mode != NNK_RECORD) {
        nnk__run_node(ctx, node, data);
        return;
    }
    unsigned char *plan_end = nnk__align_address(ctx->private_.memory) + ctx->private_.plan_bytes;
    nnk__node *recorded = (nnk__node *)nnk__memcpy(plan_end - nnk__get_node_bytes(node), node, node->size);
    nnk__kernel_args args = nnk__make_kernel_args(ctx, recorded, data);
    nnk__index_operands(ctx, recorded);
    if (recorded->is_prepacked) nnk__pack_node(ctx, &args);
    if (nnk__get_backend(ctx)) ctx->backend->prepare(ctx, recorded, data);
}

/* Ends a call that has one node. `kernels` are the candidates, or null after an error. */
NNK__COLD nnk_status nnk__submit_node(nnk__call *call, const nnk__kernel *const *kernels) {
    nnk_context *ctx = call->ctx;
    if (!nnk__prepare_node(call, kernels) || !nnk__commit_call(call)) return ctx->status;
    nnk__execute_or_record(ctx, call->node, call->data);
    ctx->private_.committed_bytes = ctx->private_.plan_bytes;
    return ctx->status;
}

/* Rewrites call->node as the call's node number `index`. Returns its candidate kernels, or null after an error. */
typedef const nnk__kernel *const *nnk__node_builder_fn(nnk__call *call, const void *arguments, int index);

/* Ends a call that has `node_count` nodes. All are prepared before any runs, so that a failure writes nothing. The call
 * has storage for only one node, so a second pass builds and prepares each again. */
NNK__COLD nnk_status nnk__submit_nodes(nnk__call *call, int node_count, nnk__node_builder_fn *build_node,
                                       const void *arguments) {
    nnk_context *ctx = call->ctx;
    const size_t initial_plan_bytes = ctx->private_.plan_bytes;
    const size_t initial_movable_operand_count = ctx->private_.movable_operand_count;
    for (int i = 0; i < node_count; i++)
        if (!nnk__prepare_node(call, build_node(call, arguments, i))) return ctx->status;
    if (!nnk__commit_call(call)) return ctx->status;
    if (node_count > 1) {
        ctx->private_.plan_bytes = initial_plan_bytes;
        ctx->private_.movable_operand_count = initial_movable_operand_count;
    }
    for (int i = 0; i < node_count; i++) {
        if (node_count > 1) nnk__prepare_node(call, build_node(call, arguments, i));
        call->node->is_continuation = i > 0;
        nnk__execute_or_record(ctx, call->node, call->data);
    }
    ctx->private_.committed_bytes = ctx->private_.plan_bytes;
    return ctx->status;
}
