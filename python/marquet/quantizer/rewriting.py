"""Writes QuantizeLinear and DequantizeLinear nodes around the layers of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .calibration import CodedWeights, Coding
from .layers import Layer, Source
from .samples import Array


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _subgraphs(node):
        yield from (output.name for output in graph.output)
        yield from (name for inner in graph.node for name in _reads(inner))


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for values in (graph.input, graph.initializer) for value in values)
    for node in graph.node:
        yield from (node.name, *node.output, *(name for inner in _subgraphs(node) for name in _names(inner)))


class _Draft:
    """A copy of a model that is being given new nodes."""

    def __init__(self, source: onnx.ModelProto) -> None:
        self.source = source
        self.taken = set(_names(source.graph))
        self.nodes: list[onnx.NodeProto] = []
        self.initializers = list(source.graph.initializer)

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def constant(self, name: str, array: Array) -> str:
        self.initializers.append(numpy_helper.from_array(array, self.fresh(name)))
        return str(self.initializers[-1].name)

    def add(self, op_type: str, inputs: Sequence[str], name: str, **attributes: int) -> str:
        name = self.fresh(name)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, None, None, None, **attributes))
        return name

    def finish(self, inputs: Iterable[str] = (), outputs: Iterable[str] = ()) -> onnx.ModelProto:
        """Leaves out what no output needs. The further inputs are booleans, and the further outputs floats."""
        old, model = self.source.graph, onnx.ModelProto()
        for field, value in self.source.ListFields():
            if field.name != "graph":
                model.MergeFrom(onnx.ModelProto(**{field.name: value}))
        needed = {output.name for output in old.output}
        added = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in {*outputs} - needed]
        needed |= {output.name for output in added}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        unused = {tensor.name for tensor in self.initializers} - needed
        graph = model.graph
        graph.name, graph.doc_string = old.name, old.doc_string
        graph.node.extend(reversed(nodes))
        graph.initializer.extend(tensor for tensor in self.initializers if tensor.name in needed)
        graph.sparse_initializer.extend(old.sparse_initializer)
        graph.input.extend(value for value in old.input if value.name not in unused)
        graph.input.extend(helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []) for name in inputs)
        graph.output.extend([*old.output, *added])
        graph.value_info.extend(value for value in old.value_info if value.name in needed)
        return model


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    draft = _Draft(model)
    draft.nodes = list(model.graph.node)
    return draft.finish(outputs=names)


class Rewriter(_Draft):
    """Quantizes the chosen layers. With `switched`, it keeps both forms of each, and boolean inputs choose."""

    def __init__(
        self,
        source: onnx.ModelProto,
        chosen: Sequence[tuple[Layer, CodedWeights]],
        codings: Mapping[Source, Coding],
        switched: bool = False,
    ) -> None:
        super().__init__(source)
        self.switched = switched
        self.switches = {layer.position: self.fresh(f"{layer.name}_on") for layer, _ in chosen if switched}
        self.squares: dict[int, list[str]] = {}  # By layer: sums of squares of its error and of its result.
        self._rounded: dict[tuple[str, Source], str] = {}
        self._codings = codings
        self._carried = self._find_carried([layer for layer, _ in chosen])
        layers = {layer.position: (layer, weights) for layer, weights in chosen}
        for position, given in enumerate(source.graph.node):
            node = onnx.NodeProto()
            node.CopyFrom(given)
            if position in layers:
                self._add_layer(node, *layers[position])
                continue
            if node.op_type in ("Add", "Concat", "MaxPool", "Mul", "Resize"):
                node.input[:] = [self._as_carried(name) for name in node.input]
            self.nodes.append(node)
        self.model = self.finish(self.switches.values(), (name for pair in self.squares.values() for name in pair))

    def _find_carried(self, layers: Sequence[Layer]) -> dict[str, list[Layer]]:
        """The tensors that pass between convolutions as codes alone, each with the layers that it has them for.

        A residual connection then reads a byte for each element too. That of a transformer needs its precision.
        """
        graph, carried = self.source.graph, dict[str, list[Layer]]()
        pools = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "MaxPool"}
        readers = Counter(name for node in graph.node for name in _reads(node))
        for layer in layers:
            if layer.op_type == "Conv":
                carried.setdefault(layer.source.name, []).append(layer)
        # Rounding keeps the order of values, so it may as well come before a maximum.
        return {pools[name]: users for name, users in carried.items() if readers[pools.get(name, "")] == 1} | carried

    def _as_carried(self, name: str) -> str:
        if name not in self._carried:
            return name
        users = self._carried[name]
        rounded = self._round(name, users[0].source)
        for layer in users if self.switched else ():
            name = self.add("Where", [self.switches[layer.position], rounded, name], f"{name}_chosen")
        return name if self.switched else rounded

    def _round(self, name: str, source: Source) -> str:
        if (name, source) not in self._rounded:
            coding, evened = self._codings[source], name
            if coding.gains is not None:
                evened = self.add("Mul", [name, self.constant(f"{name}_gains", coding.gains)], f"{name}_evened")
            meaning = [self.constant(f"{name}_scale", coding.scale)]
            # Given a zero point of fp8, ONNX Runtime takes the type for unsigned and drops a Relu before it.
            settings = {"output_dtype": onnx.TensorProto.FLOAT8E4M3FN} if coding.zero_point is None else {}
            if coding.zero_point is not None:
                meaning.append(self.constant(f"{name}_zero", coding.zero_point))
            codes = self.add("QuantizeLinear", [evened, *meaning], f"{name}_codes", **settings)
            self._rounded[name, source] = self.add("DequantizeLinear", [codes, *meaning], f"{name}_rounded")
        return self._rounded[name, source]

    def _add_layer(self, node: onnx.NodeProto, layer: Layer, weights: CodedWeights) -> None:
        result, name = node.output[0], node.input[1]
        if self.switched:
            self.nodes.append(onnx.NodeProto())
            self.nodes[-1].CopyFrom(node)
            plain = self.nodes[-1].output[0] = self.fresh(f"{result}_plain")
            node.output[0] = self.fresh(f"{result}_quantized")
        parts = {"codes": weights.codes, "scale": weights.scales}
        parts["zero"] = np.zeros(weights.scales.shape, weights.codes.dtype)
        meaning = [self.constant(f"{name}_{part}", array) for part, array in parts.items()]
        node.input[0] = self._round(layer.source.name, layer.source)
        node.input[1] = self.add("DequantizeLinear", meaning, f"{name}_rounded", axis=layer.output_axis)
        if weights.bias is not None:
            node.input[:] = [*node.input[:2], self.constant(f"{result}_bias", weights.bias)]
        self.nodes.append(node)
        if self.switched:
            self.nodes.append(
                helper.make_node("Where", [self.switches[layer.position], node.output[0], plain], [result])
            )
            error = self.add("Sub", [node.output[0], plain], f"{result}_error")
            self.squares[layer.position] = [self.add("ReduceSumSquare", [x], f"{x}_squares") for x in (error, plain)]
