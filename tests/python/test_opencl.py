"""The generated kernels, and what is OpenCL's own: limits, errors, cached binaries and the caller's objects."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gpu_kernels
import numpy as np
import pytest

import marquet

on_opencl = pytest.mark.parametrize("device", ["opencl"], indirect=True)
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
SMALL_GPU = "units=4 threads=64 local_bytes=16384 double=0 shared_memory=0"


def python(code, **environment):
    """Runs code in a process of its own, since the driver and the limits are chosen once in each."""
    head = "import marquet, numpy as np, pytest; from gpu_kernels import *\n"
    settings = os.environ | {name: str(value) for name, value in environment.items()}
    command = [sys.executable, "-c", head + textwrap.dedent(code)]
    process = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


@pytest.mark.parametrize("name", gpu_kernels.CASES)
@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_each_schedule_agrees_with_the_reference(device, name):
    schedules = gpu_kernels.check(name, device)
    assert device == "cuda" or any(gpu_kernels.CASES[name][0] in schedule for schedule in schedules), schedules


@pytest.mark.parametrize("device", ["opencl", "cuda"], indirect=True)
def test_a_decoders_projection_is_one_launch(device):
    assert len(gpu_kernels.check("normalized_row", device)) == 1


@pytest.mark.skipif(not OCLGRIND.exists(), reason="Oclgrind is not installed")
@pytest.mark.parametrize("limits", ["units=1", "units=132", SMALL_GPU])
def test_the_kernels_are_clean_under_oclgrind(limits, tmp_path):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Oclgrind cannot build on two threads at once.
        engine = marquet.Engine("opencl")
        assert "Oclgrind" in engine.devices[0].description
        for name in CASES:
            check(name, engine)
        if os.environ["MARQUET_OPENCL_LIMITS"].startswith("units=4"):
            check("byte_matrix", engine, tune=True)  # This runs every candidate.
    """
    log = tmp_path / "findings.txt"
    python(
        code,
        OCL_ICD_VENDORS=OCLGRIND,
        OCLGRIND_DATA_RACES=1,
        OCLGRIND_LOG=log,
        OCLGRIND_BUILD_OPTIONS="-cl-opt-disable",  # Its optimiser makes calls that its simulator lacks.
        MARQUET_OPENCL_LIMITS=limits,
        MARQUET_CACHE_DIR=tmp_path,
    )
    assert not log.read_text()


@on_opencl
def test_a_small_gpu_runs_tiles_rows_and_half_storage_and_leaves_double_to_the_cpu(device):
    code = """
        for name in ("convolution", "attention", "narrow_layers"):
            check(name, "opencl")
        b = Network()
        b.output("y", b.sqrt(abs(b.given(9)).astype("float64")))
        with pytest.raises(marquet.Error, match="has no float64"):
            marquet.load(b, "opencl")
        model = marquet.load(b, "opencl,cpu")
        np.testing.assert_array_equal(model.run(b.feeds)["y"], np.sqrt(abs(b.feeds["x0"]).astype("float64")))
        assert [(s["device"], s["reason"]) for s in model.report()["segments"]] == [
            ("opencl:0", ""), ("cpu", "opencl:0 has no float64")
        ]
    """
    python(code, MARQUET_OPENCL_LIMITS=SMALL_GPU)


@on_opencl
def test_the_arena_may_exceed_the_largest_buffer_and_memory_may_run_out(device):
    code = """
        def chain(rows):
            b = Network()
            b.output("y", b.softmax(b.softmax(b.softmax(b.given(rows, 250)))))
            return b

        engine, b = marquet.Engine("opencl"), chain(10)
        model = marquet.load(b, engine)
        assert model.report()["arena_bytes"] > 12000
        with pytest.raises(marquet.Error, match="needs 16000 bytes, but the OpenCL device's largest buffer has 12000"):
            engine.allocate(marquet.Layout("float32", [4000]))
        hoard = [engine.allocate(marquet.Layout("float32", [2500])) for _ in range(4)]
        with pytest.raises(marquet.Error, match="out of memory"):
            model.run(b.feeds)
        del hoard
        np.testing.assert_allclose(model.run(b.feeds)["y"], marquet.load(b, "reference").run(b.feeds)["y"], rtol=1e-5)
    """
    python(code, MARQUET_OPENCL_LIMITS="buffer_bytes=12000 memory_bytes=50000 shared_memory=0")


@on_opencl
def test_data_crosses_between_devices_in_place_where_memory_is_shared(device):
    code = """
        b = Network()
        b.output("y", b.sqrt(abs(b.given(2**16)).astype("float64")).astype("float32") + 1)
        model = marquet.load(b, "opencl,cpu")
        np.testing.assert_array_equal(model.run(b.feeds)["y"], np.sqrt(abs(b.feeds["x0"])) + 1)
        assert {segment["device"] for segment in model.report()["segments"]} == {"opencl:0", "cpu"}
    """
    if any(found.is_gpu for found in marquet.Engine("opencl").devices):
        pytest.skip("a GPU may have memory of its own")
    python(code, MARQUET_OPENCL_LIMITS="double=0 memory_bytes=100000")  # No room for any tensor.


