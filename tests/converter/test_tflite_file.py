"""The TFLite flatbuffer reader: signatures, operator codes, options tables and buffers."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from builders import TfliteModel, Weights, node, save_onnx
from nnk_convert.command import load_graph, main
from nnk_convert.graph import ConversionError
from nnk_convert.tflite_file import get_enum_name

SHAPE = (1, 4, 4, 3)


def create_signature(name, subgraph_index, outputs):
    output_maps = [schema.TensorMapT(output_name, index) for output_name, index in outputs.items()]
    return schema.SignatureDefT([schema.TensorMapT("image", 0)], output_maps, name, subgraphIndex=subgraph_index)


def save_two_subgraphs(path, signature_subgraphs):
    """Subgraph 0 is RELU, and subgraph 1 is TANH."""
    builder = TfliteModel("float32", SHAPE).add("RELU", [...], SHAPE).add("TANH", [0], SHAPE)
    relu, tanh = builder.graph.operators
    builder.model.subgraphs = [schema.SubGraphT(builder.graph.tensors, [0], op.outputs, [op]) for op in (relu, tanh)]
    builder.model.signatureDefs = [
        create_signature(name, index, {"y": index + 1}) for name, index in signature_subgraphs.items()
    ]
    return builder.save(path)


@pytest.mark.parametrize(
    ("signature_subgraphs", "selected", "expected"),
    [
        ({}, None, "NNK_RELU"),
        ({"decode": 1}, None, "NNK_TANH"),
        ({"decode": 1, "encode": 0}, "encode", "NNK_RELU"),
        ({"decode": 1, "encode": 0}, "decode", "NNK_TANH"),
    ],
)
def test_signature_selects_its_subgraph(signature_subgraphs, selected, expected, tmp_path):
    (call,) = load_graph(save_two_subgraphs(tmp_path / "m.tflite", signature_subgraphs), signature=selected).calls
    assert call.options["activation"] == expected


@pytest.mark.parametrize(
    ("signature_subgraphs", "arguments", "message"),
    [
        ({"encode": 0, "decode": 1}, [], "choose one with --signature: encode, decode"),
        ({"encode": 0}, ["--signature=train"], "--signature train is unknown; the model's signatures are: encode"),
        ({}, ["--signature=train"], "the model has no signatures"),
        ({"encode": 2}, [], "subgraph 2 does not exist"),
    ],
)
def test_invalid_signature_selection_is_rejected(signature_subgraphs, arguments, message, tmp_path, capsys):
    model = save_two_subgraphs(tmp_path / "m.tflite", signature_subgraphs)
    assert main([str(model), "-o", str(tmp_path), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_signature_is_rejected_for_onnx(tmp_path):
    with pytest.raises(ConversionError, match="only to TFLite"):
        load_graph(save_onnx(tmp_path / "m.onnx", SHAPE, [node("Relu")]), signature="encode")


def test_inputs_and_outputs_have_signature_names_in_subgraph_order(tmp_path):
    builder = TfliteModel("float32", SHAPE).add("RELU", [...], SHAPE).add("TANH", [0], SHAPE)
    builder.graph.outputs = [2, 1, 2]
    builder.model.signatureDefs = [create_signature("serve", 0, {"relu": 1, "tanh": 2, "tanh_copy": 2})]
    graph = load_graph(builder.save(tmp_path / "m.tflite"))
    assert [graph_io.name for graph_io in graph.inputs + graph.outputs] == ["image", "tanh", "relu", "tanh_copy"]


@pytest.mark.parametrize("unset_field", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_operator_code_field_is_sufficient(unset_field, tmp_path):
    builder = TfliteModel("float32", SHAPE).add("MUL", [..., np.full(3, 2, np.float32)], SHAPE, "Mul")
    setattr(builder.model.operatorCodes[0], unset_field, 0)
    assert [call.op for call in load_graph(builder.save(tmp_path / "m.tflite")).calls] == ["multiply"]


def test_enum_lookup_skips_python_attributes():
    assert get_enum_name(type("Enum", (), {"__firstlineno__": 5, "Pool2DOptions": 5}), 5) == "Pool2DOptions"


@pytest.mark.parametrize(("kind", "expected"), [("Mul", {"activation": "NNK_RELU"}), ("Add", {}), (None, {})])
def test_only_the_operators_own_options_table_is_read(kind, expected, tmp_path):
    builder = TfliteModel("float32", SHAPE).add("MUL", [..., ...], SHAPE, kind, fusedActivationFunction=1)
    assert load_graph(builder.save(tmp_path / "m.tflite")).calls[0].options == expected


def test_a_buffer_is_read_from_its_offset(tmp_path):
    values, offset = np.array([2, 3, 5], np.float32), 4096
    builder = TfliteModel("float32", SHAPE).add("MUL", [..., values], SHAPE, "Mul")
    builder.model.buffers[1] = schema.BufferT(offset=offset, size=values.nbytes)
    path = builder.save(tmp_path / "m.tflite")
    path.write_bytes(path.read_bytes().ljust(offset, b"\0") + values.tobytes())
    np.testing.assert_array_equal(load_graph(path).calls[0].inputs["b"].values.ravel(), values)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ConversionError, match="truncated"):
        load_graph(path)


def test_an_input_with_stored_values_is_not_a_constant(tmp_path):
    builder = TfliteModel("float32", SHAPE).add("MUL", [..., np.ones(SHAPE, np.float32)], SHAPE, "Mul")
    builder.graph.tensors[0].buffer = 1
    assert load_graph(builder.save(tmp_path / "m.tflite")).calls[0].inputs["a"].data is None


@pytest.mark.parametrize(
    ("table", "field", "value", "message"),
    [
        ("tensor", "sparsity", schema.SparsityParametersT(traversalOrder=[0, 1]), "a sparse tensor"),
        ("tensor", "isVariable", True, "a variable tensor"),
        ("tensor", "externalBuffer", 1, "external buffer"),
        ("tensor", "buffer", 9, "buffer 9 does not exist"),
        ("quantization", "detailsType", schema.QuantizationDetails.BlockwiseQuantization, "blockwise"),
        ("quantization", "quantizedDimension", 1, "quantized_dimension is 1; expected 0"),
        ("quantization", "zeroPoint", [0, -1, 0], "the weights have zero point -1"),
        ("quantization", "zeroPoint", [0, 300, 0], "zero point 300 is outside int8"),
        ("quantization", "scale", [1, 0, 1], "a scale is 0"),
        ("options", "weightsFormat", 1, "weights_format"),
        ("options", "quantSpec", [1], "quant_spec"),
        ("options", "fusedActivationFunction", 4, "fused_activation_function TANH"),
        ("operator", "opcodeIndex", 1, "operator code 1 does not exist"),
        ("operator", "outputs", [-1], "tensor -1 does not exist"),
        ("operator", "outputs", [0], "the output is already an input"),
    ],
)
def test_unsupported_fields_are_rejected(table, field, value, message, tmp_path):
    builder = TfliteModel("int8", (1, 3)).add("FULLY_CONNECTED", [..., Weights((3, 3))], (1, 3), "FullyConnected")
    tensor, operator = builder.graph.tensors[1], builder.graph.operators[0]
    tables = {"tensor": tensor, "quantization": tensor.quantization, "operator": operator}
    setattr((tables | {"options": operator.builtinOptions})[table], field, value)
    with pytest.raises(ConversionError, match=message):
        load_graph(builder.save(tmp_path / "m.tflite"))
