/* Tests sigmoid and tanh on a sample of the floats that `make test-exhaustive` checks. */
#include "harness/test.h"

#include "harness/ulp.h"

static void check_ulp_error(nnk_activation activation) {
    const uint32_t stride = 2 * (100 * 2047 / (uint32_t)scale_by_effort(100)) + 1;
    for (int use_reference = 0; use_reference < 2; use_reference++) {
        ulp_sweep sweep = {.activation = activation,
                           .force_kernel = use_reference ? "reference" : NULL,
                           .finite_only = verify_finite_only,
                           .stride = stride};
        sweep.first = (uint32_t)random_int(get_test_rng(), 0, (int)stride - 1);
        const bool passed = run_ulp_sweep(&sweep);
        CHECK_THAT(passed, "%.3g ULP at %a on %s", sweep.max_ulp, sweep.worst_x, sweep.kernel);
    }
}

static void sigmoid_is_within_4_ulp(void) { check_ulp_error(NNK_SIGMOID); }
static void tanh_is_within_4_ulp(void) { check_ulp_error(NNK_TANH); }

void suite_activations(void) {
    RUN(sigmoid_is_within_4_ulp);
    RUN(tanh_is_within_4_ulp);
}
