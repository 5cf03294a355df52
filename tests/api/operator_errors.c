/* Tests the errors that are specific to one operator or type. */
#include "harness/expect_error.h"

#include <math.h>

static void use_prelu(test_call *c) {
    c->call.params.act = NNK_PRELU;
    c->call.operands[SLOPES] = &c->slopes;
}

static void set_y_type(test_call *c, nnk_type type) {
    c->y.shape.type = type;
    c->y.quantization = (nnk_quantization){0};
}

static void prelu_requires_one_slope_per_channel(void) {
    static const int ops[] = {OP_CONV,       OP_DENSE, OP_CONV_TRANSPOSE, OP_LOCAL, OP_ACTIVATE,
                              OP_BATCH_NORM, OP_ADD,   OP_MULTIPLY};
    for (int i = 0; i < COUNT(ops); i++) {
        EXPECT_ERROR(ops[i], NNK_F32, OPTION, "activation 12", c.call.params.act = (nnk_activation)(NNK_GELU + 1));
        EXPECT_ERROR(ops[i], NNK_F32, NULL, "slopes", c.call.params.act = NNK_PRELU);
        EXPECT_ERROR(ops[i], NNK_F32, SHAPE, "slopes 3", {
            use_prelu(&c);
            c.slopes.shape.c = 3;
        });
        EXPECT_ERROR(ops[i], NNK_F32, TYPE, "slopes", {
            use_prelu(&c);
            c.slopes.shape.type = NNK_I32;
        });
        EXPECT_ERROR(ops[i], NNK_F32, OVERLAP, "slopes y", {
            use_prelu(&c);
            c.slopes.data = output_storage;
        });
    }
}

static void mixed_float_and_integer_operands_are_rejected(void) {
    for (int op = OP_CONV; op <= OP_MULTIPLY; op++) {
        EXPECT_ERROR(op, NNK_F16, TYPE, "y", c.y.shape.type = NNK_I16);
        EXPECT_ERROR(op, NNK_F32, TYPE, "y", {
            c.y.shape.type = NNK_I8;
            c.y.quantization.scale = 1;
        });
        if (op == OP_LOCAL || op == OP_ACTIVATE || op == OP_BATCH_NORM)
            EXPECT_ERROR(op, NNK_F32, TYPE, "x i8", c.x.shape.type = c.w.shape.type = c.y.shape.type = NNK_I8);
        else
            EXPECT_ERROR(op, NNK_I8, TYPE, "y", set_y_type(&c, NNK_F32));
    }
    EXPECT_ERROR(OP_CONV, NNK_I8, TYPE, "w", c.w = nnk_constant(zero_input, nnk_ohwi(NNK_F16, 5, 3, 3, 24)));
    EXPECT_ERROR(OP_ADD, NNK_I8, TYPE, "b", c.b = nnk_input(zero_input, nnk_nhwc(NNK_F32, 1, 6, 7, 24)));
    EXPECT_ERROR(OP_ADD, NNK_F32, TYPE, "b", c.b.shape.type = NNK_I8);
}

static void integer_outputs_limit_the_activation(void) {
    EXPECT_ERROR(OP_CONV, NNK_I8, OPTION, "activation", {
        set_y_type(&c, NNK_I32);
        c.call.params.act = NNK_RELU;
    });
    EXPECT_ERROR(OP_DENSE, NNK_I8, OPTION, "activation", {
        set_y_type(&c, NNK_I16);
        c.call.params.act = NNK_RELU;
    });
    EXPECT_ERROR(OP_CONV_TRANSPOSE, NNK_I8, OPTION, "activation", c.call.params.act = NNK_SIGMOID);
    EXPECT_ERROR(OP_ADD, NNK_I8, OPTION, "activation", use_prelu(&c));
}

static void transposed_convolution_checks_its_geometry(void) {
    const int op = OP_CONV_TRANSPOSE;
    EXPECT_ERROR(op, NNK_F32, SHAPE, "w 16 x 24", c.w.shape.n = 16);
    EXPECT_ERROR(op, NNK_F32, SHAPE, "groups 5 24", c.call.params.groups = 5);
    EXPECT_ERROR(op, NNK_F32, SHAPE, "bias 24 5", c.bias.shape.c = 24);
    EXPECT_ERROR(OP_CONV, NNK_F32, OPTION, "output_padding", c.call.params.extra.w = 1);
    EXPECT_ERROR(op, NNK_F32, OPTION, "output_padding 2", c.call.params.extra.w = 2);
    EXPECT_ERROR(op, NNK_F32, OPTION, "output_padding -1", c.call.params.extra.h = -1);
    EXPECT_ERROR(op, NNK_F32, OPTION, "output_padding", {
        c.call.params.extra.h = 1;
        c.call.params.pad.same = NNK_SAME;
    });
    EXPECT_ERROR(op, NNK_F32, OPTION, "stride -1", c.call.params.stride.h = -1);
    EXPECT_ERROR(op, NNK_F32, SHAPE, "pad", c.call.params.pad.edges.top = 13);
    EXPECT_ERROR(op, NNK_F32, LIMIT, "4096", c.call.params.stride.h = c.call.params.stride.w = 65);
    EXPECT_ERROR(op, NNK_F32, LIMIT, "", c.call.params.dilation.h = INT32_MAX);
}

