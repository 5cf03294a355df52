#pragma once

#include "core/operands.h"
#include "core/select_kernel.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/im2col.h"
#include "kernels/winograd/f32.h"
#include "kernels/winograd/i8_1d.h"
#include "kernels/winograd/i8_2d.h"
#include "kernels/conv/planar.h"
#include "kernels/dwconv/generic.h"
#include "kernels/dwconv/multipixel.h"
#include "kernels/dwconv/i8_dot.h"
#include "kernels/conv/gemv.h"
#include "kernels/conv/gemv_i8.h"
#include "kernels/mcu/im2col_i8.h"
#include "kernels/mcu/dwconv_i8.h"
#include "kernels/conv/scalar_i8.h"
#include "kernels/conv/bias_only.h"
#include "kernels/conv/local.h"
#include "kernels/elementwise/generic.h"
#include "kernels/elementwise/i8_fast.h"
#include "kernels/elementwise/pad_fill.h"
#include "kernels/elementwise/scalar_i8.h"
#include "kernels/pool/global.h"
#include "kernels/pool/max_i8.h"
#include "kernels/pool/scalar_i8.h"
#include "kernels/pool/window.h"
#include "kernels/resize/window.h"
#include "kernels/softmax/channels.h"
#include "kernels/softmax/pixels.h"
#include "kernels/softmax/lut.h"
#include "reference/conv.h"
#include "reference/elementwise.h"
#include "reference/local.h"
#include "reference/mean.h"
#include "reference/pad.h"
#include "reference/pool.h"
#include "reference/resize.h"
#include "reference/softmax.h"

/* ---- The kernel registry ----------------------------------------------------------------------------------------
 *
 * For each kind of node it has a null-terminated list of candidate kernels. nnk__select_kernel() takes the one with the
 * lowest cost estimate, and the earlier one in a tie. A getter returns null for a type that has no kernels in this
 * build. Each list is a separate object, so that the linker drops the kernels of operators that a program never calls.
 */

/* Ends a list in which another kernel accepts every int8 node. The dead reference avoids an unused-variable warning. */
#ifdef NNK_NO_REFERENCE
#define NNK__OPTIONAL_REFERENCE(kernel) (0 ? &(kernel) : NULL)
#else
#define NNK__OPTIONAL_REFERENCE(kernel) &(kernel)
#endif

NNK__COLD const nnk__kernel *const *nnk__get_conv_kernels(nnk_type type) {
    /* clang-format off */
    static const nnk__kernel *const f32[] = {
        &nnk__conv_direct, &nnk__conv_im2col, &nnk__conv_winograd4, &nnk__conv_winograd6, &nnk__conv_winograd8,
        &nnk__conv_planar_gemm, &nnk__conv_stencil, &nnk__dwconv_generic,
#if NNK__LANES > 4
        &nnk__dwconv_multipixel,
#endif
        &nnk__conv_gemv, &nnk__conv_reference, NULL};
    static const nnk__kernel *const i8[] = {
        &nnk__conv_direct, &nnk__conv_im2col, &nnk__conv_planar_gemm, &nnk__conv_stencil, &nnk__dwconv_generic,
#if NNK__KR == 4
        &nnk__dwconv_i8_dot,
#endif
#if NNK__HAS_I16_DOT
        &nnk__conv_i8_winograd_1d, &nnk__conv_i8_winograd_2d,
#endif
        &nnk__conv_gemv, &nnk__conv_gemv_i8, &nnk__conv_i8_scalar,
        NNK__OPTIONAL_REFERENCE(nnk__conv_i8_reference), NULL};
    /* clang-format on */
    static const nnk__kernel *const embedded_i8[] = {&nnk__conv_im2col_i8_mcu, &nnk__dwconv_i8_mcu,
                                                     &nnk__conv_i8_scalar,
                                                     NNK__OPTIONAL_REFERENCE(nnk__conv_i8_reference), NULL};
    return nnk__select_kernels_by_type(type, f32, NNK__EMBEDDED ? embedded_i8 : i8);
}

/* For a phase of a transposed convolution that has no taps. */
NNK__COLD const nnk__kernel *const *nnk__get_bias_only_kernels(nnk_type type) {
    static const nnk__kernel *const f32[] = {&nnk__conv_bias_only, &nnk__conv_reference, NULL};
    static const nnk__kernel *const i8[] = {&nnk__conv_bias_only, &nnk__conv_i8_reference, NULL};
    static const nnk__kernel *const embedded_i8[] = {&nnk__conv_i8_scalar,
                                                     NNK__OPTIONAL_REFERENCE(nnk__conv_i8_reference), NULL};
    return nnk__select_kernels_by_type(type, f32, NNK__EMBEDDED ? embedded_i8 : i8);
}

NNK__STATIC const nnk__kernel *const *nnk__get_local_kernels(nnk_type type) {
    static const nnk__kernel *const f32[] = {&nnk__local_stream, &nnk__local_reference, NULL};
    return nnk__select_kernels_by_type(type, f32, NULL);
}

