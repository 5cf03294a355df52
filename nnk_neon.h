/* Generated from src/ by `make headers`. Edit the files there. */
/* nnk_neon.h - nnk's vector code for Arm (NEON, AArch64, Cortex-M DSP and Helium). MIT licence: see the end of nnk.h.
 *
 * Keep this file beside nnk.h, which includes it when the compiler targets such a processor.
 */
#ifndef NNK__TARGET_INTERFACE
#include "nnk.h"
#elif NNK__TARGET_INTERFACE != 1
#error "nnk.h and nnk_neon.h come from different releases"
#else

#if !NNK__CORTEX_M || (defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2)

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

#endif

#if !NNK__CORTEX_M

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

#include <arm_neon.h>

/* ---- NEON loads and stores with a register post-increment, for gcc ----------------------------------------------
 *
 * One LD1 or ST1 transfers several vectors and advances the address, but gcc emits that form only for constant strides.
 */

#define NNK__HAS_POST_INCREMENT 1

/* The assembly that transfers 1 to 4 consecutive registers, where `op` is "ld" or "st", and that stores one lane. */
#ifdef __aarch64__
#define NNK__TRANSFER_1(op) op "1 {%[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_2(op) op "1 {%S[v].4s - %T[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_3(op) op "1 {%S[v].4s - %U[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_4(op) op "1 {%S[v].4s - %V[v].4s}, [%[address]], %[stride]"
#define NNK__TUPLE_SIZES(X) X(2) X(3) X(4)
#define NNK__MAX_TUPLE_SIZE 4
#define NNK__STORE_LANE_0 "st1 {%[v].s}[0]"
#define NNK__STORE_LANE_1 "st1 {%[v].s}[1]"
#define NNK__STORE_LANE_2 "st1 {%[v].s}[2]"
#define NNK__STORE_LANE_3 "st1 {%[v].s}[3]"
#else
#define NNK__TRANSFER_1(op) "v" op "1.32 %h[v], [%[address]], %[stride]"
#define NNK__TRANSFER_2(op) NNK__TRANSFER_1(op)
#define NNK__TUPLE_SIZES(X) X(2)
#define NNK__MAX_TUPLE_SIZE 2
#define NNK__STORE_LANE_0 "vst1.32 {%e[v][0]}"
#define NNK__STORE_LANE_1 "vst1.32 {%e[v][1]}"
#define NNK__STORE_LANE_2 "vst1.32 {%f[v][0]}"
#define NNK__STORE_LANE_3 "vst1.32 {%f[v][1]}"
#endif

/* A memory operand that tells the compiler which bytes the assembly accesses. */
#define NNK__MEMORY_OPERAND(address, byte_count) (*(char (*)[byte_count])(address))

/* These macros use the caller's variables `source` or `target`, `stride`, `v` and `n`. */
#define NNK__STORE_AND_ADVANCE(assembly, value, byte_count)                                                            \
    __asm__ volatile(assembly                                                                                          \
                     : [address] "+r"(target), "=m"(NNK__MEMORY_OPERAND(target, byte_count))                           \
                     : [v] "w"(value), [stride] "r"(stride))
#define NNK__STORE_LANE(lane) NNK__STORE_AND_ADVANCE(NNK__STORE_LANE_##lane ", [%[address]], %[stride]", v, 4)

#define NNK__LOAD_AND_ADVANCE(count, result)                                                                           \
    __asm__ volatile(NNK__TRANSFER_##count("ld")                                                                       \
                     : [v] "=w"(result), [address] "+r"(source)                                                        \
                     : [stride] "r"(stride), "m"(NNK__MEMORY_OPERAND(source, 16 * (count))))
#define NNK__LOAD_TUPLE_CASE(count)                                                                                    \
    if (n == (count)) {                                                                                                \
        float32x4x##count##_t tuple;                                                                                   \
        NNK__LOAD_AND_ADVANCE(count, tuple);                                                                           \
        NNK__FOR_UNROLLED(i, count) v[i] = tuple.val[i];                                                               \
    }

/* Loads n <= NNK__MAX_TUPLE_SIZE vectors with one instruction. */
NNK__INLINE uintptr_t nnk__load_tuple(float32x4_t *v, int n, uintptr_t source, uintptr_t stride) {
    if (n == 1) NNK__LOAD_AND_ADVANCE(1, *v);
    NNK__TUPLE_SIZES(NNK__LOAD_TUPLE_CASE)
    return source;
}

NNK__INLINE uintptr_t nnk__load_post_increment(float32x4_t *v, int n, uintptr_t source, uintptr_t stride) {
    const int first_count = n > NNK__MAX_TUPLE_SIZE ? n / 2 : 0;
    if (first_count) source = nnk__load_tuple(v, first_count, source, first_count * sizeof *v);
    return nnk__load_tuple(v + first_count, n - first_count, source, stride - first_count * sizeof *v);
}

/* Accumulators are not allocated to consecutive registers, so several vectors are stored one by one. */
NNK__INLINE uintptr_t nnk__store_post_increment(uintptr_t target, uintptr_t stride, const float32x4_t *v, int n) {
    if (n > 1) {
        NNK__FOR_UNROLLED(i, n) vst1q_f32((float *)target + 4 * i, v[i]);
        return nnk__pin_to_register(target + stride);
    }
    NNK__STORE_AND_ADVANCE(NNK__TRANSFER_1("st"), *v, 16);
    return target;
}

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

/* ---- Int8 primitives for NEON, with or without the dot-product extension ---------------------------------------- */

#define NNK__KR 4

NNK__INLINE int8x16_t nnk__as_i8(nnk__vec v) { return vreinterpretq_s8_f32(v); }
NNK__INLINE nnk__vec nnk__from_i8(int8x16_t v) { return vreinterpretq_f32_s8(v); }
NNK__INLINE int16x8_t nnk__as_i16(nnk__vec v) { return vreinterpretq_s16_f32(v); }
NNK__INLINE nnk__vec nnk__from_i16(int16x8_t v) { return vreinterpretq_f32_s16(v); }

NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) { return nnk__load_unaligned(source); }
NNK__INLINE nnk__vec nnk__xor(nnk__vec a, nnk__vec b) { return NNK__INT_OP(veorq_s32, a, b); }

#if NNK__ARM64 && defined(__ARM_FEATURE_DOTPROD)

/* ---- The int8 dot product with SDOT, and with SMMLA if the i8mm extension is present ---------------------------- */

#define NNK__HAS_DOT_SHUFFLE 0
#define NNK__HAS_DOT_ROW 1

/* gcc copies an accumulator that is cast between float and integer vectors, so it gets inline assembly. */
#if NNK__GCC_NEON
#define NNK__ACCUMULATE(acc, a, b, intrinsic, assembly) __asm__(assembly : "+w"(acc) : "w"(a), "w"(b))
#else
#define NNK__ACCUMULATE(acc, a, b, intrinsic, assembly) acc = nnk__from_i32(intrinsic)
#endif

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    NNK__ACCUMULATE(acc, x, w, vdotq_s32(nnk__as_i32(acc), nnk__as_i8(x), nnk__as_i8(w)), "sdot %0.4s, %1.16b, %2.16b");
    return acc;
}

/* The lane index of SDOT must be a literal. */
#define NNK__DOT_LANE(literal_lane)                                                                                    \
    if (lane == (literal_lane))                                                                                        \
    NNK__ACCUMULATE(acc, a, b, vdotq_laneq_s32(nnk__as_i32(acc), nnk__as_i8(a), nnk__as_i8(b), literal_lane),          \
                    "sdot %0.4s, %1.16b, %2.4b[" #literal_lane "]")

NNK__INLINE void nnk__dot_row(nnk__vec *row_acc, const nnk__vec *row, int n, nnk__scalars b, int lane,
                              bool is_transposed) {
    (void)is_transposed;
    NNK__FOR_UNROLLED(i, n) {
        nnk__vec acc = row_acc[i];
        const nnk__vec a = row[i];
        NNK__DOT_LANE(0);
        NNK__DOT_LANE(1);
        NNK__DOT_LANE(2);
        NNK__DOT_LANE(3);
        row_acc[i] = acc;
    }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
#define NNK__ISA "neon64-i8mm"
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(8, 2) X(4, 2) X(6, 3) X(4, 3)
#define NNK__HAS_MMLA 1

/* SMMLA multiplies 2 rows by 2 columns over 2 K-groups. So `top` accumulates columns 0 and 1 of both rows, and `bottom`
 * columns 2 and 3. The compiler shares the ZIP instructions between calls that share an operand. */
NNK__INLINE void nnk__mmla_2x2(nnk__vec *top, nnk__vec *bottom, const nnk__scalars *rows, int lane, nnk__vec b0,
                               nnk__vec b1) {
    const float64x2_t row0 = vreinterpretq_f64_f32(rows[0]);
    const float64x2_t row1 = vreinterpretq_f64_f32(rows[1]);
    const nnk__vec a = vreinterpretq_f32_f64(lane ? vzip2q_f64(row0, row1) : vzip1q_f64(row0, row1));
    const nnk__vec left = vzip1q_f32(b0, b1);
    const nnk__vec right = vzip2q_f32(b0, b1);
    NNK__ACCUMULATE(*top, a, left, vmmlaq_s32(nnk__as_i32(*top), nnk__as_i8(a), nnk__as_i8(left)),
                    "smmla %0.4s, %1.16b, %2.16b");
    NNK__ACCUMULATE(*bottom, a, right, vmmlaq_s32(nnk__as_i32(*bottom), nnk__as_i8(a), nnk__as_i8(right)),
                    "smmla %0.4s, %1.16b, %2.16b");
}

NNK__INLINE void nnk__deinterleave_mmla(nnk__vec *top, nnk__vec *bottom) {
    const float64x2_t left = vreinterpretq_f64_f32(*top);
    const float64x2_t right = vreinterpretq_f64_f32(*bottom);
    *top = vreinterpretq_f32_f64(vzip1q_f64(left, right));
    *bottom = vreinterpretq_f32_f64(vzip2q_f64(left, right));
}
#else
#define NNK__ISA "neon64-dotprod"
#define NNK__I8_GEMM_TILES NNK__F32_GEMM_TILES
#endif

#else

/* ---- The int8 dot product without SDOT --------------------------------------------------------------------------
 *
 * Two products share a 16-bit lane before they are widened, so a vector of K-groups takes three instructions: SMULL,
 * SMLSL and SADALP. The sum of two products overflows int16 if both are -128 * -128, but their difference cannot. So
 * the high pair of inputs in each K-group is stored as ~x, which is -(x + 1), and its products are subtracted.
 */

#if NNK__ARM64
#define NNK__ISA "neon64"
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2) X(5, 3) X(3, 3) X(4, 4) X(2, 4)
#define NNK__I16_GEMM_TILES NNK__F32_GEMM_TILES
#else
#define NNK__ISA "neon"
#define NNK__I8_GEMM_TILES(X) X(4, 1) X(2, 1) X(3, 2) X(2, 2)
/* A 16-bit scalar operand must be in one of the first four Q registers, which limits MR to 4. */
#define NNK__I16_GEMM_TILES(X) X(4, 1) X(2, 1) X(4, 2) X(2, 2)
#endif
#define NNK__INPUT_XOR_MASK 0xffff0000u
#define NNK__INPUT_OFFSET 0x01010000u
#define NNK__HAS_DOT_SHUFFLE 1
#define NNK__HAS_DOT_ROW 1

/* Moves the low pairs of all four K-groups to the low half of the vector, and the high pairs to the high half. */
NNK__INLINE nnk__vec nnk__shuffle_for_dot(nnk__vec v) {
#if NNK__ARM64
    static const uint8_t order[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return nnk__from_i8(vqtbl1q_s8(nnk__as_i8(v), vld1q_u8(order)));
#elif NNK__ARMV7_ASM
    __asm__("vuzp.16 %e0, %f0" : "+w"(v)); /* The intrinsic costs two register copies. */
    return v;
#else
    const int16x4x2_t halves = vuzp_s16(vget_low_s16(nnk__as_i16(v)), vget_high_s16(nnk__as_i16(v)));
    return nnk__from_i16(vcombine_s16(halves.val[0], halves.val[1]));
#endif
}

/* Emits one instruction of the dot product. With intrinsics, gcc copies the register halves and the accumulator. */
#if NNK__GCC_NEON && NNK__ARM64
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) __asm__(arm64 : result : "w"(a), "w"(b))
#elif NNK__ARMV7_ASM
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) __asm__(armv7 : result : "w"(a), "w"(b))
#else
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) intrinsic
#endif

