/* Tests the errors of the training operators. Each check invalidates one argument of a valid call. It expects the exact
 * status, a message that names the cause, and that no output is written, even by an earlier node of the call. */
#include "harness/expect_error.h"

#include <math.h>
#include <string.h>

#include "harness/tensor.h"

static fixture valid;

/* The arguments of the call under test, which a check may invalidate. An operand of `mutated` whose name is null is
 * passed as a null pointer. */
static fixture mutated;
static nnk_tensor tensors[MAX_OPERANDS];
static nnk_context ctx;

static void restore_valid_call(void) {
    mutated = valid;
    ctx = (nnk_context){0};
    get_fixture_tensors(&mutated, tensors);
    reset_outputs(&mutated);
}

/* Runs `test` on a valid call of each operator from `first` to `last`, inclusive. */
static void for_operator_range(int first, int last, void (*test)(void)) {
    for (int op = first; op <= last; op++) {
        if (create_writable_fixture(&valid, make_example_case(op))) {
            restore_valid_call();
            test();
        }
        destroy_fixture(&valid);
    }
}

static void check_error(const char *operator_name, nnk_status status, nnk_status expected, const char *tokens,
                        int line) {
    const char *message = ctx.message;
    const size_t length = strlen(operator_name);
    check(status == expected && ctx.status == expected && strncmp(message, operator_name, length) == 0 &&
              message[length] == ':' && contains_tokens(message + length, tokens),
          __FILE__, line, "%s: status %d and \"%s\"; expected status %d and \"%s\"", operator_name, status, message,
          expected, tokens);
    check(are_outputs_reset(&valid), __FILE__, line, "%s wrote an output: %s", operator_name, message);
    check(!status || (call_operator(&valid, &ctx) == status && are_outputs_reset(&valid)), __FILE__, line,
          "%s: the error is not sticky", operator_name);
    restore_valid_call();
}

#define EXPECT_CALL_ERROR(call, status, tokens)                                                                        \
    check_error(get_operator_name(valid.c.op), call, NNK_ERROR_##status, tokens, __LINE__)

/* Runs the last argument, a statement or a block that invalidates the call, and then expects NNK_ERROR_<status>. */
#define EXPECT_TRAINING_ERROR(status, tokens, ...)                                                                     \
    do {                                                                                                               \
        __VA_ARGS__;                                                                                                   \
        check_error(get_operator_name(valid.c.op), call_operator_with(&mutated, &ctx, tensors), NNK_ERROR_##status,    \
                    tokens, __LINE__);                                                                                 \
    } while (0)

/* ---- Checks that all operators share ---- */

/* Returns the API's name for an operand, which for some operands differs from its name in the case notation. */
static const char *get_argument_name(int operand_index) {
    switch (operand_index) {
    case DW: return "dw";
    case DBIAS: return "dbias";
    case VARIANCE: return "variance";
    case RUNNING_VARIANCE: return "running_variance";
    default: return valid.operands[operand_index].name;
    }
}

static int get_first_input(void) { return valid.operands[X].name ? X : DW; }

static void check_output_errors(int output, const char *name) {
    EXPECT_TRAINING_ERROR(READ_ONLY, name, tensors[output].access = NNK_INPUT);
    EXPECT_TRAINING_ERROR(CAPACITY, name, {
        tensors[output].access = NNK_BUFFER;
        tensors[output].capacity = nnk_bytes(tensors[output].shape) - 1;
    });
    EXPECT_TRAINING_ERROR(OVERLAP, name, tensors[output].data = (const float *)tensors[get_first_input()].data + 1);
    for (int other = 0; other < output; other++)
        if (is_output(&valid.operands[other]))
            EXPECT_TRAINING_ERROR(OVERLAP, "", tensors[output].data = tensors[other].data);
}

static void check_tensor_errors(void) {
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const char *name = get_argument_name(i);
        if (!valid.operands[i].name) continue;
        EXPECT_TRAINING_ERROR(NULL, name, tensors[i].data = NULL);
        EXPECT_TRAINING_ERROR(ALIGNMENT, name, tensors[i].data = (const char *)tensors[i].data + 2);
        EXPECT_TRAINING_ERROR(TYPE, name, tensors[i].shape.type = NNK_I16);
        if (valid.operands[i].role != ROLE_WEIGHTS || i == W)
            EXPECT_TRAINING_ERROR(TYPE, name, tensors[i].shape.type = NNK_F16);
        EXPECT_TRAINING_ERROR(SHAPE, name, tensors[i].shape.n = 0);
        if (i != X && i != W) EXPECT_TRAINING_ERROR(SHAPE, name, tensors[i].shape.c += 1);
        if (is_output(&valid.operands[i])) check_output_errors(i, name);
    }
}

