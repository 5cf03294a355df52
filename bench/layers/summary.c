#include "summary.h"

#include <assert.h>
#include <math.h>
#include <string.h>

constexpr double GOOD_SELECTION_RATIO = 1.1;
constexpr double CLEAR_WIN_RATIO = 1.2;
enum { LARGE_IMAGE_PIXELS = 28 * 28 };

void add_ratio(ratio_stats *stats, double ratio) {
    if (ratio == 0) return;
    if (stats->count++ == 0 || ratio < stats->min) stats->min = ratio;
    if (ratio > stats->max) stats->max = ratio;
    stats->log_sum += log(ratio);
}

void print_ratio_stats(FILE *stream, const char *title, const ratio_stats *stats) {
    if (!stats->count) return;
    fprintf(stream, "  %s: %.2fx (geometric mean of %d, from %.2fx to %.2fx)\n", title,
            exp(stats->log_sum / stats->count), stats->count, stats->min, stats->max);
}

/* ---- Kernels ---- */

/* Returns the statistics of the kernel `name`, and adds them if they are missing. */
static kernel_stats *get_kernel_stats(set_summary *summary, const char *name) {
    for (int i = 0; i < summary->kernel_count; i++)
        if (strcmp(summary->kernels[i].name, name) == 0) return &summary->kernels[i];
    assert(summary->kernel_count < MAX_KERNEL_NAMES);
    summary->kernels[summary->kernel_count].name = name;
    return &summary->kernels[summary->kernel_count++];
}

static void add_kernel_stats(set_summary *summary, const measurement *result) {
    const kernel_time *fastest = find_fastest_kernel(result);
    bool is_clear_win = true;
    for (const kernel_time *kernel = result->kernels; kernel < result->kernels + result->kernel_count; kernel++) {
        get_kernel_stats(summary, kernel->name)->supported_count++;
        if (kernel != fastest && kernel->time_us <= CLEAR_WIN_RATIO * fastest->time_us) is_clear_win = false;
    }
    get_kernel_stats(summary, result->kernels[0].name)->selected_count++;
    get_kernel_stats(summary, fastest->name)->fastest_count++;
    get_kernel_stats(summary, fastest->name)->clear_win_count += is_clear_win;
    summary->good_selection_count += result->kernels[0].time_us <= GOOD_SELECTION_RATIO * fastest->time_us;
}

static void print_kernel_stats(FILE *stream, const set_summary *summary) {
    fprintf(stream, "  chosen kernel within 10%% of the best: %.1f%% (%d of %d)\n",
            100.0 * summary->good_selection_count / summary->timed_count, summary->good_selection_count,
            summary->timed_count);
    fprintf(stream, "  %-24s  could run  chosen  fastest  by over 20%%\n", "kernel");
    for (const kernel_stats *kernel = summary->kernels; kernel < summary->kernels + summary->kernel_count; kernel++)
        fprintf(stream, "  %-24s  %9d  %6d  %7d  %11d\n", kernel->name, kernel->supported_count, kernel->selected_count,
                kernel->fastest_count, kernel->clear_win_count);
}

/* ---- Sets ---- */

static bool is_winograd_case(const test_case *config) {
    return (config->op == OP_CONV || config->op == OP_CONV_GRAD) && config->type == TYPE_F32 && config->groups == 1 &&
           config->k.h >= 3 && config->k.w >= 3 && config->stride.h == 1 && config->stride.w == 1;
}

void add_to_summary(set_summary *summary, const test_case *config, const measurement *result) {
    if (result->error[0]) {
        summary->failed_count++;
        return;
    }
    summary->timed_count++;
    add_ratio(&summary->speedup, get_speedup(result));
    if (is_winograd_case(config)) add_ratio(&summary->winograd_speedup, get_speedup(result));
    if ((int64_t)config->h * config->w >= LARGE_IMAGE_PIXELS)
        add_ratio(&summary->immediate_overhead, result->immediate.time_us / result->kernels[0].time_us);
    add_kernel_stats(summary, result);
}

void print_summary(FILE *stream, const char *title, const set_summary *summary, const bench_settings *settings) {
    fprintf(stream, "%s: %d timed, %d failed\n", title, summary->timed_count, summary->failed_count);
    print_ratio_stats(stream, "fastest baseline over nnk", &summary->speedup);
    print_ratio_stats(stream, "the same on f32 convolutions with stride 1, k of 3 or more, no groups",
                      &summary->winograd_speedup);
    print_ratio_stats(stream, "now_us over nnk_us on images of 28x28 and larger", &summary->immediate_overhead);
    if (settings->times_all_kernels && summary->timed_count) print_kernel_stats(stream, summary);
    fputc('\n', stream);
}
