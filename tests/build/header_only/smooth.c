/* The second translation unit of the program in main.c. */
#include "nnk.h"

#include <string.h>

void smooth(nnk_context *ctx, const nnk_tensor *signal, nnk_tensor *smoothed) {
    static const float taps[3] = {0.25f, 0.5f, 0.25f};
    nnk_tensor w = nnk_constant(taps, nnk_oihw(NNK_F32, 1, 1, 1, 3));
    nnk_conv_options options;
    memset(&options, 0, sizeof options);
    options.padding = NNK_SAME;
    nnk_conv(ctx, signal, &w, NULL, smoothed, &options);
}
