#pragma once

#include "core/arithmetic.h"

/* ---- The portable vector layer, which also specifies the primitives of every target -----------------------------
 *
 * A vector has NNK__LANES lanes of 32 bits, a multiple of 4. A lane holds a float, or an integer if the function's name
 * says so. A "block" is four adjacent lanes (128 bits). No address needs more than its element's alignment.
 *
 * Never select at run time between leaving integer lanes unchanged and float arithmetic on them: clang may implement
 * "unchanged" as adding -0, which alters an integer whose bits are those of a NaN.
 */

#ifndef NNK__ISA
#define NNK__ISA "portable"
#endif
#define NNK__LANES 4

/* X(mr, nr_vectors) lists the GEMM register tiles: a main and an edge tile for each width, from 1 vector up. */
#define NNK__F32_GEMM_TILES(X) X(4, 1) X(2, 1)
#define NNK__I8_GEMM_TILES(X) X(4, 1) X(2, 1)

/* The number of adjacent outputs that the depthwise microkernel accumulates in registers. */
#define NNK__DWCONV_OUTPUTS 4

/* The x87 alters an integer whose bits are those of a NaN, and compilers copy any lane that is ever used as a float
 * through its registers. So with excess precision, a vector has only the integer member. */
typedef union nnk__vec {
#if !NNK__EXCESS_PRECISION
    float lane[NNK__LANES];
#endif
    int32_t ints[NNK__LANES];
} nnk__vec;

/* These form a function body that returns the vector whose lane `i` is `expression`. */
#define NNK__RETURN_LANES(member, expression)                                                                          \
    nnk__vec result;                                                                                                   \
    NNK__FOR_UNROLLED(i, NNK__LANES) result.member[i] = (expression);                                                  \
    return result
#define NNK__RETURN_INT_LANES(expression) NNK__RETURN_LANES(ints, (int32_t)(expression))
#if NNK__EXCESS_PRECISION
#define NNK__RETURN_FLOAT_LANES(expression) NNK__RETURN_INT_LANES(nnk__float_to_bits(nnk__round_to_float(expression)))
#define NNK__LANE(v, i) nnk__bits_to_float((uint32_t)(v).ints[i])
#else
#define NNK__RETURN_FLOAT_LANES(expression) NNK__RETURN_LANES(lane, expression)
#define NNK__LANE(v, i) (v).lane[i]
#endif

NNK__INLINE nnk__vec nnk__splat(float value) { NNK__RETURN_FLOAT_LANES(value); }

/* Loads and stores preserve every bit, whatever the lanes hold. */
NNK__INLINE nnk__vec nnk__load(const nnk__lane *source) {
    nnk__vec v;
    nnk__memcpy(&v, NNK__ASSUME_WORD_ALIGNED(source), sizeof v);
    return v;
}

NNK__INLINE void nnk__store(nnk__lane *target, nnk__vec v) {
    nnk__memcpy(NNK__ASSUME_WORD_ALIGNED(target), &v, sizeof v);
}

/* These access only the first `count` lanes, for count < NNK__LANES. The load sets the other lanes to 0. */
NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    NNK__RETURN_INT_LANES(i < count ? nnk__read_i32(source + i) : 0);
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    NNK__FOR_UNROLLED(i, NNK__LANES - 1) {
        const int32_t bits = v.ints[i];
        if (i < count) nnk__memcpy(target + i, &bits, sizeof bits);
    }
}

NNK__INLINE nnk__vec nnk__add(nnk__vec a, nnk__vec b) { NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) + NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__sub(nnk__vec a, nnk__vec b) { NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) - NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__mul(nnk__vec a, nnk__vec b) { NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) * NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__div(nnk__vec a, nnk__vec b) {
    NNK__RETURN_FLOAT_LANES(nnk__divide_in_kernel(NNK__LANE(a, i), NNK__LANE(b, i)));
}

/* Returns a * b + c, fused or not. */
NNK__INLINE nnk__vec nnk__madd(nnk__vec a, nnk__vec b, nnk__vec c) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) * NNK__LANE(b, i) + NNK__LANE(c, i));
}

/* Returns c - a * b, fused or not. */
NNK__INLINE nnk__vec nnk__msub(nnk__vec a, nnk__vec b, nnk__vec c) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(c, i) - NNK__LANE(a, i) * NNK__LANE(b, i));
}

/* These apply a lower or an upper bound to `v`. A NaN in `v` propagates. */
NNK__INLINE nnk__vec nnk__max_f32(nnk__vec v, nnk__vec low) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(v, i) < NNK__LANE(low, i) ? NNK__LANE(low, i) : NNK__LANE(v, i));
}

NNK__INLINE nnk__vec nnk__min_f32(nnk__vec v, nnk__vec high) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(v, i) > NNK__LANE(high, i) ? NNK__LANE(high, i) : NNK__LANE(v, i));
}

