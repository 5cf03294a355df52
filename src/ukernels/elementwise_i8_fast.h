#pragma once

#include "ukernels/elementwise_i8.h"

/* ---- Elementwise microkernels that read and write contiguous int8 directly --------------------------------------
 *
 * A batch is four vectors of 32-bit lanes, which narrow to one vector of bytes. It takes up to 12 vector registers, and
 * the constants up to 6. The results are exact. Where TFLite's sequence of roundings stays within a small error bound
 * of the real result, a float estimate rounds to the same integer unless it is that close to a tie. Only a batch with
 * such a lane is computed again, by the exact microkernel.
 */

/* The fractional bits of an estimate after its conversion to an integer. */
#define NNK__ESTIMATE_FRACTION_BITS 16

typedef enum nnk__i8_variant {
    NNK__I8_UNSUPPORTED,
    NNK__I8_ESTIMATE_ADD,
    NNK__I8_ESTIMATE_REQUANTIZE,
    NNK__I8_ESTIMATE_QUANTIZE,
    NNK__I8_SHIFT_MULTIPLY, /* The two shifting variants are exact fixed point, for a multiplier below 1/2. */
    NNK__I8_SHIFT_REQUANTIZE,
    NNK__I8_DEQUANTIZE
} nnk__i8_variant;

NNK__INLINE bool nnk__is_estimating_variant(nnk__i8_variant variant) {
    return variant == NNK__I8_ESTIMATE_ADD || variant == NNK__I8_ESTIMATE_REQUANTIZE ||
           variant == NNK__I8_ESTIMATE_QUANTIZE;
}

/* With the zero points subtracted, the output before rounding is x * x_factor + z * z_factor, within `error_bound`. */
typedef struct nnk__linear_estimate {
    float x_factor, z_factor, error_bound;
} nnk__linear_estimate;

/* Returns multiplier * 2^shift. */
NNK__INLINE float nnk__multiplier_to_float(nnk_multiplier multiplier, int shift) {
    return (float)multiplier.mantissa * nnk__bits_to_float((uint32_t)(127 - 31 + multiplier.exponent + shift) << 23);
}

NNK__STATIC nnk__linear_estimate nnk__make_linear_estimate(nnk__elementwise_kind kind,
                                                           const nnk__quantized_params *params) {
    const float y_factor = nnk__multiplier_to_float(params->y_multiplier, 0);
    /* With a right shift there are two roundings, and the first can move the value across a tie of the second. */
    nnk__linear_estimate estimate = {y_factor, 0, params->y_multiplier.exponent < 0 ? y_factor : 0};
    if (kind == NNK__QUANTIZE) {
        estimate.x_factor = 1 / params->scale;
        estimate.error_bound = 0;
    } else if (kind == NNK__QUANTIZED_ADD) {
        estimate.x_factor = nnk__multiplier_to_float(params->x_multiplier, NNK__ADD_SHIFT) * y_factor;
        estimate.z_factor = nnk__multiplier_to_float(params->z_multiplier, NNK__ADD_SHIFT) * y_factor;
        estimate.error_bound = 3 * y_factor; /* Each addend is also rounded twice. */
    }
    /* The estimate's own error is 8 float roundings of values as large as its terms, or as an output that does not
     * saturate, and the conversion to an integer. */
    const float magnitude = kind == NNK__QUANTIZE ? 1 : estimate.x_factor + estimate.z_factor;
    estimate.error_bound += magnitude * (256 * 8.0f / (1 << 24)) + 2.0f / (1 << NNK__ESTIMATE_FRACTION_BITS);
    return estimate;
}

/* What the loop keeps in registers. A variant uses only some of them. */
typedef struct nnk__i8_fast_constants {
    nnk__vec x_mask; /* It zero-extends a uint8 input. */
    nnk__vec x_zero_point, z_zero_point;
    nnk__vec x_factor, z_factor, offset; /* An estimate, scaled by 2^NNK__ESTIMATE_FRACTION_BITS. */
    int32_t tie_width;                   /* Twice its error bound, at the same scale. */
    nnk__vec mantissa, shift_minus_one;  /* The multiplier of a shifting variant. */
    nnk__vec scale;
    int32_t qmin, qmax, y_zero_point;
} nnk__i8_fast_constants;

