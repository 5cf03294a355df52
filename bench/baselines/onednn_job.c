#include "onednn_job.h"

#include "layers/baseline.h"
#include "harness/tensor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

bool check_status(onednn_job *job, dnnl_status_t status) {
    job->has_failed |= status != dnnl_success;
    return !job->has_failed;
}

/* ---- Memory ---- */

const operand *find_operand(const onednn_job *job, const char *name) {
    for (const operand *tensor = job->layer->operands; tensor < job->layer->operands + MAX_OPERANDS; tensor++)
        if (tensor->name && strcmp(tensor->name, name) == 0) return tensor;
    return nullptr;
}

static dnnl_memory_desc_t create_descriptor(onednn_job *job, int rank, const dnnl_dims_t sizes, dnnl_data_type_t type,
                                            dnnl_format_tag_t tag) {
    assert(job->descriptor_count < MAX_OBJECTS);
    dnnl_memory_desc_t *descriptor = &job->descriptors[job->descriptor_count++];
    check_status(job, dnnl_memory_desc_create_with_tag(descriptor, rank, sizes, type, tag));
    return *descriptor;
}

static dnnl_memory_t create_memory(onednn_job *job, const_dnnl_memory_desc_t descriptor, void *data) {
    assert(job->memory_count < MAX_OBJECTS);
    dnnl_memory_t *memory = &job->memories[job->memory_count++];
    if (!job->has_failed) check_status(job, dnnl_memory_create(memory, descriptor, job->engine, data));
    return *memory;
}

dnnl_memory_t wrap_vector(onednn_job *job, void *values, int count, dnnl_data_type_t type) {
    return create_memory(job, create_descriptor(job, 1, (dnnl_dims_t){count}, type, dnnl_a), values);
}

dnnl_memory_t copy_vector(onednn_job *job, const void *values, int count, dnnl_data_type_t type) {
    dnnl_memory_t memory = wrap_vector(job, DNNL_MEMORY_ALLOCATE, count, type);
    void *data;
    if (check_status(job, dnnl_memory_get_data_handle(memory, &data))) memcpy(data, values, 4 * (size_t)count);
    return memory;
}

static dnnl_data_type_t get_data_type(const operand *tensor) {
    static const dnnl_data_type_t types[] = {[NNK_F32] = dnnl_f32, [NNK_F16] = dnnl_f16, [NNK_I8] = dnnl_s8,
                                             [NNK_U8] = dnnl_u8,   [NNK_I16] = dnnl_s32, [NNK_I32] = dnnl_s32};
    return types[tensor->shape.type];
}

dnnl_memory_t wrap_matrix(onednn_job *job, const operand *tensor) {
    return create_memory(
        job, create_descriptor(job, 2, (dnnl_dims_t){tensor->shape.n, tensor->shape.c}, get_data_type(tensor), dnnl_nc),
        tensor->memory.data);
}

static bool is_filter(const operand *tensor) { return tensor->shape.layout >= NNK_OIHW; }

static dnnl_format_tag_t get_format_tag(const onednn_job *job, nnk_layout layout) {
    static const dnnl_format_tag_t tags[NNK_OHWI8O + 1][2] = {[NNK_NHWC] = {dnnl_nhwc, dnnl_nhwc},
                                                              [NNK_NCHW] = {dnnl_nchw, dnnl_nchw},
                                                              [NNK_NCHW8C] = {dnnl_nChw8c, dnnl_nChw8c},
                                                              [NNK_OIHW] = {dnnl_oihw, dnnl_goihw},
                                                              [NNK_OHWI] = {dnnl_ohwi, dnnl_gohwi},
                                                              [NNK_HWIO] = {dnnl_hwio, dnnl_hwigo},
                                                              [NNK_IHWO] = {dnnl_ihwo, dnnl_format_tag_undef}};
    return tags[layout][job->layer->c.groups > 1];
}

