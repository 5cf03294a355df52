"""ONNX edge cases: constant folding, extreme constants, and attributes that must be honored or rejected."""

import numpy as np
import onnx
import programs
import pytest
from builders import node, save_onnx
from nnk_convert.command import load_graph
from nnk_convert.graph import ConversionError
from onnx import TensorProto, helper, numpy_helper

SHAPE = (2, 3, 4, 5)
CONSTANT = programs.generate_random(SHAPE, seed=2)
WEIGHTS = np.abs(programs.generate_random((3, 3, 1, 1), seed=3))
CONV = node("Conv", ..., WEIGHTS)
ADD_TO_INPUT = node("Add", "x", ...)


def make_floats(values):
    return np.array(values, np.float32)


def make_channel_values(*values):
    return make_floats(values).reshape(-1, 1, 1)


def make_batch_norm(x=..., scale=(1, 2, 3), mean=(0.5, -1, 0), variance=(1, 2, 0.5), **attributes):
    offset = np.full(len(scale), 0.25)
    return node("BatchNormalization", x, *map(make_floats, (scale, offset, mean, variance)), **attributes)


def run_converted(model, inputs, expected):
    programs.convert_model(model, model.parent)
    return programs.run_model(model.parent, inputs, expected)[0]


def assert_matches_onnx_runtime(model, inputs, atol=0):
    """Compares each element, so that NaN, infinity and tiny values count."""
    expected = programs.run_onnx_runtime(model, inputs)
    np.testing.assert_allclose(run_converted(model, inputs, expected), expected, rtol=1e-5, atol=atol)


CONSTANT_NODES = {
    "softmax": node("Softmax", CONSTANT),
    "softmax axis 0": node("Softmax", CONSTANT, axis=0),
    "log softmax": node("LogSoftmax", CONSTANT, axis=2),
    "hardmax": node("Hardmax", CONSTANT, axis=-3),
    "batch norm": make_batch_norm(CONSTANT, epsilon=0.1),
}


def assert_folds_correctly(path, constant_node, opset):
    model = save_onnx(path, SHAPE, [constant_node, ADD_TO_INPUT], opset=opset)
    expected = programs.run_onnx_runtime(model, np.zeros((1, *SHAPE), np.float32))[0]
    actual = load_graph(model).calls[0].inputs["b"].values.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(np.broadcast_to(actual, SHAPE), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("opset", [11, 12, 13, 14, 20])
@pytest.mark.parametrize("name", CONSTANT_NODES)
def test_constant_folding_follows_the_opset(name, opset, tmp_path):
    assert_folds_correctly(tmp_path / "m.onnx", CONSTANT_NODES[name], opset)


@pytest.mark.parametrize(
    "constant_node",
    [
        node("Unsqueeze", make_floats([1, 2, 3]), axes=[2, 1]),
        node("Unsqueeze", make_floats([1, 2, 3]), axes=[-2, -1]),
        node("Squeeze", make_floats([1, 2, 3]).reshape(1, 3, 1, 1, 1, 1), axes=[5, 4]),
        node("RoiAlign", CONSTANT, make_floats([[0, 1, 3, 3]] * 2), np.array([1, 0]), output_height=4, output_width=5),
    ],
)
def test_constant_folding_of_opset_11_attributes(constant_node, tmp_path):
    assert_folds_correctly(tmp_path / "m.onnx", constant_node, 11)


@pytest.mark.parametrize(
    "constant_node",
    [
        node("MaxPool", CONSTANT, kernel_shape=[2, 2], auto_pad="SAME_LOWER"),
        node("ConvTranspose", CONSTANT, WEIGHTS[:, :1], make_floats([1, 2, 3]), group=3),
    ],
)
def test_window_operators_on_constants(constant_node, tmp_path):
    model = save_onnx(tmp_path / "m.onnx", SHAPE, [constant_node, ADD_TO_INPUT])
    assert_matches_onnx_runtime(model, programs.generate_random((1, *SHAPE)), atol=1e-6)


def test_inference_dropout_of_a_constant_is_folded(tmp_path):
    assert_folds_correctly(tmp_path / "m.onnx", node("Dropout", CONSTANT, make_floats(0.5), np.array(False)), 20)


def make_scan(op_type):
    row, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE[1:]) for name in ("row", "result"))
    body = helper.make_graph([helper.make_node(op_type, ["row"], ["result"])], "body", [row], [result])
    return node("Scan", CONSTANT, body=body, num_scan_inputs=1)


