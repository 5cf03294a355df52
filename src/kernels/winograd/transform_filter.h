#pragma once

#include "kernels/conv/pack_weights.h"
#include "kernels/winograd/tiling.h"
#include "ukernels/winograd_transform.h"

/* ---- The 2-D filter transform of f32 Winograd, U = G g G^T ------------------------------------------------------
 *
 * A panel holds NR output channels as U[point][sub-filter][input channel][output channel].
 */

/* The input channels that are transformed at a time. */
#define NNK__FILTER_TRANSFORM_CHANNELS 8

/* Returns the floats of scratch for the taps of one sub-filter and the result of their vertical pass. */
NNK__INLINE nnk__index nnk__get_filter_transform_scratch_size(const nnk__winograd_layout *layout, nnk__index nr) {
    return (layout->h.tap_count + layout->h.point_count) * layout->w.tap_count * NNK__FILTER_TRANSFORM_CHANNELS * nr;
}

/* Returns how many taps of `subfilter` are inside a filter of `kernel_size` taps. */
NNK__INLINE nnk__index nnk__count_subfilter_taps(const nnk__winograd_axis *axis, nnk__index subfilter,
                                                 nnk__index kernel_size) {
    return nnk__clip_range(subfilter * axis->subfilter_stride, axis->tap_stride, axis->tap_count, kernel_size).end;
}

/* Transforms the region `filter`, which is a few input channels of one sub-filter, into `u`. */
NNK__STATIC void nnk__transform_subfilter(float *u, const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                          const nnk__region *filter) {
    const nnk__index nr = nnk__get_nr(&args->node->config.tiling);
    const nnk__index point_stride = layout->k * nr;
    const nnk__index tap_stride = filter->channels * nr;
    const nnk__index row_stride = layout->w.tap_count * tap_stride;
    const nnk__tile_view taps = {(float *)args->scratch, 1, row_stride, tap_stride, nr};
    float *intermediate = taps.data + layout->h.tap_count * row_stride;
    if (filter->images < nr || filter->rows < layout->h.tap_count || filter->columns < layout->w.tap_count)
        nnk__clear_lanes(taps.data, layout->h.tap_count * row_stride);
    if (filter->rows && filter->columns) nnk__pack_filter_region(&taps, args, filter);

    nnk__winograd_pass pass;
    pass.source = nnk__make_winograd_operand(taps.data, row_stride, 0, 0);
    pass.target = nnk__make_winograd_operand(intermediate, row_stride, 0, 0);
    pass.group_count = pass.line_count = 1;
    pass.width = row_stride;
    pass.valid_elements.end = layout->h.tap_count;
    nnk__run_filter_transform(layout->h.point_count, &pass);

    pass.source = nnk__make_winograd_operand(intermediate, tap_stride, row_stride, 0);
    pass.target = nnk__make_winograd_operand(u, point_stride, layout->w.point_count * point_stride, 0);
    pass.line_count = layout->h.point_count;
    pass.width = tap_stride;
    pass.valid_elements.end = layout->w.tap_count;
    nnk__run_filter_transform(layout->w.point_count, &pass);
}

NNK__STATIC void nnk__transform_filter_panel(const nnk__kernel_args *args, const nnk__winograd_layout *layout,
                                             nnk__index panel) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index nr = nnk__get_nr(&conv->node.config.tiling);
    float *u = (float *)args->packed + panel * layout->point_count * layout->k * nr;
    nnk__region filter = nnk__get_panel_region(conv, panel);
    filter.row_stride = layout->h.tap_stride;
    filter.column_stride = layout->w.tap_stride;
    for (nnk__index i = 0; i < layout->h.subfilter_count; i++) {
        filter.h = i * layout->h.subfilter_stride;
        filter.rows = nnk__count_subfilter_taps(&layout->h, i, conv->window.h.kernel_size);
        for (nnk__index j = 0; j < layout->w.subfilter_count; j++) {
            filter.w = j * layout->w.subfilter_stride;
            filter.columns = nnk__count_subfilter_taps(&layout->w, j, conv->window.w.kernel_size);
            for (filter.c = 0; filter.c < conv->group_input_channels; filter.c += filter.channels) {
                filter.channels = nnk__min(conv->group_input_channels - filter.c, NNK__FILTER_TRANSFORM_CHANNELS);
                nnk__transform_subfilter(u, args, layout, &filter);
                u += filter.channels * nr;
            }
        }
    }
}
