"""Parses one subgraph of a .tflite file into plain data classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from .graph import Array, ConversionError, Shape, require

NUMERIC_TYPES = ("float32", "float16", "int8", "uint8", "int32", "int64")
# The vtable offsets of fields that the tflite package misreads or does not know.
BUILTIN_CODE_VTABLE_OFFSET = 10  # OperatorCode
EXTERNAL_BUFFER_VTABLE_OFFSET = 24  # Tensor
QUANT_SPEC_VTABLE_OFFSET = 14  # FullyConnectedOptions
# The options table that the runtimes read for each operator, without the suffix "Options".
OPTIONS_TABLES = {
    "ADD": "Add",
    "AVERAGE_POOL_2D": "Pool2D",
    "CONCATENATION": "Concatenation",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "FULLY_CONNECTED": "FullyConnected",
    "GATHER": "Gather",
    "GELU": "Gelu",
    "LEAKY_RELU": "LeakyRelu",
    "MAX_POOL_2D": "Pool2D",
    "MEAN": "Reducer",
    "MUL": "Mul",
    "PACK": "Pack",
    "REDUCE_MAX": "Reducer",
    "REDUCE_PROD": "Reducer",
    "RESHAPE": "Reshape",
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
    "SOFTMAX": "Softmax",
    "SQUEEZE": "Squeeze",
    "STRIDED_SLICE": "StridedSlice",
    "SUB": "Sub",
    "TRANSPOSE_CONV": "TransposeConv",
}


def is_tflite(content: bytes) -> bool:
    return len(content) >= 8 and tflite.Model.ModelBufferHasIdentifier(content, 0)


def get_enum_name(enum: type, value: int) -> str:
    """Skips the attributes that Python adds to a class, such as the integer __firstlineno__."""
    names = (name for name, member_value in vars(enum).items() if member_value == value and not name.startswith("_"))
    return next(names, f"number {value}")


def decode_name(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def read_vector(vector: Any) -> tuple[Any, ...]:
    """Returns the elements of a Flatbuffers vector, which is 0 if the vector is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())


@dataclass(eq=False)
class Value:
    """A tensor as the file describes it."""

    name: str
    dtype: str
    shape: Shape  # -1 for a dynamic size
    scales: tuple[float, ...]
    zero_point: int
    quantized_dimension: int
    unsupported_storage: str  # the reason why the tensor cannot be used, if there is one
    data: Array | None = None

    @property
    def values(self) -> Array:
        require(not self.unsupported_storage, self.unsupported_storage)
        if self.data is None:
            raise ConversionError(f"the tensor {self.name} must be constant")
        return self.data


class NoOptions:
    """TFLite reads absent options as zeros."""

    def __getattr__(self, name: str) -> Callable[[], int]:
        return lambda: 0


@dataclass
class Operator:
    name: str
    inputs: dict[int, Value]  # keyed by input index, because optional inputs may be omitted
    outputs: list[Value]
    options: Any


def check_index(index: int, count: int, kind: str) -> int:
    """Returns `index`. Flatbuffers does not check it, and Python would count a negative one from the end."""
    if not 0 <= index < count:
        raise IndexError(f"{kind} {index} does not exist")
    return index


def has_field(table: Any, vtable_offset: int) -> bool:
    return not isinstance(table, NoOptions) and table._tab.Offset(vtable_offset) != 0


def describe_unsupported_storage(entry: Any) -> str:
    quantization = entry.Quantization()
    features = {
        "a sparse tensor": entry.Sparsity(),
        "a variable tensor": entry.IsVariable(),
        "a tensor in an external buffer": entry._tab.GetSlot(EXTERNAL_BUFFER_VTABLE_OFFSET, 0, Int32Flags),
        "blockwise, multi-axis or custom quantization": quantization and quantization.DetailsType(),
    }
    return next((f"{description} is unsupported" for description, is_used in features.items() if is_used), "")