# The nodes, and the magnitude of the inputs.
EXTREME_CONSTANTS = {
    "zero divisor": ([CONV, node("Div", ..., make_channel_values(1, 0, -0.0))], 1),
    "subnormal divisor": ([node("Div", ..., make_channel_values(1e-40, 1, np.inf))], 1e-20),
    "huge divisor": ([node("Div", ..., make_channel_values(3e38, 1, 0))], 1e20),
    "infinite offset": ([CONV, node("Add", ..., make_channel_values(-np.inf, 0, np.nan))], 1),
    "weights overflow": ([node("Conv", ..., WEIGHTS * 1e20), node("Mul", ..., make_floats(1e30))], 1e-25),
    "weights underflow": (
        [node("Conv", ..., WEIGHTS * 1e-20), node("Mul", ..., make_channel_values(1, 1e-30, 1))],
        1e25,
    ),
    "transposed weights underflow": (
        [node("ConvTranspose", ..., WEIGHTS * 1e-20), node("Mul", ..., make_channel_values(1, 1e-30, 1))],
        1e25,
    ),
    "gemm alpha overflows": (
        [node("Flatten"), node("Gemm", ..., np.full((60, 2), 1e20, np.float32), alpha=1e30)],
        1e-25,
    ),
    "gemm beta 0 ignores the bias": (
        [node("Flatten"), node("Gemm", ..., np.ones((60, 2), np.float32), make_floats([np.inf, 1]), beta=0.0)],
        1,
    ),
}


@pytest.mark.parametrize("name", EXTREME_CONSTANTS)
def test_fusion_keeps_the_result_with_extreme_constants(name, tmp_path):
    nodes, magnitude = EXTREME_CONSTANTS[name]
    inputs = (np.abs(programs.generate_random((1, *SHAPE))) + 0.1) * magnitude
    assert_matches_onnx_runtime(save_onnx(tmp_path / "m.onnx", SHAPE, nodes), inputs)


def test_batch_norm_with_a_large_mean_does_not_cancel(tmp_path):
    model = save_onnx(tmp_path / "m.onnx", (8,), [make_batch_norm(scale=[1.1], mean=[1e6], variance=[3], epsilon=0.0)])
    inputs = np.arange(8, dtype=np.float32) + 1e6
    expected = make_floats(np.arange(8) * 1.1 / np.sqrt(3) + 0.25)
    np.testing.assert_allclose(run_converted(model, inputs, expected), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "activation",
    [
        node("Clip", ..., make_floats(0), make_floats(0)),
        node("Clip", ..., make_floats(2), make_floats(0)),
        node("Clip", ..., make_floats(0), make_floats(np.inf)),
        node("Clip", ..., make_floats(-1), make_floats(np.inf)),
        node("Clip", ..., make_floats(-np.inf), make_floats(np.inf)),
        node("LeakyRelu", alpha=0.0),
    ],
)
def test_activations_with_zero_or_infinite_parameters(activation, tmp_path):
    model = save_onnx(tmp_path / "m.onnx", (1, 6), [activation])
    assert_matches_onnx_runtime(model, make_floats([[[-3, -0.5, 0, 3e38, np.inf, np.nan]]]))
    for call in load_graph(model).calls:
        arguments = [value for field, value in call.options.items() if field.startswith("activation_args")]
        assert any(arguments) or not arguments


