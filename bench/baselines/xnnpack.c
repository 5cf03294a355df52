/* XNNPACK, through the operator API of Debian's 2022 snapshot. It takes only NHWC. It reads up to XNN_EXTRA_BYTES past
 * an input, which the padding after every fixture buffer allows. */
#include "layers/baseline.h"

#include <math.h>
#include <stdlib.h>
#include <xnnpack.h>

#ifndef XNNPACK_VERSION
#define XNNPACK_VERSION "unknown version"
#endif

static pthreadpool_t pool; /* null for one thread */

/* Creates and sets up the operator, which packs its own copy of the weights. */
typedef bool operator_builder(const fixture *layer, xnn_operator_t *op);

static void *get_data(const fixture *layer, int index) { return layer->operands[index].memory.data; }
static bool is_success(enum xnn_status status) { return status == xnn_status_success; }

static int8_t quantize(const test_case *config, float value) {
    return (int8_t)fminf(fmaxf(roundf(value / config->y_scale) + (float)config->y_zero, INT8_MIN), INT8_MAX);
}

/* ---- Convolution and dense. A dense layer is also a convolution whose filter covers the image. ---- */

#define CONV_GEOMETRY(layer, config)                                                                                   \
    (layer)->pad.top, (layer)->pad.right, (layer)->pad.bottom, (layer)->pad.left, (layer)->operands[W].shape.h,        \
        (layer)->operands[W].shape.w, (config)->stride.h, (config)->stride.w, (config)->dilation.h,                    \
        (config)->dilation.w, (config)->groups, (config)->ic / (config)->groups, (config)->oc / (config)->groups,      \
        (config)->ic, (config)->oc

static bool build_conv_f32(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    if (!has_clamp_activation(config)) return false;
    const clamp_range range = get_clamp_range(config);

    void *filter = copy_filter(layer, NNK_OHWI);
    const bool is_created = is_success(xnn_create_convolution2d_nhwc_f32(
        CONV_GEOMETRY(layer, config), filter, get_data(layer, BIAS), range.low, range.high, 0, op));
    free(filter);
    return is_created && is_success(xnn_setup_convolution2d_nhwc_f32(*op, config->n, config->h, config->w,
                                                                     get_data(layer, X), get_data(layer, Y), pool));
}

static bool build_conv_q8(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    if (!has_clamp_activation(config)) return false;
    const clamp_range range = get_clamp_range(config);

    void *filter = copy_filter(layer, NNK_OHWI);
    float *scales = reallocate(nullptr, config->oc * sizeof *scales);
    for (int i = 0; i < config->oc; i++) scales[i] = get_filter_scale(layer, i);
    const bool is_created = is_success(xnn_create_convolution2d_nhwc_qc8(
        CONV_GEOMETRY(layer, config), (int8_t)config->x_zero, config->x_scale, scales, filter, get_data(layer, BIAS),
        (int8_t)config->y_zero, config->y_scale, quantize(config, range.low), quantize(config, range.high), 0, op));
    free(scales);
    free(filter);
    return is_created && is_success(xnn_setup_convolution2d_nhwc_qc8(*op, config->n, config->h, config->w,
                                                                     get_data(layer, X), get_data(layer, Y), pool));
}

static bool build_dense_f32(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    if (!has_clamp_activation(config)) return false;
    const clamp_range range = get_clamp_range(config);

    const size_t input_count = (size_t)config->h * config->w * config->ic;
    void *filter = copy_filter(layer, NNK_OHWI);
    const bool is_created = is_success(xnn_create_fully_connected_nc_f32(
        input_count, config->oc, input_count, config->oc, filter, get_data(layer, BIAS), range.low, range.high, 0, op));
    free(filter);
    return is_created &&
           is_success(xnn_setup_fully_connected_nc_f32(*op, config->n, get_data(layer, X), get_data(layer, Y), pool));
}

/* ---- Pooling ---- */

#define POOL_GEOMETRY(window)                                                                                          \
    (window).pad.top, (window).pad.right, (window).pad.bottom, (window).pad.left, (window).size.h, (window).size.w,    \
        (window).stride.h, (window).stride.w

static bool build_max_pool(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    const pool_window window = get_pool_window(layer);
    return is_success(xnn_create_max_pooling2d_nhwc_f32(POOL_GEOMETRY(window), 1, 1, config->ic, config->ic, config->ic,
                                                        -INFINITY, INFINITY, 0, op)) &&
           is_success(xnn_setup_max_pooling2d_nhwc_f32(*op, config->n, config->h, config->w, get_data(layer, X),
                                                       get_data(layer, Y), pool));
}

static bool build_avg_pool(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    const pool_window window = get_pool_window(layer);
    return !config->count_pad &&
           is_success(xnn_create_average_pooling2d_nhwc_f32(POOL_GEOMETRY(window), config->ic, config->ic, config->ic,
                                                            -INFINITY, INFINITY, 0, op)) &&
           is_success(xnn_setup_average_pooling2d_nhwc_f32(*op, config->n, config->h, config->w, get_data(layer, X),
                                                           get_data(layer, Y), pool));
}

static bool build_global_avg_pool(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    return config->global &&
           is_success(xnn_create_global_average_pooling_nwc_f32(config->ic, config->ic, config->ic, -INFINITY, INFINITY,
                                                                0, op)) &&
           is_success(xnn_setup_global_average_pooling_nwc_f32(*op, config->n, (size_t)config->h * config->w,
                                                               get_data(layer, X), get_data(layer, Y), pool));
}

/* ---- Operators on each pixel's channels ---- */

static size_t get_pixel_count(const test_case *config) { return (size_t)config->n * config->h * config->w; }

