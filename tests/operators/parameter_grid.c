/* Acceptance tests over fixed parameter grids. On integer data, every kernel except Winograd must be exact. */
#include "harness/test.h"

#include <string.h>

#include "parameter_grid.h"
#include "harness/tensor.h"
#include "harness/run_config.h"

/* A grid point is a mixed-radix index, with one digit per list of choices. CHOOSE removes the lowest digit from
 * `*index`, and returns the choice that it selects. */
#define CHOOSE(index, ...) take_choice(index, (const int[]){__VA_ARGS__}, COUNT(((const int[]){__VA_ARGS__})))

static int take_choice(int *index, const int *choices, int count) {
    int choice = choices[*index % count];
    *index /= count;
    return choice;
}

/* Checks a sample of a grid's cases. The grid ends at the first index that `make_grid_case` does not fully consume. */
static void run_grid_with(void (*check_grid_case)(test_case), test_case (*make_grid_case)(int *index)) {
    for (int i = 0;; i++) {
        int index = i;
        test_case c = make_grid_case(&index);
        if (index) return;
        if (i == 0 || is_sampled()) check_grid_case(c);
    }
}

static void run_grid(test_case (*make_grid_case)(int *index)) { run_grid_with(check_case, make_grid_case); }

/* ---- Float convolution ---- */

static test_case make_planar_case(int *index, int k, int stride) {
    int ic = CHOOSE(index, 1, 4, 8, 16);
    int oc = CHOOSE(index, 1, 4, 8);
    int pad = CHOOSE(index, 0, 2);
    int size = CHOOSE(index, 20, 21, 24);
    return make_case("conv f32 nchw h=%d w=%d ic=%d oc=%d k=%d stride=%d pad=%d w_layout=oihw ints=50", size, size, ic,
                     oc, k, stride, pad);
}

static test_case make_planar_stride_1_case(int *index) {
    return make_planar_case(index, CHOOSE(index, 1, 2, 3, 4, 5, 6, 7), 1);
}
static test_case make_planar_stride_2_case(int *index) { return make_planar_case(index, CHOOSE(index, 2, 3, 5, 7), 2); }

static test_case make_blocked_case(int *index, int ic, int oc, int groups) {
    int n = CHOOSE(index, 1, 2);
    int stride = CHOOSE(index, 1, 2);
    int k = CHOOSE(index, 3, 5, 7);
    int h = CHOOSE(index, 22, 33);
    int w = CHOOSE(index, 22, 33);
    return make_case(
        "conv f32 %s n=%d h=%d w=%d ic=%d oc=%d groups=%d k=%d stride=%d pad=%d w_layout=%s y_layout=nchw8c "
        "ints=127",
        ic % 8 ? "nchw" : "nchw8c", n, h, w, ic, oc, groups, k, stride, k / 2, ic / groups % 8 ? "ohwi8o" : "oihw8i8o");
}

static test_case make_blocked_ungrouped_case(int *index) {
    int ic = CHOOSE(index, 3, 8, 16);
    int oc = CHOOSE(index, 8, 16);
    return make_blocked_case(index, ic, oc, 1);
}

/* 8 input channels in groups of 8 would be one group, which the ungrouped grid covers. */
static test_case make_blocked_grouped_case(int *index) { return make_blocked_case(index, 16, 16, 2); }

static test_case make_blocked_depthwise_case(int *index) {
    static const int ic[] = {8, 8, 16};
    static const int oc[] = {8, 16, 16};
    int i = CHOOSE(index, 0, 1, 2);
    return make_blocked_case(index, ic[i], oc[i], ic[i]);
}

static void planar_conv_at_stride_1(void) { run_grid(make_planar_stride_1_case); }
static void planar_conv_at_stride_2(void) { run_grid(make_planar_stride_2_case); }
static void blocked_conv(void) { run_grid(make_blocked_ungrouped_case); }
static void blocked_conv_in_groups_of_8(void) { run_grid(make_blocked_grouped_case); }
static void blocked_depthwise_conv(void) { run_grid(make_blocked_depthwise_case); }

/* ---- Integer convolution ---- */

/* check_case() skips a kernel that does not support the case, but "direct" and "matmul" must support these. */
static void check_on_direct_and_matmul(test_case c) {
    static const char *const kernels[] = {"direct", "matmul"};
    char line[CASE_LINE_SIZE];
    nnk_context ctx;
    fixture f;
    check_case(c);
    const bool is_created = create_random_fixture(&f, c);
    for (int i = 0; is_created && i < COUNT(kernels); i++) {
        const run_status status =
            run_and_compare(&f, (run_config){FAST_MEMORY, NNK_RECORD, kernels[i], 1, false}, get_test_rng(), &ctx);
        CHECK_THAT(status == RUN_PASSED, "%s on %s: %s", format_case(&f.c, line), kernels[i], f.error);
    }
    destroy_fixture(&f);
}

