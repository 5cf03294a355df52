/* The operators with a filter: convolution, dense, transposed convolution and locally connected. */
#include "operands.h"

#include <math.h>
#include <stdlib.h>

/* ---- Random cases ---- */

/* A case that already has groups stays depthwise, with a multiple of 4 channels. */
static void generate_channels_and_groups(generator *g, test_case *c) {
    if (c->groups > 1) {
        c->groups = c->ic = c->oc = 4 * choose_int(g, 1, choose_one_in(g, 6) ? 110 : 20);
        return;
    }
    switch (choose_int(g, 1, 6)) {
    case 1: c->groups = c->ic = c->oc = choose_channel_count(g, 72); break;
    case 2:
        c->groups = c->ic = choose_channel_count(g, 24);
        c->oc = multiply_sizes(c->ic, choose_size(g, 1, 3));
        break;
    case 3:
        c->groups = choose_int(g, 2, 4);
        c->ic = multiply_sizes(c->groups, choose_channel_count(g, 16));
        c->oc = multiply_sizes(c->groups, choose_channel_count(g, 16));
        break;
    default: c->ic = choose_channel_count(g, 32); c->oc = choose_channel_count(g, choose_one_in(g, 4) ? 80 : 24);
    }
}

static void generate_weight_keys(generator *g, test_case *c) {
    c->bias = choose_one_in(g, 4) ? NO_BIAS : c->op == OP_LOCAL && choose_one_in(g, 2) ? IMAGE_BIAS : CHANNEL_BIAS;
    c->constant = !choose_one_in(g, 4);
}

static void generate_filter_quantization(generator *g, test_case *c) {
    c->scales = choose_int(g, SCALES_CHANNEL, SCALES_MULTIPLIERS);
    if (c->scales != SCALES_MULTIPLIERS) c->rounding = choose_int(g, NNK_ROUND_DOUBLE, NNK_ROUND_FLOAT);
}

static void generate_conv_options(generator *g, test_case *c) {
    generate_channels_and_groups(g, c);
    if (choose_one_in(g, 2)) { /* Most networks use these square filters, which have specialized kernels. */
        c->k.h = c->k.w = choose_one_in(g, 2) ? 3 : 2 * choose_int(g, 0, 3) + 1;
        c->stride.h = c->stride.w = choose_one_in(g, 4) ? 2 : 1;
    } else {
        c->k = choose_size_pair(g, choose_one_in(g, 4) ? 8 : 4);
        if (choose_one_in(g, 2)) c->stride = choose_size_pair(g, 4);
        if (choose_one_in(g, 3)) c->dilation = choose_size_pair(g, 3);
    }
    c->flip = choose_one_in(g, 4);
    /* With more padding than the filter size, some windows contain only padding. */
    generate_padded_image(g, c,
                          choose_one_in(g, 6) ? (nnk_size){add_sizes(c->k.h, 1), add_sizes(c->k.w, 1)}
                                              : (nnk_size){c->k.h / 2, c->k.w / 2});
    generate_optional_activation(g, c);
}

static void generate_conv(generator *g, test_case *c) {
    generate_conv_options(g, c);
    generate_weight_keys(g, c);
}

/* Each output pixel has its own filter, so the images are smaller than a convolution's, and the batches larger. */
static void generate_local(generator *g, test_case *c) {
    generate_conv_options(g, c);
    c->h = choose_size(g, 1, 7);
    c->w = choose_size(g, 1, choose_one_in(g, 4) ? 20 : 7);
    if (choose_one_in(g, 4)) c->n = choose_size(g, 2, 19);
    generate_weight_keys(g, c);
}

