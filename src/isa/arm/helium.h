#pragma once

#include "isa/arm/base.h"
#include "isa/mcu/helium.h"

/* ---- The vector layer on Helium: 8 registers of 4 lanes ---------------------------------------------------------
 *
 * It serves float kernels and conversions; int8 layers use the MCU microkernels. Arithmetic flushes subnormals to zero.
 */

#define NNK__LANES 4
#define NNK__F32_GEMM_TILES(X) X(6, 1) X(3, 1) X(3, 2) X(2, 2)
#define NNK__I8_GEMM_TILES(X) X(4, 1) X(2, 1)
#define NNK__DWCONV_OUTPUTS 4

/* Helium has few shuffles, but each lane is also a scalar floating-point register, so shuffles are lane moves. */
NNK__INLINE nnk__vec nnk__make_vector(float a, float b, float c, float d) {
    const nnk__vec v = {a, b, c, d};
    return v;
}

NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return v[0]; }

NNK__INLINE nnk__vec nnk__splat(float value) { return vdupq_n_f32(value); }
NNK__INLINE nnk__vec nnk__load(const nnk__lane *source) { return vldrwq_f32(source); }
NNK__INLINE void nnk__store(nnk__lane *target, nnk__vec v) { vstrwq_f32(target, v); }

NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    return vldrwq_z_f32(source, vctp32q((uint32_t)count));
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    NNK__MEMORY_BARRIER();
    vstrwq_p_f32(target, v, vctp32q((uint32_t)count));
    NNK__MEMORY_BARRIER();
}

NNK__INLINE nnk__vec nnk__add(nnk__vec a, nnk__vec b) { return vaddq_f32(a, b); }
NNK__INLINE nnk__vec nnk__sub(nnk__vec a, nnk__vec b) { return vsubq_f32(a, b); }
NNK__INLINE nnk__vec nnk__mul(nnk__vec a, nnk__vec b) { return vmulq_f32(a, b); }
NNK__INLINE nnk__vec nnk__madd(nnk__vec a, nnk__vec b, nnk__vec c) { return vfmaq_f32(c, a, b); }
NNK__INLINE nnk__vec nnk__msub(nnk__vec a, nnk__vec b, nnk__vec c) { return vfmsq_f32(c, a, b); }

NNK__INLINE nnk__vec nnk__div(nnk__vec a, nnk__vec b) {
    return nnk__make_vector(nnk__divide_in_kernel(a[0], b[0]), nnk__divide_in_kernel(a[1], b[1]),
                            nnk__divide_in_kernel(a[2], b[2]), nnk__divide_in_kernel(a[3], b[3]));
}

NNK__INLINE nnk__vec nnk__sqrt(nnk__vec v) {
    return nnk__make_vector(nnk__compute_sqrt(v[0]), nnk__compute_sqrt(v[1]), nnk__compute_sqrt(v[2]),
                            nnk__compute_sqrt(v[3]));
}

NNK__INLINE nnk__vec nnk__pin_vector(nnk__vec v) {
    __asm__("" : "+w"(v));
    return v;
}

NNK__INLINE nnk__vec nnk__block_reassociation(nnk__vec v) { return NNK__MAY_REASSOCIATE ? nnk__pin_vector(v) : v; }

/* Sets `result` to `if_true` in the lanes where `a test b` holds, and to `if_false` elsewhere. With intrinsics, gcc
 * moves the predicate through a general-purpose register, which takes three more instructions. */
#ifdef __clang__
#define NNK__SELECT(result, test, type, a, b, if_true, if_false)                                                       \
    result = vpselq_f32(if_true, if_false, vcmp##test##q_##type(a, b))
#else
#define NNK__SELECT(result, test, type, a, b, if_true, if_false)                                                       \
    __asm__("vcmp." #type " " #test ", %q1, %q2\n\tvpsel %q0, %q3, %q4"                                                \
            : "=w"(result)                                                                                             \
            : "w"(a), "w"(b), "w"(if_true), "w"(if_false)                                                              \
            : "p0")
#endif

/* VMAXNM discards a NaN, and the "less than" comparison is true for one, so only "greater than" is usable. clang 19
 * reverses that comparison if an operand is a constant or a scalar, and miscompiles the comparison of a value with
 * itself, so the operands pass through an optimization barrier. */
NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    NNK__SELECT(a, gt, f32, nnk__block_reassociation(b), nnk__block_reassociation(a), if_true, if_false);
    return a;
}