NNK__INLINE nnk__vec nnk__multiply_low_pairs(nnk__vec a, nnk__vec b) {
    nnk__vec products;
    NNK__DOT_INSTRUCTION("=w"(products), a, b,
                         products = nnk__from_i16(vmull_s8(vget_low_s8(nnk__as_i8(a)), vget_low_s8(nnk__as_i8(b)))),
                         "smull %0.8h, %1.8b, %2.8b", "vmull.s8 %q0, %e1, %e2");
    return products;
}

NNK__INLINE nnk__vec nnk__multiply_subtract_high_pairs(nnk__vec products, nnk__vec a, nnk__vec b) {
    NNK__DOT_INSTRUCTION("+w"(products), a, b,
                         products = nnk__from_i16(
                             vmlsl_s8(nnk__as_i16(products), vget_high_s8(nnk__as_i8(a)), vget_high_s8(nnk__as_i8(b)))),
                         "smlsl2 %0.8h, %1.16b, %2.16b", "vmlsl.s8 %q0, %f1, %f2");
    return products;
}

NNK__INLINE nnk__vec nnk__accumulate_pairwise(nnk__vec acc, nnk__vec products) {
    NNK__DOT_INSTRUCTION("+w"(acc), products, products,
                         acc = nnk__from_i32(vpadalq_s16(nnk__as_i32(acc), nnk__as_i16(products))),
                         "sadalp %0.4s, %1.8h", "vpadal.s16 %q0, %q1");
    return acc;
}

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    return nnk__accumulate_pairwise(acc, nnk__multiply_subtract_high_pairs(nnk__multiply_low_pairs(x, w), x, w));
}

#define NNK__GET_HALF(v, high) ((high) ? vget_high_s16(nnk__as_i16(v)) : vget_low_s16(nnk__as_i16(v)))

/* Expands X with `lane` as a literal, and with the ARMv7 assembly operands for that lane's two 16-bit halves in `b`. */
#define NNK__DISPATCH_LANE(lane, X)                                                                                    \
    switch (lane) {                                                                                                    \
    case 0: X(0, "%e[b][0]", "%e[b][1]"); break;                                                                       \
    case 1: X(1, "%e[b][2]", "%e[b][3]"); break;                                                                       \
    case 2: X(2, "%f[b][0]", "%f[b][1]"); break;                                                                       \
    default: X(3, "%f[b][2]", "%f[b][3]");                                                                             \
    }

#if NNK__ARM64
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    low_pairs = nnk__from_i16(vdupq_laneq_s16(nnk__as_i16(b), 2 * (lane)));                                            \
    high_pairs = nnk__from_i16(vdupq_laneq_s16(nnk__as_i16(b), 2 * (lane) + 1))
#elif NNK__ARMV7_ASM
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    __asm__("vdup.16 %e0, " low_operand "\n\tvdup.16 %f0, " high_operand : "=&w"(low_pairs) : [b] "w"(b))
#else
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    low_pairs = nnk__from_i16(vcombine_s16(vdup_lane_s16(NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2),                \
                                           vdup_lane_s16(NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2 + 1)))
#endif

/* Cores without SDOT mostly execute in order, so each instruction is issued for the whole row before the one that
 * depends on it. On ARMv7, `low_pairs` holds the low pairs in its low half and the high pairs in its high half. */
NNK__INLINE void nnk__dot_row(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars b, int lane, bool is_transposed) {
    (void)is_transposed;
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): not every compiler sees that each case sets them */
    nnk__vec low_pairs = b, high_pairs = b;
    nnk__vec products[4];
    /* Without this barrier, clang hoists the broadcasts of all rows. */
    if (NNK__ARM64 && !NNK__GCC_NEON) b = nnk__scheduling_barrier(b);
    NNK__DISPATCH_LANE(lane, NNK__BROADCAST_PAIRS)
    NNK__FOR_UNROLLED(i, n) products[i] = nnk__scheduling_barrier(nnk__multiply_low_pairs(row[i], low_pairs));
    NNK__FOR_UNROLLED(i, n)
        products[i] = nnk__scheduling_barrier(
            nnk__multiply_subtract_high_pairs(products[i], row[i], NNK__ARM64 ? high_pairs : low_pairs));
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__accumulate_pairwise(acc[i], products[i]);
}

/* ---- The int16 dot product: SMLAL by one 16-bit lane at a time -------------------------------------------------- */

#define NNK__HAS_I16_DOT 1
#define NNK__HAS_I16_GEMM 1

NNK__INLINE nnk__vec nnk__add_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vaddq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}
NNK__INLINE nnk__vec nnk__sub_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vsubq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}
NNK__INLINE nnk__vec nnk__mul_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vmulq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}

/* The signs turn each stored ~x into x + 1, the value that the zero-point correction assumes. */
NNK__INLINE nnk__vec nnk__load_inputs_i16(const nnk__lane *source) {
    static const int8_t signs[8] = {1, 1, -1, -1, 1, 1, -1, -1};
    return nnk__from_i16(vmull_s8(vld1_s8((const int8_t *)source), vld1_s8(signs)));
}

/* The low half of the result holds the first value of all four pairs, and the high half the second. */
NNK__INLINE nnk__vec nnk__widen_weights(nnk__vec v, int half) {
    const int16x4_t pairs = NNK__GET_HALF(v, half);
    return nnk__from_i16(vcombine_s16(vshr_n_s16(vshl_n_s16(pairs, 8), 8), vshr_n_s16(pairs, 8)));
}

