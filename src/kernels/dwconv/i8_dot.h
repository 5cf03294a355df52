#pragma once

#include "kernels/dwconv/common.h"
#include "ukernels/interleave_rows.h"

/* ---- Direct int8 depthwise convolution with 4-way dot products (sdot, VNNI) -------------------------------------
 *
 * Each 32-bit lane holds one channel of four consecutive input rows, a "row group", so one dot product covers a whole
 * column of a 3 x 3 window. A row group starts at every second row of x, so consecutive groups overlap. A window that
 * starts on an odd row, which has a "parity" of 1, uses a second set of weights, shifted by one row.
 *
 * The microkernel slides along each output row, and the row groups of a window are its outer taps. The packed weights
 * are [channel block][parity] sets. A set is the zero-point correction, then [outer tap][filter column] rows of lanes.
 */

#if NNK__KR == 4

/* The largest layers that the kernel accepts. They bound its tables and keep its sizes from overflowing. */
#define NNK__DWCONV_DOT_MAX_OUTER_TAPS 16
#define NNK__DWCONV_DOT_MAX_VERTICAL_STRIDE 4
#define NNK__DWCONV_DOT_MAX_BLOCK_INPUTS 256 /* The input columns of NNK__DWCONV_OUTPUTS outputs. */
#define NNK__DWCONV_DOT_MAX_PIXEL_BYTES 65536

/* The size of a work item: its channels, the accumulators of one row and of all rows, and lower bounds. */
#define NNK__DWCONV_DOT_CHANNELS 192
#define NNK__DWCONV_DOT_ROW_LANES 2048
#define NNK__DWCONV_DOT_OUTPUT_LANES 4096
#define NNK__DWCONV_DOT_MIN_COLUMNS (4 * NNK__DWCONV_OUTPUTS)
#define NNK__DWCONV_DOT_MIN_ROWS 8

/* The cycles to produce one vector of a row group, and to pack one weight. */
#define NNK__DWCONV_DOT_INTERLEAVE_CYCLES 1.5f
#define NNK__DWCONV_DOT_WEIGHT_CYCLES 2

/* Sizes, strides and offsets count 32-bit lanes. */
typedef struct nnk__dwconv_dot_layout {
    nnk__index parity_count;    /* 1 if the vertical stride is even, else 2. */
    nnk__index max_outer_taps;  /* The most row groups in one window. */
    nnk__index pixel_stride;    /* The lanes of one output pixel, and of one row of a weight set. */
    nnk__index weight_set_size; /* The weights of one channel block and one parity. */
    nnk__index row_group_count; /* The row groups of one work item. */
    /* Scratch holds the row groups, the accumulators, and one row of zero points for the vertical padding. The first
     * two have room for the microkernel to complete its last block of outputs. */
    nnk__index y_offset, padding_row_offset, scratch_size;
} nnk__dwconv_dot_layout;

/* Returns the row groups that a window of `parity` reads. They are every second one. */
NNK__INLINE nnk__index nnk__count_window_row_groups(const nnk__conv *conv, nnk__index parity) {
    return (conv->window.h.kernel_size + parity + 3) / 4;
}

/* Returns the index after the last row group that `output_row` reads. It is not monotonic: a window of parity 1 may
 * read further than the next one. */
NNK__STATIC nnk__index nnk__get_row_group_end(const nnk__conv *conv, nnk__index output_row) {
    const nnk__index input_row = output_row * conv->window.h.stride;
    return input_row / 2 + 2 * nnk__count_window_row_groups(conv, input_row % 2) - 1;
}

