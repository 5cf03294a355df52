/* Tests that sizes near 2^31 and 2^32 either give the correct result or are rejected. The tests access little data, so
 * they are fast. */
#define _DEFAULT_SOURCE /* for MAP_ANONYMOUS under -std=c99 */
#define _DARWIN_C_SOURCE

#include "harness/test.h"

#include <string.h>

#include "harness/generate_case.h"
#include "harness/operators.h"
#include "harness/tensor.h"

static const double max_tensor_bytes = sizeof(size_t) >= 8 ? 0x1p46 : 0x1p30;

/* ---- Measuring huge tensors ---- */

static double compute_bytes(nnk_shape shape) {
    return (double)get_element_size(shape.type) * shape.n * shape.h * shape.w * shape.c *
           (shape.layout == NNK_LOCAL ? shape.positions : 1);
}

static bool is_too_large(nnk_shape shape) {
    return compute_bytes(shape) > max_tensor_bytes || shape.n > NNK_MAX_SIZE || shape.h > NNK_MAX_SIZE ||
           shape.w > NNK_MAX_SIZE || shape.positions > NNK_MAX_SIZE;
}

static bool is_padded_size_too_large(const fixture *f) {
    return (double)f->c.h + f->pad.top + f->pad.bottom > NNK_MAX_SIZE ||
           (double)f->c.w + f->pad.left + f->pad.right > NNK_MAX_SIZE;
}

/* Applies those limits in nnk.h that a larger batch or a larger image can exceed. */
static bool exceeds_limits(const fixture *f) {
    const test_case *c = &f->c;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (f->operands[i].name && is_too_large(f->operands[i].shape)) return true;
    const bool has_window = get_forward_operator(c->op) <= OP_AVG_POOL && c->op != OP_CONV_TRANSPOSE;
    if (has_window && is_padded_size_too_large(f)) return true;
    if (c->op == OP_RESIZE) return c->h > 1 << 20 || c->w > 1 << 20;
    return c->op == OP_MEAN && c->type == TYPE_Q8 && (double)c->h * c->w > 1 << 23;
}

/* Enlarges one or two axes, until x has just under or just over `element_count` elements. Only the batch of a dense
 * layer grows, because its filter would grow with the image. */
static test_case enlarge_case(test_case c, double element_count) {
    rng *r = get_test_rng();
    const int last_axis = get_forward_operator(c.op) == OP_DENSE ? 0 : 2;
    const bool is_filter = c.op == OP_SGD || c.op == OP_ADAM;
    int *const axes[] = {is_filter ? &c.oc : &c.n, is_filter ? &c.k.h : &c.h, is_filter ? &c.k.w : &c.w};
    int *const first = axes[random_int(r, 0, last_axis)];
    int *const second = axes[random_int(r, 0, last_axis)];
    if (one_in(r, 2)) *first *= 1 << random_int(r, 1, 14);
    const double size = element_count * *second / ((double)*axes[0] * *axes[1] * *axes[2] * c.ic) + one_in(r, 2);
    if (size > *second) *second = size < INT32_MAX ? (int)size : INT32_MAX;
    c.row_gap = 0;
    return c;
}

/* describe_fixture() fails on a case that exceeds the limits, but it sets enough shapes for nnk to reject the call. */
static void check_measuring(test_case c) {
    nnk_context ctx = {.footprint = one_in(get_test_rng(), 2) ? NNK_FAST : NNK_SMALL};
    nnk_tensor tensors[MAX_OPERANDS];
    char line[CASE_LINE_SIZE];
    fixture f;
    if (!describe_fixture(&f, &c) && (f.is_layout_unsupported || !exceeds_limits(&f))) return;
    get_fixture_tensors(&f, tensors);
    if (c.type == TYPE_Q8 && has_filter(&c)) tensors[W].quantization.scale = 0.5f;
    nnk_measure(&ctx, one_in(get_test_rng(), 2) ? NNK_NOW : NNK_RECORD);
    call_operator_with(&f, &ctx, tensors);
    format_case(&c, line);
    const nnk_status expected = exceeds_limits(&f) ? NNK_ERROR_LIMIT : NNK_OK;
    if (!CHECK_THAT(ctx.status == expected, "%s: '%s'", line, ctx.message) || ctx.status) return;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_output(&f.operands[i])) CHECK_THAT(is_same_shape(tensors[i].shape, f.operands[i].shape), "%s", line);
    const size_t small_bound = NNK_SMALL_BYTES(f.node_count, f.node_count * c.oc, 1);
    CHECK_THAT(ctx.needed <= (ctx.footprint == NNK_SMALL ? small_bound : max_tensor_bytes), "%s needs %lu bytes", line,
               (unsigned long)ctx.needed);
}

