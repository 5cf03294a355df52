#pragma once

#include "kernels/common/tile_view.h"
#include "ukernels/prefetch.h"

/* ---- Software prefetch of the next work item's data -------------------------------------------------------------
 *
 * Packing inputs and storing outputs are bound by memory, which the GEMM leaves idle. So a kernel enqueues the regions
 * that it will access next, and the GEMM microkernel prefetches a few of their cache lines for each register tile.
 */

NNK__INLINE bool nnk__is_worth_prefetching(const nnk__node *node, int output_operand) {
    return !NNK__EMBEDDED &&
           node->operands[NNK__X].bytes + node->operands[output_operand].bytes > NNK__PREFETCH_THRESHOLD_BYTES;
}

NNK__INLINE void nnk__clear_prefetch_queue(nnk__prefetch_queue *queue) {
    queue->address = queue->end_address = 0;
    queue->inner_index = queue->outer_index = 0;
    queue->line_count = queue->lines_per_tile = 0;
    queue->region_index = queue->region_count = 0;
}

/* Enqueues the in-bounds part of the first image of `unclipped`. It does nothing if the queue is full, or if no axis of
 * the region is contiguous. */
NNK__STATIC void nnk__enqueue_prefetch(nnk__prefetch_queue *queue, const void *data, const nnk__view *view,
                                       const nnk__region *unclipped) {
    const nnk__region region = nnk__clip_region(view, *unclipped);
    const nnk__index element_bytes = nnk__get_element_bytes(view->type);
    const nnk__index channel_run = nnk__get_uniform_run_length(&view->c, region.c, region.c + region.channels);
    nnk__copy_dim dims[NNK__COPY_RANK] = {
        {channel_run, view->c.stride, view->c.stride},
        {region.columns, view->w.stride, view->w.stride},
        {region.rows, view->h.stride, view->h.stride},
        {nnk__divide_up(region.channels, channel_run), view->c.block_stride, view->c.block_stride}};
    nnk__prefetch_region *entry = &queue->regions[queue->region_count];
    if (queue->region_count == NNK__PREFETCH_QUEUE_CAPACITY || !region.rows || !region.columns) return;
    nnk__coalesce_copy_dims(dims);
    if (dims[0].source_stride != 1) return;
    entry->address = (uintptr_t)nnk__get_element_address(data, view->type,
                                                         nnk__get_offset(view, region.n, region.h, region.w, region.c));
    entry->run_bytes = (uintptr_t)(dims[0].count * element_bytes);
    entry->inner = dims[1];
    entry->inner.source_stride *= element_bytes;
    entry->outer = dims[2];
    entry->outer.source_stride *= element_bytes;
    queue->line_count +=
        (dims[0].count * element_bytes / NNK__CACHE_LINE_BYTES + 1) * entry->inner.count * entry->outer.count;
    queue->region_count++;
}
