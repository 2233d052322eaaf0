"""The node tests of the installed onnx package, through `marquet.backend` and by ONNX's own comparison."""

import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import marquet
import marquet.backend

# Marquet refuses these operators and types by name.
LEFT_OUT_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview.training")
LEFT_OUT_OPERATORS = ("ImageDecoder", "TfIdfVectorizer")

EXPECTED_FAILURES = {
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "it depends on NumPy's own random stream",
    r"dft_inverse(_opset19)?": "it expects NumPy's rounding error of 2e-7 where the answer is 0",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the overhang of ceil_mode as padding, unlike the other cases, ONNX Runtime and PyTorch"
    ),
}
# The reference back end rounds after every step as it is written, and fuses nothing.
REFERENCE_FAILURES = {
    r"logsoftmax_small_log_probability.*_expanded(_ver18)?": "it takes the logarithm of a sum that rounds to 1",
    r"attention_4d_causal_fp16(_expanded)?": "its own float16 errors use up the tolerance",
}

# OpenCL on a CPU is slow to compile, so it gets a sample unless the run is long.
SAMPLE_SIZE = 40

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def is_numeric(model):
    ports = str([port.type for port in (*model.graph.input, *model.graph.output)])
    return f"elem_type: {onnx.TensorProto.STRING}\n" not in ports and not any(
        node.domain in LEFT_OUT_DOMAINS or node.op_type in LEFT_OUT_OPERATORS for node in model.graph.node
    )


NUMERIC = sorted(name for name, case in CASES.items() if is_numeric(case.model))
SAMPLE = set(random.Random(0).sample(NUMERIC, SAMPLE_SIZE))
HAS_OPENCL_GPU = any(found.is_gpu and found.name.startswith("opencl") for found in marquet.devices())


def as_arrays(values):
    return [onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def flattened(values):
    """Each tensor, after the length of the sequence that holds it. ONNX's comparison fails on a scalar in one."""
    return [x for value in values for x in ([np.array(len(value)), *value] if isinstance(value, list) else [value])]


def check(case, device):
    model = marquet.backend.prepare(case.model, device)
    for inputs, expected in case.data_sets:
        outputs = model.run(as_arrays(inputs))
        Runner.assert_similar_outputs(flattened(as_arrays(expected)), flattened(outputs), case.rtol, case.atol)


def marked(name, failures=EXPECTED_FAILURES, *, long=False):
    reasons = [reason for pattern, reason in failures.items() if re.fullmatch(pattern, name)]
    marks = [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True) for reason in reasons]
    return pytest.param(name, marks=marks + [pytest.mark.long] * long)


@pytest.mark.parametrize("name", [marked(name) for name in NUMERIC])
@pytest.mark.parametrize("device", ["cpu", "cuda"], indirect=True)
def test_numeric_case(name, device):
    check(CASES[name], device)


@pytest.mark.parametrize("name", [marked(name, long=name not in SAMPLE and not HAS_OPENCL_GPU) for name in NUMERIC])
@pytest.mark.parametrize("device", ["opencl"], indirect=True)
def test_numeric_case_on_opencl(name, device):
    check(CASES[name], device)


@pytest.mark.parametrize("name", [marked(name, EXPECTED_FAILURES | REFERENCE_FAILURES) for name in NUMERIC])
@pytest.mark.parametrize("device", ["reference"], indirect=True)
def test_numeric_case_on_the_reference(name, device):
    check(CASES[name], device)


@pytest.mark.parametrize("name", ["dft_inverse", "dft_inverse_opset19"])
def test_an_inverse_transform_agrees_with_one_in_doubles(name, device):
    inputs = as_arrays(CASES[name].data_sets[0][0])
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    (found,) = marquet.backend.prepare(CASES[name].model, device).run(inputs)
    np.testing.assert_allclose(found, np.stack([exact.real, exact.imag], -1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", sorted(set(CASES) - set(NUMERIC)))
def test_other_cases_are_refused(name):
    with pytest.raises(marquet.Error, match=r"left out|string"):
        check(CASES[name], "reference")
