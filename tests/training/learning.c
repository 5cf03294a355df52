/* Tests weight initialization, optimizers over many steps, and edge cases of the losses. */
#include "harness/test.h"

#include <math.h>
#include <string.h>

#include "harness/operators.h"
#include "harness/tensor.h"
#include "harness/tasks.h"

/* ---- He-normal ---- */

enum { FAN_IN = 3 * 3 * 50, SAMPLE_COUNT = 400 * FAN_IN };

static float samples[SAMPLE_COUNT], other_samples[SAMPLE_COUNT];

static void initialize_filter(nnk_context ctx, float *values, nnk_shape shape, float gain, uint64_t seed) {
    nnk_tensor w = nnk_output(values, shape);
    nnk_he_normal(&ctx, &w, gain, seed);
    CHECK_OK(&ctx);
}

static int count_equal_values(const float *a, const float *b, int count) {
    int equal_count = 0;
    for (int i = 0; i < count; i++) equal_count += a[i] == b[i];
    return equal_count;
}

static void he_normal_depends_only_on_the_seed_and_the_index(void) {
    const nnk_shape shape = nnk_ohwi(NNK_F32, 21, 3, 3, 50);
    const int count = 21 * FAN_IN;
    const uint64_t seed = random_bits(get_test_rng());
    task_shuffler shuffler = {{seed}, 0};
    initialize_filter((nnk_context){0}, samples, shape, 2, seed);
    initialize_filter(make_shuffled_context(&shuffler, 3), other_samples, nnk_oihw(NNK_F32, 33, 50, 3, 3), 2, seed);
    CHECK(count_equal_values(samples, other_samples, count) == count);
    for (int bit = 0; bit < 64; bit += 21) {
        initialize_filter((nnk_context){0}, other_samples, shape, 2, seed ^ (uint64_t)1 << bit);
        /* A seed that differs in one bit must not give the same sequence, even at an offset. */
        for (int shift = 0; shift <= 2; shift++)
            CHECK(count_equal_values(samples + shift, other_samples, count - 2) +
                      count_equal_values(samples, other_samples + shift, count - 2) <
                  5);
    }
}

/* Returns whether the mean of SAMPLE_COUNT terms of the given `variance` is within five standard errors of
 * `expected`. */
static bool is_mean_plausible(double sum, double expected, double variance) {
    return fabs(sum / SAMPLE_COUNT - expected) < 5 * sqrt(variance / SAMPLE_COUNT);
}

static void he_normal_has_the_moments_and_tails_of_a_normal(void) {
    const float gain = 3;
    const double deviation = sqrt((double)gain / FAN_IN);
    double moments[5] = {0};
    double tail_counts[5] = {0};
    double autocorrelation = 0;
    double previous = 0;
    initialize_filter((nnk_context){0}, samples, nnk_hwio(NNK_F32, 3, 3, 50, SAMPLE_COUNT / FAN_IN), gain,
                      random_bits(get_test_rng()));
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        const double z = samples[i] / deviation;
        double power = 1;
        for (int k = 1; k <= 4; k++) {
            power *= z;
            moments[k] += power;
            tail_counts[k] += fabs(z) > k;
        }
        autocorrelation += z * previous;
        previous = z;
    }
    CHECK(is_mean_plausible(moments[1], 0, 1) && is_mean_plausible(moments[2], 1, 2));
    CHECK(is_mean_plausible(moments[3], 0, 15) && is_mean_plausible(moments[4], 3, 96));
    CHECK(is_mean_plausible(autocorrelation, 0, 1));
    for (int k = 1; k <= 4; k++) {
        const double tail_probability = erfc(k / sqrt(2));
        CHECK_THAT(tail_counts[k] > 0 && is_mean_plausible(tail_counts[k], tail_probability, tail_probability),
                   "%g values exceed %d standard deviations", tail_counts[k], k);
    }
}

/* ---- Optimizers ---- */

static void store_values(const operand *tensor) { write_tensor(tensor->memory.data, tensor->shape, tensor->values); }

