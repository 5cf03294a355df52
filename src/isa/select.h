#pragma once

#include "core/machine.h"
#include "isa/mcu/interface.h"

/* ---- Instruction set selection ----------------------------------------------------------------------------------
 *
 * A target header defines NNK__ISA and its register blocking, and implements the vector layer, the MCU int8
 * microkernels, or both. isa/portable/vector.h and isa/mcu/portable.h specify them, and supply whichever is missing.
 */

/* A 32-bit value in memory whose type depends on the kernel: a float, an int32 or a K-group. Access it with vector
 * loads and stores or nnk__memcpy(), which preserve every bit. It is a float so that f32 tensors need no cast. */
typedef float nnk__lane;

/* The Arm code assumes little-endian lanes, and its Cortex-M part needs inline assembly. ARM64EC defines x86's macros
 * too, so Arm is tested first. */
#if defined(__ARM_NEON) || defined(_M_ARM64) || defined(_M_ARM64EC) ||                                                 \
    (NNK__CORTEX_M && defined(__ARM_FEATURE_DSP) && NNK__GNU_C)
#ifndef __ARM_BIG_ENDIAN
#define NNK__TARGET_HEADER "nnk_neon.h"
#endif
#elif defined(__SSE2__) || defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 2)
#define NNK__TARGET_HEADER "nnk_avx.h"
#endif

#if defined(NNK__TARGET_HEADER) && !defined(NNK_HAVE_TARGET_HEADERS) && defined(__has_include)
#if __has_include(NNK__TARGET_HEADER)
#define NNK_HAVE_TARGET_HEADERS
#endif
#endif

#if defined(NNK__TARGET_HEADER) && defined(NNK_HAVE_TARGET_HEADERS) && !defined(NNK_NO_SIMD)
#define NNK__TARGET_INTERFACE 1 /* The revision of the interface between nnk.h and the target headers. */
#include NNK__TARGET_HEADER
#undef NNK__TARGET_INTERFACE
#endif

#ifndef NNK__LANES
#include "isa/portable/vector.h"
#endif

#ifndef NNK__MCU_MR
#include "isa/mcu/portable.h"
#endif

/* ---- Capabilities -----------------------------------------------------------------------------------------------
 *
 * A target defines a capability as 1 if it implements the corresponding primitives. All others are defined as 0 here,
 * and isa/vector.h and isa/vector_i8.h supply their fallbacks. Only NNK__HAS_I16_DOT has none.
 */

#ifndef NNK__HAS_UNALIGNED_VECTORS /* nnk__load_unaligned(), nnk__store_unaligned() */
#define NNK__HAS_UNALIGNED_VECTORS 0
#endif
#ifndef NNK__HAS_SCHEDULING_BARRIER /* nnk__scheduling_barrier() */
#define NNK__HAS_SCHEDULING_BARRIER 0
#endif
#ifndef NNK__HAS_POST_INCREMENT /* nnk__load_post_increment(), nnk__store_post_increment() */
#define NNK__HAS_POST_INCREMENT 0
#endif
#ifndef NNK__HAS_PERMUTE /* nnk__permute(), as one instruction */
#define NNK__HAS_PERMUTE 0
#endif
#ifndef NNK__HAS_BYTE_MASK /* nnk__load_bytes_partial(), nnk__store_bytes_partial(), nnk__copy_bytes_partial() */
#define NNK__HAS_BYTE_MASK 0
#endif
#ifndef NNK__HAS_SIGN_TEST /* nnk__any_negative() */
#define NNK__HAS_SIGN_TEST 0
#endif
#ifndef NNK__HAS_F16_CONVERT /* nnk__load_f16(), nnk__store_f16() */
#define NNK__HAS_F16_CONVERT 0
#endif
#ifndef NNK__HAS_DOT_SHUFFLE /* nnk__shuffle_for_dot() */
#define NNK__HAS_DOT_SHUFFLE 0
#endif
#ifndef NNK__HAS_DOT_ROW /* nnk__dot_row() */
#define NNK__HAS_DOT_ROW 0
#endif
#ifndef NNK__HAS_MMLA /* nnk__mmla_2x2(), nnk__deinterleave_mmla() */
#define NNK__HAS_MMLA 0
#endif
#ifndef NNK__HAS_I16_DOT /* nnk__add_i16(), nnk__sub_i16(), nnk__mul_i16(), and a dot product of any int16 values */
#define NNK__HAS_I16_DOT 0
#endif
#ifndef NNK__HAS_I16_GEMM /* NNK__I16_GEMM_TILES, nnk__load_inputs_i16(), nnk__widen_weights(), nnk__dot_row_i16() */
#define NNK__HAS_I16_GEMM 0
#endif
#ifndef NNK__HAS_ROUNDING_SHIFT /* nnk__rounding_shift() */
#define NNK__HAS_ROUNDING_SHIFT 0
#endif
#ifndef NNK__HAS_REQUANTIZE /* nnk__requantize_right_shift(), nnk__narrow_to_i8(), nnk__store_quarters() */
#define NNK__HAS_REQUANTIZE 0
#endif

/* Whether there are enough registers for the requantization parameters of four vectors of channels, so that one store
 * writes a whole vector of int8 outputs. */
#ifndef NNK__REQUANTIZES_ACROSS_CHANNELS
#define NNK__REQUANTIZES_ACROSS_CHANNELS 0
#endif

NNK_API const char *nnk_isa(void) { return NNK__ISA; }
