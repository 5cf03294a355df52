import pytest
from builders import node, save_onnx
from converter_process import PYTHONS


@pytest.fixture
def relu(tmp_path):
    return save_onnx(tmp_path / "relu.onnx", (1, 4, 5, 5), [node("Relu")])


@pytest.fixture(params=PYTHONS)
def python(request):
    return PYTHONS[request.param]
