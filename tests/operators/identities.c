/* Tests operators against their definitions in terms of other operators, independently of the reference kernels. */
#include "harness/test.h"

#include <math.h>
#include <stdlib.h>

#include "harness/generate_case.h"
#include "harness/operators/operands.h"

static double *read_output(const fixture *f) {
    const operand *y = &f->operands[Y];
    double *values = reallocate(NULL, get_element_count(y->shape) * sizeof *values);
    read_tensor(y->memory.data, y->shape, values);
    return values;
}

/* ---- Transposed convolution ---- */

/* Returns the inner product of `y` and the output of `f`, over the pixels of `y`. The output may have more pixels. */
static double compute_inner_product(const operand *y, const fixture *f) {
    const nnk_shape region = y->shape;
    const nnk_shape output_shape = f->operands[Y].shape;
    const double *value = y->values;
    double *output = read_output(f);
    double sum = 0;
    for (int plane = 0; plane < region.n * region.c; plane++)
        for (int row = 0; row < region.h; row++)
            for (int column = 0; column < region.w; column++)
                sum += *value++ * output[(plane * output_shape.h + row) * output_shape.w + column];
    free(output);
    return sum;
}

/* <conv(u), x> = <u, conv_transpose(x)> for any u. On small integers, both sides are exact. */
static void check_adjoint(const fixture *transposed) {
    const nnk_shape y = transposed->operands[Y].shape;
    nnk_context ctx = {0};
    char line[CASE_LINE_SIZE];
    test_case c = transposed->c;
    fixture forward;
    c.op = OP_CONV;
    c.h = y.h;
    c.w = y.w;
    c.ic = y.c;
    c.oc = transposed->c.ic;
    c.layout = transposed->c.y_layout;
    c.y_layout = transposed->c.layout;
    /* The same seed gives the same w. */
    if (CHECK(create_fixture(&forward, &c, NULL, PLACEMENT_BEFORE_GUARD))) {
        call_operator(&forward, &ctx);
        call_operator(transposed, &ctx);
        if (CHECK_OK(&ctx))
            CHECK_THAT(compute_inner_product(&transposed->operands[X], &forward) ==
                           compute_inner_product(&forward.operands[X], transposed),
                       "%s", format_case(&transposed->c, line));
    }
    destroy_fixture(&forward);
}

static void transposed_convolution_is_the_adjoint(void) {
    for (int i = 0; i < scale_by_effort(300); i++) {
        test_case c = generate_case(make_case("conv_transpose f32 any ints=9"));
        fixture transposed;
        c.bias = NO_BIAS;
        c.act = NNK_IDENTITY;
        if (create_random_fixture(&transposed, c)) check_adjoint(&transposed);
        destroy_fixture(&transposed);
    }
}

/* ---- Folding batch norm ---- */

/* Runs `layer` with `norm` folded into its weights, and writes the layer's y. If `in_place` is set, the weights are
 * first copied to the output buffers of the fold. */
static void run_folded(const fixture *layer, const fixture *norm, bool in_place, nnk_context *ctx) {
    const operand *w = &layer->operands[W];
    const operand *bias = &layer->operands[BIAS];
    const nnk_shape bias_shape = nnk_vector(w->shape.type, layer->c.oc);
    buffer w_memory = allocate_buffer(w->memory.size, get_element_size(w->shape.type), PLACEMENT_BEFORE_GUARD);
    buffer bias_memory =
        allocate_buffer(nnk_bytes(bias_shape), get_element_size(w->shape.type), PLACEMENT_BEFORE_GUARD);
    nnk_tensor folded_w = nnk_buffer(w_memory.data, w_memory.size);
    nnk_tensor folded_bias = nnk_buffer(bias_memory.data, bias_memory.size);
    nnk_tensor tensors[MAX_OPERANDS], norm_tensors[MAX_OPERANDS];
    get_fixture_tensors(layer, tensors);
    get_fixture_tensors(norm, norm_tensors);
    const nnk_norm statistics = {get_optional_input(norm, norm_tensors, SCALE),
                                 get_optional_input(norm, norm_tensors, OFFSET),
                                 get_optional_input(norm, norm_tensors, MEAN),
                                 get_optional_input(norm, norm_tensors, VARIANCE), norm->c.stats ? norm->c.eps : 0};
    if (in_place) {
        write_tensor(w_memory.data, w->shape, w->values);
        if (bias->name) write_tensor(bias_memory.data, bias_shape, bias->values);
        tensors[W] = folded_w = nnk_output(w_memory.data, w->shape);
        tensors[BIAS] = folded_bias = nnk_output(bias_memory.data, bias_shape);
    }
    nnk_fold_batch_norm(ctx, &tensors[W], get_optional_input(layer, tensors, BIAS), &statistics, &folded_w,
                        &folded_bias);
    CHECK(ctx->status || (is_same_shape(folded_w.shape, w->shape) && folded_bias.shape.type == w->shape.type));

    fixture with_bias = *layer;
    with_bias.operands[BIAS].name = "bias";
    tensors[W] = folded_w;
    tensors[BIAS] = folded_bias;
    call_operator_with(&with_bias, ctx, tensors);
    free_buffer(&w_memory);
    free_buffer(&bias_memory);
}

