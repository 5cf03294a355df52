#pragma once

#include "kernels/conv/pack_weights.h"
#include "ukernels/winograd_transform_i8.h"

/* ---- Weight packing for the int8 Winograd kernels ---------------------------------------------------------------
 *
 * A panel holds NR output channels as U[point][k][output channel], in int16 pairs. The transform combines `tap_count`
 * equal parts of the filter: its rows in the 1-D kernel, and its taps in the 2-D kernel.
 */

#if NNK__HAS_I16_DOT

#define NNK__I8_WINOGRAD_MAX_OUTPUT_CHANNELS 64 /* The limit for one work item. */

/* Packs the panels from `begin` to `end`. Each passes through scratch before it is transformed. */
NNK__STATIC void nnk__pack_i8_winograd(const nnk__kernel_args *args, nnk__index begin, nnk__index end, int point_count,
                                       int tap_count, nnk__filter_coefficient_fn *get_coefficient) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index nr = nnk__get_nr(&conv->node.config.tiling);
    const nnk__index point_size = nnk__get_tap_count(conv) / tap_count * nnk__get_tap_k(conv, NNK__I16_PAIRS) * nr;
    nnk__i8_filter_transform transform;
    nnk__init_i8_filter_transform(&transform, point_count, tap_count, get_coefficient);
    nnk__pack_channel_params(args, begin, end);
    for (nnk__index panel = begin; panel < end; panel++) {
        const nnk__region filter = nnk__get_panel_region(conv, panel);
        nnk__pack_panel((nnk__lane *)args->scratch, nr, args, &filter);
        nnk__transform_filter_i8((nnk__lane *)args->packed + panel * point_count * point_size,
                                 (const nnk__lane *)args->scratch, nr, point_size, &transform);
    }
}

/* Adds the needs of nnk__pack_i8_winograd() to `config`, whose `tiling` and `scratch_bytes` are set. */
NNK__STATIC void nnk__configure_i8_winograd_packing(const nnk__conv *conv, nnk__kernel_config *config,
                                                    nnk__index point_count, nnk__index tap_count) {
    const nnk__index k = nnk__get_tap_count(conv) * nnk__get_tap_k(conv, NNK__I16_PAIRS);
    nnk__configure_panels(conv, config, k / tap_count * point_count);
    config->cost.pack_cycles += (float)tap_count * (float)config->memory.packed_bytes / NNK__VECTOR_BYTES;
    config->memory.scratch_bytes =
        nnk__max(config->memory.scratch_bytes, nnk__get_f32_bytes(k * nnk__get_nr(&config->tiling)));
}

#endif
