/* With smooth.c, this forms a program that is valid C99 and C++11. Both files call nnk, and they share a context. */
#include "nnk.h"

#include <stdbool.h>
#include <stdio.h>

void smooth(nnk_context *ctx, const nnk_tensor *signal, nnk_tensor *smoothed);

int main(void) {
    static const float samples[5] = {4, 8, 0, 16, 4};
    static const float expected[5] = {4, 5, 6, 9, 6};
    static nnk_context ctx;
    float result[5];
    nnk_tensor x = nnk_input(samples, nnk_nhwc(NNK_F32, 1, 1, 5, 1));
    nnk_tensor y = nnk_buffer(result, sizeof result);
#ifdef _OPENMP
    ctx.tasks = 2;
    ctx.parallel_for = nnk_openmp;
    ctx.min_task_cycles = 1;
#endif
    smooth(&ctx, &x, &y);
    bool has_failed = ctx.status != NNK_OK;
    for (int i = 0; i < 5 && !has_failed; i++) has_failed = result[i] != expected[i];
    if (has_failed) printf("wrong result on %s. %s\n", nnk_isa(), ctx.message);
    return has_failed;
}
