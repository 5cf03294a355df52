"""Converts a .tflite or .onnx model to C that calls nnk."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from . import from_onnx, from_tflite, fusion, limits, memory, output_files, report, tflite_file
from .emit_code import Emitter
from .graph import ConversionError, Graph, require
from .origin import Origin


def load_graph(path: Path, batch: int | None = None, signature: str | None = None) -> Graph:
    limits.check_file(path)
    content = path.read_bytes()
    is_tflite = tflite_file.is_tflite(content)
    require(is_tflite or signature is None, "--signature applies only to TFLite models")
    graph = from_tflite.import_graph(content, batch, signature) if is_tflite else from_onnx.import_graph(path, batch)
    fusion.optimize_graph(graph)
    require(graph.calls, "the model has no operator that computes an output")
    limits.check_graph(graph)
    return graph


def parse_batch_size(text: str) -> int:
    with suppress(ValueError):
        if 1 <= int(text) <= limits.MAX_SIZE:
            return int(text)
    raise argparse.ArgumentTypeError(f"got {text!r}; expected an integer from 1 to {limits.MAX_SIZE:,}")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nnk-convert", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path(),
        metavar="DIRECTORY",
        help="the output directory (default: the current one)",
    )
    parser.add_argument(
        "--name", help="the base name of the files and the prefix of their identifiers (default: the model file's name)"
    )
    parser.add_argument("--batch", type=parse_batch_size, help="the size of a dynamic batch (default: 1)")
    parser.add_argument("--signature", metavar="NAME", help="the TFLite signature to convert, if there are several")
    parser.add_argument("--no-strings", action="store_true", help="write all weights as numbers, which compile slowly")
    parser.add_argument(
        "--share-io-memory",
        action="store_true",
        help="save RAM: a run may overwrite the inputs, and writing an input may overwrite the outputs",
    )
    return parser.parse_args(arguments)


def replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def print_lines(stream: TextIO | None, lines: Sequence[str]) -> None:
    """Escapes what the stream cannot encode. A stream that cannot be written does not change the exit status."""
    if stream is None or stream.closed:
        return
    encoding = stream.encoding or "utf-8"
    text = "".join(f"{replace_unprintable(line)}\n" for line in lines)
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        with suppress(OSError):
            stream.close()  # Otherwise Python flushes it again at exit, and reports the error.


def convert_model(options: argparse.Namespace) -> None:
    graph = load_graph(options.model, options.batch, options.signature)
    if not options.share_io_memory:
        memory.copy_aliased_outputs(graph)
    arena = memory.plan_arena(graph, options.share_io_memory)
    origin = Origin(options.model.name, options.signature, options.name)
    emitter = Emitter(graph, arena, origin.prefix)
    texts = emitter.format_files(use_strings=not options.no_strings)
    summary = [
        *report.format_layer_table(graph, arena).splitlines(),
        "",
        *report.format_io_table(emitter.io_fields, emitter.accessors),
    ]
    output_files.write_files(options.output, texts, origin)
    print_lines(sys.stdout, [*summary, "", "Wrote " + ", ".join(str(options.output / name) for name in texts)])
    if origin.loses_characters():
        warning = f"the name {origin.requested_name} was reduced to {origin.prefix}; choose a unique one with --name"
        print_lines(sys.stderr, [f"nnk-convert: warning: {warning}"])


def list_reasons(error: Exception) -> list[str]:
    if isinstance(error, ConversionError):
        return [reason + (f" ({count} times)" if count > 1 else "") for reason, count in Counter(error.args).items()]
    if isinstance(error, MemoryError):
        return ["out of memory" + (f" ({error})" if str(error) else "")]
    if isinstance(error, OSError):
        return [str(error)]
    return [f"unexpected {type(error).__name__}, from a damaged model or a bug in nnk-convert ({error})"]


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        options = parse_arguments(arguments)
    finally:
        print_lines(sys.stdout, [])  # The text of --help is still buffered.
    try:
        convert_model(options)
    except Exception as error:
        reasons = [f"  {reason}" for reason in list_reasons(error)]
        print_lines(sys.stderr, [f"nnk-convert: {options.model} was not converted:", *reasons])
        return 1
    return 0
