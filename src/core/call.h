#pragma once

#include "core/backend.h"
#include "core/error.h"

/* ---- The state of an operator call in progress ------------------------------------------------------------------
 *
 * An operator declares its state with NNK__DECLARE_CALL, calls nnk__begin_call(), adds its operands (operands.h), fills
 * in its node, and ends with nnk__submit_node() (plan.h).
 */

/* The shape and quantization of an output. They are copied to a buffer only after the call has passed validation. */
typedef struct nnk__output_descriptor {
    nnk_tensor *buffer; /* It is null for an NNK_OUTPUT. */
    nnk_shape shape;
    float scale;
    int32_t zero_point;
} nnk__output_descriptor;

#define NNK__MAX_OUTPUTS 3

typedef struct nnk__call {
    nnk_context *ctx;
    nnk__node *node;
    nnk__op_kind op_kind; /* An embedded build has no back end, and does not set it. */
    int output_count;
    nnk__output_descriptor outputs[NNK__MAX_OUTPUTS];
    void *data[NNK__MAX_OPERANDS]; /* The address of each operand, which nnk__prepare_node() sets. */
} nnk__call;

/* Whether the call and its node are stored in ctx->call_, to save stack. Only a microcontroller's context has room. */
#define NNK__HAS_CALL_IN_CONTEXT (NNK__EMBEDDED && NNK__MCU_TARGET)

/* Returns ctx->call_, or null if `ctx` is null. The storage is accessed through other types than its declared one, so
 * a barrier orders those accesses after the stores that cleared or copied the context. */
NNK__INLINE void *nnk__get_call_storage(nnk_context *ctx) {
#if NNK__HAS_CALL_IN_CONTEXT && defined(__GNUC__)
    __asm__ volatile("" : : "r"(ctx) : "memory");
#endif
    return ctx ? ctx->call_ : NULL;
}

/* Declares `nnk__call *call` and `type *node`. With NNK__HAS_CALL_IN_CONTEXT, both are null if `ctx` is, and the size
 * of the array is a static assertion that they fit in ctx->call_. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it takes a type and names */
#define NNK__DECLARE_CALL(call, type, node, ctx)                                                                       \
    nnk__call call##_on_stack;                                                                                         \
    type node##_on_stack[!NNK__HAS_CALL_IN_CONTEXT || sizeof(nnk__call) + sizeof(type) <= sizeof((ctx)->call_) ? 1     \
                                                                                                               : -1];  \
    nnk__call *const call = NNK__HAS_CALL_IN_CONTEXT ? (nnk__call *)nnk__get_call_storage(ctx) : &call##_on_stack;     \
    type *const node = !NNK__HAS_CALL_IN_CONTEXT ? node##_on_stack : call ? (type *)(void *)(call + 1) : NULL
/* NOLINTEND(bugprone-macro-parentheses) */

/* Initializes `call`, and zeroes the `node_bytes` of the operator's struct at `node`. `operation` is the operator's
 * name in messages. Returns false if `ctx` is null or has an error. Calls continue after NNK_ERROR_MEMORY, so that
 * ctx->needed counts all of them. */
NNK__COLD bool nnk__begin_call(nnk__call *call, nnk_context *ctx, const char *operation, void *node,
                               size_t node_bytes) {
    if (!ctx) return false;
    call->ctx = ctx;
    call->node = (nnk__node *)node;
    if (!NNK__EMBEDDED) call->op_kind = NNK__OP_CPU_ONLY;
    call->output_count = 0;
    NNK__CLEAR(call->outputs);
    if (ctx->status && ctx->status != NNK_ERROR_MEMORY) return false;
    if (!ctx->status) ctx->private_.operation = NNK__MESSAGE_TEXT(operation);
    NNK__CLEAR(ctx->private_.kernel_lists);
    ctx->private_.report_priority = 0;
    ctx->kernel = NULL;
    nnk__memset(node, 0, node_bytes);
    call->node->size = (uint16_t)node_bytes;
    return true;
}

/* Does the same for an operator that a back end may implement. */
NNK__INLINE bool nnk__begin_offloadable_call(nnk__call *call, nnk_context *ctx, nnk__op_kind op_kind,
                                             const char *operation, void *node, size_t node_bytes) {
    if (!nnk__begin_call(call, ctx, operation, node, node_bytes)) return false;
    if (!NNK__EMBEDDED) call->op_kind = op_kind;
    return true;
}

/* Copies the output descriptors to the outputs that are buffers. */
NNK__COLD void nnk__set_output_shapes(const nnk__call *call) {
    for (const nnk__output_descriptor *output = call->outputs; output < call->outputs + call->output_count; output++) {
        if (!output->buffer) continue;
        const nnk_quantization quantization = {output->scale, output->zero_point, NULL, NULL};
        output->buffer->shape = output->shape;
        output->buffer->quantization = quantization;
    }
}

/* Returns whether calls only measure. They must then not read any data, whose pointers may be null. */
NNK__INLINE bool nnk__is_measuring(const nnk_context *ctx) { return ctx->private_.is_measuring; }
