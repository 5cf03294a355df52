#pragma once

#include "isa/vector.h"
#include "ukernels/element.h"

/* ---- The microkernel of a locally connected layer: several independent vector-matrix products -------------------
 *
 * A register tile has NNK__LOCAL_MR rows of up to NNK__LOCAL_VECTORS vectors of output channels, beside one row of
 * weights. With one image, its rows are four pixels, each with its own weights. In a batch, two or four rows are images
 * of one pixel, and share its weights. The weights are read unpacked, in f32 or f16.
 */

#define NNK__LOCAL_MR 4

/* Computes y[pixel][image][channel] += x[pixel][image][x_offsets[i]] * w[pixel][i][channel] for i below `k`. */
typedef struct nnk__local_ukernel_args {
    float *y[NNK__LOCAL_MR]; /* Null for a pixel that only repeats another. Whole vectors are accessed. */
    const float *x[NNK__LOCAL_MR];
    const void *w[NNK__LOCAL_MR];
    const nnk__index *x_offsets;
    nnk__index y_image_stride, x_image_stride, w_row_stride;
    nnk__index image_count, k, channel_count;
    nnk__index prefetch_distance; /* In bytes from the weights, or 0 for no prefetching. */
} nnk__local_ukernel_args;

/* Returns how many rows of a register tile share the weights of one pixel: 1, 2 or 4. */
NNK__INLINE int nnk__get_local_rows_per_pixel(nnk__index image_count) {
    return image_count > 2 ? NNK__LOCAL_MR : (int)image_count;
}

/* Loads the next row of weights: `lane_count` values, or `vector_count` whole vectors if `lane_count` is 0. */
NNK__INLINE void nnk__load_local_weights(nnk__vec *weights, nnk_type type, int vector_count, nnk__index lane_count,
                                         nnk__strided_pointer *row) {
    if (type == NNK_F32 && !lane_count) {
        nnk__load_vectors_and_advance(row, weights, vector_count);
        return;
    }
    NNK__FOR_UNROLLED(v, vector_count) {
        const void *address = nnk__get_element_address((const void *)row->address, type, v * NNK__LANES);
        weights[v] = nnk__load_strided(type, address, 1, lane_count ? lane_count : NNK__LANES);
    }
    nnk__advance(row);
}

/* Computes the register tile that starts at `image` and `channel`. Unless `has_exact_loads`, it reads whole vectors of
 * weights, past the end of a row and into the next.
 *
 * Hardware prefetchers do not follow the strides through wide rows. The tiles of the first image therefore prefetch the
 * next block of weights, each a contiguous share of it. */
NNK__INLINE void nnk__compute_local_tile(nnk_type type, int rows_per_pixel, int vector_count, bool has_exact_loads,
                                         const nnk__local_ukernel_args *args, nnk__index image, nnk__index channel) {
    const nnk__index k = args->k;
    const nnk__index w_row_stride = args->w_row_stride;
    const nnk__index *x_offsets = args->x_offsets;
    const nnk__index *x_offsets_end = x_offsets + k;
    const nnk__index element_bytes = nnk__get_element_bytes(type);
    const nnk__index prefetch_bytes_per_row =
        args->prefetch_distance && image == 0
            ? nnk__min(vector_count * NNK__LANES, args->channel_count - channel) * element_bytes
            : 0;
    nnk__index prefetch_offset =
        args->prefetch_distance + channel * (k - 1) * element_bytes; /* From the current row. */

    const float *x[NNK__LOCAL_MR];
    nnk__strided_pointer w[NNK__LOCAL_MR];
    nnk__vec acc[NNK__LOCAL_MR][NNK__LOCAL_VECTORS];
    NNK__FOR_UNROLLED(row, NNK__LOCAL_MR) {
        const nnk__index row_image = nnk__min(image + row % rows_per_pixel, args->image_count - 1);
        x[row] = (const float *)nnk__pin_to_register(
            (uintptr_t)(args->x[row / rows_per_pixel] + row_image * args->x_image_stride));
        w[row].address = (uintptr_t)nnk__get_element_address(args->w[row / rows_per_pixel], type, channel);
        w[row].stride = (uintptr_t)(w_row_stride * element_bytes);
        NNK__FOR_UNROLLED(v, vector_count) acc[row][v] = nnk__zero();
    }

    /* The loop has no counter, because `x` and `w` already take half of the general-purpose registers of x86-64. */
    do {
        const nnk__index x_offset = *x_offsets;
        if (prefetch_bytes_per_row) {
            const nnk__index line_count =
                (vector_count * NNK__LANES * element_bytes + NNK__CACHE_LINE_BYTES - 1) / NNK__CACHE_LINE_BYTES;
            NNK__FOR_UNROLLED(pixel, NNK__LOCAL_MR / rows_per_pixel)
                NNK__FOR_UNROLLED(line, line_count)
                    NNK__PREFETCH(w[pixel * rows_per_pixel].address +
                                  (size_t)(prefetch_offset + NNK__CACHE_LINE_BYTES * line));
            prefetch_offset += prefetch_bytes_per_row - w_row_stride * element_bytes;
        }
        nnk__vec weights[NNK__LOCAL_VECTORS];
        NNK__FOR_UNROLLED(row, NNK__LOCAL_MR) {
            if (row % rows_per_pixel == 0)
                nnk__load_local_weights(weights, type, vector_count,
                                        has_exact_loads ? args->channel_count - channel : 0, &w[row]);
            NNK__FOR_UNROLLED(v, vector_count)
                acc[row][v] = nnk__madd(weights[v], nnk__splat(x[row][x_offset]), acc[row][v]);
            NNK__FOR_UNROLLED(v, vector_count) acc[row][v] = nnk__scheduling_barrier(acc[row][v]);
        }
    } while (++x_offsets != x_offsets_end);

    NNK__FOR_UNROLLED(row, NNK__LOCAL_MR) {
        float *y = args->y[row / rows_per_pixel];
        if (!y || image + row % rows_per_pixel >= args->image_count) continue;
        y += (image + row % rows_per_pixel) * args->y_image_stride + channel;
        NNK__FOR_UNROLLED(v, vector_count)
            nnk__store(y + v * NNK__LANES, nnk__add(nnk__load(y + v * NNK__LANES), acc[row][v]));
    }
}

