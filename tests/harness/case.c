#include "case.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "operators.h"

/* ---- Keys ---- */

/* Each list is in the order of its enumeration. An empty name marks a value that the key does not accept. */
static const char *const type_names[] = {"f32", "q8", "f16", "i8i32", "i8i16", NULL};
static const char *const element_type_names[] = {"", "f32", "f16", "i8", "u8", NULL};
static const char *const data_layout_names[] = {"any", "nhwc", "nchw", "nchw8c", NULL};
static const char *const filter_layout_names[] = {"any",  "",     "",         "",       "oihw", "ohwi",
                                                  "hwio", "ihwo", "oihw8i8o", "ohwi8o", NULL};
static const char *const activation_names[] = {"none",  "relu",         "relu6",      "clamp",   "leaky_relu",
                                               "prelu", "hard_sigmoid", "hard_swish", "sigmoid", "tanh",
                                               "silu",  "gelu",         NULL};
static const char *const bias_names[] = {"0", "1", "image", NULL};
static const char *const broadcast_names[] = {"none", "channels", "value", "image_channels", "image_value", NULL};
static const char *const axis_names[] = {"c", "w", "h", "n", NULL};
static const char *const interpolation_names[] = {"nearest", "bilinear", NULL};
static const char *const coordinates_names[] = {"half_pixel", "align_corners", "asymmetric", NULL};
static const char *const rounding_names[] = {"double", "float", NULL};
static const char *const scales_names[] = {"channel", "one", "multipliers", NULL};
static const char *const accumulate_names[] = {"none", "dx", "others", "all", NULL};
static const char *const from_names[] = {"usual", "x", "y", "both", NULL};
static const char *const flag_names[] = {"0", "1", NULL};

typedef enum value_kind {
    VALUE_OPERATOR,
    VALUE_NAME,
    VALUE_POSITIVE,
    VALUE_NONNEGATIVE,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_POSITIVE_PAIR,    /* `3` or `HxW`, in an nnk_size. */
    VALUE_NONNEGATIVE_PAIR, /* The same, with zero allowed. */
    VALUE_PADDING,
    VALUE_SHAPE
} value_kind;

typedef struct case_key {
    const char *name;
    size_t offset, size; /* Of the member in test_case. */
    value_kind kind;
    const char *const *value_names;
} case_key;

#define KEY(member, kind, names) {#member, offsetof(test_case, member), sizeof(((test_case *)0)->member), kind, names}

/* The first keys are written without `key=`. */
enum { POSITIONAL_KEY_COUNT = 3 };

