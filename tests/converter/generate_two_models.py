"""Writes the code of the two models that two_models.c calls. Usage: generate_two_models.py DIRECTORY"""

import sys
from pathlib import Path

import numpy as np
import programs
from builders import node, save_onnx


def write_models(directory: Path) -> None:
    nodes = [node("Add", "a", "b", out="sum"), node("Mul", ..., "b", out="product")]
    programs.convert_model(
        save_onnx(directory / "m.onnx", (1, 1), nodes, ["a", "b"], ["sum", "product"]), directory, name="one"
    )
    triple = node("MatMul", ..., np.full((1, 1), 3, np.float32))
    programs.convert_model(save_onnx(directory / "m.onnx", (1, 1), [triple]), directory, name="two")


if __name__ == "__main__":
    write_models(Path(sys.argv[1]))
