"""The layers that only the builder has, against NumPy written from each one's definition."""

import itertools

import numpy as np
import pytest
from buffers import compute
from numpy.lib.stride_tricks import sliding_window_view
from text_models import normal

pytestmark = pytest.mark.long_on_opencl


def assert_close(found, expected):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def windows(x, kernel, before, after, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    return sliding_window_view(padded, kernel, (2, 3))


def test_elementwise_compositions(device):
    x, y = abs(normal(3, 5)) + 0.5, normal(5)
    y[0] = x[0, 0]

    def build(b, x, y):
        unary = [b.linear(x, a=2, b=-1), b.square(x), b.rsqrt(x), b.log2(x)]
        return [*unary, b.not_equal(x, y), b.squared_difference(x, y), b.weighted_sum(x, y, coefficients=[2, -0.5])]

    expected = [2 * x - 1, x * x, x**-0.5, np.log2(x), x != y, (x - y) ** 2, 2 * x - y / 2]
    for found, wanted in zip(compute(build, x, y, device=device), expected, strict=True):
        assert_close(found, wanted)


def test_integer_scale_is_exact_and_wraps(device):
    x, factor = np.array([2**24 + 1, 2**31 - 1, -7], np.int32), np.array([3, 2, 5], np.int32)
    assert (
        compute(lambda b, x, y: b.scale(x, y, y), x, factor, device=device).tolist() == (x * factor + factor).tolist()
    )


def test_reorder_converts_and_takes_a_mean(device):
    x = np.array([[[-3.9, np.nan], [300, 2.7]]], np.float32)

    def build(b, x):
        means = [b.reorder(x, mean=[1, 2], mean_mode=mode) for mode in ("subtract", "multiply", "divide")]
        return [b.reorder(x, dtype="int8"), b.reorder(x.astype("int32"), dtype="uint8"), *means]

    saturated, wrapped, *means = compute(build, x, device=device)
    assert saturated.ravel().tolist() == [-3, 0, 127, 2]
    assert wrapped.ravel().tolist() == [253, 0, 44, 2]
    for found, use in zip(means, (np.subtract, np.multiply, np.divide), strict=True):
        assert_close(found, use(x, [[1], [2]]))


def test_fully_connected(device):
    x, weights, bias = normal(3, 2, 4, 5), normal(7, 40), normal(7)
    found = compute(lambda b, x: b.fully_connected(x, weights, bias), x, device=device)
    assert_close(found, x.reshape(3, 40) @ weights.T + bias)


def test_l2_pool(device):
    x = normal(2, 3, 6, 7)
    found = compute(lambda b, x: b.l2_pool(x, [2, 3], True, strides=[2, 1], pads=[0, 1, 0, 1]), x, device=device)
    assert_close(found, np.sqrt(windows(x * x, (2, 3), (0, 1), (0, 1))[:, :, ::2].mean((4, 5))))


def test_average_unpool(device):
    x = normal(2, 3, 3, 4)
    expected = np.zeros((2, 3, 7, 8))
    for row, column in np.ndindex(3, 4):
        expected[:, :, 2 * row : 2 * row + 3, 2 * column : 2 * column + 2] += x[:, :, row, column, None, None] / 6
    found = compute(lambda b, x: b.average_unpool(x, kernel_shape=[3, 2], strides=[2, 2]), x, device=device)
    assert_close(found, expected)


def test_lrn_within_channel(device):
    x = normal(2, 3, 5, 6)
    found = compute(lambda b, x: b.lrn_within_channel(x, size=3, alpha=0.5, beta=0.6, bias=2), x, device=device)
    assert_close(found, x / (2 + 0.5 / 9 * windows(x * x, (3, 3), (1, 1), (1, 1)).sum((4, 5))) ** 0.6)


@pytest.mark.parametrize("axes", [(1,), (1, 2, 3)])
def test_normalize(device, axes):
    x, gain = normal(2, 3, 4, 5), normal(3)
    found = compute(lambda b, x: b.normalize(x, gain, across_spatial=len(axes) > 1, epsilon=0.1), x, device=device)
    assert_close(found, x / np.sqrt((x * x).sum(axes, keepdims=True) + 0.1) * gain[:, None, None])


def test_stack_shuffle_and_space_to_depth(device):
    x = normal(2, 6, 4, 4)

    def build(b, x):
        return [b.stack([x, -x], 2), b.shuffle_channels(x, group=2), b.space_to_depth(x, block_size=2)]

    stacked, shuffled, deep = compute(build, x, device=device)
    assert_close(stacked, np.stack([x, -x], 2))
    assert_close(shuffled, x[:, [0, 3, 1, 4, 2, 5]])
    assert_close(deep, np.concatenate([x[:, :, row::2, column::2] for row, column in np.ndindex(2, 2)], 1))


def test_space_to_batch_and_back(device):
    x, blocks = normal(2, 3, 5, 4), {"block_shape": [2, 3], "before": [1, 0], "after": [0, 2]}
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)])
    expected = np.concatenate([padded[:, :, row::2, column::3] for row, column in np.ndindex(2, 3)])
    assert_close(compute(lambda b, x: b.space_to_batch(x, **blocks), x, device=device), expected)
    assert_close(compute(lambda b, x: b.batch_to_space(x, **blocks), expected, device=device), x)


