"""Runs pretrained models in Marquet and ONNX Runtime, compares the answers, and prints both times as Markdown.

Models are downloaded and exported on first use. A decoder is timed over a whole greedy generation, whose tokens must be
the same. The exit status is 1 if any model fails or differs.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import marquet
from measuring import CORES, Array, median_ms, onnxruntime_session, print_row, print_titles, relative_error

HERE = Path(__file__).parent
BOTH = ["torchscript", "dynamo"]
# PyTorch's exporters for each model. The newer one fails on torchvision's detectors.
MODELS = {
    **{name: ["published"] for name in ("minilm", "piper")},
    **dict.fromkeys(("resnet50", "vit", "dinov2", "detr", "distilbert", "wav2vec2"), BOTH),
    **dict.fromkeys(("distilgpt2", "gpt2", "t5", "flan_t5", "whisper"), BOTH),
    **{name: ["torchscript"] for name in ("ssdlite", "maskrcnn")},
}
NEW_TOKENS = 32
ERROR_LIMIT = 1e-4  # Relative L2.

Arrays = dict[str, Array]
Runner = Callable[[Arrays], Arrays]


def load_marquet(path: Path, args: argparse.Namespace) -> Runner:
    model = marquet.load(path, args.device, threads=args.threads)
    names = [port.name for port in model.inputs]
    return lambda inputs: model.run({name: inputs[name] for name in names})


def load_onnxruntime(path: Path, args: argparse.Namespace) -> Runner:
    session = onnxruntime_session(path, args.threads)
    names, outputs = ([port.name for port in ports] for ports in (session.get_inputs(), session.get_outputs()))
    return lambda inputs: dict(zip(outputs, session.run(None, {name: inputs[name] for name in names}), strict=True))


def generate(step: Runner, inputs: Arrays) -> Arrays:
    logits = []
    for _ in range(NEW_TOKENS):
        outputs = step(inputs)
        logits.append(outputs.pop("logits")[:, -1])
        caches = {name.replace("present", "past"): cache for name, cache in outputs.items()}
        inputs = inputs | caches | {"ids": logits[-1].argmax(-1, keepdims=True)}
    return {"tokens": np.argmax(logits, -1), "logits": np.array(logits)}


def end_to_end(folder: Path, load: Callable[[Path, argparse.Namespace], Runner], args: argparse.Namespace) -> Runner:
    model = load(folder / "model.onnx", args)
    encoder = load(folder / "encoder.onnx", args) if (folder / "encoder.onnx").exists() else lambda _: {}
    return lambda inputs: generate(model, inputs | encoder(inputs)) if "past_0" in inputs else model(inputs)


def by_class(outputs: Arrays) -> Arrays:
    """Detections come in order of score, and rounding may swap those of two classes that nearly tie."""
    if "labels" not in outputs:
        return outputs
    order = np.argsort(outputs["labels"], kind="stable")
    return {name: array[order] for name, array in outputs.items()}


def compare(folder: Path, args: argparse.Namespace) -> bool:
    engines = [end_to_end(folder, load, args) for load in (load_marquet, load_onnxruntime)]
    agrees = True
    for file in sorted(folder.glob("inputs_*.npz")):
        inputs = dict(np.load(file))
        found, expected = (by_class(run(inputs)) for run in engines)
        error = np.max([relative_error(found[name], array) for name, array in expected.items()])
        ours, peer = (median_ms(partial(run, inputs), args.seconds, 1) for run in engines)
        agrees &= bool(error <= ERROR_LIMIT)
        shape = "x".join(map(str, next(iter(inputs.values())).shape))
        verdict = f"{peer / ours:.2f}" if error <= ERROR_LIMIT else "differs"
        print_row(folder.name, shape, f"{error:.1e}", f"{ours:.4g}", f"{peer:.4g}", verdict)
    return agrees


def exported(name: str, exporter: str, root: Path) -> Path:
    folder = root / f"{name}_{exporter}"
    if not (folder / "inputs_0.npz").exists():
        command = [sys.executable, str(HERE / "export_pretrained.py"), name, str(folder), f"--exporter={exporter}"]
        subprocess.run(command, stdout=sys.stderr, check=True)
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=f"the default is all of {', '.join(MODELS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each engine on each input")
    parser.add_argument("--exporter", choices=BOTH, help="where there is a choice; the default is both")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "pretrained", help="for the models")
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - MODELS.keys():
        parser.error(f"unknown models: {', '.join(unknown)}")

    print_titles("Model", "Input", "Error", "Marquet, ms", "ONNX Runtime, ms", "Speed-up")
    failures = 0
    for name in args.names:
        for exporter in [args.exporter] if args.exporter in MODELS[name] else MODELS[name]:
            try:
                failures += not compare(exported(name, exporter, args.folder), args)
            except (marquet.Error, subprocess.CalledProcessError) as error:
                print(f"{name}, {exporter}: {error}", file=sys.stderr)
                failures += 1
    print(f"\n{args.device}, {args.threads} threads, ONNX Runtime {onnxruntime.__version__} on the CPU.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
