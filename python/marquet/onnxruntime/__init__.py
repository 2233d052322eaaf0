"""Stands in for the onnxruntime package: `import marquet.onnxruntime as ort`."""

import sys

from marquet._native import Error
from marquet.onnxruntime.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
)
from marquet.onnxruntime.session import InferenceSession, ModelMetadata, NodeArg
from marquet.onnxruntime.values import IOBinding, OrtValue

# The release whose interface this follows. Libraries choose their calls by it.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "replace_onnxruntime",
    "set_default_logger_severity",
]

# Libraries catch ONNX Runtime's exceptions by these names.
Fail = InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = RuntimeException = Error


def replace_onnxruntime() -> None:
    """Makes every later import of onnxruntime, or of the inner modules that libraries use, give this package."""
    for inner in ("", ".capi", ".capi.onnxruntime_inference_collection", ".capi.onnxruntime_pybind11_state"):
        sys.modules[f"onnxruntime{inner}"] = sys.modules[__name__]
