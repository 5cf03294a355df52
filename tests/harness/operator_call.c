#include "operator_call.h"

#include "operators.h"
#include "tensor.h"

/* ---- From a fixture to a call ---- */

/* Every layout flattens an image in the order in which it stores a filter, so the filter's bytes stay valid. */
static nnk_shape flatten_filter_shape(nnk_shape w) {
    return (nnk_shape){w.type, w.layout, w.n, 1, 1, multiply_sizes(multiply_sizes(w.h, w.w), w.c), 0};
}

/* A case may set keys that have no effect, but the library rejects an option that it would ignore. */
static void clear_unused_options(operator_call *call, const fixture *f) {
    test_case *params = &call->params;
    const operand *o = f->operands;
    if (params->act != NNK_CLAMP) params->low = params->high = 0;
    if (params->act != NNK_LEAKY_RELU) params->alpha = 0;
    if (params->act != NNK_PRELU) call->operands[SLOPES] = NULL;
    if (!params->stats) params->eps = 0;
    if (!is_output(&o[DX])) params->accumulate &= ~ACCUMULATE_DX;
    if (!is_output(&o[Y]) && !is_output(&o[DW]) && !is_output(&o[DBIAS])) params->accumulate &= ~ACCUMULATE_OTHERS;
    const operator_descriptor *descriptor = f->descriptor->forward ? f->descriptor->forward : f->descriptor;
    if (descriptor->clear_unused_options) descriptor->clear_unused_options(params);
}

void init_operator_call(operator_call *call, const fixture *f, nnk_tensor tensors[MAX_OPERANDS]) {
    *call = (operator_call){.params = f->c, .result = f->result, .row_pitch = f->operands[X].row_pitch};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &f->operands[i];
        if (o->name && o->role != ROLE_SCALES) call->operands[i] = &tensors[i];
        if (o->is_flat) tensors[i].shape = flatten_filter_shape(tensors[i].shape);
    }
    clear_unused_options(call, f);
}

nnk_status invoke_operator(nnk_context *ctx, const operator_call *call) {
    return get_descriptor(call->params.op)->invoke(ctx, call);
}

nnk_status call_operator_with(const fixture *f, nnk_context *ctx, nnk_tensor tensors[MAX_OPERANDS]) {
    operator_call call;
    init_operator_call(&call, f, tensors);
    const nnk_status status = invoke_operator(ctx, &call);
    /* Callers compare the shape of an output with that of its operand, which is not flattened. */
    const operand *dw = &f->operands[DW];
    if (dw->is_flat && is_same_shape(tensors[DW].shape, flatten_filter_shape(dw->shape))) tensors[DW].shape = dw->shape;
    return status;
}

/* ---- From a call to the library's structs ---- */

static nnk_activation_args make_activation_args(const operator_call *call) {
    return (nnk_activation_args){call->params.low, call->params.high, call->params.alpha, call->operands[SLOPES]};
}

nnk_conv_options make_conv_options(const operator_call *call) {
    const test_case *c = &call->params;
    return (nnk_conv_options){.stride = c->stride,
                              .dilation = c->dilation,
                              .padding = (nnk_padding)c->pad.same,
                              .pad = c->pad.edges,
                              .output_padding = c->extra,
                              .groups = c->groups,
                              .flip = c->flip,
                              .activation = (nnk_activation)c->act,
                              .activation_args = make_activation_args(call),
                              .rounding = (nnk_rounding)c->rounding,
                              .result = call->result};
}

nnk_dense_options make_dense_options(const operator_call *call) {
    return (nnk_dense_options){(nnk_activation)call->params.act, make_activation_args(call),
                               (nnk_rounding)call->params.rounding, call->result};
}

nnk_elementwise_options make_elementwise_options(const operator_call *call) {
    return (nnk_elementwise_options){(nnk_activation)call->params.act, make_activation_args(call), call->result};
}

nnk_pool_options make_pool_options(const operator_call *call) {
    const test_case *c = &call->params;
    return (nnk_pool_options){.size = c->k,
                              .stride = c->stride,
                              .padding = (nnk_padding)c->pad.same,
                              .pad = c->pad.edges,
                              .ceil = c->ceil,
                              .count_padding = c->count_pad,
                              .global = c->global,
                              .result = call->result};
}

nnk_norm make_norm(const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    return (nnk_norm){t[SCALE], t[OFFSET], t[MEAN], t[VARIANCE], call->params.eps};
}