#if NNK__GCC_NEON && NNK__ARM64
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    if (!half) __asm__("smlal %0.4s, %1.4h, %2.h[2 * " #lane "]" : "+w"(acc) : "w"(a), "x"(b));                        \
    if (half) __asm__("smlal2 %0.4s, %1.8h, %2.h[2 * " #lane " + 1]" : "+w"(acc) : "w"(a), "x"(b))
#elif NNK__ARMV7_ASM
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    if (!half) __asm__("vmlal.s16 %q0, %e1, " low_operand : "+w"(acc) : "w"(a), [b] "x"(b));                           \
    if (half) __asm__("vmlal.s16 %q0, %f1, " high_operand : "+w"(acc) : "w"(a), [b] "x"(b))
#else
#define NNK__MLAL_HALF(lane, half)                                                                                     \
    vmlal_lane_s16(nnk__as_i32(acc), NNK__GET_HALF(a, half), NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2 + (half))
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    acc = nnk__from_i32(half ? NNK__MLAL_HALF(lane, 1) : NNK__MLAL_HALF(lane, 0))
#endif

NNK__INLINE nnk__vec nnk__multiply_add_i16_half(nnk__vec acc, nnk__vec a, nnk__scalars b, int lane, int half) {
    NNK__DISPATCH_LANE(lane, NNK__MLAL_LANE)
    return acc;
}

NNK__INLINE void nnk__dot_row_i16(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars b, int lane) {
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__scheduling_barrier(nnk__multiply_add_i16_half(acc[i], row[i], b, lane, 0));
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__multiply_add_i16_half(acc[i], row[i], b, lane, 1);
}

#endif

NNK__INLINE void nnk__interleave_bytes(nnk__vec *v, bool shuffle_for_dot) {
    const int8x16x2_t pairs01 = vzipq_s8(nnk__as_i8(v[0]), nnk__as_i8(v[1]));
    const int8x16x2_t pairs23 = vzipq_s8(nnk__as_i8(v[2]), nnk__as_i8(v[3]));
    NNK__FOR_UNROLLED(i, 2) {
        const int16x8_t a = vreinterpretq_s16_s8(pairs01.val[i]);
        const int16x8_t b = vreinterpretq_s16_s8(pairs23.val[i]);
        const int16x8x2_t groups = vzipq_s16(a, b);
        const bool splits_pairs = shuffle_for_dot && NNK__HAS_DOT_SHUFFLE; /* The shuffle would undo the last zip. */
        v[2 * i] = nnk__from_i16(splits_pairs ? vcombine_s16(vget_low_s16(a), vget_low_s16(b)) : groups.val[0]);
        v[2 * i + 1] = nnk__from_i16(splits_pairs ? vcombine_s16(vget_high_s16(a), vget_high_s16(b)) : groups.val[1]);
    }
}

#define NNK__HAS_ROUNDING_SHIFT 1

/* VRSHL shifts to the right by a negative count, and ~shift_minus_1 equals -shift. */
NNK__INLINE nnk__vec nnk__shift_round_half_up(int32x4_t v, nnk__vec shift_minus_1) {
    return nnk__from_i32(vrshlq_s32(v, vmvnq_s32(nnk__as_i32(shift_minus_1))));
}

/* Subtracting 1 from negative values makes their ties round away from zero. */
NNK__INLINE nnk__vec nnk__rounding_shift(nnk__vec v, nnk__vec shift_minus_1) {
    return nnk__shift_round_half_up(vsraq_n_s32(nnk__as_i32(v), nnk__as_i32(v), 31), shift_minus_1);
}

#define NNK__HAS_REQUANTIZE 1

NNK__INLINE nnk__vec nnk__requantize_right_shift(nnk__vec v, nnk__vec multiplier, nnk__vec shift_minus_1,
                                                 bool has_relu) {
    v = nnk__rounding_doubling_high_mul(v, multiplier);
    return has_relu ? nnk__shift_round_half_up(nnk__as_i32(v), shift_minus_1) : nnk__rounding_shift(v, shift_minus_1);
}

NNK__INLINE nnk__vec nnk__narrow_to_i8(const nnk__vec *v, int32_t qmin, int32_t qmax, int32_t zero_point) {
    int8x8_t halves[2];
    NNK__FOR_UNROLLED(i, 2) {
        const int16x8_t narrowed =
            vcombine_s16(vqmovn_s32(nnk__as_i32(v[2 * i])), vqmovn_s32(nnk__as_i32(v[2 * i + 1])));
        halves[i] = vqmovn_s16(vqaddq_s16(narrowed, vdupq_n_s16((int16_t)zero_point)));
    }
    return nnk__from_i8(
        vminq_s8(vmaxq_s8(vcombine_s8(halves[0], halves[1]), vdupq_n_s8((int8_t)qmin)), vdupq_n_s8((int8_t)qmax)));
}

NNK__INLINE uintptr_t nnk__store_quarters(uintptr_t target, uintptr_t stride, nnk__vec v) {
#if NNK__GCC_NEON && !NNK__STRICT_ALIGNMENT
    NNK__STORE_LANE(0);
    NNK__STORE_LANE(1);
    NNK__STORE_LANE(2);
    NNK__STORE_LANE(3);
#else
    int32_t quarters[4];
    vst1q_s32(quarters, nnk__as_i32(v));
    NNK__FOR_UNROLLED(i, 4) {
        nnk__memcpy((void *)target, quarters + i, 4);
        target += stride;
    }
#endif
    return target;
}

#elif defined(__ARM_FEATURE_MVE)

#include <arm_mve.h>

/* ---- MCU int8 microkernels for Helium (MVE): Cortex-M55 and M85 -------------------------------------------------
 *
 * VMLADAVA adds 16 int8 products to an even general-purpose register, of which six are available as accumulators.
 * Tail predication handles every remainder. isa/mcu/portable.h specifies the entry points.
 */

#define NNK__ISA "helium"
#define NNK__MCU_MR 3
#define NNK__MCU_MIN_K 1
#define NNK__MCU_SCRATCH_PER_K 0
#define NNK__MCU_GROUP_CHANNELS 8
#define NNK__MCU_MIN_GROUP_CHANNELS 1

struct nnk__channel_group {
    int8_t lanes[NNK__MCU_GROUP_CHANNELS];
};

/* gcc 12 can wrongly eliminate a store that precedes a predicated store to the same address. */
#define NNK__MEMORY_BARRIER() __asm__ volatile("" : : : "memory")

/* clang unrolls short loops, and then spends more instructions on the remainder dispatch than it saves. */
#ifdef __clang__
#define NNK__NO_UNROLL _Pragma("clang loop unroll(disable)")
#else
#define NNK__NO_UNROLL
#endif

/* Accumulators are stored in panels of 8 channels, so that the next pixel is at a constant offset. */
#define NNK__ACC_PANEL_CHANNELS 8

NNK__INLINE nnk__index nnk__get_acc_count(nnk__index pixels, nnk__index channels) {
    return pixels * ((channels + NNK__ACC_PANEL_CHANNELS - 1) & -NNK__ACC_PANEL_CHANNELS);
}

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel) {
    return block->acc + (channel & -NNK__ACC_PANEL_CHANNELS) * block->pixels + pixel * NNK__ACC_PANEL_CHANNELS +
           (channel & (NNK__ACC_PANEL_CHANNELS - 1));
}

/* Iterates over the accumulators of one pixel, four channels at a time. Its increment alternates between the second
 * half of the current panel and the next panel. */
typedef struct nnk__acc_iterator {
    int32_t *address;
    nnk__index increment, panel_stride;
} nnk__acc_iterator;

NNK__INLINE nnk__acc_iterator nnk__make_acc_iterator(const nnk__mcu_block *block, nnk__index pixel) {
    const nnk__acc_iterator iterator = {nnk__get_acc_address(block, pixel, 0), 4,
                                        NNK__ACC_PANEL_CHANNELS * block->pixels};
    return iterator;
}

NNK__INLINE void nnk__advance_acc_iterator(nnk__acc_iterator *iterator) {
    iterator->address += iterator->increment;
    iterator->increment = iterator->panel_stride - iterator->increment;
}

/* ---- Copies ----------------------------------------------------------------------------------------------------- */

NNK__INLINE void nnk__copy_bytes(int8_t *target, const int8_t *source, nnk__index count) {
    do {
        const mve_pred16_t predicate = vctp8q((uint32_t)count);
        vstrbq_p_s8(target, vldrbq_z_s8(source, predicate), predicate);
        target += 16;
        source += 16;
        count -= 16;
    } while (count > 0);
}

NNK__INLINE void nnk__copy_byte_rows(int8_t *target, const int8_t *source, const nnk__row_copy *caller_copy) {
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    if (copy.length <= 16) {
        const mve_pred16_t predicate = vctp8q((uint32_t)copy.length);
        NNK__NO_UNROLL
        do {
            vstrbq_p_s8(target, vldrbq_z_s8((const int8_t *)source_row, predicate), predicate);
            target += copy.target_stride;
            source_row += copy.source_stride;
        } while (--copy.count);
    } else {
        NNK__NO_UNROLL
        do {
            nnk__copy_bytes(target, (const int8_t *)source_row, copy.length);
            target += copy.target_stride;
            source_row += copy.source_stride;
        } while (--copy.count);
    }
}

NNK__INLINE void nnk__fill_bytes(int8_t *target, int32_t value, nnk__index count) {
    NNK__NO_UNROLL
    do {
        vstrbq_s8(target, vdupq_n_s8((int8_t)value));
        target += 16;
        count -= 16;
    } while (count > 0);
    NNK__MEMORY_BARRIER();
}

/* ---- GEMM ------------------------------------------------------------------------------------------------------- */

/* The main register tile is 3 pixels x 2 channels. Its loop needs twelve registers, so it is written in assembly, which
 * copies this struct to the top of the stack and addresses it by the offsets below. One run computes all tiles of one
 * accumulator panel. Strides are in bytes. */
typedef struct nnk__gemm_3x2_args {
    const int8_t *w0, *w1;      /* 0: The filters of the current channel pair. */
    nnk__index k;               /* 8: It excludes the values that the prologue multiplies. */
    uintptr_t target;           /* 12: The accumulators of the current tile. */
    nnk__index x_increment;     /* 16: From the end of a tile's input rows to the next tile's. */
    uintptr_t target_end;       /* 20: The end of the current channel pair's accumulators. */
    uintptr_t target_bytes;     /* 24: From the first accumulators of a channel pair to its `target_end`. */
    const int8_t *x0;           /* 28: The input row of the first pixel. */
    const int8_t *x1, *x2;      /* 32: The input rows of the next two. */
    nnk__index w_stride;        /* 40: From one filter to the next. */
    uintptr_t final_target_end; /* 44: The `target_end` of the channel pair after the last. */
} nnk__gemm_3x2_args;

/* clang-format off */
#define NNK__GEMM_3X2_STEP(multiply)                                                                                   \
    "vldrb.8 q0, [r7], #16\n vldrb.8 q2, [r1], #16\n" multiply " r0, q2, q0\n"                                         \
    "vldrb.8 q1, [r11], #16\n" multiply " r2, q2, q1\n"                                                                \
    "vldrb.8 q2, [r3], #16\n" multiply " r4, q2, q0\n"                                                                 \
    "vldrb.8 q3, [r5], #16\n" multiply " r6, q2, q1\n" multiply " r8, q3, q0\n" multiply " r12, q3, q1\n"

/* `prologue` initializes the accumulators in the even registers, the filter addresses in r7 and r11, and k in lr.
 * r9 and r10 are never written, because an interrupt handler may rely on a static base in either. The assembly saves
 * the other callee-saved registers itself, because the frame pointer cannot be listed as a clobber. Label 0 loops over
 * channel pairs, label 1 over pixel triples, and label 2 over k. */
#define NNK__RUN_GEMM_3X2(args, prologue)                                                                              \
    __asm__ volatile(                                                                                                  \
        "push {r4-r8, r11}\n ldm %0, {r0-r8, r11, r12, lr}\n push {r0-r8, r11, r12, lr}\n mov r7, r5\n"                \
        "0: str r7, [sp, #20]\n ldrd r0, r1, [sp, #24]\n ldrd r3, r5, [sp, #32]\n sub r7, r0\n"                        \
        "1: str r7, [sp, #12]\n" prologue "dlstp.8 lr, lr\n"                                                           \
        "2:" NNK__GEMM_3X2_STEP("vmladava.s8") "letp lr, 2b\n"                                                         \
        "ldr r7, [sp, #12]\n strd r4, r6, [r7, #32]\n strd r8, r12, [r7, #64]\n strd r0, r2, [r7], #96\n"              \
        "ldrd r0, r2, [sp, #16]\n add r1, r0\n add r3, r0\n add r5, r0\n cmp r7, r2\n bne 1b\n"                        \
        "ldr r0, [sp, #4]\n ldrd r2, r4, [sp, #40]\n add r0, r2\n add r2, r0\n strd r0, r2, [sp]\n"                    \
        "add r7, #8\n cmp r7, r4\n bne 0b\n"                                                                           \
        "add sp, #48\n pop {r4-r8, r11}"                                                                               \
        : : "r"(args) : "r0", "r1", "r2", "r3", "r12", "lr", "q0", "q1", "q2", "q3", "cc", "memory")
#define NNK__LOAD_W_AND_K "ldm sp, {r7, r11, lr}\n"
#define NNK__LOAD_ACC "ldrd r0, r2, [r7]\n ldrd r4, r6, [r7, #32]\n ldrd r8, r12, [r7, #64]\n"
/* clang-format on */

/* Computes all channel pairs of the first `pixels` pixels. */
NNK__NOINLINE void nnk__run_mcu_gemm_3x2(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index pixels) {
    NNK__ASSERT(pixels > 0 && pixels % 3 == 0 && (gemm->accumulate || gemm->k > 16));
    const nnk__index paired_channels = block->channels & ~1;
    nnk__gemm_3x2_args args;
    args.k = gemm->k - (gemm->accumulate ? 0 : 16);
    args.x_increment = 3 * gemm->x_stride - ((gemm->k + 15) & ~15);
    args.target_bytes = (uintptr_t)pixels * NNK__ACC_PANEL_CHANNELS * sizeof(int32_t);
    args.x0 = gemm->x;
    args.x1 = gemm->x + gemm->x_stride;
    args.x2 = gemm->x + 2 * gemm->x_stride;
    args.w_stride = gemm->w_stride;
    NNK__NO_UNROLL
    for (nnk__index c = 0; c < paired_channels; c += NNK__ACC_PANEL_CHANNELS) {
        args.w0 = gemm->w + c * args.w_stride;
        args.w1 = args.w0 + args.w_stride;
        args.target_end = (uintptr_t)nnk__get_acc_address(block, 0, c) + args.target_bytes;
        args.final_target_end =
            args.target_end + (uintptr_t)nnk__min(paired_channels - c, NNK__ACC_PANEL_CHANNELS) * sizeof(int32_t);
        if (gemm->accumulate)
            NNK__RUN_GEMM_3X2(&args, NNK__LOAD_ACC NNK__LOAD_W_AND_K);
        else
            NNK__RUN_GEMM_3X2(&args, NNK__LOAD_W_AND_K NNK__GEMM_3X2_STEP("vmladav.s8"));
    }
}

/* The register tile for a single pixel has four channels. Its k loop is unrolled 8 times, with a predicated remainder
 * loop. It is assembly because compiled code between the two loops costs more than the unrolling saves. */
#define NNK__GEMM_1X1_STEP(i) "vldrb.8 q1, [%[w" #i "]], #16\n vmladava.s8 %" #i ", q0, q1\n"
#define NNK__GEMM_1X4_STEP                                                                                             \
    "vldrb.8 q0, [%[x]], #16\n" NNK__GEMM_1X1_STEP(0) NNK__GEMM_1X1_STEP(1) NNK__GEMM_1X1_STEP(2) NNK__GEMM_1X1_STEP(3)
#define NNK__REPEAT_8(assembly) assembly assembly assembly assembly assembly assembly assembly assembly

NNK__INLINE void nnk__compute_gemm_1x4(bool accumulate, const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                       nnk__index pixel) {
    const nnk__index k = gemm->k;
    const nnk__index w_increment = 4 * gemm->w_stride - ((k + 15) & ~15);
    const int8_t *const im2col_row = gemm->x + pixel * gemm->x_stride;
    nnk__acc_iterator target = nnk__make_acc_iterator(block, pixel);
    uintptr_t w[4];
    NNK__FOR_UNROLLED(j, 4) w[j] = (uintptr_t)gemm->w + (uintptr_t)(j * gemm->w_stride);
    for (nnk__index tile_count = block->channels >> 2; tile_count; tile_count--) {
        const int8_t *x = im2col_row;
        int32_t acc[4];
        NNK__FOR_UNROLLED(j, 4) acc[j] = accumulate ? target.address[j] : 0;
#ifdef __OPTIMIZE__
        /* clang-format off */
        __asm__("lsr lr, %[k], #7\n wls lr, lr, 2f\n"
                "1:" NNK__REPEAT_8(NNK__GEMM_1X4_STEP) "le lr, 1b\n"
                "2: and lr, %[k], #127\n wlstp.8 lr, lr, 4f\n"
                "3:" NNK__GEMM_1X4_STEP "letp lr, 3b\n 4:"
                : "+&Te"(acc[0]), "+&Te"(acc[1]), "+&Te"(acc[2]), "+&Te"(acc[3]), /* Te is an even register. */
                  [x] "+&r"(x), [w0] "+&r"(w[0]), [w1] "+&r"(w[1]), [w2] "+&r"(w[2]), [w3] "+&r"(w[3])
                : [k] "r"(k) : "lr", "q0", "q1", "memory");
        /* clang-format on */
#else /* Unoptimized gcc has too few registers for that assembly if a static base is reserved. */
        for (nnk__index remaining = k; remaining > 0; remaining -= 16) {
            const mve_pred16_t predicate = vctp8q((uint32_t)remaining);
            NNK__FOR_UNROLLED(j, 4) {
                acc[j] = vmladavaq_s8(acc[j], vldrbq_z_s8(x, predicate), vldrbq_z_s8((const int8_t *)w[j], predicate));
                w[j] += 16;
            }
            x += 16;
        }
#endif
        NNK__FOR_UNROLLED(j, 4) {
            target.address[j] = acc[j];
            w[j] += (uintptr_t)w_increment;
        }
        nnk__advance_acc_iterator(&target);
    }
}

/* Computes the first block->channels / 4 * 4 channels of one pixel. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x4(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index pixel) {
    if (gemm->accumulate)
        nnk__compute_gemm_1x4(true, block, gemm, pixel);
    else
        nnk__compute_gemm_1x4(false, block, gemm, pixel);
}

/* Computes one channel of the pixels from `first_pixel` on. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x1(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm,
                                         nnk__index first_pixel, nnk__index channel) {
    for (nnk__index pixel = first_pixel; pixel < block->pixels; pixel++) {
        const int8_t *x = gemm->x + pixel * gemm->x_stride;
        const int8_t *w = gemm->w + channel * gemm->w_stride;
        int32_t *target = nnk__get_acc_address(block, pixel, channel);
        int32_t acc = gemm->accumulate ? *target : 0;
        for (nnk__index remaining = gemm->k; remaining > 0; remaining -= 16) {
            const mve_pred16_t predicate = vctp8q((uint32_t)remaining);
            acc = vmladavaq_p_s8(acc, vldrbq_z_s8(x, predicate), vldrbq_z_s8(w, predicate), predicate);
            x += 16;
            w += 16;
        }
        *target = acc;
    }
}

/* Filters of at most this many bytes, which is four vectors, stay in registers for all pixels. */
#define NNK__MCU_MAX_SMALL_K 64

/* Computes `channels` channels of all pixels, with filters of `vectors` vectors. Both counts are constants. */
NNK__INLINE void nnk__compute_gemm_small_k(int vectors, int channels, int32_t *target, nnk__index pixels,
                                           const int8_t *w, const nnk__mcu_gemm_args *gemm) {
    const mve_pred16_t last = vctp8q((uint32_t)(gemm->k - 16 * (vectors - 1)));
    const nnk__index x_stride = gemm->x_stride;
    const int8_t *x = gemm->x;
    int8x16_t weights[4][4];
    int32_t acc[4];
    NNK__FOR_UNROLLED(v, vectors)
        NNK__FOR_UNROLLED(j, channels)
            weights[v][j] = v < vectors - 1 ? vldrbq_s8(w + j * gemm->w_stride + 16 * v)
                                            : vldrbq_z_s8(w + j * gemm->w_stride + 16 * v, last);
    NNK__NO_UNROLL
    do {
        NNK__FOR_UNROLLED(v, vectors) {
            const int8x16_t inputs = v < vectors - 1 ? vldrbq_s8(x + 16 * v) : vldrbq_z_s8(x + 16 * v, last);
            NNK__FOR_UNROLLED(j, channels)
                acc[j] = v ? vmladavaq_s8(acc[j], inputs, weights[v][j]) : vmladavq_s8(inputs, weights[v][j]);
        }
        NNK__FOR_UNROLLED(j, channels) target[j] = acc[j];
        x += x_stride;
        target += NNK__ACC_PANEL_CHANNELS;
    } while (--pixels);
}

/* Computes all channel pairs of all pixels. */
NNK__NOINLINE void nnk__run_mcu_gemm_small_k(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(gemm->k <= NNK__MCU_MAX_SMALL_K && !gemm->accumulate);
    const nnk__index k = gemm->k;
    for (nnk__index c = 0; c + 2 <= block->channels; c += 2) {
        int32_t *target = nnk__get_acc_address(block, 0, c);
        const int8_t *w = gemm->w + c * gemm->w_stride;
        if (k > 48) {
            nnk__compute_gemm_small_k(4, 2, target, block->pixels, w, gemm);
        } else if (k > 32) {
            nnk__compute_gemm_small_k(3, 2, target, block->pixels, w, gemm);
        } else if (k > 16) {
            nnk__compute_gemm_small_k(2, 2, target, block->pixels, w, gemm);
        } else if (c + 4 > block->channels) {
            nnk__compute_gemm_small_k(1, 2, target, block->pixels, w, gemm);
        } else {
            nnk__compute_gemm_small_k(1, 4, target, block->pixels, w, gemm);
            c += 2;
        }
    }
}

/* The microkernels for channel pairs compute most pixels. The 1 x 4 and 1 x 1 microkernels compute the remainders. */
NNK__STATIC void nnk__run_mcu_gemm(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(block->pixels > 0 && block->channels > 0 && gemm->k >= NNK__MCU_MIN_K);
    const bool has_small_k = gemm->k <= NNK__MCU_MAX_SMALL_K && !gemm->accumulate && block->pixels > 2;
    const nnk__index main_pixels = has_small_k ? block->pixels : block->pixels - block->pixels % 3;
    if (has_small_k)
        nnk__run_mcu_gemm_small_k(block, gemm);
    else if (main_pixels)
        nnk__run_mcu_gemm_3x2(block, gemm, main_pixels);
    for (nnk__index pixel = main_pixels; pixel < block->pixels; pixel++) nnk__run_mcu_gemm_1x4(block, gemm, pixel);
    for (nnk__index c = block->channels & ~3; c < block->channels; c++)
        nnk__run_mcu_gemm_1x1(block, gemm, c < (block->channels & ~1) ? main_pixels : 0, c);
}

/* ---- Depthwise convolution --------------------------------------------------------------------------------------
 *
 * One pixel x 8 channels is in registers. Loads widen the values to int16, and the even and the odd channels have an
 * int32 accumulator vector each.
 */

NNK__INLINE void nnk__fill_channel_groups(nnk__channel_group *target, int32_t value, nnk__index count) {
    nnk__fill_bytes(target->lanes, value, count * NNK__MCU_GROUP_CHANNELS);
}

/* `is_full` is a constant that says whether `channels` equals NNK__MCU_GROUP_CHANNELS. */
NNK__INLINE void nnk__pack_strided_channel_groups(bool is_full, nnk__channel_group *target, uintptr_t source,
                                                  nnk__row_copy copy, nnk__index pixel_stride, nnk__index channels) {
    NNK__NO_UNROLL
    do {
        nnk__index i = 0;
        NNK__NO_UNROLL
        do {
            const int8_t *values = (const int8_t *)source + i * pixel_stride;
            vstrbq_s16(target[i].lanes,
                       is_full ? vldrbq_s16(values) : vldrbq_z_s16(values, vctp16q((uint32_t)channels)));
        } while (++i != copy.length);
        target += copy.target_stride;
        source += copy.source_stride;
    } while (--copy.count);
}

NNK__NOINLINE void nnk__pack_channel_groups(nnk__channel_group *target, const int8_t *source, const nnk__row_copy *copy,
                                            nnk__index pixel_stride, nnk__index channels) {
    const nnk__row_copy byte_copy = {copy->target_stride * NNK__MCU_GROUP_CHANNELS, copy->source_stride,
                                     copy->length * NNK__MCU_GROUP_CHANNELS, copy->count};
    if (pixel_stride == NNK__MCU_GROUP_CHANNELS)
        nnk__copy_byte_rows(target->lanes, source, &byte_copy);
    else if (channels == NNK__MCU_GROUP_CHANNELS)
        nnk__pack_strided_channel_groups(true, target, (uintptr_t)source, *copy, pixel_stride, channels);
    else
        nnk__pack_strided_channel_groups(false, target, (uintptr_t)source, *copy, pixel_stride, channels);
}

NNK__INLINE int16x8_t nnk__load_channel_group(uintptr_t address) { return vldrbq_s16((const int8_t *)address); }

/* Returns x * w + addend. It is assembly because clang splits VMLAS into two instructions and an extra register. */
NNK__INLINE int16x8_t nnk__multiply_add_scalar(int16x8_t x, int16x8_t w, int32_t addend) {
    __asm__ volatile("vmlas.s16 %q0, %q1, %2" : "+w"(x) : "w"(w), "r"(addend));
    return x;
}

/* The sum of two products is in [-32512, 32768], so that sum minus 1 fits in int16, and each pair of taps is widened
 * only once. The latest pair stays in `pending`, so that its widening overlaps the loads of the next pair. */
typedef struct nnk__dwconv_acc {
    int32x4x2_t wide;
    int16x8_t pending;
} nnk__dwconv_acc;

/* Keeps instructions in source order. Adjacent Helium instructions overlap only if they use different units. */
#define NNK__ORDER_BARRIER(vector) __asm__ volatile("" : "+w"(vector) : : "memory")

/* VQDMLAH by 2^15 shifts each odd int16 lane down, and adds it to `acc`. */
NNK__INLINE int32x4_t nnk__add_odd_lanes(int32x4_t acc, int16x8_t pending) {
    return vqdmlahq_n_s32(acc, vreinterpretq_s32_s16(pending), 1 << 15);
}

/* Widens the pending pair, and makes the products of the taps at `x0` and `x1`, minus 1, the new pending pair. If
 * `is_first`, the int32 accumulators are uninitialized, and are set instead of added to. */
NNK__INLINE void nnk__accumulate_tap_pair(bool is_first, nnk__dwconv_acc *acc, uintptr_t x0, uintptr_t x1,
                                          const nnk__channel_group *w) {
    int16x8_t first = nnk__load_channel_group(x0);
    NNK__ORDER_BARRIER(acc->pending);
    int32x4_t even = vmovlbq_s16(acc->pending);
    NNK__ORDER_BARRIER(even);
    int16x8_t weights = vldrbq_s16(w[0].lanes);
    NNK__ORDER_BARRIER(acc->pending);
    acc->wide.val[1] = is_first ? vmovltq_s16(acc->pending) : nnk__add_odd_lanes(acc->wide.val[1], acc->pending);
    NNK__ORDER_BARRIER(acc->wide.val[1]);
    const int16x8_t second = nnk__load_channel_group(x1);
    NNK__ORDER_BARRIER(first);
    first = nnk__multiply_add_scalar(first, weights, -1);
    NNK__ORDER_BARRIER(first);
    weights = vldrbq_s16(w[1].lanes);
    NNK__ORDER_BARRIER(even);
    acc->wide.val[0] = is_first ? even : vaddq_s32(acc->wide.val[0], even);
    NNK__ORDER_BARRIER(acc->wide.val[0]);
    acc->pending = vaddq_s16(first, vmulq_s16(second, weights));
    NNK__ORDER_BARRIER(acc->pending);
}

NNK__INLINE int32x4x2_t nnk__flush_pending(nnk__dwconv_acc acc) {
    acc.wide.val[0] = vaddq_s32(acc.wide.val[0], vmovlbq_s16(acc.pending));
    acc.wide.val[1] = nnk__add_odd_lanes(acc.wide.val[1], acc.pending);
    return acc.wide;
}

/* The unpaired tap comes first. It adds 1 for each pair, which cancels the 1 that the pair subtracts. */
NNK__INLINE int32x4x2_t nnk__convolve_mcu_window_3x3(uintptr_t top, uintptr_t row_stride, const nnk__channel_group *w) {
    uintptr_t middle = top + row_stride;
    uintptr_t bottom = middle + row_stride;
    nnk__dwconv_acc acc;
    acc.pending = nnk__multiply_add_scalar(nnk__load_channel_group(top), vldrbq_s16(w->lanes), 4);
    NNK__PIN_REGISTER(middle);
    NNK__PIN_REGISTER(bottom);
    nnk__accumulate_tap_pair(true, &acc, top + sizeof *w, top + 2 * sizeof *w, w + 1);
    nnk__accumulate_tap_pair(false, &acc, middle, middle + sizeof *w, w + 3);
    nnk__accumulate_tap_pair(false, &acc, middle + 2 * sizeof *w, bottom, w + 5);
    nnk__accumulate_tap_pair(false, &acc, bottom + sizeof *w, bottom + 2 * sizeof *w, w + 7);
    return nnk__flush_pending(acc);
}

NNK__INLINE int32x4x2_t nnk__convolve_mcu_window(uintptr_t x, const uint32_t *tap_offsets, const nnk__channel_group *w,
                                                 nnk__index tap_count) {
    nnk__index pair_count = tap_count >> 1;
    nnk__dwconv_acc acc = {{{vdupq_n_s32(0), vdupq_n_s32(0)}}, vdupq_n_s16((int16_t)pair_count)};
    if (tap_count & 1) {
        acc.pending = nnk__multiply_add_scalar(nnk__load_channel_group(x), vldrbq_s16(w->lanes), (int32_t)pair_count);
        w++;
        tap_offsets++;
    }
    NNK__NO_UNROLL
    for (; pair_count; pair_count--) {
        nnk__accumulate_tap_pair(false, &acc, x + tap_offsets[0], x + tap_offsets[1], w);
        tap_offsets += 2;
        w += 2;
    }
    return nnk__flush_pending(acc);
}

NNK__INLINE void nnk__convolve_mcu_windows(bool is_3x3, const nnk__mcu_block *block,
                                           const nnk__mcu_dwconv_args *caller_args) {
    const nnk__mcu_dwconv_args dwconv = *caller_args;
    const uintptr_t row_stride = is_3x3 ? dwconv.tap_offsets[3] : 0;
    int32_t *target = block->acc;
    int32_t *const end = target + block->pixels * NNK__ACC_PANEL_CHANNELS;
    for (uintptr_t x = dwconv.x; target != end; x += dwconv.x_row_increment) {
        nnk__index remaining = dwconv.columns;
        NNK__NO_UNROLL
        do {
            NNK__PIN_REGISTER(x);
            vst2q_s32(target, is_3x3 ? nnk__convolve_mcu_window_3x3(x, row_stride, dwconv.w)
                                     : nnk__convolve_mcu_window(x, dwconv.tap_offsets, dwconv.w, dwconv.tap_count));
            target += NNK__ACC_PANEL_CHANNELS;
            x += dwconv.x_stride;
            NNK__PIN_REGISTER(target);
        } while (--remaining);
    }
}

NNK__NOINLINE void nnk__run_mcu_dwconv(const nnk__mcu_block *block, const nnk__mcu_dwconv_args *dwconv) {
    NNK__ASSERT(dwconv->tap_count > 0 && block->pixels % dwconv->columns == 0);
    if (dwconv->is_3x3)
        nnk__convolve_mcu_windows(true, block, dwconv);
    else
        nnk__convolve_mcu_windows(false, block, dwconv);
}

/* ---- Requantization ---------------------------------------------------------------------------------------------
 *
 * The fast path takes whole vectors of channels with right shifts and without NNK__LARGE_ACC_FLAG. The general path
 * also takes left shifts, and a partial vector.
 */

NNK__INLINE int32x4_t nnk__load_params_row(bool is_fast, const int32_t *row, mve_pred16_t predicate) {
    return is_fast ? vldrwq_s32(row) : vldrwq_z_s32(row, predicate);
}

/* Requantizes four channels of every pixel. `low` and `high` are relative to the zero point. VQDMLAH subtracts 1 from a
 * negative product, so that the rounding shift rounds ties away from zero. */
NNK__INLINE void nnk__requantize_four_channels(bool is_fast, int8_t *y, const int32_t *acc, const int32_t *params,
                                               nnk__index pixels, nnk__index stride, int32_t zero_point, int32x4_t low,
                                               int32x4_t high, mve_pred16_t predicate) {
    const int32x4_t bias = nnk__load_params_row(is_fast, params + NNK__OFFSET_ROW * stride, predicate);
    const int32x4_t multiplier = nnk__load_params_row(is_fast, params + NNK__MULTIPLIER_ROW * stride, predicate);
    int32x4_t shift = nnk__load_params_row(is_fast, params + NNK__EXPONENT_ROW * stride, predicate);
    if (!is_fast)
        shift = vsubq_m_n_s32(shift, shift, NNK__LARGE_ACC_FLAG, vcmpgtq_n_s32(shift, NNK__LARGE_ACC_FLAG / 2));
    const int32x4_t right_shift = is_fast ? shift : vminq_s32(shift, vdupq_n_s32(0)); /* As a negative count. */
    do {
        int32x4_t v = vaddq_s32(vldrwq_s32(acc), bias);
        v = vqrdmulhq_s32(is_fast ? v : vqshlq_s32(v, vsubq_s32(shift, right_shift)), multiplier);
        v = vrshlq_s32(vqdmlahq_n_s32(v, is_fast ? v : vandq_s32(v, right_shift), 1), right_shift);
        v = vaddq_n_s32(vminq_s32(vmaxq_s32(v, low), high), zero_point);
        if (is_fast)
            vstrbq_s32(y, v);
        else
            vstrbq_p_s32(y, v, predicate);
        acc += NNK__ACC_PANEL_CHANNELS;
        y += stride;
    } while (--pixels);
}

/* Requantizes the channels [begin, end). */
NNK__INLINE void nnk__requantize_mcu_channels(bool is_fast, const nnk__mcu_block *block,
                                              const nnk__mcu_output_args *output, nnk__index begin, nnk__index end) {
    NNK__ASSERT(!is_fast || (begin == 0 && end % 4 == 0));
    const int32_t zero_point = output->zero_point;
    const int32_t *params = output->params + begin;
    const int32x4_t low = vdupq_n_s32(output->requantization->qmin - zero_point);
    const int32x4_t high = vdupq_n_s32(output->requantization->qmax - zero_point);
    const nnk__index stride = output->stride;
    const nnk__index pixels = block->pixels;
    nnk__acc_iterator acc = nnk__make_acc_iterator(block, 0);
    int8_t *y = (int8_t *)output->y + begin;
    for (nnk__index c = begin; c < end; c += 4) {
        nnk__requantize_four_channels(is_fast, y, is_fast ? acc.address : nnk__get_acc_address(block, 0, c), params,
                                      pixels, stride, zero_point, low, high, vctp32q((uint32_t)(end - c)));
        y += 4;
        params += 4;
        nnk__advance_acc_iterator(&acc);
    }
}

NNK__NOINLINE void nnk__requantize_channels_general(const nnk__mcu_block *block, const nnk__mcu_output_args *output,
                                                    nnk__index begin) {
    nnk__requantize_mcu_channels(false, block, output, begin, block->channels);
}

NNK__NOINLINE void nnk__requantize_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(output->type == NNK_I8 && block->pixels > 0);
    nnk__index fast_channels = block->channels & ~3;
    int32_t max_shift = -1;
    for (nnk__index c = 0; c < fast_channels; c += 4)
        max_shift = vmaxvq_s32(max_shift, vldrwq_s32(output->params + NNK__EXPONENT_ROW * output->stride + c));
    if (max_shift >= 0) fast_channels = 0;
    nnk__requantize_mcu_channels(true, block, output, 0, fast_channels);
    if (fast_channels < block->channels) nnk__requantize_channels_general(block, output, fast_channels);
}

