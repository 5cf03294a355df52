#pragma once

#include "nodes/local.h"
#include "nodes/pool.h"
#include "opencl/window.h"

/* ---- "sum": direct convolution and pooling, for windows with little data reuse ----------------------------------
 *
 * This kernel serves locally connected, depthwise and dense layers, and pooling. An item computes one or four channels
 * of a pixel directly from global memory. If that leaves the device underoccupied, the reduction is split over several
 * items (split-K), which combine their partial results in local memory. The split count depends only on the shape, so
 * that the group size cannot change a result.
 *
 * A global ID is [output / interleave][split][output % interleave]. An interleave above 1 gives adjacent items
 * adjacent outputs, so that their loads coalesce when the reduction is not contiguous in memory.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_sum_source,
/* UNROLL_FACTOR loads are in flight together. K_BLOCK is a multiple of both of its values. */
enum { UNROLL_FACTOR = FLAGS & NNK__CL_LONG_K ? 6 : 3, K_BLOCK = 510 };

static float4 get_identity(void) { return has_flag(NNK__CL_MAX_POOL) ? -INFINITY : 0; }

/* Returns the sum, or the maximum with NaN propagated. */
static float4 combine_values(float4 a, float4 b) {
    return !has_flag(NNK__CL_MAX_POOL) ? a + b : b > a | isnan(b) ? b : a;
}

/* Returns `acc` updated with reduction index `k`. A branch would keep the loads from overlapping, so an index that is
 * out of range or in the padding reads offset 0, and its value is discarded. */
static float4 accumulate_tap(float4 acc, const nnk__cl_params *params, const operand_pointers *operands,
                             coordinates origin, uint output_channel, uint filter_offset, uint k) {
    const coordinates tap = unravel_k(params, min(k, params->reduction_size - 1));
    const coordinates input = get_input_coordinates(params, origin, tap);
    const bool is_valid = k < params->reduction_size & is_in_bounds(params, input);
    const uint4 lanes = (uint4)(0, 1, 2, 3);
    const uint x_offset = is_valid ? get_offset(params->x, input) : 0;
    const float4 x = has_flag(NNK__CL_DEPTHWISE)
                         ? load_lanes(operands->x, has_flag(NNK__CL_X_F16), has_flag(NNK__CL_X_VECTOR),
                                      x_offset + lanes * params->x.c_stride)
                         : load_scalar(operands->x, has_flag(NNK__CL_X_F16), x_offset);
    if (has_flag(NNK__CL_POOL)) return is_valid ? combine_values(acc, x) : acc;
    const uint w_offset = filter_offset + get_weight_offset(params, output_channel, tap);
    const float4 w = load_lanes(operands->w, has_flag(NNK__CL_W_F16), has_flag(NNK__CL_W_VECTOR),
                                w_offset + lanes * params->filter.n_stride);
    return is_valid ? x * w + acc : acc;
}

/* Returns the factor that one axis contributes to the divisor of an average whose window starts at `origin`. */
static int count_averaged_taps(nnk__cl_window_axis axis, int origin, bool counts_padding) {
    if (counts_padding) return min(axis.kernel_size, axis.input_size + axis.pad_end - origin);
    return min(axis.kernel_size, axis.input_size - origin) + min(origin, 0);
}

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    const uint id = get_global_id(0);
    const uint split_count = has_flag(NNK__CL_SPLIT_K) ? 1u << params->log2_split_count : 1;
    const uint interleave = has_flag(NNK__CL_SPLIT_K) ? 1u << params->log2_interleave : 1;
    const uint split = id / interleave & (split_count - 1);
    const uint item = id / (split_count * interleave) * interleave + (id & (interleave - 1));
    const coordinates output = unravel_index(params, min(item, params->item_count - 1));
    const uint group = get_quotient(output.c, params->group_output_channels);
    const uint pixel = output.h * params->w.size.value + output.w;
    const uint filter_offset = group * params->filter_group_stride + pixel * params->filter_pixel_stride;
    const coordinates origin = get_window_origin(params, output, group);

    float4 total = get_identity();
    for (uint k = split; k < params->reduction_size;) {
        const uint k_end = min(k + K_BLOCK * split_count, params->reduction_size);
        float4 acc = get_identity();
        for (; k < k_end; k += UNROLL_FACTOR * split_count)
            FOR_UNROLLED(i, UNROLL_FACTOR)
                acc = accumulate_tap(acc, params, operands, origin, output.c, filter_offset, k + i * split_count);
        total = combine_values(total, acc);
    }
    if (has_flag(NNK__CL_SPLIT_K)) {
        local_memory[get_local_id(0)] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint i = 1; !split && i < split_count; i++)
            total = combine_values(total, local_memory[get_local_id(0) + i * interleave]);
    }
    if (has_flag(NNK__CL_POOL) && !has_flag(NNK__CL_MAX_POOL))
        total /= (float)(count_averaged_taps(params->window_h, origin.h, params->counts_padding) *
                         count_averaged_taps(params->window_w, origin.w, params->counts_padding));
    if (!split && item < params->item_count) apply_epilogue(params, operands, output, total, LANES);
}
)
/* clang-format on */

