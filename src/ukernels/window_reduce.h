#pragma once

#include "ukernels/convert.h"
#include "ukernels/requantize.h"

/* ---- Pooling microkernels: the maximum or the average of windows of one size ------------------------------------
 *
 * Each lane reduces its own window. NNK__POOL_VECTORS vectors advance together, each with a partial result and a total,
 * which takes 8 vector registers. A sum adds blocks of taps to its total, which bounds the rounding error.
 */

/* A two-dimensional array of windows: `lines.count` lines of `lanes.count` windows. The source strides count elements
 * of x, and the target strides 32-bit values of y. The outputs of a line are contiguous. */
typedef struct nnk__window_reduce_args {
    const void *x; /* The first tap of the first window. */
    float *y;
    nnk__copy_dim tap_rows, tap_columns;
    nnk__copy_dim lines, lanes;
    float divisor, reciprocal; /* The divisor of an average, and 1 / divisor. */
    float zero_point_offset;   /* It is added to a quantized result before the division. */
    bool is_quantized;         /* The outputs are rounded, and stored as int32. */
} nnk__window_reduce_args;

#define NNK__POOL_VECTORS 4

/* The number of taps that are summed before they are added to the total. */
#define NNK__POOL_BLOCK_TAPS 256

/* The largest window for which float arithmetic gives the exact int8 average. */
#define NNK__MAX_EXACT_AVERAGE_TAPS 32768

/* How the lanes of a vector are stored in x. */
typedef enum nnk__lane_source {
    NNK__STRIDED_F32, /* Any stride and any lane count. All the others need at least NNK__LANES lanes. */
    NNK__CONTIGUOUS_F32,
    NNK__STRIDE_2_F32,
    NNK__CONTIGUOUS_F16,
    NNK__CONTIGUOUS_I8,
    NNK__CONTIGUOUS_I8X4 /* Each lane is four int8 channels, at any alignment. Strides count such groups. */
} nnk__lane_source;

typedef enum nnk__window_reduction { NNK__WINDOW_MAX, NNK__WINDOW_AVERAGE, NNK__WINDOW_MAX_I8X4 } nnk__window_reduction;

NNK__INLINE const void *nnk__get_tap_address(nnk__lane_source source, const void *x, nnk__index offset) {
    const nnk_type type = source == NNK__CONTIGUOUS_F16 ? NNK_F16 : source == NNK__CONTIGUOUS_I8 ? NNK_I8 : NNK_F32;
    return nnk__get_element_address(x, type, offset);
}

NNK__INLINE nnk__vec nnk__load_pool_tap(nnk__lane_source source, const void *x, nnk__index offset,
                                        const nnk__copy_dim *lanes) {
    const void *tap = nnk__get_tap_address(source, x, offset);
    if (source == NNK__CONTIGUOUS_F16) return nnk__load_f16(tap);
    if (source == NNK__CONTIGUOUS_I8) return nnk__load_i8((const int8_t *)tap);
    if (source == NNK__CONTIGUOUS_I8X4) return nnk__load_unaligned(tap);
    if (source == NNK__CONTIGUOUS_F32) return nnk__load((const float *)tap);
    if (source == NNK__STRIDE_2_F32)
        return nnk__deinterleave_even(nnk__load((const float *)tap), nnk__load((const float *)tap + NNK__LANES - 1));
    return nnk__load_strided(NNK_F32, tap, lanes->source_stride, lanes->count);
}

NNK__INLINE nnk__vec nnk__accumulate_pool_tap(nnk__window_reduction reduction, nnk__lane_source source, nnk__vec acc,
                                              nnk__vec tap) {
    /* Without the pins, gcc copies the integer accumulators between registers at every tap. */
    if (source == NNK__CONTIGUOUS_I8) return nnk__pin_vector(nnk__add_i32(acc, tap));
    if (reduction == NNK__WINDOW_MAX_I8X4) return nnk__pin_vector(nnk__max_i8(acc, tap));
    return reduction == NNK__WINDOW_AVERAGE ? nnk__add(acc, tap) : nnk__max_propagate_nan(acc, tap);
}

/* Returns the distance to the next tap in row-major order. `*remaining_columns` counts down within a window row. */
NNK__INLINE nnk__index nnk__advance_pool_tap(nnk__index *remaining_columns, const nnk__window_reduce_args *args,
                                             nnk__index row_wrap_stride) {
    if (--*remaining_columns) return args->tap_columns.source_stride;
    *remaining_columns = args->tap_columns.count;
    return row_wrap_stride;
}

