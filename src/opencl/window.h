#pragma once

#include "nodes/conv.h"
#include "opencl/params.h"

/* ---- The window addressing and the epilogue that the convolution and pooling kernels share ---------------------- */

/* The kernels accumulate in blocks of about 512 products. The documented error bound holds for up to 1,024 blocks. */
#define NNK__CL_MAX_REDUCTION_SIZE (1 << 19)

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_window_source,
/* Returns the row, the column and the input channel within the window of reduction index `k`. */
static coordinates unravel_k(const nnk__cl_params *params, uint k) {
    const uint inner = get_remainder(k, params->k_inner);
    const uint middle_and_outer = get_quotient(k, params->k_inner);
    const uint middle = get_remainder(middle_and_outer, params->k_middle);
    const uint outer = get_quotient(middle_and_outer, params->k_middle);
    const coordinates channel_innermost = {0, outer, middle, inner};
    const coordinates column_innermost = {0, middle, inner, outer};
    if (has_flag(NNK__CL_ONE_TAP)) return (coordinates){0, 0, 0, k};
    return params->is_channel_innermost ? channel_innermost : column_innermost;
}

/* Returns the first input of the window of `output`. In the top or left padding, a coordinate wraps modulo 2^32. */
static coordinates get_window_origin(const nnk__cl_params *params, coordinates output, uint group) {
    const coordinates origin = {output.n, output.h * params->window_h.stride - params->window_h.pad_begin,
                                output.w * params->window_w.stride - params->window_w.pad_begin,
                                group * params->group_input_channels};
    return origin;
}

static coordinates get_input_coordinates(const nnk__cl_params *params, coordinates origin, coordinates tap) {
    const coordinates input = {origin.n, origin.h + tap.h * params->window_h.dilation,
                               origin.w + tap.w * params->window_w.dilation, origin.c + tap.c};
    return input;
}

/* The unsigned comparisons also reject the coordinates that have wrapped. */
static bool is_in_bounds(const nnk__cl_params *params, coordinates input) {
    return input.h < params->window_h.input_size & input.w < params->window_w.input_size;
}

static uint get_weight_offset(const nnk__cl_params *params, uint output_channel, coordinates tap) {
    tap.n = output_channel;
    return get_offset(params->filter, tap);
}

/* Applies the bias and the activation to `channel_count` channels that start at `output`, and stores them to y. */
static void apply_epilogue(const nnk__cl_params *params, const operand_pointers *operands, coordinates output,
                           float4 acc, uint channel_count) {
    const uint4 channels = output.c + min((uint4)(0, 1, 2, 3), channel_count - 1);
    if (!has_flag(NNK__CL_POOL)) {
        acc += load_optional(params, operands->bias, NNK__BIAS, get_channel_offsets(params->bias, output, channels), 0);
        acc = apply_activation(params, acc, load_slopes(params, operands, channels));
    }
    store_lanes(operands->y, has_bit(params->f16_mask, NNK__Y), LANES == 4 && params->is_y_vector,
                get_channel_offsets(params->y, output, channels), acc, channel_count);
}
)
/* clang-format on */

static nnk__cl_window_axis nnk__cl_make_window_axis(const nnk__window_axis *axis, nnk__index input_size) {
    const nnk__cl_window_axis device_axis = {(int)input_size,     (int)axis->kernel_size, (int)axis->stride,
                                             (int)axis->dilation, (int)axis->pad_begin,   (int)axis->pad_end};
    return device_axis;
}

/* Sets the flags and the parameters for a window that has one output channel per group. */
static void nnk__cl_set_up_window(nnk__cl_launch *launch, const nnk__window *window, const nnk__view *x,
                                  const nnk__view *y, nnk__index group_input_channels, bool is_channel_innermost) {
    const nnk__index tap_count = window->h.kernel_size * window->w.kernel_size;
    launch->flags =
        nnk__cl_get_f16_flag(launch, NNK__X, NNK__CL_X_F16) | nnk__cl_get_f16_flag(launch, NNK__W, NNK__CL_W_F16);
    launch->flags |= nnk__cl_get_blocked_flag(x) | nnk__cl_get_blocked_flag(y);
    if (tap_count == 1) launch->flags |= NNK__CL_ONE_TAP;

    nnk__cl_params *params = &launch->params;
    params->x = nnk__cl_make_view(x);
    params->y = nnk__cl_make_view(y);
    params->is_y_vector = nnk__cl_can_vectorize(launch, NNK__Y, y, &y->c);
    params->window_h = nnk__cl_make_window_axis(&window->h, x->h.size);
    params->window_w = nnk__cl_make_window_axis(&window->w, x->w.size);
    params->group_input_channels = (unsigned)group_input_channels;
    params->group_output_channels = nnk__cl_make_divisor(1);
    params->reduction_size = (unsigned)(group_input_channels * tap_count);
    params->is_channel_innermost = is_channel_innermost;
    params->k_inner = nnk__cl_make_divisor(is_channel_innermost ? group_input_channels : window->w.kernel_size);
    params->k_middle = nnk__cl_make_divisor(is_channel_innermost ? window->w.kernel_size : window->h.kernel_size);
}

static void nnk__cl_set_up_conv(nnk__cl_launch *launch, const nnk__conv *conv, bool is_channel_innermost) {
    nnk__cl_set_up_window(launch, &conv->window, &conv->x, &conv->y, conv->group_input_channels, is_channel_innermost);
    nnk__cl_set_activation(launch, &conv->activation);
    launch->flags |= nnk__cl_get_blocked_flag(&conv->w);
    nnk__cl_params *params = &launch->params;
    params->filter = nnk__cl_make_view(&conv->w);
    params->bias.c_stride = 1;
    params->bias.c_block_stride = NNK__LAYOUT_BLOCK;
    params->group_output_channels = nnk__cl_make_divisor(conv->group_output_channels);
    params->group_count = (unsigned)conv->group_count;
}

/* The cost model of a large GPU: the instructions that all its lanes issue per cycle, and its memory latency. */
#define NNK__CL_INSTRUCTIONS_PER_CYCLE 8192
#define NNK__CL_MEMORY_LATENCY_CYCLES 500

/* `instruction_count` is the total of all items. `stall_count` is how often the longest item waits for memory. */
static float nnk__cl_estimate_cycles(float instruction_count, nnk__index stall_count) {
    return instruction_count / NNK__CL_INSTRUCTIONS_PER_CYCLE + NNK__CL_MEMORY_LATENCY_CYCLES * (float)stall_count;
}
