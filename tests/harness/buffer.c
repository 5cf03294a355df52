#define _DEFAULT_SOURCE /* for MAP_ANONYMOUS under -std=c99 */
#define _DARWIN_C_SOURCE

#include "buffer.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE_BYTES = 64 };

static void *exit_if_null(void *memory, size_t size) {
    if (memory) return memory;
    fprintf(stderr, "cannot allocate %lu bytes\n", (unsigned long)size);
    exit(EXIT_FAILURE);
}

void *reallocate(void *memory, size_t size) { return exit_if_null(realloc(memory, size ? size : 1), size); }

#if defined(__unix__) || defined(__APPLE__)
#include <sys/mman.h>
#include <unistd.h>

static size_t get_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static bool map_guarded_region(buffer *b, size_t size) {
    const size_t page_size = get_page_size();
    b->region_size = (size + page_size - 1) / page_size * page_size;
    unsigned char *mapping = mmap(NULL, b->region_size + 2 * page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const bool is_mapped =
        mapping != MAP_FAILED && mprotect(mapping + page_size, b->region_size, PROT_READ | PROT_WRITE) == 0;
    b->region = exit_if_null(is_mapped ? mapping + page_size : NULL, size);
    return true;
}

static void protect_region(const buffer *b) { mprotect(b->region, b->region_size, PROT_READ); }
static void unmap_region(const buffer *b) { munmap(b->region - get_page_size(), b->region_size + 2 * get_page_size()); }

#else /* Without page protection, only the poisoned margins detect an out-of-bounds access. */

static bool map_guarded_region(buffer *b, size_t size) {
    (void)b;
    (void)size;
    return false;
}

static void protect_region(const buffer *b) { (void)b; }
static void unmap_region(const buffer *b) { (void)b; }

#endif

buffer allocate_buffer(size_t size, size_t element_size, placement buffer_placement) {
    buffer b = {.size = size};
    const size_t offset = buffer_placement == PLACEMENT_MISALIGNED ? element_size : 0;
    b.is_guarded = buffer_placement != PLACEMENT_ALIGNED && map_guarded_region(&b, size + element_size);
    if (b.is_guarded) {
        b.data = b.region + (buffer_placement == PLACEMENT_BEFORE_GUARD ? b.region_size - size : offset);
    } else {
        b.region_size = size + 2 * (size_t)CACHE_LINE_BYTES;
        b.region = reallocate(NULL, b.region_size);
        b.data = b.region + CACHE_LINE_BYTES - (uintptr_t)b.region % CACHE_LINE_BYTES + offset;
    }
    memset(b.region, POISON, b.region_size);
    return b;
}

void make_buffer_read_only(const buffer *b) {
    if (b->is_guarded) protect_region(b);
}

bool is_poison(const void *data, size_t size) {
    const unsigned char *bytes = data;
    return size == 0 || (bytes[0] == POISON && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool are_buffer_margins_intact(const buffer *b) {
    const size_t leading_bytes = (size_t)(b->data - b->region);
    return is_poison(b->region, leading_bytes) &&
           is_poison(b->data + b->size, b->region_size - leading_bytes - b->size);
}

void free_buffer(buffer *b) {
    if (b->is_guarded)
        unmap_region(b);
    else
        free(b->region);
    *b = (buffer){0};
}
