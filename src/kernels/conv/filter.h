#pragma once

#include "kernels/conv/common.h"

/* ---- Reading a convolution's filter in the user's layout -------------------------------------------------------- */

/* Copies `filter`, whose images are output channels, to `tile` in the kernel's pack format. */
NNK__STATIC void nnk__pack_filter_region(const nnk__tile_view *tile, const nnk__kernel_args *args,
                                         const nnk__region *filter) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index end = filter->n + filter->images;
    nnk__tile_view target = *tile;
    nnk__region source = *filter;
    for (nnk__index channel = filter->n; channel < end; channel += source.images) {
        if (conv->is_transposed) { /* Axis c spans the groups, so each group takes its own copy. */
            source.n = channel % conv->group_output_channels;
            source.images = nnk__min(conv->group_output_channels - source.n, end - channel);
            source.c = filter->c + nnk__get_first_input_channel(conv, channel);
        }
        target.data = tile->data + (channel - filter->n) * tile->image_stride;
        nnk__copy_region(nnk__packs_k_groups(args->node) ? NNK__WEIGHT_K_GROUPS : NNK__REAL_VALUES, &target,
                         args->data[NNK__W], &conv->w, &source);
    }
}

/* Returns whether the weights of each output channel are contiguous, in any order. */
NNK__STATIC bool nnk__has_contiguous_filters(const nnk__conv *conv) {
    const nnk__view *w = &conv->w;
    const nnk__index last_offset = (w->h.size - 1) * nnk__abs(w->h.stride) + (w->w.size - 1) * nnk__abs(w->w.stride) +
                                   (w->c.size - 1) * w->c.stride;
    return !conv->is_transposed && last_offset + 1 == nnk__get_reduction_size(conv) && !nnk__is_blocked(&w->n) &&
           !nnk__is_blocked(&w->c);
}

/* Returns whether contiguous int8 weights already form K-groups, none of which spans two taps. */
NNK__INLINE bool nnk__has_k_group_order(const nnk__conv *conv) {
    return nnk__get_tap_count(conv) == 1 || (conv->w.c.stride == 1 && conv->group_input_channels % NNK__KR == 0);
}

/* Returns the lowest offset of the weights of output channel 0. A flipped filter has negative strides. */
NNK__INLINE nnk__index nnk__get_filter_start(const nnk__view *w) {
    return w->origin + (w->h.size - 1) * nnk__min(w->h.stride, 0) + (w->w.size - 1) * nnk__min(w->w.stride, 0);
}
