/* One step of an optimizer, from a random state. */
#include "gradients.h"

#include <math.h>
#include <stdlib.h>

/* Adam's state is the first moments, the second moments, and an integer step count. The harness reads all three as
 * floats, and this is the float that has the bits of the integer 1. */
static const double STEP_COUNT_UNIT = 0x1p-149;

/* ---- Random cases ---- */

static void generate_optimizer(generator *g, test_case *c) {
    generate_filter_size(g, c);
    c->rate = (float)choose_int(g, 1, 9) / 10;
    c->decay = (float)choose_int(g, 0, 2) / 10;
    c->schedule = choose_one_in(g, 2);
    if (c->op == OP_SGD) c->momentum = (float)choose_int(g, 0, 3) * 0.3f;
    if (c->op == OP_ADAM) c->eps = choose_one_in(g, 2) ? 1e-8f : 0.1f;
}

/* ---- Shapes, calls and expected values ---- */

static bool describe_optimizer(fixture *f) {
    const test_case *c = &f->c;
    const nnk_shape w = {NNK_F32, (nnk_layout)c->w_layout, c->oc, c->k.h, c->k.w, c->ic, 0};
    operand *o = f->operands;
    const int64_t count = multiply_sizes(multiply_sizes(w.n, w.c), multiply_sizes(w.h, w.w));
    o[W] = make_operand("w", ROLE_OUTPUT, w, 1);
    o[DW] = make_operand("dw", ROLE_INPUT, w, 1);
    if (c->op == OP_ADAM)
        o[STATE] = make_operand("state", ROLE_OUTPUT, nnk_vector(NNK_F32, saturate_size(NNK_ADAM_STATE(count))), 1);
    if (c->op == OP_SGD && c->momentum != 0)
        o[STATE] = make_operand("velocity", ROLE_OUTPUT, nnk_vector(NNK_F32, (int32_t)count), 1);
    if (c->schedule) o[SCHEDULE] = make_operand("schedule", ROLE_INPUT, nnk_vector(NNK_F32, 1), 0.5);
    o[W].is_updated = o[SCHEDULE].is_positive = true;
    o[STATE].is_updated = o[STATE].name != NULL;
    return nnk_bytes(w) <= NNK_MAX_SIZE || set_fixture_error(f, "w is too large");
}

static nnk_status invoke_sgd(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const test_case *c = &call->params;
    const nnk_sgd_options options = {c->rate, c->momentum, c->decay, t[SCHEDULE]};
    return nnk_sgd(ctx, t[W], t[DW], t[STATE], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_adam(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const test_case *c = &call->params;
    const nnk_adam_options options = {c->rate, c->beta1, c->beta2, c->eps, c->decay, t[SCHEDULE]};
    return nnk_adam(ctx, t[W], t[DW], t[STATE], OPTIONS_OR_NULL(call, options));
}

static void derive_adam_state(fixture *f) {
    const size_t count = get_element_count(f->operands[W].shape);
    double *second_moments = f->operands[STATE].values + count;
    for (size_t i = 0; i < count; i++) second_moments[i] = (float)(0.5 + fabs(second_moments[i]));
    second_moments[count] = f->c.seed % 2000 * STEP_COUNT_UNIT;
}

static double get_learning_rate(const fixture *f) {
    return f->c.rate * (f->c.schedule ? f->operands[SCHEDULE].values[0] : 1);
}

/* The state is in the storage order of w. Returns the storage index of each weight in logical order, in an array that
 * the caller frees. */
static double *compute_storage_indices(nnk_shape w) {
    const size_t count = get_element_count(w);
    int32_t *sequence = reallocate(NULL, count * sizeof *sequence);
    double *storage_indices = reallocate(NULL, count * sizeof *storage_indices);
    for (size_t i = 0; i < count; i++) sequence[i] = (int32_t)i;
    w.type = NNK_I32;
    read_tensor(sequence, w, storage_indices);
    free(sequence);
    return storage_indices;
}

static void add_expected_sgd(fixture *f) {
    const operand *o = f->operands;
    double *storage_indices = compute_storage_indices(o[W].shape);
    double *w = o[W].values;
    for (size_t i = 0; i < get_element_count(o[W].shape); i++) {
        double zero_velocity = 0;
        double *velocity = o[STATE].name ? &o[STATE].values[(size_t)storage_indices[i]] : &zero_velocity;
        *velocity = f->c.momentum * *velocity + o[DW].values[i] + f->c.decay * w[i];
        w[i] -= get_learning_rate(f) * *velocity;
    }
    free(storage_indices);
}

static void add_expected_adam(fixture *f) {
    const operand *o = f->operands;
    const size_t count = get_element_count(o[W].shape);
    o[STATE].values[2 * count] += STEP_COUNT_UNIT;
    const double beta1 = f->c.beta1;
    const double beta2 = f->c.beta2;
    const double step_count = o[STATE].values[2 * count] / STEP_COUNT_UNIT;
    const double bias_correction1 = 1 - pow(beta1, step_count);
    const double bias_correction2 = 1 - pow(beta2, step_count);
    double *storage_indices = compute_storage_indices(o[W].shape);
    double *w = o[W].values;
    for (size_t i = 0; i < count; i++) {
        double *first_moment = &o[STATE].values[(size_t)storage_indices[i]];
        double *second_moment = first_moment + count;
        double dw = o[DW].values[i];
        *first_moment = beta1 * *first_moment + (1 - beta1) * dw;
        *second_moment = beta2 * *second_moment + (1 - beta2) * dw * dw;
        w[i] -= get_learning_rate(f) * (f->c.decay * w[i] + *first_moment / bias_correction1 /
                                                                (sqrt(*second_moment / bias_correction2) + f->c.eps));
    }
    free(storage_indices);
}

static void make_step_count_exact(fixture *f) { f->operands[STATE].tolerance[f->operands[STATE].shape.c - 1] = 0; }

/* ---- Descriptors ---- */

const operator_descriptor sgd_descriptor = {
    .name = "sgd",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 k=3 momentum=0.9 schedule=1",
    .generate = generate_optimizer,
    .describe = describe_optimizer,
    .invoke = invoke_sgd,
    .has_filter = true,
    .add_expected = add_expected_sgd,
};

const operator_descriptor adam_descriptor = {
    .name = "adam",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 k=3 eps=1e-8 schedule=1",
    .generate = generate_optimizer,
    .describe = describe_optimizer,
    .invoke = invoke_adam,
    .has_filter = true,
    .derive_inputs = derive_adam_state,
    .add_expected = add_expected_adam,
    .set_tolerance = make_step_count_exact,
};
