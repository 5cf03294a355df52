#pragma once

#include "core/backend.h"
#include "core/call.h"
#include "core/default_options.h"
#include "core/validate.h"
#include "core/view.h"

/* ---- Adding a call's tensors to its node as operands ------------------------------------------------------------
 *
 * Each nnk__add_* function validates a tensor and stores it at call->node->operands[index]. It returns false after an
 * error, whose message calls the tensor `name`.
 */

/* Adds the array at `data`, whose `shape` has passed nnk__check_shape(). */
NNK__COLD bool nnk__add_operand(nnk__call *call, int index, const char *name, const void *data,
                                const nnk_shape *shape) {
    nnk__operand *operand = &call->node->operands[index];
    operand->data = data;
    operand->name = NNK__MESSAGE_TEXT(name);
    operand->bytes = nnk__get_shape_bytes(shape);
    operand->type = shape->type;
    call->node->present_mask |= NNK__BIT(index);
    if (shape->type == NNK_F16 && !NNK__WITH_F16)
        return NNK__FAIL(call->ctx, NNK_ERROR_TYPE, "%s is f16, which this build omits", name);
    if (!operand->bytes)
        return NNK__FAIL(call->ctx, NNK_ERROR_LIMIT, "%s is n=%d h=%d w=%d c=%d, which is too large", name,
                         (int)shape->n, (int)shape->h, (int)shape->w, (int)shape->c);
    if (!data && !call->ctx->private_.is_measuring)
        return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "%s has null data", name);
    return !nnk__get_backend(call->ctx) || call->ctx->backend->check_operand(call->ctx, operand, call->op_kind);
}

/* Adds a required input. */
NNK__COLD bool nnk__add_tensor(nnk__call *call, int index, const char *name, const nnk_tensor *tensor,
                               nnk__tensor_kind kind) {
    nnk_context *ctx = call->ctx;
    if (!tensor) return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", name);
    if (!nnk__check_shape(ctx, name, &tensor->shape, kind) || !nnk__check_quantization_is_used(ctx, name, tensor) ||
        !nnk__add_operand(call, index, name, tensor->data, &tensor->shape))
        return false;
    nnk__node *node = call->node;
    if (tensor->access == NNK_BUFFER && tensor->data && node->operands[index].bytes > tensor->capacity)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "%s's shape takes %z bytes, its buffer has %z", name,
                         node->operands[index].bytes, tensor->capacity);
    node->constant_mask &= ~NNK__BIT(index);
    if (tensor->access == NNK_CONSTANT) node->constant_mask |= NNK__BIT(index);
    return true;
}

/* Adds a required input, and sets `view` to it. */
NNK__COLD bool nnk__add_input(nnk__call *call, int index, const char *name, const nnk_tensor *tensor,
                              nnk__tensor_kind kind, nnk__view *view) {
    if (!nnk__add_tensor(call, index, name, tensor, kind)) return false;
    nnk__init_view(view, &tensor->shape, tensor->quantization.zero_point);
    return nnk__check_zero_point(call->ctx, name, view->type, view->zero_point);
}

/* Adds an optional input that has `channel_count` elements in any shape. `tensor` may be null. */
NNK__COLD bool nnk__add_vector_input(nnk__call *call, int index, const char *name, const nnk_tensor *tensor,
                                     nnk_type type, nnk__index channel_count) {
    if (!tensor) return true;
    if (!nnk__add_tensor(call, index, name, tensor, nnk__get_tensor_kind(tensor)) ||
        !nnk__check_type(call->ctx, name, tensor->shape.type, type))
        return false;
    const nnk__index element_count = nnk__get_element_count(&call->node->operands[index]);
    if (element_count == channel_count) return true;
    return NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "%s has %z values for %d channels", name, (size_t)element_count,
                     (int)channel_count);
}

/* Returns the operator's kernel list for `type`. It is null if the operator or the build does not support the type. */
NNK__INLINE const nnk__kernel *const *nnk__select_kernels_by_type(nnk_type type,
                                                                  const nnk__kernel *const *float_kernels,
                                                                  const nnk__kernel *const *i8_kernels) {
    if (NNK__WITH_F32 && nnk__is_float(type)) return float_kernels;
    return NNK__WITH_I8 && type == NNK_I8 ? i8_kernels : NULL;
}

