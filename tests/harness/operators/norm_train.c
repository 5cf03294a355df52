/* Batch norm in training, and its gradients. */
#include "gradients.h"

#include <math.h>

/* Returns the logical index of value `i` of `channel`, where `i` runs over the batch and the pixels. */
static size_t get_value_index(nnk_shape shape, size_t channel, size_t i) {
    return (i / get_pixel_count(shape) * (size_t)shape.c + channel) * get_pixel_count(shape) +
           i % get_pixel_count(shape);
}

static double get_value_or_default(const operand *o, size_t channel, double default_value) {
    return o->name ? o->values[channel] : default_value;
}

/* Sets the values of MEAN and VARIANCE to the batch statistics of x. The variance is biased. */
static void compute_statistics(const fixture *f) {
    const operand *x = &f->operands[X];
    const size_t count = (size_t)count_values_per_channel(x->shape);
    for (size_t channel = 0; channel < (size_t)x->shape.c; channel++) {
        double sum = 0;
        double sum_of_squares = 0;
        for (size_t i = 0; i < count; i++) sum += x->values[get_value_index(x->shape, channel, i)];
        const double mean = sum / (double)count;
        for (size_t i = 0; i < count; i++)
            sum_of_squares += pow(x->values[get_value_index(x->shape, channel, i)] - mean, 2);
        f->operands[MEAN].values[channel] = mean;
        f->operands[VARIANCE].values[channel] = sum_of_squares / (double)count;
    }
}

static double get_inverse_deviation(const fixture *f, size_t channel) {
    return 1 / sqrt(f->operands[VARIANCE].values[channel] + f->c.eps);
}

static double normalize_x(const fixture *f, size_t channel, size_t index) {
    return (f->operands[X].values[index] - f->operands[MEAN].values[channel]) * get_inverse_deviation(f, channel);
}

/* ---- Training ---- */

/* With fewer than six values per channel, normalization cancels nearly all of a gradient and leaves rounding errors.
 * The fuzzer compares no float results, so it keeps such cases. */
static void generate_batch_norm_train(generator *g, test_case *c) {
    do batch_norm_descriptor.generate(g, c);
    while (!is_fuzzing(g) && c->n * c->h * c->w < 6);
    if (choose_one_in(g, 2)) c->momentum = (float)choose_int(g, 1, 10) / 10;
}

static bool describe_batch_norm_train(fixture *f) {
    operand *o = f->operands;
    f->c.stats = 1;
    batch_norm_descriptor.describe(f);
    for (int i = MEAN; i <= VARIANCE; i++) {
        o[i].role = ROLE_OUTPUT;
        o[i].is_optional = true;
    }
    o[MEAN].tolerance_scale = o[X].deviation; /* The mean of zero-mean data is small compared with its terms. */
    f->node_count = 2;
    f->has_mixed_kernels = true;
    if (f->c.momentum == 0) return true;
    o[RUNNING_MEAN] = o[MEAN];
    o[RUNNING_MEAN].name = "running_mean";
    o[RUNNING_VARIANCE] = o[VARIANCE];
    o[RUNNING_VARIANCE].name = "running_var";
    o[RUNNING_MEAN].is_updated = o[RUNNING_VARIANCE].is_updated = true;
    return true;
}

static nnk_status invoke_batch_norm_train(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    const nnk_norm norm = make_norm(call);
    const nnk_statistics statistics = {t[MEAN], t[VARIANCE], t[RUNNING_MEAN], t[RUNNING_VARIANCE],
                                       call->params.momentum};
    return nnk_batch_norm_train(ctx, t[X], STRUCT_OR_NULL(call, norm), STRUCT_OR_NULL(call, statistics), t[Y],
                                OPTIONS_OR_NULL(call, options));
}

