#include "operators.h"

/* Firmware compiles this file with the configuration macros of its build of nnk, so that it links only the descriptors
 * of the operators in that build. */
#define IF_ANY_BUILD(descriptor) (&(descriptor))
#ifdef NNK_NO_F32
#define IF_F32_BUILD(descriptor) NULL
#else
#define IF_F32_BUILD IF_ANY_BUILD
#endif
#ifdef NNK_NO_TRAINING
#define IF_TRAINING_BUILD(descriptor) NULL
#else
#define IF_TRAINING_BUILD IF_F32_BUILD
#endif

#define DEFINE_ROW(enumerator, descriptor, build) IF_##build(descriptor),
static const operator_descriptor *const descriptors[] = {OPERATOR_LIST(DEFINE_ROW) WEIGHT_FUNCTION_LIST(DEFINE_ROW)};

const operator_descriptor *get_descriptor(int op) { return descriptors[op]; }

const char *get_operator_name(int op) { return descriptors[op]->name; }

static bool supports_type(int op, int type) { return descriptors[op] && descriptors[op]->types >> type & 1; }

const operator_descriptor *find_descriptor(const test_case *c) {
    return supports_type(c->op, c->type) ? descriptors[c->op] : NULL;
}

bool has_filter(const test_case *c) { return descriptors[c->op] && descriptors[c->op]->has_filter; }

bool is_generated_type(int op, int type) {
    return supports_type(op, type) && (type == TYPE_F32 || !descriptors[op]->generates_types);
}

int get_forward_operator(int op) {
    for (int forward_op = 0; descriptors[op]->forward && forward_op < OP_COUNT; forward_op++)
        if (descriptors[forward_op] == descriptors[op]->forward) return forward_op;
    return op;
}
