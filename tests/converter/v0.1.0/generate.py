"""Builds the models of this directory, and converts and runs them with release 0.1.0. See README.md."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from builders import Bias, TfliteModel, Weights, node, save_onnx

HERE = Path(__file__).parent
IMAGE = (1, 4, 4, 4)
NNK_TYPES = {"float": "NNK_F32", "int8_t": "NNK_I8", "uint8_t": "NNK_U8"}
VALID, RELU, RELU_N1_TO_1, RELU6 = 1, 1, 2, 3
generator = np.random.default_rng(1)


def make_weights(*shape):
    return (generator.integers(-64, 65, shape) / 128).astype(np.float32)


def make_floats(values):
    return np.array(values, np.float32)


def make_conv(output_channels=2, **attributes):
    weights = make_weights(output_channels, 4 // attributes.get("group", 1), 3, 2)
    return node("Conv", ..., weights, make_weights(output_channels), **attributes)


def make_batch_norm():
    return node("BatchNormalization", ..., *(make_weights(4) for _ in range(3)), make_weights(4) ** 2 + 0.25)


def make_resize(mode, rule, **attributes):
    sizes = np.array([1, 4, 5, 2])
    return node("Resize", ..., "", "", sizes, mode=mode, coordinate_transformation_mode=rule, **attributes)


def list_activations(channel_count):
    return [
        *map(node, ["Relu", "Sigmoid", "Tanh", "HardSwish", "Gelu"]),
        node("HardSigmoid", alpha=1 / 6),
        node("Clip", ..., make_floats(0), make_floats(6)),
        node("Clip", ..., make_floats(-0.5), make_floats(1.5)),
        node("Clip", ..., make_floats(-0.5), make_floats(0)),
        node("Clip", ..., make_floats(0)),
        node("Clip", ..., make_floats(0.5), make_floats(0.5)),
        node("Clip"),
        node("LeakyRelu", alpha=0.25),
        node("LeakyRelu", alpha=0.0),
        node("PRelu", ..., make_weights(channel_count, 1, 1)),
    ]


def build_onnx(path):
    """Each branch starts at the input x and ends in an output."""
    window = {"kernel_shape": [3, 2], "strides": [2, 2]}
    transposed = {"group": 2, "strides": [2, 2], "dilations": [2, 2], "pads": [1, 2, 3, 2], "output_padding": [1, 1]}
    branches = [
        [make_conv(6, strides=[2, 2], dilations=[2, 2], pads=[1, 2, 2, 1], group=2)],
        [make_conv(8, group=4, auto_pad="SAME_LOWER", strides=[2, 2])],
        [node("Pad", ..., np.array([0, 0, 1, 0, 0, 0, 0, 1])), node("Conv", ..., make_weights(8, 4, 3, 3))],
        [make_conv(out="gated"), node("Sigmoid"), node("Mul", "gated", ...)],
        *([make_conv(), activation] for activation in list_activations(2)),
        *([activation] for activation in list_activations(4)),
        [node("Sigmoid"), node("Mul", "x", ...)],
        [node("ConvTranspose", ..., make_weights(4, 1, 3, 2), make_weights(2), **transposed), node("Relu")],
        [node("ConvTranspose", ..., make_weights(4, 1, 2, 1), group=4)],
        [node("Flatten"), node("Gemm", ..., make_weights(5, 64), make_weights(5), transB=1), node("LeakyRelu")],
        [node("GlobalAveragePool"), node("Flatten"), node("MatMul", ..., make_weights(4, 3)), node("Softmax")],
        [node("Reshape", ..., np.array([8, 8])), node("MatMul", ..., make_weights(8, 2)), node("Tanh")],
        [node("MaxPool", pads=[1, 1, 0, 0], ceil_mode=1, **window)],
        [node("MaxPool", kernel_shape=[1, 1], ceil_mode=1)],
        [node("AveragePool", pads=[1] * 4, **window)],
        [node("AveragePool", pads=[1] * 4, count_include_pad=1, **window)],
        [node("AveragePool", count_include_pad=1, ceil_mode=1, **window)],
        [node("AveragePool", count_include_pad=1, **window)],
        [node("GlobalMaxPool")],
        [make_batch_norm()],
        [make_batch_norm(), node("PRelu", ..., make_weights(4, 1, 1))],
        [node("Add", ..., "y"), node("Clip", ..., make_floats(-1), make_floats(1))],
        [node("Add", make_weights(*IMAGE), ...), node("Sub", ..., make_weights(4, 1, 1))],
        [node("GlobalMaxPool"), node("Mul", ..., "y"), node("Div", ..., make_floats(3)), node("LeakyRelu")],
        [node("Softmax", axis=1)],
        *([node("Concat", ..., "y", axis=axis)] for axis in range(3)),
        [node("Concat", ..., make_weights(1, 4, 4, 1), axis=3)],
        [node("Concat", ..., axis=1)],
        [node("Pad", ..., np.array([0, 1, 1, 1, 0, 1, 1, 1]), make_floats(1.5))],
        [node("Pad", ..., np.zeros(8, np.int64))],
        [node("Pad", ..., np.zeros(8, np.int64), make_floats(1.5))],
        [node("Transpose", perm=[0, 2, 3, 1]), node("Relu")],
        [make_resize("nearest", "asymmetric", nearest_mode="floor")],
        *([make_resize("nearest", rule, nearest_mode="round_prefer_ceil")] for rule in ("half_pixel", "align_corners")),
        *([make_resize("linear", rule)] for rule in ("half_pixel", "align_corners", "asymmetric")),
    ]
    nodes, outputs = [], []
    for branch in branches:
        outputs.append(f"branch{len(outputs)}")
        nodes += [node("Identity", "x"), *branch, node("Identity", out=outputs[-1])]
    return save_onnx(path, IMAGE, nodes, ["x", "y"], outputs)


def build_tflite(path, dtype):
    """An operand of 0 is the input."""
    model, outputs = TfliteModel(dtype, IMAGE), []

    def add_output(*arguments, **options):
        outputs.append(model.add(*arguments, **options).last)

    unit_stride, stride = {"strideH": 1, "strideW": 1}, {"strideH": 2, "strideW": 2}
    for fused in (0, RELU, RELU_N1_TO_1, RELU6):
        options = {"fusedActivationFunction": fused}
        add_output("CONV_2D", [0, Weights((3, 3, 2, 4)), Bias(3)], (1, 2, 2, 3), "Conv2D", **stride, **options)
        add_output("ADD", [0, Weights((4,), None)], IMAGE, "Add", scale=0.08, **options)
        add_output("MUL", [0, 0], IMAGE, "Mul", scale=0.2, **options)
    dilation = {"dilationHFactor": 2, "dilationWFactor": 2}
    add_output("CONV_2D", [0, Weights((8, 3, 3, 4)), Bias(8)], (1, 4, 4, 8), "Conv2D", **unit_stride, **dilation)
    add_output("CONV_2D", [0, Weights((2, 1, 1, 2), None), Bias(2)], (1, 4, 4, 2), "Conv2D", **unit_stride)
    operands = [0, Weights((1, 3, 3, 8), 3), Bias(8)]
    add_output("DEPTHWISE_CONV_2D", operands, (1, 2, 2, 8), "DepthwiseConv2D", depthMultiplier=2, **stride)
    model.add("PAD", [0, [[0, 0], [1, 1], [1, 1], [0, 0]]], (1, 6, 6, 4))
    add_output("CONV_2D", [..., Weights((2, 3, 3, 4)), Bias(2)], (1, 2, 2, 2), "Conv2D", padding=VALID, **stride)
    for shape, padding in (((1, 8, 8, 1), 0), ((1, 10, 9, 1), VALID)):
        operands = [list(shape), Weights((1, 3, 2, 4)), 0, Bias(1)]
        add_output("TRANSPOSE_CONV", operands, shape, "TransposeConv", padding=padding, **stride)
    add_output("FULLY_CONNECTED", [0, Weights((5, 64)), Bias(5)], (1, 5), "FullyConnected", scale=0.1)
    add_output("SOFTMAX", [...], (1, 5), "Softmax", beta=1, scale=1 / 256, zero=-128)
    options = {"keepNumDims": True, "fusedActivationFunction": RELU}
    add_output("FULLY_CONNECTED", [0, Weights((3, 4), None), -1], (1, 4, 4, 3), "FullyConnected", **options)
    window = {"filterHeight": 3, "filterWidth": 2, **stride}
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        add_output(op, [0], (1, 2, 2, 4), "Pool2D", **window)
        add_output(op, [0], (1, 1, 2, 4), "Pool2D", padding=VALID, fusedActivationFunction=RELU, **window)
    add_output("REDUCE_MAX", [0, [1, 2]], (1, 4), "Reducer")
    add_output("MEAN", [0, [1, 2]], (1, 1, 1, 4), "Reducer", keepDims=True, scale=0.02, zero=-5)
    add_output("MUL", [0, ...], IMAGE, "Mul")
    add_output("SUB", [0, Weights((4,), None)], IMAGE, "Sub", scale=0.08)
    add_output("CONCATENATION", [0, ...], (1, 4, 4, 8), "Concatenation", axis=3)
    value = np.array([-77], dtype)
    add_output("PADV2", [0, [[0, 0], [1, 0], [0, 1], [1, 1]], value], (1, 5, 5, 6))
    for op, kind in (("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"), ("RESIZE_BILINEAR", "ResizeBilinear")):
        for options in ({}, {"halfPixelCenters": True}, {"alignCorners": True}):
            add_output(op, [0, [5, 2]], (1, 5, 2, 4), kind, **options)
    add_output("RELU_0_TO_1", [0], IMAGE, scale=0.01, zero=-100)
    add_output("LOGISTIC", [0], IMAGE, scale=1 / 256, zero=-128)
    add_output("TANH", [0], IMAGE, scale=1 / 128, zero=0)
    if dtype == "int8":
        # More than 256 scales are written as a string.
        model.add("MEAN", [0, [1, 2]], (1, 4), "Reducer")
        add_output("FULLY_CONNECTED", [..., Weights((260, 4)), Bias(260)], (1, 260), "FullyConnected", scale=0.01)
        # These biases are large, but no sum can overflow.
        operands = [0, Weights((2, 64)), np.array([2**31 - 2**22, 2**22 - 2**31], np.int32)]
        add_output("FULLY_CONNECTED", operands, (1, 2), "FullyConnected", scale=4000.0)
        add_output("QUANTIZE", [0], IMAGE, scale=0.07, zero=-9)
        add_output("QUANTIZE", [0], IMAGE, dtype="uint8", zero=131)
        add_output("QUANTIZE", [...], IMAGE, scale=0.04)
        add_output("DEQUANTIZE", [0], IMAGE, dtype="float32")
    else:
        add_output("LEAKY_RELU", [0], IMAGE, "LeakyRelu", alpha=0.3)
        add_output("PRELU", [0, Weights((1, 1, 4))], IMAGE)
    model.graph.outputs = outputs
    return model.save(path)


def write_ports(directory):
    """Lists the fields of the model's struct for compatibility.c."""
    fields = [line.strip(" ;").split(" *") for line in (directory / "net.h").read_text().splitlines()]
    with (directory / "ports.h").open("w") as file:
        for kind in ("input", "output"):
            rows = [
                f'    {{"{field[1]}", {NNK_TYPES[field[0]]}, (model).{field[1]}, NET_{field[1].upper()}_COUNT}},'
                for field in fields
                if field[0] in NNK_TYPES and field[1].startswith(kind)
            ]
            print(f"#define {kind.upper()}_PORTS(model)", *rows, sep=" \\\n", file=file)


def generate_case(release, model, *options):
    directory, program = HERE / model.stem, model.with_suffix("")
    converter = [sys.executable, "-m", "nnk_convert", model, "--name=net", "-o", directory, *options]
    subprocess.run(converter, env=os.environ | {"PYTHONPATH": str(release / "extras")}, check=True)
    write_ports(directory)
    sources = [HERE.parent / "compatibility.c", directory / "net.c", release / "build/nnk.o"]
    subprocess.run(["cc", f"-I{release}", f"-I{directory}", *sources, "-lm", "-o", program], check=True)
    (directory / "expected.txt").write_bytes(subprocess.check_output([program]))


if __name__ == "__main__":
    release_directory = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        generate_case(release_directory, build_onnx(Path(temporary, "onnx_float.onnx")))
        generate_case(release_directory, build_tflite(Path(temporary, "tflite_int8.tflite"), "int8"))
        generate_case(
            release_directory, build_tflite(Path(temporary, "tflite_float.tflite"), "float32"), "--no-strings"
        )
