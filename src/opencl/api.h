#pragma once

#include "api/context.h"

/* ---- Devices ----------------------------------------------------------------------------------------------------
 *
 * An open context accepts the same tensors and options, in all three modes, and gives the same errors. A call enqueues
 * its work and returns immediately, except that the first call to need a kernel waits for it to compile. It runs
 *
 *     nnk_conv  nnk_dense  nnk_local  nnk_batch_norm  nnk_activate  nnk_add  nnk_max_pool  nnk_avg_pool
 *
 * in f32 and f16, and rejects anything else with NNK_ERROR_UNSUPPORTED. A tensor or a window has at most 2^30
 * elements, and one output sums at most 2^19 products.
 *
 * The functions here report errors as operators do: an error is sticky, and later calls do nothing until the mode is
 * set again. Only nnk_opencl_free() and nnk_opencl_close() work despite an error. None of these functions is recorded
 * or measured: they execute immediately in every mode.
 */

typedef struct nnk_opencl_options {
    const char *device;  /* a substring of a device or platform name, or "" for any; null requires a GPU */
    void *queue;         /* null, or your in-order cl_command_queue, whose context and device nnk then uses */
    const char *library; /* the path of the OpenCL library; null tries the system's usual paths */
} nnk_opencl_options;

/* Opens a device, sets ctx->backend, and sets the mode NNK_NOW. Among several devices it prefers a GPU, and then more
 * compute units. NNK_ERROR_DEVICE means that none is usable; set the context's mode again, and it runs on the CPU.
 *
 *   ctx       A context that is not open. Required.
 *   options   Null selects the defaults. `device` and `queue` exclude each other.
 *
 * To keep several plans, copy `backend` to other contexts before you set their modes. Only one thread at a time may use
 * the contexts that share a back end.
 */
NNK_API nnk_status nnk_opencl_open(nnk_context *ctx, const nnk_opencl_options *options);

/* Waits for the queue, and frees everything that the back end holds, including device memory. The context then runs on
 * the CPU, in the mode NNK_NOW and without an error. Any other context that shared the back end must stop using it.
 *
 *   ctx   The context. It may be null, or not open.
 */
NNK_API void nnk_opencl_close(nnk_context *ctx);

typedef struct nnk_opencl_info {
    const char *name;
    void *device, *context, *queue; /* cl_device_id, cl_context and cl_command_queue; all null unless ctx is open */
} nnk_opencl_info;

/* Returns the device's name and its OpenCL handles, without retaining them.
 *
 *   ctx   The context. If it is null or not open, every field of the result is null.
 */
NNK_API nnk_opencl_info nnk_opencl_info_of(const nnk_context *ctx);

/* ---- Device memory ----------------------------------------------------------------------------------------------
 *
 * Every tensor of a call, including the weights, is in device memory. An allocation has an address, which you may
 * offset to split it into tensors, but which the CPU cannot dereference. Offsets that are multiples of 16 bytes are
 * fastest.
 */

/* Allocates uninitialized device memory. Returns its address, or null after an error.
 *
 *   ctx     An open context. Required.
 *   bytes   The size, which may be 0.
 */
NNK_API void *nnk_opencl_alloc(nnk_context *ctx, size_t bytes);

/* Retains a cl_mem and returns an address for it, or null after an error.
 *
 *   ctx      An open context. Required.
 *   buffer   A buffer or sub-buffer of the back end's cl_context. A CL_MEM_USE_HOST_PTR buffer needs only the alignment
 *            of its tensors' elements. It must not share host memory with another buffer, unless they have the same
 *            parent. Required.
 *
 * An operator call is rejected if a buffer's flags forbid its access, or if the cl_mem of its output overlaps another
 * cl_mem that it uses.
 */
NNK_API void *nnk_opencl_import(nnk_context *ctx, void *buffer);

/* Frees an allocation, or releases an imported buffer. Calls that are already enqueued still complete.
 *
 *   ctx       An open context. Required.
 *   address   A result of nnk_opencl_alloc() or nnk_opencl_import(), or null.
 */
NNK_API void nnk_opencl_free(nnk_context *ctx, void *address);

/* Copies from the host to the device, after all enqueued calls. `from` may be reused as soon as the function returns.
 *
 *   ctx       An open context. Required.
 *   address   The destination, in device memory.
 *   from      The source, in host memory.
 *   bytes     The size. With 0, nothing happens and the pointers may be null.
 */
NNK_API nnk_status nnk_opencl_write(nnk_context *ctx, void *address, const void *from, size_t bytes);

/* Waits for nnk's commands and reports a failure as nnk_opencl_finish() does. Then it copies from the device to the
 * host.
 *
 *   ctx       An open context. Required.
 *   to        The destination, in host memory.
 *   address   The source, in device memory.
 *   bytes     The size. With 0, nothing happens and the pointers may be null.
 */
NNK_API nnk_status nnk_opencl_read(nnk_context *ctx, void *to, const void *address, size_t bytes);

/* Waits for every command that nnk has enqueued.
 *
 *   ctx   An open context. Required.
 *
 * It returns NNK_ERROR_DEVICE if the driver marks the event of any such command as failed. An operator may return that
 * error earlier. The error persists when the mode is set: no context can run or copy on that back end again, so close
 * it and open another. nnk does not see the status of your own commands.
 */
NNK_API nnk_status nnk_opencl_finish(nnk_context *ctx);

/* ---- Tuning ----------------------------------------------------------------------------------------------------- */

/* Enables or disables autotuning. While it is enabled, a call or a run of a plan that has a new shape first times each
 * work-group size, on a temporary output, and uses the fastest from then on. Results never depend on that size.
 *
 *   ctx   An open context. Required.
 *   on    Nonzero enables it.
 */
NNK_API nnk_status nnk_opencl_tune(nnk_context *ctx, int on);

/* Returns the size in bytes of the table of tuned work-group sizes, or 0 after an error. Writes the table if it fits.
 *
 *   ctx        An open context. Required.
 *   table      The destination. It may be null if `capacity` is 0.
 *   capacity   The number of bytes at `table`.
 */
NNK_API size_t nnk_opencl_save_tuning(nnk_context *ctx, void *table, size_t capacity);

/* Merges a saved table into the back end's, and returns the number of shapes in it. A table that is corrupt, or comes
 * from another device or driver version, gives 0 and no error: calls then use the default work-group sizes. Tables that
 * earlier releases saved stay valid.
 *
 *   ctx     An open context. Required.
 *   table   The bytes that nnk_opencl_save_tuning() wrote. It may be null if `size` is 0.
 *   size    The number of bytes at `table`.
 */
NNK_API size_t nnk_opencl_load_tuning(nnk_context *ctx, const void *table, size_t size);
