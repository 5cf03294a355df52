#pragma once

#include "kernels/pool/common.h"

/* ---- Int8 pooling in scalar code, for any layout and without scratch. A work item is an output pixel ------------ */

#define NNK__SCALAR_POOL_TAP_CYCLES 2.0f
#define NNK__SCALAR_POOL_OUTPUT_CYCLES 20.0f
#define NNK__SCALAR_POOL_TAP_LIMIT (1 << 23) /* The sum of fewer taps fits in int32. */

/* Pools every channel of the window that starts at `x` into the pixel at `y`. */
NNK__NOINLINE void nnk__pool_pixel_scalar(const nnk__pool *pool, const int8_t *x, int8_t *y,
                                          const nnk__window_run *row_run, const nnk__window_run *column_run) {
    const nnk__index row_count = row_run->tap_count;
    const nnk__index column_count = column_run->tap_count;
    const nnk__index row_stride = pool->x.h.stride;
    const nnk__index column_stride = pool->x.w.stride;
    const int32_t divisor = (int32_t)(row_run->divisor_tap_count * column_run->divisor_tap_count);
    const int32_t padding_sum = (divisor - (int32_t)(row_count * column_count)) * pool->x.zero_point;
    for (nnk__index c = 0; c < pool->x.c.size; c++) {
        const int8_t *window = x + nnk__get_axis_offset(&pool->x.c, c);
        int32_t sum = padding_sum;
        int32_t max_value = INT8_MIN;
        nnk__index row = 0;
        do {
            nnk__index column = 0;
            do {
                const int32_t value = (int32_t)window[row * row_stride + column * column_stride];
                sum += value;
                max_value = value > max_value ? value : max_value;
            } while (++column < column_count);
        } while (++row < row_count);
        y[nnk__get_axis_offset(&pool->y.c, c)] =
            (int8_t)(pool->is_average ? (sum + (sum > 0 ? divisor : -divisor) / 2) / divisor : max_value);
    }
}

NNK__STATIC void nnk__run_pool_scalar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region pixel = nnk__get_output_region(&pool->y, 1, &pool->node.config.tiling, item);
        const nnk__window_run row_run =
            nnk__get_window_run(pool, &pool->window.h, pool->x.h.size, pixel.h, pixel.h + 1);
        const nnk__window_run column_run =
            nnk__get_window_run(pool, &pool->window.w, pool->x.w.size, pixel.w, pixel.w + 1);
        const int8_t *x = (const int8_t *)args->data[NNK__X] +
                          nnk__get_offset(&pool->x, pixel.n, row_run.first_input, column_run.first_input, 0);
        int8_t *y = (int8_t *)args->data[NNK__Y] + nnk__get_offset(&pool->y, pixel.n, pixel.h, pixel.w, 0);
        nnk__pool_pixel_scalar(pool, x, y, &row_run, &column_run);
    }
}

NNK__COLD bool nnk__configure_pool_scalar(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    (void)limits;
    const nnk__pool *pool = nnk__get_pool(node);
    const nnk__index tap_count = pool->window.h.kernel_size * pool->window.w.kernel_size;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = tiling->rows = tiling->columns = 1;
    tiling->channels = pool->y.c.size;
    config->work_item_count = nnk__count_work_items(&pool->y, 1, tiling);
    config->cost.cycles = (float)node->operands[NNK__Y].bytes *
                          (NNK__SCALAR_POOL_TAP_CYCLES * (float)tap_count + NNK__SCALAR_POOL_OUTPUT_CYCLES);
    return tap_count < NNK__SCALAR_POOL_TAP_LIMIT;
}

static const nnk__kernel nnk__pool_i8_scalar = {"small", nnk__configure_pool_scalar, NULL, nnk__run_pool_scalar};
