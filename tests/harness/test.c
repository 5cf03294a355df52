/* build/test [--effort PERCENT] [--seed N] [--finite] [NAME...]: runs the tests whose suite or name contains a NAME,
 * or all. */
#include "test.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "crash.h"
#include "run_config.h"

enum { MAX_REPORTED_FAILURES = 8 };

static struct {
    int effort, seed;
    char **names;
} options = {100, 1, NULL};

static struct {
    const char *suite;
    rng r;
    long check_count, failure_count;
} current;

static test_counts tests;

static bool is_selected(const char *name) {
    for (char **pattern = options.names; *pattern; pattern++)
        if (strstr(name, *pattern) || strstr(current.suite, *pattern)) return true;
    return !options.names[0];
}

void run_test(const char *name, void (*test)(void)) {
    if (!is_selected(name)) return;
    current.r = make_random_stream(options.seed, name);
    current.check_count = current.failure_count = 0;
    set_crash_message(name);
    test();
    if (current.check_count && !current.failure_count) {
        tests.passed++;
    } else {
        printf("FAILED %s: %s, in %ld of %ld checks\n\n", current.suite, name, current.failure_count,
               current.check_count);
        tests.failed++;
    }
}

bool check(bool passed, const char *file, int line, const char *format, ...) {
    current.check_count++;
    if (passed || ++current.failure_count > MAX_REPORTED_FAILURES) return passed;
    va_list arguments;
    va_start(arguments, format);
    printf("%s:%d: ", file, line);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
    return false;
}

rng *get_test_rng(void) { return &current.r; }
int scale_by_effort(int count) { return (int)(((int64_t)count * options.effort + 99) / 100); }
bool is_sampled(void) { return random_int(&current.r, 1, 100) <= options.effort; }

test_case make_case(const char *format, ...) {
    char line[CASE_LINE_SIZE];
    char error[CASE_ERROR_SIZE];
    test_case c;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (parse_case(&c, line, error)) return c;
    printf("a test has an invalid case: %s in %s\n", error, line);
    exit(EXIT_FAILURE);
}

int generate_seed(void) { return random_int(&current.r, 1, 999999); }

static bool check_fixture(bool passed, const fixture *f) {
    char line[CASE_LINE_SIZE];
    return CHECK_THAT(passed, "%s: %s", format_case(&f->c, line), f->error);
}

bool create_random_fixture(fixture *f, test_case c) {
    c.seed = generate_seed();
    return check_fixture(create_fixture(f, &c, NULL, PLACEMENT_BEFORE_GUARD), f);
}

bool create_writable_fixture(fixture *f, test_case c) {
    return check_fixture(create_fixture(f, &c, NULL, PLACEMENT_ALIGNED), f);
}

bool check_run(fixture *f) {
    nnk_context ctx;
    return check_fixture(
        run_and_compare(f, (run_config){FAST_MEMORY, NNK_NOW, NULL, 1, false}, &current.r, &ctx) == RUN_PASSED, f);
}

void check_case(test_case c) {
    c.seed = generate_seed();
    if (current.failure_count >= MAX_REPORTED_FAILURES) return;
    current.check_count++;
    current.failure_count += !verify_case(&c);
}

static bool parse_option(char **argument, const char *name, int *value) {
    char *end;
    if (strcmp(argument[0], name) != 0 || !argument[1]) return false;
    const long number = strtol(argument[1], &end, 10);
    *value = (int)number;
    return !*end && number >= 1 && number <= 1000000000;
}

int main(int argc, char **argv) {
    (void)argc;
    for (options.names = argv + 1; options.names[0] && options.names[0][0] == '-'; options.names++) {
        if (strcmp(options.names[0], "--finite") == 0) {
            verify_finite_only = true;
        } else if (parse_option(options.names, "--effort", &options.effort) ||
                   parse_option(options.names, "--seed", &options.seed)) {
            options.names++;
        } else {
            fprintf(stderr, "usage: %s [--effort PERCENT] [--seed N] [--finite] [NAME...]\n", argv[0]);
            return 2;
        }
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    printf("nnk %s for %s, effort %d%%, seed %d\n", NNK_VERSION, nnk_isa(), options.effort, options.seed);
#define RUN_SUITE(name)                                                                                                \
    current.suite = #name;                                                                                             \
    suite_##name();
    SUITES(RUN_SUITE)
    return print_test_counts(tests);
}
