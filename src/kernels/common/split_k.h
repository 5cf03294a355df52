#pragma once

#include "kernels/common/work_items.h"

/* ---- Split-K: a deterministic parallel reduction over a whole batch ---------------------------------------------
 *
 * The reduction is divided into splits by its sizes alone. The first phase computes each split's partial sums into the
 * shared scratch, and the second adds them in order, so the result does not depend on the task count. A single split
 * needs only the second phase, and no shared scratch.
 */

/* Splits are added until there are this many work items. */
#define NNK__SPLIT_K_WORK_ITEMS 8

/* The parameters of a split-K kernel that needs no others. */
typedef struct nnk__split_k_params {
    nnk__index split_count;
} nnk__split_k_params;

/* Sets the phases, work items, shared scratch and cycles of `config`, and returns the split count. The result has
 * `block_count` independent blocks, and the partial sums of one take `block_bytes`. The reduction takes `cycles`, and
 * is worth at most `max_split_count` splits. */
NNK__STATIC nnk__index nnk__configure_split_k(nnk__kernel_config *config, const nnk__memory_limits *limits,
                                              nnk__index block_count, nnk__index block_bytes,
                                              nnk__index max_split_count, float cycles) {
    nnk__index split_count = 1;
    while (limits->can_pack_weights && 2 * split_count <= max_split_count &&
           block_count * split_count < NNK__SPLIT_K_WORK_ITEMS)
        split_count *= 2;
    config->work_item_count = block_count;
    config->cost.cycles = cycles;
    if (split_count > 1) {
        config->phase_count = 2;
        config->first_phase_item_count = block_count * split_count;
        config->cost.first_phase_cycles = cycles;
        config->memory.shared_scratch_bytes = nnk__multiply_saturating(config->first_phase_item_count, block_bytes);
        config->cost.cycles = NNK__MEMORY_CYCLES_PER_BYTE * (float)config->memory.shared_scratch_bytes;
    }
    return split_count;
}

NNK__INLINE bool nnk__is_partial_sum_phase(const nnk__kernel_args *args) {
    return args->phase + 1 < args->node->config.phase_count;
}

/* Returns the part of [0, extent) that belongs to `split`. */
NNK__INLINE nnk__range nnk__get_split_range(nnk__index extent, nnk__index split_count, nnk__index split) {
    const nnk__range range = {nnk__get_partition_start(extent, split_count, split),
                              nnk__get_partition_start(extent, split_count, split + 1)};
    return range;
}

/* Adds `count` floats of `source` to `target`. */
NNK__INLINE void nnk__add_floats(float *target, const float *source, nnk__index count) {
    const nnk__copy_dim rows = {1, 0, 0};
    const nnk__copy_dim columns = {count, 1, 1};
    nnk__add_rows(source, target, rows, columns);
}
