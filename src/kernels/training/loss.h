#pragma once

#include "kernels/common/split_k.h"
#include "kernels/softmax/channels.h"
#include "nodes/loss.h"

/* ---- Losses, as split-K reductions ------------------------------------------------------------------------------
 *
 * One pass over each split writes its part of dx, and returns its partial sum of the loss in double.
 */

typedef double nnk__loss_split_fn(const nnk__kernel_args *args, nnk__index split);

NNK__INLINE nnk__index nnk__get_loss_split_count(const nnk__node *node) {
    return NNK__GET_PARAMS(const nnk__split_k_params, &node->config)->split_count;
}

/* Runs either phase of a loss. The shared scratch holds one double for each split. */
NNK__STATIC void nnk__run_loss(nnk__loss_split_fn *sum_split, const nnk__kernel_args *args, nnk__index begin,
                               nnk__index end) {
    double *partial_sums = (double *)args->shared_scratch;
    if (nnk__is_partial_sum_phase(args)) {
        for (nnk__index split = begin; split < end; split++) partial_sums[split] = sum_split(args, split);
        return;
    }

    NNK__ASSERT(begin == 0 && end == 1);
    const nnk__loss *loss = nnk__get_loss(args->node);
    const nnk__index split_count = nnk__get_loss_split_count(args->node);
    double sum = 0;
    if (split_count == 1) {
        sum = sum_split(args, 0);
    } else {
        for (nnk__index split = 0; split < split_count; split++) sum += partial_sums[split];
    }
    float *value = (float *)args->data[NNK__LOSS_VALUE];
    if (value) *value = (float)(sum * loss->factor) + (loss->accumulates_value ? *value : 0);
}

NNK__INLINE void nnk__configure_loss_splits(nnk__kernel_config *config, const nnk__memory_limits *limits,
                                            nnk__index max_split_count, float cycles) {
    NNK__GET_PARAMS(nnk__split_k_params, config)->split_count =
        nnk__configure_split_k(config, limits, 1, sizeof(double), max_split_count, cycles);
}

/* ---- The sum of the squares of x, less the target if there is one, in memory order ------------------------------ */

/* The values that are summed in f32 before their sum is added in double. */
#define NNK__SQUARES_BLOCK_SIZE (128 * NNK__LANES)

#define NNK__SQUARES_MIN_SPLIT_SIZE 16384
#define NNK__SQUARES_VECTOR_CYCLES 4

typedef struct nnk__squares_args {
    nnk__vec dx_scale;
    const float *x;
    const float *target; /* May be null. */
    float *dx;           /* May be null. */
    bool accumulates_dx;
} nnk__squares_args;

/* Returns `acc` plus the squared errors of the `count` values at index `i`, and stores their gradient. */
NNK__INLINE nnk__vec nnk__accumulate_squares(nnk__vec acc, const nnk__squares_args *args, nnk__index i,
                                             nnk__index count) {
    const nnk__vec target = args->target ? nnk__load_n(args->target + i, count) : nnk__zero();
    const nnk__vec error = nnk__sub(nnk__load_n(args->x + i, count), target);
    if (args->dx) {
        const nnk__vec old_dx = args->accumulates_dx ? nnk__load_n(args->dx + i, count) : nnk__zero();
        nnk__store_n(args->dx + i, nnk__madd(error, args->dx_scale, old_dx), count);
    }
    return nnk__madd(error, error, acc);
}

NNK__STATIC double nnk__sum_squares(const nnk__kernel_args *args, nnk__index split) {
    const nnk__loss *loss = nnk__get_loss(args->node);
    const nnk__range range = nnk__get_split_range(nnk__get_element_count(&loss->node.operands[NNK__X]),
                                                  nnk__get_loss_split_count(args->node), split);
    const nnk__squares_args squares = {nnk__splat((float)(2 * loss->factor)), (const float *)args->data[NNK__X],
                                       (const float *)args->data[NNK__TARGET], (float *)args->data[NNK__DX],
                                       loss->dx.accumulate};
    double sum = 0;
    for (nnk__index begin = range.begin; begin < range.end; begin += NNK__SQUARES_BLOCK_SIZE) {
        const nnk__index end = nnk__min(begin + NNK__SQUARES_BLOCK_SIZE, range.end);
        nnk__vec acc = nnk__zero();
        nnk__index i = begin;
        for (; i + NNK__LANES <= end; i += NNK__LANES) acc = nnk__accumulate_squares(acc, &squares, i, NNK__LANES);
        if (i < end) acc = nnk__accumulate_squares(acc, &squares, i, end - i);
        sum += nnk__sum_lanes(acc);
    }
    return sum;
}

NNK__STATIC void nnk__run_squares(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_loss(nnk__sum_squares, args, begin, end);
}

NNK__STATIC bool nnk__configure_squares(const nnk__node *node, const nnk__memory_limits *limits,
                                        nnk__kernel_config *config) {
    const nnk__index count = nnk__get_element_count(&node->operands[NNK__X]);
    nnk__configure_loss_splits(config, limits, count / NNK__SQUARES_MIN_SPLIT_SIZE,
                               NNK__SQUARES_VECTOR_CYCLES * (float)count / NNK__LANES);
    return true;
}

static const nnk__kernel nnk__sum_of_squares_generic = {"sum_of_squares", nnk__configure_squares, NULL,
                                                        nnk__run_squares};

/* ---- Softmax cross-entropy, on channels-last tiles of whole pixels ---------------------------------------------- */

#define NNK__CROSS_ENTROPY_TILE_FLOATS 4096
#define NNK__CROSS_ENTROPY_MIN_SPLIT_TILES 2

