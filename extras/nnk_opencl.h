/* Generated from src/ by `make headers`. Edit the files there. */
/* nnk_opencl.h - runs nnk's calls on a GPU, through OpenCL 1.2. MIT licence: see the end of nnk.h.
 *
 * Put it beside nnk.h, and include it in the file that defines NNK_IMPLEMENTATION, and wherever you call it. It needs
 * no SDK, since it loads the driver at run time. Link with -ldl where the C library lacks dlopen().
 *
 *   nnk_context ctx = {0};
 *   if (nnk_opencl_open(&ctx, NULL) != NNK_OK) return run_on_cpu();
 *   void *x = nnk_opencl_alloc(&ctx, sizeof image), *y = nnk_opencl_alloc(&ctx, sizeof scores);
 *   nnk_opencl_write(&ctx, x, image, sizeof image);
 *   model(&ctx, x, y);
 *   if (nnk_opencl_read(&ctx, scores, y, sizeof scores) != NNK_OK) puts(ctx.message);
 *   nnk_opencl_close(&ctx);
 *
 * Unlike nnk.h, it uses the heap, for small tables. To replace the allocator, define NNK_REALLOC and NNK_FREE.
 */
#include "nnk.h"

#ifndef NNK_OPENCL_H
#define NNK_OPENCL_H

/* ---- Devices ----------------------------------------------------------------------------------------------------
 *
 * An open context accepts the same tensors and options, in all three modes, and gives the same errors. A call enqueues
 * its work and returns immediately, except that the first call to need a kernel waits for it to compile. It runs
 *
 *     nnk_conv  nnk_dense  nnk_local  nnk_batch_norm  nnk_activate  nnk_add  nnk_max_pool  nnk_avg_pool
 *
 * in f32 and f16, and rejects anything else with NNK_ERROR_UNSUPPORTED. A tensor or a window has at most 2^30
 * elements, and one output sums at most 2^19 products.
 *
 * The functions here report errors as operators do: an error is sticky, and later calls do nothing until the mode is
 * set again. Only nnk_opencl_free() and nnk_opencl_close() work despite an error. None of these functions is recorded
 * or measured: they execute immediately in every mode.
 */

typedef struct nnk_opencl_options {
    const char *device;  /* a substring of a device or platform name, or "" for any; null requires a GPU */
    void *queue;         /* null, or your in-order cl_command_queue, whose context and device nnk then uses */
    const char *library; /* the path of the OpenCL library; null tries the system's usual paths */
} nnk_opencl_options;

/* Opens a device, sets ctx->backend, and sets the mode NNK_NOW. Among several devices it prefers a GPU, and then more
 * compute units. NNK_ERROR_DEVICE means that none is usable; set the context's mode again, and it runs on the CPU.
 *
 *   ctx       A context that is not open. Required.
 *   options   Null selects the defaults. `device` and `queue` exclude each other.
 *
 * To keep several plans, copy `backend` to other contexts before you set their modes. Only one thread at a time may use
 * the contexts that share a back end.
 */
NNK_API nnk_status nnk_opencl_open(nnk_context *ctx, const nnk_opencl_options *options);

/* Waits for the queue, and frees everything that the back end holds, including device memory. The context then runs on
 * the CPU, in the mode NNK_NOW and without an error. Any other context that shared the back end must stop using it.
 *
 *   ctx   The context. It may be null, or not open.
 */
NNK_API void nnk_opencl_close(nnk_context *ctx);

typedef struct nnk_opencl_info {
    const char *name;
    void *device, *context, *queue; /* cl_device_id, cl_context and cl_command_queue; all null unless ctx is open */
} nnk_opencl_info;

/* Returns the device's name and its OpenCL handles, without retaining them.
 *
 *   ctx   The context. If it is null or not open, every field of the result is null.
 */
NNK_API nnk_opencl_info nnk_opencl_info_of(const nnk_context *ctx);

/* ---- Device memory ----------------------------------------------------------------------------------------------
 *
 * Every tensor of a call, including the weights, is in device memory. An allocation has an address, which you may
 * offset to split it into tensors, but which the CPU cannot dereference. Offsets that are multiples of 16 bytes are
 * fastest.
 */

/* Allocates uninitialized device memory. Returns its address, or null after an error.
 *
 *   ctx     An open context. Required.
 *   bytes   The size, which may be 0.
 */
NNK_API void *nnk_opencl_alloc(nnk_context *ctx, size_t bytes);

/* Retains a cl_mem and returns an address for it, or null after an error.
 *
 *   ctx      An open context. Required.
 *   buffer   A buffer or sub-buffer of the back end's cl_context. A CL_MEM_USE_HOST_PTR buffer needs only the alignment
 *            of its tensors' elements. It must not share host memory with another buffer, unless they have the same
 *            parent. Required.
 *
 * An operator call is rejected if a buffer's flags forbid its access, or if the cl_mem of its output overlaps another
 * cl_mem that it uses.
 */
NNK_API void *nnk_opencl_import(nnk_context *ctx, void *buffer);

/* Frees an allocation, or releases an imported buffer. Calls that are already enqueued still complete.
 *
 *   ctx       An open context. Required.
 *   address   A result of nnk_opencl_alloc() or nnk_opencl_import(), or null.
 */
NNK_API void nnk_opencl_free(nnk_context *ctx, void *address);

/* Copies from the host to the device, after all enqueued calls. `from` may be reused as soon as the function returns.
 *
 *   ctx       An open context. Required.
 *   address   The destination, in device memory.
 *   from      The source, in host memory.
 *   bytes     The size. With 0, nothing happens and the pointers may be null.
 */
NNK_API nnk_status nnk_opencl_write(nnk_context *ctx, void *address, const void *from, size_t bytes);

/* Waits for nnk's commands and reports a failure as nnk_opencl_finish() does. Then it copies from the device to the
 * host.
 *
 *   ctx       An open context. Required.
 *   to        The destination, in host memory.
 *   address   The source, in device memory.
 *   bytes     The size. With 0, nothing happens and the pointers may be null.
 */
NNK_API nnk_status nnk_opencl_read(nnk_context *ctx, void *to, const void *address, size_t bytes);

/* Waits for every command that nnk has enqueued.
 *
 *   ctx   An open context. Required.
 *
 * It returns NNK_ERROR_DEVICE if the driver marks the event of any such command as failed. An operator may return that
 * error earlier. The error persists when the mode is set: no context can run or copy on that back end again, so close
 * it and open another. nnk does not see the status of your own commands.
 */
NNK_API nnk_status nnk_opencl_finish(nnk_context *ctx);

/* ---- Tuning ----------------------------------------------------------------------------------------------------- */

/* Enables or disables autotuning. While it is enabled, a call or a run of a plan that has a new shape first times each
 * work-group size, on a temporary output, and uses the fastest from then on. Results never depend on that size.
 *
 *   ctx   An open context. Required.
 *   on    Nonzero enables it.
 */
NNK_API nnk_status nnk_opencl_tune(nnk_context *ctx, int on);

/* Returns the size in bytes of the table of tuned work-group sizes, or 0 after an error. Writes the table if it fits.
 *
 *   ctx        An open context. Required.
 *   table      The destination. It may be null if `capacity` is 0.
 *   capacity   The number of bytes at `table`.
 */
NNK_API size_t nnk_opencl_save_tuning(nnk_context *ctx, void *table, size_t capacity);

/* Merges a saved table into the back end's, and returns the number of shapes in it. A table that is corrupt, or comes
 * from another device or driver version, gives 0 and no error: calls then use the default work-group sizes. Tables that
 * earlier releases saved stay valid.
 *
 *   ctx     An open context. Required.
 *   table   The bytes that nnk_opencl_save_tuning() wrote. It may be null if `size` is 0.
 *   size    The number of bytes at `table`.
 */
NNK_API size_t nnk_opencl_load_tuning(nnk_context *ctx, const void *table, size_t size);

#endif /* NNK_OPENCL_H */

#if defined(NNK_IMPLEMENTATION) && !defined(NNK__OPENCL_IMPLEMENTED)
#define NNK__OPENCL_IMPLEMENTED

#if NNK__EMBEDDED
#error "nnk_opencl.h requires NNK_EMBEDDED to be 0"
#endif

#include <stddef.h>

/* ---- Dynamic loading and virtual address reservation, per operating system -------------------------------------- */

#ifdef _WIN32
#include <windows.h>

#define NNK__CL_CALLING_CONVENTION __stdcall
static const char *const nnk__cl_library_paths[] = {"OpenCL.dll"};

typedef FARPROC nnk__cl_symbol;

