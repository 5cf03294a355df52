#pragma once

#include "core/plan.h"

/* ---- Replaying a plan ------------------------------------------------------------------------------------------- */

NNK_API const char *nnk_recorded_kernel(const nnk_context *ctx, int call) {
    if (!ctx || ctx->status || call < 0) return NULL;
    const nnk__node *reported_node = NULL;
    int call_index = -1;
    NNK__FOR_EACH_NODE(node, ctx) {
        if (!node->is_continuation) call_index++;
        if (call_index == call && (!reported_node || node->report_priority > reported_node->report_priority))
            reported_node = node;
    }
    return reported_node ? reported_node->kernel->name : NULL;
}

NNK__COLD bool nnk__check_run(nnk_context *ctx, nnk__binding_table *table) {
    if (ctx->private_.mode != NNK_RECORD || ctx->private_.is_measuring)
        return NNK__FAIL(ctx, NNK_ERROR_MODE, "the context holds no plan; call nnk_record() and the operators first");
    return nnk__check_backend(ctx) && (!table->binding_count || nnk__check_bindings(ctx, table));
}

NNK_API nnk_status nnk_run(nnk_context *ctx, const nnk_binding *bindings, int binding_count) {
    if (!ctx || ctx->status) return nnk__get_status(ctx);
    ctx->private_.operation = "run";
    nnk__binding_table table = {bindings, binding_count, NULL};
    if (!nnk__check_run(ctx, &table)) return ctx->status;
    NNK__FOR_EACH_NODE(node, ctx) {
        void *data[NNK__MAX_OPERANDS];
        nnk__bind_operands(data, node, binding_count ? &table : NULL);
        if (!nnk__has_variable_checked_values(node) || node->check_values(ctx, node, data))
            nnk__run_node(ctx, node, data);
        if (ctx->status) break;
    }
    return ctx->status;
}
