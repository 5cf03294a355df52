/* build/bench-opencl FILE: verifies and times each case on the device that OPENCL_DEVICE names, or the best one.
 * Prints the case, its kernel, and the microseconds of an immediate call, a replay, and a replay after tuning. */
#include "nnk_opencl.h"
#include "layers/timer.h"
#include "layers/workload.h"

#include <stdlib.h>

enum { SAMPLE_COUNT = 11, CALLS_PER_SAMPLE = 20 };

typedef struct device_job {
    fixture layer;
    nnk_context ctx;
    nnk_tensor tensors[MAX_OPERANDS];
} device_job;

static void call_job(device_job *job) { call_operator_with(&job->layer, &job->ctx, job->tensors); }
static void replay_job(device_job *job) { nnk_run(&job->ctx, nullptr, 0); }

/* The calls of a sample are enqueued without waiting, as those of a network are. */
static double measure_median_us(device_job *job, void (*run)(device_job *)) {
    double times[SAMPLE_COUNT];
    for (int round = 0; round < SAMPLE_COUNT; round++) {
        const double start_us = get_time_us();
        for (int i = 0; i < CALLS_PER_SAMPLE; i++) run(job);
        nnk_opencl_finish(&job->ctx);
        times[round] = (get_time_us() - start_us) / CALLS_PER_SAMPLE;
    }
    sort_times(times, SAMPLE_COUNT);
    return times[SAMPLE_COUNT / 2];
}

static void upload_operands(device_job *job) {
    get_fixture_tensors(&job->layer, job->tensors);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        const buffer *host = &job->layer.operands[i].memory;
        void *address = host->data ? nnk_opencl_alloc(&job->ctx, host->size) : nullptr;
        nnk_opencl_write(&job->ctx, address, host->data, host->size);
        job->tensors[i].data = address;
    }
}

static bool time_layer(device_job *job, const char *line) {
    static unsigned char plan[1 << 16];
    const buffer *y = &job->layer.operands[Y].memory;
    nnk_now(&job->ctx, nullptr, 0);
    upload_operands(job);
    call_job(job);
    nnk_opencl_read(&job->ctx, y->data, job->tensors[Y].data, y->size);
    if (job->ctx.status) return set_fixture_error(&job->layer, "%s", job->ctx.message);
    if (!compare_outputs(&job->layer, job->ctx.kernel)) return false;

    const double immediate_us = measure_median_us(job, call_job);
    nnk_record(&job->ctx, plan, sizeof plan);
    call_job(job);
    const double replay_us = measure_median_us(job, replay_job);
    nnk_opencl_tune(&job->ctx, 1);
    replay_job(job);
    nnk_opencl_tune(&job->ctx, 0);
    const double tuned_us = measure_median_us(job, replay_job);
    if (job->ctx.status) return set_fixture_error(&job->layer, "%s", job->ctx.message);
    printf("%s\t%s\t%.1f\t%.1f\t%.1f\n", line, job->ctx.kernel, immediate_us, replay_us, tuned_us);
    return true;
}

static bool time_case(device_job *job, const case_file *file) {
    if (file->error[0]) {
        fprintf(stderr, "%s\n", file->error);
        return false;
    }
    const bool is_timed = create_workload(&job->layer, &file->c) && time_layer(job, file->text);
    if (!is_timed) fprintf(stderr, "%s: %s\n", file->text, job->layer.error);
    for (int i = 0; i < MAX_OPERANDS; i++) {
        nnk_opencl_free(&job->ctx, (void *)job->tensors[i].data);
        job->tensors[i].data = nullptr;
    }
    destroy_fixture(&job->layer);
    return is_timed;
}

int main(int argc, char **argv) {
    static device_job job;
    const char *device = getenv("OPENCL_DEVICE");
    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE\n", argv[0]);
        return 2;
    }
    if (nnk_opencl_open(&job.ctx, &(nnk_opencl_options){.device = device ? device : ""})) {
        fprintf(stderr, "%s\n", job.ctx.message);
        return EXIT_FAILURE;
    }
    case_file file;
    if (!open_case_file(&file, argv[1])) {
        fprintf(stderr, "%s\n", file.error);
        return EXIT_FAILURE;
    }
    fprintf(stderr, "on %s\n", nnk_opencl_info_of(&job.ctx).name);
    bool all_passed = true;
    while (read_next_case(&file)) all_passed &= time_case(&job, &file);
    close_case_file(&file);
    nnk_opencl_close(&job.ctx);
    return all_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
