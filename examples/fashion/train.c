/* Trains the network of demo.c on Fashion-MNIST, and writes its weights. Run it with `make train`. */
#include "nnk.h"

#include "dataset.h"
#include "train_io.h"

#include <stdio.h>
#include <stdlib.h>

enum { BATCH_SIZE = 64, DEFAULT_EPOCHS = 8 };
constexpr float learning_rate = 0.01F;
constexpr float weight_decay = 0.05F;
constexpr float warm_up_fraction = 0.1F;

/* All parameters are in one struct, so a single optimizer call updates them. */
enum { PARAMETER_COUNT = sizeof(parameters) / sizeof(float) };

/* Every layer's output is kept for the backward pass. */
typedef struct {
    float conv1[BATCH_SIZE][28][28][16], pool1[BATCH_SIZE][14][14][16];
    float conv2[BATCH_SIZE][14][14][32], pool2[BATCH_SIZE][7][7][32];
    float scores[BATCH_SIZE][CLASS_COUNT];
} activations;

static parameters weights, weight_gradients;
static activations outputs, output_gradients;
static float adam_state[NNK_ADAM_STATE(PARAMETER_COUNT)];

/* These values change between replays of the training step. */
static float batch_images[BATCH_SIZE][PIXEL_COUNT];
static float rate_factor;
static float batch_loss;
static int32_t batch_labels[BATCH_SIZE];

/* Tensors over the network's values, or over their gradients, which have the same shapes. */
typedef struct {
    nnk_tensor w1, bias1, w2, bias2, w3, bias3, all_weights;
    nnk_tensor conv1, pool1, conv2, pool2, scores;
} network;

static network describe_network(parameters *values, activations *layer_outputs) {
    return (network){
        .w1 = nnk_output(values->conv1, nnk_ohwi(NNK_F32, 16, 3, 3, 1)),
        .bias1 = nnk_output(values->bias1, nnk_vector(NNK_F32, 16)),
        .w2 = nnk_output(values->conv2, nnk_ohwi(NNK_F32, 32, 3, 3, 16)),
        .bias2 = nnk_output(values->bias2, nnk_vector(NNK_F32, 32)),
        .w3 = nnk_output(values->dense, nnk_ohwi(NNK_F32, CLASS_COUNT, 7, 7, 32)),
        .bias3 = nnk_output(values->bias3, nnk_vector(NNK_F32, CLASS_COUNT)),
        .all_weights = nnk_output(values, nnk_vector(NNK_F32, PARAMETER_COUNT)),
        .conv1 = nnk_output(layer_outputs->conv1, nnk_nhwc(NNK_F32, BATCH_SIZE, 28, 28, 16)),
        .pool1 = nnk_output(layer_outputs->pool1, nnk_nhwc(NNK_F32, BATCH_SIZE, 14, 14, 16)),
        .conv2 = nnk_output(layer_outputs->conv2, nnk_nhwc(NNK_F32, BATCH_SIZE, 14, 14, 32)),
        .pool2 = nnk_output(layer_outputs->pool2, nnk_nhwc(NNK_F32, BATCH_SIZE, 7, 7, 32)),
        .scores = nnk_output(layer_outputs->scores, nnk_nhwc(NNK_F32, BATCH_SIZE, 1, 1, CLASS_COUNT)),
    };
}

static const nnk_conv_options same_padding = {.padding = NNK_SAME};
static const nnk_conv_options same_relu = {.padding = NNK_SAME, .activation = NNK_RELU};
static const nnk_pool_options pool_2x2 = {.size = {2, 2}, .stride = {2, 2}};
static const nnk_elementwise_options relu = {.activation = NNK_RELU};

static void run_forward(nnk_context *ctx) {
    const nnk_tensor images = nnk_input(batch_images, nnk_nhwc(NNK_F32, BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 1));
    network net = describe_network(&weights, &outputs);

    nnk_conv(ctx, &images, &net.w1, &net.bias1, &net.conv1, &same_relu);
    nnk_max_pool(ctx, &net.conv1, &net.pool1, &pool_2x2);
    nnk_conv(ctx, &net.pool1, &net.w2, &net.bias2, &net.conv2, &same_relu);
    nnk_max_pool(ctx, &net.conv2, &net.pool2, &pool_2x2);
    nnk_dense(ctx, &net.pool2, &net.w3, &net.bias3, &net.scores, nullptr);
}

