/* oneDNN 3, through its C API: the primitives for each operator, and the layouts in which each is tried. */
#include "onednn_job.h"
#include "layers/baseline.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <stdlib.h>
#include <string.h>

static dnnl_engine_t engine;
static dnnl_stream_t stream;

typedef struct window_geometry {
    dnnl_dims_t stride, dilation, pad_begin, pad_end; /* oneDNN's dilation is nnk's minus 1 */
} window_geometry;

static window_geometry make_geometry(nnk_size stride, nnk_size dilation, nnk_edges pad) {
    return (window_geometry){
        {stride.h, stride.w}, {dilation.h - 1, dilation.w - 1}, {pad.top, pad.left}, {pad.bottom, pad.right}};
}

/* ---- Activations ---- */

typedef struct eltwise {
    dnnl_alg_kind_t algorithm;
    float alpha, beta;
} eltwise;

static eltwise get_eltwise(const test_case *config) {
    const eltwise table[] = {[NNK_IDENTITY] = {dnnl_eltwise_linear, 1, 0},
                             [NNK_RELU] = {dnnl_eltwise_relu, 0, 0},
                             [NNK_RELU6] = {dnnl_eltwise_clip_v2, 0, 6},
                             [NNK_CLAMP] = {dnnl_eltwise_clip_v2, config->low, config->high},
                             [NNK_LEAKY_RELU] = {dnnl_eltwise_relu, config->alpha, 0},
                             [NNK_PRELU] = {dnnl_alg_kind_undef, 0, 0}, /* oneDNN rejects it */
                             [NNK_HARD_SIGMOID] = {dnnl_eltwise_hardsigmoid, 1.0F / 6, 0.5F},
                             [NNK_SIGMOID] = {dnnl_eltwise_logistic, 0, 0},
                             [NNK_TANH] = {dnnl_eltwise_tanh, 0, 0},
                             [NNK_HARD_SWISH] = {dnnl_eltwise_hardswish, 1.0F / 6, 0.5F},
                             [NNK_SILU] = {dnnl_eltwise_swish, 1, 0},
                             [NNK_GELU] = {dnnl_eltwise_gelu_erf, 0, 0}};
    return table[config->act];
}

static void fuse_activation(onednn_job *job) {
    if (job->layer->c.act == NNK_IDENTITY) return;
    const eltwise activation = get_eltwise(&job->layer->c);
    dnnl_post_ops_t post_ops = nullptr;
    check_status(job, dnnl_post_ops_create(&post_ops));
    check_status(job, dnnl_post_ops_append_eltwise(post_ops, activation.algorithm, activation.alpha, activation.beta));
    check_status(job, dnnl_primitive_attr_set_post_ops(job->attributes, post_ops));
    dnnl_post_ops_destroy(post_ops);
}

static const binding xy_bindings[] = {{DNNL_ARG_SRC, "x", nullptr}, {DNNL_ARG_DST, "y", nullptr}, {}};

static void build_activation(onednn_job *job) {
    const eltwise activation = get_eltwise(&job->layer->c);
    dnnl_primitive_desc_t descriptor = nullptr;
    check_status(job, dnnl_eltwise_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference, activation.algorithm, describe_operand(job, "x"),
                          describe_operand(job, "y"), activation.alpha, activation.beta, nullptr));
    append_primitive(job, descriptor, xy_bindings);
}

