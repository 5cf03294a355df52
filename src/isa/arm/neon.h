#pragma once

#include "isa/arm/base.h"

/* ---- NEON: 16 registers of 4 lanes on ARMv7, 32 on AArch64 ------------------------------------------------------ */

#if defined(__aarch64__) || defined(_M_ARM64) || defined(_M_ARM64EC)
#define NNK__ARM64 1
#define NNK__F32_GEMM_TILES(X) X(8, 1) X(4, 1) X(8, 2) X(4, 2) X(6, 3) X(4, 3) X(5, 4) X(3, 4)
#define NNK__DWCONV_OUTPUTS 8
#define NNK__DWCONV_VECTORS 2
#define NNK__LOCAL_VECTORS 6
#define NNK__REQUANTIZES_ACROSS_CHANNELS 1
#else
#define NNK__ARM64 0
#define NNK__F32_GEMM_TILES(X) X(6, 1) X(4, 1) X(4, 2) X(2, 2)
#define NNK__DWCONV_OUTPUTS 7
#endif
#define NNK__LANES 4

NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return vgetq_lane_f32(v, 0); }

NNK__INLINE nnk__vec nnk__splat(float value) { return vdupq_n_f32(value); }
NNK__INLINE nnk__vec nnk__load(const nnk__lane *source) { return vld1q_f32(source); }
NNK__INLINE void nnk__store(nnk__lane *target, nnk__vec v) { vst1q_f32(target, v); }

/* With alignment checking enabled, an access must be aligned to its element size, so these use byte elements. */
#define NNK__HAS_UNALIGNED_VECTORS 1

NNK__INLINE nnk__vec nnk__load_unaligned(const void *source) {
    return vreinterpretq_f32_s8(vld1q_s8((const int8_t *)source));
}
NNK__INLINE void nnk__store_unaligned(void *target, nnk__vec v) { vst1q_s8((int8_t *)target, vreinterpretq_s8_f32(v)); }

NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    const float32x2_t zero = vdup_n_f32(0);
    const float32x2_t last = count & 1 ? vld1_lane_f32(source + (count & 2), zero, 0) : zero;
    return count & 2 ? vcombine_f32(vld1_f32(source), last) : vcombine_f32(last, zero);
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    if (count & 2) vst1_f32(target, vget_low_f32(v));
    if (count & 1) vst1_lane_f32(target + (count & 2), count & 2 ? vget_high_f32(v) : vget_low_f32(v), 0);
}

NNK__INLINE nnk__vec nnk__add(nnk__vec a, nnk__vec b) { return vaddq_f32(a, b); }
NNK__INLINE nnk__vec nnk__sub(nnk__vec a, nnk__vec b) { return vsubq_f32(a, b); }
NNK__INLINE nnk__vec nnk__mul(nnk__vec a, nnk__vec b) { return vmulq_f32(a, b); }

NNK__INLINE nnk__vec nnk__madd(nnk__vec a, nnk__vec b, nnk__vec c) {
#if NNK__ARM64 || defined(__ARM_FEATURE_FMA)
    return vfmaq_f32(c, a, b);
#else
    return vmlaq_f32(c, a, b);
#endif
}

NNK__INLINE nnk__vec nnk__msub(nnk__vec a, nnk__vec b, nnk__vec c) {
#if NNK__ARM64 || defined(__ARM_FEATURE_FMA)
    return vfmsq_f32(c, a, b);
#else
    return vmlsq_f32(c, a, b);
#endif
}

