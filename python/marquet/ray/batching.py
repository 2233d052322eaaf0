"""Runs several requests as one batch."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from marquet._native import Error
from marquet.model import Model

Tensors = dict[str, Any]


def require_batch_axis(model: Model) -> None:
    for port in (*model.inputs, *model.outputs):
        if not port.has_default and (not port.shape or isinstance(port.shape[0], int)):
            raise Error(f'batching needs a free first axis on every port, but "{port.name}" has shape {port.shape}')


def _rows(inputs: Tensors) -> int:
    """0 if the inputs do not agree on it."""
    counts = {array.shape[:1] for array in inputs.values()}
    return int(sum(counts.pop())) if len(counts) == 1 else 0


def _run_alone(model: Model, inputs: Tensors, timeout: float) -> Tensors | Error:
    model.reset()  # State that a model keeps between runs must not pass from one client to another.
    try:
        return model.run(inputs, timeout=timeout)
    except Error as error:
        return error


def _run_together(model: Model, requests: Sequence[Tensors], timeout: float) -> Sequence[Tensors | Error]:
    if len(requests) > 1:
        ends = np.cumsum([_rows(inputs) for inputs in requests])
        joined = {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}
        outputs = _run_alone(model, joined, timeout)
        if not isinstance(outputs, Error) and _rows(outputs) == ends[-1]:
            parts = {name: np.split(array, ends[:-1]) for name, array in outputs.items()}
            return [{name: pieces[n] for name, pieces in parts.items()} for n in range(len(requests))]
    # One request's bad index must not fail the others.
    return [_run_alone(model, inputs, timeout) for inputs in requests]


def run_batch(model: Model, requests: Sequence[Tensors], timeout: float) -> list[Tensors | Error]:
    """Joins along the first axis those requests that differ in nothing else."""
    defaults = {port.name for port in model.inputs if port.has_default}
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, inputs in enumerate(requests):
        kind = frozenset((name, array.dtype, array.shape[1:]) for name, array in inputs.items())
        groups[kind if _rows(inputs) and defaults.isdisjoint(inputs) else number].append(number)
    results: dict[int, Tensors | Error] = {}
    for numbers in groups.values():
        results.update(zip(numbers, _run_together(model, [requests[n] for n in numbers], timeout), strict=True))
    return [results[number] for number in range(len(requests))]
