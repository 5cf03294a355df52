#pragma once

#include "kernels/common/work_items.h"
#include "kernels/gemm/macro_kernel.h"
#include "nodes/conv.h"

/* ---- The geometry of a convolution's work items, and the packing of their inputs -------------------------------- */

/* Returns whether memory is limited, and the parameters of an output channel would serve only one output. */
NNK__INLINE bool nnk__uses_channel_params_once(const nnk__conv *conv, const nnk__memory_limits *limits) {
    return !limits->can_pack_weights && !(limits->prepacked_mask & NNK__BIT(NNK__W)) &&
           conv->y.n.size * conv->y.h.size * conv->y.w.size == 1;
}

/* Returns the format in which the GEMM takes the operands of `conv`. */
NNK__INLINE nnk__pack_format nnk__get_gemm_format(const nnk__conv *conv) {
    return nnk__is_integer(conv) ? NNK__I8_KR : NNK__F32_LANES;
}

/* Returns the lanes along K that the input channels of one tap take in `format`. */
NNK__INLINE nnk__index nnk__get_tap_k(const nnk__conv *conv, nnk__pack_format format) {
    if (format == NNK__F32_LANES) return conv->group_input_channels;
    return nnk__get_k_group_count(conv->group_input_channels) *
           (format == NNK__I16_PAIRS ? NNK__I16_PAIRS_PER_GROUP : 1);
}

/* Returns whether the selected kernel packs its operands as K-groups. */
NNK__INLINE bool nnk__packs_k_groups(const nnk__node *node) { return node->config.pack_format != NNK__F32_LANES; }

/* Returns the lanes that the channels of `region` take when the selected kernel packs them. */
NNK__INLINE nnk__index nnk__get_region_k(const nnk__conv *conv, const nnk__region *region) {
    return nnk__packs_k_groups(&conv->node) ? nnk__get_k_group_count(region->channels) : region->channels;
}

/* The depthwise microkernel does not split its sum into blocks. A float holds a sum of 512 int8 products exactly. */
NNK__INLINE nnk__index nnk__get_max_dwconv_taps(const nnk__conv *conv) { return nnk__is_integer(conv) ? 512 : 1024; }

/* Returns whether a stride or a dilation leaves over 7/8 of a large input tile unread, so that packing it is wasteful.
 */
NNK__INLINE bool nnk__is_mostly_unread(nnk__index tile_lanes, nnk__index pixel_count, nnk__index k) {
    return tile_lanes > NNK__L2_TILE_FLOATS &&
           tile_lanes > nnk__multiply_saturating(nnk__multiply_saturating(pixel_count, k), 8);
}

/* A strided axis splits into phases: the inputs whose indices are equal modulo the stride. Returns the number of phases
 * that the taps read. Taps that are so many apart read the same phase. */
NNK__STATIC nnk__index nnk__get_stride_phase_count(const nnk__window_axis *axis) {
    if (axis->stride == 1) return 1;
    return nnk__min(axis->stride / nnk__compute_gcd(axis->stride, axis->dilation), axis->kernel_size);
}

/* Returns how many more inputs than outputs a tile has in each stride phase. */
NNK__INLINE nnk__index nnk__get_halo(const nnk__window_axis *axis) {
    return (axis->kernel_size - 1) * axis->dilation / axis->stride;
}

/* Returns the outputs of a work item. */
NNK__INLINE nnk__region nnk__get_conv_region(const nnk__conv *conv, nnk__index item) {
    return nnk__get_output_region(&conv->y, conv->group_count, &conv->node.config.tiling, item);
}

/* Returns whether `outputs` has the first channels of a group. If not, it reads the previous work item's inputs. */
NNK__INLINE bool nnk__starts_group(const nnk__conv *conv, const nnk__region *outputs) {
    return outputs->c % conv->group_output_channels == 0;
}

/* Returns the inputs that `outputs` read. They must all be in one group. */
NNK__INLINE nnk__region nnk__get_conv_input_region(const nnk__conv *conv, const nnk__region *outputs) {
    nnk__region inputs = nnk__get_input_region(&conv->window, outputs);
    inputs.c = nnk__get_first_input_channel(conv, outputs->c);
    inputs.channels = conv->group_input_channels;
    return inputs;
}

