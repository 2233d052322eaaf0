"""Recipes that only move elements. Each takes a draft and a value, and gives a new value or None if it does not fit."""

import math

import numpy as np


def divisors(number):
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0] or [1]


def crop(g, x):
    if 0 in x.shape:
        return None
    sizes = [g.randint(1, extent) if g.chance(0.4) else extent for extent in x.shape]
    before = [g.randint(0, extent - size) for extent, size in zip(x.shape, sizes, strict=True)]
    after = [extent - size - first for extent, size, first in zip(x.shape, sizes, before, strict=True)]
    return g.op("crop", x, before=before, after=after) if x.shape else None


def strided_slice(g, x):
    if not x.shape:
        return None
    axis = g.randrange(len(x.shape))
    extent, step = x.shape[axis], g.choice([1, 2, 3, -1, -2])
    low, high = g.randint(0, extent // 2), g.choice([g.randint(extent // 2, extent), 2**62, 2**62])
    start, end = (low, high) if step > 0 else (high, low - extent - 1)
    return g.op("Slice", x, [start], [end], [axis], [step])


def border(g, x):
    if not x.shape or 0 in x.shape:
        return None
    mode = g.choice(["constant", "constant", "edge", "mirror", "mirror_101"])
    limits = [min(3, {"mirror": extent, "mirror_101": extent - 1}.get(mode, 3)) for extent in x.shape]
    axes = g.sample(range(len(x.shape)), min(len(x.shape), g.randint(1, 3)))
    before, after = ([g.randint(0, limit) * (axis in axes) for axis, limit in enumerate(limits)] for _ in range(2))
    value = g.array(x.dtype, []) if mode == "constant" and g.chance(0.6) else None
    return g.op("border", x, value, before=before, after=after, mode=mode)


def pad(g, x):
    if not x.shape or min(x.shape) < 1:
        return None
    axis = g.randrange(len(x.shape))
    mode = g.choice(["constant", "wrap", "reflect"])
    least = -((x.shape[axis] - 1) // 2) if mode == "constant" else 0
    return g.op("Pad", x, [g.randint(least, 5), g.randint(least, 5)], None, [axis], mode=mode)


def transpose(g, x):
    return g.op("Transpose", x, perm=g.sample(range(len(x.shape)), len(x.shape))) if len(x.shape) > 1 else None


def reshape(g, x):
    if 0 in x.shape:
        return None
    first = g.randint(0, len(x.shape))
    last = g.randint(first, len(x.shape))
    middle, rest = [], math.prod(x.shape[first:last])
    for _ in range(g.randint(0, 2)):
        middle.append(g.choice(divisors(rest)))
        rest //= middle[-1]
    middle.insert(g.randint(0, len(middle)), -1)
    shape = [0] * first + middle + list(x.shape[last:])
    return g.op("Reshape", x, shape) if len(shape) <= 8 else None


def move_blocks(g, x):
    if len(x.shape) not in (4, 5):
        return None
    block, mode = g.choice([2, 2, 3]), g.choice(["blocks_first", "depth_first"])
    if x.shape[1] % block ** (len(x.shape) - 2) == 0:
        return g.op("depth_to_space", x, block_size=block, mode=mode)
    if all(extent % block == 0 for extent in x.shape[2:]):
        return g.op("space_to_depth", x, block_size=block, mode=mode)
    return g.op("shuffle_channels", x, group=g.choice(divisors(x.shape[1])))


def repeat(g, x):
    if not x.shape:
        return g.op("Expand", x, g.shape(g.randint(1, 2)))
    if 1 in x.shape and g.chance(0.6):
        return g.op("Expand", x, [g.randint(1, 3) if extent == 1 else 1 for extent in x.shape])
    axis = g.randrange(len(x.shape))
    return g.op("Tile", x, [g.randint(2, 3) if other == axis else 1 for other in range(len(x.shape))])


def reorder(g, x):
    return g.op("reorder", x, stored=1)


def concat(g, x):
    if not x.shape:
        return None
    axis = g.randrange(len(x.shape))

    def fits(ref):
        return len(ref.shape) == len(x.shape) and np.array_equal(np.delete(ref.shape, axis), np.delete(x.shape, axis))

    earlier = [step.result for step in g.steps if step.result.dtype == x.dtype and fits(step.result)]
    parts = [x]
    for _ in range(g.randint(1, 3)):
        shape = [*x.shape[:axis], g.choice([0, 1, 2, 3, 5, 16, x.shape[axis]]), *x.shape[axis + 1 :]]
        part = g.choice(earlier) if g.chance(0.5) else g.operand(x.dtype, shape)
        if g.chance(0.5):
            part = g.op("Not" if x.dtype == "bool" else "Abs", part)
        parts.insert(g.choice([len(parts), g.randint(0, len(parts))]), part)
    whole = g.op("Concat", *parts, axis=axis)
    if g.chance(0.3):  # As in DenseNet, where a later concat repeats an earlier one's parts.
        return g.op("Concat", *parts, g.op("Identity", g.operand(x.dtype, x.shape)), axis=axis)
    return whole


def gather(g, x):
    if not x.shape or 0 in x.shape:
        return None
    axis = g.randrange(len(x.shape))

    def indices(shape):
        positions = g.numbers.integers(-x.shape[axis], x.shape[axis], shape)
        return g.given(np.asarray(positions, g.choice(["int32", "int64"])), 0.4)

    if g.chance(0.5):
        return g.op("Gather", x, indices([g.randint(1, 4) for _ in range(g.randint(0, 2))]), axis=axis)
    shape = [*x.shape[:axis], g.randint(1, 6), *x.shape[axis + 1 :]]
    if g.chance(0.5):
        return g.op("GatherElements", x, indices(shape), axis=axis)
    reduction = "none" if x.dtype == "bool" else g.choice(["none", "add", "max"])
    return g.op("ScatterElements", x, indices(shape), g.operand(x.dtype, shape), axis=axis, reduction=reduction)


def scatter(g, x):
    if not x.shape or 0 in x.shape:
        return None
    depth, count = g.randint(1, len(x.shape)), g.randint(1, 4)
    indices = np.stack([g.numbers.integers(0, extent, count) for extent in x.shape[:depth]], axis=1)
    return g.op("ScatterND", x, g.given(indices), g.operand(x.dtype, [count, *x.shape[depth:]]))


VIEWS = [crop, border, transpose, reshape, move_blocks, reorder]
MOVERS = [*VIEWS, *VIEWS, strided_slice, pad, repeat, concat, concat, concat, gather, scatter]
