#pragma once

#include "nodes/elementwise.h"
#include "opencl/params.h"

/* ---- Batch norm, activations and addition -----------------------------------------------------------------------
 *
 * "stream" is a grid-stride loop over tensors that have the same layout. The stride is a whole number of pixels, so
 * each lane stays in one channel, and an item loads its per-channel coefficients only once. "gather" accepts any views,
 * and computes one element per item.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_elementwise_source,
typedef struct channel_coefficients { float4 mean, scale, offset, slopes; } channel_coefficients;

/* The default offset is -0.0f, because adding it preserves the sign of a zero. */
static channel_coefficients load_coefficients(const nnk__cl_params *params, const operand_pointers *operands,
                                              uint4 channels) {
    channel_coefficients coefficients = {load_optional(params, operands->mean, NNK__MEAN, channels, 0),
                                         load_optional(params, operands->w, NNK__W, channels, 1),
                                         load_optional(params, operands->bias, NNK__BIAS, channels, -0.0f),
                                         load_slopes(params, operands, channels)};
    if (has_bit(params->present_mask, NNK__VARIANCE)) {
        const float4 variance = load_optional(params, operands->variance, NNK__VARIANCE, channels, 1);
        coefficients.scale *= rsqrt(variance + params->epsilon);
    }
    return coefficients;
}

/* Returns x, or x + z for an addition. */
static float4 load_inputs(const operand_pointers *operands, uint4 x_offsets, uint4 z_offsets) {
    const float4 x = load_lanes(operands->x, has_flag(NNK__CL_X_F16), LANES == 4, x_offsets);
    return has_flag(NNK__CL_ADD) ? x + load_lanes(operands->z, has_flag(NNK__CL_W_F16), LANES == 4, z_offsets) : x;
}

/* Normalizes `values` unless they are a sum, applies the activation, and stores them to y. */
static void store_outputs(const nnk__cl_params *params, const operand_pointers *operands,
                          const channel_coefficients *coefficients, uint4 offsets, float4 values) {
    if (!has_flag(NNK__CL_ADD)) values = (values - coefficients->mean) * coefficients->scale + coefficients->offset;
    values = apply_activation(params, values, coefficients->slopes);
    store_lanes(operands->y, has_flag(NNK__CL_Y_F16), LANES == 4, offsets, values, LANES);
}
)

NNK__CL_SOURCE(nnk__cl_stream_source,
/* This many loads are issued before the first store. The compiler cannot reorder them itself, since y may alias x. */
enum { UNROLL_FACTOR = 4 };

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    const uint item = get_global_id(0);
    if (item >= params->item_count) return;
    const uint plane = get_quotient(item, params->items_per_plane);
    const uint plane_offset = plane * params->plane_length;
    const uint first_index = get_remainder(item, params->items_per_plane) * LANES;
    const uint stride = params->items_per_plane.value * LANES;
    const nnk__cl_divisor plane_channels = params->plane_channels;
    const uint4 channels =
        get_remainder(plane, params->plane_count) * plane_channels.value +
        (uint4)(get_remainder(first_index, plane_channels), get_remainder(first_index + 1, plane_channels),
                get_remainder(first_index + 2, plane_channels), get_remainder(first_index + 3, plane_channels));
    const channel_coefficients coefficients = load_coefficients(params, operands, channels);

    for (uint iteration = 0; iteration < params->iteration_count; iteration += UNROLL_FACTOR) {
        float4 values[UNROLL_FACTOR];
        bool is_valid[UNROLL_FACTOR];
        FOR_UNROLLED(i, UNROLL_FACTOR) {
            const uint index = first_index + (iteration + i) * stride;
            is_valid[i] = iteration + i < params->iteration_count && index < params->plane_length;
            const uint offset = plane_offset + (is_valid[i] ? index : first_index);
            values[i] = load_inputs(operands, offset, offset);
        }
        FOR_UNROLLED(i, UNROLL_FACTOR) {
            const uint offset = plane_offset + first_index + (iteration + i) * stride;
            if (is_valid[i]) store_outputs(params, operands, &coefficients, offset, values[i]);
        }
    }
}
)

NNK__CL_SOURCE(nnk__cl_gather_source,
static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    if (get_global_id(0) >= params->item_count) return;
    const coordinates element = unravel_index(params, get_global_id(0));
    const channel_coefficients coefficients = load_coefficients(params, operands, element.c);
    const float4 values = load_inputs(operands, get_offset(params->x, element), get_offset(params->filter, element));
    store_outputs(params, operands, &coefficients, get_offset(params->y, element), values);
}
)
/* clang-format on */

/* The costs only rank the two kernels: "stream" is selected wherever it applies. */
#define NNK__CL_STREAM_COST 1
#define NNK__CL_GATHER_COST 2

/* Sets the flags and the parameters that both kernels share. */
static void nnk__cl_set_up_elementwise(nnk__cl_launch *launch, const nnk__elementwise *op) {
    launch->flags = nnk__cl_get_f16_flag(launch, NNK__X, NNK__CL_X_F16) |
                    nnk__cl_get_f16_flag(launch, NNK__Z, NNK__CL_W_F16) |
                    nnk__cl_get_f16_flag(launch, NNK__Y, NNK__CL_Y_F16);
    if (op->kind == NNK__BINARY) launch->flags |= NNK__CL_ADD;
    if (op->kind == NNK__NORMALIZE) launch->params.epsilon = op->params.normalize.epsilon;
    nnk__cl_set_activation(launch, &op->activation);
}

static bool nnk__cl_has_same_strides(const nnk__view *a, const nnk__view *b) {
    const nnk__cl_view device_a = nnk__cl_make_view(a);
    const nnk__cl_view device_b = nnk__cl_make_view(b);
    return memcmp(&device_a, &device_b, sizeof device_a) == 0;
}

static bool nnk__cl_configure_stream(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)limits;
    const nnk__elementwise *op = nnk__get_elementwise(node);
    config->cost.cycles = NNK__CL_STREAM_COST;
    return nnk__cl_has_same_strides(&op->x, &op->y) &&
           (op->kind != NNK__BINARY || (!op->is_z_broadcast && nnk__cl_has_same_strides(&op->x, &op->z)));
}

/* Returns the number of items that share a plane of `vector_count` vectors. `total_vector_count` is that of the tensor.
 * The result is a multiple of `period`, the vector count after which the lanes repeat their channels. */
static nnk__index nnk__cl_choose_items_per_plane(nnk__index vector_count, nnk__index total_vector_count,
                                                 nnk__index period) {
    /* An item iterates only as far as that leaves the device fully occupied, and a plane enough items. */
    enum { MAX_ITERATION_COUNT = 8, MIN_ITEMS_PER_PLANE = 8 };
    const nnk__index iteration_count = nnk__clamp_index(
        nnk__min(total_vector_count / NNK__CL_FULL_OCCUPANCY_ITEMS, vector_count / MIN_ITEMS_PER_PLANE), 1,
        MAX_ITERATION_COUNT);
    const nnk__index item_count = nnk__divide_up(vector_count, iteration_count);
    /* A multiple of 32 periods keeps every iteration aligned to cache lines. From 1,024 periods on, it adds at most 3%.
     */
    const nnk__index granularity = item_count / period >= 1024 ? 32 * period : period;
    return nnk__min(nnk__round_up(item_count, granularity), vector_count);
}

static void nnk__cl_set_up_stream(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__elementwise *op = nnk__get_elementwise(node);
    const nnk__axis *c = &op->y.c;
    const nnk__index element_count = nnk__get_element_count(&node->operands[NNK__Y]);
    const nnk__index plane_channels = nnk__is_blocked(c) ? NNK__LAYOUT_BLOCK : nnk__cl_is_planar(&op->y) ? 1 : c->size;
    const nnk__index plane_stride = nnk__is_blocked(c) ? c->block_stride : c->stride;
    const nnk__index plane_length = plane_channels == c->size ? element_count : plane_stride;
    const bool is_vectorized = plane_length % 4 == 0 && nnk__cl_is_vector_aligned(launch, NNK__X, op->x.type) &&
                               nnk__cl_is_vector_aligned(launch, NNK__Y, op->y.type) &&
                               (op->kind != NNK__BINARY || nnk__cl_is_vector_aligned(launch, NNK__Z, op->z.type));
    const nnk__index lane_count = is_vectorized ? 4 : 1;
    const nnk__index vector_count = plane_length / lane_count;
    const nnk__index period = plane_channels / nnk__compute_gcd(plane_channels, lane_count);
    const nnk__index items_per_plane = nnk__cl_choose_items_per_plane(vector_count, element_count / lane_count, period);

    nnk__cl_set_up_elementwise(launch, op);
    if (is_vectorized) launch->flags |= NNK__CL_FOUR_LANES;
    nnk__cl_params *params = &launch->params;
    params->item_count = (unsigned)(element_count / plane_length * items_per_plane);
    params->items_per_plane = nnk__cl_make_divisor(items_per_plane);
    params->plane_count = nnk__cl_make_divisor(c->size / plane_channels);
    params->plane_channels = nnk__cl_make_divisor(plane_channels);
    params->plane_length = (unsigned)plane_length;
    params->iteration_count = (unsigned)nnk__divide_up(vector_count, items_per_plane);
}

static bool nnk__cl_configure_gather(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)node;
    (void)limits;
    config->cost.cycles = NNK__CL_GATHER_COST;
    return true;
}

static void nnk__cl_set_up_gather(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__elementwise *op = nnk__get_elementwise(node);
    nnk__cl_set_up_elementwise(launch, op);
    launch->flags |=
        nnk__cl_get_blocked_flag(&op->x) | nnk__cl_get_blocked_flag(&op->z) | nnk__cl_get_blocked_flag(&op->y);
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, &op->y, nnk__cl_is_planar(&op->y) ? "whcn" : "cwhn", 1);
    params->x = nnk__cl_make_view(&op->x);
    params->filter = nnk__cl_make_view(&op->z);
    params->y = nnk__cl_make_view(&op->y);
}

static const nnk__cl_kernel nnk__cl_stream = {{"stream", nnk__cl_configure_stream, NULL, NULL},
                                              "stream",
                                              {nnk__cl_elementwise_source, nnk__cl_stream_source},
                                              false,
                                              nnk__cl_set_up_stream,
                                              nnk__cl_get_default_ndrange};

static const nnk__cl_kernel nnk__cl_gather = {{"gather", nnk__cl_configure_gather, NULL, NULL},
                                              "gather",
                                              {nnk__cl_elementwise_source, nnk__cl_gather_source},
                                              false,
                                              nnk__cl_set_up_gather,
                                              nnk__cl_get_default_ndrange};
