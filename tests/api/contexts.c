/* Tests memory, modes and tasks on a whole network, and the numerical limits of the kernels that a context can
 * force. */
#include "harness/test.h"

#include <math.h>
#include <string.h>

#include "harness/network.h"
#include "harness/tasks.h"

static nnk_status run_network(const network *net, nnk_context *ctx, nnk_mode mode, void *memory, size_t size) {
    (mode == NNK_NOW ? nnk_now : nnk_record)(ctx, memory, size);
    nnk_status status = call_network(net, ctx);
    return mode == NNK_RECORD && status == NNK_OK ? nnk_run(ctx, NULL, 0) : status;
}

static void check_scores(const network *net, const float *expected) {
    for (size_t i = 0; i < net->scores.size / sizeof(float); i++)
        CHECK(is_close(((const float *)net->scores.data)[i], expected[i], 2e-5));
    memset(net->scores.data, POISON, net->scores.size);
}

static void measured_memory_suffices_at_every_alignment(void) {
    network net = create_network();
    float expected[10];
    CHECK(call_network(&net, &(nnk_context){.force_kernel = "reference"}) == NNK_OK);
    memcpy(expected, net.scores.data, sizeof expected);
    for (size_t misalignment = 0; misalignment < 64; misalignment++) {
        if (misalignment > 1 && !is_sampled()) continue;
        for (nnk_mode mode = NNK_NOW; mode <= NNK_RECORD; mode++) {
            nnk_context ctx = {.tasks = 2};
            buffer memory = allocate_buffer(measure_network(&net, &ctx, mode), misalignment, PLACEMENT_MISALIGNED);
            run_network(&net, &ctx, mode, memory.data, memory.size);
            if (CHECK_OK(&ctx)) check_scores(&net, expected);
            CHECK(ctx.needed == memory.size && are_buffer_margins_intact(&memory));
            free_buffer(&memory);
        }
    }
    destroy_network(&net);
}

static void measuring_needs_no_data(void) {
    network net = create_network();
    for (nnk_mode mode = NNK_NOW; mode <= NNK_RECORD; mode++) {
        nnk_context ctx = {0};
        size_t bytes_without_data = measure_network(&(network){.image = {0}}, &ctx, mode);
        CHECK(bytes_without_data > 0 && bytes_without_data == measure_network(&net, &ctx, mode));
    }
    CHECK(is_poison(net.ping.data, net.ping.size) && is_poison(net.scores.data, net.scores.size));
    destroy_network(&net);
}

static void out_of_memory_error_reports_the_total_requirement(void) {
    network net = create_network();
    for (nnk_mode mode = NNK_NOW; mode <= NNK_RECORD; mode++) {
        nnk_context ctx = {0};
        char required_text[24];
        size_t required_bytes = measure_network(&net, &ctx, mode);
        buffer memory = allocate_buffer(3, 1, PLACEMENT_BEFORE_GUARD);
        snprintf(required_text, sizeof required_text, " %lu", (unsigned long)required_bytes);
        CHECK(run_network(&net, &ctx, mode, memory.data, memory.size) == NNK_ERROR_MEMORY);
        CHECK(ctx.needed == required_bytes);
        CHECK_THAT(strstr(ctx.message, required_text), "\"%s\" lacks%s", ctx.message, required_text);
        CHECK(nnk_run(&ctx, NULL, 0) != NNK_OK);
        CHECK(is_poison(net.ping.data, net.ping.size) && is_poison(net.scores.data, net.scores.size));
        free_buffer(&memory);
    }
    destroy_network(&net);
}