/* The working directory is not searched. */
static void *nnk__cl_load_library(const char *path) {
    return LoadLibraryExA(path, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static nnk__cl_symbol nnk__cl_find_symbol(void *library, const char *name) {
    return GetProcAddress((HMODULE)library, name);
}

static void *nnk__cl_reserve_addresses(size_t bytes) { return VirtualAlloc(NULL, bytes, MEM_RESERVE, PAGE_NOACCESS); }
static void nnk__cl_release_addresses(void *address, size_t bytes) {
    (void)bytes;
    VirtualFree(address, 0, MEM_RELEASE);
}

#else
#include <dlfcn.h>
#include <sys/mman.h>
#if defined(__linux__) && !defined(MAP_ANONYMOUS) /* glibc hides it in strict ISO C. */
#include <linux/mman.h>
#endif

#define NNK__CL_CALLING_CONVENTION

#if defined(__APPLE__)
static const char *const nnk__cl_library_paths[] = {"/System/Library/Frameworks/OpenCL.framework/OpenCL"};
#elif defined(__ANDROID__)
#ifdef __LP64__
#define NNK__CL_VENDOR_PATHS(name) "/vendor/lib64/" name, "/system/vendor/lib64/" name
#else
#define NNK__CL_VENDOR_PATHS(name) "/vendor/lib/" name, "/system/vendor/lib/" name
#endif
static const char *const nnk__cl_library_paths[] = {"libOpenCL.so", NNK__CL_VENDOR_PATHS("libOpenCL.so"),
                                                    "libGLES_mali.so", NNK__CL_VENDOR_PATHS("egl/libGLES_mali.so"),
                                                    NNK__CL_VENDOR_PATHS("libPVROCL.so")};
#else
static const char *const nnk__cl_library_paths[] = {"libOpenCL.so.1", "libOpenCL.so"};
#endif

typedef void *nnk__cl_symbol;

static void *nnk__cl_load_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }
static nnk__cl_symbol nnk__cl_find_symbol(void *library, const char *name) { return dlsym(library, name); }

static void *nnk__cl_reserve_addresses(size_t bytes) {
    void *address = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address == MAP_FAILED ? NULL : address;
}

static void nnk__cl_release_addresses(void *address, size_t bytes) { munmap(address, bytes); }
#endif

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

#include <stdlib.h>
#include <string.h>

/* ---- A map from 64-bit keys, stored as a sorted array ----------------------------------------------------------- */

#if defined(NNK_REALLOC) != defined(NNK_FREE)
#error "define both NNK_REALLOC and NNK_FREE, or neither"
#elif !defined(NNK_REALLOC)
#define NNK_REALLOC realloc
#define NNK_FREE free
#endif

/* nnk__cl_state gives the meaning of the fields in each of its maps. */
typedef struct nnk__cl_entry {
    uint64_t key;
    void *handle;
    size_t size;
} nnk__cl_entry;

typedef struct nnk__cl_map {
    nnk__cl_entry *entries;
    size_t count, capacity;
} nnk__cl_map;

/* Returns null after an error, and `memory` then stays valid. */
static void *nnk__cl_reallocate(nnk_context *ctx, void *memory, size_t bytes) {
    void *new_memory = NNK_REALLOC(memory, bytes);
    if (!new_memory) (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "cannot allocate %z bytes on the heap", bytes);
    return new_memory;
}

/* Returns the index of the first entry whose key is greater than `key`, or map->count. */
static size_t nnk__cl_find_upper_bound(const nnk__cl_map *map, uint64_t key) {
    size_t low = 0;
    size_t high = map->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (map->entries[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns the entry with the greatest key that is at most `key`, or null. */
static nnk__cl_entry *nnk__cl_find_floor_entry(const nnk__cl_map *map, uint64_t key) {
    const size_t index = nnk__cl_find_upper_bound(map, key);
    return index ? map->entries + index - 1 : NULL; /* NOLINT(*.NullPointerArithm): an empty map gives index 0 */
}

/* Returns the entry with `key`, or null. */
static nnk__cl_entry *nnk__cl_find_entry(const nnk__cl_map *map, uint64_t key) {
    nnk__cl_entry *entry = nnk__cl_find_floor_entry(map, key);
    return entry && entry->key == key ? entry : NULL;
}

/* Inserts an entry, or replaces the one with `key`. Returns it, or null after an error. */
static nnk__cl_entry *nnk__cl_put_entry(nnk_context *ctx, nnk__cl_map *map, uint64_t key, void *handle, size_t size) {
    nnk__cl_entry *entry = nnk__cl_find_entry(map, key);
    if (!entry) {
        const size_t index = nnk__cl_find_upper_bound(map, key);
        if (map->count == map->capacity) {
            const size_t capacity = 2 * map->capacity + 16;
            nnk__cl_entry *entries = (nnk__cl_entry *)nnk__cl_reallocate(ctx, map->entries, capacity * sizeof *entries);
            if (!entries) return NULL;
            map->entries = entries;
            map->capacity = capacity;
        }
        entry = map->entries + index;
        memmove(entry + 1, entry, (map->count - index) * sizeof *entry);
        map->count++;
    }
    entry->key = key;
    entry->handle = handle;
    entry->size = size;
    return entry;
}

static void nnk__cl_remove_entry(nnk__cl_map *map, nnk__cl_entry *entry) {
    map->count--;
    memmove(entry, entry + 1, (map->count - (size_t)(entry - map->entries)) * sizeof *entry);
}

/* ---- The 64-bit FNV-1a hash, which makes keys ------------------------------------------------------------------- */

#define NNK__CL_EMPTY_HASH 0xCBF29CE484222325u

/* Returns `hash` continued over the `size` bytes at `data`. */
static uint64_t nnk__cl_hash_bytes(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3u;
    return hash;
}

/* Returns `hash` continued over `text` and its terminator. */
static uint64_t nnk__cl_hash_text(uint64_t hash, const char *text) {
    return nnk__cl_hash_bytes(hash, text, strlen(text) + 1);
}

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

/* ---- The parameters and the launch of a device kernel -----------------------------------------------------------
 *
 * Sizes are run-time parameters, so that a new shape compiles nothing. Only a few flags select compile-time variants of
 * a kernel. Offsets have 32 bits, and a negative stride wraps modulo 2^32. In this directory, an "item" is an OpenCL
 * work-item, and the "group size" is the work-group size.
 */

/* Defines `name` as a string of OpenCL C. Each string must stay within the 4,095 bytes that C99 guarantees. */
#define NNK__CL_SOURCE(name, ...) static const char name[] = #__VA_ARGS__;

/* Does the same for declarations that the host compiles too. */
#define NNK__CL_SHARED_SOURCE(name, ...) __VA_ARGS__ static const char name[] = #__VA_ARGS__;

/* clang-format off */
NNK__CL_SHARED_SOURCE(nnk__cl_params_source,
/* The flags of a kernel variant. Those of w apply to z in an elementwise kernel. */
enum {
    NNK__CL_X_F16 = 1 << 0,
    NNK__CL_W_F16 = 1 << 1,
    NNK__CL_Y_F16 = 1 << 2,
    NNK__CL_FOUR_LANES = 1 << 3,     /* An item computes four outputs at a time, not one. */
    NNK__CL_X_VECTOR = 1 << 4,       /* The four lanes of x are one aligned vector in memory. */
    NNK__CL_W_VECTOR = 1 << 5,       /* So are those of w. */
    NNK__CL_TRANSCENDENTAL = 1 << 6, /* The activation needs exp(), tanh() or erf(). */
    NNK__CL_ADD = 1 << 7,
    NNK__CL_POOL = 1 << 8,
    NNK__CL_MAX_POOL = 1 << 9,
    NNK__CL_DEPTHWISE = 1 << 10,     /* Each lane reads its own channel of x. */
    NNK__CL_SPLIT_K = 1 << 11,       /* Several items share one reduction. */
    NNK__CL_X_M_MAJOR = 1 << 12,     /* x is contiguous along the GEMM's M dimension, not along K. */
    NNK__CL_W_N_MAJOR = 1 << 13,     /* w is contiguous along the GEMM's N dimension, not along K. */
    NNK__CL_LONG_K = 1 << 14,        /* Each item reduces enough values for a larger unroll factor. */
    NNK__CL_ONE_TAP = 1 << 15,       /* The window is 1 x 1. */
    NNK__CL_BLOCKED = 1 << 16        /* A tensor has a blocked layout. */
};

/* An invariant divisor. GPUs divide slowly, so a division is a multiplication and a shift. It is exact below 2^31. */
typedef struct nnk__cl_divisor { unsigned value, multiplier, shift; } nnk__cl_divisor;

/* One axis of the index space of the items. The coordinate of item i is i / stride % size. */
typedef struct nnk__cl_item_axis { nnk__cl_divisor stride, size; } nnk__cl_item_axis;

/* The origin and the strides of an nnk__view. */
typedef struct nnk__cl_view {
    unsigned origin, n_stride, n_block_stride, h_stride, w_stride, c_stride, c_block_stride;
} nnk__cl_view;

typedef struct nnk__cl_window_axis {
    int input_size, kernel_size, stride, dilation, pad_begin, pad_end;
} nnk__cl_window_axis;

/* A kernel argument cannot contain a bool, so the truth values are unsigned. */
typedef struct nnk__cl_params {
    unsigned item_count;
    unsigned present_mask, f16_mask; /* Each has the NNK__BIT() of such operands. */
    nnk__cl_item_axis n, h, w, c;
    nnk__cl_view x, filter, y, bias; /* An elementwise kernel has the view of z in `filter`. */
    unsigned is_y_vector;            /* Four channels of y are one aligned vector in memory. */

    /* The stream kernel sees a tensor as planes of `plane_length` elements, each with `plane_channels` interleaved
     * channels. An image has `plane_count` planes. Each item runs `iteration_count` iterations on one plane. */
    nnk__cl_divisor items_per_plane, plane_count, plane_channels;
    unsigned plane_length, iteration_count;

    /* The reduction index k runs over channels, columns and rows, innermost first, if `is_channel_innermost`, and else
     * over columns, rows and channels. `k_inner` and `k_middle` are the sizes of the first two. */
    nnk__cl_window_axis window_h, window_w;
    nnk__cl_divisor k_inner, k_middle, group_output_channels;
    unsigned reduction_size, is_channel_innermost, group_input_channels, group_count, counts_padding;
    unsigned filter_group_stride, filter_pixel_stride; /* The additional strides of a locally connected filter. */
    unsigned log2_split_count, log2_interleave;        /* See sum.h. */

    int activation;
    float low, high, slope, epsilon;
} nnk__cl_params;
)
/* clang-format on */

typedef struct nnk__cl_launch {
    const struct nnk__cl_kernel *kernel;
    nnk__cl_location locations[NNK__MAX_OPERANDS];
    nnk__cl_params params;
    unsigned flags;
    size_t group_size, min_group_size; /* The default and the smallest valid size. Both are powers of two. */
} nnk__cl_launch;

/* The size of a one-dimensional NDRange, and the local memory of each of its work-groups. */
typedef struct nnk__cl_ndrange {
    size_t global_size, local_bytes;
} nnk__cl_ndrange;

typedef struct nnk__cl_kernel {
    nnk__kernel base;           /* The name and the cost estimate. It comes first, because node->kernel points to it. */
    const char *tuning_tag;     /* Identifies the kernel in saved tuning tables, so it must never change. */
    const char *sources[2];     /* The code that the kernel shares with others, and its own. */
    bool has_static_group_size; /* Each group size is a separate variant. */
    /* Fills in the flags and the parameters of `launch`, and may change its group sizes. */
    void (*set_up)(nnk__cl_launch *launch, const nnk__node *node);
    nnk__cl_ndrange (*get_ndrange)(const nnk__cl_launch *launch, size_t group_size);
} nnk__cl_kernel;

/* The approximate number of items that fully occupies a large GPU. */
#define NNK__CL_FULL_OCCUPANCY_ITEMS 65536

/* The size of a float4. A kernel that uses no local memory gets this much, because OpenCL rejects a size of 0. */
#define NNK__CL_VECTOR_BYTES 16

/* Rounds params.item_count up to whole work-groups. */
static nnk__cl_ndrange nnk__cl_get_default_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const size_t work_group_count = (launch->params.item_count + group_size - 1) / group_size;
    const nnk__cl_ndrange ndrange = {work_group_count * group_size, NNK__CL_VECTOR_BYTES};
    return ndrange;
}

/* Computes Granlund and Montgomery's multiplier for `value`, which is at least 1. */
static nnk__cl_divisor nnk__cl_make_divisor(nnk__index value) {
    nnk__cl_divisor divisor = {(unsigned)value, 0, 0};
    while ((1u << divisor.shift) < divisor.value) divisor.shift++;
    divisor.multiplier = (unsigned)(((uint64_t)((1u << divisor.shift) - divisor.value) << 32) / divisor.value + 1);
    return divisor;
}

static nnk__cl_view nnk__cl_make_view(const nnk__view *view) {
    nnk__cl_view device_view;
    device_view.origin = (unsigned)view->origin;
    device_view.n_stride = (unsigned)view->n.stride;
    device_view.n_block_stride = (unsigned)view->n.block_stride;
    device_view.h_stride = (unsigned)view->h.stride;
    device_view.w_stride = (unsigned)view->w.stride;
    device_view.c_stride = (unsigned)view->c.stride;
    device_view.c_block_stride = (unsigned)view->c.block_stride;
    return device_view;
}

/* Maps the items to the elements of `y`. `axis_order` has the letters n, h, w and c, innermost first. */
static void nnk__cl_set_item_axes(nnk__cl_params *params, const nnk__view *y, const char *axis_order,
                                  nnk__index channels_per_item) {
    static const char letters[] = "nhwc";
    nnk__cl_item_axis *const axes[] = {&params->n, &params->h, &params->w, &params->c};
    const nnk__index sizes[] = {y->n.size, y->h.size, y->w.size, y->c.size / channels_per_item};
    params->item_count = 1;
    for (const char *letter = axis_order; *letter; letter++) {
        const ptrdiff_t index = strchr(letters, *letter) - letters;
        axes[index]->stride = nnk__cl_make_divisor((nnk__index)params->item_count);
        axes[index]->size = nnk__cl_make_divisor(sizes[index]);
        params->item_count *= (unsigned)sizes[index];
    }
}

/* Returns NNK__CL_BLOCKED if `view` has blocks, and else 0. */
static unsigned nnk__cl_get_blocked_flag(const nnk__view *view) {
    return nnk__is_blocked(&view->n) || nnk__is_blocked(&view->c) ? NNK__CL_BLOCKED : 0;
}

/* Returns `flag` if `operand` is f16, and else 0. */
static unsigned nnk__cl_get_f16_flag(const nnk__cl_launch *launch, int operand, unsigned flag) {
    return launch->params.f16_mask & NNK__BIT(operand) ? flag : 0;
}

static bool nnk__cl_is_planar(const nnk__view *view) { return view->c.stride > 1 || view->c.size == 1; }

/* Returns whether `operand` is aligned to four elements of `type`. */
static bool nnk__cl_is_vector_aligned(const nnk__cl_launch *launch, int operand, nnk_type type) {
    return nnk__cl_has_alignment(&launch->locations[operand], 4 * (size_t)nnk__get_element_bytes(type));
}

/* Returns whether every four indices along `axis`, which belongs to `view`, are an aligned vector. Tensors are dense,
 * so the stride of every other axis is a multiple of the innermost size. */
static bool nnk__cl_can_vectorize(const nnk__cl_launch *launch, int operand, const nnk__view *view,
                                  const nnk__axis *axis) {
    return axis->stride == 1 && axis->size % 4 == 0 && nnk__cl_is_vector_aligned(launch, operand, view->type);
}

static void nnk__cl_set_activation(nnk__cl_launch *launch, const nnk__activation *activation) {
    const nnk_activation kind = activation->kind;
    launch->params.activation = (int)kind;
    launch->params.low = activation->low;
    launch->params.high = activation->high;
    launch->params.slope = activation->slope;
    if (kind == NNK_SIGMOID || kind == NNK_TANH || kind == NNK_SILU || kind == NNK_GELU)
        launch->flags |= NNK__CL_TRANSCENDENTAL;
}

/* ---- Batch norm, activations and addition -----------------------------------------------------------------------
 *
 * "stream" is a grid-stride loop over tensors that have the same layout. The stride is a whole number of pixels, so
 * each lane stays in one channel, and an item loads its per-channel coefficients only once. "gather" accepts any views,
 * and computes one element per item.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_elementwise_source,
typedef struct channel_coefficients { float4 mean, scale, offset, slopes; } channel_coefficients;

/* The default offset is -0.0f, because adding it preserves the sign of a zero. */
static channel_coefficients load_coefficients(const nnk__cl_params *params, const operand_pointers *operands,
                                              uint4 channels) {
    channel_coefficients coefficients = {load_optional(params, operands->mean, NNK__MEAN, channels, 0),
                                         load_optional(params, operands->w, NNK__W, channels, 1),
                                         load_optional(params, operands->bias, NNK__BIAS, channels, -0.0f),
                                         load_slopes(params, operands, channels)};
    if (has_bit(params->present_mask, NNK__VARIANCE)) {
        const float4 variance = load_optional(params, operands->variance, NNK__VARIANCE, channels, 1);
        coefficients.scale *= rsqrt(variance + params->epsilon);
    }
    return coefficients;
}

/* Returns x, or x + z for an addition. */
static float4 load_inputs(const operand_pointers *operands, uint4 x_offsets, uint4 z_offsets) {
    const float4 x = load_lanes(operands->x, has_flag(NNK__CL_X_F16), LANES == 4, x_offsets);
    return has_flag(NNK__CL_ADD) ? x + load_lanes(operands->z, has_flag(NNK__CL_W_F16), LANES == 4, z_offsets) : x;
}

/* Normalizes `values` unless they are a sum, applies the activation, and stores them to y. */
static void store_outputs(const nnk__cl_params *params, const operand_pointers *operands,
                          const channel_coefficients *coefficients, uint4 offsets, float4 values) {
    if (!has_flag(NNK__CL_ADD)) values = (values - coefficients->mean) * coefficients->scale + coefficients->offset;
    values = apply_activation(params, values, coefficients->slopes);
    store_lanes(operands->y, has_flag(NNK__CL_Y_F16), LANES == 4, offsets, values, LANES);
}
)

NNK__CL_SOURCE(nnk__cl_stream_source,
/* This many loads are issued before the first store. The compiler cannot reorder them itself, since y may alias x. */
enum { UNROLL_FACTOR = 4 };

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    const uint item = get_global_id(0);
    if (item >= params->item_count) return;
    const uint plane = get_quotient(item, params->items_per_plane);
    const uint plane_offset = plane * params->plane_length;
    const uint first_index = get_remainder(item, params->items_per_plane) * LANES;
    const uint stride = params->items_per_plane.value * LANES;
    const nnk__cl_divisor plane_channels = params->plane_channels;
    const uint4 channels =
        get_remainder(plane, params->plane_count) * plane_channels.value +
        (uint4)(get_remainder(first_index, plane_channels), get_remainder(first_index + 1, plane_channels),
                get_remainder(first_index + 2, plane_channels), get_remainder(first_index + 3, plane_channels));
    const channel_coefficients coefficients = load_coefficients(params, operands, channels);

    for (uint iteration = 0; iteration < params->iteration_count; iteration += UNROLL_FACTOR) {
        float4 values[UNROLL_FACTOR];
        bool is_valid[UNROLL_FACTOR];
        FOR_UNROLLED(i, UNROLL_FACTOR) {
            const uint index = first_index + (iteration + i) * stride;
            is_valid[i] = iteration + i < params->iteration_count && index < params->plane_length;
            const uint offset = plane_offset + (is_valid[i] ? index : first_index);
            values[i] = load_inputs(operands, offset, offset);
        }
        FOR_UNROLLED(i, UNROLL_FACTOR) {
            const uint offset = plane_offset + first_index + (iteration + i) * stride;
            if (is_valid[i]) store_outputs(params, operands, &coefficients, offset, values[i]);
        }
    }
}
)

NNK__CL_SOURCE(nnk__cl_gather_source,
static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    if (get_global_id(0) >= params->item_count) return;
    const coordinates element = unravel_index(params, get_global_id(0));
    const channel_coefficients coefficients = load_coefficients(params, operands, element.c);
    const float4 values = load_inputs(operands, get_offset(params->x, element), get_offset(params->filter, element));
    store_outputs(params, operands, &coefficients, get_offset(params->y, element), values);
}
)
/* clang-format on */

