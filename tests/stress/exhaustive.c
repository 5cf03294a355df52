/* exhaustive [--finite]: every float through sigmoid and tanh. */
#include "harness/ulp.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const bool finite_only = argc > 1 && strcmp(argv[1], "--finite") == 0;
    bool all_passed = true;
    for (nnk_activation activation = NNK_SIGMOID; activation <= NNK_TANH; activation++) {
        ulp_sweep sweep = {.activation = activation, .finite_only = finite_only, .stride = 1};
        const bool passed = run_ulp_sweep(&sweep);
        printf("%s: %s on %s, %s: at most %.3f ULP, at %.9g%s\n", argv[0],
               activation == NNK_SIGMOID ? "sigmoid" : "tanh", nnk_isa(), sweep.kernel, sweep.max_ulp, sweep.worst_x,
               passed ? "" : ": FAILED");
        all_passed &= passed;
    }
    return all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
