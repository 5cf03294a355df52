/* Generated from src/ by `make headers`. Edit the files there. */
/* nnk.h - neural-network kernels in C99, with no dependencies. MIT licence: see the end of this file.
 *
 * This file alone is the whole library. Put nnk_avx.h (SSE2 to AVX-512) or nnk_neon.h (NEON to i8mm, and Cortex-M's
 * DSP and Helium) beside it, and it uses the vector instructions that your compiler flags allow, such as -march=native.
 * A compiler without __has_include cannot see that header: define NNK_HAVE_TARGET_HEADERS to say that it is there.
 * Compile the implementation in one of three ways:
 *
 *   1. In one C or C++ file:   #define NNK_IMPLEMENTATION
 *                              #include "nnk.h"
 *   2. On its own:             cc -O2 -DNNK_IMPLEMENTATION -x c -c nnk.h
 *   3. Privately, everywhere:  cc -O2 -DNNK_IMPLEMENTATION -DNNK_STATIC *.c
 *
 * Then describe your arrays and call an operator:
 *
 *   nnk_context ctx = {0};
 *   nnk_tensor x = nnk_input(pixels, nnk_nhwc(NNK_F32, 1, 28, 28, 3));
 *   nnk_tensor w = nnk_constant(weights, nnk_oihw(NNK_F32, 16, 3, 5, 5));
 *   nnk_tensor y = nnk_buffer(features, sizeof features);
 *   if (nnk_conv(&ctx, &x, &w, NULL, &y, &(nnk_conv_options){.padding = NNK_SAME, .activation = NNK_RELU}))
 *       puts(ctx.message);
 *
 * Define any of these with the implementation to leave code out:
 *
 *   NNK_NO_SIMD       vector instructions, even when their header is there
 *   NNK_NO_F32        float operators, in either precision
 *   NNK_NO_F16        half precision
 *   NNK_NO_I8         int8 kernels
 *   NNK_NO_TRAINING   gradients, losses and optimisers
 *   NNK_NO_MESSAGES   error texts; checks and status codes stay
 *   NNK_NO_REFERENCE  the int8 reference loops that run only when forced, or to pool windows of 2^23 values
 */
#ifndef NNK_H
#define NNK_H

#include <stddef.h>
#include <stdint.h>

#define NNK_VERSION "0.1.0"

#if !defined(NNK_STATIC) && defined(__cplusplus)
#define NNK_API extern "C"
#elif !defined(NNK_STATIC)
#define NNK_API extern
#elif defined(__GNUC__) || defined(__clang__)
#define NNK_API static __attribute__((unused))
#else
#define NNK_API static
#endif

/* Declares an enumeration whose type has the size of an int under every compiler flag. With a plain enum, a file built
 * with -fshort-enums would disagree on the layout of every struct with an implementation built without it. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a name */
#ifdef __cplusplus
#define NNK__ENUM(name) enum name : int
#else
#define NNK__ENUM(name)                                                                                                \
    typedef int name;                                                                                                  \
    enum name
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* Initialises a context or options to their defaults, without a warning in either C or C++. */
/* clang-format off */
#ifdef __cplusplus
#define NNK_ZEROED {}
#else
#define NNK_ZEROED {0}
#endif
/* clang-format on */

/* The instruction set that the implementation was compiled for: "portable", "sse2", "avx2", "avx512", "neon"... */
NNK_API const char *nnk_isa(void);

/* The layouts of the public structs must not depend on the packing that is in effect in the including file. */
#pragma pack(push, 8)

/* ---- Tensors ----------------------------------------------------------------------------------------------------
 *
 * A tensor is a plain struct that describes a dense array in your memory. It owns nothing and can be `static const`.
 * Its data needs no alignment beyond that of one element.
 */

NNK__ENUM(nnk_type) {
    NNK_F32 = 1,
    NNK_F16, /* IEEE half precision, as storage: arithmetic is in f32, and a result is rounded once */
    NNK_I8,  /* quantised: the real value is scale * (q - zero_point) */
    NNK_U8,  /* likewise; only nnk_convert() takes it */
    NNK_I16, /* the sums of an int8 layer, saturated */
    NNK_I32  /* those sums in full, and that layer's bias */
};

/* The order of a tensor's elements, outermost first. For a filter, O is `n`, the output channels, and I is `c`, the
 * input channels of one group. One-dimensional data has height 1.
 *
 *   layout         memory                    stored so by                  dense flattens its input as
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
    NNK_INPUT,    /* only read, and afresh by every run of a plan */
    NNK_CONSTANT, /* only read, and unchanged while a plan lives, so the plan may repack it */
    NNK_OUTPUT,   /* read or written; an operator that writes it checks its shape */
    NNK_BUFFER    /* read or written; an operator that writes it sets its shape, within its capacity */
};

/* The factor mantissa * 2^(exponent - 31), with the mantissa in [2^30, 2^31) or 0, and the exponent in [-31, 30]. */
typedef struct nnk_multiplier {
    int32_t mantissa, exponent;
} nnk_multiplier;

/* Data has one scale and a zero point. A filter has zero point 0 and one of: a scale; `scales`, one per output
 * channel; or `multipliers`, one per output channel, from nnk_multiplier_of(). Both arrays must stay valid and
 * unchanged while a plan lives. All fields are 0 for types other than i8 and u8, a bias included. */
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

/* Shapes, with sizes in the order of the function's name. Set `layout` afterwards for a blocked one. */
NNK_API nnk_shape nnk_nhwc(nnk_type type, int32_t n, int32_t h, int32_t w, int32_t c);
NNK_API nnk_shape nnk_nchw(nnk_type type, int32_t n, int32_t c, int32_t h, int32_t w);
NNK_API nnk_shape nnk_oihw(nnk_type type, int32_t o, int32_t i, int32_t h, int32_t w);
NNK_API nnk_shape nnk_ohwi(nnk_type type, int32_t o, int32_t h, int32_t w, int32_t i);
NNK_API nnk_shape nnk_hwio(nnk_type type, int32_t h, int32_t w, int32_t i, int32_t o);
NNK_API nnk_shape nnk_ihwo(nnk_type type, int32_t i, int32_t h, int32_t w, int32_t o);
NNK_API nnk_shape nnk_local_filter(nnk_type type, int32_t positions, int32_t i, int32_t h, int32_t w, int32_t o);

/* One value per channel, as for a bias. */
NNK_API nnk_shape nnk_vector(nnk_type type, int32_t c);

/* The bytes that a shape takes, or 0 if it is invalid or too large. */
NNK_API size_t nnk_bytes(nnk_shape shape);

/* Tensors, one for each nnk_access. */
NNK_API nnk_tensor nnk_input(const void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_constant(const void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_output(void *data, nnk_shape shape);
NNK_API nnk_tensor nnk_buffer(void *data, size_t capacity);

/* The same i8 or u8 tensor with one scale and a zero point: `nnk_quantized(nnk_input(codes, shape), 0.5f, -128)`. A
 * buffer gets them from the `result` of the call that writes it, which is an error if this function gave it others. */
NNK_API nnk_tensor nnk_quantized(nnk_tensor tensor, float scale, int32_t zero_point);

/* The same filter with a scale for each output channel. */
NNK_API nnk_tensor nnk_quantized_by_channel(nnk_tensor filter, const float *scales);

/* x_scale * w_scale / y_scale, rounded as TFLite rounds it. The scales must be positive and finite, except that w_scale
 * may be 0. Otherwise the result is a multiplier that every layer rejects. */
NNK_API nnk_multiplier nnk_multiplier_of(float x_scale, float w_scale, float y_scale);

/* ---- Errors -----------------------------------------------------------------------------------------------------
 *
 * A call that fails writes none of its output's data. Its status also sticks to the context, where later calls do
 * nothing, so a model checks once, at its end. The context's message names the operator, the argument and the numbers.
 */

#define NNK__STATUSES(X)                                                                                               \
    X(NNK_OK, "no error")                                                                                              \
    X(NNK_ERROR_NULL, "a required pointer is null")                                                                    \
    X(NNK_ERROR_TYPE, "a tensor has the wrong type")                                                                   \
    X(NNK_ERROR_LAYOUT, "a tensor has the wrong layout")                                                               \
    X(NNK_ERROR_SHAPE, "a tensor has the wrong size")                                                                  \
    X(NNK_ERROR_QUANTIZATION, "a scale or zero point is missing or out of range")                                      \
    X(NNK_ERROR_OPTION, "an option or setting is out of range")                                                        \
    X(NNK_ERROR_READ_ONLY, "an output is read-only")                                                                   \
    X(NNK_ERROR_CAPACITY, "a buffer or a binding is too small")                                                        \
    X(NNK_ERROR_ALIGNMENT, "data is not aligned to its element")                                                       \
    X(NNK_ERROR_OVERLAP, "an output or the context's memory overlaps a tensor")                                        \
    X(NNK_ERROR_LIMIT, "a size is past nnk's limits")                                                                  \
    X(NNK_ERROR_MEMORY, "the context has too little memory")                                                           \
    X(NNK_ERROR_KERNEL, "the forced kernel cannot run this call")                                                      \
    X(NNK_ERROR_BINDING, "a binding does not fit the plan")                                                            \
    X(NNK_ERROR_MODE, "the context holds no plan")                                                                     \
    X(NNK_ERROR_UNSUPPORTED, "the back end lacks this operator or type")                                               \
    X(NNK_ERROR_DEVICE, "the device is absent, out of memory or has failed")

#define NNK__STATUS_NAME(name, text) name,
NNK__ENUM(nnk_status) { NNK__STATUSES(NNK__STATUS_NAME) NNK_STATUS_COUNT };

/* The text above for a status. */
NNK_API const char *nnk_status_text(nnk_status status);

/* ---- Contexts ---------------------------------------------------------------------------------------------------
 *
 * Every operator takes a context, which decides what the call does. Start from `nnk_context ctx = {0};`, which runs
 * each call at once and needs no memory. For the fastest kernels, measure, then give it memory:
 *
 *     nnk_measure(&ctx, NNK_RECORD);
 *     model(&ctx);
 *     nnk_record(&ctx, malloc(ctx.needed), ctx.needed);
 *     model(&ctx);
 *     while (next_frame()) nnk_run(&ctx, NULL, 0);
 *
 * One thread at a time may use a context. Contexts share nothing.
 */

NNK__ENUM(nnk_mode) {
    NNK_NOW,   /* a call checks its arguments, chooses a kernel and runs it */
    NNK_RECORD /* a call checks, chooses, prepares constant weights and appends a step to the plan */
};

NNK__ENUM(nnk_footprint) {
    NNK_DEFAULT_FOOTPRINT, /* NNK_SMALL on Cortex-M, NNK_FAST elsewhere */
    NNK_FAST,              /* weights are repacked, and scratch is sized for the caches */
    NNK_SMALL              /* weights are read where they lie, and memory stays within NNK_SMALL_BYTES */
};

/* The most that NNK_SMALL needs on any target, in either mode, for `calls` operator calls whose int8 layers have
 * `channels` output channels between them. A concatenation counts once for each input, a transposed convolution
 * once for each of its stride.h * stride.w phases, and nnk_pad(), nnk_fold_batch_norm() and
 * nnk_batch_norm_train() twice. A gradient call counts once for each result, and a convolution's dx once for each
 * phase. A layer's channels count as often as the layer. */
#define NNK_SMALL_BYTES(calls, channels, tasks)                                                                        \
    (64 + 256 * sizeof(void *) * (size_t)(calls) + 12 * (size_t)(channels) + 5120 * (size_t)((tasks) + !(tasks)))

#define NNK_MAX_TASKS 1024

/* A parallel-for calls task(work, i) for each i from 0 to count - 1, and returns when all are done. Tasks never wait
 * on each other, so they may run in any order, or one by one. */
typedef void nnk_task(void *work, int index);
typedef void nnk_parallel_for(void *user, nnk_task *task, void *work, int count);

#ifdef _OPENMP
/* A ready-made parallel-for: `nnk_context ctx = {.tasks = 4, .parallel_for = nnk_openmp};` */
NNK_API void nnk_openmp(void *user, nnk_task *task, void *work, int count);
#endif

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define NNK__MICROCONTROLLER 1
#else
#define NNK__MICROCONTROLLER 0
#endif

typedef struct nnk_context {
    /* Settings. They outlast a change of mode; measure with the ones that you will run with. */
    nnk_footprint footprint;
    int tasks;                      /* the most tasks that a call splits into; results never depend on it */
    nnk_parallel_for *parallel_for; /* needs `tasks`; without one, tasks run one by one */
    void *user;                     /* passed to parallel_for */
    int32_t min_task_cycles;        /* the least work that is worth waking a thread for; 30,000 by default */
    const char *force_kernel;       /* the start of a name from nnk_kernel_name(); see there */
    struct nnk_backend *backend;    /* where calls run, if not on the processor; see nnk_opencl.h */

    /* Results. */
    nnk_status status;  /* the first error */
    char message[160];  /* its cause, such as "conv: w has 16 input channels, x has 24" */
    size_t needed;      /* bytes of memory for all calls so far, at any alignment; it counts on after a shortage */
    const char *kernel; /* the name of the kernel that the last call chose */

    struct {
        nnk_mode mode;
        unsigned char measuring;
        unsigned char *memory;
        size_t size, plan_bytes, scratch_bytes;
        size_t kept_bytes; /* of the plan: the calls that are whole */
        size_t movable_operand_count;
        struct nnk__range_node *index_roots[2];
        const char *operation;
        const struct nnk_backend *backend;           /* when the mode was set */
        const struct nnk__kernel *const *kernels[3]; /* the lists that the last call's steps chose from */
        float prominence;
    } private_;
    void *call_[NNK__MICROCONTROLLER ? 213 : 1]; /* private too: the call in progress, where stacks are small */
} nnk_context;

/* These three set the mode. Each clears the context's error, plan and `needed`, and keeps its settings. The memory
 * may have any alignment and hold anything; nnk uses it until the mode is set again. */

/* Calls run at once, with scratch from `memory`. Given a size of 0 they run on kernels that need none. */
NNK_API void nnk_now(nnk_context *ctx, void *memory, size_t size);

/* Calls build a plan in `memory`. The plan keeps the addresses of tensors' data, which must stay valid (constants'
 * too), but no pointer to a tensor or options struct. No call may write what another takes as a constant. */
NNK_API void nnk_record(nnk_context *ctx, void *memory, size_t size);

/* Calls only check their arguments, deduce shapes, and add up in `needed` the memory that `mode` takes. They touch no
 * data, so data pointers may be null, and a buffer with a null pointer has no limit. */
NNK_API void nnk_measure(nnk_context *ctx, nnk_mode mode);

/* For one run, every tensor whose data was at `recorded` has it at `replacement`, which must be writable if the plan
 * writes it. `bytes` is the size of the replacement, and must be at least that of the largest of those tensors. Tensors
 * that pass data through shared bytes, such as an array and a slice of it, each need a binding, at equal offsets. */
typedef struct nnk_binding {
    const void *recorded, *replacement;
    size_t bytes;
} nnk_binding;

/* Runs the plan. All bindings apply at once, so two buffers can swap; constants cannot move. A run with an invalid
 * binding writes nothing. An invalid label or int8 bias stops the run before the call that reads it. Either error is
 * sticky. */
NNK_API nnk_status nnk_run(nnk_context *ctx, const nnk_binding *bindings, int binding_count);

/* Lists the kernels among which the last call chose, or tried to. Returns null past the end.
 *
 * `force_kernel` applies to the calls that list a kernel of that name, and is an error where that kernel cannot run.
 * Other calls choose as usual. A name that no operator of this build has is an error. A call of several steps, such as
 * a gradient, forces a kernel on the steps that have it, and reports that kernel or else its costliest.
 * NNK_NO_TRAINING does not change which names are accepted. */
NNK_API const char *nnk_kernel_name(const nnk_context *ctx, int index);

/* Lists the kernel of each recorded call, in order. Returns null past the end. */
NNK_API const char *nnk_recorded_kernel(const nnk_context *ctx, int call);

/* ---- Options that operators share -------------------------------------------------------------------------------
 *
 * A null options pointer means all defaults. Zero is the default for every count and enum; a float means itself.
 * A setting that the call would ignore, or that would make it useless, is an error that names the setting.
 */

typedef struct nnk_size {
    int32_t h, w;
} nnk_size;

typedef struct nnk_edges {
    int32_t top, left, bottom, right;
} nnk_edges;

NNK__ENUM(nnk_padding) {
    NNK_EXPLICIT, /* what `pad` says: none by default */
    NNK_SAME      /* TensorFlow's rule: ceil(size / stride) outputs, and any odd padding at the end */
};

/* Every activation turns NaN into NaN. Quantised outputs take those up to NNK_CLAMP, and raw sums none. */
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

/* How a convolution or dense layer rounds to i8. With any other output it must be 0. */
NNK__ENUM(nnk_rounding) {
    NNK_ROUND_DOUBLE, /* TFLite Micro and CMSIS-NN: a rounded fixed-point product, then a rounded shift */
    NNK_ROUND_FLOAT   /* ONNX Runtime and XNNPACK: a float product, to nearest even; needs scales, not multipliers */
};

/* What an operator makes of an NNK_BUFFER. Type and layout default to the input's. A quantised result needs its scale
 * here at every call: nothing is left over from the buffer's last use. An NNK_OUTPUT describes itself, and whatever is
 * set here must agree with it. */
typedef struct nnk_result {
    nnk_type type;
    nnk_layout layout;
    float scale;
    int32_t zero_point;
} nnk_result;

/* ---- Convolution, locally connected and dense layers ------------------------------------------------------------- */

typedef struct nnk_conv_options {
    nnk_size stride, dilation; /* 1 by default */
    nnk_padding padding;
    nnk_edges pad;
    int32_t groups; /* 1 by default; x's channel count for a depthwise layer */
    int flip;       /* turn the filter by 180 degrees: true convolution instead of correlation */
    nnk_activation activation;
    nnk_activation_args activation_args;
    nnk_rounding rounding;
    nnk_result result;
    nnk_size output_padding; /* only for nnk_conv_transpose() */
} nnk_conv_options;

/* y = activation(bias + x correlated with w). Padding is real zero. x and y take any data layout, w any filter layout.
 * `bias` is null or has one value per output channel. y may not overlap an input.
 *
 *   x, w    bias    y
 *   float   float   float   each f32 or f16. The sum errs by at most 1e-4 of max|x| * sum|w| + |bias|
 *   i8      i32     i32     bias + sum((x - x_zero) * w), exactly; no scale is needed
 *   i8      i32     i16     that sum, saturated
 *   i8      i32     i8      that sum * x_scale * w_scale / y_scale + y_zero, rounded as `rounding` says
 *
 * The padded image may be NNK_MAX_SIZE high and wide. One output sums at most NNK_MAX_SIZE products, or 65,536 in int8.
 * An int8 layer is rejected if some x could take a channel's bias plus its sum out of 32 bits.
 */
NNK_API nnk_status nnk_conv(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                            nnk_tensor *y, const nnk_conv_options *options);

/* Transposed convolution: the adjoint of nnk_conv with the same w and options, plus bias and activation. So x has w's
 * `n` channels, y has w's `c` times groups, and `pad` crops y. In those terms PyTorch stores the filter as NNK_OIHW,
 * Keras as NNK_HWIO and TFLite as NNK_IHWO. Types are nnk_conv's, with any per-channel scales following y's channels.
 *
 * y's height is (x's - 1) * stride + (w's - 1) * dilation + 1 - top - bottom + output_padding.h, where the last is
 * less than the stride or the dilation. With NNK_SAME it is x's times the stride, and there is no output padding.
 * The strides' product is at most 4,096, and y before it is cropped at most NNK_MAX_SIZE high and wide.
 */
NNK_API nnk_status nnk_conv_transpose(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options);

/* Locally connected: convolution with a filter of its own for each pixel of y, in f32 or f16. w is an NNK_LOCAL filter,
 * which is read where it lies, and with NNK_FAST only once for a batch of up to 256 images. `bias` is null, has one
 * value per channel, or is one image of y's size. */
NNK_API nnk_status nnk_local(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_conv_options *options);

typedef struct nnk_dense_options {
    nnk_activation activation;
    nnk_activation_args activation_args;
    nnk_rounding rounding;
    nnk_result result;
} nnk_dense_options;

/* y = activation(bias + w x) for each image of x; y is n x 1 x 1 x outputs. Types and limits are nnk_conv's.
 *
 * w is a filter of x's height, width and channels, or a 1 x 1 filter with h * w * c inputs. Either way w's layout, not
 * x's, gives the order of flattening (see nnk_layout), so a framework's matrix works unchanged on any data layout:
 * nnk_oihw(type, outputs, inputs, 1, 1) for PyTorch's, nnk_hwio(type, 1, 1, inputs, outputs) for Keras's.
 * When nnk_convert() or nnk_fold_batch_norm() changes such a matrix's layout, the result's `shape` remembers the order,
 * so the layer's result stays the same. Where a blocked layout cannot express that order, the layer is rejected. To
 * reorder the inputs themselves, describe the matrix by x's height, width and channels before you convert it.
 */
NNK_API nnk_status nnk_dense(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_dense_options *options);

/* ---- Activations, batch norm and arithmetic ---------------------------------------------------------------------
 *
 * Tensors take any data layout, and f32 or f16 in any mix. y may be an input itself, if their shape, layout and type
 * agree; otherwise it may not overlap one.
 */

typedef struct nnk_elementwise_options {
    nnk_activation activation; /* applied last */
    nnk_activation_args activation_args;
    nnk_result result;
} nnk_elementwise_options;

/* y = activation(x). */
NNK_API nnk_status nnk_activate(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                const nnk_elementwise_options *options);

/* Each has one value per channel. A null scale is 1 and a null offset 0. Leave both `mean` and `variance` null if they
 * are already folded into those two. */
typedef struct nnk_norm {
    const nnk_tensor *scale, *offset, *mean, *variance;
    float epsilon; /* at least 0, and 0 without a variance */
} nnk_norm;

/* y = activation(scale * (x - mean) / sqrt(variance + epsilon) + offset). */
NNK_API nnk_status nnk_batch_norm(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm, nnk_tensor *y,
                                  const nnk_elementwise_options *options);

/* Gives the float weights with which nnk_conv or nnk_dense equals that layer followed by `norm`. `bias` may be null.
 * `folded_w` may be w itself and `folded_bias` may be bias; as buffers they take w's type. Call it in a context that
 * runs now, before you record a plan with the results as constants. */
NNK_API nnk_status nnk_fold_batch_norm(nnk_context *ctx, const nnk_tensor *w, const nnk_tensor *bias,
                                       const nnk_norm *norm, nnk_tensor *folded_w, nnk_tensor *folded_bias);

/* y = activation(a + b), and y = activation(a * b). One of the two may have a single pixel, with one value per channel
 * or a single value, for the whole batch or for each image; it is repeated. y follows the other's type and layout.
 * All three may also be i8, each with its own scale and zero point. */
NNK_API nnk_status nnk_add(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                           const nnk_elementwise_options *options);
NNK_API nnk_status nnk_multiply(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                                const nnk_elementwise_options *options);

/* ---- Conversion and concatenation ------------------------------------------------------------------------------- */

typedef struct nnk_convert_options {
    size_t row_pitch; /* bytes from each row of an NNK_NHWC x to the next, as in a camera frame; dense by default */
    nnk_result result;
} nnk_convert_options;

/* Copies x's real values into y's layout and type: f32, f16, i8 or u8. Filters convert among the filter layouts too.
 *
 *   quantising     x / scale rounds half away from zero, and saturates; NaN becomes the zero point
 *   dequantising   scale * (x - zero_point); a u8 frame with scale 1 / 255.0f gives 0 to 1
 *   requantising   as NNK_ROUND_DOUBLE
 *
 * A buffer of x's type that is given no scale takes x's scale and zero point, and the stored values stay as they are.
 * A filter's array of scales is not copied to y, and a layer rejects y until you give it one.
 * y may be x itself if their layout and type agree.
 */
NNK_API nnk_status nnk_convert(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_convert_options *options);

NNK__ENUM(nnk_axis) { NNK_CHANNELS, NNK_WIDTH, NNK_HEIGHT, NNK_BATCH };

typedef struct nnk_concat_options {
    nnk_axis axis;
    nnk_result result;
} nnk_concat_options;

/* Joins `count` tensors along an axis; their other sizes must agree. Each is f32, f16 or i8 in any data layout, and is
 * converted as by nnk_convert(). A buffer follows the first by default. y may not overlap an input. */
NNK_API nnk_status nnk_concat(nnk_context *ctx, const nnk_tensor *const *inputs, int count, nnk_tensor *y,
                              const nnk_concat_options *options);

/* ---- Pooling ---------------------------------------------------------------------------------------------------- */

typedef struct nnk_pool_options {
    nnk_size size, stride; /* required, since frameworks disagree on the default stride */
    nnk_padding padding;
    nnk_edges pad; /* each less than the window's size */
    int global;    /* one window over the whole image; leave all other fields but `result` zero */
    /* PyTorch's ceil_mode, not with NNK_SAME: a last window may hang over the end, but never starts past the image. */
    int ceil;
    int count_padding; /* PyTorch's count_include_pad: only for an average, which then counts padding */
    nnk_result result;
} nnk_pool_options;

/* The largest value, or the mean, of each window of each channel. A window that holds NaN gives NaN. x and y take any
 * data layout and may not overlap. They are floats, or both i8 with x's scale and zero point, which a buffer inherits;
 * an i8 mean rounds the stored values, with ties away from zero. The padded image may be NNK_MAX_SIZE high and wide. */
NNK_API nnk_status nnk_max_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options);
NNK_API nnk_status nnk_avg_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options);

/* ---- Softmax ---------------------------------------------------------------------------------------------------- */

typedef struct nnk_softmax_options {
    nnk_result result;
} nnk_softmax_options;

/* exp(x - max) / sum(exp(x - max)) over the channels of each pixel. x and y take any data layout, and y may be x itself
 * if their layout and type agree. They are floats, or both i8 with at most 4,095 channels; then y has scale 1 / 256 and
 * zero point -128, which a buffer gets by default. */
NNK_API nnk_status nnk_softmax(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_softmax_options *options);

/* ---- Mean, padding and resizing ---------------------------------------------------------------------------------
 *
 * x and y take any data layout and may not overlap. They are floats, or both i8.
 */

typedef struct nnk_mean_options {
    nnk_result result;
} nnk_mean_options;

/* The mean of each channel over the height and width: y is n x 1 x 1 x c. An i8 y needs a scale and zero point of its
 * own, and rounds as TFLite's MEAN does, which a global nnk_avg_pool() does not. An i8 image has at most 2^23 pixels.
 */
NNK_API nnk_status nnk_mean(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_mean_options *options);

typedef struct nnk_pad_options {
    nnk_edges pad;
    int32_t channels_before, channels_after;
    float value; /* a real value: in i8, the nearest code */
    nnk_result result;
} nnk_pad_options;

/* Surrounds x with a constant. An i8 y has x's scale and zero point, which a buffer inherits. */
NNK_API nnk_status nnk_pad(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pad_options *options);

NNK__ENUM(nnk_interpolation) { NNK_NEAREST, NNK_BILINEAR };

/* Where output i lies along an axis of x. NNK_NEAREST takes the pixel nearest to that, the later one on a tie; with
 * NNK_ASYMMETRIC it rounds down. */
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

/* Samples x at a new height and width, with no antialiasing. Heights and widths are at most 2^20. Positions are worked
 * out in f32, or for i8 NNK_BILINEAR in steps of 1/1024 as in TFLite, and stop at x's edges. An i8 y has x's scale and
 * zero point, which a buffer inherits. */
NNK_API nnk_status nnk_resize(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_resize_options *options);

#ifndef NNK_NO_TRAINING

/* ---- Gradients --------------------------------------------------------------------------------------------------
 *
 * Training is in f32. A gradient call takes the forward call's inputs and options, and dy, the loss's gradient with
 * respect to that call's y. Its options may have no fused activation: pass dy through nnk_activate_grad() first. Their
 * `result` is the forward y's, not dx's. Each tensor may have any layout of its kind. Results are the same bits for any
 * number of tasks.
 */

/* Each is computed only if it is not null, and has the sizes of what it belongs to; a buffer takes that layout too.
 * At least one must be given, and none may overlap an input. To be accumulated into, a result must be given, and a
 * buffer must already have its shape. */
typedef struct nnk_gradients {
    nnk_tensor *dx;
    nnk_tensor *dw;                        /* of the filter, a norm's scale, or PReLU's slopes */
    nnk_tensor *dbias;                     /* of the bias, or a norm's offset */
    int accumulate_dx, accumulate_weights; /* add to dx, or to dw and dbias, instead of overwriting */
} nnk_gradients;

NNK_API nnk_status nnk_conv_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                 const nnk_gradients *gradients, const nnk_conv_options *options);

NNK_API nnk_status nnk_dense_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_dense_options *options);

/* dbias has a value for each pixel and channel if it is an NNK_OUTPUT of that size. */
NNK_API nnk_status nnk_local_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_conv_options *options);

/* Takes the activation's input x, its output y, or both; the other may be null, and dx may be dy itself if it keeps its
 * layout.
 *
 *   sigmoid, tanh                                  need y
 *   identity, ReLU, ReLU6, clamp, hard sigmoid     take either, and leaky ReLU too unless its slope is negative
 *   PReLU, hard swish, SiLU, GELU                  need x
 *
 * At a corner the slope is that of the outer piece, as in PyTorch: 0 for ReLU at 0. */
NNK_API nnk_status nnk_activate_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_elementwise_options *options);

/* A maximum's gradient goes to the first of its window's largest values, row by row, or to the very first if one is
 * NaN. */
NNK_API nnk_status nnk_max_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options);
NNK_API nnk_status nnk_avg_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options);

/* ---- Batch norm in training ------------------------------------------------------------------------------------- */

/* Each has one value per channel. */
typedef struct nnk_statistics {
    nnk_tensor *mean, *variance;                 /* written: the batch's own, with the biased variance */
    nnk_tensor *running_mean, *running_variance; /* updated, unless null; the variance is the unbiased one */
    float momentum; /* running += momentum * (batch's - running); in (0, 1], or 0 without them */
} nnk_statistics;

/* nnk_batch_norm() with the batch's own statistics. `norm` gives scale, offset and epsilon. Its mean and variance are
 * not read: they are null, or name tensors of `statistics`, ready for the gradient or for inference. */
NNK_API nnk_status nnk_batch_norm_train(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                        const nnk_statistics *statistics, nnk_tensor *y,
                                        const nnk_elementwise_options *options);

/* The gradients of that call. `norm` has the batch's mean and variance; no gradient depends on its offset. dx may be dy
 * itself. */
NNK_API nnk_status nnk_batch_norm_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                       const nnk_tensor *dy, const nnk_gradients *gradients);

/* ---- Losses ----------------------------------------------------------------------------------------------------- */

/* Each is computed only if it is not null, and at least one must be given. dx has x's sizes, and may be x itself. */
typedef struct nnk_loss {
    nnk_tensor *value; /* one f32 */
    nnk_tensor *dx;
    int accumulate_value, accumulate_dx; /* add to them instead of overwriting */
} nnk_loss;

/* The mean, over the pixels of all images, of -log(softmax(x)[label]). `labels` has one i32 for each pixel, in the
 * order n, h, w. A label that is no channel of x is an error, in a replay too. */
NNK_API nnk_status nnk_cross_entropy(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *labels,
                                     const nnk_loss *loss);

/* The mean of (x - target)^2. x, target and dx have the same layout. */
NNK_API nnk_status nnk_mean_squared_error(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *target,
                                          const nnk_loss *loss);

/* factor * sum(x^2), of data or a filter. x and dx have the same layout. */
NNK_API nnk_status nnk_l2(nnk_context *ctx, const nnk_tensor *x, float factor, const nnk_loss *loss);

/* ---- Initialising and updating weights --------------------------------------------------------------------------
 *
 * Here w is an f32 NNK_OUTPUT, or a buffer that has its shape, so that a plan reads it afresh. dw has w's shape and
 * layout. A state starts as zeros. Values in it below 1e-30 (squares below 1e-37) become 0, since subnormals would slow
 * every step.
 */

/* Normal values with deviation sqrt(gain / (c * h * w)); the gain is 2 before a ReLU. Each depends only on the seed and
 * its place in memory, so give each tensor a seed of its own. */
NNK_API nnk_status nnk_he_normal(nnk_context *ctx, nnk_tensor *w, float gain, uint64_t seed);

/* For both optimisers the learning rate is positive. `schedule` is null, or one f32 that multiplies the rate and that
 * each replay reads; it may be 0. */
typedef struct nnk_sgd_options {
    float learning_rate, momentum, weight_decay;
    const nnk_tensor *schedule;
} nnk_sgd_options;

/* PyTorch's SGD: velocity = momentum * velocity + dw + weight_decay * w, then w -= learning_rate * velocity. `velocity`
 * has as many values as w, and must be null if the momentum, which is below 1, is 0. The options are required. */
NNK_API nnk_status nnk_sgd(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *velocity,
                           const nnk_sgd_options *options);

typedef struct nnk_adam_options {
    float learning_rate, beta1, beta2; /* the betas are below 1, and beta2 is not 0 */
    float epsilon;                     /* at least 1e-15 */
    float weight_decay;                /* decoupled, as in AdamW */
    const nnk_tensor *schedule;
} nnk_adam_options;

/* What null options mean: a rate of 0.001, betas of 0.9 and 0.999, an epsilon of 1e-8, and no decay. Start from these,
 * since a float that is left at 0 means 0. */
NNK_API nnk_adam_options nnk_adam_defaults(void);

/* The f32 values in Adam's state for so many weights: the first moments, the second, and the steps taken as a uint32_t.
 */
#define NNK_ADAM_STATE(weights) (2 * (weights) + 1)

/* One step of Adam, as PyTorch takes it. */
NNK_API nnk_status nnk_adam(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *state,
                            const nnk_adam_options *options);

#endif

#pragma pack(pop)

#endif /* NNK_H */

#if defined(NNK_IMPLEMENTATION) && !defined(NNK__IMPLEMENTED)
#define NNK__IMPLEMENTED

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed" /* sanitizers can keep a loop from unrolling */
#endif

#include <stddef.h>
#include <stdint.h>

/* ---- What nnk asks of the compiler ------------------------------------------------------------------------------ */

/* Whether the compiler has GNU C's inline assembly, attributes and vector subscripts. Feature macros such as
 * __ARM_FEATURE_DSP do not imply it. clang omits __GNUC__ in MSVC mode. */
#if defined(__GNUC__) || defined(__clang__)
#define NNK__GNU_C 1
#else
#define NNK__GNU_C 0
#endif

#if NNK__GNU_C
#define NNK__PRIVATE static __attribute__((unused))
#define NNK__OUTLINED static __attribute__((noinline, unused))
#define nnk__memcpy __builtin_memcpy /* inlined even under -ffreestanding */
#define nnk__memset __builtin_memset
#define NNK__RARELY(condition) __builtin_expect(!!(condition), 0)
#define NNK__PREFETCH(address) __builtin_prefetch((const void *)(address))
#define NNK__PREFETCH_FAR(address) __builtin_prefetch((const void *)(address), 0, 2) /* not into the first cache */
#else
#include <string.h>
#define NNK__PRIVATE static
#define NNK__OUTLINED static
#define nnk__memcpy memcpy
#define nnk__memset memset
#define NNK__RARELY(condition) (condition)
#define NNK__PREFETCH(address) ((void)(address))
#define NNK__PREFETCH_FAR(address) ((void)(address))
#endif

/* On 64-bit Windows gcc aligns the stack to 16 bytes, yet moves wider vectors there as if they were aligned (its bug
 * 54412). So the assembler is told to use the unaligned moves, which do the same, for the rest of this object file.
 * This must precede every function: gcc copies structs through vectors too. */
#if defined(__AVX__) && defined(__SEH__) && defined(__GNUC__) && !defined(__clang__)
#define NNK__REPLACE(aligned, unaligned) ".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm\n"
/* clang-format off */
__asm__(".ifndef .Lnnk_unaligned\n.set .Lnnk_unaligned, 1\n"
        NNK__REPLACE(vmovaps, vmovups) NNK__REPLACE(vmovapd, vmovupd) NNK__REPLACE(vmovdqa, vmovdqu)
        NNK__REPLACE(vmovdqa32, vmovdqu32) NNK__REPLACE(vmovdqa64, vmovdqu64)
        ".endif");
/* clang-format on */
#endif

/* Kernels are specialised by inlining a general function into callers that pass constants. Their accumulators stay in
 * registers only if every loop over them is unrolled. */
#if defined(__OPTIMIZE__) && defined(__clang__)
#define NNK__INLINE static inline __attribute__((always_inline, unused))
#define NNK__UNROLL _Pragma("clang loop unroll(full)")
#elif defined(__OPTIMIZE__) && defined(__GNUC__) && __GNUC__ >= 8
#define NNK__INLINE static inline __attribute__((always_inline, unused))
#define NNK__UNROLL _Pragma("GCC unroll 32")
#elif defined(_MSC_VER) && !defined(__clang__)
#define NNK__INLINE static __forceinline
#define NNK__UNROLL
#else
#define NNK__INLINE NNK__PRIVATE inline
#define NNK__UNROLL
#endif

/* An unrolled loop, for a constant count. */
#define NNK__EACH(i, count)                                                                                            \
    NNK__UNROLL                                                                                                        \
    for ((i) = 0; (i) < (count); (i)++)

/* Keeps gcc from working out every address of an unrolled loop anew from one index. */
NNK__INLINE uintptr_t nnk__opaque_address(uintptr_t address) {
#if defined(__GNUC__) && !defined(__clang__)
    __asm__("" : "+r"(address));
#endif
    return address;
}

#define NNK__COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define NNK__CLEAR(object) nnk__memset(&(object), 0, sizeof(object))

/* Left-out code is still compiled, and so checked; nothing refers to it, and the compiler drops it. */
#ifdef NNK_NO_F32
#define NNK__WITH_F32 0
#else
#define NNK__WITH_F32 1
#endif
#if defined(NNK_NO_F16) || defined(NNK_NO_F32)
#define NNK__WITH_F16 0
#else
#define NNK__WITH_F16 1
#endif
#ifdef NNK_NO_I8
#define NNK__WITH_I8 0
#else
#define NNK__WITH_I8 1
#endif

/* Whether the build forbids unaligned accesses on an Arm core that has them, as -mno-unaligned-access does. The
 * compiler keeps to that, but assembly and intrinsics that receive a misaligned pointer do not. */
#if defined(__ARM_ARCH) && __ARM_ARCH >= 6 && !defined(__ARM_FEATURE_UNALIGNED) &&                                     \
    !(defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && __ARM_ARCH_ISA_THUMB == 1)
#define NNK__STRICT_ALIGNMENT 1
#else
#define NNK__STRICT_ALIGNMENT 0
#endif

/* Nor does the prebuilt memcpy() of newlib or glibc, which compilers then call even for four bytes. So it only receives
 * whole aligned words. NNK__ASSUME_WORD_ALIGNED keeps the copies of floats from going by bytes. */
#if NNK__STRICT_ALIGNMENT && NNK__GNU_C
#undef nnk__memcpy
#define NNK__ASSUME_WORD_ALIGNED(address) __builtin_assume_aligned(address, 4)

typedef struct __attribute__((packed, may_alias)) nnk__unaligned_word {
    uint32_t bits;
} nnk__unaligned_word;

/* `volatile` keeps the compiler from turning the loop into a call of memcpy(). */
NNK__OUTLINED void *nnk__copy_any_size(void *to, const void *from, size_t size) {
    if (((uintptr_t)to | (uintptr_t)from | size) % 4 == 0) return __builtin_memcpy(to, from, size);
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

NNK__INLINE void *nnk__memcpy(void *to, const void *from, size_t size) {
    if (!__builtin_constant_p(size) || size % 4 || size > 16) return nnk__copy_any_size(to, from, size);
    NNK__UNROLL
    for (size_t i = 0; i < size / 4; i++)
        ((nnk__unaligned_word *)to)[i].bits = ((const nnk__unaligned_word *)from)[i].bits;
    return to;
}
#else
#define NNK__ASSUME_WORD_ALIGNED(address) (address)
#endif

/* Whether floats are computed in wider registers, as on the x87. gcc may then round them late, or never. */
#if defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ == 1 || __FLT_EVAL_METHOD__ == 2)
#define NNK__WIDE_FLOATS 1
#else
#define NNK__WIDE_FLOATS 0
#endif

/* Whether the compiler may reorder float arithmetic. clang does not say when it has only part of -ffast-math. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__clang__)
#define NNK__REARRANGES 1
#else
#define NNK__REARRANGES 0
#endif

/* Under -ffinite-math-only clang takes a float whose bits it knows to be NaN or infinite for undefined, and the bits of
 * any other for finite. It also keeps integers that once were floats on the x87, which alters those that look like
 * NaN. So bits are hidden from it as they become floats, or come from one. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a constraint is a string */
#if defined(__clang__) && (__FINITE_MATH_ONLY__ || NNK__WIDE_FLOATS)
#define NNK__HIDE(constraint, bits) __asm__("" : constraint(bits))
#else
#define NNK__HIDE(constraint, bits) (void)0
#endif
/* NOLINTEND(bugprone-macro-parentheses) */

/* ---- The class of machine, as far as memory goes ---------------------------------------------------------------- */

/* NNK__STACK_SCRATCH is the scratch that a task borrows from the stack when the context has none to give.
 * NNK__CHUNK is how many floats a function may keep in an array of its own. */
#if NNK__MICROCONTROLLER
#define NNK__ALIGNMENT 8
#define NNK__STACK_SCRATCH 128
#define NNK__CHUNK 16
#elif defined(__unix__) || defined(__APPLE__) || defined(_WIN32) || defined(__wasm__)
#define NNK__ALIGNMENT 64
#define NNK__STACK_SCRATCH 24576
#define NNK__CHUNK 512
#else
#define NNK__ALIGNMENT 64
#define NNK__STACK_SCRATCH 1024
#define NNK__CHUNK 64
#endif

/* For code that runs once for a call, not once for a value. Where flash is scarce, it is compiled for size. gcc
 * then does the same to any path that calls it, so a kernel's loops must not. */
#if NNK__MICROCONTROLLER && defined(__clang__)
#define NNK__COMPACT NNK__PRIVATE __attribute__((minsize))
#elif NNK__MICROCONTROLLER && defined(__GNUC__)
#define NNK__COMPACT NNK__PRIVATE __attribute__((cold))
#else
#define NNK__COMPACT NNK__PRIVATE
#endif

/* For a helper with many callers, none in an inner loop: inlined only where flash is no concern. */
#if NNK__MICROCONTROLLER
#define NNK__SHARED NNK__OUTLINED
#else
#define NNK__SHARED NNK__INLINE
#endif

#define NNK__SMALL_SCRATCH 5120 /* bytes for each task under NNK_SMALL, on every machine */

/* ---- Scalar arithmetic ------------------------------------------------------------------------------------------ */

/* Every size, step and offset. Checks bound each tensor so that no offset into one can overflow. */
typedef ptrdiff_t nnk__index;

#define NNK__MAX_BYTES ((nnk__index)1 << (sizeof(nnk__index) >= 8 ? 46 : 30))
#define NNK__TOO_LARGE (NNK__MAX_BYTES + 1)

NNK__INLINE nnk__index nnk__min(nnk__index a, nnk__index b) { return a < b ? a : b; }
NNK__INLINE nnk__index nnk__max(nnk__index a, nnk__index b) { return a > b ? a : b; }
NNK__INLINE nnk__index nnk__abs(nnk__index a) { return a < 0 ? -a : a; }

NNK__INLINE nnk__index nnk__limit(nnk__index a, nnk__index low, nnk__index high) {
    return nnk__max(nnk__min(a, high), low);
}

/* For a >= 0 and b > 0. */
NNK__INLINE nnk__index nnk__divide_up(nnk__index a, nnk__index b) { return a ? (a - 1) / b + 1 : 0; }
NNK__INLINE nnk__index nnk__round_up(nnk__index a, nnk__index b) { return nnk__divide_up(a, b) * b; }

/* The smallest multiple of `unit` that cuts `total` into as few blocks as `most` does, so the last is no stub. */
NNK__PRIVATE nnk__index nnk__even_block(nnk__index total, nnk__index most, nnk__index unit) {
    nnk__index blocks;
    if (total + unit <= most + 1) return total; /* spares four divisions */
    blocks = nnk__divide_up(total, nnk__max(most / unit, 1) * unit);
    return nnk__min(nnk__round_up(nnk__divide_up(total, blocks), unit), total);
}

/* The same, but a few blocks are made an even number, which two tasks can share. */
NNK__PRIVATE nnk__index nnk__paired_block(nnk__index total, nnk__index most, nnk__index unit) {
    const nnk__index block = nnk__even_block(total, most, unit), blocks = nnk__divide_up(total, block);
    return blocks % 2 && blocks > 1 && blocks < 12 ? nnk__round_up(nnk__divide_up(total, blocks + 1), unit) : block;
}

/* The product and sum of sizes, which stop at NNK__TOO_LARGE instead of wrapping. */
NNK__SHARED nnk__index nnk__times(nnk__index a, nnk__index b) {
    const nnk__index safe = (nnk__index)1 << (4 * sizeof(nnk__index) - 1);
    if ((a | b) >= safe && b && a > NNK__MAX_BYTES / b) return NNK__TOO_LARGE;
    return nnk__min(a * b, NNK__TOO_LARGE);
}

NNK__SHARED nnk__index nnk__plus(nnk__index a, nnk__index b) { return a > NNK__MAX_BYTES - b ? NNK__TOO_LARGE : a + b; }

/* Drops any precision beyond a float's own. */
NNK__INLINE float nnk__rounded(float value) {
#if NNK__WIDE_FLOATS
    volatile float stored = value;
    return stored;
#else
    return value;
#endif
}

/* A true division. -ffast-math would share a reciprocal between several, or estimate it in a vector. */
NNK__INLINE float nnk__quotient(float a, float b) {
    volatile float dividend = a, divisor = b, quotient = dividend / divisor;
    return quotient;
}

/* The same for a kernel's loop, which pays for it only under -ffast-math. */
NNK__INLINE float nnk__lane_quotient(float a, float b) {
#ifdef __FAST_MATH__
    return nnk__quotient(a, b);
#else
    return a / b;
#endif
}

/* Floats are classified by their bits, which -ffast-math cannot reason away. */
NNK__INLINE uint32_t nnk__bits_of(float value) {
    uint32_t bits;
    nnk__memcpy(&bits, &value, sizeof bits);
    NNK__HIDE("+r", bits);
    return bits;
}

NNK__INLINE float nnk__float_of(uint32_t bits) {
    float value;
    NNK__HIDE("+r", bits);
    nnk__memcpy(&value, &bits, sizeof value);
    return value;
}

#define NNK__INFINITY_BITS 0x7f800000u

NNK__INLINE float nnk__infinity(void) { return nnk__float_of(NNK__INFINITY_BITS); }
NNK__INLINE int nnk__is_zero(float value) { return !(nnk__bits_of(value) << 1); }
NNK__INLINE int nnk__is_nan(float value) { return (nnk__bits_of(value) & 0x7fffffffu) > NNK__INFINITY_BITS; }
NNK__INLINE int nnk__is_finite(float value) { return (nnk__bits_of(value) & 0x7fffffffu) < NNK__INFINITY_BITS; }
NNK__INLINE int nnk__is_scale(float value) { return nnk__bits_of(value) && nnk__bits_of(value) < NNK__INFINITY_BITS; }

/* The bits of a 32-bit value in memory, which never pass through a float register. */
NNK__INLINE int32_t nnk__int_at(const void *address) {
    int32_t bits;
    nnk__memcpy(&bits, address, sizeof bits);
    return bits;
}

/* Compilers fold this to a constant, and unlike a predefined macro it works on all of them. */
NNK__INLINE int nnk__is_little_endian(void) {
    const uint32_t one = 1;
    return *(const unsigned char *)&one;
}

/* Within an ULP, for targets that have no instruction: Newton's steps from a guess that halves the exponent. */
NNK__PRIVATE float nnk__square_root(float value) {
    const uint32_t bits = nnk__bits_of(value);
    float root = nnk__float_of((bits >> 1) + 0x1fbd1df5u);
    int steps;
    if (!(bits << 1) || bits == NNK__INFINITY_BITS) return value;
    if (bits > NNK__INFINITY_BITS) return nnk__float_of(0x7fc00000u);
    for (steps = bits >> 23 ? 3 : 16; steps; steps--) root = 0.5f * (root + nnk__lane_quotient(value, root));
    return root;
}

NNK__PRIVATE nnk__index nnk__common_divisor(nnk__index a, nnk__index b) {
    while (b) {
        const nnk__index rest = a % b;
        a = b, b = rest;
    }
    return a;
}

/* Where share `index` starts, when `total` is dealt out as evenly as it can be. */
NNK__INLINE nnk__index nnk__share_start(nnk__index total, nnk__index shares, nnk__index index) {
    return index * (total / shares) + nnk__min(index, total % shares);
}

/* ---- Private flags of a shape -----------------------------------------------------------------------------------
 *
 * They are stored in `positions`, which only NNK_LOCAL uses. The public structs therefore keep their size, and the
 * flags follow a shape that is copied to another tensor. A tag in the upper bits distinguishes them from a stray value.
 */

#define NNK__FLAGS_TAG 0x6e6e6b00

enum {
    /* The data layout in whose order nnk_dense() flattens x for this 1 x 1 filter, if that is not its layout's own. */
    NNK__FLATTEN_ORDER_MASK = 3,
    /* nnk_quantized() has set this buffer's quantization since an operator last wrote it. */
    NNK__USER_QUANTIZED = 4
};

NNK__INLINE int32_t nnk__get_shape_flags(const nnk_shape *shape) {
    return shape->layout != NNK_LOCAL && (shape->positions & ~0xff) == NNK__FLAGS_TAG ? shape->positions & 0xff : 0;
}

NNK__INLINE void nnk__set_shape_flags(nnk_shape *shape, int32_t flags) {
    if (shape->layout != NNK_LOCAL) shape->positions = flags ? NNK__FLAGS_TAG | flags : 0;
}

/* Returns the data layout in whose order a filter layout flattens an image. */
NNK__INLINE nnk_layout nnk__get_flatten_order(nnk_layout layout) {
    if (layout == NNK_OIHW8I8O) return NNK_NCHW8C;
    return layout == NNK_OIHW || layout == NNK_IHWO ? NNK_NCHW : NNK_NHWC;
}

/* ---- Making tensors --------------------------------------------------------------------------------------------- */

NNK__INLINE int nnk__is_type(nnk_type type) { return type >= NNK_F32 && type <= NNK_I32; }
NNK__INLINE int nnk__is_float(nnk_type type) { return type == NNK_F32 || type == NNK_F16; }
NNK__INLINE int nnk__is_quantized(nnk_type type) { return type == NNK_I8 || type == NNK_U8; }
NNK__INLINE int32_t nnk__lowest_code(nnk_type type) { return type == NNK_U8 ? 0 : INT8_MIN; }
NNK__INLINE int nnk__is_data_layout(nnk_layout layout) { return layout >= NNK_NHWC && layout <= NNK_NCHW8C; }
NNK__INLINE int nnk__is_filter_layout(nnk_layout layout) { return layout >= NNK_OIHW && layout <= NNK_LOCAL; }

#define NNK__BLOCK 8

NNK__INLINE int nnk__blocks_n(nnk_layout layout) { return layout == NNK_OIHW8I8O || layout == NNK_OHWI8O; }
NNK__INLINE int nnk__blocks_c(nnk_layout layout) { return layout == NNK_OIHW8I8O || layout == NNK_NCHW8C; }

NNK__INLINE nnk__index nnk__element_bytes(nnk_type type) {
    return nnk__is_quantized(type) ? 1 : type == NNK_F16 || type == NNK_I16 ? 2 : 4;
}

NNK__PRIVATE const char *nnk__type_name(nnk_type type) {
    static const char names[][4] = {"f32", "f16", "i8", "u8", "i16", "i32"};
    return nnk__is_type(type) ? names[type - NNK_F32] : "untyped";
}

NNK__PRIVATE nnk_shape nnk__shape(nnk_type type, nnk_layout layout, int32_t n, int32_t h, int32_t w, int32_t c) {
    nnk_shape shape = {type, layout, n, h, w, c, 0};
    return shape;
}

NNK_API nnk_shape nnk_nhwc(nnk_type type, int32_t n, int32_t h, int32_t w, int32_t c) {
    return nnk__shape(type, NNK_NHWC, n, h, w, c);
}

NNK_API nnk_shape nnk_nchw(nnk_type type, int32_t n, int32_t c, int32_t h, int32_t w) {
    return nnk__shape(type, NNK_NCHW, n, h, w, c);
}

NNK_API nnk_shape nnk_oihw(nnk_type type, int32_t o, int32_t i, int32_t h, int32_t w) {
    return nnk__shape(type, NNK_OIHW, o, h, w, i);
}

NNK_API nnk_shape nnk_ohwi(nnk_type type, int32_t o, int32_t h, int32_t w, int32_t i) {
    return nnk__shape(type, NNK_OHWI, o, h, w, i);
}

NNK_API nnk_shape nnk_hwio(nnk_type type, int32_t h, int32_t w, int32_t i, int32_t o) {
    return nnk__shape(type, NNK_HWIO, o, h, w, i);
}

NNK_API nnk_shape nnk_ihwo(nnk_type type, int32_t i, int32_t h, int32_t w, int32_t o) {
    return nnk__shape(type, NNK_IHWO, o, h, w, i);
}

NNK_API nnk_shape nnk_local_filter(nnk_type type, int32_t positions, int32_t i, int32_t h, int32_t w, int32_t o) {
    nnk_shape shape = {type, NNK_LOCAL, o, h, w, i, positions};
    return shape;
}

NNK_API nnk_shape nnk_vector(nnk_type type, int32_t c) { return nnk_nhwc(type, 1, 1, 1, c); }

NNK__INLINE int nnk__same_sizes(const nnk_shape *a, const nnk_shape *b) {
    return a->n == b->n && a->h == b->h && a->w == b->w && a->c == b->c;
}
NNK__INLINE int nnk__same_shape(const nnk_shape *a, const nnk_shape *b) {
    return a->type == b->type && a->layout == b->layout && nnk__same_sizes(a, b);
}

NNK__INLINE int nnk__is_size(int32_t size) { return size >= 1 && size <= NNK_MAX_SIZE; }

NNK_API size_t nnk_bytes(nnk_shape shape) {
    nnk__index bytes;
    if (!nnk__is_type(shape.type) || !(nnk__is_data_layout(shape.layout) || nnk__is_filter_layout(shape.layout)))
        return 0;
    if ((nnk__blocks_n(shape.layout) && shape.n % NNK__BLOCK) || (nnk__blocks_c(shape.layout) && shape.c % NNK__BLOCK))
        return 0;
    if (!nnk__is_size(shape.n) || !nnk__is_size(shape.h) || !nnk__is_size(shape.w) || !nnk__is_size(shape.c)) return 0;
    bytes = nnk__times(nnk__times(shape.n, shape.h), nnk__times(shape.w, shape.c));
    bytes = nnk__times(bytes, nnk__element_bytes(shape.type));
    if (shape.layout == NNK_LOCAL) bytes = nnk__is_size(shape.positions) ? nnk__times(bytes, shape.positions) : 0;
    return bytes <= NNK__MAX_BYTES ? (size_t)bytes : 0;
}

NNK__PRIVATE nnk_tensor nnk__tensor(const void *data, nnk_shape shape, nnk_access access, size_t capacity) {
    nnk_tensor tensor = {data, shape, access, capacity, {0, 0, NULL, NULL}};
    return tensor;
}

NNK_API nnk_tensor nnk_input(const void *data, nnk_shape shape) { return nnk__tensor(data, shape, NNK_INPUT, 0); }
NNK_API nnk_tensor nnk_constant(const void *data, nnk_shape shape) { return nnk__tensor(data, shape, NNK_CONSTANT, 0); }
NNK_API nnk_tensor nnk_output(void *data, nnk_shape shape) { return nnk__tensor(data, shape, NNK_OUTPUT, 0); }

NNK_API nnk_tensor nnk_buffer(void *data, size_t capacity) {
    nnk_shape none;
    NNK__CLEAR(none);
    return nnk__tensor(data, none, NNK_BUFFER, capacity);
}

NNK_API nnk_tensor nnk_quantized(nnk_tensor tensor, float scale, int32_t zero_point) {
    const nnk_quantization quantization = {scale, zero_point, NULL, NULL};
    tensor.quantization = quantization;
    if (tensor.access == NNK_BUFFER)
        nnk__set_shape_flags(&tensor.shape, nnk__get_shape_flags(&tensor.shape) | NNK__USER_QUANTIZED);
    return tensor;
}

NNK_API nnk_tensor nnk_quantized_by_channel(nnk_tensor filter, const float *scales) {
    const nnk_quantization quantization = {0, 0, scales, NULL};
    filter.quantization = quantization;
    return filter;
}

/* ---- Steps and kernels ------------------------------------------------------------------------------------------
 *
 * An operator checks its arguments and describes its work as a step: a struct of its own that starts with nnk__step.
 * A step holds sizes and offsets, and addresses only in `operands`, so a plan can copy it and a run can rebind it.
 */

/* Places in `operands`. Z is a second input, SCALES a quantised filter's array. A norm's scale and offset take the
 * places of W and BIAS. */
enum {
    NNK__X,
    NNK__Y,
    NNK__W,
    NNK__BIAS,
    NNK__Z,
    NNK__SCALES,
    NNK__SLOPES,
    NNK__MEAN,
    NNK__VARIANCE,
    NNK__SECOND_Y,
    NNK__THIRD_Y,
    NNK__MAX_OPERANDS
};

#define NNK__BIT(operand) (1u << (operand))

typedef struct nnk__operand {
    const void *data;
    const char *name;
    size_t bytes; /* 0 for an operand that is absent */
    nnk_type type;
} nnk__operand;

NNK__INLINE nnk__index nnk__element_count(const nnk__operand *operand) {
    return (nnk__index)operand->bytes >> (nnk__element_bytes(operand->type) / 2);
}

/* What a kernel may use. */
typedef struct nnk__budget {
    int may_repack;        /* else it reads weights where they lie */
    int may_keep_channels; /* it may pack NNK__CHANNEL_BYTES for each output channel of an int8 layer */
    unsigned settled;      /* the operands that are packed only once, when the step is recorded */
    nnk__index scratch;    /* bytes for each task */
} nnk__budget;

#define NNK__CHANNEL_BYTES 12

/* How a kernel cuts its work into units. Each kernel uses the fields that it needs. */
typedef struct nnk__blocks {
    nnk__index images, rows, columns, channels; /* of the output, in one unit */
    nnk__index depth;                           /* of the sum, at a time */
    nnk__index vectors;                         /* across one tile */
    nnk__index parts;                           /* that a sum over the batch is cut into */
    nnk__index tiles;                           /* Winograd's, in one unit */
    unsigned char points_h, points_w;           /* of its transforms */
    unsigned char as_one_row;                   /* a planar strip's rows are computed as one */
    unsigned char joins_taps;                   /* the words of a row of taps run on from one tap to the next */
    unsigned char in_place[3];                  /* an elementwise step's y, x and z are used where they lie */
} nnk__blocks;

/* A kernel's offer for a step. Nothing in it depends on addresses or on the number of tasks. */
typedef struct nnk__schedule {
    float cycles, pack_cycles; /* estimates, to choose by */
    nnk__index units, pack_units;
    nnk__index packed, scratch; /* bytes: shared by all tasks, and for each */
    unsigned packs;             /* the operands that the packer reads */
    int repacks;                /* the filter itself is among what is packed */
    int only_if_forced;
    int words; /* int8 channels share lanes, instead of becoming floats */
    nnk__blocks blocks;
} nnk__schedule;

typedef struct nnk__step {
    const struct nnk__kernel *kernel;
    nnk__schedule schedule;
    nnk__operand operands[NNK__MAX_OPERANDS];
    unsigned present, written, constant; /* sets of operands */
    unsigned in_place;                   /* the inputs that Y may replace, element for element */
    /* Null, or a check on the values of the operands in `checked_mask`. It returns 0 after it has set an error. */
    int (*check_values)(nnk_context *ctx, const struct nnk__step *step, void *const *data);
    unsigned short checked_mask;
    unsigned short size; /* of the operator's whole struct */
    unsigned short tasks;
    unsigned char packed_once, scratch_on_stack;
    float prominence;        /* a call is known by the kernel of its most prominent step */
    unsigned char continues; /* the call that made the step before */
} nnk__step;

NNK__INLINE unsigned nnk__swap_bits(unsigned set, int a, int b) {
    return (set >> a & 1) == (set >> b & 1) ? set : set ^ NNK__BIT(a) ^ NNK__BIT(b);
}

/* The steps of one call all hold all its operands, so that no output can overlap any. Each puts its own first. */
NNK__PRIVATE void nnk__swap_operands(nnk__step *step, int a, int b) {
    const nnk__operand kept = step->operands[a];
    step->operands[a] = step->operands[b], step->operands[b] = kept;
    step->present = nnk__swap_bits(step->present, a, b);
    step->written = nnk__swap_bits(step->written, a, b);
    step->constant = nnk__swap_bits(step->constant, a, b);
}

/* A step with addresses, as one task sees it. */
typedef struct nnk__job {
    const nnk__step *step;
    void *const *data; /* of each operand */
    void *packed;
    void *scratch;
} nnk__job;

/* Does the units from `first` up to `end`. No unit's result may depend on which others share the call. */
typedef void nnk__worker(const nnk__job *job, nnk__index first, nnk__index end);

typedef struct nnk__kernel {
    const char *name;
    /* A pure function. Returns 0 to decline the step; else fills in a schedule that starts zeroed. */
    int (*plan)(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule);
    nnk__worker *pack, *run;
} nnk__kernel;

/* Reference loops bid this, so that they run only when forced or alone. */
#define NNK__LAST_RESORT 1e30f

/* A packer may also be the first stage of a step: of a sum that is cut into parts, say. This is then what it reads. */
#define NNK__EVERY_RUN (~0u)

/* ---- Running steps elsewhere ------------------------------------------------------------------------------------
 *
 * A back end gets steps that have passed every check, and chooses among kernels of its own. Its tensors have addresses
 * too, which overlap and move as any others do, but only it can reach what they hold.
 */

typedef struct nnk_backend {
    /* Comes first, so that a call is refused before any check of the processor's could read a tensor. */
    int (*check_operand)(nnk_context *ctx, const nnk__operand *operand, const char *operation);
    /* Returns null after refusing the step. */
    const nnk__kernel *const *(*kernels_for)(nnk_context *ctx, const nnk__step *step, const char *operation);
    int (*check_addresses)(nnk_context *ctx, const nnk__step *step, void *const *data);
    /* The first readies a step that is being recorded. Both leave any error in the context. */
    void (*prepare)(nnk_context *ctx, const nnk__step *step, void *const *data);
    void (*run)(nnk_context *ctx, const nnk__step *step, void *const *data);
    const char *kernel_names; /* In the format of nnk__get_kernel_names(). */
} nnk_backend;

NNK__INLINE nnk_backend *nnk__backend_of(const nnk_context *ctx) { return NNK__MICROCONTROLLER ? NULL : ctx->backend; }

/* ---- Reporting errors ------------------------------------------------------------------------------------------- */

/* Returns the string that follows `string` in an array of null-terminated strings. */
NNK__COMPACT const char *nnk__get_next_string(const char *string) {
    while (*(const volatile char *)string) string++; /* Without volatile, compilers call the C library's strlen. */
    return string + 1;
}

NNK_API const char *nnk_status_text(nnk_status status) {
#define NNK__STATUS_TEXT(name, text) text "\0"
    /* The linker can drop one array, whereas it keeps all of a file's pooled literals. */
    static const char texts[] = NNK__STATUSES(NNK__STATUS_TEXT) "an unknown status";
    const char *text = texts;
    for (int i = 0; i < NNK_STATUS_COUNT && i != (int)status; i++) text = nnk__get_next_string(text);
    return text;
}

/* NNK__MESSAGE_TEXT marks a string that is kept only for messages, so that a build without them drops it. */
#ifdef NNK_NO_MESSAGES
#define NNK__MESSAGE_TEXT(text) ((void)(text), "")
#define NNK__DESCRIBE(ctx, ...) ((void)sizeof(nnk__unsaid(__VA_ARGS__)))
NNK__INLINE int nnk__unsaid(const char *format, ...) { return !format; }
#else
#include <stdarg.h>
#define NNK__MESSAGE_TEXT(text) (text)
#define NNK__DESCRIBE nnk__describe

NNK__PRIVATE char *nnk__append_text(char *at, const char *end, const char *text) {
    while (*text && at < end) *at++ = *text++;
    return at;
}

NNK__PRIVATE char *nnk__append_number(char *at, const char *end, int negative, size_t magnitude) {
    char digits[24], *first = digits + sizeof digits - 1;
    *first = 0;
    do *--first = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative) *--first = '-';
    return nnk__append_text(at, end, first);
}

/* Writes the message, after the operator's name. The format takes %s, %d for int and %z for size_t. */
NNK__PRIVATE void nnk__describe(nnk_context *ctx, const char *format, ...) {
    const char *end = ctx->message + sizeof ctx->message - 1;
    char *at = nnk__append_text(nnk__append_text(ctx->message, end, ctx->private_.operation), end, ": ");
    va_list arguments;
    va_start(arguments, format);
    for (; *format && at < end; format++) {
        if (*format != '%') {
            *at++ = *format;
        } else if (*++format == 's') {
            at = nnk__append_text(at, end, va_arg(arguments, const char *));
        } else if (*format == 'z') {
            at = nnk__append_number(at, end, 0, va_arg(arguments, size_t));
        } else {
            int value = va_arg(arguments, int);
            at = nnk__append_number(at, end, value < 0, value < 0 ? 0 - (size_t)value : (size_t)value);
        }
    }
    va_end(arguments);
    *at = 0;
}
#endif

NNK__SHARED int nnk__is_first_error(nnk_context *ctx, nnk_status status) {
    if (ctx->status) return 0;
    ctx->status = status;
    return 1;
}

/* Checks return 1 to go on. They end with `return NNK__FAIL(...)`, which keeps the context's first error and is 0. */
#define NNK__FAIL(ctx, status, ...) (nnk__is_first_error(ctx, status) ? NNK__DESCRIBE(ctx, __VA_ARGS__) : (void)0, 0)

/* ---- Checks on addresses, which a run with bindings repeats ----------------------------------------------------- */

NNK__INLINE int nnk__overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && ((uintptr_t)a - (uintptr_t)b < b_bytes || (uintptr_t)b - (uintptr_t)a < a_bytes);
}

NNK__INLINE int nnk__overlaps_memory(const nnk_context *ctx, const void *data, size_t bytes) {
    return nnk__overlaps(data, bytes, ctx->private_.memory, ctx->private_.size);
}

NNK__COMPACT int nnk__check_addresses(nnk_context *ctx, const nnk__step *step, void *const *data) {
    int i, j;
    for (i = 0; step->present >> i; i++) {
        const nnk__operand *operand = &step->operands[i];
        if (!operand->bytes) continue;
        if ((uintptr_t)data[i] & (size_t)(nnk__element_bytes(operand->type) - 1))
            return NNK__FAIL(ctx, NNK_ERROR_ALIGNMENT, "%s is not aligned to its %d-byte elements", operand->name,
                             (int)nnk__element_bytes(operand->type));
        if (nnk__overlaps_memory(ctx, data[i], operand->bytes))
            return NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "%s overlaps the context's memory", operand->name);
        if (!(step->written & NNK__BIT(i))) continue;
        for (j = 0; step->present >> j; j++) {
            if (j == i || (i == NNK__Y && data[j] == data[i] && step->in_place & ~step->constant & NNK__BIT(j)))
                continue;
            if (nnk__overlaps(data[i], operand->bytes, data[j], step->operands[j].bytes))
                return NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "%s overlaps %s", operand->name, step->operands[j].name);
        }
    }
    return !nnk__backend_of(ctx) || ctx->backend->check_addresses(ctx, step, data);
}

/* ---- An index of operands by address range ----------------------------------------------------------------------
 *
 * This is a digital search tree on the start address, most significant bit first, augmented as an interval tree is.
 * It needs no rebalancing, and its depth is at most the number of bits in an address. The caller owns the nodes.
 */

typedef struct nnk__range_node {
    const nnk__operand *operand; /* The largest of the operands that have this start address. */
    uintptr_t max_end;           /* The highest end address in this subtree. */
    struct nnk__range_node *children[2];
} nnk__range_node;

/* Adds `operand` to the tree at `*link`. `node` stays unused if another operand has the same start address. */
NNK__PRIVATE void nnk__insert_range(nnk__range_node **link, nnk__range_node *node, const nnk__operand *operand) {
    const uintptr_t end = (uintptr_t)operand->data + operand->bytes;
    for (uintptr_t key = (uintptr_t)operand->data; *link; key <<= 1) {
        nnk__range_node *parent = *link;
        if (end > parent->max_end) parent->max_end = end;
        if (parent->operand->data == operand->data) {
            if (operand->bytes > parent->operand->bytes) parent->operand = operand;
            return;
        }
        link = &parent->children[key > UINTPTR_MAX / 2];
    }
    const nnk__range_node leaf = {operand, end, {NULL, NULL}};
    *node = leaf;
    *link = node;
}

/* Returns an operand of the tree at `node` that overlaps the `bytes` at `data`, or null. */
NNK__PRIVATE const nnk__operand *nnk__find_overlapping_range(const nnk__range_node *node, const void *data,
                                                             size_t bytes) {
    while (node && !nnk__overlaps(data, bytes, node->operand->data, node->operand->bytes)) {
        /* A lower range that ends after `data` either overlaps, or starts past the end as all upper ranges then do. */
        const nnk__range_node *lower = node->children[0];
        node = lower && lower->max_end > (uintptr_t)data ? lower : node->children[1];
    }
    return node ? node->operand : NULL;
}

/* ---- Spreading a step's units over tasks ------------------------------------------------------------------------ */

#ifdef _OPENMP
NNK_API void nnk_openmp(void *user, nnk_task *task, void *work, int count) {
    int i;
    (void)user;
#pragma omp parallel for schedule(static, 1)
    for (i = 0; i < count; i++) task(work, i);
}
#endif

NNK__INLINE nnk__index nnk__aligned_size(nnk__index bytes) { return (bytes + NNK__ALIGNMENT - 1) & -NNK__ALIGNMENT; }

NNK__INLINE unsigned char *nnk__aligned_address(unsigned char *address) {
    return address ? address + ((0 - (uintptr_t)address) & (NNK__ALIGNMENT - 1)) : NULL;
}

/* As many tasks as the work is worth, up to `most`. */
NNK__PRIVATE int nnk__tasks_for(const nnk_context *ctx, float cycles, nnk__index units, int most) {
    float grain = ctx->min_task_cycles ? (float)ctx->min_task_cycles : 30000.0f;
    int tasks = (int)nnk__min(most, units);
    if (tasks > 1 && cycles < grain * (float)tasks) tasks = (int)(cycles / grain);
    return tasks > 1 ? tasks : 1;
}

typedef struct nnk__spread {
    const nnk__job *job; /* its scratch is that of task 0 */
    nnk__worker *worker;
    nnk__index units;
    int tasks;
} nnk__spread;

NNK__OUTLINED void nnk__work_on_stack(nnk__worker *worker, nnk__job *job, nnk__index first, nnk__index end) {
    float scratch[(NNK__STACK_SCRATCH + NNK__ALIGNMENT) / sizeof(float)];
    job->scratch = nnk__aligned_address((unsigned char *)scratch);
    worker(job, first, end);
    job->scratch = NULL;
}

NNK__PRIVATE void nnk__run_task(void *work, int index) {
    const nnk__spread *spread = (const nnk__spread *)work;
    nnk__job job = *spread->job;
    nnk__index first = 0, end = spread->units;
    if (spread->tasks > 1)
        first = nnk__share_start(end, spread->tasks, index), end = nnk__share_start(end, spread->tasks, index + 1);
    if (job.step->scratch_on_stack) {
        nnk__work_on_stack(spread->worker, &job, first, end);
        return;
    }
    if (job.scratch) job.scratch = (unsigned char *)job.scratch + index * job.step->schedule.scratch;
    spread->worker(&job, first, end);
}

NNK__PRIVATE void nnk__run_units(const nnk_context *ctx, const nnk__job *job, nnk__worker *worker, nnk__index units,
                                 int tasks) {
    nnk__spread spread = {job, worker, units, ctx->parallel_for ? tasks : 1};
    if (spread.tasks > 1)
        ctx->parallel_for(ctx->user, nnk__run_task, &spread, tasks);
    else
        nnk__run_task(&spread, 0);
}

NNK__PRIVATE void nnk__pack_step(const nnk_context *ctx, const nnk__job *job) {
    const nnk__schedule *schedule = &job->step->schedule;
    if (!schedule->pack_units) return;
    nnk__run_units(ctx, job, job->step->kernel->pack, schedule->pack_units,
                   nnk__tasks_for(ctx, schedule->pack_cycles, schedule->pack_units, job->step->tasks));
}

/* ---- The layout of a plan in the context's memory, and searches in it -------------------------------------------
 *
 * The memory, once aligned:
 *
 *     [step][its index nodes][its weights, if packed once] [step]...
 *     [weights packed for this run][scratch of each task] [binding states]
 *
 * Immediate mode is the same with no steps and no binding states. A microcontroller has neither index nodes nor binding
 * states: its RAM holds only short plans, which it scans.
 */

#define NNK__HAS_PLAN_INDEX (!NNK__MICROCONTROLLER)

/* What nnk_run() tracks while it checks one binding. Offsets count bytes from `binding->recorded`. */
typedef struct nnk__binding_state {
    const nnk_binding *binding;
    struct nnk__binding_state *enclosing; /* The nearest earlier state whose tensors contain `recorded`, or null. */
    size_t bytes;                         /* The size of the largest tensor that the binding moves. */
    size_t checked_bytes;                 /* This much of the replacement is known to overlap no constant. */
    size_t moved_end;                     /* The end of what the steps so far have accessed at the replacement. */
    size_t other_begin, other_end;        /* The bounds of what they have since accessed through other tensors. */
} nnk__binding_state;

NNK__INLINE nnk__index nnk__count_bits(unsigned mask) {
    nnk__index count = 0;
    for (; mask; mask &= mask - 1) count++;
    return count;
}

/* Returns the offset of a recorded step's packed weights from the step. */
NNK__INLINE nnk__index nnk__get_packed_offset(const nnk__step *step) {
    const nnk__index node_count = NNK__HAS_PLAN_INDEX ? nnk__count_bits(step->written | step->constant) : 0;
    return nnk__aligned_size(step->size + node_count * (nnk__index)sizeof(nnk__range_node));
}

NNK__INLINE nnk__index nnk__bytes_in_plan(const nnk__step *step) {
    return nnk__get_packed_offset(step) + (step->packed_once ? step->schedule.packed : 0);
}

/* The first step for null, and null after the last. */
NNK__PRIVATE const nnk__step *nnk__next_step(const nnk_context *ctx, const nnk__step *step) {
    const unsigned char *plan = nnk__aligned_address(ctx->private_.memory);
    size_t place = step ? (size_t)((const unsigned char *)step - plan + nnk__bytes_in_plan(step)) : 0;
    return place < ctx->private_.kept_bytes ? (const nnk__step *)(const void *)(plan + place) : NULL;
}

typedef enum nnk__operand_class { NNK__WRITTEN_OPERANDS, NNK__CONSTANT_OPERANDS } nnk__operand_class;

/* Adds the constant and the written operands of `step`, which is in the plan, to the plan's index. */
NNK__INLINE void nnk__index_operands(nnk_context *ctx, nnk__step *step) {
    nnk__range_node *node = (nnk__range_node *)(void *)((unsigned char *)step + step->size);
    for (int i = 0; NNK__HAS_PLAN_INDEX && i < NNK__MAX_OPERANDS; i++) {
        if (!((step->written | step->constant) & NNK__BIT(i))) continue;
        const nnk__operand_class kind = step->written & NNK__BIT(i) ? NNK__WRITTEN_OPERANDS : NNK__CONSTANT_OPERANDS;
        nnk__insert_range(&ctx->private_.index_roots[kind], node++, &step->operands[i]);
    }
}

/* Returns an operand of the plan that is of `kind` and overlaps the `bytes` at `data`, or null. */
NNK__COMPACT const nnk__operand *nnk__find_plan_operand(const nnk_context *ctx, nnk__operand_class kind,
                                                        const void *data, size_t bytes) {
    if (NNK__HAS_PLAN_INDEX) return nnk__find_overlapping_range(ctx->private_.index_roots[kind], data, bytes);
    for (const nnk__step *step = NULL; (step = nnk__next_step(ctx, step)) != NULL;) {
        unsigned mask = kind == NNK__CONSTANT_OPERANDS ? step->constant : step->written;
        for (const nnk__operand *operand = step->operands; mask; mask >>= 1, operand++)
            if (mask & 1 && nnk__overlaps(data, bytes, operand->data, operand->bytes)) return operand;
    }
    return NULL;
}

/* A constant may be packed once, so a write to it would reach some kernels and not others. Checks that `operand`, which
 * is of `kind` and at `data`, overlaps no operand of the other kind. */
NNK__COMPACT int nnk__check_constant_overlap(nnk_context *ctx, const nnk__operand *operand, nnk__operand_class kind,
                                             const void *data) {
    const int is_written = kind == NNK__WRITTEN_OPERANDS;
    const nnk__operand *other =
        nnk__find_plan_operand(ctx, is_written ? NNK__CONSTANT_OPERANDS : NNK__WRITTEN_OPERANDS, data, operand->bytes);
    return !other || NNK__FAIL(ctx, NNK_ERROR_OVERLAP, "the plan would write %s over the constant %s",
                               (is_written ? operand : other)->name, (is_written ? other : operand)->name);
}

/* ---- Bindings: checking them, and applying them to a step -------------------------------------------------------
 *
 * With a plan index, all bindings are checked together, through states that are sorted by recorded address. The time is
 * then O((steps + bindings) log bindings). A microcontroller checks one binding at a time, with a state on the stack.
 */

typedef struct nnk__binding_table {
    const nnk_binding *bindings;
    int binding_count;
    nnk__binding_state *states; /* The bindings that are being checked. */
} nnk__binding_table;

NNK__INLINE uintptr_t nnk__get_recorded_address(const nnk__binding_state *state) {
    return (uintptr_t)state->binding->recorded;
}

/* Returns the last state whose recorded address is at most `address`, or null. */
NNK__INLINE nnk__binding_state *nnk__find_binding_state(const nnk__binding_table *table, uintptr_t address) {
    nnk__binding_state *state = table->states;
    for (int count = NNK__HAS_PLAN_INDEX ? table->binding_count : 1; count > 1; count -= count / 2)
        if (nnk__get_recorded_address(state + count / 2) <= address) state += count / 2;
    return nnk__get_recorded_address(state) <= address ? state : NULL;
}

/* Returns the binding that moves the tensors at `recorded`, or null. */
NNK__COMPACT const nnk_binding *nnk__find_binding(const nnk__binding_table *table, const void *recorded) {
    if (NNK__HAS_PLAN_INDEX) {
        const nnk__binding_state *state = nnk__find_binding_state(table, (uintptr_t)recorded);
        return state && state->binding->recorded == recorded ? state->binding : NULL;
    }
    for (int i = 0; i < table->binding_count; i++)
        if (table->bindings[i].recorded == recorded) return &table->bindings[i];
    return NULL;
}

/* Sets `data` to the addresses of the operands of `step` for one run. `table` is null without bindings. */
NNK__PRIVATE void nnk__bind(void **data, const nnk__step *step, const nnk__binding_table *table) {
    int i;
    NNK__EACH(i, NNK__MAX_OPERANDS) data[i] = (void *)(uintptr_t)step->operands[i].data;
    for (i = 0; table && step->present >> i; i++) {
        const nnk_binding *binding = data[i] ? nnk__find_binding(table, data[i]) : NULL;
        if (binding) data[i] = (void *)(uintptr_t)binding->replacement;
    }
}

/* Shell sort is short, needs no memory, and takes O(n log n) on bindings that are already in order. */
NNK__PRIVATE void nnk__sort_binding_states(nnk__binding_state *states, int count) {
    for (int gap = count; gap > 1;) {
        gap = gap < 5 ? 1 : (int)((int64_t)gap * 5 / 11);
        for (int i = gap; i < count; i++) {
            const nnk_binding *binding = states[i].binding;
            int j = i;
            for (; j >= gap && nnk__get_recorded_address(&states[j - gap]) > (uintptr_t)binding->recorded; j -= gap)
                states[j].binding = states[j - gap].binding;
            states[j].binding = binding;
        }
    }
}

/* Checks that the binding of `state` can move operand `index` of `step`, and updates `state->bytes`. */
NNK__COMPACT int nnk__check_moved_operand(nnk_context *ctx, const nnk__binding_table *table, nnk__binding_state *state,
                                          const nnk__step *step, int index) {
    const nnk__operand *operand = &step->operands[index];
    const nnk_binding *binding = state->binding;
    if (step->constant & NNK__BIT(index))
        return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding %d moves %s, which is constant",
                         (int)(binding - table->bindings), operand->name);
    if (operand->bytes > binding->bytes)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "binding %d has %z bytes, but moves %s, which takes %z",
                         (int)(binding - table->bindings), binding->bytes, operand->name, operand->bytes);
    if (operand->bytes > state->bytes) state->bytes = operand->bytes;
    if (!(step->written & NNK__BIT(index)) || operand->bytes <= state->checked_bytes) return 1;
    state->checked_bytes = operand->bytes;
    return nnk__check_constant_overlap(ctx, operand, NNK__WRITTEN_OPERANDS, binding->replacement);
}

/* Tensors that share bytes, such as an array and a slice of it, must move by the same displacement if one reads what
 * another holds. They may move apart if they only reuse the memory at different times. This tracks one access, whose
 * address for the run is `data`, and returns 0 if it would read bytes that were last accessed at another displacement.
 */
NNK__COMPACT int nnk__track_shared_bytes(nnk__binding_state *state, const nnk__operand *operand, const void *data,
                                         int is_written) {
    const uintptr_t recorded = nnk__get_recorded_address(state);
    const uintptr_t address = (uintptr_t)operand->data;
    if (!nnk__overlaps(operand->data, operand->bytes, state->binding->recorded, state->bytes)) return 1;
    const size_t begin = address > recorded ? address - recorded : 0;
    const size_t end = address + operand->bytes - recorded;
    if ((uintptr_t)data - address == (uintptr_t)state->binding->replacement - recorded) {
        if (is_written && begin <= state->other_begin && end > state->other_begin) state->other_begin = end;
        if (state->other_begin >= state->other_end) state->other_begin = state->other_end = 0;
        if (address != recorded) return 1;
        if (end > state->moved_end) state->moved_end = end;
        return state->other_begin >= end || !state->other_end;
    }
    const size_t shared_end = end < state->moved_end ? end : state->moved_end;
    if (!is_written && begin < shared_end && (begin < state->other_begin || shared_end > state->other_end)) return 0;
    if (begin < state->other_begin || !state->other_end) state->other_begin = begin;
    if (end > state->other_end) state->other_end = end;
    return 1;
}

/* Gives an operand to nnk__track_shared_bytes() for each binding whose tensors it may overlap. */
NNK__COMPACT int nnk__check_shared_bytes(nnk_context *ctx, const nnk__binding_table *table, const nnk__operand *operand,
                                         const void *data, int is_written) {
    const uintptr_t address = (uintptr_t)operand->data;
    nnk__binding_state *state = nnk__find_binding_state(table, address + operand->bytes - 1);
    while (state && nnk__track_shared_bytes(state, operand, data, is_written)) {
        if (!NNK__HAS_PLAN_INDEX || state == table->states) return 1;
        state = nnk__get_recorded_address(state) > address ? state - 1 : state->enclosing;
    }
    return !state ||
           NNK__FAIL(ctx, NNK_ERROR_BINDING,
                     "binding %d separates %s from a tensor that shares its bytes; bind both, at equal offsets",
                     (int)(state->binding - table->bindings), operand->name);
}

/* Checks the `count` bindings from index `first` on, in the table's states. */
NNK__INLINE int nnk__check_binding_group(nnk_context *ctx, const nnk__binding_table *table, int first, int count) {
    nnk__binding_state *states = table->states;
    nnk__memset(states, 0, (size_t)count * sizeof *states);
    for (int i = 0; i < count; i++) {
        const nnk_binding *binding = states[i].binding = &table->bindings[first + i];
        if (!binding->recorded || !binding->replacement)
            return NNK__FAIL(ctx, NNK_ERROR_NULL, "binding %d has a null address", first + i);
    }
    if (NNK__HAS_PLAN_INDEX) nnk__sort_binding_states(states, count);

    for (const nnk__step *step = NULL; (step = nnk__next_step(ctx, step)) != NULL;) {
        for (int i = 0; step->present >> i; i++) {
            nnk__binding_state *state = nnk__find_binding_state(table, (uintptr_t)step->operands[i].data);
            if (state && state->binding->recorded == step->operands[i].data &&
                !nnk__check_moved_operand(ctx, table, state, step, i))
                return 0;
        }
    }
    for (int i = 0; i < count; i++) {
        const nnk_binding *binding = states[i].binding;
        const nnk_binding *found = nnk__find_binding(table, binding->recorded);
        if (found != binding)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "bindings %d and %d move the same tensor",
                             (int)(found - table->bindings), (int)(binding - table->bindings));
        if (!states[i].bytes)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding %d moves an address that the plan does not use",
                             (int)(binding - table->bindings));
        nnk__binding_state *enclosing = i ? &states[i - 1] : NULL;
        while (enclosing && !nnk__overlaps(binding->recorded, 1, enclosing->binding->recorded, enclosing->bytes))
            enclosing = enclosing->enclosing;
        states[i].enclosing = enclosing;
    }

    for (const nnk__step *step = NULL; (step = nnk__next_step(ctx, step)) != NULL;) {
        void *data[NNK__MAX_OPERANDS];
        nnk__bind(data, step, table);
        if (!nnk__check_addresses(ctx, step, data)) return 0;
        /* y comes last, so that an operator that runs in place reads the bytes before it writes them. */
        for (int i = NNK__Y + 1; i <= NNK__Y + NNK__MAX_OPERANDS; i++) {
            const int index = i % NNK__MAX_OPERANDS;
            if (data[index] &&
                !nnk__check_shared_bytes(ctx, table, &step->operands[index], data[index], step->written >> index & 1))
                return 0;
        }
    }
    return 1;
}

/* Checks the table's bindings against the plan, and prepares the table for nnk__bind(). */
NNK__COMPACT int nnk__check_bindings(nnk_context *ctx, nnk__binding_table *table) {
    const int count = table->binding_count;
    if (count < 0) return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding_count is %d", count);
    if (!table->bindings) return NNK__FAIL(ctx, NNK_ERROR_NULL, "bindings is null, but binding_count is %d", count);
    if (NNK__HAS_PLAN_INDEX) {
        if ((size_t)count > ctx->private_.movable_operand_count)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding_count is %d, but the plan has %z tensors that can move",
                             count, ctx->private_.movable_operand_count);
        table->states = (nnk__binding_state *)(void *)(nnk__aligned_address(ctx->private_.memory) +
                                                       ctx->private_.plan_bytes + ctx->private_.scratch_bytes);
        return nnk__check_binding_group(ctx, table, 0, count);
    }
    nnk__binding_state state;
    const nnk__binding_table single = {table->bindings, count, &state};
    for (int i = 0; i < count; i++)
        if (!nnk__check_binding_group(ctx, &single, i, 1)) return 0;
    return 1;
}

/* What a null options pointer means. All operators share one block of zeros, which saves flash. */
static const union {
    nnk_conv_options conv;
    nnk_elementwise_options elementwise;
    nnk_pool_options pool;
    nnk_pad_options pad;
    nnk_resize_options resize;
} nnk__default_options = NNK_ZEROED;

/* ---- Views: tensors as sizes and signed steps, so that no algorithm sees a layout's name ------------------------ */

/* Index i lies at i / 8 * block_step + i % 8 * step. On an axis without blocks, block_step is 8 * step. */
typedef struct nnk__axis {
    nnk__index size, step, block_step;
} nnk__axis;

/* Offsets count elements. Only n and c can have blocks. */
typedef struct nnk__view {
    nnk_type type;
    int32_t zero_point;
    int accumulates; /* an f32 output that results are added to; only the storer writes one */
    nnk__index origin;
    nnk__axis n, h, w, c;
} nnk__view;

NNK__INLINE nnk__axis nnk__plain_axis(nnk__index size, nnk__index step) {
    nnk__axis axis = {size, step, size > NNK__BLOCK ? NNK__BLOCK * step : 0};
    return axis;
}

NNK__INLINE int nnk__is_blocked(const nnk__axis *axis) {
    return axis->size > NNK__BLOCK && axis->block_step != NNK__BLOCK * axis->step;
}

NNK__INLINE nnk__index nnk__along(const nnk__axis *axis, nnk__index i) {
    return (nnk__index)((size_t)i / NNK__BLOCK) * axis->block_step + (i & (NNK__BLOCK - 1)) * axis->step;
}

/* How many of the indices from i up to `end` lie one step apart. */
NNK__INLINE nnk__index nnk__even_run(const nnk__axis *axis, nnk__index i, nnk__index end) {
    return nnk__is_blocked(axis) ? nnk__min(NNK__BLOCK - (i & (NNK__BLOCK - 1)), end - i) : end - i;
}

NNK__SHARED nnk__index nnk__offset(const nnk__view *view, nnk__index n, nnk__index h, nnk__index w, nnk__index c) {
    return view->origin + nnk__along(&view->n, n) + h * view->h.step + w * view->w.step + nnk__along(&view->c, c);
}

/* Each layout's axes, innermost first. A capital stands for the blocks of an axis whose inner 8 came before. */
NNK__INLINE const char *nnk__axis_order(nnk_layout layout) {
    static const char orders[][7] = {"cwhn", "whcn", "cwhCn",  "whcn",  "cwhn",
                                     "ncwh", "nwhc", "ncwhCN", "ncwhN", "nwhc"};
    return orders[layout - NNK_NHWC];
}

NNK__COMPACT void nnk__view_of(nnk__view *view, const nnk_shape *shape, int32_t zero_point) {
    const char *name;
    nnk__index step = 1;
    view->type = shape->type;
    view->zero_point = zero_point;
    view->accumulates = 0;
    view->origin = 0;
    for (name = nnk__axis_order(shape->layout); *name; name++) {
        nnk__axis *axis = *name == 'c' || *name == 'C' ? &view->c : &view->n;
        nnk__index size = axis == &view->c ? shape->c : shape->n;
        int blocked = axis == &view->c ? nnk__blocks_c(shape->layout) : nnk__blocks_n(shape->layout);
        if (*name == 'h') axis = &view->h, size = shape->h, blocked = 0;
        if (*name == 'w') axis = &view->w, size = shape->w, blocked = 0;
        if (*name == 'C' || *name == 'N') {
            axis->block_step = step;
            step *= size / NNK__BLOCK;
        } else {
            *axis = nnk__plain_axis(size, step);
            step *= blocked ? NNK__BLOCK : size;
        }
    }
}

NNK__INLINE void nnk__reverse(nnk__view *view, nnk__axis *axis) {
    view->origin += (axis->size - 1) * axis->step;
    *axis = nnk__plain_axis(axis->size, -axis->step);
}

/* Whether `outer` continues where `inner` ends, so that one index can run over both. */
NNK__INLINE int nnk__continues(const nnk__axis *outer, const nnk__axis *inner) {
    return outer->size == 1 || inner->size == 1 || outer->step == inner->size * inner->step;
}

NNK__INLINE void nnk__merge_axes(nnk__axis *outer, nnk__axis *inner) {
    *inner = nnk__plain_axis(outer->size * inner->size, inner->size == 1 ? outer->step : inner->step);
    *outer = nnk__plain_axis(1, 0);
}

/* Makes rows as long as two or three views of the same pixels all allow, for work that treats every pixel alike. */
NNK__COMPACT void nnk__lengthen_rows(nnk__view *a, nnk__view *b, nnk__view *c, int joins_images) {
    nnk__view *const views[] = {a, b, c, NULL};
    int i;
    for (i = 0; views[i]; i++)
        if (!nnk__continues(&views[i]->h, &views[i]->w)) return;
    for (i = 0; views[i]; i++) {
        nnk__merge_axes(&views[i]->h, &views[i]->w);
        joins_images &= nnk__continues(&views[i]->n, &views[i]->w) && !nnk__is_blocked(&views[i]->n);
    }
    for (i = 0; joins_images && views[i]; i++) nnk__merge_axes(&views[i]->n, &views[i]->w);
}

/* Keeps `size` indices of an axis without blocks, `spacing` apart from `first` on. */
NNK__INLINE void nnk__narrow(nnk__view *view, nnk__axis *axis, nnk__index first, nnk__index size, nnk__index spacing) {
    view->origin += first * axis->step;
    *axis = nnk__plain_axis(size, size > 1 ? axis->step * spacing : axis->step);
}

NNK__INLINE void nnk__swap_axes(nnk__axis *a, nnk__axis *b) {
    const nnk__axis kept = *a;
    *a = *b;
    *b = kept;
}

/* ---- Checking a call's tensors, and turning them into a step's operands ----------------------------------------- */

/* An output's description. A buffer takes it once nothing can refuse the call. */
typedef struct nnk__outcome {
    nnk_tensor *buffer;
    nnk_shape shape;
    float scale;
    int32_t zero_point;
} nnk__outcome;

#define NNK__MAX_OUTPUTS 3

typedef struct nnk__call {
    nnk_context *ctx;
    nnk__step *step;
    const char *operation; /* the context keeps that of its first error */
    int output_count;
    nnk__outcome outputs[NNK__MAX_OUTPUTS];
    void *data[NNK__MAX_OPERANDS]; /* once the step is prepared */
} nnk__call;

/* The room is used under other types than its own, so the stores that cleared or copied the context must come first. */
NNK__INLINE void *nnk__room_in(nnk_context *ctx) {
#if NNK__MICROCONTROLLER && defined(__GNUC__)
    __asm__ volatile("" : : "r"(ctx) : "memory");
#endif
    return ctx ? ctx->call_ : NULL;
}

/* Declares pointers to a call and to its step. A microcontroller keeps both in the context, off its small stack; the
 * array's size checks that they fit. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a type and names */
#define NNK__DECLARE_CALL(call, type, step, ctx)                                                                       \
    nnk__call call##_on_stack;                                                                                         \
    type step##_on_stack[!NNK__MICROCONTROLLER || sizeof(nnk__call) + sizeof(type) <= sizeof((ctx)->call_) ? 1 : -1];  \
    nnk__call *const call = NNK__MICROCONTROLLER ? (nnk__call *)nnk__room_in(ctx) : &call##_on_stack;                  \
    type *const step = !NNK__MICROCONTROLLER ? step##_on_stack : call ? (type *)(void *)(call + 1) : NULL
/* NOLINTEND(bugprone-macro-parentheses) */

/* Returns 0 if an earlier error ends the call. After a shortage of memory calls go on, to count what they need.
 * `step` is the operator's whole struct, which on a microcontroller is null if the context is. */
NNK__COMPACT int nnk__begin(nnk__call *call, nnk_context *ctx, const char *operation, void *step, size_t size) {
    if (!ctx) return 0;
    call->ctx = ctx;
    call->step = (nnk__step *)step;
    if (!NNK__MICROCONTROLLER) call->operation = operation;
    call->output_count = 0;
    NNK__CLEAR(call->outputs);
    if (ctx->status && ctx->status != NNK_ERROR_MEMORY) return 0;
    if (!ctx->status) ctx->private_.operation = NNK__MESSAGE_TEXT(operation);
    NNK__CLEAR(ctx->private_.kernels);
    ctx->private_.prominence = 0;
    ctx->kernel = NULL;
    nnk__memset(step, 0, size);
    call->step->size = (unsigned short)size;
    return 1;
}

NNK__INLINE nnk_status nnk__refused(const nnk_context *ctx) { return ctx ? ctx->status : NNK_ERROR_NULL; }

typedef enum nnk__kind { NNK__DATA, NNK__FILTER, NNK__LOCAL_FILTER } nnk__kind;

NNK__INLINE nnk__kind nnk__kind_of(const nnk_tensor *tensor) {
    return tensor && nnk__is_filter_layout(tensor->shape.layout) ? NNK__FILTER : NNK__DATA;
}

NNK__COMPACT int nnk__check_shape(nnk_context *ctx, const char *name, const nnk_shape *shape, nnk__kind kind) {
    if (!nnk__is_type(shape->type))
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s has no type; is it a buffer that nothing has written?", name);
    if (kind == NNK__DATA && !nnk__is_data_layout(shape->layout))
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s needs a data layout, such as NNK_NHWC", name);
    if (kind != NNK__DATA &&
        (!nnk__is_filter_layout(shape->layout) || (shape->layout == NNK_LOCAL) != (kind == NNK__LOCAL_FILTER)))
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s needs %s", name,
                         kind == NNK__FILTER ? "a filter layout, such as NNK_OIHW" : "the layout NNK_LOCAL");
    if (kind == NNK__LOCAL_FILTER && shape->positions < 1)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d positions", name, (int)shape->positions);
    if (shape->n < 1 || shape->h < 1 || shape->w < 1 || shape->c < 1)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d; each size must be at least 1", name,
                         (int)shape->n, (int)shape->h, (int)shape->w, (int)shape->c);
    if (nnk__blocks_n(shape->layout) && shape->n % NNK__BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s has %d output channels; its layout needs a multiple of 8", name,
                         (int)shape->n);
    if (nnk__blocks_c(shape->layout) && shape->c % NNK__BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s has %d channels; its layout needs a multiple of 8", name,
                         (int)shape->c);
    return 1;
}

NNK__COMPACT int nnk__add_operand(nnk__call *call, int index, const char *name, const void *data,
                                  const nnk_shape *shape) {
    nnk__operand *operand = &call->step->operands[index];
    operand->data = data;
    operand->name = NNK__MESSAGE_TEXT(name);
    operand->bytes = nnk_bytes(*shape);
    operand->type = shape->type;
    call->step->present |= NNK__BIT(index);
    if (shape->type == NNK_F16 && !NNK__WITH_F16)
        return NNK__FAIL(call->ctx, NNK_ERROR_TYPE, "%s is f16, which this build leaves out", name);
    if (!operand->bytes)
        return NNK__FAIL(call->ctx, NNK_ERROR_LIMIT, "%s is n=%d h=%d w=%d c=%d, which is too large", name,
                         (int)shape->n, (int)shape->h, (int)shape->w, (int)shape->c);
    if (!data && !call->ctx->private_.measuring) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "%s has null data", name);
    return !nnk__backend_of(call->ctx) || call->ctx->backend->check_operand(call->ctx, operand, call->operation);
}

NNK__INLINE int nnk__has_coding(float scale, int32_t zero_point) { return nnk__bits_of(scale) || zero_point; }

/* Checks that `tensor` has no quantization that operators would ignore. */
NNK__COMPACT int nnk__check_quantization_is_used(nnk_context *ctx, const char *name, const nnk_tensor *tensor) {
    const nnk_quantization *q = &tensor->quantization;
    const int has_array = q->scales || q->multipliers;
    if (!nnk__is_quantized(tensor->shape.type) && (has_array || nnk__has_coding(q->scale, q->zero_point)))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has a scale or zero point, but is %s", name,
                         nnk__type_name(tensor->shape.type));
    return !has_array || nnk__is_filter_layout(tensor->shape.layout) ||
           NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has scales or multipliers, which only a filter takes", name);
}

NNK__COMPACT int nnk__take_tensor(nnk__call *call, int index, const char *name, const nnk_tensor *tensor,
                                  nnk__kind kind) {
    nnk_context *ctx = call->ctx;
    if (!tensor) return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", name);
    if (!nnk__check_shape(ctx, name, &tensor->shape, kind) || !nnk__check_quantization_is_used(ctx, name, tensor))
        return 0;
    if (!nnk__add_operand(call, index, name, tensor->data, &tensor->shape)) return 0;
    if (tensor->access == NNK_BUFFER && tensor->data && call->step->operands[index].bytes > tensor->capacity)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "%s's shape takes %z bytes, its buffer has %z", name,
                         call->step->operands[index].bytes, tensor->capacity);
    call->step->constant &= ~NNK__BIT(index);
    if (tensor->access == NNK_CONSTANT) call->step->constant |= NNK__BIT(index);
    return 1;
}

NNK__COMPACT int nnk__check_zero_point(nnk_context *ctx, const char *name, nnk_type type, int32_t zero_point) {
    if (!nnk__is_quantized(type) ||
        (zero_point >= nnk__lowest_code(type) && zero_point <= nnk__lowest_code(type) + 255))
        return 1;
    return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has zero point %d, outside its type", name, (int)zero_point);
}

NNK__COMPACT int nnk__check_scale(nnk_context *ctx, const char *name, float scale) {
    return nnk__is_scale(scale) || NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s needs a positive, finite scale", name);
}

/* Where a float is wanted, either precision will do. */
NNK__COMPACT int nnk__check_type(nnk_context *ctx, const char *name, nnk_type type, nnk_type wanted) {
    return type == wanted || (nnk__is_float(type) && nnk__is_float(wanted)) ||
           NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, and must be %s", name, nnk__type_name(type),
                     nnk__is_float(wanted) ? "f32 or f16" : nnk__type_name(wanted));
}

NNK__INLINE int nnk__refuse_type(nnk_context *ctx, const char *name, nnk_type type) {
    return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, which this operator or build does not take", name,
                     nnk__type_name(type));
}

/* Of an operator's lists, the one for a type: null if it has none, or if the build left it out. */
NNK__INLINE const nnk__kernel *const *nnk__kernels_for(nnk_type type, const nnk__kernel *const *floats,
                                                       const nnk__kernel *const *integers) {
    return NNK__WITH_F32 && nnk__is_float(type) ? floats : NNK__WITH_I8 && type == NNK_I8 ? integers : NULL;
}

NNK__COMPACT int nnk__check_kernels(const nnk__call *call, const nnk__kernel *const *kernels) {
    const nnk__operand *x = &call->step->operands[NNK__X];
    return kernels || nnk__refuse_type(call->ctx, x->name, x->type);
}

NNK__COMPACT int nnk__take_input(nnk__call *call, int index, const char *name, const nnk_tensor *tensor, nnk__kind kind,
                                 nnk__view *view) {
    if (!nnk__take_tensor(call, index, name, tensor, kind)) return 0;
    nnk__view_of(view, &tensor->shape, nnk__is_quantized(tensor->shape.type) ? tensor->quantization.zero_point : 0);
    return nnk__check_zero_point(call->ctx, name, view->type, view->zero_point);
}

/* An optional input with one value per channel, in any shape. */
NNK__COMPACT int nnk__take_vector(nnk__call *call, int index, const char *name, const nnk_tensor *tensor, nnk_type type,
                                  nnk__index channels) {
    size_t values;
    if (!tensor) return 1;
    if (!nnk__take_tensor(call, index, name, tensor, nnk__kind_of(tensor)) ||
        !nnk__check_type(call->ctx, name, tensor->shape.type, type))
        return 0;
    values = (size_t)nnk__element_count(&call->step->operands[index]);
    return values == (size_t)channels ||
           NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "%s has %z values for %d channels", name, values, (int)channels);
}

NNK__INLINE int nnk__is_same_quantization(const nnk_quantization *q, const nnk_result *result) {
    return nnk__bits_of(q->scale) == nnk__bits_of(result->scale) && q->zero_point == result->zero_point;
}

/* Checks an NNK_OUTPUT against the deduced sizes and the options. */
NNK__COMPACT int nnk__match_output(nnk_context *ctx, const char *name, const nnk_tensor *y, const nnk_shape *shape,
                                   const nnk_result *asked) {
    const nnk_shape *has = &y->shape;
    if (!nnk__same_sizes(has, shape))
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d, the result is n=%d h=%d w=%d c=%d", name,
                         (int)has->n, (int)has->h, (int)has->w, (int)has->c, (int)shape->n, (int)shape->h,
                         (int)shape->w, (int)shape->c);
    if (has->layout == NNK_LOCAL && has->positions != shape->positions)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d positions, the result has %d", name, (int)has->positions,
                         (int)shape->positions);
    if (asked->type && asked->type != has->type)
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, result.type is %s", name, nnk__type_name(has->type),
                         nnk__type_name(asked->type));
    if (asked->layout && asked->layout != has->layout)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s has another layout than result.layout", name);
    if (nnk__has_coding(asked->scale, asked->zero_point) && !nnk__is_same_quantization(&y->quantization, asked))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "%s has another scale or zero point than result", name);
    return 1;
}

/* Whether the caller has given `buffer` a quantization, which `result` does not repeat. */
NNK__INLINE int nnk__would_lose_quantization(const nnk_tensor *buffer, const nnk_result *result) {
    const nnk_quantization *q = &buffer->quantization;
    if (!buffer->shape.type && (q->scales || q->multipliers)) return 1;
    const int is_from_caller = !buffer->shape.type || nnk__get_shape_flags(&buffer->shape) & NNK__USER_QUANTIZED;
    return is_from_caller && nnk__has_coding(q->scale, q->zero_point) && !nnk__is_same_quantization(q, result);
}

/* `shape` has the deduced sizes, and the default type and layout. `asked` may be null. */
NNK__COMPACT int nnk__take_named_output(nnk__call *call, int index, const char *name, nnk_tensor *y, nnk_shape shape,
                                        const nnk_result *asked, nnk__view *view) {
    static const nnk_result nothing = NNK_ZEROED;
    const nnk__kind kind = shape.layout == NNK_LOCAL             ? NNK__LOCAL_FILTER
                           : nnk__is_filter_layout(shape.layout) ? NNK__FILTER
                                                                 : NNK__DATA;
    nnk_context *ctx = call->ctx;
    nnk__outcome *outcome = &call->outputs[call->output_count++];
    nnk_result result = asked ? *asked : nothing;
    if (!y) return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", name);
    if (y->access != NNK_OUTPUT && y->access != NNK_BUFFER)
        return NNK__FAIL(ctx, NNK_ERROR_READ_ONLY, "%s is read-only; make it with nnk_output() or nnk_buffer()", name);
    if (y->access == NNK_BUFFER && nnk__would_lose_quantization(y, &result))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION,
                         "%s is a buffer, so give its scale in the options' result, not with nnk_quantized() or scales",
                         name);
    if (y->access == NNK_OUTPUT) {
        const nnk_result its_own = {y->shape.type, y->shape.layout, y->quantization.scale, y->quantization.zero_point};
        if (!nnk__check_shape(ctx, name, &y->shape, kind) || !nnk__check_quantization_is_used(ctx, name, y) ||
            !nnk__match_output(ctx, name, y, &shape, &result))
            return 0;
        result = its_own;
    }
    const int keeps_layout = !result.layout || result.layout == shape.layout;
    nnk__set_shape_flags(&shape, keeps_layout ? nnk__get_shape_flags(&shape) & NNK__FLATTEN_ORDER_MASK : 0);
    if (result.type) shape.type = result.type;
    if (result.layout) shape.layout = result.layout;
    if (!nnk__check_shape(ctx, name, &shape, kind) || !nnk__add_operand(call, index, name, y->data, &shape)) return 0;
    if (asked && nnk__has_coding(asked->scale, asked->zero_point) && !nnk__is_quantized(shape.type))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "result has a scale or zero point, but %s is %s", name,
                         nnk__type_name(shape.type));
    if (y->access == NNK_BUFFER && y->data && call->step->operands[index].bytes > y->capacity)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "%s needs %z bytes, its buffer has %z", name,
                         call->step->operands[index].bytes, y->capacity);

    call->step->written |= NNK__BIT(index);
    outcome->buffer = y->access == NNK_BUFFER ? y : NULL;
    outcome->shape = shape;
    outcome->scale = nnk__is_quantized(shape.type) ? result.scale : 0;
    outcome->zero_point = nnk__is_quantized(shape.type) ? result.zero_point : 0;
    nnk__view_of(view, &shape, outcome->zero_point);
    return nnk__check_zero_point(ctx, name, shape.type, outcome->zero_point);
}

NNK__INLINE int nnk__take_output(nnk__call *call, nnk_tensor *y, nnk_shape shape, const nnk_result *asked,
                                 nnk__view *view) {
    return nnk__take_named_output(call, NNK__Y, "y", y, shape, asked, view);
}

/* A float output with one value per channel. An NNK_OUTPUT may have any shape that holds them. */
NNK__COMPACT int nnk__take_output_vector(nnk__call *call, int index, const char *name, nnk_tensor *y, nnk_type type,
                                         int32_t channels) {
    nnk_shape shape = nnk_vector(type, channels);
    nnk__view unused;
    if (y && y->access == NNK_OUTPUT &&
        nnk_bytes(y->shape) == (size_t)channels * (size_t)nnk__element_bytes(y->shape.type))
        shape = y->shape;
    return nnk__take_named_output(call, index, name, y, shape, NULL, &unused) &&
           nnk__check_type(call->ctx, name, unused.type, type);
}

/* Gives a quantised buffer this scale and zero point, unless it was given its own. Returns whether y has them now.
 * An NNK_OUTPUT takes none, since its struct would not tell the next call. */
NNK__COMPACT int nnk__default_quantization(nnk__call *call, nnk__view *y, float scale, int32_t zero_point) {
    nnk__outcome *outcome = &call->outputs[0];
    if (outcome->buffer && !nnk__has_coding(outcome->scale, outcome->zero_point))
        outcome->scale = scale, outcome->zero_point = y->zero_point = zero_point;
    return nnk__bits_of(outcome->scale) == nnk__bits_of(scale) && outcome->zero_point == zero_point;
}

/* For an operator whose y is of x's kind: a float, or i8 with x's scale and zero point. */
NNK__INLINE int nnk__inherit_coding(nnk__call *call, const nnk__view *x, const nnk_quantization *q, nnk__view *y) {
    if (!nnk__check_type(call->ctx, "y", y->type, x->type)) return 0;
    return y->type != NNK_I8 || nnk__default_quantization(call, y, q->scale, x->zero_point) ||
           NNK__FAIL(call->ctx, NNK_ERROR_QUANTIZATION, "y must have x's scale and zero point");
}

/* A 1 x 1 filter may be a dense layer's flat matrix, whose inputs keep their order in any layout. This notes that order
 * in `y`, the call's first output, which holds the same filter as `source`. */
NNK__COMPACT void nnk__keep_flatten_order(nnk__call *call, nnk_tensor *y, const nnk_shape *source) {
    nnk_shape *shape = &call->outputs[0].shape;
    if (!nnk__is_filter_layout(source->layout) || source->h > 1 || source->w > 1) return;
    nnk_layout order = (nnk_layout)(nnk__get_shape_flags(source) & NNK__FLATTEN_ORDER_MASK);
    if (!order) order = nnk__get_flatten_order(source->layout);
    const int32_t flags = order == nnk__get_flatten_order(shape->layout) ? 0 : order;
    nnk__set_shape_flags(shape, flags);
    if (y->access == NNK_OUTPUT && nnk__get_shape_flags(&y->shape) != flags) nnk__set_shape_flags(&y->shape, flags);
}

/* Lets the last output replace an input that lies in memory as it does. */
NNK__COMPACT void nnk__allow_in_place(const nnk__call *call, int index, const nnk_shape *input) {
    if (nnk__same_shape(input, &call->outputs[call->output_count - 1].shape)) call->step->in_place |= NNK__BIT(index);
}

NNK__COMPACT void nnk__shape_buffers(const nnk__call *call) {
    const nnk__outcome *outcome;
    for (outcome = call->outputs; outcome < call->outputs + call->output_count; outcome++) {
        const nnk_quantization quantization = {outcome->scale, outcome->zero_point, NULL, NULL};
        if (!outcome->buffer) continue;
        outcome->buffer->shape = outcome->shape;
        outcome->buffer->quantization = quantization;
    }
}

/* ---- Choosing a step's kernel ----------------------------------------------------------------------------------- */

NNK__COMPACT int nnk__starts_with(const char *text, const char *start) {
    while (*start && *start == *text) start++, text++;
    return !*start;
}

/* The first kernel of a list whose name starts so, or null. */
NNK__COMPACT const nnk__kernel *nnk__find_kernel(const nnk__kernel *const *kernels, const char *start) {
    while (kernels && *kernels && !nnk__starts_with((*kernels)->name, start)) kernels++;
    return kernels ? *kernels : NULL;
}

/* The same among the first `lists` lists that the last call chose from. */
NNK__COMPACT int nnk__has_listed(const nnk_context *ctx, int lists, const char *start) {
    while (lists-- > 0)
        if (nnk__find_kernel(ctx->private_.kernels[lists], start)) return 1;
    return 0;
}

NNK_API const char *nnk_kernel_name(const nnk_context *ctx, int index) {
    const nnk__kernel *const *kernel;
    int list;
    for (list = 0; ctx && list < NNK__COUNT(ctx->private_.kernels); list++)
        for (kernel = ctx->private_.kernels[list]; kernel && *kernel; kernel++)
            if (!nnk__has_listed(ctx, list, (*kernel)->name) && index >= 0 && !index--) return (*kernel)->name;
    return NULL;
}

NNK__COMPACT void nnk__list_kernels(nnk_context *ctx, const nnk__kernel *const *kernels) {
    int list = 0;
    while (list + 1 < NNK__COUNT(ctx->private_.kernels) && ctx->private_.kernels[list] &&
           ctx->private_.kernels[list] != kernels)
        list++;
    ctx->private_.kernels[list] = kernels;
}

NNK__INLINE const char *nnk__forced_name(const nnk_context *ctx) {
    return ctx->force_kernel && *ctx->force_kernel ? ctx->force_kernel : NULL;
}
NNK__INLINE int nnk__forces_reference(const nnk_context *ctx) {
    return nnk__forced_name(ctx) && nnk__starts_with("reference", ctx->force_kernel);
}

/* Returns the name of every kernel in this build. Each is null-terminated, and an empty one ends the list. */
NNK__PRIVATE const char *nnk__get_kernel_names(void);

NNK__COMPACT int nnk__check_forced_name(nnk_context *ctx) {
    if (!nnk__forced_name(ctx)) return 1;
    const char *name = nnk__backend_of(ctx) ? ctx->backend->kernel_names : nnk__get_kernel_names();
    while (*name && !nnk__starts_with(name, ctx->force_kernel)) name = nnk__get_next_string(name);
    return *name ||
           NNK__FAIL(ctx, NNK_ERROR_KERNEL, "force_kernel is \"%s\", which no operator has", ctx->force_kernel);
}

NNK__INLINE int nnk__has_valid_settings(const nnk_context *ctx) {
    return (unsigned)ctx->footprint <= NNK_SMALL && (unsigned)ctx->tasks <= NNK_MAX_TASKS &&
           ctx->min_task_cycles >= 0 && (ctx->tasks || !ctx->parallel_for);
}

NNK__COMPACT int nnk__check_settings(nnk_context *ctx) {
    if (nnk__has_valid_settings(ctx)) return nnk__check_forced_name(ctx);
    if ((unsigned)ctx->footprint > NNK_SMALL)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "footprint is %d, which is no nnk_footprint", (int)ctx->footprint);
    if (ctx->min_task_cycles < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "min_task_cycles is %d", (int)ctx->min_task_cycles);
    if (!ctx->tasks) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "parallel_for is set, but tasks is 0");
    return NNK__FAIL(ctx, NNK_ERROR_OPTION, "tasks is %d, not from 0 to %d", ctx->tasks, NNK_MAX_TASKS);
}

/* Gives the step the kernel with the lowest estimate among those that fit the context's memory setting. */
NNK__COMPACT int nnk__choose_kernel(nnk_context *ctx, nnk__step *step, const nnk__kernel *const *kernels) {
    int recording = ctx->private_.mode == NNK_RECORD;
    int no_memory = !recording && !ctx->private_.measuring && !ctx->private_.size;
    int frugal = ctx->footprint ? ctx->footprint == NNK_SMALL : NNK__MICROCONTROLLER;
    nnk__index from_context = no_memory ? 0 : frugal ? NNK__SMALL_SCRATCH : NNK__MAX_BYTES / 4;
    nnk__budget budget = {!no_memory && !frugal, !no_memory, recording ? step->constant : 0,
                          nnk__max(from_context, NNK__STACK_SCRATCH)};
    const char *forced =
        nnk__forced_name(ctx) && nnk__find_kernel(kernels, ctx->force_kernel) ? ctx->force_kernel : NULL;
    float lowest = 0;

    step->kernel = NULL;
    for (nnk__list_kernels(ctx, kernels); *kernels; kernels++) {
        nnk__schedule offer;
        float cycles;
        int packed_once;
        if (forced && !nnk__starts_with((*kernels)->name, forced)) continue;
        NNK__CLEAR(offer);
        if (!(*kernels)->plan(step, &budget, &offer) || (offer.only_if_forced && !forced)) continue;
        if (offer.scratch > budget.scratch || offer.packed > NNK__MAX_BYTES / 2) continue;
        packed_once = recording && !(offer.packs & ~step->constant);
        cycles = offer.cycles + (packed_once ? 0 : offer.pack_cycles);
        if (step->kernel && cycles >= lowest) continue;
        lowest = cycles;
        step->kernel = *kernels;
        step->schedule = offer;
        step->packed_once = (unsigned char)packed_once;
    }
    if (!step->kernel)
        return NNK__FAIL(ctx, NNK_ERROR_KERNEL, "kernel \"%s\" cannot run this call%s", forced ? forced : "",
                         budget.may_repack ? "" : ", or needs NNK_FAST memory for it");

    step->schedule.packed = nnk__aligned_size(step->schedule.packed);
    step->schedule.scratch = nnk__aligned_size(step->schedule.scratch);
    step->scratch_on_stack = step->schedule.scratch > from_context;
    step->tasks = (unsigned short)nnk__tasks_for(ctx, lowest, nnk__max(step->schedule.units, step->schedule.pack_units),
                                                 ctx->tasks);
    step->prominence = forced ? 2 * NNK__LAST_RESORT + lowest : lowest;
    if (!ctx->kernel || step->prominence > ctx->private_.prominence)
        ctx->kernel = step->kernel->name, ctx->private_.prominence = step->prominence;
    return 1;
}

/* ---- Modes: running, recording and measuring steps -------------------------------------------------------------- */

NNK__COMPACT void nnk__set_mode(nnk_context *ctx, nnk_mode mode, int measuring, void *memory, size_t size) {
    if (!ctx) return;
    ctx->status = NNK_OK;
    ctx->message[0] = 0;
    ctx->needed = 0;
    ctx->kernel = NULL;
    NNK__CLEAR(ctx->private_);
    ctx->private_.mode = mode;
    ctx->private_.measuring = (unsigned char)measuring;
    ctx->private_.memory = (unsigned char *)memory;
    ctx->private_.size = size;
    ctx->private_.backend = nnk__backend_of(ctx);
    ctx->private_.operation = NNK__MESSAGE_TEXT(measuring ? "measure" : mode == NNK_RECORD ? "record" : "now");
    if (size && !memory) (void)NNK__FAIL(ctx, NNK_ERROR_NULL, "memory is null, but its size is %z", size);
    if (mode != NNK_NOW && mode != NNK_RECORD)
        (void)NNK__FAIL(ctx, NNK_ERROR_OPTION, "mode is %d, which is no nnk_mode", (int)mode);
}

NNK_API void nnk_now(nnk_context *ctx, void *memory, size_t size) { nnk__set_mode(ctx, NNK_NOW, 0, memory, size); }
NNK_API void nnk_record(nnk_context *ctx, void *memory, size_t size) {
    nnk__set_mode(ctx, NNK_RECORD, 0, memory, size);
}
NNK_API void nnk_measure(nnk_context *ctx, nnk_mode mode) { nnk__set_mode(ctx, mode, 1, NULL, 0); }

/* Adds a step to what the context needs. */
NNK__COMPACT int nnk__count_step(nnk_context *ctx, const nnk__step *step) {
    nnk__index plan = (nnk__index)ctx->private_.plan_bytes, total;
    nnk__index scratch = step->scratch_on_stack ? 0 : nnk__times(step->schedule.scratch, step->tasks);
    if (!step->packed_once) scratch = nnk__plus(scratch, step->schedule.packed);
    if (ctx->private_.mode == NNK_RECORD) plan = nnk__plus(plan, nnk__bytes_in_plan(step));
    scratch = nnk__max(scratch, (nnk__index)ctx->private_.scratch_bytes);
    total = nnk__plus(plan, scratch);
    if (NNK__HAS_PLAN_INDEX && ctx->private_.mode == NNK_RECORD) {
        ctx->private_.movable_operand_count += (size_t)nnk__count_bits(step->present & ~step->constant);
        total =
            nnk__plus(total, nnk__times((nnk__index)ctx->private_.movable_operand_count, sizeof(nnk__binding_state)));
    }
    if (total > NNK__MAX_BYTES)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the calls so far need over %z bytes", (size_t)NNK__MAX_BYTES);
    ctx->private_.plan_bytes = (size_t)plan;
    ctx->private_.scratch_bytes = (size_t)scratch;
    /* Never 0 when there is memory to give, since a size of 0 asks for other kernels. */
    ctx->needed = total ? (size_t)total + NNK__ALIGNMENT - 1 : ctx->private_.measuring || ctx->private_.size;
    return 1;
}

/* A step that is packed once must lie in the plan, with its weights behind it. */
NNK__PRIVATE nnk__job nnk__job_for(const nnk_context *ctx, const nnk__step *step, void *const *data) {
    unsigned char *memory = nnk__aligned_address(ctx->private_.memory);
    nnk__job job = {step, data, NULL, NULL};
    if (!memory || ctx->needed <= 1) return job;
    memory += ctx->private_.plan_bytes;
    job.packed = step->packed_once ? (unsigned char *)(uintptr_t)step + nnk__get_packed_offset(step) : memory;
    job.scratch = step->packed_once ? memory : memory + step->schedule.packed;
    return job;
}

NNK__PRIVATE void nnk__run_step(nnk_context *ctx, const nnk__step *step, void *const *data) {
    nnk__job job = nnk__job_for(ctx, step, data);
    if (nnk__backend_of(ctx)) {
        ctx->backend->run(ctx, step, data);
        return;
    }
    if (!step->packed_once) nnk__pack_step(ctx, &job);
    nnk__run_units(ctx, &job, step->kernel->run, step->schedule.units,
                   step->tasks > 1 ? nnk__tasks_for(ctx, step->schedule.cycles, step->schedule.units, step->tasks) : 1);
}

/* A plan's steps hold the kernels of one back end. */
NNK__INLINE int nnk__check_backend(nnk_context *ctx) {
    return NNK__MICROCONTROLLER || ctx->private_.mode != NNK_RECORD || ctx->backend == ctx->private_.backend ||
           NNK__FAIL(ctx, NNK_ERROR_MODE, "backend has changed since the plan was begun");
}

NNK__COMPACT int nnk__check_constants(nnk_context *ctx, const nnk__step *step) {
    for (int i = 0; ctx->private_.kept_bytes && i < NNK__MAX_OPERANDS; i++) {
        const nnk__operand_class kind = step->written & NNK__BIT(i) ? NNK__WRITTEN_OPERANDS : NNK__CONSTANT_OPERANDS;
        if ((step->written | step->constant) & NNK__BIT(i) &&
            !nnk__check_constant_overlap(ctx, &step->operands[i], kind, step->operands[i].data))
            return 0;
    }
    return 1;
}

/* Whether each run of a plan must check the values of `step`, because an operand that the check reads can change. */
NNK__INLINE int nnk__has_variable_checked_values(const nnk__step *step) {
    return (step->checked_mask & step->present & ~step->constant) != 0;
}

/* Checks the step's addresses, and then the values that are final at the time of the call. */
NNK__COMPACT int nnk__check_data(nnk_context *ctx, const nnk__step *step, void *const *data) {
    if (!nnk__check_addresses(ctx, step, data)) return 0;
    if (ctx->status || (ctx->private_.mode == NNK_RECORD && nnk__has_variable_checked_values(step))) return 1;
    return !step->check_values || step->check_values(ctx, step, data);
}

/* Does all that can fail, but for a shortage of memory. */
NNK__COMPACT int nnk__prepare_step(nnk__call *call, const nnk__kernel *const *kernels) {
    nnk_context *ctx = call->ctx;
    nnk__step *step = call->step;
    nnk__bind(call->data, step, NULL);
    if (kernels && nnk__backend_of(ctx)) kernels = ctx->backend->kernels_for(ctx, step, call->operation);
    return kernels && nnk__check_settings(ctx) && nnk__check_backend(ctx) &&
           (ctx->private_.measuring || nnk__check_data(ctx, step, call->data)) && nnk__check_constants(ctx, step) &&
           nnk__choose_kernel(ctx, step, kernels) && nnk__count_step(ctx, step);
}

/* Returns whether the prepared call is to be carried out. */
NNK__COMPACT int nnk__accept_call(const nnk__call *call) {
    nnk_context *ctx = call->ctx;
    nnk__shape_buffers(call);
    if (ctx->private_.measuring) return 0;
    if (ctx->needed <= ctx->private_.size) return 1;
    ctx->status = NNK_ERROR_MEMORY;
    NNK__DESCRIBE(ctx, "the calls so far need %z bytes of memory, the context has %z", ctx->needed, ctx->private_.size);
    return 0;
}

/* Runs the step that was counted last, or keeps it at the end of the plan. */
NNK__PRIVATE void nnk__carry_out(nnk_context *ctx, const nnk__step *step, void *const *data) {
    if (ctx->private_.mode == NNK_RECORD) {
        unsigned char *end = nnk__aligned_address(ctx->private_.memory) + ctx->private_.plan_bytes;
        nnk__step *kept = (nnk__step *)nnk__memcpy(end - nnk__bytes_in_plan(step), step, step->size);
        const nnk__job job = nnk__job_for(ctx, kept, data);
        nnk__index_operands(ctx, kept);
        if (kept->packed_once) nnk__pack_step(ctx, &job);
        if (nnk__backend_of(ctx)) ctx->backend->prepare(ctx, kept, data);
    } else {
        nnk__run_step(ctx, step, data);
    }
}

/* Ends an operator's call. */
NNK__COMPACT nnk_status nnk__submit(nnk__call *call, const nnk__kernel *const *kernels) {
    nnk_context *ctx = call->ctx;
    if (!nnk__prepare_step(call, kernels) || !nnk__accept_call(call)) return ctx->status;
    nnk__carry_out(ctx, call->step, call->data);
    ctx->private_.kept_bytes = ctx->private_.plan_bytes;
    return ctx->status;
}

/* Rewrites the call's step as the one numbered `index`, and returns its kernels, or null after an error. */
typedef const nnk__kernel *const *nnk__step_maker(nnk__call *call, const void *arguments, int index);

/* Ends a call of several steps. All are prepared once before any runs, so that a failure writes nothing. */
NNK__COMPACT nnk_status nnk__submit_steps(nnk__call *call, int count, nnk__step_maker *make, const void *arguments) {
    nnk_context *ctx = call->ctx;
    const size_t plan_bytes = ctx->private_.plan_bytes;
    const size_t movable_operand_count = ctx->private_.movable_operand_count;
    int i;
    for (i = 0; i < count; i++)
        if (!nnk__prepare_step(call, make(call, arguments, i))) return ctx->status;
    if (!nnk__accept_call(call)) return ctx->status;
    if (count > 1) {
        ctx->private_.plan_bytes = plan_bytes;
        ctx->private_.movable_operand_count = movable_operand_count;
    }
    for (i = 0; i < count; i++) {
        if (count > 1) nnk__prepare_step(call, make(call, arguments, i));
        call->step->continues = i > 0;
        nnk__carry_out(ctx, call->step, call->data);
    }
    ctx->private_.kept_bytes = ctx->private_.plan_bytes;
    return ctx->status;
}

/* ---- Replaying a plan ------------------------------------------------------------------------------------------- */

NNK_API const char *nnk_recorded_kernel(const nnk_context *ctx, int call) {
    const nnk__step *step, *chief = NULL;
    if (!ctx || ctx->status || call < 0) return NULL;
    for (step = nnk__next_step(ctx, NULL); step; step = nnk__next_step(ctx, step))
        if ((call -= !step->continues) == -1 && (!chief || step->prominence > chief->prominence)) chief = step;
    return chief ? chief->kernel->name : NULL;
}

NNK__COMPACT int nnk__check_run(nnk_context *ctx, nnk__binding_table *table) {
    if (ctx->private_.mode != NNK_RECORD || ctx->private_.measuring)
        return NNK__FAIL(ctx, NNK_ERROR_MODE, "the context holds no plan; call nnk_record() and the operators first");
    return nnk__check_backend(ctx) && (!table->binding_count || nnk__check_bindings(ctx, table));
}

NNK_API nnk_status nnk_run(nnk_context *ctx, const nnk_binding *bindings, int binding_count) {
    if (!ctx || ctx->status) return nnk__refused(ctx);
    ctx->private_.operation = "run";
    nnk__binding_table table = {bindings, binding_count, NULL};
    if (!nnk__check_run(ctx, &table)) return ctx->status;
    for (const nnk__step *step = NULL; !ctx->status && (step = nnk__next_step(ctx, step)) != NULL;) {
        void *data[NNK__MAX_OPERANDS];
        nnk__bind(data, step, binding_count ? &table : NULL);
        if (!nnk__has_variable_checked_values(step) || step->check_values(ctx, step, data))
            nnk__run_step(ctx, step, data);
    }
    return ctx->status;
}

/* ---- Fixed-point multipliers ------------------------------------------------------------------------------------ */

/* Returns m in [2^23, 2^24) such that the scale is m * 2^exponent. */
NNK__SHARED uint32_t nnk__split_scale(float scale, int *exponent) {
    uint32_t bits = nnk__bits_of(scale), mantissa = bits & 0x7fffff;
    *exponent = (int)(bits >> 23) - 150;
    if (bits >> 23) return mantissa | 0x800000;
    for (++*exponent; mantissa < 0x800000; mantissa <<= 1) --*exponent;
    return mantissa;
}

/* product * 2^32 / divisor, for 48 bits over 24. Long division in the machine's own words spares a 32-bit core the
 * library's 64-bit routine. */
NNK__INLINE uint64_t nnk__long_quotient(uint64_t product, size_t divisor) {
    const int digit_bits = 8 * (int)sizeof(size_t) - 24;
    uint64_t digits = product << 16, quotient = 0;
    size_t rest = 0;
    int done;
    for (done = 0; done < 48 + 32; done += digit_bits, digits <<= digit_bits) {
        rest = rest << digit_bits | (size_t)(digits >> (64 - digit_bits));
        quotient = quotient << digit_bits | rest / divisor;
        rest %= divisor;
    }
    return quotient;
}

/* TFLite divides in double and then rounds to 31 bits. Integer division repeats both roundings exactly, and spares
 * small cores the code for double arithmetic. */
NNK_API nnk_multiplier nnk_multiplier_of(float x_scale, float w_scale, float y_scale) {
    nnk_multiplier zero = {0, 0}, invalid = {-1, 0}, largest = {INT32_MAX, 30}, result;
    int x_exponent, w_exponent, y_exponent, exponent;
    uint64_t product, quotient;
    if (!nnk__is_scale(x_scale) || !nnk__is_scale(y_scale)) return invalid;
    if (!nnk__is_scale(w_scale)) return nnk__is_zero(w_scale) ? zero : invalid;

    product = (uint64_t)nnk__split_scale(x_scale, &x_exponent) * nnk__split_scale(w_scale, &w_exponent);
    quotient = nnk__long_quotient(product, nnk__split_scale(y_scale, &y_exponent));
    exponent = x_exponent + w_exponent - y_exponent + 22;
    for (; quotient >> 54; quotient >>= 1) exponent++;
    quotient = (quotient + 1) >> 1;
    quotient = (quotient + ((uint64_t)1 << 21)) >> 22;
    if (quotient >> 31) quotient >>= 1, exponent++;

    result.mantissa = (int32_t)quotient;
    result.exponent = exponent;
    return exponent < -31 ? zero : exponent > 30 ? largest : result;
}

/* How a layer's int32 sums become int8. The output's zero point is in its view. */
typedef struct nnk__requantization {
    nnk_rounding rounding;
    float x_scale, y_scale;
    nnk_quantization w;
    int32_t low, high;
} nnk__requantization;

NNK__INLINE float nnk__weight_scale(const nnk__requantization *q, nnk__index channel) {
    return q->w.scales ? q->w.scales[channel] : q->w.scale;
}

NNK__PRIVATE nnk_multiplier nnk__channel_multiplier(const nnk__requantization *q, nnk__index channel) {
    if (q->w.multipliers) return q->w.multipliers[channel];
    return nnk_multiplier_of(q->x_scale, nnk__weight_scale(q, channel), q->y_scale);
}

/* The multiplier of NNK_ROUND_FLOAT. Past 2^30 every sum but 0 saturates alike, and 0 must not meet infinity. */
NNK__PRIVATE float nnk__channel_factor(const nnk__requantization *q, nnk__index channel) {
    const float factor = nnk__quotient(q->x_scale * nnk__weight_scale(q, channel), q->y_scale);
    return nnk__bits_of(factor) < nnk__bits_of(1073741824.0f) ? factor : 1073741824.0f;
}

/* The int8 code nearest to a real value, with ties away from zero. */
NNK__COMPACT int32_t nnk__quantize_bound(float value, float scale, int32_t zero_point) {
    float steps = nnk__is_finite(value) ? nnk__rounded(value / scale) : value;
    int negative = (int)(nnk__bits_of(steps) >> 31);
    int32_t halves;
    if ((nnk__bits_of(steps) & 0x7fffffffu) > nnk__bits_of(256.0f)) return negative ? INT8_MIN : INT8_MAX;
    halves = (int32_t)(steps + steps);
    return (int32_t)nnk__limit(zero_point + (halves + (negative ? -1 : 1)) / 2, INT8_MIN, INT8_MAX);
}

/* ---- One sum at a time ------------------------------------------------------------------------------------------ */

/* With NNK_ROUND_FLOAT, the mantissa holds the bits of a float. */
NNK__PRIVATE nnk_multiplier nnk__channel_scaling(const nnk__requantization *q, nnk__index channel) {
    nnk_multiplier factor = {0, 0};
    if (q->rounding != NNK_ROUND_FLOAT) return nnk__channel_multiplier(q, channel);
    factor.mantissa = (int32_t)nnk__bits_of(nnk__channel_factor(q, channel));
    return factor;
}

NNK__INLINE int32_t nnk__scale_fixed(int32_t sum, nnk_multiplier m) {
    int32_t high, shift = -m.exponent;
    if (shift < 0) { /* a sum that this bound changes saturates the output either way */
        sum = (int32_t)nnk__limit(sum, -1024, 1024) * (1 << nnk__min(-shift, 16));
        shift = 0;
    }
    high = (int32_t)(((int64_t)sum * m.mantissa + (1 << 30)) >> 31);
    return shift ? (((high - (high < 0)) >> (shift - 1)) + (high < INT32_MAX)) >> 1 : high;
}

NNK__INLINE int32_t nnk__scale_float(int32_t sum, float factor) {
    /* Adding 1.5 * 2^23 leaves the nearest even integer in the low bits. */
    volatile float product = nnk__rounded((float)sum) * factor;
    float bounded = product < -1024.0f ? -1024.0f : product > 1024.0f ? 1024.0f : product;
    return (int32_t)nnk__bits_of(bounded + 12582912.0f) - 0x4b400000;
}

/* Writes a sum to an int8, int16 or int32 output. */
NNK__OUTLINED void nnk__write_sum(void *y, nnk_type type, int32_t zero_point, int32_t sum, nnk_multiplier m,
                                  const nnk__requantization *q) {
    if (type == NNK_I32) *(int32_t *)y = sum;
    if (type == NNK_I16) *(int16_t *)y = (int16_t)nnk__limit(sum, INT16_MIN, INT16_MAX);
    if (type != NNK_I8) return;
    sum = q->rounding == NNK_ROUND_FLOAT ? nnk__scale_float(sum, nnk__float_of((uint32_t)m.mantissa))
                                         : nnk__scale_fixed(sum, m);
    *(int8_t *)y = (int8_t)(nnk__limit(sum, q->low - zero_point, q->high - zero_point) + zero_point);
}

/* ---- What the byte layer works on -------------------------------------------------------------------------------
 *
 * Small cores have too few registers, or none, for the vector layer. Their int8 kernels work on a block of sums, a few
 * pixels by some channels, through a handful of leaf functions that each target writes in its own way. Inputs are
 * taken as they are stored; what their zero point adds to a sum is folded into the bias.
 */

/* Makes the compiler forget what it knows of a register. It then steps a pointer as written, where it would derive
 * several from an index and run out of registers. Only for targets that have inline assembly. */
#define NNK__OPAQUE(value) __asm__("" : "+r"(value))

/* The block's sums lie in whatever order suits the target: see nnk__sum_at(). */
typedef struct nnk__byte_block {
    int32_t *sums;
    nnk__index pixels, channels;
} nnk__byte_block;

/* `depth` terms of every sum. Patches and filters are rows of bytes. */
typedef struct nnk__byte_product {
    const int8_t *x, *w;
    nnk__index x_row, w_row, depth;
    int adds;   /* to the sums so far */
    void *room; /* NNK__PATCH_ROOM bytes for each term */
} nnk__byte_product;

/* What to copy: `count` runs of `length` bytes or cells. Both are at least 1. */
typedef struct nnk__runs {
    nnk__index to_step;
    uintptr_t from_step; /* in bytes; after the last run, it may lead anywhere */
    nnk__index length, count;
} nnk__runs;

#define NNK__FILL_OVERRUN 16 /* a fill may write up to so many bytes past its end */

/* A few channels of one pixel or tap, in a form that suits the target. */
typedef struct nnk__cell nnk__cell;

/* Depthwise windows on a strip of cells, in rows of `columns`. Distances are in bytes. */
typedef struct nnk__cell_windows {
    uintptr_t x, x_step, x_skip; /* the first window; to the next; further, at the end of a row */
    const uint32_t *tap_at;      /* within a window */
    const nnk__cell *w;
    nnk__index taps, columns;
    int three_by_three; /* without gaps in its rows: the window of nearly every layer, for which targets unroll */
} nnk__cell_windows;

/* Where a block goes. Pixels of y are `row` apart, and so are a channel's bias, mantissa and exponent. */
typedef struct nnk__byte_outputs {
    void *y;
    nnk_type type;
    const int32_t *terms;
    nnk__index row;
    int32_t zero_point;
    const nnk__requantization *q;
} nnk__byte_outputs;

/* An exponent has this added if its channel's sums may reach 2^30, so that one test finds every unusual channel. */
#define NNK__LARGE_SUMS 64

NNK__INLINE int32_t *nnk__sum_at(const nnk__byte_block *block, nnk__index pixel, nnk__index channel);

/* For any type of y and either rounding. */
NNK__OUTLINED void nnk__write_channel_plainly(const nnk__byte_block *block, const nnk__byte_outputs *out,
                                              nnk__index c) {
    const int32_t *terms = out->terms + c, exponent = terms[2 * out->row];
    const nnk_multiplier m = {terms[out->row], exponent > NNK__LARGE_SUMS / 2 ? exponent - NNK__LARGE_SUMS : exponent};
    nnk__index pixel;
    for (pixel = 0; pixel < block->pixels; pixel++)
        nnk__write_sum((char *)out->y + (pixel * out->row + c) * nnk__element_bytes(out->type), out->type,
                       out->zero_point, (int32_t)((uint32_t)*nnk__sum_at(block, pixel, c) + (uint32_t)terms[0]), m,
                       out->q);
}

NNK__INLINE void nnk__write_block_plainly(const nnk__byte_block *block, const nnk__byte_outputs *out) {
    nnk__index c;
    for (c = 0; c < block->channels; c++) nnk__write_channel_plainly(block, out, c);
}

/* ---- Choosing the instruction set -------------------------------------------------------------------------------
 *
 * A target defines NNK__ISA, the vector layer that the portable one below documents, and its block sizes.
 */

/* The Arm code assumes little-endian lanes, and its Cortex-M part needs inline assembly. ARM64EC defines x86's macros
 * too, so Arm is tested first. */
#if defined(__ARM_NEON) || defined(_M_ARM64) || defined(_M_ARM64EC) ||                                                 \
    (NNK__MICROCONTROLLER && defined(__ARM_FEATURE_DSP) && NNK__GNU_C)
#ifndef __ARM_BIG_ENDIAN
#define NNK__TARGET_HEADER "nnk_neon.h"
#endif
#elif defined(__SSE2__) || defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 2)
#define NNK__TARGET_HEADER "nnk_avx.h"
#endif

#if defined(NNK__TARGET_HEADER) && !defined(NNK_HAVE_TARGET_HEADERS) && defined(__has_include)
#if __has_include(NNK__TARGET_HEADER)
#define NNK_HAVE_TARGET_HEADERS
#endif
#endif

#if defined(NNK__TARGET_HEADER) && defined(NNK_HAVE_TARGET_HEADERS) && !defined(NNK_NO_SIMD)
#define NNK__WANTS_TARGET 1 /* the revision of the interface between the headers */
#include NNK__TARGET_HEADER
#undef NNK__WANTS_TARGET
#endif

#ifndef NNK__LANES

/* ---- The vector layer in plain C, which is also its specification -----------------------------------------------
 *
 * A vector has NNK__LANES lanes of 32 bits, a multiple of 4. Each holds a float or, where a function's name says so,
 * an integer. Four neighbouring lanes are a quad. No address needs more than an element's alignment.
 *
 * Never choose between integer lanes as they are and float arithmetic on them: clang may turn "as they are" into adding
 * -0, which changes the bits of an integer that looks like a NaN.
 */

#ifndef NNK__ISA
#define NNK__ISA "portable"
#endif
#define NNK__LANES 4

/* X(rows, vectors) for the tiles that fit the registers: a tall and a short one for each width from 1 vector up. */
#define NNK__TILES(X) X(4, 1) X(2, 1)
#define NNK__WORD_TILES(X) X(4, 1) X(2, 1) /* the same for int8 */
#define NNK__SLIDE_OUTPUTS 4               /* accumulators of the sliding window */

/* The x87 alters an integer that looks like a NaN, and compilers copy through it any lane that is ever used as a float.
 * So there a vector holds only bits. */
typedef union nnk__vec {
#if !NNK__WIDE_FLOATS
    float lane[NNK__LANES];
#endif
    int32_t ints[NNK__LANES];
} nnk__vec;

#define NNK__MAKE(member, expression)                                                                                  \
    nnk__vec result;                                                                                                   \
    int i;                                                                                                             \
    NNK__EACH(i, NNK__LANES) result.member[i] = (expression);                                                          \
    return result
#define NNK__INT_LANES(expression) NNK__MAKE(ints, (int32_t)(expression))
#if NNK__WIDE_FLOATS
#define NNK__FLOAT_LANES(expression) NNK__INT_LANES(nnk__bits_of(nnk__rounded(expression)))
#define NNK__LANE(v, i) nnk__float_of((uint32_t)(v).ints[i])
#else
#define NNK__FLOAT_LANES(expression) NNK__MAKE(lane, expression)
#define NNK__LANE(v, i) (v).lane[i]
#endif

NNK__INLINE nnk__vec nnk__splat(float value) { NNK__FLOAT_LANES(value); }

/* Loads and stores keep every bit, whatever the lanes hold. */
NNK__INLINE nnk__vec nnk__load(const float *from) {
    nnk__vec v;
    nnk__memcpy(&v, NNK__ASSUME_WORD_ALIGNED(from), sizeof v);
    return v;
}

NNK__INLINE void nnk__store(float *to, nnk__vec v) { nnk__memcpy(NNK__ASSUME_WORD_ALIGNED(to), &v, sizeof v); }

/* The first `count` lanes, fewer than all. A load zeroes the others. Nothing past them is touched. */
NNK__INLINE nnk__vec nnk__load_part(const float *from, nnk__index count) {
    NNK__INT_LANES(i < count ? nnk__int_at(from + i) : 0);
}

NNK__INLINE void nnk__store_part(float *to, nnk__vec v, nnk__index count) {
    int i;
    NNK__EACH(i, NNK__LANES - 1) {
        const int32_t bits = v.ints[i];
        if (i < count) nnk__memcpy(to + i, &bits, sizeof bits);
    }
}

NNK__INLINE nnk__vec nnk__add(nnk__vec a, nnk__vec b) { NNK__FLOAT_LANES(NNK__LANE(a, i) + NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__sub(nnk__vec a, nnk__vec b) { NNK__FLOAT_LANES(NNK__LANE(a, i) - NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__mul(nnk__vec a, nnk__vec b) { NNK__FLOAT_LANES(NNK__LANE(a, i) * NNK__LANE(b, i)); }
NNK__INLINE nnk__vec nnk__div(nnk__vec a, nnk__vec b) {
    NNK__FLOAT_LANES(nnk__lane_quotient(NNK__LANE(a, i), NNK__LANE(b, i)));
}

/* a * b + c, rounded once or twice. */
NNK__INLINE nnk__vec nnk__madd(nnk__vec a, nnk__vec b, nnk__vec c) {
    NNK__FLOAT_LANES(NNK__LANE(a, i) * NNK__LANE(b, i) + NNK__LANE(c, i));
}

/* c - a * b. */
NNK__INLINE nnk__vec nnk__msub(nnk__vec a, nnk__vec b, nnk__vec c) {
    NNK__FLOAT_LANES(NNK__LANE(c, i) - NNK__LANE(a, i) * NNK__LANE(b, i));
}

/* v, bounded. A NaN in v stays. */
NNK__INLINE nnk__vec nnk__at_least(nnk__vec v, nnk__vec low) {
    NNK__FLOAT_LANES(NNK__LANE(v, i) < NNK__LANE(low, i) ? NNK__LANE(low, i) : NNK__LANE(v, i));
}

NNK__INLINE nnk__vec nnk__at_most(nnk__vec v, nnk__vec high) {
    NNK__FLOAT_LANES(NNK__LANE(v, i) > NNK__LANE(high, i) ? NNK__LANE(high, i) : NNK__LANE(v, i));
}

/* The larger, or NaN if either is. */
NNK__INLINE nnk__vec nnk__larger(nnk__vec a, nnk__vec b) {
    NNK__FLOAT_LANES(NNK__LANE(a, i) < NNK__LANE(b, i) || nnk__is_nan(NNK__LANE(b, i)) ? NNK__LANE(b, i)
                                                                                       : NNK__LANE(a, i));
}

NNK__INLINE nnk__vec nnk__if_less(nnk__vec a, nnk__vec b, nnk__vec then, nnk__vec otherwise) {
    NNK__FLOAT_LANES(NNK__LANE(a, i) < NNK__LANE(b, i) ? NNK__LANE(then, i) : NNK__LANE(otherwise, i));
}

/* v itself, but the compiler cannot rearrange arithmetic across it, even under -ffast-math. */
NNK__INLINE float nnk__opaque_float(float value) {
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || !defined(__FLT_EVAL_METHOD__) || __FLT_EVAL_METHOD__ != 0
    volatile float kept = value;
    return kept;
#else
    return value;
#endif
}

NNK__INLINE nnk__vec nnk__opaque(nnk__vec v) { NNK__FLOAT_LANES(nnk__opaque_float(NNK__LANE(v, i))); }

/* v itself, which the compiler must not load again for each use. */
NNK__INLINE nnk__vec nnk__in_register(nnk__vec v) { return v; }

NNK__INLINE float nnk__first_lane(nnk__vec v) { return NNK__LANE(v, 0); }

/* Lane i takes lane i ^ distance, for a constant power of two. */
NNK__INLINE nnk__vec nnk__exchange(nnk__vec v, int distance) { NNK__INT_LANES(v.ints[i ^ distance]); }

/* The even lanes of a, then the odd lanes of b: every second value, if b was loaded from NNK__LANES - 1 after a. */
NNK__INLINE nnk__vec nnk__every_second(nnk__vec a, nnk__vec b) {
    NNK__INT_LANES(i < 2 ? a.ints[2 * i] : b.ints[2 * i - 3]);
}

/* Quad q is at from + q * step. */
NNK__INLINE nnk__vec nnk__load_quads(const float *from, nnk__index step) { return (void)step, nnk__load(from); }
NNK__INLINE void nnk__store_quads(float *to, nnk__index step, nnk__vec v) { (void)step, nnk__store(to, v); }

NNK__INLINE nnk__vec nnk__quad_column(const nnk__vec *rows, int column) { NNK__INT_LANES(rows[i].ints[column]); }

/* Transposes each 4 x 4 block that the quads of four vectors form. */
NNK__INLINE void nnk__transpose_quads(nnk__vec *v) {
    const nnk__vec rows[4] = {v[0], v[1], v[2], v[3]};
    int i;
    NNK__EACH(i, 4) v[i] = nnk__quad_column(rows, i);
}

NNK__INLINE nnk__vec nnk__sqrt(nnk__vec v) { NNK__FLOAT_LANES(nnk__square_root(NNK__LANE(v, i))); }

/* ---- Integers. Sums wrap, and shifts to the right keep the sign ------------------------------------------------- */

NNK__INLINE nnk__vec nnk__splat_i32(int32_t value) { NNK__INT_LANES(value); }
NNK__INLINE nnk__vec nnk__to_float(nnk__vec v) { NNK__FLOAT_LANES((float)v.ints[i]); }

/* Rounds toward zero. A float out of range gives any integer. */
NNK__INLINE nnk__vec nnk__to_i32(nnk__vec v) {
    NNK__INT_LANES((v.ints[i] & INT32_MAX) < 0x4f000000 ? (int32_t)NNK__LANE(v, i) : 0);
}

NNK__INLINE nnk__vec nnk__and(nnk__vec a, nnk__vec b) { NNK__INT_LANES(a.ints[i] & b.ints[i]); }
NNK__INLINE nnk__vec nnk__or(nnk__vec a, nnk__vec b) { NNK__INT_LANES(a.ints[i] | b.ints[i]); }
NNK__INLINE nnk__vec nnk__add_i32(nnk__vec a, nnk__vec b) { NNK__INT_LANES((uint32_t)a.ints[i] + (uint32_t)b.ints[i]); }
NNK__INLINE nnk__vec nnk__sub_i32(nnk__vec a, nnk__vec b) { NNK__INT_LANES((uint32_t)a.ints[i] - (uint32_t)b.ints[i]); }
NNK__INLINE nnk__vec nnk__mul_i32(nnk__vec a, nnk__vec b) { NNK__INT_LANES((uint32_t)a.ints[i] * (uint32_t)b.ints[i]); }

NNK__INLINE nnk__vec nnk__if_less_i32(nnk__vec a, nnk__vec b, nnk__vec then, nnk__vec otherwise) {
    NNK__INT_LANES(a.ints[i] < b.ints[i] ? then.ints[i] : otherwise.ints[i]);
}

NNK__INLINE nnk__vec nnk__min_i32(nnk__vec a, nnk__vec b) { return nnk__if_less_i32(a, b, a, b); }
NNK__INLINE nnk__vec nnk__max_i32(nnk__vec a, nnk__vec b) { return nnk__if_less_i32(a, b, b, a); }

/* By 0 to 31 bits: the same in every lane, or each by its own count. */
NNK__INLINE nnk__vec nnk__shift_left(nnk__vec v, int bits) { NNK__INT_LANES((uint32_t)v.ints[i] << bits); }
NNK__INLINE nnk__vec nnk__shift_right(nnk__vec v, int bits) { NNK__INT_LANES(v.ints[i] >> bits); }
NNK__INLINE nnk__vec nnk__shift_left_by(nnk__vec v, nnk__vec bits) {
    NNK__INT_LANES((uint32_t)v.ints[i] << bits.ints[i]);
}
NNK__INLINE nnk__vec nnk__shift_right_by(nnk__vec v, nnk__vec bits) { NNK__INT_LANES(v.ints[i] >> bits.ints[i]); }

/* a * b / 2^31, rounded half up. They are not both INT32_MIN. */
NNK__INLINE nnk__vec nnk__high_product(nnk__vec a, nnk__vec b) {
    NNK__INT_LANES(((int64_t)a.ints[i] * b.ints[i] + (1 << 30)) >> 31);
}

/* The larger of each of a lane's four signed bytes. */
NNK__INLINE nnk__vec nnk__max_bytes(nnk__vec a, nnk__vec b) {
    int8_t these[sizeof a], those[sizeof b];
    size_t i;
    nnk__memcpy(these, &a, sizeof a), nnk__memcpy(those, &b, sizeof b);
    for (i = 0; i < sizeof a; i++) these[i] = (int8_t)nnk__max(these[i], those[i]);
    nnk__memcpy(&a, these, sizeof a);
    return a;
}

/* One narrow element for each lane. A byte's value must fit, as signed or as unsigned; 16 bits saturate. */
NNK__INLINE nnk__vec nnk__load_i8(const int8_t *from) { NNK__INT_LANES(from[i]); }
NNK__INLINE nnk__vec nnk__load_u8(const uint8_t *from) { NNK__INT_LANES(from[i]); }

NNK__INLINE nnk__vec nnk__load_i16(const void *from) {
    int16_t values[NNK__LANES];
    nnk__memcpy(values, from, sizeof values);
    NNK__INT_LANES(values[i]);
}

NNK__INLINE void nnk__store_bytes(void *to, nnk__vec v, int is_signed) {
    int i;
    (void)is_signed;
    NNK__EACH(i, NNK__LANES) ((uint8_t *)to)[i] = (uint8_t)v.ints[i];
}

NNK__INLINE void nnk__store_i16(void *to, nnk__vec v) {
    int16_t values[NNK__LANES];
    int i;
    NNK__EACH(i, NNK__LANES) values[i] = (int16_t)nnk__limit(v.ints[i], INT16_MIN, INT16_MAX);
    nnk__memcpy(to, values, sizeof values);
}

/* ---- Words ------------------------------------------------------------------------------------------------------
 *
 * Int8 kernels see NNK__WORD_VALUES neighbouring channels as one lane, the first at its lowest address. With 2 they are
 * 16 bits wide, and an input has its zero point taken off. With 4 they are bytes: see words.h.
 */

#define NNK__WORD_VALUES 2

/* tcc miscompiles a cast from int8_t to uint16_t. */
NNK__INLINE nnk__vec nnk__load_words(const int8_t *from) {
    const int8_t *const low = from + !nnk__is_little_endian(), *const high = from + nnk__is_little_endian();
    NNK__INT_LANES((uint32_t)(low[2 * i] & 0xffff) | (uint32_t)(high[2 * i] & 0xffff) << 16);
}

/* Each value of a word on its own, wrapping. */
#define NNK__WORD_LANES(op)                                                                                            \
    NNK__INT_LANES((uint16_t)((uint32_t)a.ints[i] op(uint32_t) b.ints[i]) |                                            \
                   (((uint32_t)a.ints[i] >> 16) op((uint32_t)b.ints[i] >> 16)) << 16)

NNK__INLINE nnk__vec nnk__add_words(nnk__vec a, nnk__vec b) { NNK__WORD_LANES(+); }

/* A target may say that its tiles' dot product takes any 16-bit values. It then has these two as well. */
#define NNK__WIDE_WORDS

NNK__INLINE nnk__vec nnk__sub_words(nnk__vec a, nnk__vec b) { NNK__WORD_LANES(-); }
NNK__INLINE nnk__vec nnk__mul_words(nnk__vec a, nnk__vec b) { NNK__WORD_LANES(*); }

/* sum + the dot product of a word of inputs and a word of weights. */
NNK__INLINE nnk__vec nnk__dot(nnk__vec x, nnk__vec w, nnk__vec sum) {
    NNK__INT_LANES((uint32_t)sum.ints[i] + (uint32_t)((int16_t)x.ints[i] * (int16_t)w.ints[i]) +
                   (uint32_t)((x.ints[i] >> 16) * (w.ints[i] >> 16)));
}

#endif

#ifndef NNK__PATCH_PIXELS

/* ---- The byte layer in plain C, which suits a Cortex-M0 and is also its specification --------------------------- */

#define NNK__PATCH_PIXELS 2   /* a block is best a multiple of this */
#define NNK__PATCH_ROOM 0     /* bytes for each term, which nnk__multiply_bytes() may use */
#define NNK__LEAST_DEPTH 1    /* of a product */
#define NNK__CELL_CHANNELS 1  /* the most that a cell holds */
#define NNK__LEAST_CHANNELS 1 /* and the fewest */

struct nnk__cell {
    int8_t value;
};

NNK__INLINE nnk__index nnk__block_sum_count(nnk__index pixels, nnk__index channels) { return pixels * channels; }

NNK__INLINE int32_t *nnk__sum_at(const nnk__byte_block *block, nnk__index pixel, nnk__index channel) {
    return block->sums + pixel * block->channels + channel;
}

NNK__INLINE void nnk__copy_runs(int8_t *to, const int8_t *from, const nnk__runs *runs) {
    nnk__index i;
    for (i = 0; i < runs->count; i++)
        nnk__memcpy(to + i * runs->to_step, from + (uintptr_t)i * runs->from_step, (size_t)runs->length);
}

NNK__INLINE void nnk__fill_bytes(int8_t *to, int32_t value, nnk__index count) { nnk__memset(to, value, (size_t)count); }

/* Two sums, three pointers and an index leave Thumb's eight low registers just enough for a product. */
NNK__OUTLINED void nnk__add_two_products(int32_t *sums, const int8_t *w, const int8_t *x0, const int8_t *x1,
                                         nnk__index depth) {
    int32_t sum0 = 0, sum1 = 0;
    while (--depth >= 0) {
        const int32_t weight = (int32_t)w[depth];
        sum0 += x0[depth] * weight, sum1 += x1[depth] * weight;
    }
    sums[0] = sum0, sums[1] = sum1;
}

NNK__PRIVATE void nnk__multiply_bytes(const nnk__byte_block *block, const nnk__byte_product *p) {
    nnk__index pixel, c;
    int32_t pair[2];
    for (pixel = 0; pixel < block->pixels; pixel += 2) {
        const int8_t *x = p->x + pixel * p->x_row;
        const int alone = pixel + 1 == block->pixels; /* then the pair is two channels */
        for (c = 0; c < block->channels; c += 1 + alone) {
            const int8_t *w = p->w + c * p->w_row;
            const int has_second = !alone || c + 1 < block->channels;
            int32_t *first = nnk__sum_at(block, pixel, c), *second = first + (alone ? has_second : block->channels);
            if (alone)
                nnk__add_two_products(pair, x, w, has_second ? w + p->w_row : w, p->depth);
            else
                nnk__add_two_products(pair, w, x, x + p->x_row, p->depth);
            *first = pair[0] + (p->adds ? *first : 0);
            if (has_second) *second = pair[1] + (p->adds ? *second : 0);
        }
    }
}

NNK__INLINE void nnk__fill_cells(nnk__cell *to, int32_t value, nnk__index count) {
    nnk__fill_bytes(&to->value, value, count);
}

/* Within a run, pixels or taps are `step` bytes apart. */
NNK__OUTLINED void nnk__load_cells(nnk__cell *to, const int8_t *from, const nnk__runs *runs, nnk__index step,
                                   nnk__index channels) {
    nnk__index i, j;
    (void)channels;
    for (i = 0; i < runs->count; i++) {
        nnk__cell *const cells = to + i * runs->to_step;
        const int8_t *const values = from + (uintptr_t)i * runs->from_step;
        for (j = runs->length - 1; j >= 0; j--) cells[j].value = values[j * step];
    }
}

NNK__OUTLINED int32_t nnk__sum_window(const nnk__cell *x, const uint32_t *tap_at, const nnk__cell *w, nnk__index taps) {
    int32_t sum = 0;
    while (--taps >= 0) sum += x[tap_at[taps]].value * w[taps].value;
    return sum;
}

NNK__PRIVATE void nnk__sum_windows(const nnk__byte_block *block, const nnk__cell_windows *windows) {
    uintptr_t x = windows->x;
    nnk__index pixel, column;
    for (pixel = 0; pixel < block->pixels; x += windows->x_skip)
        for (column = 0; column < windows->columns; column++, x += windows->x_step)
            block->sums[pixel++] = nnk__sum_window((const nnk__cell *)x, windows->tap_at, windows->w, windows->taps);
}

/* To int8, under NNK_ROUND_DOUBLE. */
NNK__INLINE void nnk__requantize_block(const nnk__byte_block *block, const nnk__byte_outputs *out) {
    nnk__write_block_plainly(block, out);
}

#endif

NNK_API const char *nnk_isa(void) { return NNK__ISA; }

/* ---- The rest of the vector layer, built on the target's part --------------------------------------------------- */

/* NNK__SCALARS neighbouring floats or words, each of which multiplies a vector. By default each is broadcast from
 * memory. */
#ifndef NNK__SCALARS
#define NNK__SCALARS 1

typedef const float *nnk__scalars;

/* All of them, or only the first. */
NNK__INLINE nnk__scalars nnk__load_scalars(const float *from) { return from; }
NNK__INLINE nnk__scalars nnk__load_scalar(const float *from) { return from; }

NNK__INLINE nnk__vec nnk__madd_scalar(nnk__vec a, nnk__scalars b, int lane, nnk__vec c) {
    return nnk__madd(a, nnk__splat(b[lane]), c);
}

#endif

/* A whole vector at any address. nnk__load() and nnk__store() let the compiler assume a float's alignment. */
#ifndef NNK__HAS_UNALIGNED_VECTORS
NNK__INLINE nnk__vec nnk__load_unaligned(const void *from) {
    nnk__vec v;
    nnk__memcpy(&v, from, sizeof v);
    return v;
}

NNK__INLINE void nnk__store_unaligned(void *to, nnk__vec v) { nnk__memcpy(to, &v, sizeof v); }
#endif

/* A sum after one step of an unrolled loop. The compiler may not move that step past the next. */
#ifndef NNK__SETTLES_SUMS
NNK__INLINE nnk__vec nnk__settled(nnk__vec sum) { return sum; }
#endif

/* Neighbouring vectors. Both return the address `step` bytes on. */
#ifndef NNK__STEPS_FOR_FREE
NNK__INLINE uintptr_t nnk__load_and_step(nnk__vec *v, int n, uintptr_t from, uintptr_t step) {
    int i;
    NNK__EACH(i, n) v[i] = nnk__load((const float *)from + i * NNK__LANES);
    return nnk__opaque_address(from + step);
}

NNK__INLINE uintptr_t nnk__store_and_step(uintptr_t to, uintptr_t step, const nnk__vec *v, int n) {
    int i;
    NNK__EACH(i, n) nnk__store((float *)to + i * NNK__LANES, v[i]);
    return nnk__opaque_address(to + step);
}
#endif

/* An address that moves in equal steps. It is an integer, as it may pass outside its tensor. */
typedef struct nnk__stepper {
    uintptr_t at, step;
} nnk__stepper;

NNK__INLINE uintptr_t nnk__float_bytes(nnk__index floats) { return (uintptr_t)floats * sizeof(float); }

NNK__INLINE nnk__stepper nnk__stepper_at(const float *base, nnk__index offset, nnk__index step) {
    const nnk__stepper stepper = {(uintptr_t)base + nnk__float_bytes(offset), nnk__float_bytes(step)};
    return stepper;
}

NNK__INLINE void nnk__skip(nnk__stepper *c) { c->at = nnk__opaque_address(c->at + c->step); }
NNK__INLINE void nnk__read(nnk__stepper *c, nnk__vec *v, int n) { c->at = nnk__load_and_step(v, n, c->at, c->step); }
NNK__INLINE void nnk__write(nnk__stepper *c, const nnk__vec *v, int n) {
    c->at = nnk__store_and_step(c->at, c->step, v, n);
}

NNK__INLINE void nnk__put(nnk__stepper *c, nnk__vec v) { nnk__write(c, &v, 1); }
NNK__INLINE nnk__vec nnk__get(nnk__stepper *c) {
    nnk__vec v;
    nnk__read(c, &v, 1);
    return nnk__in_register(v);
}

/* The most vectors across a slide and a locally connected tile. */
#ifndef NNK__SLIDE_VECTORS
#define NNK__SLIDE_VECTORS 1
#define NNK__LOCAL_VECTORS 3
#endif

/* Transposes the square whose entries are the quads of NNK__LANES / 4 vectors. */
#if NNK__LANES == 4
NNK__INLINE void nnk__transpose_across_quads(nnk__vec *v) { (void)v; }
#endif

/* Each lane takes the lane of v that `lanes` names, modulo NNK__LANES. A target says if that is one instruction. */
#ifndef NNK__PERMUTES
#define NNK__PERMUTES 0

NNK__INLINE nnk__vec nnk__permute(nnk__vec v, nnk__vec lanes) {
    float from[NNK__LANES], to[NNK__LANES];
    int i;
    nnk__store(from, v), nnk__store(to, lanes);
    NNK__EACH(i, NNK__LANES) nnk__memcpy(to + i, from + (nnk__int_at(to + i) & (NNK__LANES - 1)), sizeof *to);
    return nnk__load(to);
}
#endif

typedef nnk__vec nnk__combine(nnk__vec a, nnk__vec b);

NNK__INLINE nnk__vec nnk__zero(void) { return nnk__splat(0); }
NNK__INLINE nnk__vec nnk__clamp(nnk__vec v, nnk__vec low, nnk__vec high) {
    return nnk__at_most(nnk__at_least(v, low), high);
}

NNK__INLINE int32_t nnk__first_i32(nnk__vec v) {
    float lanes[NNK__LANES];
    nnk__store(lanes, v);
    return nnk__int_at(lanes);
}

NNK__INLINE nnk__vec nnk__sign_bit(nnk__vec v) { return nnk__and(v, nnk__splat_i32(INT32_MIN)); }
NNK__INLINE nnk__vec nnk__magnitude(nnk__vec v) { return nnk__and(v, nnk__splat_i32(INT32_MAX)); }
NNK__INLINE nnk__vec nnk__clamp_i32(nnk__vec v, nnk__vec low, nnk__vec high) {
    return nnk__min_i32(nnk__max_i32(v, low), high);
}

NNK__INLINE nnk__index nnk__whole_vectors(nnk__index count) { return (count + NNK__LANES - 1) & -NNK__LANES; }
NNK__INLINE nnk__index nnk__vector_count(nnk__index count) { return nnk__whole_vectors(count) / NNK__LANES; }

/* The first `count` lanes, or all if there are fewer. */
NNK__INLINE nnk__vec nnk__load_up_to(const float *from, nnk__index count) {
    return count >= NNK__LANES ? nnk__load(from) : nnk__load_part(from, count);
}

NNK__INLINE void nnk__store_up_to(float *to, nnk__vec v, nnk__index count) {
    if (count >= NNK__LANES)
        nnk__store(to, v);
    else
        nnk__store_part(to, v, count);
}

/* Fewer bytes than a vector has. A load zeroes the others. A copy is from a whole vector's room, and takes at most
 * half. */
#ifdef NNK__MASKS_BYTES
#define NNK__SHORTEST_RUN (NNK__LANES / 2) /* of narrow elements that is worth converting on its own */
#else
#define NNK__SHORTEST_RUN NNK__LANES

NNK__INLINE void nnk__store_first_bytes(void *to, const void *from, nnk__index count) {
    nnk__index size;
    NNK__UNROLL
    for (size = 2 * NNK__LANES; size; size /= 2) {
        const nnk__index at = count & (4 * NNK__LANES - 2 * size);
        if (count & size) nnk__memcpy((char *)to + at, (const char *)from + at, (size_t)size);
    }
}

NNK__INLINE void nnk__store_bytes_part(void *to, nnk__vec v, nnk__index count) {
    float bytes[NNK__LANES];
    nnk__store(bytes, v);
    nnk__store_first_bytes(to, bytes, count);
}

NNK__INLINE nnk__vec nnk__load_bytes(const void *from, nnk__index count) {
    float bytes[NNK__LANES];
    nnk__store(bytes, nnk__zero());
    nnk__store_first_bytes(bytes, from, count);
    return nnk__load(bytes);
}
#endif

/* Lanes from `count` on take `filler`. */
NNK__INLINE nnk__vec nnk__keep_first(nnk__vec v, nnk__index count, nnk__vec filler) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return nnk__if_less_i32(nnk__load((const float *)(const void *)lanes), nnk__splat_i32((int32_t)count), v, filler);
}

/* Combines all quads, and leaves the result in each. */
NNK__INLINE nnk__vec nnk__fold_quads(nnk__combine *combine, nnk__vec v) {
    if (NNK__LANES > 8) v = combine(v, nnk__exchange(v, 8 % NNK__LANES));
    if (NNK__LANES > 4) v = combine(v, nnk__exchange(v, 4 % NNK__LANES));
    return v;
}

/* The same for all lanes. */
NNK__INLINE nnk__vec nnk__fold(nnk__combine *combine, nnk__vec v) {
    v = nnk__fold_quads(combine, v);
    v = combine(v, nnk__exchange(v, 2));
    return combine(v, nnk__exchange(v, 1));
}

#ifndef NNK__TESTS_SIGNS
NNK__INLINE int nnk__any_negative(nnk__vec ints) { return nnk__first_i32(nnk__fold(nnk__or, ints)) < 0; }
#endif

/* ---- The rest of the int8 layer, built on the target's part -----------------------------------------------------
 *
 * A target whose words hold four bytes also has:
 *
 *     nnk__flip_bits(a, b)      exclusive or
 *     nnk__weave(v, readied)    turns four vectors of bytes into four of words, which take a byte from each
 */

/* Such words of inputs have these bits flipped. The dot product then sees each too large by its byte of the excess. */
#ifndef NNK__WORD_FLIPS
#define NNK__WORD_FLIPS 0u
#define NNK__WORD_EXCESS 0u
#endif

/* Puts a vector of words in the order that nnk__dot() and nnk__dot_row() want. */
#ifndef NNK__READIES_WORDS
#define NNK__READIES_WORDS 0

NNK__INLINE nnk__vec nnk__ready_words(nnk__vec v) { return v; }

/* Multiplies n vectors by one word. The vectors hold the weights, unless `swapped`. */
NNK__INLINE void nnk__dot_row(nnk__vec *sums, const nnk__vec *row, int n, nnk__scalars words, int lane, int swapped) {
    const nnk__vec word = nnk__splat_i32(nnk__int_at(words + lane));
    int i;
    NNK__EACH(i, n) sums[i] = swapped ? nnk__dot(row[i], word, sums[i]) : nnk__dot(word, row[i], sums[i]);
}
#endif

/* Two steps of a sum for two rows, from `lane` on. The sums may lie in another order, which the second call swaps
 * with that of rows. */
#ifndef NNK__DOTS_SQUARES
#define NNK__DOTS_SQUARES 0

NNK__INLINE void nnk__dot_square(nnk__vec *top, nnk__vec *bottom, const nnk__scalars *rows, int lane, nnk__vec first,
                                 nnk__vec second) {
    nnk__dot_row(top, &first, 1, rows[0], lane, 0), nnk__dot_row(top, &second, 1, rows[0], lane + 1, 0);
    nnk__dot_row(bottom, &first, 1, rows[1], lane, 0), nnk__dot_row(bottom, &second, 1, rows[1], lane + 1, 0);
}

NNK__INLINE void nnk__squares_to_rows(nnk__vec *top, nnk__vec *bottom) { (void)top, (void)bottom; }
#endif

/* Wide words hold two 16-bit values. A target that has both kinds makes two of them from each word of bytes. */
#ifndef NNK__WIDE_TILES
NNK__INLINE nnk__vec nnk__load_wide_inputs(const float *from) { return nnk__load(from); }
NNK__INLINE nnk__vec nnk__widen_weights(nnk__vec v, int half) { return (void)half, v; }
NNK__INLINE void nnk__wide_dot_row(nnk__vec *sums, const nnk__vec *row, int n, nnk__scalars words, int lane) {
    nnk__dot_row(sums, row, n, words, lane, 0);
}
#endif

/* The time of a dot product, in float multiply-adds. */
#ifndef NNK__DOT_COST
#define NNK__DOT_COST (NNK__WORD_VALUES == 2 ? 1.15f : 1.0f)
#define NNK__WIDE_DOT_COST NNK__DOT_COST
#endif

#define NNK__WIDENING (NNK__WORD_VALUES / 2)

NNK__INLINE nnk__index nnk__word_count(nnk__index channels) {
    return (nnk__index)((size_t)(channels + NNK__WORD_VALUES - 1) / NNK__WORD_VALUES);
}

/* The word that holds one value in every place. */
NNK__INLINE uint32_t nnk__wide_word_of(int32_t value) { return (uint16_t)value * 0x10001u; }
NNK__INLINE uint32_t nnk__word_of(int32_t value) {
    return NNK__WORD_VALUES == 2 ? nnk__wide_word_of(value) : (uint8_t)value * 0x1010101u;
}

/* Words of inputs are combined with a key: wide ones lose their zero point, and bytes are flipped. */
NNK__INLINE int32_t nnk__input_key(int32_t zero_point) {
    return (int32_t)(NNK__WORD_VALUES == 2 ? nnk__word_of(-zero_point) : NNK__WORD_FLIPS);
}

#if NNK__WORD_VALUES == 2
NNK__INLINE nnk__vec nnk__apply_key(nnk__vec words, nnk__vec key) { return nnk__add_words(words, key); }
#else
NNK__INLINE nnk__vec nnk__apply_key(nnk__vec words, nnk__vec key) {
    return NNK__WORD_FLIPS ? nnk__flip_bits(words, key) : words;
}
#endif

NNK__INLINE int32_t nnk__word_of_zeros(int32_t zero_point) {
    return NNK__WORD_VALUES == 2 ? 0 : (int32_t)(nnk__word_of(zero_point) ^ NNK__WORD_FLIPS);
}

/* What the dot product takes a real zero for, in a channel. The sums must make up for it. */
NNK__INLINE int32_t nnk__zero_in_word(int32_t zero_point, nnk__index channel) {
    return NNK__WORD_VALUES == 2 ? 0 : zero_point + (int32_t)(NNK__WORD_EXCESS >> (channel & 3) * 8 & 0xff);
}

/* ---- From sums to codes ----------------------------------------------------------------------------------------- */

/* v / 2^bits, with ties away from zero, given bits - 1. Nothing overflows. */
#ifndef NNK__HAS_ROUNDING_SHIFT
NNK__INLINE nnk__vec nnk__rounding_shift(nnk__vec v, nnk__vec bits_less_one) {
    const nnk__vec twice = nnk__shift_right_by(nnk__add_i32(v, nnk__shift_right(v, 31)), bits_less_one);
    return nnk__sub_i32(twice, nnk__shift_right(twice, 1));
}
#endif

/* Whether the terms of four vectors of channels are worth their registers, to store whole vectors of codes. */
#ifndef NNK__REQUANTIZES_ACROSS
#define NNK__REQUANTIZES_ACROSS 0
#endif

#ifndef NNK__REQUANTIZES
/* If `rectified`, a negative result need only be at most 0. */
NNK__INLINE nnk__vec nnk__times_fraction(nnk__vec v, nnk__vec mantissa, nnk__vec bits_less_one, int rectified) {
    return (void)rectified, nnk__rounding_shift(nnk__high_product(v, mantissa), bits_less_one);
}

/* Adds the zero point to four vectors of integers, clamps them, and makes one vector of their bytes. */
NNK__INLINE nnk__vec nnk__pack_codes(const nnk__vec *v, int32_t low, int32_t high, int32_t zero_point) {
    float bytes[NNK__LANES];
    int i;
    NNK__EACH(i, 4) {
        const nnk__vec clamped =
            nnk__clamp_i32(v[i], nnk__splat_i32(low - zero_point), nnk__splat_i32(high - zero_point));
        nnk__store_bytes(bytes + i * NNK__LANES / 4, nnk__add_i32(clamped, nnk__splat_i32(zero_point)), 1);
    }
    return nnk__load(bytes);
}

/* Stores the quarters of a vector `step` bytes apart, at any address, and returns where the next would go. */
NNK__INLINE uintptr_t nnk__store_quarters(uintptr_t to, uintptr_t step, nnk__vec v) {
    float bytes[NNK__LANES];
    int i;
    nnk__store(bytes, v);
    NNK__EACH(i, 4) nnk__memcpy((void *)to, bytes + i * NNK__LANES / 4, NNK__LANES), to += step;
    return to;
}
#endif

/* ---- The names of this build's kernels --------------------------------------------------------------------------
 *
 * They are listed apart from the kernels, since a list of the kernels themselves would make the linker keep them all.
 */

NNK__PRIVATE const char *nnk__get_kernel_names(void) {
    /* clang-format off */
    static const char names[] =
        "reference\0" "window\0" "global\0" "border\0"
#if NNK__WITH_F32 || !NNK__MICROCONTROLLER
        "direct\0" "matmul\0" "few_channel\0" "stencil\0" "depthwise\0" "dot\0" "bias_only\0" "map\0" "channels\0"
        "pixels\0"
#endif
#if NNK__WITH_F32
        "winograd4\0" "winograd6\0" "winograd8\0" "stream\0"
#if NNK__LANES > 4
        "narrow\0"
#endif
        /* Also with NNK_NO_TRAINING, which must not change a program that does not train. */
        "outer\0" "sums\0" "squares\0"
#endif
#if NNK__WITH_I8
        "small\0"
#if NNK__MICROCONTROLLER
        "patches\0" "taps\0"
#else
        "single\0" "codes\0" "bytes\0" "table\0"
#if NNK__WORD_VALUES == 4
        "woven\0"
#endif
#ifdef NNK__WIDE_WORDS
        "bands\0" "mosaic\0"
#endif
#endif
#endif
        ;
    /* clang-format on */
    return names;
}

/* ---- Loading and storing elements of any type ------------------------------------------------------------------- */

#define NNK__VECTOR_BYTES (4 * NNK__LANES)

#ifndef NNK__CONVERTS_HALVES
/* A normal half only needs its exponent rebiased; a subnormal one is its mantissa times 2^-24. */
NNK__INLINE nnk__vec nnk__load_f16(const void *from) {
    const nnk__vec half = nnk__load_i16(from), magnitude = nnk__and(half, nnk__splat_i32(0x7fff));
    const nnk__vec bias =
        nnk__if_less_i32(magnitude, nnk__splat_i32(0x7c00), nnk__splat_i32(112 << 23), nnk__splat_i32(224 << 23));
    const nnk__vec normal = nnk__add_i32(nnk__shift_left(magnitude, 13), bias);
    const nnk__vec subnormal = nnk__mul(nnk__to_float(magnitude), nnk__splat(1.0f / 16777216));
    return nnk__or(nnk__if_less_i32(magnitude, nnk__splat_i32(0x400), subnormal, normal), nnk__sign_bit(half));
}

/* Rounds to nearest even. Adding 0.5 rounds a subnormal half into the low bits. */
NNK__INLINE void nnk__store_f16(void *to, nnk__vec v) {
    const nnk__vec magnitude = nnk__magnitude(v), bounded = nnk__min_i32(magnitude, nnk__splat_i32(143 << 23));
    const nnk__vec odd = nnk__and(nnk__shift_right(bounded, 13), nnk__splat_i32(1));
    const nnk__vec normal =
        nnk__shift_right(nnk__add_i32(nnk__add_i32(bounded, odd), nnk__splat_i32(0xfff - (112 << 23))), 13);
    const nnk__vec subnormal = nnk__sub_i32(nnk__add(bounded, nnk__splat(0.5f)), nnk__splat_i32(126 << 23));
    nnk__vec half = nnk__if_less_i32(bounded, nnk__splat_i32(113 << 23), subnormal, normal);
    half = nnk__if_less_i32(nnk__splat_i32(NNK__INFINITY_BITS), magnitude, nnk__splat_i32(0x7e00), half);
    nnk__store_i16(to, nnk__or(half, nnk__shift_right(nnk__sign_bit(v), 16)));
}
#endif

NNK__INLINE void *nnk__element_at(const void *data, nnk_type type, nnk__index index) {
    return (char *)(uintptr_t)data + index * nnk__element_bytes(type);
}

/* Lanes hold floats for a float type, and integers for the others. */
NNK__INLINE nnk__vec nnk__load_as(nnk_type type, const void *from) {
    if (type == NNK_F16) return nnk__load_f16(from);
    if (type == NNK_I8) return nnk__load_i8((const int8_t *)from);
    return type == NNK_U8 ? nnk__load_u8((const uint8_t *)from) : nnk__load((const float *)from);
}

NNK__INLINE void nnk__store_as(nnk_type type, void *to, nnk__vec v) {
    if (type == NNK_F16) nnk__store_f16(to, v);
    if (type == NNK_I16) nnk__store_i16(to, v);
    if (type == NNK_I8 || type == NNK_U8) nnk__store_bytes(to, v, type == NNK_I8);
    if (type == NNK_F32 || type == NNK_I32) nnk__store((float *)to, v);
}

NNK__INLINE void nnk__copy_elements(nnk_type type, void *to, nnk__index to_step, const void *from, nnk__index from_step,
                                    nnk__index count) {
    nnk__index i;
    for (i = 0; i < count; i++)
        nnk__memcpy(nnk__element_at(to, type, i * to_step), nnk__element_at(from, type, i * from_step),
                    (size_t)nnk__element_bytes(type));
}

NNK__INLINE float nnk__sum_of_lanes(nnk__vec v) { return nnk__first_lane(nnk__fold(nnk__add, v)); }

/* A vector of bytes, or the first `count`. */
NNK__INLINE void nnk__store_bytes_up_to(void *to, nnk__vec bytes, nnk__index count) {
    if (count >= NNK__VECTOR_BYTES)
        nnk__memcpy(to, &bytes, sizeof bytes);
    else
        nnk__store_bytes_part(to, bytes, count);
}

/* Up to a vector of elements that lie `step` apart. Lanes past `count` are 0. */
NNK__INLINE nnk__vec nnk__load_some(nnk_type type, const void *from, nnk__index step, nnk__index count) {
    float gathered[NNK__LANES];
    if (step == 1 && count >= NNK__LANES) return nnk__load_as(type, from);
    if (step == 1 && nnk__element_bytes(type) == 4) return nnk__load_part((const float *)from, count);
    if (step == 1) {
        nnk__store(gathered, nnk__load_bytes(from, count * nnk__element_bytes(type)));
    } else {
        nnk__store(gathered, nnk__zero());
        nnk__copy_elements(type, gathered, 1, from, step, nnk__min(count, NNK__LANES));
    }
    return nnk__load_as(type, gathered);
}

NNK__INLINE void nnk__store_some(nnk_type type, void *to, nnk__index step, nnk__vec v, nnk__index count) {
    float converted[NNK__LANES];
    if (step == 1 && count >= NNK__LANES) {
        nnk__store_as(type, to, v);
    } else if (step == 1 && nnk__element_bytes(type) == 4) {
        nnk__store_part((float *)to, v, count);
    } else {
        nnk__store_as(type, converted, v);
        if (step == 1) nnk__store_first_bytes(to, converted, count * nnk__element_bytes(type));
        if (step != 1) nnk__copy_elements(type, to, step, converted, 1, nnk__min(count, NNK__LANES));
    }
}

/* ---- Elementary functions of vectors ----------------------------------------------------------------------------
 *
 * Each is one long chain of dependent steps, more than a core can look past. So they take up to NNK__CHAINS vectors,
 * in place, and advance them side by side. Coefficients are minimax fits, from the highest power down. nnk__opaque()
 * keeps -ffast-math from undoing a step.
 */

#define NNK__CHAINS (NNK__MICROCONTROLLER ? 2 : 4) /* a small core has no registers for more */

NNK__INLINE void nnk__polynomial(nnk__vec *sums, const nnk__vec *x, int n, const float *coefficients, int count) {
    int i, j;
    NNK__EACH(i, n) sums[i] = nnk__splat(coefficients[0]);
    NNK__EACH(j, count - 1)
        NNK__EACH(i, n) sums[i] = nnk__madd(sums[i], x[i], nnk__splat(coefficients[j + 1]));
}

/* Finds the integer k nearest to x / ln 2, and leaves x - k ln 2. The power is 2^(sign * k), where an exponent of -127
 * gives 0 and one of 128 infinity; x must not go past those. */
NNK__INLINE void nnk__reduce_by_ln2(nnk__vec *x, nnk__vec *powers, int n, float sign) {
    const nnk__vec rounder = nnk__splat(12582912.0f + 127.0f); /* adding it leaves a biased exponent in the low bits */
    nnk__vec k[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) powers[i] = nnk__opaque(nnk__madd(x[i], nnk__splat(sign * 1.44269504f), rounder));
    NNK__EACH(i, n) k[i] = nnk__opaque(nnk__sub(powers[i], rounder)), powers[i] = nnk__shift_left(powers[i], 23);
    /* ln 2 in two parts, the first so short that its product is exact. */
    NNK__EACH(i, n) x[i] = nnk__opaque(nnk__madd(k[i], nnk__splat(sign * -0.693145752f), x[i]));
    NNK__EACH(i, n) x[i] = nnk__opaque(nnk__madd(k[i], nnk__splat(sign * -1.42860677e-6f), x[i]));
}

/* e^x = power * (1 + what this leaves), for x from -88 to 0. */
NNK__INLINE void nnk__split_exp(nnk__vec *x, nnk__vec *powers, int n) {
    static const float series[] = {0.00138825235f, 0.00836654056f, 0.0416672004f, 0.166665435f, 0.499999982f};
    nnk__vec sums[NNK__CHAINS];
    int i;
    nnk__reduce_by_ln2(x, powers, n, 1);
    nnk__polynomial(sums, x, n, series, NNK__COUNT(series));
    NNK__EACH(i, n) x[i] = nnk__opaque(nnk__madd(nnk__opaque(sums[i]), nnk__opaque(nnk__mul(x[i], x[i])), x[i]));
}

/* e^x for x <= 0, within 2 ULP. Results below 2^-126.5 are 0. */
NNK__INLINE void nnk__exp_nonpositive(nnk__vec *x, int n) {
    nnk__vec powers[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) x[i] = nnk__at_least(x[i], nnk__splat(-88.0f));
    nnk__split_exp(x, powers, n);
    NNK__EACH(i, n) x[i] = nnk__madd(x[i], powers[i], powers[i]);
}

/* Within 4 ULP. e^-r = (c - r) / (c + r), where c = r coth(r / 2) is nearly constant, so one division serves both
 * the exponential and the reciprocal. The denominator is never less than the numerator. */
NNK__INLINE void nnk__sigmoid(nnk__vec *x, int n) {
    static const float series[] = {-0.00276599833f, 0.166666178f, 2.0f};
    nnk__vec powers[NNK__CHAINS], squares[NNK__CHAINS], c[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) x[i] = nnk__clamp(x[i], nnk__splat(-88.7f), nnk__splat(20.0f));
    nnk__reduce_by_ln2(x, powers, n, -1);
    NNK__EACH(i, n) squares[i] = nnk__mul(x[i], x[i]);
    nnk__polynomial(c, squares, n, series, NNK__COUNT(series));
    NNK__EACH(i, n) {
        const nnk__vec whole = nnk__opaque(c[i]);
        c[i] = nnk__opaque(nnk__sub(whole, x[i])), x[i] = nnk__opaque(nnk__add(whole, x[i]));
    }
    NNK__EACH(i, n) c[i] = nnk__madd(c[i], powers[i], x[i]);
    NNK__EACH(i, n) x[i] = nnk__div(x[i], c[i]);
}

/* Within 4 ULP: -m / (m + 2), with m = e^(-2|x|) - 1. */
NNK__INLINE void nnk__tanh(nnk__vec *x, int n) {
    nnk__vec powers[NNK__CHAINS], m[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) m[i] = nnk__mul(nnk__at_most(nnk__magnitude(x[i]), nnk__splat(10.0f)), nnk__splat(-2.0f));
    nnk__split_exp(m, powers, n);
    NNK__EACH(i, n) m[i] = nnk__opaque(nnk__madd(m[i], powers[i], nnk__opaque(nnk__sub(powers[i], nnk__splat(1)))));
    NNK__EACH(i, n) m[i] = nnk__div(m[i], nnk__add(m[i], nnk__splat(2)));
    NNK__EACH(i, n) x[i] = nnk__or(nnk__magnitude(m[i]), nnk__sign_bit(x[i]));
}

/* The normal distribution's integral up to x, within 1e-7. The polynomial fits the logarithm of twice its tail. */
NNK__INLINE void nnk__normal_integral(nnk__vec *x, int n) {
    static const float series[] = {-1.61846122e-6f, 2.33852463e-5f, -0.000111800241f, -0.000132879082f,
                                   0.0049399669f,   -0.0364135261f, -0.318291994f,    -0.797885907f};
    nnk__vec sizes[NNK__CHAINS], tails[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) sizes[i] = nnk__at_most(nnk__magnitude(x[i]), nnk__splat(16.0f));
    nnk__polynomial(tails, sizes, n, series, NNK__COUNT(series));
    NNK__EACH(i, n) tails[i] = nnk__mul(tails[i], sizes[i]);
    nnk__exp_nonpositive(tails, n);
    NNK__EACH(i, n) tails[i] = nnk__mul(tails[i], nnk__splat(0.5f));
    NNK__EACH(i, n) x[i] = nnk__if_less(x[i], nnk__zero(), tails[i], nnk__sub(nnk__splat(1), tails[i]));
}

/* ln x for a positive, normal x, within 2e-7 or 2 ULP: the series of 2 atanh((m - 1) / (m + 1)), with m near 1. */
NNK__PRIVATE float nnk__logarithm(float x) {
    const int32_t exponent = (int32_t)(nnk__bits_of(x) - 0x3f3504f3u) >> 23;
    const float m = nnk__float_of(nnk__bits_of(x) - ((uint32_t)exponent << 23)), s = (m - 1) / (m + 1), s2 = s * s;
    return (float)exponent * 0.693147181f + 2 * s * (1 + s2 * (1.0f / 3 + s2 * (1.0f / 5 + s2 * (1.0f / 7 + s2 / 9))));
}

/* ---- Map: one pass of elementwise arithmetic over rows ---------------------------------------------------------- */

/* ReLU and ReLU6 are resolved to NNK_CLAMP. NNK_IDENTITY has infinite bounds. */
typedef struct nnk__activation {
    nnk_activation kind;
    float low, high, slope;
} nnk__activation;

/* y may be x or z. Coefficients belong to rows, or repeat along each row: channels as they lie in planar and in
 * interleaved data. */
typedef struct nnk__rows {
    void *y;
    const void *x, *z;
    nnk__index y_step, x_step, z_step;
    nnk__index count, length;
    const float *scale, *shift;
    nnk__index coefficient_step; /* from row to row */
    nnk__index period;           /* 0, or at least NNK__MAP_STRIDE; then that many more coefficients follow a period */
    const nnk__activation *activation;
} nnk__rows;

#define NNK__MAP_STRIDE (NNK__CHAINS * NNK__LANES)

typedef enum nnk__formula {
    NNK__JUST_X,
    NNK__AFFINE,
    NNK__PERIODIC_AFFINE,
    NNK__X_PLUS_Z,
    NNK__X_TIMES_Z,
    NNK__Z_TIMES_SLOPE
} nnk__formula;

/* What a row keeps in registers. */
typedef struct nnk__constants {
    nnk__vec scale, shift, low, high, slope;
} nnk__constants;

NNK__INLINE void nnk__activate(nnk_activation kind, nnk__vec *x, int n, const nnk__constants *k) {
    nnk__vec gates[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) {
        if (kind == NNK_CLAMP) x[i] = nnk__clamp(x[i], k->low, k->high);
        if (kind == NNK_LEAKY_RELU) x[i] = nnk__if_less(x[i], nnk__zero(), nnk__mul(x[i], k->slope), x[i]);
        gates[i] = x[i];
        if (kind == NNK_HARD_SIGMOID || kind == NNK_HARD_SWISH)
            gates[i] =
                nnk__clamp(nnk__mul(nnk__add(x[i], nnk__splat(3)), nnk__splat(1.0f / 6)), nnk__zero(), nnk__splat(1));
    }
    if (kind == NNK_SIGMOID || kind == NNK_SILU) nnk__sigmoid(gates, n);
    if (kind == NNK_TANH) nnk__tanh(gates, n);
    if (kind == NNK_GELU) nnk__normal_integral(gates, n);
    NNK__EACH(i, n)
        x[i] = kind == NNK_HARD_SWISH || kind == NNK_SILU || kind == NNK_GELU ? nnk__mul(x[i], gates[i]) : gates[i];
}

/* Turns inputs into the activation's slopes there; for sigmoid and tanh, outputs. PReLU has a kernel of its own. */
NNK__INLINE void nnk__slopes(nnk_activation kind, nnk__vec *x, int n, const nnk__constants *k) {
    const nnk__vec zero = nnk__zero(), one = nnk__splat(1), three = nnk__splat(3), minus_three = nnk__splat(-3);
    const nnk__vec largest = nnk__splat_i32(NNK__INFINITY_BITS - 1); /* so that ReLU rises even at infinity */
    nnk__vec gates[NNK__CHAINS], densities[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) gates[i] = x[i], densities[i] = nnk__mul(nnk__mul(x[i], x[i]), nnk__splat(-0.5f));
    if (kind == NNK_SILU) nnk__sigmoid(gates, n);
    if (kind == NNK_GELU) nnk__normal_integral(gates, n), nnk__exp_nonpositive(densities, n);
    NNK__EACH(i, n) {
        const nnk__vec v = x[i];
        if (kind == NNK_CLAMP)
            x[i] = nnk__if_less(k->low, v, nnk__if_less(nnk__at_most(v, largest), k->high, k->slope, zero), zero);
        if (kind == NNK_LEAKY_RELU) x[i] = nnk__if_less(zero, v, one, k->slope);
        if (kind == NNK_HARD_SWISH)
            x[i] =
                nnk__if_less(minus_three, v,
                             nnk__if_less(v, three, nnk__madd(v, nnk__splat(1.0f / 3), nnk__splat(0.5f)), one), zero);
        if (kind == NNK_SIGMOID) x[i] = nnk__mul(v, nnk__sub(one, v));
        if (kind == NNK_TANH) x[i] = nnk__msub(v, v, one);
        if (kind == NNK_SILU) x[i] = nnk__mul(gates[i], nnk__madd(v, nnk__sub(one, gates[i]), one));
        if (kind == NNK_GELU) x[i] = nnk__madd(nnk__mul(v, nnk__splat(0.39894228f)), densities[i], gates[i]);
    }
}

/* n vectors from element `first` on, whose coefficients start at `phase`. A single one may have only `count` lanes.
 * PReLU's slopes take the place of the scale. */
NNK__INLINE void nnk__map_vectors(nnk_type type, nnk__formula formula, nnk_activation kind, int n, const nnk__rows *row,
                                  const nnk__constants *k, nnk__index first, nnk__index phase, nnk__index count) {
    const int periodic = formula == NNK__PERIODIC_AFFINE;
    nnk__vec x[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) {
        const nnk__vec scale = periodic ? nnk__load(row->scale + phase + i * NNK__LANES) : k->scale;
        x[i] = nnk__load_some(type, nnk__element_at(row->x, type, first + i * NNK__LANES), 1, count);
        if (kind == NNK_PRELU) {
            x[i] = nnk__if_less(x[i], nnk__zero(), nnk__mul(x[i], scale), x[i]);
        } else if (formula == NNK__X_PLUS_Z || formula == NNK__X_TIMES_Z) {
            const nnk__vec z = nnk__load_some(type, nnk__element_at(row->z, type, first + i * NNK__LANES), 1, count);
            x[i] = formula == NNK__X_PLUS_Z ? nnk__add(x[i], z) : nnk__mul(x[i], z);
        } else if (formula == NNK__AFFINE || periodic) {
            x[i] = nnk__madd(x[i], scale, periodic ? nnk__load(row->shift + phase + i * NNK__LANES) : k->shift);
        }
    }
    if (formula == NNK__Z_TIMES_SLOPE) {
        nnk__slopes(kind, x, n, k);
        NNK__EACH(i, n)
            x[i] = nnk__mul(nnk__opaque(x[i]),
                            nnk__load_some(type, nnk__element_at(row->z, type, first + i * NNK__LANES), 1, count));
    } else {
        nnk__activate(kind, x, n, k);
    }
    NNK__EACH(i, n) nnk__store_some(type, nnk__element_at(row->y, type, first + i * NNK__LANES), 1, x[i], count);
}

NNK__INLINE void nnk__map_with(nnk_type type, nnk__formula formula, nnk_activation kind, const nnk__rows *given) {
    const nnk__rows rows = *given;
    nnk__constants k;
    nnk__index r;
    k.low = nnk__splat(rows.activation->low), k.high = nnk__splat(rows.activation->high);
    k.scale = k.shift = k.slope = nnk__splat(rows.activation->slope);
    for (r = 0; r < rows.count; r++) {
        nnk__rows row = rows;
        nnk__index i = 0, phase = 0, count;
        row.y = nnk__element_at(rows.y, type, r * rows.y_step);
        row.x = nnk__element_at(rows.x, type, r * rows.x_step);
        if (formula >= NNK__X_PLUS_Z) row.z = nnk__element_at(rows.z, type, r * rows.z_step);
        if (formula == NNK__AFFINE)
            k.scale = nnk__splat(rows.scale[r * rows.coefficient_step]),
            k.shift = nnk__splat(rows.shift[r * rows.coefficient_step]);

        /* A long row starts with a short vector, so that no later store straddles two cache lines. Where floats
         * are wide, lanes may round differently, and the bits would then depend on y's address. */
        count = NNK__WIDE_FLOATS || row.length < 32 * NNK__LANES
                    ? 0
                    : (nnk__index)((0 - (uintptr_t)row.y) / (size_t)nnk__element_bytes(type) % NNK__LANES);
        for (;;) {
            if (count) nnk__map_vectors(type, formula, kind, 1, &row, &k, i, phase, count);
            i += count, phase += count;
            for (; i <= row.length - NNK__MAP_STRIDE; i += NNK__MAP_STRIDE) {
                nnk__map_vectors(type, formula, kind, NNK__CHAINS, &row, &k, i, phase, NNK__LANES);
                phase += NNK__MAP_STRIDE;
                if (phase >= rows.period) phase -= rows.period;
            }
            if (i == row.length) break;
            count = nnk__min(row.length - i, NNK__LANES);
        }
    }
}

/* The passes that have code of their own, as X(formula, activation). These fuse, in both float types: */
#define NNK__LIGHT_MAPS(X)                                                                                             \
    X(NNK__AFFINE, NNK_IDENTITY)                                                                                       \
    X(NNK__AFFINE, NNK_CLAMP)                                                                                          \
    X(NNK__AFFINE, NNK_LEAKY_RELU)                                                                                     \
    X(NNK__PERIODIC_AFFINE, NNK_IDENTITY)                                                                              \
    X(NNK__PERIODIC_AFFINE, NNK_CLAMP)                                                                                 \
    X(NNK__PERIODIC_AFFINE, NNK_LEAKY_RELU) X(NNK__X_PLUS_Z, NNK_CLAMP) X(NNK__X_TIMES_Z, NNK_CLAMP)

/* and these take a pass of their own, in f32: */
#define NNK__HEAVY_MAPS(X)                                                                                             \
    X(NNK__AFFINE, NNK_PRELU)                                                                                          \
    X(NNK__PERIODIC_AFFINE, NNK_PRELU)                                                                                 \
    X(NNK__JUST_X, NNK_HARD_SIGMOID)                                                                                   \
    X(NNK__JUST_X, NNK_HARD_SWISH)                                                                                     \
    X(NNK__JUST_X, NNK_SIGMOID) X(NNK__JUST_X, NNK_TANH) X(NNK__JUST_X, NNK_SILU) X(NNK__JUST_X, NNK_GELU)

#define NNK__DEFINE_MAP(type, formula, kind)                                                                           \
    NNK__OUTLINED void nnk__map_##type##formula##kind(const nnk__rows *rows) {                                         \
        nnk__map_with(type, formula, kind, rows);                                                                      \
    }
#define NNK__DEFINE_F32_MAP(formula, kind) NNK__DEFINE_MAP(NNK_F32, formula, kind)
#define NNK__DEFINE_F16_MAP(formula, kind) NNK__DEFINE_MAP(NNK_F16, formula, kind)
NNK__LIGHT_MAPS(NNK__DEFINE_F32_MAP)
NNK__LIGHT_MAPS(NNK__DEFINE_F16_MAP)
NNK__HEAVY_MAPS(NNK__DEFINE_F32_MAP)

typedef void nnk__mapper(const nnk__rows *rows);

/* Null if there is no such pass. */
NNK__INLINE nnk__mapper *nnk__mapper_for(nnk_type type, nnk__formula formula, nnk_activation kind) {
#define NNK__TRY_F32_MAP(f, k)                                                                                         \
    if (formula == (f) && kind == (k)) return nnk__map_NNK_F32##f##k;
#define NNK__TRY_F16_MAP(f, k)                                                                                         \
    if (formula == (f) && kind == (k)) return nnk__map_NNK_F16##f##k;
    if (NNK__WITH_F16 && type == NNK_F16) {
        NNK__LIGHT_MAPS(NNK__TRY_F16_MAP)
        return NULL;
    }
    NNK__HEAVY_MAPS(NNK__TRY_F32_MAP)
    NNK__LIGHT_MAPS(NNK__TRY_F32_MAP)
    return NULL;
}

/* ---- The geometry of a window that slides over an image --------------------------------------------------------- */

/* Along one axis, tap t of output i reads input i * stride + t * dilation - before. */
typedef struct nnk__sweep {
    nnk__index taps, stride, dilation, before, after;
} nnk__sweep;

typedef struct nnk__window {
    nnk__sweep h, w;
} nnk__window;

typedef struct nnk__range {
    nnk__index first, end;
} nnk__range;

NNK__INLINE nnk__index nnk__tap_position(const nnk__sweep *sweep, nnk__index output, nnk__index tap) {
    return output * sweep->stride - sweep->before + tap * sweep->dilation;
}

/* The inputs that `outputs` neighbouring windows span. */
NNK__INLINE nnk__index nnk__extent(const nnk__sweep *sweep, nnk__index outputs) {
    return (outputs - 1) * sweep->stride + (sweep->taps - 1) * sweep->dilation + 1;
}

/* Which of the `count` positions start + i * step lie in [0, size). */
NNK__INLINE nnk__range nnk__inside(nnk__index start, nnk__index step, nnk__index count, nnk__index size) {
    nnk__range range = {0, count};
    if (start < 0) range.first = nnk__min(step == 1 ? -start : nnk__divide_up(-start, step), count);
    if (start + (count - 1) * step >= size) {
        nnk__index left = nnk__max(size - start, 0);
        range.end = nnk__max(step == 1 ? left : nnk__divide_up(left, step), range.first);
    }
    return range;
}

NNK__INLINE nnk__range nnk__taps_inside(const nnk__sweep *sweep, nnk__index output, nnk__index size) {
    return nnk__inside(nnk__tap_position(sweep, output, 0), sweep->dilation, sweep->taps, size);
}

/* The outputs along an axis whose windows reach `count` inputs from `first` on. */
NNK__PRIVATE nnk__range nnk__outputs_reaching(const nnk__sweep *sweep, nnk__index first, nnk__index count,
                                              nnk__index outputs) {
    const nnk__index reach = nnk__extent(sweep, 1) - 1;
    return nnk__inside(reach - sweep->before - first, sweep->stride, outputs, count + reach);
}

NNK__INLINE nnk__index nnk__most_reaching(const nnk__sweep *sweep, nnk__index count, nnk__index outputs) {
    return nnk__min((count + nnk__extent(sweep, 1) - 2) / sweep->stride + 1, outputs);
}

NNK__INLINE int nnk__is_pointwise(const nnk__sweep *sweep) {
    return sweep->taps == 1 && sweep->stride == 1 && !sweep->before && !sweep->after;
}

/* Checks a sweep as the options gave it, fills in defaults and "same" padding, and returns its outputs, or 0. */
NNK__COMPACT nnk__index nnk__resolve_sweep(nnk_context *ctx, nnk__sweep *sweep, nnk_padding padding, nnk__index size,
                                           const char *axis) {
    nnk__index extent, padded;
    if (sweep->stride < 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "stride is %d in %s", (int)sweep->stride, axis);
    if (sweep->dilation < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dilation is %d in %s", (int)sweep->dilation, axis);
    if (sweep->before < 0 || sweep->after < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad is %d and %d in %s", (int)sweep->before, (int)sweep->after, axis);
    if (padding != NNK_EXPLICIT && padding != NNK_SAME)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "padding is %d, which is no nnk_padding", (int)padding);
    if (padding == NNK_SAME && (sweep->before || sweep->after))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad is set, but padding is NNK_SAME");

    sweep->stride = nnk__max(sweep->stride, 1);
    sweep->dilation = sweep->taps > 1 ? nnk__max(sweep->dilation, 1) : 1;
    extent = nnk__plus(nnk__times(sweep->taps - 1, sweep->dilation), 1);
    if (padding == NNK_SAME && extent <= NNK_MAX_SIZE) {
        nnk__index total = nnk__max(extent - 1 - (size - 1) % sweep->stride, 0);
        sweep->before = total / 2;
        sweep->after = total - total / 2;
    }
    padded = nnk__plus(nnk__plus(size, sweep->before), sweep->after);
    if (padded > NNK_MAX_SIZE || extent > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the %s of the window or the padded image is over 2^30", axis);
    if (extent > padded)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "the window spans %d in %s, x with its padding only %d", (int)extent,
                         axis, (int)padded);
    sweep->stride = nnk__min(sweep->stride, padded); /* any longer stride gives the same single output */
    return (padded - extent) / sweep->stride + 1;
}

NNK__INLINE nnk__window nnk__window_as_given(nnk_size taps, nnk_size stride, nnk_size dilation, const nnk_edges *pad) {
    const nnk__window given = {{taps.h, stride.h, dilation.h, pad->top, pad->bottom},
                               {taps.w, stride.w, dilation.w, pad->left, pad->right}};
    return given;
}

/* Sets the height and width of `shape` from those of the input to those of the output. */
NNK__COMPACT int nnk__resolve_window(nnk_context *ctx, nnk__window *window, nnk_size taps, nnk_size stride,
                                     nnk_size dilation, nnk_padding padding, const nnk_edges *pad, nnk_shape *shape) {
    *window = nnk__window_as_given(taps, stride, dilation, pad);
    shape->h = (int32_t)nnk__resolve_sweep(ctx, &window->h, padding, shape->h, "height");
    shape->w = (int32_t)nnk__resolve_sweep(ctx, &window->w, padding, shape->w, "width");
    return shape->h && shape->w;
}

/* ---- Moving a box of 32-bit values between any two sets of steps ------------------------------------------------
 *
 * Changing layout, padding an image, gathering patches and packing weights are all this one operation.
 */

/* One axis of the box: its length, and its step on each side. */
typedef struct nnk__span {
    nnk__index count, from, to;
} nnk__span;

#define NNK__SPANS 4

NNK__INLINE void nnk__swap_spans(nnk__span *a, nnk__span *b) {
    nnk__span kept = *a;
    *a = *b;
    *b = kept;
}

NNK__INLINE void nnk__swap_sides(nnk__span *spans) {
    int i;
    for (i = 0; i < NNK__SPANS; i++) {
        const nnk__index from = spans[i].from;
        spans[i].from = spans[i].to, spans[i].to = from;
    }
}

NNK__INLINE void nnk__copy_value(float *to, const float *from) { nnk__memcpy(to, from, sizeof *to); }

NNK__OUTLINED void nnk__copy_singly(float *to, const float *from, nnk__span outer, nnk__span inner) {
    nnk__index i, j;
    if (inner.count < 4) nnk__swap_spans(&outer, &inner);
    for (i = 0; i < outer.count; i++)
        for (j = 0; j < inner.count; j++)
            nnk__copy_value(to + i * outer.to + j * inner.to, from + i * outer.from + j * inner.from);
}

/* A row's last vector overlaps the one before it, which costs less than a partial one. */
NNK__INLINE void nnk__copy_rows(float *to, const float *from, nnk__span rows, nnk__index length) {
    nnk__index r, i, last = length - NNK__LANES;
    if (last < 0) {
        for (r = 0; r < rows.count; r++)
            nnk__store_part(to + r * rows.to, nnk__load_part(from + r * rows.from, length), length);
        return;
    }
    for (r = 0; r < rows.count; r++) {
        const float *source = from + r * rows.from;
        float *target = to + r * rows.to;
        for (i = 0; i + NNK__LANES < last; i += 2 * NNK__LANES) {
            nnk__store(target + i, nnk__load(source + i));
            nnk__store(target + i + NNK__LANES, nnk__load(source + i + NNK__LANES));
        }
        if (i < last) nnk__store(target + i, nnk__load(source + i));
        nnk__store(target + last, nnk__load(source + last));
    }
}

NNK__INLINE void nnk__copy_every_second(float *to, const float *from, nnk__span rows, nnk__index length) {
    const nnk__index span = 2 * length - 1;
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        const float *source = from + r * rows.from;
        if (length < NNK__LANES) {
            const nnk__vec rest =
                span > NNK__LANES ? nnk__load_up_to(source + NNK__LANES - 1, span - NNK__LANES + 1) : nnk__zero();
            nnk__store_part(to + r * rows.to, nnk__every_second(nnk__load_up_to(source, span), rest), length);
            continue;
        }
        for (i = 0; i < length; i += NNK__LANES) {
            const nnk__index at = nnk__min(i, length - NNK__LANES);
            nnk__store(to + r * rows.to + at,
                       nnk__every_second(nnk__load(source + 2 * at), nnk__load(source + 2 * at + NNK__LANES - 1)));
        }
    }
}

/* Each row repeats one value, and is at least a vector long. */
NNK__INLINE void nnk__repeat_values(float *to, const float *from, nnk__span rows, nnk__index length) {
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        const nnk__vec value = nnk__splat_i32(nnk__int_at(from + r * rows.from));
        for (i = 0; i < length; i += NNK__LANES) nnk__store(to + r * rows.to + nnk__min(i, length - NNK__LANES), value);
    }
}

/* Reads a quad from each of NNK__LANES rows, and writes the first `columns` of them as vectors. */
NNK__INLINE void nnk__quads_to_vectors(float *to, nnk__index to_step, const float *from, nnk__index from_step,
                                       nnk__index columns) {
    nnk__vec v[4];
    int i;
    NNK__EACH(i, 4) v[i] = nnk__load_quads(from + i * from_step, 4 * from_step);
    nnk__transpose_quads(v);
    NNK__EACH(i, 4)
        if (i < columns) nnk__store(to + i * to_step, v[i]);
}

/* Reads a vector from each of four places, and writes a quad to each of NNK__LANES rows. */
NNK__INLINE void nnk__vectors_to_quads(float *to, nnk__index to_step, const float *from, const nnk__index *places) {
    nnk__vec v[4];
    int i;
    NNK__EACH(i, 4) v[i] = nnk__load(from + places[i]);
    nnk__transpose_quads(v);
    NNK__EACH(i, 4) nnk__store_quads(to + i * to_step, 4 * to_step, v[i]);
}

/* Transposes a square of NNK__LANES rows. Every cache line is touched once, which matters when rows lie a power of two
 * apart and so share a cache set. */
NNK__INLINE void nnk__transpose_square(nnk__stepper to, nnk__stepper from) {
    nnk__vec v[NNK__LANES], quads[NNK__LANES / 4], columns[NNK__LANES];
    int i, j;
    NNK__EACH(i, NNK__LANES) v[i] = nnk__get(&from);
    NNK__EACH(i, NNK__LANES / 4) nnk__transpose_quads(v + 4 * i);
    NNK__EACH(i, 4) {
        NNK__EACH(j, NNK__LANES / 4) quads[j] = v[4 * j + i];
        nnk__transpose_across_quads(quads);
        NNK__EACH(j, NNK__LANES / 4) columns[4 * j + i] = quads[j];
    }
    NNK__EACH(i, NNK__LANES) nnk__put(&to, columns[i]);
}

/* For at least a vector each way. The last squares overlap their neighbours. */
NNK__OUTLINED void nnk__transpose_squares(float *to, const float *from, nnk__span rows, nnk__span columns) {
    const int by_rows =
        rows.from >= nnk__abs(columns.to); /* the side with the longer step is the one to walk in order */
    const nnk__index outer = by_rows ? rows.count : columns.count, inner = by_rows ? columns.count : rows.count;
    nnk__index i, j;
    for (i = 0; i < outer; i += NNK__LANES) {
        for (j = 0; j < inner; j += NNK__LANES) {
            const nnk__index row = nnk__min(by_rows ? i : j, rows.count - NNK__LANES),
                             column = nnk__min(by_rows ? j : i, columns.count - NNK__LANES);
            nnk__transpose_square(nnk__stepper_at(to, column * columns.to + row, columns.to),
                                  nnk__stepper_at(from, row * rows.from + column, rows.from));
        }
    }
}

/* The other ways to transpose rows that are contiguous in the source. Blocks at the edges overlap their neighbours. */

/* Walks along the source's rows: at least a vector of them, each at least a quad wide. */
NNK__INLINE void nnk__transpose_by_rows(float *to, const float *from, nnk__span rows, nnk__span columns) {
    nnk__index r, c;
    for (r = 0; r < rows.count; r += NNK__LANES) {
        const nnk__index row = nnk__min(r, rows.count - NNK__LANES);
        for (c = 0; c < columns.count; c += 4) {
            const nnk__index column = nnk__min(c, columns.count - 4);
            nnk__quads_to_vectors(to + column * columns.to + row, columns.to, from + row * rows.from + column,
                                  rows.from, 4);
        }
    }
}

/* Walks along the target's rows. With fewer than 4 columns, as in an RGB image, quads read on into the next rows. */
NNK__INLINE void nnk__transpose_by_columns(float *to, const float *from, nnk__span rows, nnk__span columns) {
    nnk__index r, c;
    for (c = 0; c < columns.count; c += 4) {
        const nnk__index column = nnk__limit(c, 0, columns.count - 4);
        for (r = 0; r < rows.count; r += NNK__LANES) {
            const nnk__index row = nnk__min(r, rows.count - NNK__LANES);
            nnk__quads_to_vectors(to + column * columns.to + row, columns.to, from + row * rows.from + column,
                                  rows.from, columns.count);
        }
    }
}

/* For few rows, at least a vector wide. With only 2 or 3, a quad is completed by the next column's first values. */
NNK__INLINE void nnk__transpose_few_rows(float *to, const float *from, nnk__span rows, nnk__span columns) {
    nnk__index r, c, places[4];
    for (r = 0; r < 4; r++) places[r] = r < rows.count ? r * rows.from : (r - rows.count) * rows.from + 1;
    for (r = 0; r < rows.count; r += 4) {
        const nnk__index row = nnk__limit(r, 0, rows.count - 4);
        for (c = 0; c < columns.count; c += NNK__LANES) {
            const nnk__index column = nnk__min(c, columns.count - NNK__LANES);
            nnk__vectors_to_quads(to + column * columns.to + row, columns.to, from + row * rows.from + column, places);
        }
    }
}

/* Rows and columns whose quads would reach past the box are left for last, and copied singly. */
NNK__OUTLINED void nnk__transpose(float *to, const float *from, nnk__span rows, nnk__span columns) {
    const nnk__index last_rows = columns.count >= 4 ? 0
                                 : rows.from >= 3   ? 1
                                                    : nnk__divide_up(4 - columns.count, rows.from);
    const nnk__index last_columns = rows.count < 4;
    if (NNK__LANES > 4 && rows.count >= NNK__LANES && columns.count >= NNK__LANES) {
        nnk__transpose_squares(to, from, rows, columns);
        return;
    }
    if (rows.count - last_rows >= NNK__LANES) {
        rows.count -= last_rows;
        if (!last_rows &&
            rows.from >= nnk__abs(columns.to)) /* the side with the longer step is the one to walk in order */
            nnk__transpose_by_rows(to, from, rows, columns);
        else
            nnk__transpose_by_columns(to, from, rows, columns);
        if (!last_rows) return;
        from += rows.count * rows.from, to += rows.count, rows.count = last_rows;
    } else if (columns.count - last_columns >= NNK__LANES && (!last_columns || columns.to == rows.count)) {
        columns.count -= last_columns;
        nnk__transpose_few_rows(to, from, rows, columns);
        if (!last_columns) return;
        from += columns.count, to += columns.count * columns.to, columns.count = last_columns;
    }
    nnk__copy_singly(to, from, rows, columns);
}

/* Orders spans by their step in the target, shortest first, and joins those that continue each other on both sides.
 * Spans of length 1 go last. */
NNK__INLINE void nnk__simplify_spans(nnk__span *spans) {
    const nnk__span single = {1, 0, 0};
    int i, j, count = 0;
    for (i = 0; i < NNK__SPANS; i++) {
        nnk__span span = spans[i];
        if (span.count == 1) continue;
        for (j = count++; j > 0 && nnk__abs(spans[j - 1].to) > nnk__abs(span.to); j--) spans[j] = spans[j - 1];
        spans[j] = span;
    }
    for (i = 1, j = count ? 1 : 0; i < count; i++) {
        nnk__span *inner = &spans[j - 1];
        if (spans[i].from == inner->count * inner->from && spans[i].to == inner->count * inner->to)
            inner->count *= spans[i].count;
        else
            spans[j++] = spans[i];
    }
    for (; j < NNK__SPANS; j++) spans[j] = single;
}

/* Brings the span that is contiguous in the source to second place. Returns whether there is one. */
NNK__INLINE int nnk__find_source_rows(nnk__span *spans) {
    int i;
    for (i = 1; i < NNK__SPANS; i++) {
        if (spans[i].from != 1) continue;
        nnk__swap_spans(&spans[1], &spans[i]);
        return 1;
    }
    return 0;
}

/* No span may be empty. */
NNK__OUTLINED void nnk__move(float *to, const float *from, nnk__span *spans) {
    nnk__index i, j;
    int transposed;
    for (i = 0; i < NNK__SPANS; i++) { /* read forwards, even from a flipped filter */
        if (spans[i].from >= 0) continue;
        from += (spans[i].count - 1) * spans[i].from, to += (spans[i].count - 1) * spans[i].to;
        spans[i].from = -spans[i].from, spans[i].to = -spans[i].to;
    }
    nnk__simplify_spans(spans);
    transposed = spans[0].to == 1 && spans[0].from > 1 && nnk__find_source_rows(spans);
    for (i = 0; i < spans[3].count; i++) {
        for (j = 0; j < spans[2].count; j++) {
            const float *source = from + i * spans[3].from + j * spans[2].from;
            float *target = to + i * spans[3].to + j * spans[2].to;
            if (transposed)
                nnk__transpose(target, source, spans[0], spans[1]);
            else if (spans[0].to == 1 && spans[0].from == 1)
                nnk__copy_rows(target, source, spans[1], spans[0].count);
            else if (spans[0].to == 1 && spans[0].from == 2 && spans[0].count >= 4)
                nnk__copy_every_second(target, source, spans[1], spans[0].count);
            else if (spans[0].to == 1 && spans[0].from == 0 && spans[0].count >= NNK__LANES)
                nnk__repeat_values(target, source, spans[1], spans[0].count);
            else
                nnk__copy_singly(target, source, spans[1], spans[0]);
        }
    }
}

NNK__PRIVATE void nnk__clear(float *to, nnk__index count) { nnk__memset(to, 0, (size_t)count * sizeof *to); }

/* ---- Moving a box between a tensor of narrow elements and a strip of 32-bit values ------------------------------
 *
 * Elements are converted in the order in which the tensor holds them. If the strip wants another, they pass through a
 * small block, and nnk__move() rearranges that. Here a span's `from` is its step in the tensor and `to` in the strip.
 */

typedef struct nnk__coding {
    /* Converts rows that are contiguous in the strip. */
    void (*convert)(const struct nnk__coding *coding, float *strip, void *tensor, nnk__span rows, nnk__span row);
    nnk_type type;
    int stores;
    int32_t offset;                        /* added to an integer on loading; or the key of words */
    int values;                            /* of a word; the rest of it is 0 */
    nnk__index value_at[NNK__WORD_VALUES]; /* where they lie, from the first */
} nnk__coding;

/* Gives real values, less any scale. */
NNK__INLINE void nnk__decode_as(nnk_type type, const nnk__coding *coding, float *strip, const void *tensor,
                                nnk__span rows, nnk__span row) {
    const nnk__vec offset = nnk__splat_i32(coding->offset);
    const int whole = row.from == 1 && row.count >= NNK__LANES;
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        const void *from = nnk__element_at(tensor, type, r * rows.from);
        float *to = strip + r * rows.to;
        for (i = 0; whole && i < row.count; i += NNK__LANES) {
            const nnk__index at = nnk__min(i, row.count - NNK__LANES);
            const nnk__vec v = nnk__load_as(type, nnk__element_at(from, type, at));
            nnk__store(to + at, type == NNK_F16 ? v : nnk__to_float(nnk__add_i32(v, offset)));
        }
        for (i = 0; !whole && i < row.count; i += NNK__LANES) {
            const nnk__vec v = nnk__load_some(type, nnk__element_at(from, type, i * row.from), row.from, row.count - i);
            nnk__store_up_to(to + i, type == NNK_F16 ? v : nnk__to_float(nnk__add_i32(v, offset)), row.count - i);
        }
    }
}

NNK__PRIVATE void nnk__decode(const nnk__coding *coding, float *strip, void *tensor, nnk__span rows, nnk__span row) {
    if (NNK__WITH_F16 && coding->type == NNK_F16) nnk__decode_as(NNK_F16, coding, strip, tensor, rows, row);
    if (NNK__WITH_I8 && coding->type == NNK_I8) nnk__decode_as(NNK_I8, coding, strip, tensor, rows, row);
    if (NNK__WITH_I8 && coding->type == NNK_U8) nnk__decode_as(NNK_U8, coding, strip, tensor, rows, row);
}

NNK__INLINE void nnk__encode_as(nnk_type type, const float *strip, void *tensor, nnk__span rows, nnk__span row) {
    const int whole = row.from == 1 && row.count >= NNK__LANES;
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        void *to = nnk__element_at(tensor, type, r * rows.from);
        const float *from = strip + r * rows.to;
        for (i = 0; whole && i < row.count; i += NNK__LANES) {
            const nnk__index at = nnk__min(i, row.count - NNK__LANES);
            nnk__store_as(type, nnk__element_at(to, type, at), nnk__load(from + at));
        }
        for (i = 0; !whole && i < row.count; i += NNK__LANES)
            nnk__store_some(type, nnk__element_at(to, type, i * row.from), row.from,
                            nnk__load_up_to(from + i, row.count - i), row.count - i);
    }
}

NNK__INLINE void nnk__add_rows(const float *strip, float *tensor, nnk__span rows, nnk__span row) {
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        const float *from = strip + r * rows.to;
        float *to = tensor + r * rows.from;
        for (i = 0; row.from == 1 && i + NNK__LANES <= row.count; i += NNK__LANES)
            nnk__store(to + i, nnk__add(nnk__load(to + i), nnk__load(from + i)));
        for (; i < row.count; i++) to[i * row.from] += from[i];
    }
}

/* f32 comes this way only to be accumulated. */
NNK__PRIVATE void nnk__encode(const nnk__coding *coding, float *strip, void *tensor, nnk__span rows, nnk__span row) {
    if (NNK__WITH_F32 && coding->type == NNK_F32) nnk__add_rows(strip, (float *)tensor, rows, row);
    if (NNK__WITH_F16 && coding->type == NNK_F16) nnk__encode_as(NNK_F16, strip, tensor, rows, row);
    if (NNK__WITH_I8 && coding->type == NNK_I8) nnk__encode_as(NNK_I8, strip, tensor, rows, row);
    if (NNK__WITH_I8 && coding->type == NNK_U8) nnk__encode_as(NNK_U8, strip, tensor, rows, row);
    if (NNK__WITH_I8 && coding->type == NNK_I16) nnk__encode_as(NNK_I16, strip, tensor, rows, row);
}

#define NNK__WORD_BITS (32 / NNK__WORD_VALUES)

/* The bit offset of value `index` in a word. Values are in memory order, so a word can be read from any value on. */
NNK__INLINE int nnk__get_value_shift(int index) {
    return (nnk__is_little_endian() ? index : NNK__WORD_VALUES - 1 - index) * NNK__WORD_BITS;
}

/* A vector of words from planes, one for each of their values. With a step of 2 it reads the byte after each value, or
 * else the one `before` it. */
NNK__INLINE nnk__vec nnk__weave_words(const nnk__coding *coding, const int8_t *from, int step, int before) {
    const nnk__vec mask = nnk__splat_i32((1 << NNK__WORD_BITS) - 1);
    nnk__vec words = nnk__zero();
    int i;
    NNK__EACH(i, NNK__WORD_VALUES) {
        const int shift = nnk__get_value_shift(i), is_high_byte = before == nnk__is_little_endian();
        nnk__vec value;
        if (i && i >= coding->values) continue;
        value = step == 1 ? nnk__load_i8(from + (i ? coding->value_at[i] : 0))
                          : nnk__load_i16(from + coding->value_at[i] - before);
        if (step == 2)
            value = nnk__shift_right(is_high_byte ? value : nnk__shift_left(value, 24), is_high_byte ? 8 : 24);
        value = nnk__shift_left(shift + NNK__WORD_BITS < 32 ? nnk__and(value, mask) : value, shift);
        words = i ? nnk__or(words, value) : value;
    }
    return words;
}

NNK__INLINE void nnk__decode_word(const nnk__coding *coding, float *to, const int8_t *from) {
    const int32_t offset = NNK__WORD_VALUES == 2 ? coding->offset : 0;
    uint32_t word = NNK__WORD_VALUES == 2 ? 0 : (uint32_t)coding->offset;
    int i;
    NNK__EACH(i, NNK__WORD_VALUES)
        if (!i || i < coding->values)
            word ^= (((uint32_t)from[i ? coding->value_at[i] : 0] + (uint32_t)offset) & ((1u << NNK__WORD_BITS) - 1))
                    << nnk__get_value_shift(i);
    nnk__memcpy(to, &word, sizeof word);
}

/* At least a vector of words whose values lie in order. */
NNK__INLINE void nnk__copy_words(float *to, const int8_t *from, nnk__index count, nnk__vec key) {
    nnk__index at;
    int i;
    for (at = 0; at + 4 * NNK__LANES <= count; at += 4 * NNK__LANES) {
        nnk__vec v[4];
        NNK__EACH(i, 4) v[i] = nnk__load_words(from + (at + i * NNK__LANES) * NNK__WORD_VALUES);
        NNK__EACH(i, 4) nnk__store(to + at + i * NNK__LANES, nnk__apply_key(v[i], key));
    }
    for (; at < count; at += NNK__LANES) {
        at = nnk__min(at, count - NNK__LANES);
        nnk__store(to + at, nnk__apply_key(nnk__load_words(from + at * NNK__WORD_VALUES), key));
    }
}

/* Less than a vector of words whose values lie in order. */
NNK__INLINE void nnk__copy_few_words(float *to, const int8_t *from, nnk__index count, nnk__vec key) {
    float bytes[NNK__LANES];
    nnk__store(bytes, nnk__load_bytes(from, count * NNK__WORD_VALUES));
    nnk__store_part(to, nnk__apply_key(nnk__load_words((const int8_t *)bytes), key), count);
}

NNK__PRIVATE void nnk__decode_words(const nnk__coding *given, float *strip, void *tensor, nnk__span rows,
                                    nnk__span row) {
    const nnk__coding coding = *given;
    const nnk__vec key = nnk__splat_i32(coding.offset);
    const int in_order = coding.values == NNK__WORD_VALUES && coding.value_at[1] == 1 &&
                         coding.value_at[NNK__WORD_VALUES - 1] == NNK__WORD_VALUES - 1;
    const int contiguous = in_order && row.from == NNK__WORD_VALUES;
    const nnk__index last = row.count - NNK__LANES;
    nnk__index r, i;
    for (r = 0; r < rows.count; r++) {
        const int8_t *from = (const int8_t *)tensor + r * rows.from;
        float *to = strip + r * rows.to;
        if (contiguous && last >= 0) {
            nnk__copy_words(to, from, row.count, key);
        } else if (contiguous && row.count > 2) {
            nnk__copy_few_words(to, from, row.count, key);
        } else if (in_order && NNK__WORD_VALUES == 4) {
            for (i = 0; i < row.count; i++) {
                const int32_t word = nnk__int_at(from + i * row.from) ^ coding.offset;
                nnk__memcpy(to + i, &word, sizeof word);
            }
        } else if (row.from == 1 && last >= 0) {
            for (i = 0; i < row.count; i += NNK__LANES)
                nnk__store(to + nnk__min(i, last),
                           nnk__apply_key(nnk__weave_words(&coding, from + nnk__min(i, last), 1, 0), key));
        } else if (row.from == 2 && last > 0) {
            for (i = 0; i < last; i += NNK__LANES)
                nnk__store(to + i, nnk__apply_key(nnk__weave_words(&coding, from + 2 * i, 2, 0), key));
            nnk__store(to + last, nnk__apply_key(nnk__weave_words(&coding, from + 2 * last, 2, 1), key));
        } else {
            for (i = 0; i < row.count; i++) nnk__decode_word(&coding, to + i, from + i * row.from);
        }
    }
}

/* Orders and joins spans by their steps in the tensor. */
NNK__PRIVATE void nnk__order_by_tensor(nnk__span *spans) {
    int i;
    nnk__swap_sides(spans);
    nnk__simplify_spans(spans);
    nnk__swap_sides(spans);
    for (i = 0; i < NNK__SPANS; i++)
        if (spans[i].count == 1) spans[i].from = spans[i].to = 1;
}

NNK__PRIVATE void nnk__convert_box(const nnk__coding *coding, float *strip, void *tensor, const nnk__span *spans) {
    nnk__index i, j;
    for (i = 0; i < spans[3].count; i++)
        for (j = 0; j < spans[2].count; j++)
            coding->convert(coding, strip + i * spans[3].to + j * spans[2].to,
                            nnk__element_at(tensor, coding->type, i * spans[3].from + j * spans[2].from), spans[1],
                            spans[0]);
}

/* For a box of at most 2 * NNK__CHUNK values. */
NNK__OUTLINED void nnk__recode_through_block(const nnk__coding *coding, float *strip, void *tensor,
                                             const nnk__span *spans) {
    float block[2 * NNK__CHUNK];
    nnk__span converted[NNK__SPANS], moved[NNK__SPANS];
    nnk__index step = 1;
    int i;
    for (i = 0; i < NNK__SPANS; step *= spans[i++].count) {
        converted[i] = moved[i] = spans[i];
        converted[i].to = moved[i].from = step;
    }
    nnk__simplify_spans(converted);
    if (coding->stores) nnk__swap_sides(moved), nnk__move(block, strip, moved);
    nnk__convert_box(coding, block, tensor, converted);
    if (!coding->stores) nnk__move(strip, block, moved);
}

/* Cuts the box into pieces of `most` values along each span. */
NNK__PRIVATE void nnk__recode_pieces(const nnk__coding *coding, float *strip, void *tensor, const nnk__span *spans,
                                     const nnk__index *most) {
    nnk__index first[NNK__SPANS] = {0}, strip_at, tensor_at;
    nnk__span piece[NNK__SPANS];
    int i;
    do {
        for (i = 0, strip_at = tensor_at = 0; i < NNK__SPANS; i++) {
            piece[i] = spans[i];
            piece[i].count = nnk__min(most[i], spans[i].count - first[i]);
            strip_at += first[i] * spans[i].to, tensor_at += first[i] * spans[i].from;
        }
        nnk__recode_through_block(coding, strip + strip_at, nnk__element_at(tensor, coding->type, tensor_at), piece);
        for (i = 0; i < NNK__SPANS && (first[i] += most[i]) >= spans[i].count; i++) first[i] = 0;
    } while (i < NNK__SPANS);
}

NNK__OUTLINED void nnk__recode(const nnk__coding *coding, float *strip, void *tensor, nnk__span *spans) {
    nnk__index most[NNK__SPANS], room = 2 * NNK__CHUNK;
    int i;
    for (i = 0; i < NNK__SPANS; i++) {
        if (spans[i].from >= 0) continue;
        tensor = nnk__element_at(tensor, coding->type, (spans[i].count - 1) * spans[i].from),
        strip += (spans[i].count - 1) * spans[i].to;
        spans[i].from = -spans[i].from, spans[i].to = -spans[i].to;
    }
    nnk__order_by_tensor(spans);
    if (spans[0].to == 1 && (spans[0].count >= NNK__SHORTEST_RUN || spans[1].from != spans[0].count * spans[0].from)) {
        nnk__convert_box(coding, strip, tensor, spans);
        return;
    }
    for (i = 2; i < NNK__SPANS; i++) /* the block must be long both ways for the transposition to use whole vectors */
        if (spans[i].to == 1 && spans[i].count > 1 && spans[0].count >= NNK__LANES)
            nnk__swap_spans(&spans[1], &spans[i]);
    for (i = 0; i < NNK__SPANS; i++) {
        most[i] = nnk__even_block(spans[i].count, i ? room : room / nnk__min(spans[1].count, 2 * NNK__LANES),
                                  !i || room >= NNK__LANES ? 4 : 1);
        room /= most[i];
    }
    nnk__recode_pieces(coding, strip, tensor, spans, most);
}

/* ---- Loaders and storers ----------------------------------------------------------------------------------------
 *
 * Kernels work on strips: small boxes of a tensor, in the arrangement that suits their lanes. A strip lies in scratch,
 * or in the tensor itself when that already fits.
 */

/* Part of a tensor. Its rows and columns may be spaced apart, and may reach into the padding. */
typedef struct nnk__box {
    nnk__index n, h, w, c;
    nnk__index images, rows, columns, channels;
    nnk__index row_spacing, column_spacing;
} nnk__box;

/* Where a box's first value is, and the step along each of its axes. */
typedef struct nnk__strip {
    float *data;
    nnk__index image, row, column, channel;
} nnk__strip;

typedef enum nnk__arrangement {
    NNK__INTERLEAVED, /* a pixel's channels are contiguous */
    NNK__PLANAR       /* a row's pixels are */
} nnk__arrangement;

/* `pitch` is at least the box's channels. */
NNK__INLINE nnk__strip nnk__interleaved(float *data, const nnk__box *box, nnk__index pitch) {
    nnk__strip strip = {data, box->rows * box->columns * pitch, box->columns * pitch, pitch, 1};
    return strip;
}

/* `pitch` is at least the box's columns. */
NNK__INLINE nnk__strip nnk__planar(float *data, const nnk__box *box, nnk__index pitch) {
    nnk__strip strip = {data, box->rows * pitch, pitch, 1, box->images * box->rows * pitch};
    return strip;
}

NNK__INLINE nnk__index nnk__pixels(const nnk__box *box) { return box->images * box->rows * box->columns; }

NNK__INLINE nnk__strip nnk__arranged(float *data, const nnk__box *box, nnk__arrangement arrangement) {
    return arrangement == NNK__PLANAR ? nnk__planar(data, box, box->columns)
                                      : nnk__interleaved(data, box, box->channels);
}

/* Whether any box with channels from `first` to `end` lies in the tensor as it would in such a strip. */
NNK__INLINE int nnk__is_arranged(const nnk__view *view, nnk__index first, nnk__index end,
                                 nnk__arrangement arrangement) {
    if (view->accumulates || nnk__even_run(&view->c, first, end) != end - first) return 0;
    return arrangement == NNK__PLANAR ? view->w.step == 1 || view->w.size == 1 : view->c.step == 1 || end - first == 1;
}

/* Whether it can also be used where it lies. */
NNK__INLINE int nnk__lies_as_strip(const nnk__view *view, nnk__index first, nnk__index end,
                                   nnk__arrangement arrangement) {
    return nnk__element_bytes(view->type) == 4 && nnk__is_arranged(view, first, end, arrangement);
}

NNK__INLINE int nnk__is_inside(const nnk__view *view, const nnk__box *box) {
    return box->h >= 0 && box->h + (box->rows - 1) * box->row_spacing < view->h.size && box->w >= 0 &&
           box->w + (box->columns - 1) * box->column_spacing < view->w.size;
}

NNK__INLINE nnk__strip nnk__steps_within(const nnk__view *view, const nnk__box *box) {
    nnk__strip steps = {NULL, view->n.step, box->rows > 1 ? view->h.step * box->row_spacing : 0,
                        box->columns > 1 ? view->w.step * box->column_spacing : 0, view->c.step};
    return steps;
}

NNK__INLINE nnk__strip nnk__strip_within(void *data, const nnk__view *view, const nnk__box *box) {
    nnk__strip strip = nnk__steps_within(view, box);
    strip.data = (float *)data + nnk__offset(view, box->n, box->h, box->w, box->c);
    return strip;
}

/* From a strip's first pixel to its second, taken row by row. */
NNK__INLINE nnk__index nnk__pixel_step(const nnk__strip *strip, const nnk__box *box) {
    return box->columns > 1 ? strip->column : box->rows > 1 ? strip->row : strip->image;
}

NNK__INLINE int nnk__has_even_pixels(const nnk__strip *strip, const nnk__box *box) {
    const nnk__index step = nnk__pixel_step(strip, box);
    return (box->rows == 1 || strip->row == box->columns * step) &&
           (box->images == 1 || strip->image == box->rows * box->columns * step);
}

/* What a strip holds. A box always counts channels, and a strip's channel step may count words. */
typedef enum nnk__form {
    NNK__VALUES,  /* floats: loaded from an integer tensor, less its zero point */
    NNK__RESULTS, /* to be stored: floats, or integers for an integer tensor */
    NNK__INPUT_WORDS,
    NNK__WEIGHT_WORDS
} nnk__form;

/* Sets the coding of the next whole words, or else of one that is short or straddles two blocks. Returns their
 * channels. */
NNK__PRIVATE nnk__index nnk__code_words(nnk__coding *coding, nnk__span *span, const nnk__axis *axis, nnk__index first,
                                        nnk__index end) {
    int i;
    span->count = nnk__max(nnk__even_run(axis, first, end) / NNK__WORD_VALUES, 1);
    span->from *= NNK__WORD_VALUES;
    coding->values = (int)nnk__min(end - first, NNK__WORD_VALUES);
    for (i = 0; i < coding->values; i++) coding->value_at[i] = nnk__along(axis, first + i) - nnk__along(axis, first);
    return span->count * coding->values;
}

/* Moves a box that lies inside its tensor, in pieces that do not cross the layout's blocks. */
NNK__OUTLINED void nnk__transfer(nnk__form form, const nnk__strip *strip, void *data, const nnk__view *view,
                                 const nnk__box *box) {
    const int words = NNK__WITH_I8 && form >= NNK__INPUT_WORDS, stores = form == NNK__RESULTS;
    const nnk__strip steps = nnk__steps_within(view, box);
    nnk__coding coding = {stores ? nnk__encode : nnk__decode, view->type, stores, -view->zero_point, 0, {0}};
    nnk__index n, c, images, channels, place;
    if (words)
        coding.convert = nnk__decode_words,
        coding.offset = form == NNK__INPUT_WORDS ? nnk__input_key(view->zero_point) : 0;
    for (n = box->n; n < box->n + box->images; n += images) {
        images = nnk__even_run(&view->n, n, box->n + box->images);
        for (c = box->c, place = 0; c < box->c + box->channels; c += channels) {
            void *tensor = nnk__element_at(data, view->type, nnk__offset(view, n, box->h, box->w, c));
            float *mine = strip->data + (n - box->n) * strip->image + place * strip->channel;
            nnk__span spans[NNK__SPANS] = {{0, steps.channel, strip->channel},
                                           {box->columns, steps.column, strip->column},
                                           {box->rows, steps.row, strip->row},
                                           {images, steps.image, strip->image}};
            spans[0].count = channels = nnk__even_run(&view->c, c, box->c + box->channels);
            if (words) channels = nnk__code_words(&coding, &spans[0], &view->c, c, box->c + box->channels);
            place += spans[0].count;
            if (nnk__element_bytes(view->type) < 4 || view->accumulates) {
                nnk__recode(&coding, mine, tensor, spans);
            } else if (stores) {
                nnk__swap_sides(spans);
                nnk__move((float *)tensor, mine, spans);
            } else {
                nnk__move(mine, (const float *)tensor, spans);
            }
        }
    }
}

NNK__PRIVATE void nnk__fill_part(const nnk__strip *strip, const nnk__box *box, int32_t bits, nnk__index first_row,
                                 nnk__index end_row, nnk__index first_column, nnk__index end_column) {
    nnk__span spans[NNK__SPANS] = {{box->channels, 0, strip->channel},
                                   {end_column - first_column, 0, strip->column},
                                   {end_row - first_row, 0, strip->row},
                                   {box->images, 0, strip->image}};
    if (first_row < end_row && first_column < end_column)
        nnk__move(strip->data + first_row * strip->row + first_column * strip->column,
                  (const float *)(const void *)&bits, spans);
}

/* Copies a box into a strip, with real zeros where it reaches outside the tensor. */
NNK__OUTLINED void nnk__load_box_as(nnk__form form, const nnk__strip *strip, void *data, const nnk__view *view,
                                    const nnk__box *box) {
    const nnk__range rows = nnk__inside(box->h, box->row_spacing, box->rows, view->h.size);
    const nnk__range columns = nnk__inside(box->w, box->column_spacing, box->columns, view->w.size);
    nnk__strip inner_strip = *strip;
    nnk__box inner = *box;
    inner.rows = rows.end - rows.first;
    inner.columns = columns.end - columns.first;
    if (inner.rows < box->rows || inner.columns < box->columns) {
        const int32_t zero = form == NNK__VALUES ? 0 : nnk__word_of_zeros(view->zero_point);
        nnk__box outer = *box;
        if (form != NNK__VALUES) outer.channels = nnk__word_count(box->channels);
        nnk__fill_part(strip, &outer, zero, 0, rows.first, 0, box->columns);
        nnk__fill_part(strip, &outer, zero, rows.end, box->rows, 0, box->columns);
        nnk__fill_part(strip, &outer, zero, rows.first, rows.end, 0, columns.first);
        nnk__fill_part(strip, &outer, zero, rows.first, rows.end, columns.end, box->columns);
        if (!inner.rows || !inner.columns) return;
        inner.h += rows.first * box->row_spacing;
        inner.w += columns.first * box->column_spacing;
        inner_strip.data += rows.first * strip->row + columns.first * strip->column;
    }
    nnk__transfer(form, &inner_strip, data, view, &inner);
}

NNK__INLINE void nnk__load_box(const nnk__strip *strip, void *data, const nnk__view *view, const nnk__box *box) {
    nnk__load_box_as(NNK__VALUES, strip, data, view, box);
}

NNK__INLINE void nnk__store_box(const nnk__strip *strip, void *data, const nnk__view *view, const nnk__box *box) {
    nnk__transfer(NNK__RESULTS, strip, data, view, box);
}

/* An interleaved strip of the box: the tensor's own memory if that fits, else a copy in `spare`. */
NNK__INLINE nnk__strip nnk__fetch(float *spare, void *data, const nnk__view *view, const nnk__box *box) {
    nnk__strip strip = nnk__interleaved(spare, box, box->channels);
    if (nnk__lies_as_strip(view, box->c, box->c + box->channels, NNK__INTERLEAVED) && nnk__is_inside(view, box))
        return nnk__strip_within(data, view, box);
    nnk__load_box(&strip, data, view, box);
    return strip;
}

/* An interleaved strip from which whole vectors of channels may be read. */
NNK__PRIVATE nnk__strip nnk__fetch_vectors(float *spare, void *data, const nnk__view *view, const nnk__box *box) {
    const nnk__strip strip = nnk__interleaved(spare, box, nnk__whole_vectors(box->channels));
    if (box->channels == strip.column) return nnk__fetch(spare, data, view, box);
    nnk__clear(spare, box->images * strip.image);
    nnk__load_box(&strip, data, view, box);
    return strip;
}

/* The input that a box of outputs reads, with the same channels. */
NNK__INLINE nnk__box nnk__window_box(const nnk__window *window, const nnk__box *outputs) {
    nnk__box box = *outputs;
    box.h = nnk__tap_position(&window->h, outputs->h, 0);
    box.w = nnk__tap_position(&window->w, outputs->w, 0);
    box.rows = nnk__extent(&window->h, outputs->rows);
    box.columns = nnk__extent(&window->w, outputs->columns);
    return box;
}

/* The other way round: the outputs in `y` whose windows reach a box of inputs. There may be none. */
NNK__INLINE nnk__box nnk__reaching_box(const nnk__window *window, const nnk__view *y, nnk__box box) {
    const nnk__range rows = nnk__outputs_reaching(&window->h, box.h, box.rows, y->h.size),
                     columns = nnk__outputs_reaching(&window->w, box.w, box.columns, y->w.size);
    box.h = rows.first, box.rows = rows.end - rows.first;
    box.w = columns.first, box.columns = columns.end - columns.first;
    return box;
}

/* The part of an unspaced box that lies inside the tensor; it may have no rows or columns. */
NNK__INLINE nnk__box nnk__clip(const nnk__view *view, nnk__box box) {
    const nnk__range rows = nnk__inside(box.h, 1, box.rows, view->h.size),
                     columns = nnk__inside(box.w, 1, box.columns, view->w.size);
    box.h += rows.first, box.rows = rows.end - rows.first;
    box.w += columns.first, box.columns = columns.end - columns.first;
    return box;
}

NNK__INLINE nnk__index nnk__floats(nnk__index count) { return nnk__times(count, sizeof(float)); }

/* What a load adds for each value when it skips columns. Only every second one of a planar row stays in vectors. */
NNK__INLINE float nnk__skipping_cycles(const nnk__view *view, nnk__arrangement arrangement, nnk__index spacing) {
    if (spacing == 1) return 0;
    if (view->w.step != 1) return arrangement == NNK__PLANAR && nnk__element_bytes(view->type) < 4 ? 1.0f : 0;
    return arrangement == NNK__PLANAR && spacing == 2 && view->type != NNK_F16 ? 1.0f / NNK__LANES : 1.5f;
}

/* Cycles to move one value between a tensor and a strip of the given arrangement and row length. */
NNK__PRIVATE float nnk__move_cycles(const nnk__view *view, nnk__arrangement arrangement, nnk__index channels,
                                    nnk__index columns) {
    const int interleaved = view->c.step == 1 && view->c.size > 1;
    const float recoding = nnk__element_bytes(view->type) < 4 ? 1.5f / NNK__LANES : 0;
    nnk__index run = interleaved ? nnk__min(channels, nnk__is_blocked(&view->c) ? NNK__BLOCK : channels) : columns;
    if (view->c.size == 1 || interleaved == (arrangement == NNK__INTERLEAVED && channels > 1)) {
        if (interleaved && channels == view->w.step) run *= columns;
        return 1.5f / NNK__LANES + 3.0f / (float)run + (run < NNK__LANES ? 8 * recoding : 0);
    }
    if (channels == 1 || nnk__max(channels, columns) < NNK__LANES) return 1.5f + 8 * recoding;
    return (0.15f + 1.5f / NNK__LANES) * (float)nnk__round_up(channels, 4) / (float)channels + recoding;
}

/* ---- Cutting an output into units ------------------------------------------------------------------------------- */

NNK__INLINE nnk__index nnk__block_pixel_count(const nnk__blocks *blocks) {
    return blocks->images * blocks->rows * blocks->columns;
}

/* Channel blocks, which never cross a group, come first, then columns, rows and images. */
NNK__PRIVATE nnk__index nnk__count_units(const nnk__view *y, nnk__index groups, const nnk__blocks *blocks) {
    return groups * nnk__divide_up(y->c.size / groups, blocks->channels) * nnk__divide_up(y->w.size, blocks->columns) *
           nnk__divide_up(y->h.size, blocks->rows) * nnk__divide_up(y->n.size, blocks->images);
}

/* How many whole units the output amounts to. */
NNK__PRIVATE float nnk__unit_share(const nnk__view *y, const nnk__blocks *blocks) {
    return (float)(y->n.size * y->h.size * y->w.size * y->c.size) /
           (float)(nnk__block_pixel_count(blocks) * blocks->channels);
}

/* Takes the lowest digit of *unit, as a block of an axis. */
NNK__INLINE nnk__index nnk__take_block(nnk__index *unit, nnk__index size, nnk__index block, nnk__index *length) {
    nnk__index first = 0;
    if (block < size) {
        nnk__index blocks = nnk__divide_up(size, block);
        first = *unit % blocks * block;
        *unit /= blocks;
    }
    *length = nnk__min(block, size - first);
    return first;
}

NNK__PRIVATE nnk__box nnk__unit_box(const nnk__view *y, nnk__index groups, const nnk__blocks *blocks, nnk__index unit) {
    nnk__index per_group = groups > 1 ? y->c.size / groups : y->c.size, one;
    nnk__box box;
    box.c = nnk__take_block(&unit, per_group, blocks->channels, &box.channels);
    box.c += nnk__take_block(&unit, groups, 1, &one) * per_group;
    box.w = nnk__take_block(&unit, y->w.size, blocks->columns, &box.columns);
    box.h = nnk__take_block(&unit, y->h.size, blocks->rows, &box.rows);
    box.n = nnk__take_block(&unit, y->n.size, blocks->images, &box.images);
    box.row_spacing = box.column_spacing = 1;
    return box;
}

/* The same cut, for work that takes channels apart: how many boxes of pixels there are, and one of them. */
NNK__PRIVATE nnk__index nnk__count_pixel_boxes(const nnk__view *y, const nnk__blocks *blocks) {
    return nnk__count_units(y, 1, blocks) / nnk__divide_up(y->c.size, blocks->channels);
}

NNK__PRIVATE nnk__box nnk__pixel_box(const nnk__view *y, const nnk__blocks *blocks, nnk__index number, nnk__index c,
                                     nnk__index channels) {
    nnk__box box = nnk__unit_box(y, 1, blocks, number * nnk__divide_up(y->c.size, blocks->channels));
    box.c = c, box.channels = channels;
    return box;
}

/* Blocks of at most `pixels` pixels that follow each other in raster order. */
NNK__PRIVATE void nnk__block_pixels(nnk__blocks *blocks, const nnk__view *y, nnk__index pixels, nnk__index multiple) {
    pixels = nnk__max(pixels, 1);
    blocks->columns = pixels >= y->w.size ? y->w.size : nnk__even_block(y->w.size, pixels, nnk__min(multiple, pixels));
    blocks->rows = nnk__even_block(y->h.size, pixels / y->w.size, 1);
    blocks->images = nnk__even_block(y->n.size, pixels / y->w.size / y->h.size, 1);
}

/* ---- Per-channel arithmetic and activations on a box of floats -------------------------------------------------- */

NNK__INLINE const nnk__activation *nnk__fused_clamp(const nnk__activation *activation) {
    return activation->kind == NNK_CLAMP ? activation : NULL;
}

/* One float for each channel, or with a step of 0 one for all. */
typedef struct nnk__per_channel {
    const void *data; /* or null */
    nnk_type type;
    nnk__index step;
} nnk__per_channel;

NNK__INLINE nnk__per_channel nnk__operand_per_channel(const nnk__job *job, int operand) {
    nnk__per_channel values = {job->data[operand], job->step->operands[operand].type, 1};
    return values;
}

NNK__PRIVATE nnk__vec nnk__load_channels(const nnk__per_channel *values, nnk__index first, nnk__index count,
                                         float absent) {
    const void *from;
    if (!values->data) return nnk__splat(absent);
    from = nnk__element_at(values->data, values->type, first * values->step);
    if (NNK__WITH_F16 && values->type == NNK_F16) return nnk__load_some(NNK_F16, from, values->step, count);
    return nnk__load_some(NNK_F32, from, values->step, count);
}

/* activation(x combined with z), or activation(scale * (x - mean) / sqrt(variance + epsilon) + shift). */
typedef struct nnk__arithmetic {
    nnk__formula formula; /* NNK__AFFINE stands for either form of it */
    nnk__per_channel scale, shift, mean, variance, slopes;
    float epsilon;
    const nnk__activation *activation;
} nnk__arithmetic;

/* A box of y, x and z, all of one float type and arrangement. The strips give only steps. */
typedef struct nnk__boxes {
    nnk_type type;
    nnk__arrangement arrangement;
    nnk__box box;
    void *data[3];
    nnk__strip steps[3];
} nnk__boxes;

/* Makes the box's rows, and then its images, part of one row of pixels where all three strips allow it. */
NNK__PRIVATE void nnk__join_pixels(nnk__boxes *b) {
    nnk__box *box = &b->box;
    int i, rows = 1, images = 1;
    for (i = 0; i < 3; i++) {
        if (box->columns == 1)
            b->steps[i].column = b->arrangement == NNK__PLANAR ? 1
                                 : box->rows > 1               ? b->steps[i].row
                                                               : b->steps[i].image;
        rows &= box->rows == 1 || b->steps[i].row == box->columns * b->steps[i].column;
        images &= b->steps[i].image == box->rows * box->columns * b->steps[i].column;
    }
    if (rows) box->columns *= box->rows, box->rows = 1;
    if (rows && images) box->columns *= box->images, box->images = 1;
}

/* Runs a pass over `channels` channels from the box's `first` on. `rows` comes with its coefficients. */
NNK__PRIVATE void nnk__map_channels(nnk__mapper *mapper, nnk__rows *rows, const nnk__boxes *b, nnk__index first,
                                    nnk__index channels, int as_one_row) {
    const int planar = b->arrangement == NNK__PLANAR;
    const nnk__strip *steps = b->steps;
    nnk__index image, row;
    void *at[3];
    int i;
    rows->count = as_one_row ? 1 : planar ? channels : b->box.columns;
    rows->length = as_one_row ? channels * b->box.columns : planar ? b->box.columns : channels;
    rows->y_step = planar ? steps[0].channel : steps[0].column;
    rows->x_step = planar ? steps[1].channel : steps[1].column;
    rows->z_step = planar ? steps[2].channel : steps[2].column;
    for (image = 0; image < b->box.images; image++) {
        for (row = 0; row < b->box.rows; row++) {
            for (i = 0; i < 3; i++)
                at[i] = nnk__element_at(b->data[i], b->type,
                                        image * steps[i].image + row * steps[i].row + first * steps[i].channel);
            rows->y = at[0], rows->x = at[1], rows->z = at[2];
            mapper(rows);
        }
    }
}

/* Whether all pixels of these channels lie end to end, in all three strips. */
NNK__INLINE int nnk__is_one_row(const nnk__boxes *b, nnk__index channels) {
    const nnk__strip *s = b->steps;
    if (b->arrangement == NNK__PLANAR)
        return s[0].channel == b->box.columns && s[1].channel == s[0].channel && s[2].channel == s[0].channel;
    return s[0].column == channels && s[1].column == channels && s[2].column == channels;
}

NNK__PRIVATE void nnk__map_uniformly(nnk__formula formula, nnk_activation kind, const nnk__activation *activation,
                                     const nnk__boxes *b) {
    static const float neutral[] = {1, -0.0f};
    nnk__rows rows = NNK_ZEROED;
    rows.scale = neutral, rows.shift = neutral + 1;
    rows.activation = activation;
    nnk__map_channels(nnk__mapper_for(b->type, formula, kind), &rows, b, 0, b->box.channels,
                      nnk__is_one_row(b, b->box.channels));
}

#define NNK__TABLE_FLOATS (NNK__CHUNK + 3 * NNK__MAP_STRIDE)

/* A multiple of the channels that is long enough, and in a long row also keeps the coefficients' loads aligned. */
NNK__INLINE nnk__index nnk__period_for(nnk__index channels, nnk__index pixels) {
    nnk__index period = channels;
    while (period < NNK__MAP_STRIDE || (period % NNK__LANES && pixels >= 128 && 2 * period <= NNK__CHUNK)) period *= 2;
    return period;
}

/* Folds the coefficients of a chunk of channels at a time into a scale and a shift. Interleaved pixels that lie end
 * to end make one long row over which these repeat, so any count of channels fills the lanes. */
NNK__OUTLINED void nnk__map_by_channel(const nnk__arithmetic *a, nnk_activation kind, const nnk__boxes *b) {
    const int planar = b->arrangement == NNK__PLANAR;
    float storage[2 * NNK__TABLE_FLOATS + NNK__LANES];
    float *scale = storage + (0 - (uintptr_t)storage) / sizeof(float) % NNK__LANES, *shift = scale + NNK__TABLE_FLOATS;
    nnk__rows rows = NNK_ZEROED;
    nnk__index first, i, copy;
    rows.scale = scale, rows.shift = shift, rows.coefficient_step = 1;
    rows.activation = a->activation;
    for (first = 0; first < b->box.channels; first += NNK__CHUNK) {
        const nnk__index channels = nnk__min(b->box.channels - first, NNK__CHUNK);
        const int as_one_row = !planar && b->box.columns > 1 && nnk__is_one_row(b, channels);
        const nnk__index period = as_one_row ? nnk__period_for(channels, b->box.columns) : channels;
        rows.period = as_one_row ? period : NNK__TOO_LARGE;
        /* From the last vector back, so that its idle lanes are overwritten by the start of the next copy. */
        for (i = nnk__whole_vectors(channels) - NNK__LANES; i >= 0; i -= NNK__LANES) {
            const nnk__index c = b->box.c + first + i, count = channels - i;
            nnk__vec factor = nnk__load_channels(kind == NNK_PRELU ? &a->slopes : &a->scale, c, count, 1);
            nnk__vec offset = nnk__load_channels(&a->shift, c, count, -0.0f);
            if (a->variance.data && kind != NNK_PRELU) {
                factor = nnk__div(
                    factor, nnk__sqrt(nnk__add(nnk__load_channels(&a->variance, c, count, 1), nnk__splat(a->epsilon))));
            }
            if (a->mean.data && kind != NNK_PRELU)
                offset = nnk__msub(nnk__load_channels(&a->mean, c, count, 0), factor, offset);
            for (copy = i; copy < period + (as_one_row ? NNK__MAP_STRIDE + NNK__LANES : 0); copy += channels)
                nnk__store(scale + copy, factor), nnk__store(shift + copy, offset);
        }
        nnk__map_channels(nnk__mapper_for(b->type, planar ? NNK__AFFINE : NNK__PERIODIC_AFFINE, kind), &rows, b, first,
                          channels, as_one_row);
    }
}

/* Whether one pass does the formula and the activation, as it must in f16. */
NNK__INLINE int nnk__fuses(nnk__formula formula, nnk_activation kind) {
    return kind <= (formula >= NNK__X_PLUS_Z ? NNK_CLAMP : NNK_LEAKY_RELU);
}

/* Whether a mean is over 16 deviations from zero, so that folding it into the shift would cancel too many bits. */
NNK__PRIVATE int nnk__has_distant_mean(const nnk__arithmetic *a, const nnk__box *box) {
    nnk__vec distant = nnk__zero();
    nnk__index c;
    for (c = 0; c < box->channels; c += NNK__LANES) {
        const nnk__vec mean = nnk__load_channels(&a->mean, box->c + c, box->channels - c, 0);
        const nnk__vec variance =
            nnk__add(nnk__load_channels(&a->variance, box->c + c, box->channels - c, 0), nnk__splat(a->epsilon));
        distant = nnk__if_less(nnk__mul(variance, nnk__splat(256)), nnk__mul(mean, mean), nnk__splat(1), distant);
    }
    return nnk__sum_of_lanes(distant) > 0;
}

/* Takes the mean off in a pass of its own, into y. */
NNK__PRIVATE void nnk__centre_boxes(nnk__arithmetic *a, nnk__boxes *b) {
    nnk__arithmetic centring = NNK_ZEROED;
    centring.mean = a->mean, centring.activation = a->activation;
    b->data[2] = b->data[1], b->steps[2] = b->steps[1];
    nnk__map_by_channel(&centring, NNK_IDENTITY, b);
    b->data[1] = b->data[0], b->steps[1] = b->steps[0];
    a->mean.data = NULL;
}

NNK__PRIVATE void nnk__map_boxes(const nnk__arithmetic *a, nnk__boxes *b) {
    const nnk_activation kind = a->activation->kind;
    const int fuses = nnk__fuses(a->formula, kind);
    const int by_channel = a->scale.data || a->shift.data || a->variance.data;
    if (a->formula < NNK__X_PLUS_Z) b->data[2] = b->data[1], b->steps[2] = b->steps[1];
    nnk__join_pixels(b);
    if (by_channel) nnk__map_by_channel(a, fuses ? kind : NNK_IDENTITY, b);
    if (a->formula >= NNK__X_PLUS_Z) nnk__map_uniformly(a->formula, NNK_CLAMP, a->activation, b);
    if (by_channel || a->formula >= NNK__X_PLUS_Z) {
        if (fuses) return;
        b->data[1] = b->data[2] = b->data[0], b->steps[1] = b->steps[2] = b->steps[0];
    }
    if (kind == NNK_PRELU)
        nnk__map_by_channel(a, kind, b);
    else
        nnk__map_uniformly(kind < NNK_PRELU ? NNK__AFFINE : NNK__JUST_X, kind, a->activation, b);
}

/* Adds a bias, which may be absent, and activates, in place. */
NNK__PRIVATE void nnk__activate_strip(const nnk__job *job, const nnk__activation *activation, int adds_bias,
                                      const nnk__strip *strip, const nnk__box *box, nnk__arrangement arrangement) {
    nnk__arithmetic a = NNK_ZEROED;
    nnk__boxes b = {NNK_F32, arrangement, *box, {strip->data, strip->data, NULL}, {*strip, *strip, *strip}};
    a.formula = NNK__AFFINE;
    if (adds_bias) a.shift = nnk__operand_per_channel(job, NNK__BIAS);
    a.slopes = nnk__operand_per_channel(job, NNK__SLOPES);
    a.activation = activation;
    if (a.shift.data || activation->kind != NNK_IDENTITY) nnk__map_boxes(&a, &b);
}

/* ---- Fetching the next unit's data during this one's arithmetic -------------------------------------------------
 *
 * Loaders and storers do little but wait for memory, while tiles leave it idle. So a kernel lists the boxes that it
 * will touch next, and each tile prefetches a few of their cache lines.
 */

#define NNK__CACHE_LINE 64
#define NNK__MAX_EXPECTED (NNK__MICROCONTROLLER ? 1 : 16)

/* Runs of bytes. The spans' steps are their `from`. */
typedef struct nnk__expected {
    uintptr_t start, bytes;
    nnk__span inner, outer;
} nnk__expected;

typedef struct nnk__lookahead {
    uintptr_t at, end;        /* of the current run */
    nnk__index inner, outer;  /* the next run's place in its box */
    nnk__index lines, a_turn; /* in all, and for each tile */
    int box, count;
    nnk__expected boxes[NNK__MAX_EXPECTED];
} nnk__lookahead;

/* Smaller tensors stay in the caches, where the processor's own prefetching is enough. */
NNK__INLINE int nnk__is_worth_prefetching(const nnk__step *step, int y) {
    return !NNK__MICROCONTROLLER && step->operands[NNK__X].bytes + step->operands[y].bytes > (1 << 23);
}

NNK__INLINE void nnk__expect_nothing(nnk__lookahead *l) {
    l->at = l->end = 0;
    l->inner = l->outer = l->lines = l->a_turn = l->box = l->count = 0;
}

/* Takes a box's first image, less what lies outside the tensor. */
NNK__PRIVATE void nnk__expect(nnk__lookahead *l, const void *data, const nnk__view *view, const nnk__box *whole) {
    const nnk__box box = nnk__clip(view, *whole);
    const nnk__index size = nnk__element_bytes(view->type), run = nnk__even_run(&view->c, box.c, box.c + box.channels);
    nnk__span spans[NNK__SPANS] = {{run, view->c.step, view->c.step},
                                   {box.columns, view->w.step, view->w.step},
                                   {box.rows, view->h.step, view->h.step},
                                   {nnk__divide_up(box.channels, run), view->c.block_step, view->c.block_step}};
    nnk__expected *e = &l->boxes[l->count];
    if (l->count == NNK__MAX_EXPECTED || !box.rows || !box.columns) return;
    nnk__simplify_spans(spans);
    if (spans[0].from != 1) return;
    e->start = (uintptr_t)nnk__element_at(data, view->type, nnk__offset(view, box.n, box.h, box.w, box.c));
    e->bytes = (uintptr_t)(spans[0].count * size);
    e->inner = spans[1], e->inner.from *= size;
    e->outer = spans[2], e->outer.from *= size;
    l->lines += (spans[0].count * size / NNK__CACHE_LINE + 1) * e->inner.count * e->outer.count;
    l->count++;
}

/* The first product to say how many tiles it has sets the pace. */
NNK__INLINE void nnk__spread_over(nnk__lookahead *l, nnk__index tiles) {
    if (!l->a_turn) l->a_turn = l->lines / tiles + 1;
}

/* Returns 0 after the last. */
NNK__INLINE int nnk__next_expected_run(nnk__lookahead *l) {
    const nnk__expected *e = &l->boxes[l->box];
    if (l->box == l->count) return 0;
    l->at = e->start + (uintptr_t)(l->inner * e->inner.from + l->outer * e->outer.from);
    l->end = l->at + e->bytes;
    l->at -= l->at % NNK__CACHE_LINE;
    if (++l->inner < e->inner.count) return 1;
    l->inner = 0;
    if (++l->outer == e->outer.count) l->outer = 0, l->box++;
    return 1;
}

NNK__OUTLINED void nnk__look_ahead(nnk__lookahead *l) {
    nnk__index left = l->a_turn;
    do {
        uintptr_t at = l->at;
        for (; at < l->end && left; at += NNK__CACHE_LINE, left--) NNK__PREFETCH_FAR(at);
        l->at = at;
    } while (left && nnk__next_expected_run(l));
}

/* ---- Tile: the matrix product under direct, Winograd and few-channel convolution --------------------------------
 *
 * C = A B, where A supplies scalars and B vectors. A tile keeps rows x vectors sums in registers, beside one row of B
 * and one scalar. Usually rows are pixels and B holds packed weights. With the operands swapped, rows are output
 * channels and B is a planar strip, so that pixels fill the lanes.
 *
 * The sum runs over `runs` stretches of `depth` values of A. B is read in whole vectors, even past
 * its last column; the bias and C never are.
 */

/* What lanes hold, if not floats: a word of int8 channels; the same, widened; or a word of one channel's rows. */
enum { NNK__WORDS = 1, NNK__WIDENED, NNK__WOVEN };

typedef struct nnk__product {
    nnk__index batches, rows, columns, runs, depth;
    nnk__index vectors;   /* across a panel of B */
    nnk__index sum_block; /* if not 0, instead of NNK__SUM_BLOCK */
    int words;            /* A and B hold int8 words, and C their integer sums, without bias or clamp */
    struct {
        const float *data;
        nnk__index batch, row, run;
        nnk__index step;                /* along a run, if not 1; only for plain float tiles */
        int shift;                      /* `row`, `run` and `line` count floats divided by 2 to this power */
        nnk__index rows_per_line, line; /* if not 0, rows come in lines, as the pixels of an image do */
    } a;
    struct {
        const float *data;
        nnk__index batch, panel, run, step;
        int is_distant;       /* packed weights that do not stay in the second-level cache */
        const nnk__index *at; /* swapped operands: the offset of each row of B. There is one run. */
    } b;
    struct {
        float *data;
        nnk__index batch, row;
    } c;
    const float *bias; /* or null; by column, or by row when swapped */
    int adds;          /* to what C holds */
    const nnk__activation *clamp;
    nnk__lookahead *ahead; /* or null */
} nnk__product;

#define NNK__MAX_TILE_ROWS 8
#define NNK__MAX_TILE_VECTORS 4

/* Sums are cut at this length, which bounds their rounding error and keeps a panel of B near the core. */
#define NNK__SUM_BLOCK 384

/* Blocks are added one after another. With more than this, only the reference loop keeps the promised error. */
#define NNK__MAX_SUM_BLOCKS 1024

typedef struct nnk__tile_kind {
    int swapped, words;
} nnk__tile_kind;

typedef nnk__vec nnk__sums[NNK__MAX_TILE_ROWS][NNK__MAX_TILE_VECTORS];

/* The rows of A still to visit. Past the last, it repeats, so a tile needs no special case for a remainder. */
typedef struct nnk__row_walk {
    uintptr_t next;
    nnk__index in_line, beyond_line;
} nnk__row_walk;

/* Some rows of C by one panel of B, over one block of the sum. Tiles of one shape cover it from top to bottom. */
typedef struct nnk__stack {
    nnk__row_walk a;
    uintptr_t a_row, a_line_end; /* steps in bytes; the second from a line's last row to the next line */
    uintptr_t a_gap, b_gap;      /* from the end of one run to the start of the next */
    nnk__index rows_per_line;
    nnk__stepper b, c;
    nnk__stepper next_b; /* wide tiles prefetch a line or two of it at each step */
    const nnk__index *b_at;
    const float *bias;
    const nnk__activation *clamp;
    nnk__lookahead *ahead;
    int adds;
    nnk__index rows, last_lanes; /* only the last vector of a row can be partial */
    nnk__index runs, groups;     /* a run starts with groups of NNK__SCALARS steps */
    uintptr_t rest, a_step;      /* the bytes of A that single steps then cover, and each of them */
} nnk__stack;

NNK__INLINE uintptr_t nnk__take_row(nnk__row_walk *walk, const nnk__stack *s) {
    const uintptr_t row = walk->next;
    if (--walk->in_line > 0) {
        walk->next += s->a_row;
    } else if (walk->beyond_line) {
        walk->next += s->a_line_end;
        walk->in_line = nnk__min(s->rows_per_line, walk->beyond_line);
        walk->beyond_line -= walk->in_line;
    }
    return row;
}

NNK__INLINE void nnk__take_rows(uintptr_t *a, int rows, nnk__row_walk *walk, const nnk__stack *s) {
    int r;
    if (walk->in_line > rows || (walk->in_line == rows && !walk->beyond_line)) {
        NNK__EACH(r, rows) a[r] = walk->next, walk->next += s->a_row;
        walk->in_line -= rows;
    } else {
        NNK__EACH(r, rows) a[r] = nnk__take_row(walk, s);
    }
}

/* Packed weights are readied beforehand. */
NNK__INLINE void nnk__read_b(nnk__vec *row, int vectors, nnk__tile_kind kind, nnk__stepper *b,
                             const nnk__index **b_at) {
    int v;
    if (!kind.swapped) nnk__read(b, row, vectors);
    NNK__EACH(v, vectors) {
        if (kind.swapped) row[v] = nnk__load((const float *)b->at + **b_at + v * NNK__LANES);
        if (kind.swapped && kind.words) row[v] = nnk__ready_words(row[v]);
    }
    if (kind.swapped) ++*b_at;
}

NNK__INLINE void nnk__tile_row(nnk__vec *sums, int vectors, nnk__tile_kind kind, const nnk__vec *b, nnk__scalars a,
                               int lane) {
    int v;
    if (kind.words == NNK__WIDENED) nnk__wide_dot_row(sums, b, vectors, a, lane);
    if (kind.words == NNK__WORDS) nnk__dot_row(sums, b, vectors, a, lane, kind.swapped);
    NNK__EACH(v, vectors)
        if (!kind.words) sums[v] = nnk__madd_scalar(b[v], a, lane, sums[v]);
}

/* `scalars` steps of the sum, from byte k of each row on: 1, or NNK__SCALARS. */
NNK__INLINE void nnk__tile_steps(nnk__sums sums, int rows, int vectors, nnk__tile_kind kind, int scalars,
                                 const uintptr_t *a, uintptr_t k, nnk__stepper *b, const nnk__index **b_at) {
    const int squares = NNK__DOTS_SQUARES && kind.words;
    nnk__scalars a_values[NNK__MAX_TILE_ROWS];
    nnk__vec b_row[NNK__MAX_TILE_VECTORS], next_row[NNK__MAX_TILE_VECTORS];
    int s, r, v;
    NNK__EACH(r, rows)
        a_values[r] =
            scalars > 1 ? nnk__load_scalars((const float *)(a[r] + k)) : nnk__load_scalar((const float *)(a[r] + k));
    NNK__EACH(s, scalars) {
        if (squares && s % 2) continue;
        nnk__read_b(b_row, vectors, kind, b, b_at);
        NNK__EACH(v, vectors) next_row[v] = nnk__zero();
        if (squares && scalars > 1) nnk__read_b(next_row, vectors, kind, b, b_at);
        NNK__EACH(r, rows) {
            if (!squares) nnk__tile_row(sums[r], vectors, kind, b_row, a_values[r], s);
            NNK__EACH(v, vectors)
                if (squares && r % 2)
                    nnk__dot_square(&sums[r - 1][v], &sums[r][v], a_values + r - 1, s, b_row[v], next_row[v]);
            NNK__EACH(v, vectors) sums[r][v] = nnk__settled(sums[r][v]);
        }
    }
}

NNK__INLINE void nnk__tile_sum(nnk__sums sums, int rows, int vectors, nnk__tile_kind kind, const nnk__stack *s,
                               uintptr_t *a, nnk__stepper *next_b) {
    const uintptr_t step = kind.swapped || kind.words ? sizeof(float) : s->a_step;
    const nnk__index *b_at = s->b_at;
    nnk__stepper b = s->b;
    nnk__index runs = s->runs, groups;
    uintptr_t k = 0, end = s->rest;
    int r, v;
    for (;;) {
        for (groups = NNK__SCALARS > 1 ? s->groups : 0; groups; groups--) {
            nnk__tile_steps(sums, rows, vectors, kind, NNK__SCALARS, a, 0, &b, &b_at);
            NNK__EACH(r, rows) a[r] = nnk__opaque_address(a[r] + NNK__SCALARS * sizeof(float));
        }
        for (; k != end; k = nnk__opaque_address(k + step)) {
            nnk__tile_steps(sums, rows, vectors, kind, 1, a, k, &b, &b_at);
            if (NNK__LANES > 4 && vectors > 1 && !kind.swapped) {
                NNK__PREFETCH_FAR(next_b->at);
                if (vectors * NNK__LANES > 32) NNK__PREFETCH_FAR(next_b->at + NNK__CACHE_LINE);
                nnk__skip(next_b);
            }
        }
        if (kind.swapped || !--runs) break;
        b.at += s->b_gap;
        if (NNK__SCALARS > 1) { /* groups have moved the rows, and single steps the offset */
            NNK__EACH(r, rows) a[r] += k + s->a_gap;
            k = 0;
        } else {
            k += s->a_gap, end = k + s->rest;
        }
    }
    NNK__EACH(r, rows / 2)
        NNK__EACH(v, vectors)
            if (kind.words) nnk__squares_to_rows(&sums[2 * r][v], &sums[2 * r + 1][v]);
}

NNK__INLINE void nnk__tile_start(nnk__sums sums, int rows, int vectors, nnk__tile_kind kind, const float *bias,
                                 nnk__index live_rows, nnk__index last_lanes) {
    int r, v;
    NNK__EACH(v, vectors) {
        nnk__vec start = nnk__zero();
        if (bias && !kind.swapped)
            start = nnk__load_up_to(bias + v * NNK__LANES, v < vectors - 1 ? NNK__LANES : last_lanes);
        NNK__EACH(r, rows) sums[r][v] = bias && kind.swapped && r < live_rows ? nnk__splat(bias[r]) : start;
    }
}

NNK__INLINE nnk__vec nnk__add_sums(int words, nnk__vec a, nnk__vec b) {
    return words ? nnk__add_i32(a, b) : nnk__add(a, b);
}

NNK__INLINE void nnk__tile_add(nnk__sums sums, int rows, int vectors, nnk__tile_kind kind, nnk__stepper c,
                               nnk__index live_rows, nnk__index last_lanes) {
    int r, v;
    NNK__EACH(r, rows) {
        if (r && r >= live_rows) continue;
        NNK__EACH(v, vectors)
            sums[r][v] = nnk__add_sums(
                kind.words, sums[r][v],
                nnk__load_up_to((const float *)c.at + v * NNK__LANES, v < vectors - 1 ? NNK__LANES : last_lanes));
        nnk__skip(&c);
    }
}

NNK__INLINE void nnk__tile_store(nnk__sums sums, int rows, int vectors, nnk__stepper c, nnk__index live_rows,
                                 nnk__index last_lanes) {
    int r, v;
    if (live_rows >= rows && last_lanes >= NNK__LANES) {
        NNK__EACH(r, rows) nnk__write(&c, sums[r], vectors);
        return;
    }
    NNK__EACH(r, rows) {
        if (r && r >= live_rows) continue;
        NNK__EACH(v, vectors)
            nnk__store_up_to((float *)c.at + v * NNK__LANES, sums[r][v], v < vectors - 1 ? NNK__LANES : last_lanes);
        nnk__skip(&c);
    }
}

NNK__INLINE void nnk__tile_clamp(nnk__sums sums, int rows, int vectors, const nnk__activation *clamp) {
    const nnk__vec low = nnk__splat(clamp->low), high = nnk__splat(clamp->high);
    int r, v;
    NNK__EACH(r, rows)
        NNK__EACH(v, vectors) sums[r][v] = nnk__clamp(sums[r][v], low, high);
}

NNK__INLINE void nnk__tiles(int rows, int vectors, nnk__tile_kind kind, const nnk__stack *s) {
    const float *bias = kind.words ? NULL : s->bias;
    nnk__row_walk walk = s->a;
    nnk__stepper c = s->c, next_b = s->next_b;
    nnk__index left;
    for (left = s->rows; left > 0; left -= rows, c.at += (uintptr_t)rows * c.step) {
        uintptr_t a[NNK__MAX_TILE_ROWS];
        nnk__sums sums;
        if (!NNK__MICROCONTROLLER && s->ahead) nnk__look_ahead(s->ahead);
        nnk__take_rows(a, rows, &walk, s);
        nnk__tile_start(sums, rows, vectors, kind, bias && kind.swapped ? bias + s->rows - left : bias, left,
                        s->last_lanes);
        nnk__tile_sum(sums, rows, vectors, kind, s, a, &next_b);
        if (s->adds) nnk__tile_add(sums, rows, vectors, kind, c, left, s->last_lanes);
        if (!kind.words && s->clamp) nnk__tile_clamp(sums, rows, vectors, s->clamp);
        nnk__tile_store(sums, rows, vectors, c, left, s->last_lanes);
    }
}

typedef void nnk__tiler(const nnk__stack *s);

#define NNK__DEFINE_TILER(name, rows, vectors, swapped, words)                                                         \
    NNK__OUTLINED void name##rows##x##vectors(const nnk__stack *s) {                                                   \
        const nnk__tile_kind kind = {swapped, words};                                                                  \
        nnk__tiles(rows, vectors, kind, s);                                                                            \
    }
#define NNK__DEFINE_TILERS(rows, vectors)                                                                              \
    NNK__DEFINE_TILER(nnk__tiles_, rows, vectors, 0, 0) NNK__DEFINE_TILER(nnk__swapped_tiles_, rows, vectors, 1, 0)
#define NNK__DEFINE_WORD_TILERS(rows, vectors)                                                                         \
    NNK__DEFINE_TILER(nnk__word_tiles_, rows, vectors, 0, NNK__WORDS)                                                  \
    NNK__DEFINE_TILER(nnk__swapped_word_tiles_, rows, vectors, 1, NNK__WORDS)
NNK__TILES(NNK__DEFINE_TILERS)
NNK__WORD_TILES(NNK__DEFINE_WORD_TILERS)

#ifdef NNK__WIDE_TILES
#define NNK__DEFINE_WIDE_TILER(rows, vectors) NNK__DEFINE_TILER(nnk__wide_tiles_, rows, vectors, 0, NNK__WIDENED)
NNK__WIDE_TILES(NNK__DEFINE_WIDE_TILER)
#endif

/* ---- Covering a matrix product with the target's tiles, and what that costs ------------------------------------- */

typedef struct nnk__tile {
    nnk__index rows, vectors;
    nnk__tiler *plain, *swapped;
} nnk__tile;

#define NNK__LIST_TILE(rows, vectors)                                                                                  \
    {rows, vectors, nnk__tiles_##rows##x##vectors, nnk__swapped_tiles_##rows##x##vectors},
#define NNK__LIST_WORD_TILE(rows, vectors)                                                                             \
    {rows, vectors, nnk__word_tiles_##rows##x##vectors, nnk__swapped_word_tiles_##rows##x##vectors},
static const nnk__tile nnk__float_tiles[] = {NNK__TILES(NNK__LIST_TILE)};
static const nnk__tile nnk__word_tiles[] = {NNK__WORD_TILES(NNK__LIST_WORD_TILE)};

#ifdef NNK__WIDE_TILES
#define NNK__LIST_WIDE_TILE(rows, vectors) {rows, vectors, nnk__wide_tiles_##rows##x##vectors, NULL},
static const nnk__tile nnk__wide_tiles[] = {NNK__WIDE_TILES(NNK__LIST_WIDE_TILE)};
#define NNK__INTEGER_TILES(words) ((words) == NNK__WIDENED ? nnk__wide_tiles : nnk__word_tiles)
#else
#define NNK__INTEGER_TILES(words) nnk__word_tiles
#endif

/* The tall tile of a width. The short one follows it. */
NNK__INLINE const nnk__tile *nnk__tile_for(int words, nnk__index vectors) {
    return (NNK__WITH_I8 && words ? NNK__INTEGER_TILES(words) : nnk__float_tiles) + 2 * (vectors - 1);
}

/* How many rows go to tall tiles. One or two short tiles take the rest, where that wastes fewer. */
NNK__INLINE nnk__index nnk__rows_in_tall_tiles(nnk__index rows, const nnk__tile *tile) {
    const nnk__index tall = tile[0].rows, low = tile[1].rows, rest = (nnk__index)((uint32_t)rows % (uint32_t)tall);
    if (!rest || rest > low) return rows;
    return rows > tall && tall + rest <= 2 * low ? rows - tall - rest : rows - rest;
}

NNK__INLINE uintptr_t nnk__a_bytes(const nnk__product *p, nnk__index step) {
    return (uintptr_t)step << (2 - p->a.shift);
}

NNK__INLINE nnk__row_walk nnk__start_walk(const nnk__product *p, nnk__index first, nnk__index count) {
    nnk__row_walk walk = {(uintptr_t)p->a.data, count, 0};
    if (p->a.rows_per_line) {
        if (first) walk.next += nnk__a_bytes(p, first / p->a.rows_per_line * p->a.line), first %= p->a.rows_per_line;
        walk.beyond_line = nnk__max(count - (p->a.rows_per_line - first), 0);
        walk.in_line -= walk.beyond_line;
    }
    walk.next += nnk__a_bytes(p, first * p->a.row);
    return walk;
}

/* Panels of one width, and how their rows are dealt to the tall and the short tile. */
typedef struct nnk__panels {
    const nnk__tile *tile;
    nnk__index first, count, columns;
    nnk__index rows[2];
    nnk__row_walk walks[2];
    uintptr_t tall_tiles, b_share; /* of each row of the next B, the bytes that one tile prefetches */
} nnk__panels;

/* Returns how many tiles cover them, if that is needed. */
NNK__PRIVATE nnk__index nnk__deal_rows(nnk__panels *panels, const nnk__product *p, nnk__index vectors) {
    const nnk__tile *tile = panels->tile = nnk__tile_for(p->words, vectors);
    const nnk__index tall = panels->rows[0] = nnk__rows_in_tall_tiles(p->rows, tile),
                     rest = panels->rows[1] = p->rows - tall;
    nnk__index tiles;
    panels->walks[0] = nnk__start_walk(p, 0, tall);
    if (rest) panels->walks[1] = nnk__start_walk(p, tall, rest);
    panels->tall_tiles = panels->b_share = 0;
    if (!p->ahead && !p->b.is_distant) return 0;
    tiles = nnk__divide_up(p->rows, tile->rows);
    panels->tall_tiles = (uintptr_t)(tall / tile->rows);
    if (p->b.is_distant)
        panels->b_share = (uintptr_t)nnk__min(nnk__divide_up(nnk__floats(p->b.step), tiles), 2 * NNK__CACHE_LINE);
    return panels->count * tiles;
}

/* One block of one batch's sum: its offsets from the start of each matrix, and its steps. */
typedef struct nnk__sum_block {
    uintptr_t a, steps;
    nnk__index b, c;
    const float *bias;
} nnk__sum_block;

NNK__INLINE void nnk__multiply_panels(nnk__stack *s, const nnk__product *p, const nnk__panels *panels,
                                      const nnk__sum_block *block) {
    const nnk__index width = panels->tile->vectors * NNK__LANES;
    nnk__index i, column = panels->first * p->vectors * NNK__LANES, left = panels->columns;
    int half;
    for (i = panels->first; left > 0; i++, column += width, left -= width) {
        s->b = nnk__stepper_at(p->b.data, block->b + i * p->b.panel, p->b.step);
        s->next_b.at = s->b.at + (panels->b_share ? block->steps * s->b.step : 0), s->next_b.step = panels->b_share;
        s->last_lanes = left - width + NNK__LANES;
        for (half = 0; half < 2; half++) {
            const nnk__index row = half ? panels->rows[0] : 0;
            if (!(s->rows = panels->rows[half])) continue;
            s->a = panels->walks[half], s->a.next += block->a;
            s->c = nnk__stepper_at(p->c.data, block->c + row * p->c.row + column, p->c.row);
            s->bias = block->bias ? block->bias + (p->b.at ? row : column) : NULL;
            (p->b.at ? panels->tile[half].swapped : panels->tile[half].plain)(s);
            s->next_b.at += panels->tall_tiles * block->steps * panels->b_share;
        }
    }
}

/* Cuts a long sum into blocks. The first block takes the bias and the last the clamp. */
NNK__OUTLINED void nnk__multiply(const nnk__product *p) {
    const nnk__index most = p->sum_block ? p->sum_block : NNK__SUM_BLOCK;
    nnk__index batch, run, k, runs = p->runs, depth = p->depth, tiles = 0;
    nnk__panels panels[2]; /* the whole ones, and a narrower last */
    nnk__stack s;
    int i;
    if (runs * depth > most)
        depth = nnk__even_block(depth, most, most < 16 ? 8 : 16), runs = nnk__even_block(runs, most / depth, 1);
    panels[0].first = 0, panels[1].count = 1;
    panels[0].count = panels[1].first = (nnk__index)((uint32_t)nnk__vector_count(p->columns) / (uint32_t)p->vectors);
    panels[0].columns = nnk__min(panels[0].count * p->vectors * NNK__LANES, p->columns);
    panels[1].columns = p->columns - panels[0].columns;
    for (i = 0; i < 2; i++)
        if (panels[i].columns)
            tiles += nnk__deal_rows(&panels[i], p, i ? nnk__vector_count(panels[i].columns) : p->vectors);
    if (p->ahead)
        nnk__spread_over(p->ahead,
                         tiles * p->batches * nnk__divide_up(p->runs, runs) * nnk__divide_up(p->depth, depth));

    s.ahead = p->ahead, s.a_step = nnk__float_bytes(nnk__max(p->a.step, 1)), s.rows_per_line = p->a.rows_per_line;
    s.a_row = nnk__a_bytes(p, p->a.row),
    s.a_line_end = nnk__a_bytes(p, p->a.line - (p->a.rows_per_line - 1) * p->a.row);
    for (batch = 0; batch < p->batches; batch++) {
        for (run = 0; run < p->runs; run += runs) {
            for (k = 0; k < p->depth; k += depth) {
                const nnk__index length = nnk__min(depth, p->depth - k);
                const nnk__sum_block block = {
                    nnk__float_bytes(batch * p->a.batch) + (uintptr_t)k * s.a_step + nnk__a_bytes(p, run * p->a.run),
                    (uintptr_t)(runs * length), batch * p->b.batch + run * p->b.run + k * p->b.step, batch * p->c.batch,
                    run || k ? NULL : p->bias};
                s.runs = nnk__min(runs, p->runs - run);
                s.groups = NNK__SCALARS > 1 && p->a.step <= 1 ? length / NNK__SCALARS : 0;
                s.rest = (uintptr_t)(length - s.groups * NNK__SCALARS) * s.a_step;
                s.a_gap = nnk__a_bytes(p, p->a.run) - (uintptr_t)length * s.a_step;
                s.b_gap = nnk__float_bytes(p->b.run - length * p->b.step);
                s.b_at = p->b.at ? p->b.at + k : NULL;
                s.adds = p->adds || run || k;
                s.clamp = run + runs >= p->runs && k + depth >= p->depth ? p->clamp : NULL;
                for (i = 0; i < 2; i++)
                    if (panels[i].columns) nnk__multiply_panels(&s, p, &panels[i], &block);
            }
        }
    }
}

/* The model is a core that starts two multiply-adds and two loads a cycle, with a latency of four. */
NNK__INLINE float nnk__tile_cycles(const nnk__tile *tile, float depth) {
    const nnk__index sums = tile->rows * tile->vectors;
    const float step = (float)nnk__max(nnk__max(sums, tile->rows + tile->vectors + 1), 8) / 2;
    return (step + 0.2f) * depth + (float)(sums + tile->rows) + 10;
}

NNK__PRIVATE float nnk__panel_cycles(const nnk__tile *tile, nnk__index rows, float depth) {
    const nnk__index in_tall = nnk__rows_in_tall_tiles(rows, tile);
    return (float)nnk__divide_up(in_tall, tile[0].rows) * nnk__tile_cycles(tile, depth) +
           (float)nnk__divide_up(rows - in_tall, tile[1].rows) * nnk__tile_cycles(tile + 1, depth);
}

NNK__PRIVATE float nnk__product_cycles(int words, nnk__index rows, nnk__index columns, nnk__index depth,
                                       nnk__index vectors) {
    const nnk__index panels = nnk__vector_count(columns) / vectors, rest = nnk__vector_count(columns) % vectors;
    const float steps = (float)depth * (words == NNK__WIDENED ? NNK__WIDE_DOT_COST : words ? NNK__DOT_COST : 1.0f);
    return (float)panels * nnk__panel_cycles(nnk__tile_for(words, vectors), rows, steps) +
           (rest ? nnk__panel_cycles(nnk__tile_for(words, rest), rows, steps) : 0);
}

/* The panel width, in vectors, that multiplies matrices of these sizes fastest. */
NNK__PRIVATE nnk__index nnk__best_vectors(int words, nnk__index rows, nnk__index columns, nnk__index depth) {
    const nnk__index widest = (words ? NNK__COUNT(nnk__word_tiles) : NNK__COUNT(nnk__float_tiles)) / 2;
    nnk__index vectors, best = 1;
    float lowest = nnk__product_cycles(words, rows, columns, depth, 1);
    for (vectors = 2; vectors <= nnk__min(widest, nnk__vector_count(columns)); vectors++) {
        const float cycles = nnk__product_cycles(words, rows, columns, depth, vectors);
        if (cycles < lowest) lowest = cycles, best = vectors;
    }
    return best;
}

/* ---- The convolution step, and what its kernels share ----------------------------------------------------------- */

/* In the filter's view, n runs over all output channels and c over the input channels of one group. If the filter is
 * `transposed`, it is c that runs through the groups. */
typedef struct nnk__conv {
    nnk__step step;
    nnk__view x, w, y;
    nnk__window window;
    nnk__index groups, inputs, outputs; /* channels are per group */
    int transposed;
    nnk__activation activation;
    nnk__requantization requantization;
} nnk__conv;

/* What kernels aim to keep in the second-level cache at once, in floats. */
#define NNK__STRIP_FLOATS 32768

NNK__INLINE const nnk__conv *nnk__conv_of(const nnk__step *step) { return (const nnk__conv *)(const void *)step; }
NNK__INLINE nnk__index nnk__taps(const nnk__conv *conv) { return conv->window.h.taps * conv->window.w.taps; }
NNK__INLINE nnk__index nnk__sum_length(const nnk__conv *conv) { return nnk__taps(conv) * conv->inputs; }

NNK__INLINE float nnk__output_pixels(const nnk__conv *conv) {
    return (float)(conv->y.n.size * conv->y.h.size * conv->y.w.size);
}

/* Whether memory is short, and what is worked out for an output channel would serve only one sum. */
NNK__INLINE int nnk__uses_channels_once(const nnk__conv *conv, const nnk__budget *budget) {
    return !budget->may_repack && !(budget->settled & NNK__BIT(NNK__W)) &&
           conv->y.n.size * conv->y.h.size * conv->y.w.size == 1;
}

NNK__INLINE nnk__index nnk__first_input(const nnk__conv *conv, nnk__index output) {
    return conv->groups == 1 ? 0 : output / conv->outputs * conv->inputs;
}

NNK__INLINE int nnk__is_integer(const nnk__conv *conv) {
    return NNK__WITH_I8 && (!NNK__WITH_F32 || conv->x.type == NNK_I8);
}

/* The steps of the sum that one tap takes. */
NNK__INLINE nnk__index nnk__tap_depth(const nnk__conv *conv, int words) {
    return words ? nnk__word_count(conv->inputs) * (words == NNK__WIDENED ? NNK__WIDENING : 1) : conv->inputs;
}

/* The same for some of the channels, once the kernel is chosen. */
NNK__INLINE nnk__index nnk__depth_of(const nnk__conv *conv, const nnk__box *box) {
    return conv->step.schedule.words ? nnk__word_count(box->channels) : box->channels;
}

/* A slide never cuts its sum. Floats hold 512 products of int8 exactly. */
NNK__INLINE nnk__index nnk__longest_slide(const nnk__conv *conv) { return nnk__is_integer(conv) ? 512 : 1024; }

/* Whether strides or dilation leave so much of a large strip unread that it should not be loaded. */
NNK__INLINE int nnk__is_mostly_unread(nnk__index strip, nnk__index pixels, nnk__index depth) {
    return strip > NNK__STRIP_FLOATS && strip > nnk__times(nnk__times(pixels, depth), 8);
}

NNK__INLINE nnk__box nnk__conv_unit(const nnk__conv *conv, nnk__index unit) {
    return nnk__unit_box(&conv->y, conv->groups, &conv->step.schedule.blocks, unit);
}

/* Otherwise the box differs from the unit before it only in its channels, and reads the same inputs. */
NNK__INLINE int nnk__starts_group(const nnk__conv *conv, const nnk__box *box) { return box->c % conv->outputs == 0; }

/* The input that a box of one group's outputs reads. */
NNK__INLINE nnk__box nnk__conv_inputs(const nnk__conv *conv, const nnk__box *outputs) {
    nnk__box box = nnk__window_box(&conv->window, outputs);
    box.c = nnk__first_input(conv, outputs->c);
    box.channels = conv->inputs;
    return box;
}

/* Only what the taps of the box's first pixel meet. */
NNK__INLINE nnk__box nnk__first_window(const nnk__conv *conv, const nnk__box *outputs) {
    nnk__box box = nnk__conv_inputs(conv, outputs);
    box.rows = conv->window.h.taps, box.row_spacing = conv->window.h.dilation;
    box.columns = conv->window.w.taps, box.column_spacing = conv->window.w.dilation;
    return box;
}

NNK__INLINE void nnk__load_inputs(const nnk__strip *strip, const nnk__job *job, const nnk__box *box) {
    nnk__load_box_as(job->step->schedule.words ? NNK__INPUT_WORDS : NNK__VALUES, strip, job->data[NNK__X],
                     &nnk__conv_of(job->step)->x, box);
}

/* As nnk__fetch(), in the form that the kernel asked for. */
NNK__PRIVATE nnk__strip nnk__fetch_inputs(float *spare, const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__strip strip = nnk__interleaved(spare, box, nnk__depth_of(conv, box));
    if (!conv->step.schedule.words) return nnk__fetch(spare, job->data[NNK__X], &conv->x, box);
    nnk__load_inputs(&strip, job, box);
    return strip;
}

NNK__INLINE int nnk__has_distant_weights(const nnk__step *step) { return step->schedule.packed > (1 << 19); }

/* Expects a unit's outputs, and the inputs of the one after it. Returns null if that is not worth while. */
NNK__PRIVATE nnk__lookahead *nnk__expect_unit(nnk__lookahead *ahead, const nnk__job *job, const nnk__box *box,
                                              nnk__index unit) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    if (!nnk__is_worth_prefetching(job->step, NNK__Y)) return NULL;
    nnk__expect_nothing(ahead);
    nnk__expect(ahead, job->data[NNK__Y], &conv->y, box);
    if (unit + 1 < job->step->schedule.units) {
        const nnk__box next = nnk__conv_unit(conv, unit + 1), inputs = nnk__conv_inputs(conv, &next);
        if (nnk__starts_group(conv, &next)) nnk__expect(ahead, job->data[NNK__X], &conv->x, &inputs);
    }
    return ahead;
}

/* All weights of `count` output channels. */
NNK__INLINE nnk__box nnk__filter_box(const nnk__conv *conv, nnk__index first, nnk__index count) {
    nnk__box box = {first, 0, 0, 0, count, conv->window.h.taps, conv->window.w.taps, conv->inputs, 1, 1};
    return box;
}

/* Cycles to stream packed weights from wherever so many bytes live, beyond what arithmetic hides. */
NNK__PRIVATE float nnk__streaming_cycles(nnk__index bytes) {
    return (float)bytes * (bytes < (1 << 19) ? 0.0f : bytes < (1 << 23) ? 0.03f : 0.06f);
}

/* What a unit costs in calls and bookkeeping, and each load or store of a box. */
#define NNK__UNIT_CYCLES 150.0f
#define NNK__BOX_CYCLES 80.0f

/* ---- Reading a convolution's weights ---------------------------------------------------------------------------- */

/* The box's images are output channels. */
NNK__PRIVATE void nnk__load_filter(const nnk__strip *strip, const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__strip place = *strip;
    nnk__box piece = *box;
    nnk__index channel;
    for (channel = box->n; channel < box->n + box->images; channel += piece.images) {
        if (conv->transposed) {
            piece.n = channel % conv->outputs;
            piece.images = nnk__min(conv->outputs - piece.n, box->n + box->images - channel);
            piece.c = box->c + nnk__first_input(conv, channel);
        }
        place.data = strip->data + (channel - box->n) * strip->image;
        nnk__transfer(conv->step.schedule.words ? NNK__WEIGHT_WORDS : NNK__VALUES, &place, job->data[NNK__W], &conv->w,
                      &piece);
    }
}

/* Whether each output channel's weights fill one stretch of memory, in whatever order. */
NNK__PRIVATE int nnk__has_filter_rows(const nnk__conv *conv) {
    const nnk__view *w = &conv->w;
    const nnk__index span =
        (w->h.size - 1) * nnk__abs(w->h.step) + (w->w.size - 1) * nnk__abs(w->w.step) + (w->c.size - 1) * w->c.step;
    return !conv->transposed && span + 1 == nnk__sum_length(conv) && !nnk__is_blocked(&w->n) && !nnk__is_blocked(&w->c);
}

/* Whether such a stretch of int8 weights is made of words. */
NNK__INLINE int nnk__has_word_order(const nnk__conv *conv) {
    return nnk__taps(conv) == 1 || (conv->w.c.step == 1 && conv->inputs % NNK__WORD_VALUES == 0);
}

/* The lowest offset of a filter's first output channel. */
NNK__INLINE nnk__index nnk__filter_start(const nnk__view *w) {
    return w->origin + (w->h.size - 1) * nnk__min(w->h.step, 0) + (w->w.size - 1) * nnk__min(w->w.step, 0);
}

/* ---- What an int8 layer needs for each output channel ----------------------------------------------------------- */

/* The correction takes back what real zeros add to a sum. With NNK_ROUND_FLOAT the mantissa is a float. */
enum { NNK__CORRECTION, NNK__MANTISSA, NNK__EXPONENT, NNK__CHANNEL_TERMS };

NNK__INLINE int nnk__needs_correction(const nnk__conv *conv, int words) {
    const int32_t zero_point = conv->x.zero_point;
    return words == NNK__WORDS &&
           (nnk__zero_in_word(zero_point, 0) || nnk__zero_in_word(zero_point, NNK__WORD_VALUES - 1));
}

/* What an output channel's sum comes to when all inputs are real zeros. */
NNK__PRIVATE int32_t nnk__sum_of_zeros(const nnk__job *job, nnk__index channel) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int8_t *w = (const int8_t *)job->data[NNK__W];
    const int32_t zero_point = conv->x.zero_point;
    const nnk__index first = conv->transposed ? nnk__first_input(conv, channel) : 0, length = nnk__sum_length(conv);
    const int places_are_alike = nnk__zero_in_word(0, 0) == nnk__zero_in_word(0, NNK__WORD_VALUES - 1);
    nnk__index h, v, i = 0;
    int32_t sum = 0;
    if (nnk__has_filter_rows(conv) && (places_are_alike || nnk__has_word_order(conv))) {
        const nnk__vec zeros = nnk__splat_i32(nnk__word_of_zeros(zero_point));
        nnk__vec sums = nnk__zero();
        w += nnk__filter_start(&conv->w) + channel * conv->w.n.step;
        for (; i + NNK__LANES * NNK__WORD_VALUES <= length; i += NNK__LANES * NNK__WORD_VALUES)
            sums = nnk__dot(nnk__ready_words(zeros), nnk__ready_words(nnk__load_words(w + i)), sums);
        for (; i < length; i++) sum += nnk__zero_in_word(zero_point, i) * w[i];
        return sum + nnk__first_i32(nnk__fold(nnk__add_i32, sums));
    }
    for (h = 0; h < conv->w.h.size; h++)
        for (v = 0; v < conv->w.w.size; v++)
            for (i = 0; i < conv->inputs; i++)
                sum += nnk__zero_in_word(zero_point, i) *
                       w[nnk__offset(&conv->w, conv->transposed ? channel % conv->outputs : channel, h, v, first + i)];
    return sum;
}

/* Writes each term of `count` channels to a row of its own. */
NNK__PRIVATE void nnk__work_out_channels(int32_t *terms, nnk__index row, const nnk__job *job, nnk__index first,
                                         nnk__index count) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__requantization *q = &conv->requantization;
    const int corrects = nnk__needs_correction(conv, conv->step.schedule.words);
    nnk_multiplier m = {0, 0};
    nnk__index i;
    for (i = 0; i < count; i++) {
        if (conv->y.type == NNK_I8 && (!i || q->w.scales || q->w.multipliers)) m = nnk__channel_scaling(q, first + i);
        terms[NNK__CORRECTION * row + i] = corrects ? -nnk__sum_of_zeros(job, first + i) : 0;
        terms[NNK__MANTISSA * row + i] = m.mantissa;
        terms[NNK__EXPONENT * row + i] = m.mantissa ? m.exponent : -1; /* a dead channel is a fraction too */
    }
}

/* They follow a kernel's own packed weights, if they are packed at all. */
NNK__INLINE int32_t *nnk__packed_channels(const nnk__job *job) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    if (!nnk__is_integer(conv) || !conv->step.schedule.packed) return NULL;
    return (int32_t *)(void *)((char *)job->packed + conv->step.schedule.packed - conv->y.c.size * NNK__CHANNEL_BYTES);
}

/* Every packer calls this, and each of its units takes a share. */
NNK__PRIVATE void nnk__pack_channels(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__index channels = nnk__conv_of(job->step)->y.c.size,
                     share = nnk__divide_up(channels, job->step->schedule.pack_units);
    int32_t *terms = nnk__packed_channels(job);
    first *= share, end = nnk__min(end * share, channels);
    if (terms && first < end) nnk__work_out_channels(terms + first, channels, job, first, end - first);
}

/* ---- Weights in panels: [group][panel][h][w][input][the panel's outputs, padded with zeros] ---------------------- */

NNK__PRIVATE void nnk__pack_panel(float *to, nnk__index width, const nnk__job *job, const nnk__box *box) {
    const nnk__index tap = nnk__depth_of(nnk__conv_of(job->step), box) * width;
    const nnk__strip panel = {to, 1, box->columns * tap, tap, width};
    nnk__index i;
    if (box->images < width) nnk__clear(to, box->rows * panel.row);
    nnk__load_filter(&panel, job, box);
    if (!NNK__READIES_WORDS || !job->step->schedule.words) return;
    for (i = 0; i < box->rows * panel.row; i += NNK__LANES) nnk__store(to + i, nnk__ready_words(nnk__load(to + i)));
}

NNK__INLINE nnk__index nnk__panel_width(const nnk__blocks *blocks) { return blocks->vectors * NNK__LANES; }

NNK__INLINE nnk__index nnk__panels_per_group(const nnk__conv *conv, const nnk__blocks *blocks) {
    return nnk__divide_up(conv->outputs, nnk__panel_width(blocks));
}

/* The number of the panel that starts at an output channel. */
NNK__PRIVATE nnk__index nnk__panel_of(const nnk__conv *conv, nnk__index channel) {
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    if (!channel) return 0;
    return channel / conv->outputs * nnk__panels_per_group(conv, blocks) +
           channel % conv->outputs / nnk__panel_width(blocks);
}

NNK__PRIVATE nnk__box nnk__panel_box(const nnk__conv *conv, nnk__index panel) {
    nnk__index count, width = nnk__panel_width(&conv->step.schedule.blocks);
    nnk__index first = nnk__take_block(&panel, conv->outputs, width, &count);
    return nnk__filter_box(conv, panel * conv->outputs + first, count);
}

NNK__PRIVATE void nnk__pack_panels(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__index width = nnk__panel_width(&conv->step.schedule.blocks);
    nnk__pack_channels(job, first, end);
    for (; conv->step.schedule.repacks && first < end; first++) {
        nnk__box box = nnk__panel_box(conv, first);
        nnk__pack_panel((float *)job->packed + first * nnk__taps(conv) * nnk__depth_of(conv, &box) * width, width, job,
                        &box);
    }
}

/* Asks for panels of `depth` rows. */
NNK__PRIVATE void nnk__schedule_panels(const nnk__conv *conv, nnk__schedule *schedule, nnk__index depth) {
    schedule->packs = NNK__BIT(NNK__W);
    schedule->pack_units = conv->groups * nnk__panels_per_group(conv, &schedule->blocks);
    schedule->packed =
        nnk__floats(nnk__times(nnk__times(schedule->pack_units, depth), nnk__panel_width(&schedule->blocks)));
    schedule->pack_cycles = 0.12f * (float)schedule->packed + 100 * (float)schedule->pack_units;
}

/* ---- Scaling integers as TFLite does, a vector at a time -------------------------------------------------------- */

/* A multiplier in each lane. One of at least 1/2 has no rounding shift: its product is doubled, and shifted by 1. */
typedef struct nnk__multipliers {
    nnk__vec mantissa, right_less_one;
    nnk__vec left, doubling, bound;
    int any_large;
} nnk__multipliers;

NNK__INLINE nnk__multipliers nnk__multipliers_of(nnk__vec mantissa, nnk__vec exponent) {
    const nnk__vec zero = nnk__splat_i32(0);
    nnk__multipliers m;
    m.mantissa = mantissa;
    m.right_less_one = nnk__max_i32(nnk__sub_i32(nnk__splat_i32(-1), exponent), zero);
    /* Past these bounds on the shift and the value, every result saturates a byte anyway. */
    m.left = nnk__clamp_i32(exponent, zero, nnk__splat_i32(12));
    m.doubling = nnk__if_less_i32(exponent, zero, zero, nnk__splat_i32(1));
    m.bound = nnk__shift_right_by(nnk__splat_i32(INT32_MAX), nnk__add_i32(m.left, m.doubling));
    m.any_large = nnk__any_negative(nnk__sub_i32(zero, m.doubling));
    return m;
}

NNK__INLINE nnk__multipliers nnk__splat_multiplier(nnk_multiplier m) {
    return nnk__multipliers_of(nnk__splat_i32(m.mantissa), nnk__splat_i32(m.exponent));
}

/* Scales n vectors in place. `any_large` is at least that of the multipliers, and best a constant. */
NNK__INLINE void nnk__scale_fixed_lanes(nnk__vec *v, int n, const nnk__multipliers *m, int any_large) {
    const nnk__vec lowest = nnk__sub_i32(nnk__splat_i32(-1), m->bound);
    int i;
    if (!any_large) {
        NNK__EACH(i, n) v[i] = nnk__times_fraction(v[i], m->mantissa, m->right_less_one, 0);
        return;
    }
    NNK__EACH(i, n) v[i] = nnk__shift_left_by(nnk__clamp_i32(v[i], lowest, m->bound), m->left);
    NNK__EACH(i, n) v[i] = nnk__shift_left_by(nnk__high_product(v[i], m->mantissa), m->doubling);
    NNK__EACH(i, n) v[i] = nnk__rounding_shift(v[i], m->right_less_one);
}

/* The integer nearest to a float below 2^22, with ties to even. Adding 1.5 * 2^23 leaves it in the low bits. */
NNK__INLINE nnk__vec nnk__round_to_even(nnk__vec v) {
    return nnk__sub_i32(nnk__add(nnk__opaque(v), nnk__splat(12582912.0f)), nnk__splat_i32(0x4b400000));
}

/* The same with ties away from zero. The float just below 1/2 keeps the sum from rounding up too early. */
NNK__INLINE nnk__vec nnk__round_away(nnk__vec v) {
    return nnk__to_i32(nnk__add(nnk__opaque(v), nnk__or(nnk__splat(0.49999997f), nnk__sign_bit(v))));
}

/* The codes that a result may take, counted from its zero point. */
typedef struct nnk__codes {
    nnk__vec low, high, zero_point;
} nnk__codes;

NNK__INLINE nnk__codes nnk__codes_of(int32_t low, int32_t high, int32_t zero_point) {
    nnk__codes codes = {nnk__splat_i32(low - zero_point), nnk__splat_i32(high - zero_point),
                        nnk__splat_i32(zero_point)};
    return codes;
}

NNK__INLINE nnk__vec nnk__to_code(nnk__vec v, const nnk__codes *codes) {
    return nnk__add_i32(nnk__clamp_i32(v, codes->low, codes->high), codes->zero_point);
}

/* ---- From an int8 convolution's sums to its results -------------------------------------------------------------
 *
 * Sums are taken four vectors at a time, whose lanes belong to the same channels, so that their terms stay in
 * registers. Codes go straight to a y that is arranged like the strip. Anything else replaces the sums, for the storer.
 */

typedef struct nnk__channel_terms {
    nnk__vec start, mantissa, exponent;
} nnk__channel_terms;

/* The terms of `count` channels, one in each lane, or for a count of 0 those of one in all lanes. */
NNK__INLINE nnk__channel_terms nnk__load_terms(const int32_t *terms, nnk__index row, const int32_t *bias,
                                               nnk__index count) {
    const int32_t *const rows[] = {terms + NNK__CORRECTION * row, terms + NNK__MANTISSA * row,
                                   terms + NNK__EXPONENT * row, bias};
    nnk__vec lanes[4];
    nnk__channel_terms loaded;
    int i;
    NNK__EACH(i, 4)
        lanes[i] = i == 3 && !bias ? nnk__zero()
                   : count         ? nnk__load_some(NNK_I32, rows[i], 1, count)
                                   : nnk__splat_i32(*rows[i]);
    loaded.start = nnk__add_i32(lanes[0], lanes[3]), loaded.mantissa = lanes[1], loaded.exponent = lanes[2];
    if (count && count < NNK__LANES) loaded.exponent = nnk__keep_first(loaded.exponent, count, nnk__splat_i32(-1));
    return loaded;
}

typedef enum nnk__scaling_kind {
    NNK__UNSCALED,
    NNK__BY_FLOAT,
    NNK__BY_ANY_FIXED,
    NNK__BY_FRACTION,
    NNK__BY_FRACTION_RECTIFIED /* no code lies below the zero point */
} nnk__scaling_kind;

NNK__INLINE void nnk__scale_sums(nnk__scaling_kind kind, nnk__vec *v, int n, const nnk__channel_terms *t) {
    const nnk__vec bound = nnk__splat(1024), negative_bound = nnk__splat(-1024);
    int i;
    NNK__EACH(i, n) v[i] = nnk__add_i32(v[i], t->start);
    if (kind == NNK__BY_FLOAT) {
        NNK__EACH(i, n)
            v[i] = nnk__round_to_even(nnk__clamp(nnk__mul(nnk__to_float(v[i]), t->mantissa), negative_bound, bound));
    } else if (kind == NNK__BY_ANY_FIXED) {
        const nnk__multipliers m = nnk__multipliers_of(t->mantissa, t->exponent);
        nnk__scale_fixed_lanes(v, n, &m, 1);
    } else if (kind != NNK__UNSCALED) {
        NNK__EACH(i, n)
            v[i] = nnk__times_fraction(v[i], t->mantissa, nnk__sub_i32(nnk__splat_i32(-1), t->exponent),
                                       kind == NNK__BY_FRACTION_RECTIFIED);
    }
}

/* The cheapest kind that suits channels with these exponents. */
NNK__PRIVATE nnk__scaling_kind nnk__scaling_for(const nnk__conv *conv, const int32_t *exponents, nnk__index count) {
    nnk__vec signs = nnk__splat_i32(-1);
    nnk__index i;
    if (conv->y.type != NNK_I8) return NNK__UNSCALED;
    if (conv->requantization.rounding == NNK_ROUND_FLOAT) return NNK__BY_FLOAT;
    for (i = 0; i + NNK__LANES <= count; i += NNK__LANES) signs = nnk__and(signs, nnk__load_as(NNK_I32, exponents + i));
    for (; i < count; i++) signs = nnk__and(signs, nnk__splat_i32(exponents[i]));
    if (nnk__any_negative(nnk__sub_i32(nnk__splat_i32(-1), signs))) return NNK__BY_ANY_FIXED;
    return conv->requantization.low >= conv->y.zero_point ? NNK__BY_FRACTION_RECTIFIED : NNK__BY_FRACTION;
}

/* ---- Straight into y -------------------------------------------------------------------------------------------- */

/* Lines of pixels, with at least four vectors for each channel. */
typedef struct nnk__code_lines {
    nnk__strip sums, y; /* a row is a line; y gives only steps */
    int8_t *codes;
    nnk__index lines, pixels, channels;
    const int32_t *terms, *bias;
    int planar;
} nnk__code_lines;

NNK__INLINE uintptr_t nnk__store_short_quarters(nnk__stepper y, nnk__vec codes, nnk__index lanes) {
    float bytes[2 * NNK__LANES];
    int i;
    nnk__store(bytes, codes);
    NNK__EACH(i, 4) nnk__store_first_bytes((void *)y.at, bytes + i * NNK__LANES / 4, lanes), nnk__skip(&y);
    return y.at;
}

/* `groups` times four vectors, which lie `across` the channels of a pixel, or else belong to the same channels. */
NNK__INLINE void nnk__write_groups(nnk__scaling_kind kind, int across, const nnk__channel_terms *terms,
                                   const int32_t *bounds, nnk__stepper sums, nnk__stepper y, nnk__index groups,
                                   nnk__index lanes) {
    do {
        nnk__vec v[4], codes;
        int i;
        if (across) nnk__read(&sums, v, 4);
        NNK__EACH(i, 4) {
            if (!across) nnk__read(&sums, v + i, 1);
            if (across) nnk__scale_sums(kind, v + i, 1, terms + i);
        }
        if (!across) nnk__scale_sums(kind, v, 4, terms);
        codes = nnk__pack_codes(v, bounds[0], bounds[1], bounds[2]);
        if (across) nnk__memcpy((void *)y.at, &codes, sizeof codes), nnk__skip(&y);
        if (!across)
            y.at = lanes < NNK__LANES ? nnk__store_short_quarters(y, codes, lanes)
                                      : nnk__store_quarters(y.at, y.step, codes);
    } while (--groups);
}

/* The last channels, and the last group of each line, overlap those before. */
NNK__INLINE void nnk__write_codes_with(nnk__scaling_kind kind, int across, const nnk__conv *conv,
                                       const nnk__code_lines *given) {
    const nnk__code_lines l = *given;
    const int32_t bounds[] = {conv->requantization.low, conv->requantization.high, conv->y.zero_point};
    const nnk__index width = across     ? 4 * NNK__LANES
                             : l.planar ? 1
                                        : nnk__min(l.channels, NNK__LANES),
                     last = l.channels - width, row = conv->y.c.size;
    const nnk__index vector = !across && l.planar ? NNK__LANES : 1, group = across ? 1 : 4 * vector; /* in pixels */
    const nnk__index groups = l.pixels / group;
    nnk__index c, line, pixel;
    int i;
    for (c = 0;; c = nnk__min(c + width, last)) {
        nnk__channel_terms terms[4];
        NNK__EACH(i, 1 + 3 * across)
            terms[i] = nnk__load_terms(l.terms + c + i * NNK__LANES, row, l.bias ? l.bias + c + i * NNK__LANES : NULL,
                                       vector > 1 ? 0
                                       : across   ? NNK__LANES
                                                  : width);
        for (line = 0; line < l.lines; line++) {
            for (pixel = 0;; pixel = l.pixels - group) {
                const nnk__stepper y = {(uintptr_t)(l.codes + c * l.y.channel + line * l.y.row + pixel * l.y.column),
                                        (uintptr_t)(l.y.column * vector)};
                nnk__write_groups(kind, across, terms, bounds,
                                  nnk__stepper_at(l.sums.data,
                                                  c * l.sums.channel + line * l.sums.row + pixel * l.sums.column,
                                                  l.sums.column * vector),
                                  y, pixel ? 1 : groups, vector > 1 ? NNK__LANES : width);
                if (pixel || groups * group == l.pixels) break;
            }
        }
        if (c == last) return;
    }
}

NNK__INLINE void nnk__write_codes_by(nnk__scaling_kind kind, const nnk__conv *conv, const nnk__code_lines *l) {
    if (NNK__REQUANTIZES_ACROSS && !l->planar && l->channels >= 4 * NNK__LANES)
        nnk__write_codes_with(kind, 1, conv, l);
    else
        nnk__write_codes_with(kind, 0, conv, l);
}

NNK__OUTLINED void nnk__write_codes(nnk__scaling_kind kind, const nnk__conv *conv, const nnk__code_lines *l) {
    if (kind == NNK__BY_FLOAT) nnk__write_codes_by(NNK__BY_FLOAT, conv, l);
    if (kind == NNK__BY_FRACTION) nnk__write_codes_by(NNK__BY_FRACTION, conv, l);
    if (kind == NNK__BY_FRACTION_RECTIFIED) nnk__write_codes_by(NNK__BY_FRACTION_RECTIFIED, conv, l);
}

/* Returns 0, having done nothing, unless the box suits. */
NNK__PRIVATE int nnk__requantize_into_y(const nnk__job *job, const nnk__strip *strip, const nnk__box *box,
                                        nnk__arrangement arrangement) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int32_t *packed = nnk__packed_channels(job), *bias = (const int32_t *)job->data[NNK__BIAS];
    nnk__code_lines l;
    nnk__scaling_kind kind;
    nnk__index image, images = box->images;
    if (conv->y.type != NNK_I8 || !packed || !nnk__is_arranged(&conv->y, box->c, box->c + box->channels, arrangement))
        return 0;
    l.sums = *strip, l.y = nnk__steps_within(&conv->y, box);
    l.lines = box->rows, l.pixels = box->columns, l.channels = box->channels;
    l.planar = arrangement == NNK__PLANAR;
    if (nnk__has_even_pixels(strip, box) && nnk__has_even_pixels(&l.y, box) && (!l.planar || box->columns > 1)) {
        l.sums.column = nnk__pixel_step(strip, box), l.y.column = nnk__pixel_step(&l.y, box);
        l.pixels = nnk__pixels(box), l.lines = images = 1;
    }
    if (l.planar ? l.pixels < 4 * NNK__LANES : l.pixels < 4) return 0;
    l.terms = packed + box->c, l.bias = bias ? bias + box->c : NULL;
    kind = nnk__scaling_for(conv, l.terms + NNK__EXPONENT * conv->y.c.size, box->channels);
    if (kind == NNK__BY_ANY_FIXED) return 0;
    for (image = 0; image < images; image++) {
        l.sums.data = strip->data + image * strip->image;
        l.codes = (int8_t *)job->data[NNK__Y] + nnk__offset(&conv->y, box->n + image, box->h, box->w, box->c);
        nnk__write_codes(kind, conv, &l);
    }
    return 1;
}

/* ---- In place --------------------------------------------------------------------------------------------------- */

/* `count` vectors of `lanes` sums. */
typedef struct nnk__sum_run {
    float *sums;
    nnk__index count, lanes, step;
    nnk__scaling_kind kind;
    nnk__channel_terms terms;
} nnk__sum_run;

NNK__INLINE void nnk__finish_vectors(const nnk__sum_run *run, const nnk__codes *codes, int n, nnk__index first,
                                     nnk__index lanes) {
    nnk__vec v[4];
    int i;
    NNK__EACH(i, n) v[i] = nnk__load_up_to(run->sums + (first + i) * run->step, lanes);
    nnk__scale_sums(run->kind, v, n, &run->terms);
    if (run->kind != NNK__UNSCALED)
        NNK__EACH(i, n) v[i] = nnk__to_code(v[i], codes);
    NNK__EACH(i, n) nnk__store_up_to(run->sums + (first + i) * run->step, v[i], lanes);
}

NNK__OUTLINED void nnk__finish_sums(const nnk__conv *conv, const nnk__sum_run *given) {
    const nnk__sum_run run = *given;
    const nnk__codes codes = nnk__codes_of(conv->requantization.low, conv->requantization.high, conv->y.zero_point);
    nnk__index i = 0;
    for (; run.lanes >= NNK__LANES && i + 4 <= run.count; i += 4) nnk__finish_vectors(&run, &codes, 4, i, NNK__LANES);
    for (; i < run.count; i++) nnk__finish_vectors(&run, &codes, 1, i, run.lanes);
}

/* `count` is as for nnk__load_terms(). */
NNK__PRIVATE void nnk__take_channels(nnk__sum_run *run, const nnk__job *job, nnk__index first, nnk__index count) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int32_t *packed = nnk__packed_channels(job), *bias = (const int32_t *)job->data[NNK__BIAS];
    const nnk__index row = packed ? conv->y.c.size : NNK__LANES;
    int32_t own[NNK__CHANNEL_TERMS * NNK__LANES];
    const int32_t *terms = packed ? packed + first : own;
    if (!packed) nnk__work_out_channels(own, row, job, first, nnk__max(count, 1));
    run->kind = nnk__scaling_for(conv, terms + NNK__EXPONENT * row, nnk__max(count, 1));
    run->terms = nnk__load_terms(terms, row, bias ? bias + first : NULL, count);
}

/* Finishes `pixels` pixels that lie evenly in the strip. */
NNK__PRIVATE void nnk__finish_line(const nnk__conv *conv, nnk__sum_run *run, nnk__index pixels,
                                   nnk__arrangement arrangement) {
    run->count = pixels;
    if (arrangement == NNK__PLANAR) {
        run->count = pixels / NNK__LANES, run->lanes = run->step = NNK__LANES;
        nnk__finish_sums(conv, run);
        run->sums += run->count * NNK__LANES;
        run->lanes = pixels % NNK__LANES, run->count = 1;
    }
    if (run->lanes) nnk__finish_sums(conv, run);
}

/* Returns whether the results are in y. */
NNK__PRIVATE int nnk__finish_integers(const nnk__job *job, const nnk__strip *strip, const nnk__box *box,
                                      nnk__arrangement arrangement, int in_place) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int planar = arrangement == NNK__PLANAR, words = conv->step.schedule.words;
    nnk__box lines = *box;
    nnk__sum_run run;
    nnk__index c, image, row;
    if (conv->y.type != NNK_I8 && !job->data[NNK__BIAS] && !nnk__needs_correction(conv, words)) return in_place;
    if (nnk__requantize_into_y(job, strip, box, arrangement)) return 1;

    if (nnk__has_even_pixels(strip, box) && (!planar || box->columns > 1))
        lines.columns = nnk__pixels(box), lines.rows = lines.images = 1;
    if (planar && !in_place) /* gaps and all */
        lines.columns = nnk__whole_vectors((box->rows - 1) * strip->row + box->columns), lines.rows = 1;
    for (c = 0; c < box->channels; c += planar ? 1 : NNK__LANES) {
        nnk__take_channels(&run, job, box->c + c, planar ? 0 : nnk__min(box->channels - c, NNK__LANES));
        for (image = 0; image < lines.images; image++) {
            for (row = 0; row < lines.rows; row++) {
                run.sums = strip->data + image * strip->image + row * strip->row + c * strip->channel;
                run.lanes = in_place ? box->channels - c : NNK__LANES;
                run.step = nnk__pixel_step(strip, box);
                nnk__finish_line(conv, &run, lines.columns, arrangement);
            }
        }
    }
    return in_place;
}

/* ---- From a convolution's sums to y -----------------------------------------------------------------------------
 *
 * A kernel adds an f32 bias and clamps in registers. Any other bias or activation, and all that follows an integer
 * sum, takes a pass over the strip while that is in cache.
 */

NNK__INLINE int nnk__finishes_in_registers(const nnk__job *job) {
    return !nnk__is_integer(nnk__conv_of(job->step)) && job->step->operands[NNK__BIAS].type != NNK_F16;
}

/* The bias and the clamp that are the kernel's to apply, or null. */
NNK__INLINE const float *nnk__bias_from(const nnk__job *job, nnk__index channel) {
    return job->data[NNK__BIAS] && nnk__finishes_in_registers(job) ? (const float *)job->data[NNK__BIAS] + channel
                                                                   : NULL;
}

NNK__INLINE const nnk__activation *nnk__conv_clamp(const nnk__job *job) {
    return nnk__finishes_in_registers(job) ? nnk__fused_clamp(&nnk__conv_of(job->step)->activation) : NULL;
}

/* That bias for a box's channels, with zeros up to `floats`. */
NNK__PRIVATE void nnk__copy_bias(float *to, nnk__index floats, const nnk__job *job, const nnk__box *box) {
    const float *bias = nnk__bias_from(job, box->c);
    nnk__index i;
    for (i = 0; i < floats; i += NNK__LANES)
        nnk__store(to + i, bias && i < box->channels ? nnk__load_up_to(bias + i, box->channels - i) : nnk__zero());
}

/* Whether kernels can write blocks of `channels` straight into y. */
NNK__PRIVATE int nnk__writes_in_place(const nnk__conv *conv, nnk__index channels, nnk__arrangement arrangement) {
    if (nnk__is_blocked(&conv->y.c) && (NNK__BLOCK % channels || conv->outputs % channels)) return 0;
    return nnk__lies_as_strip(&conv->y, 0, channels, arrangement);
}

/* The same for a matrix product, whose rows of C must be evenly spaced. Blocks come from nnk__block_pixels(). */
NNK__PRIVATE int nnk__multiplies_in_place(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__view *y = &conv->y;
    nnk__box box = {0, 0, 0, 0, blocks->images, blocks->rows, blocks->columns, blocks->channels, 1, 1};
    nnk__strip steps = {NULL, y->n.step, y->h.step, y->w.step, 1};
    return nnk__writes_in_place(conv, blocks->channels, NNK__INTERLEAVED) && nnk__has_even_pixels(&steps, &box);
}

/* A strip that is not `in_place`, in y, has room for whole vectors: in each pixel, or after each plane. */
NNK__PRIVATE void nnk__finish_outputs(const nnk__job *job, const nnk__strip *strip, const nnk__box *box,
                                      nnk__arrangement arrangement, int in_place) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    if (nnk__is_integer(conv))
        in_place = nnk__finish_integers(job, strip, box, arrangement, in_place);
    else if (!nnk__finishes_in_registers(job) || conv->activation.kind > NNK_CLAMP)
        nnk__activate_strip(job, &conv->activation, !nnk__finishes_in_registers(job), strip, box, arrangement);
    if (!in_place) nnk__store_box(strip, job->data[NNK__Y], &conv->y, box);
}

/* Cycles to move a unit's results from a strip to y. Requantising often does that on the way. */
NNK__PRIVATE float nnk__storing_cycles(const nnk__conv *conv, const nnk__blocks *blocks, nnk__arrangement arrangement) {
    const nnk__index pixels = nnk__block_pixel_count(blocks),
                     run = arrangement == NNK__PLANAR ? blocks->columns : pixels;
    const int is_wide = run >= (arrangement == NNK__PLANAR ? 4 * NNK__LANES : 4);
    if (conv->y.type == NNK_I8 && is_wide && nnk__is_arranged(&conv->y, 0, blocks->channels, arrangement)) return 0;
    return NNK__BOX_CYCLES +
           (float)(pixels * blocks->channels) * (nnk__move_cycles(&conv->y, arrangement, blocks->channels, run) +
                                                 (conv->y.type == NNK_I8 ? 4.0f / NNK__LANES : 0));
}

/* Ends every kernel's plan, with what the outputs add to it. */
NNK__PRIVATE int nnk__schedule_outputs(const nnk__conv *conv, const nnk__budget *budget, nnk__schedule *schedule,
                                       nnk__arrangement arrangement) {
    const nnk__index channels = conv->y.c.size,
                     lanes = arrangement == NNK__PLANAR ? conv->y.w.size : schedule->blocks.channels;
    const int corrects = nnk__needs_correction(conv, schedule->words);
    float channel_cycles;
    schedule->repacks = schedule->packed != 0;
    if (!nnk__is_integer(conv)) return 1;
    channel_cycles = (float)channels * (40 + (corrects ? (float)nnk__sum_length(conv) / NNK__LANES / 2 : 0));
    schedule->cycles += nnk__output_pixels(conv) * (float)channels * (conv->y.type == NNK_I8 ? 4.0f : 1.0f) /
                        (float)nnk__min(lanes, NNK__LANES);
    if (!budget->may_keep_channels || nnk__uses_channels_once(conv, budget)) {
        schedule->cycles +=
            channel_cycles * (float)schedule->units / (float)nnk__divide_up(channels, schedule->blocks.channels);
        return 1;
    }
    if (corrects) schedule->packs |= NNK__BIT(NNK__W);
    schedule->packed = nnk__plus(schedule->packed, nnk__times(channels, NNK__CHANNEL_BYTES));
    schedule->pack_units = nnk__max(schedule->pack_units, 1);
    schedule->pack_cycles += channel_cycles;
    return 1;
}

/* ---- Direct int8 convolution on channels that fill no whole words -----------------------------------------------
 *
 * An RGB image would leave a quarter of each word empty, and a grey one three. So the strip keeps x's values end to
 * end, and the words of a window's row run on across its taps, from wherever that row starts. What the last word reads
 * beyond the row meets zero weights.
 */

/* A value must be stored alike in every place of a word, and words are read from unaligned addresses. */
#define NNK__JOINS_TAPS                                                                                                \
    (NNK__WITH_I8 && !NNK__MICROCONTROLLER && !NNK__STRICT_ALIGNMENT &&                                                \
     (NNK__WORD_FLIPS & 0xff) == NNK__WORD_FLIPS >> 24)

NNK__INLINE int nnk__can_join_taps(const nnk__conv *conv) {
    return NNK__JOINS_TAPS && conv->inputs % NNK__WORD_VALUES && conv->groups == 1 && !conv->transposed &&
           conv->window.w.dilation == 1 && (conv->x.c.step == 1 || conv->inputs == 1) && conv->x.w.step == conv->inputs;
}

/* The steps of the sum that one row of taps takes. */
NNK__INLINE nnk__index nnk__row_depth(const nnk__conv *conv, int words, int joins_taps) {
    return joins_taps ? nnk__word_count(conv->window.w.taps * conv->inputs)
                      : conv->window.w.taps * nnk__tap_depth(conv, words);
}

#define NNK__VALUE_BYTES (4 / NNK__WORD_VALUES)
#define NNK__VECTOR_VALUES (NNK__LANES * NNK__WORD_VALUES)

/* Both of these may write up to a vector further. */
NNK__INLINE void nnk__fill_values(char *to, nnk__index count, nnk__vec words) {
    for (; count > 0; count -= NNK__VECTOR_VALUES, to += sizeof words) nnk__memcpy(to, &words, sizeof words);
}

NNK__INLINE void nnk__copy_values(char *to, const int8_t *from, nnk__index count, nnk__vec key) {
    float lengthened[NNK__LANES];
    nnk__index at;
    if (count < NNK__VECTOR_VALUES) {
        nnk__store(lengthened, nnk__load_bytes(from, count));
        from = (const int8_t *)lengthened, count = NNK__VECTOR_VALUES;
    }
    for (at = 0; at < count; at += NNK__VECTOR_VALUES) {
        const nnk__index first = nnk__min(at, count - NNK__VECTOR_VALUES);
        const nnk__vec words = nnk__apply_key(nnk__load_words(from + first), key);
        nnk__memcpy(to + first * NNK__VALUE_BYTES, &words, sizeof words);
    }
}

/* The strip's steps count values. */
NNK__PRIVATE nnk__strip nnk__load_joined(float *spare, const nnk__job *job, const nnk__box *box) {
    const nnk__view *x = &nnk__conv_of(job->step)->x;
    const nnk__strip strip = nnk__interleaved(spare, box, box->channels);
    const nnk__range columns = nnk__inside(box->w, 1, box->columns, x->w.size);
    const nnk__vec key = nnk__splat_i32(nnk__input_key(x->zero_point)),
                   zeros = nnk__splat_i32(nnk__word_of_zeros(x->zero_point));
    char *to = (char *)spare;
    nnk__index row, done;
    for (row = box->h; row < box->h + box->rows; row++, to += strip.row * NNK__VALUE_BYTES) {
        done = 0;
        if (row >= 0 && row < x->h.size && columns.first < columns.end) {
            done = columns.end * strip.column;
            nnk__fill_values(to, columns.first * strip.column, zeros);
            nnk__copy_values(to + columns.first * strip.column * NNK__VALUE_BYTES,
                             (const int8_t *)job->data[NNK__X] + nnk__offset(x, box->n, row, box->w + columns.first, 0),
                             (columns.end - columns.first) * strip.column, key);
        }
        nnk__fill_values(to + done * NNK__VALUE_BYTES, strip.row - done + NNK__WORD_VALUES, zeros);
    }
    return strip;
}

/* Writes one output's weights to a cleared panel. */
NNK__PRIVATE void nnk__pack_joined_output(float *panel, const nnk__job *job, nnk__index output) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index width = nnk__panel_width(&conv->step.schedule.blocks);
    nnk__index row, column, c;
    for (row = 0; row < conv->w.h.size; row++) {
        uint32_t word = 0;
        int place = 0;
        for (column = 0; column < conv->w.w.size; column++) {
            const int8_t *from = (const int8_t *)job->data[NNK__W] + nnk__offset(&conv->w, output, row, column, 0);
            for (c = 0; c < conv->inputs; c++) {
                word |= ((uint32_t)from[nnk__along(&conv->w.c, c)] & ((1u << NNK__WORD_BITS) - 1))
                        << nnk__get_value_shift(place);
                nnk__memcpy(panel, &word, sizeof word);
                if (++place == NNK__WORD_VALUES) panel += width, word = 0, place = 0;
            }
        }
        if (place) panel += width;
    }
}

NNK__PRIVATE void nnk__pack_joined(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index floats =
        conv->w.h.size * nnk__row_depth(conv, NNK__WORDS, 1) * nnk__panel_width(&conv->step.schedule.blocks);
    nnk__index i;
    nnk__pack_channels(job, first, end);
    for (; first < end; first++) {
        const nnk__box box = nnk__panel_box(conv, first);
        float *panel = (float *)job->packed + first * floats;
        nnk__clear(panel, floats);
        for (i = 0; i < box.images; i++) nnk__pack_joined_output(panel + i, job, box.n + i);
    }
}

/* ---- Direct convolution -----------------------------------------------------------------------------------------
 *
 * A unit loads the padded, interleaved strip that its pixels read. There each row of a window is one contiguous run,
 * so tiles multiply straight from the strip, with output channels in the lanes.
 */

/* Completes and runs a product whose rows are the windows of `box` in the strip x, `rows_apart` rows of it from one
 * line to the next. `p` comes with its words, batches, runs, B, C, bias and clamp. A dilated row of taps is no single
 * run, so each of its taps is added in turn. */
NNK__PRIVATE void nnk__multiply_windows(nnk__product *p, const nnk__conv *conv, const nnk__strip *x,
                                        const nnk__box *box, nnk__index rows_apart) {
    const nnk__sweep *across = &conv->window.w;
    const nnk__index tap_depth = nnk__tap_depth(conv, p->words);
    const int joins_taps = NNK__JOINS_TAPS && conv->step.schedule.blocks.joins_taps;
    const nnk__index taps_per_run = joins_taps || x->column * across->dilation == tap_depth ? across->taps : 1;
    const nnk__activation *clamp = p->clamp;
    nnk__index tap;
    p->rows = nnk__pixels(box);
    p->depth = joins_taps ? nnk__row_depth(conv, p->words, 1) : taps_per_run * tap_depth;
    p->a.shift = joins_taps ? NNK__WORD_VALUES / 2 : 0;
    p->vectors = conv->step.schedule.blocks.vectors;
    p->a.row = box->columns > 1 ? x->column * across->stride : 0;
    p->a.rows_per_line = box->columns;
    p->a.line = box->rows > 1 ? x->row * rows_apart : 0;
    p->b.step = p->vectors * NNK__LANES;
    for (tap = 0; tap < across->taps; tap += taps_per_run) {
        if (tap) p->b.data += p->depth * p->b.step, p->bias = NULL, p->adds = 1;
        p->a.data = x->data + tap * across->dilation * x->column;
        p->clamp = tap + taps_per_run == across->taps ? clamp : NULL;
        nnk__multiply(p);
    }
}

/* All of a unit's product but A. A row of taps takes `depth` steps of the sum. */
NNK__PRIVATE nnk__product nnk__direct_product(const nnk__job *job, const nnk__box *box, const nnk__strip *y,
                                              nnk__index depth) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__product p = NNK_ZEROED;
    p.words = conv->step.schedule.words;
    p.batches = 1;
    p.columns = box->channels;
    p.runs = conv->window.h.taps;
    p.b.run = depth * nnk__panel_width(&conv->step.schedule.blocks);
    p.b.panel = p.runs * p.b.run;
    p.b.data = (const float *)job->packed + nnk__panel_of(conv, box->c) * p.b.panel;
    p.b.is_distant = nnk__has_distant_weights(job->step);
    p.c.data = y->data, p.c.row = nnk__pixel_step(y, box);
    p.bias = nnk__bias_from(job, box->c);
    p.clamp = nnk__conv_clamp(job);
    return p;
}

NNK__PRIVATE void nnk__run_direct(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const int in_place = nnk__multiplies_in_place(conv, blocks), joins_taps = NNK__JOINS_TAPS && blocks->joins_taps;
    float *sums = (float *)job->scratch,
          *spare = sums + (in_place ? 0 : blocks->rows * blocks->columns * nnk__whole_vectors(blocks->channels));
    nnk__lookahead ahead;
    nnk__strip x = NNK_ZEROED;
    nnk__index unit;
    for (unit = first; unit < end; unit++) {
        const nnk__box box = nnk__conv_unit(conv, unit), inputs = nnk__conv_inputs(conv, &box);
        const nnk__strip y = in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, &box)
                                      : nnk__interleaved(sums, &box, nnk__whole_vectors(box.channels));
        nnk__product p =
            nnk__direct_product(job, &box, &y, nnk__row_depth(conv, conv->step.schedule.words, joins_taps));
        if (unit == first || nnk__starts_group(conv, &box))
            x = joins_taps ? nnk__load_joined(spare, job, &inputs) : nnk__fetch_inputs(spare, job, &inputs);
        p.ahead = nnk__expect_unit(&ahead, job, &box, unit);
        p.a.run = x.row * conv->window.h.dilation;
        nnk__multiply_windows(&p, conv, &x, &box, conv->window.h.stride);
        nnk__finish_outputs(job, &y, &box, NNK__INTERLEAVED, in_place);
    }
}

NNK__PRIVATE void nnk__pack_direct(const nnk__job *job, nnk__index first, nnk__index end) {
    (NNK__JOINS_TAPS && job->step->schedule.blocks.joins_taps ? nnk__pack_joined : nnk__pack_panels)(job, first, end);
}

NNK__PRIVATE int nnk__plan_direct(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const int words = schedule->words = nnk__is_integer(conv);
    const nnk__index tap_depth = nnk__tap_depth(conv, words);
    const int joins_taps = schedule->blocks.joins_taps = (unsigned char)(words && nnk__can_join_taps(conv));
    const nnk__index depth = conv->window.h.taps * nnk__row_depth(conv, words, joins_taps);
    const nnk__index passes = conv->window.w.dilation > 1 ? conv->window.w.taps : 1;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels, strip;
    float unit;
    if (!budget->may_repack || 2 * (depth / NNK__SUM_BLOCK) + conv->window.w.taps > NNK__MAX_SUM_BLOCKS) return 0;

    /* Enough pixels to be worth a pass over the weights, and few enough that their sums stay in cache. */
    nnk__block_pixels(blocks, &conv->y, nnk__limit(NNK__STRIP_FLOATS / nnk__max(tap_depth, conv->outputs), 224, 1024),
                      24);
    blocks->images = 1;
    pixels = blocks->rows * blocks->columns;
    blocks->vectors = nnk__best_vectors(words, pixels, conv->outputs, depth);
    blocks->channels = nnk__even_block(conv->outputs, 144, nnk__panel_width(blocks));
    strip = nnk__times(nnk__extent(&conv->window.h, blocks->rows), nnk__extent(&conv->window.w, blocks->columns));
    strip = nnk__times(strip, tap_depth);
    if (nnk__is_mostly_unread(strip, pixels, depth)) return 0;

    unit = NNK__UNIT_CYCLES + 3 * NNK__BOX_CYCLES +
           (float)passes * nnk__product_cycles(words, pixels, blocks->channels, depth / passes, blocks->vectors) +
           (float)strip * (joins_taps ? 1.0f / NNK__LANES
                                      : nnk__move_cycles(&conv->x, NNK__INTERLEAVED, tap_depth, blocks->columns));
    if (joins_taps) strip = nnk__plus(strip, 2 * NNK__LANES);
    if (!nnk__multiplies_in_place(conv, blocks)) {
        strip = nnk__plus(strip, pixels * nnk__whole_vectors(blocks->channels));
        unit += nnk__storing_cycles(conv, blocks, NNK__INTERLEAVED);
    }
    nnk__schedule_panels(conv, schedule, depth);
    schedule->scratch = nnk__floats(strip);
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * unit +
                       nnk__output_pixels(conv) / (float)pixels * nnk__streaming_cycles(schedule->packed);
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_direct = {"direct", nnk__plan_direct, nnk__pack_direct, nnk__run_direct};

/* ---- Convolution as a matrix product ----------------------------------------------------------------------------
 *
 * Each pixel's window becomes a row of a matrix, a slice of the sum at a time; a 1 x 1 layer on interleaved data is
 * that matrix already. Slices can be as small as memory demands, and their weights packed on the way, so this kernel
 * takes every geometry on every budget.
 */

/* The slice of the filter that starts at `slice`'s place: whole rows, taps within a row, or channels within a tap. */
NNK__INLINE void nnk__size_slice(nnk__box *slice, const nnk__conv *conv, nnk__index depth) {
    const int words = conv->step.schedule.words;
    const nnk__index taps = depth / nnk__tap_depth(conv, words);
    slice->channels = nnk__min(words ? depth * NNK__WORD_VALUES : depth, conv->inputs - slice->c);
    slice->columns = nnk__limit(taps, 1, conv->window.w.taps - slice->w);
    slice->rows = nnk__limit(taps / conv->window.w.taps, 1, conv->window.h.taps - slice->h);
}

NNK__PRIVATE nnk__index nnk__count_slices(const nnk__conv *conv, nnk__index tap_depth, nnk__index depth) {
    const nnk__index taps = nnk__max(depth / tap_depth, 1), rows = nnk__max(taps / conv->window.w.taps, 1);
    return nnk__divide_up(tap_depth, depth) * nnk__divide_up(conv->window.w.taps, taps) *
           nnk__divide_up(conv->window.h.taps, rows);
}

/* Returns 0 after the last. */
NNK__INLINE int nnk__next_slice(nnk__box *slice, const nnk__conv *conv) {
    if ((slice->c += slice->channels) < conv->inputs) return 1;
    slice->c = 0;
    if ((slice->w += slice->columns) < conv->window.w.taps) return 1;
    slice->w = 0;
    return (slice->h += slice->rows) < conv->window.h.taps;
}

/* Sets A to the slice of each pixel's window. */
NNK__PRIVATE void nnk__gather_patches(nnk__product *p, float *spare, const nnk__job *job, const nnk__box *box,
                                      const nnk__box *slice) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__box tap = *box;
    nnk__index row, column;
    tap.c = nnk__first_input(conv, box->c) + slice->c;
    tap.channels = slice->channels;
    tap.row_spacing = conv->window.h.stride;
    tap.column_spacing = conv->window.w.stride;
    p->a.data = spare;
    p->a.row = p->depth;
    for (row = 0; row < slice->rows; row++) {
        for (column = 0; column < slice->columns; column++, spare += nnk__depth_of(conv, slice)) {
            nnk__strip strip = nnk__interleaved(spare, &tap, p->depth);
            tap.h = nnk__tap_position(&conv->window.h, box->h, slice->h + row);
            tap.w = nnk__tap_position(&conv->window.w, box->w, slice->w + column);
            if (p->depth == tap.channels &&
                nnk__lies_as_strip(&conv->x, tap.c, tap.c + tap.channels, NNK__INTERLEAVED) &&
                nnk__is_inside(&conv->x, &tap)) {
                nnk__strip own = nnk__strip_within(job->data[NNK__X], &conv->x, &tap);
                if (nnk__has_even_pixels(&own, &tap)) {
                    p->a.data = own.data;
                    p->a.row = nnk__pixel_step(&own, &tap);
                    return;
                }
            }
            nnk__load_inputs(&strip, job, &tap);
        }
    }
}

/* Scratch, in floats: the outputs unless they are written in place, one panel unless all are packed, and patches. */
NNK__PRIVATE nnk__index nnk__matmul_scratch(const nnk__blocks *blocks, int in_place, int packed) {
    nnk__index pixels = nnk__block_pixel_count(blocks);
    return (in_place ? 0 : pixels * nnk__whole_vectors(blocks->channels)) +
           (packed ? 0 : blocks->depth * nnk__panel_width(blocks)) + pixels * blocks->depth;
}

/* `packed` is null to pack each slice of weights when it is needed. */
NNK__PRIVATE void nnk__matmul_box(const nnk__job *job, const nnk__blocks *blocks, const nnk__box *box, int in_place,
                                  const float *packed, float *scratch, nnk__lookahead *ahead) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index width = nnk__panel_width(blocks), pitch = nnk__whole_vectors(box->channels);
    const nnk__strip y =
        in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, box) : nnk__interleaved(scratch, box, pitch);
    float *panel = scratch + (in_place ? 0 : nnk__pixels(box) * pitch);
    float *patches = panel + (packed ? 0 : blocks->depth * width);
    nnk__box slice = nnk__filter_box(conv, box->c, 0);
    const nnk__index depth = nnk__taps(conv) * nnk__tap_depth(conv, conv->step.schedule.words);
    nnk__index done = 0, column;
    nnk__product p;

    NNK__CLEAR(p);
    p.words = conv->step.schedule.words;
    p.batches = p.runs = 1;
    p.rows = nnk__pixels(box);
    p.vectors = blocks->vectors;
    p.ahead = ahead, p.b.is_distant = packed && nnk__has_distant_weights(job->step);
    p.b.step = width;
    p.b.panel = packed ? depth * width : 0;
    p.c.row = nnk__pixel_step(&y, box);
    do {
        nnk__size_slice(&slice, conv, blocks->depth);
        p.depth = slice.rows * slice.columns * nnk__depth_of(conv, &slice);
        p.adds = done > 0;
        p.clamp = done + p.depth == depth ? nnk__conv_clamp(job) : NULL;
        p.b.data = packed ? packed + nnk__panel_of(conv, box->c) * p.b.panel + done * width : panel;
        nnk__gather_patches(&p, patches, job, box, &slice);
        for (column = 0; column < box->channels; column += p.columns) {
            p.columns = packed ? box->channels : nnk__min(width, box->channels - column);
            p.bias = done ? NULL : nnk__bias_from(job, box->c + column);
            p.c.data = y.data + column;
            slice.n = box->c + column;
            slice.images = p.columns;
            if (!packed) nnk__pack_panel(panel, width, job, &slice);
            nnk__multiply(&p);
        }
        done += p.depth;
    } while (nnk__next_slice(&slice, conv));
    nnk__finish_outputs(job, &y, box, NNK__INTERLEAVED, in_place);
}

NNK__PRIVATE void nnk__run_matmul(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__schedule *schedule = &conv->step.schedule;
    const int in_place = nnk__multiplies_in_place(conv, &schedule->blocks);
    nnk__lookahead ahead;
    for (; first < end; first++) {
        nnk__box box = nnk__conv_unit(conv, first);
        nnk__matmul_box(job, &schedule->blocks, &box, in_place, schedule->repacks ? (const float *)job->packed : NULL,
                        (float *)job->scratch, nnk__expect_unit(&ahead, job, &box, first));
    }
}

/* Halves whichever block costs the most scratch until all fit. Returns 0 if none can shrink further. */
NNK__PRIVATE int nnk__shrink_matmul(const nnk__conv *conv, nnk__blocks *blocks, nnk__index floats) {
    for (;;) {
        nnk__index pixels = nnk__block_pixel_count(blocks);
        int in_place = nnk__multiplies_in_place(conv, blocks);
        if (nnk__matmul_scratch(blocks, in_place, 0) <= floats) return 1;
        if (!in_place && blocks->channels > nnk__max(nnk__panel_width(blocks), blocks->depth / 2))
            blocks->channels = nnk__round_up(blocks->channels / 2, nnk__panel_width(blocks));
        else if (pixels > 1 && (pixels > blocks->depth || blocks->depth <= 4))
            nnk__block_pixels(blocks, &conv->y, pixels * 2 / 3,
                              nnk__tile_for(nnk__is_integer(conv), blocks->vectors)->rows);
        else if (blocks->depth > 1)
            blocks->depth = nnk__even_block(blocks->depth, blocks->depth / 2, blocks->depth >= 16 ? 8 : 1);
        else
            return 0;
    }
}

NNK__PRIVATE int nnk__plan_matmul(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const int words = schedule->words = nnk__is_integer(conv);
    const nnk__index tap_depth = nnk__tap_depth(conv, words), depth = nnk__taps(conv) * tap_depth;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels, slices;
    float unit;
    int in_place, packed;

    nnk__block_pixels(blocks, &conv->y, nnk__limit(NNK__STRIP_FLOATS / 4 / nnk__max(depth, conv->outputs), 216, 1024),
                      24);
    pixels = nnk__block_pixel_count(blocks);
    blocks->vectors = budget->scratch < 1024 ? 1 : nnk__best_vectors(words, pixels, conv->outputs, depth);
    blocks->channels = nnk__even_block(conv->outputs, 144, nnk__panel_width(blocks));
    blocks->depth = tap_depth > 256 ? nnk__even_block(tap_depth, 256, 16) : nnk__min(depth, 256);
    if (!nnk__shrink_matmul(conv, blocks, budget->scratch / (nnk__index)sizeof(float))) return 0;
    pixels = nnk__block_pixel_count(blocks);
    in_place = nnk__multiplies_in_place(conv, blocks);
    packed = budget->may_repack && (budget->settled & NNK__BIT(NNK__W) || (float)pixels < nnk__output_pixels(conv));
    slices = nnk__count_slices(conv, tap_depth, blocks->depth);
    if (!words && slices > NNK__MAX_SUM_BLOCKS) return 0;

    unit = NNK__UNIT_CYCLES +
           (float)slices *
               nnk__product_cycles(words, pixels, blocks->channels, nnk__divide_up(depth, slices), blocks->vectors) +
           ((float)slices + (float)nnk__taps(conv)) * NNK__BOX_CYCLES;
    if (nnk__taps(conv) > 1 || !nnk__lies_as_strip(&conv->x, 0, conv->inputs, NNK__INTERLEAVED))
        unit += (float)pixels * (float)nnk__taps(conv) *
                (3 + (float)tap_depth * (nnk__move_cycles(&conv->x, NNK__INTERLEAVED, tap_depth, blocks->columns) +
                                         nnk__skipping_cycles(&conv->x, NNK__INTERLEAVED, conv->window.w.stride)));
    if (!in_place) unit += nnk__storing_cycles(conv, blocks, NNK__INTERLEAVED);
    if (packed)
        nnk__schedule_panels(conv, schedule, depth);
    else
        unit += (float)nnk__whole_vectors(blocks->channels) *
                (0.4f * (float)depth + (float)slices * NNK__BOX_CYCLES / NNK__LANES);
    schedule->scratch = nnk__floats(nnk__matmul_scratch(blocks, in_place, packed));
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * unit +
                       nnk__output_pixels(conv) / (float)pixels * nnk__streaming_cycles(schedule->packed);
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_matmul = {"matmul", nnk__plan_matmul, nnk__pack_panels, nnk__run_matmul};

/* ---- Winograd's transforms along one axis -----------------------------------------------------------------------
 *
 * With n points, n - taps + 1 outputs cost n multiplications. Filter and input are evaluated as polynomials at 0, at
 * pairs +p and -p, and at infinity, in that order. A pair shares its even and odd terms, which halves the work. Every
 * coefficient below is derived from the one table of pairs, by the compiler. One point stands for no transform.
 */

#define NNK__MAX_POINTS 8

/* The pairs for 4, 6 and 8 points. Values near 1 and near each other's reciprocals round least. */
NNK__INLINE float nnk__point(int points, int pair) {
    static const float pairs[3][3] = {{1.0f, 0, 0}, {0.625f, 1.5f, 0}, {1.0f, 0.5f, 2.0f}};
    return pairs[points / 2 - 2][pair];
}

/* The product of (z - p^2) over the pairs but `skipped`, lowest power first. Returns its degree; its lead is 1. */
NNK__INLINE int nnk__vanishing_polynomial(float *coefficients, int points, int skipped) {
    int pair, j, degree = 0;
    NNK__EACH(j, NNK__MAX_POINTS / 2) coefficients[j] = j == 0;
    NNK__EACH(pair, points / 2 - 1) {
        const float square = nnk__point(points, pair) * nnk__point(points, pair);
        if (pair == skipped) continue;
        degree++;
        NNK__UNROLL
        for (j = NNK__MAX_POINTS / 2 - 1; j >= 0; j--)
            coefficients[j] = (j ? coefficients[j - 1] : 0) - square * coefficients[j];
    }
    return degree;
}

/* v * factor + sum, for a constant factor. Some cores add on units of their own. */
NNK__INLINE nnk__vec nnk__scale_add(nnk__vec v, float factor, nnk__vec sum) {
    if (factor == 1 || factor == -1) return factor == 1 ? nnk__add(sum, v) : nnk__sub(sum, v);
    return factor < 0 ? nnk__msub(v, nnk__splat(-factor), sum) : nnk__madd(v, nnk__splat(factor), sum);
}

/* That polynomial's coefficients times every second value. */
NNK__INLINE nnk__vec nnk__weigh_alternate(const nnk__vec *values, int points, int skipped) {
    float coefficients[NNK__MAX_POINTS / 2];
    const int degree = nnk__vanishing_polynomial(coefficients, points, skipped);
    nnk__vec sum = values[2 * degree];
    int j;
    NNK__EACH(j, NNK__MAX_POINTS / 2)
        if (j < degree) sum = nnk__scale_add(values[2 * j], coefficients[j], sum);
    return sum;
}

/* The divisor that interpolation gives a pair, or the point 0 for pair -1. */
NNK__INLINE float nnk__point_weight(int points, int pair) {
    const float square = pair < 0 ? 0 : nnk__point(points, pair) * nnk__point(points, pair);
    float weight = pair < 0 ? 1 : 2 * square;
    int other;
    NNK__EACH(other, points / 2 - 1)
        if (other != pair) weight *= square - nnk__point(points, other) * nnk__point(points, other);
    return weight;
}

/* One side of a pass: groups of lines, each of which holds the values of one transform `step` apart. */
typedef struct nnk__pass_side {
    float *data;
    nnk__index step, line, group;
} nnk__pass_side;

NNK__INLINE nnk__pass_side nnk__side(float *data, nnk__index step, nnk__index line, nnk__index group) {
    nnk__pass_side side = {data, step, line, group};
    return side;
}

typedef struct nnk__pass {
    nnk__pass_side from, to;
    nnk__index groups, lines, width; /* the width, across the lanes, is at least one vector */
    nnk__range present;       /* input: the values that are not padding; `from` is at the first. Filter: the taps. */
    nnk__index outputs, kept; /* output: how many the axis makes, and how many are stored */
    const float *bias;        /* the last output pass adds it, and clamps */
    const nnk__activation *clamp;
    int32_t min_magnitude; /* The last output pass tests each pixel against the float with these bits. */
} nnk__pass;

/* The outputs of a tile are differences of its products, so they err by a few ULP of the largest product. One outlier
 * in x makes all products large, which ruins the outputs whose windows exclude it. A pixel is therefore accepted only
 * if one of its `channel_count` channels exceeds 2^-10 of the largest product. Few channels are often all small by
 * chance, so their bound is lower. Floats are passed as their bits, and a result of -1 accepts any pixel. */
NNK__INLINE int32_t nnk__get_min_magnitude(int32_t max_product, nnk__index channel_count) {
    const nnk__index range_bits = 10 + (channel_count < 8 ? nnk__min(8 / channel_count, 4) : 0);
    return (int32_t)nnk__max(nnk__max(max_product, 0) - (range_bits << 23), -1);
}

NNK__INLINE int nnk__has_larger_lane(nnk__vec magnitudes, nnk__vec bound) {
    return nnk__any_negative(nnk__sub_i32(bound, magnitudes));
}

/* What an output pass accumulates. */
typedef struct nnk__output_checks {
    /* The largest product, as integer bits. Products that cancel have both signs, so negative ones can be ignored. */
    nnk__vec max_product;
    nnk__vec total;         /* The sum of the outputs, which is finite only if they all are. */
    nnk__vec min_magnitude; /* The pass's, in each lane. */
    unsigned pending_mask;  /* The pixels of the current line that no channel has shown to be large enough. */
} nnk__output_checks;

NNK__INLINE void nnk__transform_input(int points, const nnk__pass *pass, nnk__stepper from, nnk__stepper to,
                                      int whole) {
    nnk__vec d[NNK__MAX_POINTS];
    int i, pair;
    NNK__EACH(i, points) {
        d[i] = nnk__zero();
        if (whole || (i >= pass->present.first && i < pass->present.end)) d[i] = nnk__get(&from);
    }
    nnk__put(&to, points == 1 ? d[0] : nnk__weigh_alternate(d, points, -1));
    NNK__EACH(pair, points / 2 - 1) {
        const nnk__vec odd = nnk__weigh_alternate(d + 1, points, pair),
                       even = nnk__weigh_alternate(d + 2, points, pair);
        const float p = nnk__point(points, pair);
        nnk__put(&to, nnk__scale_add(odd, p, even));
        nnk__put(&to, nnk__scale_add(odd, -p, even));
    }
    if (points > 1) nnk__put(&to, nnk__weigh_alternate(d + 1, points, -1));
}

NNK__INLINE void nnk__transform_filter(int points, const nnk__pass *pass, nnk__stepper from, nnk__stepper to) {
    nnk__vec tap = nnk__get(&from), terms[NNK__MAX_POINTS / 2][2];
    float scale[NNK__MAX_POINTS / 2];
    int i, pair;
    nnk__put(&to, points == 1 ? tap : nnk__mul(tap, nnk__splat(1 / nnk__point_weight(points, -1))));
    NNK__EACH(i, points - 1) {
        if (i >= 2 && i >= pass->present.end) continue;
        if (i) tap = nnk__get(&from);
        NNK__EACH(pair, points / 2 - 1) {
            scale[pair] = i ? scale[pair] * nnk__point(points, pair) : 1 / nnk__point_weight(points, pair);
            terms[pair][i % 2] = i < 2 ? nnk__mul(tap, nnk__splat(scale[pair]))
                                       : nnk__madd(tap, nnk__splat(scale[pair]), terms[pair][i % 2]);
        }
    }
    NNK__EACH(pair, points / 2 - 1) {
        nnk__put(&to, nnk__add(terms[pair][0], terms[pair][1]));
        nnk__put(&to, nnk__sub(terms[pair][0], terms[pair][1]));
    }
    if (points > 1) nnk__put(&to, tap);
}

NNK__INLINE float nnk__power(float base, int exponent) {
    float power = 1;
    int i;
    NNK__EACH(i, NNK__MAX_POINTS) power *= i < exponent ? base : 1;
    return power;
}

/* Makes the first `kept` of `outputs` values in y. `start` is the bias, if there is one. Returns the largest of the
 * products, compared as integers. */
NNK__INLINE nnk__vec nnk__transform_output(int points, nnk__index outputs, nnk__index kept, nnk__stepper from,
                                           const nnk__vec *start, nnk__vec *y) {
    const nnk__vec at_zero = nnk__get(&from);
    nnk__vec terms[NNK__MAX_POINTS / 2][2], at_infinity;
    nnk__vec max_product = at_zero;
    int j, pair;
    NNK__EACH(pair, points / 2 - 1) {
        const nnk__vec plus = nnk__get(&from), minus = nnk__get(&from);
        terms[pair][0] = nnk__add(plus, minus);
        terms[pair][1] = nnk__sub(plus, minus);
        max_product = nnk__max_i32(max_product, nnk__max_i32(plus, minus));
    }
    at_infinity = points > 1 ? nnk__get(&from) : at_zero;
    NNK__EACH(j, NNK__MAX_POINTS - 1) {
        y[j] = !j ? at_zero : start ? *start : nnk__zero();
        if (j && (j >= points - 1 || j >= kept)) continue;
        if (!j && start) y[j] = nnk__add(y[j], *start);
        NNK__EACH(pair, points / 2 - 1) {
            const float power = nnk__power(nnk__point(points, pair), j);
            if (j && !pair && !start)
                y[j] = power == 1 ? terms[pair][j % 2] : nnk__mul(terms[pair][j % 2], nnk__splat(power));
            else
                y[j] = nnk__scale_add(terms[pair][j % 2], power, y[j]);
        }
        if (j && j == outputs - 1) y[j] = nnk__add(y[j], at_infinity);
    }
    return nnk__max_i32(max_product, at_infinity);
}

/* Clears from `checks->pending_mask` the pixels among y's first `kept` that have a large enough channel. The bias does
 * not count, since a large one in a single channel would accept every pixel. */
NNK__INLINE void nnk__accept_large_pixels(int points, nnk__index kept, const nnk__vec *y, nnk__vec bias,
                                          nnk__output_checks *checks) {
    nnk__vec smallest = nnk__magnitude(nnk__sub(y[0], bias));
    int j;
    NNK__EACH(j, points - 1)
        if (j && j < kept) smallest = nnk__min_i32(smallest, nnk__magnitude(nnk__sub(y[j], bias)));
    if (NNK__RARELY(!nnk__has_larger_lane(smallest, checks->min_magnitude))) {
        NNK__EACH(j, NNK__MAX_POINTS - 1)
            if ((!j || (j < points - 1 && j < kept)) &&
                nnk__has_larger_lane(nnk__magnitude(nnk__sub(y[j], bias)), checks->min_magnitude))
                checks->pending_mask &= ~(1u << j);
    } else {
        checks->pending_mask = 0;
    }
}

/* The last pass adds the bias, and checks its outputs before it clamps them. */
NNK__INLINE void nnk__write_outputs(int points, int is_last, const nnk__pass *pass, nnk__stepper from, nnk__stepper to,
                                    const float *bias, nnk__output_checks *checks) {
    const nnk__vec start = is_last ? nnk__load(bias) : nnk__zero();
    nnk__vec y[NNK__MAX_POINTS - 1];
    const nnk__vec max_product =
        nnk__transform_output(points, pass->outputs, pass->kept, from, is_last ? &start : NULL, y);
    int j;
    if (is_last) {
        nnk__vec sum = y[0];
        NNK__EACH(j, points - 1)
            if (j && j < pass->kept) sum = nnk__add(sum, y[j]);
        checks->total = nnk__add(checks->total, sum);
        if (checks->pending_mask) nnk__accept_large_pixels(points, pass->kept, y, start, checks);
    } else {
        checks->max_product = nnk__max_i32(checks->max_product, max_product);
    }
    if (is_last && pass->clamp) {
        NNK__EACH(j, NNK__MAX_POINTS - 1)
            if (!j || (j < points - 1 && j < pass->kept))
                y[j] = nnk__clamp(y[j], nnk__splat(pass->clamp->low), nnk__splat(pass->clamp->high));
    }
    NNK__EACH(j, NNK__MAX_POINTS - 1)
        if (!j || (j < points - 1 && j < pass->kept)) nnk__put(&to, y[j]);
}

typedef enum nnk__transform {
    NNK__INPUT_TRANSFORM,
    NNK__FILTER_TRANSFORM,
    NNK__OUTPUT_TRANSFORM,
    NNK__LAST_OUTPUT_TRANSFORM
} nnk__transform;

/* The `usual` pass has no padding on input, and on output keeps all that three taps give. An output pass returns the
 * bits of its largest product. The last one instead returns whether its outputs are finite and accurate; if not, it may
 * stop early. */
NNK__INLINE int32_t nnk__pass_with(nnk__transform transform, int points, int usual, const nnk__pass *given) {
    nnk__pass pass = *given;
    const uintptr_t last = nnk__float_bytes(pass.width - NNK__LANES);
    nnk__index group, line;
    if (usual) pass.outputs = pass.kept = points - 2;
    const int is_last = transform == NNK__LAST_OUTPUT_TRANSFORM;
    const unsigned line_mask = is_last ? (1u << pass.kept) - 1 : 0;
    nnk__output_checks checks = {nnk__zero(), nnk__zero(), nnk__splat_i32(is_last ? pass.min_magnitude : 0), line_mask};
    for (group = 0; group < pass.groups; group++) {
        nnk__stepper from = nnk__stepper_at(pass.from.data, group * pass.from.group, pass.from.step),
                     to = nnk__stepper_at(pass.to.data, group * pass.to.group, pass.to.step);
        uintptr_t lane = 0;
        for (line = pass.lines; line;) {
            const nnk__stepper in = {from.at + lane, from.step}, out = {to.at + lane, to.step};
            if (transform == NNK__INPUT_TRANSFORM) nnk__transform_input(points, &pass, in, out, usual);
            if (transform == NNK__FILTER_TRANSFORM) nnk__transform_filter(points, &pass, in, out);
            if (transform == NNK__OUTPUT_TRANSFORM) nnk__write_outputs(points, 0, &pass, in, out, NULL, &checks);
            if (is_last)
                nnk__write_outputs(points, 1, &pass, in, out, (const float *)((uintptr_t)pass.bias + lane), &checks);
            if (lane != last) {
                lane = lane + sizeof(nnk__vec) < last ? lane + sizeof(nnk__vec) : last;
                continue;
            }
            if (NNK__RARELY(checks.pending_mask)) return 0;
            checks.pending_mask = line_mask;
            lane = 0, line--;
            from.at += nnk__float_bytes(pass.from.line), to.at += nnk__float_bytes(pass.to.line);
        }
    }
    if (is_last) return nnk__is_finite(nnk__sum_of_lanes(checks.total));
    return nnk__first_i32(nnk__fold(nnk__max_i32, checks.max_product));
}

NNK__INLINE int32_t nnk__pass_for(nnk__transform transform, nnk__index points, int usual, const nnk__pass *pass) {
    if (points == 6) return usual ? nnk__pass_with(transform, 6, 1, pass) : nnk__pass_with(transform, 6, 0, pass);
    if (points == 8) return usual ? nnk__pass_with(transform, 8, 1, pass) : nnk__pass_with(transform, 8, 0, pass);
    return points == 4 ? nnk__pass_with(transform, 4, 0, pass) : nnk__pass_with(transform, 1, 0, pass);
}

NNK__OUTLINED void nnk__input_pass(nnk__index points, const nnk__pass *pass) {
    nnk__pass_for(NNK__INPUT_TRANSFORM, points, pass->present.end - pass->present.first == points, pass);
}

NNK__OUTLINED void nnk__filter_pass(nnk__index points, const nnk__pass *pass) {
    nnk__pass_for(NNK__FILTER_TRANSFORM, points, 0, pass);
}

NNK__OUTLINED int32_t nnk__output_pass(nnk__index points, const nnk__pass *pass) {
    return nnk__pass_for(NNK__OUTPUT_TRANSFORM, points, pass->outputs == points - 2 && pass->kept == pass->outputs,
                         pass);
}

NNK__OUTLINED int nnk__last_output_pass(nnk__index points, const nnk__pass *pass) {
    return nnk__pass_for(NNK__LAST_OUTPUT_TRANSFORM, points, pass->outputs == points - 2 && pass->kept == pass->outputs,
                         pass);
}

/* ---- How Winograd convolution cuts a layer into tiles -----------------------------------------------------------
 *
 * Tiles are counted in raster order through the whole batch. Those of a unit that lie side by side are a stretch,
 * whose columns are transformed once although neighbouring tiles overlap.
 *
 * A long or strided window is cut into pieces: blocks of taps, or the phases of the stride. Each piece is a short
 * window of stride 1 over its own view of x, and counts as further input channels.
 */

/* Along one axis. Tap t of piece p is tap `p * apart + t * spacing` of the window, if there is one. */
typedef struct nnk__tiling {
    nnk__index points, pieces, taps, apart, spacing;
    nnk__index outputs, tiles; /* of a tile, and of an image */
} nnk__tiling;

NNK__PRIVATE nnk__tiling nnk__tiling_for(const nnk__sweep *sweep, nnk__index points, nnk__index size) {
    nnk__tiling t;
    t.points = points;
    t.spacing = sweep->stride;
    t.pieces = sweep->stride > 1               ? nnk__min(sweep->stride, sweep->taps)
               : sweep->taps > 5 && points > 4 ? nnk__divide_up(sweep->taps, points / 2)
                                               : 1;
    t.taps = nnk__divide_up(sweep->taps, t.pieces);
    t.apart = sweep->stride > 1 ? 1 : t.taps;
    t.outputs = nnk__max(points - t.taps + 1, 1);
    t.tiles = nnk__divide_up(size, t.outputs);
    return t;
}

typedef struct nnk__winograd {
    nnk__tiling h, w;
    nnk__index points, tiles;                    /* of a tile, and of the batch */
    nnk__index piece_depth, depth;               /* of V's rows */
    nnk__index v_tile, v_point, m_tile, m_point; /* steps */
    nnk__index stretch_tiles, stretch_channels;  /* the most in one */
    nnk__index stretch;                          /* floats of a stretch's strip; there are two */
    int m_replaces_v;                            /* each point of M overwrites the one of V before it */
} nnk__winograd;

NNK__PRIVATE nnk__winograd nnk__winograd_for(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__index skew = 16; /* keeps the points of a tile out of each other's cache sets */
    nnk__winograd g;
    g.h = nnk__tiling_for(&conv->window.h, blocks->points_h, conv->y.h.size);
    g.w = nnk__tiling_for(&conv->window.w, blocks->points_w, conv->y.w.size);
    g.points = g.h.points * g.w.points;
    g.tiles = conv->y.n.size * g.h.tiles * g.w.tiles;
    g.piece_depth = blocks->depth;
    g.depth = g.h.pieces * g.w.pieces * g.piece_depth;
    /* The last vector of a piece may spill. */
    g.v_tile = nnk__whole_vectors(g.depth - g.piece_depth + nnk__whole_vectors(g.piece_depth));
    g.m_tile = nnk__whole_vectors(blocks->channels);
    g.v_point = nnk__round_up(blocks->tiles * g.v_tile, 2 * skew) + skew;
    g.m_point = nnk__round_up(blocks->tiles * g.m_tile, 2 * skew) + skew;
    g.m_replaces_v = blocks->channels == conv->outputs && g.m_point <= g.v_point;
    g.stretch_channels = nnk__min(nnk__whole_vectors(g.piece_depth), 64);
    g.stretch_tiles = nnk__even_block(g.w.tiles, nnk__max(1024 / nnk__max(g.stretch_channels, g.m_tile), 4), 1);
    g.stretch = g.h.points * (g.stretch_tiles * g.w.points * nnk__max(g.m_tile, g.stretch_channels) + skew);
    g.stretch = nnk__max(g.stretch, 1024);
    return g;
}

/* Sets all but the channels of `box` to the outputs of the stretch from `tile` on. Returns its tiles, up to `most`. */
NNK__PRIVATE nnk__index nnk__stretch_at(const nnk__conv *conv, const nnk__winograd *g, nnk__index tile, nnk__index most,
                                        nnk__box *box) {
    const nnk__index line = tile / g->w.tiles, column = tile % g->w.tiles, count = nnk__min(g->w.tiles - column, most);
    box->n = line / g->h.tiles;
    box->h = line % g->h.tiles * g->h.outputs;
    box->w = column * g->w.outputs;
    box->images = box->row_spacing = box->column_spacing = 1;
    box->rows = nnk__min(g->h.outputs, conv->y.h.size - box->h);
    box->columns = nnk__min(count * g->w.outputs, conv->y.w.size - box->w);
    return count;
}

/* ---- Transforming a filter into panels for each of Winograd's points -------------------------------------------- */

#define NNK__FILTER_CHANNELS 8 /* inputs whose weights are transformed at a time */

/* The taps of a piece that exist. */
NNK__INLINE nnk__index nnk__taps_of_piece(const nnk__tiling *t, nnk__index piece, nnk__index taps) {
    return nnk__inside(piece * t->apart, t->spacing, t->taps, taps).end;
}

/* Transforms one piece of a panel, for the input channels in `box`. */
NNK__PRIVATE void nnk__pack_piece(float *u, const nnk__job *job, const nnk__winograd *g, const nnk__box *box) {
    const nnk__index width = nnk__panel_width(&job->step->schedule.blocks), point = g->depth * width;
    const nnk__index tap = box->channels * width, row = g->w.taps * tap;
    const nnk__strip taps = {(float *)job->scratch, 1, row, tap, width};
    float *half = taps.data + g->h.taps * row;
    nnk__pass pass;
    if (box->images < width || box->rows < g->h.taps || box->columns < g->w.taps)
        nnk__clear(taps.data, g->h.taps * row);
    if (box->rows && box->columns) nnk__load_filter(&taps, job, box);
    pass.from = nnk__side(taps.data, row, 0, 0), pass.to = nnk__side(half, row, 0, 0);
    pass.groups = pass.lines = 1, pass.width = row, pass.present.end = g->h.taps;
    nnk__filter_pass(g->h.points, &pass);
    pass.from = nnk__side(half, tap, row, 0), pass.to = nnk__side(u, point, g->w.points * point, 0);
    pass.lines = g->h.points, pass.width = tap, pass.present.end = g->w.taps;
    nnk__filter_pass(g->w.points, &pass);
}

NNK__PRIVATE void nnk__pack_winograd(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__winograd g = nnk__winograd_for(conv, &conv->step.schedule.blocks);
    const nnk__index width = nnk__panel_width(&conv->step.schedule.blocks);
    nnk__index piece;
    for (; first < end; first++) {
        float *u = (float *)job->packed + first * g.points * g.depth * width;
        nnk__box box = nnk__panel_box(conv, first);
        box.row_spacing = g.h.spacing, box.column_spacing = g.w.spacing;
        for (piece = 0; piece < g.h.pieces * g.w.pieces; piece++) {
            box.h = piece / g.w.pieces * g.h.apart,
            box.rows = nnk__taps_of_piece(&g.h, piece / g.w.pieces, conv->window.h.taps);
            box.w = piece % g.w.pieces * g.w.apart,
            box.columns = nnk__taps_of_piece(&g.w, piece % g.w.pieces, conv->window.w.taps);
            for (box.c = 0; box.c < conv->inputs; box.c += box.channels, u += box.channels * width) {
                box.channels = nnk__min(conv->inputs - box.c, NNK__FILTER_CHANNELS);
                nnk__pack_piece(u, job, &g, &box);
            }
        }
    }
}

/* ---- Fused Winograd convolution ---------------------------------------------------------------------------------
 *
 * A unit takes a few dozen tiles through all three stages while they are in cache, with channels in the lanes:
 *
 *     V[point][tile][input] = transformed input        U[panel][point][input][output] = transformed filter
 *     M[point][tile][output] = V U, for each point     y = transformed M
 */

/* May clear up to a vector further. */
NNK__INLINE void nnk__clear_columns(float *rows, nnk__index step, nnk__index count, nnk__index first, nnk__index end) {
    nnk__index i;
    for (; first < end; first += NNK__LANES)
        for (i = 0; i < count; i++) nnk__store(rows + i * step + first, nnk__zero());
}

/* Transforms what one piece of a stretch reads: down the columns into `spare`, then along the rows into V. */
NNK__PRIVATE void nnk__transform_stretch(const nnk__job *job, const nnk__winograd *g, nnk__box box, nnk__index tiles,
                                         float *v, float *spare) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index pitch = nnk__max(box.channels, NNK__LANES), span = (tiles - 1) * g->w.outputs + g->w.points;
    const nnk__index spare_row = g->stretch / g->h.points & -NNK__LANES;
    const nnk__range rows = nnk__inside(box.h, box.row_spacing, box.rows, conv->x.h.size);
    nnk__range columns = nnk__inside(box.w, box.column_spacing, box.columns, conv->x.w.size);
    nnk__pass pass;

    if (rows.first == rows.end) columns.end = columns.first;
    box.h += rows.first * box.row_spacing, box.rows = rows.end - rows.first;
    box.w += columns.first * box.column_spacing, box.columns = columns.end - columns.first;
    nnk__clear_columns(spare, spare_row, g->h.points, 0, columns.first * pitch);
    if (box.columns) {
        nnk__strip x = nnk__interleaved(spare + g->stretch, &box, pitch);
        if (box.channels < pitch) nnk__clear(x.data, x.image);
        if (box.channels == pitch && nnk__lies_as_strip(&conv->x, box.c, box.c + pitch, NNK__INTERLEAVED))
            x = nnk__strip_within(job->data[NNK__X], &conv->x, &box);
        else
            nnk__load_box(&x, job->data[NNK__X], &conv->x, &box);
        pass.from = nnk__side(x.data, x.row, x.column, 0);
        pass.to = nnk__side(spare + columns.first * pitch, spare_row, pitch, 0);
        pass.groups = 1, pass.lines = x.column == pitch ? 1 : box.columns;
        pass.width = x.column == pitch ? box.columns * pitch : pitch;
        pass.present = rows;
        nnk__input_pass(g->h.points, &pass);
    }
    nnk__clear_columns(spare, spare_row, g->h.points, columns.end * pitch, span * pitch);
    pass.from = nnk__side(spare, pitch, g->w.outputs * pitch, spare_row);
    pass.to = nnk__side(v, g->v_point, g->v_tile, g->w.points * g->v_point);
    pass.groups = g->h.points, pass.lines = tiles, pass.width = pitch;
    pass.present.first = 0, pass.present.end = g->w.points;
    nnk__input_pass(g->w.points, &pass);
}

/* Fills V with `tiles` tiles from the one numbered `start`, for `channels` channels of x from `first` on. */
NNK__PRIVATE void nnk__transform_tiles(const nnk__job *job, const nnk__winograd *g, nnk__index start, nnk__index tiles,
                                       nnk__index first, nnk__index channels, float *v, float *spare) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__index tile, count, i, j, c;
    nnk__box outputs, box;
    for (tile = 0; tile < tiles; tile += count) {
        float *to = v + tile * g->v_tile;
        count = nnk__stretch_at(conv, g, start + tile, nnk__min(tiles - tile, g->stretch_tiles), &outputs);
        box = outputs;
        box.rows += g->h.taps - 1, box.row_spacing = g->h.spacing;
        box.columns += g->w.taps - 1, box.column_spacing = g->w.spacing;
        for (i = 0; i < g->h.pieces; i++) {
            for (j = 0; j < g->w.pieces; j++, to += g->piece_depth) {
                box.h = nnk__tap_position(&conv->window.h, outputs.h, i * g->h.apart);
                box.w = nnk__tap_position(&conv->window.w, outputs.w, j * g->w.apart);
                for (c = 0; c < channels; c += box.channels) {
                    box.c = first + c, box.channels = nnk__min(channels - c, g->stretch_channels);
                    nnk__transform_stretch(job, g, box, count, to + c, spare);
                }
            }
        }
    }
}

/* A transform spreads one NaN, infinity or outlier over its whole tile, so such outputs are computed again without one.
 */
NNK__OUTLINED void nnk__redo_stretch(const nnk__job *job, const nnk__winograd *g, const nnk__box *box, float *spare) {
    nnk__blocks blocks = NNK_ZEROED;
    blocks.vectors = 1;
    blocks.depth = (2 * g->stretch - nnk__pixels(box) * g->m_tile) / (nnk__pixels(box) + NNK__LANES);
    nnk__matmul_box(job, &blocks, box, 0, NULL, spare, NULL);
}

/* Returns the bits of a float near the geometric mean of the magnitudes of `values`. */
NNK__PRIVATE int32_t nnk__estimate_mean_magnitude(const float *values, nnk__index count) {
    nnk__index exponent_sum = 0;
    for (nnk__index i = 0; i < count; i++) exponent_sum += nnk__int_at(values + i) >> 23 & 0xff;
    return (int32_t)(exponent_sum / count) << 23;
}

/* Transforms a stretch of M: down the columns into `spare`, then along the rows into y. */
NNK__PRIVATE void nnk__finish_stretch(const nnk__job *job, const nnk__winograd *g, const nnk__box *box,
                                      nnk__index tiles, float *m, const float *bias, int32_t bias_magnitude,
                                      float *spare) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int in_place = box->channels >= NNK__LANES &&
                         nnk__writes_in_place(conv, conv->step.schedule.blocks.channels, NNK__INTERLEAVED);
    const nnk__strip y =
        in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, box) : nnk__interleaved(spare, box, g->m_tile);
    const nnk__index last_columns = box->columns - (tiles - 1) * g->w.outputs,
                     whole = tiles - (last_columns < g->w.outputs);
    const nnk__index half_point = tiles * g->m_tile;
    float *half = spare + g->stretch;
    nnk__pass pass;

    pass.from = nnk__side(m, g->w.points * g->m_point, g->m_tile, g->m_point);
    pass.to = nnk__side(half, g->w.points * half_point, g->m_tile, half_point);
    pass.groups = g->w.points, pass.lines = tiles, pass.width = nnk__whole_vectors(box->channels);
    pass.outputs = g->h.outputs, pass.kept = box->rows;
    if (pass.width == g->m_tile) { /* Otherwise the lanes between tiles are stale, and must not affect the check. */
        pass.width *= tiles;
        pass.lines = 1;
    }
    pass.min_magnitude = nnk__get_min_magnitude(nnk__output_pass(g->h.points, &pass), box->channels);
    if (bias_magnitude > pass.min_magnitude) pass.min_magnitude = -1; /* The errors are small beside a typical bias. */

    pass.from = nnk__side(half, half_point, g->m_tile, g->w.points * half_point);
    pass.to = nnk__side(y.data, y.column, g->w.outputs * y.column, y.row);
    pass.groups = box->rows, pass.lines = whole, pass.width = nnk__max(box->channels, NNK__LANES);
    pass.outputs = pass.kept = g->w.outputs;
    pass.bias = bias, pass.clamp = nnk__conv_clamp(job);
    int is_accurate = nnk__last_output_pass(g->w.points, &pass);
    if (whole < tiles) {
        pass.from.data += whole * pass.from.line, pass.to.data += whole * pass.to.line;
        pass.lines = 1, pass.kept = last_columns;
        is_accurate &= nnk__last_output_pass(g->w.points, &pass);
    }
    if (is_accurate)
        nnk__finish_outputs(job, &y, box, NNK__INTERLEAVED, in_place);
    else
        nnk__redo_stretch(job, g, box, spare);
}

/* When channels resemble each other, the rounding errors of their sum all lean one way, and the output transform
 * magnifies them, the more so with more points. Short blocks, and few of them, keep the promised bound. */
NNK__INLINE nnk__index nnk__winograd_sum_block(const nnk__winograd *g) {
    return g->points > 36 ? 8 : g->points > 16 || g->h.points == 8 || g->w.points == 8 ? 96 : NNK__SUM_BLOCK;
}

NNK__PRIVATE void nnk__multiply_points(const nnk__job *job, const nnk__winograd *g, const nnk__box *box,
                                       nnk__index tiles, const float *v, float *m, nnk__lookahead *ahead) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__product p;
    NNK__CLEAR(p);
    p.ahead = ahead, p.b.is_distant = nnk__has_distant_weights(job->step);
    p.batches = g->points;
    p.rows = tiles;
    p.columns = nnk__whole_vectors(box->channels);
    p.runs = 1;
    p.depth = g->depth;
    p.sum_block = nnk__winograd_sum_block(g);
    p.vectors = conv->step.schedule.blocks.vectors;
    p.a.data = v, p.a.batch = g->v_point, p.a.row = g->v_tile;
    p.c.data = m, p.c.batch = g->m_point, p.c.row = g->m_tile;
    p.b.step = p.vectors * NNK__LANES;
    p.b.batch = g->depth * p.b.step;
    p.b.panel = g->points * p.b.batch;
    p.b.data = (const float *)job->packed + nnk__panel_of(conv, box->c) * p.b.panel;
    nnk__multiply(&p);
}

/* Expects what `tiles` tiles read of x, or for another operand their outputs in the box's channels. */
NNK__PRIVATE void nnk__expect_tiles(nnk__lookahead *ahead, const nnk__job *job, const nnk__winograd *g, nnk__box box,
                                    nnk__index start, nnk__index tiles, int operand) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index end = nnk__min(start + tiles, g->tiles);
    while (start < end) {
        start += nnk__stretch_at(conv, g, start, end - start, &box);
        if (operand != NNK__X) {
            nnk__expect(ahead, job->data[operand], &conv->y, &box);
        } else {
            const nnk__box inputs = nnk__conv_inputs(conv, &box);
            nnk__expect(ahead, job->data[NNK__X], &conv->x, &inputs);
        }
    }
}

NNK__PRIVATE void nnk__run_winograd(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__winograd g = nnk__winograd_for(conv, blocks);
    float *bias = (float *)job->scratch, *spare = bias + g.m_tile, *m = spare + 2 * g.stretch,
          *v = m + (g.m_replaces_v ? 1 : g.points) * g.m_point;
    nnk__lookahead ahead;
    nnk__index unit;

    for (unit = first; unit < end; unit++) {
        nnk__index digits = unit, channels, one, tiles, tile, count;
        const nnk__index channel = nnk__take_block(&digits, conv->outputs, blocks->channels, &channels);
        const nnk__index group = nnk__take_block(&digits, conv->groups, 1, &one);
        const nnk__index start = nnk__take_block(&digits, g.tiles, blocks->tiles, &tiles);
        nnk__box box;

        /* Units that differ only in their output channels share V. */
        if (unit == first || !channel)
            nnk__transform_tiles(job, &g, start, tiles, group * conv->inputs, conv->inputs, v, spare);
        box.c = group * conv->outputs + channel;
        box.channels = channels;
        nnk__expect_nothing(&ahead);
        if (nnk__is_worth_prefetching(job->step, NNK__Y)) {
            nnk__expect_tiles(&ahead, job, &g, box, start, tiles, NNK__Y);
            if (channel + channels == conv->outputs && conv->groups == 1)
                nnk__expect_tiles(&ahead, job, &g, box, start + tiles, tiles, NNK__X);
        }
        nnk__multiply_points(job, &g, &box, tiles, v, m, ahead.count ? &ahead : NULL);
        nnk__copy_bias(bias, g.m_tile, job, &box);
        const int32_t bias_magnitude = nnk__estimate_mean_magnitude(bias, channels);
        for (tile = 0; tile < tiles; tile += count) {
            count = nnk__stretch_at(conv, &g, start + tile, nnk__min(tiles - tile, g.stretch_tiles), &box);
            nnk__finish_stretch(job, &g, &box, count, m + tile * g.m_tile, bias, bias_magnitude, spare);
        }
    }
}

/* Returns 0 if the axis does not suit so many points. One whose pieces are single taps takes no transform. */
NNK__PRIVATE unsigned char nnk__points_for(const nnk__sweep *sweep, nnk__index points) {
    const nnk__tiling t = nnk__tiling_for(sweep, points, 1);
    return (unsigned char)(sweep->dilation > 1 || t.taps >= points || t.pieces > 4 ? 0 : t.taps > 1 ? points : 1);
}

NNK__PRIVATE int nnk__choose_points(const nnk__conv *conv, nnk__blocks *blocks, nnk__index points) {
    blocks->points_h = nnk__points_for(&conv->window.h, points);
    blocks->points_w = nnk__points_for(&conv->window.w, points);
    return !nnk__is_integer(conv) && blocks->points_h * blocks->points_w > 1;
}

NNK__PRIVATE int nnk__plan_winograd(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule,
                                    nnk__index points) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__winograd g;
    nnk__index sum_blocks, pieces;
    float tile, pass;
    if (!budget->may_repack || !nnk__choose_points(conv, blocks, points)) return 0;

    blocks->depth = conv->inputs;
    g = nnk__winograd_for(conv, blocks);
    sum_blocks = nnk__divide_up(g.depth, nnk__winograd_sum_block(&g));
    if (sum_blocks > (g.points > 36 ? 16 : 32)) return 0;
    if (g.points > 36 && conv->inputs > 64) return 0; /* the errors of one piece lean together most */
    blocks->tiles = nnk__paired_block(g.tiles, nnk__limit(g.tiles / 2 + 1, 24, 52), 2);
    blocks->vectors = nnk__best_vectors(0, blocks->tiles, conv->outputs, g.depth);
    blocks->channels = nnk__even_block(conv->outputs, 64, nnk__panel_width(blocks));
    g = nnk__winograd_for(conv, blocks);

    nnk__schedule_panels(conv, schedule, g.points * g.depth);
    schedule->pack_cycles =
        0.1f * (float)schedule->packed + 0.4f * (float)nnk__sum_length(conv) * (float)conv->y.c.size;
    schedule->units =
        nnk__divide_up(g.tiles, blocks->tiles) * conv->groups * nnk__divide_up(conv->outputs, blocks->channels);
    schedule->scratch = nnk__floats(
        nnk__max(g.m_tile + 2 * g.stretch + (g.m_replaces_v ? 1 : g.points) * g.m_point + g.points * g.v_point,
                 (g.h.taps + g.h.points) * g.w.taps * NNK__FILTER_CHANNELS * nnk__panel_width(blocks)));

    pieces = g.h.pieces * g.w.pieces;
    pass = (float)g.points * (0.8f + 0.2f * (float)points);
    tile =
        pass * (float)(pieces * nnk__vector_count(conv->inputs) + nnk__vector_count(conv->outputs)) * 1.5f +
        (float)g.points * (float)sum_blocks *
            nnk__product_cycles(0, blocks->tiles, conv->outputs, nnk__divide_up(g.depth, sum_blocks), blocks->vectors) /
            (float)blocks->tiles +
        (float)(3 + 3 * pieces) * NNK__BOX_CYCLES / (float)g.stretch_tiles;
    if (conv->inputs < NNK__LANES || !nnk__lies_as_strip(&conv->x, 0, conv->inputs, NNK__INTERLEAVED))
        tile += (float)(g.h.points * g.w.outputs * g.depth) *
                (nnk__move_cycles(&conv->x, NNK__INTERLEAVED, conv->inputs, conv->x.w.size) +
                 nnk__skipping_cycles(&conv->x, NNK__INTERLEAVED, conv->window.w.stride));
    if (conv->outputs < NNK__LANES || !nnk__writes_in_place(conv, blocks->channels, NNK__INTERLEAVED))
        tile += (float)(g.h.outputs * g.w.outputs * conv->outputs) *
                nnk__move_cycles(&conv->y, NNK__INTERLEAVED, conv->outputs, conv->y.w.size);
    schedule->cycles = (float)g.tiles * (float)conv->groups * tile +
                       (float)nnk__divide_up(g.tiles, blocks->tiles) * nnk__streaming_cycles(schedule->packed);
    /* Its error follows the largest input of a tile, which would spoil the exact zeros and signs of image filters. */
    schedule->only_if_forced = conv->inputs < 8;
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

#define NNK__DEFINE_WINOGRAD(points)                                                                                   \
    NNK__PRIVATE int nnk__plan_winograd##points(const nnk__step *step, const nnk__budget *budget,                      \
                                                nnk__schedule *schedule) {                                             \
        return nnk__plan_winograd(step, budget, schedule, points);                                                     \
    }                                                                                                                  \
    static const nnk__kernel nnk__conv_winograd##points = {"winograd" #points, nnk__plan_winograd##points,             \
                                                           nnk__pack_winograd, nnk__run_winograd};
NNK__DEFINE_WINOGRAD(4)
NNK__DEFINE_WINOGRAD(6)
NNK__DEFINE_WINOGRAD(8)

/* ---- What the exact Winograd kernels share. Their words are wide, to have room for a transform ------------------ */

#ifdef NNK__WIDE_WORDS
#define NNK__MOST_POINT_TAPS 9
#define NNK__MOST_WIDE_POINTS 36

NNK__INLINE nnk__vec nnk__times_words(nnk__vec v, int32_t factor) {
    return nnk__mul_words(v, nnk__splat_i32((int32_t)nnk__wide_word_of(factor)));
}

typedef int32_t nnk__point_coefficient(int point, int tap, int taps);

/* Cuts each panel into `taps` equal parts, and replaces them by `points` weighted sums. Needs a panel of scratch. */
NNK__PRIVATE void nnk__pack_points(const nnk__job *job, nnk__index first, nnk__index end, int points, int taps,
                                   nnk__point_coefficient *coefficient) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index width = nnk__panel_width(&conv->step.schedule.blocks),
                     part = nnk__taps(conv) / taps * nnk__tap_depth(conv, NNK__WIDENED) * width;
    uint32_t factors[NNK__MOST_WIDE_POINTS][NNK__MOST_POINT_TAPS];
    float *filter = (float *)job->scratch;
    nnk__index at;
    int point, tap;
    for (point = 0; point < points; point++)
        for (tap = 0; tap < taps; tap++) factors[point][tap] = nnk__wide_word_of(coefficient(point, tap, taps));
    nnk__pack_channels(job, first, end);
    for (; first < end; first++) {
        const nnk__box box = nnk__panel_box(conv, first);
        float *panel = (float *)job->packed + first * points * part;
        nnk__pack_panel(filter, width, job, &box);
        for (at = 0; at < part; at += NNK__LANES) {
            const nnk__index word = NNK__WIDENING > 1 ? at / width : 0;
            const float *from = filter + at - (word - word / NNK__WIDENING) * width;
            nnk__vec weights[NNK__MOST_POINT_TAPS];
            for (tap = 0; tap < taps; tap++)
                weights[tap] =
                    nnk__widen_weights(nnk__load(from + tap * part / NNK__WIDENING), (int)(word % NNK__WIDENING));
            for (point = 0; point < points; point++) {
                nnk__vec sum = nnk__zero();
                for (tap = 0; tap < taps; tap++)
                    sum =
                        nnk__add_words(sum, nnk__mul_words(weights[tap], nnk__splat_i32((int32_t)factors[point][tap])));
                nnk__store(panel + point * part + at, sum);
            }
        }
    }
}

NNK__PRIVATE void nnk__schedule_points(const nnk__conv *conv, nnk__schedule *schedule, nnk__index points,
                                       nnk__index taps) {
    const nnk__index depth = nnk__taps(conv) * nnk__tap_depth(conv, NNK__WIDENED);
    nnk__schedule_panels(conv, schedule, depth / taps * points);
    schedule->pack_cycles += (float)taps * (float)schedule->packed / (4 * NNK__LANES);
    schedule->scratch = nnk__max(schedule->scratch, nnk__floats(depth * nnk__panel_width(&schedule->blocks)));
}
#endif

/* ---- Exact Winograd convolution of int8 -------------------------------------------------------------------------
 *
 * Wide words have room for a transform along one axis. A band of 9 - taps output rows becomes 8 rows of direct
 * convolution with a one-row filter, which saves 43 to 60% of the products.
 *
 * The points are 0, 1, -1, 2, -2, 1/2, -1/2 and infinity, scaled so that every coefficient is whole. That makes each
 * sum 360 times too large, and it may wrap: multiplying by the inverse of 45 modulo 2^32 leaves exactly 8 times the
 * sum.
 */

#ifdef NNK__WIDE_WORDS
#define NNK__BAND_POINTS 8
#define NNK__MAX_BAND_SUM 8192 /* products of 255 * 128 that still fit when multiplied by 8 */

NNK__INLINE nnk__index nnk__band_rows(const nnk__conv *conv) { return NNK__BAND_POINTS + 1 - conv->window.h.taps; }

/* a * values[0] + b * values[2] + c * values[4]. */
NNK__INLINE nnk__vec nnk__weigh_words(const nnk__vec *values, int32_t a, int32_t b, int32_t c) {
    return nnk__add_words(
        nnk__add_words(a == 1 ? values[0] : nnk__times_words(values[0], a), nnk__times_words(values[2], b)),
        c == 1 ? values[4] : nnk__times_words(values[4], c));
}

/* Rows are `count` wide words long, and may be read and written up to a vector further. */
NNK__OUTLINED void nnk__transform_band(float *to, nnk__index point, const float *from, nnk__index row,
                                       nnk__index count) {
    nnk__index at;
    int i;
    for (at = 0; at < count; at += NNK__LANES) {
        nnk__vec d[NNK__BAND_POINTS], even[3], odd[3];
        NNK__EACH(i, NNK__BAND_POINTS) d[i] = nnk__load_wide_inputs(from + i * row + (size_t)at / NNK__WIDENING);
        NNK__EACH(i, 2)
            nnk__store(to + (i ? 7 : 0) * point + at,
                       nnk__add_words(nnk__times_words(nnk__sub_words(d[i + 6], d[i]), 4),
                                      nnk__times_words(nnk__sub_words(d[i + 2], d[i + 4]), 21)));
        even[0] = nnk__weigh_words(d + 2, 4, -17, 4), odd[0] = nnk__weigh_words(d + 1, 4, -17, 4);
        even[1] = nnk__weigh_words(d + 2, 1, -5, 4), odd[1] = nnk__weigh_words(d + 1, 2, -10, 8);
        even[2] = nnk__weigh_words(d + 2, 8, -10, 2), odd[2] = nnk__weigh_words(d + 1, 4, -5, 1);
        NNK__EACH(i, 3) {
            nnk__store(to + (2 * i + 1) * point + at, nnk__add_words(even[i], odd[i]));
            nnk__store(to + (2 * i + 2) * point + at, nnk__sub_words(even[i], odd[i]));
        }
    }
}

/* Writes the first `kept` of a band's `rows` output rows, each `count` sums long. */
NNK__OUTLINED void nnk__untransform_band(float *to, const float *from, nnk__index point, nnk__index count, int rows,
                                         int kept) {
    const nnk__vec inverse_of_45 = nnk__splat_i32(-1527099483);
    nnk__index at;
    int i, j;
    for (at = 0; at < count; at += NNK__LANES) {
        nnk__vec terms[3][2];
        NNK__EACH(i, 3) {
            const nnk__vec plus = nnk__load(from + (2 * i + 1) * point + at),
                           minus = nnk__load(from + (2 * i + 2) * point + at);
            terms[i][0] = nnk__add_i32(plus, minus), terms[i][1] = nnk__sub_i32(plus, minus);
        }
        NNK__EACH(j, NNK__BAND_POINTS - 1) {
            nnk__vec y;
            if (j >= kept) continue;
            y = nnk__add_i32(nnk__add_i32(terms[0][j % 2], nnk__shift_left(terms[1][j % 2], j)),
                             nnk__shift_left(terms[2][j % 2], rows - 1 - j));
            if (!j) y = nnk__add_i32(y, nnk__load(from + at));
            if (j == rows - 1) y = nnk__add_i32(y, nnk__load(from + 7 * point + at));
            nnk__store(to + j * count + at, nnk__shift_right(nnk__mul_i32(y, inverse_of_45), 3));
        }
    }
}

/* A tap's share of a point, times 360 over that point's divisor in the interpolation. */
NNK__PRIVATE int32_t nnk__band_coefficient(int point, int tap, int taps) {
    const int32_t sign = point % 2 == 0 && tap % 2 ? -1 : 1;
    if (point == 0 || point == 7) return point ? 90 * (tap == taps - 1) : -90 * (tap == 0);
    return sign * (point <= 2 ? -20 : point <= 4 ? 1 << tap : 1 << (taps - 1 - tap));
}

NNK__PRIVATE void nnk__pack_bands(const nnk__job *job, nnk__index first, nnk__index end) {
    nnk__pack_points(job, first, end, NNK__BAND_POINTS, (int)nnk__conv_of(job->step)->window.h.taps,
                     nnk__band_coefficient);
}

/* Floats of scratch: the strip of x, which the outputs replace, and one point of its transform and of the sums. */
typedef struct nnk__bands {
    nnk__index x_row, strip, v_point, m_point;
} nnk__bands;

NNK__PRIVATE nnk__bands nnk__bands_for(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__index count = nnk__divide_up(blocks->rows, nnk__band_rows(conv)),
                     y_row = blocks->columns * nnk__whole_vectors(blocks->channels);
    nnk__bands g;
    g.x_row = nnk__whole_vectors(
        nnk__times(nnk__extent(&conv->window.w, blocks->columns), nnk__tap_depth(conv, NNK__WIDENED)));
    g.strip =
        nnk__max(nnk__times(g.x_row, (count - 1) * nnk__band_rows(conv) + NNK__BAND_POINTS), blocks->rows * y_row);
    g.v_point = nnk__times(g.x_row, count) | 16;
    g.m_point = count * y_row | 16;
    return g;
}

NNK__PRIVATE void nnk__run_bands(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__bands g = nnk__bands_for(conv, &conv->step.schedule.blocks);
    const nnk__index rows = nnk__band_rows(conv), tap_depth = nnk__tap_depth(conv, NNK__WIDENED);
    float *strip = (float *)job->scratch, *v = strip + g.strip, *m = v + NNK__BAND_POINTS * g.v_point;
    const nnk__strip x = {strip, 0, g.x_row / NNK__WIDENING, tap_depth / NNK__WIDENING, 1},
                     transformed = {v, 0, g.x_row, tap_depth, 1};
    nnk__index unit, band;
    for (unit = first; unit < end; unit++) {
        const nnk__box box = nnk__conv_unit(conv, unit);
        const nnk__strip y = nnk__interleaved(strip, &box, nnk__whole_vectors(box.channels));
        nnk__box bands = box, inputs = nnk__conv_inputs(conv, &box);
        nnk__product p = NNK_ZEROED;
        bands.rows = nnk__divide_up(box.rows, rows);
        if (unit == first || nnk__starts_group(conv, &box)) {
            inputs.rows = (bands.rows - 1) * rows + NNK__BAND_POINTS;
            nnk__load_inputs(&x, job, &inputs);
            for (band = 0; band < bands.rows; band++)
                nnk__transform_band(v + band * g.x_row, g.v_point, strip + band * rows * x.row, x.row,
                                    inputs.columns * tap_depth);
        }
        p.words = NNK__WIDENED, p.batches = NNK__BAND_POINTS, p.runs = 1, p.columns = y.column;
        p.a.batch = g.v_point;
        p.b.batch = conv->window.w.taps * tap_depth * nnk__panel_width(&conv->step.schedule.blocks);
        p.b.panel = NNK__BAND_POINTS * p.b.batch;
        p.b.data = (const float *)job->packed + nnk__panel_of(conv, box.c) * p.b.panel;
        p.b.is_distant = nnk__has_distant_weights(job->step);
        p.c.data = m, p.c.batch = g.m_point, p.c.row = y.column;
        nnk__multiply_windows(&p, conv, &transformed, &bands, 1);
        for (band = 0; band < bands.rows; band++)
            nnk__untransform_band(y.data + band * rows * y.row, m + band * y.row, g.m_point, y.row, (int)rows,
                                  (int)nnk__min(rows, box.rows - band * rows));
        nnk__finish_outputs(job, &y, &box, NNK__INTERLEAVED, 0);
    }
}

NNK__PRIVATE int nnk__plan_bands(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__sweep *down = &conv->window.h;
    const nnk__index depth = conv->window.w.taps * nnk__tap_depth(conv, NNK__WIDENED), rows = nnk__band_rows(conv);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index count;
    nnk__bands g;
    float unit;
    if (!budget->may_repack || down->taps < 2 || rows < 2 || down->stride > 1 || down->dilation > 1 ||
        nnk__sum_length(conv) > NNK__MAX_BAND_SUM)
        return 0;

    schedule->words = NNK__WORDS;
    blocks->images = 1;
    blocks->columns = nnk__even_block(conv->y.w.size, 72, 12);
    blocks->rows = nnk__even_block(conv->y.h.size, rows * nnk__max(64 / blocks->columns, 1), rows);
    count = nnk__divide_up(blocks->rows, rows) * blocks->columns;
    blocks->vectors = nnk__best_vectors(NNK__WIDENED, count, conv->outputs, depth);
    blocks->channels = nnk__even_block(conv->outputs, 64, nnk__panel_width(blocks));
    g = nnk__bands_for(conv, blocks);
    if (nnk__is_mostly_unread(g.strip, count * NNK__BAND_POINTS, depth) && g.strip > 16 * NNK__STRIP_FLOATS) return 0;

    schedule->scratch = nnk__floats(nnk__plus(g.strip, nnk__times(nnk__plus(g.v_point, g.m_point), NNK__BAND_POINTS)));
    nnk__schedule_points(conv, schedule, NNK__BAND_POINTS, down->taps);
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    unit =
        NNK__UNIT_CYCLES + 4 * NNK__BOX_CYCLES +
        NNK__BAND_POINTS * nnk__product_cycles(NNK__WIDENED, count, blocks->channels, depth, blocks->vectors) +
        (float)g.v_point * (20.0f / NNK__LANES + NNK__BAND_POINTS * nnk__move_cycles(&conv->x, NNK__INTERLEAVED,
                                                                                     nnk__tap_depth(conv, NNK__WIDENED),
                                                                                     blocks->columns)) +
        (float)g.m_point * (20.0f / NNK__LANES + (float)rows * nnk__move_cycles(&conv->y, NNK__INTERLEAVED,
                                                                                blocks->channels, blocks->columns));
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * unit + nnk__output_pixels(conv) /
                                                                      (float)(blocks->rows * blocks->columns) *
                                                                      nnk__streaming_cycles(schedule->packed);
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_bands = {"bands", nnk__plan_bands, nnk__pack_bands, nnk__run_bands};

#endif

/* ---- Exact Winograd convolution of int8, on both axes of a 3 x 3 window -----------------------------------------
 *
 * A square of 4 x 4 outputs takes 36 products instead of 144. The points are 0, 1, -1, 2, -2 and infinity, scaled so
 * that every coefficient is whole. A transformed input reaches 100 * 255 and a weight 144 * 128, so both fit 16 bits.
 * Each sum is 576 times too large, and may wrap: multiplying by the inverse of 9 modulo 2^32 leaves exactly 64 times
 * the sum. For that to fit, the input channels are taken a slice at a time.
 */

#ifdef NNK__WIDE_WORDS
#define NNK__SQUARE_SLICE 56 /* wide words: 2 * 56 * 9 products of 255 * 128 stay below 2^25 */

NNK__PRIVATE int32_t nnk__square_coefficient(int point, int tap, int taps) {
    static const int8_t along_axis[6][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}};
    return (void)taps, along_axis[point / 6][tap / 3] * along_axis[point % 6][tap % 3];
}

NNK__PRIVATE void nnk__pack_mosaic(const nnk__job *job, nnk__index first, nnk__index end) {
    nnk__pack_points(job, first, end, 36, 9, nnk__square_coefficient);
}

/* Six inputs become six points, in place. */
NNK__INLINE void nnk__transform_six(nnk__vec *d) {
    const nnk__vec even = nnk__sub_words(d[4], d[2]), odd = nnk__sub_words(d[3], d[1]),
                   twice_odd = nnk__add_words(odd, odd);
    const nnk__vec near_even = nnk__sub_words(d[4], nnk__times_words(d[2], 4)),
                   near_odd = nnk__sub_words(d[3], nnk__times_words(d[1], 4));
    d[0] = nnk__add_words(nnk__times_words(nnk__sub_words(d[0], d[2]), 4), even);
    d[5] = nnk__sub_words(nnk__sub_words(d[5], d[3]), nnk__times_words(odd, 4));
    d[1] = nnk__add_words(near_even, near_odd), d[2] = nnk__sub_words(near_even, near_odd);
    d[3] = nnk__add_words(even, twice_odd), d[4] = nnk__sub_words(even, twice_odd);
}

/* Six points become four outputs, in place. The weights left a factor of 4 at infinity. */
NNK__INLINE void nnk__untransform_six(nnk__vec *m) {
    const nnk__vec near_sum = nnk__add_i32(m[1], m[2]), near_gap = nnk__sub_i32(m[1], m[2]);
    const nnk__vec far_sum = nnk__add_i32(m[3], m[4]), far_gap = nnk__shift_left(nnk__sub_i32(m[3], m[4]), 1);
    m[0] = nnk__add_i32(m[0], nnk__add_i32(near_sum, far_sum));
    m[1] = nnk__add_i32(near_gap, far_gap);
    m[2] = nnk__add_i32(near_sum, nnk__shift_left(far_sum, 2));
    m[3] = nnk__add_i32(near_gap, nnk__shift_left(nnk__add_i32(far_gap, m[5]), 2));
}

/* Transforms `count` wide words of the square that starts at x's first pixel. Reads up to a vector further. */
NNK__OUTLINED void nnk__transform_square(float *to, nnk__index point, const nnk__strip *x, nnk__index count) {
    nnk__index at;
    int i, j;
    for (at = 0; at < count; at += NNK__LANES) {
        nnk__stepper v = nnk__stepper_at(to, at, point),
                     column = nnk__stepper_at(x->data, at / NNK__WIDENING, x->column);
        nnk__vec half[6][6], d[6];
        for (j = 0; j < 6; j++, nnk__skip(&column)) {
            nnk__stepper row = {column.at, nnk__float_bytes(x->row)};
            NNK__EACH(i, 6) d[i] = nnk__load_wide_inputs((const float *)row.at), nnk__skip(&row);
            nnk__transform_six(d);
            NNK__EACH(i, 6) half[i][j] = d[i];
        }
        for (i = 0; i < 6; i++) {
            NNK__EACH(j, 6) d[j] = half[i][j];
            nnk__transform_six(d);
            NNK__EACH(j, 6) nnk__put(&v, d[j]);
        }
    }
}

/* Writes a square of `count` channels at y's first pixel, or adds to it. */
NNK__OUTLINED void nnk__untransform_square(const nnk__strip *y, const float *from, nnk__index point, nnk__index count,
                                           int adds) {
    const nnk__vec inverse_of_9 = nnk__splat_i32(954437177);
    nnk__index at;
    int i, j;
    for (at = 0; at < count; at += NNK__LANES) {
        nnk__stepper points = nnk__stepper_at(from, at, point);
        nnk__vec half[4][6], m[6];
        for (i = 0; i < 6; i++) {
            NNK__EACH(j, 6) m[j] = nnk__get(&points);
            nnk__untransform_six(m);
            NNK__EACH(j, 4) half[j][i] = m[j];
        }
        for (j = 0; j < 4; j++) {
            nnk__stepper to = nnk__stepper_at(y->data, at + j * y->column, y->row);
            NNK__EACH(i, 6) m[i] = half[j][i];
            nnk__untransform_six(m);
            NNK__EACH(i, 4) {
                const nnk__vec sum = nnk__shift_right(nnk__mul_i32(m[i], inverse_of_9), 6);
                nnk__put(&to, adds ? nnk__add_i32(sum, nnk__load((const float *)to.at)) : sum);
            }
        }
    }
}

/* Sizes in floats. The strips of x and y cover whole squares. */
typedef struct nnk__mosaic {
    nnk__index count, depth, slice;
    nnk__index x, y, v_square, v_point, m_point;
} nnk__mosaic;

NNK__PRIVATE nnk__mosaic nnk__mosaic_for(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__index rows = nnk__round_up(blocks->rows, 4), columns = nnk__round_up(blocks->columns, 4),
                     pitch = nnk__whole_vectors(blocks->channels);
    nnk__mosaic g;
    g.count = rows * columns / 16;
    g.depth = nnk__tap_depth(conv, NNK__WIDENED);
    g.slice = nnk__even_block(g.depth, NNK__SQUARE_SLICE, 4);
    g.x = nnk__whole_vectors((rows + 2) * (columns + 2) * nnk__tap_depth(conv, NNK__WORDS) + NNK__LANES);
    g.y = rows * columns * pitch;
    g.v_square = nnk__whole_vectors(g.depth);
    g.v_point = g.count * g.v_square | 16;
    g.m_point = g.count * pitch | 16;
    return g;
}

/* The strip from the first pixel of a box's square on. */
NNK__INLINE nnk__strip nnk__from_square(nnk__strip strip, const nnk__box *box, nnk__index square) {
    const uint32_t across = (uint32_t)box->columns / 4;
    strip.data += (uint32_t)square / across * 4 * strip.row + (uint32_t)square % across * 4 * strip.column;
    return strip;
}

NNK__PRIVATE void nnk__multiply_mosaic(const nnk__job *job, const nnk__mosaic *g, const nnk__box *whole,
                                       const nnk__strip *y, const float *v, float *m) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__product p = NNK_ZEROED;
    nnk__index done, square;
    p.words = NNK__WIDENED, p.batches = 36, p.runs = 1;
    p.rows = nnk__pixels(whole) / 16, p.columns = y->column, p.vectors = conv->step.schedule.blocks.vectors;
    p.a.batch = g->v_point, p.a.row = g->v_square;
    p.b.step = p.vectors * NNK__LANES, p.b.batch = g->depth * p.b.step, p.b.panel = 36 * p.b.batch;
    p.b.is_distant = nnk__has_distant_weights(job->step);
    p.c.data = m, p.c.batch = g->m_point, p.c.row = y->column;
    for (done = 0; done < g->depth; done += p.depth) {
        p.depth = nnk__min(g->slice, g->depth - done);
        p.a.data = v + done;
        p.b.data = (const float *)job->packed + nnk__panel_of(conv, whole->c) * p.b.panel + done * p.b.step;
        nnk__multiply(&p);
        for (square = 0; square < p.rows; square++) {
            const nnk__strip place = nnk__from_square(*y, whole, square);
            nnk__untransform_square(&place, m + square * y->column, g->m_point, y->column, done > 0);
        }
    }
}

NNK__PRIVATE void nnk__run_mosaic(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__mosaic g = nnk__mosaic_for(conv, &conv->step.schedule.blocks);
    float *strip = (float *)job->scratch, *v = strip + nnk__max(g.x, g.y), *m = v + 36 * g.v_point;
    nnk__index unit, square;
    for (unit = first; unit < end; unit++) {
        const nnk__box box = nnk__conv_unit(conv, unit);
        nnk__box whole = box;
        nnk__strip y;
        whole.rows = nnk__round_up(box.rows, 4), whole.columns = nnk__round_up(box.columns, 4);
        if (unit == first || nnk__starts_group(conv, &box)) {
            const nnk__box inputs = nnk__conv_inputs(conv, &whole);
            const nnk__strip x = nnk__fetch_inputs(strip, job, &inputs);
            for (square = 0; square < nnk__pixels(&whole) / 16; square++) {
                const nnk__strip place = nnk__from_square(x, &whole, square);
                nnk__transform_square(v + square * g.v_square, g.v_point, &place, g.depth);
            }
        }
        y = nnk__interleaved(strip, &whole, nnk__whole_vectors(box.channels));
        nnk__multiply_mosaic(job, &g, &whole, &y, v, m);
        nnk__finish_outputs(job, &y, &box, NNK__INTERLEAVED, 0);
    }
}

NNK__INLINE int nnk__has_three_adjacent_taps(const nnk__sweep *sweep) {
    return sweep->taps == 3 && sweep->stride == 1 && sweep->dilation == 1;
}

NNK__PRIVATE int nnk__plan_mosaic(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index slices, boxes;
    nnk__mosaic g;
    float inputs, unit;
    if (!budget->may_repack || !nnk__has_three_adjacent_taps(&conv->window.h) ||
        !nnk__has_three_adjacent_taps(&conv->window.w))
        return 0;

    schedule->words = NNK__WORDS;
    blocks->images = 1;
    blocks->columns = nnk__even_block(conv->y.w.size, 128, 4);
    blocks->rows = nnk__paired_block(conv->y.h.size, 4 * (64 / nnk__divide_up(blocks->columns, 4)), 4);
    blocks->channels = 1;
    g = nnk__mosaic_for(conv, blocks);
    blocks->vectors = nnk__best_vectors(NNK__WIDENED, g.count, conv->outputs, g.slice);
    blocks->channels = nnk__even_block(conv->outputs, 64, nnk__panel_width(blocks));
    g = nnk__mosaic_for(conv, blocks);
    slices = nnk__divide_up(g.depth, g.slice);

    schedule->scratch = nnk__floats(nnk__max(g.x, g.y) + 36 * (g.v_point + g.m_point));
    nnk__schedule_points(conv, schedule, 36, 9);
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    boxes = nnk__count_pixel_boxes(&conv->y, blocks);
    inputs =
        4 * NNK__BOX_CYCLES + 110.0f * (float)(g.count * g.v_square) / NNK__LANES +
        (float)g.x * nnk__move_cycles(&conv->x, NNK__INTERLEAVED, nnk__tap_depth(conv, NNK__WORDS), blocks->columns);
    unit =
        NNK__UNIT_CYCLES + nnk__storing_cycles(conv, blocks, NNK__INTERLEAVED) +
        (float)slices * (36 * nnk__product_cycles(NNK__WIDENED, g.count, blocks->channels, g.slice, blocks->vectors) +
                         90.0f * (float)g.m_point / NNK__LANES);
    schedule->cycles = (float)nnk__divide_up(conv->y.h.size, 4) * (float)nnk__divide_up(conv->y.w.size, 4) /
                           (float)g.count * (float)(conv->y.n.size * conv->groups) *
                           (inputs + unit * (float)conv->outputs / (float)blocks->channels) +
                       (float)boxes * 1.5f * nnk__streaming_cycles(schedule->packed);
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_mosaic = {"mosaic", nnk__plan_mosaic, nnk__pack_mosaic, nnk__run_mosaic};
#endif

/* ---- Slide: the windowed sum under depthwise and very narrow convolution ----------------------------------------
 *
 * NNK__SLIDE_OUTPUTS neighbouring outputs along one axis stay in registers, beside the weights of that axis's taps.
 * Each input vector is loaded once and meets every tap that reads it. All other terms of the sum, such as the taps of
 * the other axis, are `passes`. The lanes lie along a third direction: channels, or the pixels of a planar row.
 */

typedef struct nnk__slide {
    nnk__index outputs; /* along the axis */
    nnk__index width;   /* across the lanes: at least one vector */
    nnk__index passes;
    nnk__sweep sweep; /* `before` may be negative */
    struct {
        const float *data;
        const nnk__index *pass_at;
        nnk__index step, size; /* along the axis; what lies outside is padding */
    } x;
    struct {
        const float *data, *bias; /* [passes][taps] vectors, `step` apart */
        nnk__index step;
        int uniform; /* the same vectors serve the whole width */
    } w;
    struct {
        float *data;
        nnk__index step;
    } y;
    const nnk__activation *clamp;
    int rounds; /* the floats are whole, and are stored as integers */
} nnk__slide;

#define NNK__MAX_SLIDE_TAPS 7

/* With `taps` of 1 this is the general form, which takes any sweep a tap at a time. Words come with their padding,
 * and with room for whole blocks of outputs. */
typedef struct nnk__slide_kind {
    int taps, stride, vectors, words;
} nnk__slide_kind;

typedef nnk__vec nnk__slide_sums[NNK__SLIDE_OUTPUTS][NNK__SLIDE_VECTORS];

#define NNK__ALL_INSIDE (~0u)

/* A bit for each of `count` positions that lies inside. */
NNK__INLINE unsigned nnk__inside_bits(nnk__index start, nnk__index step, nnk__index count, nnk__index size) {
    const nnk__range inside = nnk__inside(start, step, count, size);
    return (1u << inside.end) - (1u << inside.first);
}

NNK__INLINE int nnk__slide_inputs(nnk__slide_kind kind) { return (NNK__SLIDE_OUTPUTS - 1) * kind.stride + kind.taps; }

NNK__INLINE void nnk__slide_pass(nnk__slide_sums sums, nnk__slide_kind kind, uintptr_t inside, nnk__stepper x,
                                 nnk__stepper *w) {
    nnk__vec weights[NNK__MAX_SLIDE_TAPS][NNK__SLIDE_VECTORS], inputs[NNK__SLIDE_VECTORS];
    int i, t, v;
    NNK__EACH(t, kind.taps) {
        NNK__EACH(v, kind.vectors) weights[t][v] = nnk__load((const float *)w->at + v * NNK__LANES);
        nnk__skip(w);
    }
    NNK__EACH(i, nnk__slide_inputs(kind)) {
        if (NNK__RARELY(!(inside >> i & 1))) {
            nnk__skip(&x);
            continue;
        }
        nnk__read(&x, inputs, kind.vectors);
        NNK__EACH(v, kind.vectors) {
            const nnk__vec input = NNK__SCALARS > 1 ? inputs[v] : nnk__in_register(inputs[v]);
            NNK__EACH(t, kind.taps) {
                const int output = (i - t) / kind.stride;
                if (i >= t && (i - t) % kind.stride == 0 && output < NNK__SLIDE_OUTPUTS)
                    sums[output][v] = kind.words ? nnk__dot(input, weights[t][v], sums[output][v])
                                                 : nnk__settled(nnk__madd(input, weights[t][v], sums[output][v]));
            }
        }
    }
}

/* NNK__SLIDE_OUTPUTS outputs from `output` on, across the whole width. Unless `at_edge`, they and all their inputs
 * exist. */
NNK__INLINE void nnk__slide_block(nnk__slide_kind kind, int at_edge, const nnk__slide *s, nnk__index output) {
    const nnk__index first = nnk__tap_position(&s->sweep, output, 0), spacing = kind.taps == 1 ? s->sweep.stride : 1;
    const nnk__index last_lane = s->width - kind.vectors * NNK__LANES, live = s->outputs - output;
    const nnk__index *const passes_end = s->x.pass_at + s->passes, *pass;
    const uintptr_t w_moves = s->w.uniform ? 0 : sizeof(float);
    uintptr_t inside =
        at_edge && kind.taps > 1 ? nnk__inside_bits(first, 1, nnk__slide_inputs(kind), s->x.size) : NNK__ALL_INSIDE;
    const nnk__stepper x_start = nnk__stepper_at(s->x.data, first * s->x.step, s->x.step * spacing),
                       y_start = nnk__stepper_at(s->y.data, output * s->y.step, s->y.step);
    nnk__index lane, tap;
    int i, v;
    for (lane = 0;; lane = nnk__min(lane + kind.vectors * NNK__LANES, last_lane)) {
        nnk__stepper w = {(uintptr_t)s->w.data + (uintptr_t)lane * w_moves, nnk__float_bytes(s->w.step)}, y = y_start;
        const float *bias = (const float *)((uintptr_t)s->w.bias + (uintptr_t)lane * w_moves);
        nnk__slide_sums sums;
        NNK__EACH(i, NNK__SLIDE_OUTPUTS)
            NNK__EACH(v, kind.vectors) sums[i][v] = nnk__load(bias + v * NNK__LANES);
        for (pass = s->x.pass_at; pass != passes_end; pass++) {
            for (tap = 0; tap < (kind.taps == 1 ? s->sweep.taps : 1); tap++) {
                const nnk__index reach = tap * s->sweep.dilation;
                const nnk__stepper x = {x_start.at + nnk__float_bytes(*pass + lane + reach * s->x.step), x_start.step};
                if (at_edge && kind.taps == 1)
                    inside = nnk__inside_bits(first + reach, spacing, NNK__SLIDE_OUTPUTS, s->x.size);
                if (at_edge) inside = nnk__opaque_address(inside); /* or gcc gives each bit a register */
                nnk__slide_pass(sums, kind, inside, x, &w);
            }
        }
        if (!kind.words && s->clamp) {
            const nnk__vec low = nnk__splat(s->clamp->low), high = nnk__splat(s->clamp->high);
            NNK__EACH(i, NNK__SLIDE_OUTPUTS)
                NNK__EACH(v, kind.vectors) sums[i][v] = nnk__clamp(sums[i][v], low, high);
        }
        if (NNK__WITH_I8 && !kind.words && s->rounds) {
            NNK__EACH(i, NNK__SLIDE_OUTPUTS)
                NNK__EACH(v, kind.vectors) sums[i][v] = nnk__to_i32(sums[i][v]);
        }
        y.at += nnk__float_bytes(lane);
        NNK__EACH(i, NNK__SLIDE_OUTPUTS) {
            if (at_edge && i && NNK__RARELY(i >= live)) continue;
            nnk__write(&y, sums[i], kind.vectors);
        }
        if (lane == last_lane) return;
    }
}

/* Checks cost the most beside three taps, so only that form has a second copy without them. */
NNK__INLINE void nnk__slide_with(nnk__slide_kind kind, const nnk__slide *given) {
    const nnk__slide s = *given;
    nnk__index output;
    for (output = 0; output < s.outputs; output += NNK__SLIDE_OUTPUTS) {
        const nnk__index first = nnk__tap_position(&s.sweep, output, 0);
        if (kind.words || (kind.taps == 3 && first >= 0 && first + nnk__slide_inputs(kind) <= s.x.size &&
                           output + NNK__SLIDE_OUTPUTS <= s.outputs))
            nnk__slide_block(kind, 0, &s, output);
        else
            nnk__slide_block(kind, 1, &s, output);
    }
}

/* Takes several vectors at a time where they and their weights fit the registers. */
NNK__INLINE void nnk__slide_widely(int taps, int stride, int words, const nnk__slide *s) {
    if (NNK__SLIDE_VECTORS > 1 && taps <= 5 && !s->w.uniform && s->width >= NNK__SLIDE_VECTORS * NNK__LANES) {
        const nnk__slide_kind wide = {taps, stride, NNK__SLIDE_VECTORS, words};
        nnk__slide_with(wide, s);
    } else {
        const nnk__slide_kind narrow = {taps, stride, 1, words};
        nnk__slide_with(narrow, s);
    }
}

/* X(taps, stride) for the undilated sweeps that have code of their own: in floats, and in words too. */
#define NNK__WORD_SLIDES(X) X(3, 1) X(5, 1) X(3, 2) X(5, 2)
#define NNK__SLIDES(X) NNK__WORD_SLIDES(X) X(2, 1) X(4, 1) X(7, 1)

#define NNK__DEFINE_SLIDE(taps, stride)                                                                                \
    NNK__OUTLINED void nnk__slide_##taps##_##stride(const nnk__slide *s) { nnk__slide_widely(taps, stride, 0, s); }
#define NNK__DEFINE_WORD_SLIDE(taps, stride)                                                                           \
    NNK__OUTLINED void nnk__word_slide_##taps##_##stride(const nnk__slide *s) { nnk__slide_widely(taps, stride, 1, s); }
NNK__SLIDES(NNK__DEFINE_SLIDE)
NNK__DEFINE_SLIDE(1, 1)
NNK__WORD_SLIDES(NNK__DEFINE_WORD_SLIDE)
NNK__DEFINE_WORD_SLIDE(1, 1)

typedef void nnk__slider(const nnk__slide *s);

#define NNK__TRY_SLIDER(slider, its_taps, its_stride)                                                                  \
    if (sweep->taps == (its_taps) && sweep->stride == (its_stride) && sweep->dilation == 1)                            \
        return slider##its_taps##_##its_stride;
#define NNK__TRY_SLIDE(taps, stride) NNK__TRY_SLIDER(nnk__slide_, taps, stride)
#define NNK__TRY_WORD_SLIDE(taps, stride) NNK__TRY_SLIDER(nnk__word_slide_, taps, stride)

NNK__PRIVATE nnk__slider *nnk__slider_for(const nnk__sweep *sweep) {
    NNK__SLIDES(NNK__TRY_SLIDE)
    return nnk__slide_1_1;
}

NNK__PRIVATE nnk__slider *nnk__word_slider_for(const nnk__sweep *sweep) {
    NNK__WORD_SLIDES(NNK__TRY_WORD_SLIDE)
    return nnk__word_slide_1_1;
}

/* Cycles for one vector's width of `outputs` outputs. */
NNK__PRIVATE float nnk__slide_cycles(const nnk__sweep *sweep, nnk__index outputs, nnk__index passes) {
    nnk__index loads = nnk__slider_for(sweep) == nnk__slide_1_1 ? NNK__SLIDE_OUTPUTS * sweep->taps
                                                                : nnk__extent(sweep, NNK__SLIDE_OUTPUTS);
    float pass = (float)nnk__max(NNK__SLIDE_OUTPUTS * sweep->taps, 2 * loads + sweep->taps) / 2 + 2;
    return (float)nnk__divide_up(outputs, NNK__SLIDE_OUTPUTS) * ((float)passes * pass + 2 * NNK__SLIDE_OUTPUTS) * 1.1f;
}

/* ---- Convolution with pixels in the lanes, for few channels and planar data -------------------------------------
 *
 * A unit loads one padded plane for each input channel and each phase of the stride. Every tap is then a constant
 * offset into the strip, and a vector of neighbouring outputs reads a vector of neighbouring inputs.
 *
 * Rows are computed one by one, straight into y if it is planar. Narrow ones would leave lanes empty, so with
 * `blocks.as_one_row` set the strip counts as one long row, and the outputs that fall on its padding are dropped.
 */

/* Taps that are this many apart fall on the same phase of the stride. */
NNK__PRIVATE nnk__index nnk__phases(const nnk__sweep *sweep) {
    return sweep->stride == 1
               ? 1
               : nnk__min(sweep->stride / nnk__common_divisor(sweep->stride, sweep->dilation), sweep->taps);
}

NNK__INLINE nnk__index nnk__halo(const nnk__sweep *sweep) {
    return (sweep->taps - 1) * sweep->dilation / sweep->stride;
}

typedef struct nnk__planes {
    nnk__index phases_h, phases_w;
    nnk__index channels, depth;      /* of a tap and of the whole sum, in words or floats */
    nnk__index pitch, plane, floats; /* of a row, of one channel's phase, and of all */
    nnk__index y_pitch, y_plane;     /* of the outputs, when they are not written in place */
    int in_place;
} nnk__planes;

NNK__PRIVATE nnk__planes nnk__planes_for(const nnk__conv *conv, const nnk__blocks *blocks, int words) {
    const int slides_words = words && !blocks->vectors;
    nnk__planes g;
    g.channels = nnk__tap_depth(conv, words);
    g.depth = g.channels * nnk__taps(conv);
    g.phases_h = nnk__phases(&conv->window.h);
    g.phases_w = nnk__phases(&conv->window.w);
    g.pitch = blocks->columns + nnk__halo(&conv->window.w);
    if (!blocks->as_one_row) g.pitch = nnk__whole_vectors(g.pitch);
    g.plane = nnk__whole_vectors(nnk__times(g.pitch, blocks->rows + nnk__halo(&conv->window.h)));
    g.plane |= NNK__LANES; /* an odd number of vectors spreads the planes over the cache's sets */
    g.floats = nnk__plus(nnk__times(g.plane, g.phases_h * g.phases_w * g.channels), 2 * NNK__LANES);
    if (slides_words) { /* a slide over words runs on to the end of its block of outputs */
        const nnk__index step = blocks->as_one_row ? NNK__LANES : g.pitch;
        g.floats = nnk__plus(g.floats, nnk__times(step, NNK__SLIDE_OUTPUTS));
    }
    g.y_pitch = blocks->as_one_row ? g.pitch : nnk__whole_vectors(blocks->columns);
    g.y_plane = nnk__whole_vectors(nnk__times(blocks->rows, g.y_pitch));
    if (slides_words)
        g.y_plane = nnk__plus(g.y_plane, nnk__times(blocks->as_one_row ? NNK__LANES : g.y_pitch, NNK__SLIDE_OUTPUTS));
    g.in_place = !slides_words && !blocks->as_one_row && blocks->columns >= NNK__LANES &&
                 nnk__writes_in_place(conv, blocks->channels, NNK__PLANAR);
    return g;
}

NNK__PRIVATE void nnk__load_planes(float *strip, const nnk__job *job, const nnk__planes *g, const nnk__box *outputs) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    nnk__box box = nnk__conv_inputs(conv, outputs);
    nnk__strip phase = {strip, 0, g->pitch, 1, g->plane};
    nnk__index i, j;
    box.rows = outputs->rows + nnk__halo(&conv->window.h), box.row_spacing = conv->window.h.stride;
    box.columns = outputs->columns + nnk__halo(&conv->window.w), box.column_spacing = conv->window.w.stride;
    for (i = 0; i < g->phases_h; i++) {
        for (j = 0; j < g->phases_w; j++, phase.data += g->channels * g->plane) {
            box.h = nnk__tap_position(&conv->window.h, outputs->h, i);
            box.w = nnk__tap_position(&conv->window.w, outputs->w, j);
            nnk__load_inputs(&phase, job, &box);
        }
    }
}

/* The strip's offset for each term of the sum, in the order [input][w][h], with only the first `rows` rows of taps. */
NNK__PRIVATE void nnk__list_taps(nnk__index *at, const nnk__conv *conv, const nnk__planes *g, nnk__index rows) {
    const nnk__sweep *h = &conv->window.h, *w = &conv->window.w;
    const nnk__index taps = rows * w->taps;
    nnk__index i, j;
    for (j = 0; j < w->taps; j++) {
        const nnk__index phase = j % g->phases_w;
        at[j * rows] = phase * g->channels * g->plane + (j - phase) * w->dilation / w->stride;
    }
    for (i = 1; i < rows; i++) {
        const nnk__index phase = i % g->phases_h;
        const nnk__index down =
            phase * g->phases_w * g->channels * g->plane + (i - phase) * h->dilation / h->stride * g->pitch;
        for (j = 0; j < w->taps; j++) at[j * rows + i] = at[j * rows] + down;
    }
    for (i = taps; i < taps * g->channels; i++) at[i] = at[i - taps] + g->plane;
}

/* Weights become [output][input][w][h]. */
NNK__PRIVATE void nnk__pack_planar(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__box box = nnk__filter_box(conv, first, end - first);
    const nnk__index depth = nnk__taps(conv) * nnk__depth_of(conv, &box);
    const nnk__strip rows = {(float *)job->packed + first * depth, depth, 1, box.rows, nnk__taps(conv)};
    nnk__load_filter(&rows, job, &box);
    nnk__pack_channels(job, first, end);
}

/* ---- Several output channels at a time, on tiles ---------------------------------------------------------------- */

NNK__PRIVATE void nnk__planar_tiles(const nnk__job *job, const nnk__planes *g, const nnk__box *box, const float *strip,
                                    const nnk__index *at, const nnk__strip *y) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int as_one_row = conv->step.schedule.blocks.as_one_row;
    nnk__product p;
    NNK__CLEAR(p);
    p.batches = as_one_row ? 1 : box->rows;
    p.rows = box->channels;
    p.columns = as_one_row ? (box->rows - 1) * g->pitch + box->columns : box->columns;
    if (!g->in_place) p.columns = nnk__whole_vectors(p.columns);
    p.runs = 1;
    p.depth = p.a.row = g->depth;
    p.words = conv->step.schedule.words;
    p.vectors = conv->step.schedule.blocks.vectors;
    p.a.data = (const float *)job->packed + box->c * p.depth;
    p.b.data = strip, p.b.at = at, p.b.batch = g->pitch, p.b.panel = p.vectors * NNK__LANES;
    p.c.data = y->data, p.c.batch = y->row, p.c.row = y->channel;
    p.bias = nnk__bias_from(job, box->c);
    p.clamp = nnk__conv_clamp(job);
    nnk__multiply(&p);
}

/* ---- One output channel at a time, sliding down the rows, or along the one long row ----------------------------- */

/* Below four values a word, floats are as fast. Words that must be readied cannot be read from just any pixel. */
#define NNK__STENCIL_WORDS (NNK__WITH_I8 && NNK__WORD_VALUES == 4 && !NNK__READIES_WORDS)

NNK__PRIVATE void nnk__planar_slides(const nnk__job *job, const nnk__planes *g, const nnk__box *box, const float *strip,
                                     const nnk__index *at, const nnk__strip *y, float *weights) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index depth = g->depth;
    const float *packed = (const float *)job->packed + box->c * depth, *bias = nnk__bias_from(job, box->c);
    nnk__slider *slider;
    nnk__slide s;
    nnk__index channel, i;
    NNK__CLEAR(s);
    s.sweep.taps = s.sweep.stride = s.sweep.dilation = 1;
    if (conv->step.schedule.blocks.as_one_row) {
        s.outputs = s.x.size = nnk__vector_count((box->rows - 1) * g->pitch + box->columns);
        s.width = s.x.step = s.y.step = NNK__LANES;
    } else {
        s.sweep.taps = conv->window.h.taps, s.sweep.dilation = conv->window.h.dilation;
        s.outputs = box->rows, s.x.size = nnk__extent(&s.sweep, box->rows);
        s.width = nnk__max(box->columns, NNK__LANES);
        s.x.step = g->pitch, s.y.step = y->row;
    }
    slider =
        NNK__STENCIL_WORDS && conv->step.schedule.words ? nnk__word_slider_for(&s.sweep) : nnk__slider_for(&s.sweep);
    s.passes = depth / s.sweep.taps;
    s.x.data = strip, s.x.pass_at = at;
    s.w.bias = weights, s.w.data = weights + NNK__LANES, s.w.step = NNK__LANES, s.w.uniform = 1;
    s.clamp = nnk__conv_clamp(job), s.rounds = nnk__is_integer(conv);
    for (channel = 0; channel < box->channels; channel++) {
        nnk__store(weights, nnk__splat(bias ? bias[channel] : 0));
        for (i = 1; i <= depth; i++) nnk__store(weights + i * NNK__LANES, nnk__splat_i32(nnk__int_at(packed++)));
        s.y.data = y->data + channel * y->channel;
        slider(&s);
    }
}

/* ---- What both share. `blocks.vectors` is 0 for sliding --------------------------------------------------------- */

NNK__PRIVATE void nnk__run_planar(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__planes g = nnk__planes_for(conv, blocks, conv->step.schedule.words);
    float *strip = (float *)job->scratch, *outputs = strip + g.floats,
          *weights = outputs + blocks->channels * g.y_plane;
    nnk__index *at = (nnk__index *)(void *)(weights + (blocks->vectors ? 0 : (g.depth + 1) * NNK__LANES)), unit;

    nnk__clear(strip, g.floats); /* idle lanes read the gaps, where a stray subnormal would slow them */
    if (!blocks->as_one_row)
        strip += -conv->window.w.before & (NNK__LANES - 1); /* so that rows are copied to aligned places */
    nnk__list_taps(at, conv, &g, blocks->vectors || blocks->as_one_row ? conv->window.h.taps : 1);
    for (unit = first; unit < end; unit++) {
        const nnk__box box = nnk__conv_unit(conv, unit);
        const int in_place = g.in_place && (blocks->vectors || box.columns >= NNK__LANES);
        nnk__strip y = {outputs, 0, g.y_pitch, 1, g.y_plane};
        if (in_place) y = nnk__strip_within(job->data[NNK__Y], &conv->y, &box);
        if (unit == first || nnk__starts_group(conv, &box)) nnk__load_planes(strip, job, &g, &box);
        if (blocks->vectors)
            nnk__planar_tiles(job, &g, &box, strip, at, &y);
        else
            nnk__planar_slides(job, &g, &box, strip, at, &y, weights);
        nnk__finish_outputs(job, &y, &box, NNK__PLANAR, in_place);
    }
}

/* Cuts bands as wide as the image if they can still be tall beside their halo. */
NNK__PRIVATE void nnk__block_planes(const nnk__conv *conv, nnk__blocks *blocks, int sliding, int words) {
    const nnk__index planes = nnk__phases(&conv->window.h) * nnk__phases(&conv->window.w) * nnk__tap_depth(conv, words);
    const nnk__index halo_h = nnk__halo(&conv->window.h), halo_w = nnk__halo(&conv->window.w);
    const nnk__index area = nnk__max(NNK__STRIP_FLOATS / 4 / (planes + nnk__min(conv->outputs, 32)), 256);
    const nnk__index unit = sliding ? NNK__SLIDE_OUTPUTS : 1;
    const nnk__index least_rows =
        nnk__min(nnk__round_up(nnk__limit(2 * nnk__min(halo_h, 8), 1, 16), unit), conv->y.h.size);
    blocks->images = 1;
    blocks->columns = nnk__even_block(
        conv->y.w.size, nnk__max(4 * area / least_rows, nnk__max(nnk__min(halo_w, 4096), 192)), 12 * NNK__LANES);
    blocks->rows = nnk__even_block(conv->y.h.size, nnk__max(area / blocks->columns, least_rows), unit);
    blocks->channels = nnk__even_block(conv->outputs, 48, 24);
}

NNK__PRIVATE float nnk__planar_cycles(const nnk__conv *conv, nnk__blocks *blocks, int sliding, int words) {
    const nnk__planes g = nnk__planes_for(conv, blocks, words);
    const nnk__index depth = g.depth, lines = blocks->as_one_row ? 1 : blocks->rows;
    const nnk__index length = blocks->as_one_row ? nnk__min(g.y_plane, NNK_MAX_SIZE) : blocks->columns;
    const nnk__sweep single = {1, 1, 1, 0, 0};
    float cycles = (float)blocks->channels * (float)depth;
    if (!sliding) {
        blocks->vectors = nnk__best_vectors(words, blocks->channels, length, depth);
        cycles = 1.1f * (float)lines * nnk__product_cycles(words, blocks->channels, length, depth, blocks->vectors);
    } else if (blocks->as_one_row) {
        cycles += (float)blocks->channels * nnk__slide_cycles(&single, nnk__vector_count(length), depth);
    } else {
        cycles += (float)(blocks->channels * nnk__vector_count(length)) *
                  nnk__slide_cycles(&conv->window.h, lines, depth / conv->window.h.taps);
    }
    cycles += NNK__UNIT_CYCLES + 4 * NNK__BOX_CYCLES * (float)(g.phases_h * g.phases_w) +
              (float)g.floats *
                  (nnk__move_cycles(&conv->x, NNK__PLANAR, conv->inputs, blocks->columns) +
                   nnk__skipping_cycles(&conv->x, NNK__PLANAR, conv->window.w.stride)) *
                  (float)blocks->channels / (float)conv->outputs;
    if (!g.in_place) cycles += nnk__storing_cycles(conv, blocks, NNK__PLANAR);
    return nnk__unit_share(&conv->y, blocks) * cycles;
}

NNK__PRIVATE int nnk__plan_planar(const nnk__conv *conv, const nnk__budget *budget, nnk__schedule *schedule,
                                  int sliding) {
    const int words = schedule->words = nnk__is_integer(conv) && (!sliding || (NNK__STENCIL_WORDS && conv->inputs > 1));
    const nnk__index depth = nnk__taps(conv) * nnk__tap_depth(conv, words);
    nnk__blocks *blocks = &schedule->blocks, other;
    nnk__planes g;
    float cycles;
    if (!budget->may_repack || depth > (sliding ? nnk__longest_slide(conv) : NNK__SUM_BLOCK * NNK__MAX_SUM_BLOCKS))
        return 0;
    if (nnk__halo(&conv->window.h) > 65536 || nnk__halo(&conv->window.w) > 65536) return 0;

    nnk__block_planes(conv, blocks, sliding, words);
    blocks->vectors = !sliding;
    other = *blocks;
    other.as_one_row = 1;
    schedule->cycles = nnk__planar_cycles(conv, blocks, sliding, words);
    cycles = nnk__planar_cycles(conv, &other, sliding, words);
    if (cycles < schedule->cycles || (sliding && conv->window.h.stride > 1)) *blocks = other, schedule->cycles = cycles;

    g = nnk__planes_for(conv, blocks, words);
    if (nnk__is_mostly_unread(g.floats, blocks->rows * blocks->columns, depth) || g.floats > 64 * NNK__STRIP_FLOATS)
        return 0;
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->scratch = nnk__floats(nnk__plus(g.floats, nnk__times(blocks->channels, g.y_plane)));
    schedule->scratch = nnk__plus(schedule->scratch, nnk__times(depth, sizeof(nnk__index)));
    if (sliding) schedule->scratch = nnk__plus(schedule->scratch, nnk__floats((depth + 1) * NNK__LANES));
    schedule->packs = NNK__BIT(NNK__W);
    schedule->pack_units = conv->y.c.size;
    schedule->packed = nnk__floats(conv->y.c.size * depth);
    schedule->pack_cycles = NNK__BOX_CYCLES + 0.4f * (float)schedule->packed;
    return nnk__schedule_outputs(conv, budget, schedule, NNK__PLANAR);
}

NNK__PRIVATE int nnk__plan_few_channel(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return nnk__plan_planar(nnk__conv_of(step), budget, schedule, 0);
}

NNK__PRIVATE int nnk__plan_stencil(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return nnk__plan_planar(nnk__conv_of(step), budget, schedule, 1);
}

static const nnk__kernel nnk__conv_few_channel = {"few_channel", nnk__plan_few_channel, nnk__pack_planar,
                                                  nnk__run_planar};
static const nnk__kernel nnk__conv_stencil = {"stencil", nnk__plan_stencil, nnk__pack_planar, nnk__run_planar};

/* ---- Depthwise convolution --------------------------------------------------------------------------------------
 *
 * Channels fill the lanes, and the window slides along each row. Padding is skipped rather than stored, so interleaved
 * data is read and written where it lies. Weights are [channel block][h][w][channel]: packed beforehand, or by each
 * unit when memory is short.
 */

typedef struct nnk__depthwise {
    nnk__index pitch;                            /* floats for a pixel of a strip */
    nnk__index weights, x, unrepeated, y, table; /* offsets in scratch, after the bias */
    int x_in_place, y_in_place;
} nnk__depthwise;

NNK__PRIVATE nnk__depthwise nnk__depthwise_for(const nnk__conv *conv, const nnk__blocks *blocks, int packed) {
    const nnk__index rows = nnk__min(nnk__extent(&conv->window.h, blocks->rows), conv->x.h.size);
    const nnk__index columns = nnk__min(nnk__extent(&conv->window.w, blocks->columns), conv->x.w.size);
    const nnk__index last = (conv->y.c.size - 1) % blocks->channels + 1;
    const int divides_blocks = NNK__BLOCK % blocks->channels == 0;
    nnk__depthwise g;
    g.pitch = nnk__whole_vectors(blocks->channels);
    g.x_in_place = last >= NNK__LANES && conv->outputs == 1 && (divides_blocks || !nnk__is_blocked(&conv->x.c)) &&
                   nnk__lies_as_strip(&conv->x, 0, blocks->channels, NNK__INTERLEAVED);
    g.y_in_place = last >= NNK__LANES && (divides_blocks || !nnk__is_blocked(&conv->y.c)) &&
                   nnk__lies_as_strip(&conv->y, 0, blocks->channels, NNK__INTERLEAVED);
    g.weights = g.pitch;
    g.x = g.weights + (packed ? 0 : nnk__taps(conv) * g.pitch);
    g.unrepeated = nnk__plus(g.x, g.x_in_place ? 0 : nnk__times(rows * columns + (conv->outputs > 1), g.pitch));
    g.y = nnk__plus(g.unrepeated,
                    conv->outputs > 1 ? nnk__times(rows * columns, blocks->channels / conv->outputs + 2) : 0);
    g.y = nnk__whole_vectors(g.y);
    g.table = nnk__plus(g.y, g.y_in_place ? 0 : nnk__times(blocks->rows * blocks->columns, g.pitch));
    return g;
}

NNK__PRIVATE void nnk__pack_depthwise(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index channels = conv->step.schedule.blocks.channels, pitch = nnk__whole_vectors(channels);
    nnk__pack_channels(job, first, end);
    for (; conv->step.schedule.repacks && first < end; first++) {
        nnk__box box = nnk__filter_box(conv, first * channels, nnk__min(channels, conv->y.c.size - first * channels));
        nnk__pack_panel((float *)job->packed + first * nnk__taps(conv) * pitch, pitch, job, &box);
    }
}

/* Repeats each of a pixel's values, but the first `skipped` times fewer. May write up to a vector past `count`. */
NNK__INLINE void nnk__repeat_channels(float *to, const float *from, nnk__index count, nnk__index times,
                                      nnk__index skipped) {
    nnk__index at = 0, end;
    for (end = times - skipped; at < count; at = end, end += times, from++)
        for (; at < nnk__min(end, count); at += NNK__LANES) nnk__store(to + at, nnk__splat(*from));
}

/* Loads the inputs of the output channels in `box`. With a multiplier they pass through `spare`. */
NNK__PRIVATE void nnk__load_depthwise(const nnk__strip *strip, float *spare, const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index multiplier = conv->outputs, skipped = box->c % multiplier;
    nnk__box inputs = *box;
    nnk__strip x;
    nnk__index row, column;
    if (multiplier == 1) {
        if (box->channels < NNK__LANES) nnk__clear(strip->data, strip->image);
        nnk__load_box(strip, job->data[NNK__X], &conv->x, box);
        return;
    }
    inputs.c = box->c / multiplier;
    inputs.channels = nnk__divide_up(skipped + box->channels, multiplier);
    x = nnk__fetch(spare, job->data[NNK__X], &conv->x, &inputs);
    for (row = 0; row < box->rows; row++)
        for (column = 0; column < box->columns; column++)
            nnk__repeat_channels(strip->data + row * strip->row + column * strip->column,
                                 x.data + row * x.row + column * x.column, box->channels, multiplier, skipped);
}

NNK__PRIVATE void nnk__depthwise_unit(const nnk__job *job, const nnk__depthwise *g, const nnk__box *box,
                                      const float *weights) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__window *window = &conv->window;
    float *scratch = (float *)job->scratch;
    nnk__index *row_at = (nnk__index *)(void *)(scratch + g->table), row, tap;
    const nnk__strip y = g->y_in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, box)
                                       : nnk__interleaved(scratch + g->y, box, g->pitch);
    const nnk__box inputs = nnk__clip(&conv->x, nnk__window_box(window, box));
    nnk__strip x = nnk__interleaved(scratch + g->x, &inputs, g->pitch);
    nnk__slider *slider = nnk__slider_for(&window->w);
    nnk__slide s;

    if (inputs.rows && inputs.columns && g->x_in_place) x = nnk__strip_within(job->data[NNK__X], &conv->x, &inputs);
    if (inputs.rows && inputs.columns && !g->x_in_place) nnk__load_depthwise(&x, scratch + g->unrepeated, job, &inputs);
    s.outputs = box->columns;
    s.width = nnk__max(box->channels, NNK__LANES);
    s.sweep = window->w;
    s.sweep.before = inputs.w - nnk__tap_position(&window->w, box->w, 0);
    s.x.data = x.data, s.x.pass_at = row_at, s.x.step = nnk__max(x.column, 1), s.x.size = inputs.columns;
    s.w.bias = scratch, s.w.step = g->pitch, s.w.uniform = 0;
    s.y.step = y.column;
    s.clamp = nnk__conv_clamp(job), s.rounds = nnk__is_integer(conv);
    for (row = 0; row < box->rows; row++) {
        const nnk__range taps = nnk__taps_inside(&window->h, box->h + row, conv->x.h.size);
        for (tap = taps.first; tap < taps.end; tap++)
            row_at[tap - taps.first] = (nnk__tap_position(&window->h, box->h + row, tap) - inputs.h) * x.row;
        s.passes = inputs.columns ? taps.end - taps.first : 0;
        s.w.data = weights + taps.first * window->w.taps * g->pitch;
        s.y.data = y.data + row * y.row;
        slider(&s);
    }
    nnk__finish_outputs(job, &y, box, NNK__INTERLEAVED, g->y_in_place);
}

NNK__PRIVATE void nnk__run_depthwise(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__schedule *schedule = &conv->step.schedule;
    const nnk__depthwise g = nnk__depthwise_for(conv, &schedule->blocks, schedule->repacks);
    float *weights = (float *)job->scratch + g.weights;
    nnk__index prepared = -1;
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->y, 1, &schedule->blocks, first);
        if (box.c != prepared) {
            const nnk__box filter = nnk__filter_box(conv, box.c, box.channels);
            nnk__copy_bias((float *)job->scratch, g.pitch, job, &box);
            if (schedule->repacks)
                weights = (float *)job->packed + box.c / schedule->blocks.channels * nnk__taps(conv) * g.pitch;
            else
                nnk__pack_panel(weights, g.pitch, job, &filter);
            prepared = box.c;
        }
        nnk__depthwise_unit(job, &g, &box, weights);
    }
}

NNK__PRIVATE int nnk__plan_depthwise(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__window *window = &conv->window;
    const nnk__index table = window->h.taps * (nnk__index)sizeof(nnk__index), channels = conv->y.c.size;
    const int blocked = nnk__is_blocked(&conv->x.c) && NNK__LANES <= NNK__BLOCK;
    const int is_interleaved = conv->x.c.step == 1 && !nnk__is_blocked(&conv->x.c) && !nnk__is_blocked(&conv->y.c);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels;
    nnk__depthwise g;
    float unit;
    if (conv->inputs != 1 || nnk__taps(conv) > nnk__longest_slide(conv)) return 0;
    /* The slide counts offsets into the padding too, and they must not wrap. */
    if (nnk__times(nnk__times(window->w.before + conv->x.w.size + window->w.after, nnk__max(conv->x.w.step, 1024)),
                   2 * NNK__SLIDE_OUTPUTS) > NNK__MAX_BYTES)
        return 0;

    blocks->channels =
        blocked ? NNK__BLOCK
                : nnk__even_block(channels,
                                  is_interleaved ? 256 : nnk__limit(1024 / (conv->x.h.size * conv->x.w.size), 16, 256),
                                  NNK__LANES);
    for (pixels = NNK__STRIP_FLOATS / 2 / nnk__whole_vectors(blocks->channels);;) {
        nnk__block_pixels(blocks, &conv->y, pixels, NNK__SLIDE_OUTPUTS);
        blocks->images = 1;
        g = nnk__depthwise_for(conv, blocks, budget->may_repack);
        schedule->scratch = nnk__plus(nnk__floats(g.table), table);
        if (schedule->scratch <= budget->scratch && (g.table <= NNK__STRIP_FLOATS || pixels <= NNK__SLIDE_OUTPUTS))
            break;
        if (blocks->channels > NNK__LANES &&
            (2 * g.x > g.table || pixels < 64 || (blocks->channels > 64 && blocks->rows < 4)))
            blocks->channels = nnk__whole_vectors(blocks->channels / 2);
        else if (!(pixels /= 2))
            return 0;
    }

    unit = NNK__UNIT_CYCLES +
           (float)blocks->rows * (40 + (float)nnk__vector_count(blocks->channels) *
                                           nnk__slide_cycles(&window->w, blocks->columns, window->h.taps));
    if (!g.x_in_place)
        unit +=
            NNK__BOX_CYCLES +
            (float)(g.y - g.x) *
                (conv->outputs > 1 ? 1.0f / (float)nnk__min(conv->outputs, NNK__LANES) + 1.0f / NNK__LANES
                                   : nnk__move_cycles(&conv->x, NNK__INTERLEAVED, blocks->channels, blocks->columns));
    if (!g.y_in_place) unit += nnk__storing_cycles(conv, blocks, NNK__INTERLEAVED);
    schedule->units = nnk__count_units(&conv->y, 1, blocks);
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * unit;
    if (budget->may_repack) {
        schedule->packs = NNK__BIT(NNK__W);
        schedule->pack_units = nnk__divide_up(channels, blocks->channels);
        schedule->packed = nnk__floats(nnk__times(schedule->pack_units, nnk__taps(conv) * g.pitch));
        schedule->pack_cycles = 0.1f * (float)schedule->packed + NNK__BOX_CYCLES * (float)schedule->pack_units;
    }
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_depthwise = {"depthwise", nnk__plan_depthwise, nnk__pack_depthwise,
                                                nnk__run_depthwise};

/* ---- Depthwise convolution of floats whose pixels are narrower than a vector ------------------------------------
 *
 * With 2, 4 or 8 channels in a pixel or a block, several pixels of a row share the lanes, and the weights repeat
 * across them. The window slides down the rows of padded strips, one for each phase of the horizontal stride.
 * Scratch starts with the bias and weights, as vectors in the order [w][h].
 */

#if NNK__LANES > 4
#define NNK__MAX_NARROW_TAPS 32

NNK__PRIVATE void nnk__load_narrow_weights(float *to, const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__box filter = nnk__filter_box(conv, box->c, box->channels);
    const nnk__strip weights = {to + NNK__LANES, 1, NNK__LANES, filter.rows * NNK__LANES, 0};
    nnk__span spans[NNK__SPANS] = {{box->channels, 1, 1},
                                   {NNK__LANES / box->channels - 1, 0, box->channels},
                                   {nnk__taps(conv) + 1, NNK__LANES, NNK__LANES},
                                   {1, 0, 0}};
    nnk__copy_bias(to, NNK__LANES, job, box);
    nnk__load_filter(&weights, job, &filter);
    nnk__move(to + box->channels, to, spans);
}

/* The first phase's inputs. */
NNK__INLINE nnk__box nnk__narrow_inputs(const nnk__conv *conv, const nnk__box *outputs) {
    nnk__box box = nnk__window_box(&conv->window, outputs);
    box.columns = outputs->columns + nnk__halo(&conv->window.w), box.column_spacing = conv->window.w.stride;
    return box;
}

NNK__INLINE nnk__index nnk__narrow_strips(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__index pixels =
        nnk__times(nnk__extent(&conv->window.h, blocks->rows), blocks->columns + nnk__halo(&conv->window.w));
    return nnk__whole_vectors(nnk__times(pixels, nnk__phases(&conv->window.w) * blocks->channels));
}

NNK__PRIVATE void nnk__run_narrow(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const int in_place =
        nnk__lies_as_strip(&conv->y, 0, blocks->channels, NNK__INTERLEAVED) && conv->y.w.step == blocks->channels;
    float *weights = (float *)job->scratch, *strip = weights + (nnk__taps(conv) + 1) * NNK__LANES,
          *outputs = strip + nnk__narrow_strips(conv, blocks);
    nnk__index pass_at[NNK__MAX_NARROW_TAPS], prepared = -1, tap;
    const nnk__sweep *across = &conv->window.w;
    const nnk__index phases = nnk__phases(across);
    nnk__slider *slider = nnk__slider_for(&conv->window.h);
    nnk__slide s = NNK_ZEROED;
    s.passes = conv->window.w.taps, s.x.pass_at = pass_at, s.x.data = strip;
    s.sweep = conv->window.h, s.sweep.before = 0;
    s.w.bias = weights, s.w.data = weights + NNK__LANES, s.w.step = NNK__LANES, s.w.uniform = 1;
    s.clamp = nnk__conv_clamp(job);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->y, 1, blocks, first);
        const nnk__strip y = in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, &box)
                                      : nnk__interleaved(outputs, &box, box.channels);
        nnk__box inputs = nnk__narrow_inputs(conv, &box);
        nnk__strip x = nnk__interleaved(strip, &inputs, box.channels);
        if (box.c != prepared) nnk__load_narrow_weights(weights, job, &box), prepared = box.c;
        for (tap = 0; tap < phases; tap++, x.data += x.image, inputs.w += across->dilation)
            nnk__load_box(&x, job->data[NNK__X], &conv->x, &inputs);
        for (tap = 0; tap < across->taps; tap++)
            pass_at[tap] = tap % phases * x.image + (tap - tap % phases) * across->dilation / across->stride * x.column;
        s.outputs = box.rows, s.width = box.columns * box.channels;
        s.x.step = x.row, s.x.size = inputs.rows;
        s.y.data = y.data, s.y.step = y.row;
        slider(&s);
        nnk__finish_outputs(job, &y, &box, NNK__INTERLEAVED, in_place);
    }
}

NNK__PRIVATE int nnk__plan_narrow(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__window *window = &conv->window;
    const nnk__index channels = conv->x.w.step;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index strip;
    if (!budget->may_repack || conv->inputs != 1 || conv->outputs != 1) return 0;
    if (conv->x.c.step != 1 || channels < 2 || channels >= NNK__LANES || NNK__LANES % channels ||
        conv->x.c.size % channels)
        return 0;
    if (window->w.taps > NNK__MAX_NARROW_TAPS || nnk__taps(conv) > nnk__longest_slide(conv)) return 0;
    blocks->images = 1, blocks->channels = channels;
    blocks->columns = nnk__even_block(conv->y.w.size, 512 / channels, 1);
    blocks->rows = nnk__even_block(
        conv->y.h.size, nnk__max(4096 / (blocks->columns * channels), 2 * NNK__SLIDE_OUTPUTS), NNK__SLIDE_OUTPUTS);
    strip = nnk__narrow_strips(conv, blocks);
    if (((conv->y.w.size - 1) % blocks->columns + 1) * channels < NNK__LANES || strip > 4 * NNK__STRIP_FLOATS) return 0;

    schedule->scratch =
        nnk__floats((nnk__taps(conv) + 2) * NNK__LANES + strip + blocks->rows * blocks->columns * channels);
    schedule->units = nnk__count_units(&conv->y, 1, blocks);
    schedule->cycles =
        nnk__unit_share(&conv->y, blocks) *
        (NNK__UNIT_CYCLES + 6 * NNK__BOX_CYCLES +
         3.0f * (float)strip / (float)(window->w.stride > 1 ? 2 * channels : NNK__LANES) +
         (float)nnk__vector_count(blocks->columns * channels) *
             nnk__slide_cycles(&window->h, blocks->rows, window->w.taps) +
         (conv->y.type == NNK_F32 && conv->y.w.step == channels ? 0
                                                                : nnk__storing_cycles(conv, blocks, NNK__INTERLEAVED)));
    return 1;
}

static const nnk__kernel nnk__conv_narrow = {"narrow", nnk__plan_narrow, NULL, nnk__run_narrow};
#endif

/* ---- Int8 depthwise convolution on words ------------------------------------------------------------------------
 *
 * A word holds four rows of one channel, so one dot product covers a column of a 3 x 3 window. Rows of words start
 * at every second row of x, and so overlap. A window that starts on an odd row has a second set of weights, shifted
 * by one place. A set is what the sums start from, then [pass][w] rows of words with a lane for each channel.
 */

#if NNK__WORD_VALUES == 4
#define NNK__MAX_WOVEN_PASSES 16

NNK__INLINE void nnk__weave_at(float *to, const int8_t *const *rows, nnk__index at) {
    nnk__vec v[4];
    int i;
    NNK__EACH(i, 4) {
        const int32_t flips = (int32_t)nnk__word_of((int32_t)(NNK__WORD_FLIPS >> 8 * i & 0xff));
        v[i] = nnk__load_words(rows[i] + at);
        if (flips) v[i] = nnk__flip_bits(v[i], nnk__splat_i32(flips));
    }
    nnk__weave(v, 1);
    NNK__EACH(i, 4) nnk__store(to + i * NNK__LANES, v[i]);
}

/* Weaves `runs` runs of at least NNK__VECTOR_BYTES bytes, `step` apart in each of four rows, into one run of words. */
NNK__OUTLINED void nnk__weave_rows(float *to, const int8_t *const *rows, nnk__index runs, nnk__index step,
                                   nnk__index length) {
    const int8_t *from[4];
    nnk__index at, run;
    int i;
    NNK__EACH(i, 4) from[i] = rows[i];
    for (run = 0; run < runs; run++, to += length) {
        for (at = 0; at < length - NNK__VECTOR_BYTES; at += NNK__VECTOR_BYTES)
            nnk__weave_at(to + at, from, run * step + at);
        nnk__weave_at(to + length - NNK__VECTOR_BYTES, from, run * step + length - NNK__VECTOR_BYTES);
    }
}

/* Sizes in words. */
typedef struct nnk__woven {
    nnk__index phases, passes, pitch, set; /* of the weights */
    nnk__index x_rows, x, y;               /* of the strips, with room for the slide to overrun */
    nnk__index blank;                      /* of a row of padding */
} nnk__woven;

NNK__INLINE nnk__index nnk__woven_passes(const nnk__conv *conv, nnk__index phase) {
    return (conv->window.h.taps + phase + 3) / 4;
}

/* The rows of words up to the last that a row of outputs reads, counting from 1. An odd row may read past the next. */
NNK__PRIVATE nnk__index nnk__woven_rows(const nnk__conv *conv, nnk__index row) {
    const nnk__index last = (row - 1) * conv->window.h.stride;
    return last / 2 + 2 * nnk__woven_passes(conv, last % 2) - 1;
}

NNK__PRIVATE nnk__woven nnk__woven_for(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__index columns = nnk__extent(&conv->window.w, blocks->columns);
    nnk__woven g;
    g.phases = 1 + conv->window.h.stride % 2;
    g.passes = nnk__woven_passes(conv, g.phases - 1);
    g.pitch = nnk__whole_vectors(blocks->channels);
    g.set = (1 + g.passes * conv->window.w.taps) * g.pitch;
    g.x_rows = nnk__max(nnk__woven_rows(conv, blocks->rows), nnk__woven_rows(conv, nnk__max(blocks->rows - 1, 1)));
    g.x = ((g.passes > 1 ? g.x_rows : 1) * columns + NNK__SLIDE_OUTPUTS * conv->window.w.stride) * g.pitch +
          NNK__VECTOR_BYTES;
    g.y = (blocks->rows * blocks->columns + NNK__SLIDE_OUTPUTS) * g.pitch;
    g.blank = nnk__word_count(nnk__min(columns, conv->x.w.size) * conv->x.w.step);
    return g;
}

NNK__PRIVATE void nnk__pack_woven_set(float *set, const nnk__job *job, const nnk__woven *g, const nnk__box *box,
                                      nnk__index phase) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__vec zeros = nnk__ready_words(nnk__splat_i32(nnk__word_of_zeros(conv->x.zero_point)));
    const int8_t *w = (const int8_t *)job->data[NNK__W];
    nnk__index row, column, c, at;
    nnk__clear(set, g->set);
    for (row = 0; row < box->rows; row++) {
        for (column = 0; column < box->columns; column++) {
            int8_t *to =
                (int8_t *)(set + (1 + (row + phase) / 4 * box->columns + column) * g->pitch) + (row + phase) % 4;
            const int8_t *from = w + nnk__offset(&conv->w, 0, row, column, 0);
            for (c = 0; c < box->images; c++) to[4 * c] = from[nnk__along(&conv->w.n, box->n + c)];
        }
    }
    for (c = 0; c < g->pitch; c += NNK__LANES) {
        nnk__vec sum = nnk__zero();
        for (at = g->pitch + c; at < g->set; at += g->pitch) {
            nnk__store(set + at, nnk__ready_words(nnk__load(set + at)));
            sum = nnk__dot(zeros, nnk__load(set + at), sum);
        }
        nnk__store(set + c, nnk__sub_i32(nnk__zero(), sum));
    }
}

NNK__PRIVATE void nnk__pack_woven(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index channels = conv->step.schedule.blocks.channels;
    const nnk__woven g = nnk__woven_for(conv, &conv->step.schedule.blocks);
    nnk__index phase;
    nnk__pack_channels(job, first, end);
    for (; first < end; first++) {
        const nnk__box box =
            nnk__filter_box(conv, first * channels, nnk__min(channels, conv->y.c.size - first * channels));
        for (phase = 0; phase < g.phases; phase++)
            nnk__pack_woven_set((float *)job->packed + (first * g.phases + phase) * g.set, job, &g, &box, phase);
    }
}

/* The words of four rows of `inputs`, from `first` on. `blank` is a row of zero points. */
NNK__PRIVATE void nnk__load_woven_row(float *to, const nnk__job *job, const nnk__box *inputs, nnk__index first,
                                      const int8_t *blank) {
    const nnk__view *x = &nnk__conv_of(job->step)->x;
    const nnk__range inside = nnk__inside(inputs->w, 1, inputs->columns, x->w.size);
    const nnk__index pixels = inside.end - inside.first, runs = inputs->channels == x->w.step ? 1 : pixels;
    const nnk__index length = (runs == 1 ? pixels : 1) * inputs->channels, end = inputs->columns * inputs->channels;
    const nnk__vec zeros = nnk__ready_words(nnk__splat_i32(nnk__word_of_zeros(x->zero_point)));
    float lengthened[4][NNK__LANES];
    const int8_t *rows[4];
    nnk__index i;
    for (i = 0; i < inside.first * inputs->channels; i += NNK__LANES) nnk__store(to + i, zeros);
    for (i = 0; pixels && i < 4; i++) {
        const nnk__index row = inputs->h + first + i;
        rows[i] = row < 0 || row >= x->h.size ? blank
                                              : (const int8_t *)job->data[NNK__X] +
                                                    nnk__offset(x, inputs->n, row, inputs->w + inside.first, inputs->c);
        if (length >= NNK__VECTOR_BYTES) continue;
        nnk__store(lengthened[i], nnk__load_bytes(rows[i], length));
        rows[i] = (const int8_t *)lengthened[i];
    }
    if (pixels)
        nnk__weave_rows(to + inside.first * inputs->channels, rows, runs, x->w.step,
                        nnk__max(length, NNK__VECTOR_BYTES));
    for (i = inside.end * inputs->channels; i < end; i += NNK__LANES) nnk__store(to + i, zeros);
}

NNK__PRIVATE void nnk__woven_unit(const nnk__job *job, const nnk__woven *g, const nnk__box *box, const int8_t *blank) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__box inputs = nnk__window_box(&conv->window, box);
    const nnk__strip x = nnk__interleaved((float *)job->scratch, &inputs, box->channels),
                     y = nnk__interleaved(x.data + g->x, box, g->pitch);
    const float *sets = (const float *)job->packed + box->c / conv->step.schedule.blocks.channels * g->phases * g->set;
    nnk__slider *slider = nnk__word_slider_for(&conv->window.w);
    nnk__index pass_at[NNK__MAX_WOVEN_PASSES], row, loaded = 0;
    const nnk__index x_row = g->passes > 1 ? x.row : 0; /* with one pass, each row can replace the last */
    nnk__slide s = NNK_ZEROED;
    for (row = 0; row < g->passes; row++) pass_at[row] = 2 * row * x.row;
    s.outputs = box->columns;
    s.width = nnk__max(box->channels, NNK__LANES);
    s.sweep = conv->window.w, s.sweep.before = 0;
    s.x.pass_at = pass_at, s.x.step = x.column;
    s.w.step = s.y.step = g->pitch;
    for (row = 0; row < box->rows; row++) {
        const nnk__index top = row * conv->window.h.stride;
        for (; loaded < nnk__woven_rows(conv, row + 1); loaded++)
            nnk__load_woven_row(x.data + loaded * x_row, job, &inputs, 2 * loaded, blank);
        s.passes = nnk__woven_passes(conv, top % 2);
        s.x.data = x.data + top / 2 * x_row;
        s.w.bias = sets + top % 2 * g->set, s.w.data = s.w.bias + g->pitch;
        s.y.data = y.data + row * y.row;
        slider(&s);
    }
    nnk__finish_outputs(job, &y, box, NNK__INTERLEAVED, 0);
}

NNK__PRIVATE void nnk__run_woven(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__woven g = nnk__woven_for(conv, &conv->step.schedule.blocks);
    int8_t *blank = (int8_t *)((float *)job->scratch + g.x + g.y);
    nnk__memset(blank, conv->x.zero_point, (size_t)nnk__floats(g.blank));
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->y, 1, &conv->step.schedule.blocks, first);
        nnk__woven_unit(job, &g, &box, blank);
    }
}

NNK__PRIVATE int nnk__plan_woven(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__window *window = &conv->window;
    const nnk__index channels = conv->y.c.size;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__woven g;
    float unit;
    if (!budget->may_repack || conv->inputs != 1 || conv->outputs != 1 || conv->transposed) return 0;
    if (conv->x.c.step != 1 || conv->x.w.step != channels || channels % 4 || channels > 65536) return 0;
    if (window->h.dilation > 1 || window->h.stride > 4 || nnk__woven_passes(conv, 1) > NNK__MAX_WOVEN_PASSES ||
        nnk__extent(&window->w, NNK__SLIDE_OUTPUTS) > 256)
        return 0;

    schedule->words = NNK__WOVEN;
    blocks->images = 1;
    blocks->channels = nnk__even_block(channels, 192, NNK__LANES);
    while ((channels - 1) % blocks->channels + 1 < nnk__min(channels, NNK__VECTOR_BYTES))
        blocks->channels += NNK__LANES;
    blocks->columns =
        nnk__even_block(conv->y.w.size, nnk__max(2048 / blocks->channels, 4 * NNK__SLIDE_OUTPUTS), NNK__SLIDE_OUTPUTS);
    blocks->rows = nnk__even_block(conv->y.h.size, nnk__max(8, 4096 / blocks->channels / blocks->columns), 2);
    g = nnk__woven_for(conv, blocks);

    unit = NNK__UNIT_CYCLES +
           (float)g.x_rows *
               (NNK__BOX_CYCLES + 1.5f * (float)(nnk__extent(&window->w, blocks->columns) * g.pitch) / NNK__LANES) +
           (float)(blocks->rows * nnk__vector_count(blocks->channels)) * (1 + NNK__DOT_COST) / 2 *
               nnk__slide_cycles(&window->w, blocks->columns, g.passes);
    schedule->scratch = nnk__floats(g.x + g.y + g.blank);
    schedule->units = nnk__count_units(&conv->y, 1, blocks);
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * unit;
    schedule->packs = NNK__BIT(NNK__W);
    schedule->pack_units = nnk__divide_up(channels, blocks->channels);
    schedule->packed = nnk__floats(nnk__times(schedule->pack_units, g.phases * g.set));
    schedule->pack_cycles = 2 * (float)(g.phases * channels * nnk__taps(conv));
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_woven = {"woven", nnk__plan_woven, nnk__pack_woven, nnk__run_woven};
#endif

/* ---- Dot: the lanes run along the sum ---------------------------------------------------------------------------
 *
 * For dense layers, and whenever there are too few pixels or output channels to fill a tile. The weights stay where
 * they lie, so each output channel's must be contiguous; the pixel's window is loaded in their order.
 */

#define NNK__DOT_ROWS 4

/* `count` weights from k on, as floats or words. */
NNK__INLINE nnk__vec nnk__load_weights(nnk_type type, const void *row, nnk__index k, nnk__index count) {
    float last[NNK__LANES];
    if (type != NNK_I8) return nnk__load_some(type, nnk__element_at(row, type, k), 1, count);
    if (count >= NNK__LANES * NNK__WORD_VALUES) return nnk__load_words((const int8_t *)row + k);
    nnk__store(last, nnk__load_bytes((const int8_t *)row + k, count));
    return nnk__load_words((const int8_t *)last);
}

NNK__INLINE nnk__vec nnk__madd_as(nnk_type type, nnk__vec x, nnk__vec w, nnk__vec sum) {
    return type == NNK_I8 ? nnk__dot(nnk__ready_words(x), nnk__ready_words(w), sum) : nnk__madd(x, w, sum);
}

/* Four dot products with x, of which `rows` are wanted, in the first quad. Each has two accumulators, but for a
 * microcontroller, which lacks the registers. */
NNK__INLINE nnk__vec nnk__dot_rows(nnk_type type, const float *x, const void *w, nnk__index w_row, nnk__index rows,
                                   nnk__index length) {
    const nnk__index values = type == NNK_I8 ? NNK__WORD_VALUES : 1, width = NNK__LANES * values;
    nnk__vec sums[NNK__DOT_ROWS], others[NNK__DOT_ROWS], *const second_sums = NNK__MICROCONTROLLER ? sums : others;
    const void *weights[NNK__DOT_ROWS];
    nnk__index k = 0;
    int r;
    NNK__EACH(r, NNK__DOT_ROWS) {
        weights[r] = nnk__element_at(w, type, nnk__min(r, rows - 1) * w_row);
        sums[r] = others[r] = nnk__zero();
    }
    for (; k + 2 * width <= length; k += 2 * width, x += 2 * NNK__LANES) {
        const nnk__vec first = nnk__load(x), second = nnk__load(x + NNK__LANES);
        NNK__EACH(r, NNK__DOT_ROWS) {
            sums[r] = nnk__madd_as(type, first, nnk__load_weights(type, weights[r], k, width), sums[r]);
            second_sums[r] =
                nnk__madd_as(type, second, nnk__load_weights(type, weights[r], k + width, width), second_sums[r]);
        }
    }
    for (; k < length; k += width) {
        const nnk__vec rest = nnk__load_up_to(x, nnk__divide_up(length - k, values));
        NNK__EACH(r, NNK__DOT_ROWS)
            sums[r] = nnk__madd_as(type, rest, nnk__load_weights(type, weights[r], k, length - k), sums[r]);
        if (k + width < length) x += NNK__LANES;
    }
    if (!NNK__MICROCONTROLLER)
        NNK__EACH(r, NNK__DOT_ROWS) sums[r] = nnk__add_sums(type == NNK_I8, sums[r], others[r]);
    nnk__transpose_quads(sums);
    sums[0] = nnk__add_sums(type == NNK_I8, nnk__add_sums(type == NNK_I8, sums[0], sums[1]),
                            nnk__add_sums(type == NNK_I8, sums[2], sums[3]));
    return type == NNK_I8 ? nnk__fold_quads(nnk__add_i32, sums[0]) : nnk__fold_quads(nnk__add, sums[0]);
}

/* Writes one pixel's outputs in the box's channels. */
NNK__INLINE void nnk__dot_pixel_as(nnk_type type, float *y, const float *x, const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index length = nnk__sum_length(conv), block = type == NNK_I8 ? length : NNK__SUM_BLOCK * NNK__LANES;
    const nnk__index w_row = conv->w.n.step, start = nnk__filter_start(&conv->w) + box->c * w_row;
    const nnk__activation *clamp = nnk__conv_clamp(job);
    const float *bias = nnk__bias_from(job, box->c);
    nnk__index row, k;
    for (row = 0; row < box->channels; row += NNK__DOT_ROWS) {
        const nnk__index count = nnk__min(box->channels - row, NNK__DOT_ROWS);
        nnk__vec sum = bias ? nnk__load_up_to(bias + row, count) : nnk__zero();
        for (k = 0; k < length; k += block) {
            const nnk__vec part =
                nnk__dot_rows(type, x + k, nnk__element_at(job->data[NNK__W], type, start + row * w_row + k), w_row,
                              count, nnk__min(block, length - k));
            sum = nnk__add_sums(type == NNK_I8, sum, part);
        }
        nnk__store_up_to(y + row, clamp ? nnk__clamp(sum, nnk__splat(clamp->low), nnk__splat(clamp->high)) : sum,
                         count);
    }
}

NNK__OUTLINED void nnk__dot_pixel(float *y, const float *x, const nnk__job *job, const nnk__box *box) {
    const nnk_type type = nnk__conv_of(job->step)->w.type;
    if (NNK__WITH_F32 && type == NNK_F32) nnk__dot_pixel_as(NNK_F32, y, x, job, box);
    if (NNK__WITH_F16 && type == NNK_F16) nnk__dot_pixel_as(NNK_F16, y, x, job, box);
    if (NNK__WITH_I8 && type == NNK_I8) nnk__dot_pixel_as(NNK_I8, y, x, job, box);
}

/* Whether a window that lies inside x is already in the filter's order. */
NNK__PRIVATE int nnk__window_matches_filter(const nnk__conv *conv) {
    const nnk__view *x = &conv->x, *w = &conv->w;
    return x->type == NNK_F32 && !nnk__is_blocked(&x->c) && (w->c.size == 1 || w->c.step == x->c.step) &&
           (w->h.size == 1 || (conv->window.h.dilation == 1 && w->h.step == x->h.step)) &&
           (w->w.size == 1 || (conv->window.w.dilation == 1 && w->w.step == x->w.step));
}

/* A strip that holds a window as the filter holds its weights. */
NNK__PRIVATE nnk__strip nnk__strip_like_filter(float *patch, const nnk__conv *conv) {
    const nnk__view *w = &conv->w;
    const nnk__index values = conv->step.schedule.words ? NNK__WORD_VALUES : 1;
    const nnk__strip strip = {patch + (w->origin - nnk__filter_start(w)) / values, 0, w->h.step / values,
                              w->w.step / values, w->c.step};
    return strip;
}

NNK__PRIVATE void nnk__run_dot(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__index pitch = nnk__whole_vectors(blocks->channels);
    const int in_place = nnk__writes_in_place(conv, blocks->channels, NNK__INTERLEAVED),
              matches = nnk__window_matches_filter(conv);
    float *outputs = (float *)job->scratch, *patch = outputs + blocks->columns * pitch;
    nnk__index unit, column;
    for (unit = first; unit < end; unit++) {
        const nnk__box box = nnk__conv_unit(conv, unit);
        const nnk__strip y =
            in_place ? nnk__strip_within(job->data[NNK__Y], &conv->y, &box) : nnk__interleaved(outputs, &box, pitch);
        nnk__box window = nnk__first_window(conv, &box);
        for (column = 0; column < box.columns; column++, window.w += conv->window.w.stride) {
            const float *x = patch;
            if (matches && nnk__is_inside(&conv->x, &window)) {
                x = nnk__strip_within(job->data[NNK__X], &conv->x, &window).data;
            } else if (unit == first || box.columns > 1 || nnk__starts_group(conv, &box)) {
                const nnk__strip strip = nnk__strip_like_filter(patch, conv);
                nnk__load_inputs(&strip, job, &window);
            }
            nnk__dot_pixel(y.data + column * y.column, x, job, &box);
        }
        nnk__finish_outputs(job, &y, &box, NNK__INTERLEAVED, in_place);
    }
}

NNK__PRIVATE int nnk__plan_dot(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__window *window = &conv->window;
    const int words = schedule->words = nnk__is_integer(conv);
    const nnk__index depth = nnk__taps(conv) * nnk__tap_depth(conv, words);
    const int loads =
        !nnk__window_matches_filter(conv) || window->h.before || window->h.after || window->w.before || window->w.after;
    nnk__blocks *blocks = &schedule->blocks;
    float pixel;
    if (!nnk__has_filter_rows(conv) || depth / NNK__LANES > NNK__SUM_BLOCK * NNK__MAX_SUM_BLOCKS) return 0;
    if (words && !nnk__has_word_order(conv)) return 0;

    blocks->images = blocks->rows = 1;
    blocks->channels = nnk__even_block(conv->outputs, nnk__min(budget->scratch / 16, 64), NNK__LANES);
    blocks->columns =
        nnk__even_block(conv->y.w.size, nnk__min(budget->scratch / 16, 512) / nnk__whole_vectors(blocks->channels), 1);
    schedule->scratch =
        nnk__floats(nnk__plus(blocks->columns * nnk__whole_vectors(blocks->channels), loads ? depth : 0));
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);

    pixel = 20 + (float)nnk__divide_up(blocks->channels, NNK__DOT_ROWS) *
                     (16 + 3.5f * (words ? NNK__DOT_COST : 1) * (float)nnk__vector_count(depth));
    pixel += (float)(conv->w.type != NNK_F32 && depth % NNK__LANES ? 10 * blocks->channels : 0);
    if (loads)
        pixel += 2 * NNK__BOX_CYCLES +
                 (float)depth * nnk__move_cycles(&conv->x, conv->w.c.step == 1 ? NNK__INTERLEAVED : NNK__PLANAR,
                                                 conv->inputs, nnk__taps(conv));
    schedule->cycles = nnk__unit_share(&conv->y, blocks) * (NNK__UNIT_CYCLES + (float)blocks->columns * pixel) +
                       nnk__streaming_cycles((nnk__index)step->operands[NNK__W].bytes);
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_dot = {"dot", nnk__plan_dot, nnk__pack_channels, nnk__run_dot};

/* ---- Int8 dense layers on a single input ------------------------------------------------------------------------
 *
 * A tile would repeat its one row, and loaders and storers would take longer than the sums. Here one pixel meets a
 * panel of four vectors of packed weights, and their sums become one vector of codes without leaving the registers.
 */

NNK__INLINE void nnk__single_step(nnk__vec *sums, const float *word, nnk__stepper *w) {
    nnk__vec weights[4];
    nnk__read(w, weights, 4);
    nnk__dot_row(sums, weights, 4, nnk__load_scalar(word), 0, 0);
}

/* Odd words have sums of their own, so that no product waits for the one before. */
NNK__INLINE void nnk__single_sums(nnk__vec *sums, const float *words, nnk__index depth, const float *panel) {
    nnk__stepper w = nnk__stepper_at(panel, 0, NNK__VECTOR_BYTES);
    nnk__vec odd[4];
    int i;
    NNK__EACH(i, 4) sums[i] = odd[i] = nnk__zero();
    for (; depth >= 2; depth -= 2, words += 2) nnk__single_step(sums, words, &w), nnk__single_step(odd, words + 1, &w);
    if (depth) nnk__single_step(sums, words, &w);
    NNK__EACH(i, 4) sums[i] = nnk__add_i32(sums[i], odd[i]);
}

NNK__INLINE void nnk__write_single(void *y, nnk__vec *sums, const nnk__job *job, nnk__index first, nnk__index count) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index row = conv->y.c.size;
    const int32_t *terms = nnk__packed_channels(job) + first, *bias = (const int32_t *)job->data[NNK__BIAS];
    const nnk__scaling_kind kind = nnk__scaling_for(conv, terms + NNK__EXPONENT * row, count);
    int i;
    NNK__EACH(i, 4) {
        const nnk__index c = i * NNK__LANES;
        if (c < count) {
            const nnk__channel_terms loaded =
                nnk__load_terms(terms + c, row, bias ? bias + first + c : NULL, count - c);
            nnk__scale_sums(kind, sums + i, 1, &loaded);
            if (kind == NNK__UNSCALED)
                nnk__store_some(conv->y.type, nnk__element_at(y, conv->y.type, c), 1, sums[i], count - c);
        }
    }
    if (kind != NNK__UNSCALED)
        nnk__store_bytes_up_to(
            y, nnk__pack_codes(sums, conv->requantization.low, conv->requantization.high, conv->y.zero_point), count);
}

NNK__PRIVATE void nnk__run_single(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index depth = nnk__word_count(conv->inputs);
    nnk__index pixel, c;
    first *= NNK__VECTOR_BYTES, end = nnk__min(end * NNK__VECTOR_BYTES, conv->outputs);
    for (pixel = 0; pixel < conv->y.w.size; pixel++) {
        const nnk__index y = conv->y.origin + pixel * conv->y.w.step;
        nnk__copy_values((char *)job->scratch,
                         (const int8_t *)job->data[NNK__X] + conv->x.origin + pixel * conv->x.w.step, conv->inputs,
                         nnk__splat_i32(nnk__input_key(conv->x.zero_point)));
        for (c = first; c < end; c += NNK__VECTOR_BYTES) {
            nnk__vec sums[4];
            nnk__single_sums(sums, (const float *)job->scratch, depth, (const float *)job->packed + c * depth);
            nnk__write_single(nnk__element_at(job->data[NNK__Y], conv->y.type, y + c), sums, job, c,
                              nnk__min(end - c, NNK__VECTOR_BYTES));
        }
    }
}

/* Whether the view is one row of pixels, whose channels are contiguous. */
NNK__INLINE int nnk__is_row_of_pixels(const nnk__view *view) {
    return view->n.size * view->h.size == 1 && nnk__is_arranged(view, 0, view->c.size, NNK__INTERLEAVED);
}

NNK__PRIVATE int nnk__plan_single(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__index depth = nnk__word_count(conv->inputs);
    if (!budget->may_repack || conv->groups > 1 || conv->inputs % NNK__WORD_VALUES) return 0;
    if (!nnk__is_pointwise(&conv->window.h) || !nnk__is_pointwise(&conv->window.w) ||
        !nnk__is_row_of_pixels(&conv->x) || !nnk__is_row_of_pixels(&conv->y) || conv->x.w.size != conv->y.w.size)
        return 0;

    schedule->words = NNK__WORDS;
    schedule->blocks.vectors = 4;
    schedule->blocks.channels = NNK__VECTOR_BYTES;
    nnk__schedule_panels(conv, schedule, depth);
    schedule->units = schedule->pack_units;
    schedule->scratch = nnk__floats(depth + NNK__LANES);
    schedule->cycles = (float)conv->y.w.size * ((float)schedule->units * (50 + 3 * NNK__DOT_COST * (float)depth) +
                                                nnk__streaming_cycles(schedule->packed));
    return nnk__schedule_outputs(conv, budget, schedule, NNK__INTERLEAVED);
}

static const nnk__kernel nnk__conv_single = {"single", nnk__plan_single, nnk__pack_panels, nnk__run_single};

/* ---- What the int8 convolutions for small cores share -----------------------------------------------------------
 *
 * Both take interleaved data and TFLite's filters, which they read where they lie, and keep within the small setting's
 * scratch. The byte layer makes a block of sums, for pixels that follow each other in raster order, and then turns it
 * into outputs. A bias, a mantissa and an exponent are packed for each channel, and nothing else.
 */

/* Each kind of term has a row. For a single pixel nothing need be packed: a unit's rows start its scratch. */
NNK__INLINE nnk__index nnk__byte_terms_row(const nnk__conv *conv) {
    return conv->step.schedule.packed ? conv->y.c.size : conv->step.schedule.blocks.channels;
}

NNK__INLINE int32_t *nnk__byte_terms_from(const nnk__job *job, nnk__index channel) {
    return job->step->schedule.packed ? (int32_t *)job->packed + channel : (int32_t *)job->scratch;
}

NNK__PRIVATE void nnk__pack_byte_terms(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index row = nnk__byte_terms_row(conv), depth = nnk__sum_length(conv), apart = conv->w.n.step,
                     step = apart == 1 ? conv->y.c.size : 1;
    const int32_t *bias = (const int32_t *)job->data[NNK__BIAS], zero_point = conv->x.zero_point;
    int32_t *terms = nnk__byte_terms_from(job, first);
    nnk__index k;
    for (; first < end; first++, terms++) {
        const int8_t *w = (const int8_t *)job->data[NNK__W] + first * apart;
        const int32_t given = bias ? bias[first] : 0;
        const uint32_t reach = (given < 0 ? 0 - (uint32_t)given : (uint32_t)given) + (uint32_t)depth * 255 * 128;
        nnk_multiplier m = {0, 0};
        int32_t sum = 0;
        if (conv->y.type == NNK_I8) m = nnk__channel_scaling(&conv->requantization, first);
        for (k = 0; zero_point && k < depth; k++) sum += w[k * step];
        terms[0] = (int32_t)((uint32_t)given - (uint32_t)(zero_point * sum));
        terms[row] = m.mantissa;
        terms[2 * row] = m.exponent + (reach >> 30 ? NNK__LARGE_SUMS : 0);
    }
}

/* The block starts at this channel of y, and at this pixel, counted through all images. */
NNK__OUTLINED void nnk__write_byte_block(const nnk__job *job, const nnk__byte_block *block, nnk__index pixel,
                                         nnk__index channel) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__byte_outputs out = {nnk__element_at(job->data[NNK__Y], conv->y.type, pixel * conv->y.c.size + channel),
                                   conv->y.type,
                                   nnk__byte_terms_from(job, channel),
                                   nnk__byte_terms_row(conv),
                                   conv->y.zero_point,
                                   &conv->requantization};
    if (out.type == NNK_I8 && out.q->rounding == NNK_ROUND_DOUBLE)
        nnk__requantize_block(block, &out);
    else
        nnk__write_block_plainly(block, &out);
}

/* Whether pixels follow each other in raster order, each with all its channels. */
NNK__COMPACT int nnk__is_packed_nhwc(const nnk__view *view) {
    const nnk__index pixel = view->c.size, row = pixel * view->w.size;
    return !view->origin && nnk__is_arranged(view, 0, pixel, NNK__INTERLEAVED) &&
           (view->w.size == 1 || view->w.step == pixel) && (view->h.size == 1 || view->h.step == row) &&
           (view->n.size == 1 || view->n.step == row * view->h.size);
}

/* Whether a filter's taps follow each other in raster order, `step` apart. */
NNK__INLINE int nnk__has_taps_in_order(const nnk__view *w, nnk__index step) {
    return !w->origin && !nnk__is_blocked(&w->n) && (w->w.size == 1 || w->w.step == step) &&
           (w->h.size == 1 || w->h.step == step * w->w.size);
}

/* Completes a schedule whose blocks are chosen. */
NNK__COMPACT int nnk__schedule_bytes(const nnk__conv *conv, const nnk__budget *budget, nnk__schedule *schedule,
                                     nnk__index groups, int packs) {
    schedule->units = nnk__count_units(&conv->y, groups, &schedule->blocks);
    if (packs) {
        schedule->packs = NNK__BIT(NNK__W) | (conv->step.present & NNK__BIT(NNK__BIAS));
        schedule->pack_units = conv->y.c.size;
        schedule->packed = nnk__times(conv->y.c.size, NNK__CHANNEL_BYTES);
    }
    schedule->cycles = nnk__output_pixels(conv) * (float)conv->y.c.size * ((float)nnk__sum_length(conv) + 20);
    return budget->may_keep_channels && !conv->transposed && nnk__is_packed_nhwc(&conv->x) &&
           nnk__is_packed_nhwc(&conv->y);
}

/* ---- Int8 convolution for small cores, by patches ---------------------------------------------------------------
 *
 * Each window becomes a patch: one row of bytes, in the filter's order. A unit is some channels of some images, and
 * takes its pixels `blocks.tiles` at a time. Scratch holds their sums, the byte layer's room, and their patches.
 */

/* Whether the patches are x's own pixels. */
NNK__INLINE int nnk__needs_no_patches(const nnk__conv *conv) {
    return nnk__is_pointwise(&conv->window.h) && nnk__is_pointwise(&conv->window.w);
}

/* How many windows of a row, from this column of y on, the image's sides clip alike. */
NNK__INLINE nnk__index nnk__windows_alike(const nnk__conv *conv, nnk__index column) {
    const nnk__index left = nnk__tap_position(&conv->window.w, column, 0),
                     slack = conv->x.w.size - nnk__extent(&conv->window.w, 1) - left;
    return left < 0 || slack < 0 ? 1 : nnk__min(slack / conv->window.w.stride + 1, conv->y.w.size - column);
}

/* Gathers the terms from `first` up to `first + depth`, for the windows from `pixel` on that are alike, and for at most
 * `most`. Returns for how many. Padding holds the zero point. */
NNK__OUTLINED nnk__index nnk__gather_byte_patches(int8_t *patches, const nnk__conv *conv, const int8_t *x,
                                                  nnk__index pixel, nnk__index most, nnk__index first,
                                                  nnk__index depth) {
    const nnk__sweep *down = &conv->window.h, *across = &conv->window.w;
    const nnk__index line = pixel / conv->y.w.size, top = nnk__tap_position(down, line % conv->y.h.size, 0),
                     left = nnk__tap_position(across, pixel % conv->y.w.size, 0),
                     count = nnk__min(nnk__windows_alike(conv, pixel % conv->y.w.size), most);
    const nnk__range rows = nnk__inside(top, down->dilation, down->taps, conv->x.h.size),
                     columns = nnk__inside(left, across->dilation, across->taps, conv->x.w.size);
    const nnk__index height = rows.end - rows.first, width = columns.end - columns.first;
    const nnk__index joined = conv->groups == 1 && across->dilation == 1 ? width : 1; /* taps that make one run */
    const nnk__index length = joined * conv->inputs, row_terms = across->taps * conv->inputs;
    const nnk__runs by_rows = {row_terms, (uintptr_t)down->dilation * (uintptr_t)conv->x.h.step, length, height},
                    by_windows = {depth, (uintptr_t)across->stride * (uintptr_t)conv->x.w.step, length, count};
    /* The byte layer takes the longer of the two loops, unless a cut could fall between rows. */
    const int goes_down = count < height && depth == down->taps * row_terms;
    const nnk__runs outer = goes_down ? by_windows : by_rows;
    nnk__runs inner = goes_down ? by_rows : by_windows;
    nnk__index column, i;
    if (height < down->taps || width < across->taps) nnk__fill_bytes(patches, conv->x.zero_point, count * depth);
    for (column = columns.first; height && column < columns.end; column += joined) {
        uintptr_t from = (uintptr_t)(x + line / conv->y.h.size * conv->x.n.step +
                                     (top + rows.first * down->dilation) * conv->x.h.step +
                                     (left + column * across->dilation) * conv->x.w.step);
        nnk__index start = rows.first * row_terms + column * conv->inputs - first;
        for (i = outer.count; i; i--, start += outer.to_step, from += outer.from_step) {
            const nnk__index kept = nnk__max(start, 0);
            if (!goes_down) inner.length = nnk__min(start + length, depth) - kept;
            if (inner.length > 0) nnk__copy_runs(patches + kept, (const int8_t *)from + (kept - start), &inner);
        }
    }
    return count;
}

NNK__PRIVATE void nnk__run_patches(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__index depth = nnk__sum_length(conv);
    const int in_place = nnk__needs_no_patches(conv);
    const nnk__index own_terms = conv->step.schedule.packed ? 0 : blocks->channels * NNK__CHANNEL_BYTES / 4;
    nnk__byte_block block = {(int32_t *)job->scratch + own_terms, 0, 0};
    nnk__byte_product p = {
        NULL, NULL, 0, depth, 0, 0, block.sums + nnk__block_sum_count(blocks->tiles, blocks->channels)};
    int8_t *patches = (int8_t *)p.room + NNK__PATCH_ROOM * (blocks->depth + 2 * NNK__LEAST_DEPTH);
    for (; first < end; first++) {
        const nnk__box box = nnk__conv_unit(conv, first);
        const int8_t *x = (const int8_t *)job->data[NNK__X] + nnk__first_input(conv, box.c);
        nnk__index pixel = box.n * box.rows * box.columns, k, i;
        const nnk__index pixel_end = pixel + nnk__pixels(&box);
        block.channels = box.channels;
        if (own_terms) nnk__pack_byte_terms(job, box.c, box.c + box.channels);
        for (; pixel < pixel_end; pixel += block.pixels) {
            block.pixels = nnk__min(blocks->tiles, pixel_end - pixel);
            for (k = 0; k < depth; k += p.depth) {
                p.depth = depth - k < blocks->depth + NNK__LEAST_DEPTH ? depth - k : blocks->depth;
                p.w = (const int8_t *)job->data[NNK__W] + box.c * depth + k;
                p.adds = k > 0;
                p.x = in_place ? x + pixel * conv->x.c.size + k : patches;
                p.x_row = in_place ? conv->x.c.size : p.depth;
                for (i = 0; !in_place && i < block.pixels;)
                    i += nnk__gather_byte_patches(patches + i * p.depth, conv, x, pixel + i, block.pixels - i, k,
                                                  p.depth);
                nnk__multiply_bytes(&block, &p);
            }
            nnk__write_byte_block(job, &block, pixel, box.c);
        }
    }
}

NNK__COMPACT int nnk__plan_patches(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__view *w = &conv->w;
    const nnk__index depth = nnk__sum_length(conv), copies = !nnk__needs_no_patches(conv),
                     pixels = conv->y.h.size * conv->y.w.size;
    nnk__blocks *blocks = &schedule->blocks;
    const int packs = !nnk__uses_channels_once(conv, budget);
    /* Without a plan, RAM is dearer than time: the channels' terms come out of the scratch. */
    const nnk__index most =
        !packs ? 2048 : NNK__SMALL_SCRATCH - (budget->settled ? 0 : NNK__CHANNEL_BYTES * nnk__min(conv->y.c.size, 64));
    nnk__index per_pixel, per_term, room;
    if (depth < NNK__LEAST_DEPTH || !nnk__has_taps_in_order(w, conv->inputs) ||
        !nnk__is_arranged(w, 0, conv->inputs, NNK__INTERLEAVED) || (w->n.size > 1 && w->n.step != depth))
        return 0;
    blocks->images = nnk__even_block(conv->y.n.size, 256 / pixels, 1);
    blocks->rows = conv->y.h.size, blocks->columns = conv->y.w.size;
    blocks->channels = nnk__even_block(conv->outputs, packs ? 128 : 32, 4);

    /* As many pixels as fit with whole patches. If the fewest do not, patches are cut. */
    per_pixel = copies * (depth + 2 * NNK__LEAST_DEPTH) + nnk__floats(nnk__block_sum_count(4, blocks->channels)) / 4;
    blocks->tiles = (most - NNK__FILL_OVERRUN - NNK__PATCH_ROOM * (depth + 2 * NNK__LEAST_DEPTH)) / per_pixel /
                    NNK__PATCH_PIXELS * NNK__PATCH_PIXELS;
    blocks->tiles = nnk__min(nnk__max(blocks->tiles, NNK__PATCH_PIXELS), blocks->images * pixels);
    per_term = copies * blocks->tiles + NNK__PATCH_ROOM;
    schedule->scratch = nnk__floats(nnk__block_sum_count(blocks->tiles, blocks->channels)) + NNK__FILL_OVERRUN +
                        2 * NNK__LEAST_DEPTH * per_term + (packs ? 0 : blocks->channels * NNK__CHANNEL_BYTES);
    room = per_term ? (most - schedule->scratch) / per_term : depth;
    blocks->depth = depth <= room ? depth : nnk__even_block(depth, room, 16);
    schedule->scratch += blocks->depth * per_term;
    return nnk__schedule_bytes(conv, budget, schedule, conv->groups, packs);
}

static const nnk__kernel nnk__conv_patches = {"patches", nnk__plan_patches, nnk__pack_byte_terms, nnk__run_patches};

/* ---- Int8 depthwise convolution for small cores -----------------------------------------------------------------
 *
 * A unit is a box of pixels, and takes its channels a cell at a time. Their inputs are copied to a padded strip, so no
 * window meets an edge and the next pixel is at a constant offset. Under vertical dilation a box has one row, and its
 * strip only the rows that are read. Scratch holds the sums, each tap's place and cell, and the strip.
 */

#define NNK__CELL_BYTES ((nnk__index)sizeof(nnk__cell))

/* Of the strip, for so many rows of outputs. */
NNK__INLINE nnk__index nnk__cell_rows(const nnk__conv *conv, nnk__index rows) {
    return (rows - 1) * conv->window.h.stride + conv->window.h.taps;
}

/* Where each tap is within a window, on a strip that is `width` cells wide. */
NNK__INLINE void nnk__place_taps(uint32_t *tap_at, const nnk__window *window, nnk__index width) {
    nnk__index row, column;
    for (row = 0; row < window->h.taps; row++)
        for (column = 0; column < window->w.taps; column++)
            *tap_at++ = (uint32_t)((row * width + column * window->w.dilation) * NNK__CELL_BYTES);
}

NNK__INLINE nnk__cell_windows nnk__windows_on(const nnk__cell *strip, nnk__index width, const nnk__conv *conv,
                                              nnk__index columns) {
    const nnk__sweep *down = &conv->window.h, *across = &conv->window.w;
    nnk__cell_windows windows = NNK_ZEROED;
    windows.x = (uintptr_t)strip;
    windows.x_step = (uintptr_t)across->stride * NNK__CELL_BYTES;
    windows.x_skip =
        (uintptr_t)down->stride * (uintptr_t)(width * NNK__CELL_BYTES) - (uintptr_t)columns * windows.x_step;
    windows.taps = nnk__taps(conv), windows.columns = columns;
    windows.three_by_three = down->taps == 3 && across->taps == 3 && across->dilation == 1;
    return windows;
}

NNK__OUTLINED void nnk__convolve_cells(const nnk__job *job, const nnk__box *box) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__sweep *down = &conv->window.h, *across = &conv->window.w;
    const nnk__index channels = conv->y.c.size, taps = nnk__taps(conv);
    const nnk__index top = nnk__tap_position(down, box->h, 0), height = nnk__cell_rows(conv, box->rows);
    const nnk__index left = nnk__tap_position(across, box->w, 0), width = nnk__extent(across, box->columns);
    const nnk__range rows = nnk__inside(top, down->dilation, height, conv->x.h.size);
    const nnk__range columns = nnk__inside(left, 1, width, conv->x.w.size);
    const nnk__runs filter = {0, 0, taps, 1};
    const nnk__runs inside = {width, (uintptr_t)down->dilation * (uintptr_t)conv->x.h.step, columns.end - columns.first,
                              rows.end - rows.first};
    const int8_t *x = NULL; /* stays so if the strip is all padding */
    nnk__byte_block block = {(int32_t *)job->scratch, box->rows * box->columns, 0};
    uint32_t *const tap_at = (uint32_t *)block.sums + nnk__block_sum_count(block.pixels, NNK__CELL_CHANNELS);
    nnk__cell *const weights = (nnk__cell *)(void *)(tap_at + taps), *const strip = weights + taps;
    nnk__cell_windows windows = nnk__windows_on(strip, width, conv, box->columns);
    nnk__index c;
    windows.tap_at = tap_at, windows.w = weights;
    nnk__place_taps(tap_at, &conv->window, width);
    nnk__fill_cells(strip, conv->x.zero_point, height * width);
    if (inside.length && inside.count)
        x = (const int8_t *)job->data[NNK__X] + box->n * conv->x.n.step +
            (top + rows.first * down->dilation) * conv->x.h.step + (left + columns.first) * channels;
    for (c = 0; c < channels; c += block.channels) {
        c = nnk__min(c, channels - NNK__LEAST_CHANNELS); /* the last cell may overlap the one before */
        block.channels = nnk__min(channels - c, NNK__CELL_CHANNELS);
        nnk__load_cells(weights, (const int8_t *)job->data[NNK__W] + c, &filter, channels, block.channels);
        if (x) nnk__load_cells(strip + rows.first * width + columns.first, x + c, &inside, channels, block.channels);
        nnk__sum_windows(&block, &windows);
        nnk__write_byte_block(job, &block, (box->n * conv->y.h.size + box->h) * conv->y.w.size + box->w, c);
    }
}

NNK__PRIVATE void nnk__run_taps(const nnk__job *job, nnk__index first, nnk__index end) {
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&nnk__conv_of(job->step)->y, 1, &job->step->schedule.blocks, first);
        nnk__convolve_cells(job, &box);
    }
}

/* Bytes, or some number that is too large. */
NNK__COMPACT nnk__index nnk__taps_scratch(const nnk__conv *conv, nnk__index rows, nnk__index columns) {
    const nnk__index strip = nnk__min(nnk__cell_rows(conv, rows), NNK__SMALL_SCRATCH) *
                             nnk__min(nnk__extent(&conv->window.w, columns), NNK__SMALL_SCRATCH);
    return nnk__floats(nnk__block_sum_count(rows * columns, NNK__CELL_CHANNELS) + nnk__taps(conv)) +
           (nnk__taps(conv) + strip) * NNK__CELL_BYTES + NNK__FILL_OVERRUN;
}

NNK__COMPACT int nnk__plan_taps(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__index channels = conv->y.c.size, most_rows = conv->window.h.dilation == 1 ? conv->y.h.size : 1;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index rows = 1, columns = nnk__min(conv->y.w.size, 256);
    if (conv->inputs != 1 || conv->outputs != 1 || channels < nnk__max(NNK__LEAST_CHANNELS, 2) || conv->w.n.step != 1 ||
        !nnk__has_taps_in_order(&conv->w, channels))
        return 0;

    /* As many whole rows as fit, or else part of one. */
    while (columns > 1 && nnk__taps_scratch(conv, 1, columns) > NNK__SMALL_SCRATCH) columns = (columns + 1) / 2;
    while (columns == conv->y.w.size && rows < most_rows &&
           nnk__taps_scratch(conv, rows + 1, columns) <= NNK__SMALL_SCRATCH)
        rows++;
    blocks->images = 1, blocks->rows = rows, blocks->columns = columns, blocks->channels = channels;
    schedule->scratch = nnk__taps_scratch(conv, rows, columns);
    return schedule->scratch <= NNK__SMALL_SCRATCH && nnk__schedule_bytes(conv, budget, schedule, 1, 1);
}

static const nnk__kernel nnk__conv_taps = {"taps", nnk__plan_taps, nnk__pack_byte_terms, nnk__run_taps};

/* ---- Quantised convolution in scalar code, with no memory -------------------------------------------------------
 *
 * Weights stay where they lie. A unit is a pair of output channels, which share each input that they load. Windows
 * are clipped to the image, since padding adds nothing.
 */

/* Along one axis, the taps of a window that meet the image. Offsets and steps are in x and in w. */
typedef struct nnk__clipped {
    nnk__index taps, x_first, x_step, w_first, w_step;
} nnk__clipped;

NNK__OUTLINED void nnk__clip_window(nnk__clipped *to, const nnk__sweep *sweep, nnk__index output, const nnk__axis *x,
                                    const nnk__axis *w) {
    const nnk__range taps = nnk__taps_inside(sweep, output, x->size);
    to->taps = taps.end - taps.first;
    if (!to->taps) return;
    to->x_first = nnk__tap_position(sweep, output, taps.first) * x->step;
    to->x_step = to->taps > 1 ? sweep->dilation * x->step : 0;
    to->w_first = taps.first * w->step, to->w_step = w->step;
}

/* One window of two output channels. */
typedef struct nnk__pair {
    const int8_t *image, *w[2];
    nnk__index first_input;
    nnk__clipped down, across;
    int32_t sums[2];
} nnk__pair;

NNK__OUTLINED void nnk__sum_pair(nnk__pair *pair, const nnk__conv *conv) {
    const nnk__clipped *down = &pair->down, *across = &pair->across;
    const nnk__index first_weight = conv->transposed ? pair->first_input : 0;
    int32_t first_sum = 0, second_sum = 0;
    nnk__index row, column, c, run, i;
    for (c = 0; c < conv->inputs; c += run) {
        const nnk__index x_start = down->x_first + across->x_first + nnk__along(&conv->x.c, pair->first_input + c),
                         w_start = down->w_first + across->w_first + nnk__along(&conv->w.c, first_weight + c);
        run = nnk__min(nnk__even_run(&conv->w.c, first_weight + c, first_weight + conv->inputs),
                       nnk__even_run(&conv->x.c, pair->first_input + c, pair->first_input + conv->inputs));
        for (row = 0; row < down->taps; row++) {
            for (column = 0; column < across->taps; column++) {
                const int8_t *x = pair->image + (x_start + row * down->x_step + column * across->x_step);
                const nnk__index tap = w_start + row * down->w_step + column * across->w_step;
                for (i = 0; i < run; i++) {
                    const int32_t input = x[i * conv->x.c.step] - conv->x.zero_point;
                    first_sum += input * pair->w[0][tap + i * conv->w.c.step];
                    second_sum += input * pair->w[1][tap + i * conv->w.c.step];
                }
            }
        }
    }
    pair->sums[0] = first_sum, pair->sums[1] = second_sum;
}

NNK__PRIVATE void nnk__run_i8_small(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const int32_t *bias = (const int32_t *)job->data[NNK__BIAS];
    nnk_multiplier scalings[2] = {{0, 0}, {0, 0}};
    nnk__pair pair = NNK_ZEROED;
    nnk__index h, w, i;
    for (; first < end; first++) {
        const nnk__box box = nnk__conv_unit(conv, first);
        for (i = 0; i < 2; i++) { /* a lone channel is summed twice */
            const nnk__index channel = box.c + nnk__min(i, box.channels - 1);
            const nnk__index filter = conv->transposed ? channel % conv->outputs : channel;
            if (conv->y.type == NNK_I8) scalings[i] = nnk__channel_scaling(&conv->requantization, channel);
            pair.w[i] = (const int8_t *)job->data[NNK__W] + nnk__offset(&conv->w, filter, 0, 0, 0);
        }
        pair.image = (const int8_t *)job->data[NNK__X] + nnk__offset(&conv->x, box.n, 0, 0, 0);
        pair.first_input = nnk__first_input(conv, box.c);
        for (h = 0; h < box.rows; h++) {
            nnk__clip_window(&pair.down, &conv->window.h, h, &conv->x.h, &conv->w.h);
            for (w = 0; w < box.columns; w++) {
                nnk__clip_window(&pair.across, &conv->window.w, w, &conv->x.w, &conv->w.w);
                nnk__sum_pair(&pair, conv);
                for (i = 0; i < box.channels; i++) {
                    const int32_t sum = (int32_t)((uint32_t)pair.sums[i] + (uint32_t)(bias ? bias[box.c + i] : 0));
                    const nnk__index at = nnk__offset(&conv->y, box.n, h, w, box.c + i);
                    nnk__write_sum(nnk__element_at(job->data[NNK__Y], conv->y.type, at), conv->y.type,
                                   conv->y.zero_point, sum, scalings[i], &conv->requantization);
                }
            }
        }
    }
}

NNK__COMPACT int nnk__plan_i8_small(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    (void)budget;
    blocks->images = 1, blocks->rows = conv->y.h.size, blocks->columns = conv->y.w.size, blocks->channels = 2;
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->cycles = nnk__output_pixels(conv) * (float)conv->y.c.size *
                       (2 * (float)nnk__sum_length(conv) + 10 * (float)nnk__taps(conv) + 30);
    return 1;
}

static const nnk__kernel nnk__conv_i8_small = {"small", nnk__plan_i8_small, NULL, nnk__run_i8_small};

/* ---- Checking an activation ------------------------------------------------------------------------------------- */

/* Checks that `args` has exactly the arguments that `kind` uses. One whose bits are 0 is not set. */
NNK__COMPACT int nnk__check_activation_args(nnk_context *ctx, nnk_activation kind, const nnk_activation_args *args) {
    const int has_bounds = nnk__bits_of(args->low) || nnk__bits_of(args->high);
    if (has_bounds != (kind == NNK_CLAMP))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s",
                         has_bounds ? "activation_args.low or high is set, but activation is not NNK_CLAMP"
                                    : "NNK_CLAMP needs activation_args.low or high; both are 0");
    if (!nnk__bits_of(args->slope) == (kind == NNK_LEAKY_RELU))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s",
                         kind == NNK_LEAKY_RELU ? "NNK_LEAKY_RELU needs activation_args.slope; for 0, use NNK_RELU"
                                                : "activation_args.slope is set, but activation is not NNK_LEAKY_RELU");
    if (kind == NNK_PRELU)
        return args->slopes || NNK__FAIL(ctx, NNK_ERROR_NULL, "NNK_PRELU needs activation_args.slopes");
    return !args->slopes ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation_args.slopes is set, but activation is not NNK_PRELU");
}

NNK__COMPACT int nnk__resolve_activation(nnk__call *call, nnk__activation *activation, nnk_activation kind,
                                         const nnk_activation_args *args, nnk__index channels) {
    nnk_context *ctx = call->ctx;
    nnk__activation resolved = {kind, -nnk__infinity(), nnk__infinity(), args->slope};
    if ((unsigned)kind > NNK_GELU)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "activation is %d, which is no nnk_activation", (int)kind);
    if (!nnk__check_activation_args(ctx, kind, args)) return 0;
    if (kind == NNK_CLAMP && (nnk__is_nan(args->low) || nnk__is_nan(args->high) || args->low > args->high))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "NNK_CLAMP needs activation_args.low <= activation_args.high");
    if (kind == NNK_LEAKY_RELU && !nnk__is_finite(args->slope))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "NNK_LEAKY_RELU needs a finite activation_args.slope");
    if (kind == NNK_CLAMP) resolved.low = args->low, resolved.high = args->high;
    if (kind == NNK_RELU || kind == NNK_RELU6) resolved.kind = NNK_CLAMP, resolved.low = 0;
    if (kind == NNK_RELU6) resolved.high = 6;
    *activation = resolved;
    return kind != NNK_PRELU || nnk__take_vector(call, NNK__SLOPES, "slopes", args->slopes, NNK_F32, channels);
}

/* Finds the codes between which a quantised y lies once it is activated. */
NNK__COMPACT int nnk__resolve_codes(const nnk__call *call, const nnk__activation *activation, int32_t *low,
                                    int32_t *high) {
    const nnk__outcome *y = &call->outputs[0];
    if (activation->kind > NNK_CLAMP)
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION,
                         "a quantised activation must be NNK_RELU, NNK_RELU6 or NNK_CLAMP");
    if (!nnk__check_scale(call->ctx, "y", y->scale)) return 0;
    *low = nnk__quantize_bound(activation->low, y->scale, y->zero_point);
    *high = nnk__quantize_bound(activation->high, y->scale, y->zero_point);
    return 1;
}

/* ---- Rejecting an int8 layer whose int32 accumulator could overflow --------------------------------------------- */

/* Whether the positions that `tap` takes along an axis, from the first output to the last, reach x. */
NNK__SHARED int nnk__is_tap_used(const nnk__sweep *sweep, nnk__index tap, const nnk__axis *x, const nnk__axis *y) {
    return nnk__tap_position(sweep, 0, tap) < x->size && nnk__tap_position(sweep, y->size - 1, tap) >= 0;
}

/* Returns the largest value that any x can give `sign` * sum((x - x_zero) * w) in output `channel`. It fits 31 bits. */
NNK__COMPACT int32_t nnk__compute_extreme_sum(const nnk__conv *conv, const int8_t *w, nnk__index channel, int sign) {
    const nnk__index filter = conv->transposed ? channel % conv->outputs : channel;
    const nnk__index first_input = conv->transposed ? nnk__first_input(conv, channel) : 0;
    int32_t sum = 0;
    for (nnk__index term = 0; term < nnk__sum_length(conv); term++) {
        const nnk__index row = term / conv->inputs / conv->window.w.taps;
        const nnk__index column = term / conv->inputs % conv->window.w.taps;
        if (!nnk__is_tap_used(&conv->window.h, row, &conv->x.h, &conv->y.h) ||
            !nnk__is_tap_used(&conv->window.w, column, &conv->x.w, &conv->y.w))
            continue;
        const int32_t weight = sign * w[nnk__offset(&conv->w, filter, row, column, first_input + term % conv->inputs)];
        sum += weight * ((weight > 0 ? INT8_MAX : INT8_MIN) - conv->x.zero_point);
    }
    return sum;
}

/* A step's `check_values`. It reads a channel's weights only if the largest possible weights would overflow. */
NNK__COMPACT int nnk__check_bias_range(nnk_context *ctx, const nnk__step *step, void *const *data) {
    const nnk__conv *conv = nnk__conv_of(step);
    const int32_t *bias = (const int32_t *)data[NNK__BIAS];
    const int32_t max_sum = (int32_t)nnk__sum_length(conv) * 255 * 128;
    for (nnk__index channel = 0; channel < conv->y.c.size; channel++) {
        const int sign = bias[channel] < 0 ? -1 : 1;
        const int32_t headroom = INT32_MAX - (sign < 0 ? ~bias[channel] : bias[channel]);
        if (headroom < max_sum &&
            headroom < nnk__compute_extreme_sum(conv, (const int8_t *)data[NNK__W], channel, sign))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION,
                             "bias[%d] is %d, and its sum could overflow 32 bits; use a larger scale for w",
                             (int)channel, (int)bias[channel]);
    }
    return 1;
}

/* ---- What the reference loops share -----------------------------------------------------------------------------
 *
 * A reference loop is its operator's specification. It computes one output at a time, in double or 64-bit integers,
 * and shares no arithmetic with the kernels.
 */

/* Ends a list in which another kernel takes every int8 step. */
#ifdef NNK_NO_REFERENCE
#define NNK__SPARE_REFERENCE(kernel) (0 ? &(kernel) : NULL)
#else
#define NNK__SPARE_REFERENCE(kernel) &(kernel)
#endif

typedef struct nnk__place {
    nnk__index n, h, w, c;
} nnk__place;

/* Each output is a unit. */
NNK__PRIVATE int nnk__plan_each_output(const nnk__view *y, nnk__schedule *schedule) {
    schedule->units = y->n.size * y->h.size * y->w.size * y->c.size;
    schedule->cycles = NNK__LAST_RESORT;
    return 1;
}

NNK__PRIVATE nnk__place nnk__place_of(const nnk__view *view, nnk__index unit) {
    nnk__place at;
    at.c = unit % view->c.size, unit /= view->c.size;
    at.w = unit % view->w.size, unit /= view->w.size;
    at.h = unit % view->h.size;
    at.n = unit / view->h.size;
    return at;
}

NNK__INLINE nnk__index nnk__offset_of(const nnk__view *view, nnk__place at) {
    return nnk__offset(view, at.n, at.h, at.w, at.c);
}

NNK__PRIVATE double nnk__from_half(uint16_t half) {
    const uint32_t exponent = half >> 10 & 31u, fraction = half & 1023u;
    const double size = exponent == 31 ? nnk__float_of(NNK__INFINITY_BITS | fraction << 13)
                        : exponent     ? (1024 + fraction) * (double)((uint32_t)1 << exponent) / (1 << 25)
                                       : fraction / (double)(1 << 24);
    return half >> 15 ? -size : size;
}

/* Counts in units of the last place, which double from one exponent to the next. */
NNK__PRIVATE uint16_t nnk__to_half(double value) {
    const uint32_t bits = nnk__bits_of((float)value), sign = bits >> 31 << 15;
    double units = (sign ? -value : value) * (1 << 24);
    uint32_t half = 0, whole;
    if (nnk__is_nan((float)value)) return 0x7e00;
    if ((bits & 0x7fffffffu) >= nnk__bits_of(65536.0f)) return (uint16_t)(sign | 0x7c00);
    while (units >= 2048) units /= 2, half += 1024;
    whole = (uint32_t)units;
    whole += units - whole > 0.5 || (units - whole == 0.5 && whole % 2);
    return (uint16_t)(sign | (half + whole));
}

NNK__INLINE double nnk__real_at(const void *data, nnk_type type, nnk__index offset) {
    return NNK__WITH_F16 && type == NNK_F16 ? nnk__from_half(((const uint16_t *)data)[offset])
                                            : ((const float *)data)[offset];
}

NNK__INLINE double nnk__read_real(const void *data, const nnk__view *view, nnk__place at) {
    return nnk__real_at(data, view->type, nnk__offset_of(view, at));
}

NNK__PRIVATE void nnk__write_real(void *data, const nnk__view *view, nnk__place at, double value) {
    if (NNK__WITH_F16 && view->type == NNK_F16)
        ((uint16_t *)data)[nnk__offset_of(view, at)] = nnk__to_half(value);
    else
        ((float *)data)[nnk__offset_of(view, at)] = (float)value;
}

/* A value of an operand that has one for each channel. */
NNK__PRIVATE double nnk__read_channel(const nnk__job *job, int operand, nnk__index channel, double absent) {
    return job->data[operand] ? nnk__real_at(job->data[operand], job->step->operands[operand].type, channel) : absent;
}

NNK__INLINE int32_t nnk__read_code(const void *data, const nnk__view *view, nnk__place at) {
    const nnk__index offset = nnk__offset_of(view, at);
    return view->type == NNK_U8 ? ((const uint8_t *)data)[offset] : ((const int8_t *)data)[offset];
}

/* Saturates to `low` and `high`, which the view's type holds. */
NNK__PRIVATE void nnk__write_code(void *data, const nnk__view *view, nnk__place at, int64_t code, int32_t low,
                                  int32_t high) {
    const nnk__index offset = nnk__offset_of(view, at);
    code = code < low ? low : code > high ? high : code;
    if (view->type == NNK_I32) ((int32_t *)data)[offset] = (int32_t)code;
    if (view->type == NNK_I16) ((int16_t *)data)[offset] = (int16_t)code;
    if (nnk__is_quantized(view->type)) ((uint8_t *)data)[offset] = (uint8_t)code;
}

/* With ties away from zero. */
NNK__SHARED int64_t nnk__exact_shift(int64_t value, int bits) {
    const int64_t half = (int64_t)1 << bits >> 1;
    return value < 0 ? -((half - value) >> bits) : (half + value) >> bits;
}

NNK__INLINE int32_t nnk__exact_high_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

NNK__PRIVATE int64_t nnk__exact_scaling(int64_t value, nnk_multiplier m) {
    if (m.exponent > 0) return (value * m.mantissa + ((int64_t)1 << (30 - m.exponent))) >> (31 - m.exponent);
    return nnk__exact_shift(nnk__exact_high_product((int32_t)value, m.mantissa), -m.exponent);
}

/* ---- Elementary functions for the reference loops, from their series -------------------------------------------- */

/* e^x - 1 for |x| <= 1/2. */
NNK__PRIVATE double nnk__exact_expm1(double x) {
    double term = x, sum = x;
    int i;
    for (i = 2; i < 18; i++) sum += term *= x / i;
    return sum;
}

/* For x <= 0: that of a small fraction of x, squared back up. */
NNK__PRIVATE double nnk__exact_exp(double x) {
    int halvings = 0;
    if (x < -700) return 0;
    for (; x < -0.5 && halvings < 12; halvings++) x /= 2;
    for (x = 1 + nnk__exact_expm1(x); halvings; halvings--) x *= x;
    return x;
}

NNK__PRIVATE double nnk__exact_sqrt(double x) {
    const double guess = nnk__square_root((float)x);
    return guess > 0 && nnk__is_finite((float)guess) ? (guess + x / guess) / 2 : guess;
}

NNK__PRIVATE double nnk__exact_sigmoid(double x) {
    const double power = nnk__exact_exp(x < 0 ? x : -x);
    return (x < 0 ? power : 1) / (1 + power);
}

NNK__PRIVATE double nnk__exact_tanh(double x) {
    const double twice = x < 0 ? 2 * x : -2 * x, m = twice < -0.5 ? nnk__exact_exp(twice) - 1 : nnk__exact_expm1(twice);
    return (x < 0 ? m : -m) / (m + 2);
}

NNK__PRIVATE double nnk__exact_normal_density(double x) { return 0.3989422804014327 * nnk__exact_exp(-x * x / 2); }

NNK__PRIVATE double nnk__exact_normal_integral(double x) {
    double term = x, sum = x;
    int i;
    if (x < -8 || x > 8) return x > 0;
    for (i = 3; i < 35 + 5 * x * x; i += 2) sum += term *= x * x / i;
    return 0.5 + sum * nnk__exact_normal_density(x);
}

NNK__INLINE double nnk__exact_clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

NNK__PRIVATE double nnk__exact_activation(const nnk__job *job, const nnk__activation *activation, nnk__index channel,
                                          double x) {
    if (nnk__is_nan((float)x)) return x;
    switch (activation->kind) {
    case NNK_CLAMP: return nnk__exact_clamp(x, activation->low, activation->high);
    case NNK_LEAKY_RELU: return x < 0 ? activation->slope * x : x;
    case NNK_PRELU: return x < 0 ? nnk__read_channel(job, NNK__SLOPES, channel, 0) * x : x;
    case NNK_HARD_SIGMOID: return nnk__exact_clamp(x / 6 + 0.5, 0, 1);
    case NNK_HARD_SWISH: return x * nnk__exact_clamp(x / 6 + 0.5, 0, 1);
    case NNK_SIGMOID: return nnk__exact_sigmoid(x);
    case NNK_TANH: return nnk__exact_tanh(x);
    case NNK_SILU: return x * nnk__exact_sigmoid(x);
    case NNK_GELU: return x * nnk__exact_normal_integral(x);
    default: return x;
    }
}

/* The sum of e^(x - peak) over a pixel's channels, where the peak is the largest of them. */
NNK__PRIVATE double nnk__exact_softmax_sum(const void *x, const nnk__view *view, nnk__place at, double *peak) {
    double sum = 0;
    for (at.c = 0; at.c < view->c.size; at.c++)
        if (!at.c || nnk__read_real(x, view, at) > *peak) *peak = nnk__read_real(x, view, at);
    for (at.c = 0; at.c < view->c.size; at.c++) sum += nnk__exact_exp(nnk__read_real(x, view, at) - *peak);
    return sum;
}

/* ---- Convolution's reference loops ------------------------------------------------------------------------------ */

/* Steps `tap` through the weights of its output channel, from a c of -1, and finds the input that each one meets.
 * Skips those that meet padding. Returns 0 after the last. */
NNK__INLINE int nnk__next_term(const nnk__conv *conv, nnk__place output, nnk__place *tap, nnk__place *input) {
    if (tap->c >= 0 && ++tap->c < conv->inputs) return input->c++, 1;
    for (tap->w += tap->c >= 0, tap->c = 0; tap->h < conv->w.h.size; tap->h++, tap->w = 0) {
        for (; tap->w < conv->w.w.size; tap->w++) {
            input->n = output.n;
            input->h = nnk__tap_position(&conv->window.h, output.h, tap->h);
            input->w = nnk__tap_position(&conv->window.w, output.w, tap->w);
            input->c = output.c / conv->outputs * conv->inputs;
            if (input->h >= 0 && input->h < conv->x.h.size && input->w >= 0 && input->w < conv->x.w.size) return 1;
        }
    }
    return 0;
}

NNK__INLINE nnk__index nnk__weight_offset(const nnk__conv *conv, nnk__place tap) {
    if (conv->transposed) tap.c += tap.n / conv->outputs * conv->inputs, tap.n %= conv->outputs;
    return nnk__offset_of(&conv->w, tap);
}

NNK__PRIVATE int nnk__plan_conv_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__conv_of(step)->y, schedule);
}

NNK__PRIVATE void nnk__run_conv_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    for (; first < end; first++) {
        nnk__place output = nnk__place_of(&conv->y, first), tap = {output.c, 0, 0, -1}, input = output;
        double sum = nnk__read_channel(job, NNK__BIAS, output.c, 0);
        while (nnk__next_term(conv, output, &tap, &input))
            sum += nnk__read_real(job->data[NNK__X], &conv->x, input) *
                   nnk__real_at(job->data[NNK__W], conv->w.type, nnk__weight_offset(conv, tap));
        nnk__write_real(job->data[NNK__Y], &conv->y, output,
                        nnk__exact_activation(job, &conv->activation, output.c, sum));
    }
}

NNK__PRIVATE int64_t nnk__exact_float_scaling(int32_t sum, float factor) {
    volatile float real = (float)sum, product = real * factor;
    const float magnitude = product < 0 ? -product : product;
    int32_t whole = magnitude < 1024 ? (int32_t)magnitude : 1024;
    const float fraction = magnitude - (float)whole;
    whole += fraction > 0.5f || (fraction == 0.5f && whole % 2);
    return product < 0 ? -whole : whole;
}

NNK__PRIVATE void nnk__run_conv_i8_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__requantization *q = &conv->requantization;
    const int8_t *w = (const int8_t *)job->data[NNK__W];
    const int32_t *bias = (const int32_t *)job->data[NNK__BIAS];
    for (; first < end; first++) {
        nnk__place output = nnk__place_of(&conv->y, first), tap = {output.c, 0, 0, -1}, input = output;
        int64_t sum = bias ? bias[output.c] : 0;
        while (nnk__next_term(conv, output, &tap, &input))
            sum += (int64_t)(nnk__read_code(job->data[NNK__X], &conv->x, input) - conv->x.zero_point) *
                   w[nnk__weight_offset(conv, tap)];
        if (conv->y.type == NNK_I8 && q->rounding == NNK_ROUND_FLOAT)
            sum = nnk__exact_float_scaling((int32_t)sum, nnk__channel_factor(q, output.c));
        if (conv->y.type == NNK_I8 && q->rounding == NNK_ROUND_DOUBLE)
            sum = nnk__exact_scaling(sum, nnk__channel_multiplier(q, output.c));
        nnk__write_code(job->data[NNK__Y], &conv->y, output, sum + conv->y.zero_point, q->low, q->high);
    }
}

static const nnk__kernel nnk__conv_reference = {"reference", nnk__plan_conv_reference, NULL, nnk__run_conv_reference};
static const nnk__kernel nnk__conv_i8_reference = {"reference", nnk__plan_conv_reference, NULL,
                                                   nnk__run_conv_i8_reference};

/* ---- Convolution ------------------------------------------------------------------------------------------------ */

#define NNK__MAX_I8_SUM 65536 /* products of 255 * 128 that fit 31 bits */

NNK__COMPACT const nnk__kernel *const *nnk__conv_kernels(nnk_type type) {
    /* clang-format off */
    static const nnk__kernel *const floats[] = {
        &nnk__conv_direct, &nnk__conv_matmul, &nnk__conv_winograd4, &nnk__conv_winograd6, &nnk__conv_winograd8,
        &nnk__conv_few_channel, &nnk__conv_stencil, &nnk__conv_depthwise,
#if NNK__LANES > 4
        &nnk__conv_narrow,
#endif
        &nnk__conv_dot, &nnk__conv_reference, NULL};
    static const nnk__kernel *const integers[] = {
        &nnk__conv_direct, &nnk__conv_matmul, &nnk__conv_few_channel, &nnk__conv_stencil, &nnk__conv_depthwise,
#if NNK__WORD_VALUES == 4
        &nnk__conv_woven,
#endif
#ifdef NNK__WIDE_WORDS
        &nnk__conv_bands, &nnk__conv_mosaic,
#endif
        &nnk__conv_dot, &nnk__conv_single, &nnk__conv_i8_small, NNK__SPARE_REFERENCE(nnk__conv_i8_reference), NULL};
    /* clang-format on */
    static const nnk__kernel *const scalar_integers[] = {&nnk__conv_patches, &nnk__conv_taps, &nnk__conv_i8_small,
                                                         NNK__SPARE_REFERENCE(nnk__conv_i8_reference), NULL};
    return nnk__kernels_for(type, floats, NNK__MICROCONTROLLER ? scalar_integers : integers);
}

NNK__COMPACT int nnk__check_filter_scales(nnk_context *ctx, const nnk_quantization *w, nnk__index channels,
                                          nnk_rounding rounding) {
    nnk__index c;

    if (w->multipliers && rounding == NNK_ROUND_FLOAT)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w has multipliers, but NNK_ROUND_FLOAT needs scales");
    if (!!nnk__bits_of(w->scale) + !!w->scales + !!w->multipliers > 1)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w may have only one of scale, scales and multipliers");
    if (!w->multipliers && !w->scales) return nnk__check_scale(ctx, "w", w->scale);
    for (c = 0; c < channels && !ctx->private_.measuring; c++) {
        const nnk_multiplier *m = w->multipliers ? w->multipliers + c : NULL;
        if (m && ((m->mantissa && m->mantissa < (1 << 30)) || m->exponent < -31 || m->exponent > 30))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w's multiplier %d is out of range", (int)c);
        if (!m && !nnk__is_scale(w->scales[c]))
            return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w's scale %d is not positive and finite", (int)c);
    }
    return 1;
}

/* An array of scales is an operand too, so that nothing may overwrite it. */
NNK__COMPACT int nnk__take_filter_scales(nnk__call *call, const nnk_quantization *w, int32_t channels) {
    const nnk_shape shape = nnk_nhwc(NNK_I32, 1, 1, w->scales ? 1 : 2, channels);
    if (!w->scales && !w->multipliers) return 1;
    call->step->constant |= NNK__BIT(NNK__SCALES);
    return nnk__add_operand(call, NNK__SCALES, "w's array of scales",
                            w->scales ? (const void *)w->scales : w->multipliers, &shape);
}

NNK__COMPACT int nnk__resolve_requantization(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                             nnk_rounding rounding) {
    nnk_context *ctx = call->ctx;
    nnk__requantization *q = &conv->requantization;
    if (nnk__sum_length(conv) > NNK__MAX_I8_SUM)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "an output sums %d products; int8 allows %d", (int)nnk__sum_length(conv),
                         NNK__MAX_I8_SUM);
    if (w->quantization.zero_point)
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "w has zero point %d, and must have 0",
                         (int)w->quantization.zero_point);
    if (conv->step.present & NNK__BIT(NNK__BIAS)) {
        conv->step.check_values = nnk__check_bias_range;
        conv->step.checked_mask = NNK__BIT(NNK__W) | NNK__BIT(NNK__BIAS);
    }
    if (conv->y.type == NNK_I16 || conv->y.type == NNK_I32) {
        q->high = conv->y.type == NNK_I16 ? INT16_MAX : INT32_MAX;
        q->low = -q->high - 1;
        return conv->activation.kind == NNK_IDENTITY ||
               NNK__FAIL(ctx, NNK_ERROR_OPTION, "y holds raw sums, which take no activation");
    }
    if (conv->y.type != NNK_I8)
        return NNK__FAIL(ctx, NNK_ERROR_TYPE, "y is %s, and must be i8, i16 or i32", nnk__type_name(conv->y.type));
    q->rounding = rounding;
    q->x_scale = x->quantization.scale;
    q->y_scale = call->outputs[0].scale;
    q->w = w->quantization;
    return nnk__check_scale(ctx, "x", q->x_scale) && nnk__resolve_codes(call, &conv->activation, &q->low, &q->high) &&
           nnk__check_filter_scales(ctx, &q->w, conv->y.c.size, rounding) &&
           nnk__take_filter_scales(call, &q->w, (int32_t)conv->y.c.size);
}

NNK__COMPACT int nnk__resolve_groups(nnk_context *ctx, nnk__conv *conv, int32_t groups) {
    const int channels = (int)conv->x.c.size, outputs = (int)conv->w.n.size;
    if (groups < 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "groups is %d", (int)groups);
    conv->groups = groups ? groups : 1;
    conv->inputs = channels / conv->groups;
    conv->outputs = outputs / conv->groups;
    if (channels % conv->groups || outputs % conv->groups)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%d groups do not divide x's %d channels and w's %d outputs",
                         (int)groups, channels, outputs);
    if (conv->w.c.size != conv->inputs)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has %d input channels, x has %d%s", (int)conv->w.c.size,
                         (int)conv->inputs,
                         groups > 1            ? " per group"
                         : conv->w.c.size == 1 ? "; for depthwise, set groups"
                                               : "");
    return 1;
}

NNK__COMPACT int nnk__take_conv_inputs(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                       nnk__kind filter) {
    if (!nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &conv->x) || !nnk__take_tensor(call, NNK__W, "w", w, filter))
        return 0;
    nnk__view_of(&conv->w, &w->shape, 0);
    return nnk__check_kernels(call, nnk__conv_kernels(conv->x.type)) &&
           nnk__check_type(call->ctx, "w", conv->w.type, conv->x.type);
}

/* Sets `shape` to the default for y. */
NNK__COMPACT int nnk__resolve_conv_geometry(nnk_context *ctx, nnk__conv *conv, const nnk_tensor *x,
                                            const nnk_conv_options *options, nnk_shape *shape) {
    const nnk_size taps = {(int32_t)conv->w.h.size, (int32_t)conv->w.w.size};
    *shape = nnk__shape(x->shape.type, x->shape.layout, x->shape.n, (int32_t)conv->x.h.size, (int32_t)conv->x.w.size,
                        (int32_t)conv->w.n.size);
    if (options->output_padding.h | options->output_padding.w)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "output_padding is only for a transposed convolution");
    return nnk__resolve_groups(ctx, conv, options->groups) &&
           nnk__resolve_window(ctx, &conv->window, taps, options->stride, options->dilation, options->padding,
                               &options->pad, shape);
}

NNK__INLINE int nnk__check_rounding(nnk_context *ctx, nnk_rounding rounding, nnk_type y_type) {
    if ((unsigned)rounding > NNK_ROUND_FLOAT)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "rounding is %d, which is no nnk_rounding", (int)rounding);
    return !rounding || y_type == NNK_I8 ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "rounding is set, but y is %s, not i8", nnk__type_name(y_type));
}

NNK__COMPACT int nnk__take_conv_outputs(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                        const nnk_tensor *bias, nnk_tensor *y, nnk_shape shape,
                                        const nnk_conv_options *options) {
    nnk_context *ctx = call->ctx;
    if (!nnk__resolve_activation(call, &conv->activation, options->activation, &options->activation_args, shape.c) ||
        !nnk__take_vector(call, NNK__BIAS, "bias", bias, nnk__is_integer(conv) ? NNK_I32 : NNK_F32, shape.c) ||
        !nnk__take_output(call, y, shape, &options->result, &conv->y) ||
        !nnk__check_rounding(ctx, options->rounding, conv->y.type))
        return 0;
    if (nnk__sum_length(conv) > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "an output sums over 2^30 products");
    return nnk__is_integer(conv) ? nnk__resolve_requantization(call, conv, x, w, options->rounding)
                                 : nnk__check_type(ctx, "y", conv->y.type, NNK_F32);
}

NNK__INLINE void nnk__flip_filter(nnk__view *w) { nnk__reverse(w, &w->h), nnk__reverse(w, &w->w); }

NNK__COMPACT void nnk__lengthen_if_pointwise(nnk__conv *conv) {
    if (nnk__is_pointwise(&conv->window.h) && nnk__is_pointwise(&conv->window.w))
        nnk__lengthen_rows(&conv->x, &conv->y, NULL, 1);
}

NNK__COMPACT int nnk__resolve_conv(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                   const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options) {
    nnk_shape shape;
    if (!nnk__resolve_conv_geometry(call->ctx, conv, x, options, &shape) ||
        !nnk__take_conv_outputs(call, conv, x, w, bias, y, shape, options))
        return 0;
    if (options->flip) nnk__flip_filter(&conv->w);
    nnk__lengthen_if_pointwise(conv);
    return 1;
}

NNK_API nnk_status nnk_conv(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                            nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    if (!nnk__begin(call, ctx, "conv", conv, sizeof *conv) || !nnk__take_conv_inputs(call, conv, x, w, NNK__FILTER) ||
        !nnk__resolve_conv(call, conv, x, w, bias, y, options ? options : &nnk__default_options.conv))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__conv_kernels(conv->x.type));
}

/* ---- Dense: a convolution whose window is the whole image ------------------------------------------------------- */

/* Makes one long channel axis of an image, if it lies in memory in the same order as the filter. */
NNK__COMPACT void nnk__flatten_if_alike(nnk__view *x, nnk__view *w) {
    const nnk__index inputs = x->h.size * x->w.size * x->c.size;
    const nnk__index scale = w->c.size > 1 && x->c.step == 1 ? w->c.step
                             : w->w.size > 1                 ? w->w.step / x->w.step
                                                             : w->h.step / x->h.step;
    if (inputs > NNK_MAX_SIZE || nnk__is_blocked(&x->c) || nnk__is_blocked(&w->c)) return;
    if (x->c.size > 1 && w->c.step != scale * x->c.step) return;
    if (x->w.size > 1 && w->w.step != scale * x->w.step) return;
    if (x->h.size > 1 && w->h.step != scale * x->h.step) return;
    x->h = x->w = w->h = w->w = nnk__plain_axis(1, 0);
    x->c = nnk__plain_axis(inputs, 1);
    w->c = nnk__plain_axis(inputs, scale);
}

/* The same in a step whose geometry is resolved already. */
NNK__COMPACT void nnk__flatten_dense(nnk__conv *conv) {
    nnk__flatten_if_alike(&conv->x, &conv->w);
    conv->inputs = conv->x.c.size, conv->window.h.taps = conv->w.h.size, conv->window.w.taps = conv->w.w.size;
}

/* Returns the layout that stores a flat matrix as `w` does, and that flattens x in the order that the matrix had before
 * any conversion. Returns 0 if there is none. */
NNK__INLINE nnk_layout nnk__get_matrix_layout(const nnk_shape *w) {
    const int32_t order = nnk__get_shape_flags(w) & NNK__FLATTEN_ORDER_MASK;
    if (!order) return w->layout;
    if (order == NNK_NCHW8C || nnk__blocks_n(w->layout)) return (nnk_layout)0;
    if (w->layout == NNK_OIHW || w->layout == NNK_OHWI) return order == NNK_NCHW ? NNK_OIHW : NNK_OHWI;
    return order == NNK_NCHW ? NNK_IHWO : NNK_HWIO;
}

/* Views a dense layer's weights as a filter of x's size. */
NNK__COMPACT int nnk__view_dense_filter(nnk_context *ctx, const char *name, nnk__view *view, const nnk_shape *x,
                                        const nnk_shape *w) {
    const int is_matrix = w->h == 1 && w->w == 1;
    const nnk__index inputs = (nnk__index)x->h * x->w * x->c;
    const nnk_layout layout = is_matrix && inputs > x->c && x->c > 1 ? nnk__get_matrix_layout(w) : w->layout;
    const nnk_shape filter = nnk__shape(w->type, layout, w->n, x->h, x->w, x->c);
    if (is_matrix && w->c != inputs)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s has %d inputs, x has %z (h=%d w=%d c=%d)", name, (int)w->c,
                         (size_t)inputs, (int)x->h, (int)x->w, (int)x->c);
    if (!is_matrix && (w->h != x->h || w->w != x->w || w->c != x->c))
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is h=%d w=%d c=%d, x is h=%d w=%d c=%d", name, (int)w->h, (int)w->w,
                         (int)w->c, (int)x->h, (int)x->w, (int)x->c);
    if (!layout)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT,
                         "%s was converted to or from a blocked layout as a flat matrix; give it x's h, w and c first",
                         name);
    if (nnk__blocks_c(w->layout) && x->c % NNK__BLOCK)
        return NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s's layout needs a multiple of 8 channels, x has %d", name,
                         (int)x->c);
    nnk__view_of(view, &filter, 0);
    return 1;
}

/* `options` may be null. */
NNK__INLINE void nnk__set_conv_options(nnk_conv_options *as_conv, const nnk_dense_options *options) {
    NNK__CLEAR(*as_conv);
    if (!options) return;
    as_conv->activation = options->activation;
    as_conv->activation_args = options->activation_args;
    as_conv->rounding = options->rounding;
    as_conv->result = options->result;
}

/* Outlined, so that its options leave the stack before the kernel runs. */
NNK__OUTLINED int nnk__resolve_dense(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                     const nnk_tensor *bias, nnk_tensor *y, const nnk_dense_options *options) {
    nnk_conv_options as_conv;
    nnk__set_conv_options(&as_conv, options);
    if (!nnk__view_dense_filter(call->ctx, "w", &conv->w, &x->shape, &w->shape)) return 0;
    nnk__flatten_if_alike(&conv->x, &conv->w);
    /* A single pixel is the same in every layout, and a blocked one would refuse most counts of outputs. */
    if (y && y->access == NNK_BUFFER && !as_conv.result.layout && w->shape.n % NNK__BLOCK &&
        x->shape.layout == NNK_NCHW8C)
        as_conv.result.layout = NNK_NCHW;
    return nnk__resolve_conv(call, conv, x, w, bias, y, &as_conv);
}

NNK_API nnk_status nnk_dense(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_dense_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    if (!nnk__begin(call, ctx, "dense", conv, sizeof *conv) || !nnk__take_conv_inputs(call, conv, x, w, NNK__FILTER) ||
        !nnk__resolve_dense(call, conv, x, w, bias, y, options))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__conv_kernels(conv->x.type));
}

/* ---- Outputs that no tap reaches, as in some phases of a transposed convolution: only the bias ------------------ */

NNK__PRIVATE void nnk__run_empty(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->y, 1, &conv->step.schedule.blocks, first);
        const nnk__strip y = nnk__interleaved((float *)job->scratch, &box, nnk__whole_vectors(box.channels));
        int stored = 0;
        nnk__clear(y.data, box.images * y.image);
        if (nnk__is_integer(conv))
            stored = nnk__finish_integers(job, &y, &box, NNK__INTERLEAVED, 0);
        else
            nnk__activate_strip(job, &conv->activation, 1, &y, &box, NNK__INTERLEAVED);
        if (!stored) nnk__store_box(&y, job->data[NNK__Y], &conv->y, &box);
    }
}

NNK__PRIVATE int nnk__plan_empty(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__view *y = &nnk__conv_of(step)->y;
    const nnk__index floats = nnk__min(budget->scratch / (nnk__index)sizeof(float), 4096);
    nnk__blocks *blocks = &schedule->blocks;
    blocks->channels = nnk__even_block(y->c.size, nnk__min(floats, 64), NNK__LANES);
    nnk__block_pixels(blocks, y, floats / nnk__whole_vectors(blocks->channels), 1);
    schedule->scratch = nnk__floats(floats);
    schedule->units = nnk__count_units(y, 1, blocks);
    schedule->cycles = (float)schedule->units * (float)floats;
    return 1;
}

static const nnk__kernel nnk__conv_empty = {"bias_only", nnk__plan_empty, NULL, nnk__run_empty};

/* ---- Transposed convolution -------------------------------------------------------------------------------------
 *
 * The outputs that share a phase of the stride all meet the same taps, so each phase is a plain convolution of x with
 * part of the filter, turned around, into every stride-th pixel of y. No zeros are inserted or multiplied.
 */

#define NNK__MAX_PHASES 4096

/* Narrows the filter and y to one phase along an axis, and gives that phase's sweep. Returns 0 if no tap reaches it. */
NNK__COMPACT int nnk__take_phase(nnk__conv *conv, nnk__sweep *sweep, nnk__axis *taps, nnk__axis *outputs,
                                 nnk__index inputs, nnk__index phase) {
    const nnk__sweep forward = *sweep;
    const nnk__index divisor = nnk__common_divisor(forward.stride, forward.dilation),
                     spacing = forward.stride / divisor;
    nnk__index first = 0, last;
    nnk__narrow(&conv->y, outputs, phase, nnk__divide_up(outputs->size - phase, forward.stride), forward.stride);
    while (first < nnk__min(spacing, forward.taps) &&
           (phase + forward.before - first * forward.dilation) % forward.stride)
        first++;
    if (first == nnk__min(spacing, forward.taps)) {
        sweep->taps = taps->size = 0;
        return 0;
    }
    sweep->taps = nnk__divide_up(forward.taps - first, spacing);
    last = first + (sweep->taps - 1) * spacing;
    sweep->stride = 1;
    sweep->dilation = sweep->taps > 1 ? forward.dilation / divisor : 1;
    sweep->before = (last * forward.dilation - phase - forward.before) / forward.stride;
    sweep->after = nnk__extent(sweep, outputs->size) - sweep->before - inputs;
    nnk__narrow(&conv->w, taps, last, sweep->taps, -spacing);
    return 1;
}

NNK__INLINE int nnk__phases_along(const nnk__sweep *sweep, const nnk__axis *outputs) {
    return (int)nnk__min(sweep->stride, outputs->size);
}

NNK__INLINE int nnk__count_phases(const nnk__conv *whole) {
    return nnk__phases_along(&whole->window.h, &whole->y.h) * nnk__phases_along(&whole->window.w, &whole->y.w);
}

NNK__COMPACT const nnk__kernel *const *nnk__empty_kernels(nnk_type type) {
    static const nnk__kernel *const floats[] = {&nnk__conv_empty, &nnk__conv_reference, NULL};
    static const nnk__kernel *const integers[] = {&nnk__conv_empty, &nnk__conv_i8_reference, NULL};
    static const nnk__kernel *const scalar_integers[] = {&nnk__conv_i8_small,
                                                         NNK__SPARE_REFERENCE(nnk__conv_i8_reference), NULL};
    return nnk__kernels_for(type, floats, NNK__MICROCONTROLLER ? scalar_integers : integers);
}

/* Narrows a whole layer, with the window of the forward convolution and the filter already transposed, to one phase. */
NNK__COMPACT const nnk__kernel *const *nnk__narrow_to_phase(nnk__conv *conv, int index) {
    const int across = nnk__phases_along(&conv->window.w, &conv->y.w);
    int has_taps = nnk__take_phase(conv, &conv->window.h, &conv->w.h, &conv->y.h, conv->x.h.size, index / across);
    has_taps &= nnk__take_phase(conv, &conv->window.w, &conv->w.w, &conv->y.w, conv->x.w.size, index % across);
    if (!has_taps) return nnk__empty_kernels(conv->x.type);
    nnk__lengthen_if_pointwise(conv);
    return nnk__conv_kernels(conv->x.type);
}

/* Exchanges the filter's inputs and outputs. That of a depthwise layer without a multiplier stays as it is. */
NNK__COMPACT void nnk__transpose_filter(nnk__conv *conv) {
    conv->inputs = conv->w.n.size / conv->groups;
    conv->outputs = conv->w.c.size;
    if (conv->inputs == 1 && conv->outputs == 1) return;
    nnk__swap_axes(&conv->w.n, &conv->w.c);
    conv->transposed = conv->groups > 1;
}

/* Enough to undo a narrowing, in a tenth of the stack that a copy of the step would take. */
typedef struct nnk__whole_layer {
    const nnk_shape *x, *w;
    nnk__window window;
    int flips;
} nnk__whole_layer;

NNK__COMPACT const nnk__kernel *const *nnk__make_phase(nnk__call *call, const void *arguments, int index) {
    const nnk__whole_layer *whole = (const nnk__whole_layer *)arguments;
    nnk__conv *conv = (nnk__conv *)(void *)call->step;
    nnk__view_of(&conv->x, whole->x, conv->x.zero_point);
    nnk__view_of(&conv->w, whole->w, 0);
    nnk__view_of(&conv->y, &call->outputs[0].shape, conv->y.zero_point);
    conv->window = whole->window;
    nnk__transpose_filter(conv);
    if (whole->flips) nnk__flip_filter(&conv->w);
    return nnk__narrow_to_phase(conv, index);
}

/* The size of y along one axis, or 0 after an error. */
NNK__COMPACT int32_t nnk__transposed_size(nnk_context *ctx, nnk__sweep sweep, nnk_padding padding, nnk__index size,
                                          int32_t extra, const char *axis) {
    const nnk__index stride = nnk__max(sweep.stride, 1), dilation = nnk__max(sweep.dilation, 1);
    nnk__index total = nnk__plus(nnk__plus(nnk__times(size - 1, stride), nnk__times(sweep.taps - 1, dilation)), 1);
    if (extra < 0 || extra >= (padding == NNK_SAME ? 1 : nnk__max(stride, dilation)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                         "output_padding is %d in %s; it must be less than the stride or dilation, and 0 with NNK_SAME",
                         (int)extra, axis);
    total = padding == NNK_SAME ? nnk__times(size, stride) : nnk__plus(total, extra);
    if (total > NNK_MAX_SIZE) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "y's %s is over 2^30", axis);
    if (padding != NNK_SAME && sweep.before >= 0 && sweep.after >= 0)
        total -= nnk__min(nnk__plus(sweep.before, sweep.after), total);
    return total ? (int32_t)total : NNK__FAIL(ctx, NNK_ERROR_SHAPE, "pad crops all of y's %s", axis);
}

NNK__COMPACT int nnk__resolve_transposed_geometry(nnk_context *ctx, nnk__conv *conv, const nnk_conv_options *options,
                                                  nnk_shape *shape) {
    const nnk_size taps = {(int32_t)conv->w.h.size, (int32_t)conv->w.w.size};
    const nnk__window given = nnk__window_as_given(taps, options->stride, options->dilation, &options->pad);
    nnk_shape forward;
    if (options->groups < 0) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "groups is %d", (int)options->groups);
    conv->groups = nnk__max(options->groups, 1);
    if (conv->w.n.size != conv->x.c.size)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has n=%d, x has %d channels", (int)conv->w.n.size,
                         (int)conv->x.c.size);
    if (conv->x.c.size % conv->groups)
        return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%d groups do not divide x's %d channels", (int)conv->groups,
                         (int)conv->x.c.size);
    if (nnk__times(conv->w.c.size, conv->groups) > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "y has over 2^30 channels");
    if (nnk__times(nnk__max(given.h.stride, 1), nnk__max(given.w.stride, 1)) > NNK__MAX_PHASES)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the strides' product is over %d", NNK__MAX_PHASES);
    shape->c = (int32_t)(conv->w.c.size * conv->groups);
    shape->h = nnk__transposed_size(ctx, given.h, options->padding, shape->h, options->output_padding.h, "height");
    shape->w = nnk__transposed_size(ctx, given.w, options->padding, shape->w, options->output_padding.w, "width");
    forward = *shape;
    if (!shape->h || !shape->w ||
        !nnk__resolve_window(ctx, &conv->window, taps, options->stride, options->dilation, options->padding,
                             &options->pad, &forward))
        return 0;
    /* Resolving shortens a stride that is longer than y, which would change where a second input lands. */
    conv->window.h.stride = nnk__max(given.h.stride, 1), conv->window.w.stride = nnk__max(given.w.stride, 1);
    return 1;
}

/* Outlined, so that its variables leave the stack before the kernels run. */
NNK__OUTLINED int nnk__resolve_transposed(nnk__call *call, nnk__conv *conv, const nnk_tensor *x, const nnk_tensor *w,
                                          const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options) {
    nnk_shape shape;
    if (!nnk__take_conv_inputs(call, conv, x, w, NNK__FILTER)) return 0;
    shape = x->shape;
    if (!nnk__resolve_transposed_geometry(call->ctx, conv, options, &shape)) return 0;
    nnk__transpose_filter(conv);
    return nnk__take_conv_outputs(call, conv, x, w, bias, y, shape, options);
}

NNK_API nnk_status nnk_conv_transpose(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w,
                                      const nnk_tensor *bias, nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__conv, conv, ctx);
    nnk__whole_layer whole;
    if (!options) options = &nnk__default_options.conv;
    if (!nnk__begin(call, ctx, "conv_transpose", conv, sizeof *conv) ||
        !nnk__resolve_transposed(call, conv, x, w, bias, y, options))
        return nnk__refused(ctx);
    whole.x = &x->shape, whole.w = &w->shape, whole.window = conv->window, whole.flips = options->flip;
    return nnk__submit_steps(call, nnk__count_phases(conv), nnk__make_phase, &whole);
}

/* ---- Locally connected layers -----------------------------------------------------------------------------------
 *
 * Each weight is used once per image, so the aim is to read the filter at the speed of memory, where it lies and in
 * its own type. Memory is fastest with several streams under way, so a tile's four rows are pixels from distant parts
 * of a unit; in a batch, two or four of them are images of one pixel, and share its weights. Output channels fill the
 * lanes. Weights are taken a block at a time, which stays in cache while every image and vector of channels uses it.
 */

/* The filter's view is that of one position; `flips` turns the window instead. */
typedef struct nnk__local {
    nnk__conv conv;
    nnk__view bias; /* if it has a value for each pixel */
    int bias_by_pixel, flips;
    int has_positions; /* in a gradient step, which may also be that of a plain convolution */
} nnk__local;

NNK__INLINE const nnk__local *nnk__local_of(const nnk__step *step) { return (const nnk__local *)(const void *)step; }

/* Where the weights of an output channel and pixel start. */
NNK__INLINE nnk__index nnk__local_weights_at(const nnk__conv *conv, nnk__index output, nnk__index h, nnk__index w) {
    const nnk__index group = output / conv->outputs;
    return ((group * conv->y.h.size + h) * conv->y.w.size + w) * nnk__sum_length(conv) * conv->outputs + output -
           group * conv->outputs;
}

#define NNK__LOCAL_ROWS 4

/* `depth` rows of weights for each of a few pixels. */
typedef struct nnk__local_block {
    float *y[NNK__LOCAL_ROWS]; /* is added to; null for a pixel that only repeats another */
    const float *x[NNK__LOCAL_ROWS];
    const void *w[NNK__LOCAL_ROWS];
    const nnk__index *x_at; /* for each row of weights */
    nnk__index y_image, x_image, w_row;
    nnk__index images, depth, columns;
    nnk__index ahead; /* if not 0, bytes from the weights to those that are prefetched */
} nnk__local_block;

NNK__INLINE int nnk__local_sharing(nnk__index images) { return images > 2 ? 4 : (int)images; }

/* A row's `lanes`, or if that is 0 whole vectors. */
NNK__INLINE void nnk__read_weights(nnk__vec *weights, nnk_type type, int vectors, nnk__index lanes, nnk__stepper *row) {
    int v;
    if (type == NNK_F32 && !lanes) {
        nnk__read(row, weights, vectors);
        return;
    }
    NNK__EACH(v, vectors)
        weights[v] = nnk__load_some(type, nnk__element_at((const void *)row->at, type, v * NNK__LANES), 1,
                                    lanes ? lanes : NNK__LANES);
    nnk__skip(row);
}

/* Wide rows are crossed in strides that hardware does not foresee, so each tile then prefetches its share of the next
 * block, in order. Unless `exact`, whole vectors are read, past the end of a row and into the next. */
NNK__INLINE void nnk__local_tile(nnk_type type, int sharing, int vectors, int exact, const nnk__local_block *b,
                                 nnk__index image, nnk__index column) {
    const nnk__index depth = b->depth, w_row = b->w_row, *x_at = b->x_at, bytes = nnk__element_bytes(type);
    const nnk__index ahead_step = b->ahead && !image ? nnk__min(vectors * NNK__LANES, b->columns - column) * bytes : 0;
    const float *x[NNK__LOCAL_ROWS];
    nnk__stepper rows[NNK__LOCAL_ROWS];
    nnk__vec sums[NNK__LOCAL_ROWS][NNK__LOCAL_VECTORS], weights[NNK__LOCAL_VECTORS];
    nnk__index k, ahead = b->ahead + column * (depth - 1) * bytes; /* from the row */
    int r, v;
    NNK__EACH(r, NNK__LOCAL_ROWS) {
        x[r] = (const float *)nnk__opaque_address(
            (uintptr_t)(b->x[r / sharing] + nnk__min(image + r % sharing, b->images - 1) * b->x_image));
        rows[r].at = (uintptr_t)nnk__element_at(b->w[r / sharing], type, column),
        rows[r].step = (uintptr_t)(w_row * bytes);
        NNK__EACH(v, vectors) sums[r][v] = nnk__zero();
    }
    for (k = 0; k < depth; k++) {
        const nnk__index at = x_at[k];
        if (ahead_step) {
            NNK__EACH(r, NNK__LOCAL_ROWS / sharing)
                NNK__EACH(v, (vectors * NNK__LANES * bytes + 63) / 64)
                    NNK__PREFETCH(rows[r * sharing].at + (size_t)(ahead + 64 * v));
            ahead += ahead_step - w_row * bytes;
        }
        NNK__EACH(r, NNK__LOCAL_ROWS) {
            if (r % sharing == 0) nnk__read_weights(weights, type, vectors, exact ? b->columns - column : 0, &rows[r]);
            NNK__EACH(v, vectors) sums[r][v] = nnk__madd(weights[v], nnk__splat(x[r][at]), sums[r][v]);
            NNK__EACH(v, vectors) sums[r][v] = nnk__settled(sums[r][v]);
        }
    }
    NNK__EACH(r, NNK__LOCAL_ROWS) {
        float *y = b->y[r / sharing];
        if (!y || image + r % sharing >= b->images) continue;
        y += (image + r % sharing) * b->y_image + column;
        NNK__EACH(v, vectors) nnk__store(y + v * NNK__LANES, nnk__add(nnk__load(y + v * NNK__LANES), sums[r][v]));
    }
}

NNK__INLINE void nnk__local_tiles(nnk_type type, int sharing, const nnk__local_block *b) {
    nnk__index image, column, vectors;

    for (image = 0; image < b->images; image += sharing) {
        for (column = 0; column < b->columns; column += vectors * NNK__LANES) {
            vectors = nnk__vector_count(b->columns - column);
            vectors = vectors == 4 ? 2 : vectors >= NNK__LOCAL_VECTORS ? NNK__LOCAL_VECTORS : nnk__min(vectors, 3);
            if (vectors == 1) nnk__local_tile(type, sharing, 1, 0, b, image, column);
            if (vectors == 2) nnk__local_tile(type, sharing, 2, 0, b, image, column);
            if (vectors == 3) nnk__local_tile(type, sharing, 3, 0, b, image, column);
            if (vectors > 3) nnk__local_tile(type, sharing, NNK__LOCAL_VECTORS, 0, b, image, column);
        }
    }
}

NNK__INLINE void nnk__local_block_as(nnk_type type, const nnk__local_block *b, int ends_filter) {
    const int sharing = nnk__local_sharing(b->images);
    nnk__index image, column;
    if (!ends_filter && sharing == 1) nnk__local_tiles(type, 1, b);
    if (!ends_filter && sharing == 2) nnk__local_tiles(type, 2, b);
    if (!ends_filter && sharing == 4) nnk__local_tiles(type, 4, b);
    for (image = 0; ends_filter && image < b->images; image++)
        for (column = 0; column < b->columns; column += NNK__LANES) nnk__local_tile(type, 1, 1, 1, b, image, column);
}

NNK__OUTLINED void nnk__local_f32(const nnk__local_block *b, int ends_filter) {
    nnk__local_block_as(NNK_F32, b, ends_filter);
}
NNK__OUTLINED void nnk__local_f16(const nnk__local_block *b, int ends_filter) {
    nnk__local_block_as(NNK_F16, b, ends_filter);
}

NNK__INLINE nnk__arrangement nnk__local_arrangement(const nnk__conv *conv) {
    return conv->x.w.step == 1 ? NNK__PLANAR : NNK__INTERLEAVED;
}

/* The strip of x for the largest unit, with `blocks.depth` input channels. Every unit uses its steps. */
NNK__PRIVATE nnk__box nnk__local_inputs(const nnk__conv *conv, const nnk__blocks *blocks) {
    const nnk__box outputs = {0, 0, 0, 0, blocks->images, blocks->rows, blocks->columns, blocks->depth, 1, 1};
    return nnk__window_box(&conv->window, &outputs);
}

/* Adds the terms of the input channels in `inputs` to a unit's sums. */
NNK__PRIVATE void nnk__local_slice(const nnk__job *job, const nnk__strip *y, const nnk__box *box, const nnk__strip *x,
                                   const nnk__box *inputs, const nnk__index *x_at) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk_type type = conv->w.type;
    const nnk__index group = box->c / conv->outputs, depth = inputs->channels * nnk__taps(conv),
                     pixels = box->rows * box->columns;
    const nnk__index pixel_weights = nnk__sum_length(conv) * conv->outputs;
    const nnk__index first_weight = nnk__local_weights_at(conv, box->c, box->h, box->w) +
                                    (inputs->c - group * conv->inputs) * nnk__taps(conv) * conv->outputs;
    const nnk__index share = nnk__divide_up(pixels, NNK__LOCAL_ROWS / nnk__local_sharing(box->images));
    const nnk__index most =
        nnk__even_block(depth,
                        box->channels <= NNK__LOCAL_VECTORS * NNK__LANES && box->images <= NNK__LOCAL_ROWS
                            ? NNK__SUM_BLOCK
                            : nnk__limit(2048 / box->channels, 8, NNK__SUM_BLOCK),
                        1);
    const nnk__index safe_end = nnk__element_count(&job->step->operands[NNK__W]) - nnk__whole_vectors(box->channels);
    nnk__local_block b = {{NULL},        {NULL},      {NULL}, NULL,          y->image, x->image,
                          conv->outputs, box->images, 0,      box->channels, 0};
    nnk__index turn, done, at[NNK__LOCAL_ROWS];
    int r;
    if (box->channels > NNK__LOCAL_VECTORS * NNK__LANES)
        b.ahead = 1024 + most * conv->outputs * nnk__element_bytes(type);
    else if (job->step->operands[NNK__W].bytes > (1 << 24))
        b.ahead = 4096; /* hardware stops prefetching at the end of each page */
    for (turn = 0; turn < share; turn++) {
        for (r = 0; r < NNK__LOCAL_ROWS; r++) {
            const nnk__index pixel = nnk__min(r * share + turn, pixels - 1);
            const nnk__index row = (uint32_t)pixel / (uint32_t)box->columns, column = pixel - row * box->columns;
            at[r] = first_weight + (row * conv->y.w.size + column) * pixel_weights;
            b.x[r] = x->data + row * conv->window.h.stride * x->row + column * conv->window.w.stride * x->column;
            b.y[r] = pixel == r * share + turn ? y->data + pixel * y->column : NULL;
        }
        for (done = 0; done < depth; done += b.depth) {
            b.depth = nnk__min(most, depth - done);
            b.x_at = x_at + done;
            for (r = 0; r < NNK__LOCAL_ROWS; r++)
                b.w[r] = nnk__element_at(job->data[NNK__W], type, at[r] + done * conv->outputs);
            (NNK__WITH_F16 && type == NNK_F16 ? nnk__local_f16 : nnk__local_f32)(
                &b, at[NNK__LOCAL_ROWS - 1] + (done + b.depth - 1) * conv->outputs > safe_end);
        }
    }
}

NNK__PRIVATE void nnk__run_local(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *local = nnk__local_of(job->step);
    const nnk__conv *conv = &local->conv;
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__box largest = nnk__local_inputs(conv, blocks);
    const nnk__index pitch = nnk__whole_vectors(blocks->channels), taps = nnk__taps(conv);
    float *sums = (float *)job->scratch;
    nnk__index *x_at = (nnk__index *)(void *)(sums + nnk__block_pixel_count(blocks) * pitch), i;
    const nnk__strip x =
        nnk__arranged((float *)(void *)(x_at + blocks->depth * taps), &largest, nnk__local_arrangement(conv));

    for (i = 0; i < taps; i++) {
        const nnk__index tap = local->flips ? taps - 1 - i : i;
        x_at[i] = tap / conv->window.w.taps * conv->window.h.dilation * x.row +
                  tap % conv->window.w.taps * conv->window.w.dilation * x.column;
    }
    for (; i < blocks->depth * taps; i++) x_at[i] = x_at[i - taps] + x.channel;
    for (; first < end; first++) {
        const nnk__box box = nnk__conv_unit(conv, first);
        const nnk__strip y = nnk__interleaved(sums, &box, pitch);
        nnk__box inputs = nnk__conv_inputs(conv, &box);
        const nnk__index inputs_end = inputs.c + conv->inputs;
        nnk__clear(sums, box.images * y.image);
        if (local->bias_by_pixel) nnk__load_box(&y, job->data[NNK__BIAS], &local->bias, &box);
        for (; inputs.c < inputs_end; inputs.c += inputs.channels) {
            inputs.channels = nnk__min(blocks->depth, inputs_end - inputs.c);
            nnk__load_box(&x, job->data[NNK__X], &conv->x, &inputs);
            nnk__local_slice(job, &y, &box, &x, &inputs, x_at);
        }
        nnk__activate_strip(job, &conv->activation, !local->bias_by_pixel, &y, &box, NNK__INTERLEAVED);
        nnk__store_box(&y, job->data[NNK__Y], &conv->y, &box);
    }
}

NNK__PRIVATE int nnk__plan_local(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__index room = nnk__min(budget->scratch, nnk__floats(2 * NNK__STRIP_FLOATS));
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index images = nnk__even_block(conv->y.n.size, 256, 1), pixels;
    blocks->channels = nnk__even_block(conv->outputs, 1024, NNK__LANES);
    blocks->depth = conv->inputs;
    for (pixels = nnk__limit((1 << 22) / (nnk__min(nnk__sum_length(conv), 1 << 20) * blocks->channels), 1,
                             16384 / nnk__whole_vectors(blocks->channels));
         ;) {
        nnk__box inputs;
        nnk__index sums, strip;
        nnk__block_pixels(blocks, &conv->y, pixels, NNK__LANES);
        blocks->images = images;
        inputs = nnk__local_inputs(conv, blocks);
        sums = nnk__floats(images * blocks->rows * blocks->columns * nnk__whole_vectors(blocks->channels));
        strip = nnk__plus(nnk__floats(nnk__times(nnk__times(inputs.rows, inputs.columns), images)),
                          nnk__times(nnk__taps(conv), sizeof(nnk__index)));
        schedule->scratch = nnk__plus(sums, nnk__times(strip, blocks->depth));
        if (pixels == 1 && nnk__is_mostly_unread(nnk__times(inputs.rows, inputs.columns), 1, nnk__taps(conv))) return 0;
        if (schedule->scratch <= room || (pixels == 1 && blocks->depth == 1 && schedule->scratch <= budget->scratch))
            break;
        if (pixels > 1)
            pixels /= 2;
        else if (blocks->depth > 1)
            blocks->depth = (blocks->depth + 1) / 2;
        else if (images > 1)
            images = (images + 1) / 2;
        else if (blocks->channels > NNK__LANES)
            blocks->channels = nnk__whole_vectors(blocks->channels / 2);
        else
            return 0;
    }
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->cycles = (float)step->operands[NNK__W].bytes * (0.1f + 0.125f * (float)conv->y.n.size / NNK__LANES);
    return 1;
}

static const nnk__kernel nnk__local_stream = {"stream", nnk__plan_local, NULL, nnk__run_local};

/* ---- Locally connected layers ----------------------------------------------------------------------------------- */

NNK__PRIVATE void nnk__run_local_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *local = nnk__local_of(job->step);
    const nnk__conv *conv = &local->conv;
    for (; first < end; first++) {
        nnk__place output = nnk__place_of(&conv->y, first), tap = {output.c, 0, 0, -1}, input = output;
        const nnk__index position = (output.c / conv->outputs * conv->y.h.size + output.h) * conv->y.w.size + output.w;
        double sum = local->bias_by_pixel ? nnk__read_real(job->data[NNK__BIAS], &local->bias, output)
                                          : nnk__read_channel(job, NNK__BIAS, output.c, 0);
        while (nnk__next_term(conv, output, &tap, &input)) {
            const nnk__index place = tap.h * conv->w.w.size + tap.w;
            const nnk__index row = (position * conv->inputs + tap.c) * nnk__taps(conv) +
                                   (local->flips ? nnk__taps(conv) - 1 - place : place);
            sum += nnk__read_real(job->data[NNK__X], &conv->x, input) *
                   nnk__real_at(job->data[NNK__W], conv->w.type, row * conv->outputs + output.c % conv->outputs);
        }
        nnk__write_real(job->data[NNK__Y], &conv->y, output,
                        nnk__exact_activation(job, &conv->activation, output.c, sum));
    }
}

NNK__PRIVATE const nnk__kernel *const *nnk__local_kernels(nnk_type type) {
    static const nnk__kernel reference = {"reference", nnk__plan_conv_reference, NULL, nnk__run_local_reference};
    static const nnk__kernel *const floats[] = {&nnk__local_stream, &reference, NULL};
    return nnk__kernels_for(type, floats, NULL);
}

NNK__PRIVATE int nnk__check_positions(nnk_context *ctx, const nnk_shape *w, const nnk_shape *y) {
    return w->positions == nnk__times(y->h, y->w) ||
           NNK__FAIL(ctx, NNK_ERROR_SHAPE, "w has %d positions, y has %d x %d pixels", (int)w->positions, (int)y->h,
                     (int)y->w);
}

/* The view repeats the bias for each image. */
NNK__PRIVATE int nnk__take_pixel_bias(nnk__call *call, nnk__local *local, const nnk_tensor *bias, const nnk_shape *y) {
    if (!nnk__take_input(call, NNK__BIAS, "bias", bias, NNK__DATA, &local->bias) ||
        !nnk__check_type(call->ctx, "bias", local->bias.type, NNK_F32))
        return 0;
    local->bias.n = nnk__plain_axis(y->n, 0);
    return 1;
}

NNK_API nnk_status nnk_local(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *bias,
                             nnk_tensor *y, const nnk_conv_options *options) {
    NNK__DECLARE_CALL(call, nnk__local, local, ctx);
    nnk__conv *conv = (nnk__conv *)(void *)local;
    nnk_shape shape;
    if (!options) options = &nnk__default_options.conv;
    if (!nnk__begin(call, ctx, "local", conv, sizeof *local) ||
        !nnk__take_conv_inputs(call, conv, x, w, NNK__LOCAL_FILTER) ||
        !nnk__check_kernels(call, nnk__local_kernels(conv->x.type)) ||
        !nnk__resolve_conv_geometry(ctx, conv, x, options, &shape) || !nnk__check_positions(ctx, &w->shape, &shape))
        return nnk__refused(ctx);
    local->flips = options->flip;
    local->bias_by_pixel = bias && w->shape.positions > 1 && bias->shape.n == 1 && bias->shape.h == shape.h &&
                           bias->shape.w == shape.w && bias->shape.c == shape.c;
    if ((local->bias_by_pixel && !nnk__take_pixel_bias(call, local, bias, &shape)) ||
        !nnk__take_conv_outputs(call, conv, x, w, local->bias_by_pixel ? NULL : bias, y, shape, options))
        return ctx->status;
    return nnk__submit(call, nnk__local_kernels(conv->x.type));
}

/* ---- The elementwise step: activations, batch norm, arithmetic and conversion ----------------------------------- */

typedef enum nnk__map_kind {
    NNK__COPY,      /* stored values stay as they are, but for the precision of floats */
    NNK__NORMALIZE, /* by the per-channel operands, if there are any */
    NNK__ADD,
    NNK__MULTIPLY,
    NNK__BACKPROPAGATE, /* z times the slope of the activation */
    NNK__DEQUANTIZE,
    NNK__QUANTIZE,
    NNK__REQUANTIZE
} nnk__map_kind;

/* Every view has x's sizes. A repeated z has steps of 0, and so has an x of zeros, which has no operand. */
typedef struct nnk__map {
    nnk__step step;
    nnk__view x, z, y;
    nnk__index y_channel; /* where y's channels start, if that is inside a block of its layout */
    nnk__map_kind kind;
    int repeats_z, only_scales; /* the second leaves out the mean and the offset */
    nnk__activation activation;
    float epsilon, scale;
    nnk_multiplier x_multiplier, z_multiplier, y_multiplier;
    int32_t low, high; /* y's codes */
} nnk__map;

#define NNK__ADD_SHIFT 20 /* TFLite's headroom for the inputs of an int8 sum */

NNK__INLINE const nnk__map *nnk__map_of(const nnk__step *step) { return (const nnk__map *)(const void *)step; }
NNK__INLINE int nnk__map_has_z(const nnk__map *map) { return map->kind >= NNK__ADD && map->kind <= NNK__BACKPROPAGATE; }

/* A repeated float is a coefficient, not a stream. */
NNK__INLINE int nnk__map_streams_z(const nnk__map *map) {
    return nnk__map_has_z(map) && !(map->repeats_z && nnk__is_float(map->z.type));
}

NNK__INLINE nnk__formula nnk__map_formula(const nnk__map *map) {
    return !nnk__map_streams_z(map) ? NNK__AFFINE : map->kind == NNK__ADD ? NNK__X_PLUS_Z : NNK__X_TIMES_Z;
}

NNK__INLINE nnk__arrangement nnk__map_arrangement(const nnk__map *map) {
    return map->y.w.step == 1 && map->y.w.size > 1 ? NNK__PLANAR : NNK__INTERLEAVED;
}

/* ---- The exact arithmetic of elementwise steps that end in int8 ------------------------------------------------- */

typedef struct nnk__code_map {
    nnk__multipliers x_by, z_by, y_by;
    nnk__codes codes;
    nnk__vec scale;
} nnk__code_map;

NNK__PRIVATE void nnk__prepare_code_map(nnk__code_map *m, const nnk__map *map) {
    m->x_by = nnk__splat_multiplier(map->x_multiplier), m->z_by = nnk__splat_multiplier(map->z_multiplier);
    m->y_by = nnk__splat_multiplier(map->y_multiplier);
    m->codes = nnk__codes_of(map->low, map->high, map->y.zero_point), m->scale = nnk__splat(map->scale);
}

/* One term of an int8 sum, at the common scale. */
NNK__INLINE void nnk__scale_term(nnk__vec *v, int n, const float *from, const nnk__multipliers *by) {
    int i;
    NNK__EACH(i, n) v[i] = nnk__shift_left(nnk__to_i32(nnk__load(from + i * NNK__LANES)), NNK__ADD_SHIFT);
    if (by->any_large) /* none is over 1/2, so there is no shift at all */
        NNK__EACH(i, n) v[i] = nnk__high_product(v[i], by->mantissa);
    else
        nnk__scale_fixed_lanes(v, n, by, 0);
}

NNK__INLINE void nnk__vectors_to_codes(nnk__map_kind kind, int n, const nnk__code_map *m, float *x, const float *z) {
    const nnk__vec bound = nnk__splat(1024), negative_bound = nnk__splat(-1024);
    nnk__vec v[NNK__CHAINS], others[NNK__CHAINS];
    int i;
    NNK__EACH(i, n) v[i] = nnk__load(x + i * NNK__LANES);
    if (kind == NNK__QUANTIZE) {
        NNK__EACH(i, n)
            v[i] =
                nnk__div(nnk__if_less_i32(nnk__splat_i32(NNK__INFINITY_BITS), nnk__magnitude(v[i]), nnk__zero(), v[i]),
                         m->scale);
        NNK__EACH(i, n) v[i] = nnk__round_away(nnk__clamp(v[i], negative_bound, bound));
    } else if (kind == NNK__ADD) {
        nnk__scale_term(v, n, x, &m->x_by);
        nnk__scale_term(others, n, z, &m->z_by);
        NNK__EACH(i, n) v[i] = nnk__add_i32(v[i], others[i]);
    } else {
        NNK__EACH(i, n)
            v[i] = nnk__to_i32(kind == NNK__MULTIPLY ? nnk__mul(v[i], nnk__load(z + i * NNK__LANES)) : v[i]);
    }
    if (kind != NNK__QUANTIZE && kind != NNK__COPY) nnk__scale_fixed_lanes(v, n, &m->y_by, m->y_by.any_large);
    NNK__EACH(i, n) nnk__store(x + i * NNK__LANES, nnk__to_code(v[i], &m->codes));
}

/* Turns a strip of x's values, less their zero point, into y's codes. */
NNK__OUTLINED void nnk__map_to_codes(nnk__map_kind kind, const nnk__code_map *given, float *x, const float *z,
                                     nnk__index count) {
    const nnk__code_map m = *given;
    nnk__index i = 0;
    /* On a small core, chains would spill 2 KB to the stack. */
    for (; !NNK__MICROCONTROLLER && i + NNK__MAP_STRIDE <= count; i += NNK__MAP_STRIDE)
        nnk__vectors_to_codes(kind, NNK__CHAINS, &m, x + i, z + i);
    for (; i < count; i += NNK__LANES) nnk__vectors_to_codes(kind, 1, &m, x + i, z + i);
}

NNK__OUTLINED void nnk__strip_to_codes(const nnk__map *map, float *x, const float *z, nnk__index count) {
    nnk__code_map m;
    nnk__prepare_code_map(&m, map);
    nnk__map_to_codes(map->kind, &m, x, z, count);
}

/* ---- The general elementwise kernel -----------------------------------------------------------------------------
 *
 * A unit is a box in y's arrangement. Each tensor is used where it lies if it has that arrangement and the working
 * type, and passes through a strip if not. The working type is f32, or f16 when that takes a single pass.
 */

/* Settles which of y, x and z are used where they lie, and as what type. Returns how many strips that leaves. */
NNK__PRIVATE int nnk__route_map(const nnk__map *map, nnk__blocks *blocks) {
    const nnk__arrangement arrangement = nnk__map_arrangement(map);
    const nnk__view *views[3] = {&map->y, &map->x, nnk__map_streams_z(map) ? &map->z : &map->x};
    int i, alike = map->kind == NNK__COPY || map->kind == NNK__BACKPROPAGATE ||
                   (nnk__is_float(map->y.type) && nnk__fuses(nnk__map_formula(map), map->activation.kind));
    unsigned char *in_place = blocks->in_place;
    for (i = 0; i < 3; i++) {
        in_place[i] = nnk__is_arranged(views[i], 0, blocks->channels, arrangement) &&
                      (i ? map->step.operands[NNK__X].bytes != 0 : !map->y_channel);
        alike &= in_place[i] && views[i]->type == map->y.type;
    }
    if (alike) return 0;
    for (i = 0; i < 3; i++) in_place[i] &= views[i]->type == NNK_F32 && nnk__is_float(map->y.type);
    /* Without z, x can be loaded straight into y's place. With it, that place may be z's own. */
    return nnk__map_streams_z(map) ? 2 : !in_place[0];
}

NNK__PRIVATE void nnk__map_floats(const nnk__job *job, nnk__boxes *b) {
    const nnk__map *map = nnk__map_of(job->step);
    nnk__arithmetic a = NNK_ZEROED;
    a.formula = nnk__map_formula(map);
    a.activation = &map->activation;
    a.slopes = nnk__operand_per_channel(job, NNK__SLOPES);
    if (map->kind == NNK__NORMALIZE) {
        a.scale = nnk__operand_per_channel(job, NNK__W);
        a.variance = nnk__operand_per_channel(job, NNK__VARIANCE);
        if (!map->only_scales)
            a.shift = nnk__operand_per_channel(job, NNK__BIAS), a.mean = nnk__operand_per_channel(job, NNK__MEAN);
        a.epsilon = map->epsilon;
        if (a.mean.data && b->type == NNK_F32 && nnk__has_distant_mean(&a, &b->box)) nnk__centre_boxes(&a, b);
    } else if (map->kind == NNK__DEQUANTIZE) {
        a.scale.data = &map->scale, a.scale.type = NNK_F32;
    } else if (map->repeats_z) {
        const nnk__per_channel z = {nnk__element_at(job->data[NNK__Z], map->z.type, b->box.n * map->z.n.step),
                                    map->z.type, map->z.c.step};
        *(map->kind == NNK__ADD ? &a.shift : &a.scale) = z;
    }
    nnk__map_boxes(&a, b);
}

/* Copies between boxes of one type and arrangement. */
NNK__PRIVATE void nnk__copy_boxes(const nnk__boxes *b) {
    const nnk__strip *y = &b->steps[0], *x = &b->steps[1];
    nnk__span spans[NNK__SPANS] = {{b->box.channels, x->channel, y->channel},
                                   {b->box.columns, x->column, y->column},
                                   {b->box.rows, x->row, y->row},
                                   {b->box.images, x->image, y->image}};
    nnk__index i, j, k, l, length;
    if (b->type == NNK_F32) {
        nnk__move((float *)b->data[0], (const float *)b->data[1], spans);
        return;
    }
    nnk__simplify_spans(spans);
    length = spans[0].from == 1 && spans[0].to == 1 ? spans[0].count : 1;
    for (i = 0; i < spans[3].count; i++)
        for (j = 0; j < spans[2].count; j++)
            for (k = 0; k < spans[1].count; k++)
                for (l = 0; l < spans[0].count; l += length)
                    nnk__memcpy(
                        nnk__element_at(b->data[0], b->type,
                                        i * spans[3].to + j * spans[2].to + k * spans[1].to + l * spans[0].to),
                        nnk__element_at(b->data[1], b->type,
                                        i * spans[3].from + j * spans[2].from + k * spans[1].from + l * spans[0].from),
                        (size_t)(length * nnk__element_bytes(b->type)));
}

/* Converts a repeated z once, and copies it to the other pixels. */
NNK__PRIVATE void nnk__load_repeated(const nnk__strip *strip, const nnk__job *job, nnk__box box) {
    nnk__span spans[NNK__SPANS] = {{box.channels, strip->channel, strip->channel},
                                   {nnk__pixels(&box) - 1, 0, nnk__pixel_step(strip, &box)},
                                   {1, 0, 0},
                                   {1, 0, 0}};
    box.images = box.rows = box.columns = 1;
    nnk__load_box(strip, job->data[NNK__Z], &nnk__map_of(job->step)->z, &box);
    if (spans[1].count) nnk__move(strip->data + spans[1].to, strip->data, spans);
}

typedef void nnk__float_map(const nnk__job *job, nnk__boxes *b);

NNK__PRIVATE void nnk__map_unit(const nnk__job *job, nnk__float_map *map_floats, nnk__box box) {
    static const int operands[3] = {NNK__Y, NNK__X, NNK__Z};
    const nnk__map *map = nnk__map_of(job->step);
    const nnk__view *views[3] = {&map->y, &map->x, &map->z};
    const nnk__index values = nnk__pixels(&box) * box.channels, floats = nnk__whole_vectors(values);
    const unsigned char *in_place = map->step.schedule.blocks.in_place;
    const int has_strips = map->step.schedule.scratch != 0;
    nnk__boxes b;
    int i;
    b.type = in_place[0] ? map->y.type : NNK_F32, b.arrangement = nnk__map_arrangement(map), b.box = box;
    for (i = 0; i < 2 + nnk__map_streams_z(map); i++) {
        if (in_place[i]) {
            b.steps[i] = nnk__steps_within(views[i], &box);
            b.data[i] =
                nnk__element_at(job->data[operands[i]], b.type, nnk__offset(views[i], box.n, box.h, box.w, box.c));
            continue;
        }
        if (i == 1 && !has_strips) {
            b.steps[1] = b.steps[0], b.steps[1].data = (float *)b.data[0];
        } else {
            float *strip = (float *)job->scratch + (i == 2 ? floats : 0);
            b.steps[i] = b.arrangement == NNK__PLANAR ? nnk__planar(strip, &box, box.columns)
                                                      : nnk__interleaved(strip, &box, box.channels);
            nnk__store(strip + floats - NNK__LANES, nnk__zero());
        }
        b.data[i] = b.steps[i].data;
        if (i == 2 && map->repeats_z)
            nnk__load_repeated(&b.steps[2], job, box);
        else if (i && job->data[operands[i]])
            nnk__load_box(&b.steps[i], job->data[operands[i]], views[i], &box);
        else if (i)
            nnk__fill_part(&b.steps[i], &box, 0, 0, box.rows, 0, box.columns);
    }

    if (NNK__WITH_I8 && nnk__is_quantized(map->y.type) && has_strips)
        nnk__strip_to_codes(map, (float *)job->scratch, (const float *)job->scratch + floats, values);
    else if (map->kind == NNK__COPY && !in_place[0]) /* x's own memory or strip is stored as it is */
        b.steps[0] = b.steps[1], b.steps[0].data = (float *)b.data[1];
    else if (map->kind == NNK__COPY && b.data[0] != b.data[1])
        nnk__copy_boxes(&b);
    else if (map->kind != NNK__COPY)
        map_floats(job, &b);
    box.c += map->y_channel;
    if (!in_place[0]) nnk__store_box(&b.steps[0], job->data[NNK__Y], &map->y, &box);
}

NNK__PRIVATE void nnk__run_map(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    for (; first < end; first++)
        nnk__map_unit(job, NNK__WITH_F32 ? nnk__map_floats : NULL,
                      nnk__unit_box(&map->x, 1, &map->step.schedule.blocks, first));
}

/* Blocks of about `values` values, long in the direction that y is contiguous in. */
NNK__PRIVATE void nnk__block_map(const nnk__map *map, nnk__blocks *blocks, nnk__index values) {
    const nnk__view *x = &map->x;
    const nnk__index plane = x->h.size * x->w.size;
    const int blocked = nnk__is_blocked(&map->y.c) || nnk__is_blocked(&x->c) || nnk__is_blocked(&map->z.c);
    nnk__index channels = values;
    if (nnk__map_arrangement(map) == NNK__PLANAR)
        channels = nnk__max(values / plane, x->w.step == 1 ? 1 : nnk__min(16, values / 4));
    else if (x->c.step != 1)
        channels = nnk__max(values / nnk__min(plane, 16), 1);
    blocks->channels = blocked ? nnk__min(NNK__BLOCK, x->c.size)
                               : nnk__even_block(x->c.size, channels, channels >= NNK__LANES ? NNK__LANES : 1);
    nnk__block_pixels(blocks, x, values / blocks->channels, NNK__LANES);
    if (map->repeats_z && map->z.n.step) blocks->images = 1;
    if (nnk__is_blocked(&x->n) || nnk__is_blocked(&map->y.n)) blocks->images = 1;
}

NNK__PRIVATE int nnk__plan_map(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__map *map = nnk__map_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    int strips;
    /* A single pass streams through long units. Further passes and strips must find their data in the cache. */
    nnk__block_map(map, blocks, nnk__fuses(nnk__map_formula(map), map->activation.kind) ? 65536 : 16384);
    strips = nnk__route_map(map, blocks);
    if (strips || !blocks->in_place[1] || (map->x.w.step != map->y.w.step && blocks->channels < map->x.c.size)) {
        nnk__block_map(map, blocks, nnk__min(budget->scratch / 8, 2048));
        strips = nnk__route_map(map, blocks);
    }
    schedule->scratch = strips * nnk__floats(nnk__whole_vectors(nnk__block_pixel_count(blocks) * blocks->channels));
    schedule->units = nnk__count_units(&map->x, 1, blocks);
    schedule->cycles = (float)nnk__element_count(&step->operands[NNK__Y]) *
                       (strips || map->activation.kind > NNK_PRELU ? 8.0f : 3.0f) / NNK__LANES;
    return 1;
}

static const nnk__kernel nnk__map_kernel = {"map", nnk__plan_map, NULL, nnk__run_map};

/* ---- Elementwise steps to and from int8, where the data lies ----------------------------------------------------
 *
 * A group is four vectors, which make one of codes. Where TFLite's chain of roundings stays within a narrow margin of
 * the real result, a float estimate gives the same code unless it comes that near a tie. Only a group in which one does
 * takes the exact way.
 */

#define NNK__FRACTION_BITS 16

typedef enum nnk__coder {
    NNK__NO_CODER,
    NNK__ESTIMATE_SUM,
    NNK__ESTIMATE_CODE,
    NNK__ESTIMATE_FLOAT,
    NNK__SCALE_PRODUCT,
    NNK__SCALE_CODE,
    NNK__CODE_TO_FLOAT
} nnk__coder;

/* In codes, the result is x * x_factor + z * z_factor, give or take the margin. */
typedef struct nnk__estimate {
    float x_factor, z_factor, margin;
} nnk__estimate;

NNK__INLINE float nnk__real_multiplier(nnk_multiplier m, int shift) {
    return (float)m.mantissa * nnk__float_of((uint32_t)(127 - 31 + m.exponent + shift) << 23);
}

NNK__PRIVATE nnk__estimate nnk__estimate_for(const nnk__map *map) {
    const float y_by = nnk__real_multiplier(map->y_multiplier, 0);
    nnk__estimate e = {y_by, 0, map->y_multiplier.exponent < 0 ? y_by : 0}; /* the first rounding tips the second */
    if (map->kind == NNK__QUANTIZE) e.x_factor = 1 / map->scale, e.margin = 0;
    if (map->kind == NNK__ADD) {
        e.x_factor = nnk__real_multiplier(map->x_multiplier, NNK__ADD_SHIFT) * y_by;
        e.z_factor = nnk__real_multiplier(map->z_multiplier, NNK__ADD_SHIFT) * y_by;
        e.margin = 3 * y_by; /* and each term is rounded twice */
    }
    /* Eight roundings of floats as large as the terms, or as a result that does not saturate; and the cast. */
    e.margin += (map->kind == NNK__QUANTIZE ? 1 : e.x_factor + e.z_factor) * (256 * 8.0f / (1 << 24)) +
                2.0f / (1 << NNK__FRACTION_BITS);
    return e;
}

NNK__PRIVATE nnk__coder nnk__coder_for(const nnk__map *map) {
    const int is_fraction = map->y_multiplier.exponent < 0;
    if (map->kind == NNK__DEQUANTIZE) return map->y.type == NNK_F32 ? NNK__CODE_TO_FLOAT : NNK__NO_CODER;
    if (map->y.type != NNK_I8 || map->kind == NNK__COPY) return NNK__NO_CODER;
    if (map->kind == NNK__QUANTIZE)
        return map->x.type == NNK_F32 && map->scale > 1e-20f && map->scale < 1e20f ? NNK__ESTIMATE_FLOAT
                                                                                   : NNK__NO_CODER;
    if (map->kind == NNK__MULTIPLY) return is_fraction ? NNK__SCALE_PRODUCT : NNK__NO_CODER;
    if (map->kind == NNK__REQUANTIZE && is_fraction) return NNK__SCALE_CODE;
    if (nnk__estimate_for(map).margin > 1.0f / 512) return NNK__NO_CODER;
    return map->kind == NNK__ADD ? NNK__ESTIMATE_SUM : NNK__ESTIMATE_CODE;
}

/* What a unit keeps in registers. The factors, the start and the margin have NNK__FRACTION_BITS. */
typedef struct nnk__coding_terms {
    nnk__vec x_mask, x_zero, z_zero, x_factor, z_factor, start;
    int32_t twice_margin, low, high, zero_point;
} nnk__coding_terms;

typedef struct nnk__code_row {
    const void *x;
    const int8_t *z;
    void *y;
} nnk__code_row;

NNK__INLINE nnk__vec nnk__load_codes(const void *row, nnk__index at, nnk__index count) {
    return count > 0 ? nnk__load_some(NNK_I8, (const int8_t *)row + at, 1, count) : nnk__splat_i32(0);
}

/* Makes the exact codes of a group whose values, with their zero points, are in `x` and `z`. */
NNK__INLINE void nnk__code_exactly(const nnk__map *map, const nnk__code_map *m, nnk__vec *v, const nnk__vec *x,
                                   const nnk__vec *z) {
    float strips[2][NNK__VECTOR_BYTES];
    int i;
    NNK__EACH(i, 4) {
        nnk__store(strips[0] + i * NNK__LANES, nnk__sub(x[i], nnk__splat((float)map->x.zero_point)));
        nnk__store(strips[1] + i * NNK__LANES, nnk__sub(z[i], nnk__splat((float)map->z.zero_point)));
    }
    nnk__map_to_codes(map->kind, m, strips[0], strips[1], NNK__VECTOR_BYTES);
    NNK__EACH(i, 4) v[i] = nnk__sub_i32(nnk__load(strips[0] + i * NNK__LANES), m->codes.zero_point);
}

/* Returns 0 if an estimate is near a tie. One that is NaN or too large for the cast either is, or saturates. */
NNK__INLINE int nnk__estimate_codes(int has_z, const nnk__coding_terms *t, nnk__vec *v, const nnk__vec *x,
                                    const nnk__vec *z) {
    const nnk__vec fraction = nnk__splat_i32((1 << NNK__FRACTION_BITS) - 1);
    nnk__vec nearest = fraction;
    int i;
    NNK__EACH(i, 4) {
        v[i] = nnk__to_i32(nnk__madd(x[i], t->x_factor, has_z ? nnk__madd(z[i], t->z_factor, t->start) : t->start));
        nearest = i ? nnk__min_i32(nearest, nnk__and(v[i], fraction)) : nnk__and(v[i], fraction);
        v[i] = nnk__shift_right(v[i], NNK__FRACTION_BITS);
    }
    return !nnk__any_negative(nnk__sub_i32(nearest, nnk__splat_i32(t->twice_margin)));
}

NNK__INLINE void nnk__code_group(nnk__coder coder, const nnk__map *map, const nnk__code_map *m,
                                 const nnk__coding_terms *t, const nnk__code_row *row, nnk__index at,
                                 nnk__index count) {
    const int has_z = coder == NNK__ESTIMATE_SUM || coder == NNK__SCALE_PRODUCT;
    nnk__vec x[4], z[4], v[4];
    int i;
    NNK__EACH(i, 4) {
        const nnk__index first = at + i * NNK__LANES, left = count - i * NNK__LANES;
        z[i] = has_z ? nnk__load_codes(row->z, first, left) : nnk__zero();
        if (coder == NNK__ESTIMATE_FLOAT)
            x[i] = left > 0 ? nnk__load_up_to((const float *)row->x + first, left) : nnk__zero();
        else
            x[i] = has_z ? nnk__load_codes(row->x, first, left)
                         : nnk__and(nnk__load_codes(row->x, first, left), t->x_mask);
        if (coder >= NNK__SCALE_PRODUCT) x[i] = nnk__sub_i32(x[i], t->x_zero);
        if (coder == NNK__SCALE_PRODUCT)
            x[i] = nnk__to_i32(nnk__mul(nnk__to_float(x[i]), nnk__to_float(nnk__sub_i32(z[i], t->z_zero))));
        if (coder < NNK__ESTIMATE_FLOAT) x[i] = nnk__to_float(x[i]), z[i] = nnk__to_float(z[i]);
        if (coder == NNK__CODE_TO_FLOAT && left > 0)
            nnk__store_up_to((float *)row->y + first, nnk__mul(nnk__to_float(x[i]), t->x_factor), left);
        if (coder == NNK__SCALE_PRODUCT || coder == NNK__SCALE_CODE)
            v[i] = nnk__times_fraction(x[i], t->x_factor, t->z_factor, 0);
    }
    if (coder == NNK__CODE_TO_FLOAT) return;
    if (coder <= NNK__ESTIMATE_FLOAT && NNK__RARELY(!nnk__estimate_codes(has_z, t, v, x, z)))
        nnk__code_exactly(map, m, v, x, z);
    nnk__store_bytes_up_to((int8_t *)row->y + at, nnk__pack_codes(v, t->low, t->high, t->zero_point), count);
}

NNK__INLINE nnk__coding_terms nnk__coding_terms_for(nnk__coder coder, const nnk__map *map, const nnk__code_map *m) {
    const float unit = 1 << NNK__FRACTION_BITS;
    nnk__coding_terms t;
    t.x_mask = nnk__splat_i32(map->x.type == NNK_U8 ? 0xff : -1);
    t.x_zero = nnk__splat_i32(map->x.zero_point), t.z_zero = nnk__splat_i32(map->z.zero_point);
    t.x_factor = coder == NNK__CODE_TO_FLOAT ? m->scale : m->y_by.mantissa,
    t.z_factor = t.start = m->y_by.right_less_one;
    t.twice_margin = 0, t.low = map->low, t.high = map->high, t.zero_point = map->y.zero_point;
    if (coder <= NNK__ESTIMATE_FLOAT) {
        const nnk__estimate e = nnk__estimate_for(map);
        t.x_factor = nnk__splat(e.x_factor * unit), t.z_factor = nnk__splat(e.z_factor * unit);
        t.start = nnk__splat(
            (0.5f + e.margin - (float)map->x.zero_point * e.x_factor - (float)map->z.zero_point * e.z_factor) * unit);
        t.twice_margin = (int32_t)(2 * e.margin * unit) + 1;
    }
    return t;
}

/* Whether a box has whole pixels, which lie end to end in every tensor and so make one run. */
NNK__INLINE int nnk__has_joined_pixels(const nnk__map *map, const nnk__blocks *blocks) {
    const nnk__index channels = map->x.c.size;
    return blocks->channels == channels && map->x.w.step == channels && map->y.w.step == channels &&
           (!nnk__map_has_z(map) || map->z.w.step == channels);
}

/* A box has a run for each channel if it is planar, and else for each pixel, or for all of them. */
NNK__INLINE void nnk__code_boxes(nnk__coder coder, const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    const nnk__view *const views[3] = {&map->y, &map->x, nnk__map_has_z(map) ? &map->z : &map->x};
    const int operands[3] = {NNK__Y, NNK__X, nnk__map_has_z(map) ? NNK__Z : NNK__X};
    const int planar = nnk__map_arrangement(map) == NNK__PLANAR,
              joined = !planar && nnk__has_joined_pixels(map, &map->step.schedule.blocks);
    nnk__code_map m;
    nnk__coding_terms t;
    nnk__prepare_code_map(&m, map);
    t = nnk__coding_terms_for(coder, map, &m);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&map->x, 1, &map->step.schedule.blocks, first);
        const nnk__index length = planar ? box.columns : box.channels * (joined ? box.columns : 1);
        nnk__index runs = planar ? box.channels : joined ? 1 : box.columns, at;
        nnk__stepper sides[3];
        int i;
        NNK__EACH(i, 3) {
            sides[i].at = (uintptr_t)nnk__element_at(job->data[operands[i]], views[i]->type,
                                                     nnk__offset(views[i], box.n, box.h, box.w, box.c));
            sides[i].step =
                (uintptr_t)((planar ? views[i]->c.step : views[i]->w.step) * nnk__element_bytes(views[i]->type));
        }
        for (; runs; runs--) {
            const nnk__code_row row = {(const void *)sides[1].at, (const int8_t *)sides[2].at, (void *)sides[0].at};
            for (at = 0; at + NNK__VECTOR_BYTES <= length; at += NNK__VECTOR_BYTES)
                nnk__code_group(coder, map, &m, &t, &row, at, NNK__VECTOR_BYTES);
            if (at < length) nnk__code_group(coder, map, &m, &t, &row, at, length - at);
            NNK__EACH(i, 3) nnk__skip(&sides[i]);
        }
    }
}

NNK__PRIVATE void nnk__run_codes(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__coder coder = nnk__coder_for(nnk__map_of(job->step));
    if (coder == NNK__ESTIMATE_SUM) nnk__code_boxes(NNK__ESTIMATE_SUM, job, first, end);
    if (coder == NNK__ESTIMATE_CODE) nnk__code_boxes(NNK__ESTIMATE_CODE, job, first, end);
    if (coder == NNK__SCALE_PRODUCT) nnk__code_boxes(NNK__SCALE_PRODUCT, job, first, end);
    if (coder == NNK__SCALE_CODE) nnk__code_boxes(NNK__SCALE_CODE, job, first, end);
    if (NNK__WITH_F32 && coder == NNK__ESTIMATE_FLOAT) nnk__code_boxes(NNK__ESTIMATE_FLOAT, job, first, end);
    if (NNK__WITH_F32 && coder == NNK__CODE_TO_FLOAT) nnk__code_boxes(NNK__CODE_TO_FLOAT, job, first, end);
}

NNK__PRIVATE int nnk__plan_codes(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__map *map = nnk__map_of(step);
    const nnk__view *views[3] = {&map->y, &map->x, nnk__map_has_z(map) ? &map->z : &map->x};
    const nnk__arrangement arrangement = nnk__map_arrangement(map);
    nnk__blocks *blocks = &schedule->blocks;
    int i;
    (void)budget;
    if (!nnk__coder_for(map) || map->y_channel || !step->operands[NNK__X].bytes) return 0;
    blocks->images = blocks->rows = 1;
    blocks->channels = nnk__even_block(map->x.c.size, arrangement == NNK__PLANAR ? 32768 / map->x.w.size : 32768, 1);
    blocks->columns = nnk__even_block(map->x.w.size, 32768 / blocks->channels, NNK__VECTOR_BYTES);
    for (i = 0; i < 3; i++)
        if (!nnk__is_arranged(views[i], 0, map->x.c.size, arrangement) || nnk__is_blocked(&views[i]->n)) return 0;
    if ((arrangement == NNK__PLANAR
             ? blocks->columns
             : blocks->channels * (nnk__has_joined_pixels(map, blocks) ? blocks->columns : 1)) < NNK__LANES)
        return 0;
    schedule->units = nnk__count_units(&map->x, 1, blocks);
    schedule->cycles = (float)nnk__element_count(&step->operands[NNK__Y]) * 2.5f / NNK__LANES;
    return 1;
}

static const nnk__kernel nnk__map_codes = {"codes", nnk__plan_codes, NULL, nnk__run_codes};

/* ---- Elementwise steps from bytes to bytes in scalar code, with no memory and little stack ---------------------- */

/* Evenly spaced bytes of x, z and y. */
typedef struct nnk__byte_line {
    const uint8_t *x, *z;
    uint8_t *y;
    nnk__index x_step, z_step, y_step, count;
} nnk__byte_line;

/* Flipping the sign bit of an int8 lets it be read as unsigned, 128 higher. */
NNK__INLINE void nnk__map_line_as(nnk__map_kind kind, const nnk__map *map, nnk__byte_line line) {
    const nnk_multiplier x_by = map->x_multiplier, z_by = map->z_multiplier, y_by = map->y_multiplier;
    const int32_t flip = -nnk__lowest_code(map->x.type), x_zero = map->x.zero_point + flip,
                  z_zero = map->z.zero_point + flip, y_zero = map->y.zero_point;
    const int32_t low = map->low - y_zero, high = map->high - y_zero;
    nnk__index i;
    for (i = 0; i < line.count; i++) {
        const int32_t z = (line.z[i * line.z_step] ^ flip) - z_zero;
        int32_t value = (line.x[i * line.x_step] ^ flip) - x_zero;
        if (kind == NNK__MULTIPLY) value *= z;
        if (kind == NNK__ADD)
            value = nnk__scale_fixed(value * (1 << NNK__ADD_SHIFT), x_by) +
                    nnk__scale_fixed(z * (1 << NNK__ADD_SHIFT), z_by);
        if (kind != NNK__COPY) value = (int32_t)nnk__limit(nnk__scale_fixed(value, y_by), low, high);
        line.y[i * line.y_step] = (uint8_t)(value + y_zero);
    }
}

NNK__OUTLINED void nnk__map_line(const nnk__map *map, const nnk__byte_line *line) {
    if (map->kind == NNK__ADD)
        nnk__map_line_as(NNK__ADD, map, *line);
    else if (map->kind == NNK__MULTIPLY)
        nnk__map_line_as(NNK__MULTIPLY, map, *line);
    else if (map->kind == NNK__REQUANTIZE)
        nnk__map_line_as(NNK__REQUANTIZE, map, *line);
    else if (line->x_step != 1 || line->y_step != 1)
        nnk__map_line_as(NNK__COPY, map, *line);
    else if (line->y != line->x)
        nnk__memcpy(line->y, line->x, (size_t)line->count);
}

/* A unit is part of a row. Lines run the way that y is contiguous, and end where a block of channels does. */
NNK__PRIVATE void nnk__run_map_small(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    const nnk__view *x = &map->x, *y = &map->y, *z = nnk__map_has_z(map) ? &map->z : x;
    const uint8_t *z_data = (const uint8_t *)job->data[nnk__map_has_z(map) ? NNK__Z : NNK__X];
    const int planar = nnk__map_arrangement(map) == NNK__PLANAR;
    nnk__byte_line line;
    nnk__index c, w, run;
    line.x_step = planar ? x->w.step : x->c.step;
    line.z_step = planar ? z->w.step : z->c.step;
    line.y_step = planar ? y->w.step : y->c.step;
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(x, 1, &map->step.schedule.blocks, first);
        for (c = 0; c < box.channels; c += run) {
            run = nnk__min(nnk__even_run(&x->c, c, box.channels), nnk__even_run(&z->c, c, box.channels));
            run = planar ? 1 : nnk__even_run(&y->c, map->y_channel + c, map->y_channel + c + run);
            line.count = planar ? box.columns : run;
            for (w = box.w; w < box.w + box.columns; w += planar ? box.columns : 1) {
                line.x = (const uint8_t *)job->data[NNK__X] + nnk__offset(x, box.n, box.h, w, c);
                line.z = z_data + nnk__offset(z, box.n, box.h, w, c);
                line.y = (uint8_t *)job->data[NNK__Y] + nnk__offset(y, box.n, box.h, w, map->y_channel + c);
                nnk__map_line(map, &line);
            }
        }
    }
}

NNK__PRIVATE int nnk__plan_map_small(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__view *x = &nnk__map_of(step)->x;
    nnk__blocks *blocks = &schedule->blocks;
    (void)budget;
    blocks->images = blocks->rows = 1, blocks->columns = 1024, blocks->channels = x->c.size;
    schedule->units = nnk__count_units(x, 1, blocks);
    schedule->cycles = 30 * (float)step->operands[NNK__X].bytes;
    return 1;
}

static const nnk__kernel nnk__map_small = {"small", nnk__plan_map_small, NULL, nnk__run_map_small};

/* ---- What the elementwise operators share: their reference loop, kernels and last steps ------------------------- */

NNK__PRIVATE double nnk__exact_norm(const nnk__job *job, nnk__index c, double x) {
    const nnk__map *map = nnk__map_of(job->step);
    const double deviation =
        job->data[NNK__VARIANCE] ? nnk__exact_sqrt(nnk__read_channel(job, NNK__VARIANCE, c, 1) + map->epsilon) : 1;
    const double factor = nnk__read_channel(job, NNK__W, c, 1) / deviation;
    return map->only_scales
               ? x * factor
               : (x - nnk__read_channel(job, NNK__MEAN, c, 0)) * factor + nnk__read_channel(job, NNK__BIAS, c, 0);
}

NNK__PRIVATE double nnk__exact_real(const nnk__job *job, nnk__place at) {
    const nnk__map *map = nnk__map_of(job->step);
    const void *data = job->data[NNK__X];
    double x;
    if (map->kind == NNK__DEQUANTIZE)
        return (float)((nnk__read_code(data, &map->x, at) - map->x.zero_point) * (double)map->scale);
    x = data ? nnk__read_real(data, &map->x, at) : 0;
    if (map->kind == NNK__NORMALIZE) x = nnk__exact_norm(job, at.c, x);
    if (map->kind == NNK__ADD) x += nnk__read_real(job->data[NNK__Z], &map->z, at);
    if (map->kind == NNK__MULTIPLY) x *= nnk__read_real(job->data[NNK__Z], &map->z, at);
    return nnk__exact_activation(job, &map->activation, at.c, x);
}

/* Counted from y's zero point. */
NNK__PRIVATE int64_t nnk__exact_code(const nnk__job *job, nnk__place at) {
    const nnk__map *map = nnk__map_of(job->step);
    int64_t x, z;
    if (map->kind == NNK__QUANTIZE) {
        volatile float scale = map->scale, steps = (float)nnk__read_real(job->data[NNK__X], &map->x, at) / scale;
        const float value = steps;
        if (nnk__is_nan(value)) return 0;
        if ((nnk__bits_of(value) & 0x7fffffffu) > nnk__bits_of(1024.0f))
            return nnk__bits_of(value) >> 31 ? -1024 : 1024;
        return nnk__exact_shift((int32_t)(value + value), 1);
    }
    x = nnk__read_code(job->data[NNK__X], &map->x, at) - map->x.zero_point;
    z = nnk__map_has_z(map) ? nnk__read_code(job->data[NNK__Z], &map->z, at) - map->z.zero_point : 1;
    if (map->kind == NNK__COPY) return x;
    if (map->kind != NNK__ADD) return nnk__exact_scaling(x * z, map->y_multiplier);
    x = nnk__exact_scaling(x * (1 << NNK__ADD_SHIFT), map->x_multiplier);
    z = nnk__exact_scaling(z * (1 << NNK__ADD_SHIFT), map->z_multiplier);
    return nnk__exact_scaling(x + z, map->y_multiplier);
}

NNK__PRIVATE int nnk__plan_map_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__map_of(step)->x, schedule);
}

NNK__PRIVATE void nnk__run_map_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    for (; first < end; first++) {
        const nnk__place at = nnk__place_of(&map->x, first), to = {at.n, at.h, at.w, at.c + map->y_channel};
        if (NNK__WITH_I8 && nnk__is_quantized(map->y.type))
            nnk__write_code(job->data[NNK__Y], &map->y, to, nnk__exact_code(job, at) + map->y.zero_point, map->low,
                            map->high);
        else if (NNK__WITH_F32)
            nnk__write_real(job->data[NNK__Y], &map->y, to, nnk__exact_real(job, at));
    }
}

static const nnk__kernel nnk__map_reference = {"reference", nnk__plan_map_reference, NULL, nnk__run_map_reference};
static const nnk__kernel *const nnk__map_kernels[] = {&nnk__map_kernel, &nnk__map_reference, NULL};

NNK__INLINE const nnk__kernel *const *nnk__kernels_of_map(const nnk__map *map) {
    static const nnk__kernel *const scalar[] = {&nnk__map_small, NNK__SPARE_REFERENCE(nnk__map_reference), NULL};
    static const nnk__kernel *const coded[] = {&nnk__map_codes, &nnk__map_kernel, &nnk__map_reference, NULL};
    const int has_floats = NNK__WITH_F32 && (nnk__is_float(map->x.type) || nnk__is_float(map->y.type));
    const int has_codes = NNK__WITH_I8 && (nnk__is_quantized(map->x.type) || nnk__is_quantized(map->y.type));
    if (!has_floats && NNK__WITH_I8 && NNK__MICROCONTROLLER) return scalar;
    return has_codes && !NNK__MICROCONTROLLER ? coded : nnk__map_kernels;
}

/* Gives the kernel the longest rows that it can have: one for the whole tensor, if no channel differs from another and
 * `alike` says that all views fill memory in the same order. */
NNK__PRIVATE const nnk__kernel *const *nnk__simplify_map(nnk__map *map, int alike) {
    const unsigned by_channel =
        NNK__BIT(NNK__W) | NNK__BIT(NNK__BIAS) | NNK__BIT(NNK__VARIANCE) | NNK__BIT(NNK__SLOPES);
    nnk__view *const views[] = {&map->x, &map->y, &map->z};
    const nnk__index count = map->x.n.size * map->x.h.size * map->x.w.size * map->x.c.size;
    int i;
    if (!alike || map->step.present & by_channel || (map->repeats_z && (map->z.c.step || map->z.n.step))) {
        nnk__lengthen_rows(&map->x, &map->y, nnk__map_has_z(map) ? &map->z : NULL, !map->repeats_z || !map->z.n.step);
        return nnk__kernels_of_map(map);
    }
    for (i = 0; i < 3; i++) {
        views[i]->n = views[i]->h = views[i]->c = nnk__plain_axis(1, 0);
        views[i]->w = nnk__plain_axis(count, i < 2 || !map->repeats_z);
    }
    return nnk__kernels_of_map(map);
}

/* Aims the step at `size` indices of one of y's axes, from `first` on. */
NNK__INLINE void nnk__write_part(nnk__map *map, nnk__axis *axis, nnk__index first, nnk__index size) {
    map->y_channel = 0;
    if (nnk__is_blocked(axis)) {
        map->y.origin += nnk__along(axis, first - first % NNK__BLOCK);
        map->y_channel = first % NNK__BLOCK;
    } else {
        nnk__narrow(&map->y, axis, first, size, 1);
    }
}

/* Takes x as a float, and the y and activation that follow it. */
NNK__PRIVATE int nnk__take_float_map(nnk__call *call, nnk__map *map, const nnk_tensor *x, nnk_tensor *y,
                                     const nnk_elementwise_options *options) {
    if (!nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &map->x) ||
        !nnk__check_kernels(call, nnk__kernels_for(map->x.type, nnk__map_kernels, NULL)) ||
        !nnk__resolve_activation(call, &map->activation, options->activation, &options->activation_args, x->shape.c) ||
        !nnk__take_output(call, y, x->shape, &options->result, &map->y) ||
        !nnk__check_type(call->ctx, "y", map->y.type, NNK_F32))
        return 0;
    map->kind = NNK__NORMALIZE;
    nnk__allow_in_place(call, NNK__X, &x->shape);
    return 1;
}

/* ---- Activations on their own ----------------------------------------------------------------------------------- */

NNK__INLINE int nnk__has_quantization(const nnk_tensor *tensor) {
    const nnk_quantization *q = &tensor->quantization;
    return nnk__has_coding(q->scale, q->zero_point) || q->scales || q->multipliers;
}

/* On a few hundred values, building a step would take several times as long as the work. This runs the plainest such
 * calls at once, on the same pass as the kernel, and returns 0 to leave all others, and every error, to the full path.
 */
NNK__INLINE int nnk__activate_at_once(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                      const nnk_elementwise_options *options) {
    const nnk_shape shape = x->shape;
    const nnk_result *result = &options->result;
    const nnk_activation_args *args = &options->activation_args;
    const size_t count = (size_t)shape.n * (size_t)shape.h * (size_t)shape.w * (size_t)shape.c,
                 bytes = count * sizeof(float);
    const uint32_t sizes = ((uint32_t)shape.n - 1) | ((uint32_t)shape.h - 1) | ((uint32_t)shape.w - 1);
    nnk__activation activation = {NNK_IDENTITY, 0, 0, 0};
    nnk__rows row = NNK_ZEROED;
    if (ctx->status || ctx->private_.mode != NNK_NOW || ctx->private_.measuring || ctx->force_kernel ||
        nnk__backend_of(ctx) || !nnk__has_valid_settings(ctx))
        return 0;
    if (options->activation < NNK_HARD_SIGMOID || options->activation > NNK_GELU) return 0;
    if (nnk__bits_of(args->low) | nnk__bits_of(args->high) | nnk__bits_of(args->slope) || args->slopes) return 0;
    if (nnk__has_quantization(x) || nnk__has_quantization(y) || shape.positions) return 0;
    if (result->type || result->layout || nnk__bits_of(result->scale) || result->zero_point) return 0;
    if (shape.type != NNK_F32 || (shape.layout != NNK_NHWC && shape.layout != NNK_NCHW) || sizes >= 64 ||
        (uint32_t)shape.c - 1 >= 4096 || count > 4096)
        return 0;
    if (y->access == NNK_BUFFER ? y->capacity < bytes : y->access != NNK_OUTPUT || !nnk__same_shape(&y->shape, &shape))
        return 0;
    if ((x->access == NNK_BUFFER && x->capacity < bytes) || !x->data || !y->data ||
        ((uintptr_t)x->data | (uintptr_t)y->data) % sizeof(float))
        return 0;
    if (nnk__overlaps(x->data, bytes, y->data, bytes) && (x->data != y->data || x->access == NNK_CONSTANT)) return 0;
    if (nnk__overlaps_memory(ctx, x->data, bytes) || nnk__overlaps_memory(ctx, y->data, bytes)) return 0;

    if (y->access == NNK_BUFFER) y->shape = shape;
    if (!ctx->needed) ctx->needed = ctx->private_.size != 0;
    ctx->kernel = nnk__map_kernel.name;
    NNK__CLEAR(ctx->private_.kernels);
    ctx->private_.kernels[0] = nnk__map_kernels;
    row.y = (void *)(uintptr_t)y->data, row.x = x->data, row.count = 1, row.length = (nnk__index)count,
    row.activation = &activation;
    nnk__mapper_for(NNK_F32, NNK__JUST_X, options->activation)(&row);
    return 1;
}

NNK__OUTLINED nnk_status nnk__activate_in_full(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                               const nnk_elementwise_options *options) {
    NNK__DECLARE_CALL(call, nnk__map, map, ctx);
    if (!nnk__begin(call, ctx, "activate", map, sizeof *map) || !nnk__take_float_map(call, map, x, y, options))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__simplify_map(map, x->shape.layout == call->outputs[0].shape.layout));
}

NNK_API nnk_status nnk_activate(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                const nnk_elementwise_options *options) {
    if (NNK__WITH_F32 && ctx && x && y && options && nnk__activate_at_once(ctx, x, y, options)) return NNK_OK;
    return nnk__activate_in_full(ctx, x, y, options ? options : &nnk__default_options.elementwise);
}

/* ---- Batch norm, and folding it into weights -------------------------------------------------------------------- */

NNK__PRIVATE int nnk__take_norm(nnk__call *call, float *epsilon, const nnk_norm *norm, nnk__index channels) {
    nnk_context *ctx = call->ctx;
    if (!norm) return NNK__FAIL(ctx, NNK_ERROR_NULL, "norm is null");
    if (!norm->mean != !norm->variance)
        return NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null, but %s is not", norm->mean ? "variance" : "mean",
                         norm->mean ? "mean" : "variance");
    if (!nnk__is_finite(norm->epsilon) || norm->epsilon < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "epsilon must be finite and at least 0");
    if (!nnk__is_zero(norm->epsilon) && !norm->variance && !(call->step->present & NNK__BIT(NNK__VARIANCE)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "epsilon is set, but variance is null");
    *epsilon = norm->epsilon;
    return nnk__take_vector(call, NNK__W, "scale", norm->scale, NNK_F32, channels) &&
           nnk__take_vector(call, NNK__BIAS, "offset", norm->offset, NNK_F32, channels) &&
           nnk__take_vector(call, NNK__MEAN, "mean", norm->mean, NNK_F32, channels) &&
           nnk__take_vector(call, NNK__VARIANCE, "variance", norm->variance, NNK_F32, channels);
}

NNK_API nnk_status nnk_batch_norm(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm, nnk_tensor *y,
                                  const nnk_elementwise_options *options) {
    NNK__DECLARE_CALL(call, nnk__map, map, ctx);
    if (!nnk__begin(call, ctx, "batch_norm", map, sizeof *map) ||
        !nnk__take_float_map(call, map, x, y, options ? options : &nnk__default_options.elementwise) ||
        !nnk__take_norm(call, &map->epsilon, norm, map->x.c.size))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__simplify_map(map, 0));
}

/* Folding is batch norm twice: of the bias, and without the shift of the filter, whose output channels play the part
 * of channels.  */
NNK__PRIVATE const nnk__kernel *const *nnk__make_fold(nnk__call *call, const void *weights, int index) {
    nnk__map *map = (nnk__map *)(void *)call->step;
    nnk__step *step = &map->step;
    *map = *(const nnk__map *)weights;
    map->only_scales = !index;
    step->written = NNK__BIT(index ? NNK__SECOND_Y : NNK__Y);
    if (index) {
        const nnk_shape shape = nnk_vector(step->operands[NNK__SECOND_Y].type, (int32_t)map->x.c.size);
        nnk__swap_operands(step, NNK__X, NNK__Z);
        nnk__swap_operands(step, NNK__Y, NNK__SECOND_Y);
        nnk__view_of(&map->y, &shape, 0);
        map->x = map->y;
        if (step->operands[NNK__X].bytes) map->x.type = step->operands[NNK__X].type;
        step->in_place = map->x.type == map->y.type ? NNK__BIT(NNK__X) : 0;
    }
    return nnk__simplify_map(map, 0);
}

NNK_API nnk_status nnk_fold_batch_norm(nnk_context *ctx, const nnk_tensor *w, const nnk_tensor *bias,
                                       const nnk_norm *norm, nnk_tensor *folded_w, nnk_tensor *folded_bias) {
    nnk__map weights, *map = &weights;
    NNK__DECLARE_CALL(call, nnk__map, step, ctx);
    if (!nnk__begin(call, ctx, "fold_batch_norm", map, sizeof *map) ||
        !nnk__take_input(call, NNK__X, "w", w, NNK__FILTER, &map->x) ||
        !nnk__check_kernels(call, nnk__kernels_for(map->x.type, nnk__map_kernels, NULL)) ||
        !nnk__take_norm(call, &map->epsilon, norm, w->shape.n) ||
        !nnk__take_named_output(call, NNK__Y, "folded_w", folded_w, w->shape, NULL, &map->y) ||
        !nnk__check_type(ctx, "folded_w", map->y.type, NNK_F32))
        return nnk__refused(ctx);
    nnk__allow_in_place(call, NNK__X, &w->shape);
    nnk__keep_flatten_order(call, folded_w, &w->shape);
    if (!nnk__take_vector(call, NNK__Z, "bias", bias, NNK_F32, w->shape.n) ||
        !nnk__take_output_vector(call, NNK__SECOND_Y, "folded_bias", folded_bias, w->shape.type, w->shape.n))
        return ctx->status;
    map->kind = NNK__NORMALIZE;
    nnk__swap_axes(&map->x.n, &map->x.c);
    nnk__swap_axes(&map->y.n, &map->y.c);
    call->step = &step->step;
    return nnk__submit_steps(call, 2, nnk__make_fold, &weights);
}

/* ---- Adding and multiplying tensors ----------------------------------------------------------------------------- */

NNK__INLINE int nnk__can_repeat(const nnk_shape *part, const nnk_shape *whole) {
    return part->h == 1 && part->w == 1 && (part->n == 1 || part->n == whole->n) &&
           (part->c == 1 || part->c == whole->c);
}

/* Gives z the sizes of x, with steps of 0 where it is repeated. */
NNK__COMPACT void nnk__repeat_z(nnk__map *map) {
    map->repeats_z = 1;
    map->z.n = nnk__plain_axis(map->x.n.size, map->z.n.size > 1 ? map->z.c.size : 0);
    map->z.h = nnk__plain_axis(map->x.h.size, 0);
    map->z.w = nnk__plain_axis(map->x.w.size, 0);
    map->z.c = nnk__plain_axis(map->x.c.size, map->z.c.size > 1);
}

/* TFLite brings both terms of a sum to twice the larger scale, with NNK__ADD_SHIFT bits of fraction. */
NNK__COMPACT int nnk__resolve_arithmetic_scales(const nnk__call *call, nnk__map *map, float x_scale, float z_scale) {
    const float larger = nnk__bits_of(x_scale) > nnk__bits_of(z_scale) ? x_scale : z_scale,
                y_scale = call->outputs[0].scale;
    if (!nnk__check_scale(call->ctx, map->step.operands[NNK__X].name, x_scale) ||
        !nnk__check_scale(call->ctx, map->step.operands[NNK__Z].name, z_scale) ||
        !nnk__resolve_codes(call, &map->activation, &map->low, &map->high))
        return 0;
    map->y_multiplier = nnk_multiplier_of(x_scale, z_scale, y_scale);
    if (map->kind == NNK__MULTIPLY) return 1;
    map->x_multiplier = nnk_multiplier_of(x_scale, 0.5f, larger);
    map->z_multiplier = nnk_multiplier_of(z_scale, 0.5f, larger);
    map->y_multiplier = nnk_multiplier_of(larger, 2.0f / (1 << NNK__ADD_SHIFT), y_scale);
    return 1;
}

NNK__COMPACT int nnk__take_terms(nnk__call *call, nnk__map *map, const nnk_tensor *x, const nnk_tensor *z,
                                 int swapped) {
    if (!nnk__take_input(call, NNK__X, swapped ? "b" : "a", x, NNK__DATA, &map->x) ||
        !nnk__take_input(call, NNK__Z, swapped ? "a" : "b", z, NNK__DATA, &map->z) ||
        !nnk__check_kernels(call, nnk__kernels_for(map->x.type, nnk__map_kernels, nnk__map_kernels)) ||
        !nnk__check_type(call->ctx, map->step.operands[NNK__Z].name, map->z.type, map->x.type))
        return 0;
    if (nnk__same_sizes(&x->shape, &z->shape)) return 1;
    if (!nnk__can_repeat(&z->shape, &x->shape))
        return NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "a is n=%d h=%d w=%d c=%d, b is n=%d h=%d w=%d c=%d",
                         (int)x->shape.n, (int)x->shape.h, (int)x->shape.w, (int)x->shape.c, (int)z->shape.n,
                         (int)z->shape.h, (int)z->shape.w, (int)z->shape.c);
    nnk__repeat_z(map);
    return 1;
}

NNK__COMPACT nnk_status nnk__combine_as(nnk__map_kind kind, nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b,
                                        nnk_tensor *y, const nnk_elementwise_options *options) {
    const int swapped = a && b && !nnk__same_sizes(&a->shape, &b->shape) && nnk__can_repeat(&a->shape, &b->shape);
    const nnk_tensor *x = swapped ? b : a, *z = swapped ? a : b;
    NNK__DECLARE_CALL(call, nnk__map, map, ctx);
    if (!options) options = &nnk__default_options.elementwise;
    if (!nnk__begin(call, ctx, kind == NNK__ADD ? "add" : "multiply", map, sizeof *map)) return nnk__refused(ctx);
    if (!a || !b) return (void)NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", a ? "b" : "a"), ctx->status;
    map->kind = kind;
    if (!nnk__take_terms(call, map, x, z, swapped) ||
        !nnk__resolve_activation(call, &map->activation, options->activation, &options->activation_args, x->shape.c) ||
        !nnk__take_output(call, y, x->shape, &options->result, &map->y) ||
        !nnk__check_type(ctx, "y", map->y.type, map->x.type) ||
        (map->y.type == NNK_I8 &&
         !nnk__resolve_arithmetic_scales(call, map, x->quantization.scale, z->quantization.scale)))
        return ctx->status;
    nnk__allow_in_place(call, NNK__X, &x->shape);
    nnk__allow_in_place(call, NNK__Z, &z->shape);
    return nnk__submit(call, nnk__simplify_map(map, x->shape.layout == call->outputs[0].shape.layout &&
                                                        (map->repeats_z || z->shape.layout == x->shape.layout)));
}

NNK_API nnk_status nnk_add(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                           const nnk_elementwise_options *options) {
    return nnk__combine_as(NNK__ADD, ctx, a, b, y, options);
}

NNK_API nnk_status nnk_multiply(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                                const nnk_elementwise_options *options) {
    return nnk__combine_as(NNK__MULTIPLY, ctx, a, b, y, options);
}

/* ---- Conversion ------------------------------------------------------------------------------------------------- */

NNK__COMPACT int nnk__check_convertible(nnk_context *ctx, const char *name, nnk_type type, int takes_u8) {
    if ((NNK__WITH_F32 && nnk__is_float(type)) || (NNK__WITH_I8 && (type == NNK_I8 || (takes_u8 && type == NNK_U8))))
        return 1;
    return nnk__refuse_type(ctx, name, type);
}

NNK__COMPACT int nnk__resolve_conversion(const nnk__call *call, nnk__map *map, const nnk_quantization *x) {
    const char *name = map->step.operands[NNK__X].name;
    const float y_scale = call->outputs[0].scale;
    const int from_codes = nnk__is_quantized(map->x.type), to_codes = nnk__is_quantized(map->y.type);
    const int unchanged = map->x.type == map->y.type && nnk__bits_of(x->scale) == nnk__bits_of(y_scale) &&
                          map->x.zero_point == map->y.zero_point;
    if (from_codes && (x->scales || x->multipliers) && !unchanged)
        return NNK__FAIL(call->ctx, NNK_ERROR_QUANTIZATION,
                         "%s has a scale for each channel, so only its layout can change", name);
    map->kind = unchanged || (!from_codes && !to_codes) ? NNK__COPY
                : !to_codes                             ? NNK__DEQUANTIZE
                : from_codes                            ? NNK__REQUANTIZE
                                                        : NNK__QUANTIZE;
    map->scale = from_codes ? x->scale : y_scale;
    map->low = nnk__lowest_code(map->y.type), map->high = map->low + 255;
    if (map->kind == NNK__REQUANTIZE) map->y_multiplier = nnk_multiplier_of(x->scale, 1, y_scale);
    return map->kind == NNK__COPY || ((!from_codes || nnk__check_scale(call->ctx, name, x->scale)) &&
                                      (!to_codes || nnk__check_scale(call->ctx, "y", y_scale)));
}

NNK__COMPACT int nnk__take_row_pitch(nnk__call *call, nnk__view *view, const nnk_tensor *x, size_t pitch) {
    nnk__operand *operand = &call->step->operands[NNK__X];
    const size_t element = (size_t)nnk__element_bytes(view->type), row = (size_t)view->h.step * element;
    if (x->shape.layout != NNK_NHWC) return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "row_pitch needs an NNK_NHWC x");
    if (pitch < row || pitch % element)
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "row_pitch is %z; a row takes %z bytes, in elements of %z", pitch,
                         row, element);
    if (pitch > (size_t)NNK__MAX_BYTES || nnk__times((nnk__index)pitch, view->n.size * view->h.size) > NNK__MAX_BYTES)
        return NNK__FAIL(call->ctx, NNK_ERROR_LIMIT, "row_pitch is %z, which makes x too large", pitch);
    operand->bytes = (size_t)(view->n.size * view->h.size - 1) * pitch + row;
    if (x->access == NNK_BUFFER && x->data && operand->bytes > x->capacity)
        return NNK__FAIL(call->ctx, NNK_ERROR_CAPACITY, "x's rows span %z bytes, its buffer has %z", operand->bytes,
                         x->capacity);
    view->h = nnk__plain_axis(view->h.size, (nnk__index)(pitch / element));
    view->n = nnk__plain_axis(view->n.size, view->h.size * view->h.step);
    return 1;
}

NNK_API nnk_status nnk_convert(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_convert_options *options) {
    const size_t pitch = options ? options->row_pitch : 0;
    NNK__DECLARE_CALL(call, nnk__map, map, ctx);
    int is_dense;
    if (!nnk__begin(call, ctx, "convert", map, sizeof *map) ||
        !nnk__take_input(call, NNK__X, "x", x, nnk__kind_of(x), &map->x) ||
        (pitch && !nnk__take_row_pitch(call, &map->x, x, pitch)) || !nnk__check_convertible(ctx, "x", map->x.type, 1) ||
        !nnk__take_output(call, y, x->shape, options ? &options->result : NULL, &map->y) ||
        !nnk__check_convertible(ctx, "y", map->y.type, 1))
        return nnk__refused(ctx);
    if (map->x.type == map->y.type && nnk__is_quantized(map->y.type))
        nnk__default_quantization(call, &map->y, x->quantization.scale, map->x.zero_point);
    if (!nnk__resolve_conversion(call, map, &x->quantization)) return ctx->status;
    nnk__keep_flatten_order(call, y, &x->shape);
    is_dense = map->step.operands[NNK__X].bytes == nnk_bytes(x->shape);
    if (is_dense) nnk__allow_in_place(call, NNK__X, &x->shape);
    return nnk__submit(call, nnk__simplify_map(map, is_dense && x->shape.layout == call->outputs[0].shape.layout));
}

/* ---- Concatenation, as one conversion for each input ------------------------------------------------------------ */

typedef struct nnk__concatenation {
    const nnk_tensor *const *inputs;
    nnk_axis axis;
    nnk__view y;
    nnk__index *place; /* along the axis, of the next input */
} nnk__concatenation;

NNK__INLINE int32_t *nnk__size_along(nnk_shape *shape, nnk_axis axis) {
    return axis == NNK_CHANNELS ? &shape->c
           : axis == NNK_WIDTH  ? &shape->w
           : axis == NNK_HEIGHT ? &shape->h
                                : &shape->n;
}

NNK__COMPACT const nnk__kernel *const *nnk__make_part(nnk__call *call, const void *arguments, int index) {
    const nnk__concatenation *all = (const nnk__concatenation *)arguments;
    const nnk_tensor *x = all->inputs[index];
    nnk__map *map = (nnk__map *)(void *)call->step;
    nnk__axis *axis = all->axis == NNK_CHANNELS ? &map->y.c
                      : all->axis == NNK_WIDTH  ? &map->y.w
                      : all->axis == NNK_HEIGHT ? &map->y.h
                                                : &map->y.n;
    nnk_shape shape = x->shape;
    const nnk__index first = index ? *all->place : 0, size = *nnk__size_along(&shape, all->axis);
    *all->place = first + size;
    map->y = all->y;
    nnk__write_part(map, axis, first, size);
    if (!nnk__take_input(call, NNK__X, "an input", x, NNK__DATA, &map->x) ||
        !nnk__resolve_conversion(call, map, &x->quantization))
        return NULL;
    return nnk__simplify_map(map, 0);
}

/* Checks every input, and adds up their sizes along the axis in `shape`. */
NNK__COMPACT int nnk__join_shapes(nnk__call *call, const nnk__concatenation *all, int count, nnk_shape *shape) {
    nnk_context *ctx = call->ctx;
    nnk__index total = 0;
    int i;
    if ((unsigned)all->axis > NNK_BATCH)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "axis is %d, which is no nnk_axis", (int)all->axis);
    if (count < 1) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "count is %d", count);
    if (!all->inputs) return NNK__FAIL(ctx, NNK_ERROR_NULL, "inputs is null");
    for (i = 0; i < count; i++) {
        const nnk_tensor *x = all->inputs[i];
        nnk_shape part;
        if (!x) return NNK__FAIL(ctx, NNK_ERROR_NULL, "input %d is null", i);
        if (!nnk__take_tensor(call, NNK__X, "an input", x, NNK__DATA) ||
            !nnk__check_convertible(ctx, "an input", x->shape.type, 0))
            return 0;
        part = x->shape;
        if (!i) *shape = part;
        total = nnk__plus(total, *nnk__size_along(&part, all->axis));
        *nnk__size_along(&part, all->axis) = *nnk__size_along(shape, all->axis);
        if (!nnk__same_sizes(&part, shape))
            return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "input %d is n=%d h=%d w=%d c=%d, input 0 is n=%d h=%d w=%d c=%d", i,
                             (int)x->shape.n, (int)x->shape.h, (int)x->shape.w, (int)x->shape.c, (int)shape->n,
                             (int)shape->h, (int)shape->w, (int)shape->c);
    }
    if (total > NNK_MAX_SIZE) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the joined axis is over 2^30");
    *nnk__size_along(shape, all->axis) = (int32_t)total;
    return 1;
}

NNK_API nnk_status nnk_concat(nnk_context *ctx, const nnk_tensor *const *inputs, int count, nnk_tensor *y,
                              const nnk_concat_options *options) {
    nnk__index place = 0;
    nnk__concatenation all;
    NNK__DECLARE_CALL(call, nnk__map, map, ctx);
    nnk_shape shape = NNK_ZEROED;
    all.inputs = inputs, all.axis = options ? options->axis : NNK_CHANNELS, all.place = &place;
    if (!nnk__begin(call, ctx, "concat", map, sizeof *map) || !nnk__join_shapes(call, &all, count, &shape) ||
        !nnk__take_output(call, y, shape, options ? &options->result : NULL, &all.y) ||
        !nnk__check_convertible(ctx, "y", all.y.type, 0))
        return nnk__refused(ctx);
    if (all.y.type == NNK_I8 && shape.type == NNK_I8)
        nnk__default_quantization(call, &all.y, inputs[0]->quantization.scale, inputs[0]->quantization.zero_point);
    return nnk__submit_steps(call, count, nnk__make_part, &all);
}

/* ---- Reduce: the maximum or the mean of windows, under pooling -------------------------------------------------- */

/* Windows of one size: `lines` of them, each `lanes.count` wide. Steps are from x and to y. */
typedef struct nnk__windows {
    const void *x;
    float *y;
    nnk__span rows, columns; /* of a window */
    nnk__span lines, lanes;
    float divisor, reciprocal, start; /* of an average, and what its sum starts from */
    int to_codes;
} nnk__windows;

#define NNK__POOL_VECTORS 4        /* that are reduced together */
#define NNK__POOL_BLOCK 256        /* values that are summed before they join the total */
#define NNK__MOST_EXACT_TAPS 32768 /* of an int8 average that is worked out in floats */

/* How lanes lie in x. The scattered kind takes any step, and any count. */
typedef enum nnk__spacing {
    NNK__SCATTERED,
    NNK__ADJACENT,
    NNK__EVERY_SECOND,
    NNK__ADJACENT_HALVES,
    NNK__ADJACENT_CODES,
    NNK__ADJACENT_UNALIGNED /* each lane is four bytes of an int8 tensor, which may start at any address */
} nnk__spacing;

NNK__INLINE const void *nnk__pooled_at(nnk__spacing spacing, const void *x, nnk__index offset) {
    return nnk__element_at(x,
                           spacing == NNK__ADJACENT_HALVES  ? NNK_F16
                           : spacing == NNK__ADJACENT_CODES ? NNK_I8
                                                            : NNK_F32,
                           offset);
}

NNK__INLINE nnk__vec nnk__load_lanes(nnk__spacing spacing, const void *x, nnk__index offset, const nnk__span *lanes) {
    const void *from = nnk__pooled_at(spacing, x, offset);
    if (spacing == NNK__ADJACENT_HALVES) return nnk__load_f16(from);
    if (spacing == NNK__ADJACENT_CODES) return nnk__load_i8((const int8_t *)from);
    if (spacing == NNK__ADJACENT_UNALIGNED) return nnk__load_unaligned(from);
    if (spacing == NNK__EVERY_SECOND)
        return nnk__every_second(nnk__load((const float *)from), nnk__load((const float *)from + NNK__LANES - 1));
    return spacing == NNK__ADJACENT ? nnk__load((const float *)from)
                                    : nnk__load_some(NNK_F32, from, lanes->from, lanes->count);
}

typedef enum nnk__reduction { NNK__LARGEST, NNK__SUM, NNK__LARGEST_BYTES } nnk__reduction;

NNK__INLINE nnk__vec nnk__reduce(nnk__reduction reduction, nnk__spacing spacing, nnk__vec a, nnk__vec b) {
    if (spacing == NNK__ADJACENT_CODES) return nnk__in_register(nnk__add_i32(a, b));
    return reduction == NNK__SUM       ? nnk__add(a, b)
           : reduction == NNK__LARGEST ? nnk__larger(a, b)
                                       : nnk__max_bytes(a, b);
}

NNK__INLINE nnk__index nnk__next_tap(nnk__index *in_row, const nnk__windows *w, nnk__index next_row) {
    if (--*in_row) return w->columns.from;
    *in_row = w->columns.count;
    return next_row;
}

/* Reduces the windows at x plus each of `vectors` offsets. */
NNK__INLINE void nnk__reduce_windows(nnk__reduction reduction, nnk__spacing spacing, int vectors, nnk__vec *totals,
                                     const void *x, const nnk__index *offsets, const nnk__windows *w) {
    const nnk__index taps = w->rows.count * w->columns.count,
                     next_row = w->rows.from - (w->columns.count - 1) * w->columns.from;
    nnk__vec parts[NNK__POOL_VECTORS];
    nnk__index tap = 0, in_row = w->columns.count, end;
    int v;
    NNK__EACH(v, vectors) totals[v] = nnk__zero();
    do {
        end = reduction == NNK__SUM ? nnk__min(tap + NNK__POOL_BLOCK, taps) : taps;
        if (tap) x = nnk__pooled_at(spacing, x, nnk__next_tap(&in_row, w, next_row));
        NNK__EACH(v, vectors) parts[v] = nnk__load_lanes(spacing, x, offsets[v], &w->lanes);
        for (tap++; tap < end; tap++) {
            x = nnk__pooled_at(spacing, x, nnk__next_tap(&in_row, w, next_row));
            NNK__EACH(v, vectors)
                parts[v] =
                    nnk__reduce(reduction, spacing, parts[v], nnk__load_lanes(spacing, x, offsets[v], &w->lanes));
        }
        if (spacing == NNK__ADJACENT_CODES)
            NNK__EACH(v, vectors) parts[v] = nnk__to_float(parts[v]);
        NNK__EACH(v, vectors)
            totals[v] = reduction == NNK__SUM ? nnk__add(totals[v], parts[v]) : nnk__or(totals[v], parts[v]);
    } while (reduction == NNK__SUM && tap < taps);
}

/* A quarter tips the ties of an integer mean away from zero, and no other. */
NNK__INLINE nnk__vec nnk__finish_window(nnk__reduction reduction, const nnk__windows *w, nnk__vec total) {
    if (reduction == NNK__LARGEST_BYTES) return total;
    if (!NNK__WITH_I8 || !w->to_codes)
        return reduction == NNK__SUM ? nnk__opaque(nnk__mul(total, nnk__splat(w->reciprocal))) : total;
    total = nnk__add(total, nnk__splat(w->start));
    if (reduction == NNK__SUM)
        total = nnk__div(nnk__add(total, nnk__or(nnk__splat(0.25f), nnk__sign_bit(total))), nnk__splat(w->divisor));
    return nnk__round_to_even(total);
}

/* Takes 4 vectors of one line, 2 of two lines, or 1 of four. The last such group overlaps the one before. */
NNK__INLINE void nnk__pool_lanes(nnk__reduction reduction, nnk__spacing spacing, const nnk__windows *given) {
    const int vectors = spacing == NNK__SCATTERED ? 1 : NNK__POOL_VECTORS;
    const nnk__index width = given->lanes.count,
                     apart = spacing == NNK__SCATTERED ? given->lanes.from : 1 + (spacing == NNK__EVERY_SECOND);
    const int across = vectors > 1 && width >= 4 * NNK__LANES   ? 2
                       : vectors > 1 && width >= 2 * NNK__LANES ? 1
                                                                : 0; /* as a power of two */
    const nnk__index wide = NNK__LANES << across, tall = nnk__min(vectors >> across, given->lines.count);
    nnk__windows w = *given;
    nnk__index line, lane, x_at[NNK__POOL_VECTORS], y_at[NNK__POOL_VECTORS];
    int v;
    NNK__EACH(v, vectors) {
        line = nnk__min(v >> across, tall - 1), lane = (v & ((1 << across) - 1)) * NNK__LANES;
        x_at[v] = line * w.lines.from + lane * apart, y_at[v] = line * w.lines.to + lane;
    }
    for (line = 0; line < w.lines.count; line += tall) {
        for (lane = 0; lane < width; lane += wide) {
            const nnk__index down = nnk__min(line, w.lines.count - tall),
                             along = spacing == NNK__SCATTERED ? lane : nnk__min(lane, width - wide);
            float *y = w.y + down * w.lines.to + along;
            nnk__vec totals[NNK__POOL_VECTORS];
            w.lanes.count = spacing == NNK__SCATTERED ? width - lane : NNK__LANES;
            nnk__reduce_windows(reduction, spacing, vectors, totals,
                                nnk__pooled_at(spacing, w.x, down * w.lines.from + along * apart), x_at, &w);
            NNK__EACH(v, vectors) {
                const nnk__vec result = nnk__finish_window(reduction, &w, totals[v]);
                if (spacing == NNK__ADJACENT_UNALIGNED)
                    nnk__store_unaligned(y + y_at[v], result);
                else
                    nnk__store_up_to(y + y_at[v], result, w.lanes.count);
            }
        }
    }
}

/* One window at a time, with its contiguous rows in the lanes. A row's last vector overlaps the one before. */
NNK__INLINE void nnk__pool_wide(nnk__reduction reduction, const nnk__windows *w) {
    const nnk__index rest = w->columns.count % NNK__LANES, start = 0, end = w->columns.count - NNK__LANES;
    nnk__windows whole = *w, ends = *w;
    nnk__index line, lane;
    whole.columns.count /= NNK__LANES, whole.columns.from = NNK__LANES;
    ends.columns.count = 1;
    for (line = 0; line < w->lines.count; line++) {
        for (lane = 0; lane < w->lanes.count; lane++) {
            const float *x = (const float *)w->x + line * w->lines.from + lane * w->lanes.from;
            nnk__vec total, last;
            nnk__reduce_windows(reduction, NNK__ADJACENT, 1, &total, x, &start, &whole);
            nnk__reduce_windows(reduction, NNK__ADJACENT, 1, &last, x, &end, &ends);
            total = reduction == NNK__SUM
                        ? nnk__fold(nnk__add, nnk__add(total, nnk__keep_first(nnk__zero(), NNK__LANES - rest, last)))
                        : nnk__fold(nnk__larger, nnk__larger(total, last));
            nnk__store_part(w->y + line * w->lines.to + lane, nnk__finish_window(reduction, w, total), 1);
        }
    }
}

NNK__INLINE void nnk__pool_with(nnk__reduction reduction, const nnk__windows *w) {
    if (w->lanes.count >= NNK__LANES && w->lanes.from == 1)
        nnk__pool_lanes(reduction, NNK__ADJACENT, w);
    else if (w->lanes.count >= NNK__LANES && w->lanes.from == 2)
        nnk__pool_lanes(reduction, NNK__EVERY_SECOND, w);
    else if (w->columns.from == 1 && w->columns.count >= NNK__LANES)
        nnk__pool_wide(reduction, w);
    else
        nnk__pool_lanes(reduction, NNK__SCATTERED, w);
}

typedef void nnk__pooler(const nnk__windows *w);

NNK__OUTLINED void nnk__max_windows(const nnk__windows *w) { nnk__pool_with(NNK__LARGEST, w); }
NNK__OUTLINED void nnk__average_windows(const nnk__windows *w) { nnk__pool_with(NNK__SUM, w); }
NNK__OUTLINED void nnk__max_half_windows(const nnk__windows *w) {
    nnk__pool_lanes(NNK__LARGEST, NNK__ADJACENT_HALVES, w);
}
NNK__OUTLINED void nnk__average_half_windows(const nnk__windows *w) {
    nnk__pool_lanes(NNK__SUM, NNK__ADJACENT_HALVES, w);
}
NNK__OUTLINED void nnk__average_code_windows(const nnk__windows *w) {
    nnk__pool_lanes(NNK__SUM, NNK__ADJACENT_CODES, w);
}
NNK__OUTLINED void nnk__max_byte_windows(const nnk__windows *w) {
    nnk__pool_lanes(NNK__LARGEST_BYTES, NNK__ADJACENT_UNALIGNED, w);
}

/* ---- Pooling ----------------------------------------------------------------------------------------------------
 *
 * Windows are clipped to the image, so f32 is read where it lies, and so are whole vectors of narrower channels;
 * other data passes through a strip. A unit is cut into rectangles of outputs whose windows are clipped alike. The
 * lanes run along whatever is contiguous: channels, neighbouring outputs of a planar row, or the rows of one wide
 * window.
 */

typedef struct nnk__pool {
    nnk__step step;
    nnk__view x, y;
    nnk__window window;
    int averages, counts_padding;
} nnk__pool;

NNK__INLINE const nnk__pool *nnk__pool_of(const nnk__step *step) { return (const nnk__pool *)(const void *)step; }

#define NNK__MOST_POOL_FLOATS (1 << 20) /* of scratch; a window that needs more is left to the plain loop */

/* Outputs along one axis whose windows are clipped alike. */
typedef struct nnk__band {
    nnk__index outputs, first_input, taps;
    nnk__index counted; /* the taps that an average divides by; those past the padding never count */
} nnk__band;

NNK__PRIVATE nnk__band nnk__band_at(const nnk__pool *pool, const nnk__sweep *sweep, nnk__index size, nnk__index output,
                                    nnk__index end) {
    const nnk__index start = nnk__tap_position(sweep, output, 0);
    nnk__band band = {1, nnk__max(start, 0), 0, 0};
    band.taps = nnk__min(start + sweep->taps, size) - band.first_input;
    band.counted = pool->counts_padding ? nnk__min(sweep->taps, size + sweep->after - start) : band.taps;
    if (band.taps == sweep->taps)
        band.outputs = nnk__min((size - sweep->taps - start) / sweep->stride + 1, end - output);
    return band;
}

/* `x` holds the box `inputs` as `type`, and `y` the box `outputs`. */
NNK__PRIVATE void nnk__pool_box(nnk__pooler *pooler, const nnk__pool *pool, nnk_type type, const void *data,
                                const nnk__strip *x, const nnk__box *inputs, const nnk__strip *y,
                                const nnk__box *outputs, nnk__arrangement arrangement) {
    const nnk__span channels = {outputs->channels, x->channel, y->channel};
    nnk__band down, across;
    nnk__index row, column, i;
    for (row = 0; row < outputs->rows; row += down.outputs) {
        down = nnk__band_at(pool, &pool->window.h, pool->x.h.size, outputs->h + row, outputs->h + outputs->rows);
        for (column = 0; column < outputs->columns; column += across.outputs) {
            nnk__span rows = {down.outputs, down.outputs > 1 ? x->row * pool->window.h.stride : 0, y->row}, columns,
                      outer;
            nnk__windows w = {NULL, NULL, {down.taps, x->row, 0}, {0, x->column, 0}, rows, channels, 1,
                              1,    0,    pool->y.type == NNK_I8};
            across =
                nnk__band_at(pool, &pool->window.w, pool->x.w.size, outputs->w + column, outputs->w + outputs->columns);
            columns.count = across.outputs, columns.from = across.outputs > 1 ? x->column * pool->window.w.stride : 1,
            columns.to = y->column;
            w.columns.count = across.taps;
            if (w.columns.count == 1) nnk__swap_spans(&w.rows, &w.columns);
            if (w.rows.from == w.columns.count * w.columns.from) w.columns.count *= w.rows.count, w.rows.count = 1;
            if (pool->averages) w.divisor = (float)down.counted * (float)across.counted, w.reciprocal = 1 / w.divisor;
            /* Padding counts as the zero point, which a loader has also taken off every tap. */
            w.start = (float)pool->x.zero_point * (w.divisor - (type == NNK_I8 ? (float)(down.taps * across.taps) : 0));
            outer = arrangement == NNK__PLANAR ? channels : columns.count > 1 ? rows : columns;
            if (arrangement == NNK__PLANAR)
                w.lanes = columns;
            else if (columns.count > 1)
                w.lines = columns;
            for (i = 0; i < outer.count; i++) {
                w.x = nnk__element_at(data, type,
                                      (down.first_input - inputs->h) * x->row +
                                          (across.first_input - inputs->w) * x->column + i * outer.from);
                w.y = y->data + row * y->row + column * y->column + i * outer.to;
                pooler(&w);
            }
        }
    }
}

/* Lanes run over the outputs of a row if it has enough of them, else over channels. */
NNK__INLINE nnk__arrangement nnk__pool_arrangement(const nnk__pool *pool) {
    return pool->x.w.step == 1 && pool->window.w.stride <= 2 &&
                   pool->y.w.size >= NNK__LANES + (pool->x.c.size > 1 ? 2 : 0)
               ? NNK__PLANAR
               : NNK__INTERLEAVED;
}

/* Planar data with short rows is worth transposing, unless its windows are wide. */
NNK__INLINE int nnk__pool_transposes(const nnk__pool *pool) {
    return nnk__pool_arrangement(pool) == NNK__INTERLEAVED && pool->x.c.step != 1 && pool->x.c.size >= 4 &&
           pool->y.w.size > 1;
}

/* Null if windows of that type must be loaded as floats. */
NNK__INLINE nnk__pooler *nnk__pooler_for(const nnk__pool *pool, nnk_type type) {
    if (type == NNK_F32) return pool->averages ? nnk__average_windows : nnk__max_windows;
    if (NNK__MICROCONTROLLER) return NULL;
    if (NNK__WITH_F16 && type == NNK_F16) return pool->averages ? nnk__average_half_windows : nnk__max_half_windows;
    return NNK__WITH_I8 && pool->averages ? nnk__average_code_windows : NULL;
}

/* Whether a narrow type can be read where it lies, in blocks of `channels`. */
NNK__INLINE int nnk__pools_narrow_type(const nnk__pool *pool, nnk__index channels) {
    return nnk__pooler_for(pool, pool->x.type) && nnk__pool_arrangement(pool) == NNK__INTERLEAVED &&
           pool->x.c.step == 1 && (pool->x.c.size - 1) % channels + 1 >= NNK__LANES;
}

/* `blocks.depth` is the size of the strip of x, or 0 if x is read where it lies. */
NNK__PRIVATE void nnk__run_pool(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    const nnk__blocks *blocks = &pool->step.schedule.blocks;
    const nnk__arrangement arrangement = nnk__pool_arrangement(pool);
    const int in_place = nnk__lies_as_strip(&pool->y, 0, blocks->channels, arrangement);
    float *scratch = (float *)job->scratch;
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&pool->y, 1, blocks, first),
                       inputs = nnk__clip(&pool->x, nnk__window_box(&pool->window, &box));
        const nnk__strip y = in_place ? nnk__strip_within(job->data[NNK__Y], &pool->y, &box)
                                      : nnk__arranged(scratch + blocks->depth, &box, arrangement);
        const nnk_type type = blocks->depth ? NNK_F32 : pool->x.type;
        nnk__strip x = nnk__steps_within(&pool->x, &inputs);
        const void *data = nnk__element_at(job->data[NNK__X], pool->x.type,
                                           nnk__offset(&pool->x, inputs.n, inputs.h, inputs.w, inputs.c));
        if (blocks->depth) {
            x = nnk__arranged(scratch, &inputs,
                              pool->x.w.step == 1 && !nnk__pool_transposes(pool) ? NNK__PLANAR : NNK__INTERLEAVED);
            nnk__load_box(&x, job->data[NNK__X], &pool->x, &inputs);
            data = scratch;
        }
        nnk__pool_box(nnk__pooler_for(pool, type), pool, type, data, &x, &inputs, &y, &box, arrangement);
        if (!in_place) nnk__store_box(&y, job->data[NNK__Y], &pool->y, &box);
    }
}

NNK__PRIVATE int nnk__plan_pool(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk__window *window = &pool->window;
    const nnk__arrangement arrangement = nnk__pool_arrangement(pool);
    const nnk__index taps = nnk__times(window->h.taps, window->w.taps),
                     room = nnk__min(budget->scratch / (nnk__index)sizeof(float), 8192);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels, floats;
    if (pool->x.type == NNK_I8 && pool->averages && taps > NNK__MOST_EXACT_TAPS) return 0;

    blocks->channels = nnk__min(pool->y.c.size,
                                nnk__is_blocked(&pool->x.c) || nnk__is_blocked(&pool->y.c) || arrangement == NNK__PLANAR
                                    ? NNK__BLOCK
                                    : nnk__even_block(pool->y.c.size, 256, NNK__LANES));
    for (pixels = 16384 / blocks->channels;;) {
        const int loads = pool->x.type == NNK_F32 ? nnk__pool_transposes(pool) && taps <= room / 32
                                                  : !nnk__pools_narrow_type(pool, blocks->channels);
        nnk__block_pixels(blocks, &pool->y, pixels, NNK__LANES);
        blocks->images = 1;
        pixels = blocks->rows * blocks->columns;
        blocks->depth = !loads
                            ? 0
                            : nnk__min(nnk__extent(&window->h, blocks->rows), pool->x.h.size) *
                                  nnk__min(nnk__extent(&window->w, blocks->columns), pool->x.w.size) * blocks->channels;
        floats = blocks->depth +
                 (nnk__lies_as_strip(&pool->y, 0, blocks->channels, arrangement) ? 0 : pixels * blocks->channels);
        if (floats <= room || (pixels == 1 && blocks->channels <= NNK__LANES &&
                               nnk__floats(floats) <= nnk__min(budget->scratch, nnk__floats(NNK__MOST_POOL_FLOATS))))
            break;
        if (blocks->channels > (arrangement == NNK__PLANAR && pool->y.w.step == 1 ? 1
                                : pixels > 1                                      ? 4 * NNK__LANES
                                                                                  : 1))
            blocks->channels =
                blocks->channels > NNK__LANES ? nnk__whole_vectors(blocks->channels / 2) : (blocks->channels + 1) / 2;
        else if (!(pixels /= 2))
            return 0;
    }
    schedule->scratch = nnk__floats(floats);
    schedule->units = nnk__count_units(&pool->y, 1, blocks);
    schedule->cycles = (float)nnk__element_count(&step->operands[NNK__Y]) * (float)taps / NNK__LANES;
    return 1;
}

static const nnk__kernel nnk__pool_window = {"window", nnk__plan_pool, NULL, nnk__run_pool};

/* ---- Averaging a whole image ------------------------------------------------------------------------------------
 *
 * Values are summed where they lie. A cell is a pixel's contiguous channels: all of them, a block, or one. Lanes run
 * along a wide cell, and over several pixels of narrow ones.
 */

typedef struct nnk__mean {
    nnk__pool pool;            /* which is all that floats need */
    nnk_multiplier multiplier; /* from a sum to y's scale */
} nnk__mean;

NNK__INLINE const nnk__mean *nnk__mean_of(const nnk__step *step) { return (const nnk__mean *)(const void *)step; }

#define NNK__MEAN_CHANNELS (NNK__MICROCONTROLLER ? NNK__BLOCK : 4 * NNK__LANES) /* whose sums are finished together */

/* Up to four vectors of each pixel at once. They overlap if the channels run out. */
NNK__INLINE void nnk__sum_wide_cells(int vectors, float *sums, const int8_t *x, nnk__index pixels, nnk__index cell,
                                     nnk__index channels) {
    nnk__vec totals[4];
    nnk__index at[4], c, i;
    int v;
    for (c = 0; c < channels; c += vectors * NNK__LANES) {
        NNK__EACH(v, vectors) at[v] = nnk__min(c + v * NNK__LANES, channels - NNK__LANES), totals[v] = nnk__zero();
        for (i = 0; i < pixels * cell; i += cell)
            NNK__EACH(v, vectors) totals[v] = nnk__in_register(nnk__add_i32(totals[v], nnk__load_i8(x + i + at[v])));
        NNK__EACH(v, vectors) nnk__store(sums + at[v], totals[v]);
    }
}

/* Surplus lanes read the pixels that follow, so the last few are added singly. A microcontroller spares those lanes. */
NNK__INLINE void nnk__sum_any_cells(float *sums, const int8_t *x, nnk__index pixels, nnk__index cell,
                                    nnk__index channels) {
    const nnk__index lanes = nnk__max(channels, NNK__LANES);
    nnk__index whole = NNK__MICROCONTROLLER && lanes > channels ? 0 : pixels, c, i;
    while (!NNK__MICROCONTROLLER && whole && (pixels - whole) * cell < lanes - channels) whole--;
    nnk__sum_wide_cells(1, sums, x, whole, cell, lanes);
    for (c = 0; whole < pixels && c < channels; c++) {
        int32_t sum = nnk__int_at(sums + c);
        for (i = whole; i < pixels; i++) sum += x[i * cell + c];
        nnk__memcpy(sums + c, &sum, sizeof sum);
    }
}

/* Whether each lane always has the same channel. */
NNK__INLINE int nnk__cells_tile_vectors(nnk__index cell) {
    return !NNK__MICROCONTROLLER && cell < NNK__LANES && !(cell & (cell - 1));
}

NNK__INLINE nnk__vec nnk__add_as(nnk_type type, nnk__vec a, nnk__vec b) {
    return type == NNK_I8 ? nnk__add_i32(a, b) : nnk__add(a, b);
}

/* For cells that do. The first lanes have their channels' sums. The last vector overlaps the one before. */
NNK__INLINE nnk__vec nnk__sum_narrow_cells(nnk_type type, const void *x, nnk__index values, nnk__index cell) {
    const nnk__index last = values - NNK__LANES;
    nnk__vec total = last < 0 ? nnk__load_some(type, x, 1, values)
                              : nnk__keep_first(nnk__zero(), -values & (NNK__LANES - 1),
                                                nnk__load_as(type, nnk__element_at(x, type, last)));
    nnk__index i = 0;
    while (i < last) {
        const nnk__index end = type == NNK_I8 ? last : nnk__min(i + NNK__POOL_BLOCK * NNK__LANES, last);
        nnk__vec part = nnk__load_as(type, nnk__element_at(x, type, i));
        for (i += NNK__LANES; i < end; i += NNK__LANES)
            part = nnk__add_as(type, part, nnk__load_as(type, nnk__element_at(x, type, i)));
        total = nnk__add_as(type, total, part);
    }
    if (NNK__LANES > 8) total = nnk__add_as(type, total, nnk__exchange(total, 8 % NNK__LANES));
    if (NNK__LANES > 4 && cell <= 4) total = nnk__add_as(type, total, nnk__exchange(total, 4 % NNK__LANES));
    if (cell <= 2) total = nnk__add_as(type, total, nnk__exchange(total, 2));
    return cell == 1 ? nnk__add_as(type, total, nnk__exchange(total, 1)) : total;
}

/* Sums `channels` channels, from the start of a cell on. `sums` has room for a vector more. */
NNK__INLINE void nnk__sum_channels_as(nnk_type type, float *sums, const void *x, nnk__index pixels, nnk__index cell,
                                      nnk__index channels) {
    const int tiles = type != NNK_I8 || nnk__cells_tile_vectors(cell);
    nnk__index c;
    for (c = 0; c < channels; c += cell) {
        const void *image = nnk__element_at(x, type, c * pixels);
        const nnk__index run = nnk__min(cell, channels - c);
        if (tiles) {
            nnk__store(sums + c, nnk__sum_narrow_cells(type, image, pixels * cell, cell));
        } else if (!NNK__MICROCONTROLLER && run > 2 * NNK__LANES) {
            nnk__sum_wide_cells(4, sums + c, (const int8_t *)image, pixels, cell, run);
        } else if (!NNK__MICROCONTROLLER && run > NNK__LANES) {
            nnk__sum_wide_cells(2, sums + c, (const int8_t *)image, pixels, cell, run);
        } else {
            nnk__sum_any_cells(sums + c, (const int8_t *)image, pixels, cell, run);
        }
    }
}

NNK__INLINE nnk__index nnk__cell_of(const nnk__view *x) { return x->h.size * x->w.size == 1 ? x->c.size : x->w.step; }

NNK__OUTLINED void nnk__sum_codes(float *sums, const nnk__view *view, const void *x, nnk__index channels) {
    nnk__sum_channels_as(NNK_I8, sums, x, view->h.size * view->w.size, nnk__cell_of(view), channels);
}

NNK__OUTLINED void nnk__sum_floats(float *sums, const nnk__view *view, const void *x, nnk__index channels) {
    if (NNK__WITH_F16 && view->type == NNK_F16)
        nnk__sum_channels_as(NNK_F16, sums, x, view->h.size * view->w.size, nnk__cell_of(view), channels);
    else
        nnk__sum_channels_as(NNK_F32, sums, x, view->h.size * view->w.size, nnk__cell_of(view), channels);
}

/* As TFLite's MEAN rounds. */
NNK__INLINE void nnk__finish_mean(const nnk__step *step, void *y, const float *sums, nnk__index count) {
    const nnk__mean *mean = nnk__mean_of(step);
    const nnk__view *x = &mean->pool.x;
    const int32_t zeros = (int32_t)(x->h.size * x->w.size) * x->zero_point, y_zero = mean->pool.y.zero_point;
    nnk__index i;
    if (NNK__MICROCONTROLLER) {
        for (i = 0; i < count; i++)
            ((int8_t *)y)[i] = (int8_t)(nnk__limit(nnk__scale_fixed(nnk__int_at(sums + i) - zeros, mean->multiplier),
                                                   INT8_MIN - y_zero, INT8_MAX - y_zero) +
                                        y_zero);
    } else {
        const nnk__multipliers multipliers = nnk__splat_multiplier(mean->multiplier);
        const nnk__codes codes = nnk__codes_of(INT8_MIN, INT8_MAX, y_zero);
        for (i = 0; i < count; i += NNK__LANES) {
            nnk__vec v = nnk__sub_i32(nnk__load(sums + i), nnk__splat_i32(zeros));
            nnk__scale_fixed_lanes(&v, 1, &multipliers, multipliers.any_large);
            nnk__store_some(NNK_I8, (int8_t *)y + i, 1, nnk__to_code(v, &codes), count - i);
        }
    }
}

/* As pooling does. */
NNK__INLINE void nnk__finish_average(const nnk__step *step, void *y, const float *sums, nnk__index count) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk_type type = pool->y.type;
    nnk__windows window = NNK_ZEROED;
    nnk__index i;
    window.divisor = (float)(pool->x.h.size * pool->x.w.size), window.reciprocal = 1 / window.divisor;
    window.to_codes = NNK__WITH_I8 && type == NNK_I8;
    for (i = 0; i < count; i += NNK__LANES) {
        const nnk__vec sum = nnk__load(sums + i),
                       v = nnk__finish_window(NNK__SUM, &window, window.to_codes ? nnk__to_float(sum) : sum);
        if (window.to_codes)
            nnk__store_some(NNK_I8, (int8_t *)y + i, 1, v, count - i);
        else if (NNK__WITH_F16 && type == NNK_F16)
            nnk__store_some(NNK_F16, nnk__element_at(y, NNK_F16, i), 1, v, count - i);
        else
            nnk__store_up_to((float *)y + i, v, count - i);
    }
}

/* A unit is NNK__MEAN_CHANNELS channels of an image. One pixel of y is alike in every layout. */
NNK__INLINE void nnk__average_images(int is_mean, const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    const nnk__index channels = pool->x.c.size, blocks = nnk__divide_up(channels, NNK__MEAN_CHANNELS);
    const int codes = is_mean || (NNK__WITH_I8 && (!NNK__WITH_F32 || pool->x.type == NNK_I8));
    float sums[NNK__MEAN_CHANNELS + NNK__LANES];
    nnk__index n = first / blocks, c = first % blocks * NNK__MEAN_CHANNELS;
    if (!NNK__MICROCONTROLLER) NNK__CLEAR(sums); /* surplus lanes are finished too */
    for (; first < end; first++) {
        const nnk__index count = nnk__min(NNK__MEAN_CHANNELS, channels - c);
        const void *x = nnk__element_at(job->data[NNK__X], pool->x.type, nnk__offset(&pool->x, n, 0, 0, c));
        void *y = nnk__element_at(job->data[NNK__Y], pool->y.type, n * channels + c);
        (codes ? nnk__sum_codes : nnk__sum_floats)(sums, &pool->x, x, count);
        if (is_mean)
            nnk__finish_mean(job->step, y, sums, count);
        else
            nnk__finish_average(job->step, y, sums, count);
        if ((c += count) == channels) c = 0, n++;
    }
}

NNK__PRIVATE void nnk__run_mean(const nnk__job *job, nnk__index first, nnk__index end) {
    nnk__average_images(1, job, first, end);
}

NNK__PRIVATE void nnk__run_global_average(const nnk__job *job, nnk__index first, nnk__index end) {
    nnk__average_images(0, job, first, end);
}

/* The bid is below that of pooling's windows. */
NNK__COMPACT int nnk__plan_mean(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__view *x = &nnk__pool_of(step)->x;
    (void)budget;
    schedule->units = x->n.size * nnk__divide_up(x->c.size, NNK__MEAN_CHANNELS);
    schedule->cycles = (float)nnk__element_count(&step->operands[NNK__X]) / (2 * NNK__LANES);
    return 1;
}

NNK__INLINE int nnk__spans_axis(const nnk__sweep *sweep, const nnk__axis *x, const nnk__axis *y) {
    return sweep->taps == x->size && !sweep->before && y->size == 1;
}

/* Pooling's windows serve wide cells of floats as well. */
NNK__PRIVATE int nnk__plan_global_average(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk__index pixels = pool->x.h.size * pool->x.w.size;
    return nnk__spans_axis(&pool->window.h, &pool->x.h, &pool->y.h) &&
           nnk__spans_axis(&pool->window.w, &pool->x.w, &pool->y.w) &&
           (pool->x.type == NNK_I8 ? pixels <= NNK__MOST_EXACT_TAPS
                                   : nnk__cells_tile_vectors(nnk__cell_of(&pool->x))) &&
           nnk__plan_mean(step, budget, schedule);
}

static const char nnk__global_name[] = "global"; /* unlike a literal, the linker can drop it */
static const nnk__kernel nnk__mean_global = {nnk__global_name, nnk__plan_mean, NULL, nnk__run_mean};
static const nnk__kernel nnk__pool_global = {nnk__global_name, nnk__plan_global_average, NULL, nnk__run_global_average};

/* ---- The maximum of interleaved int8, with four channels in each lane ------------------------------------------- */

NNK__INLINE nnk__strip nnk__strip_of_quads(void *data, const nnk__view *view, const nnk__box *box) {
    const nnk__strip strip = {(float *)nnk__element_at(data, NNK_I8, nnk__offset(view, box->n, box->h, box->w, 0)), 0,
                              view->h.step / 4, view->w.step / 4, 1};
    return strip;
}

NNK__PRIVATE void nnk__run_pool_bytes(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    for (; first < end; first++) {
        nnk__box box = nnk__unit_box(&pool->y, 1, &pool->step.schedule.blocks, first);
        const nnk__box inputs = nnk__clip(&pool->x, nnk__window_box(&pool->window, &box));
        const nnk__strip x = nnk__strip_of_quads(job->data[NNK__X], &pool->x, &inputs),
                         y = nnk__strip_of_quads(job->data[NNK__Y], &pool->y, &box);
        box.channels /= 4;
        nnk__pool_box(nnk__max_byte_windows, pool, NNK_F32, x.data, &x, &inputs, &y, &box, NNK__INTERLEAVED);
    }
}

NNK__PRIVATE int nnk__plan_pool_bytes(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk__index channels = pool->x.c.size;
    (void)budget;
    if (channels % 4 || channels < 4 * NNK__LANES) return 0;
    if (!nnk__is_arranged(&pool->x, 0, channels, NNK__INTERLEAVED) ||
        !nnk__is_arranged(&pool->y, 0, channels, NNK__INTERLEAVED))
        return 0;
    nnk__block_pixels(&schedule->blocks, &pool->y, 32768 / channels, 1);
    schedule->blocks.images = 1, schedule->blocks.channels = channels;
    schedule->units = nnk__count_units(&pool->y, 1, &schedule->blocks);
    schedule->cycles = (float)step->operands[NNK__Y].bytes * (float)pool->window.h.taps * (float)pool->window.w.taps /
                       (4 * NNK__LANES);
    return 1;
}

static const nnk__kernel nnk__pool_bytes = {"bytes", nnk__plan_pool_bytes, NULL, nnk__run_pool_bytes};

/* ---- Int8 pooling in scalar code, with no memory. Each output pixel is a unit ----------------------------------- */

/* Every channel of the window at x, to the pixel at y. */
NNK__OUTLINED void nnk__pool_pixel(const nnk__pool *pool, const int8_t *x, int8_t *y, const nnk__band *down,
                                   const nnk__band *across) {
    const nnk__index rows = down->taps, columns = across->taps, x_row = pool->x.h.step, x_column = pool->x.w.step;
    const int32_t count = (int32_t)(down->counted * across->counted),
                  padding = (count - (int32_t)(rows * columns)) * pool->x.zero_point;
    nnk__index c, row, column;
    for (c = 0; c < pool->x.c.size; c++) {
        const int8_t *window = x + nnk__along(&pool->x.c, c);
        int32_t sum = padding, peak = INT8_MIN;
        row = 0;
        do {
            column = 0;
            do {
                const int32_t code = (int32_t)window[row * x_row + column * x_column];
                sum += code, peak = code > peak ? code : peak;
            } while (++column < columns);
        } while (++row < rows);
        y[nnk__along(&pool->y.c, c)] = (int8_t)(pool->averages ? (sum + (sum > 0 ? count : -count) / 2) / count : peak);
    }
}

NNK__PRIVATE void nnk__run_pool_small(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    const nnk__view *x = &pool->x;
    for (; first < end; first++) {
        const nnk__box at = nnk__unit_box(&pool->y, 1, &pool->step.schedule.blocks, first);
        const nnk__band down = nnk__band_at(pool, &pool->window.h, x->h.size, at.h, at.h + 1),
                        across = nnk__band_at(pool, &pool->window.w, x->w.size, at.w, at.w + 1);
        nnk__pool_pixel(
            pool, (const int8_t *)job->data[NNK__X] + nnk__offset(x, at.n, down.first_input, across.first_input, 0),
            (int8_t *)job->data[NNK__Y] + nnk__offset(&pool->y, at.n, at.h, at.w, 0), &down, &across);
    }
}

NNK__COMPACT int nnk__plan_pool_small(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk__index taps = pool->window.h.taps * pool->window.w.taps;
    nnk__blocks *blocks = &schedule->blocks;
    (void)budget;
    blocks->images = blocks->rows = blocks->columns = 1, blocks->channels = pool->y.c.size;
    schedule->units = nnk__count_units(&pool->y, 1, blocks);
    schedule->cycles = (float)step->operands[NNK__Y].bytes * (2 * (float)taps + 20);
    return taps < 1 << 23; /* the sum fits 32 bits */
}

static const nnk__kernel nnk__pool_small = {"small", nnk__plan_pool_small, NULL, nnk__run_pool_small};

/* ---- Pooling ---------------------------------------------------------------------------------------------------- */

/* The inputs of one output, and how many an average divides by. */
typedef struct nnk__pool_inputs {
    nnk__range rows, columns;
    nnk__index count;
} nnk__pool_inputs;

NNK__PRIVATE nnk__pool_inputs nnk__pool_inputs_of(const nnk__pool *pool, nnk__place output) {
    const nnk__sweep *h = &pool->window.h, *w = &pool->window.w;
    const nnk__index top = output.h * h->stride - h->before,
                     bottom = nnk__min(top + h->taps, pool->x.h.size + h->after);
    const nnk__index left = output.w * w->stride - w->before,
                     right = nnk__min(left + w->taps, pool->x.w.size + w->after);
    nnk__pool_inputs inputs = {
        {nnk__max(top, 0), nnk__min(bottom, pool->x.h.size)}, {nnk__max(left, 0), nnk__min(right, pool->x.w.size)}, 0};
    inputs.count = pool->counts_padding
                       ? (bottom - top) * (right - left)
                       : (inputs.rows.end - inputs.rows.first) * (inputs.columns.end - inputs.columns.first);
    return inputs;
}

NNK__PRIVATE int nnk__plan_pool_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__pool_of(step)->y, schedule);
}

NNK__PRIVATE void nnk__run_pool_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    for (; first < end; first++) {
        const nnk__place output = nnk__place_of(&pool->y, first);
        const nnk__pool_inputs inputs = nnk__pool_inputs_of(pool, output);
        nnk__place at = {output.n, inputs.rows.first, inputs.columns.first, output.c};
        double sum = 0, peak = nnk__read_real(job->data[NNK__X], &pool->x, at);
        for (; at.h < inputs.rows.end; at.h++) {
            for (at.w = inputs.columns.first; at.w < inputs.columns.end; at.w++) {
                const double value = nnk__read_real(job->data[NNK__X], &pool->x, at);
                if (value > peak || nnk__is_nan((float)value)) peak = value;
                sum += value;
            }
        }
        nnk__write_real(job->data[NNK__Y], &pool->y, output, pool->averages ? sum / (double)inputs.count : peak);
    }
}

NNK__PRIVATE void nnk__run_pool_i8_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    for (; first < end; first++) {
        const nnk__place output = nnk__place_of(&pool->y, first);
        const nnk__pool_inputs inputs = nnk__pool_inputs_of(pool, output);
        nnk__place at = output;
        int64_t sum = (int64_t)pool->x.zero_point * inputs.count, peak = INT8_MIN;
        for (at.h = inputs.rows.first; at.h < inputs.rows.end; at.h++) {
            for (at.w = inputs.columns.first; at.w < inputs.columns.end; at.w++) {
                const int32_t code = nnk__read_code(job->data[NNK__X], &pool->x, at);
                if (code > peak) peak = code;
                sum += code - pool->x.zero_point;
            }
        }
        sum += sum > 0 ? inputs.count / 2 : -(inputs.count / 2);
        nnk__write_code(job->data[NNK__Y], &pool->y, output, pool->averages ? sum / inputs.count : peak, INT8_MIN,
                        INT8_MAX);
    }
}

static const nnk__kernel nnk__pool_reference = {"reference", nnk__plan_pool_reference, NULL, nnk__run_pool_reference};

NNK__INLINE const nnk__kernel *const *nnk__float_pool_kernels(int averages) {
    static const nnk__kernel *const windows[] = {&nnk__pool_window, &nnk__pool_reference, NULL};
    static const nnk__kernel *const means[] = {&nnk__pool_global, &nnk__pool_window, &nnk__pool_reference, NULL};
    return averages && !NNK__MICROCONTROLLER ? means : windows;
}

NNK__COMPACT const nnk__kernel *const *nnk__pool_kernels(const nnk__pool *pool) {
    static const nnk__kernel i8_reference = {"reference", nnk__plan_pool_reference, NULL, nnk__run_pool_i8_reference};
    static const nnk__kernel *const means[] = {&nnk__pool_global, &nnk__pool_window, &nnk__pool_small,
                                               NNK__SPARE_REFERENCE(i8_reference), NULL};
    static const nnk__kernel *const maxima[] = {&nnk__pool_bytes, &nnk__pool_window, &nnk__pool_small,
                                                NNK__SPARE_REFERENCE(i8_reference), NULL};
    static const nnk__kernel *const scalar[] = {&nnk__pool_small, NNK__SPARE_REFERENCE(i8_reference), NULL};
    return nnk__kernels_for(pool->x.type, nnk__float_pool_kernels(pool->averages),
                            NNK__MICROCONTROLLER ? scalar
                            : pool->averages     ? means
                                                 : maxima);
}

/* Whether ceil mode adds a window: one that inputs are left for, and that starts inside the image. */
NNK__INLINE int32_t nnk__ceil_window(const nnk__sweep *sweep, nnk__index size, nnk__index outputs) {
    return nnk__extent(sweep, outputs) < sweep->before + size + sweep->after &&
           nnk__tap_position(sweep, outputs, 0) < size;
}

/* In ceil mode even a first window may hang over the end, by less than a stride. This size would hold it. */
NNK__COMPACT int32_t nnk__ceil_size(int32_t size, int32_t taps, int32_t stride, int32_t before, int32_t after) {
    const nnk__index overhang = taps - nnk__plus(nnk__plus(size, nnk__max(before, 0)), nnk__max(after, 0));
    return overhang > 0 && overhang < stride ? size + (int32_t)overhang : size;
}

NNK__COMPACT int nnk__resolve_pool_window(nnk_context *ctx, nnk__pool *pool, const nnk_pool_options *options,
                                          nnk_shape *shape) {
    const nnk_size undilated = {1, 1};
    const nnk_edges *pad = &options->pad;
    nnk_size size = options->size, stride = options->stride;
    if (options->global) {
        if (size.h | size.w | stride.h | stride.w | (int32_t)options->padding | pad->top | pad->left | pad->bottom |
            pad->right | options->ceil | options->count_padding)
            return NNK__FAIL(ctx, NNK_ERROR_OPTION,
                             "global takes no size, stride, padding, pad, ceil or count_padding");
        size.h = shape->h, size.w = shape->w;
        stride = undilated;
    }
    if (size.h < 1 || size.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "size is %d x %d, and must be given", (int)size.h, (int)size.w);
    if (stride.h < 1 || stride.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "stride is %d x %d, and must be given", (int)stride.h, (int)stride.w);
    if (nnk__max(pad->top, pad->bottom) >= size.h || nnk__max(pad->left, pad->right) >= size.w)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "pad must be less than the window's size, %d x %d", (int)size.h,
                         (int)size.w);
    if (options->count_padding && !pool->averages)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "count_padding is set, but only an average takes it");
    if (options->ceil) {
        if (options->padding == NNK_SAME)
            return NNK__FAIL(ctx, NNK_ERROR_OPTION, "ceil is set, but padding is NNK_SAME");
        shape->h = nnk__ceil_size(shape->h, size.h, stride.h, pad->top, pad->bottom);
        shape->w = nnk__ceil_size(shape->w, size.w, stride.w, pad->left, pad->right);
    }
    if (!nnk__resolve_window(ctx, &pool->window, size, stride, undilated, options->padding, pad, shape)) return 0;
    if (nnk__times(size.h, size.w) > NNK__MAX_BYTES) return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the window is too large");
    if (options->ceil) {
        shape->h += nnk__ceil_window(&pool->window.h, pool->x.h.size, shape->h);
        shape->w += nnk__ceil_window(&pool->window.w, pool->x.w.size, shape->w);
    }
    return 1;
}

/* Sets `shape` to the default for y. */
NNK__COMPACT int nnk__take_pool_input(nnk__call *call, nnk__pool *pool, int averages, const nnk_tensor *x,
                                      const nnk_pool_options *options, nnk_shape *shape) {
    if (!nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &pool->x)) return 0;
    *shape = x->shape;
    pool->averages = averages;
    pool->counts_padding = options->count_padding != 0;
    return nnk__resolve_pool_window(call->ctx, pool, options, shape);
}

NNK__COMPACT nnk_status nnk__pool_as(int averages, nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                                     const nnk_pool_options *options) {
    NNK__DECLARE_CALL(call, nnk__pool, pool, ctx);
    nnk_shape shape;
    if (!options) options = &nnk__default_options.pool;
    if (!nnk__begin(call, ctx, averages ? "avg_pool" : "max_pool", pool, sizeof *pool) ||
        !nnk__take_pool_input(call, pool, averages, x, options, &shape) ||
        !nnk__check_kernels(call, nnk__pool_kernels(pool)) ||
        !nnk__take_output(call, y, shape, &options->result, &pool->y) ||
        !nnk__inherit_coding(call, &pool->x, &x->quantization, &pool->y))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__pool_kernels(pool));
}

NNK_API nnk_status nnk_max_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options) {
    return nnk__pool_as(0, ctx, x, y, options);
}

NNK_API nnk_status nnk_avg_pool(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pool_options *options) {
    return nnk__pool_as(1, ctx, x, y, options);
}

/* ---- The fixed-point arithmetic of TFLite's int8 softmax --------------------------------------------------------
 *
 * Qm is a 32-bit number with m integer bits. The steps and constants are those that give TFLite Micro's very bytes.
 */

typedef struct nnk__softmax_scaling {
    int32_t mantissa, left_shift; /* turn a difference of codes into Q5 */
    int32_t least_difference;     /* below it, the power is 0 */
} nnk__softmax_scaling;

#define NNK__SOFTMAX_SUM_BITS 12

/* e^(x - peak) in Q0, for a difference of codes held as a float. */
NNK__INLINE nnk__vec nnk__fixed_power(nnk__vec difference, const nnk__softmax_scaling *scaling) {
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308,
                                      39332535,   720401,     242}; /* e^-(2^i / 4) */
    const nnk__vec zero = nnk__splat_i32(0), one = nnk__splat_i32(1), quarter = nnk__splat_i32(1 << 24),
                   codes = nnk__to_i32(difference);
    const nnk__vec a =
        nnk__high_product(nnk__shift_left(codes, scaling->left_shift), nnk__splat_i32(scaling->mantissa));
    const nnk__vec fraction = nnk__sub_i32(nnk__and(a, nnk__sub_i32(quarter, one)), quarter),
                   quarters = nnk__sub_i32(fraction, a);

    /* The fraction, in [-1/4, 0), by Taylor's series about -1/8; then a factor for each bit of the quarters. */
    const nnk__vec x = nnk__add_i32(nnk__shift_left(fraction, 5), nnk__splat_i32(1 << 28)),
                   x2 = nnk__high_product(x, x);
    const nnk__vec high_terms =
        nnk__add_i32(nnk__rounding_shift(nnk__high_product(x2, x2), one), nnk__high_product(x2, x));
    const nnk__vec terms =
        nnk__rounding_shift(nnk__add_i32(nnk__high_product(high_terms, nnk__splat_i32(715827883)), x2), zero);
    const nnk__vec centre = nnk__splat_i32(1895147668);
    nnk__vec power = nnk__add_i32(centre, nnk__high_product(centre, nnk__add_i32(x, terms)));
    int i;
    for (i = 0; i < NNK__COUNT(factors); i++)
        power = nnk__if_less_i32(zero, nnk__and(quarters, nnk__splat_i32(1 << (24 + i))),
                                 nnk__high_product(power, nnk__splat_i32(factors[i])), power);
    power = nnk__if_less_i32(a, zero, power, nnk__splat_i32(INT32_MAX));
    return nnk__if_less_i32(codes, nnk__splat_i32(scaling->least_difference), zero, power);
}

/* Codes differ in only so many ways, and looking a power up takes a tenth of the time of working it out. */
#define NNK__POWER_TABLE 256
#define NNK__POWER_TABLE_CYCLES (60.0f * NNK__POWER_TABLE / NNK__LANES)
#define NNK__LOOKUP_CYCLES (6 + 0.6f * NNK__LANES) /* for a vector, from its codes to its probabilities */

/* Entry i is for a code that is i below the peak. */
NNK__OUTLINED void nnk__tabulate_powers(float *table, const nnk__softmax_scaling *scaling) {
    int i;
    for (i = 0; i < NNK__POWER_TABLE; i++) table[i] = (float)-i;
    for (i = 0; i < NNK__POWER_TABLE; i += NNK__LANES)
        nnk__store(table + i, nnk__fixed_power(nnk__load(table + i), scaling));
}

/* Replaces whole vectors of indices by their entries. */
NNK__INLINE void nnk__look_up_powers(float *values, nnk__index count, const float *table) {
    nnk__index i;
    int k;
    for (i = 0; i < count; i += 4)
        NNK__EACH(k, 4) nnk__memcpy(values + i + k, table + nnk__int_at(values + i + k), sizeof *values);
}

/* A power's share of the sum, in Q12. */
NNK__INLINE nnk__vec nnk__fixed_term(nnk__vec power) {
    return nnk__rounding_shift(power, nnk__splat_i32(NNK__SOFTMAX_SUM_BITS - 1));
}

/* The reciprocal of a sum of at least 1, in Q0 after `shift` takes the sum into [1, 2): three of Newton's steps. */
NNK__PRIVATE nnk__vec nnk__fixed_reciprocal(nnk__vec sum, nnk__vec *shift) {
    nnk__vec x;
    int i;
    *shift = nnk__splat_i32(NNK__SOFTMAX_SUM_BITS - 1);
    for (i = 8; i; i /= 2) {
        const nnk__vec limit = nnk__splat_i32(1 << (31 - i));
        *shift = nnk__if_less_i32(sum, limit, nnk__sub_i32(*shift, nnk__splat_i32(i)), *shift);
        sum = nnk__if_less_i32(sum, limit, nnk__shift_left(sum, i), sum);
    }
    x = nnk__add_i32(nnk__splat_i32(1515870810),
                     nnk__high_product(sum, nnk__splat_i32(-1010580540))); /* 48/17 - 32/17 of the sum as Q0 */
    for (i = 0; i < 3; i++)
        x = nnk__add_i32(
            x,
            nnk__shift_left(nnk__high_product(x, nnk__sub_i32(nnk__splat_i32(1 << 29), nnk__high_product(sum, x))), 2));
    return nnk__if_less_i32(x, nnk__splat_i32(1 << 30), nnk__shift_left(x, 1), nnk__splat_i32(INT32_MAX));
}

NNK__INLINE nnk__vec nnk__fixed_probability(nnk__vec power, nnk__vec reciprocal, nnk__vec shift) {
    const nnk__vec bits_less_one = nnk__min_i32(nnk__add_i32(shift, nnk__splat_i32(31 - 8 - 1)), nnk__splat_i32(31));
    const nnk__vec scaled = nnk__rounding_shift(nnk__high_product(power, reciprocal), bits_less_one);
    return nnk__min_i32(nnk__add_i32(scaled, nnk__splat_i32(INT8_MIN)), nnk__splat_i32(INT8_MAX));
}

/* ---- The softmax step, and the arithmetic that its kernels share ------------------------------------------------ */

typedef struct nnk__softmax {
    nnk__step step;
    nnk__view x, y;
    nnk__softmax_scaling scaling; /* of int8 */
} nnk__softmax;

NNK__INLINE const nnk__softmax *nnk__softmax_of(const nnk__step *step) {
    return (const nnk__softmax *)(const void *)step;
}

/* The arithmetic is float, or with `fixed` that of int8. Inputs are floats in both. */
NNK__INLINE nnk__vec nnk__softmax_power(const nnk__softmax_scaling *fixed, nnk__vec x, nnk__vec peak) {
    x = nnk__sub(x, peak);
    if (fixed) return nnk__fixed_power(x, fixed);
    nnk__exp_nonpositive(&x, 1);
    return x;
}

NNK__INLINE nnk__vec nnk__add_power(const nnk__softmax_scaling *fixed, nnk__vec sum, nnk__vec power) {
    return fixed ? nnk__add_i32(sum, nnk__fixed_term(power)) : nnk__add(sum, power);
}

typedef struct nnk__reciprocal {
    nnk__vec value, shift;
} nnk__reciprocal;

NNK__INLINE nnk__reciprocal nnk__reciprocal_of(const nnk__softmax_scaling *fixed, nnk__vec sum) {
    nnk__reciprocal reciprocal = {sum, sum};
    reciprocal.value = fixed ? nnk__fixed_reciprocal(sum, &reciprocal.shift) : nnk__div(nnk__splat(1), sum);
    return reciprocal;
}

NNK__INLINE nnk__vec nnk__probability(const nnk__softmax_scaling *fixed, nnk__vec power,
                                      const nnk__reciprocal *reciprocal) {
    return fixed ? nnk__fixed_probability(power, reciprocal->value, reciprocal->shift)
                 : nnk__mul(power, reciprocal->value);
}

/* A microcontroller gives these kernels only floats. */
NNK__INLINE const nnk__softmax_scaling *nnk__fixed_scaling(const nnk__softmax *softmax) {
    return NNK__WITH_I8 && !NNK__MICROCONTROLLER && (!NNK__WITH_F32 || softmax->x.type == NNK_I8) ? &softmax->scaling
                                                                                                  : NULL;
}

NNK__INLINE float nnk__power_cycles(const nnk__softmax *softmax) { return nnk__fixed_scaling(softmax) ? 60.0f : 10.0f; }

/* ---- Softmax with channels in the lanes, a block at a time ------------------------------------------------------ */

NNK__PRIVATE nnk__vec nnk__peak_of(nnk__vec peak, const float *x, nnk__index count) {
    nnk__index i;
    for (i = 0; i + NNK__LANES <= count; i += NNK__LANES) peak = nnk__at_least(peak, nnk__load(x + i));
    return i < count ? nnk__at_least(peak, nnk__keep_first(nnk__load_part(x + i, count - i), count - i, peak)) : peak;
}

/* Writes the powers, and returns their sums by lane. */
NNK__PRIVATE nnk__vec nnk__powers_of(const nnk__softmax_scaling *fixed, float *to, const float *x, nnk__index count,
                                     nnk__vec peak) {
    nnk__vec sum = nnk__zero();
    nnk__index i;
    for (i = 0; i < count; i += NNK__LANES) {
        nnk__vec power = nnk__softmax_power(fixed, nnk__load_up_to(x + i, count - i), peak);
        if (count - i < NNK__LANES) power = nnk__keep_first(power, count - i, nnk__zero());
        nnk__store_up_to(to + i, power, count - i);
        sum = nnk__add_power(fixed, sum, power);
    }
    return sum;
}

/* Powers wait for their sum in y or in scratch, if either can hold them all; else they are computed again. */
NNK__INLINE void nnk__softmax_pixel(const nnk__job *job, nnk__box box, int in_place) {
    const nnk__softmax *softmax = nnk__softmax_of(job->step);
    const nnk__softmax_scaling *fixed = nnk__fixed_scaling(softmax);
    const nnk__index channels = softmax->y.c.size, block = softmax->step.schedule.blocks.depth;
    float *spare = (float *)job->scratch,
          *own = in_place ? nnk__strip_within(job->data[NNK__Y], &softmax->y, &box).data : NULL;
    const float *x = NULL;
    nnk__vec peak = nnk__splat(-nnk__infinity()), sum = nnk__zero();
    nnk__reciprocal reciprocal;
    nnk__index i;
    for (box.c = 0; box.c < channels; box.c += block) {
        box.channels = nnk__min(block, channels - box.c);
        x = nnk__fetch(spare, job->data[NNK__X], &softmax->x, &box).data;
        peak = nnk__peak_of(peak, x, box.channels);
    }
    peak = nnk__fold(nnk__at_least, peak);
    for (box.c = 0; box.c < channels; box.c += block) {
        box.channels = nnk__min(block, channels - box.c);
        if (channels > block) x = nnk__fetch(spare, job->data[NNK__X], &softmax->x, &box).data;
        sum = (fixed ? nnk__add_i32
                     : nnk__add)(sum, nnk__powers_of(fixed, own ? own + box.c : spare, x, box.channels, peak));
    }
    reciprocal = nnk__reciprocal_of(fixed, fixed ? nnk__fold(nnk__add_i32, sum) : nnk__fold(nnk__add, sum));
    for (box.c = 0; box.c < channels; box.c += block) {
        nnk__strip y = nnk__interleaved(own ? own + box.c : spare, &box, block);
        box.channels = nnk__min(block, channels - box.c);
        if (channels > block && !own)
            nnk__powers_of(fixed, spare, nnk__fetch(spare, job->data[NNK__X], &softmax->x, &box).data, box.channels,
                           peak);
        for (i = 0; i < box.channels; i += NNK__LANES)
            nnk__store_up_to(y.data + i,
                             nnk__probability(fixed, nnk__load_up_to(y.data + i, box.channels - i), &reciprocal),
                             box.channels - i);
        if (!own) nnk__store_box(&y, job->data[NNK__Y], &softmax->y, &box);
    }
}

NNK__PRIVATE void nnk__run_softmax_channels(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__softmax *softmax = nnk__softmax_of(job->step);
    const int in_place = nnk__lies_as_strip(&softmax->y, 0, softmax->y.c.size, NNK__INTERLEAVED);
    nnk__box pixel = nnk__unit_box(&softmax->y, 1, &softmax->step.schedule.blocks, first);
    for (; first < end; first++) {
        nnk__softmax_pixel(job, pixel, in_place);
        if (++pixel.w == softmax->y.w.size) pixel.w = 0, pixel.h++;
        if (pixel.h == softmax->y.h.size) pixel.h = 0, pixel.n++;
    }
}

NNK__PRIVATE int nnk__plan_softmax_channels(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__softmax *softmax = nnk__softmax_of(step);
    const nnk__index channels = softmax->y.c.size;
    const int fits = nnk__lies_as_strip(&softmax->x, 0, channels, NNK__INTERLEAVED) &&
                     nnk__lies_as_strip(&softmax->y, 0, channels, NNK__INTERLEAVED);
    const float moving = nnk__move_cycles(&softmax->x, NNK__INTERLEAVED, channels, 1) +
                         nnk__move_cycles(&softmax->y, NNK__INTERLEAVED, channels, 1);
    nnk__blocks *blocks = &schedule->blocks;
    blocks->images = blocks->rows = blocks->columns = 1, blocks->channels = channels;
    blocks->depth = nnk__min(nnk__min(budget->scratch / (nnk__index)sizeof(float), 1024), channels);
    schedule->scratch = fits ? 0 : nnk__floats(blocks->depth);
    schedule->units = nnk__count_units(&softmax->y, 1, blocks);
    schedule->cycles = (float)schedule->units * (130 + nnk__power_cycles(softmax) * (float)nnk__vector_count(channels) +
                                                 (fits ? 0 : 250 + moving * (float)channels));
    return 1;
}

static const nnk__kernel nnk__softmax_channels = {"channels", nnk__plan_softmax_channels, NULL,
                                                  nnk__run_softmax_channels};

/* ---- Softmax with pixels in the lanes, for few channels: a planar strip holds all of them ----------------------- */

NNK__INLINE nnk__vec nnk__peak_across_planes(const float *values, nnk__index plane, nnk__index floats) {
    nnk__vec peak = nnk__load(values);
    nnk__index i;
    for (i = plane; i < floats; i += plane) peak = nnk__at_least(peak, nnk__load(values + i));
    return peak;
}

/* Turns a strip of codes into their powers. */
NNK__INLINE void nnk__look_up_planes(float *strip, nnk__index plane, nnk__index floats, const float *table) {
    nnk__index pixel, i;
    for (pixel = 0; pixel < plane; pixel += NNK__LANES) {
        const nnk__vec peak = nnk__peak_across_planes(strip + pixel, plane, floats);
        for (i = pixel; i < floats; i += plane)
            nnk__store(strip + i, nnk__to_i32(nnk__sub(peak, nnk__load(strip + i))));
    }
    nnk__look_up_powers(strip, floats, table);
}

/* Scratch starts with `blocks.depth` floats: the table of powers, if int8 has enough values to repay it. */
NNK__PRIVATE void nnk__run_softmax_pixels(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__softmax *softmax = nnk__softmax_of(job->step);
    const nnk__softmax_scaling *fixed = nnk__fixed_scaling(softmax);
    const nnk__index entries = fixed ? softmax->step.schedule.blocks.depth : 0;
    float *table = (float *)job->scratch;
    if (entries) nnk__tabulate_powers(table, fixed);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&softmax->y, 1, &softmax->step.schedule.blocks, first);
        const nnk__index plane = nnk__whole_vectors(nnk__pixels(&box)), floats = plane * box.channels;
        nnk__strip strip = nnk__planar(table + entries, &box, box.columns);
        nnk__index pixel, i;
        strip.channel = plane;
        for (i = plane; i <= floats; i += plane) nnk__store(strip.data + i - NNK__LANES, nnk__zero());
        nnk__load_box(&strip, job->data[NNK__X], &softmax->x, &box);
        if (entries) nnk__look_up_planes(strip.data, plane, floats, table);
        for (pixel = 0; pixel < plane; pixel += NNK__LANES) {
            float *values = strip.data + pixel;
            const nnk__vec peak = entries ? nnk__zero() : nnk__peak_across_planes(values, plane, floats);
            nnk__vec sum = nnk__zero();
            nnk__reciprocal reciprocal;
            for (i = 0; i < floats; i += plane) {
                nnk__vec power = nnk__load(values + i);
                if (!entries) nnk__store(values + i, power = nnk__softmax_power(fixed, power, peak));
                sum = nnk__add_power(fixed, sum, power);
            }
            reciprocal = nnk__reciprocal_of(fixed, sum);
            for (i = 0; i < floats; i += plane)
                nnk__store(values + i, nnk__probability(fixed, nnk__load(values + i), &reciprocal));
        }
        nnk__store_box(&strip, job->data[NNK__Y], &softmax->y, &box);
    }
}

NNK__PRIVATE int nnk__plan_softmax_pixels(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__softmax *softmax = nnk__softmax_of(step);
    const nnk__index channels = softmax->y.c.size,
                     all_pixels = softmax->y.n.size * softmax->y.h.size * softmax->y.w.size;
    const nnk__index table =
        nnk__fixed_scaling(softmax) && nnk__whole_vectors(all_pixels) * channels > 3 * NNK__POWER_TABLE / 2
            ? NNK__POWER_TABLE
            : 0;
    const nnk__index vectors = nnk__min(budget->scratch / (nnk__index)sizeof(float) - table,
                                        nnk__max(4096, nnk__min(channels, 512) * NNK__LANES)) /
                               NNK__LANES / channels;
    const float vector_cycles = table ? NNK__LOOKUP_CYCLES : nnk__power_cycles(softmax);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels;
    if (vectors < 1 || channels > 512) return 0;
    blocks->channels = channels, blocks->depth = table;
    nnk__block_pixels(blocks, &softmax->y, vectors * NNK__LANES, NNK__LANES);
    pixels = nnk__block_pixel_count(blocks);
    schedule->scratch = nnk__floats(table + nnk__whole_vectors(pixels) * channels);
    schedule->units = nnk__count_units(&softmax->y, 1, blocks);
    schedule->cycles =
        (float)schedule->units *
        (300 + (float)channels * (vector_cycles * (float)nnk__vector_count(pixels) +
                                  2 * (float)pixels * nnk__move_cycles(&softmax->x, NNK__PLANAR, channels, pixels)));
    if (table) schedule->cycles += NNK__POWER_TABLE_CYCLES;
    return 1;
}

static const nnk__kernel nnk__softmax_pixels = {"pixels", nnk__plan_softmax_pixels, NULL, nnk__run_softmax_pixels};

/* ---- Int8 softmax on contiguous channels, read where they lie. A plan keeps the table of powers ----------------- */

NNK__PRIVATE void nnk__pack_softmax_table(const nnk__job *job, nnk__index first, nnk__index end) {
    if (first < end) nnk__tabulate_powers((float *)job->packed, &nnk__softmax_of(job->step)->scaling);
}

NNK__INLINE int32_t nnk__peak_code(const int8_t *x, nnk__index count) {
    nnk__vec peaks = nnk__splat_i32(INT8_MIN);
    nnk__index peak = INT8_MIN, i;
    if (count < NNK__LANES) {
        for (i = 0; i < count; i++) peak = nnk__max(peak, x[i]);
        return (int32_t)peak;
    }
    for (i = 0; i < count; i += NNK__LANES)
        peaks = nnk__max_i32(peaks, nnk__load_i8(x + nnk__min(i, count - NNK__LANES)));
    return nnk__first_i32(nnk__fold(nnk__max_i32, peaks));
}

NNK__PRIVATE void nnk__run_softmax_table(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__index channels = nnk__softmax_of(job->step)->y.c.size;
    const float *table = (const float *)job->packed;
    float *powers = (float *)job->scratch;
    nnk__store(powers + nnk__whole_vectors(channels) - NNK__LANES, nnk__zero());
    for (; first < end; first++) {
        const int8_t *x = (const int8_t *)job->data[NNK__X] + first * channels;
        int8_t *y = (int8_t *)job->data[NNK__Y] + first * channels;
        const int32_t peak = nnk__peak_code(x, channels);
        nnk__vec reciprocal, shift;
        uint32_t sum = 0;
        nnk__index i;
        for (i = 0; i < channels; i++) { /* summed singly, as a vector would wait for these stores */
            const uint32_t power = (uint32_t)nnk__int_at(table + (peak - x[i]));
            nnk__memcpy(powers + i, &power, sizeof power);
            sum += (power + (1 << (NNK__SOFTMAX_SUM_BITS - 1))) >> NNK__SOFTMAX_SUM_BITS;
        }
        reciprocal = nnk__fixed_reciprocal(nnk__splat_i32((int32_t)sum), &shift);
        for (i = 0; i < channels; i += NNK__LANES)
            nnk__store_some(NNK_I8, y + i, 1, nnk__fixed_probability(nnk__load(powers + i), reciprocal, shift),
                            channels - i);
    }
}

NNK__PRIVATE int nnk__plan_softmax_table(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__softmax *softmax = nnk__softmax_of(step);
    const nnk__index channels = softmax->y.c.size;
    if (!budget->may_repack || !nnk__is_arranged(&softmax->x, 0, channels, NNK__INTERLEAVED) ||
        !nnk__is_arranged(&softmax->y, 0, channels, NNK__INTERLEAVED))
        return 0;
    schedule->packed = nnk__floats(NNK__POWER_TABLE);
    schedule->pack_units = 1, schedule->pack_cycles = NNK__POWER_TABLE_CYCLES;
    schedule->scratch = nnk__floats(nnk__whole_vectors(channels));
    schedule->units = (nnk__index)step->operands[NNK__Y].bytes / channels;
    schedule->cycles = (float)schedule->units * (100 + NNK__LOOKUP_CYCLES * (float)nnk__vector_count(channels));
    return 1;
}

static const nnk__kernel nnk__softmax_table = {"table", nnk__plan_softmax_table, nnk__pack_softmax_table,
                                               nnk__run_softmax_table};

/* ---- Softmax ---------------------------------------------------------------------------------------------------- */

/* Each pixel is a unit. */
NNK__PRIVATE int nnk__plan_softmax_reference(const nnk__step *step, const nnk__budget *budget,
                                             nnk__schedule *schedule) {
    (void)budget, nnk__plan_each_output(&nnk__softmax_of(step)->y, schedule);
    schedule->units /= nnk__softmax_of(step)->y.c.size;
    return 1;
}

NNK__PRIVATE void nnk__run_softmax_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__softmax *softmax = nnk__softmax_of(job->step);
    const nnk__index channels = softmax->x.c.size;
    const void *x = job->data[NNK__X];
    for (; first < end; first++) {
        nnk__place at = nnk__place_of(&softmax->x, first * channels);
        double peak = 0;
        const double sum = nnk__exact_softmax_sum(x, &softmax->x, at, &peak);
        for (at.c = 0; at.c < channels; at.c++)
            nnk__write_real(job->data[NNK__Y], &softmax->y, at,
                            nnk__exact_exp(nnk__read_real(x, &softmax->x, at) - peak) / sum);
    }
}

/* TFLite's fixed-point e^(difference * scale), with 31 bits of fraction. */
NNK__OUTLINED int32_t nnk__exact_fixed_power(int32_t difference, const nnk__softmax_scaling *scaling) {
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
    int32_t exponent, quarters, x, square, series, power;
    int bit;
    if (difference < scaling->least_difference) return 0;
    exponent = nnk__exact_high_product((int32_t)((uint32_t)difference << scaling->left_shift), scaling->mantissa);
    if (!exponent) return INT32_MAX;
    quarters = (-exponent - 1) >> 24;
    x = (exponent + (quarters << 24)) * 32 + (1 << 28);
    square = nnk__exact_high_product(x, x);
    series = (int32_t)nnk__exact_shift(nnk__exact_high_product(square, square), 2) + nnk__exact_high_product(square, x);
    series = x + (int32_t)nnk__exact_shift(nnk__exact_high_product(series, 715827883) + square, 1);
    power = 1895147668 + nnk__exact_high_product(1895147668, series);
    for (bit = 0; bit < NNK__COUNT(factors); bit++)
        if (quarters >> bit & 1) power = nnk__exact_high_product(power, factors[bit]);
    return power;
}

NNK__PRIVATE void nnk__run_softmax_i8_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__softmax *softmax = nnk__softmax_of(job->step);
    const nnk__axis *channels = &softmax->x.c;
    for (; first < end; first++) {
        const nnk__place pixel = nnk__place_of(&softmax->x, first * channels->size);
        const int8_t *x = (const int8_t *)job->data[NNK__X] + nnk__offset_of(&softmax->x, pixel);
        int8_t *y = (int8_t *)job->data[NNK__Y] + nnk__offset_of(&softmax->y, pixel);
        int32_t peak = INT8_MIN, sum = 0, inverse;
        int shift = NNK__SOFTMAX_SUM_BITS - 1 + 31 - 8, step;
        nnk__index c;
        for (c = 0; c < channels->size; c++) peak = (int32_t)nnk__max(peak, x[nnk__along(channels, c)]);
        for (c = 0; c < channels->size; c++)
            sum += (int32_t)nnk__exact_shift(
                nnk__exact_fixed_power(x[nnk__along(channels, c)] - peak, &softmax->scaling), NNK__SOFTMAX_SUM_BITS);
        for (; sum < 1 << 30; sum *= 2) shift--;
        inverse = 1515870810 + nnk__exact_high_product(sum, -1010580540);
        for (step = 0; step < 3; step++)
            inverse += 4 * nnk__exact_high_product(inverse, (1 << 29) - nnk__exact_high_product(sum, inverse));
        inverse = inverse < 1 << 30 ? 2 * inverse : INT32_MAX;
        for (c = 0; c < channels->size; c++) {
            const int32_t power = nnk__exact_fixed_power(x[nnk__along(channels, c)] - peak, &softmax->scaling);
            const int32_t steps = (int32_t)nnk__exact_shift(nnk__exact_high_product(inverse, power), shift);
            y[nnk__along(&softmax->y.c, c)] = (int8_t)nnk__min(steps + INT8_MIN, INT8_MAX);
        }
    }
}

NNK__COMPACT const nnk__kernel *const *nnk__softmax_kernels(nnk_type type) {
    static const nnk__kernel reference = {"reference", nnk__plan_softmax_reference, NULL, nnk__run_softmax_reference};
    static const nnk__kernel i8_reference = {"reference", nnk__plan_softmax_reference, NULL,
                                             nnk__run_softmax_i8_reference};
    static const nnk__kernel *const floats[] = {&nnk__softmax_channels, &nnk__softmax_pixels, &reference, NULL};
    static const nnk__kernel *const integers[] = {&nnk__softmax_channels, &nnk__softmax_pixels, &nnk__softmax_table,
                                                  &i8_reference, NULL};
    /* A microcontroller's softmax has a dozen channels, and is not worth the flash of a vector kernel. */
    static const nnk__kernel *const scalar[] = {&i8_reference, NULL};
    return nnk__kernels_for(type, floats, NNK__MICROCONTROLLER ? scalar : integers);
}

/* Differences are scaled into Q5 by x's scale times 2^26. Those that would not fit count as minus infinity. */
NNK__COMPACT int nnk__resolve_softmax_scaling(nnk__call *call, nnk__softmax *softmax, float scale) {
    nnk_context *ctx = call->ctx;
    nnk__softmax_scaling *scaling = &softmax->scaling;
    int exponent;
    if (!nnk__check_scale(ctx, "x", scale)) return 0;
    if (!nnk__default_quantization(call, &softmax->y, 1.0f / 256, INT8_MIN))
        return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "y must have scale 1 / 256 and zero point -128");
    if (softmax->x.c.size >= 1 << NNK__SOFTMAX_SUM_BITS)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "x has %d channels; int8 allows 4095", (int)softmax->x.c.size);
    scaling->mantissa = (int32_t)(nnk__split_scale(scale, &exponent) << 7);
    scaling->left_shift = exponent + 24 + 26;
    if (scaling->left_shift < 0) return NNK__FAIL(ctx, NNK_ERROR_QUANTIZATION, "x's scale is below 2^-27");
    if (scaling->left_shift > 31) scaling->left_shift = 31, scaling->mantissa = INT32_MAX;
    scaling->least_difference = -((31 << 26) >> scaling->left_shift);
    return 1;
}

NNK_API nnk_status nnk_softmax(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y,
                               const nnk_softmax_options *options) {
    NNK__DECLARE_CALL(call, nnk__softmax, softmax, ctx);
    if (!nnk__begin(call, ctx, "softmax", softmax, sizeof *softmax) ||
        !nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &softmax->x) ||
        !nnk__check_kernels(call, nnk__softmax_kernels(softmax->x.type)) ||
        !nnk__take_output(call, y, x->shape, options ? &options->result : NULL, &softmax->y) ||
        !nnk__check_type(ctx, "y", softmax->y.type, softmax->x.type) ||
        (NNK__WITH_I8 && (!NNK__WITH_F32 || softmax->x.type == NNK_I8) &&
         !nnk__resolve_softmax_scaling(call, softmax, x->quantization.scale)))
        return nnk__refused(ctx);
    nnk__allow_in_place(call, NNK__X, &x->shape);
    nnk__lengthen_rows(&softmax->x, &softmax->y, NULL, 1);
    return nnk__submit(call, nnk__softmax_kernels(softmax->x.type));
}

/* ---- The mean over an image: global average pooling, but for the rounding of int8 ------------------------------- */

#define NNK__MOST_MEAN_PIXELS (1 << 23) /* so that an int8 sum fits 32 bits */

NNK__PRIVATE void nnk__run_mean_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    for (; first < end; first++) {
        const nnk__place output = nnk__place_of(&pool->y, first);
        nnk__place at = output;
        int64_t sum = 0;
        for (at.h = 0; at.h < pool->x.h.size; at.h++)
            for (at.w = 0; at.w < pool->x.w.size; at.w++)
                sum += nnk__read_code(job->data[NNK__X], &pool->x, at) - pool->x.zero_point;
        nnk__write_code(job->data[NNK__Y], &pool->y, output,
                        nnk__exact_scaling(sum, nnk__mean_of(job->step)->multiplier) + pool->y.zero_point, INT8_MIN,
                        INT8_MAX);
    }
}

NNK__COMPACT const nnk__kernel *const *nnk__mean_kernels(nnk_type type) {
    static const nnk__kernel reference = {"reference", nnk__plan_pool_reference, NULL, nnk__run_mean_reference};
    static const nnk__kernel *const integers[] = {&nnk__mean_global, NNK__SPARE_REFERENCE(reference), NULL};
    return nnk__kernels_for(type, nnk__float_pool_kernels(1), integers);
}

/* As in TFLite, the exponent takes the count's power of two, and the mantissa is divided by the rest, rounding down. */
NNK__COMPACT nnk_multiplier nnk__divide_multiplier(nnk_multiplier m, nnk__index count) {
    int shift = 0;
    while (count >> (shift + 1) && m.exponent - shift > -31) shift++;
    m.mantissa = (int32_t)(nnk__long_quotient((uint64_t)m.mantissa, (size_t)count) >> (32 - shift));
    m.exponent -= shift;
    return m;
}

NNK__COMPACT int nnk__resolve_mean_scaling(const nnk__call *call, nnk__mean *mean, float x_scale) {
    const nnk__index pixels = mean->pool.x.h.size * mean->pool.x.w.size;
    const float y_scale = call->outputs[0].scale;
    if (!nnk__check_scale(call->ctx, "x", x_scale) || !nnk__check_scale(call->ctx, "y", y_scale)) return 0;
    if (pixels > NNK__MOST_MEAN_PIXELS)
        return NNK__FAIL(call->ctx, NNK_ERROR_LIMIT, "x has %z pixels; i8 takes at most 2^23", (size_t)pixels);
    mean->multiplier = nnk__divide_multiplier(nnk_multiplier_of(x_scale, 1, y_scale), pixels);
    return 1;
}

/* Returns the default shape for y. */
NNK__COMPACT nnk_shape nnk__average_whole_image(nnk__pool *pool, nnk_shape shape) {
    const nnk_size image = {shape.h, shape.w}, one = {1, 1};
    const nnk_edges none = {0, 0, 0, 0};
    pool->window = nnk__window_as_given(image, one, one, &none);
    pool->averages = 1;
    shape.h = shape.w = 1;
    return shape;
}

NNK_API nnk_status nnk_mean(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_mean_options *options) {
    NNK__DECLARE_CALL(call, nnk__mean, mean, ctx);
    nnk__pool *const pool = (nnk__pool *)(void *)mean;
    if (!nnk__begin(call, ctx, "mean", pool, sizeof *mean) ||
        !nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &pool->x) ||
        !nnk__check_kernels(call, nnk__mean_kernels(pool->x.type)) ||
        !nnk__take_output(call, y, nnk__average_whole_image(pool, x->shape), options ? &options->result : NULL,
                          &pool->y) ||
        !nnk__check_type(ctx, "y", pool->y.type, pool->x.type) ||
        (pool->y.type == NNK_I8 && !nnk__resolve_mean_scaling(call, mean, x->quantization.scale)))
        return nnk__refused(ctx);
    return nnk__submit(call, nnk__mean_kernels(pool->x.type));
}

/* ---- Filling the border of a padded tensor ----------------------------------------------------------------------
 *
 * In every layout a row of pixels is contiguous, with all its channels, a block of them, or one. Such a row is a unit.
 * It is filled whole if any of those channels is padding, so x must be copied in afterwards.
 */

typedef struct nnk__border {
    nnk__map map; /* x has the sizes of what lies inside the border */
    nnk__index top, left, channels_before;
    unsigned char element[4]; /* the value, as y stores it */
} nnk__border;

NNK__INLINE const nnk__border *nnk__border_of(const nnk__step *step) { return (const nnk__border *)(const void *)step; }

/* Doubles what is filled, unless the element is one repeated byte, as 0 is. */
NNK__OUTLINED void nnk__repeat_element(char *to, nnk__index bytes, const unsigned char *element, nnk__index size) {
    nnk__index done = 1;
    if (!bytes) return;
    while (done < size && element[done] == element[0]) done++;
    if (done == size) {
        nnk__memset(to, element[0], (size_t)bytes);
        return;
    }
    nnk__memcpy(to, element, (size_t)size);
    for (done = size; done < bytes; done *= 2) nnk__memcpy(to + done, to, (size_t)nnk__min(done, bytes - done));
}

NNK__PRIVATE void nnk__run_border(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__border *border = nnk__border_of(job->step);
    const nnk__view *x = &border->map.x, *y = &border->map.y;
    const nnk__index size = nnk__element_bytes(y->type), channels = y->w.step, pixel = channels * size,
                     row = y->w.size * pixel, right = (border->left + x->w.size) * pixel;
    for (; first < end; first++) {
        const nnk__index h = first % y->h.size - border->top,
                         c = first / y->h.size * channels % y->c.size - border->channels_before;
        const int inside = h >= 0 && h < x->h.size && c >= 0 && c + channels <= x->c.size;
        char *to = (char *)job->data[NNK__Y] + first * row;
        nnk__repeat_element(to, inside ? border->left * pixel : row, border->element, size);
        if (inside) nnk__repeat_element(to + right, row - right, border->element, size);
    }
}

NNK__COMPACT int nnk__plan_border(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__index outputs = nnk__element_count(&step->operands[NNK__Y]);
    (void)budget;
    schedule->units = outputs / nnk__map_of(step)->y.h.step;
    schedule->cycles =
        (float)(outputs - nnk__element_count(&step->operands[NNK__X])) / NNK__LANES + 20 * (float)schedule->units;
    return 1;
}

static const char nnk__border_name[] = "border"; /* unlike a literal, the linker can drop it */
static const nnk__kernel nnk__border_rows = {nnk__border_name, nnk__plan_border, NULL, nnk__run_border};

/* ---- Padding: one step fills the border, and a second copies x inside it ---------------------------------------- */

NNK__PRIVATE int nnk__plan_border_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__map_of(step)->y, schedule);
}

NNK__PRIVATE void nnk__run_border_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__border *border = nnk__border_of(job->step);
    const nnk_type type = border->map.y.type;
    for (; first < end; first++)
        nnk__memcpy(nnk__element_at(job->data[NNK__Y], type, first), border->element, (size_t)nnk__element_bytes(type));
}

NNK__COMPACT const nnk__kernel *const *nnk__border_kernels(nnk_type type) {
    static const nnk__kernel reference = {"reference", nnk__plan_border_reference, NULL, nnk__run_border_reference};
    static const nnk__kernel *const kernels[] = {&nnk__border_rows, NNK__SPARE_REFERENCE(reference), NULL};
    return nnk__kernels_for(type, kernels, kernels);
}

#define NNK__SHORT_ROW_BYTES 256

/* Filling the two ends of a short row takes longer than filling all of it. So each plane of such rows becomes one row
 * with nothing inside. */
NNK__INLINE void nnk__join_short_rows(nnk__map *map) {
    nnk__view *y = &map->y;
    if (NNK__MICROCONTROLLER || y->h.step * nnk__element_bytes(y->type) > NNK__SHORT_ROW_BYTES) return;
    y->w.size *= y->h.size;
    y->h = nnk__plain_axis(1, y->h.size * y->h.step);
    map->x.h.size = 0;
}

/* Both steps start from x's own shape, since the copy changes the views. */
NNK__COMPACT const nnk__kernel *const *nnk__make_pad_step(nnk__call *call, const void *x_shape, int index) {
    nnk__border *border = (nnk__border *)(void *)call->step;
    nnk__map *map = &border->map;
    nnk__view_of(&map->x, (const nnk_shape *)x_shape, map->x.zero_point);
    nnk__view_of(&map->y, &call->outputs[0].shape, map->y.zero_point);
    if (!index) {
        nnk__join_short_rows(map);
        return nnk__border_kernels(map->y.type);
    }
    nnk__narrow(&map->y, &map->y.h, border->top, map->x.h.size, 1);
    nnk__narrow(&map->y, &map->y.w, border->left, map->x.w.size, 1);
    nnk__write_part(map, &map->y.c, border->channels_before, map->x.c.size);
    return nnk__simplify_map(map, 0);
}

NNK__COMPACT int nnk__pad_axis(nnk_context *ctx, const char *name, int32_t *size, int32_t before, int32_t after) {
    if (before < 0 || after < 0)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "the padding of the %s is %d and %d, and may not be negative", name,
                         (int)before, (int)after);
    if ((int64_t)*size + before + after > NNK_MAX_SIZE)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "the padded %s would be over 2^30", name);
    *size += before + after;
    return 1;
}

NNK__COMPACT int nnk__resolve_border(nnk_context *ctx, nnk__border *border, const nnk_pad_options *options,
                                     nnk_shape *shape) {
    border->top = options->pad.top, border->left = options->pad.left;
    border->channels_before = options->channels_before;
    return nnk__pad_axis(ctx, "height", &shape->h, options->pad.top, options->pad.bottom) &&
           nnk__pad_axis(ctx, "width", &shape->w, options->pad.left, options->pad.right) &&
           nnk__pad_axis(ctx, "channels", &shape->c, options->channels_before, options->channels_after);
}

NNK__COMPACT int nnk__encode_border(nnk_context *ctx, nnk__border *border, float value, float scale) {
    const nnk__view *y = &border->map.y;
    if (NNK__WITH_F16 && y->type == NNK_F16) {
        const uint16_t half = nnk__to_half(value);
        nnk__memcpy(border->element, &half, sizeof half);
    } else if (y->type == NNK_I8) {
        if (nnk__is_nan(value)) return NNK__FAIL(ctx, NNK_ERROR_OPTION, "value is NaN, which i8 cannot hold");
        if (!nnk__check_scale(ctx, "x", scale)) return 0;
        border->element[0] = (unsigned char)nnk__quantize_bound(value, scale, y->zero_point);
    } else {
        nnk__memcpy(border->element, &value, sizeof value);
    }
    return 1;
}

NNK_API nnk_status nnk_pad(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_pad_options *options) {
    NNK__DECLARE_CALL(call, nnk__border, border, ctx);
    nnk__map *const map = (nnk__map *)(void *)border;
    nnk_shape x_shape, shape;
    if (!options) options = &nnk__default_options.pad;
    if (!nnk__begin(call, ctx, "pad", map, sizeof *border) ||
        !nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &map->x) ||
        !nnk__check_kernels(call, nnk__border_kernels(map->x.type)))
        return nnk__refused(ctx);
    x_shape = shape = x->shape;
    if (!nnk__resolve_border(ctx, border, options, &shape) ||
        !nnk__take_output(call, y, shape, &options->result, &map->y) ||
        !nnk__inherit_coding(call, &map->x, &x->quantization, &map->y) ||
        !nnk__encode_border(ctx, border, options->value, x->quantization.scale))
        return ctx->status;
    map->kind = NNK__COPY, map->low = INT8_MIN, map->high = INT8_MAX;
    return nnk__submit_steps(call, 2, nnk__make_pad_step, &x_shape);
}

/* ---- Resizing ---------------------------------------------------------------------------------------------------
 *
 * A cell is the channels of a pixel that are contiguous in both x and y: all of them, a block, or one. Each input row
 * is stretched once into a line of cells as wide as the unit. An output row blends two lines, in whole vectors whatever
 * the size of a cell.
 */

/* How outputs map to inputs along one axis. */
typedef struct nnk__sampling {
    float ratio;
    int32_t fixed_ratio; /* with NNK__RESIZE_BITS after the point */
} nnk__sampling;

typedef struct nnk__resize {
    nnk__step step;
    nnk__view x, y;
    nnk__sampling down, across;
    nnk_coordinates coordinates;
    int blends;
} nnk__resize;

#define NNK__RESIZE_BITS 10 /* of TFLite's int8 positions and weights */

/* The most in a unit. */
#define NNK__RESIZE_ROWS (NNK__MICROCONTROLLER ? 4 : 32)
#define NNK__RESIZE_COLUMNS (NNK__CHUNK / 2)

NNK__INLINE const nnk__resize *nnk__resize_of(const nnk__step *step) { return (const nnk__resize *)(const void *)step; }

/* The inputs on either side of an output. */
typedef struct nnk__neighbours {
    int32_t first, second;
    int32_t weight; /* of the second: fixed-point for int8, else the bits of a float */
} nnk__neighbours;

NNK__OUTLINED nnk__neighbours nnk__neighbours_of(const nnk__resize *resize, const nnk__sampling *sampling,
                                                 nnk__index inputs, nnk__index output) {
    const int centred = resize->coordinates == NNK_HALF_PIXEL;
    const int32_t one = 1 << NNK__RESIZE_BITS, last = (int32_t)inputs - 1;
    nnk__neighbours at = {0, 0, 0};
    if (resize->blends && resize->x.type == NNK_I8) {
        const nnk__index position =
            nnk__limit(output * sampling->fixed_ratio + (centred ? sampling->fixed_ratio / 2 - one / 2 : 0), 0,
                       (inputs - 1) * one);
        at.first = (int32_t)position / one, at.weight = (int32_t)position % one;
    } else {
        /* Rounded as the frameworks round it, whatever the compiler's flags. */
        volatile float product = ((float)output + (centred ? 0.5f : 0)) * sampling->ratio;
        const float position = resize->blends && centred ? product - 0.5f : product;
        float fraction;
        at.first = (int32_t)nnk__min((nnk__index)position, last);
        fraction = at.first < last && position > 0 ? position - (float)at.first : 0;
        if (resize->blends) at.weight = (int32_t)nnk__bits_of(fraction);
        if (!resize->blends && resize->coordinates == NNK_ALIGN_CORNERS) at.first += fraction >= 0.5f;
    }
    at.second = at.first + (at.weight != 0);
    return at;
}

/* One cell of each pixel in a unit. Offsets and steps count elements. */
typedef struct nnk__resize_unit {
    const void *x; /* at the image's first pixel */
    void *y;       /* at the unit's */
    nnk__index rows, columns, cell;
    nnk__index x_room;        /* from x to the tensor's end */
    nnk__index inner_columns; /* those that start before x's last column */
    nnk__index lines;         /* one for each input row that is used */
    int32_t input_rows[2 * NNK__RESIZE_ROWS];
    unsigned char upper_lines[NNK__RESIZE_ROWS]; /* the lower is the next, if it has any weight */
    int32_t down[NNK__RESIZE_ROWS];              /* that weight */
    int32_t lefts[NNK__RESIZE_COLUMNS];
    float across[NNK__RESIZE_COLUMNS]; /* the bits of the weights */
} nnk__resize_unit;

/* In an image of one pixel, channels are contiguous too, and make the better cell. */
NNK__INLINE int nnk__resizes_planes(const nnk__resize *resize) {
    return resize->x.w.step == 1 && (resize->x.c.step != 1 || resize->x.c.size == 1);
}

/* Whether a vector of outputs comes from so few vectors of a planar row that permuting those beats gathering. */
NNK__INLINE int nnk__resize_permutes(const nnk__resize *resize) {
    return NNK__PERMUTES && nnk__resizes_planes(resize) && 4 * resize->across.ratio <= NNK__LANES;
}

/* Steps are in bytes, and `size` is best a constant. */
NNK__INLINE void nnk__gather_bytes(size_t size, char *to, nnk__index to_step, const char *row, nnk__index step,
                                   const int32_t *columns, nnk__index count) {
    nnk__index i = 0;
    int k;
    for (; !NNK__MICROCONTROLLER && size <= 8 && i + 4 <= count; i += 4)
        NNK__EACH(k, 4) nnk__memcpy(to + (i + k) * to_step, row + columns[i + k] * step, size);
    for (; i < count; i++) nnk__memcpy(to + i * to_step, row + columns[i] * step, size);
}

/* ---- Resizing that blends, or changes type ---------------------------------------------------------------------- */

NNK__INLINE nnk__vec nnk__interpolate(nnk_type type, nnk__vec a, nnk__vec b, nnk__vec weight) {
    if (type == NNK_I8)
        return nnk__add_i32(nnk__shift_left(a, NNK__RESIZE_BITS), nnk__mul_i32(nnk__sub_i32(b, a), weight));
    return nnk__madd(b, weight, nnk__mul(a, nnk__sub(nnk__splat(1), weight)));
}

#define NNK__RING_FLOATS ((NNK__MICROCONTROLLER ? 2 : 4) * (NNK__CHUNK + NNK__LANES))

/* Room for a power of two of lines, which take its places in turn. */
typedef struct nnk__ring {
    float *data;
    nnk__index pitch, last_place;
} nnk__ring;

NNK__INLINE float *nnk__line_in(nnk__ring ring, nnk__index line) {
    return ring.data + (line & ring.last_place) * ring.pitch;
}

/* A microcontroller blends int8 singly, as its stack has no room for vectors. To save flash, both float types share
 * the loops that handle edges, and it has no others. */
NNK__INLINE int nnk__blends_codes(nnk_type type) { return NNK__WITH_I8 && !NNK__MICROCONTROLLER && type == NNK_I8; }
NNK__INLINE nnk_type nnk__float_type(nnk_type type) { return NNK__WITH_F16 && type == NNK_F16 ? NNK_F16 : NNK_F32; }

NNK__OUTLINED nnk__vec nnk__load_last(nnk_type type, const void *from, nnk__index count) {
    return nnk__load_some(nnk__blends_codes(type) ? NNK_I8 : nnk__float_type(type), from, 1, count);
}

NNK__SHARED void nnk__store_last(nnk_type type, void *to, nnk__index step, nnk__vec v, nnk__index count) {
    nnk__store_some(nnk__blends_codes(type) ? NNK_I8 : nnk__float_type(type), to, step, v, count);
}

/* A cell's last vector reads on into the next cells of x, and the next cell of the line is written over its surplus. */
NNK__INLINE void nnk__stretch_cells(nnk_type type, const nnk__resize *resize, const nnk__resize_unit *unit, float *line,
                                    const void *row, nnk__index room) {
    const nnk__index step = resize->x.w.step, cell = unit->cell, columns = unit->columns,
                     reach = step + nnk__whole_vectors(cell);
    const int blends = resize->blends;
    nnk__index w, i;
    for (w = 0; !NNK__MICROCONTROLLER && w < columns; w++, line += cell) {
        const int32_t bits = nnk__int_at(unit->across + w);
        const nnk__index left = unit->lefts[w] * step, right = bits ? left + step : left;
        const nnk__vec weight = nnk__splat_i32(bits);
        if (NNK__RARELY(left + reach > room || !blends)) break;
        i = 0;
        do {
            nnk__store(line + i, nnk__interpolate(type, nnk__load_as(type, nnk__element_at(row, type, left + i)),
                                                  nnk__load_as(type, nnk__element_at(row, type, right + i)), weight));
        } while ((i += NNK__LANES) < cell);
    }
    for (; w < columns; w++, line += cell) {
        const int32_t bits = nnk__int_at(unit->across + w);
        for (i = 0; i < cell; i += NNK__LANES) {
            const nnk__index left = unit->lefts[w] * step + i, right = bits ? left + step : left;
            nnk__vec v = nnk__load_last(type, nnk__element_at(row, type, left), room - left);
            if (blends)
                v = nnk__interpolate(type, v, nnk__load_last(type, nnk__element_at(row, type, right), room - right),
                                     nnk__splat_i32(bits));
            nnk__store(line + i, v);
        }
    }
}

/* A NaN on the right must not spread if it has no weight. */
NNK__INLINE nnk__vec nnk__interpolate_across(nnk_type type, const nnk__vec *sides, nnk__vec weight) {
    return nnk__interpolate(type, sides[0],
                            type == NNK_I8 ? sides[1] : nnk__if_less_i32(nnk__splat_i32(0), weight, sides[1], sides[0]),
                            weight);
}

/* Stretches planar rows, and reads up to a vector past their last inputs. */
NNK__INLINE void nnk__permute_planes(nnk_type type, int blends, const nnk__resize_unit *unit, nnk__index x_row,
                                     nnk__ring ring, nnk__range lines) {
    const void *const x = unit->x;
    nnk__index w, line;
    int32_t at;
    int side;
    for (w = 0; w < unit->columns; w += NNK__LANES) {
        const int32_t first = unit->lefts[w], span = unit->lefts[w + NNK__LANES - 1] - first;
        const nnk__vec lanes = nnk__sub_i32(nnk__load((const float *)(const void *)(unit->lefts + w)),
                                            nnk__splat_i32(first)),
                       weight = nnk__load(unit->across + w);
        for (line = lines.first; line < lines.end; line++) {
            const void *from = nnk__element_at(x, type, unit->input_rows[line] * x_row + first);
            nnk__vec v[2];
            NNK__EACH(side, 1 + blends)
                v[side] = nnk__permute(nnk__load_as(type, nnk__element_at(from, type, side)), lanes);
            for (at = NNK__LANES; at <= span; at += NNK__LANES)
                NNK__EACH(side, 1 + blends)
                    v[side] = nnk__if_less_i32(
                        lanes, nnk__splat_i32(at), v[side],
                        nnk__permute(nnk__load_as(type, nnk__element_at(from, type, at + side)), lanes));
            nnk__store(nnk__line_in(ring, line) + w, blends ? nnk__interpolate_across(type, v, weight) : v[0]);
        }
    }
}

/* Stretches any planar row. The two inputs of an output are gathered as one. */
NNK__INLINE void nnk__gather_plane(nnk_type type, int blends, const nnk__resize_unit *unit, float *line,
                                   const void *row) {
    float pairs[2 * NNK__RESIZE_COLUMNS];
    const nnk__index size = nnk__element_bytes(type), columns = unit->columns;
    nnk__index w;
    int side;
    nnk__memset(nnk__element_at(pairs, type, 2 * nnk__whole_vectors(columns) - 2 * NNK__LANES), 0,
                (size_t)(2 * NNK__LANES * size));
    nnk__gather_bytes(2 * (size_t)size, (char *)pairs, 2 * size, (const char *)row, size, unit->lefts,
                      unit->inner_columns);
    for (w = unit->inner_columns; w < columns; w++)
        nnk__copy_elements(type, nnk__element_at(pairs, type, 2 * w), 1, nnk__element_at(row, type, unit->lefts[w]), 0,
                           2);
    for (w = 0; w < columns; w += NNK__LANES) {
        nnk__vec v[2];
        NNK__EACH(side, 2)
            v[side] =
                nnk__every_second(nnk__load_as(type, nnk__element_at(pairs, type, 2 * w + side)),
                                  nnk__load_as(type, nnk__element_at(pairs, type, 2 * w + side + NNK__LANES - 1)));
        nnk__store(line + w, blends ? nnk__interpolate_across(type, v, nnk__load(unit->across + w)) : v[0]);
    }
}

NNK__INLINE void nnk__stretch_rows_as(nnk_type type, const nnk__resize *resize, const nnk__resize_unit *unit,
                                      nnk__ring ring, nnk__range lines) {
    const nnk__index x_row = resize->x.h.step;
    if (nnk__resize_permutes(resize)) {
        const nnk__index reach = unit->lefts[unit->columns - 1] + NNK__LANES;
        nnk__range safe = lines;
        while (safe.end > safe.first && unit->input_rows[safe.end - 1] * x_row + reach >= unit->x_room) safe.end--;
        if (resize->blends)
            nnk__permute_planes(type, 1, unit, x_row, ring, safe);
        else
            nnk__permute_planes(type, 0, unit, x_row, ring, safe);
        lines.first = safe.end;
    }
    for (; lines.first < lines.end; lines.first++) {
        const nnk__index offset = unit->input_rows[lines.first] * x_row;
        const void *row = nnk__element_at(unit->x, type, offset);
        if (!NNK__MICROCONTROLLER && nnk__resizes_planes(resize))
            nnk__gather_plane(type, resize->blends, unit, nnk__line_in(ring, lines.first), row);
        else
            nnk__stretch_cells(type, resize, unit, nnk__line_in(ring, lines.first), row, unit->x_room - offset);
    }
}

NNK__OUTLINED void nnk__stretch_rows(const nnk__resize *resize, const nnk__resize_unit *unit, const nnk__ring *ring,
                                     nnk__range lines) {
    if (nnk__blends_codes(resize->x.type))
        nnk__stretch_rows_as(NNK_I8, resize, unit, *ring, lines);
    else if (NNK__MICROCONTROLLER)
        nnk__stretch_rows_as(nnk__float_type(resize->x.type), resize, unit, *ring, lines);
    else if (nnk__float_type(resize->x.type) == NNK_F16)
        nnk__stretch_rows_as(NNK_F16, resize, unit, *ring, lines);
    else if (NNK__WITH_F32)
        nnk__stretch_rows_as(NNK_F32, resize, unit, *ring, lines);
}

typedef struct nnk__line_pair {
    const float *upper, *lower;
    nnk__vec weight;
} nnk__line_pair;

NNK__INLINE nnk__index nnk__lower_line(const nnk__resize_unit *unit, nnk__index h) {
    return unit->upper_lines[h] + (unit->down[h] != 0);
}

NNK__INLINE nnk__line_pair nnk__lines_of(const nnk__resize_unit *unit, nnk__ring ring, nnk__index h) {
    const nnk__line_pair pair = {nnk__line_in(ring, unit->upper_lines[h]), nnk__line_in(ring, nnk__lower_line(unit, h)),
                                 nnk__splat_i32(unit->down[h])};
    return pair;
}

NNK__INLINE nnk__vec nnk__blend_lines(nnk_type type, int blends, const nnk__line_pair *pair, nnk__index i) {
    nnk__vec v = nnk__load(pair->upper + i);
    if (!blends) return v;
    v = nnk__interpolate(type, v, nnk__load(pair->lower + i), pair->weight);
    return type == NNK_I8 ? nnk__rounding_shift(v, nnk__splat_i32(2 * NNK__RESIZE_BITS - 1)) : v;
}

/* Writes `count` values of each row, `step` apart. */
NNK__INLINE void nnk__write_runs_as(nnk_type type, const nnk__resize *resize, const nnk__resize_unit *unit,
                                    nnk__ring ring, nnk__range rows, void *y, nnk__index step, nnk__index count) {
    const nnk__index y_row = resize->y.h.step, whole = !NNK__MICROCONTROLLER && step == 1 ? count & -NNK__LANES : 0;
    const int blends = resize->blends;
    nnk__index h, i;
    for (h = rows.first; whole && h < rows.end; h++) {
        const nnk__line_pair pair = nnk__lines_of(unit, ring, h);
        void *to = nnk__element_at(y, type, h * y_row);
        for (i = 0; i < whole; i += NNK__LANES)
            nnk__store_as(type, nnk__element_at(to, type, i), nnk__blend_lines(type, blends, &pair, i));
    }
    for (i = whole; i < count; i += NNK__LANES) {
        for (h = rows.first; h < rows.end; h++) {
            const nnk__line_pair pair = nnk__lines_of(unit, ring, h);
            nnk__store_last(type, nnk__element_at(y, type, h * y_row + i * step), step,
                            nnk__blend_lines(type, blends, &pair, i), count - i);
        }
    }
}

NNK__OUTLINED void nnk__write_runs(const nnk__resize *resize, const nnk__resize_unit *unit, const nnk__ring *ring,
                                   nnk__range rows, void *y, nnk__index step, nnk__index count) {
    if (nnk__blends_codes(resize->y.type))
        nnk__write_runs_as(NNK_I8, resize, unit, *ring, rows, y, step, count);
    else if (NNK__MICROCONTROLLER)
        nnk__write_runs_as(nnk__float_type(resize->y.type), resize, unit, *ring, rows, y, step, count);
    else if (nnk__float_type(resize->y.type) == NNK_F16)
        nnk__write_runs_as(NNK_F16, resize, unit, *ring, rows, y, step, count);
    else if (NNK__WITH_F32)
        nnk__write_runs_as(NNK_F32, resize, unit, *ring, rows, y, step, count);
}

/* A row is one run of y if its cells follow each other or are single values; else each cell is a run. */
NNK__INLINE void nnk__write_rows(const nnk__resize *resize, const nnk__resize_unit *unit, nnk__ring ring,
                                 nnk__range rows) {
    const nnk__index pixel = resize->y.w.step, cell = unit->cell,
                     columns = cell == 1 || cell == pixel ? unit->columns : 1;
    nnk__index w;
    for (w = 0; w < unit->columns; w += columns, ring.data += cell)
        nnk__write_runs(resize, unit, &ring, rows, nnk__element_at(unit->y, resize->y.type, w * pixel),
                        cell == 1 ? pixel : 1, columns * cell);
}

/* Fills the ring, and writes every row that it can, by turns. Short lines then share the cost of starting a loop. */
NNK__OUTLINED void nnk__blend_unit(const nnk__resize *resize, const nnk__resize_unit *unit) {
    const nnk__index values = unit->columns * unit->cell;
    float room[NNK__RING_FLOATS + NNK__LANES];
    nnk__ring ring = {room + (0 - (uintptr_t)room / sizeof(float)) % NNK__LANES,
                      nnk__whole_vectors(values) + NNK__LANES, 1};
    nnk__range lines = {0, 0}, rows = {0, 0};
    nnk__index i;
    while (ring.last_place + 1 < unit->lines && 2 * (ring.last_place + 1) * ring.pitch <= NNK__RING_FLOATS)
        ring.last_place += ring.last_place + 1;
    /* Surplus lanes hold zeros, as a subnormal there would be slow. */
    for (i = 0; !nnk__resizes_planes(resize) && i <= ring.last_place; i++)
        nnk__store(nnk__line_in(ring, i) + values, nnk__zero());
    for (; rows.first < unit->rows; rows.first = rows.end, lines.first = lines.end) {
        lines.end = nnk__min(unit->upper_lines[rows.first] + ring.last_place + 1, unit->lines);
        if (lines.end == unit->lines) rows.end = unit->rows;
        while (rows.end < unit->rows && nnk__lower_line(unit, rows.end) < lines.end) rows.end++;
        nnk__stretch_rows(resize, unit, &ring, lines);
        nnk__write_rows(resize, unit, ring, rows);
    }
}

NNK__OUTLINED void nnk__blend_codes_singly(const nnk__resize *resize, const nnk__resize_unit *unit) {
    const int32_t one = 1 << NNK__RESIZE_BITS;
    nnk__index h, w, i;
    for (h = 0; h < unit->rows; h++) {
        const int32_t down = unit->down[h];
        const int8_t *row = (const int8_t *)unit->x + unit->input_rows[unit->upper_lines[h]] * resize->x.h.step;
        const nnk__index below = down ? resize->x.h.step : 0;
        for (w = 0; w < unit->columns; w++) {
            const int32_t across = nnk__int_at(unit->across + w);
            const int8_t *left = row + unit->lefts[w] * resize->x.w.step,
                         *right = across ? left + resize->x.w.step : left;
            int8_t *y = (int8_t *)unit->y + h * resize->y.h.step + w * resize->y.w.step;
            for (i = 0; i < unit->cell; i++) {
                const int32_t upper = left[i] * one + (right[i] - left[i]) * across,
                              lower = left[below + i] * one + (right[below + i] - left[below + i]) * across,
                              sum = upper * one + (lower - upper) * down;
                y[i] = (int8_t)((sum + one * one / 2 - (sum < 0)) >> 2 * NNK__RESIZE_BITS);
            }
        }
    }
}

/* ---- Resizing to the nearest pixel, with no change of type: bytes are copied ------------------------------------ */

NNK__INLINE int nnk__resize_copies(const nnk__resize *resize) {
    return !resize->blends && resize->x.type == resize->y.type &&
           !(nnk__resize_permutes(resize) && resize->y.w.step == 1);
}

/* Copies the cells of an input row in pieces of a constant size, of which the last may overlap the one before. */
NNK__INLINE void nnk__pick_cells_by(nnk__index piece, const nnk__resize *resize, const nnk__resize_unit *unit, char *to,
                                    const char *row) {
    const nnk__index size = nnk__element_bytes(resize->x.type), bytes = unit->cell * size,
                     to_step = resize->y.w.step * size, step = resize->x.w.step * size;
    nnk__index done;
    if (!NNK__MICROCONTROLLER && piece <= 4 && to_step == piece && step == piece) {
        nnk__gather_bytes((size_t)piece, to, piece, row, piece, unit->lefts, unit->columns);
        return;
    }
    for (done = 0; done < bytes; done += piece) {
        const nnk__index at = nnk__min(done, bytes - piece);
        nnk__gather_bytes((size_t)piece, to + at, to_step, row + at, step, unit->lefts, unit->columns);
    }
}

NNK__OUTLINED void nnk__pick_cells(const nnk__resize *resize, const nnk__resize_unit *unit, char *to, const char *row) {
    const nnk__index size = nnk__element_bytes(resize->x.type), bytes = unit->cell * size;
    nnk__index w;
    if (bytes >= (NNK__MICROCONTROLLER ? 4 : 128))
        for (w = 0; w < unit->columns; w++)
            nnk__memcpy(to + w * resize->y.w.step * size, row + unit->lefts[w] * resize->x.w.step * size,
                        (size_t)bytes);
    else if (!NNK__MICROCONTROLLER && bytes >= 32)
        nnk__pick_cells_by(32, resize, unit, to, row);
    else if (!NNK__MICROCONTROLLER && bytes >= 8)
        nnk__pick_cells_by(8, resize, unit, to, row);
    else if (!NNK__MICROCONTROLLER && bytes >= 4)
        nnk__pick_cells_by(4, resize, unit, to, row);
    else if (!NNK__MICROCONTROLLER && bytes >= 2)
        nnk__pick_cells_by(2, resize, unit, to, row);
    else
        nnk__pick_cells_by(1, resize, unit, to, row);
}

/* A row that repeats the one above is copied from it, but last: a wide load would wait for narrow stores. */
NNK__OUTLINED void nnk__copy_nearest(const nnk__resize *resize, const nnk__resize_unit *unit) {
    const nnk__index size = nnk__element_bytes(resize->x.type), y_row = resize->y.h.step * size;
    const int repeats = !NNK__MICROCONTROLLER && resize->y.w.step == unit->cell;
    char *y = (char *)unit->y;
    nnk__index h;
    for (h = 0; h < unit->rows; h++)
        if (!repeats || !h || unit->upper_lines[h] != unit->upper_lines[h - 1])
            nnk__pick_cells(resize, unit, y + h * y_row,
                            (const char *)unit->x + unit->input_rows[unit->upper_lines[h]] * resize->x.h.step * size);
    for (h = 1; repeats && h < unit->rows; h++)
        if (unit->upper_lines[h] == unit->upper_lines[h - 1])
            nnk__memcpy(y + h * y_row, y + (h - 1) * y_row, (size_t)(unit->columns * unit->cell * size));
}

/* ---- Cutting a resize into units. `blocks.depth` is the size of a cell ------------------------------------------ */

NNK__INLINE void nnk__find_rows(const nnk__resize *resize, nnk__resize_unit *unit, const nnk__box *box) {
    nnk__index h;
    int32_t unlisted = 0;
    unit->rows = box->rows, unit->lines = 0;
    for (h = 0; h < box->rows; h++) {
        const nnk__neighbours at = nnk__neighbours_of(resize, &resize->down, resize->x.h.size, box->h + h);
        if (unlisted < at.first) unlisted = at.first;
        while (unlisted <= at.second) unit->input_rows[unit->lines++] = unlisted++;
        unit->upper_lines[h] = (unsigned char)(unit->lines - (unlisted - at.first)), unit->down[h] = at.weight;
    }
}

NNK__INLINE void nnk__find_columns(const nnk__resize *resize, nnk__resize_unit *unit, const nnk__box *box) {
    nnk__index w;
    unit->columns = box->columns, unit->inner_columns = 0;
    for (w = 0; w < box->columns; w++) {
        const nnk__neighbours at = nnk__neighbours_of(resize, &resize->across, resize->x.w.size, box->w + w);
        unit->lefts[w] = at.first, unit->inner_columns += at.first < resize->x.w.size - 1;
        nnk__memcpy(unit->across + w, &at.weight, sizeof at.weight);
    }
    for (; !NNK__MICROCONTROLLER && w % NNK__LANES; w++) unit->lefts[w] = unit->lefts[w - 1], unit->across[w] = 0;
}

NNK__PRIVATE void nnk__run_resize(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__resize *resize = nnk__resize_of(job->step);
    const nnk__blocks *blocks = &resize->step.schedule.blocks;
    nnk__resize_unit unit;
    nnk__index top = -1, left = -1, c; /* neighbouring units often share their rows or columns */
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&resize->y, 1, blocks, first);
        if (box.h != top) nnk__find_rows(resize, &unit, &box);
        if (box.w != left) nnk__find_columns(resize, &unit, &box);
        top = box.h, left = box.w;
        for (c = box.c; c < box.c + box.channels; c += unit.cell) {
            const nnk__index origin = nnk__offset(&resize->x, box.n, 0, 0, c);
            unit.cell = nnk__min(blocks->depth, box.c + box.channels - c);
            unit.x = nnk__element_at(job->data[NNK__X], resize->x.type, origin);
            unit.x_room = nnk__element_count(&resize->step.operands[NNK__X]) - origin;
            unit.y =
                nnk__element_at(job->data[NNK__Y], resize->y.type, nnk__offset(&resize->y, box.n, box.h, box.w, c));
            if (nnk__resize_copies(resize))
                nnk__copy_nearest(resize, &unit);
            else if (NNK__MICROCONTROLLER && NNK__WITH_I8 && resize->x.type == NNK_I8)
                nnk__blend_codes_singly(resize, &unit);
            else if (!NNK__MICROCONTROLLER || NNK__WITH_F32)
                nnk__blend_unit(resize, &unit);
        }
    }
}

NNK__COMPACT int nnk__plan_resize(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__resize *resize = nnk__resize_of(step);
    const nnk__view *x = &resize->x, *y = &resize->y;
    const int has_lines = !nnk__resize_copies(resize) && !(NNK__MICROCONTROLLER && x->type == NNK_I8);
    const nnk__index row_values = has_lines ? NNK__CHUNK : 4096;
    nnk__blocks *blocks = &schedule->blocks;
    (void)budget;
    blocks->depth = x->c.step != 1 || y->c.step != 1                   ? 1
                    : nnk__is_blocked(&x->c) || nnk__is_blocked(&y->c) ? NNK__BLOCK
                                                                       : nnk__min(y->c.size, row_values);
    blocks->images = 1, blocks->rows = NNK__RESIZE_ROWS;
    blocks->columns = nnk__min(row_values / blocks->depth, NNK__RESIZE_COLUMNS);
    blocks->channels = nnk__max(blocks->depth, 2 * NNK__BLOCK);
    schedule->units = nnk__count_units(y, 1, blocks);
    schedule->cycles = (float)nnk__element_count(&step->operands[NNK__Y]) * (resize->blends ? 4.0f : 2.0f) / NNK__LANES;
    return 1;
}

static const char nnk__resize_name[] = "window"; /* unlike a literal, the linker can drop it */
static const nnk__kernel nnk__resize_window = {nnk__resize_name, nnk__plan_resize, NULL, nnk__run_resize};

/* ---- Resizing --------------------------------------------------------------------------------------------------- */

#define NNK__MOST_RESIZED (1 << 20) /* of a height or width, so that a fixed-point position fits 32 bits */

/* Where an output lies along an axis of x: a whole number for NNK_NEAREST. */
NNK__PRIVATE double nnk__exact_position(const nnk__resize *resize, const nnk__sampling *sampling, nnk__index inputs,
                                        nnk__index output) {
    const double half = resize->coordinates == NNK_HALF_PIXEL ? 0.5 : 0, last = (double)(inputs - 1);
    volatile float product = (float)(((double)output + half) * sampling->ratio);
    double position = product - half;
    if (!resize->blends) position = (int32_t)(position + (resize->coordinates == NNK_ASYMMETRIC ? 0 : 0.5));
    if (resize->blends && resize->x.type == NNK_I8)
        position = (int32_t)(((double)output + half) * sampling->fixed_ratio) / (double)(1 << NNK__RESIZE_BITS) - half;
    return position < 0 ? 0 : position > last ? last : position;
}

NNK__PRIVATE double nnk__stored_value(const nnk__job *job, const nnk__view *x, nnk__place at) {
    return x->type == NNK_I8 ? nnk__read_code(job->data[NNK__X], x, at) : nnk__read_real(job->data[NNK__X], x, at);
}

NNK__PRIVATE int nnk__plan_resize_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__resize_of(step)->y, schedule);
}

/* Doubles hold int8's products exactly. */
NNK__PRIVATE void nnk__run_resize_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__resize *resize = nnk__resize_of(job->step);
    for (; first < end; first++) {
        const nnk__place output = nnk__place_of(&resize->y, first);
        const double h = nnk__exact_position(resize, &resize->down, resize->x.h.size, output.h),
                     w = nnk__exact_position(resize, &resize->across, resize->x.w.size, output.w);
        const double down = h - (int32_t)h, across = w - (int32_t)w;
        double sum = 0;
        int corner;
        for (corner = 0; corner < (resize->blends ? 4 : 1); corner++) {
            const int lower = corner / 2, right = corner % 2;
            const nnk__place at = {output.n, (int32_t)h + (lower && down > 0), (int32_t)w + (right && across > 0),
                                   output.c};
            sum += nnk__stored_value(job, &resize->x, at) * (lower ? down : 1 - down) * (right ? across : 1 - across);
        }
        if (resize->y.type == NNK_I8)
            nnk__write_code(job->data[NNK__Y], &resize->y, output, (int32_t)(sum + (sum < 0 ? -0.5 : 0.5)), INT8_MIN,
                            INT8_MAX);
        else
            nnk__write_real(job->data[NNK__Y], &resize->y, output, sum);
    }
}

NNK__COMPACT const nnk__kernel *const *nnk__resize_kernels(nnk_type type) {
    static const nnk__kernel reference = {"reference", nnk__plan_resize_reference, NULL, nnk__run_resize_reference};
    static const nnk__kernel *const floats[] = {&nnk__resize_window, &reference, NULL};
    static const nnk__kernel *const integers[] = {&nnk__resize_window, NNK__SPARE_REFERENCE(reference), NULL};
    return nnk__kernels_for(type, floats, integers);
}

NNK__COMPACT nnk__sampling nnk__sampling_of(int32_t inputs, int32_t outputs, nnk_coordinates coordinates) {
    const int32_t ends = coordinates == NNK_ALIGN_CORNERS && outputs > 1, from = inputs - ends, to = outputs - ends;
    const nnk__sampling sampling = {nnk__quotient((float)from, (float)to), ((from << NNK__RESIZE_BITS) + to / 2) / to};
    return sampling;
}

/* Turns x's shape into the default for y. */
NNK__COMPACT int nnk__resolve_resize(nnk_context *ctx, nnk__resize *resize, const nnk_resize_options *options,
                                     nnk_shape *shape) {
    const nnk_size size = options->size;
    if (size.h < 1 || size.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "size is %d x %d, and must be given", (int)size.h, (int)size.w);
    if ((unsigned)options->interpolation > NNK_BILINEAR)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "interpolation is %d, which is no nnk_interpolation",
                         (int)options->interpolation);
    if ((unsigned)options->coordinates > NNK_ASYMMETRIC)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "coordinates is %d, which is no nnk_coordinates",
                         (int)options->coordinates);
    if (nnk__max(nnk__max(shape->h, shape->w), nnk__max(size.h, size.w)) > NNK__MOST_RESIZED)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "x is %d x %d and size is %d x %d; each must be at most 2^20",
                         (int)shape->h, (int)shape->w, (int)size.h, (int)size.w);
    resize->blends = options->interpolation == NNK_BILINEAR;
    resize->coordinates = options->coordinates;
    resize->down = nnk__sampling_of(shape->h, size.h, options->coordinates);
    resize->across = nnk__sampling_of(shape->w, size.w, options->coordinates);
    shape->h = size.h, shape->w = size.w;
    return 1;
}

NNK_API nnk_status nnk_resize(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_resize_options *options) {
    static const char name[] = "resize"; /* unlike a literal, the linker can drop it */
    NNK__DECLARE_CALL(call, nnk__resize, resize, ctx);
    nnk_shape shape;
    if (!options) options = &nnk__default_options.resize;
    if (!nnk__begin(call, ctx, name, resize, sizeof *resize) ||
        !nnk__take_input(call, NNK__X, "x", x, NNK__DATA, &resize->x) ||
        !nnk__check_kernels(call, nnk__resize_kernels(resize->x.type)))
        return nnk__refused(ctx);
    shape = x->shape;
    if (!nnk__resolve_resize(ctx, resize, options, &shape) ||
        !nnk__take_output(call, y, shape, &options->result, &resize->y) ||
        !nnk__inherit_coding(call, &resize->x, &x->quantization, &resize->y))
        return ctx->status;
    return nnk__submit(call, nnk__resize_kernels(resize->x.type));
}

#ifndef NNK_NO_TRAINING

/* ---- Sums over a whole batch, in parts --------------------------------------------------------------------------
 *
 * Such a sum is cut into parts by its sizes alone. The packer's stage sums each part into shared memory, and the
 * runner's adds them up in order, so the result does not depend on which task took which. With a single part there is
 * no first stage and no shared memory.
 */

#define NNK__MAX_PARTS 8

/* A gradient step's operands. */
enum { NNK__DY = NNK__Z, NNK__DX = NNK__Y, NNK__DW = NNK__SECOND_Y, NNK__DBIAS = NNK__THIRD_Y };

/* `blocks` are pieces of the result that need no parts to be shared out; each leaves `bytes` for each part. `most` is
 * how many parts the work is worth. */
NNK__PRIVATE void nnk__schedule_parts(nnk__schedule *schedule, const nnk__budget *budget, nnk__index blocks,
                                      nnk__index bytes, nnk__index most, float cycles) {
    nnk__index parts = 1;
    while (budget->may_repack && 2 * parts <= most && blocks * parts < NNK__MAX_PARTS) parts *= 2;
    schedule->blocks.parts = parts;
    schedule->units = blocks;
    schedule->cycles = cycles;
    if (parts == 1) return;
    schedule->packs = NNK__EVERY_RUN;
    schedule->pack_units = blocks * parts;
    schedule->packed = nnk__times(schedule->pack_units, bytes);
    schedule->pack_cycles = cycles;
    schedule->cycles = 0.1f * (float)schedule->packed;
}

NNK__INLINE nnk__range nnk__part_of(nnk__index total, const nnk__blocks *blocks, nnk__index part) {
    const nnk__range range = {nnk__share_start(total, blocks->parts, part),
                              nnk__share_start(total, blocks->parts, part + 1)};
    return range;
}

NNK__INLINE void nnk__add_floats(float *to, const float *from, nnk__index count) {
    const nnk__span one = {1, 0, 0}, row = {count, 1, 1};
    nnk__add_rows(from, to, one, row);
}

/* ---- A dense layer's dx: dy times the filter --------------------------------------------------------------------
 *
 * A unit is a box of dx. The same box of `blocks.depth` outputs' weights at a time is B, in the order in which the
 * filter holds it; the storer then turns that order into dx's. In the step, x is dx and y is dy.
 */

NNK__INLINE int nnk__filter_is_planar(const nnk__view *w) {
    return w->h.size * w->w.size > 1 && w->c.step > (w->w.size > 1 ? w->w.step : w->h.step);
}

/* Each image, or output, has the box's values in one row. */
NNK__PRIVATE nnk__strip nnk__strip_of_rows(float *data, const nnk__conv *conv, const nnk__box *box) {
    nnk__box one = *box;
    nnk__strip strip;
    one.images = 1;
    strip = nnk__arranged(data, &one, nnk__filter_is_planar(&conv->w) ? NNK__PLANAR : NNK__INTERLEAVED);
    strip.image = nnk__whole_vectors(nnk__pixels(&one) * box->channels);
    return strip;
}

NNK__PRIVATE void nnk__run_dense_dx(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->x, 1, blocks, first);
        const nnk__strip dx = nnk__strip_of_rows((float *)job->scratch, conv, &box),
                         w = nnk__strip_of_rows(dx.data + box.images * dx.image, conv, &box);
        nnk__box filter = box, outputs = {box.n, 0, 0, 0, box.images, 1, 1, 0, 1, 1};
        nnk__product p = NNK_ZEROED;
        p.batches = p.runs = 1, p.rows = box.images, p.columns = dx.image, p.vectors = blocks->vectors;
        p.b.data = w.data, p.b.step = w.image, p.b.panel = p.vectors * NNK__LANES;
        p.c.data = dx.data, p.c.row = dx.image;
        if (w.image > box.rows * box.columns * box.channels) nnk__clear(w.data, blocks->depth * w.image);
        for (filter.n = 0; filter.n < conv->outputs; filter.n += p.depth, p.adds = 1) {
            nnk__strip dy;
            p.depth = filter.images = outputs.channels = nnk__min(blocks->depth, conv->outputs - filter.n);
            outputs.c = filter.n;
            nnk__load_box(&w, job->data[NNK__W], &conv->w, &filter);
            dy = nnk__fetch(w.data + blocks->depth * w.image, job->data[NNK__DY], &conv->y, &outputs);
            p.a.data = dy.data, p.a.row = dy.image;
            nnk__multiply(&p);
        }
        nnk__store_box(&dx, job->data[NNK__DX], &conv->x, &box);
    }
}

NNK__PRIVATE int nnk__plan_dense_dx(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__view *x = &conv->x;
    const nnk__index values = budget->may_repack ? 192 : 48;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pitch;
    blocks->channels = nnk__even_block(
        x->c.size, nnk__filter_is_planar(&conv->w) ? nnk__max(values / (x->h.size * x->w.size), 4) : values, 4);
    nnk__block_pixels(blocks, x, nnk__min(values / blocks->channels, x->h.size * x->w.size), 1);
    blocks->images = nnk__even_block(x->n.size, budget->may_repack ? 128 : 32, 4);
    blocks->depth = nnk__even_block(conv->outputs, budget->may_repack ? 128 : 32, 1);
    pitch = nnk__whole_vectors(blocks->rows * blocks->columns * blocks->channels);
    blocks->vectors = nnk__best_vectors(0, blocks->images, pitch, blocks->depth);
    schedule->scratch = nnk__floats((blocks->images + blocks->depth) * pitch + blocks->images * blocks->depth);
    schedule->units = nnk__count_units(x, 1, blocks);
    schedule->cycles =
        (float)schedule->units * nnk__product_cycles(0, blocks->images, pitch, conv->outputs, blocks->vectors);
    return conv->outputs / blocks->depth <= NNK__MAX_SUM_BLOCKS;
}

static const nnk__kernel nnk__dense_dx = {"matmul", nnk__plan_dense_dx, NULL, nnk__run_dense_dx};

/* ---- Correlate: each accumulator pairs one stream of dy with one tap's stream of x ------------------------------ */

#define NNK__MOST_STREAMS 3
#define NNK__MOST_TAPS 9

/* Surplus streams and taps repeat the last. */
typedef struct nnk__correlation {
    const float *dy, *x;
    nnk__index dy_at[NNK__MOST_STREAMS], x_at[NNK__MOST_TAPS];
    nnk__span lines, steps; /* `from` in x, `to` in dy */
    nnk__vec sums[NNK__MOST_STREAMS * 4];
} nnk__correlation;

NNK__INLINE void nnk__correlate_with(int streams, int taps, nnk__correlation *c) {
    const nnk__span steps = c->steps;
    nnk__vec sums[NNK__MOST_STREAMS * 4], dy[NNK__MOST_STREAMS];
    nnk__index line, i, dy_at[NNK__MOST_STREAMS], x_at[NNK__MOST_TAPS];
    int s, t;
    NNK__EACH(s, streams) dy_at[s] = c->dy_at[s];
    NNK__EACH(t, taps) x_at[t] = c->x_at[t];
    NNK__EACH(t, streams * taps) sums[t] = nnk__zero();
    for (line = 0; line < c->lines.count; line++) {
        const float *x_line = c->x + line * c->lines.from, *dy_line = c->dy + line * c->lines.to;
        for (i = 0; i < steps.count; i++) {
            NNK__EACH(s, streams) dy[s] = nnk__in_register(nnk__load(dy_line + i * steps.to + dy_at[s]));
            NNK__EACH(t, taps) {
                const nnk__vec x = nnk__in_register(nnk__load(x_line + i * steps.from + x_at[t]));
                NNK__EACH(s, streams) sums[s * taps + t] = nnk__madd(x, dy[s], sums[s * taps + t]);
            }
        }
    }
    NNK__EACH(t, streams * taps) c->sums[t] = sums[t];
}

NNK__OUTLINED void nnk__correlate_one(nnk__correlation *c) { nnk__correlate_with(1, NNK__MOST_TAPS, c); }
NNK__OUTLINED void nnk__correlate_three(nnk__correlation *c) { nnk__correlate_with(NNK__MOST_STREAMS, 4, c); }

/* ---- A filter's gradient: what its kernels share ----------------------------------------------------------------
 *
 * dw[output][tap][input] is the sum, over all pixels, of dy[output] times the x[input] that the tap meets. In the
 * step, y is dy and w is dw. A block is all taps of `blocks.channels` outputs and `blocks.depth` inputs. A kernel sums
 * one part of a block at the start of its scratch, as [h][w][input][output].
 */

typedef void nnk__filter_summer(const nnk__job *job, const nnk__box *filter, nnk__index part);

NNK__INLINE nnk__index nnk__block_pitch(const nnk__blocks *blocks) { return nnk__whole_vectors(blocks->channels); }

NNK__INLINE nnk__index nnk__block_floats(const nnk__conv *conv, const nnk__blocks *blocks) {
    return nnk__times(nnk__taps(conv) * blocks->depth, nnk__block_pitch(blocks));
}

/* Only the depthwise kernel has blocks that span groups, and it says so by having no tile. */
NNK__INLINE nnk__index nnk__outputs_side_by_side(const nnk__conv *conv, const nnk__blocks *blocks) {
    return blocks->vectors ? conv->outputs : conv->y.c.size;
}

NNK__PRIVATE nnk__box nnk__filter_block(const nnk__conv *conv, nnk__index number) {
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__index outputs = nnk__outputs_side_by_side(conv, blocks);
    nnk__box box = nnk__filter_box(conv, 0, 0);
    box.n = nnk__take_block(&number, outputs, blocks->channels, &box.images);
    box.c = nnk__take_block(&number, conv->inputs, blocks->depth, &box.channels);
    box.n += number * outputs;
    return box;
}

/* One value, term by term. A NaN ends it early, so that a diverged model does not slow to a crawl. */
NNK__PRIVATE float nnk__sum_one_weight(const nnk__job *job, nnk__index output, nnk__index row, nnk__index column,
                                       nnk__index input) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__sweep *h = &conv->window.h, *w = &conv->window.w;
    const nnk__range rows = nnk__inside(nnk__tap_position(h, 0, row), h->stride, conv->y.h.size, conv->x.h.size);
    const nnk__range columns = nnk__inside(nnk__tap_position(w, 0, column), w->stride, conv->y.w.size, conv->x.w.size);
    const float *x = (const float *)job->data[NNK__X], *dy = (const float *)job->data[NNK__DY];
    nnk__index n, i, j;
    double sum = 0;
    input += nnk__first_input(conv, output);
    for (n = 0; n < conv->y.n.size; n++)
        for (i = rows.first; i < rows.end; i++)
            for (j = columns.first; j < columns.end; j++) {
                sum +=
                    (double)dy[nnk__offset(&conv->y, n, i, j, output)] *
                    x[nnk__offset(&conv->x, n, nnk__tap_position(h, i, row), nnk__tap_position(w, j, column), input)];
                if (nnk__is_nan((float)sum)) return (float)sum;
            }
    return (float)sum;
}

/* Kernels multiply padding and mix neighbours, which can carry a NaN or infinity to weights that it never meets. */
NNK__PRIVATE void nnk__mend_block(const nnk__job *job, const nnk__strip *sums, const nnk__box *filter) {
    const nnk__index count = filter->rows * sums->row;
    nnk__vec total = nnk__zero();
    nnk__index i;
    for (i = 0; i < count; i += NNK__LANES) total = nnk__add(total, nnk__load(sums->data + i));
    if (nnk__is_finite(nnk__sum_of_lanes(total))) return;
    for (i = 0; i < count; i++)
        if (i % sums->channel < filter->images && !nnk__is_finite(sums->data[i]))
            sums->data[i] =
                nnk__sum_one_weight(job, filter->n + i % sums->channel, i / sums->row, i % sums->row / sums->column,
                                    filter->c + i % sums->column / sums->channel);
}

NNK__INLINE nnk__strip nnk__block_sums(const nnk__job *job, const nnk__box *filter) {
    const nnk__index pitch = nnk__block_pitch(&job->step->schedule.blocks);
    const nnk__strip sums = {(float *)job->scratch, 1, filter->columns * filter->channels * pitch,
                             filter->channels * pitch, pitch};
    return sums;
}

NNK__PRIVATE void nnk__sum_filter_parts(nnk__filter_summer *sum, const nnk__job *job, nnk__index first,
                                        nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index floats = nnk__block_floats(conv, &conv->step.schedule.blocks), blocks = conv->step.schedule.units;
    for (; first < end; first++) {
        const nnk__box filter = nnk__filter_block(conv, first % blocks);
        nnk__clear((float *)job->scratch, floats);
        sum(job, &filter, first / blocks);
        nnk__memcpy((float *)job->packed + first * floats, job->scratch, (size_t)nnk__floats(floats));
    }
}

NNK__PRIVATE void nnk__deliver_filter(nnk__filter_summer *sum, const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__schedule *schedule = &conv->step.schedule;
    const nnk__index floats = nnk__block_floats(conv, &schedule->blocks);
    nnk__index unit;
    for (; first < end; first++) {
        const nnk__box filter = nnk__filter_block(conv, first);
        const nnk__strip sums = nnk__block_sums(job, &filter);
        nnk__clear(sums.data, floats);
        if (!schedule->pack_units) sum(job, &filter, 0);
        for (unit = first; unit < schedule->pack_units; unit += schedule->units)
            nnk__add_floats(sums.data, (const float *)job->packed + unit * floats, floats);
        nnk__mend_block(job, &sums, &filter);
        nnk__store_box(&sums, job->data[NNK__DW], &conv->w, &filter);
    }
}

/* `pieces` are what a kernel takes one at a time: boxes of pixels, or of tiles. Each costs `cycles` for one block. */
NNK__PRIVATE int nnk__schedule_filter_grad(const nnk__conv *conv, const nnk__budget *budget, nnk__schedule *schedule,
                                           nnk__index pieces, float cycles, float cycles_per_part) {
    const nnk__blocks *blocks = &schedule->blocks;
    const nnk__index outputs = nnk__outputs_side_by_side(conv, blocks), floats = nnk__block_floats(conv, blocks);
    const nnk__index count = conv->y.c.size / outputs * nnk__divide_up(outputs, blocks->channels) *
                             nnk__divide_up(conv->inputs, blocks->depth);
    const float worth = (float)pieces * cycles / (20 * (cycles_per_part + (float)floats + 1000));
    nnk__schedule_parts(schedule, budget, count, nnk__floats(floats),
                        nnk__min(pieces, worth < NNK__MAX_PARTS ? (nnk__index)worth : NNK__MAX_PARTS),
                        (float)count * ((float)pieces * cycles + cycles_per_part));
    return 1;
}

#define NNK__DEFINE_FILTER_GRAD(kind, name)                                                                            \
    NNK__PRIVATE void nnk__pack_##kind(const nnk__job *job, nnk__index first, nnk__index end) {                        \
        nnk__sum_filter_parts(nnk__sum_##kind, job, first, end);                                                       \
    }                                                                                                                  \
    NNK__PRIVATE void nnk__run_##kind(const nnk__job *job, nnk__index first, nnk__index end) {                         \
        nnk__deliver_filter(nnk__sum_##kind, job, first, end);                                                         \
    }                                                                                                                  \
    static const nnk__kernel nnk__##kind = {name, nnk__plan_##kind, nnk__pack_##kind, nnk__run_##kind};

/* ---- A filter's gradient on tiles: rows are taps and inputs, columns are outputs, and the sum runs over pixels --- */

NNK__PRIVATE nnk__index nnk__input_strip_floats(const nnk__conv *conv, const nnk__blocks *blocks, nnk__index channels) {
    return nnk__times(
        nnk__times(nnk__extent(&conv->window.h, blocks->rows), nnk__extent(&conv->window.w, blocks->columns)),
        blocks->images * channels);
}

NNK__PRIVATE void nnk__add_pixels(const nnk__conv *conv, const nnk__strip *sums, const nnk__box *filter,
                                  const nnk__strip *x, const nnk__strip *dy, const nnk__box *box) {
    const nnk__window *window = &conv->window;
    const int is_dense = box->rows == 1 && box->columns == 1; /* then the sum runs over images */
    const int joins_taps = filter->columns == 1 || x->column * window->w.dilation == filter->channels;
    nnk__product p = NNK_ZEROED;
    nnk__index image;
    p.batches = joins_taps ? 1 : filter->rows;
    p.rows = filter->rows * filter->columns * filter->channels / p.batches;
    p.columns = nnk__whole_vectors(filter->images);
    p.runs = box->rows;
    p.depth = is_dense ? box->images : box->columns;
    p.vectors = conv->step.schedule.blocks.vectors;
    p.a.row = 1;
    p.a.rows_per_line = joins_taps ? filter->columns * filter->channels : filter->channels;
    p.a.batch = x->row * window->h.dilation;
    p.a.line = joins_taps ? p.a.batch : x->column * window->w.dilation;
    p.a.run = box->rows > 1 ? x->row * window->h.stride : 0;
    p.a.step = is_dense ? x->image : box->columns > 1 ? x->column * window->w.stride : 1;
    p.b.run = dy->row, p.b.step = is_dense ? dy->image : dy->column, p.b.panel = p.vectors * NNK__LANES;
    p.c.data = sums->data, p.c.batch = sums->row, p.c.row = sums->channel;
    p.adds = 1;
    for (image = 0; image < (is_dense ? 1 : box->images); image++) {
        p.a.data = x->data + image * x->image, p.b.data = dy->data + image * dy->image;
        nnk__multiply(&p);
    }
}

/* Adds to the block's sums the products of one box of dy. */
NNK__PRIVATE void nnk__add_output_box(const nnk__job *job, const nnk__box *filter, const nnk__box *box,
                                      float *x_scratch, float *dy_scratch) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__strip sums = nnk__block_sums(job, filter);
    const nnk__strip dy = nnk__fetch_vectors(dy_scratch, job->data[NNK__DY], &conv->y, box);
    nnk__box inputs = nnk__conv_inputs(conv, box);
    inputs.c += filter->c;
    inputs.channels = filter->channels;
    const nnk__strip x = nnk__fetch(x_scratch, job->data[NNK__X], &conv->x, &inputs);
    nnk__add_pixels(conv, &sums, filter, &x, &dy, box);
}

NNK__PRIVATE void nnk__sum_direct_dw(const nnk__job *job, const nnk__box *filter, nnk__index part) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__strip sums = nnk__block_sums(job, filter);
    float *dy_spare = sums.data + nnk__block_floats(conv, blocks),
          *x_spare = dy_spare + nnk__block_pixel_count(blocks) * sums.channel;
    nnk__range boxes = nnk__part_of(nnk__count_pixel_boxes(&conv->y, blocks), blocks, part);
    for (; boxes.first < boxes.end; boxes.first++) {
        const nnk__box box = nnk__pixel_box(&conv->y, blocks, boxes.first, filter->n, filter->images);
        nnk__add_output_box(job, filter, &box, x_spare, dy_spare);
    }
}

NNK__PRIVATE int nnk__plan_direct_dw(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__index room = nnk__min(budget->scratch, nnk__floats(4 * NNK__STRIP_FLOATS));
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels = 256, rows, strip;
    blocks->vectors = nnk__best_vectors(0, nnk__min(nnk__sum_length(conv), 1152), nnk__min(conv->outputs, 96), pixels);
    blocks->channels = nnk__even_block(conv->outputs, 96, nnk__min(blocks->vectors * NNK__LANES, 96));
    blocks->depth = nnk__even_block(conv->inputs, nnk__max(576 / nnk__taps(conv), 24), 24);
    for (;;) {
        nnk__block_pixels(blocks, &conv->y, pixels, 1);
        pixels = nnk__block_pixel_count(blocks);
        strip = nnk__input_strip_floats(conv, blocks, blocks->depth);
        schedule->scratch = nnk__floats(
            nnk__plus(nnk__plus(nnk__block_floats(conv, blocks), strip), pixels * nnk__block_pitch(blocks)));
        if (schedule->scratch <= room) break;
        if (pixels > 32)
            pixels /= 2;
        else if (blocks->depth > 1 && (blocks->depth > 4 || blocks->channels <= NNK__LANES))
            blocks->depth = (blocks->depth + 1) / 2;
        else if (blocks->channels > NNK__LANES)
            blocks->channels = nnk__whole_vectors(blocks->channels / 2);
        else if (schedule->scratch <= budget->scratch && budget->may_repack &&
                 !nnk__is_mostly_unread(strip, pixels, nnk__taps(conv)))
            break;
        else if (!(pixels /= 2))
            return 0;
    }
    rows = nnk__taps(conv) * blocks->depth;
    return nnk__schedule_filter_grad(
        conv, budget, schedule, nnk__count_pixel_boxes(&conv->y, blocks),
        NNK__UNIT_CYCLES + 4 * NNK__BOX_CYCLES +
            1.05f * nnk__product_cycles(0, rows, blocks->channels, pixels, blocks->vectors) +
            (float)strip * nnk__move_cycles(&conv->x, NNK__INTERLEAVED, blocks->depth, blocks->columns) +
            (float)(pixels * blocks->channels) *
                nnk__move_cycles(&conv->y, NNK__INTERLEAVED, blocks->channels, blocks->columns),
        0);
}

NNK__DEFINE_FILTER_GRAD(direct_dw, "direct")

/* ---- A depthwise filter's gradient, with channels in the lanes -------------------------------------------------- */

NNK__PRIVATE void nnk__sum_depthwise_dw(const nnk__job *job, const nnk__box *filter, nnk__index part) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__window *window = &conv->window;
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__strip sums = nnk__block_sums(job, filter);
    const nnk__index taps = nnk__taps(conv);
    float *dy_spare = sums.data + nnk__block_floats(conv, blocks),
          *x_spare = dy_spare + nnk__block_pixel_count(blocks) * sums.channel;
    nnk__range boxes = nnk__part_of(nnk__count_pixel_boxes(&conv->y, blocks), blocks, part);
    nnk__correlation c;
    nnk__index first, lane, t;
    c.dy_at[0] = 0;
    for (; boxes.first < boxes.end; boxes.first++) {
        const nnk__box box = nnk__pixel_box(&conv->y, blocks, boxes.first, filter->n, filter->images),
                       inputs = nnk__window_box(window, &box);
        const nnk__strip dy = nnk__fetch_vectors(dy_spare, job->data[NNK__DY], &conv->y, &box),
                         x = nnk__fetch_vectors(x_spare, job->data[NNK__X], &conv->x, &inputs);
        const nnk__span lines = {box.rows, box.rows > 1 ? x.row * window->h.stride : 0, dy.row};
        const nnk__span steps = {box.columns, box.columns > 1 ? x.column * window->w.stride : 0, dy.column};
        c.lines = lines, c.steps = steps;
        for (first = 0; first < taps; first += NNK__MOST_TAPS) {
            for (t = 0; t < NNK__MOST_TAPS; t++) {
                const nnk__index tap = nnk__min(first + t, taps - 1);
                c.x_at[t] = tap / window->w.taps * window->h.dilation * x.row +
                            tap % window->w.taps * window->w.dilation * x.column;
            }
            for (lane = 0; lane < box.channels; lane += NNK__LANES) {
                c.x = x.data + lane, c.dy = dy.data + lane;
                nnk__correlate_one(&c);
                for (t = 0; t < NNK__MOST_TAPS && first + t < taps; t++) {
                    float *to = sums.data + (first + t) * sums.column + lane;
                    nnk__store(to, nnk__add(nnk__load(to), c.sums[t]));
                }
            }
        }
    }
}

NNK__PRIVATE int nnk__plan_depthwise_dw(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index pixels = 256, strip;
    if (conv->inputs != 1 || conv->outputs != 1) return 0;
    blocks->depth = 1;
    blocks->channels = nnk__even_block(conv->y.c.size, budget->may_repack ? 32 : NNK__LANES, NNK__LANES);
    for (;; pixels /= 2) {
        if (!pixels) return 0;
        nnk__block_pixels(blocks, &conv->y, pixels, 1);
        blocks->images = 1;
        strip = nnk__plus(nnk__input_strip_floats(conv, blocks, nnk__block_pitch(blocks)),
                          nnk__block_pixel_count(blocks) * nnk__block_pitch(blocks));
        schedule->scratch = nnk__floats(nnk__plus(nnk__block_floats(conv, blocks), strip));
        if (schedule->scratch <= nnk__min(budget->scratch, nnk__floats(4 * NNK__STRIP_FLOATS))) break;
    }
    return nnk__schedule_filter_grad(
        conv, budget, schedule, nnk__count_pixel_boxes(&conv->y, blocks),
        NNK__UNIT_CYCLES + 4 * NNK__BOX_CYCLES +
            (float)strip * nnk__move_cycles(&conv->x, NNK__INTERLEAVED, blocks->channels, blocks->columns) +
            (float)(nnk__divide_up(nnk__taps(conv), NNK__MOST_TAPS) * nnk__vector_count(blocks->channels)) *
                (6.0f * (float)nnk__block_pixel_count(blocks) + 40),
        0);
}

NNK__DEFINE_FILTER_GRAD(depthwise_dw, "depthwise")

/* ---- A filter's gradient for few channels, with pixels in the lanes ---------------------------------------------
 *
 * Planar strips count as one long row, with zeros in dy's gaps. The lanes are added up at the end.
 */

/* `at` lists the terms as [input][w][h]. */
NNK__PRIVATE void nnk__correlate_planes(nnk__correlation *c, const nnk__strip *sums, const nnk__box *filter,
                                        const nnk__index *at, nnk__index dy_plane) {
    const nnk__index terms = filter->channels * filter->columns * filter->rows;
    nnk__index output, first, streams, taps, s, t;
    for (output = 0; output < filter->images; output += streams) {
        nnk__index input = 0, column = 0, row = 0;
        streams = nnk__min(filter->images - output, NNK__MOST_STREAMS);
        taps = streams == 1 ? NNK__MOST_TAPS : 4;
        for (s = 0; s < NNK__MOST_STREAMS; s++) c->dy_at[s] = (output + nnk__min(s, streams - 1)) * dy_plane;
        for (first = 0; first < terms; first += taps) {
            for (t = 0; t < taps; t++) c->x_at[t] = at[nnk__min(first + t, terms - 1)];
            (streams == 1 ? nnk__correlate_one : nnk__correlate_three)(c);
            for (t = 0; t < taps && first + t < terms; t++) {
                float *to = sums->data + row * sums->row + column * sums->column + input * sums->channel + output;
                for (s = 0; s < streams; s++) to[s] += nnk__sum_of_lanes(c->sums[s * taps + t]);
                if (++row == filter->rows) row = 0, column++;
                if (column == filter->columns) column = 0, input++;
            }
        }
    }
}

NNK__PRIVATE void nnk__sum_planar_dw(const nnk__job *job, const nnk__box *filter, nnk__index part) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__planes g = nnk__planes_for(conv, blocks, 0);
    const nnk__strip sums = nnk__block_sums(job, filter);
    float *x = sums.data + nnk__block_floats(conv, blocks);
    const nnk__strip dy = {x + g.floats, 0, g.pitch, 1, g.y_plane};
    nnk__index *at = (nnk__index *)(void *)(dy.data + blocks->channels * g.y_plane), rows = 0, columns = 0;
    nnk__range boxes = nnk__part_of(nnk__count_pixel_boxes(&conv->y, blocks), blocks, part);
    nnk__correlation c;
    c.x = x, c.dy = dy.data;
    c.lines.count = 1, c.lines.from = c.lines.to = 0, c.steps.from = c.steps.to = NNK__LANES;
    nnk__clear(x, g.floats);
    nnk__list_taps(at, conv, &g, conv->window.h.taps);
    for (; boxes.first < boxes.end; boxes.first++) {
        const nnk__box box = nnk__pixel_box(&conv->y, blocks, boxes.first, filter->n, filter->images);
        if (box.rows != rows || box.columns != columns) nnk__clear(dy.data, box.channels * g.y_plane);
        rows = box.rows, columns = box.columns;
        nnk__load_planes(x, job, &g, &box);
        nnk__load_box(&dy, job->data[NNK__DY], &conv->y, &box);
        c.steps.count = nnk__vector_count((rows - 1) * g.pitch + columns);
        nnk__correlate_planes(&c, &sums, filter, at, g.y_plane);
    }
}

NNK__PRIVATE int nnk__plan_planar_dw(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    const nnk__index terms = nnk__sum_length(conv);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index threes, ones;
    nnk__planes g;
    if (!budget->may_repack || terms > 4096 || nnk__halo(&conv->window.h) > 65536 || nnk__halo(&conv->window.w) > 65536)
        return 0;
    nnk__block_planes(conv, blocks, 0, 0);
    blocks->as_one_row = 1, blocks->vectors = 1, blocks->depth = conv->inputs;
    g = nnk__planes_for(conv, blocks, 0);
    if (nnk__is_mostly_unread(g.floats, blocks->rows * blocks->columns, terms) || g.floats > 64 * NNK__STRIP_FLOATS)
        return 0;
    schedule->scratch =
        nnk__floats(nnk__plus(nnk__block_floats(conv, blocks) + g.floats, nnk__times(blocks->channels, g.y_plane))) +
        terms * (nnk__index)sizeof(nnk__index);
    ones = blocks->channels % 3 == 1 ? nnk__divide_up(terms, NNK__MOST_TAPS) : 0,
    threes = (blocks->channels + 1) / 3 * nnk__divide_up(terms, 4);
    return nnk__schedule_filter_grad(conv, budget, schedule, nnk__count_pixel_boxes(&conv->y, blocks),
                                     NNK__UNIT_CYCLES + 5 * NNK__BOX_CYCLES +
                                         (float)(ones + threes) * (7.0f * (float)nnk__vector_count(g.y_plane) + 90) +
                                         (float)g.floats *
                                             nnk__move_cycles(&conv->x, NNK__PLANAR, conv->inputs, blocks->columns) +
                                         (float)(g.y_plane * blocks->channels) *
                                             nnk__move_cycles(&conv->y, NNK__PLANAR, blocks->channels, blocks->columns),
                                     0);
}

NNK__DEFINE_FILTER_GRAD(planar_dw, "few_channel")

/* ---- A filter's gradient by Winograd ----------------------------------------------------------------------------
 *
 * A tile of dy is the filter, and the taps are the outputs. So x is transformed as in the forward pass, and dy as a
 * filter is. Their products are summed over all tiles before one last transform:
 *
 *     U[point][input][output] += V[point][tile][input] M[point][tile][output]        dw = transformed U
 */

NNK__INLINE nnk__index nnk__point_floats(const nnk__blocks *blocks) {
    return blocks->depth * nnk__block_pitch(blocks) | 16;
}

/* Fills M with `tiles` tiles of dy from the one numbered `start`. Those at the edges are completed with zeros. */
NNK__PRIVATE void nnk__transform_dy(const nnk__job *job, const nnk__winograd *g, const nnk__box *filter,
                                    nnk__index start, nnk__index tiles, float *m, float *spare) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__index width = nnk__whole_vectors(filter->images), spare_row = g->stretch / g->h.points & -NNK__LANES;
    nnk__pass pass = NNK_ZEROED;
    nnk__index tile, count;
    for (tile = 0; tile < tiles; tile += count) {
        nnk__box box;
        nnk__strip dy;
        count = nnk__stretch_at(conv, g, start + tile, nnk__min(tiles - tile, g->stretch_tiles), &box);
        box.c = filter->n, box.channels = filter->images, box.rows = g->h.outputs, box.columns = count * g->w.outputs;
        dy = nnk__fetch_vectors(spare + g->stretch, job->data[NNK__DY], &conv->y, &box);
        pass.from = nnk__side(dy.data, dy.row, dy.column, 0), pass.to = nnk__side(spare, spare_row, width, 0);
        pass.groups = 1, pass.lines = dy.column == width ? 1 : box.columns,
        pass.width = box.columns * width / pass.lines;
        pass.present.end = g->h.outputs;
        nnk__filter_pass(g->h.points, &pass);
        pass.from = nnk__side(spare, width, g->w.outputs * width, spare_row);
        pass.to = nnk__side(m + tile * g->m_tile, g->m_point, g->m_tile, g->w.points * g->m_point);
        pass.groups = g->h.points, pass.lines = count, pass.width = width, pass.present.end = g->w.outputs;
        nnk__filter_pass(g->w.points, &pass);
    }
}

NNK__PRIVATE nnk__lookahead *nnk__expect_next_tiles(nnk__lookahead *ahead, const nnk__job *job, const nnk__winograd *g,
                                                    const nnk__box *filter, nnk__index start, nnk__index tiles) {
    nnk__box box = *filter;
    if (!nnk__is_worth_prefetching(job->step, NNK__DY)) return NULL;
    box.c = filter->n, box.channels = filter->images;
    nnk__expect_nothing(ahead);
    nnk__expect_tiles(ahead, job, g, box, start, tiles, NNK__X);
    nnk__expect_tiles(ahead, job, g, box, start, tiles, NNK__DY);
    return ahead;
}

/* Whether each tap of `sums` has a weight whose magnitude exceeds the float with the bits `min_magnitude`. */
NNK__PRIVATE int nnk__has_accurate_taps(const nnk__strip *sums, nnk__index tap_count, int32_t min_magnitude) {
    for (nnk__index tap = 0; tap < tap_count; tap++) {
        const float *weights = sums->data + tap * sums->column;
        nnk__index i = 0;
        while (!nnk__has_larger_lane(nnk__magnitude(nnk__load(weights + i)), nnk__splat_i32(min_magnitude)))
            if ((i += NNK__LANES) == sums->column) return 0;
    }
    return 1;
}

/* Sums `tiles` again without a transform, which spreads an outlier to taps that never multiply it by a nonzero value.
 */
NNK__OUTLINED void nnk__recompute_dw_directly(const nnk__job *job, const nnk__winograd *g, const nnk__box *filter,
                                              nnk__range tiles, float *x_scratch, float *dy_scratch) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__strip sums = nnk__block_sums(job, filter);
    const nnk__index max_tile_count = nnk__min(g->stretch_tiles, conv->step.schedule.blocks.tiles);
    nnk__clear(sums.data, filter->rows * sums.row);
    for (nnk__index tile = tiles.first; tile < tiles.end;) {
        nnk__box box;
        tile += nnk__stretch_at(conv, g, tile, nnk__min(tiles.end - tile, max_tile_count), &box);
        box.c = filter->n;
        box.channels = filter->images;
        nnk__add_output_box(job, filter, &box, x_scratch, dy_scratch);
    }
}

NNK__PRIVATE void nnk__sum_winograd_dw(const nnk__job *job, const nnk__box *filter, nnk__index part) {
    const nnk__conv *conv = nnk__conv_of(job->step);
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__winograd g = nnk__winograd_for(conv, blocks);
    const nnk__strip sums = nnk__block_sums(job, filter);
    const nnk__index point = nnk__point_floats(blocks);
    const nnk__range tiles = nnk__part_of(g.tiles, blocks, part);
    float *u = sums.data + nnk__block_floats(conv, blocks), *v = u + g.points * point, *m = v + g.points * g.v_point,
          *spare = m + g.points * g.m_point;
    nnk__product p = NNK_ZEROED;
    nnk__pass pass = NNK_ZEROED;
    nnk__lookahead ahead;
    nnk__index start;
    p.batches = g.points, p.rows = filter->channels, p.columns = nnk__whole_vectors(filter->images), p.runs = 1,
    p.vectors = blocks->vectors;
    p.a.data = v, p.a.batch = g.v_point, p.a.row = 1, p.a.step = g.v_tile;
    p.b.data = m, p.b.batch = g.m_point, p.b.step = g.m_tile, p.b.panel = p.vectors * NNK__LANES;
    p.c.data = u, p.c.batch = point, p.c.row = sums.channel;
    if (p.columns < sums.channel) nnk__clear(u, g.points * point);
    for (start = tiles.first; start < tiles.end; start += p.depth, p.adds = 1) {
        p.depth = nnk__min(blocks->tiles, tiles.end - start);
        nnk__transform_tiles(job, &g, start, p.depth, nnk__first_input(conv, filter->n) + filter->c, filter->channels,
                             v, spare);
        nnk__transform_dy(job, &g, filter, start, p.depth, m, spare);
        p.ahead = nnk__expect_next_tiles(&ahead, job, &g, filter, start + p.depth, p.depth);
        nnk__multiply(&p);
    }

    pass.from = pass.to = nnk__side(u, g.w.points * point, point, 0);
    pass.groups = 1, pass.lines = g.w.points, pass.width = sums.column, pass.outputs = pass.kept = filter->rows;
    const int32_t max_product = nnk__output_pass(g.h.points, &pass);
    pass.from = nnk__side(u, point, g.w.points * point, 0), pass.to = nnk__side(sums.data, sums.column, sums.row, 0);
    pass.lines = filter->rows, pass.outputs = pass.kept = filter->columns;
    nnk__output_pass(g.w.points, &pass);
    if (!nnk__has_accurate_taps(&sums, filter->rows * filter->columns,
                                nnk__get_min_magnitude(max_product, filter->images * filter->channels)))
        nnk__recompute_dw_directly(job, &g, filter, tiles, v, spare);
}

NNK__PRIVATE int nnk__plan_winograd_dw(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__winograd g;
    nnk__index pieces;
    float tile;
    if (!budget->may_repack || !nnk__choose_points(conv, blocks, 6)) return 0;
    if (conv->window.h.stride > 1 || conv->window.w.stride > 1 || conv->window.h.taps > 5 || conv->window.w.taps > 5)
        return 0; /* no pieces */
    blocks->depth = nnk__even_block(conv->inputs, 128, NNK__LANES);
    blocks->vectors = nnk__best_vectors(0, blocks->depth, nnk__min(conv->outputs, 128), 64);
    blocks->channels = nnk__even_block(conv->outputs, 128, NNK__LANES);
    g = nnk__winograd_for(conv, blocks);
    blocks->tiles = nnk__even_block(g.tiles, 48, 8);
    g = nnk__winograd_for(conv, blocks);
    pieces = nnk__divide_up(g.tiles, blocks->tiles);

    schedule->scratch = nnk__floats(nnk__block_floats(conv, blocks) +
                                    g.points * (nnk__point_floats(blocks) + g.v_point + g.m_point) + 2 * g.stretch);
    schedule->only_if_forced = conv->inputs < 8;
    tile = 3.0f * (float)(g.points * (nnk__vector_count(blocks->depth) + nnk__vector_count(blocks->channels))) +
           8 * NNK__BOX_CYCLES / (float)g.stretch_tiles;
    if (blocks->depth < NNK__LANES || !nnk__lies_as_strip(&conv->x, 0, blocks->depth, NNK__INTERLEAVED))
        tile += (float)(g.h.points * g.w.outputs * blocks->depth) *
                nnk__move_cycles(&conv->x, NNK__INTERLEAVED, blocks->depth, conv->x.w.size);
    if (blocks->channels % NNK__LANES || !nnk__lies_as_strip(&conv->y, 0, blocks->channels, NNK__INTERLEAVED))
        tile += (float)(g.h.outputs * g.w.outputs * blocks->channels) *
                nnk__move_cycles(&conv->y, NNK__INTERLEAVED, blocks->channels, conv->y.w.size);
    nnk__schedule_filter_grad(
        conv, budget, schedule, pieces,
        (float)blocks->tiles * tile +
            (float)g.points * nnk__product_cycles(0, blocks->depth, blocks->channels, blocks->tiles, blocks->vectors),
        0.3f * (float)(g.points * nnk__point_floats(blocks)));
    return pieces / blocks->parts <= 512; /* the last transform magnifies the rounding of each addition to U */
}

NNK__DEFINE_FILTER_GRAD(winograd_dw, "winograd6")

/* ---- Sums over each channel of a batch, and the dx that follows from them ---------------------------------------
 *
 * A bias's gradient, batch norm's statistics, its gradients and PReLU's are each two sums for every channel: of some u,
 * and of u times x less a centre. Vectors sum a box at a time in float; boxes are added up in double.
 */

typedef enum nnk__channel_task {
    NNK__BIAS_GRAD,  /* u is dy; there is no x */
    NNK__STATISTICS, /* u is x less its centre; there is no dy */
    NNK__NORM_GRAD,  /* u is dy, and the centre is the mean */
    NNK__PRELU_GRAD  /* u is dy, and x counts where it is negative */
} nnk__channel_task;

/* Views of tensors that a task does not have repeat another. */
typedef struct nnk__channels {
    nnk__step step;
    nnk__view x, dy, dx;
    nnk__channel_task task;
    int accumulates; /* into dw and dbias */
    float epsilon, momentum;
} nnk__channels;

/* A statistics step's running values take these places. */
enum { NNK__RUNNING_MEAN = NNK__SECOND_Y, NNK__RUNNING_VARIANCE = NNK__THIRD_Y };

typedef struct nnk__moments {
    double first, second;
} nnk__moments;

NNK__INLINE const nnk__channels *nnk__channels_of(const nnk__step *step) {
    return (const nnk__channels *)(const void *)step;
}
NNK__INLINE double nnk__values_per_channel(const nnk__view *x) { return (double)(x->n.size * x->h.size * x->w.size); }
NNK__INLINE int nnk__writes_dx(const nnk__channels *s) {
    return s->task >= NNK__NORM_GRAD && s->step.operands[NNK__DX].bytes;
}

NNK__INLINE nnk__arrangement nnk__channel_arrangement(const nnk__channels *s) {
    const int has_lanes = s->dy.c.size >= NNK__LANES || s->dy.w.size < NNK__LANES;
    return s->dy.c.step == 1 && has_lanes ? NNK__INTERLEAVED : NNK__PLANAR;
}

/* The vectors of one box that hold the same channels: a vector of them at each pixel, or one along the rows. */
typedef struct nnk__walk {
    nnk__strip x, dy, dx;
    nnk__box box;
    int planar;
} nnk__walk;

/* dx = dy * by_dy + (x - centre) * by_x + constant. For PReLU, by_dy applies where x is not positive. */
typedef struct nnk__walker {
    nnk__vec centre, by_dy, by_x, constant;
    nnk__vec first[NNK__CHAINS], second[NNK__CHAINS];
} nnk__walker;

NNK__INLINE void nnk__visit(nnk__channel_task task, int writes, nnk__walker *k, int chain, const float *x,
                            const float *dy, float *dx, nnk__index lanes) {
    const nnk__vec zero = nnk__zero(), given = task == NNK__STATISTICS ? zero : nnk__load_up_to(dy, lanes);
    nnk__vec v = task == NNK__BIAS_GRAD ? zero : nnk__sub(nnk__load_up_to(x, lanes), k->centre);
    if (writes) {
        nnk__store_up_to(dx,
                         task == NNK__PRELU_GRAD ? nnk__if_less(zero, v, given, nnk__mul(given, k->by_dy))
                                                 : nnk__madd(given, k->by_dy, nnk__madd(v, k->by_x, k->constant)),
                         lanes);
        return;
    }
    if (lanes < NNK__LANES) v = nnk__keep_first(v, lanes, zero);
    if (task == NNK__PRELU_GRAD) v = nnk__at_most(v, zero);
    k->first[chain] = nnk__add(k->first[chain], task == NNK__STATISTICS ? v : given);
    if (task != NNK__BIAS_GRAD) k->second[chain] = nnk__madd(task == NNK__STATISTICS ? v : given, v, k->second[chain]);
}

NNK__INLINE void nnk__walk_with(nnk__channel_task task, int writes, nnk__walker *given, const nnk__walk *w,
                                nnk__index c) {
    const nnk__index count = w->planar ? w->box.columns / NNK__LANES : w->box.columns,
                     lanes = w->planar ? NNK__LANES : w->box.channels - c;
    const nnk__index x_step = w->planar ? NNK__LANES : w->x.column, dy_step = w->planar ? NNK__LANES : w->dy.column,
                     dx_step = w->planar ? NNK__LANES : w->dx.column;
    nnk__walker k = *given;
    nnk__index line, i;
    int j;
    NNK__EACH(j, NNK__CHAINS) k.first[j] = k.second[j] = nnk__zero();
    for (line = 0; line < w->box.images * w->box.rows; line++) {
        const nnk__index image = w->box.rows > 1 ? line / w->box.rows : line, row = line - image * w->box.rows;
        const float *x = w->x.data + image * w->x.image + row * w->x.row + c * w->x.channel;
        const float *dy = w->dy.data + image * w->dy.image + row * w->dy.row + c * w->dy.channel;
        float *dx = w->dx.data + image * w->dx.image + row * w->dx.row + c * w->dx.channel;
        for (i = 0; lanes >= NNK__LANES && i + NNK__CHAINS <= count; i += NNK__CHAINS)
            NNK__EACH(j, NNK__CHAINS)
                nnk__visit(task, writes, &k, j, x + (i + j) * x_step, dy + (i + j) * dy_step, dx + (i + j) * dx_step,
                           NNK__LANES);
        for (; i < count + (w->planar && w->box.columns % NNK__LANES); i++)
            nnk__visit(task, writes, &k, 0, x + i * x_step, dy + i * dy_step, dx + i * dx_step,
                       i < count ? lanes : w->box.columns % NNK__LANES);
    }
    NNK__EACH(j, NNK__CHAINS - 1)
        k.first[0] = nnk__add(k.first[0], k.first[j + 1]), k.second[0] = nnk__add(k.second[0], k.second[j + 1]);
    given->first[0] = w->planar ? nnk__fold(nnk__add, k.first[0]) : k.first[0];
    given->second[0] = w->planar ? nnk__fold(nnk__add, k.second[0]) : k.second[0];
}

NNK__OUTLINED void nnk__walk_sums(nnk__channel_task task, nnk__walker *k, const nnk__walk *w, nnk__index c) {
    if (task == NNK__BIAS_GRAD) nnk__walk_with(NNK__BIAS_GRAD, 0, k, w, c);
    if (task == NNK__STATISTICS) nnk__walk_with(NNK__STATISTICS, 0, k, w, c);
    if (task == NNK__NORM_GRAD) nnk__walk_with(NNK__NORM_GRAD, 0, k, w, c);
    if (task == NNK__PRELU_GRAD) nnk__walk_with(NNK__PRELU_GRAD, 0, k, w, c);
}

NNK__OUTLINED void nnk__walk_dx(nnk__channel_task task, nnk__walker *k, const nnk__walk *w, nnk__index c) {
    if (task == NNK__NORM_GRAD) nnk__walk_with(NNK__NORM_GRAD, 1, k, w, c);
    if (task == NNK__PRELU_GRAD) nnk__walk_with(NNK__PRELU_GRAD, 1, k, w, c);
}

/* Scratch holds a block's moments, then three floats for each of its channels, then strips of x and dy. */
NNK__INLINE float *nnk__channel_factors(const nnk__job *job) {
    return (float *)(void *)((nnk__moments *)job->scratch + job->step->schedule.blocks.channels);
}

NNK__PRIVATE nnk__walk nnk__start_channel_walk(const nnk__job *job, const nnk__box *block, nnk__index number) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const nnk__blocks *blocks = &s->step.schedule.blocks;
    const nnk__arrangement arrangement = nnk__channel_arrangement(s);
    float *spare = nnk__channel_factors(job) + 3 * blocks->channels;
    nnk__walk w;
    int i;
    w.box = nnk__pixel_box(&s->dy, blocks, number, block->c, block->channels);
    w.planar = arrangement == NNK__PLANAR;
    for (i = 0; i < 2; i++, spare += nnk__pixels(&w.box) * block->channels) {
        nnk__strip *strip = i ? &w.dy : &w.x;
        void *data = i ? job->data[NNK__DY] : job->data[NNK__X];
        if (s->task == (i ? NNK__STATISTICS : NNK__BIAS_GRAD)) continue;
        if (nnk__lies_as_strip(i ? &s->dy : &s->x, 0, blocks->channels, arrangement)) {
            *strip = nnk__strip_within(data, i ? &s->dy : &s->x, &w.box);
        } else {
            *strip = nnk__arranged(spare, &w.box, arrangement);
            nnk__load_box(strip, data, i ? &s->dy : &s->x, &w.box);
        }
    }
    if (s->task == NNK__STATISTICS) w.dy = w.x;
    if (s->task == NNK__BIAS_GRAD) w.x = w.dy;
    w.dx = w.x;
    return w;
}

NNK__INLINE nnk__vec nnk__channel_lanes(const float *values, const nnk__walk *w, nnk__index c) {
    return w->planar ? nnk__splat(values[c]) : nnk__load_up_to(values + c, w->box.channels - c);
}

/* Statistics are moments about a channel's first value. Each box is summed about its own mean, so that nothing cancels
 * in float, and is moved there in double. */
NNK__INLINE double nnk__first_value(const nnk__job *job, nnk__index c) {
    return ((const float *)job->data[NNK__X])[nnk__offset(&nnk__channels_of(job->step)->x, 0, 0, 0, c)];
}

NNK__PRIVATE void nnk__add_box_moments(nnk__moments *moments, const nnk__job *job, const nnk__walk *w, nnk__index c) {
    const nnk__channel_task task = nnk__channels_of(job->step)->task;
    const nnk__index pixels = nnk__pixels(&w->box);
    float centre[NNK__LANES], first[NNK__LANES], second[NNK__LANES];
    nnk__walker k;
    nnk__index i;
    k.centre =
        task == NNK__NORM_GRAD ? nnk__channel_lanes((const float *)job->data[NNK__MEAN] + w->box.c, w, c) : nnk__zero();
    k.by_dy = k.by_x = k.constant = k.centre;
    if (task == NNK__STATISTICS) {
        nnk__walk_sums(NNK__BIAS_GRAD, &k, w, c);
        k.centre = nnk__mul(k.first[0], nnk__splat(1 / (float)pixels));
    }
    nnk__walk_sums(task, &k, w, c);
    nnk__store(centre, k.centre), nnk__store(first, k.first[0]), nnk__store(second, k.second[0]);
    for (i = 0; i < (w->planar ? 1 : nnk__min(w->box.channels - c, NNK__LANES)); i++) {
        const double shift = task == NNK__STATISTICS ? centre[i] - nnk__first_value(job, w->box.c + c + i) : 0;
        moments[c + i].first += task == NNK__STATISTICS ? first[i] + (double)pixels * shift : first[i];
        moments[c + i].second +=
            task == NNK__STATISTICS ? second[i] + shift * (2.0 * first[i] + (double)pixels * shift) : second[i];
    }
}

NNK__PRIVATE void nnk__sum_channel_part(nnk__moments *moments, const nnk__job *job, const nnk__box *block,
                                        nnk__index part) {
    const nnk__channels *s = nnk__channels_of(job->step);
    nnk__range boxes =
        nnk__part_of(nnk__count_pixel_boxes(&s->dy, &s->step.schedule.blocks), &s->step.schedule.blocks, part);
    nnk__index c;
    nnk__memset(moments, 0, (size_t)block->channels * sizeof *moments);
    if (s->task == NNK__PRELU_GRAD && !job->data[NNK__DW]) return;
    for (; boxes.first < boxes.end; boxes.first++) {
        const nnk__walk w = nnk__start_channel_walk(job, block, boxes.first);
        for (c = 0; c < block->channels; c += w.planar ? 1 : NNK__LANES) nnk__add_box_moments(moments, job, &w, c);
    }
}

/* Only the channels of the box are set. */
NNK__INLINE nnk__box nnk__channel_block(const nnk__step *step, nnk__index *unit) {
    nnk__box block = NNK_ZEROED;
    block.c = nnk__take_block(unit, nnk__channels_of(step)->dy.c.size, step->schedule.blocks.channels, &block.channels);
    return block;
}

NNK__PRIVATE void nnk__pack_channel_sums(const nnk__job *job, nnk__index first, nnk__index end) {
    for (; first < end; first++) {
        nnk__index part = first;
        const nnk__box block = nnk__channel_block(job->step, &part);
        nnk__sum_channel_part((nnk__moments *)job->packed + part * nnk__channels_of(job->step)->dy.c.size + block.c,
                              job, &block, part);
    }
}

NNK__INLINE void nnk__set_gradient(const nnk__job *job, int operand, nnk__index c, double value) {
    float *values = (float *)job->data[operand];
    if (values) values[c] = (float)value + (nnk__channels_of(job->step)->accumulates ? values[c] : 0);
}

NNK__INLINE void nnk__set_statistic(const nnk__job *job, int operand, int running_operand, nnk__index c, double value,
                                    double unbiased) {
    float *running = (float *)job->data[running_operand];
    ((float *)job->data[operand])[c] = (float)value;
    if (running) running[c] = (float)(running[c] + nnk__channels_of(job->step)->momentum * (unbiased - running[c]));
}

/* For a channel with an infinity, which centring would turn into NaN. */
NNK__PRIVATE double nnk__uncentred_mean(const nnk__job *job, nnk__index c) {
    const nnk__view *x = &nnk__channels_of(job->step)->x;
    nnk__index n, h, w;
    double sum = 0;
    for (n = 0; n < x->n.size; n++)
        for (h = 0; h < x->h.size; h++)
            for (w = 0; w < x->w.size; w++) sum += ((const float *)job->data[NNK__X])[nnk__offset(x, n, h, w, c)];
    return sum / nnk__values_per_channel(x);
}

/* Turns a channel's moments into the factors of its dx and, if `writes`, into its results. */
NNK__PRIVATE void nnk__conclude_channel(const nnk__job *job, nnk__index c, nnk__moments m, int writes, float *factors,
                                        nnk__index apart) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const double count = nnk__values_per_channel(&s->dy);
    const float *scale = (const float *)job->data[NNK__W];
    if (s->task == NNK__STATISTICS) {
        const double shift = m.first / count,
                     mean =
                         nnk__is_finite((float)shift) ? nnk__first_value(job, c) + shift : nnk__uncentred_mean(job, c),
                     spread = m.second - m.first * shift, squares = spread < 0 ? 0 : spread;
        nnk__set_statistic(job, NNK__MEAN, NNK__RUNNING_MEAN, c, mean, mean);
        nnk__set_statistic(job, NNK__VARIANCE, NNK__RUNNING_VARIANCE, c, squares / count,
                           squares / (count > 1 ? count - 1 : 1));
        return;
    }
    if (s->task == NNK__NORM_GRAD) {
        const double inverse = 1 / (double)nnk__square_root(((const float *)job->data[NNK__VARIANCE])[c] + s->epsilon),
                     factor = (scale ? scale[c] : 1) * inverse;
        m.second *= inverse;
        factors[0] = (float)factor, factors[apart] = (float)(-factor * inverse * m.second / count),
        factors[2 * apart] = (float)(-factor * m.first / count);
    }
    if (s->task == NNK__PRELU_GRAD)
        factors[0] = factors[apart] = factors[2 * apart] = ((const float *)job->data[NNK__SLOPES])[c];
    if (writes && s->task != NNK__BIAS_GRAD) nnk__set_gradient(job, NNK__DW, c, m.second);
    if (writes) nnk__set_gradient(job, NNK__DBIAS, c, m.first);
}

NNK__PRIVATE void nnk__write_channel_dx(const nnk__job *job, const nnk__box *block, nnk__index part) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const nnk__blocks *blocks = &s->step.schedule.blocks;
    const nnk__arrangement arrangement = nnk__channel_arrangement(s);
    const int in_place = nnk__lies_as_strip(&s->dx, 0, blocks->channels, arrangement);
    float *factors = nnk__channel_factors(job);
    nnk__range boxes = nnk__part_of(nnk__count_pixel_boxes(&s->dy, blocks), blocks, part);
    nnk__walker k;
    nnk__index c;
    for (; boxes.first < boxes.end; boxes.first++) {
        nnk__walk w = nnk__start_channel_walk(job, block, boxes.first);
        w.dx = in_place ? nnk__strip_within(job->data[NNK__DX], &s->dx, &w.box)
                        : nnk__arranged(factors + 3 * blocks->channels, &w.box, arrangement);
        for (c = 0; c < block->channels; c += w.planar ? 1 : NNK__LANES) {
            k.centre = s->task == NNK__NORM_GRAD
                           ? nnk__channel_lanes((const float *)job->data[NNK__MEAN] + block->c, &w, c)
                           : nnk__zero();
            k.by_dy = nnk__channel_lanes(factors, &w, c);
            k.by_x = nnk__channel_lanes(factors + blocks->channels, &w, c);
            k.constant = nnk__channel_lanes(factors + 2 * blocks->channels, &w, c);
            nnk__walk_dx(s->task, &k, &w, c);
        }
        if (!in_place) nnk__store_box(&w.dx, job->data[NNK__DX], &s->dx, &w.box);
    }
}

NNK__PRIVATE void nnk__run_channel_sums(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const nnk__blocks *blocks = &s->step.schedule.blocks;
    nnk__moments *moments = (nnk__moments *)job->scratch;
    nnk__index c, i;
    for (; first < end; first++) {
        nnk__index part = first;
        const nnk__box block = nnk__channel_block(job->step, &part);
        if (blocks->parts == 1) nnk__sum_channel_part(moments, job, &block, 0);
        for (c = 0; c < block.channels; c++) {
            for (i = 0; blocks->parts > 1 && i < blocks->parts; i++) {
                const nnk__moments *of_part = (const nnk__moments *)job->packed + i * s->dy.c.size + block.c + c;
                moments[c].first = of_part->first + (i ? moments[c].first : 0),
                moments[c].second = of_part->second + (i ? moments[c].second : 0);
            }
            nnk__conclude_channel(job, block.c + c, moments[c], !part, nnk__channel_factors(job) + c, blocks->channels);
        }
        if (nnk__writes_dx(s)) nnk__write_channel_dx(job, &block, part);
    }
}

NNK__PRIVATE int nnk__plan_channel_sums(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__channels *s = nnk__channels_of(step);
    const nnk__arrangement arrangement = nnk__channel_arrangement(s);
    const int blocked = nnk__is_blocked(&s->x.c) || nnk__is_blocked(&s->dy.c) || nnk__is_blocked(&s->dx.c);
    const float cycles = (float)nnk__values_per_channel(&s->dy) * (float)s->dy.c.size *
                         (s->task == NNK__BIAS_GRAD ? 1.5f : 3.0f) / NNK__LANES;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index per_channel, values;
    int fits;
    blocks->channels = nnk__min(s->dy.c.size, blocked || arrangement == NNK__PLANAR ? NNK__BLOCK : 64);
    fits = nnk__lies_as_strip(&s->x, 0, blocks->channels, arrangement) &&
           nnk__lies_as_strip(&s->dy, 0, blocks->channels, arrangement) &&
           nnk__lies_as_strip(&s->dx, 0, blocks->channels, arrangement);
    per_channel = (nnk__index)(sizeof(nnk__moments) + 3 * sizeof(float));
    values = fits ? 8192 : nnk__min((budget->scratch - blocks->channels * per_channel) / 8, 4096);
    nnk__block_pixels(blocks, &s->dy,
                      nnk__min(values / blocks->channels, arrangement == NNK__PLANAR ? 256 * NNK__LANES : 512),
                      NNK__LANES);
    schedule->scratch = blocks->channels * (per_channel + (fits ? 0 : nnk__floats(2 * nnk__block_pixel_count(blocks))));
    nnk__schedule_parts(schedule, budget, nnk__divide_up(s->dy.c.size, blocks->channels),
                        blocks->channels * (nnk__index)sizeof(nnk__moments), nnk__count_pixel_boxes(&s->dy, blocks) / 4,
                        cycles);
    if (nnk__writes_dx(s)) schedule->units *= blocks->parts, schedule->cycles += cycles;
    return 1;
}

static const nnk__kernel nnk__channel_sums = {"sums", nnk__plan_channel_sums, nnk__pack_channel_sums,
                                              nnk__run_channel_sums};

/* ---- What the training operators share -------------------------------------------------------------------------- */

NNK__PRIVATE int nnk__check_f32(nnk_context *ctx, const char *name, nnk_type type) {
    return (NNK__WITH_F32 && type == NNK_F32) ||
           NNK__FAIL(ctx, NNK_ERROR_TYPE, "%s is %s, but training takes f32%s", name, nnk__type_name(type),
                     NNK__WITH_F32 ? "" : ", which this build leaves out");
}

/* The same for every operand so far, but those in `others`. */
NNK__PRIVATE int nnk__check_all_f32(const nnk__call *call, unsigned others) {
    int i;
    for (i = 0; i < NNK__MAX_OPERANDS; i++)
        if (call->step->present & ~others & NNK__BIT(i) &&
            !nnk__check_f32(call->ctx, call->step->operands[i].name, call->step->operands[i].type))
            return 0;
    return 1;
}

NNK__PRIVATE int nnk__check_sizes(nnk_context *ctx, const char *name, const nnk_shape *has, const nnk_shape *wanted) {
    return nnk__same_sizes(has, wanted) ||
           NNK__FAIL(ctx, NNK_ERROR_SHAPE, "%s is n=%d h=%d w=%d c=%d, and must be n=%d h=%d w=%d c=%d", name,
                     (int)has->n, (int)has->h, (int)has->w, (int)has->c, (int)wanted->n, (int)wanted->h, (int)wanted->w,
                     (int)wanted->c);
}

NNK__PRIVATE int nnk__take_dy(nnk__call *call, const nnk_tensor *dy, const nnk_shape *y, nnk__view *view) {
    return nnk__take_input(call, NNK__DY, "dy", dy, NNK__DATA, view) &&
           nnk__check_sizes(call->ctx, "dy", &dy->shape, y);
}

NNK__INLINE nnk__kind nnk__any_kind(const nnk_tensor *tensor) {
    return tensor && tensor->shape.layout == NNK_LOCAL ? NNK__LOCAL_FILTER : nnk__kind_of(tensor);
}

/* A buffer that is read as well as written must keep the shape that it has, so it is taken as an NNK_OUTPUT. */
NNK__PRIVATE int nnk__keep_shape(nnk__call *call, int index, const char *name, nnk_tensor *copy) {
    if (copy->access != NNK_BUFFER) return 1;
    if (!nnk__take_tensor(call, index, name, copy, nnk__any_kind(copy))) return 0;
    copy->access = NNK_OUTPUT;
    return 1;
}

/* A result that may not be asked for: shaped like what it is the gradient of or, without a view, a value for each of
 * that shape's channels. */
NNK__PRIVATE int nnk__take_gradient(nnk__call *call, int index, const char *name, nnk_tensor *gradient,
                                    const nnk_shape *like, int accumulates, nnk__view *view) {
    nnk__outcome *outcome = &call->outputs[call->output_count];
    nnk_tensor copy;
    int taken;
    if (!gradient) return 1;
    copy = *gradient;
    if (accumulates && !nnk__keep_shape(call, index, name, &copy)) return 0;
    taken = view ? nnk__take_named_output(call, index, name, &copy, *like, NULL, view)
                 : nnk__take_output_vector(call, index, name, &copy, NNK_F32, like->c);
    outcome->buffer = copy.access == NNK_BUFFER ? gradient : NULL;
    if (view) view->accumulates = accumulates != 0;
    return taken;
}

/* An f32 tensor that is updated where it lies. */
NNK__PRIVATE int nnk__take_updated(nnk__call *call, int index, const char *name, nnk_tensor *tensor) {
    if (!nnk__take_tensor(call, index, name, tensor, nnk__any_kind(tensor)) || !tensor) return 0;
    if (tensor->access != NNK_OUTPUT && tensor->access != NNK_BUFFER)
        return NNK__FAIL(call->ctx, NNK_ERROR_READ_ONLY, "%s is read-only; make it with nnk_output()", name);
    call->step->written |= NNK__BIT(index);
    return nnk__check_f32(call->ctx, name, tensor->shape.type);
}

NNK__PRIVATE int nnk__check_count(const nnk__call *call, int index, nnk__index wanted) {
    const nnk__operand *operand = &call->step->operands[index];
    return !operand->bytes || nnk__element_count(operand) == wanted ||
           NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "%s has %z values, and must have %z", operand->name,
                     (size_t)nnk__element_count(operand), (size_t)wanted);
}

/* `results` are those that the operator has, of NNK__DX, NNK__DW and NNK__DBIAS. */
NNK__PRIVATE int nnk__check_gradients(nnk_context *ctx, const nnk_gradients *gradients, unsigned results) {
    if (!gradients) return NNK__FAIL(ctx, NNK_ERROR_NULL, "gradients is null");
    if (gradients->dw && !(results & NNK__BIT(NNK__DW)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dw is asked for, but there are no weights");
    if (gradients->dbias && !(results & NNK__BIT(NNK__DBIAS)))
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "dbias is asked for, but there is no bias");
    if (!gradients->dx && !gradients->dw && !gradients->dbias)
        return NNK__FAIL(ctx, NNK_ERROR_NULL, "dx, dw and dbias are all null");
    if (gradients->accumulate_dx && !gradients->dx)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_dx is set, but dx is null");
    return !gradients->accumulate_weights || gradients->dw || gradients->dbias ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "accumulate_weights is set, but dw and dbias are null");
}

/* `result` describes the forward call's y, and not dx. Checks that an f32 forward call could have had it. */
NNK__PRIVATE int nnk__check_forward_result(nnk_context *ctx, const nnk_result *result) {
    return ((!result->type || result->type == NNK_F32) && !nnk__has_coding(result->scale, result->zero_point)) ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "result has a scale, a zero point or another type, but training takes f32");
}

#define NNK__ALL_GRADIENTS (NNK__BIT(NNK__DX) | NNK__BIT(NNK__DW) | NNK__BIT(NNK__DBIAS))

/* Steps through the pixels of one channel, from a w of -1. Returns 0 after the last. */
NNK__INLINE int nnk__next_pixel(const nnk__view *view, nnk__place *at) {
    if (++at->w == view->w.size) at->w = 0, at->h++;
    if (at->h == view->h.size) at->h = 0, at->n++;
    return at->n < view->n.size;
}

NNK__PRIVATE void nnk__write_gradient(void *data, const nnk__view *view, nnk__place at, double value) {
    nnk__write_real(data, view, at, view->accumulates ? value + nnk__read_real(data, view, at) : value);
}

/* ---- The step that sums over channels. In its reference loop, each channel is a unit ---------------------------- */

NNK__PRIVATE int nnk__plan_channels_reference(const nnk__step *step, const nnk__budget *budget,
                                              nnk__schedule *schedule) {
    (void)budget;
    schedule->units = nnk__channels_of(step)->dy.c.size;
    schedule->cycles = NNK__LAST_RESORT;
    return 1;
}

NNK__PRIVATE void nnk__exact_statistics(const nnk__job *job, nnk__index c) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const nnk__place start = {0, 0, -1, c};
    const double count = nnk__values_per_channel(&s->x);
    const double mean = nnk__uncentred_mean(job, c);
    double squares = 0;
    nnk__place at;
    for (at = start; nnk__next_pixel(&s->x, &at);) {
        const double deviation = nnk__read_real(job->data[NNK__X], &s->x, at) - mean;
        squares += deviation * deviation;
    }
    nnk__set_statistic(job, NNK__MEAN, NNK__RUNNING_MEAN, c, mean, mean);
    nnk__set_statistic(job, NNK__VARIANCE, NNK__RUNNING_VARIANCE, c, squares / count,
                       count > 1 ? squares / (count - 1) : squares);
}

NNK__PRIVATE void nnk__exact_channel_gradients(const nnk__job *job, nnk__index c) {
    const nnk__channels *s = nnk__channels_of(job->step);
    const nnk__place start = {0, 0, -1, c};
    const int is_norm = s->task == NNK__NORM_GRAD;
    const double count = nnk__values_per_channel(&s->dy), mean = nnk__read_channel(job, NNK__MEAN, c, 0);
    const double deviation = is_norm ? nnk__exact_sqrt(nnk__read_channel(job, NNK__VARIANCE, c, 1) + s->epsilon) : 1;
    double dbias = 0, dw = 0;
    nnk__place at;
    for (at = start; nnk__next_pixel(&s->dy, &at);) {
        const double dy = nnk__read_real(job->data[NNK__DY], &s->dy, at),
                     x = s->task == NNK__BIAS_GRAD ? 0 : nnk__read_real(job->data[NNK__X], &s->x, at);
        dbias += dy;
        dw += dy * (is_norm ? (x - mean) / deviation : x > 0 ? 0 : x);
    }
    for (at = start; nnk__writes_dx(s) && nnk__next_pixel(&s->dy, &at);) {
        const double dy = nnk__read_real(job->data[NNK__DY], &s->dy, at),
                     x = nnk__read_real(job->data[NNK__X], &s->x, at);
        nnk__write_gradient(job->data[NNK__DX], &s->dx, at,
                            is_norm ? nnk__read_channel(job, NNK__W, c, 1) / deviation *
                                          (dy - dbias / count - (x - mean) / deviation * dw / count)
                            : x > 0 ? dy
                                    : dy * nnk__read_channel(job, NNK__SLOPES, c, 0));
    }
    if (s->task != NNK__BIAS_GRAD) nnk__set_gradient(job, NNK__DW, c, dw);
    nnk__set_gradient(job, NNK__DBIAS, c, dbias);
}

NNK__PRIVATE void nnk__run_channels_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    for (; first < end; first++)
        (nnk__channels_of(job->step)->task == NNK__STATISTICS ? nnk__exact_statistics
                                                              : nnk__exact_channel_gradients)(job, first);
}

/* Completes a step that has its task and the views that the task has. */
NNK__PRIVATE const nnk__kernel *const *nnk__finish_channel_step(nnk__channels *s) {
    static const nnk__kernel reference = {"reference", nnk__plan_channels_reference, NULL, nnk__run_channels_reference};
    static const nnk__kernel *const kernels[] = {&nnk__channel_sums, &reference, NULL};
    s->step.size = sizeof *s;
    if (s->task == NNK__STATISTICS) s->dy = s->x;
    if (s->task == NNK__BIAS_GRAD) s->x = s->dy;
    if (!nnk__writes_dx(s)) s->dx = s->dy;
    nnk__lengthen_rows(&s->x, &s->dy, &s->dx, 1);
    return nnk__kernels_for(NNK_F32, kernels, NULL);
}

/* Takes dy and the results of a step that has both sums and a dx, which may replace dy. */
NNK__PRIVATE int nnk__take_channel_gradients(nnk__call *call, nnk__channels *s, const nnk_tensor *x,
                                             const nnk_tensor *dy, const nnk_gradients *gradients) {
    if (!nnk__take_dy(call, dy, &x->shape, &s->dy) ||
        !nnk__take_gradient(call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &s->dx))
        return 0;
    if (gradients->dx) nnk__allow_in_place(call, NNK__DY, &dy->shape);
    s->accumulates = gradients->accumulate_weights;
    return nnk__take_gradient(call, NNK__DW, "dw", gradients->dw, &x->shape, s->accumulates, NULL) &&
           nnk__take_gradient(call, NNK__DBIAS, "dbias", gradients->dbias, &x->shape, s->accumulates, NULL) &&
           nnk__check_all_f32(call, 0);
}

/* ---- The gradient of a bias for each pixel: dy summed over images. `bias` is its view --------------------------- */

NNK__PRIVATE void nnk__run_pixel_bias_grad(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *local = nnk__local_of(job->step);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&local->bias, 1, &job->step->schedule.blocks, first);
        const nnk__strip sums = nnk__interleaved((float *)job->scratch, &box, box.channels),
                         dy = nnk__interleaved(sums.data + sums.image, &box, box.channels);
        nnk__box image = box;
        nnk__clear(sums.data, sums.image);
        for (image.n = 0; image.n < local->conv.y.n.size; image.n++) {
            nnk__load_box(&dy, job->data[NNK__DY], &local->conv.y, &image);
            nnk__add_floats(sums.data, dy.data, sums.image);
        }
        nnk__store_box(&sums, job->data[NNK__DBIAS], &local->bias, &box);
    }
}

NNK__PRIVATE int nnk__plan_pixel_bias_grad(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__local *local = nnk__local_of(step);
    const nnk__index values = nnk__min(budget->scratch / 8, 2048);
    schedule->blocks.channels = nnk__even_block(local->bias.c.size, nnk__min(values, 64), 1);
    nnk__block_pixels(&schedule->blocks, &local->bias, values / schedule->blocks.channels, NNK__LANES);
    schedule->scratch = nnk__floats(2 * values);
    schedule->units = nnk__count_units(&local->bias, 1, &schedule->blocks);
    schedule->cycles = 0.2f * (float)step->operands[NNK__DY].bytes;
    return local->conv.y.n.size <= 16 * NNK__MAX_SUM_BLOCKS;
}

static const nnk__kernel nnk__pixel_bias_grad = {"sums", nnk__plan_pixel_bias_grad, NULL, nnk__run_pixel_bias_grad};

/* ---- A locally connected layer's dw -----------------------------------------------------------------------------
 *
 * For each pixel, its windows times its dy, summed over images, go straight into the filter. In the step, y is dy.
 */

#define NNK__LOCAL_DW_CHANNELS 128

NNK__PRIVATE int nnk__is_all_finite(const nnk__strip *dy, const nnk__box *pixel) {
    nnk__vec total = nnk__zero();
    nnk__index image, c;
    for (image = 0; image < pixel->images; image++)
        for (c = 0; c < pixel->channels; c += NNK__LANES)
            total = nnk__add(total, nnk__load(dy->data + image * dy->image + c));
    return nnk__is_finite(nnk__sum_of_lanes(total));
}

/* Takes the product tap by tap, with zeros for dy in the padding, where a NaN or infinity must not arrive. */
NNK__PRIVATE void nnk__multiply_inside(const nnk__local *local, const nnk__product *whole, const nnk__box *window) {
    static const float zeros[NNK__LOCAL_DW_CHANNELS] = {0};
    const nnk__index taps = nnk__taps(&local->conv);
    nnk__index tap;
    for (tap = 0; tap < taps; tap++) {
        const nnk__index place = local->flips ? taps - 1 - tap : tap;
        nnk__product p = *whole;
        nnk__box pixel = *window;
        pixel.h += tap / window->columns * window->row_spacing,
            pixel.w += tap % window->columns * window->column_spacing;
        pixel.rows = pixel.columns = 1;
        p.rows = window->channels, p.a.row = taps, p.a.data += place, p.c.data += place * p.c.row, p.c.row *= taps;
        if (!nnk__is_inside(&local->conv.x, &pixel)) p.b.data = zeros, p.b.step = 0;
        nnk__multiply(&p);
    }
}

NNK__PRIVATE void nnk__run_local_dw(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *local = nnk__local_of(job->step);
    const nnk__conv *conv = &local->conv;
    const nnk__blocks *blocks = &conv->step.schedule.blocks;
    const nnk__index taps = nnk__taps(conv), sign = local->flips ? -1 : 1;
    float *dy_spare = (float *)job->scratch, *patches = dy_spare + blocks->parts * nnk__block_pitch(blocks);
    const nnk__strip windows = {patches + (local->flips ? taps - 1 : 0), blocks->depth * taps,
                                sign * conv->window.w.taps, sign, taps};
    nnk__product p = NNK_ZEROED;
    nnk__index c;
    p.batches = p.runs = 1, p.vectors = blocks->vectors;
    p.a.data = patches, p.a.row = 1, p.a.step = windows.image, p.b.panel = p.vectors * NNK__LANES,
    p.c.row = conv->outputs;
    for (; first < end; first++) {
        nnk__box box = nnk__conv_unit(conv, first);
        float *dw = (float *)job->data[NNK__DW] + nnk__local_weights_at(conv, box.c, box.h, box.w);
        for (box.n = 0; box.n < conv->y.n.size; box.n += box.images) {
            nnk__box window;
            nnk__strip dy;
            p.depth = box.images = nnk__min(blocks->parts, conv->y.n.size - box.n);
            dy = nnk__fetch_vectors(dy_spare, job->data[NNK__DY], &conv->y, &box);
            window = nnk__first_window(conv, &box);
            p.b.data = dy.data, p.b.step = dy.image, p.columns = box.channels, p.adds = box.n || conv->w.accumulates;
            for (c = 0; c < conv->inputs; c += window.channels, window.c += window.channels) {
                window.channels = nnk__min(blocks->depth, conv->inputs - c);
                nnk__load_box(&windows, job->data[NNK__X], &conv->x, &window);
                p.rows = window.channels * taps, p.c.data = dw + c * taps * conv->outputs;
                if (nnk__is_inside(&conv->x, &window) || nnk__is_all_finite(&dy, &box))
                    nnk__multiply(&p);
                else
                    nnk__multiply_inside(local, &p, &window);
            }
        }
    }
}

/* `blocks.parts` is the images that are taken at a time. */
NNK__PRIVATE int nnk__plan_local_dw(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    blocks->images = conv->y.n.size, blocks->rows = blocks->columns = 1;
    blocks->parts = nnk__even_block(conv->y.n.size, budget->may_repack ? 128 : 16, 1);
    blocks->channels = nnk__even_block(conv->outputs, NNK__LOCAL_DW_CHANNELS, NNK__LANES);
    blocks->depth = nnk__even_block(conv->inputs, nnk__max(192 / nnk__taps(conv), 1), 1);
    blocks->vectors =
        nnk__best_vectors(0, nnk__min(blocks->depth * nnk__taps(conv), 1024), blocks->channels, blocks->parts);
    schedule->scratch =
        nnk__floats(nnk__times(blocks->parts, nnk__block_pitch(blocks) + blocks->depth * nnk__taps(conv)));
    schedule->units = nnk__count_units(&conv->y, conv->groups, blocks);
    schedule->cycles = (float)step->operands[NNK__DW].bytes * (0.2f + 0.125f * (float)conv->y.n.size / NNK__LANES);
    return 1;
}

static const nnk__kernel nnk__local_dw = {"outer", nnk__plan_local_dw, NULL, nnk__run_local_dw};

/* ---- A locally connected layer's dx -----------------------------------------------------------------------------
 *
 * Each input gathers from the outputs that read it, by dot products over their channels. In the step, y is dy.
 */

/* Adds what one output pixel passes back through one tap, for each image and channel of the box. */
NNK__INLINE void nnk__pass_back(float *dx, nnk__index dx_image, const float *dy, nnk__index dy_image, const float *w,
                                const nnk__conv *conv, const nnk__box *box) {
    const nnk__index w_row = nnk__taps(conv) * conv->outputs;
    nnk__index image, c;
    for (c = 0; c < box->channels; c += NNK__DOT_ROWS) {
        const nnk__index count = nnk__min(box->channels - c, NNK__DOT_ROWS);
        for (image = 0; image < box->images; image++) {
            float *to = dx + image * dx_image + c;
            nnk__store_up_to(
                to,
                nnk__add(nnk__load_up_to(to, count),
                         nnk__dot_rows(NNK_F32, dy + image * dy_image, w + c * w_row, w_row, count, conv->outputs)),
                count);
        }
    }
}

NNK__PRIVATE void nnk__run_local_dx(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *local = nnk__local_of(job->step);
    const nnk__conv *conv = &local->conv;
    const nnk__sweep *down = &conv->window.h, *across = &conv->window.w;
    nnk__index h, w, row, column;
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&conv->x, conv->groups, &conv->step.schedule.blocks, first);
        const nnk__strip dx = nnk__interleaved((float *)job->scratch, &box, box.channels);
        nnk__box outputs = nnk__reaching_box(&conv->window, &conv->y, box);
        nnk__strip dy = dx;
        outputs.c = box.c / conv->inputs * conv->outputs, outputs.channels = conv->outputs;
        if (nnk__pixels(&outputs))
            dy = nnk__fetch(dx.data + box.images * dx.image, job->data[NNK__DY], &conv->y, &outputs);
        nnk__clear(dx.data, box.images * dx.image);
        for (h = outputs.h; h < outputs.h + outputs.rows; h++) {
            const nnk__range taps_down =
                nnk__inside(nnk__tap_position(down, h, 0) - box.h, down->dilation, down->taps, box.rows);
            for (w = outputs.w; w < outputs.w + outputs.columns; w++) {
                const nnk__range taps_across =
                    nnk__inside(nnk__tap_position(across, w, 0) - box.w, across->dilation, across->taps, box.columns);
                const float *weights = (const float *)job->data[NNK__W] + nnk__local_weights_at(conv, outputs.c, h, w) +
                                       box.c % conv->inputs * nnk__taps(conv) * conv->outputs;
                for (row = taps_down.first; row < taps_down.end; row++) {
                    for (column = taps_across.first; column < taps_across.end; column++) {
                        const nnk__index tap = row * across->taps + column;
                        nnk__pass_back(
                            dx.data + (nnk__tap_position(down, h, row) - box.h) * dx.row +
                                (nnk__tap_position(across, w, column) - box.w) * dx.column,
                            dx.image, dy.data + (h - outputs.h) * dy.row + (w - outputs.w) * dy.column, dy.image,
                            weights + (local->flips ? nnk__taps(conv) - 1 - tap : tap) * conv->outputs, conv, &box);
                    }
                }
            }
        }
        nnk__store_box(&dx, job->data[NNK__DX], &conv->x, &box);
    }
}

NNK__PRIVATE int nnk__plan_local_dx(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__conv *conv = nnk__conv_of(step);
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index side, reaching;
    if (conv->outputs > NNK__SUM_BLOCK * NNK__LANES || nnk__taps(conv) > 16 * NNK__MAX_SUM_BLOCKS) return 0;
    blocks->channels = nnk__even_block(conv->inputs, 32, NNK__DOT_ROWS);
    blocks->images = nnk__even_block(conv->x.n.size, 16, 1);
    for (side = 32;; side /= 2) {
        blocks->rows = nnk__even_block(conv->x.h.size, side, 1),
        blocks->columns = nnk__even_block(conv->x.w.size, side, 1);
        if (!side) blocks->images = 1;
        reaching = nnk__most_reaching(&conv->window.h, blocks->rows, conv->y.h.size) *
                   nnk__most_reaching(&conv->window.w, blocks->columns, conv->y.w.size);
        schedule->scratch = nnk__floats(blocks->images *
                                        (blocks->rows * blocks->columns * blocks->channels + reaching * conv->outputs));
        if (!side || schedule->scratch <= nnk__min(budget->scratch, nnk__floats(2 * NNK__STRIP_FLOATS))) break;
    }
    schedule->units = nnk__count_units(&conv->x, conv->groups, blocks);
    schedule->cycles = (float)step->operands[NNK__W].bytes * (0.1f + 0.4f * (float)conv->y.n.size / NNK__LANES);
    return 1;
}

static const nnk__kernel nnk__local_dx = {"dot", nnk__plan_local_dx, NULL, nnk__run_local_dx};

/* ---- Reference loops for the gradients of convolution, dense and locally connected layers -----------------------
 *
 * Each step is an nnk__local, whose y is dy, and whose x or w is the gradient that it writes.
 */

/* The output along an axis whose tap reads an input, or -1. */
NNK__INLINE nnk__index nnk__output_reading(const nnk__sweep *sweep, nnk__index input, nnk__index tap,
                                           nnk__index outputs) {
    const nnk__index start = input + sweep->before - tap * sweep->dilation;
    return start >= 0 && start % sweep->stride == 0 && start / sweep->stride < outputs ? start / sweep->stride : -1;
}

NNK__PRIVATE nnk__index nnk__exact_weight_offset(const nnk__local *layer, nnk__place tap, nnk__place output) {
    const nnk__conv *conv = &layer->conv;
    const nnk__index place = tap.h * conv->w.w.size + tap.w,
                     position = (tap.n / conv->outputs * conv->y.h.size + output.h) * conv->y.w.size + output.w;
    if (!layer->has_positions) return nnk__offset_of(&conv->w, tap);
    return ((position * conv->inputs + tap.c) * nnk__taps(conv) +
            (layer->flips ? nnk__taps(conv) - 1 - place : place)) *
               conv->outputs +
           tap.n % conv->outputs;
}

NNK__PRIVATE int nnk__plan_dx_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__conv_of(step)->x, schedule);
}

NNK__PRIVATE void nnk__run_dx_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *layer = nnk__local_of(job->step);
    const nnk__conv *conv = &layer->conv;
    for (; first < end; first++) {
        const nnk__place input = nnk__place_of(&conv->x, first);
        const nnk__index group = input.c / conv->inputs;
        nnk__place output = input, tap = {0, 0, 0, input.c % conv->inputs};
        double sum = 0;
        for (tap.h = 0; tap.h < conv->w.h.size; tap.h++) {
            output.h = nnk__output_reading(&conv->window.h, input.h, tap.h, conv->y.h.size);
            for (tap.w = 0; output.h >= 0 && tap.w < conv->w.w.size; tap.w++) {
                output.w = nnk__output_reading(&conv->window.w, input.w, tap.w, conv->y.w.size);
                for (tap.n = group * conv->outputs; output.w >= 0 && tap.n < (group + 1) * conv->outputs; tap.n++) {
                    output.c = tap.n;
                    sum += nnk__read_real(job->data[NNK__DY], &conv->y, output) *
                           ((const float *)job->data[NNK__W])[nnk__exact_weight_offset(layer, tap, output)];
                }
            }
        }
        nnk__write_gradient(job->data[NNK__DX], &conv->x, input, sum);
    }
}

NNK__PRIVATE int nnk__plan_dw_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__conv_of(step)->w, schedule);
}

/* A unit is one weight, at every position if the filter has them. */
NNK__PRIVATE void nnk__run_dw_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *layer = nnk__local_of(job->step);
    const nnk__conv *conv = &layer->conv;
    for (; first < end; first++) {
        const nnk__place tap = nnk__place_of(&conv->w, first);
        nnk__place output = {0, 0, 0, tap.n}, input = {0, 0, 0, tap.n / conv->outputs * conv->inputs + tap.c};
        double sum = 0;
        for (output.h = 0; output.h < conv->y.h.size; output.h++) {
            for (output.w = 0; output.w < conv->y.w.size; output.w++) {
                float *dw = (float *)job->data[NNK__DW] + nnk__exact_weight_offset(layer, tap, output);
                input.h = nnk__tap_position(&conv->window.h, output.h, tap.h),
                input.w = nnk__tap_position(&conv->window.w, output.w, tap.w);
                if (input.h >= 0 && input.h < conv->x.h.size && input.w >= 0 && input.w < conv->x.w.size)
                    for (input.n = output.n = 0; input.n < conv->x.n.size; input.n++, output.n++)
                        sum += nnk__read_real(job->data[NNK__DY], &conv->y, output) *
                               nnk__read_real(job->data[NNK__X], &conv->x, input);
                if (!layer->has_positions && (output.h + 1 < conv->y.h.size || output.w + 1 < conv->y.w.size)) continue;
                *dw = (float)(conv->w.accumulates ? *dw + sum : sum);
                sum = 0;
            }
        }
    }
}

NNK__PRIVATE int nnk__plan_pixel_bias_reference(const nnk__step *step, const nnk__budget *budget,
                                                nnk__schedule *schedule) {
    return (void)budget, nnk__plan_each_output(&nnk__local_of(step)->bias, schedule);
}

NNK__PRIVATE void nnk__run_pixel_bias_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__local *layer = nnk__local_of(job->step);
    for (; first < end; first++) {
        const nnk__place at = nnk__place_of(&layer->bias, first);
        nnk__place output = at;
        double sum = 0;
        for (; output.n < layer->conv.y.n.size; output.n++)
            sum += nnk__read_real(job->data[NNK__DY], &layer->conv.y, output);
        nnk__write_gradient(job->data[NNK__DBIAS], &layer->bias, at, sum);
    }
}

static const nnk__kernel nnk__dx_reference = {"reference", nnk__plan_dx_reference, NULL, nnk__run_dx_reference};
static const nnk__kernel nnk__dw_reference = {"reference", nnk__plan_dw_reference, NULL, nnk__run_dw_reference};
static const nnk__kernel nnk__pixel_bias_reference = {"reference", nnk__plan_pixel_bias_reference, NULL,
                                                      nnk__run_pixel_bias_reference};

/* ---- Gradients of convolution, dense and locally connected layers -----------------------------------------------
 *
 * A call has a step for dbias, one for dw, and then those of dx. A convolution's dx is the transposed convolution of
 * dy, so it runs on the forward kernels, a step for each phase.
 */

typedef enum nnk__layer_kind { NNK__CONV_LAYER, NNK__DENSE_LAYER, NNK__LOCAL_LAYER } nnk__layer_kind;

typedef struct nnk__layer_grad {
    nnk__local layer; /* as in the forward pass, but that y is dy */
    nnk__layer_kind kind;
    nnk__view dx, dw;
    int accumulates_weights, by_phases;
} nnk__layer_grad;

typedef union nnk__grad_step {
    nnk__step step;
    nnk__local layer;
    nnk__channels channels;
} nnk__grad_step;

NNK__PRIVATE const nnk__kernel *const *nnk__make_dbias(nnk__grad_step *to, const nnk__layer_grad *grad) {
    static const nnk__kernel *const by_pixel[] = {&nnk__pixel_bias_grad, &nnk__pixel_bias_reference, NULL};
    if (grad->layer.bias_by_pixel) return by_pixel;
    to->channels.task = NNK__BIAS_GRAD;
    to->channels.dy = grad->layer.conv.y;
    to->channels.accumulates = grad->accumulates_weights;
    return nnk__finish_channel_step(&to->channels);
}

NNK__PRIVATE const nnk__kernel *const *nnk__make_dw(nnk__conv *conv, const nnk__layer_grad *grad) {
    static const nnk__kernel *const shared[] = {&nnk__direct_dw,    &nnk__winograd_dw,  &nnk__planar_dw,
                                                &nnk__depthwise_dw, &nnk__dw_reference, NULL};
    static const nnk__kernel *const local[] = {&nnk__local_dw, &nnk__dw_reference, NULL};
    conv->w = grad->dw;
    if (grad->kind == NNK__LOCAL_LAYER) return local;
    if (grad->kind == NNK__DENSE_LAYER) nnk__flatten_dense(conv);
    nnk__lengthen_if_pointwise(conv);
    return shared;
}

/* The layer that carries dy back to dx. */
NNK__PRIVATE nnk__conv nnk__adjoint_of(const nnk__layer_grad *grad) {
    nnk__conv whole = grad->layer.conv;
    whole.step.size = sizeof whole;
    whole.x = whole.y, whole.y = grad->dx;
    nnk__swap_operands(&whole.step, NNK__X, NNK__DY);
    nnk__transpose_filter(&whole);
    return whole;
}

NNK__PRIVATE const nnk__kernel *const *nnk__make_dx(nnk__conv *conv, const nnk__layer_grad *grad, int phase) {
    static const nnk__kernel *const dense[] = {&nnk__dense_dx, &nnk__dx_reference, NULL};
    static const nnk__kernel *const local[] = {&nnk__local_dx, &nnk__dx_reference, NULL};
    static const nnk__kernel *const plain[] = {&nnk__dx_reference, NULL};
    if (grad->by_phases) {
        *conv = nnk__adjoint_of(grad);
        return nnk__narrow_to_phase(conv, phase);
    }
    conv->x = grad->dx;
    if (grad->kind == NNK__DENSE_LAYER) nnk__flatten_dense(conv);
    return grad->kind == NNK__DENSE_LAYER ? dense : grad->kind == NNK__LOCAL_LAYER ? local : plain;
}

NNK__PRIVATE const nnk__kernel *const *nnk__make_layer_grad(nnk__call *call, const void *arguments, int index) {
    const nnk__layer_grad *grad = (const nnk__layer_grad *)arguments;
    const nnk__operand *operands = grad->layer.conv.step.operands;
    nnk__grad_step *to = (nnk__grad_step *)(void *)call->step;
    to->layer = grad->layer;
    if (operands[NNK__DBIAS].bytes && !index--) return nnk__make_dbias(to, grad);
    if (operands[NNK__DW].bytes && !index--) return nnk__make_dw(&to->layer.conv, grad);
    return nnk__make_dx(&to->layer.conv, grad, index);
}

/* Takes dy and the results, once the layer's geometry is resolved, and submits the steps. */
NNK__PRIVATE nnk_status nnk__submit_layer_grad(nnk__call *call, nnk__layer_grad *grad, const nnk_tensor *x,
                                               const nnk_tensor *w, const nnk_tensor *dy, const nnk_shape *y,
                                               const nnk_gradients *gradients, const nnk_conv_options *options) {
    nnk_context *ctx = call->ctx;
    nnk__local *layer = &grad->layer;
    nnk__conv *conv = &layer->conv;
    nnk_shape one_image = *y;
    nnk__grad_step step;
    nnk__index phases;
    if (options->activation)
        return (void)NNK__FAIL(ctx, NNK_ERROR_OPTION,
                               "options have an activation; pass dy through nnk_activate_grad()"),
               ctx->status;
    if (!nnk__check_activation_args(ctx, NNK_IDENTITY, &options->activation_args) ||
        !nnk__check_rounding(ctx, options->rounding, NNK_F32) || !nnk__check_forward_result(ctx, &options->result) ||
        !nnk__check_gradients(ctx, gradients, NNK__ALL_GRADIENTS))
        return ctx->status;
    one_image.n = 1;
    grad->accumulates_weights = gradients->accumulate_weights;
    layer->bias_by_pixel = layer->has_positions && w->shape.positions > 1 && gradients->dbias &&
                           gradients->dbias->access == NNK_OUTPUT &&
                           nnk__same_sizes(&gradients->dbias->shape, &one_image);
    if (!nnk__take_dy(call, dy, y, &conv->y) ||
        !nnk__take_gradient(call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &grad->dx) ||
        !nnk__take_gradient(call, NNK__DW, "dw", gradients->dw, &w->shape, grad->accumulates_weights, &grad->dw) ||
        (gradients->dw && grad->kind == NNK__DENSE_LAYER &&
         !nnk__view_dense_filter(ctx, "dw", &grad->dw, &x->shape, &call->outputs[call->output_count - 1].shape)) ||
        !nnk__take_gradient(call, NNK__DBIAS, "dbias", gradients->dbias, &one_image, grad->accumulates_weights,
                            layer->bias_by_pixel ? &layer->bias : NULL) ||
        !nnk__check_all_f32(call, 0))
        return ctx->status;
    if (nnk__sum_length(conv) > NNK_MAX_SIZE || nnk__taps(conv) * conv->outputs > NNK_MAX_SIZE)
        return (void)NNK__FAIL(ctx, NNK_ERROR_LIMIT, "a value sums over 2^30 products"), ctx->status;

    grad->dw.accumulates = grad->accumulates_weights != 0;
    layer->flips = layer->has_positions && options->flip;
    if (options->flip && !layer->has_positions) nnk__flip_filter(&conv->w);
    if (options->flip && !layer->has_positions && gradients->dw) nnk__flip_filter(&grad->dw);
    phases =
        (nnk__index)nnk__phases_along(&conv->window.h, &conv->x.h) * nnk__phases_along(&conv->window.w, &conv->x.w);
    grad->by_phases = grad->kind == NNK__CONV_LAYER && phases <= NNK__MAX_PHASES && !nnk__forces_reference(ctx);
    call->step = &step.step;
    nnk__submit_steps(call,
                      !!gradients->dbias + !!gradients->dw +
                          (!gradients->dx    ? 0
                           : grad->by_phases ? (int)phases
                                             : 1),
                      nnk__make_layer_grad, grad);
    call->step = &conv->step;
    return ctx->status;
}

NNK__PRIVATE nnk_status nnk__layer_grad_as(nnk__layer_kind kind, nnk_context *ctx, const nnk_tensor *x,
                                           const nnk_tensor *w, const nnk_tensor *dy, const nnk_gradients *gradients,
                                           const nnk_conv_options *options) {
    const char *name = kind == NNK__CONV_LAYER ? "conv_grad" : kind == NNK__DENSE_LAYER ? "dense_grad" : "local_grad";
    nnk__call call;
    nnk__layer_grad grad;
    nnk__conv *conv = &grad.layer.conv;
    nnk_shape y;
    if (!options) options = &nnk__default_options.conv;
    if (!nnk__begin(&call, ctx, name, &conv->step, sizeof grad.layer)) return nnk__refused(ctx);
    grad.kind = kind;
    grad.layer.has_positions = kind == NNK__LOCAL_LAYER;
    if (!nnk__take_conv_inputs(&call, conv, x, w, kind == NNK__LOCAL_LAYER ? NNK__LOCAL_FILTER : NNK__FILTER) ||
        !nnk__check_all_f32(&call, 0) ||
        (kind == NNK__DENSE_LAYER && !nnk__view_dense_filter(ctx, "w", &conv->w, &x->shape, &w->shape)) ||
        !nnk__resolve_conv_geometry(ctx, conv, x, options, &y) ||
        (kind == NNK__LOCAL_LAYER && !nnk__check_positions(ctx, &w->shape, &y)) || !NNK__WITH_F32)
        return ctx->status;
    return nnk__submit_layer_grad(&call, &grad, x, w, dy, &y, gradients, options);
}

NNK_API nnk_status nnk_conv_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                 const nnk_gradients *gradients, const nnk_conv_options *options) {
    return nnk__layer_grad_as(NNK__CONV_LAYER, ctx, x, w, dy, gradients, options);
}

NNK_API nnk_status nnk_dense_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_dense_options *options) {
    nnk_conv_options as_conv;
    nnk__set_conv_options(&as_conv, options);
    return nnk__layer_grad_as(NNK__DENSE_LAYER, ctx, x, w, dy, gradients, &as_conv);
}

NNK_API nnk_status nnk_local_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *w, const nnk_tensor *dy,
                                  const nnk_gradients *gradients, const nnk_conv_options *options) {
    return nnk__layer_grad_as(NNK__LOCAL_LAYER, ctx, x, w, dy, gradients, options);
}

/* ---- Gradients of activations -----------------------------------------------------------------------------------
 *
 * In the step, x is whichever of the activation's input and output the slope is taken from, z is dy and y is dx. Every
 * activation with one slope between two bounds becomes NNK_CLAMP with that slope.
 */

#define NNK__SLOPE_MAPS(X)                                                                                             \
    X(NNK__Z_TIMES_SLOPE, NNK_CLAMP)                                                                                   \
    X(NNK__Z_TIMES_SLOPE, NNK_LEAKY_RELU)                                                                              \
    X(NNK__Z_TIMES_SLOPE, NNK_HARD_SWISH)                                                                              \
    X(NNK__Z_TIMES_SLOPE, NNK_SIGMOID)                                                                                 \
    X(NNK__Z_TIMES_SLOPE, NNK_TANH) X(NNK__Z_TIMES_SLOPE, NNK_SILU) X(NNK__Z_TIMES_SLOPE, NNK_GELU)
NNK__SLOPE_MAPS(NNK__DEFINE_F32_MAP)

NNK__INLINE nnk__mapper *nnk__slope_mapper(nnk__formula formula, nnk_activation kind) {
    NNK__SLOPE_MAPS(NNK__TRY_F32_MAP)
    return NULL;
}

NNK__PRIVATE void nnk__map_slopes(const nnk__job *job, nnk__boxes *b) {
    nnk__rows rows = NNK_ZEROED;
    rows.activation = &nnk__map_of(job->step)->activation;
    nnk__join_pixels(b);
    nnk__map_channels(nnk__slope_mapper(NNK__Z_TIMES_SLOPE, rows.activation->kind), &rows, b, 0, b->box.channels,
                      nnk__is_one_row(b, b->box.channels));
}

NNK__PRIVATE void nnk__run_activate_grad(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    for (; first < end; first++)
        nnk__map_unit(job, nnk__map_slopes, nnk__unit_box(&map->x, 1, &map->step.schedule.blocks, first));
}

NNK__PRIVATE double nnk__exact_slope(const nnk__activation *activation, double v) {
    switch (activation->kind) {
    case NNK_CLAMP:
        return v > activation->low && (v < activation->high || !nnk__is_finite(activation->high)) ? activation->slope
                                                                                                  : 0;
    case NNK_LEAKY_RELU: return v > 0 ? 1 : activation->slope;
    case NNK_HARD_SWISH: return v >= 3 ? 1 : v > -3 ? v / 3 + 0.5 : 0;
    case NNK_SIGMOID: return v * (1 - v);
    case NNK_TANH: return 1 - v * v;
    case NNK_SILU: return nnk__exact_sigmoid(v) * (1 + v * nnk__exact_sigmoid(-v));
    default: return nnk__exact_normal_integral(v) + v * nnk__exact_normal_density(v);
    }
}

NNK__PRIVATE void nnk__run_activate_grad_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__map *map = nnk__map_of(job->step);
    for (; first < end; first++) {
        const nnk__place at = nnk__place_of(&map->x, first);
        const double slope = nnk__exact_slope(&map->activation, nnk__read_real(job->data[NNK__X], &map->x, at));
        nnk__write_gradient(job->data[NNK__DX], &map->y, at, slope * nnk__read_real(job->data[NNK__DY], &map->z, at));
    }
}

/* Whether the slope is to be taken from y, because the activation needs that or x is missing. */
NNK__PRIVATE int nnk__slope_from_output(const nnk_elementwise_options *options, const nnk_tensor *x,
                                        const nnk_tensor *y) {
    const nnk_activation kind = options->activation;
    if (kind == NNK_SIGMOID || kind == NNK_TANH) return 1;
    return !x && y &&
           (kind <= NNK_CLAMP || kind == NNK_HARD_SIGMOID ||
            (kind == NNK_LEAKY_RELU && options->activation_args.slope >= 0));
}

NNK__PRIVATE void nnk__simplify_slope(nnk__activation *activation, int from_output) {
    if (activation->kind == NNK_CLAMP || activation->kind == NNK_IDENTITY) activation->slope = 1;
    if (activation->kind == NNK_IDENTITY) activation->kind = NNK_LEAKY_RELU;
    if (activation->kind != NNK_HARD_SIGMOID) return;
    activation->kind = NNK_CLAMP, activation->slope = 1.0f / 6;
    activation->low = from_output ? 0.0f : -3.0f, activation->high = from_output ? 1.0f : 3.0f;
}

/* The one of x and y that is not read is still checked, and can be bound. It borrows an operand that floats never use.
 */
NNK__PRIVATE int nnk__take_unread(nnk__call *call, const char *name, const nnk_tensor *tensor, const nnk_tensor *read) {
    return !tensor || (nnk__take_tensor(call, NNK__SCALES, name, tensor, NNK__DATA) &&
                       nnk__check_sizes(call->ctx, name, &tensor->shape, &read->shape));
}

NNK__PRIVATE nnk_status nnk__prelu_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y,
                                        const nnk_tensor *dy, const nnk_gradients *gradients,
                                        const nnk_elementwise_options *options) {
    nnk__call call;
    nnk__channels s;
    nnk__activation unused;
    if (!nnk__begin(&call, ctx, "activate_grad", &s.step, sizeof s) ||
        !nnk__take_input(&call, NNK__X, "x", x, NNK__DATA, &s.x) || !nnk__take_unread(&call, "y", y, x) ||
        !nnk__resolve_activation(&call, &unused, NNK_PRELU, &options->activation_args, x->shape.c) ||
        !nnk__check_forward_result(ctx, &options->result) || !nnk__check_gradients(ctx, gradients, NNK__BIT(NNK__DW)) ||
        !nnk__take_channel_gradients(&call, &s, x, dy, gradients))
        return nnk__refused(ctx);
    s.task = NNK__PRELU_GRAD;
    return nnk__submit(&call, nnk__finish_channel_step(&s));
}

NNK_API nnk_status nnk_activate_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *y, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_elementwise_options *options) {
    static const nnk__kernel kernel = {"map", nnk__plan_map, NULL, nnk__run_activate_grad};
    static const nnk__kernel reference = {"reference", nnk__plan_map_reference, NULL, nnk__run_activate_grad_reference};
    static const nnk__kernel *const kernels[] = {&kernel, &reference, NULL};
    const int from_output = nnk__slope_from_output(options ? options : &nnk__default_options.elementwise, x, y);
    const nnk_tensor *source = from_output ? y : x;
    nnk__call call;
    nnk__map map;
    if (!options) options = &nnk__default_options.elementwise;
    if (options->activation == NNK_PRELU) return nnk__prelu_grad(ctx, x, y, dy, gradients, options);
    if (!nnk__begin(&call, ctx, "activate_grad", &map.step, sizeof map) ||
        !nnk__take_input(&call, NNK__X, from_output ? "y" : "x", source, NNK__DATA, &map.x) ||
        !nnk__take_unread(&call, from_output ? "x" : "y", from_output ? x : y, source) ||
        !nnk__resolve_activation(&call, &map.activation, options->activation, &options->activation_args,
                                 source->shape.c) ||
        !nnk__check_forward_result(ctx, &options->result) || !nnk__check_gradients(ctx, gradients, 0) ||
        !nnk__take_dy(&call, dy, &source->shape, &map.z) ||
        !nnk__take_gradient(&call, NNK__DX, "dx", gradients->dx, &(x ? x : y)->shape, gradients->accumulate_dx,
                            &map.y) ||
        !nnk__check_all_f32(&call, 0))
        return nnk__refused(ctx);
    map.kind = NNK__BACKPROPAGATE;
    nnk__simplify_slope(&map.activation, from_output);
    nnk__allow_in_place(&call, NNK__DY, &dy->shape);
    nnk__simplify_map(&map,
                      source->shape.layout == dy->shape.layout && dy->shape.layout == call.outputs[0].shape.layout);
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

/* ---- Pooling's gradient -----------------------------------------------------------------------------------------
 *
 * A unit is a box of dx, with channels in the lanes. Every window that reaches it hands its dy out over a strip that
 * holds those windows whole; the box is then stored from that strip. In the step, y is dy.
 */

typedef struct nnk__pool_grad {
    nnk__pool pool;
    nnk__view dx;
} nnk__pool_grad;

/* One window, for n vectors of channels. The first tap that is not below the maximum takes all of dy. */
NNK__INLINE void nnk__hand_out(int averages, int adds, int n, float *dx, const nnk__strip *dx_steps, const float *x,
                               const nnk__strip *x_steps, const float *dy, nnk__index rows, nnk__index columns,
                               float share) {
    nnk__vec peaks[NNK__CHAINS], left[NNK__CHAINS];
    nnk__index row, column;
    int i;
    NNK__EACH(i, n)
        left[i] =
            averages ? nnk__mul(nnk__load(dy + i * NNK__LANES), nnk__splat(share)) : nnk__load(dy + i * NNK__LANES);
    NNK__EACH(i, n) peaks[i] = averages ? left[i] : nnk__load(x + i * NNK__LANES);
    for (row = 0; !averages && row < rows; row++)
        for (column = !row; column < columns; column++)
            NNK__EACH(i, n)
                peaks[i] = nnk__larger(peaks[i],
                                       nnk__load(x + row * x_steps->row + column * x_steps->column + i * NNK__LANES));
    for (row = 0; row < rows; row++) {
        for (column = 0; column < columns; column++) {
            float *to = dx + row * dx_steps->row + column * dx_steps->column;
            NNK__EACH(i, n) {
                nnk__vec taken = left[i];
                if (!averages) {
                    const nnk__vec value =
                        nnk__load(x + row * x_steps->row + column * x_steps->column + i * NNK__LANES);
                    const nnk__vec below = nnk__if_less(value, peaks[i], nnk__splat_i32(-1), nnk__zero());
                    left[i] = nnk__and(left[i], below), taken = nnk__sub_i32(taken, left[i]);
                }
                nnk__store(to + i * NNK__LANES, adds ? nnk__add(nnk__load(to + i * NNK__LANES), taken) : taken);
            }
        }
    }
}

/* Windows of one size that follow each other along a row. The strips start at the first. */
NNK__INLINE void nnk__hand_out_along(int averages, int adds, nnk__strip dx, nnk__strip x, nnk__strip dy,
                                     nnk__index rows, nnk__index columns, nnk__index windows, nnk__index stride,
                                     nnk__index width, float share) {
    nnk__index c;
    for (; windows; windows--, dy.data += dy.column) {
        for (c = 0; c + 2 * NNK__LANES <= width; c += 2 * NNK__LANES)
            nnk__hand_out(averages, adds, 2, dx.data + c, &dx, x.data + c, &x, dy.data + c, rows, columns, share);
        if (c < width)
            nnk__hand_out(averages, adds, 1, dx.data + c, &dx, x.data + c, &x, dy.data + c, rows, columns, share);
        if (windows > 1) dx.data += stride * dx.column, x.data += stride * x.column;
    }
}

/* The strips x and dx hold the box `inputs`. */
NNK__INLINE void nnk__hand_out_box(int averages, int adds, const nnk__pool *pool, const nnk__strip *dx,
                                   const nnk__strip *x, const nnk__box *inputs, const nnk__strip *dy,
                                   const nnk__box *outputs) {
    const nnk__index width = nnk__whole_vectors(outputs->channels), stride = pool->window.w.stride;
    nnk__band across;
    nnk__index h, w;
    for (h = 0; h < outputs->rows; h++) {
        const nnk__band down =
            nnk__band_at(pool, &pool->window.h, pool->x.h.size, outputs->h + h, outputs->h + outputs->rows);
        for (w = 0; w < outputs->columns; w += across.outputs) {
            nnk__strip to = *dx, from = *x, given = *dy;
            across = nnk__band_at(pool, &pool->window.w, pool->x.w.size, outputs->w + w, outputs->w + outputs->columns);
            to.data += (down.first_input - inputs->h) * to.row + (across.first_input - inputs->w) * to.column;
            from.data += (down.first_input - inputs->h) * from.row + (across.first_input - inputs->w) * from.column;
            given.data += h * given.row + w * given.column;
            if (!averages && !adds && down.taps == 2 && across.taps == 2) /* too short for loops */
                nnk__hand_out_along(0, 0, to, from, given, 2, 2, across.outputs, stride, width, 1);
            else
                nnk__hand_out_along(averages, adds, to, from, given, down.taps, across.taps, across.outputs, stride,
                                    width, averages ? 1 / ((float)down.counted * (float)across.counted) : 1);
        }
    }
}

/* Whether each input is in exactly one window. */
NNK__INLINE int nnk__windows_tile(const nnk__sweep *sweep, nnk__index inputs, nnk__index outputs) {
    return (sweep->taps == sweep->stride || outputs == 1) && nnk__extent(sweep, outputs) - sweep->before >= inputs;
}

NNK__INLINE void nnk__cover(nnk__index *first, nnk__index *count, nnk__index other_first, nnk__index other_count) {
    const nnk__index end = nnk__max(*first + *count, other_first + other_count);
    *first = nnk__min(*first, other_first), *count = end - *first;
}

NNK__PRIVATE void nnk__run_pool_grad(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool_grad *grad = (const nnk__pool_grad *)(const void *)job->step;
    const nnk__pool *pool = &grad->pool;
    const int adds = pool->averages || !nnk__windows_tile(&pool->window.h, pool->x.h.size, pool->y.h.size) ||
                     !nnk__windows_tile(&pool->window.w, pool->x.w.size, pool->y.w.size);
    for (; first < end; first++) {
        const nnk__box box = nnk__unit_box(&pool->x, 1, &pool->step.schedule.blocks, first);
        const nnk__box outputs = nnk__reaching_box(&pool->window, &pool->y, box);
        nnk__box inputs =
            outputs.rows && outputs.columns ? nnk__clip(&pool->x, nnk__window_box(&pool->window, &outputs)) : box;
        nnk__strip dx;
        int in_place;
        nnk__cover(&inputs.h, &inputs.rows, box.h, box.rows);
        nnk__cover(&inputs.w, &inputs.columns, box.w, box.columns);
        dx = nnk__interleaved((float *)job->scratch, &inputs, nnk__whole_vectors(box.channels));
        in_place = nnk__pixels(&inputs) == nnk__pixels(&box) && box.channels == dx.column &&
                   nnk__lies_as_strip(&grad->dx, box.c, box.c + box.channels, NNK__INTERLEAVED);
        if (outputs.rows && outputs.columns) {
            float *spare = dx.data + dx.image;
            const nnk__strip x = pool->averages ? dx : nnk__fetch_vectors(spare, job->data[NNK__X], &pool->x, &inputs);
            const nnk__strip dy = nnk__fetch_vectors(spare + dx.image, job->data[NNK__DY], &pool->y, &outputs);
            if (in_place) dx = nnk__strip_within(job->data[NNK__DX], &grad->dx, &box);
            inputs.channels = nnk__whole_vectors(box.channels);
            if (adds) nnk__fill_part(&dx, &inputs, 0, 0, inputs.rows, 0, inputs.columns);
            if (pool->averages)
                nnk__hand_out_box(1, 1, pool, &dx, &x, &inputs, &dy, &outputs);
            else if (adds)
                nnk__hand_out_box(0, 1, pool, &dx, &x, &inputs, &dy, &outputs);
            else
                nnk__hand_out_box(0, 0, pool, &dx, &x, &inputs, &dy, &outputs);
            if (in_place) continue;
        } else {
            nnk__clear(dx.data, dx.image);
        }
        dx.data += (box.h - inputs.h) * dx.row + (box.w - inputs.w) * dx.column;
        nnk__store_box(&dx, job->data[NNK__DX], &grad->dx, &box);
    }
}

NNK__PRIVATE int nnk__plan_pool_grad(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__pool *pool = nnk__pool_of(step);
    const nnk__sweep *down = &pool->window.h, *across = &pool->window.w;
    nnk__blocks *blocks = &schedule->blocks;
    nnk__index values, covered, reaching;
    /* Whole windows and strides, so that windows which do not overlap are visited once. */
    for (values = 4096;; values /= 2) {
        blocks->images = 1;
        blocks->channels = nnk__even_block(
            pool->x.c.size, nnk__limit(values / nnk__min(nnk__times(down->taps, across->taps), values), NNK__LANES, 32),
            NNK__LANES);
        blocks->columns = nnk__even_block(
            pool->x.w.size, nnk__max(values / blocks->channels / down->taps, across->taps), across->stride);
        blocks->rows = nnk__even_block(pool->x.h.size,
                                       nnk__max(values / blocks->channels / blocks->columns,
                                                down->taps > down->stride ? 4 * nnk__min(down->taps, values / 64) : 1),
                                       down->stride);
        if (pool->y.h.size == 1) blocks->rows = nnk__max(blocks->rows, nnk__min(down->taps, pool->x.h.size));
        covered = nnk__min(nnk__plus(blocks->rows, nnk__times(2, down->taps)), pool->x.h.size) *
                  nnk__min(nnk__plus(blocks->columns, nnk__times(2, across->taps)), pool->x.w.size);
        reaching = nnk__most_reaching(down, blocks->rows, pool->y.h.size) *
                   nnk__most_reaching(across, blocks->columns, pool->y.w.size);
        schedule->scratch =
            nnk__floats(nnk__times(nnk__plus(nnk__times(2, covered), reaching), nnk__whole_vectors(blocks->channels)));
        if (schedule->scratch <= budget->scratch || values <= 16) break;
    }
    schedule->units = nnk__count_units(&pool->x, 1, blocks);
    schedule->cycles =
        (float)nnk__element_count(&step->operands[NNK__DY]) * (float)down->taps * (float)across->taps * 5 / NNK__LANES;
    return schedule->scratch <= nnk__floats(NNK__MOST_POOL_FLOATS);
}

static const nnk__kernel nnk__pool_grad_window = {"window", nnk__plan_pool_grad, NULL, nnk__run_pool_grad};

/* ---- Gradients of pooling --------------------------------------------------------------------------------------- */

NNK__PRIVATE nnk__place nnk__exact_peak(const nnk__job *job, nnk__place output) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    const nnk__pool_inputs window = nnk__pool_inputs_of(pool, output);
    const nnk__place first = {output.n, window.rows.first, window.columns.first, output.c};
    nnk__place at = first, peak = first;
    for (; at.h < window.rows.end; at.h++) {
        for (at.w = first.w; at.w < window.columns.end; at.w++) {
            const double value = nnk__read_real(job->data[NNK__X], &pool->x, at);
            if (nnk__is_nan((float)value)) return first;
            if (value > nnk__read_real(job->data[NNK__X], &pool->x, peak)) peak = at;
        }
    }
    return peak;
}

/* An input's shares of the averages that it is part of. */
NNK__PRIVATE double nnk__exact_shares(const nnk__job *job, nnk__place input) {
    const nnk__pool *pool = nnk__pool_of(job->step);
    const nnk__sweep *h = &pool->window.h, *w = &pool->window.w;
    nnk__place output = input;
    double sum = 0;
    for (output.h = nnk__min((input.h + h->before) / h->stride, pool->y.h.size - 1);
         output.h >= 0 && output.h * h->stride - h->before + h->taps > input.h; output.h--)
        for (output.w = nnk__min((input.w + w->before) / w->stride, pool->y.w.size - 1);
             output.w >= 0 && output.w * w->stride - w->before + w->taps > input.w; output.w--)
            sum +=
                nnk__read_real(job->data[NNK__DY], &pool->y, output) / (double)nnk__pool_inputs_of(pool, output).count;
    return sum;
}

/* Each channel of each image is a unit. */
NNK__PRIVATE int nnk__plan_pool_grad_reference(const nnk__step *step, const nnk__budget *budget,
                                               nnk__schedule *schedule) {
    (void)budget;
    schedule->cycles = NNK__LAST_RESORT;
    schedule->units = nnk__pool_of(step)->x.n.size * nnk__pool_of(step)->x.c.size;
    return 1;
}

NNK__PRIVATE void nnk__run_pool_grad_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__pool_grad *grad = (const nnk__pool_grad *)(const void *)job->step;
    const nnk__pool *pool = &grad->pool;
    void *dx = job->data[NNK__DX];
    for (; first < end; first++) {
        nnk__place at = {first / pool->x.c.size, 0, 0, first % pool->x.c.size};
        for (at.h = 0; at.h < pool->x.h.size; at.h++)
            for (at.w = 0; at.w < pool->x.w.size; at.w++)
                nnk__write_gradient(dx, &grad->dx, at, pool->averages ? nnk__exact_shares(job, at) : 0);
        for (at.h = 0; !pool->averages && at.h < pool->y.h.size; at.h++) {
            for (at.w = 0; at.w < pool->y.w.size; at.w++) {
                const nnk__place peak = nnk__exact_peak(job, at);
                nnk__write_real(dx, &grad->dx, peak,
                                nnk__read_real(dx, &grad->dx, peak) + nnk__read_real(job->data[NNK__DY], &pool->y, at));
            }
        }
    }
}

NNK__PRIVATE nnk_status nnk__pool_grad_as(int averages, nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                          const nnk_gradients *gradients, const nnk_pool_options *options) {
    static const nnk__kernel reference = {"reference", nnk__plan_pool_grad_reference, NULL,
                                          nnk__run_pool_grad_reference};
    static const nnk__kernel *const kernels[] = {&nnk__pool_grad_window, &reference, NULL};
    nnk__call call;
    nnk__pool_grad grad;
    nnk_shape y;
    if (!options) options = &nnk__default_options.pool;
    if (!nnk__begin(&call, ctx, averages ? "avg_pool_grad" : "max_pool_grad", &grad.pool.step, sizeof grad) ||
        !nnk__take_pool_input(&call, &grad.pool, averages, x, options, &y) ||
        !nnk__check_forward_result(ctx, &options->result) || !nnk__check_gradients(ctx, gradients, 0) ||
        !nnk__take_dy(&call, dy, &y, &grad.pool.y) ||
        !nnk__take_gradient(&call, NNK__DX, "dx", gradients->dx, &x->shape, gradients->accumulate_dx, &grad.dx) ||
        !nnk__check_all_f32(&call, 0))
        return nnk__refused(ctx);
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

NNK_API nnk_status nnk_max_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options) {
    return nnk__pool_grad_as(0, ctx, x, dy, gradients, options);
}

NNK_API nnk_status nnk_avg_pool_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *dy,
                                     const nnk_gradients *gradients, const nnk_pool_options *options) {
    return nnk__pool_grad_as(1, ctx, x, dy, gradients, options);
}

/* ---- Batch norm in training: a step for the statistics, then the usual one -------------------------------------- */

typedef struct nnk__training_norm {
    nnk__map map;
    float momentum;
} nnk__training_norm;

typedef union nnk__norm_step {
    nnk__step step;
    nnk__map map;
    nnk__channels channels;
} nnk__norm_step;

NNK__PRIVATE const nnk__kernel *const *nnk__make_training_norm(nnk__call *call, const void *arguments, int index) {
    const nnk__training_norm *norm = (const nnk__training_norm *)arguments;
    nnk__norm_step *to = (nnk__norm_step *)(void *)call->step;
    to->map = norm->map;
    if (index) return nnk__simplify_map(&to->map, 0);
    to->channels.task = NNK__STATISTICS;
    to->channels.x = norm->map.x;
    to->channels.momentum = norm->momentum;
    return nnk__finish_channel_step(&to->channels);
}

NNK__PRIVATE int nnk__take_statistics(nnk__call *call, const nnk_statistics *statistics, int32_t channels) {
    if (!statistics) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "statistics is null");
    if (nnk__bits_of(statistics->momentum) > nnk__bits_of(1.0f))
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "momentum must be from 0 to 1");
    const int has_running = statistics->running_mean || statistics->running_variance;
    if (has_running == nnk__is_zero(statistics->momentum))
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "%s",
                         has_running ? "momentum is 0, so running_mean and running_variance would never change"
                                     : "momentum is set, but running_mean and running_variance are null");
    return nnk__take_output_vector(call, NNK__MEAN, "mean", statistics->mean, NNK_F32, channels) &&
           nnk__take_output_vector(call, NNK__VARIANCE, "variance", statistics->variance, NNK_F32, channels) &&
           (!statistics->running_mean ||
            nnk__take_updated(call, NNK__RUNNING_MEAN, "running_mean", statistics->running_mean)) &&
           (!statistics->running_variance ||
            nnk__take_updated(call, NNK__RUNNING_VARIANCE, "running_variance", statistics->running_variance)) &&
           nnk__check_count(call, NNK__RUNNING_MEAN, channels) &&
           nnk__check_count(call, NNK__RUNNING_VARIANCE, channels);
}

/* Training does not read `tensor`, a statistic of the norm. So it must be null, or one of those that the call writes.
 */
NNK__PRIVATE int nnk__check_unread_statistic(nnk_context *ctx, const char *name, const nnk_tensor *tensor,
                                             const nnk_tensor *batch, const nnk_tensor *running) {
    return !tensor || tensor->data == batch->data || (running && tensor->data == running->data) ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "norm's %s is set, but training uses the batch's; name that of statistics",
                     name);
}

NNK_API nnk_status nnk_batch_norm_train(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                        const nnk_statistics *statistics, nnk_tensor *y,
                                        const nnk_elementwise_options *options) {
    nnk_norm weights = NNK_ZEROED;
    nnk__call call;
    nnk__training_norm whole;
    nnk__norm_step step;
    if (norm) weights.scale = norm->scale, weights.offset = norm->offset, weights.epsilon = norm->epsilon;
    if (!nnk__begin(&call, ctx, "batch_norm_train", &whole.map.step, sizeof whole.map) ||
        !nnk__take_float_map(&call, &whole.map, x, y, options ? options : &nnk__default_options.elementwise) ||
        !nnk__take_statistics(&call, statistics, x->shape.c) ||
        !nnk__take_norm(&call, &whole.map.epsilon, norm ? &weights : NULL, x->shape.c) || !norm ||
        !nnk__check_unread_statistic(ctx, "mean", norm->mean, statistics->mean, statistics->running_mean) ||
        !nnk__check_unread_statistic(ctx, "variance", norm->variance, statistics->variance,
                                     statistics->running_variance) ||
        !nnk__check_all_f32(&call, 0))
        return nnk__refused(ctx);
    whole.momentum = statistics->momentum;
    call.step = &step.step;
    return nnk__submit_steps(&call, 2, nnk__make_training_norm, &whole);
}

NNK_API nnk_status nnk_batch_norm_grad(nnk_context *ctx, const nnk_tensor *x, const nnk_norm *norm,
                                       const nnk_tensor *dy, const nnk_gradients *gradients) {
    nnk_norm used = NNK_ZEROED;
    nnk__call call;
    nnk__channels s;
    if (norm) used = *norm, used.offset = NULL;
    if (!nnk__begin(&call, ctx, "batch_norm_grad", &s.step, sizeof s) ||
        !nnk__take_input(&call, NNK__X, "x", x, NNK__DATA, &s.x) ||
        !nnk__take_norm(&call, &s.epsilon, norm ? &used : NULL, x->shape.c) ||
        !(used.mean || NNK__FAIL(ctx, NNK_ERROR_NULL, "mean and variance are null")) ||
        !nnk__check_gradients(ctx, gradients, NNK__ALL_GRADIENTS) ||
        !nnk__take_channel_gradients(&call, &s, x, dy, gradients))
        return nnk__refused(ctx);
    s.task = NNK__NORM_GRAD;
    return nnk__submit(&call, nnk__finish_channel_step(&s));
}

/* ---- Losses -----------------------------------------------------------------------------------------------------
 *
 * One pass over each part writes its dx and returns its share of the sum, in double.
 */

enum { NNK__LOSS_VALUE = NNK__SECOND_Y, NNK__TARGET = NNK__Z };

typedef struct nnk__loss {
    nnk__step step;
    nnk__view x, dx;
    int accumulates_value;
    double factor; /* of the sum */
} nnk__loss;

typedef double nnk__loss_summer(const nnk__job *job, nnk__index part);

NNK__INLINE const nnk__loss *nnk__loss_of(const nnk__step *step) { return (const nnk__loss *)(const void *)step; }

NNK__PRIVATE void nnk__set_loss(const nnk__job *job, double sum) {
    const nnk__loss *loss = nnk__loss_of(job->step);
    float *value = (float *)job->data[NNK__LOSS_VALUE];
    if (value) *value = (float)(sum * loss->factor) + (loss->accumulates_value ? *value : 0);
}

NNK__PRIVATE void nnk__conclude_loss(nnk__loss_summer *summer, const nnk__job *job) {
    double sum = job->step->schedule.pack_units ? 0 : summer(job, 0);
    nnk__index part;
    for (part = 0; part < job->step->schedule.pack_units; part++) sum += ((const double *)job->packed)[part];
    nnk__set_loss(job, sum);
}

#define NNK__DEFINE_LOSS(kind, name)                                                                                   \
    NNK__PRIVATE void nnk__pack_##kind(const nnk__job *job, nnk__index first, nnk__index end) {                        \
        for (; first < end; first++) ((double *)job->packed)[first] = nnk__sum_##kind(job, first);                     \
    }                                                                                                                  \
    NNK__PRIVATE void nnk__run_##kind(const nnk__job *job, nnk__index first, nnk__index end) {                         \
        if (first < end) nnk__conclude_loss(nnk__sum_##kind, job);                                                     \
    }                                                                                                                  \
    static const nnk__kernel nnk__##kind = {name, nnk__plan_##kind, nnk__pack_##kind, nnk__run_##kind};

/* ---- Squares of x less any target, in memory order -------------------------------------------------------------- */

#define NNK__SQUARES_BLOCK (128 * NNK__LANES)

NNK__PRIVATE double nnk__sum_squares(const nnk__job *job, nnk__index part) {
    const nnk__loss *loss = nnk__loss_of(job->step);
    const nnk__range range =
        nnk__part_of(nnk__element_count(&loss->step.operands[NNK__X]), &loss->step.schedule.blocks, part);
    const nnk__vec slope = nnk__splat((float)(2 * loss->factor));
    const float *x = (const float *)job->data[NNK__X], *target = (const float *)job->data[NNK__TARGET];
    float *dx = (float *)job->data[NNK__DX];
    const int accumulates = loss->dx.accumulates;
    nnk__index first, i;
    double sum = 0;
    for (first = range.first; first < range.end; first += NNK__SQUARES_BLOCK) {
        const nnk__index end = nnk__min(first + NNK__SQUARES_BLOCK, range.end);
        nnk__vec squares = nnk__zero();
        for (i = first; i < end; i += NNK__LANES) {
            const nnk__vec error =
                nnk__sub(nnk__load_up_to(x + i, end - i), target ? nnk__load_up_to(target + i, end - i) : nnk__zero());
            squares = nnk__madd(error, error, squares);
            if (dx)
                nnk__store_up_to(dx + i,
                                 nnk__madd(error, slope, accumulates ? nnk__load_up_to(dx + i, end - i) : nnk__zero()),
                                 end - i);
        }
        sum += nnk__sum_of_lanes(squares);
    }
    return sum;
}

NNK__PRIVATE int nnk__plan_squares(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__index count = nnk__element_count(&step->operands[NNK__X]);
    nnk__schedule_parts(schedule, budget, 1, sizeof(double), count / 16384, 4 * (float)count / NNK__LANES);
    return 1;
}

NNK__DEFINE_LOSS(squares, "squares")

/* ---- Cross-entropy, on interleaved strips of whole pixels ------------------------------------------------------- */

/* A difference that -ffast-math may not regroup with its neighbours. */
NNK__INLINE float nnk__strict_difference(float a, float b) {
    return nnk__first_lane(nnk__opaque(nnk__sub(nnk__opaque(nnk__splat(a)), nnk__splat(b))));
}

/* Turns one pixel's logits into their gradient, and returns its loss. The other classes are summed apart from the
 * label's, whose probability less 1 would cancel when the network is confident. */
NNK__PRIVATE float nnk__pixel_cross_entropy(float *values, nnk__index channels, int32_t label, float factor) {
    const nnk__vec peak = nnk__fold(nnk__at_least, nnk__peak_of(nnk__splat(-nnk__infinity()), values, channels));
    nnk__vec sums = nnk__zero();
    float own, others, sum, lost, margin;
    nnk__index i;
    margin = nnk__strict_difference(nnk__first_lane(peak), values[label]);
    own = nnk__first_lane(nnk__softmax_power(NULL, nnk__splat(values[label]), peak));
    values[label] = -nnk__infinity();
    for (i = 0; i < channels; i += 1024)
        sums = nnk__add(sums, nnk__powers_of(NULL, values + i, values + i, nnk__min(channels - i, 1024), peak));
    others = nnk__sum_of_lanes(sums), sum = own + others;
    for (i = 0; i < channels; i += NNK__LANES)
        nnk__store_up_to(values + i, nnk__mul(nnk__load_up_to(values + i, channels - i), nnk__splat(factor / sum)),
                         channels - i);
    values[label] = -others * (factor / sum);
    /* What rounding took from the sum is most of a small loss. */
    lost = nnk__strict_difference(others, nnk__strict_difference(sum, own));
    return nnk__is_finite(sum) ? margin + nnk__logarithm(sum) + lost / sum : sum;
}

NNK__PRIVATE double nnk__sum_cross_entropy(const nnk__job *job, nnk__index part) {
    const nnk__loss *loss = nnk__loss_of(job->step);
    const nnk__blocks *blocks = &loss->step.schedule.blocks;
    nnk__range boxes = nnk__part_of(nnk__count_units(&loss->x, 1, blocks), blocks, part);
    double sum = 0;
    for (; boxes.first < boxes.end; boxes.first++) {
        const nnk__box box = nnk__unit_box(&loss->x, 1, blocks, boxes.first);
        const nnk__strip strip = nnk__interleaved((float *)job->scratch, &box, box.channels);
        const int32_t *labels =
            (const int32_t *)job->data[NNK__TARGET] + (box.n * loss->x.h.size + box.h) * loss->x.w.size + box.w;
        nnk__index pixel;
        nnk__load_box(&strip, job->data[NNK__X], &loss->x, &box);
        for (pixel = 0; pixel < nnk__pixels(&box); pixel++)
            sum += nnk__pixel_cross_entropy(strip.data + pixel * strip.column, box.channels, labels[pixel],
                                            (float)loss->factor);
        if (job->data[NNK__DX]) nnk__store_box(&strip, job->data[NNK__DX], &loss->dx, &box);
    }
    return sum;
}

NNK__PRIVATE int nnk__plan_cross_entropy(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    const nnk__view *x = &nnk__loss_of(step)->x;
    nnk__blocks *blocks = &schedule->blocks;
    blocks->channels = x->c.size;
    nnk__block_pixels(blocks, x, nnk__min(budget->scratch / 4, 4096) / x->c.size, 1);
    schedule->scratch = nnk__floats(nnk__block_pixel_count(blocks) * x->c.size);
    nnk__schedule_parts(schedule, budget, 1, sizeof(double), nnk__count_units(x, 1, blocks) / 2,
                        (float)(x->n.size * x->h.size * x->w.size) * (150 + 12 * (float)nnk__vector_count(x->c.size)));
    return 1;
}

NNK__DEFINE_LOSS(cross_entropy, "pixels")

/* ---- Losses. Each reference loop is a single unit --------------------------------------------------------------- */

NNK__PRIVATE int nnk__plan_one_unit(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    (void)step, (void)budget;
    schedule->units = 1;
    schedule->cycles = NNK__LAST_RESORT;
    return 1;
}

NNK__PRIVATE void nnk__run_squares_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__loss *loss = nnk__loss_of(job->step);
    float *dx = (float *)job->data[NNK__DX];
    double sum = 0;
    for (end = nnk__element_count(&loss->step.operands[NNK__X]); first < end; first++) {
        const double error = nnk__read_channel(job, NNK__X, first, 0) - nnk__read_channel(job, NNK__TARGET, first, 0);
        sum += error * error;
        if (dx) dx[first] = (float)(2 * loss->factor * error + (loss->dx.accumulates ? dx[first] : 0));
    }
    nnk__set_loss(job, sum);
}

/* For x >= 1, by Newton's steps on the exponential. */
NNK__PRIVATE double nnk__exact_log(double x) {
    double log = 0.7 * (double)((int)(nnk__bits_of((float)x) >> 23) - 126);
    int i;
    for (i = 0; i < 8; i++) log += x * nnk__exact_exp(-log) - 1;
    return log;
}

NNK__PRIVATE void nnk__run_cross_entropy_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__loss *loss = nnk__loss_of(job->step);
    const nnk__index channels = loss->x.c.size;
    const void *x = job->data[NNK__X];
    double total = 0;
    for (end = nnk__element_count(&loss->step.operands[NNK__TARGET]); first < end; first++) {
        const int32_t label = ((const int32_t *)job->data[NNK__TARGET])[first];
        nnk__place at = nnk__place_of(&loss->x, first * channels);
        double peak = 0;
        const double sum = nnk__exact_softmax_sum(x, &loss->x, at, &peak);
        at.c = label;
        total += nnk__exact_log(sum) + peak - nnk__read_real(x, &loss->x, at);
        for (at.c = 0; job->data[NNK__DX] && at.c < channels; at.c++)
            nnk__write_gradient(job->data[NNK__DX], &loss->dx, at,
                                loss->factor *
                                    (nnk__exact_exp(nnk__read_real(x, &loss->x, at) - peak) / sum - (at.c == label)));
    }
    nnk__set_loss(job, total);
}

NNK__PRIVATE int nnk__take_loss(nnk__call *call, nnk__loss *step, const nnk_tensor *x, const nnk_loss *loss) {
    const nnk_shape scalar = nnk_vector(NNK_F32, 1);
    if (!loss) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "loss is null");
    if (!loss->value && !loss->dx) return NNK__FAIL(call->ctx, NNK_ERROR_NULL, "value and dx are both null");
    if (loss->accumulate_value && !loss->value)
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "accumulate_value is set, but value is null");
    if (loss->accumulate_dx && !loss->dx)
        return NNK__FAIL(call->ctx, NNK_ERROR_OPTION, "accumulate_dx is set, but dx is null");
    step->dx = step->x;
    step->accumulates_value = loss->accumulate_value;
    if (!nnk__take_gradient(call, NNK__DX, "dx", loss->dx, &x->shape, loss->accumulate_dx, &step->dx)) return 0;
    if (loss->dx) nnk__allow_in_place(call, NNK__X, &x->shape);
    return nnk__take_gradient(call, NNK__LOSS_VALUE, "value", loss->value, &scalar, loss->accumulate_value, NULL);
}

NNK__PRIVATE int nnk__check_layout(nnk_context *ctx, const char *name, nnk_layout layout, const char *other,
                                   nnk_layout wanted) {
    return layout == wanted || NNK__FAIL(ctx, NNK_ERROR_LAYOUT, "%s must have %s's layout", name, other);
}

NNK__PRIVATE nnk_status nnk__submit_squares(nnk__call *call, nnk__loss *step, const nnk_tensor *x,
                                            const nnk_loss *loss) {
    static const nnk__kernel reference = {"reference", nnk__plan_one_unit, NULL, nnk__run_squares_reference};
    static const nnk__kernel *const kernels[] = {&nnk__squares, &reference, NULL};
    if (!nnk__take_loss(call, step, x, loss) || !nnk__check_all_f32(call, 0) ||
        (loss->dx && !nnk__check_layout(call->ctx, "dx", call->outputs[0].shape.layout, "x", x->shape.layout)))
        return call->ctx->status;
    return nnk__submit(call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

NNK_API nnk_status nnk_mean_squared_error(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *target,
                                          const nnk_loss *loss) {
    nnk__call call;
    nnk__loss step;
    if (!nnk__begin(&call, ctx, "mean_squared_error", &step.step, sizeof step) ||
        !nnk__take_input(&call, NNK__X, "x", x, NNK__DATA, &step.x) ||
        !nnk__take_tensor(&call, NNK__TARGET, "target", target, NNK__DATA) ||
        !nnk__check_sizes(ctx, "target", &target->shape, &x->shape) ||
        !nnk__check_layout(ctx, "target", target->shape.layout, "x", x->shape.layout))
        return nnk__refused(ctx);
    step.factor = 1 / (double)nnk__element_count(&step.step.operands[NNK__X]);
    return nnk__submit_squares(&call, &step, x, loss);
}

NNK_API nnk_status nnk_l2(nnk_context *ctx, const nnk_tensor *x, float factor, const nnk_loss *loss) {
    nnk__call call;
    nnk__loss step;
    if (!nnk__begin(&call, ctx, "l2", &step.step, sizeof step) ||
        !nnk__take_input(&call, NNK__X, "x", x, nnk__any_kind(x), &step.x) ||
        !(nnk__is_finite(factor) || NNK__FAIL(ctx, NNK_ERROR_OPTION, "factor must be finite")))
        return nnk__refused(ctx);
    step.factor = factor;
    return nnk__submit_squares(&call, &step, x, loss);
}

/* A step's `check_values`. */
NNK__PRIVATE int nnk__check_labels(nnk_context *ctx, const nnk__step *step, void *const *data) {
    const int32_t *labels = (const int32_t *)data[NNK__TARGET];
    const nnk__index class_count = nnk__loss_of(step)->x.c.size;
    for (nnk__index i = 0; i < nnk__element_count(&step->operands[NNK__TARGET]); i++)
        if (labels[i] < 0 || labels[i] >= class_count)
            return NNK__FAIL(ctx, NNK_ERROR_SHAPE, "labels has %d at %z, but x has %d channels", (int)labels[i],
                             (size_t)i, (int)class_count);
    return 1;
}

NNK_API nnk_status nnk_cross_entropy(nnk_context *ctx, const nnk_tensor *x, const nnk_tensor *labels,
                                     const nnk_loss *loss) {
    static const nnk__kernel reference = {"reference", nnk__plan_one_unit, NULL, nnk__run_cross_entropy_reference};
    static const nnk__kernel *const kernels[] = {&nnk__cross_entropy, &reference, NULL};
    nnk__call call;
    nnk__loss step;
    if (!nnk__begin(&call, ctx, "cross_entropy", &step.step, sizeof step) ||
        !nnk__take_input(&call, NNK__X, "x", x, NNK__DATA, &step.x) ||
        !nnk__take_tensor(&call, NNK__TARGET, "labels", labels, NNK__DATA) ||
        !nnk__check_type(ctx, "labels", labels->shape.type, NNK_I32) ||
        !nnk__check_count(&call, NNK__TARGET, step.x.n.size * step.x.h.size * step.x.w.size) ||
        !nnk__take_loss(&call, &step, x, loss) || !nnk__check_all_f32(&call, NNK__BIT(NNK__TARGET)))
        return nnk__refused(ctx);
    /* The kernels index with the labels, so every run checks them, even if they are declared constant. */
    step.step.constant &= ~NNK__BIT(NNK__TARGET);
    step.step.check_values = nnk__check_labels;
    step.step.checked_mask = NNK__BIT(NNK__TARGET);
    step.factor = 1 / nnk__values_per_channel(&step.x);
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

/* ---- Random weights --------------------------------------------------------------------------------------------- */

typedef struct nnk__initialization {
    nnk__step step;
    uint64_t seed;
    float deviation;
} nnk__initialization;

/* SplitMix64's output function, which turns a counter into random bits. */
NNK__INLINE uint64_t nnk__scramble(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Marsaglia's polar method gives a pair of weights, which is a unit, from a stream of its own. */
NNK__PRIVATE void nnk__run_he_normal(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__initialization *step = (const nnk__initialization *)(const void *)job->step;
    const uint64_t increment = UINT64_C(0x9e3779b97f4a7c15);
    float *w = (float *)job->data[NNK__Y];
    for (; first < end; first++) {
        uint64_t counter = nnk__scramble(nnk__scramble(step->seed + increment) + (uint64_t)first * increment);
        float u, v, square, factor;
        do {
            const uint64_t bits = nnk__scramble(counter += increment);
            u = (float)((int32_t)(bits >> 32) | 1) / 2147483648.0f,
            v = (float)((int32_t)(uint32_t)bits | 1) / 2147483648.0f;
            square = u * u + v * v;
        } while (square >= 1);
        factor = step->deviation * nnk__square_root(-2 * nnk__logarithm(square) / square);
        w[2 * first] = u * factor;
        if (2 * first + 1 < nnk__element_count(&step->step.operands[NNK__Y])) w[2 * first + 1] = v * factor;
    }
}

NNK__PRIVATE int nnk__plan_he_normal(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    (void)budget;
    schedule->units = (nnk__element_count(&step->operands[NNK__Y]) + 1) / 2;
    schedule->cycles = 100 * (float)schedule->units;
    return 1;
}

/* It runs once, so its plain loop is all that it has. */
NNK_API nnk_status nnk_he_normal(nnk_context *ctx, nnk_tensor *w, float gain, uint64_t seed) {
    static const nnk__kernel reference = {"reference", nnk__plan_he_normal, NULL, nnk__run_he_normal};
    static const nnk__kernel *const kernels[] = {&reference, NULL};
    nnk__call call;
    nnk__initialization step;
    if (!nnk__begin(&call, ctx, "he_normal", &step.step, sizeof step) || !nnk__take_updated(&call, NNK__Y, "w", w) ||
        !(nnk__is_scale(gain) || NNK__FAIL(ctx, NNK_ERROR_OPTION, "gain must be positive and finite")))
        return nnk__refused(ctx);
    step.seed = seed;
    step.deviation = nnk__square_root(gain / ((float)w->shape.c * (float)w->shape.h * (float)w->shape.w));
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

/* ---- Optimisers: one pass over the weights, their gradient and their state -------------------------------------- */

enum { NNK__WEIGHTS = NNK__Y, NNK__GRADIENT = NNK__X, NNK__STATE = NNK__SECOND_Y, NNK__SCHEDULE = NNK__Z };

/* SGD's momentum is `beta1`. */
typedef struct nnk__update {
    nnk__step step;
    float rate, beta1, beta2, epsilon, decay;
} nnk__update;

#define NNK__UPDATE_BLOCK 4096
#define NNK__NEGLIGIBLE 1e-30f
#define NNK__NEGLIGIBLE_SQUARE 1e-37f
#define NNK__LEAST_EPSILON 1e-15f /* which dwarfs the root of a negligible square */

NNK__INLINE const nnk__update *nnk__update_of(const nnk__step *step) { return (const nnk__update *)(const void *)step; }
NNK__INLINE nnk__index nnk__weight_count(const nnk__step *step) {
    return nnk__element_count(&step->operands[NNK__WEIGHTS]);
}

NNK__INLINE float nnk__learning_rate(const nnk__job *job) {
    return nnk__update_of(job->step)->rate * (job->data[NNK__SCHEDULE] ? *(const float *)job->data[NNK__SCHEDULE] : 1);
}

NNK__INLINE nnk__vec nnk__unless_below(nnk__vec v, float least) {
    return nnk__if_less(nnk__magnitude(v), nnk__splat(least), nnk__zero(), v);
}

NNK__PRIVATE void nnk__run_sgd(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__update *update = nnk__update_of(job->step);
    const nnk__vec rate = nnk__splat(nnk__learning_rate(job)), momentum = nnk__splat(update->beta1),
                   decay = nnk__splat(update->decay);
    const float *dw = (const float *)job->data[NNK__GRADIENT];
    float *w = (float *)job->data[NNK__WEIGHTS], *velocity = (float *)job->data[NNK__STATE];
    nnk__index i;
    end = nnk__min(end * NNK__UPDATE_BLOCK, nnk__weight_count(job->step));
    for (i = first * NNK__UPDATE_BLOCK; i < end; i += NNK__LANES) {
        const nnk__vec weight = nnk__load_up_to(w + i, end - i);
        nnk__vec step = nnk__madd(weight, decay, nnk__load_up_to(dw + i, end - i));
        if (velocity) {
            step =
                nnk__unless_below(nnk__madd(nnk__load_up_to(velocity + i, end - i), momentum, step), NNK__NEGLIGIBLE);
            nnk__store_up_to(velocity + i, step, end - i);
        }
        nnk__store_up_to(w + i, nnk__msub(step, rate, weight), end - i);
    }
}

NNK__INLINE uint32_t nnk__adam_steps(const nnk__job *job) {
    return (uint32_t)nnk__int_at((const float *)job->data[NNK__STATE] + 2 * nnk__weight_count(job->step));
}

/* Adam's first stage, so that every task sees the same count. */
NNK__PRIVATE void nnk__count_adam_step(const nnk__job *job, nnk__index first, nnk__index end) {
    const uint32_t steps = nnk__adam_steps(job) + (nnk__adam_steps(job) < UINT32_MAX);
    if (first < end)
        nnk__memcpy((float *)job->data[NNK__STATE] + 2 * nnk__weight_count(job->step), &steps, sizeof steps);
}

/* 1 - beta^steps, by which a moment that started at 0 falls short. */
NNK__PRIVATE float nnk__bias_correction(double beta, uint32_t steps) {
    double power = 1;
    for (; steps && power > 1e-20; steps /= 2, beta = beta > 1e-20 ? beta * beta : 0) power *= steps % 2 ? beta : 1;
    return (float)(1 - power);
}

NNK__PRIVATE void nnk__run_adam(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__update *update = nnk__update_of(job->step);
    const float rate = nnk__learning_rate(job);
    const nnk__vec step_size = nnk__splat(rate / nnk__bias_correction(update->beta1, nnk__adam_steps(job))),
                   shrink = nnk__splat(rate * update->decay);
    const nnk__vec unbias = nnk__splat(1 / nnk__square_root(nnk__bias_correction(update->beta2, nnk__adam_steps(job)))),
                   epsilon = nnk__splat(update->epsilon);
    const nnk__vec new1 = nnk__splat(1 - update->beta1), new2 = nnk__splat(1 - update->beta2),
                   old2 = nnk__splat(update->beta2);
    const float *dw = (const float *)job->data[NNK__GRADIENT];
    float *w = (float *)job->data[NNK__WEIGHTS], *means = (float *)job->data[NNK__STATE],
          *squares = means + nnk__weight_count(job->step);
    nnk__index i;
    end = nnk__min(end * NNK__UPDATE_BLOCK, nnk__weight_count(job->step));
    for (i = first * NNK__UPDATE_BLOCK; i < end; i += NNK__LANES) {
        const nnk__vec gradient = nnk__load_up_to(dw + i, end - i), sizeable = nnk__unless_below(gradient, 1e-18f);
        nnk__vec mean = nnk__load_up_to(means + i, end - i), square = nnk__load_up_to(squares + i, end - i),
                 weight = nnk__load_up_to(w + i, end - i);
        mean = nnk__unless_below(nnk__madd(nnk__sub(gradient, mean), new1, mean), NNK__NEGLIGIBLE);
        square = nnk__unless_below(nnk__madd(nnk__opaque(nnk__mul(sizeable, new2)), sizeable, nnk__mul(square, old2)),
                                   NNK__NEGLIGIBLE_SQUARE);
        weight = nnk__msub(weight, shrink, weight);
        nnk__store_up_to(w + i,
                         nnk__msub(nnk__div(mean, nnk__madd(nnk__sqrt(square), unbias, epsilon)), step_size, weight),
                         end - i);
        nnk__store_up_to(means + i, mean, end - i);
        nnk__store_up_to(squares + i, square, end - i);
    }
}

NNK__PRIVATE int nnk__plan_sgd(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    (void)budget;
    schedule->units = nnk__divide_up(nnk__weight_count(step), NNK__UPDATE_BLOCK);
    schedule->cycles = 6 * (float)nnk__weight_count(step) / NNK__LANES;
    return 1;
}

NNK__PRIVATE int nnk__plan_adam(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    nnk__plan_sgd(step, budget, schedule);
    schedule->cycles *= 3;
    schedule->packs = NNK__EVERY_RUN, schedule->pack_units = 1;
    return 1;
}

static const nnk__kernel nnk__sgd_map = {"map", nnk__plan_sgd, NULL, nnk__run_sgd};
static const nnk__kernel nnk__adam_map = {"map", nnk__plan_adam, nnk__count_adam_step, nnk__run_adam};

/* ---- Optimisers. In the reference loops each weight is a unit --------------------------------------------------- */

NNK__INLINE float nnk__as_state(double value, float least) {
    return value > -least && value < least ? 0 : (float)value;
}

NNK__PRIVATE void nnk__run_sgd_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__update *update = nnk__update_of(job->step);
    float *w = (float *)job->data[NNK__WEIGHTS], *velocity = (float *)job->data[NNK__STATE];
    for (; first < end; first++) {
        double step = nnk__read_channel(job, NNK__GRADIENT, first, 0) + (double)update->decay * w[first];
        if (velocity)
            step = velocity[first] = nnk__as_state((double)update->beta1 * velocity[first] + step, NNK__NEGLIGIBLE);
        w[first] = (float)(w[first] - update->rate * nnk__read_channel(job, NNK__SCHEDULE, 0, 1) * step);
    }
}

NNK__PRIVATE double nnk__exact_power(double base, uint32_t exponent) {
    double power = 1;
    int bit;
    for (bit = 31; bit >= 0; bit--) power *= power * (exponent >> bit & 1 ? base : 1);
    return power;
}

NNK__PRIVATE void nnk__run_adam_reference(const nnk__job *job, nnk__index first, nnk__index end) {
    const nnk__update *update = nnk__update_of(job->step);
    const double rate = update->rate * nnk__read_channel(job, NNK__SCHEDULE, 0, 1), beta1 = update->beta1,
                 beta2 = update->beta2;
    const double shortfall1 = 1 - nnk__exact_power(beta1, nnk__adam_steps(job)),
                 shortfall2 = 1 - nnk__exact_power(beta2, nnk__adam_steps(job));
    float *w = (float *)job->data[NNK__WEIGHTS], *means = (float *)job->data[NNK__STATE],
          *squares = means + nnk__weight_count(job->step);
    for (; first < end; first++) {
        const double gradient = nnk__read_channel(job, NNK__GRADIENT, first, 0);
        means[first] = nnk__as_state(beta1 * means[first] + (1 - beta1) * gradient, NNK__NEGLIGIBLE);
        squares[first] =
            nnk__as_state(beta2 * squares[first] + (1 - beta2) * gradient * gradient, NNK__NEGLIGIBLE_SQUARE);
        w[first] = (float)(w[first] * (1 - rate * update->decay) -
                           rate * means[first] / shortfall1 /
                               (nnk__exact_sqrt(squares[first] / shortfall2) + update->epsilon));
    }
}

NNK__PRIVATE int nnk__plan_sgd_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    nnk__plan_one_unit(step, budget, schedule);
    schedule->units = nnk__weight_count(step);
    return 1;
}

NNK__PRIVATE int nnk__plan_adam_reference(const nnk__step *step, const nnk__budget *budget, nnk__schedule *schedule) {
    return nnk__plan_adam(step, budget, schedule) && nnk__plan_sgd_reference(step, budget, schedule);
}

NNK__PRIVATE int nnk__check_setting(nnk_context *ctx, const char *name, float value, int is_fraction) {
    return (nnk__is_finite(value) && value >= 0 && (!is_fraction || value < 1)) ||
           NNK__FAIL(ctx, NNK_ERROR_OPTION, "%s must be at least 0 and %s", name,
                     is_fraction ? "less than 1" : "finite");
}

NNK__PRIVATE int nnk__take_update(nnk__call *call, const nnk__update *update, nnk_tensor *w, const nnk_tensor *dw,
                                  const nnk_tensor *schedule) {
    nnk_context *ctx = call->ctx;
    return nnk__take_updated(call, NNK__WEIGHTS, "w", w) &&
           nnk__take_tensor(call, NNK__GRADIENT, "dw", dw, nnk__any_kind(dw)) &&
           nnk__check_sizes(ctx, "dw", &dw->shape, &w->shape) &&
           nnk__check_layout(ctx, "dw", dw->shape.layout, "w", w->shape.layout) &&
           nnk__check_count(call, NNK__GRADIENT, nnk__weight_count(call->step)) &&
           nnk__take_vector(call, NNK__SCHEDULE, "schedule", schedule, NNK_F32, 1) && nnk__check_all_f32(call, 0) &&
           nnk__check_setting(ctx, "learning_rate", update->rate, 0) &&
           (!nnk__is_zero(update->rate) ||
            NNK__FAIL(ctx, NNK_ERROR_OPTION, "learning_rate is 0, so w would never change")) &&
           nnk__check_setting(ctx, "weight_decay", update->decay, 0);
}

NNK_API nnk_status nnk_sgd(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *velocity,
                           const nnk_sgd_options *options) {
    static const nnk__kernel reference = {"reference", nnk__plan_sgd_reference, NULL, nnk__run_sgd_reference};
    static const nnk__kernel *const kernels[] = {&nnk__sgd_map, &reference, NULL};
    nnk__call call;
    nnk__update update;
    if (!nnk__begin(&call, ctx, "sgd", &update.step, sizeof update) ||
        !(options || NNK__FAIL(ctx, NNK_ERROR_NULL, "options is null")))
        return nnk__refused(ctx);
    update.rate = options->learning_rate, update.beta1 = options->momentum, update.decay = options->weight_decay;
    if (!nnk__take_update(&call, &update, w, dw, options->schedule) ||
        !nnk__check_setting(ctx, "momentum", update.beta1, 1) ||
        !(!velocity || update.beta1 > 0 || NNK__FAIL(ctx, NNK_ERROR_OPTION, "velocity is given, but momentum is 0")) ||
        (update.beta1 > 0 && !nnk__take_updated(&call, NNK__STATE, "velocity", velocity)) ||
        !nnk__check_count(&call, NNK__STATE, nnk__weight_count(&update.step)))
        return ctx->status;
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

NNK_API nnk_adam_options nnk_adam_defaults(void) {
    const nnk_adam_options defaults = {0.001f, 0.9f, 0.999f, 1e-8f, 0, NULL};
    return defaults;
}

NNK_API nnk_status nnk_adam(nnk_context *ctx, nnk_tensor *w, const nnk_tensor *dw, nnk_tensor *state,
                            const nnk_adam_options *options) {
    static const nnk__kernel reference = {"reference", nnk__plan_adam_reference, nnk__count_adam_step,
                                          nnk__run_adam_reference};
    static const nnk__kernel *const kernels[] = {&nnk__adam_map, &reference, NULL};
    const nnk_adam_options given = options ? *options : nnk_adam_defaults();
    nnk__call call;
    nnk__update update;
    if (!nnk__begin(&call, ctx, "adam", &update.step, sizeof update)) return nnk__refused(ctx);
    update.rate = given.learning_rate, update.beta1 = given.beta1, update.beta2 = given.beta2,
    update.epsilon = given.epsilon, update.decay = given.weight_decay;
    if (!nnk__take_update(&call, &update, w, dw, given.schedule) || !nnk__check_setting(ctx, "beta1", given.beta1, 1) ||
        !nnk__check_setting(ctx, "beta2", given.beta2, 1) ||
        !((nnk__is_finite(given.epsilon) && given.epsilon >= NNK__LEAST_EPSILON) ||
          NNK__FAIL(ctx, NNK_ERROR_OPTION,
                    "epsilon must be finite and at least 1e-15; start from nnk_adam_defaults()")) ||
        !(given.beta2 > 0 || NNK__FAIL(ctx, NNK_ERROR_OPTION, "beta2 is 0; start from nnk_adam_defaults()")) ||
        !nnk__take_updated(&call, NNK__STATE, "state", state) ||
        !nnk__check_count(&call, NNK__STATE, NNK_ADAM_STATE(nnk__weight_count(&update.step))))
        return ctx->status;
    return nnk__submit(&call, nnk__kernels_for(NNK_F32, kernels, NULL));
}

#endif

#ifdef __clang__
#pragma clang diagnostic pop
#endif

#endif /* NNK_IMPLEMENTATION */

/*
 * MIT License
 *
 * Copyright (c) 2027 The nnk authors
 *
 * Permission is hereby granted, free of charge, to any person obtaining a copy of this software and associated
 * documentation files (the "Software"), to deal in the Software without restriction, including without limitation the
 * rights to use, copy, modify, merge, publish, distribute, sublicense, and/or sell copies of the Software, and to
 * permit persons to whom the Software is furnished to do so, subject to the following conditions:
 *
 * The above copyright notice and this permission notice shall be included in all copies or substantial portions of the
 * Software.
 *
 * THE SOFTWARE IS PROVIDED "AS IS", WITHOUT WARRANTY OF ANY KIND, EXPRESS OR IMPLIED, INCLUDING BUT NOT LIMITED TO THE
 * WARRANTIES OF MERCHANTABILITY, FITNESS FOR A PARTICULAR PURPOSE AND NONINFRINGEMENT. IN NO EVENT SHALL THE AUTHORS OR
 * COPYRIGHT HOLDERS BE LIABLE FOR ANY CLAIM, DAMAGES OR OTHER LIABILITY, WHETHER IN AN ACTION OF CONTRACT, TORT OR
 * OTHERWISE, ARISING FROM, OUT OF OR IN CONNECTION WITH THE SOFTWARE OR THE USE OR OTHER DEALINGS IN THE SOFTWARE.
 */
