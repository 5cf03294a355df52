#pragma once

#include "kernels/training/wgrad_common.h"

/* ---- The filter gradient of one region of dy as an implicit GEMM ------------------------------------------------
 *
 * M runs over the taps and the input channels, N over the output channels, and K over the pixels.
 */

NNK__STATIC void nnk__run_wgrad_gemm(const nnk__conv *conv, const nnk__tile_view *acc, const nnk__region *filter,
                                     const nnk__tile_view *x_tile, const nnk__tile_view *dy_tile,
                                     const nnk__region *outputs) {
    const nnk__window *window = &conv->window;
    const bool reduces_over_images = outputs->rows == 1 && outputs->columns == 1; /* As in a dense layer. */
    const nnk__index tap_row_stride = x_tile->row_stride * window->h.dilation;
    const nnk__index tap_column_stride = x_tile->column_stride * window->w.dilation;
    /* If the inputs of a filter row are contiguous, one GEMM covers the whole filter. Otherwise each row takes one. */
    const bool has_contiguous_taps = filter->columns == 1 || tap_column_stride == filter->channels;

    nnk__gemm_params gemm = NNK_ZEROED;
    gemm.batch_count = has_contiguous_taps ? 1 : filter->rows;
    gemm.m = filter->rows * filter->columns * filter->channels / gemm.batch_count;
    gemm.n = nnk__round_up_to_lanes(filter->images);
    gemm.segment_count = outputs->rows;
    gemm.k = reduces_over_images ? outputs->images : outputs->columns;
    gemm.nr_vectors = conv->node.config.tiling.nr_vectors;
    gemm.accumulate = true;

    gemm.a.row_stride = 1;
    gemm.a.rows_per_group = has_contiguous_taps ? filter->columns * filter->channels : filter->channels;
    gemm.a.group_stride = has_contiguous_taps ? tap_row_stride : tap_column_stride;
    gemm.a.batch_stride = tap_row_stride;
    gemm.a.segment_stride = outputs->rows > 1 ? x_tile->row_stride * window->h.stride : 0;
    if (reduces_over_images)
        gemm.a.k_stride = x_tile->image_stride;
    else
        gemm.a.k_stride = outputs->columns > 1 ? x_tile->column_stride * window->w.stride : 1;
    gemm.b.segment_stride = dy_tile->row_stride;
    gemm.b.k_stride = reduces_over_images ? dy_tile->image_stride : dy_tile->column_stride;
    gemm.b.panel_stride = gemm.nr_vectors * NNK__LANES;
    gemm.c.data = acc->data;
    gemm.c.batch_stride = acc->row_stride;
    gemm.c.row_stride = acc->channel_stride;

    for (nnk__index image = 0; image < (reduces_over_images ? 1 : outputs->images); image++) {
        gemm.a.data = x_tile->data + image * x_tile->image_stride;
        gemm.b.data = dy_tile->data + image * dy_tile->image_stride;
        nnk__run_gemm(&gemm);
    }
}

/* Adds the products of the region `outputs` of dy to the accumulators of the block `filter`. */
NNK__STATIC void nnk__accumulate_wgrad_region(const nnk__kernel_args *args, const nnk__region *filter,
                                              const nnk__region *outputs, float *x_staging, float *dy_staging) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, filter);
    const nnk__tile_view dy_tile = nnk__get_or_pack_whole_vectors(dy_staging, args->data[NNK__DY], &conv->y, outputs);
    nnk__region inputs = nnk__get_conv_input_region(conv, outputs);
    inputs.c += filter->c;
    inputs.channels = filter->channels;
    const nnk__tile_view x_tile = nnk__get_or_pack_input(x_staging, args->data[NNK__X], &conv->x, &inputs);
    nnk__run_wgrad_gemm(conv, &acc, filter, &x_tile, &dy_tile, outputs);
}
