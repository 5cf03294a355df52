#pragma once

#include "api/spatial.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "nodes/mean.h"

/* ---- nnk_mean(): global average pooling, except that an int8 y has its own scale and zero point ----------------- */

/* The number of int8 values whose sum always fits 32 bits. */
#define NNK__MAX_MEAN_PIXELS (1 << 23)

/* Returns multiplier / divisor as TFLite computes it: the largest power of two in `divisor` goes into the exponent, and
 * the mantissa is divided by the remaining factor, rounding down. */
NNK__COLD nnk_multiplier nnk__divide_multiplier(nnk_multiplier multiplier, nnk__index divisor) {
    int shift = 0;
    while (divisor >> (shift + 1) && multiplier.exponent - shift > -31) shift++;
    multiplier.mantissa = (int32_t)(nnk__divide_wide((uint64_t)multiplier.mantissa, (size_t)divisor) >> (32 - shift));
    multiplier.exponent -= shift;
    return multiplier;
}

NNK__COLD bool nnk__resolve_mean_multiplier(const nnk__call *call, nnk__mean *mean, float x_scale) {
    const nnk__index pixel_count = mean->pool.x.h.size * mean->pool.x.w.size;
    const float y_scale = call->outputs[0].scale;
    if (!nnk__check_scale(call->ctx, "x", x_scale) || !nnk__check_scale(call->ctx, "y", y_scale)) return false;
    if (pixel_count > NNK__MAX_MEAN_PIXELS)
        return NNK__FAIL(call->ctx, NNK_ERROR_LIMIT, "x has %z pixels per image; the maximum for i8 is 2^23",
                         (size_t)pixel_count);
    mean->multiplier = nnk__divide_multiplier(nnk_multiplier_of(x_scale, 1, y_scale), pixel_count);
    return true;
}

/* Makes `pool` the average over a whole image of `shape`, and returns the default shape of y. */
NNK__COLD nnk_shape nnk__init_global_average(nnk__pool *pool, nnk_shape shape) {
    const nnk_size image_size = {shape.h, shape.w};
    const nnk_size one = {1, 1};
    const nnk_edges no_padding = {0, 0, 0, 0};
    pool->window = nnk__make_window(image_size, one, one, &no_padding);
    pool->is_average = true;
    shape.h = shape.w = 1;
    return shape;
}

NNK_API nnk_status nnk_mean(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_mean_options *options) {
    NNK__DECLARE_CALL(call, nnk__mean, mean, ctx);
    if (!nnk__begin_call(call, ctx, "mean", mean, sizeof *mean)) return nnk__get_status(ctx);

    nnk__pool *pool = &mean->pool;
    const nnk_result *result = options ? &options->result : NULL;
    if (!nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &pool->x) ||
        !nnk__check_kernels(call, nnk__get_mean_kernels(pool->x.type)) ||
        !nnk__add_output(call, y, nnk__init_global_average(pool, x->shape), result, &pool->y) ||
        !nnk__check_type(ctx, "y", pool->y.type, pool->x.type))
        return ctx->status;
    if (pool->y.type == NNK_I8 && !nnk__resolve_mean_multiplier(call, mean, x->quantization.scale)) return ctx->status;
    return nnk__submit_node(call, nnk__get_mean_kernels(pool->x.type));
}
