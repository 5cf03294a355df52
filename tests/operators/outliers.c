/* Tests that, with every kernel, one huge input does not change the outputs that do not depend on it. */
#include "harness/test.h"

#include <math.h>

#include "harness/prepared_run.h"
#include "harness/tensor.h"

static double generate_outlier(void) {
    static const double values[] = {1e6, -1e6, 1e12, -3.4e38};
    return (float)values[random_int(get_test_rng(), 0, COUNT(values) - 1)];
}

/* Sets one pixel of `image`, whose batch size is 1, to `value` in one random channel or in all channels. */
static void set_pixel(const operand *image, int pixel, bool in_all_channels, double value) {
    const int first = in_all_channels ? 0 : random_int(get_test_rng(), 0, image->shape.c - 1);
    for (int channel = first; channel < (in_all_channels ? image->shape.c : first + 1); channel++)
        image->values[channel * image->shape.h * image->shape.w + pixel] = value;
}

static void check_expected_outputs(fixture *f, run_config config) {
    nnk_context ctx;
    check_with_config(run_and_compare(f, config, get_test_rng(), &ctx) == RUN_PASSED, f, config, f->error);
}

/* Sets each output's tolerance to 1e-4 of the larger of 1 and its magnitude. An output that depends on the outlier may
 * suffer cancellation, so its tolerance is 1e-4 of `outlier`. `baseline` holds the outputs without the outlier. */
static void set_local_tolerances(const operand *output, const double *baseline, double outlier) {
    for (size_t i = 0; i < get_element_count(output->shape); i++)
        output->tolerance[i] = 1e-4 * (output->values[i] == baseline[i] ? fmax(1, fabs(baseline[i])) : fabs(outlier));
}

/* Zeroes every tap but the last, so that some inputs of a Winograd tile contribute to none of its outputs. */
static void keep_last_tap(const operand *w) {
    const size_t tap_count = (size_t)w->shape.h * (size_t)w->shape.w;
    for (size_t i = 0; i < get_element_count(w->shape); i++)
        if (i % tap_count != tap_count - 1) w->values[i] = 0;
}

enum { MAX_OUTPUT_COUNT = 20 * 20 * 20 };

static void check_conv_with_outlier(fixture *f) {
    static double baseline[MAX_OUTPUT_COUNT];
    const operand *x = &f->operands[X];
    const operand *y = &f->operands[Y];
    const bool has_zero_background = one_in(get_test_rng(), 3);
    for (size_t i = 0; has_zero_background && i < get_element_count(x->shape); i++) x->values[i] = 0;
    if (one_in(get_test_rng(), 4)) keep_last_tap(&f->operands[W]);
    /* One channel's large bias must not hide the errors of the others. */
    if (f->operands[BIAS].name && y->shape.c >= 8 && one_in(get_test_rng(), 2)) f->operands[BIAS].values[0] = 5000;
    if (!CHECK(refresh_fixture(f))) return;
    for (size_t i = 0; i < get_element_count(y->shape); i++) baseline[i] = y->values[i];

    const double outlier = generate_outlier();
    /* Several inputs of the largest magnitude would overflow a partial sum, for which there is no guarantee. */
    const bool in_all_channels = fabs(outlier) < 1e30 && one_in(get_test_rng(), 2);
    if (fabs(outlier) > 1e30 && verify_finite_only) return;
    set_pixel(x, random_int(get_test_rng(), 0, x->shape.h * x->shape.w - 1), in_all_channels, outlier);
    if (!CHECK(refresh_fixture(f))) return;
    set_local_tolerances(y, baseline, outlier);
    for_each_kernel(f, check_expected_outputs);
}

static void outlier_changes_only_the_outputs_whose_windows_contain_it(void) {
    for (int i = 0; i < scale_by_effort(60); i++) {
        const int height = random_int(get_test_rng(), 7, 20);
        const int width = random_int(get_test_rng(), 7, 20);
        const int input_channels = random_int(get_test_rng(), 8, 20);
        const int output_channels = random_int(get_test_rng(), 3, 20);
        const int kernel_size = random_int(get_test_rng(), 2, 7);
        fixture f;
        if (create_writable_fixture(&f, make_case("conv f32 %s h=%d w=%d ic=%d oc=%d k=%d stride=%d pad=same bias=%d "
                                                  "w_deviation=0.1 seed=%d",
                                                  i % 3 ? "nhwc" : "nchw", height, width, input_channels,
                                                  output_channels, kernel_size, i % 5 ? 1 : 2, i % 2, generate_seed())))
            check_conv_with_outlier(&f);
        destroy_fixture(&f);
    }
}

/* A masked loss gives a dy of 0 around a pixel that holds no data. */
static void check_filter_gradient_with_masked_outlier(fixture *f) {
    const operand *x = &f->operands[X];
    const operand *dy = &f->operands[DY];
    const operand *dw = &f->operands[DW];
    const int row = random_int(get_test_rng(), 1, x->shape.h - 2);
    const int column = random_int(get_test_rng(), 1, x->shape.w - 2);
    for (int i = 0; i < 9; i++) set_pixel(dy, (row + i / 3 - 1) * x->shape.w + column + i % 3 - 1, true, 0);
    set_pixel(x, row * x->shape.w + column, one_in(get_test_rng(), 2), one_in(get_test_rng(), 2) ? 1e6 : -0x1p40);
    if (!CHECK(refresh_fixture(f))) return;
    for (size_t i = 0; i < get_element_count(dw->shape); i++) dw->tolerance[i] = 1e-3;
    for_each_kernel(f, check_expected_outputs);
}

static void masked_outlier_does_not_change_the_filter_gradient(void) {
    for (int i = 0; i < scale_by_effort(20); i++) {
        const int size = random_int(get_test_rng(), 6, 14);
        const int input_channels = random_int(get_test_rng(), 8, 20);
        fixture f;
        if (create_writable_fixture(&f,
                                    make_case("conv_grad f32 %s h=%d w=%d ic=%d oc=11 k=3 pad=1 dx=0 seed=%d",
                                              i % 2 ? "nhwc" : "nchw", size, size, input_channels, generate_seed())))
            check_filter_gradient_with_masked_outlier(&f);
        destroy_fixture(&f);
    }
}

void suite_outliers(void) {
    RUN(outlier_changes_only_the_outputs_whose_windows_contain_it);
    RUN(masked_outlier_does_not_change_the_filter_gradient);
}
