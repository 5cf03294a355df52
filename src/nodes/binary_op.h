#pragma once

#include "core/compiler.h"

/* ---- The table of binary operators ------------------------------------------------------------------------------
 *
 * A new operator is its declaration in api/elementwise.h, a row here, and its reference. The row generates the public
 * function nnk_<name>() and the microkernels. An operator need not be commutative.
 */

/* How a broadcast float operand is applied. */
typedef enum nnk__broadcast_method {
    NNK__BROADCAST_AS_TENSOR, /* It is repeated for every pixel. This suits every operator. */
    NNK__BROADCAST_AS_SHIFT,  /* It is the per-channel shift of an affine pass, whether it is a or b. */
    NNK__BROADCAST_AS_SCALE   /* It is the per-channel scale of an affine pass, whether it is a or b. */
} nnk__broadcast_method;

/* X(enumerator, name, value, broadcast method, int8 kind)
 *
 * `value` is a vector expression of `a` and `b`, which only ukernels/elementwise.h expands. The last column is the
 * nnk__elementwise_kind for int8 tensors, or NNK__BINARY if the operator takes only floats. */
#define NNK__BINARY_OPS(X)                                                                                             \
    X(NNK__ADD, add, nnk__add(a, b), NNK__BROADCAST_AS_SHIFT, NNK__QUANTIZED_ADD)                                      \
    X(NNK__MULTIPLY, multiply, nnk__mul(a, b), NNK__BROADCAST_AS_SCALE, NNK__QUANTIZED_MULTIPLY)

#define NNK__DECLARE_BINARY_OP(enumerator, ...) enumerator,
typedef enum nnk__binary_op { NNK__BINARY_OPS(NNK__DECLARE_BINARY_OP) NNK__NO_BINARY_OP } nnk__binary_op;

NNK__INLINE nnk__broadcast_method nnk__get_broadcast_method(nnk__binary_op op) {
#define NNK__MATCH_ROW(enumerator, name, value, broadcast_method, i8_kind)                                             \
    if (op == (enumerator)) return broadcast_method;
    NNK__BINARY_OPS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return NNK__BROADCAST_AS_TENSOR;
}
