#include "report.h"

#include <string.h>

enum { NUMBER_WIDTH = 7, KERNEL_WIDTH = -20, UNIT_WIDTH = -7, RATIO_WIDTH = 5 }; /* a negative width aligns left */

FILE *get_notes_stream(const bench_settings *settings) { return settings->is_tsv ? stderr : stdout; }

/* ---- Cells ---- */

static void print_text_cell(const bench_settings *settings, int width, const char *text) {
    if (settings->is_tsv)
        printf("\t%s", text);
    else
        printf("%*s  ", width, text);
}

/* Formats at least three significant digits without an exponent. A `value` of 0 means no value, and gives "-". */
static const char *format_number(char text[32], double value) {
    const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.1 ? 3 : 4;
    snprintf(text, 32, "%.*f", decimals, value);
    return value > 0 ? text : "-";
}

static void print_number_cell(const bench_settings *settings, int width, double value) {
    char text[32];
    print_text_cell(settings, width, format_number(text, value));
}

static int get_baseline_column_width(const baseline *library) { return (int)(strlen(library->name) + strlen("_us")); }

/* ---- The header ---- */

static void print_processor(FILE *stream) {
    char line[256];
    char name[256] = "unknown";
    FILE *cpuinfo = fopen("/proc/cpuinfo", "r");
    int family = 0;
    int model = 0;
    while (cpuinfo && fgets(line, sizeof line, cpuinfo) && line[0] != '\n') {
        /* NOLINTBEGIN(bugprone-unchecked-string-*): a line that does not match leaves the default */
        sscanf(line, "model name : %255[^\n]", name);
        sscanf(line, "cpu family : %d", &family);
        sscanf(line, "model : %d", &model);
        /* NOLINTEND(bugprone-unchecked-string-*) */
    }
    if (cpuinfo) fclose(cpuinfo);
    fprintf(stream, "processor: %s", name);
    if (family) fprintf(stream, " (family %d, model %d)", family, model); /* virtual machines hide the full name */
    fputc('\n', stream);
}

void print_environment(const bench_settings *settings) {
    print_processor(get_notes_stream(settings));
    fprintf(get_notes_stream(settings), "nnk: %s, %s, compiler %s\n", NNK_VERSION, nnk_isa(), __VERSION__);
    for (int i = 0; i < settings->baselines.count; i++)
        fprintf(get_notes_stream(settings), "%s: %s\n", settings->baselines.items[i]->name,
                settings->baselines.versions[i]);
    fprintf(get_notes_stream(settings), "threads: %d\n\n", settings->thread_count);
}

void print_header(const bench_settings *settings) {
    if (settings->is_tsv) printf("case\tlayout\tset");
    print_text_cell(settings, KERNEL_WIDTH, "kernel");
    print_text_cell(settings, NUMBER_WIDTH, "nnk_us");
    print_text_cell(settings, NUMBER_WIDTH, "now_us");
    print_text_cell(settings, NUMBER_WIDTH, "copy_us");
    print_text_cell(settings, RATIO_WIDTH, "rate");
    print_text_cell(settings, UNIT_WIDTH, "unit");
    for (int i = 0; i < settings->baselines.count; i++) {
        char title[64];
        snprintf(title, sizeof title, "%s_us", settings->baselines.items[i]->name);
        print_text_cell(settings, get_baseline_column_width(settings->baselines.items[i]), title);
    }
    if (settings->baselines.count) print_text_cell(settings, RATIO_WIDTH, "ratio");
    if (settings->is_tsv && settings->times_all_kernels) printf("\tbest_kernel\tover_best\tkernels_us");
    puts(settings->is_tsv ? "\tnow_kernel\terror" : "case");
}

/* ---- Rows ---- */

static void print_times(const bench_settings *settings, const measurement *result) {
    const bool is_timed = !result->error[0];
    print_text_cell(settings, KERNEL_WIDTH, is_timed ? result->kernels[0].name : "-");
    print_number_cell(settings, NUMBER_WIDTH, result->kernels[0].time_us);
    print_number_cell(settings, NUMBER_WIDTH, result->immediate.time_us);
    print_number_cell(settings, NUMBER_WIDTH, result->copy_us);
    print_number_cell(settings, RATIO_WIDTH, is_timed ? get_throughput(result) : 0);
    print_text_cell(settings, UNIT_WIDTH, !is_timed ? "-" : result->multiply_add_count > 0 ? "GFLOP/s" : "GB/s");
    for (int i = 0; i < settings->baselines.count; i++)
        print_number_cell(settings, get_baseline_column_width(settings->baselines.items[i]), result->baseline_us[i]);
    if (settings->baselines.count) print_number_cell(settings, RATIO_WIDTH, get_speedup(result));
}

static void print_tsv_row(const bench_settings *settings, const row_label *label, const measurement *result) {
    char number[32];
    for (const char *text = label->text; *text; text++) putchar(*text == '\t' ? ' ' : *text);
    print_text_cell(settings, 0, label->layout);
    print_text_cell(settings, 0, label->set_name);
    print_times(settings, result);
    if (result->error[0]) {
        printf("%s\t-\t%s\n", settings->times_all_kernels ? "\t-\t-\t-" : "", result->error);
        return;
    }
    if (settings->times_all_kernels) {
        printf("\t%s\t%.2f", find_fastest_kernel(result)->name,
               result->kernels[0].time_us / find_fastest_kernel(result)->time_us);
        for (int i = 0; i < result->kernel_count; i++)
            printf("%c%s=%s", i ? ',' : '\t', result->kernels[i].name,
                   format_number(number, result->kernels[i].time_us));
    }
    printf("\t%s\t-\n", result->immediate.name);
}

static void print_table_row(const bench_settings *settings, const row_label *label, const measurement *result) {
    print_times(settings, result);
    printf(strstr(label->text, label->layout) ? "%s\n" : "%s (%s)\n", label->text, label->layout);
    if (result->error[0]) printf("  not timed: %s\n", result->error);
    for (int i = 0; settings->times_all_kernels && !result->error[0] && i < result->kernel_count; i++) {
        printf("  ");
        print_text_cell(settings, KERNEL_WIDTH + 2, result->kernels[i].name);
        print_number_cell(settings, NUMBER_WIDTH, result->kernels[i].time_us);
        printf("%.2fx the best%s\n", result->kernels[i].time_us / find_fastest_kernel(result)->time_us,
               i == 0 ? ", chosen" : "");
    }
}

void print_row(const bench_settings *settings, const row_label *label, const measurement *result) {
    (settings->is_tsv ? print_tsv_row : print_table_row)(settings, label, result);
    fflush(stdout);
}
