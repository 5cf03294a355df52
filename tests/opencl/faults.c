/* Tests the back end on a fake driver: injected failures, leaks, and device properties that real test machines lack.
 * This file compiles its own copy of nnk, in which heap and address-space allocations can fail like driver calls. */
#include "fake.h"

#include <CL/cl_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static size_t heap_block_count, reserved_bytes;

static void *counted_realloc(void *memory, size_t bytes) {
    if (count_call_and_check_failure("heap")) return nullptr;
    heap_block_count += !memory;
    return realloc(memory, bytes);
}

static void *counted_mmap(void *address, size_t bytes, int protection, int flags, int descriptor, long offset) {
    if (count_call_and_check_failure("addresses")) return MAP_FAILED;
    reserved_bytes += bytes;
    return mmap(address, bytes, protection, flags, descriptor, offset);
}

static void counted_free(void *memory) {
    heap_block_count -= memory != nullptr;
    free(memory);
}

static int counted_munmap(void *address, size_t bytes) {
    reserved_bytes -= bytes;
    return munmap(address, bytes);
}

#define mmap counted_mmap
#define munmap counted_munmap
#define NNK_REALLOC counted_realloc
#define NNK_FREE counted_free
#define NNK_NO_SIMD
#define NNK_STATIC
#define NNK_IMPLEMENTATION
#include "nnk_opencl.h"

#include "harness/test.h"

#define FAKE_DRIVER "build/fake-opencl"

#define ASSERT_MATCHES_KHRONOS(name, value) static_assert(NNK__CL_##name == CL_##name);
NNK__CL_CONSTANTS(ASSERT_MATCHES_KHRONOS)
static_assert(NNK__CL_ALL_DEVICES == CL_DEVICE_TYPE_ALL && NNK__CL_BLOCKING == CL_TRUE);

/* ---- Helpers ---- */

static const fake_device gpu = {"Some GPU", "1.0", "OpenCL C 1.2 ", 0, CL_DEVICE_TYPE_GPU, 8, true, true, 1024, 1024};

static void install_device(fake_device device) {
    fake = (fake_driver){.platform_count = 1, .device_count = 1, .devices = {device}};
    heap_block_count = reserved_bytes = 0;
}

static nnk_context open_fake_device(const char *device, cl_command_queue queue) {
    nnk_context ctx = {};
    nnk_opencl_open(&ctx, &(nnk_opencl_options){device, queue, FAKE_DRIVER ".so"});
    return ctx;
}

static void close_and_check_leaks(nnk_context *ctx, int app_reference_count) {
    nnk_opencl_close(ctx);
    CHECK_THAT(fake.reference_count == app_reference_count && !heap_block_count && !reserved_bytes,
               "%d references, %zu heap blocks and %zu reserved bytes leaked after call %d failed",
               fake.reference_count, heap_block_count, reserved_bytes, fake.failing_call);
}

static void check_error(const nnk_context *ctx, nnk_status expected, const char *expected_text) {
    CHECK_THAT(ctx->status == expected && strstr(ctx->message, expected_text), "the message is '%s'; expected '%s'",
               ctx->message, expected_text);
}

typedef struct app {
    cl_context context;
    cl_command_queue queue;
    cl_mem buffer;
} app;

enum { APP_REFERENCE_COUNT = 3, BLOCK_BYTES = 1 << 20 };

static app create_app(cl_command_queue_properties properties) {
    cl_int error;
    cl_device_id device = get_fake_device_id(0);
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &error);
    return (app){context, clCreateCommandQueue(context, device, properties, &error),
                 clCreateBuffer(context, CL_MEM_READ_WRITE, BLOCK_BYTES, nullptr, &error)};
}

static void destroy_app(app a) {
    clReleaseMemObject(a.buffer);
    clReleaseCommandQueue(a.queue);
    clReleaseContext(a.context);
}

static nnk_status call_activate(nnk_context *ctx, void *values, int count) {
    nnk_tensor tensor = nnk_output(values, nnk_vector(NNK_F32, count));
    return nnk_activate(ctx, &tensor, &tensor, nullptr);
}

/* Runs a convolution on the "tile" kernel, which is compiled separately for each work-group size and needs at least 64
 * work-items. */
