/* Tests an application that uses OpenCL itself, and shares its queue and buffers with nnk. */
#include "device.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>
#include <time.h>

#include "harness/tensor.h"

/* Polls the reference count for up to 5 seconds, because a driver's threads may briefly retain the objects of a
 * finished command. */
#define CHECK_REFERENCES(expected, query, object, parameter)                                                           \
    do {                                                                                                               \
        cl_uint count = 0;                                                                                             \
        for (const time_t start = time(nullptr); count != (expected) && time(nullptr) - start < 5;)                    \
            query(object, parameter, sizeof count, &count, nullptr);                                                   \
        CHECK_THAT(count == (expected), #object " has %u references", count);                                          \
    } while (0)

static void application_queue_and_buffer_are_retained_and_released() {
    const nnk_context shared = make_device_context();
    cl_device_id device = nnk_opencl_info_of(&shared).device;
    float values[] = {-1, 2, -3, 4};
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, nullptr);
    cl_mem memory = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof values, nullptr, nullptr);

    nnk_context ctx = {};
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.queue = queue});
    const nnk_opencl_info info = nnk_opencl_info_of(&ctx);
    CHECK(info.device == device && info.context == context && info.queue == queue);
    nnk_tensor tensor = nnk_output(nnk_opencl_import(&ctx, memory), nnk_vector(NNK_F32, COUNT(values)));
    CHECK_REFERENCES(2, clGetMemObjectInfo, memory, CL_MEM_REFERENCE_COUNT);

    /* Only the queue's order synchronizes these three commands. */
    clEnqueueWriteBuffer(queue, memory, CL_FALSE, 0, sizeof values, values, 0, nullptr, nullptr);
    nnk_activate(&ctx, &tensor, &tensor, &(nnk_elementwise_options){.activation = NNK_RELU});
    clEnqueueReadBuffer(queue, memory, CL_TRUE, 0, sizeof values, values, 0, nullptr, nullptr);
    CHECK_OK(&ctx);
    CHECK(values[0] == 0 && values[1] == 2 && values[2] == 0 && values[3] == 4);

    /* The order matters, because a buffer may retain the last queue that used it, and both retain their context. */
    nnk_opencl_close(&ctx);
    CHECK_REFERENCES(1, clGetMemObjectInfo, memory, CL_MEM_REFERENCE_COUNT);
    clReleaseMemObject(memory);
    CHECK_REFERENCES(1, clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
    clReleaseCommandQueue(queue);
    CHECK_REFERENCES(1, clGetContextInfo, context, CL_CONTEXT_REFERENCE_COUNT);
    clReleaseContext(context);
}

/* ---- Buffers in the application's host memory ---- */

static size_t element_offset; /* of each host pointer, from an address that malloc() aligned to 16 */
static bool imports_sub_buffer;

static void free_storage([[maybe_unused]] cl_mem buffer, void *storage) { free(storage); }

static void *import_host_memory(nnk_context *ctx, size_t bytes, nnk_type type) {
    const size_t host_pointer_offset = element_offset * get_element_size(type);
    const nnk_opencl_info info = nnk_opencl_info_of(ctx);
    cl_uint alignment_bits = 0;
    clGetDeviceInfo(info.device, CL_DEVICE_MEM_BASE_ADDR_ALIGN, sizeof alignment_bits, &alignment_bits, nullptr);
    const cl_buffer_region region = {imports_sub_buffer ? alignment_bits / 8 : 0, bytes};
    char *storage = reallocate(nullptr, host_pointer_offset + region.origin + bytes);
    cl_mem parent = clCreateBuffer(info.context, CL_MEM_USE_HOST_PTR, region.origin + bytes,
                                   storage + host_pointer_offset, nullptr);
    clSetMemObjectDestructorCallback(parent, free_storage, storage);
    cl_mem sub_buffer =
        imports_sub_buffer ? clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr) : nullptr;
    void *address = nnk_opencl_import(ctx, imports_sub_buffer ? sub_buffer : parent);
    if (sub_buffer) clReleaseMemObject(sub_buffer);
    clReleaseMemObject(parent);
    return address;
}

/* On aligned memory, these shapes use each vector load and store of the kernels. */
static void every_kernel_accepts_an_element_aligned_host_pointer() {
    static const char *const formats[] = {
        "batch_norm f%d nhwc h=5 w=4 ic=8",
        "add f%d nhwc h=5 w=4 ic=8 in_place=1",
        "conv f%d nhwc h=5 w=4 ic=8 oc=8 k=3 pad=1 w_layout=hwio",
        "conv f%d nhwc h=5 w=4 ic=8 oc=8 groups=8 k=3 pad=1 w_layout=hwio",
        "local f%d nhwc h=5 w=4 ic=2 oc=8 k=3 pad=1",
        "max_pool f%d nhwc h=6 w=4 ic=8 k=2 stride=2",
    };
    backend_runner = verify_on_device;
    allocate_operand = import_host_memory;
    for (int bits = 16; bits <= 32; bits *= 2) {
        for (int variant = 0; variant < 6; variant++) {
            element_offset = 1 + (size_t)variant / 2;
            imports_sub_buffer = variant % 2;
            for (int i = 0; i < COUNT(formats); i++) check_case(make_case(formats[i], bits));
        }
    }
    allocate_operand = nullptr;
}

/* ---- A failure in the shared queue ---- */

static void terminated_kernel_is_reported_by_finish_and_read() {
    for (int uses_read = 0; uses_read < 2; uses_read++) {
        nnk_context ctx = open_device();
        const nnk_opencl_info info = nnk_opencl_info_of(&ctx);
        const float input = -1;
        nnk_tensor tensor = nnk_output(copy_to_device(&ctx, &input, sizeof input), nnk_vector(NNK_F32, 1));
        CHECK(nnk_opencl_finish(&ctx) == NNK_OK);
        cl_event user_event = clCreateUserEvent(info.context, nullptr);
        cl_event barrier; /* PoCL 3.1 aborts if a command fails while nobody holds its event */
        clEnqueueBarrierWithWaitList(info.queue, 1, &user_event, &barrier);
        CHECK(nnk_activate(&ctx, &tensor, &tensor, &(nnk_elementwise_options){.activation = NNK_RELU}) == NNK_OK);
        clSetUserEventStatus(user_event, -1);

        float output = 7;
        const nnk_status status =
            uses_read ? nnk_opencl_read(&ctx, &output, tensor.data, sizeof output) : nnk_opencl_finish(&ctx);
        CHECK_THAT(status == NNK_ERROR_DEVICE && output == 7, "status %d, output %g", status, output);
        clReleaseEvent(barrier);
        clReleaseEvent(user_event);
        nnk_opencl_close(&ctx);
    }
}

void suite_sharing() {
    RUN(application_queue_and_buffer_are_retained_and_released);
    RUN(every_kernel_accepts_an_element_aligned_host_pointer);
    RUN(terminated_kernel_is_reported_by_finish_and_read);
}
