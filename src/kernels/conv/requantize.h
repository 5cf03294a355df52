#pragma once

#include "kernels/conv/channel_params.h"

/* ---- Requantizing a tile of int32 accumulators in a separate pass -----------------------------------------------
 *
 * This serves the kernels whose microkernel does not requantize. The parameters of a block of channels stay in
 * registers while the pass runs over the pixels. If y has the layout of the tile, the int8 outputs go directly to y.
 * Otherwise the results replace the accumulators, and nnk__store_output() narrows them.
 */

/* ---- Directly to y ---------------------------------------------------------------------------------------------- */

/* What the four vectors that narrow to one vector of bytes have in common. */
typedef enum nnk__quad_order {
    NNK__SAME_CHANNELS, /* They hold different pixels. */
    NNK__SAME_PIXEL     /* They hold consecutive channels. */
} nnk__quad_order;

/* Rows of pixels. Each row has at least four vectors for each channel, or for each vector of channels. */
typedef struct nnk__requantize_args {
    nnk__tile_view acc;
    nnk__tile_view y_strides; /* Its `data` is unused. */
    int8_t *y;
    nnk__index row_count, pixel_count, channel_count;
    const int32_t *params;
    const int32_t *bias; /* May be null. */
    bool is_planar;
} nnk__requantize_args;

/* As nnk__store_quarters(), but it stores only the first `count` bytes of each quarter. */
NNK__INLINE uintptr_t nnk__store_partial_quarters(nnk__strided_pointer y, nnk__vec bytes, nnk__index count) {
    nnk__lane buffer[2 * NNK__LANES]; /* A partial copy reads a whole vector. */
    nnk__store(buffer, bytes);
    NNK__FOR_UNROLLED(i, 4) {
        nnk__copy_bytes_partial((void *)y.address, buffer + i * NNK__LANES / 4, count);
        nnk__advance(&y);
    }
    return y.address;
}

/* The int8 range of the outputs. */
typedef struct nnk__quantized_range {
    int32_t qmin, qmax, zero_point;
} nnk__quantized_range;

/* Requantizes `quad_count` times four vectors, each of which has `lane_count` valid lanes. `channels` has four entries
 * for NNK__SAME_PIXEL, and otherwise one. */
NNK__INLINE void nnk__requantize_quads(nnk__scaling scaling, nnk__quad_order order,
                                       const nnk__channel_vectors *channels, const nnk__quantized_range *range,
                                       nnk__strided_pointer acc, nnk__strided_pointer y, nnk__index quad_count,
                                       nnk__index lane_count) {
    do {
        nnk__vec quad[4];
        if (order == NNK__SAME_PIXEL) {
            nnk__load_vectors_and_advance(&acc, quad, 4);
            NNK__FOR_UNROLLED(i, 4) nnk__offset_and_scale(scaling, quad + i, 1, channels + i);
        } else {
            NNK__FOR_UNROLLED(i, 4) nnk__load_vectors_and_advance(&acc, quad + i, 1);
            nnk__offset_and_scale(scaling, quad, 4, channels);
        }
        const nnk__vec bytes = nnk__narrow_to_i8(quad, range->qmin, range->qmax, range->zero_point);
        if (order == NNK__SAME_PIXEL) {
            nnk__memcpy((void *)y.address, &bytes, sizeof bytes);
            nnk__advance(&y);
        } else if (lane_count < NNK__LANES) {
            y.address = nnk__store_partial_quarters(y, bytes, lane_count);
        } else {
            y.address = nnk__store_quarters(y.address, y.stride, bytes);
        }
    } while (--quad_count);
}

