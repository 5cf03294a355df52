#pragma once

#include "isa/vector.h"
#include "nodes/pad_fill.h"

/* ---- Filling the border of a padded tensor with a constant ------------------------------------------------------
 *
 * In every layout a row of pixels is contiguous, with all its channels, a block of them, or one. Such a row is a work
 * item. It is filled completely if any of its channels is padding, so x must be copied into y afterwards.
 */

#define NNK__PAD_FILL_ROW_CYCLES 20.0f

/* Fills `bytes` bytes with copies of `element`. Unless memset() can, it repeatedly doubles the filled prefix. */
NNK__NOINLINE void nnk__fill_with_element(char *target, nnk__index bytes, const unsigned char *element,
                                          nnk__index element_bytes) {
    if (!bytes) return;
    nnk__index equal_bytes = 1;
    while (equal_bytes < element_bytes && element[equal_bytes] == element[0]) equal_bytes++;
    if (equal_bytes == element_bytes) {
        nnk__memset(target, element[0], (size_t)bytes);
        return;
    }
    nnk__memcpy(target, element, (size_t)element_bytes);
    for (nnk__index filled = element_bytes; filled < bytes; filled *= 2)
        nnk__memcpy(target + filled, target, (size_t)nnk__min(filled, bytes - filled));
}

NNK__STATIC void nnk__run_pad_fill(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pad_fill *fill = nnk__get_pad_fill(args->node);
    const nnk__view *x = &nnk__get_elementwise(args->node)->x;
    const nnk__view *y = &nnk__get_elementwise(args->node)->y;
    const nnk__index element_bytes = nnk__get_element_bytes(y->type);
    const nnk__index row_channels = y->w.stride;
    const nnk__index pixel_bytes = row_channels * element_bytes;
    const nnk__index row_bytes = y->w.size * pixel_bytes;
    const nnk__index right_offset = (fill->left + x->w.size) * pixel_bytes;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__index h = item % y->h.size - fill->top;
        const nnk__index c = item / y->h.size * row_channels % y->c.size - fill->channels_before;
        const bool is_interior = h >= 0 && h < x->h.size && c >= 0 && c + row_channels <= x->c.size;
        char *row = (char *)args->data[NNK__Y] + item * row_bytes;
        nnk__fill_with_element(row, is_interior ? fill->left * pixel_bytes : row_bytes, fill->element, element_bytes);
        if (is_interior)
            nnk__fill_with_element(row + right_offset, row_bytes - right_offset, fill->element, element_bytes);
    }
}

NNK__COLD bool nnk__configure_pad_fill(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    (void)limits;
    const nnk__index output_count = nnk__get_element_count(&node->operands[NNK__Y]);
    config->work_item_count = output_count / nnk__get_elementwise(node)->y.h.stride;
    config->cost.cycles = (float)(output_count - nnk__get_element_count(&node->operands[NNK__X])) / NNK__LANES +
                          NNK__PAD_FILL_ROW_CYCLES * (float)config->work_item_count;
    return true;
}

static const char nnk__pad_fill_name[] = "border"; /* The linker can drop an array, unlike a string literal. */
static const nnk__kernel nnk__pad_fill_rows = {nnk__pad_fill_name, nnk__configure_pad_fill, NULL, nnk__run_pad_fill};
