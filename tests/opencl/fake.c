#include "fake.h"

#undef NDEBUG
#include <CL/cl_ext.h>
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

fake_driver fake;

bool count_call_and_check_failure(const char *name) {
    if (++fake.call_count != fake.failing_call) return false;
    fake.failed_call_name = name;
    fake.command_count_at_failure = fake.command_count;
    return true;
}

#define MAY_FAIL                                                                                                       \
    if (count_call_and_check_failure(__func__)) return CL_OUT_OF_HOST_MEMORY

/* ---- Objects. A slot is reused as late as possible, so that the use of a stale handle is detected. ---- */

typedef enum object_kind { CONTEXT, QUEUE, MEMORY, PROGRAM, KERNEL, EVENT } object_kind;
enum { BUFFER_ARGUMENT_COUNT = 8, ARGUMENT_COUNT = 11 };

typedef struct object {
    object_kind kind;
    int reference_count;
    void *context;
    void *buffers[BUFFER_ARGUMENT_COUNT]; /* the buffer arguments of a kernel */
    cl_mem parent;                        /* of a sub-buffer */
    size_t origin;                        /* of a sub-buffer, in its parent */
    void *host_pointer;                   /* of a buffer */
    cl_mem_flags flags;                   /* of a buffer */
    size_t size;                          /* of a memory object, in bytes */
    cl_mem_object_type memory_type;
    cl_device_id device;                    /* of a queue */
    cl_command_queue_properties properties; /* of a queue, or of an event's queue */
    bool is_built;                          /* of a program */
    unsigned argument_mask;                 /* the arguments of a kernel that have been set */
    int command_number;                     /* of an event, counted from 1 */
    cl_ulong nanoseconds;                   /* the duration of an event's command */
} object;

static object *get_live_object(void *handle, object_kind kind) {
    object *o = handle;
    assert(o && o->reference_count > 0 && o->kind == kind);
    return o;
}

static void *add_object(object o) {
    static object pool[1 << 17];
    static size_t next;
    const size_t slot_count = sizeof pool / sizeof *pool;
    for (size_t attempt = 0;; attempt++) {
        assert(attempt < slot_count && "objects were leaked");
        next = (next + 1) % slot_count;
        if (!pool[next].reference_count) break;
    }
    o.reference_count = 1;
    fake.reference_count++;
    pool[next] = o;
    return &pool[next];
}

static void *create_object(const char *function, cl_int *error, object o) {
    if (o.kind != CONTEXT) get_live_object(o.context, CONTEXT);
    *error = count_call_and_check_failure(function) ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    return *error ? nullptr : add_object(o);
}

static cl_int adjust_reference_count(void *handle, object_kind kind, int delta) {
    get_live_object(handle, kind)->reference_count += delta;
    fake.reference_count += delta;
    return CL_SUCCESS;
}

#define CREATE(...) create_object(__func__, error, (object){.kind = __VA_ARGS__})
#define RETAIN(handle, kind)                                                                                           \
    (count_call_and_check_failure(__func__) ? CL_OUT_OF_HOST_MEMORY : adjust_reference_count(handle, kind, 1))

cl_int clRetainContext(cl_context context) { return RETAIN(context, CONTEXT); }
cl_int clRetainCommandQueue(cl_command_queue queue) { return RETAIN(queue, QUEUE); }
cl_int clRetainMemObject(cl_mem memory) { return RETAIN(memory, MEMORY); }
cl_int clReleaseContext(cl_context context) { return adjust_reference_count(context, CONTEXT, -1); }
cl_int clReleaseCommandQueue(cl_command_queue queue) { return adjust_reference_count(queue, QUEUE, -1); }
cl_int clReleaseMemObject(cl_mem memory) { return adjust_reference_count(memory, MEMORY, -1); }
cl_int clReleaseProgram(cl_program program) { return adjust_reference_count(program, PROGRAM, -1); }
cl_int clReleaseKernel(cl_kernel kernel) { return adjust_reference_count(kernel, KERNEL, -1); }