NNK__INLINE nnk__vec nnk__max_f32(nnk__vec v, nnk__vec low) {
    v = nnk__block_reassociation(v);
    low = nnk__block_reassociation(low);
    NNK__SELECT(v, gt, f32, low, v, low, v);
    return v;
}

NNK__INLINE nnk__vec nnk__min_f32(nnk__vec v, nnk__vec high) {
    v = nnk__block_reassociation(v);
    high = nnk__block_reassociation(high);
    NNK__SELECT(v, gt, f32, v, high, high, v);
    return v;
}

NNK__INLINE nnk__vec nnk__max_propagate_nan(nnk__vec a, nnk__vec b) {
    a = nnk__max_f32(a, b);
    NNK__SELECT(a, eq, f32, b, nnk__block_reassociation(b), a, b);
    return a;
}

NNK__INLINE nnk__vec nnk__shuffle_xor(nnk__vec v, int distance) {
    return distance == 1 ? vrev64q_f32(v) : nnk__make_vector(v[2], v[3], v[0], v[1]);
}
NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) { return nnk__make_vector(a[0], a[2], b[1], b[3]); }

NNK__INLINE void nnk__transpose_4x4(nnk__vec *v) {
    const nnk__vec a = v[0], b = v[1], c = v[2], d = v[3];
    NNK__FOR_UNROLLED(i, 4) v[i] = nnk__make_vector(a[i], b[i], c[i], d[i]);
}

/* VFMA takes its scalar from a general-purpose register, which saves a vector register. */
#define NNK__SCALARS 1

typedef const nnk__lane *nnk__scalars;

NNK__INLINE nnk__scalars nnk__load_scalars(const nnk__lane *source) { return source; }
NNK__INLINE nnk__scalars nnk__load_scalar(const nnk__lane *source) { return source; }

NNK__INLINE nnk__vec nnk__madd_scalar(nnk__vec a, nnk__scalars b, int lane, nnk__vec c) {
    return vfmaq_n_f32(c, a, b[lane]);
}

/* ---- Integers --------------------------------------------------------------------------------------------------- */

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    NNK__SELECT(a, lt, s32, nnk__as_i32(a), nnk__as_i32(b), if_true, if_false);
    return a;
}

/* VSHL shifts to the right if its count is negative. */
NNK__INLINE nnk__vec nnk__shift_left(nnk__vec v, int bits) { return nnk__from_i32(vshlq_r_s32(nnk__as_i32(v), bits)); }
NNK__INLINE nnk__vec nnk__shift_right(nnk__vec v, int bits) { return nnk__shift_left(v, -bits); }

NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) { return nnk__from_i32(vldrbq_s32(source)); }
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) { return vreinterpretq_f32_u32(vldrbq_u32(source)); }
NNK__INLINE nnk__vec nnk__load_i16(const void *source) { return nnk__from_i32(vldrhq_s32((const int16_t *)source)); }

NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    (void)is_signed;
    vstrbq_s32((int8_t *)target, nnk__as_i32(v));
}

NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    vstrhq_s32((int16_t *)target, vreinterpretq_s32_s16(vqmovnbq_s32(vreinterpretq_s16_f32(v), nnk__as_i32(v))));
}

/* GNU as 2.40 encodes these conversions with the wrong registers, so only clang uses them. */
#ifdef __clang__
#define NNK__HAS_F16_CONVERT 1

NNK__INLINE nnk__vec nnk__load_f16(const void *source) {
    return vcvtbq_f32_f16(vreinterpretq_f16_f32(nnk__load_i16(source)));
}
NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    vstrhq_s32((int16_t *)target, vreinterpretq_s32_f16(vcvtbq_f16_f32(vreinterpretq_f16_f32(v), v)));
}
#endif

/* ---- K-groups. The vector int8 kernels must compile, but are not selected on this target ------------------------ */

#define NNK__KR 2

NNK__INLINE int16x8_t nnk__as_i16(nnk__vec v) { return vreinterpretq_s16_f32(v); }
NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) { return vreinterpretq_f32_s16(vldrbq_s16(source)); }
NNK__INLINE nnk__vec nnk__add_i16(nnk__vec a, nnk__vec b) {
    return vreinterpretq_f32_s16(vaddq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    const int16x8_t a = nnk__as_i16(x);
    const int16x8_t b = nnk__as_i16(w);
    return nnk__add_i32(acc, nnk__from_i32(vaddq_s32(vmullbq_int_s16(a, b), vmulltq_int_s16(a, b))));
}
