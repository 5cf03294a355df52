#pragma once

#include "ukernels/math.h"
#include "ukernels/softmax_i8.h"

/* ---- The three passes of softmax: the maximum, the exponentials and their sum, and the normalization ------------
 *
 * The inputs are always floats. With a null `scaling` the arithmetic is float too. Otherwise it is the fixed point of
 * int8 softmax, and the results are int32.
 */

NNK__INLINE nnk__vec nnk__compute_exponential(const nnk__softmax_scaling *scaling, nnk__vec x, nnk__vec max_value) {
    x = nnk__sub(x, max_value);
    if (scaling) return nnk__exp_fixed_point(x, scaling);
    nnk__exp_nonpositive(&x, 1);
    return x;
}

NNK__INLINE nnk__vec nnk__accumulate_exponential(const nnk__softmax_scaling *scaling, nnk__vec sum,
                                                 nnk__vec exponential) {
    return scaling ? nnk__add_i32(sum, nnk__rescale_for_exp_sum(exponential)) : nnk__add(sum, exponential);
}

/* The reciprocal of the sum of exponentials. Only fixed point uses `shift`. */
typedef struct nnk__softmax_reciprocal {
    nnk__vec value, shift;
} nnk__softmax_reciprocal;

NNK__INLINE nnk__softmax_reciprocal nnk__invert_exp_sum(const nnk__softmax_scaling *scaling, nnk__vec sum) {
    nnk__softmax_reciprocal reciprocal = {sum, sum};
    reciprocal.value =
        scaling ? nnk__compute_reciprocal_fixed_point(sum, &reciprocal.shift) : nnk__div(nnk__splat(1), sum);
    return reciprocal;
}

NNK__INLINE nnk__vec nnk__compute_probability(const nnk__softmax_scaling *scaling, nnk__vec exponential,
                                              const nnk__softmax_reciprocal *reciprocal) {
    return scaling ? nnk__quantize_probability(exponential, reciprocal->value, reciprocal->shift)
                   : nnk__mul(exponential, reciprocal->value);
}

/* ---- Vectorized across the channels of one pixel ---------------------------------------------------------------- */

/* Returns `maxima` updated, lane by lane, with the `count` values of `x`. */
NNK__STATIC nnk__vec nnk__update_maxima(nnk__vec maxima, const float *x, nnk__index count) {
    nnk__index i = 0;
    for (; i + NNK__LANES <= count; i += NNK__LANES) maxima = nnk__max_f32(maxima, nnk__load(x + i));
    if (i >= count) return maxima;
    return nnk__max_f32(maxima, nnk__keep_first_lanes(nnk__load_partial(x + i, count - i), count - i, maxima));
}

/* Stores the exponentials of x[i] - `max_value` in `y`, which may be `x`. Returns their sums, lane by lane. */
NNK__STATIC nnk__vec nnk__store_exponentials(const nnk__softmax_scaling *scaling, float *y, const float *x,
                                             nnk__index count, nnk__vec max_value) {
    nnk__vec sum = nnk__zero();
    for (nnk__index i = 0; i < count; i += NNK__LANES) {
        nnk__vec exponential = nnk__compute_exponential(scaling, nnk__load_n(x + i, count - i), max_value);
        if (count - i < NNK__LANES) exponential = nnk__keep_first_lanes(exponential, count - i, nnk__zero());
        nnk__store_n(y + i, exponential, count - i);
        sum = nnk__accumulate_exponential(scaling, sum, exponential);
    }
    return sum;
}

/* Turns `count` exponentials into probabilities, in place. */
NNK__INLINE void nnk__normalize_exponentials(const nnk__softmax_scaling *scaling, float *values, nnk__index count,
                                             const nnk__softmax_reciprocal *reciprocal) {
    for (nnk__index i = 0; i < count; i += NNK__LANES)
        nnk__store_n(values + i, nnk__compute_probability(scaling, nnk__load_n(values + i, count - i), reciprocal),
                     count - i);
}

/* ---- Vectorized across pixels. `values` is `size` floats, with a plane of `plane_stride` for each channel ------- */

NNK__INLINE nnk__vec nnk__find_max_across_planes(const float *values, nnk__index plane_stride, nnk__index size) {
    nnk__vec maxima = nnk__load(values);
    for (nnk__index i = plane_stride; i < size; i += plane_stride) maxima = nnk__max_f32(maxima, nnk__load(values + i));
    return maxima;
}

/* Turns the quantized inputs of all pixels into their exponentials, in place. */
NNK__INLINE void nnk__look_up_planar_exponentials(float *values, nnk__index plane_stride, nnk__index size,
                                                  const float *table) {
    NNK__ASSERT(plane_stride % NNK__LANES == 0);
    for (nnk__index pixel = 0; pixel < plane_stride; pixel += NNK__LANES) {
        const nnk__vec maxima = nnk__find_max_across_planes(values + pixel, plane_stride, size);
        for (nnk__index i = pixel; i < size; i += plane_stride)
            nnk__store(values + i, nnk__to_i32(nnk__sub(maxima, nnk__load(values + i))));
    }
    nnk__look_up_exponentials(values, size, table);
}

/* Turns one vector of pixels into probabilities, in place. They hold inputs, unless `has_exponentials`. */
NNK__INLINE void nnk__softmax_ukernel_planar(const nnk__softmax_scaling *scaling, bool has_exponentials, float *values,
                                             nnk__index plane_stride, nnk__index size) {
    NNK__ASSERT(plane_stride >= NNK__LANES && size % plane_stride == 0);
    const nnk__vec maxima = has_exponentials ? nnk__zero() : nnk__find_max_across_planes(values, plane_stride, size);
    nnk__vec sum = nnk__zero();
    for (nnk__index i = 0; i < size; i += plane_stride) {
        nnk__vec exponential = nnk__load(values + i);
        if (!has_exponentials) {
            exponential = nnk__compute_exponential(scaling, exponential, maxima);
            nnk__store(values + i, exponential);
        }
        sum = nnk__accumulate_exponential(scaling, sum, exponential);
    }
    const nnk__softmax_reciprocal reciprocal = nnk__invert_exp_sum(scaling, sum);
    for (nnk__index i = 0; i < size; i += plane_stride)
        nnk__store(values + i, nnk__compute_probability(scaling, nnk__load(values + i), &reciprocal));
}