static void check_context_errors(void) {
    CHECK(call_operator(&valid, NULL) == NNK_ERROR_NULL);
    EXPECT_TRAINING_ERROR(OPTION, "tasks -1", ctx.tasks = -1);
    EXPECT_TRAINING_ERROR(KERNEL, "fourier", ctx.force_kernel = "fourier");
    EXPECT_TRAINING_ERROR(MEMORY, "10", nnk_record(&ctx, context_memory, 10));
    EXPECT_TRAINING_ERROR(OVERLAP, "memory", {
        nnk_now(&ctx, context_memory, sizeof context_memory);
        tensors[get_first_input()].data = context_memory + 64;
    });
    EXPECT_TRAINING_ERROR(NULL, get_argument_name(get_first_input()), mutated.operands[get_first_input()].name = NULL);
}

/* With less memory than it measured, a call either succeeds or fails before any of its nodes writes an output. */
static void check_out_of_memory(void) {
    nnk_measure(&ctx, NNK_NOW);
    call_operator(&valid, &ctx);
    size_t size = ctx.needed < sizeof context_memory ? ctx.needed : sizeof context_memory;
    while (size > 1) {
        size = size * 3 / 4;
        nnk_now(&ctx, context_memory, size);
        const nnk_status status = call_operator(&valid, &ctx);
        CHECK_THAT(status ? status == NNK_ERROR_MEMORY && are_outputs_reset(&valid) : compare_outputs(&valid, NULL),
                   "%s in %d bytes: %s", get_operator_name(valid.c.op), (int)size, ctx.message);
        restore_valid_call();
    }
    CHECK_OK(&ctx);
}

static void every_tensor_is_checked(void) { for_operator_range(OP_CONV_GRAD, OP_ADAM, check_tensor_errors); }
static void every_context_is_checked(void) { for_operator_range(OP_CONV_GRAD, OP_ADAM, check_context_errors); }
static void out_of_memory_writes_nothing(void) { for_operator_range(OP_CONV_GRAD, OP_ADAM, check_out_of_memory); }

/* ---- Gradients ---- */

static void check_dy_and_dx_errors(void) {
    EXPECT_TRAINING_ERROR(NULL, "dy", mutated.operands[DY].name = NULL);
    EXPECT_TRAINING_ERROR(SHAPE, "dy 3", tensors[DY].shape.n = 3);
    EXPECT_TRAINING_ERROR(LAYOUT, "dy", tensors[DY].shape.layout = NNK_OIHW);
    EXPECT_TRAINING_ERROR(LAYOUT, "dx", tensors[DX].shape.layout = NNK_OIHW);
    EXPECT_TRAINING_ERROR(OVERLAP, "dx dy", tensors[DY].data = (const float *)tensors[DX].data + 1);
    EXPECT_TRAINING_ERROR(OVERLAP, "dx x", tensors[X].data = tensors[DX].data);
    EXPECT_TRAINING_ERROR(TYPE, "dx", {
        mutated.c.accumulate = ACCUMULATE_DX;
        tensors[DX] = nnk_buffer(output_storage, sizeof output_storage);
    });
}

static void check_weight_gradient_errors(void) {
    EXPECT_TRAINING_ERROR(NULL, "w", mutated.operands[W].name = NULL);
    EXPECT_TRAINING_ERROR(SHAPE, "w 3", tensors[W].shape.c = 3);
    EXPECT_TRAINING_ERROR(LAYOUT, "dw", tensors[DW].shape.layout = NNK_NHWC);
    EXPECT_TRAINING_ERROR(OVERLAP, "dw w", tensors[W].data = tensors[DW].data);
    EXPECT_TRAINING_ERROR(TYPE, "dbias", {
        mutated.c.accumulate = ACCUMULATE_OTHERS;
        tensors[DBIAS] = nnk_buffer(output_storage, sizeof output_storage);
    });
    if (valid.c.op == OP_DENSE_GRAD) {
        EXPECT_CALL_ERROR(nnk_dense_grad(&ctx, &tensors[X], &tensors[W], &tensors[DY], NULL, NULL), NULL, "gradients");
        EXPECT_TRAINING_ERROR(OPTION, "nnk_activate_grad", mutated.c.act = NNK_RELU);
        return;
    }
    if (valid.c.op == OP_LOCAL_GRAD) EXPECT_TRAINING_ERROR(SHAPE, "dw 19 20", tensors[DW].shape.positions = 19);
    EXPECT_TRAINING_ERROR(OPTION, "activation", mutated.c.act = NNK_RELU);
    EXPECT_TRAINING_ERROR(OPTION, "stride -1", mutated.c.stride.h = -1);
    EXPECT_TRAINING_ERROR(SHAPE, "groups 3", mutated.c.groups = 3);
}

