#pragma once

#include "kernels/softmax/common.h"

/* ---- Softmax of few channels, vectorized across pixels ----------------------------------------------------------
 *
 * A work item is a block of pixels with all their channels, packed as a planar tile whose planes are whole vectors.
 * If an int8 tensor has enough values to repay it, the scratch starts with a lookup table of exponentials.
 */

typedef struct nnk__softmax_pixels_params {
    nnk__index table_size; /* NNK__EXP_TABLE_SIZE, or 0 without a table. */
} nnk__softmax_pixels_params;

#define NNK__SOFTMAX_MAX_PLANES 512
#define NNK__SOFTMAX_TILE_FLOATS 4096 /* A tile exceeds this size only to hold one vector of pixels. */
#define NNK__SOFTMAX_MIN_LOOKUPS (3 * NNK__EXP_TABLE_SIZE / 2)
#define NNK__SOFTMAX_TILE_CYCLES 300.0f /* The fixed cost of a work item, with its two copies. */

NNK__STATIC void nnk__run_softmax_pixels(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__softmax *softmax = nnk__get_softmax(args->node);
    const nnk__softmax_scaling *scaling = nnk__get_softmax_scaling(softmax);
    const nnk__index table_size =
        scaling ? NNK__GET_PARAMS(const nnk__softmax_pixels_params, &softmax->node.config)->table_size : 0;
    float *table = (float *)args->scratch;
    if (table_size) nnk__fill_exp_table(table, scaling);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region region = nnk__get_output_region(&softmax->y, 1, &softmax->node.config.tiling, item);
        const nnk__index plane_stride = nnk__round_up_to_lanes(nnk__get_pixel_count(&region));
        const nnk__index tile_floats = plane_stride * region.channels;
        nnk__tile_view tile = nnk__make_planar_tile(table + table_size, &region, region.columns);
        tile.channel_stride = plane_stride;
        for (nnk__index plane_end = plane_stride; plane_end <= tile_floats; plane_end += plane_stride)
            nnk__store(tile.data + plane_end - NNK__LANES, nnk__zero());
        nnk__pack_input(&tile, args->data[NNK__X], &softmax->x, &region);
        if (table_size) nnk__look_up_planar_exponentials(tile.data, plane_stride, tile_floats, table);
        for (nnk__index pixel = 0; pixel < plane_stride; pixel += NNK__LANES)
            nnk__softmax_ukernel_planar(scaling, table_size != 0, tile.data + pixel, plane_stride, tile_floats);
        nnk__store_output(&tile, args->data[NNK__Y], &softmax->y, &region);
    }
}

NNK__STATIC bool nnk__configure_softmax_pixels(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    const nnk__softmax *softmax = nnk__get_softmax(node);
    const nnk__view *y = &softmax->y;
    const nnk__index channel_count = y->c.size;
    if (channel_count > NNK__SOFTMAX_MAX_PLANES) return false;
    const bool uses_table =
        nnk__get_softmax_scaling(softmax) &&
        nnk__round_up_to_lanes(y->n.size * y->h.size * y->w.size) * channel_count > NNK__SOFTMAX_MIN_LOOKUPS;
    const nnk__index table_size = uses_table ? NNK__EXP_TABLE_SIZE : 0;
    const nnk__index max_tile_floats = nnk__min(limits->scratch_bytes / (nnk__index)sizeof(float) - table_size,
                                                nnk__max(NNK__SOFTMAX_TILE_FLOATS, channel_count * NNK__LANES));
    const nnk__index max_plane_vectors = max_tile_floats / NNK__LANES / channel_count;
    if (max_plane_vectors < 1) return false;

    NNK__GET_PARAMS(nnk__softmax_pixels_params, config)->table_size = table_size;
    nnk__tiling *tiling = &config->tiling;
    tiling->channels = channel_count;
    nnk__choose_pixel_tiling(tiling, y, max_plane_vectors * NNK__LANES, NNK__LANES);
    const nnk__index pixel_count = nnk__get_tile_pixel_count(tiling);
    config->memory.scratch_bytes = nnk__get_f32_bytes(table_size + nnk__round_up_to_lanes(pixel_count) * channel_count);
    config->work_item_count = nnk__count_work_items(y, 1, tiling);

    const float vector_cycles = uses_table ? NNK__SOFTMAX_LOOKUP_CYCLES : nnk__get_softmax_vector_cycles(softmax);
    const float copy_cycles = nnk__estimate_copy_cycles(&softmax->x, NNK__PLANAR, channel_count, pixel_count);
    const float plane_cycles =
        vector_cycles * (float)nnk__get_vector_count(pixel_count) + 2 * (float)pixel_count * copy_cycles;
    config->cost.cycles =
        (float)config->work_item_count * (NNK__SOFTMAX_TILE_CYCLES + (float)channel_count * plane_cycles);
    if (uses_table) config->cost.cycles += NNK__EXP_TABLE_CYCLES;
    return true;
}

static const nnk__kernel nnk__softmax_pixels = {"pixels", nnk__configure_softmax_pixels, NULL, nnk__run_softmax_pixels};
