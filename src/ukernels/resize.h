#pragma once

#include "nodes/resize.h"
#include "ukernels/element.h"
#include "ukernels/requantize.h"

/* ---- Microkernels of separable bilinear interpolation -----------------------------------------------------------
 *
 * The horizontal pass resamples an input row into a line: 32-bit values, as many as an output row of the tile has. The
 * vertical pass interpolates between two lines, in whole vectors whatever the channel count. Lines hold floats, or for
 * int8 fixed point with NNK__RESIZE_BITS fractional bits. Without `is_bilinear`, each pass takes its first input.
 */

#define NNK__RESIZE_MAX_ROWS (NNK__EMBEDDED ? 4 : 32)
#define NNK__RESIZE_MAX_COLUMNS (NNK__STACK_BUFFER_FLOATS / 2)

/* A tile of outputs, and the inputs that they sample. Its channels are contiguous in both x and y. A weight is that of
 * the second input, in fixed point for int8, and otherwise as the bits of a float. */
typedef struct nnk__resize_tile {
    const void *x; /* The tile's first channel, at the first pixel of the image. */
    void *y;       /* The tile's first output. */
    nnk__index row_count, column_count, channel_count;
    nnk__index x_extent;              /* The number of elements from `x` to the end of the tensor. */
    nnk__index interior_column_count; /* The number of columns whose left input is not the last of its row. */
    nnk__index line_count;            /* The number of distinct input rows. */
    int32_t input_rows[2 * NNK__RESIZE_MAX_ROWS];  /* The input row of each line. */
    unsigned char top_lines[NNK__RESIZE_MAX_ROWS]; /* The bottom line is the next one, if its weight is not 0. */
    int32_t row_weights[NNK__RESIZE_MAX_ROWS];
    int32_t left_columns[NNK__RESIZE_MAX_COLUMNS];
    float column_weights[NNK__RESIZE_MAX_COLUMNS];
} nnk__resize_tile;

/* A ring buffer of `index_mask` + 1 lines, which is a power of two. */
typedef struct nnk__line_ring {
    float *data;
    nnk__index stride, index_mask;
} nnk__line_ring;

NNK__INLINE float *nnk__get_ring_line(nnk__line_ring ring, nnk__index line) {
    return ring.data + (line & ring.index_mask) * ring.stride;
}

NNK__INLINE nnk__vec nnk__lerp(nnk_type type, nnk__vec a, nnk__vec b, nnk__vec weight) {
    if (type == NNK_I8)
        return nnk__add_i32(nnk__shift_left(a, NNK__RESIZE_BITS), nnk__mul_i32(nnk__sub_i32(b, a), weight));
    return nnk__madd(b, weight, nnk__mul(a, nnk__sub(nnk__splat(1), weight)));
}

/* An embedded target interpolates int8 in scalar code, because its stack is too small for the lines. */
NNK__INLINE bool nnk__is_vector_resize_i8(nnk_type type) { return NNK__WITH_I8 && !NNK__EMBEDDED && type == NNK_I8; }

NNK__INLINE nnk_type nnk__get_resize_float_type(nnk_type type) {
    return NNK__WITH_F16 && type == NNK_F16 ? NNK_F16 : NNK_F32;
}

/* The loops over edges test `type` at run time. An embedded target has only those loops, to save flash. */
NNK__NOINLINE nnk__vec nnk__load_resize_edge(nnk_type type, const void *x, nnk__index count) {
    return nnk__load_strided(nnk__is_vector_resize_i8(type) ? NNK_I8 : nnk__get_resize_float_type(type), x, 1, count);
}

NNK__INLINE_UNLESS_EMBEDDED void nnk__store_resize_edge(nnk_type type, void *y, nnk__index stride, nnk__vec values,
                                                        nnk__index count) {
    nnk__store_strided(nnk__is_vector_resize_i8(type) ? NNK_I8 : nnk__get_resize_float_type(type), y, stride, values,
                       count);
}

/* Copies `size` bytes from each of the `count` `columns` of `row`. Strides are in bytes. Pass a constant `size`. */
NNK__INLINE void nnk__gather_columns(size_t size, char *target, nnk__index target_stride, const char *row,
                                     nnk__index row_stride, const int32_t *columns, nnk__index count) {
    nnk__index i = 0;
    for (; !NNK__EMBEDDED && size <= 8 && i + 4 <= count; i += 4)
        NNK__FOR_UNROLLED(k, 4) nnk__memcpy(target + (i + k) * target_stride, row + columns[i + k] * row_stride, size);
    for (; i < count; i++) nnk__memcpy(target + i * target_stride, row + columns[i] * row_stride, size);
}

/* ---- The horizontal pass ---------------------------------------------------------------------------------------- */

