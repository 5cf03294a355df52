#pragma once

#include "api/conv.h"
#include "api/elementwise.h"
#include "api/pool.h"

/* ---- Gradients --------------------------------------------------------------------------------------------------
 *
 * Training is in f32. A gradient call takes the inputs and options of the forward call, and dy, the gradient of the
 * loss with respect to that call's y. The options must have no fused activation: pass dy through nnk_activate_grad()
 * first. Their `result` describes the forward y, not dx. Data has any data layout, and a filter any filter layout. The
 * outputs have the same bits for any number of tasks.
 */

/* The outputs of a gradient call. Each is computed only if it is not null, and at least one is required. Each has the
 * sizes of the corresponding forward input, and a buffer gets its layout too. None may overlap an input. An accumulate
 * flag requires its output, and a buffer must then already have its shape. */
typedef struct nnk_gradients {
    nnk_tensor *dx;
    nnk_tensor *dw;                        /* of the filter, a norm's scale, or PReLU's slopes */
    nnk_tensor *dbias;                     /* of the bias, or a norm's offset */
    int accumulate_dx, accumulate_weights; /* add to dx, or to dw and dbias, instead of overwriting */
} nnk_gradients;

/* The gradients of nnk_conv(), nnk_dense() and nnk_local().
 *
 *   ctx         The context. Required.
 *   x, w        The input and the filter of the forward call. Both are required.
 *   dy          The gradient with respect to y, with the sizes of y. Required.
 *   gradients   Any of dx, dw and dbias. For nnk_local_grad(), dbias has a value per pixel and channel if it is an
 *               NNK_OUTPUT of that size. Required.
 *   options     The options of the forward call. Null selects the defaults.
 */
NNK_API nnk_status nnk_conv_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                 const nnk_gradients *gradients, const nnk_conv_options *options);
NNK_API nnk_status nnk_dense_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_dense_options *options);
NNK_API nnk_status nnk_local_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_conv_options *options);

/* The gradients of nnk_activate(). Where two linear pieces meet, the derivative is that of the outer piece, as in
 * PyTorch: 0 for ReLU at 0.
 *
 *   ctx         The context. Required.
 *   x, y        The input and the output of the forward call. Either may be null if the table below does not require
 *               it.
 *   dy          The gradient with respect to y, with the sizes of y. Required.
 *   gradients   dx, which may be dy itself if it has the same layout, and for PReLU dw. Required.
 *   options     The options of the forward call. Null selects the defaults.
 *
 *   sigmoid, tanh                                require y
 *   identity, ReLU, ReLU6, clamp, hard sigmoid   require x or y, as does leaky ReLU unless its slope is negative
 *   PReLU, hard swish, SiLU, GELU                require x
 */
NNK_API nnk_status nnk_activate_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_elementwise_options *options);

/* The gradients of nnk_max_pool() and nnk_avg_pool(). The gradient of a maximum goes to the first largest value of its
 * window in row-major order, or to the window's first value if the window contains NaN.
 *
 *   ctx         The context. Required.
 *   x           The input of the forward call. Required.
 *   dy          The gradient with respect to y, with the sizes of y. Required.
 *   gradients   Only dx. Required.
 *   options     The options of the forward call. Required.
 */
NNK_API nnk_status nnk_max_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options);
NNK_API nnk_status nnk_avg_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options);

/* ---- Batch norm in training ------------------------------------------------------------------------------------- */

/* The statistics that nnk_batch_norm_train() writes, each with one value per channel. */
typedef struct nnk_statistics {
    nnk_tensor *mean, *variance;                 /* those of the batch; the variance is the biased one */
    nnk_tensor *running_mean, *running_variance; /* updated, unless null; the variance is the unbiased one */
    float momentum; /* running += momentum * (batch's - running); in (0, 1], or 0 without them */
} nnk_statistics;

/* Batch norm for training: nnk_batch_norm() with the mean and variance of the batch.
 *
 *   ctx          The context. Required.
 *   x            The input. Required.
 *   norm         The scale, offset and epsilon. Its `mean` and `variance` are not read. They are null, or point to
 *                tensors of `statistics`, so that the same struct serves the gradient or inference. Required.
 *   statistics   The statistics to write. The struct, its `mean` and its `variance` are required.
 *   y            The output, with the sizes of x. Required.
 *   options      Null selects the defaults.
 */
NNK_API nnk_status nnk_batch_norm_train(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                        const nnk_statistics *statistics, nnk_tensor *y,
                                        const nnk_elementwise_options *options);

/* The gradients of nnk_batch_norm_train().
 *
 *   ctx         The context. Required.
 *   x           The input of the forward call. Required.
 *   norm        The scale and epsilon of the forward call, and the mean and variance of the batch. No gradient depends
 *               on its offset. Required.
 *   dy          The gradient with respect to y, with the sizes of y. Required.
 *   gradients   Any of dx, dw (for the scale) and dbias (for the offset). dx may be dy itself. Required.
 */
NNK_API nnk_status nnk_batch_norm_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                       const nnk_tensor *dy, const nnk_gradients *gradients);
