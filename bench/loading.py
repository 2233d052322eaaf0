"""Measures loading and peak resident memory on the CPU, in Marquet and ONNX Runtime, and prints a Markdown table.

Each measurement has a process of its own, which loads a network with default options and runs it twice. The engines
take turns, the files are in the system's cache, and a figure is the median of the repeats.
"""

import argparse
import importlib
import multiprocessing
import time
from pathlib import Path
from typing import Any

import numpy as np

from measuring import CORES, onnxruntime_session, print_row, print_titles, relative_error
from run import HERE, SUITE, error_limit


def measure(engine: str, folder: Path, threads: int) -> tuple[float, float, float]:
    """The milliseconds that loading takes, the process's peak in megabytes, and the error of its answer."""
    inputs = {"input": np.load(folder / "input.npy")}
    output: Any
    if engine == "marquet":
        import marquet

        began = time.perf_counter()
        model = marquet.load(folder / "model.onnx", "cpu", threads=threads)
        seconds = time.perf_counter() - began
        model.run(inputs)
        output = model.run(inputs)["output"]
    else:
        importlib.import_module("onnxruntime")
        began = time.perf_counter()
        session = onnxruntime_session(folder / "model.onnx", threads)
        seconds = time.perf_counter() - began
        session.run(None, inputs)
        (output,) = session.run(None, inputs)
    peak_kilobytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return seconds * 1e3, peak_kilobytes / 1024, relative_error(output, np.load(folder / "output.npy"))


def measure_afresh(engine: str, name: str, args: argparse.Namespace) -> tuple[float, float]:
    with multiprocessing.get_context("fork").Pool(1) as fresh:
        milliseconds, megabytes, error = fresh.apply(measure, (engine, args.folder / f"{name}_b1", args.threads))
    if not error <= error_limit(name, "model"):
        raise SystemExit(f"{engine} is wrong on {name}: its error is {error:.1e}")
    return milliseconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SUITE))
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "suite", help="filled by export.py")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_intermixed_args()

    print_titles("Network", "Marquet, ms", "ONNX Runtime, ms", "Marquet, MB", "ONNX Runtime, MB")
    for name in args.names:
        turns = [
            [measure_afresh(engine, name, args) for engine in ("marquet", "onnxruntime")] for _ in range(args.repeats)
        ]
        print_row(name, *(f"{median:.3g}" for median in np.median(turns, axis=0).T.flat))


if __name__ == "__main__":
    main()
