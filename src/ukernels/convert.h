#pragma once

#include "core/machine.h"
#include "ukernels/copy.h"
#include "ukernels/element.h"

/* ---- Strided copy with type conversion, between a tensor of narrow elements and a tile of 32-bit lanes ----------
 *
 * Elements are converted in the tensor's memory order. If the tile has another order, they pass through a buffer on the
 * stack, which nnk__copy_strided() transposes. In this file `source_stride` always refers to the tensor and
 * `target_stride` to the tile, whichever direction the data moves.
 */

typedef struct nnk__conversion {
    /* Converts a matrix whose rows are contiguous in the tile. */
    void (*convert_rows)(const struct nnk__conversion *conversion, nnk__lane *tile, void *tensor, nnk__copy_dim rows,
                         nnk__copy_dim columns);
    nnk_type type;                     /* The tensor's element type. */
    bool is_store;                     /* Whether data moves from the tile to the tensor. */
    int32_t adjustment;                /* The addend for loaded integers, or the operand of nnk__adjust_inputs(). */
    int value_count;                   /* The values in each K-group. Its remaining elements are 0. */
    nnk__index value_offsets[NNK__KR]; /* Their offsets in the tensor, relative to the first. */
} nnk__conversion;

/* ---- From the tensor to floats. Integers lose their zero point, but are not scaled ------------------------------ */

NNK__INLINE void nnk__load_typed_rows(nnk_type type, const nnk__conversion *conversion, float *tile, const void *tensor,
                                      nnk__copy_dim rows, nnk__copy_dim columns) {
    const nnk__vec addend = nnk__splat_i32(conversion->adjustment);
    const bool has_whole_vectors = columns.source_stride == 1 && columns.count >= NNK__LANES;
    for (nnk__index r = 0; r < rows.count; r++) {
        const void *source = nnk__get_element_address(tensor, type, r * rows.source_stride);
        float *target = tile + r * rows.target_stride;
        for (nnk__index i = 0; has_whole_vectors && i < columns.count; i += NNK__LANES) {
            const nnk__index column = nnk__min(i, columns.count - NNK__LANES);
            const nnk__vec v = nnk__load_as(type, nnk__get_element_address(source, type, column));
            nnk__store(target + column, type == NNK_F16 ? v : nnk__to_float(nnk__add_i32(v, addend)));
        }
        for (nnk__index i = 0; !has_whole_vectors && i < columns.count; i += NNK__LANES) {
            const nnk__vec v =
                nnk__load_strided(type, nnk__get_element_address(source, type, i * columns.source_stride),
                                  columns.source_stride, columns.count - i);
            nnk__store_n(target + i, type == NNK_F16 ? v : nnk__to_float(nnk__add_i32(v, addend)), columns.count - i);
        }
    }
}

NNK__STATIC void nnk__load_converted_rows(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                          nnk__copy_dim rows, nnk__copy_dim columns) {
    if (NNK__WITH_F16 && conversion->type == NNK_F16)
        nnk__load_typed_rows(NNK_F16, conversion, tile, tensor, rows, columns);
    if (NNK__WITH_I8 && conversion->type == NNK_I8)
        nnk__load_typed_rows(NNK_I8, conversion, tile, tensor, rows, columns);
    if (NNK__WITH_I8 && conversion->type == NNK_U8)
        nnk__load_typed_rows(NNK_U8, conversion, tile, tensor, rows, columns);
}

/* ---- From the tile to the tensor. The tile holds floats for a float tensor, and int32 otherwise ----------------- */