NNK__STATIC nnk__dwconv_dot_layout nnk__make_dwconv_dot_layout(const nnk__conv *conv, const nnk__tiling *tiling) {
    const nnk__index input_columns = nnk__get_input_extent(&conv->window.w, tiling->columns);
    nnk__dwconv_dot_layout layout;
    layout.parity_count = 1 + conv->window.h.stride % 2;
    layout.max_outer_taps = nnk__count_window_row_groups(conv, layout.parity_count - 1);
    layout.pixel_stride = nnk__round_up_to_lanes(tiling->channels);
    layout.weight_set_size = (1 + layout.max_outer_taps * conv->window.w.kernel_size) * layout.pixel_stride;
    layout.row_group_count = nnk__max(nnk__get_row_group_end(conv, tiling->rows - 1),
                                      nnk__get_row_group_end(conv, nnk__max(tiling->rows - 2, 0)));

    /* If a window reads a single row group, each group overwrites the one before it. */
    const nnk__index stored_group_count = layout.max_outer_taps > 1 ? layout.row_group_count : 1;
    const nnk__index input_pixels = stored_group_count * input_columns + NNK__DWCONV_OUTPUTS * conv->window.w.stride;
    const nnk__index output_pixels = tiling->rows * tiling->columns + NNK__DWCONV_OUTPUTS;
    layout.y_offset = input_pixels * layout.pixel_stride + NNK__VECTOR_BYTES;
    layout.padding_row_offset = layout.y_offset + output_pixels * layout.pixel_stride;
    layout.scratch_size =
        layout.padding_row_offset + nnk__get_k_group_count(nnk__min(input_columns, conv->x.w.size) * conv->x.w.stride);
    return layout;
}

/* Returns a vector of row groups in which every value is the zero point of `x`. */
NNK__INLINE nnk__vec nnk__make_zero_point_row_groups(const nnk__view *x) {
    return nnk__shuffle_for_dot(nnk__splat_i32(nnk__get_packed_zero_point(x->zero_point)));
}

NNK__STATIC void nnk__pack_dwconv_dot_weight_set(nnk__lane *set, const nnk__kernel_args *args,
                                                 const nnk__dwconv_dot_layout *layout, const nnk__region *filter,
                                                 nnk__index parity) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int8_t *weights = (const int8_t *)args->data[NNK__W];
    nnk__clear_lanes(set, layout->weight_set_size);
    for (nnk__index row = 0; row < filter->rows; row++) {
        const nnk__index outer_tap = (row + parity) / 4;
        const nnk__index byte = (row + parity) % 4;
        for (nnk__index column = 0; column < filter->columns; column++) {
            int8_t *target = (int8_t *)(set + (1 + outer_tap * filter->columns + column) * layout->pixel_stride) + byte;
            const int8_t *source = weights + nnk__get_offset(&conv->w, 0, row, column, 0);
            for (nnk__index c = 0; c < filter->images; c++)
                target[4 * c] = source[nnk__get_axis_offset(&conv->w.n, filter->n + c)];
        }
    }

    const nnk__vec zero_points = nnk__make_zero_point_row_groups(&conv->x);
    for (nnk__index c = 0; c < layout->pixel_stride; c += NNK__LANES) {
        nnk__vec correction = nnk__zero();
        for (nnk__index i = layout->pixel_stride + c; i < layout->weight_set_size; i += layout->pixel_stride) {
            nnk__store(set + i, nnk__shuffle_for_dot(nnk__load(set + i)));
            correction = nnk__dot(zero_points, nnk__load(set + i), correction);
        }
        nnk__store(set + c, nnk__sub_i32(nnk__zero(), correction));
    }
}

NNK__STATIC void nnk__pack_dwconv_dot(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__dwconv_dot_layout layout = nnk__make_dwconv_dot_layout(conv, &conv->node.config.tiling);
    nnk__pack_channel_params(args, begin, end);
    for (nnk__index block = begin; block < end; block++) {
        const nnk__region filter = nnk__get_dwconv_filter_block(conv, block);
        for (nnk__index parity = 0; parity < layout.parity_count; parity++) {
            nnk__lane *set =
                (nnk__lane *)args->packed + (block * layout.parity_count + parity) * layout.weight_set_size;
            nnk__pack_dwconv_dot_weight_set(set, args, &layout, &filter, parity);
        }
    }
}