NNK__INLINE nnk__i8_fast_constants nnk__make_i8_fast_constants(nnk__i8_variant variant,
                                                               const nnk__i8_operation *operation,
                                                               const nnk__i8_exact_constants *exact) {
    nnk__i8_fast_constants constants;
    constants.x_mask = nnk__splat_i32(operation->x_type == NNK_U8 ? 0xff : -1);
    constants.x_zero_point = nnk__splat_i32(operation->x_zero_point);
    constants.z_zero_point = nnk__splat_i32(operation->z_zero_point);
    constants.x_factor = constants.z_factor = constants.offset = nnk__zero();
    constants.tie_width = 0;
    constants.mantissa = exact->y_multiplier.mantissa;
    constants.shift_minus_one = exact->y_multiplier.right_shift_minus_1;
    constants.scale = exact->scale;
    constants.qmin = operation->params->qmin;
    constants.qmax = operation->params->qmax;
    constants.y_zero_point = operation->y_zero_point;
    if (nnk__is_estimating_variant(variant)) {
        const float one = 1 << NNK__ESTIMATE_FRACTION_BITS;
        const nnk__linear_estimate estimate = nnk__make_linear_estimate(operation->kind, operation->params);
        /* With this offset, the floor rounds to nearest, and a fraction below `tie_width` marks a possible tie. */
        const float offset = 0.5f + estimate.error_bound - (float)operation->x_zero_point * estimate.x_factor -
                             (float)operation->z_zero_point * estimate.z_factor;
        constants.x_factor = nnk__splat(estimate.x_factor * one);
        constants.z_factor = nnk__splat(estimate.z_factor * one);
        constants.offset = nnk__splat(offset * one);
        constants.tie_width = (int32_t)(2 * estimate.error_bound * one) + 1;
    }
    return constants;
}

/* Loads up to a vector of the `count` bytes from `offset` on, sign-extended. `count` may be negative. */
NNK__INLINE nnk__vec nnk__load_batch_i8(const void *row, nnk__index offset, nnk__index count) {
    return count > 0 ? nnk__load_strided(NNK_I8, (const int8_t *)row + offset, 1, count) : nnk__splat_i32(0);
}

/* Sets `outputs` to the rounded estimates, without the zero point of y. Returns false if one is near a tie. An estimate
 * that is NaN or too large for int32 either counts as a tie, or saturates correctly. */
NNK__INLINE bool nnk__estimate_batch(bool has_z, const nnk__i8_fast_constants *constants, nnk__vec outputs[4],
                                     const nnk__vec x[4], const nnk__vec z[4]) {
    const nnk__vec fraction_mask = nnk__splat_i32((1 << NNK__ESTIMATE_FRACTION_BITS) - 1);
    nnk__vec min_fraction = fraction_mask;
    NNK__FOR_UNROLLED(i, 4) {
        const nnk__vec addend = has_z ? nnk__madd(z[i], constants->z_factor, constants->offset) : constants->offset;
        const nnk__vec estimate = nnk__to_i32(nnk__madd(x[i], constants->x_factor, addend));
        const nnk__vec fraction = nnk__and(estimate, fraction_mask);
        min_fraction = i ? nnk__min_i32(min_fraction, fraction) : fraction;
        outputs[i] = nnk__shift_right(estimate, NNK__ESTIMATE_FRACTION_BITS);
    }
    return !nnk__any_negative(nnk__sub_i32(min_fraction, nnk__splat_i32(constants->tie_width)));
}

