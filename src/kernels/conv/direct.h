#pragma once

#include "kernels/conv/epilogue.h"
#include "kernels/conv/pack_flat_i8.h"
#include "kernels/conv/window_gemm.h"

/* ---- Direct convolution (implicit GEMM) -------------------------------------------------------------------------
 *
 * A work item packs the inputs that its pixels read as a padded, interleaved tile, or reads them from x. There, each
 * row of a window is contiguous, so it is one K segment of the GEMM's A. B is the packed filter, so the lanes are
 * output channels. The scratch holds the output tile, unless y is written directly, and then the input tile.
 */

typedef struct nnk__direct_params {
    nnk__index flat_row_k; /* It is nonzero if the filter rows are flattened: see pack_flat_i8.h. */
} nnk__direct_params;

/* A work item has enough pixels to amortize reading the weights. */
#define NNK__DIRECT_MIN_PIXELS 224

NNK__INLINE nnk__index nnk__get_direct_flat_row_k(const nnk__kernel_config *config) {
    return NNK__CAN_FLATTEN_KW ? NNK__GET_PARAMS(const nnk__direct_params, config)->flat_row_k : 0;
}

/* Returns the length of the K segment of one filter row. */
NNK__INLINE nnk__index nnk__get_filter_row_k(const nnk__conv *conv, const nnk__kernel_config *config) {
    const nnk__index flat_row_k = nnk__get_direct_flat_row_k(config);
    return flat_row_k ? flat_row_k : conv->window.w.kernel_size * nnk__get_tap_k(conv, config->pack_format);
}

NNK__STATIC void nnk__run_direct(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const nnk__tiling *tiling = &config->tiling;
    const nnk__index flat_row_k = nnk__get_direct_flat_row_k(config);
    const bool is_zero_copy = nnk__can_gemm_store_directly(conv, tiling);
    nnk__lane *y_scratch = (nnk__lane *)args->scratch;
    nnk__lane *x_scratch =
        y_scratch + (is_zero_copy ? 0 : tiling->rows * tiling->columns * nnk__round_up_to_lanes(tiling->channels));
    nnk__prefetch_queue queue;
    nnk__tile_view x_tile = NNK_ZEROED;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        const nnk__region inputs = nnk__get_conv_input_region(conv, &outputs);
        const nnk__tile_view y_tile =
            nnk__get_output_tile(args, &outputs, is_zero_copy, y_scratch, nnk__round_up_to_lanes(outputs.channels));
        if (item == begin || nnk__starts_group(conv, &outputs))
            x_tile = flat_row_k ? nnk__pack_flat_input(x_scratch, args, &inputs)
                                : nnk__get_or_pack_conv_input(x_scratch, args, &inputs);

        nnk__epilogue epilogue;
        nnk__init_gemm_epilogue(&epilogue, args, &outputs, NNK__INTERLEAVED);
        nnk__gemm_params gemm = NNK_ZEROED;
        gemm.format = config->pack_format;
        gemm.batch_count = 1;
        gemm.n = outputs.channels;
        gemm.segment_count = conv->window.h.kernel_size;
        gemm.a.segment_stride = x_tile.row_stride * conv->window.h.dilation;
        gemm.b.segment_stride = nnk__get_filter_row_k(conv, config) * nnk__get_nr(tiling);
        gemm.b.panel_stride = gemm.segment_count * gemm.b.segment_stride;
        gemm.b.data = (const nnk__lane *)args->packed + nnk__get_panel_index(conv, outputs.c) * gemm.b.panel_stride;
        gemm.b.exceeds_l2 = nnk__weights_exceed_l2(args->node);
        gemm.c.data = y_tile.data;
        gemm.c.row_stride = nnk__get_pixel_stride(&y_tile, &outputs);
        gemm.epilogue = &epilogue;
        gemm.prefetch_queue = nnk__enqueue_work_item_prefetch(&queue, args, &outputs, item);
        nnk__run_window_gemm(&gemm, conv, &x_tile, &outputs, conv->window.h.stride, flat_row_k);
        if (!epilogue.output) nnk__apply_epilogue(args, &y_tile, &outputs, NNK__INTERLEAVED, is_zero_copy);
    }
}

