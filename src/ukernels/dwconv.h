#pragma once

#include "core/window.h"
#include "isa/vector_i8.h"
#include "nodes/activation.h"

/* ---- The depthwise microkernel: a register-blocked 1-D sliding window -------------------------------------------
 *
 * It serves depthwise convolution and convolution with very few channels. The window slides along one axis. The
 * accumulators of NNK__DWCONV_OUTPUTS adjacent outputs stay in registers, beside the weights of that axis's taps, so
 * each input vector is loaded once for all the taps that read it. Every other term of the reduction, such as a tap of
 * the other axis, is an "outer tap", which the microkernel reaches through a table of offsets. The lanes run along a
 * third dimension: channels, or the pixels of a planar row.
 *
 * The register budget is (NNK__DWCONV_OUTPUTS + taps + 1) vectors for each vector across the lanes.
 */

typedef struct nnk__dwconv_args {
    nnk__index output_count; /* The outputs along the sliding axis. */
    nnk__index width;        /* The values across the lanes: at least NNK__LANES. */
    nnk__index outer_tap_count;
    nnk__window_axis axis; /* The window along the sliding axis. Its `pad_begin` may be negative. */
    struct {
        const nnk__lane *data;
        const nnk__index *outer_tap_offsets; /* The offset from `data` of each outer tap. */
        nnk__index stride, size;             /* Along the sliding axis. Positions outside `size` are padding. */
    } x;
    struct {
        const nnk__lane *data; /* [outer tap][tap] rows of weights, `stride` apart. */
        const nnk__lane *bias; /* The initial values of the accumulators. */
        nnk__index stride;
        bool is_broadcast; /* One vector of each row, and of the bias, serves the whole width. */
    } w;
    struct {
        nnk__lane *data;
        nnk__index stride;
    } y;
    const nnk__activation *clamp; /* May be null. The dot-product microkernels ignore it. */
    bool stores_i32;              /* The f32 accumulators hold integers, and are stored as int32. */
} nnk__dwconv_args;

typedef void nnk__dwconv_ukernel_fn(const nnk__dwconv_args *args);

/* The most taps of a specialized microkernel, and the most that fit in registers NNK__DWCONV_VECTORS wide. */
#define NNK__DWCONV_MAX_TAPS 7
#define NNK__DWCONV_MAX_WIDE_TAPS 5

/* The compile-time parameters of one microkernel. */
typedef struct nnk__dwconv_variant {
    int tap_count; /* 1 selects the generic microkernel, which processes any window one tap at a time. */
    int stride;
    int vector_count; /* The vectors across the lanes. */
    /* The lanes hold int8 K-groups. Then x must include its padding, and both x and y must have room for a multiple of
     * NNK__DWCONV_OUTPUTS outputs. */
    bool uses_dot;
} nnk__dwconv_variant;

typedef nnk__vec nnk__dwconv_accumulators[NNK__DWCONV_OUTPUTS][NNK__DWCONV_VECTORS];

/* Returns a mask whose bit i, for i < `count`, is set if `start + i * stride` is from 0 to `size - 1`. */
NNK__INLINE unsigned nnk__get_in_bounds_mask(nnk__index start, nnk__index stride, nnk__index count, nnk__index size) {
    const nnk__range range = nnk__clip_range(start, stride, count, size);
    return (1u << range.end) - (1u << range.begin);
}

/* Returns the inputs that NNK__DWCONV_OUTPUTS adjacent outputs read. */
NNK__INLINE int nnk__get_dwconv_input_count(nnk__dwconv_variant variant) {
    return (NNK__DWCONV_OUTPUTS - 1) * variant.stride + variant.tap_count;
}

