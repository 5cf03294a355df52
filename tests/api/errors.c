/* Tests the errors that all operators share, and those of convolution, dense and pooling. */
#include "harness/expect_error.h"

#include <math.h>
#include <string.h>

#define EXPECT_CONV_ERROR(...) EXPECT_ERROR(OP_CONV, NNK_F32, __VA_ARGS__)
#define EXPECT_INT8_CONV_ERROR(...) EXPECT_ERROR(OP_CONV, NNK_I8, __VA_ARGS__)

static void valid_calls_succeed(void) {
    test_call c;
    for (int op = OP_CONV; op <= OP_FOLD_BATCH_NORM; op++) {
        if (get_descriptor(op)->types == ONLY_F32) continue; /* training_errors.c covers training. */
        const bool is_float_only = get_descriptor(op)->types == FLOAT_TYPES;
        for (nnk_type type = NNK_F32; type <= (is_float_only ? NNK_F16 : NNK_I8); type++) {
            init_valid_call(&c, op, type);
            CHECK_THAT(invoke_operator(&c.ctx, &c.call) == NNK_OK && !is_poison(output_storage, sizeof output_storage),
                       "%s", c.ctx.message);
            CHECK(invoke_operator(NULL, &c.call) == NNK_ERROR_NULL);
        }
    }
}

/* Returns the name of the first input of `op`, followed by `tokens`. The next call overwrites the result. */
static const char *prepend_x_name(int op, const char *tokens) {
    static char text[40];
    const char *name = "x";
    if (op == OP_CONCAT) name = "input";
    if (op == OP_ADD || op == OP_MULTIPLY) name = "a";
    snprintf(text, sizeof text, "%s %s", name, tokens);
    return text;
}

static void every_operator_checks_x(void) {
    for (int op = OP_CONV; op <= OP_CONCAT; op++) {
        EXPECT_ERROR(op, NNK_F32, NULL, prepend_x_name(op, ""), c.call.operands[X] = NULL);
        EXPECT_ERROR(op, NNK_F32, NULL, prepend_x_name(op, ""), c.x.data = NULL);
        EXPECT_ERROR(op, NNK_F32, TYPE, prepend_x_name(op, ""), c.x.shape.type = (nnk_type)0);
        EXPECT_ERROR(op, NNK_F32, TYPE, prepend_x_name(op, ""), c.x.shape.type = NNK_I32);
        if (op != OP_CONVERT) EXPECT_ERROR(op, NNK_F32, TYPE, prepend_x_name(op, "u8"), c.x.shape.type = NNK_U8);
        if (op != OP_CONVERT) EXPECT_ERROR(op, NNK_F32, LAYOUT, prepend_x_name(op, ""), c.x.shape.layout = NNK_OIHW);
        EXPECT_ERROR(op, NNK_F32, LAYOUT, prepend_x_name(op, ""), c.x.shape.layout = (nnk_layout)99);
        EXPECT_ERROR(op, NNK_F32, SHAPE, prepend_x_name(op, "0"), c.x.shape.h = 0);
        EXPECT_ERROR(op, NNK_F32, SHAPE, prepend_x_name(op, "-3"), c.x.shape.n = -3);
        EXPECT_ERROR(op, NNK_F32, LIMIT, prepend_x_name(op, ""), c.x.shape.n = INT32_MAX);
        EXPECT_ERROR(op, NNK_F32, LIMIT, prepend_x_name(op, ""), c.x.shape.n = c.x.shape.h = NNK_MAX_SIZE);
        EXPECT_ERROR(op, NNK_F32, ALIGNMENT, prepend_x_name(op, ""), c.x.data = (const char *)zero_input + 2);
        EXPECT_ERROR(op, NNK_F32, OVERLAP, prepend_x_name(op, "y"), c.x.data = output_storage + 1);
    }
}

