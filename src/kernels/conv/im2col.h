#pragma once

#include "kernels/conv/epilogue.h"

/* ---- im2col + GEMM, the kernel named "matmul" -------------------------------------------------------------------
 *
 * The window of each output pixel becomes a row of A, one block of K at a time. For a 1 x 1 layer on interleaved
 * floats, x already is that matrix. A K block is a region of the filter: whole rows, taps within a row, or channels
 * within a tap. The blocks can be as small as the memory limit demands, and B can be packed one block at a time, so
 * this kernel supports every geometry with any memory limit.
 */

#define NNK__IM2COL_MIN_PIXELS 216 /* Of a work item, unless the scratch is limited. */
#define NNK__IM2COL_KC 256
#define NNK__IM2COL_MIN_WIDE_SCRATCH_BYTES 1024 /* With less scratch, panels are one vector wide. */
#define NNK__IM2COL_TAP_CYCLES 3                /* The overhead of copying one tap of one pixel. */
#define NNK__IM2COL_WEIGHT_CYCLES 0.4f          /* The cost of packing one lane of B in a work item. */

/* Sets the extent of `block`, whose origin is set, to the largest that has at most `kc` lanes. */
NNK__INLINE void nnk__set_k_block_extent(nnk__region *block, const nnk__conv *conv, nnk__index kc) {
    const nnk__window *window = &conv->window;
    const nnk__index tap_count = kc / nnk__get_tap_k(conv, conv->node.config.pack_format);
    const nnk__index max_channels = nnk__packs_k_groups(&conv->node) ? kc * NNK__KR : kc;
    block->channels = nnk__min(max_channels, conv->group_input_channels - block->c);
    block->columns = nnk__clamp_index(tap_count, 1, window->w.kernel_size - block->w);
    block->rows = nnk__clamp_index(tap_count / window->w.kernel_size, 1, window->h.kernel_size - block->h);
}

/* Moves the origin of `block` to the next K block. Returns false if there is none. */
NNK__INLINE bool nnk__advance_k_block(nnk__region *block, const nnk__conv *conv) {
    block->c += block->channels;
    if (block->c < conv->group_input_channels) return true;
    block->c = 0;
    block->w += block->columns;
    if (block->w < conv->window.w.kernel_size) return true;
    block->w = 0;
    block->h += block->rows;
    return block->h < conv->window.h.kernel_size;
}

NNK__STATIC nnk__index nnk__count_k_blocks(const nnk__conv *conv, nnk__index tap_k, nnk__index kc) {
    const nnk__index block_taps = nnk__max(kc / tap_k, 1);
    const nnk__index block_rows = nnk__max(block_taps / conv->window.w.kernel_size, 1);
    return nnk__divide_up(tap_k, kc) * nnk__divide_up(conv->window.w.kernel_size, block_taps) *
           nnk__divide_up(conv->window.h.kernel_size, block_rows);
}

/* Sets the A of `gemm`, whose `k` is set, to the K block `block` of the windows of `outputs`. It points to x if x has
 * that form, and otherwise to a copy in `scratch`. */
NNK__STATIC void nnk__pack_im2col_block(nnk__gemm_params *gemm, nnk__lane *scratch, const nnk__kernel_args *args,
                                        const nnk__region *outputs, const nnk__region *block) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    nnk__region inputs = *outputs; /* What one tap reads for all outputs. */
    inputs.c = nnk__get_first_input_channel(conv, outputs->c) + block->c;
    inputs.channels = block->channels;
    inputs.row_stride = conv->window.h.stride;
    inputs.column_stride = conv->window.w.stride;
    gemm->a.data = scratch;
    gemm->a.row_stride = gemm->k;
    for (nnk__index row = 0; row < block->rows; row++) {
        for (nnk__index column = 0; column < block->columns; column++) {
            const nnk__tile_view a_columns = nnk__make_interleaved_tile(scratch, &inputs, gemm->k);
            inputs.h = nnk__get_tap_position(&conv->window.h, outputs->h, block->h + row);
            inputs.w = nnk__get_tap_position(&conv->window.w, outputs->w, block->w + column);
            if (gemm->k == inputs.channels &&
                nnk__can_access_directly(&conv->x, inputs.c, inputs.c + inputs.channels, NNK__INTERLEAVED) &&
                nnk__is_region_in_bounds(&conv->x, &inputs)) {
                const nnk__tile_view x_tile = nnk__get_tensor_tile(args->data[NNK__X], &conv->x, &inputs);
                if (nnk__has_uniform_pixel_stride(&x_tile, &inputs)) {
                    gemm->a.data = x_tile.data;
                    gemm->a.row_stride = nnk__get_pixel_stride(&x_tile, &inputs);
                    return;
                }
            }
            nnk__pack_conv_input(&a_columns, args, &inputs);
            scratch += nnk__get_region_k(conv, block);
        }
    }
}

