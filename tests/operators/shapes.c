/* Tests every operator against golden vectors, and against the harness's reference on random shapes. */
#include "harness/test.h"

#include "harness/generate_case.h"

/* Checks `count` random cases. `base_case` is a case line that fixes the operator, the type and the kind of data. */
static void check_random(const char *base_case, int count) {
    for (int i = 0; i < scale_by_effort(count); i++) check_case(generate_case(make_case("%s", base_case)));
}

/* Like check_random(), but continues until each of the operator's kernels has run a case. */
static void check_random_on_every_kernel(const char *base_case, int count) {
    reset_kernel_coverage();
    check_random(base_case, count);
    for (int i = 0; i < 10 * count && find_untested_kernel(); i++)
        check_case(generate_case(make_case("%s", base_case)));
    CHECK_THAT(!find_untested_kernel(), "no case of '%s' ran on %s", base_case, find_untested_kernel());
}

static void check_file(const char *path) {
    test_counts cases = {0};
    verify_file(path, &cases);
    CHECK(cases.passed > 0 && cases.failed == 0);
}

static void golden_vectors(void) { check_file("tests/data/cases/known.txt"); }
static void tflite_micro_vectors(void) { check_file("tests/data/cases/tflite_micro.txt"); }

static void check_sample_of_file(const char *path) {
    case_file file;
    if (!CHECK_THAT(open_case_file(&file, path), "%s", file.error)) return;
    while (read_next_case(&file))
        if (CHECK_THAT(!file.error[0], "%s", file.error) && is_sampled()) check_case(file.c);
    close_case_file(&file);
}

static void shapes_that_cross_blocking_limits(void) { check_sample_of_file("tests/data/cases/large.txt"); }
static void long_sums_and_offset_data_stay_accurate(void) { check_sample_of_file("tests/data/cases/accuracy.txt"); }

static void random_conv_f32(void) { check_random_on_every_kernel("conv f32 any", 600); }

static void random_conv_f16(void) { check_random_on_every_kernel("conv f16 any", 200); }

static void random_conv_on_integers_is_exact(void) {
    check_random("conv f32 any ints=40", 150);
    check_random("conv f16 any ints=40", 60);
}

static void random_conv_q8(void) { check_random_on_every_kernel("conv q8 any", 300); }

static void random_conv_to_accumulators(void) {
    check_random_on_every_kernel("conv i8i32 any", 150);
    check_random_on_every_kernel("conv i8i16 any", 150);
}

static void random_depthwise_with_few_channels(void) {
    for (int i = 0; i < scale_by_effort(80); i++) {
        test_case c = generate_case(make_case("conv %s nhwc ic=4 groups=4", i % 4 ? "f32" : "f16"));
        c.ic = c.oc = c.groups = 2 << i % 3;
        c.layout = NNK_NHWC;
        c.w_layout = NNK_OIHW;
        c.y_layout = i % 5 ? NNK_NHWC : NNK_NCHW;
        check_case(c);
    }
}

static void random_int8_depthwise(void) {
    check_random("conv q8 nhwc ic=4 groups=4", 100);
    check_random("conv i8i32 nhwc ic=4 groups=4 extreme=1", 30);
}

static void int8_products_never_saturate(void) {
    check_random("conv i8i32 any extreme=1", 80);
    check_random("conv i8i16 any extreme=1", 40);
    check_random("conv q8 any extreme=1", 40);
    check_random("dense i8i32 any extreme=1", 30);
}

static void random_dense(void) {
    check_random("dense f32 any", 150);
    check_random("dense f16 any", 80);
    check_random("dense q8 any", 100);
    check_random("dense i8i32 any", 30);
    check_random("dense i8i16 any", 30);
}

static void random_conv_transpose(void) {
    check_random("conv_transpose f32 any", 150);
    check_random("conv_transpose f32 any ints=40", 40);
    check_random("conv_transpose f16 any", 50);
    check_random("conv_transpose q8 any", 100);
    check_random("conv_transpose i8i32 any", 25);
    check_random("conv_transpose i8i16 any", 25);
}

