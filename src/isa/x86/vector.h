#pragma once

#include "isa/x86/base.h"

/* ---- x86 vector primitives that are the same at every width. isa/portable/vector.h specifies them --------------- */

#if NNK__X86_AVX512
#include "isa/x86/avx512.h"
#elif defined(__AVX2__)
#include "isa/x86/avx2.h"
#else
#include "isa/x86/sse2.h"
#endif

NNK__INLINE nnk__vec nnk__splat(float value) { return NNK__X86(set1_ps)(value); }
NNK__INLINE nnk__vec nnk__load(const nnk__lane *source) { return NNK__X86(loadu_ps)(source); }
NNK__INLINE void nnk__store(nnk__lane *target, nnk__vec v) { NNK__X86(storeu_ps)(target, v); }

#define NNK__HAS_UNALIGNED_VECTORS 1

NNK__INLINE nnk__vec nnk__load_unaligned(const void *source) { return nnk__load((const float *)source); }
NNK__INLINE void nnk__store_unaligned(void *target, nnk__vec v) { nnk__store((float *)target, v); }

NNK__INLINE nnk__vec nnk__add(nnk__vec a, nnk__vec b) { return NNK__X86(add_ps)(a, b); }
NNK__INLINE nnk__vec nnk__sub(nnk__vec a, nnk__vec b) { return NNK__X86(sub_ps)(a, b); }
NNK__INLINE nnk__vec nnk__mul(nnk__vec a, nnk__vec b) { return NNK__X86(mul_ps)(a, b); }
NNK__INLINE nnk__vec nnk__sqrt(nnk__vec v) { return NNK__X86(sqrt_ps)(v); }

/* Under -ffast-math, gcc and clang would replace the intrinsic by a reciprocal estimate, so inline assembly is used. */
NNK__INLINE nnk__vec nnk__div(nnk__vec a, nnk__vec b) {
#if NNK__GNU_C && defined(__FAST_MATH__) && defined(__AVX__)
    __asm__("vdivps {%2, %1, %0|%0, %1, %2}" : "=v"(a) : "v"(a), "v"(b));
#elif NNK__GNU_C && defined(__FAST_MATH__)
    __asm__("divps {%1, %0|%0, %1}" : "+x"(a) : "x"(b));
#else
    a = NNK__X86(div_ps)(a, b);
#endif
    return a;
}

NNK__INLINE nnk__vec nnk__madd(nnk__vec a, nnk__vec b, nnk__vec c) {
#if NNK__X86_FMA
    return NNK__X86(fmadd_ps)(a, b, c);
#else
    return nnk__add(nnk__mul(a, b), c);
#endif
}

NNK__INLINE nnk__vec nnk__msub(nnk__vec a, nnk__vec b, nnk__vec c) {
#if NNK__X86_FMA
    return NNK__X86(fnmadd_ps)(a, b, c);
#else
    return nnk__sub(c, nnk__mul(a, b));
#endif
}

/* maxps and minps return their second operand if either is NaN, so a NaN in `v` propagates. */
NNK__INLINE nnk__vec nnk__max_f32(nnk__vec v, nnk__vec low) { return NNK__X86(max_ps)(low, v); }
NNK__INLINE nnk__vec nnk__min_f32(nnk__vec v, nnk__vec high) { return NNK__X86(min_ps)(high, v); }

/* The two operand orders give the same result unless an operand is NaN, and the bitwise OR with a NaN is a NaN. */
NNK__INLINE nnk__vec nnk__max_propagate_nan(nnk__vec a, nnk__vec b) {
    return NNK__X86(or_ps)(NNK__X86(max_ps)(a, b), NNK__X86(max_ps)(b, a));
}

NNK__INLINE nnk__vec nnk__pin_vector(nnk__vec v) {
#if NNK__GNU_C
    __asm__("" : "+v"(v));
#endif
    return v;
}

NNK__INLINE nnk__vec nnk__block_reassociation(nnk__vec v) { return NNK__MAY_REASSOCIATE ? nnk__pin_vector(v) : v; }

NNK__INLINE nnk__vec nnk__shuffle_xor(nnk__vec v, int distance) {
    if (distance == 1) return NNK__X86(shuffle_ps)(v, v, _MM_SHUFFLE(2, 3, 0, 1));
    if (distance == 2) return NNK__X86(shuffle_ps)(v, v, _MM_SHUFFLE(1, 0, 3, 2));
    return nnk__shuffle_xor_blocks(v, distance);
}

