/* Generic tests that run for every operator and need only its operator_descriptor. */
#include "harness/test.h"

#include <string.h>

#include "harness/generate_case.h"

static void every_name_parses_to_its_operator(void) {
    for (int op = 0; op < OP_COUNT; op++) CHECK(make_case("%s f32 any", get_operator_name(op)).op == op);
}

static void every_example_passes_in_every_type(void) {
    for (int op = 0; op < OP_COUNT; op++) {
        test_case c = make_example_case(op);
        c.w_layout = has_filter(&c) ? NNK_OHWI : LAYOUT_ANY;
        for (c.type = TYPE_F32; c.type <= TYPE_I8I16; c.type++)
            if (c.type == TYPE_F32 || (find_descriptor(&c) && is_sampled())) check_case(c);
    }
}

static void random_cases_of_every_operator_and_type_pass(void) {
    for (int op = 0; op < OP_COUNT; op++)
        for (int type = TYPE_F32; type <= TYPE_I8I16; type++)
            for (int i = 0; i < 10 && is_generated_type(op, type); i++)
                if (is_sampled() || (i == 0 && type == TYPE_F32))
                    check_case(generate_case(make_default_case(op, type)));
}

/* A failure prints its case, and that line must reproduce it. */
static void random_cases_survive_formatting_and_parsing(void) {
    for (int op = 0; op < OP_COUNT; op++)
        for (int i = 0; i < scale_by_effort(20); i++) {
            const test_case expected = generate_case(make_default_case(op, TYPE_F32));
            char line[CASE_LINE_SIZE];
            const test_case actual = make_case("%s", format_case(&expected, line));
            /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): -0 must stay -0 */
            CHECK_THAT(memcmp(&actual, &expected, sizeof actual) == 0, "parsing changed %s", line);
        }
}

static void every_operator_rejects_a_rank_above_four(void) {
    for (int op = 0; op < OP_COUNT; op++) {
        const test_case c = make_case("%s f32 any shape=1x2x3x4x5", get_operator_name(op));
        fixture f;
        CHECK(!describe_fixture(&f, &c) && f.is_unsupported);
        CHECK_THAT(strstr(f.error, "rank 5") && strstr(f.error, get_operator_name(op)), "%s", f.error);
    }
}

void suite_descriptors(void) {
    RUN(every_name_parses_to_its_operator);
    RUN(every_example_passes_in_every_type);
    RUN(random_cases_of_every_operator_and_type_pass);
    RUN(random_cases_survive_formatting_and_parsing);
    RUN(every_operator_rejects_a_rank_above_four);
}
