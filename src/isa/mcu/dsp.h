#pragma once

#include "isa/mcu/interface.h"

/* ---- MCU int8 microkernels for the DSP extension: Cortex-M4, M7 and M33 -----------------------------------------
 *
 * SMLAD multiplies two pairs of int16 and accumulates. SXTB16 unpacks a word of four bytes into its even and its odd
 * pair. Inputs and weights are unpacked alike, so neither needs reordering. The code uses inline assembly because gcc
 * lacks intrinsics for some of these instructions. isa/mcu/portable.h specifies the entry points.
 */

#define NNK__ISA "dsp"
#define NNK__MCU_MR 4
#define NNK__MCU_MIN_K 4
#define NNK__MCU_SCRATCH_PER_K 8 /* The im2col rows of four pixels, unpacked to int16. */
#define NNK__MCU_GROUP_CHANNELS 4
#define NNK__MCU_MIN_GROUP_CHANNELS 4

/* Four int8 values, unpacked to two int16 pairs. */
struct nnk__channel_group {
    int32_t even, odd;
};

/* The accumulators of one channel are contiguous. */
NNK__INLINE nnk__index nnk__get_acc_count(nnk__index pixels, nnk__index channels) { return pixels * channels; }

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel) {
    return block->acc + channel * block->pixels + pixel;
}

/* ---- Copies. The size-optimized memcpy() and memset() of newlib-nano move one byte at a time -------------------- */

/* Copies words from the end backward. The word at offset 0 comes last, and may overlap the previous one. */
NNK__INLINE void nnk__copy_bytes(int8_t *target, const int8_t *source, nnk__index count) {
    nnk__index offset = count - 4;
    if (NNK__UNLIKELY(offset < 0)) {
        target[0] = source[0];
        target[count >> 1] = source[count >> 1];
        target[count - 1] = source[count - 1];
        return;
    }
    do {
        nnk__memcpy(target + offset, source + offset, 4);
        NNK__PIN_REGISTER(offset);
        offset -= 4;
    } while (offset > 0);
    nnk__memcpy(target, source, 4);
}

NNK__NOINLINE void nnk__copy_byte_rows(int8_t *target, const int8_t *source, const nnk__row_copy *caller_copy) {
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    do {
        nnk__copy_bytes(target, (const int8_t *)source_row, copy.length);
        target += copy.target_stride;
        source_row += copy.source_stride;
    } while (--copy.count);
}

NNK__NOINLINE void nnk__fill_words(int8_t *target, uint32_t word, nnk__index byte_count) {
    const int8_t *const end = target + byte_count;
    do {
        NNK__FOR_UNROLLED(i, 4) nnk__memcpy(target + 4 * i, &word, 4);
        target += 16;
    } while (target < end);
}

NNK__INLINE void nnk__fill_bytes(int8_t *target, int32_t value, nnk__index count) {
    nnk__fill_words(target, (uint8_t)value * 0x1010101u, count);
}

NNK__INLINE void nnk__fill_channel_groups(nnk__channel_group *target, int32_t value, nnk__index count) {
    nnk__fill_words((int8_t *)target, (uint16_t)value * 0x10001u, count * (nnk__index)sizeof *target);
}

/* Unpacks the word in the operand `odd` to the operands `even` and `odd`. */
#define NNK__UNPACK_ASM "sxtb16 %[even], %[odd]\n sxtb16 %[odd], %[odd], ror #8\n"

/* Unpacks `word` to *target, and advances *target. */
NNK__INLINE void nnk__unpack_and_append(nnk__channel_group **target, int32_t word) {
    int32_t even;
    __asm__ volatile(NNK__UNPACK_ASM "strd %[even], %[odd], [%[target]], #8"
                     : [target] "+r"(*target), [even] "=&r"(even), [odd] "+r"(word)
                     :
                     : "memory");
}

NNK__NOINLINE void nnk__pack_channel_groups(nnk__channel_group *target, const int8_t *source,
                                            const nnk__row_copy *caller_copy, nnk__index pixel_stride,
                                            nnk__index channels) {
    NNK__ASSERT(channels == NNK__MCU_GROUP_CHANNELS);
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    for (;;) {
        const nnk__channel_group *const row_end = target + copy.length;
        uintptr_t address = source_row;
        do {
            nnk__unpack_and_append(&target, nnk__read_i32((const void *)address));
            address += (uintptr_t)pixel_stride;
        } while (target != row_end);
        if (!--copy.count) return;
        target += copy.target_stride - copy.length;
        source_row += copy.source_stride;
    }
}

