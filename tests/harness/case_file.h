/* Reads a file of test cases. A case that is followed by `given NAME values...` and `want NAME values...` lines is a
 * golden vector: those lines hold its inputs and its expected outputs. */
#pragma once

#include <stdio.h>

#include "case.h"

enum { CASE_MAX_ARRAYS = 12 };

/* The values of one `given` or `want` line, in logical order. */
typedef struct case_array {
    char name[24];
    bool is_expected; /* True for a `want` line. */
    int line;
    size_t count;
    double *values;
} case_array;

typedef struct case_arrays {
    int count;
    case_array items[CASE_MAX_ARRAYS];
} case_arrays;

typedef struct case_file {
    /* The result of the last read_next_case(). */
    test_case c;
    case_arrays arrays;
    char text[CASE_LINE_SIZE];   /* The line of the case as written, without any comment. */
    int line;                    /* The number of that line. */
    char error[CASE_ERROR_SIZE]; /* "FILE:LINE: message 'token'", or empty. */

    /* The state of the reader, which looks one line ahead. */
    const char *path;
    FILE *stream;
    char *next_line;
    size_t next_line_capacity;
    int next_line_number;
    bool is_at_end;
} case_file;

/* Reads `stream`, which close_case_file() closes. `path` is its name in error messages. */
void init_case_file(case_file *file, FILE *stream, const char *path);

/* Opens `path`, or the standard input for "-". On failure it sets `error`, and there is nothing to close. */
bool open_case_file(case_file *file, const char *path);

/* Reads the next case, or returns false at the end. An invalid case sets `error`, and reading can continue after it. */
bool read_next_case(case_file *file);

void close_case_file(case_file *file);
