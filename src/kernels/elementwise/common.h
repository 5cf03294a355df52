#pragma once

#include "kernels/common/per_channel.h"
#include "nodes/elementwise.h"
#include "ukernels/elementwise_i8.h"

/* ---- What the elementwise kernels share ------------------------------------------------------------------------- */

/* The kernels vectorize along the axis on which y is contiguous. */
NNK__INLINE nnk__tile_layout nnk__get_elementwise_layout(const nnk__elementwise *op) {
    return op->y.w.stride == 1 && op->y.w.size > 1 ? NNK__PLANAR : NNK__INTERLEAVED;
}

/* Returns the view of NNK__TILE_Y, NNK__TILE_X or NNK__TILE_Z. Without `reads_z`, x stands in for z. */
NNK__INLINE const nnk__view *nnk__get_elementwise_view(const nnk__elementwise *op, int tile, bool reads_z) {
    return tile == NNK__TILE_Y ? &op->y : tile == NNK__TILE_Z && reads_z ? &op->z : &op->x;
}

/* Returns the address of the operand that has that view. */
NNK__INLINE void *nnk__get_elementwise_data(const nnk__kernel_args *args, int tile, bool reads_z) {
    return args->data[tile == NNK__TILE_Y ? NNK__Y : tile == NNK__TILE_Z && reads_z ? NNK__Z : NNK__X];
}

NNK__INLINE nnk__i8_operation nnk__get_i8_operation(const nnk__elementwise *op) {
    const nnk__i8_operation operation = {op->kind,         op->x.type,       op->x.zero_point,
                                         op->z.zero_point, op->y.zero_point, &op->params.quantized};
    return operation;
}

/* ---- Iterating over tensors without staging them ---------------------------------------------------------------- */

/* One image row of a region, as `count` runs of `length` elements along the axis on which y is contiguous: a run for
 * each channel if y is planar, and otherwise for each pixel. */
typedef struct nnk__elementwise_runs {
    nnk__strided_pointer starts[NNK__ELEMENTWISE_TILES];
    nnk__index count, length;
} nnk__elementwise_runs;

/* The channels of `region` must be evenly spaced in every tensor. */
NNK__INLINE nnk__elementwise_runs nnk__get_elementwise_runs(const nnk__kernel_args *args, const nnk__region *region,
                                                            bool is_planar, bool reads_z) {
    const nnk__elementwise *op = nnk__get_elementwise(args->node);
    nnk__elementwise_runs runs;
    NNK__FOR_UNROLLED(tile, NNK__ELEMENTWISE_TILES) {
        const nnk__view *view = nnk__get_elementwise_view(op, tile, reads_z);
        const nnk__index element_bytes = nnk__get_element_bytes(view->type);
        const nnk__index c = tile == NNK__TILE_Y ? op->y_channel + region->c : region->c;
        runs.starts[tile].address =
            (uintptr_t)nnk__get_elementwise_data(args, tile, reads_z) +
            (uintptr_t)(nnk__get_offset(view, region->n, region->h, region->w, c) * element_bytes);
        runs.starts[tile].stride = (uintptr_t)((is_planar ? view->c.stride : view->w.stride) * element_bytes);
    }
    runs.count = is_planar ? region->channels : region->columns;
    runs.length = is_planar ? region->columns : region->channels;
    return runs;
}

NNK__INLINE void nnk__advance_elementwise_runs(nnk__elementwise_runs *runs) {
    NNK__FOR_UNROLLED(tile, NNK__ELEMENTWISE_TILES) nnk__advance(&runs->starts[tile]);
    runs->count--;
}
