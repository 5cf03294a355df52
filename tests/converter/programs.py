"""Converts, builds and runs models, and runs the reference runtimes."""

import contextlib
import filecmp
import io
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from converter_process import NEWEST_PYTHON, run_converter
from nnk_convert.command import main
from tflite_micro.python.tflite_micro import runtime

TEST_DIRECTORY = Path(__file__).parent
WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wvla", "-Wshadow", "-Wconversion", "-Werror"]
C99 = [*shlex.split(os.environ.get("CC", "cc")), "-std=c99", *WARNINGS, "-I."]
CXX11 = [*shlex.split(os.environ.get("CXX", "c++")), "-std=c++11", *WARNINGS, "-I.", "-x", "c++"]
HOST_COMPILER = [*C99, "build/nnk.o"]
FAST = ["-DFOOTPRINT=NNK_FAST", "-DMODE=NNK_RECORD"]
SMALL = ["-DFOOTPRINT=NNK_SMALL", "-DMODE=NNK_RECORD", "-DBYTES=NET_SMALL_BYTES(1)"]
SMALL_NOW = ["-DFOOTPRINT=NNK_SMALL", "-DMODE=NNK_NOW"]
MIN_MEMORY = [*SMALL_NOW, "-DBYTES=NET_LEAST_BYTES"]


def run_command(*command, directory=None):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def convert_model(model, directory, *options, name="net"):
    """The newest Python must generate the same files, so that the tests of the C cover both versions."""
    with contextlib.redirect_stdout(io.StringIO()) as report:
        assert main([str(model), "-o", str(directory), f"--name={name}", *options]) == 0
    if NEWEST_PYTHON:
        with tempfile.TemporaryDirectory() as newest_directory:
            arguments = (model, "-o", newest_directory, f"--name={name}", *options)
            exit_status, errors = run_converter(NEWEST_PYTHON, *arguments)
            assert exit_status == 0, errors
            for path in Path(newest_directory).iterdir():
                is_equal = filecmp.cmp(path, Path(directory) / path.name, shallow=False)
                assert is_equal, f"{path.name} differs on {NEWEST_PYTHON}"
    return report.getvalue()


def run_model(
    directory,
    inputs,
    expected,
    settings=FAST,
    compiler=HOST_COMPILER,
    emulator=(),
    sources=("net.c", TEST_DIRECTORY / "driver.c"),
):
    """Compiles and runs a converted model. Returns its outputs, typed and shaped like `expected`, and its stdout."""
    run_command(
        *compiler,
        *settings,
        "-I.",
        f"-I{directory}",
        *(directory / file for file in sources),
        "-o",
        directory / "program",
    )
    inputs.tofile(directory / "inputs.bin")
    stdout = run_command(*emulator, directory / "program", directory=directory)
    return np.fromfile(directory / "outputs.bin", expected.dtype).reshape(expected.shape), stdout


def assert_outputs_match(actual, expected):
    """Integers must be equal, and floats within 1e-4 of the largest value. Returns the relative error."""
    assert np.unique(expected).size > 2, "the expected outputs have too few distinct values"
    if expected.dtype != np.float32:
        np.testing.assert_array_equal(actual, expected)
        return 0
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    assert error <= 1e-4
    return error


def generate_random(shape, dtype=np.float32, seed=1):
    generator = np.random.default_rng(seed)
    return (generator.normal(size=shape) if dtype == np.float32 else generator.integers(-128, 128, shape)).astype(dtype)


def create_micro_interpreter(model):
    return runtime.Interpreter.from_file(str(model), arena_size=1 << 20)


def run_tflite_micro(model, inputs):
    interpreter, outputs = create_micro_interpreter(model), []
    for x in inputs:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).copy())
    return np.stack(outputs)


def run_litert(model, inputs):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter, outputs = Interpreter(str(model), experimental_op_resolver_type=resolver), []
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], inputs.shape[1:], strict=True)
    interpreter.allocate_tensors()
    for x in inputs:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.stack(outputs)


def run_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return np.stack([session.run(None, {session.get_inputs()[0].name: x})[0] for x in inputs])


def assert_converts(model, inputs, expected, *options):
    """Checks the outputs with NNK_FAST and within NET_SMALL_BYTES, and that the code compiles as C++11."""
    convert_model(model, model.parent, *options)
    run_command(*CXX11, "-fsyntax-only", model.parent / "net.c")
    for settings in (FAST, SMALL):
        assert_outputs_match(run_model(model.parent, inputs, expected, settings)[0], expected)