enum {
    NNK__CL_LOG2_MAX_SPLIT_ITEMS = 6, /* The split count times the interleave is at most 64. */
    NNK__CL_LOG2_MAX_INTERLEAVE = 3,
    NNK__CL_MIN_SPLIT_K = 24,            /* The shortest reduction of one item that is split further. */
    NNK__CL_MIN_LONG_K = 30,             /* The shortest reduction of one item that gets NNK__CL_LONG_K. */
    NNK__CL_SUM_INSTRUCTIONS_PER_K = 40, /* The instructions of one call of accumulate_tap(). */
    NNK__CL_SUM_LOADS_IN_FLIGHT = 3      /* The smaller UNROLL_FACTOR. */
};

static unsigned nnk__cl_choose_log2_split_count(nnk__index item_count, nnk__index reduction_size) {
    unsigned log2_count = 0;
    while (log2_count < NNK__CL_LOG2_MAX_SPLIT_ITEMS && item_count < NNK__CL_FULL_OCCUPANCY_ITEMS >> log2_count &&
           reduction_size >> log2_count >= NNK__CL_MIN_SPLIT_K)
        log2_count++;
    return log2_count;
}

/* Maps the items to the outputs in `axis_order`, and chooses the split count and the interleave. `is_k_contiguous` says
 * that consecutive reduction indices, and not consecutive outputs, read adjacent memory. */
static void nnk__cl_partition_outputs(nnk__cl_launch *launch, const nnk__view *y, const char *axis_order,
                                      bool has_four_lanes, bool is_k_contiguous) {
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, y, axis_order, has_four_lanes ? 4 : 1);
    if (has_four_lanes) launch->flags |= NNK__CL_FOUR_LANES;
    params->log2_split_count =
        nnk__cl_choose_log2_split_count((nnk__index)params->item_count, (nnk__index)params->reduction_size);
    if (params->reduction_size >> params->log2_split_count >= NNK__CL_MIN_LONG_K) launch->flags |= NNK__CL_LONG_K;
    if (!params->log2_split_count) return;

    launch->flags |= NNK__CL_SPLIT_K;
    if (!is_k_contiguous)
        params->log2_interleave = (unsigned)nnk__min(
            NNK__CL_LOG2_MAX_INTERLEAVE, NNK__CL_LOG2_MAX_SPLIT_ITEMS - (nnk__index)params->log2_split_count);
    launch->min_group_size = (size_t)1 << (params->log2_split_count + params->log2_interleave);
}

static nnk__cl_ndrange nnk__cl_get_sum_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const nnk__cl_params *params = &launch->params;
    const size_t outputs_per_work_group = group_size >> params->log2_split_count;
    const size_t work_group_count = (params->item_count + outputs_per_work_group - 1) / outputs_per_work_group;
    const nnk__cl_ndrange ndrange = {work_group_count * group_size,
                                     NNK__CL_VECTOR_BYTES * (params->log2_split_count ? group_size : 1)};
    return ndrange;
}

/* Partitions an operator in which each output channel reads only the same channel of x. */
static void nnk__cl_partition_depthwise(nnk__cl_launch *launch, const nnk__view *x, const nnk__view *y) {
    launch->flags |= NNK__CL_DEPTHWISE;
    if (nnk__cl_can_vectorize(launch, NNK__X, x, &x->c)) launch->flags |= NNK__CL_X_VECTOR;
    const bool is_planar = nnk__cl_is_planar(x);
    nnk__cl_partition_outputs(launch, y, is_planar ? "whcn" : "cwhn", y->c.size % 4 == 0, is_planar);
}

static void nnk__cl_set_up_pool_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__pool *pool = nnk__get_pool(node);
    nnk__cl_set_up_window(launch, &pool->window, &pool->x, &pool->y, 1, false);
    launch->flags |= NNK__CL_POOL | (pool->is_average ? 0 : NNK__CL_MAX_POOL);
    launch->params.counts_padding = pool->counts_padding;
    nnk__cl_partition_depthwise(launch, &pool->x, &pool->y);
}

static bool nnk__cl_is_depthwise(const nnk__conv *conv) {
    return conv->group_input_channels == 1 && conv->group_output_channels == 1;
}

