#pragma once

#include "kernels/common/work_items.h"
#include "kernels/resize/bilinear.h"
#include "kernels/resize/nearest.h"

/* ---- The resize kernel, for every type and layout, without scratch ----------------------------------------------
 *
 * A work item is a region of y. Its input coordinates and weights are computed once, into a tile on the stack. The tile
 * then takes each group of channels that is contiguous in both x and y: all of them, a block of the layout, or one.
 */

typedef struct nnk__resize_params {
    nnk__index tile_channels;
} nnk__resize_params;

#define NNK__RESIZE_MAX_COPIED_ROW 4096                       /* The outputs in a row of a tile that needs no lines. */
#define NNK__RESIZE_MIN_ITEM_CHANNELS (2 * NNK__LAYOUT_BLOCK) /* The channels that share a work item's coordinates. */
#define NNK__RESIZE_BILINEAR_CYCLES 4.0f                      /* The cost of a vector of outputs. */
#define NNK__RESIZE_NEAREST_CYCLES 2.0f

/* The two inputs along one axis that an output interpolates between. They are the same if `weight` is 0. */
typedef struct nnk__resize_taps {
    int32_t first, second;
    int32_t weight; /* That of `second`: fixed point for int8, and otherwise the bits of a float. */
} nnk__resize_taps;

NNK__NOINLINE nnk__resize_taps nnk__compute_resize_taps(const nnk__resize *resize, const nnk__sampling *sampling,
                                                        nnk__index input_size, nnk__index output) {
    const bool is_half_pixel = resize->coordinates == NNK_HALF_PIXEL;
    nnk__resize_taps taps = {0, 0, 0};
    if (resize->is_bilinear && resize->x.type == NNK_I8) {
        const int32_t one = 1 << NNK__RESIZE_BITS;
        const int32_t offset = is_half_pixel ? sampling->fixed_ratio / 2 - one / 2 : 0;
        const nnk__index position =
            nnk__clamp_index(output * sampling->fixed_ratio + offset, 0, (input_size - 1) * one);
        taps.first = (int32_t)position / one;
        taps.weight = (int32_t)position % one;
    } else {
        /* `volatile` rounds the product to float as the frameworks do, whatever the compiler's flags. */
        volatile float product = ((float)output + (is_half_pixel ? 0.5f : 0)) * sampling->ratio;
        const float position = resize->is_bilinear && is_half_pixel ? product - 0.5f : product;
        const int32_t last_input = (int32_t)input_size - 1;
        taps.first = (int32_t)nnk__min((nnk__index)position, last_input);
        const float fraction = taps.first < last_input && position > 0 ? position - (float)taps.first : 0;
        if (resize->is_bilinear) taps.weight = (int32_t)nnk__float_to_bits(fraction);
        if (!resize->is_bilinear && resize->coordinates == NNK_ALIGN_CORNERS) taps.first += fraction >= 0.5f;
    }
    taps.second = taps.first + (taps.weight != 0);
    return taps;
}

NNK__INLINE void nnk__set_resize_rows(const nnk__resize *resize, nnk__resize_tile *tile, const nnk__region *outputs) {
    int32_t next_input_row = 0; /* The first one that may still need a line. */
    tile->row_count = outputs->rows;
    tile->line_count = 0;
    for (nnk__index row = 0; row < outputs->rows; row++) {
        const nnk__resize_taps taps = nnk__compute_resize_taps(resize, &resize->h, resize->x.h.size, outputs->h + row);
        if (next_input_row < taps.first) next_input_row = taps.first;
        while (next_input_row <= taps.second) tile->input_rows[tile->line_count++] = next_input_row++;
        tile->top_lines[row] = (unsigned char)(tile->line_count - (next_input_row - taps.first));
        tile->row_weights[row] = taps.weight;
    }
}

NNK__INLINE void nnk__set_resize_columns(const nnk__resize *resize, nnk__resize_tile *tile,
                                         const nnk__region *outputs) {
    tile->column_count = outputs->columns;
    tile->interior_column_count = 0;
    nnk__index column = 0;
    for (; column < outputs->columns; column++) {
        const nnk__resize_taps taps =
            nnk__compute_resize_taps(resize, &resize->w, resize->x.w.size, outputs->w + column);
        tile->left_columns[column] = taps.first;
        tile->interior_column_count += taps.first < resize->x.w.size - 1;
        nnk__memcpy(tile->column_weights + column, &taps.weight, sizeof taps.weight);
    }
    /* The planar microkernels load whole vectors of both arrays. */
    for (; !NNK__EMBEDDED && column % NNK__LANES; column++) {
        tile->left_columns[column] = tile->left_columns[column - 1];
        tile->column_weights[column] = 0;
    }
}

