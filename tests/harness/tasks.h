/* A parallel-for that runs tasks in a random order, which nnk must tolerate. */
#pragma once

#include "nnk.h"
#include "random.h"

typedef struct task_shuffler {
    rng order;
    int max_task_count; /* The largest task count of any call. */
} task_shuffler;

/* Runs the tasks serially. `user` is a task_shuffler. */
static inline void run_tasks_shuffled(void *user, nnk_task *task, void *work, int count) {
    task_shuffler *shuffler = user;
    short pending[NNK_MAX_TASKS];
    if (count > shuffler->max_task_count) shuffler->max_task_count = count;
    for (int i = 0; i < count; i++) pending[i] = (short)i;
    for (int pending_count = count; pending_count > 0; pending_count--) {
        int index = random_int(&shuffler->order, 0, pending_count - 1);
        task(work, pending[index]);
        pending[index] = pending[pending_count - 1];
    }
}

/* Returns a context that splits even the smallest call into up to `tasks` tasks. */
static inline nnk_context make_shuffled_context(task_shuffler *shuffler, int tasks) {
    return (nnk_context){.tasks = tasks, .parallel_for = run_tasks_shuffled, .user = shuffler, .min_task_cycles = 1};
}