/* The costs only rank the two kernels: "stream" is selected wherever it applies. */
#define NNK__CL_STREAM_COST 1
#define NNK__CL_GATHER_COST 2

/* Sets the flags and the parameters that both kernels share. */
static void nnk__cl_set_up_elementwise(nnk__cl_launch *launch, const nnk__elementwise *op) {
    launch->flags = nnk__cl_get_f16_flag(launch, NNK__X, NNK__CL_X_F16) |
                    nnk__cl_get_f16_flag(launch, NNK__Z, NNK__CL_W_F16) |
                    nnk__cl_get_f16_flag(launch, NNK__Y, NNK__CL_Y_F16);
    if (op->kind == NNK__BINARY) launch->flags |= NNK__CL_ADD;
    if (op->kind == NNK__NORMALIZE) launch->params.epsilon = op->params.normalize.epsilon;
    nnk__cl_set_activation(launch, &op->activation);
}

static bool nnk__cl_has_same_strides(const nnk__view *a, const nnk__view *b) {
    const nnk__cl_view device_a = nnk__cl_make_view(a);
    const nnk__cl_view device_b = nnk__cl_make_view(b);
    return memcmp(&device_a, &device_b, sizeof device_a) == 0;
}

static bool nnk__cl_configure_stream(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)limits;
    const nnk__elementwise *op = nnk__get_elementwise(node);
    config->cost.cycles = NNK__CL_STREAM_COST;
    return nnk__cl_has_same_strides(&op->x, &op->y) &&
           (op->kind != NNK__BINARY || (!op->is_z_broadcast && nnk__cl_has_same_strides(&op->x, &op->z)));
}

/* Returns the number of items that share a plane of `vector_count` vectors. `total_vector_count` is that of the tensor.
 * The result is a multiple of `period`, the vector count after which the lanes repeat their channels. */
static nnk__index nnk__cl_choose_items_per_plane(nnk__index vector_count, nnk__index total_vector_count,
                                                 nnk__index period) {
    /* An item iterates only as far as that leaves the device fully occupied, and a plane enough items. */
    enum { MAX_ITERATION_COUNT = 8, MIN_ITEMS_PER_PLANE = 8 };
    const nnk__index iteration_count = nnk__clamp_index(
        nnk__min(total_vector_count / NNK__CL_FULL_OCCUPANCY_ITEMS, vector_count / MIN_ITEMS_PER_PLANE), 1,
        MAX_ITERATION_COUNT);
    const nnk__index item_count = nnk__divide_up(vector_count, iteration_count);
    /* A multiple of 32 periods keeps every iteration aligned to cache lines. From 1,024 periods on, it adds at most 3%.
     */
    const nnk__index granularity = item_count / period >= 1024 ? 32 * period : period;
    return nnk__min(nnk__round_up(item_count, granularity), vector_count);
}

static void nnk__cl_set_up_stream(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__elementwise *op = nnk__get_elementwise(node);
    const nnk__axis *c = &op->y.c;
    const nnk__index element_count = nnk__get_element_count(&node->operands[NNK__Y]);
    const nnk__index plane_channels = nnk__is_blocked(c) ? NNK__LAYOUT_BLOCK : nnk__cl_is_planar(&op->y) ? 1 : c->size;
    const nnk__index plane_stride = nnk__is_blocked(c) ? c->block_stride : c->stride;
    const nnk__index plane_length = plane_channels == c->size ? element_count : plane_stride;
    const bool is_vectorized = plane_length % 4 == 0 && nnk__cl_is_vector_aligned(launch, NNK__X, op->x.type) &&
                               nnk__cl_is_vector_aligned(launch, NNK__Y, op->y.type) &&
                               (op->kind != NNK__BINARY || nnk__cl_is_vector_aligned(launch, NNK__Z, op->z.type));
    const nnk__index lane_count = is_vectorized ? 4 : 1;
    const nnk__index vector_count = plane_length / lane_count;
    const nnk__index period = plane_channels / nnk__compute_gcd(plane_channels, lane_count);
    const nnk__index items_per_plane = nnk__cl_choose_items_per_plane(vector_count, element_count / lane_count, period);

    nnk__cl_set_up_elementwise(launch, op);
    if (is_vectorized) launch->flags |= NNK__CL_FOUR_LANES;
    nnk__cl_params *params = &launch->params;
    params->item_count = (unsigned)(element_count / plane_length * items_per_plane);
    params->items_per_plane = nnk__cl_make_divisor(items_per_plane);
    params->plane_count = nnk__cl_make_divisor(c->size / plane_channels);
    params->plane_channels = nnk__cl_make_divisor(plane_channels);
    params->plane_length = (unsigned)plane_length;
    params->iteration_count = (unsigned)nnk__divide_up(vector_count, items_per_plane);
}

static bool nnk__cl_configure_gather(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)node;
    (void)limits;
    config->cost.cycles = NNK__CL_GATHER_COST;
    return true;
}

static void nnk__cl_set_up_gather(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__elementwise *op = nnk__get_elementwise(node);
    nnk__cl_set_up_elementwise(launch, op);
    launch->flags |=
        nnk__cl_get_blocked_flag(&op->x) | nnk__cl_get_blocked_flag(&op->z) | nnk__cl_get_blocked_flag(&op->y);
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, &op->y, nnk__cl_is_planar(&op->y) ? "whcn" : "cwhn", 1);
    params->x = nnk__cl_make_view(&op->x);
    params->filter = nnk__cl_make_view(&op->z);
    params->y = nnk__cl_make_view(&op->y);
}

static const nnk__cl_kernel nnk__cl_stream = {{"stream", nnk__cl_configure_stream, NULL, NULL},
                                              "stream",
                                              {nnk__cl_elementwise_source, nnk__cl_stream_source},
                                              false,
                                              nnk__cl_set_up_stream,
                                              nnk__cl_get_default_ndrange};

static const nnk__cl_kernel nnk__cl_gather = {{"gather", nnk__cl_configure_gather, NULL, NULL},
                                              "gather",
                                              {nnk__cl_elementwise_source, nnk__cl_gather_source},
                                              false,
                                              nnk__cl_set_up_gather,
                                              nnk__cl_get_default_ndrange};

/* ---- The window addressing and the epilogue that the convolution and pooling kernels share ---------------------- */

