#pragma once

#include "nodes/optimize.h"
#include "reference/common.h"
#include "reference/math.h"

/* ---- Reference kernels of the optimizers. A work item is one weight --------------------------------------------- */

/* Rounds `value` to float, or returns 0 if its magnitude is less than `threshold`. */
NNK__INLINE float nnk__reference_flush_to_zero(double value, float threshold) {
    return value > -threshold && value < threshold ? 0 : (float)value;
}

NNK__INLINE double nnk__reference_learning_rate(const nnk__kernel_args *args) {
    return nnk__get_update(args->node)->learning_rate * nnk__read_channel(args, NNK__SCHEDULE, 0, 1);
}

/* ---- SGD with momentum and L2 weight decay ---------------------------------------------------------------------- */

NNK__STATIC bool nnk__configure_sgd_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                              nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_reference(nnk__get_weight_count(node), config);
}

NNK__STATIC void nnk__run_sgd_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__update *update = nnk__get_update(args->node);
    const double learning_rate = nnk__reference_learning_rate(args);
    const double momentum = update->beta1;
    const float *dw = (const float *)args->data[NNK__GRADIENT];
    float *w = (float *)args->data[NNK__WEIGHTS];
    float *velocity = (float *)args->data[NNK__STATE];
    for (nnk__index i = begin; i < end; i++) {
        double direction = dw[i] + (double)update->weight_decay * w[i];
        if (velocity) {
            velocity[i] = nnk__reference_flush_to_zero(momentum * velocity[i] + direction, NNK__STATE_FLUSH_THRESHOLD);
            direction = velocity[i];
        }
        w[i] = (float)(w[i] - learning_rate * direction);
    }
}

static const nnk__kernel nnk__sgd_reference = {"reference", nnk__configure_sgd_reference, NULL, nnk__run_sgd_reference};

/* ---- Adam with decoupled weight decay (AdamW) ------------------------------------------------------------------- */

NNK__STATIC bool nnk__configure_adam_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    (void)limits;
    nnk__configure_adam_phases(config);
    return nnk__configure_reference(nnk__get_weight_count(node), config);
}

NNK__STATIC void nnk__run_adam_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (args->phase == NNK__ADAM_COUNT_PHASE) {
        nnk__increment_adam_step_count(args);
        return;
    }
    const nnk__update *update = nnk__get_update(args->node);
    const double learning_rate = nnk__reference_learning_rate(args);
    const double beta1 = update->beta1;
    const double beta2 = update->beta2;
    const double bias_correction1 = 1 - nnk__reference_pow(beta1, nnk__get_adam_step_count(args));
    const double bias_correction2 = 1 - nnk__reference_pow(beta2, nnk__get_adam_step_count(args));
    const float *dw = (const float *)args->data[NNK__GRADIENT];
    float *w = (float *)args->data[NNK__WEIGHTS];
    float *first_moments = (float *)args->data[NNK__STATE];
    float *second_moments = first_moments + nnk__get_weight_count(args->node);
    for (nnk__index i = begin; i < end; i++) {
        const double gradient = dw[i];
        first_moments[i] =
            nnk__reference_flush_to_zero(beta1 * first_moments[i] + (1 - beta1) * gradient, NNK__STATE_FLUSH_THRESHOLD);
        second_moments[i] = nnk__reference_flush_to_zero(beta2 * second_moments[i] + (1 - beta2) * gradient * gradient,
                                                         NNK__SECOND_MOMENT_FLUSH_THRESHOLD);
        const double denominator = nnk__reference_sqrt(second_moments[i] / bias_correction2) + update->epsilon;
        const double decayed = w[i] * (1 - learning_rate * update->weight_decay);
        w[i] = (float)(decayed - learning_rate * first_moments[i] / bias_correction1 / denominator);
    }
}

static const nnk__kernel nnk__adam_reference = {"reference", nnk__configure_adam_reference, NULL,
                                                nnk__run_adam_reference};
