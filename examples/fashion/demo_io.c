#include "demo_io.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GRID_COLUMNS = 2, GRID_ROWS = 2, CELL_WIDTH = IMAGE_SIZE + 8 }; /* the grid fits 80 columns */

[[noreturn]] static void exit_with_error(const char *path, const char *reason) {
    fprintf(stderr,
            "%s: %s\nPass the directory examples/fashion/data as the argument, or restore it if it is damaged.\n", path,
            reason);
    exit(EXIT_FAILURE);
}

void load_bytes(const char *directory, const char *name, void *data, size_t size) {
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "rb");
    if (!file) exit_with_error(path, strerror(errno));

    const size_t bytes_read = fread(data, 1, size, file);
    if (ferror(file)) exit_with_error(path, strerror(errno));
    if (bytes_read < size || fgetc(file) != EOF) {
        char reason[80];
        snprintf(reason, sizeof reason, "the file is %s; expected %zu bytes",
                 bytes_read < size ? "truncated" : "too long", size);
        exit_with_error(path, reason);
    }
    fclose(file);
}

void load_images(const char *directory, const char *name, float (*images)[PIXEL_COUNT], int count) {
    unsigned char (*bytes)[PIXEL_COUNT] = calloc((size_t)count, sizeof *bytes);
    if (!bytes) exit_with_error(name, "out of memory");
    load_bytes(directory, name, bytes, (size_t)count * sizeof *bytes);
    for (int i = 0; i < count; i++)
        for (int pixel = 0; pixel < PIXEL_COUNT; pixel++) images[i][pixel] = (float)bytes[i][pixel] / 255;
    free(bytes);
}

/* A character is about twice as high as it is wide, so a line of text covers two rows of pixels. */
static void draw_line(const float *image, int line) {
    static const char shades[] = " .:-=+*#%@";
    for (int x = 0; x < IMAGE_SIZE; x++) {
        const float brightness = (image[2 * line * IMAGE_SIZE + x] + image[(2 * line + 1) * IMAGE_SIZE + x]) / 2;
        putchar(shades[(int)(brightness * (sizeof shades - 2) + 0.5F)]);
    }
    printf("%*s", CELL_WIDTH - IMAGE_SIZE, "");
}

static void draw_caption(const float *probabilities, int label) {
    const int prediction = find_top_class(probabilities);
    const char *label_name = label < CLASS_COUNT ? class_names[label] : "unknown";
    const int width = printf("%s, %.0f%% (%s%s)", class_names[prediction], 100 * probabilities[prediction],
                             prediction == label ? "right" : "truly ", prediction == label ? "" : label_name);
    printf("%*s", CELL_WIDTH - width, "");
}

void draw_first_images(float (*images)[PIXEL_COUNT], float (*probabilities)[CLASS_COUNT], const unsigned char *labels) {
    for (int first = 0; first < GRID_COLUMNS * GRID_ROWS; first += GRID_COLUMNS) {
        for (int line = 0; line < IMAGE_SIZE / 2; line++) {
            for (int i = first; i < first + GRID_COLUMNS; i++) draw_line(images[i], line);
            putchar('\n');
        }
        for (int i = first; i < first + GRID_COLUMNS; i++) draw_caption(probabilities[i], labels[i]);
        printf("\n\n");
    }
}
