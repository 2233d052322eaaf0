"""The CPU kernels on each instruction set, the emulated AArch64 ones included, and the thread pool."""

import os
import platform
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from cpu_cases import CASES, Draft
from places import COMMAND, ROOT

import marquet

LEVELS = {
    "x86_64": ["baseline", "avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"],
    "aarch64": ["baseline", "neon_dot"],
}
pytestmark = pytest.mark.parametrize("device", ["cpu"], indirect=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with each case's model, inputs and the reference's answer."""
    folder = tmp_path_factory.mktemp("cpu")
    for name, case in CASES.items():
        draft = case.draft()
        draft.save(folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **draft.inputs)
        np.save(folder / f"{name}.npy", marquet.load(draft, "reference").run(draft.inputs)["y"])
    return folder


def check_cases(command, level, files):
    def run(*arguments):
        environment = os.environ | {"MARQUET_CPU_LEVEL": level}
        return subprocess.check_output([*command, *arguments], env=environment, text=True, cwd=files)

    if f"({level})" not in run("devices"):
        pytest.skip(f"this processor lacks {level}")
    for name, case in CASES.items():
        run("run", f"{name}.onnx", "-i", f"{name}.npz", "-o", "y.npz", "--device=cpu", f"--precision={case.precision}")
        expected = np.load(files / f"{name}.npy")
        tolerance = case.tolerance * np.abs(expected[np.isfinite(expected)].astype(float)).max()
        np.testing.assert_allclose(np.load(files / "y.npz")["y"], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("level", LEVELS[platform.machine()])
def test_kernels_agree_with_the_reference(device, level, files):
    check_cases([COMMAND], level, files)


@pytest.mark.parametrize("name", CASES)
def test_a_case_takes_its_schedule_and_gives_the_same_bits_on_any_threads(device, name):
    case = CASES[name]
    draft = case.draft()
    models = [marquet.load(draft, device, precision=case.precision, threads=threads) for threads in (1, 3, 16)]
    schedules = [kernel["schedule"] for kernel in models[0].report()["segments"][0]["kernels"]]
    assert any(re.search(case.schedule, schedule) for schedule in schedules), schedules
    first, *others = (model.run(draft.inputs)["y"] for model in models)
    # Around an infinity or a NaN, a whole task leaves Winograd's algorithm.
    tolerance = 0 if np.isfinite(first).all() else 1e-4
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=tolerance)


def test_maps_too_large_for_the_caches(device):
    x = np.arange(8501 * 1001, dtype=np.int32).reshape(8501, 1001)
    for write, expected in [
        (lambda b, given: given.transpose(1, 0), x.T),
        (lambda b, given: b.op("Pad", given, [1, 0, 2, 0]), np.pad(x, [(1, 2), (0, 0)])),
        (lambda b, given: given + given, x + x),
    ]:
        b = marquet.Builder()
        b.output("y", write(b, b.input("x", x.dtype, x.shape)))
        assert np.array_equal(marquet.load(b, device).run({"x": x})["y"], expected)


def test_an_idle_model_uses_no_processor(device):
    def helper_ticks():
        states = [path.read_text().rpartition(")") for path in Path("/proc/self/task").glob("*/stat")]
        return [sum(map(int, fields.split()[11:13])) for name, _, fields in states if name.endswith("(marquet")]

    draft = CASES["large_winograd_tiles"].draft()
    model = marquet.load(draft, device, threads=4)
    model.run(draft.inputs)
    time.sleep(0.1)
    before = helper_ticks()
    time.sleep(0.3)
    assert len(before) >= 3
    assert sum(helper_ticks()) <= sum(before) + 1


@pytest.mark.parametrize("has_room", [True, False])
def test_a_large_table_stays_out_of_memory_and_outlives_its_file(device, has_room, tmp_path, monkeypatch):
    draft = Draft()
    table, rows = draft.data(70_000, 128), draft.random.integers(70_000, size=9)
    draft.output("y", draft.op("Gather", table, draft.given(rows)))
    draft.save(tmp_path / "table.onnx")
    monkeypatch.setenv("TMPDIR", str(tmp_path if has_room else tmp_path / "missing"))
    model = marquet.load(tmp_path / "table.onnx", device)
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    np.testing.assert_array_equal(model.run(draft.inputs)["y"], table[rows])
    assert (f"{tmp_path}/#" in Path("/proc/self/maps").read_text()) == has_room


def test_a_huge_input_does_not_spoil_the_outputs_that_ignore_it(device):
    random = np.random.default_rng(0)
    x, weights = (random.standard_normal(shape, dtype=np.float32) for shape in [(256, 768), (768, 768)])
    x[:, 7], weights[7, ::2] = 1e6, 0
    b = marquet.Builder()
    b.output("y", b.input("x", "float32", x.shape) @ b.constant(weights))
    found = marquet.load(b, device).run({"x": x})["y"]
    np.testing.assert_allclose(found[:, ::2], x.astype(np.float64) @ weights[:, ::2], atol=3e-4)


def test_an_unknown_level_is_refused(device):
    process = subprocess.run([COMMAND, "devices"], env=os.environ | {"MARQUET_CPU_LEVEL": "mmx"}, capture_output=True)
    assert b"must be one of [baseline" in process.stdout + process.stderr


@pytest.fixture(scope="module")
def arm_command():
    """Cross-builds and installs the library and the command, as docs/cpu.md describes."""
    folder = Path(os.environ.get("MARQUET_AARCH64_FOLDER", ROOT / "build" / "aarch64"))
    if not (folder / "root").exists():
        subprocess.run([ROOT / "cmake" / "aarch64_libraries.sh", folder / "root"], check=True)
    settings = ["--toolchain", ROOT / "cmake" / "aarch64.cmake", f"-DMARQUET_ROOT={folder / 'root'}"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *settings], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(len(os.sched_getaffinity(0)))], check=True)
    subprocess.run(["cmake", "--install", folder, "--prefix", folder / "installed"], check=True)
    return ["qemu-aarch64", "-L", folder / "root", folder / "installed" / "bin" / "marquet"]


@pytest.mark.long
@pytest.mark.parametrize("level", LEVELS["aarch64"])
def test_arm_kernels_agree_with_the_reference(device, level, arm_command, files):
    check_cases(arm_command, level, files)
