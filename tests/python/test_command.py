"""The `marquet` command."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import example_models as models
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from places import COMMAND

import marquet

A = np.array([[1, 2, 3], [4, 5, 6]], np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.sum_and_product(), "both.onnx")
    onnx.save(models.negate(), "negate.onnx")
    onnx.save(models.classifier(), "classifier.onnx")
    np.save("a.npy", A)


def test_run_reads_each_kind_of_file_and_writes_an_archive(command, device):
    onnx.save_tensor(onnx.numpy_helper.from_array(A + 1), "b.pb")
    np.savez_compressed("both.npz", a=A, b=A + 1)
    for inputs in (["-i", "a=a.npy", "-i", "b=b.pb"], ["-i", "both.npz"]):
        assert command("run", "both.onnx", *inputs, "-o", "out.npz", "--device", device).stdout == ""
        with np.load("out.npz") as outputs:
            assert_array_equal(outputs["sum"], 2 * A + 1, strict=True)
            assert_array_equal(outputs["product"], A * (A + 1), strict=True)


def test_run_summarises_without_an_output_file(command):
    assert command("run", "negate.onnx", "-i", "a.npy").stdout == "y  float32 [2, 3]  -1 -2 -3 -4 -5 -6\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "subcommand is required"),
        (["rnu"], 2, "Run a model once"),
        (["run"], 2, "MODEL is required"),
        (["run", "negate.onnx", "--precision", "fp4"], 2, "fp4"),
        (["bench", "negate.onnx", "--shape", "x=2y3"], 2, "expected NAME=8x128"),
        (["run", "absent.onnx"], 1, "absent.onnx"),
        (["run", "negate.onnx", "-i", "absent.npy"], 1, "absent.npy: cannot read it"),
        (["run", "both.onnx", "-i", "a.npy"], 1, "say which input this is"),
        (["run", "both.onnx", "-i", "a=a.npy"], 1, 'input "b" is missing'),
        (["run", "negate.onnx", "-i", "a.npy", "--device", "cuda:99"], 1, "not available"),
        (["run", "negate.onnx", "-i", "a.npy", "-o", "absent/out.npz"], 1, "absent/out.npz"),
    ],
)
def test_a_failure_has_its_status_and_message(command, arguments, status, message):
    process = command(*arguments, status=status)
    assert message in process.stderr
    assert process.stdout == ""


def picture_as_input(command, name, shape, *options, element="float"):
    onnx.save(models.identity(element, shape), "identity.onnx")
    command("run", "identity.onnx", "-i", name, "-o", "out.npy", *options)
    return np.load("out.npy")


def gradient(width, height):
    rows, columns = np.mgrid[:height, :width]
    channels = [255 * columns / width, 255 * rows / height, 128 + 100 * np.sin(columns / 20)]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def test_a_picture_is_normalised_and_laid_out_as_the_model_asks(command):
    gradient(8, 6).save("picture.png")
    pixels = np.asarray(gradient(8, 6))
    found = picture_as_input(command, "picture.png", [1, 3, 6, 8], "--mean", "0.1,0.2,0.3", "--std", "0.5")
    assert_allclose(found[0], ((pixels / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1), atol=1e-6)
    found = picture_as_input(command, "picture.png", [1, 6, 8, 3], "--bgr", element="uint8")
    assert_array_equal(found[0], pixels[..., ::-1])


def test_a_picture_is_resized_and_cropped_like_pillows(command):
    gradient(400, 200).save("picture.jpg", quality=95)
    expected = Image.open("picture.jpg").resize((128, 64), Image.Resampling.BICUBIC).crop((40, 8, 88, 56))
    found = picture_as_input(command, "picture.jpg", [1, 48, 48, 3], "--resize", 64)
    assert_allclose(255 * found[0], np.asarray(expected), atol=4)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(command, orientation):
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "Camera", orientation
    gradient(64, 48).save("picture.jpg", quality=100, subsampling=0, exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open("picture.jpg")))
    assert_allclose(255 * picture_as_input(command, "picture.jpg", [1, *expected.shape])[0], expected, atol=4)


def test_top_scores_come_with_their_labels(command):
    Path("labels.txt").write_bytes(b"\xef\xbb\xbfant\r\nbee\r\ncat\r\n")
    np.save("x.npy", np.array([[-3, -1, -2]], np.float32))
    lines = command("run", "negate.onnx", "-i", "x.npy", "--top", 2, "--labels", "labels.txt").stdout.splitlines()
    assert [line.split() for line in lines] == [["y"], ["0", "3.0000", "ant"], ["2", "2.0000", "cat"]]


def test_bench_reports_times_and_writes_a_trace(command, device):
    options = ["--shape", "input=2x3x224x224", "--seconds", 0, "--device", device]
    report = json.loads(command("bench", "classifier.onnx", "--json", "--trace", "trace.json", *options).stdout)
    assert 0 < report["median_ms"] <= report["p99_ms"]
    assert report["outputs"][0]["shape"] == [2, 10]
    assert len(json.loads(Path("trace.json").read_text())["traceEvents"]) >= 3
    assert re.search(r"\d% .*make_patches", command("bench", "classifier.onnx", "--profile", *options).stdout)


def test_inspect_shows_ports_and_kernels(command):
    text = command("inspect", "classifier.onnx").stdout
    assert re.search(r"input +input +float32 +\[batch, 3, 224, 224\]", text)
    assert "make_patches, make_active" in text
    fused = json.loads(command("inspect", "classifier.onnx", "--json").stdout)
    unfused = json.loads(command("inspect", "classifier.onnx", "--json", "--no-optimize").stdout)
    assert 0 < fused["launches"] < unfused["launches"]


def test_inspect_lists_unsupported_nodes(command):
    model = models.negate()
    model.graph.node[0].op_type = "Levitate"
    onnx.save(model, "strange.onnx")
    (line,) = json.loads(command("inspect", "strange.onnx", "--json", status=1).stdout)["unsupported"]
    assert "Levitate" in line
    assert "make_y" in line


def test_a_compiled_file_is_a_model(command):
    command("compile", "negate.onnx", "-o", "negate.marquet")
    os.remove("negate.onnx")
    assert "-1 -2 -3" in command("run", "negate.marquet", "-i", "a.npy").stdout


def test_verify_passes_a_right_answer(command, device):
    assert "agrees with the reference" in command("verify", "classifier.onnx", "--device", device).stdout


@pytest.mark.parametrize("device", ["cpu", "opencl", "cuda"], indirect=True)
def test_verify_names_the_node_that_loses_precision(command, device):
    """The large weights cancel, which a sum in double survives and one in fp32 does not."""
    random = np.random.default_rng(0)
    large = random.normal(0, 1e9, (31, 64))
    weights = random.permutation(np.vstack([large, -large, np.full((2, 64), 0.1)])).astype(np.float32)
    graph = """cancel (float[64, 64] x) => (float[64, 64] y) {
        size = Abs(x)
        doubled = Add(size, size)
        difference = MatMul(doubled, weights)
        negated = Neg(difference)
        y = Tanh(negated)
    }"""
    onnx.save(models.parse(graph, weights=weights), "cancel.onnx")
    np.save("x.npy", np.ones((64, 64), np.float32))
    verdict = command("verify", "cancel.onnx", "-i", "x.npy", "--device", device, status=1).stdout
    assert 'at node "make_difference" (MatMul)' in verdict


def test_verify_takes_its_tolerance_from_the_file(command):
    command("compile", "negate.onnx", "-o", "half.marquet", "--precision", "fp16")
    assert command("verify", "negate.onnx").stdout.endswith("within 0.001\n")
    assert command("verify", "half.marquet").stdout.endswith("within 0.05\n")


def test_devices_lists_what_python_does(command):
    names = [line.split()[0] for line in command("devices").stdout.splitlines()]
    assert names == [device.name for device in marquet.devices()]
    assert {"cpu", "reference"} <= set(names)


def test_progress_shows_on_a_terminal_only():
    onnx.save(models.endless(), "endless.onnx")
    np.save("x.npy", np.ones(1, np.float32))
    words = [COMMAND, "run", "endless.onnx", "-i", "x.npy", "--device", "cpu", "--timeout", "2.5"]
    screen, terminal = pty.openpty()
    with subprocess.Popen(words, stderr=terminal), subprocess.Popen(words, stderr=subprocess.PIPE) as piped:
        assert re.fullmatch(rb"marquet: [^\r\n]*deadline\n", piped.stderr.read())
    assert re.search(rb"\r\w+\.\.\. 2 s", os.read(screen, 4096))
    os.close(screen)
    os.close(terminal)
