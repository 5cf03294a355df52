/* Tensors of over 4 GiB, in 9 GB of memory. x repeats the rows of a small fixture, so every period of y has that
 * fixture's expected values. The period is not a power of two, so an offset that overflows reads different values. */
#include <string.h>

#include "harness/tensor.h"
#include "harness/test.h"

enum {
    PERIOD = 60
}; /* In rows. It is a multiple of every Winograd tile size, so most periods of y have the same bits. */

constexpr uint64_t min_tensor_bytes = 4'400'000'000;
constexpr uint64_t max_tensor_bytes = 4'410'000'000;
static buffer x_storage, y_storage;

/* A huge tensor as planes of rows: one plane in NHWC, and otherwise one for each channel or channel block. */
typedef struct planar_view {
    unsigned char *data;
    size_t count, rows, row_bytes;
} planar_view;

static size_t get_row_bytes(nnk_shape shape) { return nnk_bytes(shape) / (size_t)shape.h; }

/* Adds `rows` to the height of `tensor`, and places it against the guard page at the end of `storage`. */
static planar_view extend_height(nnk_tensor *tensor, int32_t rows, const buffer *storage) {
    nnk_shape *shape = &tensor->shape;
    const size_t count = shape->layout == NNK_NHWC ? 1 : (size_t)(shape->layout == NNK_NCHW ? shape->c : shape->c / 8);
    shape->h += rows;
    const planar_view view = {storage->data + storage->size - nnk_bytes(*shape), count, (size_t)shape->h,
                              get_row_bytes(*shape) / count};
    tensor->data = view.data;
    return view;
}

static unsigned char *get_row(const planar_view *view, size_t plane, size_t row) {
    return view->data + (plane * view->rows + row) * view->row_bytes;
}

/* The rows past the period, which the last windows reach, must repeat the first. */
static bool make_periodic(fixture *f) {
    const operand *x = &f->operands[X];
    const size_t width = (size_t)x->shape.w;
    const size_t height = (size_t)x->shape.h;
    for (double *plane = x->values; plane < x->values + get_element_count(x->shape); plane += height * width)
        memcpy(plane + PERIOD * width, plane, (height - PERIOD) * width * sizeof *plane);
    return CHECK(refresh_fixture(f));
}

static void repeat_rows(const operand *small_x, const planar_view *x) {
    for (size_t plane = 0; plane < x->count; plane++)
        for (size_t row = 0; row < x->rows; row++)
            memcpy(get_row(x, plane, row),
                   small_x->memory.data + (plane * (size_t)small_x->shape.h + row % PERIOD) * x->row_bytes,
                   x->row_bytes);
}

/* A period with the same bits as the previous one needs no comparison. */
static void check_every_period(fixture *f, const planar_view *y, const char *kernel) {
    const size_t bytes = PERIOD * y->row_bytes;
    for (size_t row = 0; row < y->rows; row += PERIOD) {
        bool is_new = row == 0;
        for (size_t plane = 0; plane < y->count; plane++) {
            unsigned char *previous_period = f->operands[Y].memory.data + plane * bytes;
            if (memcmp(previous_period, get_row(y, plane, row), bytes) == 0) continue;
            memcpy(previous_period, get_row(y, plane, row), bytes);
            is_new = true;
        }
        if (is_new && !CHECK_THAT(compare_outputs(f, kernel), "from row %lu: %s", (unsigned long)row, f->error)) return;
    }
}

static void run_at_full_height(fixture *f) {
    const size_t x_row_bytes = get_row_bytes(f->operands[X].shape);
    const size_t y_row_bytes = get_row_bytes(f->operands[Y].shape);
    const int32_t rows =
        PERIOD * (int32_t)(min_tensor_bytes / PERIOD / (x_row_bytes > y_row_bytes ? x_row_bytes : y_row_bytes));
    nnk_tensor tensors[MAX_OPERANDS];
    nnk_context ctx = {};
    char line[CASE_LINE_SIZE];
    get_fixture_tensors(f, tensors);
    const planar_view x = extend_height(&tensors[X], rows, &x_storage);
    const planar_view y = extend_height(&tensors[Y], rows, &y_storage);
    repeat_rows(&f->operands[X], &x);
    memset(y.data, POISON, nnk_bytes(tensors[Y].shape));

    nnk_measure(&ctx, NNK_NOW);
    call_operator_with(f, &ctx, tensors);
    buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
    nnk_now(&ctx, memory.data, memory.size);
    call_operator_with(f, &ctx, tensors);
    if (CHECK_OK(&ctx)) {
        printf("%.2f GB to %.2f GB on %s: %s\n", (double)nnk_bytes(tensors[X].shape) / 1e9,
               (double)nnk_bytes(tensors[Y].shape) / 1e9, ctx.kernel, format_case(&f->c, line));
        check_every_period(f, &y, ctx.kernel);
    }
    free_buffer(&memory);
}

/* The case has one image, a vertical stride of 1, and no padding above or below. */
static void check_huge(const char *line) {
    test_case c = make_case("%s", line);
    fixture f;
    c.h = PERIOD + c.k.h - 1;
    c.w = 501;
    if (create_writable_fixture(&f, c) && make_periodic(&f)) run_at_full_height(&f);
    destroy_fixture(&f);
}

static void huge_convolution() {
    check_huge("conv f32 nhwc ic=16 oc=16 k=3 pad=0,1,0,1 act=relu");
    check_huge("conv f32 nchw ic=3 oc=3 k=3 pad=0,1,0,1");
    check_huge("conv q8 nhwc ic=16 oc=16 k=3 pad=0,1,0,1 x_zero=-128");
    check_huge("conv q8 nhwc ic=64 groups=64 k=3 pad=0,1,0,1 w_layout=ihwo");
}

static void huge_elementwise() {
    check_huge("activate f32 nchw ic=5 act=prelu");
    check_huge("add q8 nhwc ic=48 broadcast=channels");
}

static void huge_pooling() {
    check_huge("avg_pool f32 nchw8c ic=16 k=3 pad=0,1,0,1");
    check_huge("max_pool q8 nhwc ic=64 k=3 pad=0,1,0,1");
}

static void huge_conversion() {
    check_huge("convert f32 nhwc ic=16 y_layout=nchw");
    check_huge("convert f32 nhwc ic=16 y_type=i8");
    check_huge("convert q8 nchw ic=48 y_layout=nhwc y_scale=0.02");
}

void suite_huge() {
    if (max_tensor_bytes > SIZE_MAX) return; /* A run without tests fails. */
    x_storage = allocate_buffer((size_t)max_tensor_bytes, 1, PLACEMENT_BEFORE_GUARD);
    y_storage = allocate_buffer((size_t)max_tensor_bytes, 1, PLACEMENT_BEFORE_GUARD);
    RUN(huge_convolution);
    RUN(huge_elementwise);
    RUN(huge_pooling);
    RUN(huge_conversion);
    free_buffer(&x_storage);
    free_buffer(&y_storage);
}
