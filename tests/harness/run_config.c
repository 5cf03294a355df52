#include "run_config.h"

#include <string.h>

#include "tensor.h"
#include "tasks.h"

placement random_placement(rng *r) {
    static const placement choices[] = {PLACEMENT_BEFORE_GUARD, PLACEMENT_BEFORE_GUARD, PLACEMENT_AFTER_GUARD,
                                        PLACEMENT_MISALIGNED};
    return choices[random_int(r, 0, COUNT(choices) - 1)];
}

const char *format_run_config(run_config config, char text[RUN_CONFIG_TEXT_SIZE]) {
    static const char *const memory_names[] = {"fast", "small", "no"};
    snprintf(text, RUN_CONFIG_TEXT_SIZE, "%s kernel, %s%s, %s memory, %d task(s)",
             config.force_kernel ? config.force_kernel : "default", config.mode == NNK_NOW ? "immediate" : "replayed",
             config.rebind ? " on other buffers" : "", memory_names[config.memory], config.tasks);
    return text;
}

static bool check_status(fixture *f, const nnk_context *ctx) {
    return ctx->status == NNK_OK || set_fixture_error(f, "the call failed: %s", ctx->message);
}

static bool check_outputs_unwritten(fixture *f, const char *action) {
    return are_outputs_reset(f) || set_fixture_error(f, "%s wrote an output", action);
}

static bool call_and_check_shapes(fixture *f, nnk_context *ctx, nnk_tensor tensors[MAX_OPERANDS]) {
    if (call_operator_with(f, ctx, tensors) != ctx->status)
        return set_fixture_error(f, "the returned status differs from ctx.status");
    if (!check_status(f, ctx)) return false;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const operand *o = &f->operands[i];
        const nnk_quantization *quantization = &tensors[i].quantization;
        bool has_same_quantization =
            quantization->scale == o->quantization.scale && quantization->zero_point == o->quantization.zero_point;
        if (is_output(o) && !(is_same_shape(tensors[i].shape, o->shape) && has_same_quantization))
            return set_fixture_error(f, "%s was given the wrong shape or scale", o->name);
    }
    return true;
}

static bool run_immediately(fixture *f, nnk_context *ctx, const buffer *memory) {
    nnk_tensor tensors[MAX_OPERANDS];
    get_fixture_tensors(f, tensors);
    nnk_now(ctx, memory->data, memory->size);
    return call_and_check_shapes(f, ctx, tensors);
}

static bool record_and_run(fixture *f, nnk_context *ctx, const buffer *memory, bool rebind) {
    nnk_tensor tensors[MAX_OPERANDS];
    nnk_binding bindings[MAX_OPERANDS];
    buffer placeholders[MAX_OPERANDS];
    int binding_count = 0;
    get_fixture_tensors(f, tensors);
    for (int i = 0; rebind && i < MAX_OPERANDS; i++) {
        const operand *o = &f->operands[i];
        if (!o->name || o->role == ROLE_SCALES || tensors[i].access == NNK_CONSTANT) continue;
        if (i == f->aliased_input && f->c.in_place) continue;
        placeholders[binding_count] =
            allocate_buffer(o->memory.size, get_element_size(o->shape.type), PLACEMENT_AFTER_GUARD);
        if (o->shape.type == NNK_I32)
            memset(placeholders[binding_count].data, 0, o->memory.size); /* A run checks labels and biases. */
        bindings[binding_count] = (nnk_binding){placeholders[binding_count].data, o->memory.data, o->memory.size};
        tensors[i].data = placeholders[binding_count].data;
        binding_count++;
    }
    if (f->c.in_place) tensors[f->aliased_input].data = tensors[f->aliased_output].data;
    nnk_record(ctx, memory->data, memory->size);
    bool ok = call_and_check_shapes(f, ctx, tensors);
    /* The plan must not refer to the descriptions of the tensors. */
    memset(tensors, POISON, sizeof tensors);
    /* A replay on the placeholders must not affect the next one. */
    if (ok && rebind) nnk_run(ctx, NULL, 0);
    ok = ok && check_outputs_unwritten(f, "recording");
    if (ok && nnk_run(ctx, bindings, binding_count))
        ok = set_fixture_error(f, "the run was the call failed: %s", ctx->message);
    for (int i = 0; i < binding_count; i++) free_buffer(&placeholders[i]);
    return ok;
}

