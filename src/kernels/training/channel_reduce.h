#pragma once

#include "kernels/common/split_k.h"
#include "kernels/training/channel_loops.h"

/* ---- Per-channel reductions over a batch, and the dx that follows from them -------------------------------------
 *
 * The gradient of a bias, the statistics of a batch norm, its gradients and those of PReLU each need two sums for every
 * channel. A region is summed in f32 vectors, and the regions are added in double, as a split-K reduction. The last
 * phase has one work item for each block of channels or, if it writes dx, for each block and split.
 */

#define NNK__CHANNEL_REDUCE_CHANNELS 64 /* The channels of a block, in a channels-last tensor. */

/* The most values in a region that is accessed directly, and in one that is staged. */
#define NNK__CHANNEL_REDUCE_DIRECT_VALUES 8192
#define NNK__CHANNEL_REDUCE_STAGED_VALUES 4096

/* The most terms that one lane sums in f32, which bounds the rounding error. */
#define NNK__CHANNEL_REDUCE_PLANAR_TERMS 256
#define NNK__CHANNEL_REDUCE_INTERLEAVED_TERMS 512

#define NNK__CHANNEL_REDUCE_MIN_SPLIT_REGIONS 4
#define NNK__CHANNEL_REDUCE_SUM_CYCLES 1.5f /* For one vector and one sum. */

/* The two sums of one channel. The statistics are moments about the channel's first value. */
typedef struct nnk__moments {
    double first, second;
} nnk__moments;

/* Scratch holds the moments of a block of channels, three arrays of factors for dx, and staged tiles of x and dy. */
#define NNK__CHANNEL_REDUCE_BYTES_PER_CHANNEL ((nnk__index)(sizeof(nnk__moments) + 3 * sizeof(float)))

typedef struct nnk__channel_scratch {
    nnk__moments *moments;
    float *dy_factors, *x_factors, *offsets; /* See nnk__channel_state. */
    float *staging;
} nnk__channel_scratch;

NNK__INLINE nnk__channel_scratch nnk__get_channel_scratch(const nnk__kernel_args *args) {
    const nnk__index channels = args->node->config.tiling.channels;
    nnk__channel_scratch scratch;
    scratch.moments = (nnk__moments *)args->scratch;
    scratch.dy_factors = (float *)(void *)(scratch.moments + channels);
    scratch.x_factors = scratch.dy_factors + channels;
    scratch.offsets = scratch.x_factors + channels;
    scratch.staging = scratch.offsets + channels;
    return scratch;
}

/* The channels of one work item. */
typedef struct nnk__channel_block {
    nnk__index first, count;
} nnk__channel_block;

NNK__INLINE nnk__index nnk__get_channel_split_count(const nnk__node *node) {
    return NNK__GET_PARAMS(const nnk__split_k_params, &node->config)->split_count;
}

/* Returns the indices of the regions, for nnk__get_pixel_region(), that belong to `split`. */
NNK__INLINE nnk__range nnk__get_channel_regions(const nnk__channel_reduction *reduction, nnk__index split) {
    return nnk__get_split_range(nnk__count_pixel_regions(&reduction->dy, &reduction->node.config.tiling),
                                nnk__get_channel_split_count(&reduction->node), split);
}

NNK__INLINE nnk__tile_layout nnk__choose_channel_tile_layout(const nnk__channel_reduction *reduction) {
    const nnk__view *dy = &reduction->dy;
    const bool prefers_channels = dy->c.size >= NNK__LANES || dy->w.size < NNK__LANES;
    return dy->c.stride == 1 && prefers_channels ? NNK__INTERLEAVED : NNK__PLANAR;
}

/* Returns a tile of `region` of `operand`: in the tensor if possible, or else a copy at `staging`. */
NNK__STATIC nnk__tile_view nnk__get_channel_input_tile(const nnk__kernel_args *args, int operand, const nnk__view *view,
                                                       const nnk__region *region, float *staging) {
    const nnk__tile_layout layout = nnk__choose_channel_tile_layout(nnk__get_channel_reduction(args->node));
    if (nnk__can_access_directly(view, 0, args->node->config.tiling.channels, layout))
        return nnk__get_tensor_tile(args->data[operand], view, region);
    const nnk__tile_view tile = nnk__make_tile(staging, region, layout);
    nnk__pack_input(&tile, args->data[operand], view, region);
    return tile;
}

