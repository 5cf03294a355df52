#pragma once

#include "isa/mcu/interface.h"

#include <arm_mve.h>

/* ---- MCU int8 microkernels for Helium (MVE): Cortex-M55 and M85 -------------------------------------------------
 *
 * VMLADAVA adds 16 int8 products to an even general-purpose register, of which six are available as accumulators.
 * Tail predication handles every remainder. isa/mcu/portable.h specifies the entry points.
 */

#define NNK__ISA "helium"
#define NNK__MCU_MR 3
#define NNK__MCU_MIN_K 1
#define NNK__MCU_SCRATCH_PER_K 0
#define NNK__MCU_GROUP_CHANNELS 8
#define NNK__MCU_MIN_GROUP_CHANNELS 1

struct nnk__channel_group {
    int8_t lanes[NNK__MCU_GROUP_CHANNELS];
};

/* gcc 12 can wrongly eliminate a store that precedes a predicated store to the same address. */
#define NNK__MEMORY_BARRIER() __asm__ volatile("" : : : "memory")

/* clang unrolls short loops, and then spends more instructions on the remainder dispatch than it saves. */
#ifdef __clang__
#define NNK__NO_UNROLL _Pragma("clang loop unroll(disable)")
#else
#define NNK__NO_UNROLL
#endif

/* Accumulators are stored in panels of 8 channels, so that the next pixel is at a constant offset. */
#define NNK__ACC_PANEL_CHANNELS 8

NNK__INLINE nnk__index nnk__get_acc_count(nnk__index pixels, nnk__index channels) {
    return pixels * ((channels + NNK__ACC_PANEL_CHANNELS - 1) & -NNK__ACC_PANEL_CHANNELS);
}

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel) {
    return block->acc + (channel & -NNK__ACC_PANEL_CHANNELS) * block->pixels + pixel * NNK__ACC_PANEL_CHANNELS +
           (channel & (NNK__ACC_PANEL_CHANNELS - 1));
}

/* Iterates over the accumulators of one pixel, four channels at a time. Its increment alternates between the second
 * half of the current panel and the next panel. */
typedef struct nnk__acc_iterator {
    int32_t *address;
    nnk__index increment, panel_stride;
} nnk__acc_iterator;

NNK__INLINE nnk__acc_iterator nnk__make_acc_iterator(const nnk__mcu_block *block, nnk__index pixel) {
    const nnk__acc_iterator iterator = {nnk__get_acc_address(block, pixel, 0), 4,
                                        NNK__ACC_PANEL_CHANNELS * block->pixels};
    return iterator;
}

NNK__INLINE void nnk__advance_acc_iterator(nnk__acc_iterator *iterator) {
    iterator->address += iterator->increment;
    iterator->increment = iterator->panel_stride - iterator->increment;
}

/* ---- Copies ----------------------------------------------------------------------------------------------------- */

NNK__INLINE void nnk__copy_bytes(int8_t *target, const int8_t *source, nnk__index count) {
    do {
        const mve_pred16_t predicate = vctp8q((uint32_t)count);
        vstrbq_p_s8(target, vldrbq_z_s8(source, predicate), predicate);
        target += 16;
        source += 16;
        count -= 16;
    } while (count > 0);
}

NNK__INLINE void nnk__copy_byte_rows(int8_t *target, const int8_t *source, const nnk__row_copy *caller_copy) {
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    if (copy.length <= 16) {
        const mve_pred16_t predicate = vctp8q((uint32_t)copy.length);
        NNK__NO_UNROLL
        do {
            vstrbq_p_s8(target, vldrbq_z_s8((const int8_t *)source_row, predicate), predicate);
            target += copy.target_stride;
            source_row += copy.source_stride;
        } while (--copy.count);
    } else {
        NNK__NO_UNROLL
        do {
            nnk__copy_bytes(target, (const int8_t *)source_row, copy.length);
            target += copy.target_stride;
            source_row += copy.source_stride;
        } while (--copy.count);
    }
}

