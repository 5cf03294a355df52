"""Compares the output of every variant with that of the reference runtime for the model's format."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
from adapter import Array, Job
from model import Model, generate_input
from nnk_convert import command

Variant: TypeAlias = tuple[str, str]  # the names of a runtime and of its configuration

FLOAT_TOLERANCE = 1e-4  # relative to the largest output
INT8_TOLERANCE = 3
NCNN_INT8_TOLERANCE = 12  # ncnn does not round or saturate as the model does
INT8_INPUT_COUNT = 9  # Near a tie, softmax amplifies an error of 1 to tens, so the median error is compared.


def compute_output(job: Job) -> Array:
    job.run()
    job.run()  # The timed runs are repeats, so this detects a first run that overwrites the input.
    return np.array(job.get_outputs()[0], np.float64).ravel()


def create_verified_jobs(path: Path, create_jobs: Callable[[Model], dict[Variant, Job]]) -> dict[Variant, Job]:
    """Returns the jobs whose outputs are within tolerance, and reports the others.

    Exits if a runtime has no correct variant, because omitting a baseline would inflate nnk's speedup.
    """
    graph = command.load_graph(path)
    graph_io = graph.inputs[0]
    errors: dict[Variant, list[float]] = defaultdict(list)
    for seed in range(INT8_INPUT_COUNT if graph_io.tensor.dtype == "int8" else 1):
        model = Model(path, graph, generate_input(graph_io, seed))
        jobs = create_jobs(model)
        reference_runtime = "ONNX Runtime" if model.is_onnx else "LiteRT"
        expected = compute_output(next(job for (runtime, _), job in jobs.items() if runtime == reference_runtime))
        error_unit = abs(expected).max() if model.is_float else 1
        for variant, job in jobs.items():
            errors[variant].append(abs(compute_output(job) - expected).max() / error_unit)
    for (runtime, name), variant_errors in errors.items():
        tolerance = FLOAT_TOLERANCE if model.is_float else NCNN_INT8_TOLERANCE if runtime == "ncnn" else INT8_TOLERANCE
        if not (error := statistics.median(variant_errors)) <= tolerance:
            # Without VNNI, the uint8 kernels of ONNX Runtime saturate their 16-bit intermediate sums.
            mismatch = f"differs from {reference_runtime} by {error:.3g}, and the tolerance is {tolerance}"
            print(f"{path}: {runtime} ({name}) {mismatch}, so it is not timed", file=sys.stderr)
            del jobs[runtime, name]
    if failed_runtimes := {runtime for runtime, _ in errors} - {runtime for runtime, _ in jobs}:
        sys.exit(f"{path}: no variant of {', '.join(sorted(failed_runtimes))} gives the expected output")
    return jobs