static void random_local(void) {
    check_random_on_every_kernel("local f32 any", 200);
    check_random_on_every_kernel("local f16 any", 200);
    check_random("local f32 any ints=40", 40);
}

static void random_max_pool(void) {
    check_random_on_every_kernel("max_pool f32 any", 150);
    check_random_on_every_kernel("max_pool f16 any", 80);
    check_random_on_every_kernel("max_pool q8 any", 150);
}

static void random_avg_pool(void) {
    check_random_on_every_kernel("avg_pool f32 any", 150);
    check_random_on_every_kernel("avg_pool f16 any", 80);
    check_random_on_every_kernel("avg_pool q8 any", 150);
}

static void random_softmax(void) {
    check_random_on_every_kernel("softmax f32 any", 120);
    check_random_on_every_kernel("softmax f16 any", 80);
    check_random_on_every_kernel("softmax q8 any", 120);
}

static void random_resize(void) {
    check_random_on_every_kernel("resize f32 any", 100);
    check_random_on_every_kernel("resize f16 any", 60);
    check_random_on_every_kernel("resize q8 any", 120);
}

static void random_pad(void) {
    check_random_on_every_kernel("pad f32 any", 100);
    check_random_on_every_kernel("pad f16 any", 60);
    check_random("pad q8 any", 120); /* "i8_elementwise" never applies to a plain copy */
}

static void random_mean(void) {
    check_random_on_every_kernel("mean f32 any", 100);
    check_random_on_every_kernel("mean f16 any", 60);
    check_random_on_every_kernel("mean q8 any", 120);
}

static void random_activate(void) {
    check_random_on_every_kernel("activate f32 any", 250);
    check_random_on_every_kernel("activate f16 any", 200);
}

static void random_batch_norm(void) {
    check_random_on_every_kernel("batch_norm f32 any", 250);
    check_random_on_every_kernel("batch_norm f16 any", 200);
}

static void random_add(void) {
    check_random_on_every_kernel("add f32 any", 200);
    check_random_on_every_kernel("add f16 any", 150);
    check_random_on_every_kernel("add q8 any", 200);
}

static void random_multiply(void) {
    check_random_on_every_kernel("multiply f32 any", 200);
    check_random_on_every_kernel("multiply f16 any", 150);
    check_random_on_every_kernel("multiply q8 any", 200);
}

static void random_convert(void) { check_random_on_every_kernel("convert f32 any", 600); }

static void random_concat(void) { check_random_on_every_kernel("concat f32 any", 400); }

static void random_conv_grad(void) {
    check_random_on_every_kernel("conv_grad f32 any", 250);
    check_random("conv_grad f32 any ints=20", 80);
}

static void random_dense_grad(void) { check_random("dense_grad f32 any", 80); }
static void random_local_grad(void) { check_random_on_every_kernel("local_grad f32 any", 120); }

/* Small integers produce ties for the maximum. */
static void random_pool_grad(void) {
    check_random_on_every_kernel("max_pool_grad f32 any", 120);
    check_random("max_pool_grad f32 any ints=2", 60);
    check_random_on_every_kernel("avg_pool_grad f32 any", 120);
}

/* Integer inputs hit the activations' nondifferentiable points. */
static void random_activate_grad(void) {
    check_random_on_every_kernel("activate_grad f32 any", 250);
    check_random("activate_grad f32 any ints=7", 100);
}

static void random_batch_norm_in_training(void) {
    check_random_on_every_kernel("batch_norm_train f32 any", 150);
    check_random_on_every_kernel("batch_norm_grad f32 any", 150);
}

static void random_losses(void) {
    check_random_on_every_kernel("cross_entropy f32 any", 100);
    check_random_on_every_kernel("mean_squared_error f32 any", 60);
    check_random_on_every_kernel("l2 f32 any", 60);
}

