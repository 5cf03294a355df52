/* Summary statistics of a set of cases. */
#pragma once

#include "measure.h"

typedef struct ratio_stats {
    int count;
    double log_sum; /* for the geometric mean */
    double min, max;
} ratio_stats;

typedef struct kernel_stats {
    const char *name;
    int supported_count;
    int selected_count;
    int fastest_count;
    int clear_win_count; /* the cases in which every other kernel is over 20% slower */
} kernel_stats;

enum { MAX_KERNEL_NAMES = 256 };

/* Must be zero-initialized. */
typedef struct set_summary {
    int timed_count;
    int failed_count;
    ratio_stats speedup;            /* the fastest baseline's time divided by nnk's */
    ratio_stats winograd_speedup;   /* the same for the cases to which Winograd applies */
    ratio_stats immediate_overhead; /* the time of an immediate call divided by that of a replay, on large images */
    int good_selection_count;       /* the cases whose selected kernel is within 10% of the fastest */
    int kernel_count;
    kernel_stats kernels[MAX_KERNEL_NAMES];
} set_summary;

/* Ignores a ratio of 0, which means no value. */
void add_ratio(ratio_stats *stats, double ratio);

/* Prints a line, unless there are no ratios. */
void print_ratio_stats(FILE *stream, const char *title, const ratio_stats *stats);

void add_to_summary(set_summary *summary, const test_case *config, const measurement *result);
void print_summary(FILE *stream, const char *title, const set_summary *summary, const bench_settings *settings);