/* ---- GEMM -------------------------------------------------------------------------------------------------------
 *
 * The register tiles are 4 pixels x 1 channel, and 1 x 3 for the remaining pixels. Inputs are unpacked once, into
 * scratch, and weights in registers. The assembly exists for LDM, which no compiler emits here and which saves a third
 * of the instructions.
 */

/* If k is no multiple of 4, the first word is the partial one, and its unused inputs are zeroed. So no weight past the
 * end of a filter is read. */
NNK__INLINE nnk__index nnk__get_first_word_bytes(nnk__index k) { return ((k + 3) & 3) + 1; }

/* Unpacks the im2col rows of `pixels` pixels into the scratch, interleaved word by word. */
NNK__INLINE void nnk__unpack_im2col_rows(int pixels, const int8_t *x, const nnk__mcu_gemm_args *gemm) {
    const nnk__index x_stride = gemm->x_stride;
    const int8_t *const end = x + gemm->k;
    const uint32_t first_word_mask = UINT32_MAX >> 8 * (-gemm->k & 3);
    nnk__channel_group *target = (nnk__channel_group *)gemm->scratch;
    NNK__FOR_UNROLLED(i, pixels)
        nnk__unpack_and_append(&target, (int32_t)((uint32_t)nnk__read_i32(x + i * x_stride) & first_word_mask));
    for (x += nnk__get_first_word_bytes(gemm->k); x != end; x += 4) {
        NNK__PIN_REGISTER(x);
        NNK__FOR_UNROLLED(i, pixels) nnk__unpack_and_append(&target, nnk__read_i32(x + i * x_stride));
    }
}

#if defined(__OPTIMIZE__) && !NNK__STRICT_ALIGNMENT
/* LDM requires ascending registers, so they are fixed. All four are caller-saved, so no ABI or flag reserves them. */
#define NNK__GEMM_CLOBBERS "r0", "r1", "r12", "lr", "memory"

/* Multiplies one word of weights by the unpacked inputs of four pixels. Each LDM loads two pixels. */
/* clang-format off */
#define NNK__TWO_PIXELS_ASM(multiply_even, a, b)                                                                       \
    "ldmia %[x]!, {r0, r1, r12, lr}\n"                                                                                 \
    multiply_even(a, "r0") multiply_even(b, "r12")                                                                     \
    "smlad " a ", r1, %[odd], " a "\n smlad " b ", lr, %[odd], " b "\n"
#define NNK__FOUR_PIXELS_ASM(multiply_even)                                                                            \
    NNK__UNPACK_ASM NNK__TWO_PIXELS_ASM(multiply_even, "%0", "%1") NNK__TWO_PIXELS_ASM(multiply_even, "%2", "%3")
#define NNK__SMUAD_EVEN(acc, x) "smuad " acc ", " x ", %[even]\n"
#define NNK__SMLAD_EVEN(acc, x) "smlad " acc ", " x ", %[even], " acc "\n"

NNK__INLINE void nnk__multiply_4x1(int32_t *acc, const nnk__channel_group **x, int32_t weights) {
    int32_t even;
    __asm__(NNK__FOUR_PIXELS_ASM(NNK__SMUAD_EVEN)
            : "=&r"(acc[0]), "=&r"(acc[1]), "=&r"(acc[2]), "=&r"(acc[3]),
              [x] "+r"(*x), [even] "=&r"(even), [odd] "+r"(weights)
            : : NNK__GEMM_CLOBBERS);
}

NNK__INLINE void nnk__accumulate_4x1(int32_t *acc, const nnk__channel_group **x, const int8_t **w) {
    int32_t even, odd;
    __asm__("ldr %[odd], [%[w]], #4\n" NNK__FOUR_PIXELS_ASM(NNK__SMLAD_EVEN)
            : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]),
              [x] "+r"(*x), [w] "+r"(*w), [even] "=&r"(even), [odd] "=&r"(odd)
            : : NNK__GEMM_CLOBBERS);
}

/* Multiplies one pixel's unpacked inputs by a word of weights from each of three channels, `w_stride` bytes apart. The
 * loads are adjacent because they then pipeline, which saves a cycle each. */