cl_int clReleaseEvent(cl_event event) {
    fake.event_count--;
    return adjust_reference_count(event, EVENT, -1);
}

/* ---- Queries ---- */

static cl_int write_query_result(const void *source, size_t bytes, size_t size, void *value, size_t *required_size) {
    assert(!value || size >= bytes);
    if (value) memcpy(value, source, bytes);
    if (required_size) *required_size = bytes;
    return CL_SUCCESS;
}

#define QUERY_PARAMETERS cl_uint parameter, size_t size, void *value, size_t *required_size
#define RETURN_IF_QUERIED(name, type, ...)                                                                             \
    if (parameter == (name))                                                                                           \
    return write_query_result((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), size, value, required_size)
#define RETURN_TEXT_IF_QUERIED(name, text)                                                                             \
    if (parameter == (name)) return write_query_result(text, strlen(text) + 1, size, value, required_size)

static char platform_names[][16] = {"First platform", "Second platform"};

cl_device_id get_fake_device_id(int index) { return (cl_device_id)&fake.devices[index]; }
static const fake_device *get_device(cl_device_id id) { return (const fake_device *)id; }

cl_int clGetPlatformIDs(cl_uint capacity, cl_platform_id *platforms, cl_uint *count) {
    MAY_FAIL;
    for (*count = 0; (int)*count < fake.platform_count; ++*count)
        platforms[*count] = (cl_platform_id)platform_names[*count];
    return *count ? CL_SUCCESS : CL_PLATFORM_NOT_FOUND_KHR;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type types, cl_uint capacity, cl_device_id *ids,
                      cl_uint *count) {
    MAY_FAIL;
    *count = 0;
    for (int i = 0; i < fake.device_count; i++)
        if (platform_names[fake.devices[i].platform] == (char *)platform && fake.devices[i].type & types)
            ids[(*count)++] = get_fake_device_id(i);
    return *count ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
}

cl_int clGetPlatformInfo(cl_platform_id platform, QUERY_PARAMETERS) {
    MAY_FAIL;
    RETURN_TEXT_IF_QUERIED(CL_PLATFORM_NAME, (char *)platform);
    abort();
}

cl_int clGetDeviceInfo(cl_device_id id, QUERY_PARAMETERS) {
    const fake_device *device = get_device(id);
    MAY_FAIL;
    RETURN_TEXT_IF_QUERIED(CL_DEVICE_NAME, device->name);
    RETURN_TEXT_IF_QUERIED(CL_DRIVER_VERSION, device->driver_version);
    RETURN_TEXT_IF_QUERIED(CL_DEVICE_OPENCL_C_VERSION, device->language_version);
    RETURN_IF_QUERIED(CL_DEVICE_TYPE, cl_device_type, device->type);
    RETURN_IF_QUERIED(CL_DEVICE_AVAILABLE, cl_bool, device->is_available);
    RETURN_IF_QUERIED(CL_DEVICE_COMPILER_AVAILABLE, cl_bool, device->has_compiler);
    RETURN_IF_QUERIED(CL_DEVICE_MAX_COMPUTE_UNITS, cl_uint, device->compute_units);
    RETURN_IF_QUERIED(CL_DEVICE_MAX_WORK_ITEM_SIZES, size_t, device->max_item_size, 1, 1);
    RETURN_IF_QUERIED(CL_DEVICE_SINGLE_FP_CONFIG, cl_device_fp_config, CL_FP_ROUND_TO_NEAREST | CL_FP_INF_NAN);
    abort();
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, QUERY_PARAMETERS) {
    const object *o = get_live_object(queue, QUEUE);
    MAY_FAIL;
    RETURN_IF_QUERIED(CL_QUEUE_CONTEXT, cl_context, o->context);
    RETURN_IF_QUERIED(CL_QUEUE_DEVICE, cl_device_id, o->device);
    RETURN_IF_QUERIED(CL_QUEUE_PROPERTIES, cl_command_queue_properties, o->properties);
    abort();
}

