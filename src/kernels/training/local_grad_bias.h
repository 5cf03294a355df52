#pragma once

#include "kernels/common/split_k.h"
#include "kernels/conv/common.h"
#include "nodes/gradient.h"
#include "nodes/local.h"

/* ---- The gradient of a per-pixel bias: the sum of dy over the images --------------------------------------------
 *
 * In the node, `bias` describes dbias and `conv.y` describes dy. Scratch holds a tile of each.
 */

/* The limits for one work item. */
#define NNK__PIXEL_BIAS_GRAD_VALUES 2048
#define NNK__PIXEL_BIAS_GRAD_CHANNELS 64

/* The images are added one after another in f32, so a larger batch would exceed the documented error bound. */
#define NNK__PIXEL_BIAS_GRAD_MAX_IMAGES (16 * NNK__MAX_K_BLOCK_COUNT)

NNK__STATIC void nnk__run_pixel_bias_grad(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__local *local = nnk__get_local(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region region = nnk__get_output_region(&local->bias, 1, &args->node->config.tiling, item);
        const nnk__tile_view acc = nnk__make_interleaved_tile((float *)args->scratch, &region, region.channels);
        const nnk__tile_view dy_tile =
            nnk__make_interleaved_tile(acc.data + acc.image_stride, &region, region.channels);
        nnk__clear_lanes(acc.data, acc.image_stride);
        nnk__region image = region;
        for (image.n = 0; image.n < local->conv.y.n.size; image.n++) {
            nnk__pack_input(&dy_tile, args->data[NNK__DY], &local->conv.y, &image);
            nnk__add_floats(acc.data, dy_tile.data, acc.image_stride);
        }
        nnk__store_output(&acc, args->data[NNK__DBIAS], &local->bias, &region);
    }
}

NNK__STATIC bool nnk__configure_pixel_bias_grad(const nnk__node *node, const nnk__memory_limits *limits,
                                                nnk__kernel_config *config) {
    const nnk__local *local = nnk__get_local(node);
    const nnk__index tile_size = nnk__min(limits->scratch_bytes / nnk__get_f32_bytes(2), NNK__PIXEL_BIAS_GRAD_VALUES);
    nnk__tiling *tiling = &config->tiling;
    tiling->channels =
        nnk__balance_block_size(local->bias.c.size, nnk__min(tile_size, NNK__PIXEL_BIAS_GRAD_CHANNELS), 1);
    nnk__choose_pixel_tiling(tiling, &local->bias, tile_size / tiling->channels, NNK__LANES);
    config->memory.scratch_bytes = nnk__get_f32_bytes(2 * tile_size);
    config->work_item_count = nnk__count_work_items(&local->bias, 1, tiling);
    /* dy is copied, and then added. */
    config->cost.cycles = 2 * NNK__MEMORY_CYCLES_PER_BYTE * (float)node->operands[NNK__DY].bytes;
    return local->conv.y.n.size <= NNK__PIXEL_BIAS_GRAD_MAX_IMAGES;
}

static const nnk__kernel nnk__pixel_bias_grad = {"channel_reduce", nnk__configure_pixel_bias_grad, NULL,
                                                 nnk__run_pixel_bias_grad};