NNK__INLINE void nnk__transpose_4x4(nnk__vec *v) {
    const nnk__vec low01 = NNK__X86(unpacklo_ps)(v[0], v[1]);
    const nnk__vec high01 = NNK__X86(unpackhi_ps)(v[0], v[1]);
    const nnk__vec low23 = NNK__X86(unpacklo_ps)(v[2], v[3]);
    const nnk__vec high23 = NNK__X86(unpackhi_ps)(v[2], v[3]);
    v[0] = NNK__X86(shuffle_ps)(low01, low23, _MM_SHUFFLE(1, 0, 1, 0));
    v[1] = NNK__X86(shuffle_ps)(low01, low23, _MM_SHUFFLE(3, 2, 3, 2));
    v[2] = NNK__X86(shuffle_ps)(high01, high23, _MM_SHUFFLE(1, 0, 1, 0));
    v[3] = NNK__X86(shuffle_ps)(high01, high23, _MM_SHUFFLE(3, 2, 3, 2));
}

#define NNK__HAS_SIGN_TEST 1

NNK__INLINE bool nnk__any_negative(nnk__vec v) {
#if NNK__LANES == 16
    return _mm512_movepi32_mask(nnk__as_i32(v)) != 0;
#else
    return NNK__X86(movemask_ps)(v) != 0;
#endif
}

NNK__INLINE nnk__vec nnk__splat_i32(int32_t value) { return nnk__from_i32(NNK__X86(set1_epi32)(value)); }
NNK__INLINE nnk__vec nnk__to_float(nnk__vec v) { return NNK__X86(cvtepi32_ps)(nnk__as_i32(v)); }
NNK__INLINE nnk__vec nnk__to_i32(nnk__vec v) { return nnk__from_i32(NNK__X86(cvttps_epi32)(v)); }
NNK__INLINE nnk__vec nnk__and(nnk__vec a, nnk__vec b) { return NNK__X86(and_ps)(a, b); }
NNK__INLINE nnk__vec nnk__or(nnk__vec a, nnk__vec b) { return NNK__X86(or_ps)(a, b); }
NNK__INLINE nnk__vec nnk__add_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(add_epi32, a, b); }
NNK__INLINE nnk__vec nnk__sub_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(sub_epi32, a, b); }
NNK__INLINE nnk__vec nnk__shift_left(nnk__vec v, int bits) {
    return nnk__from_i32(NNK__X86(slli_epi32)(nnk__as_i32(v), bits));
}
NNK__INLINE nnk__vec nnk__shift_right(nnk__vec v, int bits) {
    return nnk__from_i32(NNK__X86(srai_epi32)(nnk__as_i32(v), bits));
}

#if NNK__LANES > 4
NNK__INLINE nnk__vec nnk__mul_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(mullo_epi32, a, b); }
NNK__INLINE nnk__vec nnk__max_i8(nnk__vec a, nnk__vec b) { return NNK__INT_OP(max_epi8, a, b); }
NNK__INLINE nnk__vec nnk__min_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(min_epi32, a, b); }
NNK__INLINE nnk__vec nnk__max_i32(nnk__vec a, nnk__vec b) { return NNK__INT_OP(max_epi32, a, b); }
NNK__INLINE nnk__vec nnk__shift_left_by(nnk__vec v, nnk__vec bits) { return NNK__INT_OP(sllv_epi32, v, bits); }
NNK__INLINE nnk__vec nnk__shift_right_by(nnk__vec v, nnk__vec bits) { return NNK__INT_OP(srav_epi32, v, bits); }

/* vpmuldq multiplies only the even lanes, so the odd lanes are shifted down and multiplied separately. */
NNK__INLINE nnk__vec nnk__rounding_doubling_high_mul(nnk__vec a, nnk__vec b) {
    const nnk__vec rounding = nnk__from_i32(NNK__X86(srli_epi64)(NNK__X86(set1_epi32)(1 << 30), 32));
    const nnk__vec odd_a = nnk__from_i32(NNK__X86(srli_epi64)(nnk__as_i32(a), 32));
    const nnk__vec odd_b = nnk__from_i32(NNK__X86(srli_epi64)(nnk__as_i32(b), 32));
    const nnk__vec even = NNK__INT_OP(add_epi64, NNK__INT_OP(mul_epi32, a, b), rounding);
    const nnk__vec odd = NNK__INT_OP(add_epi64, NNK__INT_OP(mul_epi32, odd_a, odd_b), rounding);
    return nnk__blend_even_odd(nnk__from_i32(NNK__X86(srli_epi64)(nnk__as_i32(even), 31)),
                               NNK__INT_OP(add_epi64, odd, odd));
}
#endif