static nnk_status call_conv(nnk_context *ctx, void *inputs, void *output) {
    const nnk_tensor x = nnk_input(inputs, nnk_nhwc(NNK_F32, 1, 32, 32, 64));
    const nnk_tensor w = nnk_input(inputs, nnk_oihw(NNK_F32, 64, 64, 3, 3));
    nnk_tensor y = nnk_buffer(output, BLOCK_BYTES);
    ctx->force_kernel = "tile";
    nnk_conv(ctx, &x, &w, nullptr, &y, nullptr);
    ctx->force_kernel = nullptr;
    return ctx->status;
}

/* ---- A failure injected into each driver call ---- */

/* The 20 extra allocations make the back end's block map grow twice. */
static void call_every_function(nnk_context *ctx, cl_mem imported) {
    static unsigned char plan[1 << 14];
    unsigned char host[16] = {};
    unsigned char table[512];
    void *a = imported ? nnk_opencl_import(ctx, imported) : nnk_opencl_alloc(ctx, BLOCK_BYTES);
    void *b = nnk_opencl_alloc(ctx, BLOCK_BYTES);
    for (size_t bytes = 0; bytes < 20; bytes++) nnk_opencl_alloc(ctx, bytes);
    nnk_opencl_write(ctx, a, host, sizeof host);
    call_activate(ctx, a, 3);
    if (!ctx->status) nnk_record(ctx, plan, sizeof plan);
    call_conv(ctx, a, b);
    call_activate(ctx, b, 4);
    nnk_run(ctx, nullptr, 0);
    nnk_opencl_tune(ctx, 1);
    nnk_run(ctx, nullptr, 0);
    nnk_opencl_load_tuning(ctx, table, nnk_opencl_save_tuning(ctx, table, sizeof table));
    nnk_opencl_read(ctx, host, b, sizeof host);
    nnk_opencl_finish(ctx);
    nnk_opencl_free(ctx, a);
}

/* Makes driver call number `call` fail, and checks the error and for leaks. Returns whether that call was reached. */
static bool check_injected_failure(int call, bool shares_queue) {
    install_device(gpu);
    const app a = create_app(0);
    fake.call_count = 0;
    fake.failing_call = call;
    nnk_context ctx = open_fake_device(nullptr, shares_queue ? a.queue : nullptr);
    call_every_function(&ctx, shares_queue ? a.buffer : nullptr);
    if (fake.failed_call_name) {
        const int call_count = fake.call_count;
        call_every_function(&ctx, nullptr);
        check_error(&ctx, NNK_ERROR_DEVICE, fake.failed_call_name);
        CHECK(fake.command_count == fake.command_count_at_failure && fake.call_count == call_count);
    } else {
        CHECK_OK(&ctx);
    }
    close_and_check_leaks(&ctx, APP_REFERENCE_COUNT);
    destroy_app(a);
    return fake.failed_call_name;
}

static void every_failure_is_an_error_and_leaks_nothing() {
    for (int shares_queue = 0; shares_queue < 2; shares_queue++) {
        int call = 1;
        while (check_injected_failure(call, shares_queue)) call++;
        CHECK(call > 500);
    }
}

static void failed_build_reports_the_compiler_log() {
    install_device(gpu);
    fake.build_log = "error: no such type";
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    void *values = nnk_opencl_alloc(&ctx, 4);
    call_activate(&ctx, values, 1);
    check_error(&ctx, NNK_ERROR_DEVICE, fake.build_log);

    /* Fetching the log can fail too, which must not hide the cause. */
    for (int call = 3; call <= 5; call++) {
        nnk_now(&ctx, nullptr, 0);
        fake.failing_call = fake.call_count + call;
        fake.failed_call_name = nullptr;
        call_activate(&ctx, values, 1);
        check_error(&ctx, NNK_ERROR_DEVICE, "clBuildProgram gave error -11");
        CHECK(fake.failed_call_name);
    }
    nnk_now(&ctx, nullptr, 0);
    fake.build_log = nullptr;
    CHECK(call_activate(&ctx, values, 1) == NNK_OK);
    close_and_check_leaks(&ctx, 0);
}

