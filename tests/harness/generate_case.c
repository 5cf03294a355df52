#include "generate_case.h"

#include "generator.h"
#include "test.h"

/* An invalid case is generated again. If only its layouts are invalid, the other keys are kept. */
test_case generate_case(test_case base) {
    generator g = {.random = get_test_rng()};
    fixture description = {.is_layout_unsupported = false};
    test_case c = base;
    do {
        if (!description.is_layout_unsupported) {
            c = base;
            generate_parameters(&g, &c);
        }
        generate_layouts(&g, &c);
    } while (!describe_fixture(&description, &c));
    return c;
}

int choose_generated_type(int op) {
    int type;
    do type = random_int(get_test_rng(), TYPE_F32, TYPE_I8I16);
    while (!is_generated_type(op, type));
    return type;
}
