#pragma once

#include "isa/vector.h"

/* ---- The int8 vector layer: K-groups and dot products -----------------------------------------------------------
 *
 * A target with NNK__KR == 4 also implements:
 *
 *     nnk__xor(a, b)                             Bitwise exclusive OR.
 *     nnk__interleave_bytes(v, shuffle_for_dot)  Turns four vectors of bytes into four vectors of K-groups, each of
 *                                                which has one byte from every input vector. If `shuffle_for_dot`, it
 *                                                also applies nnk__shuffle_for_dot() to the results.
 */

/* A packed K-group in memory. */
typedef int32_t nnk__k_group;

NNK__INLINE void nnk__store_k_groups(nnk__k_group *target, nnk__vec v) { nnk__store_i32(target, v); }

/* With NNK__KR == 4, input K-groups are XORed with NNK__INPUT_XOR_MASK. The dot product then treats each input as too
 * large by the corresponding byte of NNK__INPUT_OFFSET. */
#ifndef NNK__INPUT_XOR_MASK
#define NNK__INPUT_XOR_MASK 0u
#define NNK__INPUT_OFFSET 0u
#endif

#if !NNK__HAS_DOT_SHUFFLE
/* Reorders the bytes of a vector of K-groups as nnk__dot() and nnk__dot_row() require. */
NNK__INLINE nnk__vec nnk__shuffle_for_dot(nnk__vec v) { return v; }
#endif

#if !NNK__HAS_DOT_ROW
/* Adds to acc[i] the dot products of row[i] with the K-group scalars[lane], for i < n. `row` holds weights and
 * `scalars` inputs, or the reverse if `is_transposed`. */
NNK__INLINE void nnk__dot_row(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars scalars, int lane,
                              bool is_transposed) {
    const nnk__vec group = nnk__splat_i32(nnk__read_i32(scalars + lane));
    NNK__FOR_UNROLLED(i, n) acc[i] = is_transposed ? nnk__dot(row[i], group, acc[i]) : nnk__dot(group, row[i], acc[i]);
}
#endif

#if !NNK__HAS_MMLA
/* Multiplies K-groups `lane` and `lane + 1` of two rows of A by the rows `b0` and `b1` of B. A target may keep the
 * accumulators `top` and `bottom` interleaved; nnk__deinterleave_mmla() converts between that order and row order. */
NNK__INLINE void nnk__mmla_2x2(nnk__vec *top, nnk__vec *bottom, const nnk__scalars *rows, int lane, nnk__vec b0,
                               nnk__vec b1) {
    nnk__dot_row(top, &b0, 1, rows[0], lane, false);
    nnk__dot_row(top, &b1, 1, rows[0], lane + 1, false);
    nnk__dot_row(bottom, &b0, 1, rows[1], lane, false);
    nnk__dot_row(bottom, &b1, 1, rows[1], lane + 1, false);
}

NNK__INLINE void nnk__deinterleave_mmla(nnk__vec *top, nnk__vec *bottom) {
    (void)top;
    (void)bottom;
}
#endif

/* Int8 Winograd works on int16 pairs. A target with NNK__KR == 4 that supports them widens each K-group to two pairs,
 * and has separate GEMM microkernels for them. With NNK__KR == 2, a K-group already is such a pair. */
#define NNK__I16_PAIRS_PER_GROUP (NNK__KR / 2)

#if !NNK__HAS_I16_GEMM
#define NNK__I16_GEMM_TILES(X)

/* Loads a vector of int16 pairs from packed input K-groups. */
NNK__INLINE nnk__vec nnk__load_inputs_i16(const nnk__lane *source) { return nnk__load(source); }

/* Returns pair `half` (0 or 1) of each weight K-group in `v`. */
NNK__INLINE nnk__vec nnk__widen_weights(nnk__vec v, int half) {
    (void)half;
    return v;
}

NNK__INLINE void nnk__dot_row_i16(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars scalars, int lane) {
    nnk__dot_row(acc, row, n, scalars, lane, false);
}
#endif

NNK__INLINE nnk__index nnk__get_k_group_count(nnk__index channels) {
    return (nnk__index)((size_t)(channels + NNK__KR - 1) / NNK__KR);
}

