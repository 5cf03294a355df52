/* The calls that tuning.bin was tuned for, on the fake driver. They cover every kernel, trait and field of a key.
 * Do not change them, since release 0.1.0 saved that table. Include nnk_opencl.h first. */
#pragma once

#include "../fake.h"

typedef enum workload_operator {
    CONV,
    DENSE,
    LOCAL,
    MAX_POOL,
    AVG_POOL,
    ACTIVATE,
    BATCH_NORM,
    ADD,
    ADD_CHANNELS
} workload_operator;

typedef struct workload_layer {
    workload_operator op;
    int n, h, w, c;
    const char *kernel; /* forced, so that a new cost estimate does not change the key */
    int output_channels;
    nnk_size window;
    nnk_layout filter_layout;
    nnk_conv_options options;
} workload_layer;

/* clang-format off */
static const workload_layer workload_layers[] = {
    {CONV, 2, 19, 17, 16, "tile", 40, {3, 2}, NNK_OIHW, {.stride = {2, 1}, .dilation = {1, 3}, .pad = {1, 2, 0, 3}}},
    {CONV, 1, 56, 56, 64, "tile", 64, {1, 1}, NNK_HWIO, {.activation = NNK_SILU}},
    {CONV, 1, 14, 12, 32, "tile", 48, {3, 3}, NNK_OIHW8I8O, {.groups = 2, .flip = 1}},
    {CONV, 1, 7, 7, 512, "sum", 24, {3, 3}, NNK_OHWI, {.padding = NNK_SAME, .activation = NNK_PRELU}},
    {CONV, 3, 9, 11, 8, "sum", 16, {2, 3}, NNK_HWIO, {.groups = 2, .result = {NNK_F32, NNK_NHWC}}},
    {CONV, 8, 56, 56, 24, "sum", 24, {3, 3}, NNK_HWIO, {.groups = 24, .padding = NNK_SAME}},
    {DENSE, 2, 1, 1, 4096, "sum", 1000, {1, 1}, NNK_OIHW, {}},
    {DENSE, 5, 3, 2, 16, "tile", 72, {3, 2}, NNK_OHWI, {.activation = NNK_TANH}},
    {LOCAL, 2, 8, 6, 16, "sum", 24, {3, 3}, NNK_LOCAL, {.padding = NNK_SAME, .groups = 2, .flip = 1}},
    {LOCAL, 1, 5, 9, 8, "sum", 8, {1, 2}, NNK_LOCAL, {.padding = NNK_SAME}},
    {MAX_POOL, 2, 21, 20, 16, "sum", 0, {3, 2}, 0, {.stride = {2, 3}, .pad = {1, 0, 2, 1}}},
    {AVG_POOL, 1, 12, 13, 8, "sum", 0, {3, 3}, 0, {.stride = {1, 1}, .padding = NNK_SAME}},
    {AVG_POOL, 4, 28, 28, 40, "sum", 0, {28, 28}, 0, {.stride = {1, 1}}},
    {ACTIVATE, 1, 5, 7, 8, "stream", 0, {}, 0, {.activation = NNK_GELU}},
    {ACTIVATE, 2, 6, 5, 16, "stream", 0, {}, 0, {.activation = NNK_PRELU, .result.type = NNK_F16}},
    {ACTIVATE, 3, 4, 9, 24, "gather", 0, {}, 0, {.activation = NNK_RELU, .result.layout = NNK_NCHW}},
    {BATCH_NORM, 4, 112, 112, 24, "stream", 0, {}, 0, {.activation = NNK_RELU}},
    {ADD, 9, 64, 63, 32, "stream", 0, {}, 0, {}},
    {ADD_CHANNELS, 2, 10, 3, 16, "gather", 0, {}, 0, {.activation = NNK_RELU6}},
};
/* clang-format on */

/* Each layer runs in 3 layouts, in 2 types, and at 2 alignments. */
enum { VARIANT_COUNT = 12, WORKLOAD_CALL_COUNT = VARIANT_COUNT * sizeof workload_layers / sizeof *workload_layers };
enum { SLOT_BYTES = 1 << 24, WORKLOAD_BYTES = 4 * SLOT_BYTES };