/* The kernels accumulate in blocks of about 512 products. The documented error bound holds for up to 1,024 blocks. */
#define NNK__CL_MAX_REDUCTION_SIZE (1 << 19)

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_window_source,
/* Returns the row, the column and the input channel within the window of reduction index `k`. */
static coordinates unravel_k(const nnk__cl_params *params, uint k) {
    const uint inner = get_remainder(k, params->k_inner);
    const uint middle_and_outer = get_quotient(k, params->k_inner);
    const uint middle = get_remainder(middle_and_outer, params->k_middle);
    const uint outer = get_quotient(middle_and_outer, params->k_middle);
    const coordinates channel_innermost = {0, outer, middle, inner};
    const coordinates column_innermost = {0, middle, inner, outer};
    if (has_flag(NNK__CL_ONE_TAP)) return (coordinates){0, 0, 0, k};
    return params->is_channel_innermost ? channel_innermost : column_innermost;
}

/* Returns the first input of the window of `output`. In the top or left padding, a coordinate wraps modulo 2^32. */
static coordinates get_window_origin(const nnk__cl_params *params, coordinates output, uint group) {
    const coordinates origin = {output.n, output.h * params->window_h.stride - params->window_h.pad_begin,
                                output.w * params->window_w.stride - params->window_w.pad_begin,
                                group * params->group_input_channels};
    return origin;
}

static coordinates get_input_coordinates(const nnk__cl_params *params, coordinates origin, coordinates tap) {
    const coordinates input = {origin.n, origin.h + tap.h * params->window_h.dilation,
                               origin.w + tap.w * params->window_w.dilation, origin.c + tap.c};
    return input;
}

/* The unsigned comparisons also reject the coordinates that have wrapped. */
static bool is_in_bounds(const nnk__cl_params *params, coordinates input) {
    return input.h < params->window_h.input_size & input.w < params->window_w.input_size;
}

static uint get_weight_offset(const nnk__cl_params *params, uint output_channel, coordinates tap) {
    tap.n = output_channel;
    return get_offset(params->filter, tap);
}

/* Applies the bias and the activation to `channel_count` channels that start at `output`, and stores them to y. */
static void apply_epilogue(const nnk__cl_params *params, const operand_pointers *operands, coordinates output,
                           float4 acc, uint channel_count) {
    const uint4 channels = output.c + min((uint4)(0, 1, 2, 3), channel_count - 1);
    if (!has_flag(NNK__CL_POOL)) {
        acc += load_optional(params, operands->bias, NNK__BIAS, get_channel_offsets(params->bias, output, channels), 0);
        acc = apply_activation(params, acc, load_slopes(params, operands, channels));
    }
    store_lanes(operands->y, has_bit(params->f16_mask, NNK__Y), LANES == 4 && params->is_y_vector,
                get_channel_offsets(params->y, output, channels), acc, channel_count);
}
)
/* clang-format on */

static nnk__cl_window_axis nnk__cl_make_window_axis(const nnk__window_axis *axis, nnk__index input_size) {
    const nnk__cl_window_axis device_axis = {(int)input_size,     (int)axis->kernel_size, (int)axis->stride,
                                             (int)axis->dilation, (int)axis->pad_begin,   (int)axis->pad_end};
    return device_axis;
}

/* Sets the flags and the parameters for a window that has one output channel per group. */
static void nnk__cl_set_up_window(nnk__cl_launch *launch, const nnk__window *window, const nnk__view *x,
                                  const nnk__view *y, nnk__index group_input_channels, bool is_channel_innermost) {
    const nnk__index tap_count = window->h.kernel_size * window->w.kernel_size;
    launch->flags =
        nnk__cl_get_f16_flag(launch, NNK__X, NNK__CL_X_F16) | nnk__cl_get_f16_flag(launch, NNK__W, NNK__CL_W_F16);
    launch->flags |= nnk__cl_get_blocked_flag(x) | nnk__cl_get_blocked_flag(y);
    if (tap_count == 1) launch->flags |= NNK__CL_ONE_TAP;

    nnk__cl_params *params = &launch->params;
    params->x = nnk__cl_make_view(x);
    params->y = nnk__cl_make_view(y);
    params->is_y_vector = nnk__cl_can_vectorize(launch, NNK__Y, y, &y->c);
    params->window_h = nnk__cl_make_window_axis(&window->h, x->h.size);
    params->window_w = nnk__cl_make_window_axis(&window->w, x->w.size);
    params->group_input_channels = (unsigned)group_input_channels;
    params->group_output_channels = nnk__cl_make_divisor(1);
    params->reduction_size = (unsigned)(group_input_channels * tap_count);
    params->is_channel_innermost = is_channel_innermost;
    params->k_inner = nnk__cl_make_divisor(is_channel_innermost ? group_input_channels : window->w.kernel_size);
    params->k_middle = nnk__cl_make_divisor(is_channel_innermost ? window->w.kernel_size : window->h.kernel_size);
}

static void nnk__cl_set_up_conv(nnk__cl_launch *launch, const nnk__conv *conv, bool is_channel_innermost) {
    nnk__cl_set_up_window(launch, &conv->window, &conv->x, &conv->y, conv->group_input_channels, is_channel_innermost);
    nnk__cl_set_activation(launch, &conv->activation);
    launch->flags |= nnk__cl_get_blocked_flag(&conv->w);
    nnk__cl_params *params = &launch->params;
    params->filter = nnk__cl_make_view(&conv->w);
    params->bias.c_stride = 1;
    params->bias.c_block_stride = NNK__LAYOUT_BLOCK;
    params->group_output_channels = nnk__cl_make_divisor(conv->group_output_channels);
    params->group_count = (unsigned)conv->group_count;
}

/* The cost model of a large GPU: the instructions that all its lanes issue per cycle, and its memory latency. */
#define NNK__CL_INSTRUCTIONS_PER_CYCLE 8192
#define NNK__CL_MEMORY_LATENCY_CYCLES 500

/* `instruction_count` is the total of all items. `stall_count` is how often the longest item waits for memory. */
static float nnk__cl_estimate_cycles(float instruction_count, nnk__index stall_count) {
    return instruction_count / NNK__CL_INSTRUCTIONS_PER_CYCLE + NNK__CL_MEMORY_LATENCY_CYCLES * (float)stall_count;
}

/* ---- "sum": direct convolution and pooling, for windows with little data reuse ----------------------------------
 *
 * This kernel serves locally connected, depthwise and dense layers, and pooling. An item computes one or four channels
 * of a pixel directly from global memory. If that leaves the device underoccupied, the reduction is split over several
 * items (split-K), which combine their partial results in local memory. The split count depends only on the shape, so
 * that the group size cannot change a result.
 *
 * A global ID is [output / interleave][split][output % interleave]. An interleave above 1 gives adjacent items
 * adjacent outputs, so that their loads coalesce when the reduction is not contiguous in memory.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_sum_source,
/* UNROLL_FACTOR loads are in flight together. K_BLOCK is a multiple of both of its values. */
enum { UNROLL_FACTOR = FLAGS & NNK__CL_LONG_K ? 6 : 3, K_BLOCK = 510 };

static float4 get_identity(void) { return has_flag(NNK__CL_MAX_POOL) ? -INFINITY : 0; }

/* Returns the sum, or the maximum with NaN propagated. */
static float4 combine_values(float4 a, float4 b) {
    return !has_flag(NNK__CL_MAX_POOL) ? a + b : b > a | isnan(b) ? b : a;
}

/* Returns `acc` updated with reduction index `k`. A branch would keep the loads from overlapping, so an index that is
 * out of range or in the padding reads offset 0, and its value is discarded. */
static float4 accumulate_tap(float4 acc, const nnk__cl_params *params, const operand_pointers *operands,
                             coordinates origin, uint output_channel, uint filter_offset, uint k) {
    const coordinates tap = unravel_k(params, min(k, params->reduction_size - 1));
    const coordinates input = get_input_coordinates(params, origin, tap);
    const bool is_valid = k < params->reduction_size & is_in_bounds(params, input);
    const uint4 lanes = (uint4)(0, 1, 2, 3);
    const uint x_offset = is_valid ? get_offset(params->x, input) : 0;
    const float4 x = has_flag(NNK__CL_DEPTHWISE)
                         ? load_lanes(operands->x, has_flag(NNK__CL_X_F16), has_flag(NNK__CL_X_VECTOR),
                                      x_offset + lanes * params->x.c_stride)
                         : load_scalar(operands->x, has_flag(NNK__CL_X_F16), x_offset);
    if (has_flag(NNK__CL_POOL)) return is_valid ? combine_values(acc, x) : acc;
    const uint w_offset = filter_offset + get_weight_offset(params, output_channel, tap);
    const float4 w = load_lanes(operands->w, has_flag(NNK__CL_W_F16), has_flag(NNK__CL_W_VECTOR),
                                w_offset + lanes * params->filter.n_stride);
    return is_valid ? x * w + acc : acc;
}

/* Returns the factor that one axis contributes to the divisor of an average whose window starts at `origin`. */
static int count_averaged_taps(nnk__cl_window_axis axis, int origin, bool counts_padding) {
    if (counts_padding) return min(axis.kernel_size, axis.input_size + axis.pad_end - origin);
    return min(axis.kernel_size, axis.input_size - origin) + min(origin, 0);
}

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    const uint id = get_global_id(0);
    const uint split_count = has_flag(NNK__CL_SPLIT_K) ? 1u << params->log2_split_count : 1;
    const uint interleave = has_flag(NNK__CL_SPLIT_K) ? 1u << params->log2_interleave : 1;
    const uint split = id / interleave & (split_count - 1);
    const uint item = id / (split_count * interleave) * interleave + (id & (interleave - 1));
    const coordinates output = unravel_index(params, min(item, params->item_count - 1));
    const uint group = get_quotient(output.c, params->group_output_channels);
    const uint pixel = output.h * params->w.size.value + output.w;
    const uint filter_offset = group * params->filter_group_stride + pixel * params->filter_pixel_stride;
    const coordinates origin = get_window_origin(params, output, group);

    float4 total = get_identity();
    for (uint k = split; k < params->reduction_size;) {
        const uint k_end = min(k + K_BLOCK * split_count, params->reduction_size);
        float4 acc = get_identity();
        for (; k < k_end; k += UNROLL_FACTOR * split_count)
            FOR_UNROLLED(i, UNROLL_FACTOR)
                acc = accumulate_tap(acc, params, operands, origin, output.c, filter_offset, k + i * split_count);
        total = combine_values(total, acc);
    }
    if (has_flag(NNK__CL_SPLIT_K)) {
        local_memory[get_local_id(0)] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = 1; !split && i < split_count; i++)
            total = combine_values(total, local_memory[get_local_id(0) + i * interleave]);
    }
    if (has_flag(NNK__CL_POOL) && !has_flag(NNK__CL_MAX_POOL))
        total /= (float)(count_averaged_taps(params->window_h, origin.h, params->counts_padding) *
                         count_averaged_taps(params->window_w, origin.w, params->counts_padding));
    if (!split && item < params->item_count) apply_epilogue(params, operands, output, total, LANES);
}
)
/* clang-format on */

enum {
    NNK__CL_LOG2_MAX_SPLIT_ITEMS = 6, /* The split count times the interleave is at most 64. */
    NNK__CL_LOG2_MAX_INTERLEAVE = 3,
    NNK__CL_MIN_SPLIT_K = 24,            /* The shortest reduction of one item that is split further. */
    NNK__CL_MIN_LONG_K = 30,             /* The shortest reduction of one item that gets NNK__CL_LONG_K. */
    NNK__CL_SUM_INSTRUCTIONS_PER_K = 40, /* The instructions of one call of accumulate_tap(). */
    NNK__CL_SUM_LOADS_IN_FLIGHT = 3      /* The smaller UNROLL_FACTOR. */
};

static unsigned nnk__cl_choose_log2_split_count(nnk__index item_count, nnk__index reduction_size) {
    unsigned log2_count = 0;
    while (log2_count < NNK__CL_LOG2_MAX_SPLIT_ITEMS && item_count < NNK__CL_FULL_OCCUPANCY_ITEMS >> log2_count &&
           reduction_size >> log2_count >= NNK__CL_MIN_SPLIT_K)
        log2_count++;
    return log2_count;
}

