#pragma once

#include "core/window.h"
#include "isa/vector.h"
#include "nodes/activation.h"

/* ---- The f32 Winograd transforms along one axis -----------------------------------------------------------------
 *
 * With n interpolation points, F(n - r + 1, r) computes n - r + 1 outputs of an r-tap filter with n multiplications.
 * The points are 0, then pairs +p and -p, then infinity. The two points of a pair share their even and odd terms,
 * which halves the work. The compiler derives every coefficient from the table in nnk__get_winograd_point(). A point
 * count of 1 selects the identity transform.
 *
 * A 2-D transform is two passes, one along each axis. The lanes hold independent transforms, usually channels, and one
 * transform keeps at most 8 vectors in registers.
 */

#define NNK__MAX_WINOGRAD_POINTS 8

/* ---- Coefficients, which fold to constants ---------------------------------------------------------------------- */

/* Selects the point 0, or no pair, where a function takes the index of a pair. */
#define NNK__NO_POINT_PAIR (-1)

/* Returns the positive point of `pair`. Points near 1, and near each other's reciprocals, minimize rounding errors. */
NNK__INLINE float nnk__get_winograd_point(int point_count, int pair) {
    static const float points[3][3] = {{1.0f, 0, 0}, {0.625f, 1.5f, 0}, {1.0f, 0.5f, 2.0f}};
    return points[point_count / 2 - 2][pair];
}

/* Expands the product of (z - p^2) over all pairs except `skipped_pair` into `coefficients`, lowest power first.
 * Returns the degree. The leading coefficient is 1. */
NNK__INLINE int nnk__expand_vanishing_polynomial(float *coefficients, int point_count, int skipped_pair) {
    int degree = 0;
    NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS / 2) coefficients[j] = j == 0;
    NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
        const float square = nnk__get_winograd_point(point_count, pair) * nnk__get_winograd_point(point_count, pair);
        if (pair == skipped_pair) continue;
        degree++;
        NNK__UNROLL
        for (int j = NNK__MAX_WINOGRAD_POINTS / 2 - 1; j >= 0; j--)
            coefficients[j] = (j ? coefficients[j - 1] : 0) - square * coefficients[j];
    }
    return degree;
}

/* Returns the denominator of the Lagrange basis polynomial of `pair`, or of the point 0 for NNK__NO_POINT_PAIR. */
NNK__INLINE float nnk__get_lagrange_denominator(int point_count, int pair) {
    const float point = pair == NNK__NO_POINT_PAIR ? 0 : nnk__get_winograd_point(point_count, pair);
    const float square = point * point;
    float denominator = pair == NNK__NO_POINT_PAIR ? 1 : 2 * square;
    NNK__FOR_UNROLLED(other_pair, point_count / 2 - 1) {
        const float other_point = nnk__get_winograd_point(point_count, other_pair);
        if (other_pair != pair) denominator *= square - other_point * other_point;
    }
    return denominator;
}

NNK__INLINE float nnk__get_point_power(int point_count, int pair, int exponent) {
    float power = 1;
    NNK__FOR_UNROLLED(i, NNK__MAX_WINOGRAD_POINTS)
        power *= i < exponent ? nnk__get_winograd_point(point_count, pair) : 1;
    return power;
}

/* Returns v * factor + sum for a constant `factor`. Factors of 1 and -1 use an addition, because some cores have
 * separate adders. */
NNK__INLINE nnk__vec nnk__madd_constant(nnk__vec v, float factor, nnk__vec sum) {
    if (factor == 1) return nnk__add(sum, v);
    if (factor == -1) return nnk__sub(sum, v);
    return factor < 0 ? nnk__msub(v, nnk__splat(-factor), sum) : nnk__madd(v, nnk__splat(factor), sum);
}

/* Returns the dot product of the vanishing polynomial's coefficients with values[0], values[2], values[4], ... */
NNK__INLINE nnk__vec nnk__apply_vanishing_polynomial(const nnk__vec *values, int point_count, int skipped_pair) {
    float coefficients[NNK__MAX_WINOGRAD_POINTS / 2];
    const int degree = nnk__expand_vanishing_polynomial(coefficients, point_count, skipped_pair);
    nnk__vec sum = values[2 * degree];
    NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS / 2)
        if (j < degree) sum = nnk__madd_constant(values[2 * j], coefficients[j], sum);
    return sum;
}

/* ---- The arguments of a pass ------------------------------------------------------------------------------------ */