NNK__INLINE nnk__vec nnk__div(nnk__vec a, nnk__vec b) {
#if NNK__ARM64 && NNK__GNU_C && defined(__FAST_MATH__)
    /* Inline assembly prevents -ffast-math from multiplying by a shared reciprocal. */
    __asm__("fdiv %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b));
    return a;
#elif NNK__ARM64
    return vdivq_f32(a, b);
#else
    /* ARMv7 has only scalar division, and Newton-Raphson steps on a reciprocal would lose the last bits. */
    float dividend[4], divisor[4];
    vst1q_f32(dividend, a);
    vst1q_f32(divisor, b);
    for (int i = 0; i < 4; i++) dividend[i] = nnk__divide_in_kernel(dividend[i], divisor[i]);
    return vld1q_f32(dividend);
#endif
}

NNK__INLINE nnk__vec nnk__sqrt(nnk__vec v) {
#if NNK__ARM64
    return vsqrtq_f32(v);
#else
    float values[4];
    vst1q_f32(values, v);
    for (int i = 0; i < 4; i++) values[i] = nnk__compute_sqrt(values[i]);
    return vld1q_f32(values);
#endif
}

/* VMAX and VMIN return NaN if either operand is NaN. */
NNK__INLINE nnk__vec nnk__max_f32(nnk__vec v, nnk__vec low) { return vmaxq_f32(v, low); }
NNK__INLINE nnk__vec nnk__min_f32(nnk__vec v, nnk__vec high) { return vminq_f32(v, high); }
NNK__INLINE nnk__vec nnk__max_propagate_nan(nnk__vec a, nnk__vec b) { return vmaxq_f32(a, b); }

NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return vbslq_f32(vcltq_f32(a, b), if_true, if_false);
}

NNK__INLINE nnk__vec nnk__pin_vector(nnk__vec v) {
#if NNK__GNU_C
    __asm__("" : "+w"(v));
#endif
    return v;
}

NNK__INLINE nnk__vec nnk__block_reassociation(nnk__vec v) { return NNK__MAY_REASSOCIATE ? nnk__pin_vector(v) : v; }

NNK__INLINE nnk__vec nnk__shuffle_xor(nnk__vec v, int distance) {
    return distance == 1 ? vrev64q_f32(v) : vextq_f32(v, v, 2);
}
NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) { return vuzpq_f32(a, vrev64q_f32(b)).val[0]; }

NNK__INLINE void nnk__transpose_4x4(nnk__vec *v) {
    const float32x4x2_t even = vzipq_f32(v[0], v[2]);
    const float32x4x2_t odd = vzipq_f32(v[1], v[3]);
    const float32x4x2_t low = vzipq_f32(even.val[0], odd.val[0]);
    const float32x4x2_t high = vzipq_f32(even.val[1], odd.val[1]);
    v[0] = low.val[0];
    v[1] = low.val[1];
    v[2] = high.val[0];
    v[3] = high.val[1];
}

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return vbslq_f32(vcltq_s32(nnk__as_i32(a), nnk__as_i32(b)), if_true, if_false);
}

NNK__INLINE nnk__vec nnk__shift_left(nnk__vec v, int bits) { return nnk__shift_left_by(v, nnk__splat_i32(bits)); }
NNK__INLINE nnk__vec nnk__shift_right(nnk__vec v, int bits) { return nnk__shift_left_by(v, nnk__splat_i32(-bits)); }

NNK__INLINE nnk__vec nnk__widen_i16(int16x4_t v) { return nnk__from_i32(vmovl_s16(v)); }
NNK__INLINE nnk__vec nnk__load_i16(const void *source) {
    return nnk__widen_i16(vreinterpret_s16_s8(vld1_s8((const int8_t *)source)));
}
NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    vst1_s8((int8_t *)target, vreinterpret_s8_s16(vqmovn_s32(nnk__as_i32(v))));
}

NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) {
    return nnk__widen_i16(vget_low_s16(vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(nnk__read_i32(source))))));
}

NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) {
    return nnk__and(nnk__load_i8((const int8_t *)source), nnk__splat_i32(0xff));
}

NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    (void)is_signed;
    const int16x4_t narrowed = vmovn_s32(nnk__as_i32(v));
    const int32_t bytes = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(narrowed, narrowed))), 0);
    nnk__memcpy(target, &bytes, sizeof bytes);
}

#if NNK__ARM64
#define NNK__HAS_F16_CONVERT 1

NNK__INLINE nnk__vec nnk__load_f16(const void *source) {
    return vcvt_f32_f16(vreinterpret_f16_s8(vld1_s8((const int8_t *)source)));
}
NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    vst1_s8((int8_t *)target, vreinterpret_s8_f16(vcvt_f16_f32(v)));
}
#elif defined(__GNUC__) && __ARM_FP & 2
/* gcc provides the intrinsics only with -mfp16-format, so these use inline assembly. */
#define NNK__HAS_F16_CONVERT 1