NNK__INLINE void nnk__fill_bytes(int8_t *target, int32_t value, nnk__index count) {
    NNK__NO_UNROLL
    do {
        vstrbq_s8(target, vdupq_n_s8((int8_t)value));
        target += 16;
        count -= 16;
    } while (count > 0);
    NNK__MEMORY_BARRIER();
}

/* ---- GEMM ------------------------------------------------------------------------------------------------------- */

/* The main register tile is 3 pixels x 2 channels. Its loop needs twelve registers, so it is written in assembly, which
 * copies this struct to the top of the stack and addresses it by the offsets below. One run computes all tiles of one
 * accumulator panel. Strides are in bytes. */
typedef struct nnk__gemm_3x2_args {
    const int8_t *w0, *w1;      /* 0: The filters of the current channel pair. */
    nnk__index k;               /* 8: It excludes the values that the prologue multiplies. */
    uintptr_t target;           /* 12: The accumulators of the current tile. */
    nnk__index x_increment;     /* 16: From the end of a tile's input rows to the next tile's. */
    uintptr_t target_end;       /* 20: The end of the current channel pair's accumulators. */
    uintptr_t target_bytes;     /* 24: From the first accumulators of a channel pair to its `target_end`. */
    const int8_t *x0;           /* 28: The input row of the first pixel. */
    const int8_t *x1, *x2;      /* 32: The input rows of the next two. */
    nnk__index w_stride;        /* 40: From one filter to the next. */
    uintptr_t final_target_end; /* 44: The `target_end` of the channel pair after the last. */
} nnk__gemm_3x2_args;

/* clang-format off */
#define NNK__GEMM_3X2_STEP(multiply)                                                                                   \
    "vldrb.8 q0, [r7], #16\n vldrb.8 q2, [r1], #16\n" multiply " r0, q2, q0\n"                                         \
    "vldrb.8 q1, [r11], #16\n" multiply " r2, q2, q1\n"                                                                \
    "vldrb.8 q2, [r3], #16\n" multiply " r4, q2, q0\n"                                                                 \
    "vldrb.8 q3, [r5], #16\n" multiply " r6, q2, q1\n" multiply " r8, q3, q0\n" multiply " r12, q3, q1\n"

/* `prologue` initializes the accumulators in the even registers, the filter addresses in r7 and r11, and k in lr.
 * r9 and r10 are never written, because an interrupt handler may rely on a static base in either. The assembly saves
 * the other callee-saved registers itself, because the frame pointer cannot be listed as a clobber. Label 0 loops over
 * channel pairs, label 1 over pixel triples, and label 2 over k. */