/* The source or the target of a pass, indexed as [group][line][element][lane]. A line is one 1-D transform. */
typedef struct nnk__winograd_operand {
    float *data;
    nnk__index element_stride, line_stride, group_stride;
} nnk__winograd_operand;

NNK__INLINE nnk__winograd_operand nnk__make_winograd_operand(float *data, nnk__index element_stride,
                                                             nnk__index line_stride, nnk__index group_stride) {
    const nnk__winograd_operand operand = {data, element_stride, line_stride, group_stride};
    return operand;
}

typedef struct nnk__winograd_pass {
    nnk__winograd_operand source, target;
    nnk__index group_count, line_count;
    nnk__index width; /* The floats across the lanes: at least NNK__LANES. */
    /* In an input pass, the elements that are not padding; `source` points to the first of them. In a filter pass,
     * `end` is the tap count. */
    nnk__range valid_elements;
    /* An output pass computes `output_count` outputs per line, and stores the first `stored_count`. */
    nnk__index output_count, stored_count;
    /* Only the final output pass reads the remaining fields. */
    const float *bias;
    const nnk__activation *clamp; /* May be null. */
    int32_t min_magnitude;        /* From nnk__get_min_output_magnitude(). */
} nnk__winograd_pass;

/* ---- Outlier detection ------------------------------------------------------------------------------------------ */

/* The outputs of a Winograd tile are differences of its products, so they err by a few ULP of the largest product. One
 * outlier in x makes all products large, which ruins the outputs whose windows exclude it. A pixel is therefore
 * accepted only if one of its `channel_count` channels exceeds 2^-10 of `max_product`. Few channels are often all small
 * by chance, so their bound is lower. Floats are passed as their bits, and a result of -1 accepts any pixel. */
NNK__INLINE int32_t nnk__get_min_output_magnitude(int32_t max_product, nnk__index channel_count) {
    const nnk__index range_bits = 10 + (channel_count < 8 ? nnk__min(8 / channel_count, 4) : 0);
    return (int32_t)nnk__max(nnk__max(max_product, 0) - (range_bits << 23), -1);
}

NNK__INLINE bool nnk__has_larger_lane(nnk__vec magnitudes, nnk__vec bound) {
    return nnk__any_negative(nnk__sub_i32(bound, magnitudes));
}

/* The state that an output pass accumulates. */
typedef struct nnk__output_checks {
    /* The largest product, as integer bits. Products that cancel have both signs, so negative ones can be ignored. */
    nnk__vec max_product;
    nnk__vec total;         /* The sum of the outputs, which is finite only if they all are. */
    nnk__vec min_magnitude; /* The pass's `min_magnitude` in every lane. */
    unsigned pending_mask;  /* The pixels of the current line that no channel has shown to be large enough. */
} nnk__output_checks;

/* Whether output `j` of a line is stored. For a constant `j`, the first two comparisons fold away. */
NNK__INLINE bool nnk__is_output_stored(int j, int point_count, nnk__index stored_count) {
    return j == 0 || (j < point_count - 1 && j < stored_count);
}

/* Clears from `checks->pending_mask` the stored pixels of `y` that have a large enough channel. The bias does not
 * count, since a large bias in a single channel would accept every pixel. */
NNK__INLINE void nnk__accept_large_pixels(int point_count, nnk__index stored_count, const nnk__vec *y, nnk__vec bias,
                                          nnk__output_checks *checks) {
    nnk__vec smallest = nnk__abs_f32(nnk__sub(y[0], bias));
    NNK__FOR_UNROLLED(j, point_count - 1)
        if (j && j < stored_count) smallest = nnk__min_i32(smallest, nnk__abs_f32(nnk__sub(y[j], bias)));
    if (NNK__UNLIKELY(!nnk__has_larger_lane(smallest, checks->min_magnitude))) {
        NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS - 1) {
            if (nnk__is_output_stored(j, point_count, stored_count) &&
                nnk__has_larger_lane(nnk__abs_f32(nnk__sub(y[j], bias)), checks->min_magnitude))
                checks->pending_mask &= ~(1u << j);
        }
    } else {
        checks->pending_mask = 0;
    }
}

/* ---- The transforms of one vector of one line ------------------------------------------------------------------- */

