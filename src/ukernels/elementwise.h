#pragma once

#include "nodes/binary_op.h"
#include "ukernels/activation.h"
#include "ukernels/element.h"

/* ---- Float elementwise microkernels: one pass over contiguous rows ----------------------------------------------
 *
 * The main loop keeps NNK__UNROLL_FACTOR vectors in flight, and up to 5 constants in registers. The microkernels are
 * instantiated from the tables of activations and binary operators.
 */

/* The elements of one iteration of the main loop. */
#define NNK__ELEMENTWISE_BATCH (NNK__UNROLL_FACTOR * NNK__LANES)

/* A row of at least this length is worth a peeled iteration that aligns its stores. */
#define NNK__MIN_ALIGNED_ROW_LENGTH (32 * NNK__LANES)

/* y may be x or z. Strides count elements. */
typedef struct nnk__elementwise_args {
    void *y;
    const void *x, *z;
    nnk__index y_stride, x_stride, z_stride; /* From one row to the next. */
    nnk__index row_count, row_length;
    const float *scale, *shift;
    nnk__index coefficient_stride; /* From one row to the next, for NNK__PASS_AFFINE. */
    /* For NNK__PASS_PERIODIC_AFFINE, the length after which the coefficients repeat. It is at least
     * NNK__ELEMENTWISE_BATCH, and both arrays continue for a batch and a vector beyond it. */
    nnk__index period;
    const nnk__activation *activation;
} nnk__elementwise_args;

typedef enum nnk__elementwise_pass {
    NNK__PASS_ACTIVATION,      /* activation(x) */
    NNK__PASS_AFFINE,          /* activation(x * scale[row] + shift[row]), for planar channels */
    NNK__PASS_PERIODIC_AFFINE, /* activation(x * scale[column] + shift[column]), for interleaved channels */
    NNK__PASS_BINARY,          /* activation(x op z) */
    NNK__PASS_GRADIENT         /* derivative(x) * z */
} nnk__elementwise_pass;

/* What a row keeps in registers. */
typedef struct nnk__row_constants {
    nnk__vec scale, shift;
    nnk__activation_vectors activation;
} nnk__row_constants;

NNK__INLINE nnk__vec nnk__evaluate_binary_op(nnk__binary_op op, nnk__vec a, nnk__vec b) {
#define NNK__MATCH_ROW(enumerator, name, value, ...)                                                                   \
    if (op == (enumerator)) return value;
    NNK__BINARY_OPS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return a;
}

NNK__INLINE nnk__vec nnk__load_row(nnk_type type, const void *row, nnk__index column, nnk__index lane_count) {
    return nnk__load_strided(type, nnk__get_element_address(row, type, column), 1, lane_count);
}

/* Computes `vector_count` vectors of `row` from `column` on, whose periodic coefficients start at `phase`. A single
 * vector may have fewer than NNK__LANES as its `lane_count`. An activation with a slope per channel takes it from the
 * scale, and replaces the affine function. */
NNK__INLINE void nnk__map_vectors(nnk_type type, nnk__elementwise_pass pass, nnk__binary_op op, nnk_activation kind,
                                  int vector_count, const nnk__elementwise_args *row,
                                  const nnk__row_constants *constants, nnk__index column, nnk__index phase,
                                  nnk__index lane_count) {
    const bool is_periodic = pass == NNK__PASS_PERIODIC_AFFINE;
    const bool has_channel_slopes = nnk__has_activation_trait(kind, NNK__HAS_CHANNEL_SLOPES);
    nnk__vec values[NNK__UNROLL_FACTOR];
    NNK__FOR_UNROLLED(i, vector_count) {
        const nnk__vec scale = is_periodic ? nnk__load(row->scale + phase + i * NNK__LANES) : constants->scale;
        values[i] = nnk__load_row(type, row->x, column + i * NNK__LANES, lane_count);
        if (has_channel_slopes) {
            nnk__activation_vectors arguments = constants->activation;
            arguments.slope = scale;
            nnk__evaluate_activation(kind, false, &values[i], 1, &arguments);
        } else if (pass == NNK__PASS_BINARY) {
            const nnk__vec z = nnk__load_row(type, row->z, column + i * NNK__LANES, lane_count);
            values[i] = nnk__evaluate_binary_op(op, values[i], z);
        } else if (pass == NNK__PASS_AFFINE || is_periodic) {
            const nnk__vec shift = is_periodic ? nnk__load(row->shift + phase + i * NNK__LANES) : constants->shift;
            values[i] = nnk__madd(values[i], scale, shift);
        }
    }
    if (!has_channel_slopes)
        nnk__evaluate_activation(kind, pass == NNK__PASS_GRADIENT, values, vector_count, &constants->activation);
    if (pass == NNK__PASS_GRADIENT) {
        NNK__FOR_UNROLLED(i, vector_count)
            values[i] = nnk__mul(nnk__block_reassociation(values[i]),
                                 nnk__load_row(type, row->z, column + i * NNK__LANES, lane_count));
    }
    NNK__FOR_UNROLLED(i, vector_count)
        nnk__store_strided(type, nnk__get_element_address(row->y, type, column + i * NNK__LANES), 1, values[i],
                           lane_count);
}

