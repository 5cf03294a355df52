#pragma once

#include "kernels/winograd/tiling.h"
#include "ukernels/winograd_transform.h"

/* ---- The 2-D input transform of f32 Winograd, V = B^T d B, for convolution and for its filter gradient ---------- */

/* Zeroes the floats from `begin` to `end` in each of `row_count` rows. It may write up to a vector past `end`. */
NNK__INLINE void nnk__clear_columns(float *rows, nnk__index row_stride, nnk__index row_count, nnk__index begin,
                                    nnk__index end) {
    for (nnk__index offset = begin; offset < end; offset += NNK__LANES)
        for (nnk__index row = 0; row < row_count; row++) nnk__store(rows + row * row_stride + offset, nnk__zero());
}

/* Transforms the region `inputs`, which one sub-filter reads for a run of `tile_count` Winograd tiles. The vertical
 * pass writes the first of the two `run_buffers`, and the horizontal pass writes `v`. The second buffer stages x. */
NNK__STATIC void nnk__transform_input_run(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                          nnk__region inputs, nnk__index tile_count, float *v, float *run_buffers) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index width = nnk__max(inputs.channels, NNK__LANES);
    const nnk__index column_count = (tile_count - 1) * layout->w.tile_size + layout->w.point_count;
    const nnk__index row_stride = nnk__get_run_row_stride(layout);

    const nnk__range rows = nnk__clip_range(inputs.h, inputs.row_stride, inputs.rows, conv->x.h.size);
    nnk__range columns = nnk__clip_range(inputs.w, inputs.column_stride, inputs.columns, conv->x.w.size);
    if (rows.begin == rows.end) columns.end = columns.begin;
    inputs.h += rows.begin * inputs.row_stride;
    inputs.rows = rows.end - rows.begin;
    inputs.w += columns.begin * inputs.column_stride;
    inputs.columns = columns.end - columns.begin;

    nnk__winograd_pass pass;
    nnk__clear_columns(run_buffers, row_stride, layout->h.point_count, 0, columns.begin * width);
    if (inputs.columns) {
        nnk__tile_view x_tile = nnk__make_interleaved_tile(run_buffers + layout->run_buffer_size, &inputs, width);
        if (inputs.channels < width) nnk__clear_lanes(x_tile.data, x_tile.image_stride);
        if (inputs.channels == width &&
            nnk__can_access_directly(&conv->x, inputs.c, inputs.c + width, NNK__INTERLEAVED))
            x_tile = nnk__get_tensor_tile(args->data[NNK__X], &conv->x, &inputs);
        else
            nnk__pack_input(&x_tile, args->data[NNK__X], &conv->x, &inputs);
        const bool has_contiguous_columns = x_tile.column_stride == width;
        pass.source = nnk__make_winograd_operand(x_tile.data, x_tile.row_stride, x_tile.column_stride, 0);
        pass.target = nnk__make_winograd_operand(run_buffers + columns.begin * width, row_stride, width, 0);
        pass.group_count = 1;
        pass.line_count = has_contiguous_columns ? 1 : inputs.columns;
        pass.width = has_contiguous_columns ? inputs.columns * width : width;
        pass.valid_elements = rows;
        nnk__run_input_transform(layout->h.point_count, &pass);
    }
    nnk__clear_columns(run_buffers, row_stride, layout->h.point_count, columns.end * width, column_count * width);

    pass.source = nnk__make_winograd_operand(run_buffers, width, layout->w.tile_size * width, row_stride);
    pass.target = nnk__make_winograd_operand(v, layout->v_point_stride, layout->v_tile_stride,
                                             layout->w.point_count * layout->v_point_stride);
    pass.group_count = layout->h.point_count;
    pass.line_count = tile_count;
    pass.width = width;
    pass.valid_elements.begin = 0;
    pass.valid_elements.end = layout->w.point_count;
    nnk__run_input_transform(layout->w.point_count, &pass);
}

/* Fills `v` with `tile_count` Winograd tiles from `first_tile` on, for `channel_count` channels of x from
 * `first_channel` on. */
NNK__STATIC void nnk__transform_input_tiles(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                            nnk__index first_tile, nnk__index tile_count, nnk__index first_channel,
                                            nnk__index channel_count, float *v, float *run_buffers) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    for (nnk__index tile = 0; tile < tile_count;) {
        nnk__region outputs;
        const nnk__index run_tile_count = nnk__get_tile_run(
            conv, layout, first_tile + tile, nnk__min(tile_count - tile, layout->max_run_tiles), &outputs);
        nnk__region inputs = outputs;
        inputs.rows += layout->h.tap_count - 1;
        inputs.row_stride = layout->h.tap_stride;
        inputs.columns += layout->w.tap_count - 1;
        inputs.column_stride = layout->w.tap_stride;
        float *subfilter_v = v + tile * layout->v_tile_stride;
        for (nnk__index i = 0; i < layout->h.subfilter_count; i++) {
            for (nnk__index j = 0; j < layout->w.subfilter_count; j++) {
                inputs.h = nnk__get_tap_position(&conv->window.h, outputs.h, i * layout->h.subfilter_stride);
                inputs.w = nnk__get_tap_position(&conv->window.w, outputs.w, j * layout->w.subfilter_stride);
                for (nnk__index c = 0; c < channel_count; c += inputs.channels) {
                    inputs.c = first_channel + c;
                    inputs.channels = nnk__min(channel_count - c, layout->max_run_channels);
                    nnk__transform_input_run(args, layout, inputs, run_tile_count, subfilter_v + c, run_buffers);
                }
                subfilter_v += layout->input_channels;
            }
        }
        tile += run_tile_count;
    }
}
