#pragma once

#include "kernels/resize/common.h"

/* ---- Nearest-neighbor resizing of a tile without a change of type, which only copies bytes ---------------------- */

/* A pixel of at least this size is copied by a call of memcpy(), and a smaller one by inlined moves. */
#define NNK__RESIZE_MIN_MEMCPY_BYTES (NNK__EMBEDDED ? 4 : 128)

NNK__INLINE bool nnk__is_copying_resize(const nnk__resize *resize) {
    return !resize->is_bilinear && resize->x.type == resize->y.type &&
           !(nnk__is_permuting_resize(resize) && resize->y.w.stride == 1);
}

/* Copies each pixel in chunks of the constant `chunk_bytes`. The last chunk may overlap the previous one. */
NNK__INLINE void nnk__copy_nearest_chunks(nnk__index chunk_bytes, const nnk__resize *resize,
                                          const nnk__resize_tile *tile, char *y_row, const char *x_row) {
    const nnk__index element_bytes = nnk__get_element_bytes(resize->x.type);
    const nnk__index pixel_bytes = tile->channel_count * element_bytes;
    const nnk__index y_stride = resize->y.w.stride * element_bytes;
    const nnk__index x_stride = resize->x.w.stride * element_bytes;
    if (!NNK__EMBEDDED && chunk_bytes <= 4 && y_stride == chunk_bytes && x_stride == chunk_bytes) {
        /* Constant strides simplify the addressing. */
        nnk__gather_columns((size_t)chunk_bytes, y_row, chunk_bytes, x_row, chunk_bytes, tile->left_columns,
                            tile->column_count);
        return;
    }
    for (nnk__index copied = 0; copied < pixel_bytes; copied += chunk_bytes) {
        const nnk__index offset = nnk__min(copied, pixel_bytes - chunk_bytes);
        nnk__gather_columns((size_t)chunk_bytes, y_row + offset, y_stride, x_row + offset, x_stride, tile->left_columns,
                            tile->column_count);
    }
}

NNK__NOINLINE void nnk__copy_nearest_row(const nnk__resize *resize, const nnk__resize_tile *tile, char *y_row,
                                         const char *x_row) {
    const nnk__index element_bytes = nnk__get_element_bytes(resize->x.type);
    const nnk__index pixel_bytes = tile->channel_count * element_bytes;
    if (pixel_bytes >= NNK__RESIZE_MIN_MEMCPY_BYTES)
        for (nnk__index column = 0; column < tile->column_count; column++)
            nnk__memcpy(y_row + column * resize->y.w.stride * element_bytes,
                        x_row + tile->left_columns[column] * resize->x.w.stride * element_bytes, (size_t)pixel_bytes);
    else if (!NNK__EMBEDDED && pixel_bytes >= 32)
        nnk__copy_nearest_chunks(32, resize, tile, y_row, x_row);
    else if (!NNK__EMBEDDED && pixel_bytes >= 8)
        nnk__copy_nearest_chunks(8, resize, tile, y_row, x_row);
    else if (!NNK__EMBEDDED && pixel_bytes >= 4)
        nnk__copy_nearest_chunks(4, resize, tile, y_row, x_row);
    else if (!NNK__EMBEDDED && pixel_bytes >= 2)
        nnk__copy_nearest_chunks(2, resize, tile, y_row, x_row);
    else
        nnk__copy_nearest_chunks(1, resize, tile, y_row, x_row);
}

/* A contiguous row that repeats the previous one is copied from it. That happens in a second loop, because a wide load
 * would stall on recent narrow stores. */
NNK__NOINLINE void nnk__copy_nearest_tile(const nnk__resize *resize, const nnk__resize_tile *tile) {
    const nnk__index element_bytes = nnk__get_element_bytes(resize->x.type);
    const nnk__index y_row_bytes = resize->y.h.stride * element_bytes;
    const bool duplicates_rows = !NNK__EMBEDDED && resize->y.w.stride == tile->channel_count;
    char *y = (char *)tile->y;
    for (nnk__index row = 0; row < tile->row_count; row++) {
        if (duplicates_rows && row && tile->top_lines[row] == tile->top_lines[row - 1]) continue;
        const nnk__index x_offset = tile->input_rows[tile->top_lines[row]] * resize->x.h.stride * element_bytes;
        nnk__copy_nearest_row(resize, tile, y + row * y_row_bytes, (const char *)tile->x + x_offset);
    }
    for (nnk__index row = 1; duplicates_rows && row < tile->row_count; row++)
        if (tile->top_lines[row] == tile->top_lines[row - 1])
            nnk__memcpy(y + row * y_row_bytes, y + (row - 1) * y_row_bytes,
                        (size_t)(tile->column_count * tile->channel_count * element_bytes));
}