static const case_key keys[] = {
    KEY(op, VALUE_OPERATOR, NULL),
    KEY(type, VALUE_NAME, type_names),
    KEY(layout, VALUE_NAME, data_layout_names),
    KEY(shape, VALUE_SHAPE, NULL),
    KEY(n, VALUE_POSITIVE, NULL),
    KEY(h, VALUE_POSITIVE, NULL),
    KEY(w, VALUE_POSITIVE, NULL),
    KEY(ic, VALUE_POSITIVE, NULL),
    KEY(oc, VALUE_POSITIVE, NULL),
    KEY(groups, VALUE_POSITIVE, NULL),
    KEY(k, VALUE_POSITIVE_PAIR, NULL),
    KEY(stride, VALUE_POSITIVE_PAIR, NULL),
    KEY(dilation, VALUE_POSITIVE_PAIR, NULL),
    KEY(extra, VALUE_NONNEGATIVE_PAIR, NULL),
    KEY(pad, VALUE_PADDING, NULL),
    KEY(flip, VALUE_NAME, flag_names),
    KEY(ceil, VALUE_NAME, flag_names),
    KEY(count_pad, VALUE_NAME, flag_names),
    KEY(global, VALUE_NAME, flag_names),
    KEY(broadcast, VALUE_NAME, broadcast_names),
    KEY(swap, VALUE_NAME, flag_names),
    KEY(axis, VALUE_NAME, axis_names),
    KEY(b_size, VALUE_POSITIVE, NULL),
    KEY(inputs, VALUE_POSITIVE, NULL),
    KEY(row_gap, VALUE_NONNEGATIVE, NULL),
    KEY(c_before, VALUE_NONNEGATIVE, NULL),
    KEY(fill, VALUE_FLOAT, NULL),
    KEY(y_size, VALUE_POSITIVE_PAIR, NULL),
    KEY(interpolation, VALUE_NAME, interpolation_names),
    KEY(coordinates, VALUE_NAME, coordinates_names),
    KEY(act, VALUE_NAME, activation_names),
    KEY(alpha, VALUE_FLOAT, NULL),
    KEY(low, VALUE_FLOAT, NULL),
    KEY(high, VALUE_FLOAT, NULL),
    KEY(eps, VALUE_FLOAT, NULL),
    KEY(x_scale, VALUE_FLOAT, NULL),
    KEY(x_zero, VALUE_INTEGER, NULL),
    KEY(b_scale, VALUE_FLOAT, NULL),
    KEY(b_zero, VALUE_INTEGER, NULL),
    KEY(y_scale, VALUE_FLOAT, NULL),
    KEY(y_zero, VALUE_INTEGER, NULL),
    KEY(rounding, VALUE_NAME, rounding_names),
    KEY(scales, VALUE_NAME, scales_names),
    KEY(w_layout, VALUE_NAME, filter_layout_names),
    KEY(b_layout, VALUE_NAME, data_layout_names),
    KEY(y_layout, VALUE_NAME, data_layout_names),
    KEY(dx_layout, VALUE_NAME, data_layout_names),
    KEY(dw_layout, VALUE_NAME, filter_layout_names),
    KEY(x_type, VALUE_NAME, element_type_names),
    KEY(w_type, VALUE_NAME, element_type_names),
    KEY(b_type, VALUE_NAME, element_type_names),
    KEY(y_type, VALUE_NAME, element_type_names),
    KEY(vector_type, VALUE_NAME, element_type_names),
    KEY(dx, VALUE_NAME, flag_names),
    KEY(dw, VALUE_NAME, flag_names),
    KEY(dbias, VALUE_NAME, flag_names),
    KEY(value, VALUE_NAME, flag_names),
    KEY(accumulate, VALUE_NAME, accumulate_names),
    KEY(from, VALUE_NAME, from_names),
    KEY(factor, VALUE_FLOAT, NULL),
    KEY(rate, VALUE_FLOAT, NULL),
    KEY(decay, VALUE_FLOAT, NULL),
    KEY(beta1, VALUE_FLOAT, NULL),
    KEY(beta2, VALUE_FLOAT, NULL),
    KEY(momentum, VALUE_FLOAT, NULL),
    KEY(bias, VALUE_NAME, bias_names),
    KEY(scale, VALUE_NAME, flag_names),
    KEY(offset, VALUE_NAME, flag_names),
    KEY(stats, VALUE_NAME, flag_names),
    KEY(schedule, VALUE_NAME, flag_names),
    KEY(constant, VALUE_NAME, flag_names),
    KEY(deduce, VALUE_NAME, flag_names),
    KEY(flat, VALUE_NAME, flag_names),
    KEY(in_place, VALUE_NAME, flag_names),
    KEY(ints, VALUE_NONNEGATIVE, NULL),
    KEY(extreme, VALUE_NAME, flag_names),
    KEY(nonfinite, VALUE_NONNEGATIVE, NULL),
    KEY(mean, VALUE_FLOAT, NULL),
    KEY(w_deviation, VALUE_FLOAT, NULL),
    KEY(seed, VALUE_NONNEGATIVE, NULL),
    KEY(atol, VALUE_FLOAT, NULL),
    KEY(rtol, VALUE_FLOAT, NULL),
};

