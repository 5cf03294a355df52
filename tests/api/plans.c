/* Tests recording, replaying and rebinding plans. */
#include "harness/test.h"

#include <string.h>

#include "harness/network.h"

typedef struct recorded_plan {
    nnk_context ctx;
    buffer memory;
} recorded_plan;

static recorded_plan record_network(const network *net) {
    recorded_plan plan = {.ctx = {0}};
    plan.memory = allocate_buffer(measure_network(net, &plan.ctx, NNK_RECORD), 1, PLACEMENT_BEFORE_GUARD);
    nnk_record(&plan.ctx, plan.memory.data, plan.memory.size);
    call_network(net, &plan.ctx);
    CHECK_OK(&plan.ctx);
    return plan;
}

/* Returns whether the network's scores equal those that a newly recorded plan computes from its current data. */
static bool are_scores_current(const network *net) {
    network copy = *net;
    copy.scores = allocate_buffer(net->scores.size, sizeof(float), PLACEMENT_ALIGNED);
    recorded_plan new_plan = record_network(&copy);
    bool are_equal = nnk_run(&new_plan.ctx, NULL, 0) == NNK_OK && are_buffers_equal(&copy.scores, &net->scores);
    free_buffer(&new_plan.memory);
    free_buffer(&copy.scores);
    return are_equal && !is_poison(net->scores.data, net->scores.size);
}

static void every_run_reads_the_current_inputs_and_variable_weights(void) {
    network net = create_network();
    recorded_plan plan = record_network(&net);
    const buffer variable_tensors[] = {net.image, net.bias, net.depthwise};
    CHECK(is_poison(net.ping.data, net.ping.size) && is_poison(net.scores.data, net.scores.size));
    CHECK(nnk_run(&plan.ctx, NULL, 0) == NNK_OK && are_scores_current(&net));
    for (int i = 0; i < COUNT(variable_tensors); i++) {
        fill_with_random_floats(&variable_tensors[i]);
        CHECK(!are_scores_current(&net));
        CHECK(nnk_run(&plan.ctx, NULL, 0) == NNK_OK && are_scores_current(&net));
    }
    free_buffer(&plan.memory);
    destroy_network(&net);
}

static void bindings_apply_to_one_run(void) {
    network net = create_network();
    network other = create_network();
    network rebound = net;
    recorded_plan plan = record_network(&net);
    rebound.image = other.image;
    rebound.depthwise = other.depthwise;
    rebound.ping = other.ping;
    rebound.scores = other.scores;
    nnk_binding bindings[] = {{net.image.data, rebound.image.data, rebound.image.size},
                              {net.depthwise.data, rebound.depthwise.data, rebound.depthwise.size},
                              {net.ping.data, rebound.ping.data, rebound.ping.size},
                              {net.scores.data, rebound.scores.data, rebound.scores.size}};
    CHECK(nnk_run(&plan.ctx, bindings, COUNT(bindings)) == NNK_OK && are_scores_current(&rebound));
    CHECK(is_poison(net.ping.data, net.ping.size) && is_poison(net.scores.data, net.scores.size));
    CHECK(nnk_run(&plan.ctx, NULL, 0) == NNK_OK && are_scores_current(&net));
    free_buffer(&plan.memory);
    destroy_network(&net);
    destroy_network(&other);
}

static void bindings_can_swap_two_buffers(void) {
    static const float two = 2;
    float a = 3;
    float b = 0;
    unsigned char memory[NNK_SMALL_BYTES(1, 0, 1)];
    nnk_context ctx = {.footprint = NNK_SMALL};
    nnk_tensor x = nnk_input(&a, nnk_nhwc(NNK_F32, 1, 1, 1, 1));
    nnk_tensor y = nnk_output(&b, x.shape);
    nnk_tensor w = nnk_constant(&two, nnk_oihw(NNK_F32, 1, 1, 1, 1));
    nnk_record(&ctx, memory, sizeof memory);
    nnk_conv(&ctx, &x, &w, NULL, &y, NULL);
    CHECK(nnk_run(&ctx, NULL, 0) == NNK_OK && a == 3 && b == 6);
    CHECK(nnk_run(&ctx, (nnk_binding[]){{&a, &b, sizeof b}, {&b, &a, sizeof a}}, 2) == NNK_OK && a == 12 && b == 6);
    CHECK(nnk_run(&ctx, NULL, 0) == NNK_OK && a == 12 && b == 24);
}