/* The work-group size that the fake driver timed as the fastest. Neither is a default of its kernels. */
static size_t get_tuned_group_size(int call_index) {
    return workload_layers[call_index / VARIANT_COUNT].op >= ACTIVATE ? 32 : 512;
}

static nnk_context open_workload_device() {
    fake = (fake_driver){.platform_count = 1, .device_count = 1};
    fake.devices[0] =
        (fake_device){"Some GPU", "1.0", "OpenCL C 1.2 ", 0, CL_DEVICE_TYPE_GPU, 8, true, true, 1024, 1024};
    nnk_context ctx = {};
    nnk_opencl_open(&ctx, &(nnk_opencl_options){.library = "build/fake-opencl.so"});
    return ctx;
}

/* `memory` is WORKLOAD_BYTES of device memory. */
static nnk_status run_workload_call(nnk_context *ctx, char *memory, int call_index) {
    const workload_layer *entry = &workload_layers[call_index / VARIANT_COUNT];
    const nnk_layout layout = (nnk_layout[]){NNK_NHWC, NNK_NCHW, NNK_NCHW8C}[call_index % 3];
    const nnk_type type = call_index / 3 % 2 ? NNK_F16 : NNK_F32;
    if (!memory) return NNK_ERROR_NULL;
    memory += call_index / 6 % 2 * 4;

    nnk_conv_options options = entry->options;
    const int group_count = options.groups ? options.groups : 1;
    const int channel_count = entry->output_channels ? entry->output_channels : entry->c;
    const nnk_shape x_shape = {
        .type = type, .layout = layout, .n = entry->n, .h = entry->h, .w = entry->w, .c = entry->c};
    const nnk_shape w_shape = {.type = type,
                               .layout = entry->filter_layout,
                               .n = entry->output_channels,
                               .h = entry->window.h,
                               .w = entry->window.w,
                               .c = entry->c / group_count,
                               .positions = entry->op == LOCAL ? entry->h * entry->w : 0};
    const nnk_tensor x = nnk_input(memory, x_shape);
    const nnk_tensor w = nnk_input(memory + SLOT_BYTES, w_shape);
    const nnk_tensor per_channel = nnk_input(memory + 2 * SLOT_BYTES, nnk_vector(type, channel_count));
    const nnk_tensor per_pixel = nnk_input(per_channel.data, nnk_nchw(type, 1, channel_count, entry->h, entry->w));
    nnk_tensor y = nnk_buffer(memory + 3 * SLOT_BYTES, SLOT_BYTES / 2);

    if (options.activation == NNK_PRELU) options.activation_args.slopes = &per_channel;
    const nnk_elementwise_options elementwise = {
        .activation = options.activation, .activation_args = options.activation_args, .result = options.result};
    const nnk_pool_options pool = {.size = entry->window,
                                   .stride = options.stride,
                                   .padding = options.padding,
                                   .pad = options.pad,
                                   .count_padding = options.padding == NNK_SAME};
    const nnk_norm norm = {.scale = &per_channel,
                           .offset = &per_channel,
                           .mean = &per_channel,
                           .variance = &per_channel,
                           .epsilon = 0.001f};
    ctx->force_kernel = entry->kernel;
    switch (entry->op) {
    case CONV: return nnk_conv(ctx, &x, &w, options.groups ? nullptr : &per_channel, &y, &options);
    case DENSE: return nnk_dense(ctx, &x, &w, &per_channel, &y, &(nnk_dense_options){.activation = options.activation});
    case LOCAL: return nnk_local(ctx, &x, &w, options.flip ? &per_pixel : &per_channel, &y, &options);
    case MAX_POOL: return nnk_max_pool(ctx, &x, &y, &pool);
    case AVG_POOL: return nnk_avg_pool(ctx, &x, &y, &pool);
    case ACTIVATE: return nnk_activate(ctx, &x, &y, &elementwise);
    case BATCH_NORM: return nnk_batch_norm(ctx, &x, &norm, &y, &elementwise);
    default: return nnk_add(ctx, &x, entry->op == ADD ? &x : &per_channel, &y, &elementwise);
    }
}