static nnk_status measure_call(const fixture *f, nnk_context *ctx, nnk_mode mode) {
    nnk_measure(ctx, mode);
    return call_operator(f, ctx);
}

static bool check_measurement(fixture *f, run_config config, const nnk_context *ctx) {
    nnk_context single_task_ctx = *ctx;
    single_task_ctx.tasks = 1;
    if (measure_call(f, &single_task_ctx, config.mode) || strcmp(single_task_ctx.kernel, ctx->kernel) != 0)
        return set_fixture_error(f, "the choice of kernel depends on the task count");
    if (config.memory == SMALL_MEMORY && ctx->needed > get_small_footprint_bound(f, config.tasks))
        return set_fixture_error(f, "%lu bytes is more than NNK_SMALL_BYTES", (unsigned long)ctx->needed);
    return check_outputs_unwritten(f, "measuring");
}

static bool run_in_measured_memory(fixture *f, run_config config, placement buffer_placement, nnk_context *ctx) {
    const char *measured_kernel = ctx->kernel;
    buffer memory = allocate_buffer(ctx->needed, 1, buffer_placement);
    bool ok =
        config.mode == NNK_NOW ? run_immediately(f, ctx, &memory) : record_and_run(f, ctx, &memory, config.rebind);
    if (ok && !are_buffer_margins_intact(&memory))
        ok = set_fixture_error(f, "the call wrote outside the context's memory");
    if (ok && (ctx->needed != memory.size || strcmp(ctx->kernel, measured_kernel) != 0))
        ok = set_fixture_error(f, "the call selected %s in %lu bytes, but measured %s in %lu", ctx->kernel,
                               (unsigned long)ctx->needed, measured_kernel, (unsigned long)memory.size);
    free_buffer(&memory);
    return ok;
}

static bool measure_and_run(fixture *f, run_config config, placement buffer_placement, nnk_context *ctx) {
    if (config.memory == NO_MEMORY) return run_immediately(f, ctx, &(buffer){0});
    measure_call(f, ctx, config.mode);
    return check_status(f, ctx) && check_measurement(f, config, ctx) &&
           run_in_measured_memory(f, config, buffer_placement, ctx);
}

const char *get_only_kernel(const fixture *f, run_config config, const nnk_context *ctx) {
    /* Only the phases that meet no tap have bias_only, so forcing it leaves the others free. */
    const bool binds_every_node =
        config.force_kernel && !f->has_mixed_kernels && strcmp(config.force_kernel, "bias_only") != 0;
    return f->node_count == 1 || binds_every_node ? ctx->kernel : NULL;
}

run_status run_and_compare(fixture *f, run_config config, rng *r, nnk_context *ctx) {
    task_shuffler shuffler = {{random_bits(r)}, 0};
    *ctx = make_shuffled_context(&shuffler, config.tasks);
    ctx->footprint = config.memory == SMALL_MEMORY ? NNK_SMALL : NNK_FAST;
    ctx->force_kernel = config.force_kernel;
    reset_outputs(f);
    bool ok = measure_and_run(f, config, random_placement(r), ctx);
    ctx->user = NULL;
    if (config.force_kernel && ctx->status == NNK_ERROR_KERNEL)
        return check_outputs_unwritten(f, "a rejected call") ? RUN_NOT_APPLICABLE : RUN_FAILED;
    if (ok && shuffler.max_task_count > config.tasks)
        ok = set_fixture_error(f, "the call was split into %d tasks", shuffler.max_task_count);
    if (ok && config.force_kernel && strncmp(ctx->kernel, config.force_kernel, strlen(config.force_kernel)) != 0)
        ok = set_fixture_error(f, "the call selected %s", ctx->kernel);
    return ok && compare_outputs(f, get_only_kernel(f, config, ctx)) ? RUN_PASSED : RUN_FAILED;
}
