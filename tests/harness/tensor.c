#include "tensor.h"

#include "half.h"

size_t get_element_size(nnk_type type) { return is_byte(type) ? 1 : type == NNK_F16 || type == NNK_I16 ? 2 : 4; }

size_t get_element_count(nnk_shape shape) {
    return (size_t)shape.n * (size_t)shape.c * (size_t)shape.h * (size_t)shape.w *
           (size_t)(shape.layout == NNK_LOCAL ? shape.positions : 1);
}

bool fits_layout(nnk_shape shape) {
    const bool is_n_blocked = shape.layout == NNK_OIHW8I8O || shape.layout == NNK_OHWI8O;
    const bool is_c_blocked = shape.layout == NNK_OIHW8I8O || shape.layout == NNK_NCHW8C;
    return !(is_n_blocked && shape.n % 8) && !(is_c_blocked && shape.c % 8);
}

bool is_same_shape(nnk_shape a, nnk_shape b) {
    return a.type == b.type && a.layout == b.layout && a.n == b.n && a.h == b.h && a.w == b.w && a.c == b.c;
}

/* One channel of an image or a filter. No layout has an axis between h and w, so its pixels have one stride. */
typedef struct plane_layout {
    size_t offset, stride, pixel_count;
} plane_layout;

/* An NNK_LOCAL filter is stored in logical order, so any partition into equal parts can serve as its planes. */
static plane_layout get_plane_layout(nnk_shape shape, size_t n, size_t c) {
    const size_t batch_size = (size_t)shape.n;
    const size_t channel_count = (size_t)shape.c;
    size_t pixel_count = (size_t)shape.h * (size_t)shape.w;
    if (shape.layout == NNK_LOCAL) pixel_count *= (size_t)shape.positions;
    switch (shape.layout) {
    case NNK_NHWC:
    case NNK_OHWI: return (plane_layout){n * pixel_count * channel_count + c, channel_count, pixel_count};
    case NNK_HWIO: return (plane_layout){c * batch_size + n, channel_count * batch_size, pixel_count};
    case NNK_IHWO: return (plane_layout){c * pixel_count * batch_size + n, batch_size, pixel_count};
    case NNK_NCHW8C: return (plane_layout){(n * (channel_count / 8) + c / 8) * pixel_count * 8 + c % 8, 8, pixel_count};
    case NNK_OIHW8I8O:
        return (plane_layout){(n / 8 * (channel_count / 8) + c / 8) * pixel_count * 64 + c % 8 * 8 + n % 8, 64,
                              pixel_count};
    case NNK_OHWI8O:
        return (plane_layout){(n / 8 * pixel_count * channel_count + c) * 8 + n % 8, channel_count * 8, pixel_count};
    default: return (plane_layout){(n * channel_count + c) * pixel_count, 1, pixel_count};
    }
}

static void store_element(void *data, nnk_type type, size_t index, double value) {
    switch (type) {
    case NNK_F32: ((float *)data)[index] = (float)value; break;
    case NNK_F16: ((uint16_t *)data)[index] = encode_half(value); break;
    case NNK_I8: ((int8_t *)data)[index] = (int8_t)value; break;
    case NNK_U8: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case NNK_I16: ((int16_t *)data)[index] = (int16_t)value; break;
    default: ((int32_t *)data)[index] = (int32_t)value; break;
    }
}

double load_element(const void *data, nnk_type type, size_t index) {
    switch (type) {
    case NNK_F32: return ((const float *)data)[index];
    case NNK_F16: return decode_half(((const uint16_t *)data)[index]);
    case NNK_I8: return ((const int8_t *)data)[index];
    case NNK_U8: return ((const uint8_t *)data)[index];
    case NNK_I16: return ((const int16_t *)data)[index];
    default: return ((const int32_t *)data)[index];
    }
}

void write_tensor(void *data, nnk_shape shape, const double *values) {
    for (size_t n = 0; n < (size_t)shape.n; n++)
        for (size_t c = 0; c < (size_t)shape.c; c++) {
            const plane_layout plane = get_plane_layout(shape, n, c);
            for (size_t i = 0; i < plane.pixel_count; i++)
                store_element(data, shape.type, plane.offset + i * plane.stride, *values++);
        }
}

void read_tensor(const void *data, nnk_shape shape, double *values) {
    for (size_t n = 0; n < (size_t)shape.n; n++)
        for (size_t c = 0; c < (size_t)shape.c; c++) {
            const plane_layout plane = get_plane_layout(shape, n, c);
            for (size_t i = 0; i < plane.pixel_count; i++)
                *values++ = load_element(data, shape.type, plane.offset + i * plane.stride);
        }
}

double round_to_type(nnk_type type, double value) {
    return type == NNK_F32 ? (float)value : type == NNK_F16 ? decode_half(encode_half(value)) : value;
}
