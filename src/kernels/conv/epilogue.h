#pragma once

#include "kernels/common/per_channel.h"
#include "kernels/conv/pack_weights.h"
#include "kernels/conv/requantize.h"

/* ---- From a convolution's accumulators to y ---------------------------------------------------------------------
 *
 * Every microkernel adds an f32 bias and clamps in registers, and the int8 GEMM also requantizes there. Whatever else
 * the layer needs takes a pass over the output tile, while that is in cache.
 */

/* Returns whether the accumulators are floats, and the bias, if any, is f32. */
NNK__INLINE bool nnk__fuses_f32_epilogue(const nnk__kernel_args *args) {
    return !nnk__is_integer(nnk__get_conv(args->node)) && args->node->operands[NNK__BIAS].type != NNK_F16;
}

/* These return the f32 bias from `channel` on, and the clamp, that the microkernel must apply, or null. */
NNK__INLINE const float *nnk__get_fused_bias(const nnk__kernel_args *args, nnk__index channel) {
    const float *bias = (const float *)args->data[NNK__BIAS];
    return bias && nnk__fuses_f32_epilogue(args) ? bias + channel : NULL;
}

NNK__INLINE const nnk__activation *nnk__get_conv_clamp(const nnk__kernel_args *args) {
    return nnk__fuses_f32_epilogue(args) ? nnk__get_fused_clamp(&nnk__get_conv(args->node)->activation) : NULL;
}

/* Writes the fused bias of the channels of `outputs` to `target`, and pads it with zeros to `count` floats. */
NNK__STATIC void nnk__copy_bias(float *target, nnk__index count, const nnk__kernel_args *args,
                                const nnk__region *outputs) {
    const float *bias = nnk__get_fused_bias(args, outputs->c);
    for (nnk__index i = 0; i < count; i += NNK__LANES)
        nnk__store(target + i,
                   bias && i < outputs->channels ? nnk__load_n(bias + i, outputs->channels - i) : nnk__zero());
}

/* Sets `epilogue` for a GEMM that computes `outputs` in `layout`. If that sets `epilogue->output`, the GEMM writes y.
 * Otherwise nnk__apply_epilogue() must follow it. */
NNK__STATIC void nnk__init_gemm_epilogue(nnk__epilogue *epilogue, const nnk__kernel_args *args,
                                         const nnk__region *outputs, nnk__tile_layout layout) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    epilogue->bias = nnk__get_fused_bias(args, outputs->c);
    epilogue->clamp = nnk__get_conv_clamp(args);
    epilogue->output = NULL;
    if (!NNK__GEMM_REQUANTIZES || conv->y.type != NNK_I8 || layout != NNK__INTERLEAVED) return;

    const int32_t *params = nnk__get_packed_channel_params(args);
    const nnk__tile_view y_strides = nnk__get_tensor_strides(&conv->y, outputs);
    if (!params || !nnk__has_tile_layout(&conv->y, outputs->c, outputs->c + outputs->channels, layout) ||
        !nnk__has_uniform_pixel_stride(&y_strides, outputs))
        return;
    epilogue->channel_params = params + outputs->c;
    epilogue->params_row_stride = conv->y.c.size;
    epilogue->scaling = nnk__select_scaling(conv, epilogue->channel_params, conv->y.c.size, outputs->channels);
    if (epilogue->scaling == NNK__SCALE_GENERIC) return;
    if (args->data[NNK__BIAS]) epilogue->bias = (const nnk__lane *)args->data[NNK__BIAS] + outputs->c;
    epilogue->qmin = conv->requantization.qmin;
    epilogue->qmax = conv->requantization.qmax;
    epilogue->zero_point = conv->y.zero_point;
    epilogue->output =
        (int8_t *)args->data[NNK__Y] + nnk__get_offset(&conv->y, outputs->n, outputs->h, outputs->w, outputs->c);
    epilogue->output_pixel_stride = nnk__get_pixel_stride(&y_strides, outputs);
}

/* Returns whether a kernel can store its 32-bit results directly to y, in blocks of `channels`. */
NNK__STATIC bool nnk__can_store_directly(const nnk__conv *conv, nnk__index channels, nnk__tile_layout layout) {
    if (nnk__is_blocked(&conv->y.c) && (NNK__LAYOUT_BLOCK % channels || conv->group_output_channels % channels))
        return false;
    return nnk__can_access_directly(&conv->y, 0, channels, layout);
}

/* Returns whether y can be the GEMM's C, which has one row stride. `tiling` is from nnk__choose_pixel_tiling(). */
NNK__STATIC bool nnk__can_gemm_store_directly(const nnk__conv *conv, const nnk__tiling *tiling) {
    const nnk__view *y = &conv->y;
    const nnk__region outputs = {0, 0, 0, 0, tiling->images, tiling->rows, tiling->columns, tiling->channels, 1, 1};
    const nnk__tile_view strides = {NULL, y->n.stride, y->h.stride, y->w.stride, 1};
    return nnk__can_store_directly(conv, tiling->channels, NNK__INTERLEAVED) &&
           nnk__has_uniform_pixel_stride(&strides, &outputs);
}

