"""Imports the operators of a .tflite file as layers."""

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tflite

from . import int8_activations, tflite_shapes
from .graph import (
    VIEW,
    ConversionError,
    Graph,
    GraphIO,
    Layer,
    Options,
    Shape,
    Tensor,
    check_broadcast,
    check_filter,
    make_activation_options,
    make_leaky_relu_options,
    make_pad_options,
    make_resize_options,
    make_size_options,
    require,
    resolve_batch_size,
)
from .tflite_file import NUMERIC_TYPES, QUANT_SPEC_VTABLE_OFFSET, File, Operator, Value, get_enum_name, has_field

ACTIVATIONS = {
    "RELU": make_activation_options("RELU"),
    "RELU6": make_activation_options("RELU6"),
    "RELU_N1_TO_1": make_activation_options("CLAMP", low=-1, high=1),
    "RELU_0_TO_1": make_activation_options("CLAMP", low=0, high=1),
    "LOGISTIC": make_activation_options("SIGMOID"),
    "TANH": make_activation_options("TANH"),
    "HARD_SWISH": make_activation_options("HARD_SWISH"),
}


def to_nhwc_dims(shape: Shape) -> Shape:
    require(
        len(shape) <= 4 and all(size > 0 for size in shape),
        f"a tensor has shape {shape}; expected at most 4 axes, none empty",
    )
    return (1, 1, 1, math.prod(shape)) if len(shape) < 2 else (shape[0], *(1,) * (4 - len(shape)), *shape[1:])


def make_tensor(value: Value, dims: Shape) -> Tensor:
    require(value.dtype in NUMERIC_TYPES, f"unsupported type {value.dtype}")
    require(not value.unsupported_storage, value.unsupported_storage)
    require(value.scales or value.dtype not in ("int8", "uint8"), f"a tensor of type {value.dtype} has no scale")
    require(len(value.scales) <= 1 or value.data is not None, "only weights may have per-channel scales")
    for scale in value.scales:
        require(0 < scale < math.inf, f"a scale is {scale}; expected a positive, finite value")
    if value.scales:
        limits = np.iinfo(value.dtype)
        require(limits.min <= value.zero_point <= limits.max, f"zero point {value.zero_point} is outside {value.dtype}")
    data = None if value.data is None else value.data.reshape(dims)
    return Tensor(dims, value.dtype, scales=value.scales, zero_point=value.zero_point, data=data)


class Importer:
    def __init__(self, content: bytes, batch: int | None, signature: str | None) -> None:
        self.file, self.batch = File(content, signature), batch
        self.graph = Graph()
        self.tensors: dict[Value, Tensor] = {}
        self.unresolved_values: set[Value] = set()  # outputs of failed operators, whose consumers are not checked

    def get_tensor(self, value: Value, allows_any_rank: bool = False) -> Tensor:
        dims = to_nhwc_dims((math.prod(value.shape),) if allows_any_rank and len(value.shape) > 4 else value.shape)
        return self.tensors.setdefault(value, make_tensor(value, dims))

    def make_graph_io(self, name: str, value: Value) -> GraphIO:
        require(value.dtype in ("float32", "int8", "uint8"), f"an input or output has unsupported type {value.dtype}")
        return GraphIO(name, value.shape, self.get_tensor(value))

    def add_input(self, name: str, value: Value) -> None:
        value.data = None  # the caller's values replace any that the file stores
        if value.shape:
            value.shape = (resolve_batch_size(value.shape[0], self.batch), *value.shape[1:])
        require(-1 not in value.shape, "only the batch size may be dynamic")
        self.graph.inputs.append(self.make_graph_io(name, value))

    def add_operator(self, op: Operator) -> None:
        is_supported = op.name in OPERATORS or tflite_shapes.is_shape_op(op)
        require(is_supported, "unsupported operator" + UNSUPPORTED_OPERATOR_HINTS.get(op.name, ""))
        if not self.unresolved_values.isdisjoint(op.inputs.values()):
            return self.assume_stored_shapes(op.outputs)
        require(self.tensors.keys().isdisjoint(op.outputs), "the output is already an input or another output")
        tflite_shapes.infer_output(op)
        if op.outputs[0].data is None:
            OPERATORS[op.name](Node(self, op))

    def assume_stored_shapes(self, values: list[Value]) -> None:
        """Takes the shapes of `values` from the file after an error, so that later operators are checked."""
        for value in values:
            if value.shape[:1] == (-1,):
                value.shape = (self.batch or 1, *value.shape[1:])
            if -1 in value.shape or value.dtype in ("int32", "int64"):
                self.unresolved_values.add(value)

    def import_graph(self) -> Graph:
        reasons = []
        for name, value in zip(self.file.input_names, self.file.inputs, strict=True):
            try:
                self.add_input(name, value)
            except ConversionError as error:
                reasons.append(f"input {name}: {error}")
                self.assume_stored_shapes([value])
        for op in self.file.operators:
            try:
                self.add_operator(op)
            except ConversionError as error:
                reasons.append(f"{op.name}: {error}")
                self.assume_stored_shapes(op.outputs)
        if reasons:
            raise ConversionError(*reasons)
        self.graph.outputs = list(map(self.make_graph_io, self.file.output_names, self.file.outputs))
        return self.graph