/* Maps the items to the outputs in `axis_order`, and chooses the split count and the interleave. `is_k_contiguous` says
 * that consecutive reduction indices, and not consecutive outputs, read adjacent memory. */
static void nnk__cl_partition_outputs(nnk__cl_launch *launch, const nnk__view *y, const char *axis_order,
                                      bool has_four_lanes, bool is_k_contiguous) {
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, y, axis_order, has_four_lanes ? 4 : 1);
    if (has_four_lanes) launch->flags |= NNK__CL_FOUR_LANES;
    params->log2_split_count =
        nnk__cl_choose_log2_split_count((nnk__index)params->item_count, (nnk__index)params->reduction_size);
    if (params->reduction_size >> params->log2_split_count >= NNK__CL_MIN_LONG_K) launch->flags |= NNK__CL_LONG_K;
    if (!params->log2_split_count) return;

    launch->flags |= NNK__CL_SPLIT_K;
    if (!is_k_contiguous)
        params->log2_interleave = (unsigned)nnk__min(
            NNK__CL_LOG2_MAX_INTERLEAVE, NNK__CL_LOG2_MAX_SPLIT_ITEMS - (nnk__index)params->log2_split_count);
    launch->min_group_size = (size_t)1 << (params->log2_split_count + params->log2_interleave);
}

static nnk__cl_ndrange nnk__cl_get_sum_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const nnk__cl_params *params = &launch->params;
    const size_t outputs_per_work_group = group_size >> params->log2_split_count;
    const size_t work_group_count = (params->item_count + outputs_per_work_group - 1) / outputs_per_work_group;
    const nnk__cl_ndrange ndrange = {work_group_count * group_size,
                                     NNK__CL_VECTOR_BYTES * (params->log2_split_count ? group_size : 1)};
    return ndrange;
}

/* Partitions an operator in which each output channel reads only the same channel of x. */
static void nnk__cl_partition_depthwise(nnk__cl_launch *launch, const nnk__view *x, const nnk__view *y) {
    launch->flags |= NNK__CL_DEPTHWISE;
    if (nnk__cl_can_vectorize(launch, NNK__X, x, &x->c)) launch->flags |= NNK__CL_X_VECTOR;
    const bool is_planar = nnk__cl_is_planar(x);
    nnk__cl_partition_outputs(launch, y, is_planar ? "whcn" : "cwhn", y->c.size % 4 == 0, is_planar);
}

static void nnk__cl_set_up_pool_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__pool *pool = nnk__get_pool(node);
    nnk__cl_set_up_window(launch, &pool->window, &pool->x, &pool->y, 1, false);
    launch->flags |= NNK__CL_POOL | (pool->is_average ? 0 : NNK__CL_MAX_POOL);
    launch->params.counts_padding = pool->counts_padding;
    nnk__cl_partition_depthwise(launch, &pool->x, &pool->y);
}

static bool nnk__cl_is_depthwise(const nnk__conv *conv) {
    return conv->group_input_channels == 1 && conv->group_output_channels == 1;
}

static void nnk__cl_set_up_conv_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__view *w = &conv->w;
    nnk__cl_set_up_conv(launch, conv, w->c.stride < nnk__abs(w->w.stride));
    if (nnk__cl_is_depthwise(conv)) {
        nnk__cl_partition_depthwise(launch, &conv->x, &conv->y);
    } else {
        const bool is_pixel_innermost = nnk__cl_is_planar(&conv->x) && conv->y.h.size * conv->y.w.size > 1;
        nnk__cl_partition_outputs(launch, &conv->y, is_pixel_innermost ? "whcn" : "cwhn",
                                  conv->group_output_channels % 4 == 0, w->n.stride > 1);
    }
    if (launch->flags & NNK__CL_FOUR_LANES && nnk__cl_can_vectorize(launch, NNK__W, w, &w->n))
        launch->flags |= NNK__CL_W_VECTOR;
}

static void nnk__cl_set_up_local_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__local *local = nnk__get_local(node);
    const nnk__conv *conv = &local->conv;
    /* `w` is the filter of one group at one output pixel. */
    const nnk_shape w_shape =
        nnk_local_filter(conv->w.type, 1, (int32_t)conv->group_input_channels, (int32_t)conv->w.h.size,
                         (int32_t)conv->w.w.size, (int32_t)conv->group_output_channels);
    nnk__view w;
    nnk__init_view(&w, &w_shape, 0);
    if (local->is_flipped) {
        nnk__reverse_axis(&w, &w.h);
        nnk__reverse_axis(&w, &w.w);
    }

    nnk__cl_set_up_conv(launch, conv, false);
    nnk__cl_params *params = &launch->params;
    const unsigned group_output_channels = params->group_output_channels.value;
    params->filter = nnk__cl_make_view(&w);
    params->filter.n_block_stride = NNK__LAYOUT_BLOCK;
    params->filter_pixel_stride = params->reduction_size * group_output_channels;
    /* The kernel indexes `w` by the absolute output channel, so the group stride subtracts the earlier groups'
     * channels. */
    params->filter_group_stride =
        params->filter_pixel_stride * (unsigned)(conv->y.h.size * conv->y.w.size) - group_output_channels;
    if (local->has_pixel_bias) {
        params->bias = nnk__cl_make_view(&local->bias);
        launch->flags |= nnk__cl_get_blocked_flag(&local->bias);
    }
    /* The images of one pixel have adjacent items, so that its weights are read from memory only once. */
    nnk__cl_partition_outputs(launch, &conv->y, "cnwh", group_output_channels % 4 == 0, group_output_channels == 1);
    if (nnk__cl_can_vectorize(launch, NNK__W, &w, &w.n)) launch->flags |= NNK__CL_W_VECTOR;
}

static bool nnk__cl_configure_conv_sum(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    (void)limits;
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index vectorized_channels = nnk__cl_is_depthwise(conv) ? conv->group_count : conv->group_output_channels;
    const nnk__index lane_count = vectorized_channels % 4 == 0 ? 4 : 1;
    const nnk__index item_count = nnk__get_element_count(&node->operands[NNK__Y]) / lane_count;
    const nnk__index reduction_size = nnk__get_reduction_size(conv);
    const nnk__index k_per_item = reduction_size >> nnk__cl_choose_log2_split_count(item_count, reduction_size);
    config->cost.cycles =
        nnk__cl_estimate_cycles((float)NNK__CL_SUM_INSTRUCTIONS_PER_K * (float)item_count * (float)reduction_size,
                                k_per_item / NNK__CL_SUM_LOADS_IN_FLIGHT);
    return true;
}

/* Accepts every node. It estimates no cost, because the kernel is its operator's only candidate. */
static bool nnk__cl_configure_sole_kernel(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    (void)node;
    (void)limits;
    (void)config;
    return true;
}

#define NNK__CL_DEFINE_SUM_KERNEL(name, configure, set_up)                                                             \
    static const nnk__cl_kernel name = {                                                                               \
        {"sum", configure, NULL, NULL}, "sum", {nnk__cl_window_source, nnk__cl_sum_source}, false, set_up,             \
        nnk__cl_get_sum_ndrange};
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_conv_sum, nnk__cl_configure_conv_sum, nnk__cl_set_up_conv_sum)
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_local_sum, nnk__cl_configure_sole_kernel, nnk__cl_set_up_local_sum)
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_pool_sum, nnk__cl_configure_sole_kernel, nnk__cl_set_up_pool_sum)

/* ---- "tile": convolution as an implicit GEMM, tiled in local memory ---------------------------------------------
 *
 * M is the output pixels, N the output channels of a group, and K the window. A work-group computes a TILE_M x TILE_N
 * tile, and each of its items a 4 x 4 register tile. It stages TILE_K reduction indices at a time in local memory, and
 * prefetches the next into registers while it multiplies those. A larger work-group has a larger tile, but the order of
 * every accumulation is the same.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_tile_source,
enum { TILE_N = GROUP_SIZE >= 256 ? 64 : 32, TILE_M = 16 * GROUP_SIZE / TILE_N, TILE_K = 16, K_BLOCK = 512 };
enum { X_LOAD_COUNT = TILE_M * TILE_K / GROUP_SIZE, W_LOAD_COUNT = TILE_N * TILE_K / GROUP_SIZE };

/* Returns the element of a tile that this item's load `i` fetches: .x is in [0, width), and .y in [0, TILE_K). Adjacent
 * items differ in .x if `is_width_major`, and else in .y, so that their loads coalesce. */
static uint2 get_load_index(int i, uint width, bool is_width_major) {
    const uint id = get_local_id(0) % GROUP_SIZE;
    return is_width_major ? (uint2)(id % width, id / width + i * (GROUP_SIZE / width))
                          : (uint2)(id / TILE_K + i * (GROUP_SIZE / TILE_K), id % TILE_K);
}

static uint2 get_x_load_index(int i) { return get_load_index(i, TILE_M, has_flag(NNK__CL_X_M_MAJOR)); }
static uint2 get_w_load_index(int i) { return get_load_index(i, TILE_N, has_flag(NNK__CL_W_N_MAJOR)); }