/* Returns the inputs that the taps of the first pixel of `outputs` read. */
NNK__INLINE nnk__region nnk__get_first_window(const nnk__conv *conv, const nnk__region *outputs) {
    nnk__region inputs = nnk__get_conv_input_region(conv, outputs);
    inputs.rows = conv->window.h.kernel_size;
    inputs.row_stride = conv->window.h.dilation;
    inputs.columns = conv->window.w.kernel_size;
    inputs.column_stride = conv->window.w.dilation;
    return inputs;
}

/* Returns all weights of `count` output channels, which are the region's images. */
NNK__INLINE nnk__region nnk__get_filter_region(const nnk__conv *conv, nnk__index first_channel, nnk__index count) {
    const nnk__window *window = &conv->window;
    const nnk__region filter = {
        first_channel, 0, 0, 0, count, window->h.kernel_size, window->w.kernel_size, conv->group_input_channels, 1, 1};
    return filter;
}

/* Copies `inputs` to `tile`, with their padding, in the kernel's pack format. */
NNK__INLINE void nnk__pack_conv_input(const nnk__tile_view *tile, const nnk__kernel_args *args,
                                      const nnk__region *inputs) {
    nnk__pack_input_as(nnk__packs_k_groups(args->node) ? NNK__INPUT_K_GROUPS : NNK__REAL_VALUES, tile,
                       args->data[NNK__X], &nnk__get_conv(args->node)->x, inputs);
}

/* Returns an interleaved tile of `inputs` in the kernel's pack format: x itself if possible, and else `scratch`. */
NNK__STATIC nnk__tile_view nnk__get_or_pack_conv_input(nnk__lane *scratch, const nnk__kernel_args *args,
                                                       const nnk__region *inputs) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    if (!nnk__packs_k_groups(args->node)) return nnk__get_or_pack_input(scratch, args->data[NNK__X], &conv->x, inputs);
    const nnk__tile_view tile = nnk__make_interleaved_tile(scratch, inputs, nnk__get_region_k(conv, inputs));
    nnk__pack_conv_input(&tile, args, inputs);
    return tile;
}

NNK__INLINE bool nnk__weights_exceed_l2(const nnk__node *node) {
    return node->config.memory.packed_bytes > NNK__L2_BYTES;
}

/* Fills `queue` with the `outputs` of `item` and the inputs of the next work item, and returns it. Returns null if the
 * layer is too small to gain from prefetching. */
NNK__STATIC nnk__prefetch_queue *nnk__enqueue_work_item_prefetch(nnk__prefetch_queue *queue,
                                                                 const nnk__kernel_args *args,
                                                                 const nnk__region *outputs, nnk__index item) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    if (!nnk__is_worth_prefetching(args->node, NNK__Y)) return NULL;
    nnk__clear_prefetch_queue(queue);
    nnk__enqueue_prefetch(queue, args->data[NNK__Y], &conv->y, outputs);
    if (item + 1 < args->node->config.work_item_count) {
        const nnk__region next_outputs = nnk__get_conv_region(conv, item + 1);
        const nnk__region next_inputs = nnk__get_conv_input_region(conv, &next_outputs);
        if (nnk__starts_group(conv, &next_outputs))
            nnk__enqueue_prefetch(queue, args->data[NNK__X], &conv->x, &next_inputs);
    }
    return queue;
}

/* The blocking that the direct and the im2col kernel share. */
#define NNK__GEMM_MAX_PIXELS 1024   /* Of a work item. */
#define NNK__GEMM_PIXEL_MULTIPLE 24 /* It is a multiple of most MR values. */
#define NNK__GEMM_MAX_CHANNELS 144  /* Of a work item. It is a multiple of most NR values. */

/* Returns the cycles of all work items, each of which costs `item_cycles` and streams its packed weights. */
NNK__INLINE float nnk__estimate_gemm_conv_cycles(const nnk__conv *conv, const nnk__kernel_config *config,
                                                 float item_cycles) {
    const float pass_count = nnk__get_output_pixel_count(conv) / (float)nnk__get_tile_pixel_count(&config->tiling);
    return nnk__get_fractional_item_count(&conv->y, &config->tiling) * item_cycles +
           pass_count * nnk__estimate_streaming_cycles(config->memory.packed_bytes);
}
