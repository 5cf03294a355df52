#pragma once

#include "isa/vector_i8.h"
#include "ukernels/element.h"

/* ---- Interleaving four rows of int8 inputs, so that each 32-bit lane holds one value from each row -------------- */

#if NNK__KR == 4

/* Interleaves NNK__VECTOR_BYTES bytes at `offset` in each of `rows` into four vectors, in the form that nnk__dot()
 * takes. */
NNK__INLINE void nnk__interleave_row_vectors(nnk__lane *target, const int8_t *const rows[4], nnk__index offset) {
    nnk__vec vectors[4];
    NNK__FOR_UNROLLED(i, 4) {
        const int32_t xor_mask = (int32_t)nnk__replicate_in_k_group((int32_t)(NNK__INPUT_XOR_MASK >> 8 * i & 0xff));
        vectors[i] = nnk__load_k_groups(rows[i] + offset);
        if (xor_mask) vectors[i] = nnk__xor(vectors[i], nnk__splat_i32(xor_mask));
    }
    nnk__interleave_bytes(vectors, true);
    NNK__FOR_UNROLLED(i, 4) nnk__store(target + i * NNK__LANES, vectors[i]);
}

/* Interleaves `run_count` runs of `run_bytes` bytes, `run_stride` bytes apart in each of `rows`, into contiguous lanes
 * at `target`. The last vector of a run overlaps the one before it, so nothing outside the runs is read. */
NNK__NOINLINE void nnk__interleave_rows(nnk__lane *target, const int8_t *const rows[4], nnk__index run_count,
                                        nnk__index run_stride, nnk__index run_bytes) {
    NNK__ASSERT(run_bytes >= NNK__VECTOR_BYTES);
    const int8_t *sources[4]; /* A copy lets the compiler keep the pointers in registers. */
    NNK__FOR_UNROLLED(i, 4) sources[i] = rows[i];
    const nnk__index last_offset = run_bytes - NNK__VECTOR_BYTES;
    for (nnk__index run = 0; run < run_count; run++) {
        for (nnk__index offset = 0; offset < last_offset; offset += NNK__VECTOR_BYTES)
            nnk__interleave_row_vectors(target + offset, sources, run * run_stride + offset);
        nnk__interleave_row_vectors(target + last_offset, sources, run * run_stride + last_offset);
        target += run_bytes;
    }
}

#endif
