/* Tests each operator on the device against golden vectors and the harness's reference. */
#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "harness/ulp.h"
#include "operators/parameter_grid.h"
#include "harness/generate_case.h"

static void check_random(const char *base_case, int count) {
    for (int i = 0; i < scale_by_effort(count); i++) check_case(generate_case(make_case("%s", base_case)));
}

static void check_both_types(const char *operator, int count) {
    char base_case[64];
    for (int bits = 16; bits <= 32; bits *= 2) {
        snprintf(base_case, sizeof base_case, "%s f%d any", operator, bits);
        check_random(base_case, count);
    }
}

static void random_conv() { check_both_types("conv", 20); }
static void random_dense() { check_both_types("dense", 8); }
static void random_local() { check_both_types("local", 12); }
static void random_pooling() {
    check_both_types("max_pool", 20);
    check_both_types("avg_pool", 20);
}
static void random_activate() { check_both_types("activate", 30); }
static void random_batch_norm() { check_both_types("batch_norm", 30); }
static void random_add() { check_both_types("add", 30); }

static void check_file(const char *path) {
    test_counts cases = {};
    verify_file(path, &cases);
    CHECK_THAT(cases.passed > 0 && cases.failed == 0, "%s", path);
}

static void shapes_that_cross_blocking_limits() { check_file("tests/data/cases/opencl.txt"); }

/* Also runs the files that the environment variable VECTORS lists. Their cases of unsupported operators and types must
 * be rejected. */
static void golden_vectors() {
    char paths[1024];
    const int initial_run_count = device_run_count;
    snprintf(paths, sizeof paths, "tests/data/cases/known.txt %s", getenv("VECTORS") ? getenv("VECTORS") : "");
    for (const char *path = strtok(paths, " "); path; path = strtok(nullptr, " ")) check_file(path);
    printf("%d golden vectors ran, counting each layout\n", device_run_count - initial_run_count);
    CHECK(device_run_count > initial_run_count);
}

static void batch_norm_with_and_without_tuning() {
    should_verify_tuning = true;
    batch_norm_parameter_grid();
    should_verify_tuning = false;
}

static void activate_on_device(nnk_activation activation, float *y, const float *x, int count) {
    nnk_context ctx = make_device_context();
    void *values = copy_to_device(&ctx, x, (size_t)count * sizeof *x);
    nnk_tensor tensor = nnk_output(values, nnk_vector(NNK_F32, count));
    nnk_activate(&ctx, &tensor, &tensor, &(nnk_elementwise_options){.activation = activation});
    nnk_opencl_read(&ctx, y, values, (size_t)count * sizeof *y);
    nnk_opencl_free(&ctx, values);
    CHECK_OK(&ctx);
}

static void sigmoid_and_tanh_are_within_4_ulp() {
    for (int activation = NNK_SIGMOID; activation <= NNK_TANH; activation++) {
        ulp_sweep sweep = {.activation = activation,
                           .backend_runner = activate_on_device,
                           .stride = 2 * (100 * 1023 / (uint32_t)scale_by_effort(100)) + 1};
        const bool passed = run_ulp_sweep(&sweep);
        printf("%s: %.2f ULP\n", activation == NNK_TANH ? "tanh" : "sigmoid", sweep.max_ulp);
        CHECK_THAT(passed, "at %a", sweep.worst_x);
    }
}

void suite_acceptance() {
    backend_runner = verify_on_device;
    RUN(batch_norm_with_and_without_tuning);
    RUN(locally_connected_parameter_grid);
}

void suite_layers() {
    backend_runner = verify_on_device;
    RUN(golden_vectors);
    RUN(shapes_that_cross_blocking_limits);
    RUN(random_conv);
    RUN(random_dense);
    RUN(random_local);
    RUN(random_pooling);
    RUN(random_activate);
    RUN(random_batch_norm);
    RUN(random_add);
    RUN(sigmoid_and_tanh_are_within_4_ulp);
}
