#pragma once

#include "nodes/local.h"
#include "reference/conv.h"

/* ---- Reference kernel of a locally connected layer. A work item is one output ----------------------------------- */

/* Returns the element offset of `weight` in the filter of the pixel of `output`. */
NNK__STATIC nnk__index nnk__get_pixel_weight_offset(const nnk__local *local, nnk__coordinates output,
                                                    nnk__coordinates weight) {
    const nnk__conv *conv = &local->conv;
    const nnk__index group = weight.n / conv->group_output_channels;
    const nnk__index filter_index = (group * conv->y.h.size + output.h) * conv->y.w.size + output.w;
    const nnk__index tap_count = nnk__get_tap_count(conv);
    const nnk__index tap = weight.h * conv->w.w.size + weight.w;
    const nnk__index stored_tap = local->is_flipped ? tap_count - 1 - tap : tap;
    const nnk__index row = (filter_index * conv->group_input_channels + weight.c) * tap_count + stored_tap;
    return row * conv->group_output_channels + weight.n % conv->group_output_channels;
}

/* Returns the bias plus the sum of x * w over the window of `output`. */
NNK__STATIC double nnk__accumulate_local_reference(const nnk__kernel_args *args, nnk__coordinates output) {
    const nnk__local *local = nnk__get_local(args->node);
    const nnk__conv *conv = &local->conv;
    double acc = local->has_pixel_bias ? nnk__read_as_double(args->data[NNK__BIAS], &local->bias, output)
                                       : nnk__read_channel(args, NNK__BIAS, output.c, 0);
    nnk__coordinates weight = {output.c, 0, 0, 0};
    for (weight.h = 0; weight.h < conv->w.h.size; weight.h++) {
        for (weight.w = 0; weight.w < conv->w.w.size; weight.w++) {
            for (weight.c = 0; weight.c < conv->group_input_channels; weight.c++) {
                const nnk__coordinates input = nnk__get_conv_input(conv, output, weight);
                if (nnk__is_in_padding(&conv->x, input)) break;
                const nnk__index weight_offset = nnk__get_pixel_weight_offset(local, output, weight);
                acc += nnk__read_as_double(args->data[NNK__X], &conv->x, input) *
                       nnk__read_element_as_double(args->data[NNK__W], conv->w.type, weight_offset);
            }
        }
    }
    return acc;
}

NNK__STATIC void nnk__run_local_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&conv->y, item);
        const double acc = nnk__accumulate_local_reference(args, output);
        nnk__write_from_double(args->data[NNK__Y], &conv->y, output,
                               nnk__reference_activation(args, &conv->activation, output.c, acc));
    }
}

static const nnk__kernel nnk__local_reference = {"reference", nnk__configure_conv_reference, NULL,
                                                 nnk__run_local_reference};
