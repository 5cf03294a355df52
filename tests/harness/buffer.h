/* Buffers with guard pages and poisoned margins, which expose out-of-bounds accesses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum placement {
    PLACEMENT_ALIGNED,      /* Cache-line aligned on the heap, without guard pages. For timing and writable inputs. */
    PLACEMENT_BEFORE_GUARD, /* An access to the byte after the data faults. */
    PLACEMENT_AFTER_GUARD,  /* An access to the byte before the data faults. */
    PLACEMENT_MISALIGNED    /* One element past a guard page, which is the minimum alignment that nnk accepts. */
} placement;

/* The initial value of every byte of a buffer. A float that consists of such bytes is NaN. */
enum { POISON = 0xFF };

typedef struct buffer {
    unsigned char *data;
    size_t size;
    unsigned char *region; /* The memory between the guard pages. Outside `data` it must stay POISON. */
    size_t region_size;
    bool is_guarded;
} buffer;

/* These two functions exit the program if memory runs out. */
void *reallocate(void *memory, size_t size);
buffer allocate_buffer(size_t size, size_t element_size, placement buffer_placement);

/* Makes any later write fault, if the buffer has guard pages. */
void make_buffer_read_only(const buffer *b);

/* Returns true if the bytes of `region` outside `data`, which no guard page protects, are unchanged. */
bool are_buffer_margins_intact(const buffer *b);

bool is_poison(const void *data, size_t size);

/* Also accepts a zero-initialized buffer. */
void free_buffer(buffer *b);
