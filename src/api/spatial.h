#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Mean, padding and resizing ---------------------------------------------------------------------------------
 *
 * x and y have any data layout, and must not overlap. They are both floats, or both i8.
 */

typedef struct nnk_mean_options {
    nnk_result result;
} nnk_mean_options;

/* The mean of each channel over the height and width. In i8 it rounds as TFLite's MEAN does, unlike a global
 * nnk_avg_pool().
 *
 *   ctx       The context. Required.
 *   x         The input. An i8 image has at most 2^23 pixels. Required.
 *   y         The output, of n x 1 x 1 x c. In i8 it needs its own scale and zero point. Required.
 *   options   Null selects the defaults.
 */
NNK_API nnk_status nnk_mean(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_mean_options *options);

typedef struct nnk_pad_options {
    nnk_edges pad;
    int32_t channels_before, channels_after;
    float value; /* a real value; an i8 y gets the nearest quantized value */
    nnk_result result;
} nnk_pad_options;

/* Pads the height, width and channels of x with a constant.
 *
 *   ctx       The context. Required.
 *   x         The input. Required.
 *   y         The output. In i8 it has the scale and zero point of x, which a buffer inherits. Required.
 *   options   The amounts, each at least 0, and the constant. Null selects no padding.
 */
NNK_API nnk_status nnk_pad(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pad_options *options);

NNK__ENUM(nnk_interpolation) { NNK_NEAREST, NNK_BILINEAR };

/* The source coordinate of output i along an axis of x. NNK_NEAREST rounds it to the nearest pixel, with ties upward,
 * except that it rounds NNK_ASYMMETRIC down. */
NNK__ENUM(nnk_coordinates) {
    NNK_HALF_PIXEL,    /* (i + 1/2) * inputs / outputs - 1/2: Keras; PyTorch's bilinear and nearest-exact */
    NNK_ALIGN_CORNERS, /* i * (inputs - 1) / (outputs - 1) */
    NNK_ASYMMETRIC     /* i * inputs / outputs: PyTorch's nearest; TFLite with neither flag */
};

typedef struct nnk_resize_options {
    nnk_size size; /* of y; required */
    nnk_interpolation interpolation;
    nnk_coordinates coordinates;
    nnk_result result;
} nnk_resize_options;

/* Resamples x to a new height and width, without antialiasing. Source coordinates are clamped to the edges of x. They
 * are computed in f32, except that NNK_BILINEAR in i8 uses multiples of 1/1024, as TFLite does.
 *
 *   ctx       The context. Required.
 *   x         The input, whose height and width are at most 2^20. Required.
 *   y         The output. In i8 it has the scale and zero point of x, which a buffer inherits. Required.
 *   options   The height and width of y, each from 1 to 2^20, and the method. Required.
 */
NNK_API nnk_status nnk_resize(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_resize_options *options);
