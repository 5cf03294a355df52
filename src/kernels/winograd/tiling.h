#pragma once

#include "kernels/conv/common.h"

/* ---- How an f32 Winograd kernel divides a layer into Winograd tiles ---------------------------------------------
 *
 * Winograd tiles are numbered in raster order through the whole batch. A tile run is a sequence of horizontally
 * adjacent tiles. Adjacent input tiles overlap, but each column of a run is transformed only once.
 *
 * A long or strided filter is decomposed into sub-filters: blocks of taps, or the phases of the stride. Each sub-filter
 * is a short filter of stride 1 over its own view of x, and counts as further input channels.
 */

/* A longer axis of a filter is divided into blocks of taps, if the transform has more than 4 points. */
#define NNK__MAX_SUBFILTER_TAPS 5
#define NNK__MAX_SUBFILTER_COUNT 4 /* The limit along one axis. */

/* A tile run has at most NNK__MAX_RUN_INPUT_CHANNELS input channels, and about NNK__RUN_FLOATS_PER_POINT tiles times
 * channels, so that the result of its first pass stays in cache for the second. */
#define NNK__MAX_RUN_INPUT_CHANNELS 64
#define NNK__RUN_FLOATS_PER_POINT 1024
#define NNK__MIN_RUN_TILES 4

/* The two run buffers are also the scratch of the fallback to GEMM, which needs this many floats in each. */
#define NNK__MIN_RUN_BUFFER_FLOATS 1024

/* The error of a Winograd output is proportional to the largest input of its tile, which would lose the exact zeros and
 * signs of image filters. A layer with fewer input channels per group therefore uses Winograd only when forced. */
#define NNK__MIN_WINOGRAD_INPUT_CHANNELS 8

/* The number of interpolation points along each axis. It is 1 for an axis that is not transformed. */
typedef struct nnk__winograd_points {
    unsigned char h, w;
} nnk__winograd_points;

/* Tap t of sub-filter s is tap `s * subfilter_stride + t * tap_stride` of the filter, or zero past the filter's end. */
typedef struct nnk__winograd_axis {
    nnk__index point_count;
    nnk__index subfilter_count, subfilter_stride;
    nnk__index tap_count, tap_stride; /* The taps of one sub-filter. */
    nnk__index tile_size;             /* The outputs of one Winograd tile. */
    nnk__index tile_count;            /* The Winograd tiles of one image. */
} nnk__winograd_axis;

NNK__STATIC nnk__winograd_axis nnk__make_winograd_axis(const nnk__window_axis *window, nnk__index point_count,
                                                       nnk__index output_size) {
    nnk__winograd_axis axis;
    axis.point_count = point_count;
    if (window->stride > 1)
        axis.subfilter_count = nnk__min(window->stride, window->kernel_size);
    else if (window->kernel_size > NNK__MAX_SUBFILTER_TAPS && point_count > 4)
        axis.subfilter_count = nnk__divide_up(window->kernel_size, point_count / 2);
    else
        axis.subfilter_count = 1;
    axis.tap_count = nnk__divide_up(window->kernel_size, axis.subfilter_count);
    axis.tap_stride = window->stride;
    axis.subfilter_stride = window->stride > 1 ? 1 : axis.tap_count;
    axis.tile_size = nnk__max(point_count - axis.tap_count + 1, 1);
    axis.tile_count = nnk__divide_up(output_size, axis.tile_size);
    return axis;
}

/* Returns `point_count`, or 1 if each sub-filter is a single tap, or 0 if `point_count` points do not suit `window`. */
NNK__STATIC unsigned char nnk__choose_axis_point_count(const nnk__window_axis *window, nnk__index point_count) {
    const nnk__winograd_axis axis = nnk__make_winograd_axis(window, point_count, 1);
    if (window->dilation > 1 || axis.tap_count >= point_count || axis.subfilter_count > NNK__MAX_SUBFILTER_COUNT)
        return 0;
    return (unsigned char)(axis.tap_count > 1 ? point_count : 1);
}

/* Sets `*points`. Returns false if Winograd with `point_count` points does not apply to `conv`. */
NNK__STATIC bool nnk__choose_winograd_points(nnk__winograd_points *points, const nnk__conv *conv,
                                             nnk__index point_count) {
    points->h = nnk__choose_axis_point_count(&conv->window.h, point_count);
    points->w = nnk__choose_axis_point_count(&conv->window.w, point_count);
    return !nnk__is_integer(conv) && points->h * points->w > 1;
}

/* The geometry of V[point][tile][input channel], the transformed input, and of M[point][tile][output channel]. Sizes
 * and strides count floats. */
typedef struct nnk__winograd_layout {
    nnk__winograd_axis h, w;
    nnk__index point_count;      /* The points of one 2-D tile. */
    nnk__index batch_tile_count; /* The Winograd tiles of the whole batch. */
    nnk__index input_channels;   /* The channels of one sub-filter in V. */
    nnk__index k;                /* The channels of all sub-filters in V. */
    nnk__index v_tile_stride, v_point_stride;
    nnk__index m_tile_stride, m_point_stride;
    nnk__index max_run_tiles, max_run_channels;
    nnk__index run_buffer_size; /* The size of each of the two buffers that a tile run passes through. */
} nnk__winograd_layout;

