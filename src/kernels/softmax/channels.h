#pragma once

#include "kernels/softmax/common.h"

/* ---- Three-pass softmax, vectorized across channels -------------------------------------------------------------
 *
 * A work item is a pixel. Each pass takes its channels in blocks that fit in the scratch, so any channel count works.
 * Contiguous f32 channels need no scratch.
 */

typedef struct nnk__softmax_channels_params {
    nnk__index block_channels;
} nnk__softmax_channels_params;

#define NNK__SOFTMAX_MAX_BLOCK_CHANNELS 1024
#define NNK__SOFTMAX_PIXEL_CYCLES 130.0f   /* The reductions across lanes, and the reciprocal. */
#define NNK__SOFTMAX_STAGING_CYCLES 250.0f /* The fixed cost of copying a pixel to the scratch and back. */

/* The exponentials stay in y or in the scratch for the third pass, if either holds them all. Otherwise that pass
 * computes them again. */
NNK__INLINE void nnk__compute_pixel_softmax(const nnk__kernel_args *args, nnk__region region, bool stores_directly) {
    const nnk__softmax *softmax = nnk__get_softmax(args->node);
    const nnk__softmax_scaling *scaling = nnk__get_softmax_scaling(softmax);
    const nnk__index channel_count = softmax->y.c.size;
    const nnk__index block_channels =
        NNK__GET_PARAMS(const nnk__softmax_channels_params, &softmax->node.config)->block_channels;
    const bool has_several_blocks = channel_count > block_channels;
    float *scratch = (float *)args->scratch;
    float *y = stores_directly ? nnk__get_tensor_tile(args->data[NNK__Y], &softmax->y, &region).data : NULL;
    const float *x = NULL;

    nnk__vec max_value = nnk__splat(-nnk__get_infinity());
    for (region.c = 0; region.c < channel_count; region.c += block_channels) {
        region.channels = nnk__min(block_channels, channel_count - region.c);
        x = nnk__get_or_pack_input(scratch, args->data[NNK__X], &softmax->x, &region).data;
        max_value = nnk__update_maxima(max_value, x, region.channels);
    }
    max_value = nnk__reduce_lanes(nnk__max_f32, max_value);

    nnk__vec sum = nnk__zero();
    for (region.c = 0; region.c < channel_count; region.c += block_channels) {
        region.channels = nnk__min(block_channels, channel_count - region.c);
        if (has_several_blocks) x = nnk__get_or_pack_input(scratch, args->data[NNK__X], &softmax->x, &region).data;
        const nnk__vec block_sum =
            nnk__store_exponentials(scaling, y ? y + region.c : scratch, x, region.channels, max_value);
        sum = scaling ? nnk__add_i32(sum, block_sum) : nnk__add(sum, block_sum);
    }
    sum = scaling ? nnk__reduce_lanes(nnk__add_i32, sum) : nnk__reduce_lanes(nnk__add, sum);

    const nnk__softmax_reciprocal reciprocal = nnk__invert_exp_sum(scaling, sum);
    for (region.c = 0; region.c < channel_count; region.c += block_channels) {
        const nnk__tile_view y_tile = nnk__make_interleaved_tile(y ? y + region.c : scratch, &region, block_channels);
        region.channels = nnk__min(block_channels, channel_count - region.c);
        if (has_several_blocks && !y) {
            x = nnk__get_or_pack_input(scratch, args->data[NNK__X], &softmax->x, &region).data;
            nnk__store_exponentials(scaling, scratch, x, region.channels, max_value);
        }
        nnk__normalize_exponentials(scaling, y_tile.data, region.channels, &reciprocal);
        if (!y) nnk__store_output(&y_tile, args->data[NNK__Y], &softmax->y, &region);
    }
}

NNK__STATIC void nnk__run_softmax_channels(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__softmax *softmax = nnk__get_softmax(args->node);
    const bool stores_directly = nnk__can_access_directly(&softmax->y, 0, softmax->y.c.size, NNK__INTERLEAVED);
    nnk__region pixel = nnk__get_output_region(&softmax->y, 1, &softmax->node.config.tiling, begin);
    for (nnk__index item = begin; item < end; item++) {
        nnk__compute_pixel_softmax(args, pixel, stores_directly);
        if (++pixel.w == softmax->y.w.size) {
            pixel.w = 0;
            pixel.h++;
        }
        if (pixel.h == softmax->y.h.size) {
            pixel.h = 0;
            pixel.n++;
        }
    }
}

NNK__STATIC bool nnk__configure_softmax_channels(const nnk__node *node, const nnk__memory_limits *limits,
                                                 nnk__kernel_config *config) {
    const nnk__softmax *softmax = nnk__get_softmax(node);
    const nnk__index channel_count = softmax->y.c.size;
    const bool is_zero_copy = nnk__can_access_directly(&softmax->x, 0, channel_count, NNK__INTERLEAVED) &&
                              nnk__can_access_directly(&softmax->y, 0, channel_count, NNK__INTERLEAVED);
    const nnk__index block_channels = nnk__min(
        nnk__min(limits->scratch_bytes / (nnk__index)sizeof(float), NNK__SOFTMAX_MAX_BLOCK_CHANNELS), channel_count);
    NNK__GET_PARAMS(nnk__softmax_channels_params, config)->block_channels = block_channels;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = tiling->rows = tiling->columns = 1;
    tiling->channels = channel_count;
    config->memory.scratch_bytes = is_zero_copy ? 0 : nnk__get_f32_bytes(block_channels);
    config->work_item_count = nnk__count_work_items(&softmax->y, 1, tiling);

    const float copy_cycles = nnk__estimate_copy_cycles(&softmax->x, NNK__INTERLEAVED, channel_count, 1) +
                              nnk__estimate_copy_cycles(&softmax->y, NNK__INTERLEAVED, channel_count, 1);
    const float staging_cycles = is_zero_copy ? 0 : NNK__SOFTMAX_STAGING_CYCLES + copy_cycles * (float)channel_count;
    const float vector_cycles = nnk__get_softmax_vector_cycles(softmax) * (float)nnk__get_vector_count(channel_count);
    config->cost.cycles = (float)config->work_item_count * (NNK__SOFTMAX_PIXEL_CYCLES + vector_cycles + staging_cycles);
    return true;
}

static const nnk__kernel nnk__softmax_channels = {"channels", nnk__configure_softmax_channels, NULL,
                                                  nnk__run_softmax_channels};
