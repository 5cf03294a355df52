/* Tests each gradient against central differences of its forward operator, independently of any reference kernel.⏎ *⏎ *
 * The loss is the sum of dy * y. Its derivative along a direction of random signs equals the dot product of the⏎ *
 * gradient and that direction, so every element of the gradient contributes. */
#include "harness/test.h"

#include <math.h>
#include <stdlib.h>

#include "harness/generate_case.h"
#include "harness/tensor.h"

static const double STEP_SIZE = 1.0 / 128;

static double *read_values(const operand *tensor) {
    double *values = reallocate(NULL, get_element_count(tensor->shape) * sizeof *values);
    read_tensor(tensor->memory.data, tensor->shape, values);
    return values;
}

/* Keeps x more than STEP_SIZE from every nondifferentiable point. Those of the activations are multiples of 1/4, and
 * those of max pooling are ties. */
static void avoid_nondifferentiable_points(const fixture *f, rng r) {
    double *x = f->operands[X].values;
    for (int i = 0; i < (int)get_element_count(f->operands[X].shape); i++) {
        if (get_forward_operator(f->c.op) == OP_ACTIVATE) x[i] = (floor(8 * x[i]) + 0.5) / 8;
        if (get_forward_operator(f->c.op) != OP_MAX_POOL) continue;
        const int other = random_int(&r, 0, i);
        x[i] = x[other];
        x[other] = 4 * STEP_SIZE * i;
    }
}

typedef struct loss_estimate {
    double value, rounding_error;
} loss_estimate;

/* Returns the loss with each element of `input` perturbed by `distance`, with signs from `r`. A null `dy` means 1. */
static loss_estimate compute_perturbed_loss(const fixture *forward, const operand *input, rng r, double distance,
                                            const double *dy) {
    const size_t count = get_element_count(input->shape);
    double *perturbed = reallocate(NULL, count * sizeof *perturbed);
    double sum = 0;
    double sum_of_squares = 0;
    nnk_context ctx = {0};
    for (size_t i = 0; i < count; i++) perturbed[i] = input->values[i] + (one_in(&r, 2) ? distance : -distance);
    write_tensor(input->memory.data, input->shape, perturbed);
    call_operator(forward, &ctx);
    CHECK_OK(&ctx);
    write_tensor(input->memory.data, input->shape, input->values);
    double *y = read_values(&forward->operands[Y]);
    for (size_t i = 0; i < get_element_count(forward->operands[Y].shape); i++) {
        sum += y[i] * (dy ? dy[i] : 1);
        sum_of_squares += (1 + y[i] * y[i]) * (dy ? dy[i] * dy[i] : 1);
    }
    free(perturbed);
    free(y);
    return (loss_estimate){sum, 5e-7 * sqrt(sum_of_squares)}; /* a few ULP per output */
}

static void check_directional_derivative(const fixture *backward, int gradient_index, const fixture *forward,
                                         int input_index) {
    const operand *output = &backward->operands[gradient_index];
    if (!output->name || !forward->operands[input_index].name) return;
    rng signs = {random_bits(get_test_rng())};
    const loss_estimate loss_plus = compute_perturbed_loss(forward, &forward->operands[input_index], signs, STEP_SIZE,
                                                           backward->operands[DY].values);
    const loss_estimate loss_minus = compute_perturbed_loss(forward, &forward->operands[input_index], signs, -STEP_SIZE,
                                                            backward->operands[DY].values);
    const double expected = (loss_plus.value - loss_minus.value) / (2 * STEP_SIZE);
    double *gradient = read_values(output);
    double actual = 0;
    double sum_of_squares = 0;
    char line[CASE_LINE_SIZE];
    for (size_t i = 0; i < get_element_count(output->shape); i++) {
        actual += one_in(&signs, 2) ? gradient[i] : -gradient[i];
        sum_of_squares += gradient[i] * gradient[i];
    }
    free(gradient);
    CHECK_THAT(is_close(actual, expected, 1e-3 * sqrt(sum_of_squares) + loss_plus.rounding_error / STEP_SIZE),
               "%s: %s gives a directional derivative of %g; expected %g", format_case(&backward->c, line),
               output->name, actual, expected);
}

static void check_all_gradients(fixture *backward, fixture *forward) {
    static const int pairs[][2] = {{DX, X}, {DW, W}, {DW, SCALE}, {DW, SLOPES}, {DBIAS, BIAS}, {DBIAS, OFFSET}};
    const rng permutation_rng = {random_bits(get_test_rng())};
    avoid_nondifferentiable_points(backward, permutation_rng);
    avoid_nondifferentiable_points(forward, permutation_rng);
    if (!CHECK(refresh_fixture(backward) && refresh_fixture(forward)) || !check_run(backward)) return;
    for (int i = 0; i < COUNT(pairs); i++) check_directional_derivative(backward, pairs[i][0], forward, pairs[i][1]);
}

/* Generates a case that requests every gradient, without accumulation. It retries if an added operand does not fit its
 * layout. */
static test_case generate_case_with_all_gradients(const char *op) {
    fixture description;
    test_case c;
    do {
        c = generate_case(make_case("%s f32 any", op));
        c.dx = c.dw = c.dbias = c.value = c.scale = c.offset = 1;
        c.from = FROM_BOTH;
        c.seed = generate_seed();
        c.accumulate = c.in_place = c.deduce = 0;
        c.mean = 0;
        if (!c.bias) c.bias = CHANNEL_BIAS;
    } while (!describe_fixture(&description, &c));
    return c;
}

/* The forward and backward fixtures have the same seed, and therefore the same inputs. */
static void check_finite_differences(const char *op, int count) {
    for (int i = 0; i < scale_by_effort(count); i++) {
        test_case c = generate_case_with_all_gradients(op);
        fixture backward, forward;
        const bool is_created = create_writable_fixture(&backward, c);
        c.op = get_forward_operator(c.op);
        if (create_writable_fixture(&forward, c) && is_created) check_all_gradients(&backward, &forward);
        destroy_fixture(&backward);
        destroy_fixture(&forward);
    }
}

static void conv_dense_and_local_gradients_match_finite_differences(void) {
    check_finite_differences("conv_grad", 150);
    check_finite_differences("dense_grad", 50);
    check_finite_differences("local_grad", 60);
}

static void pooling_gradients_match_finite_differences(void) {
    check_finite_differences("max_pool_grad", 80);
    check_finite_differences("avg_pool_grad", 80);
}

static void activation_gradients_match_finite_differences(void) { check_finite_differences("activate_grad", 150); }
static void batch_norm_gradients_match_finite_differences(void) { check_finite_differences("batch_norm_grad", 80); }

static void loss_gradients_match_finite_differences(void) {
    check_finite_differences("cross_entropy", 60);
    check_finite_differences("mean_squared_error", 40);
    check_finite_differences("l2", 40);
}

void suite_finite_difference(void) {
    RUN(conv_dense_and_local_gradients_match_finite_differences);
    RUN(pooling_gradients_match_finite_differences);
    RUN(activation_gradients_match_finite_differences);
    RUN(batch_norm_gradients_match_finite_differences);
    RUN(loss_gradients_match_finite_differences);
}