#if __ARM_FEATURE_MVE & 2 /* The core has floating-point MVE too. */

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

#endif
#else

/* ---- MCU int8 microkernels for the DSP extension: Cortex-M4, M7 and M33 -----------------------------------------
 *
 * SMLAD multiplies two pairs of int16 and accumulates. SXTB16 unpacks a word of four bytes into its even and its odd
 * pair. Inputs and weights are unpacked alike, so neither needs reordering. The code uses inline assembly because gcc
 * lacks intrinsics for some of these instructions. isa/mcu/portable.h specifies the entry points.
 */

#define NNK__ISA "dsp"
#define NNK__MCU_MR 4
#define NNK__MCU_MIN_K 4
#define NNK__MCU_SCRATCH_PER_K 8 /* The im2col rows of four pixels, unpacked to int16. */
#define NNK__MCU_GROUP_CHANNELS 4
#define NNK__MCU_MIN_GROUP_CHANNELS 4

/* Four int8 values, unpacked to two int16 pairs. */
struct nnk__channel_group {
    int32_t even, odd;
};

/* The accumulators of one channel are contiguous. */
NNK__INLINE nnk__index nnk__get_acc_count(nnk__index pixels, nnk__index channels) { return pixels * channels; }

NNK__INLINE int32_t *nnk__get_acc_address(const nnk__mcu_block *block, nnk__index pixel, nnk__index channel) {
    return block->acc + channel * block->pixels + pixel;
}

