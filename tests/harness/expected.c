#include "expected.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "operators.h"
#include "tensor.h"

/* ---- The reference kernel ---- */

static int widen_f16(int type) { return type == NNK_F16 ? NNK_F32 : type; }

/* The reference case has no f16 tensors and no float activation, so that the library's implementations of those are
 * compared with the harness's own. */
static test_case make_reference_case(test_case c) {
    c.layout = c.b_layout = c.y_layout = NNK_NCHW;
    c.w_layout = NNK_OIHW;
    c.x_type = widen_f16(c.x_type);
    c.w_type = widen_f16(c.w_type);
    c.b_type = widen_f16(c.b_type);
    c.y_type = widen_f16(c.y_type);
    c.vector_type = NNK_F32;
    c.flat = c.deduce = c.in_place = c.row_gap = 0;
    c.dx_layout = c.dw_layout = LAYOUT_ANY;
    if (c.y_type == NNK_F32 && c.op != OP_ACTIVATE_GRAD) c.act = NNK_IDENTITY;
    return c;
}

static bool run_reference_kernel(fixture *f) {
    const test_case c = make_reference_case(f->c);
    nnk_context ctx = {.force_kernel = "reference"};
    nnk_tensor tensors[MAX_OPERANDS];
    void *copies[MAX_OPERANDS] = {NULL};
    fixture reference;
    if (!describe_fixture(&reference, &c)) return set_fixture_error(f, "%s", reference.error);
    /* An operand is copied only if the reference case stores it differently, or if the call would overwrite it. */
    get_fixture_tensors(&reference, tensors);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &reference.operands[i];
        const operand *original = &f->operands[i];
        tensors[i].data = original->memory.data;
        if (!o->name || (is_same_shape(o->shape, original->shape) && !original->row_pitch && !o->is_updated)) continue;
        tensors[i].data = copies[i] = reallocate(NULL, get_element_count(o->shape) * get_element_size(o->shape.type));
        if (!is_output(o) || o->is_updated) write_tensor(copies[i], o->shape, original->values);
    }
    tensors[W].quantization = f->operands[W].quantization;
    if (tensors[W].quantization.multipliers) tensors[W] = nnk_quantized_by_channel(tensors[W], tensors[W_SCALE].data);

    const bool succeeded = call_operator_with(&reference, &ctx, tensors) == NNK_OK;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        if (succeeded && is_output(&f->operands[i]))
            read_tensor(tensors[i].data, tensors[i].shape, f->operands[i].values);
        free(copies[i]);
    }
    return succeeded || set_fixture_error(f, "the reference kernel failed: %s", ctx.message);
}

/* Floats are within 2e-5 of the largest output, and integers exact. Fewer than four outputs can all cancel to
 * nearly zero by chance, so their nominal standard deviation is then a lower bound on that magnitude. */
static void set_default_tolerance(operand *o) {
    const size_t count = get_element_count(o->shape);
    size_t nonzero_count = 0;
    double max_magnitude = o->tolerance_scale;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(o->values[i]) || o->values[i] == 0) continue;
        if (fabs(o->values[i]) > max_magnitude) max_magnitude = fabs(o->values[i]);
        nonzero_count++;
    }
    if (nonzero_count < 4) max_magnitude = fmax(max_magnitude, fmax(o->deviation, 1));
    for (size_t i = 0; i < count; i++) o->tolerance[i] = is_float(o->shape.type) ? 2e-5 * max_magnitude : 0;
}

/* ---- Float activations, in double, from the formulas of nnk.h ---- */

static double clamp(double x, double low, double high) { return x < low ? low : x > high ? high : x; }

double apply_activation(const test_case *c, double slope, double x) {
    switch (c->act) {
    case NNK_RELU: return clamp(x, 0, INFINITY);
    case NNK_RELU6: return clamp(x, 0, 6);
    case NNK_CLAMP: return clamp(x, c->low, c->high);
    case NNK_LEAKY_RELU:
    case NNK_PRELU: return x < 0 ? (float)(slope * x) : x;
    case NNK_HARD_SIGMOID: return clamp(x / 6 + 0.5, 0, 1);
    case NNK_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
    case NNK_SIGMOID: return 1 / (1 + exp(-x));
    case NNK_TANH: return tanh(x);
    case NNK_SILU: return x / (1 + exp(-x));
    case NNK_GELU: return x * erfc(-x / sqrt(2)) / 2;
    default: return x;
    }
}

/* Returns the error that the activation itself may add to its result `y`. */
static double get_activation_tolerance(const test_case *c, double y) {
    const double four_ulp = 4 * FLT_EPSILON * fabs(y);
    if (c->act <= NNK_CLAMP) return 0;
    /* The product with the slope may be rounded directly to f16, without a rounding to f32 first. */
    if (c->act <= NNK_PRELU) return c->y_type == NNK_F16 ? four_ulp / 8 : 0;
    return four_ulp + (c->act == NNK_SIGMOID || c->act == NNK_TANH ? FLT_MIN : 1e-6);
}

/* nnk's error bounds apply before the activation, so each tolerance is propagated through it. */
static void activate_expected_values(fixture *f) {
    const test_case *c = &f->c;
    const operand *y = &f->operands[Y];
    const size_t pixel_count = (size_t)y->shape.h * (size_t)y->shape.w;
    for (size_t plane = 0; plane < (size_t)y->shape.n * (size_t)y->shape.c; plane++) {
        const double slope = c->act == NNK_PRELU ? f->operands[SLOPES].values[plane % (size_t)y->shape.c] : c->alpha;
        for (size_t i = plane * pixel_count; i < (plane + 1) * pixel_count; i++) {
            const double x = y->values[i];
            const double error = y->tolerance[i];
            const double expected = apply_activation(c, slope, x);
            const double below = apply_activation(c, slope, x - error);
            const double above = apply_activation(c, slope, x + error);
            y->values[i] = expected;
            y->tolerance[i] =
                fmax(fabs(below - expected), fabs(above - expected)) + get_activation_tolerance(c, expected);
        }
    }
    if (c->act > NNK_PRELU) f->has_exact_sums = false;
}

/* ---- All operators ---- */

static void compute_in_double(fixture *f) {
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        if (is_output(o) && !o->is_updated) memset(o->values, 0, get_element_count(o->shape) * sizeof *o->values);
    f->descriptor->add_expected(f);
}

bool compute_expected(fixture *f) {
    if (f->descriptor->add_expected && !f->c.nonfinite)
        compute_in_double(f);
    else if (!run_reference_kernel(f))
        return false;
    for (operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        if (is_output(o)) set_default_tolerance(o);
    if (!is_float((nnk_type)f->c.y_type)) return true;
    if (f->descriptor->set_tolerance) f->descriptor->set_tolerance(f);
    if (f->c.act && is_output(&f->operands[Y])) activate_expected_values(f);
    f->is_expected_unrounded = true;
    return true;
}
