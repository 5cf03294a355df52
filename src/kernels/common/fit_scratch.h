#pragma once

#include "core/node.h"
#include "isa/vector.h"

/* ---- Shrinking a tiling until its scratch fits ------------------------------------------------------------------ */

/* Sets `*tiling` from `size`, whose unit is the kernel's own. Returns the bytes of scratch that this tiling needs. */
typedef nnk__index nnk__set_tiling_fn(const nnk__node *node, nnk__tiling *tiling, nnk__index size);

/* Halves the size from `max_size` down to `min_size` until the scratch is at most `max_scratch_bytes`. Returns whether
 * it fits. In either case `config` holds the last tiling and its `scratch_bytes`. */
NNK__INLINE bool nnk__fit_tiling_to_scratch(const nnk__node *node, nnk__kernel_config *config,
                                            nnk__set_tiling_fn *set_tiling, nnk__index max_size, nnk__index min_size,
                                            nnk__index max_scratch_bytes) {
    for (nnk__index size = max_size;; size /= 2) {
        config->memory.scratch_bytes = set_tiling(node, &config->tiling, size);
        if (config->memory.scratch_bytes <= max_scratch_bytes) return true;
        if (size <= min_size) return false;
    }
}

/* One step for a kernel that shrinks several dimensions in an order of its own. The channels must exceed NNK__LANES. */
NNK__INLINE void nnk__halve_tile_channels(nnk__tiling *tiling) {
    NNK__ASSERT(tiling->channels > NNK__LANES);
    tiling->channels = nnk__round_up_to_lanes(tiling->channels / 2);
}
