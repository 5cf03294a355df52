/* Parsing and formatting cases. */
#define _POSIX_C_SOURCE 200809L /* for fmemopen under -std=c99 */

#include "harness/test.h"

#include <math.h>
#include <string.h>

static void defaults_are_the_documented_ones(void) {
    test_case c = make_case("conv f32 any ic=5");
    CHECK(c.n == 1 && c.h == 1 && c.w == 1 && c.oc == 5 && c.groups == 1 && c.layout == LAYOUT_ANY);
    CHECK(c.k.h == 1 && c.k.w == 1 && c.stride.h == 1 && c.dilation.w == 1 && !c.pad.same && c.pad.edges.top == 0);
    CHECK(c.act == NNK_IDENTITY && c.rounding == NNK_ROUND_DOUBLE && c.atol == 0 && c.rtol == 0);
}

static void a_parsed_case_is_formatted_as_its_line(void) {
    static const char *const lines[] = {
        "softmax f32 any",
        "softmax f32 any shape=7",
        "conv f32 nchw shape=2x3x4x5 oc=6",
        "add q8 any shape=2x1x3x4x5x2147483647",
        "conv f32 nhwc n=8 h=64 w=64 ic=64 k=3 pad=1 act=relu",
        "conv f32 nchw8c ic=8 oc=1 k=1x2 stride=3x4 dilation=5x6 pad=1,2,3,4 flip=1 act=clamp low=-inf high=0.1",
        "dense q8 nchw x_scale=0.020143712 x_zero=-128 rounding=float w_layout=ohwi8o y_layout=nhwc bias=0 seed=7",
        "conv_transpose f16 any stride=2 extra=0x1 act=prelu x_type=f32 vector_type=f16",
        "add q8 any broadcast=image_value swap=1 b_scale=0.5 b_zero=3 b_layout=nchw in_place=1",
        "avg_pool f32 any pad=same ceil=1 count_pad=1 atol=1.2e-38",
    };
    for (int i = 0; i < COUNT(lines); i++) {
        char printed[CASE_LINE_SIZE];
        test_case c = make_case("%s", lines[i]);
        CHECK_THAT(strcmp(format_case(&c, printed), lines[i]) == 0, "'%s' became '%s'", lines[i], printed);
    }
}

static void shape_sets_n_c_h_and_w(void) {
    test_case c = make_case("softmax f32 any shape=2x3x4x5");
    CHECK(c.shape.rank == 4 && c.n == 2 && c.ic == 3 && c.h == 4 && c.w == 5 && c.oc == 3);
    check_case(c);
    c = make_case("softmax f32 any shape=2x3x4");
    CHECK(c.shape.rank == 3 && c.n == 2 && c.ic == 3 && c.h == 4 && c.w == 1);
    c.h = 9;
    char line[CASE_LINE_SIZE];
    CHECK_THAT(strcmp(format_case(&c, line), "softmax f32 any n=2 h=9 ic=3") == 0, "%s", line);
    c = make_case("softmax f32 any shape=2x3x4x5x6x7");
    CHECK(c.shape.rank == 6 && c.shape.sizes[0] == 2 && c.shape.sizes[5] == 7);
}

static void shape_has_one_to_six_positive_sizes(void) {
    static const char *const values[] = {"", "0", "2x", "x2", "2x-1", "2,3", "1x1x1x1x1x1x1", "2x3 n=2"};
    for (int i = 0; i < COUNT(values); i++) {
        char line[CASE_LINE_SIZE];
        char error[CASE_ERROR_SIZE];
        test_case c;
        snprintf(line, sizeof line, "softmax f32 any shape=%s", values[i]);
        CHECK_THAT(!parse_case(&c, line, error), "'%s' was accepted", line);
    }
}

static void an_invalid_token_is_quoted(void) {
    static const char *const tokens[] = {
        "size=3",        "relu",          "=3",        "k=",       "k=0",      "k=3x",    "k=3x3x3",
        "k=three",       "n=1.5",         "n=-1",      "pad=1,2",  "pad=-1",   "pad=sam", "flip=2",
        "act=relu7",     "n=99999999999", "alpha=1x",  "alpha=",   "atol=nan", "ic=4",    "op=dense",
        "w_layout=nhwc", "y_layout=oihw", "w_layout=", "shape=2x3"};
    for (int i = 0; i < COUNT(tokens); i++) {
        char line[80];
        char quoted[40];
        char error[CASE_ERROR_SIZE] = "";
        test_case c;
        snprintf(line, sizeof line, "conv f32 any ic=3 %s h=2", tokens[i]);
        snprintf(quoted, sizeof quoted, "'%s'", tokens[i]);
        CHECK_THAT(!parse_case(&c, line, error) && strstr(error, quoted), "%s gave \"%s\"", quoted, error);
    }
}