static void every_operator_measures_or_rejects_huge_tensors(void) {
    static const double element_counts[] = {0x1p26, 0x1p28, 0x1p29, 0x1p30, 0x1p31, 0x1p32, 0x1p33, 0x1p44, 0x1p46};
    test_case base_case = make_case("conv f32 any");
    for (base_case.op = 0; base_case.op < OP_COUNT; base_case.op++)
        for (base_case.type = TYPE_F32; base_case.type <= TYPE_I8I16; base_case.type++) {
            if (!find_descriptor(&base_case) ||
                ((base_case.op == OP_CONVERT || base_case.op == OP_CONCAT) && base_case.type))
                continue;
            for (int i = 0; i < COUNT(element_counts) * (2 + scale_by_effort(10)); i++)
                check_measuring(enlarge_case(generate_case(base_case), element_counts[i % COUNT(element_counts)]));
        }
}

/* The im2col matrix has 2.26e9 elements, which exceeds 2^31. No kernel needs scratch for more than a tile of it. */
static void measuring_2800_by_2800_by_32_does_not_overflow(void) {
    static const char *const case_prefixes[] = {"conv f32 nhwc", "conv f32 nchw", "conv i8i16 nhwc",
                                                "conv_grad f32 nhwc"};
    for (int i = 0; i < COUNT(case_prefixes); i++) {
        const test_case c = make_case("%s h=2800 w=2800 ic=32 oc=32 k=3 pad=1", case_prefixes[i]);
        nnk_context default_ctx = {0};
        fixture f;
        if (!CHECK(describe_fixture(&f, &c))) continue;
        nnk_measure(&default_ctx, NNK_RECORD);
        call_operator(&f, &default_ctx);
        CHECK_OK(&default_ctx);
        CHECK(default_ctx.needed >= nnk_bytes(f.operands[W].shape));
        for (int k = 0; nnk_kernel_name(&default_ctx, k); k++) {
            nnk_context ctx = {.force_kernel = nnk_kernel_name(&default_ctx, k)};
            nnk_measure(&ctx, NNK_RECORD);
            if (call_operator(&f, &ctx) != NNK_ERROR_KERNEL && CHECK_OK(&ctx))
                CHECK_THAT(ctx.needed < 16 << 20, "%s needs %lu bytes", ctx.kernel, (unsigned long)ctx.needed);
        }
    }
}

/* These kernels' packed filter is at least as large as the original, so a smaller requirement means an overflow. */
static void packing_a_huge_filter_does_not_overflow(void) {
    static const char *const kernels[] = {"direct", "winograd", "i8_winograd_1d", "i8_winograd_2d"};
    int checked_count = 0;
    for (int i = 0; i < 2 * COUNT(kernels); i++)
        for (int output_channels = 1 << 10; output_channels <= 1 << 20; output_channels += output_channels / 2) {
            const test_case c =
                make_case("conv %s nhwc h=8 w=8 ic=2048 oc=%d k=3", i % 2 ? "f32" : "i8i32", output_channels);
            nnk_context ctx = {.force_kernel = kernels[i / 2]};
            fixture f;
            if (!describe_fixture(&f, &c)) break;
            nnk_measure(&ctx, NNK_RECORD);
            if (call_operator(&f, &ctx) == NNK_ERROR_KERNEL || !CHECK_OK(&ctx)) continue;
            /* If no kernel for this type matches force_kernel, the call selects its default kernel. */
            if (strncmp(ctx.kernel, ctx.force_kernel, strlen(ctx.force_kernel)) != 0) continue;
            checked_count++;
            CHECK_THAT(ctx.needed >= nnk_bytes(f.operands[W].shape) && ctx.needed <= max_tensor_bytes,
                       "%s needs %lu bytes for %d outputs", ctx.kernel, (unsigned long)ctx.needed, output_channels);
        }
    CHECK(checked_count > 0);
}

/* ---- Small tensors with huge windows ---- */

static void huge_strides_dilations_and_padding_do_not_overflow(void) {
    static const char *const operators[] = {"conv f32 nhwc w_layout=ohwi",
                                            "conv f32 nchw w_layout=oihw",
                                            "conv q8 nhwc w_layout=ohwi",
                                            "conv q8 nhwc w_layout=ihwo groups=8",
                                            "conv f32 nchw8c w_layout=ohwi8o groups=8",
                                            "local f32 nhwc",
                                            "conv_grad f32 nhwc w_layout=ohwi",
                                            "local_grad f32 nhwc"};
    static const char *const windows[] = {"stride=2147483647",
                                          "stride=1073741824x1 pad=1",
                                          "stride=1x1073741825 pad=1",
                                          "dilation=536870900 pad=same",
                                          "dilation=1x536870900 pad=same",
                                          "stride=536870900 pad=536870900",
                                          "stride=268435456 dilation=268435456 pad=536870900"};
    for (int i = 0; i < COUNT(operators); i++)
        for (int j = 0; j < COUNT(windows); j++)
            check_case(make_case("%s h=4 w=5 ic=8 k=3 %s", operators[i], windows[j]));
    check_case(
        make_case("conv_transpose f32 nhwc w_layout=ohwi h=4 w=5 ic=8 k=3 stride=2 dilation=536870900 pad=same"));
    check_case(make_case("conv_transpose q8 nhwc w_layout=ohwi h=4 w=5 ic=8 k=3 stride=3 dilation=536870900 pad=same"));
}