#define NNK__RUN_GEMM_3X2(args, prologue)                                                                              \
    __asm__ volatile(                                                                                                  \
        "push {r4-r8, r11}\n ldm %0, {r0-r8, r11, r12, lr}\n push {r0-r8, r11, r12, lr}\n mov r7, r5\n"                \
        "0: str r7, [sp, #20]\n ldrd r0, r1, [sp, #24]\n ldrd r3, r5, [sp, #32]\n sub r7, r0\n"                        \
        "1: str r7, [sp, #12]\n" prologue "dlstp.8 lr, lr\n"                                                           \
        "2:" NNK__GEMM_3X2_STEP("vmladava.s8") "letp lr, 2b\n"                                                         \
        "ldr r7, [sp, #12]\n strd r4, r6, [r7, #32]\n strd r8, r12, [r7, #64]\n strd r0, r2, [r7], #96\n"              \
        "ldrd r0, r2, [sp, #16]\n add r1, r0\n add r3, r0\n add r5, r0\n cmp r7, r2\n bne 1b\n"                        \
        "ldr r0, [sp, #4]\n ldrd r2, r4, [sp, #40]\n add r0, r2\n add r2, r0\n strd r0, r2, [sp]\n"                    \
        "add r7, #8\n cmp r7, r4\n bne 0b\n"                                                                           \
        "add sp, #48\n pop {r4-r8, r11}"                                                                               \
        : : "r"(args) : "r0", "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "cc", "memory")
#define NNK__LOAD_W_AND_K "ldm sp, {r7, r11, lr}\n"
#define NNK__LOAD_ACC "ldrd r0, r2, [r7]\n ldrd r4, r6, [r7, #32]\n ldrd r8, r12, [r7, #64]\n"
/* clang-format on */

/* Computes all channel pairs of the first `pixels` pixels. */
NNK__NOINLINE void nnk__run_mcu_gemm_3x2(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index pixels) {
    NNK__ASSERT(pixels > 0 && pixels % 3 == 0 && (gemm->accumulate || gemm->k > 16));
    const nnk__index paired_channels = block->channels & ~1;
    nnk__gemm_3x2_args args;
    args.k = gemm->k - (gemm->accumulate ? 0 : 16);
    args.x_increment = 3 * gemm->x_stride - ((gemm->k + 15) & ~15);
    args.target_bytes = (uintptr_t)pixels * NNK__ACC_PANEL_CHANNELS * sizeof(int32_t);
    args.x0 = gemm->x;
    args.x1 = gemm->x + gemm->x_stride;
    args.x2 = gemm->x + 2 * gemm->x_stride;
    args.w_stride = gemm->w_stride;
    NNK__NO_UNROLL
    for (nnk__index c = 0; c < paired_channels; c += NNK__ACC_PANEL_CHANNELS) {
        args.w0 = gemm->w + c * args.w_stride;
        args.w1 = args.w0 + args.w_stride;
        args.target_end = (uintptr_t)nnk__get_acc_address(block, 0, c) + args.target_bytes;
        args.final_target_end =
            args.target_end + (uintptr_t)nnk__min(paired_channels - c, NNK__ACC_PANEL_CHANNELS) * sizeof(int32_t);
        if (gemm->accumulate)
            NNK__RUN_GEMM_3X2(&args, NNK__LOAD_ACC NNK__LOAD_W_AND_K);
        else
            NNK__RUN_GEMM_3X2(&args, NNK__LOAD_W_AND_K NNK__GEMM_3X2_STEP("vmladav.s8"));
    }
}

/* The register tile for a single pixel has four channels. Its k loop is unrolled 8 times, with a predicated remainder
 * loop. It is assembly because compiled code between the two loops costs more than the unrolling saves. */
#define NNK__GEMM_1X1_STEP(i) "vldrb.8 q1, [%[w" #i "]], #16\n vmladava.s8 %" #i ", q0, q1\n"
#define NNK__GEMM_1X4_STEP                                                                                             \
    "vldrb.8 q0, [%[x]], #16\n" NNK__GEMM_1X1_STEP(0) NNK__GEMM_1X1_STEP(1) NNK__GEMM_1X1_STEP(2) NNK__GEMM_1X1_STEP(3)
#define NNK__REPEAT_8(assembly) assembly assembly assembly assembly assembly assembly assembly assembly

NNK__INLINE void nnk__compute_gemm_1x4(bool accumulate, const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                       nnk__index pixel) {
    const nnk__index k = gemm->k;
    const nnk__index w_increment = 4 * gemm->w_stride - ((k + 15) & ~15);
    const int8_t *const im2col_row = gemm->x + pixel * gemm->x_stride;
    nnk__acc_iterator target = nnk__make_acc_iterator(block, pixel);
    uintptr_t w[4];
    NNK__FOR_UNROLLED(j, 4) w[j] = (uintptr_t)gemm->w + (uintptr_t)(j * gemm->w_stride);
    for (nnk__index tile_count = block->channels >> 2; tile_count; tile_count--) {
        const int8_t *x = im2col_row;
        int32_t acc[4];
        NNK__FOR_UNROLLED(j, 4) acc[j] = accumulate ? target.address[j] : 0;
#ifdef __OPTIMIZE__
        /* clang-format off */
        __asm__("lsr lr, %[k], #7\n wls lr, lr, 2f\n"
                "1:" NNK__REPEAT_8(NNK__GEMM_1X4_STEP) "le lr, 1b\n"
                "2: and lr, %[k], #127\n wlstp.8 lr, lr, 4f\n"
                "3:" NNK__GEMM_1X4_STEP "letp lr, 3b\n 4:"
                : "+&Te"(acc[0]), "+&Te"(acc[1]), "+&Te"(acc[2]), "+&Te"(acc[3]), /* Te is an even register. */
                  [x] "+&r"(x), [w0] "+&r"(w[0]), [w1] "+&r"(w[1]), [w2] "+&r"(w[2]), [w3] "+&r"(w[3])
                : [k] "r"(k) : "lr", "q0", "q1", "memory");
        /* clang-format on */
#else /* Unoptimized gcc has too few registers for that assembly if a static base is reserved. */
        for (nnk__index remaining = k; remaining > 0; remaining -= 16) {
            const mve_pred16_t predicate = vctp8q((uint32_t)remaining);
            NNK__FOR_UNROLLED(j, 4) {
                acc[j] = vmladavaq_s8(acc[j], vldrbq_z_s8(x, predicate), vldrbq_z_s8((const int8_t *)w[j], predicate));
                w[j] += 16;
            }
            x += 16;
        }
#endif
        NNK__FOR_UNROLLED(j, 4) {
            target.address[j] = acc[j];
            w[j] += (uintptr_t)w_increment;
        }
        nnk__advance_acc_iterator(&target);
    }
}

/* Computes the first block->channels / 4 * 4 channels of one pixel. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x4(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index pixel) {
    if (gemm->accumulate)
        nnk__compute_gemm_1x4(true, block, gemm, pixel);
    else
        nnk__compute_gemm_1x4(false, block, gemm, pixel);
}

/* Computes one channel of the pixels from `first_pixel` on. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x1(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index first_pixel, nnk__index channel) {
    for (nnk__index pixel = first_pixel; pixel < block->pixels; pixel++) {
        const int8_t *x = gemm->x + pixel * gemm->x_stride;
        const int8_t *w = gemm->w + channel * gemm->w_stride;
        int32_t *target = nnk__get_acc_address(block, pixel, channel);
        int32_t acc = gemm->accumulate ? *target : 0;
        for (nnk__index remaining = gemm->k; remaining > 0; remaining -= 16) {
            const mve_pred16_t predicate = vctp8q((uint32_t)remaining);
            acc = vmladavaq_p_s8(acc, vldrbq_z_s8(x, predicate), vldrbq_z_s8(w, predicate), predicate);
            x += 16;
            w += 16;
        }
        *target = acc;
    }
}

/* Filters of at most this many bytes, which is four vectors, stay in registers for all pixels. */
#define NNK__MCU_MAX_SMALL_K 64

/* Computes `channels` channels of all pixels, with filters of `vectors` vectors. Both counts are constants. */
NNK__INLINE void nnk__compute_gemm_small_k(int vectors, int channels, int32_t *target, nnk__index pixels,
                                           const int8_t *w, const nnk__mcu_gemm_args *gemm) {
    const mve_pred16_t last = vctp8q((uint32_t)(gemm->k - 16 * (vectors - 1)));
    const nnk__index x_stride = gemm->x_stride;
    const int8_t *x = gemm->x;
    int8x16_t weights[4][4];
    int32_t acc[4];
    NNK__FOR_UNROLLED(v, vectors)
        NNK__FOR_UNROLLED(j, channels)
            weights[v][j] = v < vectors - 1 ? vldrbq_s8(w + j * gemm->w_stride + 16 * v)
                                            : vldrbq_z_s8(w + j * gemm->w_stride + 16 * v, last);
    NNK__NO_UNROLL
    do {
        NNK__FOR_UNROLLED(v, vectors) {
            const int8x16_t inputs = v < vectors - 1 ? vldrbq_s8(x + 16 * v) : vldrbq_z_s8(x + 16 * v, last);
            NNK__FOR_UNROLLED(j, channels)
                acc[j] = v ? vmladavaq_s8(acc[j], inputs, weights[v][j]) : vmladavq_s8(inputs, weights[v][j]);
        }
        NNK__FOR_UNROLLED(j, channels) target[j] = acc[j];
        x += x_stride;
        target += NNK__ACC_PANEL_CHANNELS;
    } while (--pixels);
}

/* Computes all channel pairs of all pixels. */
NNK__NOINLINE void nnk__run_mcu_gemm_small_k(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(gemm->k <= NNK__MCU_MAX_SMALL_K && !gemm->accumulate);
    const nnk__index k = gemm->k;
    for (nnk__index c = 0; c + 2 <= block->channels; c += 2) {
        int32_t *target = nnk__get_acc_address(block, 0, c);
        const int8_t *w = gemm->w + c * gemm->w_stride;
        if (k > 48) {
            nnk__compute_gemm_small_k(4, 2, target, block->pixels, w, gemm);
        } else if (k > 32) {
            nnk__compute_gemm_small_k(3, 2, target, block->pixels, w, gemm);
        } else if (k > 16) {
            nnk__compute_gemm_small_k(2, 2, target, block->pixels, w, gemm);
        } else if (c + 4 > block->channels) {
            nnk__compute_gemm_small_k(1, 2, target, block->pixels, w, gemm);
        } else {
            nnk__compute_gemm_small_k(1, 4, target, block->pixels, w, gemm);
            c += 2;
        }
    }
}

/* The microkernels for channel pairs compute most pixels. The 1 x 4 and 1 x 1 microkernels compute the remainders. */
NNK__STATIC void nnk__run_mcu_gemm(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(block->pixels > 0 && block->channels > 0 && gemm->k >= NNK__MCU_MIN_K);
    const bool has_small_k = gemm->k <= NNK__MCU_MAX_SMALL_K && !gemm->accumulate && block->pixels > 2;
    const nnk__index main_pixels = has_small_k ? block->pixels : block->pixels - block->pixels % 3;
    if (has_small_k)
        nnk__run_mcu_gemm_small_k(block, gemm);
    else if (main_pixels)
        nnk__run_mcu_gemm_3x2(block, gemm, main_pixels);
    for (nnk__index pixel = main_pixels; pixel < block->pixels; pixel++) nnk__run_mcu_gemm_1x4(block, gemm, pixel);
    for (nnk__index c = block->channels & ~3; c < block->channels; c++)
        nnk__run_mcu_gemm_1x1(block, gemm, c < (block->channels & ~1) ? main_pixels : 0, c);
}

/* ---- Depthwise convolution --------------------------------------------------------------------------------------
 *
 * One pixel x 8 channels is in registers. Loads widen the values to int16, and the even and the odd channels have an
 * int32 accumulator vector each.
 */

NNK__INLINE void nnk__fill_channel_groups(nnk__channel_group *target, int32_t value, nnk__index count) {
    nnk__fill_bytes(target->lanes, value, count * NNK__MCU_GROUP_CHANNELS);
}

/* `is_full` is a constant that says whether `channels` equals NNK__MCU_GROUP_CHANNELS. */
NNK__INLINE void nnk__pack_strided_channel_groups(bool is_full, nnk__channel_group *target, uintptr_t source,
                                                  nnk__row_copy copy, nnk__index pixel_stride, nnk__index channels) {
    NNK__NO_UNROLL
    do {
        nnk__index i = 0;
        NNK__NO_UNROLL
        do {
            const int8_t *values = (const int8_t *)source + i * pixel_stride;
            vstrbq_s16(target[i].lanes,
                       is_full ? vldrbq_s16(values) : vldrbq_z_s16(values, vctp16q((uint32_t)channels)));
        } while (++i != copy.length);
        target += copy.target_stride;
        source += copy.source_stride;
    } while (--copy.count);
}

NNK__NOINLINE void nnk__pack_channel_groups(nnk__channel_group *target, const int8_t *source, const nnk__row_copy *copy,
                                            nnk__index pixel_stride, nnk__index channels) {
    const nnk__row_copy byte_copy = {copy->target_stride * NNK__MCU_GROUP_CHANNELS, copy->source_stride,
                                     copy->length * NNK__MCU_GROUP_CHANNELS, copy->count};
    if (pixel_stride == NNK__MCU_GROUP_CHANNELS)
        nnk__copy_byte_rows(target->lanes, source, &byte_copy);
    else if (channels == NNK__MCU_GROUP_CHANNELS)
        nnk__pack_strided_channel_groups(true, target, (uintptr_t)source, *copy, pixel_stride, channels);
    else
        nnk__pack_strided_channel_groups(false, target, (uintptr_t)source, *copy, pixel_stride, channels);
}

NNK__INLINE int16x8_t nnk__load_channel_group(uintptr_t address) { return vldrbq_s16((const int8_t *)address); }

/* Returns x * w + addend. It is assembly because clang splits VMLAS into two instructions and an extra register. */
NNK__INLINE int16x8_t nnk__multiply_add_scalar(int16x8_t x, int16x8_t w, int32_t addend) {
    __asm__ volatile("vmlas.s16 %q0, %q1, %2" : "+w"(x) : "w"(w), "r"(addend));
    return x;
}

/* The sum of two products is in [-32512, 32768], so that sum minus 1 fits in int16, and each pair of taps is widened
 * only once. The latest pair stays in `pending`, so that its widening overlaps the loads of the next pair. */
typedef struct nnk__dwconv_acc {
    int32x4x2_t wide;
    int16x8_t pending;
} nnk__dwconv_acc;

/* Keeps instructions in source order. Adjacent Helium instructions overlap only if they use different units. */
#define NNK__ORDER_BARRIER(vector) __asm__ volatile("" : "+w"(vector) : : "memory")

/* VQDMLAH by 2^15 shifts each odd int16 lane down, and adds it to `acc`. */
NNK__INLINE int32x4_t nnk__add_odd_lanes(int32x4_t acc, int16x8_t pending) {
    return vqdmlahq_n_s32(acc, vreinterpretq_s32_s16(pending), 1 << 15);
}

/* Widens the pending pair, and makes the products of the taps at `x0` and `x1`, minus 1, the new pending pair. If
 * `is_first`, the int32 accumulators are uninitialized, and are set instead of added to. */
NNK__INLINE void nnk__accumulate_tap_pair(bool is_first, nnk__dwconv_acc *acc, uintptr_t x0, uintptr_t x1,
                                          const nnk__channel_group *w) {
    int16x8_t first = nnk__load_channel_group(x0);
    NNK__ORDER_BARRIER(acc->pending);
    int32x4_t even = vmovlbq_s16(acc->pending);
    NNK__ORDER_BARRIER(even);
    int16x8_t weights = vldrbq_s16(w[0].lanes);
    NNK__ORDER_BARRIER(acc->pending);
    acc->wide.val[1] = is_first ? vmovltq_s16(acc->pending) : nnk__add_odd_lanes(acc->wide.val[1], acc->pending);
    NNK__ORDER_BARRIER(acc->wide.val[1]);
    const int16x8_t second = nnk__load_channel_group(x1);
    NNK__ORDER_BARRIER(first);
    first = nnk__multiply_add_scalar(first, weights, -1);
    NNK__ORDER_BARRIER(first);
    weights = vldrbq_s16(w[1].lanes);
    NNK__ORDER_BARRIER(even);
    acc->wide.val[0] = is_first ? even : vaddq_s32(acc->wide.val[0], even);
    NNK__ORDER_BARRIER(acc->wide.val[0]);
    acc->pending = vaddq_s16(first, vmulq_s16(second, weights));
    NNK__ORDER_BARRIER(acc->pending);
}

NNK__INLINE int32x4x2_t nnk__flush_pending(nnk__dwconv_acc acc) {
    acc.wide.val[0] = vaddq_s32(acc.wide.val[0], vmovlbq_s16(acc.pending));
    acc.wide.val[1] = nnk__add_odd_lanes(acc.wide.val[1], acc.pending);
    return acc.wide;
}

/* The unpaired tap comes first. It adds 1 for each pair, which cancels the 1 that the pair subtracts. */
NNK__INLINE int32x4x2_t nnk__convolve_mcu_window_3x3(uintptr_t top, uintptr_t row_stride, const nnk__channel_group *w) {
    uintptr_t middle = top + row_stride;
    uintptr_t bottom = middle + row_stride;
    nnk__dwconv_acc acc;
    acc.pending = nnk__multiply_add_scalar(nnk__load_channel_group(top), vldrbq_s16(w->lanes), 4);
    NNK__PIN_REGISTER(middle);
    NNK__PIN_REGISTER(bottom);
    nnk__accumulate_tap_pair(true, &acc, top + sizeof *w, top + 2 * sizeof *w, w + 1);
    nnk__accumulate_tap_pair(false, &acc, middle, middle + sizeof *w, w + 3);
    nnk__accumulate_tap_pair(false, &acc, middle + 2 * sizeof *w, bottom, w + 5);
    nnk__accumulate_tap_pair(false, &acc, bottom + sizeof *w, bottom + 2 * sizeof *w, w + 7);
    return nnk__flush_pending(acc);
}

NNK__INLINE int32x4x2_t nnk__convolve_mcu_window(uintptr_t x, const uint32_t *tap_offsets, const nnk__channel_group *w,
                                                 nnk__index tap_count) {
    nnk__index pair_count = tap_count >> 1;
    nnk__dwconv_acc acc = {{{vdupq_n_s32(0), vdupq_n_s32(0)}}, vdupq_n_s16((int16_t)pair_count)};
    if (tap_count & 1) {
        acc.pending = nnk__multiply_add_scalar(nnk__load_channel_group(x), vldrbq_s16(w->lanes), (int32_t)pair_count);
        w++;
        tap_offsets++;
    }
    NNK__NO_UNROLL
    for (; pair_count; pair_count--) {
        nnk__accumulate_tap_pair(false, &acc, x + tap_offsets[0], x + tap_offsets[1], w);
        tap_offsets += 2;
        w += 2;
    }
    return nnk__flush_pending(acc);
}

NNK__INLINE void nnk__convolve_mcu_windows(bool is_3x3, const nnk__mcu_block *block,
                                           const nnk__mcu_dwconv_args *caller_args) {
    const nnk__mcu_dwconv_args dwconv = *caller_args;
    const uintptr_t row_stride = is_3x3 ? dwconv.tap_offsets[3] : 0;
    int32_t *target = block->acc;
    int32_t *const end = target + block->pixels * NNK__ACC_PANEL_CHANNELS;
    for (uintptr_t x = dwconv.x; target != end; x += dwconv.x_row_increment) {
        nnk__index remaining = dwconv.columns;
        NNK__NO_UNROLL
        do {
            NNK__PIN_REGISTER(x);
            vst2q_s32(target, is_3x3 ? nnk__convolve_mcu_window_3x3(x, row_stride, dwconv.w)
                                     : nnk__convolve_mcu_window(x, dwconv.tap_offsets, dwconv.w, dwconv.tap_count));
            target += NNK__ACC_PANEL_CHANNELS;
            x += dwconv.x_stride;
            NNK__PIN_REGISTER(target);
        } while (--remaining);
    }
}

NNK__NOINLINE void nnk__run_mcu_dwconv(const nnk__mcu_block *block, const nnk__mcu_dwconv_args *dwconv) {
    NNK__ASSERT(dwconv->tap_count > 0 && block->pixels % dwconv->columns == 0);
    if (dwconv->is_3x3)
        nnk__convolve_mcu_windows(true, block, dwconv);
    else
        nnk__convolve_mcu_windows(false, block, dwconv);
}

/* ---- Requantization ---------------------------------------------------------------------------------------------
 *
 * The fast path takes whole vectors of channels with right shifts and without NNK__LARGE_ACC_FLAG. The general path
 * also takes left shifts, and a partial vector.
 */

NNK__INLINE int32x4_t nnk__load_params_row(bool is_fast, const int32_t *row, mve_pred16_t predicate) {
    return is_fast ? vldrwq_s32(row) : vldrwq_z_s32(row, predicate);
}

/* Requantizes four channels of every pixel. `low` and `high` are relative to the zero point. VQDMLAH subtracts 1 from a
 * negative product, so that the rounding shift rounds ties away from zero. */
NNK__INLINE void nnk__requantize_four_channels(bool is_fast, int8_t *y, const int32_t *acc, const int32_t *params,
                                               nnk__index pixels, nnk__index stride, int32_t zero_point, int32x4_t low,
                                               int32x4_t high, mve_pred16_t predicate) {
    const int32x4_t bias = nnk__load_params_row(is_fast, params + NNK__OFFSET_ROW * stride, predicate);
    const int32x4_t multiplier = nnk__load_params_row(is_fast, params + NNK__MULTIPLIER_ROW * stride, predicate);
    int32x4_t shift = nnk__load_params_row(is_fast, params + NNK__EXPONENT_ROW * stride, predicate);
    if (!is_fast)
        shift = vsubq_m_n_s32(shift, shift, NNK__LARGE_ACC_FLAG, vcmpgtq_n_s32(shift, NNK__LARGE_ACC_FLAG / 2));
    const int32x4_t right_shift = is_fast ? shift : vminq_s32(shift, vdupq_n_s32(0)); /* As a negative count. */
    do {
        int32x4_t v = vaddq_s32(vldrwq_s32(acc), bias);
        v = vqrdmulhq_s32(is_fast ? v : vqshlq_s32(v, vsubq_s32(shift, right_shift)), multiplier);
        v = vrshlq_s32(vqdmlahq_n_s32(v, is_fast ? v : vandq_s32(v, right_shift), 1), right_shift);
        v = vaddq_n_s32(vminq_s32(vmaxq_s32(v, low), high), zero_point);
        if (is_fast)
            vstrbq_s32(y, v);
        else
            vstrbq_p_s32(y, v, predicate);
        acc += NNK__ACC_PANEL_CHANNELS;
        y += stride;
    } while (--pixels);
}

/* Requantizes the channels [begin, end). */
NNK__INLINE void nnk__requantize_mcu_channels(bool is_fast, const nnk__mcu_block *block,
                                              const nnk__mcu_output_args *output, nnk__index begin, nnk__index end) {
    NNK__ASSERT(!is_fast || (begin == 0 && end % 4 == 0));
    const int32_t zero_point = output->zero_point;
    const int32_t *params = output->params + begin;
    const int32x4_t low = vdupq_n_s32(output->requantization->qmin - zero_point);
    const int32x4_t high = vdupq_n_s32(output->requantization->qmax - zero_point);
    const nnk__index stride = output->stride;
    const nnk__index pixels = block->pixels;
    nnk__acc_iterator acc = nnk__make_acc_iterator(block, 0);
    int8_t *y = (int8_t *)output->y + begin;
    for (nnk__index c = begin; c < end; c += 4) {
        nnk__requantize_four_channels(is_fast, y, is_fast ? acc.address : nnk__get_acc_address(block, 0, c), params,
                                      pixels, stride, zero_point, low, high, vctp32q((uint32_t)(end - c)));
        y += 4;
        params += 4;
        nnk__advance_acc_iterator(&acc);
    }
}

NNK__NOINLINE void nnk__requantize_channels_general(const nnk__mcu_block *block, const nnk__mcu_output_args *output,
                                                    nnk__index begin) {
    nnk__requantize_mcu_channels(false, block, output, begin, block->channels);
}

NNK__NOINLINE void nnk__requantize_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(output->type == NNK_I8 && block->pixels > 0);
    nnk__index fast_channels = block->channels & ~3;
    int32_t max_shift = -1;
    for (nnk__index c = 0; c < fast_channels; c += 4)
        max_shift = vmaxvq_s32(max_shift, vldrwq_s32(output->params + NNK__EXPONENT_ROW * output->stride + c));
    if (max_shift >= 0) fast_channels = 0;
    nnk__requantize_mcu_channels(true, block, output, 0, fast_channels);
    if (fast_channels < block->channels) nnk__requantize_channels_general(block, output, fast_channels);
}
