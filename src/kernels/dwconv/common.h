#pragma once

#include "kernels/conv/epilogue.h"
#include "ukernels/dwconv.h"

/* ---- What the depthwise kernels share. Their blocks of channels span groups ------------------------------------- */

/* Returns the weights of the block of `tiling.channels` output channels with the index `block`. */
NNK__INLINE nnk__region nnk__get_dwconv_filter_block(const nnk__conv *conv, nnk__index block) {
    const nnk__index block_size = conv->node.config.tiling.channels;
    return nnk__get_filter_region(conv, block * block_size, nnk__min(block_size, conv->y.c.size - block * block_size));
}

/* Configures one packing item, of `block_lanes` 32-bit lanes, for each block of output channels. */
NNK__INLINE void nnk__configure_dwconv_packing(const nnk__conv *conv, nnk__kernel_config *config,
                                               nnk__index block_lanes) {
    config->packed_operand_mask = NNK__BIT(NNK__W);
    config->pack_item_count = nnk__divide_up(conv->y.c.size, config->tiling.channels);
    config->memory.packed_bytes = nnk__get_f32_bytes(nnk__multiply_saturating(config->pack_item_count, block_lanes));
}

/* Returns the size of the last block when `extent` is divided into blocks of `block_size`. */
NNK__INLINE nnk__index nnk__get_last_block_size(nnk__index extent, nnk__index block_size) {
    return (extent - 1) % block_size + 1;
}
