#pragma once

#include "kernels/elementwise/generic.h"

/* ---- The gradient of an activation: the general elementwise kernel, with the microkernels of the derivatives ---- */

NNK__STATIC void nnk__compute_activate_grad_tile(const nnk__kernel_args *args, nnk__elementwise_tiles *tiles) {
    const nnk__activation *activation = &nnk__get_elementwise(args->node)->activation;
    nnk__coalesce_tile_pixels(tiles);
    nnk__run_uniform_pass(nnk__select_gradient_ukernel(activation->kind), activation, tiles);
}

NNK__STATIC void nnk__run_activate_grad(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_elementwise_items(args, nnk__compute_activate_grad_tile, begin, end);
}

static const nnk__kernel nnk__activate_grad_generic = {"map", nnk__configure_elementwise, NULL, nnk__run_activate_grad};
