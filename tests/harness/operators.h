/* An operator's descriptor is all that the tests know about it. It drives the golden vectors, the random cases, the
 * error tests, the fuzzer, the firmware tests and the benchmark. The descriptors are defined in operators/, and
 * operator_list.h lists them. */
#pragma once

#include "fixture.h"

struct generator;
struct operator_call;

/* Masks with one bit for each TYPE_ value. */
enum {
    ONLY_F32 = 1 << TYPE_F32,
    FLOAT_TYPES = 1 << TYPE_F32 | 1 << TYPE_F16,
    DATA_TYPES = FLOAT_TYPES | 1 << TYPE_Q8,
    ALL_TYPES = DATA_TYPES | 1 << TYPE_I8I32 | 1 << TYPE_I8I16
};

typedef struct operator_descriptor {
    /* ---- Required ---- */

    const char *name; /* The name in the case notation, which also starts the library's error messages. */
    unsigned types;   /* The case types that the library supports. */

    /* The keys of a valid case, which the error tests mutate. Start with INFERENCE_EXAMPLE_X or TRAINING_EXAMPLE_X. */
    const char *example;

    /* Sets random sizes and options in `c`. The caller generates the element types, quantization and layouts. For a
     * gradient, `c` already holds a random case of the forward operator. */
    void (*generate)(struct generator *g, test_case *c);

    /* Sets each operand's name, role, shape and value distribution. Returns false if the case is invalid. For a size
     * beyond the library's limits it still describes the operands, so that a test can make the call. */
    bool (*describe)(fixture *f);

    /* Calls the library. */
    nnk_status (*invoke)(nnk_context *ctx, const struct operator_call *call);

    /* ---- Optional ---- */

    const struct operator_descriptor *forward; /* For a gradient, the operator that it differentiates. */
    bool has_filter;                           /* `w_layout` applies. */
    bool has_b_layout;                         /* `b_layout` applies. */
    bool has_dx_layout;                        /* `dx_layout` applies, and `dw_layout` if there is a filter. */
    bool supports_in_place;
    bool generates_types; /* `generate` chooses the element types, so random cases need only the case type f32. */

    /* Adjusts the random quantization parameters of a q8 case. */
    void (*generate_quantization)(struct generator *g, test_case *c);

    /* Zeroes the options that a valid case may set, but that the library rejects because they have no effect. A
     * gradient uses the function of its forward operator. */
    void (*clear_unused_options)(test_case *params);

    /* Replaces the random inputs that must be consistent with other inputs. */
    void (*derive_inputs)(fixture *f);

    /* Adds the expected values, computed in double, to the outputs' `values`. Those are 0 on entry, unless the call
     * updates the output. Without this function, the library's reference kernel computes the expected values. */
    void (*add_expected)(fixture *f);

    /* Lowers the tolerances of float outputs, if the operator guarantees more accuracy than the default. */
    void (*set_tolerance)(fixture *f);
} operator_descriptor;

/* The sizes of x that the error tests expect. */
#define INFERENCE_EXAMPLE_X "h=6 w=7 ic=24"
#define TRAINING_EXAMPLE_X "n=2 h=6 w=7 ic=4"

#define DECLARE_DESCRIPTOR(enumerator, descriptor, build) extern const operator_descriptor descriptor;
OPERATOR_LIST(DECLARE_DESCRIPTOR)
WEIGHT_FUNCTION_LIST(DECLARE_DESCRIPTOR)
#undef DECLARE_DESCRIPTOR

/* Returns null if this build of the library omits the operator. */
const operator_descriptor *get_descriptor(int op);

/* Returns null if the library lacks the case's operator or type. */
const operator_descriptor *find_descriptor(const test_case *c);

/* Returns true if `w_layout` applies to the case. */
bool has_filter(const test_case *c);

/* Returns true if random cases of `op` should include the case type `type`. */
bool is_generated_type(int op, int type);

/* Returns the operator that the gradient `op` differentiates, or `op` itself if it is not a gradient. */
int get_forward_operator(int op);
