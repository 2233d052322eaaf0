"""A tensor in a network being built, with NumPy's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native

if TYPE_CHECKING:
    from .builder import Builder

Operand: TypeAlias = "Value | ArrayLike | None"
Padding: TypeAlias = tuple[Sequence[int], Sequence[int]]

_FAR = 2**62


def type_name(dtype: DTypeLike) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def arrangement(format: str | None, padding: Padding | None) -> tuple[str, list[int], list[int]]:
    before, after = padding or ((), ())
    return format or "plain", list(before), list(after)


def _meaning(scale: ArrayLike, zero_point: ArrayLike, axis: int) -> _native.Quantization:
    return _native.Quantization(np.ravel(scale).tolist(), np.ravel(zero_point).tolist(), axis)


def _binary(operator: str, *, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return self.builder.op(operator, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """The result of a Builder call."""

    __array_ufunc__ = None  # Makes `array + value` call __radd__.

    def __init__(self, builder: Builder, native: _native.Value) -> None:
        self.builder = builder
        self._native = native

    @property
    def name(self) -> str:
        return str(self._native.name)

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type."""
        return str(self._native.dtype)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """None stands for an extent that is known only when the network runs."""
        return tuple(None if extent < 0 else extent for extent in self._native.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<Value {self.name}: {self.dtype} {list(self.shape)}>"

    def __bool__(self) -> bool:
        raise _native.Error(f"{self} has no truth until the network runs; use Builder.select or Builder.condition")

    def named(self, name: str) -> Value:
        """Gives it the name by which reports show it and `builder[name]` finds it."""
        self._native.named(name)
        return self

    def stored_as(self, format: str | None = None, padding: Padding | None = None) -> Value:
        """Forces it to be stored, in this format and with this padding. Results never depend on either."""
        self._native.stored_as(*arrangement(format, padding))
        return self

    def with_quantization(self, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 1) -> Value:
        """The same codes, which operations now read as (code - zero_point) * scale."""
        return Value(self.builder, self._native.with_quantization(_meaning(scale, zero_point, axis)))

    def quantized(self, dtype: DTypeLike, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 1) -> Value:
        """The nearest codes of the given type, with that meaning."""
        return Value(self.builder, self._native.quantized(type_name(dtype), _meaning(scale, zero_point, axis)))

    def codes(self) -> Value:
        """The integers of a quantized value."""
        return Value(self.builder, self._native.codes())

    def astype(self, dtype: DTypeLike) -> Value:
        return self.builder.reorder(self, dtype=dtype)

    def reshape(self, *shape: int | Sequence[int]) -> Value:
        return self.builder.reshape(self, np.ravel(shape).tolist())

    def transpose(self, *perm: int | Sequence[int]) -> Value:
        return self.builder.transpose(self, np.ravel(perm).tolist() or None)

    def __getitem__(self, key: Any) -> Value:
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        result, axis = self, 0
        for place, item in enumerate(items):
            if item is Ellipsis:
                axis = result.ndim - sum(later is not None for later in items[place + 1 :])
            elif item is None:
                result, axis = self.builder.op("Unsqueeze", result, [axis]), axis + 1
            elif isinstance(item, slice):
                step = 1 if item.step is None else item.step
                first, last = (0, _FAR) if step > 0 else (-1, -_FAR)
                start = first if item.start is None else item.start
                stop = last if item.stop is None else item.stop
                result, axis = self.builder.op("Slice", result, [start], [stop], [axis], [step]), axis + 1
            else:
                extent = result.shape[axis] if axis < result.ndim else 0
                if extent is not None and not -extent <= item < extent:
                    raise IndexError(f"index {item} is outside axis {axis} of {result}")
                result = self.builder.op("Gather", result, np.int64(item), axis=axis)
        return result

    def __neg__(self) -> Value:
        return self.builder.op("Neg", self)

    def __abs__(self) -> Value:
        return self.builder.op("Abs", self)

    def __invert__(self) -> Value:
        return self.builder.op("Not", self)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
