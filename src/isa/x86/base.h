#pragma once

#include "core/arithmetic.h"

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
