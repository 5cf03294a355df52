#pragma once

#include "api/learning.h"
#include "nodes/optimize.h"
#include "ops/training/common.h"

/* ---- Validation that the optimizers share ----------------------------------------------------------------------- */

NNK__STATIC bool nnk__check_nonnegative(nnk_context *ctx, const char *name, float value) {
    if (nnk__is_finite(value) && value >= 0) return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s must be finite and at least 0", name);
}

/* Checks the coefficient of an exponential moving average. */
NNK__STATIC bool nnk__check_decay_rate(nnk_context *ctx, const char *name, float value) {
    if (nnk__is_finite(value) && value >= 0 && value < 1) return true;
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s must be at least 0 and less than 1", name);
}

/* Adds the operands w, dw and schedule, and checks the learning rate and the weight decay in `update`. */
NNK__STATIC bool nnk__add_update_operands(nnk__call *call, const nnk__update *update, nnk_tensor *w,
                                          const nnk_tensor *dw, const nnk_tensor *schedule) {
    nnk_context *ctx = call->ctx;
    if (!nnk__add_updated_tensor(call, NNK__WEIGHTS, "w", w) ||
        !nnk__add_tensor(call, NNK__GRADIENT, "dw", dw, nnk__infer_tensor_kind(dw)) ||
        !nnk__check_sizes(ctx, "dw", &dw->shape, &w->shape) ||
        !nnk__check_same_layout(ctx, "dw", dw->shape.layout, "w", w->shape.layout) ||
        !nnk__check_element_count(call, NNK__GRADIENT, nnk__get_weight_count(call->node)) ||
        !nnk__add_vector_input(call, NNK__SCHEDULE, "schedule", schedule, NNK_F32, 1) || !nnk__check_all_f32(call, 0) ||
        !nnk__check_nonnegative(ctx, "learning_rate", update->learning_rate))
        return false;
    if (nnk__is_zero(update->learning_rate))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "learning_rate is 0, so w would never change");
    return nnk__check_nonnegative(ctx, "weight_decay", update->weight_decay);
}

/* ---- nnk_sgd() -------------------------------------------------------------------------------------------------- */

NNK__STATIC bool nnk__resolve_sgd(nnk__call *call, nnk__update *update, nnk_tensor *w, const nnk_tensor *dw,
                                  nnk_tensor *velocity, const nnk_sgd_options *options) {
    nnk_context *ctx = call->ctx;
    if (!options) return NNK__FAIL(ctx, NNK_ERROR_NULL, "options is null");
    update->learning_rate = options->learning_rate;
    update->beta1 = options->momentum;
    update->weight_decay = options->weight_decay;
    if (!nnk__add_update_operands(call, update, w, dw, options->schedule) ||
        !nnk__check_decay_rate(ctx, "momentum", options->momentum))
        return false;
    if (options->momentum > 0)
        return nnk__add_updated_tensor(call, NNK__STATE, "velocity", velocity) &&
               nnk__check_element_count(call, NNK__STATE, nnk__get_weight_count(&update->node));
    if (velocity) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "velocity is set, but momentum is 0");
    return true;
}

NNK_API nnk_status nnk_sgd(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *velocity,
                           const nnk_sgd_options *options) {
    nnk__call call;
    nnk__update update;
    if (!nnk__begin_call(&call, ctx, "sgd", &update, sizeof update) ||
        !nnk__resolve_sgd(&call, &update, w, dw, velocity, options))
        return nnk__get_status(ctx);
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__sgd_kernels));
}

/* ---- nnk_adam() ------------------------------------------------------------------------------------------------- */

NNK_API nnk_adam_options nnk_adam_defaults(void) {
    const nnk_adam_options defaults = {0.001f, 0.9f, 0.999f, 1e-8f, 0, NULL};
    return defaults;
}

NNK__STATIC bool nnk__resolve_adam(nnk__call *call, nnk__update *update, nnk_tensor *w, const nnk_tensor *dw,
                                   nnk_tensor *state, const nnk_adam_options *options) {
    nnk_context *ctx = call->ctx;
    update->learning_rate = options->learning_rate;
    update->beta1 = options->beta1;
    update->beta2 = options->beta2;
    update->epsilon = options->epsilon;
    update->weight_decay = options->weight_decay;
    if (!nnk__add_update_operands(call, update, w, dw, options->schedule) ||
        !nnk__check_decay_rate(ctx, "beta1", options->beta1) || !nnk__check_decay_rate(ctx, "beta2", options->beta2))
        return false;
    if (!nnk__is_finite(options->epsilon) || options->epsilon < NNK__MIN_EPSILON)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                         "epsilon must be finite and at least 1e-15; start from nnk_adam_defaults()");
    if (options->beta2 <= 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "beta2 is 0; start from nnk_adam_defaults()");
    return nnk__add_updated_tensor(call, NNK__STATE, "state", state) &&
           nnk__check_element_count(call, NNK__STATE, NNK_ADAM_STATE(nnk__get_weight_count(&update->node)));
}

NNK_API nnk_status nnk_adam(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *state,
                            const nnk_adam_options *options) {
    const nnk_adam_options defaults = nnk_adam_defaults();
    nnk__call call;
    nnk__update update;
    if (!nnk__begin_call(&call, ctx, "adam", &update, sizeof update) ||
        !nnk__resolve_adam(&call, &update, w, dw, state, options ? options : &defaults))
        return nnk__get_status(ctx);
    return nnk__submit_node(&call, nnk__get_training_kernels(nnk__adam_kernels));
}