/* ---- Opening ---- */

static void check_device_selection(const char *device_name, int expected_index) {
    nnk_context ctx = open_fake_device(device_name, nullptr);
    CHECK_THAT(nnk_opencl_info_of(&ctx).device == get_fake_device_id(expected_index),
               "device %d was not selected: '%s'", expected_index, ctx.message);
    close_and_check_leaks(&ctx, 0);
}

static void check_open_error(cl_command_queue queue, nnk_status expected, const char *expected_text) {
    const int reference_count = fake.reference_count;
    nnk_context ctx = open_fake_device(nullptr, queue);
    check_error(&ctx, expected, expected_text);
    CHECK(!ctx.backend && fake.reference_count == reference_count && !heap_block_count);
}

static void best_device_is_selected() {
    install_device(gpu);
    fake_device *devices = fake.devices;
    fake.platform_count = 2;
    fake.device_count = 3;
    devices[1] = devices[2] = gpu;
    devices[0].name = "Some CPU";
    devices[0].type = CL_DEVICE_TYPE_CPU;
    devices[0].compute_units = 64;
    devices[1].platform = devices[2].platform = 1;
    devices[2].compute_units++;
    check_device_selection(nullptr, 2);
    check_device_selection("", 2);
    check_device_selection("CPU", 0);
    check_device_selection("First", 0);

    fake.failing_call = fake.call_count + 3; /* the first platform cannot list its devices */
    check_device_selection(nullptr, 2);
    CHECK(fake.failed_call_name && strcmp(fake.failed_call_name, "clGetDeviceIDs") == 0);
    devices[2].is_available = false;
    check_device_selection(nullptr, 1);
}

static void missing_device_is_an_error() {
    install_device(gpu);
    fake.platform_count = 2;
    fake.devices[0].type = CL_DEVICE_TYPE_CPU; /* the second platform is empty */
    check_open_error(nullptr, NNK_ERROR_DEVICE, "no OpenCL device is a GPU");
    fake.platform_count = 0;
    check_open_error(nullptr, NNK_ERROR_DEVICE, "no OpenCL driver");
    nnk_context ctx = {};
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.library = FAKE_DRIVER "-incomplete.so"});
    check_error(&ctx, NNK_ERROR_DEVICE, "lacks clReleaseEvent");
    close_and_check_leaks(&ctx, 0);
}

/* An application decides whether to fall back to the CPU when it opens the device, so the error cannot wait for the
 * first kernel build. */
static void device_that_cannot_build_kernels_is_rejected() {
    install_device(gpu);
    const app a = create_app(0);
    for (int shares_queue = 0; shares_queue < 2; shares_queue++) {
        fake.devices[0] = gpu;
        fake.devices[0].language_version = "OpenCL C 1.1 ";
        check_open_error(shares_queue ? a.queue : nullptr, NNK_ERROR_DEVICE, "OpenCL C 1.1");
        fake.devices[0] = gpu;
        fake.devices[0].has_compiler = false;
        check_open_error(shares_queue ? a.queue : nullptr, NNK_ERROR_DEVICE, "no compiler");
    }
    destroy_app(a);
}

static void out_of_order_queue_is_rejected() {
    install_device(gpu);
    const app a = create_app(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    check_open_error(a.queue, NNK_ERROR_OPTION, "out of order");
    destroy_app(a);
}

static void empty_library_path_is_rejected() {
    nnk_context ctx = {};
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.library = ""});
    check_error(&ctx, NNK_ERROR_OPTION, "library is an empty string");
}

/* ---- Memory ---- */

static void only_a_new_buffer_of_the_same_context_is_imported() {
    install_device(gpu);
    const app a = create_app(0);
    const app other = create_app(0);
    cl_mem image = create_fake_image(a.context);
    nnk_context ctx = open_fake_device(nullptr, a.queue);
    CHECK(nnk_opencl_import(&ctx, a.buffer));
    CHECK(!nnk_opencl_import(&ctx, a.buffer));
    check_error(&ctx, NNK_ERROR_OVERLAP, "already");
    nnk_now(&ctx, nullptr, 0);
    CHECK(!nnk_opencl_import(&ctx, other.buffer));
    check_error(&ctx, NNK_ERROR_BINDING, "another cl_context");
    nnk_now(&ctx, nullptr, 0);
    CHECK(!nnk_opencl_import(&ctx, image));
    check_error(&ctx, NNK_ERROR_BINDING, "image");
    clReleaseMemObject(image);
    destroy_app(other);
    close_and_check_leaks(&ctx, APP_REFERENCE_COUNT);
    destroy_app(a);
}