/* Returns the length of a first, partial vector after which no store straddles two cache lines. With excess precision
 * it is 0: partial and whole vectors may then round differently, so the results would depend on the address of `y`. */
NNK__INLINE nnk__index nnk__get_peel_count(nnk_type type, const void *y, nnk__index row_length) {
    if (NNK__EXCESS_PRECISION || row_length < NNK__MIN_ALIGNED_ROW_LENGTH) return 0;
    return (nnk__index)((0 - (uintptr_t)y) / (size_t)nnk__get_element_bytes(type) % NNK__LANES);
}

NNK__INLINE void nnk__map_rows(nnk_type type, nnk__elementwise_pass pass, nnk__binary_op op, nnk_activation kind,
                               const nnk__elementwise_args *original_args) {
    const bool reads_z = pass == NNK__PASS_BINARY || pass == NNK__PASS_GRADIENT;
    NNK__ASSERT(original_args->y && original_args->x && (!reads_z || original_args->z));
    NNK__ASSERT(pass != NNK__PASS_PERIODIC_AFFINE || original_args->period >= NNK__ELEMENTWISE_BATCH);
    const nnk__elementwise_args args = *original_args;
    nnk__row_constants constants = {nnk__zero(), nnk__zero(), nnk__splat_activation(args.activation)};
    for (nnk__index r = 0; r < args.row_count; r++) {
        nnk__elementwise_args row = args;
        row.y = nnk__get_element_address(args.y, type, r * args.y_stride);
        row.x = nnk__get_element_address(args.x, type, r * args.x_stride);
        if (reads_z) row.z = nnk__get_element_address(args.z, type, r * args.z_stride);
        if (pass == NNK__PASS_AFFINE) {
            constants.scale = nnk__splat(args.scale[r * args.coefficient_stride]);
            constants.shift = nnk__splat(args.shift[r * args.coefficient_stride]);
        }

        /* One copy of the single-vector code serves the peeled iteration and the remainder. */
        nnk__index column = 0;
        nnk__index phase = 0;
        nnk__index lane_count = nnk__get_peel_count(type, row.y, row.row_length);
        for (;;) {
            if (lane_count) nnk__map_vectors(type, pass, op, kind, 1, &row, &constants, column, phase, lane_count);
            column += lane_count;
            phase += lane_count;
            for (; column <= row.row_length - NNK__ELEMENTWISE_BATCH; column += NNK__ELEMENTWISE_BATCH) {
                nnk__map_vectors(type, pass, op, kind, NNK__UNROLL_FACTOR, &row, &constants, column, phase, NNK__LANES);
                phase += NNK__ELEMENTWISE_BATCH;
                if (phase >= args.period) phase -= args.period;
            }
            if (column == row.row_length) break;
            lane_count = nnk__min(row.row_length - column, NNK__LANES);
        }
    }
}

/* ---- Instantiation. The compiler drops the microkernels that the traits of a row never select ------------------- */

typedef void nnk__elementwise_ukernel_fn(const nnk__elementwise_args *args);

#define NNK__DEFINE_ELEMENTWISE_UKERNEL(function, type, pass, op, kind)                                                \
    NNK__NOINLINE void function(const nnk__elementwise_args *args) { nnk__map_rows(type, pass, op, kind, args); }

