/* The gradients of activations. */
#include "gradients.h"

#include <math.h>

#include "harness/expected.h"

/* ---- Random cases ---- */

/* Chooses any combination of x and y from which the derivative can be computed. */
static void generate_activate_grad(generator *g, test_case *c) {
    generate_requested_gradients(g, c);
    const bool needs_x = c->act == NNK_PRELU || c->act == NNK_HARD_SWISH || c->act >= NNK_SILU || c->alpha < 0;
    c->from = choose_one_in(g, 3) ? FROM_BOTH : !needs_x && choose_one_in(g, 2) ? FROM_Y : FROM_DEFAULT;
}

/* ---- Shapes, calls and expected values ---- */

/* Returns the FROM_ value that says which of x and y the call receives. */
static int get_forward_inputs(const test_case *c) {
    return c->from ? c->from : c->act == NNK_SIGMOID || c->act == NNK_TANH ? FROM_Y : FROM_X;
}

static bool describe_activate_grad(fixture *f) {
    operand *o = f->operands;
    const int from = get_forward_inputs(&f->c);
    activate_descriptor.describe(f);
    if (from == FROM_Y) o[X].shape = make_b_shape(f, NNK_F32, o[X].shape); /* Without x, dx has the layout of y. */
    describe_dy_and_dx(f);
    if (from & FROM_Y) o[Y] = make_operand("y", ROLE_INPUT, make_b_shape(f, NNK_F32, o[X].shape), o[X].deviation);
    if (!(from & FROM_X)) o[X] = (operand){0};
    if (f->c.dw && o[SLOPES].name)
        describe_weight_gradient(f, DW, "dslopes", o[SLOPES].shape, count_values_per_channel(o[DY].shape));
    return count_gradient_nodes(f, 1);
}

static nnk_status invoke_activate_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_activate_grad(ctx, t[X], t[Y], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

static double get_slope(const fixture *f, size_t index) {
    const operand *slopes = &f->operands[SLOPES];
    return slopes->name ? slopes->values[get_channel_index(f->operands[DY].shape, index)] : f->c.alpha;
}

/* Sets y to the activation of x. If the case has no x, the random values of y serve as x. */
static void derive_y(fixture *f) {
    const operand *y = &f->operands[Y];
    const operand *x = f->operands[X].name ? &f->operands[X] : y;
    for (size_t i = 0; y->name && i < get_element_count(y->shape); i++)
        y->values[i] = (float)apply_activation(&f->c, get_slope(f, i), x->values[i]);
}

static double compute_derivative_from_y(const test_case *c, double y) {
    switch (c->act) {
    case NNK_SIGMOID: return y * (1 - y);
    case NNK_TANH: return 1 - y * y;
    default: return y > 0 && y < 1 ? 1.0 / 6 : 0;
    }
}

static double compute_derivative_from_x(const test_case *c, double slope, double x) {
    const double sqrt_two_pi = 2.5066282746310002;
    switch (c->act) {
    case NNK_RELU: return x > 0;
    case NNK_RELU6: return x > 0 && x < 6;
    case NNK_CLAMP: return x > c->low && x < c->high;
    case NNK_LEAKY_RELU:
    case NNK_PRELU: return x > 0 ? 1 : slope;
    case NNK_HARD_SIGMOID: return fabs(x) < 3 ? 1.0 / 6 : 0;
    case NNK_HARD_SWISH: return x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5;
    case NNK_SILU: return (1 + x / (1 + exp(x))) / (1 + exp(-x));
    case NNK_GELU: return erfc(-x / sqrt(2)) / 2 + x * exp(-x * x / 2) / sqrt_two_pi;
    default: return 1;
    }
}

static double compute_derivative(const fixture *f, size_t i) {
    const test_case *c = &f->c;
    const double *x = f->operands[X].values;
    const double *y = f->operands[Y].values;
    const bool needs_y = c->act == NNK_SIGMOID || c->act == NNK_TANH || (c->act == NNK_HARD_SIGMOID && !x);
    if (needs_y) return y ? compute_derivative_from_y(c, y[i]) : NAN;
    /* The other activations that accept y have the same breakpoints in y as in x. */
    return compute_derivative_from_x(c, get_slope(f, i), x ? x[i] : y[i]);
}

static void add_expected_activate_grad(fixture *f) {
    const operand *o = f->operands;
    for (size_t i = 0; i < get_element_count(o[DY].shape); i++) {
        const double dy = o[DY].values[i];
        if (o[DX].name) o[DX].values[i] += dy * compute_derivative(f, i);
        if (o[DW].name && o[X].name) o[DW].values[get_channel_index(o[DY].shape, i)] += dy * fmin(o[X].values[i], 0);
    }
}

/* ---- Descriptors ---- */

const operator_descriptor activate_grad_descriptor = {
    .name = "activate_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " act=prelu from=both",
    .generate = generate_activate_grad,
    .describe = describe_activate_grad,
    .invoke = invoke_activate_grad,
    .forward = &activate_descriptor,
    .has_b_layout = true,
    .has_dx_layout = true,
    .supports_in_place = true,
    .derive_inputs = derive_y,
    .add_expected = add_expected_activate_grad,
};
