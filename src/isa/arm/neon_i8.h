#pragma once

#include "isa/arm/neon.h"

/* ---- Int8 primitives for NEON, with or without the dot-product extension ---------------------------------------- */

#define NNK__KR 4

NNK__INLINE int8x16_t nnk__as_i8(nnk__vec v) { return vreinterpretq_s8_f32(v); }
NNK__INLINE nnk__vec nnk__from_i8(int8x16_t v) { return vreinterpretq_f32_s8(v); }
NNK__INLINE int16x8_t nnk__as_i16(nnk__vec v) { return vreinterpretq_s16_f32(v); }
NNK__INLINE nnk__vec nnk__from_i16(int16x8_t v) { return vreinterpretq_f32_s16(v); }

NNK__INLINE nnk__vec nnk__load_k_groups(const int8_t *source) { return nnk__load_unaligned(source); }
NNK__INLINE nnk__vec nnk__xor(nnk__vec a, nnk__vec b) { return NNK__INT_OP(veorq_s32, a, b); }

#if NNK__ARM64 && defined(__ARM_FEATURE_DOTPROD)
#include "isa/arm/neon_dotprod.h"
#else
#include "isa/arm/neon_i8_pairs.h"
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
