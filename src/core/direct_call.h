#pragma once

#include "core/plan.h"

/* ---- Calls that run a microkernel without building a node -------------------------------------------------------
 *
 * On a few hundred values, building a node takes several times as long as the arithmetic. An operator may therefore run
 * its simplest valid calls directly. It leaves every other call, and so every error, to the general path.
 */

/* Accepts an elementwise call from `x` to `y`, which both have the shape of x and `bytes` bytes of f32, if the context
 * is in plain immediate mode and the addresses are valid. It then changes `ctx` and `y` as nnk__submit_node() would if
 * it selected the first of `kernels`, and the caller must compute y. Otherwise it returns false and changes nothing. */
NNK__INLINE bool nnk__commit_direct_call(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, size_t bytes,
                                         const nnk__kernel *const *kernels) {
    if (ctx->status || ctx->private_.mode != NNK_NOW || ctx->private_.is_measuring || ctx->force_kernel ||
        nnk__get_backend(ctx) || !nnk__has_valid_settings(ctx))
        return false;
    if (y->access == NNK_BUFFER ? y->capacity < bytes
                                : y->access != NNK_OUTPUT || !nnk__has_same_shape(&y->shape, &x->shape))
        return false;
    if ((x->access == NNK_BUFFER && x->capacity < bytes) || !x->data || !y->data ||
        ((uintptr_t)x->data | (uintptr_t)y->data) % sizeof(float))
        return false;
    if (nnk__ranges_overlap(x->data, bytes, y->data, bytes) && (x->data != y->data || x->access == NNK_CONSTANT))
        return false;
    if (nnk__overlaps_workspace(ctx, x->data, bytes) || nnk__overlaps_workspace(ctx, y->data, bytes)) return false;

    if (y->access == NNK_BUFFER) y->shape = x->shape;
    if (!ctx->needed) ctx->needed = ctx->private_.memory_bytes != 0;
    ctx->kernel = kernels[0]->name;
    NNK__CLEAR(ctx->private_.kernel_lists);
    ctx->private_.kernel_lists[0] = kernels;
    return true;
}
