/* Tests that an option which an operator would ignore, or which makes a call useless, is rejected by name. */
#include "harness/expect_error.h"

#include <string.h>

static bool has_activation(int op) {
    return op == OP_CONV || op == OP_DENSE || op == OP_CONV_TRANSPOSE || op == OP_LOCAL || op == OP_ACTIVATE ||
           op == OP_BATCH_NORM || op == OP_ADD || op == OP_MULTIPLY;
}

static void check_activation_args(int op, nnk_activation activation) {
    if (activation != NNK_CLAMP) {
        EXPECT_ERROR(op, NNK_F32, OPTION, "low", {
            c.call.params.act = activation;
            c.call.params.low = -1;
        });
        EXPECT_ERROR(op, NNK_F32, OPTION, "high", {
            c.call.params.act = activation;
            c.call.params.high = 4;
        });
    }
    if (activation == NNK_CLAMP || activation == NNK_LEAKY_RELU) {
        EXPECT_ERROR(op, NNK_F32, OPTION, activation == NNK_CLAMP ? "low high" : "slope",
                     c.call.params.act = activation);
        return;
    }
    EXPECT_ERROR(op, NNK_F32, OPTION, "slope", {
        c.call.params.act = activation;
        c.call.params.alpha = 0.1f;
    });
    if (activation != NNK_PRELU)
        EXPECT_ERROR(op, NNK_F32, OPTION, "slopes", {
            c.call.params.act = activation;
            c.call.operands[SLOPES] = &c.slopes;
        });
}

static void activation_takes_exactly_its_own_arguments(void) {
    for (int op = OP_CONV; op <= OP_CONCAT; op++)
        for (nnk_activation activation = NNK_IDENTITY; has_activation(op) && activation <= NNK_GELU; activation++)
            check_activation_args(op, activation);
}

static void unused_quantization_parameters_are_rejected(void) {
    static const float scales[24] = {1};
    for (int op = OP_CONV; op <= OP_CONCAT; op++) {
        EXPECT_ERROR(op, NNK_F32, QUANTIZATION, "scale f32", c.x.quantization.scale = 2);
        EXPECT_ERROR(op, NNK_F32, QUANTIZATION, "y zero point f32", c.y.quantization.zero_point = 2);
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "scales filter", c.x.quantization.scales = scales);
    }
    EXPECT_ERROR(OP_ACTIVATE, NNK_F32, QUANTIZATION, "x", {
        c.call.params.act = NNK_TANH;
        c.x.quantization.scale = 2;
    });
    EXPECT_ERROR(OP_CONV, NNK_F32, QUANTIZATION, "w f32", c.w.quantization.scales = scales);
    EXPECT_ERROR(OP_CONV, NNK_I8, QUANTIZATION, "bias i32", c.bias.quantization.scale = 2);
    EXPECT_ERROR(OP_CONV, NNK_I8, QUANTIZATION, "y scales", c.y.quantization.scales = scales);
    EXPECT_ERROR(OP_CONV, NNK_I8, QUANTIZATION, "y buffer scales", {
        c.y = nnk_quantized_by_channel(nnk_buffer(output_storage, sizeof output_storage), scales);
        c.call.result.scale = 1;
    });
    EXPECT_ERROR(OP_CONV, NNK_F32, OPTION, "rounding f32", c.call.params.rounding = NNK_ROUND_FLOAT);
    EXPECT_ERROR(OP_DENSE, NNK_I8, OPTION, "rounding i32", {
        c.y = nnk_buffer(output_storage, sizeof output_storage);
        c.call.result.type = NNK_I32;
        c.call.params.rounding = NNK_ROUND_FLOAT;
    });
}