@pytest.mark.parametrize(
    ("operator", "expected_fields"),
    [
        (
            node("AveragePool", kernel_shape=[2, 1], strides=[2, 1], ceil_mode=1, count_include_pad=1),
            {"size", "stride"},
        ),
        (node("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1), {"size", "stride", "ceil"}),
        (node("Pad", ..., np.zeros(8, np.int64), make_floats(3)), set()),
    ],
)
def test_options_without_effect_are_omitted(operator, expected_fields, tmp_path):
    (call,) = load_graph(save_onnx(tmp_path / "m.onnx", SHAPE, [operator])).calls
    assert {field.split(".")[0] for field in call.options} == expected_fields


def test_nearest_resize_avoids_float32_rounding(tmp_path):
    """In float32, 41 * (1 / 41) is below 1."""
    attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    model = save_onnx(tmp_path / "m.onnx", SHAPE, [node("Resize", ..., "", make_floats([1, 1, 1, 41]), **attributes)])
    assert_matches_onnx_runtime(model, programs.generate_random((1, *SHAPE)))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Bernoulli", np.abs(CONSTANT) % 1)], "Bernoulli: random"),
        ([node("Multinomial", CONSTANT[0, 0])], "Multinomial: random"),
        ([node("RandomUniformLike", CONSTANT)], "RandomUniformLike: random"),
        ([node("Dropout", CONSTANT, make_floats(0.5), np.array(True))], "Dropout: training_mode"),
        ([node("Dropout", ..., "", np.array(True))], "Dropout: training_mode"),
        ([make_scan("RandomNormalLike")], "Scan: a subgraph contains the random operator RandomNormalLike"),
        ([node("ConstantOfShape", np.array([1 << 20, 1 << 20]))], "too large"),
        ([node("Reshape", ..., np.array([64, 8]))], "changes the element count"),
        ([node("Reshape", ..., np.array([2, 3]))], "changes the element count"),
        ([node("Conv", ..., WEIGHTS[:, :2])], "Conv: .*channels"),
        ([node("Conv", ..., WEIGHTS, make_floats([1, 2]))], "Conv: .*bias"),
        ([node("Conv", ..., WEIGHTS, kernel_shape=[2, 2])], "kernel_shape"),
        ([node("Conv", ..., WEIGHTS, auto_pad="SAME")], "auto_pad = SAME"),
        ([node("Conv", ..., WEIGHTS, auto_pad="VALID", pads=[1] * 4)], "pads"),
        ([node("MaxPool", kernel_shape=[3, 3], auto_pad="SAME_UPPER", pads=[0] * 4)], "pads"),
        ([node("MaxPool", kernel_shape=[5, 1], strides=[2, 1])], "kernel is larger than the input"),
        ([node("ConvTranspose", ..., WEIGHTS, output_padding=[1, 1])], "output_padding"),
        ([make_batch_norm(variance=(1, 0, 1), epsilon=0.0)], "variance \\+ epsilon"),
        ([make_batch_norm(scale=(1, 3e38, 1), variance=(1, 0, 1))], "not finite"),
        ([node("Clip", ..., make_floats(np.nan))], "min is nan"),
        ([node("Resize", ..., "", "", np.array([2, 3, 6, 2]))], "nearest_mode = round_prefer_floor"),
    ],
)
def test_unsupported_nodes_are_rejected(nodes, message, tmp_path):
    model = save_onnx(tmp_path / "m.onnx", SHAPE, [node("Relu", "x", out="y"), *nodes], outputs=["y"])
    with pytest.raises(ConversionError, match=message):
        load_graph(model)


def test_subgraphs_fold_only_with_the_right_opset_semantics(tmp_path):
    assert_folds_correctly(tmp_path / "m.onnx", make_scan("Softmax"), 13)
    with pytest.raises(ConversionError, match="cannot fold Softmax of opset 11"):
        load_graph(save_onnx(tmp_path / "m.onnx", SHAPE, [make_scan("Softmax"), ADD_TO_INPUT], opset=11))


@pytest.mark.parametrize("domain", ["", "custom"])
def test_model_local_functions_are_rejected(domain, tmp_path):
    path = save_onnx(tmp_path / "m.onnx", SHAPE, [node("Relu", CONSTANT), ADD_TO_INPUT])
    model, body = onnx.load(path), [helper.make_node("RandomNormalLike", ["a"], ["b"])]
    model.functions.append(helper.make_function(domain, "Relu", ["a"], ["b"], body, model.opset_import))
    model.opset_import.append(helper.make_opsetid("custom", 1))
    model.graph.node[0].domain = domain
    onnx.save(model, path)
    with pytest.raises(ConversionError, match=r"Relu: .*unsupported"):
        load_graph(path)


def test_sparse_initializers_are_rejected(tmp_path):
    path = save_onnx(tmp_path / "m.onnx", SHAPE, [node("Add", ..., make_floats([1]))])
    model = onnx.load(path)
    indices = numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(model.graph.initializer.pop(), indices, [1]))
    onnx.save(model, path)
    with pytest.raises(ConversionError, match="sparse initializer constant0"):
        load_graph(path)


def test_an_unknown_opset_is_rejected(tmp_path):
    with pytest.raises(ConversionError, match="is newer than"):
        load_graph(save_onnx(tmp_path / "m.onnx", SHAPE, [node("Relu")], opset=onnx.defs.onnx_opset_version() + 1))
