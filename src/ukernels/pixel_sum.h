#pragma once

#include "ukernels/window_reduce.h"

/* ---- Microkernels that sum each channel over all pixels of an image ---------------------------------------------
 *
 * `pixel_stride` is the number of channels that a pixel stores contiguously: all of them, a block of the layout, or 1.
 * The sums of a float type are floats, and those of int8 are int32. At most 4 accumulators are live.
 */

/* Vectorizes across channels, `vector_count` vectors at a time. Vectors overlap where the channels run out. */
NNK__INLINE void nnk__sum_wide_pixels_i8(int vector_count, float *sums, const int8_t *x, nnk__index pixel_count,
                                         nnk__index pixel_stride, nnk__index channel_count) {
    NNK__ASSERT(vector_count <= 4 && channel_count >= NNK__LANES);
    nnk__vec acc[4];
    nnk__index channels[4];
    for (nnk__index c = 0; c < channel_count; c += vector_count * NNK__LANES) {
        NNK__FOR_UNROLLED(v, vector_count) {
            channels[v] = nnk__min(c + v * NNK__LANES, channel_count - NNK__LANES);
            acc[v] = nnk__zero();
        }
        const nnk__index end = pixel_count * pixel_stride;
        nnk__index offset = 0;
        /* A loop of one addition would be bound by instruction fetch. */
        for (nnk__index count = !NNK__EMBEDDED && vector_count == 1 ? pixel_count / 4 : 0; count; count--) {
            NNK__FOR_UNROLLED(i, 4) {
                acc[0] = nnk__add_i32(acc[0], nnk__load_i8(x + offset + channels[0]));
                offset += pixel_stride;
            }
        }
        for (; offset < end; offset += pixel_stride)
            NNK__FOR_UNROLLED(v, vector_count)
                acc[v] = nnk__pin_vector(nnk__add_i32(acc[v], nnk__load_i8(x + offset + channels[v])));
        NNK__FOR_UNROLLED(v, vector_count) nnk__store(sums + channels[v], acc[v]);
    }
}

/* Takes any `channel_count`. With less than a vector of channels, the unused lanes read the following pixels, so the
 * last few pixels are added by scalar code. On an embedded target, where lanes are not free, all of them are. */
NNK__INLINE void nnk__sum_any_pixels_i8(float *sums, const int8_t *x, nnk__index pixel_count, nnk__index pixel_stride,
                                        nnk__index channel_count) {
    const nnk__index lane_count = nnk__max(channel_count, NNK__LANES);
    nnk__index vector_pixels = NNK__EMBEDDED && lane_count > channel_count ? 0 : pixel_count;
    while (!NNK__EMBEDDED && vector_pixels && (pixel_count - vector_pixels) * pixel_stride < lane_count - channel_count)
        vector_pixels--;
    nnk__sum_wide_pixels_i8(1, sums, x, vector_pixels, pixel_stride, lane_count);
    for (nnk__index c = 0; vector_pixels < pixel_count && c < channel_count; c++) {
        int32_t sum = nnk__read_i32(sums + c);
        for (nnk__index pixel = vector_pixels; pixel < pixel_count; pixel++) sum += x[pixel * pixel_stride + c];
        nnk__memcpy(sums + c, &sum, sizeof sum);
    }
}

/* Returns whether a vector holds several whole pixels, so that each lane always sees the same channel. */
NNK__INLINE bool nnk__is_narrow_pixel(nnk__index pixel_stride) {
    return !NNK__EMBEDDED && pixel_stride < NNK__LANES && !(pixel_stride & (pixel_stride - 1));
}

NNK__INLINE nnk__vec nnk__add_sums(nnk_type type, nnk__vec a, nnk__vec b) {
    return type == NNK_I8 ? nnk__add_i32(a, b) : nnk__add(a, b);
}

/* Vectorizes across pixels, and returns the sums in the first `pixel_stride` lanes. The last vector of x overlaps the
 * previous one, and its repeated lanes are masked. */
NNK__INLINE nnk__vec nnk__sum_narrow_pixels(nnk_type type, const void *x, nnk__index element_count,
                                            nnk__index pixel_stride) {
    NNK__ASSERT(nnk__is_narrow_pixel(pixel_stride));
    const nnk__index last = element_count - NNK__LANES;
    nnk__vec total = last < 0 ? nnk__load_strided(type, x, 1, element_count)
                              : nnk__keep_first_lanes(nnk__zero(), -element_count & (NNK__LANES - 1),
                                                      nnk__load_as(type, nnk__get_element_address(x, type, last)));
    for (nnk__index i = 0; i < last;) {
        const nnk__index block_end = type == NNK_I8 ? last : nnk__min(i + NNK__POOL_BLOCK_TAPS * NNK__LANES, last);
        nnk__vec acc = nnk__load_as(type, nnk__get_element_address(x, type, i));
        for (i += NNK__LANES; i < block_end; i += NNK__LANES)
            acc = nnk__add_sums(type, acc, nnk__load_as(type, nnk__get_element_address(x, type, i)));
        total = nnk__add_sums(type, total, acc);
    }
    if (NNK__LANES > 8) total = nnk__add_sums(type, total, nnk__shuffle_xor(total, 8 % NNK__LANES));
    if (NNK__LANES > 4 && pixel_stride <= 4)
        total = nnk__add_sums(type, total, nnk__shuffle_xor(total, 4 % NNK__LANES));
    if (pixel_stride <= 2) total = nnk__add_sums(type, total, nnk__shuffle_xor(total, 2));
    return pixel_stride == 1 ? nnk__add_sums(type, total, nnk__shuffle_xor(total, 1)) : total;
}

/* Sums `channel_count` channels, of which the first starts a pixel. `sums` needs one vector more than that. A float
 * type needs narrow pixels. */
NNK__INLINE void nnk__sum_pixels(nnk_type type, float *sums, const void *x, nnk__index pixel_count,
                                 nnk__index pixel_stride, nnk__index channel_count) {
    NNK__ASSERT(pixel_count > 0 && pixel_stride > 0);
    const bool is_narrow = type != NNK_I8 || nnk__is_narrow_pixel(pixel_stride);
    for (nnk__index c = 0; c < channel_count; c += pixel_stride) {
        const void *block = nnk__get_element_address(x, type, c * pixel_count);
        const nnk__index block_channels = nnk__min(pixel_stride, channel_count - c);
        if (is_narrow)
            nnk__store(sums + c, nnk__sum_narrow_pixels(type, block, pixel_count * pixel_stride, pixel_stride));
        else if (!NNK__EMBEDDED && block_channels > 2 * NNK__LANES)
            nnk__sum_wide_pixels_i8(4, sums + c, (const int8_t *)block, pixel_count, pixel_stride, block_channels);
        else if (!NNK__EMBEDDED && block_channels > NNK__LANES)
            nnk__sum_wide_pixels_i8(2, sums + c, (const int8_t *)block, pixel_count, pixel_stride, block_channels);
        else
            nnk__sum_any_pixels_i8(sums + c, (const int8_t *)block, pixel_count, pixel_stride, block_channels);
    }
}
