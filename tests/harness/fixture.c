#include "fixture.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "expected.h"
#include "operators.h"
#include "input_data.h"
#include "tensor.h"

bool set_fixture_error(fixture *f, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(f->error, sizeof f->error, format, arguments);
    va_end(arguments);
    return false;
}

static double *allocate_values(nnk_shape shape) { return reallocate(NULL, get_element_count(shape) * sizeof(double)); }

/* ---- Operands ---- */

static void resolve_defaults(test_case *c) {
    static const nnk_type x_types[] = {
        [TYPE_F32] = NNK_F32, [TYPE_Q8] = NNK_I8, [TYPE_F16] = NNK_F16, [TYPE_I8I32] = NNK_I8, [TYPE_I8I16] = NNK_I8};
    if (c->layout == LAYOUT_ANY) c->layout = NNK_NHWC;
    if (c->y_layout == LAYOUT_ANY) c->y_layout = c->layout;
    if (c->w_layout == LAYOUT_ANY && has_filter(c)) c->w_layout = c->layout == NNK_NHWC ? NNK_OHWI : NNK_OIHW;
    if (!c->x_type) c->x_type = x_types[c->type];
    if (!c->w_type) c->w_type = x_types[c->type];
    if (!c->b_type) c->b_type = x_types[c->type];
    if (!c->y_type) c->y_type = x_types[c->type];
    if (!c->vector_type) c->vector_type = NNK_F32;
}

bool describe_fixture(fixture *f, const test_case *c) {
    *f = (fixture){.c = *c,
                   .descriptor = find_descriptor(c),
                   .pad = c->pad.edges,
                   .node_count = 1,
                   .aliased_input = X,
                   .aliased_output = Y};
    f->is_unsupported = !f->descriptor || c->shape.rank > TENSOR_MAX_RANK;
    if (!f->descriptor) return set_fixture_error(f, "the library lacks this operator or type");
    if (f->is_unsupported)
        return set_fixture_error(f, "shape has rank %d; %s supports at most rank %d", c->shape.rank,
                                 f->descriptor->name, TENSOR_MAX_RANK);
    resolve_defaults(&f->c);
    if (!f->descriptor->describe(f)) return false;
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (!o->name) continue;
        f->is_layout_unsupported = !fits_layout(o->shape);
        if (f->is_layout_unsupported)
            return set_fixture_error(f, "%s's layout needs channels in multiples of 8", o->name);
        if (!nnk_bytes(o->shape)) return set_fixture_error(f, "%s is too large", o->name);
    }
    f->is_layout_unsupported =
        c->in_place && !is_same_shape(f->operands[f->aliased_input].shape, f->operands[f->aliased_output].shape);
    return !f->is_layout_unsupported ||
           set_fixture_error(f, "in place, the output needs the shape, layout and type of the input");
}

size_t get_small_footprint_bound(const fixture *f, int task_count) {
    const int quantized_channel_count = f->operands[W].shape.type == NNK_I8 ? f->node_count * f->c.oc : 0;
    return NNK_SMALL_BYTES(f->node_count, quantized_channel_count, task_count);
}

static size_t get_row_bytes(nnk_shape shape) {
    return (size_t)shape.w * (size_t)shape.c * get_element_size(shape.type);
}
static size_t get_row_count(nnk_shape shape) { return (size_t)shape.n * (size_t)shape.h; }

static void allocate_operands(fixture *f, placement buffer_placement) {
    for (operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (!o->name) continue;
        size_t size = get_element_size(o->shape.type);
        size_t bytes = get_element_count(o->shape) * size;
        if (o->row_pitch) bytes = (get_row_count(o->shape) - 1) * o->row_pitch + get_row_bytes(o->shape);
        o->memory = allocate_buffer(bytes, size, buffer_placement);
        o->values = allocate_values(o->shape);
        if (is_output(o)) o->tolerance = allocate_values(o->shape);
        if (o->is_updated) o->initial_bytes = reallocate(NULL, bytes);
    }
}