static dnnl_memory_desc_t describe_with_tag(onednn_job *job, const operand *tensor, dnnl_format_tag_t tag) {
    nnk_shape shape = tensor->shape;
    const int groups = job->layer->c.groups;
    if (is_filter(tensor) && job->layer->c.op == OP_CONV_TRANSPOSE) {
        shape.n = job->layer->c.oc;
        shape.c = job->layer->c.ic / groups;
    }
    if (is_filter(tensor) && groups > 1)
        return create_descriptor(job, 5, (dnnl_dims_t){groups, shape.n / groups, shape.c, shape.h, shape.w},
                                 get_data_type(tensor), tag);
    return create_descriptor(job, 4, (dnnl_dims_t){shape.n, shape.c, shape.h, shape.w}, get_data_type(tensor), tag);
}

dnnl_memory_desc_t describe_operand(onednn_job *job, const char *name) {
    const operand *tensor = find_operand(job, name);
    if (is_filter(tensor) || job->layout == PREFERRED_LAYOUT)
        return describe_with_tag(job, tensor, dnnl_format_tag_any);
    return describe_with_tag(job, tensor,
                             get_format_tag(job, job->layout == CASE_LAYOUT ? tensor->shape.layout : NNK_NHWC));
}

/* ---- Primitives ---- */

static void execute_call(const onednn_job *job, const primitive_call *call) {
    dnnl_primitive_execute(call->primitive, job->stream, call->argument_count, call->arguments);
}

static void append_call(onednn_job *job, primitive_call call, const_dnnl_primitive_desc_t descriptor) {
    assert(job->call_count < MAX_CALLS);
    if (!job->has_failed && check_status(job, dnnl_primitive_create(&call.primitive, descriptor)))
        job->calls[job->call_count++] = call;
}

const_dnnl_memory_desc_t get_memory_descriptor(const_dnnl_memory_t memory) {
    const_dnnl_memory_desc_t descriptor = nullptr;
    if (memory) dnnl_memory_get_memory_desc(memory, &descriptor);
    return descriptor;
}

static void append_reorder(onednn_job *job, dnnl_memory_t from, dnnl_memory_t to) {
    dnnl_primitive_desc_t reorder = nullptr;
    check_status(job, dnnl_reorder_primitive_desc_create(&reorder, get_memory_descriptor(from), job->engine,
                                                         get_memory_descriptor(to), job->engine, nullptr));
    append_call(job, (primitive_call){nullptr, 2, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}}, reorder);
    dnnl_primitive_desc_destroy(reorder);
}

/* Reorders the filter into the layout `required`, once and outside the timing. */
static dnnl_memory_t pack_filter(onednn_job *job, const_dnnl_memory_desc_t required) {
    void *unpacked = copy_filter(job->layer, NNK_OIHW);
    const dnnl_format_tag_t transposed = job->layer->c.groups > 1 ? dnnl_giohw : dnnl_iohw;
    const dnnl_format_tag_t tag = job->layer->c.op == OP_CONV_TRANSPOSE ? transposed : get_format_tag(job, NNK_OIHW);
    dnnl_memory_t packed = create_memory(job, required, DNNL_MEMORY_ALLOCATE);
    append_reorder(job, create_memory(job, describe_with_tag(job, &job->layer->operands[W], tag), unpacked), packed);
    if (!job->has_failed) {
        const primitive_call *reorder = &job->calls[--job->call_count];
        execute_call(job, reorder);
        dnnl_primitive_destroy(reorder->primitive);
    }
    free(unpacked);
    return packed;
}

static dnnl_memory_t wrap_operand(onednn_job *job, const operand *tensor) {
    void *data = job->int32_output && is_output(tensor) ? (void *)job->int32_output : tensor->memory.data;
    return create_memory(job, describe_with_tag(job, tensor, get_format_tag(job, tensor->shape.layout)), data);
}

/* Returns `tensor` in the layout `required`. If that needs a copy of an input, it appends the reorder. */
static dnnl_memory_t get_compute_memory(onednn_job *job, const operand *tensor, const_dnnl_memory_desc_t required) {
    if (tensor->role == ROLE_WEIGHTS && is_filter(tensor)) return pack_filter(job, required);

    dnnl_memory_t original = wrap_operand(job, tensor);
    dnnl_memory_t *copy = &job->reordered[tensor - job->layer->operands];
    if (job->has_failed || dnnl_memory_desc_equal(get_memory_descriptor(original), required)) return original;
    if (*copy && dnnl_memory_desc_equal(get_memory_descriptor(*copy), required)) return *copy;
    *copy = create_memory(job, required, DNNL_MEMORY_ALLOCATE);
    if (!is_output(tensor)) append_reorder(job, original, *copy);
    job->reorder_count += !is_filter(tensor);
    return *copy;
}

