"""Times whole models on one thread in nnk, ONNX Runtime, LiteRT and ncnn.

Usage: main.py 'COMPILER AND FLAGS' MODEL...
Every variant of every runtime is verified, and then they are sampled round-robin. A reported time is the median sample
of the runtime's fastest variant, without input copies and Python overhead. The table goes to standard output, and the
time of every variant to standard error.
"""

import gc
import math
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import litert_adapter
import ncnn_adapter
import nnk_adapter
import onnxruntime_adapter
import table
from adapter import Job
from model import MODEL_THREAD_COUNT, Model
from timing import time_calls, time_calls_without_overhead
from verify import Variant, create_verified_jobs

ROUND_COUNT = 21
SAMPLE_DURATION_US = 30_000
BASELINES = {
    "ONNX Runtime": onnxruntime_adapter,
    "LiteRT": litert_adapter,
    "ncnn": ncnn_adapter,
}


def create_jobs(model: Model, compiler: str) -> dict[Variant, Job]:
    jobs_by_runtime = {"nnk": nnk_adapter.create_model_jobs(model, compiler)} | {
        name: adapter.create_model_jobs(model) for name, adapter in BASELINES.items()
    }
    return {(runtime, name): job for runtime, jobs in jobs_by_runtime.items() for name, job in jobs.items()}


def take_sample(job: Job, idle_job: Job) -> float:
    """Returns the microseconds of one run, averaged over about SAMPLE_DURATION_US."""
    job.run()  # warms the caches
    call_count = math.ceil(SAMPLE_DURATION_US / time_calls(job, 1))
    return time_calls_without_overhead(job, idle_job, call_count) / call_count


def benchmark_model(path: Path, compiler: str) -> dict[Variant, float]:
    jobs = create_verified_jobs(path, partial(create_jobs, compiler=compiler))
    idle_jobs = {runtime: adapter.create_idle_job(MODEL_THREAD_COUNT) for runtime, adapter in BASELINES.items()}
    gc.collect()
    rounds = [
        {variant: take_sample(job, job.idle_job or idle_jobs[variant[0]]) for variant, job in jobs.items()}
        for _ in range(ROUND_COUNT)
    ]
    times = {variant: statistics.median(samples[variant] for samples in rounds) for variant in jobs}
    figures = "; ".join(f"{runtime} ({name}) {table.format_time(time)}" for (runtime, name), time in times.items())
    print(f"{path.stem}, load {os.getloadavg()[0]:.1f}: {figures}", file=sys.stderr)
    return times


if __name__ == "__main__":
    gc.disable()
    results = {path.stem: benchmark_model(path, sys.argv[1]) for path in map(Path, sys.argv[2:])}
    print(table.format_table(results, {runtime: adapter.VERSION for runtime, adapter in BASELINES.items()}))
