#pragma once

#include "kernels/softmax/common.h"

/* ---- Int8 softmax of interleaved tensors, with a lookup table of exponentials -----------------------------------
 *
 * The table is the packed data, so a plan fills it once. A work item is a pixel, whose exponentials are in the scratch.
 */

#define NNK__SOFTMAX_LUT_PIXEL_CYCLES 100.0f /* The reduction across lanes, and the reciprocal. */

NNK__STATIC void nnk__pack_softmax_lut(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    if (begin < end) nnk__fill_exp_table((float *)args->packed, &nnk__get_softmax(args->node)->scaling);
}

NNK__STATIC void nnk__run_softmax_lut(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__index channel_count = nnk__get_softmax(args->node)->y.c.size;
    const float *table = (const float *)args->packed;
    float *exponentials = (float *)args->scratch;
    nnk__store(exponentials + nnk__round_up_to_lanes(channel_count) - NNK__LANES, nnk__zero());
    for (nnk__index item = begin; item < end; item++) {
        const int8_t *x = (const int8_t *)args->data[NNK__X] + item * channel_count;
        int8_t *y = (int8_t *)args->data[NNK__Y] + item * channel_count;
        nnk__softmax_ukernel_i8(y, x, channel_count, table, exponentials);
    }
}

NNK__STATIC bool nnk__configure_softmax_lut(const nnk__node *node, const nnk__memory_limits *limits,
                                            nnk__kernel_config *config) {
    const nnk__softmax *softmax = nnk__get_softmax(node);
    const nnk__index channel_count = softmax->y.c.size;
    if (!limits->can_pack_weights || !nnk__has_tile_layout(&softmax->x, 0, channel_count, NNK__INTERLEAVED) ||
        !nnk__has_tile_layout(&softmax->y, 0, channel_count, NNK__INTERLEAVED))
        return false;
    config->memory.packed_bytes = nnk__get_f32_bytes(NNK__EXP_TABLE_SIZE);
    config->pack_item_count = 1;
    config->cost.pack_cycles = NNK__EXP_TABLE_CYCLES;
    config->memory.scratch_bytes = nnk__get_f32_bytes(nnk__round_up_to_lanes(channel_count));
    config->work_item_count = (nnk__index)node->operands[NNK__Y].bytes / channel_count;
    config->cost.cycles =
        (float)config->work_item_count *
        (NNK__SOFTMAX_LUT_PIXEL_CYCLES + NNK__SOFTMAX_LOOKUP_CYCLES * (float)nnk__get_vector_count(channel_count));
    return true;
}

static const nnk__kernel nnk__softmax_lut = {"lut", nnk__configure_softmax_lut, nnk__pack_softmax_lut,
                                             nnk__run_softmax_lut};
