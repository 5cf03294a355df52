/* Tests shapes and layouts. The expected layouts are C arrays, indexed as in the layout table of nnk.h. */
#include "harness/test.h"

#include <string.h>

#include "harness/tensor.h"

static void constructors_take_sizes_in_the_order_of_their_names(void) {
    CHECK(is_same_shape(nnk_nhwc(NNK_F32, 1, 2, 3, 4), (nnk_shape){NNK_F32, NNK_NHWC, .n = 1, .h = 2, .w = 3, .c = 4}));
    CHECK(is_same_shape(nnk_nchw(NNK_I8, 1, 2, 3, 4), (nnk_shape){NNK_I8, NNK_NCHW, .n = 1, .c = 2, .h = 3, .w = 4}));
    CHECK(is_same_shape(nnk_oihw(NNK_F32, 1, 2, 3, 4), (nnk_shape){NNK_F32, NNK_OIHW, .n = 1, .c = 2, .h = 3, .w = 4}));
    CHECK(is_same_shape(nnk_ohwi(NNK_F32, 1, 2, 3, 4), (nnk_shape){NNK_F32, NNK_OHWI, .n = 1, .h = 2, .w = 3, .c = 4}));
    CHECK(is_same_shape(nnk_hwio(NNK_F32, 1, 2, 3, 4), (nnk_shape){NNK_F32, NNK_HWIO, .h = 1, .w = 2, .c = 3, .n = 4}));
    CHECK(is_same_shape(nnk_ihwo(NNK_F16, 1, 2, 3, 4), (nnk_shape){NNK_F16, NNK_IHWO, .c = 1, .h = 2, .w = 3, .n = 4}));
    const nnk_shape local = nnk_local_filter(NNK_F16, 7, 1, 2, 3, 4);
    CHECK(is_same_shape(local, (nnk_shape){NNK_F16, NNK_LOCAL, .c = 1, .h = 2, .w = 3, .n = 4}) &&
          local.positions == 7);
    CHECK(nnk_bytes(local) == 336 && nnk_bytes(nnk_local_filter(NNK_F16, 0, 1, 2, 3, 4)) == 0);
    CHECK(nnk_bytes(nnk_vector(NNK_U8, 5)) == 5 && nnk_bytes(nnk_vector(NNK_I16, 5)) == 10);
    CHECK(nnk_vector(NNK_I32, 5).c == 5 && nnk_bytes(nnk_vector(NNK_I32, 5)) == 20);
}

static void quantizing_a_tensor_sets_its_scale_and_zero_point(void) {
    const int8_t values[2] = {0};
    const nnk_tensor tensor = nnk_quantized(nnk_input(values, nnk_vector(NNK_I8, 2)), 0.5f, -3);
    CHECK(tensor.quantization.scale == 0.5f && tensor.quantization.zero_point == -3 && tensor.data == values &&
          tensor.shape.c == 2);
}

/* Five output channels would not fill a block of eight. */
static void dense_deduces_an_unblocked_layout_from_a_blocked_x(void) {
    nnk_context ctx = {0};
    nnk_tensor x = nnk_input(NULL, nnk_nhwc(NNK_F32, 1, 2, 2, 8));
    nnk_tensor y = nnk_buffer(NULL, 0);
    const nnk_tensor w = nnk_constant(NULL, nnk_ohwi(NNK_F32, 5, 2, 2, 8));
    x.shape.layout = NNK_NCHW8C;
    nnk_measure(&ctx, NNK_NOW);
    CHECK(nnk_dense(&ctx, &x, &w, NULL, &y, NULL) == NNK_OK && y.shape.layout == NNK_NCHW && y.shape.c == 5);
}

static void bytes_are_zero_for_an_invalid_or_huge_shape(void) {
    const int32_t max_size = NNK_MAX_SIZE;
    const int32_t rows = sizeof(size_t) > 4 ? 1 << 16 : 1;
    CHECK(nnk_bytes(nnk_nhwc(NNK_F32, 2, 3, 5, 7)) == 840 && nnk_bytes(nnk_nchw(NNK_I8, 2, 3, 5, 7)) == 210);
    CHECK(nnk_bytes(nnk_nhwc(NNK_I8, 1, rows, max_size, 1)) == (size_t)rows * (size_t)max_size);
    CHECK(nnk_bytes(nnk_nhwc(NNK_I8, 1, rows + 1, max_size, 1)) == 0);
    CHECK(nnk_bytes(nnk_nhwc(NNK_I8, 1, 1, max_size + 1, 1)) == 0);
    CHECK(nnk_bytes(nnk_nhwc(NNK_I8, 65536, 65536, 65536, 65537)) == 0); /* overflows 64 bits */
    CHECK(nnk_bytes(nnk_nhwc(NNK_F32, max_size, max_size, max_size, max_size)) == 0);
    CHECK(nnk_bytes(nnk_nhwc(NNK_F32, 1, 0, 1, 1)) == 0 && nnk_bytes(nnk_nhwc(NNK_F32, 1, -1, -1, 1)) == 0);
    CHECK(nnk_bytes(nnk_nhwc((nnk_type)0, 1, 1, 1, 1)) == 0);
    CHECK(nnk_bytes((nnk_shape){NNK_F32, NNK_NCHW8C, 1, 1, 1, 12, 0}) == 0);
}

