/* The gradients of convolution, dense and locally connected layers. */
#include "gradients.h"

/* ---- Shapes ---- */

static bool describe_conv_grad(fixture *f) {
    test_case *c = &f->c;
    operand *o = f->operands;
    if (!c->bias) c->bias = CHANNEL_BIAS;
    const bool is_forward_valid = f->descriptor->forward->describe(f);
    describe_dy_and_dx(f);
    const double reduction_size = count_values_per_channel(o[DY].shape);
    if (c->dw) describe_weight_gradient(f, DW, "dw", o[W].shape, c->op == OP_LOCAL_GRAD ? c->n : reduction_size);
    if (c->dw && c->dw_layout && has_filter(c)) o[DW].shape.layout = (nnk_layout)c->dw_layout;
    if (c->dbias)
        describe_weight_gradient(f, DBIAS, "dbias", o[BIAS].shape, c->bias == IMAGE_BIAS ? c->n : reduction_size);
    o[DW].is_flat = c->dw && o[W].is_flat;
    o[BIAS] = (operand){0};
    f->multiply_adds *= c->dx + c->dw;
    const int phase_count =
        multiply_sizes(c->stride.h < c->h ? c->stride.h : c->h, c->stride.w < c->w ? c->stride.w : c->w);
    return is_forward_valid && count_gradient_nodes(f, c->op == OP_CONV_GRAD ? phase_count : 1);
}

/* ---- Calls ---- */

