"""DLPack tensors as producers other than NumPy and PyTorch may give them."""

import ctypes

import numpy as np
import pytest
from text_models import parse

import marquet

MODEL = parse("g (float[] x) => (float[] y) { y = Neg(x) }")
NUMBERS = np.arange(16, dtype=np.float32)
READ_ONLY = 1
Deleter, Integers = ctypes.CFUNCTYPE(None, ctypes.c_void_p), ctypes.POINTER(ctypes.c_int64)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", Integers),
        ("strides", Integers),
        ("byte_offset", ctypes.c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class Producer:
    """Gives float32 in host memory. A `major` version of None gives a capsule from before there were versions."""

    def __init__(self, shape, strides=None, offset=0, data=NUMBERS, major=1, flags=0, has_deleter=True):
        self.deletions = []
        lists = [numbers and (ctypes.c_int64 * len(numbers))(*numbers) for numbers in (shape, strides)]
        address = None if data is None else data.ctypes.data
        tensor = Tensor(address, (1, 0), len(shape), (2, 32, 1, 0), *lists, offset)
        deleter = Deleter(self.deletions.append) if has_deleter else Deleter()
        self.managed = Versioned((major, 1), None, deleter, flags, tensor) if major else Legacy(tensor, None, deleter)
        self.capsule = new_capsule(
            ctypes.addressof(self.managed), b"dltensor_versioned" if major else b"dltensor", None
        )

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, *, stream, max_version=None):
        assert stream is None
        return self.capsule


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shape": [2, 3]}, [[0, 1, 2], [3, 4, 5]]),
        ({"shape": [2, 2], "strides": [1, 4]}, [[0, 4], [1, 5]]),
        ({"shape": [2], "offset": 12}, [3, 4]),
        ({"shape": [2], "offset": 12, "strides": [-2]}, [3, 1]),
        ({"shape": [2], "offset": 1, "data": np.frombuffer(b"?" + NUMBERS.tobytes(), np.uint8)}, [0, 1]),
        ({"shape": [0], "data": None}, []),
        ({"shape": [2], "major": None}, [0, 1]),
        ({"shape": [2], "flags": READ_ONLY}, [0, 1]),
        ({"shape": [2], "has_deleter": False}, [0, 1]),
    ],
    ids=["no_strides", "strides", "offset", "backwards", "unaligned", "null", "legacy", "read_only", "no_deleter"],
)
def test_a_tensor_is_read_and_deleted_once(options, expected):
    producer = Producer(**options)
    result = marquet.load(MODEL, "cpu").run({"x": producer})["y"]
    np.testing.assert_array_equal(result, -np.float32(expected), strict=True)
    assert '"used_dltensor' in repr(producer.capsule)
    assert len(producer.deletions) == options.get("has_deleter", True)


def test_a_read_only_tensor_is_not_written():
    data = np.ones(2, np.float32)
    with pytest.raises(marquet.Error, match="read-only"):
        marquet.load(MODEL, "cpu").run({"x": NUMBERS[:2]}, {"y": Producer([2], data=data, flags=READ_ONLY)})
    assert data.tolist() == [1, 1]


def test_another_major_version_is_refused():
    with pytest.raises(marquet.Error, match="version"):
        marquet.load(MODEL, "cpu").run({"x": Producer([2], major=2)})
