#pragma once

#include "nodes/activation.h"
#include "ukernels/element.h"
#include "ukernels/requantize.h"

/* ---- The epilogue: what turns accumulators into outputs while they are in registers ----------------------------- */

/* The instruction sequence that scales int32 accumulators. */
typedef enum nnk__scaling {
    NNK__SCALE_NONE,            /* The outputs are the accumulators. */
    NNK__SCALE_FLOAT,           /* NNK_ROUND_FLOAT. */
    NNK__SCALE_GENERIC,         /* NNK_ROUND_DOUBLE with any scale. */
    NNK__SCALE_RIGHT_SHIFT,     /* NNK_ROUND_DOUBLE, if every scale is below 1/2. */
    NNK__SCALE_RIGHT_SHIFT_RELU /* The same, if no output is below the zero point. */
} nnk__scaling;

/* Each array starts at the first output channel that the epilogue covers. */
typedef struct nnk__epilogue {
    const nnk__lane *bias;        /* Null, or values of the accumulators' type. */
    const nnk__activation *clamp; /* Null, or the clamp of f32 accumulators. */

    /* Requantization of int32 accumulators to int8. `scaling` is neither NNK__SCALE_NONE nor NNK__SCALE_GENERIC. */
    nnk__scaling scaling;
    const int32_t *channel_params;
    nnk__index params_row_stride;
    int32_t qmin, qmax, zero_point;
    int8_t *output; /* It is null if there is no requantization. */
    nnk__index output_pixel_stride;
} nnk__epilogue;

/* The requantization parameters of the channels in one vector. */
typedef struct nnk__channel_vectors {
    nnk__vec offset; /* It includes the bias. */
    nnk__vec multiplier, exponent;
} nnk__channel_vectors;

/* Loads the parameters of min(count, NNK__LANES) channels, one in each lane. If `count` is 0, it broadcasts those of
 * one channel. `bias` may be null. */
NNK__INLINE nnk__channel_vectors nnk__load_channel_vectors(const int32_t *params, nnk__index row_stride,
                                                           const int32_t *bias, nnk__index count) {
    const int32_t *const rows[] = {params + NNK__OFFSET_ROW * row_stride, params + NNK__MULTIPLIER_ROW * row_stride,
                                   params + NNK__EXPONENT_ROW * row_stride, bias};
    nnk__vec v[4];
    NNK__FOR_UNROLLED(i, 4) {
        if (i == 3 && !bias)
            v[i] = nnk__zero();
        else
            v[i] = count ? nnk__load_strided(NNK_I32, rows[i], 1, count) : nnk__splat_i32(*rows[i]);
    }
    nnk__channel_vectors channels = {nnk__add_i32(v[0], v[3]), v[1], v[2]};
    /* The unused lanes get a valid shift count. */
    if (count && count < NNK__LANES) channels.exponent = nnk__keep_first_lanes(v[2], count, nnk__splat_i32(-1));
    return channels;
}

/* Scales acc[0] to acc[n - 1], which belong to `channels` and already include their offset. */
NNK__INLINE void nnk__scale_accumulators(nnk__scaling scaling, nnk__vec *acc, int n,
                                         const nnk__channel_vectors *channels) {
    if (scaling == NNK__SCALE_FLOAT) {
        const nnk__vec low = nnk__splat(-1024); /* Beyond these bounds, an int8 output saturates anyway. */
        const nnk__vec high = nnk__splat(1024);
        NNK__FOR_UNROLLED(i, n)
            acc[i] = nnk__round_half_even(nnk__clamp(nnk__mul(nnk__to_float(acc[i]), channels->multiplier), low, high));
    } else if (scaling == NNK__SCALE_GENERIC) {
        const nnk__vector_multiplier multiplier = nnk__make_vector_multiplier(channels->multiplier, channels->exponent);
        nnk__requantize_vectors(acc, n, &multiplier, true);
    } else if (scaling != NNK__SCALE_NONE) {
        const nnk__vec shift_minus_1 = nnk__sub_i32(nnk__splat_i32(-1), channels->exponent);
        NNK__FOR_UNROLLED(i, n)
            acc[i] = nnk__requantize_right_shift(acc[i], channels->multiplier, shift_minus_1,
                                                 scaling == NNK__SCALE_RIGHT_SHIFT_RELU);
    }
}

/* Adds the offset of `channels` to acc[0] to acc[n - 1], and scales them. */
NNK__INLINE void nnk__offset_and_scale(nnk__scaling scaling, nnk__vec *acc, int n,
                                       const nnk__channel_vectors *channels) {
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__add_i32(acc[i], channels->offset);
    nnk__scale_accumulators(scaling, acc, n, channels);
}
