/* On the host: writes random test vectors that fit a microcontroller. They are the cases of the main suite, without the
 * large ones. Usage: generate_vectors all|int8|least MAX_BYTES SEED EFFORT > VECTORS */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "test_vector.h"
#include "harness/expected.h"
#include "harness/operators.h"
#include "harness/tensor.h"
#include "harness/generate_case.h"
#include "harness/test.h"

enum { MAX_MULTIPLY_ADDS = 60000 };

static const struct {
    const char *base;
    int count;
} case_groups[] = {
    {"conv q8 any", 220},
    {"conv q8 any extreme=1", 20},
    {"conv i8i32 any", 15},
    {"conv i8i32 any extreme=1", 10},
    {"conv i8i16 any", 15},
    {"dense q8 any", 60},
    {"dense i8i32 any", 10},
    {"conv_transpose q8 any", 40},
    {"max_pool q8 any", 25},
    {"avg_pool q8 any", 35},
    {"resize q8 any", 30},
    {"pad q8 any", 20},
    {"mean q8 any", 20},
    {"softmax q8 any", 25},
    {"add q8 any", 30},
    {"multiply q8 any", 15},
    {"convert f32 any", 30},
    {"concat f32 any", 15},
    {"conv f32 any", 50},
    {"conv f16 any", 10},
    {"dense f32 any", 10},
    {"local f32 any", 10},
    {"conv_transpose f32 any", 10},
    {"max_pool f32 any", 8},
    {"avg_pool f32 any", 8},
    {"resize f32 any", 8},
    {"resize f16 any", 8},
    {"pad f16 any", 8},
    {"mean f32 any", 4},
    {"softmax f32 any", 8},
    {"activate f32 any", 20},
    {"batch_norm f32 any", 8},
    {"add f32 any", 8},
    {"multiply f16 any", 8},
    {"conv f32 any nonfinite=4", 20},
    {"max_pool f32 any nonfinite=9", 10},
    {"activate f32 any nonfinite=9", 30},
    {"softmax f32 any nonfinite=2", 8},
};

/* Shapes at the block boundaries of the Cortex-M int8 kernels, which random cases are too small or too few to reach. */
enum { VARIANTS_PER_BOUNDARY_CASE = 4 };
static const char *const boundary_cases[] = {
    /* Depthwise: each microkernel, full and partial channel groups, and regions of several rows or of part of one. */
    "conv q8 nhwc h=5 w=6 ic=8 oc=8 groups=8 k=3 pad=same extreme=1",
    "conv q8 nhwc h=4 w=5 ic=10 oc=10 groups=10 k=2x4 pad=same extreme=1",
    "conv i8i32 nhwc h=5 w=5 ic=5 oc=5 groups=5 k=5 pad=same extreme=1",
    "conv q8 nhwc n=2 h=21 w=19 ic=16 oc=16 groups=16 k=3 stride=2 pad=same",
    "conv q8 nhwc h=30 w=17 ic=8 oc=8 groups=8 k=3 pad=1",
    "conv q8 nhwc h=3 w=301 ic=6 oc=6 groups=6 k=3 pad=same",
    "conv q8 nhwc h=8 w=5 ic=7 oc=7 groups=7 k=3 dilation=2x1 pad=same",
    "conv q8 nhwc h=9 w=9 ic=4 oc=4 groups=4 k=3 stride=2x1 dilation=3x2 pad=4",
    "conv q8 nhwc h=3 w=3 ic=9 oc=9 groups=9 k=1 pad=2",
    "conv q8 nhwc h=6 w=2 ic=8 oc=8 groups=8 k=3 pad=same",
    /* Im2col rows that are split into K blocks, with full and partial blocks of pixels. */
    "conv q8 nhwc h=2 w=2 ic=201 oc=7 k=3 pad=same",
    "conv q8 nhwc h=1 w=5 ic=1301 oc=3 k=1x3 pad=same",
    "dense q8 nhwc n=5 ic=1203 oc=7 extreme=1",
    "conv q8 nhwc h=1 w=2 ic=2000 oc=4 k=1x3 pad=same",
    /* Reduction sizes around each multiple of the vector width, and more channels than one block has. */
    "conv q8 nhwc h=2 w=4 ic=16 oc=7 k=1",
    "conv q8 nhwc h=2 w=4 ic=17 oc=7 k=1",
    "conv q8 nhwc h=2 w=4 ic=48 oc=6 k=1",
    "conv q8 nhwc h=2 w=4 ic=64 oc=5 k=1",
    "conv q8 nhwc h=2 w=4 ic=65 oc=5 k=1",
    "conv q8 nhwc h=3 w=5 ic=5 oc=139 k=1",
    "dense q8 nhwc ic=256 oc=13",
};