static void every_operator_checks_y(void) {
    for (int op = OP_CONV; op <= OP_CONCAT; op++) {
        EXPECT_ERROR(op, NNK_F32, NULL, "y", c.call.operands[Y] = NULL);
        EXPECT_ERROR(op, NNK_F32, NULL, "y", c.y.data = NULL);
        EXPECT_ERROR(op, NNK_F32, TYPE, "y", c.y.shape.type = NNK_I32);
        if (op != OP_CONVERT) EXPECT_ERROR(op, NNK_F32, TYPE, "y u8", c.y.shape.type = NNK_U8);
        EXPECT_ERROR(op, NNK_F32, LAYOUT, "y", c.y.shape.layout = NNK_HWIO);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "y 9", c.y.shape.w = 9);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "y 2", c.y.shape.n = 2);
        EXPECT_ERROR(op, NNK_F32, READ_ONLY, "y", c.y = nnk_input(output_storage, c.y.shape));
        EXPECT_ERROR(op, NNK_F32, READ_ONLY, "y", c.y = nnk_constant(output_storage, c.y.shape));
        EXPECT_ERROR(op, NNK_F32, CAPACITY, "y", c.y = nnk_buffer(output_storage, nnk_bytes(c.y.shape) - 1));
        EXPECT_ERROR(op, NNK_F32, ALIGNMENT, "y", c.y.data = (char *)output_storage + 1);
    }
    EXPECT_CONV_ERROR(CAPACITY, "y 399 400", c.y = nnk_buffer(output_storage, 399));
    EXPECT_CONV_ERROR(LAYOUT, "y", c.call.result.layout = NNK_NCHW);
    EXPECT_CONV_ERROR(TYPE, "y", c.call.result.type = NNK_I8);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "y result", {
        c.call.result.scale = 1;
        c.call.result.zero_point = 3;
    });
    EXPECT_ERROR(OP_CONV, NNK_F32, QUANTIZATION, "result f32", {
        c.y = nnk_buffer(output_storage, sizeof output_storage);
        c.call.result.scale = 1;
    });
    EXPECT_CONV_ERROR(LAYOUT, "y 5 8", c.y.shape.layout = NNK_NCHW8C);
    EXPECT_ERROR(OP_SOFTMAX, NNK_F32, OVERLAP, "x y", {
        c.x.data = output_storage;
        c.y.shape.layout = NNK_NCHW;
    });
    EXPECT_ERROR(OP_MAX_POOL, NNK_F32, OVERLAP, "x y", c.x.data = output_storage);
}

static void every_operator_checks_its_context(void) {
    for (int op = OP_CONV; op <= OP_CONCAT; op++) {
        EXPECT_ERROR(op, NNK_F32, OPTION, "tasks -1", c.ctx.tasks = -1);
        EXPECT_ERROR(op, NNK_F32, OPTION, "tasks 1025", c.ctx.tasks = NNK_MAX_TASKS + 1);
        EXPECT_ERROR(op, NNK_F32, OPTION, "min_task_cycles -2", c.ctx.min_task_cycles = -2);
        EXPECT_ERROR(op, NNK_F32, OPTION, "footprint 7", c.ctx.footprint = (nnk_footprint)7);
        EXPECT_ERROR(op, NNK_F32, KERNEL, "fourier", c.ctx.force_kernel = "fourier");
        EXPECT_ERROR(op, NNK_F32, MEMORY, "10", nnk_record(&c.ctx, context_memory, 10));
        EXPECT_ERROR(op, NNK_F32, MEMORY, "0", nnk_record(&c.ctx, NULL, 0));
        EXPECT_ERROR(op, NNK_F32, OVERLAP, prepend_x_name(op, "memory"), {
            nnk_now(&c.ctx, context_memory, sizeof context_memory);
            c.x.data = context_memory + 64;
        });
    }
    EXPECT_CONV_ERROR(KERNEL, "winograd", {
        c.ctx.force_kernel = "winograd";
        nnk_now(&c.ctx, context_memory, sizeof context_memory);
        c.call.params.dilation.h = 2;
        c.y.shape.h = 2;
    });
}