static nnk_status invoke_conv_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_conv_options options = make_conv_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_conv_grad(ctx, t[X], t[W], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_dense_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_dense_options options = make_dense_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_dense_grad(ctx, t[X], t[W], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_local_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_conv_options options = make_conv_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_local_grad(ctx, t[X], t[W], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

/* ---- Expected values ---- */

/* The products of the forward operator that involve one filter tap, one plane of x and one plane of y. */
typedef struct filter_tap {
    size_t x_offset, y_offset; /* The first element of each plane. */
    ptrdiff_t x_top, x_left;   /* The coordinates of the pixel of x that the first pixel of y reads. */
    size_t weight_offset;      /* The weight that the first pixel of y uses. */
    size_t weight_stride;      /* The distance to the weight of the next pixel, or 0 if all pixels share one. */
} filter_tap;

/* Each product x * w adds dy * w to dx, and dy * x to dw. */
static void backpropagate_tap(const fixture *f, filter_tap tap) {
    const operand *o = f->operands;
    const nnk_shape x = o[X].shape;
    const nnk_shape y = o[DY].shape;
    const ptrdiff_t stride = f->c.stride.w;
    const double *x_values = o[X].values;
    const double *w = o[W].values;
    double *dx = o[DX].values;
    double *dw = o[DW].values;
    ptrdiff_t first_column = 0;
    ptrdiff_t end_column = y.w;
    while (first_column < end_column && tap.x_left + first_column * stride < 0) first_column++;
    while (first_column < end_column && tap.x_left + (end_column - 1) * stride >= x.w) end_column--;
    for (ptrdiff_t row = 0; row < y.h; row++) {
        const ptrdiff_t x_row = tap.x_top + row * f->c.stride.h;
        const ptrdiff_t x_row_offset = (ptrdiff_t)tap.x_offset + x_row * x.w + tap.x_left;
        if (x_row < 0 || x_row >= x.h) continue;
        const double *dy = o[DY].values + tap.y_offset + row * y.w;
        const size_t weight_row_offset = tap.weight_offset + (size_t)(row * y.w) * tap.weight_stride;
        double row_sum = 0;
        for (ptrdiff_t i = first_column; i < end_column; i++) {
            const double product = dy[i] * x_values[x_row_offset + i * stride];
            if (dx) dx[x_row_offset + i * stride] += dy[i] * w[weight_row_offset + (size_t)i * tap.weight_stride];
            if (dw && tap.weight_stride) dw[weight_row_offset + (size_t)i * tap.weight_stride] += product;
            row_sum += product;
        }
        if (dw && !tap.weight_stride) dw[weight_row_offset] += row_sum;
    }
}

/* `input_channel` is relative to the group of `output_channel`. */
static void backpropagate_plane(const fixture *f, size_t image, size_t output_channel, size_t input_channel) {
    const test_case *c = &f->c;
    const nnk_shape x = f->operands[X].shape;
    const nnk_shape w = f->operands[W].shape;
    const nnk_shape y = f->operands[DY].shape;
    const size_t outputs_per_group = (size_t)(c->oc / c->groups);
    const size_t group = output_channel / outputs_per_group;
    const size_t inputs_per_group = (size_t)w.c;
    const size_t tap_count = get_pixel_count(w);
    filter_tap tap = {.x_offset = (image * (size_t)x.c + group * inputs_per_group + input_channel) * get_pixel_count(x),
                      .y_offset = (image * (size_t)y.c + output_channel) * get_pixel_count(y),
                      .weight_stride = c->op == OP_LOCAL_GRAD ? inputs_per_group * tap_count * outputs_per_group : 0};
    for (size_t i = 0; i < tap_count; i++) {
        const size_t k_index = input_channel * tap_count + (c->flip ? tap_count - 1 - i : i);
        tap.x_top = (ptrdiff_t)i / w.w * c->dilation.h - f->pad.top;
        tap.x_left = (ptrdiff_t)i % w.w * c->dilation.w - f->pad.left;
        tap.weight_offset = tap.weight_stride ? group * get_pixel_count(y) * tap.weight_stride +
                                                    k_index * outputs_per_group + output_channel % outputs_per_group
                                              : output_channel * inputs_per_group * tap_count + k_index;
        backpropagate_tap(f, tap);
    }
}

static void add_expected_conv_grad(fixture *f) {
    const operand *dy = &f->operands[DY];
    const operand *dbias = &f->operands[DBIAS];
    const size_t count = get_element_count(dy->shape);
    const size_t image_size = count / (size_t)f->c.n;
    for (size_t image = 0; image < (size_t)f->c.n; image++)
        for (size_t output_channel = 0; output_channel < (size_t)f->c.oc; output_channel++)
            for (size_t input_channel = 0; input_channel < (size_t)f->operands[W].shape.c; input_channel++)
                backpropagate_plane(f, image, output_channel, input_channel);
    for (size_t i = 0; dbias->name && i < count; i++)
        dbias->values[f->c.bias == IMAGE_BIAS ? i % image_size : get_channel_index(dy->shape, i)] += dy->values[i];
}

/* On integer data, f32 sums below 2^24 are exact in any order. */
static void detect_exact_sums(fixture *f) {
    const double dx_reduction_size = (double)get_pixel_count(f->operands[W].shape) * f->c.oc;
    const double dw_reduction_size = count_values_per_channel(f->operands[DY].shape);
    const double max_product = (double)f->c.ints * f->c.ints;
    f->has_exact_sums = max_product > 0 && (dx_reduction_size + dw_reduction_size) * max_product < 1 << 24;
}

/* ---- Descriptors ---- */

const operator_descriptor conv_grad_descriptor = {
    .name = "conv_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 k=3 stride=2 dbias=1",
    .generate = generate_gradient,
    .describe = describe_conv_grad,
    .invoke = invoke_conv_grad,
    .forward = &conv_descriptor,
    .has_filter = true,
    .has_dx_layout = true,
    .add_expected = add_expected_conv_grad,
    .set_tolerance = detect_exact_sums,
};

const operator_descriptor dense_grad_descriptor = {
    .name = "dense_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 dbias=1",
    .generate = generate_gradient,
    .describe = describe_conv_grad,
    .invoke = invoke_dense_grad,
    .forward = &dense_descriptor,
    .has_filter = true,
    .has_dx_layout = true,
    .add_expected = add_expected_conv_grad,
    .set_tolerance = detect_exact_sums,
};

const operator_descriptor local_grad_descriptor = {
    .name = "local_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 k=3 dbias=1",
    .generate = generate_gradient,
    .describe = describe_conv_grad,
    .invoke = invoke_local_grad,
    .forward = &local_descriptor,
    .has_dx_layout = true,
    .add_expected = add_expected_conv_grad,
    .set_tolerance = detect_exact_sums,
};
