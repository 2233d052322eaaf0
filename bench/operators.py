"""Times single operators in Marquet and ONNX Runtime on the CPU, checks the answers, and prints a Markdown table.

It finds operators that are left on a slow loop. Alone, an operator gains nothing from fusion, and pays for row-major
inputs and outputs.
"""

import argparse
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import marquet
from measuring import CORES, Array, median_ms, onnxruntime_session, print_row, print_titles, relative_error
from pretrained import ERROR_LIMIT

GENERATOR = np.random.default_rng(0)


def reals(*shape: int) -> Array:
    return GENERATOR.standard_normal(shape, np.float32)


def below(limit: int, *shape: int) -> Array:
    return GENERATOR.integers(0, limit, shape)


@dataclass
class Case:
    operator: str
    inputs: list[Array]
    constants: list[Any] = field(default_factory=list)  # They follow the inputs. None is an omitted one.
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1

    def model(self) -> bytes:
        ports = [
            helper.make_tensor_value_info(f"x{n}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in enumerate(self.inputs)
        ]
        constants = [
            x if x is None else numpy_helper.from_array(np.asarray(x), f"c{n}") for n, x in enumerate(self.constants)
        ]
        names = [port.name for port in ports] + [x.name if x else "" for x in constants]
        results = [helper.make_empty_tensor_value_info(f"y{n}") for n in range(self.outputs)]
        node = helper.make_node(self.operator, names, [result.name for result in results], **self.attributes)
        graph = helper.make_graph([node], self.operator, ports, results, list(filter(None, constants)))
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
        model.ir_version = onnx.IR_VERSION_2024_3_25
        return bytes(model.SerializeToString())


def recurrent(operator: str, gates: int, length: int, batch: int) -> Case:
    weights = [reals(1, gates * 256, 256) / 16, reals(1, gates * 256, 256) / 16, reals(1, gates * 512)]
    return Case(operator, [reals(length, batch, 256)], weights, {"hidden_size": 256})


IMAGE, ROWS = reals(1, 64, 96, 96), reals(512, 1024)
CORNERS = np.abs(reals(100, 2)) * 20
DOUBLE = np.array([1, 1, 2, 2], np.float32)
CASES = {
    **{
        name: Case(name, [ROWS])
        for name in ("Sin", "Atan", "Erf", "Softplus", "Mish", "Round", "Softmax", "LogSoftmax")
    },
    "Log": Case("Log", [np.abs(ROWS)]),
    "Pow": Case("Pow", [np.abs(ROWS)], [np.float32(1.7)]),
    "Add, int64": Case("Add", [below(99, 512, 1024)] * 2),
    "Mod, int64": Case("Mod", [below(99, 512, 1024)], [7]),
    "Equal, int64": Case("Equal", [below(9, 512, 1024)], [7]),
    "Cast, int64": Case("Cast", [below(99, 512, 1024)], [], {"to": 1}),
    "Tanh, float64": Case("Tanh", [ROWS.astype(np.float64)]),
    "MatMul, float64": Case("MatMul", [ROWS.astype(np.float64)], [ROWS.T[:, :64].astype(np.float64)]),
    "Where": Case("Where", [ROWS > 0, ROWS, -ROWS]),
    "Transpose": Case("Transpose", [IMAGE], [], {"perm": [0, 2, 3, 1]}),
    "Transpose, uint8": Case("Transpose", [below(256, 1, 480, 640, 3).astype(np.uint8)], [], {"perm": [0, 3, 1, 2]}),
    "Pad": Case("Pad", [IMAGE], [[0, 0, 2, 2, 0, 0, 2, 2]], {"mode": "reflect"}),
    "Tile": Case("Tile", [IMAGE], [[1, 1, 2, 2]]),
    "DepthToSpace": Case("DepthToSpace", [IMAGE], [], {"blocksize": 2}),
    "Trilu": Case("Trilu", [ROWS]),
    "OneHot": Case("OneHot", [below(1000, 512)], [1000, np.array([0, 1], np.float32)]),
    "Gather rows": Case("Gather", [ROWS, below(512, 512)]),
    "Gather columns": Case("Gather", [ROWS, below(1024, 512)], [], {"axis": 1}),
    "GatherElements": Case("GatherElements", [ROWS, below(1024, 512, 512)], [], {"axis": 1}),
    "GatherND": Case("GatherND", [ROWS, below(512, 50000, 2)]),
    "ScatterElements": Case("ScatterElements", [ROWS, below(512, 512, 1024), ROWS], [], {"reduction": "add"}),
    "ScatterND": Case("ScatterND", [ROWS, GENERATOR.permutation(512)[:, None], ROWS]),
    "ReduceSum": Case("ReduceSum", [ROWS], [[0]]),
    "ReduceMax": Case("ReduceMax", [ROWS], [[1]]),
    "ArgMax rows": Case("ArgMax", [ROWS], [], {"axis": 1}),
    "ArgMax channels": Case("ArgMax", [IMAGE], [], {"axis": 1}),
    "CumSum": Case("CumSum", [ROWS], [1]),
    "TopK": Case("TopK", [reals(8, 50000)], [[50]], outputs=2),
    "NonZero": Case("NonZero", [ROWS > 1]),
    "Softmax channels": Case("Softmax", [IMAGE], [], {"axis": 1}),
    "InstanceNormalization": Case("InstanceNormalization", [IMAGE], [reals(64), reals(64)]),
    "LRN": Case("LRN", [IMAGE], [], {"size": 5}),
    "MaxPool": Case("MaxPool", [IMAGE], [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
    "MaxPool 13x13": Case("MaxPool", [IMAGE], [], {"kernel_shape": [13, 13], "pads": [6] * 4}),
    "AveragePool": Case("AveragePool", [IMAGE], [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    **{
        f"Resize {mode}": Case("Resize", [IMAGE], [None, DOUBLE], {"mode": mode})
        for mode in ("nearest", "linear", "cubic")
    },
    "GridSample": Case("GridSample", [IMAGE, reals(1, 96, 96, 2) / 2]),
    "RoiAlign": Case(
        "RoiAlign",
        [IMAGE, np.concatenate([CORNERS, CORNERS + 25], 1), below(1, 100)],
        attributes={"output_height": 7, "output_width": 7, "sampling_ratio": 2},
    ),
    "ConvTranspose": Case("ConvTranspose", [IMAGE], [reals(64, 32, 4, 4)], {"strides": [2, 2], "pads": [1] * 4}),
    "LSTM": recurrent("LSTM", 4, 1000, 1),
    "LSTM, batch 16": recurrent("LSTM", 4, 100, 16),
    "GRU": recurrent("GRU", 3, 1000, 1),
    "STFT": Case("STFT", [reals(1, 48000, 1)], [160, reals(512)]),
    "DynamicQuantizeLinear": Case("DynamicQuantizeLinear", [ROWS], outputs=3),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the names of the cases to run; the default is all")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each engine on each operator")
    args = parser.parse_args()

    print_titles("Operator", "Marquet, ms", "ONNX Runtime, ms", "Speed-up")
    failures = 0
    for name, case in CASES.items():
        if not name.startswith(tuple(args.names or [""])):
            continue
        feeds = {f"x{number}": x for number, x in enumerate(case.inputs)}
        run = partial(marquet.load(case.model(), "cpu", threads=args.threads).run, feeds)
        found, ours = run().values(), median_ms(run, args.seconds, 3)
        run_peer = partial(onnxruntime_session(case.model(), args.threads).run, None, feeds)
        agrees = all(error <= ERROR_LIMIT for error in map(relative_error, found, run_peer()))
        peer = median_ms(run_peer, args.seconds, 3)
        del run_peer  # Its threads would spin while Marquet is timed.
        failures += not agrees
        print_row(name, f"{ours:.3g}", f"{peer:.3g}", f"{peer / ours:.2f}" if agrees else "differs")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
