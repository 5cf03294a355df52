/* Times layers whose weights or inputs are subnormal, as a multiple of their time on normal data. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "harness/float_state.h"
#include "harness/fixture.h"
#include "harness/tensor.h"
#include "layers/timer.h"

/* Every `period`th value of the operand is made subnormal. A `period` of 0 changes none. */
typedef struct subnormal_pattern {
    const char *name;
    int operand_index;
    size_t period;
} subnormal_pattern;

static const subnormal_pattern patterns[] = {{"none", W, 0}, {"1% of w", W, 101}, {"all w", W, 1}, {"all x", X, 1}};

static const char *const case_lines[] = {
    "conv f32 nhwc h=28 w=28 ic=64 oc=64 k=3 pad=1",
    "conv f32 nhwc h=28 w=28 ic=128 oc=128",
    "conv f32 nhwc h=28 w=28 ic=128 groups=128 k=3 pad=1",
    "dense f32 nhwc ic=512 oc=128",
};

enum { DURATION_US = 100000 };

[[noreturn]] static void exit_with_error(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static double measure_fastest_replay_us(const fixture *layer, uint32_t float_modes) {
    const uint32_t saved_state = get_float_state();
    nnk_context ctx = {};
    double min_us = INFINITY;
    nnk_measure(&ctx, NNK_RECORD);
    call_operator(layer, &ctx);
    buffer memory = allocate_buffer(ctx.needed, 1, PLACEMENT_ALIGNED);
    nnk_record(&ctx, memory.data, memory.size);
    set_float_state(saved_state | float_modes);
    if (call_operator(layer, &ctx)) exit_with_error(ctx.message);
    for (const double end_us = get_time_us() + DURATION_US; get_time_us() < end_us;) {
        const double start_us = get_time_us();
        nnk_run(&ctx, nullptr, 0);
        min_us = fmin(min_us, get_time_us() - start_us);
    }
    set_float_state(saved_state);
    free_buffer(&memory);
    return min_us;
}

static void create_subnormal_fixture(fixture *layer, const char *line, subnormal_pattern pattern) {
    char error[CASE_ERROR_SIZE];
    test_case config;
    if (!parse_case(&config, line, error)) exit_with_error(error);
    if (!create_fixture(layer, &config, nullptr, PLACEMENT_ALIGNED)) exit_with_error(layer->error);
    const operand *tensor = &layer->operands[pattern.operand_index];
    for (size_t i = 0; pattern.period && i < get_element_count(tensor->shape); i += pattern.period)
        tensor->values[i] = (float)(tensor->values[i] / tensor->deviation * FLT_MIN / 8);
    write_tensor(tensor->memory.data, tensor->shape, tensor->values);
}

int main() {
    printf("%s; in brackets, with flush-to-zero\n", nnk_isa());
    for (int i = 0; i < COUNT(case_lines); i++) {
        double normal_us = 0;
        printf("%s:", case_lines[i]);
        for (int j = 0; j < COUNT(patterns); j++) {
            fixture layer;
            create_subnormal_fixture(&layer, case_lines[i], patterns[j]);
            const double default_us = measure_fastest_replay_us(&layer, 0);
            const double flushed_us = measure_fastest_replay_us(&layer, FLUSH_TO_ZERO);
            if (j == 0) normal_us = default_us;
            printf("  %s %.2f (%.2f)", patterns[j].name, default_us / normal_us, flushed_us / normal_us);
            destroy_fixture(&layer);
        }
        printf("  of %.0f us\n", normal_us);
    }
    return EXIT_SUCCESS;
}
