#pragma once

#include "kernels/common/tile_view.h"

/* ---- Partitioning an output tensor into work items --------------------------------------------------------------
 *
 * A work item is one tile of the output. Its index is a mixed-radix number whose digits are, from the least
 * significant: the channel block within a group, the group, and the blocks of columns, rows and images.
 */

NNK__INLINE nnk__index nnk__get_tile_pixel_count(const nnk__tiling *tiling) {
    return tiling->images * tiling->rows * tiling->columns;
}

NNK__STATIC nnk__index nnk__count_work_items(const nnk__view *y, nnk__index group_count, const nnk__tiling *tiling) {
    return group_count * nnk__divide_up(y->c.size / group_count, tiling->channels) *
           nnk__divide_up(y->w.size, tiling->columns) * nnk__divide_up(y->h.size, tiling->rows) *
           nnk__divide_up(y->n.size, tiling->images);
}

/* Returns the size of `y` in whole tiles, for cost models. Edge tiles count as fractions. */
NNK__STATIC float nnk__get_fractional_item_count(const nnk__view *y, const nnk__tiling *tiling) {
    return (float)(y->n.size * y->h.size * y->w.size * y->c.size) /
           (float)(nnk__get_tile_pixel_count(tiling) * tiling->channels);
}

/* Removes the least significant digit from *item, and interprets it as a block of an axis with `extent` indices.
 * Returns the block's first index, and sets *length to its size. */
NNK__INLINE nnk__index nnk__pop_block(nnk__index *item, nnk__index extent, nnk__index block_size, nnk__index *length) {
    nnk__index begin = 0;
    if (block_size < extent) {
        const nnk__index block_count = nnk__divide_up(extent, block_size);
        begin = *item % block_count * block_size;
        *item /= block_count;
    }
    *length = nnk__min(block_size, extent - begin);
    return begin;
}

/* Returns the region of `y` that work item `item` computes. It never spans two groups. */
NNK__STATIC nnk__region nnk__get_output_region(const nnk__view *y, nnk__index group_count, const nnk__tiling *tiling,
                                               nnk__index item) {
    const nnk__index group_channels = group_count > 1 ? y->c.size / group_count : y->c.size;
    nnk__index unused_length;
    nnk__region region;
    region.c = nnk__pop_block(&item, group_channels, tiling->channels, &region.channels);
    region.c += nnk__pop_block(&item, group_count, 1, &unused_length) * group_channels;
    region.w = nnk__pop_block(&item, y->w.size, tiling->columns, &region.columns);
    region.h = nnk__pop_block(&item, y->h.size, tiling->rows, &region.rows);
    region.n = nnk__pop_block(&item, y->n.size, tiling->images, &region.images);
    region.row_stride = region.column_stride = 1;
    return region;
}

/* These two enumerate only the pixel blocks of `tiling`, for kernels that partition the channels themselves. */
NNK__STATIC nnk__index nnk__count_pixel_regions(const nnk__view *y, const nnk__tiling *tiling) {
    return nnk__count_work_items(y, 1, tiling) / nnk__divide_up(y->c.size, tiling->channels);
}

NNK__STATIC nnk__region nnk__get_pixel_region(const nnk__view *y, const nnk__tiling *tiling, nnk__index index,
                                              nnk__index first_channel, nnk__index channel_count) {
    nnk__region region = nnk__get_output_region(y, 1, tiling, index * nnk__divide_up(y->c.size, tiling->channels));
    region.c = first_channel;
    region.channels = channel_count;
    return region;
}

/* Sets the columns, rows and images of `tiling` so that a tile has at most `max_pixels` pixels, consecutive in raster
 * order. If rows must be split, the width is a multiple of `column_granularity` where that fits. */
NNK__STATIC void nnk__choose_pixel_tiling(nnk__tiling *tiling, const nnk__view *y, nnk__index max_pixels,
                                          nnk__index column_granularity) {
    max_pixels = nnk__max(max_pixels, 1);
    tiling->columns = max_pixels >= y->w.size
                          ? y->w.size
                          : nnk__balance_block_size(y->w.size, max_pixels, nnk__min(column_granularity, max_pixels));
    tiling->rows = nnk__balance_block_size(y->h.size, max_pixels / y->w.size, 1);
    tiling->images = nnk__balance_block_size(y->n.size, max_pixels / y->w.size / y->h.size, 1);
}
