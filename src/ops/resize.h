#pragma once

#include "api/spatial.h"
#include "core/plan.h"
#include "kernels/registry.h"
#include "nodes/resize.h"

/* ---- nnk_resize() ----------------------------------------------------------------------------------------------- */

/* The largest height or width whose fixed-point input coordinates fit 32 bits. */
#define NNK__MAX_RESIZE_EXTENT (1 << 20)

/* NNK_ALIGN_CORNERS maps the intervals between pixel centers onto each other, and the other modes map whole pixels. */
NNK__COLD nnk__sampling nnk__compute_sampling(int32_t input_size, int32_t output_size, nnk_coordinates coordinates) {
    const bool aligns_corners = coordinates == NNK_ALIGN_CORNERS && output_size > 1;
    const int32_t input_span = input_size - aligns_corners;
    const int32_t output_span = output_size - aligns_corners;
    const nnk__sampling sampling = {nnk__divide_exact((float)input_span, (float)output_span),
                                    ((input_span << NNK__RESIZE_BITS) + output_span / 2) / output_span};
    return sampling;
}

/* Checks `options`, fills in `resize`, and changes the height and width of `shape` from those of x to those of y. */
NNK__COLD bool nnk__resolve_resize(nnk_context *ctx, nnk__resize *resize, const nnk_resize_options *options,
                                   nnk_shape *shape) {
    const nnk_size size = options->size;
    if (size.h < 1 || size.w < 1)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "size is %d x %d; expected at least 1 x 1", (int)size.h, (int)size.w);
    if ((unsigned)options->interpolation > NNK_BILINEAR)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "interpolation is %d, which is not an nnk_interpolation",
                         (int)options->interpolation);
    if ((unsigned)options->coordinates > NNK_ASYMMETRIC)
        return NNK__FAIL(ctx, NNK_ERROR_OPTION, "coordinates is %d, which is not an nnk_coordinates",
                         (int)options->coordinates);
    if (nnk__max(nnk__max(shape->h, shape->w), nnk__max(size.h, size.w)) > NNK__MAX_RESIZE_EXTENT)
        return NNK__FAIL(ctx, NNK_ERROR_LIMIT, "x is %d x %d and size is %d x %d; each must be at most 2^20",
                         (int)shape->h, (int)shape->w, (int)size.h, (int)size.w);
    resize->is_bilinear = options->interpolation == NNK_BILINEAR;
    resize->coordinates = options->coordinates;
    resize->h = nnk__compute_sampling(shape->h, size.h, options->coordinates);
    resize->w = nnk__compute_sampling(shape->w, size.w, options->coordinates);
    shape->h = size.h;
    shape->w = size.w;
    return true;
}

NNK_API nnk_status nnk_resize(nnk_context *ctx, const nnk_tensor *x, nnk_tensor *y, const nnk_resize_options *options) {
    static const char name[] = "resize"; /* Unlike a string literal, it gets a section that the linker can drop. */
    NNK__DECLARE_CALL(call, nnk__resize, resize, ctx);
    if (!options) options = &nnk__default_options.resize;
    if (!nnk__begin_call(call, ctx, name, resize, sizeof *resize) ||
        !nnk__add_input(call, NNK__X, "x", x, NNK__DATA_TENSOR, &resize->x) ||
        !nnk__check_kernels(call, nnk__get_resize_kernels(resize->x.type)))
        return nnk__get_status(ctx);
    nnk_shape y_shape = x->shape;
    if (!nnk__resolve_resize(ctx, resize, options, &y_shape) ||
        !nnk__add_output(call, y, y_shape, &options->result, &resize->y) ||
        !nnk__inherit_quant_params(call, &resize->x, &x->quantization, &resize->y))
        return ctx->status;
    return nnk__submit_node(call, nnk__get_resize_kernels(resize->x.type));
}
