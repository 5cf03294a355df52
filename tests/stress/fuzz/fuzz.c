/* The entry point for libFuzzer. Each input is one call. It is measured, and if it is small it also runs, immediately
 * or replayed. The sanitizers and the timeout find most bugs. The environment variable FUZZ_VERBOSE=1 prints each call.
 * FUZZ_MEASURE_ONLY=1 spends all the time on argument checks and kernel selection, which huge sizes exercise. */
#include <stdio.h>
#include <stdlib.h>

#include "storage.h"
#include "harness/tasks.h"

enum { MAX_WORKSPACE_BYTES = 1 << 22 };

#define REQUIRE(condition, ctx) require(condition, #condition, ctx)

static void require(bool is_true, const char *condition, const nnk_context *ctx) {
    if (is_true) return;
    fprintf(stderr, "assertion failed: %s\nkernel %s, message \"%s\"\n", condition, ctx->kernel ? ctx->kernel : "none",
            ctx->message);
    abort();
}

static void print_words(const char *name, const void *object, size_t size) {
    fprintf(stderr, "  %s:", name);
    for (size_t i = 0; i < size; i += sizeof(int32_t)) {
        int32_t word;
        memcpy(&word, (const char *)object + i, sizeof word);
        fprintf(stderr, " %d", (int)word);
    }
    fputc('\n', stderr);
}

static void print_call(const fuzz_call *call, const nnk_context *ctx, nnk_mode mode) {
    fprintf(stderr, "%s, mode %d, footprint %d, %d tasks, forcing %s\n", get_operator_name(call->arguments.params.op),
            (int)mode, (int)ctx->footprint, ctx->tasks, ctx->force_kernel ? ctx->force_kernel : "nothing");
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const nnk_tensor *t = &call->tensors[i];
        if (!call->is_passed[i]) continue;
        fprintf(stderr, "  tensor %d, access %d, scale %.9g, zero %d,", i, (int)t->access, t->quantization.scale,
                (int)t->quantization.zero_point);
        print_words("shape", &t->shape, sizeof t->shape);
    }
    print_words("params", &call->arguments.params, sizeof call->arguments.params);
    print_words("result", &call->arguments.result, sizeof call->arguments.result);
}

static nnk_status check_status(nnk_status returned, const nnk_context *ctx) {
    REQUIRE(returned == ctx->status && (unsigned)returned < NNK_STATUS_COUNT, ctx);
    REQUIRE(memchr(ctx->message, 0, sizeof ctx->message) && !ctx->message[0] == !returned, ctx);
    return returned;
}

/* Returns the call with the shapes of its buffers set. Measuring must not read the filter's scales, so their address is
 * one that faults. */
static fuzz_call measure_call(nnk_context *ctx, nnk_mode mode, fuzz_call call) {
    if (call.has_scales) call.tensors[W].quantization.scales = (const float *)(uintptr_t)64;
    if (call.has_multipliers) call.tensors[W].quantization.multipliers = (const nnk_multiplier *)(uintptr_t)64;
    nnk_measure(ctx, mode);
    check_status(invoke_fuzz_call(ctx, &call), ctx);
    REQUIRE(ctx->needed <= SIZE_MAX / 2, ctx);
    return call;
}

static void generate_context(generator *g, nnk_context *ctx, const fuzz_call *call) {
    ctx->footprint = (nnk_footprint)choose_int(g, NNK_DEFAULT_FOOTPRINT, NNK_SMALL);
    ctx->tasks = choose_one_in(g, 16) ? NNK_MAX_TASKS : choose_int(g, 0, 7);
    if (!ctx->tasks || choose_one_in(g, 8)) ctx->parallel_for = nullptr;
    if (choose_one_in(g, 2)) {
        int kernel_count = 0;
        measure_call(ctx, NNK_NOW, *call);
        while (nnk_kernel_name(ctx, kernel_count)) kernel_count++;
        ctx->force_kernel =
            choose_one_in(g, 32) ? "no such kernel" : nnk_kernel_name(ctx, choose_int(g, 0, kernel_count));
    }
    if (choose_one_in(g, 32)) mutate_word(g, &ctx->footprint, sizeof ctx->footprint);
    if (choose_one_in(g, 32)) mutate_word(g, &ctx->tasks, sizeof ctx->tasks);
    if (choose_one_in(g, 32)) mutate_word(g, &ctx->min_task_cycles, sizeof ctx->min_task_cycles);
}

