#pragma once

#include "isa/vector.h"

/* ---- Strided copy and transpose of 32-bit values, in up to four dimensions --------------------------------------
 *
 * Layout conversion, padding, im2col and weight packing are all this one operation. It preserves every bit, so the
 * values may be floats, int32 or K-groups. Strides count lanes.
 */

/* One dimension of a copy. */
typedef struct nnk__copy_dim {
    nnk__index count, source_stride, target_stride;
} nnk__copy_dim;

#define NNK__COPY_RANK 4

NNK__INLINE void nnk__swap_copy_dims(nnk__copy_dim *a, nnk__copy_dim *b) {
    const nnk__copy_dim old_a = *a;
    *a = *b;
    *b = old_a;
}

/* Exchanges the source and target strides of all NNK__COPY_RANK dimensions. */
NNK__INLINE void nnk__swap_copy_direction(nnk__copy_dim *dims) {
    for (int i = 0; i < NNK__COPY_RANK; i++) {
        const nnk__index source_stride = dims[i].source_stride;
        dims[i].source_stride = dims[i].target_stride;
        dims[i].target_stride = source_stride;
    }
}

/* Sorts `dims` by the magnitude of the target stride, smallest first, and merges dimensions that are contiguous in both
 * the source and the target. Dimensions of size 1 move to the end. */
NNK__INLINE void nnk__coalesce_copy_dims(nnk__copy_dim *dims) {
    int sorted_count = 0;
    for (int i = 0; i < NNK__COPY_RANK; i++) {
        const nnk__copy_dim dim = dims[i];
        if (dim.count == 1) continue;
        int slot = sorted_count++;
        for (; slot > 0 && nnk__abs(dims[slot - 1].target_stride) > nnk__abs(dim.target_stride); slot--)
            dims[slot] = dims[slot - 1];
        dims[slot] = dim;
    }
    int rank = sorted_count ? 1 : 0;
    for (int i = 1; i < sorted_count; i++) {
        nnk__copy_dim *inner = &dims[rank - 1];
        if (dims[i].source_stride == inner->count * inner->source_stride &&
            dims[i].target_stride == inner->count * inner->target_stride)
            inner->count *= dims[i].count;
        else
            dims[rank++] = dims[i];
    }
    const nnk__copy_dim unit_dim = {1, 0, 0};
    for (; rank < NNK__COPY_RANK; rank++) dims[rank] = unit_dim;
}

/* ---- Two-dimensional copies ------------------------------------------------------------------------------------- */

/* The fallback for any strides. */
NNK__NOINLINE void nnk__copy_scalar(nnk__lane *target, const nnk__lane *source, nnk__copy_dim outer,
                                    nnk__copy_dim inner) {
    if (inner.count < 4) nnk__swap_copy_dims(&outer, &inner);
    for (nnk__index i = 0; i < outer.count; i++)
        for (nnk__index j = 0; j < inner.count; j++)
            nnk__memcpy(target + i * outer.target_stride + j * inner.target_stride,
                        source + i * outer.source_stride + j * inner.source_stride, sizeof *target);
}

/* Copies contiguous rows. The last vector of a row overlaps the previous one, which is cheaper than a partial vector.
 */
NNK__INLINE void nnk__copy_rows(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows, nnk__index length) {
    const nnk__index last = length - NNK__LANES;
    if (last < 0) {
        for (nnk__index r = 0; r < rows.count; r++)
            nnk__store_partial(target + r * rows.target_stride,
                               nnk__load_partial(source + r * rows.source_stride, length), length);
        return;
    }
    for (nnk__index r = 0; r < rows.count; r++) {
        const nnk__lane *source_row = source + r * rows.source_stride;
        nnk__lane *target_row = target + r * rows.target_stride;
        nnk__index i = 0;
        for (; i + NNK__LANES < last; i += 2 * NNK__LANES) {
            nnk__store(target_row + i, nnk__load(source_row + i));
            nnk__store(target_row + i + NNK__LANES, nnk__load(source_row + i + NNK__LANES));
        }
        if (i < last) nnk__store(target_row + i, nnk__load(source_row + i));
        nnk__store(target_row + last, nnk__load(source_row + last));
    }
}

