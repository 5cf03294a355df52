/* Tests nnk_convert() on every f16 value, on every rounding boundary, and on filters. */
#include "harness/test.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "harness/half.h"
#include "harness/tensor.h"

enum { HALF_COUNT = 65536 };

/* Converts a vector with the reference kernel or the default kernel. */
static bool convert_vector(bool use_reference, const void *source, nnk_type source_type, void *destination,
                           nnk_type destination_type, int count) {
    nnk_context ctx = {.force_kernel = use_reference ? "reference" : NULL};
    nnk_tensor x = nnk_input(source, nnk_vector(source_type, count));
    nnk_tensor y = nnk_output(destination, nnk_vector(destination_type, count));
    nnk_convert(&ctx, &x, &y, NULL);
    return CHECK_OK(&ctx);
}

static bool is_result_guaranteed(double value) { return !verify_finite_only || isfinite(value); }

static bool is_same_value(double actual, double expected) {
    return isnan(expected) ? isnan(actual) : actual == expected && !signbit(actual) == !signbit(expected);
}

static void every_half_widens_exactly(void) {
    static uint16_t halves[HALF_COUNT];
    static float floats[HALF_COUNT];
    for (int i = 0; i < HALF_COUNT; i++) halves[i] = (uint16_t)i;
    for (int use_reference = 0;
         use_reference < 2 && convert_vector(use_reference, halves, NNK_F16, floats, NNK_F32, HALF_COUNT);
         use_reference++)
        for (int i = 0; i < HALF_COUNT; i++)
            if (is_result_guaranteed(decode_half(halves[i])))
                CHECK_THAT(is_same_value(floats[i], decode_half(halves[i])), "%04X became %a", i, floats[i]);
}

static void check_narrowing(const float *floats, int count) {
    static uint16_t halves[HALF_COUNT];
    for (int use_reference = 0;
         use_reference < 2 && convert_vector(use_reference, floats, NNK_F32, halves, NNK_F16, count); use_reference++)
        for (int i = 0; i < count; i++)
            if (is_result_guaranteed(floats[i]))
                CHECK_THAT(is_same_value(decode_half(halves[i]), round_to_type(NNK_F16, floats[i])), "%a became %04X",
                           floats[i], halves[i]);
}

/* Tests each f16 value, the midpoint between it and the value of next larger magnitude, and the floats on both sides of
 * that midpoint. 65536 stands in for the successor of the largest finite value. */
static void floats_round_to_the_nearest_even_half(void) {
    static float exact[HALF_COUNT], ties[HALF_COUNT], below_ties[HALF_COUNT], above_ties[HALF_COUNT];
    for (int i = 0; i < HALF_COUNT; i++) {
        const double half = decode_half((uint16_t)i);
        const double next = decode_half((uint16_t)(i + 1));
        exact[i] = (float)half;
        ties[i] = (float)((half + (isinf(next) ? copysign(65536, next) : next)) / 2);
        below_ties[i] = nextafterf(ties[i], 0);
        above_ties[i] = nextafterf(ties[i], 2 * ties[i]);
    }
    check_narrowing(exact, HALF_COUNT);
    check_narrowing(ties, HALF_COUNT);
    check_narrowing(below_ties, HALF_COUNT);
    check_narrowing(above_ties, HALF_COUNT);
}

static void floats_outside_the_f16_range_round_correctly(void) {
    float floats[] = {0, 65536, -65537, 131072, 1e10f, -FLT_MAX, FLT_MAX, 0x1p-26f, -0x1p-40f, FLT_MIN, -0x1p-149f};
    const uint32_t nan_in_low_bits = 0x7F800001; /* truncating its mantissa would give infinity */
    memcpy(floats, &nan_in_low_bits, sizeof nan_in_low_bits);
    check_narrowing(floats, COUNT(floats));
}