/* A replacement may be a new block, another tensor's, or null. */
static void replay_with_bindings(generator *g, nnk_context *ctx, const fuzz_call *call, const storage *store) {
    nnk_binding bindings[3];
    void *replacements[COUNT(bindings)];
    for (int i = 0; i < COUNT(bindings); i++) {
        const int moved_block = choose_one_in(g, 2) ? (choose_one_in(g, 8) ? choose_int(g, 0, BLOCK_COUNT - 1)
                                                                           : choose_passed_operand(g, call))
                                : i == 1            ? call->aliased_input
                                                    : call->aliased_output;
        const int other_block = choose_passed_operand(g, call);
        replacements[i] = memcpy(malloc(store->sizes[moved_block] + !store->sizes[moved_block]),
                                 store->blocks[moved_block], store->sizes[moved_block]);
        bindings[i] = (nnk_binding){store->blocks[moved_block], replacements[i],
                                    store->sizes[moved_block] / (1 + choose_one_in(g, 16))};
        if (choose_one_in(g, 4) && store->sizes[other_block] >= store->sizes[moved_block])
            bindings[i].replacement = store->blocks[other_block];
        if (choose_one_in(g, 16)) *(choose_one_in(g, 2) ? &bindings[i].recorded : &bindings[i].replacement) = nullptr;
    }
    const uint64_t initial_hash = hash_blocks(store, ALL_BLOCKS);
    const int count = choose_int(g, -1, COUNT(bindings));
    if (check_status(nnk_run(ctx, choose_one_in(g, 16) ? nullptr : bindings, count), ctx)) {
        REQUIRE(hash_blocks(store, ALL_BLOCKS) == initial_hash, ctx);
        REQUIRE(nnk_run(ctx, nullptr, 0) != NNK_OK, ctx);
    }
    for (int i = 0; i < COUNT(bindings); i++) free(replacements[i]);
}

static void check_against_reference(const nnk_context *ctx, fuzz_call call, const storage *store) {
    const uint64_t output_hash = hash_blocks(store, 1u << Y);
    nnk_context reference = {.force_kernel = "reference"};
    memset(store->blocks[Y], 0x5a, store->sizes[Y]);
    REQUIRE(invoke_fuzz_call(&reference, &call) == NNK_OK, &reference);
    REQUIRE(hash_blocks(store, 1u << Y) == output_hash, ctx);
}

/* A replay rejects a label that is not a channel of x, and an int32 bias that can overflow an accumulator. */
static bool may_have_invalid_values(const fuzz_call *call, const storage *store) {
    const bool has_labels = call->is_passed[B] && call->tensors[B].shape.type == NNK_I32;
    const bool has_int32_bias = call->is_passed[BIAS] && call->tensors[BIAS].shape.type == NNK_I32;
    return has_labels || (has_int32_bias && !store->has_defined_results);
}