/* Rejects the type of x if `kernels`, the result of nnk__select_kernels_by_type(), is null. */
NNK__COLD bool nnk__check_kernels(const nnk__call *call, const nnk__kernel *const *kernels) {
    const nnk__operand *x = &call->node->operands[NNK__X];
    return kernels || nnk__reject_type(call->ctx, x->name, x->type);
}

/* ---- Outputs ---------------------------------------------------------------------------------------------------- */

/* Returns whether the user has given `buffer` a quantization that `result` does not repeat. */
NNK__INLINE bool nnk__would_lose_quantization(const nnk_tensor *buffer, const nnk_result *result) {
    const nnk_quantization *quantization = &buffer->quantization;
    if (!buffer->shape.type && (quantization->scales || quantization->multipliers)) return true;
    const bool is_from_user = !buffer->shape.type || nnk__get_shape_flags(&buffer->shape) & NNK__USER_QUANTIZED;
    return is_from_user && nnk__has_quant_params(quantization->scale, quantization->zero_point) &&
           !nnk__is_same_quantization(quantization, result);
}

/* Adds a required output, appends its descriptor to call->outputs, and sets `view` to it. `shape` has the deduced
 * sizes, and the default type and layout. `requested` is the `result` of the operator's options, or null. */
NNK__COLD bool nnk__add_named_output(nnk__call *call, int index, const char *name, nnk_tensor *y, nnk_shape shape,
                                     const nnk_result *requested, nnk__view *view) {
    static const nnk_result default_result = NNK_ZEROED;
    const nnk__tensor_kind kind = shape.layout == NNK_LOCAL             ? NNK__LOCAL_FILTER_TENSOR
                                  : nnk__is_filter_layout(shape.layout) ? NNK__FILTER_TENSOR
                                                                        : NNK__DATA_TENSOR;
    nnk_context *ctx = call->ctx;
    nnk__output_descriptor *output = &call->outputs[call->output_count++];
    nnk_result result = requested ? *requested : default_result;
    if (!y) return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", name);
    if (y->access != NNK_OUTPUT && y->access != NNK_BUFFER)
        return NNK__FAIL(ctx, NNK_ERROR_READ_ONLY, "%s is read-only; make it with nnk_output() or nnk_buffer()", name);
    if (y->access == NNK_BUFFER && nnk__would_lose_quantization(y, &result))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION,
                         "%s is a buffer, so give its scale in the options' result, not with nnk_quantized() or scales",
                         name);
    if (y->access == NNK_OUTPUT) {
        if (!nnk__check_shape(ctx, name, &y->shape, kind) || !nnk__check_quantization_is_used(ctx, name, y) ||
            !nnk__check_output_matches(ctx, name, y, &shape, &result))
            return false;
        const nnk_result declared = {y->shape.type, y->shape.layout, y->quantization.scale, y->quantization.zero_point};
        result = declared;
    }

    const bool keeps_layout = !result.layout || result.layout == shape.layout;
    nnk__set_shape_flags(&shape, keeps_layout ? nnk__get_shape_flags(&shape) & NNK__FLATTEN_ORDER_MASK : 0);
    if (result.type) shape.type = result.type;
    if (result.layout) shape.layout = result.layout;
    if (!nnk__check_shape(ctx, name, &shape, kind) || !nnk__add_operand(call, index, name, y->data, &shape))
        return false;
    if (!nnk__is_quantized(shape.type) && nnk__has_quant_params(result.scale, result.zero_point))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "result has a scale or zero point, but %s is %s", name,
                         nnk__get_type_name(shape.type));
    if (y->access == NNK_BUFFER && y->data && call->node->operands[index].bytes > y->capacity)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "%s needs %z bytes, its buffer has %z", name,
                         call->node->operands[index].bytes, y->capacity);

    call->node->written_mask |= NNK__BIT(index);
    output->buffer = y->access == NNK_BUFFER ? y : NULL;
    output->shape = shape;
    output->scale = result.scale;
    output->zero_point = result.zero_point;
    nnk__init_view(view, &shape, result.zero_point);
    return nnk__check_zero_point(ctx, name, shape.type, result.zero_point);
}

