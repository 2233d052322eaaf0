"""The command gives ordinary files the clean result, and broken ones a message that names the cause."""

import resource

import numpy as np
import pytest
from awkward.blocks import X, Y, model
from awkward.broken import BROKEN
from awkward.ordinary import ORDINARY

import marquet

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


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


ARRAY_FORMS = {
    "strided": lambda array: np.repeat(array, 2, axis=1)[:, ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "fortran_order": np.asfortranarray,
    "big_endian": lambda array: array.astype(">f4"),
    "read_only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("form", ARRAY_FORMS)
def test_any_form_of_array_gives_the_plain_result(device, form):
    loaded = marquet.load(model().SerializeToString(), device)
    np.testing.assert_array_equal(loaded.run({"x": ARRAY_FORMS[form](X)})["y"], Y)
