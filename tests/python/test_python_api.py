"""Loading and running from Python."""

import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import example_models as models
import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import marquet

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def load(model, device="cpu", **options):
    return marquet.load(model.SerializeToString(), device, **options)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


class OnlyDlpack:
    """A tensor of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


ODDITIES = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "offset": lambda x: np.append(np.float32(0), x)[1:].reshape(x.shape),
    "list": lambda x: x.tolist(),
    "dlpack": OnlyDlpack,
    "strided dlpack": lambda x: OnlyDlpack(np.asfortranarray(x)),
    "read-only dlpack": lambda x: OnlyDlpack(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_odd_array_gives_the_same_result_as_a_plain_one(device, oddity):
    y = load(models.negate(), device).run({"x": ODDITIES[oddity](X)})["y"]
    assert_array_equal(y, -X, strict=True)


def test_a_broadcast_array_is_expanded():
    x = np.broadcast_to(X[0], (3, 4))
    assert_array_equal(load(models.negate()).run({"x": x})["y"], -x)


@pytest.mark.parametrize("oddity", ["strided", "fortran", "big-endian", "read-only", "unaligned", "list"])
def test_an_output_that_cannot_be_written_in_place_is_refused(oddity):
    with pytest.raises(marquet.Error, match='output "y": it must be a writable array'):
        load(models.negate()).run({"x": X}, {"y": ODDITIES[oddity](X)})


def test_outputs_are_written_into_the_callers_arrays(device):
    total = np.empty((1, 3), np.float32)
    inputs = {"a": [[1, 2, 3]], "b": [[4, 5, 6]]}
    outputs = load(models.sum_and_product(), device).run(inputs, outputs={"sum": total})
    assert outputs["sum"] is total
    assert_array_equal(total, [[5, 7, 9]])
    assert_array_equal(outputs["product"], [[4, 10, 18]])


def test_an_output_may_be_the_input_itself(device):
    transpose = models.parse("flip (float[3, 3] x) => (float[3, 3] y) { y = Transpose(x) }")
    x = X[:, :3].copy()
    load(transpose, device).run({"x": x}, {"y": x})
    assert_array_equal(x, X[:, :3].T)


def test_outputs_outlive_later_runs_and_the_model(device):
    model = load(models.negate(), device)
    first = model.run({"x": X})["y"]
    model.run({"x": X + 1})
    del model
    gc.collect()
    assert_array_equal(first, -X)


def test_device_memory_stays_on_the_device(device):
    engine = marquet.Engine(device)
    model = load(models.negate(), engine)
    x = engine.allocate(marquet.Layout("float32", X.shape))
    x.write(X)
    y = model.run({"x": x})["y"]
    assert isinstance(y, marquet.Memory) == (device in ("cuda", "opencl"))
    again = model.run({"x": y})["y"]
    assert_array_equal(again.numpy() if isinstance(again, marquet.Memory) else again, X)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("bool", bool),
        ("uint64", np.uint64),
        ("float16", np.float16),
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
        ("int4", ml_dtypes.int4),
    ],
)
def test_element_types_go_in_and_come_out(element, dtype):
    x = np.array([-2, 0, 3]).astype(dtype)
    model = load(models.identity(element, [3]))
    assert model.inputs[0].dtype == dtype
    assert_array_equal(model.run({"x": x})["y"], x, strict=True)


def test_an_empty_tensor_runs(device):
    assert load(models.negate(), device).run({"x": X[:0]})["y"].shape == (0, 4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, 'input "x" is missing'),
        ({"z": X}, r'no input "z"; the inputs are \["x"\]'),
        ({"x": X.astype(np.float64)}, "has type float64 .* but must be float32"),
        ({"x": X[0]}, r"shape \[4\], but must be float32 \[rows, columns\]"),
        ({"x": np.array([["a"]])}, 'input "x"'),
        ({"x": [[1], [2, 3]]}, 'input "x"'),
        ([X], "must be a dict by name"),
    ],
)
def test_a_bad_input_is_named(inputs, message):
    with pytest.raises(marquet.Error, match=message):
        load(models.negate()).run(inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, 'unknown device "tpu"'),
        ({"device": "cuda:99"}, 'device "cuda:99" is not available'),
        ({"precision": "fp4"}, 'unknown precision "fp4"'),
        ({"threads": -1}, "threads must be positive"),
        ({"shapes": {"x": [2]}}, "cannot be fixed"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(marquet.Error, match=message):
        load(models.negate(), **options)


def test_a_preference_list_skips_a_missing_device_with_a_warning():
    with pytest.warns(RuntimeWarning, match="cuda:99"):
        assert load(models.negate(), "cuda:99,cpu").device == "cpu"


def test_ports_and_report_describe_the_model(tmp_path):
    model = marquet.load(models.saved(models.sum_and_product(), tmp_path), "cpu", shapes={"a": [2, 3], "b": [2, 3]})
    assert [(port.name, port.dtype, port.shape) for port in model.outputs] == [
        ("sum", np.float32, [2, 3]),
        ("product", np.float32, [2, 3]),
    ]
    assert load(models.negate()).inputs[0].shape == ["rows", "columns"]
    report = model.report()
    assert {"launches", "copied_bytes", "arena_bytes", "weight_bytes", "compile_s"} <= report.keys()
    assert report["device"] == "cpu"
    assert report["launches"] in (1, 2)


def test_a_profile_times_every_node(device):
    model = load(models.classifier(), device)
    events = json.loads(json.dumps(model.profile({"input": np.ones((1, 3, 224, 224), np.float32)})))["traceEvents"]
    assert {"make_patches", "make_scores", "make_output"} <= {node for e in events for node in e["args"]["nodes"]}
    assert all(event["ph"] == "X" and event["ts"] >= 0 and event["dur"] >= 0 for event in events)
    assert sum(event["dur"] for event in events) > 0


def test_threads_share_a_model(device):
    model = load(models.negate(), device)
    inputs = [np.full((n % 5 + 1, 7), n, np.float32) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: model.run({"x": x}), inputs), strict=True):
            assert_array_equal(outputs["y"], -x)


def test_a_submitted_run_waits_for_its_futures():
    gate, x = Future(), np.zeros_like(X)
    result = load(models.negate()).submit({"x": x}, after=[gate])
    x[:] = X
    gate.set_result(None)
    assert_array_equal(result.result()["y"], -X)


def test_an_endless_run_can_be_stopped():
    model, inputs = load(models.endless()), {"x": [1.0]}
    with pytest.raises(marquet.Error, match="deadline"):
        model.run(inputs, timeout=0.05)
    stop = threading.Event()
    threading.Timer(0.05, stop.set).start()  # This also needs the run to have released the GIL.
    with pytest.raises(marquet.Error, match="cancelled"):
        model.run(inputs, cancelled=stop.is_set)
    with pytest.raises(ZeroDivisionError):
        model.run(inputs, cancelled=lambda: 1 / 0)


def test_importing_the_package_imports_no_large_one():
    script = "import sys, marquet; print(sorted({'onnx', 'ml_dtypes', 'ray', 'torch'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_onnx_backend_runs_a_model_and_a_node():
    assert marquet.backend.supports_device("CPU")
    assert_array_equal(marquet.backend.run_model(models.negate(), [X])["y"], -X)
    assert_array_equal(marquet.backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [-X])[0], X)