static void generate_conv_transpose(generator *g, test_case *c) {
    generate_channels_and_groups(g, c);
    c->k = choose_size_pair(g, 5);
    c->stride = choose_one_in(g, 3) ? c->k : choose_size_pair(g, 3);
    if (choose_one_in(g, 4)) c->dilation = choose_size_pair(g, 3);
    c->flip = choose_one_in(g, 4);
    c->n = choose_size(g, 1, 2);
    c->h = choose_size(g, 1, 6);
    c->w = choose_size(g, 1, choose_one_in(g, 4) ? 30 : 8);
    generate_padding(g, c, c->k);
    if (!c->pad.same && choose_one_in(g, 2)) {
        c->extra.h = choose_size(g, 0, (c->stride.h > c->dilation.h ? c->stride.h : c->dilation.h) - 1);
        c->extra.w = choose_size(g, 0, (c->stride.w > c->dilation.w ? c->stride.w : c->dilation.w) - 1);
    }
    generate_optional_activation(g, c);
    generate_weight_keys(g, c);
}

static void generate_dense(generator *g, test_case *c) {
    c->n = choose_one_in(g, 2) ? 1 : choose_size(g, 2, 19);
    if (choose_one_in(g, 2)) {
        c->h = choose_size(g, 1, 5);
        c->w = choose_size(g, 1, 5);
    }
    c->ic = choose_channel_count(g, c->h > 1 || c->w > 1 ? 40 : 400);
    c->oc = choose_channel_count(g, 80);
    c->flat = choose_one_in(g, 2);
    generate_optional_activation(g, c);
    generate_weight_keys(g, c);
}

/* ---- Shapes ---- */

static nnk_shape make_filter_shape(const test_case *c, int32_t output_count, nnk_size k, int32_t input_count) {
    return (nnk_shape){(nnk_type)c->w_type, (nnk_layout)c->w_layout, output_count, k.h, k.w, input_count, 0};
}

static double get_reduction_size(nnk_shape w) { return (double)w.h * w.w * w.c; }

/* Each output sums `reduction_size` products. The random weights give float outputs a standard deviation of about 1,
 * and quantized outputs one of about 40. */
static void describe_weights(fixture *f, nnk_shape w, double reduction_size) {
    const test_case *c = &f->c;
    const double int8_deviation = 74;
    const double accumulator_deviation = sqrt(reduction_size) * int8_deviation * hypot(int8_deviation, c->x_zero);
    f->multiply_adds = reduction_size * (double)get_element_count(f->operands[Y].shape);
    f->operands[W] = make_operand("w", ROLE_WEIGHTS, w, c->w_deviation > 0 ? c->w_deviation : 1 / sqrt(reduction_size));
    if (c->bias) f->operands[BIAS] = make_vector_operand(f, "bias", c->oc, 0.5);
    if (is_float(w.type)) return;
    f->operands[BIAS].shape.type = NNK_I32;
    f->operands[BIAS].deviation = accumulator_deviation / 2;
    if (c->type != TYPE_Q8) return;
    f->operands[W_SCALE] =
        make_operand("w_scale", ROLE_SCALES, nnk_vector(NNK_F32, c->scales == SCALES_ONE ? 1 : c->oc),
                     40.0 * c->y_scale / (c->x_scale * accumulator_deviation));
    f->operands[W_SCALE].is_positive = true;
}

static bool check_groups(fixture *f) {
    return (f->c.ic % f->c.groups == 0 && f->c.oc % f->c.groups == 0) ||
           set_fixture_error(f, "groups must divide ic and oc");
}

static bool describe_conv(fixture *f) {
    const test_case *c = &f->c;
    const nnk_shape w = make_filter_shape(c, c->oc, c->k, c->ic / c->groups);
    const bool has_output = describe_windowed_x_and_y(f, c->oc);
    describe_weights(f, w, get_reduction_size(w));
    return check_groups(f) && has_output;
}

static bool describe_dense(fixture *f) {
    const test_case *c = &f->c;
    const nnk_shape w = make_filter_shape(c, c->oc, (nnk_size){c->h, c->w}, c->ic);
    describe_x_and_y(f, 1, 1, c->oc);
    describe_weights(f, w, get_reduction_size(w));
    f->operands[W].is_flat = c->flat;
    return true;
}

