"""The messages of the Open Inference Protocol over HTTP, with its binary tensor extension."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from marquet._native import Error, Port

Tensors = dict[str, NDArray[Any]]

JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype(bool), "BF16": np.dtype(ml_dtypes.bfloat16)}
DTYPES |= {f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)}
DTYPES |= {f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass
class Request:
    inputs: Tensors
    outputs: dict[str, bool]  # By name: whether to send it as binary data.
    id: str | None


def describe(ports: Sequence[Port]) -> list[dict[str, Any]]:
    described = []
    for port in ports:
        if port.is_sequence or port.dtype not in DATATYPES:
            raise Error(f'the protocol cannot carry "{port.name}"; it has tensors of {", ".join(DTYPES)}')
        # The protocol has no word for an unknown rank, but [] would mean a scalar.
        shape = [-1] if port.shape is None else [extent if isinstance(extent, int) else -1 for extent in port.shape]
        described.append({"name": port.name, "datatype": DATATYPES[port.dtype], "shape": shape})
    return described


def _field(message: Any, key: str, kind: type, default: Any = ...) -> Any:
    value = message.get(key, default) if isinstance(message, dict) else ...
    if value is ... or (value is not default and type(value) is not kind):
        raise Error(f'"{key}" must be given, as a JSON {"object" if kind is dict else kind.__name__}')
    return value


def _from_json(values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy alone would take 1.5 for an integer, and null or "1" for a float."""
    allowed: set[type] = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    items = np.array(values, object).ravel()
    if not set(map(type, items)) <= allowed:
        raise Error(f"its data must be a regular list of {DATATYPES[dtype]} values")
    try:
        return np.array(items.tolist(), dtype)
    except OverflowError as error:
        raise Error(f"its data does not fit {DATATYPES[dtype]}") from error


def _read_tensor(entry: Any, binary: memoryview) -> tuple[NDArray[Any], int]:
    """The tensor, and how many bytes of `binary` it took."""
    datatype, shape = _field(entry, "datatype", str), _field(entry, "shape", list)
    if datatype not in DTYPES:
        raise Error(f"its datatype is {datatype}, but must be one of {', '.join(DTYPES)}")
    if len(shape) > 32 or not all(type(extent) is int and 0 <= extent < 2**31 for extent in shape):
        raise Error("its shape must be a list of at most 32 whole numbers below 2^31")
    dtype, count = DTYPES[datatype], math.prod(shape)
    size = _field(_field(entry, "parameters", dict, {}), "binary_data_size", int, None)
    if size is None:
        array = _from_json(_field(entry, "data", list), dtype)
    elif size != count * dtype.itemsize or size > len(binary):
        raise Error(f"it needs {count * dtype.itemsize} bytes, but states {size} and the body has {len(binary)} left")
    else:
        array = (
            np.frombuffer(binary[:size], np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(binary[:size], dtype)
        )
    if array.size != count:
        raise Error(f"its shape {shape} needs {count} values, but it has {array.size}")
    return array.reshape(shape), size or 0


def read_request(body: bytearray, json_length: str | None, output_names: Sequence[str]) -> Request:
    try:
        length = len(body) if json_length is None else int(json_length)
        if not 0 <= length <= len(body):
            raise ValueError(f"{JSON_LENGTH} is {length}, but the body has {len(body)} bytes")
        message = json.loads(body[:length])
    except (ValueError, RecursionError) as error:
        raise Error(f"the request is not valid JSON: {error}") from error

    binary, inputs = memoryview(body)[length:], {}
    for entry in _field(message, "inputs", list):
        name = _field(entry, "name", str)
        if name in inputs:
            raise Error(f'input "{name}" is given twice')
        try:
            inputs[name], taken = _read_tensor(entry, binary)
        except (Error, ValueError) as error:
            raise Error(f'input "{name}": {error}') from error
        binary = binary[taken:]
    if binary:
        raise Error(f"the body has {len(binary)} bytes that belong to no input")

    all_binary = _field(_field(message, "parameters", dict, {}), "binary_data_output", bool, False)
    outputs = {}
    for entry in _field(message, "outputs", list, []) or [{"name": name} for name in output_names]:
        name, parameters = _field(entry, "name", str), _field(entry, "parameters", dict, {})
        if name not in output_names:
            raise Error(f'there is no output "{name}"; the outputs are {list(output_names)}')
        if unknown := parameters.keys() - {"binary_data"}:
            raise Error(f'output "{name}" has parameters that are not supported: {sorted(unknown)}')
        outputs[name] = _field(parameters, "binary_data", bool, all_binary)
    return Request(inputs, outputs, _field(message, "id", str, None))


def write_response(model_name: str, request: Request, results: Mapping[str, Any]) -> tuple[bytes, dict[str, str]]:
    """The body and its headers."""
    entries, blobs = [], []
    for name, is_binary in request.outputs.items():
        array = results[name]
        if array is None:  # An empty optional.
            continue
        entry = {"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        if is_binary:
            blobs.append(array.ravel().view(np.uint8))
            entries.append(entry | {"parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append(entry | {"data": array.ravel().tolist()})
    message = {"model_name": model_name, "outputs": entries} | ({} if request.id is None else {"id": request.id})
    text = json.dumps(message).encode()
    if not blobs:
        return text, {"Content-Type": "application/json"}
    return b"".join([text, *blobs]), {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}
