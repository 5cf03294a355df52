/* The baselines from PyPI. Each runs in a child process, and python/serve.py describes the protocol. */
#include "layers/baseline.h"

#include "harness/tensor.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct child_process {
    const char *name;
    FILE *requests, *replies;
} child_process;

/* A child holds one job for each variant. */
typedef struct python_job {
    const child_process *process;
    const fixture *layer;
    int variant;
} python_job;

/* ---- The child process ---- */

static void exec_server(const char *name, int thread_count) {
    char thread_count_text[16];
    snprintf(thread_count_text, sizeof thread_count_text, "%d", thread_count);
    setenv("OMP_NUM_THREADS", thread_count_text, 1);
    /* Some libraries allocate their output in each call. Keeping freed memory mapped avoids the page faults. */
    setenv("MALLOC_MMAP_MAX_", "0", 1);
    setenv("MALLOC_TRIM_THRESHOLD_", "2000000000", 1);
    execl(BASELINE_PYTHON, BASELINE_PYTHON, "-B", BASELINE_SCRIPT, name, thread_count_text, (char *)nullptr);
    perror("bench: " BASELINE_PYTHON);
    _exit(EXIT_FAILURE);
}

/* No child may inherit the benchmark's end of a pipe, or it would never read end-of-file. */
static bool open_pipe(int ends[2]) {
    return pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0;
}

static bool start_process(child_process *process, int thread_count, char version[BASELINE_VERSION_SIZE]) {
    int request_pipe[2], reply_pipe[2];
    if (!open_pipe(request_pipe) || !open_pipe(reply_pipe)) return false;
    if (fork() == 0) {
        dup2(request_pipe[0], STDIN_FILENO);
        dup2(reply_pipe[1], STDOUT_FILENO);
        exec_server(process->name, thread_count);
    }
    close(request_pipe[0]);
    close(reply_pipe[1]);
    process->requests = fdopen(request_pipe[1], "w");
    process->replies = fdopen(reply_pipe[0], "r");
    if (!process->requests || !process->replies || !fgets(version, BASELINE_VERSION_SIZE, process->replies))
        return false;
    char *const end = strchr(version, '\n');
    if (end) *end = '\0';
    return true;
}

/* Exits if the child has ended, because continuing without a baseline would inflate nnk's speedups. */
static void receive_bytes(const child_process *process, void *data, size_t size) {
    if (fflush(process->requests) == 0 && fread(data, 1, size, process->replies) == size) return;
    fprintf(stderr, "bench: the process of %s has ended; use --peers to exclude it\n", process->name);
    exit(EXIT_FAILURE);
}

static double receive_number(const child_process *process) {
    double number;
    receive_bytes(process, &number, sizeof number);
    return number;
}

/* ---- Describing a layer ---- */

static const char *const type_names[] = {[NNK_F32] = "float32", [NNK_F16] = "float16", [NNK_I8] = "int8",
                                         [NNK_U8] = "uint8",    [NNK_I16] = "int16",   [NNK_I32] = "int32"};

static bool is_supported_operator(const test_case *config) {
    const bool is_supported_gradient = config->op == OP_CONV_GRAD && config->dx && config->dw && !config->dbias &&
                                       !config->accumulate && !config->flip;
    return config->op == OP_CONV || config->op == OP_DENSE || is_supported_gradient;
}

static bool has_channels_last(nnk_layout layout) { return layout == NNK_NHWC || layout == NNK_OHWI; }

/* Returns true if no operand is in f16, and all but the filter and the vectors share one unblocked layout. */
static bool has_supported_operands(const fixture *layer) {
    static const int image_operands[] = {X, Y, DY, DX, DW};
    const bool is_channels_last = layer->c.layout == NNK_NHWC;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (layer->operands[i].name && layer->operands[i].shape.type == NNK_F16) return false;
    for (int i = 0; i < COUNT(image_operands); i++) {
        const operand *tensor = &layer->operands[image_operands[i]];
        const nnk_layout expected_layout = image_operands[i] == DW ? (is_channels_last ? NNK_OHWI : NNK_OIHW)
                                                                   : (is_channels_last ? NNK_NHWC : NNK_NCHW);
        if (tensor->name && tensor->shape.layout != expected_layout) return false;
    }
    return true;
}