static bool describe_local(fixture *f) {
    const nnk_shape *y = &f->operands[Y].shape;
    nnk_shape *w = &f->operands[W].shape;
    nnk_shape *bias = &f->operands[BIAS].shape;
    const bool is_valid_conv = describe_conv(f);
    w->layout = NNK_LOCAL;
    w->positions = multiply_sizes(y->h, y->w);
    if (f->c.bias == IMAGE_BIAS) *bias = make_b_shape(f, bias->type, nnk_nhwc(y->type, 1, y->h, y->w, y->c));
    return is_valid_conv && (w->positions <= NNK_MAX_SIZE || set_fixture_error(f, "w is too large"));
}

/* Returns the output size of a transposed convolution along one axis, or 0 if it is empty or exceeds a limit. It sets
 * `*crop_begin` and `*crop_end`, which hold the padding on entry, to the cropped pixels. The latter may be negative. */
static int32_t compute_transposed_output_size(const test_case *c, int64_t input_size, int64_t k, int64_t stride,
                                              int64_t dilation, int64_t extra, int32_t *crop_begin, int32_t *crop_end) {
    const int64_t full_size = (input_size - 1) * stride + (k - 1) * dilation + 1;
    const int64_t count = c->pad.same ? input_size * stride : full_size - *crop_begin - *crop_end + extra;
    if (full_size + extra > NNK_MAX_SIZE || count < 1 || count > NNK_MAX_SIZE) return 0;
    if (c->pad.same) *crop_begin = (int32_t)(full_size > count ? (full_size - count) / 2 : 0);
    *crop_end = (int32_t)(full_size - count - *crop_begin);
    return (int32_t)count;
}

static bool describe_conv_transpose(fixture *f) {
    const test_case *c = &f->c;
    const int32_t h = compute_transposed_output_size(c, c->h, c->k.h, c->stride.h, c->dilation.h, c->extra.h,
                                                     &f->pad.top, &f->pad.bottom);
    const int32_t w = compute_transposed_output_size(c, c->w, c->k.w, c->stride.w, c->dilation.w, c->extra.w,
                                                     &f->pad.left, &f->pad.right);
    const int32_t phase_count = multiply_sizes(c->stride.h, c->stride.w);
    describe_x_and_y(f, h, w, c->oc);
    describe_weights(f, make_filter_shape(c, c->ic, c->k, c->oc / c->groups),
                     (double)c->k.h * c->k.w * c->ic / c->groups / phase_count);
    f->node_count = phase_count;
    if (!check_groups(f)) return false;
    return (h && w && phase_count <= NNK_MAX_SIZE) || set_fixture_error(f, "the output is empty or too large");
}

/* ---- Calls ---- */

/* Only a transposed convolution has output padding. */
static void clear_output_padding(test_case *params) { params->extra = (nnk_size){0, 0}; }

