#include "verify.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "crash.h"
#include "operators.h"
#include "tensor.h"
#include "run_config.h"

static bool is_same_name(const char *a, const char *b) { return a && b && strcmp(a, b) == 0; }

/* ---- Which kernels have been exercised ---- */

static struct {
    const char *name;
    bool has_run;
} kernels[128];
static int kernel_count;

static void record_kernel(const char *name, bool has_run) {
    int i = 0;
    while (i < kernel_count && !is_same_name(kernels[i].name, name)) i++;
    if (i == COUNT(kernels)) abort();
    if (i == kernel_count) kernels[kernel_count++].has_run = false;
    kernels[i].name = name;
    kernels[i].has_run |= has_run;
}

const char *find_untested_kernel(void) {
    for (int i = 0; i < kernel_count; i++)
        if (!kernels[i].has_run) return kernels[i].name;
    return NULL;
}

void reset_kernel_coverage(void) { kernel_count = 0; }

/* ---- Builds that make no promise about NaN and infinity ---- */

bool verify_finite_only;

static bool is_skipped(const fixture *f) {
    for (const operand *o = f->operands; verify_finite_only && o < f->operands + MAX_OPERANDS; o++)
        for (size_t i = 0; o->name && i < get_element_count(o->shape); i++)
            if (!isfinite(o->values[i])) return true;
    return false;
}

/* ---- One fixture ---- */

typedef struct verification {
    fixture f;
    bool is_golden_vector;
    rng r;
    char line[CASE_LINE_SIZE];
    char run_description[CASE_LINE_SIZE + 160]; /* The line, with the run configuration as a comment. */
    nnk_context ctx;                            /* The context of the last run. */
} verification;

static run_status run_once(verification *v, run_config config) {
    char config_text[RUN_CONFIG_TEXT_SIZE];
    snprintf(v->run_description, sizeof v->run_description, "%s # %s", v->line, format_run_config(config, config_text));
    run_status status = run_and_compare(&v->f, config, &v->r, &v->ctx);
    if (status == RUN_PASSED) record_kernel(v->ctx.kernel, true);
    return status;
}

static int choose_task_count(rng *r) {
    static const int counts[] = {2, 3, 4, 7, 8, 33};
    return counts[random_int(r, 0, COUNT(counts) - 1)];
}

/* Runs immediately and replayed, one of the two on several tasks. If both use the same kernel they must give the same
 * bits, which shows that neither the mode nor the task count affects the result. `*selected_kernel` is that kernel, or
 * null. */
static bool verify_kernel(verification *v, memory_setting memory, const char *force_kernel,
                          const char **selected_kernel) {
    run_config first = {memory, NNK_NOW, force_kernel, 1, false};
    run_config second = first;
    if (memory != NO_MEMORY) {
        second.mode = NNK_RECORD;
        second.rebind = one_in(&v->r, 4);
    }
    (one_in(&v->r, 2) ? &first : &second)->tasks = choose_task_count(&v->r);

    run_status status = run_once(v, first);
    if (status == RUN_FAILED) return false;
    const char *first_kernel = status == RUN_PASSED ? get_only_kernel(&v->f, first, &v->ctx) : NULL;
    uint64_t first_hash = first_kernel ? hash_outputs(&v->f) : 0;

    status = run_once(v, second);
    if (status == RUN_FAILED) return false;
    *selected_kernel = status == RUN_PASSED && is_same_name(first_kernel, v->ctx.kernel) ? first_kernel : NULL;
    return !*selected_kernel || hash_outputs(&v->f) == first_hash ||
           set_fixture_error(&v->f, "the output bits differ from those of an immediate run on %d task(s)", first.tasks);
}

static int list_kernels(const fixture *f, nnk_context *listing) {
    int count = 0;
    nnk_measure(listing, NNK_NOW);
    call_operator(f, listing);
    while (nnk_kernel_name(listing, count)) record_kernel(nnk_kernel_name(listing, count++), false);
    return count;
}

/* If a forced kernel does not support the case, another is tried, and finally the default. The reference kernel
 * computed the expected values, so it is seldom forced. */
static bool verify_random_config(verification *v) {
    nnk_context listing = {0};
    const int count = list_kernels(&v->f, &listing);
    run_config config = {one_in(&v->r, 2) ? FAST_MEMORY : (memory_setting)random_int(&v->r, SMALL_MEMORY, NO_MEMORY),
                         NNK_NOW, NULL, 1, false};
    if (config.memory != NO_MEMORY && one_in(&v->r, 2)) {
        config.mode = NNK_RECORD;
        config.rebind = one_in(&v->r, 4);
    }
    if (one_in(&v->r, 2)) config.tasks = choose_task_count(&v->r);
    for (int attempt_count = one_in(&v->r, 4) ? 0 : 2 * count; attempt_count > 0; attempt_count--) {
        config.force_kernel = nnk_kernel_name(&listing, random_int(&v->r, 0, count - 1));
        if (is_same_name(config.force_kernel, "reference") && !one_in(&v->r, 16)) continue;
        const run_status status = run_once(v, config);
        if (status != RUN_NOT_APPLICABLE) return status == RUN_PASSED;
    }
    config.force_kernel = NULL;
    return run_once(v, config) == RUN_PASSED;
}

bool verify_single_run;
bool (*backend_runner)(fixture *f, rng *r);

