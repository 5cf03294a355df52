/* Calls start valid, because random arguments would seldom pass the first check. */
#include "fuzz_call.h"

#include "harness/operators.h"
#include "harness/tensor.h"

/* ---- Generation ---- */

static int choose_case_type(generator *g, int op) {
    int type = choose_one_in(g, 2) ? TYPE_Q8 : choose_int(g, TYPE_F32, TYPE_I8I16);
    while (!is_generated_type(op, type)) type--; /* Every operator supports TYPE_F32, which is 0. */
    return type;
}

/* The case may exceed a size limit. Only incompatible layouts are generated again. */
static void describe_random_fixture(generator *g, fixture *f) {
    static const int huge_size_periods[] = {0, 16, 6, 3};
    const int op =
        choose_one_in(g, 4) ? OP_CONV : choose_int(g, 0, DESCRIPTOR_COUNT - 1); /* It has the most kernels. */
    test_case c = make_default_case(op, choose_case_type(g, op));
    g->huge_size_period = huge_size_periods[choose_int(g, 0, COUNT(huge_size_periods) - 1)];
    generate_parameters(g, &c);
    for (int attempt = 0; attempt < 4; attempt++) {
        generate_layouts(g, &c);
        c.in_place = 0; /* allocate_storage() decides which tensors overlap. */
        if (describe_fixture(f, &c) || !f->is_layout_unsupported) return;
    }
}

static void generate_filter_scales(generator *g, fuzz_call *call, int scales) {
    if (scales == SCALES_ONE) call->tensors[W].quantization.scale = choose_float_or_special(g, 0.01f);
    call->has_scales = scales == SCALES_CHANNEL;
    call->has_multipliers = scales == SCALES_MULTIPLIERS;
}

/* nnk_convert also accepts filters, which the case notation cannot express. */
static void use_filter_layouts(generator *g, fuzz_call *call) {
    nnk_shape *x = &call->tensors[X].shape;
    nnk_shape *y = &call->tensors[Y].shape;
    if (choose_one_in(g, 2)) x->n = y->n = 8; /* The blocked layouts need a multiple of 8. */
    const int last_layout = x->n % 8 ? NNK_IHWO : NNK_OHWI8O;
    x->layout = (nnk_layout)choose_int(g, NNK_OIHW, last_layout);
    y->layout = (nnk_layout)choose_int(g, NNK_OIHW, last_layout);
    call->arguments.result.layout = call->tensors[Y].shape.layout;
}

fuzz_call generate_call(generator *g) {
    fixture f;
    describe_random_fixture(g, &f);
    fuzz_call call = {.aliased_input = f.aliased_input, .aliased_output = f.aliased_output};
    /* With `deduce` cleared here, an output keeps its shape, as a reused NNK_BUFFER does. */
    const bool has_buffers = f.c.deduce;
    if (choose_one_in(g, 2)) f.c.deduce = 0;
    get_fixture_tensors(&f, call.tensors);
    init_operator_call(&call.arguments, &f, call.tensors);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        call.is_passed[i] = call.arguments.operands[i] != nullptr;
        if (!call.is_passed[i]) continue;
        if (is_output(&f.operands[i])) {
            call.output_mask |= 1u << i;
            if (has_buffers && !choose_one_in(g, 4)) call.tensors[i].access = NNK_BUFFER;
        } else {
            call.input_mask |= 1u << i;
            if (i != X && choose_one_in(g, 4)) call.tensors[i].access = NNK_CONSTANT;
        }
    }
    if (f.operands[W_SCALE].name) generate_filter_scales(g, &call, f.c.scales);
    if (f.c.op == OP_CONVERT && !f.c.row_gap && choose_one_in(g, 3)) use_filter_layouts(g, &call);
    return call;
}

/* ---- Mutation ---- */

void mutate_word(generator *g, void *object, size_t size) {
    unsigned char *word = (unsigned char *)object + 4 * choose_int(g, 0, (int)size / 4 - 1);
    const int kind = choose_int(g, 0, 3);
    if (kind == 3) {
        const float value = choose_special_float(g);
        memcpy(word, &value, sizeof value);
    } else {
        const int32_t value = kind == 0   ? choose_int(g, -2, 13)
                              : kind == 1 ? choose_huge_size(g)
                                          : -choose_huge_size(g) - 1;
        memcpy(word, &value, sizeof value);
    }
}

/* An operator reads only a few of the options, so this mutates several. */
static void mutate_options(generator *g, test_case *params) {
    const size_t offset = offsetof(test_case, groups);
    for (int count = choose_int(g, 1, 4); count > 0; count--)
        mutate_word(g, (char *)params + offset, offsetof(test_case, seed) - offset);
}

int choose_passed_operand(generator *g, const fuzz_call *call) {
    int index = choose_int(g, 0, MAX_OPERANDS - 1);
    for (int i = 0; i < MAX_OPERANDS && !call->is_passed[index]; i++) index = (index + 1) % MAX_OPERANDS;
    return index;
}

/* Replaces any operand, which the call may have omitted, by a copy of `tensor`. */
static void duplicate_tensor(generator *g, fuzz_call *call, nnk_tensor tensor) {
    const int index = choose_int(g, 0, MAX_OPERANDS - 1);
    call->tensors[index] = tensor;
    call->is_passed[index] = true;
}

void mutate_call(generator *g, fuzz_call *call) {
    const int index = choose_passed_operand(g, call);
    nnk_tensor *tensor = &call->tensors[index];
    operator_call *arguments = &call->arguments;
    switch (choose_int(g, 0, 15)) {
    case 0:
    case 1: mutate_word(g, &tensor->shape, sizeof tensor->shape); break;
    case 2: mutate_word(g, &tensor->access, sizeof tensor->access); break;
    case 3: mutate_word(g, &tensor->quantization, offsetof(nnk_quantization, scales)); break;
    case 4: call->is_passed[index] = false; break;
    case 5: duplicate_tensor(g, call, *tensor); break;
    case 6: mutate_word(g, &arguments->result, sizeof arguments->result); break;
    case 7:
        mutate_word(g, &arguments->row_pitch, sizeof arguments->row_pitch);
        mutate_word(g, &arguments->params.oc, sizeof arguments->params.oc); /* It gives pad its `channels_after`. */
        break;
    case 8: *(choose_one_in(g, 2) ? &arguments->omits_options : &arguments->omits_structs) = true; break;
    case 9: *(choose_one_in(g, 2) ? &call->has_scales : &call->has_multipliers) ^= true; break;
    default: mutate_options(g, &arguments->params);
    }
}

nnk_status invoke_fuzz_call(nnk_context *ctx, fuzz_call *call) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        call->arguments.operands[i] = call->is_passed[i] ? &call->tensors[i] : nullptr;
    return invoke_operator(ctx, &call->arguments);
}