static void build_activation_grad(onednn_job *job) {
    eltwise activation = get_eltwise(&job->layer->c);
    const bool uses_y = job->layer->c.act == NNK_SIGMOID || job->layer->c.act == NNK_TANH;
    if (job->layer->c.act == NNK_SIGMOID) activation.algorithm = dnnl_eltwise_logistic_use_dst_for_bwd;
    if (job->layer->c.act == NNK_TANH) activation.algorithm = dnnl_eltwise_tanh_use_dst_for_bwd;

    job->has_failed |= !find_operand(job, uses_y ? "y" : "x");

    dnnl_memory_desc_t data = describe_operand(job, "dy");
    dnnl_primitive_desc_t forward = nullptr;
    dnnl_primitive_desc_t descriptor = nullptr;
    check_status(job, dnnl_eltwise_forward_primitive_desc_create(&forward, engine, dnnl_forward_training,
                                                                 activation.algorithm, data, data, activation.alpha,
                                                                 activation.beta, nullptr));
    check_status(job, dnnl_eltwise_backward_primitive_desc_create(&descriptor, engine, activation.algorithm, data, data,
                                                                  data, activation.alpha, activation.beta, forward,
                                                                  nullptr));
    append_primitive(job, descriptor,
                     (binding[]){{uses_y ? DNNL_ARG_DST : DNNL_ARG_SRC, uses_y ? "y" : "x", nullptr},
                                 {DNNL_ARG_DIFF_DST, "dy", nullptr},
                                 {DNNL_ARG_DIFF_SRC, "dx", nullptr},
                                 {0}});
    dnnl_primitive_desc_destroy(forward);
}

/* ---- Convolution and dense ---- */

static binding bind_scales(onednn_job *job, int argument, const float *scales, int count, int mask) {
    check_status(job, dnnl_primitive_attr_set_scales_mask(job->attributes, argument, mask));
    return (binding){DNNL_ARG_ATTR_SCALES | argument, nullptr, copy_vector(job, scales, count, dnnl_f32)};
}

static binding bind_zero_point(onednn_job *job, int argument, int32_t zero_point) {
    check_status(job, dnnl_primitive_attr_set_zero_points_mask(job->attributes, argument, 0));
    return (binding){DNNL_ARG_ATTR_ZERO_POINTS | argument, nullptr, copy_vector(job, &zero_point, 1, dnnl_s32)};
}

/* Binds the bias, which oneDNN adds in real units, and any quantization parameters. Returns the descriptor of the bias.
 */
static const_dnnl_memory_desc_t bind_bias_and_quantization(onednn_job *job, binding *next) {
    const test_case *config = &job->layer->c;
    const operand *bias = find_operand(job, "bias");
    float *scales = reallocate(nullptr, 2 * (size_t)config->oc * sizeof *scales);
    float *real_bias = scales + config->oc;
    for (int i = 0; i < config->oc; i++) {
        scales[i] = config->type == TYPE_Q8 ? get_filter_scale(job->layer, i) : 1;
        real_bias[i] = bias ? (float)bias->values[i] * (config->type == TYPE_Q8 ? config->x_scale * scales[i] : 1) : 0;
    }
    dnnl_memory_t bias_memory = bias ? copy_vector(job, real_bias, config->oc, dnnl_f32) : nullptr;
    *next++ = (binding){DNNL_ARG_BIAS, nullptr, bias_memory};
    if (config->type == TYPE_Q8) {
        *next++ = bind_scales(job, DNNL_ARG_SRC, &config->x_scale, 1, 0);
        *next++ = bind_scales(job, DNNL_ARG_DST, &config->y_scale, 1, 0);
        *next++ = bind_scales(job, DNNL_ARG_WEIGHTS, scales, config->oc, config->groups > 1 ? 3 : 1);
        if (config->y_zero) *next++ = bind_zero_point(job, DNNL_ARG_DST, config->y_zero);
    }
    if (config->x_zero) *next = bind_zero_point(job, DNNL_ARG_SRC, config->x_zero);
    free(scales);
    return get_memory_descriptor(bias_memory);
}

/* A dense layer is also a convolution whose filter covers the image. */
static void build_conv(onednn_job *job) {
    const window_geometry window = make_geometry(job->layer->c.stride, job->layer->c.dilation, job->layer->pad);
    binding bindings[MAX_ARGUMENTS] = {xy_bindings[0], xy_bindings[1], {DNNL_ARG_WEIGHTS, "w", nullptr}};
    const_dnnl_memory_desc_t bias = bind_bias_and_quantization(job, bindings + 3);
    fuse_activation(job);
    dnnl_primitive_desc_t descriptor = nullptr;
    check_status(job, dnnl_convolution_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference, dnnl_convolution_auto,
                          describe_operand(job, "x"), describe_operand(job, "w"), bias, describe_operand(job, "y"),
                          window.stride, window.dilation, window.pad_begin, window.pad_end, job->attributes));
    append_primitive(job, descriptor, bindings);
}

