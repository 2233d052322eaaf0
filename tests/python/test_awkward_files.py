"""The command gives ordinary files the clean result, and broken ones a message that names the cause."""

import resource
import signal

import numpy as np
import pytest
from awkward.broken import BROKEN
from awkward.ordinary import ORDINARY

ADDRESS_SPACE = 4 << 30


@pytest.fixture
def run_case(command, device, tmp_path_factory, request):
    # A driver takes a while to start, and reading a file is the same on every device.
    if device != "cpu" and not request.config.getoption("long"):
        pytest.skip("runs on other devices than the CPU with --long")
    # The folder's name tells nothing, so that a message cannot pass merely by quoting a path.
    folder = tmp_path_factory.mktemp("case")

    def cap_memory():
        if device == "cpu" and not request.config.getoption("sanitized"):
            resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))

    def run(case):
        path, inputs = case.write(folder)
        words = [word for name, file in inputs.items() for word in ("-i", f"{name}={file}")]
        words += ["-o", folder / "out.npz", "--device", device]
        process = command("run", path, *words, status=int(bool(case.refuse)), timeout=10, preexec_fn=cap_memory)
        return process.stderr, folder / "out.npz"

    return run


@pytest.mark.parametrize("case", ORDINARY, ids=lambda case: case.name)
def test_ordinary_file(run_case, case):
    _, output = run_case(case)
    with np.load(output) as results:
        assert set(results) == set(case.expected)
        for name, expected in case.expected.items():
            np.testing.assert_allclose(results[name], expected, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", BROKEN, ids=lambda case: case.name)
def test_broken_file(run_case, case):
    message, output = run_case(case)
    assert any(word in message.lower() for word in case.refuse.split()), message
    assert "internal error" not in message
    assert not output.exists()


@pytest.mark.parametrize("verb", ["run", "compile"])
def test_a_write_that_fails_or_is_killed_leaves_the_old_file(command, tmp_path, verb):
    path, inputs = ORDINARY[0].write(tmp_path / "case")
    (output := tmp_path / "output").write_bytes(b"old")
    words = [verb, path, "-i", inputs["x"], "-o", output, "--device", "reference"]

    def fill_disk(on_signal):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, on_signal)

    assert "cannot write" in command(*words, status=1, preexec_fn=lambda: fill_disk(signal.SIG_IGN)).stderr
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["case", "output"]
    command(*words, status=-signal.SIGXFSZ, preexec_fn=lambda: fill_disk(signal.SIG_DFL))
    assert output.read_bytes() == b"old"
