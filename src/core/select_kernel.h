#pragma once

#include "core/backend.h"
#include "core/error.h"
#include "core/parallel.h"

/* ---- Kernel names. A kernel list is a null-terminated array of pointers. ---------------------------------------- */

NNK__COLD bool nnk__starts_with(const char *text, const char *prefix) {
    for (; *prefix && *prefix == *text; prefix++) text++;
    return !*prefix;
}

/* Returns the first of `kernels` whose name starts with `prefix`, or null. `kernels` may be null. */
NNK__COLD const nnk__kernel *nnk__find_kernel(const nnk__kernel *const *kernels, const char *prefix) {
    while (kernels && *kernels && !nnk__starts_with((*kernels)->name, prefix)) kernels++;
    return kernels ? *kernels : NULL;
}

/* Returns whether `prefix` matches a kernel in the first `list_count` candidate lists of the last call. */
NNK__COLD bool nnk__is_candidate(const nnk_context *ctx, int list_count, const char *prefix) {
    while (list_count-- > 0)
        if (nnk__find_kernel(ctx->private_.kernel_lists[list_count], prefix)) return true;
    return false;
}

NNK_API const char *nnk_kernel_name(const nnk_context *ctx, int index) {
    if (!ctx || index < 0) return NULL;
    for (int list = 0; list < NNK__COUNT(ctx->private_.kernel_lists); list++) {
        for (const nnk__kernel *const *kernel = ctx->private_.kernel_lists[list]; kernel && *kernel; kernel++) {
            const bool is_duplicate = nnk__is_candidate(ctx, list, (*kernel)->name);
            if (!is_duplicate && index-- == 0) return (*kernel)->name;
        }
    }
    return NULL;
}

/* Adds `kernels` to the lists that nnk_kernel_name() enumerates. If all entries are in use, it replaces the last. */
NNK__COLD void nnk__add_candidate_list(nnk_context *ctx, const nnk__kernel *const *kernels) {
    int list = 0;
    while (list + 1 < NNK__COUNT(ctx->private_.kernel_lists) && ctx->private_.kernel_lists[list] &&
           ctx->private_.kernel_lists[list] != kernels)
        list++;
    ctx->private_.kernel_lists[list] = kernels;
}

/* Returns ctx->force_kernel, or null if that is empty. */
NNK__INLINE const char *nnk__get_forced_prefix(const nnk_context *ctx) {
    return ctx->force_kernel && *ctx->force_kernel ? ctx->force_kernel : NULL;
}

NNK__INLINE bool nnk__is_reference_forced(const nnk_context *ctx) {
    return nnk__get_forced_prefix(ctx) && nnk__starts_with("reference", ctx->force_kernel);
}

/* Returns the name of every kernel in this build. Each is null-terminated, and an empty one ends the list. */
NNK__STATIC const char *nnk__get_kernel_names(void);

/* ---- Validating the context's settings -------------------------------------------------------------------------- */

NNK__COLD bool nnk__check_forced_prefix(nnk_context *ctx) {
    if (!nnk__get_forced_prefix(ctx)) return true;
    const char *name = nnk__get_backend(ctx) ? ctx->backend->kernel_names : nnk__get_kernel_names();
    while (*name && !nnk__starts_with(name, ctx->force_kernel)) name = nnk__get_next_string(name);
    if (*name) return true;
    return NNK__FAIL(ctx, NNK_ERROR_KERNEL, "force_kernel is \"%s\", which no operator has", ctx->force_kernel);
}

/* Tests every setting but force_kernel, and sets no error. */
NNK__INLINE bool nnk__has_valid_settings(const nnk_context *ctx) {
    return (unsigned)ctx->footprint <= NNK_SMALL && (unsigned)ctx->tasks <= NNK_MAX_TASKS &&
           ctx->min_task_cycles >= 0 && (ctx->tasks || !ctx->parallel_for);
}

NNK__COLD bool nnk__check_settings(nnk_context *ctx) {
    if (nnk__has_valid_settings(ctx)) return nnk__check_forced_prefix(ctx);
    if ((unsigned)ctx->footprint > NNK_SMALL)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "footprint is %d; expected an nnk_footprint", (int)ctx->footprint);
    if (ctx->min_task_cycles < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "min_task_cycles is %d; expected at least 0",
                         (int)ctx->min_task_cycles);
    if (!ctx->tasks) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "parallel_for is set, but tasks is 0");
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "tasks is %d; expected 0 to %d", ctx->tasks, NNK_MAX_TASKS);
}