/* Returns the maximum, or NaN if either operand is NaN. */
NNK__INLINE nnk__vec nnk__max_propagate_nan(nnk__vec a, nnk__vec b) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) < NNK__LANE(b, i) || nnk__is_nan(NNK__LANE(b, i)) ? NNK__LANE(b, i)
                                                                                              : NNK__LANE(a, i));
}

/* Returns a < b ? if_true : if_false in each lane. */
NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    NNK__RETURN_FLOAT_LANES(NNK__LANE(a, i) < NNK__LANE(b, i) ? NNK__LANE(if_true, i) : NNK__LANE(if_false, i));
}

/* These return their argument, but the compiler cannot reassociate arithmetic across them, even under -ffast-math. */
NNK__INLINE float nnk__block_scalar_reassociation(float value) {
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || !defined(__FLT_EVAL_METHOD__) || __FLT_EVAL_METHOD__ != 0
    volatile float stored = value;
    return stored;
#else
    return value;
#endif
}

NNK__INLINE nnk__vec nnk__block_reassociation(nnk__vec v) {
    NNK__RETURN_FLOAT_LANES(nnk__block_scalar_reassociation(NNK__LANE(v, i)));
}

/* Returns `v` in a register, so that the compiler does not reload it from memory for each use. */
NNK__INLINE nnk__vec nnk__pin_vector(nnk__vec v) { return v; }

NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return NNK__LANE(v, 0); }

/* Lane i of the result is lane i ^ distance of `v`. `distance` is a constant power of two. */
NNK__INLINE nnk__vec nnk__shuffle_xor(nnk__vec v, int distance) { NNK__RETURN_INT_LANES(v.ints[i ^ distance]); }

/* Returns the even lanes of `a`, then the odd lanes of `b`. If `b` was loaded from NNK__LANES - 1 values after `a`,
 * that is every second value, and nothing past the last one was read. */
NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) {
    NNK__RETURN_INT_LANES(i < 2 ? a.ints[2 * i] : b.ints[2 * i - 3]);
}

NNK__INLINE nnk__vec nnk__get_column(const nnk__vec *rows, int column) { NNK__RETURN_INT_LANES(rows[i].ints[column]); }

/* Transposes each 4 x 4 matrix that the corresponding blocks of v[0] to v[3] form. */
NNK__INLINE void nnk__transpose_4x4(nnk__vec *v) {
    const nnk__vec rows[4] = {v[0], v[1], v[2], v[3]};
    NNK__FOR_UNROLLED(i, 4) v[i] = nnk__get_column(rows, i);
}

NNK__INLINE nnk__vec nnk__sqrt(nnk__vec v) { NNK__RETURN_FLOAT_LANES(nnk__compute_sqrt(NNK__LANE(v, i))); }

/* ---- Int32 lanes. Overflow wraps around, and right shifts are arithmetic ---------------------------------------- */

NNK__INLINE nnk__vec nnk__splat_i32(int32_t value) { NNK__RETURN_INT_LANES(value); }
NNK__INLINE nnk__vec nnk__to_float(nnk__vec v) { NNK__RETURN_FLOAT_LANES((float)v.ints[i]); }

/* Rounds toward zero. The result is unspecified for a float outside the range of int32. */
NNK__INLINE nnk__vec nnk__to_i32(nnk__vec v) {
    NNK__RETURN_INT_LANES((v.ints[i] & INT32_MAX) < 0x4f000000 ? (int32_t)NNK__LANE(v, i) : 0);
}

NNK__INLINE nnk__vec nnk__and(nnk__vec a, nnk__vec b) { NNK__RETURN_INT_LANES(a.ints[i] & b.ints[i]); }
NNK__INLINE nnk__vec nnk__or(nnk__vec a, nnk__vec b) { NNK__RETURN_INT_LANES(a.ints[i] | b.ints[i]); }
NNK__INLINE nnk__vec nnk__add_i32(nnk__vec a, nnk__vec b) {
    NNK__RETURN_INT_LANES((uint32_t)a.ints[i] + (uint32_t)b.ints[i]);
}
NNK__INLINE nnk__vec nnk__sub_i32(nnk__vec a, nnk__vec b) {
    NNK__RETURN_INT_LANES((uint32_t)a.ints[i] - (uint32_t)b.ints[i]);
}
NNK__INLINE nnk__vec nnk__mul_i32(nnk__vec a, nnk__vec b) {
    NNK__RETURN_INT_LANES((uint32_t)a.ints[i] * (uint32_t)b.ints[i]);
}

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    NNK__RETURN_INT_LANES(a.ints[i] < b.ints[i] ? if_true.ints[i] : if_false.ints[i]);
}

NNK__INLINE nnk__vec nnk__min_i32(nnk__vec a, nnk__vec b) { return nnk__select_lt_i32(a, b, a, b); }
NNK__INLINE nnk__vec nnk__max_i32(nnk__vec a, nnk__vec b) { return nnk__select_lt_i32(a, b, b, a); }