/* Runs `layer`, then `norm` on its output. */
static void run_unfolded(const fixture *layer, const fixture *norm, nnk_context *ctx) {
    nnk_tensor tensors[MAX_OPERANDS];
    get_fixture_tensors(norm, tensors);
    tensors[X].data = layer->operands[Y].memory.data;
    call_operator(layer, ctx);
    call_operator_with(norm, ctx, tensors);
}

/* Each result may have an error of 2e-5 of the largest output. Folded f16 weights are also rounded to 11 bits. */
static void check_fold(const fixture *layer, const fixture *norm) {
    char line[CASE_LINE_SIZE], norm_line[CASE_LINE_SIZE];
    nnk_context ctx = {.force_kernel = one_in(get_test_rng(), 4) ? "reference" : NULL};
    run_unfolded(layer, norm, &ctx);
    run_folded(layer, norm, one_in(get_test_rng(), 2), &ctx);
    if (!CHECK_OK(&ctx)) return;
    double *actual = read_output(layer);
    double *expected = read_output(norm);
    double max_magnitude = 1;
    const size_t count = get_element_count(norm->operands[Y].shape);
    size_t mismatch_count = 0;
    for (size_t i = 0; i < count; i++) max_magnitude = fmax(max_magnitude, fabs(expected[i]));
    for (size_t i = 0; i < count; i++)
        mismatch_count +=
            !is_close(actual[i], expected[i], max_magnitude * (layer->c.w_type == NNK_F16 ? 0x1p-9 : 4e-5));
    CHECK_THAT(!mismatch_count, "%s, then %s", format_case(&layer->c, line), format_case(&norm->c, norm_line));
    free(actual);
    free(expected);
}

static void folding_equals_batch_norm_after_the_layer(void) {
    for (int i = 0; i < scale_by_effort(150); i++) {
        test_case c = generate_case(make_case("%s f32 any", i % 4 ? "conv" : "dense"));
        test_case norm_case = generate_case(make_case("batch_norm f32 any"));
        fixture layer, norm;
        c.act = norm_case.act = NNK_IDENTITY;
        norm_case.in_place = 0;
        c.w_type = c.vector_type = i % 3 ? NNK_F32 : NNK_F16;
        norm_case.vector_type = random_int(get_test_rng(), NNK_F32, NNK_F16);
        if (create_random_fixture(&layer, c)) {
            const nnk_shape y = layer.operands[Y].shape;
            norm_case.n = y.n;
            norm_case.h = y.h;
            norm_case.w = y.w;
            norm_case.ic = norm_case.oc = y.c;
            norm_case.layout = norm_case.y_layout = y.layout;
            if (create_random_fixture(&norm, norm_case)) check_fold(&layer, &norm);
            destroy_fixture(&norm);
        }
        destroy_fixture(&layer);
    }
}

void suite_identities(void) {
    RUN(transposed_convolution_is_the_adjoint);
    RUN(folding_equals_batch_norm_after_the_layer);
}
