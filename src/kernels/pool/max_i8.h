#pragma once

#include "kernels/pool/common.h"

/* ---- Int8 max pooling of interleaved tensors, with four channels in each lane and no scratch -------------------- */

#define NNK__MAXPOOL_I8_MAX_OUTPUTS 32768 /* The outputs of a work item. */

/* Returns a tile whose 32-bit values are groups of four channels of `region`. */
NNK__INLINE nnk__tile_view nnk__get_i8x4_tile(void *data, const nnk__view *view, const nnk__region *region) {
    void *first = nnk__get_element_address(data, NNK_I8, nnk__get_offset(view, region->n, region->h, region->w, 0));
    const nnk__tile_view tile = {(float *)first, 0, view->h.stride / 4, view->w.stride / 4, 1};
    return tile;
}

NNK__STATIC void nnk__run_maxpool_i8(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    for (nnk__index item = begin; item < end; item++) {
        nnk__region outputs = nnk__get_output_region(&pool->y, 1, &pool->node.config.tiling, item);
        const nnk__region inputs = nnk__clip_region(&pool->x, nnk__get_input_region(&pool->window, &outputs));
        const nnk__tile_view x_tile = nnk__get_i8x4_tile(args->data[NNK__X], &pool->x, &inputs);
        const nnk__tile_view y_tile = nnk__get_i8x4_tile(args->data[NNK__Y], &pool->y, &outputs);
        outputs.channels /= 4;
        nnk__pool_region(nnk__maxpool_ukernel_i8x4, pool, NNK_F32, x_tile.data, &x_tile, &inputs, &y_tile, &outputs,
                         NNK__INTERLEAVED);
    }
}

NNK__STATIC bool nnk__configure_maxpool_i8(const nnk__node *node, const nnk__memory_limits *limits,
                                           nnk__kernel_config *config) {
    (void)limits;
    const nnk__pool *pool = nnk__get_pool(node);
    const nnk__index channel_count = pool->x.c.size;
    if (channel_count % 4 || channel_count < NNK__VECTOR_BYTES) return false;
    if (!nnk__has_tile_layout(&pool->x, 0, channel_count, NNK__INTERLEAVED) ||
        !nnk__has_tile_layout(&pool->y, 0, channel_count, NNK__INTERLEAVED))
        return false;
    nnk__choose_pixel_tiling(&config->tiling, &pool->y, NNK__MAXPOOL_I8_MAX_OUTPUTS / channel_count, 1);
    config->tiling.images = 1;
    config->tiling.channels = channel_count;
    config->work_item_count = nnk__count_work_items(&pool->y, 1, &config->tiling);
    config->cost.cycles = (float)node->operands[NNK__Y].bytes * (float)pool->window.h.kernel_size *
                          (float)pool->window.w.kernel_size / NNK__VECTOR_BYTES;
    return true;
}

static const nnk__kernel nnk__maxpool_i8 = {"maxpool_i8", nnk__configure_maxpool_i8, NULL, nnk__run_maxpool_i8};
