#pragma once

#include "kernels/common/work_items.h"
#include "ukernels/elementwise.h"

/* ---- Per-channel arithmetic and activations on a tile of floats -------------------------------------------------
 *
 * The per-channel operands are folded into one scale and one shift, in tables on the stack. The activation is fused
 * with the pass before it if its traits allow that, and is otherwise a second pass over y.
 */

/* Returns `activation` if a microkernel must clamp its results to apply it, and otherwise null. */
NNK__INLINE const nnk__activation *nnk__get_fused_clamp(const nnk__activation *activation) {
    return activation->kind == NNK_CLAMP ? activation : NULL;
}

/* Returns whether an affine pass or, with `is_binary`, a binary pass can also apply `kind`. */
NNK__INLINE bool nnk__can_fuse_activation(bool is_binary, nnk_activation kind) {
    return is_binary ? nnk__has_activation_trait(kind, NNK__IS_CLAMP)
                     : nnk__has_activation_trait(kind, NNK__FUSES_WITH_AFFINE);
}

/* One float for each channel or, with a stride of 0, one for all. */
typedef struct nnk__channel_values {
    const void *data; /* It is null for an absent operand. */
    nnk_type type;
    nnk__index stride;
} nnk__channel_values;

NNK__INLINE nnk__channel_values nnk__get_channel_values(const nnk__kernel_args *args, int operand) {
    const nnk__channel_values values = {args->data[operand], args->node->operands[operand].type, 1};
    return values;
}

/* Loads up to a vector of the `count` values from `channel` on. */
NNK__STATIC nnk__vec nnk__load_channel_values(const nnk__channel_values *values, nnk__index channel, nnk__index count,
                                              float default_value) {
    if (!values->data) return nnk__splat(default_value);
    const void *first = nnk__get_element_address(values->data, values->type, channel * values->stride);
    if (NNK__WITH_F16 && values->type == NNK_F16) return nnk__load_strided(NNK_F16, first, values->stride, count);
    return nnk__load_strided(NNK_F32, first, values->stride, count);
}

/* With a `binary_ukernel` it describes activation(x op z), and otherwise
 * activation(scale * (x - mean) / sqrt(variance + epsilon) + shift). */
typedef struct nnk__float_formula {
    nnk__elementwise_ukernel_fn *binary_ukernel;
    nnk__channel_values scale, shift, mean, variance, slopes;
    float epsilon;
    const nnk__activation *activation;
} nnk__float_formula;

/* ---- Running a microkernel over the tiles of y, x and z --------------------------------------------------------- */

enum { NNK__TILE_Y, NNK__TILE_X, NNK__TILE_Z, NNK__ELEMENTWISE_TILES };

/* The same region of y, x and z, all in one float type and one layout. */
typedef struct nnk__elementwise_tiles {
    nnk_type type;
    nnk__tile_layout layout;
    nnk__region region;
    void *data[NNK__ELEMENTWISE_TILES];
    nnk__tile_view strides[NNK__ELEMENTWISE_TILES]; /* They count elements of `type`. Their `data` is not used. */
} nnk__elementwise_tiles;

/* Makes the tile `target` refer to the same memory as the tile `source`. */
NNK__INLINE void nnk__alias_tile(nnk__elementwise_tiles *tiles, int target, int source) {
    tiles->data[target] = tiles->data[source];
    tiles->strides[target] = tiles->strides[source];
}

/* Merges the region's rows, and then its images, into its columns, if the strides of all three tiles allow it. */
NNK__STATIC void nnk__coalesce_tile_pixels(nnk__elementwise_tiles *tiles) {
    nnk__region *region = &tiles->region;
    bool merges_rows = true;
    bool merges_images = true;
    for (int i = 0; i < NNK__ELEMENTWISE_TILES; i++) {
        nnk__tile_view *tile = &tiles->strides[i];
        if (region->columns == 1)
            tile->column_stride = tiles->layout == NNK__PLANAR ? 1
                                  : region->rows > 1           ? tile->row_stride
                                                               : tile->image_stride;
        merges_rows &= region->rows == 1 || tile->row_stride == region->columns * tile->column_stride;
        merges_images &= tile->image_stride == region->rows * region->columns * tile->column_stride;
    }
    if (!merges_rows) return;
    region->columns *= region->rows;
    region->rows = 1;
    if (!merges_images) return;
    region->columns *= region->images;
    region->images = 1;
}