/* Returns the width of the next register tile: 1, 2, 3 or NNK__LOCAL_VECTORS vectors. Four remaining vectors become two
 * tiles of two, since a tile of one vector has too few independent accumulators. */
NNK__INLINE nnk__index nnk__choose_local_tile_vectors(nnk__index remaining_vectors) {
    if (remaining_vectors == 4) return 2;
    return remaining_vectors >= NNK__LOCAL_VECTORS ? NNK__LOCAL_VECTORS : nnk__min(remaining_vectors, 3);
}

NNK__INLINE void nnk__compute_local_tiles(nnk_type type, int rows_per_pixel, const nnk__local_ukernel_args *args) {
    for (nnk__index image = 0; image < args->image_count; image += rows_per_pixel) {
        for (nnk__index channel = 0; channel < args->channel_count;) {
            const nnk__index vector_count =
                nnk__choose_local_tile_vectors(nnk__get_vector_count(args->channel_count - channel));
            if (vector_count == 1) nnk__compute_local_tile(type, rows_per_pixel, 1, false, args, image, channel);
            if (vector_count == 2) nnk__compute_local_tile(type, rows_per_pixel, 2, false, args, image, channel);
            if (vector_count == 3) nnk__compute_local_tile(type, rows_per_pixel, 3, false, args, image, channel);
            if (vector_count > 3)
                nnk__compute_local_tile(type, rows_per_pixel, NNK__LOCAL_VECTORS, false, args, image, channel);
            channel += vector_count * NNK__LANES;
        }
    }
}

NNK__INLINE void nnk__compute_exact_local_tiles(nnk_type type, const nnk__local_ukernel_args *args) {
    for (nnk__index image = 0; image < args->image_count; image++)
        for (nnk__index channel = 0; channel < args->channel_count; channel += NNK__LANES)
            nnk__compute_local_tile(type, 1, 1, true, args, image, channel);
}

/* If this is inlined, gcc spills the pointers to x in the inner loops of the other register tiles. */
NNK__NOINLINE void nnk__run_exact_local_ukernel(nnk_type type, const nnk__local_ukernel_args *args) {
    if (NNK__WITH_F16 && type == NNK_F16)
        nnk__compute_exact_local_tiles(NNK_F16, args);
    else
        nnk__compute_exact_local_tiles(NNK_F32, args);
}

/* `has_exact_loads` selects a slower path that reads nothing past a row of weights, for the end of the filter. */
NNK__INLINE void nnk__run_local_ukernel(nnk_type type, const nnk__local_ukernel_args *args, bool has_exact_loads) {
    NNK__ASSERT(args->image_count > 0 && args->k > 0);
    NNK__ASSERT(args->channel_count > 0 && args->channel_count <= args->w_row_stride);
    if (has_exact_loads) {
        nnk__run_exact_local_ukernel(type, args);
        return;
    }
    const int rows_per_pixel = nnk__get_local_rows_per_pixel(args->image_count);
    if (rows_per_pixel == 1) nnk__compute_local_tiles(type, 1, args);
    if (rows_per_pixel == 2) nnk__compute_local_tiles(type, 2, args);
    if (rows_per_pixel == 4) nnk__compute_local_tiles(type, 4, args);
}

NNK__NOINLINE void nnk__run_local_ukernel_f32(const nnk__local_ukernel_args *args, bool has_exact_loads) {
    nnk__run_local_ukernel(NNK_F32, args, has_exact_loads);
}

NNK__NOINLINE void nnk__run_local_ukernel_f16(const nnk__local_ukernel_args *args, bool has_exact_loads) {
    nnk__run_local_ukernel(NNK_F16, args, has_exact_loads);
}
