#pragma once

#include "isa/mcu/interface.h"

/* ---- The MCU int8 microkernels in portable C, tuned for Cortex-M0. They also specify those of other targets ----- */

#define NNK__MCU_MR 2                 /* The GEMM is fastest for a multiple of this many pixels. */
#define NNK__MCU_MIN_K 1              /* The shortest rows that the GEMM accepts. */
#define NNK__MCU_SCRATCH_PER_K 0      /* The GEMM's scratch, in bytes for each value of a row. */
#define NNK__MCU_GROUP_CHANNELS 1     /* The maximum channels in a channel group. */
#define NNK__MCU_MIN_GROUP_CHANNELS 1 /* The minimum channels in a channel group. */

struct nnk__channel_group {
    int8_t value;
};

/* Returns the size of a block in int32 elements, including any padding. */
NNK__INLINE nnk__index nnk__get_acc_count(nnk__index pixels, nnk__index channels) { return pixels * channels; }

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel) {
    return block->acc + pixel * block->channels + channel;
}

/* ---- Copies ----------------------------------------------------------------------------------------------------- */

NNK__INLINE void nnk__copy_byte_rows(int8_t *target, const int8_t *source, const nnk__row_copy *copy) {
    for (nnk__index i = 0; i < copy->count; i++)
        nnk__memcpy(target + i * copy->target_stride, source + (uintptr_t)i * copy->source_stride,
                    (size_t)copy->length);
}

/* Both fills may overrun by NNK__FILL_OVERRUN_BYTES. */
NNK__INLINE void nnk__fill_bytes(int8_t *target, int32_t value, nnk__index count) {
    nnk__memset(target, value, (size_t)count);
}

NNK__INLINE void nnk__fill_channel_groups(nnk__channel_group *target, int32_t value, nnk__index count) {
    nnk__fill_bytes(&target->value, value, count);
}

/* Packs `channels` channels of each pixel or tap into a group. Within a row, pixels are `pixel_stride` bytes apart. */
NNK__NOINLINE void nnk__pack_channel_groups(nnk__channel_group *target, const int8_t *source, const nnk__row_copy *copy,
                                            nnk__index pixel_stride, nnk__index channels) {
    (void)channels;
    for (nnk__index i = 0; i < copy->count; i++) {
        nnk__channel_group *const target_row = target + i * copy->target_stride;
        const int8_t *const source_row = source + (uintptr_t)i * copy->source_stride;
        for (nnk__index j = copy->length - 1; j >= 0; j--) target_row[j].value = source_row[j * pixel_stride];
    }
}

/* ---- GEMM ------------------------------------------------------------------------------------------------------- */

/* Computes the dot products of `shared` with `row0` and `row1`. Two accumulators, three pointers and the index leave
 * just enough of Thumb-1's eight low registers for a product. */
NNK__NOINLINE void nnk__compute_two_dot_products(int32_t *results, const int8_t *shared, const int8_t *row0,
                                                 const int8_t *row1, nnk__index k) {
    int32_t acc0 = 0, acc1 = 0;
    while (--k >= 0) {
        const int32_t factor = (int32_t)shared[k];
        acc0 += row0[k] * factor;
        acc1 += row1[k] * factor;
    }
    results[0] = acc0;
    results[1] = acc1;
}

/* Sets each accumulator of `block` to the dot product of its pixel's row of x and its channel's row of w. The register
 * tile is 2 pixels x 1 channel, or 1 x 2 for an odd last pixel. */
NNK__STATIC void nnk__run_mcu_gemm(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(block->pixels > 0 && block->channels > 0 && gemm->k >= NNK__MCU_MIN_K);
    int32_t results[2];
    for (nnk__index pixel = 0; pixel < block->pixels; pixel += 2) {
        const int8_t *x = gemm->x + pixel * gemm->x_stride;
        const bool is_odd_pixel = pixel + 1 == block->pixels;
        for (nnk__index c = 0; c < block->channels; c += 1 + is_odd_pixel) {
            const int8_t *w = gemm->w + c * gemm->w_stride;
            const bool has_second = !is_odd_pixel || c + 1 < block->channels;
            int32_t *first = nnk__get_acc_address(block, pixel, c);
            int32_t *second = first + (is_odd_pixel ? has_second : block->channels);
            if (is_odd_pixel)
                nnk__compute_two_dot_products(results, x, w, has_second ? w + gemm->w_stride : w, gemm->k);
            else
                nnk__compute_two_dot_products(results, w, x, x + gemm->x_stride, gemm->k);
            *first = results[0] + (gemm->accumulate ? *first : 0);
            if (has_second) *second = results[1] + (gemm->accumulate ? *second : 0);
        }
    }
}

/* ---- Depthwise convolution -------------------------------------------------------------------------------------- */

NNK__NOINLINE int32_t nnk__convolve_mcu_window(const nnk__channel_group *x, const uint32_t *tap_offsets,
                                               const nnk__channel_group *w, nnk__index tap_count) {
    int32_t acc = 0;
    for (nnk__index tap = tap_count - 1; tap >= 0; tap--) acc += x[tap_offsets[tap]].value * w[tap].value;
    return acc;
}

/* Sets the accumulators of `block`, which has the channels of one group and whole rows of pixels. */
NNK__STATIC void nnk__run_mcu_dwconv(const nnk__mcu_block *block, const nnk__mcu_dwconv_args *dwconv) {
    NNK__ASSERT(dwconv->tap_count > 0 && block->pixels % dwconv->columns == 0);
    uintptr_t x = dwconv->x;
    for (nnk__index pixel = 0; pixel < block->pixels; x += dwconv->x_row_increment) {
        for (nnk__index column = 0; column < dwconv->columns; column++) {
            block->acc[pixel++] = nnk__convolve_mcu_window((const nnk__channel_group *)x, dwconv->tap_offsets,
                                                           dwconv->w, dwconv->tap_count);
            x += dwconv->x_stride;
        }
    }
}

/* ---- Requantization --------------------------------------------------------------------------------------------- */

/* Adds the bias to `block`, requantizes it with NNK_ROUND_DOUBLE, and stores it as int8. */
NNK__INLINE void nnk__requantize_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    nnk__store_mcu_block_generic(block, output);
}
