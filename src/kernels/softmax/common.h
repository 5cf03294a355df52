#pragma once

#include "kernels/common/work_items.h"
#include "nodes/softmax.h"
#include "ukernels/softmax.h"

/* ---- What the softmax kernels share ----------------------------------------------------------------------------- */

/* The cycles from a vector of inputs to its probabilities: in float, in fixed point, and with the lookup table. */
#define NNK__SOFTMAX_FLOAT_CYCLES 10.0f
#define NNK__SOFTMAX_FIXED_POINT_CYCLES 60.0f
#define NNK__SOFTMAX_LOOKUP_CYCLES (6 + 0.6f * NNK__LANES)

/* The cycles to fill that table. */
#define NNK__EXP_TABLE_CYCLES (NNK__SOFTMAX_FIXED_POINT_CYCLES * NNK__EXP_TABLE_SIZE / NNK__LANES)

/* Returns null for floats, which are the only type that an embedded target runs on these kernels. */
NNK__INLINE const nnk__softmax_scaling *nnk__get_softmax_scaling(const nnk__softmax *softmax) {
    return NNK__WITH_I8 && !NNK__EMBEDDED && (!NNK__WITH_F32 || softmax->x.type == NNK_I8) ? &softmax->scaling : NULL;
}

NNK__INLINE float nnk__get_softmax_vector_cycles(const nnk__softmax *softmax) {
    return nnk__get_softmax_scaling(softmax) ? NNK__SOFTMAX_FIXED_POINT_CYCLES : NNK__SOFTMAX_FLOAT_CYCLES;
}
