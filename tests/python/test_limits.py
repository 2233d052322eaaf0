"""What docs/limits.md promises: quick refusals, a cap on memory, and runs that can be stopped."""

import _thread
import os
import subprocess
import threading

import numpy as np
import onnx
import pytest
from places import COMMAND
from text_models import assert_close, normal, parse

import marquet

ENDLESS = parse("""
    g (bool go, float[2] x) => (float[2] y) {
        y = Loop("", go, x) <body = body (int64 i, bool on, float[2] old) => (bool more, float[2] new) {
            more = Identity(on)
            new = Neg(old)
        }>
    }""")
OUTER_SUM = parse("g (float[n, 1] a, float[m] b) => (float[n, m] y) { y = Add(a, b) }")


def still_works(model):
    assert_close(model.run({"go": np.array(False), "x": normal(2)}), {"y": normal(2)})


def chain_of_functions(depth, calls):
    """Each function calls the one before it `calls` times."""
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    text = f"g (float[2] x) => (float[2] y) {{ y = local.F{depth}(x) }} {header} F0 (v0) => (v1) {{ v1 = Neg(v0) }}"
    for level in range(1, depth + 1):
        body = " ".join(f"v{n + 1} = local.F{level - 1}(v{n})" for n in range(calls))
        text += f" {header} F{level} (v0) => (v{calls}) {{ {body} }}"
    return parse(text)


def test_functions_nest_up_to_the_limit():
    assert_close(marquet.load(chain_of_functions(63, 1), "reference").run({"x": normal(2)}), {"y": -normal(2)})
    with pytest.raises(marquet.Error, match="nested deeper than the limit of 64"):
        marquet.load(chain_of_functions(64, 1), "reference")


def test_functions_that_expand_without_end_are_refused():
    with pytest.raises(marquet.Error, match="more nodes than the limit of 1000000"):
        marquet.load(chain_of_functions(30, 10), "reference")
    text = """
        g (float[2] x) => (float[2] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }"""
    with pytest.raises(marquet.Error, match='"Again" is recursive'):
        marquet.load(parse(text), "reference")


def test_rank_up_to_the_limit(device):
    def unsqueezed(axes):
        return parse("g (float[2, 3] x) => (float[] y) { z = Unsqueeze(x, axes)  y = Transpose(z) }", axes=range(axes))

    result = marquet.load(unsqueezed(30), device).run({"x": normal(2, 3)})
    assert_close(result, {"y": normal(2, 3).T.reshape([3, 2] + [1] * 30)})
    with pytest.raises(marquet.Error, match="rank 33, and the limit is 32"):
        marquet.load(unsqueezed(31), device)


def test_a_deadline_ends_an_endless_loop(device):
    model = marquet.load(ENDLESS, device)
    with pytest.raises(marquet.Error, match="deadline"):
        model.run({"go": np.array(True), "x": normal(2)}, timeout=0.05)
    still_works(model)


def test_ctrl_c_ends_an_endless_loop(device):
    model = marquet.load(ENDLESS, device)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        model.run({"go": np.array(True), "x": normal(2)}, timeout=60)
    still_works(model)


def test_the_memory_limit_holds_for_each_run(device):
    model = marquet.load(OUTER_SUM, device, memory_limit=1 << 20)
    small = {"a": normal(20, 1), "b": normal(30)}
    for _ in range(2):
        with pytest.raises(marquet.Error, match="memory limit of 1048576 bytes"):
            model.run({"a": normal(1000, 1), "b": normal(1001)})
        assert_close(model.run(small), {"y": small["a"] + small["b"]})


def test_the_memory_limit_counts_weights_and_what_loops_gather(device):
    with pytest.raises(marquet.Error, match="memory limit"):
        marquet.load(
            parse("g (float[1] x) => (float[n] y) { y = Mul(x, w) }", w=normal(9000)), device, memory_limit=9000
        )
    text = """
        g (bool go, float[1000] x) => (float[n, 1000] y) {
            y = Loop("", go) <body = body (int64 i, bool on) => (bool more, float[1000] row) {
                more = Identity(on)
                row = Neg(x)
            }>
        }"""
    with pytest.raises(marquet.Error, match="memory limit"):
        marquet.load(parse(text), device, memory_limit=1 << 20).run({"go": np.array(True), "x": normal(1000)})