/* Moves contiguous rows to their row pitch, and poisons the gaps. */
static void apply_row_pitch(const operand *o) {
    const size_t row = get_row_bytes(o->shape);
    const size_t gap = o->row_pitch - row;
    for (size_t i = get_row_count(o->shape) - 1; i > 0; i--) {
        memmove(o->memory.data + i * o->row_pitch, o->memory.data + i * row, row);
        memset(o->memory.data + i * o->row_pitch - gap, POISON, gap);
    }
}

static void set_filter_quantization(fixture *f, placement buffer_placement) {
    const float *scales = (const float *)f->operands[W_SCALE].memory.data;
    nnk_quantization *quantization = &f->operands[W].quantization;
    if (f->c.scales == SCALES_ONE) quantization->scale = scales[0];
    if (f->c.scales == SCALES_CHANNEL) quantization->scales = scales;
    if (f->c.scales != SCALES_MULTIPLIERS) return;
    free_buffer(&f->multipliers); /* refresh_fixture() replaces them. */
    f->multipliers = allocate_buffer((size_t)f->c.oc * sizeof(nnk_multiplier), sizeof(int32_t), buffer_placement);
    nnk_multiplier *multipliers = (nnk_multiplier *)f->multipliers.data;
    for (int i = 0; i < f->c.oc; i++) multipliers[i] = nnk_multiplier_of(f->c.x_scale, scales[i], f->c.y_scale);
    make_buffer_read_only(&f->multipliers);
    quantization->multipliers = multipliers;
}

static void store_inputs(fixture *f, placement buffer_placement) {
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (o->initial_bytes) write_tensor(o->initial_bytes, o->shape, o->values);
        if (!o->name || is_output(o)) continue;
        write_tensor(o->memory.data, o->shape, o->values);
        if (o->row_pitch) apply_row_pitch(o);
        make_buffer_read_only(&o->memory);
    }
    if (f->operands[W_SCALE].name) set_filter_quantization(f, buffer_placement);
}

/* ---- Golden vectors ---- */

static const case_array *find_array(const case_arrays *golden, const char *name) {
    for (int i = 0; i < golden->count; i++)
        if (strcmp(golden->items[i].name, name) == 0) return &golden->items[i];
    return NULL;
}

static bool is_representable(nnk_type type, double value) {
    double range = ldexp(1, 8 * (int)get_element_size(type));
    double min = type == NNK_U8 ? 0 : -range / 2;
    return is_float(type) || (value == floor(value) && value >= min && value < min + range);
}

static bool load_array(fixture *f, const case_array *array) {
    operand *o = f->operands;
    operand *end = o + MAX_OPERANDS;
    while (o < end && !(o->name && strcmp(o->name, array->name) == 0 && is_output(o) == array->is_expected)) o++;
    if (o == end) return set_fixture_error(f, "unknown %s '%s'", array->is_expected ? "output" : "input", array->name);
    if (array->count != get_element_count(o->shape))
        return set_fixture_error(f, "'%s' has %lu values, and needs %lu", o->name, (unsigned long)array->count,
                                 (unsigned long)get_element_count(o->shape));
    for (size_t i = 0; i < array->count; i++) {
        double value = array->values[i];
        if (!is_representable(o->shape.type, value))
            return set_fixture_error(f, "'%s' cannot hold %.10g", o->name, value);
        /* Nine digits identify one f32 value. An expected value is not rounded any further. */
        o->values[i] = round_to_type(array->is_expected && is_float(o->shape.type) ? NNK_F32 : o->shape.type, value);
        if (array->is_expected) o->tolerance[i] = f->c.atol + f->c.rtol * fabs(value);
    }
    return true;
}