/* Packs the four rows of `inputs` from `first_row` on, with their padding. `padding_row` holds zero points. */
NNK__STATIC void nnk__pack_row_group(nnk__lane *target, const nnk__kernel_args *args, const nnk__region *inputs,
                                     nnk__index first_row, const int8_t *padding_row) {
    const nnk__view *x = &nnk__get_conv(args->node)->x;
    const nnk__vec zero_points = nnk__make_zero_point_row_groups(x);
    const nnk__range columns = nnk__clip_range(inputs->w, 1, inputs->columns, x->w.size);
    const nnk__index column_count = columns.end - columns.begin;
    const nnk__index padded_size = inputs->columns * inputs->channels;
    for (nnk__index i = 0; i < columns.begin * inputs->channels; i += NNK__LANES) nnk__store(target + i, zero_points);

    if (column_count) {
        const bool is_contiguous = inputs->channels == x->w.stride;
        const nnk__index run_bytes = is_contiguous ? column_count * inputs->channels : inputs->channels;
        nnk__lane short_rows[4][NNK__LANES]; /* Copies of rows that are shorter than a vector. */
        const int8_t *rows[4];
        for (int i = 0; i < 4; i++) {
            const nnk__index row = inputs->h + first_row + i;
            rows[i] = padding_row;
            if (row >= 0 && row < x->h.size)
                rows[i] = (const int8_t *)args->data[NNK__X] +
                          nnk__get_offset(x, inputs->n, row, inputs->w + columns.begin, inputs->c);
            if (run_bytes < NNK__VECTOR_BYTES) {
                nnk__store(short_rows[i], nnk__load_bytes_partial(rows[i], run_bytes));
                rows[i] = (const int8_t *)short_rows[i];
            }
        }
        nnk__interleave_rows(target + columns.begin * inputs->channels, rows, is_contiguous ? 1 : column_count,
                             x->w.stride, nnk__max(run_bytes, NNK__VECTOR_BYTES));
    }

    for (nnk__index i = columns.end * inputs->channels; i < padded_size; i += NNK__LANES)
        nnk__store(target + i, zero_points);
}

NNK__STATIC void nnk__compute_dwconv_dot_region(const nnk__kernel_args *args, const nnk__dwconv_dot_layout *layout,
                                                const nnk__region *outputs, const int8_t *padding_row) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__region inputs = nnk__get_input_region(&conv->window, outputs);
    const nnk__tile_view x_tile = nnk__make_interleaved_tile((nnk__lane *)args->scratch, &inputs, outputs->channels);
    const nnk__tile_view y_tile =
        nnk__make_interleaved_tile((nnk__lane *)args->scratch + layout->y_offset, outputs, layout->pixel_stride);
    const nnk__index group_stride = layout->max_outer_taps > 1 ? x_tile.row_stride : 0;
    const nnk__index block = outputs->c / conv->node.config.tiling.channels;
    const nnk__lane *weight_sets =
        (const nnk__lane *)args->packed + block * layout->parity_count * layout->weight_set_size;
    nnk__index group_offsets[NNK__DWCONV_DOT_MAX_OUTER_TAPS];
    for (nnk__index i = 0; i < layout->max_outer_taps; i++) group_offsets[i] = 2 * i * x_tile.row_stride;

    nnk__dwconv_ukernel_fn *ukernel = nnk__select_dwconv_dot_ukernel(&conv->window.w);
    nnk__dwconv_args dwconv = NNK_ZEROED;
    dwconv.output_count = outputs->columns;
    dwconv.width = nnk__max(outputs->channels, NNK__LANES);
    dwconv.axis = conv->window.w;
    dwconv.axis.pad_begin = 0;
    dwconv.x.outer_tap_offsets = group_offsets;
    dwconv.x.stride = x_tile.column_stride;
    dwconv.w.stride = layout->pixel_stride;
    dwconv.y.stride = layout->pixel_stride;
    nnk__index next_group = 0;
    for (nnk__index row = 0; row < outputs->rows; row++) {
        for (; next_group < nnk__get_row_group_end(conv, row); next_group++)
            nnk__pack_row_group(x_tile.data + next_group * group_stride, args, &inputs, 2 * next_group, padding_row);
        const nnk__index input_row = row * conv->window.h.stride;
        const nnk__index parity = input_row % 2;
        dwconv.outer_tap_count = nnk__count_window_row_groups(conv, parity);
        dwconv.x.data = x_tile.data + input_row / 2 * group_stride;
        dwconv.w.bias = weight_sets + parity * layout->weight_set_size;
        dwconv.w.data = dwconv.w.bias + layout->pixel_stride;
        dwconv.y.data = y_tile.data + row * y_tile.row_stride;
        ukernel(&dwconv);
    }
    nnk__apply_epilogue(args, &y_tile, outputs, NNK__INTERLEAVED, false);
}