/* Copies every second value of each source row to a contiguous target row of `length` values. */
NNK__INLINE void nnk__copy_rows_stride_2(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                         nnk__index length) {
    const nnk__index source_length = 2 * length - 1;
    for (nnk__index r = 0; r < rows.count; r++) {
        const nnk__lane *source_row = source + r * rows.source_stride;
        if (length < NNK__LANES) {
            const nnk__vec tail = source_length > NNK__LANES
                                      ? nnk__load_n(source_row + NNK__LANES - 1, source_length - NNK__LANES + 1)
                                      : nnk__zero();
            nnk__store_partial(target + r * rows.target_stride,
                               nnk__deinterleave_even(nnk__load_n(source_row, source_length), tail), length);
            continue;
        }
        for (nnk__index i = 0; i < length; i += NNK__LANES) {
            const nnk__index column = nnk__min(i, length - NNK__LANES);
            nnk__store(target + r * rows.target_stride + column,
                       nnk__deinterleave_even(nnk__load(source_row + 2 * column),
                                              nnk__load(source_row + 2 * column + NNK__LANES - 1)));
        }
    }
}

/* Fills each target row with one source value. */
NNK__INLINE void nnk__broadcast_rows(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                     nnk__index length) {
    NNK__ASSERT(length >= NNK__LANES);
    for (nnk__index r = 0; r < rows.count; r++) {
        const nnk__vec value = nnk__splat_i32(nnk__read_i32(source + r * rows.source_stride));
        for (nnk__index i = 0; i < length; i += NNK__LANES)
            nnk__store(target + r * rows.target_stride + nnk__min(i, length - NNK__LANES), value);
    }
}

/* ---- Transposes -------------------------------------------------------------------------------------------------
 *
 * `rows` and `columns` are the source's: a row is contiguous in the source, and a column in the target. Register tiles
 * at the edges overlap their neighbors.
 */

/* Transposes NNK__LANES source rows of 4 values, and stores the first `column_count` columns. */
NNK__INLINE void nnk__transpose_lanes_by_4(nnk__lane *target, nnk__index target_stride, const nnk__lane *source,
                                           nnk__index source_stride, nnk__index column_count) {
    nnk__vec v[4];
    NNK__FOR_UNROLLED(i, 4) v[i] = nnk__load_blocks(source + i * source_stride, 4 * source_stride);
    nnk__transpose_4x4(v);
    NNK__FOR_UNROLLED(i, 4)
        if (i < column_count) nnk__store(target + i * target_stride, v[i]);
}

/* Transposes 4 source rows of NNK__LANES values, which start at `row_offsets`. */
NNK__INLINE void nnk__transpose_4_by_lanes(nnk__lane *target, nnk__index target_stride, const nnk__lane *source,
                                           const nnk__index *row_offsets) {
    nnk__vec v[4];
    NNK__FOR_UNROLLED(i, 4) v[i] = nnk__load(source + row_offsets[i]);
    nnk__transpose_4x4(v);
    NNK__FOR_UNROLLED(i, 4) nnk__store_blocks(target + i * target_stride, 4 * target_stride, v[i]);
}

/* Transposes NNK__LANES x NNK__LANES values. Each cache line is accessed once, which matters when a power-of-two stride
 * maps all rows to the same cache set. */
NNK__INLINE void nnk__transpose_square(nnk__strided_pointer target, nnk__strided_pointer source) {
    nnk__vec rows[NNK__LANES], blocks[NNK__LANES / 4], columns[NNK__LANES];
    NNK__FOR_UNROLLED(i, NNK__LANES) rows[i] = nnk__load_and_advance(&source);
    NNK__FOR_UNROLLED(i, NNK__LANES / 4) nnk__transpose_4x4(rows + 4 * i);
    NNK__FOR_UNROLLED(i, 4) {
        NNK__FOR_UNROLLED(j, NNK__LANES / 4) blocks[j] = rows[4 * j + i];
        nnk__transpose_blocks(blocks);
        NNK__FOR_UNROLLED(j, NNK__LANES / 4) columns[4 * j + i] = blocks[j];
    }
    NNK__FOR_UNROLLED(i, NNK__LANES) nnk__store_and_advance(&target, columns[i]);
}

