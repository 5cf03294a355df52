#pragma once

#include "kernels/conv/common.h"

/* ---- A GEMM whose A is the windows of an input tile, without im2col --------------------------------------------- */

/* Completes `gemm` and runs it. Its rows are the windows of `outputs` in the interleaved `x_tile`, in which the windows
 * of two output rows are `row_stride` rows apart. The caller sets everything but `m`, `k`, `nr_vectors`, `b.k_stride`,
 * and the data and row strides of A.
 *
 * `flat_row_k` is nonzero if the tile is from nnk__pack_flat_input(). Otherwise a filter row is one K segment if its
 * taps are contiguous; with dilation, each tap takes its own GEMM. */
NNK__STATIC void nnk__run_window_gemm(nnk__gemm_params *gemm, const nnk__conv *conv, const nnk__tile_view *x_tile,
                                      const nnk__region *outputs, nnk__index row_stride, nnk__index flat_row_k) {
    const nnk__window_axis *axis = &conv->window.w;
    const nnk__index tap_k = nnk__get_tap_k(conv, gemm->format);
    const bool has_contiguous_taps = flat_row_k || x_tile->column_stride * axis->dilation == tap_k;
    const nnk__index segment_taps = has_contiguous_taps ? axis->kernel_size : 1;
    gemm->m = nnk__get_pixel_count(outputs);
    gemm->k = flat_row_k ? flat_row_k : segment_taps * tap_k;
    gemm->nr_vectors = conv->node.config.tiling.nr_vectors;
    gemm->a.stride_shift = flat_row_k ? NNK__KR / 2 : 0; /* This is log2(NNK__KR). */
    gemm->a.row_stride = outputs->columns > 1 ? x_tile->column_stride * axis->stride : 0;
    gemm->a.rows_per_group = outputs->columns;
    gemm->a.group_stride = outputs->rows > 1 ? x_tile->row_stride * row_stride : 0;
    gemm->b.k_stride = gemm->nr_vectors * NNK__LANES;
    for (nnk__index tap = 0; tap < axis->kernel_size; tap += segment_taps) {
        if (tap) {
            gemm->b.data += gemm->k * gemm->b.k_stride;
            gemm->accumulate = true;
        }
        gemm->a.data = x_tile->data + tap * axis->dilation * x_tile->column_stride;
        gemm->is_partial = tap + segment_taps < axis->kernel_size;
        nnk__run_gemm(gemm);
    }
}
