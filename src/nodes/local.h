#pragma once

#include "nodes/conv.h"

/* ---- The node of a locally connected layer, and of the gradients of every layer that has a filter ---------------
 *
 * A locally connected filter is stored as [group][output pixel][input channel][tap][output channel]. In a gradient
 * node, `conv.y` describes dy, and `conv.x` or `conv.w` describes the gradient that the node writes.
 */

typedef struct nnk__local {
    nnk__conv conv; /* Its view `w` describes the filter of one output pixel. */
    nnk__view bias; /* Valid if `has_pixel_bias`. */
    bool has_pixel_bias;
    bool is_flipped;    /* The filter stores its taps in reverse order. */
    bool has_positions; /* Set in gradient nodes only: each output pixel has its own filter. */
} nnk__local;

NNK__INLINE const nnk__local *nnk__get_local(const nnk__node *node) { return (const nnk__local *)(const void *)node; }

/* Returns the element offset of the first weight of `output_channel` at the output pixel (h, w). */
NNK__INLINE nnk__index nnk__get_local_weights_offset(const nnk__conv *conv, nnk__index output_channel, nnk__index h,
                                                     nnk__index w) {
    const nnk__index group = output_channel / conv->group_output_channels;
    const nnk__index filter_index = (group * conv->y.h.size + h) * conv->y.w.size + w;
    return filter_index * nnk__get_reduction_size(conv) * conv->group_output_channels + output_channel -
           group * conv->group_output_channels;
}
