#pragma once

#include "core/replay.h"
#include "opencl/backend.h"

/* ---- Selecting a device ----------------------------------------------------------------------------------------- */

/* The limit on the platforms that are enumerated, and on the devices of each. */
#define NNK__CL_MAX_ENUMERATED 32

typedef struct nnk__cl_selection {
    const char *name_filter; /* The option `device`: a substring of the name, or null to require a GPU. */
    void *platform, *device; /* The best device so far, or null. */
    uint64_t score;
} nnk__cl_selection;

/* Checks that `device` can build nnk's kernels. An application decides at nnk_opencl_open() whether to fall back to the
 * CPU, so the first build would be too late to find out. */
static bool nnk__cl_check_device(nnk_context *ctx, void *device, const char *name) {
    char language_version[NNK__CL_NAME_BYTES];
    uint32_t is_available, has_compiler;
    if (!NNK__CL_QUERY(ctx, is_available, GetDeviceInfo, device, NNK__CL_DEVICE_AVAILABLE) ||
        !NNK__CL_QUERY(ctx, has_compiler, GetDeviceInfo, device, NNK__CL_DEVICE_COMPILER_AVAILABLE) ||
        !NNK__CL_QUERY(ctx, language_version, GetDeviceInfo, device, NNK__CL_DEVICE_OPENCL_C_VERSION))
        return false;
    if (!is_available) return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "%s is not available", name);
    if (!has_compiler) return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "%s has no compiler", name);
    if (strcmp(language_version, "OpenCL C 1.2") >= 0) return true;
    return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "nnk needs OpenCL C 1.2, %s has %s", name, language_version);
}

/* Selects `device` if it passes the filter, is usable, and has a higher score: first a GPU, then more compute units. */
static void nnk__cl_update_selection(nnk_context *ctx, nnk__cl_selection *selection, void *platform, void *device) {
    char platform_name[NNK__CL_NAME_BYTES];
    char device_name[NNK__CL_NAME_BYTES];
    uint64_t type;
    uint32_t compute_unit_count;
    if (!NNK__CL_QUERY(ctx, platform_name, GetPlatformInfo, platform, NNK__CL_PLATFORM_NAME) ||
        !NNK__CL_QUERY(ctx, device_name, GetDeviceInfo, device, NNK__CL_DEVICE_NAME) ||
        !NNK__CL_QUERY(ctx, type, GetDeviceInfo, device, NNK__CL_DEVICE_TYPE) ||
        !NNK__CL_QUERY(ctx, compute_unit_count, GetDeviceInfo, device, NNK__CL_DEVICE_MAX_COMPUTE_UNITS))
        return;
    const bool is_gpu = (type & NNK__CL_DEVICE_TYPE_GPU) != 0;
    const char *filter = selection->name_filter;
    const bool passes_filter = filter ? strstr(device_name, filter) || strstr(platform_name, filter) : is_gpu;
    const uint64_t score = (uint64_t)is_gpu << 32 | compute_unit_count;
    if (!passes_filter || (selection->device && score <= selection->score)) return;
    if (!nnk__cl_check_device(ctx, device, device_name)) return;
    selection->platform = platform;
    selection->device = device;
    selection->score = score;
}

/* One broken driver must not hide the others, so its error is reported only if no device is selected. */
static bool nnk__cl_select_device(nnk_context *ctx, nnk__cl_selection *selection) {
    const nnk__cl_driver *driver = &nnk__cl_get_state(ctx)->driver;
    void *platforms[NNK__CL_MAX_ENUMERATED];
    uint32_t platform_count;
    int32_t error = driver->GetPlatformIDs(NNK__CL_MAX_ENUMERATED, platforms, &platform_count);
    if (error ? error == NNK__CL_PLATFORM_NOT_FOUND_KHR : !platform_count)
        return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "no OpenCL driver is installed");
    if (!nnk__cl_check_error(ctx, "GetPlatformIDs", error)) return false;

    for (uint32_t i = 0; i < platform_count && i < NNK__CL_MAX_ENUMERATED; i++) {
        void *devices[NNK__CL_MAX_ENUMERATED];
        uint32_t device_count;
        error = driver->GetDeviceIDs(platforms[i], NNK__CL_ALL_DEVICES, NNK__CL_MAX_ENUMERATED, devices, &device_count);
        if (error == NNK__CL_DEVICE_NOT_FOUND || !nnk__cl_check_error(ctx, "GetDeviceIDs", error)) continue;
        for (uint32_t j = 0; j < device_count && j < NNK__CL_MAX_ENUMERATED; j++)
            nnk__cl_update_selection(ctx, selection, platforms[i], devices[j]);
    }
    if (selection->device) {
        ctx->status = NNK_OK;
        return true;
    }
    if (selection->name_filter)
        return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "no device's name contains \"%s\"", selection->name_filter);
    return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "no OpenCL device is a GPU; set options.device to use another kind");
}

/* ---- Opening and closing a device ------------------------------------------------------------------------------- */

/* Selects a device, and creates a cl_context and a queue for it. */
static bool nnk__cl_create_queue(nnk_context *ctx, const char *name_filter) {
    nnk__cl_selection selection = {name_filter, NULL, NULL, 0};
    if (!nnk__cl_select_device(ctx, &selection)) return false;
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    cl->device = selection.device;
    const intptr_t properties[] = {NNK__CL_CONTEXT_PLATFORM, (intptr_t)selection.platform, 0};
    int32_t error;
    cl->context = cl->driver.CreateContext(properties, 1, &cl->device, NULL, NULL, &error);
    if (!nnk__cl_check_error(ctx, "CreateContext", error)) return false;
    cl->queue = cl->driver.CreateCommandQueue(cl->context, cl->device, 0, &error);
    return nnk__cl_check_error(ctx, "CreateCommandQueue", error);
}

