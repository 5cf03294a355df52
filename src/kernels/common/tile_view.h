#pragma once

#include "core/node.h"
#include "core/view.h"
#include "core/window.h"
#include "ukernels/convert.h"

/* ---- Regions and tile views: packing inputs and storing outputs -------------------------------------------------
 *
 * Kernels compute on tiles: small 4-D blocks of a tensor, as 32-bit lanes in the layout that suits their vectors. A
 * tile is a copy in scratch, or a view of the tensor itself if that already has the right type and layout.
 */

/* A 4-D index range of a tensor. It may extend into the padding. */
typedef struct nnk__region {
    nnk__index n, h, w, c; /* The first index on each axis. */
    nnk__index images, rows, columns, channels;
    nnk__index row_stride, column_stride; /* 1, unless the region skips rows or columns of the tensor. */
} nnk__region;

/* The address of a region's first value, and its strides in lanes. */
typedef struct nnk__tile_view {
    nnk__lane *data;
    nnk__index image_stride, row_stride, column_stride, channel_stride;
} nnk__tile_view;

typedef enum nnk__tile_layout {
    NNK__INTERLEAVED, /* Channels last: the channels of a pixel are contiguous. */
    NNK__PLANAR       /* Channels first: the pixels of a row are contiguous. */
} nnk__tile_layout;

/* What the lanes of a tile hold. A region always counts channels, even where the tile's channel axis has K-groups. */
typedef enum nnk__value_format {
    NNK__REAL_VALUES,    /* Loaded as floats. Quantized values lose their zero point, but are not scaled. */
    NNK__OUTPUT_VALUES,  /* To be stored: floats, or int32 for an integer tensor. */
    NNK__INPUT_K_GROUPS, /* Loaded as K-groups, and passed through nnk__adjust_inputs(). */
    NNK__WEIGHT_K_GROUPS /* Loaded as K-groups, unchanged. */
} nnk__value_format;

NNK__INLINE nnk__index nnk__get_f32_bytes(nnk__index count) { return nnk__multiply_saturating(count, sizeof(float)); }

/* ---- Regions ---------------------------------------------------------------------------------------------------- */

NNK__INLINE nnk__index nnk__get_pixel_count(const nnk__region *region) {
    return region->images * region->rows * region->columns;
}

/* Returns whether `region` includes no padding. */
NNK__INLINE bool nnk__is_region_in_bounds(const nnk__view *view, const nnk__region *region) {
    return region->h >= 0 && region->h + (region->rows - 1) * region->row_stride < view->h.size && region->w >= 0 &&
           region->w + (region->columns - 1) * region->column_stride < view->w.size;
}

/* Returns the part of `region` inside the tensor, which may have no rows or columns. Both strides must be 1. */
NNK__INLINE nnk__region nnk__clip_region(const nnk__view *view, nnk__region region) {
    const nnk__range rows = nnk__clip_range(region.h, 1, region.rows, view->h.size);
    const nnk__range columns = nnk__clip_range(region.w, 1, region.columns, view->w.size);
    region.h += rows.begin;
    region.rows = rows.end - rows.begin;
    region.w += columns.begin;
    region.columns = columns.end - columns.begin;
    return region;
}

/* Returns the receptive field of `outputs`, with the same images and channels. */
NNK__INLINE nnk__region nnk__get_input_region(const nnk__window *window, const nnk__region *outputs) {
    nnk__region inputs = *outputs;
    inputs.h = nnk__get_tap_position(&window->h, outputs->h, 0);
    inputs.w = nnk__get_tap_position(&window->w, outputs->w, 0);
    inputs.rows = nnk__get_input_extent(&window->h, outputs->rows);
    inputs.columns = nnk__get_input_extent(&window->w, outputs->columns);
    return inputs;
}

/* Returns the outputs in `y` whose windows overlap the input `region`. The result may be empty. */
NNK__INLINE nnk__region nnk__get_dependent_region(const nnk__window *window, const nnk__view *y, nnk__region region) {
    const nnk__range rows = nnk__get_dependent_outputs(&window->h, region.h, region.rows, y->h.size);
    const nnk__range columns = nnk__get_dependent_outputs(&window->w, region.w, region.columns, y->w.size);
    region.h = rows.begin;
    region.rows = rows.end - rows.begin;
    region.w = columns.begin;
    region.columns = columns.end - columns.begin;
    return region;
}

/* ---- Tile views ------------------------------------------------------------------------------------------------- */

/* `pixel_stride` is at least the lanes that one pixel's channels take. */
NNK__INLINE nnk__tile_view nnk__make_interleaved_tile(void *data, const nnk__region *region, nnk__index pixel_stride) {
    const nnk__tile_view tile = {(nnk__lane *)data, region->rows * region->columns * pixel_stride,
                                 region->columns * pixel_stride, pixel_stride, 1};
    return tile;
}