@pytest.mark.parametrize("is_inside", [False, True], ids=["result", "intermediate"])
def test_a_model_still_works_after_memory_ran_out(device, is_inside):
    text = """
        g (float[n, 1] a, float[m] b) => (float[n] y) {
            sums = Add(a, b)
            weights = Softmax<axis = 0>(sums)
            y = MatMul(weights, b)
        }"""
    model = marquet.load(parse(text) if is_inside else OUTER_SUM, device)
    small = {"a": normal(20, 1), "b": normal(30)}
    expected = model.run(small)
    with pytest.raises(marquet.Error, match=r"memory|allocate|largest buffer"):
        model.run({"a": np.zeros((1 << 20, 1), np.float32), "b": np.zeros(1 << 20, np.float32)})
    assert_close(model.run(small), expected, tolerance=0)


@pytest.mark.parametrize(
    "node",
    [
        "y = Gather(x, at)",
        "y = GatherElements(x, at)",
        "rows = Unsqueeze(at, last)  y = GatherND(x, rows)",
        "two = Gather(x, both)  y = ScatterElements(x, at, two)",
        "two = Gather(x, both)  rows = Unsqueeze(at, last)  y = ScatterND(x, rows, two)",
        "one = ReduceMax(x)  same = Expand(one, five)  y = Gather(same, at)",
        "same = ConstantOfShape(five)  y = Gather(same, at)",
    ],
    ids=["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "broadcast", "uniform"],
)
def test_an_index_out_of_range_is_an_error(device, node):
    model = marquet.load(
        parse(f"g (float[5] x, int64[2] at) => (float[?] y) {{ {node} }}", last=[-1], both=[1, 0], five=[5]), device
    )
    good = {"x": normal(5), "at": np.array([4, -5])}
    expected = model.run(good)
    for index in (5, -6, 1 << 32, np.iinfo(np.int64).min):
        with pytest.raises(marquet.Error, match=r'"y".*out of range'):
            model.run({"x": normal(5), "at": np.array([1, index])})
        assert_close(model.run(good), expected, tolerance=0)


@pytest.mark.long_on_opencl
def test_a_sequence_longer_than_its_tensor_is_an_error(device):
    text = 'g (float[3, 1, 2] x, int32[1] n) => (float[] y) { y = RNN<hidden_size = 2>(x, w, w, "", n) }'
    model = marquet.load(parse(text, w=normal(1, 2, 2)), device)
    for length in (4, -1):
        with pytest.raises(marquet.Error, match="out of range"):
            model.run({"x": normal(3, 1, 2), "n": np.int32([length])})
    assert model.run({"x": normal(3, 1, 2), "n": np.int32([3])})["y"].all()


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_a_tensor_of_over_two_billion_elements(device):
    model = marquet.load(parse("g (uint8[n, 1] a, uint8[m] b) => (uint8[n, m] y) { y = Add(a, b) }"), device)
    a, b = np.split(np.random.default_rng(0).integers(0, 128, 2 * 46_400, np.uint8), 2)
    model.run({"a": a[:5, None], "b": b[:70]})
    y = model.run({"a": a[:, None], "b": b})["y"]
    assert y.size > 1 << 31
    for row in [*range(0, len(a), 97), *range(-200, 0)]:
        np.testing.assert_array_equal(y[row], a[row] + b)


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_over_two_gigabytes_of_weights_load_without_a_second_copy(device, tmp_path):
    rows, columns = 600_000, 1000
    with (tmp_path / "weights").open("wb") as file:
        file.seek((rows - 1) * columns * 4)
        file.write(normal(columns).tobytes())
    table = onnx.TensorProto(name="table", data_type=1, dims=[rows, columns], data_location=onnx.TensorProto.EXTERNAL)
    table.external_data.add(key="location", value="weights")
    model = onnx.load_from_string(parse("g (int64[1] at) => (float[1, 1000] y) { y = Gather(table, at) }"))
    model.graph.initializer.append(table)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "at.npy", [rows - 1])

    words = ["run", "model.onnx", "-i", "at.npy", "-o", "y.npz", "--device", device]
    process = subprocess.Popen([COMMAND, *words], cwd=tmp_path)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"][0], normal(columns))
    assert usage.ru_maxrss * 1024 < 1.4 * rows * columns * 4