/* Each row of a tile is padded by one vector, to avoid bank conflicts in local memory. */
static void store_to_tile(local float4 *tile, uint width, uint2 index, float value) {
    ((local float *)tile)[index.y * (width + 4) + index.x] = value;
}

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    local float4 *const x_tile = local_memory;
    local float4 *const w_tile = local_memory + TILE_K * (TILE_M / 4 + 1);
    const uint n_size = params->group_output_channels.value;
    const uint k_size = params->reduction_size;
    const uint n_tile_count = (n_size + TILE_N - 1) / TILE_N;
    const uint tile = get_group_id(0);
    const uint n_begin = tile % n_tile_count * TILE_N;
    const uint group = tile / n_tile_count % params->group_count;
    const uint m_begin = tile / n_tile_count / params->group_count * TILE_M;
    const uint row = get_local_id(0) / (TILE_N / 4);
    const uint column = get_local_id(0) % (TILE_N / 4);
    coordinates origins[X_LOAD_COUNT];
    FOR_UNROLLED(i, X_LOAD_COUNT) {
        const uint m = min(m_begin + get_x_load_index(i).x, params->item_count - 1);
        origins[i] = get_window_origin(params, unravel_index(params, m), group);
    }

    /* Each iteration loads the indices from `k_begin` on, and multiplies those that the previous iteration loaded. */
    float4 acc[4] = {0, 0, 0, 0};
    float4 totals[4] = {0, 0, 0, 0};
    for (uint k_begin = 0; k_begin < k_size + TILE_K; k_begin += TILE_K) {
        float x[X_LOAD_COUNT];
        float w[W_LOAD_COUNT];
        FOR_UNROLLED(i, X_LOAD_COUNT) {
            const uint k = k_begin + get_x_load_index(i).y;
            const coordinates input = get_input_coordinates(params, origins[i], unravel_k(params, k));
            const bool is_valid = k < k_size & is_in_bounds(params, input);
            x[i] = is_valid ? load_scalar(operands->x, has_flag(NNK__CL_X_F16), get_offset(params->x, input)) : 0;
        }
        FOR_UNROLLED(i, W_LOAD_COUNT) {
            const uint2 index = get_w_load_index(i);
            const uint k = k_begin + index.y;
            const uint output_channel = group * n_size + min(n_begin + index.x, n_size - 1);
            const uint offset = get_weight_offset(params, output_channel, unravel_k(params, k));
            w[i] = k < k_size ? load_scalar(operands->w, has_flag(NNK__CL_W_F16), offset) : 0;
        }
        if (k_begin) {
            FOR_UNROLLED(k, TILE_K) {
                const float4 a = x_tile[k * (TILE_M / 4 + 1) + row];
                const float4 b = w_tile[k * (TILE_N / 4 + 1) + column];
                acc[0] += a.x * b;
                acc[1] += a.y * b;
                acc[2] += a.z * b;
                acc[3] += a.w * b;
            }
        }
        if (k_begin % K_BLOCK == 0) {
            FOR_UNROLLED(i, 4) {
                totals[i] += acc[i];
                acc[i] = 0;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_UNROLLED(i, X_LOAD_COUNT) store_to_tile(x_tile, TILE_M, get_x_load_index(i), x[i]);
        FOR_UNROLLED(i, W_LOAD_COUNT) store_to_tile(w_tile, TILE_N, get_w_load_index(i), w[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const uint n = n_begin + 4 * column;
    FOR_UNROLLED(i, 4) {
        const uint m = m_begin + 4 * row + i;
        coordinates output = unravel_index(params, m);
        output.c = group * n_size + n;
        if (m < params->item_count && n < n_size)
            apply_epilogue(params, operands, output, totals[i] + acc[i], min(n_size - n, 4u));
    }
}
)
/* clang-format on */

enum {
    NNK__CL_TILE_K = 16,              /* It equals TILE_K in the source above. */
    NNK__CL_MIN_TILE_SIZE = 32,       /* The smallest TILE_M and TILE_N. */
    NNK__CL_MIN_TILE_GROUP_SIZE = 64, /* The group size that has that tile. */
    NNK__CL_MIN_TILE_COUNT = 128      /* With fewer work-groups, compute units would be idle. */
};

/* These equal TILE_N and TILE_M in the source above. */
static size_t nnk__cl_get_tile_n(size_t group_size) { return group_size >= 256 ? 64 : 32; }
static size_t nnk__cl_get_tile_m(size_t group_size) { return 16 * group_size / nnk__cl_get_tile_n(group_size); }

static size_t nnk__cl_count_tiles(const nnk__cl_params *params, size_t group_size) {
    const size_t tile_m = nnk__cl_get_tile_m(group_size);
    const size_t tile_n = nnk__cl_get_tile_n(group_size);
    const size_t m_tile_count = (params->item_count + tile_m - 1) / tile_m;
    const size_t n_tile_count = (params->group_output_channels.value + tile_n - 1) / tile_n;
    return m_tile_count * n_tile_count * params->group_count;
}

static nnk__cl_ndrange nnk__cl_get_tile_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const size_t x_row_floats = nnk__cl_get_tile_m(group_size) + 4;
    const size_t w_row_floats = nnk__cl_get_tile_n(group_size) + 4;
    const nnk__cl_ndrange ndrange = {nnk__cl_count_tiles(&launch->params, group_size) * group_size,
                                     NNK__CL_TILE_K * (x_row_floats + w_row_floats) * sizeof(float)};
    return ndrange;
}

static void nnk__cl_set_up_tile(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__conv *conv = nnk__get_conv(node);
    const bool is_planar = nnk__cl_is_planar(&conv->x);
    nnk__cl_set_up_conv(launch, conv, !is_planar);
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, &conv->y, "whnc", conv->y.c.size); /* item_count becomes M, the pixel count. */
    if (conv->group_output_channels % 4) params->is_y_vector = false;
    launch->flags |= NNK__CL_FOUR_LANES;
    if (is_planar) launch->flags |= NNK__CL_X_M_MAJOR;
    if (conv->w.n.stride == 1) launch->flags |= NNK__CL_W_N_MAJOR;

    launch->min_group_size = NNK__CL_MIN_TILE_GROUP_SIZE;
    launch->group_size = conv->group_output_channels > NNK__CL_MIN_TILE_SIZE ? 256 : 128; /* 256 has the wider tile. */
    while (launch->group_size > launch->min_group_size &&
           nnk__cl_count_tiles(params, launch->group_size) < NNK__CL_MIN_TILE_COUNT)
        launch->group_size /= 2;
}

static bool nnk__cl_configure_tile(const nnk__node *node, const nnk__memory_limits *limits,
                                   nnk__kernel_config *config) {
    (void)limits;
    /* An iteration costs two instructions per product, and stalls at each of its two barriers. */
    enum { INSTRUCTIONS_PER_OUTPUT = 2 * NNK__CL_TILE_K, STALLS_PER_ITERATION = 2 };
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index pixel_count = conv->y.n.size * conv->y.h.size * conv->y.w.size;
    const nnk__index iteration_count = nnk__divide_up(nnk__get_reduction_size(conv), NNK__CL_TILE_K) + 1;
    const float padded_output_count = (float)nnk__round_up(pixel_count, NNK__CL_MIN_TILE_SIZE) *
                                      (float)nnk__round_up(conv->group_output_channels, NNK__CL_MIN_TILE_SIZE) *
                                      (float)conv->group_count;
    config->cost.cycles =
        nnk__cl_estimate_cycles(padded_output_count * (float)iteration_count * (float)INSTRUCTIONS_PER_OUTPUT,
                                STALLS_PER_ITERATION * iteration_count);
    return padded_output_count < 1e10f; /* With more outputs, the global IDs could overflow 32 bits. */
}

static const nnk__cl_kernel nnk__cl_tile = {{"tile", nnk__cl_configure_tile, NULL, NULL},
                                            "tile",
                                            {nnk__cl_window_source, nnk__cl_tile_source},
                                            true,
                                            nnk__cl_set_up_tile,
                                            nnk__cl_get_tile_ndrange};

/* ---- The OpenCL C that every device kernel is compiled with -----------------------------------------------------
 *
 * The build options define FLAGS, GROUP_SIZE, and nnk's constants for activations and operands. Each kernel defines
 * run_item(). Values are always float4; with one lane, the compiler eliminates the other three.
 */

/* A loop with a constant trip count. It must be unrolled for its arrays to stay in registers. */
static const char nnk__cl_macro_source[] =
    "#define FOR_UNROLLED(i, count) _Pragma(\"unroll\") for (int i = 0; i < count; i++)\n";

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_indexing_source,
typedef struct operand_pointers { global uchar *x, *y, *w, *bias, *z, *slopes, *mean, *variance; } operand_pointers;
typedef struct coordinates { uint n, h, w, c; } coordinates;

enum { LANES = FLAGS & NNK__CL_FOUR_LANES ? 4 : 1 };

static bool has_flag(int flag) { return FLAGS & flag; }
static bool has_bit(uint mask, int operand) { return mask >> operand & 1; }

static uint get_quotient(uint n, nnk__cl_divisor divisor) {
    return (mul_hi(n, divisor.multiplier) + n) >> divisor.shift;
}

static uint get_remainder(uint n, nnk__cl_divisor divisor) { return n - get_quotient(n, divisor) * divisor.value; }

static uint get_coordinate(uint item, nnk__cl_item_axis axis) {
    return get_remainder(get_quotient(item, axis.stride), axis.size);
}

/* Returns the coordinates of the first output of `item`. */
static coordinates unravel_index(const nnk__cl_params *params, uint item) {
    const coordinates output = {get_coordinate(item, params->n), get_coordinate(item, params->h),
                                get_coordinate(item, params->w), get_coordinate(item, params->c) * LANES};
    return output;
}

static uint get_axis_offset(uint index, uint stride, uint block_stride) {
    return has_flag(NNK__CL_BLOCKED) ? index / 8 * block_stride + index % 8 * stride : index * stride;
}

static uint get_pixel_offset(nnk__cl_view view, coordinates pixel) {
    return view.origin + get_axis_offset(pixel.n, view.n_stride, view.n_block_stride) + pixel.h * view.h_stride +
           pixel.w * view.w_stride;
}

static uint get_offset(nnk__cl_view view, coordinates element) {
    return get_pixel_offset(view, element) + get_axis_offset(element.c, view.c_stride, view.c_block_stride);
}

static uint4 get_channel_offsets(nnk__cl_view view, coordinates pixel, uint4 channels) {
    return get_pixel_offset(view, pixel) + (has_flag(NNK__CL_BLOCKED)
                                                ? channels / 8 * view.c_block_stride + channels % 8 * view.c_stride
                                                : channels * view.c_stride);
}
)

NNK__CL_SOURCE(nnk__cl_memory_source,
/* vload_half() and vstore_half() do not need the cl_khr_fp16 extension. */
static float load_scalar(global const uchar *data, bool is_f16, uint offset) {
    return is_f16 ? vload_half(offset, (global const half *)data) : ((global const float *)data)[offset];
}

static void store_scalar(global uchar *data, bool is_f16, uint offset, float value) {
    if (is_f16) vstore_half_rte(value, offset, (global half *)data);
    else ((global float *)data)[offset] = value;
}

/* If `is_vector`, the lanes are one aligned vector at offsets.x. Otherwise they are gathered. */
static float4 load_lanes(global const uchar *data, bool is_f16, bool is_vector, uint4 offsets) {
    if (is_vector && is_f16) return vloada_half4(offsets.x / 4, (global const half *)data);
    if (is_vector) return ((global const float4 *)data)[offsets.x / 4];
    if (LANES == 1) return load_scalar(data, is_f16, offsets.x);
    return (float4)(load_scalar(data, is_f16, offsets.x), load_scalar(data, is_f16, offsets.y),
                    load_scalar(data, is_f16, offsets.z), load_scalar(data, is_f16, offsets.w));
}

/* Stores one aligned vector if `is_vector`, and else scatters the first `lane_count` lanes. */
static void store_lanes(global uchar *data, bool is_f16, bool is_vector, uint4 offsets, float4 values,
                        uint lane_count) {
    if (is_vector && is_f16) vstorea_half4_rte(values, offsets.x / 4, (global half *)data);
    if (is_vector && !is_f16) ((global float4 *)data)[offsets.x / 4] = values;
    if (is_vector) return;
    store_scalar(data, is_f16, offsets.x, values.x);
    if (lane_count > 1) store_scalar(data, is_f16, offsets.y, values.y);
    if (lane_count > 2) store_scalar(data, is_f16, offsets.z, values.z);
    if (lane_count > 3) store_scalar(data, is_f16, offsets.w, values.w);
}

/* Returns `default_value` in every lane if `operand` is absent. */
static float4 load_optional(const nnk__cl_params *params, global const uchar *data, int operand, uint4 offsets,
                            float default_value) {
    if (!has_bit(params->present_mask, operand)) return default_value;
    return load_lanes(data, has_bit(params->f16_mask, operand), false, offsets);
}
)

NNK__CL_SOURCE(nnk__cl_activation_source,
static float4 clamp_propagate_nan(float4 x, float4 low, float4 high) { return x < low ? low : x > high ? high : x; }

/* The exponent is never positive, so exp() cannot overflow. */
static float4 sigmoid(float4 x) {
    const float4 exponential = exp(-fabs(x));
    return (x < 0 ? exponential : (float4)1) / (1 + exponential);
}

static float4 load_slopes(const nnk__cl_params *params, const operand_pointers *operands, uint4 channels) {
    return load_optional(params, operands->slopes, NNK__SLOPES, channels, params->slope);
}

static float4 apply_activation(const nnk__cl_params *params, float4 x, float4 slopes) {
    const int kind = params->activation;
    if (has_flag(NNK__CL_TRANSCENDENTAL)) {
        if (kind == NNK_TANH) return tanh(x);
        if (kind == NNK_GELU) return x * (erf(x * M_SQRT1_2_F) * 0.5f + 0.5f);
        return kind == NNK_SILU ? x * sigmoid(x) : sigmoid(x);
    }
    if (kind == NNK_IDENTITY || kind == NNK_CLAMP) return clamp_propagate_nan(x, params->low, params->high);
    if (kind == NNK_LEAKY_RELU || kind == NNK_PRELU) return x < 0 ? x * slopes : x;
    const float4 hard_sigmoid = clamp_propagate_nan((x + 3) * (1.0f / 6), 0, 1);
    return kind == NNK_HARD_SWISH ? x * hard_sigmoid : hard_sigmoid;
}
)

