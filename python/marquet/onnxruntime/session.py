"""The stand-in for ONNX Runtime's InferenceSession."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from marquet._native import Engine, Error, Memory, Port, replace_file
from marquet.model import Options, compile, load
from marquet.onnxruntime.options import PROVIDERS, Providers, RunOptions, SessionOptions, device_for
from marquet.onnxruntime.values import IOBinding, OrtValue, type_text, unwrap


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    version: int
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""


def _describe(port: Port) -> NodeArg:
    text = type_text(port.dtype)
    text = f"seq({text})" if port.is_sequence else text
    shape = [] if port.is_sequence else port.shape or []
    return NodeArg(port.name, f"optional({text})" if port.is_optional else text, shape)


def _fixed_shapes(ports: Sequence[Port], extents: Mapping[Any, int]) -> dict[str, list[Any]]:
    """Of the inputs that the named extents leave with nothing free."""
    free = {port.name: port.shape for port in ports if port.shape and not extents.keys().isdisjoint(port.shape)}
    shapes = {name: [extents.get(extent, extent) for extent in shape] for name, shape in free.items()}
    return {name: shape for name, shape in shapes.items() if all(isinstance(extent, int) for extent in shape)}


class InferenceSession:
    """Takes ONNX Runtime's arguments, its own SessionOptions included. Further keywords go to `marquet.load`."""

    def __init__(
        self,
        path_or_bytes: str | Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        **options: Unpack[Options],
    ) -> None:
        self._source = path_or_bytes
        self._settings = settings = sess_options or SessionOptions()
        optimize = int(settings.graph_optimization_level) > 0
        self._options: Options = {"threads": settings.intra_op_num_threads, "optimize": optimize, **options}
        self._profiles = settings.enable_profiling
        self._profiled_inputs: Mapping[str, Any] | None = None
        self.set_providers(providers, provider_options)
        if settings.optimized_model_filepath:
            compile(path_or_bytes, settings.optimized_model_filepath, self._engine, **self._options)

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        self._engine = Engine(device_for(providers, provider_options))
        self.model = load(self._source, self._engine, **self._options)
        # ONNX Runtime's own options do not tell their overrides.
        if shapes := _fixed_shapes(self.model.inputs, getattr(self._settings, "_extents", {})):
            self._options["shapes"] = {**shapes, **self._options.get("shapes", {})}
            self.model = load(self._source, self._engine, **self._options)
        self._output_names = [port.name for port in self.model.outputs]

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        parts = (device.name.partition(":") for device in self._engine.devices)
        return {PROVIDERS[back_end]: {"device_id": number} if number else {} for back_end, _, number in parts}

    def get_session_options(self) -> SessionOptions:
        return self._settings

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.model.inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(port) for port in self.model.inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port) for port in self.model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        header = self.model.header
        return ModelMetadata(self.model.metadata, int(header.pop("model_version", 0)), **header)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        results = self._run(input_feed, None, run_options)
        arrays = []
        for name in output_names or self._output_names:
            if name not in results:
                raise Error(f'there is no output "{name}"; the outputs are {self._output_names}')
            result = results[name]
            arrays.append(result.numpy() if type(result) is Memory else result)
        return arrays

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        wanted = dict.fromkeys(output_names or self._output_names)
        results = self._run({name: unwrap(value) for name, value in input_dict_ort_values.items()}, wanted, run_options)
        return [OrtValue(results[name]) for name in output_names or self._output_names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._receive(self._run(iobinding.inputs, iobinding._targets(), run_options))

    def end_profiling(self) -> str:
        """Times each kernel on the latest inputs, and returns the name of the trace file."""
        inputs, self._profiled_inputs, self._profiles = self._profiled_inputs, None, False
        if inputs is None:
            return ""
        path = Path(f"{self._settings.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        replace_file(str(path), json.dumps(self.model.profile(inputs)["traceEvents"]).encode())
        return str(path)

    def disable_fallback(self) -> None:
        """A failed run is never repeated on another device, so there is nothing to switch off."""

    def _run(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None, options: RunOptions | None
    ) -> dict[str, Any]:
        if self._profiles:
            self._profiled_inputs = dict(inputs)
        cancelled = None if options is None else partial(getattr, options, "terminate")
        return self.model.run(inputs, outputs, cancelled=cancelled)
