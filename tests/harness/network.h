/* A small convolutional network, for tests of behavior that spans several calls. */
#pragma once

#include "buffer.h"

#include "nnk.h"

enum { NETWORK_CALL_COUNT = 5 };

typedef struct network {
    buffer image, filter, bias, depthwise, matrix, ping, pong, scores;
} network;

/* The inputs and weights are random. */
network create_network(void);
void destroy_network(const network *net);

/* Returns the status of the last call. A zeroed network, whose pointers are null, can be measured. */
nnk_status call_network(const network *net, nnk_context *ctx);

size_t measure_network(const network *net, nnk_context *ctx, nnk_mode mode);

void fill_with_random_floats(const buffer *b);
bool are_buffers_equal(const buffer *a, const buffer *b);
