/* Calls every GEMM microkernel of the target directly, over M, N and K around its register tile, and compares the
 * results with scalar loops. All values are small integers, so f32 sums are exact. The operator tests cover the other
 * microkernels. */
#include <stdio.h>
#include <string.h>

#include "harness/random.h"
#include "kernels/gemm/ukernel_table.h"

enum {
    MAX_M = 2 * NNK__MAX_MR + 1,
    MAX_N = NNK__MAX_NR_VECTORS * NNK__LANES,
    MAX_K = 16, /* In lanes. It is a multiple of NNK__LANES. */
    C_STRIDE = MAX_N + 1,
    QMIN = -100,
    QMAX = 120,
    UNTOUCHED = 127 /* No output has this value. */
};

typedef struct problem {
    nnk__pack_format format;
    bool is_transposed, accumulates;
    nnk__scaling scaling;
    int m, n, k;
    int8_t a[MAX_M][MAX_K * NNK__KR], b[MAX_N][MAX_K * NNK__KR];
    int32_t c[MAX_M][C_STRIDE], bias[MAX_N], params[NNK__CHANNEL_PARAMS_ROW_COUNT * MAX_N];
} problem;

static rng random_state = {1};
static long call_count;

static bool is_float(const problem *p) { return p->format == NNK__F32_LANES; }

static int32_t get_zero_point(const problem *p) { return p->scaling == NNK__SCALE_RIGHT_SHIFT_RELU ? QMIN : 5; }

static void generate_operands(problem *p) {
    for (int i = 0; i < MAX_K * NNK__KR; i++) {
        for (int row = 0; row < p->m; row++) p->a[row][i] = (int8_t)random_int(&random_state, -127, 127);
        for (int column = 0; column < MAX_N; column++) p->b[column][i] = (int8_t)random_int(&random_state, -127, 127);
    }
    for (int column = 0; column < p->n; column++) {
        nnk_multiplier multiplier = {random_int(&random_state, 1 << 30, INT32_MAX), random_int(&random_state, -10, -5)};
        if (p->scaling == NNK__SCALE_FLOAT)
            multiplier.mantissa = (int32_t)nnk__float_to_bits(1.0f / (float)random_int(&random_state, 64, 1024));
        nnk__store_channel_params(p->params + column, MAX_N, random_int(&random_state, -999, 999), multiplier);
        p->bias[column] = random_int(&random_state, -999, 999);
        for (int row = 0; row < p->m; row++) p->c[row][column] = random_int(&random_state, -999, 999);
    }
}

static int32_t compute_expected(const problem *p, int row, int column) {
    int32_t sum = p->accumulates ? p->c[row][column] : 0;
    for (int i = 0; i < p->k * (is_float(p) ? 1 : NNK__KR); i++) {
        const int32_t offset = is_float(p) ? 0 : nnk__get_effective_zero_point(0, i);
        sum += p->is_transposed ? p->a[row][i] * (p->b[column][i] + offset) : (p->a[row][i] + offset) * p->b[column][i];
    }
    if (p->scaling == NNK__SCALE_NONE) return sum;
    const int32_t *params = p->params + column;
    const nnk_multiplier multiplier = {params[NNK__MULTIPLIER_ROW * MAX_N], params[NNK__EXPONENT_ROW * MAX_N]};
    sum += params[NNK__OFFSET_ROW * MAX_N] + p->bias[column];
    const int32_t scaled = p->scaling == NNK__SCALE_FLOAT
                               ? nnk__requantize_float(sum, nnk__bits_to_float((uint32_t)multiplier.mantissa))
                               : nnk__requantize_fixed_point(sum, multiplier);
    return (int32_t)nnk__clamp_index(scaled + get_zero_point(p), QMIN, QMAX);
}

/* Converts one row of A or one column of B to MAX_K lanes. */
static void pack_along_k(nnk__lane *lanes, const problem *p, const int8_t *values, bool is_input) {
    for (int i = 0; i < MAX_K; i++) lanes[i] = values[i];
    for (int i = 0; !is_float(p) && i < MAX_K; i += NNK__LANES) {
        const nnk__vec k_groups = nnk__load_k_groups(values + i * NNK__KR);
        const nnk__vec adjustment = nnk__splat_i32(nnk__get_input_adjustment(0));
        nnk__store(lanes + i, is_input ? nnk__adjust_inputs(k_groups, adjustment) : k_groups);
    }
}

static void pack_panel(nnk__lane panel[MAX_K][MAX_N], const problem *p) {
    for (int column = 0; column < MAX_N; column++) {
        nnk__lane lanes[MAX_K];
        pack_along_k(lanes, p, p->b[column], p->is_transposed);
        for (int k = 0; k < MAX_K; k++) memcpy(&panel[k][column], &lanes[k], sizeof lanes[k]);
    }
    if (is_float(p) || p->is_transposed) return;
    for (int k = 0; k < MAX_K; k++)
        for (int i = 0; i < MAX_N; i += NNK__LANES)
            nnk__store(&panel[k][i], nnk__shuffle_for_dot(nnk__load(&panel[k][i])));
}

static void store_c(nnk__lane *lane, const problem *p, int32_t value) {
    const uint32_t bits = is_float(p) ? nnk__float_to_bits((float)value) : (uint32_t)value;
    memcpy(lane, &bits, sizeof bits);
}