static void check_pool_grad_errors(void) {
    const nnk_pool_options pool = {.size = {2, 2}, .stride = {2, 2}};
    if (valid.c.op == OP_MAX_POOL_GRAD) {
        nnk_tensor extra = nnk_buffer(output_storage, sizeof output_storage);
        EXPECT_CALL_ERROR(nnk_max_pool_grad(&ctx, &tensors[X], &tensors[DY],
                                            &(nnk_gradients){.dx = &tensors[DX], .dw = &extra}, &pool),
                          OPTION, "dw");
        EXPECT_CALL_ERROR(nnk_max_pool_grad(&ctx, &tensors[X], &tensors[DY],
                                            &(nnk_gradients){.dx = &tensors[DX], .dbias = &extra}, &pool),
                          OPTION, "dbias");
    }
    EXPECT_TRAINING_ERROR(OPTION, "stride", mutated.c.stride.w = 0);
    EXPECT_TRAINING_ERROR(OPTION, "pad 2", mutated.c.pad.edges.top = 2);
}

static void check_activate_grad_errors(void) {
    static const int activations_that_read_x[] = {NNK_PRELU, NNK_HARD_SWISH, NNK_SILU, NNK_GELU};
    EXPECT_TRAINING_ERROR(NULL, "slopes", mutated.operands[SLOPES].name = NULL);
    for (int i = 0; i < COUNT(activations_that_read_x); i++)
        EXPECT_TRAINING_ERROR(NULL, "x", {
            mutated.c.act = activations_that_read_x[i];
            mutated.operands[X].name = mutated.operands[DW].name = NULL;
        });
    EXPECT_TRAINING_ERROR(NULL, "x", {
        mutated.c.act = NNK_LEAKY_RELU;
        mutated.c.alpha = -1;
        mutated.operands[X].name = mutated.operands[DW].name = NULL;
    });
    for (int act = NNK_SIGMOID; act <= NNK_TANH; act++)
        EXPECT_TRAINING_ERROR(NULL, "y", {
            mutated.c.act = act;
            mutated.operands[Y].name = mutated.operands[DW].name = NULL;
        });
    EXPECT_TRAINING_ERROR(OPTION, "activation 12", mutated.c.act = NNK_GELU + 1);
}

static void check_batch_norm_errors(void) {
    EXPECT_TRAINING_ERROR(NULL, "mean", mutated.operands[MEAN].name = NULL);
    EXPECT_TRAINING_ERROR(NULL, "variance", mutated.operands[VARIANCE].name = NULL);
    EXPECT_TRAINING_ERROR(OPTION, "epsilon", mutated.c.eps = -1);
    if (valid.c.op == OP_BATCH_NORM_GRAD) {
        EXPECT_CALL_ERROR(
            nnk_batch_norm_grad(&ctx, &tensors[X], NULL, &tensors[DY], &(nnk_gradients){.dx = &tensors[DX]}), NULL,
            "norm");
        return;
    }
    EXPECT_CALL_ERROR(nnk_batch_norm_train(&ctx, &tensors[X], &(nnk_norm){0}, NULL, &tensors[Y], NULL), NULL,
                      "statistics");
    EXPECT_TRAINING_ERROR(NULL, "y", mutated.operands[Y].name = NULL);
    EXPECT_TRAINING_ERROR(OPTION, "momentum", mutated.c.momentum = 1.5f);
    EXPECT_TRAINING_ERROR(OPTION, "momentum", mutated.c.momentum = -0.5f);
}

