#include "operands.h"

static nnk_shape make_data_shape(int type, int layout, int32_t n, int32_t h, int32_t w, int32_t c) {
    return (nnk_shape){(nnk_type)type, (nnk_layout)layout, n, h, w, c, 0};
}

static void set_quantization(operand *o, float scale, int zero_point) {
    if (is_byte(o->shape.type)) o->quantization = (nnk_quantization){.scale = scale, .zero_point = zero_point};
}

operand make_vector_operand(const fixture *f, const char *name, int32_t channel_count, double deviation) {
    return make_operand(name, ROLE_WEIGHTS, nnk_vector((nnk_type)f->c.vector_type, channel_count), deviation);
}

nnk_shape make_b_shape(const fixture *f, nnk_type type, nnk_shape sizes) {
    nnk_shape shape =
        make_data_shape(type, f->c.b_layout ? f->c.b_layout : f->c.layout, sizes.n, sizes.h, sizes.w, sizes.c);
    if (!f->c.b_layout && !fits_layout(shape)) shape.layout = NNK_NHWC;
    return shape;
}

void describe_result(fixture *f, const operand *source) {
    const operand *y = &f->operands[Y];
    f->result = (nnk_result){0};
    if (!f->c.deduce) return;
    if (y->shape.type != source->shape.type) f->result.type = y->shape.type;
    if (y->shape.layout != source->shape.layout) f->result.layout = y->shape.layout;
    f->result.scale = y->quantization.scale;
    f->result.zero_point = y->quantization.zero_point;
}

void set_implied_y_quantization(fixture *f, nnk_quantization quantization) {
    set_quantization(&f->operands[Y], quantization.scale, quantization.zero_point);
    f->result.scale = 0;
    f->result.zero_point = 0;
}

void describe_x_and_y(fixture *f, int32_t h, int32_t w, int32_t channel_count) {
    const test_case *c = &f->c;
    const bool outputs_accumulators = c->type == TYPE_I8I32 || c->type == TYPE_I8I16;
    const int y_type = !outputs_accumulators ? c->y_type : c->type == TYPE_I8I32 ? NNK_I32 : NNK_I16;
    operand *x = &f->operands[X];
    operand *y = &f->operands[Y];
    *x = make_operand("x", ROLE_INPUT, make_data_shape(c->x_type, c->layout, c->n, c->h, c->w, c->ic), 1);
    *y = make_operand("y", ROLE_OUTPUT, make_data_shape(y_type, c->y_layout, c->n, h, w, channel_count), 0);
    set_quantization(x, outputs_accumulators ? 0 : c->x_scale, c->x_zero);
    set_quantization(y, c->y_scale, c->y_zero);
    if (c->act == NNK_PRELU) f->operands[SLOPES] = make_vector_operand(f, "slopes", channel_count, 0.6);
    describe_result(f, x);
}

void describe_b(fixture *f, nnk_shape sizes) {
    f->operands[B] = make_operand("b", ROLE_INPUT, make_b_shape(f, (nnk_type)f->c.b_type, sizes), 1);
    set_quantization(&f->operands[B], f->c.b_scale, f->c.b_zero);
}

void describe_norm(fixture *f, int32_t channel_count) {
    if (f->c.scale) f->operands[SCALE] = make_vector_operand(f, "scale", channel_count, 1);
    if (f->c.offset) f->operands[OFFSET] = make_vector_operand(f, "offset", channel_count, 0.5);
    if (!f->c.stats) return;
    f->operands[MEAN] = make_vector_operand(f, "mean", channel_count, 0.5);
    f->operands[VARIANCE] = make_vector_operand(f, "var", channel_count, 0.7);
    f->operands[VARIANCE].is_positive = true;
}

static int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* Returns the output size along one axis, or 0 if no window fits or a limit is exceeded. For `pad=same` it also sets
 * `*pad_begin` and `*pad_end`. */
static int32_t compute_output_size(const test_case *c, int64_t input_size, int64_t k, int64_t stride, int64_t dilation,
                                   int32_t *pad_begin, int32_t *pad_end) {
    int64_t window_size = (k - 1) * dilation + 1;
    if (window_size > NNK_MAX_SIZE) return 0;
    if (c->pad.same) {
        int64_t output_size = divide_up(input_size, stride);
        int64_t total_padding = (output_size - 1) * stride + window_size - input_size;
        *pad_begin = (int32_t)(total_padding > 0 ? total_padding / 2 : 0);
        *pad_end = (int32_t)(total_padding > 0 ? total_padding - *pad_begin : 0);
        return (int32_t)output_size;
    }
    int64_t max_window_offset = input_size + *pad_begin + *pad_end - window_size;
    if (c->ceil && max_window_offset < 0 && max_window_offset > -stride) return 1;
    if (max_window_offset < 0 || max_window_offset > NNK_MAX_SIZE) return 0;
    int64_t output_size = (c->ceil ? divide_up(max_window_offset, stride) : max_window_offset / stride) + 1;
    return (int32_t)(c->ceil && (output_size - 1) * stride >= input_size + *pad_begin ? output_size - 1 : output_size);
}

bool describe_windowed_x_and_y(fixture *f, int32_t channel_count) {
    const test_case *c = &f->c;
    int32_t h = compute_output_size(c, c->h, c->k.h, c->stride.h, c->dilation.h, &f->pad.top, &f->pad.bottom);
    int32_t w = compute_output_size(c, c->w, c->k.w, c->stride.w, c->dilation.w, &f->pad.left, &f->pad.right);
    describe_x_and_y(f, h, w, channel_count);
    return (h && w) || set_fixture_error(f, "the window does not fit the padded input");
}

void set_exact_tolerance(fixture *f) {
    const operand *y = &f->operands[Y];
    for (size_t i = 0; i < get_element_count(y->shape); i++) y->tolerance[i] = 0;
}
