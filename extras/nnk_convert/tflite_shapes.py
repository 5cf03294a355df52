"""Shape inference and constant folding, which a .tflite file leaves to the runtime."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tflite

from .graph import Array, Shape, require
from .tflite_file import Operator, read_vector

RESHAPE_OPS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def get_integers(op: Operator, index: int) -> list[int]:
    return op.inputs[index].values.ravel().tolist()


def normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Returns the distinct axes, counted from the front."""
    require(all(-rank <= axis < rank for axis in axes), f"axes {list(axes)} are out of range for rank {rank}")
    return tuple(sorted({axis % rank for axis in axes}))


def fold_reshape(op: Operator, x: Array) -> Array:
    x_type, y_type = op.inputs[0].dtype, op.outputs[0].dtype
    require(x_type == y_type, f"cannot change type {x_type} to {y_type}")
    if op.name == "SQUEEZE":
        axes = normalize_axes(read_vector(op.options.SqueezeDimsAsNumpy()), x.ndim)
        require(all(x.shape[axis] == 1 for axis in axes), f"squeeze_dims {axes} of shape {x.shape} are not all 1")
        return x.squeeze(axes or None)
    if op.name == "EXPAND_DIMS":
        return np.expand_dims(x, normalize_axes(get_integers(op, 1), x.ndim + 1))
    shape = get_integers(op, 1) if 1 in op.inputs else read_vector(op.options.NewShapeAsNumpy())
    require(shape.count(-1) <= 1 and all(size > 0 or size == -1 for size in shape), f"invalid shape {tuple(shape)}")
    known_count = abs(math.prod(shape))
    keeps_count = x.size % known_count == 0 if -1 in shape else x.size == known_count
    require(keeps_count, f"shape {x.shape} to {tuple(shape)} changes the element count")
    return x.reshape(shape)


def fold_strided_slice(op: Operator, x: Array, begin: Array, end: Array, stride: Array) -> Array:
    options = op.options
    require(
        x.ndim == 1 and not (options.EllipsisMask() or options.NewAxisMask() or options.Offset()),
        "only a 1-D slice without ellipsis_mask, new_axis_mask or offset is supported",
    )
    selected = slice(
        None if options.BeginMask() & 1 else begin[0], None if options.EndMask() & 1 else end[0], stride[0]
    )
    if options.ShrinkAxisMask() & 1:
        require(stride[0] > 0, f"shrink_axis_mask needs a positive stride; got {stride[0]}")
        return x[selected.start or 0]
    return x[selected]


# Keras computes shapes from a dynamic batch size with these operators.
SHAPE_OPS: dict[str, Callable[..., Array]] = {
    "STRIDED_SLICE": fold_strided_slice,
    "PACK": lambda op, *parts: np.stack(parts, op.options.Axis()),
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, op.options.Axis()),
    "GATHER": lambda op, x, indices: x.take(indices, op.options.Axis()),
    "REDUCE_PROD": lambda op, x, axes: x.prod(
        normalize_axes(axes.ravel().tolist(), x.ndim), keepdims=op.options.KeepDims()
    ),
    "ADD": lambda _, a, b: a + b,
    "SUB": lambda _, a, b: a - b,
    "MUL": lambda _, a, b: a * b,
}


def is_shape_op(op: Operator) -> bool:
    return op.name == "SHAPE" or (op.name in SHAPE_OPS and op.outputs[0].dtype in ("int32", "int64"))


def fold_constant(op: Operator) -> Array | None:
    x = op.inputs[0]
    if op.name == "SHAPE":
        return np.array(x.shape)
    if is_shape_op(op):
        require(op.name != "GATHER" or not op.options.BatchDims(), "batch_dims is unsupported")
        is_fused = op.name in ("ADD", "SUB", "MUL", "CONCATENATION") and op.options.FusedActivationFunction()
        require(not is_fused, f"unsupported fused_activation_function with type {op.outputs[0].dtype}")
        return np.asarray(SHAPE_OPS[op.name](op, *(value.values for value in op.inputs.values())))
    if x.data is not None and op.name in RESHAPE_OPS:
        return fold_reshape(op, x.data)
    if x.data is not None and op.name == "DEQUANTIZE" and x.dtype == "float16":  # half-precision weights
        return x.data.astype(np.float32)
    return None


