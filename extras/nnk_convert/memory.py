"""The memory planner: assigns arena offsets, so that activations with disjoint lifetimes share bytes."""

from dataclasses import dataclass

from .graph import ELEMENTWISE_OPS, VIEW, Graph, Layer, Tensor, require

ALIGNMENT = 64  # a cache line, and the widest vector
IN_PLACE_OPS = (*ELEMENTWISE_OPS, "softmax")


@dataclass(eq=False)
class Buffer:
    byte_count: int
    first_use: int  # The buffer is live from this layer index to `last_use`, inclusive.
    last_use: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + -(-self.byte_count // ALIGNMENT) * ALIGNMENT


@dataclass
class Arena:
    offsets: dict[Tensor, int]
    byte_count: int
    shares_io_memory: bool


def copy_aliased_outputs(graph: Graph) -> None:
    """Appends a copy for each output that would be the same bytes as an input or an earlier output."""
    bases: dict[Tensor, Tensor] = {}
    for layer in graph.layers:
        if layer.op == VIEW:
            bases[layer.output] = bases.get(layer.inputs["x"], layer.inputs["x"])
    io_tensors = {graph_io.tensor for graph_io in graph.inputs}
    require(len(io_tensors) == len(graph.inputs), "two inputs are the same tensor")
    for graph_io in graph.outputs:
        base = bases.get(graph_io.tensor, graph_io.tensor)
        if base in io_tensors:
            copy = graph_io.tensor.replace()
            graph.layers.append(Layer("convert", f"copy to {graph_io.name}", {"x": graph_io.tensor}, copy))
            graph_io.tensor = copy
        elif base.data is None:
            io_tensors.add(base)


def find_last_uses(graph: Graph, share_io_memory: bool) -> dict[Tensor, int]:
    """Returns the index of the last layer that needs each tensor.

    Unless `share_io_memory` is set, the inputs stay live to the end, so they overlap no output.
    """
    last_uses = {tensor: index for index, layer in enumerate(graph.layers) for tensor in layer.inputs.values()}
    preserved = graph.outputs if share_io_memory else graph.inputs + graph.outputs
    last_uses |= {graph_io.tensor: len(graph.layers) for graph_io in preserved}
    for layer in reversed(graph.layers):
        if layer.op == VIEW:
            last_uses[layer.inputs["x"]] = max(last_uses[layer.inputs["x"]], last_uses[layer.output])
    return last_uses


def find_reusable_buffer(layer: Layer, layer_index: int, buffers: dict[Tensor, Buffer]) -> Buffer | None:
    """Returns the buffer of an input that the output of `layer` may alias, or None."""
    if layer.op == VIEW:
        return buffers[layer.inputs["x"]]
    y, inputs = layer.output, [tensor for tensor in layer.inputs.values() if tensor.data is None]
    for buffer in (buffers[tensor] for tensor in inputs):
        has_same_layout = all((x.dims, x.layout) == (y.dims, y.layout) for x in inputs if buffers[x] is buffer)
        if layer.op in IN_PLACE_OPS and buffer.last_use == layer_index and has_same_layout:
            return buffer
    return None


def assign_buffers(graph: Graph, share_io_memory: bool) -> dict[Tensor, Buffer]:
    last_uses = find_last_uses(graph, share_io_memory)
    inputs = [graph_io.tensor for graph_io in graph.inputs]
    buffers = {tensor: Buffer(tensor.byte_count, 0, last_uses.get(tensor, 0)) for tensor in inputs}
    for layer_index, layer in enumerate(graph.layers):
        is_ready = all(x in buffers or (x.data is not None and layer.op != VIEW) for x in layer.inputs.values())
        require(is_ready, f"{layer.name} reads a tensor that no supported operator produces")
        reused_buffer = find_reusable_buffer(layer, layer_index, buffers)
        buffer = reused_buffer or Buffer(layer.output.byte_count, layer_index, layer_index)
        buffers[layer.output] = buffer
        buffer.last_use = max(buffer.last_use, last_uses[layer.output])
    for graph_io in graph.outputs:
        require(graph_io.tensor in buffers, f"output {graph_io.name} is not computed from the inputs")
    return buffers


def plan_arena(graph: Graph, share_io_memory: bool = False) -> Arena:
    """Allocates greedily by size: the largest buffer first, each at the lowest offset where it fits."""
    buffers = assign_buffers(graph, share_io_memory)
    allocated: list[Buffer] = []
    for buffer in sorted(dict.fromkeys(buffers.values()), key=lambda buffer: -buffer.byte_count):
        for other in sorted(allocated, key=lambda other: other.offset):
            lifetimes_overlap = other.first_use <= buffer.last_use and buffer.first_use <= other.last_use
            if lifetimes_overlap and other.offset < buffer.end:
                buffer.offset = max(buffer.offset, other.end)
        allocated.append(buffer)
    offsets = {tensor: buffer.offset for tensor, buffer in buffers.items()}
    return Arena(offsets, max(buffer.end for buffer in allocated), share_io_memory)
