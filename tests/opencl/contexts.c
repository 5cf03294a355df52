/* Tests behavior that spans several calls on the device: networks, plans, memory and errors. */
#include "device.h"

#include <string.h>

enum { IMAGE_SIZE = 20, INPUT_CHANNELS = 3, CHANNELS = 24, CLASS_COUNT = 10, POOLED_SIZE = IMAGE_SIZE / 2 };

/* The device holds a copy of this struct, so a member has the same offset on the host and on the device. */
typedef struct arena {
    float images[2][IMAGE_SIZE * IMAGE_SIZE * INPUT_CHANNELS], filter[CHANNELS * INPUT_CHANNELS * 9],
        depthwise[9 * CHANNELS];
    float local[POOLED_SIZE * POOLED_SIZE * CHANNELS * CHANNELS], matrix[CLASS_COUNT * CHANNELS], scale[CHANNELS];
    float ping[IMAGE_SIZE * IMAGE_SIZE * CHANNELS], pong[IMAGE_SIZE * IMAGE_SIZE * CHANNELS], scores[CLASS_COUNT];
} arena;

static nnk_status call_device_network(nnk_context *ctx, arena *data, int image) {
    const nnk_tensor x = nnk_input(data->images[image], nnk_nchw(NNK_F32, 1, INPUT_CHANNELS, IMAGE_SIZE, IMAGE_SIZE));
    const nnk_tensor filter = nnk_constant(data->filter, nnk_oihw(NNK_F32, CHANNELS, INPUT_CHANNELS, 3, 3));
    const nnk_tensor depthwise = nnk_constant(data->depthwise, nnk_hwio(NNK_F32, 3, 3, 1, CHANNELS));
    const nnk_tensor local =
        nnk_constant(data->local, nnk_local_filter(NNK_F32, POOLED_SIZE * POOLED_SIZE, CHANNELS, 1, 1, CHANNELS));
    const nnk_tensor matrix = nnk_constant(data->matrix, nnk_oihw(NNK_F32, CLASS_COUNT, CHANNELS, 1, 1));
    const nnk_tensor scale = nnk_constant(data->scale, nnk_vector(NNK_F32, CHANNELS));
    nnk_tensor ping = nnk_buffer(data->ping, sizeof data->ping);
    nnk_tensor pong = nnk_buffer(data->pong, sizeof data->pong);
    nnk_tensor scores = nnk_buffer(data->scores, sizeof data->scores);
    nnk_conv(ctx, &x, &filter, nullptr, &ping, &(nnk_conv_options){.padding = NNK_SAME, .result.layout = NNK_NHWC});
    nnk_batch_norm(ctx, &ping, &(nnk_norm){.scale = &scale}, &ping, &(nnk_elementwise_options){.activation = NNK_RELU});
    nnk_conv(ctx, &ping, &depthwise, nullptr, &pong, &(nnk_conv_options){.padding = NNK_SAME, .groups = CHANNELS});
    nnk_add(ctx, &ping, &pong, &pong, nullptr);
    nnk_max_pool(ctx, &pong, &ping, &(nnk_pool_options){.size = {2, 2}, .stride = {2, 2}});
    nnk_local(ctx, &ping, &local, nullptr, &pong, nullptr);
    nnk_avg_pool(ctx, &pong, &ping, &(nnk_pool_options){.global = 1});
    nnk_dense(ctx, &ping, &matrix, nullptr, &scores, nullptr);
    return nnk_activate(ctx, &scores, &scores, &(nnk_elementwise_options){.activation = NNK_SIGMOID});
}

static arena host;

static arena *create_random_arena(nnk_context *ctx) {
    for (size_t i = 0; i < sizeof host / sizeof(float); i++)
        ((float *)&host)[i] = (float)random_normal(get_test_rng()) / 2;
    return copy_to_device(ctx, &host, sizeof host);
}

static void check_scores(nnk_context *ctx, const arena *device, int image) {
    float actual[CLASS_COUNT];
    call_device_network(&(nnk_context){.force_kernel = "reference"}, &host, image);
    nnk_opencl_read(ctx, actual, device->scores, sizeof actual);
    for (int i = 0; CHECK_OK(ctx) && i < CLASS_COUNT; i++) CHECK(is_close(actual[i], host.scores[i], 2e-5));
}

static void network_matches_the_cpu_reference() {
    nnk_context ctx = make_device_context();
    arena *device = create_random_arena(&ctx);
    call_device_network(&ctx, device, 0);
    check_scores(&ctx, device, 0);
    nnk_opencl_free(&ctx, device);
}

