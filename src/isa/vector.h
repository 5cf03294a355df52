#pragma once

#include "isa/select.h"
#include "isa/tuning.h"

/* ---- The vector layer: defaults for the optional primitives -----------------------------------------------------
 *
 * Each primitive whose NNK__HAS_* macro is 0 is built here from the mandatory ones in isa/portable/vector.h.
 */

/* nnk__scalars holds NNK__SCALARS adjacent lanes of a GEMM's A operand, each of which multiplies a vector of B. By
 * default, each is broadcast from memory. */
#ifndef NNK__SCALARS
#define NNK__SCALARS 1

typedef const nnk__lane *nnk__scalars;

/* The first function loads all NNK__SCALARS lanes, and the second only lane 0. */
NNK__INLINE nnk__scalars nnk__load_scalars(const nnk__lane *source) { return source; }
NNK__INLINE nnk__scalars nnk__load_scalar(const nnk__lane *source) { return source; }

/* Returns a * b[lane] + c. */
NNK__INLINE nnk__vec nnk__madd_scalar(nnk__vec a, nnk__scalars b, int lane, nnk__vec c) {
    return nnk__madd(a, nnk__splat(b[lane]), c);
}
#endif

#if !NNK__HAS_UNALIGNED_VECTORS
/* These accept any address, whereas nnk__load() and nnk__store() let the compiler assume 4-byte alignment. */
NNK__INLINE nnk__vec nnk__load_unaligned(const void *source) {
    nnk__vec v;
    nnk__memcpy(&v, source, sizeof v);
    return v;
}

NNK__INLINE void nnk__store_unaligned(void *target, nnk__vec v) { nnk__memcpy(target, &v, sizeof v); }
#endif

#if !NNK__HAS_SCHEDULING_BARRIER
/* Returns `acc`. The compiler may not move the instructions that computed it past the next barrier. */
NNK__INLINE nnk__vec nnk__scheduling_barrier(nnk__vec acc) { return acc; }
#endif

#if !NNK__HAS_POST_INCREMENT
/* These transfer `n` adjacent vectors, and return the address advanced by `stride` bytes. */
NNK__INLINE uintptr_t nnk__load_post_increment(nnk__vec *v, int n, uintptr_t source, uintptr_t stride) {
    NNK__FOR_UNROLLED(i, n) v[i] = nnk__load((const nnk__lane *)source + i * NNK__LANES);
    return nnk__pin_to_register(source + stride);
}

NNK__INLINE uintptr_t nnk__store_post_increment(uintptr_t target, uintptr_t stride, const nnk__vec *v, int n) {
    NNK__FOR_UNROLLED(i, n) nnk__store((nnk__lane *)target + i * NNK__LANES, v[i]);
    return nnk__pin_to_register(target + stride);
}
#endif

/* The maximum width, in vectors, of the depthwise and the locally connected microkernels. */
#ifndef NNK__DWCONV_VECTORS
#define NNK__DWCONV_VECTORS 1
#define NNK__LOCAL_VECTORS 3
#endif

#if NNK__LANES == 4
/* Transposes the square matrix whose elements are the 128-bit blocks of NNK__LANES / 4 vectors. */
NNK__INLINE void nnk__transpose_blocks(nnk__vec *v) { (void)v; }

/* Block i of the vector is at source + i * stride. */
NNK__INLINE nnk__vec nnk__load_blocks(const nnk__lane *source, nnk__index stride) {
    (void)stride;
    return nnk__load(source);
}

NNK__INLINE void nnk__store_blocks(nnk__lane *target, nnk__index stride, nnk__vec v) {
    (void)stride;
    nnk__store(target, v);
}
#endif

#if !NNK__HAS_PERMUTE
/* Lane i of the result is lane indices[i] % NNK__LANES of `v`. */
NNK__INLINE nnk__vec nnk__permute(nnk__vec v, nnk__vec indices) {
    nnk__lane values[NNK__LANES], result[NNK__LANES];
    nnk__store(values, v);
    nnk__store(result, indices);
    NNK__FOR_UNROLLED(i, NNK__LANES)
        nnk__memcpy(result + i, values + (nnk__read_i32(result + i) & (NNK__LANES - 1)), sizeof *result);
    return nnk__load(result);
}
#endif

#if !NNK__HAS_BYTE_MASK
/* Copies `count` bytes, fewer than a vector has. Callers must pass a whole readable vector as `source`, and at most
 * half a vector as `count`, which the masked implementation requires. */
NNK__INLINE void nnk__copy_bytes_partial(void *target, const void *source, nnk__index count) {
    NNK__UNROLL
    for (nnk__index size = 2 * NNK__LANES; size; size /= 2) {
        const nnk__index offset = count & (4 * NNK__LANES - 2 * size);
        if (count & size) nnk__memcpy((char *)target + offset, (const char *)source + offset, (size_t)size);
    }
}

