/* Times several implementations of one computation, with their samples interleaved. */
#pragma once

enum { MAX_CANDIDATES = 64, MAX_SAMPLES = 101 };

/* The thread pool that a candidate runs on. No two candidates share a PRIVATE_POOL. */
typedef enum thread_pool { NO_POOL, OPENMP_POOL, PTHREAD_POOL, PRIVATE_POOL } thread_pool;

typedef void candidate_function(void *state);

typedef struct candidate {
    const char *group; /* Candidates of one group are alternatives, and only the fastest is reported. */
    candidate_function *run;
    double (*time_calls)(void *state, int call_count); /* If set, it replaces the local clock. In microseconds. */
    void *state;
    thread_pool pool;
    int calls_per_sample;
    int sample_count;
    double samples_us[MAX_SAMPLES]; /* the time per call, in ascending order */
} candidate;

typedef struct benchmark {
    bool is_multithreaded;
    int candidate_count;
    candidate candidates[MAX_CANDIDATES];
} benchmark;

/* Returns the time of a monotonic clock in microseconds. */
double get_time_us();

/* Sorts `count` times in ascending order. */
void sort_times(double *times, int count);

candidate *add_candidate(benchmark *bench, const char *group, thread_pool pool, candidate_function *run, void *state);

/* Samples the candidates round-robin, so that frequency changes and other processes affect all of them equally. */
void run_benchmark(benchmark *bench);

/* Returns the median time per call of the fastest candidate in `group`, or 0 if the group is empty. */
double get_group_time_us(const benchmark *bench, const char *group);
