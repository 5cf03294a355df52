/* Helpers for the descriptors. They compute shapes independently of the library, so that the tests check the shapes
 * that it deduces. */
#pragma once

#include "harness/generator.h"
#include "harness/operator_call.h"
#include "harness/operators.h"
#include "harness/tensor.h"

static inline operand make_operand(const char *name, operand_role role, nnk_shape shape, double deviation) {
    return (operand){.name = name, .role = role, .shape = shape, .deviation = deviation};
}

/* Returns float weights with one value per channel. */
operand make_vector_operand(const fixture *f, const char *name, int32_t channel_count, double deviation);

/* Returns a shape with the sizes of `sizes` in `b_layout`. The default is x's layout if the sizes fit it, else NHWC. */
nnk_shape make_b_shape(const fixture *f, nnk_type type, nnk_shape sizes);

/* Describes x, a y of the given size, the slopes of a PReLU, and the `result` from which the call deduces y. */
void describe_x_and_y(fixture *f, int32_t h, int32_t w, int32_t channel_count);

/* The same, with one pixel of y for each window of the case. It also sets `f->pad` for `pad=same`. */
bool describe_windowed_x_and_y(fixture *f, int32_t channel_count);

/* Describes the second input, with the sizes of `sizes`. */
void describe_b(fixture *f, nnk_shape sizes);

/* Describes the scale, offset, mean and variance of a batch norm, as far as the case includes them. */
void describe_norm(fixture *f, int32_t channel_count);

/* Sets `result` to the properties in which y differs from `source`, the input from which a deduced y inherits. */
void describe_result(fixture *f, const operand *source);

/* Gives a quantized y the scale and zero point that the operator itself chooses, and removes them from `result`. */
void set_implied_y_quantization(fixture *f, nnk_quantization quantization);

/* A `set_tolerance` function that allows y no error before its activation. */
void set_exact_tolerance(fixture *f);

static inline size_t get_pixel_count(nnk_shape shape) { return (size_t)shape.h * (size_t)shape.w; }
