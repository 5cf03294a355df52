#pragma once

#include "opencl/events.h"
#include "opencl/memory.h"

/* ---- Copying to and from the device, and waiting for it --------------------------------------------------------- */

/* Validates a copy between `address` and `host`, and sets `location`. Returns false after an error or for 0 bytes. */
static bool nnk__cl_begin_copy(nnk_context *ctx, const char *operation, nnk__cl_location *location, const void *address,
                               const void *host, size_t bytes) {
    const nnk__cl_state *cl = nnk__cl_begin_call(ctx, operation);
    if (!cl || !bytes) return false;
    if (!host) return NNK__FAIL(ctx, NNK_ERROR_NULL, "the host's array is null");
    if (nnk__cl_find_buffer(cl, host))
        return NNK__FAIL(ctx, NNK_ERROR_BINDING, "the host's array is in the device's memory");
    return nnk__cl_resolve_address(ctx, location, "address", address, bytes);
}

NNK_API nnk_status nnk_opencl_write(nnk_context *ctx, void *address, const void *from, size_t bytes) {
    nnk__cl_location location;
    if (!nnk__cl_begin_copy(ctx, "opencl_write", &location, address, from, bytes)) return nnk__get_status(ctx);
    if (location.buffer->flags & (NNK__CL_MEM_HOST_READ_ONLY | NNK__CL_MEM_HOST_NO_ACCESS)) {
        (void)NNK__FAIL(ctx, NNK_ERROR_READ_ONLY, "address's cl_mem is CL_MEM_HOST_READ_ONLY or CL_MEM_HOST_NO_ACCESS");
        return ctx->status;
    }
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    void *event;
    if (nnk__cl_reserve_event(ctx) && NNK__CL_CALL(ctx, EnqueueWriteBuffer, cl->queue, location.buffer->mem,
                                                   NNK__CL_BLOCKING, location.offset, bytes, from, 0, NULL, &event))
        nnk__cl_track_event(cl, event);
    return ctx->status;
}

NNK_API nnk_status nnk_opencl_read(nnk_context *ctx, void *to, const void *address, size_t bytes) {
    nnk__cl_location location;
    if (!nnk__cl_begin_copy(ctx, "opencl_read", &location, address, to, bytes)) return nnk__get_status(ctx);
    if (location.buffer->flags & (NNK__CL_MEM_HOST_WRITE_ONLY | NNK__CL_MEM_HOST_NO_ACCESS)) {
        (void)NNK__FAIL(ctx, NNK_ERROR_BINDING, "address's cl_mem is CL_MEM_HOST_WRITE_ONLY or CL_MEM_HOST_NO_ACCESS");
        return ctx->status;
    }
    /* Earlier commands are checked first, so that their failure leaves `to` unchanged. */
    if (!nnk__cl_wait_for_events(ctx) || !nnk__cl_reserve_event(ctx)) return ctx->status;
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    void *event;
    if (NNK__CL_CALL(ctx, EnqueueReadBuffer, cl->queue, location.buffer->mem, NNK__CL_BLOCKING, location.offset, bytes,
                     to, 0, NULL, &event)) {
        nnk__cl_track_event(cl, event);
        nnk__cl_wait_for_events(ctx);
    }
    return ctx->status;
}

NNK_API nnk_status nnk_opencl_finish(nnk_context *ctx) {
    if (nnk__cl_begin_call(ctx, "opencl_finish")) nnk__cl_finish_queue(ctx);
    return nnk__get_status(ctx);
}
