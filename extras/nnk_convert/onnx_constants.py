"""Constant folding of ONNX nodes, with the semantics of the model's opset."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from .graph import Array, require

RANDOM_OPS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
# If and Loop may read values that are not their inputs. For the others ReferenceEvaluator gives wrong results with
# some combinations of padding, ceil_mode and groups.
UNFOLDED_OPS = ("If", "Loop", "AveragePool", "ConvTranspose", "LpPool", "MaxPool")
FLATTENING_OPS = ("Softmax", "LogSoftmax", "Hardmax")
# ReferenceEvaluator computes these wrongly below the given opset, so `evaluate_node` rewrites them for that opset.
FIRST_CORRECT_OPSET = {
    **dict.fromkeys((*FLATTENING_OPS, "Squeeze", "Unsqueeze"), 13),
    "BatchNormalization": 14,
    "RoiAlign": 16,
}


def iterate_subgraph_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner_node in graph.node:
                yield inner_node
                yield from iterate_subgraph_nodes(inner_node)


def check_deterministic(node: onnx.NodeProto, constants: dict[str, Array]) -> None:
    """Rejects a node that generates random numbers: folding it would freeze one sample."""
    require(node.op_type not in RANDOM_OPS, "random operators are unsupported")
    if node.op_type == "Dropout" and any(node.input[2:]):
        ratio, training_mode = (constants.get(name, np.array(1)) for name in node.input[1:3])
        require(not (ratio.any() and training_mode.any()), "training_mode is not a constant false, so it is random")
    for inner_node in iterate_subgraph_nodes(node):
        is_random = inner_node.op_type in RANDOM_OPS or (inner_node.op_type == "Dropout" and any(inner_node.input[2:]))
        require(not is_random, f"a subgraph contains the random operator {inner_node.op_type}")


def needs_upgrade(node: onnx.NodeProto, opset: int) -> bool:
    return opset < FIRST_CORRECT_OPSET.get(node.op_type, 0)


def run_reference(node: onnx.NodeProto, feeds: dict[str, Array], opset: int) -> dict[str, Array]:
    output_names = [name for name in node.output if name]
    inputs, outputs = (list(map(helper.make_empty_tensor_value_info, names)) for names in (feeds, output_names))
    evaluator = ReferenceEvaluator(helper.make_graph([node], "", inputs, outputs), opsets={"": opset})
    with np.errstate(all="ignore"):
        return dict(zip(output_names, map(np.asarray, evaluator.run(None, feeds)), strict=True))


def evaluate_node(node: onnx.NodeProto, feeds: dict[str, Array], opset: int) -> dict[str, Array]:
    """Returns the outputs by name. `feeds` holds every input."""
    for inner_node in iterate_subgraph_nodes(node):
        is_foldable = inner_node.op_type not in UNFOLDED_OPS and not needs_upgrade(inner_node, opset)
        require(is_foldable, f"cannot fold {inner_node.op_type} of opset {opset} in a subgraph")
    if not needs_upgrade(node, opset):
        return run_reference(node, feeds, opset)

    attributes: dict[str, Any] = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    x, output_name = feeds[node.input[0]], node.output[0]
    if node.op_type == "Squeeze":
        return {output_name: x.squeeze(tuple(attributes.get("axes", ())) or None)}
    if node.op_type == "Unsqueeze":
        return {output_name: np.expand_dims(x, attributes["axes"])}
    require(not any(node.output[1:]), "only one output is supported")
    if node.op_type in FLATTENING_OPS:
        axis = np.lib.array_utils.normalize_axis_index(attributes.pop("axis", 1), x.ndim)
        feeds = {node.input[0]: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))}
    if node.op_type == "RoiAlign":
        attributes["coordinate_transformation_mode"] = "output_half_pixel"
    upgraded_node = helper.make_node(node.op_type, node.input, [output_name], **attributes)
    y = run_reference(upgraded_node, feeds, FIRST_CORRECT_OPSET[node.op_type])[output_name]
    return {output_name: y.reshape(x.shape) if node.op_type in FLATTENING_OPS else y}
