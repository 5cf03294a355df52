#pragma once

#include "api/context.h"
#include "core/compiler.h"

/* ---- The memory resources of the target ------------------------------------------------------------------------- */

/* Whether RAM, stack and flash are scarce. It says nothing about the instruction set. */
#ifndef NNK_EMBEDDED
#define NNK__EMBEDDED NNK__MCU_TARGET
#elif NNK_EMBEDDED == 0 || NNK_EMBEDDED == 1
#define NNK__EMBEDDED NNK_EMBEDDED
#else
#error "NNK_EMBEDDED must be 0 or 1"
#endif

/* NNK__ALIGNMENT is the alignment in bytes of recorded nodes, packed operands and scratch.
 * NNK__STACK_SCRATCH_BYTES is the scratch that a task allocates on the stack when the context has no memory.
 * NNK__STACK_BUFFER_FLOATS is the maximum length of a local float array. */
#if NNK__EMBEDDED
#define NNK__ALIGNMENT 8
#define NNK__STACK_SCRATCH_BYTES 128
#define NNK__STACK_BUFFER_FLOATS 16
#elif defined(__unix__) || defined(__APPLE__) || defined(_WIN32) || defined(__wasm__)
#define NNK__ALIGNMENT 64
#define NNK__STACK_SCRATCH_BYTES 24576
#define NNK__STACK_BUFFER_FLOATS 512
#else
#define NNK__ALIGNMENT 64
#define NNK__STACK_SCRATCH_BYTES 1024
#define NNK__STACK_BUFFER_FLOATS 64
#endif

/* The maximum scratch of one task under NNK_SMALL, on every target. NNK_SMALL_BYTES() repeats this number. */
#define NNK__SMALL_SCRATCH_BYTES 5120

/* Marks a function that runs once per operator call, not once per element. An embedded build optimizes it for size.
 * gcc also optimizes for size every path that calls such a function, so a kernel's loops must not call one. */
#if NNK__EMBEDDED && defined(__clang__)
#define NNK__COLD NNK__STATIC __attribute__((minsize))
#elif NNK__EMBEDDED && defined(__GNUC__)
#define NNK__COLD NNK__STATIC __attribute__((cold))
#else
#define NNK__COLD NNK__STATIC
#endif

/* Marks a helper that has many callers, none of them in an inner loop. An embedded build keeps one copy of it. */
#if NNK__EMBEDDED
#define NNK__INLINE_UNLESS_EMBEDDED NNK__NOINLINE
#else
#define NNK__INLINE_UNLESS_EMBEDDED NNK__INLINE
#endif
