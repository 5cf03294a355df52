"""Imports an .onnx file. Tensors are NHWC between layers, and in the model's axis order where that is observable."""

import math
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from . import onnx_constants, onnx_resize
from .graph import (
    VIEW,
    Array,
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
    make_constant,
    make_edge_options,
    make_leaky_relu_options,
    make_pad_options,
    make_resize_options,
    make_size_options,
    require,
    resolve_batch_size,
)

MIN_OPSET = 11
STANDARD_DOMAINS = ("", "ai.onnx")
MAX_SHAPE_TENSOR_ELEMENTS = 64
MAX_CONSTANT_ELEMENTS = 1 << 29  # 2 GiB of float32
MAX_MEAN_DEVIATIONS = 16  # as in nnk_batch_norm()
FLOAT32 = np.finfo(np.float32)
# ONNX's checker does not look at values, so these come from its shape inference and its evaluator.
INVALID_NODE_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ArithmeticError,
    AssertionError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class UnresolvedInputError(Exception):
    """An input of a node comes from a node that failed to convert."""


def to_nhwc_dims(shape: Shape) -> Shape:
    require(
        len(shape) <= 4 and all(extent > 0 for extent in shape),
        f"a tensor has shape {shape}; expected at most 4 axes, none empty",
    )
    if len(shape) < 2:
        return (1, 1, 1, math.prod(shape))
    return (shape[0], *(1,) * (4 - len(shape)), *shape[2:], shape[1])


def to_channels_last(values: Array) -> Array:
    n, h, w, c = to_nhwc_dims(values.shape)
    return values.reshape(n, c, h, w).transpose(0, 2, 3, 1)


