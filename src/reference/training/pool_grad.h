#pragma once

#include "nodes/pool_grad.h"
#include "reference/pool.h"
#include "reference/training/common.h"

/* ---- Reference kernel of the pooling gradients. A work item is one channel of one image ------------------------- */

/* Returns the first maximum of the window of `output` in row-major order, or its first input if any input is NaN. */
NNK__STATIC nnk__coordinates nnk__reference_argmax(const nnk__kernel_args *args, nnk__coordinates output) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    const nnk__clipped_window window = nnk__get_clipped_window(pool, output);
    const nnk__coordinates first = {output.n, window.rows.begin, window.columns.begin, output.c};
    nnk__coordinates argmax = first;
    for (nnk__coordinates input = first; input.h < window.rows.end; input.h++) {
        for (input.w = first.w; input.w < window.columns.end; input.w++) {
            const double value = nnk__read_as_double(args->data[NNK__X], &pool->x, input);
            if (nnk__is_nan((float)value)) return first;
            if (value > nnk__read_as_double(args->data[NNK__X], &pool->x, argmax)) argmax = input;
        }
    }
    return argmax;
}

/* Adds each dy of the image and channel of `plane` to the dx of the maximum of its window. */
NNK__STATIC void nnk__scatter_max_pool_dy_reference(const nnk__kernel_args *args, nnk__coordinates plane) {
    const nnk__pool_grad *grad = nnk__get_pool_grad(args->node);
    const nnk__view *dy = &grad->pool.y;
    nnk__coordinates output = plane;
    for (output.h = 0; output.h < dy->h.size; output.h++) {
        for (output.w = 0; output.w < dy->w.size; output.w++) {
            const nnk__coordinates argmax = nnk__reference_argmax(args, output);
            const double sum = nnk__read_as_double(args->data[NNK__DX], &grad->dx, argmax) +
                               nnk__read_as_double(args->data[NNK__DY], dy, output);
            nnk__write_from_double(args->data[NNK__DX], &grad->dx, argmax, sum);
        }
    }
}

/* Returns the outputs along `axis` whose windows contain `input`. */
NNK__INLINE nnk__range nnk__get_covering_outputs(const nnk__window_axis *axis, nnk__index input,
                                                 nnk__index output_size) {
    const nnk__index padded_input = input + axis->pad_begin;
    const nnk__range outputs = {nnk__divide_up(nnk__max(padded_input - axis->kernel_size + 1, 0), axis->stride),
                                nnk__min(padded_input / axis->stride + 1, output_size)};
    return outputs;
}

/* Returns the sum of dy / divisor over the windows that contain `input`. */
NNK__STATIC double nnk__gather_avg_pool_dy_reference(const nnk__kernel_args *args, nnk__coordinates input) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    const nnk__view *dy = &pool->y;
    const nnk__range rows = nnk__get_covering_outputs(&pool->window.h, input.h, dy->h.size);
    const nnk__range columns = nnk__get_covering_outputs(&pool->window.w, input.w, dy->w.size);
    nnk__coordinates output = input;
    double sum = 0;
    for (output.h = rows.begin; output.h < rows.end; output.h++) {
        for (output.w = columns.begin; output.w < columns.end; output.w++) {
            const nnk__index divisor = nnk__get_clipped_window(pool, output).divisor;
            sum += nnk__read_as_double(args->data[NNK__DY], dy, output) / (double)divisor;
        }
    }
    return sum;
}

NNK__STATIC bool nnk__configure_pool_grad_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                                    nnk__kernel_config *config) {
    (void)limits;
    const nnk__view *dx = &nnk__get_pool_grad(node)->dx;
    return nnk__configure_reference(dx->n.size * dx->c.size, config);
}

NNK__STATIC void nnk__run_pool_grad_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool_grad *grad = nnk__get_pool_grad(args->node);
    const nnk__view *dx = &grad->dx;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates plane = {item / dx->c.size, 0, 0, item % dx->c.size};
        for (nnk__coordinates input = plane; input.h < dx->h.size; input.h++) {
            for (input.w = 0; input.w < dx->w.size; input.w++) {
                const double value = grad->pool.is_average ? nnk__gather_avg_pool_dy_reference(args, input) : 0;
                nnk__write_gradient(args->data[NNK__DX], dx, input, value);
            }
        }
        if (!grad->pool.is_average) nnk__scatter_max_pool_dy_reference(args, plane);
    }
}

static const nnk__kernel nnk__pool_grad_reference = {"reference", nnk__configure_pool_grad_reference, NULL,
                                                     nnk__run_pool_grad_reference};