class Node:
    """One TFLite operator. Indexing it gives its input tensors."""

    def __init__(self, importer: Importer, op: Operator) -> None:
        self.importer, self.inputs, self.output, self.options = importer, op.inputs, op.outputs[0], op.options
        self.operator, self.layers = op, importer.graph.layers
        self.allows_any_rank = op.name in (*tflite_shapes.RESHAPE_OPS, "TILE")
        self.y = importer.get_tensor(self.output, self.allows_any_rank)

    def __getitem__(self, index: int) -> Tensor:
        return self.importer.get_tensor(self.inputs[index], self.allows_any_rank)

    def require_types(self, *tensors: Tensor) -> None:
        types = sorted({tensor.dtype for tensor in (*tensors, self.y)})
        require(types in (["float32"], ["int8"]), f"unsupported type {' with '.join(types)}")
        require(all(len(tensor.scales) <= 1 for tensor in tensors), "only weights may have per-channel scales")

    def require_same_quantization(self, x: Tensor) -> None:
        self.require_types(x)
        require(
            (x.scales, x.zero_point) == (self.y.scales, self.y.zero_point),
            "the input and output must have the same scale and zero point",
        )

    def add_layer(
        self, op: str, inputs: dict[str, Tensor], options: Options, post_activation: Options | None = None
    ) -> None:
        """`post_activation` is an activation that nnk cannot fuse into `op`, and becomes a separate layer."""
        self.layers.append(
            Layer(op, self.output.name, inputs, self.y.replace() if post_activation else self.y, options)
        )
        if post_activation:
            self.add_activation({"x": self.layers[-1].output}, post_activation)

    def add_activation(self, inputs: dict[str, Tensor], options: Options) -> None:
        self.require_types(*inputs.values())
        if self.y.dtype == "int8":
            self.layers += int8_activations.lower_activation(self.output.name, inputs["x"], self.y, dict(options))
        else:
            self.add_layer("activate", inputs, dict(options))

    def add_reshaped_layer(
        self, op: str, inputs: dict[str, Tensor], options: Options, x_dims: Shape, y_dims: Shape
    ) -> None:
        """Adds a call that takes x as `x_dims` and y as `y_dims`, between two views."""
        x, y = inputs["x"].replace(dims=x_dims, data=None), self.y.replace(dims=y_dims)
        self.layers += [
            Layer(VIEW, self.output.name, {"x": inputs["x"]}, x),
            Layer(op, self.output.name, inputs | {"x": x}, y, options),
            Layer(VIEW, self.output.name, {"x": y}, self.y),
        ]


