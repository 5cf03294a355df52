/* Tests requantization. nnk derives multipliers and rounds with integer arithmetic only. These tests apply the
 * documented rules directly, in double precision. */
#include "harness/test.h"

#include <math.h>

/* Follows TFLite's QuantizeMultiplier. */
static nnk_multiplier compute_expected_multiplier(float x_scale, float w_scale, float y_scale) {
    int exponent;
    double mantissa = round(ldexp(frexp((double)x_scale * w_scale / y_scale, &exponent), 31));
    if (mantissa == ldexp(1, 31)) {
        mantissa /= 2;
        exponent++;
    }
    if (exponent < -31) return (nnk_multiplier){0, 0};
    if (exponent > 30) return (nnk_multiplier){INT32_MAX, 30};
    return (nnk_multiplier){(int32_t)mantissa, exponent};
}

static void check_multiplier(float x_scale, float w_scale, float y_scale) {
    nnk_multiplier actual = nnk_multiplier_of(x_scale, w_scale, y_scale);
    nnk_multiplier expected = compute_expected_multiplier(x_scale, w_scale, y_scale);
    CHECK_THAT(actual.mantissa == expected.mantissa && actual.exponent == expected.exponent,
               "%a * %a / %a is %ld, %ld; expected %ld, %ld", x_scale, w_scale, y_scale, (long)actual.mantissa,
               (long)actual.exponent, (long)expected.mantissa, (long)expected.exponent);
}

/* Returns a scale in [2^min_exponent, 2^(max_exponent + 1)). A third have short mantissas, which make ties likely. */
static float generate_scale(int min_exponent, int max_exponent) {
    int bits = one_in(get_test_rng(), 3) ? random_int(get_test_rng(), 0, 16) : 23;
    double mantissa = 1 + ldexp(random_int(get_test_rng(), 0, (1 << bits) - 1), -bits);
    return (float)ldexp(mantissa, random_int(get_test_rng(), min_exponent, max_exponent));
}

static void multipliers_equal_double_arithmetic(void) {
    for (int i = 0; i < scale_by_effort(300000); i++) {
        float x_scale = generate_scale(-14, 4);
        float w_scale = generate_scale(-14, 4);
        check_multiplier(x_scale, w_scale, one_in(get_test_rng(), 4) ? 1 : generate_scale(-14, 4));
    }
}

static void multipliers_are_correct_for_extreme_scales(void) {
    const float below_1 = 0x1.fffffep-1f;
    const float above_1 = 0x1.000002p0f;
    const float scales[] = {0x1p-149f, 0x1.8p-140f, 0x1p-126f, 0x1p-33f, 0x1p-32f, 0x1p-31f, 0x1.fffffcp-1f,
                            below_1,   1,           above_1,   0x1p29f,  0x1p30f,  0x1p31f,  0x1.fffffep127f};
    for (int x = 0; x < COUNT(scales); x++)
        for (int w = 0; w < COUNT(scales); w++)
            for (int y = 0; y < COUNT(scales); y++) check_multiplier(scales[x], scales[w], scales[y]);
}

static double round_twice(int32_t accumulator, nnk_multiplier multiplier) {
    double shifted = ldexp(accumulator, multiplier.exponent > 0 ? multiplier.exponent : 0);
    if (multiplier.exponent > 0 && fabs(shifted) > INT32_MAX) return shifted; /* saturates however it is rounded */
    int64_t product = (int64_t)shifted * multiplier.mantissa + (1 << 30);
    int64_t divisor = (int64_t)1 << 31;
    int64_t rounded_down = product / divisor - (product % divisor < 0);
    return round(ldexp((double)rounded_down, multiplier.exponent < 0 ? multiplier.exponent : 0));
}

static double round_in_float(int32_t accumulator, float x_scale, float w_scale, float y_scale) {
    volatile float product = x_scale * w_scale;
    volatile float multiplier = product / y_scale;
    volatile float scaled = (float)accumulator * multiplier;
    return rint((double)scaled);
}

/* Returns an accumulator that is usually next to a rounding tie within the output's range, and otherwise arbitrary. */
static int32_t generate_accumulator(double multiplier) {
    if (one_in(get_test_rng(), 8)) return random_int(get_test_rng(), INT32_MIN, INT32_MAX);
    double accumulator = floor((random_int(get_test_rng(), -140, 140) + 0.5) / multiplier);
    accumulator += random_int(get_test_rng(), -1, 2);
    return (int32_t)fmax(INT32_MIN, fmin(INT32_MAX, accumulator));
}

/* With x = 0, each channel's accumulator equals its bias, so a golden vector can test any accumulator on every
 * kernel. */