static void undersized_memory_is_never_overrun(void) {
    network net = create_network();
    for (int i = 0; i < scale_by_effort(100); i++) {
        nnk_context ctx = {.tasks = 3};
        nnk_mode mode = i % 2 ? NNK_NOW : NNK_RECORD;
        size_t required_bytes = measure_network(&net, &ctx, mode);
        size_t missing_bytes = (size_t)random_int(get_test_rng(), 1, i % 4 < 2 ? 100 : (int)required_bytes - 1);
        buffer memory = allocate_buffer(required_bytes - missing_bytes, 1, PLACEMENT_BEFORE_GUARD);
        memset(net.scores.data, POISON, net.scores.size);
        nnk_status status = run_network(&net, &ctx, mode, memory.data, memory.size);
        /* The measured size includes worst-case alignment padding, so slightly less may be enough. */
        CHECK(status == NNK_ERROR_MEMORY || (status == NNK_OK && missing_bytes < 64));
        CHECK(is_poison(net.scores.data, net.scores.size) == (status != NNK_OK));
        CHECK(ctx.needed == required_bytes && are_buffer_margins_intact(&memory));
        free_buffer(&memory);
    }
    destroy_network(&net);
}

static void small_footprint_is_bounded_for_any_layer_size(void) {
    enum { CALL_COUNT = 20, TASK_COUNT = 2 };
    static const struct conv_size {
        int32_t image_size, input_channels, output_channels, kernel_size;
    } sizes[] = {{1, 1, 1, 1}, {2000, 3, 16, 3}, {300, 64, 64, 5}, {7, 2048, 2048, 3}};
    for (int i = 0; i < 4 * COUNT(sizes); i++) {
        const struct conv_size size = sizes[i / 4];
        const nnk_type type = i % 2 ? NNK_I8 : NNK_F32;
        nnk_context ctx = {.footprint = NNK_SMALL, .tasks = TASK_COUNT};
        nnk_tensor x = nnk_input(NULL, nnk_nhwc(type, 1, size.image_size, size.image_size, size.input_channels));
        nnk_tensor w = nnk_constant(
            NULL, nnk_ohwi(type, size.output_channels, size.kernel_size, size.kernel_size, size.input_channels));
        nnk_tensor y = nnk_buffer(NULL, 0);
        nnk_conv_options options = {0};
        if (type == NNK_I8) x.quantization.scale = w.quantization.scale = options.result.scale = 1;
        nnk_measure(&ctx, i / 2 % 2 ? NNK_NOW : NNK_RECORD);
        for (int call = 0; call < CALL_COUNT; call++) nnk_conv(&ctx, &x, &w, NULL, &y, &options);
        CHECK_OK(&ctx);
        const int32_t int8_channels = type == NNK_I8 ? CALL_COUNT * size.output_channels : 0;
        CHECK(ctx.needed <= NNK_SMALL_BYTES(CALL_COUNT, int8_channels, TASK_COUNT));
    }
    nnk_context ctx = {.footprint = NNK_SMALL};
    CHECK(measure_network(&(network){.image = {0}}, &ctx, NNK_RECORD) <= NNK_SMALL_BYTES(NETWORK_CALL_COUNT, 0, 1));
}

static void setting_a_mode_clears_results_and_keeps_settings(void) {
    nnk_context ctx = {.footprint = NNK_SMALL, .tasks = 3, .min_task_cycles = 5, .force_kernel = "reference"};
    measure_network(&(network){.image = {0}}, &ctx, NNK_RECORD);
    CHECK(nnk_softmax(&ctx, NULL, NULL, NULL) == NNK_ERROR_NULL && ctx.needed > 0);
    nnk_now(&ctx, NULL, 0);
    CHECK(ctx.status == NNK_OK && ctx.message[0] == '\0' && ctx.needed == 0);
    CHECK(ctx.footprint == NNK_SMALL && ctx.tasks == 3 && ctx.min_task_cycles == 5 && ctx.force_kernel);
}

static void unknown_mode_is_rejected(void) {
    nnk_context ctx = {0};
    nnk_measure(&ctx, (nnk_mode)7);
    CHECK(ctx.status == NNK_ERROR_OPTION && strstr(ctx.message, "mode is 7"));
}

/* Checks that a run on `ctx` writes the bits in `expected`, which the first call fills. Returns the largest task count
 * that the parallel-for received. */
static int check_parallel_run(const network *net, nnk_context ctx, const buffer *expected) {
    buffer memory = allocate_buffer(measure_network(net, &ctx, NNK_RECORD), 1, PLACEMENT_BEFORE_GUARD);
    memset(net->pong.data, POISON, net->pong.size);
    CHECK(run_network(net, &ctx, NNK_RECORD, memory.data, memory.size) == NNK_OK);
    if (is_poison(expected->data, expected->size)) memcpy(expected->data, net->pong.data, expected->size);
    CHECK(are_buffers_equal(&net->pong, expected));
    free_buffer(&memory);
    return ctx.user ? ((task_shuffler *)ctx.user)->max_task_count : 0;
}