static void build_conv_transpose(onednn_job *job) {
    const window_geometry window = make_geometry(job->layer->c.stride, job->layer->c.dilation, job->layer->pad);
    binding bindings[MAX_ARGUMENTS] = {xy_bindings[0], xy_bindings[1], {DNNL_ARG_WEIGHTS, "w", nullptr}};
    const_dnnl_memory_desc_t bias = bind_bias_and_quantization(job, bindings + 3);
    fuse_activation(job);
    dnnl_primitive_desc_t descriptor = nullptr;
    check_status(job, dnnl_deconvolution_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference, dnnl_deconvolution_direct,
                          describe_operand(job, "x"), describe_operand(job, "w"), bias, describe_operand(job, "y"),
                          window.stride, window.dilation, window.pad_begin, window.pad_end, job->attributes));
    append_primitive(job, descriptor, bindings);
}

static void build_inner_product(onednn_job *job) {
    dnnl_memory_t y = wrap_matrix(job, find_operand(job, "y"));
    binding bindings[MAX_ARGUMENTS] = {xy_bindings[0], {DNNL_ARG_DST, nullptr, y}, {DNNL_ARG_WEIGHTS, "w", nullptr}};
    const_dnnl_memory_desc_t bias = bind_bias_and_quantization(job, bindings + 3);
    fuse_activation(job);
    dnnl_primitive_desc_t descriptor = nullptr;
    check_status(job, dnnl_inner_product_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference, describe_operand(job, "x"),
                          describe_operand(job, "w"), bias, get_memory_descriptor(y), job->attributes));
    append_primitive(job, descriptor, bindings);
}

static void append_if_requested(onednn_job *job, const char *result, dnnl_primitive_desc_t descriptor,
                                const binding *bindings) {
    if (find_operand(job, result))
        append_primitive(job, descriptor, bindings);
    else
        dnnl_primitive_desc_destroy(descriptor);
}

static void build_conv_grad(onednn_job *job) {
    const window_geometry window = make_geometry(job->layer->c.stride, job->layer->c.dilation, job->layer->pad);
    const dnnl_alg_kind_t algorithm = dnnl_convolution_auto;
    const operand *dbias = find_operand(job, "dbias");
    dnnl_memory_desc_t x = describe_operand(job, "x");
    dnnl_memory_desc_t w = describe_operand(job, "w");
    dnnl_memory_desc_t y = describe_operand(job, "dy");
    dnnl_memory_t dbias_memory = dbias ? wrap_vector(job, dbias->memory.data, job->layer->c.oc, dnnl_f32) : nullptr;
    const_dnnl_memory_desc_t bias = get_memory_descriptor(dbias_memory);
    dnnl_primitive_desc_t forward = nullptr;
    dnnl_primitive_desc_t data = nullptr;
    dnnl_primitive_desc_t filter = nullptr;
    job->has_failed |= job->layer->c.flip; /* the filter's gradient would have to be rotated back */
    job->has_failed |= dbias && !find_operand(job, "dw");
    check_status(job, dnnl_convolution_forward_primitive_desc_create(&forward, engine, dnnl_forward_training, algorithm,
                                                                     x, w, bias, y, window.stride, window.dilation,
                                                                     window.pad_begin, window.pad_end, nullptr));
    check_status(job, dnnl_convolution_backward_data_primitive_desc_create(
                          &data, engine, algorithm, x, w, y, window.stride, window.dilation, window.pad_begin,
                          window.pad_end, forward, nullptr));
    check_status(job, dnnl_convolution_backward_weights_primitive_desc_create(
                          &filter, engine, algorithm, x, w, bias, y, window.stride, window.dilation, window.pad_begin,
                          window.pad_end, forward, nullptr));

    const binding dy = {DNNL_ARG_DIFF_DST, "dy", nullptr};
    const binding dbias_binding = {DNNL_ARG_DIFF_BIAS, nullptr, dbias_memory};
    append_if_requested(job, "dx", data,
                        (binding[]){dy, {DNNL_ARG_WEIGHTS, "w", nullptr}, {DNNL_ARG_DIFF_SRC, "dx", nullptr}, {}});
    append_if_requested(job, "dw", filter,
                        (binding[]){dy, xy_bindings[0], {DNNL_ARG_DIFF_WEIGHTS, "dw", nullptr}, dbias_binding, {}});
    dnnl_primitive_desc_destroy(forward);
}

