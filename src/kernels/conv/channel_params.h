#pragma once

#include "kernels/conv/filter.h"

/* ---- Packing the requantization parameters of an int8 convolution -----------------------------------------------
 *
 * core/quantization.h defines their format. The bias stays separate, so that a variable bias does not prevent packing
 * the weights only once.
 */

/* Returns whether the dot product sees a real zero as a nonzero input. */
NNK__INLINE bool nnk__needs_zero_point_correction(const nnk__conv *conv, nnk__pack_format format) {
    const int32_t zero_point = conv->x.zero_point;
    return format == NNK__I8_KR &&
           (nnk__get_effective_zero_point(zero_point, 0) || nnk__get_effective_zero_point(zero_point, NNK__KR - 1));
}

/* Returns the accumulator of an output channel when all inputs are real zeros. The correction is its negation. */
NNK__STATIC int32_t nnk__compute_zero_input_sum(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int8_t *w = (const int8_t *)args->data[NNK__W];
    const int32_t zero_point = conv->x.zero_point;
    const bool has_uniform_zero_point =
        nnk__get_effective_zero_point(0, 0) == nnk__get_effective_zero_point(0, NNK__KR - 1);
    int32_t sum = 0;
    if (nnk__has_contiguous_filters(conv) && (has_uniform_zero_point || nnk__has_k_group_order(conv))) {
        const nnk__index k_count = nnk__get_reduction_size(conv);
        const nnk__vec zeros = nnk__shuffle_for_dot(nnk__splat_i32(nnk__get_packed_zero_point(zero_point)));
        nnk__vec acc = nnk__zero();
        nnk__index k = 0;
        w += nnk__get_filter_start(&conv->w) + channel * conv->w.n.stride;
        for (; k + NNK__LANES * NNK__KR <= k_count; k += NNK__LANES * NNK__KR)
            acc = nnk__dot(zeros, nnk__shuffle_for_dot(nnk__load_k_groups(w + k)), acc);
        for (; k < k_count; k++) sum += nnk__get_effective_zero_point(zero_point, k) * w[k];
        return sum + nnk__get_first_i32(nnk__reduce_lanes(nnk__add_i32, acc));
    }
    const nnk__index filter = conv->is_transposed ? channel % conv->group_output_channels : channel;
    const nnk__index first_input = conv->is_transposed ? nnk__get_first_input_channel(conv, channel) : 0;
    for (nnk__index row = 0; row < conv->w.h.size; row++)
        for (nnk__index column = 0; column < conv->w.w.size; column++)
            for (nnk__index c = 0; c < conv->group_input_channels; c++)
                sum += nnk__get_effective_zero_point(zero_point, c) *
                       w[nnk__get_offset(&conv->w, filter, row, column, first_input + c)];
    return sum;
}

/* Writes the parameters of `count` channels to `params`, whose rows are `row_stride` apart. */
NNK__STATIC void nnk__compute_channel_params(int32_t *params, nnk__index row_stride, const nnk__kernel_args *args,
                                             nnk__index first_channel, nnk__index count) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__requantization *requantization = &conv->requantization;
    const bool is_per_channel = requantization->w.scales || requantization->w.multipliers;
    const bool needs_correction = nnk__needs_zero_point_correction(conv, conv->node.config.pack_format);
    nnk_multiplier multiplier = {0, 0};
    for (nnk__index i = 0; i < count; i++) {
        if (conv->y.type == NNK_I8 && (i == 0 || is_per_channel))
            multiplier = nnk__get_channel_raw_multiplier(requantization, first_channel + i);
        if (!multiplier.mantissa) multiplier.exponent = -1; /* A scale of 0 must not rule out the right-shift path. */
        const int32_t correction = needs_correction ? -nnk__compute_zero_input_sum(args, first_channel + i) : 0;
        nnk__store_channel_params(params + i, row_stride, correction, multiplier);
    }
}

/* Returns the parameters of all channels, which follow the kernel's packed weights, or null if they are not packed. */
NNK__INLINE int32_t *nnk__get_packed_channel_params(const nnk__kernel_args *args) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    if (!nnk__is_integer(conv) || !conv->node.config.memory.packed_bytes) return NULL;
    return (int32_t *)(void *)((char *)args->packed + conv->node.config.memory.packed_bytes -
                               conv->y.c.size * NNK__CHANNEL_PARAMS_BYTES);
}

/* Every kernel's `pack` calls this with its own range of items. Each item packs an equal share of the channels. */
NNK__STATIC void nnk__pack_channel_params(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__index channel_count = nnk__get_conv(args->node)->y.c.size;
    const nnk__index channels_per_item = nnk__divide_up(channel_count, args->node->config.pack_item_count);
    const nnk__index first_channel = begin * channels_per_item;
    const nnk__index end_channel = nnk__min(end * channels_per_item, channel_count);
    int32_t *params = nnk__get_packed_channel_params(args);
    if (params && first_channel < end_channel)
        nnk__compute_channel_params(params + first_channel, channel_count, args, first_channel,
                                    end_channel - first_channel);
}

/* Returns the cheapest scaling that is valid for `count` channels. `params` starts at the first of them. */
NNK__STATIC nnk__scaling nnk__select_scaling(const nnk__conv *conv, const int32_t *params, nnk__index row_stride,
                                             nnk__index count) {
    if (conv->y.type != NNK_I8) return NNK__SCALE_NONE;
    if (conv->requantization.rounding == NNK_ROUND_FLOAT) return NNK__SCALE_FLOAT;
    const int32_t *exponents = params + NNK__EXPONENT_ROW * row_stride;
    nnk__vec signs = nnk__splat_i32(-1); /* A lane stays negative while all of its exponents are. */
    nnk__index i = 0;
    for (; i + NNK__LANES <= count; i += NNK__LANES) signs = nnk__and(signs, nnk__load_i32(exponents + i));
    for (; i < count; i++) signs = nnk__and(signs, nnk__splat_i32(exponents[i]));
    if (nnk__any_negative(nnk__sub_i32(nnk__splat_i32(-1), signs))) return NNK__SCALE_GENERIC;
    return conv->requantization.qmin >= conv->y.zero_point ? NNK__SCALE_RIGHT_SHIFT_RELU : NNK__SCALE_RIGHT_SHIFT;
}
