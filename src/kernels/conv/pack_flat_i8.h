#pragma once

#include "kernels/conv/pack_weights.h"

/* ---- Packing int8 operands whose channels do not fill whole K-groups --------------------------------------------
 *
 * Padding each pixel to a K-group would waste a quarter of the work for an RGB image, and three quarters for a
 * grayscale one. So the input tile keeps the values of a row contiguous, and the filter's width and channels are
 * flattened into one K dimension. A window's K-groups then start at any value. Where its last K-group extends past the
 * window, the weights are zero.
 */

/* This needs unaligned loads, and the same input encoding in every position of a K-group. */
#define NNK__CAN_FLATTEN_KW                                                                                            \
    (NNK__WITH_I8 && !NNK__EMBEDDED && !NNK__STRICT_ALIGNMENT &&                                                       \
     (NNK__INPUT_XOR_MASK & 0xff) == NNK__INPUT_XOR_MASK >> 24)

NNK__INLINE bool nnk__should_flatten_kw(const nnk__conv *conv) {
    return NNK__CAN_FLATTEN_KW && conv->group_input_channels % NNK__KR && conv->group_count == 1 &&
           !conv->is_transposed && conv->window.w.dilation == 1 &&
           (conv->x.c.stride == 1 || conv->group_input_channels == 1) && conv->x.w.stride == conv->group_input_channels;
}

/* Returns the K-groups of one flattened filter row. */
NNK__INLINE nnk__index nnk__get_flat_row_k(const nnk__conv *conv) {
    return nnk__get_k_group_count(conv->window.w.kernel_size * conv->group_input_channels);
}

#define NNK__K_VALUE_BYTES (4 / NNK__KR)
#define NNK__K_VALUES_PER_VECTOR (NNK__LANES * NNK__KR)

/* Writes `count` packed values from the repeated `k_groups`. It may write up to one vector more. */
NNK__INLINE void nnk__fill_k_values(char *target, nnk__index count, nnk__vec k_groups) {
    for (; count > 0; count -= NNK__K_VALUES_PER_VECTOR) {
        nnk__memcpy(target, &k_groups, sizeof k_groups);
        target += sizeof k_groups;
    }
}

/* Packs `count` int8 inputs. It writes at least one vector. `adjustment` is from nnk__get_input_adjustment(). */
NNK__INLINE void nnk__pack_k_values(char *target, const int8_t *source, nnk__index count, nnk__vec adjustment) {
    nnk__lane padded[NNK__LANES];
    if (count < NNK__K_VALUES_PER_VECTOR) {
        nnk__store(padded, nnk__load_bytes_partial(source, count));
        source = (const int8_t *)padded;
        count = NNK__K_VALUES_PER_VECTOR;
    }
    for (nnk__index i = 0; i < count; i += NNK__K_VALUES_PER_VECTOR) {
        const nnk__index first = nnk__min(i, count - NNK__K_VALUES_PER_VECTOR); /* The last vector overlaps. */
        const nnk__vec k_groups = nnk__adjust_inputs(nnk__load_k_groups(source + first), adjustment);
        nnk__memcpy(target + first * NNK__K_VALUE_BYTES, &k_groups, sizeof k_groups);
    }
}

/* Packs the first image of `inputs`, with its padding. The strides of the result count values, not lanes. */
NNK__STATIC nnk__tile_view nnk__pack_flat_input(nnk__lane *scratch, const nnk__kernel_args *args,
                                                const nnk__region *inputs) {
    const nnk__view *x = &nnk__get_conv(args->node)->x;
    const nnk__tile_view tile = nnk__make_interleaved_tile(scratch, inputs, inputs->channels);
    const nnk__range columns = nnk__clip_range(inputs->w, 1, inputs->columns, x->w.size);
    const nnk__vec adjustment = nnk__splat_i32(nnk__get_input_adjustment(x->zero_point));
    const nnk__vec zeros = nnk__splat_i32(nnk__get_packed_zero_point(x->zero_point));
    char *target = (char *)scratch;
    for (nnk__index row = inputs->h; row < inputs->h + inputs->rows; row++) {
        nnk__index end = 0;
        if (row >= 0 && row < x->h.size && columns.begin < columns.end) {
            const nnk__index begin = columns.begin * tile.column_stride;
            const int8_t *source =
                (const int8_t *)args->data[NNK__X] + nnk__get_offset(x, inputs->n, row, inputs->w + columns.begin, 0);
            end = columns.end * tile.column_stride;
            nnk__fill_k_values(target, begin, zeros);
            nnk__pack_k_values(target + begin * NNK__K_VALUE_BYTES, source, end - begin, adjustment);
        }
        nnk__fill_k_values(target + end * NNK__K_VALUE_BYTES, tile.row_stride - end + NNK__KR, zeros);
        target += tile.row_stride * NNK__K_VALUE_BYTES;
    }
    return tile;
}

/* Writes the weights of the output channel `channel` to `panel_column`, a column of a zeroed panel. */
NNK__STATIC void nnk__pack_flat_filter(nnk__lane *panel_column, const nnk__kernel_args *args, nnk__index channel) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index nr = nnk__get_nr(&conv->node.config.tiling);
    for (nnk__index row = 0; row < conv->w.h.size; row++) {
        uint32_t k_group = 0;
        int position = 0;
        for (nnk__index column = 0; column < conv->w.w.size; column++) {
            const int8_t *tap = (const int8_t *)args->data[NNK__W] + nnk__get_offset(&conv->w, channel, row, column, 0);
            for (nnk__index c = 0; c < conv->group_input_channels; c++) {
                const uint32_t value = (uint32_t)tap[nnk__get_axis_offset(&conv->w.c, c)];
                k_group |= (value & ((1u << NNK__K_VALUE_BITS) - 1)) << nnk__get_value_shift(position);
                nnk__memcpy(panel_column, &k_group, sizeof k_group);
                if (++position < NNK__KR) continue;
                panel_column += nr;
                k_group = 0;
                position = 0;
            }
        }
        if (position) panel_column += nr;
    }
}

/* As nnk__pack_panels(), with flattened filter rows. */
NNK__STATIC void nnk__pack_flat_panels(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index panel_lanes = conv->w.h.size * nnk__get_flat_row_k(conv) * nnk__get_nr(&conv->node.config.tiling);
    nnk__pack_channel_params(args, begin, end);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region filter = nnk__get_panel_region(conv, item);
        nnk__lane *panel = (nnk__lane *)args->packed + item * panel_lanes;
        nnk__clear_lanes(panel, panel_lanes);
        for (nnk__index i = 0; i < filter.images; i++) nnk__pack_flat_filter(panel + i, args, filter.n + i);
    }
}
