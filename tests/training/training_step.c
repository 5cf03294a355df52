/* Tests whole training steps of a small network: convolution, batch norm, ReLU, max pooling, dense and
 * cross-entropy. */
#include "harness/test.h"

#include <string.h>

#include "harness/tasks.h"

enum { BATCH_SIZE = 6, IMAGE_SIZE = 6, INPUT_CHANNELS = 8, CHANNELS = 8, CLASS_COUNT = 3 };
enum {
    FEATURE_MAP_SIZE = BATCH_SIZE * IMAGE_SIZE * IMAGE_SIZE * CHANNELS,
    FEATURE_COUNT = IMAGE_SIZE * IMAGE_SIZE * CHANNELS / 4
};
enum { FILTER_SIZE = CHANNELS * 3 * 3 * INPUT_CHANNELS, MATRIX_SIZE = CLASS_COUNT * FEATURE_COUNT };

/* The state that persists from one training step to the next. */
typedef struct training_state {
    float filter[FILTER_SIZE], filter_state[NNK_ADAM_STATE(FILTER_SIZE)], matrix[MATRIX_SIZE], velocity[MATRIX_SIZE],
        scale[CHANNELS];
    float running_mean[CHANNELS], running_variance[CHANNELS], loss;
} training_state;

static training_state net;
static float images[BATCH_SIZE * IMAGE_SIZE * IMAGE_SIZE * INPUT_CHANNELS];
static int32_t classes[BATCH_SIZE];

#define BUFFER(array) nnk_buffer(array, sizeof(array))
#define VECTOR(array) nnk_output(array, nnk_vector(NNK_F32, COUNT(array)))

static nnk_tensor make_filter_tensor(void) {
    return nnk_output(net.filter, nnk_ohwi(NNK_F32, CHANNELS, 3, 3, INPUT_CHANNELS));
}
static nnk_tensor make_matrix_tensor(void) {
    return nnk_output(net.matrix, nnk_ohwi(NNK_F32, CLASS_COUNT, 1, 1, FEATURE_COUNT));
}

static void call_training_step(nnk_context *ctx) {
    static float feature_maps[3][FEATURE_MAP_SIZE], features[2][BATCH_SIZE * FEATURE_COUNT],
        logits[BATCH_SIZE * CLASS_COUNT], vectors[3][CHANNELS];
    static float filter_gradient[FILTER_SIZE], matrix_gradient[MATRIX_SIZE];
    const nnk_tensor x = nnk_input(images, nnk_nhwc(NNK_F32, BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, INPUT_CHANNELS));
    const nnk_tensor labels = nnk_input(classes, nnk_vector(NNK_I32, BATCH_SIZE));
    nnk_tensor filter = make_filter_tensor();
    nnk_tensor matrix = make_matrix_tensor();
    nnk_tensor scale = VECTOR(net.scale);
    nnk_tensor filter_state = VECTOR(net.filter_state);
    nnk_tensor velocity = VECTOR(net.velocity);
    nnk_tensor running_mean = VECTOR(net.running_mean);
    nnk_tensor running_variance = VECTOR(net.running_variance);
    nnk_tensor convolved = BUFFER(feature_maps[0]);
    nnk_tensor activated = BUFFER(feature_maps[1]);
    nnk_tensor dmap = BUFFER(feature_maps[2]);
    nnk_tensor scores = BUFFER(logits);
    nnk_tensor pooled = BUFFER(features[0]);
    nnk_tensor dpooled = BUFFER(features[1]);
    nnk_tensor loss = nnk_buffer(&net.loss, sizeof net.loss);
    nnk_tensor mean = BUFFER(vectors[0]);
    nnk_tensor variance = BUFFER(vectors[1]);
    nnk_tensor dscale = BUFFER(vectors[2]);
    nnk_tensor dfilter = BUFFER(filter_gradient);
    nnk_tensor dmatrix = BUFFER(matrix_gradient);
    const nnk_conv_options same_padding = {.padding = NNK_SAME};
    const nnk_elementwise_options relu = {.activation = NNK_RELU};
    const nnk_pool_options pool_2x2 = {.size = {2, 2}, .stride = {2, 2}};
    const nnk_norm norm = {&scale, NULL, &mean, &variance, 1e-5f};

    nnk_conv(ctx, &x, &filter, NULL, &convolved, &same_padding);
    nnk_batch_norm_train(ctx, &convolved, &norm,
                         &(nnk_statistics){&mean, &variance, &running_mean, &running_variance, 0.1f}, &activated,
                         &relu);
    nnk_max_pool(ctx, &activated, &pooled, &pool_2x2);
    nnk_dense(ctx, &pooled, &matrix, NULL, &scores, NULL);
    nnk_cross_entropy(ctx, &scores, &labels, &(nnk_loss){.value = &loss, .dx = &scores});

    nnk_dense_grad(ctx, &pooled, &matrix, &scores, &(nnk_gradients){.dx = &dpooled, .dw = &dmatrix}, NULL);
    nnk_max_pool_grad(ctx, &activated, &dpooled, &(nnk_gradients){.dx = &dmap}, &pool_2x2);
    nnk_activate_grad(ctx, NULL, &activated, &dmap, &(nnk_gradients){.dx = &dmap}, &relu);
    nnk_batch_norm_grad(ctx, &convolved, &norm, &dmap, &(nnk_gradients){.dx = &dmap, .dw = &dscale});
    nnk_conv_grad(ctx, &x, &filter, &dmap, &(nnk_gradients){.dw = &dfilter}, &same_padding);
    nnk_l2(ctx, &filter, 1e-4f, &(nnk_loss){&loss, &dfilter, 1, 1});

    nnk_adam(ctx, &filter, &dfilter, &filter_state, NULL);
    nnk_sgd(ctx, &matrix, &dmatrix, &velocity, &(nnk_sgd_options){.learning_rate = 0.02f, .momentum = 0.5f});
    nnk_sgd(ctx, &scale, &dscale, NULL, &(nnk_sgd_options){.learning_rate = 0.02f});
}

