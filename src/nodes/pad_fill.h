#pragma once

#include "nodes/elementwise.h"

/* ---- The node that fills the border of a padded tensor with a constant ------------------------------------------ */

typedef struct nnk__pad_fill {
    nnk__elementwise elementwise; /* Its x has the sizes of the interior. */
    nnk__index top, left, channels_before;
    unsigned char element[4]; /* The constant, in the type of y. */
} nnk__pad_fill;

NNK__INLINE const nnk__pad_fill *nnk__get_pad_fill(const nnk__node *node) {
    return (const nnk__pad_fill *)(const void *)node;
}
