"""Matches ONNX's nearest-neighbor Resize to nnk_resize(), whose float32 positions can round to another pixel."""

import numpy as np

from .graph import Array, ConversionError

COORDINATE_MODES = ("half_pixel", "asymmetric", "align_corners")
NEAREST_MODES = ("floor", "round_prefer_floor", "round_prefer_ceil")


def compute_nnk_indices(input_size: int, output_size: int, mode: str) -> Array:
    corner_count = int(mode == "align_corners" and output_size > 1)
    ratio = np.float32(input_size - corner_count) / np.float32(output_size - corner_count)
    positions = (np.arange(output_size, dtype=np.float32) + np.float32(mode == "half_pixel") / 2) * ratio
    return np.minimum(np.floor(positions.astype(np.float64) + (mode == "align_corners") / 2), input_size - 1)


def compute_onnx_indices(input_size: int, output_size: int, mode: str, nearest_mode: str, dtype: type) -> Array:
    """With float64 the result is the specification's, and with float32 it has the rounding errors of ONNX Runtime."""
    outputs: Array = np.arange(output_size, dtype=dtype)
    offset = 0.5 if mode == "half_pixel" else 0
    if mode == "align_corners":
        positions = outputs * (input_size - 1) / max(output_size - 1, 1)
    elif dtype is np.float64:
        positions = (outputs + offset) * input_size / output_size - offset
    else:
        positions = (outputs + offset) / (np.float32(output_size) / np.float32(input_size)) - offset
    positions = positions.astype(np.float64)
    if nearest_mode == "round_prefer_floor":
        return np.clip(np.ceil(positions - 0.5), 0, input_size - 1)
    return np.clip(np.floor(positions + (nearest_mode == "round_prefer_ceil") / 2), 0, input_size - 1)


def select_coordinate_mode(axis_sizes: list[tuple[int, int]], mode: str, nearest_mode: str) -> str:
    """Returns the coordinate mode in which nnk reads the right pixels, given each axis's input and output size."""
    # ONNX Runtime corrects its rounding errors at the ties of the other modes.
    for dtype in (np.float32, np.float64) if nearest_mode == "floor" else (np.float64,):
        expected = [compute_onnx_indices(*sizes, mode, nearest_mode, dtype) for sizes in axis_sizes]
        for candidate in dict.fromkeys((mode, *COORDINATE_MODES)):
            actual = [compute_nnk_indices(*sizes, candidate) for sizes in axis_sizes]
            if all(map(np.array_equal, actual, expected)):
                return candidate
    sizes_text = " and ".join(f"{input_size} to {output_size}" for input_size, output_size in axis_sizes)
    raise ConversionError(
        f"attribute nearest_mode = {nearest_mode} with {mode} from {sizes_text}: nnk would read other pixels"
    )
