#pragma once

#include "api/context.h"
#include "api/options.h"

/* ---- Conversion and concatenation ------------------------------------------------------------------------------- */

typedef struct nnk_convert_options {
    size_t row_pitch; /* bytes from each row of an NNK_NHWC x to the next, as in a camera frame; dense by default */
    nnk_result result;
} nnk_convert_options;

/* Copies the real values of x into the layout and type of y.
 *
 *   ctx       The context. Required.
 *   x         Data or a filter, in f32, f16, i8 or u8. Required.
 *   y         The output, with the sizes of x, in one of those types. It has a data layout if x does, and else a filter
 *             layout. It may be x itself if their layout and type are equal. Required.
 *   options   Null selects the defaults.
 *
 *   quantization     x / scale rounds half away from zero, and saturates; NaN becomes the zero point
 *   dequantization   scale * (x - zero_point); a u8 frame with scale 1 / 255.0f gives 0 to 1
 *   requantization   as with NNK_ROUND_DOUBLE
 *
 * A buffer that has the type of x and is given no scale inherits the scale and zero point of x, so the quantized values
 * are unchanged. The per-channel scales of a filter are not copied to y, and a layer rejects y until you set them.
 */
NNK_API nnk_status nnk_convert(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_convert_options *options);

NNK__ENUM(nnk_axis) { NNK_CHANNELS, NNK_WIDTH, NNK_HEIGHT, NNK_BATCH };

typedef struct nnk_concat_options {
    nnk_axis axis;
    nnk_result result;
} nnk_concat_options;

/* Concatenates tensors along an axis, and converts each as nnk_convert() does.
 *
 *   ctx       The context. Required.
 *   inputs    The tensors, whose sizes are equal on the other axes. Each is f32, f16 or i8, in any data layout. The
 *             array and its elements are required.
 *   count     The length of `inputs`, at least 1.
 *   y         The output. By default a buffer has the type and layout of the first input. It must not overlap an input.
 *             Required.
 *   options   Null selects NNK_CHANNELS.
 */
NNK_API nnk_status nnk_concat(nnk_context *ctx, const nnk_tensor *const *inputs, int count, nnk_tensor *y,
                              const nnk_concat_options *options);