/* The list for float tensors. */
static const nnk__kernel *const nnk__elementwise_kernels[] = {&nnk__elementwise_generic, &nnk__elementwise_reference,
                                                              NULL};

NNK__INLINE const nnk__kernel *const *nnk__get_elementwise_kernels(const nnk__elementwise *op) {
    static const nnk__kernel *const embedded_i8[] = {&nnk__elementwise_scalar,
                                                     NNK__OPTIONAL_REFERENCE(nnk__elementwise_reference), NULL};
    static const nnk__kernel *const quantized[] = {&nnk__elementwise_i8, &nnk__elementwise_generic,
                                                   &nnk__elementwise_reference, NULL};
    const bool has_float = NNK__WITH_F32 && (nnk__is_float(op->x.type) || nnk__is_float(op->y.type));
    const bool has_quantized = NNK__WITH_I8 && (nnk__is_quantized(op->x.type) || nnk__is_quantized(op->y.type));
    if (!has_float && NNK__WITH_I8 && NNK__EMBEDDED) return embedded_i8;
    return has_quantized && !NNK__EMBEDDED ? quantized : nnk__elementwise_kernels;
}

NNK__INLINE const nnk__kernel *const *nnk__get_float_pool_kernels(bool is_average) {
    static const nnk__kernel *const any[] = {&nnk__pool_window, &nnk__pool_reference, NULL};
    static const nnk__kernel *const average[] = {&nnk__pool_global, &nnk__pool_window, &nnk__pool_reference, NULL};
    return is_average && !NNK__EMBEDDED ? average : any;
}

NNK__COLD const nnk__kernel *const *nnk__get_pool_kernels(const nnk__pool *pool) {
    static const nnk__kernel *const average_i8[] = {&nnk__pool_global, &nnk__pool_window, &nnk__pool_i8_scalar,
                                                    NNK__OPTIONAL_REFERENCE(nnk__pool_i8_reference), NULL};
    static const nnk__kernel *const max_i8[] = {&nnk__maxpool_i8, &nnk__pool_window, &nnk__pool_i8_scalar,
                                                NNK__OPTIONAL_REFERENCE(nnk__pool_i8_reference), NULL};
    static const nnk__kernel *const embedded_i8[] = {&nnk__pool_i8_scalar,
                                                     NNK__OPTIONAL_REFERENCE(nnk__pool_i8_reference), NULL};
    const nnk__kernel *const *i8 = pool->is_average ? average_i8 : max_i8;
    return nnk__select_kernels_by_type(pool->x.type, nnk__get_float_pool_kernels(pool->is_average),
                                       NNK__EMBEDDED ? embedded_i8 : i8);
}

NNK__COLD const nnk__kernel *const *nnk__get_mean_kernels(nnk_type type) {
    static const nnk__kernel *const i8[] = {&nnk__mean_global, NNK__OPTIONAL_REFERENCE(nnk__mean_i8_reference), NULL};
    return nnk__select_kernels_by_type(type, nnk__get_float_pool_kernels(true), i8);
}

NNK__COLD const nnk__kernel *const *nnk__get_softmax_kernels(nnk_type type) {
    static const nnk__kernel *const f32[] = {&nnk__softmax_channels, &nnk__softmax_pixels, &nnk__softmax_reference,
                                             NULL};
    static const nnk__kernel *const i8[] = {&nnk__softmax_channels, &nnk__softmax_pixels, &nnk__softmax_lut,
                                            &nnk__softmax_i8_reference, NULL};
    /* The softmax of an embedded model has about a dozen channels, so a vector kernel is not worth its flash. */
    static const nnk__kernel *const embedded_i8[] = {&nnk__softmax_i8_reference, NULL};
    return nnk__select_kernels_by_type(type, f32, NNK__EMBEDDED ? embedded_i8 : i8);
}

NNK__COLD const nnk__kernel *const *nnk__get_resize_kernels(nnk_type type) {
    static const nnk__kernel *const f32[] = {&nnk__resize_window, &nnk__resize_reference, NULL};
    static const nnk__kernel *const i8[] = {&nnk__resize_window, NNK__OPTIONAL_REFERENCE(nnk__resize_reference), NULL};
    return nnk__select_kernels_by_type(type, f32, i8);
}

NNK__COLD const nnk__kernel *const *nnk__get_pad_fill_kernels(nnk_type type) {
    static const nnk__kernel *const kernels[] = {&nnk__pad_fill_rows, NNK__OPTIONAL_REFERENCE(nnk__pad_fill_reference),
                                                 NULL};
    return nnk__select_kernels_by_type(type, kernels, kernels);
}

/* ---- Training --------------------------------------------------------------------------------------------------- */

