/* Prints measurements as a table or as TSV. */
#pragma once

#include "measure.h"

typedef struct row_label {
    const char *set_name; /* the file or generator of the case */
    const char *text;     /* the case's line, as given */
    const char *layout;
} row_label;

/* Returns the stream for all output except the header and the rows: stderr with --tsv, and otherwise stdout. */
FILE *get_notes_stream(const bench_settings *settings);

void print_environment(const bench_settings *settings);
void print_header(const bench_settings *settings);
void print_row(const bench_settings *settings, const row_label *label, const measurement *result);
