#include "measure.h"

#include "bandwidth.h"
#include "harness/operator_call.h"
#include "harness/tensor.h"
#include "timer.h"
#include "workload.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char IMMEDIATE_GROUP[] = "now";
static const char COPY_GROUP[] = "copy";

typedef struct nnk_job {
    nnk_context ctx;
    nnk_tensor tensors[MAX_OPERANDS];
    operator_call call; /* It is prepared once, so that a timed call excludes the harness. */
    buffer memory;
} nnk_job;

typedef struct baseline_job {
    const baseline *library;
    void *state;
} baseline_job;

/* The data and the candidates of one case. */
typedef struct case_state {
    const bench_settings *settings;
    fixture layer;
    benchmark bench;
    copy_job copy;
    int nnk_job_count;
    nnk_job nnk_jobs[MAX_KERNELS + 2];
    int baseline_job_count;
    baseline_job baseline_jobs[MAX_CANDIDATES];
} case_state;

/* ---- nnk ---- */

static void run_parallel_for(void *, nnk_task *task, void *work, int task_count) {
#ifdef _OPENMP
#pragma omp parallel for num_threads(task_count)
#endif
    for (int i = 0; i < task_count; i++) task(work, i);
}

static void replay_job(void *job) { nnk_run(&((nnk_job *)job)->ctx, nullptr, 0); }

static void call_job(void *state) {
    nnk_job *job = state;
    invoke_operator(&job->ctx, &job->call);
}

/* Appends a job and calls it in measuring mode, which sets ctx.needed and ctx.kernel. */
static nnk_job *create_nnk_job(case_state *state, nnk_mode mode, const char *forced_kernel) {
    const int thread_count = state->settings->thread_count;
    nnk_job *job = &state->nnk_jobs[state->nnk_job_count++];
    *job = (nnk_job){.ctx = {.tasks = thread_count, .force_kernel = forced_kernel}};
    if (thread_count > 1) job->ctx.parallel_for = run_parallel_for;
    get_fixture_tensors(&state->layer, job->tensors);
    init_operator_call(&job->call, &state->layer, job->tensors);
    nnk_measure(&job->ctx, mode);
    call_job(job);
    return job;
}

/* Allocates the memory of `job`, verifies its output and adds it to `group`. On failure it sets the fixture's error. */
static bool add_nnk_candidate(case_state *state, nnk_job *job, nnk_mode mode, const char *group) {
    fixture *layer = &state->layer;
    nnk_context *ctx = &job->ctx;
    if (ctx->status == NNK_OK) {
        job->memory = allocate_buffer(ctx->needed, 1, PLACEMENT_ALIGNED);
        (mode == NNK_RECORD ? nnk_record : nnk_now)(ctx, job->memory.data, job->memory.size);
        reset_outputs(layer);
        call_job(job);
        if (mode == NNK_RECORD) replay_job(job);
    }
    if (ctx->status != NNK_OK) return set_fixture_error(layer, "%s", ctx->message);
    if (!compare_outputs(layer, layer->has_mixed_kernels ? nullptr : ctx->kernel)) {
        char mismatch[CASE_ERROR_SIZE];
        memcpy(mismatch, layer->error, sizeof mismatch);
        return set_fixture_error(layer, "%s gives a wrong result in %s: %s", ctx->kernel,
                                 mode == NNK_RECORD ? "replay" : "immediate mode", mismatch);
    }
    add_candidate(&state->bench, group, OPENMP_POOL, mode == NNK_RECORD ? replay_job : call_job, job);
    return true;
}

static bool add_replay_candidate(case_state *state, measurement *result, nnk_job *job) {
    result->kernels[result->kernel_count++].name = job->ctx.kernel;
    return add_nnk_candidate(state, job, NNK_RECORD, job->ctx.kernel);
}

/* Adds every kernel that supports the case, except the reference and the one that `selected` has chosen. */
static bool add_other_kernels(case_state *state, measurement *result, const nnk_context *selected) {
    for (int i = 0; result->kernel_count < MAX_KERNELS; i++) {
        const char *name = nnk_kernel_name(selected, i);
        if (!name) break;
        if (strcmp(name, "reference") == 0 || strcmp(name, selected->kernel) == 0) continue;
        nnk_job *job = create_nnk_job(state, NNK_RECORD, name);
        const bool is_unsupported =
            job->ctx.status == NNK_ERROR_KERNEL || (job->ctx.status == NNK_OK && strcmp(job->ctx.kernel, name) != 0);
        if (is_unsupported)
            state->nnk_job_count--;
        else if (!add_replay_candidate(state, result, job))
            return false;
    }
    return true;
}

static bool add_nnk_candidates(case_state *state, measurement *result) {
    nnk_job *recorded = create_nnk_job(state, NNK_RECORD, state->settings->forced_kernel);
    nnk_job *immediate = create_nnk_job(state, NNK_NOW, state->settings->forced_kernel);
    result->immediate.name = immediate->ctx.kernel;
    if (!add_replay_candidate(state, result, recorded)) return false;
    if (!add_nnk_candidate(state, immediate, NNK_NOW, IMMEDIATE_GROUP)) return false;
    return !state->settings->times_all_kernels || add_other_kernels(state, result, &recorded->ctx);
}

