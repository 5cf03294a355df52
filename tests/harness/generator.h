/* Generates random cases, for the property tests and for the fuzzer.
 *
 * Make at most one choice in an expression. C does not specify the order in which operands and arguments are evaluated,
 * and a seed must give the same case with every compiler. */
#pragma once

#include "case.h"
#include "random.h"

/* The source of the choices. */
typedef struct generator {
    rng *random;          /* If null, the choices consume `bytes`. */
    const uint8_t *bytes; /* The fuzzer's input. After its end, each choice returns its minimum or false. */
    size_t byte_count;
    int huge_size_period; /* One in this many sizes is huge. 0 means none. */
} generator;

static inline bool is_fuzzing(const generator *g) { return !g->random; }

/* ---- Single choices ---- */

/* Returns an integer from `min` to `max`, inclusive. When fuzzing, only the first 65536 values occur. */
int choose_int(generator *g, int min, int max);

/* Returns true with probability 1 / n. */
bool choose_one_in(generator *g, int n);

/* Returns choose_int(), or choose_huge_size() as often as `huge_size_period` says. */
int choose_size(generator *g, int min, int max);

/* Returns a pair of sizes from 1 to `max`, which are equal at least half of the time. */
nnk_size choose_size_pair(generator *g, int max);

/* Favors small counts and multiples of the vector width. */
int choose_channel_count(generator *g, int max);

/* Returns a size within 2 of a power of two up to 2^31, or of three quarters of one. */
int32_t choose_huge_size(generator *g);

/* Returns zero, a subnormal, a limit of the range, an infinity, NaN, or arbitrary bits. */
float choose_special_float(generator *g);

/* Returns `value`. When fuzzing, it sometimes returns choose_special_float() instead. */
float choose_float_or_special(generator *g, float value);

/* ---- Parts of a case, for the `generate` function of a descriptor ---- */

/* Sets n, h, w and ic for an operator without a window, and sets oc to ic. */
void generate_tensor_size(generator *g, test_case *c);

/* Sets oc, k and ic for an operator whose only tensors are weights. */
void generate_filter_size(generator *g, test_case *c);

/* Sets `pad` to "same", to none, or to at most `max_padding` on each side. */
void generate_padding(generator *g, test_case *c, nnk_size max_padding);

/* Sets `pad`, and an input size that fits the window of `k` and `dilation`. */
void generate_padded_image(generator *g, test_case *c, nnk_size max_padding);

/* Chooses the vectors that a batch norm has, and its epsilon. */
void generate_norm(generator *g, test_case *c);

/* Sets an activation that the case's type supports. The second function does so in half of the cases. */
void generate_activation(generator *g, test_case *c);
void generate_optional_activation(generator *g, test_case *c);

/* Sets the scales and zero points of x and y, and calls the descriptor's `generate_quantization`. */
void generate_quantization(generator *g, test_case *c);

/* Sets the scale and zero point of b, and adapts y's scale to the range of x + b, or of x * b for multiply. */
void generate_b_quantization(generator *g, test_case *c);

/* ---- Whole cases ---- */

/* Generates every key but the layouts. On entry, `c` has the operator, the type and the kind of input data. */
void generate_parameters(generator *g, test_case *c);

/* Generates the layouts and `in_place`. They may be incompatible with the sizes, which describe_fixture() reports. */
void generate_layouts(generator *g, test_case *c);
