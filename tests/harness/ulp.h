/* Measures sigmoid or tanh against double precision, across all floats. */
#pragma once

#include <stdbool.h>

#include "nnk.h"

typedef struct ulp_sweep {
    nnk_activation activation;
    const char *force_kernel;
    void (*backend_runner)(nnk_activation, float *y, const float *x, int count); /* Null for the CPU. */
    bool finite_only;
    uint32_t first, stride; /* The bit patterns of the inputs. */

    const char *kernel;
    double max_ulp; /* Infinite for an error status, a wrong or missing NaN, or a sigmoid outside [0, 1]. */
    float worst_x;
} ulp_sweep;

/* Returns whether every result is within 4 ULP, or is 0 in place of a subnormal. */
bool run_ulp_sweep(ulp_sweep *sweep);
