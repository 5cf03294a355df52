/* Generated from src/ by `make headers`. Edit the files there. */
/* nnk_avx.h - nnk's vector code for x86 (SSE2, AVX2, AVX-512). MIT licence: see the end of nnk.h.
 *
 * Keep this file beside nnk.h, which includes it when the compiler targets such a processor.
 */
#ifndef NNK__TARGET_INTERFACE
#include "nnk.h"
#elif NNK__TARGET_INTERFACE != 1
#error "nnk.h and nnk_avx.h come from different releases"
#else

/* g++ 12 warns about the undefined operands inside its own AVX-512 intrinsics (gcc bug 105593). */
#if defined(__cplusplus) && defined(__AVX512F__) && defined(__GNUC__) && __GNUC__ == 12
#define NNK__SUPPRESSES_INTRINSIC_WARNINGS
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#if defined(__AVX2__) || defined(__FMA__)
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif

/* The AVX-512 code requires these four extensions. With only some of them, the AVX2 code is used. */
#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
#define NNK__X86_AVX512 1
#else
#define NNK__X86_AVX512 0
#endif

/* AVX-512 implies FMA and F16C for 512-bit vectors only. MSVC's /arch:AVX2 enables both but defines neither macro. */
#if NNK__X86_AVX512 || (defined(__AVX2__) && (defined(__F16C__) || (defined(_MSC_VER) && !defined(__clang__))))
#define NNK__HAS_F16_CONVERT 1
#else
#define NNK__HAS_F16_CONVERT 0
#endif
#if NNK__X86_AVX512 || defined(__FMA__) || (defined(__AVX2__) && defined(_MSC_VER) && !defined(__clang__))
#define NNK__X86_FMA 1
#else
#define NNK__X86_FMA 0
#endif

/* Applies the integer intrinsic `name`, at the target's vector width, to two nnk__vec. */
#define NNK__INT_OP(name, a, b) nnk__from_i32(NNK__X86(name)(nnk__as_i32(a), nnk__as_i32(b)))

NNK__INLINE __m128i nnk__load_8_bytes(const void *source) { return _mm_loadl_epi64((const __m128i *)source); }
NNK__INLINE __m128i nnk__load_16_bytes(const void *source) { return _mm_loadu_si128((const __m128i *)source); }

/* Stores the first `count` lanes of `block`, for count < 4. SSE2 has no masked store, and AVX2's takes about 12 cycles
 * on AMD cores. */
NNK__INLINE void nnk__store_partial_128(nnk__lane *target, __m128 block, nnk__index count) {
    if (count & 2) {
        _mm_storel_epi64((__m128i *)(void *)target, _mm_castps_si128(block));
        block = _mm_movehl_ps(block, block);
    }
    if (count & 1) _mm_store_ss(target + (count & 2), block);
}

/* ---- x86 vector primitives that are the same at every width. isa/portable/vector.h specifies them --------------- */

#if NNK__X86_AVX512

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

#elif defined(__AVX2__)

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

#else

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

#ifdef NNK__SUPPRESSES_INTRINSIC_WARNINGS
#pragma GCC diagnostic pop
#endif

#endif
