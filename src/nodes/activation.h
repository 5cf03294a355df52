#pragma once

#include "api/options.h"
#include "core/compiler.h"

/* ---- The table of activations -----------------------------------------------------------------------------------
 *
 * A new activation is an enumerator of nnk_activation, a row here, and its reference. The row generates its validation,
 * its microkernels and those of its gradient. NNK_RELU and NNK_RELU6 have no row, because they become NNK_CLAMP.
 */

enum nnk__activation_trait {
    NNK__IS_ACTIVATION = 1,      /* Every row has it implicitly. */
    NNK__HAS_ARGUMENTS = 2,      /* It needs a field of nnk_activation_args. */
    NNK__HAS_CHANNEL_SLOPES = 4, /* Its `slope` is per channel, from the operand NNK__SLOPES. */
    /* It fuses with a per-channel scale and shift, in f32 and f16. Without this it is a separate pass, in f32. */
    NNK__FUSES_WITH_AFFINE = 8,
    /* It is a clamp to `low` and `high`, so it also fuses with a GEMM, a binary operator and a requantization. */
    NNK__IS_CLAMP = 16,
    /* The derivative is a function of the input, of the output, or of either. */
    NNK__GRAD_FROM_X = 32,
    NNK__GRAD_FROM_Y = 64,
    /* nnk_activate_grad() computes the gradient as another activation's, or with another kernel. */
    NNK__GRAD_IS_LOWERED = 128
};

/* X(enumerator, name, cycles per vector, traits,
 *   function, value,
 *   function, derivative)
 *
 * `value` and `derivative` are vector expressions, which only ukernels/activation.h expands. They may use the input
 * `x`, the arguments `low`, `high` and `slope`, the constants `zero` and `one`, and `f`, which is their `function` of
 * x. A `function` takes an array of vectors, as those of ukernels/math.h do, and so can interleave long dependency
 * chains. For a derivative with only NNK__GRAD_FROM_Y, `x` is the output. */
/* clang-format off */
#define NNK__ACTIVATIONS(X)                                                                                            \
    X(NNK_IDENTITY, identity, 3,                                                                                       \
      NNK__IS_CLAMP | NNK__FUSES_WITH_AFFINE | NNK__GRAD_FROM_X | NNK__GRAD_FROM_Y | NNK__GRAD_IS_LOWERED,             \
      nnk__identity, x,                                                                                                \
      nnk__identity, one)                                                                                              \
    X(NNK_CLAMP, clamp, 3,                                                                                             \
      NNK__HAS_ARGUMENTS | NNK__IS_CLAMP | NNK__FUSES_WITH_AFFINE | NNK__GRAD_FROM_X | NNK__GRAD_FROM_Y,               \
      nnk__identity, nnk__clamp(x, low, high),                                                                         \
      nnk__identity, nnk__select_between(x, low, high, slope))                                                         \
    X(NNK_LEAKY_RELU, leaky_relu, 3,                                                                                   \
      NNK__HAS_ARGUMENTS | NNK__FUSES_WITH_AFFINE | NNK__GRAD_FROM_X | NNK__GRAD_FROM_Y,                               \
      nnk__identity, nnk__select_lt(x, zero, nnk__mul(x, slope), x),                                                   \
      nnk__identity, nnk__select_lt(zero, x, one, slope))                                                              \
    X(NNK_PRELU, prelu, 3, NNK__HAS_ARGUMENTS | NNK__HAS_CHANNEL_SLOPES | NNK__GRAD_FROM_X | NNK__GRAD_IS_LOWERED,     \
      nnk__identity, nnk__select_lt(x, zero, nnk__mul(x, slope), x),                                                   \
      nnk__identity, zero)                                                                                             \
    X(NNK_HARD_SIGMOID, hard_sigmoid, 8, NNK__GRAD_FROM_X | NNK__GRAD_FROM_Y | NNK__GRAD_IS_LOWERED,                   \
      nnk__hard_sigmoid, f,                                                                                            \
      nnk__identity, zero)                                                                                             \
    X(NNK_HARD_SWISH, hard_swish, 8, NNK__GRAD_FROM_X,                                                                 \
      nnk__hard_sigmoid, nnk__mul(x, f),                                                                               \
      nnk__hard_swish_derivative, f)                                                                                   \
    X(NNK_SIGMOID, sigmoid, 8, NNK__GRAD_FROM_Y,                                                                       \
      nnk__sigmoid, f,                                                                                                 \
      nnk__identity, nnk__mul(x, nnk__sub(one, x)))                                                                    \
    X(NNK_TANH, tanh, 8, NNK__GRAD_FROM_Y,                                                                             \
      nnk__tanh, f,                                                                                                    \
      nnk__identity, nnk__msub(x, x, one))                                                                             \
    X(NNK_SILU, silu, 8, NNK__GRAD_FROM_X,                                                                             \
      nnk__sigmoid, nnk__mul(x, f),                                                                                    \
      nnk__sigmoid, nnk__mul(f, nnk__madd(x, nnk__sub(one, f), one)))                                                  \
    X(NNK_GELU, gelu, 8, NNK__GRAD_FROM_X,                                                                             \
      nnk__normal_cdf, nnk__mul(x, f),                                                                                 \
      nnk__gelu_derivative, f)
/* clang-format on */

/* An activation with its arguments. `kind` has a row in the table, and the bounds are infinite unless it is NNK_CLAMP.
 */
typedef struct nnk__activation {
    nnk_activation kind;
    float low, high, slope;
} nnk__activation;

/* Returns whether `kind` has any of the traits in the constant `mask`. An invalid value has none. The table folds to
 * a bit set over the enumerators, which must therefore be below 32. */
NNK__INLINE bool nnk__has_activation_trait(nnk_activation kind, unsigned mask) {
    uint32_t matches = 0;
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, ...)                                                          \
    if ((NNK__IS_ACTIVATION | (traits)) & mask) matches |= (uint32_t)1 << (enumerator);
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    if (matches & 1u << NNK_CLAMP) matches |= 1u << NNK_RELU | 1u << NNK_RELU6;
    return (unsigned)kind < 32 && (matches >> (unsigned)kind & 1);
}

/* Returns the estimated cycles per vector of a pass that applies `kind`, including its loads and stores. */
NNK__INLINE int nnk__get_activation_cycles(nnk_activation kind) {
#define NNK__MATCH_ROW(enumerator, name, cycles, ...)                                                                  \
    if (kind == (enumerator)) return cycles;
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return 0;
}
