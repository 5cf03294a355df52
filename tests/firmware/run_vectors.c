/* On the core: runs each test vector on the default kernel and each that can be forced, immediately and replayed, with
 * small, fast and no memory. Integer outputs must equal the host's, and floats must be within nnk's tolerance of the
 * host's. Every run must stay within the stack bound. */
#include <stdlib.h>
#include <string.h>

#include "harness/float_state.h"
#include "harness/operator_call.h"
#include "guard.h"
#include "test_vector.h"
#include "start.h"

/* The bounds that docs/memory.md states. What is measured includes the options struct and the harness's last frame. */
enum { MAX_INTEGER_STACK_BYTES = 1024, MAX_FLOAT_STACK_BYTES = 3072 };

#if __ARM_ARCH_PROFILE == 'A' /* Those bounds are for optimized Cortex-M builds. */
#define UNBOUNDED_STACK
#endif

/* A Cortex-M0 always traps unaligned accesses. Other cores are set to, if the build forbids them. */
#if !defined(__ARM_FEATURE_UNALIGNED) && __ARM_ARCH_ISA_THUMB > 1
enum { ENABLES_UNALIGNED_TRAP = true };
#else
enum { ENABLES_UNALIGNED_TRAP = false };
#endif

#ifdef NNK_NO_F32 /* A micro:bit has no more stack to paint. */
#define PAINTED_WORDS (MAX_INTEGER_STACK_BYTES / 4 + 64)
#endif
#include "stack.h"

typedef enum memory_setting { SMALL_MEMORY, FAST_MEMORY, NO_MEMORY } memory_setting;

typedef struct run_config {
    const char *forced_kernel;
    nnk_mode mode;
    memory_setting memory;
    int tasks;
} run_config;

enum { MAX_FAILURE_COUNT = 10, MAX_KERNEL_COUNT = 16 };

static test_vector current;
static nnk_context ctx;
static run_config current_config;
static rng random_state;
static int run_count, skipped_run_counts[NO_MEMORY];
static unsigned max_stack_bytes[2]; /* Indexed by whether the case has floats. */

static void report_failure(const char *message) {
    static const char *const memory_names[] = {"small", "fast", "no"};
    printf("FAILED: %s\n    on %s, %s, with %s memory and %d task(s): %s\n", current.header.text,
           current_config.forced_kernel ? current_config.forced_kernel : "the default kernel",
           current_config.mode == NNK_NOW ? "immediate" : "replayed", memory_names[current_config.memory],
           current_config.tasks, message);
}

void on_fault(void) {
    report_failure("hard fault: an access to a guard, an unaligned one, or an undefined instruction");
}

static void *allocate_or_abort(size_t size, size_t element_size) {
    void *memory = allocate_guarded(size, element_size, &random_state);
    if (!memory) abort_test_vector(&current, "its tensors do not fit the board's RAM");
    return memory;
}

static bool check_status(void) {
    return ctx.status == NNK_OK ||
           set_fixture_error(&current.fixture, "the call failed with status %d %s", (int)ctx.status, ctx.message);
}

static bool check_stack_usage(fixture *f, unsigned stack_bytes) {
    bool has_floats = false;
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        has_floats |= o->role != ROLE_SCALES && (o->shape.type == NNK_F32 || o->shape.type == NNK_F16);
    if (stack_bytes > max_stack_bytes[has_floats]) max_stack_bytes[has_floats] = stack_bytes;
#ifdef UNBOUNDED_STACK /* For coverage and unoptimized builds. */
    stack_bytes = 0;
#endif
    return stack_bytes < (has_floats ? MAX_FLOAT_STACK_BYTES : MAX_INTEGER_STACK_BYTES) ||
           set_fixture_error(f, "the call used %u bytes of stack", stack_bytes);
}

/* The arguments are static, so that they do not count as stack of the library, and a micro:bit holds only one copy. */
static const operator_call *prepare_call(void) {
    static nnk_tensor tensors[MAX_OPERANDS];
    static operator_call call;
    get_fixture_tensors(&current.fixture, tensors);
    init_operator_call(&call, &current.fixture, tensors);
    return &call;
}

