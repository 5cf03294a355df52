/* The command line of the layer benchmark. bench/README.md describes the method. */
#include "generate.h"
#include "report.h"
#include "summary.h"
#include "sweep.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

/* The arguments that select the cases and the baselines. The others are in bench_settings. */
typedef struct command_line {
    char **paths;
    int path_count;
    int generated_count;
    int seed;
    const char *baseline_names; /* null for all */
    bool is_print_only;
    bool is_int8_sweep;
    bool skips_baselines;
} command_line;

static const char usage[] = "usage: bench [OPTION]... [FILE]...\n"
                            "Verifies, then times, each case in each FILE. '-' is the standard input.\n"
                            "  --tsv          print tab-separated values\n"
                            "  --no-peers     do not time the baseline libraries\n"
                            "  --peers A,B    time only these baselines, such as onednn,litert\n"
                            "  --threads N    run nnk and the baselines on N threads (default 1)\n"
                            "  --kernel NAME  force a kernel whose name starts with NAME\n"
                            "  --all-kernels  also time every other kernel that supports the case\n"
                            "  --generate N   also run N generated convolutions\n"
                            "  --seed S       generate from seed S (default 1)\n"
                            "  --print        only print the generated cases\n"
                            "  --int8-sweep   only time int8 and float on 300 planar convolutions\n"
                            "example: echo 'conv f32 nhwc h=56 w=56 ic=64 k=3 pad=1' | build/bench -\n";

[[noreturn]] static void exit_with_usage(const char *message, const char *argument) {
    fprintf(stderr, "bench: %s '%s'\n%s", message, argument, usage);
    exit(EXIT_USAGE);
}

static const char *get_option_value(char **option) {
    if (!option[1]) exit_with_usage("expected a value after", option[0]);
    return option[1];
}

static int parse_number(const char *text, long min_value, long max_value, const char *message) {
    char *end;
    const long number = strtol(text, &end, 10);
    if (end == text || *end || number < min_value || number > max_value) exit_with_usage(message, text);
    return (int)number;
}

static int parse_thread_count(const char *text) {
    const int thread_count = parse_number(text, 1, NNK_MAX_TASKS, "--threads takes a number from 1 to 1024, not");
#ifndef _OPENMP
    if (thread_count > 1) exit_with_usage("this build has no OpenMP, so --threads cannot be", text);
#endif
    return thread_count;
}

/* Moves the file names to the start of `argv`. */
static command_line parse_arguments(char **argv, bench_settings *settings) {
    command_line command = {.paths = argv, .seed = 1};
    for (char **argument = argv + 1; *argument; argument++) {
        if (strcmp(*argument, "--tsv") == 0)
            settings->is_tsv = true;
        else if (strcmp(*argument, "--no-peers") == 0)
            command.skips_baselines = true;
        else if (strcmp(*argument, "--peers") == 0)
            command.baseline_names = get_option_value(argument++);
        else if (strcmp(*argument, "--all-kernels") == 0)
            settings->times_all_kernels = true;
        else if (strcmp(*argument, "--threads") == 0)
            settings->thread_count = parse_thread_count(get_option_value(argument++));
        else if (strcmp(*argument, "--kernel") == 0)
            settings->forced_kernel = get_option_value(argument++);
        else if (strcmp(*argument, "--generate") == 0)
            command.generated_count =
                parse_number(get_option_value(argument++), 1, INT_MAX, "--generate takes a positive number, not");
        else if (strcmp(*argument, "--seed") == 0)
            command.seed =
                parse_number(get_option_value(argument++), 0, INT_MAX, "--seed takes a number from 0 to 2^31 - 1, not");
        else if (strcmp(*argument, "--print") == 0)
            command.is_print_only = true;
        else if (strcmp(*argument, "--int8-sweep") == 0)
            command.is_int8_sweep = true;
        else if (strcmp(*argument, "--help") == 0)
            exit(fputs(usage, stdout) < 0);
        else if ((*argument)[0] == '-' && (*argument)[1])
            exit_with_usage("unknown option", *argument);
        else
            command.paths[command.path_count++] = *argument;
    }
    const bool has_cases = command.path_count || command.generated_count;
    if (command.is_print_only && (!command.generated_count || command.path_count))
        exit_with_usage("expected --generate and no files with", "--print");
    if (command.is_int8_sweep && has_cases) exit_with_usage("expected no other cases with", "--int8-sweep");
    if (!command.is_int8_sweep && !has_cases) exit_with_usage("expected a file of cases, or", "-");
    return command;
}