/* Calls nnk__add_named_output() for the operand y. */
NNK__INLINE bool nnk__add_output(nnk__call *call, nnk_tensor *y, nnk_shape shape, const nnk_result *requested,
                                 nnk__view *view) {
    return nnk__add_named_output(call, NNK__Y, "y", y, shape, requested, view);
}

/* Adds a float output that has `channel_count` elements. An NNK_OUTPUT may have any shape of that size. */
NNK__COLD bool nnk__add_vector_output(nnk__call *call, int index, const char *name, nnk_tensor *y, nnk_type type,
                                      int32_t channel_count) {
    nnk_shape shape = nnk_vector(type, channel_count);
    if (y && y->access == NNK_OUTPUT &&
        nnk_bytes(y->shape) == (size_t)channel_count * (size_t)nnk__get_element_bytes(y->shape.type))
        shape = y->shape;
    nnk__view view;
    return nnk__add_named_output(call, index, name, y, shape, NULL, &view) &&
           nnk__check_type(call->ctx, name, view.type, type);
}

/* Gives `scale` and `zero_point` to the first output and its view `y`, if it is a buffer that has none. An NNK_OUTPUT
 * gets no defaults, because the next call could not read them from its struct. Returns whether the output has them. */
NNK__COLD bool nnk__set_default_quant_params(nnk__call *call, nnk__view *y, float scale, int32_t zero_point) {
    nnk__output_descriptor *output = &call->outputs[0];
    if (output->buffer && !nnk__has_quant_params(output->scale, output->zero_point)) {
        output->scale = scale;
        output->zero_point = zero_point;
        y->zero_point = zero_point;
    }
    return nnk__float_to_bits(output->scale) == nnk__float_to_bits(scale) && output->zero_point == zero_point;
}

/* Checks that x and y are both floats, or both i8 with the same quantization, which a buffer inherits from x. */
NNK__INLINE bool nnk__inherit_quant_params(nnk__call *call, const nnk__view *x, const nnk_quantization *x_quantization,
                                           nnk__view *y) {
    if (!nnk__check_type(call->ctx, "y", y->type, x->type)) return false;
    if (y->type != NNK_I8 || nnk__set_default_quant_params(call, y, x_quantization->scale, x->zero_point)) return true;
    return NNK__FAIL(call->ctx, NNK_ERROR_QUANTIZATION, "y must have x's scale and zero point");
}

/* A 1 x 1 filter may be the matrix of a dense layer, whose inputs keep their order in any layout. This stores that
 * order in the shape of `y`, the call's first output, which holds the same filter as `source`. */
NNK__COLD void nnk__keep_flatten_order(nnk__call *call, nnk_tensor *y, const nnk_shape *source) {
    nnk_shape *shape = &call->outputs[0].shape;
    if (!nnk__is_filter_layout(source->layout) || source->h > 1 || source->w > 1) return;
    nnk_layout order = (nnk_layout)(nnk__get_shape_flags(source) & NNK__FLATTEN_ORDER_MASK);
    if (!order) order = nnk__get_flatten_order(source->layout);
    const int32_t flags = order == nnk__get_flatten_order(shape->layout) ? 0 : order;
    nnk__set_shape_flags(shape, flags);
    if (y->access == NNK_OUTPUT && nnk__get_shape_flags(&y->shape) != flags) nnk__set_shape_flags(&y->shape, flags);
}

/* Allows the most recently added output to alias input `index`, if its type, layout and sizes equal `input_shape`. */
NNK__COLD void nnk__allow_in_place(const nnk__call *call, int index, const nnk_shape *input_shape) {
    if (nnk__has_same_shape(input_shape, &call->outputs[call->output_count - 1].shape))
        call->node->alias_mask |= NNK__BIT(index);
}