/* Returns the interleaved tile that receives the results of `outputs`: y itself if `is_zero_copy`, and else `scratch`.
 */
NNK__INLINE nnk__tile_view nnk__get_output_tile(const nnk__kernel_args *args, const nnk__region *outputs,
                                                bool is_zero_copy, nnk__lane *scratch, nnk__index pixel_stride) {
    if (is_zero_copy) return nnk__get_tensor_tile(args->data[NNK__Y], &nnk__get_conv(args->node)->y, outputs);
    return nnk__make_interleaved_tile(scratch, outputs, pixel_stride);
}

/* Applies what the microkernel has not, and stores `tile` to y. Unless it `is_zero_copy`, the tile must be padded to
 * whole vectors: in each pixel if it is interleaved, and after each plane if it is planar. */
NNK__STATIC void nnk__apply_epilogue(const nnk__kernel_args *args, const nnk__tile_view *tile,
                                     const nnk__region *outputs, nnk__tile_layout layout, bool is_zero_copy) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk_activation activation = conv->activation.kind;
    bool is_stored = is_zero_copy;
    if (nnk__is_integer(conv))
        is_stored = nnk__requantize_tile(args, tile, outputs, layout, is_zero_copy);
    else if (!nnk__fuses_f32_epilogue(args) || (activation != NNK_IDENTITY && activation != NNK_CLAMP))
        nnk__activate_tile(args, &conv->activation, !nnk__fuses_f32_epilogue(args), tile, outputs, layout);
    if (!is_stored) nnk__store_output(tile, args->data[NNK__Y], &conv->y, outputs);
}

/* The cycles to narrow one vector of results in a copy, to requantize one, and to prepare one channel's parameters. */
#define NNK__NARROW_CYCLES 4.0f
#define NNK__REQUANTIZE_CYCLES 4.0f
#define NNK__CHANNEL_PARAMS_CYCLES 40

/* Returns the cycles to copy a work item's staged results to y. They are 0 where requantization writes y itself. */
NNK__STATIC float nnk__estimate_store_cycles(const nnk__conv *conv, const nnk__tiling *tiling,
                                             nnk__tile_layout layout) {
    const nnk__index pixel_count = nnk__get_tile_pixel_count(tiling);
    const nnk__index row_pixels = layout == NNK__PLANAR ? tiling->columns : pixel_count;
    const bool is_i8 = conv->y.type == NNK_I8;
    const bool has_four_vectors = row_pixels >= (layout == NNK__PLANAR ? 4 * NNK__LANES : 4);
    if (is_i8 && has_four_vectors && nnk__has_tile_layout(&conv->y, 0, tiling->channels, layout)) return 0;
    const float value_cycles = nnk__estimate_copy_cycles(&conv->y, layout, tiling->channels, row_pixels) +
                               (is_i8 ? NNK__NARROW_CYCLES / NNK__LANES : 0);
    return NNK__REGION_COPY_CYCLES + (float)(pixel_count * tiling->channels) * value_cycles;
}

/* The last step of every convolution kernel's `configure`: adds the cost and the packed parameters of an int8 epilogue
 * to `config`. It always returns true. */
NNK__STATIC bool nnk__configure_epilogue(const nnk__conv *conv, const nnk__memory_limits *limits,
                                         nnk__kernel_config *config, nnk__tile_layout layout) {
    config->packs_weights = config->memory.packed_bytes != 0;
    if (!nnk__is_integer(conv)) return true;

    const nnk__index channel_count = conv->y.c.size;
    const nnk__index lane_count =
        nnk__min(layout == NNK__PLANAR ? conv->y.w.size : config->tiling.channels, NNK__LANES);
    const bool needs_correction = nnk__needs_zero_point_correction(conv, config->pack_format);
    const float correction_cycles = needs_correction ? (float)nnk__get_reduction_size(conv) / NNK__LANES / 2 : 0;
    const float params_cycles = (float)channel_count * (NNK__CHANNEL_PARAMS_CYCLES + correction_cycles);
    config->cost.cycles += nnk__get_output_pixel_count(conv) * (float)channel_count *
                           (conv->y.type == NNK_I8 ? NNK__REQUANTIZE_CYCLES : 1.0f) / (float)lane_count;
    if (!limits->can_pack_channel_params || nnk__uses_channel_params_once(conv, limits)) {
        /* Each work item computes the parameters of its own channels. */
        config->cost.cycles += params_cycles * (float)config->work_item_count /
                               (float)nnk__divide_up(channel_count, config->tiling.channels);
        return true;
    }
    if (needs_correction) config->packed_operand_mask |= NNK__BIT(NNK__W);
    config->memory.packed_bytes = nnk__add_saturating(
        config->memory.packed_bytes, nnk__multiply_saturating(channel_count, NNK__CHANNEL_PARAMS_BYTES));
    config->pack_item_count = nnk__max(config->pack_item_count, 1);
    config->cost.pack_cycles += params_cycles;
    return true;
}
