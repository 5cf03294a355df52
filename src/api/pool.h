#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Pooling ---------------------------------------------------------------------------------------------------- */

typedef struct nnk_pool_options {
    nnk_size size, stride; /* required, since frameworks disagree on the default stride */
    nnk_padding padding;
    nnk_edges pad; /* each less than the window's size */
    int global;    /* one window over the whole image; leave all other fields but `result` zero */
    /* PyTorch's ceil_mode: the last window may extend past the end, but never starts past the image. Not with NNK_SAME.
     */
    int ceil;
    int count_padding; /* PyTorch's count_include_pad: only for an average, which then counts padding */
    nnk_result result;
} nnk_pool_options;

/* Max pooling and average pooling of each channel. A window that contains NaN gives NaN. An i8 average rounds the
 * quantized values, with ties away from zero.
 *
 *   ctx       The context. Required.
 *   x         The input: f32, f16 or i8, in any data layout. Its padded height and width are at most NNK_MAX_SIZE.
 *             Required.
 *   y         The output, in any data layout. It is a float if x is. Otherwise it is i8 with x's scale and zero point,
 *             which a buffer inherits. It must not overlap x. Required.
 *   options   The window: `size` and `stride`, or `global`. Required.
 */
NNK_API nnk_status nnk_max_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options);
NNK_API nnk_status nnk_avg_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options);