static const test_case default_case = {.n = 1,
                                       .h = 1,
                                       .w = 1,
                                       .ic = 1,
                                       .groups = 1,
                                       .k = {1, 1},
                                       .stride = {1, 1},
                                       .dilation = {1, 1},
                                       .y_size = {1, 1},
                                       .x_scale = 0.02f,
                                       .b_scale = 0.02f,
                                       .y_scale = 0.05f,
                                       .b_size = 1,
                                       .inputs = 2,
                                       .dx = 1,
                                       .dw = 1,
                                       .value = 1,
                                       .factor = 1,
                                       .rate = 0.1f,
                                       .beta1 = 0.9f,
                                       .beta2 = 0.999f,
                                       .bias = CHANNEL_BIAS,
                                       .scale = 1,
                                       .offset = 1,
                                       .stats = 1,
                                       .constant = 1};

test_case make_default_case(int op, int type) {
    test_case c = default_case;
    c.op = op;
    c.type = type;
    c.oc = c.ic;
    return c;
}

/* Sets n, ic, h and w to the axes of `shape`, in that order. Those beyond its rank become 1. */
static void apply_shape(test_case *c, const case_shape *shape) {
    if (shape->rank > TENSOR_MAX_RANK) return;
    int *const sizes[TENSOR_MAX_RANK] = {&c->n, &c->ic, &c->h, &c->w};
    for (int axis = 0; axis < TENSOR_MAX_RANK; axis++) *sizes[axis] = axis < shape->rank ? shape->sizes[axis] : 1;
}

static bool is_set_by_shape(const case_key *key) {
    return key->offset >= offsetof(test_case, n) && key->offset <= offsetof(test_case, ic);
}

/* ---- Parsing ---- */

int find_next_token(const char **text) {
    *text += strspn(*text, " \t\r\n");
    return (int)strcspn(*text, " \t\r\n#");
}

bool is_token_equal(const char *token, int length, const char *name) {
    return length > 0 && (int)strlen(name) == length && memcmp(token, name, (size_t)length) == 0;
}

/* Parses the text up to `end` as a list of integers. Returns their count, or 0 if the text holds anything else. */
static int parse_integers(const char *text, const char *end, char separator, long min, int integers[CASE_MAX_RANK]) {
    for (int count = 0; count < CASE_MAX_RANK && text < end; count++) {
        char *next;
        errno = 0;
        const long value = strtol(text, &next, 10);
        if (next == text || errno || value < min || value > INT_MAX) return 0;
        integers[count] = (int)value;
        if (next == end) return count + 1;
        if (*next != separator) return 0;
        text = next + 1;
    }
    return 0;
}

/* Returns null for the index after the last value. */
static const char *get_value_name(const case_key *key, int index) {
    if (key->kind == VALUE_NAME) return key->value_names[index];
    return index < OP_COUNT ? get_operator_name(index) : NULL;
}

static bool parse_name(int *index, const case_key *key, const char *text, const char *end) {
    for (*index = 0; get_value_name(key, *index); ++*index)
        if (is_token_equal(text, (int)(end - text), get_value_name(key, *index))) return true;
    return false;
}

static bool parse_integer(int *value, const char *text, const char *end, long min) {
    int integers[CASE_MAX_RANK] = {0};
    const int count = parse_integers(text, end, ',', min, integers);
    *value = integers[0];
    return count == 1;
}

static bool parse_float(float *value, const char *text, const char *end) {
    char *next;
    *value = strtof(text, &next);
    return text < end && next == end && !isnan(*value);
}

static bool parse_pair(nnk_size *pair, const char *text, const char *end, long min) {
    int integers[CASE_MAX_RANK] = {0};
    const int count = parse_integers(text, end, 'x', min, integers);
    *pair = (nnk_size){integers[0], integers[count == 2 ? 1 : 0]};
    return count == 1 || count == 2;
}