/* Computes B^T d. Unless `is_unpadded`, the elements outside `pass->valid_elements` are zeros. */
NNK__INLINE void nnk__transform_input_line(int point_count, bool is_unpadded, const nnk__winograd_pass *pass,
                                           nnk__strided_pointer source, nnk__strided_pointer target) {
    nnk__vec d[NNK__MAX_WINOGRAD_POINTS];
    NNK__FOR_UNROLLED(i, point_count) {
        d[i] = nnk__zero();
        if (is_unpadded || (i >= pass->valid_elements.begin && i < pass->valid_elements.end))
            d[i] = nnk__load_and_advance(&source);
    }
    if (point_count == 1) {
        nnk__store_and_advance(&target, d[0]);
        return;
    }
    nnk__store_and_advance(&target, nnk__apply_vanishing_polynomial(d, point_count, NNK__NO_POINT_PAIR));
    NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
        const nnk__vec odd = nnk__apply_vanishing_polynomial(d + 1, point_count, pair);
        const nnk__vec even = nnk__apply_vanishing_polynomial(d + 2, point_count, pair);
        const float point = nnk__get_winograd_point(point_count, pair);
        nnk__store_and_advance(&target, nnk__madd_constant(odd, point, even));
        nnk__store_and_advance(&target, nnk__madd_constant(odd, -point, even));
    }
    nnk__store_and_advance(&target, nnk__apply_vanishing_polynomial(d + 1, point_count, NNK__NO_POINT_PAIR));
}

/* Computes G g: the filter's polynomial at each point, divided by that point's Lagrange denominator. */
NNK__INLINE void nnk__transform_filter_line(int point_count, const nnk__winograd_pass *pass,
                                            nnk__strided_pointer source, nnk__strided_pointer target) {
    nnk__vec tap = nnk__load_and_advance(&source);
    if (point_count == 1) {
        nnk__store_and_advance(&target, tap);
        return;
    }
    const float scale_at_zero = 1 / nnk__get_lagrange_denominator(point_count, NNK__NO_POINT_PAIR);
    nnk__store_and_advance(&target, nnk__mul(tap, nnk__splat(scale_at_zero)));

    nnk__vec terms[NNK__MAX_WINOGRAD_POINTS / 2][2]; /* The even and the odd part of each pair. */
    float scale[NNK__MAX_WINOGRAD_POINTS / 2];
    NNK__FOR_UNROLLED(i, point_count - 1) {
        if (i >= 2 && i >= pass->valid_elements.end) continue;
        if (i) tap = nnk__load_and_advance(&source);
        NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
            scale[pair] = i ? scale[pair] * nnk__get_winograd_point(point_count, pair)
                            : 1 / nnk__get_lagrange_denominator(point_count, pair);
            terms[pair][i % 2] = i < 2 ? nnk__mul(tap, nnk__splat(scale[pair]))
                                       : nnk__madd(tap, nnk__splat(scale[pair]), terms[pair][i % 2]);
        }
    }
    NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
        nnk__store_and_advance(&target, nnk__add(terms[pair][0], terms[pair][1]));
        nnk__store_and_advance(&target, nnk__sub(terms[pair][0], terms[pair][1]));
    }
    nnk__store_and_advance(&target, tap); /* The value at infinity is the last tap. */
}

/* Computes the first `stored_count` of the `output_count` outputs of A^T m into `y`, plus `*bias` unless it is null.
 * Returns the largest product, compared as integers. */
NNK__INLINE nnk__vec nnk__interpolate_outputs(int point_count, nnk__index output_count, nnk__index stored_count,
                                              nnk__strided_pointer source, const nnk__vec *bias, nnk__vec *y) {
    const nnk__vec at_zero = nnk__load_and_advance(&source);
    nnk__vec max_product = at_zero;
    nnk__vec terms[NNK__MAX_WINOGRAD_POINTS / 2][2]; /* The sum and the difference of each pair. */
    NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
        const nnk__vec at_positive = nnk__load_and_advance(&source);
        const nnk__vec at_negative = nnk__load_and_advance(&source);
        terms[pair][0] = nnk__add(at_positive, at_negative);
        terms[pair][1] = nnk__sub(at_positive, at_negative);
        max_product = nnk__max_i32(max_product, nnk__max_i32(at_positive, at_negative));
    }
    const nnk__vec at_infinity = point_count > 1 ? nnk__load_and_advance(&source) : at_zero;
    NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS - 1) {
        y[j] = j == 0 ? at_zero : bias ? *bias : nnk__zero();
        if (!nnk__is_output_stored(j, point_count, stored_count)) continue;
        if (j == 0 && bias) y[j] = nnk__add(y[j], *bias);
        NNK__FOR_UNROLLED(pair, point_count / 2 - 1) {
            const float power = nnk__get_point_power(point_count, pair, j);
            if (j && pair == 0 && !bias) /* The compiler may not drop an addition of zero. */
                y[j] = power == 1 ? terms[pair][j % 2] : nnk__mul(terms[pair][j % 2], nnk__splat(power));
            else
                y[j] = nnk__madd_constant(terms[pair][j % 2], power, y[j]);
        }
        if (j && j == output_count - 1) y[j] = nnk__add(y[j], at_infinity);
    }
    return nnk__max_i32(max_product, at_infinity);
}