static void nnk_quantized_on_a_buffer_must_agree_with_the_result(void) {
    const int8_t input = 10;
    const nnk_tensor x = nnk_quantized(nnk_input(&input, nnk_vector(NNK_I8, 1)), 1, 0);
    const nnk_convert_options half_scale_options = {.result.scale = 0.5f};
    for (int is_reused = 0; is_reused < 2; is_reused++) {
        int8_t result = 0;
        float real = 0;
        nnk_context ctx = {0};
        nnk_tensor y = nnk_buffer(&result, 1);
        nnk_tensor z = nnk_buffer(&real, sizeof real);
        if (is_reused) nnk_convert(&ctx, &x, &y, NULL);
        y = nnk_quantized(y, 0.5f, 0);
        CHECK(nnk_convert(&ctx, &x, &y, NULL) == NNK_ERROR_QUANTIZATION &&
              contains_tokens(ctx.message, "y nnk_quantized"));
        nnk_now(&ctx, NULL, 0);
        CHECK(nnk_convert(&ctx, &x, &y, &half_scale_options) == NNK_OK && result == 20);
        CHECK(nnk_convert(&ctx, &x, &y, NULL) == NNK_OK && result == 10);

        /* As an input, y has the new scale, and z does not inherit the flag that nnk_quantized() sets. */
        y = nnk_quantized(y, 2, 0);
        CHECK(nnk_convert(&ctx, &y, &z, NULL) == NNK_OK);
        CHECK(nnk_convert(&ctx, &y, &z, &(nnk_convert_options){.result.type = NNK_F32}) == NNK_OK && real == 20);
    }
}

static void use_global_pooling(test_call *c) {
    c->call.params.global = 1;
    c->call.params.k = c->call.params.stride = (nnk_size){0, 0};
}

static void pooling_and_batch_norm_reject_unused_options(void) {
    EXPECT_ERROR(OP_MAX_POOL, NNK_F32, OPTION, "count_padding", c.call.params.count_pad = 1);
    for (int op = OP_MAX_POOL; op <= OP_AVG_POOL; op++) {
        EXPECT_ERROR(op, NNK_F32, OPTION, "ceil NNK_SAME", {
            c.call.params.pad.same = NNK_SAME;
            c.call.params.ceil = 1;
        });
        EXPECT_ERROR(op, NNK_F32, OPTION, "global ceil", {
            use_global_pooling(&c);
            c.call.params.ceil = 1;
        });
        EXPECT_ERROR(op, NNK_F32, OPTION, "count_padding", {
            use_global_pooling(&c);
            c.call.params.count_pad = 1;
        });
    }
    EXPECT_ERROR(OP_BATCH_NORM, NNK_F32, OPTION, "epsilon variance",
                 c.call.operands[MEAN] = c.call.operands[VARIANCE] = NULL);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, OPTION, "epsilon variance",
                 c.call.operands[MEAN] = c.call.operands[VARIANCE] = NULL);
}

static void run_serially(void *user, nnk_task *task, void *work, int count) {
    (void)user;
    for (int i = 0; i < count; i++) task(work, i);
}

static void parallel_for_requires_a_task_count(void) {
    for (int op = OP_CONV; op <= OP_CONCAT; op++)
        EXPECT_ERROR(op, NNK_F32, OPTION, "parallel_for tasks", c.ctx.parallel_for = run_serially);
}

/* Checks the status and message of the last call, and then clears the error. */
static void check_and_clear_error(nnk_context *ctx, nnk_status expected, const char *tokens) {
    CHECK_THAT(ctx->status == expected && contains_tokens(ctx->message, tokens),
               "status %d and \"%s\"; expected %d and \"%s\"", ctx->status, ctx->message, expected, tokens);
    nnk_now(ctx, NULL, 0);
}

enum { TENSOR_COUNT = 6 };

/* Returns distinct writable tensors of one value each. */
static nnk_tensor *make_scalars(void) {
    static nnk_tensor tensors[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) {
        output_storage[4 * i] = 1;
        tensors[i] = nnk_output(output_storage + 4 * i, nnk_vector(NNK_F32, 1));
    }
    return tensors;
}

static void running_statistics_and_momentum_require_each_other(void) {
    nnk_tensor *scalars = make_scalars();
    nnk_tensor *x = &scalars[0];
    nnk_tensor *mean = &scalars[1];
    nnk_tensor *variance = &scalars[2];
    nnk_tensor *running_mean = &scalars[3];
    nnk_tensor *running_variance = &scalars[4];
    const nnk_tensor *unrelated = &scalars[5];
    nnk_context ctx = {0};
    nnk_batch_norm_train(&ctx, x, &(nnk_norm){0}, &(nnk_statistics){mean, variance, running_mean, NULL, 0}, x, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "momentum running_mean");
    nnk_batch_norm_train(&ctx, x, &(nnk_norm){0}, &(nnk_statistics){mean, variance, NULL, NULL, 0.1f}, x, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "momentum null");
    const nnk_statistics statistics = {mean, variance, running_mean, running_variance, 0.1f};
    nnk_batch_norm_train(&ctx, x, &(nnk_norm){.mean = unrelated, .variance = variance}, &statistics, x, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "norm mean");
    const nnk_norm running_norm = {.mean = running_mean, .variance = running_variance, .epsilon = 1};
    CHECK(nnk_batch_norm_train(&ctx, x, &running_norm, &statistics, x, NULL) == NNK_OK);
}

