#pragma once

#include "isa/x86/base.h"

/* ---- AVX-512: 32 registers of 16 lanes -------------------------------------------------------------------------- */

#ifdef __AVX512VNNI__
#define NNK__ISA "avx512-vnni"
#define NNK__KR 4
#define NNK__X86_VNNI(name) _mm512_##name##_epi32
#define nnk__load_half_vector nnk__load_32_bytes
#else
#define NNK__ISA "avx512"
#define NNK__KR 2
#endif
#define NNK__LANES 16
#define NNK__X86(name) _mm512_##name
/* A GEMM microkernel keeps a pointer to each row of A, so the general-purpose registers limit MR to 8. */
#define NNK__F32_GEMM_TILES(X) X(8, 1) X(4, 1) X(8, 2) X(4, 2) X(8, 3) X(4, 3) X(6, 4) X(4, 4)
#define NNK__I8_GEMM_TILES NNK__F32_GEMM_TILES
#define NNK__DWCONV_OUTPUTS 8
#define NNK__REQUANTIZES_ACROSS_CHANNELS 1

typedef __m512 nnk__vec;

NNK__INLINE __m512i nnk__as_i32(nnk__vec v) { return _mm512_castps_si512(v); }
NNK__INLINE nnk__vec nnk__from_i32(__m512i v) {
    NNK__OPTIMIZATION_BARRIER("+v", v);
    return _mm512_castsi512_ps(v);
}
NNK__INLINE float nnk__get_first_lane(nnk__vec v) { return _mm_cvtss_f32(_mm512_castps512_ps128(v)); }
NNK__INLINE __mmask16 nnk__make_lane_mask(nnk__index count) { return (__mmask16)((1u << count) - 1); }

NNK__INLINE nnk__vec nnk__load_partial(const nnk__lane *source, nnk__index count) {
    return _mm512_maskz_loadu_ps(nnk__make_lane_mask(count), source);
}

NNK__INLINE void nnk__store_partial(nnk__lane *target, nnk__vec v, nnk__index count) {
    _mm512_mask_storeu_ps(target, nnk__make_lane_mask(count), v);
}

#define NNK__HAS_BYTE_MASK 1

NNK__INLINE nnk__vec nnk__load_bytes_partial(const void *source, nnk__index count) {
    return nnk__from_i32(_mm512_maskz_loadu_epi8(((uint64_t)1 << count) - 1, source));
}

NNK__INLINE void nnk__store_bytes_partial(void *target, nnk__vec v, nnk__index count) {
    _mm512_mask_storeu_epi8(target, ((uint64_t)1 << count) - 1, nnk__as_i32(v));
}

/* The load is no wider than the store that may just have written `source`, so that store forwarding works. */
NNK__INLINE void nnk__copy_bytes_partial(void *target, const void *source, nnk__index count) {
    if (count < 16)
        _mm_mask_storeu_epi8(target, nnk__make_lane_mask(count), nnk__load_16_bytes(source));
    else
        _mm256_mask_storeu_epi8(target, (1u << count) - 1, _mm256_loadu_si256((const __m256i *)source));
}

NNK__INLINE nnk__vec nnk__select_lt(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), if_false, if_true);
}

NNK__INLINE nnk__vec nnk__shuffle_xor_blocks(nnk__vec v, int distance) {
    if (distance == 4) return _mm512_shuffle_f32x4(v, v, _MM_SHUFFLE(2, 3, 0, 1));
    return _mm512_shuffle_f32x4(v, v, _MM_SHUFFLE(1, 0, 3, 2));
}

NNK__INLINE void nnk__transpose_blocks(nnk__vec *v) {
    nnk__vec even[2], odd[2];
    NNK__FOR_UNROLLED(i, 2) {
        even[i] = _mm512_shuffle_f32x4(v[2 * i], v[2 * i + 1], _MM_SHUFFLE(2, 0, 2, 0));
        odd[i] = _mm512_shuffle_f32x4(v[2 * i], v[2 * i + 1], _MM_SHUFFLE(3, 1, 3, 1));
    }
    v[0] = _mm512_shuffle_f32x4(even[0], even[1], _MM_SHUFFLE(2, 0, 2, 0));
    v[1] = _mm512_shuffle_f32x4(odd[0], odd[1], _MM_SHUFFLE(2, 0, 2, 0));
    v[2] = _mm512_shuffle_f32x4(even[0], even[1], _MM_SHUFFLE(3, 1, 3, 1));
    v[3] = _mm512_shuffle_f32x4(odd[0], odd[1], _MM_SHUFFLE(3, 1, 3, 1));
}

