#pragma once

#include "core/quantization.h"
#include "core/tensor.h"

/* ---- The arguments of the MCU int8 microkernels -----------------------------------------------------------------
 *
 * Microcontrollers have too few vector registers for the vector layer, or none. Their int8 kernels call a few
 * microkernels that each target implements in its own way, and that isa/mcu/portable.h specifies. A GEMM or depthwise
 * microkernel writes a block of int32 accumulators to memory, and another requantizes it. Inputs are used as stored:
 * the zero-point correction is folded into the bias.
 */

/* An optimization barrier for a value in a register. The compiler then advances a pointer as written, instead of
 * deriving several from one index and spilling. Only targets with inline assembly may use it. */
#define NNK__PIN_REGISTER(value) __asm__("" : "+r"(value))

/* The accumulators of `pixels` x `channels` outputs, in a layout of the target's choice: see nnk__get_acc_address(). */
typedef struct nnk__mcu_block {
    int32_t *acc;
    nnk__index pixels, channels;
} nnk__mcu_block;

/* A GEMM on unpacked int8 data. `x` has an im2col row for each pixel, and `w` a filter for each channel. */
typedef struct nnk__mcu_gemm_args {
    const int8_t *x, *w;
    nnk__index x_stride, w_stride; /* The distances between rows. */
    nnk__index k;                  /* The length of a row, at least NNK__MCU_MIN_K. */
    bool accumulate;               /* Whether to add to the block instead of overwriting it. */
    void *scratch; /* NNK__MCU_SCRATCH_PER_K bytes for each of k values, rounded up to NNK__MCU_MIN_K. */
} nnk__mcu_gemm_args;

/* A copy of `count` rows of `length` elements, which are bytes or channel groups. Both numbers are at least 1. */
typedef struct nnk__row_copy {
    nnk__index target_stride; /* In elements. */
    uintptr_t source_stride;  /* In bytes. It is unsigned, because the address after the last row may wrap around. */
    nnk__index length, count;
} nnk__row_copy;

/* A fill may write up to this many bytes past its end. */
#define NNK__FILL_OVERRUN_BYTES 16

/* Up to NNK__MCU_GROUP_CHANNELS channels of one pixel or tap, in a form of the target's choice. */
typedef struct nnk__channel_group nnk__channel_group;

/* A depthwise convolution of one channel group, on a padded input tile. Addresses and strides are in bytes. */
typedef struct nnk__mcu_dwconv_args {
    uintptr_t x;                 /* The first window. */
    uintptr_t x_stride;          /* From one window to the next. */
    uintptr_t x_row_increment;   /* Added after each row of outputs. */
    const uint32_t *tap_offsets; /* The offset of each tap within a window. */
    const nnk__channel_group *w;
    nnk__index tap_count;
    nnk__index columns; /* The outputs in a row. */
    bool is_3x3;        /* A 3x3 window without horizontal dilation, for which targets unroll. */
} nnk__mcu_dwconv_args;

/* The destination of a block, and its requantization parameters. */
typedef struct nnk__mcu_output_args {
    void *y;
    nnk_type type;
    const int32_t *params; /* In the format of nnk__store_channel_params(), with the bias included in the offset. */
    nnk__index stride;     /* The distance between the pixels of `y`, and between the rows of `params`. */
    int32_t zero_point;
    const nnk__requantization *requantization;
} nnk__mcu_output_args;

/* This is added to the exponent of a channel whose accumulators may reach 2^30. One test of the exponent then finds
 * every channel that the fast requantization cannot handle. */
#define NNK__LARGE_ACC_FLAG 64

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel);

/* Adds the bias to one channel of `block`, and stores it. It supports every output type and rounding mode. */
NNK__NOINLINE void nnk__store_mcu_channel_generic(const nnk__mcu_block *block, const nnk__mcu_output_args *output,
                                                  nnk__index channel) {
    const int32_t *params = output->params + channel;
    const int32_t exponent = params[NNK__EXPONENT_ROW * output->stride];
    const nnk_multiplier multiplier = {params[NNK__MULTIPLIER_ROW * output->stride],
                                       exponent > NNK__LARGE_ACC_FLAG / 2 ? exponent - NNK__LARGE_ACC_FLAG : exponent};
    for (nnk__index pixel = 0; pixel < block->pixels; pixel++) {
        char *y = (char *)output->y + (pixel * output->stride + channel) * nnk__get_element_bytes(output->type);
        const uint32_t acc =
            (uint32_t)*nnk__get_acc_address(block, pixel, channel) + (uint32_t)params[NNK__OFFSET_ROW * output->stride];
        nnk__store_accumulator(y, output->type, output->zero_point, (int32_t)acc, multiplier, output->requantization);
    }
}

NNK__INLINE void nnk__store_mcu_block_generic(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    for (nnk__index c = 0; c < block->channels; c++) nnk__store_mcu_channel_generic(block, output, c);
}
