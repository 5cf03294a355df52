"""The converter's intermediate representation: a graph with one layer for each nnk call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape = tuple[int, ...]
Options = dict[str, int | float | str]

VIEW = "view"  # The only layer that emits no call: its output aliases its input with another shape.
WEIGHTED_OPS = ("conv", "conv_transpose", "dense")
ELEMENTWISE_OPS = ("activate", "batch_norm", "add", "multiply")


class ConversionError(Exception):
    """A model cannot be converted. Each argument is one reason."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ConversionError(reason)


@dataclass(eq=False)
class Tensor:
    dims: Shape  # (n, h, w, c) in every layout, or (o, h, w, i) for a filter
    dtype: str = "float32"
    layout: str = "NHWC"
    scales: tuple[float, ...] = ()
    zero_point: int = 0
    data: Array | None = None  # the values of a constant, indexed like `dims`

    @property
    def element_count(self) -> int:
        return math.prod(self.dims)

    @property
    def byte_count(self) -> int:
        return self.element_count * np.dtype(self.dtype).itemsize

    @property
    def values(self) -> Array:
        if self.data is None:
            raise ConversionError("the weights are not constant")
        return self.data

    def is_layout_equivalent(self, layout: str) -> bool:
        """Returns whether `layout` gives the same bytes. NHWC and NCHW do for one pixel or one channel."""
        _, h, w, c = self.dims
        return self.layout == layout or h * w == 1 or c == 1

    def replace(self, **changes: Any) -> "Tensor":
        return replace(self, **changes)


def make_constant(values: Array, layout: str = "NHWC") -> Tensor:
    values = values.reshape((1,) * (4 - values.ndim) + values.shape)
    return Tensor(values.shape, values.dtype.name, layout, data=values)


@dataclass(eq=False)
class Layer:
    op: str  # the name of the nnk function, without the prefix nnk_
    name: str  # from the model file, so it must be sanitized before it appears in C
    inputs: dict[str, Tensor]  # keyed by the parameter name in the call
    output: Tensor
    options: Options = field(default_factory=dict)  # keyed by the field of the options struct, such as "stride.h"


@dataclass
class GraphIO:
    """A graph input or output, with its name and shape in the model file."""

    name: str
    shape: Shape
    tensor: Tensor


@dataclass
class Graph:
    inputs: list[GraphIO] = field(default_factory=list)
    outputs: list[GraphIO] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)

    @property
    def calls(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.op != VIEW]

    def get_only_consumer(self, tensor: Tensor) -> Layer | None:
        """Returns the layer that reads `tensor`, or None if it is a graph output or is not read exactly once."""
        consumers = [layer for layer in self.layers for operand in layer.inputs.values() if operand is tensor]
        is_output = any(graph_io.tensor is tensor for graph_io in self.outputs)
        return consumers[0] if len(consumers) == 1 and not is_output else None


def resolve_batch_size(stored_size: int, requested_size: int | None) -> int:
    """Returns the batch size. A `stored_size` below 1 is dynamic, and `requested_size` is --batch."""
    require(
        stored_size < 1 or requested_size in (None, stored_size),
        f"--batch is {requested_size}, but the batch size is fixed at {stored_size}",
    )
    return stored_size if stored_size > 0 else requested_size or 1


def make_size_options(name: str, values: Iterable[int], default: int | None = None) -> Options:
    return {f"{name}.{axis}": int(value) for axis, value in zip("hw", values, strict=True) if value != default}


EDGE_FIELDS = ("pad.top", "pad.left", "pad.bottom", "pad.right")


def make_edge_options(values: Iterable[int]) -> Options:
    return {edge: int(value) for edge, value in zip(EDGE_FIELDS, values, strict=True) if value}


def make_pad_options(edge_sizes: Iterable[int], channel_sizes: Iterable[int], value: float) -> Options:
    require(math.isfinite(value), f"the padding value is {value}; expected a finite value")
    before, after = map(int, channel_sizes)
    channel_options: Options = {"channels_before": before, "channels_after": after}
    options = make_edge_options(edge_sizes) | {key: size for key, size in channel_options.items() if size}
    return options | {"value": float(value)} if options and value else options


def make_resize_options(dims: Shape, interpolation: str, coordinates: str) -> Options:
    return make_size_options("size", dims[1:3]) | {
        "interpolation": f"NNK_{interpolation}",
        "coordinates": f"NNK_{coordinates}",
    }


def make_activation_options(name: str, **args: float) -> Options:
    return {"activation": f"NNK_{name}"} | {f"activation_args.{key}": float(value) for key, value in args.items()}


def make_leaky_relu_options(slope: float) -> Options:
    require(math.isfinite(slope), f"alpha is {slope}; expected a finite value")
    return make_activation_options("LEAKY_RELU", slope=slope) if slope else make_activation_options("RELU")


def check_filter(op: str, inputs: dict[str, Tensor], y: Tensor, group_count: int = 1) -> None:
    """Checks the sizes of the weights and the bias against the channels of x and y."""
    x_channels, y_channels = inputs["x"].dims[3], y.dims[3]
    filter_count, _, _, group_channels = inputs["w"].dims
    expected = (y_channels, x_channels) if op == "conv_transpose" else (x_channels, y_channels)
    require(
        group_count > 0
        and filter_count % group_count == 0
        and (group_channels * group_count, filter_count) == expected,
        f"the weights do not map {x_channels} input channels to {y_channels} output channels in {group_count} group(s)",
    )
    if bias := inputs.get("bias"):
        require(bias.element_count == y_channels, f"the bias has {bias.element_count} elements; expected {y_channels}")


def check_broadcast(a: Tensor, b: Tensor, y: Tensor) -> None:
    """Rejects shapes that nnk cannot broadcast: it broadcasts only one operand, which must be a single pixel."""
    n, _, _, c = y.dims
    supported_dims = {y.dims, (n, 1, 1, c), (1, 1, 1, c), (n, 1, 1, 1), (1, 1, 1, 1)}
    require(
        y.dims in (a.dims, b.dims) and {a.dims, b.dims} <= supported_dims, f"cannot broadcast {a.dims} with {b.dims}"
    )
