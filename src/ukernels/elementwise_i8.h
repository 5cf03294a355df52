#pragma once

#include "nodes/elementwise.h"
#include "ukernels/elementwise.h"
#include "ukernels/requantize.h"

/* ---- Elementwise microkernels with a quantized output, in TFLite's exact fixed-point arithmetic ----------------- */

/* The arithmetic of a quantized elementwise operation, for the scalar and the vector microkernels alike. */
typedef struct nnk__i8_operation {
    nnk__elementwise_kind kind;
    nnk_type x_type;
    int32_t x_zero_point, z_zero_point, y_zero_point;
    const nnk__quantized_params *params;
} nnk__i8_operation;

/* ---- Scalar: from int8 or uint8 to either, with any strides ----------------------------------------------------- */

typedef struct nnk__strided_bytes {
    const uint8_t *x, *z; /* An operation with one input must still be able to read z. */
    uint8_t *y;
    nnk__index x_stride, z_stride, y_stride, count;
} nnk__strided_bytes;

/* `kind` is that of `operation`, as a constant. Flipping the sign bit of an int8 makes it a uint8 that is 128 higher,
 * so one loop reads both types. */
NNK__INLINE void nnk__elementwise_ukernel_i8_scalar(nnk__elementwise_kind kind, const nnk__i8_operation *operation,
                                                    nnk__strided_bytes run) {
    NNK__ASSERT(kind == operation->kind && nnk__is_quantized(operation->x_type));
    const nnk_multiplier x_multiplier = operation->params->x_multiplier;
    const nnk_multiplier z_multiplier = operation->params->z_multiplier;
    const nnk_multiplier y_multiplier = operation->params->y_multiplier;
    const int32_t sign_bit = -nnk__get_qmin(operation->x_type);
    const int32_t x_zero_point = operation->x_zero_point + sign_bit;
    const int32_t z_zero_point = operation->z_zero_point + sign_bit;
    const int32_t y_zero_point = operation->y_zero_point;
    const int32_t low = operation->params->qmin - y_zero_point;
    const int32_t high = operation->params->qmax - y_zero_point;
    for (nnk__index i = 0; i < run.count; i++) {
        const int32_t z = (run.z[i * run.z_stride] ^ sign_bit) - z_zero_point;
        int32_t value = (run.x[i * run.x_stride] ^ sign_bit) - x_zero_point;
        if (kind == NNK__QUANTIZED_MULTIPLY) value *= z;
        if (kind == NNK__QUANTIZED_ADD)
            value = nnk__requantize_fixed_point(value * (1 << NNK__ADD_SHIFT), x_multiplier) +
                    nnk__requantize_fixed_point(z * (1 << NNK__ADD_SHIFT), z_multiplier);
        if (kind != NNK__COPY)
            value = (int32_t)nnk__clamp_index(nnk__requantize_fixed_point(value, y_multiplier), low, high);
        run.y[i * run.y_stride] = (uint8_t)(value + y_zero_point);
    }
}

/* ---- Vector: from a tile of floats to int32, in place ----------------------------------------------------------- */

/* A quotient is limited to this magnitude before it is rounded. It saturates every 8-bit type. */
#define NNK__MAX_QUANTIZED_MAGNITUDE 1024

typedef struct nnk__i8_exact_constants {
    nnk__vector_multiplier x_multiplier, z_multiplier, y_multiplier;
    nnk__output_range range;
    nnk__vec scale;
} nnk__i8_exact_constants;

NNK__STATIC void nnk__init_i8_exact_constants(nnk__i8_exact_constants *constants, const nnk__quantized_params *params,
                                              int32_t y_zero_point) {
    constants->x_multiplier = nnk__splat_multiplier(params->x_multiplier);
    constants->z_multiplier = nnk__splat_multiplier(params->z_multiplier);
    constants->y_multiplier = nnk__splat_multiplier(params->y_multiplier);
    constants->range = nnk__make_output_range(params->qmin, params->qmax, y_zero_point);
    constants->scale = nnk__splat(params->scale);
}

