/* A test vector is a case with its inputs and expected outputs. The host computes them and writes them to a stream, so
 * that the emulated core spends no time on random data or reference kernels. For each vector the stream holds:
 *
 *     a test_vector_header
 *     the bytes of each input, and then any multipliers, each as a uint32_t size and that many bytes
 *     for each output, in the same form, the lower bounds of its values, and for floats also the upper bounds
 *
 * in the order of the operands. Both ends are little-endian, and a test_case has only 32-bit members. */
#pragma once

#include "harness/fixture.h"

typedef struct test_vector_header {
    test_case c;
    char text[CASE_LINE_SIZE / 2]; /* It may be truncated, because a micro:bit has little RAM. */
} test_vector_header;

/* ---- On the host ---- */

/* Writes a fixture to the standard output. `text` identifies it in failure messages. */
void write_test_vector(const fixture *f, const char *text);

/* Returns the layout in which TFLite, and therefore most firmware, stores the case's filter. */
int get_tflite_filter_layout(const test_case *c);

/* ---- On the core ---- */

typedef struct test_vector {
    test_vector_header header;
    fixture fixture;
    const void *lower_bounds[MAX_OPERANDS], *upper_bounds[MAX_OPERANDS];
} test_vector;

typedef void *test_vector_allocator(size_t size, size_t element_size);

/* Reads the next header from the standard input and describes its fixture, or returns false at the end. */
bool read_vector_header(test_vector *vector);

/* Reads the rest of the test vector. */
void read_vector_data(test_vector *vector, test_vector_allocator *allocate);

/* Returns true if the outputs are within their bounds. Otherwise the fixture's `error` describes the first mismatch. */
bool compare_vector_outputs(test_vector *vector);

/* Prints the case and `message`, and exits the program. */
void abort_test_vector(const test_vector *vector, const char *message);
