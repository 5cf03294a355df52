#pragma once

#include "ops/elementwise.h"

/* ---- The binary operators: nnk_add(), nnk_multiply(), and every other row of NNK__BINARY_OPS --------------------
 *
 * The node's x is the input with the shape of the output, and its z is the other one, which may be broadcast.
 */

/* Returns whether `source` is a single pixel that can be broadcast to `target`. */
NNK__INLINE bool nnk__can_broadcast(const nnk_shape *source, const nnk_shape *target) {
    return source->h == 1 && source->w == 1 && (source->n == 1 || source->n == target->n) &&
           (source->c == 1 || source->c == target->c);
}

/* Gives z the sizes of x, with a stride of 0 on each broadcast axis. */
NNK__COLD void nnk__broadcast_z(nnk__elementwise *op) {
    op->is_z_broadcast = true;
    op->z.n = nnk__make_axis(op->x.n.size, op->z.n.size > 1 ? op->z.c.size : 0);
    op->z.h = nnk__make_axis(op->x.h.size, 0);
    op->z.w = nnk__make_axis(op->x.w.size, 0);
    op->z.c = nnk__make_axis(op->x.c.size, op->z.c.size > 1);
}

/* With `is_reversed`, `x` is the caller's b and `z` is its a. */
NNK__COLD bool nnk__add_binary_inputs(nnk__call *call, nnk__elementwise *op, const nnk_tensor *x, const nnk_tensor *z,
                                      bool is_reversed, bool accepts_i8) {
    if (!nnk__add_input(call, NNK__X, is_reversed ? "b" : "a", x, NNK__DATA_TENSOR, &op->x) ||
        !nnk__add_input(call, NNK__Z, is_reversed ? "a" : "b", z, NNK__DATA_TENSOR, &op->z) ||
        !nnk__check_kernels(call, nnk__select_kernels_by_type(op->x.type, nnk__elementwise_kernels,
                                                              accepts_i8 ? nnk__elementwise_kernels : NULL)) ||
        !nnk__check_type(call->ctx, op->node.operands[NNK__Z].name, op->z.type, op->x.type))
        return false;
    if (nnk__has_same_sizes(&x->shape, &z->shape)) return true;
    if (!nnk__can_broadcast(&z->shape, &x->shape))
        return NNK__FAIL(call->ctx, NNK_ERROR_SHAPE, "a is n=%d h=%d w=%d c=%d, b is n=%d h=%d w=%d c=%d",
                         (int)x->shape.n, (int)x->shape.h, (int)x->shape.w, (int)x->shape.c, (int)z->shape.n,
                         (int)z->shape.h, (int)z->shape.w, (int)z->shape.c);
    nnk__broadcast_z(op);
    return true;
}

/* Validates the scales and computes the multipliers. TFLite converts both addends to twice the larger scale, with
 * NNK__ADD_SHIFT fractional bits. */
NNK__COLD bool nnk__resolve_binary_quantization(const nnk__call *call, nnk__elementwise *op, float x_scale,
                                                float z_scale) {
    nnk__quantized_params *params = &op->params.quantized;
    const float y_scale = call->outputs[0].scale;
    if (!nnk__check_scale(call->ctx, op->node.operands[NNK__X].name, x_scale) ||
        !nnk__check_scale(call->ctx, op->node.operands[NNK__Z].name, z_scale) ||
        !nnk__resolve_output_range(call, &op->activation, &params->qmin, &params->qmax))
        return false;
    if (op->kind == NNK__QUANTIZED_MULTIPLY) {
        params->y_multiplier = nnk_multiplier_of(x_scale, z_scale, y_scale);
        return true;
    }
    const float max_scale = nnk__float_to_bits(x_scale) > nnk__float_to_bits(z_scale) ? x_scale : z_scale;
    params->x_multiplier = nnk_multiplier_of(x_scale, 0.5f, max_scale);
    params->z_multiplier = nnk_multiplier_of(z_scale, 0.5f, max_scale);
    params->y_multiplier = nnk_multiplier_of(max_scale, 2.0f / (1 << NNK__ADD_SHIFT), y_scale);
    return true;
}

/* The columns of NNK__BINARY_OPS that validation needs. */
typedef struct nnk__binary_operator {
    const char *name;
    nnk__binary_op op;
    nnk__elementwise_kind i8_kind;
} nnk__binary_operator;

NNK__COLD nnk_status nnk__submit_binary(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,
                                        const nnk_elementwise_options *options, const nnk__binary_operator *binary) {
    NNK__DECLARE_CALL(call, nnk__elementwise, op, ctx);
    const nnk__op_kind op_kind = binary->op == NNK__ADD ? NNK__OP_ADD : NNK__OP_CPU_ONLY;
    if (!nnk__begin_offloadable_call(call, ctx, op_kind, binary->name, op, sizeof *op)) return nnk__get_status(ctx);
    if (!a || !b) {
        (void)NNK__FAIL(ctx, NNK_ERROR_NULL, "%s is null", a ? "b" : "a");
        return ctx->status;
    }
    if (!options) options = &nnk__default_options.elementwise;
    const bool is_reversed = !nnk__has_same_sizes(&a->shape, &b->shape) && nnk__can_broadcast(&a->shape, &b->shape);
    const nnk_tensor *x = is_reversed ? b : a;
    const nnk_tensor *z = is_reversed ? a : b;
    if (!nnk__add_binary_inputs(call, op, x, z, is_reversed, binary->i8_kind != NNK__BINARY) ||
        !nnk__resolve_activation(call, &op->activation, options->activation, &options->activation_args, x->shape.c) ||
        !nnk__add_output(call, y, x->shape, &options->result, &op->y) ||
        !nnk__check_type(ctx, "y", op->y.type, op->x.type))
        return ctx->status;
    if (!NNK__WITH_F32 || op->y.type == NNK_I8) {
        op->kind = binary->i8_kind; /* Both quantized kinds are commutative. */
        if (!nnk__resolve_binary_quantization(call, op, x->quantization.scale, z->quantization.scale))
            return ctx->status;
    } else {
        op->kind = NNK__BINARY;
        op->params.binary.op = binary->op;
        op->params.binary.is_reversed = is_reversed;
    }
    nnk__allow_in_place(call, NNK__X, &x->shape);
    nnk__allow_in_place(call, NNK__Z, &z->shape);
    const bool has_same_layouts =
        x->shape.layout == call->outputs[0].shape.layout && (op->is_z_broadcast || z->shape.layout == x->shape.layout);
    return nnk__submit_node(call, nnk__coalesce_elementwise(op, has_same_layouts));
}

#define NNK__DEFINE_BINARY_OPERATOR(enumerator, name, value, broadcast_method, i8_kind)                                \
    NNK_API nnk_status nnk_##name(nnk_context *ctx, const nnk_tensor *a, const nnk_tensor *b, nnk_tensor *y,           \
                                  const nnk_elementwise_options *options) {                                            \
        static const nnk__binary_operator binary = {#name, enumerator, i8_kind};                                       \
        return nnk__submit_binary(ctx, a, b, y, options, &binary);                                                     \
    }
NNK__BINARY_OPS(NNK__DEFINE_BINARY_OPERATOR)