static void huge_pooling_windows_do_not_overflow(void) {
    static const char *const operators[] = {"max_pool f32", "avg_pool f32",      "max_pool q8",
                                            "avg_pool q8",  "max_pool_grad f32", "avg_pool_grad f32"};
    static const char *const windows[] = {"k=2 stride=2147483647 ceil=1", "k=1x1073741800 pad=same",
                                          "k=1073741800x1 pad=same",
                                          "k=536870900x1 stride=536870900 pad=536870899,0,536870899,0"};
    for (int i = 0; i < COUNT(operators); i++)
        for (int j = 0; j < COUNT(windows); j++)
            check_case(make_case("%s any h=4 w=5 ic=8 %s", operators[i], windows[j]));
}

/* ---- A huge x, of which a large stride reads only a few pages ---- */

#if defined(__unix__) || defined(__APPLE__)
#include <sys/mman.h>

/* `c` must have windows that do not overlap. The vertical stride, or the row pitch of a conversion, is increased until
 * the last input rows are at the end of a huge mapping. The expected output does not change. */
static void check_far_offsets(test_case c) {
    const size_t mapping_bytes = sizeof(size_t) >= 8 ? (size_t)9 << 29 : (size_t)1 << 30;
    unsigned char *x =
        mmap(NULL, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    nnk_tensor tensors[MAX_OPERANDS];
    nnk_context ctx = {0};
    fixture f;
    if (!CHECK(x != MAP_FAILED)) return;
    if (create_random_fixture(&f, c)) {
        const size_t row_bytes = f.operands[X].memory.size / (size_t)c.h;
        const size_t window_bytes = row_bytes * (size_t)c.k.h;
        const int gap_count = c.h / c.k.h - 1;
        get_fixture_tensors(&f, tensors);
        f.c.stride.h =
            (int32_t)((mapping_bytes - window_bytes) / row_bytes / (size_t)(gap_count + (c.op == OP_CONVERT)));
        tensors[X].data = x;
        tensors[X].shape.h = gap_count * f.c.stride.h + c.k.h;
        if (c.op == OP_CONVERT) {
            tensors[X].shape.h = c.h;
            f.operands[X].row_pitch = (size_t)f.c.stride.h * row_bytes;
        }
        for (size_t i = 0; i <= (size_t)gap_count; i++)
            memcpy(x + i * (size_t)f.c.stride.h * row_bytes, f.operands[X].memory.data + i * window_bytes,
                   window_bytes);
        nnk_measure(&ctx, NNK_NOW);
        call_operator_with(&f, &ctx, tensors);
        buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
        nnk_now(&ctx, memory.data, memory.size);
        call_operator_with(&f, &ctx, tensors);
        if (CHECK_OK(&ctx)) CHECK_THAT(compare_outputs(&f, ctx.kernel), "%s: %s", ctx.kernel, f.error);
        free_buffer(&memory);
    }
    destroy_fixture(&f);
    munmap(x, mapping_bytes);
}

static void offsets_reach_the_end_of_a_huge_tensor(void) {
    static const char *const operators[] = {"conv f32", "conv q8", "local f32", "max_pool f16", "avg_pool q8"};
    for (int i = 0; i < COUNT(operators); i++)
        check_far_offsets(make_case("%s nhwc h=12 w=9 ic=8 k=3 stride=3x1", operators[i]));
    check_far_offsets(make_case("conv q8 nhwc h=12 w=9 ic=16 groups=16 k=3 stride=3x1"));
    check_far_offsets(make_case("convert f32 nhwc h=4 w=9 ic=3 x_type=u8 y_layout=nchw"));
}
#endif

void suite_sizes(void) {
    RUN(every_operator_measures_or_rejects_huge_tensors);
    RUN(measuring_2800_by_2800_by_32_does_not_overflow);
    RUN(packing_a_huge_filter_does_not_overflow);
    RUN(huge_strides_dilations_and_padding_do_not_overflow);
    RUN(huge_pooling_windows_do_not_overflow);
#if defined(__unix__) || defined(__APPLE__)
    RUN(offsets_reach_the_end_of_a_huge_tensor);
#endif
}
