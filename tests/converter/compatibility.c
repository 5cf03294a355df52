/* Runs a model that an earlier release converted, and compares its outputs with those that the same release computed.
 * Usage: compatibility EXPECTED_FILE. Without an argument, it prints the outputs in that file's format. */
#include "net.h"
#include "ports.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INPUT_SEED 20u
#define FLOAT_TOLERANCE 2e-5 /* of a tensor's largest magnitude, as in docs/accuracy.md */
#define MAX_OUTPUT_COUNT 1024
#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))

typedef struct io_tensor {
    const char *name;
    nnk_type type;
    void *data;
    size_t count;
} io_tensor;

typedef struct run_config {
    const char *name;
    nnk_footprint footprint;
    nnk_mode mode;
    size_t bytes; /* 0 to call net_bytes() */
} run_config;

/* Float inputs are multiples of 1/32 in [-4, 4), so that every target generates the same values. */
static void fill_input(const io_tensor *input, uint32_t *random_state) {
    for (size_t i = 0; i < input->count; i++) {
        *random_state = *random_state * 1664525u + 1013904223u;
        const uint8_t byte = (uint8_t)(*random_state >> 24);
        if (input->type == NNK_F32)
            ((float *)input->data)[i] = (float)(byte - 128) / 32;
        else
            ((uint8_t *)input->data)[i] = byte;
    }
}

static double get_element(const io_tensor *output, size_t index) {
    if (output->type == NNK_F32) return ((const float *)output->data)[index];
    if (output->type == NNK_I8) return ((const int8_t *)output->data)[index];
    return ((const uint8_t *)output->data)[index];
}

static void print_output(const io_tensor *output) {
    for (size_t i = 0; i < output->count; i++) printf(i ? " %.9g" : "%.9g", get_element(output, i));
    printf("\n");
}

/* Reads the expected values of one output. Returns false, with a message, if the actual values differ. */
static bool compare_output(const io_tensor *output, FILE *expected_file) {
    double expected[MAX_OUTPUT_COUNT];
    double max_magnitude = 0;
    for (size_t i = 0; i < output->count; i++) {
        char token[32];
        if (i == MAX_OUTPUT_COUNT || fscanf(expected_file, "%31s", token) != 1) {
            fprintf(stderr, "cannot read the expected value of %s[%zu]\n", output->name, i);
            return false;
        }
        expected[i] = strtod(token, NULL);
        max_magnitude = fmax(max_magnitude, fabs(expected[i]));
    }
    const double tolerance = output->type == NNK_F32 ? FLOAT_TOLERANCE * max_magnitude : 0;
    for (size_t i = 0; i < output->count; i++) {
        const double actual = get_element(output, i);
        if (fabs(actual - expected[i]) <= tolerance) continue;
        fprintf(stderr, "%s[%zu] is %.9g; expected %.9g\n", output->name, i, actual, expected[i]);
        return false;
    }
    return true;
}

/* Returns false after a failure. With a null expected_file, it prints the outputs. */
static bool run_model(const run_config *config, FILE *expected_file) {
    net_model model;
    memset(&model, 0, sizeof model);
    model.ctx.footprint = config->footprint;
    const size_t bytes = config->bytes ? config->bytes : net_bytes(&model, config->mode);
    void *memory = malloc(bytes);
    nnk_status status = net_init(&model, config->mode, memory, bytes);

    const io_tensor inputs[] = {INPUT_PORTS(model)};
    const io_tensor outputs[] = {OUTPUT_PORTS(model)};
    uint32_t random_state = INPUT_SEED;
    for (size_t i = 0; !status && i < ARRAY_LENGTH(inputs); i++) fill_input(&inputs[i], &random_state);
    if (!status) status = net_run(&model);
    if (status) fprintf(stderr, "%s: %s\n", nnk_status_text(status), model.ctx.message);

    bool has_passed = status == NNK_OK;
    for (size_t i = 0; has_passed && i < ARRAY_LENGTH(outputs); i++) {
        if (expected_file)
            has_passed = compare_output(&outputs[i], expected_file);
        else
            print_output(&outputs[i]);
    }
    free(memory);
    return has_passed;
}

int main(int argc, char **argv) {
    const run_config configs[] = {
        {"NNK_FAST, NNK_RECORD", NNK_FAST, NNK_RECORD, 0},
        {"NNK_FAST, NNK_NOW", NNK_FAST, NNK_NOW, 0},
        {"NET_SMALL_BYTES, NNK_RECORD", NNK_SMALL, NNK_RECORD, NET_SMALL_BYTES(1)},
        {"NET_SMALL_BYTES, NNK_NOW", NNK_SMALL, NNK_NOW, NET_SMALL_BYTES(1)},
        {"NET_LEAST_BYTES, NNK_NOW", NNK_SMALL, NNK_NOW, NET_LEAST_BYTES},
    };
    if (argc < 2) return run_model(&configs[0], NULL) ? EXIT_SUCCESS : EXIT_FAILURE;

    int exit_status = EXIT_SUCCESS;
    for (size_t i = 0; i < ARRAY_LENGTH(configs); i++) {
        FILE *expected_file = fopen(argv[1], "r");
        if (!expected_file) {
            perror(argv[1]);
            return EXIT_FAILURE;
        }
        if (!run_model(&configs[i], expected_file)) {
            fprintf(stderr, "FAILED: %s with %s\n", argv[1], configs[i].name);
            exit_status = EXIT_FAILURE;
        }
        fclose(expected_file);
    }
    return exit_status;
}
