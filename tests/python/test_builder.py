"""The builder itself: values, names, formats, state, control flow, saving and errors."""

import re

import numpy as np
import pytest
from buffers import FORMATS_BY_RANK, TYPES, compute, pack
from places import ROOT

import marquet

X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (2 - x) * x / 4 + abs(-x) ** 2,
        lambda x: X[0] * x @ x.transpose(0, 2, 1),
        lambda x: ~(x < 0) & (x <= 5) | (x > 10) ^ (x >= 11),
        lambda x: x[1, ::-1, None, 1:-1],
        lambda x: x[..., -1].reshape(3, -1).astype("int16"),
    ],
)
def test_values_read_like_numpy(expression):
    np.testing.assert_array_equal(compute(lambda b, x: expression(x), X), expression(X), strict=True)


@pytest.mark.long_on_opencl
@pytest.mark.parametrize("rank", range(9))
def test_ranks_and_types(device, rank):
    shape = [2, 1, 3, 2, 1, 2, 2, 3][:rank]
    for dtype in TYPES if device in ("cpu", "reference") else TYPES[rank::9]:
        x = np.random.default_rng(rank).integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)
        found = compute(lambda b, x: b.transpose(b.select(x, x, 0 if x.dtype != "bool" else False)), x, device=device)
        np.testing.assert_array_equal(found, x.T, strict=True)


@pytest.mark.parametrize("format", FORMATS_BY_RANK[4])
def test_a_forced_format_is_used_and_changes_nothing(format):
    x = np.random.default_rng(0).integers(-9, 9, (2, 5, 3, 4)).astype(np.float32)
    b = marquet.Builder()
    b.output("y", b.reduce_sum(b.relu(b.input("x", x.dtype, x.shape), name="inner"), [1]))
    b["inner"].stored_as(format, ([0, 1, 1, 0], [0, 0, 0, 2]))
    model = marquet.load(b, "cpu")
    np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(x, 0).sum(1, keepdims=True))
    (segment,) = model.report()["segments"]
    (inner,) = [value for value in segment["values"] if value["name"] == "inner"]
    layout = marquet.Layout("float32", x.shape, format, [0, 1, 1, 0], [0, 0, 0, 2])
    assert segment["buffers"][inner["buffer"]]["bytes"] == 4 * layout.buffer_elements
    assert inner["offset"] == layout.offset([0, 0, 0, 0])


def test_sizes_may_change_between_runs(device):
    b = marquet.Builder()
    x = b.input("x", "float32", ["batch", 3, None])
    y = b.concat([x, x * 2], 2)
    assert y.shape == (None, 3, None)
    b.output("y", y)
    model = marquet.load(b, device)
    for part in (X, X[:1, :, :3]):
        np.testing.assert_array_equal(model.run({"x": part})["y"], np.concatenate([part, part * 2], 2))


def test_each_network_keeps_its_own_state(device):
    b = marquet.Builder()
    total = b.state("total", np.float32([10, 20]))
    following = total + b.input("x", "float32", [2])
    b.assign(total, following)
    b.output("before", total)
    first = marquet.load(b, device)
    second, x = first.new_network(), {"x": np.float32([1, 2])}
    assert [port.name for port in first.inputs + first.outputs] == ["x", "before"]
    assert [first.run(x)["before"].tolist() for _ in range(3)] == [[10, 20], [11, 22], [12, 24]]
    assert second.run(x)["before"].tolist() == [10, 20]
    first.reset()
    assert first.run(x)["before"].tolist() == [10, 20]


