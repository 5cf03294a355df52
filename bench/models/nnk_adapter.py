"""The adapter for nnk: converts the model, compiles it with entry_points.c, and loads the shared library."""

import contextlib
import ctypes
import functools
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from adapter import Array, Job
from model import Model
from nnk_convert import command


@functools.cache
def build_library(path: Path, compiler: str) -> ctypes.PyDLL:
    directory = Path("build/models", path.stem)
    with contextlib.redirect_stdout(None):
        if command.main([str(path), "-o", str(directory), "--name=net"]):
            sys.exit(1)
    sources = [directory / "net.c", Path(__file__).with_name("entry_points.c")]
    flags = ["-shared", "-I.", f"-I{directory}", "-o", str(directory / "net.so")]
    subprocess.run([*shlex.split(compiler), *flags, *sources], check=True)
    return ctypes.PyDLL(str(directory / "net.so"))


def create_model_jobs(model: Model, compiler: str) -> dict[str, Job]:
    """The library holds one model instance, so this invalidates any earlier job of the same file."""
    library = build_library(model.path, compiler)
    library.init_model.restype = ctypes.POINTER(ctypes.c_ubyte * model.output.byte_count)
    output = library.init_model(ctypes.c_void_p(model.x.ctypes.data), ctypes.c_size_t(model.x.nbytes))
    if not output or library.run_model():
        sys.exit(f"nnk failed on {model.path}")

    def get_outputs() -> list[Array]:
        return [np.frombuffer(output.contents, model.output.dtype)]

    return {"recorded": Job(library.run_model, get_outputs, idle_job=Job(library.run_idle, list))}