NNK__STATIC void nnk__pack_direct(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (nnk__get_direct_flat_row_k(&args->node->config))
        nnk__pack_flat_panels(args, begin, end);
    else
        nnk__pack_panels(args, begin, end);
}

NNK__STATIC bool nnk__configure_direct(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__window *window = &conv->window;
    const nnk__pack_format format = nnk__get_gemm_format(conv);
    const bool is_flat = nnk__is_integer(conv) && nnk__should_flatten_kw(conv);
    config->pack_format = format;
    if (is_flat) NNK__GET_PARAMS(nnk__direct_params, config)->flat_row_k = nnk__get_flat_row_k(conv);
    const nnk__index tap_k = nnk__get_tap_k(conv, format);
    const nnk__index k = window->h.kernel_size * nnk__get_filter_row_k(conv, config);
    const nnk__index max_block_count = 2 * (k / NNK__KC) + window->w.kernel_size;
    if (!limits->can_pack_weights || max_block_count > NNK__MAX_K_BLOCK_COUNT) return false;

    nnk__tiling *tiling = &config->tiling;
    const nnk__index l2_pixels = NNK__L2_TILE_FLOATS / nnk__max(tap_k, conv->group_output_channels);
    nnk__choose_pixel_tiling(tiling, &conv->y,
                             nnk__clamp_index(l2_pixels, NNK__DIRECT_MIN_PIXELS, NNK__GEMM_MAX_PIXELS),
                             NNK__GEMM_PIXEL_MULTIPLE);
    tiling->images = 1;
    const nnk__index m = tiling->rows * tiling->columns;
    tiling->nr_vectors = nnk__choose_nr_vectors(format, m, conv->group_output_channels, k);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__GEMM_MAX_CHANNELS, nnk__get_nr(tiling));
    const nnk__index input_pixels = nnk__multiply_saturating(nnk__get_input_extent(&window->h, tiling->rows),
                                                             nnk__get_input_extent(&window->w, tiling->columns));
    const nnk__index x_lanes = nnk__multiply_saturating(input_pixels, tap_k);
    if (nnk__is_mostly_unread(x_lanes, m, k)) return false;

    const nnk__index gemm_count = window->w.dilation > 1 ? window->w.kernel_size : 1;
    const float lane_cycles =
        is_flat ? 1.0f / NNK__LANES : nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, tap_k, tiling->columns);
    float item_cycles =
        NNK__WORK_ITEM_CYCLES + 3 * NNK__REGION_COPY_CYCLES + /* The inputs and their padding take several copies. */
        (float)gemm_count * nnk__estimate_gemm_cycles(format, m, tiling->channels, k / gemm_count, tiling->nr_vectors) +
        (float)x_lanes * lane_cycles;
    /* Packing a flat input writes past its end. */
    nnk__index scratch_lanes = nnk__add_saturating(x_lanes, is_flat ? 2 * NNK__LANES : 0);
    if (!nnk__can_gemm_store_directly(conv, tiling)) {
        scratch_lanes = nnk__add_saturating(scratch_lanes, m * nnk__round_up_to_lanes(tiling->channels));
        item_cycles += nnk__estimate_store_cycles(conv, tiling, NNK__INTERLEAVED);
    }
    nnk__configure_panels(conv, config, k);
    config->memory.scratch_bytes = nnk__get_f32_bytes(scratch_lanes);
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    config->cost.cycles = nnk__estimate_gemm_conv_cycles(conv, config, item_cycles);
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_direct = {"direct", nnk__configure_direct, nnk__pack_direct, nnk__run_direct};
