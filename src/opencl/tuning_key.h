#pragma once

#include "opencl/params.h"

/* ---- The identity and the keys of a tuning table ----------------------------------------------------------------
 *
 * Users keep tables across releases, and a hash cannot be converted, so a given device and call must always hash the
 * same bytes. This file therefore fixes their order and encoding, independently of nnk's version, identifiers, enum
 * values, struct layouts and kernel sources. If a kernel stops computing one of the fields, compute it here instead.
 * tests/opencl/compatibility.c checks the result against a table that release 0.1.0 saved.
 */

/* Names the table format after the release that introduced it. It does not follow NNK_VERSION. */
#define NNK__CL_TABLE_FORMAT "0.1.0"

/* Mobile GPUs of one name come in many sizes, so the compute unit count is included. */
static uint64_t nnk__cl_hash_identity(const char *device_name, const char *driver_version,
                                      uint32_t compute_unit_count) {
    uint64_t hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, device_name);
    hash = nnk__cl_hash_text(hash, driver_version);
    hash = nnk__cl_hash_bytes(hash, &compute_unit_count, sizeof compute_unit_count);
    return nnk__cl_hash_text(hash, NNK__CL_TABLE_FORMAT);
}

/* Bit i of the result is whether `mask` has the bit `bits[i]`. */
static uint32_t nnk__cl_encode_mask(unsigned mask, const unsigned *bits, int bit_count) {
    uint32_t encoded = 0;
    for (int i = 0; i < bit_count; i++) encoded |= (uint32_t)((mask & bits[i]) != 0) << i;
    return encoded;
}

static uint32_t nnk__cl_encode_flags(unsigned flags) {
    static const unsigned bits[] = {NNK__CL_X_F16,     NNK__CL_W_F16,     NNK__CL_Y_F16,          NNK__CL_FOUR_LANES,
                                    NNK__CL_X_VECTOR,  NNK__CL_W_VECTOR,  NNK__CL_TRANSCENDENTAL, NNK__CL_ADD,
                                    NNK__CL_POOL,      NNK__CL_MAX_POOL,  NNK__CL_DEPTHWISE,      NNK__CL_SPLIT_K,
                                    NNK__CL_X_M_MAJOR, NNK__CL_W_N_MAJOR, NNK__CL_LONG_K,         NNK__CL_ONE_TAP,
                                    NNK__CL_BLOCKED};
    return nnk__cl_encode_mask(flags, bits, NNK__COUNT(bits));
}

static uint32_t nnk__cl_encode_operands(unsigned operand_mask) {
    static const unsigned bits[] = {NNK__BIT(NNK__X),      NNK__BIT(NNK__Y),    NNK__BIT(NNK__W),
                                    NNK__BIT(NNK__BIAS),   NNK__BIT(NNK__Z),    NNK__BIT(NNK__SCALES),
                                    NNK__BIT(NNK__SLOPES), NNK__BIT(NNK__MEAN), NNK__BIT(NNK__VARIANCE)};
    return nnk__cl_encode_mask(operand_mask, bits, NNK__COUNT(bits));
}

/* These expand a struct to the 32-bit words that are hashed. */
/* clang-format off */
#define NNK__CL_DIVISOR_WORDS(divisor) (divisor).value, (divisor).multiplier, (divisor).shift
#define NNK__CL_ITEM_AXIS_WORDS(axis) NNK__CL_DIVISOR_WORDS((axis).stride), NNK__CL_DIVISOR_WORDS((axis).size)
#define NNK__CL_VIEW_WORDS(view)                                                                                       \
    (view).origin, (view).n_stride, (view).n_block_stride, (view).h_stride, (view).w_stride, (view).c_stride,          \
    (view).c_block_stride
#define NNK__CL_WINDOW_AXIS_WORDS(axis)                                                                                \
    (uint32_t)(axis).input_size, (uint32_t)(axis).kernel_size, (uint32_t)(axis).stride, (uint32_t)(axis).dilation,     \
    (uint32_t)(axis).pad_begin, (uint32_t)(axis).pad_end

static uint64_t nnk__cl_get_tuning_key(const nnk__cl_launch *launch) {
    const nnk__cl_params *params = &launch->params;
    const uint32_t words[] = {
        params->item_count, nnk__cl_encode_operands(params->present_mask), nnk__cl_encode_operands(params->f16_mask),
        NNK__CL_ITEM_AXIS_WORDS(params->n), NNK__CL_ITEM_AXIS_WORDS(params->h),
        NNK__CL_ITEM_AXIS_WORDS(params->w), NNK__CL_ITEM_AXIS_WORDS(params->c),
        NNK__CL_VIEW_WORDS(params->x), NNK__CL_VIEW_WORDS(params->filter), NNK__CL_VIEW_WORDS(params->y),
        NNK__CL_VIEW_WORDS(params->bias), params->is_y_vector,
        NNK__CL_DIVISOR_WORDS(params->items_per_plane), NNK__CL_DIVISOR_WORDS(params->plane_count),
        NNK__CL_DIVISOR_WORDS(params->plane_channels), params->plane_length, params->iteration_count,
        NNK__CL_WINDOW_AXIS_WORDS(params->window_h), NNK__CL_WINDOW_AXIS_WORDS(params->window_w),
        NNK__CL_DIVISOR_WORDS(params->k_inner), NNK__CL_DIVISOR_WORDS(params->k_middle),
        NNK__CL_DIVISOR_WORDS(params->group_output_channels),
        params->reduction_size, params->is_channel_innermost, params->group_input_channels, params->group_count,
        params->counts_padding, params->filter_group_stride, params->filter_pixel_stride,
        params->log2_split_count, params->log2_interleave};
    const uint64_t kernel_hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, launch->kernel->tuning_tag);
    return nnk__cl_hash_bytes(kernel_hash ^ nnk__cl_encode_flags(launch->flags), words, sizeof words);
}
/* clang-format on */