/* Computes and stores A^T m. The final pass adds `bias`, and checks its outputs before it clamps them. */
NNK__INLINE void nnk__transform_output_line(int point_count, bool is_final, const nnk__winograd_pass *pass,
                                            nnk__strided_pointer source, nnk__strided_pointer target, const float *bias,
                                            nnk__output_checks *checks) {
    const nnk__vec bias_vector = is_final ? nnk__load(bias) : nnk__zero();
    nnk__vec y[NNK__MAX_WINOGRAD_POINTS - 1];
    const nnk__vec max_product = nnk__interpolate_outputs(point_count, pass->output_count, pass->stored_count, source,
                                                          is_final ? &bias_vector : NULL, y);
    if (is_final) {
        nnk__vec sum = y[0];
        NNK__FOR_UNROLLED(j, point_count - 1)
            if (j && j < pass->stored_count) sum = nnk__add(sum, y[j]);
        checks->total = nnk__add(checks->total, sum);
        if (checks->pending_mask) nnk__accept_large_pixels(point_count, pass->stored_count, y, bias_vector, checks);
    } else {
        checks->max_product = nnk__max_i32(checks->max_product, max_product);
    }
    if (is_final && pass->clamp) {
        NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS - 1) {
            if (nnk__is_output_stored(j, point_count, pass->stored_count))
                y[j] = nnk__clamp(y[j], nnk__splat(pass->clamp->low), nnk__splat(pass->clamp->high));
        }
    }
    NNK__FOR_UNROLLED(j, NNK__MAX_WINOGRAD_POINTS - 1)
        if (nnk__is_output_stored(j, point_count, pass->stored_count)) nnk__store_and_advance(&target, y[j]);
}

/* ---- Passes ----------------------------------------------------------------------------------------------------- */

typedef enum nnk__winograd_transform {
    NNK__INPUT_TRANSFORM,
    NNK__FILTER_TRANSFORM,
    NNK__OUTPUT_TRANSFORM,
    NNK__FINAL_OUTPUT_TRANSFORM
} nnk__winograd_transform;

/* Transforms every line of a pass. The last vector of a line overlaps the one before it if `width` is not a multiple
 * of NNK__LANES. `is_fast_path` promises an input pass without padding, or an output pass that stores all the outputs
 * of a 3-tap filter. The result is that of the entry point for `transform`, below. */