static bool parse_padding(case_padding *padding, const char *text, const char *end) {
    int edges[CASE_MAX_RANK] = {0};
    const int count = parse_integers(text, end, ',', 0, edges);
    if (count == 1) edges[1] = edges[2] = edges[3] = edges[0];
    padding->same = is_token_equal(text, (int)(end - text), "same");
    padding->edges = (nnk_edges){edges[0], edges[1], edges[2], edges[3]};
    return count == 1 || count == 4 || padding->same;
}

static bool parse_shape(case_shape *shape, const char *text, const char *end) {
    shape->rank = parse_integers(text, end, 'x', 1, shape->sizes);
    return shape->rank > 0;
}

static bool parse_value(test_case *c, const case_key *key, const char *text, const char *end) {
    void *value = (char *)c + key->offset;
    switch (key->kind) {
    case VALUE_OPERATOR:
    case VALUE_NAME: return parse_name(value, key, text, end);
    case VALUE_POSITIVE: return parse_integer(value, text, end, 1);
    case VALUE_NONNEGATIVE: return parse_integer(value, text, end, 0);
    case VALUE_INTEGER: return parse_integer(value, text, end, INT_MIN);
    case VALUE_FLOAT: return parse_float(value, text, end);
    case VALUE_POSITIVE_PAIR: return parse_pair(value, text, end, 1);
    case VALUE_NONNEGATIVE_PAIR: return parse_pair(value, text, end, 0);
    case VALUE_PADDING: return parse_padding(value, text, end);
    case VALUE_SHAPE: return parse_shape(value, text, end);
    }
    return false;
}

static bool set_parse_error(char error[CASE_ERROR_SIZE], const char *message, const char *token, int length) {
    snprintf(error, CASE_ERROR_SIZE, "%s '%.*s'", message, length < 80 ? length : 80, token);
    return false;
}

static const case_key *find_key(const char *name, int length) {
    for (int i = POSITIONAL_KEY_COUNT; i < COUNT(keys); i++)
        if (is_token_equal(name, length, keys[i].name)) return &keys[i];
    return NULL;
}

/* Parses `key=value ...` into `c`, whose `oc` is 0 on entry. */
static bool parse_keys(test_case *c, const char *token, char error[CASE_ERROR_SIZE]) {
    bool is_given[COUNT(keys)] = {false};
    bool has_size_key = false;
    for (int length; (length = find_next_token(&token)) > 0; token += length) {
        const char *equals = memchr(token, '=', (size_t)length);
        const case_key *key = equals ? find_key(token, (int)(equals - token)) : NULL;
        if (!key) return set_parse_error(error, "unknown key", token, length);
        if (is_given[key - keys]) return set_parse_error(error, "repeated key", token, length);
        if (!parse_value(c, key, equals + 1, token + length))
            return set_parse_error(error, "invalid value in", token, length);
        is_given[key - keys] = true;
        has_size_key |= is_set_by_shape(key);
        if (has_size_key && c->shape.rank)
            return set_parse_error(error, "shape cannot be combined with n, h, w or ic:", token, length);
    }
    if (c->shape.rank) apply_shape(c, &c->shape);
    if (!c->oc) c->oc = c->ic;
    return true;
}

bool parse_case(test_case *c, const char *line, char error[CASE_ERROR_SIZE]) {
    static const char *const messages[POSITIONAL_KEY_COUNT] = {"unknown operator", "unknown type", "unknown layout"};
    const char *token = line;
    *c = default_case;
    for (int i = 0; i < POSITIONAL_KEY_COUNT; i++) {
        const int length = find_next_token(&token);
        if (!length) return set_parse_error(error, "expected OPERATOR TYPE LAYOUT in", line, (int)(token - line));
        if (!parse_value(c, &keys[i], token, token + length)) return set_parse_error(error, messages[i], token, length);
        token += length;
    }
    return parse_keys(c, token, error);
}

test_case make_example_case(int op) {
    test_case c = default_case;
    c.op = op;
    c.layout = NNK_NHWC;
    char error[CASE_ERROR_SIZE];
    if (parse_keys(&c, get_descriptor(op)->example, error)) return c;
    fprintf(stderr, "the example of %s is invalid: %s\n", get_operator_name(op), error);
    exit(EXIT_FAILURE);
}