static test_case make_int8_case(int *index, int w, int ic, int oc, int groups) {
    int k = CHOOSE(index, 3, 5, 7);
    int stride = CHOOSE(index, 1, 2);
    int pad = CHOOSE(index, 0, k / 2);
    int bits = CHOOSE(index, 32, 16);
    return make_case("conv i8i%d nchw h=7 w=%d ic=%d oc=%d groups=%d k=%d stride=%d pad=%d w_layout=oihw bias=0", bits,
                     w, ic, oc, groups, k, stride, pad);
}

static test_case make_int8_ungrouped_case(int *index) {
    int oc = CHOOSE(index, 3, 4);
    int ic = CHOOSE(index, 2, 4);
    return make_int8_case(index, ic == 2 ? CHOOSE(index, 8, 9, 10, 11, 12, 13, 14, 15) : 8, ic, oc, 1);
}

static test_case make_int8_grouped_case(int *index) {
    return make_int8_case(index, CHOOSE(index, 8, 9, 10, 11, 12, 13, 14, 15), 4, 6, 2);
}

static test_case make_int8_pointwise_case(int *index) {
    return make_case("conv i8i%d nchw n=2 h=18 w=18 ic=18 oc=27 groups=3 w_layout=oihw bias=0", CHOOSE(index, 32, 16));
}

static void int8_conv(void) { run_grid_with(check_on_direct_and_matmul, make_int8_ungrouped_case); }

static void int8_conv_in_groups(void) {
    run_grid_with(check_on_direct_and_matmul, make_int8_grouped_case);
    run_grid_with(check_on_direct_and_matmul, make_int8_pointwise_case);
}

/* ---- Locally connected, batch norm and sigmoid ---- */

static test_case make_local_case(int *index, const char *sizes) {
    if (CHOOSE(index, 32, 16) == 32) return make_case("local f32 nchw k=3 bias=0 %s", sizes);
    return make_case("local f16 nchw k=3 bias=0 mean=10 w_deviation=1 %s", sizes);
}

static test_case make_local_batch_case(int *index) {
    static const char *const sizes[] = {"n=64 h=8 w=7 ic=16 oc=16 pad=1", "n=15 h=7 w=7 ic=15 oc=16",
                                        "n=15 h=7 w=7 ic=15 oc=16 flip=1", "n=15 h=7 w=7 ic=15 oc=16 stride=2",
                                        "n=15 h=5 w=5 ic=15 oc=16 pad=1"};
    return make_local_case(index, sizes[CHOOSE(index, 1, 2, 3, 4, 0)]);
}

static test_case make_local_channel_case(int *index) {
    test_case c = make_local_case(index, "h=7 w=7");
    c.n = CHOOSE(index, 1, 2);
    c.ic = CHOOSE(index, 16, 32);
    c.oc = CHOOSE(index, 16, 32, 48, 64);
    c.flip = CHOOSE(index, 0, 1);
    return c;
}

void locally_connected_parameter_grid(void) {
    run_grid(make_local_batch_case);
    run_grid(make_local_channel_case);
}

/* The batch size and channel count are random, and their product is limited to keep the cases small. */
static test_case make_batch_norm_case(int *index) {
    int bits = CHOOSE(index, 32, 16);
    int is_large = CHOOSE(index, 0, 1);
    test_case c = make_case("batch_norm f%d any %s alpha=0.1", bits, is_large ? "h=103 w=113" : "h=64 w=64");
    c.layout = CHOOSE(index, NNK_NHWC, NNK_NCHW);
    c.act = CHOOSE(index, NNK_IDENTITY, NNK_LEAKY_RELU);
    c.eps = CHOOSE(index, 1, 100) / 1000.0f;
    c.ic = c.oc = random_int(get_test_rng(), 3, 52);
    c.n = random_int(get_test_rng(), 1, c.ic < 12 ? 10 : 120 / c.ic / (1 + is_large));
    return c;
}

void batch_norm_parameter_grid(void) { run_grid(make_batch_norm_case); }

static void sigmoid_on_vectors(void) {
    check_case(make_case("activate f32 nhwc ic=100 act=sigmoid"));
    check_case(make_case("activate f32 nhwc ic=10000 act=sigmoid"));
}

static void sigmoid_gradient_on_vectors(void) {
    check_case(make_case("activate_grad f32 nhwc ic=100 act=sigmoid"));
    check_case(make_case("activate_grad f32 nhwc ic=10000 act=sigmoid"));
}

/* ---- Convolution, an L2 loss and both gradients ---- */

static void read_operand_values(const operand *destination, const operand *source) {
    read_tensor(source->memory.data, destination->shape, destination->values);
}

