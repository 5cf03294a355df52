/* Tests that calls preserve the caller's floating-point state, and meet their error bounds with flush-to-zero. */
#include "harness/test.h"

#include <float.h>
#include <math.h>

#include "harness/generate_case.h"
#include "harness/float_state.h"
#include "harness/prepared_run.h"
#include "harness/tensor.h"

/* Runs the call in floating-point state `state`, and returns the state after it. The test's own state is restored. */
static uint32_t run_in_state(fixture *f, run_config config, uint32_t state) {
    const uint32_t saved_state = get_float_state();
    set_float_state(state);
    prepared_run run = prepare_run(f, config, NULL);
    execute_prepared_run(f, &run);
    const uint32_t final_state = get_float_state();
    set_float_state(saved_state);
    check_with_config(run.ctx.status == NNK_OK, f, config, run.ctx.message);
    return final_state;
}

static void check_state_is_preserved(fixture *f, run_config config) {
    const uint32_t rounding = (uint32_t)random_int(get_test_rng(), 0, 3) << ROUNDING_SHIFT;
    const uint32_t flush = one_in(get_test_rng(), 2) ? FLUSH_TO_ZERO | SUBNORMAL_TRAP : 0;
    const uint32_t modes = (get_float_state() & FLOAT_MODES) ^ rounding ^ flush;
    const uint32_t flags = (uint32_t)random_bits(get_test_rng()) & FLOAT_FLAGS;
    const uint32_t final_state = run_in_state(f, config, modes | flags);
    check_with_config((final_state & FLOAT_MODES) == modes, f, config, "the call changed a mode");
    check_with_config((final_state & flags) == flags, f, config, "the call cleared a sticky flag");
}

static void no_operator_changes_a_mode_or_clears_a_flag(void) { for_each_operator(10, check_state_is_preserved); }

static void check_with_flush_to_zero(fixture *f, run_config config) {
    run_in_state(f, config, get_float_state() | FLUSH_TO_ZERO);
    check_with_config(compare_outputs(f, NULL), f, config, f->error);
}

static void every_operator_meets_its_error_bounds_with_flush_to_zero(void) {
    for_each_operator(10, check_with_flush_to_zero);
}

static void make_some_subnormal(const operand *tensor) {
    for (size_t i = 0; i < get_element_count(tensor->shape); i++)
        if (one_in(get_test_rng(), 3)) tensor->values[i] = (float)(tensor->values[i] * FLT_MIN / 16);
}

static void check_with_and_without_flush_to_zero(fixture *f, run_config config) {
    run_in_state(f, config, get_float_state());
    check_with_config(compare_outputs(f, NULL), f, config, f->error);
    check_with_flush_to_zero(f, config);
}

/* The bias keeps the error bound normal even if all of an output's weights are subnormal. */
static void subnormal_weights_and_inputs_meet_the_error_bounds(void) {
    static const char *const base_cases[] = {"conv f32 any", "conv f32 nhwc ic=4 groups=4", "dense f32 any"};
    for (int i = 0; i < scale_by_effort(90); i++) {
        test_case c = generate_case(make_case("%s", base_cases[i % COUNT(base_cases)]));
        fixture f;
        c.seed = generate_seed();
        c.bias = CHANNEL_BIAS;
        if (create_writable_fixture(&f, c)) {
            make_some_subnormal(&f.operands[X]);
            make_some_subnormal(&f.operands[W]);
            if (CHECK(refresh_fixture(&f))) for_each_kernel(&f, check_with_and_without_flush_to_zero);
        }
        destroy_fixture(&f);
    }
}

/* A subnormal f16 value is a normal f32 value, so flush-to-zero must not affect it. */
static void flush_to_zero_preserves_subnormal_halves(void) {
    enum { SUBNORMAL_HALF_COUNT = 1024 };
    fixture f;
    for (int is_widening = 0; is_widening < 2; is_widening++) {
        if (create_writable_fixture(&f, make_case("convert f32 nhwc ic=%d %s=f16", SUBNORMAL_HALF_COUNT,
                                                  is_widening ? "x_type" : "y_type"))) {
            for (int i = 0; i < SUBNORMAL_HALF_COUNT; i++) f.operands[X].values[i] = ldexp(i, -24);
            if (CHECK(refresh_fixture(&f))) for_each_kernel(&f, check_with_flush_to_zero);
        }
        destroy_fixture(&f);
    }
}

/* The other tests are meaningful only if set_float_state() really controls the arithmetic. */
static void setting_the_float_state_takes_effect(void) {
    const uint32_t saved_state = get_float_state();
    volatile float min_normal = FLT_MIN;
    volatile float one = 1;
    volatile float tiny = 1e-20f;
    volatile float flushed;
    volatile float sums[4];
    set_float_state((saved_state & FLOAT_MODES) | FLUSH_TO_ZERO);
    flushed = min_normal / 3;
    const uint32_t flags = get_float_state() & FLOAT_FLAGS;
    for (uint32_t rounding = 0; rounding < 4; rounding++) {
        set_float_state(saved_state | rounding << ROUNDING_SHIFT);
        sums[rounding] = one + tiny;
    }
    set_float_state(saved_state);
    CHECK(flushed == 0 && min_normal / 3 > 0 && flags);
    CHECK(sums[0] == 1 && (sums[1] > 1) != (sums[2] > 1));
}

void suite_float_modes(void) {
    RUN(subnormal_weights_and_inputs_meet_the_error_bounds);
    if (!HAS_FLOAT_STATE) return;
    RUN(setting_the_float_state_takes_effect);
    RUN(no_operator_changes_a_mode_or_clears_a_flag);
    RUN(every_operator_meets_its_error_bounds_with_flush_to_zero);
    RUN(flush_to_zero_preserves_subnormal_halves);
}
