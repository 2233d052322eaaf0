"""What the benchmarks share: timing, errors, set-up and Markdown tables."""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import marquet

Array = NDArray[Any]
CORES = len(os.sched_getaffinity(0))


def median_ms(run: Callable[[], object], seconds: float, fewest: int) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < fewest:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def relative_error(found: Array, expected: Array) -> float:
    """The L2 distance over the expected length. It is infinite if the shapes or any integers differ."""
    if found.shape != expected.shape or (expected.dtype.kind != "f" and not np.array_equal(found, expected)):
        return np.inf
    # NumPy's norm would wake the threads of its BLAS, which then spin on the cores of whatever is timed next.
    distance, length = (
        np.square(x, dtype=np.float64).sum() ** 0.5 for x in (found.astype(np.float64) - expected, expected)
    )
    return float(distance / max(length, 1e-30))


def on_device(model: "marquet.Model", engine: "marquet.Engine", x: Array) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and outputs of a suite network in the device's memory, so that a timed run moves nothing."""
    from marquet import Layout

    inputs = {"input": engine.allocate(Layout(x.dtype, x.shape))}
    inputs["input"].write(x)
    first = model.run(inputs)["output"]
    return inputs, {"output": engine.allocate(Layout(first.dtype, first.shape))}


def onnxruntime_session(model: Path | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_titles(first: str, *numeric: str) -> None:
    print_row(first, *numeric)
    print_row("---", *["---:"] * len(numeric))
