#pragma once

#include "kernels/common/fit_scratch.h"
#include "kernels/training/wgrad_gemm.h"

/* ---- The direct filter gradient: one implicit GEMM for each region of dy ---------------------------------------- */

/* The size of a filter block: its output channels, and the GEMM rows (taps times input channels) that it aims at. Its
 * input channels are a multiple of NNK__WGRAD_DIRECT_INPUT_MULTIPLE, which the MR of the register tiles divide. */
#define NNK__WGRAD_DIRECT_OUTPUT_CHANNELS 96
#define NNK__WGRAD_DIRECT_GEMM_ROWS 576
#define NNK__WGRAD_DIRECT_INPUT_MULTIPLE 24

/* To fit scratch, the pixels and then the input channels shrink to these sizes before the output channels shrink. */
#define NNK__WGRAD_DIRECT_FEW_PIXELS 32
#define NNK__WGRAD_DIRECT_FEW_INPUT_CHANNELS 4

/* The cost of a GEMM whose A is strided along K, relative to nnk__estimate_gemm_cycles(). */
#define NNK__WGRAD_DIRECT_GEMM_FACTOR 1.05f

NNK__STATIC void nnk__accumulate_wgrad_direct(const nnk__kernel_args *args, const nnk__region *filter,
                                              nnk__index split) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__index input_channels = nnk__get_wgrad_params(&conv->node.config)->input_channels;
    const nnk__wgrad_scratch scratch = nnk__get_wgrad_scratch(conv, tiling, input_channels, input_channels);
    const nnk__range regions = nnk__get_wgrad_regions(conv, split);
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        const nnk__region outputs = nnk__get_pixel_region(&conv->y, tiling, i, filter->n, filter->images);
        nnk__accumulate_wgrad_region(args, filter, &outputs, (float *)args->scratch + scratch.x,
                                     (float *)args->scratch + scratch.dy);
    }
}

NNK__STATIC void nnk__run_wgrad_direct(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_wgrad(nnk__accumulate_wgrad_direct, args, begin, end);
}

/* Chooses the pixels, and shrinks them and the filter block until scratch fits the limit and, if possible, the L2
 * cache. Returns false if no tiling fits. */
NNK__STATIC bool nnk__fit_wgrad_direct_tiling(const nnk__conv *conv, const nnk__memory_limits *limits,
                                              nnk__kernel_config *config) {
    nnk__tiling *tiling = &config->tiling;
    nnk__wgrad_params *params = NNK__GET_PARAMS(nnk__wgrad_params, config);
    for (nnk__index pixel_count = NNK__WGRAD_REGION_PIXELS; pixel_count;) {
        nnk__choose_pixel_tiling(tiling, &conv->y, pixel_count, 1);
        pixel_count = nnk__get_tile_pixel_count(tiling);
        const nnk__index input_channels = params->input_channels;
        config->memory.scratch_bytes =
            nnk__get_f32_bytes(nnk__get_wgrad_scratch(conv, tiling, input_channels, input_channels).size);
        if (config->memory.scratch_bytes <= nnk__min(limits->scratch_bytes, NNK__L2_BYTES)) return true;

        if (pixel_count > NNK__WGRAD_DIRECT_FEW_PIXELS) {
            pixel_count /= 2;
        } else if (input_channels > (tiling->channels > NNK__LANES ? NNK__WGRAD_DIRECT_FEW_INPUT_CHANNELS : 1)) {
            params->input_channels = (input_channels + 1) / 2;
        } else if (tiling->channels > NNK__LANES) {
            nnk__halve_tile_channels(tiling);
        } else {
            const nnk__index x_size = nnk__get_wgrad_input_size(conv, tiling, input_channels);
            if (config->memory.scratch_bytes <= limits->scratch_bytes && limits->can_pack_weights &&
                !nnk__is_mostly_unread(x_size, pixel_count, nnk__get_tap_count(conv)))
                return true;
            pixel_count /= 2;
        }
    }
    return false;
}

NNK__STATIC bool nnk__configure_wgrad_direct(const nnk__node *node, const nnk__memory_limits *limits,
                                             nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__tiling *tiling = &config->tiling;
    nnk__wgrad_params *params = NNK__GET_PARAMS(nnk__wgrad_params, config);
    tiling->nr_vectors = nnk__choose_nr_vectors(
        NNK__F32_LANES, nnk__min(nnk__get_reduction_size(conv), 2 * NNK__WGRAD_DIRECT_GEMM_ROWS),
        nnk__min(conv->group_output_channels, NNK__WGRAD_DIRECT_OUTPUT_CHANNELS), NNK__WGRAD_REGION_PIXELS);
    tiling->channels =
        nnk__balance_block_size(conv->group_output_channels, NNK__WGRAD_DIRECT_OUTPUT_CHANNELS,
                                nnk__min(tiling->nr_vectors * NNK__LANES, NNK__WGRAD_DIRECT_OUTPUT_CHANNELS));
    const nnk__index max_input_channels =
        nnk__max(NNK__WGRAD_DIRECT_GEMM_ROWS / nnk__get_tap_count(conv), NNK__WGRAD_DIRECT_INPUT_MULTIPLE);
    params->input_channels =
        nnk__balance_block_size(conv->group_input_channels, max_input_channels, NNK__WGRAD_DIRECT_INPUT_MULTIPLE);
    if (!nnk__fit_wgrad_direct_tiling(conv, limits, config)) return false;

    const nnk__index pixel_count = nnk__get_tile_pixel_count(tiling);
    const float gemm_cycles =
        nnk__estimate_gemm_cycles(NNK__F32_LANES, nnk__get_tap_count(conv) * params->input_channels, tiling->channels,
                                  pixel_count, tiling->nr_vectors);
    const float x_cycles =
        (float)nnk__get_wgrad_input_size(conv, tiling, params->input_channels) *
        nnk__estimate_copy_cycles(&conv->x, NNK__INTERLEAVED, params->input_channels, tiling->columns);
    const float dy_cycles = (float)(pixel_count * tiling->channels) *
                            nnk__estimate_copy_cycles(&conv->y, NNK__INTERLEAVED, tiling->channels, tiling->columns);
    const float region_cycles = NNK__WORK_ITEM_CYCLES + NNK__PADDED_COPY_CYCLES +
                                NNK__WGRAD_DIRECT_GEMM_FACTOR * gemm_cycles + x_cycles + dy_cycles;
    nnk__configure_wgrad_splits(conv, limits, config, nnk__count_pixel_regions(&conv->y, tiling), region_cycles, 0);
    return true;
}

static const nnk__kernel nnk__wgrad_direct = {"direct", nnk__configure_wgrad_direct, NULL, nnk__run_wgrad_direct};