/* Returns the lanes of scratch: C unless `is_zero_copy`, one block of one panel of B unless `is_packed`, and A. */
NNK__STATIC nnk__index nnk__get_im2col_scratch_lanes(const nnk__tiling *tiling, bool is_zero_copy, bool is_packed) {
    const nnk__index m = nnk__get_tile_pixel_count(tiling);
    return (is_zero_copy ? 0 : m * nnk__round_up_to_lanes(tiling->channels)) +
           (is_packed ? 0 : tiling->kc * nnk__get_nr(tiling)) + m * tiling->kc;
}

/* Computes `outputs`. If `panels` is null, it packs each block of weights when it needs it. `queue` may be null. */
NNK__STATIC void nnk__run_im2col_region(const nnk__kernel_args *args, const nnk__tiling *tiling,
                                        const nnk__region *outputs, bool is_zero_copy, const nnk__lane *panels,
                                        nnk__lane *scratch, nnk__prefetch_queue *queue) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index nr = nnk__get_nr(tiling);
    const nnk__index k = nnk__get_tap_count(conv) * nnk__get_tap_k(conv, conv->node.config.pack_format);
    const nnk__index pixel_stride = nnk__round_up_to_lanes(outputs->channels);
    const nnk__tile_view y_tile = nnk__get_output_tile(args, outputs, is_zero_copy, scratch, pixel_stride);
    nnk__lane *b_scratch = scratch + (is_zero_copy ? 0 : nnk__get_pixel_count(outputs) * pixel_stride);
    nnk__lane *a_scratch = b_scratch + (panels ? 0 : tiling->kc * nr);

    nnk__epilogue epilogue;
    nnk__init_gemm_epilogue(&epilogue, args, outputs, NNK__INTERLEAVED);
    nnk__gemm_params gemm;
    NNK__CLEAR(gemm);
    gemm.format = conv->node.config.pack_format;
    gemm.batch_count = gemm.segment_count = 1;
    gemm.m = nnk__get_pixel_count(outputs);
    gemm.nr_vectors = tiling->nr_vectors;
    gemm.b.exceeds_l2 = panels && nnk__weights_exceed_l2(args->node);
    gemm.b.k_stride = nr;
    gemm.b.panel_stride = panels ? k * nr : 0;
    gemm.c.row_stride = nnk__get_pixel_stride(&y_tile, outputs);
    gemm.epilogue = &epilogue;
    gemm.prefetch_queue = queue;

    nnk__region block = nnk__get_filter_region(conv, outputs->c, 0);
    nnk__index k_begin = 0;
    do {
        nnk__set_k_block_extent(&block, conv, tiling->kc);
        gemm.k = block.rows * block.columns * nnk__get_region_k(conv, &block);
        gemm.accumulate = k_begin > 0;
        gemm.is_partial = k_begin + gemm.k < k;
        gemm.b.data =
            panels ? panels + nnk__get_panel_index(conv, outputs->c) * gemm.b.panel_stride + k_begin * nr : b_scratch;
        nnk__pack_im2col_block(&gemm, a_scratch, args, outputs, &block);
        for (nnk__index column = 0; column < outputs->channels; column += gemm.n) {
            gemm.n = panels ? outputs->channels : nnk__min(nr, outputs->channels - column);
            gemm.first_channel = column;
            gemm.c.data = y_tile.data + column;
            block.n = outputs->c + column;
            block.images = gemm.n;
            if (!panels) nnk__pack_panel(b_scratch, nr, args, &block);
            nnk__run_gemm(&gemm);
        }
        k_begin += gemm.k;
    } while (nnk__advance_k_block(&block, conv));
    if (!epilogue.output) nnk__apply_epilogue(args, &y_tile, outputs, NNK__INTERLEAVED, is_zero_copy);
}

NNK__STATIC void nnk__run_im2col(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__kernel_config *config = &conv->node.config;
    const bool is_zero_copy = nnk__can_gemm_store_directly(conv, &config->tiling);
    const nnk__lane *panels = config->packs_weights ? (const nnk__lane *)args->packed : NULL;
    nnk__prefetch_queue queue;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        nnk__run_im2col_region(args, &config->tiling, &outputs, is_zero_copy, panels, (nnk__lane *)args->scratch,
                               nnk__enqueue_work_item_prefetch(&queue, args, &outputs, item));
    }
}