#define NNK__ONE_CHANNEL_ASM(acc, word)                                                                                \
    "sxtb16 %[even], " word "\n sxtb16 " word ", " word ", ror #8\n"                                                   \
    NNK__SMLAD_EVEN(acc, "r0") "smlad " acc ", r1, " word ", " acc "\n"

NNK__INLINE void nnk__accumulate_1x3(int32_t *acc, const nnk__channel_group **x, const int8_t **w,
                                     nnk__index w_stride) {
    int32_t even, first;
    __asm__("ldr lr, [%[w], %[stride], lsl #1]\n ldr r12, [%[w], %[stride]]\n ldr %[first], [%[w]], #4\n"
            "ldrd r0, r1, [%[x]], #8\n"
            NNK__ONE_CHANNEL_ASM("%2", "lr") NNK__ONE_CHANNEL_ASM("%1", "r12") NNK__ONE_CHANNEL_ASM("%0", "%[first]")
            : "+&r"(acc[0]), "+&r"(acc[1]), "+&r"(acc[2]), [x] "+&r"(*x), [w] "+&r"(*w),
              [even] "=&r"(even), [first] "=&r"(first)
            : [stride] "r"(w_stride) : NNK__GEMM_CLOBBERS);
}
/* clang-format on */
#else
/* The assembly above loads unaligned weights, and needs more registers than an unoptimized build has free. In these
 * variants, the compiler generates the loads. */
NNK__INLINE nnk__channel_group nnk__unpack_word(int32_t word) {
    nnk__channel_group group;
    group.odd = word;
    __asm__(NNK__UNPACK_ASM : [even] "=&r"(group.even), [odd] "+r"(group.odd));
    return group;
}

NNK__INLINE int32_t nnk__accumulate_dot_product(int32_t acc, nnk__channel_group x, nnk__channel_group w) {
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(x.even), "r"(w.even));
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(x.odd), "r"(w.odd));
    return acc;
}

NNK__INLINE void nnk__multiply_4x1(int32_t *acc, const nnk__channel_group **x, int32_t weights) {
    const nnk__channel_group w = nnk__unpack_word(weights);
    NNK__FOR_UNROLLED(i, 4) acc[i] = nnk__accumulate_dot_product(0, *(*x)++, w);
}

NNK__INLINE void nnk__accumulate_4x1(int32_t *acc, const nnk__channel_group **x, const int8_t **w) {
    const nnk__channel_group weights = nnk__unpack_word(nnk__read_i32(*w));
    NNK__FOR_UNROLLED(i, 4) acc[i] = nnk__accumulate_dot_product(acc[i], *(*x)++, weights);
    *w += 4;
}

NNK__INLINE void nnk__accumulate_1x3(int32_t *acc, const nnk__channel_group **x, const int8_t **w,
                                     nnk__index w_stride) {
    const nnk__channel_group inputs = *(*x)++;
    NNK__FOR_UNROLLED(i, 3)
        acc[i] = nnk__accumulate_dot_product(acc[i], inputs, nnk__unpack_word(nnk__read_i32(*w + i * w_stride)));
    *w += 4;
}
#endif

/* Computes all channels of the four pixels from `pixel` on, whose inputs are unpacked in the scratch. */
NNK__NOINLINE void nnk__run_mcu_gemm_4x1(const nnk__mcu_block *block, nnk__index pixel,
                                         const nnk__mcu_gemm_args *gemm) {
    const nnk__index word_count = (gemm->k + 3) >> 2;
    const nnk__index first_word_bytes = nnk__get_first_word_bytes(gemm->k);
    const nnk__index w_increment = gemm->w_stride - gemm->k;
    const nnk__index pixels = block->pixels;
    const nnk__channel_group *const x_begin = (const nnk__channel_group *)gemm->scratch;
    const nnk__channel_group *const x_end = x_begin + 4 * word_count;
    const bool accumulate = gemm->accumulate;
    const int8_t *w = gemm->w;
    int32_t *target = nnk__get_acc_address(block, pixel, 0);
    int32_t *const target_end = nnk__get_acc_address(block, pixel, block->channels);
    do {
        const nnk__channel_group *x = x_begin;
        int32_t acc[4];
        nnk__multiply_4x1(acc, &x, nnk__read_i32(w));
        w += first_word_bytes;

        /* Peel up to three more words, so that a multiple of four remains. */
        if (!(word_count & 1)) nnk__accumulate_4x1(acc, &x, &w);
        if ((x_end - x) & 8) {
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
        }
        while (x != x_end) {
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
        }
        if (NNK__UNLIKELY(accumulate))
            NNK__FOR_UNROLLED(i, 4) acc[i] += target[i];
        NNK__FOR_UNROLLED(i, 4) target[i] = acc[i];
        w = (const int8_t *)((uintptr_t)w +
                             (uintptr_t)w_increment); /* It may leave the tensor after the last channel. */
        target += pixels;
    } while (target != target_end);
}

