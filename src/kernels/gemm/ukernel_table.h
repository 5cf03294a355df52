#pragma once

#include "ukernels/gemm_i8.h"

/* ---- The target's GEMM microkernels -----------------------------------------------------------------------------
 *
 * NNK__F32_GEMM_TILES and its int8 and int16 counterparts list register tiles as X(MR, nr_vectors). For each nr_vectors
 * from 1 up, they have a main tile and then an edge tile with fewer rows.
 */

/* Embedded builds save the flash of the requantizing microkernels. */
#define NNK__GEMM_REQUANTIZES (NNK__WITH_I8 && !NNK__EMBEDDED)

#define NNK__DEFINE_GEMM_UKERNEL(prefix, body, mr, nr_vectors, format, is_transposed)                                  \
    NNK__NOINLINE void prefix##mr##x##nr_vectors(const nnk__gemm_ukernel_args *args) {                                 \
        const nnk__gemm_variant variant = {mr, nr_vectors, format, is_transposed};                                     \
        body(variant, args);                                                                                           \
    }
#define NNK__DEFINE_F32_GEMM_UKERNELS(mr, nr_vectors)                                                                  \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_f32_, nnk__compute_gemm_tiles, mr, nr_vectors, NNK__F32_LANES, false)           \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_f32_transposed_, nnk__compute_gemm_tiles, mr, nr_vectors, NNK__F32_LANES, true)
#define NNK__DEFINE_I8_GEMM_UKERNELS(mr, nr_vectors)                                                                   \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_i8_, nnk__compute_gemm_tiles, mr, nr_vectors, NNK__I8_KR, false)                \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_i8_transposed_, nnk__compute_gemm_tiles, mr, nr_vectors, NNK__I8_KR, true)      \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_q8_, nnk__compute_requantized_tiles, mr, nr_vectors, NNK__I8_KR, false)
NNK__F32_GEMM_TILES(NNK__DEFINE_F32_GEMM_UKERNELS)
NNK__I8_GEMM_TILES(NNK__DEFINE_I8_GEMM_UKERNELS)

/* The microkernels of one register tile. */
typedef struct nnk__gemm_tile {
    nnk__index mr, nr_vectors;
    nnk__gemm_ukernel_fn *plain, *transposed, *requantizing;
} nnk__gemm_tile;

#define NNK__F32_GEMM_TILE_ENTRY(mr, nr_vectors)                                                                       \
    {mr, nr_vectors, nnk__gemm_f32_##mr##x##nr_vectors, nnk__gemm_f32_transposed_##mr##x##nr_vectors, NULL},
#define NNK__I8_GEMM_TILE_ENTRY(mr, nr_vectors)                                                                        \
    {mr, nr_vectors, nnk__gemm_i8_##mr##x##nr_vectors, nnk__gemm_i8_transposed_##mr##x##nr_vectors,                    \
     NNK__GEMM_REQUANTIZES ? nnk__gemm_q8_##mr##x##nr_vectors : NULL},
static const nnk__gemm_tile nnk__f32_gemm_tiles[] = {NNK__F32_GEMM_TILES(NNK__F32_GEMM_TILE_ENTRY)};
static const nnk__gemm_tile nnk__i8_gemm_tiles[] = {NNK__I8_GEMM_TILES(NNK__I8_GEMM_TILE_ENTRY)};

/* The list is empty if the target's K-groups are int16 pairs. An unused entry ends the array, which cannot be empty. */
#define NNK__DEFINE_I16_GEMM_UKERNEL(mr, nr_vectors)                                                                   \
    NNK__DEFINE_GEMM_UKERNEL(nnk__gemm_i16_, nnk__compute_gemm_tiles, mr, nr_vectors, NNK__I16_PAIRS, false)
#define NNK__I16_GEMM_TILE_ENTRY(mr, nr_vectors) {mr, nr_vectors, nnk__gemm_i16_##mr##x##nr_vectors, NULL, NULL},
NNK__I16_GEMM_TILES(NNK__DEFINE_I16_GEMM_UKERNEL)
static const nnk__gemm_tile nnk__i16_gemm_tiles[] = {
    NNK__I16_GEMM_TILES(NNK__I16_GEMM_TILE_ENTRY){0, 0, NULL, NULL, NULL}};

/* The indices into the result of nnk__get_gemm_tiles(). */
enum { NNK__MAIN_TILE, NNK__EDGE_TILE, NNK__TILES_PER_WIDTH };

NNK__INLINE const nnk__gemm_tile *nnk__get_gemm_tiles(nnk__pack_format format, nnk__index nr_vectors) {
    const bool is_integer = NNK__WITH_I8 && format != NNK__F32_LANES;
    const bool is_i16 = NNK__HAS_I16_GEMM && format == NNK__I16_PAIRS;
    const nnk__gemm_tile *integer_tiles = is_i16 ? nnk__i16_gemm_tiles : nnk__i8_gemm_tiles;
    return (is_integer ? integer_tiles : nnk__f32_gemm_tiles) + NNK__TILES_PER_WIDTH * (nr_vectors - 1);
}

NNK__INLINE nnk__index nnk__get_max_nr_vectors(nnk__pack_format format) {
    return (format == NNK__F32_LANES ? NNK__COUNT(nnk__f32_gemm_tiles) : NNK__COUNT(nnk__i8_gemm_tiles)) /
           NNK__TILES_PER_WIDTH;
}

/* Returns how many of `m` rows the main tile computes. One or two edge tiles take the rest if they waste fewer rows. */
NNK__INLINE nnk__index nnk__count_main_tile_rows(nnk__index m, const nnk__gemm_tile *tiles) {
    const nnk__index main_mr = tiles[NNK__MAIN_TILE].mr;
    const nnk__index edge_mr = tiles[NNK__EDGE_TILE].mr;
    const nnk__index remainder = (nnk__index)((uint32_t)m % (uint32_t)main_mr);
    if (!remainder || remainder > edge_mr) return m;
    return m > main_mr && main_mr + remainder <= 2 * edge_mr ? m - main_mr - remainder : m - remainder;
}