class Importer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = max((opset.version for opset in model.opset_import if opset.domain in STANDARD_DOMAINS), default=0)
        self.function_names = {function.name for function in model.functions if function.domain in STANDARD_DOMAINS}
        self.graph = Graph()
        self.types: dict[str, onnx.TypeProto] = {}
        self.constants: dict[str, Array] = {}
        self.tensors: dict[str, Tensor] = {}
        for initializer in model.graph.initializer:
            self.set_constant(initializer.name, numpy_helper.to_array(initializer))

    def set_constant(self, name: str, values: Array) -> None:
        self.constants[name] = values
        self.types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)

    def get_shape(self, name: str) -> Shape:
        if name not in self.types:
            raise UnresolvedInputError
        return tuple(dim.dim_value for dim in self.types[name].tensor_type.shape.dim)

    def get_tensor(self, name: str) -> Tensor:
        dims = to_nhwc_dims(self.get_shape(name))
        element_type = self.types[name].tensor_type.elem_type
        require(
            element_type == onnx.TensorProto.FLOAT, f"unsupported type {onnx.TensorProto.DataType.Name(element_type)}"
        )
        data = to_channels_last(self.constants[name]) if name in self.constants else None
        return self.tensors.setdefault(name, Tensor(dims, data=data))

    def convert_layout(self, tensor: Tensor, layout: str) -> Tensor:
        if tensor.is_layout_equivalent(layout):
            return tensor
        self.graph.layers.append(
            Layer("convert", f"to {layout}", {"x": tensor}, tensor.replace(layout=layout, data=None))
        )
        return self.graph.layers[-1].output

    def add_input(self, value: onnx.ValueInfoProto, batch: int | None) -> None:
        self.types[value.name] = value.type
        dims = value.type.tensor_type.shape.dim
        if dims:
            dims[0].dim_value = resolve_batch_size(dims[0].dim_value, batch)
        require(dims and all(dim.dim_value > 0 for dim in dims), "only the batch size may be dynamic")
        tensor = self.get_tensor(value.name)
        tensor.layout = "NHWC" if tensor.is_layout_equivalent("NCHW") else "NCHW"
        self.graph.inputs.append(GraphIO(value.name, self.get_shape(value.name), tensor))

    def fold_constant_node(self, node: onnx.NodeProto) -> bool:
        """Evaluates `node` if it depends only on constants and shapes. Returns whether it did."""
        names = [name for name in node.input if name]
        if node.op_type == "Shape":
            feeds = {names[0]: np.broadcast_to(np.float32(0), self.get_shape(names[0]))}
        elif all(name in self.constants for name in names) and node.op_type not in onnx_constants.UNFOLDED_OPS:
            feeds = {name: self.constants[name] for name in names}
            self.check_output_sizes(node)
        else:
            return False
        for name, values in onnx_constants.evaluate_node(node, feeds, self.opset).items():
            self.set_constant(name, values)
        return True

    def check_output_sizes(self, node: onnx.NodeProto) -> None:
        """Rejects a constant that would exhaust the memory, before it is computed."""
        with suppress(
            *INVALID_NODE_ERRORS
        ):  # the evaluator accepts more than shape inference, and reports its own errors
            self.infer_types(node)
        for shape in (self.get_shape(name) for name in node.output if name in self.types):
            require(math.prod(shape) <= MAX_CONSTANT_ELEMENTS, f"a constant of shape {shape} is too large")

    def infer_types(self, node: onnx.NodeProto) -> None:
        names = [name for name in node.input if name]
        if not all(name in self.types for name in names):
            return
        constant_inputs = {name: self.constants[name] for name in names if name in self.constants}
        shape_inputs = {
            name: numpy_helper.from_array(values)
            for name, values in constant_inputs.items()
            if values.size <= MAX_SHAPE_TENSOR_ELEMENTS
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        self.types |= onnx.shape_inference.infer_node_outputs(schema, node, self.types, shape_inputs)

    def add_node(self, proto: onnx.NodeProto) -> list[str]:
        """Imports one node. Returns the reasons why it is unsupported, or an empty list."""
        reasons: list[str] = []
        try:
            require(proto.domain in STANDARD_DOMAINS, f"unsupported operator of {proto.domain}")
            require(proto.op_type not in self.function_names, "model-local functions are unsupported")
            onnx_constants.check_deterministic(proto, self.constants)
            if self.fold_constant_node(proto):
                return []
            self.infer_types(proto)
            require(proto.op_type in OPERATORS, "unsupported operator")
            import_node, allowed = OPERATORS[proto.op_type]
            node = Node(self, proto)
            for name, value in node.attributes.items():
                if name not in allowed or (allowed[name] is not ANY and value not in allowed[name]):
                    reasons.append(f"unsupported attribute {name} = {value}")
            if not reasons:
                import_node(node)
        except ConversionError as error:
            reasons += error.args
        except UnresolvedInputError:
            pass
        except INVALID_NODE_ERRORS as error:
            reasons.append(str(error))
        return [f"{proto.op_type}: {reason}" for reason in reasons]

    def import_graph(self, batch: int | None) -> Graph:
        require(self.opset >= MIN_OPSET, f"opset {self.opset} is older than {MIN_OPSET}")
        max_opset = onnx.defs.onnx_opset_version()
        require(self.opset <= max_opset, f"opset {self.opset} is newer than {max_opset}; upgrade the onnx package")
        reasons = [f"sparse initializer {entry.values.name}" for entry in self.model.graph.sparse_initializer]
        for value in self.model.graph.input:
            try:
                if value.name not in self.constants:
                    self.add_input(value, batch)
            except ConversionError as error:
                reasons.append(f"input {value.name}: {error}")
                del self.types[value.name]
        for node in self.model.graph.node:
            reasons += self.add_node(node)
        if reasons:
            raise ConversionError(*reasons)
        for name in (value.name for value in self.model.graph.output):
            self.graph.outputs.append(
                GraphIO(name, self.get_shape(name), self.convert_layout(self.get_tensor(name), "NCHW"))
            )
        return self.graph


class Node:
    """One ONNX node. Indexing it gives its input tensors."""

    def __init__(self, importer: Importer, proto: onnx.NodeProto) -> None:
        self.importer, self.proto = importer, proto
        values = {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}
        self.attributes: dict[str, Any] = {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in values.items()
        }
        self.get = self.attributes.get

    def __getitem__(self, index: int) -> Tensor:
        return self.importer.get_tensor(self.proto.input[index])

    @property
    def y(self) -> Tensor:
        return self.importer.get_tensor(self.proto.output[0])

    def get_shape(self, index: int = 0) -> Shape:
        return self.importer.get_shape(self.proto.input[index])

    def has_input(self, index: int) -> bool:
        return index < len(self.proto.input) and bool(self.proto.input[index])

    def get_constant(self, index: int, default: Any = None) -> Array:
        if not self.has_input(index):
            return np.asarray(default)
        self.get_shape(index)
        require(self.proto.input[index] in self.importer.constants, f"input {index} is not constant")
        return self.importer.constants[self.proto.input[index]]

    def get_pair(self, name: str, default: int) -> list[int]:
        """Returns the attribute `name` as [height, width]. One-dimensional data has `default` for the height."""
        return [default, default, *self.get(name, [])][-2:]

    def add_layer(self, op: str, inputs: dict[str, Tensor], options: Options, is_final: bool = True) -> Tensor:
        """Returns the layer's output: the node's if `is_final`, and otherwise a temporary of the same shape."""
        require(not any(self.proto.output[1:]) or op == VIEW, "only one output is supported")
        y = self.y if is_final else self.y.replace()
        self.importer.graph.layers.append(Layer(op, self.proto.name or self.proto.output[0], inputs, y, options))
        return y


def compute_padding(node: Node, kernel_size: Shape) -> list[int]:
    """Returns the top, left, bottom and right padding."""
    auto_pad, pads = node.get("auto_pad", "NOTSET"), node.get("pads", [0, 0])
    require(
        min(pads) >= 0 and not (auto_pad == "VALID" and any(pads)),
        f"unsupported attribute pads = {pads} with {auto_pad}",
    )
    if not auto_pad.startswith("SAME"):
        return pads if len(pads) == 4 else [0, pads[0], 0, pads[1]]
    same_size = -(-np.array(node[0].dims[1:3]) // node.get_pair("strides", 1))
    require(all(same_size == node.y.dims[1:3]), f"attribute auto_pad = {auto_pad} conflicts with pads or ceil_mode")
    dilated_size = (np.array(kernel_size) - 1) * node.get_pair("dilations", 1) + 1
    total = np.maximum(
        (np.array(node.y.dims[1:3]) - 1) * node.get_pair("strides", 1) + dilated_size - node[0].dims[1:3], 0
    )
    before = (total + (auto_pad == "SAME_LOWER")) // 2
    return [*before, *(total - before)]


def import_conv(op: str, node: Node) -> None:
    x, w, groups = node[0], node[1], node.get("group", 1)
    is_depthwise = groups > 1 and w.dims[3] == 1
    inputs = {"x": x, "w": make_constant(w.values, "IHWO" if is_depthwise else "OHWI")}
    if node.has_input(2):
        inputs["bias"] = make_constant(node.get_constant(2))
    check_filter(op, inputs, node.y, groups)
    kernel_shape = list(node.get_shape(1)[2:])
    require(node.get("kernel_shape", kernel_shape) == kernel_shape, f"attribute kernel_shape is not {kernel_shape}")
    strides = node.get_pair("strides", 1)
    dilations = node.get_pair("dilations", 1)
    output_padding = node.get_pair("output_padding", 0)
    require(
        min(output_padding) >= 0 and all(output_padding < np.maximum(strides, dilations)),
        f"unsupported attribute output_padding = {output_padding}",
    )
    pads = compute_padding(node, w.dims[1:3])
    if op == "conv":
        padded_size = np.add(pads[:2], pads[2:]) + x.dims[1:3]
        require(all((np.array(w.dims[1:3]) - 1) * dilations < padded_size), "the kernel is larger than the input")
    options = make_size_options("stride", strides, 1) | make_size_options("dilation", dilations, 1)
    options |= make_edge_options(pads) | make_size_options("output_padding", output_padding, 0)
    node.add_layer(op, inputs, options | ({"groups": groups} if groups > 1 else {}))


def import_dense(node: Node) -> None:
    require(len(node.get_shape(0)) == len(node.get_shape(1)) == 2, "both operands must be matrices")
    w = node.get_constant(1) if node.get("transB") else node.get_constant(1).T
    alpha, beta, bias = np.float32(node.get("alpha", 1)), np.float32(node.get("beta", 1)), {}
    inputs = {"x": node[0], "w": make_constant(w[:, None, None, :], "OHWI")}
    check_filter("dense", inputs, node.y)
    if node.has_input(2) and beta:
        values = node.get_constant(2) * beta
        require(values.ndim < 2 or len(values) == 1, "a bias for each row is unsupported")
        bias["bias"] = make_constant(np.broadcast_to(values.ravel(), len(w)))
    if alpha == 1:
        node.add_layer("dense", inputs | bias, {})
        return
    # The fusion pass merges these layers unless that would overflow or underflow.
    product = node.add_layer("dense", inputs, {}, is_final=False)
    product = node.add_layer("multiply", {"a": product, "b": make_constant(np.array(alpha))}, {}, is_final=not bias)
    if bias:
        node.add_layer("add", {"a": product, "b": bias["bias"]}, {})


def import_pool(op: str, node: Node) -> None:
    x, kernel_size, strides = node[0], node.get_pair("kernel_shape", 1), node.get_pair("strides", 1)
    pads = compute_padding(node, tuple(kernel_size))
    require(all(np.array(pads) < kernel_size * 2), f"pads must be smaller than kernel_shape {kernel_size}")
    last_starts = (np.array(node.y.dims[1:3]) - 1) * strides - pads[:2]
    require(all(last_starts < x.dims[1:3]), "ceil_mode gives a window that starts outside the input")
    overhangs = any(last_starts + kernel_size > np.add(x.dims[1:3], pads[2:]))
    require(node.get("ceil_mode") or not overhangs, "the kernel is larger than the input")
    flags = {"ceil": overhangs, "count_padding": node.get("count_include_pad") and any(pads)}
    options = (
        make_size_options("size", kernel_size)
        | make_size_options("stride", strides)
        | make_edge_options(pads)
        | {flag: 1 for flag, is_set in flags.items() if is_set}
    )
    node.add_layer(op, {"x": x}, options)


def import_global_pool(op: str, node: Node) -> None:
    node.add_layer(op, {"x": node[0]}, {"global": 1})


def import_reduce(op: str, node: Node) -> None:
    rank, axes = len(node.get_shape()), node.get_constant(1, node.get("axes", []))
    require(
        rank > 2 and sorted(axes % rank) == list(range(2, rank)), f"axes are {axes.tolist()}; expected all spatial axes"
    )
    import_global_pool(op, node)


def import_batch_norm(node: Node) -> None:
    gamma, beta, mean, variance = (node.get_constant(i).astype(np.float64) for i in range(1, 5))
    x, shape = node[0], node.get_shape()[1:2] or (1,)
    require(
        gamma.shape == beta.shape == mean.shape == variance.shape == shape,
        f"scale, B, mean and var must have shape {shape}",
    )
    variance = variance + node.get("epsilon", 1e-5)
    require(all(variance > 0), "variance + epsilon is not positive")
    scale = gamma / np.sqrt(variance)
    require(all(np.abs(scale) <= FLOAT32.max), "scale / sqrt(variance + epsilon) is not finite in float32")

    def make_vector(values: Array) -> Tensor:
        return make_constant(np.broadcast_to(values.astype(np.float32), x.dims[3]))

    # A large mean is subtracted first, since x * scale and mean * scale would cancel or overflow.
    offset = beta - mean * scale
    if not all((mean**2 <= MAX_MEAN_DEVIATIONS**2 * variance) & (np.abs(offset) <= FLOAT32.max)):
        x, offset = node.add_layer("add", {"a": x, "b": make_vector(-mean)}, {}, is_final=False), beta
    node.add_layer("batch_norm", {"x": x, "scale": make_vector(scale), "offset": make_vector(offset)}, {})


def broadcast_to_rank(node: Node, index: int) -> Tensor:
    """Returns input `index` with the rank of the output. ONNX aligns shapes at the last axis."""
    missing_axis_count = len(node.importer.get_shape(node.proto.output[0])) - len(node.get_shape(index))
    if not missing_axis_count:
        return node[index]
    return make_constant(
        to_channels_last(node.get_constant(index).reshape((1,) * missing_axis_count + node.get_shape(index)))
    )


def compute_reciprocal_factors(divisor: Array) -> list[Array]:
    """Returns factors whose product is 1 / divisor: two if a reciprocal would be infinite or subnormal in float32."""
    magnitude = np.abs(divisor)
    prescale = np.select([magnitude < FLOAT32.tiny, magnitude > 1 / FLOAT32.tiny], [2.0**32, 2.0**-32], 1)
    prescale[np.isin(magnitude, (0, np.inf))] = 1  # multiplying by infinity or zero is already exact
    reciprocal = (1 / (divisor * prescale)).astype(np.float32)
    return [reciprocal] if np.all(prescale == 1) else [prescale.astype(np.float32), reciprocal]


def import_arithmetic(op: str, node: Node, transform_constant: Callable[[Array], list[Array]] | None = None) -> None:
    """Sub and Div use `transform_constant` to turn input 1 into operands that are added or multiplied."""
    a, b = broadcast_to_rank(node, 0), broadcast_to_rank(node, 1)
    check_broadcast(a, b, node.y)
    require(not transform_constant or b.data is not None, "input 1 is not constant")
    operands = list(map(make_constant, transform_constant(b.values))) if transform_constant else [b]
    for operand in operands:
        a = node.add_layer(op, {"a": a, "b": operand}, {}, is_final=operand is operands[-1])


def import_activation(name: str, node: Node) -> None:
    node.add_layer("activate", {"x": node[0]}, make_activation_options(name))


def import_clip(node: Node) -> None:
    x, low, high = node[0], node.get_constant(1, FLOAT32.min).item(), node.get_constant(2, FLOAT32.max).item()
    require(low < math.inf and high > -math.inf, f"min is {low} and max is {high}")
    low = min(low, high)
    if low == high == 0:  # nnk treats two zero bounds as unset.
        x, low = node.add_layer("activate", {"x": x}, make_activation_options("RELU"), is_final=False), -1
    if low == 0 and high in (6, math.inf):
        node.add_layer("activate", {"x": x}, make_activation_options("RELU6" if high == 6 else "RELU"))
    elif math.isfinite(low) and math.isfinite(high):
        node.add_layer("activate", {"x": x}, make_activation_options("CLAMP", low=low, high=high))
    else:
        # C99 has no literal for infinity. After halving, only an infinity reaches FLT_MAX, and doubling restores it.
        max_float = float(FLOAT32.max)
        bounds = make_activation_options("CLAMP", low=max(low / 2, -max_float), high=min(high / 2, max_float))
        x = node.add_layer("multiply", {"a": x, "b": make_constant(np.array(0.5, np.float32))}, {}, is_final=False)
        x = node.add_layer("activate", {"x": x}, bounds, is_final=False)
        node.add_layer("multiply", {"a": x, "b": make_constant(np.array(2, np.float32))}, {})


def import_leaky_relu(node: Node) -> None:
    node.add_layer("activate", {"x": node[0]}, make_leaky_relu_options(node.get("alpha", 0.01)))


def import_prelu(node: Node) -> None:
    slopes, channels = broadcast_to_rank(node, 1).values, node.y.dims[3]
    require(slopes.shape[:3] == (1, 1, 1), "slope must be a scalar or have one value for each channel")
    inputs = {"x": node[0], "slopes": make_constant(np.broadcast_to(slopes.ravel(), channels))}
    node.add_layer("activate", inputs, make_activation_options("PRELU"))


def import_hard_sigmoid(node: Node) -> None:
    alpha = node.get("alpha", 0.2)
    require(math.isclose(alpha, 1 / 6, rel_tol=1e-6), f"unsupported attribute alpha = {alpha}")
    import_activation("HARD_SIGMOID", node)


def import_softmax(node: Node) -> None:
    shape, flattens = node.get_shape(), node.importer.opset < 13
    axis = node.get("axis", 1 if flattens else -1) % len(shape)
    require(axis == min(1, len(shape) - 1), f"unsupported attribute axis = {axis}")
    require(not flattens or math.prod(shape[2:]) == 1, "softmax over flattened spatial axes is unsupported")
    node.add_layer("softmax", {"x": node[0]}, {})


def import_concat(node: Node) -> None:
    inputs, rank = {f"x{i}": node[i] for i in range(len(node.proto.input))}, len(node.get_shape())
    axes = ["CHANNELS"] if rank == 1 else ["BATCH", "CHANNELS", *["HEIGHT", "WIDTH"][4 - rank :]]
    node.add_layer("concat", inputs, {"axis": f"NNK_{axes[node.attributes['axis']]}"})


def add_view(node: Node, x_layout: str, y_layout: str) -> None:
    if not node.y.is_layout_equivalent(y_layout):
        node.y.layout = y_layout
    node.add_layer(VIEW, {"x": node.importer.convert_layout(node[0], x_layout)}, {})


def import_reshape(node: Node) -> None:
    x_shape, y_shape = node.get_shape(), node.importer.get_shape(node.proto.output[0])
    require(node[0].element_count == node.y.element_count, f"shape {x_shape} to {y_shape} changes the element count")
    layout = node[0].layout if node[0].dims == node.y.dims else "NCHW"
    add_view(node, layout, layout)


def import_transpose(node: Node) -> None:
    """Moving the channel axis first or last is a view of the same bytes in the other layout."""
    order, rank = node.get("perm"), len(node.get_shape())
    if order == [0, *range(2, rank), 1]:
        add_view(node, "NHWC", "NCHW")
    else:
        require(order == [0, rank - 1, *range(1, rank - 1)], f"unsupported attribute perm = {order}")
        add_view(node, "NCHW", "NHWC")


def import_pad(node: Node) -> None:
    rank = len(node.get_shape())
    pad_sizes = np.zeros((2, rank), int)
    pad_sizes[:, node.get_constant(3, range(rank))] = node.get_constant(1).reshape(2, -1)
    require(
        rank > 2 and not pad_sizes[:, 0].any() and pad_sizes.min() >= 0,
        "pads must be non-negative and 0 for the batch, and the rank must be at least 3",
    )
    edge_sizes = pad_sizes[:, [2, 3] if rank == 4 else [0, 2]].ravel()
    node.add_layer("pad", {"x": node[0]}, make_pad_options(edge_sizes, pad_sizes[:, 1], node.get_constant(2, 0).item()))


def import_resize(node: Node) -> None:
    x_shape = np.array(node.get_shape())
    y_shape = node.importer.get_shape(node.proto.output[0])
    scales = node.get_constant(2, [])
    require(all(x_shape[:2] == y_shape[:2]), "only the spatial axes can be resized")
    require(not scales.size or np.allclose(x_shape * scales, y_shape, rtol=1e-6), "scales must give integer sizes")
    coordinate_mode = node.get("coordinate_transformation_mode", "half_pixel")
    if coordinate_mode == "pytorch_half_pixel":
        require(min(y_shape[2:]) > 1, "pytorch_half_pixel with an output size of 1 is unsupported")
        coordinate_mode = "half_pixel"
    is_nearest, rounding = node.get("mode", "nearest") == "nearest", node.get("nearest_mode", "round_prefer_floor")
    require(max(*x_shape[2:], *y_shape[2:], 1) <= 1 << 20, "the height or width exceeds 2^20")
    if is_nearest:
        require(rounding in onnx_resize.NEAREST_MODES, f"unsupported attribute nearest_mode = {rounding}")
        axis_sizes = list(zip(node[0].dims[1:3], node.y.dims[1:3], strict=True))
        coordinate_mode = onnx_resize.select_coordinate_mode(axis_sizes, coordinate_mode, rounding)
    interpolation = "NEAREST" if is_nearest else "BILINEAR"
    node.add_layer("resize", {"x": node[0]}, make_resize_options(node.y.dims, interpolation, coordinate_mode.upper()))


ANY: list[Any] = []
WINDOW = dict.fromkeys(("kernel_shape", "pads", "strides"), ANY)
WINDOW["auto_pad"] = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
CONV = WINDOW | {"dilations": ANY, "group": ANY}
POOL: dict[str, list[Any]] = WINDOW | {"ceil_mode": [0, 1], "dilations": [[1], [1, 1]]}
REDUCE = dict.fromkeys(("axes", "keepdims", "noop_with_empty_axes"), ANY)
RESIZE: dict[str, list[Any]] = {
    "mode": ["nearest", "linear"],
    "coordinate_transformation_mode": ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
    "antialias": [0],
    "exclude_outside": [0],
    "keep_aspect_ratio_policy": ["stretch"],
    **dict.fromkeys(("nearest_mode", "cubic_coeff_a", "extrapolation_value"), ANY),
}

# Each operator's import function, and the supported values of its attributes.
OPERATORS: dict[str, tuple[Callable[[Node], None], dict[str, list[Any]]]] = {
    "Conv": (partial(import_conv, "conv"), CONV),
    "ConvTranspose": (
        partial(import_conv, "conv_transpose"),
        CONV | {"auto_pad": ["NOTSET", "VALID"], "output_padding": ANY},
    ),
    "Gemm": (import_dense, {"alpha": ANY, "beta": ANY, "transA": [0], "transB": ANY}),
    "MatMul": (import_dense, {}),
    "MaxPool": (partial(import_pool, "max_pool"), POOL | {"storage_order": ANY}),
    "AveragePool": (partial(import_pool, "avg_pool"), POOL | {"count_include_pad": ANY}),
    "GlobalMaxPool": (partial(import_global_pool, "max_pool"), {}),
    "GlobalAveragePool": (partial(import_global_pool, "avg_pool"), {}),
    "ReduceMax": (partial(import_reduce, "max_pool"), REDUCE),
    "ReduceMean": (partial(import_reduce, "avg_pool"), REDUCE),
    "BatchNormalization": (import_batch_norm, {"epsilon": ANY, "momentum": ANY, "training_mode": [0]}),
    "Add": (partial(import_arithmetic, "add"), {}),
    "Sub": (partial(import_arithmetic, "add", transform_constant=lambda values: [-values]), {}),
    "Mul": (partial(import_arithmetic, "multiply"), {}),
    "Div": (partial(import_arithmetic, "multiply", transform_constant=compute_reciprocal_factors), {}),
    "Relu": (partial(import_activation, "RELU"), {}),
    "Sigmoid": (partial(import_activation, "SIGMOID"), {}),
    "Tanh": (partial(import_activation, "TANH"), {}),
    "HardSwish": (partial(import_activation, "HARD_SWISH"), {}),
    "Gelu": (partial(import_activation, "GELU"), {"approximate": ["none"]}),
    "HardSigmoid": (import_hard_sigmoid, {"alpha": ANY, "beta": [0.5]}),
    "Clip": (import_clip, {}),
    "LeakyRelu": (import_leaky_relu, {"alpha": ANY}),
    "PRelu": (import_prelu, {}),
    "Softmax": (import_softmax, {"axis": ANY}),
    "Concat": (import_concat, {"axis": ANY}),
    "Pad": (import_pad, {"mode": ["constant"]}),
    "Resize": (import_resize, RESIZE),
    "Transpose": (import_transpose, {"perm": ANY}),
    "Reshape": (import_reshape, {"allowzero": ANY}),
    "Flatten": (import_reshape, {"axis": ANY}),
    "Squeeze": (import_reshape, {"axes": ANY}),
    "Unsqueeze": (import_reshape, {"axes": ANY}),
    "Identity": (import_reshape, {}),
    "Dropout": (import_reshape, {"ratio": ANY, "seed": ANY}),
}


def load_weights(model: onnx.ModelProto, directory: Path) -> None:
    try:
        with chdir(directory):  # ONNX accepts only a directory name that is valid UTF-8.
            onnx.load_external_data_for_model(model, ".")
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ConversionError(f"the model's external weights file is missing or truncated ({error})") from error


def import_graph(path: Path, batch: int | None) -> Graph:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        load_weights(model, path.parent)
        onnx.checker.check_model(model)
        importer = Importer(model)
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise ConversionError(f"the file is truncated, or is not a TFLite or ONNX model ({error})") from error
    with np.errstate(all="ignore"):  # the operators check their constants for overflow themselves
        return importer.import_graph(batch)
