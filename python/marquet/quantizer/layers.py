"""The layers of a model that can be quantized: convolutions and matrix products with constant float32 weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .samples import Array


@dataclass(frozen=True)
class Source:
    """A tensor that layers read. Those that read it along the same axis share its codes."""

    name: str
    channel_axis: int


@dataclass(frozen=True)
class Layer:
    position: int  # Among the graph's nodes.
    name: str
    op_type: str
    source: Source
    weights: Array
    output_axis: int  # Of the weights.
    bias: Array | None  # Of a convolution, if it is a constant or left out.


def _attributes(node: onnx.NodeProto) -> dict[str, object]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _constants(graph: onnx.GraphProto) -> dict[str, Array]:
    """Initializers, and the forms in which exporters wrap them."""
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and isinstance(value := _attributes(node).get("value"), onnx.TensorProto):
            found[node.output[0]] = numpy_helper.to_array(value)
        elif node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
        elif node.op_type == "Transpose" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]].transpose(node.attribute[0].ints if node.attribute else None)
    return found


def find_layers(graph: onnx.GraphProto) -> list[Layer]:
    constants, layers = _constants(graph), []
    for position, node in enumerate(graph.node):
        if node.op_type not in ("Conv", "Gemm", "MatMul") or node.domain not in ("", "ai.onnx"):
            continue
        weights, bias, settings = constants.get(node.input[1]), None, _attributes(node)
        if weights is None or weights.dtype != np.float32 or node.input[0] in constants:
            continue
        if weights.size == 0 or not np.isfinite(weights).all():
            continue
        if node.op_type == "Conv":
            channel_axis, output_axis = 1, 0
            bias = constants.get(node.input[2]) if any(node.input[2:]) else np.zeros(len(weights), np.float32)
        elif weights.ndim == 2:
            channel_axis, output_axis = -2 if settings.get("transA") else -1, 0 if settings.get("transB") else 1
        else:
            continue
        source = Source(node.input[0], channel_axis)
        layers.append(Layer(position, node.name or node.output[0], node.op_type, source, weights, output_axis, bias))
    return layers
