/* Reads Fashion-MNIST's IDX files, or MNIST's, and copies them into batches. Nothing here uses nnk. */
#pragma once

#include "fashion.h"

#include <stdint.h>

typedef struct {
    int count;
    unsigned char *pixels;
    unsigned char *labels;
    int *order; /* the image indices, in the order in which batches use them */
} dataset;

/* `split` is "train" or "t10k". If either of its files is missing or invalid, it exits with a message and a remedy. */
dataset load_dataset(const char *directory, const char *split);
void free_dataset(dataset *data);

/* Advances `random_state`, which may start at any value. */
void shuffle_dataset(dataset *data, uint64_t *random_state);

/* Pixels are scaled to [0, 1]. The batch starts at index `first` of the order, and wraps around at the end. */
void copy_batch(const dataset *data, int first, int count, float (*images)[PIXEL_COUNT], int32_t *labels);