/* ---- Pooling, softmax and batch norm ---- */

static void build_pool(onednn_job *job) {
    const test_case *config = &job->layer->c;
    const pool_window pool = get_pool_window(job->layer);
    const window_geometry window = make_geometry(pool.stride, config->dilation, pool.pad);
    const dnnl_alg_kind_t average =
        config->count_pad ? dnnl_pooling_avg_include_padding : dnnl_pooling_avg_exclude_padding;
    dnnl_primitive_desc_t descriptor = nullptr;
    job->has_failed |= config->op == OP_AVG_POOL && config->count_pad &&
                       config->ceil; /* oneDNN would count ceil mode's extra pixels */
    check_status(job, dnnl_pooling_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference,
                          config->op == OP_MAX_POOL ? dnnl_pooling_max : average, describe_operand(job, "x"),
                          describe_operand(job, "y"), window.stride, (dnnl_dims_t){pool.size.h, pool.size.w},
                          window.dilation, window.pad_begin, window.pad_end, nullptr));
    append_primitive(job, descriptor, xy_bindings);
}

static void build_softmax(onednn_job *job) {
    dnnl_primitive_desc_t descriptor = nullptr;
    job->has_failed |= job->layer->c.type == TYPE_Q8; /* oneDNN's softmax takes no zero point */
    check_status(job, dnnl_softmax_forward_primitive_desc_create(&descriptor, engine, dnnl_forward_inference,
                                                                 dnnl_softmax_accurate, describe_operand(job, "x"),
                                                                 describe_operand(job, "y"), 1, nullptr));
    append_primitive(job, descriptor, xy_bindings);
}