/* There is no remainder loop: the last block of channels, and the last quad of each row, overlap the previous one. */
NNK__INLINE void nnk__requantize_rows_in_order(nnk__scaling scaling, nnk__quad_order order, const nnk__conv *conv,
                                               const nnk__requantize_args *shared_args) {
    const nnk__requantize_args args = *shared_args; /* A copy, which the int8 stores cannot alias. */
    const nnk__quantized_range range = {conv->requantization.qmin, conv->requantization.qmax, conv->y.zero_point};
    const bool is_same_pixel = order == NNK__SAME_PIXEL;
    const bool has_pixel_lanes = !is_same_pixel && args.is_planar;
    const nnk__index vector_channels = has_pixel_lanes ? 1 : nnk__min(args.channel_count, NNK__LANES);
    const nnk__index block_channels = is_same_pixel ? 4 * NNK__LANES : vector_channels;
    const nnk__index last_block = args.channel_count - block_channels;
    const nnk__index vector_pixels = has_pixel_lanes ? NNK__LANES : 1;
    const nnk__index quad_pixels = is_same_pixel ? 1 : 4 * vector_pixels;
    const nnk__index quad_count = args.pixel_count / quad_pixels;
    const nnk__index lane_count = is_same_pixel || has_pixel_lanes ? NNK__LANES : vector_channels;
    for (nnk__index c = 0;; c = nnk__min(c + block_channels, last_block)) {
        nnk__channel_vectors channels[4];
        NNK__FOR_UNROLLED(i, 1 + 3 * is_same_pixel) {
            const nnk__index channel = c + i * NNK__LANES;
            channels[i] =
                nnk__load_channel_vectors(args.params + channel, conv->y.c.size, args.bias ? args.bias + channel : NULL,
                                          has_pixel_lanes ? 0 : lane_count);
        }
        for (nnk__index row = 0; row < args.row_count; row++) {
            for (nnk__index pixel = 0;; pixel = args.pixel_count - quad_pixels) {
                const nnk__tile_view *strides = &args.y_strides;
                const nnk__strided_pointer y = {(uintptr_t)(args.y + c * strides->channel_stride +
                                                            row * strides->row_stride + pixel * strides->column_stride),
                                                (uintptr_t)(strides->column_stride * vector_pixels)};
                const nnk__strided_pointer acc = nnk__make_strided_pointer(
                    args.acc.data,
                    c * args.acc.channel_stride + row * args.acc.row_stride + pixel * args.acc.column_stride,
                    args.acc.column_stride * vector_pixels);
                nnk__requantize_quads(scaling, order, channels, &range, acc, y, pixel ? 1 : quad_count, lane_count);
                if (pixel || quad_count * quad_pixels == args.pixel_count) break;
            }
        }
        if (c == last_block) return;
    }
}

NNK__INLINE void nnk__requantize_rows_as(nnk__scaling scaling, const nnk__conv *conv,
                                         const nnk__requantize_args *args) {
    if (NNK__REQUANTIZES_ACROSS_CHANNELS && !args->is_planar && args->channel_count >= 4 * NNK__LANES)
        nnk__requantize_rows_in_order(scaling, NNK__SAME_PIXEL, conv, args);
    else
        nnk__requantize_rows_in_order(scaling, NNK__SAME_CHANNELS, conv, args);
}

NNK__NOINLINE void nnk__requantize_rows(nnk__scaling scaling, const nnk__conv *conv, const nnk__requantize_args *args) {
    if (scaling == NNK__SCALE_FLOAT) nnk__requantize_rows_as(NNK__SCALE_FLOAT, conv, args);
    if (scaling == NNK__SCALE_RIGHT_SHIFT) nnk__requantize_rows_as(NNK__SCALE_RIGHT_SHIFT, conv, args);
    if (scaling == NNK__SCALE_RIGHT_SHIFT_RELU) nnk__requantize_rows_as(NNK__SCALE_RIGHT_SHIFT_RELU, conv, args);
}

/* Returns whether all pixels of `outputs` can be processed as one row of `tile`. */
NNK__INLINE bool nnk__is_one_pixel_row(const nnk__tile_view *tile, const nnk__region *outputs,
                                       nnk__tile_layout layout) {
    return nnk__has_uniform_pixel_stride(tile, outputs) && (layout != NNK__PLANAR || outputs->columns > 1);
}

