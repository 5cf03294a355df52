#pragma once

#include "api/tensor.h"

/* ---- Options that operators share -------------------------------------------------------------------------------
 *
 * A null options pointer selects all defaults. Zero selects the default of a count or an enum. A float has no default.
 * A call rejects, by name, a setting that it would ignore or that would make its result meaningless.
 */

typedef struct nnk_size {
    int32_t h, w;
} nnk_size;

typedef struct nnk_edges {
    int32_t top, left, bottom, right;
} nnk_edges;

NNK__ENUM(nnk_padding) {
    NNK_EXPLICIT, /* the amounts in `pad`, which are 0 by default */
    NNK_SAME      /* TensorFlow's rule: ceil(size / stride) outputs, and any odd padding at the end */
};

/* Every activation propagates NaN. A quantized output supports NNK_RELU, NNK_RELU6 and NNK_CLAMP, and an output of
 * accumulators (i16 or i32) supports only NNK_IDENTITY. */
NNK__ENUM(nnk_activation) {
    NNK_IDENTITY,
    NNK_RELU,         /* max(x, 0) */
    NNK_RELU6,        /* min(max(x, 0), 6) */
    NNK_CLAMP,        /* min(max(x, low), high) */
    NNK_LEAKY_RELU,   /* x < 0 ? slope * x : x */
    NNK_PRELU,        /* the same with a slope for each channel */
    NNK_HARD_SIGMOID, /* min(max(x / 6 + 1 / 2, 0), 1) */
    NNK_HARD_SWISH,   /* x * hard_sigmoid(x) */
    NNK_SIGMOID,      /* 1 / (1 + e^-x), within 4 ULP and [0, 1]; a subnormal result may be 0 */
    NNK_TANH,         /* within 4 ULP */
    NNK_SILU,         /* x * sigmoid(x) */
    NNK_GELU          /* x * (1 + erf(x / sqrt(2))) / 2 */
};

/* Each field is for one activation, and must be 0 with any other. A float that is 0 counts as unset, and -0.0f as an
 * explicit zero. */
typedef struct nnk_activation_args {
    float low, high;          /* NNK_CLAMP needs at least one */
    float slope;              /* NNK_LEAKY_RELU needs it */
    const nnk_tensor *slopes; /* NNK_PRELU: one for each channel of the output, in f32 or f16 */
} nnk_activation_args;

/* How a convolution or dense layer requantizes to i8. With any other output it must be 0. */
NNK__ENUM(nnk_rounding) {
    NNK_ROUND_DOUBLE, /* double rounding, as in TFLite Micro and CMSIS-NN: a fixed-point product, then a shift */
    NNK_ROUND_FLOAT   /* ONNX Runtime and XNNPACK: a float product, to nearest even; needs scales, not multipliers */
};

/* The type, layout and quantization of an NNK_BUFFER output. The type and layout default to the input's. A quantized
 * output needs its scale here in every call, because nothing is retained from the buffer's previous use. An NNK_OUTPUT
 * has its own description, which each field that is set here must match. */
typedef struct nnk_result {
    nnk_type type;
    nnk_layout layout;
    float scale;
    int32_t zero_point;
} nnk_result;
