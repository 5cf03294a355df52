/* The case notation. One line, `OPERATOR TYPE LAYOUT key=value ...`, describes a test case; tests/README.md lists the
 * keys. The notation can express cases that the library does not support, and create_fixture() rejects those. */
#pragma once

#include <stdbool.h>

#include "nnk.h"
#include "operator_list.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { CASE_LINE_SIZE = 640, CASE_ERROR_SIZE = 400 };

/* The notation accepts CASE_MAX_RANK axes. An nnk_shape, and therefore every operator, has TENSOR_MAX_RANK. */
enum { CASE_MAX_RANK = 6, TENSOR_MAX_RANK = 4 };

enum { TYPE_F32, TYPE_Q8, TYPE_F16, TYPE_I8I32, TYPE_I8I16 };
enum { NO_BIAS, CHANNEL_BIAS, IMAGE_BIAS };
enum { BROADCAST_NONE, BROADCAST_CHANNELS, BROADCAST_VALUE, BROADCAST_IMAGE_CHANNELS, BROADCAST_IMAGE_VALUE };
enum { SCALES_CHANNEL, SCALES_ONE, SCALES_MULTIPLIERS };
enum { ACCUMULATE_DX = 1, ACCUMULATE_OTHERS = 2, ACCUMULATE_ALL = 3 };
enum { FROM_DEFAULT, FROM_X, FROM_Y, FROM_BOTH };
enum { LAYOUT_ANY, DATA_LAYOUT_COUNT = NNK_NCHW8C - NNK_NHWC + 1, FILTER_LAYOUT_COUNT = NNK_OHWI8O - NNK_OIHW + 1 };

typedef struct case_padding {
    int same; /* An nnk_padding: 1 is NNK_SAME. */
    nnk_edges edges;
} case_padding;

typedef struct case_shape {
    int rank; /* 0 if the case has no `shape` key. */
    int sizes[CASE_MAX_RANK];
} case_shape;

/* Each member is named after its key. Enumerations and flags are ints, so that one table can parse and print them, and
 * so that the struct has the same layout on the host and in firmware. */
typedef struct test_case {
    int op, type;

    /* The operands. */
    int layout, w_layout, b_layout, y_layout;        /* An nnk_layout, or LAYOUT_ANY. */
    int dx_layout, dw_layout;                        /* LAYOUT_ANY selects the layout of x or w. */
    int x_type, w_type, b_type, y_type, vector_type; /* An nnk_type, or 0 for the one that `type` implies. */
    case_shape shape;                                /* Up to TENSOR_MAX_RANK axes, it also sets n, ic, h and w. */
    int n, h, w, ic, oc;
    float x_scale, b_scale, y_scale;
    int x_zero, b_zero, y_zero, scales;
    int broadcast;                            /* The shape of b in add and multiply. */
    int b_size;                               /* The size of concat's b along `axis`. */
    int row_gap;                              /* The elements between the rows of convert's x. */
    int bias, scale, offset, stats, schedule; /* The optional inputs that are present. */
    int dx, dw, dbias, value;                 /* The optional outputs that are requested. */
    int from;                                 /* Which of x and y activate_grad receives. */
    int constant;                             /* Weights are NNK_CONSTANT rather than NNK_INPUT. */
    int deduce;                               /* Outputs are NNK_BUFFER rather than NNK_OUTPUT. */
    int flat;                                 /* A dense filter is passed as 1 x 1 with h * w * ic inputs. */
    int in_place;                             /* y aliases x, or dx aliases dy or the x of a loss. */

    /* The options of the call. The fuzzer mutates the members from `groups` up to `seed`. */
    int groups;
    nnk_size k, stride, dilation, extra;
    case_padding pad;
    int flip, ceil, count_pad, global;
    int act; /* An nnk_activation. */
    float alpha, low, high;
    int rounding;
    float eps;
    int swap;         /* b is the first argument of add or multiply. */
    int axis, inputs; /* concat joins `inputs` tensors, which alternate between x and b. */
    int c_before;     /* The channels that pad inserts before those of x. The rest of `oc` follow them. */
    float fill;       /* The value that pad inserts. */
    nnk_size y_size;  /* The output size of resize. */
    int interpolation, coordinates;
    int accumulate;                  /* A mask of ACCUMULATE_DX and ACCUMULATE_OTHERS. */
    float factor;                    /* The factor of l2. */
    float rate, decay, beta1, beta2; /* The hyperparameters of an optimizer. */
    float momentum;                  /* Of SGD or of running statistics. 0 omits their state tensors. */

    /* The random input data, and the tolerance of a golden vector. */
    int seed;
    int ints;          /* If nonzero, float data consists of integers from -ints to ints. */
    int extreme;       /* Int8 data consists of -128 and 127. */
    int nonfinite;     /* The number of NaN or infinite values in each input. */
    float mean;        /* The mean of float data, in standard deviations. */
    float w_deviation; /* The standard deviation of a float filter. 0 selects one that gives the outputs 1. */
    float atol, rtol;
} test_case;

/* Parses `line` up to any comment. On failure, `error` quotes the invalid token. */
bool parse_case(test_case *c, const char *line, char error[CASE_ERROR_SIZE]);

/* Writes the shortest line that parses to `c`, and returns `line`. */
const char *format_case(const test_case *c, char line[CASE_LINE_SIZE]);

/* Returns the case `OPERATOR TYPE any`, in which every key has its default. */
test_case make_default_case(int op, int type);

/* Returns the example of the operator's descriptor, in f32 and NHWC. */
test_case make_example_case(int op);

/* Advances `*text` to the next token and returns its length, which is 0 at the end of the line or at a comment. */
int find_next_token(const char **text);

bool is_token_equal(const char *token, int length, const char *name);

const char *get_operator_name(int op);
