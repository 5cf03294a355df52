#pragma once

#include "kernels/conv/epilogue.h"
#include "ukernels/dwconv.h"

/* ---- Planar input tiles, for kernels that have pixels in the lanes ----------------------------------------------
 *
 * A tile has one padded plane for each stride phase and each input channel, or each K-group of channels. Every tap is
 * then a constant offset into the tile, and a vector of adjacent outputs reads a vector of adjacent inputs.
 */

typedef struct nnk__planar_params {
    bool uses_stencil; /* The depthwise microkernel computes one output channel at a time, instead of the GEMM. */
    /* A plane is processed as one row, so that narrow rows fill the lanes. The outputs in its halo are discarded. */
    bool is_flattened;
} nnk__planar_params;

/* Sizes and strides count lanes. */
typedef struct nnk__planar_layout {
    nnk__index phase_count_h, phase_count_w;
    nnk__index tap_k, k;
    nnk__index x_row_stride, x_plane_stride, x_lanes;
    nnk__index y_row_stride, y_plane_stride; /* Of the staged outputs. */
    bool is_zero_copy;                       /* The outputs are stored directly to y. */
} nnk__planar_layout;

NNK__STATIC nnk__planar_layout nnk__make_planar_layout(const nnk__conv *conv, const nnk__tiling *tiling,
                                                       nnk__planar_params params, nnk__pack_format format) {
    const nnk__window *window = &conv->window;
    nnk__planar_layout layout;
    layout.phase_count_h = nnk__get_stride_phase_count(&window->h);
    layout.phase_count_w = nnk__get_stride_phase_count(&window->w);
    layout.tap_k = nnk__get_tap_k(conv, format);
    layout.k = layout.tap_k * nnk__get_tap_count(conv);

    layout.x_row_stride = tiling->columns + nnk__get_halo(&window->w);
    if (!params.is_flattened) layout.x_row_stride = nnk__round_up_to_lanes(layout.x_row_stride);
    layout.x_plane_stride =
        nnk__round_up_to_lanes(nnk__multiply_saturating(layout.x_row_stride, tiling->rows + nnk__get_halo(&window->h)));
    layout.x_plane_stride |= NNK__LANES; /* An odd number of vectors spreads the planes over the cache sets. */
    const nnk__index plane_count = layout.phase_count_h * layout.phase_count_w * layout.tap_k;
    /* One extra vector allows for aligning the rows, and one for reading past the last row. */
    layout.x_lanes = nnk__add_saturating(nnk__multiply_saturating(layout.x_plane_stride, plane_count), 2 * NNK__LANES);

    layout.y_row_stride = params.is_flattened ? layout.x_row_stride : nnk__round_up_to_lanes(tiling->columns);
    layout.y_plane_stride = nnk__round_up_to_lanes(nnk__multiply_saturating(tiling->rows, layout.y_row_stride));

    const bool uses_dot_stencil = params.uses_stencil && format != NNK__F32_LANES;
    if (uses_dot_stencil) { /* That microkernel always computes whole blocks of NNK__DWCONV_OUTPUTS. */
        const nnk__index x_stride = params.is_flattened ? NNK__LANES : layout.x_row_stride;
        const nnk__index y_stride = params.is_flattened ? NNK__LANES : layout.y_row_stride;
        layout.x_lanes = nnk__add_saturating(layout.x_lanes, nnk__multiply_saturating(x_stride, NNK__DWCONV_OUTPUTS));
        layout.y_plane_stride =
            nnk__add_saturating(layout.y_plane_stride, nnk__multiply_saturating(y_stride, NNK__DWCONV_OUTPUTS));
    }
    layout.is_zero_copy = !uses_dot_stencil && !params.is_flattened && tiling->columns >= NNK__LANES &&
                          nnk__can_store_directly(conv, tiling->channels, NNK__PLANAR);
    return layout;
}

/* Packs the inputs of `outputs` to `planes`, in the order [row phase][column phase][channel]. */
NNK__STATIC void nnk__pack_planes(nnk__lane *planes, const nnk__kernel_args *args, const nnk__planar_layout *layout,
                                  const nnk__region *outputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__window *window = &conv->window;
    nnk__tile_view phase_tile = {planes, 0, layout->x_row_stride, 1, layout->x_plane_stride};
    nnk__region inputs = nnk__get_conv_input_region(conv, outputs);
    inputs.rows = outputs->rows + nnk__get_halo(&window->h);
    inputs.row_stride = window->h.stride;
    inputs.columns = outputs->columns + nnk__get_halo(&window->w);
    inputs.column_stride = window->w.stride;
    for (nnk__index phase_h = 0; phase_h < layout->phase_count_h; phase_h++) {
        for (nnk__index phase_w = 0; phase_w < layout->phase_count_w; phase_w++) {
            inputs.h = nnk__get_tap_position(&window->h, outputs->h, phase_h);
            inputs.w = nnk__get_tap_position(&window->w, outputs->w, phase_w);
            nnk__pack_conv_input(&phase_tile, args, &inputs);
            phase_tile.data += layout->tap_k * layout->x_plane_stride;
        }
    }
}

