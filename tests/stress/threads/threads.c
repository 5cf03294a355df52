/* Real threads under ThreadSanitizer: the tasks of one call, and concurrent contexts. */
#include "harness/test.h"

#include <pthread.h>
#include <stdlib.h>

#include "harness/prepared_run.h"

enum { MAX_TASK_COUNT = 5 };

typedef struct thread_task {
    nnk_task *task;
    void *work;
    int index;
} thread_task;

static void *run_task(void *argument) {
    const thread_task *assignment = argument;
    assignment->task(assignment->work, assignment->index);
    return nullptr;
}

/* A pool's locks would order the tasks, and hide their races. New threads share nothing but their start and end. */
static void run_tasks_on_threads(void *, nnk_task *task, void *work, int count) {
    pthread_t threads[MAX_TASK_COUNT];
    thread_task tasks[MAX_TASK_COUNT];
    if (count > MAX_TASK_COUNT) abort();
    for (int i = 0; i < count; i++) {
        tasks[i] = (thread_task){task, work, i};
        if (pthread_create(&threads[i], nullptr, run_task, &tasks[i]) != 0) abort();
    }
    for (int i = 0; i < count; i++) pthread_join(threads[i], nullptr);
}

/* ---- One call on several threads ---- */

static bool was_split;

static void record_split_and_run_tasks(void *user, nnk_task *task, void *work, int count) {
    was_split = true;
    run_tasks_on_threads(user, task, work, count);
}

static bool has_split[OP_COUNT];

static void check_threads(fixture *f, run_config config) {
    const uint64_t expected_hash = run_and_hash(f, config, nullptr);
    config.tasks = random_int(get_test_rng(), 2, MAX_TASK_COUNT);
    was_split = false;
    check_with_config(expected_hash && run_and_hash(f, config, record_split_and_run_tasks) == expected_hash, f, config,
                      "the bits differ from one task's");
    has_split[f->c.op] |= was_split;
}

static void every_operator_gives_the_same_bits_on_threads() {
    /* Random cases of these operators are often too small to be split. */
    static const char *const large_cases[] = {"cross_entropy f32 nhwc n=3000 ic=10",
                                              "l2 f32 nhwc n=300 ic=300",
                                              "mean_squared_error f32 nhwc n=300 ic=300",
                                              "batch_norm_train f32 nhwc n=4 h=40 w=40 ic=15 momentum=0.1",
                                              "conv_grad f32 nhwc n=8 h=16 w=16 ic=8 oc=8 k=3 dbias=1",
                                              "adam f32 nhwc ic=60 oc=60 k=3 eps=1e-8",
                                              "sgd f32 nhwc ic=60 oc=60 k=3 momentum=0.9"};
    for (int i = 0; i < COUNT(large_cases); i++) {
        fixture f;
        if (create_random_fixture(&f, make_case("%s", large_cases[i]))) for_each_kernel(&f, check_threads);
        destroy_fixture(&f);
    }
    for_each_operator(5, check_threads);
    for (int op = 0; op < OP_COUNT; op++) CHECK_THAT(has_split[op], "no case of %s was split", get_operator_name(op));
}

/* ---- Two contexts at once ---- */

typedef struct concurrent_run {
    fixture f;
    run_config config;
    uint64_t output_hash;
} concurrent_run;

static void execute_concurrent_run(void *runs, int index) {
    concurrent_run *r = (concurrent_run *)runs + index;
    r->output_hash = run_and_hash(&r->f, r->config, run_tasks_on_threads);
}

/* Both contexts run the same kernel on the same inputs and weights. Each has its own outputs, memory and tasks. */
static void check_two_contexts(fixture *f, run_config config) {
    const uint64_t expected_hash = run_and_hash(f, config, nullptr);
    config.tasks = random_int(get_test_rng(), 1, 2);
    concurrent_run runs[2] = {{*f, config, 0}, {*f, config, 0}};
    operand *second_operands = runs[1].f.operands;
    for (operand *o = second_operands; o < second_operands + MAX_OPERANDS; o++)
        if (is_output(o)) o->memory = allocate_buffer(o->memory.size, 1, PLACEMENT_ALIGNED);
    run_tasks_on_threads(nullptr, execute_concurrent_run, runs, COUNT(runs));
    check_with_config(expected_hash && runs[0].output_hash == expected_hash && runs[1].output_hash == expected_hash, f,
                      config, "the bits differ from one context's");
    for (operand *o = second_operands; o < second_operands + MAX_OPERANDS; o++)
        if (is_output(o)) free_buffer(&o->memory);
}

static void two_contexts_run_at_once() { for_each_operator(2, check_two_contexts); }

void suite_threads() {
    RUN(every_operator_gives_the_same_bits_on_threads);
    RUN(two_contexts_run_at_once);
}