static bool run_in_memory(void *memory, size_t size) {
    fixture *f = &current.fixture;
    run_count++;
    reset_outputs(f);
    (current_config.mode == NNK_NOW ? nnk_now : nnk_record)(&ctx, memory, size);
    const operator_call *call = prepare_call();
    const uint32_t modes = get_float_state() & FLOAT_MODES;
    if (ENABLES_UNALIGNED_TRAP) set_unaligned_trap(true);
    paint_stack();
    if (invoke_operator(&ctx, call) == NNK_OK && current_config.mode == NNK_RECORD) nnk_run(&ctx, NULL, 0);
    const unsigned stack_bytes = measure_stack_usage();
    if (ENABLES_UNALIGNED_TRAP) set_unaligned_trap(false); /* The C library makes unaligned accesses. */
    if ((get_float_state() & FLOAT_MODES) != modes)
        return set_fixture_error(f, "the call changed a floating-point mode");
    return check_status() && check_stack_usage(f, stack_bytes) &&
           (are_canaries_intact() || set_fixture_error(f, "the call wrote outside a buffer")) &&
           compare_vector_outputs(&current);
}

static bool verify_config(run_config config) {
    memset(&ctx, 0, sizeof ctx);
    ctx.footprint = config.memory == FAST_MEMORY ? NNK_FAST : NNK_SMALL;
    ctx.tasks = config.tasks;
    ctx.force_kernel = config.forced_kernel;
    ctx.min_task_cycles = 1;
    current_config = config;
    if (config.memory == NO_MEMORY) return run_in_memory(NULL, 0);

    nnk_measure(&ctx, config.mode);
    if (invoke_operator(&ctx, prepare_call()) == NNK_ERROR_KERNEL && config.forced_kernel) return true;
    if (!check_status()) return false;
    if (config.memory == SMALL_MEMORY && ctx.needed > get_small_footprint_bound(&current.fixture, config.tasks))
        return set_fixture_error(&current.fixture, "%lu bytes is more than NNK_SMALL_BYTES", (unsigned long)ctx.needed);
    void *memory = allocate_guarded(ctx.needed, 1, &random_state);
    if (!memory) {
        skipped_run_counts[config.memory]++;
        return true;
    }
    const bool passed = run_in_memory(memory, ctx.needed);
    free_last_guarded();
    return passed;
}

static int choose_task_count(void) { return one_in(&random_state, 4) ? 3 : 1; }

/* The reference kernel is slow and uses no memory, so it runs only once. */
static bool verify_kernel(const char *kernel) {
    const nnk_mode random_mode = one_in(&random_state, 2) ? NNK_NOW : NNK_RECORD;
    if (kernel && strcmp(kernel, "reference") == 0)
        return verify_config((run_config){kernel, random_mode, SMALL_MEMORY, 1});
    return verify_config((run_config){kernel, NNK_NOW, SMALL_MEMORY, choose_task_count()}) &&
           verify_config((run_config){kernel, NNK_RECORD, SMALL_MEMORY, choose_task_count()}) &&
           verify_config((run_config){kernel, random_mode, FAST_MEMORY, choose_task_count()});
}

static bool verify_test_vector(void) {
    const char *kernels[MAX_KERNEL_COUNT + 1];
    int count = 0;
    random_state = make_random_stream(current.header.c.seed, "placements");
    free_all_guarded();
    read_vector_data(&current, allocate_or_abort);
    if (!verify_config((run_config){NULL, NNK_NOW, NO_MEMORY, 1}) || !verify_kernel(NULL)) return false;

    while ((kernels[count] = nnk_kernel_name(&ctx, count)))
        if (++count > MAX_KERNEL_COUNT) return set_fixture_error(&current.fixture, "the operator has too many kernels");
    for (int i = 0; i < count; i++)
        if (!verify_kernel(kernels[i])) return false;
    return true;
}

int main(void) {
    static char input_buffer[128];
    static char output_buffer[32]; /* The default buffers would use 2 KB of a micro:bit's RAM. */
    int passed = 0;
    int failed = 0;
    setvbuf(stdin, input_buffer, _IOFBF, sizeof input_buffer);
    setvbuf(stdout, output_buffer, _IOLBF, sizeof output_buffer);
    init_guards();
    while (failed < MAX_FAILURE_COUNT && read_vector_header(&current)) {
        if (verify_test_vector())
            passed++;
        else {
            report_failure(current.fixture.error);
            failed++;
        }
    }
    if (skipped_run_counts[SMALL_MEMORY] || skipped_run_counts[FAST_MEMORY])
        printf("SKIPPED for lack of RAM: %d runs with small memory and %d with fast\n",
               skipped_run_counts[SMALL_MEMORY], skipped_run_counts[FAST_MEMORY]);
    printf("maximum stack usage: %u bytes without floats, %u with\n", max_stack_bytes[false], max_stack_bytes[true]);
    printf("%s, %d runs: %d passed, %d failed\n", nnk_isa(), run_count, passed, failed);
    return passed && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