/* A case whose layout is `any` gives a row for each layout that supports its channel counts. */
static void run_case(const case_file *file, const char *set_name, const bench_settings *settings,
                     set_summary *summary) {
    static const char *const layout_names[] = {[NNK_NHWC] = "nhwc", [NNK_NCHW] = "nchw", [NNK_NCHW8C] = "nchw8c"};
    const bool is_any_layout = file->c.layout == LAYOUT_ANY;
    test_case config = file->c;
    for (config.layout = NNK_NHWC; config.layout <= NNK_NCHW8C; config.layout++) {
        if (!is_any_layout && config.layout != file->c.layout) continue;
        measurement result;
        measure_case(&result, &config, settings);
        if (is_any_layout && result.is_layout_unsupported && config.layout == NNK_NCHW8C) continue;
        print_row(settings, &(row_label){set_name, file->text, layout_names[config.layout]}, &result);
        add_to_summary(summary, &config, &result);
    }
}

/* Runs the cases of `file` and closes it. Returns true if none failed. */
static bool run_set(case_file *file, const char *set_name, const bench_settings *settings) {
    set_summary summary = {};
    while (read_next_case(file)) {
        if (file->error[0]) {
            fprintf(stderr, "bench: %s\n", file->error);
            summary.failed_count++;
        } else {
            run_case(file, set_name, settings, &summary);
        }
    }
    close_case_file(file);
    print_summary(get_notes_stream(settings), set_name, &summary, settings);
    return summary.failed_count == 0;
}

static bool run_file(const char *path, const bench_settings *settings) {
    case_file file;
    if (open_case_file(&file, path)) return run_set(&file, strcmp(path, "-") == 0 ? "standard input" : path, settings);
    fprintf(stderr, "bench: %s\n", file.error);
    return false;
}

static bool run_generated_set(int count, int seed, const bench_settings *settings) {
    FILE *stream = tmpfile();
    if (!stream) {
        perror("bench: cannot create a temporary file for the generated cases");
        return false;
    }
    generate_cases(stream, count, seed);
    if (fseek(stream, 0, SEEK_SET) != 0) {
        perror("bench: cannot write the generated cases");
        fclose(stream);
        return false;
    }

    char set_name[40];
    case_file file;
    snprintf(set_name, sizeof set_name, "generated from seed %d", seed);
    init_case_file(&file, stream, set_name);
    return run_set(&file, set_name, settings);
}

static bool run_sets(const command_line *command, const bench_settings *settings) {
    bool all_passed = true;
    print_header(settings);
    for (int i = 0; i < command->path_count; i++) all_passed &= run_file(command->paths[i], settings);
    if (command->generated_count) all_passed &= run_generated_set(command->generated_count, command->seed, settings);
    return all_passed;
}

int main(int, char **argv) {
    bench_settings settings = {.thread_count = 1};
    const command_line command = parse_arguments(argv, &settings);
    if (command.is_print_only) {
        generate_cases(stdout, command.generated_count, command.seed);
        return EXIT_SUCCESS;
    }
    if (!command.skips_baselines && !command.is_int8_sweep) {
        if (!init_baselines(&settings.baselines, command.baseline_names, settings.thread_count))
            exit_with_usage("this build lacks one of the baselines", command.baseline_names);
        if (!settings.baselines.count)
            fputs("bench: found no baselines; bench/README.md describes how to install them\n", stderr);
    }
    print_environment(&settings);
    const bool all_passed = command.is_int8_sweep ? run_int8_sweep(&settings) : run_sets(&command, &settings);
    return all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
