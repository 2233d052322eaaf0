"""Recipes that compute. A step with a jump in it, such as a comparison, takes only values that are exact."""

import math

import numpy as np
from buffers import TYPES, is_float


def unary(g, x):
    if x.dtype == "bool":
        return g.op("Not", x)
    if not is_float(x.dtype):
        return g.op(g.choice(["Abs", "Sign", "BitwiseNot", "square"]), x)
    if x.exact and g.chance(0.2):
        return g.op(g.choice(["Floor", "Ceil", "Round", "Sign", "Sqrt", "IsNaN"]), x)
    if g.chance(0.5):
        return g.op("Clip", x, -1, 1.5) if g.chance(0.2) else g.op(g.choice(["Relu", "Relu", "Abs", "Neg"]), x)
    if g.chance(0.2):
        return g.op(g.choice(["Exp", "Log", "Sin", "Cos", "Reciprocal"]), g.op("Clip", x, 0.5, 3), exact=False)
    smooth = ["Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu", "Elu", "Softplus", "Swish"]
    return g.op(g.choice(smooth), x, exact=False)


def binary(g, x):
    other = g.broadcast_operand(x)
    pair = (x, other) if g.chance(0.6) else (other, x)
    if x.dtype == "bool":
        return g.op(g.choice(["And", "Or", "Xor"]), *pair)
    if not is_float(x.dtype):
        return g.op(g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "BitwiseAnd", "BitwiseXor"]), *pair)
    if g.chance(0.15):
        return g.op("Div", pair[0], g.op("Add", g.op("Abs", pair[1]), 0.5))
    return g.op(g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"]), *pair)


def select(g, x):
    mask = g.broadcast_operand(x, "bool")
    if x.exact and x.dtype != "bool" and g.precision == "model" and g.chance(0.6):
        mask = g.op(g.choice(["Less", "GreaterOrEqual", "Equal"]), x, g.broadcast_operand(x, exact=True))
    return g.op("select", mask, *g.sample([x, g.broadcast_operand(x)], 2))


def convert(g, x):
    return g.op("reorder", x, dtype=g.choice([name for name in TYPES if x.exact or is_float(name)]))


def scale(g, x):
    if x.dtype == "bool":
        return None
    factor = g.broadcast_operand(x, x.dtype if is_float(x.dtype) or g.precision != "model" else None)
    return g.op("scale", x, factor, g.operand(x.dtype, factor.shape) if g.chance(0.5) else None)


def quantize(g, x):
    if not x.exact or x.dtype != "float32":
        return None
    if g.chance(0.5):
        bounds = [np.float32(bound) for bound in (g.uniform(-2, 0), g.uniform(0, 2), -127, 127)]
        return g.op("quantize", x, *bounds, levels=g.choice([2, 16, 255]), dtype=g.choice(["int8", "float32"]))
    meaning = np.float32(g.choice([0.25, 0.013])), g.array(g.choice(["int8", "uint8"]), [])
    codes = g.op("QuantizeLinear", x, *meaning)
    return g.op("DequantizeLinear", codes, *meaning) if g.chance(0.7) else codes


def reduce(g, x):
    if not x.shape or x.dtype == "bool":
        return None
    axes = sorted(g.sample(range(len(x.shape)), g.randint(1, min(3, len(x.shape)))))
    keep = g.randint(0, 1)
    if x.exact and 0 not in x.shape and g.chance(0.15):
        return g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=axes[0], keepdims=keep, select_last_index=g.randint(0, 1))
    if g.chance(0.3):
        return g.op(g.choice(["ReduceMax", "ReduceMin"]), x, axes, keepdims=keep)
    kinds = ["ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSumExp"] if is_float(x.dtype) else ["ReduceProd"]
    return g.op(g.choice(["ReduceSum", *kinds]), x, axes, keepdims=keep, exact=False)


def normalize(g, x):
    if not x.shape or not is_float(x.dtype):
        return None
    axis = g.choice([len(x.shape) - 1, g.randrange(len(x.shape))])
    kind = g.choice(["softmax", "softmax", "layer", "layer", "channels"])
    if kind == "softmax":
        return g.op(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=axis, exact=False)
    # A large epsilon keeps nearly constant rows from magnifying rounding errors.
    if kind == "layer":
        name = g.choice(["LayerNormalization", "RMSNormalization"])
        affine = [g.given(g.array(x.dtype, x.shape[axis:]), 0.8) for _ in range(1 + name.startswith("Layer"))]
        return g.op(name, x, *affine, axis=axis, epsilon=0.1, exact=False)
    if len(x.shape) < 3 or 0 in x.shape:
        return None
    gain, bias, mean, variance = (g.array(x.dtype, x.shape[1:2]) for _ in range(4))
    if g.chance(0.6):
        return g.op("BatchNormalization", x, gain, bias, mean, abs(variance), epsilon=0.5, exact=False)
    groups = math.gcd(x.shape[1], g.choice([1, 2, 4, x.shape[1]]))
    return g.op("GroupNormalization", x, gain, bias, num_groups=groups, epsilon=0.1, exact=False)


def scan(g, x):
    if not x.shape or x.dtype == "bool":
        return None
    axis = np.int64(g.randrange(len(x.shape)))
    return g.op("CumSum", x, axis, exclusive=g.randint(0, 1), reverse=g.randint(0, 1), exact=False)


def top_k(g, x):
    if not x.shape or 0 in x.shape or x.dtype == "bool" or not x.exact:
        return None
    axis = g.randrange(len(x.shape))
    return g.op("TopK", x, [g.randint(1, x.shape[axis])], axis=axis, largest=g.randint(0, 1), pick=g.randint(0, 1))


def resize(g, x):
    if len(x.shape) != 4 or 0 in x.shape or not is_float(x.dtype):
        return None
    scales = np.array([1, 1, g.choice([1, 2, 2, 3]), g.choice([1, 1.5, 2, 2])], np.float32)
    mode = g.choice(["nearest", "linear"])
    return g.op("Resize", x, None, scales, mode=mode, exact=mode == "nearest")


ELEMENTWISE = [unary, unary, unary, binary, binary, binary, binary, select, convert, scale, quantize]
ALONG_AXES = [reduce, reduce, reduce, normalize, normalize, normalize, scan, top_k, resize]
