#pragma once

#include "kernels/conv/epilogue.h"
#include "kernels/conv/pack_flat_i8.h"
#include "ukernels/gemv.h"

/* ---- Int8 GEMV on packed weights, for dense layers with a small batch -------------------------------------------
 *
 * A GEMM microkernel would repeat the single row MR times, and the setup of a GEMM would take longer than the sums. A
 * work item is one panel, whose accumulators become one vector of int8 outputs without leaving the registers. The
 * scratch holds one packed input row.
 */

#define NNK__GEMV_I8_NR (NNK__GEMV_I8_VECTORS * NNK__LANES)
#define NNK__GEMV_I8_PANEL_CYCLES 50 /* The epilogue of one panel. */
#define NNK__GEMV_I8_STEP_CYCLES 3   /* One K-group of one panel, which is bound by its loads. */

/* Applies the epilogue to `acc`, and stores `count` channels to `y`. */
NNK__INLINE void nnk__store_gemv_i8(void *y, nnk__vec *acc, const nnk__kernel_args *args, nnk__index first_channel,
                                    nnk__index count) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__requantization *requantization = &conv->requantization;
    const int32_t *params = nnk__get_packed_channel_params(args) + first_channel;
    const int32_t *bias = (const int32_t *)args->data[NNK__BIAS];
    const nnk__scaling scaling = nnk__select_scaling(conv, params, conv->y.c.size, count);
    NNK__FOR_UNROLLED(i, NNK__GEMV_I8_VECTORS) {
        const nnk__index c = i * NNK__LANES;
        if (c >= count) continue;
        const nnk__channel_vectors channels =
            nnk__load_channel_vectors(params + c, conv->y.c.size, bias ? bias + first_channel + c : NULL, count - c);
        nnk__offset_and_scale(scaling, acc + i, 1, &channels);
        if (scaling == NNK__SCALE_NONE)
            nnk__store_strided(conv->y.type, nnk__get_element_address(y, conv->y.type, c), 1, acc[i], count - c);
    }
    if (scaling == NNK__SCALE_NONE) return;
    nnk__store_bytes_n(y, nnk__narrow_to_i8(acc, requantization->qmin, requantization->qmax, conv->y.zero_point),
                       count);
}

NNK__STATIC void nnk__run_gemv_i8(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const nnk__index k = nnk__get_k_group_count(conv->group_input_channels);
    const nnk__index end_channel = nnk__min(end * NNK__GEMV_I8_NR, conv->group_output_channels);
    for (nnk__index pixel = 0; pixel < conv->y.w.size; pixel++) {
        const int8_t *x = (const int8_t *)args->data[NNK__X] + conv->x.origin + pixel * conv->x.w.stride;
        const nnk__index y_offset = conv->y.origin + pixel * conv->y.w.stride;
        nnk__pack_k_values((char *)args->scratch, x, conv->group_input_channels,
                           nnk__splat_i32(nnk__get_input_adjustment(conv->x.zero_point)));
        for (nnk__index c = begin * NNK__GEMV_I8_NR; c < end_channel; c += NNK__GEMV_I8_NR) {
            nnk__vec acc[NNK__GEMV_I8_VECTORS];
            nnk__compute_gemv_i8(acc, (const nnk__lane *)args->scratch, k, (const nnk__lane *)args->packed + c * k);
            nnk__store_gemv_i8(nnk__get_element_address(args->data[NNK__Y], conv->y.type, y_offset + c), acc, args, c,
                               nnk__min(end_channel - c, NNK__GEMV_I8_NR));
        }
    }
}

/* Returns whether `view` is one row of pixels, each with contiguous channels. */
NNK__INLINE bool nnk__is_row_of_pixels(const nnk__view *view) {
    return view->n.size * view->h.size == 1 && nnk__has_tile_layout(view, 0, view->c.size, NNK__INTERLEAVED);
}

NNK__STATIC bool nnk__configure_gemv_i8(const nnk__node *node, const nnk__memory_limits *limits,
                                        nnk__kernel_config *config) {
    const nnk__conv *conv = nnk__get_conv(node);
    if (!limits->can_pack_weights || conv->group_count > 1 || conv->group_input_channels % NNK__KR) return false;
    if (!nnk__is_pointwise(&conv->window.h) || !nnk__is_pointwise(&conv->window.w) ||
        !nnk__is_row_of_pixels(&conv->x) || !nnk__is_row_of_pixels(&conv->y) || conv->x.w.size != conv->y.w.size)
        return false;

    const nnk__index k = nnk__get_k_group_count(conv->group_input_channels);
    config->pack_format = NNK__I8_KR;
    config->tiling.nr_vectors = NNK__GEMV_I8_VECTORS;
    config->tiling.channels = NNK__GEMV_I8_NR;
    nnk__configure_panels(conv, config, k);
    config->work_item_count = config->pack_item_count;
    config->memory.scratch_bytes = nnk__get_f32_bytes(k + NNK__LANES);
    const float panel_cycles = NNK__GEMV_I8_PANEL_CYCLES + NNK__GEMV_I8_STEP_CYCLES * NNK__DOT_COST * (float)k;
    config->cost.cycles = (float)conv->y.w.size * ((float)config->work_item_count * panel_cycles +
                                                   nnk__estimate_streaming_cycles(config->memory.packed_bytes));
    return nnk__configure_epilogue(conv, limits, config, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_gemv_i8 = {"gemv_i8", nnk__configure_gemv_i8, nnk__pack_panels, nnk__run_gemv_i8};
