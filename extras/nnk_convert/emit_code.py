"""Generates a model's header and its source file of nnk calls."""

import zlib
from importlib.resources import files
from string import Template

from . import c_text
from .emit_weights import TYPES, format_quantization, format_shape, format_weights
from .graph import WEIGHTED_OPS, Graph, GraphIO, Layer, Tensor
from .memory import ALIGNMENT, Arena

OPTIONS_STRUCTS = {
    "conv_transpose": "conv",
    **dict.fromkeys(("max_pool", "avg_pool"), "pool"),
    **dict.fromkeys(("activate", "batch_norm", "add", "multiply"), "elementwise"),
}

MEMORY_NOTES = {
    False: "Only you write the inputs, and only a run writes the outputs.",
    True: "Inputs and outputs share memory (--share-io-memory): a run\n"
    " * overwrites the inputs, and writing an input overwrites the outputs.",
}


def count_plan_nodes(layer: Layer) -> int:
    """Returns the number of plan nodes that `layer` records, for the first argument of NNK_SMALL_BYTES."""
    if layer.op == "conv_transpose":
        return int(layer.options.get("stride.h", 1)) * int(layer.options.get("stride.w", 1))
    return {"concat": len(layer.inputs), "pad": 2}.get(layer.op, 1)


def format_small_bytes_bound(graph: Graph) -> str:
    int8_layers = [layer for layer in graph.calls if layer.op in WEIGHTED_OPS and layer.output.dtype == "int8"]
    channel_count = sum(count_plan_nodes(layer) * layer.output.dims[3] for layer in int8_layers)
    return f"NNK_SMALL_BYTES({sum(map(count_plan_nodes, graph.calls))}, {channel_count}, tasks)"


def name_io_fields(kind: str, graph_ios: list[GraphIO]) -> dict[str, GraphIO]:
    """Returns `graph_ios` keyed by their fields in the model struct. `kind` is "input" or "output"."""
    return {kind if len(graph_ios) == 1 else f"{kind}{index}": graph_io for index, graph_io in enumerate(graph_ios)}


def name_accessors(prefix: str, kind: str, graph_ios: list[GraphIO]) -> dict[str, str]:
    """Returns a function name for each field. No other generated name starts with PREFIX_get_."""
    suffixes = c_text.make_unique_suffixes([graph_io.name for graph_io in graph_ios])
    return {
        field: f"{prefix}_get_{kind}_{suffix}"
        for field, suffix in zip(name_io_fields(kind, graph_ios), suffixes, strict=True)
    }


def load_template(suffix: str) -> Template:
    return Template((files(__package__) / f"model.{suffix}.in").read_text())


