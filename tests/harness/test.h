/* The test framework. A test is a function; each file's suite function RUNs its own. */
#pragma once

#include "random.h"
#include "verify.h"

#ifndef SUITES /* A program with other suites defines its own list. */
#define SUITES(SUITE)                                                                                                  \
    SUITE(harness)                                                                                                     \
    SUITE(notation)                                                                                                    \
    SUITE(descriptors)                                                                                                 \
    SUITE(tensors)                                                                                                     \
    SUITE(errors)                                                                                                      \
    SUITE(operator_errors)                                                                                             \
    SUITE(unused_options)                                                                                              \
    SUITE(forced_kernels)                                                                                              \
    SUITE(contexts)                                                                                                    \
    SUITE(plans)                                                                                                       \
    SUITE(plan_index)                                                                                                  \
    SUITE(bias_overflow)                                                                                               \
    SUITE(flat_matrices)                                                                                               \
    SUITE(quantization)                                                                                                \
    SUITE(conversion)                                                                                                  \
    SUITE(activations)                                                                                                 \
    SUITE(identities)                                                                                                  \
    SUITE(shapes)                                                                                                      \
    SUITE(dynamic_range)                                                                                               \
    SUITE(outliers)                                                                                                    \
    SUITE(prefetching)                                                                                                 \
    SUITE(placement)                                                                                                   \
    SUITE(float_modes)                                                                                                 \
    SUITE(sizes)                                                                                                       \
    SUITE(gradients)                                                                                                   \
    SUITE(finite_difference)                                                                                           \
    SUITE(learning)                                                                                                    \
    SUITE(training_step)                                                                                               \
    SUITE(training_errors)                                                                                             \
    SUITE(parameter_grid)
#endif

#define DECLARE_SUITE(name) void suite_##name(void);
SUITES(DECLARE_SUITE)

#define RUN(test) run_test(#test, test)
void run_test(const char *name, void (*test)(void));

/* These record a failure and let the test continue. They return whether the check passed. A test without a check fails.
 */
#define CHECK(condition) check((condition), __FILE__, __LINE__, "%s", #condition)
#define CHECK_THAT(condition, ...) check((condition), __FILE__, __LINE__, __VA_ARGS__)
#define CHECK_OK(ctx) CHECK_THAT((ctx)->status == NNK_OK, "%s", (ctx)->message)
bool check(bool passed, const char *file, int line, const char *format, ...);

/* Returns the random number generator of the running test, which --seed changes. */
rng *get_test_rng(void);

/* Returns `count` scaled by --effort, and at least 1. */
int scale_by_effort(int count);

/* Returns true for a random --effort percent of the calls. */
bool is_sampled(void);

/* Formats a line as printf does, and returns its case. */
test_case make_case(const char *format, ...);

/* Calls create_fixture() with a new seed, and CHECKs the result. */
bool create_random_fixture(fixture *f, test_case c);

/* The same with the case's own seed, and with inputs that the test may write. */
bool create_writable_fixture(fixture *f, test_case c);

/* CHECKs that one run on the default kernels, with fast memory, gives the expected outputs. */
bool check_run(fixture *f);

int generate_seed(void);

/* Gives `c` a new seed, and CHECKs verify_case(). After a few failures in one test it does nothing. */
void check_case(test_case c);
