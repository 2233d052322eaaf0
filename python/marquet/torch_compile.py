"""The back end of `torch.compile(model, backend="marquet")`, for inference."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from marquet._native import Engine, Error, Layout, Memory
from marquet.model import load
from marquet.torch_layers import expand_fused_layers

# Each export holds compiled kernels, and with `freeze` a copy of the weights.
KEPT_EXPORTS = 8


class _Graph:
    """A graph that PyTorch captured. Its arguments are tensors, weights among them, and sizes or other numbers."""

    def __init__(self, module: Any, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.module = module
        self.options = dict(options)
        freeze = self.options.pop("freeze", False)
        symbolic = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
        tensors = [n for n, value in enumerate(examples) if isinstance(value, torch.Tensor)]
        self.frozen = [n for n in tensors if freeze and _is_weight(examples[n])]
        self.inputs = [n for n in tensors if n not in self.frozen]
        self.free_axes = {
            (n, axis): str(extent)
            for n in self.inputs
            for axis, extent in enumerate(symbolic[n].shape)
            if isinstance(extent, torch.SymInt)
        }
        # A number that is some tensor's extent is read from that tensor. Any other is compiled in.
        places = {symbol: place for place, symbol in self.free_axes.items()}
        numbers = [n for n in range(len(examples)) if n not in tensors]
        self.extents = {n: places[str(symbolic[n])] for n in numbers if str(symbolic[n]) in places}
        self.numbers = [n for n in numbers if n not in self.extents]

        self.results = [node.meta["example_value"] for node in module.graph.output_node().args[0]]
        gpus = [value.device for value in (*symbolic, *self.results) if getattr(value, "is_cuda", False)]
        self.gpu = gpus[0] if gpus else None
        self.engine, self.host = Engine(str(self.gpu or "cpu")), Engine("cpu")
        self.exports: list[_Export] = []

    def key(self, arguments: Sequence[Any]) -> list[Any]:
        """What an export has compiled in. PyTorch shares one graph among all modules of the same structure."""
        weights = [arguments[n] for n in self.frozen]
        versions = [0 if weight.is_inference() else weight._version for weight in weights]
        return [arguments[n] for n in self.numbers] + [weight.data_ptr() for weight in weights] + versions

    def __call__(self, *arguments: Any) -> list[Any]:
        key = self.key(arguments)
        export = next((known for known in self.exports if known.key == key and known.fits(arguments)), None)
        if export is None:
            export = _Export(self, arguments)
            self.exports = [export, *self.exports[: KEPT_EXPORTS - 1]]
        return export.run(arguments)


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


class _Closure(torch.nn.Module):
    """The graph as a module that takes only the tensors which stay inputs."""

    def __init__(self, graph: _Graph, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.captured, self.numbers = graph, {n: arguments[n] for n in graph.numbers}
        for n in graph.frozen:
            self.register_buffer(f"weight{n}", arguments[n].detach())

    def forward(self, *tensors: Any) -> Any:
        graph = self.captured
        arguments = dict(zip(graph.inputs, tensors, strict=True)) | self.numbers
        arguments |= {n: getattr(self, f"weight{n}") for n in graph.frozen}
        arguments |= {n: arguments[tensor].shape[axis] for n, (tensor, axis) in graph.extents.items()}
        return graph.module(*(arguments[n] for n in sorted(arguments)))


class _Export:
    """The graph as a Marquet model."""

    def __init__(self, graph: _Graph, arguments: Sequence[Any]) -> None:
        self.graph, self.key = graph, graph.key(arguments)
        self.weights = [arguments[n].detach() for n in graph.frozen]  # So that no others take their addresses.
        self.names = [f"input{n}" for n in graph.inputs]
        free = [{axis: torch.export.Dim.AUTO for tensor, axis in graph.free_axes if tensor == n} for n in graph.inputs]
        program = torch.onnx.export(
            _Closure(graph, arguments).eval(),
            tuple(arguments[n].detach() for n in graph.inputs),
            input_names=self.names,
            dynamic_shapes=(tuple(free),) if graph.free_axes else None,
            dynamo=True,
            verbose=False,
        )
        signature = program.exported_program.graph_signature
        if signature.user_inputs_to_mutate or signature.buffers_to_mutate:
            raise Error("the model changes an input or a buffer in place; call model.eval(), or change a copy")
        with tempfile.TemporaryDirectory() as folder:
            program.save(Path(folder, "model.onnx"), external_data=True)
            self.model = load(Path(folder, "model.onnx"), graph.engine, **graph.options)
        shapes = {port.name: port.shape or [] for port in self.model.inputs}
        extents = {(n, axis): shapes[f"input{n}"][axis] for n, axis in graph.free_axes}
        self.fixed = {place: extent for place, extent in extents.items() if isinstance(extent, int)}
        self.borrowed: dict[str, tuple[int, Any, Memory]] = {}
        self.results = {port.name: result for port, result in zip(self.model.outputs, graph.results, strict=True)}
        # PyTorch allocates the results whose shapes are known, which is quicker than taking them through DLPack.
        self.allocators = {
            name: partial(torch.empty, tuple(result.shape), dtype=result.dtype, device=result.device)
            for name, result in self.results.items()
            if isinstance(result, torch.Tensor) and all(isinstance(extent, int) for extent in result.shape)
        }

    def fits(self, arguments: Sequence[Any]) -> bool:
        """The exporter may have fixed an extent that PyTorch left free."""
        return all(arguments[n].shape[axis] == extent for (n, axis), extent in self.fixed.items())

    def borrow(self, name: str, tensor: Any) -> Memory:
        """Many times as fast as DLPack, which matters when every weight is an input."""
        known = self.borrowed.get(name)
        if known is None or known[0] != tensor.data_ptr() or known[1] != tensor.shape:
            engine = self.graph.engine if tensor.is_cuda else self.graph.host
            layout = Layout(str(tensor.dtype).removeprefix("torch."), tensor.shape)
            memory = engine.borrow(layout, tensor.data_ptr(), tensor.nbytes)
            known = self.borrowed[name] = (tensor.data_ptr(), tensor.shape, memory)
        return known[2]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        graph = self.graph
        tensors = [arguments[n].contiguous() for n in graph.inputs]
        inputs = {name: self.borrow(name, tensor) for name, tensor in zip(self.names, tensors, strict=True)}
        results = {name: allocate() for name, allocate in self.allocators.items()}
        targets = {name: self.borrow(name, tensor) for name, tensor in results.items()}
        # PyTorch's own compiled code asks for the stream so, which spares building a Stream object.
        stream = graph.gpu and torch._C._cuda_getCurrentRawStream(graph.gpu.index)
        outputs = self.model.run(inputs, targets, stream=stream)
        return [
            results[name] if name in results else _taken(outputs[name], like) for name, like in self.results.items()
        ]


def _taken(output: Any, like: Any) -> Any:
    tensor = torch.from_dlpack(output if isinstance(output, Memory) else Memory.borrow(output))
    return tensor.to(like.device) if isinstance(like, torch.Tensor) else tensor.item()


def backend(module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    """`options` holds those of `marquet.load`, and `freeze`, which compiles the weights in as constants."""
    if torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in examples):
        raise Error("Marquet computes no gradients; call the model under torch.no_grad() or torch.inference_mode()")
    expand_fused_layers(module)
    return _Graph(module, examples, options or {})
