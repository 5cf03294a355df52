#include "generate.h"

#include "harness/fixture.h"
#include "harness/random.h"
#include "harness/tensor.h"

#include <assert.h>

/* A case within these limits is verified and timed in about half a second. */
static const double MAX_MULTIPLY_ADDS = 4e8;
static const double MAX_ELEMENT_COUNT = 5e6;

/* Returns one of the integer arguments. An argument that is repeated is more likely. */
#define RANDOM_CHOICE(random, ...)                                                                                     \
    choose_random(random, (const int[]){__VA_ARGS__}, COUNT(((const int[]){__VA_ARGS__})))

static int choose_random(rng *random, const int *choices, int count) {
    return choices[random_int(random, 0, count - 1)];
}
static nnk_size make_square(int size) { return (nnk_size){size, size}; }

/* ---- Sizes ---- */

/* Width multipliers, pruning and concatenation often give channel counts that are no multiple of the SIMD width. */
static int generate_channel_count(rng *random, int typical_count) {
    const int count = typical_count * RANDOM_CHOICE(random, 2, 3, 4, 4, 4, 5, 6, 8) / 4;
    return one_in(random, 3) ? random_int(random, count * 3 / 4 + 1, count * 5 / 4) : count;
}

static void generate_network_input(rng *random, test_case *layer) {
    static const nnk_size frame_sizes[] = {{120, 160}, {240, 320}, {192, 256}, {360, 640},
                                           {480, 640}, {32, 100},  {64, 101}};
    const nnk_size size =
        one_in(random, 3)
            ? frame_sizes[random_int(random, 0, COUNT(frame_sizes) - 1)]
            : make_square(RANDOM_CHOICE(random, 28, 32, 64, 96, 128, 160, 192, 224, 227, 260, 299, 320, 416));
    layer->n = one_in(random, 4) ? RANDOM_CHOICE(random, 2, 3, 4, 8, 16, 32) : 1;
    layer->h = size.h;
    layer->w = size.w;
}

/* Each stage of a network halves the image and doubles the channels. */
static void generate_stage(rng *random, test_case *layer) {
    int channels = RANDOM_CHOICE(random, 4, 8, 8, 16);
    generate_network_input(random, layer);
    const int stage_count = random_int(random, 1, 5);
    for (int stage = 0; stage < stage_count && layer->h > 2; stage++) {
        channels *= 2;
        layer->h = (layer->h + 1) / 2;
        layer->w = (layer->w + 1) / 2;
    }
    layer->ic = generate_channel_count(random, channels);
    layer->oc = one_in(random, 2) ? layer->ic : generate_channel_count(random, channels);
}

/* ---- Layer types ---- */

static void generate_stem(rng *random, test_case *layer) {
    generate_network_input(random, layer);
    layer->ic = RANDOM_CHOICE(random, 1, 3, 3, 3, 4);
    layer->oc = generate_channel_count(random, RANDOM_CHOICE(random, 16, 32));
    layer->k = make_square(RANDOM_CHOICE(random, 3, 3, 3, 5, 7));
    layer->stride = make_square(RANDOM_CHOICE(random, 1, 2, 2));
}

/* The first layer of a vision transformer or of ConvNeXt. */
static void generate_patch_embedding(rng *random, test_case *layer) {
    generate_network_input(random, layer);
    layer->ic = 3;
    layer->k = layer->stride = make_square(RANDOM_CHOICE(random, 2, 4, 4, 8, 16));
    layer->oc = generate_channel_count(random, 16 * layer->k.w);
}

static void generate_spatial(rng *random, test_case *layer) {
    generate_stage(random, layer);
    layer->k = make_square(RANDOM_CHOICE(random, 3, 3, 3, 3, 3, 5));
    if (one_in(random, 4))
        layer->stride = make_square(2);
    else if (layer->h >= 16 && one_in(random, 6))
        layer->dilation = make_square(RANDOM_CHOICE(random, 2, 4, 6));
}

