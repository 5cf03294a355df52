#pragma once

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

/* ---- A map from 64-bit keys, stored as a sorted array ----------------------------------------------------------- */

#if defined(NNK_REALLOC) != defined(NNK_FREE)
#error "define both NNK_REALLOC and NNK_FREE, or neither"
#elif !defined(NNK_REALLOC)
#define NNK_REALLOC realloc
#define NNK_FREE free
#endif

/* nnk__cl_state gives the meaning of the fields in each of its maps. */
typedef struct nnk__cl_entry {
    uint64_t key;
    void *handle;
    size_t size;
} nnk__cl_entry;

typedef struct nnk__cl_map {
    nnk__cl_entry *entries;
    size_t count, capacity;
} nnk__cl_map;

/* Returns null after an error, and `memory` then stays valid. */
static void *nnk__cl_reallocate(nnk_context *ctx, void *memory, size_t bytes) {
    void *new_memory = NNK_REALLOC(memory, bytes);
    if (!new_memory) (void)NNK__FAIL(ctx, NNK_ERROR_DEVICE, "cannot allocate %z bytes on the heap", bytes);
    return new_memory;
}

/* Returns the index of the first entry whose key is greater than `key`, or map->count. */
static size_t nnk__cl_find_upper_bound(const nnk__cl_map *map, uint64_t key) {
    size_t low = 0;
    size_t high = map->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (map->entries[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Returns the entry with the greatest key that is at most `key`, or null. */
static nnk__cl_entry *nnk__cl_find_floor_entry(const nnk__cl_map *map, uint64_t key) {
    const size_t index = nnk__cl_find_upper_bound(map, key);
    return index ? map->entries + index - 1 : NULL; /* NOLINT(*.NullPointerArithm): an empty map gives index 0 */
}

/* Returns the entry with `key`, or null. */
static nnk__cl_entry *nnk__cl_find_entry(const nnk__cl_map *map, uint64_t key) {
    nnk__cl_entry *entry = nnk__cl_find_floor_entry(map, key);
    return entry && entry->key == key ? entry : NULL;
}

/* Inserts an entry, or replaces the one with `key`. Returns it, or null after an error. */
static nnk__cl_entry *nnk__cl_put_entry(nnk_context *ctx, nnk__cl_map *map, uint64_t key, void *handle, size_t size) {
    nnk__cl_entry *entry = nnk__cl_find_entry(map, key);
    if (!entry) {
        const size_t index = nnk__cl_find_upper_bound(map, key);
        if (map->count == map->capacity) {
            const size_t capacity = 2 * map->capacity + 16;
            nnk__cl_entry *entries = (nnk__cl_entry *)nnk__cl_reallocate(ctx, map->entries, capacity * sizeof *entries);
            if (!entries) return NULL;
            map->entries = entries;
            map->capacity = capacity;
        }
        entry = map->entries + index;
        memmove(entry + 1, entry, (map->count - index) * sizeof *entry);
        map->count++;
    }
    entry->key = key;
    entry->handle = handle;
    entry->size = size;
    return entry;
}

static void nnk__cl_remove_entry(nnk__cl_map *map, nnk__cl_entry *entry) {
    map->count--;
    memmove(entry, entry + 1, (map->count - (size_t)(entry - map->entries)) * sizeof *entry);
}

/* ---- The 64-bit FNV-1a hash, which makes keys ------------------------------------------------------------------- */

#define NNK__CL_EMPTY_HASH 0xCBF29CE484222325u

/* Returns `hash` continued over the `size` bytes at `data`. */
static uint64_t nnk__cl_hash_bytes(uint64_t hash, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3u;
    return hash;
}

/* Returns `hash` continued over `text` and its terminator. */
static uint64_t nnk__cl_hash_text(uint64_t hash, const char *text) {
    return nnk__cl_hash_bytes(hash, text, strlen(text) + 1);
}
