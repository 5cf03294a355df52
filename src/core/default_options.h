#pragma once

#include "api/conv.h"
#include "api/elementwise.h"
#include "api/pool.h"
#include "api/spatial.h"

/* The options that a null pointer selects. All operators share one block of zeros, which saves flash. */
static const union {
    nnk_conv_options conv;
    nnk_elementwise_options elementwise;
    nnk_pool_options pool;
    nnk_pad_options pad;
    nnk_resize_options resize;
} nnk__default_options = NNK_ZEROED;
