#include "test_vector.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>

#include "harness/tensor.h"

static void write_bytes(const void *data, size_t size) {
    if (!size || fwrite(data, size, 1, stdout) == 1) return;
    perror("writing a test vector");
    exit(EXIT_FAILURE);
}

static void write_buffer(const void *data, size_t size) {
    write_bytes(&(uint32_t){(uint32_t)size}, sizeof(uint32_t));
    write_bytes(data, size);
}

/* Writes the expected values plus `sign` times the tolerance, in the output's type and layout. */
static void write_bound(const operand *o, int sign) {
    const size_t count = get_element_count(o->shape);
    double *values = reallocate(NULL, count * sizeof *values);
    void *bytes = reallocate(NULL, o->memory.size);
    for (size_t i = 0; i < count; i++)
        values[i] = o->values[i] + (sign && isfinite(o->values[i]) ? sign * o->tolerance[i] : 0);
    write_tensor(bytes, o->shape, values);
    write_buffer(bytes, o->memory.size);
    free(bytes);
    free(values);
}

void write_test_vector(const fixture *f, const char *text) {
    test_vector_header header = {f->c, ""};
    snprintf(header.text, sizeof header.text, "%s", text);
    write_bytes(&header, sizeof header);
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++)
        if (o->name && !is_output(o)) write_buffer(o->memory.data, o->memory.size);
    if (f->operands[W_SCALE].name && f->c.scales == SCALES_MULTIPLIERS)
        write_buffer(f->multipliers.data, f->multipliers.size);
    for (const operand *o = f->operands; o < f->operands + MAX_OPERANDS; o++) {
        if (!is_output(o)) continue;
        write_bound(o, is_float(o->shape.type) ? -1 : 0);
        if (is_float(o->shape.type)) write_bound(o, 1);
    }
}

int get_tflite_filter_layout(const test_case *c) {
    const bool is_depthwise = c->op == OP_CONV && c->groups > 1 && c->groups == c->ic;
    return is_depthwise || c->op == OP_CONV_TRANSPOSE ? NNK_IHWO : NNK_OHWI;
}