static int32_t load_c(const nnk__lane *lane, const problem *p) {
    return is_float(p) ? (int32_t)*lane : nnk__read_i32(lane);
}

/* Returns whether the microkernel writes the expected M x N outputs, and nothing around them. */
static bool check_problem(const nnk__gemm_tile *tile, problem *p) {
    static nnk__lane a[MAX_M][MAX_K], panel[MAX_K][MAX_N], c[MAX_M + 1][C_STRIDE];
    static int8_t output[MAX_M + 1][C_STRIDE];
    nnk__index b_offsets[MAX_K];
    generate_operands(p);
    pack_panel(panel, p);
    for (int k = 0; k < MAX_K; k++) b_offsets[k] = (nnk__index)k * MAX_N;
    for (int row = 0; row < p->m; row++) pack_along_k(a[row], p, p->a[row], !p->is_transposed);
    memset(output, UNTOUCHED, sizeof output);
    for (int row = 0; row <= MAX_M; row++)
        for (int column = 0; column < C_STRIDE; column++)
            store_c(&c[row][column], p, row < p->m && column < p->n ? p->c[row][column] : UNTOUCHED);

    const nnk__epilogue epilogue = {.bias = (const nnk__lane *)(const void *)p->bias,
                                    .scaling = p->scaling,
                                    .channel_params = p->params,
                                    .params_row_stride = MAX_N,
                                    .qmin = QMIN,
                                    .qmax = QMAX,
                                    .zero_point = get_zero_point(p),
                                    .output = output[0],
                                    .output_pixel_stride = C_STRIDE};
    const nnk__index unrolled_count = NNK__SCALARS > 1 ? p->k / NNK__SCALARS : 0;
    const nnk__gemm_ukernel_args args = {.a = {(uintptr_t)a, p->m, 0},
                                         .a_row_stride = sizeof a[0],
                                         .a_k_stride = sizeof(nnk__lane),
                                         .b = nnk__make_strided_pointer(panel, 0, MAX_N),
                                         .b_offsets = b_offsets,
                                         .c = nnk__make_strided_pointer(c, 0, C_STRIDE),
                                         .accumulates = p->accumulates,
                                         .m = p->m,
                                         .last_vector_lanes = p->n - (tile->nr_vectors - 1) * NNK__LANES,
                                         .segment_count = 1,
                                         .unrolled_count = unrolled_count,
                                         .remainder_bytes = nnk__get_lane_bytes(p->k - unrolled_count * NNK__SCALARS),
                                         .epilogue = &epilogue};
    const bool requantizes = p->scaling != NNK__SCALE_NONE;
    (requantizes ? tile->requantizing : p->is_transposed ? tile->transposed : tile->plain)(&args);
    call_count++;

    for (int row = 0; row <= p->m; row++) {
        for (int column = 0; column < C_STRIDE; column++) {
            const int32_t expected = row < p->m && column < p->n ? compute_expected(p, row, column) : UNTOUCHED;
            const int32_t actual = requantizes ? output[row][column] : load_c(&c[row][column], p);
            if (actual == expected) continue;
            printf("tile %dx%d, format %d, transposed %d, scaling %d, m=%d n=%d k=%d: C[%d][%d] is %d; expected %d\n",
                   (int)tile->mr, (int)tile->nr_vectors, (int)p->format, p->is_transposed, (int)p->scaling, p->m, p->n,
                   p->k, row, column, (int)actual, (int)expected);
            return false;
        }
    }
    return true;
}

/* Sweeps M up to three register tiles and N over the last vector, while K cycles through all of its values. */
static bool check_ukernel(const nnk__gemm_tile *tile, nnk__pack_format format, bool is_transposed,
                          nnk__scaling scaling) {
    static problem p;
    p = (problem){.format = format, .is_transposed = is_transposed, .scaling = scaling};
    for (p.m = 1; p.m <= 2 * tile->mr + 1; p.m++) {
        for (int lane_count = 1; lane_count <= NNK__LANES; lane_count++) {
            p.n = (int)(tile->nr_vectors - 1) * NNK__LANES + lane_count;
            p.k = p.k % (MAX_K - 1) + 1;
            p.accumulates = one_in(&random_state, 2);
            if (!check_problem(tile, &p)) return false;
        }
    }
    return true;
}

static bool check_format(nnk__pack_format format) {
    static const nnk__scaling scalings[] = {NNK__SCALE_FLOAT, NNK__SCALE_RIGHT_SHIFT, NNK__SCALE_RIGHT_SHIFT_RELU};
    const nnk__gemm_tile *tiles = nnk__get_gemm_tiles(format, 1);
    bool passed = true;
    for (nnk__index i = 0; i < nnk__get_max_nr_vectors(format) * NNK__TILES_PER_WIDTH; i++) {
        passed &= check_ukernel(&tiles[i], format, false, NNK__SCALE_NONE);
        passed &= check_ukernel(&tiles[i], format, true, NNK__SCALE_NONE);
        for (int j = 0; tiles[i].requantizing && j < NNK__COUNT(scalings); j++)
            passed &= check_ukernel(&tiles[i], format, false, scalings[j]);
    }
    return passed;
}

int main(void) {
    const bool f32_passed = check_format(NNK__F32_LANES);
    const bool passed = check_format(NNK__I8_KR) && f32_passed;
    printf("GEMM microkernels for %s: %ld calls, %s\n", NNK__ISA, call_count, passed ? "passed" : "FAILED");
    return !passed;
}
