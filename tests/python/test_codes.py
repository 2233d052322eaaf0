"""Back ends convert to and from 8-bit codes by short cuts, which must give the codes of the definition."""

import ml_dtypes
import numpy as np
import pytest
from buffers import compute

FP8 = 17  # ONNX's code for float8_e4m3fn.


def with_neighbours(numbers):
    numbers = np.float32(numbers)
    return np.concatenate(
        [numbers, np.nextafter(numbers, np.inf), np.nextafter(numbers, -np.inf), [np.inf, -np.inf, np.nan]],
        dtype=np.float32,
    )


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-7)])
def test_integer_codes_on_and_beside_every_tie(device, zero):
    scales = np.float32([0.013, 1 / 3, 0.99999994, 7e5])
    inputs = [with_neighbours(np.arange(-300, 300, 0.5) * scale) for scale in scales]

    def build(b, *inputs):
        return [b.quantize_linear(x, scale, zero) for x, scale in zip(inputs, scales, strict=True)]

    limits = np.iinfo(zero.dtype)
    for found, x, scale in zip(compute(build, *inputs, device=device), inputs, scales, strict=True):
        np.testing.assert_array_equal(found, np.nan_to_num(np.clip(np.round(x / scale) + zero, limits.min, limits.max)))


def test_fp8_codes_on_and_beside_every_tie(device):
    codes = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn)
    numbers = np.sort(codes.astype(np.float32))[:254]
    x = with_neighbours([*numbers, *(numbers[1:] + numbers[:-1]) / 2, 500, -1e9])

    def build(b, x, codes):
        return [b.quantize_linear(x, np.float32(1), output_dtype=FP8), b.dequantize_linear(codes, np.float32(2))]

    encoded, decoded = compute(build, x, codes, device=device)
    expected = np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(encoded.astype(np.float32), expected.astype(np.float32))
    np.testing.assert_array_equal(decoded, codes.astype(np.float32) * 2)


@pytest.mark.long_on_opencl
@pytest.mark.parametrize("type", ["uint8", "int8", "fp8"])
def test_a_layer_of_codes_agrees_with_the_reference(device, type):
    numbers = np.random.default_rng(0)
    x, weights = (
        numbers.standard_normal((2, 48, 13, 11), np.float32),
        numbers.standard_normal((72, 48, 3, 3), np.float32),
    )

    def rounded(b, value, type):
        if type == "fp8":
            return b.dequantize_linear(b.quantize_linear(value, np.float32(0.25), output_dtype=FP8), np.float32(0.25))
        return value.quantized(type, 0.04, 100 if type == "uint8" else 0)

    def build(b, x):
        return b.conv(rounded(b, x, type), rounded(b, b.constant(weights), type.lstrip("u")), pads=[1] * 4)

    found, expected = (compute(build, x, device=name) for name in (device, "reference"))
    # Tensor cores keep about 14 bits of a sum of fp8.
    assert np.linalg.norm(found - expected) <= (1e-3 if type == "fp8" else 1e-6) * np.linalg.norm(expected)


@pytest.mark.parametrize("weights_type", [np.uint8, np.int8])
def test_products_of_every_other_signed_byte(device, weights_type):
    x = np.int8([[[[-3, 100, -77, 5], [9, -128, 127, -1]]]])
    weights = np.arange(65 * 3).astype(weights_type).reshape(65, 1, 1, 3)

    def build(b, x):
        return [b.op("ConvInteger", x, b.constant(weights), strides=[3, 1], pads=[0, 0, 0, 2], dilations=[2, 2])]

    (found,) = compute(build, x, device=device)
    expected = weights[:, 0, 0, :2].astype(np.int32) @ x[0, 0, 0].reshape(2, 2)
    np.testing.assert_array_equal(found[0, :, 0], expected)
