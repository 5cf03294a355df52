/* A million random cases of all operators and types, each in one random configuration. */
#include "harness/operators.h"
#include "harness/generate_case.h"
#include "harness/test.h"

/* Most cases above this cost are discarded, because the reference kernel would spend nearly all of the time on them. */
constexpr double typical_cost = 1e5;

static bool is_weighted_sum(int op) { return get_forward_operator(op) <= OP_LOCAL; }

/* Convolution has most of the kernels, and so a quarter of the cases. */
static test_case generate_operator_and_type() {
    const int op = one_in(get_test_rng(), 4) ? OP_CONV : random_int(get_test_rng(), 0, OP_COUNT - 1);
    return make_default_case(op, choose_generated_type(op));
}

static void generate_data_kind(test_case *c) {
    const int forward = get_forward_operator(c->op);
    if (c->op == OP_CONV && one_in(get_test_rng(), 10)) c->ic = c->oc = c->groups = 4;
    if (!one_in(get_test_rng(), 4)) return;
    if (c->type != TYPE_F32 && c->type != TYPE_F16)
        c->extreme = 1;
    else if (one_in(get_test_rng(), 2) && (is_weighted_sum(c->op) || forward == OP_MAX_POOL || forward == OP_ACTIVATE))
        c->ints = is_weighted_sum(c->op) ? 20 : 3;
    else if (c->op < OP_CROSS_ENTROPY && !verify_finite_only)
        c->nonfinite = 4;
}

static bool is_affordable(const test_case *c) {
    fixture description;
    describe_fixture(&description, c);
    const double cost = description.multiply_adds + 4.0 * c->n * c->h * c->w * c->ic;
    return cost * cost * random_int(get_test_rng(), 1, 10000) <= typical_cost * typical_cost * 10000;
}

static void a_million_cases() {
    const int count = scale_by_effort(1000000);
    verify_single_run = true;
    for (int i = 1; i <= count; i++) {
        test_case base = generate_operator_and_type();
        test_case c;
        generate_data_kind(&base);
        do c = generate_case(base);
        while (!is_affordable(&c));
        check_case(c);
        if (i % 100000 == 0 || i == count) printf("%d cases\n", i);
    }
    CHECK_THAT(!find_untested_kernel(), "no case ran on %s", find_untested_kernel());
}

void suite_million() { RUN(a_million_cases); }