/* Returns whether all columns of `channel_count` channels are one contiguous array, in all three tiles. */
NNK__INLINE bool nnk__are_tile_rows_contiguous(const nnk__elementwise_tiles *tiles, nnk__index channel_count) {
    const nnk__tile_view *y = &tiles->strides[NNK__TILE_Y];
    const nnk__tile_view *x = &tiles->strides[NNK__TILE_X];
    const nnk__tile_view *z = &tiles->strides[NNK__TILE_Z];
    if (tiles->layout == NNK__PLANAR)
        return y->channel_stride == tiles->region.columns && x->channel_stride == y->channel_stride &&
               z->channel_stride == y->channel_stride;
    return y->column_stride == channel_count && x->column_stride == channel_count && z->column_stride == channel_count;
}

/* Calls `ukernel` for each image row, on `channel_count` channels from the region's `first_channel` on. The caller sets
 * the coefficients and the activation in `rows`. With `is_contiguous`, an image row is a single microkernel row. */
NNK__STATIC void nnk__run_elementwise_ukernel(nnk__elementwise_ukernel_fn *ukernel, nnk__elementwise_args *rows,
                                              const nnk__elementwise_tiles *tiles, nnk__index first_channel,
                                              nnk__index channel_count, bool is_contiguous) {
    const bool is_planar = tiles->layout == NNK__PLANAR;
    const nnk__region *region = &tiles->region;
    const nnk__tile_view *strides = tiles->strides;
    rows->row_count = is_contiguous ? 1 : is_planar ? channel_count : region->columns;
    rows->row_length = is_contiguous ? channel_count * region->columns : is_planar ? region->columns : channel_count;
    rows->y_stride = is_planar ? strides[NNK__TILE_Y].channel_stride : strides[NNK__TILE_Y].column_stride;
    rows->x_stride = is_planar ? strides[NNK__TILE_X].channel_stride : strides[NNK__TILE_X].column_stride;
    rows->z_stride = is_planar ? strides[NNK__TILE_Z].channel_stride : strides[NNK__TILE_Z].column_stride;
    for (nnk__index image = 0; image < region->images; image++) {
        for (nnk__index row = 0; row < region->rows; row++) {
            void *addresses[NNK__ELEMENTWISE_TILES];
            for (int i = 0; i < NNK__ELEMENTWISE_TILES; i++) {
                const nnk__index offset = image * strides[i].image_stride + row * strides[i].row_stride +
                                          first_channel * strides[i].channel_stride;
                addresses[i] = nnk__get_element_address(tiles->data[i], tiles->type, offset);
            }
            rows->y = addresses[NNK__TILE_Y];
            rows->x = addresses[NNK__TILE_X];
            rows->z = addresses[NNK__TILE_Z];
            ukernel(rows);
        }
    }
}

/* Runs a pass that treats all channels alike. An affine microkernel gets the identity, x * 1 + -0. */
NNK__STATIC void nnk__run_uniform_pass(nnk__elementwise_ukernel_fn *ukernel, const nnk__activation *activation,
                                       const nnk__elementwise_tiles *tiles) {
    static const float identity[] = {1, -0.0f};
    const nnk__index channel_count = tiles->region.channels;
    nnk__elementwise_args rows = NNK_ZEROED;
    rows.scale = &identity[0];
    rows.shift = &identity[1];
    rows.activation = activation;
    nnk__run_elementwise_ukernel(ukernel, &rows, tiles, 0, channel_count,
                                 nnk__are_tile_rows_contiguous(tiles, channel_count));
}

/* ---- The affine pass -------------------------------------------------------------------------------------------- */

#define NNK__MAX_COEFFICIENT_PERIOD                                                                                    \
    (NNK__STACK_BUFFER_FLOATS > 2 * NNK__ELEMENTWISE_BATCH ? NNK__STACK_BUFFER_FLOATS : 2 * NNK__ELEMENTWISE_BATCH)

