"""Each TFLite operator: int8 against TFLite Micro, and float against LiteRT."""

import numpy as np
import programs
import pytest
from builders import Bias, TfliteModel, Weights
from nnk_convert.command import load_graph
from nnk_convert.graph import ConversionError

X = (1, 7, 6, 4)
VALID, RELU, RELU_N1_TO_1, RELU6 = 1, 1, 2, 3


def make_layer(op, operands=(...,), shape=X, kind=None, **options):
    return lambda model: model.add(op, operands, shape, kind, **options)


def make_conv(shape, **options):
    options = {"strideH": 1, "strideW": 1} | options
    return make_layer("CONV_2D", [..., Weights((shape[3], 3, 2, 4)), Bias(shape[3])], shape, "Conv2D", **options)


def make_pool(op, shape, **options):
    return make_layer(op, [...], shape, "Pool2D", filterHeight=3, filterWidth=2, strideH=2, strideW=1, **options)


def make_conv_transpose(shape, **options):
    operands = [list(shape), Weights((5, 3, 2, 4)), ..., Bias(5)]
    return make_layer("TRANSPOSE_CONV", operands, shape, "TransposeConv", strideH=2, strideW=2, **options)


def make_resize(op, kind, **options):
    return make_layer(f"RESIZE_{op}", [..., [11, 4]], (1, 11, 4, 4), f"Resize{kind}", **options)