static rng random_state;
rng *get_test_rng(void) { return &random_state; }

/* ---- Shapes ---- */

/* A conversion chooses its own types. */
static bool needs_floats(const test_case *c) {
    return (c->type == TYPE_F32 || c->type == TYPE_F16) && !get_descriptor(c->op)->generates_types;
}

static bool fits_board(const test_case *c, bool has_floats, size_t max_bytes) {
    fixture f;
    size_t bytes = c->scales == SCALES_MULTIPLIERS ? c->oc * sizeof(nnk_multiplier) : 0;
    if (!describe_fixture(&f, c)) return false;
    for (const operand *o = f.operands; o < f.operands + MAX_OPERANDS; o++) {
        if (!o->name) continue;
        if (!has_floats && o->role != ROLE_SCALES && is_float(o->shape.type)) return false;
        const size_t copy_count = !is_output(o) ? 1 : is_float(o->shape.type) ? 3 : 2; /* See test_vector.h. */
        bytes += copy_count * (o->row_pitch ? o->row_pitch * o->shape.n * o->shape.h : nnk_bytes(o->shape));
    }
    return bytes <= max_bytes && f.multiply_adds <= MAX_MULTIPLY_ADDS;
}

/* Half of the cases have TFLite's layouts, for which the kernels are tuned. */
static test_case generate_fitting_case(test_case base, bool has_floats, size_t max_bytes) {
    const bool has_tflite_layouts = one_in(&random_state, 2);
    test_case c;
    do {
        c = generate_case(base);
        if (has_tflite_layouts) {
            c.layout = c.y_layout = NNK_NHWC;
            c.b_layout = LAYOUT_ANY;
        }
        if (has_tflite_layouts && has_filter(&c)) c.w_layout = get_tflite_filter_layout(&c);
    } while (!fits_board(&c, has_floats, max_bytes));
    c.seed = random_int(&random_state, 1, 999999);
    return c;
}

/* Returns `shape` in TFLite's layouts, with random quantization and activation. */
static test_case generate_variant(test_case shape) {
    const test_case random_case = generate_case(shape);
    test_case c = shape;
    c.x_zero = random_case.x_zero;
    c.y_zero = random_case.y_zero;
    c.x_scale = random_case.x_scale;
    c.y_scale = random_case.y_scale;
    c.scales = random_case.scales;
    c.rounding = one_in(&random_state, 2) ? random_case.rounding : NNK_ROUND_DOUBLE;
    c.act = random_case.act;
    c.low = random_case.low;
    c.high = random_case.high;
    c.y_layout = NNK_NHWC;
    c.w_layout = get_tflite_filter_layout(&c);
    c.seed = random_int(&random_state, 1, 999999);
    return c;
}

/* ---- Requantization that ordinary random data never reaches ---- */

static double get_filter_scale(const fixture *f, double multiplier) {
    return (float)(multiplier * f->c.y_scale / f->c.x_scale);
}

