#pragma once

#include "nodes/mean.h"
#include "reference/fixed_point.h"
#include "reference/pool.h"

/* ---- Reference kernel of the int8 mean over height and width. A work item is one output ------------------------- */

NNK__STATIC void nnk__run_mean_i8_reference(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__mean *mean = nnk__get_mean(args->node);
    const nnk__pool *pool = &mean->pool;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__coordinates output = nnk__unravel_index(&pool->y, item);
        nnk__coordinates input = output;
        int64_t sum = 0;
        for (input.h = 0; input.h < pool->x.h.size; input.h++)
            for (input.w = 0; input.w < pool->x.w.size; input.w++)
                sum += nnk__read_quantized(args->data[NNK__X], &pool->x, input) - pool->x.zero_point;
        const int64_t result = nnk__reference_requantize(sum, mean->multiplier) + pool->y.zero_point;
        nnk__write_quantized(args->data[NNK__Y], &pool->y, output, result, INT8_MIN, INT8_MAX);
    }
}

static const nnk__kernel nnk__mean_i8_reference = {"reference", nnk__configure_pool_reference, NULL,
                                                   nnk__run_mean_i8_reference};
