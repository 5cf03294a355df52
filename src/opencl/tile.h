#pragma once

#include "opencl/window.h"

/* ---- "tile": convolution as an implicit GEMM, tiled in local memory ---------------------------------------------
 *
 * M is the output pixels, N the output channels of a group, and K the window. A work-group computes a TILE_M x TILE_N
 * tile, and each of its items a 4 x 4 register tile. It stages TILE_K reduction indices at a time in local memory, and
 * prefetches the next into registers while it multiplies those. A larger work-group has a larger tile, but the order of
 * every accumulation is the same.
 */

/* clang-format off */
NNK__CL_SOURCE(nnk__cl_tile_source,
enum { TILE_N = GROUP_SIZE >= 256 ? 64 : 32, TILE_M = 16 * GROUP_SIZE / TILE_N, TILE_K = 16, K_BLOCK = 512 };
enum { X_LOAD_COUNT = TILE_M * TILE_K / GROUP_SIZE, W_LOAD_COUNT = TILE_N * TILE_K / GROUP_SIZE };

/* Returns the element of a tile that this item's load `i` fetches: .x is in [0, width), and .y in [0, TILE_K). Adjacent
 * items differ in .x if `is_width_major`, and else in .y, so that their loads coalesce. */
static uint2 get_load_index(int i, uint width, bool is_width_major) {
    const uint id = get_local_id(0) % GROUP_SIZE;
    return is_width_major ? (uint2)(id % width, id / width + i * (GROUP_SIZE / width))
                          : (uint2)(id / TILE_K + i * (GROUP_SIZE / TILE_K), id % TILE_K);
}

static uint2 get_x_load_index(int i) { return get_load_index(i, TILE_M, has_flag(NNK__CL_X_M_MAJOR)); }
static uint2 get_w_load_index(int i) { return get_load_index(i, TILE_N, has_flag(NNK__CL_W_N_MAJOR)); }

/* Each row of a tile is padded by one vector, to avoid bank conflicts in local memory. */
static void store_to_tile(local float4 *tile, uint width, uint2 index, float value) {
    ((local float *)tile)[index.y * (width + 4) + index.x] = value;
}

static void run_item(const nnk__cl_params *params, const operand_pointers *operands, local float4 *local_memory) {
    local float4 *const x_tile = local_memory;
    local float4 *const w_tile = local_memory + TILE_K * (TILE_M / 4 + 1);
    const uint n_size = params->group_output_channels.value;
    const uint k_size = params->reduction_size;
    const uint n_tile_count = (n_size + TILE_N - 1) / TILE_N;
    const uint tile = get_group_id(0);
    const uint n_begin = tile % n_tile_count * TILE_N;
    const uint group = tile / n_tile_count % params->group_count;
    const uint m_begin = tile / n_tile_count / params->group_count * TILE_M;
    const uint row = get_local_id(0) / (TILE_N / 4);
    const uint column = get_local_id(0) % (TILE_N / 4);
    coordinates origins[X_LOAD_COUNT];
    FOR_UNROLLED(i, X_LOAD_COUNT) {
        const uint m = min(m_begin + get_x_load_index(i).x, params->item_count - 1);
        origins[i] = get_window_origin(params, unravel_index(params, m), group);
    }

    /* Each iteration loads the indices from `k_begin` on, and multiplies those that the previous iteration loaded. */
    float4 acc[4] = {0, 0, 0, 0};
    float4 totals[4] = {0, 0, 0, 0};
    for (uint k_begin = 0; k_begin < k_size + TILE_K; k_begin += TILE_K) {
        float x[X_LOAD_COUNT];
        float w[W_LOAD_COUNT];
        FOR_UNROLLED(i, X_LOAD_COUNT) {
            const uint k = k_begin + get_x_load_index(i).y;
            const coordinates input = get_input_coordinates(params, origins[i], unravel_k(params, k));
            const bool is_valid = k < k_size & is_in_bounds(params, input);
            x[i] = is_valid ? load_scalar(operands->x, has_flag(NNK__CL_X_F16), get_offset(params->x, input)) : 0;
        }
        FOR_UNROLLED(i, W_LOAD_COUNT) {
            const uint2 index = get_w_load_index(i);
            const uint k = k_begin + index.y;
            const uint output_channel = group * n_size + min(n_begin + index.x, n_size - 1);
            const uint offset = get_weight_offset(params, output_channel, unravel_k(params, k));
            w[i] = k < k_size ? load_scalar(operands->w, has_flag(NNK__CL_W_F16), offset) : 0;
        }
        if (k_begin) {
            FOR_UNROLLED(k, TILE_K) {
                const float4 a = x_tile[k * (TILE_M / 4 + 1) + row];
                const float4 b = w_tile[k * (TILE_N / 4 + 1) + column];
                acc[0] += a.x * b;
                acc[1] += a.y * b;
                acc[2] += a.z * b;
                acc[3] += a.w * b;
            }
        }
        if (k_begin % K_BLOCK == 0) {
            FOR_UNROLLED(i, 4) {
                totals[i] += acc[i];
                acc[i] = 0;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_UNROLLED(i, X_LOAD_COUNT) store_to_tile(x_tile, TILE_M, get_x_load_index(i), x[i]);
        FOR_UNROLLED(i, W_LOAD_COUNT) store_to_tile(w_tile, TILE_N, get_w_load_index(i), w[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const uint n = n_begin + 4 * column;
    FOR_UNROLLED(i, 4) {
        const uint m = m_begin + 4 * row + i;
        coordinates output = unravel_index(params, m);
        output.c = group * n_size + n;
        if (m < params->item_count && n < n_size)
            apply_epilogue(params, operands, output, totals[i] + acc[i], min(n_size - n, 4u));
    }
}
)
/* clang-format on */

enum {
    NNK__CL_TILE_K = 16,              /* It equals TILE_K in the source above. */
    NNK__CL_MIN_TILE_SIZE = 32,       /* The smallest TILE_M and TILE_N. */
    NNK__CL_MIN_TILE_GROUP_SIZE = 64, /* The group size that has that tile. */
    NNK__CL_MIN_TILE_COUNT = 128      /* With fewer work-groups, compute units would be idle. */
};

/* These equal TILE_N and TILE_M in the source above. */
static size_t nnk__cl_get_tile_n(size_t group_size) { return group_size >= 256 ? 64 : 32; }
static size_t nnk__cl_get_tile_m(size_t group_size) { return 16 * group_size / nnk__cl_get_tile_n(group_size); }

static size_t nnk__cl_count_tiles(const nnk__cl_params *params, size_t group_size) {
    const size_t tile_m = nnk__cl_get_tile_m(group_size);
    const size_t tile_n = nnk__cl_get_tile_n(group_size);
    const size_t m_tile_count = (params->item_count + tile_m - 1) / tile_m;
    const size_t n_tile_count = (params->group_output_channels.value + tile_n - 1) / tile_n;
    return m_tile_count * n_tile_count * params->group_count;
}

static nnk__cl_ndrange nnk__cl_get_tile_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const size_t x_row_floats = nnk__cl_get_tile_m(group_size) + 4;
    const size_t w_row_floats = nnk__cl_get_tile_n(group_size) + 4;
    const nnk__cl_ndrange ndrange = {nnk__cl_count_tiles(&launch->params, group_size) * group_size,
                                     NNK__CL_TILE_K * (x_row_floats + w_row_floats) * sizeof(float)};
    return ndrange;
}

static void nnk__cl_set_up_tile(nnk__cl_launch *launch, const nnk__node *node) {
    const nnk__conv *conv = nnk__get_conv(node);
    const bool is_planar = nnk__cl_is_planar(&conv->x);
    nnk__cl_set_up_conv(launch, conv, !is_planar);
    nnk__cl_params *params = &launch->params;
    nnk__cl_set_item_axes(params, &conv->y, "whnc", conv->y.c.size); /* item_count becomes M, the pixel count. */
    if (conv->group_output_channels % 4) params->is_y_vector = false;
    launch->flags |= NNK__CL_FOUR_LANES;
    if (is_planar) launch->flags |= NNK__CL_X_M_MAJOR;
    if (conv->w.n.stride == 1) launch->flags |= NNK__CL_W_N_MAJOR;

    launch->min_group_size = NNK__CL_MIN_TILE_GROUP_SIZE;
    launch->group_size = conv->group_output_channels > NNK__CL_MIN_TILE_SIZE ? 256 : 128; /* 256 has the wider tile. */
    while (launch->group_size > launch->min_group_size &&
           nnk__cl_count_tiles(params, launch->group_size) < NNK__CL_MIN_TILE_COUNT)
        launch->group_size /= 2;
}

static bool nnk__cl_configure_tile(const nnk__node *node, const nnk__memory_limits *limits,
                                   nnk__kernel_config *config) {
    (void)limits;
    /* An iteration costs two instructions per product, and stalls at each of its two barriers. */
    enum { INSTRUCTIONS_PER_OUTPUT = 2 * NNK__CL_TILE_K, STALLS_PER_ITERATION = 2 };
    const nnk__conv *conv = nnk__get_conv(node);
    const nnk__index pixel_count = conv->y.n.size * conv->y.h.size * conv->y.w.size;
    const nnk__index iteration_count = nnk__divide_up(nnk__get_reduction_size(conv), NNK__CL_TILE_K) + 1;
    const float padded_output_count = (float)nnk__round_up(pixel_count, NNK__CL_MIN_TILE_SIZE) *
                                      (float)nnk__round_up(conv->group_output_channels, NNK__CL_MIN_TILE_SIZE) *
                                      (float)conv->group_count;
    config->cost.cycles =
        nnk__cl_estimate_cycles(padded_output_count * (float)iteration_count * (float)INSTRUCTIONS_PER_OUTPUT,
                                STALLS_PER_ITERATION * iteration_count);
    return padded_output_count < 1e10f; /* With more outputs, the global IDs could overflow 32 bits. */
}

static const nnk__cl_kernel nnk__cl_tile = {{"tile", nnk__cl_configure_tile, NULL, NULL},
                                            "tile",
                                            {nnk__cl_window_source, nnk__cl_tile_source},
                                            true,
                                            nnk__cl_set_up_tile,
                                            nnk__cl_get_tile_ndrange};