/* Sets `outputs` to the exact results, without the zero point of y. `x` and `z` still include their zero points. */
NNK__INLINE void nnk__recompute_batch(const nnk__i8_operation *operation, const nnk__i8_exact_constants *exact,
                                      nnk__vec outputs[4], const nnk__vec x[4], const nnk__vec z[4]) {
    float x_values[NNK__VECTOR_BYTES];
    float z_values[NNK__VECTOR_BYTES];
    NNK__FOR_UNROLLED(i, 4) {
        nnk__store(x_values + i * NNK__LANES, nnk__sub(x[i], nnk__splat((float)operation->x_zero_point)));
        nnk__store(z_values + i * NNK__LANES, nnk__sub(z[i], nnk__splat((float)operation->z_zero_point)));
    }
    nnk__elementwise_ukernel_i8_exact(operation->kind, exact, x_values, z_values, NNK__VECTOR_BYTES);
    NNK__FOR_UNROLLED(i, 4) outputs[i] = nnk__sub_i32(nnk__load(x_values + i * NNK__LANES), exact->range.zero_point);
}

/* Contiguous elements. The variant determines the types of x and y. */
typedef struct nnk__i8_row {
    const void *x;
    const int8_t *z;
    void *y;
} nnk__i8_row;

/* Computes the `count` outputs of `row` from `offset` on, which are at most one batch. */
NNK__INLINE void nnk__map_batch_i8(nnk__i8_variant variant, const nnk__i8_operation *operation,
                                   const nnk__i8_exact_constants *exact, const nnk__i8_fast_constants *constants,
                                   const nnk__i8_row *row, nnk__index offset, nnk__index count) {
    const bool has_z = variant == NNK__I8_ESTIMATE_ADD || variant == NNK__I8_SHIFT_MULTIPLY;
    nnk__vec x[4];
    nnk__vec z[4];
    nnk__vec outputs[4];
    NNK__FOR_UNROLLED(i, 4) {
        const nnk__index first = offset + i * NNK__LANES;
        const nnk__index remaining = count - i * NNK__LANES;
        z[i] = has_z ? nnk__load_batch_i8(row->z, first, remaining) : nnk__zero();
        if (variant == NNK__I8_ESTIMATE_QUANTIZE) {
            x[i] = remaining > 0 ? nnk__load_n((const float *)row->x + first, remaining) : nnk__zero();
            continue;
        }
        x[i] = nnk__load_batch_i8(row->x, first, remaining);
        if (!has_z) x[i] = nnk__and(x[i], constants->x_mask);
        if (nnk__is_estimating_variant(variant)) {
            x[i] = nnk__to_float(x[i]);
            z[i] = nnk__to_float(z[i]);
            continue;
        }
        x[i] = nnk__sub_i32(x[i], constants->x_zero_point);
        if (has_z)
            x[i] =
                nnk__to_i32(nnk__mul(nnk__to_float(x[i]), nnk__to_float(nnk__sub_i32(z[i], constants->z_zero_point))));
        if (variant != NNK__I8_DEQUANTIZE)
            outputs[i] = nnk__requantize_right_shift(x[i], constants->mantissa, constants->shift_minus_one, 0);
        else if (remaining > 0)
            nnk__store_n((float *)row->y + first, nnk__mul(nnk__to_float(x[i]), constants->scale), remaining);
    }
    if (variant == NNK__I8_DEQUANTIZE) return;
    if (nnk__is_estimating_variant(variant) && NNK__UNLIKELY(!nnk__estimate_batch(has_z, constants, outputs, x, z)))
        nnk__recompute_batch(operation, exact, outputs, x, z);
    nnk__store_bytes_n((int8_t *)row->y + offset,
                       nnk__narrow_to_i8(outputs, constants->qmin, constants->qmax, constants->y_zero_point), count);
}

/* Pass a constant `variant`. */
NNK__INLINE void nnk__elementwise_ukernel_i8_fast(nnk__i8_variant variant, const nnk__i8_operation *operation,
                                                  const nnk__i8_exact_constants *exact,
                                                  const nnk__i8_fast_constants *constants, const nnk__i8_row *row,
                                                  nnk__index length) {
    NNK__ASSERT(variant != NNK__I8_UNSUPPORTED && length > 0);
    nnk__index offset = 0;
    for (; offset + NNK__VECTOR_BYTES <= length; offset += NNK__VECTOR_BYTES)
        nnk__map_batch_i8(variant, operation, exact, constants, row, offset, NNK__VECTOR_BYTES);
    if (offset < length) nnk__map_batch_i8(variant, operation, exact, constants, row, offset, length - offset);
}
