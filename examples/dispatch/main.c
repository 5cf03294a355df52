/* One x86-64 binary that outlines an ellipse with the widest vectors that the processor has. This file is compiled
 * without -m flags, so that it runs anywhere. */
#include <stdio.h>

#include "edges.h"

#define HAS_FEATURE(feature) __builtin_cpu_supports(feature)

/* Checks every feature that dispatch.mk enables in a build. */
static edge_finder *select_edge_finder() {
    if (!HAS_FEATURE("avx2") || !HAS_FEATURE("fma")) return find_edges_baseline;
    if (!HAS_FEATURE("avx512f") || !HAS_FEATURE("avx512vl") || !HAS_FEATURE("avx512bw") || !HAS_FEATURE("avx512dq"))
        return find_edges_avx2;
    return find_edges_avx512;
}

int main() {
    float image[HEIGHT * WIDTH];
    for (int i = 0; i < HEIGHT * WIDTH; i++) {
        const int dy = 3 * (2 * (i / WIDTH) + 1 - HEIGHT);
        const int dx = 2 * (i % WIDTH) + 1 - WIDTH;
        image[i] = dy * dy + dx * dx < 30 * 30 ? 1.0f : 0.0f;
    }

    edge_map edges;
    if (select_edge_finder()(image, &edges)) return 1;

    printf("Running on %s\n", edges.isa);
    for (int row = 0; row < HEIGHT; row++) {
        for (int column = 0; column < WIDTH; column++) putchar(edges.strength[row][column] > 0 ? '#' : '.');
        putchar('\n');
    }
    return 0;
}
