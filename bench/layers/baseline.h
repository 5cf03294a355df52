/* Baselines: other libraries, which run a layer on the same data as nnk. The command line calls them peers. */
#pragma once

#include "harness/fixture.h"
#include "timer.h"

enum { MAX_BASELINES = 7, BASELINE_VERSION_SIZE = 80 };

typedef struct baseline {
    const char *name;
    thread_pool pool;

    /* Is called once. Writes the library's version and settings, or returns false if it cannot run here. */
    bool (*init)(int thread_count, char version[BASELINE_VERSION_SIZE]);

    /* A variant is one configuration of the library, such as a layout or an algorithm. The fastest is reported. */
    int variant_count;

    /* Does the untimed setup of `variant`, such as packing weights. Returns null if it does not support `layer`. */
    void *(*create_job)(const fixture *layer, int variant);
    void (*run_job)(void *job);
    void (*destroy_job)(void *job);

    /* Optional and untimed. Copies an output that the library stores elsewhere into the fixture, for verification. */
    void (*copy_output)(void *job);

    /* Optional. Returns the microseconds for `call_count` runs, from a library in another process. */
    double (*time_calls)(void *job, int call_count);
} baseline;

extern const baseline onednn_baseline, onednn_without_amx_baseline, xnnpack_baseline;
extern const baseline ncnn_baseline, litert_baseline, onnxruntime_baseline, pytorch_baseline;

typedef struct baseline_list {
    int count;
    const baseline *items[MAX_BASELINES];
    char versions[MAX_BASELINES][BASELINE_VERSION_SIZE];
} baseline_list;

/* Initializes the baselines in the comma-separated `names`, and returns false if one is unavailable. With null
 * `names`, it initializes every available baseline. */
bool init_baselines(baseline_list *list, const char *names, int thread_count);

/* Returns a copy of the filter in `layout`, rotated by 180 degrees if the case has flip=1. The caller frees it. */
void *copy_filter(const fixture *layer, nnk_layout layout);

/* Returns the scale of an output channel of a quantized filter, with per-channel or per-tensor quantization. */
float get_filter_scale(const fixture *layer, int channel);

typedef struct pool_window {
    nnk_size size, stride;
    nnk_edges pad; /* The bottom and right padding include the extra pixels of ceil mode. */
} pool_window;

pool_window get_pool_window(const fixture *layer);

typedef struct clamp_range {
    float low, high;
} clamp_range;

/* Returns true if the activation is the identity or a clamp, whose bounds get_clamp_range() then gives. */
bool has_clamp_activation(const test_case *config);
clamp_range get_clamp_range(const test_case *config);