static void initialize_network(uint64_t seed) {
    nnk_tensor filter = make_filter_tensor();
    nnk_tensor matrix = make_matrix_tensor();
    nnk_context ctx = {0};
    memset(&net, 0, sizeof net);
    for (int c = 0; c < CHANNELS; c++) net.scale[c] = 1;
    nnk_he_normal(&ctx, &filter, 2, seed);
    nnk_he_normal(&ctx, &matrix, 1, seed + 1);
    CHECK_OK(&ctx);
}

/* Each image is noise, plus an offset in the channel whose index is the image's class. */
static void generate_batch(rng *r) {
    for (int i = 0; i < BATCH_SIZE; i++) classes[i] = random_int(r, 0, CLASS_COUNT - 1);
    for (int i = 0; i < COUNT(images); i++)
        images[i] = (float)random_normal(r) +
                    3.0f * (float)(i % INPUT_CHANNELS == classes[i / (IMAGE_SIZE * IMAGE_SIZE * INPUT_CHANNELS)]);
}

static training_state train_network(nnk_context ctx, nnk_mode mode, uint64_t seed, int step_count) {
    rng batches = {seed};
    initialize_network(seed);
    nnk_measure(&ctx, mode);
    call_training_step(&ctx);
    buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
    (mode == NNK_NOW ? nnk_now : nnk_record)(&ctx, memory.data, memory.size);
    if (mode == NNK_RECORD) call_training_step(&ctx);
    for (int i = 0; i < step_count; i++) {
        generate_batch(&batches);
        if (mode == NNK_NOW) call_training_step(&ctx);
        if (mode == NNK_RECORD) nnk_run(&ctx, NULL, 0);
    }
    CHECK_OK(&ctx);
    free_buffer(&memory);
    return net;
}

static bool are_bytes_equal(const void *a, const void *b, size_t size) { return memcmp(a, b, size) == 0; }

/* No weight is constant, so both modes choose the same kernels. */
static void replayed_steps_equal_immediate_steps(void) {
    const nnk_context settings[] = {{.footprint = NNK_FAST}, {.footprint = NNK_SMALL}, {.force_kernel = "reference"}};
    for (int i = 0; i < COUNT(settings); i++) {
        const uint64_t seed = random_bits(get_test_rng());
        task_shuffler shuffler = {{seed}, 0};
        nnk_context parallel_ctx = make_shuffled_context(&shuffler, 3);
        parallel_ctx.footprint = settings[i].footprint;
        parallel_ctx.force_kernel = settings[i].force_kernel;
        const training_state immediate = train_network(settings[i], NNK_NOW, seed, 3);
        const training_state replayed = train_network(parallel_ctx, NNK_RECORD, seed, 3);
        CHECK_THAT(are_bytes_equal(&immediate, &replayed, sizeof immediate), "setting %d: losses of %.9g and %.9g", i,
                   immediate.loss, replayed.loss);
    }
}

static void training_reduces_the_loss(void) {
    const float loss = train_network((nnk_context){0}, NNK_RECORD, 1, 150).loss;
    CHECK_THAT(loss > 0 && loss < 0.1f, "the loss is %g, and a uniform prediction gives 1.1", loss);
}

void suite_training_step(void) {
    RUN(replayed_steps_equal_immediate_steps);
    RUN(training_reduces_the_loss);
}