/* `row_stride` is at least region->columns. */
NNK__INLINE nnk__tile_view nnk__make_planar_tile(void *data, const nnk__region *region, nnk__index row_stride) {
    const nnk__tile_view tile = {(nnk__lane *)data, region->rows * row_stride, row_stride, 1,
                                 region->images * region->rows * row_stride};
    return tile;
}

/* Returns a tile without gaps. */
NNK__INLINE nnk__tile_view nnk__make_tile(void *data, const nnk__region *region, nnk__tile_layout layout) {
    return layout == NNK__PLANAR ? nnk__make_planar_tile(data, region, region->columns)
                                 : nnk__make_interleaved_tile(data, region, region->channels);
}

/* Returns whether the tensor stores the channels [begin, end) in `layout`, with a constant channel stride. It returns
 * false for a view that accumulates, which only nnk__store_output() may write. */
NNK__INLINE bool nnk__has_tile_layout(const nnk__view *view, nnk__index begin, nnk__index end,
                                      nnk__tile_layout layout) {
    if (view->accumulate || nnk__get_uniform_run_length(&view->c, begin, end) != end - begin) return false;
    return layout == NNK__PLANAR ? view->w.stride == 1 || view->w.size == 1 : view->c.stride == 1 || end - begin == 1;
}

/* Returns whether the channels [begin, end) of the tensor can serve as a tile in `layout` without a copy. */
NNK__INLINE bool nnk__can_access_directly(const nnk__view *view, nnk__index begin, nnk__index end,
                                          nnk__tile_layout layout) {
    return nnk__get_element_bytes(view->type) == 4 && nnk__has_tile_layout(view, begin, end, layout);
}

/* Returns the strides of `region` within the tensor, in elements. `data` is null. */
NNK__INLINE nnk__tile_view nnk__get_tensor_strides(const nnk__view *view, const nnk__region *region) {
    const nnk__tile_view strides = {NULL, view->n.stride, region->rows > 1 ? view->h.stride * region->row_stride : 0,
                                    region->columns > 1 ? view->w.stride * region->column_stride : 0, view->c.stride};
    return strides;
}

/* Returns a zero-copy tile of a tensor with 4-byte elements. */
NNK__INLINE nnk__tile_view nnk__get_tensor_tile(void *data, const nnk__view *view, const nnk__region *region) {
    nnk__tile_view tile = nnk__get_tensor_strides(view, region);
    tile.data = (nnk__lane *)data + nnk__get_offset(view, region->n, region->h, region->w, region->c);
    return tile;
}

/* Returns the distance from the first pixel of `tile` to the second, in raster order. */
NNK__INLINE nnk__index nnk__get_pixel_stride(const nnk__tile_view *tile, const nnk__region *region) {
    return region->columns > 1 ? tile->column_stride : region->rows > 1 ? tile->row_stride : tile->image_stride;
}

NNK__INLINE bool nnk__has_uniform_pixel_stride(const nnk__tile_view *tile, const nnk__region *region) {
    const nnk__index pixel_stride = nnk__get_pixel_stride(tile, region);
    return (region->rows == 1 || tile->row_stride == region->columns * pixel_stride) &&
           (region->images == 1 || tile->image_stride == region->rows * region->columns * pixel_stride);
}

/* ---- Copies between a tensor and a tile ------------------------------------------------------------------------- */

/* Sets `conversion` and `dim` to pack the next K-groups of the channels [begin, end): either a run of whole K-groups,
 * or a single one that is partial or spans two blocks of the layout. Returns the number of channels that they cover. */
NNK__STATIC nnk__index nnk__describe_k_group_run(nnk__conversion *conversion, nnk__copy_dim *dim, const nnk__axis *axis,
                                                 nnk__index begin, nnk__index end) {
    dim->count = nnk__max(nnk__get_uniform_run_length(axis, begin, end) / NNK__KR, 1);
    dim->source_stride *= NNK__KR;
    conversion->value_count = (int)nnk__min(end - begin, NNK__KR);
    for (int i = 0; i < conversion->value_count; i++)
        conversion->value_offsets[i] = nnk__get_axis_offset(axis, begin + i) - nnk__get_axis_offset(axis, begin);
    return dim->count * conversion->value_count;
}

/* Copies `region`, which includes no padding, from the tensor to `tile`, or the reverse for NNK__OUTPUT_VALUES. A
 * blocked layout is copied one block of images and channels at a time. */
