/* Runs on the target: replays each test vector between two calls of count_mark(), verifies it, and prints a row. */
#include <stdlib.h>
#include <string.h>

#include "firmware/test_vector.h"
#include "firmware/start.h"
#include "settings.h"

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#include "firmware/stack.h"
enum { IS_CORTEX_M = 1, ARENA_BYTES = 4000 << 10 };
#else
enum { IS_CORTEX_M = 0, ARENA_BYTES = 1 << 30 };
static void paint_stack(void) {}
static size_t measure_stack_usage(void) { return 0; }
#endif

enum { ALIGNMENT = IS_CORTEX_M ? 16 : 64 };

static test_vector current_vector;
static unsigned char *arena;
static size_t arena_used;

/* The QEMU plugin starts or stops counting at the address of this function. */
__attribute__((noinline)) void count_mark(void) { __asm__ volatile("" : : : "memory"); }

void on_fault(void) { abort_test_vector(&current_vector, "hard fault"); }

static void *allocate_from_arena(size_t size, size_t element_size) {
    (void)element_size;
    const size_t offset = arena_used + -(uintptr_t)(arena + arena_used) % ALIGNMENT;
    if (offset + size > ARENA_BYTES) abort_test_vector(&current_vector, "the case does not fit in the board's RAM");
    arena_used = offset + size;
    return memset(arena + offset, POISON, size);
}

static void require_success(const nnk_context *ctx) {
    char message[sizeof ctx->message + 32];
    if (ctx->status == NNK_OK) return;
    snprintf(message, sizeof message, "rejected with status %d: %s", (int)ctx->status, ctx->message);
    abort_test_vector(&current_vector, message);
}

static void require_expected_outputs(const nnk_context *ctx) {
    require_success(ctx);
    if (!compare_vector_outputs(&current_vector)) abort_test_vector(&current_vector, current_vector.fixture.error);
}

/* Sets `mode`, with the memory that the current test vector needs in that mode. */
static void prepare_context(nnk_context *ctx, nnk_mode mode) {
    nnk_measure(ctx, mode);
    call_operator(&current_vector.fixture, ctx);
    require_success(ctx);
    (mode == NNK_NOW ? nnk_now : nnk_record)(ctx, allocate_from_arena(ctx->needed, 1), ctx->needed);
    reset_outputs(&current_vector.fixture);
}

/* This function and the next return the bytes of stack that nnk used. */
static size_t run_replay(nnk_context *ctx) {
    prepare_context(ctx, NNK_RECORD);
    call_operator(&current_vector.fixture, ctx);
    require_success(ctx);
    paint_stack();
    count_mark();
    nnk_run(ctx, NULL, 0);
    count_mark();
    const size_t stack_bytes = measure_stack_usage();
    require_expected_outputs(ctx);
    return stack_bytes;
}

static size_t run_immediate(nnk_context *ctx) {
    nnk_tensor tensors[MAX_OPERANDS];
    prepare_context(ctx, NNK_NOW);
    get_fixture_tensors(&current_vector.fixture, tensors);
    paint_stack();
    call_operator_with(&current_vector.fixture, ctx, tensors);
    const size_t stack_bytes = measure_stack_usage();
    require_expected_outputs(ctx);
    return stack_bytes;
}

static void count_vector(const char *forced_kernel) {
    nnk_context recorded = {.footprint = IS_CORTEX_M ? NNK_SMALL : NNK_FAST, .force_kernel = forced_kernel};
    nnk_context immediate = recorded;
    arena_used = 0;
    read_vector_data(&current_vector, allocate_from_arena);
    /* NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): only a Cortex-M build prints it */
    const unsigned long replay_stack_bytes = run_replay(&recorded);
    const unsigned long immediate_stack_bytes = IS_CORTEX_M ? run_immediate(&immediate) : 0;
    printf("%s\t%s\t%lu", current_vector.header.text, recorded.kernel, (unsigned long)recorded.needed);
    if (IS_CORTEX_M) printf("\t%lu\t%lu", replay_stack_bytes, immediate_stack_bytes);
    printf("\n");
    fflush(stdout);
}

int main(void) {
    static count_settings settings;
    arena = malloc(ARENA_BYTES);
    if (!arena || fread(&settings, sizeof settings, 1, stdin) != 1) return EXIT_FAILURE;
    printf("case\tkernel\tmemory%s\n", IS_CORTEX_M ? "\treplay_stack\tnow_stack" : "");
    while (read_vector_header(&current_vector)) count_vector(settings.forced_kernel[0] ? settings.forced_kernel : NULL);
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