static void check_rounding(nnk_rounding rounding) {
    const bool is_depthwise = one_in(get_test_rng(), 3);
    const bool has_extreme_scales = one_in(get_test_rng(), 3);
    enum { CHANNELS = 75 };
    double zeros[CHANNELS] = {0};
    double scales[CHANNELS];
    double accumulators[CHANNELS];
    double expected[CHANNELS];
    case_arrays golden = {5,
                          {{"x", false, 0, is_depthwise ? CHANNELS : 1, zeros},
                           {"w", false, 0, CHANNELS, zeros},
                           {"w_scale", false, 0, CHANNELS, scales},
                           {"bias", false, 0, CHANNELS, accumulators},
                           {"y", true, 0, CHANNELS, expected}}};
    test_case c = make_case("conv q8 nhwc oc=%d w_layout=ohwi", CHANNELS);
    if (is_depthwise) c.ic = c.groups = CHANNELS;
    c.rounding = (int)rounding;
    c.scales = rounding == NNK_ROUND_DOUBLE && one_in(get_test_rng(), 2) ? SCALES_MULTIPLIERS : SCALES_CHANNEL;
    c.x_scale = generate_scale(-6, 0);
    c.y_scale = one_in(get_test_rng(), 2) ? c.x_scale : generate_scale(-6, 0);
    c.y_zero = random_int(get_test_rng(), -128, 127);
    for (int i = 0; i < CHANNELS; i++) {
        float w_scale = has_extreme_scales ? generate_scale(-45, 40) : generate_scale(-26, 3);
        int32_t accumulator = generate_accumulator((double)c.x_scale * w_scale / c.y_scale);
        double rounded = rounding == NNK_ROUND_FLOAT
                             ? round_in_float(accumulator, c.x_scale, w_scale, c.y_scale)
                             : round_twice(accumulator, compute_expected_multiplier(c.x_scale, w_scale, c.y_scale));
        scales[i] = w_scale;
        accumulators[i] = accumulator;
        expected[i] = fmax(-128, fmin(127, rounded + c.y_zero));
    }
    CHECK(verify_golden_vector(&c, &golden));
}

static void double_rounding_follows_its_rule(void) {
    for (int i = 0; i < scale_by_effort(100); i++) check_rounding(NNK_ROUND_DOUBLE);
}

static void float_rounding_follows_its_rule(void) {
    for (int i = 0; i < scale_by_effort(100); i++) check_rounding(NNK_ROUND_FLOAT);
}

/* Kernels have a faster rounding path for small multipliers, and another for when no quantized value is below the zero
 * point. */
static void check_ties_near_zero(int y_zero, int shift, bool is_depthwise) {
    enum { CHANNELS = 33, PIXEL_COUNT = 5 };
    static double zeros[CHANNELS * PIXEL_COUNT];
    double scale = ldexp(1, -shift);
    double accumulators[CHANNELS];
    double expected[CHANNELS * PIXEL_COUNT];
    case_arrays golden = {5,
                          {{"x", false, 0, is_depthwise ? COUNT(zeros) : 4 * PIXEL_COUNT, zeros},
                           {"w", false, 0, is_depthwise ? CHANNELS : 4 * CHANNELS, zeros},
                           {"w_scale", false, 0, 1, &scale},
                           {"bias", false, 0, CHANNELS, accumulators},
                           {"y", true, 0, COUNT(expected), expected}}};
    test_case c = make_case("conv q8 nhwc w=%d ic=4 oc=%d w_layout=ohwi x_scale=1 y_scale=1", PIXEL_COUNT, CHANNELS);
    if (is_depthwise) c.ic = c.groups = CHANNELS;
    c.y_zero = y_zero;
    for (int i = 0; i < CHANNELS; i++) {
        const int32_t accumulator = (i / 3 - 5) * (1 << (shift - 1)) + i % 3 - 1;
        const double quantized = round_twice(accumulator, compute_expected_multiplier(1, (float)scale, 1)) + y_zero;
        accumulators[i] = accumulator;
        for (int pixel = 0; pixel < PIXEL_COUNT; pixel++)
            expected[i * PIXEL_COUNT + pixel] = fmax(-128, fmin(127, quantized));
    }
    CHECK(verify_golden_vector(&c, &golden));
}

static void ties_near_the_zero_point_round_away_from_it(void) {
    static const int zero_points[] = {-128, -127, -126, 0, 126};
    for (int i = 0; i < 2 * COUNT(zero_points); i++)
        check_ties_near_zero(zero_points[i / 2], random_int(get_test_rng(), 2, 24), i % 2);
}

/* The sum of 65,536 products of 255 and -128 is within 0.4% of INT32_MIN. */
static void longest_and_largest_sums_are_exact(void) {
    enum { REDUCTION_SIZE = 65536 };
    static double x[REDUCTION_SIZE], w[2 * REDUCTION_SIZE];
    double accumulators[] = {255.0 * -128 * REDUCTION_SIZE, 255.0 * 127 * REDUCTION_SIZE};
    double saturated[] = {INT16_MIN, INT16_MAX};
    case_arrays golden = {
        3, {{"x", false, 0, REDUCTION_SIZE, x}, {"w", false, 0, COUNT(w), w}, {"y", true, 0, 2, accumulators}}};
    for (int i = 0; i < REDUCTION_SIZE; i++) {
        x[i] = 127;
        w[i] = -128;
        w[REDUCTION_SIZE + i] = 127;
    }
    test_case c = make_case("conv i8i32 nhwc h=2 w=2 ic=%d oc=2 k=2 x_zero=-128 w_layout=ohwi", REDUCTION_SIZE / 4);
    CHECK(verify_golden_vector(&c, &golden));
    c.type = TYPE_I8I16;
    golden.items[2].values = saturated;
    CHECK(verify_golden_vector(&c, &golden));
}

void suite_quantization(void) {
    RUN(multipliers_equal_double_arithmetic);
    RUN(multipliers_are_correct_for_extreme_scales);
    RUN(double_rounding_follows_its_rule);
    RUN(float_rounding_follows_its_rule);
    RUN(ties_near_the_zero_point_round_away_from_it);
    RUN(longest_and_largest_sums_are_exact);
}