/* V and M hold `tile_count` Winograd tiles, of `input_channels` and `output_channels` channels. */
NNK__STATIC nnk__winograd_layout nnk__make_winograd_layout(const nnk__conv *conv, nnk__winograd_points points,
                                                           nnk__index tile_count, nnk__index input_channels,
                                                           nnk__index output_channels) {
    const nnk__index line_floats = NNK__CACHE_LINE_BYTES / 4;
    nnk__winograd_layout layout;
    layout.h = nnk__make_winograd_axis(&conv->window.h, points.h, conv->y.h.size);
    layout.w = nnk__make_winograd_axis(&conv->window.w, points.w, conv->y.w.size);
    layout.point_count = layout.h.point_count * layout.w.point_count;
    layout.batch_tile_count = conv->y.n.size * layout.h.tile_count * layout.w.tile_count;
    layout.input_channels = input_channels;
    layout.k = layout.h.subfilter_count * layout.w.subfilter_count * input_channels;

    /* The transform stores whole vectors, so the last sub-filter may write past `k`. */
    layout.v_tile_stride = nnk__round_up_to_lanes(layout.k - input_channels + nnk__round_up_to_lanes(input_channels));
    layout.m_tile_stride = nnk__round_up_to_lanes(output_channels);
    layout.v_point_stride = nnk__pad_for_cache_sets(nnk__round_up(tile_count * layout.v_tile_stride, 2 * line_floats));
    layout.m_point_stride = nnk__pad_for_cache_sets(nnk__round_up(tile_count * layout.m_tile_stride, 2 * line_floats));

    layout.max_run_channels = nnk__min(nnk__round_up_to_lanes(input_channels), NNK__MAX_RUN_INPUT_CHANNELS);
    const nnk__index run_width = nnk__max(layout.max_run_channels, layout.m_tile_stride);
    layout.max_run_tiles = nnk__balance_block_size(
        layout.w.tile_count, nnk__max(NNK__RUN_FLOATS_PER_POINT / run_width, NNK__MIN_RUN_TILES), 1);
    const nnk__index run_row_size = layout.max_run_tiles * layout.w.point_count * run_width + line_floats;
    layout.run_buffer_size = nnk__max(layout.h.point_count * run_row_size, NNK__MIN_RUN_BUFFER_FLOATS);
    return layout;
}

/* Returns the stride between the rows that the vertical pass of a tile run writes to a run buffer. */
NNK__INLINE nnk__index nnk__get_run_row_stride(const nnk__winograd_layout *layout) {
    return layout->run_buffer_size / layout->h.point_count & -NNK__LANES;
}

/* Sets `*outputs`, except its channels, to the outputs of the tile run that starts at `first_tile`. Returns the run's
 * tile count, which is at most `max_tile_count`. */
NNK__STATIC nnk__index nnk__get_tile_run(const nnk__conv *conv, const nnk__winograd_layout *layout,
                                         nnk__index first_tile, nnk__index max_tile_count, nnk__region *outputs) {
    const nnk__index tile_row = first_tile / layout->w.tile_count;
    const nnk__index tile_column = first_tile % layout->w.tile_count;
    const nnk__index tile_count = nnk__min(layout->w.tile_count - tile_column, max_tile_count);
    outputs->n = tile_row / layout->h.tile_count;
    outputs->h = tile_row % layout->h.tile_count * layout->h.tile_size;
    outputs->w = tile_column * layout->w.tile_size;
    outputs->images = outputs->row_stride = outputs->column_stride = 1;
    outputs->rows = nnk__min(layout->h.tile_size, conv->y.h.size - outputs->h);
    outputs->columns = nnk__min(tile_count * layout->w.tile_size, conv->y.w.size - outputs->w);
    return tile_count;
}

/* Enqueues the data of `tile_count` Winograd tiles from `first_tile` on: their inputs if `operand` is NNK__X, or else
 * the channels of `outputs` in `operand`, which has the layout of y. */
NNK__STATIC void nnk__enqueue_tile_prefetch(nnk__prefetch_queue *queue, const nnk__kernel_args *args,
                                            const nnk__winograd_layout *layout, nnk__region outputs,
                                            nnk__index first_tile, nnk__index tile_count, int operand) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index end_tile = nnk__min(first_tile + tile_count, layout->batch_tile_count);
    for (nnk__index tile = first_tile; tile < end_tile;) {
        tile += nnk__get_tile_run(conv, layout, tile, end_tile - tile, &outputs);
        if (operand == NNK__X) {
            const nnk__region inputs = nnk__get_conv_input_region(conv, &outputs);
            nnk__enqueue_prefetch(queue, args->data[NNK__X], &conv->x, &inputs);
        } else {
            nnk__enqueue_prefetch(queue, args->data[operand], &conv->y, &outputs);
        }
    }
}
