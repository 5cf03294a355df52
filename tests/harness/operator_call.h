/* The arguments of one call of any operator, as plain data. A fixture gives a valid call, and the error tests and the
 * fuzzer mutate it. invoke_operator() passes the arguments to the library without checking or correcting them. */
#pragma once

#include "fixture.h"

typedef struct operator_call {
    test_case params;                   /* The operator and its options. */
    nnk_tensor *operands[MAX_OPERANDS]; /* Null for an omitted operand. */
    nnk_result result;
    size_t row_pitch;
    bool omits_options; /* The options pointer is null. */
    bool omits_structs; /* So is any pointer to a norm, gradients, statistics, a loss or a list of inputs. */
} operator_call;

/* Sets `call` to the fixture's call on `tensors`, and flattens the shapes of the filters that have `is_flat`. */
void init_operator_call(operator_call *call, const fixture *f, nnk_tensor tensors[MAX_OPERANDS]);

nnk_status invoke_operator(nnk_context *ctx, const operator_call *call);

/* ---- For the `invoke` function of a descriptor ---- */

#define OPTIONS_OR_NULL(call, options) ((call)->omits_options ? NULL : &(options))
#define STRUCT_OR_NULL(call, value) ((call)->omits_structs ? NULL : &(value))

nnk_conv_options make_conv_options(const operator_call *call);
nnk_dense_options make_dense_options(const operator_call *call);
nnk_elementwise_options make_elementwise_options(const operator_call *call);
nnk_pool_options make_pool_options(const operator_call *call);
nnk_norm make_norm(const operator_call *call);
