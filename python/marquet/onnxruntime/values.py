"""Tensors that stay on a device between runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marquet._native import Engine, Error, Layout, Memory

# NumPy's names for the element types, by ONNX's numbers.
DTYPES = {1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool"}
DTYPES |= {10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 16: "bfloat16"}


def type_text(dtype: np.dtype[Any]) -> str:
    name = {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name.replace("_", ""))
    return f"tensor({name})"


@functools.cache
def _engine(device_type: str, device_id: int) -> Engine:
    return Engine("cpu" if device_type == "cpu" else f"{device_type}:{device_id}")


def _layout(element_type: Any, shape: Sequence[int]) -> Layout:
    return Layout(DTYPES[element_type] if isinstance(element_type, int) else element_type, shape)


class OrtValue:
    def __init__(self, tensor: Any) -> None:
        self.memory: Memory = tensor if isinstance(tensor, Memory) else Memory.borrow(tensor)

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """On the CPU it shares the array, unless that is read-only or not laid out plainly."""
        if device_type == "cpu" and array.flags.carray and array.dtype.isnative:
            return cls(array)
        value = cls.ortvalue_from_shape_and_type(array.shape, array.dtype, device_type, device_id)
        value.update_inplace(array)
        return value

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls(_engine(device_type, device_id).allocate(_layout(element_type, shape)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(data)

    def numpy(self) -> NDArray[Any]:
        return self.memory.numpy()

    def update_inplace(self, data: Any) -> None:
        self.memory.write(unwrap(data))

    def shape(self) -> list[int]:
        return list(self.memory.shape)

    def data_type(self) -> str:
        return type_text(self.memory.dtype)

    def data_ptr(self) -> int:
        return self.memory.handle

    def device_name(self) -> str:
        return self.memory.device.partition(":")[0] or "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def __dlpack__(self, **options: Any) -> Any:
        return self.memory.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.memory.__dlpack_device__()


def unwrap(value: Any) -> Any:
    return value.memory if isinstance(value, OrtValue) else value


def _placed(value: OrtValue, device_type: str, device_id: int) -> OrtValue:
    if value.device_name() == device_type:
        return value
    return OrtValue.ortvalue_from_numpy(value.numpy(), device_type, device_id)


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object = None) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue | tuple[str, int]] = {}  # Where to write each, or the device to leave it on.
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.inputs[name] = arr_on_cpu

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        layout = _layout(element_type, shape)
        self.inputs[name] = _engine(device_type, device_id).borrow(layout, buffer_ptr, layout.nbytes)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = unwrap(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.outputs[name] = (device_type, device_id)
        elif element_type is None or shape is None:
            raise Error(f'output "{name}" is bound to a buffer, so it needs an element type and a shape')
        else:
            layout = _layout(element_type, shape)
            self.outputs[name] = OrtValue(_engine(device_type, device_id).borrow(layout, buffer_ptr, layout.nbytes))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = OrtValue(unwrap(ortvalue))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Binding copies nothing, and a run has ended when it returns, so there is nothing to wait for."""

    synchronize_outputs = synchronize_inputs

    def _targets(self) -> dict[str, Memory | None]:
        return {name: bound.memory if isinstance(bound, OrtValue) else None for name, bound in self.outputs.items()}

    def _receive(self, results: dict[str, Any]) -> None:
        self._results = []
        for name, bound in self.outputs.items():
            self._results.append(bound if isinstance(bound, OrtValue) else _placed(OrtValue(results[name]), *bound))