/* The entry point of every kernel. `offsets` has the byte offset of each operand in its buffer. */
NNK__CL_SOURCE(nnk__cl_entry_source,
kernel void nnk(global uchar *x, global uchar *y, global uchar *w, global uchar *bias, global uchar *z,
                global uchar *slopes, global uchar *mean, global uchar *variance, const ulong8 offsets,
                const nnk__cl_params params, local float4 *local_memory) {
    const operand_pointers operands = {x + offsets.s0, y + offsets.s1,      w + offsets.s2,    bias + offsets.s3,
                                       z + offsets.s4, slopes + offsets.s5, mean + offsets.s6, variance + offsets.s7};
    run_item(&params, &operands, local_memory);
}
)
/* clang-format on */

/* The operand of each buffer argument of the entry point. */
static const int nnk__cl_argument_operands[8] = {NNK__X, NNK__Y,      NNK__W,    NNK__BIAS,
                                                 NNK__Z, NNK__SLOPES, NNK__MEAN, NNK__VARIANCE};

#include <stdio.h>

/* ---- Compiling, caching and enqueueing kernels ------------------------------------------------------------------ */

#define NNK__CL_DEFAULT_GROUP_SIZE 128
#define NNK__CL_MAX_GROUP_SIZE 512

/* Sets an error that quotes the build log of `program`. It sets none if the log is empty or unavailable. */
static void nnk__cl_report_build_log(nnk_context *ctx, void *program, int32_t error) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    size_t size;
    if (cl->driver.GetProgramBuildInfo(program, cl->device, NNK__CL_PROGRAM_BUILD_LOG, 0, NULL, &size) || size < 3)
        return;
    char *log = (char *)NNK_REALLOC(NULL, size);
    if (log && !cl->driver.GetProgramBuildInfo(program, cl->device, NNK__CL_PROGRAM_BUILD_LOG, size, log, NULL))
        (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "clBuildProgram gave error %d: %s", (int)error, log);
    NNK_FREE(log);
}

/* The enumerators of the host that the device code uses. The build options define each as a macro. */
/* clang-format off */
#define NNK__CL_EXPORTED_CONSTANTS(X)                                                                                  \
    X(NNK__Y) X(NNK__W) X(NNK__BIAS) X(NNK__SLOPES) X(NNK__MEAN) X(NNK__VARIANCE)                                      \
    X(NNK_IDENTITY) X(NNK_CLAMP) X(NNK_LEAKY_RELU) X(NNK_PRELU) X(NNK_HARD_SWISH) X(NNK_TANH) X(NNK_SILU) X(NNK_GELU)
/* clang-format on */
#define NNK__CL_CONSTANT_FORMAT(name) " -D" #name "=%d"
#define NNK__CL_CONSTANT_ARGUMENT(name) , (int)(name)

static bool nnk__cl_build_program(nnk_context *ctx, void *program, unsigned flags, size_t group_size) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    char options[512];
    snprintf(options, sizeof options,
             "-cl-std=CL1.2 -w%s -DFLAGS=%u -DGROUP_SIZE=%u" NNK__CL_EXPORTED_CONSTANTS(NNK__CL_CONSTANT_FORMAT),
             cl->has_exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "", flags,
             (unsigned)group_size NNK__CL_EXPORTED_CONSTANTS(NNK__CL_CONSTANT_ARGUMENT));
    const int32_t error = cl->driver.BuildProgram(program, 1, &cl->device, options, NULL, NULL);
    if (error) nnk__cl_report_build_log(ctx, program, error);
    return nnk__cl_check_error(ctx, "BuildProgram", error);
}

/* Returns a new cl_kernel, or null after an error. */
static void *nnk__cl_compile_kernel(nnk_context *ctx, const nnk__cl_launch *launch, size_t group_size) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    const char *sources[] = {nnk__cl_macro_source,       nnk__cl_params_source,     nnk__cl_indexing_source,
                             nnk__cl_memory_source,      nnk__cl_activation_source, launch->kernel->sources[0],
                             launch->kernel->sources[1], nnk__cl_entry_source};
    int32_t error;
    void *program = cl->driver.CreateProgramWithSource(cl->context, NNK__COUNT(sources), sources, NULL, &error);
    if (!nnk__cl_check_error(ctx, "CreateProgramWithSource", error)) return NULL;
    void *kernel = NULL;
    if (nnk__cl_build_program(ctx, program, launch->flags, group_size)) {
        kernel = cl->driver.CreateKernel(program, "nnk", &error);
        nnk__cl_check_error(ctx, "CreateKernel", error);
    }
    cl->driver.ReleaseProgram(program); /* The kernel retains it. */
    return kernel;
}

/* Returns the entry of cl->kernels for `launch` and `group_size`, or null after an error. A cache miss compiles it. */
static const nnk__cl_entry *nnk__cl_get_variant(nnk_context *ctx, const nnk__cl_launch *launch, size_t group_size) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    const size_t static_group_size = launch->kernel->has_static_group_size ? group_size : 0;
    const uint64_t name_hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, launch->kernel->base.name);
    const uint64_t key = name_hash << 32 | static_group_size << 20 | launch->flags;
    const nnk__cl_entry *entry = nnk__cl_find_entry(&cl->kernels, key);
    if (entry) return entry;

    void *kernel = nnk__cl_compile_kernel(ctx, launch, static_group_size);
    if (!kernel) return NULL;
    size_t max_group_size;
    if (NNK__CL_QUERY(ctx, max_group_size, GetKernelWorkGroupInfo, kernel, cl->device,
                      NNK__CL_KERNEL_WORK_GROUP_SIZE)) {
        if (max_group_size > cl->max_group_size) max_group_size = cl->max_group_size;
        entry = nnk__cl_put_entry(ctx, &cl->kernels, key, kernel, max_group_size);
    }
    if (!entry) cl->driver.ReleaseKernel(kernel);
    return entry;
}

/* Halves `*group_size` until the device supports it. Returns the cl_kernel for that size, or null after an error. */
static void *nnk__cl_fit_group_size(nnk_context *ctx, const nnk__cl_launch *launch, size_t *group_size) {
    for (;; *group_size /= 2) {
        const nnk__cl_entry *variant = nnk__cl_get_variant(ctx, launch, *group_size);
        if (!variant) return NULL;
        if (*group_size <= variant->size) return variant->handle;
        if (*group_size > launch->min_group_size) continue;
        (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "kernel \"%s\" needs work-groups of %z, the device allows %z",
                        launch->kernel->base.name, *group_size, variant->size);
        return NULL;
    }
}

/* On success, the caller owns `*event`. */
static bool nnk__cl_enqueue_kernel(nnk_context *ctx, void *queue, void *kernel, const nnk__cl_launch *launch,
                                   size_t group_size, void **event) {
    enum { BUFFER_COUNT = NNK__COUNT(nnk__cl_argument_operands) };
    uint64_t offsets[BUFFER_COUNT];
    for (uint32_t i = 0; i < BUFFER_COUNT; i++) {
        const nnk__cl_location *location = &launch->locations[nnk__cl_argument_operands[i]];
        /* Some drivers mishandle a null buffer, so x is passed in place of an absent operand. */
        if (!location->buffer) location = &launch->locations[NNK__X];
        offsets[i] = location->offset;
        if (!NNK__CL_CALL(ctx, SetKernelArg, kernel, i, sizeof(void *), &location->buffer->mem)) return false;
    }
    const nnk__cl_ndrange ndrange = launch->kernel->get_ndrange(launch, group_size);
    return NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT, sizeof offsets, offsets) &&
           NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT + 1, sizeof launch->params, &launch->params) &&
           NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT + 2, ndrange.local_bytes, NULL) &&
           NNK__CL_CALL(ctx, EnqueueNDRangeKernel, queue, kernel, 1, NULL, &ndrange.global_size, &group_size, 0, NULL,
                        event);
}

/* ---- The identity and the keys of a tuning table ----------------------------------------------------------------
 *
 * Users keep tables across releases, and a hash cannot be converted, so a given device and call must always hash the
 * same bytes. This file therefore fixes their order and encoding, independently of nnk's version, identifiers, enum
 * values, struct layouts and kernel sources. If a kernel stops computing one of the fields, compute it here instead.
 * tests/opencl/compatibility.c checks the result against a table that release 0.1.0 saved.
 */

/* Names the table format after the release that introduced it. It does not follow NNK_VERSION. */
#define NNK__CL_TABLE_FORMAT "0.1.0"

/* Mobile GPUs of one name come in many sizes, so the compute unit count is included. */
static uint64_t nnk__cl_hash_identity(const char *device_name, const char *driver_version,
                                      uint32_t compute_unit_count) {
    uint64_t hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, device_name);
    hash = nnk__cl_hash_text(hash, driver_version);
    hash = nnk__cl_hash_bytes(hash, &compute_unit_count, sizeof compute_unit_count);
    return nnk__cl_hash_text(hash, NNK__CL_TABLE_FORMAT);
}

/* Bit i of the result is whether `mask` has the bit `bits[i]`. */
static uint32_t nnk__cl_encode_mask(unsigned mask, const unsigned *bits, int bit_count) {
    uint32_t encoded = 0;
    for (int i = 0; i < bit_count; i++) encoded |= (uint32_t)((mask & bits[i]) != 0) << i;
    return encoded;
}

static uint32_t nnk__cl_encode_flags(unsigned flags) {
    static const unsigned bits[] = {NNK__CL_X_F16,     NNK__CL_W_F16,     NNK__CL_Y_F16,          NNK__CL_FOUR_LANES,
                                    NNK__CL_X_VECTOR,  NNK__CL_W_VECTOR,  NNK__CL_TRANSCENDENTAL, NNK__CL_ADD,
                                    NNK__CL_POOL,      NNK__CL_MAX_POOL,  NNK__CL_DEPTHWISE,      NNK__CL_SPLIT_K,
                                    NNK__CL_X_M_MAJOR, NNK__CL_W_N_MAJOR, NNK__CL_LONG_K,         NNK__CL_ONE_TAP,
                                    NNK__CL_BLOCKED};
    return nnk__cl_encode_mask(flags, bits, NNK__COUNT(bits));
}

static uint32_t nnk__cl_encode_operands(unsigned operand_mask) {
    static const unsigned bits[] = {NNK__BIT(NNK__X),      NNK__BIT(NNK__Y),    NNK__BIT(NNK__W),
                                    NNK__BIT(NNK__BIAS),   NNK__BIT(NNK__Z),    NNK__BIT(NNK__SCALES),
                                    NNK__BIT(NNK__SLOPES), NNK__BIT(NNK__MEAN), NNK__BIT(NNK__VARIANCE)};
    return nnk__cl_encode_mask(operand_mask, bits, NNK__COUNT(bits));
}

/* These expand a struct to the 32-bit words that are hashed. */
/* clang-format off */
#define NNK__CL_DIVISOR_WORDS(divisor) (divisor).value, (divisor).multiplier, (divisor).shift
#define NNK__CL_ITEM_AXIS_WORDS(axis) NNK__CL_DIVISOR_WORDS((axis).stride), NNK__CL_DIVISOR_WORDS((axis).size)
#define NNK__CL_VIEW_WORDS(view)                                                                                       \
    (view).origin, (view).n_stride, (view).n_block_stride, (view).h_stride, (view).w_stride, (view).c_stride,          \
    (view).c_block_stride
#define NNK__CL_WINDOW_AXIS_WORDS(axis)                                                                                \
    (uint32_t)(axis).input_size, (uint32_t)(axis).kernel_size, (uint32_t)(axis).stride, (uint32_t)(axis).dilation,     \
    (uint32_t)(axis).pad_begin, (uint32_t)(axis).pad_end

