#pragma once

#include "ops/convert.h"

/* ---- nnk_concat(): one conversion node per input, each into a slice of y ---------------------------------------- */

typedef struct nnk__concat_call {
    const nnk_tensor *const *inputs;
    nnk_axis axis;
    nnk__view y;
    nnk__index *next_offset; /* The index along `axis` at which the next input starts. */
} nnk__concat_call;

NNK__INLINE int32_t *nnk__get_shape_axis(nnk_shape *shape, nnk_axis axis) {
    return axis == NNK_CHANNELS ? &shape->c
           : axis == NNK_WIDTH  ? &shape->w
           : axis == NNK_HEIGHT ? &shape->h
                                : &shape->n;
}

NNK__INLINE nnk__axis *nnk__get_view_axis(nnk__view *view, nnk_axis axis) {
    return axis == NNK_CHANNELS ? &view->c : axis == NNK_WIDTH ? &view->w : axis == NNK_HEIGHT ? &view->h : &view->n;
}

/* `next_offset` relies on nnk__submit_nodes() building the nodes in order, from index 0 in each of its passes. */
NNK__COLD const nnk__kernel *const *nnk__build_concat_node(nnk__call *call, const void *arguments, int index) {
    const nnk__concat_call *concat = (const nnk__concat_call *)arguments;
    const nnk_tensor *x = concat->inputs[index];
    nnk__elementwise *op = (nnk__elementwise *)(void *)call->node;
    nnk_shape x_shape = x->shape;
    const nnk__index offset = index ? *concat->next_offset : 0;
    const nnk__index size = *nnk__get_shape_axis(&x_shape, concat->axis);
    *concat->next_offset = offset + size;
    op->y = concat->y;
    nnk__slice_output(op, nnk__get_view_axis(&op->y, concat->axis), offset, size);
    if (!nnk__add_input(call, NNK__X, "an input", x, NNK__DATA_TENSOR, &op->x) ||
        !nnk__resolve_conversion(call, op, &x->quantization))
        return NULL;
    return nnk__coalesce_elementwise(op, false);
}

/* Checks every input, and sets `y_shape` to the shape of the first with the sum of all sizes along the axis. */
NNK__COLD bool nnk__resolve_concat_shape(nnk__call *call, const nnk__concat_call *concat, int input_count,
                                         nnk_shape *y_shape) {
    nnk_context *ctx = call->ctx;
    if ((unsigned)concat->axis > NNK_BATCH)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "axis is %d, which is not an nnk_axis", (int)concat->axis);
    if (input_count < 1) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "count is %d; expected at least 1", input_count);
    if (!concat->inputs) return NNK__FAIL(ctx, NNK_ERROR_NULL, "inputs is null");

    int32_t *y_size = nnk__get_shape_axis(y_shape, concat->axis);
    nnk__index total_size = 0;
    for (int i = 0; i < input_count; i++) {
        const nnk_tensor *x = concat->inputs[i];
        if (!x) return NNK__FAIL(ctx, NNK_ERROR_NULL, "input %d is null", i);
        if (!nnk__add_tensor(call, NNK__X, "an input", x, NNK__DATA_TENSOR) ||
            !nnk__check_convertible(ctx, "an input", x->shape.type, false))
            return false;
        if (i == 0) *y_shape = x->shape;
        nnk_shape x_shape = x->shape;
        int32_t *x_size = nnk__get_shape_axis(&x_shape, concat->axis);
        total_size = nnk__add_saturating(total_size, *x_size);
        *x_size = *y_size; /* Only the other three axes must match. */
        if (!nnk__has_same_sizes(&x_shape, y_shape))
            return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "input %d is n=%d h=%d w=%d c=%d, input 0 is n=%d h=%d w=%d c=%d", i,
                             (int)x->shape.n, (int)x->shape.h, (int)x->shape.w, (int)x->shape.c, (int)y_shape->n,
                             (int)y_shape->h, (int)y_shape->w, (int)y_shape->c);
    }
    if (total_size > NNK_MAX_SIZE) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the size of y along axis exceeds 2^30");
    *y_size = (int32_t)total_size;
    return true;
}

NNK_API nnk_status nnk_concat(nnk_context *ctx, const nnk_tensor *const *inputs, int count, nnk_tensor *y,
                              const nnk_concat_options *options) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    nnk__index next_offset = 0;
    nnk__concat_call concat;
    concat.inputs = inputs;
    concat.axis = options ? options->axis : NNK_CHANNELS;
    concat.next_offset = &next_offset;
    nnk_shape y_shape = NNK_ZEROED;
    if (!nnk__begin_call(call, ctx, "concat", op, sizeof *op) ||
        !nnk__resolve_concat_shape(call, &concat, count, &y_shape) ||
        !nnk__add_output(call, y, y_shape, options ? &options->result : NULL, &concat.y) ||
        !nnk__check_convertible(ctx, "y", concat.y.type, false))
        return nnk__get_status(ctx);
    const nnk_quantization *first = &inputs[0]->quantization;
    if (concat.y.type == NNK_I8 && y_shape.type == NNK_I8)
        nnk__set_default_quant_params(call, &concat.y, first->scale, first->zero_point);
    return nnk__submit_nodes(call, count, nnk__build_concat_node, &concat);
}
