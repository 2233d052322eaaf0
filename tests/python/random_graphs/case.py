"""A network as plain data, which can be built, run, compared with the reference and printed."""

from dataclasses import dataclass, field, replace

import numpy as np
from buffers import is_float, pack, run_arranged

import marquet

# Of the largest magnitude that an inexact value was computed from. Tensor cores keep about 14 bits of a sum of fp8.
TOLERANCES = {"float64": 1e-9, "float32": 3e-5, "float16": 8e-3, "bfloat16": 6e-2, "float8_e4m3fn": 1e-3}
TYPE_OF_PRECISION = {"model": "float32", "fp16": "float16", "bf16": "bfloat16"}
SMALLEST_NORMALS = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}
# Sums, whose terms may cancel, and softmax, whose weights may underflow.
MAY_ROUND_TO_ZERO = {
    *("Add", "Sub", "scale", "MatMul", "Conv", "ConvTranspose", "ReduceSum", "ReduceMean", "CumSum", "Resize"),
    *("AveragePool", "GlobalAveragePool", "BatchNormalization", "GroupNormalization", "LayerNormalization", "Softmax"),
}


@dataclass(frozen=True)
class Ref:
    """The value of an earlier step."""

    number: int
    dtype: str
    shape: tuple
    exact: bool  # Whether every back end must give the very same numbers.

    def __repr__(self):
        return f"v{self.number}"


@dataclass(frozen=True)
class Step:
    """An input if it has `data`, and otherwise output number `pick` of an operator."""

    result: Ref
    operator: str = ""
    arguments: tuple = ()
    attributes: dict = field(default_factory=dict)
    pick: int = 0
    data: np.ndarray | None = None
    arrangement: tuple = (None, None)


