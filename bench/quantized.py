"""Times quantized networks of the suite, and prints each one's error against PyTorch's fp32 output.

On the CPU, ONNX Runtime's tool quantizes, and ONNX Runtime and OpenVINO run the same file. On a GPU, `marquet quantize`
quantizes every layer, and the peer is Marquet's own fp16. Both calibrate on the network's example input.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

import marquet
from engines import add_options
from run import HERE, TITLES, folder_of, print_row, script

CPU_NETWORKS = dict.fromkeys(["resnet50", "mobilenet_v3", "detector", "bert_base"], "int8")
GPU_NETWORKS = {"resnet50": "int8", "bert_base": "fp8", "vit_b16": "fp8"}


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


def quantized_folder(folder: Path, type: str, args: argparse.Namespace) -> Path:
    """A folder like the network's own, which is kept for the next run."""
    tool = "onnxruntime" if args.device == "cpu" else "marquet"
    result = Path(args.quantized_folder, f"{folder.name}_{type}_by_{tool}")
    if not (result / "output.npy").exists():
        result.mkdir(parents=True, exist_ok=True)
        source, destination, x = folder / "model.onnx", result / "model.onnx", np.load(folder / "input.npy")
        if tool == "onnxruntime":
            quantize_as_onnxruntime(source, destination, x)
        else:
            marquet.quantize(source, x, destination, type, max_error=math.inf, device=args.device)
        for name in ("input.npy", "output.npy"):
            shutil.copy(folder / name, result)
    return result


def timed(engine: str, folder: Path, precision: str, args: argparse.Namespace) -> dict[str, float]:
    options = [f"--{option}={getattr(args, option)}" for option in ("device", "threads", "seconds")]
    command = script("engines.py", engine, folder, f"--precision={precision}", *options, *["--tune"] * args.tune)
    output = subprocess.check_output(command, env=os.environ | {"CI": "true"})
    return dict(json.loads(output.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    add_options(parser)
    parser.add_argument("--batch", choices=["1", "large"], default="1")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "suite", help="filled by export.py")
    parser.add_argument("--quantized-folder", type=Path, default=HERE.parent / "build" / "quantized")
    args = parser.parse_intermixed_args()
    on_cpu = args.device == "cpu"
    networks = CPU_NETWORKS if on_cpu else GPU_NETWORKS
    peers = ["onnxruntime", "openvino"] if on_cpu else ["marquet"]
    titles = [TITLES.get(peer, "Marquet fp16") for peer in peers]

    print_row("Network", "Marquet, ms (error)", *(f"{title}, ms (error)" for title in titles), "Speed-up")
    print_row("---", *["---:"] * (len(peers) + 2))
    ratios = []
    for name in args.names or networks:
        original, type = folder_of(name, args), networks.get(name, "int8")
        folder = quantized_folder(original, type, args)
        results = [timed("marquet", folder, args.precision if on_cpu else "fp16", args)]
        results += [timed(peer, *((folder, "model") if on_cpu else (original, "fp16")), args) for peer in peers]
        ratios.append([result["ms"] / results[0]["ms"] for result in results[1:]])
        cells = [f"{result['ms']:.4g} ({result['error']:.3f})" for result in results]
        print_row(f"{name}, {type}", *cells, ", ".join(f"{ratio:.2f}" for ratio in ratios[-1]))
    for title, column in zip(titles, zip(*ratios, strict=True), strict=True):
        print(f"\nSpeed-up over {title}, as the geometric mean: {statistics.geometric_mean(column):.2f}.")


if __name__ == "__main__":
    main()
