"""ResNet-18 and MobileNetV2, as bench/models/export.py writes them, against ONNX Runtime."""

import time

import programs
import pytest


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv2"])
def test_agrees_with_onnx_runtime_and_builds_in_a_minute(name, tmp_path):
    model, inputs = f"build/models/{name}.onnx", programs.generate_random((4, 1, 3, 224, 224))
    expected = programs.run_onnx_runtime(model, inputs)
    programs.convert_model(model, tmp_path)
    start = time.monotonic()
    actual, _ = programs.run_model(tmp_path, inputs, expected, [*programs.FAST, "-O2"])
    seconds = time.monotonic() - start
    print(f"{name}: error {programs.assert_outputs_match(actual, expected):.1e}; built and ran in {seconds:.1f} s")
    assert seconds < 60