/* Returns `c` with exactly the optional operands for which `golden` has arrays. */
static test_case select_optional_operands(const case_arrays *golden, test_case c) {
    const case_array *scales = find_array(golden, "w_scale");
    const case_array *bias = find_array(golden, "bias");
    if (scales && scales->count == 1 && c.oc > 1) c.scales = SCALES_ONE;
    if (!bias && !find_array(golden, "dbias")) c.bias = NO_BIAS;
    c.scale = find_array(golden, "scale") != NULL;
    c.offset = find_array(golden, "offset") != NULL;
    c.stats = find_array(golden, "mean") != NULL;
    c.value = find_array(golden, "value") != NULL;
    c.dx = find_array(golden, "dx") != NULL;
    c.dw = find_array(golden, "dw") || find_array(golden, "dscale") || find_array(golden, "dslopes");
    c.dbias = find_array(golden, "dbias") || find_array(golden, "doffset");
    c.from = (find_array(golden, "x") ? FROM_X : 0) | (find_array(golden, "y") ? FROM_Y : 0);
    return c;
}

static void accept_any_finite_values(const operand *o) {
    for (size_t i = 0; i < get_element_count(o->shape); i++) {
        o->values[i] = 0;
        o->tolerance[i] = INFINITY;
    }
}

static bool init_from_golden_vector(fixture *f, test_case c, const case_arrays *golden, placement buffer_placement) {
    if (!describe_fixture(f, &c)) return false;
    allocate_operands(f, buffer_placement);
    for (int i = 0; i < golden->count; i++) {
        if (load_array(f, &golden->items[i])) continue;
        f->error_line = golden->items[i].line;
        return false;
    }
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (o->is_updated)
            return set_fixture_error(f, "a golden vector cannot give the initial value of '%s'", o->name);
        if (!o->name || find_array(golden, o->name)) continue;
        if (!o->is_optional)
            return set_fixture_error(f, "'%s %s' is missing", is_output(o) ? "want" : "given", o->name);
        accept_any_finite_values(o);
    }
    store_inputs(f, buffer_placement);
    return true;
}

/* ---- Creation and destruction ---- */

static bool store_inputs_and_compute_expected(fixture *f, placement buffer_placement) {
    if (f->descriptor->derive_inputs) f->descriptor->derive_inputs(f);
    store_inputs(f, buffer_placement);
    return compute_expected(f);
}

static bool init_with_random_data(fixture *f, test_case c, placement buffer_placement) {
    if (!describe_fixture(f, &c)) return false;
    allocate_operands(f, buffer_placement);
    for (operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        if (o->name && (!is_output(o) || o->is_updated)) generate_input_values(&f->c, o);
    return store_inputs_and_compute_expected(f, buffer_placement);
}

bool refresh_fixture(fixture *f) { return store_inputs_and_compute_expected(f, PLACEMENT_ALIGNED); }

bool create_fixture(fixture *f, const test_case *c, const case_arrays *golden, placement buffer_placement) {
    if (golden && golden->count)
        return init_from_golden_vector(f, select_optional_operands(golden, *c), golden, buffer_placement);
    return init_with_random_data(f, *c, buffer_placement);
}

void destroy_fixture(fixture *f) {
    for (operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        free_buffer(&o->memory);
        free(o->initial_bytes);
        free(o->values);
        free(o->tolerance);
    }
    free_buffer(&f->multipliers);
}

/* ---- Running and comparing ---- */

void get_fixture_tensors(const fixture *f, nnk_tensor tensors[MAX_OPERANDS]) {
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &f->operands[i];
        nnk_access weights = f->c.constant ? NNK_CONSTANT : NNK_INPUT;
        nnk_access access = is_output(o) ? NNK_OUTPUT : o->role == ROLE_INPUT ? NNK_INPUT : weights;
        tensors[i] = (nnk_tensor){o->memory.data, o->shape, access, 0, o->quantization};
        if (is_output(o) && f->c.deduce) tensors[i] = nnk_buffer(o->memory.data, o->memory.size);
        if (o->is_updated) tensors[i].shape = o->shape;
    }
    if (f->c.in_place) tensors[f->aliased_input].data = tensors[f->aliased_output].data;
}

