"""Times one engine on one exported network, and prints the result as JSON. run.py gives each its own process.

After loading it prints a line, and waits for the end of its standard input, so that others can finish loading too.
"""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from measuring import CORES, Array, median_ms, on_device, onnxruntime_session, relative_error


@dataclass
class Loaded:
    run: Callable[[], object]  # Returns when the output is complete.
    output: Callable[[], Array]
    facts: dict[str, Any] = field(default_factory=dict)
    profile: Callable[[], object] | None = None


def load_marquet(model: Path, x: Array, args: argparse.Namespace) -> Loaded:
    """Inputs and outputs stay on the device."""
    import marquet

    engine = marquet.Engine(args.device)
    shapes = {"input": x.shape}
    network = marquet.load(model, engine, precision=args.precision, threads=args.threads, tune=args.tune, shapes=shapes)
    inputs, outputs = on_device(network, engine, x)
    report = network.report()
    facts = {name: report[name] for name in ("device", "device_description", "launches", "compile_s")}
    return Loaded(lambda: network.run(inputs, outputs), outputs["output"].numpy, facts, lambda: network.profile(inputs))


def load_onnxruntime(model: Path, x: Array, args: argparse.Namespace) -> Loaded:
    import onnxruntime

    session = onnxruntime_session(model, args.threads)
    output = np.empty_like(session.run(None, {"input": x})[0])
    binding = session.io_binding()
    binding.bind_cpu_input("input", x)
    binding.bind_output("output", "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    return Loaded(lambda: session.run_with_iobinding(binding), lambda: output, {"version": onnxruntime.__version__})


def load_openvino(model: Path, x: Array, args: argparse.Namespace) -> Loaded:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": args.threads,
        # Left alone, it picks bf16 wherever the processor has it.
        "INFERENCE_PRECISION_HINT": {"model": "f32", "fp16": "f16", "bf16": "bf16"}[args.precision],
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return Loaded(
        lambda: request.infer([x], share_inputs=True, share_outputs=True),
        lambda: request.get_output_tensor().data,
        {"version": openvino.__version__.split("-")[0]},
    )


LOADERS = {"marquet": load_marquet, "onnxruntime": load_onnxruntime, "openvino": load_openvino}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["model", "fp16", "bf16"], default="model")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each engine on each network")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one engine on one network")
    parser.add_argument("--samples", type=int, help="take only the first so many of a free batch")
    parser.add_argument("--traces", help="a folder for the time of each of Marquet's kernels")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=LOADERS)
    parser.add_argument("folder", type=Path)
    add_options(parser)
    args = parser.parse_args()

    loaded = LOADERS[args.engine](args.folder / "model.onnx", np.load(args.folder / "input.npy")[: args.samples], args)
    print("loaded", flush=True)
    sys.stdin.read()
    median_ms(loaded.run, args.seconds / 5, 1)
    milliseconds = median_ms(loaded.run, args.seconds, 3)
    found, expected = loaded.output(), np.load(args.folder / "output.npy")[: args.samples].astype(np.float64)
    errors = {"error": relative_error(found, expected), "first_error": relative_error(found[:1], expected[:1])}
    if args.traces and loaded.profile:
        loaded.profile()  # The first finds the caches cold.
        Path(args.traces).mkdir(parents=True, exist_ok=True)
        Path(args.traces, f"{args.folder.name}_{args.precision}.json").write_text(json.dumps(loaded.profile()))
    print(json.dumps({"ms": milliseconds, **errors, **loaded.facts}))


if __name__ == "__main__":
    main()
