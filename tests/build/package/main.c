/* Prints nnk's version and a result. It includes the optional header, which every kind of package must provide. */
#include <nnk_opencl.h>

#include <stdio.h>

int main(void) {
    float values[2] = {-3, 5};
    nnk_context ctx = {0};
    nnk_tensor x = nnk_output(values, nnk_vector(NNK_F32, 2));
    nnk_activate(&ctx, &x, &x, &(nnk_elementwise_options){.activation = NNK_RELU});
    printf("%s %g %g\n", NNK_VERSION, values[0], values[1]);
    return ctx.status != NNK_OK;
}