/* ---- Copies. The size-optimized memcpy() and memset() of newlib-nano move one byte at a time -------------------- */

/* Copies words from the end backward. The word at offset 0 comes last, and may overlap the previous one. */
NNK__INLINE void nnk__copy_bytes(int8_t *target, const int8_t *source, nnk__index count) {
    nnk__index offset = count - 4;
    if (NNK__UNLIKELY(offset < 0)) {
        target[0] = source[0];
        target[count >> 1] = source[count >> 1];
        target[count - 1] = source[count - 1];
        return;
    }
    do {
        nnk__memcpy(target + offset, source + offset, 4);
        NNK__PIN_REGISTER(offset);
        offset -= 4;
    } while (offset > 0);
    nnk__memcpy(target, source, 4);
}

NNK__NOINLINE void nnk__copy_byte_rows(int8_t *target, const int8_t *source, const nnk__row_copy *caller_copy) {
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    do {
        nnk__copy_bytes(target, (const int8_t *)source_row, copy.length);
        target += copy.target_stride;
        source_row += copy.source_stride;
    } while (--copy.count);
}

NNK__NOINLINE void nnk__fill_words(int8_t *target, uint32_t word, nnk__index byte_count) {
    const int8_t *const end = target + byte_count;
    do {
        NNK__FOR_UNROLLED(i, 4) nnk__memcpy(target + 4 * i, &word, 4);
        target += 16;
    } while (target < end);
}