NNK__STATIC void nnk__run_dwconv_i8_dot(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__dwconv_dot_layout layout = nnk__make_dwconv_dot_layout(conv, &conv->node.config.tiling);
    int8_t *padding_row = (int8_t *)((nnk__lane *)args->scratch + layout.padding_row_offset);
    nnk__memset(padding_row, conv->x.zero_point, nnk__get_lane_bytes(layout.scratch_size - layout.padding_row_offset));
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&conv->y, 1, &conv->node.config.tiling, item);
        nnk__compute_dwconv_dot_region(args, &layout, &outputs, padding_row);
    }
}

NNK__INLINE bool nnk__supports_dwconv_dot(const nnk__conv *conv) {
    const nnk__window *window = &conv->window;
    const nnk__index channels = conv->y.c.size;
    if (conv->group_input_channels != 1 || conv->group_output_channels != 1 || conv->is_transposed) return false;
    if (conv->x.c.stride != 1 || conv->x.w.stride != channels) return false;
    return channels % 4 == 0 && channels <= NNK__DWCONV_DOT_MAX_PIXEL_BYTES && window->h.dilation == 1 &&
           window->h.stride <= NNK__DWCONV_DOT_MAX_VERTICAL_STRIDE &&
           nnk__count_window_row_groups(conv, 1) <= NNK__DWCONV_DOT_MAX_OUTER_TAPS &&
           nnk__get_input_extent(&window->w, NNK__DWCONV_OUTPUTS) <= NNK__DWCONV_DOT_MAX_BLOCK_INPUTS;
}

NNK__STATIC bool nnk__configure_dwconv_i8_dot(const nnk__node *node, const nnk__memory_limits *limits,
                                              nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (!limits->can_pack_weights || !nnk__supports_dwconv_dot(conv)) return false;

    /* nnk__interleave_rows() needs a whole vector of bytes from each pixel, unless one block has all the channels. */
    const nnk__index channels = conv->y.c.size;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->channels = nnk__balance_block_size(channels, NNK__DWCONV_DOT_CHANNELS, NNK__LANES);
    while (nnk__get_last_block_size(channels, tiling->channels) < nnk__min(channels, NNK__VECTOR_BYTES))
        tiling->channels += NNK__LANES;
    const nnk__index max_columns = nnk__max(NNK__DWCONV_DOT_ROW_LANES / tiling->channels, NNK__DWCONV_DOT_MIN_COLUMNS);
    tiling->columns = nnk__balance_block_size(conv->y.w.size, max_columns, NNK__DWCONV_OUTPUTS);
    const nnk__index max_rows =
        nnk__max(NNK__DWCONV_DOT_OUTPUT_LANES / tiling->channels / tiling->columns, NNK__DWCONV_DOT_MIN_ROWS);
    tiling->rows = nnk__balance_block_size(conv->y.h.size, max_rows, 2);
    const nnk__dwconv_dot_layout layout = nnk__make_dwconv_dot_layout(conv, tiling);

    const nnk__index row_group_size = nnk__get_input_extent(&conv->window.w, tiling->columns) * layout.pixel_stride;
    const float row_group_cycles =
        NNK__REGION_COPY_CYCLES + NNK__DWCONV_DOT_INTERLEAVE_CYCLES * (float)row_group_size / NNK__LANES;
    /* Half of the microkernel's time is in dot products, and half in loads, which cost the same as in f32. */
    const float ukernel_cycles = (float)(tiling->rows * nnk__get_vector_count(tiling->channels)) * (1 + NNK__DOT_COST) /
                                 2 *
                                 nnk__estimate_dwconv_cycles(&conv->window.w, tiling->columns, layout.max_outer_taps);
    const float item_cycles = NNK__WORK_ITEM_CYCLES + (float)layout.row_group_count * row_group_cycles + ukernel_cycles;

    config->pack_format = NNK__I8_ROWS;
    config->memory.scratch_bytes = nnk__get_f32_bytes(layout.scratch_size);
    config->work_item_count = nnk__count_work_items(&conv->y, 1, tiling);
    config->cost.cycles = nnk__get_fractional_item_count(&conv->y, tiling) * item_cycles;
    nnk__configure_dwconv_packing(conv, config, layout.parity_count * layout.weight_set_size);
    config->cost.pack_cycles =
        NNK__DWCONV_DOT_WEIGHT_CYCLES * (float)(layout.parity_count * channels * nnk__get_tap_count(conv));
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__dwconv_i8_dot = {"dwconv_i8_dot", nnk__configure_dwconv_i8_dot, nnk__pack_dwconv_dot,
                                               nnk__run_dwconv_i8_dot};

#endif
