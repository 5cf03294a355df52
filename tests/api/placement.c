/* Tests that results depend neither on the tensors' addresses nor on the initial contents of the context's memory, and
 * that overlapping tensors either work or are rejected. */
#include "harness/test.h"

#include <string.h>

#include "harness/prepared_run.h"
#include "harness/tensor.h"

/* Other tests fill the context's memory with NaN, which a kernel could read and then discard in a comparison or in a
 * conversion to an integer. This check fills it with zeros or a random byte. */
static void check_memory_contents(fixture *f, run_config config) {
    if (config.memory == NO_MEMORY) return;
    const uint64_t expected_hash = run_and_hash(f, config, NULL);
    prepared_run run = prepare_run(f, config, NULL);
    memset(run.memory.data, random_int(get_test_rng(), 0, 1) ? 0 : random_int(get_test_rng(), 1, 254), run.memory.size);
    check_with_config(execute_prepared_run(f, &run) == NNK_OK && hash_outputs(f) == expected_hash, f, config,
                      "the output bits differ");
}

static void results_do_not_depend_on_workspace_contents(void) { for_each_operator(6, check_memory_contents); }

static fixture misaligned_fixture;

static void compare_with_misaligned(fixture *f, run_config config) {
    const uint64_t expected_hash = run_and_hash(f, config, NULL);
    check_with_config(expected_hash && run_and_hash(&misaligned_fixture, config, NULL) == expected_hash, f, config,
                      "the output bits differ");
}

static void check_at_two_alignments(test_case c) {
    fixture f;
    c.seed = generate_seed();
    const bool has_misaligned_fixture = CHECK(create_fixture(&misaligned_fixture, &c, NULL, PLACEMENT_MISALIGNED));
    if (create_writable_fixture(&f, c) && has_misaligned_fixture) for_each_kernel(&f, compare_with_misaligned);
    destroy_fixture(&f);
    destroy_fixture(&misaligned_fixture);
}

static void results_do_not_depend_on_alignment(void) {
    for (int i = 0; i < OP_COUNT * scale_by_effort(10); i++)
        check_at_two_alignments(generate_case_of_any_type(i % OP_COUNT));
}

/* A long row is split where y becomes aligned. That moves elements between SIMD lanes, and between the main loop and
 * its remainder. */
static void long_row_results_do_not_depend_on_alignment(void) {
    static const int ops[] = {OP_ACTIVATE, OP_ACTIVATE_GRAD, OP_BATCH_NORM};
    for (int i = 0; i < COUNT(ops); i++)
        for (int act = NNK_LEAKY_RELU; act <= NNK_GELU; act++) {
            test_case c = make_case("%s f32 nchw w=640 alpha=0.3", get_operator_name(ops[i]));
            c.act = act;
            check_at_two_alignments(c);
        }
}

/* Calls the operator with operands `first` and `second` copied to one buffer, `second` starting `distance` bytes after
 * `first`. */
static nnk_status call_with_adjacent_operands(const fixture *f, int first, int second, size_t distance) {
    const buffer *a = &f->operands[first].memory;
    const buffer *b = &f->operands[second].memory;
    buffer storage = allocate_buffer(a->size + b->size + sizeof(float), 1, PLACEMENT_ALIGNED);
    unsigned char *start = storage.data + (0 - distance) % get_element_size(f->operands[second].shape.type);
    nnk_tensor tensors[MAX_OPERANDS];
    reset_outputs(f);
    get_fixture_tensors(f, tensors);
    tensors[first].data = memcpy(start, a->data, a->size);
    tensors[second].data = memcpy(start + distance, b->data, b->size);
    /* Restore the element that overlaps, because an invalid class label would be rejected before the overlap is. */
    if (is_output(&f->operands[second])) memcpy(start, a->data, a->size);
    const nnk_status status = call_operator_with(f, &(nnk_context){0}, tensors);
    free_buffer(&storage);
    return status;
}

static void check_adjacent_operands(const fixture *f, int first, int second) {
    const operand *a = &f->operands[first];
    const operand *b = &f->operands[second];
    const size_t last_element_offset = a->memory.size - get_element_size(a->shape.type);
    char line[CASE_LINE_SIZE];
    format_case(&f->c, line);
    CHECK_THAT(call_with_adjacent_operands(f, first, second, a->memory.size) == NNK_OK,
               "%s: %s is rejected directly after %s", line, b->name, a->name);
    /* With an offset of 0, the call would run in place. */
    if (last_element_offset)
        CHECK_THAT(call_with_adjacent_operands(f, first, second, last_element_offset) == NNK_ERROR_OVERLAP,
                   "%s: %s is accepted on the last element of %s", line, b->name, a->name);
}

static bool is_tensor(const operand *candidate) { return candidate->name && candidate->role != ROLE_SCALES; }

static void output_may_be_adjacent_to_any_tensor_but_not_overlap_it(void) {
    for (int i = 0; i < OP_COUNT * scale_by_effort(5); i++) {
        test_case c = generate_case_of_any_type(i % OP_COUNT);
        fixture f;
        c.in_place = 0;
        const bool is_created = create_random_fixture(&f, c);
        for (int pair = 0; is_created && pair < MAX_OPERANDS * MAX_OPERANDS; pair++) {
            const operand *a = &f.operands[pair / MAX_OPERANDS];
            const operand *b = &f.operands[pair % MAX_OPERANDS];
            if (a != b && is_tensor(a) && is_tensor(b) && (is_output(a) || is_output(b)))
                check_adjacent_operands(&f, pair / MAX_OPERANDS, pair % MAX_OPERANDS);
        }
        destroy_fixture(&f);
    }
}

void suite_placement(void) {
    RUN(results_do_not_depend_on_workspace_contents);
    RUN(results_do_not_depend_on_alignment);
    RUN(long_row_results_do_not_depend_on_alignment);
    RUN(output_may_be_adjacent_to_any_tensor_but_not_overlap_it);
}
