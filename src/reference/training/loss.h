#pragma once

#include "nodes/loss.h"
#include "reference/softmax.h"
#include "reference/training/common.h"

/* ---- Reference kernels of the losses. The whole node is one work item ------------------------------------------- */

NNK__STATIC bool nnk__configure_loss_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    (void)node;
    (void)limits;
    return nnk__configure_reference(1, config);
}

/* Stores or accumulates factor * sum, if the node has the operand NNK__LOSS_VALUE. */
NNK__STATIC void nnk__write_loss_reference(const nnk__kernel_args *args, double sum) {
    const nnk__loss *loss = nnk__get_loss(args->node);
    float *value = (float *)args->data[NNK__LOSS_VALUE];
    if (value) *value = (float)(loss->factor * sum + (loss->accumulates_value ? *value : 0));
}

/* The terms are (x - target)^2, and an absent target is 0. x, target and dx have the same layout. */
NNK__STATIC void nnk__run_sum_of_squares_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (begin == end) return;
    const nnk__loss *loss = nnk__get_loss(args->node);
    const nnk__index element_count = nnk__get_element_count(&loss->node.operands[NNK__X]);
    const float *x = (const float *)args->data[NNK__X];
    const float *target = (const float *)args->data[NNK__TARGET];
    float *dx = (float *)args->data[NNK__DX];
    double sum = 0;
    for (nnk__index i = 0; i < element_count; i++) {
        const double error = (double)x[i] - (target ? target[i] : 0);
        sum += error * error;
        if (dx) dx[i] = (float)(2 * loss->factor * error + (loss->dx.accumulate ? dx[i] : 0));
    }
    nnk__write_loss_reference(args, sum);
}

/* The term of each pixel is -ln(softmax(x)[label]), whose gradient is softmax(x) minus the one-hot label. */
NNK__STATIC void nnk__run_cross_entropy_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (begin == end) return;
    const nnk__loss *loss = nnk__get_loss(args->node);
    const nnk__index pixel_count = nnk__get_element_count(&loss->node.operands[NNK__TARGET]);
    const nnk__index class_count = loss->x.c.size;
    const void *x = args->data[NNK__X];
    const int32_t *labels = (const int32_t *)args->data[NNK__TARGET];
    double sum = 0;
    for (nnk__index pixel = 0; pixel < pixel_count; pixel++) {
        const nnk__coordinates label = nnk__unravel_index(&loss->x, pixel * class_count + labels[pixel]);
        const nnk__softmax_denominator denominator = nnk__reference_softmax_denominator(x, &loss->x, label);
        sum += nnk__reference_log(denominator.sum) + denominator.max_value - nnk__read_as_double(x, &loss->x, label);
        if (!args->data[NNK__DX]) continue;
        for (nnk__index c = 0; c < class_count; c++) {
            const nnk__coordinates point = {label.n, label.h, label.w, c};
            const double probability = nnk__reference_softmax(nnk__read_as_double(x, &loss->x, point), denominator);
            nnk__write_gradient(args->data[NNK__DX], &loss->dx, point, loss->factor * (probability - (c == label.c)));
        }
    }
    nnk__write_loss_reference(args, sum);
}

static const nnk__kernel nnk__sum_of_squares_reference = {"reference", nnk__configure_loss_reference, NULL,
                                                          nnk__run_sum_of_squares_reference};
static const nnk__kernel nnk__cross_entropy_reference = {"reference", nnk__configure_loss_reference, NULL,
                                                         nnk__run_cross_entropy_reference};
