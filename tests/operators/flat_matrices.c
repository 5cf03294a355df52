/* Tests that a dense layer's flattened weight matrix gives the same result after any layout conversion. */
#include "harness/test.h"

#include <string.h>

enum { PIXEL_COUNT = 2, CHANNEL_COUNT = 16, INPUT_COUNT = PIXEL_COUNT * CHANNEL_COUNT, OUTPUT_COUNT = 8 };

static nnk_status run_dense(const float *input, const nnk_tensor *w, float result[OUTPUT_COUNT]) {
    const nnk_tensor x = nnk_input(input, nnk_nhwc(NNK_F32, 1, 1, PIXEL_COUNT, CHANNEL_COUNT));
    nnk_tensor y = nnk_buffer(result, OUTPUT_COUNT * sizeof(float));
    return nnk_dense(&(nnk_context){0}, &x, w, NULL, &y, NULL);
}

/* Converts `w` to `layout`, storing it in `data`. The method is chosen at random. */
static nnk_tensor change_layout(const nnk_tensor *w, nnk_layout layout, float *data) {
    enum { CONVERT_TO_BUFFER, CONVERT_TO_OUTPUT, FOLD_IDENTITY_NORM };
    const int method = random_int(get_test_rng(), CONVERT_TO_BUFFER, FOLD_IDENTITY_NORM);
    nnk_shape shape = nnk_oihw(NNK_F32, OUTPUT_COUNT, INPUT_COUNT, 1, 1);
    shape.layout = layout;
    nnk_tensor converted = method == CONVERT_TO_BUFFER ? nnk_buffer(data, nnk_bytes(shape)) : nnk_output(data, shape);
    float bias[OUTPUT_COUNT];
    nnk_tensor folded_bias = nnk_buffer(bias, sizeof bias);
    nnk_context ctx = {0};
    if (method == FOLD_IDENTITY_NORM)
        nnk_fold_batch_norm(&ctx, w, NULL, &(nnk_norm){0}, &converted, &folded_bias);
    else
        nnk_convert(&ctx, w, &converted, &(nnk_convert_options){.result.layout = layout});
    CHECK_OK(&ctx);
    return nnk_constant(data, converted.shape);
}

static void converted_matrix_keeps_its_input_order(void) {
    static float matrices[3][OUTPUT_COUNT * INPUT_COUNT];
    float input[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++) input[i] = (float)random_int(get_test_rng(), -9, 9);
    for (int i = 0; i < COUNT(matrices[0]); i++) matrices[0][i] = (float)random_int(get_test_rng(), -9, 9);
    for (int i = 0; i < 6 * 6 * 6; i++) {
        const nnk_layout layouts[3] = {NNK_OIHW + i % 6, NNK_OIHW + i / 6 % 6, NNK_OIHW + i / 36};
        nnk_tensor w = nnk_constant(matrices[0], nnk_oihw(NNK_F32, OUTPUT_COUNT, INPUT_COUNT, 1, 1));
        w.shape.layout = layouts[0];
        float expected[OUTPUT_COUNT];
        CHECK(run_dense(input, &w, expected) == NNK_OK);
        for (int step = 1; step < 3; step++) {
            w = change_layout(&w, layouts[step], matrices[step]);
            float actual[OUTPUT_COUNT];
            const nnk_status status = run_dense(input, &w, actual);
            const bool is_blocked = layouts[0] == NNK_OIHW8I8O || layouts[step] >= NNK_OIHW8I8O;
            int mismatch_count = 0;
            for (int j = 0; !status && j < OUTPUT_COUNT; j++) mismatch_count += actual[j] != expected[j];
            CHECK_THAT(status ? status == NNK_ERROR_LAYOUT && is_blocked && layouts[step] != layouts[0]
                              : !mismatch_count,
                       "layouts %d, %d, %d: status %d", layouts[0], layouts[1], layouts[2], status);
        }
    }
}

void suite_flat_matrices(void) { RUN(converted_matrix_keeps_its_input_order); }