/* A 1x1 expansion, projection or strided shortcut. */
static void generate_pointwise(rng *random, test_case *layer) {
    generate_stage(random, layer);
    int *expanded_channels = one_in(random, 2) ? &layer->ic : &layer->oc;
    *expanded_channels *= RANDOM_CHOICE(random, 1, 2, 4, 6);
    if (one_in(random, 8)) layer->stride = make_square(2);
}

static void generate_depthwise(rng *random, test_case *layer) {
    generate_stage(random, layer);
    layer->ic *= RANDOM_CHOICE(random, 1, 1, 3, 4, 6);
    layer->groups = layer->ic;
    layer->oc = one_in(random, 10) ? 2 * layer->ic : layer->ic;
    layer->k = make_square(RANDOM_CHOICE(random, 3, 3, 3, 5, 5, 7));
    layer->stride = make_square(RANDOM_CHOICE(random, 1, 1, 2));
}

/* A grouped convolution, as in ResNeXt, RegNet and ShuffleNet. */
static void generate_grouped(rng *random, test_case *layer) {
    generate_stage(random, layer);
    layer->groups = RANDOM_CHOICE(random, 2, 3, 4, 8, 16, 32);
    layer->ic = layer->oc = layer->groups * (layer->ic / layer->groups < 4 ? 4 : layer->ic / layer->groups);
    layer->k = make_square(RANDOM_CHOICE(random, 1, 3, 3, 3));
    if (layer->k.w > 1 && one_in(random, 4)) layer->stride = make_square(2);
}

/* Inception's factorized filters, and those of networks on spectrograms. */
static void generate_rectangular(rng *random, test_case *layer) {
    const int long_side = RANDOM_CHOICE(random, 3, 5, 7);
    const int short_side = long_side > 3 && one_in(random, 4) ? 3 : 1;
    generate_stage(random, layer);
    layer->k = one_in(random, 2) ? (nnk_size){long_side, short_side} : (nnk_size){short_side, long_side};
}

/* A detector's last layers, on its smallest feature maps. */
static void generate_detection_head(rng *random, test_case *layer) {
    layer->n = RANDOM_CHOICE(random, 1, 1, 1, 4, 16);
    layer->h = layer->w = random_int(random, 2, 10);
    layer->ic = generate_channel_count(random, RANDOM_CHOICE(random, 64, 128, 256));
    layer->oc = RANDOM_CHOICE(random, 12, 18, 24, 63, 75, 126, 255);
    layer->k = make_square(RANDOM_CHOICE(random, 1, 3));
}

/* A front end on the waveform, or a layer of a temporal network. */
static void generate_audio(rng *random, test_case *layer) {
    layer->n = RANDOM_CHOICE(random, 1, 1, 1, 2, 8);
    layer->oc = generate_channel_count(random, RANDOM_CHOICE(random, 16, 32, 64, 128));
    if (one_in(random, 5)) {
        layer->w = RANDOM_CHOICE(random, 4000, 16000, 22050, 48000);
        layer->stride.w = RANDOM_CHOICE(random, 2, 4, 5, 16);
        layer->k.w = layer->stride.w * RANDOM_CHOICE(random, 2, 4, 5);
        return;
    }
    layer->w = RANDOM_CHOICE(random, 49, 101, 250, 500, 1000, 3000, 8000);
    layer->ic = one_in(random, 4) ? RANDOM_CHOICE(random, 13, 40, 80) : layer->oc;
    layer->k.w = RANDOM_CHOICE(random, 2, 3, 3, 5, 7, 9, 11);
    layer->dilation.w = 1 << random_int(random, 0, layer->w < 500 ? 2 : 6);
    if (layer->ic == layer->oc && one_in(random, 4)) layer->groups = layer->ic;
}

