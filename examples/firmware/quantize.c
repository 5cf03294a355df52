/* Runs on the host. Quantizes the demo's network to int8, and prints it and the demo's images as a C header. */
#include "nnk.h"

#include "../fashion/demo_io.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { IMAGE_COUNT = 100, LAYER_COUNT = 3, MAX_CHANNELS = 32, VALUES_PER_LINE = 16 };

static parameters weights;

typedef struct layer {
    const char *name;
    nnk_tensor filter, bias;
    float low, high; /* the range of its outputs so far; it includes zero, so that padding is exact */
} layer;

static const nnk_quantization pixel_quantization = {.scale = 1.0F / 255, .zero_point = INT8_MIN};
constexpr float min_scale = 1e-12F; /* nnk needs a positive scale, even if every value is zero */

[[noreturn]] static void exit_with_error(const char *reason) {
    fprintf(stderr, "quantize: %s\n", reason);
    exit(EXIT_FAILURE);
}

static int count_floats(const nnk_tensor *tensor) { return (int)(nnk_bytes(tensor->shape) / sizeof(float)); }

static float find_max_magnitude(const float *values, int count) {
    float max_magnitude = 0;
    for (int i = 0; i < count; i++) {
        if (!isfinite(values[i])) exit_with_error("the network has or produces values that are not finite");
        max_magnitude = fmaxf(max_magnitude, fabsf(values[i]));
    }
    return max_magnitude;
}

/* ---- Activations: one scale and zero point for each layer, from the range that the float network reaches ---- */

static void update_range(layer *observed, const nnk_context *ctx, const nnk_tensor *output) {
    if (ctx->status != NNK_OK) exit_with_error(ctx->message);
    const float *values = output->data;
    const int count = count_floats(output);
    for (int i = 0; i < count; i++) {
        observed->low = fminf(observed->low, values[i]);
        observed->high = fmaxf(observed->high, values[i]);
    }
}

/* Pooling keeps its input's scale and softmax has a fixed one, so neither is observed. */
static void calibrate(layer layers[LAYER_COUNT], const float *pixels) {
    static float buffer_a[PIXEL_COUNT * 16];
    static float buffer_b[PIXEL_COUNT * 4];
    const nnk_tensor image = nnk_input(pixels, nnk_nhwc(NNK_F32, 1, IMAGE_SIZE, IMAGE_SIZE, 1));
    const nnk_conv_options same_relu = {.padding = NNK_SAME, .activation = NNK_RELU};
    const nnk_pool_options pool_2x2 = {.size = {2, 2}, .stride = {2, 2}};
    nnk_tensor a = nnk_buffer(buffer_a, sizeof buffer_a);
    nnk_tensor b = nnk_buffer(buffer_b, sizeof buffer_b);
    nnk_context ctx = {};

    nnk_conv(&ctx, &image, &layers[0].filter, &layers[0].bias, &a, &same_relu);
    update_range(&layers[0], &ctx, &a);
    nnk_max_pool(&ctx, &a, &b, &pool_2x2);
    nnk_conv(&ctx, &b, &layers[1].filter, &layers[1].bias, &a, &same_relu);
    update_range(&layers[1], &ctx, &a);
    nnk_max_pool(&ctx, &a, &b, &pool_2x2);
    nnk_dense(&ctx, &b, &layers[2].filter, &layers[2].bias, &a, nullptr);
    update_range(&layers[2], &ctx, &a);
}

static nnk_quantization compute_quantization(float low, float high) {
    const float scale = fmaxf((high - low) / 255, min_scale);
    if (!isfinite(scale)) exit_with_error("the network's activations overflow");
    return (nnk_quantization){.scale = scale, .zero_point = INT8_MIN - (int32_t)lroundf(low / scale)};
}

/* ---- Filters: symmetric, with a scale for each output channel ---- */

static float compute_channel_scale(const float *filter, int count, const float *bias, float x_scale) {
    const float filter_scale = find_max_magnitude(filter, count) / INT8_MAX;
    const float bias_scale =
        find_max_magnitude(bias, 1) / x_scale / 0x1p30F; /* leaves half of int32 for the accumulator */
    return fmaxf(fmaxf(filter_scale, bias_scale), min_scale);
}

/* ---- The header ---- */

static void print_element(int index, long value) { printf("%s%ld,", index % VALUES_PER_LINE ? " " : "\n    ", value); }

static void print_quantization(const char *name, nnk_quantization quantization) {
    printf("static const float %s_scale = %.8eF;\n", name, quantization.scale);
    printf("static const int32_t %s_zero_point = %ld;\n", name, (long)quantization.zero_point);
}

