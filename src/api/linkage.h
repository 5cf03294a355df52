#pragma once

#include <stddef.h>
#include <stdint.h>

#define NNK_VERSION "0.1.0"

#if !defined(NNK_STATIC) && defined(__cplusplus)
#define NNK_API extern "C"
#elif !defined(NNK_STATIC)
#define NNK_API extern
#elif defined(__GNUC__) || defined(__clang__)
#define NNK_API static __attribute__((unused))
#else
#define NNK_API static
#endif

/* Declares an enumeration whose type has the size of an int under every compiler flag. With a plain enum, a file built
 * with -fshort-enums would disagree on the layout of every struct with an implementation built without it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a name */
#ifdef __cplusplus
#define NNK__ENUM(name) enum name : int
#else
#define NNK__ENUM(name)                                                                                                \
    typedef int name;                                                                                                  \
    enum name
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* Initializes a context or options to their defaults, without a warning in either C or C++. */
/* clang-format off */
#ifdef __cplusplus
#define NNK_ZEROED {}
#else
#define NNK_ZEROED {0}
#endif
/* clang-format on */

/* Returns the instruction set that the implementation was compiled for, such as "portable", "avx2" or "neon". */
NNK_API const char *nnk_isa(void);
