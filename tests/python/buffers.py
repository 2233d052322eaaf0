"""The memory formats, written in NumPy from their definitions, and a way to run networks on buffers in them."""

import math

import ml_dtypes  # noqa: F401 - teaches NumPy the name "bfloat16"
import numpy as np

import marquet

TYPES = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool"]
FORMATS_BY_RANK = {
    4: [
        *("bfyx", "byxf", "yxfb", "fyxb"),
        *("b_fs_yx_fsv4", "b_fs_yx_fsv16", "b_fs_yx_fsv32", "fs_b_yx_fsv32", "bs_fs_yx_bsv16_fsv16"),
    ],
    5: ["bfzyx", "b_fs_zyx_fsv16", "b_fs_zyx_fsv32", "bs_fs_zyx_bsv16_fsv16"],
    6: ["bfwzyx"],
}


def is_float(dtype):
    return "float" in str(dtype)


def offsets_of(shape, format=None, padding=None):
    """Each element's offset, and the size of the buffer."""
    before, after = padding or ([0] * len(shape), [0] * len(shape))
    extents = [sum(parts) for parts in zip(shape, before, after, strict=True)]
    index = [axis + first for axis, first in zip(np.indices(shape), before, strict=True)]

    def row_major(first):
        offset = np.zeros(shape, np.int64)
        for position, extent in zip(index[first:], extents[first:], strict=True):
            offset = offset * extent + position
        return offset, math.prod(extents[first:])

    if format in (None, "bfyx", "bfzyx", "bfwzyx"):
        return row_major(0)
    (b, f), (batch, features), (s, area) = index[:2], extents[:2], row_major(2)
    plain = {
        "byxf": (b * area + s) * features + f,
        "yxfb": (s * features + f) * batch + b,
        "fyxb": (f * area + s) * batch + b,
    }
    if format in plain:
        return plain[format], batch * features * area
    k = int(format.rpartition("fsv")[2])
    blocks = -(-features // k)
    if format.startswith("bs_"):
        offset = (((b // 16 * blocks + f // k) * area + s) * 16 + b % 16) * k + f % k
        return offset, -(-batch // 16) * 16 * blocks * k * area
    outer = f // k * batch + b if format.startswith("fs_") else b * blocks + f // k
    return (outer * area + s) * k + f % k, batch * blocks * k * area


def rubbish(size, dtype):
    return np.full(size, np.nan if is_float(dtype) else 93).astype(dtype)


def pack(array, format=None, padding=None):
    """The buffer that holds the array, with rubbish wherever no element lies."""
    if not format and not padding:
        return array
    offsets, size = offsets_of(array.shape, format, padding)
    buffer = rubbish(size, array.dtype)
    buffer[offsets] = array
    return buffer


def run_arranged(model, inputs, arranged_outputs):
    """Runs on packed inputs. Outputs listed with (dtype, shape, format, padding) are written over rubbish, which must
    stay wherever no element lies, and come back unpacked."""
    places = {name: offsets_of(*layout[1:]) for name, layout in arranged_outputs.items() if any(layout[2:])}
    buffers = {name: rubbish(size, arranged_outputs[name][0]) for name, (_, size) in places.items()}
    results = dict(model.run(inputs, outputs=buffers))
    for name, (offsets, _) in places.items():
        gaps = np.delete(buffers[name], offsets.ravel())
        assert gaps.tobytes() == rubbish(gaps.size, gaps.dtype).tobytes(), f"the padding of {name} was overwritten"
        results[name] = buffers[name][offsets]
    return results


def compute(build, *arrays, device="cpu", **options):
    """The results of build(builder, *inputs), with the arrays as its inputs."""
    b = marquet.Builder()
    results = build(b, *(b.input(f"x{n}", array.dtype, array.shape) for n, array in enumerate(arrays)))
    is_single = isinstance(results, marquet.Value)
    for n, result in enumerate([results] if is_single else results):
        b.output(f"y{n}", result)
    outputs = marquet.load(b, device=device, **options).run({f"x{n}": array for n, array in enumerate(arrays)})
    return outputs["y0"] if is_single else [outputs[f"y{n}"] for n in range(len(results))]