/* The 2 x 16 x 3 x 4 tensor is zero except for a 1 at n = 1, c = 10, h = 1, w = 2. */
static void data_layouts_match_the_documentation(void) {
    static const float nhwc[2][3][4][16] = {[1][1][2][10] = 1};
    static const float nchw[2][16][3][4] = {[1][10][1][2] = 1};
    static const float nchw8c[2][2][3][4][8] = {[1][1][1][2][2] = 1};
    const void *const arrays[] = {[NNK_NHWC] = nhwc, [NNK_NCHW] = nchw, [NNK_NCHW8C] = nchw8c};
    for (int x_layout = NNK_NHWC; x_layout <= NNK_NCHW8C; x_layout++) {
        for (int y_layout = NNK_NHWC; y_layout <= NNK_NCHW8C; y_layout++) {
            float result[2 * 16 * 3 * 4];
            nnk_context ctx = {0};
            nnk_tensor x = nnk_input(arrays[x_layout], (nnk_shape){NNK_F32, (nnk_layout)x_layout, 2, 3, 4, 16, 0});
            nnk_tensor y = nnk_buffer(result, sizeof result);
            nnk_max_pool(&ctx, &x, &y,
                         &(nnk_pool_options){.size = {1, 1}, .stride = {1, 1}, .result.layout = (nnk_layout)y_layout});
            CHECK_OK(&ctx);
            CHECK_THAT(memcmp((char *)result, arrays[y_layout], sizeof result) == 0, "from layout %d to %d", x_layout,
                       y_layout);
        }
    }
}

/* The 16 x 24 x 2 x 3 filter is zero except for a 1 at o = 11, i = 13, h = 1, w = 0, so y[11] must equal
 * x[1][0][13]. */
static void filter_layouts_match_the_documentation(void) {
    static const float oihw[16][24][2][3] = {[11][13][1][0] = 1};
    static const float ohwi[16][2][3][24] = {[11][1][0][13] = 1};
    static const float hwio[2][3][24][16] = {[1][0][13][11] = 1};
    static const float ihwo[24][2][3][16] = {[13][1][0][11] = 1};
    static const float oihw8i8o[2][3][2][3][8][8] = {[1][1][1][0][5][3] = 1};
    static const float ohwi8o[2][2][3][24][8] = {[1][1][0][13][3] = 1};
    static const float image[2][3][24] = {[1][0][13] = 7};
    const void *const arrays[] = {oihw, ohwi, hwio, ihwo, oihw8i8o, ohwi8o};
    for (int i = 0; i < COUNT(arrays); i++) {
        float results[3][16];
        nnk_context ctx = {0};
        nnk_layout layout = (nnk_layout)(NNK_OIHW + i);
        nnk_tensor x = nnk_input(image, nnk_nhwc(NNK_F32, 1, 2, 3, 24));
        nnk_tensor y[3];
        nnk_tensor filter = nnk_constant(arrays[i], (nnk_shape){NNK_F32, layout, 16, 2, 3, 24, 0});
        nnk_tensor matrix = nnk_constant(arrays[i], (nnk_shape){NNK_F32, layout, 16, 1, 1, 144, 0});
        for (int call = 0; call < 3; call++) y[call] = nnk_buffer(results[call], sizeof results[call]);
        nnk_conv(&ctx, &x, &filter, NULL, &y[0], NULL);
        nnk_dense(&ctx, &x, &filter, NULL, &y[1], NULL);
        nnk_dense(&ctx, &x, &matrix, NULL, &y[2], NULL);
        if (!CHECK_OK(&ctx)) continue;
        for (int call = 0; call < 3; call++)
            for (int o = 0; o < 16; o++)
                CHECK_THAT(results[call][o] == (o == 11 ? 7 : 0), "layout %d, call %d, output %d", layout, call, o);
    }
}

static void buffer_shape_is_deduced_at_every_call(void) {
    static const float pixels[4 * 6 * 2] = {0};
    float storage[4 * 6 * 2];
    nnk_context ctx = {0};
    nnk_tensor planar = nnk_input(pixels, nnk_nchw(NNK_F32, 1, 2, 4, 6));
    nnk_tensor interleaved = nnk_input(pixels, nnk_nhwc(NNK_F32, 1, 4, 6, 2));
    nnk_tensor y = nnk_buffer(storage, sizeof storage);
    nnk_max_pool(&ctx, &planar, &y, &(nnk_pool_options){.size = {2, 2}, .stride = {2, 2}});
    CHECK(is_same_shape(y.shape, nnk_nchw(NNK_F32, 1, 2, 2, 3)));
    nnk_softmax(&ctx, &interleaved, &y, NULL);
    CHECK(is_same_shape(y.shape, interleaved.shape) && y.capacity == sizeof storage);
    CHECK_OK(&ctx);
}

void suite_tensors(void) {
    RUN(constructors_take_sizes_in_the_order_of_their_names);
    RUN(quantizing_a_tensor_sets_its_scale_and_zero_point);
    RUN(dense_deduces_an_unblocked_layout_from_a_blocked_x);
    RUN(bytes_are_zero_for_an_invalid_or_huge_shape);
    RUN(data_layouts_match_the_documentation);
    RUN(filter_layouts_match_the_documentation);
    RUN(buffer_shape_is_deduced_at_every_call);
}
