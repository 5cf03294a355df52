#pragma once

#include "opencl/state.h"

/* ---- Detecting commands that fail after they were enqueued --------------------------------------------------------
 *
 * OpenCL reports such a failure only as a negative status of the command's own event: clFinish() and later commands
 * may succeed. So each command has an event, which is held until its status is checked. A failure is permanent, since
 * it leaves the queue's behaviour implementation-defined, and other nnk contexts may depend on the command's output.
 */

#define NNK__CL_MIN_EVENT_CAPACITY 64
#define NNK__CL_MAX_EVENT_CAPACITY 65536

static bool nnk__cl_check_no_failure(nnk_context *ctx) {
    const int32_t status = nnk__cl_get_state(ctx)->failure_status;
    return !status || NNK__FAIL(ctx, NNK_ERROR_DEVICE,
                                "a queued command failed with status %d; close and reopen the back end", (int)status);
}

/* Releases the events of the oldest commands, up to the first that is unfinished or has failed. It never waits. */
static bool nnk__cl_release_completed_events(nnk_context *ctx) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    nnk__cl_event_list *events = &cl->events;
    size_t released_count = 0;
    while (released_count < events->count) {
        void *event = events->handles[released_count];
        int32_t status;
        if (!NNK__CL_QUERY(ctx, status, GetEventInfo, event, NNK__CL_EVENT_COMMAND_EXECUTION_STATUS)) break;
        if (status < 0) cl->failure_status = status;
        if (status != NNK__CL_COMPLETE) break;
        cl->driver.ReleaseEvent(event);
        released_count++;
    }
    events->count -= released_count;
    if (released_count)
        memmove((void *)events->handles, (void *)(events->handles + released_count), events->count * sizeof(void *));
    return !ctx->status && nnk__cl_check_no_failure(ctx);
}

/* Waits for all of nnk's commands. Returns true only if every command so far has succeeded. */
static bool nnk__cl_wait_for_events(nnk_context *ctx) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    if (!nnk__cl_check_no_failure(ctx)) return false;
    if (!cl->events.count) return true;
    const int32_t error = cl->driver.WaitForEvents((uint32_t)cl->events.count, cl->events.handles);
    /* The failed event, if the loop reaches it, replaces this with its more specific status. */
    if (error == NNK__CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) cl->failure_status = error;
    return (cl->failure_status || nnk__cl_check_error(ctx, "WaitForEvents", error)) &&
           nnk__cl_release_completed_events(ctx);
}

/* Does the same, and also waits for the application's commands on a shared queue. */
static bool nnk__cl_finish_queue(nnk_context *ctx) {
    return nnk__cl_wait_for_events(ctx) && NNK__CL_CALL(ctx, Finish, nnk__cl_get_state(ctx)->queue);
}

/* Ensures capacity for the event of one more command. A full list grows instead of waiting, since the application may
 * be blocking the queue with a user event. It is left at least half empty, so a command costs O(1) amortized. */
static bool nnk__cl_reserve_event(nnk_context *ctx) {
    nnk__cl_event_list *events = &nnk__cl_get_state(ctx)->events;
    if (events->count < events->capacity) return nnk__cl_check_no_failure(ctx);
    if (!nnk__cl_release_completed_events(ctx)) return false;
    if (events->count < events->capacity / 2) return true;
    if (events->capacity == NNK__CL_MAX_EVENT_CAPACITY) return nnk__cl_wait_for_events(ctx);
    const size_t capacity = events->capacity ? 2 * events->capacity : NNK__CL_MIN_EVENT_CAPACITY;
    void **handles = (void **)nnk__cl_reallocate(ctx, (void *)events->handles, capacity * sizeof(void *));
    if (!handles) return false;
    events->handles = handles;
    events->capacity = capacity;
    return true;
}

/* Takes ownership of the event of a command that was enqueued after nnk__cl_reserve_event(). */
static void nnk__cl_track_event(nnk__cl_state *cl, void *event) { cl->events.handles[cl->events.count++] = event; }

static void nnk__cl_destroy_events(nnk__cl_state *cl) {
    for (size_t i = 0; i < cl->events.count; i++) cl->driver.ReleaseEvent(cl->events.handles[i]);
    NNK_FREE((void *)cl->events.handles);
}
