#include "prepared_run.h"

#include <string.h>

#include "generate_case.h"
#include "operators.h"
#include "test.h"

static nnk_context measure_context(const fixture *f, run_config config) {
    nnk_context ctx = {.footprint = config.memory == SMALL_MEMORY ? NNK_SMALL : NNK_FAST,
                       .tasks = config.tasks,
                       .min_task_cycles = 1,
                       .force_kernel = config.force_kernel};
    nnk_measure(&ctx, config.mode);
    call_operator(f, &ctx);
    return ctx;
}

prepared_run prepare_run(const fixture *f, run_config config, nnk_parallel_for *parallel_for) {
    prepared_run run = {.mode = config.mode, .ctx = measure_context(f, config)};
    run.ctx.parallel_for = parallel_for;
    if (config.memory != NO_MEMORY) run.memory = allocate_buffer(run.ctx.needed, 1, PLACEMENT_ALIGNED);
    (config.mode == NNK_NOW ? nnk_now : nnk_record)(&run.ctx, run.memory.data, run.memory.size);
    reset_outputs(f);
    return run;
}

nnk_status execute_prepared_run(const fixture *f, prepared_run *run) {
    if (call_operator(f, &run->ctx) == NNK_OK && run->mode == NNK_RECORD) nnk_run(&run->ctx, NULL, 0);
    free_buffer(&run->memory);
    return run->ctx.status;
}

uint64_t run_and_hash(const fixture *f, run_config config, nnk_parallel_for *parallel_for) {
    prepared_run run = prepare_run(f, config, parallel_for);
    return execute_prepared_run(f, &run) == NNK_OK ? hash_outputs(f) : 0;
}

static run_config generate_run_config(memory_setting memory, const char *kernel) {
    return (run_config){memory, memory != NO_MEMORY && one_in(get_test_rng(), 2) ? NNK_RECORD : NNK_NOW, kernel, 1,
                        false};
}

void for_each_kernel(fixture *f, run_config_test *test) {
    const nnk_context listing = measure_context(f, generate_run_config(FAST_MEMORY, NULL));
    const char *name;
    for (memory_setting memory = FAST_MEMORY; memory < MEMORY_SETTING_COUNT; memory++)
        test(f, generate_run_config(memory, NULL));
    for (int i = 0; (name = nnk_kernel_name(&listing, i)) != NULL; i++) {
        const run_config config = generate_run_config(FAST_MEMORY, name);
        const bool is_slow = strcmp(name, "reference") == 0 && f->multiply_adds > 2e5;
        if (!is_slow && measure_context(f, config).status != NNK_ERROR_KERNEL) test(f, config);
    }
}

test_case generate_case_of_any_type(int op) { return generate_case(make_default_case(op, choose_generated_type(op))); }

void for_each_operator(int count, run_config_test *test) {
    for (int op = 0; op < OP_COUNT; op++) {
        const int weight = op == OP_CONV ? 10 : op == OP_CONV_GRAD ? 3 : 1; /* They have the most kernels. */
        for (int i = 0; i < scale_by_effort(weight * count); i++) {
            fixture f;
            if (create_random_fixture(&f, generate_case_of_any_type(op))) for_each_kernel(&f, test);
            destroy_fixture(&f);
        }
    }
}

bool check_with_config(bool passed, const fixture *f, run_config config, const char *message) {
    char line[CASE_LINE_SIZE];
    char config_text[RUN_CONFIG_TEXT_SIZE];
    return CHECK_THAT(passed, "%s # %s: %s", passed ? "" : format_case(&f->c, line),
                      format_run_config(config, config_text), message);
}
