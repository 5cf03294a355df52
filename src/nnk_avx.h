/* nnk_avx.h - nnk's vector code for x86 (SSE2, AVX2, AVX-512). MIT licence: see the end of nnk.h.
 *
 * Keep this file beside nnk.h, which includes it when the compiler targets such a processor.
 */
#ifndef NNK__TARGET_INTERFACE
#include "nnk.h"
#elif NNK__TARGET_INTERFACE != 1
#error "nnk.h and nnk_avx.h come from different releases"
#else

/* g++ 12 warns about the undefined operands inside its own AVX-512 intrinsics (gcc bug 105593). */
#if defined(__cplusplus) && defined(__AVX512F__) && defined(__GNUC__) && __GNUC__ == 12
#define NNK__SUPPRESSES_INTRINSIC_WARNINGS
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "isa/x86/vector_i8.h"

#ifdef NNK__SUPPRESSES_INTRINSIC_WARNINGS
#pragma GCC diagnostic pop
#endif

#endif
