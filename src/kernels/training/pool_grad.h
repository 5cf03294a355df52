#pragma once

#include "kernels/common/fit_scratch.h"
#include "kernels/pool/common.h"
#include "nodes/pool_grad.h"
#include "ukernels/math.h"

/* ---- The gradient of max pooling and average pooling, by scattering each window's dy ----------------------------
 *
 * A work item is a region of dx, with channels in the lanes. Every window that reads the region scatters its dy into a
 * tile that covers those windows completely, and the region is then stored from that tile.
 */

/* The most vectors of channels that are scattered at a time. */
#define NNK__POOL_GRAD_VECTORS 2

/* The range of the values of dx that a work item aims at, and its most channels. */
#define NNK__POOL_GRAD_MAX_VALUES 4096
#define NNK__POOL_GRAD_MIN_VALUES 16
#define NNK__POOL_GRAD_MAX_CHANNELS 32

/* Overlapping windows are scattered by each work item that they reach. To amortize that, a work item is at least this
 * many windows high, counting at most one row of a window for every NNK__POOL_GRAD_VALUES_PER_ROW values. */
#define NNK__POOL_GRAD_MIN_WINDOW_ROWS 4
#define NNK__POOL_GRAD_VALUES_PER_ROW 64

#define NNK__POOL_GRAD_TAP_CYCLES 5 /* For one vector. */

typedef enum nnk__pool_grad_kind {
    NNK__AVERAGE_POOL_GRAD,     /* Adds an equal share of dy to each tap. */
    NNK__MAX_POOL_GRAD,         /* Adds dy to the first tap that is not below the maximum. */
    NNK__DISJOINT_MAX_POOL_GRAD /* The same where each input is in exactly one window, so it stores without adding. */
} nnk__pool_grad_kind;

/* Scatters `vector_count` vectors of channels from `c` on, for one window of `rows` x `columns` taps. The tiles start
 * at that window. An average multiplies dy by `scale`. */
NNK__INLINE void nnk__scatter_window(nnk__pool_grad_kind kind, int vector_count, const nnk__tile_view *dx_tile,
                                     const nnk__tile_view *x_tile, const float *dy, nnk__index c, nnk__index rows,
                                     nnk__index columns, float scale) {
    const bool is_average = kind == NNK__AVERAGE_POOL_GRAD;
    const float *x = x_tile->data + c;
    nnk__vec remaining[NNK__POOL_GRAD_VECTORS]; /* Max pooling clears a lane once a tap has received it. */
    nnk__vec maxima[NNK__POOL_GRAD_VECTORS];
    NNK__FOR_UNROLLED(v, vector_count) {
        remaining[v] = nnk__load(dy + c + v * NNK__LANES);
        if (is_average) remaining[v] = nnk__mul(remaining[v], nnk__splat(scale));
    }
    NNK__FOR_UNROLLED(v, vector_count) maxima[v] = is_average ? nnk__zero() : nnk__load(x + v * NNK__LANES);
    for (nnk__index row = 0; !is_average && row < rows; row++) {
        for (nnk__index column = row == 0; column < columns; column++) {
            const float *tap = x + row * x_tile->row_stride + column * x_tile->column_stride;
            NNK__FOR_UNROLLED(v, vector_count)
                maxima[v] = nnk__max_propagate_nan(maxima[v], nnk__load(tap + v * NNK__LANES));
        }
    }

    for (nnk__index row = 0; row < rows; row++) {
        for (nnk__index column = 0; column < columns; column++) {
            float *target = dx_tile->data + c + row * dx_tile->row_stride + column * dx_tile->column_stride;
            NNK__FOR_UNROLLED(v, vector_count) {
                nnk__vec gradient = remaining[v];
                if (!is_average) {
                    const nnk__vec value =
                        nnk__load(x + row * x_tile->row_stride + column * x_tile->column_stride + v * NNK__LANES);
                    const nnk__vec is_below = nnk__select_lt(value, maxima[v], nnk__splat_i32(-1), nnk__zero());
                    remaining[v] = nnk__and(remaining[v], is_below);
                    gradient = nnk__sub_i32(gradient, remaining[v]); /* The lanes that were just cleared. */
                }
                if (kind != NNK__DISJOINT_MAX_POOL_GRAD)
                    gradient = nnk__add(nnk__load(target + v * NNK__LANES), gradient);
                nnk__store(target + v * NNK__LANES, gradient);
            }
        }
    }
}

