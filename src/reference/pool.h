#pragma once

#include "nodes/pool.h"
#include "reference/common.h"

/* ---- Reference kernels of max pooling and average pooling. A work item is one output ---------------------------- */

/* The window of one output, clipped to x. */
typedef struct nnk__clipped_window {
    nnk__range rows, columns;
    nnk__index divisor; /* The number of taps that an average divides by. */
} nnk__clipped_window;

/* In ceil mode a window can extend past the padding, and those taps never count in the divisor. */
NNK__STATIC nnk__clipped_window nnk__get_clipped_window(const nnk__pool *pool, nnk__coordinates output) {
    const nnk__window_axis *h = &pool->window.h;
    const nnk__window_axis *w = &pool->window.w;
    const nnk__index top = output.h * h->stride - h->pad_begin;
    const nnk__index left = output.w * w->stride - w->pad_begin;
    const nnk__index bottom = nnk__min(top + h->kernel_size, pool->x.h.size + h->pad_end);
    const nnk__index right = nnk__min(left + w->kernel_size, pool->x.w.size + w->pad_end);
    const nnk__range rows = {nnk__max(top, 0), nnk__min(bottom, pool->x.h.size)};
    const nnk__range columns = {nnk__max(left, 0), nnk__min(right, pool->x.w.size)};
    const nnk__index divisor = pool->counts_padding ? (bottom - top) * (right - left)
                                                    : (rows.end - rows.begin) * (columns.end - columns.begin);
    const nnk__clipped_window window = {rows, columns, divisor};
    return window;
}

NNK__STATIC bool nnk__configure_pool_reference(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    (void)limits;
    return nnk__configure_each_output(&nnk__get_pool(node)->y, config);
}

/* The maximum of a window that contains a NaN is NaN. */
NNK__STATIC void nnk__run_pool_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&pool->y, item);
        const nnk__clipped_window window = nnk__get_clipped_window(pool, output);
        nnk__coordinates input = {output.n, window.rows.begin, window.columns.begin, output.c};
        double max_value = nnk__read_as_double(args->data[NNK__X], &pool->x, input);
        double sum = 0;
        for (input.h = window.rows.begin; input.h < window.rows.end; input.h++) {
            for (input.w = window.columns.begin; input.w < window.columns.end; input.w++) {
                const double value = nnk__read_as_double(args->data[NNK__X], &pool->x, input);
                if (value > max_value || nnk__is_nan((float)value)) max_value = value;
                sum += value;
            }
        }
        const double result = pool->is_average ? sum / (double)window.divisor : max_value;
        nnk__write_from_double(args->data[NNK__Y], &pool->y, output, result);
    }
}

/* As in TFLite, an average is that of the quantized values, rounded to nearest with ties away from zero. A padding tap
 * that counts in the divisor contributes the zero point. */
NNK__STATIC void nnk__run_pool_i8_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&pool->y, item);
        const nnk__clipped_window window = nnk__get_clipped_window(pool, output);
        nnk__coordinates input = output;
        int64_t max_value = INT8_MIN;
        int64_t sum = (int64_t)pool->x.zero_point * window.divisor;
        for (input.h = window.rows.begin; input.h < window.rows.end; input.h++) {
            for (input.w = window.columns.begin; input.w < window.columns.end; input.w++) {
                const int32_t value = nnk__read_quantized(args->data[NNK__X], &pool->x, input);
                if (value > max_value) max_value = value;
                sum += value - pool->x.zero_point;
            }
        }
        const int64_t rounding = sum > 0 ? window.divisor / 2 : -(window.divisor / 2);
        const int64_t result = pool->is_average ? (sum + rounding) / window.divisor : max_value;
        nnk__write_quantized(args->data[NNK__Y], &pool->y, output, result, INT8_MIN, INT8_MAX);
    }
}

static const nnk__kernel nnk__pool_reference = {"reference", nnk__configure_pool_reference, NULL,
                                                nnk__run_pool_reference};
static const nnk__kernel nnk__pool_i8_reference = {"reference", nnk__configure_pool_reference, NULL,
                                                   nnk__run_pool_i8_reference};
