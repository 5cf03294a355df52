#include "input_data.h"

#include <math.h>

#include "random.h"
#include "tensor.h"

static double generate_value(const test_case *c, const operand *o, rng *r) {
    if (o->is_positive) return o->deviation * random_int(r, 500, 1500) / 1000;
    if (o->shape.type == NNK_I8) return c->extreme ? 255 * random_int(r, 0, 1) - 128 : random_int(r, -128, 127);
    if (o->shape.type == NNK_U8) return random_int(r, 0, 255);
    if (o->shape.type == NNK_I32) return floor(o->deviation * random_normal(r));
    if (c->ints) return random_int(r, -c->ints, c->ints);
    return o->deviation * (c->mean + random_normal(r));
}

void generate_input_values(const test_case *c, operand *o) {
    const double nonfinite_values[] = {NAN, INFINITY, -INFINITY};
    rng r = make_random_stream(c->seed, o->name);
    const size_t count = get_element_count(o->shape);
    for (size_t i = 0; i < count; i++) o->values[i] = round_to_type(o->shape.type, generate_value(c, o, &r));
    if (o->role != ROLE_INPUT || !is_float(o->shape.type)) return;
    for (size_t i = 0; i < (size_t)c->nonfinite && i < count; i++) {
        const size_t index = (size_t)(random_bits(&r) % count);
        o->values[index] = nonfinite_values[random_int(&r, 0, 2)];
    }
}
