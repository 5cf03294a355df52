#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Compiler attributes, builtins and workarounds -------------------------------------------------------------- */

/* Whether the compiler has GNU C's inline assembly, attributes and vector subscripts. Feature macros such as
 * __ARM_FEATURE_DSP do not imply it. clang omits __GNUC__ in MSVC mode. */
#if defined(__GNUC__) || defined(__clang__)
#define NNK__GNU_C 1
#else
#define NNK__GNU_C 0
#endif

#if NNK__GNU_C
#define NNK__STATIC static __attribute__((unused))
#define NNK__NOINLINE static __attribute__((noinline, unused))
#define nnk__memcpy __builtin_memcpy /* The builtin is inlined even under -ffreestanding. */
#define nnk__memset __builtin_memset
#define NNK__UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define NNK__PREFETCH(address) __builtin_prefetch((const void *)(address))
#define NNK__PREFETCH_L2(address) __builtin_prefetch((const void *)(address), 0, 2) /* It bypasses L1. */
#else
#include <string.h>
#define NNK__STATIC static
#define NNK__NOINLINE static
#define nnk__memcpy memcpy
#define nnk__memset memset
#define NNK__UNLIKELY(condition) (condition)
#define NNK__PREFETCH(address) ((void)(address))
#define NNK__PREFETCH_L2(address) ((void)(address))
#endif

/* On 64-bit Windows, gcc aligns the stack to 16 bytes but spills wider vectors with aligned moves (gcc bug 54412).
 * These assembler macros replace each aligned move by its unaligned equivalent for the rest of the object file. They
 * must precede every function, because gcc also copies structs through vector registers. */
#if defined(__AVX__) && defined(__SEH__) && defined(__GNUC__) && !defined(__clang__)
#define NNK__ASM_ALIAS(aligned, unaligned) ".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm\n"
/* clang-format off */
__asm__(".ifndef .Lnnk_unaligned\n.set .Lnnk_unaligned, 1\n"
        NNK__ASM_ALIAS(vmovaps, vmovups) NNK__ASM_ALIAS(vmovapd, vmovupd) NNK__ASM_ALIAS(vmovdqa, vmovdqu)
        NNK__ASM_ALIAS(vmovdqa32, vmovdqu32) NNK__ASM_ALIAS(vmovdqa64, vmovdqu64)
        ".endif");
/* clang-format on */
#endif

/* Kernels are specialized by inlining a general function into callers that pass constants. Their accumulators stay in
 * registers only if every loop over them is unrolled. */
#if defined(__OPTIMIZE__) && defined(__clang__)
#define NNK__INLINE static inline __attribute__((always_inline, unused))
#define NNK__UNROLL _Pragma("clang loop unroll(full)")
#elif defined(__OPTIMIZE__) && defined(__GNUC__) && __GNUC__ >= 8
#define NNK__INLINE static inline __attribute__((always_inline, unused))
#define NNK__UNROLL _Pragma("GCC unroll 32")
#elif defined(_MSC_VER) && !defined(__clang__)
#define NNK__INLINE static __forceinline
#define NNK__UNROLL
#else
#define NNK__INLINE NNK__STATIC inline
#define NNK__UNROLL
#endif

