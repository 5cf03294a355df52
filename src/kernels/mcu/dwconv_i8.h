#pragma once

#include "kernels/mcu/common.h"

/* ---- Int8 depthwise convolution for microcontrollers ------------------------------------------------------------
 *
 * A work item is a region of pixels, computed one channel group at a time. The group's inputs are packed into a padded
 * tile, so no window needs a bounds check, and the next pixel is at a constant offset. With vertical dilation, a region
 * has one row, and its tile has only the input rows that are read. The microkernel keeps one pixel of one channel group
 * in registers.
 *
 * Scratch layout: accumulators, tap offsets, the group's weights, the input tile.
 */

#define NNK__CHANNEL_GROUP_BYTES ((nnk__index)sizeof(nnk__channel_group))

/* The widest region that is tried. It keeps the size computations from overflowing. */
#define NNK__MCU_DWCONV_MAX_COLUMNS 256

/* Byte offsets into the scratch. The accumulators are at offset 0. */
typedef struct nnk__dwconv_mcu_scratch {
    nnk__index tap_offsets, weights, tile, total_bytes;
} nnk__dwconv_mcu_scratch;

NNK__INLINE nnk__dwconv_mcu_scratch nnk__get_dwconv_mcu_scratch(nnk__index output_pixels, nnk__index tap_count,
                                                                nnk__index tile_pixels) {
    nnk__dwconv_mcu_scratch scratch;
    scratch.tap_offsets = nnk__get_acc_bytes(output_pixels, NNK__MCU_GROUP_CHANNELS);
    scratch.weights = scratch.tap_offsets + tap_count * (nnk__index)sizeof(uint32_t);
    scratch.tile = scratch.weights + tap_count * NNK__CHANNEL_GROUP_BYTES;
    scratch.total_bytes = scratch.tile + tile_pixels * NNK__CHANNEL_GROUP_BYTES + NNK__FILL_OVERRUN_BYTES;
    return scratch;
}

/* Returns the height of the input tile for `output_rows` rows. */
NNK__INLINE nnk__index nnk__get_mcu_tile_height(const nnk__conv *conv, nnk__index output_rows) {
    return (output_rows - 1) * conv->window.h.stride + conv->window.h.kernel_size;
}

/* Computes the byte offset of each tap within a window, for a tile that is `tile_width` pixels wide. */
NNK__INLINE void nnk__compute_mcu_tap_offsets(uint32_t *tap_offsets, const nnk__window *window, nnk__index tile_width) {
    for (nnk__index row = 0; row < window->h.kernel_size; row++)
        for (nnk__index column = 0; column < window->w.kernel_size; column++)
            *tap_offsets++ = (uint32_t)((row * tile_width + column * window->w.dilation) * NNK__CHANNEL_GROUP_BYTES);
}

/* Returns the microkernel's arguments for rows of `columns` outputs, except for `tap_offsets` and `w`. */
NNK__INLINE nnk__mcu_dwconv_args nnk__make_mcu_dwconv_args(const nnk__channel_group *tile, nnk__index tile_width,
                                                           const nnk__conv *conv, nnk__index columns) {
    const nnk__window_axis *h_axis = &conv->window.h, *w_axis = &conv->window.w;
    nnk__mcu_dwconv_args dwconv = NNK_ZEROED;
    dwconv.x = (uintptr_t)tile;
    dwconv.x_stride = (uintptr_t)w_axis->stride * NNK__CHANNEL_GROUP_BYTES;
    dwconv.x_row_increment = (uintptr_t)h_axis->stride * (uintptr_t)(tile_width * NNK__CHANNEL_GROUP_BYTES) -
                             (uintptr_t)columns * dwconv.x_stride;
    dwconv.tap_count = nnk__get_tap_count(conv);
    dwconv.columns = columns;
    dwconv.is_3x3 = h_axis->kernel_size == 3 && w_axis->kernel_size == 3 && w_axis->dilation == 1;
    return dwconv;
}