/* The microkernel reads a batch and a vector beyond the period, and the last store writes one more vector. */
#define NNK__COEFFICIENT_TABLE_FLOATS (NNK__MAX_COEFFICIENT_PERIOD + NNK__ELEMENTWISE_BATCH + 2 * NNK__LANES)

/* From this many pixels on, a longer period repays itself by keeping the loads of the coefficients aligned. */
#define NNK__MIN_ALIGNED_PERIOD_PIXELS 128

/* A mean of over 16 standard deviations would cancel too many bits if it were folded into the shift. */
#define NNK__MAX_FOLDED_MEAN_SQUARED 256

/* Returns a multiple of `channel_count` that is at least one batch. */
NNK__INLINE nnk__index nnk__choose_coefficient_period(nnk__index channel_count, nnk__index pixel_count) {
    nnk__index period = channel_count;
    while (period < NNK__ELEMENTWISE_BATCH || (period % NNK__LANES && pixel_count >= NNK__MIN_ALIGNED_PERIOD_PIXELS &&
                                               2 * period <= NNK__STACK_BUFFER_FLOATS))
        period *= 2;
    return period;
}

/* Applies the per-channel operands of `formula` and then `kind`, or only `kind` if that has a slope per channel.
 * Contiguous interleaved pixels are one long row over which the coefficients repeat, so any channel count fills the
 * lanes. */
NNK__NOINLINE void nnk__run_affine_pass(const nnk__float_formula *formula, nnk_activation kind,
                                        const nnk__elementwise_tiles *tiles) {
    const nnk__region *region = &tiles->region;
    const bool is_interleaved = tiles->layout == NNK__INTERLEAVED;
    const bool applies_slopes = nnk__has_activation_trait(kind, NNK__HAS_CHANNEL_SLOPES);
    float storage[2 * NNK__COEFFICIENT_TABLE_FLOATS + NNK__LANES];
    float *scales = storage + (0 - (uintptr_t)storage) / sizeof(float) % NNK__LANES;
    float *shifts = scales + NNK__COEFFICIENT_TABLE_FLOATS;
    nnk__elementwise_args rows = NNK_ZEROED;
    rows.scale = scales;
    rows.shift = shifts;
    rows.coefficient_stride = 1;
    rows.activation = formula->activation;
    for (nnk__index first_channel = 0; first_channel < region->channels; first_channel += NNK__STACK_BUFFER_FLOATS) {
        const nnk__index channel_count = nnk__min(region->channels - first_channel, NNK__STACK_BUFFER_FLOATS);
        const bool is_contiguous =
            is_interleaved && region->columns > 1 && nnk__are_tile_rows_contiguous(tiles, channel_count);
        rows.period = is_contiguous ? nnk__choose_coefficient_period(channel_count, region->columns) : NNK__TOO_LARGE;
        const nnk__index table_size = is_contiguous ? rows.period + NNK__ELEMENTWISE_BATCH + NNK__LANES : channel_count;
        /* The last vector comes first, so that the next repetition overwrites its unused lanes. */
        for (nnk__index i = nnk__round_up_to_lanes(channel_count) - NNK__LANES; i >= 0; i -= NNK__LANES) {
            const nnk__index c = region->c + first_channel + i;
            const nnk__index count = channel_count - i;
            nnk__vec scale = nnk__load_channel_values(applies_slopes ? &formula->slopes : &formula->scale, c, count, 1);
            nnk__vec shift = nnk__load_channel_values(&formula->shift, c, count, -0.0f);
            if (formula->variance.data && !applies_slopes) {
                const nnk__vec variance = nnk__load_channel_values(&formula->variance, c, count, 1);
                scale = nnk__div(scale, nnk__sqrt(nnk__add(variance, nnk__splat(formula->epsilon))));
            }
            if (formula->mean.data && !applies_slopes)
                shift = nnk__msub(nnk__load_channel_values(&formula->mean, c, count, 0), scale, shift);
            for (nnk__index offset = i; offset < table_size; offset += channel_count) {
                nnk__store(scales + offset, scale);
                nnk__store(shifts + offset, shift);
            }
        }
        nnk__run_elementwise_ukernel(nnk__select_affine_ukernel(tiles->type, is_interleaved, kind), &rows, tiles,
                                     first_channel, channel_count, is_contiguous);
    }
}