NNK__STATIC nnk__channel_tiles nnk__load_channel_tiles(const nnk__kernel_args *args, nnk__channel_block block,
                                                       nnk__index region_index) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    nnk__channel_tiles tiles;
    tiles.region =
        nnk__get_pixel_region(&reduction->dy, &args->node->config.tiling, region_index, block.first, block.count);
    tiles.is_planar = nnk__choose_channel_tile_layout(reduction) == NNK__PLANAR;
    float *x_staging = nnk__get_channel_scratch(args).staging;
    float *dy_staging = x_staging + nnk__get_pixel_count(&tiles.region) * block.count;
    if (reduction->kind == NNK__BIAS_GRAD) {
        tiles.x = tiles.dy = nnk__get_channel_input_tile(args, NNK__DY, &reduction->dy, &tiles.region, dy_staging);
    } else {
        tiles.x = tiles.dy = nnk__get_channel_input_tile(args, NNK__X, &reduction->x, &tiles.region, x_staging);
        if (reduction->kind != NNK__STATISTICS)
            tiles.dy = nnk__get_channel_input_tile(args, NNK__DY, &reduction->dy, &tiles.region, dy_staging);
    }
    tiles.dx = tiles.x;
    return tiles;
}

/* Returns the per-channel `values` in the lanes that nnk__process_channels() uses for `c`. */
NNK__INLINE nnk__vec nnk__load_channel_lanes(const float *values, const nnk__channel_tiles *tiles, nnk__index c) {
    return tiles->is_planar ? nnk__splat(values[c]) : nnk__load_n(values + c, tiles->region.channels - c);
}

NNK__INLINE nnk__vec nnk__load_channel_center(const nnk__kernel_args *args, const nnk__channel_tiles *tiles,
                                              nnk__index c) {
    if (nnk__get_channel_reduction(args->node)->kind != NNK__NORM_GRAD) return nnk__zero();
    return nnk__load_channel_lanes((const float *)args->data[NNK__MEAN] + tiles->region.c, tiles, c);
}

NNK__INLINE double nnk__read_first_channel_value(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__view *x = &nnk__get_channel_reduction(args->node)->x;
    return ((const float *)args->data[NNK__X])[nnk__get_offset(x, 0, 0, 0, channel)];
}

/* Adds to `moments` the sums over `tiles` for the channel `c`, or for the vector of channels from `c` on. For the
 * statistics, a region is summed about its own mean, so that nothing cancels in f32, and is then shifted in double. */
NNK__STATIC void nnk__add_region_moments(nnk__moments *moments, const nnk__kernel_args *args,
                                         const nnk__channel_tiles *tiles, nnk__index c) {
    const nnk__channel_reduction_kind kind = nnk__get_channel_reduction(args->node)->kind;
    const nnk__index pixel_count = nnk__get_pixel_count(&tiles->region);
    nnk__channel_state state;
    state.center = nnk__load_channel_center(args, tiles, c);
    state.dy_factor = state.x_factor = state.offset = nnk__zero();
    if (kind == NNK__STATISTICS) {
        nnk__sum_channels(NNK__BIAS_GRAD, &state, tiles, c); /* The tile of dy is that of x. */
        state.center = nnk__mul(state.first[0], nnk__splat(1 / (float)pixel_count));
    }
    nnk__sum_channels(kind, &state, tiles, c);

    float center[NNK__LANES], first[NNK__LANES], second[NNK__LANES];
    nnk__store(center, state.center);
    nnk__store(first, state.first[0]);
    nnk__store(second, state.second[0]);
    const nnk__index channel_count = tiles->is_planar ? 1 : nnk__min(tiles->region.channels - c, NNK__LANES);
    for (nnk__index i = 0; i < channel_count; i++) {
        if (kind == NNK__STATISTICS) {
            const double shift = center[i] - nnk__read_first_channel_value(args, tiles->region.c + c + i);
            moments[c + i].first += first[i] + (double)pixel_count * shift;
            moments[c + i].second += second[i] + shift * (2.0 * first[i] + (double)pixel_count * shift);
        } else {
            moments[c + i].first += first[i];
            moments[c + i].second += second[i];
        }
    }
}

