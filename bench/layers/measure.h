/* Verifies and times one case. */
#pragma once

#include "baseline.h"

enum { MAX_KERNELS = 24 };

typedef struct bench_settings {
    bool is_tsv;
    bool times_all_kernels;
    int thread_count;
    const char *forced_kernel; /* null lets nnk select the kernel */
    baseline_list baselines;
} bench_settings;

typedef struct kernel_time {
    const char *name;
    double time_us;
} kernel_time;

typedef struct measurement {
    char error[CASE_ERROR_SIZE]; /* empty if the case was timed */
    bool is_layout_unsupported;  /* The error is that the channel count does not fit a blocked layout. */

    int kernel_count;
    kernel_time kernels[MAX_KERNELS]; /* replay times: the selected kernel, then the others with --all-kernels */
    kernel_time immediate;            /* a call in NNK_NOW mode */
    double copy_us;
    double baseline_us[MAX_BASELINES]; /* 0 if the baseline does not support the case */
    double multiply_add_count;
    double byte_count;
} measurement;

void measure_case(measurement *result, const test_case *config, const bench_settings *settings);

/* Returns the time of the fastest baseline divided by nnk's, or 0 if no baseline ran. */
double get_speedup(const measurement *result);

const kernel_time *find_fastest_kernel(const measurement *result);

/* Returns the replay's throughput in GFLOP/s, or in GB/s if the operator has no multiply-adds. */
double get_throughput(const measurement *result);
