/* For tests that run one fixture several times, and change the environment of the call. */
#pragma once

#include "run_config.h"

/* A context that is in the mode of a run configuration, and has memory of the measured size. */
typedef struct prepared_run {
    nnk_mode mode;
    nnk_context ctx;
    buffer memory;
} prepared_run;

/* Also resets the outputs. Even the smallest call is split into `config.tasks` tasks. `parallel_for` may be null. */
prepared_run prepare_run(const fixture *f, run_config config, nnk_parallel_for *parallel_for);

/* Makes the call, replays it if it was recorded, and frees the memory. It does no float arithmetic of its own. */
nnk_status execute_prepared_run(const fixture *f, prepared_run *run);

/* Calls both of those functions, and returns the hash of the outputs, or 0 if the call failed. */
uint64_t run_and_hash(const fixture *f, run_config config, nnk_parallel_for *parallel_for);

typedef void run_config_test(fixture *f, run_config config);

/* Calls `test` with the default kernel in each memory setting, and with each kernel that can be forced on the fixture.
 * The configurations have one task and a random mode. */
void for_each_kernel(fixture *f, run_config_test *test);

/* Returns a random case of `op` in one of the types that it supports. */
test_case generate_case_of_any_type(int op);

/* Calls for_each_kernel() on `count` random cases of each operator, scaled by --effort. Convolutions get more cases. */
void for_each_operator(int count, run_config_test *test);

/* A CHECK whose failure message includes the case and the run configuration. */
bool check_with_config(bool passed, const fixture *f, run_config config, const char *message);
