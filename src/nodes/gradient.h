#pragma once

#include "core/node.h"

/* ---- The operands of every gradient node ------------------------------------------------------------------------ */

/* DY is the incoming gradient. DX, DW and DBIAS are the gradients of the input, the weights and the bias. */
enum { NNK__DY = NNK__Z, NNK__DX = NNK__Y, NNK__DW = NNK__SECOND_Y, NNK__DBIAS = NNK__THIRD_Y };
