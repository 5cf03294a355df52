"""Conversion errors, names, memory planning, and two models in one program."""

from pathlib import Path

import generate_two_models
import numpy as np
import onnx
import programs
import pytest
from builders import TfliteModel, Weights, node, save_onnx
from nnk_convert import c_text, memory
from nnk_convert.command import load_graph, main

SHAPE = (1, 4, 5, 5)


def get_error_output(model, capsys, *options):
    directory = model.parent / "out"
    assert main([str(model), "-o", str(directory), *options]) == 1
    assert not directory.exists()
    return capsys.readouterr().err


def test_every_onnx_error_is_reported_in_one_run(tmp_path, capsys):
    pool = node("MaxPool", kernel_shape=[2, 2], dilations=[2, 2])
    nodes = [node("Erf"), node("Erf"), pool, node("Gelu", approximate="tanh"), node("Softmax", axis=2), node("Cos")]
    assert get_error_output(save_onnx(tmp_path / "m.onnx", SHAPE, nodes), capsys).splitlines()[1:] == [
        "  Erf: unsupported operator (2 times)",
        "  MaxPool: unsupported attribute dilations = [2, 2]",
        "  Gelu: unsupported attribute approximate = tanh",
        "  Softmax: unsupported attribute axis = 2",
        "  Cos: unsupported operator",
    ]


def test_every_tflite_error_is_reported_in_one_run(tmp_path, capsys):
    model = TfliteModel("int8", SHAPE).add("ABS", [...], SHAPE).add("HARD_SWISH", [...], SHAPE)
    model.add("SOFTMAX", [...], SHAPE, "Softmax", beta=2)
    reasons = get_error_output(model.save(tmp_path / "m.tflite"), capsys).splitlines()[1:]
    assert reasons == [
        "  ABS: unsupported operator",
        "  HARD_SWISH: unsupported type int8",
        "  SOFTMAX: beta is 2.0; expected 1",
    ]


def test_a_dynamic_image_is_rejected(tmp_path, capsys):
    model = save_onnx(tmp_path / "m.onnx", (1, 3, "h", "w"), [node("Relu"), node("Erf")])
    assert "input x: only the batch size may be dynamic\n  Erf" in get_error_output(model, capsys)


def test_a_dynamic_tflite_image_is_rejected(tmp_path, capsys):
    shape = (-1, -1, -1, 3)
    model = TfliteModel("float32", shape).add("RELU", [...], shape).add("ABS", [...], shape).save(tmp_path / "m.tflite")
    assert get_error_output(model, capsys).endswith(
        ": only the batch size may be dynamic\n  ABS: unsupported operator\n"
    )


def test_a_fixed_batch_cannot_be_overridden(relu, tmp_path, capsys):
    for model in (relu, TfliteModel("float32", SHAPE).add("RELU", [...], SHAPE).save(tmp_path / "m.tflite")):
        assert "--batch is 2, but the batch size is fixed at 1" in get_error_output(model, capsys, "--batch=2")


@pytest.mark.parametrize(
    ("op", "operands", "reason"),
    [
        ("PADV2", [..., [[0, 0]] * 4, np.array([-np.inf], np.float32)], "the padding value is -inf"),
        ("TILE", [..., [1, 1, 2, 1]], "only repeating each row or column is supported"),
        ("SUB", [..., ...], "input 1 is not constant"),
        ("RESHAPE", [..., [7, -1]], "shape (1, 4, 5, 5) to (7, -1)"),
        ("FULLY_CONNECTED", [..., np.ones((5, 5), np.int8)], "int8 weights on float data"),
        ("SPACE_TO_BATCH_ND", [...], "unsupported operator; for a dilated convolution, export with batch_size=1"),
    ],
)
def test_error_gives_its_reason(op, operands, reason, tmp_path, capsys):
    model = TfliteModel("float32", SHAPE).add(op, operands, SHAPE).save(tmp_path / "m.tflite")
    assert f"  {op}: {reason}" in get_error_output(model, capsys)


@pytest.mark.parametrize("scale", [np.log(140.5 / 115.5), 4], ids=["on a tie", "coarse"])
def test_an_int8_sigmoid_is_exact_or_rejected(scale, tmp_path, capsys):
    model = TfliteModel("int8", SHAPE).add("QUANTIZE", [...], SHAPE, scale=scale)
    model.add("LOGISTIC", [...], SHAPE, scale=1 / 256, zero=-128)
    assert "LOGISTIC: int8 with scale" in get_error_output(model.save(tmp_path / "m.tflite"), capsys)


def test_too_few_scales_are_rejected(tmp_path, capsys):
    """nnk receives only the address of the scales, so it would read out of bounds."""
    model = TfliteModel("int8", (1, 2)).add("FULLY_CONNECTED", [..., Weights((5, 2), axis=1)], (1, 5))
    assert "one scale for each output channel" in get_error_output(model.save(tmp_path / "m.tflite"), capsys)


