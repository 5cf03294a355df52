/* Tests plans with many calls, many bindings, and tensors that share bytes. */
#include "harness/test.h"

#include <stdlib.h>
#include <string.h>

typedef struct range {
    int begin, count;
} range;

enum { ARENA_SIZE = 512 };

static unsigned char plan_memory[1 << 17];

static nnk_status copy_floats(nnk_context *ctx, nnk_access access, const float *source, float *destination, int count) {
    const nnk_tensor x = {.data = source, .shape = nnk_vector(NNK_F32, count), .access = access};
    nnk_tensor y = nnk_output(destination, x.shape);
    return nnk_convert(ctx, &x, &y, NULL);
}

static bool ranges_overlap(range a, range b) { return a.begin < b.begin + b.count && b.begin < a.begin + a.count; }

/* The expected status comes from comparing every pair of calls. */
static void write_to_any_constant_of_the_plan_is_detected(void) {
    static float arena[ARENA_SIZE];
    enum { MAX_CALL_COUNT = 40 };
    for (int repetition = 0; repetition < scale_by_effort(300); repetition++) {
        range constants[MAX_CALL_COUNT];
        range writes[MAX_CALL_COUNT];
        nnk_context ctx = {.footprint = NNK_SMALL};
        nnk_record(&ctx, plan_memory, sizeof plan_memory);
        for (int call = 0; call < MAX_CALL_COUNT && !ctx.status; call++) {
            /* Constants and outputs use alternating blocks of 32 floats, so that most calls are valid. */
            const int count = random_int(get_test_rng(), 1, 12);
            const int max_offset = one_in(get_test_rng(), 12) ? 50 : 32 - count;
            constants[call] = (range){64 * random_int(get_test_rng(), 0, 6), count};
            constants[call].begin += random_int(get_test_rng(), 0, max_offset);
            writes[call] = (range){64 * random_int(get_test_rng(), 0, 6) + 32, count};
            writes[call].begin += random_int(get_test_rng(), 0, max_offset);
            bool is_overlap = false;
            for (int other = 0; other <= call; other++)
                is_overlap |=
                    ranges_overlap(constants[call], writes[other]) || ranges_overlap(constants[other], writes[call]);
            CHECK(copy_floats(&ctx, NNK_CONSTANT, arena + constants[call].begin, arena + writes[call].begin, count) ==
                  (is_overlap ? NNK_ERROR_OVERLAP : NNK_OK));
        }
    }
}

static void every_call_of_a_long_plan_can_have_a_binding(void) {
    const int count = scale_by_effort(20000);
    float *values = calloc(3 * (size_t)count, sizeof *values);
    nnk_binding *bindings = calloc((size_t)count, sizeof *bindings);
    if (!values || !bindings) abort();
    float *recorded = values + count;
    float *replacement = recorded + count;
    nnk_context ctx = {0};
    nnk_measure(&ctx, NNK_RECORD);
    for (int i = 0; i < count; i++) copy_floats(&ctx, NNK_CONSTANT, values + i, recorded + i, 1);
    buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_BEFORE_GUARD);
    for (int i = 0; i < count; i++) values[i] = (float)i + 1;
    nnk_record(&ctx, memory.data, memory.size);
    for (int i = 0; i < count; i++) copy_floats(&ctx, NNK_CONSTANT, values + i, recorded + i, 1);

    /* An inside-out Fisher-Yates shuffle puts the bindings in random order. */
    for (int i = 0; i < count; i++) {
        const int other = random_int(get_test_rng(), 0, i);
        bindings[i] = bindings[other];
        bindings[other] = (nnk_binding){recorded + i, replacement + count - 1 - i, sizeof(float)};
    }
    CHECK(nnk_run(&ctx, bindings, count) == NNK_OK);
    int mismatch_count = 0;
    for (int i = 0; i < count; i++) mismatch_count += recorded[i] != 0 || replacement[count - 1 - i] != values[i];
    CHECK(mismatch_count == 0);
    free_buffer(&memory);
    free(bindings);
    free(values);
}

/* Records `call_count` copies of the ranges of `array`: a range with a negative count is read, and any other is
 * written. Then runs with bindings that move the tensors at `rebound_offsets` to the same offsets of another array. */
