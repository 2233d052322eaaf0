"""The .marquet file. docs/file-format.md gives the offsets used here."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from text_models import assert_close, normal, oracle, parse

import marquet

MODEL = parse(
    "g (float[n, 24] x) => (float[n, 40] y) { product = MatMul(x, w)  y = Tanh(product) }", w=normal(24, 40, scale=0.1)
)
INPUTS = {"x": normal(3, 24)}
EXPECTED = oracle(MODEL)(INPUTS)
HEADER = struct.Struct("<8s7Q")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    return tmp_path / "model.onnx"


@pytest.fixture
def compiled(source):
    marquet.compile(source, source.with_suffix(".marquet"), "reference", shapes={"x": [3, 24]})
    return source.with_suffix(".marquet")


def kernels_built(path, device, cache):
    """Runs the file in a new process whose cache is empty, and counts the kernels that it had to compile."""
    script = "import sys, numpy, marquet; marquet.load(*sys.argv[1:]).run({'x': numpy.ones((3, 24), 'f')})"
    environment = os.environ | {"MARQUET_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-c", script, path, device], env=environment, check=True)
    return sum(entry.is_file() for entry in cache.rglob("*"))


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
@pytest.mark.parametrize("options", [{"shapes": {"x": [3, 24]}}, {"samples": [INPUTS]}], ids=["fixed", "free"])
def test_it_starts_without_compiling(device, source, tmp_path, options):
    in_use = marquet.load(source, device)
    in_use.run(INPUTS)
    marquet.compile(source, tmp_path / "model.marquet", device, **options)
    assert kernels_built(tmp_path / "model.marquet", device, tmp_path / "first") == 0
    # Kernels are code, so a file of another name is not trusted with any.
    (tmp_path / "model.marquet").rename(source)
    assert kernels_built(source, device, tmp_path / "second") > 0


def test_it_runs_on_another_device_and_needs_no_other_file(device, source, compiled):
    source.unlink()
    for model in (marquet.load(compiled, device), marquet.load(compiled.read_bytes(), device)):
        assert model.inputs[0].shape == [3, 24]
        assert_close(model.run(INPUTS), EXPECTED)


def test_bytes_and_networks_built_by_hand_compile_too(device, tmp_path):
    marquet.compile(MODEL, tmp_path / "model.marquet", device)
    assert_close(marquet.load(tmp_path / "model.marquet", device).run(INPUTS), EXPECTED)
    b = marquet.Builder()
    b.output("y", b.border(b.input("x", "float32", [2]), [1], [0], "edge"))
    marquet.compile(b, tmp_path / "built.marquet", device)
    assert marquet.load(tmp_path / "built.marquet", device).run({"x": [1, 2]})["y"].tolist() == [1, 1, 2]


def test_the_command_compiles_and_runs(command, device, source, tmp_path):
    np.save(tmp_path / "x.npy", INPUTS["x"])
    options = ["-i", tmp_path / "x.npy", "--device", device]
    command("compile", source, "-o", tmp_path / "m.marquet", *options)
    command("run", tmp_path / "m.marquet", "-o", tmp_path / "y.npz", *options)
    with np.load(tmp_path / "y.npz") as results:
        assert_close(dict(results), EXPECTED)


def test_it_keeps_its_precision(device, source, tmp_path):
    marquet.compile(source, tmp_path / "half.marquet", device, precision="fp16")
    expected = marquet.load(source, device, precision="fp16").run(INPUTS)
    assert_close(marquet.load(tmp_path / "half.marquet", device).run(INPUTS), expected, tolerance=0)


def test_no_changed_byte_gives_a_wrong_answer(compiled):
    whole = compiled.read_bytes()
    for position in [*range(HEADER.size), *range(HEADER.size, len(whole), 61)]:
        damaged = bytearray(whole)
        damaged[position] ^= 0x10
        # The last two numbers of the header describe the compiled part, which can be made again.
        if HEADER.size - 16 <= position < HEADER.size:
            assert_close(marquet.load(damaged, "reference").run(INPUTS), EXPECTED)
        else:
            with pytest.raises(marquet.Error):
                marquet.load(damaged, "reference")


def test_a_file_cut_short_or_of_a_later_version_says_so(compiled):
    whole = compiled.read_bytes()
    for length in (20, HEADER.size + 5, len(whole) - 1):
        with pytest.raises(marquet.Error, match="truncated"):
            marquet.load(whole[:length], "reference")
    with pytest.raises(marquet.Error, match="format version 2"):
        marquet.load(whole[:8] + struct.pack("<Q", 2) + whole[16:], "reference")


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_damaged_kernels_are_compiled_again(device, source, tmp_path):
    path = tmp_path / "model.marquet"
    marquet.compile(source, path, device, shapes={"x": [3, 24]})
    path.write_bytes(path.read_bytes()[:-100] + bytes(range(100)))
    assert kernels_built(path, device, tmp_path / "cache") > 0
    assert_close(marquet.load(path, device).run(INPUTS), EXPECTED)
