"""The adapter for ncnn, which runs one image at a time. Layer variant 0 allows Winograd, and variant 1 does not.

ncnn's int8 has no zero points. For a single layer they are folded into the bias and the padding. ncnn cannot permute
int8, so NHWC data is converted to float before and after the layer.

An ONNX model runs as bench/models/export.py converted it, and a TFLite model is rebuilt. An int8 model runs in float,
or with its own weights and symmetric activations, as ncnn's quantizer would produce. Neither rounds as the model does.
"""

import struct
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import ncnn
import numpy as np
from adapter import Array, Job, Layer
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

VERSION = ncnn.__version__

# ncnn's text format numbers the parameters of each kind of layer.
CONVOLUTION = {
    "outputs": 0, "k_w": 1, "k_h": 11, "dilation_w": 2, "dilation_h": 12, "stride_w": 3, "stride_h": 13,
    "left": 4, "top": 14, "right": 15, "bottom": 16, "pad_value": 18, "has_bias": 5, "weights": 6, "groups": 7,
    "int8": 8, "activation": 9, "activation_range": -23310,
}  # fmt: skip
PARAMETERS = {
    "Convolution": CONVOLUTION,
    "ConvolutionDepthWise": CONVOLUTION,
    "InnerProduct": {"outputs": 0, "has_bias": 1, "weights": 2, "int8": 8, "activation": 9, "activation_range": -23310},
    "Permute": {"order": 0},
    "Cast": {"source": 0, "target": 1},
    "Quantize": {"scales": 0},
    "Eltwise": {"operation": 0, "factors": -23301},
    "Pooling": {"operation": 0, "is_global": 4},
}
SHAPE_HINT = -23330
PARAM_MAGIC, FLOAT_TAG, INT8_TAG = 7767517, 0, 0x000D4B38
HWC_TO_CHW, CHW_TO_HWC = 4, 3
FLOAT32, INT8 = 1, 3
RELU, CLIP = 1, 3
ELTWISE_SUM = POOLING_AVERAGE = 1
INT8_TO_FLOAT, INT8_TO_INT8 = 1, 101
MIN_INT8 = -127  # ncnn never produces -128, and accumulates it incorrectly.
ONE = np.ones(1, np.float32)


def create_net(thread_count: int, use_winograd: bool) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = thread_count
    net.opt.use_winograd_convolution = use_winograd
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    return net


def create_net_job(net: ncnn.Net, images: Array, output_blob: int) -> Job:
    if images.dtype == np.int8:
        images = images.clip(MIN_INT8, None)
    input_output_pairs = [(ncnn.Mat(image).clone(), ncnn.Mat()) for image in images]

    def run() -> None:
        for x, y in input_output_pairs:
            y.release()  # returns the memory to the network's pool, so that this call reuses it
            extractor = net.create_extractor()
            extractor.input(0, x)
            extractor.extract(output_blob, y)

    return Job(
        run, lambda: [np.stack([np.array(y) for _, y in input_output_pairs])], python_call_count=len(input_output_pairs)
    )


