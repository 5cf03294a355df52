#pragma once

#include "core/error.h"
#include "opencl/system.h"

/* ---- The part of OpenCL 1.2 that nnk uses, declared here so that it needs no SDK -------------------------------- */

/* clang-format off */
#define NNK__CL_CONSTANTS(X)                                                                                           \
    X(PLATFORM_NAME, 0x0902) X(DEVICE_TYPE, 0x1000) X(DEVICE_TYPE_GPU, 4) X(DEVICE_MAX_COMPUTE_UNITS, 0x1002)          \
    X(DEVICE_MAX_WORK_ITEM_SIZES, 0x1005) X(DEVICE_AVAILABLE, 0x1027) X(DEVICE_COMPILER_AVAILABLE, 0x1028)             \
    X(DEVICE_OPENCL_C_VERSION, 0x103D) X(DEVICE_NOT_FOUND, -1) X(PLATFORM_NOT_FOUND_KHR, -1001)                        \
    X(DEVICE_SINGLE_FP_CONFIG, 0x101B) X(FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) X(DEVICE_NAME, 0x102B)                 \
    X(DRIVER_VERSION, 0x102D) X(CONTEXT_PLATFORM, 0x1084) X(QUEUE_CONTEXT, 0x1090) X(QUEUE_DEVICE, 0x1091)             \
    X(QUEUE_PROPERTIES, 0x1093) X(QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) X(QUEUE_PROFILING_ENABLE, 2)                 \
    X(MEM_TYPE, 0x1100) X(MEM_OBJECT_BUFFER, 0x10F0) X(MEM_FLAGS, 0x1101) X(MEM_HOST_PTR, 0x1103)                      \
    X(MEM_ASSOCIATED_MEMOBJECT, 0x1107) X(MEM_OFFSET, 0x1108) X(MEM_WRITE_ONLY, 2) X(MEM_READ_ONLY, 4)                 \
    X(MEM_USE_HOST_PTR, 8) X(MEM_HOST_WRITE_ONLY, 128) X(MEM_HOST_READ_ONLY, 256) X(MEM_HOST_NO_ACCESS, 512)           \
    X(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) X(COMPLETE, 0) X(EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14)         \
    X(MEM_READ_WRITE, 1) X(MEM_SIZE, 0x1102) X(MEM_CONTEXT, 0x1106) X(PROGRAM_BUILD_LOG, 0x1183)                       \
    X(KERNEL_WORK_GROUP_SIZE, 0x11B0) X(PROFILING_COMMAND_START, 0x1282) X(PROFILING_COMMAND_END, 0x1283)              \
    X(MEM_OBJECT_ALLOCATION_FAILURE, -4) X(OUT_OF_RESOURCES, -5) X(OUT_OF_HOST_MEMORY, -6) X(INVALID_BUFFER_SIZE, -61)

#define NNK__CL_QUERY_PARAMETERS uint32_t property, size_t size, void *value, size_t *required_size
#define NNK__CL_EVENT_PARAMETERS uint32_t wait_count, void *const *wait_list, void **event

/* Each row is X(result, name, parameters). Every handle is a void pointer. */
#define NNK__CL_FUNCTIONS(X)                                                                                           \
    X(int32_t, GetPlatformIDs, (uint32_t capacity, void **platforms, uint32_t *count))                                 \
    X(int32_t, GetPlatformInfo, (void *platform, NNK__CL_QUERY_PARAMETERS))                                            \
    X(int32_t, GetDeviceIDs, (void *platform, uint64_t types, uint32_t capacity, void **devices, uint32_t *count))     \
    X(int32_t, GetDeviceInfo, (void *device, NNK__CL_QUERY_PARAMETERS))                                                \
    X(void *, CreateContext, (const intptr_t *properties, uint32_t count, void *const *devices, void *callback,        \
                              void *user_data, int32_t *error))                                                        \
    X(int32_t, RetainContext, (void *context))                                                                         \
    X(int32_t, ReleaseContext, (void *context))                                                                        \
    X(void *, CreateCommandQueue, (void *context, void *device, uint64_t properties, int32_t *error))                  \
    X(int32_t, GetCommandQueueInfo, (void *queue, NNK__CL_QUERY_PARAMETERS))                                           \
    X(int32_t, RetainCommandQueue, (void *queue))                                                                      \
    X(int32_t, ReleaseCommandQueue, (void *queue))                                                                     \
    X(int32_t, Finish, (void *queue))                                                                                  \
    X(void *, CreateBuffer, (void *context, uint64_t flags, size_t size, void *host_pointer, int32_t *error))          \
    X(int32_t, GetMemObjectInfo, (void *buffer, NNK__CL_QUERY_PARAMETERS))                                             \
    X(int32_t, RetainMemObject, (void *buffer))                                                                        \
    X(int32_t, ReleaseMemObject, (void *buffer))                                                                       \
    X(int32_t, EnqueueWriteBuffer, (void *queue, void *buffer, uint32_t is_blocking, size_t offset, size_t size,       \
                                    const void *src, NNK__CL_EVENT_PARAMETERS))                                        \
    X(int32_t, EnqueueReadBuffer, (void *queue, void *buffer, uint32_t is_blocking, size_t offset, size_t size,        \
                                   void *dst, NNK__CL_EVENT_PARAMETERS))                                               \
    X(void *, CreateProgramWithSource, (void *context, uint32_t count, const char **sources, const size_t *lengths,    \
                                        int32_t *error))                                                               \
    X(int32_t, BuildProgram, (void *program, uint32_t count, void *const *devices, const char *options,                \
                              void *callback, void *user_data))                                                        \
    X(int32_t, GetProgramBuildInfo, (void *program, void *device, NNK__CL_QUERY_PARAMETERS))                           \
    X(int32_t, ReleaseProgram, (void *program))                                                                        \
    X(void *, CreateKernel, (void *program, const char *name, int32_t *error))                                         \
    X(int32_t, GetKernelWorkGroupInfo, (void *kernel, void *device, NNK__CL_QUERY_PARAMETERS))                         \
    X(int32_t, SetKernelArg, (void *kernel, uint32_t index, size_t size, const void *value))                           \
    X(int32_t, ReleaseKernel, (void *kernel))                                                                          \
    X(int32_t, EnqueueNDRangeKernel, (void *queue, void *kernel, uint32_t dimension_count,                             \
                                      const size_t *global_offset, const size_t *global_size,                          \
                                      const size_t *local_size, NNK__CL_EVENT_PARAMETERS))                             \
    X(int32_t, WaitForEvents, (uint32_t count, void *const *events))                                                   \
    X(int32_t, GetEventInfo, (void *event, NNK__CL_QUERY_PARAMETERS))                                                  \
    X(int32_t, GetEventProfilingInfo, (void *event, NNK__CL_QUERY_PARAMETERS))                                         \
    X(int32_t, ReleaseEvent, (void *event))