/* Returns whether any channel of `region` has a mean that is too large to be folded into the shift. */
NNK__STATIC bool nnk__has_large_mean(const nnk__float_formula *formula, const nnk__region *region) {
    nnk__vec is_large = nnk__zero();
    for (nnk__index c = 0; c < region->channels; c += NNK__LANES) {
        const nnk__vec mean = nnk__load_channel_values(&formula->mean, region->c + c, region->channels - c, 0);
        const nnk__vec variance =
            nnk__add(nnk__load_channel_values(&formula->variance, region->c + c, region->channels - c, 0),
                     nnk__splat(formula->epsilon));
        is_large = nnk__select_lt(nnk__mul(variance, nnk__splat(NNK__MAX_FOLDED_MEAN_SQUARED)), nnk__mul(mean, mean),
                                  nnk__splat(1), is_large);
    }
    return nnk__sum_lanes(is_large) > 0;
}

/* Stores x - mean in y, makes y the input of the following passes, and removes the mean from `formula`. */
NNK__STATIC void nnk__subtract_mean(nnk__float_formula *formula, nnk__elementwise_tiles *tiles) {
    nnk__float_formula centering = NNK_ZEROED;
    centering.mean = formula->mean;
    centering.activation = formula->activation;
    nnk__alias_tile(tiles, NNK__TILE_Z, NNK__TILE_X);
    nnk__run_affine_pass(&centering, NNK_IDENTITY, tiles);
    nnk__alias_tile(tiles, NNK__TILE_X, NNK__TILE_Y);
    formula->mean.data = NULL;
}

/* ---- Entry points ----------------------------------------------------------------------------------------------- */

/* Computes the tile of y in one or two passes, and overwrites `tiles`. In f16 the activation must fuse. */
NNK__STATIC void nnk__apply_float_formula(const nnk__float_formula *formula, nnk__elementwise_tiles *tiles) {
    const nnk_activation kind = formula->activation->kind;
    const bool is_binary = formula->binary_ukernel != NULL;
    const bool is_affine = formula->scale.data || formula->shift.data || formula->variance.data;
    const bool is_fused = nnk__can_fuse_activation(is_binary, kind);
    if (!is_binary) nnk__alias_tile(tiles, NNK__TILE_Z, NNK__TILE_X);
    nnk__coalesce_tile_pixels(tiles);
    if (is_affine) nnk__run_affine_pass(formula, is_fused ? kind : NNK_IDENTITY, tiles);
    if (is_binary) nnk__run_uniform_pass(formula->binary_ukernel, formula->activation, tiles);
    if (is_affine || is_binary) {
        if (is_fused) return;
        nnk__alias_tile(tiles, NNK__TILE_X, NNK__TILE_Y);
        nnk__alias_tile(tiles, NNK__TILE_Z, NNK__TILE_Y);
    }
    if (nnk__has_activation_trait(kind, NNK__HAS_CHANNEL_SLOPES)) {
        nnk__run_affine_pass(formula, kind, tiles);
        return;
    }
    nnk__elementwise_ukernel_fn *ukernel = nnk__has_activation_trait(kind, NNK__FUSES_WITH_AFFINE)
                                               ? nnk__select_affine_ukernel(tiles->type, false, kind)
                                               : nnk__select_activation_ukernel(kind);
    nnk__run_uniform_pass(ukernel, formula->activation, tiles);
}

/* Applies `activation` to `tile` in place. With `adds_bias` it first adds the operand NNK__BIAS, if that is present. */
NNK__STATIC void nnk__activate_tile(const nnk__kernel_args *args, const nnk__activation *activation, bool adds_bias,
                                    const nnk__tile_view *tile, const nnk__region *region, nnk__tile_layout layout) {
    nnk__elementwise_tiles tiles = {NNK_F32, layout, *region, {tile->data, tile->data, NULL}, {*tile, *tile, *tile}};
    nnk__float_formula formula = NNK_ZEROED;
    if (adds_bias) formula.shift = nnk__get_channel_values(args, NNK__BIAS);
    formula.slopes = nnk__get_channel_values(args, NNK__SLOPES);
    formula.activation = activation;
    if (formula.shift.data || activation->kind != NNK_IDENTITY) nnk__apply_float_formula(&formula, &tiles);
}