/* Returns false, and does nothing, if `outputs` cannot be written directly. */
NNK__STATIC bool nnk__requantize_into_y(const nnk__kernel_args *args, const nnk__tile_view *acc,
                                        const nnk__region *outputs, nnk__tile_layout layout) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int32_t *params = nnk__get_packed_channel_params(args);
    const int32_t *bias = (const int32_t *)args->data[NNK__BIAS];
    if (conv->y.type != NNK_I8 || !params ||
        !nnk__has_tile_layout(&conv->y, outputs->c, outputs->c + outputs->channels, layout))
        return false;

    nnk__requantize_args rows;
    nnk__index image_count = outputs->images;
    rows.acc = *acc;
    rows.y_strides = nnk__get_tensor_strides(&conv->y, outputs);
    rows.row_count = outputs->rows;
    rows.pixel_count = outputs->columns;
    rows.channel_count = outputs->channels;
    rows.params = params + outputs->c;
    rows.bias = bias ? bias + outputs->c : NULL;
    rows.is_planar = layout == NNK__PLANAR;
    if (nnk__is_one_pixel_row(acc, outputs, layout) && nnk__has_uniform_pixel_stride(&rows.y_strides, outputs)) {
        rows.acc.column_stride = nnk__get_pixel_stride(acc, outputs);
        rows.y_strides.column_stride = nnk__get_pixel_stride(&rows.y_strides, outputs);
        rows.pixel_count = nnk__get_pixel_count(outputs);
        rows.row_count = image_count = 1;
    }
    if (rows.pixel_count < (rows.is_planar ? 4 * NNK__LANES : 4)) return false;
    const nnk__scaling scaling = nnk__select_scaling(conv, rows.params, conv->y.c.size, outputs->channels);
    if (scaling == NNK__SCALE_GENERIC) return false;

    for (nnk__index image = 0; image < image_count; image++) {
        rows.acc.data = acc->data + image * acc->image_stride;
        rows.y = (int8_t *)args->data[NNK__Y] +
                 nnk__get_offset(&conv->y, outputs->n + image, outputs->h, outputs->w, outputs->c);
        nnk__requantize_rows(scaling, conv, &rows);
    }
    return true;
}

/* ---- In place --------------------------------------------------------------------------------------------------- */

/* `count` vectors of accumulators of the same channels, `stride` lanes apart. */
typedef struct nnk__accumulator_run {
    nnk__lane *data;
    nnk__index count, lane_count, stride;
    nnk__scaling scaling;
    nnk__channel_vectors channels;
} nnk__accumulator_run;

/* Requantizes `n` vectors of `run`, starting at the index `first`. */
NNK__INLINE void nnk__requantize_run_vectors(const nnk__accumulator_run *run, const nnk__output_range *range, int n,
                                             nnk__index first, nnk__index lane_count) {
    nnk__vec acc[4];
    NNK__FOR_UNROLLED(i, n) acc[i] = nnk__load_n(run->data + (first + i) * run->stride, lane_count);
    nnk__offset_and_scale(run->scaling, acc, n, &run->channels);
    if (run->scaling != NNK__SCALE_NONE)
        NNK__FOR_UNROLLED(i, n) acc[i] = nnk__clamp_to_output(acc[i], range);
    NNK__FOR_UNROLLED(i, n) nnk__store_n(run->data + (first + i) * run->stride, acc[i], lane_count);
}

NNK__NOINLINE void nnk__requantize_run(const nnk__conv *conv, const nnk__accumulator_run *shared_run) {
    const nnk__accumulator_run run = *shared_run; /* A copy, which the stores cannot alias. */
    const nnk__output_range range =
        nnk__make_output_range(conv->requantization.qmin, conv->requantization.qmax, conv->y.zero_point);
    nnk__index i = 0;
    for (; run.lane_count >= NNK__LANES && i + 4 <= run.count; i += 4)
        nnk__requantize_run_vectors(&run, &range, 4, i, NNK__LANES);
    for (; i < run.count; i++) nnk__requantize_run_vectors(&run, &range, 1, i, run.lane_count);
}

