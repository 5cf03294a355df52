#pragma once

#include "kernels/conv/epilogue.h"
#include "ukernels/gemv.h"

/* ---- GEMV on unpacked weights, the kernel named "dot" -----------------------------------------------------------
 *
 * It serves dense layers, and any layer with too few pixels or output channels to fill a GEMM's register tile. The
 * lanes run along K. The weights are read from the user's tensor, so those of each output channel must be contiguous,
 * and each window is packed in their order. The scratch holds the output tile, and then one window.
 */

#define NNK__GEMV_MAX_CHANNELS 64        /* Of a work item. */
#define NNK__GEMV_MAX_OUTPUTS 512        /* Of a work item. */
#define NNK__GEMV_PIXEL_CYCLES 20        /* The overhead of one pixel. */
#define NNK__GEMV_REDUCE_CYCLES 16       /* The horizontal reduction of NNK__DOT_ROWS rows. */
#define NNK__GEMV_VECTOR_CYCLES 3.5f     /* One vector along K of NNK__DOT_ROWS rows. */
#define NNK__GEMV_PARTIAL_LOAD_CYCLES 10 /* A partial vector of f16 or int8 weights. */

/* Writes the results of one pixel, in the channels of `outputs`, to `y`. `type` is that of the weights. */
NNK__INLINE void nnk__compute_gemv_pixel_as(nnk_type type, nnk__lane *y, const nnk__lane *window,
                                            const nnk__kernel_args *args, const nnk__region *outputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index k_count = nnk__get_reduction_size(conv);
    const nnk__index kc = type == NNK_I8 ? k_count : NNK__KC * NNK__LANES; /* Only float sums need blocks. */
    const nnk__index row_stride = conv->w.n.stride;
    const nnk__index w_offset = nnk__get_filter_start(&conv->w) + outputs->c * row_stride;
    const nnk__activation *clamp = nnk__get_conv_clamp(args);
    const float *bias = nnk__get_fused_bias(args, outputs->c);
    for (nnk__index row = 0; row < outputs->channels; row += NNK__DOT_ROWS) {
        const nnk__index row_count = nnk__min(outputs->channels - row, NNK__DOT_ROWS);
        nnk__vec acc = bias ? nnk__load_n(bias + row, row_count) : nnk__zero();
        for (nnk__index k = 0; k < k_count; k += kc) {
            const void *w = nnk__get_element_address(args->data[NNK__W], type, w_offset + row * row_stride + k);
            const nnk__vec sums = nnk__dot_rows(type, window + k, w, row_stride, row_count, nnk__min(kc, k_count - k));
            acc = nnk__add_accumulators(type == NNK_I8, acc, sums);
        }
        if (clamp) acc = nnk__clamp(acc, nnk__splat(clamp->low), nnk__splat(clamp->high));
        nnk__store_n(y + row, acc, row_count);
    }
}

NNK__NOINLINE void nnk__compute_gemv_pixel(nnk__lane *y, const nnk__lane *window, const nnk__kernel_args *args,
                                           const nnk__region *outputs) {
    const nnk_type type = nnk__get_conv(args->node)->w.type;
    if (NNK__WITH_F32 && type == NNK_F32) nnk__compute_gemv_pixel_as(NNK_F32, y, window, args, outputs);
    if (NNK__WITH_F16 && type == NNK_F16) nnk__compute_gemv_pixel_as(NNK_F16, y, window, args, outputs);
    if (NNK__WITH_I8 && type == NNK_I8) nnk__compute_gemv_pixel_as(NNK_I8, y, window, args, outputs);
}

/* Returns whether a window that is inside x already has the filter's layout. */
NNK__STATIC bool nnk__window_matches_filter(const nnk__conv *conv) {
    const nnk__view *x = &conv->x;
    const nnk__view *w = &conv->w;
    return x->type == NNK_F32 && !nnk__is_blocked(&x->c) && (w->c.size == 1 || w->c.stride == x->c.stride) &&
           (w->h.size == 1 || (conv->window.h.dilation == 1 && w->h.stride == x->h.stride)) &&
           (w->w.size == 1 || (conv->window.w.dilation == 1 && w->w.stride == x->w.stride));
}

/* Returns a tile at `scratch` that holds one window in the filter's layout. */
NNK__STATIC nnk__tile_view nnk__make_window_tile(nnk__lane *scratch, const nnk__conv *conv) {
    const nnk__view *w = &conv->w;
    const nnk__index lane_values = nnk__packs_k_groups(&conv->node) ? NNK__KR : 1;
    const nnk__tile_view tile = {scratch + (w->origin - nnk__get_filter_start(w)) / lane_values, 0,
                                 w->h.stride / lane_values, w->w.stride / lane_values, w->c.stride};
    return tile;
}

