/* Tests of the harness. A comparator or a guard that accepted everything would hide every other failure. */
#include "harness/test.h"

#include <math.h>
#include <string.h>

#include "harness/half.h"

static void comparator_passes_only_what_is_close(void) {
    CHECK(is_close(1, 1, 0) && is_close(0.0, -0.0, 0) && is_close(1.5, 1, 0.5) && is_close(0.5, 1, 0.5));
    CHECK(!is_close(1.51, 1, 0.5) && !is_close(0.49, 1, 0.5) && !is_close(1e-40, 0, 0));
    CHECK(is_close(NAN, NAN, 0) && is_close(INFINITY, INFINITY, 0) && is_close(-INFINITY, -INFINITY, 0));
    CHECK(!is_close(NAN, 1, INFINITY) && !is_close(1, NAN, INFINITY) && !is_close(2, 1, NAN));
    CHECK(!is_close(INFINITY, 1, INFINITY) && !is_close(1, INFINITY, INFINITY));
    CHECK(!is_close(INFINITY, -INFINITY, INFINITY) && !is_close(NAN, INFINITY, 0) && !is_close(INFINITY, NAN, 0));
}

static bool create_and_run(fixture *f, const char *line) {
    test_case c = make_case("%s", line);
    nnk_context ctx = {0};
    return CHECK(create_fixture(f, &c, NULL, PLACEMENT_MISALIGNED)) && CHECK(call_operator(f, &ctx) == NNK_OK) &&
           CHECK(compare_outputs(f, ctx.kernel));
}

static void one_wrong_float_fails_the_comparison(void) {
    fixture f;
    if (create_and_run(&f, "conv f32 nchw h=5 w=6 ic=3 oc=4 k=3")) {
        float *last = (float *)f.operands[Y].memory.data + 47;
        float expected = *last;
        *last = expected + 2e-4f;
        CHECK(!compare_outputs(&f, NULL) && strstr(f.error, "y[n 0, c 3, h 2, w 3]"));
        *last = NAN;
        CHECK(!compare_outputs(&f, NULL));
        *last = expected;
        last[1] = 0;
        CHECK(!compare_outputs(&f, NULL) && strstr(f.error, "outside y"));
    }
    destroy_fixture(&f);
}

static void only_winograd_may_round_integers(void) {
    fixture f;
    if (create_and_run(&f, "conv f32 nchw h=5 w=6 ic=8 oc=4 k=3 ints=50")) {
        float *first = (float *)f.operands[Y].memory.data;
        *first += 1.0f / 64;
        CHECK(!compare_outputs(&f, "direct"));
        CHECK(compare_outputs(&f, "winograd"));
    }
    destroy_fixture(&f);
}

static void halves_follow_the_standard(void) {
    CHECK(decode_half(0x3C00) == 1 && decode_half(0xC001) == -2 - 0x1p-9 && decode_half(0x7BFF) == 65504);
    CHECK(decode_half(1) == 0x1p-24 && decode_half(0x400) == 0x1p-14 && decode_half(0xFC00) == -INFINITY);
    CHECK(encode_half(2049) == 0x6800 && encode_half(2051) == 0x6802 && encode_half(2049.001) == 0x6801);
    CHECK(encode_half(65519.9) == 0x7BFF && encode_half(65520) == 0x7C00 && encode_half(0x1p-25) == 0);
    for (int bits = 0; bits <= HALF_INFINITY; bits++)
        CHECK(encode_half(-decode_half((uint16_t)bits)) == (HALF_SIGN | bits));
}

static void an_adjacent_half_fails_the_comparison(void) {
    fixture f;
    if (create_and_run(&f, "add f16 nhwc ic=9")) {
        ++*(uint16_t *)f.operands[Y].memory.data;
        CHECK(!compare_outputs(&f, NULL));
    }
    destroy_fixture(&f);
}

static void one_wrong_or_unwritten_byte_fails_the_comparison(void) {
    fixture f;
    if (create_and_run(&f, "conv q8 nhwc h=5 w=6 ic=3 oc=4 k=3")) {
        f.operands[Y].memory.data[7] ^= 1;
        CHECK(!compare_outputs(&f, "winograd"));
        reset_outputs(&f);
        CHECK(!compare_outputs(&f, NULL));
    }
    destroy_fixture(&f);
}

static void random_int8_outputs_are_diverse_and_seldom_saturate(void) {
    fixture f;
    if (create_and_run(&f, "conv q8 nhwc h=12 w=12 ic=16 oc=10 k=3 x_zero=-128")) {
        bool is_seen[256] = {false};
        int distinct_count = 0;
        int saturated_count = 0;
        for (int i = 0; i < 1000; i++) {
            int value = (int)f.operands[Y].values[i];
            distinct_count += !is_seen[value + 128];
            is_seen[value + 128] = true;
            saturated_count += value == -128 || value == 127;
        }
        CHECK(distinct_count > 100 && saturated_count < 100);
    }
    destroy_fixture(&f);
}

#ifdef __unix__
#include <unistd.h>

/* For an invalid address, write() returns an error instead of raising a signal. */
static bool is_readable(const unsigned char *byte) {
    int descriptors[2];
    if (!CHECK(pipe(descriptors) == 0)) return true;
    bool readable = write(descriptors[1], byte, 1) == 1;
    close(descriptors[0]);
    close(descriptors[1]);
    return readable;
}

static void buffers_touch_their_guard_pages(void) {
    buffer before = allocate_buffer(100, 4, PLACEMENT_BEFORE_GUARD);
    buffer after = allocate_buffer(100, 4, PLACEMENT_AFTER_GUARD);
    CHECK(is_readable(before.data + 99) && !is_readable(before.data + 100));
    CHECK(is_readable(after.data) && !is_readable(after.data - 1));
    free_buffer(&before);
    free_buffer(&after);
}
#endif

void suite_harness(void) {
    RUN(comparator_passes_only_what_is_close);
    RUN(one_wrong_float_fails_the_comparison);
    RUN(only_winograd_may_round_integers);
    RUN(halves_follow_the_standard);
    RUN(an_adjacent_half_fails_the_comparison);
    RUN(one_wrong_or_unwritten_byte_fails_the_comparison);
    RUN(random_int8_outputs_are_diverse_and_seldom_saturate);
#ifdef __unix__
    RUN(buffers_touch_their_guard_pages);
#endif
}
