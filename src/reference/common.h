#pragma once

#include "core/node.h"
#include "core/view.h"
#include "reference/half.h"

/* ---- Work items and tensor accessors of the reference kernels ---------------------------------------------------
 *
 * A reference kernel is the specification of its operator. It computes one output at a time, in double or in 64-bit
 * integers, and shares no arithmetic with the optimized kernels, so that each can be tested against the other.
 */

typedef struct nnk__coordinates {
    nnk__index n, h, w, c;
} nnk__coordinates;

/* Configures a reference kernel. Its cost is so high that it is selected only if it is forced or the only candidate. */
NNK__INLINE bool nnk__configure_reference(nnk__index work_item_count, nnk__kernel_config *config) {
    config->work_item_count = work_item_count;
    config->cost.cycles = NNK__FALLBACK_COST;
    return true;
}

/* Configures a reference kernel that has one work item per element of `output`. */
NNK__STATIC bool nnk__configure_each_output(const nnk__view *output, nnk__kernel_config *config) {
    return nnk__configure_reference(output->n.size * output->h.size * output->w.size * output->c.size, config);
}

/* Returns the coordinates of element `index` of `view`, counted in the order n, h, w, c in every layout. */
NNK__STATIC nnk__coordinates nnk__unravel_index(const nnk__view *view, nnk__index index) {
    const nnk__index pixel = index / view->c.size;
    const nnk__index row = pixel / view->w.size;
    const nnk__coordinates point = {row / view->h.size, row % view->h.size, pixel % view->w.size, index % view->c.size};
    return point;
}

NNK__INLINE nnk__index nnk__get_offset_at(const nnk__view *view, nnk__coordinates point) {
    return nnk__get_offset(view, point.n, point.h, point.w, point.c);
}

/* ---- Float tensors, in either precision ------------------------------------------------------------------------- */

NNK__INLINE double nnk__read_element_as_double(const void *data, nnk_type type, nnk__index offset) {
    if (NNK__WITH_F16 && type == NNK_F16) return nnk__reference_decode_f16(((const uint16_t *)data)[offset]);
    return ((const float *)data)[offset];
}

NNK__INLINE double nnk__read_as_double(const void *data, const nnk__view *view, nnk__coordinates point) {
    return nnk__read_element_as_double(data, view->type, nnk__get_offset_at(view, point));
}

NNK__STATIC void nnk__write_from_double(void *data, const nnk__view *view, nnk__coordinates point, double value) {
    const nnk__index offset = nnk__get_offset_at(view, point);
    if (NNK__WITH_F16 && view->type == NNK_F16) {
        ((uint16_t *)data)[offset] = nnk__reference_encode_f16(value);
    } else {
        ((float *)data)[offset] = (float)value;
    }
}

/* Returns element `channel` of a per-channel operand, or `default_value` if the operand is absent. */
NNK__STATIC double nnk__read_channel(const nnk__kernel_args *args, int operand, nnk__index channel,
                                     double default_value) {
    if (!args->data[operand]) return default_value;
    return nnk__read_element_as_double(args->data[operand], args->node->operands[operand].type, channel);
}

/* ---- Integer tensors -------------------------------------------------------------------------------------------- */

/* Returns the stored value, from which the zero point has not been subtracted. */
NNK__INLINE int32_t nnk__read_quantized(const void *data, const nnk__view *view, nnk__coordinates point) {
    const nnk__index offset = nnk__get_offset_at(view, point);
    return view->type == NNK_U8 ? ((const uint8_t *)data)[offset] : ((const int8_t *)data)[offset];
}

/* Stores `value` clamped to [qmin, qmax], a range that the type of `view` must be able to represent. */
NNK__STATIC void nnk__write_quantized(void *data, const nnk__view *view, nnk__coordinates point, int64_t value,
                                      int32_t qmin, int32_t qmax) {
    const nnk__index offset = nnk__get_offset_at(view, point);
    const int64_t clamped = value < qmin ? qmin : value > qmax ? qmax : value;
    if (view->type == NNK_I32) ((int32_t *)data)[offset] = (int32_t)clamped;
    if (view->type == NNK_I16) ((int16_t *)data)[offset] = (int16_t)clamped;
    if (nnk__is_quantized(view->type)) ((uint8_t *)data)[offset] = (uint8_t)clamped;
}
