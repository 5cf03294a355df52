#define _POSIX_C_SOURCE 200809L

#include "train_io.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_ARGUMENT = 1000000, STEPS_PER_REDRAW = 32 };

/* Returns -1 unless the text is an integer from 0 to MAX_ARGUMENT. */
static int parse_number(const char *text) {
    char *end;
    const long number = strtol(text, &end, 10);
    return end != text && *end == '\0' && number >= 0 && number <= MAX_ARGUMENT ? (int)number : -1;
}

arguments parse_arguments(int argc, char **argv, int default_epoch_count) {
    const int epoch_count = argc > 3 ? parse_number(argv[3]) : default_epoch_count;
    const int seed = argc > 4 ? parse_number(argv[4]) : 0;
    if (argc < 3 || argc > 5 || epoch_count < 1 || seed < 0) {
        fprintf(stderr, "Usage: train DATASET_DIRECTORY WEIGHTS_FILE [EPOCHS [SEED]]\n");
        fprintf(stderr, "EPOCHS is at least 1 (default %d), SEED at least 0 (default 0), and both at most %d.\n",
                default_epoch_count, MAX_ARGUMENT);
        exit(EXIT_FAILURE);
    }
    return (arguments){.directory = argv[1], .weights_path = argv[2], .epoch_count = epoch_count, .seed = seed};
}

double get_seconds() {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

progress start_epoch(int epoch, int epoch_count, int step_count) {
    return (progress){
        .epoch = epoch, .epoch_count = epoch_count, .step_count = step_count, .start_seconds = get_seconds()};
}

void report_step(progress *state, float loss) {
    static const char bar[] = "##############################";
    const int width = sizeof bar - 1;
    state->total_loss += loss;
    state->completed_steps++;

    const bool is_finished = state->completed_steps == state->step_count;
    if (!is_finished && !(state->completed_steps % STEPS_PER_REDRAW == 0 && isatty(STDOUT_FILENO))) return;
    printf("Epoch %2d of %d  [%-*.*s]  loss %6.3f  %5.2f s%c", state->epoch + 1, state->epoch_count, width,
           width * state->completed_steps / state->step_count, bar, state->total_loss / state->completed_steps,
           get_seconds() - state->start_seconds, is_finished ? '\n' : '\r');
    fflush(stdout);
}

[[noreturn]] static void exit_with_write_error(const char *path, const char *reason) {
    fprintf(stderr, "%s: cannot write the weights: %s\n", path, reason);
    fprintf(stderr, "Name a file in a writable directory that has free space.\n");
    exit(EXIT_FAILURE);
}

/* The temporary file is in the directory of `path`, since rename() is atomic only within a file system. */
static FILE *open_temporary_file(const char *path, char temporary_path[FILENAME_MAX]) {
    struct stat target;
    if (stat(path, &target) == 0 && !S_ISREG(target.st_mode)) exit_with_write_error(path, "it is not a regular file");
    snprintf(temporary_path, FILENAME_MAX, "%s.%ld.part", path, (long)getpid());
    FILE *file = fopen(temporary_path, "wb");
    if (!file) exit_with_write_error(path, strerror(errno));
    return file;
}

void require_writable(const char *path) {
    char temporary_path[FILENAME_MAX];
    fclose(open_temporary_file(path, temporary_path));
    remove(temporary_path);
}

void replace_file(const char *path, const void *data, size_t size) {
    char temporary_path[FILENAME_MAX];
    FILE *file = open_temporary_file(path, temporary_path);
    const bool is_stored = fwrite(data, 1, size, file) == size && fflush(file) == 0 && fsync(fileno(file)) == 0;
    if (fclose(file) == 0 && is_stored && rename(temporary_path, path) == 0) return;

    const int error = errno;
    remove(temporary_path);
    exit_with_write_error(path, strerror(error));
}