/* Binds a copy of the per-channel operand `name`, or `default_value` for each channel if the layer has none. */
static binding bind_statistic(onednn_job *job, int argument, const char *name, float default_value) {
    const operand *tensor = find_operand(job, name);
    const int count = job->layer->c.ic;
    float *values = reallocate(nullptr, (size_t)count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = tensor ? (float)tensor->values[i] : default_value;
    const binding result = {argument, nullptr, copy_vector(job, values, count, dnnl_f32)};
    free(values);
    return result;
}

static void build_batch_norm(onednn_job *job) {
    dnnl_primitive_desc_t descriptor = nullptr;
    fuse_activation(job);
    check_status(job, dnnl_batch_normalization_forward_primitive_desc_create(
                          &descriptor, engine, dnnl_forward_inference, describe_operand(job, "x"),
                          describe_operand(job, "y"), find_operand(job, "var") ? job->layer->c.eps : 0,
                          dnnl_use_global_stats | dnnl_use_scale | dnnl_use_shift, job->attributes));
    append_primitive(job, descriptor,
                     (binding[]){xy_bindings[0],
                                 xy_bindings[1],
                                 bind_statistic(job, DNNL_ARG_SCALE, "scale", 1),
                                 bind_statistic(job, DNNL_ARG_SHIFT, "offset", 0),
                                 bind_statistic(job, DNNL_ARG_MEAN, "mean", 0),
                                 bind_statistic(job, DNNL_ARG_VARIANCE, "var", 1),
                                 {0}});
}

/* ---- Arithmetic, conversion and concatenation ---- */

static void build_binary(onednn_job *job) {
    const test_case *config = &job->layer->c;
    binding bindings[MAX_ARGUMENTS] = {xy_bindings[0], xy_bindings[1], {DNNL_ARG_SRC_1, "b", nullptr}};
    dnnl_primitive_desc_t descriptor = nullptr;
    if (config->type == TYPE_Q8) {
        /* The primitive takes no zero points and no output scale, so y_scale is folded into the input scales. */
        const float x_scale = config->x_scale / config->y_scale;
        const float b_scale = config->b_scale / (config->op == OP_ADD ? config->y_scale : 1);
        job->has_failed |= config->x_zero || config->b_zero || config->y_zero || config->act > NNK_RELU;
        bindings[3] = bind_scales(job, DNNL_ARG_SRC_0, &x_scale, 1, 0);
        bindings[4] = bind_scales(job, DNNL_ARG_SRC_1, &b_scale, 1, 0);
    }
    fuse_activation(job);
    check_status(job, dnnl_binary_primitive_desc_create(&descriptor, engine,
                                                        config->op == OP_ADD ? dnnl_binary_add : dnnl_binary_mul,
                                                        describe_operand(job, "x"), describe_operand(job, "b"),
                                                        describe_operand(job, "y"), job->attributes));
    append_primitive(job, descriptor, bindings);
}

static void build_convert(onednn_job *job) {
    binding bindings[MAX_ARGUMENTS] = {xy_bindings[0], xy_bindings[1]};
    binding *next = bindings + 2;
    dnnl_primitive_desc_t descriptor = nullptr;
    job->has_failed |= job->layer->c.row_gap > 0;
    for (int i = X; i <= Y; i++) {
        const nnk_quantization *quantization = &job->layer->operands[i].quantization;
        if (quantization->scale > 0) *next++ = bind_scales(job, xy_bindings[i].argument, &quantization->scale, 1, 0);
        if (quantization->zero_point) *next++ = bind_zero_point(job, xy_bindings[i].argument, quantization->zero_point);
    }
    check_status(job, dnnl_reorder_primitive_desc_create(&descriptor, describe_operand(job, "x"), engine,
                                                         describe_operand(job, "y"), engine, job->attributes));
    append_primitive(job, descriptor, bindings);
}

static void build_concat(onednn_job *job) {
    static const int dimensions[] = {[NNK_BATCH] = 0, [NNK_CHANNELS] = 1, [NNK_HEIGHT] = 2, [NNK_WIDTH] = 3};
    const test_case *config = &job->layer->c;
    const_dnnl_memory_desc_t inputs[] = {describe_operand(job, "x"), describe_operand(job, "b")};
    dnnl_primitive_desc_t descriptor = nullptr;
    job->has_failed |=
        config->inputs != 2 ||
        (config->type == TYPE_Q8 && (config->x_scale != config->y_scale || config->b_scale != config->y_scale));
    check_status(job, dnnl_concat_primitive_desc_create(&descriptor, engine, describe_operand(job, "y"), 2,
                                                        dimensions[config->axis], inputs, nullptr));
    append_primitive(
        job, descriptor,
        (binding[]){
            {DNNL_ARG_MULTIPLE_SRC, "x", nullptr}, {DNNL_ARG_MULTIPLE_SRC + 1, "b", nullptr}, xy_bindings[1], {}});
}

/* ---- The baseline ---- */

static const struct {
    void (*build)(onednn_job *job);
    int op;
    compute_layout layout;
} variants[] = {
    {build_conv, OP_CONV, CASE_LAYOUT},
    {build_conv, OP_CONV, PREFERRED_LAYOUT},
    {build_conv, OP_CONV, NHWC_LAYOUT},
    {build_conv_grad, OP_CONV_GRAD, CASE_LAYOUT},
    {build_conv_grad, OP_CONV_GRAD, PREFERRED_LAYOUT},
    {build_conv_grad, OP_CONV_GRAD, NHWC_LAYOUT},
    {build_conv_grad, OP_DENSE_GRAD, CASE_LAYOUT},
    {build_conv_grad, OP_DENSE_GRAD, PREFERRED_LAYOUT},
    {build_conv_transpose, OP_CONV_TRANSPOSE, CASE_LAYOUT},
    {build_conv_transpose, OP_CONV_TRANSPOSE, PREFERRED_LAYOUT},
    {build_inner_product, OP_DENSE, CASE_LAYOUT},
    {build_conv, OP_DENSE, CASE_LAYOUT},
    {build_conv, OP_DENSE, PREFERRED_LAYOUT},
    {build_pool, OP_MAX_POOL, CASE_LAYOUT},
    {build_pool, OP_MAX_POOL, NHWC_LAYOUT},
    {build_pool, OP_AVG_POOL, CASE_LAYOUT},
    {build_pool, OP_AVG_POOL, NHWC_LAYOUT},
    {build_softmax, OP_SOFTMAX, CASE_LAYOUT},
    {build_softmax, OP_SOFTMAX, NHWC_LAYOUT},
    {build_batch_norm, OP_BATCH_NORM, CASE_LAYOUT},
    {build_binary, OP_ADD, CASE_LAYOUT},
    {build_binary, OP_MULTIPLY, CASE_LAYOUT},
    {build_convert, OP_CONVERT, CASE_LAYOUT},
    {build_concat, OP_CONCAT, CASE_LAYOUT},
    {build_activation, OP_ACTIVATE, CASE_LAYOUT},
    {build_activation_grad, OP_ACTIVATE_GRAD, CASE_LAYOUT},
};

static void *build_job(const fixture *layer, int variant, bool excludes_amx) {
    if (layer->c.op != variants[variant].op || layer->c.accumulate) return nullptr;
    onednn_job *job = create_onednn_job(layer, stream, variants[variant].layout, excludes_amx);
    variants[variant].build(job);

    const bool duplicates_case_layout = job->layout != CASE_LAYOUT && job->reorder_count == 0;
    if (!job->has_failed && !duplicates_case_layout) return job;
    destroy_onednn_job(job);
    return nullptr;
}

static void *create_job(const fixture *layer, int variant) { return build_job(layer, variant, false); }
static void *create_job_without_amx(const fixture *layer, int variant) { return build_job(layer, variant, true); }

static bool init_onednn(int thread_count, char version[BASELINE_VERSION_SIZE]) {
    omp_set_num_threads(thread_count);
    if (strncmp(nnk_isa(), "avx2", 4) == 0)
        dnnl_set_max_cpu_isa(strstr(nnk_isa(), "vnni") ? dnnl_cpu_isa_avx2_vnni : dnnl_cpu_isa_avx2);

    const dnnl_version_t *library_version = dnnl_version();
    snprintf(version, BASELINE_VERSION_SIZE, "%d.%d.%d, %s", library_version->major, library_version->minor,
             library_version->patch, dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()));
    return dnnl_engine_create(&engine, dnnl_cpu, 0) == dnnl_success &&
           dnnl_stream_create(&stream, engine, dnnl_stream_default_flags) == dnnl_success;
}

/* A process can limit oneDNN's ISA only once, so this baseline skips the AMX implementations instead. */
static bool init_without_amx(int, char version[BASELINE_VERSION_SIZE]) {
    snprintf(version, BASELINE_VERSION_SIZE, "the same, without its AMX kernels");
    return stream && strstr(dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()), "amx");
}

const baseline onednn_baseline = {
    .name = "onednn",
    .pool = OPENMP_POOL,
    .init = init_onednn,
    .variant_count = COUNT(variants),
    .create_job = create_job,
    .run_job = run_onednn_job,
    .destroy_job = destroy_onednn_job,
    .copy_output = copy_onednn_output,
};

const baseline onednn_without_amx_baseline = {
    .name = "onednn_no_amx",
    .pool = OPENMP_POOL,
    .init = init_without_amx,
    .variant_count = COUNT(variants),
    .create_job = create_job_without_amx,
    .run_job = run_onednn_job,
    .destroy_job = destroy_onednn_job,
    .copy_output = copy_onednn_output,
};
