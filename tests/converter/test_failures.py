"""Limits, damaged files, broken streams and signals: none ends in a traceback or leaves a file."""

import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from builders import Bias, TfliteModel, Weights, node, save_onnx
from converter_process import run_converter
from nnk_convert import command, limits
from nnk_convert.graph import ConversionError, Graph, Layer, Tensor, make_constant
from programs import generate_random

MUTATION_COUNT = 400
TIMEOUT_SECONDS = 120
# Runs the command, and sends it a signal from within a method of Path.
SIGNAL_SCRIPT = """
import pathlib, signal, sys
from nnk_convert.__main__ import main
method_name, number = sys.argv.pop(1), int(sys.argv.pop(1))
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
method = getattr(pathlib.Path, method_name)
def send_signal(*arguments, **keywords):
    result = method(*arguments, **keywords)
    if "relu" in arguments[0].name:
        signal.raise_signal(number)
    return result
setattr(pathlib.Path, method_name, send_signal)
main()
"""


def run_python(python, *arguments, stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [python, *arguments],
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        timeout=TIMEOUT_SECONDS,
    )


def get_error(model, *options):
    exit_status, errors = run_converter(sys.executable, model, "-o", model.parent / "out", *options)
    assert exit_status == 1
    assert not (model.parent / "out").exists()
    return errors


@pytest.mark.parametrize("batch", ["0", "x", str(2**30 + 1), "9" * 20, "9" * 5000], ids=lambda text: text[:12])
def test_batch_outside_its_range_is_rejected(batch, relu, capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main([str(relu), f"--batch={batch}"])
    assert "expected an integer from 1 to 1,073,741,824" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "operator", "limit"),
    [
        ((1, 2**30 + 1), node("Relu"), "1,073,741,824"),
        ((2**30, 2**15), node("Relu"), "70,368,744,177,664"),
        ((1, 1, 4, 4), node("MaxPool", kernel_shape=[1, 1], strides=[2**32 + 1, 1]), "1,073,741,824"),
    ],
)
def test_size_past_a_limit_is_rejected(shape, operator, limit, tmp_path):
    assert limit in get_error(save_onnx(tmp_path / "m.onnx", shape, [operator]))


def test_weights_past_the_limit_are_rejected():
    weights = make_constant(np.broadcast_to(np.float32(0), (2**29 + 1,)))
    layer = Layer("add", "sum", {"a": Tensor(weights.dims), "b": weights}, Tensor(weights.dims))
    with pytest.raises(ConversionError, match="the weights have 2,147,483,652 bytes"):
        limits.check_graph(Graph(layers=[layer]))


def test_file_past_the_limit_is_rejected(relu):
    os.truncate(relu, 2**31 + 1)  # The file is sparse.
    assert "the file has 2,147,483,649 bytes" in get_error(relu)
    relu.unlink()


def test_device_is_rejected(tmp_path, capsys):
    assert command.main([os.devnull, "-o", str(tmp_path)]) == 1
    assert "the model is a device" in capsys.readouterr().err


@pytest.mark.parametrize(("error", "reason"), [(MemoryError(), "out of memory"), (KeyError(1), "unexpected KeyError")])
def test_exception_is_reported(error, reason, relu, tmp_path, capsys, monkeypatch):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(command.memory, "plan_arena", raise_error)
    assert command.main([str(relu), "-o", str(tmp_path)]) == 1
    assert reason in capsys.readouterr().err


def build_onnx(directory):
    nodes = [
        node("Pad", ..., np.array([0, 0, 1, 1, 0, 0, 1, 1])),
        node("Conv", ..., generate_random((2, 2, 1, 1)), generate_random(2), strides=[2, 2], out="image"),
        node("MaxPool", kernel_shape=[2, 2]),
        node("Resize", ..., "", np.array([1, 1, 2, 2], np.float32)),
        node("Reshape", ..., np.array([1, -1])),
        node("Softmax", out="y"),
    ]
    return save_onnx(directory / "m.onnx", (1, 2, 4, 4), nodes, outputs=["image", "y"])


