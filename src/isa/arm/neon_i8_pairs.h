#pragma once

#include "isa/arm/neon.h"

/* ---- The int8 dot product without SDOT --------------------------------------------------------------------------
 *
 * Two products share a 16-bit lane before they are widened, so a vector of K-groups takes three instructions: SMULL,
 * SMLSL and SADALP. The sum of two products overflows int16 if both are -128 * -128, but their difference cannot. So
 * the high pair of inputs in each K-group is stored as ~x, which is -(x + 1), and its products are subtracted.
 */

#if NNK__ARM64
#define NNK__ISA "neon64"
#define NNK__I8_GEMM_TILES(X) X(8, 1) X(4, 1) X(6, 2) X(4, 2) X(5, 3) X(3, 3) X(4, 4) X(2, 4)
#define NNK__I16_GEMM_TILES NNK__F32_GEMM_TILES
#else
#define NNK__ISA "neon"
#define NNK__I8_GEMM_TILES(X) X(4, 1) X(2, 1) X(3, 2) X(2, 2)
/* A 16-bit scalar operand must be in one of the first four Q registers, which limits MR to 4. */
#define NNK__I16_GEMM_TILES(X) X(4, 1) X(2, 1) X(4, 2) X(2, 2)
#endif
#define NNK__INPUT_XOR_MASK 0xffff0000u
#define NNK__INPUT_OFFSET 0x01010000u
#define NNK__HAS_DOT_SHUFFLE 1
#define NNK__HAS_DOT_ROW 1

/* Moves the low pairs of all four K-groups to the low half of the vector, and the high pairs to the high half. */
NNK__INLINE nnk__vec nnk__shuffle_for_dot(nnk__vec v) {
#if NNK__ARM64
    static const uint8_t order[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return nnk__from_i8(vqtbl1q_s8(nnk__as_i8(v), vld1q_u8(order)));
#elif NNK__ARMV7_ASM
    __asm__("vuzp.16 %e0, %f0" : "+w"(v)); /* The intrinsic costs two register copies. */
    return v;
#else
    const int16x4x2_t halves = vuzp_s16(vget_low_s16(nnk__as_i16(v)), vget_high_s16(nnk__as_i16(v)));
    return nnk__from_i16(vcombine_s16(halves.val[0], halves.val[1]));
#endif
}

/* Emits one instruction of the dot product. With intrinsics, gcc copies the register halves and the accumulator. */
#if NNK__GCC_NEON && NNK__ARM64
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) __asm__(arm64 : result : "w"(a), "w"(b))
#elif NNK__ARMV7_ASM
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) __asm__(armv7 : result : "w"(a), "w"(b))
#else
#define NNK__DOT_INSTRUCTION(result, a, b, intrinsic, arm64, armv7) intrinsic
#endif

NNK__INLINE nnk__vec nnk__multiply_low_pairs(nnk__vec a, nnk__vec b) {
    nnk__vec products;
    NNK__DOT_INSTRUCTION("=w"(products), a, b,
                         products = nnk__from_i16(vmull_s8(vget_low_s8(nnk__as_i8(a)), vget_low_s8(nnk__as_i8(b)))),
                         "smull %0.8h, %1.8b, %2.8b", "vmull.s8 %q0, %e1, %e2");
    return products;
}

NNK__INLINE nnk__vec nnk__multiply_subtract_high_pairs(nnk__vec products, nnk__vec a, nnk__vec b) {
    NNK__DOT_INSTRUCTION("+w"(products), a, b,
                         products = nnk__from_i16(
                             vmlsl_s8(nnk__as_i16(products), vget_high_s8(nnk__as_i8(a)), vget_high_s8(nnk__as_i8(b)))),
                         "smlsl2 %0.8h, %1.16b, %2.16b", "vmlsl.s8 %q0, %f1, %f2");
    return products;
}

NNK__INLINE nnk__vec nnk__accumulate_pairwise(nnk__vec acc, nnk__vec products) {
    NNK__DOT_INSTRUCTION("+w"(acc), products, products,
                         acc = nnk__from_i32(vpadalq_s16(nnk__as_i32(acc), nnk__as_i16(products))),
                         "sadalp %0.4s, %1.8h", "vpadal.s16 %q0, %q1");
    return acc;
}

NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec acc) {
    return nnk__accumulate_pairwise(acc, nnk__multiply_subtract_high_pairs(nnk__multiply_low_pairs(x, w), x, w));
}

#define NNK__GET_HALF(v, high) ((high) ? vget_high_s16(nnk__as_i16(v)) : vget_low_s16(nnk__as_i16(v)))

/* Expands X with `lane` as a literal, and with the ARMv7 assembly operands for that lane's two 16-bit halves in `b`. */
#define NNK__DISPATCH_LANE(lane, X)                                                                                    \
    switch (lane) {                                                                                                    \
    case 0: X(0, "%e[b][0]", "%e[b][1]"); break;                                                                       \
    case 1: X(1, "%e[b][2]", "%e[b][3]"); break;                                                                       \
    case 2: X(2, "%f[b][0]", "%f[b][1]"); break;                                                                       \
    default: X(3, "%f[b][2]", "%f[b][3]");                                                                             \
    }