@dataclass(frozen=True)
class Case:
    steps: tuple
    outputs: tuple  # Pairs of a Ref and an arrangement.
    other_sizes: dict  # Inputs' axes with one of these extents are symbolic, and a second run gives them the other.
    precision: str = "model"
    faint_values: tuple | None = None  # A sign and a tolerance, for settle_faint_values.

    def live_steps(self):
        needed = {ref.number for ref, _ in self.outputs}
        for step in reversed(self.steps):
            if step.result.number in needed:
                needed |= {argument.number for argument in step.arguments if isinstance(argument, Ref)}
        return [step for step in self.steps if step.result.number in needed]

    def declared_shape(self, step):
        return [(f"n{extent}", extent) if extent in self.other_sizes else extent for extent in step.result.shape]

    def build(self):
        b, values = marquet.Builder(), {}
        for step in self.live_steps():
            values[step.result.number] = add_step(b, values, step, self.declared_shape(step))
            if self.faint_values and step.operator in MAY_ROUND_TO_ZERO and not step.result.exact:
                values[step.result.number] = self.settle_faint_values(b, values, step)
        for number, (ref, arrangement) in enumerate(self.outputs):
            b.output(f"y{number}", values[ref.number], *arrangement)
        return b

    def settle_faint_values(self, b, values, step):
        """The step's result, with the given sign wherever a rounding error could decide its sign."""
        sign, tolerance = self.faint_values
        value = values[step.result.number]
        least = SMALLEST_NORMALS[TYPE_OF_PRECISION[self.precision] if value.dtype == "float32" else value.dtype]
        if step.operator == "Softmax":
            is_masked = b.op("Equal", values[step.arguments[0].number], -np.inf)
            return b.op("Where", is_masked, value, b.op("Where", b.op("Less", value, least), least * (sign > 0), value))
        return b.op("Where", b.op("Less", b.op("Abs", value), tolerance), least * sign, value)

    def run(self, model, resized=False):
        """The outputs in order, or the message if the sizes or the indices are refused."""
        inputs = {}
        for step in self.live_steps():
            if step.data is not None:
                shape = [self.other_sizes.get(extent, extent) if resized else extent for extent in step.data.shape]
                inputs[repr(step.result)] = pack(np.resize(step.data, shape), *step.arrangement)
        layouts = {f"y{n}": (ref.dtype, ref.shape, *arrangement) for n, (ref, arrangement) in enumerate(self.outputs)}
        try:
            results = run_arranged(model, inputs, layouts)
        except marquet.Error as error:
            if not resized:
                raise
            return str(error)
        return [results[name] for name in layouts]

    def expected(self):
        model = marquet.load(self.build(), device="reference")
        return [self.run(model, resized) for resized in ([False, True] if self.other_sizes else [False])]

    def every_value(self, resized=False):
        """The reference's value for each live step, by number."""
        refs = [step.result for step in self.live_steps()]
        exposed = replace(self, outputs=tuple((ref, (None, None)) for ref in refs))
        values = exposed.run(marquet.load(exposed.build(), device="reference"), resized)
        return {ref.number: value for ref, value in zip(refs, values, strict=True)}

    def tolerance(self, ref, resized):
        sources = replace(self, outputs=((ref, (None, None)),)).every_value(resized)
        floats = [value for value in sources.values() if is_float(value.dtype)]
        types = {value.dtype.name for value in floats}
        if "float32" in types:
            types.add(TYPE_OF_PRECISION[self.precision])
        return max(TOLERANCES[name] for name in types) * max(magnitude(value) for value in floats)

    def alternatives(self, ref, resized, tolerance):
        """An infinity times a value near zero is NaN or either infinity, as that value happens to be rounded."""
        for sign in (-1, 0, 1):
            case = replace(self, outputs=((ref, (None, None)),), faint_values=(sign, float(tolerance)))
            yield case.run(marquet.load(case.build(), device="reference"), resized)[0].astype(np.float64)

    def difference(self, expected, **options):
        """What a device gets wrong, or None."""
        try:
            model = marquet.load(self.build(), precision=self.precision, **options)
            runs = [self.run(model, resized) for resized in range(len(expected))]
        except (marquet.Error, AssertionError) as error:
            return str(error)
        for resized, (wanted, found) in enumerate(zip(expected, runs, strict=True)):
            if isinstance(wanted, str):
                continue
            if isinstance(found, str):
                return f"at the other sizes: {found}"
            for number, (ref, _) in enumerate(self.outputs):
                if problem := self.compare(ref, wanted[number], found[number], resized):
                    return f"y{number}{' at the other sizes' if resized else ''}: {problem}"
        return None

    def compare(self, ref, wanted, found, resized):
        if (wanted.dtype, wanted.shape) != (found.dtype, found.shape):
            return f"expected {wanted.dtype} {wanted.shape}, found {found.dtype} {found.shape}"
        if not is_float(wanted.dtype):
            right = wanted == found
        else:
            least = 0 if ref.exact else TOLERANCES[ref.dtype]
            wanted, found = wanted.astype(np.float64), found.astype(np.float64)
            right = np.isclose(found, wanted, rtol=0, atol=least, equal_nan=True)
            if not ref.exact and not right.all():
                tolerance = self.tolerance(ref, resized)
                right = np.isclose(found, wanted, rtol=0, atol=tolerance, equal_nan=True)
                if (undecided := ~right & ~(np.isfinite(wanted) & np.isfinite(found))).any():
                    for other in self.alternatives(ref, resized, tolerance):
                        right |= undecided & np.isclose(found, other, rtol=0, atol=tolerance, equal_nan=True)
        if right.all():
            return None
        first = tuple(np.argwhere(~right)[0].tolist())
        return f"{(~right).sum()} of {right.size} differ; at {first} expected {wanted[first]}, found {found[first]}"

    def __str__(self):
        lines = []
        for step in self.live_steps():
            ref = step.result
            if step.data is not None:
                call = f"b.input({listed(repr(ref), ref.dtype, self.declared_shape(step))})"
            else:
                settings = "".join(f", {key}={setting!r}" for key, setting in step.attributes.items())
                call = f"b.op({listed(step.operator, *step.arguments)}{settings})" + f"[{step.pick}]" * bool(step.pick)
            stored = f".stored_as{step.arrangement}" if any(step.arrangement) else ""
            lines.append(f"{ref} = {call}{stored}  # {ref.dtype} {list(ref.shape)}")
        for number, (ref, arrangement) in enumerate(self.outputs):
            lines.append(f"b.output({listed(f'y{number}', ref, *(arrangement if any(arrangement) else ()))})")
        return "\n".join([*lines, f"# precision {self.precision}, other sizes {self.other_sizes}"])


def add_step(b, values, step, shape):
    if step.data is not None:
        return b.input(repr(step.result), step.data.dtype, shape, *step.arrangement)
    arguments = [values[argument.number] if isinstance(argument, Ref) else argument for argument in step.arguments]
    count = 2 if step.operator == "TopK" else 1
    value = b.op_outputs(step.operator, count, *arguments, **step.attributes)[step.pick]
    return value.stored_as(*step.arrangement) if any(step.arrangement) else value


def magnitude(array):
    wide = np.abs(array.astype(np.float64))
    return wide[np.isfinite(wide)].max(initial=1)


def listed(*items):
    def shown(item):
        if not isinstance(item, np.ndarray):
            return repr(item)
        return f"np.array({item.tolist()}, '{item.dtype}')" if item.size <= 6 else f"<{item.dtype} {list(item.shape)}>"

    return ", ".join(shown(item) for item in items)
