#pragma once

#include "kernels/resize/common.h"

/* ---- Bilinear resizing of a tile, and nearest-neighbor resizing that converts the type or permutes lanes --------
 *
 * Each input row is resampled horizontally once, into a ring buffer of lines on the stack.
 */

#define NNK__LINE_RING_FLOATS ((NNK__EMBEDDED ? 2 : 4) * (NNK__STACK_BUFFER_FLOATS + NNK__LANES))

NNK__INLINE void nnk__fill_lines_as(nnk_type type, const nnk__resize *resize, const nnk__resize_tile *tile,
                                    nnk__line_ring ring, nnk__range lines) {
    const nnk__index row_stride = resize->x.h.stride;
    if (nnk__is_permuting_resize(resize)) {
        /* The last rows of the tensor are gathered, because the permuting loop would read past its end. */
        const nnk__index read_extent = tile->left_columns[tile->column_count - 1] + NNK__LANES;
        nnk__range permuted = lines;
        while (permuted.end > permuted.begin &&
               tile->input_rows[permuted.end - 1] * row_stride + read_extent >= tile->x_extent)
            permuted.end--;
        if (resize->is_bilinear)
            nnk__permute_planar_rows(type, true, tile, row_stride, ring, permuted);
        else
            nnk__permute_planar_rows(type, false, tile, row_stride, ring, permuted);
        lines.begin = permuted.end;
    }
    for (nnk__index line = lines.begin; line < lines.end; line++) {
        const nnk__index offset = tile->input_rows[line] * row_stride;
        const void *row = nnk__get_element_address(tile->x, type, offset);
        if (!NNK__EMBEDDED && nnk__is_planar_resize(resize))
            nnk__gather_planar_row(type, resize->is_bilinear, tile, nnk__get_ring_line(ring, line), row);
        else
            nnk__resample_interleaved_row(type, resize->is_bilinear, tile, nnk__get_ring_line(ring, line), row,
                                          resize->x.w.stride, tile->x_extent - offset);
    }
}

/* Runs the horizontal pass for `lines`. */
NNK__NOINLINE void nnk__fill_lines(const nnk__resize *resize, const nnk__resize_tile *tile, const nnk__line_ring *ring,
                                   nnk__range lines) {
    const nnk_type float_type = nnk__get_resize_float_type(resize->x.type);
    if (nnk__is_vector_resize_i8(resize->x.type))
        nnk__fill_lines_as(NNK_I8, resize, tile, *ring, lines);
    else if (NNK__EMBEDDED)
        nnk__fill_lines_as(float_type, resize, tile, *ring, lines);
    else if (float_type == NNK_F16)
        nnk__fill_lines_as(NNK_F16, resize, tile, *ring, lines);
    else if (NNK__WITH_F32)
        nnk__fill_lines_as(NNK_F32, resize, tile, *ring, lines);
}

/* Runs the vertical pass for `count` outputs of each of `rows`, which are `stride` elements apart from `y` on. */
NNK__NOINLINE void nnk__store_resized_runs(const nnk__resize *resize, const nnk__resize_tile *tile,
                                           const nnk__line_ring *ring, nnk__range rows, void *y, nnk__index stride,
                                           nnk__index count) {
    const nnk_type float_type = nnk__get_resize_float_type(resize->y.type);
    const nnk__index row_stride = resize->y.h.stride;
    if (nnk__is_vector_resize_i8(resize->y.type))
        nnk__resample_lines(NNK_I8, resize->is_bilinear, tile, *ring, rows, y, row_stride, stride, count);
    else if (NNK__EMBEDDED)
        nnk__resample_lines(float_type, resize->is_bilinear, tile, *ring, rows, y, row_stride, stride, count);
    else if (float_type == NNK_F16)
        nnk__resample_lines(NNK_F16, resize->is_bilinear, tile, *ring, rows, y, row_stride, stride, count);
    else if (NNK__WITH_F32)
        nnk__resample_lines(NNK_F32, resize->is_bilinear, tile, *ring, rows, y, row_stride, stride, count);
}

