#pragma once

#include "core/operands.h"
#include "opencl/api.h"
#include "opencl/state.h"

/* ---- Device memory ----------------------------------------------------------------------------------------------
 *
 * Each buffer gets a range of virtual addresses that the process has reserved without access rights. The overlap checks
 * and the bindings therefore work unchanged, and no host array can be mistaken for a buffer.
 */

/* A cl_mem, and the properties of its storage that restrict a call. */
typedef struct nnk__cl_buffer {
    void *mem;
    uint64_t flags;         /* Its cl_mem_flags. */
    void *root;             /* The parent of a sub-buffer, and else `mem`. */
    size_t origin, size;    /* The byte range in `root`. */
    uintptr_t host_address; /* The address of the first byte with CL_MEM_USE_HOST_PTR, and else 0. */
} nnk__cl_buffer;

/* A device address, resolved to a buffer and an offset in bytes. */
typedef struct nnk__cl_location {
    const nnk__cl_buffer *buffer;
    size_t offset;
} nnk__cl_location;

/* Returns the entry of the buffer that contains `address`, or null. */
static const nnk__cl_entry *nnk__cl_find_buffer(const nnk__cl_state *cl, const void *address) {
    const nnk__cl_entry *entry = nnk__cl_find_floor_entry(&cl->buffers, (uintptr_t)address);
    return entry && (uintptr_t)address - entry->key < entry->size ? entry : NULL;
}

/* Sets `location` to `address`, and checks that `bytes` from there on are inside one buffer. */
static bool nnk__cl_resolve_address(nnk_context *ctx, nnk__cl_location *location, const char *name, const void *address,
                                    size_t bytes) {
    const nnk__cl_entry *entry = nnk__cl_find_buffer(nnk__cl_get_state(ctx), address);
    if (!entry) return NNK__FAIL(ctx, NNK_ERROR_BINDING, "%s is not in the device's memory", name);
    location->buffer = (const nnk__cl_buffer *)entry->handle;
    location->offset = (size_t)((uintptr_t)address - entry->key);
    const size_t remaining_bytes = entry->size - location->offset;
    if (bytes <= remaining_bytes) return true;
    return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "%s takes %z bytes, its block of device memory has %z left", name, bytes,
                     remaining_bytes);
}

/* Sets `buffer` to a new cl_mem of `bytes`, which must not be 0. On success, the caller owns its one reference. */
static bool nnk__cl_create_buffer(nnk_context *ctx, nnk__cl_buffer *buffer, size_t bytes) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    int32_t error;
    void *mem = cl->driver.CreateBuffer(cl->context, NNK__CL_MEM_READ_WRITE, bytes, NULL, &error);
    const nnk__cl_buffer created = {mem, NNK__CL_MEM_READ_WRITE, mem, 0, bytes, 0};
    *buffer = created;
    return nnk__cl_check_error(ctx, "CreateBuffer", error);
}

/* One guard address follows each buffer, so that the end of one is never the start of another. */
static size_t nnk__cl_get_reserved_bytes(size_t buffer_bytes) { return buffer_bytes + 1; }

/* Assigns an address to a copy of `buffer`, and returns it, or null after an error. In either case it takes ownership
 * of one reference to buffer->mem. */
static void *nnk__cl_register_buffer(nnk_context *ctx, const nnk__cl_buffer *buffer) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    const size_t reserved_bytes = nnk__cl_get_reserved_bytes(buffer->size);
    void *address = nnk__cl_reserve_addresses(reserved_bytes);
    if (!address) (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "cannot reserve %z bytes of virtual addresses", buffer->size);
    nnk__cl_buffer *copy = address ? (nnk__cl_buffer *)nnk__cl_reallocate(ctx, NULL, sizeof *copy) : NULL;
    if (copy && nnk__cl_put_entry(ctx, &cl->buffers, (uintptr_t)address, copy, buffer->size)) {
        *copy = *buffer;
        return address;
    }
    NNK_FREE(copy);
    if (address) nnk__cl_release_addresses(address, reserved_bytes);
    cl->driver.ReleaseMemObject(buffer->mem);
    return NULL;
}

NNK_API void *nnk_opencl_alloc(nnk_context *ctx, size_t bytes) {
    if (!nnk__cl_begin_call(ctx, "opencl_alloc")) return NULL;
    nnk__cl_buffer buffer;
    if (!nnk__cl_create_buffer(ctx, &buffer, bytes ? bytes : 1)) return NULL; /* OpenCL has no empty buffer. */
    return nnk__cl_register_buffer(ctx, &buffer);
}

static void nnk__cl_free_buffer(nnk__cl_state *cl, nnk__cl_entry *entry) {
    cl->driver.ReleaseMemObject(((const nnk__cl_buffer *)entry->handle)->mem);
    NNK_FREE(entry->handle);
    nnk__cl_release_addresses((void *)(uintptr_t)entry->key, nnk__cl_get_reserved_bytes(entry->size));
    nnk__cl_remove_entry(&cl->buffers, entry);
}

NNK_API void nnk_opencl_free(nnk_context *ctx, void *address) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    nnk__cl_entry *entry = cl ? nnk__cl_find_entry(&cl->buffers, (uintptr_t)address) : NULL;
    if (entry)
        nnk__cl_free_buffer(cl, entry);
    else if (address && nnk__cl_begin_call(ctx, "opencl_free"))
        (void)NNK__FAIL(ctx, NNK_ERROR_BINDING, "address does not start a block of device memory");
}