NNK__INLINE void nnk__store_typed_rows(nnk_type type, const nnk__lane *tile, void *tensor, nnk__copy_dim rows,
                                       nnk__copy_dim columns) {
    const bool has_whole_vectors = columns.source_stride == 1 && columns.count >= NNK__LANES;
    for (nnk__index r = 0; r < rows.count; r++) {
        void *target = nnk__get_element_address(tensor, type, r * rows.source_stride);
        const nnk__lane *source = tile + r * rows.target_stride;
        for (nnk__index i = 0; has_whole_vectors && i < columns.count; i += NNK__LANES) {
            const nnk__index column = nnk__min(i, columns.count - NNK__LANES);
            nnk__store_as(type, nnk__get_element_address(target, type, column), nnk__load(source + column));
        }
        for (nnk__index i = 0; !has_whole_vectors && i < columns.count; i += NNK__LANES)
            nnk__store_strided(type, nnk__get_element_address(target, type, i * columns.source_stride),
                               columns.source_stride, nnk__load_n(source + i, columns.count - i), columns.count - i);
    }
}

/* Adds `tile` to `tensor`. */
NNK__INLINE void nnk__add_rows(const float *tile, float *tensor, nnk__copy_dim rows, nnk__copy_dim columns) {
    for (nnk__index r = 0; r < rows.count; r++) {
        const float *source = tile + r * rows.target_stride;
        float *target = tensor + r * rows.source_stride;
        nnk__index i = 0;
        for (; columns.source_stride == 1 && i + NNK__LANES <= columns.count; i += NNK__LANES)
            nnk__store(target + i, nnk__add(nnk__load(target + i), nnk__load(source + i)));
        for (; i < columns.count; i++) target[i * columns.source_stride] += source[i];
    }
}

/* An f32 tensor needs no conversion, so it takes this path only when its view accumulates. */
NNK__STATIC void nnk__store_converted_rows(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                           nnk__copy_dim rows, nnk__copy_dim columns) {
    if (NNK__WITH_F32 && conversion->type == NNK_F32) nnk__add_rows(tile, (float *)tensor, rows, columns);
    if (NNK__WITH_F16 && conversion->type == NNK_F16) nnk__store_typed_rows(NNK_F16, tile, tensor, rows, columns);
    if (NNK__WITH_I8 && conversion->type == NNK_I8) nnk__store_typed_rows(NNK_I8, tile, tensor, rows, columns);
    if (NNK__WITH_I8 && conversion->type == NNK_U8) nnk__store_typed_rows(NNK_U8, tile, tensor, rows, columns);
    if (NNK__WITH_I8 && conversion->type == NNK_I16) nnk__store_typed_rows(NNK_I16, tile, tensor, rows, columns);
}

/* ---- From an int8 tensor to K-groups ---------------------------------------------------------------------------- */

#define NNK__K_VALUE_BITS (32 / NNK__KR)

/* Returns the bit offset of value `index` in a K-group. Values are in memory order on either endianness, so a K-group
 * can be loaded starting at any value of a packed row. */
NNK__INLINE int nnk__get_value_shift(int index) {
    return (nnk__is_little_endian() ? index : NNK__KR - 1 - index) * NNK__K_VALUE_BITS;
}

/* Builds a vector of K-groups from a planar tensor, in which adjacent K-groups are `stride` (1 or 2) bytes apart. With
 * a stride of 2 it loads int16, and so also reads the byte after each value, or the one before if `reads_backward`. */
NNK__INLINE nnk__vec nnk__interleave_planes(const nnk__conversion *conversion, const int8_t *source, int stride,
                                            bool reads_backward) {
    const nnk__vec mask = nnk__splat_i32((1 << NNK__K_VALUE_BITS) - 1);
    nnk__vec groups = nnk__zero();
    NNK__FOR_UNROLLED(i, NNK__KR) {
        const int shift = nnk__get_value_shift(i);
        const bool is_high_byte = reads_backward == nnk__is_little_endian();
        if (i && i >= conversion->value_count) continue;
        nnk__vec value = stride == 1 ? nnk__load_i8(source + (i ? conversion->value_offsets[i] : 0))
                                     : nnk__load_i16(source + conversion->value_offsets[i] - (reads_backward ? 1 : 0));
        if (stride == 2)
            value = nnk__shift_right(is_high_byte ? value : nnk__shift_left(value, 24), is_high_byte ? 8 : 24);
        value = nnk__shift_left(shift + NNK__K_VALUE_BITS < 32 ? nnk__and(value, mask) : value, shift);
        groups = i ? nnk__or(groups, value) : value;
    }
    return groups;
}