static void plan_replays_with_bindings() {
    nnk_context ctx = make_device_context();
    arena *device = create_random_arena(&ctx);
    nnk_measure(&ctx, NNK_RECORD);
    call_device_network(&ctx, device, 0);
    buffer plan = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
    nnk_record(&ctx, plan.data, plan.size - 1);
    CHECK(call_device_network(&ctx, device, 0) == NNK_ERROR_MEMORY && ctx.needed == plan.size);
    nnk_record(&ctx, plan.data, plan.size);
    call_device_network(&ctx, device, 0);
    nnk_run(&ctx, &(nnk_binding){device->images[0], device->images[1], sizeof host.images[1]}, 1);
    check_scores(&ctx, device, 1);

    /* A rejected run enqueues nothing, even if only its last node is invalid. */
    CHECK(nnk_run(&ctx, &(nnk_binding){device->scores, host.scores, sizeof host.scores}, 1) == NNK_ERROR_BINDING);
    nnk_context other = make_device_context();
    check_scores(&other, device, 1);
    nnk_record(&ctx, plan.data, plan.size);
    call_device_network(&ctx, device, 0);
    nnk_run(&ctx, nullptr, 0);
    check_scores(&ctx, device, 0);

    ctx.backend = nullptr;
    CHECK(nnk_run(&ctx, nullptr, 0) == NNK_ERROR_MODE);
    nnk_opencl_free(&other, device);
    free_buffer(&plan);
}

static void check_and_clear_error(nnk_context *ctx, nnk_status expected, const char *expected_text) {
    CHECK_THAT(ctx->status == expected && strstr(ctx->message, expected_text), "the message is '%s'; expected '%s'",
               ctx->message, expected_text);
    nnk_now(ctx, nullptr, 0);
}

static void call_tanh(nnk_context *ctx, const float *x, float *y, int count) {
    const nnk_tensor input = nnk_input(x, nnk_vector(NNK_F32, count));
    nnk_tensor output = nnk_output(y, input.shape);
    nnk_activate(ctx, &input, &output, &(nnk_elementwise_options){.activation = NNK_TANH});
}

static void addresses_are_checked() {
    nnk_context ctx = make_device_context();
    float host_array[8] = {};
    float *block = nnk_opencl_alloc(&ctx, sizeof host_array);
    call_tanh(&ctx, host_array, host_array, 8);
    check_and_clear_error(&ctx, NNK_ERROR_BINDING, "x is not in the device's memory");
    call_tanh(&ctx, block, block + 5, 4);
    check_and_clear_error(&ctx, NNK_ERROR_CAPACITY, "y takes 16 bytes");
    call_tanh(&ctx, block, block + 3, 4);
    check_and_clear_error(&ctx, NNK_ERROR_OVERLAP, "y overlaps x");
    nnk_opencl_write(&ctx, block + 1, host_array, sizeof host_array);
    check_and_clear_error(&ctx, NNK_ERROR_CAPACITY, "28 left");
    nnk_opencl_read(&ctx, block, host_array, 4);
    check_and_clear_error(&ctx, NNK_ERROR_BINDING, "the host's array");
    nnk_opencl_read(&ctx, nullptr, block, 4);
    check_and_clear_error(&ctx, NNK_ERROR_NULL, "the host's array");
    nnk_opencl_free(&ctx, block + 1);
    check_and_clear_error(&ctx, NNK_ERROR_BINDING, "opencl_free");
    nnk_opencl_free(&ctx, block);
    nnk_opencl_free(&ctx, nullptr);
    CHECK_OK(&ctx);
    call_tanh(&ctx, block, block, 8);
    check_and_clear_error(&ctx, NNK_ERROR_BINDING, "x is not in the device's memory");
    CHECK(!nnk_opencl_alloc(&ctx, SIZE_MAX / 2));
    check_and_clear_error(&ctx, NNK_ERROR_DEVICE, "opencl_alloc");
}

static void exceeded_limits_are_rejected_while_measuring() {
    nnk_context ctx = make_device_context();
    const nnk_tensor huge = nnk_input(nullptr, nnk_nhwc(NNK_F16, 1, 1025, 1024, 1024));
    const nnk_tensor x = nnk_input(nullptr, nnk_vector(NNK_F32, (1 << 19) + 1));
    const nnk_tensor w = nnk_input(nullptr, nnk_oihw(NNK_F32, 1, x.shape.c, 1, 1));
    nnk_tensor y = nnk_buffer(nullptr, 0);
    nnk_measure(&ctx, NNK_NOW);
    nnk_activate(&ctx, &huge, &y, nullptr);
    check_and_clear_error(&ctx, NNK_ERROR_LIMIT, "x ");
    nnk_measure(&ctx, NNK_NOW);
    nnk_dense(&ctx, &x, &w, nullptr, &y, nullptr);
    check_and_clear_error(&ctx, NNK_ERROR_LIMIT, "2^19");
}

static void failed_open_leaves_the_context_on_the_cpu() {
    nnk_context ctx = {};
    float value = 100;
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.library = "no such library"});
    check_and_clear_error(&ctx, NNK_ERROR_DEVICE, "cannot load no such library");
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.device = "no such device"});
    check_and_clear_error(&ctx, NNK_ERROR_DEVICE, "no such device");
    CHECK(!nnk_opencl_alloc(&ctx, 4));
    check_and_clear_error(&ctx, NNK_ERROR_DEVICE, "not open");
    call_tanh(&ctx, &value, &value, 1);
    CHECK(ctx.status == NNK_OK && value == 1);
}

void suite_contexts() {
    RUN(network_matches_the_cpu_reference);
    RUN(plan_replays_with_bindings);
    RUN(addresses_are_checked);
    RUN(exceeded_limits_are_rejected_while_measuring);
    RUN(failed_open_leaves_the_context_on_the_cpu);
}
