#pragma once

#include "nodes/pad_fill.h"
#include "reference/common.h"

/* ---- Reference kernel of the constant fill of nnk_pad(). A work item is one output ------------------------------
 *
 * It fills all of y, because the next node overwrites the interior with x.
 */

NNK__STATIC bool nnk__configure_pad_fill_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                   nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_elementwise(node)->y, config);
}

NNK__STATIC void nnk__run_pad_fill_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pad_fill *fill = nnk__get_pad_fill(args->node);
    const nnk__index element_bytes = nnk__get_element_bytes(fill->elementwise.y.type);
    unsigned char *y = (unsigned char *)args->data[NNK__Y];
    for (nnk__index item = begin; item < end; item++)
        nnk__memcpy(y + item * element_bytes, fill->element, (size_t)element_bytes);
}

static const nnk__kernel nnk__pad_fill_reference = {"reference", nnk__configure_pad_fill_reference, NULL,
                                                    nnk__run_pad_fill_reference};