/* Accumulates `variant.tap_count` taps, and advances `w` past them. It skips the inputs outside `in_bounds_mask`. */
NNK__INLINE void nnk__accumulate_dwconv_taps(nnk__dwconv_accumulators acc, nnk__dwconv_variant variant,
                                             uintptr_t in_bounds_mask, nnk__strided_pointer x,
                                             nnk__strided_pointer *w) {
    nnk__vec weights[NNK__DWCONV_MAX_TAPS][NNK__DWCONV_VECTORS];
    NNK__FOR_UNROLLED(tap, variant.tap_count) {
        NNK__FOR_UNROLLED(v, variant.vector_count)
            weights[tap][v] = nnk__load((const nnk__lane *)w->address + v * NNK__LANES);
        nnk__advance(w);
    }
    NNK__FOR_UNROLLED(i, nnk__get_dwconv_input_count(variant)) {
        if (NNK__UNLIKELY(!(in_bounds_mask >> i & 1))) {
            nnk__advance(&x);
            continue;
        }
        nnk__vec inputs[NNK__DWCONV_VECTORS];
        nnk__load_vectors_and_advance(&x, inputs, variant.vector_count);
        NNK__FOR_UNROLLED(v, variant.vector_count) {
            const nnk__vec input = NNK__SCALARS > 1 ? inputs[v] : nnk__pin_vector(inputs[v]);
            NNK__FOR_UNROLLED(tap, variant.tap_count) {
                const int output = (i - tap) / variant.stride;
                if (i >= tap && (i - tap) % variant.stride == 0 && output < NNK__DWCONV_OUTPUTS)
                    acc[output][v] = variant.uses_dot
                                         ? nnk__dot(input, weights[tap][v], acc[output][v])
                                         : nnk__scheduling_barrier(nnk__madd(input, weights[tap][v], acc[output][v]));
            }
        }
    }
}

NNK__INLINE void nnk__apply_dwconv_epilogue(nnk__dwconv_accumulators acc, int vector_count,
                                            const nnk__dwconv_args *args) {
    if (args->clamp) {
        const nnk__vec low = nnk__splat(args->clamp->low);
        const nnk__vec high = nnk__splat(args->clamp->high);
        NNK__FOR_UNROLLED(i, NNK__DWCONV_OUTPUTS)
            NNK__FOR_UNROLLED(v, vector_count) acc[i][v] = nnk__clamp(acc[i][v], low, high);
    }
    if (NNK__WITH_I8 && args->stores_i32) {
        NNK__FOR_UNROLLED(i, NNK__DWCONV_OUTPUTS)
            NNK__FOR_UNROLLED(v, vector_count) acc[i][v] = nnk__to_i32(acc[i][v]);
    }
}

/* Computes NNK__DWCONV_OUTPUTS outputs from `first_output` on, across the whole width. Unless `checks_bounds`, those
 * outputs and all their inputs must exist. The last vectors across the width may overlap the ones before them. */
