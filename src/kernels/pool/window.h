#pragma once

#include "kernels/pool/common.h"

/* ---- Sliding-window pooling, for every type and layout ----------------------------------------------------------
 *
 * A work item is a region of y. Windows are clipped to the image instead of padded, so an f32 x needs no copy, and
 * neither do whole vectors of interleaved f16 or int8 channels. Any other x is packed as floats. The lanes run along
 * whatever is contiguous: the channels, adjacent outputs of a planar row, or the rows of one wide window.
 */

typedef struct nnk__pool_params {
    nnk__index x_tile_floats; /* The scratch that packed inputs take, before the staged outputs. 0 means no packing. */
} nnk__pool_params;

#define NNK__POOL_MAX_CHANNELS 256      /* The channels of a work item. */
#define NNK__POOL_MAX_OUTPUTS 16384     /* The outputs of a work item. */
#define NNK__POOL_SCRATCH_FLOATS 8192   /* The scratch that it aims for, which stays in the L1 cache. */
#define NNK__POOL_MIN_PACKED_WINDOWS 32 /* Transposing x pays only if the scratch holds this many windows. */
#define NNK__POOL_MIN_TRANSPOSED_CHANNELS 4

/* The lanes run along the outputs of a planar row if it has enough of them, and otherwise along the channels. */
NNK__INLINE nnk__tile_layout nnk__get_pool_layout(const nnk__pool *pool) {
    const nnk__index clipped_columns = pool->x.c.size > 1 ? 2 : 0;
    const bool is_planar =
        pool->x.w.stride == 1 && pool->window.w.stride <= 2 && pool->y.w.size >= NNK__LANES + clipped_columns;
    return is_planar ? NNK__PLANAR : NNK__INTERLEAVED;
}

/* Returns whether x is planar with rows so short that it is worth transposing, unless one window spans them. */
NNK__INLINE bool nnk__should_transpose_pool_input(const nnk__pool *pool) {
    return nnk__get_pool_layout(pool) == NNK__INTERLEAVED && pool->x.c.stride != 1 &&
           pool->x.c.size >= NNK__POOL_MIN_TRANSPOSED_CHANNELS && pool->y.w.size > 1;
}

/* Returns null if inputs of `x_type` must be packed as floats. */
NNK__INLINE nnk__pool_ukernel_fn *nnk__select_pool_ukernel(const nnk__pool *pool, nnk_type x_type) {
    if (x_type == NNK_F32) return pool->is_average ? nnk__avgpool_ukernel_f32 : nnk__maxpool_ukernel_f32;
    if (NNK__EMBEDDED) return NULL;
    if (NNK__WITH_F16 && x_type == NNK_F16)
        return pool->is_average ? nnk__avgpool_ukernel_f16 : nnk__maxpool_ukernel_f16;
    return NNK__WITH_I8 && pool->is_average ? nnk__avgpool_ukernel_i8 : NULL;
}

NNK__STATIC void nnk__run_pool_window(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    const nnk__tiling *tiling = &pool->node.config.tiling;
    const nnk__pool_params *params = NNK__GET_PARAMS(const nnk__pool_params, &pool->node.config);
    const nnk__tile_layout layout = nnk__get_pool_layout(pool);
    const bool stores_directly = nnk__can_access_directly(&pool->y, 0, tiling->channels, layout);
    float *scratch = (float *)args->scratch;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&pool->y, 1, tiling, item);
        const nnk__region inputs = nnk__clip_region(&pool->x, nnk__get_input_region(&pool->window, &outputs));
        const nnk__tile_view y_tile = stores_directly
                                          ? nnk__get_tensor_tile(args->data[NNK__Y], &pool->y, &outputs)
                                          : nnk__make_tile(scratch + params->x_tile_floats, &outputs, layout);
        const nnk_type x_type = params->x_tile_floats ? NNK_F32 : pool->x.type;
        nnk__tile_view x_tile = nnk__get_tensor_strides(&pool->x, &inputs);
        const void *x = nnk__get_element_address(args->data[NNK__X], pool->x.type,
                                                 nnk__get_offset(&pool->x, inputs.n, inputs.h, inputs.w, inputs.c));
        if (params->x_tile_floats) {
            const bool is_planar = pool->x.w.stride == 1 && !nnk__should_transpose_pool_input(pool);
            x_tile = nnk__make_tile(scratch, &inputs, is_planar ? NNK__PLANAR : NNK__INTERLEAVED);
            nnk__pack_input(&x_tile, args->data[NNK__X], &pool->x, &inputs);
            x = scratch;
        }
        nnk__pool_region(nnk__select_pool_ukernel(pool, x_type), pool, x_type, x, &x_tile, &inputs, &y_tile, &outputs,
                         layout);
        if (!stores_directly) nnk__store_output(&y_tile, args->data[NNK__Y], &pool->y, &outputs);
    }
}

