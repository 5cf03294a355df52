/* The memory-bandwidth bound of a layer: the time to read its inputs and write its outputs on one thread. */
#pragma once

#include "harness/fixture.h"
#include "timer.h"

/* A run of cache lines to read, to write, or both. An unused pointer is null. */
typedef struct copy_segment {
    const struct cache_line *source;
    struct cache_line *destination;
    size_t line_count;
} copy_segment;

typedef struct copy_job {
    int segment_count;
    copy_segment segments[MAX_OPERANDS];
} copy_job;

/* Fills `job` and adds a candidate to `group` for each copy strategy. The candidates use the buffers of `layer`, since
 * separate buffers would evict those from the cache and slow the next candidate. Running them overwrites the outputs,
 * up to the end of their last cache line. */
void add_copy_candidates(copy_job *job, benchmark *bench, const char *group, const fixture *layer);
