"""Runs BERT-base, loaded once with a free batch and length, on 200 shapes.

Prints how long the warm-up took, whether any later call compiled, how memory grew, and for some of the shapes the time
and the answer beside those of the same model loaded for that shape alone. Export it with `export.py --dynamic`.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np

import marquet
from measuring import Array, median_ms, on_device, print_row, print_titles, relative_error


def resident_mb() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def tokens(shape: tuple[int, int]) -> Array:
    return np.random.default_rng(shape).integers(1000, 30000, shape)


def time_on_device(model: marquet.Model, engine: marquet.Engine, x: Array, seconds: float) -> tuple[float, Array]:
    inputs, outputs = on_device(model, engine, x)
    return median_ms(partial(model.run, inputs, outputs), seconds, 3), outputs["output"].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["model", "fp16", "bf16"], default="model")
    parser.add_argument("--batch", type=int, default=8, help="the largest")
    parser.add_argument("--length", type=int, default=256, help="the largest")
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--compared", type=int, default=6, help="how many shapes to load for themselves")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each of those")
    args = parser.parse_args()

    engine, began = marquet.Engine(args.device), time.perf_counter()
    model = marquet.load(args.model, engine, precision=args.precision)
    for length in sorted({min(1 << bits, args.length) for bits in range(10)}):
        for batch in sorted({min(1 << bits, args.batch) for bits in range(10)}):
            model.run({"input": tokens((batch, length))})
    warm, memory = model.report()["compilations"], resident_mb()
    print(f"Loading and warming up on powers of two: {time.perf_counter() - began:.1f} s, {warm} compilations.")

    picks = np.random.default_rng(0).choice(args.batch * args.length, args.shapes, replace=False)
    shapes = [(int(pick) // args.length + 1, int(pick) % args.length + 1) for pick in picks]
    slowest = max(median_ms(partial(model.run, {"input": tokens(shape)}), 0, 1) for shape in shapes)
    print(f"{len(shapes)} shapes: {model.report()['compilations'] - warm} compilations, slowest call {slowest:.1f} ms,")
    print(f"resident memory {memory} MB before and {resident_mb()} MB after.\n", flush=True)

    print_titles("Shape", "Free, ms", "Fixed, ms", "Ratio", "Difference")
    for shape in shapes[: args.compared]:
        fixed = marquet.load(args.model, engine, precision=args.precision, shapes={"input": shape})
        (free_ms, found), (fixed_ms, expected) = (
            time_on_device(loaded, engine, tokens(shape), args.seconds) for loaded in (model, fixed)
        )
        times = f"{free_ms:.3g}", f"{fixed_ms:.3g}", f"{free_ms / fixed_ms:.2f}"
        print_row(f"{shape[0]}x{shape[1]}", *times, f"{relative_error(found, expected):.1e}")


if __name__ == "__main__":
    main()