static void add_expected_batch_norm_train(fixture *f) {
    const operand *o = f->operands;
    const double count = count_values_per_channel(o[X].shape);
    const double bessel_correction = count > 1 ? count / (count - 1) : 1;
    compute_statistics(f);
    for (size_t i = 0; i < get_element_count(o[X].shape); i++) {
        const size_t channel = get_channel_index(o[X].shape, i);
        o[Y].values[i] = get_value_or_default(&o[SCALE], channel, 1) * normalize_x(f, channel, i) +
                         get_value_or_default(&o[OFFSET], channel, 0);
    }
    for (int channel = 0; o[RUNNING_MEAN].name && channel < f->c.ic; channel++) {
        double *mean = &o[RUNNING_MEAN].values[channel];
        double *variance = &o[RUNNING_VARIANCE].values[channel];
        *mean += f->c.momentum * (o[MEAN].values[channel] - *mean);
        *variance += f->c.momentum * (o[VARIANCE].values[channel] * bessel_correction - *variance);
    }
}

/* ---- Gradients ---- */

static bool describe_batch_norm_grad(fixture *f) {
    const operand *o = f->operands;
    f->c.stats = 1;
    f->c.offset = 0;
    batch_norm_descriptor.describe(f);
    describe_dy_and_dx(f);
    if (f->c.dw) describe_weight_gradient(f, DW, "dscale", o[MEAN].shape, count_values_per_channel(o[X].shape));
    if (f->c.dbias) describe_weight_gradient(f, DBIAS, "doffset", o[MEAN].shape, count_values_per_channel(o[X].shape));
    return count_gradient_nodes(f, 1);
}

static nnk_status invoke_batch_norm_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_norm norm = make_norm(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_batch_norm_grad(ctx, t[X], STRUCT_OR_NULL(call, norm), t[DY], STRUCT_OR_NULL(call, gradients));
}

static void derive_statistics(fixture *f) {
    compute_statistics(f);
    for (const operand *o = &f->operands[MEAN]; o <= &f->operands[VARIANCE]; o++)
        for (int channel = 0; channel < f->c.ic; channel++) o->values[channel] = (float)o->values[channel];
}

static void add_expected_batch_norm_grad(fixture *f) {
    const operand *o = f->operands;
    const nnk_shape shape = o[X].shape;
    const double count = count_values_per_channel(shape);
    for (size_t channel = 0; channel < (size_t)shape.c; channel++) {
        const double factor = get_value_or_default(&o[SCALE], channel, 1) * get_inverse_deviation(f, channel);
        double dscale = 0;
        double doffset = 0;
        for (size_t i = 0; i < (size_t)count; i++) {
            const size_t index = get_value_index(shape, channel, i);
            doffset += o[DY].values[index];
            dscale += o[DY].values[index] * normalize_x(f, channel, index);
        }
        for (size_t i = 0; o[DX].name && i < (size_t)count; i++) {
            const size_t index = get_value_index(shape, channel, i);
            o[DX].values[index] +=
                factor * (o[DY].values[index] - (doffset + normalize_x(f, channel, index) * dscale) / count);
        }
        if (o[DW].name) o[DW].values[channel] += dscale;
        if (o[DBIAS].name) o[DBIAS].values[channel] += doffset;
    }
}

/* ---- Descriptors ---- */

const operator_descriptor batch_norm_train_descriptor = {
    .name = "batch_norm_train",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " momentum=0.1",
    .generate = generate_batch_norm_train,
    .describe = describe_batch_norm_train,
    .invoke = invoke_batch_norm_train,
    .supports_in_place = true,
    .add_expected = add_expected_batch_norm_train,
};

const operator_descriptor batch_norm_grad_descriptor = {
    .name = "batch_norm_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " dbias=1",
    .generate = generate_gradient,
    .describe = describe_batch_norm_grad,
    .invoke = invoke_batch_norm_grad,
    .forward = &batch_norm_train_descriptor,
    .has_dx_layout = true,
    .supports_in_place = true,
    .derive_inputs = derive_statistics,
    .add_expected = add_expected_batch_norm_grad,
};
