/* The smallest firmware that uses int8 convolution, depthwise, average pooling, dense and softmax. It runs them
 * immediately and replayed, and prints the stack usage of each mode. The exit status is nnk's, or WRONG_RESULT. The
 * weights are generated in RAM, so that they do not count as flash. */
#include "nnk.h"

#include "stack.h"
#include "start.h"

enum { IMAGE_SIZE = 8, INPUT_CHANNELS = 3, CHANNELS = 16, CLASS_COUNT = 4, WRONG_RESULT = 99 };

/* The output of the reference kernels. */
static const int8_t expected[CLASS_COUNT] = {-126, -91, -112, 73};

static int8_t random_bytes[CHANNELS * 3 * 3 * INPUT_CHANNELS], ping[IMAGE_SIZE * IMAGE_SIZE * CHANNELS],
    pong[IMAGE_SIZE * IMAGE_SIZE * CHANNELS];
static int32_t biases[CHANNELS];
static float scales[CHANNELS];

#define FILTER(layout, o, k, i)                                                                                        \
    {                                                                                                                  \
        random_bytes, {NNK_I8, layout, o, k, k, i, 0}, NNK_CONSTANT, 0, { .scales = scales }                           \
    }
static const nnk_tensor conv_w = FILTER(NNK_OHWI, CHANNELS, 3, INPUT_CHANNELS);
static const nnk_tensor depthwise_w = FILTER(NNK_IHWO, CHANNELS, 3, 1);
static const nnk_tensor dense_w = FILTER(NNK_OHWI, CLASS_COUNT, 1, CHANNELS);
static const nnk_tensor bias = {biases, {NNK_I32, NNK_NHWC, 1, 1, 1, CHANNELS, 0}, NNK_CONSTANT, 0, {.scale = 0}};
static const nnk_tensor image = {
    random_bytes, {NNK_I8, NNK_NHWC, 1, IMAGE_SIZE, IMAGE_SIZE, INPUT_CHANNELS, 0}, NNK_INPUT, 0, {.scale = 0.05f}};

/* Everything is static, so that the stack is nnk's alone. */
static inline __attribute__((always_inline)) void call_model(nnk_context *ctx) {
    static nnk_tensor a = {.data = ping, .access = NNK_BUFFER, .capacity = sizeof ping};
    static nnk_tensor b = {.data = pong, .access = NNK_BUFFER, .capacity = sizeof pong};
    static const nnk_conv_options conv = {
        .padding = NNK_SAME, .activation = NNK_RELU, .result = {.scale = 0.05f, .zero_point = -128}};
    static const nnk_conv_options depthwise = {.padding = NNK_SAME, .groups = CHANNELS, .result = {.scale = 0.05f}};
    static const nnk_pool_options pool = {.global = 1};
    static const nnk_dense_options dense = {.result = {.scale = 0.05f}};
    nnk_conv(ctx, &image, &conv_w, &bias, &a, &conv);
    nnk_conv(ctx, &a, &depthwise_w, &bias, &b, &depthwise);
    nnk_avg_pool(ctx, &b, &a, &pool);
    nnk_dense(ctx, &a, &dense_w, NULL, &b, &dense);
    nnk_softmax(ctx, &b, &a, NULL);
}

static void init_weights(void) {
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof random_bytes; i++) {
        state = state * 1664525 + 1013904223;
        random_bytes[i] = (int8_t)(state >> 24);
    }
    for (int i = 0; i < CHANNELS; i++) {
        biases[i] = 20 * random_bytes[i];
        scales[i] = 0.005f;
    }
}

/* Clearing the scores makes the next run write them again. */
static int check_and_clear_scores(const nnk_context *ctx) {
    if (ctx->status) return ctx->status;
    for (int i = 0; i < CLASS_COUNT; i++) {
        if (ping[i] != expected[i]) return WRONG_RESULT;
        ping[i] = 0;
    }
    return 0;
}

int main(void) {
    static unsigned char memory[NNK_SMALL_BYTES(5, 2 * CHANNELS + CLASS_COUNT, 1)];
    static nnk_context ctx = {0};
    init_weights();

    nnk_now(&ctx, memory, sizeof memory);
    paint_stack();
    call_model(&ctx);
    print_number(measure_stack_usage());
    const int status = check_and_clear_scores(&ctx);
    if (status) return status;

    nnk_record(&ctx, memory, sizeof memory);
    paint_stack();
    call_model(&ctx);
    print_number(measure_stack_usage());
    paint_stack();
    nnk_run(&ctx, NULL, 0);
    print_number(measure_stack_usage());
    return check_and_clear_scores(&ctx);
}