/* These return the int16 pair, or the K-group, whose elements all equal `value`. */
NNK__INLINE uint32_t nnk__replicate_i16(int32_t value) { return (uint16_t)value * 0x10001u; }
NNK__INLINE uint32_t nnk__replicate_in_k_group(int32_t value) {
    return NNK__KR == 2 ? nnk__replicate_i16(value) : (uint8_t)value * 0x1010101u;
}

/* Returns the operand of nnk__adjust_inputs(): the negated zero point for int16 pairs, or the XOR mask for bytes. */
NNK__INLINE int32_t nnk__get_input_adjustment(int32_t zero_point) {
    return (int32_t)(NNK__KR == 2 ? nnk__replicate_in_k_group(-zero_point) : NNK__INPUT_XOR_MASK);
}

/* Converts input K-groups, as nnk__load_k_groups() returns them, to the form that the dot product takes. */
NNK__INLINE nnk__vec nnk__adjust_inputs(nnk__vec groups, nnk__vec adjustment) {
#if NNK__KR == 2
    return nnk__add_i16(groups, adjustment);
#else
    return NNK__INPUT_XOR_MASK ? nnk__xor(groups, adjustment) : groups;
#endif
}

/* Returns the adjusted input K-group that represents real zeros, as padding does. */
NNK__INLINE int32_t nnk__get_packed_zero_point(int32_t zero_point) {
    return NNK__KR == 2 ? 0 : (int32_t)(nnk__replicate_in_k_group(zero_point) ^ NNK__INPUT_XOR_MASK);
}

/* Returns the value that the dot product sees for a real zero in `channel`. The zero-point correction cancels it. */
NNK__INLINE int32_t nnk__get_effective_zero_point(int32_t zero_point, nnk__index channel) {
    return NNK__KR == 2 ? 0 : zero_point + (int32_t)(NNK__INPUT_OFFSET >> (channel & 3) * 8 & 0xff);
}

/* ---- Requantization primitives ---------------------------------------------------------------------------------- */

#if !NNK__HAS_ROUNDING_SHIFT
/* Returns v / 2^(shift_minus_1 + 1), with ties rounded away from zero. No intermediate value overflows. */
NNK__INLINE nnk__vec nnk__rounding_shift(nnk__vec v, nnk__vec shift_minus_1) {
    const nnk__vec doubled = nnk__shift_right_by(nnk__add_i32(v, nnk__shift_right(v, 31)), shift_minus_1);
    return nnk__sub_i32(doubled, nnk__shift_right(doubled, 1));
}
#endif

#if !NNK__HAS_REQUANTIZE
/* Applies a scale below 1/2 with gemmlowp's double rounding. If `has_relu`, the caller clamps negative results to 0, so
 * a target may return any value <= 0 for them. */
NNK__INLINE nnk__vec nnk__requantize_right_shift(nnk__vec v, nnk__vec multiplier, nnk__vec shift_minus_1,
                                                 bool has_relu) {
    (void)has_relu;
    return nnk__rounding_shift(nnk__rounding_doubling_high_mul(v, multiplier), shift_minus_1);
}

/* Adds `zero_point` to v[0] to v[3], clamps the sums to [qmin, qmax], and returns them as one vector of bytes. */
NNK__INLINE nnk__vec nnk__narrow_to_i8(const nnk__vec *v, int32_t qmin, int32_t qmax, int32_t zero_point) {
    nnk__lane buffer[NNK__LANES];
    NNK__FOR_UNROLLED(i, 4) {
        const nnk__vec clamped =
            nnk__clamp_i32(v[i], nnk__splat_i32(qmin - zero_point), nnk__splat_i32(qmax - zero_point));
        nnk__store_bytes(buffer + i * NNK__LANES / 4, nnk__add_i32(clamped, nnk__splat_i32(zero_point)), true);
    }
    return nnk__load(buffer);
}

/* Stores the four quarters of `v` at unaligned addresses `stride` bytes apart. Returns target + 4 * stride. */
NNK__INLINE uintptr_t nnk__store_quarters(uintptr_t target, uintptr_t stride, nnk__vec v) {
    nnk__lane buffer[NNK__LANES];
    nnk__store(buffer, v);
    NNK__FOR_UNROLLED(i, 4) {
        nnk__memcpy((void *)target, buffer + i * NNK__LANES / 4, NNK__LANES);
        target += stride;
    }
    return target;
}
#endif
