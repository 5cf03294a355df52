/* The expected outputs for random input data, and their tolerances. */
#pragma once

#include "fixture.h"

/* Sets the outputs' `values` and `tolerance` from the inputs' `values`. It uses the descriptor's `add_expected`, unless
 * there is none or the inputs contain NaN or infinity. Then it runs nnk's reference kernel on NCHW and OIHW, in f32
 * instead of f16. */
bool compute_expected(fixture *f);

/* Returns the case's activation of `x`, computed in double. `slope` is for leaky ReLU and PReLU. */
double apply_activation(const test_case *c, double slope, double x);
