#pragma once

#include "core/arithmetic.h"

#include <arm_neon.h>

/* ---- NEON loads and stores with a register post-increment, for gcc ----------------------------------------------
 *
 * One LD1 or ST1 transfers several vectors and advances the address, but gcc emits that form only for constant strides.
 */

#define NNK__HAS_POST_INCREMENT 1

/* The assembly that transfers 1 to 4 consecutive registers, where `op` is "ld" or "st", and that stores one lane. */
#ifdef __aarch64__
#define NNK__TRANSFER_1(op) op "1 {%[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_2(op) op "1 {%S[v].4s - %T[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_3(op) op "1 {%S[v].4s - %U[v].4s}, [%[address]], %[stride]"
#define NNK__TRANSFER_4(op) op "1 {%S[v].4s - %V[v].4s}, [%[address]], %[stride]"
#define NNK__TUPLE_SIZES(X) X(2) X(3) X(4)
#define NNK__MAX_TUPLE_SIZE 4
#define NNK__STORE_LANE_0 "st1 {%[v].s}[0]"
#define NNK__STORE_LANE_1 "st1 {%[v].s}[1]"
#define NNK__STORE_LANE_2 "st1 {%[v].s}[2]"
#define NNK__STORE_LANE_3 "st1 {%[v].s}[3]"
#else
#define NNK__TRANSFER_1(op) "v" op "1.32 %h[v], [%[address]], %[stride]"
#define NNK__TRANSFER_2(op) NNK__TRANSFER_1(op)
#define NNK__TUPLE_SIZES(X) X(2)
#define NNK__MAX_TUPLE_SIZE 2
#define NNK__STORE_LANE_0 "vst1.32 {%e[v][0]}"
#define NNK__STORE_LANE_1 "vst1.32 {%e[v][1]}"
#define NNK__STORE_LANE_2 "vst1.32 {%f[v][0]}"
#define NNK__STORE_LANE_3 "vst1.32 {%f[v][1]}"
#endif

/* A memory operand that tells the compiler which bytes the assembly accesses. */
#define NNK__MEMORY_OPERAND(address, byte_count) (*(char (*)[byte_count])(address))

/* These macros use the caller's variables `source` or `target`, `stride`, `v` and `n`. */
#define NNK__STORE_AND_ADVANCE(assembly, value, byte_count)                                                            \
    __asm__ volatile(assembly                                                                                          \
                     : [address] "+r"(target), "=m"(NNK__MEMORY_OPERAND(target, byte_count))                           \
                     : [v] "w"(value), [stride] "r"(stride))
#define NNK__STORE_LANE(lane) NNK__STORE_AND_ADVANCE(NNK__STORE_LANE_##lane ", [%[address]], %[stride]", v, 4)

#define NNK__LOAD_AND_ADVANCE(count, result)                                                                           \
    __asm__ volatile(NNK__TRANSFER_##count("ld")                                                                       \
                     : [v] "=w"(result), [address] "+r"(source)                                                        \
                     : [stride] "r"(stride), "m"(NNK__MEMORY_OPERAND(source, 16 * (count))))
#define NNK__LOAD_TUPLE_CASE(count)                                                                                    \
    if (n == (count)) {                                                                                                \
        float32x4x##count##_t tuple;                                                                                   \
        NNK__LOAD_AND_ADVANCE(count, tuple);                                                                           \
        NNK__FOR_UNROLLED(i, count) v[i] = tuple.val[i];                                                               \
    }

/* Loads n <= NNK__MAX_TUPLE_SIZE vectors with one instruction. */
NNK__INLINE uintptr_t nnk__load_tuple(float32x4_t *v, int n, uintptr_t source, uintptr_t stride) {
    if (n == 1) NNK__LOAD_AND_ADVANCE(1, *v);
    NNK__TUPLE_SIZES(NNK__LOAD_TUPLE_CASE)
    return source;
}

NNK__INLINE uintptr_t nnk__load_post_increment(float32x4_t *v, int n, uintptr_t source, uintptr_t stride) {
    const int first_count = n > NNK__MAX_TUPLE_SIZE ? n / 2 : 0;
    if (first_count) source = nnk__load_tuple(v, first_count, source, first_count * sizeof *v);
    return nnk__load_tuple(v + first_count, n - first_count, source, stride - first_count * sizeof *v);
}

/* Accumulators are not allocated to consecutive registers, so several vectors are stored one by one. */
NNK__INLINE uintptr_t nnk__store_post_increment(uintptr_t target, uintptr_t stride, const float32x4_t *v, int n) {
    if (n > 1) {
        NNK__FOR_UNROLLED(i, n) vst1q_f32((float *)target + 4 * i, v[i]);
        return nnk__pin_to_register(target + stride);
    }
    NNK__STORE_AND_ADVANCE(NNK__TRANSFER_1("st"), *v, 16);
    return target;
}
