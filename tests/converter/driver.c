/* Runs the model `net` on each record of inputs.bin, writes outputs.bin, and prints the bytes of RAM used.
 * The build defines FOOTPRINT and MODE, and may define BYTES. */
#include "net.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef BYTES
#define BYTES net_bytes(&model, MODE)
#endif

int main(void) {
    static net_model model;
    model.ctx.footprint = FOOTPRINT;
    const size_t bytes = BYTES;
    FILE *inputs = fopen("inputs.bin", "rb");
    FILE *outputs = fopen("outputs.bin", "wb");
    unsigned char *memory = inputs && outputs ? (unsigned char *)malloc(bytes + 1) : NULL;
    if (!memory) exit(EXIT_FAILURE);

    memset(memory, 0xff, bytes + 1);
    nnk_status status = net_init(&model, MODE, memory + 1, bytes); /* misaligned on purpose */
    while (!status && fread(model.input, sizeof *model.input, NET_INPUT_COUNT, inputs) == NET_INPUT_COUNT) {
        status = net_run(&model);
        fwrite(model.output, sizeof *model.output, NET_OUTPUT_COUNT, outputs);
    }
    if (status) printf("%s: %s\n", nnk_status_text(status), model.ctx.message);
    printf("%lu\n", (unsigned long)(bytes + sizeof model));
    free(memory);
    return fclose(inputs) | fclose(outputs) | (int)status;
}