static void print_layer(const layer *source, float x_scale, float y_scale) {
    const float *filter = source->filter.data;
    const float *bias = source->bias.data;
    const int channel_count = source->filter.shape.n;
    const int weights_per_channel = count_floats(&source->filter) / channel_count;
    float scales[MAX_CHANNELS];
    if (channel_count > MAX_CHANNELS) exit_with_error("a layer has more channels than MAX_CHANNELS");
    for (int channel = 0; channel < channel_count; channel++)
        scales[channel] =
            compute_channel_scale(&filter[channel * weights_per_channel], weights_per_channel, &bias[channel], x_scale);

    printf("\nstatic const struct {\n    int8_t filter[%d];\n", channel_count * weights_per_channel);
    printf("    int32_t bias[%d];\n    nnk_multiplier multipliers[%d];\n} %s = {{", channel_count, channel_count,
           source->name);
    for (int channel = 0; channel < channel_count; channel++)
        for (int i = channel * weights_per_channel; i < (channel + 1) * weights_per_channel; i++)
            print_element(i, lroundf(filter[i] / scales[channel]));
    printf("\n}, {");
    for (int channel = 0; channel < channel_count; channel++)
        print_element(channel, lroundf(bias[channel] / x_scale / scales[channel]));
    printf("\n}, {\n");
    for (int channel = 0; channel < channel_count; channel++) {
        const nnk_multiplier multiplier = nnk_multiplier_of(x_scale, scales[channel], y_scale);
        printf("    {%ld, %ld},\n", (long)multiplier.mantissa, (long)multiplier.exponent);
    }
    printf("}};\n");
}

static void print_images(float (*pixels)[PIXEL_COUNT], const unsigned char *labels) {
    printf("\nenum { IMAGES = %d };\n\nstatic const int8_t images[IMAGES][%d] = {", IMAGE_COUNT, PIXEL_COUNT);
    for (int i = 0; i < IMAGE_COUNT; i++) {
        printf("{");
        for (int pixel = 0; pixel < PIXEL_COUNT; pixel++)
            print_element(pixel, lroundf(pixels[i][pixel] / pixel_quantization.scale) + pixel_quantization.zero_point);
        printf("\n}, ");
    }
    printf("};\n");
    print_quantization("image", pixel_quantization);
    printf("\nstatic const uint8_t labels[IMAGES] = {");
    for (int i = 0; i < IMAGE_COUNT; i++) print_element(i, labels[i]);
    printf("\n};\n");
}

static layer make_layer(const char *name, const void *filter, const float *bias, nnk_shape shape) {
    return (layer){name, nnk_constant(filter, shape), nnk_constant(bias, nnk_vector(NNK_F32, shape.n)), 0, 0};
}

int main(int argc, char **argv) {
    static float pixels[IMAGE_COUNT][PIXEL_COUNT];
    unsigned char labels[IMAGE_COUNT];
    const char *directory = argc > 1 ? argv[1] : "examples/fashion/data";
    load_bytes(directory, "weights.bin", &weights, sizeof weights);
    load_bytes(directory, "labels.bin", labels, sizeof labels);
    load_images(directory, "images.bin", pixels, IMAGE_COUNT);

    layer layers[LAYER_COUNT] = {
        make_layer("conv1", weights.conv1, weights.bias1, nnk_ohwi(NNK_F32, 16, 3, 3, 1)),
        make_layer("conv2", weights.conv2, weights.bias2, nnk_ohwi(NNK_F32, 32, 3, 3, 16)),
        make_layer("dense", weights.dense, weights.bias3, nnk_ohwi(NNK_F32, CLASS_COUNT, 7, 7, 32))};
    for (int i = 0; i < IMAGE_COUNT; i++) calibrate(layers, pixels[i]);

    printf("/* Generated by quantize.c. A layer's scale and zero point are those of its output. */\n");
    printf("#pragma once\n\n#include \"nnk.h\"\n");
    float x_scale = pixel_quantization.scale;
    for (int i = 0; i < LAYER_COUNT; i++) {
        const nnk_quantization output = compute_quantization(layers[i].low, layers[i].high);
        print_layer(&layers[i], x_scale, output.scale);
        print_quantization(layers[i].name, output);
        x_scale = output.scale;
    }
    print_images(pixels, labels);
    if (fflush(stdout) != 0 || ferror(stdout)) exit_with_error("could not write the header");
    return EXIT_SUCCESS;
}
