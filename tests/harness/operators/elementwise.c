/* Activations, batch norm, add and multiply. */
#include "operands.h"

#include <float.h>
#include <math.h>

/* ---- Random cases ---- */

static void generate_activate(generator *g, test_case *c) {
    generate_tensor_size(g, c);
    generate_activation(g, c);
    c->constant = choose_one_in(g, 2);
}

static void generate_elementwise(generator *g, test_case *c) {
    generate_tensor_size(g, c);
    generate_optional_activation(g, c);
    c->constant = choose_one_in(g, 2);
}

static void generate_batch_norm(generator *g, test_case *c) {
    generate_elementwise(g, c);
    generate_norm(g, c);
}

static void generate_binary(generator *g, test_case *c) {
    generate_elementwise(g, c);
    if (!choose_one_in(g, 3)) c->broadcast = choose_int(g, BROADCAST_CHANNELS, BROADCAST_IMAGE_VALUE);
    c->swap = choose_one_in(g, 2);
}

/* ---- Shapes, calls and expected values ---- */

static bool describe_activate(fixture *f) {
    describe_x_and_y(f, f->c.h, f->c.w, f->c.ic);
    f->operands[X].deviation = 3; /* This covers the breakpoints of every activation. */
    return true;
}

static bool describe_batch_norm(fixture *f) {
    const test_case *c = &f->c;
    describe_x_and_y(f, c->h, c->w, c->ic);
    describe_norm(f, c->ic);
    return true;
}

static bool describe_binary(fixture *f) {
    const test_case *c = &f->c;
    describe_x_and_y(f, c->h, c->w, c->ic);
    nnk_shape b = f->operands[X].shape;
    if (c->broadcast != BROADCAST_NONE) b.h = b.w = 1;
    if (c->broadcast == BROADCAST_CHANNELS || c->broadcast == BROADCAST_VALUE) b.n = 1;
    if (c->broadcast == BROADCAST_VALUE || c->broadcast == BROADCAST_IMAGE_VALUE) b.c = 1;
    describe_b(f, b);
    /* If neither input is broadcast, a deduced y inherits from the first argument. */
    if (c->swap && is_same_shape(b, f->operands[X].shape)) describe_result(f, &f->operands[B]);
    return true;
}

static nnk_status invoke_activate(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    return nnk_activate(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_batch_norm(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    const nnk_norm norm = make_norm(call);
    return nnk_batch_norm(ctx, t[X], STRUCT_OR_NULL(call, norm), t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_add(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    return nnk_add(ctx, t[call->params.swap ? B : X], t[call->params.swap ? X : B], t[Y],
                   OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_multiply(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_elementwise_options options = make_elementwise_options(call);
    return nnk_multiply(ctx, t[call->params.swap ? B : X], t[call->params.swap ? X : B], t[Y],
                        OPTIONS_OR_NULL(call, options));
}

/* The result is one correctly rounded operation. An activation that does arithmetic, or the rounding to f16, may
 * receive it before it is rounded to f32. That makes no difference if x, b and y are all f16. */
static void set_binary_tolerance(fixture *f) {
    const operand *y = &f->operands[Y];
    const bool is_narrowing = f->c.y_type == NNK_F16 && (f->c.x_type == NNK_F32 || f->c.b_type == NNK_F32);
    const double relative_tolerance = f->c.act > NNK_CLAMP || is_narrowing ? FLT_EPSILON / 2 : 0;
    for (size_t i = 0; i < get_element_count(y->shape); i++)
        y->tolerance[i] = isfinite(y->values[i]) ? relative_tolerance * fabs(y->values[i]) : 0;
}

/* ---- Descriptors ---- */

const operator_descriptor activate_descriptor = {
    .name = "activate",
    .types = FLOAT_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_activate,
    .describe = describe_activate,
    .invoke = invoke_activate,
    .supports_in_place = true,
    .set_tolerance = set_exact_tolerance,
};

const operator_descriptor batch_norm_descriptor = {
    .name = "batch_norm",
    .types = FLOAT_TYPES,
    .example = INFERENCE_EXAMPLE_X " eps=1",
    .generate = generate_batch_norm,
    .describe = describe_batch_norm,
    .invoke = invoke_batch_norm,
    .supports_in_place = true,
};

const operator_descriptor add_descriptor = {
    .name = "add",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_binary,
    .describe = describe_binary,
    .invoke = invoke_add,
    .has_b_layout = true,
    .supports_in_place = true,
    .generate_quantization = generate_b_quantization,
    .set_tolerance = set_binary_tolerance,
};

const operator_descriptor multiply_descriptor = {
    .name = "multiply",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_binary,
    .describe = describe_binary,
    .invoke = invoke_multiply,
    .has_b_layout = true,
    .supports_in_place = true,
    .generate_quantization = generate_b_quantization,
    .set_tolerance = set_binary_tolerance,
};