/* Loads one input of an addition, and converts it to the common scale. */
NNK__INLINE void nnk__load_addend(nnk__vec *values, int vector_count, const float *input,
                                  const nnk__vector_multiplier *multiplier) {
    NNK__FOR_UNROLLED(i, vector_count)
        values[i] = nnk__shift_left(nnk__to_i32(nnk__load(input + i * NNK__LANES)), NNK__ADD_SHIFT);
    if (multiplier->has_large_scale) {
        /* No multiplier exceeds 1/2, so this one is exactly 1/2 and needs no shift. */
        NNK__FOR_UNROLLED(i, vector_count) values[i] = nnk__rounding_doubling_high_mul(values[i], multiplier->mantissa);
    } else {
        nnk__requantize_vectors(values, vector_count, multiplier, 0);
    }
}

NNK__INLINE void nnk__quantize_vectors(nnk__elementwise_kind kind, int vector_count,
                                       const nnk__i8_exact_constants *constants, float *x, const float *z) {
    nnk__vec values[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, vector_count) values[i] = nnk__load(x + i * NNK__LANES);
    if (kind == NNK__QUANTIZE) {
        const nnk__vec infinity = nnk__splat_i32(NNK__INFINITY_BITS);
        const nnk__vec high = nnk__splat(NNK__MAX_QUANTIZED_MAGNITUDE);
        const nnk__vec low = nnk__splat(-NNK__MAX_QUANTIZED_MAGNITUDE);
        NNK__FOR_UNROLLED(i, vector_count) {
            const nnk__vec nan_as_zero = nnk__select_lt_i32(infinity, nnk__abs_f32(values[i]), nnk__zero(), values[i]);
            values[i] = nnk__div(nan_as_zero, constants->scale);
        }
        NNK__FOR_UNROLLED(i, vector_count) values[i] = nnk__round_half_away(nnk__clamp(values[i], low, high));
    } else if (kind == NNK__QUANTIZED_ADD) {
        nnk__vec z_values[NNK__UNROLL_FACTOR];
        nnk__load_addend(values, vector_count, x, &constants->x_multiplier);
        nnk__load_addend(z_values, vector_count, z, &constants->z_multiplier);
        NNK__FOR_UNROLLED(i, vector_count) values[i] = nnk__add_i32(values[i], z_values[i]);
    } else {
        NNK__FOR_UNROLLED(i, vector_count)
            values[i] = nnk__to_i32(kind == NNK__QUANTIZED_MULTIPLY ? nnk__mul(values[i], nnk__load(z + i * NNK__LANES))
                                                                    : values[i]);
    }
    if (kind != NNK__QUANTIZE && kind != NNK__COPY)
        nnk__requantize_vectors(values, vector_count, &constants->y_multiplier,
                                constants->y_multiplier.has_large_scale);
    NNK__FOR_UNROLLED(i, vector_count)
        nnk__store(x + i * NNK__LANES, nnk__clamp_to_output(values[i], &constants->range));
}

/* Replaces the `count` floats of `x` by the quantized outputs, as int32. The zero points have been subtracted from `x`
 * and `z`, and both are padded to whole vectors. */
NNK__NOINLINE void nnk__elementwise_ukernel_i8_exact(nnk__elementwise_kind kind,
                                                     const nnk__i8_exact_constants *original_constants, float *x,
                                                     const float *z, nnk__index count) {
    NNK__ASSERT(x && z && count > 0);
    const nnk__i8_exact_constants constants = *original_constants;
    nnk__index i = 0;
    /* On an embedded target the unrolled loop would spill 2 KB to the stack. */
    for (; !NNK__EMBEDDED && i + NNK__ELEMENTWISE_BATCH <= count; i += NNK__ELEMENTWISE_BATCH)
        nnk__quantize_vectors(kind, NNK__UNROLL_FACTOR, &constants, x + i, z + i);
    for (; i < count; i += NNK__LANES) nnk__quantize_vectors(kind, 1, &constants, x + i, z + i);
}