NNK__INLINE nnk__vec nnk__load_f16(const void *source) {
    nnk__vec v;
    __asm__("vcvt.f32.f16 %q0, %P1" : "=w"(v) : "w"(vld1_s8((const int8_t *)source)));
    return v;
}

NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    int8x8_t halves;
    __asm__("vcvt.f16.f32 %P0, %q1" : "=w"(halves) : "w"(v));
    vst1_s8((int8_t *)target, halves);
}
#endif

#if defined(__GNUC__) && !defined(__clang__)
#define NNK__GCC_NEON 1
#include "isa/arm/neon_gcc.h"
#else
#define NNK__GCC_NEON 0
#endif

/* Without a barrier, compilers interleave the K iterations of a microkernel, and then spill or copy accumulators. */
#define NNK__HAS_SCHEDULING_BARRIER 1

NNK__INLINE nnk__vec nnk__scheduling_barrier(nnk__vec acc) {
#if NNK__GNU_C
    __asm__ volatile("" : "+w"(acc));
#endif
    return acc;
}

/* On ARMv7, gcc and clang copy every half of a Q register that an intrinsic takes, so inline assembly is used. */
#if defined(__GNUC__) && !NNK__ARM64
#define NNK__ARMV7_ASM 1
#else
#define NNK__ARMV7_ASM 0
#endif

/* NEON multiplies by a lane at no extra cost, so one load of A serves four K iterations. */
#define NNK__SCALARS 4

typedef float32x4_t nnk__scalars;

NNK__INLINE nnk__scalars nnk__load_scalars(const nnk__lane *source) { return nnk__pin_vector(vld1q_f32(source)); }
NNK__INLINE nnk__scalars nnk__load_scalar(const nnk__lane *source) { return nnk__splat_i32(nnk__read_i32(source)); }

NNK__INLINE nnk__vec nnk__madd_scalar(nnk__vec a, nnk__scalars b, int lane, nnk__vec c) {
#if NNK__ARM64 && NNK__GCC_NEON /* With the intrinsic, gcc moves accumulators between registers. */
    if (lane == 0) __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(a), "w"(b));
    if (lane == 1) __asm__("fmla %0.4s, %1.4s, %2.s[1]" : "+w"(c) : "w"(a), "w"(b));
    if (lane == 2) __asm__("fmla %0.4s, %1.4s, %2.s[2]" : "+w"(c) : "w"(a), "w"(b));
    if (lane == 3) __asm__("fmla %0.4s, %1.4s, %2.s[3]" : "+w"(c) : "w"(a), "w"(b));
    return c;
#elif NNK__ARM64
    switch (lane) {
    case 0: return vfmaq_laneq_f32(c, a, b, 0);
    case 1: return vfmaq_laneq_f32(c, a, b, 1);
    case 2: return vfmaq_laneq_f32(c, a, b, 2);
    default: return vfmaq_laneq_f32(c, a, b, 3);
    }
#elif NNK__ARMV7_ASM /* clang would also split the intrinsic into a multiplication and an addition. */
    if (lane == 0) __asm__("vmla.f32 %q0, %q1, %e2[0]" : "+w"(c) : "w"(a), "t"(b));
    if (lane == 1) __asm__("vmla.f32 %q0, %q1, %e2[1]" : "+w"(c) : "w"(a), "t"(b));
    if (lane == 2) __asm__("vmla.f32 %q0, %q1, %f2[0]" : "+w"(c) : "w"(a), "t"(b));
    if (lane == 3) __asm__("vmla.f32 %q0, %q1, %f2[1]" : "+w"(c) : "w"(a), "t"(b));
    return c;
#else
    const float32x2_t half = lane < 2 ? vget_low_f32(b) : vget_high_f32(b);
    return lane & 1 ? vmlaq_lane_f32(c, a, half, 1) : vmlaq_lane_f32(c, a, half, 0);
#endif
}
