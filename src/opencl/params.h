#pragma once

#include "core/view.h"
#include "core/window.h"
#include "nodes/activation.h"
#include "opencl/operands.h"

/* ---- The parameters and the launch of a device kernel -----------------------------------------------------------
 *
 * Sizes are run-time parameters, so that a new shape compiles nothing. Only a few flags select compile-time variants of
 * a kernel. Offsets have 32 bits, and a negative stride wraps modulo 2^32. In this directory, an "item" is an OpenCL
 * work-item, and the "group size" is the work-group size.
 */

/* Defines `name` as a string of OpenCL C. Each string must stay within the 4,095 bytes that C99 guarantees. */
#define NNK__CL_SOURCE(name, ...) static const char name[] = #__VA_ARGS__;

/* Does the same for declarations that the host compiles too. */
#define NNK__CL_SHARED_SOURCE(name, ...) __VA_ARGS__ static const char name[] = #__VA_ARGS__;

/* clang-format off */
NNK__CL_SHARED_SOURCE(nnk__cl_params_source,
/* The flags of a kernel variant. Those of w apply to z in an elementwise kernel. */
enum {
    NNK__CL_X_F16 = 1 << 0,
    NNK__CL_W_F16 = 1 << 1,
    NNK__CL_Y_F16 = 1 << 2,
    NNK__CL_FOUR_LANES = 1 << 3,     /* An item computes four outputs at a time, not one. */
    NNK__CL_X_VECTOR = 1 << 4,       /* The four lanes of x are one aligned vector in memory. */
    NNK__CL_W_VECTOR = 1 << 5,       /* So are those of w. */
    NNK__CL_TRANSCENDENTAL = 1 << 6, /* The activation needs exp(), tanh() or erf(). */
    NNK__CL_ADD = 1 << 7,
    NNK__CL_POOL = 1 << 8,
    NNK__CL_MAX_POOL = 1 << 9,
    NNK__CL_DEPTHWISE = 1 << 10,     /* Each lane reads its own channel of x. */
    NNK__CL_SPLIT_K = 1 << 11,       /* Several items share one reduction. */
    NNK__CL_X_M_MAJOR = 1 << 12,     /* x is contiguous along the GEMM's M dimension, not along K. */
    NNK__CL_W_N_MAJOR = 1 << 13,     /* w is contiguous along the GEMM's N dimension, not along K. */
    NNK__CL_LONG_K = 1 << 14,        /* Each item reduces enough values for a larger unroll factor. */
    NNK__CL_ONE_TAP = 1 << 15,       /* The window is 1 x 1. */
    NNK__CL_BLOCKED = 1 << 16        /* A tensor has a blocked layout. */
};

/* An invariant divisor. GPUs divide slowly, so a division is a multiplication and a shift. It is exact below 2^31. */
typedef struct nnk__cl_divisor { unsigned value, multiplier, shift; } nnk__cl_divisor;

/* One axis of the index space of the items. The coordinate of item i is i / stride % size. */
typedef struct nnk__cl_item_axis { nnk__cl_divisor stride, size; } nnk__cl_item_axis;

/* The origin and the strides of an nnk__view. */
typedef struct nnk__cl_view {
    unsigned origin, n_stride, n_block_stride, h_stride, w_stride, c_stride, c_block_stride;
} nnk__cl_view;

typedef struct nnk__cl_window_axis {
    int input_size, kernel_size, stride, dilation, pad_begin, pad_end;
} nnk__cl_window_axis;

/* A kernel argument cannot contain a bool, so the truth values are unsigned. */
typedef struct nnk__cl_params {
    unsigned item_count;
    unsigned present_mask, f16_mask; /* Each has the NNK__BIT() of such operands. */
    nnk__cl_item_axis n, h, w, c;
    nnk__cl_view x, filter, y, bias; /* An elementwise kernel has the view of z in `filter`. */
    unsigned is_y_vector;            /* Four channels of y are one aligned vector in memory. */

    /* The stream kernel sees a tensor as planes of `plane_length` elements, each with `plane_channels` interleaved
     * channels. An image has `plane_count` planes. Each item runs `iteration_count` iterations on one plane. */
    nnk__cl_divisor items_per_plane, plane_count, plane_channels;
    unsigned plane_length, iteration_count;

    /* The reduction index k runs over channels, columns and rows, innermost first, if `is_channel_innermost`, and else
     * over columns, rows and channels. `k_inner` and `k_middle` are the sizes of the first two. */
    nnk__cl_window_axis window_h, window_w;
    nnk__cl_divisor k_inner, k_middle, group_output_channels;
    unsigned reduction_size, is_channel_innermost, group_input_channels, group_count, counts_padding;
    unsigned filter_group_stride, filter_pixel_stride; /* The additional strides of a locally connected filter. */
    unsigned log2_split_count, log2_interleave;        /* See sum.h. */

    int activation;
    float low, high, slope, epsilon;
} nnk__cl_params;
)
/* clang-format on */

typedef struct nnk__cl_launch {
    const struct nnk__cl_kernel *kernel;
    nnk__cl_location locations[NNK__MAX_OPERANDS];
    nnk__cl_params params;
    unsigned flags;
    size_t group_size, min_group_size; /* The default and the smallest valid size. Both are powers of two. */
} nnk__cl_launch;

/* The size of a one-dimensional NDRange, and the local memory of each of its work-groups. */
typedef struct nnk__cl_ndrange {
    size_t global_size, local_bytes;
} nnk__cl_ndrange;