class GraphBuilder:
    """Builds an ncnn network. The first input of each new layer is `last_output`."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.lines: list[str] = []
        self.weights = b""
        self.blob_count = 0
        (self.last_output,) = self.append_layer("Input", [], 1, shape)

    def append_layer(
        self, kind: str, sources: Sequence[int], count: int, shape: Sequence[int], values: str = ""
    ) -> range:
        """Returns the layer's `count` new blobs. Their shape guides ncnn's choice of algorithm."""
        targets = range(self.blob_count, self.blob_count + count)
        self.blob_count += count
        names = " ".join(f"blob{index}" for index in [*sources, *targets])
        hints = [len(shape), *reversed(shape), 1, 1][:4] * count
        hint = ",".join(map(str, [len(hints), *hints]))
        self.lines.append(f"{kind} layer{len(self.lines)} {len(sources)} {count} {names} {SHAPE_HINT}={hint} {values}")
        return targets

    def add_layer(self, kind: str, shape: Sequence[int], *other_blobs: int, **parameters: object) -> None:
        values = " ".join(f"{PARAMETERS[kind][name]}={value}" for name, value in parameters.items())
        (self.last_output,) = self.append_layer(kind, [self.last_output, *other_blobs], 1, shape, values)

    def add_weights(self, w: Array, *vectors: Array) -> None:
        self.weights += struct.pack("I", INT8_TAG if w.dtype == np.int8 else FLOAT_TAG) + w.tobytes()
        self.weights += bytes(-len(self.weights) % 4) + b"".join(np.float32(vector).tobytes() for vector in vectors)

    def load_net(self, thread_count: int, use_winograd: bool) -> ncnn.Net:
        net = create_net(thread_count, use_winograd)
        net.load_param_mem("\n".join([str(PARAM_MAGIC), f"{len(self.lines)} {self.blob_count}", *self.lines, ""]))
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.weights)
            file.flush()
            if net.load_model(file.name):
                raise RuntimeError(f"ncnn rejected {self.lines}")
        return net

    def create_job(self, images: Array, thread_count: int, use_winograd: bool = False) -> Job:
        return create_net_job(self.load_net(thread_count, use_winograd), images, self.last_output)


def add_weighted_layer(
    builder: GraphBuilder, layer: Layer, kind: str, w: Array, shape: Sequence[int], **parameters: object
) -> None:
    low, high = layer.quantized_range if layer.is_quantized else (layer.low, layer.high)
    if layer.has_clamp and (low, high) == (0, 127 if layer.is_quantized else np.inf):
        parameters |= {"activation": RELU}
    elif layer.has_clamp:
        parameters |= {"activation": CLIP, "activation_range": f"2,{max(low, -1e30):e},{min(high, 1e30):e}"}
    builder.add_layer(kind, shape, outputs=len(w), has_bias=1, weights=w.size, **parameters)
    if layer.is_float:
        builder.add_weights(w, layer.bias)
        return
    multipliers = layer.x_scale * layer.w_scales / layer.y_scale
    bias = (layer.bias - layer.x_zero * w.reshape(len(w), -1).sum(axis=1)) * multipliers + layer.y_zero
    builder.add_weights(w, bias, 1 / multipliers, ONE, *([ONE] if parameters["int8"] == INT8_TO_INT8 else []))


def add_conv(builder: GraphBuilder, layer: Layer, *, writes_float: bool) -> None:
    names = ("k_h", "k_w", "stride_h", "stride_w", "dilation_h", "dilation_w", "top", "left", "bottom", "right")
    window = dict(zip(names, [*layer.w.shape[2:], *layer.stride, *layer.dilation, *layer.pad], strict=True))
    if layer.is_quantized:
        pad_value = max(layer.x_zero, MIN_INT8) % 256  # ncnn mishandles a negative value
        window |= {"int8": INT8_TO_FLOAT if writes_float else INT8_TO_INT8, "pad_value": f"{pad_value:e}"}
    kind = "ConvolutionDepthWise" if layer.groups > 1 else "Convolution"
    add_weighted_layer(builder, layer, kind, layer.w, layer.get_nchw_shape(layer.y)[1:], groups=layer.groups, **window)


def add_quantize(builder: GraphBuilder, shape: Sequence[int]) -> None:
    builder.add_layer("Quantize", shape, scales=1)
    builder.weights += ONE.tobytes()


# ---- Single layers ----


def create_dense_job(layer: Layer, thread_count: int) -> Job:
    rows = layer.x.reshape(len(layer.x), -1)
    shape: Sequence[int] = (len(rows), len(layer.w))
    if len(rows) == 1:
        rows, shape = rows[0], shape[1:]
    builder = GraphBuilder(rows.shape)
    add_weighted_layer(builder, layer, "InnerProduct", layer.dense_w, shape, int8=int(layer.is_quantized))
    if layer.is_quantized:
        add_quantize(builder, shape)
    return builder.create_job(rows[None], thread_count)


def create_conv_job(layer: Layer, thread_count: int, use_winograd: bool) -> Job:
    x_shape, y_shape = layer.x.shape[1:], layer.y.shape[1:]
    builder = GraphBuilder(x_shape)
    if layer.channels_last:
        if layer.is_quantized:
            builder.add_layer("Cast", x_shape, source=INT8, target=FLOAT32)
        builder.add_layer("Permute", layer.get_nchw_shape(layer.x)[1:], order=HWC_TO_CHW)
    add_conv(builder, layer, writes_float=layer.channels_last)
    if layer.channels_last:
        builder.add_layer("Permute", y_shape, order=CHW_TO_HWC)
        if layer.is_quantized:
            add_quantize(builder, y_shape)
    return builder.create_job(layer.x, thread_count, use_winograd)


def create_layer_job(layer: Layer, variant: int, thread_count: int) -> Job | None:
    shares_scales = layer.is_quantized and layer.groups not in (1, len(layer.w))  # ncnn has one scale per group
    if layer.operator == "conv_grad" or layer.outputs_accumulators or shares_scales:
        return None
    if layer.operator == "dense":
        return create_dense_job(layer, thread_count) if variant == 0 else None
    if variant == 1 and layer.w.shape[2:] != (3, 3):
        return None  # ncnn has no Winograd for this filter, so variant 0 is the same.
    return create_conv_job(layer, thread_count, use_winograd=variant == 0)


def create_idle_job(thread_count: int) -> Job:
    return GraphBuilder([1]).create_job(ONE[None], thread_count)


# ---- Whole models ----


def get_blob_shape(tensor: Tensor) -> tuple[int, ...]:
    _, h, w, c = tensor.dims
    return (c, h, w) if h * w > 1 else (c,)


class ModelTranslator:
    """Rebuilds a converted model as an ncnn network."""

    def __init__(self, model: Model, is_int8: bool) -> None:
        self.model, self.is_int8 = model, is_int8
        self.builder = GraphBuilder(get_blob_shape(model.input))
        self.consumer_counts = Counter(tensor for call in model.graph.layers for tensor in call.inputs.values())
        self.blobs: dict[Tensor, list[int]] = {}
        self.register_blobs(model.input)
        for call in model.graph.layers:
            self.builder.last_output = self.blobs[get_first_input(call)].pop()
            self.add_call(call)
            self.register_blobs(call.output)

    def register_blobs(self, tensor: Tensor) -> None:
        """Records a blob for each consumer of `tensor`, because an ncnn blob can have only one consumer."""
        blobs, count = [self.builder.last_output], self.consumer_counts[tensor]
        self.blobs[tensor] = (
            list(self.builder.append_layer("Split", blobs, count, get_blob_shape(tensor))) if count > 1 else blobs
        )

    def get_blob_scale(self, tensor: Tensor) -> float:
        """Returns the real value that 1 represents in the blob of `tensor`, whether that holds int8 or float."""
        consumer = self.model.graph.get_only_consumer(tensor)
        if not self.is_int8 or tensor is self.model.output or (consumer and consumer.op == "softmax"):
            return 1
        return get_scale(tensor) * max(127 - tensor.zero_point, 128 + tensor.zero_point) / 127

    def make_symmetric_layer(self, call: Call) -> Layer:
        layer = make_layer(call)
        if layer.is_float:
            return layer
        x_scale, y_scale = self.get_blob_scale(get_first_input(call)), self.get_blob_scale(call.output)
        if self.is_int8:
            inputs = layer.inputs | {"bias": layer.bias * layer.x_scale / x_scale}
        else:
            w = np.float32(layer.w * layer.w_scales[:, None, None, None])
            inputs = {"x": np.zeros_like(layer.x, np.float32), "w": w}
            inputs["bias"] = layer.bias * layer.w_scales * layer.x_scale
        return replace(layer, inputs=inputs, x_scale=x_scale, x_zero=0, y_scale=y_scale, y_zero=0)

    def add_call(self, call: Call) -> None:
        builder, shape, activation = self.builder, get_blob_shape(call.output), call.options.get("activation")
        if call.op == "conv":
            consumer = self.model.graph.get_only_consumer(call.output)
            add_conv(builder, self.make_symmetric_layer(call), writes_float=not consumer or consumer.op != "conv")
        elif call.op == "dense":
            layer = self.make_symmetric_layer(call)
            add_weighted_layer(builder, layer, "InnerProduct", layer.dense_w, shape, int8=int(self.is_int8))
        elif call.op == "add" and activation in (None, "NNK_RELU"):
            a, b = (self.get_blob_scale(call.inputs[role]) / self.get_blob_scale(call.output) for role in "ab")
            factors = {"factors": f"2,{a:e},{b:e}"} if self.is_int8 else {}
            builder.add_layer("Eltwise", shape, self.blobs[call.inputs["b"]].pop(), operation=ELTWISE_SUM, **factors)
            if activation:
                builder.add_layer("ReLU", shape)
        elif call.op == "softmax":
            builder.add_layer("Softmax", shape)
        elif is_global_mean(call):
            builder.add_layer("Pooling", shape, operation=POOLING_AVERAGE, is_global=1)
        else:
            raise make_unsupported_error(call)

    def create_job(self, use_winograd: bool) -> Job:
        x, y = self.model.input, self.model.output
        values = (np.float32(self.model.nchw) - x.zero_point) * get_scale(x) / self.get_blob_scale(x)
        values = values.round().astype(np.int8) if self.is_int8 else values.astype(np.float32)
        job = self.builder.create_job(values.reshape(1, *get_blob_shape(x)), MODEL_THREAD_COUNT, use_winograd)

        def get_quantized_outputs() -> list[Array]:
            return [(job.get_outputs()[0] / get_scale(y) + y.zero_point).round().clip(-128, 127)]

        return job if self.model.is_float else replace(job, get_outputs=get_quantized_outputs)


def load_exported_model(model: Model, use_winograd: bool) -> Job:
    net = create_net(MODEL_THREAD_COUNT, use_winograd)
    param, weights = (str(model.path.with_suffix(suffix)) for suffix in (".ncnn.param", ".ncnn.bin"))
    if net.load_param(param) or net.load_model(weights):
        sys.exit(f"ncnn cannot load {param}")
    return create_net_job(net, model.nchw, net.output_indexes()[0])


def create_model_jobs(model: Model) -> dict[str, Job]:
    algorithms = {"Winograd": True, "direct": False}
    if model.is_onnx:
        return {name: load_exported_model(model, use_winograd) for name, use_winograd in algorithms.items()}
    types = {"": False} if model.is_float else {"float, ": False, "symmetric int8, ": True}
    return {
        prefix + name: ModelTranslator(model, is_int8).create_job(use_winograd)
        for prefix, is_int8 in types.items()
        for name, use_winograd in algorithms.items()
    }