def check_window_options(op: Operator) -> None:
    """Rejects a stride or dilation of 0, which nnk would treat as 1 whereas TFLite does not."""
    options = op.options
    sizes = {"stride": (options.StrideH(), options.StrideW())}
    if op.name.endswith("CONV_2D"):
        sizes["dilation"] = (options.DilationHFactor(), options.DilationWFactor())
    if op.name.endswith("POOL_2D"):
        sizes["filter size"] = (options.FilterHeight(), options.FilterWidth())
    for name, (h, w) in sizes.items():
        require(min(h, w) > 0, f"{name} is {h} x {w}; expected at least 1 x 1")
    require(
        options.Padding() in (tflite.Padding.SAME, tflite.Padding.VALID), f"unsupported padding {options.Padding()}"
    )


def infer_window_shape(op: Operator, window_size: Shape, channels: int) -> Shape:
    check_window_options(op)
    n, h, w, _ = op.inputs[0].shape
    extent_h, extent_w = (1, 1) if op.options.Padding() == tflite.Padding.SAME else window_size
    return n, (h - extent_h) // op.options.StrideH() + 1, (w - extent_w) // op.options.StrideW() + 1, channels


def infer_conv_shape(op: Operator) -> Shape:
    filter_count, h, w, channel_count = op.inputs[1].shape
    window_size = (h - 1) * op.options.DilationHFactor() + 1, (w - 1) * op.options.DilationWFactor() + 1
    return infer_window_shape(op, window_size, filter_count if op.name == "CONV_2D" else channel_count)


def infer_pool_shape(op: Operator) -> Shape:
    return infer_window_shape(op, (op.options.FilterHeight(), op.options.FilterWidth()), op.inputs[0].shape[3])


def infer_dense_shape(op: Operator) -> Shape:
    x, (output_count, input_count) = op.inputs[0].shape, op.inputs[1].shape
    is_compatible = x[-1:] == (input_count,) if op.options.KeepNumDims() else math.prod(x) % input_count == 0
    require(is_compatible, f"an input of shape {x} does not match weights of shape {(output_count, input_count)}")
    return (*x[:-1], output_count) if op.options.KeepNumDims() else (math.prod(x) // input_count, output_count)


def infer_concat_shape(op: Operator) -> Shape:
    shape, shapes = list(op.inputs[0].shape), [value.shape for value in op.inputs.values()]
    (axis,) = normalize_axes([op.options.Axis()], len(shape))
    require(
        len({(len(other), other[:axis], other[axis + 1 :]) for other in shapes}) == 1,
        f"cannot concatenate shapes {shapes} along axis {axis}",
    )
    shape[axis] = sum(value.shape[axis] for value in op.inputs.values())
    return tuple(shape)


def infer_reduction_shape(op: Operator) -> Shape:
    shape = op.inputs[0].shape
    axes = normalize_axes(get_integers(op, 1), len(shape))
    return tuple(
        1 if axis in axes else size for axis, size in enumerate(shape) if op.options.KeepDims() or axis not in axes
    )


def infer_pad_shape(op: Operator) -> Shape:
    return tuple((op.inputs[0].shape + op.inputs[1].values.sum(axis=1)).tolist())


def infer_resize_shape(op: Operator) -> Shape:
    n, _, _, c = op.inputs[0].shape
    h, w = get_integers(op, 1)
    return n, h, w, c


SHAPE_FUNCTIONS: dict[str, Callable[[Operator], Shape]] = {
    "TRANSPOSE_CONV": lambda op: tuple(get_integers(op, 0)),
    "FULLY_CONNECTED": infer_dense_shape,
    "CONCATENATION": infer_concat_shape,
    "TILE": lambda op: tuple(
        size * multiple for size, multiple in zip(op.inputs[0].shape, get_integers(op, 1), strict=True)
    ),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), infer_conv_shape),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), infer_pool_shape),
    **dict.fromkeys(("MEAN", "REDUCE_MAX"), infer_reduction_shape),
    **dict.fromkeys(("PAD", "PADV2"), infer_pad_shape),
    **dict.fromkeys(("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"), infer_resize_shape),
    **dict.fromkeys(("ADD", "SUB", "MUL"), lambda op: np.broadcast_shapes(op.inputs[0].shape, op.inputs[1].shape)),
    **dict.fromkeys(RESHAPE_OPS, lambda op: fold_reshape(op, np.broadcast_to(0, op.inputs[0].shape)).shape),
}


def infer_output(op: Operator) -> None:
    """Sets the shape of the output of `op`, and its data if it is constant.

    The shapes in the file are unreliable: they have 1 wherever the exporter could not infer a size.
    """
    (y,) = op.outputs
    y.data = fold_constant(op)
    if y.data is not None:
        y.shape = y.data.shape
    else:
        y.shape = SHAPE_FUNCTIONS[op.name](op) if op.name in SHAPE_FUNCTIONS else op.inputs[0].shape
