"""Runs layers in one runtime for build/bench, which starts it as `serve.py RUNTIME THREAD_COUNT`.

It first writes a line with the runtime's version, and then serves requests until end-of-file. Numbers in replies are
C doubles.

    prepare VARIANT       is followed by a line of JSON, the operands and an empty line. Replies 1, or 0 if unsupported.
                          An operand is a line `NAME input|output TYPE SIZES...`, and then its bytes if it is an input.
    time VARIANT CALLS    replies with the microseconds of that many calls, less the Python overhead
    output VARIANT        replies with the bytes of the outputs
    release VARIANT       replies 1
"""

import gc
import importlib
import json
import os
import struct
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np
from adapter import Array, Job, Layer, allocate_aligned
from timing import time_calls_without_overhead


def read_layer(requests: BinaryIO) -> Layer:
    geometry = json.loads(requests.readline())
    operands: dict[str, dict[str, Array]] = {"input": {}, "output": {}}
    while tokens := requests.readline().decode().split():
        name, role, dtype, *sizes = tokens
        array = operands[role][name] = allocate_aligned([int(size) for size in sizes], dtype)
        if role == "input":
            array[:] = np.frombuffer(requests.read(array.nbytes), dtype).reshape(array.shape)
    return Layer(operands["input"], operands["output"], **geometry)


def encode_outputs(layer: Layer, job: Job) -> bytes:
    """No baseline saturates accumulators to int16, so this function does it outside the timing."""
    chunks = []
    for result, output in zip(job.get_outputs(), layer.outputs.values(), strict=True):
        values = result.clip(-32768, 32767) if output.dtype == np.int16 else result
        chunks.append(values.astype(output.dtype).reshape(output.shape).tobytes())
    return b"".join(chunks)


def encode_number(value: float) -> bytes:
    return struct.pack("d", value)


def serve_requests(name: str, thread_count: int, requests: BinaryIO, replies: BinaryIO) -> None:
    adapter = importlib.import_module(f"{name}_adapter")
    idle_job = adapter.create_idle_job(thread_count)
    jobs: dict[int, tuple[Layer, Job]] = {}

    def handle_request(request: str, variant: int, call_count: int = 0) -> bytes:
        match request:
            case "prepare":
                layer = read_layer(requests)
                if job := adapter.create_layer_job(layer, variant, thread_count):
                    jobs[variant] = layer, job
                return encode_number(variant in jobs)
            case "time":
                _, job = jobs[variant]
                return encode_number(time_calls_without_overhead(job, job.idle_job or idle_job, call_count))
            case "output":
                return encode_outputs(*jobs[variant])
            case "release":
                del jobs[variant]
                gc.collect()
                return encode_number(1)
        raise ValueError(f"unknown request {request!r}")

    gc.freeze()
    gc.disable()
    replies.write(f"{adapter.VERSION}\n".encode())
    replies.flush()
    while tokens := requests.readline().decode().split():
        replies.write(handle_request(tokens[0], *map(int, tokens[1:])))
        replies.flush()


def main() -> None:
    sys.path.append(str(Path(__file__).parents[3] / "extras"))  # The adapters import the converter's graph types.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's own output must not corrupt the replies.
        serve_requests(sys.argv[1], int(sys.argv[2]), sys.stdin.buffer, replies)


if __name__ == "__main__":
    main()
