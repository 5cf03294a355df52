#pragma once

#include "nodes/mean.h"
#include "ukernels/pixel_sum.h"

/* ---- Global average pooling, and the int8 mean ------------------------------------------------------------------
 *
 * A work item is NNK__GLOBAL_POOL_CHANNELS channels of one image. They are summed directly from x, in any layout, into
 * an array on the stack. The two operators differ only in how they round a sum.
 */

#define NNK__GLOBAL_POOL_CHANNELS (NNK__EMBEDDED ? NNK__LAYOUT_BLOCK : 4 * NNK__LANES)

/* Returns the number of channels that a pixel of `x` stores contiguously. */
NNK__INLINE nnk__index nnk__get_contiguous_channel_count(const nnk__view *x) {
    return x->h.size * x->w.size == 1 ? x->c.size : x->w.stride;
}

NNK__NOINLINE void nnk__sum_image_i8(float *sums, const nnk__view *view, const void *x, nnk__index channel_count) {
    nnk__sum_pixels(NNK_I8, sums, x, view->h.size * view->w.size, nnk__get_contiguous_channel_count(view),
                    channel_count);
}

NNK__NOINLINE void nnk__sum_image_float(float *sums, const nnk__view *view, const void *x, nnk__index channel_count) {
    const nnk__index pixel_count = view->h.size * view->w.size;
    if (NNK__WITH_F16 && view->type == NNK_F16)
        nnk__sum_pixels(NNK_F16, sums, x, pixel_count, nnk__get_contiguous_channel_count(view), channel_count);
    else
        nnk__sum_pixels(NNK_F32, sums, x, pixel_count, nnk__get_contiguous_channel_count(view), channel_count);
}

/* Requantizes `count` int32 sums as TFLite's MEAN does. */
NNK__INLINE void nnk__store_means(const nnk__mean *mean, int8_t *y, const float *sums, nnk__index count) {
    const nnk__view *x = &mean->pool.x;
    const int32_t zero_point_sum = (int32_t)(x->h.size * x->w.size) * x->zero_point;
    const int32_t y_zero_point = mean->pool.y.zero_point;
    if (NNK__EMBEDDED) {
        for (nnk__index i = 0; i < count; i++) {
            const nnk__index value =
                nnk__requantize_fixed_point(nnk__read_i32(sums + i) - zero_point_sum, mean->multiplier);
            y[i] = (int8_t)(nnk__clamp_index(value, INT8_MIN - y_zero_point, INT8_MAX - y_zero_point) + y_zero_point);
        }
        return;
    }
    const nnk__vector_multiplier multiplier = nnk__splat_multiplier(mean->multiplier);
    const nnk__output_range range = nnk__make_output_range(INT8_MIN, INT8_MAX, y_zero_point);
    for (nnk__index i = 0; i < count; i += NNK__LANES) {
        nnk__vec values = nnk__sub_i32(nnk__load(sums + i), nnk__splat_i32(zero_point_sum));
        nnk__requantize_vectors(&values, 1, &multiplier, multiplier.has_large_scale);
        nnk__store_strided(NNK_I8, y + i, 1, nnk__clamp_to_output(values, &range), count - i);
    }
}

/* Divides `count` sums, with the rounding of sliding-window pooling. */
NNK__INLINE void nnk__store_averages(const nnk__pool *pool, void *y, const float *sums, nnk__index count) {
    const nnk_type type = pool->y.type;
    nnk__window_reduce_args window = NNK_ZEROED;
    window.divisor = (float)(pool->x.h.size * pool->x.w.size);
    window.reciprocal = 1 / window.divisor;
    window.is_quantized = NNK__WITH_I8 && type == NNK_I8;
    for (nnk__index i = 0; i < count; i += NNK__LANES) {
        const nnk__vec sum = nnk__load(sums + i);
        const nnk__vec average =
            nnk__finalize_window(NNK__WINDOW_AVERAGE, &window, window.is_quantized ? nnk__to_float(sum) : sum);
        if (window.is_quantized)
            nnk__store_strided(NNK_I8, (int8_t *)y + i, 1, average, count - i);
        else if (NNK__WITH_F16 && type == NNK_F16)
            nnk__store_strided(NNK_F16, nnk__get_element_address(y, NNK_F16, i), 1, average, count - i);
        else
            nnk__store_n((float *)y + i, average, count - i);
    }
}

