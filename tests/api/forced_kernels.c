/* Tests the names that `force_kernel` accepts, and its effect on operators that have no kernel of that name. */
#include "harness/test.h"

#include <string.h>

#include "harness/network.h"
#include "harness/prepared_run.h"

static void forced_kernel_applies_only_to_operators_that_have_it(void) {
    network net = create_network();
    nnk_context default_ctx = {0};
    nnk_context forced_ctx = {.force_kernel = "matmul"};
    buffer memories[2];
    for (int i = 0; i < 2; i++) {
        nnk_context *ctx = i ? &forced_ctx : &default_ctx;
        memories[i] = allocate_buffer(measure_network(&net, ctx, NNK_RECORD), 1, PLACEMENT_BEFORE_GUARD);
        nnk_record(ctx, memories[i].data, memories[i].size);
        call_network(&net, ctx);
        CHECK(nnk_run(ctx, NULL, 0) == NNK_OK);
    }
    int matmul_count = 0;
    for (int call = 0; call < NETWORK_CALL_COUNT && !forced_ctx.status && !default_ctx.status; call++) {
        const char *kernel = nnk_recorded_kernel(&forced_ctx, call);
        matmul_count += strcmp(kernel, "matmul") == 0;
        CHECK(strcmp(kernel, "matmul") == 0 || strcmp(kernel, nnk_recorded_kernel(&default_ctx, call)) == 0);
    }
    CHECK(matmul_count > 1 && matmul_count < NETWORK_CALL_COUNT);
    free_buffer(&memories[0]);
    free_buffer(&memories[1]);
    destroy_network(&net);
}

static bool is_accepted_name(const char *name) {
    const nnk_tensor x = nnk_input(NULL, nnk_vector(NNK_F32, 4));
    nnk_tensor y = nnk_buffer(NULL, 0);
    nnk_context ctx = {.force_kernel = name};
    nnk_measure(&ctx, NNK_NOW);
    return nnk_activate(&ctx, &x, &y, NULL) == NNK_OK;
}

/* A name must be accepted if some operator lists it, and rejected if this build omits its kernel. */
static void only_kernel_names_of_this_build_are_accepted(void) {
    static const char *const optional_names[] = {
        "dwconv_multipixel", "dwconv_i8_dot", "i8_winograd_1d", "i8_winograd_2d",
        "im2col_i8_mcu",     "dwconv_i8_mcu", "gather"};
    bool is_listed[COUNT(optional_names)] = {false};
    for (int i = 0; i < 40 * OP_COUNT; i++) {
        const test_case c = generate_case_of_any_type(i % OP_COUNT);
        fixture f;
        if (!describe_fixture(&f, &c)) continue;
        if (f.operands[W_SCALE].name) f.operands[W].quantization.scale = 1;
        nnk_context ctx = {0};
        nnk_measure(&ctx, NNK_NOW);
        call_operator(&f, &ctx);
        for (int k = 0; nnk_kernel_name(&ctx, k); k++) {
            const char *name = nnk_kernel_name(&ctx, k);
            CHECK_THAT(is_accepted_name(name), "\"%s\" is listed but not accepted", name);
            for (int j = 0; j < COUNT(optional_names); j++) is_listed[j] |= strcmp(name, optional_names[j]) == 0;
        }
    }
    for (int j = 0; j < COUNT(optional_names); j++)
        CHECK_THAT(is_accepted_name(optional_names[j]) == is_listed[j], "\"%s\"", optional_names[j]);
    CHECK(is_accepted_name("winograd") && !is_accepted_name("matmul2"));
}

void suite_forced_kernels(void) {
    RUN(forced_kernel_applies_only_to_operators_that_have_it);
    RUN(only_kernel_names_of_this_build_are_accepted);
}
