/* The functions through which nnk_adapter.py runs the model `net`, recorded with NNK_FAST. */
#include "net.h"

#include <stdlib.h>
#include <string.h>

static net_model model;

/* Records the model and copies `x` to its input. Returns the address of the output, or null on failure. */
const void *init_model(const void *x, size_t x_bytes) {
    const size_t bytes = net_bytes(&model, NNK_RECORD);
    if (net_init(&model, NNK_RECORD, malloc(bytes), bytes)) return NULL;
    memcpy(model.input, x, x_bytes);
    return model.output;
}

/* The time of this call, which is Python's overhead, is subtracted from that of run_model(). */
int run_idle(void) { return 0; }

int run_model(void) { return net_run(&model); }
