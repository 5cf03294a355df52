#include "ulp.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { BATCH_SIZE = 4093 }; /* A batch ends in a partial vector. */

/* Most floats are tiny or huge. For those a series or the limit is within 1e-3 ULP, and avoids a call to libm. */
static double compute_sigmoid(double x) {
    if (fabs(x) < 0x1p-10) return 0.5 + x / 4;
    return x > 32 ? 1 : x < -128 ? 0 : 1 / (1 + exp(-x));
}

static double compute_tanh(double x) {
    if (fabs(x) < 0x1p-10) return x - x * x * x * (1.0 / 3);
    return x > 16 ? 1 : x < -16 ? -1 : tanh(x);
}

/* Returns the spacing of floats around `value`. */
static double get_ulp(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0x7FF0000000000000u;
    memcpy(&value, &bits, sizeof bits);
    return (value > FLT_MIN ? value : FLT_MIN) * FLT_EPSILON;
}

static void update_max_error(ulp_sweep *sweep, float x, double actual) {
    const bool is_sigmoid = sweep->activation == NNK_SIGMOID;
    const double expected = is_sigmoid ? compute_sigmoid(x) : compute_tanh(x);
    const double error = fabs(actual - expected);
    const double ulp = get_ulp(expected);
    const bool is_in_range = is_sigmoid ? actual >= 0 && actual <= 1 : !isnan(actual);
    if (is_in_range && (error <= sweep->max_ulp * ulp || (actual == 0 && fabs(expected) < FLT_MIN))) return;
    if ((isnan(x) && isnan(actual)) || (sweep->finite_only && !isfinite(x))) return;
    sweep->max_ulp = is_in_range && !isnan(x) ? error / ulp : INFINITY;
    sweep->worst_x = x;
}

bool run_ulp_sweep(ulp_sweep *sweep) {
    static float inputs[BATCH_SIZE];
    static float outputs[BATCH_SIZE];
    nnk_context ctx = {.force_kernel = sweep->force_kernel};
    for (uint64_t next_bits = sweep->first; next_bits <= UINT32_MAX && !ctx.status && !isinf(sweep->max_ulp);) {
        int count = 0;
        for (; count < BATCH_SIZE && next_bits <= UINT32_MAX; count++) {
            memcpy(&inputs[count], &(uint32_t){(uint32_t)next_bits}, sizeof(float));
            next_bits += sweep->stride;
        }
        nnk_tensor x = nnk_input(inputs, nnk_vector(NNK_F32, count));
        nnk_tensor y = nnk_output(outputs, x.shape);
        if (sweep->backend_runner)
            sweep->backend_runner(sweep->activation, outputs, inputs, count);
        else
            nnk_activate(&ctx, &x, &y, &(nnk_elementwise_options){.activation = sweep->activation});
        for (int i = 0; i < count; i++) update_max_error(sweep, inputs[i], outputs[i]);
    }
    sweep->kernel = ctx.status ? nnk_status_text(ctx.status) : ctx.kernel;
    if (ctx.status) sweep->max_ulp = INFINITY;
    return sweep->max_ulp <= 4;
}
