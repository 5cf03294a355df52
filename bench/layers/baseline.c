#include "baseline.h"

#include "harness/tensor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const baseline *const linked_baselines[MAX_BASELINES + 1] = {
#ifdef HAVE_ONEDNN
    &onednn_baseline,
    &onednn_without_amx_baseline,
#endif
#ifdef HAVE_XNNPACK
    &xnnpack_baseline,
#endif
#ifdef BASELINE_PYTHON
    &ncnn_baseline,
    &litert_baseline,
    &onnxruntime_baseline,
    &pytorch_baseline,
#endif
    nullptr};

static const baseline *find_baseline(const char *name, int name_length) {
    for (int i = 0; linked_baselines[i]; i++)
        if (is_token_equal(name, name_length, linked_baselines[i]->name)) return linked_baselines[i];
    return nullptr;
}

static bool add_baseline(baseline_list *list, const baseline *library, int thread_count) {
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == library) return true;
    if (!library->init(thread_count, list->versions[list->count])) return false;
    list->items[list->count++] = library;
    return true;
}

bool init_baselines(baseline_list *list, const char *names, int thread_count) {
    list->count = 0;
    if (!names) {
        for (int i = 0; linked_baselines[i]; i++) add_baseline(list, linked_baselines[i], thread_count);
        return true;
    }
    while (*names) {
        const int name_length = (int)strcspn(names, ",");
        const baseline *library = find_baseline(names, name_length);
        if (!library || !add_baseline(list, library, thread_count)) return false;
        names += name_length + (names[name_length] == ',');
    }
    return true;
}

void *copy_filter(const fixture *layer, nnk_layout layout) {
    const operand *w = &layer->operands[W];
    const size_t element_count = get_element_count(w->shape);
    const size_t tap_count = (size_t)w->shape.h * (size_t)w->shape.w;
    double *values = reallocate(nullptr, element_count * sizeof *values);
    for (size_t offset = 0; offset < element_count; offset += tap_count)
        for (size_t tap = 0; tap < tap_count; tap++)
            values[offset + tap] = w->values[offset + (layer->c.flip ? tap_count - 1 - tap : tap)];

    nnk_shape shape = w->shape;
    shape.layout = layout;
    void *filter = reallocate(nullptr, w->memory.size);
    write_tensor(filter, shape, values);
    free(values);
    return filter;
}

float get_filter_scale(const fixture *layer, int channel) {
    const operand *scales = &layer->operands[W_SCALE];
    return (float)scales->values[channel % scales->shape.c];
}

pool_window get_pool_window(const fixture *layer) {
    const test_case *config = &layer->c;
    if (config->global) return (pool_window){.size = {config->h, config->w}, .stride = {1, 1}};

    const nnk_shape y = layer->operands[Y].shape;
    const int32_t pad_bottom = (y.h - 1) * config->stride.h + config->k.h - config->h - layer->pad.top;
    const int32_t pad_right = (y.w - 1) * config->stride.w + config->k.w - config->w - layer->pad.left;
    pool_window window = {config->k, config->stride, layer->pad};
    if (pad_bottom > window.pad.bottom) window.pad.bottom = pad_bottom;
    if (pad_right > window.pad.right) window.pad.right = pad_right;
    return window;
}

bool has_clamp_activation(const test_case *config) {
    return config->act == NNK_IDENTITY || config->act == NNK_RELU || config->act == NNK_RELU6 ||
           config->act == NNK_CLAMP;
}

clamp_range get_clamp_range(const test_case *config) {
    switch (config->act) {
    case NNK_RELU: return (clamp_range){0, INFINITY};
    case NNK_RELU6: return (clamp_range){0, 6};
    case NNK_CLAMP: return (clamp_range){config->low, config->high};
    default: return (clamp_range){-INFINITY, INFINITY};
    }
}