def get_fused_activation(options: Any) -> Options:
    name = get_enum_name(tflite.ActivationFunctionType, options.FusedActivationFunction())
    require(name in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1"), f"unsupported fused_activation_function {name}")
    return dict(ACTIVATIONS.get(name, {}))


def make_window_options(options: Any, default_stride: int | None = 1) -> Options:
    padding: Options = {"padding": "NNK_SAME"} if options.Padding() == tflite.Padding.SAME else {}
    return make_size_options("stride", (options.StrideH(), options.StrideW()), default_stride) | padding


def make_filter_inputs(
    node: Node, x: Tensor, layout: str, bias_index: int = 2, output_channel_axis: int = 0
) -> dict[str, Tensor]:
    is_hybrid = (x.dtype, node[1].dtype) == ("float32", "int8")
    require(
        not is_hybrid, "int8 weights on float data are unsupported; export in float, or with a representative_dataset"
    )
    node.require_types(x, node[1].replace(scales=()))
    require(
        len(node[1].scales) in (0, 1, node.y.dims[3]),
        "the weights must have one scale, or one scale for each output channel",
    )
    axis = node.inputs[1].quantized_dimension
    is_per_output = len(node[1].scales) <= 1 or axis == output_channel_axis
    require(is_per_output, f"the weights' quantized_dimension is {axis}; expected {output_channel_axis}")
    require(node[1].zero_point == 0, f"the weights have zero point {node[1].zero_point}; expected 0")
    values = node[1].values.transpose(3, 1, 2, 0) if layout == "IHWO" else node[1].values
    inputs = {"x": x, "w": node[1].replace(dims=values.shape, layout=layout, data=values)}
    if bias_index in node.inputs:
        bias = node[bias_index]
        require(
            bias.values.dtype == ("int32" if x.dtype == "int8" else "float32"),
            f"the bias has unsupported type {bias.dtype}",
        )
        inputs["bias"] = bias.replace(dims=(1, 1, 1, bias.element_count), data=bias.values.reshape(1, 1, 1, -1))
    return inputs


def import_conv(layout: str, node: Node) -> None:
    options, is_depthwise = node.options, layout == "IHWO"
    inputs = make_filter_inputs(node, node[0], layout, output_channel_axis=3 if is_depthwise else 0)
    groups = node[0].dims[3] // (1 if is_depthwise else inputs["w"].dims[3])
    check_filter("conv", inputs, node.y, groups)
    if is_depthwise:  # LiteRT derives it from the shapes, so a file may leave it 0
        actual, expected = options.DepthMultiplier(), node.y.dims[3] // groups
        require(actual in (0, expected), f"depth_multiplier is {actual}; expected {expected}")
    dilation = make_size_options("dilation", (options.DilationHFactor(), options.DilationWFactor()), 1)
    grouping: Options = {"groups": groups} if groups > 1 else {}
    node.add_layer("conv", inputs, make_window_options(options) | dilation | grouping | get_fused_activation(options))


def import_conv_transpose(node: Node) -> None:
    options, inputs = node.options, make_filter_inputs(node, node[2], "IHWO", 3)
    tflite_shapes.check_window_options(node.operator)
    check_filter("conv_transpose", inputs, node.y)
    require(node.y.dims[0] == node[2].dims[0], f"output_shape {node.output.shape} changes the batch size")
    strides, is_same = np.array([options.StrideH(), options.StrideW()]), options.Padding() == tflite.Padding.SAME
    kernel_size = strides if is_same else inputs["w"].dims[1:3]
    base_size = (np.array(node[2].dims[1:3]) - 1) * strides + kernel_size
    output_padding = node.y.dims[1:3] - base_size
    require(
        all(output_padding >= 0) and all(output_padding < (1 if is_same else strides)),
        f"output_shape {node.output.shape} does not match the input size and the stride",
    )
    node.add_layer(
        "conv_transpose",
        inputs,
        make_window_options(options)
        | make_size_options("output_padding", output_padding, 0)
        | get_fused_activation(options),
    )


def import_dense(node: Node) -> None:
    require(node.options.WeightsFormat() == 0, "a shuffled weights_format is unsupported")
    require(not has_field(node.options, QUANT_SPEC_VTABLE_OFFSET), "quant_spec is unsupported")
    output_count, input_count = node.inputs[1].shape
    row_count, inputs = node[0].element_count // input_count, make_filter_inputs(node, node[0], "OHWI")
    check_filter("dense", inputs | {"x": Tensor((row_count, 1, 1, input_count))}, node.y)
    node.add_reshaped_layer(
        "dense",
        inputs,
        get_fused_activation(node.options),
        (row_count, 1, 1, input_count),
        (row_count, 1, 1, output_count),
    )


def import_pool(op: str, node: Node) -> None:
    options = node.options
    node.require_same_quantization(node[0])
    geometry = make_size_options("size", (options.FilterHeight(), options.FilterWidth())) | make_window_options(
        options, None
    )
    node.add_layer(op, {"x": node[0]}, geometry, post_activation=get_fused_activation(options))


def negate_constant(tensor: Tensor) -> Tensor:
    """Inverts the bits of both the int8 values and the zero point, which negates even -128 exactly."""
    if tensor.dtype == "int8":
        return tensor.replace(data=~tensor.values, zero_point=~tensor.zero_point)
    return tensor.replace(data=-tensor.values)


def import_arithmetic(op: str, node: Node, is_subtraction: bool = False) -> None:
    def broadcast_to_rank(index: int) -> Tensor:
        tensor, shape = node[index], node.inputs[index].shape
        dims = to_nhwc_dims((1,) * (len(node.output.shape) - len(shape)) + shape)
        require(dims == tensor.dims or tensor.data is not None, f"cannot broadcast {shape} to {node.output.shape}")
        return tensor if dims == tensor.dims else tensor.replace(dims=dims, data=tensor.values.reshape(dims))

    a, b = broadcast_to_rank(0), broadcast_to_rank(1)
    node.require_types(a, b)
    check_broadcast(a, b, node.y)
    require(not is_subtraction or b.data is not None, "input 1 is not constant")
    node.add_layer(op, {"a": a, "b": negate_constant(b) if is_subtraction else b}, get_fused_activation(node.options))


def import_activation(options: Options, node: Node, **slopes: Tensor) -> None:
    node.add_activation({"x": node[0], **slopes}, options)


def import_leaky_relu(node: Node) -> None:
    import_activation(make_leaky_relu_options(node.options.Alpha()), node)


def import_prelu(node: Node) -> None:
    require(node[1].values.shape == (1, 1, 1, node.y.dims[3]), "alpha must have one value for each channel")
    import_activation(make_activation_options("PRELU"), node, slopes=node[1])


def import_gelu(node: Node) -> None:
    require(not node.options.Approximate(), "the tanh approximation is unsupported")
    import_activation(make_activation_options("GELU"), node)


def import_softmax(node: Node) -> None:
    beta = node.options.Beta()
    require(beta == 1, f"beta is {beta}; expected 1")
    node.require_types(node[0])
    require(node.y.dtype != "int8" or node.y.dims[3] < 4096, "int8 supports at most 4,095 classes")
    if node.y.dtype == "int8":
        scale, zero_point = node.y.scales[0], node.y.zero_point
        reason = f"the output has scale {scale:.9g} and zero point {zero_point}; expected 1/256 and -128"
        require((scale, zero_point) == (1 / 256, -128), reason)
    node.add_layer("softmax", {"x": node[0]}, {})


def import_concat(node: Node) -> None:
    options, rank = node.options, len(node.output.shape)
    inputs = {f"x{i}": node[i] for i in range(len(node.inputs))}
    node.require_types(*inputs.values())
    axes = ["CHANNELS"] if rank == 1 else ["BATCH", *["HEIGHT", "WIDTH", "CHANNELS"][4 - rank :]]
    node.add_layer(
        "concat", inputs, {"axis": f"NNK_{axes[options.Axis()]}"}, post_activation=get_fused_activation(options)
    )


def import_convert(node: Node) -> None:
    x = node[0]
    require({x.dtype, node.y.dtype} <= {"float32", "int8", "uint8"}, f"unsupported type {x.dtype} to {node.y.dtype}")
    require(len(x.scales) <= 1, "only weights may have per-channel scales")
    node.add_layer("convert", {"x": x}, {})


def import_reshape(node: Node) -> None:
    node.add_layer(VIEW, {"x": node[0]}, {})


def import_tile(node: Node) -> None:
    """Keras upsamples an axis by inserting a new axis after it and tiling the new one."""
    shape, multiples = node.inputs[0].shape, node.inputs[1].values
    axis = int(multiples.argmax())
    is_upsample = 2 <= axis < len(shape) - 1 and shape[axis] == 1 and multiples.prod() == multiples[axis]
    require(is_upsample, "only repeating each row or column is supported")
    node.require_same_quantization(node[0])
    x_shape = [*shape[:axis], *shape[axis + 1 :]]
    y_shape = [size * int(multiples[axis]) if i == axis - 1 else size for i, size in enumerate(x_shape)]
    x_dims, y_dims = to_nhwc_dims(tuple(x_shape)), to_nhwc_dims(tuple(y_shape))
    node.add_reshaped_layer(
        "resize", {"x": node[0]}, make_resize_options(y_dims, "NEAREST", "HALF_PIXEL"), x_dims, y_dims
    )


def import_pad(node: Node) -> None:
    node.require_same_quantization(node[0])
    paddings = node[1].values.reshape(-1, 2)
    require(
        len(paddings) in (3, 4) and not paddings[0].any() and paddings.min() >= 0,
        "paddings must be non-negative and 0 for the batch, and the rank must be 3 or 4",
    )
    (top, bottom), (left, right), channels = paddings[-3:]
    if 2 in node.inputs:
        require(
            node.inputs[2].dtype == node.y.dtype,
            f"constant_values has type {node.inputs[2].dtype}; expected {node.y.dtype}",
        )
    value = node[2].values.item() if 2 in node.inputs else node.y.zero_point
    real_value = (value - node.y.zero_point) * (node.y.scales[0] if node.y.scales else 1)
    node.add_layer("pad", {"x": node[0]}, make_pad_options((top, left, bottom, right), channels, real_value))


def require_spatial_axes(node: Node) -> None:
    rank, axes = len(node.inputs[0].shape), node[1].values.ravel()
    require(
        rank > 2 and set(axes % rank) == set(range(1, rank - 1)), f"axes are {axes.tolist()}; expected all spatial axes"
    )


def import_mean(node: Node) -> None:
    node.require_types(node[0])
    require_spatial_axes(node)
    node.add_layer("mean", {"x": node[0]}, {})


def import_reduce_max(node: Node) -> None:
    node.require_same_quantization(node[0])
    require_spatial_axes(node)
    node.add_layer("max_pool", {"x": node[0]}, {"global": 1})


def import_resize(interpolation: str, node: Node) -> None:
    options = node.options
    node.require_same_quantization(node[0])
    require(
        not (options.AlignCorners() and options.HalfPixelCenters()), "align_corners and half_pixel_centers are both set"
    )
    coordinate_mode = (
        "ALIGN_CORNERS" if options.AlignCorners() else "HALF_PIXEL" if options.HalfPixelCenters() else "ASYMMETRIC"
    )
    node.add_layer("resize", {"x": node[0]}, make_resize_options(node.y.dims, interpolation, coordinate_mode))


OPERATORS: dict[str, Callable[[Node], None]] = {
    "CONV_2D": partial(import_conv, "OHWI"),
    "DEPTHWISE_CONV_2D": partial(import_conv, "IHWO"),
    "TRANSPOSE_CONV": import_conv_transpose,
    "FULLY_CONNECTED": import_dense,
    "MAX_POOL_2D": partial(import_pool, "max_pool"),
    "AVERAGE_POOL_2D": partial(import_pool, "avg_pool"),
    "ADD": partial(import_arithmetic, "add"),
    "SUB": partial(import_arithmetic, "add", is_subtraction=True),
    "MUL": partial(import_arithmetic, "multiply"),
    "LEAKY_RELU": import_leaky_relu,
    "PRELU": import_prelu,
    "GELU": import_gelu,
    "SOFTMAX": import_softmax,
    "CONCATENATION": import_concat,
    "PAD": import_pad,
    "PADV2": import_pad,
    "MEAN": import_mean,
    "REDUCE_MAX": import_reduce_max,
    "TILE": import_tile,
    "RESIZE_NEAREST_NEIGHBOR": partial(import_resize, "NEAREST"),
    "RESIZE_BILINEAR": partial(import_resize, "BILINEAR"),
    **{name: partial(import_activation, options) for name, options in ACTIVATIONS.items()},
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), import_convert),
    **dict.fromkeys(tflite_shapes.RESHAPE_OPS, import_reshape),
}
UNSUPPORTED_OPERATOR_HINTS = {
    "SPACE_TO_BATCH_ND": "; for a dilated convolution, export with batch_size=1 in keras.Input"
}


def import_graph(content: bytes, batch: int | None, signature: str | None) -> Graph:
    try:
        return Importer(content, batch, signature).import_graph()
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Flatbuffers has no verifier in Python, so damage is detected only when a field is read.
        raise ConversionError(f"the TFLite file is truncated or damaged ({error})") from error
