"""The adapter for PyTorch, which runs only single layers.

In float, variant 0 is the eager call, and variant 1 is what torch.compile emits: packed weights and a fused activation.
In int8, the variants are two quantization engines, on uint8 data.
"""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import torch
from adapter import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Array, Job, Layer, flip_sign_bit
from torch import Tensor, ops
from torch.nn import functional

VERSION = torch.__version__
ENGINES = ("fbgemm", "onednn")
EAGER = 0

Operation: TypeAlias = Callable[[Tensor], Tensor]

torch.set_grad_enabled(False)
warnings.filterwarnings("ignore", message="torch.quantize_per_tensor")  # deprecated, but FBGEMM takes nothing else


def get_memory_format(layer: Layer) -> torch.memory_format:
    return torch.channels_last if layer.channels_last else torch.contiguous_format


def to_nchw_tensor(layer: Layer, image: Array) -> Tensor:
    tensor = torch.from_numpy(image)
    return tensor.permute(TO_CHANNELS_FIRST) if layer.channels_last else tensor


def to_case_layout(layer: Layer, tensor: Tensor) -> Array:
    stored = tensor.permute(TO_CHANNELS_LAST) if layer.channels_last and tensor.dim() == 4 else tensor
    return flip_sign_bit(stored.int_repr().numpy()) if stored.is_quantized else stored.numpy()


def has_symmetric_padding(layer: Layer) -> bool:
    return layer.pad[:2] == layer.pad[2:]


def get_conv_padding(layer: Layer) -> list[int]:
    """PyTorch's convolution pads only symmetrically. Other padding is a separate operation before it."""
    return layer.pad[:2] if has_symmetric_padding(layer) else [0, 0]


def make_clamp_operations(layer: Layer) -> list[Operation]:
    return [lambda y: functional.hardtanh_(y, layer.low, layer.high)] if layer.has_clamp else []


def make_float_operations(layer: Layer, variant: int) -> list[Operation]:
    bias = torch.from_numpy(layer.bias)
    if layer.operator == "dense":
        matrix, linear = torch.from_numpy(layer.dense_w), ops.aten.linear.default
        return [lambda x: linear(x, matrix, bias), *make_clamp_operations(layer)]

    w = torch.from_numpy(layer.w).contiguous(memory_format=get_memory_format(layer))
    padding, stride, dilation, groups = get_conv_padding(layer), layer.stride, layer.dilation, layer.groups
    if variant == EAGER:
        return [lambda x: torch.conv2d(x, w, bias, stride, padding, dilation, groups), *make_clamp_operations(layer)]

    x_shape = layer.get_nchw_shape(layer.x) if has_symmetric_padding(layer) else None
    packed = ops.mkldnn._reorder_convolution_weight(w, padding, stride, dilation, groups, x_shape)
    activation = ("relu", []) if layer.is_relu else ("hardtanh", [layer.low, layer.high])
    arguments = packed, bias, padding, stride, dilation, groups, *(activation if layer.has_clamp else ("none", [])), ""
    conv = ops.mkldnn._convolution_pointwise.default
    return [lambda x: conv(x, *arguments)]


def make_quantized_operations(layer: Layer, variant: int) -> list[Operation]:
    torch.backends.quantized.engine = ENGINES[variant]
    is_dense, scales = layer.operator == "dense", torch.from_numpy(layer.w_scales).double()
    values = torch.from_numpy(layer.dense_w if is_dense else layer.w)
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    w = torch._make_per_channel_quantized_tensor(values, scales, zeros, 0)
    bias = (torch.from_numpy(layer.bias) * scales * layer.x_scale).float()
    fuses_relu = layer.low == 0
    if is_dense:
        packed = ops.quantized.linear_prepack(w, bias)
        call = (ops.quantized.linear_relu if fuses_relu else ops.quantized.linear).default
    else:
        packed = ops.quantized.conv2d_prepack(
            w, bias, layer.stride, get_conv_padding(layer), layer.dilation, layer.groups
        )
        call = (ops.quantized.conv2d_relu if fuses_relu else ops.quantized.conv2d).new
    scale, zero_point = layer.y_scale, layer.y_zero + 128
    return [lambda x: call(x, packed, scale, zero_point), *([] if layer.is_relu else make_clamp_operations(layer))]


def create_forward_job(layer: Layer, variant: int) -> Job:
    values = flip_sign_bit(layer.x) if layer.is_quantized else layer.x
    x = torch.from_numpy(values).flatten(1) if layer.operator == "dense" else to_nchw_tensor(layer, values)
    if layer.is_quantized:
        x = torch._make_per_tensor_quantized_tensor(x, layer.x_scale, layer.x_zero + 128)

    operations = (make_quantized_operations if layer.is_quantized else make_float_operations)(layer, variant)
    if not has_symmetric_padding(layer):
        top, left, bottom, right = layer.pad
        operations.insert(0, lambda x: functional.pad(x, (left, right, top, bottom)))

    def run() -> Tensor:
        y = x
        for operation in operations:
            y = operation(y)
        return y

    if layer.operator == "conv" and not run().is_contiguous(memory_format=(layout := get_memory_format(layer))):
        operations.append(lambda y: y.contiguous(memory_format=layout))
    alias = ops.aten.alias.default
    idle_job = Job(lambda: alias(x), list) if layer.operator == "dense" else None  # it has no list arguments
    return Job(run, lambda: [to_case_layout(layer, run())], len(operations), idle_job)


def create_gradient_job(layer: Layer) -> Job:
    x, dy, layout = to_nchw_tensor(layer, layer.x), to_nchw_tensor(layer, layer.inputs["dy"]), get_memory_format(layer)
    w = torch.from_numpy(layer.w).contiguous(memory_format=layout)
    window = layer.stride, get_conv_padding(layer), layer.dilation, False, [0, 0], layer.groups

    def run() -> list[Tensor]:
        dx, dw, _ = ops.aten.convolution_backward.default(dy, x, w, None, *window, [True, True, False])
        return [dx.contiguous(memory_format=layout), dw.contiguous(memory_format=layout)]

    return Job(run, lambda: [to_case_layout(layer, gradient) for gradient in run()])


def create_layer_job(layer: Layer, variant: int, thread_count: int) -> Job | None:
    torch.set_num_threads(thread_count)
    if layer.operator == "conv_grad":
        return create_gradient_job(layer) if variant == EAGER and has_symmetric_padding(layer) else None
    if layer.outputs_accumulators or (layer.operator == "dense" and layer.is_float and variant != EAGER):
        return None
    if layer.is_quantized and layer.is_depthwise and ENGINES[variant] == "fbgemm":
        return None  # FBGEMM gives wrong results for weights that use all 8 bits.
    return create_forward_job(layer, variant)


def create_idle_job(_thread_count: int) -> Job:
    """Most Python overhead is argument conversion, so this call has list arguments, as convolution does."""
    x, view = torch.ones(1, 1, 1, 1), ops.aten.as_strided.default
    return Job(lambda: view(x, [1, 1, 1, 1], [1, 1, 1, 1], 0), list)
