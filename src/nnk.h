/* nnk.h - neural-network kernels in C99, with no dependencies. MIT licence: see the end of this file.
 *
 * This file alone is the whole library. Put nnk_avx.h (SSE2 to AVX-512) or nnk_neon.h (NEON to i8mm, and Cortex-M's
 * DSP and Helium) beside it, and it uses the vector instructions that your compiler flags allow, such as -march=native.
 * A compiler without __has_include cannot detect that header: define NNK_HAVE_TARGET_HEADERS if it is present.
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
 * Define any of these with the implementation to omit code:
 *
 *   NNK_NO_SIMD       vector instructions, even when their header is there
 *   NNK_NO_F32        float operators, in either precision
 *   NNK_NO_F16        half precision
 *   NNK_NO_I8         int8 kernels
 *   NNK_NO_TRAINING   gradients, losses and optimizers
 *   NNK_NO_MESSAGES   error messages; validation and status codes remain
 *   NNK_NO_REFERENCE  the int8 reference kernels that run only when forced, or to pool windows of 2^23 values
 *
 * Define NNK_EMBEDDED as 1 with the implementation to minimize RAM, stack and flash on any processor, or as 0 to
 * maximize speed. It is 1 by default on Cortex-M and on bare-metal 32-bit RISC-V. With 1, NNK_SMALL is the default
 * footprint, int8 layers use the microcontroller kernels, and there is no OpenCL. Other files need not define it.
 */
#ifndef NNK_H
#define NNK_H

#include "api/linkage.h"

/* The layouts of the public structs must not depend on the packing that is in effect in the including file. */
#pragma pack(push, 8)

#include "api/tensor.h"
#include "api/status.h"
#include "api/context.h"
#include "api/options.h"
#include "api/conv.h"
#include "api/elementwise.h"
#include "api/convert.h"
#include "api/pool.h"
#include "api/softmax.h"
#include "api/spatial.h"

#ifndef NNK_NO_TRAINING
#include "api/gradients.h"
#include "api/learning.h"
#endif

#pragma pack(pop)

#endif /* NNK_H */

#if defined(NNK_IMPLEMENTATION) && !defined(NNK__IMPLEMENTED)
#define NNK__IMPLEMENTED

#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed" /* Sanitizers can prevent a loop from unrolling. */
#endif

#include "core/replay.h"
#include "ops/conv.h"
#include "ops/dense.h"
#include "ops/conv_transpose.h"
#include "ops/local.h"
#include "ops/activate.h"
#include "ops/batch_norm.h"
#include "ops/arithmetic.h"
#include "ops/convert.h"
#include "ops/concat.h"
#include "ops/pool.h"
#include "ops/softmax.h"
#include "ops/mean.h"
#include "ops/pad.h"
#include "ops/resize.h"

#ifndef NNK_NO_TRAINING
#include "ops/training/conv_grad.h"
#include "ops/training/activate_grad.h"
#include "ops/training/pool_grad.h"
#include "ops/training/batch_norm_train.h"
#include "ops/training/loss.h"
#include "ops/training/he_normal.h"
#include "ops/training/optimize.h"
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
