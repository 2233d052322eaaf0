"""Measures how a model shares the processor: when idle, beside another model, and with more threads than cores.

A quota on processor time charges for spinning as for work, so the last column shows what a run costs under one.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import marquet
from measuring import CORES, print_row, print_titles, relative_error
from run import HERE, error_limit


def run_for(model: marquet.Model, name: str, folder: Path, seconds: float) -> int:
    inputs, runs, end = {"input": np.load(folder / "input.npy")}, 0, time.perf_counter() + seconds
    outputs = model.run(inputs)
    while time.perf_counter() < end:
        model.run(inputs, outputs)
        runs += 1
    if not relative_error(outputs["output"], np.load(folder / "output.npy")) <= error_limit(name, "model"):
        raise SystemExit(f"{name} is wrong")
    return runs + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="mobilenet_v3")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "suite", help="filled by export.py")
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    folder = args.folder / f"{args.name}_b1"

    print_titles("Models", "Threads each", "Runs a second, in all", "Processor ms for a run")
    for count, threads in [(1, 1), (1, CORES), (2, CORES), (1, 4 * CORES), (2, 4 * CORES)]:
        models = [marquet.load(folder / "model.onnx", "cpu", threads=threads) for _ in range(count)]
        began, spent = time.perf_counter(), time.process_time()
        with ThreadPoolExecutor(count) as callers:
            runs = sum(callers.map(lambda model: run_for(model, args.name, folder, args.seconds), models))
        rate, cost = runs / (time.perf_counter() - began), (time.process_time() - spent) / runs
        print_row(count, threads, f"{rate:.0f}", f"{cost * 1e3:.2f}")
    spent = time.process_time()
    time.sleep(1)
    print(f"\nIn the idle second that followed, the process used {(time.process_time() - spent) * 1e3:.1f} ms.")


if __name__ == "__main__":
    main()
