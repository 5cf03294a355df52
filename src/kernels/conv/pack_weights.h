#pragma once

#include "kernels/conv/channel_params.h"

/* ---- Packing a convolution's filter as the GEMM's B -------------------------------------------------------------
 *
 * The layout is [group][panel][kh][kw][input channel][NR output channels]. Zeros pad the last panel of each group.
 */

NNK__INLINE nnk__index nnk__get_nr(const nnk__tiling *tiling) { return tiling->nr_vectors * NNK__LANES; }

/* Packs `filter`, which has at most `nr` output channels, as one panel. */
NNK__STATIC void nnk__pack_panel(nnk__lane *panel, nnk__index nr, const nnk__kernel_args *args,
                                 const nnk__region *filter) {
    const nnk__index tap_stride = nnk__get_region_k(nnk__get_conv(args->node), filter) * nr;
    const nnk__tile_view tile = {panel, 1, filter->columns * tap_stride, tap_stride, nr};
    const nnk__index lane_count = filter->rows * tile.row_stride;
    if (filter->images < nr) nnk__clear_lanes(panel, lane_count);
    nnk__pack_filter_region(&tile, args, filter);
    if (!NNK__HAS_DOT_SHUFFLE || !nnk__packs_k_groups(args->node)) return;
    for (nnk__index i = 0; i < lane_count; i += NNK__LANES)
        nnk__store(panel + i, nnk__shuffle_for_dot(nnk__load(panel + i)));
}

NNK__INLINE nnk__index nnk__count_group_panels(const nnk__conv *conv, const nnk__tiling *tiling) {
    return nnk__divide_up(conv->group_output_channels, nnk__get_nr(tiling));
}

/* Returns the index of the panel that starts at the output channel `channel`. */
NNK__STATIC nnk__index nnk__get_panel_index(const nnk__conv *conv, nnk__index channel) {
    const nnk__tiling *tiling = &conv->node.config.tiling;
    if (!channel) return 0; /* This common case skips the divisions. */
    return channel / conv->group_output_channels * nnk__count_group_panels(conv, tiling) +
           channel % conv->group_output_channels / nnk__get_nr(tiling);
}

/* Returns the weights of the panel at `index`. */
NNK__STATIC nnk__region nnk__get_panel_region(const nnk__conv *conv, nnk__index index) {
    nnk__index count;
    const nnk__index first_channel =
        nnk__pop_block(&index, conv->group_output_channels, nnk__get_nr(&conv->node.config.tiling), &count);
    const nnk__index group = index;
    return nnk__get_filter_region(conv, group * conv->group_output_channels + first_channel, count);
}

/* A kernel's `pack`, whose items are panels. */
NNK__STATIC void nnk__pack_panels(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index nr = nnk__get_nr(&conv->node.config.tiling);
    nnk__pack_channel_params(args, begin, end);
    if (!conv->node.config.packs_weights) return;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region filter = nnk__get_panel_region(conv, item);
        const nnk__index k = nnk__get_tap_count(conv) * nnk__get_region_k(conv, &filter);
        nnk__pack_panel((nnk__lane *)args->packed + item * k * nr, nr, args, &filter);
    }
}

#define NNK__PANEL_PACK_CYCLES_PER_BYTE 0.12f
#define NNK__PANEL_PACK_SETUP_CYCLES 100

/* Sets the fields of `config` for packing panels of `k` rows. Its `nr_vectors` must be set. */
NNK__STATIC void nnk__configure_panels(const nnk__conv *conv, nnk__kernel_config *config, nnk__index k) {
    config->packed_operand_mask = NNK__BIT(NNK__W);
    config->pack_item_count = conv->group_count * nnk__count_group_panels(conv, &config->tiling);
    config->memory.packed_bytes = nnk__get_f32_bytes(
        nnk__multiply_saturating(nnk__multiply_saturating(config->pack_item_count, k), nnk__get_nr(&config->tiling)));
    config->cost.pack_cycles = NNK__PANEL_PACK_CYCLES_PER_BYTE * (float)config->memory.packed_bytes +
                               NNK__PANEL_PACK_SETUP_CYCLES * (float)config->pack_item_count;
}
