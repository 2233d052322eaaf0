"""Recipes for windows, matrix products and attention."""

import math

import numpy as np
from buffers import is_float

from .movers import divisors

CODES = ["int8", "uint8"]


def is_image(x):
    return len(x.shape) in (3, 4, 5) and 0 not in x.shape


def window(g, x, may_dilate=True):
    """A kernel and the attributes of a window that fits x."""
    spatial = x.shape[2:]
    if g.chance(0.6):  # The square windows that back ends have schedules for.
        size, stride = g.choice([1, 1, 3, 3, 3, 2, 5, 7] if len(spatial) < 3 else [1, 3]), g.choice([1, 1, 2])
        kernel, strides, pads = [size] * len(spatial), [stride] * len(spatial), [size // 2] * (2 * len(spatial))
        return kernel, {"strides": strides, "pads": pads}
    kernel = [g.randint(1, 4) for _ in spatial]
    dilations = [g.choice([1, 1, 2]) if may_dilate else 1 for _ in spatial]
    pads = [g.randint(0, size - 1) for size in kernel * 2]
    for axis, extent in enumerate(spatial):
        if (kernel[axis] - 1) * dilations[axis] >= extent + pads[axis] + pads[axis + len(spatial)]:
            kernel[axis], pads[axis], pads[axis + len(spatial)] = 1, 0, 0
    return kernel, {"strides": [g.choice([1, 1, 2, 3]) for _ in spatial], "pads": pads, "dilations": dilations}


def pool(g, x):
    if not is_image(x) or not (is_float(x.dtype) or x.dtype in CODES):
        return None
    kernel, options = window(g, x, may_dilate=False)
    options |= {"kernel_shape": kernel, "ceil_mode": int(g.chance(0.2))}
    if not is_float(x.dtype) or g.chance(0.5):
        return g.op("MaxPool", x, **options)
    if g.chance(0.3):
        return g.op("GlobalAveragePool", x, exact=False)
    return g.op("AveragePool", x, count_include_pad=g.randint(0, 1), exact=False, **options)


def affordable_extent(g, products_for_each):
    most = max(1, g.most_products // max(1, products_for_each))
    return min(g.extent(0.6), most)


def weights_for(g, x, shape, terms, constant=0.85):
    dtype = x.dtype if x.dtype not in CODES else g.choice(["int8", "int8", "uint8"])
    return g.given(g.array(dtype, shape, 1 / math.sqrt(max(terms, 1))), constant)


def real_numbers(g, codes, axis=None):
    """Dequantizes. With scales that are powers of two, products and short sums stay exact."""
    shape = [] if axis is None or g.chance(0.5) else [codes.shape[axis]]
    scales = np.asarray(2.0 ** g.numbers.integers(-8, -5, shape), np.float32)
    zero = g.array(str(codes.dtype), shape) if g.chance(0.6) else None
    return g.op("DequantizeLinear", codes, scales, zero, axis=axis or 0)


def convolution(g, x):
    if not is_image(x) or not (is_float(x.dtype) or x.dtype in CODES):
        return None
    kernel, options = window(g, x)
    features = x.shape[1]
    groups = g.choice([1, 1, 1, features, g.choice(divisors(features))])
    terms = features // groups * math.prod(kernel)
    for_each = math.prod(x.shape) * math.prod(kernel)
    per_group = g.choice([1, 1, 2]) if groups == features > 1 else max(1, affordable_extent(g, for_each * groups))
    options["group"], outputs = groups, groups * per_group
    if is_float(x.dtype) and g.chance(0.12):
        weights = weights_for(g, x, [features, per_group, *kernel], terms)
        options["pads"] = [0] * (2 * len(kernel))
        return g.op("ConvTranspose", x, weights, g.array(x.dtype, [outputs]), exact=False, **options)
    weights = weights_for(g, x, [outputs, features // groups, *kernel], terms)
    if x.dtype in CODES and g.chance(0.6):
        zeros = [g.array(str(codes.dtype), []) if g.chance(0.5) else None for codes in (x, weights)]
        return g.op("ConvInteger", x, weights, *zeros, **options)
    if x.dtype in CODES:
        x, weights = real_numbers(g, x), real_numbers(g, weights, 0)
    bias = g.given(g.array(x.dtype, [outputs]), 0.9) if g.chance(0.7) else None
    return g.op("Conv", x, weights, bias, exact=False, **options)


def matrix_product(g, x):
    if not x.shape or x.dtype in ("bool", "int16"):
        return None
    columns = affordable_extent(g, math.prod(x.shape))
    batch = [extent if g.chance(0.7) else 1 for extent in x.shape[:-2]] if g.chance(0.3) else []
    if g.chance(0.3):
        flipped = weights_for(g, x, [*batch, columns, x.shape[-1]], x.shape[-1], 0.5)
        weights = g.op("Transpose", flipped, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
    else:
        weights = weights_for(g, x, [*batch, x.shape[-1], columns], x.shape[-1], 0.4 if batch else 0.85)
    if x.dtype in CODES and g.chance(0.6):
        zeros = [g.array(str(codes.dtype), []) if g.chance(0.5) else None for codes in (x, weights)]
        return g.op("MatMulInteger", x, weights, *zeros)
    if x.dtype in CODES:
        x, weights = real_numbers(g, x), real_numbers(g, weights, len(batch) + 1)
    product = g.op("MatMul", x, weights, exact=False)
    return g.op("Add", product, g.array(product.dtype, [columns])) if g.chance(0.5) else product


def siblings(g, x):
    """Two products of one input, which a back end may merge."""
    recipe = g.choice([convolution, matrix_product])
    recipe(g, x)
    return recipe(g, x)


def attention(g, x):
    """Over [batch, queries, heads * width], written out as an exporter would."""
    if len(x.shape) != 3 or 0 in x.shape or not is_float(x.dtype):
        return None
    batch, queries, features = x.shape
    heads = g.choice([count for count in divisors(features) if count <= 4])
    keys = queries if g.chance(0.6) else affordable_extent(g, math.prod(x.shape))
    if math.prod(x.shape) * keys > 2 * g.most_products:
        return None

    def split_heads(rows, order):
        return g.op("Transpose", g.op("Reshape", rows, [0, 0, heads, -1]), perm=order)

    query = split_heads(x, [0, 2, 1, 3])
    key = split_heads(g.operand(x.dtype, [batch, keys, features]), [0, 2, 3, 1])
    value_features = features if g.chance(0.8) else heads * g.extent()
    value = split_heads(g.operand(x.dtype, [batch, keys, value_features]), [0, 2, 1, 3])
    scores = g.op("MatMul", query, key, exact=False)
    scores = g.op("Mul", scores, (features // heads) ** -0.5) if g.chance(0.5) else g.op("Div", scores, 8)
    if g.chance(0.7):
        kept = np.tri(queries, keys, dtype=bool) if g.chance(0.5) else g.array("bool", [batch, 1, 1, keys])
        if g.chance(0.5):
            scores = g.op("Where", g.given(kept), scores, -np.inf)
        else:
            scores = g.op("Add", scores, g.given(np.where(kept, 0, g.choice([-np.inf, -20])).astype(x.dtype)))
    mixed = g.op("MatMul", g.op("Softmax", scores, axis=-1, exact=False), value, exact=False)
    return g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