#ifndef NNK_NO_TRAINING
#include "kernels/training/activate_grad.h"
#include "kernels/training/channel_reduce.h"
#include "kernels/training/dense_grad.h"
#include "kernels/training/he_normal.h"
#include "kernels/training/local_grad_bias.h"
#include "kernels/training/local_grad_dw.h"
#include "kernels/training/local_grad_dx.h"
#include "kernels/training/loss.h"
#include "kernels/training/optimize.h"
#include "kernels/training/pool_grad.h"
#include "kernels/training/wgrad_depthwise.h"
#include "kernels/training/wgrad_direct.h"
#include "kernels/training/wgrad_planar.h"
#include "kernels/training/wgrad_winograd.h"
#include "reference/training/activate_grad.h"
#include "reference/training/channel_reduce.h"
#include "reference/training/conv_grad.h"
#include "reference/training/loss.h"
#include "reference/training/optimize.h"
#include "reference/training/pool_grad.h"

static const nnk__kernel *const nnk__conv_dw_kernels[] = {
    &nnk__wgrad_direct, &nnk__wgrad_winograd, &nnk__wgrad_planar, &nnk__wgrad_depthwise, &nnk__dw_reference, NULL};
static const nnk__kernel *const nnk__local_dw_kernels[] = {&nnk__local_dw, &nnk__dw_reference, NULL};
static const nnk__kernel *const nnk__conv_dx_kernels[] = {&nnk__dx_reference, NULL};
static const nnk__kernel *const nnk__dense_dx_kernels[] = {&nnk__dense_dx, &nnk__dx_reference, NULL};
static const nnk__kernel *const nnk__local_dx_kernels[] = {&nnk__local_dx, &nnk__dx_reference, NULL};
static const nnk__kernel *const nnk__pixel_dbias_kernels[] = {&nnk__pixel_bias_grad, &nnk__pixel_dbias_reference, NULL};
static const nnk__kernel *const nnk__channel_reduce_kernels[] = {&nnk__channel_reduce, &nnk__channel_reduce_reference,
                                                                 NULL};
static const nnk__kernel *const nnk__activate_grad_kernels[] = {&nnk__activate_grad_generic,
                                                                &nnk__activate_grad_reference, NULL};
static const nnk__kernel *const nnk__pool_grad_kernels[] = {&nnk__pool_grad_window, &nnk__pool_grad_reference, NULL};
static const nnk__kernel *const nnk__sum_of_squares_kernels[] = {&nnk__sum_of_squares_generic,
                                                                 &nnk__sum_of_squares_reference, NULL};
static const nnk__kernel *const nnk__cross_entropy_kernels[] = {&nnk__cross_entropy, &nnk__cross_entropy_reference,
                                                                NULL};
static const nnk__kernel *const nnk__sgd_kernels[] = {&nnk__sgd_map, &nnk__sgd_reference, NULL};
static const nnk__kernel *const nnk__adam_kernels[] = {&nnk__adam_map, &nnk__adam_reference, NULL};
static const nnk__kernel *const nnk__he_normal_kernels[] = {&nnk__he_normal_scalar, NULL};

/* Returns `kernels`, or null in a build without f32, so that the compiler drops them. */
NNK__INLINE const nnk__kernel *const *nnk__get_training_kernels(const nnk__kernel *const *kernels) {
    return NNK__WITH_F32 ? kernels : NULL;
}
#endif

/* ---- The names of this build's kernels --------------------------------------------------------------------------
 *
 * force_kernel is validated against them. They are listed apart from the kernels, because a table that points to every
 * kernel would make the linker keep them all. tests/api/forced_kernels.c checks that the two agree.
 */

NNK__STATIC const char *nnk__get_kernel_names(void) {
    /* clang-format off */
    static const char names[] =
        "reference\0" "window\0" "global\0" "border\0"
#if NNK__WITH_F32 || !NNK__EMBEDDED
        "direct\0" "matmul\0" "planar_gemm\0" "stencil\0" "depthwise\0" "dot\0" "bias_only\0" "map\0" "channels\0"
        "pixels\0"
#endif
#if NNK__WITH_F32
        "winograd4\0" "winograd6\0" "winograd8\0" "stream\0"
#if NNK__LANES > 4
        "dwconv_multipixel\0"
#endif
        /* These are listed with NNK_NO_TRAINING too, so that the macro does not change a linked inference program. */
        "outer_product\0" "channel_reduce\0" "sum_of_squares\0"
#endif
#if NNK__WITH_I8
        "small\0"
#if NNK__EMBEDDED
        "im2col_i8_mcu\0" "dwconv_i8_mcu\0"
#else
        "gemv_i8\0" "i8_elementwise\0" "maxpool_i8\0" "lut\0"
#if NNK__KR == 4
        "dwconv_i8_dot\0"
#endif
#if NNK__HAS_I16_DOT
        "i8_winograd_1d\0" "i8_winograd_2d\0"
#endif
#endif
#endif
        ;
    /* clang-format on */
    return names;
}