/* Writes the offset into the tile of each step along K, in the order [channel][kw][kh], for the first `row_count` rows
 * of the filter. */
NNK__STATIC void nnk__list_tap_offsets(nnk__index *offsets, const nnk__conv *conv, const nnk__planar_layout *layout,
                                       nnk__index row_count) {
    const nnk__window_axis *h = &conv->window.h;
    const nnk__window_axis *w = &conv->window.w;
    const nnk__index phase_stride = layout->tap_k * layout->x_plane_stride;
    for (nnk__index column = 0; column < w->kernel_size; column++) {
        const nnk__index phase = column % layout->phase_count_w;
        offsets[column * row_count] = phase * phase_stride + (column - phase) * w->dilation / w->stride;
    }
    for (nnk__index row = 1; row < row_count; row++) {
        const nnk__index phase = row % layout->phase_count_h;
        const nnk__index row_offset = phase * layout->phase_count_w * phase_stride +
                                      (row - phase) * h->dilation / h->stride * layout->x_row_stride;
        for (nnk__index column = 0; column < w->kernel_size; column++)
            offsets[column * row_count + row] = offsets[column * row_count] + row_offset;
    }
    const nnk__index tap_count = row_count * w->kernel_size;
    for (nnk__index k = tap_count; k < tap_count * layout->tap_k; k++)
        offsets[k] = offsets[k - tap_count] + layout->x_plane_stride;
}

#define NNK__PLANAR_MIN_PIXELS 256        /* Of a work item. */
#define NNK__PLANAR_MIN_COLUMNS 192       /* Narrower images are not split into columns. */
#define NNK__PLANAR_MAX_HALO_COLUMNS 4096 /* A tile is at least as wide as its halo, up to this width. */
#define NNK__PLANAR_MAX_HALO_ROWS 8       /* A tile is at least twice as tall as its halo, up to this halo. */
#define NNK__PLANAR_MAX_OUTPUT_PLANES 32  /* The output planes that count towards the cache footprint. */
#define NNK__PLANAR_MAX_CHANNELS 48
#define NNK__PLANAR_CHANNEL_MULTIPLE 24 /* It is a multiple of most MR values. */
#define NNK__PLANAR_COLUMN_VECTORS 12   /* It is a multiple of every nr_vectors. */

/* Chooses tiles as wide as the image, if they are then still tall relative to their halo. */
NNK__STATIC void nnk__choose_planar_tiling(const nnk__conv *conv, nnk__tiling *tiling, bool uses_stencil,
                                           nnk__pack_format format) {
    const nnk__window *window = &conv->window;
    const nnk__index plane_count = nnk__get_stride_phase_count(&window->h) * nnk__get_stride_phase_count(&window->w) *
                                       nnk__get_tap_k(conv, format) +
                                   nnk__min(conv->group_output_channels, NNK__PLANAR_MAX_OUTPUT_PLANES);
    const nnk__index pixel_count = nnk__max(NNK__L2_TILE_FLOATS / 4 / plane_count, NNK__PLANAR_MIN_PIXELS);
    const nnk__index row_multiple = uses_stencil ? NNK__DWCONV_OUTPUTS : 1;
    const nnk__index halo_rows = nnk__min(nnk__get_halo(&window->h), NNK__PLANAR_MAX_HALO_ROWS);
    const nnk__index halo_columns = nnk__min(nnk__get_halo(&window->w), NNK__PLANAR_MAX_HALO_COLUMNS);
    const nnk__index min_rows = nnk__min(nnk__round_up(nnk__max(2 * halo_rows, 1), row_multiple), conv->y.h.size);
    const nnk__index max_columns =
        nnk__max(4 * pixel_count / min_rows, nnk__max(halo_columns, NNK__PLANAR_MIN_COLUMNS));
    tiling->images = 1;
    tiling->columns = nnk__balance_block_size(conv->y.w.size, max_columns, NNK__PLANAR_COLUMN_VECTORS * NNK__LANES);
    tiling->rows =
        nnk__balance_block_size(conv->y.h.size, nnk__max(pixel_count / tiling->columns, min_rows), row_multiple);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__PLANAR_MAX_CHANNELS, NNK__PLANAR_CHANNEL_MULTIPLE);
}