static void *import_new_buffer(nnk_context *ctx, cl_mem_flags flags, size_t size, void *host_pointer) {
    cl_mem buffer = clCreateBuffer(nnk_opencl_info_of(ctx).context, flags, size, host_pointer, &(cl_int){});
    void *address = nnk_opencl_import(ctx, buffer);
    clReleaseMemObject(buffer);
    return address;
}

static void *import_sub_buffer(nnk_context *ctx, cl_mem parent, size_t origin, size_t size) {
    const cl_buffer_region region = {origin, size};
    cl_mem buffer = clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &(cl_int){});
    void *address = nnk_opencl_import(ctx, buffer);
    clReleaseMemObject(buffer);
    return address;
}

/* Adds 16 floats, checks the status and that a rejected call enqueues nothing, and then clears the error. */
static void check_add(nnk_context *ctx, void *a, void *b, void *y, nnk_status expected, const char *expected_text) {
    const nnk_shape shape = nnk_vector(NNK_F32, 16);
    const nnk_tensor inputs[] = {nnk_input(a, shape), nnk_input(b, shape)};
    nnk_tensor output = nnk_output(y, shape);
    const int command_count = fake.command_count;
    nnk_add(ctx, &inputs[0], &inputs[1], &output, nullptr);
    check_error(ctx, expected, expected_text);
    CHECK(fake.command_count == command_count + (expected == NNK_OK));
    nnk_now(ctx, nullptr, 0);
}

static void access_flags_are_enforced() {
    static unsigned char plan[1 << 14];
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    void *read_only = import_new_buffer(&ctx, CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY, 64, nullptr);
    void *write_only = import_new_buffer(&ctx, CL_MEM_WRITE_ONLY | CL_MEM_HOST_READ_ONLY, 64, nullptr);
    void *device_only = import_new_buffer(&ctx, CL_MEM_HOST_NO_ACCESS, 64, nullptr);
    check_add(&ctx, read_only, device_only, write_only, NNK_OK, "");
    check_add(&ctx, device_only, device_only, read_only, NNK_ERROR_READ_ONLY, "y is an output");
    check_add(&ctx, read_only, write_only, device_only, NNK_ERROR_BINDING, "CL_MEM_WRITE_ONLY");
    check_add(&ctx, write_only, read_only, write_only, NNK_ERROR_BINDING, "CL_MEM_WRITE_ONLY");

    nnk_record(&ctx, plan, sizeof plan);
    call_activate(&ctx, device_only, 16);
    CHECK(nnk_run(&ctx, &(nnk_binding){device_only, read_only, 64}, 1) == NNK_ERROR_READ_ONLY);

    float value = 0;
    for (int i = 0; i < 2; i++) {
        nnk_now(&ctx, nullptr, 0);
        CHECK(nnk_opencl_write(&ctx, i ? device_only : write_only, &value, sizeof value) == NNK_ERROR_READ_ONLY);
        nnk_now(&ctx, nullptr, 0);
        CHECK(nnk_opencl_read(&ctx, &value, i ? device_only : read_only, sizeof value) == NNK_ERROR_BINDING);
    }
    nnk_now(&ctx, nullptr, 0);
    CHECK(nnk_opencl_write(&ctx, read_only, &value, sizeof value) == NNK_OK);
    CHECK(nnk_opencl_read(&ctx, &value, write_only, sizeof value) == NNK_OK);
    close_and_check_leaks(&ctx, 0);
}

