#pragma once

#include "core/plan_layout.h"

/* ---- Bindings: checking them, and applying them to a node -------------------------------------------------------
 *
 * With a plan index, all bindings are checked together, through states that are sorted by recorded address. The time is
 * then O((nodes + bindings) log bindings). An embedded build checks one binding at a time, with a state on the stack.
 */

typedef struct nnk__binding_table {
    const nnk_binding *bindings;
    int binding_count;
    nnk__binding_state *states; /* The bindings that are being checked. */
} nnk__binding_table;

NNK__INLINE uintptr_t nnk__get_recorded_address(const nnk__binding_state *state) {
    return (uintptr_t)state->binding->recorded;
}

/* Returns the last state whose recorded address is at most `address`, or null. */
NNK__INLINE nnk__binding_state *nnk__find_binding_state(const nnk__binding_table *table, uintptr_t address) {
    nnk__binding_state *state = table->states;
    for (int count = NNK__HAS_PLAN_INDEX ? table->binding_count : 1; count > 1; count -= count / 2)
        if (nnk__get_recorded_address(state + count / 2) <= address) state += count / 2;
    return nnk__get_recorded_address(state) <= address ? state : NULL;
}

/* Returns the binding that moves the tensors at `recorded`, or null. */
NNK__COLD const nnk_binding *nnk__find_binding(const nnk__binding_table *table, const void *recorded) {
    if (NNK__HAS_PLAN_INDEX) {
        const nnk__binding_state *state = nnk__find_binding_state(table, (uintptr_t)recorded);
        return state && state->binding->recorded == recorded ? state->binding : NULL;
    }
    for (int i = 0; i < table->binding_count; i++)
        if (table->bindings[i].recorded == recorded) return &table->bindings[i];
    return NULL;
}

/* Sets `data` to the addresses of the operands of `node` for one run. `table` is null without bindings. */
NNK__STATIC void nnk__bind_operands(void **data, const nnk__node *node, const nnk__binding_table *table) {
    NNK__FOR_UNROLLED(i, NNK__MAX_OPERANDS) data[i] = (void *)(uintptr_t)node->operands[i].data;
    for (int i = 0; table && node->present_mask >> i; i++) {
        const nnk_binding *binding = data[i] ? nnk__find_binding(table, data[i]) : NULL;
        if (binding) data[i] = (void *)(uintptr_t)binding->replacement;
    }
}

/* Shell sort is short, needs no memory, and takes O(n log n) on bindings that are already in order. */
NNK__STATIC void nnk__sort_binding_states(nnk__binding_state *states, int count) {
    for (int gap = count; gap > 1;) {
        gap = gap < 5 ? 1 : (int)((int64_t)gap * 5 / 11);
        for (int i = gap; i < count; i++) {
            const nnk_binding *binding = states[i].binding;
            int j = i;
            for (; j >= gap && nnk__get_recorded_address(&states[j - gap]) > (uintptr_t)binding->recorded; j -= gap)
                states[j].binding = states[j - gap].binding;
            states[j].binding = binding;
        }
    }
}

/* Checks that the binding of `state` can move operand `index` of `node`, and updates `state->bytes`. */
NNK__COLD bool nnk__check_moved_operand(nnk_context *ctx, const nnk__binding_table *table, nnk__binding_state *state,
                                        const nnk__node *node, int index) {
    const nnk__operand *operand = &node->operands[index];
    const nnk_binding *binding = state->binding;
    if (node->constant_mask & NNK__BIT(index))
        return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding %d moves %s, which is constant",
                         (int)(binding - table->bindings), operand->name);
    if (operand->bytes > binding->bytes)
        return NNK__FAIL(ctx, NNK_ERROR_CAPACITY, "binding %d has %z bytes, but moves %s, which takes %z",
                         (int)(binding - table->bindings), binding->bytes, operand->name, operand->bytes);
    if (operand->bytes > state->bytes) state->bytes = operand->bytes;
    if (!(node->written_mask & NNK__BIT(index)) || operand->bytes <= state->checked_bytes) return true;
    state->checked_bytes = operand->bytes;
    return nnk__check_constant_overlap(ctx, operand, NNK__WRITTEN_OPERANDS, binding->replacement);
}

/* Tensors that share bytes, such as an array and a slice of it, must move by the same displacement if one reads what
 * another holds. They may move apart if they only reuse the memory at different times. This tracks one access, whose
 * address for the run is `data`, and returns false if it reads bytes that were last accessed at another displacement.
 */
NNK__COLD bool nnk__track_shared_bytes(nnk__binding_state *state, const nnk__operand *operand, const void *data,
                                       bool is_written) {
    const uintptr_t recorded = nnk__get_recorded_address(state);
    const uintptr_t address = (uintptr_t)operand->data;
    if (!nnk__ranges_overlap(operand->data, operand->bytes, state->binding->recorded, state->bytes)) return true;
    const size_t begin = address > recorded ? address - recorded : 0;
    const size_t end = address + operand->bytes - recorded;
    if ((uintptr_t)data - address == (uintptr_t)state->binding->replacement - recorded) {
        if (is_written && begin <= state->other_begin && end > state->other_begin) state->other_begin = end;
        if (state->other_begin >= state->other_end) {
            state->other_begin = 0;
            state->other_end = 0;
        }
        if (address != recorded) return true;
        if (end > state->moved_end) state->moved_end = end;
        return state->other_begin >= end || !state->other_end;
    }
    const size_t shared_end = end < state->moved_end ? end : state->moved_end;
    if (!is_written && begin < shared_end && (begin < state->other_begin || shared_end > state->other_end))
        return false;
    if (begin < state->other_begin || !state->other_end) state->other_begin = begin;
    if (end > state->other_end) state->other_end = end;
    return true;
}