/* clang-format off */
#define NNK__DEFINE_ACTIVATION_UKERNELS(kind, name, ...)                                                               \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__##name##_ukernel_f32, NNK_F32, NNK__PASS_ACTIVATION, NNK__NO_BINARY_OP, kind) \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__##name##_grad_ukernel_f32, NNK_F32, NNK__PASS_GRADIENT,                       \
                                    NNK__NO_BINARY_OP, kind)                                                           \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__affine_##name##_ukernel_f32, NNK_F32, NNK__PASS_AFFINE,                       \
                                    NNK__NO_BINARY_OP, kind)                                                           \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__affine_##name##_ukernel_f16, NNK_F16, NNK__PASS_AFFINE,                       \
                                    NNK__NO_BINARY_OP, kind)                                                           \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__periodic_##name##_ukernel_f32, NNK_F32, NNK__PASS_PERIODIC_AFFINE,            \
                                    NNK__NO_BINARY_OP, kind)                                                           \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__periodic_##name##_ukernel_f16, NNK_F16, NNK__PASS_PERIODIC_AFFINE,            \
                                    NNK__NO_BINARY_OP, kind)

#define NNK__DEFINE_BINARY_UKERNELS(op, name, ...)                                                                     \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__##name##_ukernel_f32, NNK_F32, NNK__PASS_BINARY, op, NNK_CLAMP)               \
    NNK__DEFINE_ELEMENTWISE_UKERNEL(nnk__##name##_ukernel_f16, NNK_F16, NNK__PASS_BINARY, op, NNK_CLAMP)

NNK__ACTIVATIONS(NNK__DEFINE_ACTIVATION_UKERNELS)
NNK__BINARY_OPS(NNK__DEFINE_BINARY_UKERNELS)
/* clang-format on */

/* The traits of an activation that runs in an affine pass, and never as NNK__PASS_ACTIVATION. */
#define NNK__AFFINE_PASS_TRAITS (NNK__FUSES_WITH_AFFINE | NNK__HAS_CHANNEL_SLOPES)

/* This and the following functions return null if there is no such microkernel. */
NNK__INLINE nnk__elementwise_ukernel_fn *nnk__select_activation_ukernel(nnk_activation kind) {
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, ...)                                                          \
    if (!((traits) & NNK__AFFINE_PASS_TRAITS) && kind == (enumerator)) return nnk__##name##_ukernel_f32;
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return NULL;
}

NNK__INLINE nnk__elementwise_ukernel_fn *nnk__select_affine_ukernel(nnk_type type, bool is_periodic,
                                                                    nnk_activation kind) {
    const bool is_f16 = NNK__WITH_F16 && type == NNK_F16;
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, ...)                                                          \
    if (((traits) & NNK__FUSES_WITH_AFFINE) != 0 && NNK__WITH_F16 && is_f16 && kind == (enumerator))                   \
        return is_periodic ? nnk__periodic_##name##_ukernel_f16 : nnk__affine_##name##_ukernel_f16;                    \
    if (((traits) & NNK__AFFINE_PASS_TRAITS) != 0 && !is_f16 && kind == (enumerator))                                  \
        return is_periodic ? nnk__periodic_##name##_ukernel_f32 : nnk__affine_##name##_ukernel_f32;
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return NULL;
}

NNK__INLINE nnk__elementwise_ukernel_fn *nnk__select_gradient_ukernel(nnk_activation kind) {
#define NNK__MATCH_ROW(enumerator, name, cycles, traits, ...)                                                          \
    if (!((traits) & NNK__GRAD_IS_LOWERED) && kind == (enumerator)) return nnk__##name##_grad_ukernel_f32;
    NNK__ACTIVATIONS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return NULL;
}

/* The microkernel also clamps its results to the bounds of the activation. */
NNK__INLINE nnk__elementwise_ukernel_fn *nnk__select_binary_ukernel(nnk_type type, nnk__binary_op op) {
#define NNK__MATCH_ROW(enumerator, name, ...)                                                                          \
    if (op == (enumerator))                                                                                            \
        return NNK__WITH_F16 && type == NNK_F16 ? nnk__##name##_ukernel_f16 : nnk__##name##_ukernel_f32;
    NNK__BINARY_OPS(NNK__MATCH_ROW)
#undef NNK__MATCH_ROW
    return NULL;
}
