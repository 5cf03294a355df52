/* Measures the stack of a Cortex-M by painting it. Both functions are inlined, so that they have no frame and see the
 * stack pointer of the function that makes the measured calls. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef PAINTED_WORDS
#define PAINTED_WORDS 2048
#endif

enum { STACK_PAINT = 0x5AC3A53C };

static inline __attribute__((always_inline)) volatile uint32_t *get_stack_pointer(void) {
    volatile uint32_t *pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer) : : "memory");
    return pointer;
}

static inline __attribute__((always_inline)) void paint_stack(void) {
    volatile uint32_t *const top = get_stack_pointer();
    for (volatile uint32_t *word = top - PAINTED_WORDS; word < top; word++) *word = STACK_PAINT;
}

/* Returns the bytes of stack that calls have used since paint_stack(). */
static inline __attribute__((always_inline)) size_t measure_stack_usage(void) {
    volatile uint32_t *const top = get_stack_pointer();
    volatile uint32_t *word = top - PAINTED_WORDS;
    while (word < top && *word == STACK_PAINT) word++;
    return (size_t)(top - word) * sizeof *word;
}
