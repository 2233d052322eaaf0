"""Marquet runs neural networks on CPUs and GPUs."""

from importlib import import_module
from typing import TYPE_CHECKING

from marquet._native import Device, Engine, Error, Kernel, Layout, Memory, Port, devices, operators
from marquet._native import version as __version__
from marquet.builder import Builder
from marquet.custom import define_host_function, define_kernel
from marquet.model import Model, compile, load
from marquet.value import Value

# These take long to import, so they wait for their first use.
if TYPE_CHECKING:
    from marquet.onnxruntime import InferenceSession
    from marquet.quantizer import quantize

_LAZY = {"InferenceSession": "onnxruntime", "quantize": "quantizer"}

__all__ = [
    "Builder",
    "Device",
    "Engine",
    "Error",
    "InferenceSession",
    "Kernel",
    "Layout",
    "Memory",
    "Model",
    "Port",
    "Value",
    "__version__",
    "compile",
    "define_host_function",
    "define_kernel",
    "devices",
    "load",
    "operators",
    "quantize",
]


def __getattr__(name: str) -> object:
    if name == "backend":
        return import_module("marquet.backend")
    if name not in _LAZY:
        raise AttributeError(f"module 'marquet' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"marquet.{_LAZY[name]}"), name)
    return value
