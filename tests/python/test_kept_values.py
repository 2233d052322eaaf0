"""Outputs that are kept as the next run's inputs, as a decoder's key-value cache is."""

import numpy as np
import pytest
from text_models import assert_close, normal, oracle, parse

import marquet

DECODER = parse(
    """
    decoder (int64[batch, new] ids, float[batch, 2, past, 8] old_keys, float[batch, 2, past, 8] old_values)
         => (float[batch, 2, new, 8] y, float[batch, 2, all, 8] keys, float[batch, 2, all, 8] values) {
        x = Gather(table, ids)
        query = local.Heads(x, query_weights, heads)
        key = local.Heads(x, key_weights, heads)
        value = local.Heads(x, value_weights, heads)
        keys = Concat<axis = 2>(old_keys, key)
        values = Concat<axis = -2>(old_values, value)
        turned = Transpose<perm = [0, 1, 3, 2]>(keys)
        scores = MatMul(query, turned)
        weights = Softmax(scores)
        y = MatMul(weights, values)
    }
    <domain: "local", opset_import: ["" : 18]>
    Heads (x, w, shape) => (y) {
        flat = MatMul(x, w)
        split = Reshape(flat, shape)
        y = Transpose<perm = [0, 2, 1, 3]>(split)
    }
    """,
    table=normal(50, 16),
    heads=[0, 0, 2, 8],
    **{f"{role}_weights": normal(16, 16, seed=n, scale=0.2) for n, role in enumerate(["query", "key", "value"])},
)
CACHE = {"old_keys": "keys", "old_values": "values"}


def tokens(batch, count):
    return np.random.default_rng(count).integers(0, 50, (batch, count))


def decoded_by_oracle(steps):
    run, batch = oracle(DECODER), len(steps[0])
    cache = dict.fromkeys(CACHE, np.zeros((batch, 2, 0, 8), np.float32))
    for ids in steps:
        results = run({"ids": ids, **cache})
        cache = {name: results[output] for name, output in CACHE.items()}
        yield {"y": results["y"]}, cache


@pytest.mark.parametrize("optimize", [True, pytest.param(False, marks=pytest.mark.long)], ids=["optimized", "plain"])
def test_cache_gives_the_same_as_passing_it_back(device, optimize):
    # The fourth step fills the first room exactly, and the fifth outgrows it.
    steps = [tokens(2, count) for count in (5, 2, 200, 49, 2, 3)]
    model = marquet.load(DECODER, device, keep=CACHE, optimize=optimize)
    for ids, (expected, _) in zip(steps, decoded_by_oracle(steps), strict=True):
        assert_close(model.run({"ids": ids}), expected, 1e-4)


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
def test_a_step_copies_nothing_of_the_cache(device):
    model = marquet.load(DECODER, device, keep=CACHE)
    model.run({"ids": tokens(1, 100)})
    model.run({"ids": tokens(1, 1)})
    assert model.report()["copied_bytes"] < 100 * 2 * 8 * 4


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_a_step_of_one_token_is_two_launches_on_a_gpu(device):
    b = marquet.Builder()
    x = b.layer_normalization(b.input("x", "float32", [1, "new", 32]), normal(32), normal(32, seed=1))
    parts = b.split(b.matmul(x, normal(32, 96, scale=0.2)), 2, [32] * 3)
    query, *fresh = (b.reshape(part, [1, -1, 2, 16]).transpose(0, 2, 1, 3) for part in parts)
    keys, values = (
        b.concat([b.input(name, "float32", [1, 2, "past", 16]), part], 2)
        for name, part in zip(CACHE, fresh, strict=True)
    )
    b.output("keys", keys)
    b.output("values", values)
    b.output("y", b.matmul(b.softmax(b.matmul(query, keys.transpose(0, 1, 3, 2))), values))
    model, reference = (marquet.load(b, name, keep=CACHE) for name in (device, "reference"))
    for seed, count in enumerate((70, 1, 1)):
        feeds = {"x": normal(1, count, 32, seed=seed)}
        assert_close(model.run(feeds), reference.run(feeds), 1e-5)
    assert model.report()["launches"] == 2


def test_networks_have_their_own_caches_and_reset_empties_one(device):
    steps = [tokens(2, 5), tokens(2, 2), tokens(2, 3)]
    expected = [results for results, _ in decoded_by_oracle(steps)]
    first = marquet.load(DECODER, device, keep=CACHE)
    second = first.new_network()
    first.run({"ids": tokens(2, 9)})
    first.reset()
    for ids, wanted in zip(steps, expected, strict=True):
        assert_close(first.run({"ids": ids}), wanted, 1e-4)
        assert_close(second.run({"ids": ids}), wanted, 1e-4)


def test_a_failed_step_leaves_the_cache_as_it_was(device):
    steps = [tokens(2, 5), tokens(2, 2)]
    model = marquet.load(DECODER, device, keep=CACHE)
    for ids, (expected, _) in zip(steps, decoded_by_oracle(steps), strict=True):
        with pytest.raises(marquet.Error, match="out of range"):
            model.run({"ids": ids + 50})
        assert_close(model.run({"ids": ids}), expected, 1e-4)


def test_the_caller_can_set_the_cache(device):
    steps = [tokens(2, 5), tokens(2, 2), tokens(2, 3)]
    (_, cache), (second, _), (third, _) = decoded_by_oracle(steps)
    model = marquet.load(DECODER, device, keep=CACHE)
    assert_close(model.run({"ids": steps[1], **cache}), second, 1e-4)
    for array in cache.values():
        array[:] = 0
    assert_close(model.run({"ids": steps[2]}), third, 1e-4)


def test_kept_values_that_do_not_simply_grow(device):
    text = """
        g (float[1, n] x, float[1, a] old_front, float[1, b] old_back, float[1, 1] old_sum, float[1, c] old_fixed)
          => (float[1, ?] front, float[1, ?] back, float[1, 1] sum, float[1, c] fixed, float[1, ?] y, int64[2, ?] at) {
            front = Concat<axis = 1>(x, old_front)
            back = Concat<axis = 1>(old_back, x)
            total = ReduceSum(x)
            sum = Add(old_sum, total)
            fixed = Identity(old_fixed)
            at = NonZero(back)
            y = Concat<axis = 1>(back, front, sum, fixed)
        }"""
    keep = {f"old_{name}": name for name in ("front", "back", "sum", "fixed")}
    model, run = marquet.load(parse(text), device, keep=keep), oracle(parse(text))
    empty = np.zeros((1, 0), np.float32)
    state = {"old_front": empty, "old_back": empty, "old_sum": np.zeros((1, 1), np.float32), "old_fixed": normal(1, 3)}
    given = {"old_fixed": state["old_fixed"].copy()}
    for count in (2, 3, 4):
        x = np.maximum(normal(1, count), 0)
        expected = run({"x": x, **state})
        state = {name: expected.pop(output) for name, output in keep.items()}
        assert_close(model.run({"x": x, **given}), expected)
        given = {}


def test_a_wrong_name_is_refused():
    with pytest.raises(marquet.Error, match=r'no output named "present".*"keys"'):
        marquet.load(DECODER, "reference", keep={"old_keys": "present"})
