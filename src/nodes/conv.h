#pragma once

#include "core/node.h"
#include "core/quantization.h"
#include "core/view.h"
#include "core/window.h"
#include "nodes/activation.h"

/* ---- The node of a convolution, a dense layer, or one phase of a transposed convolution ------------------------- */

typedef struct nnk__conv {
    nnk__node node;
    /* In `w`, axis n spans all output channels and axis c the input channels of one group. If `is_transposed`, it is
     * c that spans all groups. */
    nnk__view x, w, y;
    nnk__window window;
    nnk__index group_count, group_input_channels, group_output_channels;
    bool is_transposed;
    nnk__activation activation;
    nnk__requantization requantization;
} nnk__conv;

NNK__INLINE const nnk__conv *nnk__get_conv(const nnk__node *node) { return (const nnk__conv *)(const void *)node; }

NNK__INLINE nnk__index nnk__get_tap_count(const nnk__conv *conv) {
    return conv->window.h.kernel_size * conv->window.w.kernel_size;
}

/* Returns the number of products that one output sums. */
NNK__INLINE nnk__index nnk__get_reduction_size(const nnk__conv *conv) {
    return nnk__get_tap_count(conv) * conv->group_input_channels;
}

/* Returns a float, for cost models. */
NNK__INLINE float nnk__get_output_pixel_count(const nnk__conv *conv) {
    return (float)(conv->y.n.size * conv->y.h.size * conv->y.w.size);
}

/* Returns the first input channel of the group that `output_channel` belongs to. */
NNK__INLINE nnk__index nnk__get_first_input_channel(const nnk__conv *conv, nnk__index output_channel) {
    return conv->group_count == 1 ? 0 : output_channel / conv->group_output_channels * conv->group_input_channels;
}

/* The result is a constant in a build that has only one of the two types. */
NNK__INLINE bool nnk__is_integer(const nnk__conv *conv) {
    return NNK__WITH_I8 && (!NNK__WITH_F32 || conv->x.type == NNK_I8);
}