static void weights_must_match_the_input(void) {
    for (int op = OP_CONV; op <= OP_DENSE; op++) {
        EXPECT_ERROR(op, NNK_F32, NULL, "w", c.call.operands[W] = NULL);
        EXPECT_ERROR(op, NNK_F32, NULL, "w", c.w.data = NULL);
        EXPECT_ERROR(op, NNK_F32, TYPE, "w", c.w.shape.type = NNK_I8);
        EXPECT_ERROR(op, NNK_F32, LAYOUT, "w", c.w.shape.layout = NNK_NHWC);
        EXPECT_ERROR(op, NNK_F32, LAYOUT, "w", {
            c.w.shape.layout = NNK_LOCAL;
            c.w.shape.positions = 1;
        });
        EXPECT_ERROR(op, NNK_F32, LAYOUT, "w 5 8", c.w.shape.layout = NNK_OHWI8O);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "w 16 x 24", c.w.shape.c = 16);
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "w y", c.w.data = output_storage);
        EXPECT_ERROR(op, NNK_F32, NULL, "bias", c.bias.data = NULL);
        EXPECT_ERROR(op, NNK_F32, TYPE, "bias", c.bias.shape.type = NNK_I32);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "bias 4 5", c.bias.shape.c = 4);
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "bias y", c.bias.data = output_storage);
    }
    EXPECT_CONV_ERROR(SHAPE, "9 6", c.w.shape.h = 9);
    EXPECT_ERROR(OP_DENSE, NNK_F32, LAYOUT, "w 8 x 6", {
        c.x.shape = nnk_nhwc(NNK_F32, 1, 2, 2, 6);
        c.w.shape = nnk_oihw(NNK_F32, 8, 24, 1, 1);
        c.w.shape.layout = NNK_OIHW8I8O;
    });
    EXPECT_ERROR(OP_DENSE, NNK_F32, SHAPE, "w 1000 x", c.w.shape = nnk_oihw(NNK_F32, 5, 1000, 1, 1));
}

static void conv_checks_its_options(void) {
    EXPECT_CONV_ERROR(OPTION, "stride -1", c.call.params.stride.w = -1);
    EXPECT_CONV_ERROR(OPTION, "dilation -2", c.call.params.dilation.h = -2);
    EXPECT_CONV_ERROR(OPTION, "pad -1", c.call.params.pad.edges.left = -1);
    EXPECT_CONV_ERROR(OPTION, "padding 9", c.call.params.pad.same = (nnk_padding)9);
    EXPECT_CONV_ERROR(OPTION, "pad", {
        c.call.params.pad.same = NNK_SAME;
        c.call.params.pad.edges.top = 1;
    });
    EXPECT_CONV_ERROR(OPTION, "groups -1", c.call.params.groups = -1);
    EXPECT_CONV_ERROR(SHAPE, "groups 2 5", {
        c.call.params.groups = 2;
        c.w.shape.c = 12;
    });
    EXPECT_CONV_ERROR(SHAPE, "groups 5 24", c.call.params.groups = 5);
    EXPECT_CONV_ERROR(OPTION, "activation 99", c.call.params.act = (nnk_activation)99);
    EXPECT_CONV_ERROR(OPTION, "low high", {
        c.call.params.act = NNK_CLAMP;
        c.call.params.low = 1;
    });
    EXPECT_CONV_ERROR(OPTION, "high", {
        c.call.params.act = NNK_CLAMP;
        c.call.params.high = NAN;
    });
    EXPECT_CONV_ERROR(OPTION, "slope", {
        c.call.params.act = NNK_LEAKY_RELU;
        c.call.params.alpha = NAN;
    });
    EXPECT_CONV_ERROR(LIMIT, "", c.call.params.pad.edges.top = c.call.params.pad.edges.bottom = INT32_MAX);
    EXPECT_CONV_ERROR(SHAPE, "7 6", c.call.params.dilation.h = 3);
}