static nnk_status invoke_conv(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_conv_options options = make_conv_options(call);
    return nnk_conv(ctx, t[X], t[W], t[BIAS], t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_dense(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_dense_options options = make_dense_options(call);
    return nnk_dense(ctx, t[X], t[W], t[BIAS], t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_conv_transpose(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_conv_options options = make_conv_options(call);
    return nnk_conv_transpose(ctx, t[X], t[W], t[BIAS], t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_local(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_conv_options options = make_conv_options(call);
    return nnk_local(ctx, t[X], t[W], t[BIAS], t[Y], OPTIONS_OR_NULL(call, options));
}

/* ---- Tolerances ---- */

/* Returns sum|w| as an array [output channel][position], which the caller frees. In logical order, every kind of filter
 * is [block][position][row][column][tap], where the output channel is [block][column]. */
static double *compute_filter_l1_norms(const fixture *f, size_t positions) {
    const test_case *c = &f->c;
    const operand *w = &f->operands[W];
    const size_t channel_count = (size_t)c->oc;
    const size_t count = channel_count * positions;
    const size_t column_count = c->op == OP_LOCAL || c->op == OP_CONV_TRANSPOSE ? channel_count / (size_t)c->groups : 1;
    const size_t tap_count = c->op == OP_LOCAL ? 1 : (size_t)w->shape.h * (size_t)w->shape.w;
    const size_t row_count = get_element_count(w->shape) / count / tap_count;
    const double *weight = w->values;
    double *l1_norms = reallocate(NULL, count * sizeof *l1_norms);
    for (size_t i = 0; i < count; i++) l1_norms[i] = 0;
    for (size_t first_channel = 0; first_channel < channel_count; first_channel += column_count)
        for (size_t position = 0; position < positions; position++)
            for (size_t row = 0; row < row_count; row++)
                for (size_t channel = first_channel; channel < first_channel + column_count; channel++)
                    for (size_t tap = 0; tap < tap_count; tap++)
                        l1_norms[channel * positions + position] += fabs(*weight++);
    return l1_norms;
}

/* The error is at most 1e-4 * (max|x| * sum|w| + |bias|) on any data, and 0 while all sums are integers below 2^24. */
static void set_weighted_sum_tolerance(fixture *f) {
    const operand *x = &f->operands[X];
    const operand *y = &f->operands[Y];
    const operand *bias = &f->operands[BIAS];
    const size_t pixel_count = (size_t)y->shape.h * (size_t)y->shape.w;
    const size_t positions = f->c.op == OP_LOCAL ? pixel_count : 1;
    double max_x = 0;
    double *l1_norms = compute_filter_l1_norms(f, positions);
    double *tolerance = y->tolerance;
    const size_t x_count = get_element_count(x->shape);
    for (size_t i = 0; i < x_count; i++)
        if (isfinite(x->values[i]) && fabs(x->values[i]) > max_x) max_x = fabs(x->values[i]);
    f->has_exact_sums = f->c.ints > 0;
    for (int image = 0; image < y->shape.n; image++)
        for (size_t channel = 0; channel < (size_t)y->shape.c; channel++)
            for (size_t pixel = 0; pixel < pixel_count; pixel++) {
                const size_t filter_index = positions > 1 ? channel * pixel_count + pixel : channel;
                double bound = max_x * l1_norms[filter_index];
                if (bias->name) bound += fabs(bias->values[f->c.bias == IMAGE_BIAS ? filter_index : channel]);
                if (bound >= 1 << 24) f->has_exact_sums = false;
                if (*tolerance > 1e-4 * bound) *tolerance = 1e-4 * bound;
                tolerance++;
            }
    free(l1_norms);
}

/* ---- Descriptors ---- */

const operator_descriptor conv_descriptor = {
    .name = "conv",
    .types = ALL_TYPES,
    .example = INFERENCE_EXAMPLE_X " oc=5 k=3",
    .generate = generate_conv,
    .describe = describe_conv,
    .invoke = invoke_conv,
    .clear_unused_options = clear_output_padding,
    .has_filter = true,
    .generate_quantization = generate_filter_quantization,
    .set_tolerance = set_weighted_sum_tolerance,
};

const operator_descriptor dense_descriptor = {
    .name = "dense",
    .types = ALL_TYPES,
    .example = INFERENCE_EXAMPLE_X " oc=5",
    .generate = generate_dense,
    .describe = describe_dense,
    .invoke = invoke_dense,
    .has_filter = true,
    .generate_quantization = generate_filter_quantization,
    .set_tolerance = set_weighted_sum_tolerance,
};

const operator_descriptor conv_transpose_descriptor = {
    .name = "conv_transpose",
    .types = ALL_TYPES,
    .example = INFERENCE_EXAMPLE_X " oc=5 k=3 stride=2",
    .generate = generate_conv_transpose,
    .describe = describe_conv_transpose,
    .invoke = invoke_conv_transpose,
    .has_filter = true,
    .generate_quantization = generate_filter_quantization,
    .set_tolerance = set_weighted_sum_tolerance,
};

const operator_descriptor local_descriptor = {
    .name = "local",
    .types = FLOAT_TYPES,
    .example = INFERENCE_EXAMPLE_X " oc=5 k=3",
    .generate = generate_local,
    .describe = describe_local,
    .invoke = invoke_local,
    .clear_unused_options = clear_output_padding,
    .set_tolerance = set_weighted_sum_tolerance,
};