/* Returns whether an f16 or int8 x can be read without packing, in blocks of `block_channels` channels. */
NNK__INLINE bool nnk__can_pool_unpacked(const nnk__pool *pool, nnk__index block_channels) {
    return nnk__select_pool_ukernel(pool, pool->x.type) && nnk__get_pool_layout(pool) == NNK__INTERLEAVED &&
           pool->x.c.stride == 1 && (pool->x.c.size - 1) % block_channels + 1 >= NNK__LANES;
}

/* Returns the number of inputs that a work item reads. */
NNK__INLINE nnk__index nnk__count_pool_inputs(const nnk__pool *pool, const nnk__tiling *tiling) {
    return nnk__min(nnk__get_input_extent(&pool->window.h, tiling->rows), pool->x.h.size) *
           nnk__min(nnk__get_input_extent(&pool->window.w, tiling->columns), pool->x.w.size) * tiling->channels;
}

NNK__STATIC bool nnk__configure_pool_window(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__pool *pool = nnk__get_pool(node);
    const nnk__tile_layout layout = nnk__get_pool_layout(pool);
    const nnk__index tap_count = nnk__multiply_saturating(pool->window.h.kernel_size, pool->window.w.kernel_size);
    const nnk__index target_floats =
        nnk__min(limits->scratch_bytes / (nnk__index)sizeof(float), NNK__POOL_SCRATCH_FLOATS);
    nnk__tiling *tiling = &config->tiling;
    nnk__pool_params *params = NNK__GET_PARAMS(nnk__pool_params, config);
    if (pool->x.type == NNK_I8 && pool->is_average && tap_count > NNK__MAX_EXACT_AVERAGE_TAPS) return false;

    const bool is_blocked = nnk__is_blocked(&pool->x.c) || nnk__is_blocked(&pool->y.c);
    tiling->channels =
        nnk__min(pool->y.c.size, is_blocked || layout == NNK__PLANAR
                                     ? NNK__LAYOUT_BLOCK
                                     : nnk__balance_block_size(pool->y.c.size, NNK__POOL_MAX_CHANNELS, NNK__LANES));

    /* Halves the channels, then the pixels, and then the channels again, until the scratch is small enough. */
    nnk__index pixel_count = NNK__POOL_MAX_OUTPUTS / tiling->channels;
    nnk__index scratch_floats;
    for (;;) {
        const bool packs_x = pool->x.type == NNK_F32 ? nnk__should_transpose_pool_input(pool) &&
                                                           tap_count <= target_floats / NNK__POOL_MIN_PACKED_WINDOWS
                                                     : !nnk__can_pool_unpacked(pool, tiling->channels);
        nnk__choose_pixel_tiling(tiling, &pool->y, pixel_count, NNK__LANES);
        tiling->images = 1;
        pixel_count = tiling->rows * tiling->columns;
        params->x_tile_floats = packs_x ? nnk__count_pool_inputs(pool, tiling) : 0;
        scratch_floats = params->x_tile_floats;
        if (!nnk__can_access_directly(&pool->y, 0, tiling->channels, layout))
            scratch_floats += pixel_count * tiling->channels;
        if (scratch_floats <= target_floats) break;
        /* One vector of one pixel may exceed the target, since a smaller work item would waste lanes. */
        if (pixel_count == 1 && tiling->channels <= NNK__LANES &&
            nnk__get_f32_bytes(scratch_floats) <=
                nnk__min(limits->scratch_bytes, nnk__get_f32_bytes(NNK__POOL_MAX_SCRATCH_FLOATS)))
            break;

        const bool is_planar = layout == NNK__PLANAR && pool->y.w.stride == 1;
        const nnk__index min_channels = !is_planar && pixel_count > 1 ? NNK__POOL_VECTORS * NNK__LANES : 1;
        if (tiling->channels > min_channels) {
            tiling->channels = tiling->channels > NNK__LANES ? nnk__round_up_to_lanes(tiling->channels / 2)
                                                             : (tiling->channels + 1) / 2;
        } else {
            pixel_count /= 2;
            if (!pixel_count) return false;
        }
    }
    config->memory.scratch_bytes = nnk__get_f32_bytes(scratch_floats);
    config->work_item_count = nnk__count_work_items(&pool->y, 1, tiling);
    config->cost.cycles = (float)nnk__get_element_count(&node->operands[NNK__Y]) * (float)tap_count / NNK__LANES;
    return true;
}

static const nnk__kernel nnk__pool_window = {"window", nnk__configure_pool_window, NULL, nnk__run_pool_window};
