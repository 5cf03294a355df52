#include "test_vector.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/tensor.h"

void abort_test_vector(const test_vector *vector, const char *message) {
    fprintf(stderr, "FAILED: %s\n    %s\n", vector->header.text, message);
    exit(EXIT_FAILURE);
}

bool read_vector_header(test_vector *vector) {
    if (fread(&vector->header, sizeof vector->header, 1, stdin) != 1) return false;
    if (!describe_fixture(&vector->fixture, &vector->header.c)) abort_test_vector(vector, vector->fixture.error);
    return true;
}

static buffer read_buffer(const test_vector *vector, test_vector_allocator *allocate, size_t element_size) {
    uint32_t size = 0;
    if (fread(&size, sizeof size, 1, stdin) != 1) abort_test_vector(vector, "the stream of test vectors is truncated");
    const buffer b = {.data = allocate(size, element_size), .size = size};
    if (fread(b.data, size, 1, stdin) != 1) abort_test_vector(vector, "the stream of test vectors is truncated");
    return b;
}

static void read_filter_quantization(test_vector *vector, test_vector_allocator *allocate) {
    const float *scales = (const float *)vector->fixture.operands[W_SCALE].memory.data;
    nnk_quantization *quantization = &vector->fixture.operands[W].quantization;
    if (vector->fixture.c.scales == SCALES_ONE) quantization->scale = scales[0];
    if (vector->fixture.c.scales == SCALES_CHANNEL) quantization->scales = scales;
    if (vector->fixture.c.scales == SCALES_MULTIPLIERS)
        quantization->multipliers = (const nnk_multiplier *)read_buffer(vector, allocate, sizeof(int32_t)).data;
}

void read_vector_data(test_vector *vector, test_vector_allocator *allocate) {
    for (operand *o = vector->fixture.operands; o < vector->fixture.operands + MAX_OPERANDS; o++)
        if (o->name && !is_output(o)) o->memory = read_buffer(vector, allocate, get_element_size(o->shape.type));
    if (vector->fixture.operands[W_SCALE].name) read_filter_quantization(vector, allocate);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        operand *o = &vector->fixture.operands[i];
        if (!is_output(o)) continue;
        const size_t element_size = get_element_size(o->shape.type);
        const buffer lower_bound = read_buffer(vector, allocate, element_size);
        vector->lower_bounds[i] = lower_bound.data;
        vector->upper_bounds[i] =
            is_float(o->shape.type) ? read_buffer(vector, allocate, element_size).data : lower_bound.data;
        o->memory = (buffer){.data = allocate(lower_bound.size, element_size), .size = lower_bound.size};
    }
}

static bool compare_output(test_vector *vector, int index) {
    const operand *o = &vector->fixture.operands[index];
    const nnk_type type = o->shape.type;
    if (memcmp(o->memory.data, vector->lower_bounds[index], o->memory.size) == 0) return true;
    for (size_t i = 0, count = get_element_count(o->shape); i < count; i++) {
        const double actual = load_element(o->memory.data, type, i);
        const double lower_bound = load_element(vector->lower_bounds[index], type, i);
        if (isnan(lower_bound) ? isnan(actual)
                               : actual >= lower_bound && actual <= load_element(vector->upper_bounds[index], type, i))
            continue;
        if (is_float(type)) /* The printf of newlib-nano cannot format floats. */
            return set_fixture_error(&vector->fixture, "stored element %lu of %s is out of tolerance", (unsigned long)i,
                                     o->name);
        return set_fixture_error(&vector->fixture, "stored element %lu of %s is %ld; expected %ld", (unsigned long)i,
                                 o->name, (long)actual, (long)lower_bound);
    }
    return true;
}

bool compare_vector_outputs(test_vector *vector) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (is_output(&vector->fixture.operands[i]) && !compare_output(vector, i)) return false;
    return true;
}