#if NNK__ARM64
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    low_pairs = nnk__from_i16(vdupq_laneq_s16(nnk__as_i16(b), 2 * (lane)));                                            \
    high_pairs = nnk__from_i16(vdupq_laneq_s16(nnk__as_i16(b), 2 * (lane) + 1))
#elif NNK__ARMV7_ASM
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    __asm__("vdup.16 %e0, " low_operand "\n\tvdup.16 %f0, " high_operand : "=&w"(low_pairs) : [b] "w"(b))
#else
#define NNK__BROADCAST_PAIRS(lane, low_operand, high_operand)                                                          \
    low_pairs = nnk__from_i16(vcombine_s16(vdup_lane_s16(NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2),                \
                                           vdup_lane_s16(NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2 + 1)))
#endif

/* Cores without SDOT mostly execute in order, so each instruction is issued for the whole row before the one that
 * depends on it. On ARMv7, `low_pairs` holds the low pairs in its low half and the high pairs in its high half. */
NNK__INLINE void nnk__dot_row(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars b, int lane, bool is_transposed) {
    (void)is_transposed;
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): not every compiler sees that each case sets them */
    nnk__vec low_pairs = b, high_pairs = b;
    nnk__vec products[4];
    /* Without this barrier, clang hoists the broadcasts of all rows. */
    if (NNK__ARM64 && !NNK__GCC_NEON) b = nnk__scheduling_barrier(b);
    NNK__DISPATCH_LANE(lane, NNK__BROADCAST_PAIRS)
    NNK__FOR_UNROLLED(i, n) products[i] = nnk__scheduling_barrier(nnk__multiply_low_pairs(row[i], low_pairs));
    NNK__FOR_UNROLLED(i, n)
        products[i] = nnk__scheduling_barrier(
            nnk__multiply_subtract_high_pairs(products[i], row[i], NNK__ARM64 ? high_pairs : low_pairs));
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__accumulate_pairwise(acc[i], products[i]);
}

/* ---- The int16 dot product: SMLAL by one 16-bit lane at a time -------------------------------------------------- */

#define NNK__HAS_I16_DOT 1
#define NNK__HAS_I16_GEMM 1

NNK__INLINE nnk__vec nnk__add_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vaddq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}
NNK__INLINE nnk__vec nnk__sub_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vsubq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}
NNK__INLINE nnk__vec nnk__mul_i16(nnk__vec a, nnk__vec b) {
    return nnk__from_i16(vmulq_s16(nnk__as_i16(a), nnk__as_i16(b)));
}

/* The signs turn each stored ~x into x + 1, the value that the zero-point correction assumes. */
NNK__INLINE nnk__vec nnk__load_inputs_i16(const nnk__lane *source) {
    static const int8_t signs[8] = {1, 1, -1, -1, 1, 1, -1, -1};
    return nnk__from_i16(vmull_s8(vld1_s8((const int8_t *)source), vld1_s8(signs)));
}

/* The low half of the result holds the first value of all four pairs, and the high half the second. */
NNK__INLINE nnk__vec nnk__widen_weights(nnk__vec v, int half) {
    const int16x4_t pairs = NNK__GET_HALF(v, half);
    return nnk__from_i16(vcombine_s16(vshr_n_s16(vshl_n_s16(pairs, 8), 8), vshr_n_s16(pairs, 8)));
}

#if NNK__GCC_NEON && NNK__ARM64
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    if (!half) __asm__("smlal %0.4s, %1.4h, %2.h[2 * " #lane "]" : "+w"(acc) : "w"(a), "x"(b));                        \
    if (half) __asm__("smlal2 %0.4s, %1.8h, %2.h[2 * " #lane " + 1]" : "+w"(acc) : "w"(a), "x"(b))
#elif NNK__ARMV7_ASM
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    if (!half) __asm__("vmlal.s16 %q0, %e1, " low_operand : "+w"(acc) : "w"(a), [b] "x"(b));                           \
    if (half) __asm__("vmlal.s16 %q0, %f1, " high_operand : "+w"(acc) : "w"(a), [b] "x"(b))
#else
#define NNK__MLAL_HALF(lane, half)                                                                                     \
    vmlal_lane_s16(nnk__as_i32(acc), NNK__GET_HALF(a, half), NNK__GET_HALF(b, (lane) / 2), (lane) % 2 * 2 + (half))
#define NNK__MLAL_LANE(lane, low_operand, high_operand)                                                                \
    acc = nnk__from_i32(half ? NNK__MLAL_HALF(lane, 1) : NNK__MLAL_HALF(lane, 0))
#endif

NNK__INLINE nnk__vec nnk__multiply_add_i16_half(nnk__vec acc, nnk__vec a, nnk__scalars b, int lane, int half) {
    NNK__DISPATCH_LANE(lane, NNK__MLAL_LANE)
    return acc;
}

NNK__INLINE void nnk__dot_row_i16(nnk__vec *acc, const nnk__vec *row, int n, nnk__scalars b, int lane) {
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__scheduling_barrier(nnk__multiply_add_i16_half(acc[i], row[i], b, lane, 0));
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__multiply_add_i16_half(acc[i], row[i], b, lane, 1);
}
