"""Times quantized networks of the suite, and prints each one's error against PyTorch's fp32 output.

With ONNX Runtime's quantizer, which is the default on the CPU, ONNX Runtime and OpenVINO run the same file. With
Marquet's, every layer is quantized and the peer is Marquet's own fp16; the reference back end then runs the same file
on the first sample, which a free batch axis allows. It calibrates on the last sample.
"""

import argparse
import math
import multiprocessing
import shutil
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import marquet
from engines import add_options
from measuring import print_row, print_titles, relative_error
from run import HERE, TITLES, Result, Worker, export_missing, folder_of

NETWORKS = {
    "onnxruntime": dict.fromkeys(["resnet50", "mobilenet_v3", "detector", "bert_base"], "int8"),
    "marquet": {"resnet50": "int8", "bert_base": "fp8", "vit_b16": "fp8"},
}


def quantize_as_onnxruntime(source: Path, destination: Path, x: Any) -> None:
    from onnxruntime import quantization

    class Reader:
        feeds = iter([{"input": x}])

        def get_next(self) -> Any:
            return next(self.feeds, None)

    settings = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    if x.dtype.kind == "i":  # As its documentation advises for transformers.
        quantization.quantize_dynamic(source, destination, per_channel=True)
    else:
        quantization.quantize_static(source, destination, Reader(), **settings)


def type_of(name: str, args: argparse.Namespace) -> str:
    return NETWORKS[args.quantizer].get(name, "int8")


def quantized_folder(name: str, args: argparse.Namespace) -> Path:
    """A folder like the network's own, which is kept for the next run."""
    folder, type = folder_of(name, args), type_of(name, args)
    result = Path(args.quantized_folder, f"{folder.name}_{type}_by_{args.quantizer}")
    if not (result / "output.npy").exists():
        result.mkdir(parents=True, exist_ok=True)
        source, destination, x = folder / "model.onnx", result / "model.onnx", np.load(folder / "input.npy")
        if args.quantizer == "onnxruntime":
            quantize_as_onnxruntime(source, destination, x)
        else:
            threads = max(1, args.threads // len(args.names))
            marquet.quantize(
                source, x[-1:], destination, type, max_error=math.inf, device="cpu", threads=threads, progress=False
            )
        for file in ("input.npy", "output.npy"):
            shutil.copy(folder / file, result)
    return result


def reference_error(name: str, args: argparse.Namespace) -> float:
    """On the first sample. It is slow, so it is kept beside the quantized file."""
    folder = quantized_folder(name, args)
    if not (kept := folder / "reference.npy").exists():
        x = np.load(folder / "input.npy")[:1]
        model = marquet.load(folder / "model.onnx", "reference", shapes={"input": x.shape})
        np.save(kept, model.run({"input": x})["output"])
    return relative_error(np.load(kept), np.load(folder / "output.npy")[:1])


def timed(worker: Worker) -> Result:
    result = worker.result(math.inf)
    if result.problem:
        sys.exit(f"{worker.process.args!r}: {result.problem}")
    return result


def cell(result: Result) -> str:
    return f"{result} ({result.facts['error']:.3f})"


def beside_other_engines(args: argparse.Namespace) -> dict[str, list[float]]:
    export_missing(args)
    ratios: dict[str, list[float]] = {"onnxruntime": [], "openvino": []}
    print_titles("Network", "Marquet, ms (error)", *(f"{TITLES[peer]}, ms (error)" for peer in ratios), "Speed-up")
    for name in args.names:
        folder = quantized_folder(name, args)
        ours = timed(Worker("marquet", folder, args))
        peers = [timed(Worker(peer, folder, args, precision="model")) for peer in ratios]
        for column, result in zip(ratios.values(), peers, strict=True):
            column.append(result.ms / ours.ms)
        speed_ups = ", ".join(f"{column[-1]:.2f}" for column in ratios.values())
        print_row(f"{name}, {type_of(name, args)}", *map(cell, [ours, *peers]), speed_ups)
    return {TITLES[peer]: column for peer, column in ratios.items()}


def beside_fp16(args: argparse.Namespace) -> dict[str, list[float]]:
    export_missing(args, "--dynamic")
    with ProcessPoolExecutor(len(args.names), multiprocessing.get_context("spawn")) as pool:
        references = list(pool.map(reference_error, args.names, [args] * len(args.names)))
    if args.prepare:
        return {}
    workers = []
    for folder in (find(name, args) for name in args.names for find in (quantized_folder, folder_of)):
        workers.append(Worker("marquet", folder, args, precision="fp16"))
        if args.tune:  # It measures while it loads.
            workers[-1].wait_until_loaded()
    for worker in workers:
        worker.wait_until_loaded()

    titles = [
        "Quantized, ms (error)",
        "fp16, ms (error)",
        "Speed-up",
        "First sample's error",
        "The reference's",
        "Ratio",
    ]
    print_titles("Network", *titles)
    ratios = []
    for name, reference in zip(args.names, references, strict=True):
        ours, peer = timed(workers.pop(0)), timed(workers.pop(0))
        ratios.append(peer.ms / ours.ms)
        error = ours.facts["first_error"]
        errors = f"{error:.3f}", f"{reference:.3f}", f"{error / reference:.2f}"
        print_row(f"{name}, {type_of(name, args)}", cell(ours), cell(peer), f"{ratios[-1]:.2f}", *errors)
    return {"Marquet's fp16": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    add_options(parser)
    parser.add_argument("--quantizer", choices=NETWORKS)
    parser.add_argument("--batch", choices=["1", "large"], default="1")
    parser.add_argument(
        "--folder", type=Path, help="for exported networks; Marquet's quantizer needs a free batch axis"
    )
    parser.add_argument("--quantized-folder", type=Path, default=HERE.parent / "build" / "quantized")
    parser.add_argument("--prepare", action="store_true", help="with Marquet's quantizer, stop before the timing")
    args = parser.parse_intermixed_args()
    args.quantizer = args.quantizer or ("onnxruntime" if args.device == "cpu" else "marquet")
    args.names = args.names or list(NETWORKS[args.quantizer])
    args.folder = args.folder or HERE.parent / "build" / ("suite" if args.quantizer == "onnxruntime" else "free_batch")
    for title, ratios in (beside_fp16 if args.quantizer == "marquet" else beside_other_engines)(args).items():
        print(f"\nSpeed-up over {title}, as the geometric mean: {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
