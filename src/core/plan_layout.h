#pragma once

#include "core/range_index.h"
#include "core/parallel.h"

/* ---- The layout of a plan in the context's memory, and searches in it -------------------------------------------
 *
 * The memory contains, from its first aligned address on:
 *
 *     [node][its index entries][its packed data, if prepacked] [node]...
 *     [data packed for this run][shared scratch][scratch of each task] [binding states]
 *
 * Immediate mode has no nodes and no binding states. An embedded build has neither index entries nor binding states:
 * its RAM holds only short plans, which it searches linearly.
 */

#define NNK__HAS_PLAN_INDEX (!NNK__EMBEDDED)

/* What nnk_run() tracks while it checks one binding. Offsets count bytes from `binding->recorded`. */
typedef struct nnk__binding_state {
    const nnk_binding *binding;
    struct nnk__binding_state *enclosing; /* The nearest earlier state whose tensors contain `recorded`, or null. */
    size_t bytes;                         /* The size of the largest tensor that the binding moves. */
    size_t checked_bytes;                 /* This much of the replacement is known to overlap no constant. */
    size_t moved_end;                     /* The end of what the nodes so far have accessed at the replacement. */
    size_t other_begin, other_end;        /* The bounds of what they have since accessed through other tensors. */
} nnk__binding_state;

NNK__INLINE nnk__index nnk__count_bits(unsigned mask) {
    nnk__index count = 0;
    for (; mask; mask &= mask - 1) count++;
    return count;
}

/* Sets node->packed_offset, so that a replay need not compute it. The operand masks of `node` must be final. */
NNK__INLINE void nnk__set_packed_offset(nnk__node *node) {
    const nnk__index entry_count = NNK__HAS_PLAN_INDEX ? nnk__count_bits(node->written_mask | node->constant_mask) : 0;
    node->packed_offset = (uint16_t)nnk__align_size(node->size + entry_count * (nnk__index)sizeof(nnk__range_node));
}

/* Returns the number of bytes that `node` occupies in a plan. */
NNK__INLINE nnk__index nnk__get_node_bytes(const nnk__node *node) {
    return node->packed_offset + (node->is_prepacked ? node->config.memory.packed_bytes : 0);
}

/* Returns the node that follows `node` in the plan, or null after the last. If `node` is null, returns the first. */
NNK__COLD const nnk__node *nnk__get_next_node(const nnk_context *ctx, const nnk__node *node) {
    const unsigned char *plan = nnk__align_address(ctx->private_.memory);
    const size_t offset = node ? (size_t)((const unsigned char *)node - plan + nnk__get_node_bytes(node)) : 0;
    return offset < ctx->private_.committed_bytes ? (const nnk__node *)(const void *)(plan + offset) : NULL;
}

/* A loop over the plan that declares `const nnk__node *node`. */
#define NNK__FOR_EACH_NODE(node, ctx)                                                                                  \
    for (const nnk__node *node = NULL; ((node) = nnk__get_next_node(ctx, node)) != NULL;) /* NOLINT(*-parentheses) */

typedef enum nnk__operand_class { NNK__WRITTEN_OPERANDS, NNK__CONSTANT_OPERANDS } nnk__operand_class;

/* Operand `index` of `node` must be written or constant. */
NNK__INLINE nnk__operand_class nnk__get_operand_class(const nnk__node *node, int index) {
    return node->written_mask & NNK__BIT(index) ? NNK__WRITTEN_OPERANDS : NNK__CONSTANT_OPERANDS;
}

/* Adds the constant and the written operands of `node`, which is in the plan, to the plan's index. */
NNK__INLINE void nnk__index_operands(nnk_context *ctx, nnk__node *node) {
    nnk__range_node *entry = (nnk__range_node *)(void *)((unsigned char *)node + node->size);
    for (int i = 0; NNK__HAS_PLAN_INDEX && i < NNK__MAX_OPERANDS; i++) {
        if (!((node->written_mask | node->constant_mask) & NNK__BIT(i))) continue;
        nnk__insert_range(&ctx->private_.index_roots[nnk__get_operand_class(node, i)], entry++, &node->operands[i]);
    }
}

/* Returns an operand of the plan that is of `operand_class` and overlaps the `bytes` at `data`, or null. */
NNK__COLD const nnk__operand *nnk__find_plan_operand(const nnk_context *ctx, nnk__operand_class operand_class,
                                                     const void *data, size_t bytes) {
    if (NNK__HAS_PLAN_INDEX) return nnk__find_overlapping_range(ctx->private_.index_roots[operand_class], data, bytes);
    NNK__FOR_EACH_NODE(node, ctx) {
        unsigned mask = operand_class == NNK__CONSTANT_OPERANDS ? node->constant_mask : node->written_mask;
        for (const nnk__operand *operand = node->operands; mask; mask >>= 1, operand++)
            if (mask & 1 && nnk__ranges_overlap(data, bytes, operand->data, operand->bytes)) return operand;
    }
    return NULL;
}

/* Checks that `operand`, which is of `operand_class` and at `data`, overlaps no operand of the other class in the plan.
 * A constant may be prepacked, so a write to it would be visible to some kernels and not to others. */
NNK__COLD bool nnk__check_constant_overlap(nnk_context *ctx, const nnk__operand *operand,
                                           nnk__operand_class operand_class, const void *data) {
    const bool is_written = operand_class == NNK__WRITTEN_OPERANDS;
    const nnk__operand *other =
        nnk__find_plan_operand(ctx, is_written ? NNK__CONSTANT_OPERANDS : NNK__WRITTEN_OPERANDS, data, operand->bytes);
    return !other || NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "the plan would write %s over the constant %s",
                               (is_written ? operand : other)->name, (is_written ? other : operand)->name);
}
