#pragma once

#include "core/plan.h"
#include "nodes/conv.h"
#include "ops/activation.h"

/* ---- Validation of an int8 convolution: the range of its int32 accumulators ------------------------------------- */

/* The largest magnitude of (x - zero_point) * w, and the number of such products whose sum always fits 31 bits. */
#define NNK__MAX_I8_PRODUCT (255 * 128)
#define NNK__MAX_I8_REDUCTION_SIZE 65536

/* Returns whether the positions of `tap` along `axis`, from the first output to the last, span any part of x. */
NNK__INLINE_UNLESS_EMBEDDED bool nnk__is_tap_used(const nnk__window_axis *axis, nnk__index tap, const nnk__axis *x,
                                                  const nnk__axis *y) {
    return nnk__get_tap_position(axis, 0, tap) < x->size && nnk__get_tap_position(axis, y->size - 1, tap) >= 0;
}

/* Returns the maximum over all x of sign * sum((x - zero_point) * w) in output `channel`. It fits 31 bits. */
NNK__COLD int32_t nnk__compute_extreme_sum(const nnk__conv *conv, const int8_t *w, nnk__index channel, int sign) {
    const nnk__index filter = conv->is_transposed ? channel % conv->group_output_channels : channel;
    const nnk__index first_input = conv->is_transposed ? nnk__get_first_input_channel(conv, channel) : 0;
    int32_t sum = 0;
    for (nnk__index k = 0; k < nnk__get_reduction_size(conv); k++) {
        const nnk__index tap_h = k / conv->group_input_channels / conv->window.w.kernel_size;
        const nnk__index tap_w = k / conv->group_input_channels % conv->window.w.kernel_size;
        if (!nnk__is_tap_used(&conv->window.h, tap_h, &conv->x.h, &conv->y.h) ||
            !nnk__is_tap_used(&conv->window.w, tap_w, &conv->x.w, &conv->y.w))
            continue;
        const nnk__index input_channel = first_input + k % conv->group_input_channels;
        const int32_t weight = sign * w[nnk__get_offset(&conv->w, filter, tap_h, tap_w, input_channel)];
        sum += weight * ((weight > 0 ? INT8_MAX : INT8_MIN) - conv->x.zero_point);
    }
    return sum;
}

/* Returns an upper bound of `value < 0 ? ~value : value` over `values`. The loop has no branch, so it vectorizes. */
NNK__INLINE int32_t nnk__compute_magnitude_bound(const int32_t *values, nnk__index count) {
    int32_t bound = 0;
    for (nnk__index i = 0; i < count; i++) bound |= values[i] ^ -(int32_t)(values[i] < 0);
    return bound;
}

/* The `check_values` callback: rejects a bias with which some x would overflow the accumulator. It reads the weights of
 * a channel only if weights of the largest magnitude would overflow. */
NNK__COLD bool nnk__check_bias_range(nnk_context *ctx, const nnk__node *node, void *const *data) {
    const nnk__conv *conv = nnk__get_conv(node);
    const int32_t *bias = (const int32_t *)data[NNK__BIAS];
    const int32_t max_sum = (int32_t)nnk__get_reduction_size(conv) * NNK__MAX_I8_PRODUCT;
    if (!NNK__EMBEDDED && nnk__compute_magnitude_bound(bias, conv->y.c.size) <= INT32_MAX - max_sum) return true;
    for (nnk__index channel = 0; channel < conv->y.c.size; channel++) {
        const int sign = bias[channel] < 0 ? -1 : 1;
        const int32_t headroom = INT32_MAX - (sign < 0 ? ~bias[channel] : bias[channel]);
        if (headroom < max_sum &&
            headroom < nnk__compute_extreme_sum(conv, (const int8_t *)data[NNK__W], channel, sign))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION,
                             "bias[%d] is %d, so its accumulator could overflow 32 bits; use a larger scale for w",
                             (int)channel, (int)bias[channel]);
    }
    return true;
}

/* ---- Its requantization parameters ------------------------------------------------------------------------------ */

NNK__INLINE bool nnk__check_rounding(nnk_context *ctx, nnk_rounding rounding, nnk_type y_type) {
    if ((unsigned)rounding > NNK_ROUND_FLOAT)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "rounding is %d, which is not an nnk_rounding", (int)rounding);
    if (rounding && y_type != NNK_I8)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "rounding is set, but y is %s, not i8", nnk__get_type_name(y_type));
    return true;
}

