#pragma once

#include "isa/arm/neon.h"

/* ---- The int8 dot product with SDOT, and with SMMLA if the i8mm extension is present ---------------------------- */

#define NNK__HAS_DOT_SHUFFLE 0
#define NNK__HAS_DOT_ROW 1

/* gcc copies an accumulator that is cast between float and integer vectors, so it gets inline assembly. */
#if NNK__GCC_NEON
#define NNK__ACCUMULATE(acc, a, b, intrinsic, assembly) __asm__(assembly : "+w"(acc) : "w"(a), "w"(b))
#else
#define NNK__ACCUMULATE(acc, a, b, intrinsic, assembly) acc = nnk__from_i32(intrinsic)
#endif

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    NNK__ACCUMULATE(acc, x, w, vdotq_s32(nnk__as_i32(acc), nnk__as_i8(x), nnk__as_i8(w)), "sdot %0.4s, %1.16b, %2.16b");
    return acc;
}

/* The lane index of SDOT must be a literal. */
#define NNK__DOT_LANE(literal_lane)                                                                                    \
    if (lane == (literal_lane))                                                                                        \
    NNK__ACCUMULATE(acc, a, b, vdotq_laneq_s32(nnk__as_i32(acc), nnk__as_i8(a), nnk__as_i8(b), literal_lane),          \
                    "sdot %0.4s, %1.16b, %2.4b[" #literal_lane "]")

NNK__INLINE void nnk__dot_row(nnk__vec *row_acc, const nnk__vec *row, int n, nnk__scalars b, int lane,
                              bool is_transposed) {
    (void)is_transposed;
    NNK__FOR_UNROLLED(i, n) {
        nnk__vec acc = row_acc[i];
        const nnk__vec a = row[i];
        NNK__DOT_LANE(0);
        NNK__DOT_LANE(1);
        NNK__DOT_LANE(2);
        NNK__DOT_LANE(3);
        row_acc[i] = acc;
    }
}

#ifdef __ARM_FEATURE_MATMUL_INT8
#define NNK__ISA "neon64-i8mm"
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(8, 2) X(4, 2) X(6, 3) X(4, 3)
#define NNK__HAS_MMLA 1

/* SMMLA multiplies 2 rows by 2 columns over 2 K-groups. So `top` accumulates columns 0 and 1 of both rows, and `bottom`
 * columns 2 and 3. The compiler shares the ZIP instructions between calls that share an operand. */
NNK__INLINE void nnk__mmla_2x2(nnk__vec *top, nnk__vec *bottom, const nnk__scalars *rows, int lane, nnk__vec b0,
                               nnk__vec b1) {
    const float64x2_t row0 = vreinterpretq_f64_f32(rows[0]);
    const float64x2_t row1 = vreinterpretq_f64_f32(rows[1]);
    const nnk__vec a = vreinterpretq_f32_f64(lane ? vzip2q_f64(row0, row1) : vzip1q_f64(row0, row1));
    const nnk__vec left = vzip1q_f32(b0, b1);
    const nnk__vec right = vzip2q_f32(b0, b1);
    NNK__ACCUMULATE(*top, a, left, vmmlaq_s32(nnk__as_i32(*top), nnk__as_i8(a), nnk__as_i8(left)),
                    "smmla %0.4s, %1.16b, %2.16b");
    NNK__ACCUMULATE(*bottom, a, right, vmmlaq_s32(nnk__as_i32(*bottom), nnk__as_i8(a), nnk__as_i8(right)),
                    "smmla %0.4s, %1.16b, %2.16b");
}

NNK__INLINE void nnk__deinterleave_mmla(nnk__vec *top, nnk__vec *bottom) {
    const float64x2_t left = vreinterpretq_f64_f32(*top);
    const float64x2_t right = vreinterpretq_f64_f32(*bottom);
    *top = vreinterpretq_f32_f64(vzip1q_f64(left, right));
    *bottom = vreinterpretq_f32_f64(vzip2q_f64(left, right));
}
#else
#define NNK__ISA "neon64-dotprod"
#define NNK__I8_GEMM_TILES NNK__F32_GEMM_TILES
#endif
