"""Draws a network from a seed."""

import math

from buffers import TYPES

from .arithmetic import ALONG_AXES, ELEMENTWISE, binary, normalize, unary
from .draft import Draft
from .layers import attention, convolution, matrix_product, pool, siblings
from .movers import MOVERS, VIEWS, border, concat, reshape, transpose
from .quantized import quantized_layer, requantized

LAYER_TYPES = ["float32"] * 8 + ["float16", "float16", "bfloat16", "float64", "int8", "uint8"]
EVERYTHING = [*MOVERS, *ELEMENTWISE, *ELEMENTWISE, *ALONG_AXES, pool, convolution, matrix_product, attention]
NEIGHBOURS = [unary, unary, unary, binary, binary, binary, normalize, *ELEMENTWISE]


def any_tensor(g):
    shape = g.shape(g.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 5, 5, 6, 7, 8]))
    if shape and g.chance(0.02):
        shape[g.randrange(len(shape))] = 0
    return g.input(g.choice(["float32"] * 6 + TYPES), shape)


def layer_input(g, leading, features, trailing):
    """Few rows and many features, or the other way round, so that the whole stays affordable."""
    while math.prod([*leading, features, *trailing]) > 2 * g.most_elements:
        extents = g.choice([extents for extents in (leading, trailing) if extents])
        extents[g.randrange(len(extents))] = g.randint(1, 4)
    dtype = g.choice(LAYER_TYPES)
    if dtype == "float32" and g.chance(0.2):
        g.precision = g.choice(["fp16", "fp16", "bf16"])
    return g.input(dtype, [*leading, features, *trailing])


def image(g):
    spatial = [g.choice([1, 2, 4, 5, 7, 7, 8, 9, 14, 17, 28, 33]) for _ in range(g.choice([1, 2, 2, 2, 2, 2, 3]))]
    return layer_input(g, [g.choice([1, 1, 1, 2, 3])], g.extent(0.7), spatial)


def rows(g):
    return layer_input(g, [*(g.randint(1, 3) for _ in range(g.randint(0, 2))), g.extent(0.6)], g.extent(0.8), [])


def codes(g):
    return g.input(
        g.choice(["int8", "uint8"]), [g.randint(1, 2), g.extent(0.7), g.randint(1, 9), g.choice([1, 5, 8, 16])]
    )


def tokens(g):
    return layer_input(g, [g.randint(1, 2), g.extent(0.6)], g.choice([8, 12, 16, 20, 32, 48, 64, 80, 128]), [])


# How a network starts, the recipes of which it has at least one, and the others.
THEMES = {
    "movers": (any_tensor, VIEWS, [*MOVERS, unary, binary]),
    "mixed": (any_tensor, EVERYTHING, EVERYTHING),
    "convolutions": (image, [convolution], [*NEIGHBOURS, *[convolution] * 6, siblings, pool, pool, concat, border]),
    "products": (rows, [matrix_product], [*NEIGHBOURS, *[matrix_product] * 4, siblings, reshape, transpose, concat]),
    "attention": (tokens, [attention], [*NEIGHBOURS, *[matrix_product] * 4, attention]),
    "quantized": (codes, [quantized_layer], [*[quantized_layer] * 4, *[requantized] * 6, border, transpose]),
}


def generate(seed, theme=None, size=1, length=13):
    """`size` multiplies the number of elements and products that one step may have. `length` is the most recipes."""
    g = Draft(seed, size)
    drawn = g.choices(list(THEMES), [3, 6, 4, 3, 1, 2])[0]
    start, main, others = THEMES[theme or drawn]
    latest = start(g)
    recipes = [g.choice(others) for _ in range(min(g.choice([0, 1, 2, 3, 5, 8, 12]), length - 1))]
    recipes.insert(g.choice([0, 0, g.randint(0, len(recipes))]), g.choice(main))
    for recipe in recipes:
        x = latest if g.chance(0.8) else g.choice(g.steps).result
        if x.dtype.startswith("float8"):
            continue
        if math.prod(x.shape) <= 3 * g.most_elements and len(x.shape) <= 8 - 2 * (recipe not in VIEWS):
            latest = recipe(g, x) or latest
    return g.finish()
