#pragma once

#include "api/options.h"
#include "core/error.h"
#include "core/tensor.h"

/* ---- Validating tensors -----------------------------------------------------------------------------------------
 *
 * Each check returns true, or sets an error in `ctx` and returns false. `name` is the tensor's name in the message.
 */

/* The class of layouts that a parameter accepts. */
typedef enum nnk__tensor_kind { NNK__DATA_TENSOR, NNK__FILTER_TENSOR, NNK__LOCAL_FILTER_TENSOR } nnk__tensor_kind;

/* Returns the kind for a parameter that accepts both data and ordinary filters. `tensor` may be null. */
NNK__INLINE nnk__tensor_kind nnk__get_tensor_kind(const nnk_tensor *tensor) {
    return tensor && nnk__is_filter_layout(tensor->shape.layout) ? NNK__FILTER_TENSOR : NNK__DATA_TENSOR;
}

NNK__COLD bool nnk__check_shape(nnk_context *ctx, const char *name, const nnk_shape *shape, nnk__tensor_kind kind) {
    if (!nnk__is_type(shape->type))
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s has no type; is it a buffer that nothing has written?", name);
    if (kind == NNK__DATA_TENSOR && !nnk__is_data_layout(shape->layout))
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s needs a data layout, such as NNK_NHWC", name);
    if (kind != NNK__DATA_TENSOR &&
        (!nnk__is_filter_layout(shape->layout) || (shape->layout == NNK_LOCAL) != (kind == NNK__LOCAL_FILTER_TENSOR)))
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s needs %s", name,
                         kind == NNK__FILTER_TENSOR ? "a filter layout, such as NNK_OIHW" : "the layout NNK_LOCAL");
    if (kind == NNK__LOCAL_FILTER_TENSOR && shape->positions < 1)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d positions", name, (int)shape->positions);
    if (shape->n < 1 || shape->h < 1 || shape->w < 1 || shape->c < 1)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d; each size must be at least 1", name,
                         (int)shape->n, (int)shape->h, (int)shape->w, (int)shape->c);
    if (nnk__has_blocked_n(shape->layout) && shape->n % NNK__LAYOUT_BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s has %d output channels; its layout needs a multiple of 8", name,
                         (int)shape->n);
    if (nnk__has_blocked_c(shape->layout) && shape->c % NNK__LAYOUT_BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s has %d channels; its layout needs a multiple of 8", name,
                         (int)shape->c);
    return true;
}

/* Checks that `type` is `expected_type`. If that is a float type, any float type matches. */
NNK__COLD bool nnk__check_type(nnk_context *ctx, const char *name, nnk_type type, nnk_type expected_type) {
    if (type == expected_type || (nnk__is_float(type) && nnk__is_float(expected_type))) return true;
    return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, and must be %s", name, nnk__get_type_name(type),
                     nnk__is_float(expected_type) ? "f32 or f16" : nnk__get_type_name(expected_type));
}

/* Always fails. */
NNK__INLINE bool nnk__reject_type(nnk_context *ctx, const char *name, nnk_type type) {
    return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, which this operator or build does not support", name,
                     nnk__get_type_name(type));
}

NNK__INLINE bool nnk__has_quant_params(float scale, int32_t zero_point) {
    return nnk__float_to_bits(scale) || zero_point;
}

NNK__INLINE bool nnk__is_same_quantization(const nnk_quantization *quantization, const nnk_result *result) {
    return nnk__float_to_bits(quantization->scale) == nnk__float_to_bits(result->scale) &&
           quantization->zero_point == result->zero_point;
}

/* Checks that `tensor` has no quantization that operators would ignore. */
NNK__COLD bool nnk__check_quantization_is_used(nnk_context *ctx, const char *name, const nnk_tensor *tensor) {
    const nnk_quantization *quantization = &tensor->quantization;
    const bool is_per_channel = quantization->scales || quantization->multipliers;
    if (!nnk__is_quantized(tensor->shape.type) &&
        (is_per_channel || nnk__has_quant_params(quantization->scale, quantization->zero_point)))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has a scale or zero point, but is %s", name,
                         nnk__get_type_name(tensor->shape.type));
    if (!is_per_channel || nnk__is_filter_layout(tensor->shape.layout)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has scales or multipliers, which only a filter takes", name);
}

/* Checks that `type` can represent `zero_point`, which must be 0 if the type is not quantized. */
NNK__COLD bool nnk__check_zero_point(nnk_context *ctx, const char *name, nnk_type type, int32_t zero_point) {
    const int32_t qmin = nnk__get_qmin(type);
    const int32_t qmax = nnk__get_qmax(type);
    if (zero_point >= qmin && zero_point <= qmax) return true;
    return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has zero point %d; expected %d to %d", name, (int)zero_point,
                     (int)qmin, (int)qmax);
}

NNK__COLD bool nnk__check_scale(nnk_context *ctx, const char *name, float scale) {
    return nnk__is_valid_scale(scale) ||
           NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s needs a positive, finite scale", name);
}

/* Checks that the NNK_OUTPUT `y` has the sizes of `expected`, and matches each field of `result` that is set. */
NNK__COLD bool nnk__check_output_matches(nnk_context *ctx, const char *name, const nnk_tensor *y,
                                         const nnk_shape *expected, const nnk_result *result) {
    const nnk_shape *actual = &y->shape;
    if (!nnk__has_same_sizes(actual, expected))
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d, the result is n=%d h=%d w=%d c=%d", name,
                         (int)actual->n, (int)actual->h, (int)actual->w, (int)actual->c, (int)expected->n,
                         (int)expected->h, (int)expected->w, (int)expected->c);
    if (actual->layout == NNK_LOCAL && actual->positions != expected->positions)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d positions, the result has %d", name, (int)actual->positions,
                         (int)expected->positions);
    if (result->type && result->type != actual->type)
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, result.type is %s", name, nnk__get_type_name(actual->type),
                         nnk__get_type_name(result->type));
    if (result->layout && result->layout != actual->layout)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "the layout of %s differs from result.layout", name);
    if (nnk__has_quant_params(result->scale, result->zero_point) &&
        !nnk__is_same_quantization(&y->quantization, result))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "the scale or zero point of %s differs from that of result",
                         name);
    return true;
}
