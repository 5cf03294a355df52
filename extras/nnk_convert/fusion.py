"""Operator fusion and dead-code elimination."""

from collections.abc import Callable

import numpy as np

from .graph import (
    EDGE_FIELDS,
    ELEMENTWISE_OPS,
    VIEW,
    WEIGHTED_OPS,
    Array,
    Graph,
    Layer,
    Tensor,
    make_activation_options,
    make_constant,
    make_edge_options,
)

# Takes a layer and the only consumer of its output. Returns one equivalent layer, or None if the rule does not apply.
FusionRule = Callable[[Layer, Layer], Layer | None]

# If a channel's largest weight is below this magnitude, its other significant weights may be subnormal in float32.
MIN_FOLDED_MAGNITUDE = 2.0**-102
# Above this magnitude, products with ordinary inputs may overflow before they cancel.
MAX_FOLDED_MAGNITUDE = 2.0**48


def fuse_layers(producer: Layer, consumer: Layer, **inputs: Tensor) -> Layer:
    """Returns `producer` with the output and options of `consumer`, and with `inputs` added or replaced."""
    return Layer(
        producer.op, producer.name, producer.inputs | inputs, consumer.output, producer.options | consumer.options
    )


def fuse_padding(producer: Layer, consumer: Layer) -> Layer | None:
    if (
        producer.op != "pad"
        or consumer.op != "conv"
        or "padding" in consumer.options
        or set(producer.options) - set(EDGE_FIELDS)
    ):
        return None
    if not np.isfinite(consumer.inputs["w"].values).all():  # explicit zeros times such weights are NaN
        return None
    total_padding = make_edge_options(
        int(producer.options.get(edge, 0)) + int(consumer.options.get(edge, 0)) for edge in EDGE_FIELDS
    )
    return Layer(
        "conv", consumer.name, consumer.inputs | producer.inputs, consumer.output, consumer.options | total_padding
    )


def get_scale_and_offset(layer: Layer) -> tuple[Array, Array] | None:
    """Returns the per-channel scale and offset of an affine layer, or None for any other layer."""
    if layer.op == "batch_norm":
        return layer.inputs["scale"].values.ravel(), layer.inputs["offset"].values.ravel()
    constants = [tensor.values for tensor in layer.inputs.values() if tensor.data is not None]
    if layer.op not in ("add", "multiply") or len(constants) != 1 or constants[0].shape[:3] != (1, 1, 1):
        return None
    values = constants[0].ravel()
    return (np.ones_like(values), values) if layer.op == "add" else (values, np.zeros_like(values))


def is_safe_to_fold(max_weights: Array, bias: Array) -> bool:
    """`max_weights` and `bias` hold each output channel's values after folding, in float64."""
    magnitudes = np.maximum(max_weights, np.abs(bias))
    underflows = (max_weights > 0) & (magnitudes < MIN_FOLDED_MAGNITUDE)
    return not underflows.any() and magnitudes.max() <= MAX_FOLDED_MAGNITUDE


