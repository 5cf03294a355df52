#pragma once

#include "core/machine.h"
#include "core/node.h"

/* ---- Distributing a node's work items over tasks ---------------------------------------------------------------- */

#ifdef _OPENMP
NNK_API void nnk_openmp(void *user, nnk_task *task, void *work, int count) {
    (void)user;
    int i; /* MSVC's OpenMP 2.0 rejects a declaration in the `for` of a C program. */
#pragma omp parallel for schedule(static, 1)
    for (i = 0; i < count; i++) task(work, i);
}
#endif

NNK__INLINE nnk__index nnk__align_size(nnk__index bytes) { return (bytes + NNK__ALIGNMENT - 1) & -NNK__ALIGNMENT; }

/* Rounds `address` up to a multiple of NNK__ALIGNMENT. Null stays null. */
NNK__INLINE unsigned char *nnk__align_address(unsigned char *address) {
    return address ? address + ((0 - (uintptr_t)address) & (NNK__ALIGNMENT - 1)) : NULL;
}

#define NNK__DEFAULT_MIN_TASK_CYCLES 30000.0f

/* Returns the largest task count in [1, max_task_count] that gives each task a work item and ctx->min_task_cycles. */
NNK__STATIC int nnk__choose_task_count(const nnk_context *ctx, float cycles, nnk__index item_count,
                                       int max_task_count) {
    const float min_task_cycles = ctx->min_task_cycles ? (float)ctx->min_task_cycles : NNK__DEFAULT_MIN_TASK_CYCLES;
    int task_count = (int)nnk__min(max_task_count, item_count);
    if (task_count > 1 && cycles < min_task_cycles * (float)task_count) task_count = (int)(cycles / min_task_cycles);
    return task_count > 1 ? task_count : 1;
}

/* The closure that nnk_parallel_for passes to each task. */
typedef struct nnk__parallel_range {
    const nnk__kernel_args *args; /* Its scratch is that of task 0. */
    nnk__kernel_fn *function;
    nnk__index item_count;
    int task_count;
} nnk__parallel_range;

/* It is never inlined, so that only the nodes with has_stack_scratch use this much stack. */
NNK__NOINLINE void nnk__run_with_stack_scratch(nnk__kernel_fn *function, nnk__kernel_args *args, nnk__index begin,
                                               nnk__index end) {
    float scratch[(NNK__STACK_SCRATCH_BYTES + NNK__ALIGNMENT) / sizeof(float)];
    args->scratch = nnk__align_address((unsigned char *)scratch);
    function(args, begin, end);
    args->scratch = NULL;
}

/* Calls `function` on the work items in [begin, end), in the calling thread. */
NNK__INLINE void nnk__run_item_range(nnk__kernel_fn *function, nnk__kernel_args *args, nnk__index begin,
                                     nnk__index end) {
    if (args->node->has_stack_scratch)
        nnk__run_with_stack_scratch(function, args, begin, end);
    else
        function(args, begin, end);
}

/* The nnk_task that runs one partition of the nnk__parallel_range at `work`. */
NNK__COLD void nnk__run_task(void *work, int task_index) {
    const nnk__parallel_range *range = (const nnk__parallel_range *)work;
    nnk__kernel_args args = *range->args;
    const nnk__index begin = nnk__get_partition_start(range->item_count, range->task_count, task_index);
    const nnk__index end = nnk__get_partition_start(range->item_count, range->task_count, task_index + 1);
    if (args.scratch && !args.node->has_stack_scratch)
        args.scratch = (unsigned char *)args.scratch + task_index * args.node->config.memory.scratch_bytes;
    nnk__run_item_range(range->function, &args, begin, end);
}

/* Calls `function` on the work items in [0, item_count), and returns when all are complete. A single task uses `args`
 * without a copy. */
NNK__STATIC void nnk__run_work_items(const nnk_context *ctx, nnk__kernel_args *args, nnk__kernel_fn *function,
                                     nnk__index item_count, int task_count) {
    if (task_count > 1 && ctx->parallel_for) {
        nnk__parallel_range range = {args, function, item_count, task_count};
        ctx->parallel_for(ctx->user, nnk__run_task, &range, task_count);
    } else {
        nnk__run_item_range(function, args, 0, item_count);
    }
}

/* Runs the `pack` function of the node's kernel, if it has work items. */
NNK__STATIC void nnk__pack_node(const nnk_context *ctx, nnk__kernel_args *args) {
    const nnk__node *node = args->node;
    const nnk__kernel_config *config = &node->config;
    if (!config->pack_item_count) return;
    const int task_count =
        nnk__choose_task_count(ctx, config->cost.pack_cycles, config->pack_item_count, node->task_count);
    nnk__run_work_items(ctx, args, node->kernel->pack, config->pack_item_count, task_count);
}

NNK__INLINE void nnk__run_phase(const nnk_context *ctx, nnk__kernel_args *args) {
    const nnk__node *node = args->node;
    const nnk__kernel_config *config = &node->config;
    const bool is_first_of_several = nnk__has_several_phases(config) && args->phase == 0;
    const nnk__index item_count = is_first_of_several ? config->first_phase_item_count : config->work_item_count;
    const float cycles = is_first_of_several ? config->cost.first_phase_cycles : config->cost.cycles;
    const int task_count = node->task_count > 1 ? nnk__choose_task_count(ctx, cycles, item_count, node->task_count) : 1;
    nnk__run_work_items(ctx, args, node->kernel->run, item_count, task_count);
}

/* Runs the phases of the node's kernel in order. The return from nnk__run_work_items() is the barrier between them. */
NNK__INLINE void nnk__run_phases(const nnk_context *ctx, nnk__kernel_args *args) {
    const nnk__index phase_count = NNK__WITH_PHASES ? args->node->config.phase_count : 1;
    for (nnk__index phase = 0; phase < phase_count; phase++) {
        args->phase = phase;
        nnk__run_phase(ctx, args);
    }
}