def test_extract_image_patches(device):
    x, settings = normal(2, 3, 7, 6), {"kernel_shape": [2, 3], "strides": [2, 1], "dilations": [2, 1]}
    found = compute(lambda b, x: b.extract_image_patches(x, pads=[0, 1, 0, 1], **settings), x, device=device)
    patches = windows(x, (3, 3), (0, 1), (0, 1))[:, :, ::2, :, ::2]
    assert_close(found, patches.transpose(0, 4, 5, 1, 2, 3).reshape(2, 18, 3, 6))


def test_embedding_bags(device):
    table, indices, weights = normal(9, 4), np.array([3, 0, 8, 3, 5, 1]), normal(6)

    def build(b, indices, weights, offsets, segments):
        return [
            b.embedding_bag(table, indices.reshape(2, 3), weights.reshape(2, 3)),
            b.embedding_bag(table, indices, weights, offsets, default_index=7),
            b.embedding_bag(table, indices, None, segments, bags=4),
        ]

    marks = np.array([1, 3, 3]), np.array([0, 0, 1, 3, 3, 3])
    packed, by_offsets, by_segments = compute(build, indices, weights, *marks, device=device)
    rows = table[indices] * weights[:, None]
    assert_close(packed, rows.reshape(2, 3, 4).sum(1))
    assert_close(by_offsets, [rows[1:3].sum(0), table[7], rows[3:].sum(0)])
    assert_close(by_segments, [table[indices[marks[1] == bag]].sum(0) for bag in range(4)])


@pytest.mark.parametrize("pad_value", [-1, 0, 1])
def test_binary_convolution(device, pad_value):
    x, weights = normal(2, 37, 5, 6), normal(4, 37, 3, 3)

    def build(b, x):
        words, filters = b.pack_bits(x), b.pack_bits(weights)
        return [words, b.binary_convolution(words, filters, features=37, pads=[1] * 4, pad_value=pad_value)]

    words, sums = compute(build, x, device=device)
    assert words[1, 1, 2, 3] == sum(1 << bit for bit in range(5) if x[1, 32 + bit, 2, 3] > 0)
    patches = windows(np.sign(x), (3, 3), (1, 1), (1, 1), pad_value)
    np.testing.assert_array_equal(sums, np.einsum("bcyxij,ocij->boyx", patches, np.sign(weights)))


@pytest.mark.parametrize("merges", [False, True])
def test_ctc_greedy_decoder(device, merges):
    scores, lengths = normal(12, 3, 4), np.array([12, 7, 0], np.int32)
    expected = np.full((3, 12), -1)
    for entry, length in enumerate(lengths):
        best = scores[:length, entry].argmax(1).tolist()
        labels = [label for label, _ in itertools.groupby(best)] if merges else best
        labels = [label for label in labels if label != 3]
        expected[entry, : len(labels)] = labels
    found = compute(lambda b, *x: b.ctc_greedy_decoder(*x, merge_repeated=merges), scores, lengths, device=device)
    np.testing.assert_array_equal(found, expected)


