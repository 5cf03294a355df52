#pragma once

#include "api/linkage.h"

/* ---- Tensors ----------------------------------------------------------------------------------------------------
 *
 * A tensor is a plain struct that describes a dense array in your memory. It owns nothing and can be `static const`.
 * Its data needs no alignment beyond that of one element.
 */

NNK__ENUM(nnk_type) {
    NNK_F32 = 1,
    NNK_F16, /* IEEE half precision, as storage: arithmetic is in f32, and a result is rounded once */
    NNK_I8,  /* quantized: the real value is scale * (q - zero_point) */
    NNK_U8,  /* quantized too; only nnk_convert() accepts it */
    NNK_I16, /* the accumulators of an int8 layer, saturated */
    NNK_I32  /* the accumulators or the bias of an int8 layer */
};

/* The order of a tensor's elements, outermost first. For a filter, O is `n`, the output channels, and I is `c`, the
 * input channels of one group. One-dimensional data has height 1.
 *
 *   layout         memory                    used by                       dense flattens its input as
 *   NNK_NHWC       [n][h][w][c]              TFLite, Keras
 *   NNK_NCHW       [n][c][h][w]              PyTorch, ONNX
 *   NNK_NCHW8C     [n][c/8][h][w][8]
 *   NNK_OIHW       [o][i][h][w]              PyTorch, ONNX                 [c][h][w]
 *   NNK_OHWI       [o][h][w][i]              TFLite                        [h][w][c]
 *   NNK_HWIO       [h][w][i][o]              Keras                         [h][w][c]
 *   NNK_IHWO       [i][h][w][o]              TFLite: depthwise, transposed [c][h][w]
 *   NNK_OIHW8I8O   [o/8][i/8][h][w][8][8]    blocked                       [c/8][h][w][8]
 *   NNK_OHWI8O     [o/8][h][w][i][8]         blocked, depthwise too        [h][w][c]
 *   NNK_LOCAL      [groups][positions][i][h][w][o / groups], for nnk_local(); positions are y's pixels, row by row
 *
 * A size that a layout divides by 8 must be a multiple of 8. A depthwise filter has i = 1 and o = channels times
 * multiplier, so Keras's [h][w][channels][multiplier] is NNK_HWIO.
 */
NNK__ENUM(nnk_layout) {
    NNK_NHWC = 1,
    NNK_NCHW,
    NNK_NCHW8C,
    NNK_OIHW,
    NNK_OHWI,
    NNK_HWIO,
    NNK_IHWO,
    NNK_OIHW8I8O,
    NNK_OHWI8O,
    NNK_LOCAL
};

/* Every size is from 1 to NNK_MAX_SIZE. A tensor holds at most 2^46 bytes, or 2^30 on a 32-bit target. */
#define NNK_MAX_SIZE (1L << 30)

typedef struct nnk_shape {
    nnk_type type;
    nnk_layout layout;
    int32_t n, h, w, c;
    int32_t positions; /* of an NNK_LOCAL filter; in other layouts 0, or private flags that an operator has set */
} nnk_shape;

NNK__ENUM(nnk_access) {
    NNK_INPUT,    /* only read; every run of a plan reads it again */
    NNK_CONSTANT, /* only read, and unchanged for the lifetime of a plan, which may pack it */
    NNK_OUTPUT,   /* read or written; an operator that writes it checks its shape */
    NNK_BUFFER    /* read or written; an operator that writes it sets its shape, within its capacity */
};

/* A quantized multiplier, whose value is mantissa * 2^(exponent - 31). The mantissa is 0 or in [2^30, 2^31), and the
 * exponent, which TFLite calls the shift, is in [-31, 30]. */
typedef struct nnk_multiplier {
    int32_t mantissa, exponent;
} nnk_multiplier;

/* A data tensor has one scale and a zero point. A filter has zero point 0 and one of: a scale; `scales`, one per
 * output channel; or `multipliers`, one per output channel, from nnk_multiplier_of(). Both arrays must stay valid and
 * unchanged for the lifetime of a plan. All fields are 0 for types other than i8 and u8, including a bias. */
