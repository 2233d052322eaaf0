"""The clean model, y = Relu(x @ w + b), and the parts from which its awkward and broken forms are made."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node

Array = NDArray[Any]
Shape = Sequence[int | str | None]

OPSET = 17


def eighths(*shape: int, step: int) -> Array:
    """Multiples of 1/8 in [-1, 1]: their short dot products need no rounding."""
    counts = (np.arange(np.prod(shape)) * step + 3) % 17 - 8
    return (counts / 8).astype(np.float32).reshape(shape)


X = eighths(2, 4, step=5)
W = eighths(4, 3, step=7)
B = np.array([1.5, 0.75, 0.125], np.float32)  # Relu clips one result, no whole column


def dense(x: Array, bias: Array = B) -> Array:
    """What the clean model computes."""
    return np.maximum(x @ W + bias, np.float32(0))


Y = dense(X)


@dataclass(frozen=True)
class Case:
    """One folder of files. It must work unless `refuse` lists words."""

    name: str
    model: ModelProto | bytes
    inputs: Mapping[str, Array | bytes] = field(default_factory=lambda: {"x": X})
    expected: Mapping[str, Array] = field(default_factory=lambda: {"y": Y})
    refuse: str = ""  # separated by spaces
    files: Mapping[str, bytes] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # link -> its target
    model_path: str = "model.onnx"
    input_stem: str = "in"

    def write(self, folder):
        """Returns the model's path, and each input's by name."""

        def place(name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            return folder / name

        for name, data in self.files.items():
            place(name).write_bytes(data)
        for name, target in self.links.items():
            place(name).symlink_to(os.path.relpath(place(target), place(name).parent))
        place(self.model_path).write_bytes(
            self.model if isinstance(self.model, bytes) else self.model.SerializeToString()
        )
        paths = {name: place(f"{self.input_stem}{number}.npy") for number, name in enumerate(self.inputs)}
        for name, tensor in self.inputs.items():
            paths[name].write_bytes(tensor if isinstance(tensor, bytes) else npy(tensor))
        return place(self.model_path), paths


def value(name: str, shape: Shape, kind: int = TensorProto.FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


def raw(name: str, array: Array) -> TensorProto:
    return numpy_helper.from_array(array, name)


def int64s(name: str, *numbers: int) -> TensorProto:
    return raw(name, np.array(numbers, np.int64))


def typed(name: str, array: Array, kind: int) -> TensorProto:
    """A tensor held in float_data, int32_data and so on instead of raw_data."""
    return helper.make_tensor(name, kind, array.shape, array.ravel().tolist())


def external(name: str, array: Array, location: str, **keys: int) -> TensorProto:
    tensor = raw(name, array)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, entry in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(entry))
    return tensor


def dense_nodes(x: str = "x", w: str = "w", b: str = "b", y: str = "y") -> list[NodeProto]:
    return [
        make_node("MatMul", [x, w], ["product"], name="first"),
        make_node("Add", ["product", b], ["biased"], name="second"),
        make_node("Relu", ["biased"], [y], name="third"),
    ]


def model(
    nodes: Sequence[NodeProto] | None = None,
    *,
    weights: Sequence[TensorProto] = (raw("w", W), raw("b", B)),
    inputs: Sequence[ValueInfoProto] = (value("x", X.shape),),
    outputs: Sequence[ValueInfoProto] = (value("y", Y.shape),),
    opset: int = OPSET,
    ir_version: int = 8,
) -> ModelProto:
    """The clean model, y = Relu(x @ w + b), with any of its parts replaced."""
    nodes = dense_nodes() if nodes is None else nodes
    return helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, weights),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=ir_version,
    )


def with_w(w: TensorProto) -> ModelProto:
    return model(weights=[w, raw("b", B)])


def with_batch(batch: int | str | None) -> ModelProto:
    return model(inputs=[value("x", [batch, 4])], outputs=[value("y", [batch, 3])])


def gather_model() -> ModelProto:
    return model(
        [make_node("Gather", ["w", "ids"], ["y"])], weights=[raw("w", W)], inputs=[value("ids", [2], TensorProto.INT64)]
    )


def npy(array: Array, version: tuple[int, int] | None = None) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version, allow_pickle=True)
    return stream.getvalue()


def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def wire_field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload
