#pragma once

#include "opencl/params.h"

/* ---- The OpenCL C that every device kernel is compiled with -----------------------------------------------------
 *
 * The build options define FLAGS, GROUP_SIZE, and nnk's constants for activations and operands. Each kernel defines
 * run_item(). Values are always float4; with one lane, the compiler eliminates the other three.
 */

/* A loop with a constant trip count. It must be unrolled for its arrays to stay in registers. */
static const char nnk__cl_macro_source[] =
    "#define FOR_UNROLLED(i, count) _Pragma(\"unroll\") for (int i = 0; i < count; i++)\n";

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_indexing_source,
typedef struct operand_pointers { global uchar *x, *y, *w, *bias, *z, *slopes, *mean, *variance; } operand_pointers;
typedef struct coordinates { uint n, h, w, c; } coordinates;

enum { LANES = FLAGS & NNK__CL_FOUR_LANES ? 4 : 1 };

static bool has_flag(int flag) { return FLAGS & flag; }
static bool has_bit(uint mask, int operand) { return mask >> operand & 1; }

static uint get_quotient(uint n, nnk__cl_divisor divisor) {
    return (mul_hi(n, divisor.multiplier) + n) >> divisor.shift;
}

static uint get_remainder(uint n, nnk__cl_divisor divisor) { return n - get_quotient(n, divisor) * divisor.value; }

static uint get_coordinate(uint item, nnk__cl_item_axis axis) {
    return get_remainder(get_quotient(item, axis.stride), axis.size);
}

/* Returns the coordinates of the first output of `item`. */
static coordinates unravel_index(const nnk__cl_params *params, uint item) {
    const coordinates output = {get_coordinate(item, params->n), get_coordinate(item, params->h),
                                get_coordinate(item, params->w), get_coordinate(item, params->c) * LANES};
    return output;
}

static uint get_axis_offset(uint index, uint stride, uint block_stride) {
    return has_flag(NNK__CL_BLOCKED) ? index / 8 * block_stride + index % 8 * stride : index * stride;
}

static uint get_pixel_offset(nnk__cl_view view, coordinates pixel) {
    return view.origin + get_axis_offset(pixel.n, view.n_stride, view.n_block_stride) + pixel.h * view.h_stride +
           pixel.w * view.w_stride;
}

static uint get_offset(nnk__cl_view view, coordinates element) {
    return get_pixel_offset(view, element) + get_axis_offset(element.c, view.c_stride, view.c_block_stride);
}

static uint4 get_channel_offsets(nnk__cl_view view, coordinates pixel, uint4 channels) {
    return get_pixel_offset(view, pixel) + (has_flag(NNK__CL_BLOCKED)
                                                ? channels / 8 * view.c_block_stride + channels % 8 * view.c_stride
                                                : channels * view.c_stride);
}
)

NNK__CL_SOURCE(nnk__cl_memory_source,
/* vload_half() and vstore_half() do not need the cl_khr_fp16 extension. */
static float load_scalar(global const uchar *data, bool is_f16, uint offset) {
    return is_f16 ? vload_half(offset, (global const half *)data) : ((global const float *)data)[offset];
}

static void store_scalar(global uchar *data, bool is_f16, uint offset, float value) {
    if (is_f16) vstore_half_rte(value, offset, (global half *)data);
    else ((global float *)data)[offset] = value;
}

/* If `is_vector`, the lanes are one aligned vector at offsets.x. Otherwise they are gathered. */
static float4 load_lanes(global const uchar *data, bool is_f16, bool is_vector, uint4 offsets) {
    if (is_vector && is_f16) return vloada_half4(offsets.x / 4, (global const half *)data);
    if (is_vector) return ((global const float4 *)data)[offsets.x / 4];
    if (LANES == 1) return load_scalar(data, is_f16, offsets.x);
    return (float4)(load_scalar(data, is_f16, offsets.x), load_scalar(data, is_f16, offsets.y),
                    load_scalar(data, is_f16, offsets.z), load_scalar(data, is_f16, offsets.w));
}

/* Stores one aligned vector if `is_vector`, and else scatters the first `lane_count` lanes. */
static void store_lanes(global uchar *data, bool is_f16, bool is_vector, uint4 offsets, float4 values,
                        uint lane_count) {
    if (is_vector && is_f16) vstorea_half4_rte(values, offsets.x / 4, (global half *)data);
    if (is_vector && !is_f16) ((global float4 *)data)[offsets.x / 4] = values;
    if (is_vector) return;
    store_scalar(data, is_f16, offsets.x, values.x);
    if (lane_count > 1) store_scalar(data, is_f16, offsets.y, values.y);
    if (lane_count > 2) store_scalar(data, is_f16, offsets.z, values.z);
    if (lane_count > 3) store_scalar(data, is_f16, offsets.w, values.w);
}

/* Returns `default_value` in every lane if `operand` is absent. */
static float4 load_optional(const nnk__cl_params *params, global const uchar *data, int operand, uint4 offsets,
                            float default_value) {
    if (!has_bit(params->present_mask, operand)) return default_value;
    return load_lanes(data, has_bit(params->f16_mask, operand), false, offsets);
}
)

NNK__CL_SOURCE(nnk__cl_activation_source,
static float4 clamp_propagate_nan(float4 x, float4 low, float4 high) { return x < low ? low : x > high ? high : x; }

/* The exponent is never positive, so exp() cannot overflow. */
static float4 sigmoid(float4 x) {
    const float4 exponential = exp(-fabs(x));
    return (x < 0 ? exponential : (float4)1) / (1 + exponential);
}

static float4 load_slopes(const nnk__cl_params *params, const operand_pointers *operands, uint4 channels) {
    return load_optional(params, operands->slopes, NNK__SLOPES, channels, params->slope);
}

static float4 apply_activation(const nnk__cl_params *params, float4 x, float4 slopes) {
    const int kind = params->activation;
    if (has_flag(NNK__CL_TRANSCENDENTAL)) {
        if (kind == NNK_TANH) return tanh(x);
        if (kind == NNK_GELU) return x * (erf(x * M_SQRT1_2_F) * 0.5f + 0.5f);
        return kind == NNK_SILU ? x * sigmoid(x) : sigmoid(x);
    }
    if (kind == NNK_IDENTITY || kind == NNK_CLAMP) return clamp_propagate_nan(x, params->low, params->high);
    if (kind == NNK_LEAKY_RELU || kind == NNK_PRELU) return x < 0 ? x * slopes : x;
    const float4 hard_sigmoid = clamp_propagate_nan((x + 3) * (1.0f / 6), 0, 1);
    return kind == NNK_HARD_SWISH ? x * hard_sigmoid : hard_sigmoid;
}
)

/* The entry point of every kernel. `offsets` has the byte offset of each operand in its buffer. */
NNK__CL_SOURCE(nnk__cl_entry_source,
kernel void nnk(global uchar *x, global uchar *y, global uchar *w, global uchar *bias, global uchar *z,
                global uchar *slopes, global uchar *mean, global uchar *variance, const ulong8 offsets,
                const nnk__cl_params params, local float4 *local_memory) {
    const operand_pointers operands = {x + offsets.s0, y + offsets.s1,      w + offsets.s2,    bias + offsets.s3,
                                       z + offsets.s4, slopes + offsets.s5, mean + offsets.s6, variance + offsets.s7};
    run_item(&params, &operands, local_memory);
}
)
/* clang-format on */

/* The operand of each buffer argument of the entry point. */
static const int nnk__cl_argument_operands[8] = {NNK__X, NNK__Y,      NNK__W,    NNK__BIAS,
                                                 NNK__Z, NNK__SLOPES, NNK__MEAN, NNK__VARIANCE};