NNK__INLINE void nnk__compute_dwconv_block(nnk__dwconv_variant variant, bool checks_bounds,
                                           const nnk__dwconv_args *args, nnk__index first_output) {
    const bool is_generic = variant.tap_count == 1;
    const nnk__index first_input = nnk__get_tap_position(&args->axis, first_output, 0);
    const nnk__index input_stride = is_generic ? args->axis.stride : 1;
    const nnk__index last_lane = args->width - variant.vector_count * NNK__LANES;
    const nnk__index valid_output_count = args->output_count - first_output;
    const nnk__index *const offsets_end = args->x.outer_tap_offsets + args->outer_tap_count;
    const uintptr_t w_lane_bytes = args->w.is_broadcast ? 0 : sizeof(float);
    uintptr_t in_bounds_mask = ~0u;
    if (checks_bounds && !is_generic)
        in_bounds_mask = nnk__get_in_bounds_mask(first_input, 1, nnk__get_dwconv_input_count(variant), args->x.size);
    const nnk__strided_pointer x_start =
        nnk__make_strided_pointer(args->x.data, first_input * args->x.stride, args->x.stride * input_stride);
    const nnk__strided_pointer y_start =
        nnk__make_strided_pointer(args->y.data, first_output * args->y.stride, args->y.stride);

    for (nnk__index lane = 0;; lane = nnk__min(lane + variant.vector_count * NNK__LANES, last_lane)) {
        nnk__strided_pointer w = {(uintptr_t)args->w.data + (uintptr_t)lane * w_lane_bytes,
                                  nnk__get_lane_bytes(args->w.stride)};
        const nnk__lane *bias = (const nnk__lane *)((uintptr_t)args->w.bias + (uintptr_t)lane * w_lane_bytes);
        nnk__dwconv_accumulators acc;
        NNK__FOR_UNROLLED(i, NNK__DWCONV_OUTPUTS)
            NNK__FOR_UNROLLED(v, variant.vector_count) acc[i][v] = nnk__load(bias + v * NNK__LANES);

        for (const nnk__index *offset = args->x.outer_tap_offsets; offset != offsets_end; offset++) {
            for (nnk__index tap = 0; tap < (is_generic ? args->axis.kernel_size : 1); tap++) {
                const nnk__index tap_position = tap * args->axis.dilation;
                const nnk__strided_pointer x = {x_start.address +
                                                    nnk__get_lane_bytes(*offset + lane + tap_position * args->x.stride),
                                                x_start.stride};
                if (checks_bounds && is_generic)
                    in_bounds_mask = nnk__get_in_bounds_mask(first_input + tap_position, input_stride,
                                                             NNK__DWCONV_OUTPUTS, args->x.size);
                /* Without the barrier, gcc hoists each bit of the mask into a register of its own. */
                if (checks_bounds) in_bounds_mask = nnk__pin_to_register(in_bounds_mask);
                nnk__accumulate_dwconv_taps(acc, variant, in_bounds_mask, x, &w);
            }
        }

        if (!variant.uses_dot) nnk__apply_dwconv_epilogue(acc, variant.vector_count, args);
        nnk__strided_pointer y = {y_start.address + nnk__get_lane_bytes(lane), y_start.stride};
        NNK__FOR_UNROLLED(i, NNK__DWCONV_OUTPUTS) {
            if (checks_bounds && i && NNK__UNLIKELY(i >= valid_output_count)) continue;
            nnk__store_vectors_and_advance(&y, acc[i], variant.vector_count);
        }
        if (lane == last_lane) return;
    }
}

/* Bounds checks cost the most relative to a 3-tap window, so only that variant has a second copy without them. */
NNK__INLINE void nnk__run_dwconv_variant(nnk__dwconv_variant variant, const nnk__dwconv_args *arguments) {
    const nnk__dwconv_args args = *arguments; /* A copy lets the compiler keep the fields in registers. */
    for (nnk__index output = 0; output < args.output_count; output += NNK__DWCONV_OUTPUTS) {
        const nnk__index first_input = nnk__get_tap_position(&args.axis, output, 0);
        if (variant.uses_dot || (variant.tap_count == 3 && first_input >= 0 &&
                                 first_input + nnk__get_dwconv_input_count(variant) <= args.x.size &&
                                 output + NNK__DWCONV_OUTPUTS <= args.output_count))
            nnk__compute_dwconv_block(variant, false, &args, output);
        else
            nnk__compute_dwconv_block(variant, true, &args, output);
    }
}

NNK__INLINE bool nnk__matches_dwconv_variant(const nnk__window_axis *axis, int tap_count, int stride) {
    return axis->kernel_size == tap_count && axis->stride == stride && axis->dilation == 1;
}

/* Processes several vectors at a time where they and their weights fit in registers. */
NNK__INLINE void nnk__slide_window(int tap_count, int stride, bool uses_dot, const nnk__dwconv_args *args) {
    NNK__ASSERT(args->width >= NNK__LANES && args->outer_tap_count >= 0);
    NNK__ASSERT(tap_count == 1 || nnk__matches_dwconv_variant(&args->axis, tap_count, stride));
    if (NNK__DWCONV_VECTORS > 1 && tap_count <= NNK__DWCONV_MAX_WIDE_TAPS && !args->w.is_broadcast &&
        args->width >= NNK__DWCONV_VECTORS * NNK__LANES) {
        const nnk__dwconv_variant wide = {tap_count, stride, NNK__DWCONV_VECTORS, uses_dot};
        nnk__run_dwconv_variant(wide, args);
    } else {
        const nnk__dwconv_variant single = {tap_count, stride, 1, uses_dot};
        nnk__run_dwconv_variant(single, args);
    }
}

