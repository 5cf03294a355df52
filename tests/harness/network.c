#include "network.h"

#include <string.h>

#include "test.h"

enum {
    IMAGE_SIZE = 48,
    INPUT_CHANNELS = 8,
    HIDDEN_CHANNELS = 16,
    CLASS_COUNT = 10,
    POOLED_SIZE = IMAGE_SIZE / 2 * (IMAGE_SIZE / 2) * HIDDEN_CHANNELS
};

void fill_with_random_floats(const buffer *b) {
    for (size_t i = 0; i < b->size / sizeof(float); i++)
        ((float *)b->data)[i] = (float)(random_normal(get_test_rng()) / 4);
}

bool are_buffers_equal(const buffer *a, const buffer *b) {
    return a->size == b->size && !memcmp(a->data, b->data, a->size);
}

static buffer allocate_floats(int count) {
    return allocate_buffer((size_t)count * sizeof(float), sizeof(float), PLACEMENT_BEFORE_GUARD);
}

static buffer allocate_random_floats(int count) {
    buffer b = allocate_floats(count);
    fill_with_random_floats(&b);
    return b;
}

network create_network(void) {
    network net;
    net.image = allocate_random_floats(IMAGE_SIZE * IMAGE_SIZE * INPUT_CHANNELS);
    net.filter = allocate_random_floats(HIDDEN_CHANNELS * INPUT_CHANNELS * 3 * 3);
    net.bias = allocate_random_floats(HIDDEN_CHANNELS);
    net.depthwise = allocate_random_floats(3 * 3 * HIDDEN_CHANNELS);
    net.matrix = allocate_random_floats(CLASS_COUNT * POOLED_SIZE);
    net.ping = allocate_floats(IMAGE_SIZE * IMAGE_SIZE * HIDDEN_CHANNELS);
    net.pong = allocate_floats(IMAGE_SIZE * IMAGE_SIZE * HIDDEN_CHANNELS);
    net.scores = allocate_floats(CLASS_COUNT);
    return net;
}

void destroy_network(const network *net) {
    buffer buffers[] = {net->image,  net->filter, net->bias, net->depthwise,
                        net->matrix, net->ping,   net->pong, net->scores};
    for (int i = 0; i < COUNT(buffers); i++) free_buffer(&buffers[i]);
}

nnk_status call_network(const network *net, nnk_context *ctx) {
    nnk_tensor image = nnk_input(net->image.data, nnk_nchw(NNK_F32, 1, INPUT_CHANNELS, IMAGE_SIZE, IMAGE_SIZE));
    nnk_tensor filter = nnk_constant(net->filter.data, nnk_oihw(NNK_F32, HIDDEN_CHANNELS, INPUT_CHANNELS, 3, 3));
    nnk_tensor bias = nnk_input(net->bias.data, nnk_vector(NNK_F32, HIDDEN_CHANNELS));
    nnk_tensor depthwise = nnk_input(net->depthwise.data, nnk_hwio(NNK_F32, 3, 3, 1, HIDDEN_CHANNELS));
    nnk_tensor matrix = nnk_constant(net->matrix.data, nnk_oihw(NNK_F32, CLASS_COUNT, POOLED_SIZE, 1, 1));
    nnk_tensor ping = nnk_buffer(net->ping.data, net->ping.size);
    nnk_tensor pong = nnk_buffer(net->pong.data, net->pong.size);
    nnk_tensor scores = nnk_output(net->scores.data, nnk_nhwc(NNK_F32, 1, 1, 1, CLASS_COUNT));
    nnk_conv(ctx, &image, &filter, &bias, &ping,
             &(nnk_conv_options){.padding = NNK_SAME, .activation = NNK_RELU, .result.layout = NNK_NHWC});
    nnk_conv(ctx, &ping, &depthwise, NULL, &pong, &(nnk_conv_options){.padding = NNK_SAME, .groups = HIDDEN_CHANNELS});
    nnk_max_pool(ctx, &pong, &ping, &(nnk_pool_options){.size = {2, 2}, .stride = {2, 2}});
    nnk_dense(ctx, &ping, &matrix, NULL, &pong, NULL);
    return nnk_softmax(ctx, &pong, &scores, NULL);
}

size_t measure_network(const network *net, nnk_context *ctx, nnk_mode mode) {
    nnk_measure(ctx, mode);
    call_network(net, ctx);
    CHECK_OK(ctx);
    return ctx->needed;
}
