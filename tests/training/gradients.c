/* Tests that training results do not depend on the task count, and that batch norm is accurate for large means. */
#include "harness/test.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "harness/generate_case.h"
#include "harness/tensor.h"
#include "harness/tasks.h"

/* ---- Tasks ---- */

/* Runs the call immediately with the settings of `ctx`, and returns the hash of its outputs. */
static uint64_t run_and_hash_on_context(const fixture *f, nnk_context *ctx) {
    nnk_measure(ctx, NNK_NOW);
    call_operator(f, ctx);
    buffer scratch = allocate_buffer(ctx->needed, 1, PLACEMENT_BEFORE_GUARD);
    reset_outputs(f);
    if (ctx->status == NNK_OK) nnk_now(ctx, scratch.data, scratch.size);
    call_operator(f, ctx);
    free_buffer(&scratch);
    return hash_outputs(f);
}

/* Checks that several task counts give the same bits as one task. Returns the largest task count that a call used. */
static int check_task_counts(const fixture *f, nnk_footprint footprint, const char *kernel) {
    static const int task_counts[] = {2, 3, 8};
    nnk_context serial_ctx = {.footprint = footprint, .force_kernel = kernel};
    task_shuffler shuffler = {{random_bits(get_test_rng())}, 0};
    const uint64_t expected_hash = run_and_hash_on_context(f, &serial_ctx);
    char line[CASE_LINE_SIZE];
    if ((kernel && serial_ctx.status == NNK_ERROR_KERNEL) || !CHECK_OK(&serial_ctx)) return 0;
    for (int i = 0; i < COUNT(task_counts); i++) {
        nnk_context ctx = make_shuffled_context(&shuffler, task_counts[i]);
        ctx.footprint = footprint;
        ctx.force_kernel = kernel;
        CHECK_THAT(run_and_hash_on_context(f, &ctx) == expected_hash, "%s: %s kernel on %d tasks",
                   format_case(&f->c, line), kernel ? kernel : "default", task_counts[i]);
    }
    return shuffler.max_task_count;
}

static void check_every_kernel(test_case c, bool must_split) {
    nnk_context default_ctx = {0};
    char line[CASE_LINE_SIZE];
    fixture f;
    if (create_random_fixture(&f, c)) {
        const int max_task_count = check_task_counts(&f, NNK_FAST, NULL);
        if (must_split) CHECK_THAT(max_task_count > 1, "%s was not split", format_case(&c, line));
        check_task_counts(&f, NNK_SMALL, NULL);
        nnk_measure(&default_ctx, NNK_NOW);
        call_operator(&f, &default_ctx);
        for (int i = 0; nnk_kernel_name(&default_ctx, i); i++) {
            const char *kernel = nnk_kernel_name(&default_ctx, i);
            if (f.multiply_adds < 2e5 || strcmp(kernel, "reference") != 0) check_task_counts(&f, NNK_FAST, kernel);
        }
    }
    destroy_fixture(&f);
}

static void random_shapes_give_the_same_bits_for_any_task_count(void) {
    for (int op = OP_CONV_GRAD; op < OP_COUNT; op++)
        for (int i = 0; i < scale_by_effort(op == OP_CONV_GRAD ? 40 : 10); i++)
            check_every_kernel(generate_case(make_case("%s f32 any", get_operator_name(op))), false);
}

