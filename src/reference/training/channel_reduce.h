#pragma once

#include "nodes/channel_reduce.h"
#include "reference/math.h"
#include "reference/training/common.h"

/* ---- Reference kernel of the reductions over all pixels of a batch. A work item is one channel ------------------ */

/* The number of pixels in the batch, and the coordinates of `channel` in one of them. All views have the same sizes. */
NNK__INLINE nnk__index nnk__get_reduced_pixel_count(const nnk__channel_reduction *reduction) {
    return reduction->x.n.size * reduction->x.h.size * reduction->x.w.size;
}

NNK__INLINE nnk__coordinates nnk__get_reduced_point(const nnk__channel_reduction *reduction, nnk__index pixel,
                                                    nnk__index channel) {
    return nnk__unravel_index(&reduction->x, pixel * reduction->x.c.size + channel);
}

/* Updates element `channel` of a running statistic, if the node has the operand. */
NNK__STATIC void nnk__update_running_statistic_reference(const nnk__kernel_args *args, int operand, nnk__index channel,
                                                         double value) {
    const double momentum = nnk__get_channel_reduction(args->node)->momentum;
    float *running = (float *)args->data[operand];
    if (running) running[channel] = (float)(running[channel] + momentum * (value - running[channel]));
}

/* Stores or accumulates element `channel` of dw or dbias, if the node has the operand. */
NNK__STATIC void nnk__write_channel_gradient_reference(const nnk__kernel_args *args, int operand, nnk__index channel,
                                                       double value) {
    float *gradient = (float *)args->data[operand];
    if (!gradient) return;
    if (nnk__get_channel_reduction(args->node)->accumulates) value += gradient[channel];
    gradient[channel] = (float)value;
}

/* Two passes compute the mean and the biased variance. The running variance is updated with the unbiased one. */
NNK__STATIC void nnk__compute_statistics_reference(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const nnk__index pixel_count = nnk__get_reduced_pixel_count(reduction);
    const void *x = args->data[NNK__X];
    double sum = 0;
    for (nnk__index pixel = 0; pixel < pixel_count; pixel++)
        sum += nnk__read_as_double(x, &reduction->x, nnk__get_reduced_point(reduction, pixel, channel));
    const double mean = sum / (double)pixel_count;

    double sum_of_squares = 0;
    for (nnk__index pixel = 0; pixel < pixel_count; pixel++) {
        const nnk__coordinates point = nnk__get_reduced_point(reduction, pixel, channel);
        const double deviation = nnk__read_as_double(x, &reduction->x, point) - mean;
        sum_of_squares += deviation * deviation;
    }
    const double unbiased_variance = sum_of_squares / (double)nnk__max(pixel_count - 1, 1);

    ((float *)args->data[NNK__MEAN])[channel] = (float)mean;
    ((float *)args->data[NNK__VARIANCE])[channel] = (float)(sum_of_squares / (double)pixel_count);
    nnk__update_running_statistic_reference(args, NNK__RUNNING_MEAN, channel, mean);
    nnk__update_running_statistic_reference(args, NNK__RUNNING_VARIANCE, channel, unbiased_variance);
}

NNK__STATIC void nnk__compute_bias_grad_reference(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    double dbias = 0;
    for (nnk__index pixel = 0; pixel < nnk__get_reduced_pixel_count(reduction); pixel++) {
        const nnk__coordinates point = nnk__get_reduced_point(reduction, pixel, channel);
        dbias += nnk__read_as_double(args->data[NNK__DY], &reduction->dy, point);
    }
    nnk__write_channel_gradient_reference(args, NNK__DBIAS, channel, dbias);
}

/* The sums are complete before dx is written, because dx may alias dy. */
NNK__STATIC void nnk__compute_batch_norm_grad_reference(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const nnk__index pixel_count = nnk__get_reduced_pixel_count(reduction);
    const double scale = nnk__read_channel(args, NNK__W, channel, 1);
    const double mean = nnk__read_channel(args, NNK__MEAN, channel, 0);
    const double stddev = nnk__reference_sqrt(nnk__read_channel(args, NNK__VARIANCE, channel, 1) + reduction->epsilon);
    double dscale = 0;
    double doffset = 0;
    for (nnk__index pixel = 0; pixel < pixel_count; pixel++) {
        const nnk__coordinates point = nnk__get_reduced_point(reduction, pixel, channel);
        const double normalized = (nnk__read_as_double(args->data[NNK__X], &reduction->x, point) - mean) / stddev;
        const double dy = nnk__read_as_double(args->data[NNK__DY], &reduction->dy, point);
        dscale += dy * normalized;
        doffset += dy;
    }
    nnk__write_channel_gradient_reference(args, NNK__DW, channel, dscale);
    nnk__write_channel_gradient_reference(args, NNK__DBIAS, channel, doffset);
    if (!nnk__writes_dx(reduction)) return;

    for (nnk__index pixel = 0; pixel < pixel_count; pixel++) {
        const nnk__coordinates point = nnk__get_reduced_point(reduction, pixel, channel);
        const double normalized = (nnk__read_as_double(args->data[NNK__X], &reduction->x, point) - mean) / stddev;
        const double dy = nnk__read_as_double(args->data[NNK__DY], &reduction->dy, point);
        const double dx = scale / stddev * (dy - (doffset + normalized * dscale) / (double)pixel_count);
        nnk__write_gradient(args->data[NNK__DX], &reduction->dx, point, dx);
    }
}

NNK__STATIC void nnk__compute_prelu_grad_reference(const nnk__kernel_args *args, nnk__index channel) {
    const nnk__channel_reduction *reduction = nnk__get_channel_reduction(args->node);
    const double slope = nnk__read_channel(args, NNK__SLOPES, channel, 0);
    double dslope = 0;
    for (nnk__index pixel = 0; pixel < nnk__get_reduced_pixel_count(reduction); pixel++) {
        const nnk__coordinates point = nnk__get_reduced_point(reduction, pixel, channel);
        const double x = nnk__read_as_double(args->data[NNK__X], &reduction->x, point);
        const double dy = nnk__read_as_double(args->data[NNK__DY], &reduction->dy, point);
        dslope += dy * (x > 0 ? 0 : x);
        if (nnk__writes_dx(reduction))
            nnk__write_gradient(args->data[NNK__DX], &reduction->dx, point, x > 0 ? dy : dy * slope);
    }
    nnk__write_channel_gradient_reference(args, NNK__DW, channel, dslope);
}

NNK__STATIC bool nnk__configure_channel_reduce_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                         nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_reference(nnk__get_channel_reduction(node)->x.c.size, config);
}

NNK__STATIC void nnk__run_channel_reduce_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    for (nnk__index channel = begin; channel < end; channel++) {
        switch (nnk__get_channel_reduction(args->node)->kind) {
        case NNK__STATISTICS: nnk__compute_statistics_reference(args, channel); break;
        case NNK__BIAS_GRAD: nnk__compute_bias_grad_reference(args, channel); break;
        case NNK__NORM_GRAD: nnk__compute_batch_norm_grad_reference(args, channel); break;
        case NNK__PRELU_GRAD: nnk__compute_prelu_grad_reference(args, channel); break;
        }
    }
}

static const nnk__kernel nnk__channel_reduce_reference = {"reference", nnk__configure_channel_reduce_reference, NULL,
                                                          nnk__run_channel_reduce_reference};
