"""Operators of the caller's own. A name is a domain and an operator type, as in "com.example.Swish"."""

from collections.abc import Callable
from typing import Any

from marquet import _native
from marquet._native import Kernel, Layout


def define_kernel(name: str, describe: Callable[..., Kernel]) -> None:
    """`describe(*input_layouts, **attributes)` gives the kernel, as a node is compiled for particular shapes."""

    def call(inputs: list[Layout], attributes: dict[str, Any]) -> Kernel:
        kernel = describe(*inputs, **attributes)
        if not isinstance(kernel, Kernel):
            raise _native.Error(f"the description must be a marquet.Kernel, but is of type {type(kernel).__name__}")
        return kernel

    _native.define_kernel(name, call)


def define_host_function(name: str, function: Callable[..., Any]) -> None:
    """`function(*arrays, **attributes)` gives an array, or a tuple of them, at each run."""

    def call(inputs: list[Any], attributes: dict[str, Any]) -> tuple[Any, ...]:
        results = function(*inputs, **attributes)
        return results if isinstance(results, tuple) else (results,)

    _native.define_host_function(name, call)
