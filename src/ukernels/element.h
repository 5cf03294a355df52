#pragma once

#include "core/tensor.h"
#include "isa/vector_i8.h"

/* ---- Vector loads and stores of any element type ----------------------------------------------------------------
 *
 * Lanes hold floats for NNK_F32 and NNK_F16, and int32 for the integer types. `type` should be a constant.
 */

#define NNK__VECTOR_BYTES (4 * NNK__LANES)

NNK__INLINE void *nnk__get_element_address(const void *data, nnk_type type, nnk__index index) {
    return (char *)(uintptr_t)data + index * nnk__get_element_bytes(type);
}

NNK__INLINE nnk__vec nnk__load_as(nnk_type type, const void *source) {
    NNK__ASSERT(type != NNK_I16);
    if (type == NNK_F16) return nnk__load_f16(source);
    if (type == NNK_I8) return nnk__load_i8((const int8_t *)source);
    return type == NNK_U8 ? nnk__load_u8((const uint8_t *)source) : nnk__load((const nnk__lane *)source);
}

/* Values must be in the range of an 8-bit `type`. NNK_I16 saturates. */
NNK__INLINE void nnk__store_as(nnk_type type, void *target, nnk__vec v) {
    if (type == NNK_F16) nnk__store_f16(target, v);
    if (type == NNK_I16) nnk__store_i16(target, v);
    if (type == NNK_I8 || type == NNK_U8) nnk__store_bytes(target, v, type == NNK_I8);
    if (type == NNK_F32 || type == NNK_I32) nnk__store((nnk__lane *)target, v);
}

/* The strides count elements. */
NNK__INLINE void nnk__copy_elements(nnk_type type, void *target, nnk__index target_stride, const void *source,
                                    nnk__index source_stride, nnk__index count) {
    for (nnk__index i = 0; i < count; i++)
        nnk__memcpy(nnk__get_element_address(target, type, i * target_stride),
                    nnk__get_element_address(source, type, i * source_stride), (size_t)nnk__get_element_bytes(type));
}

/* Stores the first min(count, NNK__VECTOR_BYTES) bytes of `bytes`. */
NNK__INLINE void nnk__store_bytes_n(void *target, nnk__vec bytes, nnk__index count) {
    if (count >= NNK__VECTOR_BYTES)
        nnk__memcpy(target, &bytes, sizeof bytes);
    else
        nnk__store_bytes_partial(target, bytes, count);
}

/* Loads min(count, NNK__LANES) elements that are `stride` elements apart, and sets the other lanes to 0. */
NNK__INLINE nnk__vec nnk__load_strided(nnk_type type, const void *source, nnk__index stride, nnk__index count) {
    if (stride == 1 && count >= NNK__LANES) return nnk__load_as(type, source);
    if (stride == 1 && nnk__get_element_bytes(type) == 4) return nnk__load_partial((const nnk__lane *)source, count);
    nnk__lane buffer[NNK__LANES];
    if (stride == 1) {
        nnk__store(buffer, nnk__load_bytes_partial(source, count * nnk__get_element_bytes(type)));
    } else {
        nnk__store(buffer, nnk__zero());
        nnk__copy_elements(type, buffer, 1, source, stride, nnk__min(count, NNK__LANES));
    }
    return nnk__load_as(type, buffer);
}

/* Stores min(count, NNK__LANES) elements, `stride` elements apart. */
NNK__INLINE void nnk__store_strided(nnk_type type, void *target, nnk__index stride, nnk__vec v, nnk__index count) {
    nnk__lane buffer[NNK__LANES];
    if (stride == 1 && count >= NNK__LANES) {
        nnk__store_as(type, target, v);
    } else if (stride == 1 && nnk__get_element_bytes(type) == 4) {
        nnk__store_partial((nnk__lane *)target, v, count);
    } else {
        nnk__store_as(type, buffer, v);
        if (stride == 1)
            nnk__copy_bytes_partial(target, buffer, count * nnk__get_element_bytes(type));
        else
            nnk__copy_elements(type, target, stride, buffer, 1, nnk__min(count, NNK__LANES));
    }
}
