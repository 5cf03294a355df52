#pragma once

#include "api/gradients.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "nodes/gradient.h"

/* ---- Checks that the training operators share ------------------------------------------------------------------- */

NNK__STATIC bool nnk__check_f32(nnk_context *ctx, const char *name, nnk_type type) {
    if (NNK__WITH_F32 && type == NNK_F32) return true;
    return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, but training requires f32%s", name, nnk__get_type_name(type),
                     NNK__WITH_F32 ? "" : ", which this build omits");
}

/* Checks that every operand added so far is f32, except those in `excluded_mask`. */
NNK__STATIC bool nnk__check_all_f32(const nnk__call *call, unsigned excluded_mask) {
    const unsigned checked_mask = call->node->present_mask & ~excluded_mask;
    for (int i = 0; i < NNK__MAX_OPERANDS; i++) {
        const nnk__operand *operand = &call->node->operands[i];
        if (checked_mask & NNK__BIT(i) && !nnk__check_f32(call->ctx, operand->name, operand->type)) return false;
    }
    return true;
}

NNK__STATIC bool nnk__check_sizes(nnk_context *ctx, const char *name, const nnk_shape *actual,
                                  const nnk_shape *expected) {
    if (nnk__has_same_sizes(actual, expected)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d; expected n=%d h=%d w=%d c=%d", name,
                     (int)actual->n, (int)actual->h, (int)actual->w, (int)actual->c, (int)expected->n, (int)expected->h,
                     (int)expected->w, (int)expected->c);
}

NNK__STATIC bool nnk__check_same_layout(nnk_context *ctx, const char *name, nnk_layout layout, const char *other_name,
                                        nnk_layout other_layout) {
    if (layout == other_layout) return true;
    return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s must have the same layout as %s", name, other_name);
}

/* Checks the element count of operand `index`, if it is present. */
NNK__STATIC bool nnk__check_element_count(const nnk__call *call, int index, nnk__index expected) {
    const nnk__operand *operand = &call->node->operands[index];
    if (!operand->bytes || nnk__get_element_count(operand) == expected) return true;
    return NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "%s has %z elements; expected %z", operand->name,
                     (size_t)nnk__get_element_count(operand), (size_t)expected);
}

/* Checks that `gradients` requests at least one gradient, and only those in `supported_mask`. Every operator has dx. */
NNK__STATIC bool nnk__check_gradients(nnk_context *ctx, const nnk_gradients *gradients, unsigned supported_mask) {
    if (!gradients) return NNK__FAIL(ctx, NNK_ERROR_NULL, "gradients is null");
    if (gradients->dw && !(supported_mask & NNK__BIT(NNK__DW)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dw is set, but this operator has no weights");
    if (gradients->dbias && !(supported_mask & NNK__BIT(NNK__DBIAS)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dbias is set, but this operator has no bias");
    if (!gradients->dx && !gradients->dw && !gradients->dbias)
        return NNK__FAIL(ctx, NNK_ERROR_NULL, "dx, dw and dbias are all null");
    if (gradients->accumulate_dx && !gradients->dx)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_dx is set, but dx is null");
    if (gradients->accumulate_weights && !gradients->dw && !gradients->dbias)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_weights is set, but dw and dbias are null");
    return true;
}

#define NNK__ALL_GRADIENTS (NNK__BIT(NNK__DX) | NNK__BIT(NNK__DW) | NNK__BIT(NNK__DBIAS))

/* `result` describes y of the forward call, and not dx. Checks that it is valid for an f32 forward call. */
NNK__STATIC bool nnk__check_forward_result(nnk_context *ctx, const nnk_result *result) {
    if ((!result->type || result->type == NNK_F32) && !nnk__has_quant_params(result->scale, result->zero_point))
        return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                     "result has a scale, a zero point or another type, but training requires f32");
}

/* ---- Operands of the training operators ------------------------------------------------------------------------- */

/* Returns the kind that the layout of `tensor` implies, for an argument that may be data or any filter. */
NNK__INLINE nnk__tensor_kind nnk__infer_tensor_kind(const nnk_tensor *tensor) {
    return tensor && tensor->shape.layout == NNK_LOCAL ? NNK__LOCAL_FILTER_TENSOR : nnk__get_tensor_kind(tensor);
}

/* Adds the input dy, which must have the sizes of `y_shape`. */
NNK__STATIC bool nnk__add_dy(nnk__call *call, const nnk_tensor *dy, const nnk_shape *y_shape, nnk__view *view) {
    return nnk__add_input(call, NNK__DY, "dy", dy, NNK__DATA_TENSOR, view) &&
           nnk__check_sizes(call->ctx, "dy", &dy->shape, y_shape);
}

/* Adds the output `gradient`, unless it is null. Its default shape is `shape`. If `view` is null, it instead has one
 * value per channel of `shape`. */
NNK__STATIC bool nnk__add_gradient(nnk__call *call, int index, const char *name, nnk_tensor *gradient,
                                   const nnk_shape *shape, bool accumulates, nnk__view *view) {
    if (!gradient) return true;
    nnk_tensor output = *gradient;
    if (accumulates && output.access == NNK_BUFFER) {
        /* A buffer that is also read must keep its current shape, so it is validated as an NNK_OUTPUT. */
        if (!nnk__add_tensor(call, index, name, &output, nnk__infer_tensor_kind(&output))) return false;
        output.access = NNK_OUTPUT;
    }
    nnk__output_descriptor *descriptor = &call->outputs[call->output_count];
    const bool is_valid = view ? nnk__add_named_output(call, index, name, &output, *shape, NULL, view)
                               : nnk__add_vector_output(call, index, name, &output, NNK_F32, shape->c);
    descriptor->buffer = output.access == NNK_BUFFER ? gradient : NULL; /* It must not point to the local copy. */
    if (view) view->accumulate = accumulates;
    return is_valid;
}

/* Adds an f32 tensor that is updated in place. */
NNK__STATIC bool nnk__add_updated_tensor(nnk__call *call, int index, const char *name, nnk_tensor *tensor) {
    if (!nnk__add_tensor(call, index, name, tensor, nnk__infer_tensor_kind(tensor)) || !tensor) return false;
    if (tensor->access != NNK_OUTPUT && tensor->access != NNK_BUFFER)
        return NNK__FAIL(call->ctx, NNK_ERROR_READ_ONLY, "%s is read-only; create it with nnk_output()", name);
    call->node->written_mask |= NNK__BIT(index);
    return nnk__check_f32(call->ctx, name, tensor->shape.type);
}
