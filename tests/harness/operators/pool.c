/* Pooling and softmax. */
#include "operands.h"

/* ---- Random cases ---- */

static void generate_pool(generator *g, test_case *c) {
    c->ic = c->oc = choose_channel_count(g, 72);
    if (choose_one_in(g, 8)) {
        c->global = 1;
        c->n = choose_size(g, 1, 3);
        c->h = choose_size(g, 1, 14);
        c->w = choose_size(g, 1, 14);
        return;
    }
    c->k = choose_size_pair(g, 5);
    c->stride = choose_one_in(g, 3) ? c->k : choose_size_pair(g, 4);
    generate_padded_image(g, c, (nnk_size){c->k.h - 1, c->k.w - 1});
    c->ceil = !c->pad.same && choose_one_in(g, 2);
    /* Ceil mode lets a window be larger than the image. */
    if (c->ceil && choose_one_in(g, 3)) c->h -= choose_int(g, 0, (c->h < c->stride.h ? c->h : c->stride.h) - 1);
    if (c->ceil && choose_one_in(g, 3)) c->w -= choose_int(g, 0, (c->w < c->stride.w ? c->w : c->stride.w) - 1);
    c->count_pad = c->op == OP_AVG_POOL && choose_one_in(g, 2);
}

static void generate_softmax(generator *g, test_case *c) {
    c->n = choose_size(g, 1, 3);
    if (choose_one_in(g, 2)) {
        c->h = choose_size(g, 1, 5);
        c->w = choose_size(g, 1, 20);
    }
    c->ic = c->oc = choose_channel_count(g, c->h > 1 || c->w > 1 ? 40 : 1200);
    /* With a large mean, exp overflows unless the kernel subtracts the maximum first. */
    if (c->type != TYPE_Q8 && choose_one_in(g, 4)) c->mean = (float)choose_int(g, -300, 300);
}

/* ---- Shapes, calls and expected values ---- */

static bool describe_pool(fixture *f) {
    if (f->c.dilation.h != 1 || f->c.dilation.w != 1) return set_fixture_error(f, "pooling has no dilation");
    bool has_output = true;
    if (f->c.global)
        describe_x_and_y(f, 1, 1, f->c.ic);
    else
        has_output = describe_windowed_x_and_y(f, f->c.ic);
    set_implied_y_quantization(f, f->operands[X].quantization);
    return has_output;
}

static void clear_unused_pool_options(test_case *params) {
    if (params->global) {
        params->k = params->stride = (nnk_size){0, 0};
        params->pad = (case_padding){0};
    }
    if (params->global || params->pad.same) params->ceil = 0;
    if (params->global || get_forward_operator(params->op) == OP_MAX_POOL) params->count_pad = 0;
}

static nnk_status invoke_max_pool(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_pool_options options = make_pool_options(call);
    return nnk_max_pool(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_avg_pool(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_pool_options options = make_pool_options(call);
    return nnk_avg_pool(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

static bool describe_softmax(fixture *f) {
    describe_x_and_y(f, f->c.h, f->c.w, f->c.ic);
    set_implied_y_quantization(f, (nnk_quantization){.scale = 1.0f / 256, .zero_point = -128});
    f->operands[X].deviation = 3;
    return true;
}

static nnk_status invoke_softmax(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_softmax_options options = {call->result};
    return nnk_softmax(ctx, t[X], t[Y], OPTIONS_OR_NULL(call, options));
}

/* ---- Descriptors ---- */

const operator_descriptor max_pool_descriptor = {
    .name = "max_pool",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X " k=3",
    .generate = generate_pool,
    .describe = describe_pool,
    .invoke = invoke_max_pool,
    .clear_unused_options = clear_unused_pool_options,
    .set_tolerance = set_exact_tolerance,
};

const operator_descriptor avg_pool_descriptor = {
    .name = "avg_pool",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X " k=3",
    .generate = generate_pool,
    .describe = describe_pool,
    .invoke = invoke_avg_pool,
    .clear_unused_options = clear_unused_pool_options,
};

const operator_descriptor softmax_descriptor = {
    .name = "softmax",
    .types = DATA_TYPES,
    .example = INFERENCE_EXAMPLE_X,
    .generate = generate_softmax,
    .describe = describe_softmax,
    .invoke = invoke_softmax,
    .supports_in_place = true,
};
