#pragma once

#include "core/backend.h"
#include "core/error.h"

/* ---- Alignment and overlap checks, which a run with bindings repeats -------------------------------------------- */

NNK__INLINE bool nnk__ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

/* Returns whether the `bytes` at `data` overlap the context's memory. */
NNK__INLINE bool nnk__overlaps_workspace(const nnk_context *ctx, const void *data, size_t bytes) {
    return nnk__ranges_overlap(data, bytes, ctx->private_.memory, ctx->private_.memory_bytes);
}

/* Returns whether operand `output` overwrites operand `input` in place, and `node` allows that. */
NNK__INLINE bool nnk__is_allowed_alias(const nnk__node *node, void *const *data, int output, int input) {
    return output == NNK__Y && data[input] == data[output] && node->alias_mask & ~node->constant_mask & NNK__BIT(input);
}

/* Checks that each operand of `node`, at its address in `data`, is aligned and outside the context's memory, and that
 * no output overlaps another operand. */
NNK__COLD bool nnk__check_addresses(nnk_context *ctx, const nnk__node *node, void *const *data) {
    for (int i = 0; node->present_mask >> i; i++) {
        const nnk__operand *operand = &node->operands[i];
        if (!operand->bytes) continue;
        const nnk__index element_bytes = nnk__get_element_bytes(operand->type);
        if ((uintptr_t)data[i] & (size_t)(element_bytes - 1))
            return NNK__FAIL(ctx, NNK_ERROR_ALIGNMENT, "%s is not aligned to its %d-byte elements", operand->name,
                             (int)element_bytes);
        if (nnk__overlaps_workspace(ctx, data[i], operand->bytes))
            return NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "%s overlaps the context's memory", operand->name);
        if (!(node->written_mask & NNK__BIT(i))) continue;
        for (int j = 0; node->present_mask >> j; j++) {
            if (j == i || nnk__is_allowed_alias(node, data, i, j)) continue;
            if (nnk__ranges_overlap(data[i], operand->bytes, data[j], node->operands[j].bytes))
                return NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "%s overlaps %s", operand->name, node->operands[j].name);
        }
    }
    return !nnk__get_backend(ctx) || ctx->backend->check_addresses(ctx, node, data);
}
