/* Conversion and concatenation. */
#include "operands.h"

enum { MAX_CONCAT_INPUTS = 64 };

/* ---- Random cases ---- */

/* Chooses the types of x and y from NNK_F32 to `last_type`. Equal scales, which make the conversion a copy, are
 * frequent. */
static void generate_conversion(generator *g, test_case *c, nnk_type last_type) {
    generate_tensor_size(g, c);
    c->x_type = choose_int(g, NNK_F32, last_type);
    c->y_type = choose_one_in(g, 3) ? c->x_type : choose_int(g, NNK_F32, last_type);
    generate_quantization(g, c);
    if (choose_one_in(g, 3)) {
        c->y_scale = c->b_scale = c->x_scale;
        c->y_zero = c->b_zero = c->x_zero;
    }
    if (c->x_type == NNK_U8) c->x_zero += 128;
    if (c->y_type == NNK_U8) c->y_zero += 128;
}

static void generate_convert(generator *g, test_case *c) {
    generate_conversion(g, c, NNK_U8);
    if (choose_one_in(g, 4)) c->row_gap = choose_size(g, 1, 40);
}

static void generate_concat(generator *g, test_case *c) {
    generate_conversion(g, c, NNK_I8);
    c->b_type = choose_one_in(g, 2) ? c->x_type : choose_int(g, NNK_F32, NNK_I8);
    c->axis = choose_one_in(g, 2) ? NNK_CHANNELS : choose_int(g, NNK_WIDTH, NNK_BATCH);
    c->b_size = c->axis == NNK_CHANNELS ? choose_channel_count(g, 40) : choose_size(g, 1, 5);
    c->inputs = choose_one_in(g, 2) ? 2 : choose_int(g, 1, 5);
}

/* ---- Shapes, calls and expected values ---- */

/* Float inputs that are to be quantized span slightly more than the range of y. */
static void describe_conversion(fixture *f) {
    const operand *x = &f->operands[X];
    const operand *y = &f->operands[Y];
    const nnk_quantization x_quantization = x->quantization;
    const nnk_quantization y_quantization = y->quantization;
    if (is_byte(y->shape.type)) f->operands[X].deviation = f->operands[B].deviation = 70 * y_quantization.scale;
    if (x->shape.type == y->shape.type && x_quantization.scale == y_quantization.scale &&
        x_quantization.zero_point == y_quantization.zero_point)
        set_implied_y_quantization(f, x_quantization);
}

static bool describe_convert(fixture *f) {
    const test_case *c = &f->c;
    operand *x = &f->operands[X];
    describe_x_and_y(f, c->h, c->w, c->ic);
    describe_conversion(f);
    if (c->row_gap)
        x->row_pitch = ((size_t)c->w * (size_t)c->ic + (size_t)c->row_gap) * get_element_size(x->shape.type);
    f->is_layout_unsupported = c->row_gap && (c->layout != NNK_NHWC || c->in_place);
    return !f->is_layout_unsupported || set_fixture_error(f, "row_gap needs the layout nhwc and in_place=0");
}

static nnk_status invoke_convert(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_convert_options options = {call->row_pitch, call->result};
    return nnk_convert(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static int32_t *get_axis_size(nnk_shape *shape, int axis) {
    return axis == NNK_CHANNELS ? &shape->c
           : axis == NNK_WIDTH  ? &shape->w
           : axis == NNK_HEIGHT ? &shape->h
                                : &shape->n;
}

static bool describe_concat(fixture *f) {
    const test_case *c = &f->c;
    describe_x_and_y(f, c->h, c->w, c->ic);
    nnk_shape b = f->operands[X].shape;
    int32_t *y_size = get_axis_size(&f->operands[Y].shape, c->axis);
    const int b_count = c->inputs / 2;
    *y_size = add_sizes(multiply_sizes(*y_size, c->inputs - b_count), multiply_sizes(c->b_size, b_count));
    *get_axis_size(&b, c->axis) = c->b_size;
    if (c->inputs > 1) describe_b(f, b);
    describe_conversion(f);
    f->node_count = c->inputs;
    return (c->inputs <= MAX_CONCAT_INPUTS && *y_size <= NNK_MAX_SIZE) || set_fixture_error(f, "y is too large");
}

static nnk_status invoke_concat(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_concat_options options = {(nnk_axis)call->params.axis, call->result};

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
    static const nnk_tensor *inputs[MAX_CONCAT_INPUTS]; /* The firmware tests measure the stack. */
#else
    const nnk_tensor *inputs[MAX_CONCAT_INPUTS];
#endif
    for (int i = 0; i < MAX_CONCAT_INPUTS; i++) inputs[i] = t[i % 2 ? B : X];
    /* A count beyond the array would be the caller's error, which the library cannot detect. */
    const int input_count = call->params.inputs < MAX_CONCAT_INPUTS ? call->params.inputs : MAX_CONCAT_INPUTS;
    return nnk_concat(ctx, STRUCT_OR_NULL(call, inputs[0]), input_count, t[Y], OPTIONS_OR_NULL(call, options));
}

/* ---- Descriptors ---- */

const operator_descriptor convert_descriptor = {
    .name = "convert",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_convert,
    .describe = describe_convert,
    .invoke = invoke_convert,
    .supports_in_place = true,
    .generates_types = true,
    .generate_quantization = generate_b_quantization,
    .set_tolerance = set_exact_tolerance,
};

const operator_descriptor concat_descriptor = {
    .name = "concat",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X " b_size=24",
    .generate = generate_concat,
    .describe = describe_concat,
    .invoke = invoke_concat,
    .has_b_layout = true,
    .generates_types = true,
    .generate_quantization = generate_b_quantization,
    .set_tolerance = set_exact_tolerance,
};