NNK__NOINLINE void nnk__copy_region(nnk__value_format format, const nnk__tile_view *tile, void *data,
                                    const nnk__view *view, const nnk__region *region) {
    const bool packs_k_groups = NNK__WITH_I8 && (format == NNK__INPUT_K_GROUPS || format == NNK__WEIGHT_K_GROUPS);
    const bool is_store = format == NNK__OUTPUT_VALUES;
    const nnk__tile_view strides = nnk__get_tensor_strides(view, region);
    nnk__conversion conversion = {is_store ? nnk__store_converted_rows : nnk__load_converted_rows,
                                  view->type,
                                  is_store,
                                  -view->zero_point,
                                  0,
                                  {0}};
    if (packs_k_groups) {
        conversion.convert_rows = nnk__pack_k_group_rows;
        conversion.adjustment = format == NNK__INPUT_K_GROUPS ? nnk__get_input_adjustment(view->zero_point) : 0;
    }
    for (nnk__index n = region->n; n < region->n + region->images;) {
        const nnk__index images = nnk__get_uniform_run_length(&view->n, n, region->n + region->images);
        nnk__index tile_channel = 0;
        for (nnk__index c = region->c; c < region->c + region->channels;) {
            void *tensor =
                nnk__get_element_address(data, view->type, nnk__get_offset(view, n, region->h, region->w, c));
            nnk__lane *lanes = tile->data + (n - region->n) * tile->image_stride + tile_channel * tile->channel_stride;
            nnk__index channels = nnk__get_uniform_run_length(&view->c, c, region->c + region->channels);
            nnk__copy_dim dims[NNK__COPY_RANK] = {{channels, strides.channel_stride, tile->channel_stride},
                                                  {region->columns, strides.column_stride, tile->column_stride},
                                                  {region->rows, strides.row_stride, tile->row_stride},
                                                  {images, strides.image_stride, tile->image_stride}};
            if (packs_k_groups)
                channels = nnk__describe_k_group_run(&conversion, &dims[0], &view->c, c, region->c + region->channels);
            tile_channel += dims[0].count;
            if (nnk__get_element_bytes(view->type) < 4 || view->accumulate) {
                nnk__convert_strided(&conversion, lanes, tensor, dims);
            } else if (is_store) {
                nnk__swap_copy_direction(dims);
                nnk__copy_strided(tensor, lanes, dims);
            } else {
                nnk__copy_strided(lanes, tensor, dims);
            }
            c += channels;
        }
        n += images;
    }
}

/* Sets the given rows and columns of `tile` to `bits`, in all images and channels of `region`. They may be empty. */
NNK__STATIC void nnk__fill_subregion(const nnk__tile_view *tile, const nnk__region *region, int32_t bits,
                                     nnk__index row_begin, nnk__index row_end, nnk__index column_begin,
                                     nnk__index column_end) {
    nnk__copy_dim dims[NNK__COPY_RANK] = {{region->channels, 0, tile->channel_stride},
                                          {column_end - column_begin, 0, tile->column_stride},
                                          {row_end - row_begin, 0, tile->row_stride},
                                          {region->images, 0, tile->image_stride}};
    if (row_begin < row_end && column_begin < column_end)
        nnk__copy_strided(tile->data + row_begin * tile->row_stride + column_begin * tile->column_stride, &bits, dims);
}

/* Copies `region` to `tile`, and fills its padding with the representation of a real zero. */
NNK__NOINLINE void nnk__pack_input_as(nnk__value_format format, const nnk__tile_view *tile, void *data,
                                      const nnk__view *view, const nnk__region *region) {
    const nnk__range rows = nnk__clip_range(region->h, region->row_stride, region->rows, view->h.size);
    const nnk__range columns = nnk__clip_range(region->w, region->column_stride, region->columns, view->w.size);
    nnk__tile_view interior_tile = *tile;
    nnk__region interior = *region;
    interior.rows = rows.end - rows.begin;
    interior.columns = columns.end - columns.begin;
    if (interior.rows < region->rows || interior.columns < region->columns) {
        const int32_t zero = format == NNK__REAL_VALUES ? 0 : nnk__get_packed_zero_point(view->zero_point);
        nnk__region lanes = *region;
        if (format != NNK__REAL_VALUES) lanes.channels = nnk__get_k_group_count(region->channels);
        nnk__fill_subregion(tile, &lanes, zero, 0, rows.begin, 0, region->columns);
        nnk__fill_subregion(tile, &lanes, zero, rows.end, region->rows, 0, region->columns);
        nnk__fill_subregion(tile, &lanes, zero, rows.begin, rows.end, 0, columns.begin);
        nnk__fill_subregion(tile, &lanes, zero, rows.begin, rows.end, columns.end, region->columns);
        if (!interior.rows || !interior.columns) return;
        interior.h += rows.begin * region->row_stride;
        interior.w += columns.begin * region->column_stride;
        interior_tile.data += rows.begin * tile->row_stride + columns.begin * tile->column_stride;
    }
    nnk__copy_region(format, &interior_tile, data, view, &interior);
}

