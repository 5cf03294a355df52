"""Reads the output of build/bench-opencl, times the same cases in PyTorch on CUDA, and prints a Markdown table.

PyTorch runs as a CUDA graph, so its times include no Python overhead.
A convolution also tries cuDNN's fused call, and in f32 is timed again with TF32, which rounds inputs to 10 bits.
"""

import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

ROUND_COUNT, CALLS_PER_SAMPLE = 11, 20
Call = Callable[[], torch.Tensor]


class Case:
    def __init__(self, line: str) -> None:
        self.op, type_name, self.layout, *pairs = line.split()
        self.options = dict(pair.split("=") for pair in pairs)
        self.dtype = {"f32": torch.float32, "f16": torch.float16}[type_name]
        self.ic = self.get_integer("ic")
        self.oc, self.k = self.get_integer("oc", self.ic), self.get_integer("k")
        self.window = {"stride": self.get_integer("stride"), "padding": self.get_integer("pad", 0)}
        self.x = self.make_image(self.get_integer("n"), self.ic, self.get_integer("h"), self.get_integer("w"))
        self.groups, self.bias = self.get_integer("groups"), self.make_random(self.oc)
        self.w = self.make_image(self.oc, self.ic // self.groups, self.k, self.k)

    def get_integer(self, key: str, default: int = 1) -> int:
        return int(self.options.get(key, default))

    def make_random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=self.dtype)

    def make_image(self, *shape: int) -> torch.Tensor:
        values = self.make_random(*shape)
        return values.to(memory_format=torch.channels_last) if self.layout == "nhwc" else values

    def apply_activation(self, y: torch.Tensor) -> torch.Tensor:
        if self.options.get("act") == "leaky_relu":
            return functional.leaky_relu_(y, float(self.options["alpha"]))
        return {"relu": torch.relu_, "gelu": functional.gelu}[self.options["act"]](y) if "act" in self.options else y


def make_local_call(case: Case) -> Call:
    def run_im2col() -> torch.Tensor:
        return functional.unfold(case.x, case.k, **case.window).permute(2, 0, 1)

    pixel_count, _, reduction_size = run_im2col().shape
    w = case.make_random(pixel_count, reduction_size, case.oc)
    return lambda: torch.bmm(run_im2col(), w)


def make_fused_conv_call(case: Case) -> Call:
    stride, padding = ([size, size] for size in case.window.values())
    return lambda: torch.cudnn_convolution_relu(case.x, case.w, case.bias, stride, padding, [1, 1], case.groups)


def make_operator_call(case: Case) -> Call:
    """Returns a call of the case's operator without its activation."""
    x, w, bias, z = case.x, case.w, case.bias, torch.randn_like(case.x)
    if case.op == "batch_norm":
        mean, variance, scale, offset = torch.rand(4, case.ic, device="cuda") + 0.5
        return lambda: functional.batch_norm(x, mean, variance, scale, offset, eps=float(case.options["eps"]))
    if case.op == "local":
        return make_local_call(case)
    return {
        "activate": lambda: x,
        "add": lambda: x + z,
        "max_pool": lambda: functional.max_pool2d(x, case.k, **case.window),
        "avg_pool": lambda: functional.adaptive_avg_pool2d(x, 1),
        "conv": lambda: functional.conv2d(x, w, bias, groups=case.groups, **case.window),
        "dense": lambda: functional.linear(x.flatten(1), w.flatten(1), bias),
    }[case.op]


def time_call_us(call: Call) -> float:
    for _ in range(3):  # lets cuDNN choose its algorithm
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_SAMPLE):
            call()
    times = []
    for _ in range(ROUND_COUNT):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / CALLS_PER_SAMPLE)
    return statistics.median(times)


def time_in_pytorch(case: Case, tf32: bool) -> float:
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, tf32
    layer = make_operator_call(case)
    variants: list[Call] = [lambda: case.apply_activation(layer())]
    if case.op == "conv" and case.options.get("act") == "relu":
        variants.append(make_fused_conv_call(case))
    return min(map(time_call_us, variants))


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    print("| Case | Kernel | Immediate, µs | Replay | Tuned | PyTorch | Ratio | With TF32 |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for row in Path(sys.argv[1]).read_text().splitlines():
        line, kernel, immediate_us, replay_us, tuned_us = row.split("\t")
        case = Case(line)
        pytorch_us = time_in_pytorch(case, tf32=False)
        tf32_us = f"{time_in_pytorch(case, tf32=True):.1f}" if line.startswith("conv f32") else ""
        cells = (
            f"`{line}`",
            kernel,
            immediate_us,
            replay_us,
            tuned_us,
            f"{pytorch_us:.1f}",
            f"{pytorch_us / float(replay_us):.2f}",
            tf32_us,
        )
        print(f"| {' | '.join(cells)} |")
