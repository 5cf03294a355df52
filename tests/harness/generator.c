#include "generator.h"

#include <string.h>

#include "operators.h"
#include "tensor.h"

/* ---- Single choices ---- */

static int consume_byte(generator *g) {
    if (!g->byte_count) return 0;
    g->byte_count--;
    return *g->bytes++;
}

int choose_int(generator *g, int min, int max) {
    if (g->random) return random_int(g->random, min, max);
    const int64_t value_count = (int64_t)max - min + 1;
    int bits = consume_byte(g);
    if (value_count > 256) bits |= consume_byte(g) << 8;
    return (int)(min + bits % value_count);
}

bool choose_one_in(generator *g, int n) { return g->random ? one_in(g->random, n) : choose_int(g, 1, n) == n; }

int32_t choose_huge_size(generator *g) {
    int64_t size = (int64_t)1 << choose_int(g, 2, 31);
    if (choose_one_in(g, 4)) size = size / 4 * 3;
    if (choose_one_in(g, 2)) size += choose_int(g, -2, 2);
    return saturate_size(size);
}

int choose_size(generator *g, int min, int max) {
    return g->huge_size_period && choose_one_in(g, g->huge_size_period) ? choose_huge_size(g) : choose_int(g, min, max);
}

nnk_size choose_size_pair(generator *g, int max) {
    nnk_size size;
    size.h = choose_size(g, 1, max);
    size.w = choose_one_in(g, 2) ? size.h : choose_size(g, 1, max);
    return size;
}

int choose_channel_count(generator *g, int max) {
    if (choose_one_in(g, 4)) return choose_int(g, 1, 4);
    return choose_one_in(g, 2) ? 8 * choose_int(g, 1, max / 8) : choose_size(g, 1, max);
}