def build_tflite(directory):
    model = TfliteModel("int8", (1, 4, 4, 2))
    model.add("CONV_2D", [..., Weights((2, 1, 1, 2)), Bias(2)], (1, 4, 4, 2), "Conv2D", strideH=1, strideW=1)
    model.add("AVERAGE_POOL_2D", [...], (1, 2, 2, 2), "Pool2D", filterHeight=2, filterWidth=2, strideH=2, strideW=2)
    model.add("RESHAPE", [..., [1, 8]], (1, 8))
    model.add("FULLY_CONNECTED", [..., Weights((2, 8)), Bias(2)], (1, 2), "FullyConnected")
    return model.save(directory / "m.tflite")


@pytest.mark.parametrize("build_model", [build_onnx, build_tflite])
def test_mutated_file_converts_or_is_rejected(build_model, python, tmp_path):
    model, generator, exit_statuses = build_model(tmp_path), np.random.default_rng(1), set()
    original = np.frombuffer(model.read_bytes(), np.uint8)
    for index in range(MUTATION_COUNT):
        content, output_directory = original.copy(), tmp_path / str(index)
        for index in generator.integers(0, content.size, generator.integers(1, 4)):
            content[index] = generator.choice([0, 1, 127, 128, 255, content[index] ^ 1, generator.integers(256)])
        model.write_bytes(content[: generator.integers(content.size) if index % 10 == 0 else None].tobytes())
        exit_status, errors = run_converter(python, model, "-o", output_directory)
        assert "from a damaged model or a bug" not in errors, f"mutation {index}"
        assert len(list(output_directory.glob("*"))) == (0 if exit_status else 3)
        assert exit_status == 0 or "was not converted:\n  " in errors
        exit_statuses.add(exit_status)
    assert exit_statuses == {0, 1}


def test_external_weights_in_an_undecodable_directory_are_read(tmp_path, python):
    model = tmp_path / "ascii/m.onnx"
    model.parent.mkdir()
    save_onnx(model, (1, 1), [node("Mul", ..., np.array([1.25], np.float32))])
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="m.data", size_threshold=0)
    directory = model.parent.rename(tmp_path / "caf\udce9")
    assert run_converter(python, directory / "m.onnx", "-o", directory) == [0, ""]
    assert "1.25f" in (directory / "m_weights.inc").read_text()


def test_stdout_escapes_what_it_cannot_encode(relu, tmp_path, python):
    output_directory = tmp_path / "模型\udce9"
    process = run_python(python, "-m", "nnk_convert", relu, "-o", output_directory, PYTHONIOENCODING="cp1252")
    assert (process.returncode, process.stderr) == (0, b"")
    assert rb"\u6a21\u578b" in process.stdout
    assert (output_directory / "relu.c").exists()


@pytest.mark.parametrize("options", [[], ["--help"]])
def test_closed_pipe_is_no_error(options, relu, tmp_path, python):
    reader, writer = os.pipe()
    os.close(reader)
    process = run_python(python, "-m", "nnk_convert", relu, "-o", tmp_path, *options, stdout=writer)
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("method_name", "number", "file_count"),
    [
        ("read_bytes", signal.SIGINT, 0),
        ("write_text", signal.SIGINT, 3),
        ("write_text", signal.SIGHUP, 3),
        ("replace", signal.SIGTERM, 3),
    ],
)
def test_signal_leaves_all_files_or_none(method_name, number, file_count, relu, tmp_path, python):
    process = run_python(python, "-c", SIGNAL_SCRIPT, method_name, str(int(number)), relu, "-o", tmp_path / "out")
    assert (process.returncode, process.stderr) == (-number, b"")
    assert [path.is_file() for path in (tmp_path / "out").glob("*")] == [True] * file_count