NNK__INLINE nnk__vec nnk__deinterleave_even(nnk__vec a, nnk__vec b) {
    return _mm512_permutex2var_ps(a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 17, 19, 21, 23, 25, 27, 29, 31), b);
}

#define NNK__HAS_PERMUTE 1

NNK__INLINE nnk__vec nnk__permute(nnk__vec v, nnk__vec lanes) { return _mm512_permutexvar_ps(nnk__as_i32(lanes), v); }

NNK__INLINE nnk__vec nnk__load_blocks(const nnk__lane *source, nnk__index stride) {
    nnk__vec v = _mm512_castps128_ps512(_mm_loadu_ps(source));
    v = _mm512_insertf32x4(v, _mm_loadu_ps(source + stride), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps(source + 2 * stride), 2);
    return _mm512_insertf32x4(v, _mm_loadu_ps(source + 3 * stride), 3);
}

NNK__INLINE nnk__vec nnk__select_lt_i32(nnk__vec a, nnk__vec b, nnk__vec if_true, nnk__vec if_false) {
    return _mm512_mask_blend_ps(_mm512_cmpgt_epi32_mask(nnk__as_i32(b), nnk__as_i32(a)), if_false, if_true);
}

NNK__INLINE nnk__vec nnk__blend_even_odd(nnk__vec even, nnk__vec odd) {
    return _mm512_mask_blend_ps(0xaaaa, even, odd);
}

/* Returns a[1], b[1], a[3], b[3], and so on. */
NNK__INLINE nnk__vec nnk__interleave_odd_lanes(nnk__vec a, nnk__vec b) { return _mm512_mask_movehdup_ps(b, 0x5555, a); }

/* The pack and unpack instructions work within 128-bit blocks. The first function distributes the lanes round-robin to
 * the blocks, and the second is its inverse. */
NNK__INLINE nnk__vec nnk__distribute_lanes_to_blocks(nnk__vec v) {
    return _mm512_permutexvar_ps(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), v);
}
NNK__INLINE nnk__vec nnk__collect_lanes_from_blocks(nnk__vec v) { return nnk__distribute_lanes_to_blocks(v); }

NNK__INLINE uintptr_t nnk__store_quarters(uintptr_t target, uintptr_t stride, nnk__vec v) {
    _mm_storeu_ps((float *)target, _mm512_castps512_ps128(v));
    _mm_storeu_ps((float *)(target + stride), _mm512_extractf32x4_ps(v, 1));
    _mm_storeu_ps((float *)(target + 2 * stride), _mm512_extractf32x4_ps(v, 2));
    _mm_storeu_ps((float *)(target + 3 * stride), _mm512_extractf32x4_ps(v, 3));
    return target + 4 * stride;
}

NNK__INLINE void nnk__store_blocks(nnk__lane *target, nnk__index stride, nnk__vec v) {
    nnk__store_quarters((uintptr_t)target, (uintptr_t)stride * sizeof *target, v);
}

NNK__INLINE __m256i nnk__load_32_bytes(const void *source) { return _mm256_loadu_si256((const __m256i *)source); }
NNK__INLINE nnk__vec nnk__load_i8(const int8_t *source) {
    return nnk__from_i32(_mm512_cvtepi8_epi32(nnk__load_16_bytes(source)));
}
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *source) {
    return nnk__from_i32(_mm512_cvtepu8_epi32(nnk__load_16_bytes(source)));
}
NNK__INLINE nnk__vec nnk__load_i16(const void *source) {
    return nnk__from_i32(_mm512_cvtepi16_epi32(nnk__load_32_bytes(source)));
}
NNK__INLINE nnk__vec nnk__load_f16(const void *source) { return _mm512_cvtph_ps(nnk__load_32_bytes(source)); }

NNK__INLINE void nnk__store_i16(void *target, nnk__vec v) {
    _mm256_storeu_si256((__m256i *)target, _mm512_cvtsepi32_epi16(nnk__as_i32(v)));
}
NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    _mm256_storeu_si256((__m256i *)target, _mm512_maskz_cvtps_ph(0xffff, v, _MM_FROUND_TO_NEAREST_INT));
}

NNK__INLINE void nnk__store_bytes(void *target, nnk__vec v, bool is_signed) {
    (void)is_signed;
    _mm_storeu_si128((__m128i *)target, _mm512_cvtepi32_epi8(nnk__as_i32(v)));
}

#if NNK__KR == 2
NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) {
    return nnk__from_i32(_mm512_cvtepi8_epi16(nnk__load_32_bytes(source)));
}
#endif
