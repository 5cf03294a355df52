#pragma once

#include "opencl/events.h"
#include "opencl/launch.h"
#include "opencl/tuning_key.h"

/* ---- Autotuning the work-group size ----------------------------------------------------------------------------- */

#define NNK__CL_TIMED_RUN_COUNT 5

/* Smaller sizes are timed only if the device supports none from this one up. */
#define NNK__CL_MIN_TUNED_GROUP_SIZE 16

/* Returns the minimum time of several runs in nanoseconds, or UINT64_MAX if none succeeded. */
static uint64_t nnk__cl_time_kernel(nnk_context *ctx, void *queue, void *kernel, const nnk__cl_launch *launch,
                                    size_t group_size) {
    uint64_t min_time = UINT64_MAX;
    for (int run = 0; run < NNK__CL_TIMED_RUN_COUNT && !ctx->status; run++) {
        void *event;
        if (!nnk__cl_enqueue_kernel(ctx, queue, kernel, launch, group_size, &event)) break;
        uint64_t start, end;
        if (NNK__CL_CALL(ctx, Finish, queue) &&
            NNK__CL_QUERY(ctx, start, GetEventProfilingInfo, event, NNK__CL_PROFILING_COMMAND_START) &&
            NNK__CL_QUERY(ctx, end, GetEventProfilingInfo, event, NNK__CL_PROFILING_COMMAND_END) &&
            end - start < min_time)
            min_time = end - start;
        nnk__cl_get_state(ctx)->driver.ReleaseEvent(event);
    }
    return min_time;
}

/* Times each power of two that is a valid group size, and returns the fastest. */
static size_t nnk__cl_find_fastest_group_size(nnk_context *ctx, void *queue, const nnk__cl_launch *launch) {
    uint64_t min_time = UINT64_MAX;
    size_t fastest_size = 0;
    for (size_t size = NNK__CL_MAX_GROUP_SIZE; !ctx->status && size >= launch->min_group_size; size /= 2) {
        if (fastest_size && size < NNK__CL_MIN_TUNED_GROUP_SIZE) break;
        void *kernel = nnk__cl_fit_group_size(ctx, launch, &size);
        if (!kernel) break;
        uint64_t time = nnk__cl_time_kernel(ctx, queue, kernel, launch, size);
        if (size == launch->group_size) time -= time / 32; /* The default wins unless another beats it by over 3%. */
        if (time < min_time) {
            min_time = time;
            fastest_size = size;
        }
    }
    return fastest_size;
}

/* Adds the fastest group size for `launch` to cl->tunings. The timed runs write a temporary buffer of `y_bytes`,
 * because y may alias an input. They use a separate queue, because that of the application may not have profiling
 * enabled. */
static void nnk__cl_tune_launch(nnk_context *ctx, const nnk__cl_launch *launch, size_t y_bytes) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    int32_t error;
    void *queue = cl->driver.CreateCommandQueue(cl->context, cl->device, NNK__CL_QUEUE_PROFILING_ENABLE, &error);
    if (!nnk__cl_check_error(ctx, "CreateCommandQueue", error)) return;
    nnk__cl_buffer temporary_y;
    if (nnk__cl_create_buffer(ctx, &temporary_y, y_bytes)) {
        nnk__cl_launch timed_launch = *launch;
        timed_launch.locations[NNK__Y].buffer = &temporary_y;
        timed_launch.locations[NNK__Y].offset = 0;
        const size_t size = nnk__cl_finish_queue(ctx) ? nnk__cl_find_fastest_group_size(ctx, queue, &timed_launch) : 0;
        if (!ctx->status) nnk__cl_put_entry(ctx, &cl->tunings, nnk__cl_get_tuning_key(launch), NULL, size);
        cl->driver.ReleaseMemObject(temporary_y.mem);
    }
    cl->driver.ReleaseCommandQueue(queue);
}

/* Returns the tuned group size for `launch`, or 0. The size is validated, because a loaded table can hold any value. */
static size_t nnk__cl_get_tuned_group_size(const nnk__cl_state *cl, const nnk__cl_launch *launch) {
    if (!cl->tunings.count) return 0;
    const nnk__cl_entry *entry = nnk__cl_find_entry(&cl->tunings, nnk__cl_get_tuning_key(launch));
    const size_t size = entry ? entry->size : 0;
    const bool is_power_of_two = !(size & (size - 1));
    return is_power_of_two && size >= launch->min_group_size && size <= NNK__CL_MAX_GROUP_SIZE ? size : 0;
}

NNK_API nnk_status nnk_opencl_tune(nnk_context *ctx, int on) {
    nnk__cl_state *cl = nnk__cl_begin_call(ctx, "opencl_tune");
    if (cl) cl->is_tuning = on != 0;
    return nnk__get_status(ctx);
}
