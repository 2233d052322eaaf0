"""Sorts, scans, scatters, softmaxes and products along rows so long that a GPU splits them."""

import numpy as np
import pytest
from gpu_kernels import Network

import marquet

on_gpus = pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)


def kinds(model):
    return [kernel["kind"] for segment in model.report()["segments"] for kernel in segment["kernels"]]


def stable_order(x, largest):
    """NaN is the largest value, and equal values keep their order."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")


@pytest.mark.parametrize(
    ("dtype", "shape", "count", "largest"),
    [
        ("float32", (3, 2100), 2100, False),
        ("int8", (2, 1025), 1025, True),
        ("float16", (1, 1300), 5, True),
        ("float64", (37, 5), 4, True),
        pytest.param("float32", (2, 50257), 50, True, marks=pytest.mark.long_on_opencl),
        pytest.param("float32", (1, 200000), 1000, True, marks=pytest.mark.long_on_opencl),
        pytest.param("int64", (1, 70001), 70001, False, marks=pytest.mark.long_on_opencl),
    ],
)
@on_gpus
def test_a_long_sort_is_stable(device, dtype, shape, count, largest):
    b = Network()
    values, positions = b.top_k(b.given(*shape, dtype=dtype), count, largest=int(largest))
    b.output("values", values)
    b.output("positions", positions)
    x = b.feeds["x0"]
    # The extremes tie with what fills the last run.
    extremes = [np.nan, np.inf, -np.inf, 0.0, -0.0] if "float" in dtype else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x.flat[b.random.integers(0, x.size, 40)] = np.resize(np.array(extremes, dtype), 40)
    model = marquet.load(b, device)
    found, expected = model.run(b.feeds), stable_order(x, largest)[:, :count]
    np.testing.assert_array_equal(found["positions"], expected)
    np.testing.assert_array_equal(found["values"], np.take_along_axis(x, expected, 1))
    assert ("map" in kinds(model)) == (shape[1] > 1024)


@on_gpus
def test_one_version_sorts_every_length_of_a_bucket(device):
    b = Network()
    b.output("y", b.top_k(b.input("x", "int32", ["length"]), 200)[1])
    model = marquet.load(b, device)
    for length in (2600, 1025, 2048, 2049, 4096):
        x = b.values(length, dtype="int32")
        np.testing.assert_array_equal(model.run({"x": x})["y"], stable_order(x, True)[:200])
    assert model.report()["compilations"] == 1


@on_gpus
def test_a_long_scan_is_split(device):
    b = Network()
    b.output("y", b.op("CumSum", b.given(1, 20011, dtype="int32"), b.constant(1)) + 3)
    model = marquet.load(b, device)
    np.testing.assert_array_equal(model.run(b.feeds)["y"], np.cumsum(b.feeds["x0"], 1) + 3)
    assert kinds(model) == ["reduce", "scan", "scan"]


@on_gpus
@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(("operator", "choices"), [("ScatterND", (300, 1)), ("ScatterElements", (300, 3))])
def test_a_long_scatter_keeps_the_order_of_updates_that_meet(device, operator, choices, reduction):
    b = Network()
    b.output(
        "y", b.op(operator, b.given(100, 3), b.given(*choices, dtype="int64"), b.given(300, 3), reduction=reduction)
    )
    model = marquet.load(b, device)
    np.testing.assert_array_equal(model.run(b.feeds)["y"], marquet.load(b, "reference").run(b.feeds)["y"])
    assert "sort" in kinds(model)
    b.feeds["x1"][7] = 100
    with pytest.raises(marquet.Error, match="out of range"):
        model.run(b.feeds)


@on_gpus
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_a_long_softmax_is_split(device, operator):
    b = Network()
    b.output("y", b.op(operator, b.given(1, 140001)))
    b.feeds["x0"][0, :3] = -np.inf, 25, -3
    model = marquet.load(b, device)
    np.testing.assert_allclose(model.run(b.feeds)["y"], marquet.load(b, "reference").run(b.feeds)["y"], rtol=1e-5)
    assert "reduce" in kinds(model)


@on_gpus
@pytest.mark.parametrize("rows", [1, 5])
def test_a_deep_product_is_split(device, rows):
    b = Network()
    b.output("y", b.relu(b.matmul(b.given(rows, 40001), b.weights(40001, 8 if rows > 1 else 2))) + 1)
    model = marquet.load(b, device)
    np.testing.assert_allclose(model.run(b.feeds)["y"], marquet.load(b, "reference").run(b.feeds)["y"], atol=1e-3)
    assert kinds(model) in (["contraction", "map"], ["contraction", "reduce"])