static void local_filter_must_match_the_output(void) {
    EXPECT_ERROR(OP_LOCAL, NNK_F32, NULL, "w", c.call.operands[W] = NULL);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, LAYOUT, "w NNK_LOCAL", c.w.shape.layout = NNK_OIHW);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, TYPE, "w", c.w.shape.type = NNK_I8);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "w 19", c.w.shape.positions = 19);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "w 0", c.w.shape.positions = 0);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "w 16 x 24", c.w.shape.c = 16);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "bias 4", c.bias.shape.c = 4);
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "bias", c.bias.shape = nnk_nhwc(NNK_F32, 1, 5, 4, 5));
    EXPECT_ERROR(OP_LOCAL, NNK_F32, SHAPE, "bias", c.bias.shape = nnk_nhwc(NNK_F32, 2, 4, 5, 5));
}

static void batch_norm_checks_its_statistics(void) {
    for (int i = 0; i < 2; i++) {
        const int op = i ? OP_FOLD_BATCH_NORM : OP_BATCH_NORM;
        EXPECT_ERROR(op, NNK_F32, NULL, "norm", c.call.omits_structs = true);
        EXPECT_ERROR(op, NNK_F32, NULL, "mean", c.call.operands[MEAN] = NULL);
        EXPECT_ERROR(op, NNK_F32, NULL, "variance", c.call.operands[VARIANCE] = NULL);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "scale 3", c.scale.shape.c = 3);
        EXPECT_ERROR(op, NNK_F32, TYPE, "offset", c.offset.shape.type = NNK_I32);
        EXPECT_ERROR(op, NNK_F32, NULL, "mean", c.mean.data = NULL);
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "variance", c.variance.data = output_storage);
        EXPECT_ERROR(op, NNK_F32, OPTION, "epsilon", c.call.params.eps = -1);
        EXPECT_ERROR(op, NNK_F32, OPTION, "epsilon", c.call.params.eps = NAN);
    }
}

/* If either output is invalid, neither is written. */
static void folding_checks_both_outputs(void) {
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, TYPE, "w", c.w.shape.type = NNK_I8);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, SHAPE, "bias 4 5", c.bias.shape.c = 4);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, NULL, "folded_w", c.call.operands[Y] = NULL);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, READ_ONLY, "folded_w", c.y.access = NNK_CONSTANT);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, SHAPE, "folded_w 23", c.y.shape.c = 23);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, OVERLAP, "folded_w w", c.w.data = output_storage + 1);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, READ_ONLY, "folded_bias", c.folded_bias.access = NNK_INPUT);
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, CAPACITY, "folded_bias 19 20",
                 c.folded_bias = nnk_buffer(output_storage + 2000, 19));
    EXPECT_ERROR(OP_FOLD_BATCH_NORM, NNK_F32, OVERLAP, "folded_bias folded_w", c.folded_bias.data = output_storage + 3);
}

static void add_and_multiply_broadcast_only_a_single_pixel(void) {
    for (int op = OP_ADD; op <= OP_MULTIPLY; op++) {
        EXPECT_ERROR(op, NNK_F32, NULL, "b", c.call.operands[B] = NULL);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "a b", c.b.shape.h = 1);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "a b", c.b.shape.c = 1);
        EXPECT_ERROR(op, NNK_F32, SHAPE, "b 12 24", c.b.shape = nnk_vector(NNK_F32, 12));
        EXPECT_ERROR(op, NNK_F32, SHAPE, "b 2", c.b.shape = nnk_nhwc(NNK_F32, 2, 1, 1, 24));
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "b y", c.b = nnk_input(output_storage, nnk_vector(NNK_F32, 24)));
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "b scale", c.b.quantization.scale = 0);
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "b 128", c.b.quantization.zero_point = 128);
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y scale", c.y = nnk_buffer(output_storage, sizeof output_storage));
    }
}

static void in_place_requires_the_same_layout_and_type(void) {
    for (int op = OP_SOFTMAX; op <= OP_CONVERT; op++) {
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "y", {
            c.x.data = output_storage;
            c.y.shape.layout = NNK_NCHW;
        });
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "y", {
            c.x.data = output_storage;
            c.y.shape.type = NNK_F16;
        });
        EXPECT_ERROR(op, NNK_F32, OVERLAP, "y", c.x = nnk_constant(output_storage, c.x.shape));
    }
}

