/* Tests that a tuning table saved by release 0.1.0 loads in a copy of nnk that has another NNK_VERSION. */
#define NNK_NO_SIMD
#define NNK_STATIC
#define NNK_IMPLEMENTATION
#include "api/linkage.h"
#undef NNK_VERSION
#define NNK_VERSION "99.0.0"
#include "nnk_opencl.h"

#include "harness/test.h"
#include "v0.1.0/workload.h"

static const unsigned char saved_table[] = {
#embed "v0.1.0/tuning.bin"
};

static void check_group_sizes(nnk_context *ctx, char *memory, bool expects_tuned) {
    for (int i = 0; i < WORKLOAD_CALL_COUNT; i++) {
        const nnk_status status = run_workload_call(ctx, memory, i);
        CHECK_THAT(status == NNK_OK && (fake.last_group_size == get_tuned_group_size(i)) == expects_tuned,
                   "layer %d, variant %d has work-group size %zu: '%s'", i / VARIANT_COUNT, i % VARIANT_COUNT,
                   fake.last_group_size, ctx->message);
    }
}

static void every_entry_of_a_0_1_0_table_takes_effect() {
    nnk_context ctx = open_workload_device();
    char *memory = nnk_opencl_alloc(&ctx, WORKLOAD_BYTES);
    check_group_sizes(&ctx, memory, false);
    CHECK(nnk_opencl_load_tuning(&ctx, saved_table, sizeof saved_table) == sizeof saved_table / 16 - 1);
    check_group_sizes(&ctx, memory, true);

    unsigned char table[sizeof saved_table];
    CHECK(nnk_opencl_save_tuning(&ctx, table, sizeof table) == sizeof table);
    CHECK(memcmp(table, saved_table, sizeof table) == 0);
    nnk_opencl_close(&ctx);
}

void suite_compatibility() { RUN(every_entry_of_a_0_1_0_table_takes_effect); }
