/* Tests convolution and dense on floats whose magnitudes are far from those of the usual random data. */
#include "harness/test.h"

#include <math.h>

#include "harness/prepared_run.h"
#include "harness/tensor.h"

static void check_expected_outputs(fixture *f, run_config config) {
    nnk_context ctx;
    check_with_config(run_and_compare(f, config, get_test_rng(), &ctx) == RUN_PASSED, f, config, f->error);
}

/* Runs `test` with every kernel of `c`, on random inputs that `modify_inputs` has modified. */
static void check_with_modified_inputs(test_case c, void (*modify_inputs)(fixture *f), run_config_test *test) {
    fixture f;
    c.seed = generate_seed();
    if (create_writable_fixture(&f, c)) {
        modify_inputs(&f);
        if (CHECK(refresh_fixture(&f))) for_each_kernel(&f, test);
    }
    destroy_fixture(&f);
}

static void scale_by_powers_of_two(const operand *tensor, int min_exponent, int max_exponent) {
    for (size_t i = 0; i < get_element_count(tensor->shape); i++)
        tensor->values[i] = ldexp(tensor->values[i], random_int(get_test_rng(), min_exponent, max_exponent));
}

/* Generates a shape that every Winograd tile size supports. */
static test_case generate_winograd_case(void) {
    const int image_size = random_int(get_test_rng(), 6, 14);
    const int input_channels = random_int(get_test_rng(), 8, 24);
    return make_case("conv f32 nhwc h=%d w=%d ic=%d oc=9 k=%d pad=1", image_size, image_size, input_channels,
                     one_in(get_test_rng(), 3) ? 5 : 3);
}

static void make_inputs_huge(fixture *f) {
    scale_by_powers_of_two(&f->operands[X], 125, 125);
    scale_by_powers_of_two(&f->operands[W], -20, -20);
}
static void make_weights_huge(fixture *f) {
    scale_by_powers_of_two(&f->operands[X], -20, -20);
    scale_by_powers_of_two(&f->operands[W], 128, 128);
}

/* The direct sums are finite, but Winograd's transforms overflow. */
static void huge_finite_values_give_finite_outputs(void) {
    for (int i = 0; i < scale_by_effort(20); i++)
        check_with_modified_inputs(generate_winograd_case(), i % 2 ? make_weights_huge : make_inputs_huge,
                                   check_expected_outputs);
}

static void randomize_exponents(fixture *f) {
    scale_by_powers_of_two(&f->operands[X], -30, 30);
    scale_by_powers_of_two(&f->operands[W], -30, 30);
}

static void check_worst_case_bound(fixture *f, run_config config) {
    const operand *x = &f->operands[X];
    const operand *w = &f->operands[W];
    const operand *y = &f->operands[Y];
    const size_t channels = (size_t)y->shape.c;
    const size_t reduction_size = get_element_count(w->shape) / channels;
    const size_t pixel_count = get_element_count(y->shape) / channels;
    double max_input = 0;
    for (size_t i = 0; i < get_element_count(x->shape); i++) max_input = fmax(max_input, fabs(x->values[i]));
    for (size_t channel = 0; channel < channels; channel++) {
        double bound = fabs(f->operands[BIAS].values[channel]);
        for (size_t i = 0; i < reduction_size; i++) bound += max_input * fabs(w->values[channel * reduction_size + i]);
        for (size_t i = 0; i < pixel_count; i++) y->tolerance[channel * pixel_count + i] = 1e-4 * bound;
    }
    check_expected_outputs(f, config);
}

/* For such data, only the bound of 1e-4 of max|x| * sum|w| + |bias| is guaranteed. */
static void wide_dynamic_range_meets_the_error_bound(void) {
    for (int i = 0; i < scale_by_effort(40); i++)
        check_with_modified_inputs(generate_winograd_case(), randomize_exponents, check_worst_case_bound);
}

/* Fills x and w with large, odd, positive integers, so that a sum of 72 products needs all 24 mantissa bits. */
static void fill_for_24_bit_sums(fixture *f) {
    for (int is_filter = 0; is_filter < 2; is_filter++) {
        const operand *tensor = &f->operands[is_filter ? W : X];
        for (size_t i = 0; i < get_element_count(tensor->shape); i++)
            tensor->values[i] = 481 - 2 * random_int(get_test_rng(), 0, 20);
    }
}

static void check_exact_outputs(fixture *f, run_config config) {
    CHECK(f->has_exact_sums && f->operands[Y].values[0] > 1 << 23);
    check_expected_outputs(f, config);
}

static void integer_sums_just_below_2_to_the_24_are_exact(void) {
    static const char *const case_lines[] = {
        "conv f32 nhwc h=6 w=7 ic=8 oc=9 k=3", "conv f32 nchw h=9 w=20 ic=2 oc=2 k=6",
        "conv f32 nhwc h=9 w=10 ic=8 groups=8 k=8x9", "dense f32 nhwc ic=72 oc=20"};
    for (int i = 0; i < COUNT(case_lines); i++)
        check_with_modified_inputs(make_case("%s ints=9", case_lines[i]), fill_for_24_bit_sums, check_exact_outputs);
}

void suite_dynamic_range(void) {
    if (!verify_finite_only) RUN(huge_finite_values_give_finite_outputs);
    RUN(wide_dynamic_range_meets_the_error_bound);
    RUN(integer_sums_just_below_2_to_the_24_are_exact);
}