/* X(type, tap_count, stride) for each undilated window that has a specialized microkernel. */
#define NNK__DWCONV_DOT_WINDOWS(X, type) X(type, 3, 1) X(type, 5, 1) X(type, 3, 2) X(type, 5, 2)
#define NNK__DWCONV_F32_WINDOWS(X, type) NNK__DWCONV_DOT_WINDOWS(X, type) X(type, 2, 1) X(type, 4, 1) X(type, 7, 1)

NNK__INLINE void nnk__slide_window_f32(int tap_count, int stride, const nnk__dwconv_args *args) {
    nnk__slide_window(tap_count, stride, false, args);
}

NNK__INLINE void nnk__slide_window_dot(int tap_count, int stride, const nnk__dwconv_args *args) {
    nnk__slide_window(tap_count, stride, true, args);
}

/* Defines nnk__dwconv_f32_3s1() and the like. nnk__dwconv_f32_1s1() and nnk__dwconv_dot_1s1() are the generic ones. */
#define NNK__DEFINE_DWCONV_UKERNEL(type, tap_count, stride)                                                            \
    NNK__NOINLINE void nnk__dwconv_##type##_##tap_count##s##stride(const nnk__dwconv_args *args) {                     \
        nnk__slide_window_##type(tap_count, stride, args);                                                             \
    }
NNK__DWCONV_F32_WINDOWS(NNK__DEFINE_DWCONV_UKERNEL, f32)
NNK__DEFINE_DWCONV_UKERNEL(f32, 1, 1)
NNK__DWCONV_DOT_WINDOWS(NNK__DEFINE_DWCONV_UKERNEL, dot)
NNK__DEFINE_DWCONV_UKERNEL(dot, 1, 1)

#define NNK__RETURN_MATCHING_DWCONV_UKERNEL(type, tap_count, stride)                                                   \
    if (nnk__matches_dwconv_variant(axis, tap_count, stride)) return nnk__dwconv_##type##_##tap_count##s##stride;

NNK__STATIC nnk__dwconv_ukernel_fn *nnk__select_dwconv_ukernel(const nnk__window_axis *axis) {
    NNK__DWCONV_F32_WINDOWS(NNK__RETURN_MATCHING_DWCONV_UKERNEL, f32)
    return nnk__dwconv_f32_1s1;
}

NNK__STATIC nnk__dwconv_ukernel_fn *nnk__select_dwconv_dot_ukernel(const nnk__window_axis *axis) {
    NNK__DWCONV_DOT_WINDOWS(NNK__RETURN_MATCHING_DWCONV_UKERNEL, dot)
    return nnk__dwconv_dot_1s1;
}

/* The loop overhead of one outer tap, and the cycles to initialize and store one output. */
#define NNK__DWCONV_OUTER_TAP_CYCLES 2
#define NNK__DWCONV_OUTPUT_CYCLES 2
/* The measured time divided by the time that the instruction counts predict. */
#define NNK__DWCONV_STALL_FACTOR 1.1f

/* Returns the estimated cycles for `output_count` outputs that are one vector wide. An input vector, with its address
 * arithmetic, takes as many issue slots as two multiply-adds. */
NNK__STATIC float nnk__estimate_dwconv_cycles(const nnk__window_axis *axis, nnk__index output_count,
                                              nnk__index outer_tap_count) {
    const nnk__index madd_count = NNK__DWCONV_OUTPUTS * axis->kernel_size;
    const nnk__index input_count = nnk__select_dwconv_ukernel(axis) == nnk__dwconv_f32_1s1
                                       ? madd_count
                                       : nnk__get_input_extent(axis, NNK__DWCONV_OUTPUTS);
    const float outer_tap_cycles =
        (float)nnk__max(madd_count, 2 * input_count + axis->kernel_size) / NNK__FMA_PER_CYCLE +
        NNK__DWCONV_OUTER_TAP_CYCLES;
    return (float)nnk__divide_up(output_count, NNK__DWCONV_OUTPUTS) *
           ((float)outer_tap_count * outer_tap_cycles + NNK__DWCONV_OUTPUT_CYCLES * NNK__DWCONV_OUTPUTS) *
           NNK__DWCONV_STALL_FACTOR;
}