PADDINGS = [[0, 0], [1, 0], [2, 1], [0, 0]]
PAD = make_layer("PAD", [..., PADDINGS], (1, 8, 9, 4))
DEPTHWISE = {"strideH": 2, "strideW": 2, "depthMultiplier": 2, "fusedActivationFunction": RELU_N1_TO_1}
BOTH_TYPES = {
    "conv": [make_conv((1, 7, 3, 5), strideW=2, dilationHFactor=2, fusedActivationFunction=RELU6)],
    "padded conv": [PAD, make_conv((1, 6, 8, 5), padding=VALID)],
    "depthwise": [
        make_layer(
            "DEPTHWISE_CONV_2D", [..., Weights((1, 3, 3, 8), 3), Bias(8)], (1, 4, 3, 8), "DepthwiseConv2D", **DEPTHWISE
        )
    ],
    "transposed same": [make_conv_transpose((1, 14, 12, 5))],
    "transposed valid": [make_conv_transpose((1, 15, 12, 5), padding=VALID)],
    "dense": [
        make_layer("RESHAPE", [..., [1, 168]], (1, 168)),
        make_layer("FULLY_CONNECTED", [..., Weights((9, 168)), Bias(9)], (1, 9), "FullyConnected", scale=0.1),
        make_layer("SOFTMAX", [...], (1, 9), "Softmax", beta=1, scale=1 / 256, zero=-128),
    ],
    "dense on pixels": [
        make_layer(
            "FULLY_CONNECTED", [..., Weights((3, 4), None), -1], (1, 7, 6, 3), "FullyConnected", keepNumDims=True
        )
    ],
    "pools": [make_pool("MAX_POOL_2D", (1, 4, 6, 4)), make_pool("AVERAGE_POOL_2D", (1, 1, 5, 4), padding=VALID)],
    "pool with activation": [make_pool("MAX_POOL_2D", (1, 4, 6, 4), fusedActivationFunction=RELU_N1_TO_1)],
    "residual": [make_conv(X), make_layer("ADD", [0, ...], X, "Add", scale=0.08, fusedActivationFunction=RELU)],
    "squeeze and excitation": [
        make_layer("MEAN", [..., [1, 2]], (1, 1, 1, 4), "Reducer", keepDims=True, scale=0.02, zero=-5),
        make_layer("MUL", [0, ...], X, "Mul"),
    ],
    "constant": [make_layer("MUL", [..., Weights((4,), None)], X, "Mul", scale=0.01)],
    "concat": [make_conv(X), make_layer("CONCATENATION", [0, ...], (1, 7, 12, 4), "Concatenation", axis=2)],
    "pad": [make_layer("PAD", [..., [[0, 0], [1, 0], [2, 1], [0, 3]]], (1, 8, 9, 7))],
    "subtraction": [make_layer("SUB", [..., Weights((4,), None)], X, "Sub", scale=0.08, fusedActivationFunction=RELU)],
    "global max": [make_layer("REDUCE_MAX", [..., [1, 2]], (1, 4), "Reducer")],
    "relu": [make_layer("RELU", scale=0.03, zero=-100)],
    "relu6": [make_layer("RELU6")],
    "sigmoid": [make_layer("LOGISTIC", scale=1 / 256, zero=-128)],
    "tanh": [make_layer("TANH", scale=1 / 128, zero=0)],
    "1-D": [
        make_layer("RESHAPE", [..., [1, -1, 1, 4]], (1, 42, 1, 4)),
        make_layer("SQUEEZE", [...], (1, 42, 4), "Squeeze", squeezeDims=[2]),
        make_layer("PAD", [..., [[0, 0], [2, 0], [0, 0]]], (1, 44, 4)),
        make_layer("EXPAND_DIMS", [..., [-3]], (1, 1, 44, 4)),
        make_conv((1, 1, 44, 5)),
    ],
    "nearest": [make_resize("NEAREST_NEIGHBOR", "NearestNeighbor", halfPixelCenters=True)],
    "bilinear": [make_resize("BILINEAR", "Bilinear")],
    "corners": [make_resize("BILINEAR", "Bilinear", alignCorners=True)],
}
FLOAT = {
    "activations": [make_layer(op) for op in ("HARD_SWISH", "TANH", "LOGISTIC", "RELU", "RELU6", "RELU_0_TO_1")],
    "slopes": [
        make_layer("LEAKY_RELU", kind="LeakyRelu", alpha=0.3),
        make_layer("PRELU", [..., Weights((1, 1, 4))]),
        make_layer("GELU", kind="Gelu"),
    ],
    "zero slope": [make_layer("LEAKY_RELU", kind="LeakyRelu", alpha=0)],
    "pad with a value": [make_layer("PADV2", [..., PADDINGS, np.array([1.5], np.float32)], (1, 8, 9, 4))],
    "half-precision weights": [
        make_layer("DEQUANTIZE", [programs.generate_random((5, 3, 2, 4)).astype(np.float16)], (5, 3, 2, 4)),
        make_layer("CONV_2D", [0, ..., programs.generate_random(5)], (1, 7, 6, 5), "Conv2D", strideH=1, strideW=1),
    ],
}
INT8 = {
    "through float": [make_layer("DEQUANTIZE", dtype="float32"), make_layer("QUANTIZE", scale=0.07, zero=-9)],
    "pad with a value": [make_layer("PADV2", [..., PADDINGS, np.array([-77], np.int8)], (1, 8, 9, 4))],
    "subtracting -128": [make_layer("SUB", [..., np.array([-128, 127, 0, 5], np.int8)], X, "Sub", scale=0.1)],
}
CASES = {np.float32: BOTH_TYPES | FLOAT, np.int8: BOTH_TYPES | INT8}


@pytest.mark.parametrize(("dtype", "name"), [(dtype, name) for dtype, cases in CASES.items() for name in cases])
def test_agrees_with_the_reference(dtype, name, tmp_path):
    builder = TfliteModel(dtype, X)
    for add in CASES[dtype][name]:
        add(builder)
    model, inputs = builder.save(tmp_path / "m.tflite"), programs.generate_random((4, *X), dtype)
    reference = programs.run_tflite_micro if dtype == np.int8 else programs.run_litert
    programs.assert_converts(model, inputs, reference(model, inputs))


