#pragma once

#include "core/arithmetic.h"

#if NNK__CORTEX_M
#include <arm_mve.h>
#else
#include <arm_neon.h>
#endif

/* ---- Vector primitives whose intrinsics are the same on NEON and Helium ----------------------------------------- */

typedef float32x4_t nnk__vec;

NNK__INLINE int32x4_t nnk__as_i32(nnk__vec v) { return vreinterpretq_s32_f32(v); }
NNK__INLINE nnk__vec nnk__from_i32(int32x4_t v) {
    NNK__OPTIMIZATION_BARRIER("+w", v);
    return vreinterpretq_f32_s32(v);
}

/* Applies the int32 intrinsic `name` to two nnk__vec. */
#define NNK__INT_OP(name, a, b) nnk__from_i32(name(nnk__as_i32(a), nnk__as_i32(b)))

NNK__INLINE nnk__vec nnk__splat_i32(int32_t value) { return nnk__from_i32(vdupq_n_s32(value)); }
NNK__INLINE nnk__vec nnk__to_float(nnk__vec v) { return vcvtq_f32_s32(nnk__as_i32(v)); }
NNK__INLINE nnk__vec nnk__to_i32(nnk__vec v) { return nnk__from_i32(vcvtq_s32_f32(v)); }
NNK__INLINE nnk__vec nnk__and(nnk__vec a, nnk__vec b) { return NNK__INT_OP(vandq_s32, a, b); }
NNK__INLINE nnk__vec nnk__or(nnk__vec a, nnk__vec b) { return NNK__INT_OP(vorrq_s32, a, b); }

/* Integer Winograd relies on wraparound. gcc implements the signed intrinsics as C arithmetic, in which overflow is
 * undefined, so the unsigned ones are used. */
#define NNK__WRAPPING_OP(name, a, b) vreinterpretq_f32_u32(name(vreinterpretq_u32_f32(a), vreinterpretq_u32_f32(b)))

NNK__INLINE nnk__vec nnk__add_i32(nnk__vec a, nnk__vec b) { return NNK__WRAPPING_OP(vaddq_u32, a, b); }
NNK__INLINE nnk__vec nnk__sub_i32(nnk__vec a, nnk__vec b) { return NNK__WRAPPING_OP(vsubq_u32, a, b); }
NNK__INLINE nnk__vec nnk__mul_i32(nnk__vec a, nnk__vec b) { return NNK__WRAPPING_OP(vmulq_u32, a, b); }
NNK__INLINE nnk__vec nnk__min_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(vminq_s32, a, b); }
NNK__INLINE nnk__vec nnk__max_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(vmaxq_s32, a, b); }
NNK__INLINE nnk__vec nnk__rounding_doubling_high_mul(nnk__vec a, nnk__vec b) {
    return NNK__INT_OP(vqrdmulhq_s32, a, b);
}

NNK__INLINE nnk__vec nnk__max_i8(nnk__vec a, nnk__vec b) {
    return vreinterpretq_f32_s8(vmaxq_s8(vreinterpretq_s8_f32(a), vreinterpretq_s8_f32(b)));
}

/* VSHL shifts to the right if its count is negative. */
NNK__INLINE nnk__vec nnk__shift_left_by(nnk__vec v, nnk__vec bits) { return NNK__INT_OP(vshlq_s32, v, bits); }
NNK__INLINE nnk__vec nnk__shift_right_by(nnk__vec v, nnk__vec bits) {
    return nnk__shift_left_by(v, nnk__from_i32(vnegq_s32(nnk__as_i32(bits))));
}