@on_opencl
def test_a_large_output_is_written_in_place(device):
    code = """
        engine, b, layout = marquet.Engine("opencl"), marquet.Builder(), marquet.Layout("float32", [2**24])
        b.output("y", b.input("x", "float32", layout.shape) + 1)
        x, y = engine.allocate(layout), engine.allocate(layout)
        marquet.load(b, engine).run({"x": x}, {"y": y})
        assert (y.numpy() == 1).all()
    """
    python(code, MARQUET_OPENCL_LIMITS="memory_bytes=150000000")  # No room for a third buffer.


def test_no_driver_is_a_clear_error_and_the_process_goes_on(tmp_path):
    code = """
        with pytest.raises(marquet.Error, match="no driver offers|driver are needed|no OpenCL back end"):
            marquet.Engine("opencl")
        check("map", "cpu")
    """
    python(code, OCL_ICD_VENDORS=tmp_path, OCL_ICD_FILENAMES="")


@on_opencl
def test_a_missing_device_and_bad_limits_are_clear_errors(device):
    with pytest.raises(marquet.Error, match=r"opencl devices are \[opencl:0"):
        marquet.Engine("opencl:99")
    code = 'with pytest.raises(marquet.Error, match="has .thread., but takes"): marquet.Engine("opencl")'
    python(code, MARQUET_OPENCL_LIMITS="thread=64")


@on_opencl
def test_binaries_and_tuning_are_cached_and_damage_is_harmless(device, tmp_path):
    def run():
        python(
            f'check("pool", "opencl", tune=True, dump_folder="{tmp_path}/dump")', MARQUET_CACHE_DIR=tmp_path / "cache"
        )
        return {path: path.stat().st_ino for path in (tmp_path / "cache").rglob("*") if path.is_file()}

    cold, timings = run(), (tmp_path / "dump/tuning.txt").read_text()
    assert run() == cold
    assert (tmp_path / "dump/tuning.txt").read_text() == timings
    for path in cold:
        path.write_bytes(path.read_bytes()[:-1])
    assert run() != cold


@pytest.fixture
def callers(device):
    """PyOpenCL, a queue of its making, and an engine in that queue's context."""
    cl = pytest.importorskip("pyopencl")
    devices = [found for platform in cl.get_platforms() for found in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([max(devices, key=lambda found: bool(found.type & cl.device_type.GPU))]))
    return cl, queue, marquet.Engine.from_opencl_queue(queue.int_ptr)


def doubling(engine):
    b = marquet.Builder()
    b.output("y", b.input("x", "float32", [64]) * 2)
    return marquet.load(b, engine), marquet.Layout("float32", [64])


@on_opencl
def test_a_run_follows_the_callers_queue_and_uses_its_buffers(callers):
    import threading

    cl, queue, engine = callers
    model, layout = doubling(engine)
    x, y = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 256) for _ in range(2))
    inputs, outputs = ({name: engine.borrow(layout, held.int_ptr, 256, held)} for name, held in (("x", x), ("y", y)))
    cl.enqueue_fill_buffer(queue, x, np.float32(1), 0, 256)
    model.run(inputs, outputs, stream=queue.int_ptr)

    gate = cl.UserEvent(queue.context)
    cl.enqueue_fill_buffer(queue, x, np.float32(21), 0, 256, wait_for=[gate])
    threading.Timer(0.05, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    model.run(inputs, outputs, stream=queue.int_ptr)
    found = np.empty(64, np.float32)
    cl.enqueue_copy(queue, found, y, wait_for=[cl.enqueue_marker(queue)])
    np.testing.assert_array_equal(found, 42)


@on_opencl
def test_objects_that_cannot_be_used_are_errors(callers):
    cl, queue, engine = callers
    model, layout = doubling(engine)
    other = cl.Context([queue.device])
    for context, size, message in ((other, 256, "another context"), (queue.context, 64, "has 64 bytes")):
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
        with pytest.raises(marquet.Error, match=message):
            model.run({"x": engine.borrow(layout, buffer.int_ptr, 256, buffer)})
    x, foreign = np.ones(64, np.float32), cl.CommandQueue(other)
    with pytest.raises(marquet.Error, match="another context"):
        model.run({"x": x}, stream=foreign.int_ptr)
    np.testing.assert_array_equal(model.run({"x": x})["y"], 2)


def test_each_kernel_has_a_time_in_the_profile(device):
    b = gpu_kernels.Network()
    b.output("y", gpu_kernels.CASES["scatter"][1](b))
    model = marquet.load(b, device)
    events = model.profile(b.feeds)["traceEvents"]
    assert "update" in [event["args"]["kind"] for event in events]
    assert len(events) == model.report()["launches"]
    assert all(event["dur"] > 0 for event in events)
    assert events == sorted(events, key=lambda event: event["ts"])