cl_int clGetMemObjectInfo(cl_mem memory, QUERY_PARAMETERS) {
    const object *o = get_live_object(memory, MEMORY);
    MAY_FAIL;
    RETURN_IF_QUERIED(CL_MEM_CONTEXT, cl_context, o->context);
    RETURN_IF_QUERIED(CL_MEM_SIZE, size_t, o->size);
    RETURN_IF_QUERIED(CL_MEM_FLAGS, cl_mem_flags, o->flags);
    RETURN_IF_QUERIED(CL_MEM_HOST_PTR, void *, o->host_pointer);
    RETURN_IF_QUERIED(CL_MEM_ASSOCIATED_MEMOBJECT, cl_mem, o->parent);
    RETURN_IF_QUERIED(CL_MEM_OFFSET, size_t, o->origin);
    RETURN_IF_QUERIED(CL_MEM_TYPE, cl_mem_object_type, o->memory_type);
    abort();
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, QUERY_PARAMETERS) {
    get_live_object(program, PROGRAM);
    MAY_FAIL;
    RETURN_TEXT_IF_QUERIED(CL_PROGRAM_BUILD_LOG, fake.build_log ? fake.build_log : "");
    abort();
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, QUERY_PARAMETERS) {
    get_live_object(kernel, KERNEL);
    MAY_FAIL;
    RETURN_IF_QUERIED(CL_KERNEL_WORK_GROUP_SIZE, size_t, get_device(device)->max_kernel_group_size);
    abort();
}

static cl_int get_execution_status(cl_event event) {
    const int command_number = get_live_object(event, EVENT)->command_number;
    if (fake.is_stalled && command_number > fake.completed_command_count) return CL_QUEUED;
    return command_number == fake.failing_command ? CL_OUT_OF_RESOURCES : CL_COMPLETE;
}

cl_int clGetEventInfo(cl_event event, QUERY_PARAMETERS) {
    MAY_FAIL;
    fake.event_query_count++;
    RETURN_IF_QUERIED(CL_EVENT_COMMAND_EXECUTION_STATUS, cl_int, get_execution_status(event));
    abort();
}

cl_int clGetEventProfilingInfo(cl_event event, QUERY_PARAMETERS) {
    const object *o = get_live_object(event, EVENT);
    MAY_FAIL;
    assert(o->properties & CL_QUEUE_PROFILING_ENABLE);
    if (get_execution_status(event) != CL_COMPLETE) return CL_PROFILING_INFO_NOT_AVAILABLE;
    RETURN_IF_QUERIED(CL_PROFILING_COMMAND_START, cl_ulong, 1000);
    RETURN_IF_QUERIED(CL_PROFILING_COMMAND_END, cl_ulong, 1000 + o->nanoseconds);
    abort();
}

/* ---- Object creation ---- */

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*callback)(const char *, const void *, size_t, void *), void *user, cl_int *error) {
    assert(!properties || properties[1] == (cl_context_properties)platform_names[get_device(*devices)->platform]);
    return CREATE(CONTEXT);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int *error) {
    return CREATE(QUEUE, .context = context, .device = device, .properties = properties);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error) {
    assert(size);
    return CREATE(MEMORY, .context = context, .memory_type = CL_MEM_OBJECT_BUFFER, .size = size, .flags = flags,
                  .host_pointer = flags & CL_MEM_USE_HOST_PTR ? host : nullptr);
}

cl_mem clCreateSubBuffer(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type type, const void *info,
                         cl_int *error) {
    const cl_buffer_region *region = info;
    object sub_buffer = *get_live_object(buffer, MEMORY);
    assert(!sub_buffer.parent && region->origin + region->size <= sub_buffer.size);
    sub_buffer.parent = buffer;
    sub_buffer.flags |= flags;
    sub_buffer.origin = region->origin;
    sub_buffer.size = region->size;
    if (sub_buffer.host_pointer) sub_buffer.host_pointer = (char *)sub_buffer.host_pointer + region->origin;
    return create_object(__func__, error, sub_buffer);
}

