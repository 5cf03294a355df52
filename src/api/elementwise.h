#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Activations, batch norm and arithmetic ---------------------------------------------------------------------
 *
 * Tensors have any data layout, and any mix of f32 and f16. y may have the same data as an input (in place) if their
 * sizes, layout and type are equal. Otherwise it must not overlap an input.
 */

typedef struct nnk_elementwise_options {
    nnk_activation activation; /* applied last */
    nnk_activation_args activation_args;
    nnk_result result;
} nnk_elementwise_options;

/* y = activation(x).
 *
 *   ctx       The context. Required.
 *   x         The input. Required.
 *   y         The output, with the sizes of x. Required.
 *   options   The activation. Null selects NNK_IDENTITY.
 */
NNK_API nnk_status nnk_activate(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                const nnk_elementwise_options *options);

/* The parameters of a batch norm, each with one value per channel. A null `scale` is 1 and a null `offset` is 0. Leave
 * both `mean` and `variance` null if they are already folded into `scale` and `offset`. */
typedef struct nnk_norm {
    const nnk_tensor *scale, *offset, *mean, *variance;
    float epsilon; /* at least 0, and 0 without a variance */
} nnk_norm;

/* Batch norm for inference: y = activation(scale * (x - mean) / sqrt(variance + epsilon) + offset).
 *
 *   ctx       The context. Required.
 *   x         The input. Required.
 *   norm      The per-channel parameters. Required.
 *   y         The output, with the sizes of x. Required.
 *   options   Null selects the defaults.
 */
NNK_API nnk_status nnk_batch_norm(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm, nnk_tensor *y,
                                  const nnk_elementwise_options *options);

/* Folds a batch norm into the preceding nnk_conv() or nnk_dense(). Call it in immediate mode, before you record a plan
 * that has the outputs as constants.
 *
 *   ctx           The context. Required.
 *   w             The layer's float filter. Required.
 *   bias          The layer's bias, or null.
 *   norm          The batch norm, with one value per output channel of w. Required.
 *   folded_w      The new filter, which may be w itself. A buffer gets the type of w. Required.
 *   folded_bias   The new bias, which may be `bias` itself. A buffer gets the type of w. Required.
 */
NNK_API nnk_status nnk_fold_batch_norm(nnk_context *ctx, const nnk_tensor *w, const nnk_tensor *bias,
                                       const nnk_norm *norm, nnk_tensor *folded_w, nnk_tensor *folded_bias);

/* y = activation(a + b), and y = activation(a * b). The three tensors are all floats, or all i8, each with its own
 * scale and zero point.
 *
 *   ctx       The context. Required.
 *   a, b      The inputs, of equal sizes unless one is broadcast. A broadcast input has a single pixel, for the whole
 *             batch or per image, with one value per channel or a single value. Both are required.
 *   y         The output. It has the sizes of the input that is not broadcast, and by default its type and layout.
 *             Required.
 *   options   Null selects the defaults.
 */
NNK_API nnk_status nnk_add(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                           const nnk_elementwise_options *options);
NNK_API nnk_status nnk_multiply(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                                const nnk_elementwise_options *options);
