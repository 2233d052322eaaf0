"""One model used from many threads, across a fork, and after its file has changed."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from text_models import assert_close, normal, oracle, parse

import marquet

MODEL = parse(
    """
    g (float[batch, length, 16] x) => (float[batch, length, 16] y) {
        query = MatMul(x, w)
        key = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(query, key)
        weights = Softmax(scores)
        mixed = MatMul(weights, x)
        y = LayerNormalization(mixed, gain)
    }""",
    w=normal(16, 16, scale=0.1),
    gain=normal(16),
)
INPUTS = [{"x": normal(batch, length, 16)} for batch in (2, 3) for length in (5, 6, 7, 8)]
# More shapes than any back end keeps ready.
MANY_INPUTS = [{"x": normal(batch, length, 16)} for batch in (2, 3, 4) for length in range(5, 29)]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def run_from_threads(model, inputs, expected, count):
    def work(seed):
        for number in np.random.default_rng(seed).integers(0, len(inputs), count // 8):
            assert model.run(inputs[number])["y"].tobytes() == expected[number].tobytes()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_threads_get_the_single_threaded_bits(device):
    alone = marquet.load(MODEL, device, threads=1)
    expected = [alone.run(inputs)["y"] for inputs in INPUTS]
    assert_close({"y": expected[0]}, oracle(MODEL)(INPUTS[0]), 1e-4)
    # A fresh model, so that the threads also race to compile.
    run_from_threads(marquet.load(MODEL, device), INPUTS, expected, 400)


@pytest.mark.long
def test_memory_stays_flat(device, request):
    model = marquet.load(MODEL, device)
    expected = [model.run(inputs)["y"] for inputs in MANY_INPUTS]
    run_from_threads(model, MANY_INPUTS, expected, 10_000)
    before = resident_bytes()
    run_from_threads(model, MANY_INPUTS, expected, 100_000)
    assert request.config.getoption("sanitized") or resident_bytes() - before < 4 << 20


def test_outputs_already_returned_are_never_overwritten(device):
    text = "g (float[3] x) => (float[3] y, float[3] same, float[3] w) { y = Add(x, w)  same = Identity(x) }"
    model, x = marquet.load(parse(text, w=normal(3)), device), normal(3, seed=1)
    expected = {"y": x + normal(3), "same": x.copy(), "w": normal(3)}
    first = model.run({"x": x})
    x[:] = 7
    for array in model.run({"x": x}).values():
        array[:] = 0
    assert_close(first, expected, tolerance=0)
    assert_close(model.run({"x": normal(3, seed=1)}), expected, tolerance=0)


def outcome_in_child(work):
    """0 if `work` returns true in a forked child, and 3 if it raises an error about the fork."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            status = 0 if work() else 2
        except marquet.Error as error:
            status = 3 if "fork" in str(error) else 4
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_after_a_fork_a_model_works_or_raises(device, is_busy):
    model, inputs, stop = marquet.load(MODEL, device), {"x": normal(8, 200, 16)}, threading.Event()
    expected = model.run(inputs)["y"]

    def keep_running():
        while is_busy and not stop.is_set():
            model.run(inputs)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(keep_running)
        outcomes = {
            outcome_in_child(lambda: np.array_equal(model.run(inputs)["y"], expected)),
            outcome_in_child(lambda: np.array_equal(marquet.load(MODEL, device).run(inputs)["y"], expected)),
        }
        stop.set()
    assert outcomes <= ({0} if device in ("cpu", "reference") and not is_busy else {0, 3})
    np.testing.assert_array_equal(model.run(inputs)["y"], expected)


def test_changing_the_file_after_loading_changes_nothing(device, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    model = marquet.load(tmp_path / "model.onnx", device)
    with (tmp_path / "model.onnx").open("r+b") as file:
        file.write(bytes(len(MODEL)))
        file.truncate(0)
    assert_close(model.run(INPUTS[0]), oracle(MODEL)(INPUTS[0]), 1e-4)