def read_value(model: Any, entry: Any, content: bytes) -> Value:
    quantization, dtype = entry.Quantization(), get_enum_name(tflite.TensorType, entry.Type()).lower()
    is_quantized = quantization and dtype in ("int8", "uint8")
    value = Value(
        name=decode_name(entry.Name()),
        dtype=dtype,
        shape=read_vector(entry.ShapeSignatureAsNumpy()) or read_vector(entry.ShapeAsNumpy()),
        scales=read_vector(quantization.ScaleAsNumpy()) if is_quantized else (),
        zero_point=max(read_vector(quantization.ZeroPointAsNumpy()), key=abs, default=0) if is_quantized else 0,
        quantized_dimension=quantization.QuantizedDimension() if is_quantized else 0,
        unsupported_storage=describe_unsupported_storage(entry),
    )
    buffer = model.Buffers(check_index(entry.Buffer(), model.BuffersLength(), "buffer"))
    is_after_flatbuffer = buffer.Offset() > 1
    if not value.unsupported_storage and dtype in NUMERIC_TYPES and (is_after_flatbuffer or buffer.DataLength()):
        start = buffer.Offset()
        stored = content[start : start + buffer.Size()] if is_after_flatbuffer else buffer.DataAsNumpy()
        value.shape = read_vector(entry.ShapeAsNumpy())
        value.data = np.frombuffer(stored, dtype).reshape(value.shape)
    return value


def read_options(entry: Any, operator_name: str) -> Any:
    """Returns the options table. Like the runtimes, it treats a table of another operator's type as absent."""
    table, table_name = entry.BuiltinOptions(), get_enum_name(tflite.BuiltinOptions, entry.BuiltinOptionsType())
    if table is None or table_name != f"{OPTIONS_TABLES.get(operator_name)}Options":
        return NoOptions()
    options = getattr(tflite, table_name)()
    options.Init(table.Bytes, table.Pos)
    return options


def get_values(values: list[Value], indices: Any) -> list[Value]:
    return [values[check_index(index, len(values), "tensor")] for index in read_vector(indices)]


def read_operator(model: Any, entry: Any, values: list[Value]) -> Operator:
    code = model.OperatorCodes(check_index(entry.OpcodeIndex(), model.OperatorCodesLength(), "operator code"))
    # BuiltinCode() returns the deprecated field for codes below 127, even if the file does not set that field.
    builtin_code = code._tab.GetSlot(BUILTIN_CODE_VTABLE_OFFSET, 0, Int32Flags)
    name = get_enum_name(tflite.BuiltinOperator, max(builtin_code, code.DeprecatedBuiltinCode()))
    if name == "CUSTOM":
        name += f" {decode_name(code.CustomCode())}"
    inputs = {slot: values[index] for slot, index in enumerate(read_vector(entry.InputsAsNumpy())) if index >= 0}
    return Operator(name, inputs, get_values(values, entry.OutputsAsNumpy()), read_options(entry, name))


def select_signature(model: Any, name: str | None) -> Any:
    """Returns the SignatureDef called `name`, or by default the only one. Returns None if the model has none."""
    signatures = [model.SignatureDefs(i) for i in range(model.SignatureDefsLength())]
    names = [decode_name(signature.SignatureKey()) for signature in signatures]
    if name is None:
        require(len(names) <= 1, f"the model has several signatures; choose one with --signature: {', '.join(names)}")
        return signatures[0] if signatures else None
    available = f"the model's signatures are: {', '.join(names)}" if names else "the model has no signatures"
    require(name in names, f"--signature {name} is unknown; {available}")
    return signatures[names.index(name)]


def get_io_names(indices: tuple[int, ...], tensor_maps: list[Any], values: list[Value]) -> list[str]:
    """Returns the signature's name for each tensor index, or else the tensor's. An index may occur several times."""
    names: dict[int, list[str]] = {}
    for tensor_map in tensor_maps:
        names.setdefault(tensor_map.TensorIndex(), []).append(decode_name(tensor_map.Name()))
    return [names[index].pop(0) if names.get(index) else values[index].name for index in indices]


class File:
    def __init__(self, content: bytes, signature_name: str | None) -> None:
        model = tflite.Model.GetRootAs(content, 0)
        signature = select_signature(model, signature_name)
        subgraph_index = signature.SubgraphIndex() if signature else 0
        graph = model.Subgraphs(check_index(subgraph_index, model.SubgraphsLength(), "subgraph"))
        values = [read_value(model, graph.Tensors(i), content) for i in range(graph.TensorsLength())]
        self.inputs = get_values(values, graph.InputsAsNumpy())
        self.outputs = get_values(values, graph.OutputsAsNumpy())
        input_maps = [signature.Inputs(i) for i in range(signature.InputsLength())] if signature else []
        output_maps = [signature.Outputs(i) for i in range(signature.OutputsLength())] if signature else []
        self.input_names = get_io_names(read_vector(graph.InputsAsNumpy()), input_maps, values)
        self.output_names = get_io_names(read_vector(graph.OutputsAsNumpy()), output_maps, values)
        self.operators = [read_operator(model, graph.Operators(i), values) for i in range(graph.OperatorsLength())]
