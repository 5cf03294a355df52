#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Convolution, locally connected and dense layers ------------------------------------------------------------- */

typedef struct nnk_conv_options {
    nnk_size stride, dilation; /* 1 by default */
    nnk_padding padding;
    nnk_edges pad;
    int32_t groups; /* 1 by default; x's channel count for a depthwise layer */
    int flip;       /* nonzero rotates the filter by 180 degrees: true convolution, not correlation */
    nnk_activation activation;
    nnk_activation_args activation_args;
    nnk_rounding rounding;
    nnk_result result;
    nnk_size output_padding; /* only for nnk_conv_transpose() */
} nnk_conv_options;

/* Convolution: y = activation(bias + x correlated with w). The padding is real zero.
 *
 *   ctx       The context. Required.
 *   x         The input, in any data layout. Required.
 *   w         The filter, in any filter layout but NNK_LOCAL. Its `c` is x's channel count divided by `groups`, and its
 *             `n` is a multiple of `groups`. Required.
 *   bias      One value per output channel, or null.
 *   y         The output, in any data layout, with w's `n` channels. It must not overlap an input. Required.
 *   options   Null selects the defaults.
 *
 *   x, w    bias    y
 *   float   float   float   each is f32 or f16; the error is at most 1e-4 of max|x| * sum|w| + |bias|
 *   i8      i32     i32     the accumulator, bias + sum((x - x_zero_point) * w), exactly; no scale is needed
 *   i8      i32     i16     the accumulator, saturated
 *   i8      i32     i8      accumulator * x_scale * w_scale / y_scale + y_zero_point, rounded by `rounding`
 *
 * The height and width of the padded image are at most NNK_MAX_SIZE. One output sums at most NNK_MAX_SIZE products, or
 * 65,536 in int8. An int8 layer is rejected if some x could make a channel's accumulator overflow 32 bits.
 */
NNK_API nnk_status nnk_conv(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                            nnk_tensor *y, const nnk_conv_options *options);

/* Transposed convolution: the adjoint of nnk_conv() with the same w and options, followed by the bias and the
 * activation. The types are those of nnk_conv().
 *
 *   ctx       The context. Required.
 *   x         The input, with w's `n` channels. Required.
 *   w         The filter. PyTorch stores it as NNK_OIHW, Keras as NNK_HWIO and TFLite as NNK_IHWO. Per-channel scales
 *             follow the channels of y. Required.
 *   bias      One value per channel of y, or null.
 *   y         The output, whose channel count is w's `c` times `groups`. It must not overlap an input. Required.
 *   options   Null selects the defaults. `pad` crops y. `output_padding` is less than the stride or the dilation, and 0
 *             with NNK_SAME. The product of the strides is at most 4,096.
 *
 * The height of y is (x.h - 1) * stride.h + (w.h - 1) * dilation.h + 1 - pad.top - pad.bottom + output_padding.h, or
 * x.h * stride.h with NNK_SAME, and likewise the width. Before cropping, both are at most NNK_MAX_SIZE.
 */
NNK_API nnk_status nnk_conv_transpose(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options);

/* Locally connected layer: a convolution with a separate filter for each pixel of y, in f32 or f16.
 *
 *   ctx       The context. Required.
 *   x         The input, in any data layout. Required.
 *   w         An NNK_LOCAL filter with one position per pixel of y. It is never packed. With NNK_FAST it is read only
 *             once for a batch of up to 256 images. Required.
 *   bias      One value per channel, one image of y's size, or null.
 *   y         The output, in any data layout. It must not overlap an input. Required.
 *   options   Null selects the defaults.
 */
NNK_API nnk_status nnk_local(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_conv_options *options);

typedef struct nnk_dense_options {
    nnk_activation activation;
    nnk_activation_args activation_args;
    nnk_rounding rounding;
    nnk_result result;
} nnk_dense_options;

/* Fully connected layer: y = activation(bias + w x) for each image of x. The types and limits are those of nnk_conv().
 *
 *   ctx       The context. Required.
 *   x         The input, in any data layout. Required.
 *   w         A filter with the height, width and channels of x, or a 1 x 1 filter with h * w * c inputs. Required.
 *   bias      One value per output, or null.
 *   y         The output, of n x 1 x 1 x outputs. It must not overlap an input. Required.
 *   options   Null selects the defaults.
 *
 * The layout of w, not of x, determines the order in which x is flattened (see nnk_layout), so a framework's matrix
 * works unchanged on any data layout. PyTorch's is nnk_oihw(type, outputs, inputs, 1, 1), and Keras's is nnk_hwio(type,
 * 1, 1, inputs, outputs).
 *
 * When nnk_convert() or nnk_fold_batch_norm() changes the layout of such a matrix, the new `shape` records the order,
 * so the layer's output is unchanged. The layer is rejected if a blocked layout cannot express that order. To reorder
 * the inputs themselves, describe the matrix by the height, width and channels of x before you convert it.
 */
NNK_API nnk_status nnk_dense(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_dense_options *options);
