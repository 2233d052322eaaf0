"""Times small and large models through each of Marquet's interfaces and their peers, and prints a Markdown table.

A cell is the median call in microseconds. Inputs and outputs are NumPy arrays unless the row says otherwise.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import torchvision
from torch import nn

import marquet
import marquet.onnxruntime
from measuring import Array, median_ms, print_row, print_titles, relative_error
from run import HERE

PACKAGE = Path(marquet.__file__).parent
PORT = 8765
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "one_node": (nn.ReLU, (4,)),
    "perceptron": (lambda: nn.Sequential(nn.Linear(37, 129), nn.GELU(), nn.Linear(129, 11)), (3, 37)),
    "4_mb": (nn.ReLU, (1_000_003,)),
    "encoder": (lambda: nn.TransformerEncoderLayer(200, 5, 520, batch_first=True), (2, 45, 200)),
    "resnet18": (torchvision.models.resnet18, (2, 3, 190, 250)),
}


@dataclass
class Case:
    folder: Path
    device: str
    seconds: float
    module: nn.Module
    x: Array
    expected: Array

    @property
    def path(self) -> Path:
        return self.folder / "model.onnx"

    def check(self, found: Any) -> None:
        found = found.cpu().numpy() if isinstance(found, torch.Tensor) else found
        if not relative_error(found, self.expected) < 1e-4:
            raise SystemExit(f"{self.folder.name}: the answer is wrong")

    def time(self, run: Callable[[], Any]) -> float:
        median_ms(run, self.seconds / 2, 2)
        return median_ms(run, self.seconds, 3)

    def check_and_time(self, run: Callable[[], Any]) -> float:
        self.check(run())
        return self.time(run)

    def command(self, verb: str, *options: str) -> bytes:
        words = [PACKAGE / "bin/marquet", verb, self.path, f"--device={self.device}", "-i", "x.npy", *options]
        return subprocess.check_output(list(map(str, words)), cwd=self.folder)

    def session(self, library: Any) -> Any:
        return library.InferenceSession(self.path, providers=[f"{self.device.upper()}ExecutionProvider"])


def make_case(name: str, args: argparse.Namespace) -> Case:
    torch.manual_seed(0)
    build, shape = MODELS[name]
    module, x = build().eval(), torch.randn(shape)
    case = Case(args.folder.resolve() / name, args.device, args.seconds, module, x.numpy(), module(x).numpy())
    if not (case.folder / "x.npy").exists():
        case.folder.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(module, (x,), case.path, input_names=["x"], output_names=["y"], verbose=False)
        np.save(case.folder / "x.npy", case.x)
    return case


def in_cpp(case: Case) -> float:
    """`marquet bench` times Network::run_now, with memory on the device."""
    return float(json.loads(case.command("bench", "--json", f"--seconds={case.seconds}"))["median_ms"])


def in_c(case: Case) -> float:
    program, build = case.folder.with_name("call"), PACKAGE.parents[1]
    flags = [f"-I{HERE.parent}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-lmarquet"]
    subprocess.run(["cc", "-O2", HERE / "call.c", "-o", program, *flags], check=True)
    output = subprocess.check_output([program, case.path, case.device, str(case.seconds)], input=case.x.tobytes())
    numbers = np.frombuffer(output, np.float32)
    case.check(numbers[1:].reshape(case.expected.shape))
    return float(numbers[0])


def in_python(case: Case) -> float:
    model = marquet.load(case.path, case.device)
    return case.check_and_time(lambda: model.run({"x": case.x})["y"])


def with_tensors(case: Case) -> float:
    model, x = marquet.load(case.path, case.device), torch.from_numpy(case.x).to(case.device)
    return case.check_and_time(lambda: torch.from_dlpack(model.run({"x": x})["y"]))


def in_session(library: Any, case: Case) -> float:
    session = case.session(library)
    return case.check_and_time(lambda: session.run(None, {"x": case.x})[0])


def with_binding(library: Any, case: Case) -> float:
    session = case.session(library)
    x, y = (library.OrtValue.ortvalue_from_numpy(array, case.device) for array in (case.x, 0 * case.expected))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    milliseconds = case.time(lambda: session.run_with_iobinding(binding))
    case.check(y.numpy())
    return milliseconds


def in_torch(backend: str, options: dict[str, bool] | None, case: Case) -> float:
    torch.compiler.reset()
    module, x = case.module.to(case.device), torch.from_numpy(case.x).to(case.device)
    compiled = torch.compile(lambda x: module(x), backend=backend, options=options)
    case.check(compiled(x))
    return case.time((lambda: (compiled(x), torch.cuda.synchronize())) if x.is_cuda else lambda: compiled(x))


def by_command(case: Case) -> float:
    milliseconds = case.time(lambda: case.command("run", "-o", "y.npy"))
    case.check(np.load(case.folder / "y.npy"))
    return milliseconds


def by_server(case: Case) -> float:
    from tritonclient import http

    def infer() -> Any:
        x = http.InferInput("x", case.x.shape, "FP32").set_data_from_numpy(case.x)
        return client.infer("model", [x]).as_numpy("y")

    words = [sys.executable, "-m", "marquet", "serve", str(case.path), f"--device={case.device}", f"--port={PORT}"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or [] if line.startswith("Serving"))
            with http.InferenceServerClient(f"127.0.0.1:{PORT}") as client:
                return case.check_and_time(infer)
        finally:
            server.terminate()


ROWS: dict[str, tuple[str, Callable[[Case], float]]] = {
    "cpp": ("C++, device memory", in_cpp),
    "c": ("C", in_c),
    "python": ("Python", in_python),
    "tensors": ("Python, PyTorch's tensors", with_tensors),
    "session": ("`InferenceSession`", partial(in_session, marquet.onnxruntime)),
    "binding": ("`InferenceSession`, IO binding", partial(with_binding, marquet.onnxruntime)),
    "peer_session": (f"ONNX Runtime {onnxruntime.__version__}", partial(in_session, onnxruntime)),
    "peer_binding": ("ONNX Runtime, IO binding", partial(with_binding, onnxruntime)),
    "torch": ("`torch.compile`", partial(in_torch, "marquet", None)),
    "frozen": ("`torch.compile`, `freeze`", partial(in_torch, "marquet", {"freeze": True})),
    "peer_torch": ("`torch.compile`, PyTorch's `eager` back end", partial(in_torch, "eager", None)),
    "command": ("`marquet run`, start to exit", by_command),
    "server": ("`marquet serve`, one client", by_server),
}


def import_milliseconds() -> float:
    script = "import numpy, time; t = time.perf_counter(); import marquet; print(time.perf_counter() - t)"
    return 1e3 * min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rows", nargs="*", choices=ROWS, help=f"the server takes port {PORT} of loopback")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each cell")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "interfaces", help="for the models")
    args = parser.parse_args()
    if args.rows is None:  # The onnxruntime package has only the CPU.
        args.rows = [row for row in ROWS if args.device == "cpu" or row not in ("peer_session", "peer_binding")]
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    cases = [make_case(name, args) for name in args.models]

    print_titles("Interface", *args.models)
    for title, measure in map(ROWS.__getitem__, args.rows):
        time.sleep(args.seconds / 2)  # Lets the previous engine's threads stop spinning.
        times = [1e3 * measure(case) for case in cases]
        print_row(title, *(f"{value:,.{1 if value < 100 else 0}f}" for value in times))
    print(f"\n`import marquet` adds {import_milliseconds():.0f} ms to NumPy's import.")


if __name__ == "__main__":
    main()
