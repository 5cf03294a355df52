/* The demo's network in int8, on a Cortex-M with no heap and no OS. Run it with `make firmware`. */
#include "nnk.h"

#include "../fashion/fashion.h"
#include "board.h"
#include "report.h"

#include "quantized.h" /* from quantize.c: conv1, conv2, dense, images and labels, all in flash */

enum { CALL_COUNT = 6, CHANNEL_COUNT = 16 + 32 + CLASS_COUNT, PRINTED_COUNT = 8, MIN_CORRECT = 85 };

/* Consecutive layers alternate between two activation buffers. */
static int8_t buffer_a[PIXEL_COUNT * 16];

static int8_t buffer_b[PIXEL_COUNT * 4];
static unsigned char memory[NNK_SMALL_BYTES(CALL_COUNT, CHANNEL_COUNT, 1)];

static nnk_tensor make_filter(const int8_t *data, const nnk_multiplier *multipliers, nnk_shape shape) {
    nnk_tensor tensor = nnk_constant(data, shape);
    tensor.quantization.multipliers = multipliers;
    return tensor;
}

/* The fast Cortex-M kernels take NHWC data and OHWI filters. */
static void run_network(nnk_context *ctx, const nnk_tensor *image, nnk_tensor *scores) {
    const nnk_tensor filter1 = make_filter(conv1.filter, conv1.multipliers, nnk_ohwi(NNK_I8, 16, 3, 3, 1));
    const nnk_tensor bias1 = nnk_constant(conv1.bias, nnk_vector(NNK_I32, 16));
    const nnk_tensor filter2 = make_filter(conv2.filter, conv2.multipliers, nnk_ohwi(NNK_I8, 32, 3, 3, 16));
    const nnk_tensor bias2 = nnk_constant(conv2.bias, nnk_vector(NNK_I32, 32));
    const nnk_tensor filter3 = make_filter(dense.filter, dense.multipliers, nnk_ohwi(NNK_I8, CLASS_COUNT, 7, 7, 32));
    const nnk_tensor bias3 = nnk_constant(dense.bias, nnk_vector(NNK_I32, CLASS_COUNT));
    const nnk_result result1 = {.scale = conv1_scale, .zero_point = conv1_zero_point};
    const nnk_result result2 = {.scale = conv2_scale, .zero_point = conv2_zero_point};
    const nnk_result result3 = {.scale = dense_scale, .zero_point = dense_zero_point};
    const nnk_conv_options options1 = {.padding = NNK_SAME, .activation = NNK_RELU, .result = result1};
    const nnk_conv_options options2 = {.padding = NNK_SAME, .activation = NNK_RELU, .result = result2};
    const nnk_dense_options options3 = {.result = result3};
    const nnk_pool_options pool_2x2 = {.size = {2, 2}, .stride = {2, 2}};
    nnk_tensor a = nnk_buffer(buffer_a, sizeof buffer_a); /* each call deduces the shape of its output */
    nnk_tensor b = nnk_buffer(buffer_b, sizeof buffer_b);

    nnk_conv(ctx, image, &filter1, &bias1, &a, &options1);
    nnk_max_pool(ctx, &a, &b, &pool_2x2);
    nnk_conv(ctx, &b, &filter2, &bias2, &a, &options2);
    nnk_max_pool(ctx, &a, &b, &pool_2x2);
    nnk_dense(ctx, &b, &filter3, &bias3, &a, &options3);
    nnk_softmax(ctx, &a, scores, NULL);
}

static int find_top_class_i8(const int8_t *probabilities) {
    int top_class = 0;
    for (int i = 1; i < CLASS_COUNT; i++)
        if (probabilities[i] > probabilities[top_class]) top_class = i;
    return top_class;
}

int main(void) {
    static nnk_context ctx = {.footprint = NNK_SMALL};
    static int8_t probabilities[CLASS_COUNT]; /* quantized with scale 1/256 and zero point -128 */

    /* Record a plan once. */
    const nnk_tensor image = nnk_quantized(nnk_input(images[0], nnk_nhwc(NNK_I8, 1, IMAGE_SIZE, IMAGE_SIZE, 1)),
                                           image_scale, image_zero_point);
    nnk_tensor scores = nnk_buffer(probabilities, sizeof probabilities);
    nnk_record(&ctx, memory, sizeof memory);
    run_network(&ctx, &image, &scores);

    /* Replay it for each image, with its input rebound. */
    int correct_count = 0;
    for (int i = 0; i < IMAGES; i++) {
        const nnk_binding binding = {image.data, images[i], sizeof images[i]};
        if (nnk_run(&ctx, &binding, 1) != NNK_OK) { /* errors are sticky, so this covers the recording too */
            print_text(ctx.message);
            print_text("\n");
            return 1;
        }
        const int prediction = find_top_class_i8(probabilities);
        correct_count += prediction == labels[i];
        if (i < PRINTED_COUNT) report_prediction(prediction, probabilities[prediction], labels[i]);
    }

    report_accuracy(correct_count, IMAGES, MIN_CORRECT);
    report_flash(sizeof conv1 + sizeof conv2 + sizeof dense, sizeof images + sizeof labels);
    report_ram(sizeof buffer_a + sizeof buffer_b, sizeof memory, ctx.needed);
    report_kernels(&ctx);
    return correct_count >= MIN_CORRECT ? 0 : 1;
}
