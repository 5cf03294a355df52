/* The declarations that a code fragment in the documentation may use. */
#include "nnk_opencl.h"

#include <stdio.h>
#include <stdlib.h>

extern nnk_context ctx;
extern nnk_tensor x, w, y;
extern float pixels[1], image[1], scores[1], weights[1], features[1], front[1], back[1];
extern int steps;

void model(nnk_context *ctx, const void *input, void *output);
int run_on_cpu(void);