/* Sets the `scaling` and the `channels` of `run`, and computes the parameters if they are not packed. `count` is as for
 * nnk__load_channel_vectors(). */
NNK__STATIC void nnk__set_run_channels(nnk__accumulator_run *run, const nnk__kernel_args *args,
                                       nnk__index first_channel, nnk__index count) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    const int32_t *packed = nnk__get_packed_channel_params(args);
    const int32_t *bias = (const int32_t *)args->data[NNK__BIAS];
    int32_t computed[NNK__CHANNEL_PARAMS_ROW_COUNT * NNK__LANES];
    const int32_t *params = packed ? packed + first_channel : computed;
    const nnk__index row_stride = packed ? conv->y.c.size : NNK__LANES;
    if (!packed) nnk__compute_channel_params(computed, row_stride, args, first_channel, nnk__max(count, 1));
    run->scaling = nnk__select_scaling(conv, params, row_stride, nnk__max(count, 1));
    run->channels = nnk__load_channel_vectors(params, row_stride, bias ? bias + first_channel : NULL, count);
}

/* Requantizes a row of `pixel_count` pixels that starts at `run->data`. It modifies `run`. */
NNK__STATIC void nnk__requantize_pixel_row(const nnk__conv *conv, nnk__accumulator_run *run, nnk__index pixel_count,
                                           nnk__tile_layout layout) {
    run->count = pixel_count;
    if (layout == NNK__PLANAR) { /* The whole vectors of pixels come first, and then a partial one. */
        run->count = pixel_count / NNK__LANES;
        run->lane_count = run->stride = NNK__LANES;
        nnk__requantize_run(conv, run);
        run->data += run->count * NNK__LANES;
        run->lane_count = pixel_count % NNK__LANES;
        run->count = 1;
    }
    if (run->lane_count) nnk__requantize_run(conv, run);
}

/* Applies the bias, the zero-point correction and any requantization to `acc`, which is part of y if `is_zero_copy`.
 * Returns whether the results are in y; if not, they are in `acc`. */
NNK__STATIC bool nnk__requantize_tile(const nnk__kernel_args *args, const nnk__tile_view *acc,
                                      const nnk__region *outputs, nnk__tile_layout layout, bool is_zero_copy) {
    const nnk__conv *conv = nnk__get_conv(args->node);
    if (conv->y.type != NNK_I8 && !args->data[NNK__BIAS] &&
        !nnk__needs_zero_point_correction(conv, conv->node.config.pack_format))
        return is_zero_copy;
    if (nnk__requantize_into_y(args, acc, outputs, layout)) return true;

    const bool is_planar = layout == NNK__PLANAR;
    nnk__region pixels = *outputs;
    if (nnk__is_one_pixel_row(acc, outputs, layout)) {
        pixels.columns = nnk__get_pixel_count(outputs);
        pixels.rows = pixels.images = 1;
    }
    if (is_planar && !is_zero_copy) { /* A staged plane is processed as one row, including its gaps. */
        pixels.columns = nnk__round_up_to_lanes((outputs->rows - 1) * acc->row_stride + outputs->columns);
        pixels.rows = 1;
    }
    for (nnk__index c = 0; c < outputs->channels; c += is_planar ? 1 : NNK__LANES) {
        nnk__accumulator_run run;
        nnk__set_run_channels(&run, args, outputs->c + c, is_planar ? 0 : nnk__min(outputs->channels - c, NNK__LANES));
        for (nnk__index image = 0; image < pixels.images; image++) {
            for (nnk__index row = 0; row < pixels.rows; row++) {
                run.data = acc->data + image * acc->image_stride + row * acc->row_stride + c * acc->channel_stride;
                run.lane_count = is_zero_copy ? outputs->channels - c : NNK__LANES;
                run.stride = nnk__get_pixel_stride(acc, outputs);
                nnk__requantize_pixel_row(conv, &run, pixels.columns, layout);
            }
        }
    }
    return is_zero_copy;
}