/* ---- Formatting ---- */

enum { VALUE_TEXT_SIZE = 12 * CASE_MAX_RANK };

/* Uses the fewest digits that parse to `value` again. */
static void format_float(float value, char text[VALUE_TEXT_SIZE]) {
    for (int digit_count = 6; digit_count <= 9; digit_count++) {
        snprintf(text, VALUE_TEXT_SIZE, "%.*g", digit_count, value);
        if (strtof(text, NULL) == value) break;
    }
}

static void format_pair(const nnk_size *pair, char text[VALUE_TEXT_SIZE]) {
    snprintf(text, VALUE_TEXT_SIZE, pair->h == pair->w ? "%d" : "%dx%d", (int)pair->h, (int)pair->w);
}

static void format_padding(const case_padding *padding, char text[VALUE_TEXT_SIZE]) {
    const nnk_edges edges = padding->edges;
    const bool is_uniform = edges.top == edges.left && edges.top == edges.bottom && edges.top == edges.right;
    const char *format = padding->same ? "same" : is_uniform ? "%d" : "%d,%d,%d,%d";
    snprintf(text, VALUE_TEXT_SIZE, format, (int)edges.top, (int)edges.left, (int)edges.bottom, (int)edges.right);
}

static void format_shape(const case_shape *shape, char text[VALUE_TEXT_SIZE]) {
    size_t length = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(text + length, VALUE_TEXT_SIZE - length, axis ? "x%d" : "%d", shape->sizes[axis]);
}

static void format_value(const case_key *key, const void *value, char text[VALUE_TEXT_SIZE]) {
    switch (key->kind) {
    case VALUE_OPERATOR: snprintf(text, VALUE_TEXT_SIZE, "%s", get_operator_name(*(const int *)value)); break;
    case VALUE_NAME: snprintf(text, VALUE_TEXT_SIZE, "%s", key->value_names[*(const int *)value]); break;
    case VALUE_POSITIVE:
    case VALUE_NONNEGATIVE:
    case VALUE_INTEGER: snprintf(text, VALUE_TEXT_SIZE, "%d", *(const int *)value); break;
    case VALUE_FLOAT: format_float(*(const float *)value, text); break;
    case VALUE_POSITIVE_PAIR:
    case VALUE_NONNEGATIVE_PAIR: format_pair(value, text); break;
    case VALUE_PADDING: format_padding(value, text); break;
    case VALUE_SHAPE: format_shape(value, text); break;
    }
}

/* Returns the values that a line for `c` can omit. If a test has changed n, ic, h or w since `shape` set them, the
 * line must give those keys and omit `shape`. */
static test_case get_implied_values(const test_case *c) {
    test_case implied = default_case;
    apply_shape(&implied, &c->shape);
    if (implied.n != c->n || implied.ic != c->ic || implied.h != c->h || implied.w != c->w) {
        implied = default_case;
        implied.shape = c->shape;
    }
    implied.oc = c->ic;
    return implied;
}

const char *format_case(const test_case *c, char line[CASE_LINE_SIZE]) {
    const test_case implied = get_implied_values(c);
    line[0] = '\0';
    for (int i = 0; i < COUNT(keys); i++) {
        const case_key *key = &keys[i];
        const char *value = (const char *)c + key->offset;
        const bool is_positional = i < POSITIONAL_KEY_COUNT;
        if (!is_positional && memcmp(value, (const char *)&implied + key->offset, key->size) == 0) continue;
        char text[VALUE_TEXT_SIZE] = "";
        format_value(key, value, text);
        const size_t length = strlen(line);
        if (is_positional)
            snprintf(line + length, CASE_LINE_SIZE - length, "%s%s", i ? " " : "", text);
        else
            snprintf(line + length, CASE_LINE_SIZE - length, " %s=%s", key->name, text);
    }
    return line;
}