/* Scatters `window_count` equally clipped windows, `stride` columns apart, for `width` channels. The tiles start at
 * the first window. */
NNK__INLINE void nnk__scatter_window_run(nnk__pool_grad_kind kind, nnk__tile_view dx_tile, nnk__tile_view x_tile,
                                         nnk__tile_view dy_tile, nnk__index rows, nnk__index columns,
                                         nnk__index window_count, nnk__index stride, nnk__index width, float scale) {
    for (; window_count; window_count--) {
        nnk__index c = 0;
        for (; c + NNK__POOL_GRAD_VECTORS * NNK__LANES <= width; c += NNK__POOL_GRAD_VECTORS * NNK__LANES)
            nnk__scatter_window(kind, NNK__POOL_GRAD_VECTORS, &dx_tile, &x_tile, dy_tile.data, c, rows, columns, scale);
        if (c < width) nnk__scatter_window(kind, 1, &dx_tile, &x_tile, dy_tile.data, c, rows, columns, scale);
        dy_tile.data += dy_tile.column_stride;
        if (window_count > 1) { /* A pointer past the last window could leave the tensor. */
            dx_tile.data += stride * dx_tile.column_stride;
            x_tile.data += stride * x_tile.column_stride;
        }
    }
}

NNK__INLINE nnk__tile_view nnk__offset_pool_grad_tile(nnk__tile_view tile, nnk__index row, nnk__index column) {
    tile.data += row * tile.row_stride + column * tile.column_stride;
    return tile;
}

/* `dx_tile` and `x_tile` hold the region `inputs`, and `dy_tile` holds `outputs`. */
NNK__INLINE void nnk__scatter_region(nnk__pool_grad_kind kind, const nnk__pool *pool, const nnk__tile_view *dx_tile,
                                     const nnk__tile_view *x_tile, const nnk__region *inputs,
                                     const nnk__tile_view *dy_tile, const nnk__region *outputs) {
    const nnk__index width = nnk__round_up_to_lanes(outputs->channels);
    const nnk__index stride = pool->window.w.stride;
    for (nnk__index h = 0; h < outputs->rows; h++) {
        const nnk__window_run rows =
            nnk__get_window_run(pool, &pool->window.h, pool->x.h.size, outputs->h + h, outputs->h + outputs->rows);
        for (nnk__index w = 0; w < outputs->columns;) {
            const nnk__window_run columns = nnk__get_window_run(pool, &pool->window.w, pool->x.w.size, outputs->w + w,
                                                                outputs->w + outputs->columns);
            const nnk__index top = rows.first_input - inputs->h;
            const nnk__index left = columns.first_input - inputs->w;
            const nnk__tile_view dx = nnk__offset_pool_grad_tile(*dx_tile, top, left);
            const nnk__tile_view x = nnk__offset_pool_grad_tile(*x_tile, top, left);
            const nnk__tile_view dy = nnk__offset_pool_grad_tile(*dy_tile, h, w);
            const float scale = kind == NNK__AVERAGE_POOL_GRAD
                                    ? 1 / ((float)rows.divisor_tap_count * (float)columns.divisor_tap_count)
                                    : 1;
            /* Loops over a 2 x 2 window would cost more than its arithmetic, so it has an unrolled copy. */
            if (kind == NNK__DISJOINT_MAX_POOL_GRAD && rows.tap_count == 2 && columns.tap_count == 2)
                nnk__scatter_window_run(kind, dx, x, dy, 2, 2, columns.output_count, stride, width, scale);
            else
                nnk__scatter_window_run(kind, dx, x, dy, rows.tap_count, columns.tap_count, columns.output_count,
                                        stride, width, scale);
            w += columns.output_count;
        }
    }
}

/* Whether each input along `axis` is in exactly one window. */
NNK__INLINE bool nnk__windows_partition_axis(const nnk__window_axis *axis, nnk__index input_size,
                                             nnk__index output_size) {
    return (axis->kernel_size == axis->stride || output_size == 1) &&
           nnk__get_input_extent(axis, output_size) - axis->pad_begin >= input_size;
}

