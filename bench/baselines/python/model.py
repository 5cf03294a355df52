"""A whole model as the adapters receive it, and the translation of its calls to layers."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from adapter import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Array, Layer
from nnk_convert import graph as ir

Call: TypeAlias = ir.Layer  # one nnk call in the converter's graph
Tensor: TypeAlias = ir.Tensor

MODEL_THREAD_COUNT = 1
INT8_INPUT_DEVIATION = 16
ACTIVATION_RANGES = {"": (-math.inf, math.inf), "NNK_RELU": (0, math.inf), "NNK_RELU6": (0, 6)}


@dataclass(frozen=True)
class Model:
    path: Path
    graph: ir.Graph
    x: Array  # the input, in the shape and type that the model file declares

    @property
    def input(self) -> Tensor:
        return self.graph.inputs[0].tensor

    @property
    def output(self) -> Tensor:
        return self.graph.outputs[0].tensor

    @property
    def is_onnx(self) -> bool:
        return self.path.suffix == ".onnx"

    @property
    def is_float(self) -> bool:
        return self.input.dtype == "float32"

    @property
    def nhwc(self) -> Array:
        return self.x.transpose(TO_CHANNELS_LAST) if self.input.layout == "NCHW" else self.x.reshape(self.input.dims)

    @property
    def nchw(self) -> Array:
        return np.ascontiguousarray(self.nhwc.transpose(TO_CHANNELS_FIRST))


def generate_input(graph_io: ir.GraphIO, seed: int) -> Array:
    """Returns random input. Wider int8 noise would saturate the layers, and hide errors in the outputs."""
    noise = np.random.default_rng(seed).normal(size=graph_io.shape)
    if graph_io.tensor.dtype == "int8":
        noise = (graph_io.tensor.zero_point + INT8_INPUT_DEVIATION * noise).clip(-128, 127)
    return noise.astype(graph_io.tensor.dtype)


def get_scale(tensor: Tensor) -> float:
    return tensor.scales[0] if tensor.scales else 1


def get_first_input(call: Call) -> Tensor:
    return call.inputs["a" if call.op == "add" else "x"]


def make_unsupported_error(call: Call) -> NotImplementedError:
    return NotImplementedError(f"{call.name}: this {call.op} layer has no translation for the baselines")


def is_global_mean(call: Call) -> bool:
    window = call.options.get("size.h"), call.options.get("size.w")
    covers_image = "global" in call.options or window == get_first_input(call).dims[1:3]
    return call.op == "avg_pool" and covers_image and call.output.dims[1:3] == (1, 1)


def get_pair(call: Call, name: str) -> list[int]:
    return [int(call.options.get(f"{name}.{axis}", 1)) for axis in "hw"]


def compute_padding(call: Call, window: tuple[int, ...]) -> list[int]:
    if call.options.get("padding") != "NNK_SAME":
        return [int(call.options.get(edge, 0)) for edge in ir.EDGE_FIELDS]
    x_size, y_size = get_first_input(call).dims[1:3], call.output.dims[1:3]
    axes = zip(x_size, y_size, window, get_pair(call, "stride"), get_pair(call, "dilation"), strict=True)
    totals = [max((y - 1) * stride + (k - 1) * dilation + 1 - x, 0) for x, y, k, stride, dilation in axes]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def make_layer(call: Call) -> Layer:
    """Returns `call` as a Layer. Only the shapes and types of x, y and a pooling window are meaningful."""
    x, y = get_first_input(call), call.output
    inputs = {"x": np.empty(x.dims, x.dtype), "w": np.empty((1, 1, *get_pair(call, "size")))}
    if w := call.inputs.get("w"):
        inputs["w"] = w.values.transpose(TO_CHANNELS_FIRST)
        if w.scales:
            inputs["w_scale"] = np.array(w.scales, np.float32)
    if bias := call.inputs.get("bias"):
        inputs["bias"] = bias.values
    if (activation := str(call.options.get("activation", ""))) not in ACTIVATION_RANGES:
        raise make_unsupported_error(call)
    low, high = ACTIVATION_RANGES[activation]
    return Layer(
        inputs, {"y": np.empty(y.dims, y.dtype)}, call.op, channels_last=True,
        groups=int(call.options.get("groups", 1)), stride=get_pair(call, "stride"), dilation=get_pair(call, "dilation"),
        pad=compute_padding(call, inputs["w"].shape[2:]), low=low, high=high,
        x_scale=get_scale(x), x_zero=x.zero_point, y_scale=get_scale(y), y_zero=y.zero_point,
    )  # fmt: skip