/* Sets totals[v] to the maximum or the sum of the windows that start at x + offsets[v]. */
NNK__INLINE void nnk__reduce_windows(nnk__window_reduction reduction, nnk__lane_source source, int vector_count,
                                     nnk__vec *totals, const void *x, const nnk__index *offsets,
                                     const nnk__window_reduce_args *args) {
    const bool is_sum = reduction == NNK__WINDOW_AVERAGE;
    const nnk__index tap_count = args->tap_rows.count * args->tap_columns.count;
    const nnk__index row_wrap_stride =
        args->tap_rows.source_stride - (args->tap_columns.count - 1) * args->tap_columns.source_stride;
    nnk__index tap = 0;
    nnk__index remaining_columns = args->tap_columns.count;
    NNK__FOR_UNROLLED(v, vector_count) totals[v] = nnk__zero();
    do {
        const nnk__index block_end = is_sum ? nnk__min(tap + NNK__POOL_BLOCK_TAPS, tap_count) : tap_count;
        nnk__vec acc[NNK__POOL_VECTORS];
        if (tap) x = nnk__get_tap_address(source, x, nnk__advance_pool_tap(&remaining_columns, args, row_wrap_stride));
        NNK__FOR_UNROLLED(v, vector_count) acc[v] = nnk__load_pool_tap(source, x, offsets[v], &args->lanes);
        for (tap++; tap < block_end; tap++) {
            x = nnk__get_tap_address(source, x, nnk__advance_pool_tap(&remaining_columns, args, row_wrap_stride));
            NNK__FOR_UNROLLED(v, vector_count)
                acc[v] = nnk__accumulate_pool_tap(reduction, source, acc[v],
                                                  nnk__load_pool_tap(source, x, offsets[v], &args->lanes));
        }
        if (source == NNK__CONTIGUOUS_I8) {
            NNK__FOR_UNROLLED(v, vector_count) acc[v] = nnk__to_float(acc[v]);
        }
        /* A maximum has a single block, so the OR with zero copies it. */
        NNK__FOR_UNROLLED(v, vector_count)
            totals[v] = is_sum ? nnk__add(totals[v], acc[v]) : nnk__or(totals[v], acc[v]);
    } while (is_sum && tap < tap_count);
}

/* Turns the maximum or the sum of a window into its output. A quantized average rounds ties away from zero: moving the
 * integer sum away from zero by 1/4 decides the ties, and changes no other result. */
NNK__INLINE nnk__vec nnk__finalize_window(nnk__window_reduction reduction, const nnk__window_reduce_args *args,
                                          nnk__vec total) {
    const bool is_average = reduction == NNK__WINDOW_AVERAGE;
    if (reduction == NNK__WINDOW_MAX_I8X4) return total;
    if (!NNK__WITH_I8 || !args->is_quantized)
        return is_average ? nnk__block_reassociation(nnk__mul(total, nnk__splat(args->reciprocal))) : total;
    total = nnk__add(total, nnk__splat(args->zero_point_offset));
    if (is_average)
        total = nnk__div(nnk__add(total, nnk__or(nnk__splat(0.25f), nnk__sign_bit(total))), nnk__splat(args->divisor));
    return nnk__round_half_even(total);
}

/* Vectorizes across windows. The register tile is 4 vectors of one line, 2 of two lines, or 1 of four. The last tile in
 * each direction overlaps the previous one, so there is no remainder loop. */
NNK__INLINE void nnk__reduce_across_windows(nnk__window_reduction reduction, nnk__lane_source source,
                                            const nnk__window_reduce_args *original_args) {
    const bool is_strided = source == NNK__STRIDED_F32;
    NNK__ASSERT(original_args->tap_rows.count > 0 && original_args->tap_columns.count > 0);
    NNK__ASSERT(original_args->lines.count > 0 && original_args->lanes.count >= (is_strided ? 1 : NNK__LANES));
    const int vector_count = is_strided ? 1 : NNK__POOL_VECTORS;
    const nnk__index lane_count = original_args->lanes.count;
    const nnk__index lane_stride = is_strided ? original_args->lanes.source_stride : 1 + (source == NNK__STRIDE_2_F32);
    const int log2_line_vectors = !is_strided && lane_count >= 4 * NNK__LANES   ? 2
                                  : !is_strided && lane_count >= 2 * NNK__LANES ? 1
                                                                                : 0;
    const nnk__index tile_lanes = NNK__LANES << log2_line_vectors;
    const nnk__index tile_lines = nnk__min(vector_count >> log2_line_vectors, original_args->lines.count);
    nnk__window_reduce_args args = *original_args;

    nnk__index x_offsets[NNK__POOL_VECTORS];
    nnk__index y_offsets[NNK__POOL_VECTORS];
    NNK__FOR_UNROLLED(v, vector_count) {
        const nnk__index line = nnk__min(v >> log2_line_vectors, tile_lines - 1);
        const nnk__index lane = (v & ((1 << log2_line_vectors) - 1)) * NNK__LANES;
        x_offsets[v] = line * args.lines.source_stride + lane * lane_stride;
        y_offsets[v] = line * args.lines.target_stride + lane;
    }
    for (nnk__index line = 0; line < args.lines.count; line += tile_lines) {
        for (nnk__index lane = 0; lane < lane_count; lane += tile_lanes) {
            const nnk__index first_line = nnk__min(line, args.lines.count - tile_lines);
            const nnk__index first_lane = is_strided ? lane : nnk__min(lane, lane_count - tile_lanes);
            float *y = args.y + first_line * args.lines.target_stride + first_lane;
            const void *x =
                nnk__get_tap_address(source, args.x, first_line * args.lines.source_stride + first_lane * lane_stride);
            nnk__vec totals[NNK__POOL_VECTORS];
            args.lanes.count = is_strided ? lane_count - lane : NNK__LANES;
            nnk__reduce_windows(reduction, source, vector_count, totals, x, x_offsets, &args);
            NNK__FOR_UNROLLED(v, vector_count) {
                const nnk__vec output = nnk__finalize_window(reduction, &args, totals[v]);
                if (source == NNK__CONTIGUOUS_I8X4)
                    nnk__store_unaligned(y + y_offsets[v], output);
                else
                    nnk__store_n(y + y_offsets[v], output, args.lanes.count);
            }
        }
    }
}