static bool build_softmax(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    return is_success(xnn_create_softmax_nc_f32(config->ic, config->ic, config->ic, 0, op)) &&
           is_success(
               xnn_setup_softmax_nc_f32(*op, get_pixel_count(config), get_data(layer, X), get_data(layer, Y), pool));
}

static bool build_activation(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    const size_t pixel_count = get_pixel_count(config);
    const size_t channels = config->ic;
    const float *x = get_data(layer, X);
    float *y = get_data(layer, Y);
    const clamp_range range = get_clamp_range(config);
    switch (config->act) {
    case NNK_SIGMOID:
        return is_success(xnn_create_sigmoid_nc_f32(channels, channels, channels, 0, op)) &&
               is_success(xnn_setup_sigmoid_nc_f32(*op, pixel_count, x, y, pool));
    case NNK_HARD_SWISH:
        return is_success(xnn_create_hardswish_nc_f32(channels, channels, channels, 0, op)) &&
               is_success(xnn_setup_hardswish_nc_f32(*op, pixel_count, x, y, pool));
    case NNK_LEAKY_RELU:
        return is_success(xnn_create_leaky_relu_nc_f32(channels, channels, channels, config->alpha, 0, op)) &&
               is_success(xnn_setup_leaky_relu_nc_f32(*op, pixel_count, x, y, pool));
    default:
        return has_clamp_activation(config) &&
               is_success(xnn_create_clamp_nc_f32(channels, channels, channels, range.low, range.high, 0, op)) &&
               is_success(xnn_setup_clamp_nc_f32(*op, pixel_count, x, y, pool));
    }
}

static bool build_binary(const fixture *layer, xnn_operator_t *op) {
    const test_case *config = &layer->c;
    const nnk_shape b = layer->operands[B].shape;
    const size_t x_sizes[] = {config->n, config->h, config->w, config->ic};
    const size_t b_sizes[] = {b.n, b.h, b.w, b.c};
    const bool is_add = config->op == OP_ADD;
    if (!has_clamp_activation(config)) return false;
    const clamp_range range = get_clamp_range(config);
    if (config->type == TYPE_F32)
        return is_success(
                   (is_add ? xnn_create_add_nd_f32 : xnn_create_multiply_nd_f32)(range.low, range.high, 0, op)) &&
               is_success((is_add ? xnn_setup_add_nd_f32 : xnn_setup_multiply_nd_f32)(
                   *op, 4, x_sizes, 4, b_sizes, get_data(layer, X), get_data(layer, B), get_data(layer, Y), pool));
    return is_success((is_add ? xnn_create_add_nd_qs8 : xnn_create_multiply_nd_qs8)(
               (int8_t)config->x_zero, config->x_scale, (int8_t)config->b_zero, config->b_scale, (int8_t)config->y_zero,
               config->y_scale, quantize(config, range.low), quantize(config, range.high), 0, op)) &&
           is_success((is_add ? xnn_setup_add_nd_qs8 : xnn_setup_multiply_nd_qs8)(
               *op, 4, x_sizes, 4, b_sizes, get_data(layer, X), get_data(layer, B), get_data(layer, Y), pool));
}

/* ---- The baseline ---- */

static const struct {
    int op, type;
    operator_builder *build;
} variants[] = {
    {OP_CONV, TYPE_F32, build_conv_f32},
    {OP_CONV, TYPE_Q8, build_conv_q8},
    {OP_DENSE, TYPE_F32, build_dense_f32},
    {OP_DENSE, TYPE_Q8, build_conv_q8},
    {OP_MAX_POOL, TYPE_F32, build_max_pool},
    {OP_AVG_POOL, TYPE_F32, build_avg_pool},
    {OP_AVG_POOL, TYPE_F32, build_global_avg_pool},
    {OP_ADD, TYPE_F32, build_binary},
    {OP_ADD, TYPE_Q8, build_binary},
    {OP_MULTIPLY, TYPE_F32, build_binary},
    {OP_MULTIPLY, TYPE_Q8, build_binary},
    {OP_SOFTMAX, TYPE_F32, build_softmax},
    {OP_ACTIVATE, TYPE_F32, build_activation},
};

static bool init_xnnpack(int thread_count, char version[BASELINE_VERSION_SIZE]) {
    snprintf(version, BASELINE_VERSION_SIZE, "%s, best instructions of the processor", XNNPACK_VERSION);
    if (thread_count > 1) pool = pthreadpool_create((size_t)thread_count);
    return is_success(xnn_initialize(nullptr));
}

static void run_job(void *op) { xnn_run_operator(op, pool); }
static void destroy_job(void *op) { xnn_delete_operator(op); }

static void *create_job(const fixture *layer, int variant) {
    const test_case *config = &layer->c;
    if (config->op != variants[variant].op || config->type != variants[variant].type) return nullptr;
    if (config->layout != NNK_NHWC || config->y_layout != NNK_NHWC || config->b_layout > NNK_NHWC) return nullptr;
    if (config->x_type == NNK_F16 || config->w_type == NNK_F16 || config->b_type == NNK_F16 ||
        config->y_type == NNK_F16 || config->vector_type == NNK_F16)
        return nullptr;

    xnn_operator_t op = nullptr;
    if (variants[variant].build(layer, &op)) return op;
    if (op) destroy_job(op);
    return nullptr;
}

const baseline xnnpack_baseline = {
    .name = "xnnpack",
    .pool = PTHREAD_POOL,
    .init = init_xnnpack,
    .variant_count = COUNT(variants),
    .create_job = create_job,
    .run_job = run_job,
    .destroy_job = destroy_job,
};
