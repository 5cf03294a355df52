/* nnk_opencl.h - runs nnk's calls on a GPU, through OpenCL 1.2. MIT licence: see the end of nnk.h.
 *
 * Put it beside nnk.h, and include it in the file that defines NNK_IMPLEMENTATION, and wherever you call it. It needs
 * no SDK, since it loads the driver at run time. Link with -ldl where the C library lacks dlopen().
 *
 *   nnk_context ctx = {0};
 *   if (nnk_opencl_open(&ctx, NULL) != NNK_OK) return run_on_cpu();
 *   void *x = nnk_opencl_alloc(&ctx, sizeof image), *y = nnk_opencl_alloc(&ctx, sizeof scores);
 *   nnk_opencl_write(&ctx, x, image, sizeof image);
 *   model(&ctx, x, y);
 *   if (nnk_opencl_read(&ctx, scores, y, sizeof scores) != NNK_OK) puts(ctx.message);
 *   nnk_opencl_close(&ctx);
 *
 * Unlike nnk.h, it uses the heap, for small tables. To replace the allocator, define NNK_REALLOC and NNK_FREE.
 */
#include "nnk.h"

#ifndef NNK_OPENCL_H
#define NNK_OPENCL_H

#include "opencl/api.h"

#endif /* NNK_OPENCL_H */

#if defined(NNK_IMPLEMENTATION) && !defined(NNK__OPENCL_IMPLEMENTED)
#define NNK__OPENCL_IMPLEMENTED

#if NNK__EMBEDDED
#error "nnk_opencl.h requires NNK_EMBEDDED to be 0"
#endif

#include "opencl/copy.h"
#include "opencl/import.h"
#include "opencl/open.h"
#include "opencl/tuning_table.h"

#endif /* NNK_IMPLEMENTATION */
