/* A fixture is an allocated test case: its tensors, their input values, and the expected outputs.
 *
 *     fixture f;
 *     if (!create_fixture(&f, &c, NULL, PLACEMENT_ALIGNED)) puts(f.error);
 *     else if (call_operator(&f, &ctx)) puts(ctx.message);
 *     else if (!compare_outputs(&f, ctx.kernel)) puts(f.error);
 *     destroy_fixture(&f);
 */
#pragma once

#include <string.h>

#include "buffer.h"
#include "case_file.h"

/* The index of each operand. An operator uses the indices that suit it, and gives the operands its own names. */
enum {
    X,
    Y,
    W,
    BIAS,
    W_SCALE,
    SLOPES,
    B,
    SCALE,
    OFFSET,
    MEAN,
    VARIANCE,
    DY,
    DX,
    DW,
    DBIAS,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    STATE,
    SCHEDULE,
    MAX_OPERANDS
};

typedef enum operand_role { ROLE_INPUT, ROLE_WEIGHTS, ROLE_SCALES, ROLE_OUTPUT } operand_role;

typedef struct operand {
    const char *name; /* The name in `given` and `want` lines. Null if the case has no such operand. */
    operand_role role;
    nnk_shape shape;
    nnk_quantization quantization;
    size_t row_pitch;       /* In bytes, or 0 for contiguous rows. */
    double deviation;       /* The standard deviation of random values. */
    bool is_positive;       /* Random values are between 0.5 and 1.5 times `deviation`. */
    double tolerance_scale; /* The minimum magnitude to which an output's tolerance is relative. */
    bool is_updated;        /* The call also reads this output, so it starts with random values. */
    bool is_optional;       /* A golden vector may omit this output. */
    bool is_flat;           /* The call receives this filter as 1 x 1, with h * w * c inputs. */
    buffer memory;
    void *initial_bytes; /* The contents of an updated output before a call. */
    double *values;      /* An input's values or an output's expected values, in logical order. */
    double *tolerance;   /* The absolute tolerance of each value of an output. */
} operand;

static inline bool is_output(const operand *o) { return o->name && o->role == ROLE_OUTPUT; }

typedef struct fixture {
    test_case c; /* The case, with every default layout and type resolved. */
    const struct operator_descriptor *descriptor;
    operand operands[MAX_OPERANDS];
    nnk_edges pad;                     /* The padding in pixels, also for `pad=same`. */
    nnk_result result;                 /* The output descriptor from which the call deduces y. */
    int node_count;                    /* The number of calls that this one counts as in NNK_SMALL_BYTES. */
    bool has_mixed_kernels;            /* The nodes have different kernel lists, so force_kernel binds only some. */
    int aliased_input, aliased_output; /* The operands that share their memory if `in_place` is set. */
    double multiply_adds;              /* The count of the direct algorithm, or 0 if the operator has no filter. */
    bool has_exact_sums;               /* Every kernel except float Winograd must give exact results. */
    bool is_expected_unrounded;        /* An f16 output must be the rounding of a value within the tolerance. */
    buffer multipliers;
    bool is_unsupported;        /* Creation failed because the library lacks the operator, type or rank. */
    bool is_layout_unsupported; /* Creation failed because a layout is incompatible with the case. */
    int error_line;             /* The `given` or `want` line to which `error` refers, or 0. */
    char error[CASE_ERROR_SIZE];
} fixture;

/* Takes the inputs and expected outputs from `golden`. If that is null or empty, the inputs are random and
 * compute_expected() sets the outputs and the tolerance that nnk guarantees. LAYOUT_ANY resolves to NHWC for x, to x's
 * layout for y, and to OHWI (for NHWC) or OIHW for w. The fixture must be destroyed even if this fails. */
bool create_fixture(fixture *f, const test_case *c, const case_arrays *golden, placement buffer_placement);
void destroy_fixture(fixture *f);

/* Stores the input values that a test has changed in a PLACEMENT_ALIGNED fixture, and recomputes the expected ones. */
bool refresh_fixture(fixture *f);

/* The first part of create_fixture(): it sets the shapes and allocates nothing, so `f` needs no destroying. */
bool describe_fixture(fixture *f, const test_case *c);

nnk_status call_operator(const fixture *f, nnk_context *ctx);

/* call_operator() in two halves, so that a test can change the tensors between them, and see them afterwards. */
void get_fixture_tensors(const fixture *f, nnk_tensor tensors[MAX_OPERANDS]);
nnk_status call_operator_with(const fixture *f, nnk_context *ctx, nnk_tensor tensors[MAX_OPERANDS]);

/* Restores the outputs that the call reads (in place, or to update them), and poisons the others. */
void reset_outputs(const fixture *f);
bool are_outputs_reset(const fixture *f);

/* Returns true if the outputs have the expected values. Otherwise `error` describes the first mismatch. `kernel` names
 * the kernel that wrote them. If it is null, the tolerance applies even if `has_exact_sums` is set. */
bool compare_outputs(fixture *f, const char *kernel);

static inline bool is_float_winograd(const char *kernel) { return strncmp(kernel, "winograd", 8) == 0; }

/* Returns a hash of the outputs' bytes. */
uint64_t hash_outputs(const fixture *f);

/* Returns |actual - expected| <= tolerance. NaN and the infinities match only themselves. */
bool is_close(double actual, double expected, double tolerance);

/* Returns null if the case has no operand at `index`. */
static inline const nnk_tensor *get_optional_input(const fixture *f, const nnk_tensor *tensors, int index) {
    return f->operands[index].name ? &tensors[index] : NULL;
}

/* Returns the value of NNK_SMALL_BYTES for the call. */
size_t get_small_footprint_bound(const fixture *f, int task_count);

/* Formats `error` as printf does, and returns false. */
bool set_fixture_error(fixture *f, const char *format, ...);