/* Shrinks the largest of N, M and KC until the scratch has at most `max_lanes`. Returns false if it cannot. */
NNK__STATIC bool nnk__shrink_im2col_tiling(const nnk__conv *conv, nnk__tiling *tiling, nnk__index max_lanes) {
    for (;;) {
        const nnk__index m = nnk__get_tile_pixel_count(tiling);
        const bool is_zero_copy = nnk__can_gemm_store_directly(conv, tiling);
        if (nnk__get_im2col_scratch_lanes(tiling, is_zero_copy, false) <= max_lanes) return true;
        if (!is_zero_copy && tiling->channels > nnk__max(nnk__get_nr(tiling), tiling->kc / 2))
            tiling->channels = nnk__round_up(tiling->channels / 2, nnk__get_nr(tiling));
        else if (m > 1 && (m > tiling->kc || tiling->kc <= 4))
            nnk__choose_pixel_tiling(tiling, &conv->y, m * 2 / 3,
                                     nnk__get_gemm_tiles(nnk__get_gemm_format(conv), tiling->nr_vectors)->mr);
        else if (tiling->kc > 1)
            tiling->kc = nnk__balance_block_size(tiling->kc, tiling->kc / 2, tiling->kc >= 16 ? 8 : 1);
        else
            return false;
    }
}

NNK__STATIC bool nnk__configure_im2col(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__pack_format format = nnk__get_gemm_format(conv);
    const nnk__index tap_count = nnk__get_tap_count(conv);
    const nnk__index tap_k = nnk__get_tap_k(conv, format);
    const nnk__index k = tap_count * tap_k;
    const nnk__index n = conv->group_output_channels;
    config->pack_format = format;

    nnk__tiling *tiling = &config->tiling;
    const nnk__index l2_pixels = NNK__L2_TILE_FLOATS / 4 / nnk__max(k, n);
    nnk__choose_pixel_tiling(tiling, &conv->y,
                             nnk__clamp_index(l2_pixels, NNK__IM2COL_MIN_PIXELS, NNK__GEMM_MAX_PIXELS),
                             NNK__GEMM_PIXEL_MULTIPLE);
    tiling->nr_vectors = limits->scratch_bytes < NNK__IM2COL_MIN_WIDE_SCRATCH_BYTES
                             ? 1
                             : nnk__choose_nr_vectors(format, nnk__get_tile_pixel_count(tiling), n, k);
    tiling->channels = nnk__balance_block_size(n, NNK__GEMM_MAX_CHANNELS, nnk__get_nr(tiling));
    tiling->kc =
        tap_k > NNK__IM2COL_KC ? nnk__balance_block_size(tap_k, NNK__IM2COL_KC, 16) : nnk__min(k, NNK__IM2COL_KC);
    if (!nnk__shrink_im2col_tiling(conv, tiling, limits->scratch_bytes / (nnk__index)sizeof(nnk__lane))) return false;
    const nnk__index m = nnk__get_tile_pixel_count(tiling);
    const nnk__index block_count = nnk__count_k_blocks(conv, tap_k, tiling->kc);
    if (format == NNK__F32_LANES && block_count > NNK__MAX_K_BLOCK_COUNT) return false;

    /* Packing the whole filter pays only if it is used more than once. */
    const bool reuses_weights =
        limits->prepacked_mask & NNK__BIT(NNK__W) || (float)m < nnk__get_output_pixel_count(conv);
    const bool is_packed = limits->can_pack_weights && reuses_weights;
    const bool is_zero_copy = nnk__can_gemm_store_directly(conv, tiling);
    const float block_cycles =
        nnk__estimate_gemm_cycles(format, m, tiling->channels, nnk__divide_up(k, block_count), tiling->nr_vectors);
    float item_cycles = NNK__WORK_ITEM_CYCLES + (float)block_count * block_cycles +
                        ((float)block_count + (float)tap_count) * NNK__REGION_COPY_CYCLES;
    if (tap_count > 1 || !nnk__can_access_directly(&conv->x, 0, conv->group_input_channels, NNK__INTERLEAVED)) {
        const float lane_cycles = nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, tap_k, tiling->columns) +
                                  nnk__estimate_strided_load_cycles(&conv->x, NNK__INTERLEAVED, conv->window.w.stride);
        item_cycles += (float)m * (float)tap_count * (NNK__IM2COL_TAP_CYCLES + (float)tap_k * lane_cycles);
    }
    if (!is_zero_copy) item_cycles += nnk__estimate_store_cycles(conv, tiling, NNK__INTERLEAVED);
    if (is_packed)
        nnk__configure_panels(conv, config, k);
    else
        item_cycles +=
            (float)nnk__round_up_to_lanes(tiling->channels) *
            (NNK__IM2COL_WEIGHT_CYCLES * (float)k + (float)block_count * NNK__REGION_COPY_CYCLES / NNK__LANES);
    config->memory.scratch_bytes = nnk__get_f32_bytes(nnk__get_im2col_scratch_lanes(tiling, is_zero_copy, is_packed));
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    config->cost.cycles = nnk__estimate_gemm_conv_cycles(conv, config, item_cycles);
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_im2col = {"matmul", nnk__configure_im2col, nnk__pack_panels, nnk__run_im2col};
