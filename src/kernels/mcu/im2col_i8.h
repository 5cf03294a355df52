#pragma once

#include "kernels/mcu/common.h"

/* ---- Int8 convolution for microcontrollers: partial im2col and GEMM on unpacked OHWI weights --------------------
 *
 * Each window is gathered into an im2col row of bytes, in the filter's order; a pointwise convolution reads x directly.
 * A work item is a block of output channels of whole images. It computes `mc` pixels and `kc` values of the reduction
 * at a time. The register tile depends on the target: see isa/mcu/.
 *
 * Scratch layout: requantization parameters (unless packed), accumulators, the microkernel's scratch, im2col rows.
 */

typedef struct nnk__im2col_mcu_params {
    nnk__index mc; /* The pixels in a block of accumulators. */
} nnk__im2col_mcu_params;

/* A work item has as many images as amount to this many pixels, and at least one. */
#define NNK__MCU_ITEM_PIXELS 256

/* The maximum output channels of a work item, with packed requantization parameters. */
#define NNK__MCU_MAX_NC 128

/* The limits for a layer that computes its requantization parameters in scratch: a dense layer on one sample. */
#define NNK__MCU_GEMV_MAX_NC 32
#define NNK__MCU_GEMV_SCRATCH_BYTES 2048

/* Without a plan, RAM matters more than time, so the scratch shrinks by the parameters of up to this many channels. */
#define NNK__MCU_MAX_DEDUCTED_CHANNELS 64

/* The last K block absorbs a remainder below NNK__MCU_MIN_K, and the microkernel rounds its length up to a multiple of
 * that. So the buffers hold this many values more than `kc`. */
#define NNK__MCU_KC_SLACK (2 * NNK__MCU_MIN_K)

/* Byte offsets into the scratch. Requantization parameters that are not packed are at offset 0. */
typedef struct nnk__im2col_mcu_scratch {
    nnk__index acc, ukernel_scratch, im2col, total_bytes;
} nnk__im2col_mcu_scratch;

NNK__INLINE nnk__im2col_mcu_scratch nnk__get_im2col_mcu_scratch(nnk__index mc, nnk__index nc, nnk__index kc,
                                                                bool packs_params, bool needs_im2col) {
    const nnk__index padded_kc = kc + NNK__MCU_KC_SLACK;
    nnk__im2col_mcu_scratch scratch;
    scratch.acc = packs_params ? 0 : nc * NNK__CHANNEL_PARAMS_BYTES;
    scratch.ukernel_scratch = scratch.acc + nnk__get_acc_bytes(mc, nc);
    scratch.im2col = scratch.ukernel_scratch + NNK__MCU_SCRATCH_PER_K * padded_kc;
    scratch.total_bytes = scratch.im2col + (needs_im2col ? mc : 0) * padded_kc + NNK__FILL_OVERRUN_BYTES;
    return scratch;
}

NNK__INLINE bool nnk__needs_mcu_im2col(const nnk__conv *conv) {
    return !nnk__is_pointwise(&conv->window.h) || !nnk__is_pointwise(&conv->window.w);
}

/* Returns how many windows of a row, from output `column` on, have the same horizontal padding. */
NNK__INLINE nnk__index nnk__count_equally_padded_windows(const nnk__conv *conv, nnk__index column) {
    const nnk__index left = nnk__get_tap_position(&conv->window.w, column, 0);
    const nnk__index right_margin = conv->x.w.size - nnk__get_input_extent(&conv->window.w, 1) - left;
    return left < 0 || right_margin < 0 ? 1
                                        : nnk__min(right_margin / conv->window.w.stride + 1, conv->y.w.size - column);
}

/* Gathers the values [k_begin, k_begin + kc) of the im2col rows from `pixel` on, with the zero point as padding. It
 * takes the windows that have the same padding, at most `max_count`, and returns their number. */
