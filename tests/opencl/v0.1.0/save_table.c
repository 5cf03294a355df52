/* Writes tuning.bin to standard output. To reproduce that file, with release 0.1.0 unpacked in $RELEASE:
 *
 *     make build/fake-opencl.so
 *     cc -std=c23 -I$RELEASE -I$RELEASE/extras tests/opencl/v0.1.0/save_table.c build/fake-opencl.so -o
 * build/save-table build/save-table | cmp - tests/opencl/v0.1.0/tuning.bin
 */
#define NNK_NO_SIMD
#define NNK_IMPLEMENTATION
#include "nnk_opencl.h"

#include "workload.h"

#include <stdio.h>

int main() {
    static unsigned char table[16 * (WORKLOAD_CALL_COUNT + 1)];
    nnk_context ctx = open_workload_device();
    char *memory = nnk_opencl_alloc(&ctx, WORKLOAD_BYTES);
    nnk_opencl_tune(&ctx, 1);
    for (int i = 0; i < WORKLOAD_CALL_COUNT && !ctx.status; i++) {
        fake.fastest_group = get_tuned_group_size(i);
        run_workload_call(&ctx, memory, i);
    }
    const size_t size = nnk_opencl_save_tuning(&ctx, table, sizeof table);
    if (ctx.status) {
        fprintf(stderr, "%s\n", ctx.message);
        return 1;
    }
    return fwrite(table, 1, size, stdout) != size;
}
