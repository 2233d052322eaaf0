"""Measures how the time and memory of loading grow with the number of nodes, for graphs of several forms."""

import argparse
import multiprocessing
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import marquet
from measuring import print_row, print_titles

FORMS = ["chain", "layers", "branches", "outputs"]


def graph_of(form: str, count: int) -> onnx.ModelProto:
    nodes, weights, names = [], [], [f"v{number}" for number in range(count)]
    for number, (before, name) in enumerate(zip(["x", *names], names, strict=False)):
        source = before if form in ("chain", "layers") else "x"
        if form in ("layers", "branches") and number % 2 == 0:
            weights.append(onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32) + number * 1e-6, f"w{number}"))
            nodes.append(helper.make_node("MatMul", [source, f"w{number}"], [name]))
        else:
            nodes.append(helper.make_node("LeakyRelu", [source], [name], alpha=number / count))
    if form == "branches":
        nodes.append(helper.make_node("Concat", names, ["y"], axis=0))
    results = names if form == "outputs" else nodes[-1].output
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in results]
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 4])]
    return helper.make_model(helper.make_graph(nodes, form, inputs, outputs, weights))


def status_mb(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) >> 10


def measure(contents: bytes, device: str) -> str:
    """The processor time and the peak memory that loading the model and running it once add to this process."""
    began, before = time.process_time(), status_mb("VmRSS")
    marquet.load(contents, device, threads=1).run({"x": np.ones((4, 4), np.float32)})
    return f"{time.process_time() - began:.2f} s, {status_mb('VmHWM') - before} MB"


def cost(model: onnx.ModelProto, device: str) -> str:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        return fresh.apply(measure, (model.SerializeToString(), device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=FORMS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    print_titles("Graph", *(f"{count:,} nodes" for count in args.nodes))
    for form in args.forms:
        print_row(form, *(cost(graph_of(form, count), args.device) for count in args.nodes))


if __name__ == "__main__":
    main()