def fuse_affine(producer: Layer, consumer: Layer) -> Layer | None:
    if producer.op not in WEIGHTED_OPS or "activation" in producer.options or producer.output.dtype != "float32":
        return None
    if not (affine := get_scale_and_offset(consumer)) or producer.output.dims != consumer.output.dims:
        return None
    (scale, offset), w, channels = affine, producer.inputs["w"], producer.output.dims[3]
    bias = producer.inputs["bias"].values.ravel() if "bias" in producer.inputs else np.zeros(channels, np.float32)
    if not all(np.isfinite(values).all() for values in (w.values, bias, scale, offset)):
        return None
    scale = np.broadcast_to(scale, channels).astype(np.float64)
    folded_bias = bias * scale + offset
    if producer.op == "conv_transpose":  # The first axis is x's channels, and the last is y's channels in one group.
        factors = np.repeat(scale.reshape(-1, 1, 1, w.dims[3]), w.dims[0] * w.dims[3] // channels, axis=0)
        max_weights = np.abs(w.values).reshape(channels // w.dims[3], -1, w.dims[3]).max(axis=1).ravel()
    else:
        factors = scale.reshape(-1, 1, 1, 1)
        max_weights = np.abs(w.values).max(axis=(1, 2, 3))
    if not is_safe_to_fold(max_weights * np.abs(scale), folded_bias):
        return None
    w = w.replace(data=w.values * factors.astype(np.float32))
    return fuse_layers(producer, consumer, w=w, bias=make_constant(folded_bias.astype(np.float32)))


def fuse_activation(producer: Layer, consumer: Layer) -> Layer | None:
    if (
        producer.op not in WEIGHTED_OPS + ELEMENTWISE_OPS
        or "activation" in producer.options
        or consumer.op != "activate"
    ):
        return None
    return fuse_layers(producer, consumer, **{role: tensor for role, tensor in consumer.inputs.items() if role != "x"})


def fuse_layout_conversion(producer: Layer, consumer: Layer) -> Layer | None:
    """Removes a layout conversion, because every call can write any layout."""
    is_layout_only = consumer.op == "convert" and producer.output.dtype == consumer.output.dtype == "float32"
    return fuse_layers(producer, consumer) if is_layout_only and producer.op != VIEW else None


def is_integer_upsample(layer: Layer) -> bool:
    is_nearest = layer.op == "resize" and layer.options["interpolation"] == "NNK_NEAREST"
    is_half_pixel = layer.options.get("coordinates") == "NNK_HALF_PIXEL"
    return is_nearest and is_half_pixel and not any(np.remainder(layer.output.dims, layer.inputs["x"].dims))


def fuse_upsamples(producer: Layer, consumer: Layer) -> Layer | None:
    """Fuses two upsampling layers: Keras upsamples the rows and the columns separately."""
    return fuse_layers(producer, consumer) if is_integer_upsample(producer) and is_integer_upsample(consumer) else None


FUSION_RULES: tuple[FusionRule, ...] = (
    fuse_padding,
    fuse_affine,
    fuse_activation,
    fuse_layout_conversion,
    fuse_upsamples,
)


def eliminate_identity_views(graph: Graph) -> None:
    """Bypasses views that change nothing, because they would separate layers that can be fused."""
    replacements: dict[Tensor, Tensor] = {}
    sources: dict[Tensor, Tensor] = {}  # A view of a view may equal the original tensor.
    for layer in graph.layers:
        layer.inputs = {role: replacements.get(tensor, tensor) for role, tensor in layer.inputs.items()}
        if layer.op == VIEW:
            x, y = sources.get(layer.inputs["x"], layer.inputs["x"]), layer.output
            layer.inputs["x"] = sources[y] = x
            if vars(x) | {"data": None} == vars(y) | {"data": None}:
                replacements[y] = x
    for graph_io in graph.outputs:
        graph_io.tensor = replacements.get(graph_io.tensor, graph_io.tensor)


def fuse_silu(graph: Graph) -> None:
    """Replaces x * sigmoid(x), which is how exporters write SiLU."""
    for sigmoid in graph.layers:
        if sigmoid.op != "activate" or sigmoid.options["activation"] != "NNK_SIGMOID":
            continue
        product, x = graph.get_only_consumer(sigmoid.output), sigmoid.inputs["x"]
        if product and product.op == "multiply" and not product.options and x in product.inputs.values():
            product.op, product.inputs, product.options = "activate", {"x": x}, make_activation_options("SILU")


def eliminate_dead_layers(graph: Graph) -> None:
    live_tensors = {graph_io.tensor for graph_io in graph.outputs}
    for layer in reversed(graph.layers):
        if layer.output in live_tensors:
            live_tensors.update(layer.inputs.values())
    graph.layers = [layer for layer in graph.layers if layer.output in live_tensors]


def optimize_graph(graph: Graph) -> None:
    eliminate_identity_views(graph)
    fuse_silu(graph)
    eliminate_dead_layers(graph)
    # A fused layer replaces the consumer: at that index all its inputs are computed, and the loop visits it again.
    index = 0
    while index < len(graph.layers):
        producer = graph.layers[index]
        consumer = graph.get_only_consumer(producer.output)
        if consumer and (fused_layer := next(filter(None, (rule(producer, consumer) for rule in FUSION_RULES)), None)):
            graph.layers[graph.layers.index(consumer)] = fused_layer
            del graph.layers[index]
        else:
            index += 1
