"""Networks built by hand."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from .value import Operand, Padding, Value, arrangement, type_name

Amounts = Sequence[int]
Extent = int | str | tuple[str, int] | None
Results = Value | Sequence[Value]


def _setting(key: str, setting: Any) -> Any:
    if key == "dtype":
        return type_name(setting)
    is_tensor = key == "value" and isinstance(setting, np.ndarray)
    return setting if is_tensor else np.asarray(int(setting) if isinstance(setting, bool) else setting).tolist()


def _symbol_and_size(extent: Extent) -> tuple[str, int]:
    if isinstance(extent, tuple):
        return extent
    return (extent, -1) if isinstance(extent, str) else ("", -1 if extent is None else int(extent))


class Builder:
    """Records a network for `marquet.load`. Each call is checked at once, and raises `marquet.Error` if it is wrong.

    Besides the methods below, every operator is a method under its name in lower case, such as `reduce_sum` or
    `prior_box`: inputs go by position and attributes by keyword. Every operation also takes `name`, `format` and
    `padding`, which act as `Value.named` and `Value.stored_as` do.
    """

    def __init__(self) -> None:
        self._native = _native.Builder()

    def input(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Sequence[Extent],
        format: str | None = None,
        padding: Padding | None = None,
    ) -> Value:
        """An extent that may change from run to run is None, a name, or a name with a size to check calls at."""
        extents = [_symbol_and_size(extent) for extent in shape]
        symbols, sizes = [symbol for symbol, _ in extents], [size for _, size in extents]
        return Value(self, self._native.input(name, type_name(dtype), sizes, symbols, *arrangement(format, padding)))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Value:
        """Copies the values. Python's floats become float32 unless `dtype` says otherwise."""
        array = np.asarray(values)
        is_python_float = array.dtype == np.float64 and not isinstance(values, np.ndarray)
        value = Value(self, self._native.constant(array))
        if dtype is not None or is_python_float:
            value = value.astype(dtype or "float32")
        return value if name is None else value.named(name)

    def output(self, name: str, value: Value, format: str | None = None, padding: Padding | None = None) -> None:
        self._native.output(name, self._value(value), *arrangement(format, padding))

    def state(self, name: str, initial: ArrayLike) -> Value:
        """A tensor that is kept between runs."""
        return Value(self, self._native.state(name, np.asarray(initial)))

    def assign(self, state: Value, following: Value) -> None:
        """Sets what the state holds at the next run."""
        self._native.assign(state._native, self._value(following))

    def __getitem__(self, name: str) -> Value:
        return Value(self, self._native.find(name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an ONNX file. Operators that ONNX lacks are in the domain "marquet"."""
        self._native.save(os.fspath(path))

    def op(
        self,
        operator: str,
        /,
        *inputs: Operand,
        name: str | None = None,
        format: str | None = None,
        padding: Padding | None = None,
        **attributes: Any,
    ) -> Value:
        """Any operator: ONNX's by its own name ("ReduceSum"), and Marquet's or else ONNX's in lower case."""
        (value,) = self.op_outputs(operator, 1, *inputs, **attributes)
        if name is not None:
            value.named(name)
        return value.stored_as(format, padding) if format or padding else value

    def op_outputs(self, operator: str, count: int, /, *inputs: Operand, **attributes: Any) -> list[Value]:
        """The same, for an operator's first `count` outputs."""
        settings = {key: _setting(key, setting) for key, setting in attributes.items() if setting is not None}
        return self._wrap(self._native.op(operator, [self._argument(given) for given in inputs], settings, count))

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        if operator.startswith("_"):
            raise AttributeError(operator)
        return functools.partial(self.op, operator)

    def condition(self, predicate: Value, then: Callable[[], Results], otherwise: Callable[[], Results]) -> list[Value]:
        """Runs only the branch that a one-element boolean picks. Each function is called once, now, to record it."""
        first, second = (lambda: self._unwrap(then())), (lambda: self._unwrap(otherwise()))
        return self._wrap(self._native.condition(self._value(predicate), first, second))

    def loop(
        self,
        count: int | Value | None,
        carried: Sequence[Value],
        body: Callable[..., Results],
        keep_going: Callable[..., Value] | None = None,
    ) -> list[Value]:
        """Runs `body(iteration, *carried)` `count` times, or for as long as `keep_going(*carried)` holds.

        The body returns the next carried values, then any values to collect. The result is the last carried values,
        then the collected ones, stacked.
        """

        def step(iteration: _native.Value, values: Sequence[_native.Value]) -> list[_native.Value]:
            return self._unwrap(body(*self._wrap([iteration, *values])))

        test = None if keep_going is None else lambda values: self._value(keep_going(*self._wrap(values)))
        return self._wrap(self._native.loop(self._argument(count), self._unwrap(carried), step, test))

    def crop(self, x: Value, offsets: Amounts | None = None, size: Amounts | None = None, **options: Any) -> Value:
        """The box of `size` at `offsets`; or, given `before` and `after`, x without that much at each end."""
        return self.op("crop", x, offsets=offsets, size=size, **options)

    def border(
        self, x: Value, before: Amounts, after: Amounts, mode: str = "constant", value: Operand = None, **options: Any
    ) -> Value:
        """`mode` is "constant", "edge", "mirror" or "mirror_101"."""
        return self.op("border", x, value, before=before, after=after, mode=mode, **options)

    def depth_to_space(self, x: Value, block_size: int, mode: str = "blocks_first", **options: Any) -> Value:
        """`mode` is "blocks_first" or "depth_first"."""
        return self.op("depth_to_space", x, block_size=block_size, mode=mode, **options)

    def scale(self, x: Value, scale: Operand, bias: Operand = None, **options: Any) -> Value:
        """x * scale + bias. `dtype` overrides the result's type."""
        return self.op("scale", x, scale, bias, **options)

    def select(self, mask: Value, then: Operand, otherwise: Operand, broadcast: str = "numpy", **options: Any) -> Value:
        """`then` where the mask, of any type, is not zero. `broadcast` is "numpy" or "none"."""
        return self.op("select", mask, then, otherwise, broadcast=broadcast, **options)

    def reorder(
        self,
        x: Value,
        format: str | None = None,
        dtype: DTypeLike | None = None,
        padding: Padding | None = None,
        mean: Operand = None,
        **options: Any,
    ) -> Value:
        """The same tensor in another layout. `mean_mode` is "subtract", "multiply" or "divide"."""
        mean = mean if mean is None or isinstance(mean, Value) else np.asarray(mean, np.float32)
        before, after = padding or (None, None)
        name = options.pop("name", None)
        settings = {"dtype": dtype, "format": format, "pad_before": before, "pad_after": after, **options}
        (value,) = self.op_outputs("reorder", 1, x, mean, **settings)
        return value if name is None else value.named(name)

    def quantize(
        self,
        x: Value,
        in_low: Operand,
        in_high: Operand,
        out_low: Operand,
        out_high: Operand,
        levels: int,
        dtype: DTypeLike | None = None,
        **options: Any,
    ) -> Value:
        """FakeQuantize: `levels` even steps between the input bounds, spread between the output bounds."""
        given = in_low, in_high, out_low, out_high
        bounds = [bound if isinstance(bound, Value) else np.asarray(bound, np.float32) for bound in given]
        return self.op("quantize", x, *bounds, levels=levels, dtype=dtype, **options)

    def reshape(self, x: Value, shape: Amounts | Value, **options: Any) -> Value:
        return self.op("Reshape", x, shape, **options)

    def transpose(self, x: Value, perm: Amounts | None = None, **options: Any) -> Value:
        return self.op("Transpose", x, perm=perm, **options)

    def split(self, x: Value, axis: int, sizes: Amounts) -> list[Value]:
        return self.op_outputs("Split", len(sizes), x, sizes, axis=axis)

    def concat(self, parts: Sequence[Operand], axis: int, **options: Any) -> Value:
        return self.op("Concat", *parts, axis=axis, **options)

    def stack(self, parts: Sequence[Operand], axis: int = 0, **options: Any) -> Value:
        return self.op("stack", *parts, axis=axis, **options)

    def conv(self, x: Value, weights: Operand, bias: Operand = None, **options: Any) -> Value:
        """With ONNX's attributes. Sums of 8-bit integers are exact, and come as int32, or float32 with a float bias."""
        return self.op("conv", x, weights, bias, **options)

    convolution = conv

    def deconvolution(self, x: Value, weights: Operand, bias: Operand = None, **options: Any) -> Value:
        return self.op("ConvTranspose", x, weights, bias, **options)

    def fully_connected(self, x: Value, weights: Operand, bias: Operand = None, **options: Any) -> Value:
        """Weights are [outputs, inputs], and x is flattened after its batch axis."""
        return self.op("fully_connected", x, weights, bias, **options)

    def max_pool(self, x: Value, kernel: Amounts | None = None, **options: Any) -> Value:
        return self.op("MaxPool", x, **{"kernel_shape": kernel, **options})

    def average_pool(self, x: Value, kernel: Amounts | None = None, count_padding: bool = False, **rest: Any) -> Value:
        return self.op("AveragePool", x, **{"kernel_shape": kernel, "count_include_pad": count_padding, **rest})

    def l2_pool(self, x: Value, kernel: Amounts, count_padding: bool = False, **options: Any) -> Value:
        return self.op("l2_pool", x, kernel_shape=kernel, count_include_pad=count_padding, **options)

    def top_k(self, x: Value, count: int, **options: Any) -> list[Value]:
        """The values and their positions."""
        return self.op_outputs("TopK", 2, x, [count], **options)

    def lstm_layer(self, *inputs: Operand, **options: Any) -> list[Value]:
        """Every step's output, the last hidden state and the last cell state."""
        return self.op_outputs("lstm_layer", 3, *inputs, **options)

    def detection_post_process(self, *inputs: Operand, **options: Any) -> list[Value]:
        """Boxes, classes, scores and their count."""
        return self.op_outputs("detection_post_process", 4, *inputs, **options)

    def _argument(self, given: Operand) -> Any:
        if isinstance(given, list | tuple) and all(isinstance(item, int | np.integer) for item in given):
            return [int(item) for item in given]
        is_number = isinstance(given, int | float) and not isinstance(given, bool)
        return given if given is None or is_number else self._value(given)

    def _value(self, given: Value | ArrayLike) -> _native.Value:
        return (given if isinstance(given, Value) else self.constant(given))._native

    def _wrap(self, natives: Sequence[_native.Value]) -> list[Value]:
        return [Value(self, native) for native in natives]

    def _unwrap(self, results: Results) -> list[_native.Value]:
        return [self._value(value) for value in ([results] if isinstance(results, Value) else results)]

    def _compile(self, engine: _native.Engine, options: _native.Options) -> _native.Program:
        return self._native.compile(engine, options)
