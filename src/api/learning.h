#pragma once

#include "api/context.h"
#include "api/tensor.h"

/* ---- Losses ----------------------------------------------------------------------------------------------------- */

/* The outputs of a loss. Each is computed only if it is not null, and at least one is required. */
typedef struct nnk_loss {
    nnk_tensor *value;                   /* one f32 */
    nnk_tensor *dx;                      /* the gradient, with the sizes of x; it may be x itself */
    int accumulate_value, accumulate_dx; /* add to them instead of overwriting */
} nnk_loss;

/* Softmax cross-entropy: the mean, over the pixels of all images, of -log(softmax(x)[label]).
 *
 *   ctx      The context. Required.
 *   x        The f32 logits, with one channel per class. Required.
 *   labels   One i32 per pixel, in the order n, h, w. A label that is not a channel index of x is an error, also in a
 *            run of a plan. Required.
 *   loss     The outputs. Required.
 */
NNK_API nnk_status nnk_cross_entropy(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *labels,
                                     const nnk_loss *loss);

/* The mean of (x - target)^2.
 *
 *   ctx      The context. Required.
 *   x        The f32 prediction. Required.
 *   target   The expected values, with the type, sizes and layout of x. Required.
 *   loss     The outputs. dx has the layout of x. Required.
 */
NNK_API nnk_status nnk_mean_squared_error(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *target,
                                          const nnk_loss *loss);

/* L2 regularization: factor * sum(x^2).
 *
 *   ctx      The context. Required.
 *   x        Data or a filter, in f32. Required.
 *   factor   The weight of the penalty. It is finite.
 *   loss     The outputs. dx has the layout of x. Required.
 */
NNK_API nnk_status nnk_l2(nnk_context *ctx, const nnk_tensor *x, float factor, const nnk_loss *loss);

/* ---- Initializing and updating weights --------------------------------------------------------------------------
 *
 * w is an f32 NNK_OUTPUT, or a buffer that has its shape, so that every run of a plan reads it again. An optimizer's
 * state starts as zeros. State values below 1e-30, and second moments below 1e-37, are flushed to 0, because subnormals
 * would slow every update.
 */

/* He initialization: fills w with normal values of standard deviation sqrt(gain / (c * h * w)).
 *
 *   ctx    The context. Required.
 *   w      The filter to fill. Required.
 *   gain   A positive, finite factor. Use 2 before a ReLU.
 *   seed   Any value. Each element depends only on the seed and its index in memory, so give each tensor its own seed.
 */
NNK_API nnk_status nnk_he_normal(nnk_context *ctx, nnk_tensor *w, float gain, uint64_t seed);

/* For both optimizers, `learning_rate` is positive. `schedule` is null, or one f32 that multiplies the learning rate.
 * Each run of a plan reads it again, and it may be 0. */
typedef struct nnk_sgd_options {
    float learning_rate, momentum, weight_decay;
    const nnk_tensor *schedule;
} nnk_sgd_options;

/* One step of PyTorch's SGD: velocity = momentum * velocity + dw + weight_decay * w, and then w -= learning_rate *
 * velocity.
 *
 *   ctx        The context. Required.
 *   w          The weights to update. Required.
 *   dw         The gradient, with the shape and layout of w. Required.
 *   velocity   The state, with as many f32 elements as w. It is null if and only if the momentum is 0.
 *   options    The momentum is in [0, 1). Required.
 */
NNK_API nnk_status nnk_sgd(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *velocity,
                           const nnk_sgd_options *options);

typedef struct nnk_adam_options {
    float learning_rate, beta1, beta2; /* the betas are below 1, and beta2 is not 0 */
    float epsilon;                     /* at least 1e-15 */
    float weight_decay;                /* decoupled, as in AdamW */
    const nnk_tensor *schedule;
} nnk_adam_options;

/* Returns the options that a null pointer selects: a learning rate of 0.001, betas of 0.9 and 0.999, an epsilon of
 * 1e-8, and no weight decay. Start from these, because a float that is left at 0 does not select a default. */
NNK_API nnk_adam_options nnk_adam_defaults(void);

/* The number of f32 elements in Adam's state for `weights` elements of w. The state holds the first moments, the second
 * moments, and the step count as a uint32_t. */
#define NNK_ADAM_STATE(weights) (2 * (weights) + 1)

/* One step of Adam, as in PyTorch.
 *
 *   ctx       The context. Required.
 *   w         The weights to update. Required.
 *   dw        The gradient, with the shape and layout of w. Required.
 *   state     NNK_ADAM_STATE(the element count of w) f32 elements. Required.
 *   options   Null selects nnk_adam_defaults().
 */
NNK_API nnk_status nnk_adam(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *state,
                            const nnk_adam_options *options);
