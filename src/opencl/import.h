#pragma once

#include "core/overlap.h"
#include "opencl/memory.h"

/* ---- Importing the application's buffers ------------------------------------------------------------------------ */

static bool nnk__cl_check_import(nnk_context *ctx, void *buffer) {
    if (!buffer) return NNK__FAIL(ctx, NNK_ERROR_NULL, "buffer is null");
    uint32_t type;
    void *context;
    if (!NNK__CL_QUERY(ctx, type, GetMemObjectInfo, buffer, NNK__CL_MEM_TYPE) ||
        !NNK__CL_QUERY(ctx, context, GetMemObjectInfo, buffer, NNK__CL_MEM_CONTEXT))
        return false;
    if (type != NNK__CL_MEM_OBJECT_BUFFER) return NNK__FAIL(ctx, NNK_ERROR_BINDING, "buffer is an image or a pipe");
    return context == nnk__cl_get_state(ctx)->context ||
           NNK__FAIL(ctx, NNK_ERROR_BINDING, "buffer belongs to another cl_context");
}

static bool nnk__cl_query_buffer(nnk_context *ctx, nnk__cl_buffer *buffer, void *mem) {
    void *parent;
    void *host_pointer;
    if (!NNK__CL_QUERY(ctx, buffer->flags, GetMemObjectInfo, mem, NNK__CL_MEM_FLAGS) ||
        !NNK__CL_QUERY(ctx, buffer->size, GetMemObjectInfo, mem, NNK__CL_MEM_SIZE) ||
        !NNK__CL_QUERY(ctx, buffer->origin, GetMemObjectInfo, mem, NNK__CL_MEM_OFFSET) ||
        !NNK__CL_QUERY(ctx, parent, GetMemObjectInfo, mem, NNK__CL_MEM_ASSOCIATED_MEMOBJECT) ||
        !NNK__CL_QUERY(ctx, host_pointer, GetMemObjectInfo, mem, NNK__CL_MEM_HOST_PTR))
        return false;
    buffer->mem = mem;
    buffer->root = parent ? parent : mem;
    buffer->host_address = buffer->flags & NNK__CL_MEM_USE_HOST_PTR ? (uintptr_t)host_pointer : 0;
    return true;
}

/* A driver may cache each CL_MEM_USE_HOST_PTR buffer separately, so two on the same host memory are incoherent even
 * between calls. Sub-buffers of one parent are coherent, so their overlap is checked for each call instead. */
static bool nnk__cl_check_import_overlap(nnk_context *ctx, const nnk__cl_buffer *buffer) {
    const nnk__cl_map *buffers = &nnk__cl_get_state(ctx)->buffers;
    for (size_t i = 0; i < buffers->count; i++) {
        const nnk__cl_buffer *other = (const nnk__cl_buffer *)buffers->entries[i].handle;
        if (other->mem == buffer->mem) return NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "buffer has an address already");
        if (other->root == buffer->root || !other->host_address || !buffer->host_address) continue;
        if (nnk__ranges_overlap((void *)buffer->host_address, buffer->size, (void *)other->host_address, other->size))
            return NNK__FAIL(ctx, NNK_ERROR_OVERLAP,
                             "the CL_MEM_USE_HOST_PTR memory of buffer overlaps that of another imported buffer");
    }
    return true;
}

NNK_API void *nnk_opencl_import(nnk_context *ctx, void *buffer) {
    nnk__cl_buffer imported;
    if (!nnk__cl_begin_call(ctx, "opencl_import") || !nnk__cl_check_import(ctx, buffer) ||
        !nnk__cl_query_buffer(ctx, &imported, buffer) || !nnk__cl_check_import_overlap(ctx, &imported) ||
        !NNK__CL_CALL(ctx, RetainMemObject, buffer))
        return NULL;
    return nnk__cl_register_buffer(ctx, &imported);
}
