"""ONNX Runtime's providers and options, and what they mean to Marquet."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from marquet._native import devices

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

PROVIDERS = {"cuda": "CUDAExecutionProvider", "opencl": "OpenCLExecutionProvider", "cpu": "CPUExecutionProvider"}
BACK_ENDS = {provider: back_end for back_end, provider in PROVIDERS.items()} | {"TensorrtExecutionProvider": "cuda"}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    # The rest steer ONNX Runtime's own scheduler, allocator and log, and change no result.
    inter_op_num_threads: int = 0
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)
    _extents: dict[str, int] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._extents[name] = value

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False  # Another thread may set it to stop the runs that were given these options.
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """These steer ONNX Runtime's own allocator and streams, and change no result."""


def get_all_providers() -> list[str]:
    return list(PROVIDERS.values())


def get_available_providers() -> list[str]:
    usable = {device.name.partition(":")[0] for device in devices() if device.is_gpu and not device.problem}
    return [provider for back_end, provider in PROVIDERS.items() if back_end in usable or back_end == "cpu"]


def get_device() -> str:
    return "GPU" if len(get_available_providers()) > 1 else "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Marquet has no log to filter: its few messages are Python warnings."""


def disable_telemetry_events() -> None:
    """Marquet has no telemetry."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Marquet finds the libraries of a device when it opens it."""


def device_for(providers: Providers | None, provider_options: Sequence[Mapping[str, Any]] | None) -> str:
    """The preference list that providers stand for. As in ONNX Runtime, it ends with the CPU."""
    if not providers:
        return "auto"
    names = []
    for provider, options in zip(providers, provider_options or [{}] * len(providers), strict=True):
        name, settings = (provider, options) if isinstance(provider, str) else provider
        if name not in BACK_ENDS:
            warnings.warn(f"Marquet has no {name}; its providers are {get_all_providers()}", stacklevel=4)
        elif BACK_ENDS[name] == "cpu":
            break
        else:
            names.append(BACK_ENDS[name] + (f":{settings['device_id']}" if "device_id" in settings else ""))
    return ",".join(dict.fromkeys([*names, "cpu"]))