static void output_may_not_alias_another_buffer() {
    static alignas(128) char storage[512];
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    cl_mem buffer = clCreateBuffer(nnk_opencl_info_of(&ctx).context, CL_MEM_USE_HOST_PTR, 256, storage, &(cl_int){});
    char *parent = nnk_opencl_import(&ctx, buffer);
    void *first_half = import_sub_buffer(&ctx, buffer, 0, 128);
    void *second_half = import_sub_buffer(&ctx, buffer, 128, 128);
    void *middle = import_sub_buffer(&ctx, buffer, 96, 64);
    void *adjacent = import_new_buffer(&ctx, CL_MEM_USE_HOST_PTR, 64, storage + 256);
    check_add(&ctx, first_half, first_half, second_half, NNK_OK, "");
    check_add(&ctx, second_half, first_half, first_half, NNK_OK, "");
    check_add(&ctx, parent, middle, adjacent, NNK_OK, "");
    check_add(&ctx, parent + 4, adjacent, first_half, NNK_ERROR_OVERLAP, "import their parent");
    check_add(&ctx, adjacent, second_half, parent + 132, NNK_ERROR_OVERLAP, "import their parent");
    check_add(&ctx, middle, adjacent, second_half, NNK_ERROR_OVERLAP, "import their parent");
    CHECK(!import_new_buffer(&ctx, CL_MEM_USE_HOST_PTR, 64, storage + 316));
    check_error(&ctx, NNK_ERROR_OVERLAP, "CL_MEM_USE_HOST_PTR");
    clReleaseMemObject(buffer);
    close_and_check_leaks(&ctx, 0);
}

/* The vector kernel is built first, so a second build shows that a call uses the scalar kernel. */
static void vector_access_requires_an_aligned_host_pointer_and_offset() {
    static alignas(128) char storage[256];
    for (int host_offset = 0; host_offset <= 16; host_offset += 2) {
        for (int offset = 0; offset <= 16; offset += 4) {
            install_device(gpu);
            nnk_context ctx = open_fake_device(nullptr, nullptr);
            call_activate(&ctx, nnk_opencl_alloc(&ctx, 64), 16);
            char *address = import_new_buffer(&ctx, CL_MEM_USE_HOST_PTR, 128, storage + host_offset);
            call_activate(&ctx, address + offset, 16);
            if (host_offset % 4)
                check_error(&ctx, NNK_ERROR_ALIGNMENT, "host_ptr");
            else
                CHECK(ctx.status == NNK_OK && fake.build_count == (host_offset % 16 || offset % 16 ? 2 : 1));
            close_and_check_leaks(&ctx, 0);
        }
    }
}

static void end_of_a_block_is_not_the_start_of_another() {
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    char *blocks[8];
    for (int i = 0; i < COUNT(blocks); i++) blocks[i] = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
    for (int i = 0; i < COUNT(blocks); i++) {
        nnk_now(&ctx, nullptr, 0);
        CHECK(call_activate(&ctx, blocks[i] + BLOCK_BYTES, 1) == NNK_ERROR_BINDING);
    }
    close_and_check_leaks(&ctx, 0);
}

/* ---- Commands that fail after they were queued ---- */

static void failed_command_is_reported_until_the_back_end_closes() {
    enum { KERNEL_COUNT = 70 };
    for (int command = 1; command <= KERNEL_COUNT + 2; command++) { /* a write, the kernels and a read */
        for (int variant = 0; variant < 4; variant++) {
            install_device(gpu);
            fake.failing_command = command;
            fake.is_stalled = variant & 1;
            const bool calls_finish = variant & 2;
            nnk_context ctx = open_fake_device(nullptr, nullptr);
            float value = 0;
            void *values = nnk_opencl_alloc(&ctx, sizeof value);
            nnk_opencl_write(&ctx, values, &value, sizeof value);
            for (int i = 0; i < KERNEL_COUNT; i++) call_activate(&ctx, values, 1);
            if (calls_finish) CHECK((nnk_opencl_finish(&ctx) == NNK_OK) == (command == KERNEL_COUNT + 2));
            nnk_opencl_read(&ctx, &value, values, sizeof value);
            check_error(&ctx, NNK_ERROR_DEVICE, "a queued command failed with status -5");
            CHECK(command == KERNEL_COUNT + 2 || fake.command_count <= KERNEL_COUNT + 1);

            /* Neither a cleared error nor another context gives access to the stale data. */
            nnk_now(&ctx, nullptr, 0);
            CHECK(nnk_opencl_read(&ctx, &value, values, sizeof value) == NNK_ERROR_DEVICE);
            CHECK(nnk_opencl_finish(&(nnk_context){.backend = ctx.backend}) == NNK_ERROR_DEVICE);
            CHECK(call_activate(&(nnk_context){.backend = ctx.backend}, values, 1) == NNK_ERROR_DEVICE);
            close_and_check_leaks(&ctx, 0);
        }
    }
}