NNK__INLINE void nnk__fill_bytes(int8_t *target, int32_t value, nnk__index count) {
    nnk__fill_words(target, (uint8_t)value * 0x1010101u, count);
}

NNK__INLINE void nnk__fill_channel_groups(nnk__channel_group *target, int32_t value, nnk__index count) {
    nnk__fill_words((int8_t *)target, (uint16_t)value * 0x10001u, count * (nnk__index)sizeof *target);
}

/* Unpacks the word in the operand `odd` to the operands `even` and `odd`. */
#define NNK__UNPACK_ASM "sxtb16 %[even], %[odd]\n sxtb16 %[odd], %[odd], ror #8\n"

/* Unpacks `word` to *target, and advances *target. */
NNK__INLINE void nnk__unpack_and_append(nnk__channel_group **target, int32_t word) {
    int32_t even;
    __asm__ volatile(NNK__UNPACK_ASM "strd %[even], %[odd], [%[target]], #8"
                     : [target] "+r"(*target), [even] "=&r"(even), [odd] "+r"(word)
                     :
                     : "memory");
}

NNK__NOINLINE void nnk__pack_channel_groups(nnk__channel_group *target, const int8_t *source,
                                            const nnk__row_copy *caller_copy, nnk__index pixel_stride,
                                            nnk__index channels) {
    NNK__ASSERT(channels == NNK__MCU_GROUP_CHANNELS);
    nnk__row_copy copy = *caller_copy;
    uintptr_t source_row = (uintptr_t)source;
    for (;;) {
        const nnk__channel_group *const row_end = target + copy.length;
        uintptr_t address = source_row;
        do {
            nnk__unpack_and_append(&target, nnk__read_i32((const void *)address));
            address += (uintptr_t)pixel_stride;
        } while (target != row_end);
        if (!--copy.count) return;
        target += copy.target_stride - copy.length;
        source_row += copy.source_stride;
    }
}

/* ---- GEMM -------------------------------------------------------------------------------------------------------
 *
 * The register tiles are 4 pixels x 1 channel, and 1 x 3 for the remaining pixels. Inputs are unpacked once, into
 * scratch, and weights in registers. The assembly exists for LDM, which no compiler emits here and which saves a third
 * of the instructions.
 */

/* If k is no multiple of 4, the first word is the partial one, and its unused inputs are zeroed. So no weight past the
 * end of a filter is read. */
NNK__INLINE nnk__index nnk__get_first_word_bytes(nnk__index k) { return ((k + 3) & 3) + 1; }

/* Unpacks the im2col rows of `pixels` pixels into the scratch, interleaved word by word. */
NNK__INLINE void nnk__unpack_im2col_rows(int pixels, const int8_t *x, const nnk__mcu_gemm_args *gemm) {
    const nnk__index x_stride = gemm->x_stride;
    const int8_t *const end = x + gemm->k;
    const uint32_t first_word_mask = UINT32_MAX >> 8 * (-gemm->k & 3);
    nnk__channel_group *target = (nnk__channel_group *)gemm->scratch;
    NNK__FOR_UNROLLED(i, pixels)
        nnk__unpack_and_append(&target, (int32_t)((uint32_t)nnk__read_i32(x + i * x_stride) & first_word_mask));
    for (x += nnk__get_first_word_bytes(gemm->k); x != end; x += 4) {
        NNK__PIN_REGISTER(x);
        NNK__FOR_UNROLLED(i, pixels) nnk__unpack_and_append(&target, nnk__read_i32(x + i * x_stride));
    }
}

