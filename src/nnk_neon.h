/* nnk_neon.h - nnk's vector code for Arm (NEON, AArch64, Cortex-M DSP and Helium). MIT licence: see the end of nnk.h.
 *
 * Keep this file beside nnk.h, which includes it when the compiler targets such a processor.
 */
#ifndef NNK__TARGET_INTERFACE
#include "nnk.h"
#elif NNK__TARGET_INTERFACE != 1
#error "nnk.h and nnk_neon.h come from different releases"
#else

#if !NNK__CORTEX_M || (defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2)
#include "isa/arm/base.h"
#endif

#if !NNK__CORTEX_M
#include "isa/arm/neon.h"
#include "isa/arm/neon_i8.h"
#elif defined(__ARM_FEATURE_MVE)
#include "isa/mcu/helium.h"
#if __ARM_FEATURE_MVE & 2 /* The core has floating-point MVE too. */
#include "isa/arm/helium.h"
#endif
#else
#include "isa/mcu/dsp.h"
#endif

#endif
