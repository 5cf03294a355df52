/* One run of a fixture, on a context that has exactly the memory that was measured. */
#pragma once

#include "fixture.h"
#include "random.h"

typedef enum memory_setting { FAST_MEMORY, SMALL_MEMORY, NO_MEMORY, MEMORY_SETTING_COUNT } memory_setting;

typedef struct run_config {
    memory_setting memory;
    nnk_mode mode;
    const char *force_kernel;
    int tasks;
    bool rebind; /* Record on other buffers, and bind the real ones for the replay. */
} run_config;

typedef enum run_status { RUN_PASSED, RUN_NOT_APPLICABLE, RUN_FAILED } run_status;

placement random_placement(rng *r);

/* Returns RUN_NOT_APPLICABLE if the forced kernel does not support the case. A failure sets `f->error`. Afterwards
 * `ctx` holds the names of the kernels, but its memory has been freed. */
run_status run_and_compare(fixture *f, run_config config, rng *r, nnk_context *ctx);

enum { RUN_CONFIG_TEXT_SIZE = 150 };

/* Describes `config` for a failure message, and returns `text`. */
const char *format_run_config(run_config config, char text[RUN_CONFIG_TEXT_SIZE]);

/* Returns the kernel that did all the work of a run, or null if each of several nodes may have selected its own. */
const char *get_only_kernel(const fixture *f, run_config config, const nnk_context *ctx);