NNK__INLINE int32_t nnk__run_winograd_pass(nnk__winograd_transform transform, int point_count, bool is_fast_path,
                                           const nnk__winograd_pass *arguments) {
    nnk__winograd_pass pass = *arguments; /* A copy lets the compiler keep the fields in registers. */
    const uintptr_t last_offset = nnk__get_lane_bytes(pass.width - NNK__LANES);
    if (is_fast_path) pass.output_count = pass.stored_count = point_count - 2;
    const bool is_final = transform == NNK__FINAL_OUTPUT_TRANSFORM;
    const unsigned line_mask = is_final ? (1u << pass.stored_count) - 1 : 0;
    nnk__output_checks checks = {nnk__zero(), nnk__zero(), nnk__splat_i32(is_final ? pass.min_magnitude : 0),
                                 line_mask};
    for (nnk__index group = 0; group < pass.group_count; group++) {
        nnk__strided_pointer source_line =
            nnk__make_strided_pointer(pass.source.data, group * pass.source.group_stride, pass.source.element_stride);
        nnk__strided_pointer target_line =
            nnk__make_strided_pointer(pass.target.data, group * pass.target.group_stride, pass.target.element_stride);
        uintptr_t offset = 0; /* In bytes, across the lanes. One loop advances both it and the line. */
        for (nnk__index remaining_lines = pass.line_count; remaining_lines;) {
            const nnk__strided_pointer source = {source_line.address + offset, source_line.stride};
            const nnk__strided_pointer target = {target_line.address + offset, target_line.stride};
            if (transform == NNK__INPUT_TRANSFORM) {
                nnk__transform_input_line(point_count, is_fast_path, &pass, source, target);
            } else if (transform == NNK__FILTER_TRANSFORM) {
                nnk__transform_filter_line(point_count, &pass, source, target);
            } else {
                const float *bias = is_final ? (const float *)((uintptr_t)pass.bias + offset) : NULL;
                nnk__transform_output_line(point_count, is_final, &pass, source, target, bias, &checks);
            }
            if (offset != last_offset) {
                offset = offset + sizeof(nnk__vec) < last_offset ? offset + sizeof(nnk__vec) : last_offset;
                continue;
            }
            if (NNK__UNLIKELY(checks.pending_mask)) return false;
            checks.pending_mask = line_mask;
            offset = 0;
            remaining_lines--;
            source_line.address += nnk__get_lane_bytes(pass.source.line_stride);
            target_line.address += nnk__get_lane_bytes(pass.target.line_stride);
        }
    }
    if (is_final) return nnk__is_finite(nnk__sum_lanes(checks.total));
    return nnk__get_first_i32(nnk__reduce_lanes(nnk__max_i32, checks.max_product));
}

/* Specializes a pass for `point_count`. Only 6 and 8 points have a fast path. */
NNK__INLINE int32_t nnk__dispatch_winograd_pass(nnk__winograd_transform transform, nnk__index point_count,
                                                bool is_fast_path, const nnk__winograd_pass *pass) {
    NNK__ASSERT(point_count == 1 || point_count == 4 || point_count == 6 || point_count == 8);
    NNK__ASSERT(pass->width >= NNK__LANES);
    if (point_count == 6)
        return is_fast_path ? nnk__run_winograd_pass(transform, 6, true, pass)
                            : nnk__run_winograd_pass(transform, 6, false, pass);
    if (point_count == 8)
        return is_fast_path ? nnk__run_winograd_pass(transform, 8, true, pass)
                            : nnk__run_winograd_pass(transform, 8, false, pass);
    return point_count == 4 ? nnk__run_winograd_pass(transform, 4, false, pass)
                            : nnk__run_winograd_pass(transform, 1, false, pass);
}

NNK__NOINLINE void nnk__run_input_transform(nnk__index point_count, const nnk__winograd_pass *pass) {
    NNK__ASSERT(pass->valid_elements.begin >= 0 && pass->valid_elements.end <= point_count);
    const bool is_unpadded = pass->valid_elements.end - pass->valid_elements.begin == point_count;
    nnk__dispatch_winograd_pass(NNK__INPUT_TRANSFORM, point_count, is_unpadded, pass);
}

NNK__NOINLINE void nnk__run_filter_transform(nnk__index point_count, const nnk__winograd_pass *pass) {
    NNK__ASSERT(point_count == 1 || (pass->valid_elements.end >= 2 && pass->valid_elements.end < point_count));
    nnk__dispatch_winograd_pass(NNK__FILTER_TRANSFORM, point_count, false, pass);
}

NNK__INLINE int32_t nnk__dispatch_output_pass(nnk__winograd_transform transform, nnk__index point_count,
                                              const nnk__winograd_pass *pass) {
    NNK__ASSERT(pass->stored_count >= 1 && pass->stored_count <= pass->output_count);
    const bool is_fast_path = pass->output_count == point_count - 2 && pass->stored_count == pass->output_count;
    return nnk__dispatch_winograd_pass(transform, point_count, is_fast_path, pass);
}

/* Returns the bits of the largest product. */
NNK__NOINLINE int32_t nnk__run_output_transform(nnk__index point_count, const nnk__winograd_pass *pass) {
    return nnk__dispatch_output_pass(NNK__OUTPUT_TRANSFORM, point_count, pass);
}

/* Also adds the bias and clamps. Returns whether the outputs are finite and accurate; if not, it may stop early. */
NNK__NOINLINE bool nnk__run_final_output_transform(nnk__index point_count, const nnk__winograd_pass *pass) {
    NNK__ASSERT(pass->bias);
    return nnk__dispatch_output_pass(NNK__FINAL_OUTPUT_TRANSFORM, point_count, pass);
}
