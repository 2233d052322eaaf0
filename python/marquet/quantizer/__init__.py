"""Turns a float32 ONNX model into an int8 or fp8 one, and says what that costs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from marquet import Engine, Error, Model, _native, load

try:
    import onnx
    import onnx.version_converter
except ModuleNotFoundError:
    raise Error('quantizing needs the onnx package: pip install "marquet[quantize]"') from None

from .calibration import calibrate, code_weights
from .layers import Layer, find_layers
from .rewriting import Rewriter, with_outputs
from .samples import Array, Calibration, Feed, read_feeds

# The least opset and IR version that the nodes for each type need.
_FIRST_VERSIONS = {"int8": (13, 7), "fp8": (21, 10)}
# Ranking runs the model once for each layer, so it takes only a few samples.
_RANKING_RUNS, _BUDGET_RUNS = 4, 32


@dataclass(frozen=True)
class LayerReport:
    name: str
    op_type: str
    quantized: bool
    error: float  # Of its own result, when it is quantized.
    sensitivity: float | None  # The error of the model's outputs, when it alone is quantized. None without a budget.


@dataclass(frozen=True)
class Report:
    """Errors are L2 distances from the float32 results on the samples, relative to their length."""

    type: str
    layers: list[LayerReport]
    outputs: dict[str, float]  # For an output of integers, the share of elements that differ.

    def __str__(self) -> str:
        width = max(len(name) for name in ("Output", *self.outputs, *(layer.name for layer in self.layers)))
        lines = [f"{'Layer':{width}}  Operator  Type      Error  Output error alone"]
        for layer in self.layers:
            kind = self.type if layer.quantized else "float32"
            alone = "-" if layer.sensitivity is None else f"{layer.sensitivity:.4f}"
            lines.append(f"{layer.name:{width}}  {layer.op_type:8}  {kind:7} {layer.error:7.4f}  {alone}")
        lines += ["", f"{'Output':{width}}  Error", *(f"{n:{width}}  {e:.4f}" for n, e in self.outputs.items()), ""]
        count = sum(layer.quantized for layer in self.layers)
        return "\n".join([*lines, f"{count} of {len(self.layers)} layers are {self.type}."])


def _ratio(error_squares: float, squares: float) -> float:
    ratio = 0 if error_squares == 0 else math.sqrt(error_squares / squares) if squares > 0 else math.inf
    return math.inf if math.isnan(ratio) else ratio


def _squares(found: Array, expected: Array) -> tuple[float, float]:
    if found.shape != expected.shape:
        return math.inf, 1
    if expected.dtype.kind in "iub":
        return int(np.count_nonzero(found != expected)), expected.size
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    return np.square(found[differs] - expected[differs]).sum(), np.square(expected[np.isfinite(expected)]).sum()


def _output_errors(found: Iterable[Feed], expected: Sequence[Feed]) -> dict[str, float]:
    names = [name for name, value in expected[0].items() if isinstance(value, np.ndarray)]
    runs = [
        [_squares(ours[name], theirs[name]) for name in names] for ours, theirs in zip(found, expected, strict=False)
    ]
    ratios = {name: _ratio(*sums) for name, sums in zip(names, np.sum(runs, 0), strict=True)}
    return {name: ratio ** (2 if expected[0][name].dtype.kind in "iub" else 1) for name, ratio in ratios.items()}


def _read(path: Path, type: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model(path, format="protobuf")
    except Exception as error:
        raise Error(f"{path} is not a plain ONNX file: {error}") from None
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) > 1.6e9:
        raise Error(f"{path} has over 1.6 GB of weights, which is the most that can be quantized")
    opset, ir_version = _FIRST_VERSIONS[type]
    if any(entry.domain in ("", "ai.onnx") and entry.version < opset for entry in model.opset_import):
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except Exception as error:
            raise Error(f"{type} needs opset {opset}, and {path} cannot be converted to it: {error}") from None
    model.ir_version = max(model.ir_version, ir_version)
    return model


class _Trials:
    """Runs the model with any set of its layers quantized, without compiling again."""

    def __init__(self, rewriter: Rewriter, model: Model, feeds: Sequence[Feed], expected: Sequence[Feed]) -> None:
        self.switches, self.squares = rewriter.switches, rewriter.squares
        self.model, self.feeds, self.expected = model, feeds, expected

    def runs(self, layers: Sequence[Layer], count: int) -> Iterator[Feed]:
        positions = {layer.position for layer in layers}
        settings = {name: np.array(position in positions) for position, name in self.switches.items()}
        return (self.model.run(feed | settings) for feed in self.feeds[:count])

    def output_error(self, layers: Sequence[Layer], count: int) -> float:
        return max(_output_errors(self.runs(layers, count), self.expected).values(), default=0)

    def layer_errors(self) -> dict[int, float]:
        pairs = self.squares.values()
        runs = [[[run[name].item() for name in pair] for pair in pairs] for run in self.runs([], _BUDGET_RUNS)]
        return {position: _ratio(*sums) for position, sums in zip(self.squares, np.sum(runs, 0), strict=True)}

    def most_within(self, ranked: Sequence[Layer], budget: float, progress: bool) -> int:
        """How many of the first layers can be quantized, by bisection."""
        fits, fails, count = 0, len(ranked) + 1, len(ranked)
        with tqdm(desc="Meeting the budget", total=len(ranked).bit_length() + 1, disable=not progress) as bar:
            while fails - fits > 1:
                fits, fails = (
                    (count, fails) if self.output_error(ranked[:count], _BUDGET_RUNS) <= budget else (fits, count)
                )
                count = (fits + fails) // 2
                bar.update()
            bar.update(bar.total - bar.n)
        return fits


def _check_arguments(model: Path, output: Path, type: str, max_error: float) -> None:
    if type not in _FIRST_VERSIONS:
        raise Error(f'the type must be one of {list(_FIRST_VERSIONS)}, but is "{type}"')
    if not max_error > 0:
        raise Error(f"the error budget must be above 0, but is {max_error}")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise Error(f"cannot write {output}: it must be a file in a folder that exists and is writable")
    if output.exists() and model.exists() and output.samefile(model):
        raise Error(f"{output} is the float model itself, which would be lost; choose another file")


def quantize(
    model: str | os.PathLike[str],
    calibration: Calibration,
    output: str | os.PathLike[str],
    type: str = "int8",
    *,
    max_error: float | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Report:
    """Writes the model as QDQ ONNX. The most sensitive layers stay float32 until no output's error is over `max_error`.

    The budget is 0.05 for int8 and 0.1 for fp8 unless it is given.
    `calibration` is a .npz or .npy file, a dict of arrays with the samples along the first axis, or many such dicts.
    """
    max_error = (0.1 if type == "fp8" else 0.05) if max_error is None else max_error
    _check_arguments(Path(model), Path(output), type, max_error)
    engine = Engine(device)

    def compiled(proto: onnx.ModelProto) -> Model:
        return load(proto.SerializeToString(), engine, threads=threads)

    original = load(model, engine, threads=threads)
    feeds = read_feeds(calibration, original.inputs)
    source = _read(Path(model), type)
    if not (layers := find_layers(source.graph)):
        raise Error(f"{model} has nothing to quantize: no Conv, Gemm or MatMul with constant float32 weights")
    # Shuffled, since samples often come sorted by class.
    tried = [feeds[number] for number in np.random.default_rng(0).permutation(len(feeds))[:_BUDGET_RUNS]]
    expected = [original.run(feed) for feed in tried]
    watcher = compiled(with_outputs(source, (layer.source.name for layer in layers)))
    codings = calibrate(layers, lambda title: map(watcher.run, tqdm(feeds, title, disable=not progress)), type)
    if not (layers := [layer for layer in layers if layer.source in codings]):
        raise Error("no layer's input is finite on the calibration data")
    coded = {layer.position: (layer, code_weights(layer, codings[layer.source], type)) for layer in layers}

    rewriter = Rewriter(source, list(coded.values()), codings, switched=True)
    trials = _Trials(rewriter, compiled(rewriter.model), tried, expected)
    # Ranking takes most of the time, and without a budget there is nothing to choose.
    ranking = tqdm(layers, "Ranking layers", disable=not progress) if max_error < math.inf else []
    alone = {layer.position: trials.output_error([layer], _RANKING_RUNS) for layer in ranking}
    ranked = sorted(layers, key=lambda layer: alone.get(layer.position, 0))
    # The file is what must meet the budget, and it may round a little differently from the trials.
    for count in range(trials.most_within(ranked, max_error, progress), 0, -1):
        chosen = sorted(layer.position for layer in ranked[:count])
        result = Rewriter(source, [coded[position] for position in chosen], codings).model
        outputs = _output_errors(map(compiled(result).run, tried), expected)
        if max(outputs.values(), default=0) <= max_error:
            break
    else:
        raise Error(f"no layer can be {type} within an error of {max_error}; the least costs {min(alone.values()):.3g}")

    _native.replace_file(os.fspath(output), result.SerializeToString())
    errors = trials.layer_errors()
    rows = [
        LayerReport(x.name, x.op_type, x.position in chosen, errors[x.position], alone.get(x.position)) for x in layers
    ]
    return Report(type, rows, outputs)
