#pragma once

#include "core/machine.h"

/* ---- Index arithmetic ------------------------------------------------------------------------------------------- */

/* The type of every size, stride and offset. A tensor has at most NNK__MAX_BYTES, so an offset cannot overflow. */
typedef ptrdiff_t nnk__index;

#define NNK__MAX_BYTES ((nnk__index)1 << (sizeof(nnk__index) >= 8 ? 46 : 30))
#define NNK__TOO_LARGE (NNK__MAX_BYTES + 1)

NNK__INLINE nnk__index nnk__min(nnk__index a, nnk__index b) { return a < b ? a : b; }
NNK__INLINE nnk__index nnk__max(nnk__index a, nnk__index b) { return a > b ? a : b; }
NNK__INLINE nnk__index nnk__abs(nnk__index a) { return a < 0 ? -a : a; }

/* `low` takes precedence if it exceeds `high`. */
NNK__INLINE nnk__index nnk__clamp_index(nnk__index value, nnk__index low, nnk__index high) {
    return nnk__max(nnk__min(value, high), low);
}

/* Both functions require a >= 0 and b > 0. */
NNK__INLINE nnk__index nnk__divide_up(nnk__index a, nnk__index b) { return a ? (a - 1) / b + 1 : 0; }
NNK__INLINE nnk__index nnk__round_up(nnk__index a, nnk__index b) { return nnk__divide_up(a, b) * b; }

/* Returns a * b for non-negative sizes, or NNK__TOO_LARGE if that exceeds NNK__MAX_BYTES. */
NNK__INLINE_UNLESS_EMBEDDED nnk__index nnk__multiply_saturating(nnk__index a, nnk__index b) {
    /* The product of two smaller factors cannot overflow, so the common case needs no division. */
    const nnk__index min_large_factor = (nnk__index)1 << (4 * sizeof(nnk__index) - 1);
    if ((a | b) >= min_large_factor && b && a > NNK__MAX_BYTES / b) return NNK__TOO_LARGE;
    return nnk__min(a * b, NNK__TOO_LARGE);
}

/* Returns a + b for non-negative sizes, or NNK__TOO_LARGE if that exceeds NNK__MAX_BYTES. */
NNK__INLINE_UNLESS_EMBEDDED nnk__index nnk__add_saturating(nnk__index a, nnk__index b) {
    return a > NNK__MAX_BYTES - b ? NNK__TOO_LARGE : a + b;
}