static void gradients_check_their_arguments(void) {
    for_operator_range(OP_CONV_GRAD, OP_BATCH_NORM_GRAD, check_dy_and_dx_errors);
    for_operator_range(OP_CONV_GRAD, OP_LOCAL_GRAD, check_weight_gradient_errors);
    for_operator_range(OP_MAX_POOL_GRAD, OP_AVG_POOL_GRAD, check_pool_grad_errors);
    for_operator_range(OP_ACTIVATE_GRAD, OP_ACTIVATE_GRAD, check_activate_grad_errors);
    for_operator_range(OP_BATCH_NORM_GRAD, OP_BATCH_NORM_TRAIN, check_batch_norm_errors);
}

/* ---- Losses, initialization and optimizers ---- */

static void check_loss_errors(void) {
    const int op = valid.c.op;
    if (op != OP_L2) EXPECT_TRAINING_ERROR(NULL, get_argument_name(B), mutated.operands[B].name = NULL);
    if (op != OP_CROSS_ENTROPY) EXPECT_TRAINING_ERROR(LAYOUT, "dx", tensors[DX].shape.layout = NNK_NCHW);
    if (op == OP_MEAN_SQUARED_ERROR) EXPECT_TRAINING_ERROR(LAYOUT, "target", tensors[B].shape.layout = NNK_NCHW);
    if (op == OP_L2) EXPECT_CALL_ERROR(nnk_l2(&ctx, &tensors[X], 1, NULL), NULL, "loss");
    if (op != OP_CROSS_ENTROPY) return;
    int32_t *last_label = (int32_t *)valid.operands[B].memory.data + 83;
    EXPECT_TRAINING_ERROR(SHAPE, "labels 83 4", *last_label = 4);
    EXPECT_TRAINING_ERROR(SHAPE, "labels 83 -1", *last_label = -1);
}

static void check_optimizer_errors(void) {
    EXPECT_TRAINING_ERROR(NULL, "w", mutated.operands[W].name = NULL);
    EXPECT_TRAINING_ERROR(NULL, get_argument_name(STATE), mutated.operands[STATE].name = NULL);
    EXPECT_TRAINING_ERROR(LAYOUT, "dw", tensors[DW].shape.layout = NNK_OIHW);
    EXPECT_TRAINING_ERROR(OPTION, "learning_rate", mutated.c.rate = NAN);
    EXPECT_TRAINING_ERROR(OPTION, "weight_decay", mutated.c.decay = INFINITY);
    if (valid.c.op == OP_SGD) {
        EXPECT_CALL_ERROR(nnk_sgd(&ctx, &tensors[W], &tensors[DW], &tensors[STATE], NULL), NULL, "options");
        EXPECT_TRAINING_ERROR(OPTION, "momentum", mutated.c.momentum = -1);
        return;
    }
    EXPECT_TRAINING_ERROR(OPTION, "epsilon", mutated.c.eps = -1);
    EXPECT_CALL_ERROR(nnk_adam(&ctx, &tensors[W], &tensors[DW], &tensors[STATE],
                               &(nnk_adam_options){.learning_rate = 1, .beta1 = 1, .epsilon = 1}),
                      OPTION, "beta1");
    EXPECT_CALL_ERROR(nnk_adam(&ctx, &tensors[W], &tensors[DW], &tensors[STATE],
                               &(nnk_adam_options){.learning_rate = 1, .beta2 = 1, .epsilon = 1}),
                      OPTION, "beta2");
}

static void check_he_normal_errors(void) {
    check_error("he_normal", nnk_he_normal(&ctx, NULL, 2, 1), NNK_ERROR_NULL, "w", __LINE__);
    check_error("he_normal", nnk_he_normal(&ctx, &tensors[DW], 2, 1), NNK_ERROR_READ_ONLY, "w", __LINE__);
    check_error("he_normal", nnk_he_normal(&ctx, &tensors[W], -2, 1), NNK_ERROR_OPTION, "gain", __LINE__);
    tensors[W].shape.type = NNK_F16;
    check_error("he_normal", nnk_he_normal(&ctx, &tensors[W], 2, 1), NNK_ERROR_TYPE, "w", __LINE__);
}

static void losses_and_optimizers_check_their_arguments(void) {
    for_operator_range(OP_CROSS_ENTROPY, OP_L2, check_loss_errors);
    for_operator_range(OP_SGD, OP_ADAM, check_optimizer_errors);
    for_operator_range(OP_SGD, OP_SGD, check_he_normal_errors);
}

void suite_training_errors(void) {
    RUN(every_tensor_is_checked);
    RUN(every_context_is_checked);
    RUN(out_of_memory_writes_nothing);
    RUN(gradients_check_their_arguments);
    RUN(losses_and_optimizers_check_their_arguments);
}
