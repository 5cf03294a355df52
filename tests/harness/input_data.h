/* Random input data, for a case that is not a golden vector. */
#pragma once

#include "fixture.h"

/* Sets the `values` of an input. They depend on the case's seed and the operand's name, but not on its layout. */
void generate_input_values(const test_case *c, operand *o);
