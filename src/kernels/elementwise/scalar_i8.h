#pragma once

#include "kernels/elementwise/common.h"

/* ---- Elementwise operators between 8-bit tensors in scalar code, without scratch and with little stack ----------
 *
 * It takes any layouts. A work item is part of an image row, with all its channels.
 */

#define NNK__SCALAR_ELEMENTWISE_MAX_COLUMNS 1024
#define NNK__SCALAR_ELEMENTWISE_CYCLES 30.0f /* The cost of one element. */

NNK__NOINLINE void nnk__map_strided_bytes(const nnk__elementwise *op, const nnk__strided_bytes *run) {
    const nnk__i8_operation operation = nnk__get_i8_operation(op);
    if (op->kind == NNK__QUANTIZED_ADD)
        nnk__elementwise_ukernel_i8_scalar(NNK__QUANTIZED_ADD, &operation, *run);
    else if (op->kind == NNK__QUANTIZED_MULTIPLY)
        nnk__elementwise_ukernel_i8_scalar(NNK__QUANTIZED_MULTIPLY, &operation, *run);
    else if (op->kind == NNK__REQUANTIZE)
        nnk__elementwise_ukernel_i8_scalar(NNK__REQUANTIZE, &operation, *run);
    else if (run->x_stride != 1 || run->y_stride != 1)
        nnk__elementwise_ukernel_i8_scalar(NNK__COPY, &operation, *run);
    else if (run->y != run->x)
        nnk__memcpy(run->y, run->x, (size_t)run->count);
}

NNK__STATIC void nnk__run_elementwise_scalar(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    const bool reads_z = nnk__has_second_input(op);
    const bool is_planar = nnk__get_elementwise_layout(op) == NNK__PLANAR;
    const nnk__view *x = &op->x;
    const nnk__view *y = &op->y;
    const nnk__view *z = nnk__get_elementwise_view(op, NNK__TILE_Z, reads_z);
    nnk__strided_bytes run;
    run.x_stride = is_planar ? x->w.stride : x->c.stride;
    run.z_stride = is_planar ? z->w.stride : z->c.stride;
    run.y_stride = is_planar ? y->w.stride : y->c.stride;
    for (nnk__index item = begin; item < end; item++) {
        nnk__region region = nnk__get_output_region(x, 1, &op->node.config.tiling, item);
        for (; region.c < x->c.size; region.c += region.channels) {
            /* The channels end where a block of any of the three layouts does. */
            const nnk__index input_channels = nnk__min(nnk__get_uniform_run_length(&x->c, region.c, x->c.size),
                                                       nnk__get_uniform_run_length(&z->c, region.c, x->c.size));
            const nnk__index y_channel = op->y_channel + region.c;
            region.channels = nnk__get_uniform_run_length(&y->c, y_channel, y_channel + input_channels);
            nnk__elementwise_runs runs = nnk__get_elementwise_runs(args, &region, is_planar, reads_z);
            run.count = runs.length;
            for (; runs.count; nnk__advance_elementwise_runs(&runs)) {
                run.x = (const uint8_t *)runs.starts[NNK__TILE_X].address;
                run.z = (const uint8_t *)runs.starts[NNK__TILE_Z].address;
                run.y = (uint8_t *)runs.starts[NNK__TILE_Y].address;
                nnk__map_strided_bytes(op, &run);
            }
        }
    }
}

NNK__STATIC bool nnk__configure_elementwise_scalar(const nnk__node *node, const nnk__memory_limits *limits,
                                                   nnk__kernel_config *config) {
    (void)limits;
    const nnk__view *x = &nnk__get_elementwise(node)->x;
    nnk__tiling *tiling = &config->tiling;
    tiling->images = tiling->rows = 1;
    tiling->columns = NNK__SCALAR_ELEMENTWISE_MAX_COLUMNS;
    tiling->channels = x->c.size;
    config->work_item_count = nnk__count_work_items(x, 1, tiling);
    config->cost.cycles = NNK__SCALAR_ELEMENTWISE_CYCLES * (float)node->operands[NNK__X].bytes;
    return true;
}

static const nnk__kernel nnk__elementwise_scalar = {"small", nnk__configure_elementwise_scalar, NULL,
                                                    nnk__run_elementwise_scalar};