/* Vectorizes along the contiguous rows of one window at a time. The last vector of a row overlaps the previous one. */
NNK__INLINE void nnk__reduce_within_windows(nnk__window_reduction reduction, const nnk__window_reduce_args *args) {
    NNK__ASSERT(args->tap_columns.source_stride == 1 && args->tap_columns.count >= NNK__LANES);
    const nnk__index remainder = args->tap_columns.count % NNK__LANES;
    const nnk__index body_offset = 0;
    const nnk__index tail_offset = args->tap_columns.count - NNK__LANES;
    nnk__window_reduce_args body_args = *args;
    nnk__window_reduce_args tail_args = *args;
    body_args.tap_columns.count /= NNK__LANES;
    body_args.tap_columns.source_stride = NNK__LANES;
    tail_args.tap_columns.count = 1;
    for (nnk__index line = 0; line < args->lines.count; line++) {
        for (nnk__index window = 0; window < args->lanes.count; window++) {
            const float *x =
                (const float *)args->x + line * args->lines.source_stride + window * args->lanes.source_stride;
            nnk__vec total;
            nnk__vec tail;
            nnk__reduce_windows(reduction, NNK__CONTIGUOUS_F32, 1, &total, x, &body_offset, &body_args);
            nnk__reduce_windows(reduction, NNK__CONTIGUOUS_F32, 1, &tail, x, &tail_offset, &tail_args);
            if (reduction == NNK__WINDOW_AVERAGE) {
                tail = nnk__keep_first_lanes(nnk__zero(), NNK__LANES - remainder, tail);
                total = nnk__reduce_lanes(nnk__add, nnk__add(total, tail));
            } else {
                total = nnk__reduce_lanes(nnk__max_propagate_nan, nnk__max_propagate_nan(total, tail));
            }
            nnk__store_partial(args->y + line * args->lines.target_stride + window,
                               nnk__finalize_window(reduction, args, total), 1);
        }
    }
}

NNK__INLINE void nnk__reduce_f32_windows(nnk__window_reduction reduction, const nnk__window_reduce_args *args) {
    if (args->lanes.count >= NNK__LANES && args->lanes.source_stride == 1)
        nnk__reduce_across_windows(reduction, NNK__CONTIGUOUS_F32, args);
    else if (args->lanes.count >= NNK__LANES && args->lanes.source_stride == 2)
        nnk__reduce_across_windows(reduction, NNK__STRIDE_2_F32, args);
    else if (args->tap_columns.source_stride == 1 && args->tap_columns.count >= NNK__LANES)
        nnk__reduce_within_windows(reduction, args);
    else
        nnk__reduce_across_windows(reduction, NNK__STRIDED_F32, args);
}

typedef void nnk__pool_ukernel_fn(const nnk__window_reduce_args *args);

NNK__NOINLINE void nnk__maxpool_ukernel_f32(const nnk__window_reduce_args *args) {
    nnk__reduce_f32_windows(NNK__WINDOW_MAX, args);
}
NNK__NOINLINE void nnk__avgpool_ukernel_f32(const nnk__window_reduce_args *args) {
    nnk__reduce_f32_windows(NNK__WINDOW_AVERAGE, args);
}
NNK__NOINLINE void nnk__maxpool_ukernel_f16(const nnk__window_reduce_args *args) {
    nnk__reduce_across_windows(NNK__WINDOW_MAX, NNK__CONTIGUOUS_F16, args);
}
NNK__NOINLINE void nnk__avgpool_ukernel_f16(const nnk__window_reduce_args *args) {
    nnk__reduce_across_windows(NNK__WINDOW_AVERAGE, NNK__CONTIGUOUS_F16, args);
}
NNK__NOINLINE void nnk__maxpool_ukernel_i8x4(const nnk__window_reduce_args *args) {
    nnk__reduce_across_windows(NNK__WINDOW_MAX_I8X4, NNK__CONTIGUOUS_I8X4, args);
}
NNK__NOINLINE void nnk__avgpool_ukernel_i8(const nnk__window_reduce_args *args) {
    nnk__reduce_across_windows(NNK__WINDOW_AVERAGE, NNK__CONTIGUOUS_I8, args);
}
