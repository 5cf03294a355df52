"""The adapter for ONNX Runtime.

For a float layer, variant 0 allows the blocked NCHWc layout and variant 1 does not. For int8, variant 0 has uint8 data.
An .onnx model runs unchanged. A TFLite model is rebuilt, in int8 from fused QLinear operators.
"""

import numpy as np
import onnx
import onnxruntime as ort
from adapter import TO_CHANNELS_FIRST, TO_CHANNELS_LAST, Array, Job, Layer, allocate_aligned, flip_sign_bit
from model import (
    MODEL_THREAD_COUNT,
    Call,
    Model,
    Tensor,
    get_first_input,
    get_scale,
    is_global_mean,
    make_layer,
    make_unsupported_error,
)
from onnx import ModelProto, helper, numpy_helper

VERSION = ort.__version__
IR_VERSION = 10
CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
OPSETS = {"": 21, CONTRIB: 1}


def create_session_job(model: ModelProto, x: Array, y: Array, thread_count: int, *, allows_blocking: bool) -> Job:
    options = ort.SessionOptions()
    options.intra_op_num_threads = thread_count
    if not allows_blocking:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    binding = session.io_binding()  # so that no call copies or allocates
    binding.bind_ortvalue_input(session.get_inputs()[0].name, ort.OrtValue.ortvalue_from_numpy(x))
    binding.bind_ortvalue_output(session.get_outputs()[0].name, ort.OrtValue.ortvalue_from_numpy(y))

    def get_outputs(_keep_alive: Array = x) -> list[Array]:
        return [flip_sign_bit(y) if y.dtype == np.uint8 else y]

    return Job(lambda: session.run_with_iobinding(binding), get_outputs)


