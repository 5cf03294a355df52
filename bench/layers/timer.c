#include "timer.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MIN_ROUNDS = 5,
    TIME_BUDGET_US = 250000,    /* It limits the rounds after MIN_ROUNDS, and the total of each candidate. */
    MIN_SAMPLE_US = 100,        /* A sample of this length hides the cost of reading the clock. */
    WARMUP_THRESHOLD_US = 4000, /* A shorter call depends on the cache state that the previous candidate left. */
    POOL_SWITCH_US = 60000,     /* The previous pool's threads stop spinning, and the next pool's threads wake up. */
    MIN_SAMPLES_BEFORE_PRUNING = 2
};

constexpr double PRUNING_RATIO = 1.5;

double get_time_us() {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static int compare_doubles(const void *a, const void *b) {
    const double left = *(const double *)a;
    const double right = *(const double *)b;
    return (left > right) - (left < right);
}

void sort_times(double *times, int count) { qsort(times, (size_t)count, sizeof *times, compare_doubles); }

static double time_calls(const candidate *entry, int call_count) {
    if (entry->time_calls) return entry->time_calls(entry->state, call_count);
    const double start_us = get_time_us();
    for (int i = 0; i < call_count; i++) entry->run(entry->state);
    return get_time_us() - start_us;
}

static void warm_up(const candidate *entry, bool is_pool_switch) {
    if (is_pool_switch) {
        const double end_us = get_time_us() + POOL_SWITCH_US;
        while (get_time_us() < end_us) entry->run(entry->state);
    } else if (entry->sample_count > 0 && entry->samples_us[0] < WARMUP_THRESHOLD_US) {
        entry->run(entry->state);
    }
}

static void take_sample(candidate *entry) {
    double elapsed_us = time_calls(entry, entry->calls_per_sample);
    while (elapsed_us < MIN_SAMPLE_US) {
        entry->calls_per_sample *= 2;
        elapsed_us = time_calls(entry, entry->calls_per_sample);
    }
    entry->samples_us[entry->sample_count++] = elapsed_us / entry->calls_per_sample;
    sort_times(entry->samples_us, entry->sample_count);
}

/* Returns true if another candidate of the same group is so much faster that `entry` cannot set the group's time. */
static bool is_pruned(const benchmark *bench, const candidate *entry) {
    for (int i = 0; i < bench->candidate_count; i++) {
        const candidate *other = &bench->candidates[i];
        if (strcmp(other->group, entry->group) == 0 && entry->samples_us[0] > PRUNING_RATIO * other->samples_us[0])
            return true;
    }
    return false;
}

static bool needs_sample(const benchmark *bench, const candidate *entry) {
    if (entry->sample_count * entry->samples_us[0] > TIME_BUDGET_US) return false;
    return entry->sample_count < MIN_SAMPLES_BEFORE_PRUNING || !is_pruned(bench, entry);
}

candidate *add_candidate(benchmark *bench, const char *group, thread_pool pool, candidate_function *run, void *state) {
    assert(bench->candidate_count < MAX_CANDIDATES);
    candidate *entry = &bench->candidates[bench->candidate_count++];
    *entry = (candidate){.group = group, .pool = pool, .run = run, .state = state, .calls_per_sample = 1};
    return entry;
}

void run_benchmark(benchmark *bench) {
    const double deadline_us = get_time_us() + TIME_BUDGET_US;
    thread_pool active_pool = NO_POOL;
    for (int round = 0; round < MAX_SAMPLES; round++) {
        if (round >= MIN_ROUNDS && get_time_us() > deadline_us) break;
        for (int i = 0; i < bench->candidate_count; i++) {
            candidate *entry = &bench->candidates[i];
            if (!needs_sample(bench, entry)) continue;
            warm_up(entry, bench->is_multithreaded && (entry->pool != active_pool || active_pool == PRIVATE_POOL));
            take_sample(entry);
            active_pool = entry->pool;
        }
    }
}

double get_group_time_us(const benchmark *bench, const char *group) {
    double best_us = 0;
    for (int i = 0; i < bench->candidate_count; i++) {
        const candidate *entry = &bench->candidates[i];
        if (strcmp(entry->group, group) != 0 || is_pruned(bench, entry)) continue;
        const double median_us = entry->samples_us[entry->sample_count / 2];
        if (best_us == 0 || median_us < best_us) best_us = median_us;
    }
    return best_us;
}