/* Retains the application's `queue` and its cl_context. */
static bool nnk__cl_import_queue(nnk_context *ctx, void *queue) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    uint64_t properties;
    void *context;
    if (!NNK__CL_QUERY(ctx, properties, GetCommandQueueInfo, queue, NNK__CL_QUEUE_PROPERTIES) ||
        !NNK__CL_QUERY(ctx, cl->device, GetCommandQueueInfo, queue, NNK__CL_QUEUE_DEVICE) ||
        !NNK__CL_QUERY(ctx, context, GetCommandQueueInfo, queue, NNK__CL_QUEUE_CONTEXT))
        return false;
    if (properties & NNK__CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "queue runs out of order; expected an in-order queue");
    if (!nnk__cl_check_device(ctx, cl->device, "the queue's device")) return false;
    if (!NNK__CL_CALL(ctx, RetainContext, context)) return false;
    cl->context = context;
    if (!NNK__CL_CALL(ctx, RetainCommandQueue, queue)) return false;
    cl->queue = queue;
    return true;
}

static bool nnk__cl_query_device_properties(nnk_context *ctx) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    char driver_version[NNK__CL_NAME_BYTES];
    size_t max_item_sizes[16]; /* It has one element per dimension, and known devices have three. */
    uint64_t fp_config;
    uint32_t compute_unit_count;
    if (!NNK__CL_QUERY(ctx, cl->name, GetDeviceInfo, cl->device, NNK__CL_DEVICE_NAME) ||
        !NNK__CL_QUERY(ctx, driver_version, GetDeviceInfo, cl->device, NNK__CL_DRIVER_VERSION) ||
        !NNK__CL_QUERY(ctx, compute_unit_count, GetDeviceInfo, cl->device, NNK__CL_DEVICE_MAX_COMPUTE_UNITS) ||
        !NNK__CL_QUERY(ctx, max_item_sizes, GetDeviceInfo, cl->device, NNK__CL_DEVICE_MAX_WORK_ITEM_SIZES) ||
        !NNK__CL_QUERY(ctx, fp_config, GetDeviceInfo, cl->device, NNK__CL_DEVICE_SINGLE_FP_CONFIG))
        return false;
    cl->max_group_size = max_item_sizes[0];
    cl->has_exact_division = (fp_config & NNK__CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
    cl->identity = nnk__cl_hash_identity(cl->name, driver_version, compute_unit_count);
    return true;
}

/* Frees the back end of `ctx`, which may be only partly initialized. */
static void nnk__cl_destroy_backend(nnk_context *ctx) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    if (cl->queue) cl->driver.Finish(cl->queue);
    nnk__cl_destroy_events(cl);
    if (cl->queue) cl->driver.ReleaseCommandQueue(cl->queue);
    for (size_t i = cl->buffers.count; i; i--) nnk__cl_free_buffer(cl, &cl->buffers.entries[i - 1]);
    for (size_t i = 0; i < cl->kernels.count; i++) cl->driver.ReleaseKernel(cl->kernels.entries[i].handle);
    if (cl->context) cl->driver.ReleaseContext(cl->context);
    NNK_FREE(cl->buffers.entries);
    NNK_FREE(cl->kernels.entries);
    NNK_FREE(cl->tunings.entries);
    NNK_FREE(cl);
    ctx->backend = NULL;
}

static bool nnk__cl_check_open_arguments(nnk_context *ctx, const nnk_opencl_options *options) {
    if (ctx->backend) return NNK__FAIL(ctx, NNK_ERROR_MODE, "the context is open already");
    if (options->queue && options->device)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "queue determines the device, so device must be null");
    if (options->library && !*options->library)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "library is an empty string; expected a path, or null for the default");
    return true;
}

NNK_API nnk_status nnk_opencl_open(nnk_context *ctx, const nnk_opencl_options *options) {
    static const nnk_opencl_options default_options = NNK_ZEROED;
    if (!ctx) return NNK_ERROR_NULL;
    if (!options) options = &default_options;
    if (!ctx->backend) nnk_now(ctx, NULL, 0);
    ctx->private_.operation = "opencl_open";
    if (!nnk__cl_check_open_arguments(ctx, options)) return ctx->status;

    nnk__cl_state *cl = (nnk__cl_state *)nnk__cl_reallocate(ctx, NULL, sizeof *cl);
    if (!cl) return ctx->status;
    NNK__CLEAR(*cl);
    cl->backend = nnk__cl_backend;
    ctx->backend = &cl->backend;
    if (nnk__cl_load_driver(ctx, &cl->driver, options->library) &&
        (options->queue ? nnk__cl_import_queue(ctx, options->queue) : nnk__cl_create_queue(ctx, options->device)) &&
        nnk__cl_query_device_properties(ctx))
        nnk_now(ctx, NULL, 0);
    else
        nnk__cl_destroy_backend(ctx);
    return ctx->status;
}

NNK_API void nnk_opencl_close(nnk_context *ctx) {
    if (nnk__cl_get_state(ctx)) nnk__cl_destroy_backend(ctx);
    nnk_now(ctx, NULL, 0);
}

NNK_API nnk_opencl_info nnk_opencl_info_of(const nnk_context *ctx) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    nnk_opencl_info info = NNK_ZEROED;
    if (!cl) return info;
    info.name = cl->name;
    info.device = cl->device;
    info.context = cl->context;
    info.queue = cl->queue;
    return info;
}