/* A fully unrolled loop that declares `int i`. `count` must be a constant after inlining. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a name */
#define NNK__FOR_UNROLLED(i, count)                                                                                    \
    NNK__UNROLL                                                                                                        \
    for (int i = 0; (i) < (count); (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Returns `address`. The barrier prevents gcc from recomputing each address of an unrolled loop from one index. */
NNK__INLINE uintptr_t nnk__pin_to_register(uintptr_t address) {
#if defined(__GNUC__) && !defined(__clang__)
    __asm__("" : "+r"(address));
#endif
    return address;
}

/* A precondition. The tests define NNK__ASSERTIONS; in any other build `condition` is compiled but not evaluated. */
#if defined(NNK__ASSERTIONS) && NNK__GNU_C
#define NNK__ASSERT(condition) ((condition) ? (void)0 : __builtin_trap())
#else
#define NNK__ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#define NNK__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define NNK__CLEAR(object) nnk__memset(&(object), 0, sizeof(object))

/* The NNK_NO_* options become constants for `if`, so that omitted code is still type-checked, and then eliminated. */
#ifdef NNK_NO_F32
#define NNK__WITH_F32 0
#else
#define NNK__WITH_F32 1
#endif
#if defined(NNK_NO_F16) || defined(NNK_NO_F32)
#define NNK__WITH_F16 0
#else
#define NNK__WITH_F16 1
#endif
#ifdef NNK_NO_I8
#define NNK__WITH_I8 0
#else
#define NNK__WITH_I8 1
#endif
/* Only f32 training kernels have several phases. NNK_NO_TRAINING must not change a linked inference program. */
#define NNK__WITH_PHASES NNK__WITH_F32

/* Whether the build forbids unaligned accesses on an Arm core that has them, as -mno-unaligned-access does. The
 * compiler obeys the flag, but assembly and intrinsics that receive a misaligned pointer do not. */
#if defined(__ARM_ARCH) && __ARM_ARCH >= 6 && !defined(__ARM_FEATURE_UNALIGNED) &&                                     \
    !(defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB == 1)
#define NNK__STRICT_ALIGNMENT 1
#else
#define NNK__STRICT_ALIGNMENT 0
#endif

/* The prebuilt memcpy() of newlib and glibc makes unaligned accesses too, and under strict alignment compilers call it
 * even for four bytes. This nnk__memcpy() therefore passes it only aligned 32-bit words. NNK__ASSUME_WORD_ALIGNED
 * prevents the compiler from copying floats byte by byte. */
#if NNK__STRICT_ALIGNMENT && NNK__GNU_C
#undef nnk__memcpy
#define NNK__ASSUME_WORD_ALIGNED(address) __builtin_assume_aligned(address, 4)

typedef struct __attribute__((packed, may_alias)) nnk__unaligned_word {
    uint32_t bits;
} nnk__unaligned_word;

/* `volatile` prevents the compiler from turning the loop into a call of memcpy(). */
NNK__NOINLINE void *nnk__copy_any_size(void *dst, const void *src, size_t size) {
    if (((uintptr_t)dst | (uintptr_t)src | size) % 4 == 0) return __builtin_memcpy(dst, src, size);
    for (size_t i = 0; i < size; i++) ((volatile char *)dst)[i] = ((const char *)src)[i];
    return dst;
}

NNK__INLINE void *nnk__memcpy(void *dst, const void *src, size_t size) {
    if (!__builtin_constant_p(size) || size % 4 || size > 16) return nnk__copy_any_size(dst, src, size);
    NNK__UNROLL
    for (size_t i = 0; i < size / 4; i++)
        ((nnk__unaligned_word *)dst)[i].bits = ((const nnk__unaligned_word *)src)[i].bits;
    return dst;
}
#else
#define NNK__ASSUME_WORD_ALIGNED(address) (address)
#endif

/* Whether floats are computed in wider registers, as on the x87. gcc may then round them late, or never. */
#if defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2)
#define NNK__EXCESS_PRECISION 1
#else
#define NNK__EXCESS_PRECISION 0
#endif

/* Whether the compiler may reorder float arithmetic. clang defines no macro for a subset of -ffast-math. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__clang__)
#define NNK__MAY_REASSOCIATE 1
#else
#define NNK__MAY_REASSOCIATE 0
#endif

/* Hides `bits` from the optimizer at a cast between float and integer. Under -ffinite-math-only, clang treats a known
 * NaN or infinity as undefined, and assumes that the bits of any other float are finite. On the x87 it also keeps such
 * integers in float registers, which modifies those that have the bit pattern of a NaN. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a constraint is a string */
#if defined(__clang__) && (__FINITE_MATH_ONLY__ || NNK__EXCESS_PRECISION)
#define NNK__OPTIMIZATION_BARRIER(constraint, bits) __asm__("" : constraint(bits))
#else
#define NNK__OPTIMIZATION_BARRIER(constraint, bits) (void)0
#endif
/* NOLINTEND(bugprone-macro-parentheses) */
