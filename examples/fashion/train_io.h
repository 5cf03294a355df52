/* The trainer's command line, progress line and output file. Nothing here uses nnk. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *directory;
    const char *weights_path;
    int epoch_count;
    int seed;
} arguments;

/* Exits with the usage message if the arguments are invalid. */
arguments parse_arguments(int argc, char **argv, int default_epoch_count);

double get_seconds();

typedef struct {
    int epoch, epoch_count;
    int completed_steps, step_count;
    double start_seconds;
    double total_loss;
} progress;

/* On a terminal the progress bar is redrawn. A pipe or a file gets one line for each epoch. `epoch` counts from 0. */
progress start_epoch(int epoch, int epoch_count, int step_count);
void report_step(progress *state, float loss);

/* Exits with a message if `path` cannot be written, so that the user learns this before training. */
void require_writable(const char *path);

/* Replaces `path` atomically with `size` bytes of `data`. Exits with a message on failure. */
void replace_file(const char *path, const void *data, size_t size);
