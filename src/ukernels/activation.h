#pragma once

#include "nodes/activation.h"
#include "ukernels/math.h"

/* ---- The activations and their derivatives in registers, expanded from NNK__ACTIVATIONS -------------------------
 *
 * The functions that take an array transform its `count` vectors in place. `count` is at most NNK__UNROLL_FACTOR.
 */

NNK__INLINE void nnk__identity(nnk__vec *x, int count) {
    (void)x;
    (void)count;
}

NNK__INLINE void nnk__hard_sigmoid(nnk__vec *x, int count) {
    NNK__FOR_UNROLLED(i, count)
        x[i] = nnk__clamp(nnk__mul(nnk__add(x[i], nnk__splat(3)), nnk__splat(1.0f / 6)), nnk__zero(), nnk__splat(1));
}

NNK__INLINE void nnk__hard_swish_derivative(nnk__vec *x, int count) {
    NNK__FOR_UNROLLED(i, count) {
        const nnk__vec ramp = nnk__madd(x[i], nnk__splat(1.0f / 3), nnk__splat(0.5f));
        x[i] =
            nnk__select_lt(nnk__splat(-3), x[i], nnk__select_lt(x[i], nnk__splat(3), ramp, nnk__splat(1)), nnk__zero());
    }
}

/* Computes cdf(x) + x * pdf(x), for the standard normal distribution. */
NNK__INLINE void nnk__gelu_derivative(nnk__vec *x, int count) {
    nnk__vec cdf[NNK__UNROLL_FACTOR];
    nnk__vec gaussian[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, count) {
        cdf[i] = x[i];
        gaussian[i] = nnk__mul(nnk__mul(x[i], x[i]), nnk__splat(-0.5f));
    }
    nnk__normal_cdf(cdf, count);
    nnk__exp_nonpositive(gaussian, count);
    NNK__FOR_UNROLLED(i, count) x[i] = nnk__madd(nnk__mul(x[i], nnk__splat(0.39894228f)), gaussian[i], cdf[i]);
}

/* Returns `value` where low < x < high, and 0 elsewhere. An infinite `high` includes an infinite x, as ReLU needs. */
NNK__INLINE nnk__vec nnk__select_between(nnk__vec x, nnk__vec low, nnk__vec high, nnk__vec value) {
    const nnk__vec max_finite = nnk__splat_i32(NNK__INFINITY_BITS - 1);
    return nnk__select_lt(low, x, nnk__select_lt(nnk__min_f32(x, max_finite), high, value, nnk__zero()), nnk__zero());
}

/* The arguments of an activation, in every lane. */
typedef struct nnk__activation_vectors {
    nnk__vec low, high, slope;
} nnk__activation_vectors;

NNK__INLINE nnk__activation_vectors nnk__splat_activation(const nnk__activation *activation) {
    const nnk__activation_vectors arguments = {nnk__splat(activation->low), nnk__splat(activation->high),
                                               nnk__splat(activation->slope)};
    return arguments;
}

/* Replaces `values` by their activations or, with `is_derivative`, by the derivatives there. Pass constants for `kind`,
 * `is_derivative` and `count`. */
NNK__INLINE void nnk__evaluate_activation(nnk_activation kind, bool is_derivative, nnk__vec *values, int count,
                                          const nnk__activation_vectors *arguments) {
    NNK__ASSERT(nnk__has_activation_trait(kind, NNK__IS_ACTIVATION) && count <= NNK__UNROLL_FACTOR);
    const nnk__vec low = arguments->low;
    const nnk__vec high = arguments->high;
    const nnk__vec slope = arguments->slope;
    const nnk__vec zero = nnk__zero();
    const nnk__vec one = nnk__splat(1);
    nnk__vec results[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, count) results[i] = values[i];
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, function, value, derivative_function, derivative)             \
    if (kind == (enumerator) && !is_derivative) function(results, count);                                              \
    if (kind == (enumerator) && is_derivative) derivative_function(results, count);
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    NNK__FOR_UNROLLED(i, count) {
        const nnk__vec x = values[i];
        const nnk__vec f = results[i];
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, function, value, derivative_function, derivative)             \
    if (kind == (enumerator)) values[i] = is_derivative ? (derivative) : (value);
        NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    }
}