def test_condition(device):
    def build(b, x, flag):
        return b.condition(flag, lambda: [x + 1, x], lambda: [x * 2, x[:1]])

    for flag, expected in ((True, [X + 1, X]), (False, [X * 2, X[:1]])):
        for found, wanted in zip(compute(build, X, np.array(flag), device=device), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_loops(device):
    def build(b, x):
        counted = b.loop(3, [x], lambda step, value: [value + step.astype("float32"), value * 2])
        return [*counted, *b.loop(None, [x], lambda _, value: value * 3, lambda value: value < 100)]

    last, collected, grown = compute(build, np.array(2, np.float32), device=device)
    assert (last, collected.tolist(), grown) == (5, [4, 4, 6], 162)


def test_quantized_values_stand_for_real_numbers(device):
    numbers = np.random.default_rng(0)
    x, weights = numbers.integers(0, 256, (1, 3, 4, 4), np.uint8), numbers.integers(-128, 128, (2, 3, 1, 1), np.int8)
    scales = np.float32([2**-6, 2**-7])

    def build(b, x):
        x = x.with_quantization(0.25, 100)
        sums = b.conv(x, b.constant(weights).with_quantization(scales, axis=0))
        return [sums.quantized("int8", 0.5, -3), abs(x).quantized("uint8", 0.25, 100)]

    convolved, absolute = compute(build, x, device=device)
    real = (x - 100.0) / 4
    sums = np.einsum("bcyx,oc->boyx", real, weights[:, :, 0, 0] * scales[:, None])
    np.testing.assert_array_equal(convolved, np.clip(np.round(sums * 2) - 3, -128, 127).astype(np.int8), strict=True)
    np.testing.assert_array_equal(absolute, abs(real) * 4 + 100)


def test_a_saved_network_keeps_its_formats_and_state(tmp_path):
    b = marquet.Builder()
    x, last = b.input("x", "float32", X.shape, "byxf"), b.state("last", X)
    b.assign(last, x * 2)
    b.output("y", b.border(x + last, [0, 0, 1], [0, 0, 0], "mirror", format="b_fs_yx_fsv4"))
    b.save(tmp_path / "network.onnx")
    model = marquet.load(tmp_path / "network.onnx", "cpu")
    for factor in (2, 3):
        expected = np.pad(X * factor, [(0, 0), (0, 0), (1, 0)], "symmetric")
        np.testing.assert_array_equal(model.run({"x": pack(X, "byxf")})["y"], expected)


def test_a_constant_is_copied():
    values = np.float32([1, 2])
    b = marquet.Builder()
    b.output("y", b.input("x", "float32", [2]) + values)
    values[:] = 0
    assert marquet.load(b, "cpu").run({"x": np.float32([1, 1])})["y"].tolist() == [2, 3]


def leak_from_a_branch(b, x):
    inside = []
    b.condition(b.constant(True), lambda: inside.append(x + 1) or x, lambda: x)
    return inside[0] + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + np.zeros(5, np.float32), r"Add: .*\[1, 6, 4, 4\].*\[5\]"),
        (lambda b, x: x + x.astype("int32"), "Add: .*float32.*int32"),
        (lambda b, x: b.depth_to_space(x, 2), "depth_to_space: .*6.*4"),
        (lambda b, x: b.depth_to_space(x, 0), "block_size.*positive.*0"),
        (lambda b, x: b.crop(x, [0, 5, 0, 0], [1, 2, 4, 4]), r"size 2 at offset 5.*axis 1 of \[1, 6, 4, 4\]"),
        (lambda b, x: b.border(x, [0, 0, 1], [0] * 4), r"before.*\[0, 0, 1\]"),
        (lambda b, x: b.border(x, [0] * 4, [0] * 4, "wrap"), '"wrap".*mirror_101'),
        (lambda b, x: b.scale(x, np.ones((2, 1, 1, 1), np.float32)), r"scale.*\[2, 1, 1, 1\]"),
        (lambda b, x: b.select(x, x, x[:, :1], "none"), r"\[1, 1, 4, 4\]"),
        (lambda b, x: b.quantize(x, 0, 1, 0, 1, 1), "at least 2 levels"),
        (lambda b, x: b.conv(x, np.ones((2, 5, 1, 1), np.float32)), "6 channels.*need 5"),
        (lambda b, x: b.conv(x, np.ones((2, 6, 1, 1), np.float32), stride=[2, 2]), '"stride".*strides'),
        (lambda b, x: b.reduce_sum(x, axis=1), '"axis"'),
        (lambda b, x: b.relu(x, x), "relu: .*2 inputs"),
        (lambda b, x: b.split(x, 1, [2, 3]), r"Split: .*\[2, 3\]"),
        (lambda b, x: b.relu(x, format="bfzyx"), "rank 5.*rank 4"),
        (lambda b, x: b.reorder(x, "nchw"), '"nchw" is not a format'),
        (lambda b, x: b.input("y", "float24", [1]), "float24"),
        (lambda b, x: b.input("x", "float32", [1]), '"x" is already taken'),
        (lambda b, x: b.reul(x), "reul: there is no such operator"),
        (lambda b, x: b.reshape(x, b.input("shape", "int64", [2])), "computed from data"),
        (lambda b, x: x + marquet.Builder().input("z", "float32", []), '"z" belongs to another builder'),
        (lambda b, x: x.quantized("int8", 0.0), "positive"),
        (lambda b, x: x.quantized("int8", 1.0, 200), r"\[200\] do not fit int8"),
        (lambda b, x: b.assign(b.state("s", X), x), r"\[2, 3, 4\].*\[1, 6, 4, 4\]"),
        (lambda b, x: bool(x > 0), "no truth"),
        (leak_from_a_branch, "inside a branch"),
    ],
)
def test_a_mistake_fails_at_its_call_and_leaves_the_builder_usable(mistake, message):
    b = marquet.Builder()
    x = b.input("x", "float32", [1, 6, 4, 4])
    with pytest.raises(marquet.Error, match=message):
        mistake(b, x)
    b.output("y", -x)
    model = marquet.load(b, "reference")
    results = model.run({port.name: np.ones(port.shape, port.dtype) for port in model.inputs})
    assert (results["y"] == -1).all()


def test_every_call_in_the_porting_table_exists():
    page = (ROOT / "docs/porting.md").read_text()
    rows = page.partition("## Primitives")[2].partition("## Differences")[0].splitlines()
    names = {name for row in rows if row.startswith("|") for name in re.findall(r"`(\w+)`", row.split("|")[3])}
    assert len(names) > 100
    for name in names - {*dir(marquet.Builder)}:
        with pytest.raises(marquet.Error, match=r"input|attribute|operand"):
            marquet.Builder().op(name)
