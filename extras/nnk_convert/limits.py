"""Rejects a model that is too large for the library or for a C toolchain, before any code is generated."""

from pathlib import Path

from .graph import Graph, require

MAX_SIZE = 2**30  # NNK_MAX_SIZE
MAX_TENSOR_BYTES = 2**46
MAX_WEIGHT_BYTES = 2**31  # The default code model of x86-64 cannot link more static data.


def check_file(path: Path) -> None:
    require(not path.is_char_device() and not path.is_block_device(), "the model is a device; expected a file")
    file_bytes = path.stat().st_size
    require(file_bytes <= MAX_WEIGHT_BYTES, f"the file has {file_bytes:,} bytes; the limit is {MAX_WEIGHT_BYTES:,}")


def check_graph(graph: Graph) -> None:
    names = {tensor: layer.name for layer in graph.calls for tensor in (*layer.inputs.values(), layer.output)}
    names |= {graph_io.tensor: graph_io.name for graph_io in graph.inputs + graph.outputs}
    for tensor, name in names.items():
        size = max(tensor.dims)
        require(size <= MAX_SIZE, f"{name}: a tensor has a dimension of {size:,}; the limit is {MAX_SIZE:,}")
        require(
            tensor.byte_count <= MAX_TENSOR_BYTES,
            f"{name}: a tensor has {tensor.byte_count:,} bytes; the limit is {MAX_TENSOR_BYTES:,}",
        )
    weight_bytes = sum(tensor.byte_count for tensor in names if tensor.data is not None)
    require(
        weight_bytes <= MAX_WEIGHT_BYTES, f"the weights have {weight_bytes:,} bytes; the limit is {MAX_WEIGHT_BYTES:,}"
    )
    for layer in graph.calls:
        for option, value in layer.options.items():
            # C would truncate a larger value to the option's 32 bits.
            is_in_range = not isinstance(value, int) or 0 <= value <= MAX_SIZE
            require(is_in_range, f"{layer.name}: {option} is {value}; expected 0 to {MAX_SIZE:,}")
