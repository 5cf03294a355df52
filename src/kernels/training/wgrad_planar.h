#pragma once

#include "kernels/conv/planar_tile.h"
#include "kernels/training/wgrad_common.h"
#include "ukernels/wgrad.h"

/* ---- The direct filter gradient for few channels, with pixels in the lanes --------------------------------------
 *
 * x and dy are staged as planar tiles with the same row stride, and each plane is processed as one flattened row. The
 * gaps between the rows of dy hold zeros. A horizontal sum of each accumulator gives one weight's gradient.
 */

/* The largest reduction size, halo and staged input that the kernel accepts. */
#define NNK__WGRAD_PLANAR_MAX_TERMS 4096
#define NNK__WGRAD_PLANAR_MAX_HALO 65536
#define NNK__WGRAD_PLANAR_MAX_INPUT_FLOATS (64 * NNK__L2_TILE_FLOATS)

/* The cycles of the microkernel for each vector of pixels, and for each call with its horizontal sums. */
#define NNK__WGRAD_PLANAR_VECTOR_CYCLES 7.0f
#define NNK__WGRAD_PLANAR_CALL_CYCLES 90

/* Offsets in floats. The accumulators are at offset 0, and the table of the taps' offsets in x is last. */
typedef struct nnk__wgrad_planar_scratch {
    nnk__index x, dy, tap_offsets;
} nnk__wgrad_planar_scratch;

NNK__INLINE nnk__planar_layout nnk__make_wgrad_planar_layout(const nnk__conv *conv, const nnk__tiling *tiling) {
    nnk__planar_params params = NNK_ZEROED;
    params.is_flattened = true;
    return nnk__make_planar_layout(conv, tiling, params, NNK__F32_LANES);
}

NNK__INLINE nnk__wgrad_planar_scratch nnk__get_wgrad_planar_scratch(const nnk__conv *conv, const nnk__tiling *tiling,
                                                                    const nnk__planar_layout *layout) {
    nnk__wgrad_planar_scratch scratch;
    scratch.x = nnk__get_wgrad_block_size(conv, tiling, conv->group_input_channels);
    scratch.dy = scratch.x + layout->x_lanes;
    scratch.tap_offsets =
        nnk__add_saturating(scratch.dy, nnk__multiply_saturating(tiling->channels, layout->y_plane_stride));
    return scratch;
}

/* Adds the products of the planes in `wgrad` to `acc`. `tap_offsets` lists the terms as [input][w][h]. */
NNK__STATIC void nnk__correlate_planes(nnk__wgrad_args *wgrad, const nnk__tile_view *acc, const nnk__region *filter,
                                       const nnk__index *tap_offsets, nnk__index dy_plane_stride) {
    const nnk__index term_count = filter->channels * filter->columns * filter->rows;
    for (nnk__index output = 0; output < filter->images; output += NNK__WGRAD_MAX_DY_STREAMS) {
        const nnk__index stream_count = nnk__min(filter->images - output, NNK__WGRAD_MAX_DY_STREAMS);
        const nnk__index tap_count = stream_count == 1 ? NNK__WGRAD_MAX_TAPS : NNK__WGRAD_MULTISTREAM_TAPS;
        for (nnk__index stream = 0; stream < NNK__WGRAD_MAX_DY_STREAMS; stream++)
            wgrad->dy_offsets[stream] = (output + nnk__min(stream, stream_count - 1)) * dy_plane_stride;

        nnk__index input = 0, column = 0, row = 0; /* The coordinates of the next term. */
        for (nnk__index first_term = 0; first_term < term_count; first_term += tap_count) {
            for (nnk__index i = 0; i < tap_count; i++)
                wgrad->x_offsets[i] = tap_offsets[nnk__min(first_term + i, term_count - 1)];
            (stream_count == 1 ? nnk__wgrad_1x9 : nnk__wgrad_3x4)(wgrad);
            for (nnk__index i = 0; i < tap_count && first_term + i < term_count; i++) {
                float *target = acc->data + row * acc->row_stride + column * acc->column_stride +
                                input * acc->channel_stride + output;
                for (nnk__index stream = 0; stream < stream_count; stream++)
                    target[stream] += nnk__sum_lanes(wgrad->results[stream * tap_count + i]);
                if (++row < filter->rows) continue;
                row = 0;
                if (++column < filter->columns) continue;
                column = 0;
                input++;
            }
        }
    }
}

