#pragma once

#include "api/linkage.h"

/* ---- Errors -----------------------------------------------------------------------------------------------------
 *
 * A call that fails writes no output data. The error is sticky: the context keeps it, and later calls do nothing, so a
 * model needs only one check, after its last call. The context's message names the operator, the argument and the
 * values. A null context gives NNK_ERROR_NULL.
 */

#define NNK__STATUSES(X)                                                                                               \
    X(NNK_OK, "no error")                                                                                              \
    X(NNK_ERROR_NULL, "a required pointer is null")                                                                    \
    X(NNK_ERROR_TYPE, "a tensor has the wrong type")                                                                   \
    X(NNK_ERROR_LAYOUT, "a tensor has the wrong layout")                                                               \
    X(NNK_ERROR_SHAPE, "a tensor has the wrong size")                                                                  \
    X(NNK_ERROR_QUANTIZATION, "a scale or zero point is missing or out of range")                                      \
    X(NNK_ERROR_OPTION, "an option or setting is out of range")                                                        \
    X(NNK_ERROR_READ_ONLY, "an output is read-only")                                                                   \
    X(NNK_ERROR_CAPACITY, "a buffer or a binding is too small")                                                        \
    X(NNK_ERROR_ALIGNMENT, "data is not aligned to its element")                                                       \
    X(NNK_ERROR_OVERLAP, "an output or the context's memory overlaps a tensor")                                        \
    X(NNK_ERROR_LIMIT, "a size is past nnk's limits")                                                                  \
    X(NNK_ERROR_MEMORY, "the context has too little memory")                                                           \
    X(NNK_ERROR_KERNEL, "the forced kernel cannot run this call")                                                      \
    X(NNK_ERROR_BINDING, "a binding does not fit the plan")                                                            \
    X(NNK_ERROR_MODE, "the context holds no plan")                                                                     \
    X(NNK_ERROR_UNSUPPORTED, "the back end lacks this operator or type")                                               \
    X(NNK_ERROR_DEVICE, "the device is absent, out of memory or has failed")

#define NNK__STATUS_NAME(name, text) name,
NNK__ENUM(nnk_status) { NNK__STATUSES(NNK__STATUS_NAME) NNK_STATUS_COUNT };

/* Returns the description above, as a static string.
 *
 *   status   Any value. One that is not listed gives "an unknown status".
 */
NNK_API const char *nnk_status_text(nnk_status status);
