/* The gradients of pooling. */
#include "gradients.h"

static bool describe_pool_grad(fixture *f) {
    const bool is_forward_valid = f->descriptor->forward->describe(f);
    describe_dy_and_dx(f);
    return is_forward_valid && count_gradient_nodes(f, 1);
}

static nnk_status invoke_max_pool_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_pool_options options = make_pool_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_max_pool_grad(ctx, t[X], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

static nnk_status invoke_avg_pool_grad(nnk_context *ctx, const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const nnk_pool_options options = make_pool_options(call);
    const nnk_gradients gradients = make_gradients(call);
    return nnk_avg_pool_grad(ctx, t[X], t[DY], STRUCT_OR_NULL(call, gradients), OPTIONS_OR_NULL(call, options));
}

/* A window along one axis: its part within the image, and the length that an average divides by. */
typedef struct window_range {
    int begin, end, divisor;
} window_range;

static window_range get_window_range(const test_case *c, int output_index, int input_size, int k, int stride,
                                     int pad_begin, int pad_end) {
    if (c->global) return (window_range){0, input_size, input_size};
    const int padded_begin = output_index * stride - pad_begin;
    const int padded_end = padded_begin + k < input_size + pad_end ? padded_begin + k : input_size + pad_end;
    const int begin = padded_begin > 0 ? padded_begin : 0;
    const int end = padded_end < input_size ? padded_end : input_size;
    return (window_range){begin, end, c->count_pad ? padded_end - padded_begin : end - begin};
}

/* `x` and `dx` point to one plane. Max pooling sends `dy` to the first maximum of the window. */
static void backpropagate_window(const test_case *c, const double *x, double *dx, window_range rows,
                                 window_range columns, double dy) {
    int max_index = rows.begin * c->w + columns.begin;
    for (int row = rows.begin; row < rows.end; row++)
        for (int i = row * c->w + columns.begin; i < row * c->w + columns.end; i++) {
            if (x[i] > x[max_index]) max_index = i;
            if (c->op == OP_AVG_POOL_GRAD) dx[i] += dy / rows.divisor / columns.divisor;
        }
    if (c->op == OP_MAX_POOL_GRAD) dx[max_index] += dy;
}

static void add_expected_pool_grad(fixture *f) {
    const test_case *c = &f->c;
    const operand *o = f->operands;
    const double *dy = o[DY].values;
    for (size_t plane_offset = 0; plane_offset < get_element_count(o[X].shape);
         plane_offset += get_pixel_count(o[X].shape))
        for (int row = 0; row < o[DY].shape.h; row++)
            for (int column = 0; column < o[DY].shape.w; column++)
                backpropagate_window(c, o[X].values + plane_offset, o[DX].values + plane_offset,
                                     get_window_range(c, row, c->h, c->k.h, c->stride.h, f->pad.top, f->pad.bottom),
                                     get_window_range(c, column, c->w, c->k.w, c->stride.w, f->pad.left, f->pad.right),
                                     *dy++);
}

/* ---- Descriptors ---- */

const operator_descriptor max_pool_grad_descriptor = {
    .name = "max_pool_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " k=2 stride=2",
    .generate = generate_gradient,
    .describe = describe_pool_grad,
    .invoke = invoke_max_pool_grad,
    .forward = &max_pool_descriptor,
    .has_dx_layout = true,
    .add_expected = add_expected_pool_grad,
};

const operator_descriptor avg_pool_grad_descriptor = {
    .name = "avg_pool_grad",
    .types = ONLY_F32,
    .example = TRAINING_EXAMPLE_X " k=2 stride=2",
    .generate = generate_gradient,
    .describe = describe_pool_grad,
    .invoke = invoke_avg_pool_grad,
    .forward = &avg_pool_descriptor,
    .has_dx_layout = true,
    .add_expected = add_expected_pool_grad,
};
