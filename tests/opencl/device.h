/* Runs test cases on an OpenCL device. The tests share one device, because each opened device recompiles its
 * kernels. */
#pragma once

#include "nnk_opencl.h"
#include "harness/test.h"

/* Opens the device that OPENCL_DEVICE names, or exits. */
nnk_context open_device();

/* Returns a new context on the shared device, with tuning disabled. */
nnk_context make_device_context();

/* Allocates device memory, and copies `bytes` bytes from `source` to it. */
void *copy_to_device(nnk_context *ctx, const void *source, size_t bytes);

/* A backend_runner. It runs the fixture with each kernel, in immediate mode and as a replay. If the back end lacks the
 * operator or type, it checks that the call is rejected with a message that names the operator. */
bool verify_on_device(fixture *f, rng *r);

/* If set, verify_on_device() gets each operand's memory from it instead of nnk_opencl_alloc(). */
extern void *(*allocate_operand)(nnk_context *ctx, size_t bytes, nnk_type type);

/* If set, verify_on_device() also runs each kernel during and after tuning. */
extern bool should_verify_tuning;

/* The number of fixtures that verify_on_device() has run, excluding the unsupported ones. */
extern int device_run_count;
