#pragma once

#include "nodes/he_normal.h"
#include "ukernels/math.h"

/* ---- He initialization: Marsaglia's polar method on a SplitMix64 generator --------------------------------------
 *
 * A work item is two adjacent weights. Each has its own random stream, so the values do not depend on the task count.
 * The operator runs once per model, so this scalar kernel is its only one, and is reported as "reference".
 */

#define NNK__SPLITMIX_INCREMENT UINT64_C(0x9e3779b97f4a7c15)
#define NNK__NORMAL_PAIR_CYCLES 100.0f

/* The output function of SplitMix64. */
NNK__INLINE uint64_t nnk__mix_bits(uint64_t state) {
    state = (state ^ state >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    state = (state ^ state >> 27) * UINT64_C(0x94d049bb133111eb);
    return state ^ state >> 31;
}

/* Converts random bits to a uniform value in [-1, 1] that is never 0. */
NNK__INLINE float nnk__convert_to_uniform(uint32_t bits) { return (float)((int32_t)bits | 1) / 2147483648.0f; }

NNK__STATIC bool nnk__configure_he_normal(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    (void)limits;
    config->work_item_count = nnk__divide_up(nnk__get_element_count(&node->operands[NNK__Y]), 2);
    config->cost.cycles = NNK__NORMAL_PAIR_CYCLES * (float)config->work_item_count;
    return true;
}

NNK__STATIC void nnk__run_he_normal(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__he_normal *op = nnk__get_he_normal(args->node);
    const nnk__index weight_count = nnk__get_element_count(&op->node.operands[NNK__Y]);
    const uint64_t mixed_seed = nnk__mix_bits(op->seed + NNK__SPLITMIX_INCREMENT);
    float *w = (float *)args->data[NNK__Y];
    for (nnk__index item = begin; item < end; item++) {
        uint64_t state = nnk__mix_bits(mixed_seed + (uint64_t)item * NNK__SPLITMIX_INCREMENT);
        float u, v;
        float radius_squared;
        do {
            state += NNK__SPLITMIX_INCREMENT;
            const uint64_t bits = nnk__mix_bits(state);
            u = nnk__convert_to_uniform((uint32_t)(bits >> 32));
            v = nnk__convert_to_uniform((uint32_t)bits);
            radius_squared = u * u + v * v;
        } while (radius_squared >= 1);
        const float factor = op->stddev * nnk__compute_sqrt(-2 * nnk__compute_log(radius_squared) / radius_squared);
        w[2 * item] = u * factor;
        if (2 * item + 1 < weight_count) w[2 * item + 1] = v * factor;
    }
}

static const nnk__kernel nnk__he_normal_scalar = {"reference", nnk__configure_he_normal, NULL, nnk__run_he_normal};
