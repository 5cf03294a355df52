/* Buffers that expose out-of-bounds accesses on a Cortex-M. Every buffer has canaries, which detect writes. With an
 * MPU, most also adjoin a guard region on one side, which detects reads. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "harness/random.h"

void init_guards(void);

/* Returns poisoned memory at a random address that is aligned only to `element_size`, or null if the RAM is exhausted.
 */
void *allocate_guarded(size_t size, size_t element_size, rng *r);

bool are_canaries_intact(void);

void free_last_guarded(void);
void free_all_guarded(void);
