#pragma once

#include "kernels/elementwise/common.h"
#include "ukernels/elementwise_i8_fast.h"

/* ---- Elementwise operators to and from int8, without scratch ----------------------------------------------------
 *
 * All tensors must be contiguous along the same axis. A work item is part of an image row.
 */

#define NNK__I8_ELEMENTWISE_MAX_OUTPUTS 32768 /* The outputs of a work item. */
#define NNK__I8_ELEMENTWISE_VECTOR_CYCLES 2.5f

/* With a larger error bound, too many batches would be near a tie and be computed twice. */
#define NNK__MAX_ESTIMATE_ERROR (1.0f / 512)

/* Between these bounds, the reciprocal of a scale and its products neither overflow nor become subnormal. */
#define NNK__MIN_ESTIMATED_SCALE 1e-20f
#define NNK__MAX_ESTIMATED_SCALE 1e20f

NNK__STATIC nnk__i8_variant nnk__select_i8_variant(const nnk__elementwise *op) {
    const nnk__quantized_params *params = &op->params.quantized;
    if (op->kind == NNK__DEQUANTIZE) return op->y.type == NNK_F32 ? NNK__I8_DEQUANTIZE : NNK__I8_UNSUPPORTED;
    if (op->y.type != NNK_I8 || op->kind == NNK__COPY) return NNK__I8_UNSUPPORTED;
    if (op->kind == NNK__QUANTIZE) {
        const bool is_supported = op->x.type == NNK_F32 && params->scale > NNK__MIN_ESTIMATED_SCALE &&
                                  params->scale < NNK__MAX_ESTIMATED_SCALE;
        return is_supported ? NNK__I8_ESTIMATE_QUANTIZE : NNK__I8_UNSUPPORTED;
    }
    const bool shifts_right = params->y_multiplier.exponent < 0;
    if (op->kind == NNK__QUANTIZED_MULTIPLY) return shifts_right ? NNK__I8_SHIFT_MULTIPLY : NNK__I8_UNSUPPORTED;
    if (op->kind == NNK__REQUANTIZE && shifts_right) return NNK__I8_SHIFT_REQUANTIZE;
    if (nnk__make_linear_estimate(op->kind, params).error_bound > NNK__MAX_ESTIMATE_ERROR) return NNK__I8_UNSUPPORTED;
    return op->kind == NNK__QUANTIZED_ADD ? NNK__I8_ESTIMATE_ADD : NNK__I8_ESTIMATE_REQUANTIZE;
}

/* Returns whether a work item has whole pixels that are contiguous in every tensor, and so is a single run. */
NNK__INLINE bool nnk__has_contiguous_pixels(const nnk__elementwise *op, const nnk__tiling *tiling) {
    const nnk__index channel_count = op->x.c.size;
    return tiling->channels == channel_count && op->x.w.stride == channel_count && op->y.w.stride == channel_count &&
           (!nnk__has_second_input(op) || op->z.w.stride == channel_count);
}

NNK__INLINE void nnk__run_i8_variant(nnk__i8_variant variant, const nnk__kernel_args *args, nnk__index begin,
                                     nnk__index end) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const nnk__tiling *tiling = &op->node.config.tiling;
    const bool reads_z = nnk__has_second_input(op);
    const bool is_planar = nnk__get_elementwise_layout(op) == NNK__PLANAR;
    const bool is_single_run = !is_planar && nnk__has_contiguous_pixels(op, tiling);
    const nnk__i8_operation operation = nnk__get_i8_operation(op);
    nnk__i8_exact_constants exact;
    nnk__init_i8_exact_constants(&exact, operation.params, operation.y_zero_point);
    const nnk__i8_fast_constants constants = nnk__make_i8_fast_constants(variant, &operation, &exact);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region region = nnk__get_output_region(&op->x, 1, tiling, item);
        nnk__elementwise_runs runs = nnk__get_elementwise_runs(args, &region, is_planar, reads_z);
        if (is_single_run) {
            runs.length *= runs.count;
            runs.count = 1;
        }
        for (; runs.count; nnk__advance_elementwise_runs(&runs)) {
            const nnk__i8_row row = {(const void *)runs.starts[NNK__TILE_X].address,
                                     (const int8_t *)runs.starts[NNK__TILE_Z].address,
                                     (void *)runs.starts[NNK__TILE_Y].address};
            nnk__elementwise_ukernel_i8_fast(variant, &operation, &exact, &constants, &row, runs.length);
        }
    }
}

NNK__STATIC void nnk__run_elementwise_i8(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__i8_variant variant = nnk__select_i8_variant(nnk__get_elementwise(args->node));
    if (variant == NNK__I8_ESTIMATE_ADD) nnk__run_i8_variant(NNK__I8_ESTIMATE_ADD, args, begin, end);
    if (variant == NNK__I8_ESTIMATE_REQUANTIZE) nnk__run_i8_variant(NNK__I8_ESTIMATE_REQUANTIZE, args, begin, end);
    if (variant == NNK__I8_SHIFT_MULTIPLY) nnk__run_i8_variant(NNK__I8_SHIFT_MULTIPLY, args, begin, end);
    if (variant == NNK__I8_SHIFT_REQUANTIZE) nnk__run_i8_variant(NNK__I8_SHIFT_REQUANTIZE, args, begin, end);
    if (!NNK__WITH_F32) return;
    if (variant == NNK__I8_ESTIMATE_QUANTIZE) nnk__run_i8_variant(NNK__I8_ESTIMATE_QUANTIZE, args, begin, end);
    if (variant == NNK__I8_DEQUANTIZE) nnk__run_i8_variant(NNK__I8_DEQUANTIZE, args, begin, end);
}

NNK__STATIC bool nnk__configure_elementwise_i8(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    (void)limits;
    const nnk__elementwise *op = nnk__get_elementwise(node);
    const nnk__view *x = &op->x;
    const nnk__tile_layout layout = nnk__get_elementwise_layout(op);
    if (nnk__select_i8_variant(op) == NNK__I8_UNSUPPORTED || op->y_channel || !node->operands[NNK__X].bytes)
        return false;
    for (int tile = 0; tile < NNK__ELEMENTWISE_TILES; tile++) {
        const nnk__view *view = nnk__get_elementwise_view(op, tile, nnk__has_second_input(op));
        if (!nnk__has_tile_layout(view, 0, x->c.size, layout) || nnk__is_blocked(&view->n)) return false;
    }

    const nnk__index max_outputs = NNK__I8_ELEMENTWISE_MAX_OUTPUTS;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = tiling->rows = 1;
    tiling->channels =
        nnk__balance_block_size(x->c.size, layout == NNK__PLANAR ? max_outputs / x->w.size : max_outputs, 1);
    tiling->columns = nnk__balance_block_size(x->w.size, max_outputs / tiling->channels, NNK__VECTOR_BYTES);
    const nnk__index run_pixels = nnk__has_contiguous_pixels(op, tiling) ? tiling->columns : 1;
    const nnk__index run_length = layout == NNK__PLANAR ? tiling->columns : tiling->channels * run_pixels;
    if (run_length < NNK__LANES) return false;
    config->work_item_count = nnk__count_work_items(x, 1, tiling);
    config->cost.cycles =
        (float)nnk__get_element_count(&node->operands[NNK__Y]) * NNK__I8_ELEMENTWISE_VECTOR_CYCLES / NNK__LANES;
    return true;
}

static const nnk__kernel nnk__elementwise_i8 = {"i8_elementwise", nnk__configure_elementwise_i8, NULL,
                                                nnk__run_elementwise_i8};
