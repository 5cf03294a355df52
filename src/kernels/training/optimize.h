#pragma once

#include "core/window.h"
#include "isa/vector.h"
#include "nodes/optimize.h"

/* ---- SGD with momentum, and AdamW: one elementwise pass over the weights, their gradient and their state -------- */

#define NNK__UPDATE_ITEM_WEIGHTS 4096 /* The weights of one work item. */

/* The cycles to update one vector of weights. */
#define NNK__SGD_VECTOR_CYCLES 6
#define NNK__ADAM_VECTOR_CYCLES 18

/* Adam takes the square of a gradient below this magnitude as 0, because that square could be subnormal. */
#define NNK__GRADIENT_FLUSH_THRESHOLD 1e-18f

/* A smaller power of beta does not affect a bias correction. */
#define NNK__MIN_BETA_POWER 1e-20

NNK__INLINE float nnk__get_learning_rate(const nnk__kernel_args *args) {
    const float *schedule = (const float *)args->data[NNK__SCHEDULE];
    return nnk__get_update(args->node)->learning_rate * (schedule ? *schedule : 1);
}

/* Returns the weights of the work items from `begin` to `end`. */
NNK__INLINE nnk__range nnk__get_update_range(const nnk__node *node, nnk__index begin, nnk__index end) {
    const nnk__range range = {begin * NNK__UPDATE_ITEM_WEIGHTS,
                              nnk__min(end * NNK__UPDATE_ITEM_WEIGHTS, nnk__get_weight_count(node))};
    return range;
}

/* Zeroes the lanes of `v` whose magnitude is below `threshold`. */
NNK__INLINE nnk__vec nnk__flush_to_zero(nnk__vec v, float threshold) {
    return nnk__select_lt(nnk__abs_f32(v), nnk__splat(threshold), nnk__zero(), v);
}

NNK__STATIC void nnk__run_sgd(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__update *update = nnk__get_update(args->node);
    const nnk__vec learning_rate = nnk__splat(nnk__get_learning_rate(args));
    const nnk__vec momentum = nnk__splat(update->beta1);
    const nnk__vec weight_decay = nnk__splat(update->weight_decay);
    const float *dw = (const float *)args->data[NNK__GRADIENT];
    float *w = (float *)args->data[NNK__WEIGHTS];
    float *velocity = (float *)args->data[NNK__STATE];
    const nnk__range range = nnk__get_update_range(args->node, begin, end);
    for (nnk__index i = range.begin; i < range.end; i += NNK__LANES) {
        const nnk__index count = range.end - i;
        const nnk__vec weight = nnk__load_n(w + i, count);
        nnk__vec direction = nnk__madd(weight, weight_decay, nnk__load_n(dw + i, count));
        if (velocity) {
            direction = nnk__madd(nnk__load_n(velocity + i, count), momentum, direction);
            direction = nnk__flush_to_zero(direction, NNK__STATE_FLUSH_THRESHOLD);
            nnk__store_n(velocity + i, direction, count);
        }
        nnk__store_n(w + i, nnk__msub(direction, learning_rate, weight), count);
    }
}

/* Returns 1 - beta^step_count, the factor by which a moment that started at 0 is too small. */
NNK__STATIC float nnk__compute_bias_correction(double beta, uint32_t step_count) {
    double power = 1;
    for (uint32_t exponent = step_count; exponent && power > NNK__MIN_BETA_POWER; exponent /= 2) {
        if (exponent % 2) power *= beta;
        beta = beta > NNK__MIN_BETA_POWER ? beta * beta : 0;
    }
    return (float)(1 - power);
}

