/* The model. It is compiled once for each instruction set, and NNK_STATIC gives each copy of nnk internal linkage. */
#define NNK_IMPLEMENTATION
#define NNK_STATIC
#include "nnk.h"

#include <stdio.h>

#include "edges.h"

#if defined(__AVX512F__)
#define find_edges find_edges_avx512
#elif defined(__AVX2__)
#define find_edges find_edges_avx2
#else
#define find_edges find_edges_baseline
#endif

int find_edges(const float *image, edge_map *edges) {
    static const float laplacian[3][3] = {{0, -1, 0}, {-1, 4, -1}, {0, -1, 0}};
    nnk_context ctx = {};
    nnk_tensor x = nnk_input(image, nnk_nhwc(NNK_F32, 1, HEIGHT, WIDTH, 1));
    nnk_tensor w = nnk_constant(laplacian, nnk_oihw(NNK_F32, 1, 1, 3, 3));
    nnk_tensor y = nnk_buffer(edges->strength, sizeof edges->strength);
    edges->isa = nnk_isa();
    if (nnk_conv(&ctx, &x, &w, nullptr, &y, &(nnk_conv_options){.padding = NNK_SAME, .activation = NNK_RELU}))
        fprintf(stderr, "%s\n", ctx.message);
    return ctx.status != NNK_OK;
}
