#pragma once

#include "kernels/conv/common.h"
#include "nodes/gradient.h"
#include "nodes/local.h"

/* ---- The filter gradient of a locally connected layer, as one GEMM per output pixel -----------------------------
 *
 * A is the transposed im2col rows of the pixel, and B is its dy. M runs over [input channel][tap], N over the output
 * channels, and K over the images. C is dw itself. In the node, `conv.y` describes dy.
 */

/* The block sizes of the GEMM. K has a smaller one for when memory is scarce. */
#define NNK__LOCAL_DW_MC 192
#define NNK__LOCAL_DW_NC 128
#define NNK__LOCAL_DW_KC 128
#define NNK__LOCAL_DW_SMALL_KC 16

/* The choice of a register tile considers at most this many rows. */
#define NNK__LOCAL_DW_NOMINAL_M 1024

/* The cycles of one multiply-add on a vector of dw, divided by the four bytes of a weight. */
#define NNK__LOCAL_DW_MADD_CYCLES_PER_BYTE 0.125f

typedef struct nnk__local_dw_params {
    nnk__index input_channels; /* The input channels in one block of M. */
} nnk__local_dw_params;

/* Returns the floats of the staged dy, which starts the scratch. The im2col rows follow it. */
NNK__INLINE nnk__index nnk__get_local_dw_dy_size(const nnk__tiling *tiling) {
    return tiling->kc * nnk__round_up_to_lanes(tiling->channels);
}

/* Whether the sum of `dy_tile`, which is the region `pixel`, is finite. If so, every element is. */
NNK__STATIC bool nnk__has_finite_sum(const nnk__tile_view *dy_tile, const nnk__region *pixel) {
    nnk__vec total = nnk__zero();
    for (nnk__index image = 0; image < pixel->images; image++)
        for (nnk__index c = 0; c < pixel->channels; c += NNK__LANES)
            total = nnk__add(total, nnk__load(dy_tile->data + image * dy_tile->image_stride + c));
    return nnk__is_finite(nnk__sum_lanes(total));
}

/* Runs `gemm` one tap of `window` at a time. A tap in the padding takes zeros for dy, so that a NaN or an infinity in
 * dy does not reach its weights. */
NNK__STATIC void nnk__run_gemm_per_tap(const nnk__local *local, const nnk__gemm_params *gemm,
                                       const nnk__region *window) {
    static const float zeros[NNK__LOCAL_DW_NC] = {0};
    const nnk__index tap_count = nnk__get_tap_count(&local->conv);
    for (nnk__index tap = 0; tap < tap_count; tap++) {
        const nnk__index first_row = local->is_flipped ? tap_count - 1 - tap : tap;
        nnk__gemm_params tap_gemm = *gemm;
        tap_gemm.m = window->channels;
        tap_gemm.a.data += first_row;
        tap_gemm.a.row_stride = tap_count;
        tap_gemm.c.data += first_row * gemm->c.row_stride;
        tap_gemm.c.row_stride *= tap_count;

        nnk__region pixel = *window;
        pixel.h += tap / window->columns * window->row_stride;
        pixel.w += tap % window->columns * window->column_stride;
        pixel.rows = pixel.columns = 1;
        if (!nnk__is_region_in_bounds(&local->conv.x, &pixel)) {
            tap_gemm.b.data = zeros;
            tap_gemm.b.k_stride = 0;
        }
        nnk__run_gemm(&tap_gemm);
    }
}