/* Calls nnk__track_shared_bytes() for each binding whose tensors `operand` may overlap. */
NNK__COLD bool nnk__check_shared_bytes(nnk_context *ctx, const nnk__binding_table *table, const nnk__operand *operand,
                                       const void *data, bool is_written) {
    const uintptr_t address = (uintptr_t)operand->data;
    nnk__binding_state *state = nnk__find_binding_state(table, address + operand->bytes - 1);
    while (state && nnk__track_shared_bytes(state, operand, data, is_written)) {
        if (!NNK__HAS_PLAN_INDEX || state == table->states) return true;
        state = nnk__get_recorded_address(state) > address ? state - 1 : state->enclosing;
    }
    return !state ||
           NNK__FAIL(ctx, NNK_ERROR_BINDING,
                     "binding %d separates %s from a tensor that shares its bytes; bind both, at equal offsets",
                     (int)(state->binding - table->bindings), operand->name);
}

/* Calls nnk__check_moved_operand() for each operand of the plan that the binding of a state moves. */
NNK__INLINE bool nnk__check_moved_operands(nnk_context *ctx, const nnk__binding_table *table) {
    NNK__FOR_EACH_NODE(node, ctx) {
        for (int i = 0; node->present_mask >> i; i++) {
            nnk__binding_state *state = nnk__find_binding_state(table, (uintptr_t)node->operands[i].data);
            if (state && state->binding->recorded == node->operands[i].data &&
                !nnk__check_moved_operand(ctx, table, state, node, i))
                return false;
        }
    }
    return true;
}

/* Checks that the binding of each of the first `count` states is unique and used, and sets its `enclosing`. */
NNK__INLINE bool nnk__link_binding_states(nnk_context *ctx, const nnk__binding_table *table, int count) {
    nnk__binding_state *states = table->states;
    for (int i = 0; i < count; i++) {
        const nnk_binding *binding = states[i].binding;
        const nnk_binding *found = nnk__find_binding(table, binding->recorded);
        if (found != binding)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "bindings %d and %d move the same tensor",
                             (int)(found - table->bindings), (int)(binding - table->bindings));
        if (!states[i].bytes)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding %d moves an address that the plan does not use",
                             (int)(binding - table->bindings));
        nnk__binding_state *enclosing = i ? &states[i - 1] : NULL;
        while (enclosing && !nnk__ranges_overlap(binding->recorded, 1, enclosing->binding->recorded, enclosing->bytes))
            enclosing = enclosing->enclosing;
        states[i].enclosing = enclosing;
    }
    return true;
}

/* Checks the addresses that each node of the plan has after the bindings are applied. */
NNK__INLINE bool nnk__check_bound_nodes(nnk_context *ctx, const nnk__binding_table *table) {
    NNK__FOR_EACH_NODE(node, ctx) {
        void *data[NNK__MAX_OPERANDS];
        nnk__bind_operands(data, node, table);
        if (!nnk__check_addresses(ctx, node, data)) return false;
        /* y comes last, so that an operator that runs in place reads the bytes before it writes them. */
        for (int i = NNK__Y + 1; i <= NNK__Y + NNK__MAX_OPERANDS; i++) {
            const int index = i % NNK__MAX_OPERANDS;
            if (data[index] && !nnk__check_shared_bytes(ctx, table, &node->operands[index], data[index],
                                                        node->written_mask >> index & 1))
                return false;
        }
    }
    return true;
}

/* Checks the `count` bindings from index `first` on, in the table's states. */
NNK__INLINE bool nnk__check_binding_group(nnk_context *ctx, const nnk__binding_table *table, int first, int count) {
    nnk__binding_state *states = table->states;
    nnk__memset(states, 0, (size_t)count * sizeof *states);
    for (int i = 0; i < count; i++) {
        const nnk_binding *binding = &table->bindings[first + i];
        states[i].binding = binding;
        if (!binding->recorded || !binding->replacement)
            return NNK__FAIL(ctx, NNK_ERROR_NULL, "binding %d has a null address", first + i);
    }
    if (NNK__HAS_PLAN_INDEX) nnk__sort_binding_states(states, count);
    return nnk__check_moved_operands(ctx, table) && nnk__link_binding_states(ctx, table, count) &&
           nnk__check_bound_nodes(ctx, table);
}

/* Checks the table's bindings against the plan, and prepares the table for nnk__bind_operands(). */
NNK__COLD bool nnk__check_bindings(nnk_context *ctx, nnk__binding_table *table) {
    const int count = table->binding_count;
    if (count < 0) return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding_count is %d", count);
    if (!table->bindings) return NNK__FAIL(ctx, NNK_ERROR_NULL, "bindings is null, but binding_count is %d", count);
    if (NNK__HAS_PLAN_INDEX) {
        if ((size_t)count > ctx->private_.movable_operand_count)
            return NNK__FAIL(ctx, NNK_ERROR_BINDING, "binding_count is %d, but the plan has %z tensors that can move",
                             count, ctx->private_.movable_operand_count);
        table->states = (nnk__binding_state *)(void *)(nnk__align_address(ctx->private_.memory) +
                                                       ctx->private_.plan_bytes + ctx->private_.scratch_bytes);
        return nnk__check_binding_group(ctx, table, 0, count);
    }
    nnk__binding_state state;
    const nnk__binding_table single = {table->bindings, count, &state};
    for (int i = 0; i < count; i++)
        if (!nnk__check_binding_group(ctx, &single, i, 1)) return false;
    return true;
}