/* clang-format on */

#define NNK__CL_ENUMERATE(name, value) NNK__CL_##name = (value),
enum { NNK__CL_CONSTANTS(NNK__CL_ENUMERATE) NNK__CL_BLOCKING = 1 };

#define NNK__CL_ALL_DEVICES 0xFFFFFFFFu

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it takes parts of a declaration */
#define NNK__CL_DECLARE(result, name, parameters) result(NNK__CL_CALLING_CONVENTION *name) parameters;
typedef struct nnk__cl_driver {
    NNK__CL_FUNCTIONS(NNK__CL_DECLARE)
} nnk__cl_driver;

/* Loads the library at `path`, or at a default path if that is null, and resolves its functions. It is never unloaded,
 * because drivers leave threads running in it. */
static bool nnk__cl_load_driver(nnk_context *ctx, nnk__cl_driver *driver, const char *path) {
#define NNK__CL_NAME(result, name, parameters) "cl" #name,
    static const char *const names[] = {NNK__CL_FUNCTIONS(NNK__CL_NAME)};
    nnk__cl_symbol symbols[NNK__COUNT(names)];
    void *library = path ? nnk__cl_load_library(path) : NULL;
    for (int i = 0; !path && !library && i < NNK__COUNT(nnk__cl_library_paths); i++)
        library = nnk__cl_load_library(nnk__cl_library_paths[i]);
    if (!library) return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "cannot load %s", path ? path : nnk__cl_library_paths[0]);
    for (int i = 0; i < NNK__COUNT(names); i++) {
        symbols[i] = nnk__cl_find_symbol(library, names[i]);
        if (!symbols[i]) return NNK__FAIL(ctx, NNK_ERROR_DEVICE, "the OpenCL library lacks %s", names[i]);
    }
    nnk__memcpy(driver, symbols, sizeof symbols);
    return true;
}

/* Checks the cl_int `error` of an OpenCL function. `function` is its name without the prefix "cl". */
static bool nnk__cl_check_error(nnk_context *ctx, const char *function, int32_t error) {
    const bool is_out_of_resources = error == NNK__CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                                     error == NNK__CL_OUT_OF_RESOURCES || error == NNK__CL_OUT_OF_HOST_MEMORY ||
                                     error == NNK__CL_INVALID_BUFFER_SIZE;
    return !error || NNK__FAIL(ctx, NNK_ERROR_DEVICE, "cl%s gave error %d%s", function, (int)error,
                               is_out_of_resources ? ", for lack of memory or other resources" : "");
}

/* Calls an OpenCL function that returns an error code. Evaluates to true, or sets an error and evaluates to false. */
#define NNK__CL_CALL(ctx, function, ...)                                                                               \
    nnk__cl_check_error(ctx, #function, nnk__cl_get_state(ctx)->driver.function(__VA_ARGS__))

/* Does the same for a clGet*Info function, which writes the variable `value`. The last argument is the property. */
#define NNK__CL_QUERY(ctx, value, function, ...) NNK__CL_CALL(ctx, function, __VA_ARGS__, sizeof(value), &(value), NULL)