nnk_status call_operator(const fixture *f, nnk_context *ctx) {
    nnk_tensor tensors[MAX_OPERANDS];
    get_fixture_tensors(f, tensors);
    return call_operator_with(f, ctx, tensors);
}

/* Returns the contents of an output before a call, or null if it starts as poison. */
static const void *get_initial_bytes(const fixture *f, const operand *o) {
    return f->c.in_place && o == &f->operands[f->aliased_output] ? f->operands[f->aliased_input].memory.data
                                                                 : o->initial_bytes;
}

void reset_outputs(const fixture *f) {
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (!is_output(o)) continue;
        const void *initial_bytes = get_initial_bytes(f, o);
        if (initial_bytes)
            memcpy(o->memory.data, initial_bytes, o->memory.size);
        else
            memset(o->memory.data, POISON, o->memory.size);
    }
}

bool are_outputs_reset(const fixture *f) {
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (!is_output(o)) continue;
        const void *initial_bytes = get_initial_bytes(f, o);
        if (initial_bytes ? memcmp(o->memory.data, initial_bytes, o->memory.size) != 0
                          : !is_poison(o->memory.data, o->memory.size))
            return false;
    }
    return true;
}

/* The hash function is FNV-1a. */
uint64_t hash_outputs(const fixture *f) {
    uint64_t hash = 0xCBF29CE484222325u;
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        for (size_t i = 0; is_output(o) && i < o->memory.size; i++) hash = (hash ^ o->memory.data[i]) * 0x100000001B3u;
    }
    return hash;
}

bool is_close(double actual, double expected, double tolerance) {
    if (isnan(expected)) return isnan(actual);
    if (isinf(expected) || isinf(actual)) return actual == expected;
    return fabs(actual - expected) <= tolerance;
}

/* Returns true if some value within `tolerance` of `expected` rounds to the f16 value `actual`. */
static bool is_close_before_rounding(double actual, double expected, double tolerance) {
    if (!isfinite(expected)) return is_close(actual, expected, 0);
    return actual >= round_to_type(NNK_F16, expected - tolerance) &&
           actual <= round_to_type(NNK_F16, expected + tolerance);
}

static bool compare_output(fixture *f, const operand *o, bool must_be_exact) {
    size_t count = get_element_count(o->shape);
    size_t i = 0;
    size_t width = (size_t)o->shape.w;
    size_t height = (size_t)o->shape.h;
    size_t channels = (size_t)o->shape.c;
    bool (*const is_accepted)(double, double, double) =
        f->is_expected_unrounded && o->shape.type == NNK_F16 ? is_close_before_rounding : is_close;
    double *actual = allocate_values(o->shape);
    read_tensor(o->memory.data, o->shape, actual);
    while (i < count && is_accepted(actual[i], o->values[i], must_be_exact ? 0 : o->tolerance[i])) i++;
    if (i < count)
        set_fixture_error(f, "%s[n %d, c %d, h %d, w %d] is %.9g; expected %.9g within %.3g", o->name,
                          (int)(i / width / height / channels), (int)(i / width / height % channels),
                          (int)(i / width % height), (int)(i % width), actual[i], o->values[i],
                          must_be_exact ? 0 : o->tolerance[i]);
    free(actual);
    return i == count &&
           (are_buffer_margins_intact(&o->memory) || set_fixture_error(f, "the call wrote outside %s", o->name));
}

bool compare_outputs(fixture *f, const char *kernel) {
    bool must_be_exact = f->has_exact_sums && kernel && !is_float_winograd(kernel);
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        if (is_output(o) && !compare_output(f, o, must_be_exact)) return false;
    return true;
}
