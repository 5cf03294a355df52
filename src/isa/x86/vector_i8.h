#pragma once

#include "isa/x86/vector.h"

/* ---- Int8 primitives for x86: vpmaddwd on int16 pairs, or VNNI's vpdpbusd on four bytes ------------------------- */

#define NNK__HAS_I16_DOT 1

NNK__INLINE nnk__vec nnk__add_i16(nnk__vec a, nnk__vec b) { return NNK__INT_OP(add_epi16, a, b); }
NNK__INLINE nnk__vec nnk__sub_i16(nnk__vec a, nnk__vec b) { return NNK__INT_OP(sub_epi16, a, b); }
NNK__INLINE nnk__vec nnk__mul_i16(nnk__vec a, nnk__vec b) { return NNK__INT_OP(mullo_epi16, a, b); }

/* vpmaddubsw would multiply twice as many values, but it saturates. gcc copies an accumulator in every iteration if it
 * is cast between float and integer vectors, so it gets inline assembly. */
#if NNK__KR == 2
NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    const nnk__vec products = NNK__INT_OP(madd_epi16, x, w);
#if defined(__GNUC__) && !defined(__clang__) && NNK__LANES > 4
    __asm__("vpaddd {%1, %0, %0|%0, %0, %1}" : "+v"(acc) : "v"(products));
    return acc;
#else
    return nnk__pin_vector(nnk__add_i32(products, acc));
#endif
}
#else
/* vpdpbusd requires unsigned inputs. Flipping the sign bit adds 128 to each. */
#define NNK__INPUT_XOR_MASK 0x80808080u
#define NNK__INPUT_OFFSET 0x80808080u

NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) { return nnk__load((const float *)(const void *)source); }
NNK__INLINE nnk__vec nnk__xor(nnk__vec a, nnk__vec b) { return NNK__X86(xor_ps)(a, b); }

NNK__INLINE void nnk__interleave_bytes(nnk__vec *v, bool shuffle_for_dot) {
    (void)shuffle_for_dot;
    nnk__vec pairs[4];
    NNK__FOR_UNROLLED(i, 4) v[i] = nnk__distribute_lanes_to_blocks(v[i]);
    NNK__FOR_UNROLLED(i, 2) {
        pairs[i] = NNK__INT_OP(unpacklo_epi8, v[2 * i], v[2 * i + 1]);
        pairs[i + 2] = NNK__INT_OP(unpackhi_epi8, v[2 * i], v[2 * i + 1]);
    }
    NNK__FOR_UNROLLED(i, 2) {
        v[2 * i] = NNK__INT_OP(unpacklo_epi16, pairs[2 * i], pairs[2 * i + 1]);
        v[2 * i + 1] = NNK__INT_OP(unpackhi_epi16, pairs[2 * i], pairs[2 * i + 1]);
    }
}

/* Accumulates with the VNNI instruction `name`. gcc gets inline assembly for the reason given above. */
#if defined(__GNUC__) && !defined(__clang__) && NNK__LANES == 16
#define NNK__ACCUMULATE(name, acc, a, b) __asm__("vp" #name " {%2, %1, %0|%0, %1, %2}" : "+v"(acc) : "v"(a), "v"(b))
#elif defined(__GNUC__) && !defined(__clang__)
#define NNK__ACCUMULATE(name, acc, a, b)                                                                               \
    __asm__("%{vex%} vp" #name " {%2, %1, %0|%0, %1, %2}" : "+x"(acc) : "x"(a), "x"(b))
#else
#define NNK__ACCUMULATE(name, acc, a, b)                                                                               \
    acc = nnk__from_i32(NNK__X86_VNNI(name)(nnk__as_i32(acc), nnk__as_i32(a), nnk__as_i32(b)))
#endif

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    NNK__ACCUMULATE(dpbusd, acc, x, w);
    return acc;
}

#define NNK__HAS_I16_GEMM 1
#define NNK__I16_GEMM_TILES NNK__I8_GEMM_TILES

