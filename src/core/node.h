#pragma once

#include "api/context.h"
#include "core/tensor.h"

/* ---- Nodes and kernels ------------------------------------------------------------------------------------------
 *
 * An operator validates its arguments and describes its work as a node: a struct of its own that starts with nnk__node.
 * A node holds sizes and offsets, and has addresses only in `operands`, so a plan can copy it and a run can rebind it.
 * A kernel splits a node into work items, which are independent and can run in parallel.
 *
 * A kernel whose work items depend on each other runs in several phases. A phase starts when every work item of the
 * previous one is complete, and the phases communicate through the shared scratch. The first of several phases has its
 * own work items, and all later phases have the same ones. So a split-K reduction is a phase of partial sums and a
 * phase that adds them, and a recurrence can be a phase that projects the inputs and one phase for each time step.
 */

/* The indices into nnk__node.operands. */
enum {
    NNK__X,
    NNK__Y,
    NNK__W,      /* A filter, or the scale of a batch norm. */
    NNK__BIAS,   /* A bias, or the offset of a batch norm. */
    NNK__Z,      /* A second data input. */
    NNK__SCALES, /* The per-channel scales or multipliers of a quantized filter. */
    NNK__SLOPES, /* The slopes of PReLU. */
    NNK__MEAN,
    NNK__VARIANCE,
    NNK__SECOND_Y,
    NNK__THIRD_Y,
    NNK__MAX_OPERANDS
};

/* The bit of an operand in the masks of nnk__node. */
#define NNK__BIT(operand) (1u << (operand))

typedef struct nnk__operand {
    const void *data;
    const char *name; /* The parameter's name, for error messages. */
    size_t bytes;     /* It is 0 if the operand is absent. */
    nnk_type type;
} nnk__operand;

/* Returns 0 if the operand is absent. */
NNK__INLINE nnk__index nnk__get_element_count(const nnk__operand *operand) {
    const size_t element_bytes = (size_t)nnk__get_element_bytes(operand->type);
    return element_bytes ? (nnk__index)(operand->bytes / element_bytes) : 0;
}

/* The memory that a kernel may use. */
typedef struct nnk__memory_limits {
    bool can_pack_weights;        /* If it is false, the kernel must read the weights from the user's tensor. */
    bool can_pack_channel_params; /* The kernel may pack NNK__CHANNEL_PARAMS_BYTES per output channel. */
    unsigned prepacked_mask;      /* The operands that would be packed only once, when the node is recorded. */
    nnk__index scratch_bytes;     /* The maximum per task. */
} nnk__memory_limits;

/* The size of the requantization parameters of one int8 output channel. NNK_SMALL_BYTES() repeats this number. */
#define NNK__CHANNEL_PARAMS_BYTES 12

/* The block sizes by which a kernel splits a node into work items. Each kernel uses the fields that it needs. */
typedef struct nnk__tiling {
    nnk__index images, rows, columns, channels; /* The output region of one work item. */
    nnk__index kc;                              /* The block size along the GEMM's reduction dimension. */
    nnk__index nr_vectors;                      /* The width of the GEMM's register tile, in vectors. */
} nnk__tiling;

/* The estimated cycles of a kernel on one core. They select the kernel and the task count. */
typedef struct nnk__cost {
    float cycles;             /* The cost of one phase of `run`. */
    float first_phase_cycles; /* It replaces `cycles` in the first of several phases, and is otherwise 0. */
    float pack_cycles;        /* The cost of `pack`. */
} nnk__cost;

/* The memory that a kernel requires. */
typedef struct nnk__memory_usage {
    nnk__index packed_bytes;         /* The output of `pack`, which all tasks share. */
    nnk__index shared_scratch_bytes; /* The scratch that all tasks and phases of one run share. */
    nnk__index scratch_bytes;        /* The scratch of each task. */
} nnk__memory_usage;

/* How a kernel would run a node. Nothing in it depends on addresses or on the task count. */
typedef struct nnk__kernel_config {
    nnk__memory_usage memory;
    nnk__index work_item_count, pack_item_count;
    nnk__index phase_count; /* It is 1 unless `configure` changes it. */
    nnk__index
        first_phase_item_count; /* It replaces `work_item_count` in the first of several phases, and is else 0. */
    nnk__cost cost;
    unsigned packed_operand_mask; /* The operands that `pack` reads. */
    bool packs_weights;           /* The packed data includes the filter itself. */
    bool requires_forcing;        /* Only ctx->force_kernel can select the kernel. */
    nnk__pack_format pack_format;
    nnk__tiling tiling;
    union {
        nnk__index alignment;
        unsigned char bytes[3 * sizeof(nnk__index)];
    } params; /* The kernel's own struct: see NNK__GET_PARAMS. */
} nnk__kernel_config;

