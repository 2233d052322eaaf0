"""CUDA's tensor-core kernels agree with the reference, in many tilings, on both of their instruction sets."""

import numpy as np
import pytest

import marquet

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

TOLERANCES = {"model": 1e-6, "fp16": 1.5e-3, "bf16": 1.2e-2}
SWITCHES = ["candidate=0", "candidate=7", "candidate=41", "portable", "portable,candidate=11"]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32)


def convolutions(shape, channels, window, **options):
    """The second reads the first's channel-last result, and the first reads a plain input."""

    def build(b):
        first = b.conv(b.input("x", "float32", shape), normal(channels, shape[1], *window), normal(channels), **options)
        weights = normal(channels + 8, channels // options.get("group", 1), *window)
        return b.conv(b.relu(first), weights, **options)

    return build, {"x": normal(*shape)}


def layers(rows, depth, columns):
    def build(b):
        x = b.input("x", "float32", [rows, depth])
        return b.relu(x @ b.constant(normal(depth, columns))) @ b.constant(normal(columns, depth)) + x

    return build, {"x": normal(rows, depth)}


def batched_product():
    def build(b):
        return b.input("x", "float32", [3, 70, 45]) @ b.input("y", "float32", [3, 45, 50])

    return build, {"x": normal(3, 70, 45), "y": normal(3, 45, 50)}


def attention(heads, queries, keys, depth):
    shapes = {"q": [heads, queries, depth], "k": [heads, keys, depth], "v": [heads, keys, depth + 8]}

    def build(b):
        q, k, v = (b.input(name, "float32", shape) for name, shape in shapes.items())
        mask = np.where(normal(queries, keys) > 1, -np.inf, 0).astype(np.float32)
        return b.softmax(q @ b.transpose(k, [0, 2, 1]) * depth**-0.5 + b.constant(mask), axis=-1) @ v

    return build, {name: normal(*shape) for name, shape in shapes.items()}


NETWORKS = {
    "image": convolutions([2, 3, 37, 29], 72, [3, 3], pads=[1, 1, 1, 1]),
    "strided": convolutions([1, 20, 41, 50], 44, [5, 3], strides=[2, 2], pads=[2, 0, 1, 1]),
    "dilated": convolutions([3, 32, 19, 23], 32, [3, 2], dilations=[2, 3]),
    "line": convolutions([1, 24, 300], 64, [7], pads=[3, 3]),
    "volume": convolutions([1, 16, 9, 12, 17], 16, [3, 3, 3], pads=[1] * 6),
    "layers": layers(197, 200, 1032),
    "odd layers": layers(33, 77, 130),
    "batched product": batched_product(),
    "attention": attention(5, 197, 150, 64),
    "wide heads": attention(3, 70, 300, 120),
    "narrow heads": attention(40, 130, 49, 24),
    "decoding": attention(2, 3, 700, 40),
}


def both_results(build, inputs, device, precision):
    b = marquet.Builder()
    b.output("result", build(b))
    model = marquet.load(b, device=device, precision=precision)
    assert "tensor cores" in str(model.report()) or (precision == "model" and "y" in inputs)
    return model.run(inputs)["result"], marquet.load(b, device="reference").run(inputs)["result"]


@pytest.mark.parametrize("switches", SWITCHES)
@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", NETWORKS)
def test_agrees_with_the_reference(device, name, precision, switches, monkeypatch):
    monkeypatch.setenv("MARQUET_CUDA", switches)
    found, expected = both_results(*NETWORKS[name], device, precision)
    assert np.linalg.norm(found - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["image", "layers", "attention"])
def test_overlapped_launches_give_the_bits_of_serial_ones(device, name, monkeypatch):
    overlapped, _ = both_results(*NETWORKS[name], device, "fp16")
    monkeypatch.setenv("MARQUET_CUDA", "serial")
    serial, _ = both_results(*NETWORKS[name], device, "fp16")
    np.testing.assert_array_equal(overlapped, serial)


@pytest.mark.parametrize("candidate", range(8))
@pytest.mark.parametrize("precision", ["model", "fp16"])
@pytest.mark.parametrize("width", [520, 515])
def test_many_tiles_in_each_block(device, width, precision, candidate, monkeypatch):
    monkeypatch.setenv("MARQUET_CUDA", f"candidate={candidate}")
    x, first, second = normal(20000, width), normal(width, 768), normal(768, width)
    b = marquet.Builder()
    given = b.input("x", "float32", x.shape)
    b.output("result", b.relu(given @ b.constant(first)) @ b.constant(second) + given)
    found = marquet.load(b, device=device, precision=precision).run({"x": x})["result"]
    expected = np.maximum(x.astype(np.float64) @ first, 0) @ second + x
    assert np.linalg.norm(found - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)


@pytest.mark.parametrize("candidate", range(4))
def test_many_patches_with_borders_in_each_block(device, candidate, monkeypatch):
    monkeypatch.setenv("MARQUET_CUDA", f"candidate={candidate}")
    build, inputs = convolutions([9, 64, 70, 61], 128, [3, 3], pads=[1, 1, 1, 1])
    b = marquet.Builder()
    b.output("result", b.conv(build(b), normal(8, 136, 1, 1)))
    found = marquet.load(b, device=device, precision="fp16").run(inputs)["result"]
    expected = marquet.load(b, device="cpu").run(inputs)["result"]
    assert np.linalg.norm(found - expected) <= TOLERANCES["fp16"] * np.linalg.norm(expected)


def test_host_tensors_of_all_sizes_cross_whole(device):
    b = marquet.Builder()
    x, y = b.input("x", "int32", ["n"]), b.input("y", "int32", ["n"])
    b.output("sum", x + y)
    b.output("difference", x - y)
    model = marquet.load(b, device=device)
    for count in [5, 9001, 300_007, 19_000_003, 70_001]:
        x = np.arange(count, dtype=np.int32)
        found = model.run({"x": x, "y": 3 * x})
        assert np.array_equal(found["sum"], 4 * x) and np.array_equal(found["difference"], -2 * x)


@pytest.mark.parametrize("switches", ["candidate=0", "portable"])
@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_free_sizes(device, precision, switches, monkeypatch):
    monkeypatch.setenv("MARQUET_CUDA", switches)
    first, second = normal(384, 1000), normal(1000, 200)
    b = marquet.Builder()
    b.output("result", b.relu(b.input("x", "float32", ["n", "m", 384]) @ b.constant(first)) @ b.constant(second))
    model = marquet.load(b, device=device, precision=precision)
    for sizes in [(16, 256), (5, 65), (6, 100), (6, 101), (9, 200), (6, 100), (1, 7)]:
        x = normal(*sizes, 384)
        found, expected = model.run({"x": x})["result"], np.maximum(x.astype(np.float64) @ first, 0) @ second
        assert np.linalg.norm(found - expected) <= TOLERANCES[precision] * np.linalg.norm(expected)


def test_infinities_pass_through_split_products(device):
    x, weights = normal(64, 32), np.round(normal(32, 16) * 4)
    x[3, 5], x[9, 1], x[20, 7] = np.inf, -np.inf, np.nan
    found, expected = both_results(
        lambda b: b.input("x", "float32", x.shape) @ b.constant(weights), {"x": x}, device, "model"
    )
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