static void send_geometry(FILE *stream, const fixture *layer) {
    const test_case *config = &layer->c;
    const clamp_range range = get_clamp_range(config);
    fprintf(stream, "{\"operator\": \"%s\", \"channels_last\": %s, \"groups\": %d, ", get_operator_name(config->op),
            config->layout == NNK_NHWC ? "true" : "false", config->groups);
    fprintf(stream, "\"stride\": [%d, %d], \"dilation\": [%d, %d], \"pad\": [%d, %d, %d, %d], ", config->stride.h,
            config->stride.w, config->dilation.h, config->dilation.w, layer->pad.top, layer->pad.left,
            layer->pad.bottom, layer->pad.right);
    if (isfinite(range.low)) fprintf(stream, "\"low\": %.9e, ", range.low);
    if (isfinite(range.high)) fprintf(stream, "\"high\": %.9e, ", range.high);
    fprintf(stream, "\"x_scale\": %.9e, \"x_zero\": %d, \"y_scale\": %.9e, \"y_zero\": %d}\n", config->x_scale,
            config->x_zero, config->y_scale, config->y_zero);
}

static void send_operand(FILE *stream, const fixture *layer, int index) {
    const operand *tensor = &layer->operands[index];
    const nnk_shape shape = tensor->shape;
    const bool is_channels_last = index != W && has_channels_last(shape.layout);
    fprintf(stream, "%s %s %s %d %d %d %d\n", tensor->name, is_output(tensor) ? "output" : "input",
            type_names[shape.type], shape.n, is_channels_last ? shape.h : shape.c, is_channels_last ? shape.w : shape.h,
            is_channels_last ? shape.c : shape.w);
    if (is_output(tensor)) return;
    void *filter = index == W ? copy_filter(layer, NNK_OIHW) : nullptr;
    fwrite(filter ? filter : tensor->memory.data, 1, tensor->memory.size, stream);
    free(filter);
}

/* ---- Jobs ---- */

static void *create_job(const child_process *process, const fixture *layer, int variant) {
    if (!is_supported_operator(&layer->c) || !has_supported_operands(layer) || !has_clamp_activation(&layer->c))
        return nullptr;

    fprintf(process->requests, "prepare %d\n", variant);
    send_geometry(process->requests, layer);
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (layer->operands[i].name) send_operand(process->requests, layer, i);
    fputc('\n', process->requests);
    if (!receive_number(process)) return nullptr;

    python_job *job = reallocate(nullptr, sizeof *job);
    *job = (python_job){process, layer, variant};
    return job;
}

static double time_calls(void *state, int call_count) {
    const python_job *job = state;
    fprintf(job->process->requests, "time %d %d\n", job->variant, call_count);
    return receive_number(job->process);
}

static void run_job(void *job) { time_calls(job, 1); }

static void copy_output(void *state) {
    const python_job *job = state;
    fprintf(job->process->requests, "output %d\n", job->variant);
    for (const operand *tensor = job->layer->operands; tensor < job->layer->operands + MAX_OPERANDS; tensor++)
        if (is_output(tensor)) receive_bytes(job->process, tensor->memory.data, tensor->memory.size);
}

/* Waits for the reply, so that the child's garbage collection does not overlap the timing of the next case. */
static void destroy_job(void *state) {
    python_job *job = state;
    fprintf(job->process->requests, "release %d\n", job->variant);
    receive_number(job->process);
    free(job);
}

#define DEFINE_PYTHON_BASELINE(library, variants)                                                                      \
    static child_process library##_process = {.name = #library};                                                       \
    static bool init_##library(int thread_count, char *version) {                                                      \
        return start_process(&library##_process, thread_count, version);                                               \
    }                                                                                                                  \
    static void *create_##library##_job(const fixture *layer, int variant) {                                           \
        return create_job(&library##_process, layer, variant);                                                         \
    }                                                                                                                  \
    const baseline library##_baseline = {.name = #library,                                                             \
                                         .pool = PRIVATE_POOL,                                                         \
                                         .init = init_##library,                                                       \
                                         .variant_count = (variants),                                                  \
                                         .create_job = create_##library##_job,                                         \
                                         .run_job = run_job,                                                           \
                                         .destroy_job = destroy_job,                                                   \
                                         .copy_output = copy_output,                                                   \
                                         .time_calls = time_calls}

DEFINE_PYTHON_BASELINE(ncnn, 2);
DEFINE_PYTHON_BASELINE(litert, 1);
DEFINE_PYTHON_BASELINE(onnxruntime, 2);
DEFINE_PYTHON_BASELINE(pytorch, 2);
