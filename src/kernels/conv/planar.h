#pragma once

#include "kernels/conv/planar_tile.h"

/* ---- Convolution with pixels in the lanes, for few channels and for planar tensors ------------------------------
 *
 * Two kernels work on a planar input tile. "planar_gemm" is an indirect GEMM whose A is the filter. "stencil" computes
 * one output channel at a time with the depthwise microkernel, which reuses each input vector for all taps of a column.
 *
 * The packed filter is [output channel][input channel][kw][kh]. The scratch holds the input planes, the output planes,
 * the stencil's broadcast weights, and the tap offsets.
 */

/* With fewer than four values in a K-group, floats are as fast. K-groups that need a shuffle cannot be loaded from an
 * arbitrary pixel. */
#define NNK__STENCIL_USES_DOT (NNK__WITH_I8 && NNK__KR == 4 && !NNK__HAS_DOT_SHUFFLE)

#define NNK__PLANAR_MAX_HALO 65536                       /* It keeps the size arithmetic in range. */
#define NNK__PLANAR_MAX_LANES (64 * NNK__L2_TILE_FLOATS) /* Of an input tile. */
#define NNK__PLANAR_GEMM_COST 1.1f                       /* Relative to a GEMM with an aligned, packed B. */
#define NNK__PLANAR_PACK_CYCLES_PER_BYTE 0.4f

NNK__INLINE nnk__planar_params nnk__get_planar_params(const nnk__node *node) {
    return *NNK__GET_PARAMS(const nnk__planar_params, &node->config);
}

/* Its items are output channels. */
NNK__STATIC void nnk__pack_planar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__region filter = nnk__get_filter_region(conv, begin, end - begin);
    const nnk__index tap_count = nnk__get_tap_count(conv);
    const nnk__index k = tap_count * nnk__get_region_k(conv, &filter);
    const nnk__tile_view tile = {(nnk__lane *)args->packed + begin * k, k, 1, filter.rows, tap_count};
    nnk__pack_filter_region(&tile, args, &filter);
    nnk__pack_channel_params(args, begin, end);
}

/* Returns the length of the flattened row that covers `outputs`. */
NNK__INLINE nnk__index nnk__get_flattened_length(const nnk__planar_layout *layout, const nnk__region *outputs) {
    return (outputs->rows - 1) * layout->x_row_stride + outputs->columns;
}

NNK__STATIC void nnk__compute_planar_gemm(const nnk__kernel_args *args, const nnk__planar_layout *layout,
                                          const nnk__region *outputs, const nnk__lane *planes,
                                          const nnk__index *tap_offsets, const nnk__tile_view *y_tile) {
    const nnk__kernel_config *config = &args->node->config;
    const bool is_flattened = nnk__get_planar_params(args->node).is_flattened;
    nnk__epilogue epilogue;
    nnk__init_gemm_epilogue(&epilogue, args, outputs, NNK__PLANAR);
    nnk__gemm_params gemm;
    NNK__CLEAR(gemm);
    gemm.format = config->pack_format;
    gemm.batch_count = is_flattened ? 1 : outputs->rows;
    gemm.m = outputs->channels;
    gemm.n = is_flattened ? nnk__get_flattened_length(layout, outputs) : outputs->columns;
    if (!layout->is_zero_copy) gemm.n = nnk__round_up_to_lanes(gemm.n);
    gemm.segment_count = 1;
    gemm.k = layout->k;
    gemm.nr_vectors = config->tiling.nr_vectors;
    gemm.a.data = (const nnk__lane *)args->packed + outputs->c * gemm.k;
    gemm.a.row_stride = gemm.k;
    gemm.b.data = planes;
    gemm.b.offsets = tap_offsets;
    gemm.b.batch_stride = layout->x_row_stride;
    gemm.b.panel_stride = nnk__get_nr(&config->tiling);
    gemm.c.data = y_tile->data;
    gemm.c.batch_stride = y_tile->row_stride;
    gemm.c.row_stride = y_tile->channel_stride;
    gemm.epilogue = &epilogue;
    nnk__run_gemm(&gemm);
}

