"""The interface between the benchmarks and the Python runtimes.

Each runtime has one adapter, a module RUNTIME_adapter.py that defines VERSION and these functions:

    create_layer_job(layer, variant, thread_count) -> Job | None    None if the variant does not support the layer
    create_idle_job(thread_count) -> Job                            the same Python calls with almost no computation
    create_model_jobs(model) -> dict[str, Job]                      a job for each variant, by name; optional

A variant is one configuration of the runtime. A job already holds its input, in the runtime's own type and layout.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray

CACHE_LINE_BYTES = 64
TO_CHANNELS_FIRST = (0, 3, 1, 2)
TO_CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Job:
    run: Callable[[], object]
    get_outputs: Callable[[], Sequence[Array]]  # untimed; in the type and layout of the layer or model
    python_call_count: int = 1  # the Python overhead of `run`, as a multiple of an idle job's
    idle_job: "Job | None" = None  # replaces the adapter's idle job if that has a different overhead


@dataclass(frozen=True)
class Layer:
    """A layer with its data. Operands have four axes. The filter is OIHW, and the others have the case's layout."""

    inputs: dict[str, Array]
    outputs: dict[str, Array]
    operator: str
    channels_last: bool
    groups: int
    stride: list[int]
    dilation: list[int]
    pad: list[int]  # top, left, bottom, right
    x_scale: float
    x_zero: int
    y_scale: float
    y_zero: int
    low: float = -math.inf  # the activation's range
    high: float = math.inf

    @property
    def x(self) -> Array:
        return self.inputs["x"]

    @property
    def y(self) -> Array:
        return self.outputs["y"]

    @property
    def w(self) -> Array:
        return self.inputs["w"]

    @property
    def dense_w(self) -> Array:
        """The weights as a matrix with one row for each output, whose columns are in the storage order of x."""
        return (self.w.transpose(TO_CHANNELS_LAST) if self.channels_last else self.w).reshape(len(self.w), -1)

    @property
    def bias(self) -> Array:
        zeros = np.zeros(len(self.w), np.float32 if self.is_float else np.int32)
        return self.inputs.get("bias", zeros).ravel()

    @property
    def w_scales(self) -> Array:
        return np.resize(self.inputs["w_scale"], len(self.w))

    @property
    def is_float(self) -> bool:
        return self.x.dtype == np.float32

    @property
    def is_quantized(self) -> bool:
        return "w_scale" in self.inputs

    @property
    def outputs_accumulators(self) -> bool:
        return not self.is_float and not self.is_quantized

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.w.shape[1] == 1

    @property
    def has_clamp(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    @property
    def is_relu(self) -> bool:
        return (self.low, self.high) == (0, math.inf)

    @property
    def quantized_range(self) -> tuple[int, int]:
        low, high = np.clip(np.round(np.array([self.low, self.high]) / self.y_scale) + self.y_zero, -128, 127)
        return int(low), int(high)

    def get_nchw_shape(self, image: Array) -> tuple[int, ...]:
        return image.transpose(TO_CHANNELS_FIRST).shape if self.channels_last else image.shape


def allocate_aligned(shape: Sequence[int], dtype: object) -> Array:
    """Returns an uninitialized array that is aligned to a cache line, as nnk's tensors are."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


def flip_sign_bit(values: Array) -> Array:
    """Converts int8 to uint8 by adding 128, or back.

    It is untimed, because a whole network would stay in the type that its runtime prefers.
    """
    flipped = allocate_aligned(values.shape, np.uint8)
    np.bitwise_xor(values.view(np.uint8), 0x80, out=flipped)
    return flipped if values.dtype == np.int8 else flipped.view(np.int8)