NNK__INLINE nnk__vec nnk__load_inputs_i16(const nnk__lane *source) {
    return nnk__from_i32(NNK__X86(cvtepu8_epi16)(nnk__load_half_vector(source)));
}

NNK__INLINE nnk__vec nnk__widen_weights(nnk__vec v, int half) {
    const nnk__vec pair = half ? nnk__shift_right(v, 16) : v;
    const nnk__vec high_bytes = nnk__or(nnk__and(nnk__shift_left(pair, 8), nnk__splat_i32(0xff00)),
                                        nnk__shift_left(nnk__shift_right(pair, 8), 24));
    return nnk__from_i32(NNK__X86(srai_epi16)(nnk__as_i32(high_bytes), 8));
}

NNK__INLINE void nnk__dot_row_i16(nnk__vec *acc, const nnk__vec *row, int n, const nnk__lane *scalars, int lane) {
    const nnk__vec pair = nnk__splat_i32(nnk__read_i32(scalars + lane));
    NNK__FOR_UNROLLED(i, n) NNK__ACCUMULATE(dpwssd, acc[i], row[i], pair);
}
#endif

#if NNK__LANES > 4
#define NNK__HAS_REQUANTIZE 1

/* Multiplies the even lanes to 64 bits, and applies both of the double rounding's offsets in one addition. The high
 * half of each product, shifted right by `shift_minus_1`, is the requantized value. */
NNK__INLINE nnk__vec nnk__multiply_even_lanes_rounded(nnk__vec v, nnk__vec multiplier, nnk__vec shift_minus_1,
                                                      bool has_relu) {
    const nnk__vec sign = nnk__from_i32(NNK__X86(srli_epi64)(NNK__X86(set1_epi32)(INT32_MIN), 32));
    const nnk__vec shift_rounding = NNK__INT_OP(sllv_epi64, sign, nnk__blend_even_odd(shift_minus_1, nnk__splat(0)));
    const nnk__vec rounding = nnk__or(shift_rounding, nnk__from_i32(NNK__X86(srli_epi64)(nnk__as_i32(sign), 1)));
    const nnk__vec product = NNK__INT_OP(add_epi64, NNK__INT_OP(mul_epi32, v, multiplier), rounding);
    return has_relu ? product : NNK__INT_OP(sub_epi64, product, nnk__and(v, sign));
}

NNK__INLINE nnk__vec nnk__requantize_right_shift(nnk__vec v, nnk__vec multiplier, nnk__vec shift_minus_1,
                                                 bool has_relu) {
    const nnk__vec even = nnk__multiply_even_lanes_rounded(v, multiplier, shift_minus_1, has_relu);
    const nnk__vec odd = nnk__multiply_even_lanes_rounded(nnk__shuffle_xor(v, 1), nnk__shuffle_xor(multiplier, 1),
                                                          nnk__shuffle_xor(shift_minus_1, 1), has_relu);
    return nnk__shift_right_by(nnk__interleave_odd_lanes(even, odd), shift_minus_1);
}

NNK__INLINE nnk__vec nnk__narrow_to_i8(const nnk__vec *v, int32_t qmin, int32_t qmax, int32_t zero_point) {
    const nnk__vec offset = nnk__from_i32(NNK__X86(set1_epi16)((short)zero_point));
    const nnk__vec bytes =
        NNK__INT_OP(packs_epi16, NNK__INT_OP(adds_epi16, NNK__INT_OP(packs_epi32, v[0], v[1]), offset),
                    NNK__INT_OP(adds_epi16, NNK__INT_OP(packs_epi32, v[2], v[3]), offset));
    const nnk__vec at_least_qmin = nnk__max_i8(bytes, nnk__from_i32(NNK__X86(set1_epi8)((char)qmin)));
    return nnk__collect_lanes_from_blocks(
        NNK__INT_OP(min_epi8, at_least_qmin, nnk__from_i32(NNK__X86(set1_epi8)((char)qmax))));
}
#endif