/* Computes all channels of one pixel. The last one or two channels are computed singly, with a `w_stride` of 0. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x3(const nnk__mcu_block *block, nnk__index pixel,
                                         const nnk__mcu_gemm_args *gemm) {
    const nnk__index words_after_first = (gemm->k - 1) >> 2;
    for (nnk__index c = 0; c < block->channels;) {
        const nnk__index w_stride = c + 3 <= block->channels ? gemm->w_stride : 0;
        const nnk__channel_group *x = (const nnk__channel_group *)gemm->scratch;
        const nnk__channel_group *const x_end = x + 1 + words_after_first;
        const int8_t *w = gemm->w + c * gemm->w_stride;
        int32_t acc[3] = {0, 0, 0};
        int32_t *target = nnk__get_acc_address(block, pixel, c);
        const nnk__index channel_count = w_stride ? 3 : 1;
        nnk__accumulate_1x3(acc, &x, &w, w_stride);
        w -= -gemm->k & 3; /* The first word may be partial. */
        if (words_after_first & 1) nnk__accumulate_1x3(acc, &x, &w, w_stride);
        while (x != x_end) {
            nnk__accumulate_1x3(acc, &x, &w, w_stride);
            nnk__accumulate_1x3(acc, &x, &w, w_stride);
        }
        NNK__FOR_UNROLLED(i, 3)
            if (i < channel_count)
                target[i * block->pixels] = acc[i] + (gemm->accumulate ? target[i * block->pixels] : 0);
        c += channel_count;
    }
}

NNK__NOINLINE void nnk__run_mcu_gemm(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(block->pixels > 0 && block->channels > 0 && gemm->k >= NNK__MCU_MIN_K);
    nnk__index pixel = 0;
    for (; pixel + 4 <= block->pixels; pixel += 4) {
        nnk__unpack_im2col_rows(4, gemm->x + pixel * gemm->x_stride, gemm);
        nnk__run_mcu_gemm_4x1(block, pixel, gemm);
    }
    for (; pixel < block->pixels; pixel++) {
        nnk__unpack_im2col_rows(1, gemm->x + pixel * gemm->x_stride, gemm);
        nnk__run_mcu_gemm_1x3(block, pixel, gemm);
    }
}

/* ---- Depthwise convolution: one pixel x 4 channels in registers ------------------------------------------------- */

/* This is assembly because compilers spill the weights of an unrolled window to the stack. Operands 0 to 3 are the
 * accumulators, 4 and 5 the inputs, 6 and 7 the weights, 8 and 9 their addresses, and 10 the gap between input rows. */
#define NNK__LOAD_TAP "ldrd %4, %5, [%8], #8\n ldrd %6, %7, [%9], #8\n"
#define NNK__FIRST_TAP NNK__LOAD_TAP "smulbb %0, %4, %6\n smulbb %1, %5, %7\n smultt %2, %4, %6\n smultt %3, %5, %7\n"
#define NNK__NEXT_TAP                                                                                                  \
    NNK__LOAD_TAP "smlabb %0, %4, %6, %0\n smlabb %1, %5, %7, %1\n smlatt %2, %4, %6, %2\n smlatt %3, %5, %7, %3\n"
#define NNK__NEXT_ROW "add %8, %10\n" NNK__NEXT_TAP NNK__NEXT_TAP NNK__NEXT_TAP
#define NNK__TAP_OPERANDS(constraint)                                                                                  \
    constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3]), "=&r"(x_even), "=&r"(x_odd),       \
        "=&r"(w_even), "=&r"(w_odd), "+&r"(x), "+&r"(w)