NNK__STATIC void nnk__run_local_dw(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__local *local = nnk__get_local(args->node);
    const nnk__conv *conv = &local->conv;
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__index input_channels = NNK__GET_PARAMS(const nnk__local_dw_params, &conv->node.config)->input_channels;
    const nnk__index tap_count = nnk__get_tap_count(conv);
    float *dy_staging = (float *)args->scratch;
    float *im2col_rows = dy_staging + nnk__get_local_dw_dy_size(tiling);
    /* Negative strides reverse the taps of a flipped filter. */
    const nnk__index tap_stride = local->is_flipped ? -1 : 1;
    const nnk__tile_view x_tile = {im2col_rows + (local->is_flipped ? tap_count - 1 : 0), input_channels * tap_count,
                                   tap_stride * conv->window.w.kernel_size, tap_stride, tap_count};

    nnk__gemm_params gemm = NNK_ZEROED;
    gemm.batch_count = gemm.segment_count = 1;
    gemm.nr_vectors = tiling->nr_vectors;
    gemm.a.data = im2col_rows;
    gemm.a.row_stride = 1;
    gemm.a.k_stride = x_tile.image_stride;
    gemm.b.panel_stride = gemm.nr_vectors * NNK__LANES;
    gemm.c.row_stride = conv->group_output_channels;
    for (nnk__index item = begin; item < end; item++) {
        nnk__region pixel = nnk__get_conv_region(conv, item);
        float *dw = (float *)args->data[NNK__DW] + nnk__get_local_weights_offset(conv, pixel.c, pixel.h, pixel.w);
        for (pixel.n = 0; pixel.n < conv->y.n.size; pixel.n += pixel.images) {
            pixel.images = nnk__min(tiling->kc, conv->y.n.size - pixel.n);
            const nnk__tile_view dy_tile =
                nnk__get_or_pack_whole_vectors(dy_staging, args->data[NNK__DY], &conv->y, &pixel);
            gemm.n = pixel.channels;
            gemm.k = pixel.images;
            gemm.b.data = dy_tile.data;
            gemm.b.k_stride = dy_tile.image_stride;
            gemm.accumulate = pixel.n > 0 || conv->w.accumulate;

            nnk__region window = nnk__get_first_window(conv, &pixel);
            for (nnk__index c = 0; c < conv->group_input_channels; c += input_channels) {
                window.channels = nnk__min(input_channels, conv->group_input_channels - c);
                nnk__pack_input(&x_tile, args->data[NNK__X], &conv->x, &window);
                gemm.m = window.channels * tap_count;
                gemm.c.data = dw + c * tap_count * conv->group_output_channels;
                if (nnk__is_region_in_bounds(&conv->x, &window) || nnk__has_finite_sum(&dy_tile, &pixel))
                    nnk__run_gemm(&gemm);
                else
                    nnk__run_gemm_per_tap(local, &gemm, &window);
                window.c += window.channels;
            }
        }
    }
}

NNK__STATIC bool nnk__configure_local_dw(const nnk__node *node, const nnk__memory_limits *limits,
                                         nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index tap_count = nnk__get_tap_count(conv);
    nnk__local_dw_params *params = NNK__GET_PARAMS(nnk__local_dw_params, config);
    params->input_channels =
        nnk__balance_block_size(conv->group_input_channels, nnk__max(NNK__LOCAL_DW_MC / tap_count, 1), 1);
    const nnk__index m = params->input_channels * tap_count;

    nnk__tiling *tiling = &config->tiling;
    tiling->images = conv->y.n.size;
    tiling->rows = tiling->columns = 1;
    tiling->channels = nnk__balance_block_size(conv->group_output_channels, NNK__LOCAL_DW_NC, NNK__LANES);
    tiling->kc = nnk__balance_block_size(conv->y.n.size,
                                         limits->can_pack_weights ? NNK__LOCAL_DW_KC : NNK__LOCAL_DW_SMALL_KC, 1);
    tiling->nr_vectors =
        nnk__choose_nr_vectors(NNK__F32_LANES, nnk__min(m, NNK__LOCAL_DW_NOMINAL_M), tiling->channels, tiling->kc);

    config->memory.scratch_bytes = nnk__get_f32_bytes(
        nnk__add_saturating(nnk__get_local_dw_dy_size(tiling), nnk__multiply_saturating(tiling->kc, m)));
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    /* Each cache line of dw is both read and written. */
    config->cost.cycles =
        (float)node->operands[NNK__DW].bytes *
        (2 * NNK__MEMORY_CYCLES_PER_BYTE + NNK__LOCAL_DW_MADD_CYCLES_PER_BYTE * (float)conv->y.n.size / NNK__LANES);
    return true;
}

static const nnk__kernel nnk__local_dw = {"outer_product", nnk__configure_local_dw, NULL, nnk__run_local_dw};