static void check_rejected_run(recorded_plan *plan, const network *net, const nnk_binding *bindings, int binding_count,
                               nnk_status expected) {
    nnk_record(&plan->ctx, plan->memory.data, plan->memory.size);
    call_network(net, &plan->ctx);
    const nnk_status status = nnk_run(&plan->ctx, bindings, binding_count);
    CHECK_THAT(status == expected, "status %d, expected %d: %s", status, expected, plan->ctx.message);
    CHECK(nnk_run(&plan->ctx, NULL, 0) == expected && plan->ctx.status == expected &&
          strstr(plan->ctx.message, "run: "));
    CHECK(is_poison(net->ping.data, net->ping.size) && is_poison(net->scores.data, net->scores.size));
}

static void rejected_run_writes_nothing_and_its_error_is_sticky(void) {
    network net = create_network();
    network other = create_network();
    recorded_plan plan = record_network(&net);
    unsigned char *const plan_end = plan.memory.data + plan.memory.size;
    const size_t score_bytes = net.scores.size;
    const struct {
        nnk_binding binding;
        nnk_status status;
    } invalid_bindings[] = {
        {{net.filter.data, other.filter.data, other.filter.size}, NNK_ERROR_BINDING}, /* a constant */
        {{other.image.data, net.image.data, net.image.size}, NNK_ERROR_BINDING},      /* never recorded */
        {{net.scores.data, NULL, score_bytes}, NNK_ERROR_NULL},
        {{net.scores.data, other.scores.data, score_bytes - 1}, NNK_ERROR_CAPACITY},
        {{net.ping.data, other.ping.data, score_bytes}, NNK_ERROR_CAPACITY}, /* smaller than the first tensor in ping */
        {{net.scores.data, other.ping.data + 1, score_bytes}, NNK_ERROR_ALIGNMENT},
        {{net.pong.data, net.ping.data, net.ping.size}, NNK_ERROR_OVERLAP},
        {{net.scores.data, plan_end - (uintptr_t)plan_end % sizeof(float) - 64, score_bytes}, NNK_ERROR_OVERLAP},
        {{net.scores.data, net.filter.data, score_bytes}, NNK_ERROR_OVERLAP}, /* a constant of an earlier call */
    };
    for (int i = 0; i < COUNT(invalid_bindings); i++)
        check_rejected_run(&plan, &net, &invalid_bindings[i].binding, 1, invalid_bindings[i].status);
    const nnk_binding duplicates[] = {{net.image.data, other.image.data, other.image.size},
                                      {net.image.data, net.image.data, net.image.size}};
    check_rejected_run(&plan, &net, duplicates, 2, NNK_ERROR_BINDING);
    check_rejected_run(&plan, &net, duplicates, -1, NNK_ERROR_BINDING);
    check_rejected_run(&plan, &net, NULL, 1, NNK_ERROR_NULL);
    free_buffer(&plan.memory);
    destroy_network(&net);
    destroy_network(&other);
}

/* One call doubles the weight, and another reads it. Only a plan could hold a stale packed copy of a constant, so
 * immediate mode accepts this. */