NNK__INLINE void nnk__convolve_mcu_window_3x3(int32_t *acc, uintptr_t x, const nnk__mcu_dwconv_args *dwconv) {
    const nnk__channel_group *w = dwconv->w;
    int32_t x_even, x_odd, w_even, w_odd;
    __asm__(NNK__FIRST_TAP NNK__NEXT_TAP NNK__NEXT_TAP NNK__NEXT_ROW NNK__NEXT_ROW
            : NNK__TAP_OPERANDS("=&r")
            : "r"(dwconv->tap_offsets[3] - 3 * sizeof *w)
            : "memory");
}

NNK__INLINE void nnk__convolve_mcu_window(int32_t *acc, uintptr_t window, const nnk__mcu_dwconv_args *dwconv) {
    const uint32_t *tap_offsets = dwconv->tap_offsets;
    const nnk__channel_group *w = dwconv->w;
    const nnk__channel_group *const end = w + dwconv->tap_count;
    int32_t x_even, x_odd, w_even, w_odd;
    acc[0] = acc[1] = acc[2] = acc[3] = 0;
    do {
        uintptr_t x = window + *tap_offsets++;
        __asm__(NNK__NEXT_TAP : NNK__TAP_OPERANDS("+r") : : "memory");
    } while (w != end);
}

NNK__INLINE void nnk__convolve_mcu_windows(bool is_3x3, const nnk__mcu_block *block,
                                           const nnk__mcu_dwconv_args *dwconv) {
    const nnk__index pixels = block->pixels;
    int32_t *target = block->acc;
    int32_t *const end = target + pixels;
    int32_t acc[4];
    for (uintptr_t x = dwconv->x; target != end; x += dwconv->x_row_increment) {
        const int32_t *const row_end = target + dwconv->columns;
        do {
            if (is_3x3)
                nnk__convolve_mcu_window_3x3(acc, x, dwconv);
            else
                nnk__convolve_mcu_window(acc, x, dwconv);
            NNK__PIN_REGISTER(target);
            int32_t *channel_2 = target + 2 * pixels;
            NNK__PIN_REGISTER(channel_2);
            target[0] = acc[0];
            target[pixels] = acc[1];
            channel_2[0] = acc[2];
            channel_2[pixels] = acc[3];
            x += dwconv->x_stride;
        } while (++target != row_end);
    }
}

NNK__NOINLINE void nnk__run_mcu_dwconv(const nnk__mcu_block *block, const nnk__mcu_dwconv_args *dwconv) {
    NNK__ASSERT(dwconv->tap_count > 0 && block->pixels % dwconv->columns == 0);
    if (dwconv->is_3x3)
        nnk__convolve_mcu_windows(true, block, dwconv);
    else
        nnk__convolve_mcu_windows(false, block, dwconv);
}

/* ---- Requantization --------------------------------------------------------------------------------------------- */

/* The fast path takes right shifts from 1 to this, for which `offset` and the result fit in int32. */
#define NNK__MAX_FAST_SHIFT 22

/* The parameters of one channel, in the form that nnk__requantize_dsp_value() keeps in registers. */
typedef struct nnk__dsp_requantization {
    uint32_t doubled_bias;
    int32_t multiplier;
    int32_t offset; /* (zero_point + 1/2) << shift: the zero point, and the rounding of the shift. */
    int32_t shift;
} nnk__dsp_requantization;

/* SMMLAR on the doubled accumulator equals TFLite's rounding doubling high multiplication, and also adds `offset`.
 * Subtracting 1 for a negative accumulator makes the shift round ties away from zero. */
NNK__INLINE void nnk__requantize_dsp_value(int8_t *y, int32_t acc, const nnk__dsp_requantization *channel) {
    const int32_t doubled = (int32_t)(channel->doubled_bias + ((uint32_t)acc << 1));
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(doubled), "r"(channel->multiplier), "r"(channel->offset));
    __asm__ volatile("ssat %0, #8, %1" : "=r"(result) : "r"((result + (doubled >> 31)) >> channel->shift));
    *y = (int8_t)result;
}

/* Requantizes two pixels of a channel, and advances *y and *acc. */
NNK__INLINE void nnk__requantize_dsp_pair(uintptr_t *y, nnk__index stride, const int32_t **acc,
                                          const nnk__dsp_requantization *channel) {
    int32_t acc0, acc1;
    __asm__("ldrd %0, %1, [%2], #8" : "=r"(acc0), "=r"(acc1), "+r"(*acc) : : "memory");
    nnk__requantize_dsp_value((int8_t *)*y, acc0, channel);
    nnk__requantize_dsp_value((int8_t *)*y + stride, acc1, channel);
    *y += 2 * (uintptr_t)stride;
    NNK__PIN_REGISTER(*y);
}