/* Returns whether a transpose should access the source sequentially. The side with the larger stride benefits more. */
NNK__INLINE bool nnk__prefers_source_order(nnk__copy_dim rows, nnk__copy_dim columns) {
    return rows.source_stride >= nnk__abs(columns.target_stride);
}

NNK__NOINLINE void nnk__transpose_in_squares(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                             nnk__copy_dim columns) {
    NNK__ASSERT(rows.count >= NNK__LANES && columns.count >= NNK__LANES);
    const bool in_source_order = nnk__prefers_source_order(rows, columns);
    const nnk__index outer_count = in_source_order ? rows.count : columns.count;
    const nnk__index inner_count = in_source_order ? columns.count : rows.count;
    for (nnk__index i = 0; i < outer_count; i += NNK__LANES) {
        for (nnk__index j = 0; j < inner_count; j += NNK__LANES) {
            const nnk__index row = nnk__min(in_source_order ? i : j, rows.count - NNK__LANES);
            const nnk__index column = nnk__min(in_source_order ? j : i, columns.count - NNK__LANES);
            nnk__transpose_square(
                nnk__make_strided_pointer(target, column * columns.target_stride + row, columns.target_stride),
                nnk__make_strided_pointer(source, row * rows.source_stride + column, rows.source_stride));
        }
    }
}

/* The inner loop advances along source rows, so the loads are sequential. */
NNK__INLINE void nnk__transpose_in_source_order(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                                nnk__copy_dim columns) {
    NNK__ASSERT(rows.count >= NNK__LANES && columns.count >= 4);
    for (nnk__index r = 0; r < rows.count; r += NNK__LANES) {
        const nnk__index row = nnk__min(r, rows.count - NNK__LANES);
        for (nnk__index c = 0; c < columns.count; c += 4) {
            const nnk__index column = nnk__min(c, columns.count - 4);
            nnk__transpose_lanes_by_4(target + column * columns.target_stride + row, columns.target_stride,
                                      source + row * rows.source_stride + column, rows.source_stride, 4);
        }
    }
}

/* The inner loop advances along source columns, so the stores are sequential. With fewer than 4 columns, as in an RGB
 * image, each load extends into the following source rows. */
NNK__INLINE void nnk__transpose_in_target_order(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                                nnk__copy_dim columns) {
    NNK__ASSERT(rows.count >= NNK__LANES);
    for (nnk__index c = 0; c < columns.count; c += 4) {
        const nnk__index column = nnk__clamp_index(c, 0, columns.count - 4);
        for (nnk__index r = 0; r < rows.count; r += NNK__LANES) {
            const nnk__index row = nnk__min(r, rows.count - NNK__LANES);
            nnk__transpose_lanes_by_4(target + column * columns.target_stride + row, columns.target_stride,
                                      source + row * rows.source_stride + column, rows.source_stride, columns.count);
        }
    }
}

/* With only 2 or 3 rows, each store of 4 values is completed by the first values of the next column. */
NNK__INLINE void nnk__transpose_few_rows(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                         nnk__copy_dim columns) {
    NNK__ASSERT(rows.count >= 2 && columns.count >= NNK__LANES);
    nnk__index row_offsets[4];
    for (nnk__index r = 0; r < 4; r++)
        row_offsets[r] = r < rows.count ? r * rows.source_stride : (r - rows.count) * rows.source_stride + 1;
    for (nnk__index r = 0; r < rows.count; r += 4) {
        const nnk__index row = nnk__clamp_index(r, 0, rows.count - 4);
        for (nnk__index c = 0; c < columns.count; c += NNK__LANES) {
            const nnk__index column = nnk__min(c, columns.count - NNK__LANES);
            nnk__transpose_4_by_lanes(target + column * columns.target_stride + row, columns.target_stride,
                                      source + row * rows.source_stride + column, row_offsets);
        }
    }
}