NNK__STATIC void nnk__run_adam(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (args->phase == NNK__ADAM_COUNT_PHASE) {
        nnk__increment_adam_step_count(args);
        return;
    }
    const nnk__update *update = nnk__get_update(args->node);
    const uint32_t step_count = nnk__get_adam_step_count(args);
    const float learning_rate = nnk__get_learning_rate(args);
    const nnk__vec step_size = nnk__splat(learning_rate / nnk__compute_bias_correction(update->beta1, step_count));
    const nnk__vec weight_decay = nnk__splat(learning_rate * update->weight_decay);
    const nnk__vec root_correction =
        nnk__splat(1 / nnk__compute_sqrt(nnk__compute_bias_correction(update->beta2, step_count)));
    const nnk__vec epsilon = nnk__splat(update->epsilon);
    const nnk__vec one_minus_beta1 = nnk__splat(1 - update->beta1);
    const nnk__vec one_minus_beta2 = nnk__splat(1 - update->beta2);
    const nnk__vec beta2 = nnk__splat(update->beta2);
    const float *dw = (const float *)args->data[NNK__GRADIENT];
    float *w = (float *)args->data[NNK__WEIGHTS];
    float *first_moments = (float *)args->data[NNK__STATE];
    float *second_moments = first_moments + nnk__get_weight_count(args->node);
    const nnk__range range = nnk__get_update_range(args->node, begin, end);
    for (nnk__index i = range.begin; i < range.end; i += NNK__LANES) {
        const nnk__index count = range.end - i;
        const nnk__vec gradient = nnk__load_n(dw + i, count);
        nnk__vec first_moment = nnk__load_n(first_moments + i, count);
        nnk__vec second_moment = nnk__load_n(second_moments + i, count);
        nnk__vec weight = nnk__load_n(w + i, count);

        first_moment = nnk__madd(nnk__sub(gradient, first_moment), one_minus_beta1, first_moment);
        first_moment = nnk__flush_to_zero(first_moment, NNK__STATE_FLUSH_THRESHOLD);
        /* The gradient is scaled before it is squared, so that a large one overflows as late as possible. */
        const nnk__vec flushed_gradient = nnk__flush_to_zero(gradient, NNK__GRADIENT_FLUSH_THRESHOLD);
        const nnk__vec scaled_gradient = nnk__block_reassociation(nnk__mul(flushed_gradient, one_minus_beta2));
        second_moment = nnk__madd(scaled_gradient, flushed_gradient, nnk__mul(second_moment, beta2));
        second_moment = nnk__flush_to_zero(second_moment, NNK__SECOND_MOMENT_FLUSH_THRESHOLD);

        const nnk__vec denominator = nnk__madd(nnk__sqrt(second_moment), root_correction, epsilon);
        weight = nnk__msub(weight, weight_decay, weight);
        nnk__store_n(w + i, nnk__msub(nnk__div(first_moment, denominator), step_size, weight), count);
        nnk__store_n(first_moments + i, first_moment, count);
        nnk__store_n(second_moments + i, second_moment, count);
    }
}

NNK__INLINE void nnk__configure_update(const nnk__node *node, nnk__kernel_config *config, float vector_cycles) {
    config->work_item_count = nnk__divide_up(nnk__get_weight_count(node), NNK__UPDATE_ITEM_WEIGHTS);
    config->cost.cycles = vector_cycles * (float)nnk__get_weight_count(node) / NNK__LANES;
}

NNK__STATIC bool nnk__configure_sgd(const nnk__node *node, const nnk__memory_limits *limits,
                                    nnk__kernel_config *config) {
    (void)limits;
    nnk__configure_update(node, config, NNK__SGD_VECTOR_CYCLES);
    return true;
}

NNK__STATIC bool nnk__configure_adam(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)limits;
    nnk__configure_update(node, config, NNK__ADAM_VECTOR_CYCLES);
    nnk__configure_adam_phases(config);
    return true;
}

static const nnk__kernel nnk__sgd_map = {"map", nnk__configure_sgd, NULL, nnk__run_sgd};
static const nnk__kernel nnk__adam_map = {"map", nnk__configure_adam, NULL, nnk__run_adam};