/* y has one pixel per image, so its channels are contiguous in every layout. */
NNK__INLINE void nnk__average_images(bool is_mean, const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    const nnk__pool *pool = nnk__get_pool(args->node);
    const nnk__index channel_count = pool->x.c.size;
    const nnk__index items_per_image = nnk__divide_up(channel_count, NNK__GLOBAL_POOL_CHANNELS);
    const bool is_i8 = is_mean || (NNK__WITH_I8 && (!NNK__WITH_F32 || pool->x.type == NNK_I8));
    float sums[NNK__GLOBAL_POOL_CHANNELS + NNK__LANES];
    if (!NNK__EMBEDDED) NNK__CLEAR(sums); /* The unused lanes of the last vector are read too. */
    nnk__index n = begin / items_per_image;
    nnk__index c = begin % items_per_image * NNK__GLOBAL_POOL_CHANNELS;
    for (nnk__index item = begin; item < end; item++) {
        const nnk__index count = nnk__min(NNK__GLOBAL_POOL_CHANNELS, channel_count - c);
        const void *x =
            nnk__get_element_address(args->data[NNK__X], pool->x.type, nnk__get_offset(&pool->x, n, 0, 0, c));
        void *y = nnk__get_element_address(args->data[NNK__Y], pool->y.type, n * channel_count + c);
        (is_i8 ? nnk__sum_image_i8 : nnk__sum_image_float)(sums, &pool->x, x, count);
        if (is_mean)
            nnk__store_means(nnk__get_mean(args->node), (int8_t *)y, sums, count);
        else
            nnk__store_averages(pool, y, sums, count);
        c += count;
        if (c == channel_count) {
            c = 0;
            n++;
        }
    }
}

NNK__STATIC void nnk__run_mean(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__average_images(true, args, begin, end);
}

NNK__STATIC void nnk__run_global_average(const nnk__kernel_args *args, nnk__index begin, nnk__index end) {
    nnk__average_images(false, args, begin, end);
}

/* The cost is half that of the sliding-window kernel, so this one is selected wherever it applies. */
NNK__COLD bool nnk__configure_mean(const nnk__node *node, const nnk__memory_limits *limits,
                                   nnk__kernel_config *config) {
    (void)limits;
    const nnk__view *x = &nnk__get_pool(node)->x;
    config->work_item_count = x->n.size * nnk__divide_up(x->c.size, NNK__GLOBAL_POOL_CHANNELS);
    config->cost.cycles = (float)nnk__get_element_count(&node->operands[NNK__X]) / (2 * NNK__LANES);
    return true;
}

NNK__INLINE bool nnk__is_global_window(const nnk__window_axis *axis, const nnk__axis *x, const nnk__axis *y) {
    return axis->kernel_size == x->size && !axis->pad_begin && y->size == 1;
}

/* Floats with wide pixels are left to the sliding-window kernel, which is as fast for them. */
NNK__STATIC bool nnk__configure_global_average(const nnk__node *node, const nnk__memory_limits *limits,
                                               nnk__kernel_config *config) {
    const nnk__pool *pool = nnk__get_pool(node);
    if (!nnk__is_global_window(&pool->window.h, &pool->x.h, &pool->y.h) ||
        !nnk__is_global_window(&pool->window.w, &pool->x.w, &pool->y.w))
        return false;
    const bool is_supported = pool->x.type == NNK_I8
                                  ? pool->x.h.size * pool->x.w.size <= NNK__MAX_EXACT_AVERAGE_TAPS
                                  : nnk__is_narrow_pixel(nnk__get_contiguous_channel_count(&pool->x));
    return is_supported && nnk__configure_mean(node, limits, config);
}

static const char nnk__global_name[] = "global"; /* The linker can drop an array, unlike a string literal. */
static const nnk__kernel nnk__mean_global = {nnk__global_name, nnk__configure_mean, NULL, nnk__run_mean};
static const nnk__kernel nnk__pool_global = {nnk__global_name, nnk__configure_global_average, NULL,
                                             nnk__run_global_average};
