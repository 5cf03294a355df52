/* Runs a case in every configuration that the library offers, and compares each result with the expected values. */
#pragma once

#include "fixture.h"
#include "random.h"

/* Runs `c` on random data: in each layout that it does not specify; on the default kernel and each that can be forced;
 * immediately and replayed; with fast, small and no memory; on one task and several. A failure prints a line that
 * reproduces it. */
bool verify_case(const test_case *c);

/* The same, with the inputs and expected outputs of `golden`. */
bool verify_golden_vector(const test_case *c, const case_arrays *golden);

/* If set, a case runs in only one random configuration. */
extern bool verify_single_run;

/* If set, this function runs each fixture instead. A failure sets `f->error`. */
extern bool (*backend_runner)(fixture *f, rng *r);

/* For -ffast-math builds: a case with NaN or infinity in its inputs or expected outputs passes without running. */
extern bool verify_finite_only;

typedef struct test_counts {
    int passed, failed;
} test_counts;

/* Verifies each case of a file. A case that cannot be parsed or run counts as failed, and so does a file without cases.
 */
void verify_file(const char *path, test_counts *cases);

/* Prints "N passed, N failed" and returns the exit status. */
int print_test_counts(test_counts counts);

/* Returns a kernel that the library has listed since reset_kernel_coverage() but that has run no case, or null. */
const char *find_untested_kernel(void);
void reset_kernel_coverage(void);
