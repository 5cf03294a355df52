/* The processor's floating-point control modes and sticky exception flags, as one 32-bit value. <fenv.h> has no access
 * to flush-to-zero. */
#pragma once

#include <stdint.h>

#if defined(__GNUC__) && defined(__SSE2_MATH__) /* MXCSR */

#define HAS_FLOAT_STATE 1
enum { FLOAT_FLAGS = 0x3F, FLOAT_MODES = 0xFFC0, ROUNDING_SHIFT = 13, FLUSH_TO_ZERO = 0x8040 };

/* Toggling this unmasks the exception for a subnormal operand, which cannot occur while those are flushed. */
enum { SUBNORMAL_TRAP = 0x100 };

static inline uint32_t get_float_state(void) {
    uint32_t state;
    __asm__ volatile("stmxcsr %0" : "=m"(state) : : "memory");
    return state;
}

static inline void set_float_state(uint32_t state) { __asm__ volatile("ldmxcsr %0" : : "m"(state) : "memory"); }

#elif defined(__GNUC__) && defined(__ARM_FP)

#define HAS_FLOAT_STATE 1
enum { FLOAT_FLAGS = 0x9F, FLOAT_MODES = 0x07FF9F00, ROUNDING_SHIFT = 22, FLUSH_TO_ZERO = 1 << 24 };
enum { SUBNORMAL_TRAP = 0 }; /* few Arm cores can trap */

#ifdef __aarch64__ /* FPCR and FPSR split the bits of ARMv7's FPSCR between them */
static inline uint32_t get_float_state(void) {
    uint64_t modes;
    uint64_t flags;
    __asm__ volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(modes), "=r"(flags) : : "memory");
    return (uint32_t)((modes & FLOAT_MODES) | (flags & FLOAT_FLAGS));
}

static inline void set_float_state(uint32_t state) {
    const uint64_t modes = state & FLOAT_MODES;
    const uint64_t flags = state & FLOAT_FLAGS;
    __asm__ volatile("msr fpcr, %0\n msr fpsr, %1" : : "r"(modes), "r"(flags) : "memory");
}
#else
static inline uint32_t get_float_state(void) {
    uint32_t state;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(state) : : "memory");
    return state & (FLOAT_MODES | FLOAT_FLAGS);
}

static inline void set_float_state(uint32_t state) { __asm__ volatile("vmsr fpscr, %0" : : "r"(state) : "memory"); }
#endif

#else

#define HAS_FLOAT_STATE 0
enum { FLOAT_FLAGS, FLOAT_MODES = 0, ROUNDING_SHIFT = 0, FLUSH_TO_ZERO = 0, SUBNORMAL_TRAP = 0 };

static inline uint32_t get_float_state(void) { return 0; }
static inline void set_float_state(uint32_t state) { (void)state; }

#endif