#if defined(__OPTIMIZE__) && !NNK__STRICT_ALIGNMENT
/* LDM requires ascending registers, so they are fixed. All four are caller-saved, so no ABI or flag reserves them. */
#define NNK__GEMM_CLOBBERS "r0", "r1", "r12", "lr", "memory"

/* Multiplies one word of weights by the unpacked inputs of four pixels. Each LDM loads two pixels. */
/* clang-format off */
#define NNK__TWO_PIXELS_ASM(multiply_even, a, b)                                                                       \
    "ldmia %[x]!, {r0, r1, r12, lr}\n"                                                                                 \
    multiply_even(a, "r0") multiply_even(b, "r12")                                                                     \
    "smlad " a ", r1, %[odd], " a "\n smlad " b ", lr, %[odd], " b "\n"
#define NNK__FOUR_PIXELS_ASM(multiply_even)                                                                            \
    NNK__UNPACK_ASM NNK__TWO_PIXELS_ASM(multiply_even, "%0", "%1") NNK__TWO_PIXELS_ASM(multiply_even, "%2", "%3")
#define NNK__SMUAD_EVEN(acc, x) "smuad " acc ", " x ", %[even]\n"
#define NNK__SMLAD_EVEN(acc, x) "smlad " acc ", " x ", %[even], " acc "\n"

NNK__INLINE void nnk__multiply_4x1(int32_t *acc, const nnk__channel_group **x, int32_t weights) {
    int32_t even;
    __asm__(NNK__FOUR_PIXELS_ASM(NNK__SMUAD_EVEN)
            : "=&r"(acc[0]), "=&r"(acc[1]), "=&r"(acc[2]), "=&r"(acc[3]),
              [x] "+r"(*x), [even] "=&r"(even), [odd] "+r"(weights)
            : : NNK__GEMM_CLOBBERS);
}

NNK__INLINE void nnk__accumulate_4x1(int32_t *acc, const nnk__channel_group **x, const int8_t **w) {
    int32_t even, odd;
    __asm__("ldr %[odd], [%[w]], #4\n" NNK__FOUR_PIXELS_ASM(NNK__SMLAD_EVEN)
            : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3]),
              [x] "+r"(*x), [w] "+r"(*w), [even] "=&r"(even), [odd] "=&r"(odd)
            : : NNK__GEMM_CLOBBERS);
}

/* Multiplies one pixel's unpacked inputs by a word of weights from each of three channels, `w_stride` bytes apart. The
 * loads are adjacent because they then pipeline, which saves a cycle each. */
#define NNK__ONE_CHANNEL_ASM(acc, word)                                                                                \
    "sxtb16 %[even], " word "\n sxtb16 " word ", " word ", ror #8\n"                                                   \
    NNK__SMLAD_EVEN(acc, "r0") "smlad " acc ", r1, " word ", " acc "\n"

NNK__INLINE void nnk__accumulate_1x3(int32_t *acc, const nnk__channel_group **x, const int8_t **w,
                                     nnk__index w_stride) {
    int32_t even, first;
    __asm__("ldr lr, [%[w], %[stride], lsl #1]\n ldr r12, [%[w], %[stride]]\n ldr %[first], [%[w]], #4\n"
            "ldrd r0, r1, [%[x]], #8\n"
            NNK__ONE_CHANNEL_ASM("%2", "lr") NNK__ONE_CHANNEL_ASM("%1", "r12") NNK__ONE_CHANNEL_ASM("%0", "%[first]")
            : "+&r"(acc[0]), "+&r"(acc[1]), "+&r"(acc[2]), [x] "+&r"(*x), [w] "+&r"(*w),
              [even] "=&r"(even), [first] "=&r"(first)
            : [stride] "r"(w_stride) : NNK__GEMM_CLOBBERS);
}
/* clang-format on */
#else
/* The assembly above loads unaligned weights, and needs more registers than an unoptimized build has free. In these
 * variants, the compiler generates the loads. */
NNK__INLINE nnk__channel_group nnk__unpack_word(int32_t word) {
    nnk__channel_group group;
    group.odd = word;
    __asm__(NNK__UNPACK_ASM : [even] "=&r"(group.even), [odd] "+r"(group.odd));
    return group;
}

NNK__INLINE int32_t nnk__accumulate_dot_product(int32_t acc, nnk__channel_group x, nnk__channel_group w) {
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(x.even), "r"(w.even));
    __asm__("smlad %0, %1, %2, %0" : "+r"(acc) : "r"(x.odd), "r"(w.odd));
    return acc;
}

NNK__INLINE void nnk__multiply_4x1(int32_t *acc, const nnk__channel_group **x, int32_t weights) {
    const nnk__channel_group w = nnk__unpack_word(weights);
    NNK__FOR_UNROLLED(i, 4) acc[i] = nnk__accumulate_dot_product(0, *(*x)++, w);
}

NNK__INLINE void nnk__accumulate_4x1(int32_t *acc, const nnk__channel_group **x, const int8_t **w) {
    const nnk__channel_group weights = nnk__unpack_word(nnk__read_i32(*w));
    NNK__FOR_UNROLLED(i, 4) acc[i] = nnk__accumulate_dot_product(acc[i], *(*x)++, weights);
    *w += 4;
}

NNK__INLINE void nnk__accumulate_1x3(int32_t *acc, const nnk__channel_group **x, const int8_t **w,
                                     nnk__index w_stride) {
    const nnk__channel_group inputs = *(*x)++;
    NNK__FOR_UNROLLED(i, 3)
        acc[i] = nnk__accumulate_dot_product(acc[i], inputs, nnk__unpack_word(nnk__read_i32(*w + i * w_stride)));
    *w += 4;
}
#endif

/* Computes all channels of the four pixels from `pixel` on, whose inputs are unpacked in the scratch. */
NNK__NOINLINE void nnk__run_mcu_gemm_4x1(const nnk__mcu_block *block, nnk__index pixel,
                                         const nnk__mcu_gemm_args *gemm) {
    const nnk__index word_count = (gemm->k + 3) >> 2;
    const nnk__index first_word_bytes = nnk__get_first_word_bytes(gemm->k);
    const nnk__index w_increment = gemm->w_stride - gemm->k;
    const nnk__index pixels = block->pixels;
    const nnk__channel_group *const x_begin = (const nnk__channel_group *)gemm->scratch;
    const nnk__channel_group *const x_end = x_begin + 4 * word_count;
    const bool accumulate = gemm->accumulate;
    const int8_t *w = gemm->w;
    int32_t *target = nnk__get_acc_address(block, pixel, 0);
    int32_t *const target_end = nnk__get_acc_address(block, pixel, block->channels);
    do {
        const nnk__channel_group *x = x_begin;
        int32_t acc[4];
        nnk__multiply_4x1(acc, &x, nnk__read_i32(w));
        w += first_word_bytes;

        /* Peel up to three more words, so that a multiple of four remains. */
        if (!(word_count & 1)) nnk__accumulate_4x1(acc, &x, &w);
        if ((x_end - x) & 8) {
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
        }
        while (x != x_end) {
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
            nnk__accumulate_4x1(acc, &x, &w);
        }
        if (NNK__UNLIKELY(accumulate))
            NNK__FOR_UNROLLED(i, 4) acc[i] += target[i];
        NNK__FOR_UNROLLED(i, 4) target[i] = acc[i];
        w = (const int8_t *)((uintptr_t)w +
                             (uintptr_t)w_increment); /* It may leave the tensor after the last channel. */
        target += pixels;
    } while (target != target_end);
}

/* Computes all channels of one pixel. The last one or two channels are computed singly, with a `w_stride` of 0. */
NNK__NOINLINE void nnk__run_mcu_gemm_1x3(const nnk__mcu_block *block, nnk__index pixel,
                                         const nnk__mcu_gemm_args *gemm) {
    const nnk__index words_after_first = (gemm->k - 1) >> 2;
    for (nnk__index c = 0; c < block->channels;) {
        const nnk__index w_stride = c + 3 <= block->channels ? gemm->w_stride : 0;
        const nnk__channel_group *x = (const nnk__channel_group *)gemm->scratch;
        const nnk__channel_group *const x_end = x + 1 + words_after_first;
        const int8_t *w = gemm->w + c * gemm->w_stride;
        int32_t acc[3] = {0, 0, 0};
        int32_t *target = nnk__get_acc_address(block, pixel, c);
        const nnk__index channel_count = w_stride ? 3 : 1;
        nnk__accumulate_1x3(acc, &x, &w, w_stride);
        w -= -gemm->k & 3; /* The first word may be partial. */
        if (words_after_first & 1) nnk__accumulate_1x3(acc, &x, &w, w_stride);
        while (x != x_end) {
            nnk__accumulate_1x3(acc, &x, &w, w_stride);
            nnk__accumulate_1x3(acc, &x, &w, w_stride);
        }
        NNK__FOR_UNROLLED(i, 3)
            if (i < channel_count)
                target[i * block->pixels] = acc[i] + (gemm->accumulate ? target[i * block->pixels] : 0);
        c += channel_count;
    }
}

NNK__NOINLINE void nnk__run_mcu_gemm(const nnk__mcu_block *block, const nnk__mcu_gemm_args *gemm) {
    NNK__ASSERT(block->pixels > 0 && block->channels > 0 && gemm->k >= NNK__MCU_MIN_K);
    nnk__index pixel = 0;
    for (; pixel + 4 <= block->pixels; pixel += 4) {
        nnk__unpack_im2col_rows(4, gemm->x + pixel * gemm->x_stride, gemm);
        nnk__run_mcu_gemm_4x1(block, pixel, gemm);
    }
    for (; pixel < block->pixels; pixel++) {
        nnk__unpack_im2col_rows(1, gemm->x + pixel * gemm->x_stride, gemm);
        nnk__run_mcu_gemm_1x3(block, pixel, gemm);
    }
}

/* ---- Depthwise convolution: one pixel x 4 channels in registers ------------------------------------------------- */

