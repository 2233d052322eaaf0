"""Times one model through each of Marquet's interfaces and through ONNX Runtime, and prints a Markdown table.

The model is one Relu, so that all but the interface's own cost is a single pass over the data.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import marquet
from engines import Array

ROOT = Path(__file__).parents[1]
PACKAGE = Path(marquet.__file__).parent
MODEL = '<ir_version: 10, opset_import: ["" : 21]> relu (float[n] x) => (float[n] y) { y = Relu(x) }'
SIZES = (4, 1_000_003)
PORT = 8765

Timer = Callable[[Array], float]  # Gives microseconds per call.


def in_python(run: Callable[[Array], Any]) -> Timer:
    """Checks the answer, and takes the quickest of many short rounds."""

    def measure(x: Array) -> float:
        np.testing.assert_array_equal(run(x), np.maximum(x, 0))
        call = functools.partial(run, x)
        count = max(1, int(0.002 / min(timeit.repeat(call, number=1, repeat=3))))
        return min(timeit.repeat(call, number=count, repeat=30)) / count * 1e6

    return measure


def in_cpp(path: Path, x: Array) -> float:
    """`marquet bench` times Network::run_now."""
    options = ["--device=cpu", "--json", "--seconds=0.2", f"--shape=x={x.size}"]
    report = json.loads(subprocess.check_output([PACKAGE / "bin/marquet", "bench", path, *options]))
    return float(report["median_ms"] * 1e3)


def in_c(path: Path, x: Array) -> float:
    program, build = path.with_name("call"), PACKAGE.parents[1]
    if not program.exists():
        flags = [f"-I{ROOT}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-lmarquet"]
        subprocess.run(["cc", "-O2", ROOT / "bench/call.c", "-o", program, *flags], check=True)
    return float(subprocess.check_output([program, path, str(x.size)]))


def by_command(path: Path, x: Array) -> Array:
    np.save(path.with_name("x.npy"), x)
    words = [PACKAGE / "bin/marquet", "run", path, "--device=cpu", "-i", "x.npy", "-o", "y.npy"]
    subprocess.run(list(map(str, words)), cwd=path.parent, check=True)
    return np.asarray(np.load(path.with_name("y.npy")))


def in_torch(backend: str) -> Timer:
    import torch

    torch.set_grad_enabled(False)
    compiled = torch.compile(lambda x: x.relu(), backend=backend)
    return in_python(lambda x: compiled(torch.from_numpy(x)).numpy())


@contextmanager
def served(path: Path) -> Iterator[Timer]:
    from tritonclient import http

    def infer(x: Array) -> Any:
        return client.infer("relu", [http.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]).as_numpy("y")

    words = [sys.executable, "-m", "marquet", "serve", str(path), "--device=cpu", f"--port={PORT}"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or [] if line.startswith("Serving"))
            with http.InferenceServerClient(f"127.0.0.1:{PORT}") as client:
                yield in_python(infer)
        finally:
            server.terminate()


def import_milliseconds() -> float:
    script = "import numpy, time; t = time.perf_counter(); import marquet; print(time.perf_counter() - t)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


def print_row(title: str, measure: Timer) -> None:
    time.sleep(0.3)  # Lets the previous engine's threads stop spinning.
    times = [measure(np.random.default_rng(0).standard_normal(size, np.float32)) for size in SIZES]
    print(f"| {title} |", " | ".join(f"{value:,.{2 if value < 100 else 0}f}" for value in times), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true", help="also time torch.compile")
    parser.add_argument("--server", action="store_true", help=f"also time `marquet serve`, on port {PORT} of loopback")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "relu.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), path)
        model, cpu = marquet.load(path, "cpu"), ["CPUExecutionProvider"]
        ours, theirs = marquet.InferenceSession(path, providers=cpu), onnxruntime.InferenceSession(path, providers=cpu)

        print("| Interface |", " | ".join(f"{size:,} elements, us" for size in SIZES), "|\n| --- | ---: | ---: |")
        print_row("C++, into given memory", functools.partial(in_cpp, path))
        print_row("C, into given memory", functools.partial(in_c, path))
        print_row("Python", in_python(lambda x: model.run({"x": x})["y"]))
        print_row("InferenceSession", in_python(lambda x: ours.run(None, {"x": x})[0]))
        print_row(f"ONNX Runtime {onnxruntime.__version__}", in_python(lambda x: theirs.run(None, {"x": x})[0]))
        print_row("The command, from start to exit", in_python(functools.partial(by_command, path)))
        if args.torch:
            print_row("torch.compile", in_torch("marquet"))
            print_row("torch.compile with PyTorch's eager back end", in_torch("eager"))
        if args.server:
            with served(path) as measure:
                print_row("The server", measure)
    print(f"\n`import marquet` adds {import_milliseconds():.0f} ms to NumPy's import.")


if __name__ == "__main__":
    main()
