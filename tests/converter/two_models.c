/* Feeds the model `one`, which has two inputs and two outputs, into `two`. */
#include "one.h"
#include "two.h"

#include <assert.h>
#include <stdio.h>

int main(void) {
    static unsigned char first_memory[ONE_LEAST_BYTES];
    static unsigned char second_memory[TWO_SMALL_BYTES(1)];
    static one_model first;
    static two_model second;
    second.ctx.footprint = NNK_SMALL;

    assert(one_run(&first) == NNK_ERROR_MODE);
    assert(one_init(&first, NNK_NOW, NULL, sizeof first_memory) == NNK_ERROR_NULL);
    assert(one_init(&first, NNK_NOW, first_memory, sizeof first_memory - 1) == NNK_ERROR_MEMORY);
    assert(one_init(&first, NNK_RECORD, first_memory, sizeof first_memory) == NNK_ERROR_MEMORY);
    assert(one_run(&first) == NNK_ERROR_MEMORY);

    if (one_init(&first, NNK_NOW, first_memory, sizeof first_memory)) return 1;
    if (two_init(&second, NNK_RECORD, second_memory, sizeof second_memory)) return 1;
    *first.input0 = 2;
    *first.input1 = 5;
    if (one_run(&first)) return 1;
    *second.input = *first.output1;
    if (two_run(&second)) return 1;
    printf("%g %g %g\n", *first.output0, *first.output1, *second.output);
    return 0;
}