/* nnk updates the floats in the fixture's memory, while the harness updates the operands' `values` in double. */
static void check_many_steps(fixture *f, nnk_mode mode) {
    static unsigned char memory[1 << 14];
    const operand *w = &f->operands[W];
    const operand *dw = &f->operands[DW];
    const operand *state = &f->operands[STATE];
    const operand *schedule = &f->operands[SCHEDULE];
    nnk_context ctx = {0};
    for (size_t i = 0; i < get_element_count(w->shape); i++) w->values[i] = (float)random_normal(get_test_rng());
    store_values(w);
    if (state->name) {
        memset(state->values, 0, get_element_count(state->shape) * sizeof *state->values);
        store_values(state);
    }
    (mode == NNK_NOW ? nnk_now : nnk_record)(&ctx, memory, sizeof memory);
    if (mode == NNK_RECORD) call_operator(f, &ctx);
    for (int step = 0; step < 300; step++) {
        for (size_t i = 0; i < get_element_count(dw->shape); i++) dw->values[i] = (float)random_normal(get_test_rng());
        store_values(dw);
        if (schedule->name) {
            schedule->values[0] = 1 - step / 512.0;
            store_values(schedule);
        }
        if (mode == NNK_NOW)
            call_operator(f, &ctx);
        else
            nnk_run(&ctx, NULL, 0);
        f->descriptor->add_expected(f);
    }
    char line[CASE_LINE_SIZE];
    if (CHECK_OK(&ctx)) CHECK_THAT(compare_outputs(f, NULL), "%s: %s", format_case(&f->c, line), f->error);
}

static void optimizers_match_a_double_precision_reference(void) {
    static const char *const settings[] = {"sgd f32 nhwc", "sgd f32 nchw momentum=0.9 decay=0.01 schedule=1",
                                           "adam f32 nhwc eps=1e-8", "adam f32 nchw eps=0.01 decay=0.1 schedule=1"};
    for (int i = 0; i < 2 * COUNT(settings); i++) {
        fixture f;
        if (create_writable_fixture(&f, make_case("%s ic=3 oc=5 k=3 rate=0.01", settings[i / 2])))
            check_many_steps(&f, i % 2 ? NNK_RECORD : NNK_NOW);
        destroy_fixture(&f);
    }
}

static void adam_without_options_takes_the_defaults(void) {
    const nnk_adam_options defaults = nnk_adam_defaults();
    float weights[2] = {1, 1};
    float moments[NNK_ADAM_STATE(2)] = {0};
    nnk_tensor w = nnk_output(weights, nnk_vector(NNK_F32, 2));
    nnk_tensor dw = nnk_input((const float[]){5, 0}, w.shape);
    nnk_tensor state = nnk_output(moments, nnk_vector(NNK_F32, COUNT(moments)));
    CHECK(defaults.learning_rate == 0.001f && defaults.beta1 == 0.9f && defaults.beta2 == 0.999f &&
          defaults.epsilon == 1e-8f);
    CHECK(defaults.weight_decay == 0 && !defaults.schedule);
    CHECK(nnk_adam(&(nnk_context){0}, &w, &dw, &state, NULL) == NNK_OK);
    CHECK(is_close(weights[0], 0.999, 1e-7) && weights[1] == 1);
}

static void first_adam_step_is_the_learning_rate_at_any_magnitude(void) {
    float weights[3] = {0};
    float moments[NNK_ADAM_STATE(3)] = {0};
    nnk_tensor w = nnk_output(weights, nnk_vector(NNK_F32, 3));
    nnk_tensor dw = nnk_input((const float[]){1e-14f, 1, 1e20f}, w.shape);
    nnk_tensor state = nnk_output(moments, nnk_vector(NNK_F32, COUNT(moments)));
    nnk_adam_options options = nnk_adam_defaults();
    options.epsilon = 1e-15f;
    CHECK(nnk_adam(&(nnk_context){0}, &w, &dw, &state, &options) == NNK_OK);
    CHECK(is_close(weights[0], -0.001 / 1.1, 1e-7) && is_close(weights[1], -0.001, 1e-7) &&
          is_close(weights[2], -0.001, 1e-7));
}

