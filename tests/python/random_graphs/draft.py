"""A random network while it is being drawn."""

import math
import random
from dataclasses import replace

import numpy as np
from buffers import FORMATS_BY_RANK, is_float

import marquet

from .case import Case, Ref, Step, add_step

SMALL_EXTENTS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9]
# On and beside the widths of vectors, blocks and tiles.
WIDE_EXTENTS = [12, 15, 16, 16, 17, 24, 31, 32, 32, 33, 40, 48, 63, 64, 64, 65, 96, 100, 127, 128, 130, 256, 257]


class Draft(random.Random):
    def __init__(self, seed, size=1):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.most_elements = 3000 * size
        self.most_products = 100_000 * size
        self.is_symbolic = self.chance(0.2)
        self.has_formats = self.chance(0.4)
        self.has_specials = self.chance(0.2)
        self.precision = "model"
        self.steps, self.builder, self.values = [], marquet.Builder(), {}

    def chance(self, probability):
        return self.random() < probability

    def extent(self, wide=0.3):
        return self.choice(WIDE_EXTENTS if self.chance(wide) else SMALL_EXTENTS)

    def shape(self, rank, wide=0.3):
        extents = [self.extent(wide) for _ in range(rank)]
        while math.prod(extents) > self.most_elements:
            extents[self.randrange(rank)] = self.randint(1, 4)
        return extents

    def arrangement(self, rank, probability):
        if not self.has_formats or not self.chance(probability):
            return None, None
        padding = tuple([self.choice([0, 0, 1, 2]) for _ in range(rank)] for _ in range(2))
        format = self.choice([*FORMATS_BY_RANK.get(rank, []), None])
        return format, padding if 0 < rank < 7 and self.chance(0.4) else None

    def port_arrangement(self, rank):
        return self.arrangement(rank, 0 if self.is_symbolic else 0.6)

    def array(self, dtype, shape, scale=1.0):
        """Finite numbers. Some arrays hold halves, which gives zeros, ties and equal elements."""
        if dtype == "bool":
            return np.asarray(self.numbers.random(shape) < 0.5)
        if not is_float(dtype):
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if self.chance(0.5) else (max(limits.min, -9), 9)
            return np.asarray(self.numbers.integers(low, high, shape, dtype, endpoint=True))
        numbers = self.numbers.uniform(-2, 2, shape)
        return np.asarray((np.round(numbers * 2) / 2 if self.chance(0.3) else numbers) * scale).astype(dtype)

    def input_of(self, data):
        exact = self.precision == "model" or data.dtype != np.float32
        ref = Ref(len(self.steps), data.dtype.name, data.shape, exact)
        return self.add(Step(ref, data=data, arrangement=self.port_arrangement(data.ndim)))

    def input(self, dtype, shape):
        data = self.array(dtype, shape)
        if self.has_specials and is_float(dtype) and data.size:
            for _ in range(self.randint(0, 2)):
                data.flat[self.randrange(data.size)] = self.choice([np.nan, np.inf, -np.inf, -0.0])
        return self.input_of(data)

    def given(self, data, constant=0.6):
        """The data as a constant or as an input."""
        return data if self.chance(constant) else self.input_of(data)

    def operand(self, dtype, shape, exact=False):
        """An earlier value, a constant or a new input."""
        refs = [step.result for step in self.steps if (step.result.dtype, step.result.shape) == (dtype, tuple(shape))]
        refs = [ref for ref in refs if ref.exact or not exact]
        if refs and self.chance(0.6):
            return self.choice(refs)
        return self.array(dtype, shape) if self.chance(0.5) else self.input(dtype, shape)

    def broadcast_operand(self, x, dtype=None, exact=False):
        shape = list(x.shape)
        if self.chance(0.5):
            shape = [extent if self.chance(0.4) else 1 for extent in shape][
                self.choice([0, self.randint(0, len(shape))]) :
            ]
        return self.operand(dtype or x.dtype, shape, exact)

    def op(self, operator, *arguments, exact=True, pick=0, stored=0.12, **attributes):
        """`exact` says whether the operator, given exact floats, leaves a back end no freedom.

        `stored` is the chance that the result is given a format, in a network that has formats.
        """
        step = Step(None, operator, arguments, attributes, pick)
        value = add_step(self.builder, self.values, step, None)
        exact = exact and all(argument.exact for argument in arguments if isinstance(argument, Ref))
        exact = exact and (self.precision == "model" or value.dtype != "float32")
        ref = Ref(len(self.steps), value.dtype, value.shape, exact or not is_float(value.dtype))
        self.values[ref.number] = value
        self.steps.append(replace(step, result=ref, arrangement=self.arrangement(value.ndim, stored)))
        return ref

    def add(self, step):
        self.values[step.result.number] = add_step(self.builder, self.values, step, step.result.shape)
        self.steps.append(step)
        return step.result

    def finish(self):
        read = {argument.number for step in self.steps for argument in step.arguments if isinstance(argument, Ref)}
        results = [step.result for step in self.steps]
        refs = [ref for ref in results if ref.number not in read or self.chance(0.07)]
        if self.chance(0.05):
            refs.append(self.choice(refs))
        other_sizes = {}
        if self.is_symbolic:
            extents = sorted(set(results[0].shape) - {0})
            for extent in self.sample(extents, min(len(extents), self.randint(1, 2))):
                other_sizes[extent] = self.choice([1, extent + 1, max(extent - 1, 1), extent * 2, extent + 5])
        outputs = tuple((ref, self.port_arrangement(len(ref.shape))) for ref in refs)
        return Case(tuple(self.steps), outputs, other_sizes, self.precision)