NNK__STATIC void nnk__compute_split_moments(nnk__moments *moments, const nnk__kernel_args *args,
                                            nnk__channel_block block, nnk__index split) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    nnk__memset(moments, 0, (size_t)block.count * sizeof *moments);
    if (reduction->kind == NNK__PRELU_GRAD && !args->data[NNK__DW]) return; /* The dx of PReLU needs no sums. */
    const nnk__range regions = nnk__get_channel_regions(reduction, split);
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        const nnk__channel_tiles tiles = nnk__load_channel_tiles(args, block, i);
        for (nnk__index c = 0; c < block.count; c += tiles.is_planar ? 1 : NNK__LANES)
            nnk__add_region_moments(moments, args, &tiles, c);
    }
}

/* Sets `moments` to the sums of the partial moments in the shared scratch, which holds them as [split][channel]. */
NNK__INLINE void nnk__add_split_moments(nnk__moments *moments, const nnk__kernel_args *args, nnk__channel_block block) {
    const nnk__moments *partial = (const nnk__moments *)args->shared_scratch + block.first;
    const nnk__index split_stride = nnk__get_channel_reduction(args->node)->dy.c.size;
    nnk__memset(moments, 0, (size_t)block.count * sizeof *moments);
    for (nnk__index split = 0; split < nnk__get_channel_split_count(args->node); split++) {
        for (nnk__index c = 0; c < block.count; c++) {
            moments[c].first += partial[split * split_stride + c].first;
            moments[c].second += partial[split * split_stride + c].second;
        }
    }
}

/* Returns the mean of a channel that may hold an infinity, which centering would turn into NaN. */
NNK__STATIC double nnk__compute_uncentered_mean(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__view *x = &nnk__get_channel_reduction(args->node)->x;
    double sum = 0;
    for (nnk__index n = 0; n < x->n.size; n++)
        for (nnk__index h = 0; h < x->h.size; h++)
            for (nnk__index w = 0; w < x->w.size; w++)
                sum += ((const float *)args->data[NNK__X])[nnk__get_offset(x, n, h, w, channel)];
    return sum / nnk__get_values_per_channel(x);
}

/* Moves the running statistic in `operand`, if there is one, towards `value`. */
NNK__INLINE void nnk__update_running_statistic(const nnk__kernel_args *args, int operand, nnk__index channel,
                                               double value) {
    float *running = (float *)args->data[operand];
    const float momentum = nnk__get_channel_reduction(args->node)->momentum;
    if (running) running[channel] = (float)(running[channel] + momentum * (value - running[channel]));
}

NNK__STATIC void nnk__finalize_statistics(const nnk__kernel_args *args, nnk__index channel, nnk__moments moments) {
    const double count = nnk__get_values_per_channel(&nnk__get_channel_reduction(args->node)->x);
    const double shift = moments.first / count;
    const double mean = nnk__is_finite((float)shift) ? nnk__read_first_channel_value(args, channel) + shift
                                                     : nnk__compute_uncentered_mean(args, channel);
    double squared_deviations = moments.second - moments.first * shift;
    if (squared_deviations < 0) squared_deviations = 0;
    ((float *)args->data[NNK__MEAN])[channel] = (float)mean;
    ((float *)args->data[NNK__VARIANCE])[channel] = (float)(squared_deviations / count);
    nnk__update_running_statistic(args, NNK__RUNNING_MEAN, channel, mean);
    /* The running variance takes the unbiased estimate. */
    nnk__update_running_statistic(args, NNK__RUNNING_VARIANCE, channel,
                                  squared_deviations / (count > 1 ? count - 1 : 1));
}

