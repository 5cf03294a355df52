/* A freestanding Linux program for big-endian Arm. Every int8 convolution kernel must agree with the reference kernel,
 * which reads single bytes, and half precision must be stored in native byte order. */
#include "nnk.h"

#include <stdbool.h>

enum { SIZE = 13, MAX_CHANNELS = 16, MAX_ELEMENTS = SIZE * SIZE * MAX_CHANNELS };

/* ---- The runtime ---- */

void *memcpy(void *destination, const void *source, size_t size) {
    for (size_t i = 0; i < size; i++) ((char *)destination)[i] = ((const char *)source)[i];
    return destination;
}

void *memset(void *destination, int byte, size_t size) {
    for (size_t i = 0; i < size; i++) ((char *)destination)[i] = (char)byte;
    return destination;
}

#ifdef __aarch64__
enum { SYSCALL_WRITE = 64, SYSCALL_EXIT = 93 };
#define SYSCALL_CODE "mov x8, x3\n svc 0\n ret\n"
#else
enum { SYSCALL_WRITE = 4, SYSCALL_EXIT = 1 };
#define SYSCALL_CODE "push {r7, lr}\n mov r7, r3\n svc 0\n pop {r7, pc}\n"
#endif

long call_system(long first, long second, long third, long number);
__asm__(".text\n .type call_system, %function\n call_system:" SYSCALL_CODE);

static void print_text(const char *text) {
    for (; *text; text++) call_system(2, (long)text, 1, SYSCALL_WRITE);
}

/* ---- The tests ---- */

static int8_t input[MAX_ELEMENTS], weights[MAX_ELEMENTS], expected[MAX_ELEMENTS], actual[MAX_ELEMENTS];
static unsigned char memory[1 << 20];
static nnk_context ctx;
static int failure_count;

static void check(bool passed, const char *subject, const char *problem) {
    if (passed) return;
    failure_count++;
    print_text(subject);
    print_text(problem);
}

static void fill_random(int8_t *values) {
    static uint32_t state = 1;
    for (int i = 0; i < MAX_ELEMENTS; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (int8_t)(state >> 24);
    }
}

typedef struct conv_case {
    int channel_count, group_count, kernel_size, stride;
    bool is_planar;
} conv_case;

static nnk_status run_conv(const conv_case *c, const char *kernel, int8_t *output) {
    const nnk_shape x_shape = c->is_planar ? nnk_nchw(NNK_I8, 1, c->channel_count, SIZE, SIZE)
                                           : nnk_nhwc(NNK_I8, 1, SIZE, SIZE, c->channel_count);
    const nnk_shape w_shape =
        (c->group_count > 1 ? nnk_ihwo(NNK_I8, 1, c->kernel_size, c->kernel_size, MAX_CHANNELS)
                            : nnk_ohwi(NNK_I8, MAX_CHANNELS, c->kernel_size, c->kernel_size, c->channel_count));
    const int output_size = (SIZE - 1) / c->stride + 1;
    const nnk_tensor x = nnk_quantized(nnk_input(input, x_shape), 1, 3);
    const nnk_tensor w = nnk_quantized(nnk_constant(weights, w_shape), 1, 0);
    nnk_tensor y =
        nnk_quantized(nnk_output(output, nnk_nhwc(NNK_I8, 1, output_size, output_size, MAX_CHANNELS)), 500, 0);
    const nnk_conv_options options = {.padding = NNK_SAME, .stride = {c->stride, c->stride}, .groups = c->group_count};
    memset(output, 0, MAX_ELEMENTS);
    ctx = (nnk_context){.footprint = NNK_FAST, .force_kernel = kernel};
    nnk_record(&ctx, memory, sizeof memory);
    nnk_conv(&ctx, &x, &w, NULL, &y, &options);
    return nnk_run(&ctx, NULL, 0);
}

static void check_conv(const conv_case *c) {
    int run_count = 0;
    check(run_conv(c, "reference", expected) == NNK_OK, ctx.message, ": the reference kernel failed\n");
    const char *kernel;
    for (int index = 0; (kernel = nnk_kernel_name(&ctx, index)); index++) {
        const nnk_status status = run_conv(c, kernel, actual);
        if (status == NNK_ERROR_KERNEL) continue; /* it does not apply to this shape */
        bool is_equal = status == NNK_OK;
        for (int i = 0; i < MAX_ELEMENTS; i++) is_equal &= actual[i] == expected[i];
        check(is_equal, kernel, " differs from the reference kernel\n");
        run_count++;
    }
    check(run_count > 1, "nnk_conv", " ran only on the reference kernel\n");
}

static void check_half_precision(void) {
    static const float values[5] = {1, -2.5f, 0.333251953125f, 65504, 0x1p-24f};
    static const uint16_t expected_bits[5] = {0x3C00, 0xC100, 0x3555, 0x7BFF, 0x0001};
    uint16_t bits[5] = {0};
    float round_trip[5] = {0};
    const nnk_tensor x = nnk_input(values, nnk_vector(NNK_F32, 5));
    nnk_tensor halves = nnk_output(bits, nnk_vector(NNK_F16, 5));
    nnk_tensor y = nnk_output(round_trip, nnk_vector(NNK_F32, 5));
    ctx = (nnk_context){0};
    nnk_convert(&ctx, &x, &halves, NULL);
    nnk_convert(&ctx, &halves, &y, NULL);
    for (int i = 0; i < 5; i++)
        check(bits[i] == expected_bits[i] && round_trip[i] == values[i], "nnk_convert", " gave a wrong f16 value\n");
}

void _start(void) { /* NOLINT(bugprone-reserved-identifier): the linker's entry point */
    static const int channel_counts[] = {1, 3, 5, MAX_CHANNELS};
    fill_random(input);
    fill_random(weights);
    for (int variant = 0; variant < 8; variant++) {
        conv_case c = {0, 1, variant & 1 ? 3 : 1, variant & 2 ? 2 : 1, variant & 4};
        for (int i = 0; i < 4; i++) {
            c.channel_count = channel_counts[i];
            check_conv(&c);
        }
        c.group_count = MAX_CHANNELS;
        check_conv(&c);
    }
    check_half_precision();
    call_system(failure_count > 0, 0, 0, SYSCALL_EXIT);
}