/* The window slides down the rows, or along the flattened row. `weights` is scratch for k + 1 vectors. */
NNK__STATIC void nnk__compute_stencil(const nnk__kernel_args *args, const nnk__planar_layout *layout,
                                      const nnk__region *outputs, const nnk__lane *planes,
                                      const nnk__index *tap_offsets, const nnk__tile_view *y_tile, nnk__lane *weights) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index k = layout->k;
    nnk__dwconv_args dwconv;
    NNK__CLEAR(dwconv);
    dwconv.axis.kernel_size = dwconv.axis.stride = dwconv.axis.dilation = 1;
    if (nnk__get_planar_params(args->node).is_flattened) {
        dwconv.output_count = dwconv.x.size = nnk__get_vector_count(nnk__get_flattened_length(layout, outputs));
        dwconv.width = dwconv.x.stride = dwconv.y.stride = NNK__LANES;
    } else {
        dwconv.axis.kernel_size = conv->window.h.kernel_size;
        dwconv.axis.dilation = conv->window.h.dilation;
        dwconv.output_count = outputs->rows;
        dwconv.x.size = nnk__get_input_extent(&dwconv.axis, outputs->rows);
        dwconv.width = nnk__max(outputs->columns, NNK__LANES);
        dwconv.x.stride = layout->x_row_stride;
        dwconv.y.stride = y_tile->row_stride;
    }
    dwconv.outer_tap_count = k / dwconv.axis.kernel_size;
    dwconv.x.data = planes;
    dwconv.x.outer_tap_offsets = tap_offsets;
    dwconv.w.bias = weights;
    dwconv.w.data = weights + NNK__LANES;
    dwconv.w.stride = NNK__LANES;
    dwconv.w.is_broadcast = true;
    dwconv.clamp = nnk__get_conv_clamp(args);
    dwconv.stores_i32 = nnk__is_integer(conv);

    nnk__dwconv_ukernel_fn *ukernel = NNK__STENCIL_USES_DOT && nnk__packs_k_groups(args->node)
                                          ? nnk__select_dwconv_dot_ukernel(&dwconv.axis)
                                          : nnk__select_dwconv_ukernel(&dwconv.axis);
    const nnk__lane *packed = (const nnk__lane *)args->packed + outputs->c * k;
    const float *bias = nnk__get_fused_bias(args, outputs->c);
    for (nnk__index channel = 0; channel < outputs->channels; channel++) {
        nnk__store(weights, nnk__splat(bias ? bias[channel] : 0));
        for (nnk__index i = 1; i <= k; i++)
            nnk__store(weights + i * NNK__LANES, nnk__splat_i32(nnk__read_i32(packed++)));
        dwconv.y.data = y_tile->data + channel * y_tile->channel_stride;
        ukernel(&dwconv);
    }
}

NNK__STATIC void nnk__run_planar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__planar_params params = nnk__get_planar_params(args->node);
    const nnk__planar_layout layout = nnk__make_planar_layout(conv, tiling, params, conv->node.config.pack_format);
    nnk__lane *planes = (nnk__lane *)args->scratch;
    nnk__lane *y_scratch = planes + layout.x_lanes;
    nnk__lane *weights = y_scratch + tiling->channels * layout.y_plane_stride;
    nnk__index *tap_offsets = (nnk__index *)(void *)(weights + (params.uses_stencil ? (layout.k + 1) * NNK__LANES : 0));

    nnk__clear_lanes(planes, layout.x_lanes); /* Unused lanes read the gaps, where a subnormal would slow them down. */
    if (!params.is_flattened) planes += -conv->window.w.pad_begin & (NNK__LANES - 1); /* It aligns the row copies. */
    const bool slides_down_rows = params.uses_stencil && !params.is_flattened;
    nnk__list_tap_offsets(tap_offsets, conv, &layout, slides_down_rows ? 1 : conv->window.h.kernel_size);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        const bool is_zero_copy = layout.is_zero_copy && (!params.uses_stencil || outputs.columns >= NNK__LANES);
        nnk__tile_view y_tile = {y_scratch, 0, layout.y_row_stride, 1, layout.y_plane_stride};
        if (is_zero_copy) y_tile = nnk__get_tensor_tile(args->data[NNK__Y], &conv->y, &outputs);
        if (item == begin || nnk__starts_group(conv, &outputs)) nnk__pack_planes(planes, args, &layout, &outputs);
        if (params.uses_stencil)
            nnk__compute_stencil(args, &layout, &outputs, planes, tap_offsets, &y_tile, weights);
        else
            nnk__compute_planar_gemm(args, &layout, &outputs, planes, tap_offsets, &y_tile);
        nnk__apply_epilogue(args, &y_tile, &outputs, NNK__PLANAR, is_zero_copy);
    }
}