NNK__INLINE void nnk__pack_input(const nnk__tile_view *tile, void *data, const nnk__view *view,
                                 const nnk__region *region) {
    nnk__pack_input_as(NNK__REAL_VALUES, tile, data, view, region);
}

NNK__INLINE void nnk__store_output(const nnk__tile_view *tile, void *data, const nnk__view *view,
                                   const nnk__region *region) {
    nnk__copy_region(NNK__OUTPUT_VALUES, tile, data, view, region);
}

/* Returns `region` as an interleaved tile: zero-copy if possible, and otherwise packed into `scratch`. */
NNK__INLINE nnk__tile_view nnk__get_or_pack_input(void *scratch, void *data, const nnk__view *view,
                                                  const nnk__region *region) {
    const nnk__tile_view tile = nnk__make_interleaved_tile(scratch, region, region->channels);
    if (nnk__can_access_directly(view, region->c, region->c + region->channels, NNK__INTERLEAVED) &&
        nnk__is_region_in_bounds(view, region))
        return nnk__get_tensor_tile(data, view, region);
    nnk__pack_input(&tile, data, view, region);
    return tile;
}

/* Like nnk__get_or_pack_input(), but pads each pixel's channels with zeros to a whole number of vectors. */
NNK__STATIC nnk__tile_view nnk__get_or_pack_whole_vectors(void *scratch, void *data, const nnk__view *view,
                                                          const nnk__region *region) {
    const nnk__tile_view tile = nnk__make_interleaved_tile(scratch, region, nnk__round_up_to_lanes(region->channels));
    if (region->channels == tile.column_stride) return nnk__get_or_pack_input(scratch, data, view, region);
    nnk__clear_lanes(scratch, region->images * tile.image_stride);
    nnk__pack_input(&tile, data, view, region);
    return tile;
}

/* ---- Cost model ------------------------------------------------------------------------------------------------- */

/* Returns the extra cycles per value for packing every `column_stride`-th column. In a planar tensor, only a stride of
 * 2 into a planar tile is vectorized. */
NNK__INLINE float nnk__estimate_strided_load_cycles(const nnk__view *view, nnk__tile_layout layout,
                                                    nnk__index column_stride) {
    if (column_stride == 1) return 0;
    if (view->w.stride != 1)
        return layout == NNK__PLANAR && nnk__get_element_bytes(view->type) < 4 ? NNK__STRIDED_CONVERT_CYCLES : 0;
    const bool is_vectorized = layout == NNK__PLANAR && column_stride == 2 && view->type != NNK_F16;
    return is_vectorized ? NNK__DEINTERLEAVE_CYCLES / NNK__LANES : NNK__SCALAR_COPY_CYCLES;
}

/* Returns the cycles per value for a copy between the tensor and a tile of `channels` x `columns` in `layout`. */
NNK__STATIC float nnk__estimate_copy_cycles(const nnk__view *view, nnk__tile_layout layout, nnk__index channels,
                                            nnk__index columns) {
    const bool is_interleaved = view->c.stride == 1 && view->c.size > 1;
    const float copy = NNK__VECTOR_COPY_CYCLES / NNK__LANES;
    const float conversion = nnk__get_element_bytes(view->type) < 4 ? NNK__VECTOR_CONVERT_CYCLES / NNK__LANES : 0;
    const float partial_conversion = NNK__PARTIAL_CONVERT_FACTOR * conversion;
    nnk__index run_length =
        is_interleaved ? nnk__min(channels, nnk__is_blocked(&view->c) ? NNK__LAYOUT_BLOCK : channels) : columns;
    if (view->c.size == 1 || is_interleaved == (layout == NNK__INTERLEAVED && channels > 1)) { /* No transpose. */
        if (is_interleaved && channels == view->w.stride) run_length *= columns;
        return copy + NNK__COPY_ROW_CYCLES / (float)run_length + (run_length < NNK__LANES ? partial_conversion : 0);
    }
    if (channels == 1 || nnk__max(channels, columns) < NNK__LANES) return NNK__SCALAR_COPY_CYCLES + partial_conversion;
    /* The transpose moves four channels at a time. */
    return (NNK__TRANSPOSE_CYCLES + copy) * (float)nnk__round_up(channels, 4) / (float)channels + conversion;
}
