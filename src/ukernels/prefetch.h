#pragma once

#include "isa/tuning.h"
#include "ukernels/copy.h"

/* ---- A queue of memory regions, which a microkernel prefetches a few cache lines at a time ---------------------- */

#define NNK__PREFETCH_QUEUE_CAPACITY (NNK__EMBEDDED ? 1 : 16)

/* A two-dimensional array of contiguous runs. The `source_stride` of each dimension is in bytes. */
typedef struct nnk__prefetch_region {
    uintptr_t address, run_bytes;
    nnk__copy_dim inner, outer;
} nnk__prefetch_region;

typedef struct nnk__prefetch_queue {
    uintptr_t address, end_address;      /* The rest of the current run. */
    nnk__index inner_index, outer_index; /* The next run of the current region. */
    nnk__index line_count;               /* The cache lines of all regions. */
    nnk__index lines_per_tile;
    int region_index, region_count;
    nnk__prefetch_region regions[NNK__PREFETCH_QUEUE_CAPACITY];
} nnk__prefetch_queue;

/* Spreads the queue over `tile_count` register tiles. Only the first call after clearing the queue has an effect. */
NNK__INLINE void nnk__set_prefetch_rate(nnk__prefetch_queue *queue, nnk__index tile_count) {
    if (!queue->lines_per_tile) queue->lines_per_tile = queue->line_count / tile_count + 1;
}

/* Starts the next run. Returns false if the queue is exhausted. */
NNK__INLINE bool nnk__dequeue_prefetch_run(nnk__prefetch_queue *queue) {
    const nnk__prefetch_region *entry = &queue->regions[queue->region_index];
    if (queue->region_index == queue->region_count) return false;
    queue->address = entry->address + (uintptr_t)(queue->inner_index * entry->inner.source_stride +
                                                  queue->outer_index * entry->outer.source_stride);
    queue->end_address = queue->address + entry->run_bytes;
    queue->address -= queue->address % NNK__CACHE_LINE_BYTES;
    if (++queue->inner_index < entry->inner.count) return true;
    queue->inner_index = 0;
    if (++queue->outer_index == entry->outer.count) {
        queue->outer_index = 0;
        queue->region_index++;
    }
    return true;
}

/* Prefetches up to `lines_per_tile` cache lines into the L2 cache. */
NNK__NOINLINE void nnk__prefetch_next_lines(nnk__prefetch_queue *queue) {
    nnk__index remaining = queue->lines_per_tile;
    do {
        uintptr_t address = queue->address;
        for (; address < queue->end_address && remaining; remaining--) {
            NNK__PREFETCH_L2(address);
            address += NNK__CACHE_LINE_BYTES;
        }
        queue->address = address;
    } while (remaining && nnk__dequeue_prefetch_run(queue));
}
