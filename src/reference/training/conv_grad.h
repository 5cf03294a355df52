#pragma once

#include "nodes/conv_grad.h"
#include "reference/local.h"
#include "reference/training/common.h"

/* ---- Reference kernels of the gradients of convolution, dense and locally connected layers ---------------------- */

/* Returns the element offset in w or dw of the `weight` that `output` uses. */
NNK__STATIC nnk__index nnk__get_layer_weight_offset(const nnk__local *layer, nnk__coordinates output,
                                                    nnk__coordinates weight) {
    if (layer->has_positions) return nnk__get_pixel_weight_offset(layer, output, weight);
    return nnk__get_offset_at(&layer->conv.w, weight);
}

/* ---- dx. A work item is one element of dx ----------------------------------------------------------------------- */

/* Returns the index along `axis` of the output that reads `input` through `tap`, or -1 if there is none. */
NNK__INLINE nnk__index nnk__find_output_index(const nnk__window_axis *axis, nnk__index input, nnk__index tap,
                                              nnk__index output_size) {
    const nnk__index window_start = input + axis->pad_begin - tap * axis->dilation;
    if (window_start < 0 || window_start % axis->stride) return -1;
    const nnk__index output = window_start / axis->stride;
    return output < output_size ? output : -1;
}

/* Returns the sum of dy * w over all outputs that read `input`. */
NNK__STATIC double nnk__accumulate_dx_reference(const nnk__kernel_args *args, nnk__coordinates input) {
    const nnk__local *layer = nnk__get_local(args->node);
    const nnk__conv *conv = &layer->conv;
    const nnk__view *dy = nnk__get_dy_view(layer);
    const float *w = (const float *)args->data[NNK__W];
    const nnk__index first_channel = input.c / conv->group_input_channels * conv->group_output_channels;
    double acc = 0;
    for (nnk__index tap_h = 0; tap_h < conv->w.h.size; tap_h++) {
        const nnk__index output_h = nnk__find_output_index(&conv->window.h, input.h, tap_h, dy->h.size);
        if (output_h < 0) continue;
        for (nnk__index tap_w = 0; tap_w < conv->w.w.size; tap_w++) {
            const nnk__index output_w = nnk__find_output_index(&conv->window.w, input.w, tap_w, dy->w.size);
            if (output_w < 0) continue;
            for (nnk__index c = first_channel; c < first_channel + conv->group_output_channels; c++) {
                const nnk__coordinates output = {input.n, output_h, output_w, c};
                const nnk__coordinates weight = {c, tap_h, tap_w, input.c % conv->group_input_channels};
                acc += nnk__read_as_double(args->data[NNK__DY], dy, output) *
                       w[nnk__get_layer_weight_offset(layer, output, weight)];
            }
        }
    }
    return acc;
}

NNK__STATIC bool nnk__configure_dx_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                             nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(nnk__get_dx_view(nnk__get_local(node)), config);
}

NNK__STATIC void nnk__run_dx_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__view *dx = nnk__get_dx_view(nnk__get_local(args->node));
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates input = nnk__unravel_index(dx, item);
        nnk__write_gradient(args->data[NNK__DX], dx, input, nnk__accumulate_dx_reference(args, input));
    }
}

static const nnk__kernel nnk__dx_reference = {"reference", nnk__configure_dx_reference, NULL, nnk__run_dx_reference};

/* ---- dw. A work item is one weight, of every output pixel in a locally connected layer -------------------------- */

/* Returns the sum over the batch of dy * x, for `weight` at the pixel and channel of `output`. */
NNK__STATIC double nnk__accumulate_dw_reference(const nnk__kernel_args *args, nnk__coordinates output,
                                                nnk__coordinates weight) {
    const nnk__local *layer = nnk__get_local(args->node);
    const nnk__view *x = &layer->conv.x;
    double acc = 0;
    for (output.n = 0; output.n < x->n.size; output.n++) {
        const nnk__coordinates input = nnk__get_conv_input(&layer->conv, output, weight);
        if (nnk__is_in_padding(x, input)) break;
        acc += nnk__read_as_double(args->data[NNK__DY], nnk__get_dy_view(layer), output) *
               nnk__read_as_double(args->data[NNK__X], x, input);
    }
    return acc;
}

NNK__STATIC void nnk__write_dw_reference(const nnk__kernel_args *args, nnk__coordinates output, nnk__coordinates weight,
                                         double value) {
    const nnk__local *layer = nnk__get_local(args->node);
    float *dw = (float *)args->data[NNK__DW] + nnk__get_layer_weight_offset(layer, output, weight);
    *dw = (float)(nnk__get_dw_view(layer)->accumulate ? *dw + value : value);
}

NNK__STATIC bool nnk__configure_dw_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                             nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(nnk__get_dw_view(nnk__get_local(node)), config);
}

NNK__STATIC void nnk__run_dw_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__local *layer = nnk__get_local(args->node);
    const nnk__view *dy = nnk__get_dy_view(layer);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates weight = nnk__unravel_index(nnk__get_dw_view(layer), item);
        nnk__coordinates output = {0, 0, 0, weight.n};
        double total = 0;
        for (output.h = 0; output.h < dy->h.size; output.h++) {
            for (output.w = 0; output.w < dy->w.size; output.w++) {
                const double pixel_sum = nnk__accumulate_dw_reference(args, output, weight);
                if (layer->has_positions) nnk__write_dw_reference(args, output, weight, pixel_sum);
                total += pixel_sum;
            }
        }
        if (!layer->has_positions) nnk__write_dw_reference(args, output, weight, total);
    }
}

static const nnk__kernel nnk__dw_reference = {"reference", nnk__configure_dw_reference, NULL, nnk__run_dw_reference};

/* ---- dbias of a bias that has a value per pixel and channel. A work item is one element of dbias ---------------- */

NNK__STATIC bool nnk__configure_pixel_dbias_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                      nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(nnk__get_pixel_dbias_view(nnk__get_local(node)), config);
}

NNK__STATIC void nnk__run_pixel_dbias_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__local *layer = nnk__get_local(args->node);
    const nnk__view *dy = nnk__get_dy_view(layer);
    const nnk__view *dbias = nnk__get_pixel_dbias_view(layer);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates point = nnk__unravel_index(dbias, item);
        double sum = 0;
        for (nnk__coordinates output = point; output.n < dy->n.size; output.n++)
            sum += nnk__read_as_double(args->data[NNK__DY], dy, output);
        nnk__write_gradient(args->data[NNK__DBIAS], dbias, point, sum);
    }
}

static const nnk__kernel nnk__pixel_dbias_reference = {"reference", nnk__configure_pixel_dbias_reference, NULL,
                                                       nnk__run_pixel_dbias_reference};