static uint64_t nnk__cl_get_tuning_key(const nnk__cl_launch *launch) {
    const nnk__cl_params *params = &launch->params;
    const uint32_t words[] = {
        params->item_count, nnk__cl_encode_operands(params->present_mask), nnk__cl_encode_operands(params->f16_mask),
        NNK__CL_ITEM_AXIS_WORDS(params->n), NNK__CL_ITEM_AXIS_WORDS(params->h),
        NNK__CL_ITEM_AXIS_WORDS(params->w), NNK__CL_ITEM_AXIS_WORDS(params->c),
        NNK__CL_VIEW_WORDS(params->x), NNK__CL_VIEW_WORDS(params->filter), NNK__CL_VIEW_WORDS(params->y),
        NNK__CL_VIEW_WORDS(params->bias), params->is_y_vector,
        NNK__CL_DIVISOR_WORDS(params->items_per_plane), NNK__CL_DIVISOR_WORDS(params->plane_count),
        NNK__CL_DIVISOR_WORDS(params->plane_channels), params->plane_length, params->iteration_count,
        NNK__CL_WINDOW_AXIS_WORDS(params->window_h), NNK__CL_WINDOW_AXIS_WORDS(params->window_w),
        NNK__CL_DIVISOR_WORDS(params->k_inner), NNK__CL_DIVISOR_WORDS(params->k_middle),
        NNK__CL_DIVISOR_WORDS(params->group_output_channels),
        params->reduction_size, params->is_channel_innermost, params->group_input_channels, params->group_count,
        params->counts_padding, params->filter_group_stride, params->filter_pixel_stride,
        params->log2_split_count, params->log2_interleave};
    const uint64_t kernel_hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, launch->kernel->tuning_tag);
    return nnk__cl_hash_bytes(kernel_hash ^ nnk__cl_encode_flags(launch->flags), words, sizeof words);
}
/* clang-format on */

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

/* ---- The callbacks of nnk_backend ------------------------------------------------------------------------------- */

static const nnk__kernel *const nnk__cl_conv_kernels[] = {&nnk__cl_conv_sum.base, &nnk__cl_tile.base, NULL};
static const nnk__kernel *const nnk__cl_local_kernels[] = {&nnk__cl_local_sum.base, NULL};
static const nnk__kernel *const nnk__cl_pool_kernels[] = {&nnk__cl_pool_sum.base, NULL};
static const nnk__kernel *const nnk__cl_elementwise_kernels[] = {&nnk__cl_stream.base, &nnk__cl_gather.base, NULL};

/* Returns the kernels of an operator, or null if OpenCL does not support it. */
static const nnk__kernel *const *nnk__cl_find_kernels(nnk__op_kind op_kind) {
    switch (op_kind) {
    case NNK__OP_CONV: return nnk__cl_conv_kernels;
    case NNK__OP_LOCAL: return nnk__cl_local_kernels;
    case NNK__OP_POOL: return nnk__cl_pool_kernels;
    case NNK__OP_ACTIVATE:
    case NNK__OP_BATCH_NORM:
    case NNK__OP_ADD: return nnk__cl_elementwise_kernels;
    default: return NULL;
    }
}

static bool nnk__cl_check_operand(nnk_context *ctx, const nnk__operand *operand, nnk__op_kind op_kind) {
    if (!nnk__cl_find_kernels(op_kind))
        return NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "OpenCL has no kernel for this operator");
    if (!nnk__is_float(operand->type))
        return NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "%s is %s, and OpenCL supports only f32 and f16", operand->name,
                         nnk__get_type_name(operand->type));
    if (nnk__get_element_count(operand) <= NNK_MAX_SIZE) return true;
    return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "%s has over 2^30 values, OpenCL's limit", operand->name);
}

/* nnk__local starts with an nnk__conv. */
static bool nnk__cl_has_conv_node(nnk__op_kind op_kind) { return op_kind == NNK__OP_CONV || op_kind == NNK__OP_LOCAL; }

static bool nnk__cl_check_reduction_size(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (op_kind == NNK__OP_POOL) {
        const nnk__window *window = &nnk__get_pool(node)->window;
        if (nnk__multiply_saturating(window->h.kernel_size, window->w.kernel_size) <= NNK_MAX_SIZE) return true;
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the window has over 2^30 values, OpenCL's limit");
    }
    if (!nnk__cl_has_conv_node(op_kind)) return true;
    if (nnk__get_reduction_size(nnk__get_conv(node)) <= NNK__CL_MAX_REDUCTION_SIZE) return true;
    return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "an output sums over 2^19 products, OpenCL's limit");
}

/* The device code has its own activations, so it must reject a row of NNK__ACTIVATIONS that it does not implement. */
static bool nnk__cl_check_activation(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (op_kind == NNK__OP_POOL) return true;
    const nnk_activation kind = nnk__cl_has_conv_node(op_kind) ? nnk__get_conv(node)->activation.kind
                                                               : nnk__get_elementwise(node)->activation.kind;
    return kind == NNK_IDENTITY || kind == NNK_CLAMP || kind == NNK_LEAKY_RELU || kind == NNK_PRELU ||
           kind == NNK_HARD_SIGMOID || kind == NNK_HARD_SWISH || kind == NNK_SIGMOID || kind == NNK_TANH ||
           kind == NNK_SILU || kind == NNK_GELU ||
           NNK__FAIL(ctx, NNK_ERROR_UNSUPPORTED, "activation is %d, which OpenCL does not support", (int)kind);
}

static const nnk__kernel *const *nnk__cl_get_kernels(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind) {
    if (!nnk__cl_check_reduction_size(ctx, node, op_kind) || !nnk__cl_check_activation(ctx, node, op_kind)) return NULL;
    return nnk__cl_find_kernels(op_kind);
}

static bool nnk__cl_init_launch(nnk_context *ctx, nnk__cl_launch *launch, const nnk__node *node, void *const *data) {
    NNK__CLEAR(*launch);
    if (!nnk__cl_resolve_operands(ctx, launch->locations, node, data)) return false;
    launch->kernel = (const nnk__cl_kernel *)(const void *)node->kernel;
    launch->group_size = NNK__CL_DEFAULT_GROUP_SIZE;
    launch->min_group_size = 1;
    launch->params.present_mask = node->present_mask;
    for (int i = 0; i < NNK__MAX_OPERANDS; i++)
        if (node->operands[i].type == NNK_F16) launch->params.f16_mask |= NNK__BIT(i);
    launch->kernel->set_up(launch, node);
    return true;
}

/* Sets the final launch->group_size. Returns the cl_kernel for it, or null after an error. */
static void *nnk__cl_finalize_launch(nnk_context *ctx, nnk__cl_launch *launch) {
    const size_t tuned_size = nnk__cl_get_tuned_group_size(nnk__cl_get_state(ctx), launch);
    if (tuned_size) launch->group_size = tuned_size;
    return nnk__cl_fit_group_size(ctx, launch, &launch->group_size);
}

/* Compiles the kernel of a node that is being recorded, so that the first run of the plan does not. */
static void nnk__cl_prepare_node(nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__cl_launch launch;
    if (nnk__cl_init_launch(ctx, &launch, node, data)) nnk__cl_finalize_launch(ctx, &launch);
}

static void nnk__cl_run_node(nnk_context *ctx, const nnk__node *node, void *const *data) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    nnk__cl_launch launch;
    if (!nnk__cl_init_launch(ctx, &launch, node, data)) return;
    if (cl->is_tuning && !nnk__cl_get_tuned_group_size(cl, &launch))
        nnk__cl_tune_launch(ctx, &launch, node->operands[NNK__Y].bytes);
    if (ctx->status) return;
    void *kernel = nnk__cl_finalize_launch(ctx, &launch);
    if (!kernel || !nnk__cl_reserve_event(ctx)) return;
    void *event;
    if (nnk__cl_enqueue_kernel(ctx, cl->queue, kernel, &launch, launch.group_size, &event))
        nnk__cl_track_event(cl, event);
}

static const nnk_backend nnk__cl_backend = {nnk__cl_check_operand, nnk__cl_get_kernels, nnk__cl_check_addresses,
                                            nnk__cl_prepare_node,  nnk__cl_run_node,    "stream\0gather\0sum\0tile\0"};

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

/* ---- Saving and loading the tuning table ------------------------------------------------------------------------
 *
 * A table consists of little-endian 64-bit integers. Users keep tables, so this format must never change:
 *
 *     [identity of the device and its driver] [key][group size]... [hash of all preceding bytes]
 *
 * The entries are in ascending order of key.
 */

enum {
    NNK__CL_U64_BYTES = 8,
    NNK__CL_TABLE_ENTRY_BYTES = 2 * NNK__CL_U64_BYTES,
    NNK__CL_EMPTY_TABLE_BYTES = 2 * NNK__CL_U64_BYTES
};

/* Returns the address after the value. */
static unsigned char *nnk__cl_write_u64(unsigned char *bytes, uint64_t value) {
    for (int i = 0; i < NNK__CL_U64_BYTES; i++) bytes[i] = (unsigned char)(value >> 8 * i);
    return bytes + NNK__CL_U64_BYTES;
}

static uint64_t nnk__cl_read_u64(const unsigned char *bytes) {
    uint64_t value = 0;
    for (int i = 0; i < NNK__CL_U64_BYTES; i++) value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

/* Returns the hash that must end the table of `size` bytes. */
static uint64_t nnk__cl_hash_table(const void *table, size_t size) {
    return nnk__cl_hash_bytes(NNK__CL_EMPTY_HASH, table, size - NNK__CL_U64_BYTES);
}

NNK_API size_t nnk_opencl_save_tuning(nnk_context *ctx, void *table, size_t capacity) {
    const nnk__cl_state *cl = nnk__cl_begin_call(ctx, "opencl_save_tuning");
    if (!cl) return 0;
    if (!table && capacity) return NNK__FAIL(ctx, NNK_ERROR_NULL, "table is null, but capacity is %z", capacity);
    const size_t size = NNK__CL_EMPTY_TABLE_BYTES + NNK__CL_TABLE_ENTRY_BYTES * cl->tunings.count;
    if (!table || capacity < size) return size;

    unsigned char *cursor = nnk__cl_write_u64((unsigned char *)table, cl->identity);
    for (size_t i = 0; i < cl->tunings.count; i++) {
        cursor = nnk__cl_write_u64(cursor, cl->tunings.entries[i].key);
        cursor = nnk__cl_write_u64(cursor, cl->tunings.entries[i].size);
    }
    nnk__cl_write_u64(cursor, nnk__cl_hash_table(table, size));
    return size;
}

NNK_API size_t nnk_opencl_load_tuning(nnk_context *ctx, const void *table, size_t size) {
    nnk__cl_state *cl = nnk__cl_begin_call(ctx, "opencl_load_tuning");
    if (!cl) return 0;
    if (!table && size) return NNK__FAIL(ctx, NNK_ERROR_NULL, "table is null, but size is %z", size);
    if (size < NNK__CL_EMPTY_TABLE_BYTES || (size - NNK__CL_EMPTY_TABLE_BYTES) % NNK__CL_TABLE_ENTRY_BYTES) return 0;
    const unsigned char *bytes = (const unsigned char *)table;
    if (nnk__cl_read_u64(bytes) != cl->identity ||
        nnk__cl_read_u64(bytes + size - NNK__CL_U64_BYTES) != nnk__cl_hash_table(table, size))
        return 0;

    const size_t entry_count = (size - NNK__CL_EMPTY_TABLE_BYTES) / NNK__CL_TABLE_ENTRY_BYTES;
    for (size_t i = 0; i < entry_count; i++) {
        const unsigned char *entry = bytes + NNK__CL_U64_BYTES + i * NNK__CL_TABLE_ENTRY_BYTES;
        const size_t group_size = (size_t)nnk__cl_read_u64(entry + NNK__CL_U64_BYTES);
        if (!nnk__cl_put_entry(ctx, &cl->tunings, nnk__cl_read_u64(entry), NULL, group_size)) return 0;
    }
    return entry_count;
}

#endif /* NNK_IMPLEMENTATION */