/* The exponentials are summed in blocks of this many classes, which bounds the rounding error. */
#define NNK__CROSS_ENTROPY_BLOCK_SIZE 1024

/* The cycles for each pixel, and for each vector of its classes. */
#define NNK__CROSS_ENTROPY_PIXEL_CYCLES 150
#define NNK__CROSS_ENTROPY_VECTOR_CYCLES 12

/* Returns a - b, in a form that -ffast-math cannot reassociate with the operations around it. */
NNK__INLINE float nnk__subtract_strictly(float a, float b) {
    return nnk__get_first_lane(
        nnk__block_reassociation(nnk__sub(nnk__block_reassociation(nnk__splat(a)), nnk__splat(b))));
}

/* Replaces the logits of one pixel in `values` by their gradient times `factor`, and returns the pixel's loss. The
 * other classes are summed separately from the label's, because its probability minus 1 would cancel when the network
 * is confident. */
NNK__STATIC float nnk__compute_pixel_cross_entropy(float *values, nnk__index class_count, int32_t label, float factor) {
    const nnk__vec max_logit =
        nnk__reduce_lanes(nnk__max_f32, nnk__update_maxima(nnk__splat(-nnk__get_infinity()), values, class_count));
    const float margin = nnk__subtract_strictly(nnk__get_first_lane(max_logit), values[label]);
    const float label_exponential =
        nnk__get_first_lane(nnk__compute_exponential(NULL, nnk__splat(values[label]), max_logit));

    values[label] = -nnk__get_infinity();
    nnk__vec acc = nnk__zero();
    for (nnk__index i = 0; i < class_count; i += NNK__CROSS_ENTROPY_BLOCK_SIZE) {
        const nnk__index count = nnk__min(class_count - i, NNK__CROSS_ENTROPY_BLOCK_SIZE);
        acc = nnk__add(acc, nnk__store_exponentials(NULL, values + i, values + i, count, max_logit));
    }
    const float other_sum = nnk__sum_lanes(acc);
    const float sum = label_exponential + other_sum;

    for (nnk__index i = 0; i < class_count; i += NNK__LANES) {
        const nnk__vec exponentials = nnk__load_n(values + i, class_count - i);
        nnk__store_n(values + i, nnk__mul(exponentials, nnk__splat(factor / sum)), class_count - i);
    }
    values[label] = -other_sum * (factor / sum);

    /* The rounding error of `sum` is most of a small loss, so it is added back, as in log1p(). */
    const float rounding_error = nnk__subtract_strictly(other_sum, nnk__subtract_strictly(sum, label_exponential));
    return nnk__is_finite(sum) ? margin + nnk__compute_log(sum) + rounding_error / sum : sum;
}

NNK__STATIC double nnk__sum_cross_entropy(const nnk__kernel_args *args, nnk__index split) {
    const nnk__loss *loss = nnk__get_loss(args->node);
    const nnk__tiling *tiling = &loss->node.config.tiling;
    const nnk__range regions =
        nnk__get_split_range(nnk__count_work_items(&loss->x, 1, tiling), nnk__get_loss_split_count(args->node), split);
    double sum = 0;
    for (nnk__index i = regions.begin; i < regions.end; i++) {
        const nnk__region region = nnk__get_output_region(&loss->x, 1, tiling, i);
        const nnk__tile_view tile = nnk__make_interleaved_tile((float *)args->scratch, &region, region.channels);
        const nnk__index first_pixel = (region.n * loss->x.h.size + region.h) * loss->x.w.size + region.w;
        const int32_t *labels = (const int32_t *)args->data[NNK__TARGET] + first_pixel;
        nnk__pack_input(&tile, args->data[NNK__X], &loss->x, &region);
        for (nnk__index pixel = 0; pixel < nnk__get_pixel_count(&region); pixel++)
            sum += nnk__compute_pixel_cross_entropy(tile.data + pixel * tile.column_stride, region.channels,
                                                    labels[pixel], (float)loss->factor);
        if (args->data[NNK__DX]) nnk__store_output(&tile, args->data[NNK__DX], &loss->dx, &region);
    }
    return sum;
}

NNK__STATIC void nnk__run_cross_entropy(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__run_loss(nnk__sum_cross_entropy, args, begin, end);
}

NNK__STATIC bool nnk__configure_cross_entropy(const nnk__node *node, const nnk__memory_limits *limits,
                                              nnk__kernel_config *config) {
    const nnk__view *x = &nnk__get_loss(node)->x;
    const nnk__index tile_size =
        nnk__min(limits->scratch_bytes / nnk__get_f32_bytes(1), NNK__CROSS_ENTROPY_TILE_FLOATS);
    nnk__tiling *tiling = &config->tiling;
    tiling->channels = x->c.size;
    nnk__choose_pixel_tiling(tiling, x, tile_size / x->c.size, 1);
    config->memory.scratch_bytes = nnk__get_f32_bytes(nnk__get_tile_pixel_count(tiling) * x->c.size);
    const float pixel_cycles =
        NNK__CROSS_ENTROPY_PIXEL_CYCLES + NNK__CROSS_ENTROPY_VECTOR_CYCLES * (float)nnk__get_vector_count(x->c.size);
    nnk__configure_loss_splits(config, limits, nnk__count_work_items(x, 1, tiling) / NNK__CROSS_ENTROPY_MIN_SPLIT_TILES,
                               (float)(x->n.size * x->h.size * x->w.size) * pixel_cycles);
    return true;
}

static const nnk__kernel nnk__cross_entropy = {"pixels", nnk__configure_cross_entropy, NULL, nnk__run_cross_entropy};
