#pragma once

#include "isa/tuning.h"
#include "kernels/gemm/ukernel_table.h"

/* ---- The cost model of the GEMM --------------------------------------------------------------------------------- */

/* A step along K is bound by its multiply-adds, by its loads, or by the latency of one multiply-add. */
NNK__INLINE float nnk__estimate_tile_cycles(const nnk__gemm_tile *tile, float step_count) {
    const nnk__index accumulator_count = tile->mr * tile->nr_vectors;
    const nnk__index load_count = tile->mr + tile->nr_vectors + 1;
    const nnk__index issue_slots =
        nnk__max(nnk__max(accumulator_count, load_count), NNK__FMA_PER_CYCLE * NNK__MADD_LATENCY);
    const float step_cycles = (float)issue_slots / NNK__FMA_PER_CYCLE + NNK__GEMM_LOOP_CYCLES;
    return step_cycles * step_count + (float)(accumulator_count + tile->mr) + NNK__GEMM_TILE_CYCLES;
}

NNK__STATIC float nnk__estimate_panel_cycles(const nnk__gemm_tile *tiles, nnk__index m, float step_count) {
    const nnk__gemm_tile *main_tile = &tiles[NNK__MAIN_TILE];
    const nnk__gemm_tile *edge_tile = &tiles[NNK__EDGE_TILE];
    const nnk__index main_rows = nnk__count_main_tile_rows(m, tiles);
    return (float)nnk__divide_up(main_rows, main_tile->mr) * nnk__estimate_tile_cycles(main_tile, step_count) +
           (float)nnk__divide_up(m - main_rows, edge_tile->mr) * nnk__estimate_tile_cycles(edge_tile, step_count);
}

/* Returns the cost of one multiply-accumulate instruction on `format`, relative to that on floats. */
NNK__INLINE float nnk__get_step_cost(nnk__pack_format format) {
    if (format == NNK__F32_LANES) return 1.0f;
    /* NOLINTNEXTLINE(bugprone-branch-clone,misc-redundant-expression): the costs are equal on some targets */
    return format == NNK__I16_PAIRS ? NNK__I16_DOT_COST : NNK__DOT_COST;
}

NNK__STATIC float nnk__estimate_gemm_cycles(nnk__pack_format format, nnk__index m, nnk__index n, nnk__index k,
                                            nnk__index nr_vectors) {
    const nnk__index panel_count = nnk__get_vector_count(n) / nr_vectors;
    const nnk__index remainder = nnk__get_vector_count(n) % nr_vectors;
    const float step_count = (float)k * nnk__get_step_cost(format);
    return (float)panel_count * nnk__estimate_panel_cycles(nnk__get_gemm_tiles(format, nr_vectors), m, step_count) +
           (remainder ? nnk__estimate_panel_cycles(nnk__get_gemm_tiles(format, remainder), m, step_count) : 0);
}

/* Returns the panel width, in vectors, with the lowest estimated cost. */
NNK__STATIC nnk__index nnk__choose_nr_vectors(nnk__pack_format format, nnk__index m, nnk__index n, nnk__index k) {
    const nnk__index max_vectors = nnk__min(nnk__get_max_nr_vectors(format), nnk__get_vector_count(n));
    nnk__index best_vectors = 1;
    float best_cycles = nnk__estimate_gemm_cycles(format, m, n, k, 1);
    for (nnk__index nr_vectors = 2; nr_vectors <= max_vectors; nr_vectors++) {
        const float cycles = nnk__estimate_gemm_cycles(format, m, n, k, nr_vectors);
        if (cycles < best_cycles) {
            best_cycles = cycles;
            best_vectors = nr_vectors;
        }
    }
    return best_vectors;
}

/* Returns the cycles to read `bytes` of weights once that the arithmetic does not hide. */
NNK__STATIC float nnk__estimate_streaming_cycles(nnk__index bytes) {
    if (bytes < NNK__L2_BYTES) return 0;
    return (float)bytes * (bytes < NNK__L3_BYTES ? NNK__L3_CYCLES_PER_BYTE : NNK__DRAM_CYCLES_PER_BYTE);
}
