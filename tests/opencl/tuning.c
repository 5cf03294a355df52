/* Tests work-group size tuning, and saving and loading the tuning table. */
#include "device.h"

#include <string.h>

static void tuning_does_not_change_results() {
    static const char *const cases[] = {
        "batch_norm f32 nhwc h=40 w=33 ic=12 act=leaky_relu alpha=0.1 in_place=1",
        "add f32 nchw h=9 w=9 ic=5 broadcast=channels in_place=1",
        "conv f32 nhwc h=13 w=11 ic=70 oc=72 k=3 pad=1",
        "dense f32 nhwc ic=3000 oc=12",
        "local f32 nchw h=6 w=5 ic=16 oc=8 k=3 pad=1",
        "avg_pool f32 nhwc h=40 w=40 ic=8 global=1",
    };
    backend_runner = verify_on_device;
    should_verify_tuning = true;
    for (int i = 0; i < COUNT(cases); i++) check_case(make_case("%s", cases[i]));
    should_verify_tuning = false;
}

static void activate_values(nnk_context *ctx, int count) {
    static const float zeros[64];
    void *values = copy_to_device(ctx, zeros, sizeof zeros);
    nnk_tensor tensor = nnk_output(values, nnk_vector(NNK_F32, count));
    nnk_activate(ctx, &tensor, &tensor, nullptr);
    nnk_opencl_free(ctx, values);
}

static void only_a_complete_table_is_saved_or_loaded() {
    unsigned char table[48], table_copy[sizeof table];
    nnk_context tuned = open_device();
    nnk_context untuned = open_device();
    activate_values(&tuned, 4);
    nnk_opencl_tune(&tuned, 1);
    activate_values(&tuned, 8);
    activate_values(&tuned, 64);
    activate_values(&tuned, 8);
    CHECK(nnk_opencl_save_tuning(&tuned, nullptr, 0) == sizeof table);
    memset(table, POISON, sizeof table);
    CHECK(nnk_opencl_save_tuning(&tuned, table, sizeof table - 1) == sizeof table && is_poison(table, sizeof table));
    nnk_opencl_save_tuning(&tuned, table, sizeof table);

    for (size_t size = 0; size < sizeof table; size++) CHECK(nnk_opencl_load_tuning(&untuned, table, size) == 0);
    for (size_t bit = 0; bit < 8 * sizeof table; bit++) {
        memcpy(table_copy, table, sizeof table);
        table_copy[bit / 8] ^= 1 << bit % 8;
        CHECK(nnk_opencl_load_tuning(&untuned, table_copy, sizeof table_copy) == 0);
    }
    CHECK(nnk_opencl_save_tuning(&untuned, nullptr, 0) == 16);

    CHECK(nnk_opencl_load_tuning(&untuned, table, sizeof table) == 2);
    nnk_opencl_tune(&untuned, 1);
    activate_values(&untuned, 64);
    CHECK(nnk_opencl_save_tuning(&untuned, table_copy, sizeof table_copy) == sizeof table &&
          !memcmp(table_copy, table, sizeof table));
    CHECK_OK(&tuned);
    CHECK_OK(&untuned);
    nnk_opencl_close(&tuned);
    nnk_opencl_close(&untuned);
}

void suite_tuning() {
    RUN(tuning_does_not_change_results);
    RUN(only_a_complete_table_is_saved_or_loaded);
}
