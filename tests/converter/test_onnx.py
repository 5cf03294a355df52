"""Each ONNX operator and each fusion rule, compared with ONNX Runtime."""

import itertools

import numpy as np
import onnx
import programs
import pytest
from builders import node, save_onnx
from nnk_convert.command import load_graph

IMAGE, SIGNAL = (2, 4, 7, 6), (2, 4, 9)
seeds = itertools.count()


def make_weights(*shape):
    return programs.generate_random(shape, seed=next(seeds)) / 2


def make_ints(*values):
    return np.array(values, np.int64)


def make_floats(values):
    return np.array(values, np.float32)


def make_conv(output_channels=4, **attributes):
    return node(
        "Conv",
        ...,
        make_weights(output_channels, 4 // attributes.get("group", 1), 3, 2),
        make_weights(output_channels),
        **attributes,
    )


def make_batch_norm():
    return node(
        "BatchNormalization",
        ...,
        make_weights(4),
        make_weights(4),
        make_weights(4),
        make_weights(4) ** 2 + 0.1,
        epsilon=0.01,
    )


def make_pool(op, **attributes):
    return node(op, kernel_shape=[3, 2], strides=[2, 2], **attributes)


def make_resize(mode, coordinate_mode, **attributes):
    return node(
        "Resize",
        ...,
        "",
        "",
        make_ints(2, 4, 11, 4),
        mode=mode,
        coordinate_transformation_mode=coordinate_mode,
        **attributes,
    )


PAD = node("Pad", ..., make_ints(0, 0, 1, 2, 0, 0, 0, 1))
FLATTEN_BY_SHAPE = [
    node("Shape", "x"),
    node("Gather", ..., make_ints(0)),
    node("Concat", ..., make_ints(-1), axis=0),
    node("Reshape", "x", ...),
]
# The nodes, and the calls that are expected after fusion.
CASES = {
    "conv": ([make_conv(6, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1], group=2)], "conv"),
    "depthwise": ([make_conv(8, group=4, auto_pad="SAME_LOWER"), node("HardSwish")], "conv"),
    "same upper": ([make_conv(auto_pad="SAME_UPPER", strides=[2, 1]), node("Gelu")], "conv"),
    "fused chain": (
        [
            PAD,
            make_conv(pads=[1] * 4),
            make_batch_norm(),
            node("Identity"),
            node("Clip", ..., make_floats(0), make_floats(6)),
        ],
        "conv",
    ),
    "affine": (
        [make_conv(), node("Sub", ..., make_weights(4, 1, 1)), node("Div", ..., make_floats(3)), node("Tanh")],
        "conv",
    ),
    "no fusion past an activation": (
        [make_conv(), node("Relu"), make_batch_norm(), node("LeakyRelu")],
        "conv batch_norm",
    ),
    "no fusion of a shared tensor": (
        [make_conv(out="c"), node("Tanh"), node("Mul", ..., "c")],
        "conv activate multiply",
    ),
    "silu": ([make_conv(out="c"), node("Sigmoid"), node("Mul", "c", ...)], "conv"),
    "a gate on another tensor": ([node("Relu"), node("Sigmoid"), node("Mul", "x", ...)], "activate activate multiply"),
    "residual": (
        [make_conv(pads=[1, 1, 1, 0]), node("Add", "x", ...), node("PRelu", ..., make_weights(4, 1, 1))],
        "conv add",
    ),
    "squeeze and excitation": (
        [node("GlobalAveragePool"), node("HardSigmoid", alpha=1 / 6), node("Mul", ..., "x")],
        "avg_pool activate multiply",
    ),
    "constant image": ([node("Add", ..., make_weights(*IMAGE)), node("Clip", ..., make_floats(-0.5))], "add"),
    "transposed": (
        [
            node(
                "ConvTranspose",
                ...,
                make_weights(4, 3, 3, 2),
                make_weights(6),
                group=2,
                strides=[2, 3],
                pads=[1] * 4,
                output_padding=[1, 2],
            )
        ],
        "conv_transpose",
    ),
    "transposed with a norm": (
        [node("ConvTranspose", ..., make_weights(4, 4, 3, 2)), make_batch_norm(), node("Relu")],
        "conv_transpose",
    ),
    "transposed groups with a norm": (
        [node("ConvTranspose", ..., make_weights(4, 2, 3, 2), group=2), make_batch_norm()],
        "conv_transpose",
    ),
    "transposed depthwise, scaled": (
        [
            node("ConvTranspose", ..., make_weights(4, 1, 2, 2), make_weights(4), group=4),
            make_batch_norm(),
            node("Mul", ..., make_floats(3)),
        ],
        "conv_transpose",
    ),
    "reduce max": ([node("ReduceMax", ..., make_ints(2, 3))], "max_pool"),
    "max pool": ([make_pool("MaxPool", pads=[1, 0, 0, 0], ceil_mode=1)], "max_pool"),
    "average pool": ([make_pool("AveragePool", pads=[1] * 4)], "avg_pool"),
    "padding counted": ([make_pool("AveragePool", pads=[1] * 4, count_include_pad=1)], "avg_pool"),
    "global max": ([node("GlobalMaxPool"), node("Squeeze", ..., make_ints(2, 3)), node("Softmax")], "max_pool softmax"),
    "mean": (
        [
            node("ReduceMean", ..., make_ints(-1, 2), keepdims=0),
            node("MatMul", ..., make_weights(4, 5)),
            node("Add", ..., make_weights(5)),
        ],
        "avg_pool dense",
    ),
    "flatten": (
        [
            make_conv(),
            node("Flatten"),
            node("Gemm", ..., make_weights(3, 100), make_weights(3), transB=1, alpha=2.0, beta=0.5),
        ],
        "conv dense",
    ),
    "computed shape": ([*FLATTEN_BY_SHAPE, node("Dropout"), node("Gemm", ..., make_weights(168, 3))], "dense"),
    "concat": (
        [node("Softmax", axis=1), node("Concat", "x", ..., make_weights(2, 4, 1, 6), axis=-2)],
        "softmax concat",
    ),
    "transposes": (
        [node("Transpose", perm=[0, 2, 3, 1]), node("Relu"), node("Transpose", perm=[0, 3, 1, 2]), make_conv()],
        "convert activate conv",
    ),
    "pad": ([node("Pad", ..., make_ints(0, 1, 1, 2, 0, 2, 0, 1), make_floats(1.5))], "pad"),
    "nearest": ([make_resize("nearest", "asymmetric", nearest_mode="floor")], "resize"),
    "doubled": ([node("Resize", ..., "", make_floats([1, 1, 2, 2]))], "resize"),
    "bilinear": ([make_resize("linear", "pytorch_half_pixel")], "resize"),
    "corners": ([make_resize("linear", "align_corners")], "resize"),
    "1-D": (
        [
            node("Pad", ..., make_ints(0, 0, 2, 0, 0, 0)),
            node("Conv", ..., make_weights(5, 4, 3), dilations=[2], pads=[0, 1]),
            node("MaxPool", kernel_shape=[2]),
            node("Unsqueeze", ..., make_ints(2)),
        ],
        "conv max_pool",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_onnx_runtime(name, tmp_path):
    (nodes, calls), shape = CASES[name], SIGNAL if name == "1-D" else IMAGE
    model, inputs = save_onnx(tmp_path / "m.onnx", shape, nodes), programs.generate_random((2, *shape))
    programs.assert_converts(model, inputs, programs.run_onnx_runtime(model, inputs))
    assert [layer.op for layer in load_graph(model).calls] == calls.split()


@pytest.mark.parametrize(("options", "batch"), [([], 1), (["--batch=3"], 3), (["--no-strings"], 1)])
def test_dynamic_batch_and_options(options, batch, tmp_path):
    model = save_onnx(
        tmp_path / "m.onnx", ("N", *IMAGE[1:]), [*FLATTEN_BY_SHAPE, node("MatMul", ..., make_weights(168, 3))]
    )
    inputs = programs.generate_random((2, batch, *IMAGE[1:]))
    programs.assert_converts(model, inputs, programs.run_onnx_runtime(model, inputs), *options)
    assert ('"' in (tmp_path / "net_weights.inc").read_text()) == ("--no-strings" not in options)


def test_external_weights(tmp_path):
    model, inputs = save_onnx(tmp_path / "m.onnx", IMAGE, [make_conv()]), programs.generate_random((2, *IMAGE))
    expected = programs.run_onnx_runtime(model, inputs)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    programs.assert_converts(model, inputs, expected)