static void int8_output_quantization_must_match_the_operator(void) {
    for (int op = OP_MAX_POOL; op <= OP_SOFTMAX; op++) {
        if (op == OP_MEAN) continue;
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y scale", c.y.quantization.scale = 2);
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y", c.y.quantization.zero_point = 1);
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y scale", c.y = nnk_output(output_storage, c.y.shape));
    }
    for (int op = OP_CONVERT; op <= OP_CONCAT; op++) {
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y scale", c.y = nnk_output(output_storage, c.y.shape));
        EXPECT_ERROR(op, NNK_I8, QUANTIZATION, "y result",
                     c.y = nnk_quantized(nnk_buffer(output_storage, sizeof output_storage), 2, 0));
    }
    EXPECT_ERROR(OP_SOFTMAX, NNK_I8, QUANTIZATION, "x scale", c.x.quantization.scale = 0);
    EXPECT_ERROR(OP_SOFTMAX, NNK_I8, LIMIT, "4095", c.x.shape = c.y.shape = nnk_vector(NNK_I8, 4096));
}

static void resizing_checks_its_options(void) {
    EXPECT_ERROR(OP_RESIZE, NNK_F32, OPTION, "size 4 0", c.call.params.y_size.w = 0);
    EXPECT_ERROR(OP_RESIZE, NNK_F32, SHAPE, "y 3 4", c.call.params.y_size.h = 3);
    EXPECT_ERROR(OP_RESIZE, NNK_F32, LIMIT, "size 1048577", c.call.params.y_size.w = (1 << 20) + 1);
    EXPECT_ERROR(OP_RESIZE, NNK_F32, OPTION, "interpolation 2", c.call.params.interpolation = (nnk_interpolation)2);
    EXPECT_ERROR(OP_RESIZE, NNK_F32, OPTION, "coordinates 3", c.call.params.coordinates = (nnk_coordinates)3);
}

static void padding_checks_its_edges_and_value(void) {
    EXPECT_ERROR(OP_PAD, NNK_F32, OPTION, "height -1", c.call.params.pad.edges.top = -1);
    EXPECT_ERROR(OP_PAD, NNK_F32, OPTION, "channels -2", c.call.params.oc = c.call.params.ic - 2);
    EXPECT_ERROR(OP_PAD, NNK_F32, LIMIT, "width",
                 c.call.params.pad.edges.left = c.call.params.pad.edges.right = INT32_MAX);
    EXPECT_ERROR(OP_PAD, NNK_F32, SHAPE, "y 7 9", c.call.params.pad.edges.right = 2);
    EXPECT_ERROR(OP_PAD, NNK_I8, QUANTIZATION, "x scale", c.x.quantization.scale = c.y.quantization.scale = 0);
    EXPECT_ERROR(OP_PAD, NNK_I8, OPTION, "value NaN", c.call.params.fill = NAN);
}

static void int8_mean_requires_both_scales(void) {
    EXPECT_ERROR(OP_MEAN, NNK_I8, QUANTIZATION, "x scale", c.x.quantization.scale = 0);
    EXPECT_ERROR(OP_MEAN, NNK_I8, QUANTIZATION, "y scale", c.y = nnk_buffer(output_storage, sizeof output_storage));
    EXPECT_ERROR(OP_MEAN, NNK_I8, LIMIT, "x 9000000", c.x.shape.h = c.x.shape.w = 3000);
}

