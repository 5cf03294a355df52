#pragma once

#include "kernels/elementwise/common.h"

/* ---- The general elementwise kernel, for every type and layout --------------------------------------------------
 *
 * A work item is a region, processed in the layout of y and in a working type: f32, or f16 if all tensors have that
 * type and one pass suffices. A tensor with that layout and type is accessed directly, and any other is staged in the
 * scratch. x and y share the first staging tile, and z has the second.
 */

typedef struct nnk__elementwise_staging {
    bool is_zero_copy[NNK__ELEMENTWISE_TILES];
} nnk__elementwise_staging;

/* The outputs of a work item. A single pass streams through memory. A second pass must find its data in the L2 cache,
 * and a staging tile must stay in the L1 cache. */
#define NNK__SINGLE_PASS_OUTPUTS 65536
#define NNK__TWO_PASS_OUTPUTS 16384
#define NNK__STAGED_OUTPUTS 2048

/* A work item that transposes has at least this extent on the axis along which x is contiguous, if it can. */
#define NNK__MIN_TRANSPOSED_EXTENT 16

#define NNK__STAGED_VECTOR_CYCLES 8

NNK__INLINE void nnk__swap_input_tiles(nnk__elementwise_tiles *tiles) {
    void *x_data = tiles->data[NNK__TILE_X];
    const nnk__tile_view x_strides = tiles->strides[NNK__TILE_X];
    nnk__alias_tile(tiles, NNK__TILE_X, NNK__TILE_Z);
    tiles->data[NNK__TILE_Z] = x_data;
    tiles->strides[NNK__TILE_Z] = x_strides;
}

/* Computes the tile of y from those of x and z, which hold floats. */
typedef void nnk__float_tile_fn(const nnk__kernel_args *args, nnk__elementwise_tiles *tiles);

NNK__STATIC void nnk__compute_float_tile(const nnk__kernel_args *args, nnk__elementwise_tiles *tiles) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    nnk__float_formula formula = NNK_ZEROED;
    formula.activation = &op->activation;
    formula.slopes = nnk__get_channel_values(args, NNK__SLOPES);
    if (op->kind == NNK__NORMALIZE) {
        formula.scale = nnk__get_channel_values(args, NNK__W);
        formula.variance = nnk__get_channel_values(args, NNK__VARIANCE);
        formula.epsilon = op->params.normalize.epsilon;
        if (!op->params.normalize.only_scales) {
            formula.shift = nnk__get_channel_values(args, NNK__BIAS);
            formula.mean = nnk__get_channel_values(args, NNK__MEAN);
        }
        if (formula.mean.data && tiles->type == NNK_F32 && nnk__has_large_mean(&formula, &tiles->region))
            nnk__subtract_mean(&formula, tiles);
    } else if (op->kind == NNK__DEQUANTIZE) {
        /* Packing x has subtracted its zero point. */
        formula.scale.data = &op->params.quantized.scale;
        formula.scale.type = NNK_F32;
    } else if (!nnk__streams_second_input(op)) {
        const nnk__channel_values z = {
            nnk__get_element_address(args->data[NNK__Z], op->z.type, tiles->region.n * op->z.n.stride), op->z.type,
            op->z.c.stride};
        if (nnk__get_broadcast_method(op->params.binary.op) == NNK__BROADCAST_AS_SHIFT)
            formula.shift = z;
        else
            formula.scale = z;
    } else {
        formula.binary_ukernel = nnk__select_binary_ukernel(tiles->type, op->params.binary.op);
        if (op->params.binary.is_reversed) nnk__swap_input_tiles(tiles);
    }
    nnk__apply_float_formula(&formula, tiles);
}

/* Quantizes the `count` values of the staging tile `x` in place. It is not inlined, so that floats do not pay for its
 * stack frame. */
NNK__NOINLINE void nnk__compute_quantized_tile(const nnk__elementwise *op, float *x, const float *z, nnk__index count) {
    nnk__i8_exact_constants constants;
    nnk__init_i8_exact_constants(&constants, &op->params.quantized, op->y.zero_point);
    nnk__elementwise_ukernel_i8_exact(op->kind, &constants, x, z, count);
}

