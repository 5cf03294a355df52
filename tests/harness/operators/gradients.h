/* Helpers for the descriptors of training operators. A gradient starts from the operands of its forward operator. */
#pragma once

#include "operands.h"

/* describe_dx() describes dx, if the case requests it. describe_dy_and_dx() also replaces y by the input dy. */
void describe_dy_and_dx(fixture *f);
void describe_dx(fixture *f);

/* Describes the output at `index`, each value of which sums `reduction_size` products of standard deviation 1. */
void describe_weight_gradient(fixture *f, int index, const char *name, nnk_shape shape, double reduction_size);

/* Sets `node_count`, in which dx counts as `dx_node_count`. Fails if the case requests no output. */
bool count_gradient_nodes(fixture *f, int dx_node_count);

nnk_gradients make_gradients(const operator_call *call);

/* Chooses the gradients that are requested, and those that accumulate. */
void generate_requested_gradients(generator *g, test_case *c);

/* The `generate` function of a gradient that takes no activation. */
void generate_gradient(generator *g, test_case *c);

/* Returns the number of values of one channel in the whole batch. */
static inline double count_values_per_channel(nnk_shape shape) { return (double)shape.n * shape.h * shape.w; }

/* Returns the channel of the value at `index` in logical order. */
static inline size_t get_channel_index(nnk_shape shape, size_t index) {
    return index / get_pixel_count(shape) % (size_t)shape.c;
}