/* ---- Baselines ---- */

/* A baseline must compute the same function, but need not meet nnk's error bounds. Without VNNI, oneDNN halves int8
 * weights so that its products cannot saturate, which loses the lowest bit of each weight. */
static void widen_tolerances(const fixture *layer) {
    for (int index = 0; index < MAX_OPERANDS; index++) {
        const operand *output = &layer->operands[index];
        if (!is_output(output)) continue;
        const size_t element_count = get_element_count(output->shape);
        double max_magnitude = 0;
        for (size_t i = 0; i < element_count; i++) max_magnitude = fmax(max_magnitude, fabs(output->values[i]));
        /* The error of an int16 output is relative to its accumulator before saturation. */
        if (layer->c.type == TYPE_I8I16) max_magnitude = INT16_MAX * sqrt(layer->multiply_adds / (double)element_count);
        const nnk_type type = output->shape.type;
        const double relative_tolerance = type == NNK_F32 ? 1e-4 : type == NNK_F16 ? 2e-3 : 0.04;
        for (size_t i = 0; i < element_count; i++) output->tolerance[i] += max_magnitude * relative_tolerance;
    }
}

static void add_baseline_candidates(case_state *state, const baseline *library) {
    fixture *layer = &state->layer;
    for (int variant = 0; variant < library->variant_count; variant++) {
        void *job = library->create_job(layer, variant);
        if (!job) continue;
        state->baseline_jobs[state->baseline_job_count++] = (baseline_job){library, job};

        reset_outputs(layer);
        library->run_job(job);
        if (library->copy_output) library->copy_output(job);
        if (compare_outputs(layer, nullptr)) {
            candidate *entry = add_candidate(&state->bench, library->name, library->pool, library->run_job, job);
            entry->time_calls = library->time_calls;
        } else {
            char line[CASE_LINE_SIZE];
            fprintf(stderr, "bench: variant %d of %s gives a wrong result, so it is not timed: %s: %s\n", variant,
                    library->name, format_case(&layer->c, line), layer->error);
        }
    }
}

/* ---- Timing ---- */

static void time_candidates(case_state *state, measurement *result) {
    const baseline_list *baselines = &state->settings->baselines;
    benchmark *bench = &state->bench;
    if (baselines->count > 0) widen_tolerances(&state->layer);
    for (int i = 0; i < baselines->count; i++) add_baseline_candidates(state, baselines->items[i]);
    add_copy_candidates(&state->copy, bench, COPY_GROUP, &state->layer);
    run_benchmark(bench);

    for (int i = 0; i < result->kernel_count; i++)
        result->kernels[i].time_us = get_group_time_us(bench, result->kernels[i].name);
    for (int i = 0; i < baselines->count; i++)
        result->baseline_us[i] = get_group_time_us(bench, baselines->items[i]->name);
    result->immediate.time_us = get_group_time_us(bench, IMMEDIATE_GROUP);
    result->copy_us = get_group_time_us(bench, COPY_GROUP);
    result->multiply_add_count = state->layer.multiply_adds;
    for (int i = 0; i < MAX_OPERANDS; i++) result->byte_count += (double)state->layer.operands[i].memory.size;
}

void measure_case(measurement *result, const test_case *config, const bench_settings *settings) {
    case_state state = {.settings = settings, .bench = {.is_multithreaded = settings->thread_count > 1}};
    *result = (measurement){};
    if (create_workload(&state.layer, config) && add_nnk_candidates(&state, result)) {
        time_candidates(&state, result);
    } else {
        memcpy(result->error, state.layer.error, sizeof result->error);
        result->is_layout_unsupported = state.layer.is_layout_unsupported;
    }
    for (int i = 0; i < state.baseline_job_count; i++)
        state.baseline_jobs[i].library->destroy_job(state.baseline_jobs[i].state);
    for (int i = 0; i < state.nnk_job_count; i++) free_buffer(&state.nnk_jobs[i].memory);
    destroy_fixture(&state.layer);
}

/* ---- Derived figures ---- */

double get_speedup(const measurement *result) {
    double fastest_us = 0;
    for (int i = 0; i < MAX_BASELINES; i++) {
        const double time_us = result->baseline_us[i];
        if (time_us > 0 && (fastest_us == 0 || time_us < fastest_us)) fastest_us = time_us;
    }
    return fastest_us > 0 ? fastest_us / result->kernels[0].time_us : 0;
}

const kernel_time *find_fastest_kernel(const measurement *result) {
    const kernel_time *fastest = &result->kernels[0];
    for (int i = 1; i < result->kernel_count; i++)
        if (result->kernels[i].time_us < fastest->time_us) fastest = &result->kernels[i];
    return fastest;
}

double get_throughput(const measurement *result) {
    const double work = result->multiply_add_count > 0 ? 2 * result->multiply_add_count : result->byte_count;
    return work / result->kernels[0].time_us / 1000;
}