typedef struct nnk__cl_kernel {
    nnk__kernel base;           /* The name and the cost estimate. It comes first, because node->kernel points to it. */
    const char *tuning_tag;     /* Identifies the kernel in saved tuning tables, so it must never change. */
    const char *sources[2];     /* The code that the kernel shares with others, and its own. */
    bool has_static_group_size; /* Each group size is a separate variant. */
    /* Fills in the flags and the parameters of `launch`, and may change its group sizes. */
    void (*set_up)(nnk__cl_launch *launch, const nnk__node *node);
    nnk__cl_ndrange (*get_ndrange)(const nnk__cl_launch *launch, size_t group_size);
} nnk__cl_kernel;

/* The approximate number of items that fully occupies a large GPU. */
#define NNK__CL_FULL_OCCUPANCY_ITEMS 65536

/* The size of a float4. A kernel that uses no local memory gets this much, because OpenCL rejects a size of 0. */
#define NNK__CL_VECTOR_BYTES 16

/* Rounds params.item_count up to whole work-groups. */
static nnk__cl_ndrange nnk__cl_get_default_ndrange(const nnk__cl_launch *launch, size_t group_size) {
    const size_t work_group_count = (launch->params.item_count + group_size - 1) / group_size;
    const nnk__cl_ndrange ndrange = {work_group_count * group_size, NNK__CL_VECTOR_BYTES};
    return ndrange;
}

/* Computes Granlund and Montgomery's multiplier for `value`, which is at least 1. */
static nnk__cl_divisor nnk__cl_make_divisor(nnk__index value) {
    nnk__cl_divisor divisor = {(unsigned)value, 0, 0};
    while ((1u << divisor.shift) < divisor.value) divisor.shift++;
    divisor.multiplier = (unsigned)(((uint64_t)((1u << divisor.shift) - divisor.value) << 32) / divisor.value + 1);
    return divisor;
}

static nnk__cl_view nnk__cl_make_view(const nnk__view *view) {
    nnk__cl_view device_view;
    device_view.origin = (unsigned)view->origin;
    device_view.n_stride = (unsigned)view->n.stride;
    device_view.n_block_stride = (unsigned)view->n.block_stride;
    device_view.h_stride = (unsigned)view->h.stride;
    device_view.w_stride = (unsigned)view->w.stride;
    device_view.c_stride = (unsigned)view->c.stride;
    device_view.c_block_stride = (unsigned)view->c.block_stride;
    return device_view;
}

/* Maps the items to the elements of `y`. `axis_order` has the letters n, h, w and c, innermost first. */
static void nnk__cl_set_item_axes(nnk__cl_params *params, const nnk__view *y, const char *axis_order,
                                  nnk__index channels_per_item) {
    static const char letters[] = "nhwc";
    nnk__cl_item_axis *const axes[] = {&params->n, &params->h, &params->w, &params->c};
    const nnk__index sizes[] = {y->n.size, y->h.size, y->w.size, y->c.size / channels_per_item};
    params->item_count = 1;
    for (const char *letter = axis_order; *letter; letter++) {
        const ptrdiff_t index = strchr(letters, *letter) - letters;
        axes[index]->stride = nnk__cl_make_divisor((nnk__index)params->item_count);
        axes[index]->size = nnk__cl_make_divisor(sizes[index]);
        params->item_count *= (unsigned)sizes[index];
    }
}

/* Returns NNK__CL_BLOCKED if `view` has blocks, and else 0. */
static unsigned nnk__cl_get_blocked_flag(const nnk__view *view) {
    return nnk__is_blocked(&view->n) || nnk__is_blocked(&view->c) ? NNK__CL_BLOCKED : 0;
}

/* Returns `flag` if `operand` is f16, and else 0. */
static unsigned nnk__cl_get_f16_flag(const nnk__cl_launch *launch, int operand, unsigned flag) {
    return launch->params.f16_mask & NNK__BIT(operand) ? flag : 0;
}

static bool nnk__cl_is_planar(const nnk__view *view) { return view->c.stride > 1 || view->c.size == 1; }

/* Returns whether `operand` is aligned to four elements of `type`. */
static bool nnk__cl_is_vector_aligned(const nnk__cl_launch *launch, int operand, nnk_type type) {
    return nnk__cl_has_alignment(&launch->locations[operand], 4 * (size_t)nnk__get_element_bytes(type));
}

/* Returns whether every four indices along `axis`, which belongs to `view`, are an aligned vector. Tensors are dense,
 * so the stride of every other axis is a multiple of the innermost size. */
static bool nnk__cl_can_vectorize(const nnk__cl_launch *launch, int operand, const nnk__view *view,
                                  const nnk__axis *axis) {
    return axis->stride == 1 && axis->size % 4 == 0 && nnk__cl_is_vector_aligned(launch, operand, view->type);
}

static void nnk__cl_set_activation(nnk__cl_launch *launch, const nnk__activation *activation) {
    const nnk_activation kind = activation->kind;
    launch->params.activation = (int)kind;
    launch->params.low = activation->low;
    launch->params.high = activation->high;
    launch->params.slope = activation->slope;
    if (kind == NNK_SIGMOID || kind == NNK_TANH || kind == NNK_SILU || kind == NNK_GELU)
        launch->flags |= NNK__CL_TRANSCENDENTAL;
}
