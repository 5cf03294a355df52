#include "sweep.h"

#include "report.h"
#include "summary.h"

static const int filter_sizes[] = {2, 3, 5, 7};
static const int channel_counts[] = {1, 8, 16, 32, 64};
static const int image_sizes[] = {56, 128, 256};

static bool measure_type(measurement *result, const char *type, const char *shape, const bench_settings *settings) {
    char line[CASE_LINE_SIZE];
    test_case config;
    snprintf(line, sizeof line, "conv %s nchw %s", type, shape);
    if (parse_case(&config, line, result->error)) measure_case(result, &config, settings);
    if (result->error[0]) fprintf(stderr, "bench: %s: %s\n", line, result->error);
    return !result->error[0];
}

static bool compare_types(int filter_size, int ic, int oc, int image_size, const bench_settings *settings,
                          ratio_stats *speedups) {
    char shape[80];
    measurement f32_result, i8_result;
    snprintf(shape, sizeof shape, "h=%d w=%d ic=%d oc=%d k=%d pad=%d", image_size, image_size, ic, oc, filter_size,
             filter_size / 2);
    if (!measure_type(&f32_result, "f32", shape, settings) || !measure_type(&i8_result, "i8i32", shape, settings))
        return false;

    const double speedup = get_throughput(&i8_result) / get_throughput(&f32_result);
    printf(settings->is_tsv ? "%s\t%s\t%.1f\t%s\t%.1f\t%.2f\n" : "%-34s  %-20s  %10.1f  %-20s  %10.1f  %5.2f\n", shape,
           f32_result.kernels[0].name, get_throughput(&f32_result), i8_result.kernels[0].name,
           get_throughput(&i8_result), speedup);
    fflush(stdout);
    add_ratio(speedups, speedup);
    return true;
}

bool run_int8_sweep(const bench_settings *settings) {
    ratio_stats speedups = {};
    bool all_passed = true;
    printf(settings->is_tsv ? "%s\t%s\t%s\t%s\t%s\t%s\n" : "%-34s  %-20s  %10s  %-20s  %10s  %5s\n", "shape",
           "f32_kernel", "f32_gflops", "i8i32_kernel", "i8i32_gops", "ratio");
    for (int k = 0; k < COUNT(filter_sizes); k++)
        for (int ic = 0; ic < COUNT(channel_counts); ic++)
            for (int oc = 0; oc < COUNT(channel_counts); oc++)
                for (int size = 0; size < COUNT(image_sizes); size++)
                    all_passed &= compare_types(filter_sizes[k], channel_counts[ic], channel_counts[oc],
                                                image_sizes[size], settings, &speedups);
    print_ratio_stats(get_notes_stream(settings), "int8's rate over float's", &speedups);
    return all_passed;
}
