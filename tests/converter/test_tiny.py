"""The MLPerf Tiny models against TFLite Micro and LiteRT."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import programs
import pytest
from nnk_convert.command import load_graph
from programs import FAST, MIN_MEMORY, SMALL, SMALL_NOW, assert_outputs_match, convert_model, run_model

MODELS = Path(os.environ.get("MODELS", "../shared/models"))
pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason=f"*** MLPERF TINY NOT TESTED: no {MODELS} ***")
INT8_MODELS = ["kws_ref_model", "ad01_int8", "pretrainedResnet_quant", "vww_96_int8"]


def generate_varied_inputs(shape):
    """Returns noise of many means and deviations, since a classifier gives one result for all full-range noise."""
    generator = np.random.default_rng(1)
    samples = [generator.normal(generator.uniform(-90, 90), generator.uniform(1, 70), shape) for _ in range(100)]
    return np.clip(samples, -128, 127).astype(np.int8)


@pytest.fixture(scope="module", params=INT8_MODELS)
def int8_model(request, tmp_path_factory):
    """The subdirectory `shared` holds the code for --share-io-memory, which plans memory as TFLite Micro does."""
    model, directory = MODELS / f"{request.param}.tflite", tmp_path_factory.mktemp(request.param)
    convert_model(model, directory)
    convert_model(model, directory / "shared", "--share-io-memory")
    inputs = generate_varied_inputs(load_graph(model).inputs[0].shape)
    return model, directory, inputs, programs.run_tflite_micro(model, inputs)


@pytest.fixture
def arena_bytes(int8_model, capfd):
    programs.create_micro_interpreter(int8_model[0]).print_allocations()
    return int(re.search(r"Arena allocation total (\d+)", "".join(capfd.readouterr()))[1])


@pytest.mark.parametrize(
    "settings", [FAST, SMALL, SMALL_NOW, MIN_MEMORY], ids=["fast", "small", "small now", "minimum"]
)
def test_int8_equals_tflite_micro(int8_model, settings):
    _, directory, inputs, expected = int8_model
    assert_outputs_match(run_model(directory, inputs, expected, settings)[0], expected)


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="*** CORTEX-M NOT TESTED: no qemu-system-arm ***")
@pytest.mark.parametrize("core", ["CORTEX_M4", "CORTEX_M55"])
def test_int8_equals_tflite_micro_on_cortex_m(int8_model, core, arena_bytes):
    model, directory, inputs, expected = int8_model
    compiler, emulator = map(shlex.split, os.environ[core].split(";"))
    assert_outputs_match(run_model(directory, inputs[:5], expected[:5], SMALL, compiler, emulator)[0], expected[:5])
    actual, immediate_bytes = run_model(directory / "shared", inputs[:5], expected[:5], SMALL_NOW, compiler, emulator)
    assert_outputs_match(actual, expected[:5])
    print(f"{model.stem}: shared, small now {int(immediate_bytes)} on {core}")
    assert int(immediate_bytes) <= arena_bytes


def test_ram_is_within_tflite_micros_arena(int8_model, arena_bytes):
    model, directory, inputs, expected = int8_model
    small_measured = SMALL[:-1]
    min_bytes, immediate_bytes, recorded_bytes = (
        int(run_model(directory, inputs[:1], expected[:1], settings)[1])
        for settings in (MIN_MEMORY, SMALL_NOW, small_measured)
    )
    actual, stdout = run_model(directory / "shared", inputs, expected, SMALL_NOW)
    assert_outputs_match(actual, expected)
    shared_bytes = int(stdout)
    print(f"{model.stem}: arena {arena_bytes}; nnk minimum {min_bytes}")
    print(f"{model.stem}: small now {immediate_bytes}, small recorded {recorded_bytes}")
    print(f"{model.stem}: shared, small now {shared_bytes}")
    assert min_bytes <= immediate_bytes <= arena_bytes
    assert shared_bytes <= immediate_bytes


def test_float_agrees_with_litert(tmp_path):
    model = MODELS / "pretrainedResnet.tflite"
    inputs = generate_varied_inputs((1, 32, 32, 3)).astype(np.float32) + 128
    expected = programs.run_litert(model, inputs)
    convert_model(model, tmp_path)
    print(f"error {assert_outputs_match(run_model(tmp_path, inputs, expected)[0], expected):.1e}")


def test_handwritten_keyword_spotting(tmp_path):
    model, inputs = MODELS / "kws_ref_model.tflite", generate_varied_inputs((1, 49, 10, 1))
    graph, expected = load_graph(model), programs.run_tflite_micro(model, inputs)
    convert_model(model, tmp_path)
    x, outputs = graph.inputs[0].tensor, (layer.output for layer in graph.calls if "w" in layer.inputs)
    results = (f".scale={y.scales[0]}f,.zero_point={y.zero_point}" for y in outputs)
    settings = [f"-DINPUT_QUANTIZATION={x.scales[0]}f,{x.zero_point}", "-DRESULTS={" + "},{".join(results) + "}"]
    assert_outputs_match(
        run_model(tmp_path, inputs, expected, settings, sources=[programs.TEST_DIRECTORY / "kws_handwritten.c"])[0],
        expected,
    )
