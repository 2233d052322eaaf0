"""Times the suite's networks in Marquet and its peers, checks every answer, and prints a Markdown table.

On the CPU the peers are ONNX Runtime and OpenVINO, and on a GPU the peer is PyTorch. A time counts only with a right
answer. The exit status is 1 if Marquet failed or was wrong on any network.
"""

import argparse
import json
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines import add_options
from measuring import print_row, print_titles

HERE = Path(__file__).parent
NETWORKS: dict[str, dict[str, Any]] = json.loads((HERE / "peers.json").read_text())
EXTRAS = [name for name, facts in NETWORKS.items() if facts.get("extra")]
SUITE = [name for name in NETWORKS if name not in EXTRAS]
TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "torch": "PyTorch", "stored": "PyTorch on an H100"}


@dataclass
class Result:
    ms: float = 0
    problem: str = ""  # Why the time does not count.
    facts: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.problem or f"{self.ms:.4g}"


def folder_of(name: str, args: argparse.Namespace) -> Path:
    return Path(args.folder, f"{name}_b{NETWORKS[name]['large_batch'] if args.batch == 'large' else args.batch}")


def error_limit(name: str, precision: str) -> float:
    """Ten times ONNX Runtime's error in fp32, and one and a half times PyTorch's in a narrower type."""
    return float(
        10 * NETWORKS[name]["fp32_error"] if precision == "model" else 1.5 * NETWORKS[name][f"{precision}_error"]
    )


def script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def export_missing(args: argparse.Namespace, *flags: str) -> None:
    if missing := [name for name in args.names if not (folder_of(name, args) / "model.onnx").exists()]:
        batch = "--large" if args.batch == "large" else f"--batch={args.batch}"
        subprocess.run(script("export.py", args.folder, batch, *flags, *missing), stdout=sys.stderr)


class Worker:
    """A process that loads one network at once, and times it when asked."""

    def __init__(self, engine: str, folder: Path, args: argparse.Namespace, **overrides: object) -> None:
        self.timeout = args.timeout
        passed_on = ("device", "precision", "threads", "seconds", "samples", "traces")
        settings = {option: getattr(args, option) for option in passed_on}
        options = [f"--{option}={value}" for option, value in (settings | overrides).items() if value is not None]
        self.process = subprocess.Popen(
            script("engines.py", engine, folder, *options, *["--tune"] * args.tune),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"CI": "true"},  # OpenVINO sends usage statistics unless this is set.
        )
        self.load_deadline = time.monotonic() + args.timeout

    def wait_until_loaded(self) -> None:
        output = self.process.stdout
        if output and not select.select([output], [], [], max(0, self.load_deadline - time.monotonic()))[0]:
            self.process.kill()

    def result(self, limit: float) -> Result:
        self.wait_until_loaded()
        try:
            output, _ = self.process.communicate(timeout=self.timeout)
        except subprocess.TimeoutExpired:
            self.process.kill()
        if self.process.wait() != 0:
            return Result(problem="killed or timed out" if self.process.returncode == -signal.SIGKILL else "failed")
        facts = json.loads(output.splitlines()[-1])
        return Result(facts["ms"], "" if facts["error"] <= limit else f"wrong ({facts['ms']:.4g})", facts)


def time_torch(args: argparse.Namespace) -> dict[str, Result]:
    """Each network's best of eager, eager in a CUDA graph, and compiled in a CUDA graph."""
    flags = ["--fp32"] * (args.precision == "model") + ["--large"] * (args.batch == "large")
    with tempfile.NamedTemporaryFile("r") as file:
        subprocess.run(script("torch_peer.py", file.name, "--freeze", *flags, *args.names), stdout=sys.stderr)
        cases = json.loads(file.read() or "{}")
    return {
        case.partition("/")[0]: Result(min(value for key, value in found.items() if key.endswith("_ms")))
        for case, found in cases.items()
    }


def stored_time(name: str, args: argparse.Namespace) -> Result:
    key = f"h100_{'fp32' if args.precision == 'model' else args.precision}{'_large' * (args.batch == 'large')}_ms"
    return Result(NETWORKS[name][key]) if key in NETWORKS[name] else Result(problem="not measured")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default {', '.join(SUITE)}; or 'extras': {', '.join(EXTRAS)}")
    add_options(parser)
    parser.add_argument("--batch", choices=["1", "8", "large"], default="1", help="8 is for the CPU")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "suite", help="for exported networks")
    parser.add_argument("--peers", help=f"'none', or some of {','.join(TITLES)}; 'stored' reads peers.json")
    parser.add_argument("--parallel", action="store_true", help="load side by side, which inflates compile times")
    args = parser.parse_intermixed_args()
    if args.parallel and args.tune:
        parser.error("--tune measures while it loads, so it cannot go with --parallel")
    args.names = EXTRAS if args.names == ["extras"] else args.names or SUITE
    default_peers = {"cpu": "onnxruntime,openvino", "cuda": "torch"}.get(args.device.partition(":")[0], "none")
    args.peers = [peer for peer in (args.peers or default_peers).split(",") if peer != "none"]
    if args.batch == "8" and {"torch", "stored"} & set(args.peers):
        parser.error("PyTorch is timed only at batch 1 and the large batch")
    if unknown := [*set(args.names) - NETWORKS.keys(), *set(args.peers) - TITLES.keys()]:
        parser.error(f"unknown networks or peers: {', '.join(unknown)}")
    return args


def main() -> int:
    args = parse_arguments()
    export_missing(args)
    torch_times = time_torch(args) if "torch" in args.peers else {}

    workers = {name: Worker("marquet", folder_of(name, args), args) for name in args.names if args.parallel}
    for worker in workers.values():
        worker.wait_until_loaded()

    def time_peer(peer: str, name: str) -> Result:
        if peer == "torch":
            return torch_times.get(name, Result(problem="failed"))
        if peer == "stored":
            return stored_time(name, args)
        return Worker(peer, folder_of(name, args), args).result(error_limit(name, args.precision))

    peer_titles = (f"{TITLES[peer]}, ms" for peer in args.peers)
    print_titles("Network", "Marquet, ms", *peer_titles, "Speed-up", "Launches", "Error", "Compile, s")
    ratios, failures, device, versions = [], 0, args.device, set()
    for name in args.names:
        worker = workers.get(name) or Worker("marquet", folder_of(name, args), args)
        ours = worker.result(error_limit(name, args.precision))
        peers = {peer: time_peer(peer, name) for peer in args.peers}
        counted = [] if ours.problem else [result.ms / ours.ms for result in peers.values() if not result.problem]
        ratios += [min(counted)] if counted else []
        failures += bool(ours.problem)
        details = ["", "", ""]
        if facts := ours.facts:
            details = [facts["launches"], f"{facts['error']:.1e}", f"{facts['compile_s']:.1f}"]
            device = f"{facts['device']} ({facts['device_description']})"
        versions |= {f"{TITLES[peer]} {result.facts['version']}" for peer, result in peers.items() if result.facts}
        print_row(name, ours, *peers.values(), f"{min(counted):.2f}" if counted else "", *details)

    settings = [device, f"precision {args.precision}", f"batch {args.batch}", *["tuned"] * args.tune]
    print("\n" + ", ".join([*settings, *[f"{args.threads} threads"] * (args.device == "cpu"), *sorted(versions)]) + ".")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"Speed-up over the best peer, as the geometric mean of {len(ratios)} networks: {mean:.2f}.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
