#pragma once

#include "kernels/common/tile_view.h"
#include "nodes/channel_reduce.h"
#include "ukernels/math.h"

/* ---- The inner loops of the per-channel reductions --------------------------------------------------------------
 *
 * One loop visits every vector of a region that holds the same channels: a vector of channels at each pixel of a
 * channels-last tile, or the vectors along the rows of one channel of a planar tile. It either accumulates two sums, or
 * writes dx. With v = x - center, the sums are:
 *
 *     NNK__BIAS_GRAD    sum(dy)
 *     NNK__STATISTICS   sum(v)     sum(v * v)
 *     NNK__NORM_GRAD    sum(dy)    sum(dy * v)            The center is the batch's mean.
 *     NNK__PRELU_GRAD   sum(dy)    sum(dy * min(v, 0))    The center is 0.
 */

/* The tiles of one region. The tile of an absent tensor is a copy of another. */
typedef struct nnk__channel_tiles {
    nnk__tile_view x, dy, dx;
    nnk__region region;
    bool is_planar;
} nnk__channel_tiles;

typedef struct nnk__channel_state {
    nnk__vec center;
    /* dx = dy * dy_factor + v * x_factor + offset. For PReLU, dx is dy, times `dy_factor` where x is not positive. */
    nnk__vec dy_factor, x_factor, offset;
    /* Independent accumulators of the two sums. Index 0 receives the result, which in a planar tile fills all lanes. */
    nnk__vec first[NNK__UNROLL_FACTOR], second[NNK__UNROLL_FACTOR];
} nnk__channel_state;

/* Processes `lane_count` values, or a whole vector if there are more. Sums go to the accumulators at `acc_index`. */
NNK__INLINE void nnk__process_channel_vector(nnk__channel_reduction_kind kind, bool writes_dx,
                                             nnk__channel_state *state, int acc_index, const float *x, const float *dy,
                                             float *dx, nnk__index lane_count) {
    const nnk__vec zero = nnk__zero();
    const nnk__vec gradient = kind == NNK__STATISTICS ? zero : nnk__load_n(dy, lane_count);
    nnk__vec v = kind == NNK__BIAS_GRAD ? zero : nnk__sub(nnk__load_n(x, lane_count), state->center);
    if (writes_dx) {
        const nnk__vec result =
            kind == NNK__PRELU_GRAD
                ? nnk__select_lt(zero, v, gradient, nnk__mul(gradient, state->dy_factor))
                : nnk__madd(gradient, state->dy_factor, nnk__madd(v, state->x_factor, state->offset));
        nnk__store_n(dx, result, lane_count);
        return;
    }
    if (lane_count < NNK__LANES) v = nnk__keep_first_lanes(v, lane_count, zero);
    if (kind == NNK__PRELU_GRAD) v = nnk__min_f32(v, zero);
    const nnk__vec term = kind == NNK__STATISTICS ? v : gradient;
    state->first[acc_index] = nnk__add(state->first[acc_index], term);
    if (kind != NNK__BIAS_GRAD) state->second[acc_index] = nnk__madd(term, v, state->second[acc_index]);
}

NNK__INLINE float *nnk__get_channel_row(const nnk__tile_view *tile, nnk__index image, nnk__index row, nnk__index c) {
    return tile->data + image * tile->image_stride + row * tile->row_stride + c * tile->channel_stride;
}

/* Processes the channel `c` of planar tiles, or the vector of channels from `c` on. */
NNK__INLINE void nnk__process_channels(nnk__channel_reduction_kind kind, bool writes_dx, nnk__channel_state *result,
                                       const nnk__channel_tiles *tiles, nnk__index c) {
    const nnk__region *region = &tiles->region;
    const nnk__index vector_count = tiles->is_planar ? region->columns / NNK__LANES : region->columns;
    const nnk__index lane_count = tiles->is_planar ? NNK__LANES : region->channels - c;
    const nnk__index remainder = tiles->is_planar ? region->columns % NNK__LANES : 0;
    const nnk__index x_stride = tiles->is_planar ? NNK__LANES : tiles->x.column_stride;
    const nnk__index dy_stride = tiles->is_planar ? NNK__LANES : tiles->dy.column_stride;
    const nnk__index dx_stride = tiles->is_planar ? NNK__LANES : tiles->dx.column_stride;
    nnk__channel_state state = *result; /* A copy lets the compiler keep the fields in registers. */
    NNK__FOR_UNROLLED(j, NNK__UNROLL_FACTOR) state.first[j] = state.second[j] = nnk__zero();

    for (nnk__index image_row = 0; image_row < region->images * region->rows; image_row++) {
        const nnk__index image = region->rows > 1 ? image_row / region->rows : image_row;
        const nnk__index row = image_row - image * region->rows;
        const float *x = nnk__get_channel_row(&tiles->x, image, row, c);
        const float *dy = nnk__get_channel_row(&tiles->dy, image, row, c);
        float *dx = nnk__get_channel_row(&tiles->dx, image, row, c);
        nnk__index i = 0;
        for (; lane_count >= NNK__LANES && i + NNK__UNROLL_FACTOR <= vector_count; i += NNK__UNROLL_FACTOR)
            NNK__FOR_UNROLLED(j, NNK__UNROLL_FACTOR)
                nnk__process_channel_vector(kind, writes_dx, &state, j, x + (i + j) * x_stride,
                                            dy + (i + j) * dy_stride, dx + (i + j) * dx_stride, NNK__LANES);
        for (; i < vector_count + (remainder != 0); i++)
            nnk__process_channel_vector(kind, writes_dx, &state, 0, x + i * x_stride, dy + i * dy_stride,
                                        dx + i * dx_stride, i < vector_count ? lane_count : remainder);
    }

    NNK__FOR_UNROLLED(j, NNK__UNROLL_FACTOR - 1) {
        state.first[0] = nnk__add(state.first[0], state.first[j + 1]);
        state.second[0] = nnk__add(state.second[0], state.second[j + 1]);
    }
    result->first[0] = tiles->is_planar ? nnk__reduce_lanes(nnk__add, state.first[0]) : state.first[0];
    result->second[0] = tiles->is_planar ? nnk__reduce_lanes(nnk__add, state.second[0]) : state.second[0];
}

NNK__NOINLINE void nnk__sum_channels(nnk__channel_reduction_kind kind, nnk__channel_state *state,
                                     const nnk__channel_tiles *tiles, nnk__index c) {
    if (kind == NNK__BIAS_GRAD) nnk__process_channels(NNK__BIAS_GRAD, false, state, tiles, c);
    if (kind == NNK__STATISTICS) nnk__process_channels(NNK__STATISTICS, false, state, tiles, c);
    if (kind == NNK__NORM_GRAD) nnk__process_channels(NNK__NORM_GRAD, false, state, tiles, c);
    if (kind == NNK__PRELU_GRAD) nnk__process_channels(NNK__PRELU_GRAD, false, state, tiles, c);
}

NNK__NOINLINE void nnk__compute_channel_dx(nnk__channel_reduction_kind kind, nnk__channel_state *state,
                                           const nnk__channel_tiles *tiles, nnk__index c) {
    NNK__ASSERT(kind == NNK__NORM_GRAD || kind == NNK__PRELU_GRAD);
    if (kind == NNK__NORM_GRAD) nnk__process_channels(NNK__NORM_GRAD, true, state, tiles, c);
    if (kind == NNK__PRELU_GRAD) nnk__process_channels(NNK__PRELU_GRAD, true, state, tiles, c);
}
