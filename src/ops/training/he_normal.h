#pragma once

#include "api/learning.h"
#include "nodes/he_normal.h"
#include "ops/training/common.h"

/* ---- nnk_he_normal() -------------------------------------------------------------------------------------------- */

NNK__STATIC bool nnk__check_gain(nnk_context *ctx, float gain) {
    if (nnk__is_valid_scale(gain)) return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "gain must be positive and finite");
}

NNK_API nnk_status nnk_he_normal(nnk_context *ctx, nnk_tensor *w, float gain, uint64_t seed) {
    nnk__call call;
    nnk__he_normal op;
    if (!nnk__begin_call(&call, ctx, "he_normal", &op, sizeof op) || !nnk__add_updated_tensor(&call, NNK__Y, "w", w) ||
        !nnk__check_gain(ctx, gain))
        return nnk__get_status(ctx);
    op.seed = seed;
    /* The divisor is the fan-in of a filter. */
    op.stddev = nnk__compute_sqrt(gain / ((float)w->shape.c * (float)w->shape.h * (float)w->shape.w));
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__he_normal_kernels));
}
