#pragma once

#include "kernels/common/work_items.h"
#include "nodes/pool.h"
#include "ukernels/window_reduce.h"

/* ---- What the pooling kernels share: clipping the windows to the image ------------------------------------------ */

/* The limit on the scratch of a task. A window that needs more is left to the reference kernel. */
#define NNK__POOL_MAX_SCRATCH_FLOATS (1 << 20)

/* Consecutive outputs along one axis whose windows are clipped in the same way. */
typedef struct nnk__window_run {
    nnk__index output_count; /* Their number. */
    nnk__index first_input;  /* The first input that the first window reads. */
    nnk__index tap_count;    /* The number of taps of a window that are inside the image. */
    nnk__index
        divisor_tap_count; /* The number of taps that an average divides by. Taps beyond the padding never count. */
} nnk__window_run;

/* Returns the run that starts at `output`, and ends at `output_end` at the latest. */
NNK__STATIC nnk__window_run nnk__get_window_run(const nnk__pool *pool, const nnk__window_axis *axis,
                                                nnk__index input_size, nnk__index output, nnk__index output_end) {
    const nnk__index start = nnk__get_tap_position(axis, output, 0);
    nnk__window_run run = {1, nnk__max(start, 0), 0, 0};
    run.tap_count = nnk__min(start + axis->kernel_size, input_size) - run.first_input;
    run.divisor_tap_count =
        pool->counts_padding ? nnk__min(axis->kernel_size, input_size + axis->pad_end - start) : run.tap_count;
    if (run.tap_count == axis->kernel_size)
        run.output_count = nnk__min((input_size - axis->kernel_size - start) / axis->stride + 1, output_end - output);
    return run;
}

/* Gives the microkernel's inner loop as many taps as possible, and a single loop if the taps are evenly spaced. */
NNK__INLINE void nnk__coalesce_pool_taps(nnk__window_reduce_args *windows) {
    if (windows->tap_columns.count == 1) nnk__swap_copy_dims(&windows->tap_rows, &windows->tap_columns);
    if (windows->tap_rows.source_stride == windows->tap_columns.count * windows->tap_columns.source_stride) {
        windows->tap_columns.count *= windows->tap_rows.count;
        windows->tap_rows.count = 1;
    }
}

/* Pools the region `outputs` into `y_tile`, as rectangles of outputs whose windows are clipped in the same way. `x`
 * holds the region `inputs`, as `x_type` and with the strides of `x_tile`. The lanes run along the columns if `layout`
 * is planar, and otherwise along the channels. */
NNK__STATIC void nnk__pool_region(nnk__pool_ukernel_fn *ukernel, const nnk__pool *pool, nnk_type x_type, const void *x,
                                  const nnk__tile_view *x_tile, const nnk__region *inputs, const nnk__tile_view *y_tile,
                                  const nnk__region *outputs, nnk__tile_layout layout) {
    const nnk__window *window = &pool->window;
    const nnk__copy_dim channels = {outputs->channels, x_tile->channel_stride, y_tile->channel_stride};
    nnk__window_run row_run;
    nnk__window_run column_run;
    for (nnk__index row = 0; row < outputs->rows; row += row_run.output_count) {
        row_run = nnk__get_window_run(pool, &window->h, pool->x.h.size, outputs->h + row, outputs->h + outputs->rows);
        for (nnk__index column = 0; column < outputs->columns; column += column_run.output_count) {
            column_run = nnk__get_window_run(pool, &window->w, pool->x.w.size, outputs->w + column,
                                             outputs->w + outputs->columns);
            /* A single output ignores the window's stride, which may be large enough to overflow the product. */
            const nnk__copy_dim rows = {row_run.output_count,
                                        row_run.output_count > 1 ? x_tile->row_stride * window->h.stride : 0,
                                        y_tile->row_stride};
            const nnk__copy_dim columns = {column_run.output_count,
                                           column_run.output_count > 1 ? x_tile->column_stride * window->w.stride : 1,
                                           y_tile->column_stride};
            const nnk__copy_dim tap_rows = {row_run.tap_count, x_tile->row_stride, 0};
            const nnk__copy_dim tap_columns = {column_run.tap_count, x_tile->column_stride, 0};
            nnk__window_reduce_args windows = {NULL,     NULL, tap_rows, tap_columns, rows,
                                               channels, 1,    1,        0,           pool->y.type == NNK_I8};
            nnk__coalesce_pool_taps(&windows);
            if (pool->is_average) {
                windows.divisor = (float)row_run.divisor_tap_count * (float)column_run.divisor_tap_count;
                windows.reciprocal = 1 / windows.divisor;
            }
            /* Padding counts as the zero point. Packing an int8 input as floats has subtracted it from every tap. */
            const float raw_tap_count = x_type == NNK_I8 ? (float)(row_run.tap_count * column_run.tap_count) : 0;
            windows.zero_point_offset = (float)pool->x.zero_point * (windows.divisor - raw_tap_count);

            /* The microkernel loops over two of the three axes, and this function over the third. */
            const nnk__copy_dim outer = layout == NNK__PLANAR ? channels : columns.count > 1 ? rows : columns;
            if (layout == NNK__PLANAR)
                windows.lanes = columns;
            else if (columns.count > 1)
                windows.lines = columns;
            const nnk__index x_offset = (row_run.first_input - inputs->h) * x_tile->row_stride +
                                        (column_run.first_input - inputs->w) * x_tile->column_stride;
            float *y = y_tile->data + row * y_tile->row_stride + column * y_tile->column_stride;
            for (nnk__index i = 0; i < outer.count; i++) {
                windows.x = nnk__get_element_address(x, x_type, x_offset + i * outer.source_stride);
                windows.y = y + i * outer.target_stride;
                ukernel(&windows);
            }
        }
    }
}