static void task_count_follows_the_settings_and_does_not_change_results(void) {
    network net = create_network();
    buffer expected = allocate_buffer(net.pong.size, sizeof(float), PLACEMENT_ALIGNED);
    task_shuffler two_tasks = {{1}, 0};
    task_shuffler max_tasks = {{2}, 0};
    task_shuffler unused_tasks = {{3}, 0};
    nnk_context high_threshold_ctx = make_shuffled_context(&unused_tasks, 4);
    high_threshold_ctx.min_task_cycles = INT32_MAX;
    check_parallel_run(&net, (nnk_context){0}, &expected);
    check_parallel_run(&net, (nnk_context){.tasks = 4, .min_task_cycles = 1}, &expected); /* no parallel-for */
    CHECK(check_parallel_run(&net, make_shuffled_context(&two_tasks, 2), &expected) == 2);
    CHECK(check_parallel_run(&net, make_shuffled_context(&max_tasks, NNK_MAX_TASKS), &expected) > 2);
    CHECK(check_parallel_run(&net, high_threshold_ctx, &expected) <= 1);
    free_buffer(&expected);
    destroy_network(&net);
}

/* Winograd's error is proportional to the largest input of a tile, so it would not preserve the exact zeros and
 * integers that image filters need. */
static void winograd_is_not_the_default_below_8_channels_per_group(void) {
    for (int i = 0; i < 7 * 3 * 2; i++) {
        int32_t group_channels = 1 + i % 7;
        int32_t kernel_size = 3 + 2 * (i / 7 % 3);
        int32_t groups = i < 21 ? 1 : 4;
        nnk_context ctx = {0};
        nnk_tensor x = nnk_input(NULL, nnk_nhwc(NNK_F32, 4, 128, 128, group_channels * groups));
        nnk_tensor y = nnk_buffer(NULL, 0);
        nnk_tensor w = nnk_constant(NULL, nnk_ohwi(NNK_F32, 256, kernel_size, kernel_size, group_channels));
        nnk_measure(&ctx, NNK_RECORD);
        nnk_conv(&ctx, &x, &w, NULL, &y, &(nnk_conv_options){.groups = groups});
        if (CHECK_OK(&ctx)) CHECK(!is_float_winograd(ctx.kernel));
    }
}

typedef struct conv_geometry {
    int32_t group_channels, groups, kernel_size, stride;
} conv_geometry;

/* Returns the bytes that an immediate convolution of `image` requires, or 0 if the forced kernel does not support
 * it. */
static size_t measure_conv(nnk_context *ctx, nnk_shape image, conv_geometry conv) {
    const int32_t output_channels = conv.groups > 1 ? conv.groups : 8;
    nnk_tensor x = nnk_input(NULL, image);
    nnk_tensor w = nnk_constant(
        NULL, nnk_ohwi(image.type, output_channels, conv.kernel_size, conv.kernel_size, conv.group_channels));
    nnk_tensor y = nnk_buffer(NULL, 0);
    nnk_conv_options options = {.stride = {conv.stride, conv.stride}, .padding = NNK_SAME, .groups = conv.groups};
    if (image.type == NNK_I8) x.quantization.scale = w.quantization.scale = options.result.scale = 1;
    nnk_measure(ctx, NNK_NOW);
    return nnk_conv(ctx, &x, &w, NULL, &y, &options) == NNK_OK ? ctx->needed : 0;
}