/* Copies the tile of x to that of y. */
NNK__STATIC void nnk__copy_elementwise_tile(const nnk__elementwise_tiles *tiles) {
    const nnk__region *region = &tiles->region;
    const nnk__tile_view *y = &tiles->strides[NNK__TILE_Y];
    const nnk__tile_view *x = &tiles->strides[NNK__TILE_X];
    nnk__copy_dim dims[NNK__COPY_RANK] = {{region->channels, x->channel_stride, y->channel_stride},
                                          {region->columns, x->column_stride, y->column_stride},
                                          {region->rows, x->row_stride, y->row_stride},
                                          {region->images, x->image_stride, y->image_stride}};
    if (tiles->type == NNK_F32) {
        nnk__copy_strided((float *)tiles->data[NNK__TILE_Y], (const float *)tiles->data[NNK__TILE_X], dims);
        return;
    }
    nnk__coalesce_copy_dims(dims);
    const nnk__index element_bytes = nnk__get_element_bytes(tiles->type);
    size_t run_bytes = (size_t)element_bytes;
    if (dims[0].source_stride == 1 && dims[0].target_stride == 1) {
        /* One call copies all of dimension 0, so the innermost loop iterates over dimension 1. */
        run_bytes *= (size_t)dims[0].count;
        dims[0] = dims[1];
        dims[1].count = 1;
    }
    const nnk__copy_dim runs = dims[0];
    for (nnk__index i3 = 0; i3 < dims[3].count; i3++) {
        for (nnk__index i2 = 0; i2 < dims[2].count; i2++) {
            for (nnk__index i1 = 0; i1 < dims[1].count; i1++) {
                const nnk__index y_offset =
                    i3 * dims[3].target_stride + i2 * dims[2].target_stride + i1 * dims[1].target_stride;
                const nnk__index x_offset =
                    i3 * dims[3].source_stride + i2 * dims[2].source_stride + i1 * dims[1].source_stride;
                char *target = (char *)tiles->data[NNK__TILE_Y] + y_offset * element_bytes;
                const char *source = (const char *)tiles->data[NNK__TILE_X] + x_offset * element_bytes;
                for (nnk__index i = 0; i < runs.count; i++)
                    nnk__memcpy(target + i * runs.target_stride * element_bytes,
                                source + i * runs.source_stride * element_bytes, run_bytes);
            }
        }
    }
}

/* Packs the single pixel of a broadcast z, and copies it to the other pixels of `tile`. */
NNK__STATIC void nnk__pack_broadcast_input(const nnk__tile_view *tile, const nnk__kernel_args *args,
                                           nnk__region region) {
    const nnk__copy_dim channels = {region.channels, tile->channel_stride, tile->channel_stride};
    const nnk__copy_dim pixels = {nnk__get_pixel_count(&region) - 1, 0, nnk__get_pixel_stride(tile, &region)};
    nnk__copy_dim dims[NNK__COPY_RANK] = {channels, pixels, {1, 0, 0}, {1, 0, 0}};
    region.images = region.rows = region.columns = 1;
    nnk__pack_input(tile, args->data[NNK__Z], &nnk__get_elementwise(args->node)->z, &region);
    if (pixels.count) nnk__copy_strided(tile->data + pixels.target_stride, tile->data, dims);
}

/* Points `tiles` at each tensor or at its staging tile, which has `tile_floats` floats, and packs the staged inputs. */
NNK__INLINE void nnk__stage_elementwise_tiles(const nnk__kernel_args *args, nnk__elementwise_tiles *tiles,
                                              nnk__index tile_floats) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const nnk__elementwise_staging *staging = NNK__GET_PARAMS(const nnk__elementwise_staging, &op->node.config);
    const nnk__region *region = &tiles->region;
    const int last_tile = nnk__streams_second_input(op) ? NNK__TILE_Z : NNK__TILE_X;
    for (int i = 0; i <= last_tile; i++) {
        const nnk__view *view = nnk__get_elementwise_view(op, i, true);
        void *data = nnk__get_elementwise_data(args, i, true);
        nnk__tile_view *tile = &tiles->strides[i];
        if (staging->is_zero_copy[i]) {
            *tile = nnk__get_tensor_strides(view, region);
            tiles->data[i] = nnk__get_element_address(
                data, tiles->type, nnk__get_offset(view, region->n, region->h, region->w, region->c));
            continue;
        }
        if (i == NNK__TILE_X && !op->node.config.memory.scratch_bytes) {
            /* x is packed straight into y. */
            *tile = tiles->strides[NNK__TILE_Y];
            tile->data = (float *)tiles->data[NNK__TILE_Y];
        } else {
            float *scratch = (float *)args->scratch + (i == NNK__TILE_Z ? tile_floats : 0);
            *tile = nnk__make_tile(scratch, region, tiles->layout);
            nnk__store(scratch + tile_floats - NNK__LANES, nnk__zero());
        }
        tiles->data[i] = tile->data;
        if (i == NNK__TILE_Y) continue;
        if (i == NNK__TILE_Z && op->is_z_broadcast)
            nnk__pack_broadcast_input(tile, args, *region);
        else if (data)
            nnk__pack_input(tile, data, view, region);
        else
            nnk__fill_subregion(tile, region, 0, 0, region->rows, 0, region->columns);
    }
}