/* ---- Selecting a node's kernel ---------------------------------------------------------------------------------- */

NNK__INLINE float nnk__estimate_run_cycles(const nnk__kernel_config *config) {
    if (!nnk__has_several_phases(config)) return config->cost.cycles;
    return config->cost.first_phase_cycles + (float)(config->phase_count - 1) * config->cost.cycles;
}

/* Sets node->kernel to the cheapest of `kernels` that the context's memory and force_kernel allow, and sets the fields
 * of `node` that depend on the kernel. */
NNK__COLD bool nnk__select_kernel(nnk_context *ctx, nnk__node *node, const nnk__kernel *const *kernels) {
    const bool is_recording = ctx->private_.mode == NNK_RECORD;
    const bool has_memory = is_recording || ctx->private_.is_measuring || ctx->private_.memory_bytes;
    const bool is_small_footprint = ctx->footprint ? ctx->footprint == NNK_SMALL : NNK__EMBEDDED;
    const nnk__index max_workspace_scratch_bytes = !has_memory          ? 0
                                                   : is_small_footprint ? NNK__SMALL_SCRATCH_BYTES
                                                                        : NNK__MAX_BYTES / 4;
    nnk__memory_limits limits;
    limits.can_pack_weights = has_memory && !is_small_footprint;
    limits.can_pack_channel_params = has_memory;
    limits.prepacked_mask = is_recording ? node->constant_mask : 0;
    limits.scratch_bytes = nnk__max(max_workspace_scratch_bytes, NNK__STACK_SCRATCH_BYTES);
    const char *forced_prefix =
        nnk__get_forced_prefix(ctx) && nnk__find_kernel(kernels, ctx->force_kernel) ? ctx->force_kernel : NULL;
    nnk__add_candidate_list(ctx, kernels);

    float min_cycles = 0;
    node->kernel = NULL;
    for (; *kernels; kernels++) {
        const nnk__kernel *kernel = *kernels;
        if (forced_prefix && !nnk__starts_with(kernel->name, forced_prefix)) continue;
        nnk__kernel_config config;
        NNK__CLEAR(config);
        config.phase_count = 1;
        if (!kernel->configure(node, &limits, &config) || (config.requires_forcing && !forced_prefix)) continue;
        if (config.memory.scratch_bytes > limits.scratch_bytes || config.memory.packed_bytes > NNK__MAX_BYTES / 2 ||
            nnk__get_shared_scratch_bytes(&config) > NNK__MAX_BYTES / 2)
            continue;
        const bool is_prepacked = is_recording && !(config.packed_operand_mask & ~node->constant_mask);
        const float cycles = nnk__estimate_run_cycles(&config) + (is_prepacked ? 0 : config.cost.pack_cycles);
        if (node->kernel && cycles >= min_cycles) continue;
        min_cycles = cycles;
        node->kernel = kernel;
        node->config = config;
        node->is_prepacked = is_prepacked;
    }
    if (!node->kernel)
        return NNK__FAIL(ctx, NNK_ERROR_KERNEL, "kernel \"%s\" cannot run this call%s",
                         forced_prefix ? forced_prefix : "",
                         limits.can_pack_weights ? "" : ", or needs NNK_FAST memory for it");

    node->config.memory.packed_bytes = nnk__align_size(node->config.memory.packed_bytes);
    node->config.memory.scratch_bytes = nnk__align_size(node->config.memory.scratch_bytes);
    node->has_stack_scratch = node->config.memory.scratch_bytes > max_workspace_scratch_bytes;
    nnk__index max_item_count = nnk__max(node->config.work_item_count, node->config.pack_item_count);
    if (NNK__WITH_PHASES) {
        node->config.memory.shared_scratch_bytes = nnk__align_size(node->config.memory.shared_scratch_bytes);
        max_item_count = nnk__max(max_item_count, node->config.first_phase_item_count);
    }
    node->task_count = (uint16_t)nnk__choose_task_count(ctx, min_cycles, max_item_count, ctx->tasks);

    /* A call of several nodes reports a forced kernel if it has one, and else the kernel of its costliest node. */
    node->report_priority = forced_prefix ? 2 * NNK__FALLBACK_COST + min_cycles : min_cycles;
    if (!ctx->kernel || node->report_priority > ctx->private_.report_priority) {
        ctx->kernel = node->kernel->name;
        ctx->private_.report_priority = node->report_priority;
    }
    return true;
}