NNK__INLINE void nnk__compute_dwconv_mcu_region(const nnk__kernel_args *args, const nnk__region *outputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__window_axis *h_axis = &conv->window.h, *w_axis = &conv->window.w;
    const nnk__index channels = conv->y.c.size;
    const nnk__index tap_count = nnk__get_tap_count(conv);

    /* The input tile, and its rows and columns that are not padding. */
    const nnk__index top = nnk__get_tap_position(h_axis, outputs->h, 0);
    const nnk__index height = nnk__get_mcu_tile_height(conv, outputs->rows);
    const nnk__index left = nnk__get_tap_position(w_axis, outputs->w, 0);
    const nnk__index width = nnk__get_input_extent(w_axis, outputs->columns);
    const nnk__range rows = nnk__clip_range(top, h_axis->dilation, height, conv->x.h.size);
    const nnk__range columns = nnk__clip_range(left, 1, width, conv->x.w.size);
    const nnk__row_copy w_copy = {0, 0, tap_count, 1};
    const nnk__row_copy x_copy = {width, (uintptr_t)h_axis->dilation * (uintptr_t)conv->x.h.stride,
                                  columns.end - columns.begin, rows.end - rows.begin};

    nnk__mcu_block block = {(int32_t *)args->scratch, outputs->rows * outputs->columns, 0};
    const nnk__dwconv_mcu_scratch scratch = nnk__get_dwconv_mcu_scratch(block.pixels, tap_count, height * width);
    uint32_t *const tap_offsets = (uint32_t *)nnk__get_mcu_scratch(args, scratch.tap_offsets);
    nnk__channel_group *const weights = (nnk__channel_group *)nnk__get_mcu_scratch(args, scratch.weights);
    nnk__channel_group *const tile = (nnk__channel_group *)nnk__get_mcu_scratch(args, scratch.tile);
    nnk__mcu_dwconv_args dwconv = nnk__make_mcu_dwconv_args(tile, width, conv, outputs->columns);
    dwconv.tap_offsets = tap_offsets;
    dwconv.w = weights;
    nnk__compute_mcu_tap_offsets(tap_offsets, &conv->window, width);
    nnk__fill_channel_groups(tile, conv->x.zero_point, height * width);

    const int8_t *x = NULL; /* It remains null if the whole tile is padding. */
    if (x_copy.length && x_copy.count)
        x = (const int8_t *)args->data[NNK__X] + outputs->n * conv->x.n.stride +
            (top + rows.begin * h_axis->dilation) * conv->x.h.stride + (left + columns.begin) * channels;
    for (nnk__index c = 0; c < channels; c += block.channels) {
        c = nnk__min(c, channels - NNK__MCU_MIN_GROUP_CHANNELS); /* The last group may overlap the previous one. */
        block.channels = nnk__min(channels - c, NNK__MCU_GROUP_CHANNELS);
        nnk__pack_channel_groups(weights, (const int8_t *)args->data[NNK__W] + c, &w_copy, channels, block.channels);
        if (x)
            nnk__pack_channel_groups(tile + rows.begin * width + columns.begin, x + c, &x_copy, channels,
                                     block.channels);
        nnk__run_mcu_dwconv(&block, &dwconv);
        nnk__store_mcu_block(args, &block, (outputs->n * conv->y.h.size + outputs->h) * conv->y.w.size + outputs->w, c);
    }
}

NNK__STATIC void nnk__run_dwconv_i8_mcu(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs =
            nnk__get_output_region(&nnk__get_conv(args->node)->y, 1, &args->node->config.tiling, item);
        nnk__compute_dwconv_mcu_region(args, &outputs);
    }
}

/* Returns the scratch for `rows` x `columns` outputs. A result above NNK__SMALL_SCRATCH_BYTES is only a lower bound. */
NNK__COLD nnk__index nnk__get_dwconv_mcu_scratch_bytes(const nnk__conv *conv, nnk__index rows, nnk__index columns) {
    const nnk__index tile_pixels = nnk__min(nnk__get_mcu_tile_height(conv, rows), NNK__SMALL_SCRATCH_BYTES) *
                                   nnk__min(nnk__get_input_extent(&conv->window.w, columns), NNK__SMALL_SCRATCH_BYTES);
    return nnk__get_dwconv_mcu_scratch(rows * columns, nnk__get_tap_count(conv), tile_pixels).total_bytes;
}

NNK__COLD bool nnk__configure_dwconv_i8_mcu(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index channels = conv->y.c.size;
    const nnk__index max_rows = conv->window.h.dilation == 1 ? conv->y.h.size : 1;
    if (conv->group_input_channels != 1 || conv->group_output_channels != 1 ||
        channels < nnk__max(NNK__MCU_MIN_GROUP_CHANNELS, 2) || conv->w.n.stride != 1 ||
        !nnk__has_raster_order_taps(&conv->w, channels))
        return false;

    /* A region has as many whole rows as fit the scratch, or else part of one row. */
    nnk__index rows = 1;
    nnk__index columns = nnk__min(conv->y.w.size, NNK__MCU_DWCONV_MAX_COLUMNS);
    while (columns > 1 && nnk__get_dwconv_mcu_scratch_bytes(conv, 1, columns) > NNK__SMALL_SCRATCH_BYTES)
        columns = (columns + 1) / 2;
    while (columns == conv->y.w.size && rows < max_rows &&
           nnk__get_dwconv_mcu_scratch_bytes(conv, rows + 1, columns) <= NNK__SMALL_SCRATCH_BYTES)
        rows++;
    config->tiling.images = 1;
    config->tiling.rows = rows;
    config->tiling.columns = columns;
    config->tiling.channels = channels;
    config->memory.scratch_bytes = nnk__get_dwconv_mcu_scratch_bytes(conv, rows, columns);
    return config->memory.scratch_bytes <= NNK__SMALL_SCRATCH_BYTES &&
           nnk__complete_mcu_config(conv, limits, config, 1, true);
}

static const nnk__kernel nnk__dwconv_i8_mcu = {"dwconv_i8_mcu", nnk__configure_dwconv_i8_mcu, nnk__pack_mcu_params,
                                               nnk__run_dwconv_i8_mcu};