@pytest.mark.parametrize(
    ("op", "scale", "zero", "reference"),
    [
        ("LOGISTIC", 1 / 256, -128, programs.run_tflite_micro),
        ("TANH", 1 / 128, 0, programs.run_tflite_micro),
        ("TANH", 2 / 255, -1, programs.run_tflite_micro),  # it ignores the output's scale and zero point
        ("LOGISTIC", 1 / 255, -128, programs.run_tflite_micro),
        ("RELU", 6 / 255, -128, programs.run_tflite_micro),  # the scales' ratio is 17 / 8 in float, and less in double
        ("RELU6", 6 / 255, -128, programs.run_litert),  # TFLite Micro's ignores the output's scale
        ("RELU_N1_TO_1", 0.01, 7, programs.run_litert),
    ],
)
def test_int8_activations_on_every_input_value(op, scale, zero, reference, tmp_path):
    model = TfliteModel("int8", (1, 256)).add(op, [...], (1, 256), scale=scale, zero=zero).save(tmp_path / "m.tflite")
    inputs = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256)
    programs.assert_converts(model, inputs, reference(model, inputs))


def make_depthwise(weights_shape, **options):
    operands = [..., Weights(weights_shape, 3)]
    return make_layer("DEPTHWISE_CONV_2D", operands, X, "DepthwiseConv2D", strideH=1, strideW=1, **options)


@pytest.mark.parametrize(
    ("add_operator", "message"),
    [
        (make_conv(X, dilationHFactor=0), "dilation is 0 x 1"),
        (make_conv(X, padding=2), "padding 2"),
        (make_layer("CONV_2D", [..., Weights((4, 1, 1, 4))]), "stride is 0 x 0"),
        (make_layer("CONV_2D", [..., Weights((4, 1, 1, 3))], X, "Conv2D", strideH=1, strideW=1), "4 input channels"),
        (make_depthwise((1, 1, 1, 6)), "4 input channels to 6 output channels"),
        (make_depthwise((1, 1, 1, 8), depthMultiplier=1), "depth_multiplier is 1; expected 2"),
        (make_conv_transpose((2, 14, 12, 5)), "changes the batch size"),
        (make_layer("FULLY_CONNECTED", [..., Weights((3, 5))]), "weights of shape"),
        (
            make_layer("FULLY_CONNECTED", [..., Weights((3, 8))], X, "FullyConnected", keepNumDims=True),
            "weights of shape",
        ),
        (make_layer("FULLY_CONNECTED", [..., Weights((3, 4)), Bias(2)]), "the bias has 2 elements; expected 3"),
        (make_layer("MUL", [..., Weights((4,))]), "only weights may have per-channel scales"),
        (make_layer("SOFTMAX", kind="Softmax", beta=1, scale=1 / 255, zero=-128), "expected 1/256 and -128"),
        (make_layer("LOGISTIC", scale=1 / 256, zero=0), "zero point is 0; expected -128"),
        (make_layer("RESHAPE", [..., [2, 168]]), "changes the element count"),
        (make_layer("RESHAPE", [..., [-1, -168]]), "invalid shape"),
        (make_layer("RESHAPE", [..., [168]], dtype="float32"), "type int8 to float32"),
        (make_layer("SQUEEZE", kind="Squeeze", squeezeDims=[1]), "are not all 1"),
        (make_layer("MEAN", [..., [5, 6]]), "out of range for rank 4"),
        (make_layer("CONCATENATION", [..., Weights((1, 7, 5, 4), None)], X, "Concatenation", axis=3), "along axis 3"),
        (make_layer("ADD", [[1], [-2]], (1,), "Add", dtype="int32", fusedActivationFunction=RELU), "fused_activation"),
        (make_layer("GATHER", [[[1, 2]], [[0]]], (1, 1), "Gather", dtype="int32", axis=1, batchDims=1), "batch_dims"),
    ],
)
def test_unsupported_options_are_rejected(add_operator, message, tmp_path):
    with pytest.raises(ConversionError, match=message):
        load_graph(add_operator(TfliteModel("int8", X)).save(tmp_path / "m.tflite"))