static bool verify_fixture(verification *v) {
    if (backend_runner) return backend_runner(&v->f, &v->r);
    if (verify_single_run) return verify_random_config(v);
    for (memory_setting memory = FAST_MEMORY; memory < MEMORY_SETTING_COUNT; memory++) {
        const char *default_kernel;
        const char *forced_kernel;
        const char *name;
        if (!verify_kernel(v, memory, NULL, &default_kernel)) return false;
        const nnk_context listing = v->ctx;
        /* The reference kernel is slow, uses no memory, and has no block boundaries for a large case to cross. */
        bool force_reference = memory == FAST_MEMORY && (v->is_golden_vector || v->f.multiply_adds < 2e5);
        for (int i = 0; (name = nnk_kernel_name(&listing, i)) != NULL; i++) {
            record_kernel(name, false);
            bool is_redundant =
                is_same_name(name, default_kernel) || (is_same_name(name, "reference") && !force_reference);
            if (!is_redundant && !verify_kernel(v, memory, name, &forced_kernel)) return false;
        }
    }
    return true;
}

/* ---- Cases and files ---- */

typedef enum layout_status { LAYOUT_PASSED, LAYOUT_UNSUPPORTED, LAYOUT_FAILED } layout_status;

static void print_failure(const verification *v, const case_file *file) {
    if (file) printf("%s:%d: ", file->path, v->f.error_line ? v->f.error_line : file->line);
    printf("FAIL %s\n    %s\n", v->f.error, v->run_description);
}

static layout_status verify_layout(verification *v, const test_case *c, const case_arrays *golden) {
    /* All choices follow from the line, so that the line alone reruns a failure. */
    v->r = make_random_stream(c->seed, format_case(c, v->line));
    snprintf(v->run_description, sizeof v->run_description, "%s", v->line);
    set_crash_message(v->run_description);
    bool ok = create_fixture(&v->f, c, golden, random_placement(&v->r)) && (is_skipped(&v->f) || verify_fixture(v));
    destroy_fixture(&v->f);
    set_crash_message(NULL);
    return ok ? LAYOUT_PASSED : v->f.is_layout_unsupported ? LAYOUT_UNSUPPORTED : LAYOUT_FAILED;
}

static bool matches_layout(int requested, int layout) { return requested == LAYOUT_ANY || requested == layout; }

/* Samples the filter layouts of a case that does not specify one. Each is combined with every layout of x in a small
 * case, and with one in a large case. A y_layout that differs from x's is combined only with OIHW. */
static bool is_filter_layout_sampled(const test_case *requested, const test_case *c) {
    const bool is_small = (double)c->h * c->w * c->ic * c->oc < 1000;
    if (requested->layout != LAYOUT_ANY) return true;
    if (requested->y_layout == LAYOUT_ANY && c->y_layout != c->layout) return c->w_layout == NNK_OIHW;
    return is_small || (c->w_layout - NNK_OIHW) % DATA_LAYOUT_COUNT == c->layout - NNK_NHWC;
}

/* `file` is where the case was read, or null. */
static bool verify_every_layout(const test_case *requested, const case_arrays *golden, const case_file *file) {
    verification v = {.is_golden_vector = golden && golden->count};
    test_case c = *requested;
    int requested_y_layout = requested->y_layout == LAYOUT_ANY ? requested->layout : requested->y_layout;
    int passed = 0;
    int requested_w_layout = has_filter(requested) ? requested->w_layout : NNK_OIHW;
    layout_status status = LAYOUT_PASSED;
    for (int i = 0; i < DATA_LAYOUT_COUNT * DATA_LAYOUT_COUNT * FILTER_LAYOUT_COUNT && status != LAYOUT_FAILED; i++) {
        int w_layout = NNK_OIHW + i % FILTER_LAYOUT_COUNT;
        c.y_layout = NNK_NHWC + i / FILTER_LAYOUT_COUNT % DATA_LAYOUT_COUNT;
        c.layout = NNK_NHWC + i / FILTER_LAYOUT_COUNT / DATA_LAYOUT_COUNT;
        c.w_layout = has_filter(requested) ? w_layout : LAYOUT_ANY;
        if (!matches_layout(requested->layout, c.layout) || !matches_layout(requested_y_layout, c.y_layout) ||
            !matches_layout(requested_w_layout, w_layout))
            continue;
        if (requested_w_layout == LAYOUT_ANY && !is_filter_layout_sampled(requested, &c)) continue;
        status = verify_layout(&v, &c, golden);
        passed += status == LAYOUT_PASSED;
    }
    if (passed && status != LAYOUT_FAILED) return true;
    print_failure(&v, file);
    return false;
}

bool verify_case(const test_case *c) { return verify_every_layout(c, NULL, NULL); }
bool verify_golden_vector(const test_case *c, const case_arrays *golden) {
    return verify_every_layout(c, golden, NULL);
}

static void count_result(test_counts *counts, bool passed) { ++*(passed ? &counts->passed : &counts->failed); }

void verify_file(const char *path, test_counts *cases) {
    case_file file;
    if (!open_case_file(&file, path)) {
        puts(file.error);
        count_result(cases, false);
        return;
    }
    while (read_next_case(&file)) {
        if (file.error[0]) puts(file.error);
        count_result(cases, !file.error[0] && verify_every_layout(&file.c, &file.arrays, &file));
    }
    if (!file.line) {
        printf("%s: no cases\n", path);
        count_result(cases, false);
    }
    close_case_file(&file);
}

int print_test_counts(test_counts counts) {
    printf("%d passed, %d failed\n", counts.passed, counts.failed);
    return counts.failed || !counts.passed ? EXIT_FAILURE : EXIT_SUCCESS;
}
