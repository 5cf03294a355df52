/* Included ahead of nnk.h, this runs the AVX-VNNI code on an AVX2 processor. The two instructions that it adds are
 * written from Intel's pseudocode. */
#pragma once

#include <immintrin.h>

/* Each lane gains the four products of a's unsigned bytes and b's signed ones, and wraps. */
static inline __m256i emulated_dpbusd_avx_epi32(__m256i accumulators, __m256i a, __m256i b) {
    const __m256i even_a = _mm256_and_si256(a, _mm256_set1_epi16(0xFF)), odd_a = _mm256_srli_epi16(a, 8);
    const __m256i even_b = _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8), odd_b = _mm256_srai_epi16(b, 8);
    return _mm256_add_epi32(accumulators,
                            _mm256_add_epi32(_mm256_madd_epi16(even_a, even_b), _mm256_madd_epi16(odd_a, odd_b)));
}

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpwssd_avx_epi32(accumulators, a, b) _mm256_add_epi32(accumulators, _mm256_madd_epi16(a, b))

#define __AVXVNNI__ 1
