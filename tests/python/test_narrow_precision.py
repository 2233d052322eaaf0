"""With precision="fp16", what fp16 cannot hold keeps its meaning."""

import subprocess
import sys

import numpy as np
import pytest
from places import ROOT
from text_models import normal, oracle, parse

import marquet

TWO_LAYERS = "g (float[8, 64] x) => (float[8, 64] y) { a = MatMul(x, first)  b = Relu(a)  y = MatMul(b, second) }"


def assert_near_fp32(model, source, inputs):
    result, expected = model.run(inputs)["y"].astype(np.float64), oracle(source)(inputs)["y"].astype(np.float64)
    assert np.linalg.norm(result - expected) <= 5e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("x", "first", "second"),
    [(1e3, 1e2, 1e-2), (1e6, 1e-3, 1), (1e-3, 1e6, 1e-2), (1e3, 1e-8, 1e3), (1, 1, 1e6)],
    ids=["large_activations", "large_input", "large_weights", "tiny_weights", "large_output"],
)
def test_values_beyond_the_range_of_fp16(device, x, first, second):
    source = parse(TWO_LAYERS, first=normal(64, 64, scale=first), second=normal(64, 64, seed=1, scale=second))
    assert_near_fp32(marquet.load(source, device, precision="fp16"), source, {"x": normal(8, 64, scale=x)})


def test_an_overflow_does_not_change_later_runs(device):
    source = parse(TWO_LAYERS, first=normal(64, 64, scale=1e2), second=normal(64, 64, seed=1, scale=1e-2))
    model = marquet.load(source, device, precision="fp16")
    before = model.run({"x": normal(8, 64)})["y"]
    assert_near_fp32(model, source, {"x": normal(8, 64, scale=1e3)})
    np.testing.assert_array_equal(model.run({"x": normal(8, 64)})["y"], before)


@pytest.mark.parametrize("lowest", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_masks_keep_their_meaning(device, lowest):
    text = """
        g (float[2, 24, 32] x, bool[2, 1, 24] seen) => (float[2, 24, 32] y) {
            query = MatMul(x, w)
            key = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(query, key)
            mask = Where(seen, zero, lowest)
            masked = Add(scores, mask)
            weights = Softmax(masked)
            y = MatMul(weights, x)
        }"""
    source = parse(text, w=normal(32, 32, scale=0.03), zero=np.float32(0), lowest=np.float32(lowest))
    # With a finite mask, a row that is masked throughout still has an answer.
    seen = np.arange(24) < np.array([10, 1 if np.isinf(lowest) else 0]).reshape(2, 1, 1)
    assert_near_fp32(marquet.load(source, device, precision="fp16"), source, {"x": normal(2, 24, 32), "seen": seen})


def test_statistics_of_large_activations(device):
    text = """
        g (float[8, 64] x) => (float[8, 64] y) {
            a = MatMul(x, w)
            squares = Mul(a, a)
            mean = ReduceMean(squares, last)
            size = Sqrt(mean)
            y = Div(a, size)
        }"""
    source = parse(text, w=normal(64, 64, scale=100), last=[-1])
    assert_near_fp32(marquet.load(source, device, precision="fp16"), source, {"x": normal(8, 64)})


@pytest.fixture(scope="module")
def flan_t5(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flan_t5")
    script = ROOT / "bench" / "export_pretrained.py"
    subprocess.run([sys.executable, script, "flan_t5", folder, "--exporter=torchscript"], check=True)
    return folder


def greedy_tokens(folder, load):
    encode, decode = load(folder / "encoder.onnx"), load(folder / "model.onnx")
    inputs, tokens = dict(np.load(folder / "inputs_0.npz")), []
    inputs |= encode(inputs)
    for _ in range(16):
        outputs = decode(inputs)
        tokens.append(int(outputs.pop("logits")[0, -1].argmax()))
        inputs |= {name.replace("present", "past"): cache for name, cache in outputs.items()}
        inputs["ids"] = np.array([tokens[-1:]])
    return tokens


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
def test_flan_t5_gives_the_tokens_of_fp32(device, flan_t5):
    def load(path, place=device, precision="fp16"):
        model = marquet.load(path, place, precision=precision)
        return lambda inputs: model.run({port.name: inputs[port.name] for port in model.inputs})

    expected = greedy_tokens(flan_t5, lambda path: load(path, "cpu", "model"))
    assert len(set(expected)) > 8
    assert greedy_tokens(flan_t5, load) == expected
