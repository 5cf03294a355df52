#pragma once

#include "core/node.h"

/* ---- The node of an optimizer's weight update -------------------------------------------------------------------
 *
 * The state of SGD is one velocity per weight. The state of Adam is the first moment of every weight, then the second
 * moment of every weight, then the step count as a uint32_t.
 */

enum { NNK__WEIGHTS = NNK__Y, NNK__GRADIENT = NNK__X, NNK__STATE = NNK__SECOND_Y, NNK__SCHEDULE = NNK__Z };

typedef struct nnk__update {
    nnk__node node;
    float learning_rate; /* The learning rate, which the operand NNK__SCHEDULE scales. */
    float beta1, beta2;  /* SGD uses `beta1` as its momentum. */
    float epsilon;
    float weight_decay; /* The weight decay. */
} nnk__update;

/* State of a smaller magnitude is flushed to zero, because decaying state would otherwise become subnormal and slow. */
#define NNK__STATE_FLUSH_THRESHOLD 1e-30f
#define NNK__SECOND_MOMENT_FLUSH_THRESHOLD 1e-37f

/* The minimum of Adam's epsilon, which is far larger than the square root of a flushed second moment. */
#define NNK__MIN_EPSILON 1e-15f

NNK__INLINE const nnk__update *nnk__get_update(const nnk__node *node) {
    return (const nnk__update *)(const void *)node;
}

NNK__INLINE nnk__index nnk__get_weight_count(const nnk__node *node) {
    return nnk__get_element_count(&node->operands[NNK__WEIGHTS]);
}

NNK__INLINE void *nnk__get_adam_step_count_address(const nnk__kernel_args *args) {
    return (float *)args->data[NNK__STATE] + 2 * nnk__get_weight_count(args->node);
}

NNK__INLINE uint32_t nnk__get_adam_step_count(const nnk__kernel_args *args) {
    uint32_t step_count;
    nnk__memcpy(&step_count, nnk__get_adam_step_count_address(args), sizeof step_count);
    return step_count;
}

/* Adam increments its step count in a phase of one work item, so that every task of the update reads the same count. */
enum { NNK__ADAM_COUNT_PHASE, NNK__ADAM_UPDATE_PHASE, NNK__ADAM_PHASE_COUNT };

NNK__INLINE void nnk__configure_adam_phases(nnk__kernel_config *config) {
    config->phase_count = NNK__ADAM_PHASE_COUNT;
    config->first_phase_item_count = 1;
}

/* The count saturates at UINT32_MAX. */
NNK__STATIC void nnk__increment_adam_step_count(const nnk__kernel_args *args) {
    uint32_t step_count = nnk__get_adam_step_count(args);
    if (step_count < UINT32_MAX) step_count++;
    nnk__memcpy(nnk__get_adam_step_count_address(args), &step_count, sizeof step_count);
}
