/* Gives clang the predefined macros of Microsoft's compiler, which has none for FMA or F16C. */
#pragma once

#include <immintrin.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#pragma clang diagnostic ignored "-Wlanguage-extension-token" /* __forceinline */
#pragma clang diagnostic ignored "-Wunused-function"

#undef __clang__
#undef __OPTIMIZE__
#undef __SSE2__
#undef __FMA__
#undef __F16C__
