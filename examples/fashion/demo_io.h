/* The demo's file input and terminal output. Nothing here uses nnk. */
#pragma once

#include "fashion.h"

#include <stddef.h>

/* Both exit with a message unless the file has exactly the expected size. Pixels are scaled to [0, 1]. */
void load_bytes(const char *directory, const char *name, void *data, size_t size);
void load_images(const char *directory, const char *name, float (*images)[PIXEL_COUNT], int count);

/* Draws the first four images as ASCII art, each above its prediction. */
void draw_first_images(float (*images)[PIXEL_COUNT], float (*probabilities)[CLASS_COUNT], const unsigned char *labels);
