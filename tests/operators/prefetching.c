/* Tests the prefetching code paths. Kernels prefetch only for tensors of many megabytes, which are too slow to run in
 * every configuration. */
#include "harness/test.h"

#include "harness/prepared_run.h"

static void check_kernel(fixture *f, const char *kernel) {
    const run_config config = {FAST_MEMORY, NNK_NOW, kernel, 3, false};
    nnk_context ctx;
    check_with_config(run_and_compare(f, config, get_test_rng(), &ctx) == RUN_PASSED, f, config, f->error);
}

static void tensors_over_8_mb_give_the_expected_outputs(void) {
    static const struct {
        const char *line;
        int kernel_count;
        const char *kernels[3]; /* null for the default kernel */
    } cases[] = {
        {"conv f32 nhwc n=3 h=211 w=209 ic=8 oc=8 k=3 pad=1", 3, {"direct", "matmul", "winograd4"}},
        {"conv f32 nchw n=900 h=12 w=13 ic=8 oc=8 k=3 pad=1", 3, {"direct", "matmul", "winograd6"}},
        {"conv_grad f32 nhwc n=3 h=211 w=209 ic=8 oc=8 k=3 pad=1 dx=0", 1, {"winograd"}},
        {"local f32 nhwc h=64 w=64 ic=16 oc=8 k=3 pad=1", 1, {NULL}},
    };
    for (int i = 0; i < COUNT(cases); i++) {
        fixture f;
        if (create_random_fixture(&f, make_case("%s", cases[i].line)))
            for (int k = 0; k < cases[i].kernel_count; k++) check_kernel(&f, cases[i].kernels[k]);
        destroy_fixture(&f);
    }
}

void suite_prefetching(void) {
    if (scale_by_effort(100) >= 100) RUN(tensors_over_8_mb_give_the_expected_outputs);
}