NNK__NOINLINE nnk__index nnk__gather_mcu_im2col_rows(int8_t *im2col, const nnk__conv *conv, const int8_t *x,
                                                     nnk__index pixel, nnk__index max_count, nnk__index k_begin,
                                                     nnk__index kc) {
    const nnk__window_axis *h_axis = &conv->window.h, *w_axis = &conv->window.w;
    const nnk__index output_row = pixel / conv->y.w.size; /* It counts through all images. */
    const nnk__index top = nnk__get_tap_position(h_axis, output_row % conv->y.h.size, 0);
    const nnk__index left = nnk__get_tap_position(w_axis, pixel % conv->y.w.size, 0);
    const nnk__index count = nnk__min(nnk__count_equally_padded_windows(conv, pixel % conv->y.w.size), max_count);

    /* The taps that are not padding. Those of one filter row are contiguous in x, without groups or dilation. */
    const nnk__range rows = nnk__clip_range(top, h_axis->dilation, h_axis->kernel_size, conv->x.h.size);
    const nnk__range columns = nnk__clip_range(left, w_axis->dilation, w_axis->kernel_size, conv->x.w.size);
    const nnk__index height = rows.end - rows.begin;
    const nnk__index width = columns.end - columns.begin;
    const nnk__index run_taps = conv->group_count == 1 && w_axis->dilation == 1 ? width : 1;
    const nnk__index run_length = run_taps * conv->group_input_channels;
    const nnk__index filter_row_size = w_axis->kernel_size * conv->group_input_channels;
    const nnk__row_copy over_rows = {filter_row_size, (uintptr_t)h_axis->dilation * (uintptr_t)conv->x.h.stride,
                                     run_length, height};
    const nnk__row_copy over_windows = {kc, (uintptr_t)w_axis->stride * (uintptr_t)conv->x.w.stride, run_length, count};

    /* The microkernel gets the longer of the two loops. It can loop over filter rows only if K is not blocked. */
    const bool is_rows_inner = count < height && kc == h_axis->kernel_size * filter_row_size;
    const nnk__row_copy outer = is_rows_inner ? over_windows : over_rows;
    nnk__row_copy inner = is_rows_inner ? over_rows : over_windows;
    if (height < h_axis->kernel_size || width < w_axis->kernel_size)
        nnk__fill_bytes(im2col, conv->x.zero_point, count * kc);
    for (nnk__index column = columns.begin; height && column < columns.end; column += run_taps) {
        uintptr_t source = (uintptr_t)(x + output_row / conv->y.h.size * conv->x.n.stride +
                                       (top + rows.begin * h_axis->dilation) * conv->x.h.stride +
                                       (left + column * w_axis->dilation) * conv->x.w.stride);
        nnk__index offset = rows.begin * filter_row_size + column * conv->group_input_channels - k_begin;
        for (nnk__index remaining = outer.count; remaining; remaining--) {
            const nnk__index clipped_offset = nnk__max(offset, 0); /* Runs are clipped to the K block. */
            if (!is_rows_inner) inner.length = nnk__min(offset + run_length, kc) - clipped_offset;
            if (inner.length > 0)
                nnk__copy_byte_rows(im2col + clipped_offset, (const int8_t *)source + (clipped_offset - offset),
                                    &inner);
            offset += outer.target_stride;
            source += outer.source_stride;
        }
    }
    return count;
}

NNK__STATIC void nnk__run_im2col_i8_mcu(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__im2col_mcu_params *params = NNK__GET_PARAMS(const nnk__im2col_mcu_params, &conv->node.config);
    const nnk__index reduction_size = nnk__get_reduction_size(conv);
    const bool is_zero_copy = !nnk__needs_mcu_im2col(conv);
    const bool packs_params = conv->node.config.memory.packed_bytes != 0;
    const nnk__im2col_mcu_scratch scratch =
        nnk__get_im2col_mcu_scratch(params->mc, tiling->channels, tiling->kc, packs_params, !is_zero_copy);
    nnk__mcu_block block = {(int32_t *)nnk__get_mcu_scratch(args, scratch.acc), 0, 0};
    nnk__mcu_gemm_args gemm = {
        NULL, NULL, 0, reduction_size, 0, false, nnk__get_mcu_scratch(args, scratch.ukernel_scratch)};
    int8_t *im2col = (int8_t *)nnk__get_mcu_scratch(args, scratch.im2col);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        const int8_t *x = (const int8_t *)args->data[NNK__X] + nnk__get_first_input_channel(conv, outputs.c);
        const nnk__index pixel_begin = outputs.n * outputs.rows * outputs.columns;
        const nnk__index pixel_end = pixel_begin + nnk__get_pixel_count(&outputs);
        block.channels = outputs.channels;
        if (!packs_params) nnk__pack_mcu_params(args, outputs.c, outputs.c + outputs.channels);
        for (nnk__index pixel = pixel_begin; pixel < pixel_end; pixel += block.pixels) {
            block.pixels = nnk__min(params->mc, pixel_end - pixel);
            for (nnk__index k = 0; k < reduction_size; k += gemm.k) {
                gemm.k = reduction_size - k < tiling->kc + NNK__MCU_MIN_K ? reduction_size - k : tiling->kc;
                gemm.w = (const int8_t *)args->data[NNK__W] + outputs.c * reduction_size + k;
                gemm.accumulate = k > 0;
                gemm.x = is_zero_copy ? x + pixel * conv->x.c.size + k : im2col;
                gemm.x_stride = is_zero_copy ? conv->x.c.size : gemm.k;
                for (nnk__index i = 0; !is_zero_copy && i < block.pixels;)
                    i += nnk__gather_mcu_im2col_rows(im2col + i * gemm.k, conv, x, pixel + i, block.pixels - i, k,
                                                     gemm.k);
                nnk__run_mcu_gemm(&block, &gemm);
            }
            nnk__store_mcu_block(args, &block, pixel, outputs.c);
        }
    }
}

