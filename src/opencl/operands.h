#pragma once

#include "opencl/memory.h"

/* ---- Resolving a node's operands, and rejecting the accesses that OpenCL leaves undefined ----------------------- */

/* Returns whether `location` is aligned to `alignment` bytes, a power of two. The driver aligns its own storage. For
 * CL_MEM_USE_HOST_PTR it may use either the host's memory or an aligned copy, so both addresses must be aligned. */
static bool nnk__cl_has_alignment(const nnk__cl_location *location, size_t alignment) {
    return ((location->offset | location->buffer->host_address) & (alignment - 1)) == 0;
}

static bool nnk__cl_check_access(nnk_context *ctx, const nnk__cl_location *location, const nnk__operand *operand,
                                 bool is_output) {
    const uint64_t flags = location->buffer->flags;
    if (is_output && flags & NNK__CL_MEM_READ_ONLY)
        return NNK__FAIL(ctx, NNK_ERROR_READ_ONLY, "%s is an output, but its cl_mem is CL_MEM_READ_ONLY",
                         operand->name);
    if (!is_output && flags & NNK__CL_MEM_WRITE_ONLY)
        return NNK__FAIL(ctx, NNK_ERROR_BINDING, "%s is an input, but its cl_mem is CL_MEM_WRITE_ONLY", operand->name);
    const int element_bytes = (int)nnk__get_element_bytes(operand->type);
    return nnk__cl_has_alignment(location, (size_t)element_bytes) ||
           NNK__FAIL(ctx, NNK_ERROR_ALIGNMENT, "the host_ptr of %s's cl_mem is not aligned to its %d-byte elements",
                     operand->name, element_bytes);
}

/* Returns whether two cl_mem objects share storage: a buffer and its sub-buffer, or overlapping sub-buffers. */
static bool nnk__cl_are_aliases(const nnk__cl_buffer *a, const nnk__cl_buffer *b) {
    return a != b && a->root == b->root && a->origin < b->origin + b->size && b->origin < a->origin + a->size;
}

/* Sets the NNK__MAX_OPERANDS `locations` from the addresses in `data`. An absent operand gets a null buffer. */
static bool nnk__cl_resolve_operands(nnk_context *ctx, nnk__cl_location *locations, const nnk__node *node,
                                     void *const *data) {
    for (int i = 0; i < NNK__MAX_OPERANDS; i++) {
        const nnk__operand *operand = &node->operands[i];
        NNK__CLEAR(locations[i]);
        if (operand->bytes && (!nnk__cl_resolve_address(ctx, &locations[i], operand->name, data[i], operand->bytes) ||
                               !nnk__cl_check_access(ctx, &locations[i], operand, i == NNK__Y)))
            return false;
    }
    for (int i = 0; i < NNK__MAX_OPERANDS; i++)
        if (locations[i].buffer && nnk__cl_are_aliases(locations[i].buffer, locations[NNK__Y].buffer))
            return NNK__FAIL(ctx, NNK_ERROR_OVERLAP,
                             "the cl_mem of %s overlaps that of %s; import their parent buffer, and offset its address",
                             node->operands[NNK__Y].name, node->operands[i].name);
    return true;
}

static bool nnk__cl_check_addresses(nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__cl_location locations[NNK__MAX_OPERANDS];
    return nnk__cl_resolve_operands(ctx, locations, node, data);
}
