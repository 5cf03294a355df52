#pragma once

#include "core/backend.h"
#include "opencl/driver.h"
#include "opencl/sorted_map.h"

/* ---- The state of an open device -------------------------------------------------------------------------------- */

#define NNK__CL_NAME_BYTES 1024

/* The events of the enqueued commands whose status is not checked yet, oldest first. */
typedef struct nnk__cl_event_list {
    void **handles;
    size_t count, capacity;
} nnk__cl_event_list;

typedef struct nnk__cl_state {
    nnk_backend backend; /* It comes first, because ctx->backend points to it. */
    nnk__cl_driver driver;
    void *device, *context, *queue;
    nnk__cl_map buffers; /* Maps a start address to an nnk__cl_buffer and its size in bytes. */
    nnk__cl_map kernels; /* Maps a kernel variant to a cl_kernel and its maximum work-group size. */
    nnk__cl_map tunings; /* Maps the key of a launch to the fastest work-group size. */
    nnk__cl_event_list events;
    int32_t failure_status; /* The execution status of the first failed command, or 0. */
    size_t max_group_size;  /* The device's limit in dimension 0, the only one that nnk uses. */
    bool is_tuning;
    bool has_exact_division; /* The device supports correctly rounded division and square root. */
    uint64_t identity;       /* The hash of the device and its driver in a tuning table. */
    char name[NNK__CL_NAME_BYTES];
} nnk__cl_state;

/* Returns null if `ctx` is null or not open. */
static nnk__cl_state *nnk__cl_get_state(const nnk_context *ctx) {
    return ctx ? (nnk__cl_state *)(void *)ctx->backend : NULL;
}

/* Starts the public function that messages call `operation`. Returns null if `ctx` is null, not open or has an error.
 */
static nnk__cl_state *nnk__cl_begin_call(nnk_context *ctx, const char *operation) {
    if (!ctx || ctx->status) return NULL;
    ctx->private_.operation = operation;
    if (!ctx->backend) (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "the context is not open; call nnk_opencl_open() first");
    return nnk__cl_get_state(ctx);
}