float choose_special_float(generator *g) {
    static const uint32_t patterns[] = {0, 0x80000000, 1, 0x00800000, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000};
    uint32_t bits = 0;
    if (choose_one_in(g, 2))
        for (int i = 0; i < 4; i++) bits = bits << 8 | (uint32_t)choose_int(g, 0, 255);
    else
        bits = patterns[choose_int(g, 0, COUNT(patterns) - 1)];
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float choose_float_or_special(generator *g, float value) {
    return is_fuzzing(g) && choose_one_in(g, 8) ? choose_special_float(g) : value;
}

/* ---- Sizes ---- */

void generate_tensor_size(generator *g, test_case *c) {
    c->n = choose_size(g, 1, 3);
    if (!choose_one_in(g, 5)) {
        c->h = choose_size(g, 1, 7);
        c->w = choose_size(g, 1, choose_one_in(g, 4) ? 70 : 12);
    }
    c->ic = c->oc = choose_channel_count(g, c->h > 1 || c->w > 1 ? 72 : 1200);
}

void generate_filter_size(generator *g, test_case *c) {
    c->ic = choose_channel_count(g, 40);
    c->oc = choose_channel_count(g, 40);
    c->k = choose_size_pair(g, 3);
}

void generate_padding(generator *g, test_case *c, nnk_size max_padding) {
    nnk_edges *pad = &c->pad.edges;
    c->pad.same = choose_one_in(g, 3);
    if (!c->pad.same && !choose_one_in(g, 4)) {
        pad->top = choose_size(g, 0, max_padding.h);
        pad->bottom = choose_size(g, 0, max_padding.h);
        pad->left = choose_size(g, 0, max_padding.w);
        pad->right = choose_size(g, 0, max_padding.w);
    }
}

/* Returns the smallest input size along one axis that fits a window. */
static int32_t get_min_input_size(const test_case *c, int64_t k, int64_t dilation, int64_t pad_begin, int64_t pad_end) {
    const int64_t size = (k - 1) * dilation + 1 - pad_begin - pad_end;
    return c->pad.same || size < 1 ? 1 : saturate_size(size);
}

void generate_padded_image(generator *g, test_case *c, nnk_size max_padding) {
    generate_padding(g, c, max_padding);
    const nnk_edges pad = c->pad.edges;
    const int32_t min_h = get_min_input_size(c, c->k.h, c->dilation.h, pad.top, pad.bottom);
    const int32_t min_w = get_min_input_size(c, c->k.w, c->dilation.w, pad.left, pad.right);
    c->n = choose_one_in(g, 3) ? choose_size(g, 2, 3) : 1;
    c->h = add_sizes(min_h, choose_size(g, 0, choose_one_in(g, 3) ? 2 : 11));
    c->w = add_sizes(min_w, choose_size(g, 0, choose_one_in(g, 4) ? 70 : 17));
}

/* ---- Batch norm and activations ---- */

void generate_norm(generator *g, test_case *c) {
    c->scale = !choose_one_in(g, 4);
    c->offset = !choose_one_in(g, 4);
    c->stats = !choose_one_in(g, 4);
    c->eps = (float)choose_int(g, 0, 3) / 30;
}

void generate_activation(generator *g, test_case *c) {
    c->act = choose_int(g, NNK_IDENTITY, c->type == TYPE_Q8 ? NNK_CLAMP : NNK_GELU);
    if (c->act == NNK_CLAMP) {
        c->low = (float)choose_int(g, -8, 2) / 4;
        c->high = c->low + (float)choose_int(g, 0, 12) / 4;
    }
    if (c->act == NNK_LEAKY_RELU) c->alpha = (float)choose_int(g, -4, 12) / 8; /* The slope may be outside [0, 1]. */
    /* The library takes 0 as unset, and -0 as an explicit zero. */
    if (c->act == NNK_CLAMP && c->low == 0 && c->high == 0) c->low = -0.0f;
    if (c->act == NNK_LEAKY_RELU && c->alpha == 0) c->alpha = -0.0f;
}

static bool has_accumulator_output(const test_case *c) { return c->type == TYPE_I8I32 || c->type == TYPE_I8I16; }

void generate_optional_activation(generator *g, test_case *c) {
    if (!has_accumulator_output(c) && !choose_one_in(g, 2)) generate_activation(g, c);
}

/* ---- Types and quantization ---- */

static void generate_float_types(generator *g, test_case *c) {
    c->vector_type = choose_int(g, NNK_F32, NNK_F16);
    if (choose_one_in(g, 2)) return;
    c->x_type = choose_int(g, NNK_F32, NNK_F16);
    c->w_type = c->b_type = choose_int(g, NNK_F32, NNK_F16);
    c->y_type = choose_int(g, NNK_F32, NNK_F16);
}

static int choose_zero_point(generator *g) { return choose_one_in(g, 3) ? -128 : choose_int(g, -128, 127); }

static float choose_scale(generator *g, int min_thousandths, int max_thousandths) {
    return choose_float_or_special(g, (float)choose_int(g, min_thousandths, max_thousandths) / 1000);
}

void generate_quantization(generator *g, test_case *c) {
    c->x_zero = choose_zero_point(g);
    c->y_zero = choose_zero_point(g);
    c->x_scale = choose_scale(g, 1, 999);
    c->y_scale = choose_scale(g, 10, 200);
    const operator_descriptor *descriptor = get_descriptor(c->op);
    if (descriptor->generate_quantization) descriptor->generate_quantization(g, c);
}

/* The scale of y leaves most outputs unsaturated. */
void generate_b_quantization(generator *g, test_case *c) {
    c->b_zero = choose_zero_point(g);
    c->b_scale = choose_scale(g, 1, 999);
    c->y_scale *= 10 * (c->op == OP_MULTIPLY ? 100 * c->x_scale * c->b_scale : c->x_scale + c->b_scale);
}

/* ---- Whole cases ---- */

void generate_parameters(generator *g, test_case *c) {
    const int op = c->op;
    c->op = get_forward_operator(op);
    get_descriptor(c->op)->generate(g, c);
    if (c->type == TYPE_F16) generate_float_types(g, c);
    if (c->type == TYPE_Q8) generate_quantization(g, c);
    if (has_accumulator_output(c) && choose_one_in(g, 2)) c->x_zero = choose_zero_point(g);
    if (c->nonfinite) c->nonfinite = choose_int(g, 1, c->nonfinite);
    c->deduce = choose_one_in(g, 2);
    if (c->op == op) return;
    c->op = op;
    get_descriptor(op)->generate(g, c);
}

static int choose_data_layout(generator *g) { return choose_int(g, NNK_NHWC, NNK_NCHW8C); }
static int choose_filter_layout(generator *g) { return choose_int(g, NNK_OIHW, NNK_OHWI8O); }

void generate_layouts(generator *g, test_case *c) {
    const operator_descriptor *descriptor = get_descriptor(c->op);
    c->layout = choose_data_layout(g);
    c->y_layout = choose_one_in(g, 2) ? choose_data_layout(g) : c->layout;
    if (descriptor->has_b_layout || c->bias == IMAGE_BIAS)
        c->b_layout = choose_one_in(g, 2) ? choose_data_layout(g) : LAYOUT_ANY;
    if (descriptor->has_filter) c->w_layout = choose_filter_layout(g);
    c->in_place = descriptor->supports_in_place && !(c->accumulate & ACCUMULATE_DX) && choose_one_in(g, 3);
    if (!descriptor->has_dx_layout) return;
    /* A deduced gradient has the layout of x or w, and the layout of a flat filter also orders its inputs. */
    c->dx_layout = !c->deduce && choose_one_in(g, 3) ? choose_data_layout(g) : LAYOUT_ANY;
    const bool can_choose_dw_layout = descriptor->has_filter && !c->deduce && !c->flat;
    c->dw_layout = can_choose_dw_layout && choose_one_in(g, 3) ? choose_filter_layout(g) : LAYOUT_ANY;
}