class Emitter:
    def __init__(self, graph: Graph, arena: Arena, name: str) -> None:
        self.graph, self.arena, self.name = graph, arena, name
        self.io_fields = name_io_fields("input", graph.inputs) | name_io_fields("output", graph.outputs)
        self.accessors = name_accessors(name, "input", graph.inputs) | name_accessors(name, "output", graph.outputs)
        self.activation_indices: dict[Tensor, int] = {}
        self.constant_names: dict[Tensor, str] = {}
        for call_number, layer in enumerate(graph.calls, 1):
            for role, tensor in (layer.inputs | {"y": layer.output}).items():
                if tensor.data is None:
                    self.activation_indices.setdefault(tensor, len(self.activation_indices))
                else:
                    self.constant_names.setdefault(tensor, f"{name}_{layer.op}{call_number}_{role}")

    def format_call(self, call_number: int, layer: Layer) -> str:
        lines, addresses = [], {}
        for role, tensor in (layer.inputs | {"y": layer.output}).items():
            addresses[role] = f"&{self.constant_names.get(tensor, role)}"
            if tensor in self.activation_indices:
                lines.append(f"nnk_tensor {role} = {self.name}_activation(arena, {self.activation_indices[tensor]});")
        options, y = dict(layer.options), addresses.pop("y")
        if "slopes" in addresses:
            options["activation_args.slopes"] = addresses.pop("slopes")
        arguments = [*addresses.values(), y]
        if layer.op in WEIGHTED_OPS and "bias" not in addresses:
            arguments.insert(2, "NULL")
        if layer.op == "batch_norm":
            lines.append(f"const nnk_norm norm = {{{addresses['scale']}, {addresses['offset']}, NULL, NULL, 0}};")
            arguments = [addresses["x"], "&norm", y]
        elif layer.op == "concat":
            lines.append(f"const nnk_tensor *inputs[] = {{{', '.join(addresses.values())}}};")
            arguments = ["inputs", str(len(addresses)), y]
        if options:
            lines.append(f"nnk_{OPTIONS_STRUCTS.get(layer.op, layer.op)}_options options = NNK_ZEROED;")
            lines += [f"options.{field} = {c_text.format_literal(value)};" for field, value in options.items()]
        lines.append(f"nnk_{layer.op}(ctx, {', '.join(arguments)}, {'&options' if options else 'NULL'});")
        body = "".join(f"        {line}\n" for line in lines)
        return f"    {{ /* {call_number}: {c_text.sanitize_comment(layer.name)} */\n{body}    }}"

    def format_io_macros(self, field: str, graph_io: GraphIO) -> str:
        values: dict[str, int | float] = {"COUNT": graph_io.tensor.element_count}
        values |= {f"DIM{axis}": size for axis, size in enumerate(graph_io.shape)}
        if graph_io.tensor.scales:
            values |= {"SCALE": graph_io.tensor.scales[0], "ZERO_POINT": graph_io.tensor.zero_point}
        macro_prefix = f"#define {self.name.upper()}_{field.upper()}"
        texts = {key: c_text.format_literal(value) if value >= 0 else f"({value})" for key, value in values.items()}
        macros = "".join(f"{macro_prefix}_{key} {text}\n" for key, text in texts.items())
        return f"/* {field}: {c_text.sanitize_comment(graph_io.name)} */\n{macros}"

    def format_files(self, use_strings: bool) -> dict[str, str]:
        offsets = self.arena.offsets
        types = {field: TYPES[graph_io.tensor.dtype][0] for field, graph_io in self.io_fields.items()}
        addresses = {
            field: f"({types[field]} *)(void *)(model->arena + {offsets[graph_io.tensor]})"
            for field, graph_io in self.io_fields.items()
        }
        substitutions = {
            "name": self.name,
            "NAME": self.name.upper(),
            "alignment": ALIGNMENT,
            "min_bytes": self.arena.byte_count + ALIGNMENT,
            "memory_note": MEMORY_NOTES[self.arena.shares_io_memory],
            "small_bound": format_small_bytes_bound(self.graph),
            "io_macros": "\n".join(self.format_io_macros(*item) for item in self.io_fields.items()),
            "io_fields": "\n".join(f"    {c_type} *{field};" for field, c_type in types.items()),
            "io_addresses": "\n".join(f"    model->{field} = {address};" for field, address in addresses.items()),
            "io_changed": " ||\n        ".join(f"model->{field} != {address}" for field, address in addresses.items()),
            "accessors": "\n".join(
                f"static inline {types[field]} *{function}(const {self.name}_model *model) {{ return model->{field}; }}"
                for field, function in self.accessors.items()
            ),
            "activations": "\n".join(
                f"    /* {index} */ {{{offsets[tensor]}, {format_shape(tensor)}, {format_quantization(tensor)}}},"
                for tensor, index in self.activation_indices.items()
            ),
            "calls": "\n".join(self.format_call(*item) for item in enumerate(self.graph.calls, 1)),
        }
        weights_text = format_weights(self.constant_names, use_strings)
        checksum = zlib.crc32(weights_text.encode(), zlib.crc32(repr(substitutions).encode()))
        substitutions["checksum"] = f"0x{checksum:08x}"
        # The source file is replaced first, so that it detects a conversion that was killed between two renames.
        texts = {f"{self.name}.{suffix}": load_template(suffix).substitute(substitutions) for suffix in "ch"}
        checksum_macro = f"#define {self.name.upper()}_NNK_WEIGHTS_CHECKSUM {substitutions['checksum']}\n\n"
        return texts | {f"{self.name}_weights.inc": checksum_macro + weights_text}
