#pragma once

#include "isa/x86/base.h"

/* ---- AVX2: 16 registers of 8 lanes ------------------------------------------------------------------------------ */

#ifdef __AVXVNNI__
#define NNK__ISA "avx2-vnni"
#define NNK__KR 4
#define NNK__X86_VNNI(name) _mm256_##name##_avx_epi32
#define nnk__load_half_vector nnk__load_16_bytes
#else
#define NNK__ISA "avx2"
#define NNK__KR 2
#endif
#define NNK__LANES 8
#define NNK__X86(name) _mm256_##name
#define NNK__F32_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2) X(4, 3) X(3, 3)
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2)
#define NNK__DWCONV_OUTPUTS 8

typedef __m256 nnk__vec;

NNK__INLINE __m256i nnk__as_i32(nnk__vec v) { return _mm256_castps_si256(v); }
NNK__INLINE nnk__vec nnk__from_i32(__m256i v) {
    NNK__OPTIMIZATION_BARRIER("+v", v);
    return _mm256_castsi256_ps(v);
}
NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return _mm_cvtss_f32(_mm256_castps256_ps128(v)); }

NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_maskload_ps(source, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    __m128 block = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(target, block);
        block = _mm256_extractf128_ps(v, 1);
    }
    nnk__store_partial_128(target + (count & 4), block, count);
}

NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return _mm256_blendv_ps(if_false, if_true, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

NNK__INLINE nnk__vec nnk__shuffle_xor_blocks(nnk__vec v, int distance) {
    (void)distance;
    return _mm256_permute2f128_ps(v, v, 1);
}

NNK__INLINE void nnk__transpose_blocks(nnk__vec *v) {
    const nnk__vec low_blocks = _mm256_permute2f128_ps(v[0], v[1], 0x20);
    v[1] = _mm256_permute2f128_ps(v[0], v[1], 0x31);
    v[0] = low_blocks;
}

NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) {
    const __m256i pairs = nnk__as_i32(_mm256_shuffle_ps(a, b, _MM_SHUFFLE(3, 1, 2, 0)));
    return nnk__from_i32(_mm256_permute4x64_epi64(pairs, _MM_SHUFFLE(3, 1, 2, 0)));
}

#define NNK__HAS_PERMUTE 1

NNK__INLINE nnk__vec nnk__permute(nnk__vec v, nnk__vec lanes) {
    return _mm256_permutevar8x32_ps(v, nnk__as_i32(lanes));
}

NNK__INLINE nnk__vec nnk__load_blocks(const nnk__lane *source, nnk__index stride) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(source)), _mm_loadu_ps(source + stride), 1);
}

NNK__INLINE void nnk__store_blocks(nnk__lane *target, nnk__index stride, nnk__vec v) {
    _mm_storeu_ps(target, _mm256_castps256_ps128(v));
    _mm_storeu_ps(target + stride, _mm256_extractf128_ps(v, 1));
}

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return _mm256_blendv_ps(if_false, if_true, NNK__INT_OP(cmpgt_epi32, b, a));
}

NNK__INLINE nnk__vec nnk__blend_even_odd(nnk__vec even, nnk__vec odd) { return _mm256_blend_ps(even, odd, 0xaa); }

/* avx512.h documents the next three functions. */
NNK__INLINE nnk__vec nnk__interleave_odd_lanes(nnk__vec a, nnk__vec b) {
    return nnk__blend_even_odd(_mm256_movehdup_ps(a), b);
}
NNK__INLINE nnk__vec nnk__distribute_lanes_to_blocks(nnk__vec v) {
    return _mm256_permutevar8x32_ps(v, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}
NNK__INLINE nnk__vec nnk__collect_lanes_from_blocks(nnk__vec v) {
    return _mm256_permutevar8x32_ps(v, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

NNK__INLINE uintptr_t nnk__store_quarters(uintptr_t target, uintptr_t stride, nnk__vec v) {
    const __m128 halves[2] = {_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1)};
    NNK__FOR_UNROLLED(i, 2) {
        _mm_storel_epi64((__m128i *)target, _mm_castps_si128(halves[i]));
        _mm_storel_epi64((__m128i *)(target + stride), _mm_castps_si128(_mm_movehl_ps(halves[i], halves[i])));
        target += 2 * stride;
    }
    return target;
}

NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) {
    return nnk__from_i32(_mm256_cvtepi8_epi32(nnk__load_8_bytes(source)));
}
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) {
    return nnk__from_i32(_mm256_cvtepu8_epi32(nnk__load_8_bytes(source)));
}
NNK__INLINE nnk__vec nnk__load_i16(const void *source) {
    return nnk__from_i32(_mm256_cvtepi16_epi32(nnk__load_16_bytes(source)));
}

NNK__INLINE __m128i nnk__narrow_to_i16(nnk__vec v) {
    return _mm_packs_epi32(_mm256_castsi256_si128(nnk__as_i32(v)), _mm256_extracti128_si256(nnk__as_i32(v), 1));
}

NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    _mm_storeu_si128((__m128i *)target, nnk__narrow_to_i16(v));
}

NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    const __m128i narrowed = nnk__narrow_to_i16(v);
    _mm_storel_epi64((__m128i *)target,
                     is_signed ? _mm_packs_epi16(narrowed, narrowed) : _mm_packus_epi16(narrowed, narrowed));
}

#if NNK__KR == 2
NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) {
    return nnk__from_i32(_mm256_cvtepi8_epi16(nnk__load_16_bytes(source)));
}
#endif

#if NNK__HAS_F16_CONVERT
NNK__INLINE nnk__vec nnk__load_f16(const void *source) { return _mm256_cvtph_ps(nnk__load_16_bytes(source)); }
NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    _mm_storeu_si128((__m128i *)target, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
#endif