/* Extends the interval of `*count` indices from `*first` on, so that it contains the other interval. */
NNK__INLINE void nnk__extend_interval(nnk__index *first, nnk__index *count, nnk__index other_first,
                                      nnk__index other_count) {
    const nnk__index end = nnk__max(*first + *count, other_first + other_count);
    *first = nnk__min(*first, other_first);
    *count = end - *first;
}

/* Computes `region` of dx. Scratch holds the tiles of dx and x, which have the same size, and then the tile of dy. */
NNK__INLINE void nnk__compute_pool_grad_region(nnk__pool_grad_kind kind, const nnk__kernel_args *args,
                                               const nnk__region *region) {
    const nnk__pool_grad *grad = nnk__get_pool_grad(args->node);
    const nnk__pool *pool = &grad->pool;
    const nnk__index width = nnk__round_up_to_lanes(region->channels);
    const nnk__region outputs = nnk__get_dependent_region(&pool->window, &pool->y, *region);
    if (!outputs.rows || !outputs.columns) {
        const nnk__tile_view zeros = nnk__make_interleaved_tile((float *)args->scratch, region, width);
        nnk__clear_lanes(zeros.data, zeros.image_stride);
        nnk__store_output(&zeros, args->data[NNK__DX], &grad->dx, region);
        return;
    }

    nnk__region inputs = nnk__clip_region(&pool->x, nnk__get_input_region(&pool->window, &outputs));
    nnk__extend_interval(&inputs.h, &inputs.rows, region->h, region->rows);
    nnk__extend_interval(&inputs.w, &inputs.columns, region->w, region->columns);
    nnk__tile_view dx_tile = nnk__make_interleaved_tile((float *)args->scratch, &inputs, width);
    float *x_staging = dx_tile.data + dx_tile.image_stride;
    float *dy_staging = x_staging + dx_tile.image_stride;
    const nnk__tile_view x_tile =
        kind == NNK__AVERAGE_POOL_GRAD
            ? dx_tile /* An average does not read x. */
            : nnk__get_or_pack_whole_vectors(x_staging, args->data[NNK__X], &pool->x, &inputs);
    const nnk__tile_view dy_tile = nnk__get_or_pack_whole_vectors(dy_staging, args->data[NNK__DY], &pool->y, &outputs);
    const bool is_zero_copy =
        nnk__get_pixel_count(&inputs) == nnk__get_pixel_count(region) && region->channels == width &&
        nnk__can_access_directly(&grad->dx, region->c, region->c + region->channels, NNK__INTERLEAVED);
    if (is_zero_copy) dx_tile = nnk__get_tensor_tile(args->data[NNK__DX], &grad->dx, region);

    inputs.channels = width;
    if (kind != NNK__DISJOINT_MAX_POOL_GRAD)
        nnk__fill_subregion(&dx_tile, &inputs, 0, 0, inputs.rows, 0, inputs.columns);
    if (kind == NNK__AVERAGE_POOL_GRAD)
        nnk__scatter_region(NNK__AVERAGE_POOL_GRAD, pool, &dx_tile, &x_tile, &inputs, &dy_tile, &outputs);
    else if (kind == NNK__MAX_POOL_GRAD)
        nnk__scatter_region(NNK__MAX_POOL_GRAD, pool, &dx_tile, &x_tile, &inputs, &dy_tile, &outputs);
    else
        nnk__scatter_region(NNK__DISJOINT_MAX_POOL_GRAD, pool, &dx_tile, &x_tile, &inputs, &dy_tile, &outputs);
    if (is_zero_copy) return;
    dx_tile = nnk__offset_pool_grad_tile(dx_tile, region->h - inputs.h, region->w - inputs.w);
    nnk__store_output(&dx_tile, args->data[NNK__DX], &grad->dx, region);
}