/* These access only the first `count` bytes, fewer than a vector has. The load sets the other bytes to 0. */
NNK__INLINE void nnk__store_bytes_partial(void *target, nnk__vec v, nnk__index count) {
    nnk__lane buffer[NNK__LANES];
    nnk__store(buffer, v);
    nnk__copy_bytes_partial(target, buffer, count);
}

NNK__INLINE nnk__vec nnk__load_bytes_partial(const void *source, nnk__index count) {
    nnk__lane buffer[NNK__LANES];
    nnk__store(buffer, nnk__splat(0));
    nnk__copy_bytes_partial(buffer, source, count);
    return nnk__load(buffer);
}
#endif

/* ---- Loads and stores ------------------------------------------------------------------------------------------- */

/* These access the first min(count, NNK__LANES) lanes. The load sets the other lanes to 0. */
NNK__INLINE nnk__vec nnk__load_n(const nnk__lane *source, nnk__index count) {
    return count >= NNK__LANES ? nnk__load(source) : nnk__load_partial(source, count);
}

NNK__INLINE void nnk__store_n(nnk__lane *target, nnk__vec v, nnk__index count) {
    if (count >= NNK__LANES)
        nnk__store(target, v);
    else
        nnk__store_partial(target, v, count);
}

/* The same loads and stores for arrays of int32. */
NNK__INLINE nnk__vec nnk__load_i32(const int32_t *source) { return nnk__load((const nnk__lane *)(const void *)source); }
NNK__INLINE void nnk__store_i32(int32_t *target, nnk__vec v) { nnk__store((nnk__lane *)(void *)target, v); }

NNK__INLINE nnk__vec nnk__load_i32_n(const int32_t *source, nnk__index count) {
    return nnk__load_n((const nnk__lane *)(const void *)source, count);
}

NNK__INLINE void nnk__store_i32_n(int32_t *target, nnk__vec v, nnk__index count) {
    nnk__store_n((nnk__lane *)(void *)target, v, count);
}

/* An address with a stride in bytes. It is an integer because it may advance past the end of its tensor. */
typedef struct nnk__strided_pointer {
    uintptr_t address, stride;
} nnk__strided_pointer;

NNK__INLINE uintptr_t nnk__get_lane_bytes(nnk__index lane_count) { return (uintptr_t)lane_count * sizeof(nnk__lane); }

/* `offset` and `stride` count lanes. */
NNK__INLINE nnk__strided_pointer nnk__make_strided_pointer(const void *base, nnk__index offset, nnk__index stride) {
    const nnk__strided_pointer pointer = {(uintptr_t)base + nnk__get_lane_bytes(offset), nnk__get_lane_bytes(stride)};
    return pointer;
}

NNK__INLINE void nnk__advance(nnk__strided_pointer *pointer) {
    pointer->address = nnk__pin_to_register(pointer->address + pointer->stride);
}

NNK__INLINE void nnk__load_vectors_and_advance(nnk__strided_pointer *pointer, nnk__vec *v, int n) {
    pointer->address = nnk__load_post_increment(v, n, pointer->address, pointer->stride);
}

NNK__INLINE void nnk__store_vectors_and_advance(nnk__strided_pointer *pointer, const nnk__vec *v, int n) {
    pointer->address = nnk__store_post_increment(pointer->address, pointer->stride, v, n);
}

NNK__INLINE nnk__vec nnk__load_and_advance(nnk__strided_pointer *pointer) {
    nnk__vec v;
    nnk__load_vectors_and_advance(pointer, &v, 1);
    return nnk__pin_vector(v);
}

NNK__INLINE void nnk__store_and_advance(nnk__strided_pointer *pointer, nnk__vec v) {
    nnk__store_vectors_and_advance(pointer, &v, 1);
}

/* ---- Lane-wise operations --------------------------------------------------------------------------------------- */

NNK__INLINE nnk__index nnk__round_up_to_lanes(nnk__index count) { return (count + NNK__LANES - 1) & -NNK__LANES; }
NNK__INLINE nnk__index nnk__get_vector_count(nnk__index count) { return nnk__round_up_to_lanes(count) / NNK__LANES; }

NNK__INLINE nnk__vec nnk__zero(void) { return nnk__splat(0); }
NNK__INLINE nnk__vec nnk__sign_bit(nnk__vec v) { return nnk__and(v, nnk__splat_i32(INT32_MIN)); }
NNK__INLINE nnk__vec nnk__abs_f32(nnk__vec v) { return nnk__and(v, nnk__splat_i32(INT32_MAX)); }

NNK__INLINE nnk__vec nnk__clamp(nnk__vec v, nnk__vec low, nnk__vec high) {
    return nnk__min_f32(nnk__max_f32(v, low), high);
}