/* Runs the work items from `begin` to `end`. Only a float y that is more than a copy needs `compute_float_tile`. */
NNK__STATIC void nnk__run_elementwise_items(const nnk__kernel_args *args, nnk__float_tile_fn *compute_float_tile,
                                            nnk__index begin, nnk__index end) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const bool stores_directly =
        NNK__GET_PARAMS(const nnk__elementwise_staging, &op->node.config)->is_zero_copy[NNK__TILE_Y];
    for (nnk__index item = begin; item < end; item++) {
        nnk__region region = nnk__get_output_region(&op->x, 1, &op->node.config.tiling, item);
        const nnk__index output_count = nnk__get_pixel_count(&region) * region.channels;
        const nnk__index tile_floats = nnk__round_up_to_lanes(output_count);
        nnk__elementwise_tiles tiles;
        tiles.type = stores_directly ? op->y.type : NNK_F32;
        tiles.layout = nnk__get_elementwise_layout(op);
        tiles.region = region;
        nnk__stage_elementwise_tiles(args, &tiles, tile_floats);

        if (NNK__WITH_I8 && nnk__is_quantized(op->y.type) && op->node.config.memory.scratch_bytes) {
            float *scratch = (float *)args->scratch;
            nnk__compute_quantized_tile(op, scratch, scratch + tile_floats, output_count);
        } else if (op->kind != NNK__COPY) {
            compute_float_tile(args, &tiles);
        } else if (!stores_directly) {
            /* y is stored straight from x, or from the tile that x was packed into. */
            nnk__alias_tile(&tiles, NNK__TILE_Y, NNK__TILE_X);
            tiles.strides[NNK__TILE_Y].data = (float *)tiles.data[NNK__TILE_Y];
        } else if (tiles.data[NNK__TILE_Y] != tiles.data[NNK__TILE_X]) {
            nnk__copy_elementwise_tile(&tiles);
        }
        region.c += op->y_channel;
        if (!stores_directly) nnk__store_output(&tiles.strides[NNK__TILE_Y], args->data[NNK__Y], &op->y, &region);
    }
}

NNK__STATIC void nnk__run_elementwise(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_elementwise_items(args, NNK__WITH_F32 ? nnk__compute_float_tile : NULL, begin, end);
}

/* ---- Configuration ---------------------------------------------------------------------------------------------- */

NNK__INLINE bool nnk__is_single_pass(const nnk__elementwise *op) {
    return nnk__can_fuse_activation(nnk__streams_second_input(op), op->activation.kind);
}

/* Chooses work items of about `output_count` outputs that are long on the axis along which y is contiguous. */
NNK__STATIC void nnk__choose_elementwise_tiling(const nnk__elementwise *op, nnk__tiling *tiling,
                                                nnk__index output_count) {
    const nnk__view *x = &op->x;
    const nnk__index image_pixels = x->h.size * x->w.size;
    nnk__index max_channels = output_count;
    if (nnk__get_elementwise_layout(op) == NNK__PLANAR)
        max_channels = nnk__max(output_count / image_pixels,
                                x->w.stride == 1 ? 1 : nnk__min(NNK__MIN_TRANSPOSED_EXTENT, output_count / 4));
    else if (x->c.stride != 1)
        max_channels = nnk__max(output_count / nnk__min(image_pixels, NNK__MIN_TRANSPOSED_EXTENT), 1);
    if (nnk__is_blocked(&op->y.c) || nnk__is_blocked(&x->c) || nnk__is_blocked(&op->z.c))
        tiling->channels = nnk__min(NNK__LAYOUT_BLOCK, x->c.size);
    else
        tiling->channels =
            nnk__balance_block_size(x->c.size, max_channels, max_channels >= NNK__LANES ? NNK__LANES : 1);
    nnk__choose_pixel_tiling(tiling, x, output_count / tiling->channels, NNK__LANES);
    if ((op->is_z_broadcast && op->z.n.stride) || nnk__is_blocked(&x->n) || nnk__is_blocked(&op->y.n))
        tiling->images = 1;
}