NNK__STATIC void nnk__run_pool_grad(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    const bool has_disjoint_windows = nnk__windows_partition_axis(&pool->window.h, pool->x.h.size, pool->y.h.size) &&
                                      nnk__windows_partition_axis(&pool->window.w, pool->x.w.size, pool->y.w.size);
    const nnk__pool_grad_kind kind = pool->is_average       ? NNK__AVERAGE_POOL_GRAD
                                     : has_disjoint_windows ? NNK__DISJOINT_MAX_POOL_GRAD
                                                            : NNK__MAX_POOL_GRAD;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region region = nnk__get_output_region(&pool->x, 1, &pool->node.config.tiling, item);
        nnk__compute_pool_grad_region(kind, args, &region);
    }
}

/* Returns an upper bound on the inputs of the windows that reach `count` consecutive inputs along `axis`. */
NNK__INLINE nnk__index nnk__get_max_scatter_extent(const nnk__window_axis *axis, nnk__index count,
                                                   nnk__index input_size) {
    return nnk__min(nnk__add_saturating(count, nnk__multiply_saturating(2, axis->kernel_size)), input_size);
}

/* Aims at `value_count` values of dx, in whole strides, so that windows that do not overlap are visited once. */
NNK__STATIC nnk__index nnk__set_pool_grad_tiling(const nnk__node *node, nnk__tiling *tiling, nnk__index value_count) {
    const nnk__pool *pool = nnk__get_pool(node);
    const nnk__window_axis *h = &pool->window.h;
    const nnk__window_axis *w = &pool->window.w;
    const nnk__index tap_count = nnk__multiply_saturating(h->kernel_size, w->kernel_size);
    const nnk__index max_channels = nnk__clamp_index(value_count / tap_count, NNK__LANES, NNK__POOL_GRAD_MAX_CHANNELS);
    tiling->images = 1;
    tiling->channels = nnk__balance_block_size(pool->x.c.size, max_channels, NNK__LANES);

    const nnk__index pixel_count = value_count / tiling->channels;
    tiling->columns =
        nnk__balance_block_size(pool->x.w.size, nnk__max(pixel_count / h->kernel_size, w->kernel_size), w->stride);
    const nnk__index min_rows =
        h->kernel_size > h->stride
            ? NNK__POOL_GRAD_MIN_WINDOW_ROWS * nnk__min(h->kernel_size, value_count / NNK__POOL_GRAD_VALUES_PER_ROW)
            : 1;
    tiling->rows =
        nnk__balance_block_size(pool->x.h.size, nnk__max(pixel_count / tiling->columns, min_rows), h->stride);
    if (pool->y.h.size == 1) tiling->rows = nnk__max(tiling->rows, nnk__min(h->kernel_size, pool->x.h.size));

    const nnk__index input_pixels = nnk__get_max_scatter_extent(h, tiling->rows, pool->x.h.size) *
                                    nnk__get_max_scatter_extent(w, tiling->columns, pool->x.w.size);
    const nnk__index output_pixels = nnk__get_max_dependent_count(h, tiling->rows, pool->y.h.size) *
                                     nnk__get_max_dependent_count(w, tiling->columns, pool->y.w.size);
    const nnk__index staged_pixels = nnk__add_saturating(nnk__multiply_saturating(2, input_pixels), output_pixels);
    return nnk__get_f32_bytes(nnk__multiply_saturating(staged_pixels, nnk__round_up_to_lanes(tiling->channels)));
}

NNK__STATIC bool nnk__configure_pool_grad(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    const nnk__pool *pool = nnk__get_pool(node);
    if (!nnk__fit_tiling_to_scratch(node, config, nnk__set_pool_grad_tiling, NNK__POOL_GRAD_MAX_VALUES,
                                    NNK__POOL_GRAD_MIN_VALUES, limits->scratch_bytes))
        return false;
    config->work_item_count = nnk__count_work_items(&pool->x, 1, &config->tiling);
    config->cost.cycles = (float)nnk__get_element_count(&node->operands[NNK__DY]) * (float)pool->window.h.kernel_size *
                          (float)pool->window.w.kernel_size * NNK__POOL_GRAD_TAP_CYCLES / NNK__LANES;
    return config->memory.scratch_bytes <= nnk__get_f32_bytes(NNK__POOL_MAX_SCRATCH_FLOATS);
}

static const nnk__kernel nnk__pool_grad_window = {"window", nnk__configure_pool_grad, NULL, nnk__run_pool_grad};