/* Returns whether nnk_multiplier_of() could have produced `multiplier`. */
NNK__INLINE bool nnk__is_normalized_multiplier(const nnk_multiplier *multiplier) {
    return (multiplier->mantissa == 0 || multiplier->mantissa >= 1 << 30) && multiplier->exponent >= -31 &&
           multiplier->exponent <= 30;
}

/* Checks that `w` has exactly one of a scale, per-channel scales and per-channel multipliers, and checks its values.
 * Measuring does not read the arrays. */
NNK__COLD bool nnk__check_filter_scales(nnk_context *ctx, const nnk_quantization *w, nnk__index channel_count,
                                        nnk_rounding rounding) {
    if (w->multipliers && rounding == NNK_ROUND_FLOAT)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w has multipliers, but NNK_ROUND_FLOAT requires scales");
    if ((nnk__float_to_bits(w->scale) != 0) + (w->scales != NULL) + (w->multipliers != NULL) > 1)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w may have only one of scale, scales and multipliers");
    if (!w->multipliers && !w->scales) return nnk__check_scale(ctx, "w", w->scale);
    for (nnk__index c = 0; c < channel_count && !nnk__is_measuring(ctx); c++) {
        if (w->multipliers && !nnk__is_normalized_multiplier(&w->multipliers[c]))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION,
                             "w's multipliers[%d] is {%d, %d}; expected a mantissa of 0 or at least 2^30, and an "
                             "exponent from -31 to 30",
                             (int)c, (int)w->multipliers[c].mantissa, (int)w->multipliers[c].exponent);
        if (!w->multipliers && !nnk__is_valid_scale(w->scales[c]))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w's scales[%d] must be positive and finite", (int)c);
    }
    return true;
}

/* Adds the array of per-channel scales or multipliers as a constant operand, so that no output can overlap it. */
NNK__COLD bool nnk__add_filter_scales(nnk__call *call, const nnk_quantization *w, int32_t channel_count) {
    const nnk_shape shape = nnk_nhwc(NNK_I32, 1, 1, w->scales ? 1 : 2, channel_count); /* A multiplier is two i32. */
    if (!w->scales && !w->multipliers) return true;
    call->node->constant_mask |= NNK__BIT(NNK__SCALES);
    return nnk__add_operand(call, NNK__SCALES, "w's array of scales",
                            w->scales ? (const void *)w->scales : w->multipliers, &shape);
}

/* Fills in `conv->requantization`. An i16 or i32 y receives the accumulators, and so needs no scales. */
NNK__COLD bool nnk__resolve_requantization(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                           nnk_rounding rounding) {
    nnk_context *ctx = call->ctx;
    nnk__requantization *params = &conv->requantization;
    if (nnk__get_reduction_size(conv) > NNK__MAX_I8_REDUCTION_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "w has %d weights per output; the maximum for i8 is %d",
                         (int)nnk__get_reduction_size(conv), NNK__MAX_I8_REDUCTION_SIZE);
    if (w->quantization.zero_point)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w has zero point %d; expected 0",
                         (int)w->quantization.zero_point);
    if (conv->node.present_mask & NNK__BIT(NNK__BIAS)) {
        conv->node.check_values = nnk__check_bias_range;
        conv->node.checked_mask = NNK__BIT(NNK__W) | NNK__BIT(NNK__BIAS);
    }

    if (conv->y.type == NNK_I16 || conv->y.type == NNK_I32) {
        params->qmax = conv->y.type == NNK_I16 ? INT16_MAX : INT32_MAX;
        params->qmin = -params->qmax - 1;
        if (conv->activation.kind == NNK_IDENTITY) return true;
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation is set, but y is %s and so holds unscaled accumulators",
                         nnk__get_type_name(conv->y.type));
    }
    if (conv->y.type != NNK_I8)
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "y is %s; expected i8, i16 or i32", nnk__get_type_name(conv->y.type));

    params->rounding = rounding;
    params->x_scale = x->quantization.scale;
    params->y_scale = call->outputs[0].scale;
    params->w = w->quantization;
    return nnk__check_scale(ctx, "x", params->x_scale) &&
           nnk__resolve_output_range(call, &conv->activation, &params->qmin, &params->qmax) &&
           nnk__check_filter_scales(ctx, &params->w, conv->y.c.size, rounding) &&
           nnk__add_filter_scales(call, &params->w, (int32_t)conv->y.c.size);
}
