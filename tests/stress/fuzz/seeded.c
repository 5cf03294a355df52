/* seeded COUNT [FIRST]: passes pseudorandom inputs to the fuzzer's entry point. This needs no coverage-instrumented
 * build of nnk, and makes the same calls on every run. A failure prints the index of its input. */
#include <stdio.h>
#include <stdlib.h>

#include "harness/random.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
void __sanitizer_set_death_callback(void (*callback)(void));

static long input_index;

static void print_input_index() { fprintf(stderr, "in input %ld\n", input_index); }

int main(int argc, char **argv) {
    const long count = argc > 1 ? strtol(argv[1], nullptr, 10) : 0;
    const long first_index = argc > 2 ? strtol(argv[2], nullptr, 10) : 0;
    uint8_t bytes[256];
    if (count < 1 || argc > 3) {
        fprintf(stderr, "usage: %s COUNT [FIRST]\n", argv[0]);
        return 2;
    }
    __sanitizer_set_death_callback(print_input_index);
    for (input_index = first_index; input_index - first_index < count; input_index++) {
        rng r = {(uint64_t)input_index};
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)random_bits(&r);
        LLVMFuzzerTestOneInput(bytes, sizeof bytes);
    }
    printf("%ld fuzzed calls passed\n", count);
    return 0;
}