/* Decides which tensors are accessed directly in blocks of `block_channels`. Returns the number of staging tiles. */
NNK__STATIC int nnk__choose_elementwise_staging(const nnk__elementwise *op, nnk__index block_channels,
                                                nnk__elementwise_staging *staging) {
    const bool reads_z = nnk__streams_second_input(op);
    bool works_in_y_type = op->kind == NNK__COPY || op->kind == NNK__ACTIVATION_GRAD ||
                           (nnk__is_float(op->y.type) && nnk__is_single_pass(op));
    for (int i = 0; i < NNK__ELEMENTWISE_TILES; i++) {
        const nnk__view *view = nnk__get_elementwise_view(op, i, reads_z);
        const bool is_addressable = i == NNK__TILE_Y ? !op->y_channel : op->node.operands[NNK__X].bytes != 0;
        staging->is_zero_copy[i] =
            is_addressable && nnk__has_tile_layout(view, 0, block_channels, nnk__get_elementwise_layout(op));
        works_in_y_type &= staging->is_zero_copy[i] && view->type == op->y.type;
    }
    if (works_in_y_type) return 0;
    for (int i = 0; i < NNK__ELEMENTWISE_TILES; i++)
        staging->is_zero_copy[i] &=
            nnk__get_elementwise_view(op, i, reads_z)->type == NNK_F32 && nnk__is_float(op->y.type);
    /* Without z, x can be packed straight into y. With z it cannot, because y may alias z. */
    return reads_z ? 2 : !staging->is_zero_copy[NNK__TILE_Y];
}

NNK__STATIC bool nnk__configure_elementwise(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__elementwise *op = nnk__get_elementwise(node);
    nnk__tiling *tiling = &config->tiling;
    nnk__elementwise_staging *staging = NNK__GET_PARAMS(nnk__elementwise_staging, config);
    nnk__choose_elementwise_tiling(op, tiling,
                                   nnk__is_single_pass(op) ? NNK__SINGLE_PASS_OUTPUTS : NNK__TWO_PASS_OUTPUTS);
    int tile_count = nnk__choose_elementwise_staging(op, tiling->channels, staging);
    /* If x and y have different pixel strides, the blocks of channels of a pixel should meet in the cache. */
    const bool splits_pixels = op->x.w.stride != op->y.w.stride && tiling->channels < op->x.c.size;
    if (tile_count || !staging->is_zero_copy[NNK__TILE_X] || splits_pixels) {
        const nnk__index max_tile_floats = limits->scratch_bytes / (2 * (nnk__index)sizeof(float));
        nnk__choose_elementwise_tiling(op, tiling, nnk__min(max_tile_floats, NNK__STAGED_OUTPUTS));
        tile_count = nnk__choose_elementwise_staging(op, tiling->channels, staging);
    }
    config->memory.scratch_bytes =
        tile_count * nnk__get_f32_bytes(nnk__round_up_to_lanes(nnk__get_tile_pixel_count(tiling) * tiling->channels));
    config->work_item_count = nnk__count_work_items(&op->x, 1, tiling);
    const nnk__index vector_cycles =
        nnk__max(nnk__get_activation_cycles(op->activation.kind), tile_count ? NNK__STAGED_VECTOR_CYCLES : 0);
    config->cost.cycles = (float)nnk__get_element_count(&node->operands[NNK__Y]) * (float)vector_cycles / NNK__LANES;
    return true;
}

static const nnk__kernel nnk__elementwise_generic = {"map", nnk__configure_elementwise, NULL, nnk__run_elementwise};
