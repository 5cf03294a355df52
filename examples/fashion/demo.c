/* Classifies Fashion-MNIST images with a small network that train.c trained. Run it with `make demo`. */
#include "nnk.h"

#include "demo_io.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { IMAGE_COUNT = 100, MIN_CORRECT = 88, LAYER_COUNT = 6 };

static parameters weights;

/* Consecutive layers alternate between two activation buffers. */
static float buffer_a[PIXEL_COUNT * 16];

static float buffer_b[PIXEL_COUNT * 4];

static void run_network(nnk_context *ctx, const nnk_tensor *image, nnk_tensor *scores) {
    const nnk_tensor conv1 = nnk_constant(weights.conv1, nnk_ohwi(NNK_F32, 16, 3, 3, 1));
    const nnk_tensor bias1 = nnk_constant(weights.bias1, nnk_vector(NNK_F32, 16));
    const nnk_tensor conv2 = nnk_constant(weights.conv2, nnk_ohwi(NNK_F32, 32, 3, 3, 16));
    const nnk_tensor bias2 = nnk_constant(weights.bias2, nnk_vector(NNK_F32, 32));
    const nnk_tensor dense = nnk_constant(weights.dense, nnk_ohwi(NNK_F32, CLASS_COUNT, 7, 7, 32));
    const nnk_tensor bias3 = nnk_constant(weights.bias3, nnk_vector(NNK_F32, CLASS_COUNT));
    const nnk_conv_options same_relu = {.padding = NNK_SAME, .activation = NNK_RELU};
    const nnk_pool_options pool_2x2 = {.size = {2, 2}, .stride = {2, 2}};
    nnk_tensor a = nnk_buffer(buffer_a, sizeof buffer_a); /* each call deduces the shape of its output */
    nnk_tensor b = nnk_buffer(buffer_b, sizeof buffer_b);

    nnk_conv(ctx, image, &conv1, &bias1, &a, &same_relu);
    nnk_max_pool(ctx, &a, &b, &pool_2x2);
    nnk_conv(ctx, &b, &conv2, &bias2, &a, &same_relu);
    nnk_max_pool(ctx, &a, &b, &pool_2x2);
    nnk_dense(ctx, &b, &dense, &bias3, &a, nullptr);
    nnk_softmax(ctx, &a, scores, nullptr);
}

int main(int argc, char **argv) {
    static const char *const layer_names[LAYER_COUNT] = {"conv 3x3, 1 to 16", "max pool 2x2",      "conv 3x3, 16 to 32",
                                                         "max pool 2x2",      "dense, 1568 to 10", "softmax"};
    static float pixels[IMAGE_COUNT][PIXEL_COUNT];
    static float probabilities[IMAGE_COUNT][CLASS_COUNT];
    unsigned char labels[IMAGE_COUNT];

    const char *directory = argc > 1 ? argv[1] : "examples/fashion/data";
    load_bytes(directory, "weights.bin", &weights, sizeof weights);
    load_bytes(directory, "labels.bin", labels, sizeof labels);
    load_images(directory, "images.bin", pixels, IMAGE_COUNT);

    /* Call the network once to measure the memory that it needs, and once to record a plan in that memory. */
    const nnk_tensor image = nnk_input(pixels[0], nnk_nhwc(NNK_F32, 1, IMAGE_SIZE, IMAGE_SIZE, 1));
    nnk_tensor scores = nnk_output(probabilities[0], nnk_nhwc(NNK_F32, 1, 1, 1, CLASS_COUNT));
    nnk_context ctx = {};
    nnk_measure(&ctx, NNK_RECORD);
    run_network(&ctx, &image, &scores);
    void *memory = malloc(ctx.needed);
    nnk_record(&ctx, memory, ctx.needed);
    run_network(&ctx, &image, &scores);

    /* Replay the plan for each image, with its input and output rebound. */
    const clock_t start = clock();
    for (int i = 0; i < IMAGE_COUNT; i++) {
        const nnk_binding bindings[] = {{image.data, pixels[i], sizeof pixels[i]},
                                        {scores.data, probabilities[i], sizeof probabilities[i]}};
        nnk_run(&ctx, bindings, 2);
    }
    const double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;

    if (ctx.status != NNK_OK) { /* errors are sticky, so one check covers every call */
        fprintf(stderr, "%s\n", ctx.message);
        free(memory);
        return EXIT_FAILURE;
    }

    int correct_count = 0;
    for (int i = 0; i < IMAGE_COUNT; i++) correct_count += find_top_class(probabilities[i]) == labels[i];
    draw_first_images(pixels, probabilities, labels);
    printf("Accuracy: %d of %d test images\n", correct_count, IMAGE_COUNT);
    printf("Time:     %.1f us per image (%s, one thread)\n", 1e6 * seconds / IMAGE_COUNT, nnk_isa());
    printf("Memory:   %zu bytes for the plan\n\n%-20s %s\n", ctx.needed, "Layer", "Kernel");
    for (int i = 0; i < LAYER_COUNT; i++) printf("%-20s %s\n", layer_names[i], nnk_recorded_kernel(&ctx, i));
    free(memory);
    if (correct_count < MIN_CORRECT)
        fprintf(stderr, "\nThe weights that come with nnk get at least %d right.\n", MIN_CORRECT);
    return correct_count >= MIN_CORRECT ? EXIT_SUCCESS : EXIT_FAILURE;
}