/* Vectorizes across channels. The last vector of a pixel reads into the following pixels of `row`, though never more
 * than `row_extent` elements in all, and the next pixel of `line` overwrites its unused lanes. */
NNK__INLINE void nnk__resample_interleaved_row(nnk_type type, bool is_bilinear, const nnk__resize_tile *tile,
                                               float *line, const void *row, nnk__index pixel_stride,
                                               nnk__index row_extent) {
    NNK__ASSERT(tile->channel_count > 0);
    const nnk__index channel_count = tile->channel_count;
    const nnk__index column_count = tile->column_count;
    const nnk__index read_extent = pixel_stride + nnk__round_up_to_lanes(channel_count);
    nnk__index column = 0;
    for (; !NNK__EMBEDDED && column < column_count; column++) {
        const int32_t weight_bits = nnk__read_i32(tile->column_weights + column);
        const nnk__index left = tile->left_columns[column] * pixel_stride;
        const nnk__index right = weight_bits ? left + pixel_stride : left;
        const nnk__vec weight = nnk__splat_i32(weight_bits);
        if (NNK__UNLIKELY(left + read_extent > row_extent || !is_bilinear)) break;
        nnk__index c = 0;
        do {
            nnk__store(line + c, nnk__lerp(type, nnk__load_as(type, nnk__get_element_address(row, type, left + c)),
                                           nnk__load_as(type, nnk__get_element_address(row, type, right + c)), weight));
            c += NNK__LANES;
        } while (c < channel_count);
        line += channel_count;
    }
    for (; column < column_count; column++) {
        const int32_t weight_bits = nnk__read_i32(tile->column_weights + column);
        for (nnk__index c = 0; c < channel_count; c += NNK__LANES) {
            const nnk__index left = tile->left_columns[column] * pixel_stride + c;
            const nnk__index right = weight_bits ? left + pixel_stride : left;
            nnk__vec values = nnk__load_resize_edge(type, nnk__get_element_address(row, type, left), row_extent - left);
            if (is_bilinear) {
                const nnk__vec right_values =
                    nnk__load_resize_edge(type, nnk__get_element_address(row, type, right), row_extent - right);
                values = nnk__lerp(type, values, right_values, nnk__splat_i32(weight_bits));
            }
            nnk__store(line + c, values);
        }
        line += channel_count;
    }
}

/* Interpolates from pair[0] to pair[1]. A NaN in pair[1] does not propagate where `weight` is 0. */
NNK__INLINE nnk__vec nnk__lerp_pair(nnk_type type, const nnk__vec pair[2], nnk__vec weight) {
    const nnk__vec right = type == NNK_I8 ? pair[1] : nnk__select_lt_i32(nnk__splat_i32(0), weight, pair[1], pair[0]);
    return nnk__lerp(type, pair[0], right, weight);
}

/* Resamples the planar input rows of `lines` by permuting lanes. It reads up to a vector past the last input. */
NNK__INLINE void nnk__permute_planar_rows(nnk_type type, bool is_bilinear, const nnk__resize_tile *tile,
                                          nnk__index row_stride, nnk__line_ring ring, nnk__range lines) {
    NNK__ASSERT(tile->channel_count == 1);
    const void *const x = tile->x;
    const int side_count = is_bilinear ? 2 : 1;
    for (nnk__index column = 0; column < tile->column_count; column += NNK__LANES) {
        const int32_t first_input = tile->left_columns[column];
        const int32_t max_index = tile->left_columns[column + NNK__LANES - 1] - first_input;
        const nnk__vec indices = nnk__sub_i32(nnk__load((const float *)(const void *)(tile->left_columns + column)),
                                              nnk__splat_i32(first_input));
        const nnk__vec weight = nnk__load(tile->column_weights + column);
        for (nnk__index line = lines.begin; line < lines.end; line++) {
            const void *inputs = nnk__get_element_address(x, type, tile->input_rows[line] * row_stride + first_input);
            nnk__vec pair[2];
            NNK__FOR_UNROLLED(side, side_count)
                pair[side] = nnk__permute(nnk__load_as(type, nnk__get_element_address(inputs, type, side)), indices);
            for (int32_t offset = NNK__LANES; offset <= max_index; offset += NNK__LANES) {
                NNK__FOR_UNROLLED(side, side_count) {
                    const nnk__vec next = nnk__load_as(type, nnk__get_element_address(inputs, type, offset + side));
                    pair[side] =
                        nnk__select_lt_i32(indices, nnk__splat_i32(offset), pair[side], nnk__permute(next, indices));
                }
            }
            nnk__store(nnk__get_ring_line(ring, line) + column,
                       is_bilinear ? nnk__lerp_pair(type, pair, weight) : pair[0]);
        }
    }
}