def add_keras_reshape(model, batch_source, sizes, stored_shape):
    """Adds a RESHAPE whose target shape is computed at run time from the batch size of `batch_source`."""
    x, slice_options = model.last, {"kind": "StridedSlice", "dtype": "int32"}
    model.add("SHAPE", [batch_source], (4,), "Shape", dtype="int32", outType=2)
    if len(sizes) == 1:
        model.add("STRIDED_SLICE", [..., [0], [1], [1]], (), shrinkAxisMask=1, **slice_options)
        model.add("PACK", [..., np.array(sizes[0], np.int32)], (2,), "Pack", dtype="int32", valuesCount=2)
    else:
        model.add("STRIDED_SLICE", [..., [0], [1], [1]], (1,), beginMask=1, **slice_options)
        model.add("CONCATENATION", [..., sizes], (4,), "Concatenation", dtype="int32")
    model.add("RESHAPE", [x, ...], stored_shape)


@pytest.mark.parametrize(("options", "batch"), [([], 1), (["--batch=3"], 3)])
def test_flatten_with_a_dynamic_batch(options, batch, tmp_path):
    builder = make_conv((-1, 7, 6, 5))(TfliteModel("float32", (-1, *X[1:])))
    add_keras_reshape(builder, builder.last, [210], (-1, 210))
    builder.add("FULLY_CONNECTED", [..., Weights((9, 210)), Bias(9)], (-1, 9), "FullyConnected")
    model, inputs = builder.save(tmp_path / "m.tflite"), programs.generate_random((2, batch, *X[1:]))
    programs.assert_converts(model, inputs, programs.run_litert(model, inputs), *options)
    assert f"#define NET_OUTPUT_DIM0 {batch}\n" in (tmp_path / "net.h").read_text()


def test_sizes_are_computed_as_at_run_time(tmp_path):
    builder = TfliteModel("float32", (-1, *X[1:]))
    for op, operands, shape, kind in [
        ("SHAPE", [0], (4,), "Shape"),
        ("GATHER", [..., [0, 1]], (2,), "Gather"),
        ("REDUCE_PROD", [..., [0]], (), "Reducer"),
        ("MUL", [..., [2, 0]], (2,), "Mul"),
        ("ADD", [..., [0, 14]], (2,), "Add"),
        ("SUB", [..., [0, 2]], (2,), "Sub"),
    ]:
        builder.add(op, operands, shape, kind, dtype="int32", **({"outType": 2} if op == "SHAPE" else {}))
    builder.add("RESHAPE", [0, ...], (-1, -1)).add("SOFTMAX", [...], (-1, -1), "Softmax", beta=1)
    model, inputs = builder.save(tmp_path / "m.tflite"), programs.generate_random((2, 3, *X[1:]))
    programs.assert_converts(model, inputs, programs.run_litert(model, inputs), "--batch=3")
    assert load_graph(model, 3).outputs[0].shape == (42, 12)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_upsampling_as_keras_exports_it(dtype, tmp_path):
    """The exporter stores the height as dynamic after the second reshape."""
    builder = TfliteModel(dtype, (-1, *X[1:]))
    builder.add("EXPAND_DIMS", [..., [2]], (-1, 7, 1, 6, 4)).add("TILE", [..., [1, 1, 2, 1, 1]], (-1, 7, 2, 6, 4))
    add_keras_reshape(builder, 0, [14, 6, 4], (-1, 14, 6, 4))
    builder.add("EXPAND_DIMS", [..., [3]], (-1, 14, 6, 1, 4)).add("TILE", [..., [1, 1, 1, 3, 1]], (-1, 14, 6, 3, 4))
    add_keras_reshape(builder, 0, [14, 18, 4], (-1, -1, 18, 4))
    model = make_pool("MAX_POOL_2D", (-1, -1, 18, 4))(builder).save(tmp_path / "m.tflite")
    inputs = programs.generate_random((2, 2, *X[1:]), dtype)
    programs.assert_converts(model, inputs, programs.run_litert(model, inputs), "--batch=2")
    assert [call.op for call in load_graph(model).calls] == ["resize", "max_pool"]