static void failed_command_adds_no_tuning_entry() {
    for (int command = 1; command <= 2; command++) { /* an earlier call, and the first timed run */
        install_device(gpu);
        fake.failing_command = command;
        nnk_context ctx = open_fake_device(nullptr, nullptr);
        void *values = nnk_opencl_alloc(&ctx, 4);
        call_activate(&ctx, values, 1);
        nnk_opencl_tune(&ctx, 1);
        CHECK(call_activate(&ctx, values, 1) == NNK_ERROR_DEVICE);
        nnk_now(&ctx, nullptr, 0);
        CHECK(nnk_opencl_save_tuning(&ctx, nullptr, 0) == 16);
        close_and_check_leaks(&ctx, 0);
    }
}

static void event_count_is_bounded() {
    enum { CALL_COUNT = 1000, MAX_UNFINISHED_COUNT = 65536 };
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    void *values = nnk_opencl_alloc(&ctx, 4);
    for (int i = 0; i < CALL_COUNT; i++) call_activate(&ctx, values, 1);
    CHECK(fake.max_event_count <= 64 && fake.event_query_count <= CALL_COUNT && fake.wait_count == 0);

    nnk_opencl_finish(&ctx);
    fake.is_stalled = true;
    fake.wait_count = 0;
    for (int i = 0; i < MAX_UNFINISHED_COUNT; i++) call_activate(&ctx, values, 1);
    CHECK(fake.wait_count == 0 && fake.event_query_count <= 2 * CALL_COUNT);
    call_activate(&ctx, values, 1);
    CHECK(fake.wait_count == 1 && fake.event_count == 1 && fake.max_event_count == MAX_UNFINISHED_COUNT);
    CHECK_OK(&ctx);
    close_and_check_leaks(&ctx, 0);
}

/* ---- Running and tuning ---- */

static void operators_never_wait() {
    static unsigned char plan[1 << 14];
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    void *a = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
    void *b = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
    call_conv(&ctx, a, b);
    call_activate(&ctx, b, 4);
    nnk_record(&ctx, plan, sizeof plan);
    call_conv(&ctx, a, b);
    call_activate(&ctx, b, 8);
    nnk_run(&ctx, nullptr, 0);
    nnk_opencl_free(&ctx, a);
    CHECK(ctx.status == NNK_OK && fake.command_count == 4 && fake.build_count == 2 && fake.wait_count == 0);
    nnk_opencl_read(&ctx, plan, b, 4);
    CHECK(fake.wait_count > 0 && fake.event_count == 0);
    close_and_check_leaks(&ctx, 0);
}

static void work_groups_fit_a_small_device() {
    for (size_t limit = 1; limit < 128; limit = 3 * limit + 1) { /* 1, 4, 13, 40, 121 */
        for (int variant = 0; variant < 4; variant++) {
            install_device(gpu);
            *(variant & 1 ? &fake.devices[0].max_item_size : &fake.devices[0].max_kernel_group_size) = limit;
            nnk_context ctx = open_fake_device(nullptr, nullptr);
            void *a = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
            void *b = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
            nnk_opencl_tune(&ctx, variant & 2);
            CHECK_THAT(call_activate(&ctx, a, 1000) == NNK_OK && 2 * fake.last_group_size > limit, "%s", ctx.message);
            call_conv(&ctx, a, b);
            if (limit < 64) check_error(&ctx, NNK_ERROR_DEVICE, "needs work-groups of 64");
            if (limit >= 64) CHECK_THAT(!ctx.status && fake.last_group_size == 64, "%s", ctx.message);
            close_and_check_leaks(&ctx, 0);
        }
    }
}