/* Requantizes the channels from `begin` on, saturated to int8 but not clamped. Returns the first channel that has
 * NNK__LARGE_ACC_FLAG or a shift outside the fast range, or else block->channels. */
NNK__NOINLINE nnk__index nnk__requantize_channels_fast(const nnk__mcu_block *block, const nnk__mcu_output_args *output,
                                                       nnk__index begin) {
    const nnk__index stride = output->stride;
    const nnk__index pixels = block->pixels;
    const int32_t *acc = nnk__get_acc_address(block, 0, begin);
    const int32_t *params = output->params + begin;
    const int32_t *const params_end = output->params + block->channels;
    const uint32_t doubled_offset = (uint32_t)(2 * output->zero_point + 1);
    const uintptr_t y_decrement = (uintptr_t)(pixels * stride - 1); /* From the end of a channel to the next channel. */
    uintptr_t y = (uintptr_t)output->y + (uintptr_t)begin;
    do {
        nnk__dsp_requantization channel;
        nnk__index remaining = pixels;
        NNK__PIN_REGISTER(params);
        channel.shift = -params[NNK__EXPONENT_ROW * stride];
        if (NNK__UNLIKELY((uint32_t)(channel.shift - 1) >= NNK__MAX_FAST_SHIFT)) break;
        channel.doubled_bias = (uint32_t)params[NNK__OFFSET_ROW * stride] << 1;
        channel.multiplier = params[NNK__MULTIPLIER_ROW * stride];
        channel.offset = (int32_t)(doubled_offset << (channel.shift - 1));
        NNK__PIN_REGISTER(channel.doubled_bias); /* Otherwise the doubling costs an instruction per output. */
        while ((remaining -= 4) >= 0) {
            nnk__requantize_dsp_pair(&y, stride, &acc, &channel);
            nnk__requantize_dsp_pair(&y, stride, &acc, &channel);
            NNK__PIN_REGISTER(remaining);
        }
        for (remaining &= 3; NNK__UNLIKELY(remaining); remaining--) {
            nnk__requantize_dsp_value((int8_t *)y, *acc++, &channel);
            y += (uintptr_t)stride;
            NNK__PIN_REGISTER(remaining);
        }
        y -= y_decrement;
    } while (++params != params_end);
    return params - output->params;
}

/* Clamps the stored outputs, four channels at a time; the last four may overlap the previous ones. It is a separate
 * pass because most activations have the bounds of int8, and need none. */
NNK__INLINE void nnk__clamp_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(block->channels >= 4);
    const uint32_t qmin = (uint8_t)output->requantization->qmin * 0x1010101u;
    const uint32_t qmax = (uint8_t)output->requantization->qmax * 0x1010101u;
    const nnk__index stride = output->stride;
    const nnk__index end = block->pixels * stride;
    const nnk__index last = block->channels - 4;
    for (nnk__index c = 0; c < last + 4; c += 4) {
        int8_t *const y = (int8_t *)output->y + nnk__min(c, last);
        for (nnk__index offset = end; (offset -= stride) >= 0;) {
            int32_t word = nnk__read_i32(y + offset);
            int32_t unused;
            __asm__("ssub8 %1, %0, %2\n sel %0, %0, %2\n ssub8 %1, %0, %3\n sel %0, %3, %0"
                    : "+&r"(word), "=&r"(unused)
                    : "r"(qmin), "r"(qmax)
                    : "cc");
            nnk__memcpy(y + offset, &word, 4);
        }
    }
}

NNK__NOINLINE void nnk__requantize_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(output->type == NNK_I8 && block->pixels > 0);
    const bool needs_clamp = output->requantization->qmin != INT8_MIN || output->requantization->qmax != INT8_MAX;
    const bool is_generic_only = needs_clamp && block->channels < 4;
    for (nnk__index c = 0; c < block->channels; c++) {
        if (!is_generic_only) c = nnk__requantize_channels_fast(block, output, c);
        if (c < block->channels) nnk__store_mcu_channel_generic(block, output, c);
    }
    if (needs_clamp && !is_generic_only) nnk__clamp_mcu_block(block, output);
}
