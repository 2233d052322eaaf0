"""`marquet quantize` and `marquet.quantize`."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import marquet

NUMBERS = np.random.default_rng(0)
NETWORK = """
<ir_version: 7, opset_import: ["" : 12]>
network (float[batch, 3, 8, 8] image) => (float[batch, 10] scores) {
    [stem] a = Conv <pads = [1, 1, 1, 1]> (image, stem_weights, stem_bias)
    b = Relu(a)
    c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    [grouped] d = Conv <pads = [1, 1, 1, 1], group = 4> (c, grouped_weights)
    e = Add(d, c)
    f = Flatten(e)
    [hidden] g = MatMul(f, hidden_weights)
    h = Tanh(g)
    [last] scores = Gemm <transB = 1> (h, last_weights)
}
"""
SHAPES = {
    "stem_weights": (8, 3, 3, 3),
    "stem_bias": (8,),
    "grouped_weights": (8, 2, 3, 3),
    "hidden_weights": (128, 32),
    "last_weights": (10, 32),
}
WEIGHTS = {name: NUMBERS.standard_normal(shape, np.float32) / 10 for name, shape in SHAPES.items()}
SAMPLES, UNSEEN = NUMBERS.standard_normal((2, 24, 3, 8, 8), np.float32) + 0.5


def save(folder, text=NETWORK, weights=WEIGHTS):
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, folder / "float.onnx")
    return folder / "float.onnx"


def quantize(folder, calibration=SAMPLES, model=None, **options):
    options = {"device": "cpu", "progress": False} | options
    return marquet.quantize(model or save(folder), calibration, folder / "small.onnx", **options)


def scores(path, images, device="cpu"):
    return marquet.load(path, device).run({"image": images})["scores"]


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("type", "limit"), [("int8", 0.03), ("fp8", 0.1)])
def test_the_result_is_standard_and_as_close_as_reported(tmp_path, device, type, limit):
    report = quantize(tmp_path, type=type)
    small, original = tmp_path / "small.onnx", tmp_path / "float.onnx"
    onnx.checker.check_model(small, full_check=True)
    assert [layer.name for layer in report.layers if layer.quantized] == ["stem", "grouped", "hidden", "last"]
    assert all(0 < layer.error < limit and 0 < layer.sensitivity < limit for layer in report.layers)
    assert small.stat().st_size < original.stat().st_size / 2
    assert report.outputs["scores"] == pytest.approx(distance(scores(small, SAMPLES), scores(original, SAMPLES)), 0.02)
    found = scores(small, UNSEEN, device)
    assert distance(found, scores(original, UNSEEN)) < limit
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its AVX2 sums saturate.
    (theirs,) = onnxruntime.InferenceSession(small, options).run(None, {"image": UNSEEN})
    assert distance(found, theirs) < limit / 2


def test_the_most_sensitive_layer_stays_float(tmp_path):
    text = """
    <ir_version: 8, opset_import: ["" : 17]>
    network (float[batch, 16] x) => (float[batch, 16] y) {
        [harmless] a = MatMul(x, small)
        b = Add(x, a)
        c = Add(b, offset)
        [cancelling] d = MatMul(c, identity)
        y = Sub(d, offset)
    }
    """
    weights = {"small": WEIGHTS["hidden_weights"][:16, :16], "identity": np.eye(16, dtype=np.float32)}
    model = save(tmp_path, text, weights | {"offset": np.float32([300])})
    report = quantize(tmp_path, SAMPLES.reshape(-1, 16)[:20], model)
    assert [(layer.name, layer.quantized) for layer in report.layers] == [("harmless", True), ("cancelling", False)]
    assert report.outputs["y"] < 0.1 < report.layers[1].sensitivity


def test_a_tighter_budget_is_met_or_refused(tmp_path):
    budget = quantize(tmp_path).outputs["scores"] * 0.7
    report = quantize(tmp_path, max_error=budget)
    assert 0 < sum(layer.quantized for layer in report.layers) < 4
    assert distance(scores(tmp_path / "small.onnx", SAMPLES), scores(tmp_path / "float.onnx", SAMPLES)) <= budget
    with pytest.raises(marquet.Error, match="no layer can be int8 within an error of 1e-06"):
        quantize(tmp_path, max_error=1e-6)


def test_without_a_budget_every_layer_is_quantized_and_none_is_ranked(tmp_path):
    report = quantize(tmp_path, max_error=np.inf)
    assert [(layer.quantized, layer.sensitivity) for layer in report.layers] == [(True, None)] * 4
    assert "4 of 4 layers" in str(report)


def test_every_form_of_the_samples_gives_the_same_file(tmp_path):
    np.savez_compressed(tmp_path / "unnamed.npz", np.asfortranarray(SAMPLES, ">f8"))
    np.save(tmp_path / "plain.npy", SAMPLES)
    forms = [{"image": SAMPLES[:, None]}, ({"image": pair} for pair in np.split(SAMPLES, 12)), SAMPLES]
    files = set()
    for form in [*forms, tmp_path / "unnamed.npz", tmp_path / "plain.npy"]:
        quantize(tmp_path, form)
        files.add((tmp_path / "small.onnx").read_bytes())
    assert len(files) == 1


def spoiled(value):
    samples = SAMPLES.astype(np.float64)
    samples[5, 1, 2, 3] = value
    return samples


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ({}, "is empty"),
        ([], "is empty"),
        (SAMPLES[:0], r"is empty: its shape is \[0, 3, 8, 8\]"),
        (spoiled(np.nan), r"not finite.*\[5, 1, 2, 3\] is nan"),
        (spoiled(1e60), "not finite in float32"),
        (SAMPLES.transpose(0, 2, 3, 1), r"shape \[24, 8, 8, 3\], but the model takes \['batch', 3, 8, 8\]"),
        (SAMPLES[0], r"shape \[3, 8, 8\]"),
        (SAMPLES.astype(np.uint8), "is uint8, but the model takes float32"),
        ({"x": SAMPLES, "y": SAMPLES}, r"named \['x', 'y'\], but the model takes \['image'\]"),
        ("missing.npz", "cannot read the calibration file missing.npz"),
    ],
)
def test_bad_samples_are_refused_and_nothing_is_written(tmp_path, calibration, message):
    with pytest.raises(marquet.Error, match=message):
        quantize(tmp_path, calibration)
    assert not (tmp_path / "small.onnx").exists()


def test_the_float_model_is_never_overwritten_or_quantized_twice(tmp_path):
    quantize(tmp_path)
    with pytest.raises(marquet.Error, match="would be lost"):
        quantize(tmp_path, model=tmp_path / "small.onnx")
    with pytest.raises(marquet.Error, match="nothing to quantize"):
        quantize(tmp_path, model=(tmp_path / "small.onnx").rename(tmp_path / "done.onnx"))


def test_progress_counts_the_samples(tmp_path, capsys):
    quantize(tmp_path, progress=True)
    assert "24/24" in capsys.readouterr().err


def test_the_command(tmp_path, command):
    samples = tmp_path / "samples.npz"
    words = ["quantize", save(tmp_path), "--calibration", samples, "-o", tmp_path / "small.onnx", "--device", "cpu"]
    np.savez(samples, image=SAMPLES)
    process = command(*words)
    assert "4 of 4 layers are int8" in process.stdout
    assert process.stderr == ""  # Progress is for a terminal.
    assert json.loads(command(*words, "--json", "--type", "fp8").stdout)["type"] == "fp8"
    samples.write_bytes(b"")
    assert "is empty, damaged" in command(*words, status=1).stderr
    command(*words, "--type", "int3", status=2)