class GraphBuilder:
    """Builds an ONNX model. The first input of each new node is `last_output`."""

    def __init__(self) -> None:
        self.nodes: list[object] = []
        self.constants: list[object] = []
        self.last_output = "x"

    def get_operand_name(self, operand: object) -> str:
        """A string names an earlier value, and anything else is a constant."""
        if isinstance(operand, str):
            return operand
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def add_node(self, operator: str, *operands: object, **attributes: object) -> None:
        output = f"value{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(
                operator, [self.last_output, *map(self.get_operand_name, operands)], [output], **attributes
            )
        )
        self.last_output = output

    def create_job(self, x: Array, y: Array, thread_count: int, *, allows_blocking: bool = True) -> Job:
        x_info, y_info = (
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in (("x", x), (self.last_output, y))
        )
        graph = helper.make_graph(self.nodes, "layer", [x_info], [y_info], self.constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return create_session_job(model, x, y, thread_count, allows_blocking=allows_blocking)


def make_quantized_scalar(value: int, is_unsigned: bool) -> object:
    return np.uint8(value + 128) if is_unsigned else np.int8(value)


def add_conv(builder: GraphBuilder, layer: Layer, w: Array, is_unsigned: bool) -> None:
    """Adds a convolution with its bias and activation."""
    window = {"strides": layer.stride, "dilations": layer.dilation, "pads": layer.pad, "group": layer.groups}
    if layer.is_float:
        builder.add_node("Conv", w, layer.bias, **window)
        add_float_activation(builder, layer)
    elif layer.is_quantized:
        x_quantization = np.float32(layer.x_scale), make_quantized_scalar(layer.x_zero, is_unsigned)
        y_quantization = np.float32(layer.y_scale), make_quantized_scalar(layer.y_zero, is_unsigned)
        w_quantization = layer.w_scales, np.zeros(len(w), np.int8)
        builder.add_node("QLinearConv", *x_quantization, w, *w_quantization, *y_quantization, layer.bias, **window)
        add_quantized_activation(builder, layer, is_unsigned)
    else:
        builder.add_node("ConvInteger", w, make_quantized_scalar(layer.x_zero, is_unsigned), **window)
        builder.add_node("Add", layer.bias.reshape(-1, 1, 1))


def add_float_activation(builder: GraphBuilder, layer: Layer) -> None:
    if layer.is_relu:
        builder.add_node("Relu")
    elif layer.has_clamp:
        builder.add_node("Clip", np.float32(layer.low), np.float32(layer.high))


def add_quantized_activation(builder: GraphBuilder, layer: Layer, is_unsigned: bool) -> None:
    if layer.quantized_range != (-128, 127):
        builder.add_node("Clip", *(make_quantized_scalar(limit, is_unsigned) for limit in layer.quantized_range))


# ---- Single layers ----


def create_layer_job(layer: Layer, variant: int, thread_count: int) -> Job | None:
    if layer.operator == "conv_grad":
        return None
    is_unsigned = not layer.is_float and variant == 0
    x = flip_sign_bit(layer.x) if is_unsigned else layer.x
    y = allocate_aligned(layer.y.shape, np.int32 if layer.outputs_accumulators else x.dtype)

    builder = GraphBuilder()
    if layer.operator == "dense" and layer.is_float:
        x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
        builder.add_node("Gemm", layer.dense_w, layer.bias, transB=1)
        add_float_activation(builder, layer)
    elif layer.operator == "dense":  # QLinearMatMul has no bias
        x, y = x.reshape(len(x), -1, 1, 1), y.reshape(len(y), -1, 1, 1)
        add_conv(builder, layer, layer.dense_w[:, :, None, None], is_unsigned)
    elif layer.channels_last:  # the optimizer folds these transposes into its own layout conversions
        builder.add_node("Transpose", perm=TO_CHANNELS_FIRST)
        add_conv(builder, layer, layer.w, is_unsigned)
        builder.add_node("Transpose", perm=TO_CHANNELS_LAST)
    else:
        add_conv(builder, layer, layer.w, is_unsigned)
    return builder.create_job(x, y, thread_count, allows_blocking=variant == 0 or not layer.is_float)


def create_idle_job(thread_count: int) -> Job:
    builder = GraphBuilder()
    builder.add_node("Relu")
    return builder.create_job(np.ones(1, np.float32), np.ones(1, np.float32), thread_count)


# ---- Whole models ----


def add_float_call(builder: GraphBuilder, call: Call, names: dict[Tensor, str]) -> None:
    layer = make_layer(call)
    if call.op == "conv":
        add_conv(builder, layer, layer.w, is_unsigned=False)
        return
    if call.op == "dense":
        builder.add_node("Gemm", layer.dense_w, layer.bias, transB=1)
    elif call.op == "add":
        builder.add_node("Add", names[call.inputs["b"]])
    elif call.op == "softmax":
        builder.add_node("Softmax")
    elif is_global_mean(call):
        builder.add_node("GlobalAveragePool")
        builder.add_node("Flatten")
    else:
        raise make_unsupported_error(call)
    add_float_activation(builder, layer)


def add_int8_call(builder: GraphBuilder, call: Call, names: dict[Tensor, str], is_unsigned: bool) -> None:
    def make_quantization(tensor: Tensor) -> tuple[object, object]:
        return np.float32(get_scale(tensor)), make_quantized_scalar(tensor.zero_point, is_unsigned)

    layer, x, y = make_layer(call), make_quantization(get_first_input(call)), make_quantization(call.output)
    if call.op == "conv":
        add_conv(builder, layer, layer.w, is_unsigned)
        return
    if call.op == "dense":
        scales = layer.inputs["w_scale"].squeeze()  # a per-tensor scale is faster than equal per-channel scales
        w = layer.dense_w, scales, np.zeros_like(scales, np.int8)
        builder.add_node("QGemm", *x, *w, layer.bias, *y, transB=1, domain=CONTRIB)
    elif call.op == "add":
        b = call.inputs["b"]
        builder.add_node("QLinearAdd", *x, names[b], *make_quantization(b), *y, domain=CONTRIB)
    elif call.op == "softmax":
        builder.add_node("QLinearSoftmax", *x, *y, axis=-1, opset=OPSETS[""], domain=CONTRIB)
    elif is_global_mean(call):
        builder.add_node("QLinearGlobalAveragePool", *x, *y, channels_last=0, domain=CONTRIB)
        builder.add_node("Transpose", perm=TO_CHANNELS_LAST)  # cancels the transpose that the optimizer inserts
        builder.add_node("Flatten")
    else:
        raise make_unsupported_error(call)
    add_quantized_activation(builder, layer, is_unsigned)


def copy_aligned(values: Array) -> Array:
    copy = allocate_aligned(values.shape, values.dtype)
    copy[:] = values
    return copy


def allocate_output(model: Model, x: Array) -> Array:
    return allocate_aligned(model.graph.outputs[0].shape, x.dtype)


def rebuild_model(model: Model, *, allows_blocking: bool = True, is_unsigned: bool = False) -> Job:
    builder, x = GraphBuilder(), model.x
    if x.ndim == 4 and model.is_float:
        x = model.nchw
    elif x.ndim == 4:  # The int8 kernels are NHWC, so the optimizer inserts a transpose that cancels this one.
        builder.add_node("Transpose", perm=TO_CHANNELS_FIRST)
    names = {model.input: builder.last_output}
    for call in model.graph.layers:
        builder.last_output = names[get_first_input(call)]
        if model.is_float:
            add_float_call(builder, call, names)
        else:
            add_int8_call(builder, call, names, is_unsigned)
        names[call.output] = builder.last_output
    x = flip_sign_bit(x) if is_unsigned else copy_aligned(x)
    return builder.create_job(x, allocate_output(model, x), MODEL_THREAD_COUNT, allows_blocking=allows_blocking)


def load_onnx_model(model: Model, *, allows_blocking: bool) -> Job:
    proto = onnx.load(model.path)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = len(model.x)  # known shapes allow more fusion
    return create_session_job(
        proto,
        copy_aligned(model.x),
        allocate_output(model, model.x),
        MODEL_THREAD_COUNT,
        allows_blocking=allows_blocking,
    )


def create_model_jobs(model: Model) -> dict[str, Job]:
    if not model.is_float:
        return {"uint8": rebuild_model(model, is_unsigned=True), "int8": rebuild_model(model)}
    create_job = load_onnx_model if model.is_onnx else rebuild_model
    return {"blocked": create_job(model, allows_blocking=True), "planar": create_job(model, allows_blocking=False)}
