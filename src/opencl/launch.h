#pragma once

#include "opencl/prelude.h"

#include <stdio.h>

/* ---- Compiling, caching and enqueueing kernels ------------------------------------------------------------------ */

#define NNK__CL_DEFAULT_GROUP_SIZE 128
#define NNK__CL_MAX_GROUP_SIZE 512

/* Sets an error that quotes the build log of `program`. It sets none if the log is empty or unavailable. */
static void nnk__cl_report_build_log(nnk_context *ctx, void *program, int32_t error) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    size_t size;
    if (cl->driver.GetProgramBuildInfo(program, cl->device, NNK__CL_PROGRAM_BUILD_LOG, 0, NULL, &size) || size < 3)
        return;
    char *log = (char *)NNK_REALLOC(NULL, size);
    if (log && !cl->driver.GetProgramBuildInfo(program, cl->device, NNK__CL_PROGRAM_BUILD_LOG, size, log, NULL))
        (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "clBuildProgram gave error %d: %s", (int)error, log);
    NNK_FREE(log);
}

/* The enumerators of the host that the device code uses. The build options define each as a macro. */
/* clang-format off */
#define NNK__CL_EXPORTED_CONSTANTS(X)                                                                                  \
    X(NNK__Y) X(NNK__W) X(NNK__BIAS) X(NNK__SLOPES) X(NNK__MEAN) X(NNK__VARIANCE)                                      \
    X(NNK_IDENTITY) X(NNK_CLAMP) X(NNK_LEAKY_RELU) X(NNK_PRELU) X(NNK_HARD_SWISH) X(NNK_TANH) X(NNK_SILU) X(NNK_GELU)
/* clang-format on */
#define NNK__CL_CONSTANT_FORMAT(name) " -D" #name "=%d"
#define NNK__CL_CONSTANT_ARGUMENT(name) , (int)(name)

static bool nnk__cl_build_program(nnk_context *ctx, void *program, unsigned flags, size_t group_size) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    char options[512];
    snprintf(options, sizeof options,
             "-cl-std=CL1.2 -w%s -DFLAGS=%u -DGROUP_SIZE=%u" NNK__CL_EXPORTED_CONSTANTS(NNK__CL_CONSTANT_FORMAT),
             cl->has_exact_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : "", flags,
             (unsigned)group_size NNK__CL_EXPORTED_CONSTANTS(NNK__CL_CONSTANT_ARGUMENT));
    const int32_t error = cl->driver.BuildProgram(program, 1, &cl->device, options, NULL, NULL);
    if (error) nnk__cl_report_build_log(ctx, program, error);
    return nnk__cl_check_error(ctx, "BuildProgram", error);
}

/* Returns a new cl_kernel, or null after an error. */
static void *nnk__cl_compile_kernel(nnk_context *ctx, const nnk__cl_launch *launch, size_t group_size) {
    const nnk__cl_state *cl = nnk__cl_get_state(ctx);
    const char *sources[] = {nnk__cl_macro_source,       nnk__cl_params_source,     nnk__cl_indexing_source,
                             nnk__cl_memory_source,      nnk__cl_activation_source, launch->kernel->sources[0],
                             launch->kernel->sources[1], nnk__cl_entry_source};
    int32_t error;
    void *program = cl->driver.CreateProgramWithSource(cl->context, NNK__COUNT(sources), sources, NULL, &error);
    if (!nnk__cl_check_error(ctx, "CreateProgramWithSource", error)) return NULL;
    void *kernel = NULL;
    if (nnk__cl_build_program(ctx, program, launch->flags, group_size)) {
        kernel = cl->driver.CreateKernel(program, "nnk", &error);
        nnk__cl_check_error(ctx, "CreateKernel", error);
    }
    cl->driver.ReleaseProgram(program); /* The kernel retains it. */
    return kernel;
}

/* Returns the entry of cl->kernels for `launch` and `group_size`, or null after an error. A cache miss compiles it. */
static const nnk__cl_entry *nnk__cl_get_variant(nnk_context *ctx, const nnk__cl_launch *launch, size_t group_size) {
    nnk__cl_state *cl = nnk__cl_get_state(ctx);
    const size_t static_group_size = launch->kernel->has_static_group_size ? group_size : 0;
    const uint64_t name_hash = nnk__cl_hash_text(NNK__CL_EMPTY_HASH, launch->kernel->base.name);
    const uint64_t key = name_hash << 32 | static_group_size << 20 | launch->flags;
    const nnk__cl_entry *entry = nnk__cl_find_entry(&cl->kernels, key);
    if (entry) return entry;

    void *kernel = nnk__cl_compile_kernel(ctx, launch, static_group_size);
    if (!kernel) return NULL;
    size_t max_group_size;
    if (NNK__CL_QUERY(ctx, max_group_size, GetKernelWorkGroupInfo, kernel, cl->device,
                      NNK__CL_KERNEL_WORK_GROUP_SIZE)) {
        if (max_group_size > cl->max_group_size) max_group_size = cl->max_group_size;
        entry = nnk__cl_put_entry(ctx, &cl->kernels, key, kernel, max_group_size);
    }
    if (!entry) cl->driver.ReleaseKernel(kernel);
    return entry;
}

/* Halves `*group_size` until the device supports it. Returns the cl_kernel for that size, or null after an error. */
static void *nnk__cl_fit_group_size(nnk_context *ctx, const nnk__cl_launch *launch, size_t *group_size) {
    for (;; *group_size /= 2) {
        const nnk__cl_entry *variant = nnk__cl_get_variant(ctx, launch, *group_size);
        if (!variant) return NULL;
        if (*group_size <= variant->size) return variant->handle;
        if (*group_size > launch->min_group_size) continue;
        (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "kernel \"%s\" needs work-groups of %z, the device allows %z",
                        launch->kernel->base.name, *group_size, variant->size);
        return NULL;
    }
}

/* On success, the caller owns `*event`. */
static bool nnk__cl_enqueue_kernel(nnk_context *ctx, void *queue, void *kernel, const nnk__cl_launch *launch,
                                   size_t group_size, void **event) {
    enum { BUFFER_COUNT = NNK__COUNT(nnk__cl_argument_operands) };
    uint64_t offsets[BUFFER_COUNT];
    for (uint32_t i = 0; i < BUFFER_COUNT; i++) {
        const nnk__cl_location *location = &launch->locations[nnk__cl_argument_operands[i]];
        /* Some drivers mishandle a null buffer, so x is passed in place of an absent operand. */
        if (!location->buffer) location = &launch->locations[NNK__X];
        offsets[i] = location->offset;
        if (!NNK__CL_CALL(ctx, SetKernelArg, kernel, i, sizeof(void *), &location->buffer->mem)) return false;
    }
    const nnk__cl_ndrange ndrange = launch->kernel->get_ndrange(launch, group_size);
    return NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT, sizeof offsets, offsets) &&
           NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT + 1, sizeof launch->params, &launch->params) &&
           NNK__CL_CALL(ctx, SetKernelArg, kernel, BUFFER_COUNT + 2, ndrange.local_bytes, NULL) &&
           NNK__CL_CALL(ctx, EnqueueNDRangeKernel, queue, kernel, 1, NULL, &ndrange.global_size, &group_size, 0, NULL,
                        event);
}
