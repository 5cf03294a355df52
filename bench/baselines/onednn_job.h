/* A oneDNN job is a list of primitives: those of the operator, and any reorders from and to the case's layout. Weights
 * are reordered once, before the timing. The job owns every descriptor and memory object that is created through it. */
#pragma once

#include "harness/fixture.h"

#include <oneapi/dnnl/dnnl.h>

enum { MAX_CALLS = 8, MAX_ARGUMENTS = 12, MAX_OBJECTS = 32 };

/* The layout in which the primitive computes. With PREFERRED_LAYOUT, oneDNN chooses it. */
typedef enum compute_layout { CASE_LAYOUT, PREFERRED_LAYOUT, NHWC_LAYOUT } compute_layout;

typedef struct primitive_call {
    dnnl_primitive_t primitive;
    int argument_count;
    dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
} primitive_call;

/* Binds an argument of a primitive to the operand `name`, or to `memory` if `name` is null. */
typedef struct binding {
    int argument;
    const char *name;
    dnnl_memory_t memory;
} binding;

typedef struct onednn_job {
    const fixture *layer;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    compute_layout layout;
    bool excludes_amx;
    bool has_failed;
    dnnl_primitive_attr_t attributes;
    dnnl_memory_t reordered[MAX_OPERANDS]; /* the last copy of each operand, which a second primitive may share */
    int32_t *int32_output;                 /* oneDNN has no int16 output */
    int reorder_count;
    int call_count, descriptor_count, memory_count; /* the lengths of the three arrays below */
    primitive_call calls[MAX_CALLS];
    dnnl_memory_desc_t descriptors[MAX_OBJECTS];
    dnnl_memory_t memories[MAX_OBJECTS];
} onednn_job;

onednn_job *create_onednn_job(const fixture *layer, dnnl_stream_t stream, compute_layout layout, bool excludes_amx);

/* These three implement the callbacks of struct baseline. */
void run_onednn_job(void *state);
void copy_onednn_output(void *state);
void destroy_onednn_job(void *state);

/* Returns false once any call has failed. Later calls then receive null handles, which oneDNN rejects. */
bool check_status(onednn_job *job, dnnl_status_t status);

/* Returns null if the layer has no such operand. */
const operand *find_operand(const onednn_job *job, const char *name);

/* Returns the descriptor of the operand `name` in the job's compute layout. */
dnnl_memory_desc_t describe_operand(onednn_job *job, const char *name);

/* Wraps an n x 1 x 1 x c output as an n x c matrix, whose bytes are the same in every layout. */
dnnl_memory_t wrap_matrix(onednn_job *job, const operand *tensor);

/* Both return a memory object of `count` 4-byte values. wrap_vector() is zero-copy. */
dnnl_memory_t wrap_vector(onednn_job *job, void *values, int count, dnnl_data_type_t type);
dnnl_memory_t copy_vector(onednn_job *job, const void *values, int count, dnnl_data_type_t type);

/* Returns null if `memory` is null. */
const_dnnl_memory_desc_t get_memory_descriptor(const_dnnl_memory_t memory);

/* Appends a primitive with its reorders, and destroys `descriptor`. The array `bindings` ends with an argument of 0. */
void append_primitive(onednn_job *job, dnnl_primitive_desc_t descriptor, const binding *bindings);
