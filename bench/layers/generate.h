/* Generates random convolution cases with the shapes of real networks and image filters. No kernel is tuned on them. */
#pragma once

#include <stdio.h>

/* Writes `count` case lines to `output`. With the same `seed`, a larger `count` appends to the same lines. */
void generate_cases(FILE *output, int count, int seed);
