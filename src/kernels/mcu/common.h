#pragma once

#include "core/machine.h"
#include "kernels/conv/common.h"

/* ---- Common code of the int8 convolutions for microcontrollers --------------------------------------------------
 *
 * Both kernels take NHWC tensors and TFLite's filter layouts, read the weights without packing them, and need at most
 * NNK__SMALL_SCRATCH_BYTES of scratch. An MCU microkernel computes a block of accumulators for pixels that are
 * consecutive in raster order, and another requantizes it. Only the requantization parameters are packed.
 */

/* The cost of requantizing one output, in multiply-accumulates. */
#define NNK__MCU_REQUANTIZE_COST 20

NNK__INLINE nnk__index nnk__get_acc_bytes(nnk__index pixels, nnk__index channels) {
    return nnk__get_acc_count(pixels, channels) * (nnk__index)sizeof(int32_t);
}

NNK__INLINE void *nnk__get_mcu_scratch(const nnk__kernel_args *args, nnk__index byte_offset) {
    return (char *)args->scratch + byte_offset;
}

/* Returns the distance between the rows of requantization parameters. A layer that uses each channel's parameters only
 * once packs none: each work item computes its own at the start of its scratch. */
NNK__INLINE nnk__index nnk__get_mcu_params_stride(const nnk__conv *conv) {
    return conv->node.config.memory.packed_bytes ? conv->y.c.size : conv->node.config.tiling.channels;
}

/* Returns the requantization parameters of the block that starts at `channel`. */
NNK__INLINE int32_t *nnk__get_mcu_params(const nnk__kernel_args *args, nnk__index channel) {
    return args->node->config.memory.packed_bytes ? (int32_t *)args->packed + channel : (int32_t *)args->scratch;
}

/* Computes the requantization parameters of the channels [begin, end). */
NNK__STATIC void nnk__pack_mcu_params(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index params_stride = nnk__get_mcu_params_stride(conv);
    const nnk__index reduction_size = nnk__get_reduction_size(conv);
    const nnk__index filter_stride = conv->w.n.stride;
    const nnk__index k_stride = filter_stride == 1 ? conv->y.c.size : 1;
    const int32_t *biases = (const int32_t *)args->data[NNK__BIAS];
    const int32_t zero_point = conv->x.zero_point;
    int32_t *params = nnk__get_mcu_params(args, begin);
    for (nnk__index channel = begin; channel < end; channel++) {
        const int8_t *w = (const int8_t *)args->data[NNK__W] + channel * filter_stride;
        const int32_t bias = biases ? biases[channel] : 0;
        const uint32_t max_acc =
            (bias < 0 ? 0 - (uint32_t)bias : (uint32_t)bias) + (uint32_t)reduction_size * 255 * 128;
        nnk_multiplier multiplier = {0, 0};
        int32_t weight_sum = 0;
        if (conv->y.type == NNK_I8) multiplier = nnk__get_channel_raw_multiplier(&conv->requantization, channel);
        for (nnk__index k = 0; zero_point && k < reduction_size; k++) weight_sum += w[k * k_stride];
        if (max_acc >> 30) multiplier.exponent += NNK__LARGE_ACC_FLAG;
        const uint32_t offset = (uint32_t)bias - (uint32_t)(zero_point * weight_sum);
        nnk__store_channel_params(params++, params_stride, (int32_t)offset, multiplier);
    }
}

/* The epilogue: stores `block` to y, starting at `channel` and at `pixel`, which counts through all images. */
NNK__NOINLINE void nnk__store_mcu_block(const nnk__kernel_args *args, const nnk__mcu_block *block, nnk__index pixel,
                                        nnk__index channel) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__mcu_output_args output = {
        nnk__get_element_address(args->data[NNK__Y], conv->y.type, pixel * conv->y.c.size + channel),
        conv->y.type,
        nnk__get_mcu_params(args, channel),
        nnk__get_mcu_params_stride(conv),
        conv->y.zero_point,
        &conv->requantization};
    if (output.type == NNK_I8 && output.requantization->rounding == NNK_ROUND_DOUBLE)
        nnk__requantize_mcu_block(block, &output);
    else
        nnk__store_mcu_block_generic(block, &output);
}

/* Returns whether `view` is an NHWC tensor without gaps or an offset. */
NNK__COLD bool nnk__is_contiguous_nhwc(const nnk__view *view) {
    const nnk__index pixel_stride = view->c.size;
    const nnk__index row_stride = pixel_stride * view->w.size;
    return !view->origin && nnk__has_tile_layout(view, 0, pixel_stride, NNK__INTERLEAVED) &&
           (view->w.size == 1 || view->w.stride == pixel_stride) &&
           (view->h.size == 1 || view->h.stride == row_stride) &&
           (view->n.size == 1 || view->n.stride == row_stride * view->h.size);
}

/* Returns whether the taps of the filter `w` are stored in raster order, `tap_stride` elements apart. */
NNK__INLINE bool nnk__has_raster_order_taps(const nnk__view *w, nnk__index tap_stride) {
    return !w->origin && !nnk__is_blocked(&w->n) && (w->w.size == 1 || w->w.stride == tap_stride) &&
           (w->h.size == 1 || w->h.stride == tap_stride * w->w.size);
}

/* Completes a `config` whose tiling is set. Returns false if the MCU kernels do not support the layer. */
NNK__COLD bool nnk__complete_mcu_config(const nnk__conv *conv, const nnk__memory_limits *limits,
                                        nnk__kernel_config *config, nnk__index group_count, bool packs_params) {
    config->work_item_count = nnk__count_work_items(&conv->y, group_count, &config->tiling);
    if (packs_params) {
        config->packed_operand_mask = NNK__BIT(NNK__W) | (conv->node.present_mask & NNK__BIT(NNK__BIAS));
        config->pack_item_count = conv->y.c.size;
        config->memory.packed_bytes = nnk__multiply_saturating(conv->y.c.size, NNK__CHANNEL_PARAMS_BYTES);
    }
    config->cost.cycles = nnk__get_output_pixel_count(conv) * (float)conv->y.c.size *
                          ((float)nnk__get_reduction_size(conv) + NNK__MCU_REQUANTIZE_COST);
    return limits->can_pack_channel_params && !conv->is_transposed && nnk__is_contiguous_nhwc(&conv->x) &&
           nnk__is_contiguous_nhwc(&conv->y);
}
