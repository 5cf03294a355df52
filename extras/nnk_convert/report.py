"""The tables that a conversion prints."""

from .c_text import sanitize_comment
from .graph import Graph, GraphIO, Layer, Tensor
from .memory import ALIGNMENT, Arena


def count_operations(layer: Layer) -> int:
    """Returns the multiply-adds of a layer with weights, or else the element count of its largest tensor."""
    if "w" not in layer.inputs:
        return max(tensor.element_count for tensor in (*layer.inputs.values(), layer.output))
    w = layer.inputs["w"]
    activation = layer.inputs["x"] if layer.op == "conv_transpose" else layer.output
    return activation.element_count * w.element_count // w.dims[0]


def count_flash_bytes(tensors: set[Tensor]) -> int:
    constants = [tensor for tensor in tensors if tensor.data is not None]
    scale_count = sum(len(tensor.scales) for tensor in constants if len(tensor.scales) > 1)
    return sum(tensor.byte_count for tensor in constants) + 4 * scale_count


def format_layer_table(graph: Graph, arena: Arena) -> str:
    format_row = "{:>3}  {:<26} {:<18} {:>15} {:>12} {:>11}  {}".format
    lines = [format_row("", "layer", "output, NxHxWxC", "operations", "flash", "RAM", "name")]
    for call_number, layer in enumerate(graph.calls, 1):
        kind = layer.op + str(layer.options.get("activation", "")).replace("NNK_", " + ").lower()
        figures = count_operations(layer), count_flash_bytes(set(layer.inputs.values())), layer.output.byte_count
        dims = "x".join(map(str, layer.output.dims))
        name = sanitize_comment(layer.name)[:30]
        lines.append(format_row(call_number, kind, dims, *(f"{figure:,}" for figure in figures), name))
    inputs = {tensor for layer in graph.calls for tensor in layer.inputs.values()}
    totals = sum(map(count_operations, graph.calls)), count_flash_bytes(inputs), arena.byte_count + ALIGNMENT
    lines.append(format_row("", "total, with RAM reused", "", *(f"{total:,}" for total in totals), "").rstrip())
    return "\n".join(lines)


def format_io_table(io_fields: dict[str, GraphIO], accessors: dict[str, str]) -> list[str]:
    """Returns a line for each input and output. Both arguments are indexed by the field of the model's struct."""
    rows = [("field", "type", "shape", "accessor", "name")]
    for field, graph_io in io_fields.items():
        shape = "x".join(map(str, graph_io.shape)) or "scalar"
        rows.append((field, graph_io.tensor.dtype, shape, f"{accessors[field]}()", graph_io.name))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