/* The scalar fallback, for one K-group with any offsets. */
NNK__INLINE void nnk__gather_k_group(const nnk__conversion *conversion, nnk__k_group *target, const int8_t *source) {
    const uint32_t addend = NNK__KR == 2 ? (uint32_t)conversion->adjustment : 0;
    uint32_t group = NNK__KR == 2 ? 0 : (uint32_t)conversion->adjustment;
    NNK__FOR_UNROLLED(i, NNK__KR) {
        if (i && i >= conversion->value_count) continue;
        const uint32_t value = (uint32_t)source[i ? conversion->value_offsets[i] : 0] + addend;
        group ^= (value & ((1u << NNK__K_VALUE_BITS) - 1)) << nnk__get_value_shift(i);
    }
    nnk__memcpy(target, &group, sizeof group);
}

/* Packs `count` K-groups from contiguous values. */
NNK__INLINE void nnk__pack_contiguous_k_groups(nnk__k_group *target, const int8_t *source, nnk__index count,
                                               nnk__vec adjustment) {
    NNK__ASSERT(count >= NNK__LANES);
    nnk__index index = 0;
    for (; index + 4 * NNK__LANES <= count; index += 4 * NNK__LANES) {
        nnk__vec v[4];
        NNK__FOR_UNROLLED(i, 4) v[i] = nnk__load_k_groups(source + (index + i * NNK__LANES) * NNK__KR);
        NNK__FOR_UNROLLED(i, 4)
            nnk__store_k_groups(target + index + i * NNK__LANES, nnk__adjust_inputs(v[i], adjustment));
    }
    for (; index < count; index += NNK__LANES) {
        index = nnk__min(index, count - NNK__LANES);
        nnk__store_k_groups(target + index,
                            nnk__adjust_inputs(nnk__load_k_groups(source + index * NNK__KR), adjustment));
    }
}

/* Packs fewer than NNK__LANES K-groups from contiguous values. */
NNK__INLINE void nnk__pack_contiguous_k_groups_partial(nnk__k_group *target, const int8_t *source, nnk__index count,
                                                       nnk__vec adjustment) {
    nnk__lane buffer[NNK__LANES];
    nnk__store(buffer, nnk__load_bytes_partial(source, count * NNK__KR));
    nnk__store_i32_n(target, nnk__adjust_inputs(nnk__load_k_groups((const int8_t *)buffer), adjustment), count);
}

