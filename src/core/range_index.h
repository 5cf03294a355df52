#pragma once

#include "core/overlap.h"

/* ---- An index of operands by address range ----------------------------------------------------------------------
 *
 * This is a digital search tree on the start address, most significant bit first, augmented as an interval tree is.
 * It needs no rebalancing, and its depth is at most the number of bits in an address. The caller owns the nodes.
 */

typedef struct nnk__range_node {
    const nnk__operand *operand; /* The largest of the operands that have this start address. */
    uintptr_t max_end;           /* The highest end address in this subtree. */
    struct nnk__range_node *children[2];
} nnk__range_node;

/* Adds `operand` to the tree at `*link`. `node` stays unused if another operand has the same start address. */
NNK__STATIC void nnk__insert_range(nnk__range_node **link, nnk__range_node *node, const nnk__operand *operand) {
    const uintptr_t end = (uintptr_t)operand->data + operand->bytes;
    for (uintptr_t key = (uintptr_t)operand->data; *link; key <<= 1) {
        nnk__range_node *parent = *link;
        if (end > parent->max_end) parent->max_end = end;
        if (parent->operand->data == operand->data) {
            if (operand->bytes > parent->operand->bytes) parent->operand = operand;
            return;
        }
        link = &parent->children[key > UINTPTR_MAX / 2];
    }
    const nnk__range_node leaf = {operand, end, {NULL, NULL}};
    *node = leaf;
    *link = node;
}

/* Returns an operand of the tree at `node` that overlaps the `bytes` at `data`, or null. */
NNK__STATIC const nnk__operand *nnk__find_overlapping_range(const nnk__range_node *node, const void *data,
                                                            size_t bytes) {
    while (node && !nnk__ranges_overlap(data, bytes, node->operand->data, node->operand->bytes)) {
        /* A lower range that ends after `data` either overlaps, or starts past the end as all upper ranges then do. */
        const nnk__range_node *lower = node->children[0];
        node = lower && lower->max_end > (uintptr_t)data ? lower : node->children[1];
    }
    return node ? node->operand : NULL;
}
