"""Times each primitive that only moves elements, on 64 MB, as a share of the device's plain copy bandwidth.

The plain copy is the faster of Marquet's own and, on the CPU, NumPy's on as many threads.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import marquet
from marquet import Builder, Value
from measuring import CORES, Array, median_ms, print_row, print_titles

BLOCKED = "b_fs_yx_fsv16"
FORMATS = [("bfyx", "bfyx"), ("bfyx", BLOCKED), (BLOCKED, "bfyx"), (BLOCKED, BLOCKED), ("bfyx", "byxf")]
RIM = [0, 0, 2, 2]
# Each primitive, and the same in NumPy.
MOVERS: dict[str, tuple[Callable[[Builder, Value], Value], Callable[[Array], Array]]] = {
    "reorder": (lambda b, x: x, lambda x: x),
    "crop": (lambda b, x: b.crop(x, before=RIM, after=RIM), lambda x: x[:, :, 2:-2, 2:-2]),
    "border, constant": (lambda b, x: b.border(x, RIM, RIM), lambda x: np.pad(x, np.c_[RIM, RIM])),
    "border, mirror": (lambda b, x: b.border(x, RIM, RIM, "mirror"), lambda x: np.pad(x, np.c_[RIM, RIM], "symmetric")),
    "depth_to_space": (
        lambda b, x: b.depth_to_space(x, 2),
        lambda x: x.reshape(-1, 2, 2, 16, 256, 256).transpose(0, 3, 4, 1, 5, 2).reshape(-1, 16, 512, 512),
    ),
    "transpose": (lambda b, x: x.transpose(0, 1, 3, 2), lambda x: x.transpose(0, 1, 3, 2)),
    "reshape": (lambda b, x: x.reshape(-1, 128, 128, 256), lambda x: x.reshape(-1, 128, 128, 256)),
}


def stored(x: Array, format: str) -> Array:
    batch, features, *plane = x.shape
    block = {"bfyx": 1, "byxf": features, BLOCKED: 16}[format]
    return np.moveaxis(x.reshape(batch, -1, block, *plane), 2, -1).ravel()


def bandwidth(name: str, formats: tuple[str, str], x: Array, engine: marquet.Engine, args: Any) -> float:
    """GB/s read and written, with both buffers on the device."""
    build, oracle = MOVERS[name]
    b, expected = Builder(), oracle(x)
    b.output("y", build(b, b.input("x", x.dtype, x.shape, formats[0])), formats[1])
    model = marquet.load(b, engine, threads=args.threads)
    inputs, outputs = {"x": engine.allocate(model.inputs[0].layout)}, {"y": engine.allocate(model.outputs[0].layout)}
    inputs["x"].write(stored(x, formats[0]))
    milliseconds = median_ms(lambda: model.run(inputs, outputs), args.seconds, 5)
    if not np.array_equal(outputs["y"].numpy(), stored(expected, formats[1])):
        raise SystemExit(f"{name} from {formats[0]} to {formats[1]} is wrong")
    return (min(x.nbytes, expected.nbytes) + expected.nbytes) / milliseconds / 1e6


def numpy_bandwidth(x: Array, args: Any) -> float:
    sources, targets = (np.array_split(array.ravel(), args.threads) for array in (x, x.copy()))
    with ThreadPoolExecutor(args.threads) as pool:
        return 2 * x.nbytes / median_ms(lambda: list(pool.map(np.copyto, targets, sources)), args.seconds, 5) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "uint8"], default="float32")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to time each case")
    args = parser.parse_args()

    shape = (16 // np.dtype(args.dtype).itemsize, 64, 256, 256)
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8).astype(args.dtype)
    engine = marquet.Engine(args.device)
    copy = bandwidth("reorder", FORMATS[0], x, engine, args)
    copy = max(copy, numpy_bandwidth(x, args)) if args.device == "cpu" else copy
    print_titles("Primitive", *(f"{source} to {target}" for source, target in FORMATS))
    for name in MOVERS:
        print_row(name, *(f"{bandwidth(name, formats, x, engine, args) / copy:.0%}" for formats in FORMATS))
    print(f"\n{engine.devices[0].description}, {args.dtype}: a plain copy moves {copy:.0f} GB/s.")


if __name__ == "__main__":
    main()
