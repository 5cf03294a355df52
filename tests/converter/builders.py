"""Builds small seeded models with ONNX's and TFLite's own builders."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper


def node(op, *inputs, out=None, **attributes):
    """An input is a name, a constant array, or ... for the previous node's output."""
    return op, inputs, out, attributes


def save_onnx(path, shape, nodes, inputs=("x",), outputs=(), opset=20):
    protos, constants, last = [], [], inputs[0]
    for op, operands, out, attributes in nodes:
        names = []
        for operand in operands or [...]:
            if isinstance(operand, np.ndarray):
                constants.append(numpy_helper.from_array(operand, f"constant{len(constants)}"))
                operand = constants[-1].name
            names.append(last if operand is ... else operand)
        last = out or f"value{len(protos)}"
        protos.append(helper.make_node(op, names, [last], **attributes))
    graph_inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in inputs]
    graph = helper.make_graph(protos, "test", graph_inputs, [], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    inferred = {
        value.name: value for value in onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    }
    model.graph.output.extend(inferred[name] for name in outputs or [last])
    onnx.save(model, path)
    return path


@dataclass
class Weights:
    """Quantized along `axis` in an int8 model."""

    shape: tuple
    axis: int = 0


@dataclass
class Bias:
    count: int


class TfliteModel:
    def __init__(self, dtype, shape):
        self.dtype, self.generator = np.dtype(dtype), np.random.default_rng(2)
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.last = self.add_tensor(shape, self.dtype, [0.05], 3)

    def add_tensor(self, shape, dtype, scales=(), zero=0, axis=0, values=None):
        """A size of -1 is dynamic, which exporters store as 1."""
        entry = schema.TensorT(shape=list(map(abs, shape)), type=getattr(schema.TensorType, dtype.name.upper()))
        entry.shapeSignature = list(shape) if -1 in shape else None
        if len(scales) and dtype.kind != "f":
            zeros = [zero] * len(scales)
            entry.quantization = schema.QuantizationParametersT(
                scale=list(scales), zeroPoint=zeros, quantizedDimension=axis
            )
        if values is not None:
            entry.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.astype(dtype).tobytes(), np.uint8)))
        self.graph.tensors.append(entry)
        return len(self.graph.tensors) - 1

    def add_operand(self, operand):
        is_float = self.dtype.kind == "f"
        if isinstance(operand, Weights):
            self.scales = self.generator.uniform(
                0.001, 0.003, 1 if operand.axis is None else operand.shape[operand.axis]
            )
            values = self.generator.integers(-127, 128, operand.shape) * (0.002 if is_float else 1)
            return self.add_tensor(operand.shape, self.dtype, self.scales, 0, operand.axis or 0, values)
        if isinstance(operand, Bias):
            values = self.generator.integers(-5000, 5000, operand.count) * (1e-4 if is_float else 1)
            dtype = self.dtype if is_float else np.dtype("int32")
            return self.add_tensor([operand.count], dtype, self.scales * 0.05, values=values)
        if isinstance(operand, np.ndarray):
            return self.add_tensor(
                operand.shape, operand.dtype, [0.05] if operand.dtype == np.int8 else [], 3, values=operand
            )
        if isinstance(operand, list):
            return self.add_tensor(np.shape(operand), np.dtype("int32"), values=np.array(operand))
        return self.last if operand is ... else operand

    def add(self, op, operands, shape, kind=None, scale=0.05, zero=3, dtype=None, **options):
        """An operand is Weights, a Bias, an array, a list of integers, a tensor's index, or ... for the last output."""
        code = getattr(schema.BuiltinOperator, op)
        operator = schema.OperatorT(len(self.model.operatorCodes), list(map(self.add_operand, operands)))
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")(**options)
        self.last = self.add_tensor(shape, np.dtype(dtype or self.dtype), [] if dtype == "int32" else [scale], zero)
        operator.outputs = self.graph.outputs = [self.last]
        self.graph.operators.append(operator)
        return self

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        path.write_bytes(builder.Output())
        return path
