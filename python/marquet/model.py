"""Loading and running models."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack

from marquet import _native
from marquet._native import Engine, Error, Port

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from concurrent.futures import Future, ThreadPoolExecutor

    Path = str | os.PathLike[str]
    Tensors = Mapping[str, Any]


class Options(TypedDict, total=False):
    """The keyword arguments of `load` and `compile`."""

    precision: str  # "model", "fp16" or "bf16".
    threads: int | None  # The default is all the cores that this process may use.
    tune: bool  # Time candidate kernels, and keep the winners in the cache.
    optimize: bool  # If false, nothing is fused and there are no sub-tensors.
    shapes: Mapping[str, Sequence[int]]  # Shapes to fix inputs to.
    memory_limit: int | None  # The most bytes that the weights and one run's tensors may take.
    skipped_passes: Sequence[str]
    dump_folder: Path  # For the graph after each pass, and for kernel sources.
    keep: Mapping[str, str]  # From inputs to the outputs that are their next values, such as a key-value cache.


class _Builder(Protocol):
    def save(self, path: Path) -> None: ...
    def _compile(self, engine: Engine, options: _native.Options, /) -> _native.Program: ...


class Model:
    """A compiled model. Every method is safe to call from many threads."""

    def __init__(self, program: _native.Program) -> None:
        self._program = program
        self._network = program.new_network()
        self._queues: dict[None, ThreadPoolExecutor] = {}
        self.inputs: list[Port] = program.inputs
        self.outputs: list[Port] = program.outputs
        self.device: str = program.device

    @property
    def metadata(self) -> dict[str, str]:
        return self._program.metadata

    @property
    def header(self) -> dict[str, str]:
        """Those that are set of producer_name, domain, model_version, description, graph_name and graph_description."""
        return self._program.header

    def run(
        self,
        inputs: Tensors,
        outputs: Tensors | None = None,
        *,
        stream: int | None = None,
        timeout: float | None = None,
        cancelled: Callable[[], bool] | None = None,
    ) -> dict[str, Any]:
        """Runs on this thread, without the GIL, and returns the outputs by name.

        Inputs are NumPy arrays or DLPack tensors; a sequence is a list and an empty optional is None. Host inputs give
        NumPy arrays, and device inputs give `Memory`, which `torch.from_dlpack` takes without a copy. The tensors in
        `outputs` are written in place. `stream` is a CUstream or cl_command_queue whose earlier work the run follows.
        The run fails after `timeout` seconds, or once `cancelled`, which is asked ten times a second, returns true.
        """
        return self._program.run(self._network, inputs, outputs, stream, timeout, cancelled)

    def submit(
        self, inputs: Tensors, outputs: Tensors | None = None, *, after: Iterable[Future[Any]] = ()
    ) -> Future[dict[str, Any]]:
        """Queues a run and returns at once. Runs happen in order, each when the futures in `after` are done."""
        from concurrent.futures import ThreadPoolExecutor

        given, targets, awaited = dict(inputs), dict(outputs or {}), list(after)

        def work() -> dict[str, Any]:
            for future in awaited:
                future.result()
            return self.run(given, targets)

        # An executor starts its thread only on use, and setdefault lets racing callers agree on one.
        return self._queues.setdefault(None, ThreadPoolExecutor(1)).submit(work)

    def new_network(self) -> Model:
        """The same kernels and weights, with its own queue and its own copy of the state kept between runs."""
        return Model(self._program)

    def reset(self) -> None:
        """Returns the state kept between runs to its initial values."""
        self._network.reset()

    def report(self) -> dict[str, Any]:
        """The ports, kernels, layouts and memory. If sizes are free, these are for the latest run."""
        report: dict[str, Any] = json.loads(self._program.report())
        return report

    def profile(self, inputs: Tensors) -> dict[str, Any]:
        """Runs once and times each kernel. Saved as JSON, the result is a trace that Perfetto opens."""
        trace: dict[str, Any] = json.loads(self._program.profile(inputs))
        return trace


def _native_options(options: Options) -> _native.Options:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown options {sorted(unknown)}; the options are {sorted(Options.__optional_keys__)}")
    return _native.Options(
        options.get("precision", "model"),
        options.get("threads") or 0,
        options.get("tune", False),
        options.get("optimize", True),
        dict(options.get("shapes", {})),
        options.get("memory_limit") or 0,
        options.get("skipped_passes", ()),
        os.fspath(options.get("dump_folder", "")),
        dict(options.get("keep", {})),
    )


def _engine(device: str | Engine) -> Engine:
    return device if isinstance(device, Engine) else Engine(device)


def load(model: Path | bytes | _Builder, device: str | Engine = "auto", **options: Unpack[Options]) -> Model:
    """Compiles an ONNX or .marquet file, the contents of one, or a Builder."""
    engine, settings = _engine(device), _native_options(options)
    if isinstance(model, str | os.PathLike):
        return Model(_native.load(engine, os.fspath(model), settings))
    if isinstance(model, bytes | bytearray | memoryview):
        return Model(_native.load_bytes(engine, bytes(model), settings))
    if not hasattr(model, "_compile"):
        raise Error(f"a model is a path, bytes or a Builder, but this is of type {type(model).__name__}")
    return Model(model._compile(engine, settings))


def compile(
    model: Path | bytes | _Builder,
    destination: Path,
    device: str | Engine = "auto",
    *,
    samples: Iterable[Tensors] = (),
    **options: Unpack[Options],
) -> None:
    """Compiles what `load` takes, and writes a .marquet file that loads without compiling.

    If the model has free sizes or control flow, the file holds the kernels that the inputs in `samples` need.
    """

    def warm_up(program: _native.Program) -> None:
        loaded = Model(program)
        for inputs in samples:
            loaded.run(inputs)

    def package(path: Path) -> None:
        _native.package(_engine(device), os.fspath(path), os.fspath(destination), _native_options(options), warm_up)

    if isinstance(model, str | os.PathLike):
        return package(model)
    from tempfile import TemporaryDirectory  # It is slow to import.

    with TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        if isinstance(model, bytes | bytearray | memoryview):
            _native.replace_file(path, bytes(model))
        else:
            model.save(path)
        package(path)