NNK__INLINE nnk__vec nnk__clamp_i32(nnk__vec v, nnk__vec low, nnk__vec high) {
    return nnk__min_i32(nnk__max_i32(v, low), high);
}

NNK__INLINE int32_t nnk__get_first_i32(nnk__vec v) {
    nnk__lane lanes[NNK__LANES];
    nnk__store(lanes, v);
    return nnk__read_i32(lanes);
}

/* Returns the first `count` lanes of `v`, followed by the remaining lanes of `fill`. */
NNK__INLINE nnk__vec nnk__keep_first_lanes(nnk__vec v, nnk__index count, nnk__vec fill) {
    static const int32_t lane_indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return nnk__select_lt_i32(nnk__load_i32(lane_indices), nnk__splat_i32((int32_t)count), v, fill);
}

/* ---- Horizontal reductions -------------------------------------------------------------------------------------- */

typedef nnk__vec nnk__reduction_fn(nnk__vec a, nnk__vec b);

/* Reduces the 128-bit blocks of `v` lane by lane, and returns the result in every block. */
NNK__INLINE nnk__vec nnk__reduce_blocks(nnk__reduction_fn *reduce, nnk__vec v) {
    if (NNK__LANES > 8) v = reduce(v, nnk__shuffle_xor(v, 8 % NNK__LANES));
    if (NNK__LANES > 4) v = reduce(v, nnk__shuffle_xor(v, 4 % NNK__LANES));
    return v;
}

/* Reduces all lanes of `v`, and returns the result in every lane. */
NNK__INLINE nnk__vec nnk__reduce_lanes(nnk__reduction_fn *reduce, nnk__vec v) {
    v = nnk__reduce_blocks(reduce, v);
    v = reduce(v, nnk__shuffle_xor(v, 2));
    return reduce(v, nnk__shuffle_xor(v, 1));
}

NNK__INLINE float nnk__sum_lanes(nnk__vec v) { return nnk__get_first_lane(nnk__reduce_lanes(nnk__add, v)); }

#if !NNK__HAS_SIGN_TEST
/* Returns whether the sign bit of any lane is set. */
NNK__INLINE bool nnk__any_negative(nnk__vec v) { return nnk__get_first_i32(nnk__reduce_lanes(nnk__or, v)) < 0; }
#endif

/* ---- Half precision, converted with integer operations if the target has no instructions for it ----------------- */

#if !NNK__HAS_F16_CONVERT
/* A normal f16 needs only its exponent rebiased, by 127 - 15 = 112, or by twice that for infinity and NaN. A subnormal
 * one equals its mantissa times 2^-24. */
NNK__INLINE nnk__vec nnk__load_f16(const void *source) {
    const nnk__vec half = nnk__load_i16(source);
    const nnk__vec magnitude = nnk__and(half, nnk__splat_i32(0x7fff));
    const nnk__vec bias =
        nnk__select_lt_i32(magnitude, nnk__splat_i32(0x7c00), nnk__splat_i32(112 << 23), nnk__splat_i32(224 << 23));
    const nnk__vec normal = nnk__add_i32(nnk__shift_left(magnitude, 13), bias);
    const nnk__vec subnormal = nnk__mul(nnk__to_float(magnitude), nnk__splat(1.0f / 16777216));
    return nnk__or(nnk__select_lt_i32(magnitude, nnk__splat_i32(0x400), subnormal, normal), nnk__sign_bit(half));
}

/* Rounds to nearest, ties to even. Magnitudes are first limited to 2^16, which converts to infinity. Below 2^-14,
 * adding 0.5 leaves the rounded subnormal mantissa in the low bits. */
NNK__INLINE void nnk__store_f16(void *target, nnk__vec v) {
    const nnk__vec magnitude = nnk__abs_f32(v);
    const nnk__vec bounded = nnk__min_i32(magnitude, nnk__splat_i32(143 << 23));
    const nnk__vec odd_bit = nnk__and(nnk__shift_right(bounded, 13), nnk__splat_i32(1));
    const nnk__vec normal =
        nnk__shift_right(nnk__add_i32(nnk__add_i32(bounded, odd_bit), nnk__splat_i32(0xfff - (112 << 23))), 13);
    const nnk__vec subnormal = nnk__sub_i32(nnk__add(bounded, nnk__splat(0.5f)), nnk__splat_i32(126 << 23));
    nnk__vec half = nnk__select_lt_i32(bounded, nnk__splat_i32(113 << 23), subnormal, normal);
    half = nnk__select_lt_i32(nnk__splat_i32(NNK__INFINITY_BITS), magnitude, nnk__splat_i32(0x7e00), half);
    nnk__store_i16(target, nnk__or(half, nnk__shift_right(nnk__sign_bit(v), 16)));
}
#endif
