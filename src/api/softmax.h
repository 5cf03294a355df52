#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Softmax ---------------------------------------------------------------------------------------------------- */

typedef struct nnk_softmax_options {
    nnk_result result;
} nnk_softmax_options;

/* y = exp(x - max) / sum(exp(x - max)), over the channels of each pixel.
 *
 *   ctx       The context. Required.
 *   x         The input, in any data layout: a float, or i8 with at most 4,095 channels. Required.
 *   y         The output, with the sizes of x, in any data layout. It is a float if x is. Otherwise it is i8 with scale
 *             1 / 256 and zero point -128, which a buffer gets by default. It may be x itself if their layout and type
 *             are equal. Required.
 *   options   Null selects the defaults.
 */
NNK_API nnk_status nnk_softmax(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_softmax_options *options);