static void conversion_checks_scales_and_pitch(void) {
    EXPECT_ERROR(OP_CONVERT, NNK_F32, QUANTIZATION, "y scale", c.y.shape.type = NNK_I8);
    EXPECT_ERROR(OP_CONVERT, NNK_F32, QUANTIZATION, "x scale", c.x.shape.type = NNK_U8);
    EXPECT_ERROR(OP_CONVERT, NNK_I8, QUANTIZATION, "x -1", {
        c.x.shape.type = NNK_U8;
        c.x.quantization.zero_point = -1;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_I8, QUANTIZATION, "y 256", {
        c.y.shape.type = NNK_U8;
        c.y.quantization.zero_point = 256;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_F32, LAYOUT, "y", c.x.shape.layout = NNK_OIHW);
    EXPECT_ERROR(OP_CONVERT, NNK_F32, OPTION, "row_pitch 668 672", c.call.row_pitch = 668);
    EXPECT_ERROR(OP_CONVERT, NNK_F32, OPTION, "row_pitch 673", c.call.row_pitch = 673);
    EXPECT_ERROR(OP_CONVERT, NNK_F32, OPTION, "row_pitch", {
        c.call.row_pitch = 800;
        c.x.shape.layout = NNK_NCHW;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_F32, CAPACITY, "x 4672 4671", {
        c.call.row_pitch = 800;
        c.x.access = NNK_BUFFER;
        c.x.capacity = 4671;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_I8, QUANTIZATION, "x channel", {
        c.x.shape.layout = c.y.shape.layout = NNK_OHWI;
        c.x.quantization.scales = zero_input;
        c.y.quantization.scale = 2;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_F32, LIMIT, "", c.call.row_pitch = SIZE_MAX - 3);
    EXPECT_ERROR(OP_CONVERT, NNK_F32, OVERLAP, "x y", {
        c.call.row_pitch = 800;
        c.x.data = output_storage;
    });
    EXPECT_ERROR(OP_CONVERT, NNK_F32, OVERLAP, "x y", {
        c.call.row_pitch = 800;
        c.x.data = output_storage;
        c.y.data = output_storage + 1100;
    });
}

/* If the last input is invalid, the first input's slice of y is not written either. */
static void concatenation_checks_every_input_first(void) {
    EXPECT_ERROR(OP_CONCAT, NNK_F32, OPTION, "count 0", c.call.params.inputs = 0);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, OPTION, "axis 4", c.call.params.axis = (nnk_axis)4);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, NULL, "input", c.call.operands[B] = NULL);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, NULL, "input", c.b.data = NULL);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, SHAPE, "input 5 6", c.b.shape.h = 5);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, TYPE, "input", c.b.shape.type = NNK_I16);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, QUANTIZATION, "input scale", c.b.shape.type = NNK_I8);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, ALIGNMENT, "input", c.b.data = (const char *)zero_input + 2);
    EXPECT_ERROR(OP_CONCAT, NNK_F32, OVERLAP, "input y", c.b.data = output_storage + 2000);
    test_call c = {0};
    CHECK(nnk_concat(&c.ctx, NULL, 2, &c.y, NULL) == NNK_ERROR_NULL && contains_tokens(c.ctx.message, "inputs"));
}

/* Whichever node runs out of memory, the call writes nothing, and `ctx.needed` covers all of its nodes. */
static void check_out_of_memory(int op, nnk_mode mode, const char *kernel) {
    test_call c;
    init_valid_call(&c, op, NNK_F32);
    c.ctx.force_kernel = kernel;
    nnk_measure(&c.ctx, mode);
    invoke_operator(&c.ctx, &c.call);
    const size_t required_bytes = c.ctx.needed;
    if (!CHECK_OK(&c.ctx) || !CHECK(required_bytes <= sizeof context_memory)) return;
    for (size_t size = 1; size + 64 <= required_bytes; size += required_bytes / 40 + 1) {
        init_valid_call(&c, op, NNK_F32);
        c.ctx.force_kernel = kernel;
        (mode == NNK_NOW ? nnk_now : nnk_record)(&c.ctx, context_memory, size);
        check_call_error(&c, NNK_F32, NNK_ERROR_MEMORY, "", __FILE__, __LINE__);
        CHECK(c.ctx.needed == required_bytes && nnk_run(&c.ctx, NULL, 0) != NNK_OK &&
              is_poison(output_storage, sizeof output_storage));
    }
}

static void multi_node_call_writes_nothing_when_out_of_memory(void) {
    for (nnk_mode mode = NNK_NOW; mode <= NNK_RECORD; mode++) {
        check_out_of_memory(OP_CONV_TRANSPOSE, mode, "matmul");
        check_out_of_memory(OP_CONCAT, mode, NULL);
        check_out_of_memory(OP_FOLD_BATCH_NORM, mode, NULL);
    }
}

void suite_operator_errors(void) {
    RUN(prelu_requires_one_slope_per_channel);
    RUN(mixed_float_and_integer_operands_are_rejected);
    RUN(integer_outputs_limit_the_activation);
    RUN(transposed_convolution_checks_its_geometry);
    RUN(local_filter_must_match_the_output);
    RUN(batch_norm_checks_its_statistics);
    RUN(folding_checks_both_outputs);
    RUN(add_and_multiply_broadcast_only_a_single_pixel);
    RUN(in_place_requires_the_same_layout_and_type);
    RUN(int8_output_quantization_must_match_the_operator);
    RUN(resizing_checks_its_options);
    RUN(padding_checks_its_edges_and_value);
    RUN(int8_mean_requires_both_scales);
    RUN(conversion_checks_scales_and_pitch);
    RUN(concatenation_checks_every_input_first);
    RUN(multi_node_call_writes_nothing_when_out_of_memory);
}
