#pragma once

#include "core/node.h"

/* ---- Back ends: running nodes on another device -----------------------------------------------------------------
 *
 * A back end receives nodes that have passed validation, and selects among its own kernels. Its tensors have addresses,
 * so overlap checks and bindings work as usual, but only the back end can access their data. Each callback leaves any
 * error in the context.
 */

/* The operators that a back end may implement. The kind determines the type of the node. */
typedef enum nnk__op_kind {
    NNK__OP_CPU_ONLY,   /* Every other operator. */
    NNK__OP_CONV,       /* nnk__conv, of a convolution or a dense layer. */
    NNK__OP_LOCAL,      /* nnk__local. */
    NNK__OP_POOL,       /* nnk__pool. */
    NNK__OP_ACTIVATE,   /* nnk__elementwise. */
    NNK__OP_BATCH_NORM, /* nnk__elementwise. */
    NNK__OP_ADD         /* nnk__elementwise. */
} nnk__op_kind;

typedef struct nnk_backend {
    /* It is called first, so that an unsupported call is rejected before a check on the CPU could read a tensor. */
    bool (*check_operand)(nnk_context *ctx, const nnk__operand *operand, nnk__op_kind op_kind);
    /* Returns the null-terminated list of candidates for `node`, or null after an error. */
    const nnk__kernel *const *(*get_kernels)(nnk_context *ctx, const nnk__node *node, nnk__op_kind op_kind);
    bool (*check_addresses)(nnk_context *ctx, const nnk__node *node, void *const *data);
    /* It is called once when `node` is recorded, for example to compile its kernel. */
    void (*prepare)(nnk_context *ctx, const nnk__node *node, void *const *data);
    void (*run)(nnk_context *ctx, const nnk__node *node, void *const *data);
    const char *kernel_names; /* It has the format of nnk__get_kernel_names(). */
} nnk_backend;

/* Returns null for the CPU. An embedded build supports no back end, so the compiler removes the code that calls one. */
NNK__INLINE nnk_backend *nnk__get_backend(const nnk_context *ctx) { return NNK__EMBEDDED ? NULL : ctx->backend; }
