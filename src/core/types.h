#pragma once

#include "api/tensor.h"
#include "core/arithmetic.h"

/* ---- The traits of the element types ---------------------------------------------------------------------------- */

typedef struct nnk__type_traits {
    uint8_t bits;
    bool is_float;
    int8_t qmin;  /* The range of quantized values is [qmin, qmax]. */
    uint8_t qmax; /* Both are 0 for a type that has no scale and zero point. */
    char name[4]; /* With it the struct has 8 bytes, which makes a lookup a shift. */
} nnk__type_traits;

/* Accepts any value of `type`: an invalid one has 0 bits. The lookup folds to a constant if `type` is one. */
NNK__INLINE const nnk__type_traits *nnk__get_type_traits(nnk_type type) {
    /* clang-format off */
    static const nnk__type_traits traits[] = {
        /*             bits  is_float  qmin      qmax       name */
        /* invalid */ {0,    false,    0,        0,         ""},
        /* NNK_F32 */ {32,   true,     0,        0,         "f32"},
        /* NNK_F16 */ {16,   true,     0,        0,         "f16"},
        /* NNK_I8  */ {8,    false,    INT8_MIN, INT8_MAX,  "i8"},
        /* NNK_U8  */ {8,    false,    0,        UINT8_MAX, "u8"},
        /* NNK_I16 */ {16,   false,    0,        0,         "i16"},
        /* NNK_I32 */ {32,   false,    0,        0,         "i32"},
    };
    /* clang-format on */
    return &traits[(unsigned)type < (unsigned)NNK__COUNT(traits) ? (unsigned)type : 0];
}

NNK__INLINE bool nnk__is_type(nnk_type type) { return nnk__get_type_traits(type)->bits != 0; }
NNK__INLINE bool nnk__is_float(nnk_type type) { return nnk__get_type_traits(type)->is_float; }
NNK__INLINE bool nnk__is_quantized(nnk_type type) { return nnk__get_type_traits(type)->qmax != 0; }
NNK__INLINE int32_t nnk__get_qmin(nnk_type type) { return nnk__get_type_traits(type)->qmin; }
NNK__INLINE int32_t nnk__get_qmax(nnk_type type) { return nnk__get_type_traits(type)->qmax; }
NNK__INLINE nnk__index nnk__get_element_bytes(nnk_type type) { return nnk__get_type_traits(type)->bits / 8; }

NNK__STATIC const char *nnk__get_type_name(nnk_type type) {
    return nnk__is_type(type) ? nnk__get_type_traits(type)->name : "untyped";
}

/* What each 32-bit lane of a packed operand holds. */
typedef enum nnk__pack_format {
    NNK__F32_LANES, /* One float. Int8 values are converted to it. */
    NNK__I8_KR,     /* A K-group: NNK__KR consecutive int8 channels, in the form that the target's dot product takes. */
    NNK__I16_PAIRS, /* Two int16 values, which have the range for an exact Winograd transform. */
    NNK__I8_ROWS    /* Four rows of one int8 channel. */
} nnk__pack_format;
