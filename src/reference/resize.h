#pragma once

#include "nodes/resize.h"
#include "reference/common.h"
#include "reference/math.h"

/* ---- Reference kernel of nearest-neighbor and bilinear resizing. A work item is one output ---------------------- */

/* Returns the position in x that index `output` samples along one axis, which is an integer for NNK_NEAREST. As in
 * TFLite, it is computed in float, or in fixed point for int8 bilinear. `volatile` removes any excess precision. */
NNK__STATIC double nnk__reference_source_position(const nnk__resize *resize, const nnk__sampling *sampling,
                                                  nnk__index input_size, nnk__index output) {
    const double offset = resize->coordinates == NNK_HALF_PIXEL ? 0.5 : 0;
    const double center = (double)output + offset;
    volatile float scaled_center = (float)(center * sampling->ratio);
    double position = scaled_center - offset;
    if (!resize->is_bilinear) {
        position = (int32_t)(position + (resize->coordinates == NNK_ASYMMETRIC ? 0 : 0.5));
    } else if (resize->x.type == NNK_I8) {
        position = (int32_t)(center * sampling->fixed_ratio) / (double)(1 << NNK__RESIZE_BITS) - offset;
    }
    return nnk__reference_clamp(position, 0, (double)(input_size - 1));
}

/* Interpolates the stored values of x. A double represents every int8 product exactly. */
NNK__STATIC double nnk__interpolate_reference(const nnk__kernel_args *args, nnk__coordinates output) {
    const nnk__resize *resize = nnk__get_resize(args->node);
    const nnk__view *x = &resize->x;
    const double h = nnk__reference_source_position(resize, &resize->h, x->h.size, output.h);
    const double w = nnk__reference_source_position(resize, &resize->w, x->w.size, output.w);
    const double h_fraction = h - (int32_t)h;
    const double w_fraction = w - (int32_t)w;
    double sum = 0;
    for (int corner = 0; corner < (resize->is_bilinear ? 4 : 1); corner++) {
        const bool is_bottom = corner / 2 == 1;
        const bool is_right = corner % 2 == 1;
        const nnk__coordinates input = {output.n, (int32_t)h + (is_bottom && h_fraction > 0),
                                        (int32_t)w + (is_right && w_fraction > 0), output.c};
        const double value = x->type == NNK_I8 ? nnk__read_quantized(args->data[NNK__X], x, input)
                                               : nnk__read_as_double(args->data[NNK__X], x, input);
        sum += value * (is_bottom ? h_fraction : 1 - h_fraction) * (is_right ? w_fraction : 1 - w_fraction);
    }
    return sum;
}

NNK__STATIC bool nnk__configure_resize_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                 nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_resize(node)->y, config);
}

NNK__STATIC void nnk__run_resize_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__view *y = &nnk__get_resize(args->node)->y;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(y, item);
        const double value = nnk__interpolate_reference(args, output);
        if (y->type == NNK_I8) {
            const int32_t rounded = (int32_t)(value + (value < 0 ? -0.5 : 0.5));
            nnk__write_quantized(args->data[NNK__Y], y, output, rounded, INT8_MIN, INT8_MAX);
        } else {
            nnk__write_from_double(args->data[NNK__Y], y, output, value);
        }
    }
}

static const nnk__kernel nnk__resize_reference = {"reference", nnk__configure_resize_reference, NULL,
                                                  nnk__run_resize_reference};