NNK__STATIC void nnk__pack_k_group_rows(const nnk__conversion *caller_conversion, nnk__lane *tile, void *tensor,
                                        nnk__copy_dim rows, nnk__copy_dim columns) {
    const nnk__conversion conversion = *caller_conversion; /* The stores cannot alias a local copy. */
    const nnk__vec adjustment = nnk__splat_i32(conversion.adjustment);
    const bool has_contiguous_values = conversion.value_count == NNK__KR && conversion.value_offsets[1] == 1 &&
                                       conversion.value_offsets[NNK__KR - 1] == NNK__KR - 1;
    const bool is_contiguous = has_contiguous_values && columns.source_stride == NNK__KR;
    const nnk__index last = columns.count - NNK__LANES;
    for (nnk__index r = 0; r < rows.count; r++) {
        const int8_t *source = (const int8_t *)tensor + r * rows.source_stride;
        nnk__k_group *target = (nnk__k_group *)(void *)tile + r * rows.target_stride;
        if (is_contiguous && last >= 0) {
            nnk__pack_contiguous_k_groups(target, source, columns.count, adjustment);
        } else if (is_contiguous && columns.count > 2) {
            nnk__pack_contiguous_k_groups_partial(target, source, columns.count, adjustment);
        } else if (has_contiguous_values && NNK__KR == 4) {
            for (nnk__index i = 0; i < columns.count; i++) {
                const nnk__k_group group = nnk__read_i32(source + i * columns.source_stride) ^ conversion.adjustment;
                nnk__memcpy(target + i, &group, sizeof group);
            }
        } else if (columns.source_stride == 1 && last >= 0) {
            for (nnk__index i = 0; i < columns.count; i += NNK__LANES) {
                const nnk__vec groups = nnk__interleave_planes(&conversion, source + nnk__min(i, last), 1, false);
                nnk__store_k_groups(target + nnk__min(i, last), nnk__adjust_inputs(groups, adjustment));
            }
        } else if (columns.source_stride == 2 && last > 0) {
            for (nnk__index i = 0; i < last; i += NNK__LANES) {
                const nnk__vec groups = nnk__interleave_planes(&conversion, source + 2 * i, 2, false);
                nnk__store_k_groups(target + i, nnk__adjust_inputs(groups, adjustment));
            }
            /* The byte after the last value may be out of bounds. */
            const nnk__vec last_groups = nnk__interleave_planes(&conversion, source + 2 * last, 2, true);
            nnk__store_k_groups(target + last, nnk__adjust_inputs(last_groups, adjustment));
        } else {
            for (nnk__index i = 0; i < columns.count; i++)
                nnk__gather_k_group(&conversion, target + i, source + i * columns.source_stride);
        }
    }
}

/* ---- The four-dimensional driver -------------------------------------------------------------------------------- */

#define NNK__CONVERT_BUFFER_LANES (2 * NNK__STACK_BUFFER_FLOATS)

/* Shorter rows are converted faster as one run through the buffer than one by one with partial vectors. */
#define NNK__MIN_CONVERT_ROW_LENGTH (NNK__HAS_BYTE_MASK ? NNK__LANES / 2 : NNK__LANES)

/* Sorts and merges `dims` by their strides in the tensor. */
NNK__STATIC void nnk__coalesce_in_tensor_order(nnk__copy_dim *dims) {
    nnk__swap_copy_direction(dims);
    nnk__coalesce_copy_dims(dims);
    nnk__swap_copy_direction(dims);
    for (int i = 0; i < NNK__COPY_RANK; i++)
        if (dims[i].count == 1) dims[i].source_stride = dims[i].target_stride = 1;
}

/* Converts a region whose first dimension is contiguous in the tile. */
NNK__STATIC void nnk__convert_directly(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                       const nnk__copy_dim *dims) {
    for (nnk__index i = 0; i < dims[3].count; i++)
        for (nnk__index j = 0; j < dims[2].count; j++)
            conversion->convert_rows(conversion, tile + i * dims[3].target_stride + j * dims[2].target_stride,
                                     nnk__get_element_address(tensor, conversion->type,
                                                              i * dims[3].source_stride + j * dims[2].source_stride),
                                     dims[1], dims[0]);
}

/* Converts a region of at most NNK__CONVERT_BUFFER_LANES values, with any strides in the tile. */
NNK__NOINLINE void nnk__convert_through_buffer(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                               const nnk__copy_dim *dims) {
    nnk__lane buffer[NNK__CONVERT_BUFFER_LANES];
    nnk__copy_dim tensor_to_buffer[NNK__COPY_RANK], buffer_to_tile[NNK__COPY_RANK];
    nnk__index buffer_stride = 1;
    for (int i = 0; i < NNK__COPY_RANK; i++) {
        tensor_to_buffer[i] = buffer_to_tile[i] = dims[i];
        tensor_to_buffer[i].target_stride = buffer_to_tile[i].source_stride = buffer_stride;
        buffer_stride *= dims[i].count;
    }
    NNK__ASSERT(buffer_stride <= NNK__CONVERT_BUFFER_LANES);
    nnk__coalesce_copy_dims(tensor_to_buffer);
    if (conversion->is_store) {
        nnk__swap_copy_direction(buffer_to_tile);
        nnk__copy_strided(buffer, tile, buffer_to_tile);
    }
    nnk__convert_directly(conversion, buffer, tensor, tensor_to_buffer);
    if (!conversion->is_store) nnk__copy_strided(tile, buffer, buffer_to_tile);
}

