/* The functions that prepare a filter of `oc` x `k` x `ic` weights: batch norm folding and He initialization. */
#include "operands.h"

static nnk_shape make_weights_shape(const test_case *c, int type) {
    return (nnk_shape){(nnk_type)type, (nnk_layout)c->w_layout, c->oc, c->k.h, c->k.w, c->ic, 0};
}

/* ---- Batch norm folding. The operand Y is the folded filter, and DBIAS is the folded bias. ---- */

static void generate_fold_batch_norm(generator *g, test_case *c) {
    generate_filter_size(g, c);
    c->bias = choose_int(g, NO_BIAS, CHANNEL_BIAS);
    c->constant = choose_one_in(g, 2);
    generate_norm(g, c);
}

static bool describe_fold_batch_norm(fixture *f) {
    const test_case *c = &f->c;
    operand *o = f->operands;
    o[W] = make_operand("w", ROLE_WEIGHTS, make_weights_shape(c, c->w_type), 1);
    if (c->bias) o[BIAS] = make_vector_operand(f, "bias", c->oc, 0.5);
    describe_norm(f, c->oc);
    o[Y] = make_operand("folded_w", ROLE_OUTPUT, make_weights_shape(c, c->y_type), 0);
    o[DBIAS] = make_operand("folded_bias", ROLE_OUTPUT, nnk_vector((nnk_type)c->vector_type, c->oc), 0);
    f->aliased_input = W;
    f->node_count = 2;
    return true;
}

static nnk_status invoke_fold_batch_norm(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_norm norm = make_norm(call);
    return nnk_fold_batch_norm(ctx, t[W], t[BIAS], STRUCT_OR_NULL(call, norm), t[Y], t[DBIAS]);
}

const operator_descriptor fold_batch_norm_descriptor = {
    .name = "fold_batch_norm",
    .types = FLOAT_TYPES,
    .example = INFERENCE_EXAMPLE_X " oc=5 k=3 eps=1",
    .generate = generate_fold_batch_norm,
    .describe = describe_fold_batch_norm,
    .invoke = invoke_fold_batch_norm,
    .has_filter = true,
};

/* ---- He initialization. The key `factor` is the gain. ---- */

static bool describe_he_normal(fixture *f) {
    f->operands[W] = make_operand("w", ROLE_OUTPUT, make_weights_shape(&f->c, NNK_F32), 0);
    f->operands[W].is_updated = true; /* The call reads the shape of w, even if it is an NNK_BUFFER. */
    return true;
}

static nnk_status invoke_he_normal(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    return nnk_he_normal(ctx, t[W], call->params.factor, (uint64_t)call->params.seed);
}

const operator_descriptor he_normal_descriptor = {
    .name = "he_normal",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " oc=5 k=3 factor=2",
    .generate = generate_filter_size,
    .describe = describe_he_normal,
    .invoke = invoke_he_normal,
    .has_filter = true,
};
