/* Invalidates one argument of an operator's example call. It then expects a status, a message that names the argument,
 * an unchanged output, and a sticky error. */
#pragma once

#include "operator_call.h"
#include "operators.h"
#include "test.h"

typedef struct test_call {
    nnk_context ctx;
    operator_call call; /* Its `operands` point to the tensors below. */
    nnk_tensor x, b, w, bias, y, folded_bias;
    nnk_tensor scale, offset, mean, variance;
    nnk_tensor slopes; /* It is passed only if a test sets `call.operands[SLOPES]`. */
} test_call;

extern const float zero_input[20 * 5 * 3 * 3 * 24];
extern float output_storage[4096];
extern unsigned char context_memory[1 << 18];

/* Sets `c` to the example of the inference operator `op`, or of OP_FOLD_BATCH_NORM. x and b are 1 x 6 x 7 x 24, and a
 * filter has 5 output channels. The inputs are in `zero_input`, and y is at the start of `output_storage`. `type` need
 * not be one that the operator supports. */
void init_valid_call(test_call *c, int op, nnk_type type);

/* Returns true if `message` contains each of the space-separated `tokens` as a whole word. A number may be adjacent to
 * letters, as in "1x6x7". */
bool contains_tokens(const char *message, const char *tokens);

void check_call_error(test_call *c, nnk_type type, nnk_status expected, const char *tokens, const char *file, int line);

/* Runs the last argument, a statement or a block that invalidates the call `c`, and then expects NNK_ERROR_<status>
 * with a message that contains `tokens`. */
#define EXPECT_ERROR(op, type, status, tokens, ...)                                                                    \
    do {                                                                                                               \
        test_call c;                                                                                                   \
        init_valid_call(&c, op, type);                                                                                 \
        __VA_ARGS__;                                                                                                   \
        check_call_error(&c, type, NNK_ERROR_##status, tokens, __FILE__, __LINE__);                                    \
    } while (0)
