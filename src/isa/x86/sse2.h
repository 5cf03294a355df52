#pragma once

#include "isa/x86/base.h"

/* ---- SSE2: 16 registers of 4 lanes ------------------------------------------------------------------------------ */

#define NNK__ISA "sse2"
#define NNK__LANES 4
#define NNK__X86(name) _mm_##name
#define NNK__F32_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2) X(3, 3) X(2, 3)
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2)
#define NNK__KR 2
#define NNK__DWCONV_OUTPUTS 7

typedef __m128 nnk__vec;

NNK__INLINE __m128i nnk__as_i32(nnk__vec v) { return _mm_castps_si128(v); }
NNK__INLINE nnk__vec nnk__from_i32(__m128i v) {
    NNK__OPTIMIZATION_BARRIER("+v", v);
    return _mm_castsi128_ps(v);
}
NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return _mm_cvtss_f32(v); }

NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    const nnk__vec last = count & 1 ? _mm_load_ss(source + (count & 2)) : _mm_setzero_ps();
    return count & 2 ? _mm_movelh_ps(nnk__from_i32(nnk__load_8_bytes(source)), last) : last;
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    nnk__store_partial_128(target, v, count);
}

NNK__INLINE nnk__vec nnk__select(nnk__vec mask, nnk__vec if_true, nnk__vec if_false) {
    return _mm_or_ps(_mm_and_ps(mask, if_true), _mm_andnot_ps(mask, if_false));
}

NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return nnk__select(_mm_cmplt_ps(a, b), if_true, if_false);
}

/* A vector is a single block, so this is never called. */
NNK__INLINE nnk__vec nnk__shuffle_xor_blocks(nnk__vec v, int distance) {
    (void)distance;
    return v;
}

NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) {
    return _mm_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 2, 0));
}

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return nnk__select(NNK__INT_OP(cmplt_epi32, a, b), if_true, if_false);
}

NNK__INLINE nnk__vec nnk__max_i8(nnk__vec a, nnk__vec b) { return nnk__select(NNK__INT_OP(cmpgt_epi8, a, b), a, b); }
NNK__INLINE nnk__vec nnk__min_i32(nnk__vec a, nnk__vec b) { return nnk__select_lt_i32(a, b, a, b); }
NNK__INLINE nnk__vec nnk__max_i32(nnk__vec a, nnk__vec b) { return nnk__select_lt_i32(a, b, b, a); }

/* SSE2 shifts all lanes by the same count, so the vector is shifted four times and one lane is taken from each. */
NNK__INLINE nnk__vec nnk__shift_lanes(nnk__vec v, nnk__vec bits, bool is_left) {
    const __m128i low = _mm_unpacklo_epi32(nnk__as_i32(bits), _mm_setzero_si128());
    const __m128i high = _mm_unpackhi_epi32(nnk__as_i32(bits), _mm_setzero_si128());
    const __m128i counts[4] = {low, _mm_unpackhi_epi64(low, low), high, _mm_unpackhi_epi64(high, high)};
    nnk__vec shifted[4];
    NNK__FOR_UNROLLED(i, 4)
        shifted[i] = nnk__from_i32(is_left ? _mm_sll_epi32(nnk__as_i32(v), counts[i])
                                           : _mm_sra_epi32(nnk__as_i32(v), counts[i]));
    return _mm_shuffle_ps(_mm_movelh_ps(shifted[0], shifted[1]), _mm_movehl_ps(shifted[3], shifted[2]),
                          _MM_SHUFFLE(3, 0, 3, 0));
}

NNK__INLINE nnk__vec nnk__shift_left_by(nnk__vec v, nnk__vec bits) { return nnk__shift_lanes(v, bits, true); }
NNK__INLINE nnk__vec nnk__shift_right_by(nnk__vec v, nnk__vec bits) { return nnk__shift_lanes(v, bits, false); }

/* pmuludq multiplies only the even lanes, to 64 bits, so the odd lanes are shifted down and multiplied separately. */
NNK__INLINE __m128i nnk__interleave_low_halves(__m128i even, __m128i odd) {
    return _mm_unpacklo_epi64(_mm_unpacklo_epi32(even, odd), _mm_unpackhi_epi32(even, odd));
}
NNK__INLINE __m128i nnk__multiply_odd_lanes(__m128i x, __m128i y) {
    return _mm_mul_epu32(_mm_srli_epi64(x, 32), _mm_srli_epi64(y, 32));
}

NNK__INLINE nnk__vec nnk__mul_i32(nnk__vec a, nnk__vec b) {
    return nnk__from_i32(nnk__interleave_low_halves(_mm_mul_epu32(nnk__as_i32(a), nnk__as_i32(b)),
                                                    nnk__multiply_odd_lanes(nnk__as_i32(a), nnk__as_i32(b))));
}

/* pmuludq is unsigned: for each negative factor, its product is too large by 2^32 times the other factor. */
NNK__INLINE nnk__vec nnk__rounding_doubling_high_mul(nnk__vec a, nnk__vec b) {
    const __m128i x = nnk__as_i32(a);
    const __m128i y = nnk__as_i32(b);
    const __m128i rounding = _mm_setr_epi32(1 << 30, 0, 1 << 30, 0);
    const __m128i even = _mm_srli_epi64(_mm_add_epi64(_mm_mul_epu32(x, y), rounding), 31);
    const __m128i odd = _mm_srli_epi64(_mm_add_epi64(nnk__multiply_odd_lanes(x, y), rounding), 31);
    const __m128i sign_correction =
        _mm_add_epi32(_mm_and_si128(_mm_srai_epi32(x, 31), y), _mm_and_si128(_mm_srai_epi32(y, 31), x));
    return nnk__from_i32(
        _mm_sub_epi32(nnk__interleave_low_halves(even, odd), _mm_add_epi32(sign_correction, sign_correction)));
}

/* Loads four bytes, and replicates each across its 32-bit lane. */
NNK__INLINE __m128i nnk__load_replicated_bytes(const void *source) {
    __m128i v = _mm_cvtsi32_si128(nnk__read_i32(source));
    v = _mm_unpacklo_epi8(v, v);
    return _mm_unpacklo_epi16(v, v);
}

NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) {
    return nnk__from_i32(_mm_srai_epi32(nnk__load_replicated_bytes(source), 24));
}
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) {
    return nnk__from_i32(_mm_srli_epi32(nnk__load_replicated_bytes(source), 24));
}

NNK__INLINE nnk__vec nnk__load_i16(const void *source) {
    const __m128i v = nnk__load_8_bytes(source);
    return nnk__from_i32(_mm_srai_epi32(_mm_unpacklo_epi16(v, v), 16));
}

NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) {
    const __m128i v = nnk__load_8_bytes(source);
    return nnk__from_i32(_mm_srai_epi16(_mm_unpacklo_epi8(v, v), 8));
}

NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    _mm_storel_epi64((__m128i *)target, _mm_packs_epi32(nnk__as_i32(v), nnk__as_i32(v)));
}

NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    const __m128i narrowed = _mm_packs_epi32(nnk__as_i32(v), nnk__as_i32(v));
    const int32_t bytes =
        _mm_cvtsi128_si32(is_signed ? _mm_packs_epi16(narrowed, narrowed) : _mm_packus_epi16(narrowed, narrowed));
    nnk__memcpy(target, &bytes, sizeof bytes);
}
