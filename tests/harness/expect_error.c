#include "expect_error.h"

#include <ctype.h>
#include <string.h>

const float zero_input[COUNT(zero_input)] = {0};
float output_storage[COUNT(output_storage)];
unsigned char context_memory[COUNT(context_memory)];

/* Makes `tensor` the operand at `index`, if the example has one, and gives it the type of the test. */
static void bind_operand(test_call *c, int index, nnk_tensor *tensor, nnk_type type, const void *data) {
    if (!c->call.operands[index]) return;
    *tensor = *c->call.operands[index];
    tensor->data = data;
    tensor->shape.type = type;
    if (type == NNK_I8) tensor->quantization.scale = 1;
    c->call.operands[index] = tensor;
}

void init_valid_call(test_call *c, int op, nnk_type type) {
    const test_case example = make_example_case(op);
    fixture f;
    nnk_tensor tensors[MAX_OPERANDS];
    if (!describe_fixture(&f, &example)) CHECK_THAT(false, "the example of %s: %s", get_operator_name(op), f.error);
    get_fixture_tensors(&f, tensors);
    *c = (test_call){0};
    init_operator_call(&c->call, &f, tensors);

    bind_operand(c, X, &c->x, type, zero_input);
    bind_operand(c, B, &c->b, type, zero_input);
    bind_operand(c, W, &c->w, type, zero_input);
    bind_operand(c, BIAS, &c->bias, type == NNK_I8 ? NNK_I32 : type, zero_input);
    bind_operand(c, SCALE, &c->scale, NNK_F32, zero_input);
    bind_operand(c, OFFSET, &c->offset, NNK_F32, zero_input);
    bind_operand(c, MEAN, &c->mean, NNK_F32, zero_input);
    bind_operand(c, VARIANCE, &c->variance, NNK_F32, zero_input);
    bind_operand(c, Y, &c->y, type, output_storage);
    bind_operand(c, DBIAS, &c->folded_bias, c->bias.shape.type, output_storage + COUNT(output_storage) - example.oc);
    c->slopes = nnk_constant(zero_input, nnk_vector(NNK_F32, c->y.shape.c));
    if (type == NNK_I8 && op == OP_SOFTMAX)
        c->y.quantization = (nnk_quantization){.scale = 1.0f / 256, .zero_point = -128};
    memset(output_storage, POISON, sizeof output_storage);
}

static bool is_word_character(char c) { return isalnum((unsigned char)c) || c == '_'; }

bool contains_tokens(const char *message, const char *tokens) {
    for (int length; (length = find_next_token(&tokens)) > 0; tokens += length) {
        const char *match = message;
        for (; *match; match++) {
            if (strncmp(match, tokens, (size_t)length) != 0) continue;
            const char before = match > message ? match[-1] : ' ';
            const char after = match[length];
            const bool is_number = isdigit((unsigned char)tokens[length - 1]) && !isalpha((unsigned char)tokens[0]);
            if (is_number ? !isdigit((unsigned char)before) && !isdigit((unsigned char)after)
                          : !is_word_character(before) && !is_word_character(after))
                break;
        }
        if (!*match) return false;
    }
    return true;
}

void check_call_error(test_call *c, nnk_type type, nnk_status expected, const char *tokens, const char *file,
                      int line) {
    char prefix[32];
    snprintf(prefix, sizeof prefix, "%s: ", get_operator_name(c->call.params.op));
    const nnk_status status = invoke_operator(&c->ctx, &c->call);
    nnk_context ctx = c->ctx;
    check(status == expected && ctx.status == expected, file, line, "status is %d; expected %d: %s", status, expected,
          ctx.message);
    check(strncmp(ctx.message, prefix, strlen(prefix)) == 0 && contains_tokens(ctx.message + strlen(prefix), tokens),
          file, line, "\"%s\" lacks one of \"%s%s\"", ctx.message, prefix, tokens);
    check(is_poison(output_storage, sizeof output_storage), file, line, "the output was written");
    if (expected == NNK_ERROR_MEMORY) return;

    test_call valid;
    init_valid_call(&valid, c->call.params.op, type);
    check(invoke_operator(&ctx, &valid.call) == status && strcmp(ctx.message, c->ctx.message) == 0 &&
              is_poison(output_storage, sizeof output_storage),
          file, line, "the error is not sticky");
}
