/* Valid random cases, from the random numbers of the running test. */
#pragma once

#include "operators.h"

/* `base` gives the operator, the type and the kind of input data. The other keys, layouts included, are random. */
test_case generate_case(test_case base);

/* Returns a random case type that is_generated_type() accepts for `op`. */
int choose_generated_type(int op);
