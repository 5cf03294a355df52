"""The adapter for LiteRT, which delegates to a current XNNPACK.

A .tflite model runs unchanged. A float ONNX model is rebuilt in NHWC.
"""

import math
from collections.abc import Sequence
from importlib.metadata import version

import flatbuffers
import numpy as np
from adapter import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Array, Job, Layer
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from model import (
    MODEL_THREAD_COUNT,
    Call,
    Model,
    Tensor,
    get_first_input,
    is_global_mean,
    make_layer,
    make_unsupported_error,
)

VERSION = version("ai-edge-litert")
SCHEMA_VERSION = 3
TYPES = {"float32": schema.TensorType.FLOAT32, "int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
ACTIVATIONS = {
    (-math.inf, math.inf): schema.ActivationFunctionType.NONE,
    (0, math.inf): schema.ActivationFunctionType.RELU,
    (0, 6): schema.ActivationFunctionType.RELU6,
}


def make_quantization(scales: Sequence[float], zero_point: int = 0, axis: int = 0) -> object:
    return schema.QuantizationParametersT(
        scale=list(scales), zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
    )


def create_interpreter_job(model: bytes, x: Array, thread_count: int) -> Job:
    interpreter = Interpreter(model_content=model, num_threads=thread_count)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    output = interpreter.get_output_details()[0]["index"]
    return Job(interpreter.invoke, lambda: [interpreter.get_tensor(output)])


class GraphBuilder:
    """Builds a .tflite model. The first input of each new operator is `last_output`."""

    def __init__(self, x: Array, x_quantization: object = None) -> None:
        self.x = x
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self.model = schema.ModelT(SCHEMA_VERSION, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.shape: Sequence[int] = x.shape  # `shape` and `quantization` describe `last_output`.
        self.quantization = x_quantization
        self.last_output = self.add_tensor(x.shape, x.dtype.name, x_quantization)
        self.graph.inputs = [self.last_output]

    def add_tensor(self, shape: Sequence[int], dtype: str, quantization: object, buffer: int = 0) -> int:
        self.graph.tensors.append(schema.TensorT(list(shape), TYPES[dtype], buffer, quantization=quantization))
        return len(self.graph.tensors) - 1

    def add_constant(self, values: Array, quantization: object = None) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return self.add_tensor(values.shape, values.dtype.name, quantization, len(self.model.buffers) - 1)

    def add_operator(self, opcode: int, operands: Sequence[int], shape: Sequence[int], options: object = None) -> None:
        output = self.add_tensor(shape, self.x.dtype.name, self.quantization)
        operator = schema.OperatorT(len(self.model.operatorCodes), [self.last_output, *operands], [output])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=opcode, builtinCode=opcode))
        self.graph.operators.append(operator)
        self.last_output, self.shape = output, shape

    def add_transpose(self, axes: Sequence[int]) -> None:
        self.add_operator(
            schema.BuiltinOperator.TRANSPOSE, [self.add_constant(np.int32(axes))], [self.shape[a] for a in axes]
        )

    def create_job(self, thread_count: int) -> Job:
        self.graph.outputs = [self.last_output]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return create_interpreter_job(bytes(builder.Output()), self.x, thread_count)