/* Each stage's expected output is computed from the actual output of the previous stage. */
static void check_stages(fixture *conv, fixture *loss, fixture *gradients) {
    const operand *w = &conv->operands[W];
    nnk_tensor filter = nnk_output(w->memory.data, w->shape);
    nnk_context ctx = {0};
    nnk_he_normal(&ctx, &filter, 2, (uint64_t)conv->c.seed);
    read_operand_values(w, w);
    if (!CHECK_OK(&ctx) || !CHECK(refresh_fixture(conv)) || !check_run(conv)) return;
    read_operand_values(&loss->operands[X], &conv->operands[Y]);
    if (!CHECK(refresh_fixture(loss)) || !check_run(loss)) return;
    read_operand_values(&gradients->operands[W], w);
    read_operand_values(&gradients->operands[DY], &loss->operands[DX]);
    if (CHECK(refresh_fixture(gradients))) check_run(gradients);
}

/* The full batch of 8 images requires --effort 3200. A lower effort uses fewer images, and then fewer rows. */
static void check_conv_training_step(int size, int channels, int k) {
    const int rows = scale_by_effort(size / 4);
    const int n = rows < 8 * size ? (rows + size - 1) / size : 8;
    test_case c = make_case("conv f32 nhwc n=%d h=%d w=%d ic=%d k=%d pad=%d w_layout=ohwi bias=0 factor=0.5 seed=%d", n,
                            rows < size ? rows : size, size, channels, k, k / 2, generate_seed());
    fixture conv, loss, gradients;
    bool is_created = create_writable_fixture(&conv, c);
    c.op = OP_L2;
    is_created &= create_writable_fixture(&loss, c);
    c.op = OP_CONV_GRAD;
    is_created &= create_writable_fixture(&gradients, c);
    if (is_created) check_stages(&conv, &loss, &gradients);
    destroy_fixture(&conv);
    destroy_fixture(&loss);
    destroy_fixture(&gradients);
}

static void conv_loss_and_both_gradients(void) {
    check_conv_training_step(128, 3, 5);
    check_conv_training_step(64, 16, 3);
    check_conv_training_step(64, 64, 3);
}

/* ---- Record and replay ---- */

static bool is_output_equal(const fixture *f, const void *bytes) {
    return memcmp(f->operands[Y].memory.data, bytes, f->operands[Y].memory.size) == 0;
}

/* Runs `second` immediately. Then records the same kernel on the buffers of `first`, and replays the plan with bindings
 * to the buffers of `second`. */
static void check_rebound_replay(const fixture *first, const fixture *second) {
    static unsigned char memory[1 << 20], expected[1 << 14];
    const operand *recorded = first->operands;
    const operand *rebound = second->operands;
    const nnk_binding bindings[] = {{recorded[X].memory.data, rebound[X].memory.data, rebound[X].memory.size},
                                    {recorded[W].memory.data, rebound[W].memory.data, rebound[W].memory.size},
                                    {recorded[Y].memory.data, rebound[Y].memory.data, rebound[Y].memory.size}};
    nnk_context ctx = {0};
    nnk_now(&ctx, memory, sizeof memory);
    call_operator(second, &ctx);
    memcpy(expected, rebound[Y].memory.data, rebound[Y].memory.size);
    reset_outputs(second);
    ctx.force_kernel = ctx.kernel;
    nnk_record(&ctx, memory, sizeof memory);
    call_operator(first, &ctx);
    nnk_run(&ctx, bindings, COUNT(bindings));
    if (CHECK_OK(&ctx)) CHECK(is_output_equal(second, expected) && !is_output_equal(first, expected));
}

static void replay_on_rebound_buffers_equals_immediate_mode(void) {
    for (int i = 0; i < 4; i++) {
        const test_case c = make_case("%s %s nchw n=2 h=9 w=8 ic=8 oc=12 k=3 pad=1 bias=0 constant=0",
                                      i / 2 ? "local" : "conv", i % 2 ? "f16" : "f32");
        fixture first, second;
        const bool is_created = create_random_fixture(&first, c);
        if (create_random_fixture(&second, c) && is_created) check_rebound_replay(&first, &second);
        destroy_fixture(&first);
        destroy_fixture(&second);
    }
}

void suite_parameter_grid(void) {
    RUN(planar_conv_at_stride_1);
    RUN(planar_conv_at_stride_2);
    RUN(blocked_conv);
    RUN(blocked_conv_in_groups_of_8);
    RUN(blocked_depthwise_conv);
    RUN(int8_conv);
    RUN(int8_conv_in_groups);
    RUN(locally_connected_parameter_grid);
    RUN(batch_norm_parameter_grid);
    RUN(sigmoid_on_vectors);
    RUN(sigmoid_gradient_on_vectors);
    RUN(conv_loss_and_both_gradients);
    RUN(replay_on_rebound_buffers_equals_immediate_mode);
}