static void plan_may_not_write_its_own_constant(void) {
    static unsigned char memory[1 << 16];
    for (int variant = 0; variant < 8; variant++) {
        const bool writes_first = variant & 1;
        const bool is_constant = variant & 2;
        const bool is_recorded = variant & 4;
        float weight = 3;
        float input = 1;
        float output = 0;
        const nnk_shape scalar = nnk_vector(NNK_F32, 1);
        const nnk_shape filter = nnk_oihw(NNK_F32, 1, 1, 1, 1);
        const nnk_tensor x = nnk_input(&input, scalar);
        const nnk_tensor w = (is_constant ? nnk_constant : nnk_input)(&weight, filter);
        nnk_tensor y = nnk_output(&output, scalar);
        nnk_tensor updated = nnk_output(&weight, scalar);
        nnk_context ctx = {0};
        (is_recorded ? nnk_record : nnk_now)(&ctx, memory, sizeof memory);
        if (writes_first) nnk_add(&ctx, &updated, &updated, &updated, NULL);
        nnk_conv(&ctx, &x, &w, NULL, &y, NULL);
        if (!writes_first) nnk_add(&ctx, &updated, &updated, &updated, NULL);
        if (is_recorded) nnk_run(&ctx, NULL, 0);
        if (is_recorded && is_constant)
            CHECK(ctx.status == NNK_ERROR_OVERLAP && strstr(ctx.message, "constant w") && weight == 3 && output == 0);
        else
            CHECK(ctx.status == NNK_OK && weight == 6 && output == (writes_first ? 6 : 3));
    }
}

static void run_requires_a_successfully_recorded_plan(void) {
    network net = create_network();
    nnk_context immediate = {0};
    nnk_context measured = {0};
    CHECK(nnk_run(NULL, NULL, 0) == NNK_ERROR_NULL);
    CHECK(nnk_run(&immediate, NULL, 0) == NNK_ERROR_MODE);
    measure_network(&net, &measured, NNK_RECORD);
    CHECK(nnk_run(&measured, NULL, 0) == NNK_ERROR_MODE);

    recorded_plan plan = record_network(&net);
    CHECK(nnk_softmax(&plan.ctx, NULL, NULL, NULL) == NNK_ERROR_NULL);
    CHECK(nnk_run(&plan.ctx, NULL, 0) == NNK_ERROR_NULL && nnk_run(&plan.ctx, NULL, 0) == NNK_ERROR_NULL);
    nnk_now(&plan.ctx, plan.memory.data, plan.memory.size);
    CHECK(nnk_run(&plan.ctx, NULL, 0) == NNK_ERROR_MODE);
    CHECK(is_poison(net.ping.data, net.ping.size) && is_poison(net.scores.data, net.scores.size));
    free_buffer(&plan.memory);
    destroy_network(&net);
}

/* A concatenation and a transposed convolution each record several nodes, but count as one call. */
static void plan_reports_the_kernel_of_each_call(void) {
    static const char *const lines[] = {"concat f32 nhwc h=3 w=3 ic=8 inputs=3",
                                        "conv_transpose f32 nhwc h=4 w=4 ic=8 k=2 stride=2", "softmax f32 nhwc ic=10"};
    static unsigned char memory[1 << 18];
    const char *selected_kernels[COUNT(lines)] = {NULL};
    fixture fixtures[COUNT(lines)];
    nnk_context ctx = {0};
    nnk_record(&ctx, memory, sizeof memory);
    CHECK(!nnk_recorded_kernel(&ctx, 0));
    for (int i = 0; i < COUNT(lines); i++)
        if (create_random_fixture(&fixtures[i], make_case("%s", lines[i])) && !call_operator(&fixtures[i], &ctx))
            selected_kernels[i] = ctx.kernel;
    for (int i = 0; i < COUNT(lines); i++) {
        const char *recorded_kernel = nnk_recorded_kernel(&ctx, i);
        CHECK_THAT(recorded_kernel && selected_kernels[i] && strcmp(recorded_kernel, selected_kernels[i]) == 0,
                   "%s: %s", lines[i], ctx.message);
        destroy_fixture(&fixtures[i]);
    }
    CHECK(!nnk_recorded_kernel(&ctx, COUNT(lines)) && !nnk_recorded_kernel(&ctx, -1) && !nnk_recorded_kernel(NULL, 0));
}

void suite_plans(void) {
    RUN(every_run_reads_the_current_inputs_and_variable_weights);
    RUN(bindings_apply_to_one_run);
    RUN(bindings_can_swap_two_buffers);
    RUN(rejected_run_writes_nothing_and_its_error_is_sticky);
    RUN(plan_may_not_write_its_own_constant);
    RUN(run_requires_a_successfully_recorded_plan);
    RUN(plan_reports_the_kernel_of_each_call);
}