/* Shift counts are 0 to 31. The `_by` variants take a count for each lane. */
NNK__INLINE nnk__vec nnk__shift_left(nnk__vec v, int bits) { NNK__RETURN_INT_LANES((uint32_t)v.ints[i] << bits); }
NNK__INLINE nnk__vec nnk__shift_right(nnk__vec v, int bits) { NNK__RETURN_INT_LANES(v.ints[i] >> bits); }
NNK__INLINE nnk__vec nnk__shift_left_by(nnk__vec v, nnk__vec bits) {
    NNK__RETURN_INT_LANES((uint32_t)v.ints[i] << bits.ints[i]);
}
NNK__INLINE nnk__vec nnk__shift_right_by(nnk__vec v, nnk__vec bits) {
    NNK__RETURN_INT_LANES(v.ints[i] >> bits.ints[i]);
}

/* Returns a * b / 2^31, rounded half up, as Arm's SQRDMULH does. `a` and `b` must not both be INT32_MIN. */
NNK__INLINE nnk__vec nnk__rounding_doubling_high_mul(nnk__vec a, nnk__vec b) {
    NNK__RETURN_INT_LANES(((int64_t)a.ints[i] * b.ints[i] + (1 << 30)) >> 31);
}

/* Returns the maximum of each pair of signed bytes. */
NNK__INLINE nnk__vec nnk__max_i8(nnk__vec a, nnk__vec b) {
    int8_t a_bytes[sizeof a], b_bytes[sizeof b];
    nnk__memcpy(a_bytes, &a, sizeof a);
    nnk__memcpy(b_bytes, &b, sizeof b);
    for (size_t i = 0; i < sizeof a; i++) a_bytes[i] = (int8_t)nnk__max(a_bytes[i], b_bytes[i]);
    nnk__memcpy(&a, a_bytes, sizeof a);
    return a;
}

/* These load NNK__LANES narrow integers, and widen each to a lane. */
NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) { NNK__RETURN_INT_LANES(source[i]); }
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) { NNK__RETURN_INT_LANES(source[i]); }

NNK__INLINE nnk__vec nnk__load_i16(const void *source) {
    int16_t values[NNK__LANES];
    nnk__memcpy(values, source, sizeof values);
    NNK__RETURN_INT_LANES(values[i]);
}

/* Narrows each lane to a byte. The values must be in the range of int8 if `is_signed`, and else of uint8. */
NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    (void)is_signed;
    NNK__FOR_UNROLLED(i, NNK__LANES) ((uint8_t *)target)[i] = (uint8_t)v.ints[i];
}

/* Narrows each lane to int16, with saturation. */
NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    int16_t values[NNK__LANES];
    NNK__FOR_UNROLLED(i, NNK__LANES) values[i] = (int16_t)nnk__clamp_index(v.ints[i], INT16_MIN, INT16_MAX);
    nnk__memcpy(target, values, sizeof values);
}

/* ---- K-groups ---------------------------------------------------------------------------------------------------
 *
 * A K-group is NNK__KR consecutive int8 channels in one lane, the first at the lowest address. With NNK__KR == 2 the
 * values are widened to int16, and the zero point is subtracted from inputs. With NNK__KR == 4 they remain bytes: see
 * isa/vector_i8.h.
 */

#define NNK__KR 2

/* Loads NNK__LANES * NNK__KR bytes as K-groups. It masks, because tcc miscompiles a cast from int8_t to uint16_t. */
NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) {
    const int8_t *const low = source + !nnk__is_little_endian();
    const int8_t *const high = source + nnk__is_little_endian();
    NNK__RETURN_INT_LANES((uint32_t)(low[2 * i] & 0xffff) | (uint32_t)(high[2 * i] & 0xffff) << 16);
}

/* Applies `op` to the two int16 halves of each lane separately, with wraparound. */
#define NNK__RETURN_I16_LANES(op)                                                                                      \
    NNK__RETURN_INT_LANES((uint16_t)((uint32_t)a.ints[i] op(uint32_t) b.ints[i]) |                                     \
                          (((uint32_t)a.ints[i] >> 16) op((uint32_t)b.ints[i] >> 16)) << 16)

NNK__INLINE nnk__vec nnk__add_i16(nnk__vec a, nnk__vec b) { NNK__RETURN_I16_LANES(+); }

/* A target whose dot product accepts any int16 values defines this, and the next two functions. */
#define NNK__HAS_I16_DOT 1

NNK__INLINE nnk__vec nnk__sub_i16(nnk__vec a, nnk__vec b) { NNK__RETURN_I16_LANES(-); }
NNK__INLINE nnk__vec nnk__mul_i16(nnk__vec a, nnk__vec b) { NNK__RETURN_I16_LANES(*); }

/* Returns, in each lane, `acc` plus the dot product of the input K-group `x` and the weight K-group `w`. */
NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    NNK__RETURN_INT_LANES((uint32_t)acc.ints[i] + (uint32_t)((int16_t)x.ints[i] * (int16_t)w.ints[i]) +
                          (uint32_t)((x.ints[i] >> 16) * (w.ints[i] >> 16)));
}
