#pragma once

#include "nodes/gradient.h"
#include "nodes/local.h"

/* ---- The views of a gradient node of a convolution, dense or locally connected layer ----------------------------
 *
 * Such a node is the nnk__local of the forward layer, and computes one gradient. A gradient has the sizes of the tensor
 * that it belongs to, so its view replaces that tensor's view, and the geometry functions of nnk__conv apply unchanged.
 */

/* Every gradient node has dy. */
NNK__INLINE const nnk__view *nnk__get_dy_view(const nnk__local *layer) { return &layer->conv.y; }
NNK__INLINE void nnk__set_dy_view(nnk__local *layer, const nnk__view *dy) { layer->conv.y = *dy; }

/* A node that computes dx reads w and dy, and has no view of x. */
NNK__INLINE const nnk__view *nnk__get_dx_view(const nnk__local *layer) { return &layer->conv.x; }
NNK__INLINE void nnk__set_dx_view(nnk__local *layer, const nnk__view *dx) { layer->conv.x = *dx; }

/* A node that computes dw reads x and dy, and has no view of w. */
NNK__INLINE const nnk__view *nnk__get_dw_view(const nnk__local *layer) { return &layer->conv.w; }
NNK__INLINE void nnk__set_dw_view(nnk__local *layer, const nnk__view *dw) { layer->conv.w = *dw; }

/* A node that computes the gradient of a per-pixel bias reads only dy. */
NNK__INLINE const nnk__view *nnk__get_pixel_dbias_view(const nnk__local *layer) { return &layer->bias; }
NNK__INLINE void nnk__set_pixel_dbias_view(nnk__local *layer, const nnk__view *dbias) { layer->bias = *dbias; }
