#pragma once

#include "nodes/gradient.h"
#include "reference/common.h"

/* ---- The accessor that the reference kernels of gradients share ------------------------------------------------- */

/* Stores `value`, or adds it to the element if `view->accumulate` is set. */
NNK__STATIC void nnk__write_gradient(void *data, const nnk__view *view, nnk__coordinates point, double value) {
    if (view->accumulate) value += nnk__read_as_double(data, view, point);
    nnk__write_from_double(data, view, point, value);
}