/* Tests the floats around each rounding tie, where multiplying by the scale's reciprocal would give another result. */
static void quantization_divides_and_rounds_half_away_from_zero(void) {
    enum { VALUE_COUNT = 3 * 600 };
    double x[VALUE_COUNT], y[VALUE_COUNT];
    const case_arrays golden = {2, {{"x", false, 0, VALUE_COUNT, x}, {"y", true, 0, VALUE_COUNT, y}}};
    for (int repetition = 0; repetition < scale_by_effort(40); repetition++) {
        const int qmin = repetition % 2 ? 0 : -128;
        test_case c = make_case("convert f32 nhwc ic=%d y_type=%s", VALUE_COUNT, qmin ? "i8" : "u8");
        c.y_scale = repetition < 2 ? 0.25f : (float)random_int(get_test_rng(), 1, 9999) / 7000;
        c.y_zero = qmin + random_int(get_test_rng(), 0, 255);
        for (int i = 0; i < VALUE_COUNT; i++) {
            const int step = i / 3 - 300;
            const float tie = ((float)step + 0.5f) * c.y_scale;
            const float value = nextafterf(tie, tie + (float)(i % 3 - 1));
            /* This avoids roundf(), because MinGW's rounds the float just below 1/2 up to 1. */
            const double quotient = value / c.y_scale;
            x[i] = value;
            y[i] = fmax(qmin, fmin(qmin + 255, trunc(quotient + copysign(0.5, quotient)) + c.y_zero));
        }
        CHECK(verify_golden_vector(&c, &golden));
    }
}

static void check_filter_conversion(nnk_shape x_shape, nnk_shape y_shape, const char *kernel) {
    enum { MAX_ELEMENT_COUNT = 16 * 24 * 2 * 3 };
    double values[MAX_ELEMENT_COUNT], actual[MAX_ELEMENT_COUNT];
    buffer source = allocate_buffer(nnk_bytes(x_shape), get_element_size(x_shape.type), PLACEMENT_BEFORE_GUARD);
    buffer destination = allocate_buffer(nnk_bytes(y_shape), get_element_size(y_shape.type), PLACEMENT_BEFORE_GUARD);
    nnk_context ctx = {.force_kernel = kernel};
    nnk_tensor x = nnk_constant(source.data, x_shape);
    nnk_tensor y = nnk_buffer(destination.data, destination.size);
    for (size_t i = 0; i < get_element_count(x_shape); i++) values[i] = random_int(get_test_rng(), -128, 127);
    write_tensor(source.data, x_shape, values);
    if (x_shape.type == NNK_I8) x.quantization.scale = 1;
    nnk_convert(&ctx, &x, &y, &(nnk_convert_options){.result = {y_shape.type, y_shape.layout, 0, 0}});
    if (CHECK_OK(&ctx) && CHECK(is_same_shape(y.shape, y_shape))) {
        size_t mismatch_count = 0;
        read_tensor(destination.data, y_shape, actual);
        for (size_t i = 0; i < get_element_count(y_shape); i++) mismatch_count += actual[i] != values[i];
        CHECK_THAT(!mismatch_count, "from layout %d to %d on %s", x_shape.layout, y_shape.layout, ctx.kernel);
    }
    free_buffer(&source);
    free_buffer(&destination);
}

static void filters_convert_between_every_pair_of_layouts(void) {
    static const nnk_type types[][2] = {{NNK_F32, NNK_F32}, {NNK_F32, NNK_F16}, {NNK_F16, NNK_F32}, {NNK_I8, NNK_I8}};
    for (int pair = 0; pair < FILTER_LAYOUT_COUNT * FILTER_LAYOUT_COUNT; pair++) {
        for (int i = 0; i < COUNT(types); i++) {
            nnk_shape x_shape = nnk_ohwi(types[i][0], 13, 2, 3, 5);
            nnk_shape y_shape = nnk_ohwi(types[i][1], 13, 2, 3, 5);
            x_shape.layout = (nnk_layout)(NNK_OIHW + pair / FILTER_LAYOUT_COUNT);
            y_shape.layout = (nnk_layout)(NNK_OIHW + pair % FILTER_LAYOUT_COUNT);
            if (!fits_layout(x_shape) || !fits_layout(y_shape)) {
                x_shape.n = y_shape.n = 16;
                x_shape.c = y_shape.c = 24;
            }
            check_filter_conversion(x_shape, y_shape, NULL);
            check_filter_conversion(x_shape, y_shape, "reference");
        }
    }
}

void suite_conversion(void) {
    RUN(every_half_widens_exactly);
    RUN(floats_round_to_the_nearest_even_half);
    RUN(floats_outside_the_f16_range_round_correctly);
    RUN(quantization_divides_and_rounds_half_away_from_zero);
    RUN(filters_convert_between_every_pair_of_layouts);
}