/* Returns the cycles of the whole layer. For the GEMM, it also sets `tiling->nr_vectors`. */
NNK__STATIC float nnk__estimate_planar_cycles(const nnk__conv *conv, nnk__tiling *tiling, nnk__planar_params params,
                                              nnk__pack_format format) {
    const nnk__planar_layout layout = nnk__make_planar_layout(conv, tiling, params, format);
    const nnk__index k = layout.k;
    const nnk__index row_count = params.is_flattened ? 1 : tiling->rows;
    const nnk__index length = params.is_flattened ? nnk__min(layout.y_plane_stride, NNK_MAX_SIZE) : tiling->columns;
    float cycles = (float)tiling->channels * (float)k; /* The stencil broadcasts each weight. */
    if (!params.uses_stencil) {
        tiling->nr_vectors = nnk__choose_nr_vectors(format, tiling->channels, length, k);
        cycles = NNK__PLANAR_GEMM_COST * (float)row_count *
                 nnk__estimate_gemm_cycles(format, tiling->channels, length, k, tiling->nr_vectors);
    } else if (params.is_flattened) {
        const nnk__window_axis one_tap = {1, 1, 1, 0, 0};
        cycles += (float)tiling->channels * nnk__estimate_dwconv_cycles(&one_tap, nnk__get_vector_count(length), k);
    } else {
        cycles += (float)(tiling->channels * nnk__get_vector_count(length)) *
                  nnk__estimate_dwconv_cycles(&conv->window.h, row_count, k / conv->window.h.kernel_size);
    }
    /* The work items of a group share the packed planes. */
    const float lane_cycles =
        nnk__estimate_copy_cycles(&conv->x, NNK__PLANAR, conv->group_input_channels, tiling->columns) +
        nnk__estimate_strided_load_cycles(&conv->x, NNK__PLANAR, conv->window.w.stride);
    cycles += NNK__WORK_ITEM_CYCLES + NNK__PADDED_COPY_CYCLES * (float)(layout.phase_count_h * layout.phase_count_w) +
              (float)layout.x_lanes * lane_cycles * (float)tiling->channels / (float)conv->group_output_channels;
    if (!layout.is_zero_copy) cycles += nnk__estimate_store_cycles(conv, tiling, NNK__PLANAR);
    return nnk__get_fractional_item_count(&conv->y, tiling) * cycles;
}

NNK__STATIC bool nnk__configure_planar(const nnk__conv *conv, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config, bool uses_stencil) {
    const bool uses_dot = !uses_stencil || (NNK__STENCIL_USES_DOT && conv->group_input_channels > 1);
    const nnk__pack_format format = uses_dot ? nnk__get_gemm_format(conv) : NNK__F32_LANES;
    const nnk__index k = nnk__get_tap_count(conv) * nnk__get_tap_k(conv, format);
    const nnk__index max_k = uses_stencil ? nnk__get_max_dwconv_taps(conv) : NNK__KC * NNK__MAX_K_BLOCK_COUNT;
    if (!limits->can_pack_weights || k > max_k || nnk__get_halo(&conv->window.h) > NNK__PLANAR_MAX_HALO ||
        nnk__get_halo(&conv->window.w) > NNK__PLANAR_MAX_HALO)
        return false;

    nnk__tiling *tiling = &config->tiling;
    nnk__choose_planar_tiling(conv, tiling, uses_stencil, format);
    nnk__tiling flattened_tiling = *tiling;
    const nnk__planar_params flattened_params = {uses_stencil, true};
    const float flattened_cycles = nnk__estimate_planar_cycles(conv, &flattened_tiling, flattened_params, format);
    nnk__planar_params params = {uses_stencil, false};
    config->cost.cycles = nnk__estimate_planar_cycles(conv, tiling, params, format);
    /* The stencil cannot slide down rows that are split into stride phases. */
    if (flattened_cycles < config->cost.cycles || (uses_stencil && conv->window.h.stride > 1)) {
        *tiling = flattened_tiling;
        params = flattened_params;
        config->cost.cycles = flattened_cycles;
    }
    const nnk__planar_layout layout = nnk__make_planar_layout(conv, tiling, params, format);
    if (nnk__is_mostly_unread(layout.x_lanes, tiling->rows * tiling->columns, k) ||
        layout.x_lanes > NNK__PLANAR_MAX_LANES)
        return false;

    nnk__index scratch_lanes =
        nnk__add_saturating(layout.x_lanes, nnk__multiply_saturating(tiling->channels, layout.y_plane_stride));
    if (uses_stencil) scratch_lanes = nnk__add_saturating(scratch_lanes, (k + 1) * NNK__LANES);
    *NNK__GET_PARAMS(nnk__planar_params, config) = params;
    config->pack_format = format;
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    config->memory.scratch_bytes =
        nnk__add_saturating(nnk__get_f32_bytes(scratch_lanes), nnk__multiply_saturating(k, sizeof(nnk__index)));
    config->packed_operand_mask = NNK__BIT(NNK__W);
    config->pack_item_count = conv->y.c.size;
    config->memory.packed_bytes = nnk__get_f32_bytes(conv->y.c.size * k);
    config->cost.pack_cycles =
        NNK__REGION_COPY_CYCLES + NNK__PLANAR_PACK_CYCLES_PER_BYTE * (float)config->memory.packed_bytes;
    return nnk__configure_epilogue(conv, limits, config, NNK__PLANAR);
}

NNK__STATIC bool nnk__configure_planar_gemm(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    return nnk__configure_planar(nnk__get_conv(node), limits, config, false);
}

NNK__STATIC bool nnk__configure_stencil(const nnk__node *node, const nnk__memory_limits *limits,
                                        nnk__kernel_config *config) {
    return nnk__configure_planar(nnk__get_conv(node), limits, config, true);
}

static const nnk__kernel nnk__conv_planar_gemm = {"planar_gemm", nnk__configure_planar_gemm, nnk__pack_planar,
                                                  nnk__run_planar};
static const nnk__kernel nnk__conv_stencil = {"stencil", nnk__configure_stencil, nnk__pack_planar, nnk__run_planar};