/* Block sizes are balanced for each image size, so the scratch may differ by up to a quarter. */
static void scratch_does_not_grow_with_the_batch_or_the_height(void) {
    static const conv_geometry layers[] = {{16, 1, 3, 1}, {16, 1, 1, 1}, {3, 1, 7, 2}, {1, 4, 3, 1}, {1, 16, 5, 2}};
    for (int i = 0; i < 4 * COUNT(layers); i++) {
        const conv_geometry layer = layers[i / 4];
        nnk_shape image = nnk_nhwc(i % 2 ? NNK_I8 : NNK_F32, 2, 4000, 24, layer.group_channels * layer.groups);
        if (i / 2 % 2) image.layout = NNK_NCHW;
        nnk_shape large_batch = image;
        nnk_shape tall_image = image;
        large_batch.n *= 32;
        tall_image.h *= 32;
        nnk_context default_ctx = {0};
        CHECK(measure_conv(&default_ctx, image, layer));
        for (int k = 0; nnk_kernel_name(&default_ctx, k); k++) {
            nnk_context ctx = {.force_kernel = nnk_kernel_name(&default_ctx, k)};
            size_t max_bytes = measure_conv(&ctx, image, layer) * 5 / 4;
            CHECK_THAT(measure_conv(&ctx, large_batch, layer) <= max_bytes &&
                           measure_conv(&ctx, tall_image, layer) <= max_bytes,
                       "the scratch of %s grows on layer %d", ctx.force_kernel, i);
        }
    }
}

/* Runs a convolution on `kernel`. Returns false if that kernel does not support it. */
static bool run_forced_conv(const char *kernel, const nnk_tensor *x, const nnk_tensor *w, nnk_tensor *y) {
    nnk_context ctx = {.force_kernel = kernel};
    nnk_measure(&ctx, NNK_NOW);
    if (nnk_conv(&ctx, x, w, NULL, y, NULL) == NNK_ERROR_KERNEL) return false;
    buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
    nnk_now(&ctx, memory.data, memory.size);
    nnk_conv(&ctx, x, w, NULL, y, NULL);
    free_buffer(&memory);
    return CHECK_OK(&ctx);
}

/* This is the worst known input. All channels are equal, so their rounding errors add up. Every pixel has the maximum
 * magnitude and a random sign, and each output channel's filter has only one nonzero tap. */
static void winograd_meets_its_error_bound_when_all_channels_are_equal(void) {
    enum { IMAGE_SIZE = 8, PIXEL_COUNT = IMAGE_SIZE * IMAGE_SIZE, OUTPUT_CHANNELS = 16, MAX_CHANNELS = 384 };
    static const struct filter_size {
        int32_t height, width, channels;
    } filter_sizes[] = {{1, 5, MAX_CHANNELS}, {1, 3, MAX_CHANNELS}, {3, 3, 64}, {3, 3, 128}};
    static float x[PIXEL_COUNT * MAX_CHANNELS];
    static float w[OUTPUT_CHANNELS * 9 * MAX_CHANNELS];
    static float y[PIXEL_COUNT * OUTPUT_CHANNELS];
    for (int i = 0; i < scale_by_effort(400); i++) {
        const struct filter_size size = filter_sizes[i % COUNT(filter_sizes)];
        const int32_t tap_count = size.height * size.width;
        const int32_t channels = size.channels;
        const float magnitude = (float)random_int(get_test_rng(), 1000000, 2000000) / 999983;
        for (int pixel = 0; pixel < PIXEL_COUNT; pixel++) {
            const float value = random_int(get_test_rng(), 0, 1) ? magnitude : -magnitude;
            for (int c = 0; c < channels; c++) x[pixel * channels + c] = value;
        }
        for (int j = 0; j < OUTPUT_CHANNELS * tap_count * channels; j++) {
            const int output_channel = j / channels / tap_count;
            const int tap = j / channels % tap_count;
            w[j] = tap == output_channel % tap_count ? magnitude + (float)output_channel / 17 : 0;
        }
        const nnk_tensor image = nnk_input(x, nnk_nhwc(NNK_F32, 1, IMAGE_SIZE, IMAGE_SIZE, channels));
        const nnk_tensor filter = nnk_input(w, nnk_ohwi(NNK_F32, OUTPUT_CHANNELS, size.height, size.width, channels));
        nnk_tensor result = nnk_buffer(y, sizeof y);
        if (!run_forced_conv("winograd8", &image, &filter, &result)) continue;

        double max_error = 0;
        for (int j = 0; j < result.shape.h * result.shape.w * OUTPUT_CHANNELS; j++) {
            const int output_channel = j % OUTPUT_CHANNELS;
            const int tap = output_channel % tap_count;
            const int row = j / OUTPUT_CHANNELS / result.shape.w + tap / size.width;
            const int column = j / OUTPUT_CHANNELS % result.shape.w + tap % size.width;
            const double input = x[(row * IMAGE_SIZE + column) * channels];
            const double expected = input * w[(output_channel * tap_count + tap) * channels] * channels;
            const double error = fabs(y[j] / expected - 1);
            if (!(error <= max_error)) max_error = error;
        }
        CHECK_THAT(max_error <= 1e-4, "%d taps on %d channels have a relative error of %g", (int)tap_count,
                   (int)channels, max_error);
    }
}

