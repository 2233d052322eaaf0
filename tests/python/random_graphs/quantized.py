"""Recipes from codes to codes, as quantizers write them. Scales are powers of two, which keeps every step exact."""

import math

import numpy as np

from .layers import CODES, affordable_extent, is_image, real_numbers, window

FP8 = 17  # ONNX's code for float8_e4m3fn.
LONGEST_EXACT_SUM = 2**24 // 255**2


def to_codes(g, x, dtype):
    return g.op("QuantizeLinear", x, np.float32(2.0 ** g.randint(-6, -2)), g.array(dtype, []))


def through_fp8(g, x, axis=None):
    scale = np.asarray(2.0 ** g.numbers.integers(-2, 1, [] if axis is None else [x.shape[axis]]), np.float32)
    codes = g.op("QuantizeLinear", x, scale, axis=axis or 0, output_dtype=FP8)
    return g.op("DequantizeLinear", codes, scale, axis=axis or 0)


def quantized_layer(g, x):
    if x.dtype not in CODES or not is_image(x):
        return None
    if g.chance(0.3):
        operator, options, axis, terms = "MatMul", {}, 1, x.shape[-1]
        shape = [terms, affordable_extent(g, math.prod(x.shape))]
    else:
        (kernel, options), operator, axis = window(g, x), "Conv", 0
        options["group"] = g.choice([1, 1, x.shape[1]])
        outputs = affordable_extent(g, math.prod(x.shape) * math.prod(kernel))
        shape = [outputs if options["group"] == 1 else x.shape[1], x.shape[1] // options["group"], *kernel]
        terms = math.prod(shape[1:])
    if g.chance(0.15):
        weights = through_fp8(g, g.array("float32", shape, 1 / math.sqrt(terms)), axis)
        return g.op(operator, through_fp8(g, real_numbers(g, x)), weights, exact=False, **options)
    weights = real_numbers(g, g.array(g.choice(["int8", "int8", "uint8"]), shape), axis)
    may_use_winograd = shape[-2:] == [3, 3] and options.get("strides", [2])[-1] == 1
    is_exact = terms <= LONGEST_EXACT_SUM and not may_use_winograd
    sums = g.op(operator, real_numbers(g, x), weights, exact=is_exact, **options)
    sums = g.op("Relu", sums) if g.chance(0.5) else sums
    return to_codes(g, sums, x.dtype) if sums.exact else sums


def requantized(g, x):
    if x.dtype not in CODES or not is_image(x):
        return None
    numbers, kind = real_numbers(g, x, 1), g.choice(["Add", "Mul", "Concat", "Concat", "MaxPool", "Resize"])
    if kind == "MaxPool":
        kernel, options = window(g, x, may_dilate=False)
        return to_codes(g, g.op(kind, numbers, kernel_shape=kernel, **options), x.dtype)
    if kind == "Resize":
        return to_codes(g, g.op(kind, numbers, None, np.float32([1] * (len(x.shape) - 1) + [2])), x.dtype)
    for _ in range(g.randint(1, 2) if kind == "Concat" else 1):
        options = {"axis": 1} if kind == "Concat" else {}
        numbers = g.op(kind, real_numbers(g, g.operand(x.dtype, x.shape)), numbers, **options)
    return to_codes(g, numbers, x.dtype)
