/* Tests that an int8 layer is rejected if and only if some input would overflow its int32 accumulator. */
#include "harness/test.h"

#include <string.h>

enum { INPUT_COUNT = 5, TAP_COUNT = 3 };

typedef struct bias_fixture {
    int8_t x[INPUT_COUNT];
    int8_t w[TAP_COUNT][INPUT_COUNT]; /* Only the middle tap reads x; the others read padding. */
    int32_t zero_point, bias, y;
} bias_fixture;

static nnk_status call_conv(nnk_context *ctx, bias_fixture *f, nnk_access bias_access) {
    const nnk_tensor x = nnk_quantized(nnk_input(f->x, nnk_vector(NNK_I8, INPUT_COUNT)), 0, f->zero_point);
    const nnk_tensor w = nnk_constant(f->w, nnk_ohwi(NNK_I8, 1, 1, TAP_COUNT, INPUT_COUNT));
    const nnk_tensor bias = {.data = &f->bias, .shape = nnk_vector(NNK_I32, 1), .access = bias_access};
    nnk_tensor y = nnk_output(&f->y, nnk_vector(NNK_I32, 1));
    return nnk_conv(ctx, &x, &w, &bias, &y, &(nnk_conv_options){.padding = NNK_SAME});
}

/* Fills `f` so that the accumulator equals `extreme`, and so that no other x moves it further in that direction. */
static void generate_extreme_case(bias_fixture *f, int32_t extreme) {
    f->zero_point = random_int(get_test_rng(), -100, 100);
    for (int i = 0; i < TAP_COUNT * INPUT_COUNT; i++)
        f->w[i / INPUT_COUNT][i % INPUT_COUNT] = (int8_t)(random_int(get_test_rng(), -128, 127) | 1);
    f->bias = extreme;
    for (int i = 0; i < INPUT_COUNT; i++) {
        f->x[i] = (f->w[1][i] > 0) == (extreme > 0) ? INT8_MAX : INT8_MIN;
        f->bias -= (f->x[i] - f->zero_point) * f->w[1][i];
    }
}

static void largest_safe_bias_is_exact_and_the_next_is_rejected(void) {
    static unsigned char memory[1 << 16];
    for (int i = 0; i < scale_by_effort(100); i++) {
        const int32_t extreme = i % 2 ? INT32_MAX : INT32_MIN;
        bias_fixture f;
        generate_extreme_case(&f, extreme);
        nnk_context ctx = {0};
        CHECK(call_conv(&ctx, &f, NNK_CONSTANT) == NNK_OK && f.y == extreme);
        nnk_record(&ctx, memory, sizeof memory);
        call_conv(&ctx, &f, NNK_INPUT);
        f.y = 0;
        CHECK(nnk_run(&ctx, NULL, 0) == NNK_OK && f.y == extreme);

        f.bias += extreme > 0 ? 1 : -1;
        f.y = 0;
        CHECK(nnk_run(&ctx, NULL, 0) == NNK_ERROR_QUANTIZATION && strstr(ctx.message, "bias[0]"));
        nnk_record(&ctx, memory, sizeof memory);
        CHECK(call_conv(&ctx, &f, NNK_CONSTANT) == NNK_ERROR_QUANTIZATION);
        nnk_now(&ctx, NULL, 0);
        CHECK(call_conv(&ctx, &f, NNK_INPUT) == NNK_ERROR_QUANTIZATION && f.y == 0);
    }
}

void suite_bias_overflow(void) { RUN(largest_safe_bias_is_exact_and_the_next_is_rejected); }
