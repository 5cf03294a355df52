/* The keyword-spotting network written by hand on the converter's weights. It uses the same files as driver.c. */
#include "nnk.h"

#include <stdio.h>
#include <stdlib.h>

#include "net_weights.inc"

static void run_network(nnk_context *ctx, const nnk_tensor *features, nnk_tensor *scores) {
    static int8_t buffer_a[25 * 5 * 64];
    static int8_t buffer_b[25 * 5 * 64];
    static const nnk_result results[] = {RESULTS}; /* each layer's scale and zero point, from the test */
    const nnk_tensor *const blocks[4][4] = {
        {&net_conv2_w, &net_conv2_bias, &net_conv3_w, &net_conv3_bias},
        {&net_conv4_w, &net_conv4_bias, &net_conv5_w, &net_conv5_bias},
        {&net_conv6_w, &net_conv6_bias, &net_conv7_w, &net_conv7_bias},
        {&net_conv8_w, &net_conv8_bias, &net_conv9_w, &net_conv9_bias},
    };
    nnk_tensor a = nnk_buffer(buffer_a, sizeof buffer_a);
    nnk_tensor b = nnk_buffer(buffer_b, sizeof buffer_b);
    const nnk_result *result = results;

    nnk_conv(ctx, features, &net_conv1_w, &net_conv1_bias, &a,
             &(nnk_conv_options){.stride = {2, 2}, .padding = NNK_SAME, .activation = NNK_RELU, .result = *result++});
    for (int i = 0; i < 4; i++) {
        nnk_conv(ctx, &a, blocks[i][0], blocks[i][1], &b,
                 &(nnk_conv_options){.padding = NNK_SAME, .groups = 64, .activation = NNK_RELU, .result = *result++});
        nnk_conv(ctx, &b, blocks[i][2], blocks[i][3], &a,
                 &(nnk_conv_options){.activation = NNK_RELU, .result = *result++});
    }
    nnk_avg_pool(ctx, &a, &b, &(nnk_pool_options){.global = 1});
    nnk_dense(ctx, &b, &net_dense11_w, &net_dense11_bias, &a, &(nnk_dense_options){.result = *result});
    nnk_softmax(ctx, &a, scores, NULL);
}

int main(void) {
    int8_t input[49 * 10];
    int8_t output[12];
    nnk_context ctx = {0};
    const nnk_tensor features = nnk_quantized(nnk_input(input, nnk_nhwc(NNK_I8, 1, 49, 10, 1)), INPUT_QUANTIZATION);
    nnk_tensor scores = nnk_buffer(output, sizeof output);
    FILE *inputs = fopen("inputs.bin", "rb");
    FILE *outputs = fopen("outputs.bin", "wb");
    if (!inputs || !outputs) exit(EXIT_FAILURE);
    while (fread(input, sizeof input, 1, inputs)) {
        run_network(&ctx, &features, &scores);
        fwrite(output, sizeof output, 1, outputs);
    }
    return fclose(inputs) | fclose(outputs) | (int)ctx.status;
}