static void nnk__cl_set_up_conv_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__view *w = &conv->w;
    nnk__cl_set_up_conv(launch, conv, w->c.stride < nnk__abs(w->w.stride));
    if (nnk__cl_is_depthwise(conv)) {
        nnk__cl_partition_depthwise(launch, &conv->x, &conv->y);
    } else {
        const bool is_pixel_innermost = nnk__cl_is_planar(&conv->x) && conv->y.h.size * conv->y.w.size > 1;
        nnk__cl_partition_outputs(launch, &conv->y, is_pixel_innermost ? "whcn" : "cwhn",
                                  conv->group_output_channels % 4 == 0, w->n.stride > 1);
    }
    if (launch->flags & NNK__CL_FOUR_LANES && nnk__cl_can_vectorize(launch, NNK__W, w, &w->n))
        launch->flags |= NNK__CL_W_VECTOR;
}

static void nnk__cl_set_up_local_sum(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__local *local = nnk__get_local(node);
    const nnk__conv *conv = &local->conv;
    /* `w` is the filter of one group at one output pixel. */
    const nnk_shape w_shape =
        nnk_local_filter(conv->w.type, 1, (int32_t)conv->group_input_channels, (int32_t)conv->w.h.size,
                         (int32_t)conv->w.w.size, (int32_t)conv->group_output_channels);
    nnk__view w;
    nnk__init_view(&w, &w_shape, 0);
    if (local->is_flipped) {
        nnk__reverse_axis(&w, &w.h);
        nnk__reverse_axis(&w, &w.w);
    }

    nnk__cl_set_up_conv(launch, conv, false);
    nnk__cl_params *params = &launch->params;
    const unsigned group_output_channels = params->group_output_channels.value;
    params->filter = nnk__cl_make_view(&w);
    params->filter.n_block_stride = NNK__LAYOUT_BLOCK;
    params->filter_pixel_stride = params->reduction_size * group_output_channels;
    /* The kernel indexes `w` by the absolute output channel, so the group stride subtracts the earlier groups'
     * channels. */
    params->filter_group_stride =
        params->filter_pixel_stride * (unsigned)(conv->y.h.size * conv->y.w.size) - group_output_channels;
    if (local->has_pixel_bias) {
        params->bias = nnk__cl_make_view(&local->bias);
        launch->flags |= nnk__cl_get_blocked_flag(&local->bias);
    }
    /* The images of one pixel have adjacent items, so that its weights are read from memory only once. */
    nnk__cl_partition_outputs(launch, &conv->y, "cnwh", group_output_channels % 4 == 0, group_output_channels == 1);
    if (nnk__cl_can_vectorize(launch, NNK__W, &w, &w.n)) launch->flags |= NNK__CL_W_VECTOR;
}

static bool nnk__cl_configure_conv_sum(const nnk__node *node, const nnk__memory_limits *limits,
                                       nnk__kernel_config *config) {
    (void)limits;
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index vectorized_channels = nnk__cl_is_depthwise(conv) ? conv->group_count : conv->group_output_channels;
    const nnk__index lane_count = vectorized_channels % 4 == 0 ? 4 : 1;
    const nnk__index item_count = nnk__get_element_count(&node->operands[NNK__Y]) / lane_count;
    const nnk__index reduction_size = nnk__get_reduction_size(conv);
    const nnk__index k_per_item = reduction_size >> nnk__cl_choose_log2_split_count(item_count, reduction_size);
    config->cost.cycles =
        nnk__cl_estimate_cycles((float)NNK__CL_SUM_INSTRUCTIONS_PER_K * (float)item_count * (float)reduction_size,
                                k_per_item / NNK__CL_SUM_LOADS_IN_FLIGHT);
    return true;
}

/* Accepts every node. It estimates no cost, because the kernel is its operator's only candidate. */
static bool nnk__cl_configure_sole_kernel(const nnk__node *node, const nnk__memory_limits *limits,
                                          nnk__kernel_config *config) {
    (void)node;
    (void)limits;
    (void)config;
    return true;
}

#define NNK__CL_DEFINE_SUM_KERNEL(name, configure, set_up)                                                             \
    static const nnk__cl_kernel name = {                                                                               \
        {"sum", configure, NULL, NULL}, "sum", {nnk__cl_window_source, nnk__cl_sum_source}, false, set_up,             \
        nnk__cl_get_sum_ndrange};
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_conv_sum, nnk__cl_configure_conv_sum, nnk__cl_set_up_conv_sum)
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_local_sum, nnk__cl_configure_sole_kernel, nnk__cl_set_up_local_sum)
NNK__CL_DEFINE_SUM_KERNEL(nnk__cl_pool_sum, nnk__cl_configure_sole_kernel, nnk__cl_set_up_pool_sum)