def add_padding(builder: GraphBuilder, layer: Layer) -> int:
    """Returns the convolution's padding mode. Any other padding needs a PAD operator, which XNNPACK may fuse."""
    n, h, w, c = builder.shape
    top, left, bottom, right = layer.pad
    same_totals = [
        max((-(-size // stride) - 1) * stride + (k - 1) * dilation + 1 - size, 0)
        for size, k, stride, dilation in zip((h, w), layer.w.shape[2:], layer.stride, layer.dilation, strict=True)
    ]
    if not any(layer.pad):
        return schema.Padding.VALID
    if layer.pad == [total // 2 for total in same_totals] + [total - total // 2 for total in same_totals]:
        return schema.Padding.SAME
    paddings = builder.add_constant(np.int32([[0, 0], [top, bottom], [left, right], [0, 0]]))
    builder.add_operator(schema.BuiltinOperator.PAD, [paddings], (n, top + h + bottom, left + w + right, c))
    return schema.Padding.VALID


def add_weights(builder: GraphBuilder, layer: Layer, w: Array, output_axis: int = 0) -> list[int]:
    """Adds the weights and the bias. Later operators output tensors with the quantization of y."""
    if layer.is_float:
        return [builder.add_constant(w), builder.add_constant(layer.bias)]
    builder.quantization = make_quantization([layer.y_scale], layer.y_zero)
    return [
        builder.add_constant(w, make_quantization(layer.w_scales, axis=output_axis)),
        builder.add_constant(layer.bias, make_quantization(layer.w_scales * layer.x_scale)),
    ]


def add_conv(builder: GraphBuilder, layer: Layer, activation: int) -> None:
    n, c, h, w = layer.get_nchw_shape(layer.y)
    padding = add_padding(builder, layer)
    if layer.is_depthwise:
        opcode = schema.BuiltinOperator.DEPTHWISE_CONV_2D
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=c // layer.groups)
        weights = add_weights(builder, layer, layer.w.transpose(1, 2, 3, 0), output_axis=3)
    else:
        opcode, options = schema.BuiltinOperator.CONV_2D, schema.Conv2DOptionsT()
        weights = add_weights(builder, layer, layer.w.transpose(TO_CHANNELS_LAST))
    options.padding, options.fusedActivationFunction = padding, activation
    options.strideH, options.strideW = layer.stride
    options.dilationHFactor, options.dilationWFactor = layer.dilation
    builder.add_operator(opcode, weights, (n, h, w, c), options)


def add_dense(builder: GraphBuilder, layer: Layer, activation: int) -> None:
    options = schema.FullyConnectedOptionsT(fusedActivationFunction=activation)
    weights = add_weights(builder, layer, layer.dense_w)
    builder.add_operator(schema.BuiltinOperator.FULLY_CONNECTED, weights, (len(layer.x), len(layer.w)), options)


# ---- Single layers ----


def create_layer_job(layer: Layer, _variant: int, thread_count: int) -> Job | None:
    activation = ACTIVATIONS.get((layer.low, layer.high))
    if layer.operator == "conv_grad" or layer.outputs_accumulators or activation is None:
        return None
    x = layer.x.reshape(len(layer.x), -1) if layer.operator == "dense" else layer.x
    builder = GraphBuilder(x, None if layer.is_float else make_quantization([layer.x_scale], layer.x_zero))
    if layer.operator == "dense":
        add_dense(builder, layer, activation)
    elif layer.channels_last:
        add_conv(builder, layer, activation)
    else:
        builder.add_transpose(TO_CHANNELS_LAST)
        add_conv(builder, layer, activation)
        builder.add_transpose(TO_CHANNELS_FIRST)
    return builder.create_job(thread_count)


def create_idle_job(thread_count: int) -> Job:
    return GraphBuilder(np.ones(1, np.float32)).create_job(thread_count)


# ---- Whole models ----


def add_call(builder: GraphBuilder, call: Call, indices: dict[Tensor, int]) -> None:
    layer, shape = make_layer(call), call.output.dims
    activation = ACTIVATIONS[layer.low, layer.high]
    if call.op == "conv":
        add_conv(builder, layer, activation)
    elif call.op == "dense":
        add_dense(builder, layer, activation)
    elif call.op == "add":
        builder.add_operator(
            schema.BuiltinOperator.ADD, [indices[call.inputs["b"]]], shape, schema.AddOptionsT(activation)
        )
    elif call.op == "max_pool":  # Zero padding is correct after a ReLU. Verification detects other cases.
        options = schema.Pool2DOptionsT(add_padding(builder, layer))
        options.strideH, options.strideW = layer.stride
        options.filterHeight, options.filterWidth = layer.w.shape[2:]
        builder.add_operator(schema.BuiltinOperator.MAX_POOL_2D, [], shape, options)
    elif is_global_mean(call):
        builder.add_operator(
            schema.BuiltinOperator.MEAN,
            [builder.add_constant(np.int32([1, 2]))],
            shape,
            schema.ReducerOptionsT(keepDims=True),
        )
    else:
        raise make_unsupported_error(call)


def rebuild_model(model: Model) -> Job:
    builder = GraphBuilder(model.nhwc)
    indices = {model.input: builder.last_output}
    for call in model.graph.layers:
        builder.last_output, builder.shape = indices[get_first_input(call)], get_first_input(call).dims
        add_call(builder, call, indices)
        indices[call.output] = builder.last_output
    return builder.create_job(MODEL_THREAD_COUNT)


def create_model_jobs(model: Model) -> dict[str, Job]:
    return {
        "XNNPACK": rebuild_model(model)
        if model.is_onnx
        else create_interpreter_job(model.path.read_bytes(), model.x, MODEL_THREAD_COUNT)
    }
