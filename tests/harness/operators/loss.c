/* The losses. The operand Y is the value of the loss, and B is the labels or the target. */
#include "gradients.h"

#include <math.h>

/* ---- Random cases ---- */

static void generate_loss(generator *g, test_case *c) {
    (c->op == OP_CROSS_ENTROPY ? softmax_descriptor.generate : generate_tensor_size)(g, c);
    generate_requested_gradients(g, c);
    c->value = !choose_one_in(g, 3);
    if (c->op == OP_L2) c->factor = (float)choose_int(g, 1, 16) / 8;
}

/* ---- Shapes, calls and expected values ---- */

static bool describe_loss(fixture *f) {
    const test_case *c = &f->c;
    operand *o = f->operands;
    describe_x_and_y(f, 1, 1, 1);
    o[Y] = (operand){0};
    if (c->value) describe_weight_gradient(f, Y, "value", nnk_vector(NNK_F32, 1), 1);
    describe_dx(f);
    f->aliased_output = DX;
    if (c->op == OP_MEAN_SQUARED_ERROR) o[B] = make_operand("target", ROLE_INPUT, o[X].shape, 1);
    if (c->op == OP_CROSS_ENTROPY) {
        o[B] = make_operand("labels", ROLE_INPUT, nnk_nhwc(NNK_I32, c->n, c->h, c->w, 1), 1e6);
        o[X].deviation = 3;
    }
    return count_gradient_nodes(f, 1);
}

static nnk_loss make_loss(const operator_call *call) {
    const int mask = call->params.accumulate;
    return (nnk_loss){call->operands[Y], call->operands[DX], (mask & ACCUMULATE_OTHERS) != 0,
                      (mask & ACCUMULATE_DX) != 0};
}

static nnk_status invoke_cross_entropy(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_loss loss = make_loss(call);
    return nnk_cross_entropy(ctx, t[X], t[B], STRUCT_OR_NULL(call, loss));
}

static nnk_status invoke_mean_squared_error(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_loss loss = make_loss(call);
    return nnk_mean_squared_error(ctx, t[X], t[B], STRUCT_OR_NULL(call, loss));
}

static nnk_status invoke_l2(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_loss loss = make_loss(call);
    return nnk_l2(ctx, t[X], call->params.factor, STRUCT_OR_NULL(call, loss));
}

/* Reduces the random labels to the range of the classes. */
static void derive_labels(fixture *f) {
    const operand *labels = &f->operands[B];
    for (size_t i = 0; i < get_element_count(labels->shape); i++)
        labels->values[i] = fmod(fabs(labels->values[i]), f->c.ic);
}

static void add_expected_cross_entropy(fixture *f) {
    const operand *o = f->operands;
    const size_t pixel_count = get_pixel_count(o[X].shape);
    const size_t channel_count = (size_t)f->c.ic;
    const size_t count = get_element_count(o[B].shape);
    for (size_t i = 0; i < count; i++) {
        const size_t offset = i / pixel_count * channel_count * pixel_count + i % pixel_count;
        const size_t label = (size_t)o[B].values[i];
        const double *logits = o[X].values + offset;
        double max_logit = logits[0];
        double sum = 0;
        for (size_t c = 0; c < channel_count; c++) max_logit = fmax(max_logit, logits[c * pixel_count]);
        for (size_t c = 0; c < channel_count; c++) sum += exp(logits[c * pixel_count] - max_logit);
        if (o[Y].name) o[Y].values[0] += (log(sum) + max_logit - logits[label * pixel_count]) / (double)count;
        for (size_t c = 0; o[DX].name && c < channel_count; c++)
            o[DX].values[offset + c * pixel_count] +=
                (exp(logits[c * pixel_count] - max_logit) / sum - (c == label)) / (double)count;
    }
}

static void add_expected_sum_of_squares(fixture *f) {
    const operand *o = f->operands;
    const size_t count = get_element_count(o[X].shape);
    const double factor = f->c.op == OP_L2 ? f->c.factor : 1 / (double)count;
    for (size_t i = 0; i < count; i++) {
        const double error = o[X].values[i] - (o[B].name ? o[B].values[i] : 0);
        if (o[Y].name) o[Y].values[0] += factor * error * error;
        if (o[DX].name) o[DX].values[i] += 2 * factor * error;
    }
}

/* ---- Descriptors ---- */

const operator_descriptor cross_entropy_descriptor = {
    .name = "cross_entropy",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X,
    .generate = generate_loss,
    .describe = describe_loss,
    .invoke = invoke_cross_entropy,
    .has_dx_layout = true,
    .supports_in_place = true,
    .derive_inputs = derive_labels,
    .add_expected = add_expected_cross_entropy,
};

const operator_descriptor mean_squared_error_descriptor = {
    .name = "mean_squared_error",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X,
    .generate = generate_loss,
    .describe = describe_loss,
    .invoke = invoke_mean_squared_error,
    .supports_in_place = true,
    .add_expected = add_expected_sum_of_squares,
};

const operator_descriptor l2_descriptor = {
    .name = "l2",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X,
    .generate = generate_loss,
    .describe = describe_loss,
    .invoke = invoke_l2,
    .supports_in_place = true,
    .add_expected = add_expected_sum_of_squares,
};