static void run_training_step(nnk_context *ctx) {
    const nnk_tensor images = nnk_input(batch_images, nnk_nhwc(NNK_F32, BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 1));
    const nnk_tensor labels = nnk_input(batch_labels, nnk_nhwc(NNK_I32, BATCH_SIZE, 1, 1, 1));
    const nnk_tensor schedule = nnk_input(&rate_factor, nnk_vector(NNK_F32, 1));
    nnk_tensor loss = nnk_output(&batch_loss, nnk_vector(NNK_F32, 1));
    nnk_tensor state = nnk_output(adam_state, nnk_vector(NNK_F32, NNK_ADAM_STATE(PARAMETER_COUNT)));
    network net = describe_network(&weights, &outputs);
    network grad = describe_network(&weight_gradients, &output_gradients);

    run_forward(ctx);
    nnk_cross_entropy(ctx, &net.scores, &labels, &(nnk_loss){.value = &loss, .dx = &grad.scores});

    /* ReLU commutes with max pooling, so its gradient is taken on the pooled tensor, a quarter of the size. */
    nnk_dense_grad(ctx, &net.pool2, &net.w3, &grad.scores,
                   &(nnk_gradients){.dx = &grad.pool2, .dw = &grad.w3, .dbias = &grad.bias3}, nullptr);
    nnk_activate_grad(ctx, nullptr, &net.pool2, &grad.pool2, &(nnk_gradients){.dx = &grad.pool2}, &relu);
    nnk_max_pool_grad(ctx, &net.conv2, &grad.pool2, &(nnk_gradients){.dx = &grad.conv2}, &pool_2x2);
    nnk_conv_grad(ctx, &net.pool1, &net.w2, &grad.conv2,
                  &(nnk_gradients){.dx = &grad.pool1, .dw = &grad.w2, .dbias = &grad.bias2}, &same_padding);
    nnk_activate_grad(ctx, nullptr, &net.pool1, &grad.pool1, &(nnk_gradients){.dx = &grad.pool1}, &relu);
    nnk_max_pool_grad(ctx, &net.conv1, &grad.pool1, &(nnk_gradients){.dx = &grad.conv1}, &pool_2x2);
    nnk_conv_grad(ctx, &images, &net.w1, &grad.conv1, &(nnk_gradients){.dw = &grad.w1, .dbias = &grad.bias1},
                  &same_padding);

    nnk_adam_options adam = nnk_adam_defaults();
    adam.learning_rate = learning_rate;
    adam.weight_decay = weight_decay;
    adam.schedule = &schedule;
    nnk_adam(ctx, &net.all_weights, &grad.all_weights, &state, &adam);
}

/* Errors are sticky, so one check covers every call so far. */
static void exit_on_error(const nnk_context *ctx) {
    if (ctx->status == NNK_OK) return;
    fprintf(stderr, "%s\n", ctx->message);
    exit(EXIT_FAILURE);
}

/* Calls `run_calls` once to measure its plan and once to record it. The caller frees the returned plan memory. */
static void *record_plan(nnk_context *ctx, void (*run_calls)(nnk_context *)) {
    nnk_measure(ctx, NNK_RECORD);
    run_calls(ctx);
    void *memory = malloc(ctx->needed);
    nnk_record(ctx, memory, ctx->needed);
    run_calls(ctx);
    exit_on_error(ctx);
    return memory;
}

static void initialize_weights(uint64_t seed) {
    nnk_context ctx = {};
    network net = describe_network(&weights, &outputs);
    nnk_he_normal(&ctx, &net.w1, 2, 3 * seed);
    nnk_he_normal(&ctx, &net.w2, 2, 3 * seed + 1);
    nnk_he_normal(&ctx, &net.w3, 1, 3 * seed + 2); /* no ReLU follows */
    exit_on_error(&ctx);
}

/* A triangular schedule: linear warm-up from 0 to 1, then linear decay to 0. `fraction` is the progress, 0 to 1. */
static float get_rate_factor(float fraction) {
    return fraction < warm_up_fraction ? fraction / warm_up_fraction : (1 - fraction) / (1 - warm_up_fraction);
}

static void train_network(dataset *data, int epoch_count, uint64_t seed) {
    nnk_context ctx = {};
    void *memory = record_plan(&ctx, run_training_step);
    const int step_count = (data->count + BATCH_SIZE - 1) / BATCH_SIZE;
    for (int epoch = 0; epoch < epoch_count; epoch++) {
        progress epoch_progress = start_epoch(epoch, epoch_count, step_count);
        shuffle_dataset(data, &seed);
        for (int step = 0; step < step_count; step++) {
            copy_batch(data, step * BATCH_SIZE, BATCH_SIZE, batch_images, batch_labels);
            rate_factor = get_rate_factor((epoch + (step + 0.5F) / step_count) / epoch_count);
            nnk_run(&ctx, nullptr, 0);
            exit_on_error(&ctx);
            report_step(&epoch_progress, batch_loss);
        }
    }
    free(memory);
}

static int count_correct(const dataset *data) {
    nnk_context ctx = {};
    void *memory = record_plan(&ctx, run_forward);
    int correct_count = 0;
    for (int first = 0; first < data->count; first += BATCH_SIZE) {
        copy_batch(data, first, BATCH_SIZE, batch_images, batch_labels);
        nnk_run(&ctx, nullptr, 0);
        exit_on_error(&ctx);
        for (int i = 0; i < BATCH_SIZE && first + i < data->count; i++)
            correct_count += find_top_class(outputs.scores[i]) == batch_labels[i];
    }
    free(memory);
    return correct_count;
}

int main(int argc, char **argv) {
    const arguments args = parse_arguments(argc, argv, DEFAULT_EPOCHS);
    dataset training = load_dataset(args.directory, "train");
    dataset test = load_dataset(args.directory, "t10k");
    require_writable(args.weights_path);

    printf("Training on %d images in batches of %d (%s, one thread)\n", training.count, BATCH_SIZE, nnk_isa());
    const double start = get_seconds();
    initialize_weights(args.seed);
    train_network(&training, args.epoch_count, args.seed);
    const double seconds = get_seconds() - start;

    const int correct_count = count_correct(&test);
    printf("Time:     %.1f s, %.2f s per epoch\n", seconds, seconds / args.epoch_count);
    printf("Accuracy: %.2f%% (%d of %d test images)\n", 100.0 * correct_count / test.count, correct_count, test.count);
    replace_file(args.weights_path, &weights, sizeof weights);
    printf("Weights:  %s\n", args.weights_path);
    free_dataset(&training);
    free_dataset(&test);
    return EXIT_SUCCESS;
}
