/* Heap blocks of exactly the size of a call's tensors, so that ASan detects any out-of-bounds access. */
#pragma once

#include "fuzz_call.h"

/* There is one block for each operand, and two for the filter's per-channel arrays. */
enum { SCALES_BLOCK = MAX_OPERANDS, MULTIPLIERS_BLOCK, BLOCK_COUNT };

constexpr uint32_t ALL_BLOCKS = (1u << BLOCK_COUNT) - 1;

typedef struct storage {
    unsigned char *blocks[BLOCK_COUNT];
    size_t sizes[BLOCK_COUNT];
    bool has_defined_results; /* The tensors are disjoint, and hold values for which nnk specifies the results. */
} storage;

/* Gives the call's tensors random data, and sometimes an invalid address. `measured` is the call after measuring, which
 * has the shapes of its outputs. Returns false, with nothing to free, if the call is too large to run. */
bool allocate_storage(generator *g, storage *store, fuzz_call *call, const fuzz_call *measured);
void free_storage(storage *store);

uint64_t hash_blocks(const storage *store, uint32_t block_mask);
