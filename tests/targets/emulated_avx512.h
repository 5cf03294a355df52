/* Included ahead of nnk.h, this runs the AVX-512 code on an AVX2 processor. SIMDe supplies most intrinsics, and the
 * rest are written here from Intel's pseudocode. It tests nnk's logic at 16 lanes, not the compiler's AVX-512 output.
 */
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* Lanes that are masked off are never touched, so that guard pages mean what they do on hardware. */
static inline simde__m512 emulated_maskz_loadu_ps(simde__mmask16 mask, const float *source) {
    float lanes[16];
    for (int i = 0; i < 16; i++) lanes[i] = mask >> i & 1 ? source[i] : 0;
    return simde_mm512_loadu_ps(lanes);
}

static inline void emulated_mask_storeu_ps(float *destination, simde__mmask16 mask, simde__m512 v) {
    float lanes[16];
    simde_mm512_storeu_ps(lanes, v);
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) destination[i] = lanes[i];
}

static inline simde__m512i emulated_maskz_loadu_epi8(uint64_t mask, const void *source) {
    char bytes[64];
    for (int i = 0; i < 64; i++) bytes[i] = mask >> i & 1 ? ((const char *)source)[i] : 0;
    return simde_mm512_loadu_si512(bytes);
}

static inline void emulated_mask_storeu_epi8(void *destination, uint64_t mask, const void *vector) {
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1) ((char *)destination)[i] = ((const char *)vector)[i];
}

static inline simde__m512 emulated_shuffle_f32x4(simde__m512 a, simde__m512 b, int selector) {
    float concatenated[32], lanes[16];
    simde_mm512_storeu_ps(concatenated, a);
    simde_mm512_storeu_ps(concatenated + 16, b);
    for (int i = 0; i < 16; i++) lanes[i] = concatenated[i / 8 * 16 + (selector >> i / 4 * 2 & 3) * 4 + i % 4];
    return simde_mm512_loadu_ps(lanes);
}

/* Converts 16 lanes as C does: by extending them, or by dropping their high bits. */
#define EMULATE_CONVERSION(name, to_vector, to_lane, from_vector, from_lane)                                           \
    static inline to_vector emulated_##name(from_vector v) {                                                           \
        union {                                                                                                        \
            from_vector vector;                                                                                        \
            from_lane lanes[16];                                                                                       \
        } source = {v};                                                                                                \
        union {                                                                                                        \
            to_vector vector;                                                                                          \
            to_lane lanes[16];                                                                                         \
        } destination;                                                                                                 \
        for (int i = 0; i < 16; i++) destination.lanes[i] = (to_lane)source.lanes[i];                                  \
        return destination.vector;                                                                                     \
    }

EMULATE_CONVERSION(cvtepi8_epi32, simde__m512i, int32_t, __m128i, int8_t)
EMULATE_CONVERSION(cvtepu8_epi32, simde__m512i, int32_t, __m128i, uint8_t)
EMULATE_CONVERSION(cvtepi16_epi32, simde__m512i, int32_t, __m256i, int16_t)
EMULATE_CONVERSION(cvtepi32_epi8, __m128i, uint8_t, simde__m512i, uint32_t)

/* The rest are AVX2's instruction on each half. */
typedef union emulated_halves {
    simde__m512 vector;
    simde__m512i int_vector;
    __m256 halves[2];
    __m256i ints[2];
} emulated_halves;

static inline simde__m512 emulated_cvtepi32_ps(simde__m512i v) {
    const emulated_halves source = {.int_vector = v};
    return (emulated_halves){.halves = {_mm256_cvtepi32_ps(source.ints[0]), _mm256_cvtepi32_ps(source.ints[1])}}.vector;
}

static inline simde__m512i emulated_cvttps_epi32(simde__m512 v) {
    const emulated_halves source = {v};
    return (emulated_halves){.ints = {_mm256_cvttps_epi32(source.halves[0]), _mm256_cvttps_epi32(source.halves[1])}}
        .int_vector;
}

static inline simde__m512i emulated_srav_epi32(simde__m512i v, simde__m512i bits) {
    const emulated_halves a = {.int_vector = v}, b = {.int_vector = bits};
    return (emulated_halves){.ints = {_mm256_srav_epi32(a.ints[0], b.ints[0]), _mm256_srav_epi32(a.ints[1], b.ints[1])}}
        .int_vector;
}

static inline simde__m512 emulated_cvtph_ps(__m256i v) {
    const __m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(v)),
                 high = _mm256_cvtph_ps(_mm256_extracti128_si256(v, 1));
    return (emulated_halves){.halves = {low, high}}.vector;
}

/* Only with every lane set, and rounding to nearest. */
static inline __m256i emulated_maskz_cvtps_ph(simde__mmask16 mask, simde__m512 v, int rounding) {
    const emulated_halves source = {v};
    if (mask != 0xFFFF || rounding & 7) __builtin_trap();
    return _mm256_set_m128i(_mm256_cvtps_ph(source.halves[1], 0), _mm256_cvtps_ph(source.halves[0], 0));
}

#undef _mm512_madd_epi16 /* SIMDe 0.7.4 gives this alias four arguments */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#undef _mm512_cvtph_ps
#undef _mm512_maskz_cvtps_ph
#undef _mm512_shuffle_f32x4
#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtepi16_epi32 emulated_cvtepi16_epi32
#define _mm512_cvtepi32_epi8 emulated_cvtepi32_epi8
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_cvttps_epi32 emulated_cvttps_epi32
#define _mm512_srav_epi32 emulated_srav_epi32
#define _mm512_srai_epi32(v, bits) emulated_srav_epi32(v, simde_mm512_set1_epi32(bits))
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_maskz_cvtps_ph emulated_maskz_cvtps_ph
#define _mm512_maskz_loadu_ps emulated_maskz_loadu_ps
#define _mm512_mask_storeu_ps emulated_mask_storeu_ps
#define _mm512_shuffle_f32x4 emulated_shuffle_f32x4
#define _mm512_maskz_loadu_epi8 emulated_maskz_loadu_epi8
#define _mm_mask_storeu_epi8(destination, mask, v) emulated_mask_storeu_epi8(destination, mask, (__m128i[]){v})
#define _mm256_mask_storeu_epi8(destination, mask, v) emulated_mask_storeu_epi8(destination, mask, (__m256i[]){v})
#define _mm512_mask_storeu_epi8(destination, mask, v) emulated_mask_storeu_epi8(destination, mask, (simde__m512i[]){v})
#define _mm512_cvtepu8_epi16(v) simde_mm512_and_si512(simde_mm512_cvtepi8_epi16(v), simde_mm512_set1_epi16(0xFF))
#undef _mm512_dpwssd_epi32
#define _mm512_dpwssd_epi32(accumulators, a, b) simde_mm512_add_epi32(accumulators, simde_mm512_madd_epi16(a, b))
#define _mm512_mask_movehdup_ps(passthrough, mask, v)                                                                  \
    simde_mm512_mask_blend_ps(mask, passthrough, simde_mm512_shuffle_ps(v, v, 0xF5))

/* nnk's empty asm statements pin a vector in a register, and none here is wide enough. */
#define __asm__(...)

#define __AVX512F__ 1
#define __AVX512VL__ 1
#define __AVX512BW__ 1
#define __AVX512DQ__ 1
#ifdef EMULATE_VNNI
#define __AVX512VNNI__ 1
#endif