static void int8_conv_checks_its_quantization_parameters(void) {
    static const nnk_multiplier multipliers[5] = {{0, 0}};
    static const nnk_multiplier unnormalized[5] = {[4] = {1, 0}};
    static const float scales[5] = {1, 1, 1, 1, 1};
    static const float one_negative[5] = {1, 1, 1, 1, -1};
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "x scale", c.x.quantization.scale = 0);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "x scale", c.x.quantization.scale = NAN);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "y scale", c.y.quantization.scale = INFINITY);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "x 128", c.x.quantization.zero_point = 128);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "y -129", c.y.quantization.zero_point = -129);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w 1", c.w.quantization.zero_point = 1);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w", c.w.quantization.scale = 0);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w", c.w.quantization.scales = scales);
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w 4", c.w.quantization = (nnk_quantization){.scales = one_negative});
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w 4", c.w.quantization = (nnk_quantization){.multipliers = unnormalized});
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w", {
        c.w.quantization = (nnk_quantization){.multipliers = multipliers};
        c.call.params.rounding = NNK_ROUND_FLOAT;
    });
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "y", c.call.result.scale = 2);
    /* A buffer does not keep the scale of an earlier call. */
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "scale", {
        c.y.access = NNK_BUFFER;
        c.y.capacity = sizeof output_storage;
    });
    const nnk_multiplier invalid[5] = {[3] = nnk_multiplier_of(1, 1, 0)};
    EXPECT_INT8_CONV_ERROR(QUANTIZATION, "w 3", c.w.quantization = (nnk_quantization){.multipliers = invalid});
    EXPECT_INT8_CONV_ERROR(TYPE, "bias", c.bias.shape.type = NNK_F32);
    EXPECT_INT8_CONV_ERROR(OPTION, "rounding 5", c.call.params.rounding = (nnk_rounding)5);
    EXPECT_INT8_CONV_ERROR(OPTION, "activation", c.call.params.act = NNK_TANH);
    EXPECT_INT8_CONV_ERROR(LIMIT, "65536", {
        nnk_measure(&c.ctx, NNK_NOW);
        c.x.data = c.w.data = NULL;
        c.x.shape.c = c.w.shape.c = 7282;
    });
}

static void pooling_checks_its_options(void) {
    for (int op = OP_MAX_POOL; op <= OP_AVG_POOL; op++) {
        EXPECT_ERROR(op, NNK_F32, OPTION, "size", c.call.params.k.h = 0);
        EXPECT_ERROR(op, NNK_F32, OPTION, "stride", c.call.params.stride.w = 0);
        EXPECT_ERROR(op, NNK_F32, OPTION, "pad 3", c.call.params.pad.edges.right = 3);
        EXPECT_ERROR(op, NNK_F32, OPTION, "global", c.call.params.global = 1);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "8 7", c.call.params.k.w = 8);
    }
    test_call c;
    init_valid_call(&c, OP_MAX_POOL, NNK_F32);
    CHECK(nnk_max_pool(&c.ctx, &c.x, &c.y, NULL) == NNK_ERROR_OPTION && contains_tokens(c.ctx.message, "size"));
}

static void error_message_names_the_operands_and_values(void) {
    test_call c;
    init_valid_call(&c, OP_CONV, NNK_F32);
    c.w.shape.c = 16;
    invoke_operator(&c.ctx, &c.call);
    CHECK_THAT(strcmp(c.ctx.message, "conv: w has 16 input channels, x has 24") == 0, "%s", c.ctx.message);
}

static void long_error_message_is_truncated(void) {
    char name[400] = "";
    test_call c;
    init_valid_call(&c, OP_CONV, NNK_F32);
    c.ctx.force_kernel = memset(name, 'k', sizeof name - 1);
    CHECK(invoke_operator(&c.ctx, &c.call) == NNK_ERROR_KERNEL && memchr(c.ctx.message, '\0', sizeof c.ctx.message));
    CHECK(c.ctx.needed == 0);
}

static void every_status_has_a_distinct_text(void) {
    for (int a = NNK_OK; a <= NNK_STATUS_COUNT; a++)
        for (int b = NNK_OK; b < a; b++)
            CHECK(strcmp(nnk_status_text((nnk_status)a), nnk_status_text((nnk_status)b)) != 0);
}

void suite_errors(void) {
    RUN(valid_calls_succeed);
    RUN(every_operator_checks_x);
    RUN(every_operator_checks_y);
    RUN(every_operator_checks_its_context);
    RUN(weights_must_match_the_input);
    RUN(conv_checks_its_options);
    RUN(int8_conv_checks_its_quantization_parameters);
    RUN(pooling_checks_its_options);
    RUN(error_message_names_the_operands_and_values);
    RUN(long_error_message_is_truncated);
    RUN(every_status_has_a_distinct_text);
}