NNK__STATIC void nnk__run_resize(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__resize *resize = nnk__get_resize(args->node);
    const nnk__resize_params *params = NNK__GET_PARAMS(const nnk__resize_params, &resize->node.config);
    nnk__resize_tile tile;
    /* Consecutive work items often have the same rows or the same columns. */
    nnk__index previous_h = -1;
    nnk__index previous_w = -1;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__region outputs = nnk__get_output_region(&resize->y, 1, &resize->node.config.tiling, item);
        if (outputs.h != previous_h) nnk__set_resize_rows(resize, &tile, &outputs);
        if (outputs.w != previous_w) nnk__set_resize_columns(resize, &tile, &outputs);
        previous_h = outputs.h;
        previous_w = outputs.w;
        for (nnk__index c = outputs.c; c < outputs.c + outputs.channels; c += tile.channel_count) {
            const nnk__index x_offset = nnk__get_offset(&resize->x, outputs.n, 0, 0, c);
            tile.channel_count = nnk__min(params->tile_channels, outputs.c + outputs.channels - c);
            tile.x = nnk__get_element_address(args->data[NNK__X], resize->x.type, x_offset);
            tile.x_extent = nnk__get_element_count(&resize->node.operands[NNK__X]) - x_offset;
            tile.y = nnk__get_element_address(args->data[NNK__Y], resize->y.type,
                                              nnk__get_offset(&resize->y, outputs.n, outputs.h, outputs.w, c));
            if (nnk__is_copying_resize(resize))
                nnk__copy_nearest_tile(resize, &tile);
            else if (NNK__EMBEDDED && NNK__WITH_I8 && resize->x.type == NNK_I8)
                nnk__interpolate_tile_scalar_i8(resize, &tile);
            else if (!NNK__EMBEDDED || NNK__WITH_F32)
                nnk__interpolate_tile(resize, &tile);
        }
    }
}

NNK__COLD bool nnk__configure_resize(const nnk__node *node, const nnk__memory_limits *limits,
                                     nnk__kernel_config *config) {
    (void)limits;
    const nnk__resize *resize = nnk__get_resize(node);
    const nnk__view *x = &resize->x;
    const nnk__view *y = &resize->y;
    const bool needs_lines = !nnk__is_copying_resize(resize) && !(NNK__EMBEDDED && x->type == NNK_I8);
    const nnk__index max_row_outputs = needs_lines ? NNK__STACK_BUFFER_FLOATS : NNK__RESIZE_MAX_COPIED_ROW;
    nnk__index tile_channels = nnk__min(y->c.size, max_row_outputs);
    if (x->c.stride != 1 || y->c.stride != 1)
        tile_channels = 1;
    else if (nnk__is_blocked(&x->c) || nnk__is_blocked(&y->c))
        tile_channels = NNK__LAYOUT_BLOCK;
    NNK__GET_PARAMS(nnk__resize_params, config)->tile_channels = tile_channels;

    nnk__tiling *tiling = &config->tiling;
    tiling->images = 1;
    tiling->rows = NNK__RESIZE_MAX_ROWS;
    tiling->columns = nnk__min(max_row_outputs / tile_channels, NNK__RESIZE_MAX_COLUMNS);
    tiling->channels = nnk__max(tile_channels, NNK__RESIZE_MIN_ITEM_CHANNELS);
    config->work_item_count = nnk__count_work_items(y, 1, tiling);
    config->cost.cycles = (float)nnk__get_element_count(&node->operands[NNK__Y]) *
                          (resize->is_bilinear ? NNK__RESIZE_BILINEAR_CYCLES : NNK__RESIZE_NEAREST_CYCLES) / NNK__LANES;
    return true;
}

static const char nnk__resize_name[] = "window"; /* The linker can drop an array, unlike a string literal. */
static const nnk__kernel nnk__resize_window = {nnk__resize_name, nnk__configure_resize, NULL, nnk__run_resize};