typedef struct nnk_quantization {
    float scale;
    int32_t zero_point;
    const float *scales;
    const nnk_multiplier *multipliers;
} nnk_quantization;

typedef struct nnk_tensor {
    const void *data;
    nnk_shape shape;
    nnk_access access;
    size_t capacity; /* of an NNK_BUFFER, in bytes */
    nnk_quantization quantization;
} nnk_tensor;

/* These return a shape in the layout of the function's name. For a blocked layout, set `layout` afterwards. They do no
 * validation: an operator rejects an invalid shape.
 *
 *   type        The element type.
 *   n           The number of images.
 *   h, w        The height and width of an image, or of a filter's window.
 *   c           The number of channels.
 *   o           The number of output channels, over all groups.
 *   i           The number of input channels in one group.
 *   positions   The number of pixels in one image of nnk_local()'s y.
 *
 * Each size is from 1 to NNK_MAX_SIZE.
 */
NNK_API nnk_shape nnk_nhwc(nnk_type type, int32_t n, int32_t h, int32_t w, int32_t c);
NNK_API nnk_shape nnk_nchw(nnk_type type, int32_t n, int32_t c, int32_t h, int32_t w);
NNK_API nnk_shape nnk_oihw(nnk_type type, int32_t o, int32_t i, int32_t h, int32_t w);
NNK_API nnk_shape nnk_ohwi(nnk_type type, int32_t o, int32_t h, int32_t w, int32_t i);
NNK_API nnk_shape nnk_hwio(nnk_type type, int32_t h, int32_t w, int32_t i, int32_t o);
NNK_API nnk_shape nnk_ihwo(nnk_type type, int32_t i, int32_t h, int32_t w, int32_t o);
NNK_API nnk_shape nnk_local_filter(nnk_type type, int32_t positions, int32_t i, int32_t h, int32_t w, int32_t o);

/* Returns the shape of one value per channel, such as a bias.
 *
 *   type   The element type.
 *   c      The number of channels, from 1 to NNK_MAX_SIZE.
 */
NNK_API nnk_shape nnk_vector(nnk_type type, int32_t c);

/* Returns the size of a tensor in bytes.
 *
 *   shape   Any shape. One that is invalid or too large gives 0.
 */
NNK_API size_t nnk_bytes(nnk_shape shape);

/* These return a tensor that has the nnk_access of the function's name, and no quantization.
 *
 *   data       The first element, aligned to the element size. It may be null only under nnk_measure().
 *   shape      The type, layout and sizes of the array.
 *   capacity   The number of bytes at `data`. The operator that writes the buffer sets its shape.
 */
NNK_API nnk_tensor nnk_input(const void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_constant(const void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_output(void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_buffer(void *data, size_t capacity);

/* Returns a copy of `tensor` with per-tensor quantization: `nnk_quantized(nnk_input(pixels, shape), 0.5f, -128)`.
 *
 *   tensor       An i8 or u8 tensor. A buffer gets its quantization from the `result` of the call that writes it, and
 *                that call is rejected if this function gave the buffer a different one.
 *   scale        The difference between adjacent real values. It is positive and finite.
 *   zero_point   The quantized value of real zero. It is within the range of the type, and 0 for a filter.
 */
NNK_API nnk_tensor nnk_quantized(nnk_tensor tensor, float scale, int32_t zero_point);

/* Returns a copy of `filter` with per-channel quantization.
 *
 *   filter   An i8 tensor in a filter layout.
 *   scales   One finite scale of at least 0 per output channel. It is not null. The array is not copied.
 */
NNK_API nnk_tensor nnk_quantized_by_channel(nnk_tensor filter, const float *scales);

/* Returns x_scale * w_scale / y_scale, rounded as in TFLite. If a scale is out of range, the result is a multiplier
 * that every layer rejects.
 *
 *   x_scale, y_scale   The scales of the layer's input and output. They are positive and finite.
 *   w_scale            The scale of one output channel of the filter. It is finite and at least 0.
 */
NNK_API nnk_multiplier nnk_multiplier_of(float x_scale, float w_scale, float y_scale);