/* Blurs, gradients and color transforms, or the first and last layers of a denoising or upscaling network. */
static void generate_image_filter(rng *random, test_case *layer) {
    static const nnk_size frame_sizes[] = {{240, 320}, {480, 640}, {512, 512}, {540, 960}, {720, 1280}, {1080, 1920}};
    const nnk_size size = frame_sizes[random_int(random, 0, COUNT(frame_sizes) - 1)];
    layer->h = size.h;
    layer->w = size.w;
    layer->ic = RANDOM_CHOICE(random, 1, 1, 1, 3, 3, 4, 8);
    layer->oc = one_in(random, 2) ? layer->ic : RANDOM_CHOICE(random, 1, 2, 3, 4, 8);
    layer->k = make_square(RANDOM_CHOICE(random, 3, 3, 5, 5, 7, 9));
    layer->act = NNK_IDENTITY;
    if (layer->ic == layer->oc && !one_in(random, 3)) layer->groups = layer->ic;
    if (one_in(random, 4)) *(one_in(random, 2) ? &layer->k.h : &layer->k.w) = 1; /* one pass of a separable filter */
}

typedef void layer_generator(rng *random, test_case *layer);

/* Each generator is listed in proportion to how common its layers are. */
static layer_generator *const layer_generators[] = {
    generate_stem,        generate_stem,      generate_patch_embedding, generate_spatial,      generate_spatial,
    generate_spatial,     generate_spatial,   generate_pointwise,       generate_pointwise,    generate_pointwise,
    generate_depthwise,   generate_depthwise, generate_depthwise,       generate_grouped,      generate_detection_head,
    generate_rectangular, generate_audio,     generate_audio,           generate_image_filter, generate_image_filter};

/* ---- Whole cases ---- */

/* Chooses PyTorch's symmetric padding, TensorFlow's "same", or none. */
static void generate_padding(rng *random, test_case *layer) {
    const int pad_height = layer->dilation.h * (layer->k.h - 1);
    const int pad_width = layer->dilation.w * (layer->k.w - 1);
    const bool windows_overlap = layer->k.h > layer->stride.h || layer->k.w > layer->stride.w;
    if (!windows_overlap || one_in(random, 8)) return;
    if (one_in(random, 4))
        layer->pad.same = 1;
    else if (layer->h == 1)
        layer->pad.edges.left = pad_width; /* causal */
    else
        layer->pad.edges = (nnk_edges){pad_height / 2, pad_width / 2, pad_height / 2, pad_width / 2};
}

static test_case generate_case(rng *random, layer_generator *generate_layer) {
    char error[CASE_ERROR_SIZE];
    test_case layer;
    [[maybe_unused]] const bool is_parsed =
        parse_case(&layer, one_in(random, 3) ? "conv q8 nhwc" : "conv f32 nhwc", error);
    assert(is_parsed);
    layer.act = RANDOM_CHOICE(random, NNK_IDENTITY, NNK_RELU, NNK_RELU, NNK_RELU6);
    generate_layer(random, &layer);
    generate_padding(random, &layer);
    if (layer.type == TYPE_Q8 && one_in(random, 2)) layer.x_zero = layer.y_zero = INT8_MIN; /* as after a ReLU */

    const bool is_blockable =
        layer.ic % 8 == 0 && layer.oc % 8 == 0 && (layer.groups == layer.oc || layer.oc / layer.groups % 8 == 0);
    if (one_in(random, layer.type == TYPE_Q8 ? 8 : 3))
        layer.layout = is_blockable && one_in(random, 2) ? NNK_NCHW8C : NNK_NCHW;
    return layer;
}

static bool is_valid_and_within_limits(const test_case *layer) {
    fixture outline;
    if (!describe_fixture(&outline, layer)) return false;
    const size_t element_count =
        get_element_count(outline.operands[X].shape) + get_element_count(outline.operands[Y].shape);
    return fits_layout(outline.operands[W].shape) && outline.multiply_adds <= MAX_MULTIPLY_ADDS &&
           (double)element_count <= MAX_ELEMENT_COUNT;
}

void generate_cases(FILE *output, int count, int seed) {
    rng random = make_random_stream(seed, "shapes");
    for (int i = 0; i < count; i++) {
        layer_generator *const generate_layer = layer_generators[random_int(&random, 0, COUNT(layer_generators) - 1)];
        test_case layer = generate_case(&random, generate_layer);
        while (!is_valid_and_within_limits(&layer)) layer = generate_case(&random, generate_layer);

        char line[CASE_LINE_SIZE];
        fprintf(output, "%s\n", format_case(&layer, line));
    }
}