/* The last rows or columns, whose 4-value accesses would be out of bounds, are copied by the scalar loop. */
NNK__NOINLINE void nnk__transpose(nnk__lane *target, const nnk__lane *source, nnk__copy_dim rows,
                                  nnk__copy_dim columns) {
    const nnk__index tail_rows = columns.count >= 4        ? 0
                                 : rows.source_stride >= 3 ? 1
                                                           : nnk__divide_up(4 - columns.count, rows.source_stride);
    const nnk__index tail_columns = rows.count < 4 ? 1 : 0;
    if (NNK__LANES > 4 && rows.count >= NNK__LANES && columns.count >= NNK__LANES) {
        nnk__transpose_in_squares(target, source, rows, columns);
        return;
    }
    if (rows.count - tail_rows >= NNK__LANES) {
        rows.count -= tail_rows;
        if (!tail_rows && nnk__prefers_source_order(rows, columns))
            nnk__transpose_in_source_order(target, source, rows, columns);
        else
            nnk__transpose_in_target_order(target, source, rows, columns);
        if (!tail_rows) return;
        source += rows.count * rows.source_stride;
        target += rows.count;
        rows.count = tail_rows;
    } else if (columns.count - tail_columns >= NNK__LANES && (!tail_columns || columns.target_stride == rows.count)) {
        columns.count -= tail_columns;
        nnk__transpose_few_rows(target, source, rows, columns);
        if (!tail_columns) return;
        source += columns.count;
        target += columns.count * columns.target_stride;
        columns.count = tail_columns;
    }
    nnk__copy_scalar(target, source, rows, columns);
}

/* ---- Entry points ----------------------------------------------------------------------------------------------- */

/* Moves an outer dimension with source stride 1 to dims[1]. Returns false if there is none. */
NNK__INLINE bool nnk__find_contiguous_source_dim(nnk__copy_dim *dims) {
    for (int i = 1; i < NNK__COPY_RANK; i++) {
        if (dims[i].source_stride != 1) continue;
        nnk__swap_copy_dims(&dims[1], &dims[i]);
        return true;
    }
    return false;
}

/* Copies the region that `dims` describes, and overwrites `dims`. A source stride may be negative, or 0 to broadcast.
 */
NNK__NOINLINE void nnk__copy_strided(void *target_data, const void *source_data, nnk__copy_dim *dims) {
    nnk__lane *target = (nnk__lane *)target_data;
    const nnk__lane *source = (const nnk__lane *)source_data;
    for (int i = 0; i < NNK__COPY_RANK; i++) { /* Read in ascending order, even from a flipped filter. */
        NNK__ASSERT(dims[i].count > 0);
        if (dims[i].source_stride >= 0) continue;
        source += (dims[i].count - 1) * dims[i].source_stride;
        target += (dims[i].count - 1) * dims[i].target_stride;
        dims[i].source_stride = -dims[i].source_stride;
        dims[i].target_stride = -dims[i].target_stride;
    }
    nnk__coalesce_copy_dims(dims);
    const bool is_transpose =
        dims[0].target_stride == 1 && dims[0].source_stride > 1 && nnk__find_contiguous_source_dim(dims);
    for (nnk__index i = 0; i < dims[3].count; i++) {
        for (nnk__index j = 0; j < dims[2].count; j++) {
            const nnk__lane *source_plane = source + i * dims[3].source_stride + j * dims[2].source_stride;
            nnk__lane *target_plane = target + i * dims[3].target_stride + j * dims[2].target_stride;
            if (is_transpose)
                nnk__transpose(target_plane, source_plane, dims[0], dims[1]);
            else if (dims[0].target_stride == 1 && dims[0].source_stride == 1)
                nnk__copy_rows(target_plane, source_plane, dims[1], dims[0].count);
            else if (dims[0].target_stride == 1 && dims[0].source_stride == 2 && dims[0].count >= 4)
                nnk__copy_rows_stride_2(target_plane, source_plane, dims[1], dims[0].count);
            else if (dims[0].target_stride == 1 && dims[0].source_stride == 0 && dims[0].count >= NNK__LANES)
                nnk__broadcast_rows(target_plane, source_plane, dims[1], dims[0].count);
            else
                nnk__copy_scalar(target_plane, source_plane, dims[1], dims[0]);
        }
    }
}

NNK__STATIC void nnk__clear_lanes(void *target, nnk__index count) {
    nnk__memset(target, 0, (size_t)count * sizeof(nnk__lane));
}