/* A row of the tile is one evenly spaced run of y if it has one channel or all of them. Otherwise each pixel is. */
NNK__INLINE void nnk__store_resized_rows(const nnk__resize *resize, const nnk__resize_tile *tile, nnk__line_ring ring,
                                         nnk__range rows) {
    const nnk__index pixel_stride = resize->y.w.stride;
    const nnk__index channel_count = tile->channel_count;
    const nnk__index run_columns = channel_count == 1 || channel_count == pixel_stride ? tile->column_count : 1;
    for (nnk__index column = 0; column < tile->column_count; column += run_columns) {
        void *y = nnk__get_element_address(tile->y, resize->y.type, column * pixel_stride);
        nnk__store_resized_runs(resize, tile, &ring, rows, y, channel_count == 1 ? pixel_stride : 1,
                                run_columns * channel_count);
        ring.data += channel_count;
    }
}

/* Alternates between filling the whole ring and storing every row that it allows, so that short lines share the
 * overhead of starting a loop. */
NNK__NOINLINE void nnk__interpolate_tile(const nnk__resize *resize, const nnk__resize_tile *tile) {
    const nnk__index line_length = tile->column_count * tile->channel_count;
    float storage[NNK__LINE_RING_FLOATS + NNK__LANES];
    float *aligned_storage = storage + (0 - (uintptr_t)storage / sizeof(float)) % NNK__LANES;
    nnk__line_ring ring = {aligned_storage, nnk__round_up_to_lanes(line_length) + NNK__LANES, 1};
    while (ring.index_mask + 1 < tile->line_count && 2 * (ring.index_mask + 1) * ring.stride <= NNK__LINE_RING_FLOATS)
        ring.index_mask += ring.index_mask + 1;
    /* The lanes past the end of a line are zeroed, because a subnormal value there would be slow. */
    for (nnk__index line = 0; !nnk__is_planar_resize(resize) && line <= ring.index_mask; line++)
        nnk__store(nnk__get_ring_line(ring, line) + line_length, nnk__zero());

    nnk__range lines = {0, 0};
    nnk__range rows = {0, 0};
    while (rows.begin < tile->row_count) {
        lines.end = nnk__min(tile->top_lines[rows.begin] + ring.index_mask + 1, tile->line_count);
        if (lines.end == tile->line_count) rows.end = tile->row_count;
        while (rows.end < tile->row_count && nnk__get_bottom_line(tile, rows.end) < lines.end) rows.end++;
        nnk__fill_lines(resize, tile, &ring, lines);
        nnk__store_resized_rows(resize, tile, ring, rows);
        rows.begin = rows.end;
        lines.begin = lines.end;
    }
}

/* Interpolates int8 without lines, for an embedded target. Ties round away from zero. */
NNK__NOINLINE void nnk__interpolate_tile_scalar_i8(const nnk__resize *resize, const nnk__resize_tile *tile) {
    const int32_t one = 1 << NNK__RESIZE_BITS;
    for (nnk__index row = 0; row < tile->row_count; row++) {
        const int32_t row_weight = tile->row_weights[row];
        const int8_t *x_row = (const int8_t *)tile->x + tile->input_rows[tile->top_lines[row]] * resize->x.h.stride;
        const nnk__index bottom_offset = row_weight ? resize->x.h.stride : 0;
        for (nnk__index column = 0; column < tile->column_count; column++) {
            const int32_t column_weight = nnk__read_i32(tile->column_weights + column);
            const int8_t *left = x_row + tile->left_columns[column] * resize->x.w.stride;
            const int8_t *right = column_weight ? left + resize->x.w.stride : left;
            int8_t *y = (int8_t *)tile->y + row * resize->y.h.stride + column * resize->y.w.stride;
            for (nnk__index c = 0; c < tile->channel_count; c++) {
                const int32_t top = left[c] * one + (right[c] - left[c]) * column_weight;
                const int32_t bottom = left[bottom_offset + c] * one +
                                       (right[bottom_offset + c] - left[bottom_offset + c]) * column_weight;
                const int32_t sum = top * one + (bottom - top) * row_weight;
                y[c] = (int8_t)((sum + one * one / 2 - (sum < 0)) >> 2 * NNK__RESIZE_BITS);
            }
        }
    }
}
