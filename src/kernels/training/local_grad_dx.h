#pragma once

#include "kernels/common/fit_scratch.h"
#include "ukernels/gemv.h"
#include "nodes/gradient.h"
#include "nodes/local.h"

/* ---- The input gradient of a locally connected layer, as one GEMV per output pixel and tap ----------------------
 *
 * A work item is a region of dx. It gathers from every output pixel that reads the region, by dot products over the
 * output channels on the unpacked weights. In the node, `conv.x` describes dx and `conv.y` describes dy.
 */

/* The limits for one work item. */
#define NNK__LOCAL_DX_CHANNELS 32
#define NNK__LOCAL_DX_IMAGES 16
#define NNK__LOCAL_DX_SIDE 32 /* The rows, and the columns. */

/* The taps are added one after another in f32, so more of them would exceed the documented error bound. */
#define NNK__LOCAL_DX_MAX_TAPS (16 * NNK__MAX_K_BLOCK_COUNT)

/* The cycles that a dot product spends on a vector of weights, divided by the four bytes of a weight. */
#define NNK__LOCAL_DX_DOT_CYCLES_PER_BYTE 0.4f

/* Adds to the pixel `dx` what the pixel `dy` propagates through the tap whose weights start at `w`, for each image and
 * channel of `inputs`. */
NNK__INLINE void nnk__backpropagate_tap(float *dx, nnk__index dx_image_stride, const float *dy,
                                        nnk__index dy_image_stride, const float *w, const nnk__conv *conv,
                                        const nnk__region *inputs) {
    const nnk__index w_channel_stride = nnk__get_tap_count(conv) * conv->group_output_channels;
    for (nnk__index c = 0; c < inputs->channels; c += NNK__DOT_ROWS) {
        const nnk__index count = nnk__min(inputs->channels - c, NNK__DOT_ROWS);
        for (nnk__index image = 0; image < inputs->images; image++) {
            const nnk__vec products = nnk__dot_rows(NNK_F32, dy + image * dy_image_stride, w + c * w_channel_stride,
                                                    w_channel_stride, count, conv->group_output_channels);
            float *target = dx + image * dx_image_stride + c;
            nnk__store_n(target, nnk__add(nnk__load_n(target, count), products), count);
        }
    }
}

/* Adds to `dx_tile`, which holds `inputs`, what `dy_tile`, which holds `outputs`, propagates to it. */
NNK__INLINE void nnk__backpropagate_region(const nnk__kernel_args *args, const nnk__tile_view *dx_tile,
                                           const nnk__region *inputs, const nnk__tile_view *dy_tile,
                                           const nnk__region *outputs) {
    const nnk__local *local = nnk__get_local(args->node);
    const nnk__conv *conv = &local->conv;
    const nnk__window *window = &conv->window;
    const nnk__index tap_count = nnk__get_tap_count(conv);
    const float *weights = (const float *)args->data[NNK__W] +
                           inputs->c % conv->group_input_channels * tap_count * conv->group_output_channels;
    for (nnk__index h = outputs->h; h < outputs->h + outputs->rows; h++) {
        const nnk__index top = nnk__get_tap_position(&window->h, h, 0) - inputs->h;
        const nnk__range rows = nnk__clip_range(top, window->h.dilation, window->h.kernel_size, inputs->rows);
        for (nnk__index w = outputs->w; w < outputs->w + outputs->columns; w++) {
            const nnk__index left = nnk__get_tap_position(&window->w, w, 0) - inputs->w;
            const nnk__range columns =
                nnk__clip_range(left, window->w.dilation, window->w.kernel_size, inputs->columns);
            const float *pixel_weights = weights + nnk__get_local_weights_offset(conv, outputs->c, h, w);
            const float *dy =
                dy_tile->data + (h - outputs->h) * dy_tile->row_stride + (w - outputs->w) * dy_tile->column_stride;
            for (nnk__index row = rows.begin; row < rows.end; row++) {
                for (nnk__index column = columns.begin; column < columns.end; column++) {
                    const nnk__index tap = row * window->w.kernel_size + column;
                    const nnk__index stored_tap = local->is_flipped ? tap_count - 1 - tap : tap;
                    float *dx = dx_tile->data + (top + row * window->h.dilation) * dx_tile->row_stride +
                                (left + column * window->w.dilation) * dx_tile->column_stride;
                    nnk__backpropagate_tap(dx, dx_tile->image_stride, dy, dy_tile->image_stride,
                                           pixel_weights + stored_tap * conv->group_output_channels, conv, inputs);
                }
            }
        }
    }
}

