"""A model with free sizes is compiled a few times at most, and holds its weights once however often that is."""

import numpy as np
import pytest
from text_models import assert_close, normal, oracle, parse

import marquet


@pytest.mark.parametrize("device", ["reference", "cpu"], indirect=True)
def test_shape_arithmetic_needs_one_compilation_for_all_sizes(device):
    text = """
        g (float[batch, length, 8] x) => (float[batch, 2, length, 4] y) {
            front = Shape<end = 2>(x)
            shape = Concat<axis = 0>(front, heads)
            length = Shape<start = 1, end = 2>(x)
            places = Slice(table, zero, length)
            placed = Add(x, places)
            split = Reshape(placed, shape)
            y = Transpose<perm = [0, 2, 1, 3]>(split)
        }"""
    source = parse(text, heads=[2, -1], zero=[0], table=normal(64, 8))
    model, run = marquet.load(source, device), oracle(source)
    for batch in (3, 1, 2, 9):
        for length in (5, 1, 2, 3, 63, 64):
            inputs = {"x": normal(batch, length, 8)}
            assert_close(model.run(inputs), run(inputs))
    assert model.report()["compilations"] == 1
    with pytest.raises(marquet.Error, match="do not broadcast"):
        model.run({"x": normal(1, 65, 8)})


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_versions_share_their_weights(device):
    text = "g (float[2, 3, 512] x, int64[1] axes) => (float[] y) { z = MatMul(x, w)  y = ReduceMax(z, axes) }"
    weights = normal(512, 512, scale=0.05)
    source = parse(text, w=weights)
    # Room for the file's weights and one packed copy.
    model, run = marquet.load(source, device, memory_limit=weights.nbytes * 5 // 2), oracle(source)
    for axis in range(3):
        inputs = {"x": normal(2, 3, 512), "axes": np.array([axis])}
        assert_close(model.run(inputs), run(inputs), 1e-4)
    assert model.report()["compilations"] == 3
