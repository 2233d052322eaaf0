"""Stands in for the onnxruntime package: `import marquet.onnxruntime as ort`."""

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
    "set_default_logger_severity",
]