/* Scratch holds the tile of dx, and then the staged dy. */
NNK__STATIC void nnk__run_local_dx(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region inputs = nnk__get_output_region(&conv->x, conv->group_count, &conv->node.config.tiling, item);
        const nnk__tile_view dx_tile = nnk__make_interleaved_tile((float *)args->scratch, &inputs, inputs.channels);
        const nnk__index dx_size = inputs.images * dx_tile.image_stride;
        nnk__region outputs = nnk__get_dependent_region(&conv->window, &conv->y, inputs);
        outputs.c = inputs.c / conv->group_input_channels * conv->group_output_channels;
        outputs.channels = conv->group_output_channels;
        nnk__clear_lanes(dx_tile.data, dx_size);
        if (nnk__get_pixel_count(&outputs)) {
            const nnk__tile_view dy_tile =
                nnk__get_or_pack_input(dx_tile.data + dx_size, args->data[NNK__DY], &conv->y, &outputs);
            nnk__backpropagate_region(args, &dx_tile, &inputs, &dy_tile, &outputs);
        }
        nnk__store_output(&dx_tile, args->data[NNK__DX], &conv->x, &inputs);
    }
}

/* A work item has at most `side` rows and columns. A `side` of 0 selects one pixel of one image. */
NNK__STATIC nnk__index nnk__set_local_dx_tiling(const nnk__node *node, nnk__tiling *tiling, nnk__index side) {
    const nnk__conv *conv = nnk__get_conv(node);
    tiling->images = side ? nnk__balance_block_size(conv->x.n.size, NNK__LOCAL_DX_IMAGES, 1) : 1;
    tiling->rows = nnk__balance_block_size(conv->x.h.size, side, 1);
    tiling->columns = nnk__balance_block_size(conv->x.w.size, side, 1);
    tiling->channels = nnk__balance_block_size(conv->group_input_channels, NNK__LOCAL_DX_CHANNELS, NNK__DOT_ROWS);
    const nnk__index dy_pixels = nnk__get_max_dependent_count(&conv->window.h, tiling->rows, conv->y.h.size) *
                                 nnk__get_max_dependent_count(&conv->window.w, tiling->columns, conv->y.w.size);
    return nnk__get_f32_bytes(nnk__get_tile_pixel_count(tiling) * tiling->channels +
                              tiling->images * dy_pixels * conv->group_output_channels);
}

NNK__STATIC bool nnk__configure_local_dx(const nnk__node *node, const nnk__memory_limits *limits,
                                         nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (conv->group_output_channels > NNK__KC * NNK__LANES || nnk__get_tap_count(conv) > NNK__LOCAL_DX_MAX_TAPS)
        return false;
    /* The smallest tiling may exceed the cache. Kernel selection rejects it if it exceeds the limit. */
    nnk__fit_tiling_to_scratch(node, config, nnk__set_local_dx_tiling, NNK__LOCAL_DX_SIDE, 0,
                               nnk__min(limits->scratch_bytes, NNK__L2_BYTES / 2));
    config->work_item_count = nnk__count_work_items(&conv->x, conv->group_count, &config->tiling);
    config->cost.cycles =
        (float)node->operands[NNK__W].bytes *
        (NNK__MEMORY_CYCLES_PER_BYTE + NNK__LOCAL_DX_DOT_CYCLES_PER_BYTE * (float)conv->y.n.size / NNK__LANES);
    return true;
}

static const nnk__kernel nnk__local_dx = {"dot", nnk__configure_local_dx, NULL, nnk__run_local_dx};
