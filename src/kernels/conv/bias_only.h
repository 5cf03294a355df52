#pragma once

#include "kernels/conv/epilogue.h"

/* ---- The epilogue alone, for K = 0: some phases of a transposed convolution have no taps ------------------------ */

#define NNK__BIAS_ONLY_MAX_LANES 4096
#define NNK__BIAS_ONLY_MAX_CHANNELS 64

NNK__STATIC void nnk__run_bias_only(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&conv->y, 1, &conv->node.config.tiling, item);
        const nnk__tile_view acc =
            nnk__make_interleaved_tile(args->scratch, &outputs, nnk__round_up_to_lanes(outputs.channels));
        bool is_stored = false;
        nnk__clear_lanes(acc.data, outputs.images * acc.image_stride);
        if (nnk__is_integer(conv))
            is_stored = nnk__requantize_tile(args, &acc, &outputs, NNK__INTERLEAVED, false);
        else
            nnk__activate_tile(args, &conv->activation, true, &acc, &outputs, NNK__INTERLEAVED);
        if (!is_stored) nnk__store_output(&acc, args->data[NNK__Y], &conv->y, &outputs);
    }
}

NNK__STATIC bool nnk__configure_bias_only(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    const nnk__view *y = &nnk__get_conv(node)->y;
    const nnk__index lane_count =
        nnk__min(limits->scratch_bytes / (nnk__index)sizeof(nnk__lane), NNK__BIAS_ONLY_MAX_LANES);
    nnk__tiling *tiling = &config->tiling;
    tiling->channels =
        nnk__balance_block_size(y->c.size, nnk__min(lane_count, NNK__BIAS_ONLY_MAX_CHANNELS), NNK__LANES);
    nnk__choose_pixel_tiling(tiling, y, lane_count / nnk__round_up_to_lanes(tiling->channels), 1);
    config->memory.scratch_bytes = nnk__get_f32_bytes(lane_count);
    config->work_item_count = nnk__count_work_items(y, 1, tiling);
    config->cost.cycles = (float)config->work_item_count * (float)lane_count;
    return true;
}

static const nnk__kernel nnk__conv_bias_only = {"bias_only", nnk__configure_bias_only, NULL, nnk__run_bias_only};