/* Resamples any planar row. One scalar copy gathers both inputs of an output. */
NNK__INLINE void nnk__gather_planar_row(nnk_type type, bool is_bilinear, const nnk__resize_tile *tile, float *line,
                                        const void *row) {
    NNK__ASSERT(tile->channel_count == 1 && tile->column_count <= NNK__RESIZE_MAX_COLUMNS);
    const nnk__index element_bytes = nnk__get_element_bytes(type);
    const nnk__index column_count = tile->column_count;
    float pairs[2 * NNK__RESIZE_MAX_COLUMNS];
    nnk__memset(nnk__get_element_address(pairs, type, 2 * nnk__round_up_to_lanes(column_count) - 2 * NNK__LANES), 0,
                (size_t)(2 * NNK__LANES * element_bytes));
    nnk__gather_columns(2 * (size_t)element_bytes, (char *)pairs, 2 * element_bytes, (const char *)row, element_bytes,
                        tile->left_columns, tile->interior_column_count);
    for (nnk__index column = tile->interior_column_count; column < column_count; column++)
        nnk__copy_elements(type, nnk__get_element_address(pairs, type, 2 * column), 1,
                           nnk__get_element_address(row, type, tile->left_columns[column]), 0, 2);
    for (nnk__index column = 0; column < column_count; column += NNK__LANES) {
        nnk__vec pair[2];
        NNK__FOR_UNROLLED(side, 2)
            pair[side] = nnk__deinterleave_even(
                nnk__load_as(type, nnk__get_element_address(pairs, type, 2 * column + side)),
                nnk__load_as(type, nnk__get_element_address(pairs, type, 2 * column + side + NNK__LANES - 1)));
        nnk__store(line + column,
                   is_bilinear ? nnk__lerp_pair(type, pair, nnk__load(tile->column_weights + column)) : pair[0]);
    }
}

/* ---- The vertical pass ------------------------------------------------------------------------------------------ */

/* The two lines that an output row interpolates between. */
typedef struct nnk__line_pair {
    const float *top, *bottom;
    nnk__vec weight;
} nnk__line_pair;

NNK__INLINE nnk__index nnk__get_bottom_line(const nnk__resize_tile *tile, nnk__index row) {
    return tile->top_lines[row] + (tile->row_weights[row] != 0);
}

NNK__INLINE nnk__line_pair nnk__get_line_pair(const nnk__resize_tile *tile, nnk__line_ring ring, nnk__index row) {
    const nnk__line_pair pair = {nnk__get_ring_line(ring, tile->top_lines[row]),
                                 nnk__get_ring_line(ring, nnk__get_bottom_line(tile, row)),
                                 nnk__splat_i32(tile->row_weights[row])};
    return pair;
}

NNK__INLINE nnk__vec nnk__lerp_lines(nnk_type type, bool is_bilinear, const nnk__line_pair *pair, nnk__index offset) {
    const nnk__vec top = nnk__load(pair->top + offset);
    if (!is_bilinear) return top;
    const nnk__vec values = nnk__lerp(type, top, nnk__load(pair->bottom + offset), pair->weight);
    return type == NNK_I8 ? nnk__rounding_shift(values, nnk__splat_i32(2 * NNK__RESIZE_BITS - 1)) : values;
}

/* Stores `count` outputs of each of `rows`, `stride` elements apart. `y` points into row 0 of the tile. */
NNK__INLINE void nnk__resample_lines(nnk_type type, bool is_bilinear, const nnk__resize_tile *tile, nnk__line_ring ring,
                                     nnk__range rows, void *y, nnk__index row_stride, nnk__index stride,
                                     nnk__index count) {
    NNK__ASSERT(rows.end <= tile->row_count && count <= ring.stride);
    const nnk__index body_count = !NNK__EMBEDDED && stride == 1 ? count & -NNK__LANES : 0;
    for (nnk__index row = rows.begin; body_count && row < rows.end; row++) {
        const nnk__line_pair pair = nnk__get_line_pair(tile, ring, row);
        void *y_row = nnk__get_element_address(y, type, row * row_stride);
        for (nnk__index i = 0; i < body_count; i += NNK__LANES)
            nnk__store_as(type, nnk__get_element_address(y_row, type, i), nnk__lerp_lines(type, is_bilinear, &pair, i));
    }
    for (nnk__index i = body_count; i < count; i += NNK__LANES) {
        for (nnk__index row = rows.begin; row < rows.end; row++) {
            const nnk__line_pair pair = nnk__get_line_pair(tile, ring, row);
            nnk__store_resize_edge(type, nnk__get_element_address(y, type, row * row_stride + i * stride), stride,
                                   nnk__lerp_lines(type, is_bilinear, &pair, i), count - i);
        }
    }
}
