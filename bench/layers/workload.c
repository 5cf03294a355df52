#include "workload.h"

#include "harness/tensor.h"

#include <stdlib.h>
#include <string.h>

/* The periods are coprime to every channel block size, so a kernel that confuses two blocks still fails. */
enum { IMAGE_PERIOD = 3, FILTER_PERIOD = 5 };

/* Up to this size, the reference computes the whole output. */
enum { MAX_REFERENCE_MULTIPLY_ADDS = 5000000 };

/* Fills `values` by repeating `period` along the axes n and c. Both are in logical (NCHW) order. */
static void repeat_values(double *values, nnk_shape shape, const double *period, nnk_shape period_shape) {
    const size_t plane_size = (size_t)shape.h * (size_t)shape.w;
    for (int n = 0; n < shape.n; n++) {
        for (int c = 0; c < shape.c; c++) {
            const size_t plane = (size_t)(n % period_shape.n) * (size_t)period_shape.c + (size_t)(c % period_shape.c);
            memcpy(values, period + plane * plane_size, plane_size * sizeof *values);
            values += plane_size;
        }
    }
}

/* Creates `layer` from the operands of `period`, repeated to the shapes in `description`. */
static bool create_periodic_fixture(fixture *layer, const fixture *description, const fixture *period) {
    case_arrays arrays = {};
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *tensor = &description->operands[i];
        if (!tensor->name) continue;
        case_array *array = &arrays.items[arrays.count++];
        snprintf(array->name, sizeof array->name, "%s", tensor->name);
        array->is_expected = is_output(tensor);
        array->count = get_element_count(tensor->shape);
        array->values = reallocate(nullptr, array->count * sizeof *array->values);
        repeat_values(array->values, tensor->shape, period->operands[i].values, period->operands[i].shape);
    }
    const bool is_created = create_fixture(layer, &description->c, &arrays, PLACEMENT_ALIGNED);
    for (int i = 0; i < arrays.count; i++) free(arrays.items[i].values);

    const operand *y = &layer->operands[Y];
    const operand *period_y = &period->operands[Y];
    if (is_created) repeat_values(y->tolerance, y->shape, period_y->tolerance, period_y->shape);
    layer->is_expected_unrounded = period->is_expected_unrounded;
    return is_created;
}

/* Returns true for a large layer whose outputs are periodic if its images and filters are. */
static bool needs_periodic_data(const fixture *layer) {
    return (layer->c.op == OP_CONV || layer->c.op == OP_DENSE) && layer->multiply_adds > MAX_REFERENCE_MULTIPLY_ADDS;
}

bool create_workload(fixture *layer, const test_case *config) {
    if (!describe_fixture(layer, config)) return false;
    if (config->in_place)
        return set_fixture_error(layer, "in_place=1 cannot be timed: each call would overwrite its input");
    if (!needs_periodic_data(layer)) return create_fixture(layer, config, nullptr, PLACEMENT_ALIGNED);

    test_case period_config = *config;
    period_config.layout = NNK_NCHW;
    period_config.y_layout = NNK_NCHW;
    period_config.w_layout = NNK_OIHW;
    if (config->n > IMAGE_PERIOD) period_config.n = IMAGE_PERIOD;
    if (config->oc > FILTER_PERIOD && config->groups == 1) period_config.oc = FILTER_PERIOD;

    fixture period;
    if (!create_fixture(&period, &period_config, nullptr, PLACEMENT_ALIGNED)) {
        *layer = period; /* The caller reads its error and destroys it. */
        return false;
    }
    const fixture description = *layer;
    const bool is_created = create_periodic_fixture(layer, &description, &period);
    destroy_fixture(&period);
    return is_created;
}
