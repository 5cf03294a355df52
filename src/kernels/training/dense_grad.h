#pragma once

#include "kernels/conv/common.h"
#include "nodes/gradient.h"

/* ---- The input gradient of a dense layer, as the GEMM dx = dy W -------------------------------------------------
 *
 * M runs over the images, N over a region of dx, and K over the output channels. B is the same region of the weights
 * of `tiling.kc` output channels, staged in the filter's own order. The store then converts that order to the layout of
 * dx. In the node, `x` describes dx and `y` describes dy.
 */

/* The block sizes of the GEMM. When memory is scarce, each is divided by NNK__DENSE_DX_SMALL_DIVISOR. */
#define NNK__DENSE_DX_MC 128
#define NNK__DENSE_DX_NC 192
#define NNK__DENSE_DX_KC 128
#define NNK__DENSE_DX_SMALL_DIVISOR 4

/* The images and the channels of a work item are multiples of this, which is the size of a transposed block. */
#define NNK__DENSE_DX_MULTIPLE 4

NNK__INLINE bool nnk__is_filter_planar(const nnk__view *w) {
    return w->h.size * w->w.size > 1 && w->c.stride > (w->w.size > 1 ? w->w.stride : w->h.stride);
}

/* Returns the length of a matrix row that holds one image of `rows` x `columns` x `channels` values. */
NNK__INLINE nnk__index nnk__get_dense_dx_row_stride(nnk__index rows, nnk__index columns, nnk__index channels) {
    return nnk__round_up_to_lanes(rows * columns * channels);
}

/* Returns a tile that is also a matrix: each image of `region` is one row, in the filter's order. */
NNK__STATIC nnk__tile_view nnk__make_dense_dx_matrix(float *data, const nnk__conv *conv, const nnk__region *region) {
    nnk__region image = *region;
    image.images = 1;
    nnk__tile_view tile =
        nnk__make_tile(data, &image, nnk__is_filter_planar(&conv->w) ? NNK__PLANAR : NNK__INTERLEAVED);
    tile.image_stride = nnk__get_dense_dx_row_stride(region->rows, region->columns, region->channels);
    return tile;
}

/* Offsets in floats. The tile of dx is at offset 0. */
typedef struct nnk__dense_dx_scratch {
    nnk__index w, dy, size;
} nnk__dense_dx_scratch;

NNK__INLINE nnk__dense_dx_scratch nnk__get_dense_dx_scratch(const nnk__tiling *tiling) {
    const nnk__index row_stride = nnk__get_dense_dx_row_stride(tiling->rows, tiling->columns, tiling->channels);
    nnk__dense_dx_scratch scratch;
    scratch.w = tiling->images * row_stride;
    scratch.dy = scratch.w + tiling->kc * row_stride;
    scratch.size = scratch.dy + tiling->images * tiling->kc;
    return scratch;
}

NNK__STATIC void nnk__run_dense_dx(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__dense_dx_scratch scratch = nnk__get_dense_dx_scratch(tiling);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region inputs = nnk__get_output_region(&conv->x, 1, tiling, item);
        const nnk__tile_view dx_tile = nnk__make_dense_dx_matrix((float *)args->scratch, conv, &inputs);
        const nnk__tile_view w_tile = nnk__make_dense_dx_matrix((float *)args->scratch + scratch.w, conv, &inputs);
        if (w_tile.image_stride > inputs.rows * inputs.columns * inputs.channels)
            nnk__clear_lanes(w_tile.data, tiling->kc * w_tile.image_stride);

        nnk__gemm_params gemm = NNK_ZEROED;
        gemm.batch_count = gemm.segment_count = 1;
        gemm.m = inputs.images;
        gemm.n = dx_tile.image_stride;
        gemm.nr_vectors = tiling->nr_vectors;
        gemm.b.data = w_tile.data;
        gemm.b.k_stride = w_tile.image_stride;
        gemm.b.panel_stride = gemm.nr_vectors * NNK__LANES;
        gemm.c.data = dx_tile.data;
        gemm.c.row_stride = dx_tile.image_stride;
        for (nnk__index k_begin = 0; k_begin < conv->group_output_channels; k_begin += gemm.k) {
            gemm.k = nnk__min(tiling->kc, conv->group_output_channels - k_begin);
            nnk__region filter = inputs;
            filter.n = k_begin;
            filter.images = gemm.k;
            nnk__pack_input(&w_tile, args->data[NNK__W], &conv->w, &filter);
            const nnk__region outputs = {inputs.n, 0, 0, k_begin, inputs.images, 1, 1, gemm.k, 1, 1};
            const nnk__tile_view dy_tile =
                nnk__get_or_pack_input((float *)args->scratch + scratch.dy, args->data[NNK__DY], &conv->y, &outputs);
            gemm.a.data = dy_tile.data;
            gemm.a.row_stride = dy_tile.image_stride;
            gemm.accumulate = k_begin > 0;
            nnk__run_gemm(&gemm);
        }
        nnk__store_output(&dx_tile, args->data[NNK__DX], &conv->x, &inputs);
    }
}

NNK__STATIC bool nnk__configure_dense_dx(const nnk__node *node, const nnk__memory_limits *limits,
                                         nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__view *dx = &conv->x;
    const nnk__index divisor = limits->can_pack_weights ? 1 : NNK__DENSE_DX_SMALL_DIVISOR;
    const nnk__index nc = NNK__DENSE_DX_NC / divisor;
    const nnk__index image_pixels = dx->h.size * dx->w.size;
    const nnk__index max_channels =
        nnk__is_filter_planar(&conv->w) ? nnk__max(nc / image_pixels, NNK__DENSE_DX_MULTIPLE) : nc;
    nnk__tiling *tiling = &config->tiling;
    tiling->channels = nnk__balance_block_size(dx->c.size, max_channels, NNK__DENSE_DX_MULTIPLE);
    nnk__choose_pixel_tiling(tiling, dx, nnk__min(nc / tiling->channels, image_pixels), 1);
    tiling->images = nnk__balance_block_size(dx->n.size, NNK__DENSE_DX_MC / divisor, NNK__DENSE_DX_MULTIPLE);
    tiling->kc = nnk__balance_block_size(conv->group_output_channels, NNK__DENSE_DX_KC / divisor, 1);
    const nnk__index n = nnk__get_dense_dx_row_stride(tiling->rows, tiling->columns, tiling->channels);
    tiling->nr_vectors = nnk__choose_nr_vectors(NNK__F32_LANES, tiling->images, n, tiling->kc);

    config->memory.scratch_bytes = nnk__get_f32_bytes(nnk__get_dense_dx_scratch(tiling).size);
    config->work_item_count = nnk__count_work_items(dx, 1, tiling);
    config->cost.cycles =
        (float)config->work_item_count *
        nnk__estimate_gemm_cycles(NNK__F32_LANES, tiling->images, n, conv->group_output_channels, tiling->nr_vectors);
    return conv->group_output_channels / tiling->kc <= NNK__MAX_K_BLOCK_COUNT;
}

static const nnk__kernel nnk__dense_dx = {"matmul", nnk__configure_dense_dx, NULL, nnk__run_dense_dx};
