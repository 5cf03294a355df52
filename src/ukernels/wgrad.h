#pragma once

#include "isa/vector.h"

/* ---- The filter-gradient microkernel: a correlation of x with dy ------------------------------------------------
 *
 * Each accumulator sums, over a 2-D grid of positions, the product of one stream of dy and one tap's stream of x. The
 * lanes are independent, and hold channels or pixels. The register tile is 1 stream of dy by 9 taps, or 3 by 4.
 */

#define NNK__WGRAD_MAX_DY_STREAMS 3
#define NNK__WGRAD_MAX_TAPS 9         /* The taps beside one stream of dy. */
#define NNK__WGRAD_MULTISTREAM_TAPS 4 /* The taps beside NNK__WGRAD_MAX_DY_STREAMS streams. */
#define NNK__WGRAD_MAX_ACCUMULATORS (NNK__WGRAD_MAX_DY_STREAMS * NNK__WGRAD_MULTISTREAM_TAPS)

/* One axis of the grid of positions. */
typedef struct nnk__wgrad_loop {
    nnk__index count, x_stride, dy_stride;
} nnk__wgrad_loop;

typedef struct nnk__wgrad_args {
    const float *dy, *x;
    /* The start of each stream. A caller that needs fewer streams or taps than the tile has repeats the last offset. */
    nnk__index dy_offsets[NNK__WGRAD_MAX_DY_STREAMS], x_offsets[NNK__WGRAD_MAX_TAPS];
    nnk__wgrad_loop rows, columns;
    nnk__vec results[NNK__WGRAD_MAX_ACCUMULATORS]; /* The output, as [stream of dy][tap]. */
} nnk__wgrad_args;

NNK__INLINE void nnk__run_wgrad_ukernel(int stream_count, int tap_count, nnk__wgrad_args *args) {
    NNK__ASSERT(args->rows.count > 0 && args->columns.count > 0);
    /* Copies let the compiler keep these in registers. */
    const nnk__wgrad_loop columns = args->columns;
    nnk__index dy_offsets[NNK__WGRAD_MAX_DY_STREAMS], x_offsets[NNK__WGRAD_MAX_TAPS];
    NNK__FOR_UNROLLED(stream, stream_count) dy_offsets[stream] = args->dy_offsets[stream];
    NNK__FOR_UNROLLED(tap, tap_count) x_offsets[tap] = args->x_offsets[tap];

    nnk__vec acc[NNK__WGRAD_MAX_ACCUMULATORS];
    NNK__FOR_UNROLLED(i, stream_count * tap_count) acc[i] = nnk__zero();
    for (nnk__index row = 0; row < args->rows.count; row++) {
        const float *x_row = args->x + row * args->rows.x_stride;
        const float *dy_row = args->dy + row * args->rows.dy_stride;
        for (nnk__index column = 0; column < columns.count; column++) {
            nnk__vec dy[NNK__WGRAD_MAX_DY_STREAMS];
            NNK__FOR_UNROLLED(stream, stream_count)
                dy[stream] = nnk__pin_vector(nnk__load(dy_row + column * columns.dy_stride + dy_offsets[stream]));
            NNK__FOR_UNROLLED(tap, tap_count) {
                const nnk__vec x = nnk__pin_vector(nnk__load(x_row + column * columns.x_stride + x_offsets[tap]));
                NNK__FOR_UNROLLED(stream, stream_count)
                    acc[stream * tap_count + tap] = nnk__madd(x, dy[stream], acc[stream * tap_count + tap]);
            }
        }
    }
    NNK__FOR_UNROLLED(i, stream_count * tap_count) args->results[i] = acc[i];
}

NNK__NOINLINE void nnk__wgrad_1x9(nnk__wgrad_args *args) { nnk__run_wgrad_ukernel(1, NNK__WGRAD_MAX_TAPS, args); }

NNK__NOINLINE void nnk__wgrad_3x4(nnk__wgrad_args *args) {
    nnk__run_wgrad_ukernel(NNK__WGRAD_MAX_DY_STREAMS, NNK__WGRAD_MULTISTREAM_TAPS, args);
}