static void decaying_state_is_zeroed_before_it_becomes_subnormal(void) {
    float weight = 1;
    float moments[NNK_ADAM_STATE(1)] = {1e-30f, 1e-37f};
    float velocity_value = -1e-30f;
    nnk_tensor w = nnk_output(&weight, nnk_vector(NNK_F32, 1));
    nnk_tensor dw = nnk_input(&(float){0}, w.shape);
    nnk_tensor state = nnk_output(moments, nnk_vector(NNK_F32, COUNT(moments)));
    nnk_tensor velocity = nnk_output(&velocity_value, w.shape);
    nnk_context ctx = {0};
    nnk_adam(&ctx, &w, &dw, &state, NULL);
    nnk_sgd(&ctx, &w, &dw, &velocity, &(nnk_sgd_options){.learning_rate = 1, .momentum = 0.9f});
    if (CHECK_OK(&ctx)) CHECK(moments[0] == 0 && moments[1] == 0 && velocity_value == 0);
}

/* ---- Losses ---- */

static void replay_rejects_an_invalid_label(void) {
    static unsigned char memory[1 << 14];
    static const float scores[4] = {0};
    int32_t classes[2] = {0, 1};
    float value, gradient[4];
    nnk_tensor x = nnk_input(scores, nnk_nhwc(NNK_F32, 2, 1, 1, 2));
    nnk_tensor labels = nnk_input(classes, nnk_vector(NNK_I32, 2));
    nnk_tensor loss = nnk_buffer(&value, sizeof value);
    nnk_tensor dx = nnk_buffer(gradient, sizeof gradient);
    nnk_context ctx = {0};
    nnk_record(&ctx, memory, sizeof memory);
    nnk_cross_entropy(&ctx, &x, &labels, &(nnk_loss){.value = &loss, .dx = &dx});
    CHECK(nnk_run(&ctx, NULL, 0) == NNK_OK && is_close(gradient[0], -0.25, 1e-6));
    classes[1] = 2;
    gradient[0] = 0;
    CHECK(nnk_run(&ctx, NULL, 0) == NNK_ERROR_SHAPE && strstr(ctx.message, "labels has 2 at 1") && gradient[0] == 0);
}

static void cross_entropy_is_accurate_for_confident_predictions(void) {
    const int32_t label = 0;
    for (int margin = 1; margin <= 30; margin++) {
        const float scores[2] = {(float)margin, 0};
        const double odds = exp(-margin);
        const double error_probability = odds / (1 + odds);
        float value, gradient[2];
        const nnk_tensor x = nnk_input(scores, nnk_nhwc(NNK_F32, 1, 1, 1, 2));
        const nnk_tensor labels = nnk_input(&label, nnk_nhwc(NNK_I32, 1, 1, 1, 1));
        nnk_tensor loss = nnk_buffer(&value, sizeof value);
        nnk_tensor dx = nnk_buffer(gradient, sizeof gradient);
        nnk_context ctx = {0};
        if (!CHECK(nnk_cross_entropy(&ctx, &x, &labels, &(nnk_loss){.value = &loss, .dx = &dx}) == NNK_OK)) return;
        CHECK(fabs(gradient[0] / error_probability + 1) < 1e-5 && fabs(gradient[1] / error_probability - 1) < 1e-5);
        CHECK(fabs(value / log1p(odds) - 1) < 1e-5);
    }
}

void suite_learning(void) {
    RUN(he_normal_depends_only_on_the_seed_and_the_index);
    RUN(he_normal_has_the_moments_and_tails_of_a_normal);
    RUN(optimizers_match_a_double_precision_reference);
    RUN(adam_without_options_takes_the_defaults);
    RUN(first_adam_step_is_the_learning_rate_at_any_magnitude);
    RUN(decaying_state_is_zeroed_before_it_becomes_subnormal);
    RUN(cross_entropy_is_accurate_for_confident_predictions);
    RUN(replay_rejects_an_invalid_label);
}
