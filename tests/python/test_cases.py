"""Small models, each guarding against a fault that other engines have had. data/cases/README.md describes them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import marquet

CASES = Path(__file__).parent / "data" / "cases"
DATA_SETS = sorted(path.parent for path in CASES.glob("*/*/output_0.pb"))


def read_tensors(folder, role):
    tensors = map(onnx.load_tensor, folder.glob(f"{role}_*.pb"))
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


@pytest.mark.parametrize("optimize", [True, pytest.param(False, marks=pytest.mark.long)], ids=["optimized", "plain"])
@pytest.mark.parametrize("folder", DATA_SETS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def test_case(device, folder, optimize):
    results = marquet.load(folder.parent / "model.onnx", device, optimize=optimize).run(read_tensors(folder, "input"))
    expected = read_tensors(folder, "output")
    assert results.keys() == expected.keys()
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(results[name], array, rtol=1e-3, atol=1e-5, strict=True, err_msg=name)
        else:
            np.testing.assert_array_equal(results[name], array, strict=True, err_msg=name)
