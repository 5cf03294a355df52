/* Mean, padding and resizing. */
#include "operands.h"

/* ---- Random cases ---- */

static void generate_mean(generator *g, test_case *c) {
    c->n = choose_size(g, 1, 3);
    c->h = choose_size(g, 1, 14);
    c->w = choose_size(g, 1, 14);
    c->ic = c->oc = choose_channel_count(g, choose_one_in(g, 4) ? 200 : 40);
}

/* The scale of y leaves most outputs unsaturated. */
static void generate_mean_quantization(generator *g, test_case *c) {
    (void)g;
    c->y_scale *= 20 * c->x_scale;
}

static void generate_pad(generator *g, test_case *c) {
    generate_tensor_size(g, c);
    generate_padding(g, c, (nnk_size){3, 3});
    if (choose_one_in(g, 2)) {
        c->c_before = choose_size(g, 0, 9);
        c->oc = add_sizes(add_sizes(c->oc, c->c_before), choose_size(g, 0, 9));
    }
    if (choose_one_in(g, 4)) c->oc = add_sizes(c->oc, -c->oc & 7); /* A multiple of 8 fits NCHW8C. */
    if (choose_one_in(g, 2)) c->fill = (float)choose_int(g, -300, 300) / 7;
    c->fill = choose_float_or_special(g, c->fill);
}

static void generate_resize(generator *g, test_case *c) {
    c->n = choose_size(g, 1, 2);
    c->h = choose_size(g, 1, 9);
    c->w = choose_size(g, 1, choose_one_in(g, 4) ? 40 : 9);
    c->ic = c->oc = choose_channel_count(g, 40);
    c->y_size =
        choose_one_in(g, 3) ? (nnk_size){multiply_sizes(c->h, 2), multiply_sizes(c->w, 2)} : choose_size_pair(g, 20);
    if (choose_one_in(g, 10)) {
        c->y_size.h = choose_int(g, 1, 3);
        c->y_size.w = choose_int(g, 250, 300);
    }
    c->interpolation = choose_int(g, NNK_NEAREST, NNK_BILINEAR);
    c->coordinates = choose_int(g, NNK_HALF_PIXEL, NNK_ASYMMETRIC);
}

/* ---- Shapes, calls and expected values ---- */

static bool describe_mean(fixture *f) {
    describe_x_and_y(f, 1, 1, f->c.ic);
    return true;
}

static nnk_status invoke_mean(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_mean_options options = {call->result};
    return nnk_mean(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static bool describe_pad(fixture *f) {
    const test_case *c = &f->c;
    const nnk_edges *pad = &c->pad.edges;
    const int32_t h = add_sizes(c->h, add_sizes(pad->top, pad->bottom));
    const int32_t w = add_sizes(c->w, add_sizes(pad->left, pad->right));
    describe_x_and_y(f, h, w, c->oc);
    set_implied_y_quantization(f, f->operands[X].quantization);
    f->node_count = 2;
    if (c->pad.same) return set_fixture_error(f, "the operator pad does not accept pad=same");
    if (h > NNK_MAX_SIZE || w > NNK_MAX_SIZE) return set_fixture_error(f, "y is too large");
    return c->oc - c->ic >= c->c_before || set_fixture_error(f, "oc is less than c_before + ic");
}

static nnk_status invoke_pad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const test_case *c = &call->params;
    const nnk_pad_options options = {c->pad.edges, c->c_before, saturate_size((int64_t)c->oc - c->ic - c->c_before),
                                     c->fill, call->result};
    return nnk_pad(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static bool describe_resize(fixture *f) {
    describe_x_and_y(f, f->c.y_size.h, f->c.y_size.w, f->c.ic);
    set_implied_y_quantization(f, f->operands[X].quantization);
    return true;
}

static nnk_status invoke_resize(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const test_case *c = &call->params;
    const nnk_resize_options options = {c->y_size, (nnk_interpolation)c->interpolation, (nnk_coordinates)c->coordinates,
                                        call->result};
    return nnk_resize(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static void set_resize_tolerance(fixture *f) {
    if (f->c.interpolation == NNK_NEAREST) set_exact_tolerance(f);
}

/* ---- Descriptors ---- */

const operator_descriptor mean_descriptor = {
    .name = "mean",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_mean,
    .describe = describe_mean,
    .invoke = invoke_mean,
    .generate_quantization = generate_mean_quantization,
};

const operator_descriptor pad_descriptor = {
    .name = "pad",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_pad,
    .describe = describe_pad,
    .invoke = invoke_pad,
    .set_tolerance = set_exact_tolerance,
};

const operator_descriptor resize_descriptor = {
    .name = "resize",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X " y_size=4x5",
    .generate = generate_resize,
    .describe = describe_resize,
    .invoke = invoke_resize,
    .set_tolerance = set_resize_tolerance,
};