/* These cases have long reductions and few outputs, for which a kernel might split the reduction among its tasks. */
static void large_shapes_give_the_same_bits_for_any_task_count(void) {
    static const char *const case_lines[] = {
        "conv_grad f32 nhwc n=4 h=48 w=48 ic=3 oc=3 k=5 pad=2 dx=0",
        "conv_grad f32 nhwc n=16 h=24 w=24 ic=16 oc=16 k=3 pad=1 dx=0",
        "conv_grad f32 nchw n=3 h=14 w=14 ic=40 oc=48 k=3 pad=1 dbias=1",
        "conv_grad f32 nhwc n=5 h=21 w=21 ic=24 oc=20 k=3 stride=2 dbias=1 accumulate=all",
        "conv_grad f32 nchw8c n=4 h=20 w=20 ic=48 groups=48 k=3 pad=1 dbias=1",
        "dense_grad f32 nhwc n=70 ic=500 oc=90 dbias=1",
        "local_grad f32 nchw n=20 h=8 w=7 ic=16 oc=16 k=3 pad=1 dbias=1",
        "max_pool_grad f32 nhwc n=4 h=31 w=31 ic=24 k=3 stride=2 pad=1",
        "avg_pool_grad f32 nchw n=4 h=31 w=31 ic=24 k=3 stride=2 pad=1",
        "activate_grad f32 nhwc n=4 h=40 w=40 ic=15 act=prelu",
        "batch_norm_train f32 nhwc n=4 h=40 w=40 ic=15 momentum=0.1",
        "batch_norm_grad f32 nchw n=4 h=40 w=40 ic=15 dbias=1",
        "mean_squared_error f32 nhwc n=4 h=40 w=40 ic=15",
        "adam f32 nhwc ic=100 oc=100 k=3 eps=1e-8",
    };
    for (int i = 0; i < COUNT(case_lines); i++)
        if (i == 0 || is_sampled()) check_every_kernel(make_case("%s", case_lines[i]), true);
}

/* ---- Batch norm with a large mean ---- */

static const double LARGE_MEAN = 10000;

static bool create_fixture_with_large_mean(fixture *f, const char *op, int layout) {
    test_case c = make_case("%s f32 any n=3 h=33 w=31 ic=8 scale=0 dbias=1 seed=%d", op, generate_seed());
    c.layout = layout;
    if (!create_writable_fixture(f, c)) return false;
    const operand *x = &f->operands[X];
    for (size_t i = 0; i < get_element_count(x->shape); i++) x->values[i] = (float)(x->values[i] + LARGE_MEAN);
    return CHECK(refresh_fixture(f));
}

/* The variance has its usual tolerance. The mean may be off by one ULP, and y by the same amount. */
static void large_mean_causes_no_cancellation_in_the_variance(void) {
    const double mean_ulp = LARGE_MEAN * FLT_EPSILON;
    for (int layout = NNK_NHWC; layout <= NNK_NCHW8C; layout++) {
        fixture f;
        if (create_fixture_with_large_mean(&f, "batch_norm_train", layout)) {
            for (int c = 0; c < f.c.ic; c++) f.operands[MEAN].tolerance[c] = mean_ulp;
            for (size_t i = 0; i < get_element_count(f.operands[Y].shape); i++) f.operands[Y].tolerance[i] = mean_ulp;
            check_run(&f);
        }
        destroy_fixture(&f);
        if (create_fixture_with_large_mean(&f, "batch_norm_grad", layout)) check_run(&f);
        destroy_fixture(&f);
    }
}

static void large_mean_causes_no_cancellation_in_batch_norm(void) {
    const float values[] = {1e7f - 1, 1e7f, 1e7f + 1};
    float normalized[3];
    const nnk_tensor x = nnk_input(values, nnk_nhwc(NNK_F32, 1, 1, 3, 1));
    const nnk_tensor mean = nnk_input(&values[1], nnk_vector(NNK_F32, 1));
    const nnk_tensor variance = nnk_input(&(float){9}, mean.shape);
    nnk_tensor y = nnk_output(normalized, x.shape);
    CHECK(nnk_batch_norm(&(nnk_context){0}, &x, &(nnk_norm){.mean = &mean, .variance = &variance}, &y, NULL) == NNK_OK);
    for (int i = 0; i < 3; i++) CHECK(fabs(normalized[i] - (i - 1) / 3.0) < 1e-6);
}

void suite_gradients(void) {
    RUN(random_shapes_give_the_same_bits_for_any_task_count);
    RUN(large_shapes_give_the_same_bits_for_any_task_count);
    RUN(large_mean_causes_no_cancellation_in_the_variance);
    RUN(large_mean_causes_no_cancellation_in_batch_norm);
}