/* This is assembly because compilers spill the weights of an unrolled window to the stack. Operands 0 to 3 are the
 * accumulators, 4 and 5 the inputs, 6 and 7 the weights, 8 and 9 their addresses, and 10 the gap between input rows. */
#define NNK__LOAD_TAP "ldrd %4, %5, [%8], #8\n ldrd %6, %7, [%9], #8\n"
#define NNK__FIRST_TAP NNK__LOAD_TAP "smulbb %0, %4, %6\n smulbb %1, %5, %7\n smultt %2, %4, %6\n smultt %3, %5, %7\n"
#define NNK__NEXT_TAP                                                                                                  \
    NNK__LOAD_TAP "smlabb %0, %4, %6, %0\n smlabb %1, %5, %7, %1\n smlatt %2, %4, %6, %2\n smlatt %3, %5, %7, %3\n"
#define NNK__NEXT_ROW "add %8, %10\n" NNK__NEXT_TAP NNK__NEXT_TAP NNK__NEXT_TAP
#define NNK__TAP_OPERANDS(constraint)                                                                                  \
    constraint(acc[0]), constraint(acc[1]), constraint(acc[2]), constraint(acc[3]), "=&r"(x_even), "=&r"(x_odd),       \
        "=&r"(w_even), "=&r"(w_odd), "+&r"(x), "+&r"(w)

NNK__INLINE void nnk__convolve_mcu_window_3x3(int32_t *acc, uintptr_t x, const nnk__mcu_dwconv_args *dwconv) {
    const nnk__channel_group *w = dwconv->w;
    int32_t x_even, x_odd, w_even, w_odd;
    __asm__(NNK__FIRST_TAP NNK__NEXT_TAP NNK__NEXT_TAP NNK__NEXT_ROW NNK__NEXT_ROW
            : NNK__TAP_OPERANDS("=&r")
            : "r"(dwconv->tap_offsets[3] - 3 * sizeof *w)
            : "memory");
}

NNK__INLINE void nnk__convolve_mcu_window(int32_t *acc, uintptr_t window, const nnk__mcu_dwconv_args *dwconv) {
    const uint32_t *tap_offsets = dwconv->tap_offsets;
    const nnk__channel_group *w = dwconv->w;
    const nnk__channel_group *const end = w + dwconv->tap_count;
    int32_t x_even, x_odd, w_even, w_odd;
    acc[0] = acc[1] = acc[2] = acc[3] = 0;
    do {
        uintptr_t x = window + *tap_offsets++;
        __asm__(NNK__NEXT_TAP : NNK__TAP_OPERANDS("+r") : : "memory");
    } while (w != end);
}

NNK__INLINE void nnk__convolve_mcu_windows(bool is_3x3, const nnk__mcu_block *block,
                                           const nnk__mcu_dwconv_args *dwconv) {
    const nnk__index pixels = block->pixels;
    int32_t *target = block->acc;
    int32_t *const end = target + pixels;
    int32_t acc[4];
    for (uintptr_t x = dwconv->x; target != end; x += dwconv->x_row_increment) {
        const int32_t *const row_end = target + dwconv->columns;
        do {
            if (is_3x3)
                nnk__convolve_mcu_window_3x3(acc, x, dwconv);
            else
                nnk__convolve_mcu_window(acc, x, dwconv);
            NNK__PIN_REGISTER(target);
            int32_t *channel_2 = target + 2 * pixels;
            NNK__PIN_REGISTER(channel_2);
            target[0] = acc[0];
            target[pixels] = acc[1];
            channel_2[0] = acc[2];
            channel_2[pixels] = acc[3];
            x += dwconv->x_stride;
        } while (++target != row_end);
    }
}

NNK__NOINLINE void nnk__run_mcu_dwconv(const nnk__mcu_block *block, const nnk__mcu_dwconv_args *dwconv) {
    NNK__ASSERT(dwconv->tap_count > 0 && block->pixels % dwconv->columns == 0);
    if (dwconv->is_3x3)
        nnk__convolve_mcu_windows(true, block, dwconv);
    else
        nnk__convolve_mcu_windows(false, block, dwconv);
}

/* ---- Requantization --------------------------------------------------------------------------------------------- */

/* The fast path takes right shifts from 1 to this, for which `offset` and the result fit in int32. */
#define NNK__MAX_FAST_SHIFT 22

/* The parameters of one channel, in the form that nnk__requantize_dsp_value() keeps in registers. */
typedef struct nnk__dsp_requantization {
    uint32_t doubled_bias;
    int32_t multiplier;
    int32_t offset; /* (zero_point + 1/2) << shift: the zero point, and the rounding of the shift. */
    int32_t shift;
} nnk__dsp_requantization;

/* SMMLAR on the doubled accumulator equals TFLite's rounding doubling high multiplication, and also adds `offset`.
 * Subtracting 1 for a negative accumulator makes the shift round ties away from zero. */
NNK__INLINE void nnk__requantize_dsp_value(int8_t *y, int32_t acc, const nnk__dsp_requantization *channel) {
    const int32_t doubled = (int32_t)(channel->doubled_bias + ((uint32_t)acc << 1));
    int32_t result;
    __asm__("smmlar %0, %1, %2, %3" : "=r"(result) : "r"(doubled), "r"(channel->multiplier), "r"(channel->offset));
    __asm__ volatile("ssat %0, #8, %1" : "=r"(result) : "r"((result + (doubled >> 31)) >> channel->shift));
    *y = (int8_t)result;
}

/* Requantizes two pixels of a channel, and advances *y and *acc. */
NNK__INLINE void nnk__requantize_dsp_pair(uintptr_t *y, nnk__index stride, const int32_t **acc,
                                          const nnk__dsp_requantization *channel) {
    int32_t acc0, acc1;
    __asm__("ldrd %0, %1, [%2], #8" : "=r"(acc0), "=r"(acc1), "+r"(*acc) : : "memory");
    nnk__requantize_dsp_value((int8_t *)*y, acc0, channel);
    nnk__requantize_dsp_value((int8_t *)*y + stride, acc1, channel);
    *y += 2 * (uintptr_t)stride;
    NNK__PIN_REGISTER(*y);
}

/* Requantizes the channels from `begin` on, saturated to int8 but not clamped. Returns the first channel that has
 * NNK__LARGE_ACC_FLAG or a shift outside the fast range, or else block->channels. */
NNK__NOINLINE nnk__index nnk__requantize_channels_fast(const nnk__mcu_block *block, const nnk__mcu_output_args *output,
                                                       nnk__index begin) {
    const nnk__index stride = output->stride;
    const nnk__index pixels = block->pixels;
    const int32_t *acc = nnk__get_acc_address(block, 0, begin);
    const int32_t *params = output->params + begin;
    const int32_t *const params_end = output->params + block->channels;
    const uint32_t doubled_offset = (uint32_t)(2 * output->zero_point + 1);
    const uintptr_t y_decrement = (uintptr_t)(pixels * stride - 1); /* From the end of a channel to the next channel. */
    uintptr_t y = (uintptr_t)output->y + (uintptr_t)begin;
    do {
        nnk__dsp_requantization channel;
        nnk__index remaining = pixels;
        NNK__PIN_REGISTER(params);
        channel.shift = -params[NNK__EXPONENT_ROW * stride];
        if (NNK__UNLIKELY((uint32_t)(channel.shift - 1) >= NNK__MAX_FAST_SHIFT)) break;
        channel.doubled_bias = (uint32_t)params[NNK__OFFSET_ROW * stride] << 1;
        channel.multiplier = params[NNK__MULTIPLIER_ROW * stride];
        channel.offset = (int32_t)(doubled_offset << (channel.shift - 1));
        NNK__PIN_REGISTER(channel.doubled_bias); /* Otherwise the doubling costs an instruction per output. */
        while ((remaining -= 4) >= 0) {
            nnk__requantize_dsp_pair(&y, stride, &acc, &channel);
            nnk__requantize_dsp_pair(&y, stride, &acc, &channel);
            NNK__PIN_REGISTER(remaining);
        }
        for (remaining &= 3; NNK__UNLIKELY(remaining); remaining--) {
            nnk__requantize_dsp_value((int8_t *)y, *acc++, &channel);
            y += (uintptr_t)stride;
            NNK__PIN_REGISTER(remaining);
        }
        y -= y_decrement;
    } while (++params != params_end);
    return params - output->params;
}

/* Clamps the stored outputs, four channels at a time; the last four may overlap the previous ones. It is a separate
 * pass because most activations have the bounds of int8, and need none. */
NNK__INLINE void nnk__clamp_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(block->channels >= 4);
    const uint32_t qmin = (uint8_t)output->requantization->qmin * 0x1010101u;
    const uint32_t qmax = (uint8_t)output->requantization->qmax * 0x1010101u;
    const nnk__index stride = output->stride;
    const nnk__index end = block->pixels * stride;
    const nnk__index last = block->channels - 4;
    for (nnk__index c = 0; c < last + 4; c += 4) {
        int8_t *const y = (int8_t *)output->y + nnk__min(c, last);
        for (nnk__index offset = end; (offset -= stride) >= 0;) {
            int32_t word = nnk__read_i32(y + offset);
            int32_t unused;
            __asm__("ssub8 %1, %0, %2\n sel %0, %0, %2\n ssub8 %1, %0, %3\n sel %0, %3, %0"
                    : "+&r"(word), "=&r"(unused)
                    : "r"(qmin), "r"(qmax)
                    : "cc");
            nnk__memcpy(y + offset, &word, 4);
        }
    }
}

NNK__NOINLINE void nnk__requantize_mcu_block(const nnk__mcu_block *block, const nnk__mcu_output_args *output) {
    NNK__ASSERT(output->type == NNK_I8 && block->pixels > 0);
    const bool needs_clamp = output->requantization->qmin != INT8_MIN || output->requantization->qmax != INT8_MAX;
    const bool is_generic_only = needs_clamp && block->channels < 4;
    for (nnk__index c = 0; c < block->channels; c++) {
        if (!is_generic_only) c = nnk__requantize_channels_fast(block, output, c);
        if (c < block->channels) nnk__store_mcu_channel_generic(block, output, c);
    }
    if (needs_clamp && !is_generic_only) nnk__clamp_mcu_block(block, output);
}

#endif

#endif
