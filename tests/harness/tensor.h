/* Converts between a tensor's type and layout and an array of doubles in logical order: NCHW for data, OIHW for a
 * filter, and storage order for NNK_LOCAL. It follows the layout table of nnk.h and shares no code with the library. */
#pragma once

#include <stdbool.h>

#include "nnk.h"

static inline bool is_float(nnk_type type) { return type == NNK_F32 || type == NNK_F16; }
static inline bool is_byte(nnk_type type) { return type == NNK_I8 || type == NNK_U8; }

/* Saturating arithmetic on sizes, which the fuzzer and the tests of the size limits make arbitrarily large. */
static inline int32_t saturate_size(int64_t size) {
    return size > INT32_MAX ? INT32_MAX : size < INT32_MIN ? INT32_MIN : (int32_t)size;
}
static inline int32_t add_sizes(int32_t a, int32_t b) { return saturate_size((int64_t)a + b); }
static inline int32_t multiply_sizes(int32_t a, int32_t b) { return saturate_size((int64_t)a * b); }

/* Returns the nearest value of a float type. For an integer type it returns `value` unchanged. */
double round_to_type(nnk_type type, double value);

size_t get_element_size(nnk_type type);
size_t get_element_count(nnk_shape shape);

/* Returns true if each size that the layout splits into blocks of 8 is a multiple of 8. */
bool fits_layout(nnk_shape shape);

bool is_same_shape(nnk_shape a, nnk_shape b);

/* `index` is in storage order. */
double load_element(const void *data, nnk_type type, size_t index);

void write_tensor(void *data, nnk_shape shape, const double *values);
void read_tensor(const void *data, nnk_shape shape, double *values);