NNK__STATIC void nnk__accumulate_wgrad_planar(const nnk__kernel_args *args, const nnk__region *filter,
                                              nnk__index split) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__tiling *tiling = &conv->node.config.tiling;
    const nnk__planar_layout layout = nnk__make_wgrad_planar_layout(conv, tiling);
    const nnk__wgrad_planar_scratch scratch = nnk__get_wgrad_planar_scratch(conv, tiling, &layout);
    const nnk__tile_view acc = nnk__get_wgrad_accumulators(args, filter);
    const nnk__tile_view dy_tile = {(float *)args->scratch + scratch.dy, 0, layout.x_row_stride, 1,
                                    layout.y_plane_stride};
    float *x_planes = (float *)args->scratch + scratch.x;
    nnk__index *tap_offsets = (nnk__index *)(void *)((float *)args->scratch + scratch.tap_offsets);
    nnk__clear_lanes(x_planes, layout.x_lanes);
    nnk__list_tap_offsets(tap_offsets, conv, &layout, conv->window.h.kernel_size);

    nnk__wgrad_args wgrad;
    wgrad.x = x_planes;
    wgrad.dy = dy_tile.data;
    wgrad.rows.count = 1;
    wgrad.rows.x_stride = wgrad.rows.dy_stride = 0;
    wgrad.columns.x_stride = wgrad.columns.dy_stride = NNK__LANES;
    const nnk__range regions = nnk__get_wgrad_regions(conv, split);
    nnk__index rows = 0, columns = 0; /* The size of the last region. The gaps of dy are zeros while it is unchanged. */
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        const nnk__region outputs = nnk__get_pixel_region(&conv->y, tiling, i, filter->n, filter->images);
        if (outputs.rows != rows || outputs.columns != columns)
            nnk__clear_lanes(dy_tile.data, outputs.channels * layout.y_plane_stride);
        rows = outputs.rows;
        columns = outputs.columns;
        nnk__pack_planes(x_planes, args, &layout, &outputs);
        nnk__pack_input(&dy_tile, args->data[NNK__DY], &conv->y, &outputs);
        wgrad.columns.count = nnk__get_vector_count((rows - 1) * layout.x_row_stride + columns);
        nnk__correlate_planes(&wgrad, &acc, filter, tap_offsets, layout.y_plane_stride);
    }
}

NNK__STATIC void nnk__run_wgrad_planar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_wgrad(nnk__accumulate_wgrad_planar, args, begin, end);
}

/* Returns how often nnk__correlate_planes() calls a microkernel. */
NNK__INLINE nnk__index nnk__count_wgrad_planar_calls(nnk__index output_channels, nnk__index term_count) {
    const bool has_single_stream = output_channels % NNK__WGRAD_MAX_DY_STREAMS == 1;
    const nnk__index multistream_count = nnk__divide_up(output_channels, NNK__WGRAD_MAX_DY_STREAMS) - has_single_stream;
    return multistream_count * nnk__divide_up(term_count, NNK__WGRAD_MULTISTREAM_TAPS) +
           (has_single_stream ? nnk__divide_up(term_count, NNK__WGRAD_MAX_TAPS) : 0);
}

NNK__STATIC bool nnk__configure_wgrad_planar(const nnk__node *node, const nnk__memory_limits *limits,
                                             nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index term_count = nnk__get_reduction_size(conv);
    if (!limits->can_pack_weights || term_count > NNK__WGRAD_PLANAR_MAX_TERMS ||
        nnk__max(nnk__get_halo(&conv->window.h), nnk__get_halo(&conv->window.w)) > NNK__WGRAD_PLANAR_MAX_HALO)
        return false;

    nnk__tiling *tiling = &config->tiling;
    nnk__choose_planar_tiling(conv, tiling, false, NNK__F32_LANES);
    NNK__GET_PARAMS(nnk__wgrad_params, config)->input_channels = conv->group_input_channels;
    const nnk__planar_layout layout = nnk__make_wgrad_planar_layout(conv, tiling);
    if (nnk__is_mostly_unread(layout.x_lanes, tiling->rows * tiling->columns, term_count) ||
        layout.x_lanes > NNK__WGRAD_PLANAR_MAX_INPUT_FLOATS)
        return false;
    config->memory.scratch_bytes =
        nnk__get_f32_bytes(nnk__get_wgrad_planar_scratch(conv, tiling, &layout).tap_offsets) +
        term_count * (nnk__index)sizeof(nnk__index);

    const float ukernel_cycles =
        (float)nnk__count_wgrad_planar_calls(tiling->channels, term_count) *
        (NNK__WGRAD_PLANAR_VECTOR_CYCLES * (float)nnk__get_vector_count(layout.y_plane_stride) +
         NNK__WGRAD_PLANAR_CALL_CYCLES);
    const float x_cycles =
        (float)layout.x_lanes *
        nnk__estimate_copy_cycles(&conv->x, NNK__PLANAR, conv->group_input_channels, tiling->columns);
    const float dy_cycles = (float)(layout.y_plane_stride * tiling->channels) *
                            nnk__estimate_copy_cycles(&conv->y, NNK__PLANAR, tiling->channels, tiling->columns);
    const float region_cycles = NNK__WORK_ITEM_CYCLES + NNK__PADDED_COPY_CYCLES + NNK__REGION_COPY_CYCLES +
                                ukernel_cycles + x_cycles + dy_cycles;
    nnk__configure_wgrad_splits(conv, limits, config, nnk__count_pixel_regions(&conv->y, tiling), region_cycles, 0);
    return true;
}

static const nnk__kernel nnk__wgrad_planar = {"planar_gemm", nnk__configure_wgrad_planar, NULL, nnk__run_wgrad_planar};