NNK__STATIC nnk__index nnk__compute_gcd(nnk__index a, nnk__index b) {
    while (b) {
        const nnk__index remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}

/* ---- Partitioning ----------------------------------------------------------------------------------------------- */

/* Returns a block size that splits `extent` into nearly equal blocks: a multiple of `granularity`, or `extent` itself.
 * It is at most max(max_block_size, granularity). For example, (100, 64, 8) gives 56, so 56 + 44 and not 64 + 36. */
NNK__STATIC nnk__index nnk__balance_block_size(nnk__index extent, nnk__index max_block_size, nnk__index granularity) {
    if (extent + granularity <= max_block_size + 1) return extent; /* One block needs none of the four divisions. */
    const nnk__index aligned_max_size = nnk__max(max_block_size / granularity, 1) * granularity;
    const nnk__index block_count = nnk__divide_up(extent, aligned_max_size);
    return nnk__min(nnk__round_up(nnk__divide_up(extent, block_count), granularity), extent);
}

/* Above this block count, one odd block unbalances two tasks too little to matter. */
#define NNK__MAX_REBALANCED_BLOCK_COUNT 11

/* Like nnk__balance_block_size(), but rounds a small block count up to even, so that two tasks get equal work. */
NNK__STATIC nnk__index nnk__balance_block_size_even_count(nnk__index extent, nnk__index max_block_size,
                                                          nnk__index granularity) {
    const nnk__index block_size = nnk__balance_block_size(extent, max_block_size, granularity);
    const nnk__index block_count = nnk__divide_up(extent, block_size);
    if (block_count % 2 == 0 || block_count <= 1 || block_count > NNK__MAX_REBALANCED_BLOCK_COUNT) return block_size;
    return nnk__round_up(nnk__divide_up(extent, block_count + 1), granularity);
}

/* Returns the start of partition `index` when `extent` is split into `partition_count` nearly equal partitions. */
NNK__INLINE nnk__index nnk__get_partition_start(nnk__index extent, nnk__index partition_count, nnk__index index) {
    return index * (extent / partition_count) + nnk__min(index, extent % partition_count);
}

/* ---- Scalar float arithmetic that does not depend on compiler flags --------------------------------------------- */

/* Returns `value` without any excess precision. */
NNK__INLINE float nnk__round_to_float(float value) {
#if NNK__EXCESS_PRECISION
    volatile float stored = value;
    return stored;
#else
    return value;
#endif
}

/* Returns the IEEE quotient a / b. -ffast-math would multiply by a shared or an estimated reciprocal instead. */
NNK__INLINE float nnk__divide_exact(float a, float b) {
    volatile float dividend = a;
    volatile float divisor = b;
    volatile float quotient = dividend / divisor;
    return quotient;
}

/* Returns the IEEE quotient a / b in an inner loop: only a -ffast-math build has the cost of the volatile accesses. */
NNK__INLINE float nnk__divide_in_kernel(float a, float b) {
#ifdef __FAST_MATH__
    return nnk__divide_exact(a, b);
#else
    return a / b;
#endif
}

NNK__INLINE uint32_t nnk__float_to_bits(float value) {
    uint32_t bits;
    nnk__memcpy(&bits, &value, sizeof bits);
    NNK__OPTIMIZATION_BARRIER("+r", bits);
    return bits;
}

NNK__INLINE float nnk__bits_to_float(uint32_t bits) {
    NNK__OPTIMIZATION_BARRIER("+r", bits);
    float value;
    nnk__memcpy(&value, &bits, sizeof value);
    return value;
}

#define NNK__INFINITY_BITS 0x7f800000u
#define NNK__QUIET_NAN_BITS 0x7fc00000u

NNK__INLINE float nnk__get_infinity(void) { return nnk__bits_to_float(NNK__INFINITY_BITS); }

/* Floats are classified by their bits, because -ffast-math removes comparisons with NaN and infinity. */
NNK__INLINE uint32_t nnk__get_abs_bits(float value) { return nnk__float_to_bits(value) & 0x7fffffffu; }
NNK__INLINE bool nnk__is_zero(float value) { return !(nnk__float_to_bits(value) << 1); }
NNK__INLINE bool nnk__is_nan(float value) { return nnk__get_abs_bits(value) > NNK__INFINITY_BITS; }
NNK__INLINE bool nnk__is_finite(float value) { return nnk__get_abs_bits(value) < NNK__INFINITY_BITS; }

/* Returns whether `value` is positive and finite. */
NNK__INLINE bool nnk__is_valid_scale(float value) {
    return nnk__float_to_bits(value) && nnk__float_to_bits(value) < NNK__INFINITY_BITS;
}

/* Returns the square root within 1 ULP, for targets that have no instruction for it. The initial estimate halves the
 * exponent, and Newton iterations refine it. A subnormal `value` has a poor estimate, and needs more of them. */
NNK__STATIC float nnk__compute_sqrt(float value) {
    const uint32_t bits = nnk__float_to_bits(value);
    if (!(bits << 1) || bits == NNK__INFINITY_BITS) return value;
    if (bits > NNK__INFINITY_BITS) return nnk__bits_to_float(NNK__QUIET_NAN_BITS);
    float root = nnk__bits_to_float((bits >> 1) + 0x1fbd1df5u);
    for (int iteration_count = bits >> 23 ? 3 : 16; iteration_count; iteration_count--)
        root = 0.5f * (root + nnk__divide_in_kernel(value, root));
    return root;
}

/* ---- Raw memory ------------------------------------------------------------------------------------------------- */

/* Returns the 32 bits at `address`, which may hold any type. They never pass through a float register. */
NNK__INLINE int32_t nnk__read_i32(const void *address) {
    int32_t bits;
    nnk__memcpy(&bits, address, sizeof bits);
    return bits;
}

/* Compilers fold this to a constant, and unlike a predefined macro it works on all of them. */
NNK__INLINE bool nnk__is_little_endian(void) {
    const uint32_t one = 1;
    return *(const unsigned char *)&one;
}
