"""Lowers TFLite's int8 activations to other calls with identical results, because nnk_activate() takes only floats."""

import numpy as np

from .graph import VIEW, Layer, Options, Tensor, make_constant, require

CLAMPS = ("NNK_RELU", "NNK_RELU6", "NNK_CLAMP")
NONLINEARITIES = {"NNK_SIGMOID": lambda x: (1 + np.tanh(x / 2)) / 2, "NNK_TANH": np.tanh}
# TFLite Micro writes with this scale and zero point, whatever the output tensor declares.
OUTPUT_QUANTIZATION = {"NNK_SIGMOID": (1 / 256, -128), "NNK_TANH": (1 / 128, 0)}
MAX_FLOAT_ERROR = 5e-7  # an upper bound on the difference between TFLite's fixed-point and nnk's float results
INPUT_SCALE_LIMIT = 2  # At this input scale and above, TFLite saturates before the exact function does.


def lower_clamp(name: str, x: Tensor, y: Tensor, options: Options) -> list[Layer]:
    """Multiplies by 1, which requantizes and clamps."""
    one = make_constant(np.ones(1, np.int8)).replace(scales=(1.0,))
    return [Layer("multiply", name, {"a": x, "b": one}, y, options)]


def lower_nonlinearity(name: str, x: Tensor, y: Tensor, options: Options) -> list[Layer]:
    """Computes in float, which gives TFLite's values unless one of the 256 results is near a rounding tie."""
    function = str(options["activation"])
    scale, zero_point = OUTPUT_QUANTIZATION[function]
    is_valid = function != "NNK_SIGMOID" or y.zero_point == zero_point  # TFLite checks only this one
    require(is_valid, f"the output zero point is {y.zero_point}; expected {zero_point}")
    exact = NONLINEARITIES[function]((np.arange(-128, 128) - x.zero_point) * x.scales[0]) / scale
    unsaturated = exact[np.abs(exact + zero_point + 0.5) < 127.75]
    is_exact = np.all(np.abs(unsaturated % 1 - 0.5) * scale > MAX_FLOAT_ERROR) and x.scales[0] < INPUT_SCALE_LIMIT
    require(is_exact, f"int8 with scale {x.scales[0]:g} might round differently from TFLite; calibrate the model again")
    float_x, float_y = Tensor(x.dims), Tensor(x.dims)
    quantized = y.replace(scales=(scale,), zero_point=zero_point)
    return [
        Layer("convert", name, {"x": x}, float_x),
        Layer("activate", name, {"x": float_x}, float_y, options),
        Layer("convert", name, {"x": float_y}, quantized),
        Layer(VIEW, name, {"x": quantized}, y),
    ]


def lower_activation(name: str, x: Tensor, y: Tensor, options: Options) -> list[Layer]:
    require(options["activation"] in (*CLAMPS, *NONLINEARITIES), "unsupported type int8")
    return (lower_clamp if options["activation"] in CLAMPS else lower_nonlinearity)(name, x, y, options)
