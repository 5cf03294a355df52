/* Creates the input data and the expected outputs of a benchmark case, cheaply even for large layers. */
#pragma once

#include "harness/fixture.h"

/* Works like create_fixture() with random data. The reference would take seconds on a large convolution, so there the
 * images and filters repeat with short odd periods, and it computes one period. Every output is still compared. */
bool create_workload(fixture *layer, const test_case *config);