/* Extreme values with random signs cancel, so these all have the same sign. The channel counts reach the accumulator
 * limits: a channel block of i8_winograd_2d, a depthwise microkernel's float sum, and the longest reduction of
 * i8_winograd_1d. The last count would overflow i8_winograd_1d. */
static void no_int8_kernel_overflows_on_extreme_values(void) {
    enum { IMAGE_SIZE = 6, OUTPUT_CHANNELS = 2, MAX_CHANNELS = 914 };
    static const int32_t channel_counts[] = {3, 56, 112, 116, 224, 910, MAX_CHANNELS};
    static int8_t x[IMAGE_SIZE * IMAGE_SIZE * MAX_CHANNELS], w[OUTPUT_CHANNELS * 9 * MAX_CHANNELS];
    int32_t y[4 * 4 * OUTPUT_CHANNELS];
    for (int i = 0; i < 4 * COUNT(channel_counts); i++) {
        const int32_t channels = channel_counts[i / 4];
        const int32_t value = i % 2 ? 127 : -128;
        const int32_t zero_point = i / 2 % 2 ? 127 : -128;
        nnk_tensor image = nnk_input(x, nnk_nhwc(NNK_I8, 1, IMAGE_SIZE, IMAGE_SIZE, channels));
        nnk_tensor filter = nnk_input(w, nnk_ohwi(NNK_I8, OUTPUT_CHANNELS, 3, 3, channels));
        nnk_tensor accumulators = nnk_output(y, nnk_nhwc(NNK_I32, 1, 4, 4, OUTPUT_CHANNELS));
        nnk_context default_ctx = {0};
        image.quantization.zero_point = zero_point;
        memset(x, value, sizeof x);
        for (int j = 0; j < OUTPUT_CHANNELS * 9 * channels; j++) w[j] = j < 9 * channels ? -128 : 127;
        CHECK(nnk_conv(&default_ctx, &image, &filter, NULL, &accumulators, NULL) == NNK_OK);
        for (int k = 0; nnk_kernel_name(&default_ctx, k); k++) {
            int mismatch_count = 0;
            memset(y, POISON, sizeof y);
            if (!run_forced_conv(nnk_kernel_name(&default_ctx, k), &image, &filter, &accumulators)) continue;
            for (int j = 0; j < COUNT(y); j++)
                mismatch_count += y[j] != (value - zero_point) * (j % 2 ? 127 : -128) * 9 * channels;
            CHECK_THAT(!mismatch_count, "%s is wrong on %d channels", nnk_kernel_name(&default_ctx, k), (int)channels);
        }
    }
}

void suite_contexts(void) {
    RUN(measured_memory_suffices_at_every_alignment);
    RUN(measuring_needs_no_data);
    RUN(out_of_memory_error_reports_the_total_requirement);
    RUN(undersized_memory_is_never_overrun);
    RUN(small_footprint_is_bounded_for_any_layer_size);
    RUN(setting_a_mode_clears_results_and_keeps_settings);
    RUN(unknown_mode_is_rejected);
    RUN(task_count_follows_the_settings_and_does_not_change_results);
    RUN(winograd_is_not_the_default_below_8_channels_per_group);
    RUN(scratch_does_not_grow_with_the_batch_or_the_height);
    RUN(winograd_meets_its_error_bound_when_all_channels_are_equal);
    RUN(no_int8_kernel_overflows_on_extreme_values);
}