def test_an_input_of_integers_is_rejected(tmp_path, capsys):
    model = TfliteModel("int64", SHAPE).add("RESHAPE", [..., [1, 100]], (1, 100))
    assert "an input or output has unsupported type int64" in get_error_output(
        model.save(tmp_path / "m.tflite"), capsys
    )


def test_constants_that_cannot_be_computed_are_rejected(tmp_path, capsys):
    nodes = [node("Gather", np.ones(3, np.float32), np.array([0])), node("Add", "x", ...)]
    model = onnx.load(save_onnx(tmp_path / "m.onnx", SHAPE, nodes))
    model.graph.initializer[1].raw_data = np.array([9]).tobytes()
    onnx.save(model, tmp_path / "m.onnx")
    assert "  Gather: index 9" in get_error_output(tmp_path / "m.onnx", capsys)


def test_a_missing_weights_file_is_named(tmp_path, capsys):
    model = save_onnx(tmp_path / "m.onnx", SHAPE, [node("Mul", ..., programs.generate_random(SHAPE))])
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.data").write_bytes(bytes(399))
    assert "external weights file" in get_error_output(model, capsys)
    (tmp_path / "m.data").unlink()
    assert "m.data" in get_error_output(model, capsys)


def test_truncated_files_are_rejected(relu, tmp_path, capsys):
    product = TfliteModel("float32", SHAPE).add("MUL", [..., Weights(SHAPE)], SHAPE, "Mul")
    for model in (relu, product.save(tmp_path / "m.tflite")):
        content = model.read_bytes()
        for length in range(len(content) - 4):  # a flatbuffer may end in padding
            model.write_bytes(content[:length])
            assert "truncated" in get_error_output(model, capsys)


@pytest.mark.parametrize("content", [b"\x89PNG\r\n\x1a\n", b"PK\3\4" + bytes(99), b'{"a": 1}', b"\xff" * 4 + b"TFL3"])
def test_other_file_formats_are_rejected(content, tmp_path, capsys):
    (tmp_path / "m.json").write_bytes(content)
    assert "TFLite" in get_error_output(tmp_path / "m.json", capsys)


@pytest.mark.parametrize("name", ["*/ #error /*", "a??/", "b\\\n#error", "int", "nnk", "stdint", "3d", "模型", "../$x"])
def test_names_are_sanitized(name, tmp_path):
    nodes = [node("Relu", name=name, out=f"{name}/"), node("Tanh", name=f"/{name}")]
    model, directory = save_onnx(tmp_path / "*??.onnx", SHAPE, nodes, inputs=[name]), tmp_path / "out"
    programs.convert_model(model, directory, name=name)
    (source,) = directory.glob("*.c")
    for compiler in (programs.C99, programs.CXX11):
        programs.run_command(*compiler, f"-I{directory}", "-fsyntax-only", source)


def test_strings_hold_any_bytes(tmp_path):
    content = bytes(range(256)) * 5 + b'??/??=\\"\x001\n'
    program = f"#include <stdio.h>\nconst char s[] = {c_text.format_string_literal(content)};\n"
    (tmp_path / "s.c").write_text(program + 'int main(void) { fwrite(s, 1, sizeof s - 1, fopen("s", "wb")); }\n')
    programs.run_command(*programs.C99, tmp_path / "s.c", "-o", tmp_path / "program")
    programs.run_command(tmp_path / "program", directory=tmp_path)
    assert (tmp_path / "s").read_bytes() == content


@pytest.mark.parametrize(
    ("operator", "buffer_count"), [(node("Softmax"), 1), (node("MaxPool", kernel_shape=[1, 1]), 2)]
)
def test_a_chain_reuses_its_memory(operator, buffer_count, tmp_path):
    model = save_onnx(tmp_path / "m.onnx", (1, 64) if buffer_count == 1 else (1, 4, 4, 4), [operator] * 6)
    assert memory.plan_arena(load_graph(model), share_io_memory=True).byte_count == buffer_count * 256
    assert memory.plan_arena(load_graph(model)).byte_count == (buffer_count + 1) * 256


def test_two_models_share_a_program(tmp_path):
    generate_two_models.write_models(tmp_path)
    sources = [programs.TEST_DIRECTORY / "two_models.c", tmp_path / "one.c", tmp_path / "two.c"]
    programs.run_command(*programs.HOST_COMPILER, f"-I{tmp_path}", *sources, "-o", tmp_path / "program")
    assert programs.run_command(tmp_path / "program") == "7 35 105\n"


def test_the_documented_program_runs(tmp_path):
    guide = Path("docs/models.md").read_text()
    (tmp_path / "main.c").write_text(guide.split("```c\n")[1].split("```")[0])
    programs.convert_model(
        save_onnx(tmp_path / "m.onnx", SHAPE, [node("Mul", ..., np.array([7], np.float32))]), tmp_path
    )
    programs.run_command(*programs.HOST_COMPILER, tmp_path / "main.c", tmp_path / "net.c", "-o", tmp_path / "program")
    assert programs.run_command(tmp_path / "program") == "7\n"
