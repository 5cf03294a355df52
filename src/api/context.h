#pragma once

#include "api/status.h"

/* ---- Contexts ---------------------------------------------------------------------------------------------------
 *
 * Every operator takes a context, which decides what the call does. Start from `nnk_context ctx = {0};`, which runs
 * each call at once and needs no memory. For the fastest kernels, measure, then give it memory:
 *
 *     nnk_measure(&ctx, NNK_RECORD);
 *     model(&ctx);
 *     nnk_record(&ctx, malloc(ctx.needed), ctx.needed);
 *     model(&ctx);
 *     while (next_frame()) nnk_run(&ctx, NULL, 0);
 *
 * One thread at a time may use a context. Contexts share nothing.
 */

NNK__ENUM(nnk_mode) {
    NNK_NOW,   /* a call checks its arguments, chooses a kernel and runs it */
    NNK_RECORD /* a call checks, chooses, prepares constant weights and appends a step to the plan */
};

NNK__ENUM(nnk_footprint) {
    NNK_DEFAULT_FOOTPRINT, /* NNK_SMALL on Cortex-M, NNK_FAST elsewhere */
    NNK_FAST,              /* weights are repacked, and scratch is sized for the caches */
    NNK_SMALL              /* weights are read where they lie, and memory stays within NNK_SMALL_BYTES */
};

/* The most that NNK_SMALL needs on any target, in either mode, for `calls` operator calls whose int8 layers have
 * `channels` output channels between them. A concatenation counts once for each input, a transposed convolution
 * once for each of its stride.h * stride.w phases, and nnk_pad(), nnk_fold_batch_norm() and
 * nnk_batch_norm_train() twice. A gradient call counts once for each result, and a convolution's dx once for each
 * phase. A layer's channels count as often as the layer. */
#define NNK_SMALL_BYTES(calls, channels, tasks)                                                                        \
    (64 + 256 * sizeof(void *) * (size_t)(calls) + 12 * (size_t)(channels) + 5120 * (size_t)((tasks) + !(tasks)))

#define NNK_MAX_TASKS 1024

/* A parallel-for calls task(work, i) for each i from 0 to count - 1, and returns when all are done. Tasks never wait
 * on each other, so they may run in any order, or one by one. */
typedef void nnk_task(void *work, int index);
typedef void nnk_parallel_for(void *user, nnk_task *task, void *work, int count);

#ifdef _OPENMP
/* A ready-made parallel-for: `nnk_context ctx = {.tasks = 4, .parallel_for = nnk_openmp};` */
NNK_API void nnk_openmp(void *user, nnk_task *task, void *work, int count);
#endif

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define NNK__MICROCONTROLLER 1
#else
#define NNK__MICROCONTROLLER 0
#endif

typedef struct nnk_context {
    /* Settings. They outlast a change of mode; measure with the ones that you will run with. */
    nnk_footprint footprint;
    int tasks;                      /* the most tasks that a call splits into; results never depend on it */
    nnk_parallel_for *parallel_for; /* needs `tasks`; without one, tasks run one by one */
    void *user;                     /* passed to parallel_for */
    int32_t min_task_cycles;        /* the least work that is worth waking a thread for; 30,000 by default */
    const char *force_kernel;       /* the start of a name from nnk_kernel_name(); see there */
    struct nnk_backend *backend;    /* where calls run, if not on the processor; see nnk_opencl.h */

    /* Results. */
    nnk_status status;  /* the first error */
    char message[160];  /* its cause, such as "conv: w has 16 input channels, x has 24" */
    size_t needed;      /* bytes of memory for all calls so far, at any alignment; it counts on after a shortage */
    const char *kernel; /* the name of the kernel that the last call chose */

    struct {
        nnk_mode mode;
        unsigned char measuring;
        unsigned char *memory;
        size_t size, plan_bytes, scratch_bytes;
        size_t kept_bytes; /* of the plan: the calls that are whole */
        size_t movable_operand_count;
        struct nnk__range_node *index_roots[2];
        const char *operation;
        const struct nnk_backend *backend;           /* when the mode was set */
        const struct nnk__kernel *const *kernels[3]; /* the lists that the last call's steps chose from */
        float prominence;
    } private_;
    void *call_[NNK__MICROCONTROLLER ? 213 : 1]; /* private too: the call in progress, where stacks are small */
} nnk_context;

/* These three set the mode. Each clears the context's error, plan and `needed`, and keeps its settings. The memory
 * may have any alignment and hold anything; nnk uses it until the mode is set again. */

/* Calls run at once, with scratch from `memory`. Given a size of 0 they run on kernels that need none. */
NNK_API void nnk_now(nnk_context *ctx, void *memory, size_t size);

/* Calls build a plan in `memory`. The plan keeps the addresses of tensors' data, which must stay valid (constants'
 * too), but no pointer to a tensor or options struct. No call may write what another takes as a constant. */
NNK_API void nnk_record(nnk_context *ctx, void *memory, size_t size);

/* Calls only check their arguments, deduce shapes, and add up in `needed` the memory that `mode` takes. They touch no
 * data, so data pointers may be null, and a buffer with a null pointer has no limit. */
NNK_API void nnk_measure(nnk_context *ctx, nnk_mode mode);

/* For one run, every tensor whose data was at `recorded` has it at `replacement`, which must be writable if the plan
 * writes it. `bytes` is the size of the replacement, and must be at least that of the largest of those tensors. Tensors
 * that pass data through shared bytes, such as an array and a slice of it, each need a binding, at equal offsets. */
typedef struct nnk_binding {
    const void *recorded, *replacement;
    size_t bytes;
} nnk_binding;

/* Runs the plan. All bindings apply at once, so two buffers can swap; constants cannot move. A run with an invalid
 * binding writes nothing. An invalid label or int8 bias stops the run before the call that reads it. Either error is
 * sticky. */
NNK_API nnk_status nnk_run(nnk_context *ctx, const nnk_binding *bindings, int binding_count);

/* Lists the kernels among which the last call chose, or tried to. Returns null past the end.
 *
 * `force_kernel` applies to the calls that list a kernel of that name, and is an error where that kernel cannot run.
 * Other calls choose as usual. A name that no operator of this build has is an error. A call of several steps, such as
 * a gradient, forces a kernel on the steps that have it, and reports that kernel or else its costliest.
 * NNK_NO_TRAINING does not change which names are accepted. */
NNK_API const char *nnk_kernel_name(const nnk_context *ctx, int index);

/* Lists the kernel of each recorded call, in order. Returns null past the end. */
NNK_API const char *nnk_recorded_kernel(const nnk_context *ctx, int call);