/* Biases up to the limit of 32 bits, and multipliers from below the supported range to above it. */
static void generate_extreme_requantization(fixture *f) {
    const operand *scales = &f->operands[W_SCALE];
    const operand *bias = &f->operands[BIAS];
    const double max_bias = INT32_MAX - 255.0 * 128 * (double)get_element_count(f->operands[W].shape);
    for (int i = 0; i < scales->shape.c; i++) {
        const int exponent =
            one_in(&random_state, 2) ? random_int(&random_state, -34, -22) : random_int(&random_state, -22, 32);
        scales->values[i] = get_filter_scale(f, ldexp(random_int(&random_state, 512, 1023) / 1024.0, exponent));
    }
    for (int i = 0; bias->name && max_bias > 0 && i < bias->shape.c; i++)
        bias->values[i] = trunc(max_bias * random_int(&random_state, -4, 4) / 4);
}

/* Sums so small that multipliers around 1 leave them unsaturated, and that ties are common. */
static void generate_small_sums(fixture *f) {
    const operand *w = &f->operands[W];
    const operand *scales = &f->operands[W_SCALE];
    const operand *bias = &f->operands[BIAS];
    const size_t count = get_element_count(w->shape);
    const int reduction_size = (int)(count / f->c.oc);
    for (size_t i = 0; i < count; i++)
        w->values[i] = one_in(&random_state, reduction_size) ? random_int(&random_state, -2, 2) : 0;
    for (int i = 0; i < scales->shape.c; i++) {
        const int quarters = random_int(&random_state, 4, 7);
        scales->values[i] = get_filter_scale(f, ldexp(quarters / 4.0, random_int(&random_state, -4, 2)));
    }
    for (int i = 0; bias->name && i < bias->shape.c; i++) bias->values[i] = random_int(&random_state, -20, 20);
}

static bool regenerate_weights(fixture *f, void (*generate)(fixture *)) {
    generate(f);
    return refresh_fixture(f);
}

/* ---- Output ---- */

static bool write_case(const test_case *c) {
    char line[CASE_LINE_SIZE];
    char text[2 * CASE_LINE_SIZE];
    const char *comment = "";
    fixture f;
    bool ok = create_fixture(&f, c, NULL, PLACEMENT_ALIGNED);
    if (ok && f.operands[W_SCALE].name && one_in(&random_state, 3)) {
        const bool extreme = one_in(&random_state, 2);
        comment = extreme ? " # regenerated with extreme multipliers and biases" : " # regenerated with small sums";
        ok = regenerate_weights(&f, extreme ? generate_extreme_requantization : generate_small_sums);
    }
    snprintf(text, sizeof text, "%s%s", format_case(c, line), comment);
    if (ok)
        write_test_vector(&f, text);
    else
        fprintf(stderr, "FAILED: %s\n    %s\n", text, f.error);
    destroy_fixture(&f);
    return ok;
}

static test_case parse_or_exit(const char *line) {
    char error[CASE_ERROR_SIZE];
    test_case c;
    if (!parse_case(&c, line, error)) {
        fprintf(stderr, "%s\n", error);
        exit(EXIT_FAILURE);
    }
    return c;
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: generate_vectors all|int8|least MAX_BYTES SEED EFFORT > VECTORS\n", stderr);
        return EXIT_FAILURE;
    }
    const bool has_floats = strcmp(argv[1], "all") == 0;
    const size_t max_bytes = strtoul(argv[2], NULL, 10);
    const long effort = strtol(argv[4], NULL, 10);
    random_state = make_random_stream(0, argv[3]);
    for (int i = 0; i < COUNT(case_groups); i++) {
        const test_case base = parse_or_exit(case_groups[i].base);
        if (!has_floats && needs_floats(&base)) continue;
        for (long written_count = 0; 100 * written_count < effort * case_groups[i].count; written_count++) {
            const test_case c = generate_fitting_case(base, has_floats, max_bytes);
            if (!write_case(&c)) return EXIT_FAILURE;
        }
    }
    for (int i = 0; i < COUNT(boundary_cases); i++) {
        for (long written_count = 0; 100 * written_count < effort * VARIANTS_PER_BOUNDARY_CASE; written_count++) {
            const test_case c = generate_variant(parse_or_exit(boundary_cases[i]));
            if (fits_board(&c, has_floats, max_bytes) && !write_case(&c)) return EXIT_FAILURE;
        }
    }
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