NNK__COLD bool nnk__configure_im2col_i8_mcu(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__view *w = &conv->w;
    const nnk__index reduction_size = nnk__get_reduction_size(conv);
    const bool needs_im2col = nnk__needs_mcu_im2col(conv);
    const nnk__index image_pixels = conv->y.h.size * conv->y.w.size;
    const bool packs_params = !nnk__uses_channel_params_once(conv, limits);
    const nnk__index deducted_bytes =
        limits->prepacked_mask ? 0
                               : NNK__CHANNEL_PARAMS_BYTES * nnk__min(conv->y.c.size, NNK__MCU_MAX_DEDUCTED_CHANNELS);
    const nnk__index max_bytes = packs_params ? NNK__SMALL_SCRATCH_BYTES - deducted_bytes : NNK__MCU_GEMV_SCRATCH_BYTES;
    if (reduction_size < NNK__MCU_MIN_K || !nnk__has_raster_order_taps(w, conv->group_input_channels) ||
        !nnk__has_tile_layout(w, 0, conv->group_input_channels, NNK__INTERLEAVED) ||
        (w->n.size > 1 && w->n.stride != reduction_size))
        return false;

    nnk__tiling *tiling = &config->tiling;
    tiling->images = nnk__balance_block_size(conv->y.n.size, NNK__MCU_ITEM_PIXELS / image_pixels, 1);
    tiling->rows = conv->y.h.size;
    tiling->columns = conv->y.w.size;
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, packs_params ? NNK__MCU_MAX_NC : NNK__MCU_GEMV_MAX_NC, 4);

    /* `mc` is as many pixels as fit with whole im2col rows, and at least one register tile. */
    const nnk__index padded_k = reduction_size + NNK__MCU_KC_SLACK;
    const nnk__index bytes_per_pixel = (needs_im2col ? padded_k : 0) + nnk__get_acc_bytes(1, tiling->channels);
    const nnk__index max_pixels =
        (max_bytes - NNK__FILL_OVERRUN_BYTES - NNK__MCU_SCRATCH_PER_K * padded_k) / bytes_per_pixel;
    const nnk__index mc =
        nnk__min(nnk__max(max_pixels / NNK__MCU_MR * NNK__MCU_MR, NNK__MCU_MR), tiling->images * image_pixels);
    NNK__GET_PARAMS(nnk__im2col_mcu_params, config)->mc = mc;

    /* If whole rows do not fit even then, K is blocked, in multiples of the 16 bytes of a Helium vector. */
    const nnk__index bytes_per_k = (needs_im2col ? mc : 0) + NNK__MCU_SCRATCH_PER_K;
    const nnk__index fixed_bytes =
        nnk__get_im2col_mcu_scratch(mc, tiling->channels, 0, packs_params, needs_im2col).total_bytes;
    const nnk__index max_kc = bytes_per_k ? (max_bytes - fixed_bytes) / bytes_per_k : reduction_size;
    tiling->kc = reduction_size <= max_kc ? reduction_size : nnk__balance_block_size(reduction_size, max_kc, 16);
    config->memory.scratch_bytes = fixed_bytes + tiling->kc * bytes_per_k;
    return nnk__complete_mcu_config(conv, limits, config, conv->group_count, packs_params);
}

static const nnk__kernel nnk__conv_im2col_i8_mcu = {"im2col_i8_mcu", nnk__configure_im2col_i8_mcu, nnk__pack_mcu_params,
                                                    nnk__run_im2col_i8_mcu};