static FILE *open_text_stream(char *text) {
#ifdef _WIN32
    FILE *stream = tmpfile();
    fputs(text, stream);
    rewind(stream);
    return stream;
#else
    return fmemopen(text, strlen(text), "r");
#endif
}

static case_file open_text_as_case_file(char *text) {
    case_file file;
    init_case_file(&file, open_text_stream(text), "cases.txt");
    return file;
}

static void bom_tabs_crlf_and_comments_are_accepted(void) {
    char text[] = "\xEF\xBB\xBF"
                  "conv\tf32  any\tw=3 # a comment\r\n"
                  "\r\n"
                  "  given x\t1 -inf nan#another\r\n"
                  "# between lines\n"
                  "want y 1e-3 \r\n"
                  "softmax f32 nchw ic=2";
    case_file file = open_text_as_case_file(text);
    const case_array *x = &file.arrays.items[0];
    const case_array *y = &file.arrays.items[1];
    if (CHECK(read_next_case(&file) && !file.error[0] && file.arrays.count == 2)) {
        CHECK(file.line == 1 && file.c.w == 3 && strcmp(file.text, "conv\tf32  any\tw=3") == 0);
        CHECK(!x->is_expected && x->count == 3 && x->values[1] == -INFINITY && isnan(x->values[2]));
        CHECK(y->is_expected && y->line == 5 && y->count == 1 && y->values[0] == 1e-3);
    }
    CHECK(read_next_case(&file) && !file.error[0] && file.line == 6 && file.c.ic == 2 && file.arrays.count == 0);
    CHECK(!read_next_case(&file));
    close_case_file(&file);
}

static void errors_name_the_file_line_and_token_and_reading_continues(void) {
    char text[] = "given x 1\n"
                  "convolve f32 any\n"
                  "given x 1\n"
                  "conv f64 any\n"
                  "conv f32\n"
                  "conv f32 any\n"
                  "given x 1 2,3\n"
                  "conv f32 any\n"
                  "want y 1\n"
                  "want y 2\n"
                  "conv f32 any\n";
    static const char *const errors[] = {"cases.txt:1: unknown operator 'given'",
                                         "cases.txt:2: unknown operator 'convolve'",
                                         "cases.txt:4: unknown type 'f64'",
                                         "cases.txt:5: expected OPERATOR TYPE LAYOUT in 'conv f32'",
                                         "cases.txt:7: not a number: '2,3'",
                                         "cases.txt:10: repeated tensor 'y'",
                                         ""};
    case_file file = open_text_as_case_file(text);
    for (int i = 0; i < COUNT(errors); i++)
        CHECK_THAT(read_next_case(&file) && strcmp(file.error, errors[i]) == 0, "error %d is \"%s\"", i, file.error);
    close_case_file(&file);
}

static void an_invalid_case_reports_the_reason(void) {
    char text[] = "softmax f32 any\n given z 1\n"
                  "softmax f32 any\n given x 1 2\n"
                  "softmax f32 any\n given x 1\n"
                  "conv q8 any\n given x 128\n"
                  "conv f32 any k=2\n"
                  "conv f32 any ic=3 groups=2\n"
                  "conv f32 nchw8c ic=3\n"
                  "softmax i8i16 any\n"
                  "softmax f32 any n=1000000000 h=1000000000 w=1000000000\n";
    static const char *const reasons[] = {"unknown input 'z'",
                                          "'x' has 2 values, and needs 1",
                                          "'want y' is missing",
                                          "'x' cannot hold 128",
                                          "does not fit",
                                          "groups",
                                          "multiples of 8",
                                          "lacks",
                                          "too large"};
    case_file file = open_text_as_case_file(text);
    for (int i = 0; i < COUNT(reasons) && CHECK(read_next_case(&file)); i++) {
        fixture f;
        bool is_created = create_fixture(&f, &file.c, &file.arrays, PLACEMENT_ALIGNED);
        CHECK_THAT(!is_created && strstr(f.error, reasons[i]), "\"%s\" lacks \"%s\"", f.error, reasons[i]);
        destroy_fixture(&f);
    }
    close_case_file(&file);
}

void suite_notation(void) {
    RUN(defaults_are_the_documented_ones);
    RUN(a_parsed_case_is_formatted_as_its_line);
    RUN(shape_sets_n_c_h_and_w);
    RUN(shape_has_one_to_six_positive_sizes);
    RUN(an_invalid_token_is_quoted);
    RUN(bom_tabs_crlf_and_comments_are_accepted);
    RUN(errors_name_the_file_line_and_token_and_reading_continues);
    RUN(an_invalid_case_reports_the_reason);
}
