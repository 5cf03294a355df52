/* Definitions of Fashion-MNIST and its network that the demo, the trainer and the firmware share. */
#pragma once

enum { IMAGE_SIZE = 28, PIXEL_COUNT = IMAGE_SIZE * IMAGE_SIZE, CLASS_COUNT = 10 };

/* The network's weights, in the order of data/weights.bin. */
typedef struct {
    float conv1[16][3][3][1], bias1[16];
    float conv2[32][3][3][16], bias2[32];
    float dense[CLASS_COUNT][7][7][32], bias3[CLASS_COUNT];
} parameters;

static const char *const class_names[CLASS_COUNT] = {"T-shirt", "trousers", "pullover", "dress", "coat",
                                                     "sandal",  "shirt",    "sneaker",  "bag",   "ankle boot"};

static inline int find_top_class(const float *scores) {
    int top_class = 0;
    for (int i = 1; i < CLASS_COUNT; i++)
        if (scores[i] > scores[top_class]) top_class = i;
    return top_class;
}
