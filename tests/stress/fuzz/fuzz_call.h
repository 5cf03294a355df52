/* One call of any operator. It comes from the operator's descriptor, and can be copied and mutated. */
#pragma once

#include "harness/generator.h"
#include "harness/operator_call.h"

typedef struct fuzz_call {
    operator_call arguments; /* invoke_fuzz_call() sets its `operands`. */
    nnk_tensor tensors[MAX_OPERANDS];
    bool is_passed[MAX_OPERANDS];      /* The call receives a null pointer for the other tensors. */
    uint32_t input_mask, output_mask;  /* The operands that the call reads and writes before any mutation. */
    int aliased_input, aliased_output; /* The operands that an in-place call would alias. */
    bool has_scales, has_multipliers;  /* The per-channel arrays of the filter. */
} fuzz_call;

/* Returns a call that is nearly always valid, though it may be huge. Its tensors have no data yet. */
fuzz_call generate_call(generator *g);

/* Makes one argument invalid or extreme. */
void mutate_call(generator *g, fuzz_call *call);

/* Overwrites one 32-bit word of `object` with a value that is a corner case as a count, an enumerator or a float. */
void mutate_word(generator *g, void *object, size_t size);

/* Returns the index of a random operand that the call receives. */
int choose_passed_operand(generator *g, const fuzz_call *call);

nnk_status invoke_fuzz_call(nnk_context *ctx, fuzz_call *call);