static nnk_status run_with_shared_bytes(const range *accesses, int call_count, const int *rebound_offsets,
                                        int rebound_count) {
    static float array[16];
    static float other_array[16];
    static float unbound_array[16];
    nnk_context ctx = {.footprint = NNK_SMALL};
    nnk_record(&ctx, plan_memory, sizeof plan_memory);
    for (int i = 0; i < call_count; i++) {
        float *slice = array + accesses[i].begin;
        const bool is_read = accesses[i].count < 0;
        copy_floats(&ctx, NNK_INPUT, is_read ? slice : unbound_array, is_read ? unbound_array : slice,
                    abs(accesses[i].count));
    }
    nnk_binding bindings[3];
    for (int i = 0; i < rebound_count; i++)
        bindings[i] = (nnk_binding){array + rebound_offsets[i], other_array + rebound_offsets[i], 8 * sizeof(float)};
    return nnk_run(&ctx, bindings, rebound_count);
}

static void tensors_that_exchange_data_must_be_rebound_together(void) {
    static const range patterns[][3] = {
        {{0, 2}, {2, 6}, {0, -8}},   /* Two parts are written, and the whole is read. */
        {{2, 6}, {0, 2}, {0, -8}},   /* The same in the other order. */
        {{0, 8}, {0, -2}, {2, -6}},  /* The whole is written, and two parts are read. */
        {{0, -8}, {0, -8}, {2, -2}}, /* An input is read whole, and then in part. */
        {{2, -2}, {0, -8}, {0, -8}},
    };
    for (int i = 0; i < COUNT(patterns); i++) {
        CHECK(run_with_shared_bytes(patterns[i], 3, (int[]){0}, 1) == NNK_ERROR_BINDING);
        CHECK(run_with_shared_bytes(patterns[i], 3, (int[]){2}, 1) == NNK_ERROR_BINDING);
        CHECK(run_with_shared_bytes(patterns[i], 3, (int[]){2, 0}, 2) == NNK_OK);
    }
    static const range nested[3] = {{0, 8}, {2, -2}, {4, -2}};
    CHECK(run_with_shared_bytes(nested, 3, (int[]){0, 2}, 2) == NNK_ERROR_BINDING);
    CHECK(run_with_shared_bytes(nested, 3, (int[]){4, 0, 2}, 3) == NNK_OK);
}

static void tensors_that_only_reuse_memory_may_be_rebound_separately(void) {
    static const range patterns[][3] = {{{0, -8}, {2, 6}, {2, -6}}, {{2, -4}, {0, 8}, {0, -8}}};
    for (int i = 0; i < COUNT(patterns); i++)
        for (int begin = 0; begin <= 2; begin += 2) CHECK(run_with_shared_bytes(patterns[i], 3, &begin, 1) == NNK_OK);
}

static void earlier_use_of_the_memory_does_not_affect_rebinding(void) {
    static const range write_between_producer_and_consumer[] = {{5, 2}, {0, 7}, {1, 1}, {2, -1}};
    CHECK(run_with_shared_bytes(write_between_producer_and_consumer, 4, (int[]){0}, 1) == NNK_ERROR_BINDING);
    static const range array_and_slice[] = {{1, 6}, {0, 8}, {2, -2}};
    CHECK(run_with_shared_bytes(array_and_slice, 3, (int[]){0, 2}, 2) == NNK_OK);
}

static void in_place_operator_counts_as_reading_its_output(void) {
    static float array[8];
    static float other_array[8];
    static float unbound_array[8];
    const nnk_tensor addend = nnk_input(unbound_array, nnk_vector(NNK_F32, 8));
    nnk_tensor sum = nnk_output(array, addend.shape);
    for (int is_sum_second_input = 0; is_sum_second_input < 2; is_sum_second_input++) {
        nnk_context ctx = {.footprint = NNK_SMALL};
        nnk_record(&ctx, plan_memory, sizeof plan_memory);
        copy_floats(&ctx, NNK_INPUT, unbound_array, array + 2, 6);
        CHECK(nnk_add(&ctx, is_sum_second_input ? &addend : &sum, is_sum_second_input ? &sum : &addend, &sum, NULL) ==
              NNK_OK);
        CHECK(nnk_run(&ctx, &(nnk_binding){array, other_array, sizeof other_array}, 1) == NNK_ERROR_BINDING);
    }
}

void suite_plan_index(void) {
    RUN(write_to_any_constant_of_the_plan_is_detected);
    RUN(every_call_of_a_long_plan_can_have_a_binding);
    RUN(tensors_that_exchange_data_must_be_rebound_together);
    RUN(tensors_that_only_reuse_memory_may_be_rebound_separately);
    RUN(earlier_use_of_the_memory_does_not_affect_rebinding);
    RUN(in_place_operator_counts_as_reading_its_output);
}