/* Stores `value` in the gradient `operand`, or adds it, if the operand is present. */
NNK__INLINE void nnk__store_channel_gradient(const nnk__kernel_args *args, int operand, nnk__index channel,
                                             double value) {
    float *values = (float *)args->data[operand];
    const bool accumulates = nnk__get_channel_reduction(args->node)->accumulates;
    if (values) values[channel] = (float)value + (accumulates ? values[channel] : 0);
}

/* Turns the moments of the channel at index `c` of `block` into its factors for dx and, if `stores_gradients`, into its
 * dw and dbias. */
NNK__STATIC void nnk__finalize_gradients(const nnk__kernel_args *args, nnk__channel_block block, nnk__index c,
                                         bool stores_gradients) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const nnk__channel_scratch scratch = nnk__get_channel_scratch(args);
    const nnk__index channel = block.first + c;
    const double dbias = scratch.moments[c].first;
    double dw = scratch.moments[c].second;
    if (reduction->kind == NNK__NORM_GRAD) {
        const double count = nnk__get_values_per_channel(&reduction->dy);
        const float *scale = (const float *)args->data[NNK__W];
        const float variance = ((const float *)args->data[NNK__VARIANCE])[channel];
        const double inverse_stddev = 1 / (double)nnk__compute_sqrt(variance + reduction->epsilon);
        const double factor = (scale ? scale[channel] : 1) * inverse_stddev;
        dw *= inverse_stddev;
        scratch.dy_factors[c] = (float)factor;
        scratch.x_factors[c] = (float)(-factor * inverse_stddev * dw / count);
        scratch.offsets[c] = (float)(-factor * dbias / count);
    } else if (reduction->kind == NNK__PRELU_GRAD) {
        scratch.dy_factors[c] = ((const float *)args->data[NNK__SLOPES])[channel];
        scratch.x_factors[c] = scratch.offsets[c] = 0;
    }
    if (!stores_gradients) return;
    if (reduction->kind != NNK__BIAS_GRAD) nnk__store_channel_gradient(args, NNK__DW, channel, dw);
    nnk__store_channel_gradient(args, NNK__DBIAS, channel, dbias);
}

/* A staged tile of dx overwrites the staged tile of x. */
NNK__STATIC void nnk__write_split_dx(const nnk__kernel_args *args, nnk__channel_block block, nnk__index split) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const nnk__channel_scratch scratch = nnk__get_channel_scratch(args);
    const nnk__tile_layout layout = nnk__choose_channel_tile_layout(reduction);
    const bool is_zero_copy = nnk__can_access_directly(&reduction->dx, 0, args->node->config.tiling.channels, layout);
    const nnk__range regions = nnk__get_channel_regions(reduction, split);
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        nnk__channel_tiles tiles = nnk__load_channel_tiles(args, block, i);
        tiles.dx = is_zero_copy ? nnk__get_tensor_tile(args->data[NNK__DX], &reduction->dx, &tiles.region)
                                : nnk__make_tile(scratch.staging, &tiles.region, layout);
        for (nnk__index c = 0; c < block.count; c += tiles.is_planar ? 1 : NNK__LANES) {
            nnk__channel_state state;
            state.center = nnk__load_channel_center(args, &tiles, c);
            state.dy_factor = nnk__load_channel_lanes(scratch.dy_factors, &tiles, c);
            state.x_factor = nnk__load_channel_lanes(scratch.x_factors, &tiles, c);
            state.offset = nnk__load_channel_lanes(scratch.offsets, &tiles, c);
            nnk__compute_channel_dx(reduction->kind, &state, &tiles, c);
        }
        if (!is_zero_copy) nnk__store_output(&tiles.dx, args->data[NNK__DX], &reduction->dx, &tiles.region);
    }
}

