/* The part of Microsoft's C library that nnk needs. */
#pragma once

#include <stddef.h>

void *memcpy(void *destination, const void *source, size_t size);
void *memset(void *destination, int byte, size_t size);