static void run_call(generator *g, nnk_context *ctx, nnk_mode mode, const fuzz_call *call, const storage *store) {
    const nnk_context measured = *ctx;
    const size_t size = choose_one_in(g, 8) ? 0 : choose_one_in(g, 16) ? measured.needed / 2 : measured.needed;
    const size_t offset = (size_t)choose_int(g, 0, 64);
    unsigned char *memory = memset(malloc(offset + size + 1), 0xff, offset + size + 1);
    const uint64_t input_hash = hash_blocks(store, call->input_mask);
    const uint64_t storage_hash = hash_blocks(store, ALL_BLOCKS);
    fuzz_call invoked = *call;

    (mode == NNK_RECORD ? nnk_record : nnk_now)(ctx, choose_one_in(g, 64) ? nullptr : memory + offset + 1, size);
    const nnk_status status = check_status(invoke_fuzz_call(ctx, &invoked), ctx);
    if (status || mode == NNK_RECORD) REQUIRE(hash_blocks(store, ALL_BLOCKS) == storage_hash, ctx);
    if (size == measured.needed && !measured.status) REQUIRE(status != NNK_ERROR_MEMORY, ctx);
    if (size && !status) REQUIRE(!measured.status && ctx->needed == measured.needed, ctx);
    REQUIRE(!nnk_recorded_kernel(ctx, 0) == (status || mode != NNK_RECORD || !ctx->kernel) &&
                !nnk_recorded_kernel(ctx, 1),
            ctx);

    const nnk_context ctx_after_call = *ctx;
    const bool is_recorded = !status && mode == NNK_RECORD;
    const nnk_status run_status = check_status(nnk_run(ctx, nullptr, 0), ctx);
    if (is_recorded && run_status) {
        REQUIRE(may_have_invalid_values(call, store) && hash_blocks(store, ALL_BLOCKS) == storage_hash, ctx);
        free(memory);
        return;
    }
    REQUIRE(!run_status == is_recorded, ctx);
    if (!status && store->has_defined_results) {
        REQUIRE(hash_blocks(store, call->input_mask) == input_hash, &ctx_after_call);
        if (call->output_mask >> Y & 1 && invoked.is_passed[Y] && invoked.tensors[Y].shape.type >= NNK_I8)
            check_against_reference(&ctx_after_call, *call, store);
    }
    if (is_recorded && choose_one_in(g, 2)) replay_with_bindings(g, ctx, call, store);
    free(memory);
}

static void check_null_context(generator *g, fuzz_call call) {
    const nnk_context empty_context = {};
    nnk_now(nullptr, nullptr, 0);
    nnk_record(nullptr, nullptr, 0);
    nnk_measure(nullptr, NNK_NOW);
    REQUIRE(invoke_fuzz_call(nullptr, &call) == NNK_ERROR_NULL && nnk_run(nullptr, nullptr, 0) == NNK_ERROR_NULL,
            &empty_context);
    REQUIRE(!nnk_kernel_name(nullptr, 0) && !nnk_recorded_kernel(nullptr, 0) && !nnk_kernel_name(&empty_context, -1),
            &empty_context);
    REQUIRE(*nnk_status_text((nnk_status)choose_int(g, -2, 40)) && *nnk_isa(), &empty_context);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    generator g = {.bytes = bytes, .byte_count = size};
    task_shuffler shuffler = {{size}, 0};
    nnk_context ctx = make_shuffled_context(&shuffler, 1);

    fuzz_call call = generate_call(&g);
    for (int mutation_count = choose_one_in(&g, 2) ? choose_int(&g, 1, 3) : 0; mutation_count; mutation_count--)
        mutate_call(&g, &call);
    const nnk_mode mode =
        (nnk_mode)(choose_one_in(&g, 64) ? choose_int(&g, -1, 2) : choose_int(&g, NNK_NOW, NNK_RECORD));
    generate_context(&g, &ctx, &call);
    if (getenv("FUZZ_VERBOSE")) print_call(&call, &ctx, mode);
    if (choose_one_in(&g, 64)) check_null_context(&g, call);

    const fuzz_call measured = measure_call(&ctx, mode, call);
    if ((mode != NNK_NOW && mode != NNK_RECORD) || ctx.needed > MAX_WORKSPACE_BYTES) return 0;
    storage store;
    if (getenv("FUZZ_MEASURE_ONLY") || !allocate_storage(&g, &store, &call, &measured)) return 0;
    run_call(&g, &ctx, mode, &call, &store);
    free_storage(&store);
    return 0;
}
