"""What an optimised build promises for networks made by hand: how many kernels run, and what they copy."""

import numpy as np
import pytest
from buffers import FORMATS_BY_RANK
from random_graphs.case import Case
from random_graphs.draft import Draft
from random_graphs.movers import VIEWS

import marquet

pytestmark = pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)


def run_both_ways(b, device, inputs):
    """The optimised model, once it has given the very bits of the plain one."""
    fused, plain = marquet.load(b, device), marquet.load(b, device, optimize=False)
    for name, expected in plain.run(inputs).items():
        assert np.unique(expected).size > 8
        np.testing.assert_array_equal(fused.run(inputs)[name], expected)
    return fused


@pytest.mark.parametrize(
    ("spatial", "features", "outputs", "groups", "dtype", "ends_with_activation"),
    [
        ([9, 8], 15, 30, 1, "uint8", False),
        ([9, 8], 16, 32, 4, "int8", True),
        ([9, 8], 17, 17, 17, "uint8", True),
        ([4, 5, 6], 15, 30, 1, "int8", True),
        ([4, 5, 6], 16, 32, 2, "uint8", False),
        ([4, 5, 6], 17, 17, 17, "int8", False),
    ],
)
def test_int8_chain_is_one_exact_kernel(device, spatial, features, outputs, groups, dtype, ends_with_activation):
    numbers = np.random.default_rng(outputs)
    per_channel = [1, outputs, *(1 for _ in spatial)]
    weights = numbers.integers(-128, 128, [outputs, features // groups, *(3 for _ in spatial)], np.int8)
    inputs = {
        "x": numbers.integers(0, 256, [2, features, *spatial]).astype(dtype),
        "addend": numbers.integers(-128, 128, [2, outputs, *spatial], np.int8),
    }
    b = marquet.Builder()
    x, addend = (b.input(name, array.dtype, array.shape) for name, array in inputs.items())
    bias = numbers.integers(-999, 999, outputs, np.int32)
    y = b.conv(x, weights, bias, group=groups, pads=[1] * (2 * len(spatial)))
    y = b.exp(b.scale(y, np.float32(numbers.uniform(0.5, 1, per_channel) / 8000 / weights[0].size ** 0.5)))
    y = b.quantize(y, 0, numbers.uniform(2, 6, per_channel), -127, 127, 255, "int8")
    y = b.quantize(b.weighted_sum(y, addend), -100, numbers.uniform(60, 130, per_channel), -127, 127, 255, "int8")
    b.output("y", b.relu(y) if ends_with_activation else y)
    assert run_both_ways(b, device, inputs).report()["launches"] == 1


@pytest.mark.parametrize("axis", range(4))
def test_split_and_concat_copy_nothing(device, axis):
    b = marquet.Builder()
    first, second = b.split(b.input("x", "float32", [6, 6, 6, 6]), axis, [2, 4])
    pooled = b.average_pool(second, [3, 3], pads=[1, 1, 1, 1], count_padding=True)
    b.output("y", b.concat([abs(first), pooled], axis))
    x = np.random.default_rng(axis).integers(-20, 20, [6, 6, 6, 6]).astype(np.float32) * 9
    model = marquet.load(b, device)

    first, second = np.split(x, [2], axis)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(second, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    expected = np.concatenate([abs(first), windows.mean((4, 5))], axis)
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-6)
    assert model.report()["copied_bytes"] == 0
    assert model.report()["launches"] <= 2


def test_nested_concats_copy_nothing(device):
    b = marquet.Builder()
    x = b.input("x", "float32", [2, 3, 4, 5])
    rows = [b.concat([x * factor, b.relu(x) + factor], 3) for factor in (2, 3)]
    b.output("y", b.concat([b.concat(rows, 2), b.concat([-row for row in rows], 2)], 1))
    model = run_both_ways(b, device, {"x": np.arange(-60, 60, dtype=np.float32).reshape(2, 3, 4, 5)})
    assert model.report()["copied_bytes"] == 0


def test_a_dense_block_copies_nothing(device):
    numbers = np.random.default_rng(0)
    b = marquet.Builder()
    layers = [abs(b.input("x", "float32", [1, 16, 6, 6]))]
    for count in range(1, 4):
        weights = numbers.integers(-1, 2, [16, 16 * count, 3, 3]).astype(np.float32)
        layers.append(b.conv(b.clip(b.concat(layers, 1), -9, 9), weights, pads=[1, 1, 1, 1]))
    b.output("y", b.max_pool(b.concat(layers, 1), [2, 2]))
    model = run_both_ways(b, device, {"x": numbers.integers(-3, 4, [1, 16, 6, 6]).astype(np.float32)})
    assert model.report()["copied_bytes"] == 0


def test_a_copy_that_remains_has_a_reason(device):
    b = marquet.Builder()
    x = b.input("x", "float32", [2, 30])
    b.output("y", b.concat([x, abs(x)], 1))
    report = marquet.load(b, device).report()
    assert report["copied_bytes"] == 2 * 30 * 4
    assert sum(bool(kernel["copy_reason"]) for kernel in report["segments"][0]["kernels"]) == 1


def test_a_chain_of_movers_is_one_kernel(device):
    for seed in range(200 if device == "cpu" else 4):
        g = Draft(seed)
        g.is_symbolic = g.has_formats = False
        x = g.input(g.choice(["float32", "float16", "uint8"]), g.shape(4))
        for recipe in g.choices(VIEWS, k=g.randint(2, 6)):
            x = recipe(g, x) or x
        format = g.choice(FORMATS_BY_RANK.get(len(x.shape), [None]))
        case = Case(tuple(g.steps), ((x, (format, None)),), {})
        assert marquet.load(case.build(), device).report()["launches"] == 1, f"seed {seed}:\n{case}"


def test_reorders_within_a_chain_of_movers_cost_no_kernel(device):
    b = marquet.Builder()
    y = b.reorder(b.input("x", "float32", [2, 36, 5, 7]), "b_fs_yx_fsv16")
    y = b.reorder(b.depth_to_space(y, 2), "yxfb", padding=([0, 0, 1, 1], [0, 0, 1, 1]))
    b.output("y", b.border(y, [0, 0, 1, 1], [0, 0, 1, 1], "mirror"), "byxf")
    model = run_both_ways(b, device, {"x": np.arange(2520, dtype=np.float32).reshape(2, 36, 5, 7)})
    assert model.report()["launches"] == 1


def test_quantized_data_stays_in_bytes_between_layers(device):
    numbers = np.random.default_rng(0)

    def layer(x, features, zero_point):
        weights = b.constant(numbers.integers(-9, 9, [16, features, 1, 1], np.int8))
        return b.conv(x, weights.with_quantization(2.0 ** numbers.integers(-5, -3, 16), axis=0)).quantized(*zero_point)

    b = marquet.Builder()
    x = b.input("x", "uint8", [1, 8, 12, 12]).with_quantization(0.5, 120)
    pooled = b.max_pool(layer(x, 8, ("uint8", 2, 99)), [2, 2], strides=[2, 2]).quantized("uint8", 2, 99)
    added = (layer(pooled, 16, ("int8", 4, -3)) + pooled).quantized("uint8", 4, 100)
    b.output("y", layer(b.concat([pooled, added], 1).quantized("uint8", 8, 128), 32, ("int8", 16, 0)))
    model = run_both_ways(b, device, {"x": numbers.integers(0, 256, [1, 8, 12, 12], np.uint8)})
    (segment,) = model.report()["segments"]
    assert {buffer["dtype"] for buffer in segment["buffers"] if buffer["role"] == "temporary"} == {"uint8"}
    assert model.report()["launches"] <= 4


def test_an_update_of_a_view_leaves_the_concat_behind_it_whole(device):
    x, changes = np.arange(24, dtype=np.float32).reshape(2, 4, 3), np.full((1, 4, 6), -1, np.float32)
    b = marquet.Builder()
    given = b.input("x", x.dtype, x.shape)
    whole = b.concat([given + 1, given + 2], axis=2)
    view = b.op("shuffle_channels", whole, group=4)
    updated = b.op("ScatterElements", view, b.constant(np.zeros(changes.shape, np.int32)), b.constant(changes), axis=0)
    b.output("y", updated + whole)
    expected = np.concatenate([x + 1, x + 2], axis=2)
    expected += np.concatenate([changes, expected[1:]])
    np.testing.assert_array_equal(marquet.load(b, device).run({"x": x})["y"], expected)
