#pragma once

#include "kernels/conv/common.h"

/* ---- Scalar int8 convolution without scratch or packing, the kernel named "small" -------------------------------
 *
 * A work item is a pair of output channels of one image, which share each input that they load. Windows are clipped to
 * the image, because padding adds nothing to a sum.
 */

/* The costs of one output: per product, per tap, and for the epilogue. */
#define NNK__SCALAR_PRODUCT_CYCLES 2
#define NNK__SCALAR_TAP_CYCLES 10
#define NNK__SCALAR_OUTPUT_CYCLES 30

/* The taps of a window along one axis that are inside the image. */
typedef struct nnk__clipped_axis {
    nnk__index tap_count, x_offset, x_stride, w_offset, w_stride;
} nnk__clipped_axis;

NNK__NOINLINE void nnk__clip_window_axis(nnk__clipped_axis *clipped, const nnk__window_axis *axis, nnk__index output,
                                         const nnk__axis *x, const nnk__axis *w) {
    const nnk__range taps = nnk__clip_taps(axis, output, x->size);
    clipped->tap_count = taps.end - taps.begin;
    if (!clipped->tap_count) return;
    clipped->x_offset = nnk__get_tap_position(axis, output, taps.begin) * x->stride;
    clipped->x_stride = clipped->tap_count > 1 ? axis->dilation * x->stride : 0;
    clipped->w_offset = taps.begin * w->stride;
    clipped->w_stride = w->stride;
}

/* One window of two output channels. */
typedef struct nnk__channel_pair {
    const int8_t *image, *filters[2];
    nnk__index first_input_channel;
    nnk__clipped_axis rows, columns;
    int32_t acc[2];
} nnk__channel_pair;

/* Sets `pair->acc`. Its outer loop runs over the blocks of channels that have one stride in both x and w. */
NNK__NOINLINE void nnk__accumulate_channel_pair(nnk__channel_pair *pair, const nnk__conv *conv) {
    const nnk__clipped_axis *rows = &pair->rows;
    const nnk__clipped_axis *columns = &pair->columns;
    const nnk__index x_channel = pair->first_input_channel;
    const nnk__index w_channel = conv->is_transposed ? x_channel : 0;
    int32_t acc_0 = 0;
    int32_t acc_1 = 0;
    for (nnk__index c = 0; c < conv->group_input_channels;) {
        const nnk__index x_base = rows->x_offset + columns->x_offset + nnk__get_axis_offset(&conv->x.c, x_channel + c);
        const nnk__index w_base = rows->w_offset + columns->w_offset + nnk__get_axis_offset(&conv->w.c, w_channel + c);
        const nnk__index count =
            nnk__min(nnk__get_uniform_run_length(&conv->w.c, w_channel + c, w_channel + conv->group_input_channels),
                     nnk__get_uniform_run_length(&conv->x.c, x_channel + c, x_channel + conv->group_input_channels));
        for (nnk__index row = 0; row < rows->tap_count; row++) {
            for (nnk__index column = 0; column < columns->tap_count; column++) {
                const int8_t *x = pair->image + (x_base + row * rows->x_stride + column * columns->x_stride);
                const nnk__index w_offset = w_base + row * rows->w_stride + column * columns->w_stride;
                for (nnk__index i = 0; i < count; i++) {
                    const int32_t input = x[i * conv->x.c.stride] - conv->x.zero_point;
                    acc_0 += input * pair->filters[0][w_offset + i * conv->w.c.stride];
                    acc_1 += input * pair->filters[1][w_offset + i * conv->w.c.stride];
                }
            }
        }
        c += count;
    }
    pair->acc[0] = acc_0;
    pair->acc[1] = acc_1;
}

NNK__STATIC void nnk__run_i8_scalar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int32_t *bias = (const int32_t *)args->data[NNK__BIAS];
    nnk_multiplier multipliers[2] = {{0, 0}, {0, 0}};
    nnk__channel_pair pair = NNK_ZEROED;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_conv_region(conv, item);
        for (nnk__index i = 0; i < 2; i++) { /* An odd last channel is computed twice. */
            const nnk__index channel = outputs.c + nnk__min(i, outputs.channels - 1);
            const nnk__index filter = conv->is_transposed ? channel % conv->group_output_channels : channel;
            if (conv->y.type == NNK_I8)
                multipliers[i] = nnk__get_channel_raw_multiplier(&conv->requantization, channel);
            pair.filters[i] = (const int8_t *)args->data[NNK__W] + nnk__get_offset(&conv->w, filter, 0, 0, 0);
        }
        pair.image = (const int8_t *)args->data[NNK__X] + nnk__get_offset(&conv->x, outputs.n, 0, 0, 0);
        pair.first_input_channel = nnk__get_first_input_channel(conv, outputs.c);
        for (nnk__index h = 0; h < outputs.rows; h++) {
            nnk__clip_window_axis(&pair.rows, &conv->window.h, h, &conv->x.h, &conv->w.h);
            for (nnk__index w = 0; w < outputs.columns; w++) {
                nnk__clip_window_axis(&pair.columns, &conv->window.w, w, &conv->x.w, &conv->w.w);
                nnk__accumulate_channel_pair(&pair, conv);
                for (nnk__index i = 0; i < outputs.channels; i++) {
                    const int32_t acc = (int32_t)((uint32_t)pair.acc[i] + (uint32_t)(bias ? bias[outputs.c + i] : 0));
                    const nnk__index offset = nnk__get_offset(&conv->y, outputs.n, h, w, outputs.c + i);
                    nnk__store_accumulator(nnk__get_element_address(args->data[NNK__Y], conv->y.type, offset),
                                           conv->y.type, conv->y.zero_point, acc, multipliers[i],
                                           &conv->requantization);
                }
            }
        }
    }
}

NNK__COLD bool nnk__configure_i8_scalar(const nnk__node *node, const nnk__memory_limits *limits,
                                        nnk__kernel_config *config) {
    (void)limits;
    const nnk__conv *conv = nnk__get_conv(node);
    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->rows = conv->y.h.size;
    tiling->columns = conv->y.w.size;
    tiling->channels = 2;
    config->work_item_count = nnk__count_work_items(&conv->y, conv->group_count, tiling);
    config->cost.cycles = nnk__get_output_pixel_count(conv) * (float)conv->y.c.size *
                          (NNK__SCALAR_PRODUCT_CYCLES * (float)nnk__get_reduction_size(conv) +
                           NNK__SCALAR_TAP_CYCLES * (float)nnk__get_tap_count(conv) + NNK__SCALAR_OUTPUT_CYCLES);
    return true;
}

static const nnk__kernel nnk__conv_i8_scalar = {"small", nnk__configure_i8_scalar, NULL, nnk__run_i8_scalar};