/* Skips the implementations that are not compared: AMX if the job excludes it, and the reference implementations of
 * convolution and conversion. */
static void select_implementation(onednn_job *job, dnnl_primitive_desc_t descriptor) {
    const char *name;
    while (!job->has_failed &&
           check_status(job, dnnl_primitive_desc_query(descriptor, dnnl_query_impl_info_str, 0, &name))) {
        const bool is_reference = job->layer->c.op == OP_CONVERT
                                      ? !strstr(name, "jit")
                                      : job->layer->multiply_adds > 0 && strncmp(name, "ref", 3) == 0;
        if (!is_reference && !(job->excludes_amx && strstr(name, "amx"))) return;
        check_status(job, dnnl_primitive_desc_next_impl(descriptor));
    }
}

void append_primitive(onednn_job *job, dnnl_primitive_desc_t descriptor, const binding *bindings) {
    primitive_call call = {};
    select_implementation(job, descriptor);
    for (const binding *entry = bindings; entry->argument && !job->has_failed; entry++) {
        const_dnnl_memory_desc_t required =
            dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, entry->argument);
        dnnl_memory_t memory =
            entry->name ? get_compute_memory(job, find_operand(job, entry->name), required) : entry->memory;
        if (memory) call.arguments[call.argument_count++] = (dnnl_exec_arg_t){entry->argument, memory};
    }
    append_call(job, call, descriptor);
    dnnl_primitive_desc_destroy(descriptor);

    for (const binding *entry = bindings; entry->argument; entry++) {
        const operand *tensor = entry->name ? find_operand(job, entry->name) : nullptr;
        dnnl_memory_t copy = tensor && is_output(tensor) ? job->reordered[tensor - job->layer->operands] : nullptr;
        if (copy) append_reorder(job, copy, wrap_operand(job, tensor));
    }
}

/* ---- The job ---- */

onednn_job *create_onednn_job(const fixture *layer, dnnl_stream_t stream, compute_layout layout, bool excludes_amx) {
    onednn_job *job = reallocate(nullptr, sizeof *job);
    *job = (onednn_job){.layer = layer, .stream = stream, .layout = layout, .excludes_amx = excludes_amx};
    if (layer->c.type == TYPE_I8I16)
        job->int32_output = reallocate(nullptr, get_element_count(layer->operands[Y].shape) * sizeof(int32_t));
    check_status(job, dnnl_stream_get_engine(stream, &job->engine));
    check_status(job, dnnl_primitive_attr_create(&job->attributes));
    return job;
}

void run_onednn_job(void *state) {
    const onednn_job *job = state;
    for (int i = 0; i < job->call_count; i++) execute_call(job, &job->calls[i]);
    dnnl_stream_wait(job->stream);
}

void copy_onednn_output(void *state) {
    const onednn_job *job = state;
    const operand *y = &job->layer->operands[Y];
    for (size_t i = 0; job->int32_output && i < get_element_count(y->shape); i++) {
        const int32_t accumulator = job->int32_output[i];
        ((int16_t *)y->memory.data)[i] = (int16_t)(accumulator < INT16_MIN   ? INT16_MIN
                                                   : accumulator > INT16_MAX ? INT16_MAX
                                                                             : accumulator);
    }
}

void destroy_onednn_job(void *state) {
    onednn_job *job = state;
    for (int i = 0; i < job->call_count; i++) dnnl_primitive_destroy(job->calls[i].primitive);
    for (int i = 0; i < job->memory_count; i++) dnnl_memory_destroy(job->memories[i]);
    for (int i = 0; i < job->descriptor_count; i++) dnnl_memory_desc_destroy(job->descriptors[i]);
    dnnl_primitive_attr_destroy(job->attributes);
    free(job->int32_output);
    free(job);
}