enum { SHAPE_COUNT = 20, TABLE_BYTES = 16 * (SHAPE_COUNT + 1), TUNED_GROUP_SIZE = 32 };

static void tune_shapes(unsigned char *table) {
    install_device(gpu);
    fake.fastest_group = TUNED_GROUP_SIZE;
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    void *values = nnk_opencl_alloc(&ctx, BLOCK_BYTES);
    nnk_opencl_tune(&ctx, 1);
    for (int count = 1; count <= SHAPE_COUNT; count++) call_activate(&ctx, values, count);
    CHECK(fake.last_group_size == TUNED_GROUP_SIZE && nnk_opencl_save_tuning(&ctx, table, TABLE_BYTES) == TABLE_BYTES);
    close_and_check_leaks(&ctx, 0);
}

static void check_table(const unsigned char *table, fake_device device, bool should_apply) {
    install_device(device);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    CHECK(nnk_opencl_load_tuning(&ctx, table, TABLE_BYTES) == (should_apply ? SHAPE_COUNT : 0));
    CHECK(call_activate(&ctx, nnk_opencl_alloc(&ctx, BLOCK_BYTES), 7) == NNK_OK &&
          (fake.last_group_size == TUNED_GROUP_SIZE) == should_apply);
    close_and_check_leaks(&ctx, 0);
}

static void table_applies_only_to_the_device_that_saved_it() {
    unsigned char table[TABLE_BYTES];
    fake_device others[] = {gpu, gpu, gpu};
    others[0].name = "Other GPU";
    others[1].driver_version = "1.1";
    others[2].compute_units++;
    tune_shapes(table);
    check_table(table, gpu, true);
    for (int i = 0; i < COUNT(others); i++) check_table(table, others[i], false);
}

static void loading_a_table_reports_heap_exhaustion() {
    unsigned char table[TABLE_BYTES];
    tune_shapes(table);
    for (int call = 1; call <= 2; call++) {
        nnk_context ctx = open_fake_device(nullptr, nullptr);
        fake.failing_call = fake.call_count + call;
        CHECK(nnk_opencl_load_tuning(&ctx, table, sizeof table) == 0);
        check_error(&ctx, NNK_ERROR_DEVICE, "heap");
        close_and_check_leaks(&ctx, 0);
    }
}

static void null_table_with_a_size_is_rejected() {
    install_device(gpu);
    nnk_context ctx = open_fake_device(nullptr, nullptr);
    CHECK(nnk_opencl_load_tuning(&ctx, nullptr, 0) == 0 && ctx.status == NNK_OK);
    CHECK(nnk_opencl_load_tuning(&ctx, nullptr, 32) == 0);
    check_error(&ctx, NNK_ERROR_NULL, "table is null, but size is 32");
    nnk_now(&ctx, nullptr, 0);
    CHECK(nnk_opencl_save_tuning(&ctx, nullptr, 32) == 0);
    check_error(&ctx, NNK_ERROR_NULL, "table is null, but capacity is 32");
    close_and_check_leaks(&ctx, 0);
}

void suite_faults() {
    RUN(every_failure_is_an_error_and_leaks_nothing);
    RUN(failed_build_reports_the_compiler_log);
    RUN(best_device_is_selected);
    RUN(missing_device_is_an_error);
    RUN(device_that_cannot_build_kernels_is_rejected);
    RUN(out_of_order_queue_is_rejected);
    RUN(empty_library_path_is_rejected);
    RUN(only_a_new_buffer_of_the_same_context_is_imported);
    RUN(access_flags_are_enforced);
    RUN(output_may_not_alias_another_buffer);
    RUN(vector_access_requires_an_aligned_host_pointer_and_offset);
    RUN(end_of_a_block_is_not_the_start_of_another);
    RUN(failed_command_is_reported_until_the_back_end_closes);
    RUN(failed_command_adds_no_tuning_entry);
    RUN(event_count_is_bounded);
    RUN(operators_never_wait);
    RUN(work_groups_fit_a_small_device);
    RUN(table_applies_only_to_the_device_that_saved_it);
    RUN(loading_a_table_reports_heap_exhaustion);
    RUN(null_table_with_a_size_is_rejected);
}