/* In both phases, work items are ordered by block of channels, and then by split. */
NNK__STATIC void nnk__run_channel_reduce(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const nnk__index channel_count = reduction->dy.c.size;
    for (nnk__index item = begin; item < end; item++) {
        nnk__index split = item;
        nnk__channel_block block;
        block.first = nnk__pop_block(&split, channel_count, args->node->config.tiling.channels, &block.count);
        if (nnk__is_partial_sum_phase(args)) {
            nnk__moments *partial = (nnk__moments *)args->shared_scratch + split * channel_count + block.first;
            nnk__compute_split_moments(partial, args, block, split);
            continue;
        }

        nnk__moments *moments = nnk__get_channel_scratch(args).moments;
        if (nnk__get_channel_split_count(args->node) == 1)
            nnk__compute_split_moments(moments, args, block, 0);
        else
            nnk__add_split_moments(moments, args, block);
        for (nnk__index c = 0; c < block.count; c++) {
            if (reduction->kind == NNK__STATISTICS)
                nnk__finalize_statistics(args, block.first + c, moments[c]);
            else
                nnk__finalize_gradients(args, block, c, split == 0);
        }
        if (nnk__writes_dx(reduction)) nnk__write_split_dx(args, block, split);
    }
}

NNK__STATIC bool nnk__configure_channel_reduce(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(node);
    const nnk__view *dy = &reduction->dy;
    const nnk__tile_layout layout = nnk__choose_channel_tile_layout(reduction);
    const bool is_blocked =
        nnk__is_blocked(&reduction->x.c) || nnk__is_blocked(&dy->c) || nnk__is_blocked(&reduction->dx.c);
    nnk__tiling *tiling = &config->tiling;
    tiling->channels =
        nnk__min(dy->c.size, is_blocked || layout == NNK__PLANAR ? NNK__LAYOUT_BLOCK : NNK__CHANNEL_REDUCE_CHANNELS);

    const bool is_zero_copy = nnk__can_access_directly(&reduction->x, 0, tiling->channels, layout) &&
                              nnk__can_access_directly(dy, 0, tiling->channels, layout) &&
                              nnk__can_access_directly(&reduction->dx, 0, tiling->channels, layout);
    const nnk__index channel_bytes = tiling->channels * NNK__CHANNEL_REDUCE_BYTES_PER_CHANNEL;
    const nnk__index max_values = is_zero_copy
                                      ? NNK__CHANNEL_REDUCE_DIRECT_VALUES
                                      : nnk__min((limits->scratch_bytes - channel_bytes) / nnk__get_f32_bytes(2),
                                                 NNK__CHANNEL_REDUCE_STAGED_VALUES);
    const nnk__index max_pixels =
        layout == NNK__PLANAR ? NNK__CHANNEL_REDUCE_PLANAR_TERMS * NNK__LANES : NNK__CHANNEL_REDUCE_INTERLEAVED_TERMS;
    nnk__choose_pixel_tiling(tiling, dy, nnk__min(max_values / tiling->channels, max_pixels), NNK__LANES);
    config->memory.scratch_bytes = channel_bytes;
    if (!is_zero_copy)
        config->memory.scratch_bytes += nnk__get_f32_bytes(2 * nnk__get_tile_pixel_count(tiling) * tiling->channels);

    const float vector_cycles = (reduction->kind == NNK__BIAS_GRAD ? 1.0f : 2.0f) * NNK__CHANNEL_REDUCE_SUM_CYCLES;
    const float pass_cycles = (float)nnk__get_values_per_channel(dy) * (float)dy->c.size * vector_cycles / NNK__LANES;
    const nnk__index split_count = nnk__configure_split_k(
        config, limits, nnk__divide_up(dy->c.size, tiling->channels),
        tiling->channels * (nnk__index)sizeof(nnk__moments),
        nnk__count_pixel_regions(dy, tiling) / NNK__CHANNEL_REDUCE_MIN_SPLIT_REGIONS, pass_cycles);
    NNK__GET_PARAMS(nnk__split_k_params, config)->split_count = split_count;
    if (nnk__writes_dx(reduction)) {
        config->work_item_count *= split_count;
        config->cost.cycles += pass_cycles;
    }
    return true;
}

static const nnk__kernel nnk__channel_reduce = {"channel_reduce", nnk__configure_channel_reduce, NULL,
                                                nnk__run_channel_reduce};