NNK__STATIC void nnk__run_gemv(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__index pixel_stride = nnk__round_up_to_lanes(tiling->channels);
    const bool is_zero_copy = nnk__can_store_directly(conv, tiling->channels, NNK__INTERLEAVED);
    const bool matches_filter = nnk__window_matches_filter(conv);
    nnk__lane *y_scratch = (nnk__lane *)args->scratch;
    nnk__lane *window_scratch = y_scratch + tiling->columns * pixel_stride;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        const nnk__tile_view y_tile = nnk__get_output_tile(args, &outputs, is_zero_copy, y_scratch, pixel_stride);
        nnk__region inputs = nnk__get_first_window(conv, &outputs);
        for (nnk__index column = 0; column < outputs.columns; column++) {
            const nnk__lane *window = window_scratch;
            if (matches_filter && nnk__is_region_in_bounds(&conv->x, &inputs)) {
                window = nnk__get_tensor_tile(args->data[NNK__X], &conv->x, &inputs).data;
            } else if (item == begin || outputs.columns > 1 || nnk__starts_group(conv, &outputs)) {
                const nnk__tile_view window_tile = nnk__make_window_tile(window_scratch, conv);
                nnk__pack_conv_input(&window_tile, args, &inputs);
            }
            nnk__compute_gemv_pixel(y_tile.data + column * y_tile.column_stride, window, args, &outputs);
            inputs.w += conv->window.w.stride;
        }
        nnk__apply_epilogue(args, &y_tile, &outputs, NNK__INTERLEAVED, is_zero_copy);
    }
}

NNK__STATIC bool nnk__configure_gemv(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__window *window = &conv->window;
    config->pack_format = nnk__get_gemm_format(conv);
    const nnk__index k = nnk__get_tap_count(conv) * nnk__get_tap_k(conv, config->pack_format);
    if (!nnk__has_contiguous_filters(conv) || k / NNK__LANES > NNK__KC * NNK__MAX_K_BLOCK_COUNT) return false;
    if (nnk__is_integer(conv) && !nnk__has_k_group_order(conv)) return false;

    const bool packs_window = !nnk__window_matches_filter(conv) || window->h.pad_begin || window->h.pad_end ||
                              window->w.pad_begin || window->w.pad_end;
    const nnk__index max_outputs = limits->scratch_bytes / (4 * (nnk__index)sizeof(nnk__lane)); /* A quarter of it. */
    nnk__tiling *tiling = &config->tiling;
    tiling->images = tiling->rows = 1;
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, nnk__min(max_outputs, NNK__GEMV_MAX_CHANNELS), NNK__LANES);
    const nnk__index pixel_stride = nnk__round_up_to_lanes(tiling->channels);
    tiling->columns =
        nnk__balance_block_size(conv->y.w.size, nnk__min(max_outputs, NNK__GEMV_MAX_OUTPUTS) / pixel_stride, 1);
    config->memory.scratch_bytes =
        nnk__get_f32_bytes(nnk__add_saturating(tiling->columns * pixel_stride, packs_window ? k : 0));
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);

    const float vector_cycles = NNK__GEMV_VECTOR_CYCLES * nnk__get_step_cost(config->pack_format);
    float pixel_cycles =
        NNK__GEMV_PIXEL_CYCLES + (float)nnk__divide_up(tiling->channels, NNK__DOT_ROWS) *
                                     (NNK__GEMV_REDUCE_CYCLES + vector_cycles * (float)nnk__get_vector_count(k));
    if (conv->w.type != NNK_F32 && k % NNK__LANES)
        pixel_cycles += (float)(NNK__GEMV_PARTIAL_LOAD_CYCLES * tiling->channels);
    if (packs_window) {
        const nnk__tile_layout layout = conv->w.c.stride == 1 ? NNK__INTERLEAVED : NNK__PLANAR;
        pixel_cycles += 2 * NNK__REGION_COPY_CYCLES + (float)k * nnk__estimate_copy_cycles(&conv->x, layout,
                                                                                           conv->group_input_channels,
                                                                                           nnk__get_tap_count(conv));
    }
    config->cost.cycles = nnk__get_fractional_item_count(&conv->y, tiling) *
                              (NNK__WORK_ITEM_CYCLES + (float)tiling->columns * pixel_cycles) +
                          nnk__estimate_streaming_cycles((nnk__index)node->operands[NNK__W].bytes);
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_gemv = {"dot", nnk__configure_gemv, nnk__pack_channel_params, nnk__run_gemv};