/* The result is a constant in a build that has no such kernel, which saves flash. */
NNK__INLINE bool nnk__has_several_phases(const nnk__kernel_config *config) {
    return NNK__WITH_PHASES && config->phase_count > 1;
}

NNK__INLINE nnk__index nnk__get_shared_scratch_bytes(const nnk__kernel_config *config) {
    return NNK__WITH_PHASES ? config->memory.shared_scratch_bytes : 0;
}

/* Points to the parameters of `config` as the kernel's own `type`. It does not compile if `type` is too large. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a type */
#define NNK__GET_PARAMS(type, config)                                                                                  \
    ((type *)(uintptr_t)((config)->params.bytes + 0 * sizeof(char[sizeof(type) <= sizeof((config)->params) ? 1 : -1])))
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct nnk__node {
    const struct nnk__kernel *kernel;
    nnk__kernel_config config;
    nnk__operand operands[NNK__MAX_OPERANDS];
    unsigned present_mask, written_mask, constant_mask; /* Each has the NNK__BIT() of such operands. */
    unsigned alias_mask;                                /* The inputs that y may overwrite in place. */
    /* Null, or a check of the values of the operands in `checked_mask`. It returns false after it has set an error. */
    bool (*check_values)(nnk_context *ctx, const struct nnk__node *node, void *const *data);
    float report_priority; /* A call reports the kernel of its node with the highest priority. */
    uint16_t checked_mask;
    uint16_t size;          /* The size in bytes of the operator's whole struct. */
    uint16_t packed_offset; /* The offset in bytes from a recorded node to its packed data. */
    uint16_t task_count;
    bool is_prepacked;      /* `pack` runs once, when the node is recorded. */
    bool has_stack_scratch; /* The scratch is on each task's stack, not in the context's memory. */
    bool is_continuation;   /* The node belongs to the same operator call as the previous node of the plan. */
} nnk__node;

NNK__INLINE unsigned nnk__swap_bits(unsigned mask, int a, int b) {
    return (mask >> a & 1) == (mask >> b & 1) ? mask : mask ^ NNK__BIT(a) ^ NNK__BIT(b);
}

/* Exchanges the operands at indices `a` and `b`. Every node of a call holds all of the call's operands, so that the
 * overlap checks cover every pair. Each node then swaps its own input and output to the indices that its kernels use.
 */
NNK__STATIC void nnk__swap_operands(nnk__node *node, int a, int b) {
    const nnk__operand old_a = node->operands[a];
    node->operands[a] = node->operands[b];
    node->operands[b] = old_a;
    node->present_mask = nnk__swap_bits(node->present_mask, a, b);
    node->written_mask = nnk__swap_bits(node->written_mask, a, b);
    node->constant_mask = nnk__swap_bits(node->constant_mask, a, b);
}

/* The arguments of a kernel: a node, and the addresses for one task of one run. */
typedef struct nnk__kernel_args {
    const nnk__node *node;
    void *const *data; /* The address of each operand. */
    void *packed;
    void *scratch;        /* It belongs to the task, and its contents do not outlast a phase. */
    void *shared_scratch; /* Its contents last from the first phase of a run to the last. */
    nnk__index phase;     /* From 0 to config.phase_count - 1. */
} nnk__kernel_args;

/* Computes the work items in [begin, end). The result of an item must not depend on `begin` and `end`. */
typedef void nnk__kernel_fn(const nnk__kernel_args *args, nnk__index begin, nnk__index end);

typedef struct nnk__kernel {
    const char *name;
    /* A pure function. It returns false if the kernel cannot run `node`, and else fills in `config`, whose
     * fields start at 0, except for `phase_count`. */
    bool (*configure)(const nnk__node *node, const nnk__memory_limits *limits, nnk__kernel_config *config);
    nnk__kernel_fn *pack, *run;
} nnk__kernel;

/* The cost of a reference kernel, which is therefore selected only if it is forced or no other kernel applies. */
#define NNK__FALLBACK_COST 1e30f