def test_gather_tree(device):
    numbers = np.random.default_rng(1)
    tokens, parents = numbers.integers(0, 9, (6, 3, 4), np.int32), numbers.integers(0, 4, (6, 3, 4), np.int32)
    lengths = np.array([6, 4, 9], np.int32)
    expected = np.full_like(tokens, 8)
    for entry, beam in np.ndindex(3, 4):
        path, place = [], beam
        for step in reversed(range(min(lengths[entry], 6))):
            path.insert(0, tokens[step, entry, place])
            place = parents[step, entry, place]
        path = list(itertools.takewhile(lambda token: token != 8, path))
        expected[: len(path), entry, beam] = path
    found = compute(lambda b, *x: b.gather_tree(*x, end_token=8), tokens, parents, lengths, device=device)
    np.testing.assert_array_equal(found, expected)


def lstm_step(order, sums, cell, bias, peepholes, gains):
    names = list(order)
    sums, bias = (dict(zip(names, np.split(whole, len(names), -1), strict=True)) for whole in (sums, bias))

    def gate(name, seen):
        total = sums[name]
        if peepholes is not None and name != "c":
            total = total + seen * np.split(peepholes, len(names) - 1)[order.replace("c", "").index(name)]
        if gains is not None:
            total = (total - total.mean(1, keepdims=True)) / np.sqrt(total.var(1, keepdims=True) + 1e-8)
            total = total * np.split(gains, len(names))[names.index(name)]
        return total + bias[name]

    forget = sigmoid(gate("f", cell))
    admit = sigmoid(gate("i", cell)) if "i" in order else 1 - forget
    cell = np.clip(forget * cell + admit * np.tanh(gate("c", cell)), -0.9, 0.9)
    return sigmoid(gate("o", cell)) * np.tanh(cell), cell


@pytest.mark.parametrize(("order", "has_extras"), [("ifoc", False), ("iofc", True), ("fco", True)])
def test_lstm_layer(device, order, has_extras):
    rows, width = 6 * len(order), 4 if has_extras else 6
    x, weights, feedback, bias = normal(3, 2, 5), normal(rows, 5), normal(rows, width), normal(rows)
    hidden, cell = normal(2, width), normal(2, 6, seed=1)
    extras = [normal(rows - 6), normal(rows, seed=1), normal(4, 6), normal(4)] if has_extras else [None] * 4
    settings = {"gates": order, "cell_clip": 0.9, "projection_clip": 0.7 if has_extras else None}

    def build(b, x, hidden, cell):
        return b.lstm_layer(x, weights, feedback, bias, hidden, cell, *extras, **settings)

    found, steps = compute(build, x, hidden, cell, device=device), []
    for step in x:
        hidden, cell = lstm_step(order, step @ weights.T + hidden @ feedback.T, cell, bias, *extras[:2])
        hidden = np.clip(hidden @ extras[2].T + extras[3], -0.7, 0.7) if has_extras else hidden
        steps.append(hidden)
    for result, expected in zip(found, (steps, hidden, cell), strict=True):
        assert_close(result, expected)


@pytest.mark.parametrize("softmax", [False, True])
def test_region_yolo(device, softmax):
    x = normal(2, 2 * 8, 3, 4)
    expected = sigmoid(x).reshape(2, 2, 8, 3, 4)
    given = x.reshape(expected.shape)
    expected[:, :, 2:4] = given[:, :, 2:4]
    if softmax:
        expected[:, :, 5:] = np.exp(given[:, :, 5:]) / np.exp(given[:, :, 5:]).sum(2, keepdims=True)
    found = compute(lambda b, x: b.region_yolo(x, classes=3, softmax=softmax), x, device=device)
    assert_close(found, expected.reshape((2, -1) if softmax else x.shape))


def test_reorg_yolo(device):
    x = normal(2, 8, 4, 6)
    spread, expected = x.reshape(2, 2, 8, 12), np.empty_like(x)
    for feature, row, column in np.ndindex(8, 4, 6):
        place = feature // 2
        expected[:, feature, row, column] = spread[:, feature % 2, row * 2 + place // 2, column * 2 + place % 2]
    assert_close(compute(lambda b, x: b.reorg_yolo(x, stride=2), x, device=device), expected.reshape(2, 32, 2, 3))