cl_mem create_fake_image(cl_context context) {
    return add_object((object){.kind = MEMORY, .context = context, .memory_type = CL_MEM_OBJECT_IMAGE2D, .size = 64});
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                     cl_int *error) {
    return CREATE(PROGRAM, .context = context);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void (*callback)(cl_program, void *), void *user) {
    MAY_FAIL;
    assert(!strstr(options, "correctly-rounded")); /* no fake device supports it */
    fake.build_count++;
    get_live_object(program, PROGRAM)->is_built = !fake.build_log;
    return fake.build_log ? CL_BUILD_PROGRAM_FAILURE : CL_SUCCESS;
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *error) {
    assert(get_live_object(program, PROGRAM)->is_built);
    return CREATE(KERNEL, .context = get_live_object(program, PROGRAM)->context);
}

/* ---- Commands ---- */

#define EVENT_PARAMETERS cl_uint wait_count, const cl_event *wait_list, cl_event *event

static void add_command(cl_command_queue queue, size_t nanoseconds, cl_event *event) {
    fake.command_count++;
    if (!event) return;
    *event = add_object((object){.kind = EVENT,
                                 .properties = get_live_object(queue, QUEUE)->properties,
                                 .nanoseconds = nanoseconds,
                                 .command_number = fake.command_count});
    if (++fake.event_count > fake.max_event_count) fake.max_event_count = fake.event_count;
}

static void wait_for_commands() {
    fake.wait_count++;
    fake.completed_command_count = fake.command_count;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    object *o = get_live_object(kernel, KERNEL);
    MAY_FAIL;
    assert(index < ARGUMENT_COUNT && size);
    if (index < BUFFER_ARGUMENT_COUNT) o->buffers[index] = *(const cl_mem *)value;
    o->argument_mask |= 1u << index;
    return CL_SUCCESS;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimension_count,
                              const size_t *global_offset, const size_t *global_size, const size_t *local_size,
                              EVENT_PARAMETERS) {
    const object *queue_object = get_live_object(queue, QUEUE);
    const object *kernel_object = get_live_object(kernel, KERNEL);
    MAY_FAIL;
    assert(kernel_object->argument_mask == (1u << ARGUMENT_COUNT) - 1 && *global_size &&
           *global_size % *local_size == 0);
    for (int i = 0; i < BUFFER_ARGUMENT_COUNT; i++)
        assert(get_live_object(kernel_object->buffers[i], MEMORY)->context == queue_object->context);
    if (*local_size > get_device(queue_object->device)->max_kernel_group_size) return CL_INVALID_WORK_GROUP_SIZE;
    if (*local_size > get_device(queue_object->device)->max_item_size) return CL_INVALID_WORK_ITEM_SIZE;
    fake.last_group_size = *local_size;
    add_command(queue, *local_size == fake.fastest_group ? 1 : 2, event);
    return CL_SUCCESS;
}

static cl_int enqueue_copy(cl_command_queue queue, cl_mem buffer, cl_bool is_blocking, size_t end, cl_event *event) {
    assert(get_live_object(queue, QUEUE)->context == get_live_object(buffer, MEMORY)->context &&
           end <= get_live_object(buffer, MEMORY)->size);
    add_command(queue, 1, event);
    if (is_blocking) wait_for_commands();
    return CL_SUCCESS;
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool is_blocking, size_t offset, size_t size,
                            const void *source, EVENT_PARAMETERS) {
    MAY_FAIL;
    return enqueue_copy(queue, buffer, is_blocking, offset + size, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool is_blocking, size_t offset, size_t size,
                           void *destination, EVENT_PARAMETERS) {
    MAY_FAIL;
    return enqueue_copy(queue, buffer, is_blocking, offset + size, event);
}

cl_int clFinish(cl_command_queue queue) {
    get_live_object(queue, QUEUE);
    MAY_FAIL;
    wait_for_commands();
    return CL_SUCCESS;
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) {
    assert(count);
    MAY_FAIL;
    wait_for_commands();
    for (cl_uint i = 0; i < count; i++)
        if (get_execution_status(events[i]) < 0) return CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    return CL_SUCCESS;
}
