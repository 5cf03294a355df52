#include "gradients.h"

#include <math.h>

void describe_dy_and_dx(fixture *f) {
    operand *o = f->operands;
    o[DY] = make_operand("dy", ROLE_INPUT, o[Y].shape, 1);
    o[Y] = (operand){0};
    f->result = (nnk_result){0};
    f->aliased_input = DY;
    f->aliased_output = DX;
    describe_dx(f);
}

void describe_dx(fixture *f) {
    operand *o = f->operands;
    if (!f->c.dx) return;
    o[DX] = make_operand("dx", ROLE_OUTPUT, o[X].shape, 1);
    o[DX].is_updated = f->c.accumulate & ACCUMULATE_DX;
    if (f->c.dx_layout) o[DX].shape.layout = (nnk_layout)f->c.dx_layout;
}

void describe_weight_gradient(fixture *f, int index, const char *name, nnk_shape shape, double reduction_size) {
    f->operands[index] = make_operand(name, ROLE_OUTPUT, shape, sqrt(reduction_size));
    f->operands[index].is_updated = f->c.accumulate & ACCUMULATE_OTHERS;
}

bool count_gradient_nodes(fixture *f, int dx_node_count) {
    const operand *o = f->operands;
    f->node_count =
        add_sizes(o[DX].name ? dx_node_count : 0, is_output(&o[Y]) + is_output(&o[DW]) + is_output(&o[DBIAS]));
    f->has_mixed_kernels = f->node_count > 1;
    return f->node_count || set_fixture_error(f, "the case requests no output");
}

void generate_requested_gradients(generator *g, test_case *c) {
    c->dx = !choose_one_in(g, 3);
    c->dw = !choose_one_in(g, 3);
    c->dbias = choose_one_in(g, 2);
    if (choose_one_in(g, 2)) c->accumulate = choose_int(g, ACCUMULATE_DX, ACCUMULATE_ALL);
}

void generate_gradient(generator *g, test_case *c) {
    generate_requested_gradients(g, c);
    c->act = NNK_IDENTITY;
    c->momentum = 0;
    if (c->bias == IMAGE_BIAS) c->deduce = 0; /* A deduced dbias has one value per channel. */
}

nnk_gradients make_gradients(const operator_call *call) {
    nnk_tensor *const *t = call->operands;
    const int mask = call->params.accumulate;
    return (nnk_gradients){t[DX], t[DW], t[DBIAS], (mask & ACCUMULATE_DX) != 0, (mask & ACCUMULATE_OTHERS) != 0};
}