static void gradients_and_losses_reject_unused_options(void) {
    nnk_tensor *scalars = make_scalars();
    const nnk_tensor *x = &scalars[0];
    const nnk_tensor *dy = &scalars[1];
    nnk_tensor *dx = &scalars[2];
    nnk_tensor *loss = &scalars[3];
    nnk_tensor w = nnk_output(output_storage + 100, nnk_ohwi(NNK_F32, 1, 1, 1, 1));
    nnk_tensor dw = nnk_buffer(output_storage + 101, sizeof(float));
    nnk_context ctx = {0};
    nnk_dense_grad(&ctx, x, &w, dy, &(nnk_gradients){0}, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_NULL, "dx dw dbias");
    nnk_dense_grad(&ctx, x, &w, dy, &(nnk_gradients){.dw = &dw, .accumulate_dx = 1}, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "accumulate_dx");
    nnk_conv_grad(&ctx, x, &w, dy, &(nnk_gradients){.dx = dx, .accumulate_weights = 1}, NULL);
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "accumulate_weights");
    const nnk_gradients dx_only = {.dx = dx};
    nnk_dense_grad(&ctx, x, &w, dy, &dx_only, &(nnk_dense_options){.rounding = NNK_ROUND_FLOAT});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "rounding");
    nnk_conv_grad(&ctx, x, &w, dy, &dx_only, &(nnk_conv_options){.activation_args.slope = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "slope");
    nnk_conv_grad(&ctx, x, &w, dy, &dx_only, &(nnk_conv_options){.result.type = NNK_F16});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "result");
    nnk_avg_pool_grad(&ctx, x, dy, &dx_only, &(nnk_pool_options){.global = 1, .result.scale = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "result");
    nnk_activate_grad(&ctx, x, NULL, dy, &dx_only, &(nnk_elementwise_options){.activation_args.slope = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "slope");

    nnk_l2(&ctx, x, 1, &(nnk_loss){0});
    check_and_clear_error(&ctx, NNK_ERROR_NULL, "value dx");
    nnk_l2(&ctx, x, 1, &(nnk_loss){.dx = dx, .accumulate_value = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "accumulate_value");
    nnk_l2(&ctx, x, 1, &(nnk_loss){.value = loss, .accumulate_dx = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "accumulate_dx");
}

static void optimizers_reject_required_options_that_are_zero(void) {
    nnk_tensor *scalars = make_scalars();
    nnk_tensor *w = &scalars[0];
    const nnk_tensor *dw = &scalars[1];
    nnk_tensor *velocity = &scalars[2];
    nnk_tensor state = nnk_output(output_storage + 100, nnk_vector(NNK_F32, NNK_ADAM_STATE(1)));
    nnk_context ctx = {0};
    nnk_sgd(&ctx, w, dw, velocity, &(nnk_sgd_options){.momentum = 0.9f});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "learning_rate");
    nnk_sgd(&ctx, w, dw, velocity, &(nnk_sgd_options){.learning_rate = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "velocity momentum");
    nnk_adam(&ctx, w, dw, &state, &(nnk_adam_options){.beta2 = 0.9f, .epsilon = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "learning_rate");
    nnk_adam(&ctx, w, dw, &state, &(nnk_adam_options){.learning_rate = 1, .epsilon = 1});
    check_and_clear_error(&ctx, NNK_ERROR_OPTION, "beta2");
}

void suite_unused_options(void) {
    RUN(activation_takes_exactly_its_own_arguments);
    RUN(unused_quantization_parameters_are_rejected);
    RUN(nnk_quantized_on_a_buffer_must_agree_with_the_result);
    RUN(pooling_and_batch_norm_reject_unused_options);
    RUN(parallel_for_requires_a_task_count);
    RUN(running_statistics_and_momentum_require_each_other);
    RUN(gradients_and_losses_reject_unused_options);
    RUN(optimizers_reject_required_options_that_are_zero);
}