/* Converts the region through the buffer, in blocks of block_sizes[i] values along dimension i. */
NNK__STATIC void nnk__convert_in_blocks(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                        const nnk__copy_dim *dims, const nnk__index *block_sizes) {
    nnk__index begin[NNK__COPY_RANK] = {0};
    int axis;
    do {
        nnk__copy_dim block[NNK__COPY_RANK];
        nnk__index tile_offset = 0, tensor_offset = 0;
        for (int i = 0; i < NNK__COPY_RANK; i++) {
            block[i] = dims[i];
            block[i].count = nnk__min(block_sizes[i], dims[i].count - begin[i]);
            tile_offset += begin[i] * dims[i].target_stride;
            tensor_offset += begin[i] * dims[i].source_stride;
        }
        nnk__convert_through_buffer(conversion, tile + tile_offset,
                                    nnk__get_element_address(tensor, conversion->type, tensor_offset), block);

        /* Advance to the next block, with a carry into the outer dimensions. */
        for (axis = 0; axis < NNK__COPY_RANK; axis++) {
            begin[axis] += block_sizes[axis];
            if (begin[axis] < dims[axis].count) break;
            begin[axis] = 0;
        }
    } while (axis < NNK__COPY_RANK);
}

/* Converts the region that `dims` describes, and overwrites `dims`. */
NNK__NOINLINE void nnk__convert_strided(const nnk__conversion *conversion, nnk__lane *tile, void *tensor,
                                        nnk__copy_dim *dims) {
    for (int i = 0; i < NNK__COPY_RANK; i++) { /* Access the tensor in ascending order. */
        NNK__ASSERT(dims[i].count > 0);
        if (dims[i].source_stride >= 0) continue;
        tensor = nnk__get_element_address(tensor, conversion->type, (dims[i].count - 1) * dims[i].source_stride);
        tile += (dims[i].count - 1) * dims[i].target_stride;
        dims[i].source_stride = -dims[i].source_stride;
        dims[i].target_stride = -dims[i].target_stride;
    }
    nnk__coalesce_in_tensor_order(dims);
    if (dims[0].target_stride == 1 && (dims[0].count >= NNK__MIN_CONVERT_ROW_LENGTH ||
                                       dims[1].source_stride != dims[0].count * dims[0].source_stride)) {
        nnk__convert_directly(conversion, tile, tensor, dims);
        return;
    }

    /* The transpose uses whole vectors only if a block is long in the contiguous dimensions of both sides. */
    for (int i = 2; i < NNK__COPY_RANK; i++)
        if (dims[i].target_stride == 1 && dims[i].count > 1 && dims[0].count >= NNK__LANES)
            nnk__swap_copy_dims(&dims[1], &dims[i]);
    nnk__index block_sizes[NNK__COPY_RANK];
    nnk__index capacity = NNK__CONVERT_BUFFER_LANES;
    for (int i = 0; i < NNK__COPY_RANK; i++) {
        const nnk__index max_size = i ? capacity : capacity / nnk__min(dims[1].count, 2 * NNK__LANES);
        block_sizes[i] = nnk__balance_block_size(dims[i].count, max_size, !i || capacity >= NNK__LANES ? 4 : 1);
        capacity /= block_sizes[i];
    }
    nnk__convert_in_blocks(conversion, tile, tensor, dims, block_sizes);
}