static void random_optimizer_steps(void) {
    check_random_on_every_kernel("sgd f32 any", 60);
    check_random_on_every_kernel("adam f32 any", 60);
}

static void nan_and_infinity_in_conv_dense_and_local_gradients(void) {
    check_random_on_every_kernel("conv_grad f32 any nonfinite=3", 100);
    check_random("dense_grad f32 any nonfinite=2", 30);
    check_random("local_grad f32 any nonfinite=3", 30);
}

static void nan_and_infinity_in_pooling_and_activation_gradients(void) {
    check_random("max_pool_grad f32 any nonfinite=9", 50);
    check_random("avg_pool_grad f32 any nonfinite=9", 40);
    check_random("activate_grad f32 any nonfinite=9", 100);
}

static void nan_and_infinity_in_batch_norm_training(void) {
    check_random("batch_norm_grad f32 any nonfinite=3", 30);
    check_random("batch_norm_train f32 any nonfinite=3", 30);
}

static void nan_and_infinity_reach_only_the_outputs_that_use_them(void) {
    check_random_on_every_kernel("conv f32 any nonfinite=4", 200);
    check_random("conv f16 any nonfinite=4", 50);
    check_random("dense f32 any nonfinite=2", 40);
    check_random("conv_transpose f32 any nonfinite=3", 40);
    check_random("local f32 any nonfinite=3", 40);
    check_random("local f16 any nonfinite=3", 20);
    check_random("max_pool f32 any nonfinite=9", 60);
    check_random("max_pool f16 any nonfinite=9", 30);
    check_random("avg_pool f32 any nonfinite=9", 60);
    check_random("resize f32 any nonfinite=9", 60);
    check_random("pad f16 any nonfinite=9", 20);
    check_random("mean f32 any nonfinite=3", 20);
    check_random("softmax f32 any nonfinite=3", 60);
    check_random("activate f32 any nonfinite=9", 100);
    check_random("activate f16 any nonfinite=9", 40);
    check_random("batch_norm f32 any nonfinite=9", 60);
    check_random("add f32 any nonfinite=9", 40);
    check_random("multiply f16 any nonfinite=9", 40);
    check_random("convert f32 any nonfinite=9", 100);
}

void suite_shapes(void) {
    RUN(golden_vectors);
    RUN(tflite_micro_vectors);
    RUN(random_conv_f32);
    RUN(random_conv_f16);
    RUN(random_conv_on_integers_is_exact);
    RUN(random_conv_q8);
    RUN(random_conv_to_accumulators);
    RUN(random_depthwise_with_few_channels);
    RUN(random_int8_depthwise);
    RUN(int8_products_never_saturate);
    RUN(random_dense);
    RUN(random_conv_transpose);
    RUN(random_local);
    RUN(random_max_pool);
    RUN(random_avg_pool);
    RUN(random_softmax);
    RUN(random_resize);
    RUN(random_pad);
    RUN(random_mean);
    RUN(random_activate);
    RUN(random_batch_norm);
    RUN(random_add);
    RUN(random_multiply);
    RUN(random_convert);
    RUN(random_concat);
    if (!verify_finite_only) RUN(nan_and_infinity_reach_only_the_outputs_that_use_them);
    RUN(random_conv_grad);
    RUN(random_dense_grad);
    RUN(random_local_grad);
    RUN(random_pool_grad);
    RUN(random_activate_grad);
    RUN(random_batch_norm_in_training);
    RUN(random_losses);
    RUN(random_optimizer_steps);
    if (!verify_finite_only) RUN(nan_and_infinity_in_conv_dense_and_local_gradients);
    if (!verify_finite_only) RUN(nan_and_infinity_in_pooling_and_activation_gradients);
    if (!verify_finite_only) RUN(nan_and_infinity_in_batch_norm_training);
    RUN(shapes_that_cross_blocking_limits);
    RUN(long_sums_and_offset_data_stay_accurate);
}
